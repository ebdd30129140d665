/* The arguments of kernels/gpu/gemm/shallow.hip. */
#ifndef CK_TILE_SHALLOW_ARGS_H
#define CK_TILE_SHALLOW_ARGS_H

#include "kernels/tile/gemm_args.h"
#include "kernels/tile/magic.h"

#define CK_SHALLOW_THREADS 128
#define CK_SHALLOW_RUN 8  /* the elements of one thread */
#define CK_SHALLOW_STEP 4 /* of K, loaded at once */

typedef struct ck_shallow_args {
    ck_matrix a, b;
    ck_epilogue_args epilogue;
    int64_t n, k;
    uint32_t batch, m, runs; /* `runs` in each row */
    ck_magic32 per_row, per_batch;
    bool in_runs; /* B's rows are whole aligned runs */
    bool bare;    /* so are D's, in 16 bits, and the epilogue has nothing else to do */
} ck_shallow_args;

#endif
