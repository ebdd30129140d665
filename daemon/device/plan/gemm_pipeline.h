/* The family of the portable block GEMM pipeline, which can also take any group. */
#ifndef CK_DEVICE_PLAN_GEMM_PIPELINE_H
#define CK_DEVICE_PLAN_GEMM_PIPELINE_H

#include "daemon/device/plan/gemm.h"
#include "kernels/tile/pipeline_args.h"

extern const ck_gemm_family ck_pipeline_family;

/* For FP4 weights: one launch, which does nothing if the word at `flag` on the device is 0. */
void ck_pipeline_launch_if(ck_launcher *launcher, const ck_gemm_args *args, const uint32_t *flag);

/* For members of one pair of types. A kernel that is pinned must be this family's. */
ck_choice ck_pipeline_choose_for_group(const ck_gpu *gpu, const ck_kernel *pinned,
                                       const ck_gemm_args *members, size_t count, const ck_gemm_hints *hints);
/* One launch, with no split. */
void ck_pipeline_launch_group(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *members,
                              size_t count);

#endif
