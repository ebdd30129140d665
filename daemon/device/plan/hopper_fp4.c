/* Plans fp4_narrow.hip and fp4_wide.hip of kernels/gpu/gemm/hopper. */
#include "daemon/device/plan/hopper.h"

#include "kernels/tile/fp4.h"

#include <math.h>

/* Clocks of a multiprocessor at its highest rate, fitted to timings on an H100. A row is one of A's tile. */
#define NARROW_START_CLOCKS 473.0
#define NARROW_STEP_CLOCKS 1190.0 /* to decode */
#define NARROW_STEP_ROW_CLOCKS 16.9
#define NARROW_STORE_CLOCKS 254.0
#define NARROW_STORE_ROW_CLOCKS 42.6
#define WIDE_START_CLOCKS 532.0
#define WIDE_LEAST_STEP_CLOCKS 3100.0
#define WIDE_STEP_CLOCKS 96.5
#define WIDE_STEP_ROW_CLOCKS 19.8
#define WIDE_STORE_CLOCKS 70.4
#define WIDE_LINE_CLOCKS 3.83 /* for one cache line to leave L2, when all multiprocessors ask */

/* So many rows of A take the same weights at about the same time, from L2. */
#define BAND_ROWS 1024

/* Of weights, for each block, before the stream's last kernel has ended. */
#define EARLY_STEPS 1

#define FP4_KERNEL(width, types, a_type, b_type, m, threads_, waves_k, most_rows)                            \
    {                                                                                                        \
        .symbol = "ck_hopper_fp4_" width "_" #m,                                                             \
        .targets = CK_SM90A,                                                                                 \
        .shared_bytes = CK_HOPPER_SHARED_BYTES,                                                              \
        .overlaps = true,                                                                                    \
        .info = {.name = "wgmma_" types "_" #m "x128",                                                       \
                 .instruction = "wgmma",                                                                     \
                 .a = (a_type),                                                                              \
                 .b = (b_type),                                                                              \
                 .c = CK_F32,                                                                                \
                 .threads = (threads_),                                                                      \
                 .block_tile = {m, CK_HOPPER_FP4_ROWS, CK_HOPPER_FP4_STEP},                                  \
                 .waves = {1, 8, waves_k},                                                                   \
                 .wave_tile = {m, 16, 16},                                                                   \
                 .max_m = (most_rows)},                                                                      \
    },
#define FP4_KERNELS(width, ...)                                                                              \
    FP4_KERNEL(width, "bf16_mxfp4", CK_BF16, CK_MXFP4, __VA_ARGS__)                                          \
    FP4_KERNEL(width, "bf16_nvfp4", CK_BF16, CK_NVFP4, __VA_ARGS__)                                          \
    FP4_KERNEL(width, "bf16_fp4", CK_BF16, CK_FP4, __VA_ARGS__)                                              \
    FP4_KERNEL(width, "f16_mxfp4", CK_F16, CK_MXFP4, __VA_ARGS__)                                            \
    FP4_KERNEL(width, "f16_nvfp4", CK_F16, CK_NVFP4, __VA_ARGS__)                                            \
    FP4_KERNEL(width, "f16_fp4", CK_F16, CK_FP4, __VA_ARGS__)

static const ck_kernel narrow_kernels[] = {
#define CK_HOPPER_FP4_NARROW(m)                                                                              \
    FP4_KERNELS("narrow", m, CK_HOPPER_FP4_NARROW_THREADS, 2, (m) < CK_MERGE_ROWS ? (m) : 0)
#include "kernels/gpu/gemm/hopper/instances.def"
};

static const ck_kernel wide_kernels[] = {
#define CK_HOPPER_FP4_WIDE(m) FP4_KERNELS("wide", m, CK_HOPPER_FP4_WIDE_THREADS, 1, 0)
#include "kernels/gpu/gemm/hopper/instances.def"
};

static bool is_narrow(int tile_m)
{
    return tile_m <= CK_MERGE_ROWS;
}

/* ---- Operands. The codes and the scales are each a matrix of bytes, [N, K / elements]. ---- */

static ck_hopper_tensor bytes_of(const ck_gemm_args *args, const void *data, int elements)
{
    const ck_hopper_tensor b = ck_hopper_tensor_of_b(args, false);
    const ck_matrix bytes = {(void *)data, b.matrix.batch_stride / elements, b.matrix.row_stride / elements,
                             1, CK_I8};
    return (ck_hopper_tensor){bytes, args->batch, args->n, ck_ceil_div(args->k, elements),
                              b.odd_offset / elements};
}

static ck_hopper_tensor codes_of(const ck_gemm_args *args)
{
    return bytes_of(args, args->b.data, 2);
}

static ck_hopper_tensor scales_of(const ck_gemm_args *args)
{
    return ck_has_block_scales(args->b.dtype)
               ? bytes_of(args, args->b_scales.blocks, ck_dtype_block(args->b.dtype))
               : (ck_hopper_tensor){0};
}

/* NVFP4's are read two at a time. */
static bool can_read_scales(const ck_gemm_args *args)
{
    const ck_hopper_tensor scales = scales_of(args);
    return args->b.dtype != CK_NVFP4 || ck_rows_are_aligned(&scales.matrix, 2);
}

/* The up values' codes must start on a block too. */
static bool can_read_in_place(const ck_gemm_args *args)
{
    return args->pairs.b_offset % CK_MXFP4_BLOCK == 0 && ck_hopper_can_map(codes_of(args)) &&
           can_read_scales(args);
}

/* A product of which the tensor is the A, since that is what gets repacked. */
static ck_gemm_args as_product(ck_hopper_tensor tensor)
{
    return (ck_gemm_args){.batch = tensor.batch, .m = tensor.outer, .k = tensor.inner, .a = tensor.matrix};
}

static double repack_seconds(const ck_gpu *gpu, ck_hopper_tensor tensor, bool readable)
{
    const ck_gemm_args product = as_product(tensor);
    return readable ? 0 : ck_repack_seconds(gpu, ck_repack_bytes(&product, &product.a, product.m));
}

static ck_hopper_tensor repacked_unless(ck_launcher *launcher, ck_hopper_tensor tensor, bool readable)
{
    ck_gemm_args product = as_product(tensor);
    if (!readable)
        ck_repack_a(launcher, &product);
    tensor.matrix = product.a;
    return tensor;
}

/* ---- Planning ---- */

static ck_hopper_work work_of(const ck_gpu *gpu, const ck_gemm_args *args, int tile_m)
{
    const double rows = fmin(ck_hopper_rows_per_matrix(args), tile_m), elements = ck_hopper_d_elements(args);
    const double scale_share = ck_has_block_scales(args->b.dtype) ? 2.0 / ck_dtype_block(args->b.dtype) : 0;
    ck_hopper_work work = {
        .tile_rows = tile_m,
        .columns = ck_ceil_div(args->n, CK_HOPPER_FP4_ROWS),
        .steps = ck_ceil_div(args->k, CK_HOPPER_FP4_STEP),
        .clusters = gpu->units,
        .cluster = 1,
        .tile_bytes = (int)ck_round_up(tile_m, 16) * CK_HOPPER_FP4_ROWS * (int)sizeof(float),
        .tile_elements = (is_narrow(tile_m) ? rows : tile_m) * CK_HOPPER_FP4_ROWS,
        .memory_bytes = ck_hopper_b_bytes(args) * (1 + scale_share) + ck_hopper_a_bytes(args) +
                        elements * ck_dtype_bytes(args->epilogue.d.dtype, 1),
        .step_bytes = (4 * rows + CK_HOPPER_FP4_ROWS) * CK_HOPPER_ROW_BYTES,
        .output_elements = elements,
    };
    ck_hopper_count_rows(&work, args);
    if (is_narrow(tile_m)) {
        work.start = NARROW_START_CLOCKS;
        work.step = NARROW_STEP_CLOCKS + NARROW_STEP_ROW_CLOCKS * tile_m;
        work.store = NARROW_STORE_CLOCKS + NARROW_STORE_ROW_CLOCKS * tile_m;
    } else {
        work.start = WIDE_START_CLOCKS;
        work.step = fmax(WIDE_LEAST_STEP_CLOCKS, WIDE_STEP_CLOCKS + WIDE_STEP_ROW_CLOCKS * tile_m);
        work.crowded_step = (4 * rows + CK_HOPPER_FP4_ROWS) * WIDE_LINE_CLOCKS;
        work.store = WIDE_STORE_CLOCKS + rows * CK_HOPPER_FP4_ROWS * ck_hopper_store_clocks(args, true);
    }
    return work;
}

/* For a product that may be merged with others, it is a function of B and the batch alone. */
static ck_hopper_cut cut_of(const ck_gpu *gpu, const ck_gemm_args *args, int tile_m,
                            const ck_gemm_hints *hints)
{
    const ck_hopper_work work = work_of(gpu, args, tile_m);
    if (!ck_may_merge(args) || hints->split_k > 0)
        return ck_hopper_best_cut(gpu, &work, hints->split_k);
    if (!is_narrow(tile_m))
        return ck_hopper_best_cut(gpu, &work, 1);
    const ck_gemm_args typical = ck_typical_merge(args);
    const ck_hopper_work typical_work = work_of(gpu, &typical, (int)typical.m);
    return ck_hopper_timed(gpu, &work, ck_hopper_best_cut(gpu, &typical_work, 0));
}

static double estimate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    if (args->a.dtype != kernel->info.a || args->b.dtype != kernel->info.b ||
        !ck_kernel_takes_rows(kernel, args) || !ck_hopper_can_count(args) || !ck_hopper_can_store(args) ||
        (ck_gemm_is_fused(args) && !can_read_in_place(args)))
        return INFINITY;
    const ck_hopper_tensor a = ck_hopper_tensor_of_a(args, 0);
    return cut_of(gpu, args, kernel->info.block_tile[0], hints).seconds +
           repack_seconds(gpu, a, ck_hopper_can_map(a)) +
           repack_seconds(gpu, codes_of(args), ck_hopper_can_map(codes_of(args))) +
           repack_seconds(gpu, scales_of(args), can_read_scales(args));
}

/* ---- Launching ---- */

/* The narrow kernels store runs of four, with no more than a bias and an activation. */
static ck_hopper_store store_of(const ck_gemm_args *parts, int tile_m)
{
    const ck_hopper_store store = ck_hopper_store_of(parts);
    return !is_narrow(tile_m) || (store != CK_HOPPER_STORE_ROWWISE && !ck_hopper_has_operands(parts))
               ? store
               : CK_HOPPER_STORE_GENERAL;
}

static void launch(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *args,
                   const ck_gemm_hints *hints)
{
    const int tile_m = kernel->info.block_tile[0];
    const ck_hopper_tensor rows = ck_hopper_tensor_of_a(args, tile_m);
    const ck_hopper_tensor a = repacked_unless(launcher, rows, ck_hopper_can_map(rows));
    const ck_hopper_tensor codes =
        repacked_unless(launcher, codes_of(args), ck_hopper_can_map(codes_of(args)));
    const ck_hopper_tensor scales = repacked_unless(launcher, scales_of(args), can_read_scales(args));
    const ck_hopper_work work = work_of(launcher->gpu, args, tile_m);
    const ck_hopper_cut cut =
        ck_hopper_fit_cut(launcher, args, hints, &work, cut_of(launcher->gpu, args, tile_m, hints));
    const ck_gemm_args parts = ck_split_begin(launcher, args, cut.splits);
    ck_hopper_fp4_args launch = {
        .codes = {.early_steps = EARLY_STEPS, .once = ck_hopper_rows_per_matrix(args) <= tile_m},
        .output = ck_hopper_output_of(&parts, store_of(&parts, tile_m)),
        .schedule = ck_hopper_schedule_of(launcher, args, &work, cut, BAND_ROWS / tile_m),
        .format = args->b.dtype,
        .k = args->k,
        .row_scales = scales.inner,
        .a_matrix = a.matrix,
        .code_rows = ck_hopper_columns_of(codes),
        .scale_rows = ck_hopper_columns_of(scales),
    };
    ck_hopper_map_operand(launcher, &launch.a, a, tile_m);
    ck_hopper_map_operand(launcher, &launch.codes, codes, CK_HOPPER_FP4_ROWS);
    if (!is_narrow(tile_m))
        ck_hopper_map_output(launcher, &launch.output, args->batch * cut.splits, args->m);
    launcher->launch(launcher, kernel, launch.schedule.clusters, &launch, sizeof launch);
    ck_split_finish(launcher, args, &parts, cut.splits);
}

const ck_gemm_family ck_hopper_fp4_narrow_family = {narrow_kernels, CK_COUNT(narrow_kernels), estimate,
                                                    .launch = launch};
const ck_gemm_family ck_hopper_fp4_wide_family = {wide_kernels, CK_COUNT(wide_kernels), estimate,
                                                  .launch = launch};
