/* Plans kernels/gpu/hopper/dense.hpp: which operands it can read in place, clusters, splits and the cost. */
#include "daemon/device/plan/hopper.h"

#include <math.h>

/* The machine as the cost model sees it, in clocks of a multiprocessor at its highest rate. */
#define MULTIPLY_ADDS_PER_CLOCK 1650.0 /* 16-bit, sustained; FP8 does twice as many */
#define SHARED_BYTES_PER_CLOCK 110.0
#define L2_BYTES_PER_CLOCK 3400.0  /* to all multiprocessors together */
#define BLOCK_BYTES_PER_CLOCK 45.0 /* to one of them */
#define STORE_BYTES_PER_CLOCK 24.0
#define GENERAL_STORE_CLOCKS 0.4 /* an element */
#define JOB_CLOCKS 400.0
#define MEMORY_SHARE 0.9

/* The jobs in flight read least when they cover a square, of about this many rows. */
#define BAND_ROWS 2048

/* The kernel that stands for all of them where they must agree on the splits. */
#define REFERENCE_TILE_N 64
#define REFERENCE_ROWS 16

#define DENSE_KERNEL(width, types, a_type, b_type, m, n, cluster)                                            \
    {                                                                                                        \
        .symbol = "ck_hopper_" width "_" #m "x" #n "x" #cluster,                                             \
        .targets = CK_SM90A,                                                                                 \
        .shared_bytes = CK_HOPPER_SHARED_BYTES,                                                              \
        .overlaps = true,                                                                                    \
        .info = {.name = "wgmma_" types "_" #m "x" #n NAME_OF_CLUSTER_##cluster,                             \
                 .instruction = "wgmma",                                                                     \
                 .a = (a_type),                                                                              \
                 .b = (b_type),                                                                              \
                 .c = CK_F32,                                                                                \
                 .threads = CK_HOPPER_DENSE_THREADS(m),                                                      \
                 .block_tile = {m, n, STEP_K(a_type)},                                                       \
                 .waves = {(m) / 16, 1, 1},                                                                  \
                 .wave_tile = {16, n, STEP_K(a_type) / 4}},                                                  \
    },
#define NAME_OF_CLUSTER_1 ""
#define NAME_OF_CLUSTER_2 "_pair"
#define STEP_K(type) ((type) == CK_F16 || (type) == CK_BF16 ? 64 : 128)

static const ck_kernel kernels[] = {
#define CK_HOPPER_16BIT(m, n, cluster)                                                                       \
    DENSE_KERNEL("16bit", "bf16", CK_BF16, CK_BF16, m, n, cluster)                                           \
    DENSE_KERNEL("16bit", "f16", CK_F16, CK_F16, m, n, cluster)
#define CK_HOPPER_FP8(m, n, cluster)                                                                         \
    DENSE_KERNEL("fp8", "f8e4m3", CK_F8E4M3, CK_F8E4M3, m, n, cluster)                                       \
    DENSE_KERNEL("fp8", "f8e5m2", CK_F8E5M2, CK_F8E5M2, m, n, cluster)                                       \
    DENSE_KERNEL("fp8", "f8e4m3_f8e5m2", CK_F8E4M3, CK_F8E5M2, m, n, cluster)                                \
    DENSE_KERNEL("fp8", "f8e5m2_f8e4m3", CK_F8E5M2, CK_F8E4M3, m, n, cluster)
#include "kernels/gpu/hopper/instances.def"
};

/* The blocks of each kernel's clusters. */
static const uint8_t cluster_sizes[] = {
#define CK_HOPPER_16BIT(m, n, cluster) cluster, cluster,
#define CK_HOPPER_FP8(m, n, cluster) cluster, cluster, cluster, cluster,
#include "kernels/gpu/hopper/instances.def"
};
_Static_assert(CK_COUNT(cluster_sizes) == CK_COUNT(kernels), "one for each kernel");

typedef enum layout {
    ALONG_K,
    TRANSPOSED,
    REPACKED,
} layout;

typedef struct dense_plan {
    const ck_gpu *gpu;
    const ck_kernel *kernel;
    const ck_gemm_args *args;
    int tile_m, tile_n, cluster;
    bool share_a; /* a cluster's tiles lie in a row; else in a column, and share B */
    layout a, b;
    int64_t splits;
} dense_plan;

/* `operand` is [rows, K]. */
static ck_hopper_tensor tensor_of(const ck_gemm_args *args, ck_matrix operand, int64_t rows, layout how)
{
    return how == TRANSPOSED ? (ck_hopper_tensor){ck_matrix_transposed(operand), args->batch, args->k, rows}
                             : (ck_hopper_tensor){operand, args->batch, rows, args->k};
}

static layout layout_of(const ck_gemm_args *args, ck_matrix operand, int64_t rows, int tile)
{
    if (ck_hopper_can_map(tensor_of(args, operand, rows, ALONG_K)))
        return ALONG_K;
    const bool kernel_transposes = ck_dtype_bits(operand.dtype) == 16 && tile % 64 == 0;
    return kernel_transposes && ck_hopper_can_map(tensor_of(args, operand, rows, TRANSPOSED)) ? TRANSPOSED
                                                                                              : REPACKED;
}

static ck_hopper_tensor output_of(const ck_gemm_args *args, int64_t splits)
{
    return (ck_hopper_tensor){args->epilogue.d, args->batch * splits, args->m, args->n};
}

static ck_hopper_store store_of(const dense_plan *plan, const ck_gemm_args *args, int64_t splits)
{
    const ck_matrix *d = &args->epilogue.d;
    const bool narrow = (d->dtype == CK_F16 || d->dtype == CK_BF16) && plan->tile_n % 64 == 0;
    if (!ck_epilogue_is_plain(&args->epilogue) || !(narrow || d->dtype == CK_F32))
        return CK_HOPPER_STORE_GENERAL;
    /* The copy engine is not trusted with a row that ends inside 16 bytes. */
    if (ck_hopper_can_map(output_of(args, splits)) && ck_dtype_bytes(d->dtype, args->n) % 16 == 0)
        return CK_HOPPER_STORE_BOXES;
    return narrow && d->col_stride == 1 ? CK_HOPPER_STORE_ROWWISE : CK_HOPPER_STORE_GENERAL;
}

static ck_hopper_work work_of(const dense_plan *plan, const ck_gemm_args *args)
{
    return (ck_hopper_work){
        .batch = args->batch,
        .rows = ck_ceil_div(args->m, plan->tile_m * (plan->share_a ? 1 : plan->cluster)),
        .columns = ck_ceil_div(args->n, plan->tile_n * (plan->share_a ? plan->cluster : 1)),
        .steps = ck_ceil_div(ck_dtype_bytes(args->a.dtype, args->k), CK_HOPPER_ROW_BYTES),
        .clusters = ck_max(plan->gpu->units / plan->cluster, 1),
    };
}

/* The rows of an operand's tile that are worth loading. Half of them is still a whole swizzle pattern. */
static int loaded_rows(int64_t rows, int tile, layout how)
{
    return how == TRANSPOSED ? tile : ck_min(tile, ck_round_up(rows, 16));
}

/* ---- The cost model ---- */

/* A step takes as long as the slowest of the tensor cores, shared memory and L2. */
static double step_clocks(const dense_plan *plan, double blocks)
{
    const double m = plan->tile_m, n = plan->tile_n;
    const double a_rows = loaded_rows(plan->args->m, plan->tile_m, plan->a);
    const double from_l2 =
        CK_HOPPER_ROW_BYTES * (plan->share_a ? a_rows / plan->cluster + n : a_rows + n / plan->cluster);
    const double tensor = m * n * 64 / MULTIPLY_ADDS_PER_CLOCK;
    const double shared = CK_HOPPER_ROW_BYTES * (m + m / 64 * n) / SHARED_BYTES_PER_CLOCK;
    const double load = fmax(from_l2 * blocks / L2_BYTES_PER_CLOCK,
                             CK_HOPPER_ROW_BYTES * (a_rows + n) / BLOCK_BYTES_PER_CLOCK);
    return fmax(fmax(tensor, shared), load);
}

static double store_clocks(const dense_plan *plan, int64_t splits)
{
    const ck_gemm_args *args = plan->args;
    const double elements = (double)ck_min(plan->tile_m, args->m) * plan->tile_n;
    if (splits > 1)
        return elements * sizeof(float) / STORE_BYTES_PER_CLOCK;
    const ck_hopper_store store = store_of(plan, args, 1);
    if (store == CK_HOPPER_STORE_GENERAL)
        return elements * GENERAL_STORE_CLOCKS;
    return elements * ck_dtype_bytes(args->epilogue.d.dtype, store == CK_HOPPER_STORE_BOXES ? 1 : 2) /
           STORE_BYTES_PER_CLOCK;
}

static double memory_bytes(const ck_gemm_args *args)
{
    const double a = (double)args->m * (args->a.batch_stride ? args->batch : 1);
    const double b = (double)args->n * (args->b.batch_stride ? args->batch : 1);
    return (a + b) * ck_dtype_bytes(args->a.dtype, args->k) +
           (double)args->batch * args->m * ck_dtype_bytes(args->epilogue.d.dtype, args->n);
}

static double product_seconds(const void *context, int64_t splits)
{
    const dense_plan *plan = context;
    const ck_gpu *gpu = plan->gpu;
    const ck_hopper_work work = work_of(plan, plan->args);
    const ck_hopper_schedule schedule = ck_hopper_schedule_of(&work, splits, 1);
    const double rounds = ck_ceil_div(schedule.jobs, schedule.clusters);
    const double loop =
        ck_ceil_div(work.steps, splits) * step_clocks(plan, schedule.clusters * plan->cluster);
    const double store = store_clocks(plan, splits) + JOB_CLOCKS;
    const double busy = (rounds * (loop + store) - store) / gpu->clock_hz;
    const double memory = memory_bytes(plan->args) / (MEMORY_SHARE * gpu->bytes_per_second);
    /* A smooth maximum: where both limits are near, each gets in the other's way. */
    const double overlapped = sqrt(hypot(busy * busy, memory * memory));
    return CK_LAUNCH_SECONDS + overlapped + store / gpu->clock_hz + ck_split_seconds(gpu, plan->args, splits);
}

/* ---- Planning ---- */

/* The splits of a product that may be merged with others: a function of B and the batch alone. */
static int64_t mergeable_splits(const ck_gpu *gpu, const ck_gemm_args *args, const ck_gemm_hints *hints)
{
    ck_gemm_args model = *args;
    model.m = REFERENCE_ROWS;
    model.a.batch_stride = 0;
    model.epilogue = (ck_epilogue_args){.d = {.col_stride = 1, .dtype = CK_BF16}, .alpha = 1};
    const dense_plan plan = {
        .gpu = gpu, .args = &model, .tile_m = 64, .tile_n = REFERENCE_TILE_N, .cluster = 1};
    const ck_hopper_work work = work_of(&plan, &model);
    return ck_hopper_splits(&work, hints, product_seconds, &plan);
}

static double choose_splits(dense_plan *plan, const ck_gemm_hints *hints)
{
    const ck_hopper_work work = work_of(plan, plan->args);
    plan->splits = plan->args->m <= CK_MERGE_ROWS ? mergeable_splits(plan->gpu, plan->args, hints)
                                                  : ck_hopper_splits(&work, hints, product_seconds, plan);
    return product_seconds(plan, plan->splits);
}

static dense_plan plan_of(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                          const ck_gemm_hints *hints)
{
    const int32_t *tile = kernel->info.block_tile;
    dense_plan plan = {
        .gpu = gpu,
        .kernel = kernel,
        .args = args,
        .tile_m = tile[0],
        .tile_n = tile[1],
        .cluster = cluster_sizes[kernel - kernels],
        .a = layout_of(args, args->a, args->m, tile[0]),
        .b = layout_of(args, ck_matrix_transposed(args->b), args->n, tile[1]),
    };
    const double seconds = choose_splits(&plan, hints);
    dense_plan across = plan;
    across.share_a = true;
    return plan.cluster > 1 && choose_splits(&across, hints) < seconds ? across : plan;
}

static double estimate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    if (args->a.dtype != kernel->info.a || args->b.dtype != kernel->info.b || !ck_hopper_can_count(args))
        return INFINITY;
    const dense_plan plan = plan_of(gpu, kernel, args, hints);
    return product_seconds(&plan, plan.splits) +
           (plan.a == REPACKED ? ck_repack_seconds(gpu, ck_repack_bytes(args, &args->a, args->m)) : 0) +
           (plan.b == REPACKED ? ck_repack_seconds(gpu, ck_repack_bytes(args, &args->b, args->n)) : 0);
}

/* ---- Launching ---- */

static void map_operand(ck_launcher *launcher, ck_tensor_map *map, const ck_gemm_args *args, ck_matrix matrix,
                        int64_t rows, const ck_hopper_operand *operand)
{
    const int box_rows = operand->transposed ? 64 : operand->rows;
    ck_hopper_map(launcher, map, tensor_of(args, matrix, rows, operand->transposed ? TRANSPOSED : ALONG_K),
                  operand->shared ? box_rows / 2 : box_rows, CK_HOPPER_ROW_BYTES);
}

static void launch_kernel(ck_launcher *launcher, const dense_plan *plan, const ck_gemm_args *args)
{
    const ck_hopper_work work = work_of(plan, args);
    const int64_t band = BAND_ROWS / (plan->tile_m * (plan->share_a ? 1 : plan->cluster));
    ck_hopper_dense_args launch = {
        .schedule = ck_hopper_schedule_of(&work, plan->splits, band),
        .a = {.dtype = args->a.dtype,
              .rows = loaded_rows(args->m, plan->tile_m, plan->a),
              .transposed = plan->a == TRANSPOSED,
              .shared = plan->cluster > 1 && plan->share_a,
              .batched = args->a.batch_stride != 0},
        .b = {.dtype = args->b.dtype,
              .rows = plan->tile_n,
              .transposed = plan->b == TRANSPOSED,
              .shared = plan->cluster > 1 && !plan->share_a,
              .batched = args->b.batch_stride != 0,
              .once = work.rows == 1},
        .store = store_of(plan, args, plan->splits),
        .m = args->m,
        .n = args->n,
        .epilogue = args->epilogue,
    };
    map_operand(launcher, &launch.a_map, args, args->a, args->m, &launch.a);
    map_operand(launcher, &launch.b_map, args, ck_matrix_transposed(args->b), args->n, &launch.b);
    if (launch.store == CK_HOPPER_STORE_BOXES)
        ck_hopper_map(launcher, &launch.d_map, output_of(args, plan->splits), CK_HOPPER_STORE_ROWS,
                      CK_HOPPER_ROW_BYTES);
    launcher->launch(launcher, plan->kernel, launch.schedule.clusters * plan->cluster, &launch,
                     sizeof launch);
}

static void launch(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *args,
                   const ck_gemm_hints *hints)
{
    dense_plan plan = plan_of(launcher->gpu, kernel, args, hints);
    ck_gemm_args readable = *args;
    if (plan.a == REPACKED)
        ck_repack_a(launcher, &readable);
    if (plan.b == REPACKED)
        ck_repack_b(launcher, &readable);
    while (args->m > CK_MERGE_ROWS && !hints->split_k && plan.splits > 1 &&
           ck_split_bytes(args, plan.splits) > ck_scratch_room(launcher))
        plan.splits /= 2;
    const ck_gemm_args parts = ck_split_begin(launcher, &readable, plan.splits);
    launch_kernel(launcher, &plan, &parts);
    ck_split_finish(launcher, &readable, &parts, plan.splits);
}

const ck_gemm_family ck_hopper_dense_family = {kernels, CK_COUNT(kernels), estimate, launch};
