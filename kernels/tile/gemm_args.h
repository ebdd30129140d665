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
 * The block scales of an FP4 matrix, which starts on a block and runs along K. The element at offset o has
 * the scale blocks[o / block]. Its tensor scale is the epilogue's to apply.
 */
typedef struct ck_fp4_scales {
    const uint8_t *blocks; /* NULL for plain FP4 */
} ck_fp4_scales;

/* A factor for each batch: values[batch * stride], or 1 where `values` is NULL. */
typedef struct ck_tensor_scales {
    const float *values;
    int64_t stride;
} ck_tensor_scales;

/* D = act(sum * tensor_a * (alpha * tensor_b) * scale_a * scale_b + beta * C + bias) */
typedef struct ck_epilogue_args {
    ck_matrix d, c, bias, scale_a, scale_b;
    ck_tensor_scales tensor_a, tensor_b;
    double alpha, beta;
    ck_activation activation;
} ck_epilogue_args;

/* Whether D is just the sum times alpha * tensor_b. */
CK_INLINE bool ck_epilogue_is_plain(const ck_epilogue_args *epilogue)
{
    return !epilogue->c.dtype && !epilogue->bias.dtype && !epilogue->scale_a.dtype &&
           !epilogue->scale_b.dtype && !epilogue->tensor_a.values && epilogue->activation == CK_ACT_NONE;
}

/* Rows [first_row, end_row) of A meet one expert. A tile that is not needed has none. */
typedef struct ck_routed_tile {
    int32_t expert, first_row, end_row;
    int32_t used; /* how many tiles are needed, which come first. The same in each */
} ck_routed_tile;

/*
 * In a routed product the batches are the experts. They share A and D, and each takes only the rows that its
 * tiles name. The tables are on the device, and the kernel before this one writes them.
 */
typedef struct ck_routes {
    const ck_routed_tile *tiles; /* NULL: the product is not routed */
    const int64_t *row_offsets;  /* unless NULL, where each row lies in D, in place of its strides */
} ck_routes;

/*
 * In a gated product, columns 2j and 2j + 1 are the gate and the up value of D's column j, and N counts them
 * both. The column strides of B and the bias lead from pair to pair, and these offsets from a gate to its up.
 */
typedef struct ck_pairs {
    bool gated;
    ck_gate gate;
    int64_t b_offset, bias_offset;
} ck_pairs;

typedef struct ck_gemm_args {
    int64_t batch, m, n, k;
    ck_matrix a; /* [M, K] */
    ck_matrix b; /* [K, N] */
    ck_fp4_scales a_scales, b_scales;
    ck_epilogue_args epilogue;
    ck_routes routes;
    ck_pairs pairs;
} ck_gemm_args;

/* Whether the kernel itself must gate, or scatter the rows. A family may decline. */
CK_INLINE bool ck_gemm_is_fused(const ck_gemm_args *args)
{
    return args->pairs.gated || args->routes.row_offsets;
}

/* Adds the parts of a split-K product in order, then applies the epilogue. With no parts, every sum is zero.
 */
typedef struct ck_reduce_args {
    const void *parts; /* [count, batch, m, pitch], of the type of the accumulators */
    int64_t count, batch, m, n;
    int64_t pitch; /* a multiple of CK_REDUCE_RUN */
    ck_epilogue_args epilogue;
} ck_reduce_args;

#define CK_REDUCE_THREADS 128
#define CK_REDUCE_RUN 4 /* the elements of one thread */

#endif
