#include "daemon/device/plan/gemm_types.h"

#include <math.h>

typedef struct type_pair {
    ck_dtype a, b;
} type_pair;

/* As they are; B alone still packed; B checked into f16; and both dense. */
#define MOST_ROUTES 4

bool ck_fits_tf32(ck_dtype a, ck_dtype b)
{
    const bool narrow = ck_dtype_bits(a) <= 16 && ck_dtype_bits(b) <= 16;
    return narrow && !ck_has_tensor_scales(a) && !ck_has_tensor_scales(b);
}

/* The narrowest dense type that holds an operand, or CK_NONE where f16 and bf16 both do. */
static ck_dtype least_holder(const ck_gpu *gpu, const ck_gemm_job *job, ck_role role)
{
    const ck_dtype type = job->views[role].dtype;
    if (type == CK_MXFP4) /* its least scales give subnormals, which gfx90a's 16-bit instructions flush */
        return gpu->target == CK_GFX90A ? CK_F32 : CK_BF16;
    if (ck_job_has_inner_scales(job, role))
        return CK_F32;
    return ck_dtype_bits(type) > 8 || type == CK_I8 ? type : CK_NONE;
}

static ck_dtype common_type(ck_dtype a, ck_dtype b)
{
    if (!a || !b)
        return a ? a : b ? b : CK_BF16;
    return a == b ? a : a == CK_F64 || b == CK_F64 ? CK_F64 : CK_F32;
}

static bool stays_packed(const ck_gemm_job *job, ck_role role)
{
    return ck_is_fp4(job->views[role].dtype) && (ck_job_shape(job).k == 0 || ck_job_is_readable(job, role));
}

/*
 * Real MXFP4 weights fit f16. If the decoder finds some that do not, the kernel for packed weights does the
 * product again, so D may not be C, and that kernel may not have been left out.
 */
static bool may_try_f16(const ck_gpu *gpu, const ck_gemm_job *job)
{
    return job->views[CK_ROLE_A].dtype == CK_F16 && job->views[CK_ROLE_B].dtype == CK_MXFP4 && !job->routed &&
           !job->views[CK_ROLE_C].dtype && job->views[CK_ROLE_A].desc.affine && gpu->target != CK_GFX90A &&
           !gpu->left_out && ck_job_can_check_b(job);
}

/* Those that widen least come first. */
static int list_routes(const ck_gpu *gpu, const ck_gemm_job *job, type_pair *routes)
{
    const ck_dtype a = job->views[CK_ROLE_A].dtype, b = job->views[CK_ROLE_B].dtype;
    const ck_dtype least_a = least_holder(gpu, job, CK_ROLE_A);
    const ck_dtype dense = common_type(least_a, least_holder(gpu, job, CK_ROLE_B));
    int count = 0;
    if (a == b && a != dense &&
        (!ck_is_fp4(a) || (stays_packed(job, CK_ROLE_A) && stays_packed(job, CK_ROLE_B))))
        routes[count++] = (type_pair){a, b};
    /* Not for an MXFP4 A: its largest values would overflow a sum whose small scale is yet to come. */
    if (stays_packed(job, CK_ROLE_B) && (!least_a || ck_dtype_bits(a) == 16))
        routes[count++] = (type_pair){least_a ? a : CK_BF16, b};
    if (may_try_f16(gpu, job))
        routes[count++] = (type_pair){CK_F16, CK_F16};
    routes[count++] = (type_pair){dense, dense};
    return count;
}

static void take_route(ck_gemm_job *job, type_pair route)
{
    job->types[CK_ROLE_A] = route.a;
    job->types[CK_ROLE_B] = route.b;
}

static ck_gemm_args typical_product(const ck_gemm_job *job)
{
    ck_gemm_shape shape = ck_job_shape(job);
    if (ck_view_is_shared_by_batches(&job->views[CK_ROLE_B])) {
        shape.m *= shape.batch;
        shape.batch = 1;
    }
    return ck_typical_product(job->types[CK_ROLE_A], job->types[CK_ROLE_B], shape.batch, shape.m, shape.n,
                              shape.k ? shape.k : CK_SPLIT_GRAIN);
}

static double staging_seconds(const ck_gpu *gpu, const ck_gemm_job *job, ck_role role)
{
    if (job->types[role] == job->views[role].dtype)
        return 0;
    const double share_read = (double)ck_dtype_bits(job->views[role].dtype) / ck_dtype_bits(job->types[role]);
    return ck_repack_seconds(gpu, (int64_t)((double)ck_job_staged_bytes(job, role) * (1 + share_read) / 2));
}

/* Reading packed weights a few times over can beat decoding them once. */
static double seconds_in_strips(const ck_gpu *gpu, const ck_gemm_job *job, ck_gemm_args args,
                                const ck_gemm_hints *hints)
{
    const int64_t strips = ck_ceil_div(args.m, CK_MERGE_ROWS);
    if (strips == 1 || !ck_is_fp4(args.b.dtype) || args.m != ck_job_shape(job).m)
        return INFINITY;
    args.m = CK_MERGE_ROWS;
    return (double)strips * ck_choose(gpu, &args, hints).seconds;
}

/* Where the pipeline's kernels for a 16-bit type have all been left out, those for f32 take their place. */
static void widen_if_left_out(const ck_gpu *gpu, ck_gemm_job *job, const ck_gemm_hints *hints)
{
    const ck_gemm_args args = typical_product(job);
    if (ck_dtype_bits(args.b.dtype) == 16 &&
        !ck_choose_in_family(gpu, &ck_pipeline_family, &args, hints).kernel)
        take_route(job, (type_pair){CK_F32, CK_F32});
}

void ck_choose_types(const ck_gpu *gpu, ck_gemm_job *job, const ck_gemm_family *family,
                     const ck_gemm_hints *hints)
{
    type_pair routes[MOST_ROUTES];
    const int count = list_routes(gpu, job, routes);
    int best = count - 1;
    double least = INFINITY;
    for (int i = 0; i < count && count > 1; i++) {
        take_route(job, routes[i]);
        const ck_gemm_args args = typical_product(job);
        const ck_choice choice =
            family ? ck_choose_in_family(gpu, family, &args, hints) : ck_choose(gpu, &args, hints);
        const double in_strips = family ? INFINITY : seconds_in_strips(gpu, job, args, hints);
        const double seconds = fmin(choice.seconds, in_strips) + staging_seconds(gpu, job, CK_ROLE_A) +
                               staging_seconds(gpu, job, CK_ROLE_B);
        if (seconds < least) {
            job->in_strips = in_strips < choice.seconds;
            best = i;
            least = seconds;
        }
        /* Products that merge, or share a launch, must all go one way: the first that is open. */
        if (choice.kernel && (family || args.m <= CK_MERGE_ROWS))
            break;
        /* Hopper's kernels for FP4 weights keep up with the dense ones at every M. */
        if (choice.kernel && ck_is_fp4(args.b.dtype) && gpu->target == CK_SM90A)
            break;
    }
    take_route(job, routes[best]);
    if (gpu->left_out)
        widen_if_left_out(gpu, job, hints);
}

bool ck_match_types(ck_launcher *launcher, ck_gemm_job *job, const ck_kernel *pinned,
                    const ck_gemm_hints *hints)
{
    const ck_kernel_info *info = &pinned->info;
    const ck_dtype a = job->views[CK_ROLE_A].dtype, b = job->views[CK_ROLE_B].dtype;
    type_pair routes[MOST_ROUTES];
    int route = list_routes(launcher->gpu, job, routes) - 1;
    while (route >= 0 && (routes[route].a != info->a || routes[route].b != info->b))
        route--;

    if (route < 0 && info->a == a && info->b == b)
        ck_error_set(&launcher->error, CK_INVALID_ARGUMENT,
                     "kernel %s needs FP4 operands whose blocks run along K and start each row", info->name);
    else if (route < 0)
        ck_error_set(&launcher->error, CK_INVALID_ARGUMENT, "kernel %s multiplies %s by %s, not %s by %s",
                     info->name, ck_dtype_name(info->a), ck_dtype_name(info->b), ck_dtype_name(a),
                     ck_dtype_name(b));
    else if (info->tf32 && !hints->allow_tf32)
        ck_error_set(&launcher->error, CK_INVALID_ARGUMENT,
                     "kernel %s rounds to TF32, which the request does not allow", info->name);
    else
        take_route(job, routes[route]);
    return launcher->error.status == CK_OK;
}
