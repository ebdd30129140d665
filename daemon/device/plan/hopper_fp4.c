/* Plans kernels/gpu/hopper/fp4.hip. The splits depend on B and the batch alone, so that products can merge.
 */
#include "daemon/device/plan/hopper.h"

#include <math.h>

/* A step, in clocks of a multiprocessor at its highest rate: decoding, and more for each row of A. */
#define STEP_CLOCKS 800.0
#define STEP_CLOCKS_PER_ROW 12.0
#define JOB_CLOCKS 1000.0
#define MEMORY_SHARE 0.9

/* The product that stands for all of them in the choice of splits. */
#define REFERENCE_ROWS 16

#define FP4_KERNEL(types, a_type, b_type, m)                                                                 \
    {                                                                                                        \
        .symbol = "ck_hopper_fp4_" #m,                                                                       \
        .targets = CK_SM90A,                                                                                 \
        .shared_bytes = CK_HOPPER_SHARED_BYTES,                                                              \
        .overlaps = true,                                                                                    \
        .info = {.name = "wgmma_" types "_" #m "x128",                                                       \
                 .instruction = "wgmma",                                                                     \
                 .a = (a_type),                                                                              \
                 .b = (b_type),                                                                              \
                 .c = CK_F32,                                                                                \
                 .threads = CK_HOPPER_FP4_THREADS,                                                           \
                 .block_tile = {m, CK_HOPPER_FP4_ROWS, CK_HOPPER_FP4_STEP},                                  \
                 .waves = {1, 8, 2},                                                                         \
                 .wave_tile = {m, 16, 16},                                                                   \
                 .max_m = (m)},                                                                              \
    },

static const ck_kernel kernels[] = {
#define CK_HOPPER_FP4(m)                                                                                     \
    FP4_KERNEL("bf16_mxfp4", CK_BF16, CK_MXFP4, m)                                                           \
    FP4_KERNEL("bf16_nvfp4", CK_BF16, CK_NVFP4, m)                                                           \
    FP4_KERNEL("bf16_fp4", CK_BF16, CK_FP4, m)                                                               \
    FP4_KERNEL("f16_mxfp4", CK_F16, CK_MXFP4, m)                                                             \
    FP4_KERNEL("f16_nvfp4", CK_F16, CK_NVFP4, m)                                                             \
    FP4_KERNEL("f16_fp4", CK_F16, CK_FP4, m)
#include "kernels/gpu/hopper/instances.def"
};

typedef struct fp4_plan {
    const ck_gpu *gpu;
    const ck_gemm_args *args;
    int tile_m;
} fp4_plan;

/* ---- Operands. The codes and the scales are each a matrix of bytes, [N, K / elements]. ---- */

static ck_hopper_tensor rows_of(const ck_gemm_args *args)
{
    return (ck_hopper_tensor){args->a, args->batch, args->m, args->k};
}

static ck_hopper_tensor bytes_of(const ck_gemm_args *args, const void *data, int elements)
{
    const ck_matrix bytes = {(void *)data, args->b.batch_stride / elements, args->b.col_stride / elements, 1,
                             CK_I8};
    return (ck_hopper_tensor){bytes, args->batch, args->n, ck_ceil_div(args->k, elements)};
}

static ck_hopper_tensor codes_of(const ck_gemm_args *args)
{
    return bytes_of(args, args->b.data, 2);
}

static ck_hopper_tensor scales_of(const ck_gemm_args *args)
{
    return bytes_of(args, args->b_scales.blocks, ck_dtype_block(args->b.dtype));
}

/* A product of which the tensor is the A, since that is what gets repacked. */
static ck_gemm_args as_product(ck_hopper_tensor tensor)
{
    return (ck_gemm_args){.batch = tensor.batch, .m = tensor.outer, .k = tensor.inner, .a = tensor.matrix};
}

static int64_t repack_bytes(ck_hopper_tensor tensor)
{
    const ck_gemm_args product = as_product(tensor);
    return ck_hopper_can_map(tensor) ? 0 : ck_repack_bytes(&product, &product.a, product.m);
}

static void map_or_repack(ck_launcher *launcher, ck_tensor_map *map, ck_hopper_tensor tensor, int box_rows,
                          int box_row_bytes)
{
    if (!ck_hopper_can_map(tensor)) {
        ck_gemm_args product = as_product(tensor);
        ck_repack_a(launcher, &product);
        tensor.matrix = product.a;
    }
    ck_hopper_map(launcher, map, tensor, box_rows, box_row_bytes);
}

/* ---- Planning ---- */

static ck_hopper_work work_of(const ck_gpu *gpu, const ck_gemm_args *args)
{
    return (ck_hopper_work){args->batch, 1, ck_ceil_div(args->n, CK_HOPPER_FP4_ROWS),
                            ck_ceil_div(args->k, CK_HOPPER_FP4_STEP), gpu->units};
}

static double product_seconds(const void *context, int64_t splits)
{
    const fp4_plan *plan = context;
    const ck_gemm_args *args = plan->args;
    const ck_hopper_work work = work_of(plan->gpu, args);
    const ck_hopper_schedule schedule = ck_hopper_schedule_of(&work, splits, 1);
    const double job =
        JOB_CLOCKS + ck_ceil_div(work.steps, splits) * (STEP_CLOCKS + STEP_CLOCKS_PER_ROW * plan->tile_m);
    const double busy = ck_ceil_div(schedule.jobs, schedule.clusters) * job / plan->gpu->clock_hz;
    const double bytes =
        (double)args->n * ck_dtype_bytes(args->b.dtype, args->k) * (args->b.batch_stride ? args->batch : 1);
    const double memory = bytes / (MEMORY_SHARE * plan->gpu->bytes_per_second);
    return CK_LAUNCH_SECONDS + sqrt(hypot(busy * busy, memory * memory)) +
           ck_split_seconds(plan->gpu, args, splits);
}

static int64_t splits_of(const ck_gpu *gpu, const ck_gemm_args *args, const ck_gemm_hints *hints)
{
    ck_gemm_args model = *args;
    model.m = REFERENCE_ROWS;
    const ck_hopper_work work = work_of(gpu, args);
    return ck_hopper_splits(&work, hints, product_seconds, &(fp4_plan){gpu, &model, REFERENCE_ROWS});
}

static double estimate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    if (args->a.dtype != kernel->info.a || args->b.dtype != kernel->info.b || args->m > kernel->info.max_m ||
        !ck_hopper_can_count(args))
        return INFINITY;
    const int64_t repacked = repack_bytes(rows_of(args)) + repack_bytes(codes_of(args)) +
                             (ck_has_block_scales(args->b.dtype) ? repack_bytes(scales_of(args)) : 0);
    return product_seconds(&(fp4_plan){gpu, args, kernel->info.max_m}, splits_of(gpu, args, hints)) +
           (repacked > 0 ? ck_repack_seconds(gpu, repacked) : 0);
}

/* ---- Launching ---- */

static void launch(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *args,
                   const ck_gemm_hints *hints)
{
    const int64_t splits = splits_of(launcher->gpu, args, hints);
    const ck_hopper_work work = work_of(launcher->gpu, args);
    const ck_gemm_args parts = ck_split_begin(launcher, args, splits);
    ck_hopper_fp4_args launch = {
        .schedule = ck_hopper_schedule_of(&work, splits, 1),
        .a_type = args->a.dtype,
        .b_type = args->b.dtype,
        .a_batched = args->a.batch_stride != 0,
        .b_batched = args->b.batch_stride != 0,
        .m = args->m,
        .n = args->n,
        .epilogue = parts.epilogue,
    };
    map_or_repack(launcher, &launch.a_map, rows_of(args), kernel->info.max_m, CK_HOPPER_ROW_BYTES);
    map_or_repack(launcher, &launch.code_map, codes_of(args), CK_HOPPER_FP4_ROWS, CK_HOPPER_ROW_BYTES);
    if (ck_has_block_scales(args->b.dtype))
        map_or_repack(launcher, &launch.scale_map, scales_of(args), CK_HOPPER_FP4_ROWS,
                      CK_HOPPER_FP4_SCALE_BYTES);
    launcher->launch(launcher, kernel, launch.schedule.clusters, &launch, sizeof launch);
    ck_split_finish(launcher, args, &parts, splits);
}

const ck_gemm_family ck_hopper_fp4_family = {kernels, CK_COUNT(kernels), estimate, launch};
