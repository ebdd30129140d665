/* Choosing a GEMM kernel for a product whose operands have the kernel's own types. */
#ifndef CK_DEVICE_PLAN_GEMM_FAMILIES_H
#define CK_DEVICE_PLAN_GEMM_FAMILIES_H

#include "daemon/device/plan/gemm.h"

ck_choice ck_choose(const ck_gpu *gpu, const ck_gemm_args *args, const ck_gemm_hints *hints);
ck_choice ck_choose_in_family(const ck_gpu *gpu, const ck_gemm_family *family, const ck_gemm_args *args,
                              const ck_gemm_hints *hints);
ck_choice ck_choose_by_name(const ck_gpu *gpu, const char *name);

/* NULL if it may serve. */
const char *ck_why_left_out(const ck_gpu *gpu, const ck_kernel *kernel);

/* True also where there is no window. */
bool ck_family_reads(const ck_gemm_family *family, const ck_gemm_args *args, const ck_gemm_window *window);
/* The one in whose order all products with this B are summed, if they have so few rows that they may merge.
 */
const ck_gemm_family *ck_merging_family(const ck_gpu *gpu, const ck_gemm_args *args,
                                        const ck_gemm_hints *hints);

/* Whether the device has the kernel, and the planner may pick it for these types and this M. */
bool ck_kernel_suits(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                     const ck_gemm_hints *hints);

#endif
