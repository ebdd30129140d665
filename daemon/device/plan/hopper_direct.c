/* Plans kernels/gpu/gemm/hopper/direct.hip. It sums in its own order, whatever split is asked for. */
#include "daemon/device/plan/hopper.h"

#include <math.h>

enum {
    WARPS = CK_HOPPER_DIRECT_THREADS / 32
};
#define RESIDENT_BLOCKS 2

/* Fitted to timings on an H200. */
#define START_SECONDS 1.28e-6
#define LOAD_CLOCKS 704.0 /* from a warp's requests to their data */
#define BLOCK_CLOCKS 2070.0
#define ROW_CLOCKS 1.81 /* for a step of one row */
#define MEMORY_SHARE 0.466
#define BEARABLE_SECONDS 5.5e-6 /* about what the dense kernels take on small weights */

#define DIRECT_KERNEL(type_name, type, n)                                                                    \
    {                                                                                                        \
        .symbol = "ck_hopper_direct_" type_name "_" #n,                                                      \
        .targets = CK_SM90A,                                                                                 \
        .shared_bytes = WARPS * CK_HOPPER_DIRECT_ROWS * (n) * (int)sizeof(float),                            \
        .overlaps = true,                                                                                    \
        .info = {.name = "direct_" type_name "_16x" #n,                                                      \
                 .instruction = "mma_m16n8k16_" type_name,                                                   \
                 .a = (type),                                                                                \
                 .b = (type),                                                                                \
                 .c = CK_F32,                                                                                \
                 .threads = CK_HOPPER_DIRECT_THREADS,                                                        \
                 .max_m = CK_MERGE_ROWS,                                                                     \
                 .block_tile = {CK_HOPPER_DIRECT_ROWS, n, WARPS * CK_HOPPER_DIRECT_STEP},                    \
                 .waves = {1, 1, WARPS},                                                                     \
                 .wave_tile = {16, 8, 16}},                                                                  \
    },

static const ck_kernel kernels[] = {
#define CK_HOPPER_DIRECT(n, together) DIRECT_KERNEL("bf16", CK_BF16, n) DIRECT_KERNEL("f16", CK_F16, n)
#include "kernels/gpu/gemm/hopper/instances.def"
};

static const int steps_together[] = {
#define CK_HOPPER_DIRECT(n, together) together, together,
#include "kernels/gpu/gemm/hopper/instances.def"
};

static int64_t row_tiles(const ck_gemm_args *args)
{
    return args->routes.tiles ? ck_most_routed_tiles(args, CK_HOPPER_DIRECT_ROWS)
                              : ck_ceil_div(args->m, CK_HOPPER_DIRECT_ROWS);
}

static int64_t blocks_of(const ck_kernel *kernel, const ck_gemm_args *args)
{
    return (args->routes.tiles ? 1 : args->batch) * row_tiles(args) *
           ck_ceil_div(args->n, kernel->info.block_tile[1]);
}

static double seconds_of(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args)
{
    const double blocks = (double)ck_ceil_div(blocks_of(kernel, args), gpu->units);
    const double steps = (double)ck_ceil_div(args->k, CK_HOPPER_DIRECT_STEP);
    const double rows =
        fmin(ck_hopper_rows_per_matrix(args), CK_HOPPER_DIRECT_ROWS) + kernel->info.block_tile[1];
    const double waiting =
        ceil(blocks / RESIDENT_BLOCKS) *
        (BLOCK_CLOCKS + ceil(steps / WARPS / steps_together[kernel - kernels]) * LOAD_CLOCKS);
    const double memory =
        (ck_hopper_a_bytes(args) + ck_hopper_b_bytes(args)) / (MEMORY_SHARE * gpu->bytes_per_second);
    return START_SECONDS +
           ck_hopper_slower_of((waiting + blocks * steps * rows * ROW_CLOCKS) / gpu->clock_hz, memory);
}

static double estimate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    (void)hints;
    const double repacking = ck_hopper_repack_seconds(gpu, args);
    if (isinf(repacking) || blocks_of(kernel, args) > UINT32_MAX / CK_HOPPER_DIRECT_THREADS)
        return INFINITY;
    /* Weights that get this order keep it for all rows that may merge, so the loss on the most of them
     * counts. */
    ck_gemm_args most = *args;
    most.m = CK_MERGE_ROWS;
    double slowest = INFINITY;
    for (const ck_kernel *other = kernels; other < kernels + CK_COUNT(kernels); other++)
        slowest = fmin(slowest, seconds_of(gpu, other, &most));
    return repacking + seconds_of(gpu, kernel, args) +
           (ck_may_merge(args) ? fmax(slowest - BEARABLE_SECONDS, 0) : 0);
}

static void launch(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *given,
                   const ck_gemm_hints *hints)
{
    (void)hints;
    const ck_gemm_args args = ck_hopper_along_k(launcher, given);
    const uint32_t rows = row_tiles(&args), columns = ck_ceil_div(args.n, kernel->info.block_tile[1]);
    const ck_hopper_direct_args launch = {
        .a = args.a,
        .b = ck_hopper_columns_of(ck_hopper_tensor_of_b(&args, false)),
        .m = args.m,
        .k = args.k,
        .rows = rows,
        .columns = columns,
        .per_line = ck_magic32_make(columns),
        .per_batch = ck_magic32_make(rows),
        .routes = args.routes.tiles,
        .output = ck_hopper_output_of(&args, ck_hopper_store_of_runs(&args)),
    };
    launcher->launch(launcher, kernel, blocks_of(kernel, &args), &launch, sizeof launch);
}

const ck_gemm_family ck_hopper_direct_family = {kernels, CK_COUNT(kernels), estimate, .launch = launch};
