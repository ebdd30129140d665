/* Plans kernels/gpu/gemm/hopper/dense.hpp: the operands' layouts, clusters, stages and the cost. */
#include "daemon/device/plan/gemm_families.h"
#include "daemon/device/plan/hopper.h"

#include <math.h>
#include <stdlib.h>

/* Clocks at the highest rate, fitted to timings on an H100 and an H200. A row is one of a box. */
#define ELEMENT_CLOCKS 0.0336   /* of a tile, for a step on the tensor cores */
#define POWER_CLOCKS 0.281      /* that a row costs in power, and so in clock rate */
#define LONE_CLOCKS 57.1        /* that a step waits where one warpgroup has the tensor cores to itself */
#define ROW_CLOCKS 2.02         /* for a row to arrive */
#define MULTICAST_CLOCKS 0.332  /* more for a row that arrives in both blocks */
#define CROWDED_ROW_CLOCKS 2.13 /* for one cache line to leave L2, when all multiprocessors ask */
#define STRADDLE_CLOCKS 0.278   /* more, each time that the rows' alignment halves */
#define REREAD_CLOCKS 2.03e-4   /* of the whole device, for a byte that many clusters ask for */
#define PAIR_MEMORY_LOSS 0.0452 /* since each block of a pair also waits for the other's loads */
#define PAIR_START_CLOCKS 300.0
#define SWAPPED_CLOCKS 891.0 /* more for a tile to leave, since its warps must meet */
#define PART_CLOCKS 0.151    /* to store an element of split-K */
#define SWAPPED_PART_CLOCKS 0.439
#define SPARE_ROW_SHARE 0.389 /* of a row that a routed tile lacks, since the tallest tiles set the pace */

#define TABLE_SECONDS 5e-6   /* for a group's table to reach the device */
#define MEMBER_CLOCKS 1500.0 /* for a block to read a member's entry */

/* The jobs in flight read least when they cover a square, of about this many rows. */
#define BAND_ROWS 2048

/*
 * Few rows stream B from memory, which serves all that is asked for at once: more in flight would only delay
 * the first data. A block with a long way to go fetches its first bytes before the stream's last kernel has
 * ended.
 */
#define STREAMED_BYTES (7 << 20)
#define LEAST_STREAMED_STAGES 8
#define EARLY_BYTES (32 << 10)
#define LEAST_BYTES_FOR_EARLY (400 << 10)

/* Weights count as read once if only a few experts need a second tile. */
#define MOST_TILES_FOR_ONCE 1.1

/* With so short a K, room for D to leave is worth more than stages. */
#define MOST_STEPS_FOR_TWO_BANKS 10

#define STEP_K(type) ((type) == CK_F32 ? 32 : (type) == CK_F16 || (type) == CK_BF16 ? 64 : 128)
#define IS_SWAPPED(form) (CK_HOPPER_##form == CK_HOPPER_SWAPPED)
#define NAME_OF_CLUSTER_1 ""
#define NAME_OF_CLUSTER_2 "_pair"
#define NAME_OF_PLAIN ""
#define NAME_OF_PINGPONG "_pingpong"
#define NAME_OF_GROUPED "_grouped"
#define NAME_OF_SWAPPED "_swapped"
#define DENSE_KERNEL(kind, type_name, type, m, n, cluster, form)                                             \
    {                                                                                                        \
        .symbol = "ck_hopper_" kind "_" #m "x" #n "x" #cluster "_" #form,                                    \
        .targets = CK_SM90A,                                                                                 \
        .shared_bytes = CK_HOPPER_SHARED_BYTES,                                                              \
        .overlaps = true,                                                                                    \
        .info = {.name = "wgmma_" type_name "_" #m "x" #n NAME_OF_CLUSTER_##cluster NAME_OF_##form,          \
                 .instruction = "wgmma",                                                                     \
                 .a = (type),                                                                                \
                 .b = (type),                                                                                \
                 .c = (type) == CK_I8 ? CK_I32 : CK_F32,                                                     \
                 .tf32 = (type) == CK_F32,                                                                   \
                 .threads = CK_HOPPER_DENSE_THREADS(m),                                                      \
                 .block_tile = {m, n, STEP_K(type)},                                                         \
                 .waves = {IS_SWAPPED(form) ? 1 : (m) / 16, IS_SWAPPED(form) ? (n) / 16 : 1, 1},             \
                 .wave_tile = {IS_SWAPPED(form) ? (m) : 16, IS_SWAPPED(form) ? 16 : (n), STEP_K(type) / 4}}, \
    },

static const ck_kernel kernels[] = {
#define CK_HOPPER_16BIT(...)                                                                                 \
    DENSE_KERNEL("16bit", "bf16", CK_BF16, __VA_ARGS__) DENSE_KERNEL("16bit", "f16", CK_F16, __VA_ARGS__)
#define CK_HOPPER_FP8(...)                                                                                   \
    DENSE_KERNEL("fp8", "f8e4m3", CK_F8E4M3, __VA_ARGS__)                                                    \
    DENSE_KERNEL("fp8", "f8e5m2", CK_F8E5M2, __VA_ARGS__)
#define CK_HOPPER_I8(...) DENSE_KERNEL("i8", "i8", CK_I8, __VA_ARGS__)
#define CK_HOPPER_TF32(...) DENSE_KERNEL("tf32", "tf32", CK_F32, __VA_ARGS__)
#include "kernels/gpu/gemm/hopper/instances.def"
};

static const struct {
    uint8_t cluster; /* blocks */
    ck_hopper_form form;
} forms[] = {
#define CK_HOPPER_16BIT(m, n, cluster, form) {cluster, CK_HOPPER_##form}, {cluster, CK_HOPPER_##form},
#define CK_HOPPER_FP8(m, n, cluster, form) {cluster, CK_HOPPER_##form}, {cluster, CK_HOPPER_##form},
#define CK_HOPPER_I8(m, n, cluster, form) {cluster, CK_HOPPER_##form},
#define CK_HOPPER_TF32(m, n, cluster, form) {cluster, CK_HOPPER_##form},
#include "kernels/gpu/gemm/hopper/instances.def"
};
_Static_assert(CK_COUNT(forms) == CK_COUNT(kernels), "one for each kernel");

typedef enum dense_layout {
    ALONG_K,
    TRANSPOSED,
    REPACKED,
    IMAGE, /* A alone */
} dense_layout;

typedef struct dense_plan {
    const ck_kernel *kernel;
    int tile_m, tile_n, cluster;
    ck_hopper_form form;
    bool share_a; /* a cluster's tiles lie in a row; else in a column, and share B */
    dense_layout a, b;
    const ck_im2col *im2col;
    ck_hopper_cut cut;
} dense_plan;

/* ---- Operands ---- */

static ck_hopper_tensor tensor_of_a(const ck_gemm_args *args, int tile_m, dense_layout how)
{
    return how == TRANSPOSED
               ? (ck_hopper_tensor){ck_matrix_transposed(args->a), args->batch, args->k, args->m, 0}
               : ck_hopper_tensor_of_a(args, tile_m);
}

static dense_layout layout_of(ck_hopper_form form, ck_hopper_tensor along_k, ck_hopper_tensor transposed)
{
    if (ck_hopper_can_map(along_k))
        return ALONG_K;
    return form != CK_HOPPER_SWAPPED && ck_dtype_bits(transposed.matrix.dtype) == 16 &&
                   ck_hopper_can_map(transposed)
               ? TRANSPOSED
               : REPACKED;
}

/* What an operand's tile takes of a stage. Boxes start on eight rows, and transposed ones have 64. */
static int staged_rows(int64_t rows, dense_layout how)
{
    return (int)ck_round_up(rows, how == TRANSPOSED ? 64 : 8);
}

/* ---- The cost model ---- */

static double crowded_row_clocks(ck_matrix operand, dense_layout how)
{
    if (how == REPACKED || how == IMAGE)
        return CROWDED_ROW_CLOCKS;
    const int64_t pitch =
        ck_dtype_bytes(operand.dtype, how == TRANSPOSED ? operand.col_stride : operand.row_stride);
    const int halvings = 7 - __builtin_ctzll((uintptr_t)operand.data | (uint64_t)pitch | CK_HOPPER_ROW_BYTES);
    return CROWDED_ROW_CLOCKS + STRADDLE_CLOCKS * halvings;
}

/*
 * How often an operand seems to cross device memory, if so many clusters ask for each of its tiles. They ask
 * at about the same time, so the further trips are within L2, and take no longer where memory is slower.
 */
static double trips(const ck_gpu *gpu, double readers)
{
    return 1 + (1 - 1 / readers) * REREAD_CLOCKS / gpu->clock_hz * gpu->bytes_per_second;
}

/* The rows of tiles that meet one matrix of B, on average. */
static double tiles_per_matrix(const ck_gemm_args *args, int tile_rows)
{
    return args->routes.tiles ? ck_usual_routed_tiles(args, tile_rows) / ck_usual_routed_tiles(args, args->m)
                              : (double)ck_ceil_div(args->m, tile_rows);
}

/* The rows that a tile multiplies, on average. In the swapped form they follow those that it has. */
static double height_of(const dense_plan *plan, const ck_gemm_args *args)
{
    if (plan->form != CK_HOPPER_SWAPPED || !args->routes.tiles)
        return plan->tile_m;
    const double rows = (double)args->m / ck_usual_routed_tiles(args, plan->tile_m);
    return fmax(rows + SPARE_ROW_SHARE * (plan->tile_m - rows), CK_HOPPER_LEAST_SWAPPED_ROWS);
}

static ck_hopper_work work_of(const ck_gpu *gpu, const dense_plan *plan, const ck_gemm_args *args)
{
    const bool swapped = plan->form == CK_HOPPER_SWAPPED;
    const int across = plan->share_a ? plan->cluster : 1, down = plan->share_a ? 1 : plan->cluster;
    const int m = args->routes.tiles ? plan->tile_m : ck_min(plan->tile_m, args->m),
              n = ck_min(plan->tile_n, args->n);
    const int64_t columns = ck_ceil_div(args->n, plan->tile_n * across);
    const double height = height_of(plan, args),
                 loaded_n = plan->b == TRANSPOSED ? staged_rows(n, TRANSPOSED) : n;
    const double elements = ck_hopper_d_elements(args), tile_elements = staged_rows(m, ALONG_K) * n;
    const double taps = plan->im2col ? (double)(plan->im2col->axes[0].taps * plan->im2col->axes[1].taps) : 1;
    const double multiply = height * plan->tile_n * ELEMENT_CLOCKS + (height + plan->tile_n) * POWER_CLOCKS +
                            (plan->kernel->info.block_tile[0] == 64 ? LONE_CLOCKS : 0);
    const double load =
        (m + loaded_n) * ROW_CLOCKS + (plan->cluster - 1) * (plan->share_a ? m : loaded_n) * MULTICAST_CLOCKS;
    const double stored_rows = swapped ? 64 * ceil(fmin(m, height) / 64) : fmax(m, 64);
    ck_hopper_work work = {
        .tile_rows = plan->tile_m * down,
        .columns = columns,
        .steps = ck_ceil_div(ck_dtype_bytes(args->a.dtype, args->k), CK_HOPPER_ROW_BYTES),
        .clusters = gpu->units / plan->cluster,
        .cluster = plan->cluster,
        .across = down > 1,
        .may_layer = true,
        .pingpong = plan->form == CK_HOPPER_PINGPONG,
        .tile_bytes = plan->kernel->info.block_tile[0] * plan->tile_n * (int)sizeof(float),
        .start = (plan->cluster - 1) * PAIR_START_CLOCKS,
        .step = fmax(multiply, load),
        .crowded_step = m * crowded_row_clocks(args->a, plan->a) / across +
                        loaded_n * crowded_row_clocks(ck_matrix_transposed(args->b), plan->b) / down,
        .store = stored_rows * (double)ck_round_up(n, 64) * ck_hopper_store_clocks(args, swapped) +
                 (swapped ? SWAPPED_CLOCKS : 0),
        .part_store = tile_elements * (swapped ? SWAPPED_PART_CLOCKS : PART_CLOCKS),
        .step_bytes = (m * down + n * across) * CK_HOPPER_ROW_BYTES,
        .tile_elements = tile_elements,
        .memory_bytes = ck_hopper_a_bytes(args) / taps * trips(gpu, (double)columns) +
                        ck_hopper_b_bytes(args) * trips(gpu, tiles_per_matrix(args, plan->tile_m * down)) +
                        elements * ck_dtype_bytes(args->epilogue.d.dtype, 1),
        .output_elements = elements,
    };
    work.memory_bytes *= 1 + (plan->cluster - 1) * PAIR_MEMORY_LOSS;
    ck_hopper_count_rows(&work, args);
    return work;
}

/* ---- Planning ---- */

static dense_plan outline_of(const ck_kernel *kernel, const ck_gemm_args *args)
{
    const ck_hopper_form form = forms[kernel - kernels].form;
    return (dense_plan){
        .kernel = kernel,
        .tile_m = kernel->info.block_tile[0],
        .tile_n = kernel->info.block_tile[1],
        .cluster = forms[kernel - kernels].cluster,
        .form = form,
        .share_a = true,
        .a = layout_of(form, tensor_of_a(args, 0, ALONG_K), tensor_of_a(args, 0, TRANSPOSED)),
        .b = layout_of(form, ck_hopper_tensor_of_b(args, false), ck_hopper_tensor_of_b(args, true)),
    };
}

/* The splits of a product that may be merged with others: a function of B and the batch alone. */
static int64_t mergeable_splits(const ck_gpu *gpu, const ck_gemm_args *args)
{
    const ck_gemm_args typical = ck_typical_merge(args);
    int64_t best = 1, splits = 1;
    double least = INFINITY;
    for (const ck_kernel *kernel = kernels; kernel < kernels + CK_COUNT(kernels); kernel++) {
        if (kernel->info.a != args->a.dtype || kernel->info.block_tile[0] != CK_MERGE_ROWS)
            continue;
        const dense_plan plan = outline_of(kernel, &typical);
        const ck_hopper_work work = work_of(gpu, &plan, &typical);
        const double seconds = ck_hopper_best_even_cut(gpu, &work, &splits).seconds;
        if (seconds < least) {
            least = seconds;
            best = splits;
        }
    }
    return best;
}

int64_t ck_hopper_fixed_splits(const ck_gpu *gpu, const ck_gemm_args *args, const ck_gemm_hints *hints)
{
    return hints->split_k == 0 && ck_may_merge(args) ? mergeable_splits(gpu, args) : hints->split_k;
}

static void consider(const ck_gpu *gpu, const ck_gemm_args *args, int64_t splits, dense_plan plan,
                     dense_plan *best)
{
    const int directions = plan.cluster > 1 && args->m > plan.tile_m && !args->routes.tiles ? 2 : 1;
    for (int i = 0; i < directions; i++, plan.share_a = false) {
        const ck_hopper_work work = work_of(gpu, &plan, args);
        plan.cut = ck_hopper_best_cut(gpu, &work, splits);
        if (plan.cut.seconds < best->cut.seconds)
            *best = plan;
    }
}

static dense_plan plan_of(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                          const ck_gemm_hints *hints)
{
    const int64_t splits = ck_hopper_fixed_splits(gpu, args, hints);
    dense_plan plan = outline_of(kernel, args);
    if (hints->window) {
        plan.a = IMAGE;
        plan.im2col = &hints->window->im2col;
    }
    dense_plan best = plan;
    best.cut.seconds = INFINITY;
    /* Of the heights that give as many tiles, the least is best. */
    const int least = plan.form == CK_HOPPER_SWAPPED ? CK_HOPPER_LEAST_SWAPPED_ROWS : plan.tile_m;
    for (; plan.tile_m >= least; plan.tile_m -= 16)
        if (plan.tile_m == least || args->routes.tiles ||
            ck_ceil_div(args->m, plan.tile_m - 16) > ck_ceil_div(args->m, plan.tile_m))
            consider(gpu, args, splits, plan, &best);
    return best;
}

static double estimate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    if (args->a.dtype != kernel->info.a || args->b.dtype != kernel->info.b || !ck_hopper_can_count(args) ||
        !ck_hopper_can_store(args))
        return INFINITY;
    const dense_plan plan = plan_of(gpu, kernel, args, hints);
    if (plan.b == REPACKED && ck_gemm_is_fused(args))
        return INFINITY;
    return plan.cut.seconds + (plan.form == CK_HOPPER_GROUPED ? TABLE_SECONDS : 0) +
           (plan.a == REPACKED ? ck_repack_seconds(gpu, ck_repack_bytes(args, &args->a, args->m)) : 0) +
           (plan.b == REPACKED ? ck_repack_seconds(gpu, ck_repack_bytes(args, &args->b, args->n)) : 0);
}

static int routed_rows(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    return plan_of(gpu, kernel, args, hints).tile_m;
}

/* ---- Launching ---- */

/* wgmma reads a whole tile of A where a short one ends, which is harmless: the buffers for D come last. */
static void lay_out_stages(ck_hopper_dense_args *launch, const dense_plan *plan, const ck_gemm_args *args)
{
    const int64_t m =
        plan->form == CK_HOPPER_GROUPED ? plan->tile_m : ck_hopper_tensor_of_a(args, plan->tile_m).outer;
    const int warps = plan->kernel->info.threads / 32 - 4;
    launch->output.two_banks = warps == 8 && launch->output.store != CK_HOPPER_STORE_PIECES &&
                               launch->schedule.steps <= MOST_STEPS_FOR_TWO_BANKS;
    const int room = CK_HOPPER_SHARED_BYTES - CK_HOPPER_BARRIER_BYTES -
                     (warps * CK_HOPPER_STORE_BYTES << launch->output.two_banks);
    launch->a_bytes = staged_rows(ck_min(m, plan->tile_m), plan->a) * CK_HOPPER_ROW_BYTES;
    launch->stage_bytes = launch->a_bytes + staged_rows(plan->tile_n, plan->b) * CK_HOPPER_ROW_BYTES;
    launch->stages = ck_min(room / launch->stage_bytes, CK_HOPPER_MOST_STAGES);
    if (m > CK_MERGE_ROWS)
        return;
    const ck_hopper_schedule *schedule = &launch->schedule;
    const int64_t b_bytes = launch->stage_bytes - launch->a_bytes,
                  blocks = (int64_t)schedule->clusters * plan->cluster;
    launch->stages =
        ck_min(launch->stages, ck_max(STREAMED_BYTES / (blocks * b_bytes), LEAST_STREAMED_STAGES));
    if (b_bytes * schedule->columns * schedule->steps >= LEAST_BYTES_FOR_EARLY * (int64_t)schedule->clusters)
        launch->b.early_steps = EARLY_BYTES / b_bytes;
}

static ck_hopper_dense_args args_of(ck_launcher *launcher, const dense_plan *plan, const ck_hopper_work *work,
                                    const ck_gemm_args *parts)
{
    const bool pair = plan->cluster > 1;
    const int band = BAND_ROWS / (work->across ? plan->tile_n : work->tile_rows);
    ck_hopper_dense_args launch = {
        .a = {.transposed = plan->a == TRANSPOSED, .shared = pair && plan->share_a},
        .b = {.transposed = plan->b == TRANSPOSED,
              .shared = pair && !plan->share_a,
              .once = tiles_per_matrix(parts, work->tile_rows) < MOST_TILES_FOR_ONCE},
        .output = ck_hopper_output_of(parts, ck_hopper_store_of(parts)),
        .schedule = ck_hopper_schedule_of(launcher, parts, work, plan->cut, band),
        .type = parts->a.dtype,
        .tile_m = plan->tile_m,
    };
    lay_out_stages(&launch, plan, parts);
    if (plan->a == IMAGE)
        ck_hopper_map_image(launcher, &launch, parts, plan->im2col, plan->tile_m);
    else
        ck_hopper_map_operand(launcher, &launch.a, tensor_of_a(parts, plan->tile_m, plan->a), plan->tile_m);
    ck_hopper_map_operand(launcher, &launch.b, ck_hopper_tensor_of_b(parts, plan->b == TRANSPOSED),
                          plan->tile_n);
    ck_hopper_map_output(launcher, &launch.output, parts->batch * plan->cut.splits, parts->m);
    return launch;
}

/* Each member begins at the block after the one that had the last job of the member before. */
static void launch_members(ck_launcher *launcher, const ck_kernel *kernel,
                           const ck_hopper_dense_args *members, size_t count)
{
    ck_hopper_group_args group = {.members =
                                      launcher->table(launcher, members, (int64_t)(count * sizeof *members)),
                                  .count = (int32_t)count,
                                  .stages = members->stages};
    for (size_t i = 0; i < count; i++) {
        group.blocks = ck_min(group.blocks + members[i].schedule.clusters, launcher->gpu->units);
        group.stages = ck_min(group.stages, members[i].stages);
    }
    for (size_t i = 0, first = 0; i < count; i++) {
        group.takers[i].first = first;
        group.takers[i].count = members[i].schedule.clusters;
        first = (first + members[i].schedule.jobs) % group.blocks;
    }
    launcher->launch(launcher, kernel, group.blocks, &group, sizeof group);
}

static void launch(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *args,
                   const ck_gemm_hints *hints)
{
    dense_plan plan = plan_of(launcher->gpu, kernel, args, hints);
    const ck_hopper_work work = work_of(launcher->gpu, &plan, args);
    ck_gemm_args readable = *args;
    if (plan.a == REPACKED)
        ck_repack_a(launcher, &readable);
    if (plan.b == REPACKED)
        ck_repack_b(launcher, &readable);
    plan.cut = ck_hopper_fit_cut(launcher, args, hints, &work, plan.cut);
    const ck_gemm_args parts = ck_split_begin(launcher, &readable, plan.cut.splits);
    const ck_hopper_dense_args call = args_of(launcher, &plan, &work, &parts);
    if (plan.form == CK_HOPPER_GROUPED)
        launch_members(launcher, kernel, &call, 1);
    else
        launcher->launch(launcher, kernel, (int64_t)call.schedule.clusters * plan.cluster, &call,
                         sizeof call);
    ck_split_finish(launcher, &readable, &parts, plan.cut.splits);
}

/* ---- Groups ---- */

const ck_kernel *ck_hopper_group_kernel(const ck_gpu *gpu, const ck_gemm_args *args,
                                        const ck_gemm_hints *hints)
{
    for (const ck_kernel *kernel = kernels; kernel < kernels + CK_COUNT(kernels); kernel++) {
        if (forms[kernel - kernels].form != CK_HOPPER_GROUPED || !ck_kernel_suits(gpu, kernel, args, hints))
            continue;
        const dense_plan plan = outline_of(kernel, args);
        if (args->k > 0 && ck_hopper_can_count(args) && plan.a != REPACKED && plan.b != REPACKED)
            return kernel;
    }
    return NULL;
}

double ck_hopper_group_seconds(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *members,
                               size_t count)
{
    double clocks = 0, longest = 0, bytes = 0;
    for (const ck_gemm_args *args = members; args < members + count; args++) {
        const dense_plan plan = outline_of(kernel, args);
        const ck_hopper_work work = work_of(gpu, &plan, args);
        const double tiles = (double)work.batch * work.rows * work.columns, job = ck_hopper_job_clocks(&work);
        clocks += tiles * job + fmin(tiles, gpu->units) * MEMBER_CLOCKS;
        longest = fmax(longest, job);
        bytes += work.memory_bytes;
    }
    return CK_LAUNCH_SECONDS + ck_hopper_slower_of(fmax(clocks / gpu->units, longest) / gpu->clock_hz,
                                                   ck_hopper_memory_seconds(gpu, bytes));
}

void ck_hopper_launch_group(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *members,
                            size_t count)
{
    const size_t most = ck_min(count, CK_HOPPER_MOST_MEMBERS);
    ck_hopper_dense_args *table = aligned_alloc(_Alignof(ck_hopper_dense_args), most * sizeof *table);
    if (!table) {
        launcher->error.status = ck_out_of_memory(&launcher->error);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        dense_plan plan = outline_of(kernel, &members[i]);
        ck_hopper_work work = work_of(launcher->gpu, &plan, &members[i]);
        plan.cut.splits = 1;
        work.may_stream = false;
        table[i % most] = args_of(launcher, &plan, &work, &members[i]);
        if ((i + 1) % most == 0 || i + 1 == count)
            launch_members(launcher, kernel, table, i % most + 1);
    }
    free(table);
}

const ck_gemm_family ck_hopper_dense_family = {kernels,
                                               CK_COUNT(kernels),
                                               estimate,
                                               launch,
                                               .reads_window = ck_hopper_can_map_image,
                                               .routed_rows = routed_rows};
