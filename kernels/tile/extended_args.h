/* The arguments of the kernels that run before and after a routed or gated product. */
#ifndef CK_TILE_EXTENDED_ARGS_H
#define CK_TILE_EXTENDED_ARGS_H

#include "kernels/tile/gemm_args.h"
#include "kernels/tile/magic.h"

#define CK_ROUTE_THREADS 256
#define CK_ROUTE_MOST_ROWS 65536 /* every block reads all the ids */
#define CK_ROUTE_SHARED_BYTES (4 * (2 * (CK_MAX_EXPERTS + 4) + 4 * CK_ROUTE_THREADS))

/* The offset in D of a row whose id is bad. */
#define CK_NO_ROW INT64_MIN

/* Rows are counted through all batches, of `m` each. */
typedef struct ck_row_count {
    uint32_t rows, m;
    ck_magic32 per_batch;
} ck_row_count;

CK_INLINE int64_t ck_row_offset(const ck_matrix *matrix, const ck_row_count *count, uint32_t row)
{
    const uint32_t batch = ck_magic32_divide(count->per_batch, row);
    return batch * matrix->batch_stride + (row - batch * count->m) * matrix->row_stride;
}

/*
 * Sorts the rows of A by expert, keeping their order within each, and cuts each expert's rows into tiles.
 * Rows with a bad id come last, have no tile, and are zeroed in D.
 */
typedef struct ck_route_args {
    ck_matrix ids, a, d;
    ck_row_count count;
    int64_t n, k;
    uint32_t experts, block_rows; /* a block moves up to CK_ROUTE_THREADS rows */
    uint32_t tile_rows, tile_count;
    bool in_chunks; /* the rows of A are whole aligned chunks of 16 bytes */
    ck_matrix sorted;
    ck_routed_tile *tiles;
    int64_t *row_offsets;
    uint64_t *bad_indices; /* may be NULL */
} ck_route_args;

/* From sums in scratch to D, by way of the activation and any gate. */
typedef struct ck_finish_args {
    const void *sums, *ups;     /* [rows, pitch] of f32 or f64; `ups` is NULL without a gate */
    const int64_t *row_offsets; /* NULL: the rows are in D's own order */
    ck_row_count count;
    int64_t n, pitch;   /* the pitch is a multiple of CK_REDUCE_RUN */
    ck_magic64 per_row; /* divides by a row's runs */
    ck_matrix d;
    ck_activation activation;
    ck_gate gate;
} ck_finish_args;

#define CK_FINISH_THREADS 256

#endif
