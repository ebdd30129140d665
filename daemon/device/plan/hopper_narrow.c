/* Plans kernels/gpu/gemm/hopper/narrow.hip: the width of a tile, and how far ahead weights are fetched. */
#include "daemon/device/plan/hopper.h"

#include <math.h>

/* Small kernels fit beside a block, but no second block: two on one multiprocessor hold a product up. */
#define SHARED_BYTES (170 << 10)

/* Of weights, over all blocks: in the stages, and fetched into L2 before the earlier kernels end. */
#define STAGED_BYTES (12 << 20)
#define EARLY_BYTES (3 << 20)
#define LEAST_STAGES 4
#define MOST_STAGE_STEPS 4

/* Fitted to timings on an H200. A row is one of a box. */
#define START_SECONDS 2.3e-6
#define MEMORY_SHARE 0.93 /* of the nominal rate, in a chain of products */
#define STEP_CLOCKS 190.0
#define ROW_CLOCKS 3.4
#define JOB_CLOCKS 800.0
#define ROUTE_CLOCKS 2000.0 /* to look a routed tile up */

#define NARROW_KERNEL(type_name, type, m)                                                                    \
    {                                                                                                        \
        .symbol = "ck_hopper_narrow_" #m,                                                                    \
        .targets = CK_SM90A,                                                                                 \
        .shared_bytes = SHARED_BYTES,                                                                        \
        .overlaps = true,                                                                                    \
        .info = {.name = "wgmma_" type_name "_" #m "x64_narrow",                                             \
                 .instruction = "wgmma",                                                                     \
                 .a = (type),                                                                                \
                 .b = (type),                                                                                \
                 .c = CK_F32,                                                                                \
                 .threads = CK_HOPPER_NARROW_THREADS,                                                        \
                 .max_m = (m),                                                                               \
                 .block_tile = {m, CK_HOPPER_NARROW_COLUMNS, 64},                                            \
                 .waves = {1, 4, 1},                                                                         \
                 .wave_tile = {m, 16, 16}},                                                                  \
    },

static const ck_kernel kernels[] = {
#define CK_HOPPER_NARROW(m) NARROW_KERNEL("bf16", CK_BF16, m) NARROW_KERNEL("f16", CK_F16, m)
#include "kernels/gpu/gemm/hopper/instances.def"
};

typedef struct narrow_plan {
    int tile_n;
    ck_hopper_work work;
    double seconds;
} narrow_plan;

static int rows_of_a(const ck_gemm_args *args, int tile_m)
{
    return (int)ck_min(ck_hopper_tensor_of_a(args, tile_m).outer, tile_m);
}

static narrow_plan plan_with(const ck_gpu *gpu, const ck_gemm_args *args, int tile_m, int tile_n)
{
    ck_hopper_work work = {.tile_rows = tile_m,
                           .columns = ck_ceil_div(args->n, tile_n),
                           .steps = ck_ceil_div(args->k, 64),
                           .clusters = gpu->units,
                           .cluster = 1};
    ck_hopper_count_rows(&work, args);
    const double rounds = ceil((double)work.batch * work.rows * work.columns / gpu->units);
    const double step = fmax(STEP_CLOCKS, (rows_of_a(args, tile_m) + tile_n) * ROW_CLOCKS);
    const double busy =
        rounds * (work.steps * step + JOB_CLOCKS + (args->routes.tiles ? ROUTE_CLOCKS : 0)) / gpu->clock_hz;
    const double memory =
        (ck_hopper_a_bytes(args) + ck_hopper_b_bytes(args)) / (MEMORY_SHARE * gpu->bytes_per_second);
    return (narrow_plan){tile_n, work, START_SECONDS + ck_hopper_slower_of(busy, memory)};
}

static narrow_plan plan_of(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args)
{
    narrow_plan best = {.seconds = INFINITY};
    for (int tile_n = CK_HOPPER_NARROW_COLUMNS; tile_n > 0; tile_n -= 8) {
        const narrow_plan plan = plan_with(gpu, args, kernel->info.block_tile[0], tile_n);
        if (plan.seconds < best.seconds)
            best = plan;
    }
    return best;
}

static double estimate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    (void)hints;
    const double repacking = ck_hopper_repack_seconds(gpu, args);
    return isinf(repacking) ? INFINITY : repacking + plan_of(gpu, kernel, args).seconds;
}

static void lay_out_stages(ck_hopper_narrow_args *launch, int a_rows)
{
    const int64_t step_bytes = (int64_t)launch->schedule.clusters * launch->tile_n * CK_HOPPER_ROW_BYTES;
    const int room = SHARED_BYTES - CK_HOPPER_BARRIER_BYTES - CK_HOPPER_NARROW_REST_BYTES;
    launch->step_bytes = (launch->tile_n + (int)ck_round_up(a_rows, 8)) * CK_HOPPER_ROW_BYTES;
    const int steps = ck_min(room / launch->step_bytes, ck_max(STAGED_BYTES / step_bytes, LEAST_STAGES));
    launch->stage_steps = ck_min(steps / LEAST_STAGES, MOST_STAGE_STEPS);
    launch->stages = ck_min(ck_max(steps / launch->stage_steps, 2), CK_HOPPER_MOST_STAGES);
    launch->b.early_steps = launch->schedule.routes ? 0 : EARLY_BYTES / step_bytes;
}

static void launch(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *given,
                   const ck_gemm_hints *hints)
{
    const int tile_m = kernel->info.block_tile[0];
    const narrow_plan plan = plan_of(launcher->gpu, kernel, given);
    const int64_t parts = ck_max(ck_hopper_fixed_splits(launcher->gpu, given, hints), 1);
    const ck_gemm_args args = ck_hopper_along_k(launcher, given);
    ck_hopper_narrow_args launch = {
        .b = {.once = ck_hopper_rows_per_matrix(&args) <= tile_m},
        .output = ck_hopper_output_of(&args, ck_hopper_store_of_runs(&args)),
        .schedule = ck_hopper_schedule_of(launcher, &args, &plan.work, (ck_hopper_cut){.splits = 1}, 1),
        .parts = ck_hopper_shares_of(plan.work.steps, ck_min(parts, plan.work.steps)),
        .type = args.a.dtype,
        .tile_n = plan.tile_n,
    };
    lay_out_stages(&launch, rows_of_a(&args, tile_m));
    ck_hopper_map_operand(launcher, &launch.a, ck_hopper_tensor_of_a(&args, tile_m), tile_m);
    ck_hopper_map_operand(launcher, &launch.b, ck_hopper_tensor_of_b(&args, false), plan.tile_n);
    launcher->launch(launcher, kernel, launch.schedule.clusters, &launch, sizeof launch);
}

const ck_gemm_family ck_hopper_narrow_family = {kernels, CK_COUNT(kernels), estimate, launch,
                                                .sums_like = &ck_hopper_dense_family};
