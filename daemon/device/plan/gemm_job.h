/*
 * A product on its way from views to the strides that kernels take.
 *
 *   direct  an operand that a kernel reads or writes where it lies
 *   staged  one that passes through scratch: for its type, its chain, or batch dimensions that no one stride
 *           describes. It has the same shape there.
 */
#ifndef CK_DEVICE_PLAN_GEMM_JOB_H
#define CK_DEVICE_PLAN_GEMM_JOB_H

#include "daemon/device/plan/gemm_pipeline.h"

typedef enum ck_role {
    CK_ROLE_A,
    CK_ROLE_B,
    CK_ROLE_D,
    CK_ROLE_C,
    CK_ROLE_BIAS,
    CK_ROLE_SCALE_A,
    CK_ROLE_SCALE_B,
    CK_ROLE_TENSOR_A, /* FP4 tensor scales, where each matrix has just one */
    CK_ROLE_TENSOR_B,
    CK_ROLES,
} ck_role;

typedef struct ck_gemm_job {
    ck_view views[CK_ROLES];
    ck_dtype types[CK_ROLES]; /* in which the kernel takes each; at first, the views' own */
    double alpha, beta;
    ck_activation activation;
    bool routed;    /* its batches are experts, as in ck_routes */
    bool in_strips; /* whether to take CK_MERGE_ROWS rows at a time, for a kernel that takes no more */
    /* Once an MXFP4 B is staged as f16: the B that was, and a device flag that says if a value did not fit.
     */
    ck_view packed_b;
    uint32_t *inexact;
} ck_gemm_job;

typedef struct ck_gemm_shape {
    int64_t batch, m, n, k;
} ck_gemm_shape;

void ck_job_init(ck_gemm_job *job, const ck_gemm *gemm, const ck_product *product);
ck_gemm_shape ck_job_shape(const ck_gemm_job *job);

/* Keeps a range of one of D's dimensions. */
void ck_job_narrow(ck_gemm_job *job, int dim, int64_t begin, int64_t length);
/* Makes it the product of B and A, both transposed, into the transposed D; false if it has a chain. */
bool ck_job_transpose(ck_gemm_job *job);

/* Whether one stride, or no stride at all, steps through the batches of an affine view. */
bool ck_view_has_batch_stride(const ck_view *view);
bool ck_view_is_shared_by_batches(const ck_view *view);
/* Of a view that has a batch stride. */
ck_matrix ck_view_matrix(const ck_view *view);
/* Whether A or B is FP4 with more than one tensor scale in a matrix. */
bool ck_job_has_inner_scales(const ck_gemm_job *job, ck_role role);
/* Whether a kernel for the operand's own type could take it as it lies. */
bool ck_job_is_readable(const ck_gemm_job *job, ck_role role);
bool ck_job_is_direct(const ck_gemm_job *job, ck_role role);
/* Whether an MXFP4 B can be staged with a check that it fits f16. */
bool ck_job_can_check_b(const ck_gemm_job *job);
/* Whether it is staged with that check. */
bool ck_job_is_checked(const ck_gemm_job *job, ck_role role);
/* Whether A or B is direct, but laid out so that a kernel may want a copy. */
bool ck_job_is_awkward(const ck_gpu *gpu, const ck_gemm_job *job, ck_role role, bool allow_tf32);
/* Whether A can be read through a window, which is then filled in. */
bool ck_job_find_window(const ck_gemm_job *job, ck_gemm_window *window);

int64_t ck_job_staged_bytes(const ck_gemm_job *job, ck_role role);
/* Moves an operand to scratch; an input with its contents. */
void ck_job_stage(ck_launcher *launcher, ck_gemm_job *job, ck_role role);

/* Every operand is direct, or A has a window, or K is 0. Batches that share B become rows where they can. */
ck_gemm_args ck_job_args(const ck_gemm_job *job);

#endif
