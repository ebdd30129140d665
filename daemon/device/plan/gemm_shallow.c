/* Plans kernels/gpu/gemm/shallow.hip. It sums in the order of K, which it never splits. */
#include "daemon/device/plan/gemm.h"
#include "kernels/tile/shallow_args.h"

#include <math.h>

/* Clocks of a multiprocessor for one warp. */
#define WARP_CLOCKS 50.0
#define ROW_CLOCKS 8.0            /* for a row of B */
#define GATHERED_ROW_CLOCKS 128.0 /* if that is read by elements */
#define MISSED_ROW_CLOCKS 1024.0  /* more, if each of those lies in a cache line of its own */
#define LOAD_CLOCKS 900.0         /* from a step's requests to their data */
#define LONE_RUN_CLOCKS 4000.0    /* of a thread, to write a run by elements */
#define START_SECONDS 2e-6

#define SHALLOW_KERNEL(type_name, type)                                                                      \
    {                                                                                                        \
        .symbol = "ck_shallow", .targets = CK_SM90A, .overlaps = true, .info = {                             \
            .name = "shallow_" type_name,                                                                    \
            .instruction = "fma_f32",                                                                        \
            .a = (type),                                                                                     \
            .b = (type),                                                                                     \
            .c = CK_F32,                                                                                     \
            .threads = CK_SHALLOW_THREADS,                                                                   \
            .block_tile = {1, CK_SHALLOW_THREADS * CK_SHALLOW_RUN, CK_SHALLOW_STEP},                         \
            .waves = {1, CK_SHALLOW_THREADS / 32, 1},                                                        \
            .wave_tile = {1, 32 * CK_SHALLOW_RUN, CK_SHALLOW_STEP}                                           \
        }                                                                                                    \
    }

static const ck_kernel kernels[] = {
    SHALLOW_KERNEL("bf16", CK_BF16),
    SHALLOW_KERNEL("f16", CK_F16),
    SHALLOW_KERNEL("f32", CK_F32),
};

static bool is_in_runs(const ck_gemm_args *args)
{
    return args->n % CK_SHALLOW_RUN == 0 && ck_rows_are_aligned(&args->b, 16);
}

static bool is_bare(const ck_gemm_args *args)
{
    const ck_epilogue_args *e = &args->epilogue;
    return is_in_runs(args) && ck_dtype_bits(e->d.dtype) == 16 && ck_rows_are_aligned(&e->d, 16) &&
           ck_epilogue_is_plain(e) && e->alpha == 1 && !e->tensor_b.values;
}

static int64_t threads_of(const ck_gemm_args *args)
{
    return args->batch * args->m * ck_ceil_div(args->n, CK_SHALLOW_RUN);
}

static double warps_of_unit(const ck_gpu *gpu, const ck_gemm_args *args)
{
    return ceil((double)threads_of(args) / 32 / gpu->units);
}

/* The estimate is for a B that stays in L1, as a shallow one does. A request may pin this kernel for any. */
static void price_gathering(ck_launcher *launcher, const ck_gemm_args *args)
{
    const double apart = fabs((double)ck_dtype_bytes(args->b.dtype, 1) * (double)args->b.col_stride);
    launcher->seconds += warps_of_unit(launcher->gpu, args) * (double)args->k * MISSED_ROW_CLOCKS *
                         fmin(apart / CK_LINE_BYTES, 1) / launcher->gpu->clock_hz;
    ck_price_items(launcher, (double)threads_of(args), 1, LONE_RUN_CLOCKS);
}

static double estimate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    (void)kernel;
    (void)hints;
    if (args->routes.tiles || ck_gemm_is_fused(args) || threads_of(args) > INT32_MAX)
        return INFINITY;
    const double busy =
        warps_of_unit(gpu, args) *
        (WARP_CLOCKS + (double)args->k * (is_in_runs(args) ? ROW_CLOCKS : GATHERED_ROW_CLOCKS));
    const double waiting = (double)ck_ceil_div(args->k, CK_SHALLOW_STEP) * LOAD_CLOCKS;
    const double bytes = ck_matrix_bytes(&args->a, args->batch, args->m, args->k) +
                         ck_matrix_bytes(&args->b, args->batch, args->k, args->n) +
                         ck_matrix_bytes(&args->epilogue.d, args->batch, args->m, args->n);
    return START_SECONDS + waiting / gpu->clock_hz +
           fmax(busy / gpu->clock_hz, bytes / (CK_MEMORY_SHARE * gpu->bytes_per_second));
}

static void launch(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *args,
                   const ck_gemm_hints *hints)
{
    (void)hints;
    const uint32_t runs = ck_ceil_div(args->n, CK_SHALLOW_RUN);
    const ck_shallow_args call = {.a = args->a,
                                  .b = args->b,
                                  .epilogue = args->epilogue,
                                  .n = args->n,
                                  .k = args->k,
                                  .batch = args->batch,
                                  .m = args->m,
                                  .runs = runs,
                                  .per_row = ck_magic32_make(runs),
                                  .per_batch = ck_magic32_make(args->m),
                                  .in_runs = is_in_runs(args),
                                  .bare = is_bare(args)};
    launcher->launch(launcher, kernel, ck_ceil_div(threads_of(args), CK_SHALLOW_THREADS), &call, sizeof call);
    if (!call.in_runs)
        price_gathering(launcher, args);
}

const ck_gemm_family ck_shallow_family = {kernels, CK_COUNT(kernels), estimate, .launch = launch};
