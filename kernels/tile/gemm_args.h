/* The argument structs that the GEMM kernels share: a product whose views have all become strides. */
#ifndef CK_TILE_GEMM_ARGS_H
#define CK_TILE_GEMM_ARGS_H

#include "kernels/tile/operation.h"

/* Element (batch, row, col) lies batch * batch_stride + row * row_stride + col * col_stride past `data`. */
typedef struct ck_matrix {
    void *data;
    int64_t batch_stride, row_stride, col_stride;
    ck_dtype dtype; /* CK_NONE: absent */
} ck_matrix;

/*
 * The scales of an FP4 matrix, which starts on a block and runs along K. The element at offset o has the
 * block scale blocks[o / block]; a batch has the one tensor scale tensor[batch * tensor_stride].
 */
typedef struct ck_fp4_scales {
    const uint8_t *blocks; /* NULL for plain FP4 */
    const float *tensor;   /* NULL for MXFP4 */
    int64_t tensor_stride;
} ck_fp4_scales;

typedef struct ck_epilogue_args {
    ck_matrix d, c, bias, scale_a, scale_b;
    double alpha, beta;
    ck_activation activation;
} ck_epilogue_args;

typedef struct ck_gemm_args {
    int64_t batch, m, n, k;
    ck_matrix a; /* [M, K] */
    ck_matrix b; /* [K, N] */
    ck_fp4_scales a_scales, b_scales;
    ck_epilogue_args epilogue;
} ck_gemm_args;

#endif
