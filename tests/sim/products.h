/*
 * Products put straight to the HIP back end. Inputs are small multiples of powers of two, so every order of
 * summing gives the same result and all of D's memory, gaps included, can be compared exactly.
 */
#ifndef CK_SIM_PRODUCTS_H
#define CK_SIM_PRODUCTS_H

#include "daemon/device/backend.h"

#define ROOMY_SCRATCH (INT64_C(64) << 20)

/* A case's fixture. Closing frees all that the other functions made. */
void products_open(void);
void products_close(void);
extern ck_backend *products_backend;

/* Views of host memory, which is filled. NULL strides are row-major, in whole blocks. */
ck_view make_view(ck_dtype type, int rank, const int64_t *lengths, const int64_t *strides, int64_t offset);

typedef enum layout {
    ROW_MAJOR, /* these two have aligned rows or columns */
    COLUMN_MAJOR,
    UNALIGNED, /* row-major with an odd pitch; for FP4, with the least alignment that keeps blocks whole */
    SCATTERED, /* column-major backwards, with gaps */
    LAYOUTS,
} layout;

ck_view make_matrix(ck_dtype type, int64_t rows, int64_t cols, layout how);
/* Stored [N, K] in that layout, and seen as [K, N]. */
ck_view make_weights(ck_dtype type, int64_t n, int64_t k, layout how);

void apply(ck_view *view, ck_transform_spec transform);
/* Replaces its elements by values whose sums round. */
void make_inexact(const ck_view *view);

/* The views are the host's. D is copied back. */
ck_status run_gemm(const ck_gemm *gemm, int64_t scratch_limit, ck_plan *plan, ck_error *error);
/* Runs it, and fails the test unless it is right. */
ck_plan check_gemm(const ck_gemm *gemm, int64_t scratch_limit);

#endif
