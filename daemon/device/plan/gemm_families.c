/* The list of families, and the choice among their kernels: list, score, keep the best. */
#include "daemon/device/plan/gemm_families.h"

#include "daemon/device/plan/amd.h"
#include "daemon/device/plan/gemm_pipeline.h"
#include "daemon/device/plan/hopper.h"

#include <math.h>
#include <string.h>

const ck_gemm_family *const ck_gemm_families[] = {
    &ck_hopper_dense_family,    &ck_hopper_narrow_family,
    &ck_hopper_direct_family,   &ck_hopper_fp4_narrow_family,
    &ck_hopper_fp4_wide_family, &ck_amd_family,
    &ck_pipeline_family,        &ck_shallow_family,
    &ck_support_family,         NULL,
};

static bool is_on(const ck_gpu *gpu, const ck_kernel *kernel)
{
    return (kernel->targets & gpu->target) && kernel->info.instruction &&
           kernel->shared_bytes <= gpu->shared_bytes;
}

const char *ck_why_left_out(const ck_gpu *gpu, const ck_kernel *kernel)
{
    for (const ck_left_out *entry = gpu->left_out; entry; entry = entry->next)
        if (entry->kernel == &kernel->info)
            return entry->why;
    return NULL;
}

static bool serves(const ck_gpu *gpu, const ck_kernel *kernel)
{
    return is_on(gpu, kernel) && !ck_why_left_out(gpu, kernel);
}

static bool has_tf32(const ck_gpu *gpu)
{
    for (size_t i = 0; i < ck_pipeline_family.count; i++)
        if (ck_pipeline_family.kernels[i].info.tf32 && serves(gpu, &ck_pipeline_family.kernels[i]))
            return true;
    return false;
}

/* Where TF32 is allowed it is always used, so that the precision does not depend on the shape. */
bool ck_kernel_suits(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                     const ck_gemm_hints *hints)
{
    const ck_kernel_info *info = &kernel->info;
    const bool wants_tf32 = args->a.dtype == CK_F32 && hints->allow_tf32 && has_tf32(gpu);
    return info->a == args->a.dtype && info->b == args->b.dtype && serves(gpu, kernel) &&
           info->tf32 == wants_tf32 && ck_kernel_takes_rows(kernel, args);
}

ck_choice ck_choose_by_name(const ck_gpu *gpu, const char *name)
{
    for (const ck_gemm_family *const *family = ck_gemm_families; *family; family++)
        for (const ck_kernel *kernel = (*family)->kernels; kernel < (*family)->kernels + (*family)->count;
             kernel++)
            if (is_on(gpu, kernel) && strcmp(kernel->info.name, name) == 0)
                return (ck_choice){*family, kernel, 0};
    return (ck_choice){NULL, NULL, INFINITY};
}

ck_choice ck_choose_in_family(const ck_gpu *gpu, const ck_gemm_family *family, const ck_gemm_args *args,
                              const ck_gemm_hints *hints)
{
    ck_choice best = {NULL, NULL, INFINITY};
    for (const ck_kernel *kernel = family->kernels; kernel < family->kernels + family->count; kernel++) {
        const double seconds =
            ck_kernel_suits(gpu, kernel, args, hints) ? family->estimate(gpu, kernel, args, hints) : INFINITY;
        if (seconds < best.seconds)
            best = (ck_choice){family, kernel, seconds};
    }
    return best;
}

bool ck_family_reads(const ck_gemm_family *family, const ck_gemm_args *args, const ck_gemm_window *window)
{
    return !window || (family->reads_window && family->reads_window(args, window));
}

static const ck_gemm_family *order_of(const ck_gemm_family *family)
{
    return family && family->sums_like ? family->sums_like : family;
}

/* Among the families that sum like `order`, or among all if that is NULL. */
static ck_choice choose_among(const ck_gpu *gpu, const ck_gemm_family *order, const ck_gemm_args *args,
                              const ck_gemm_hints *hints)
{
    ck_choice best = {NULL, NULL, INFINITY};
    for (const ck_gemm_family *const *family = ck_gemm_families; *family; family++) {
        if ((order && order_of(*family) != order) || !ck_family_reads(*family, args, hints->window))
            continue;
        const ck_choice choice = ck_choose_in_family(gpu, *family, args, hints);
        if (choice.seconds < best.seconds)
            best = choice;
    }
    return best;
}

/* A family sums in one order for all that may merge, so the family may not depend on M, A or the epilogue. */
const ck_gemm_family *ck_merging_family(const ck_gpu *gpu, const ck_gemm_args *args,
                                        const ck_gemm_hints *hints)
{
    const ck_gemm_args typical = ck_typical_merge(args);
    ck_gemm_hints plain = *hints;
    plain.window = NULL;
    return order_of(choose_among(gpu, NULL, &typical, &plain).family);
}

ck_choice ck_choose(const ck_gpu *gpu, const ck_gemm_args *args, const ck_gemm_hints *hints)
{
    if (!ck_may_merge(args))
        return choose_among(gpu, NULL, args, hints);
    const ck_gemm_family *family = ck_merging_family(gpu, args, hints);
    return family ? choose_among(gpu, family, args, hints) : (ck_choice){NULL, NULL, INFINITY};
}
