/* Plans fp4_narrow.hip and fp4_wide.hip of kernels/gpu/gemm/hopper. */
#include "daemon/device/plan/hopper.h"

#include "kernels/tile/fp4.h"

#include <math.h>

/* So many rows of A take the same weights at about the same time, from L2. */
#define BAND_ROWS 1024

/* Of weights, for each block, before the stream's last kernel has ended. */
#define EARLY_STEPS 1

#define FP4_KERNEL(entry, types, a_type, b_type, m, n, threads_, waves_k, most_rows)                         \
    {                                                                                                        \
        .symbol = "ck_hopper_fp4_" entry,                                                                    \
        .targets = CK_SM90A,                                                                                 \
        .shared_bytes = CK_HOPPER_SHARED_BYTES,                                                              \
        .overlaps = true,                                                                                    \
        .info = {.name = "wgmma_" types "_" #m "x" #n,                                                       \
                 .instruction = "wgmma",                                                                     \
                 .a = (a_type),                                                                              \
                 .b = (b_type),                                                                              \
                 .c = CK_F32,                                                                                \
                 .threads = (threads_),                                                                      \
                 .block_tile = {m, n, CK_HOPPER_FP4_STEP},                                                   \
                 .waves = {1, (n) / 16, waves_k},                                                            \
                 .wave_tile = {m, 16, 16},                                                                   \
                 .max_m = (most_rows)},                                                                      \
    },
#define FP4_KERNELS(entry, ...)                                                                              \
    FP4_KERNEL(entry, "bf16_mxfp4", CK_BF16, CK_MXFP4, __VA_ARGS__)                                          \
    FP4_KERNEL(entry, "bf16_nvfp4", CK_BF16, CK_NVFP4, __VA_ARGS__)                                          \
    FP4_KERNEL(entry, "bf16_fp4", CK_BF16, CK_FP4, __VA_ARGS__)                                              \
    FP4_KERNEL(entry, "f16_mxfp4", CK_F16, CK_MXFP4, __VA_ARGS__)                                            \
    FP4_KERNEL(entry, "f16_nvfp4", CK_F16, CK_NVFP4, __VA_ARGS__)                                            \
    FP4_KERNEL(entry, "f16_fp4", CK_F16, CK_FP4, __VA_ARGS__)

_Static_assert(CK_HOPPER_FP4_NARROW_ROWS == 128, "the names say so");

static const ck_kernel narrow_kernels[] = {
#define CK_HOPPER_FP4_NARROW(m)                                                                              \
    FP4_KERNELS("narrow_" #m, m, 128, CK_HOPPER_FP4_NARROW_THREADS, 2, (m) < CK_MERGE_ROWS ? (m) : 0)
#include "kernels/gpu/gemm/hopper/instances.def"
};

static const ck_kernel wide_kernels[] = {
#define CK_HOPPER_FP4_WIDE(m, n) FP4_KERNELS("wide_" #m "x" #n, m, n, CK_HOPPER_FP4_WIDE_THREADS(n), 1, 0)
#include "kernels/gpu/gemm/hopper/instances.def"
};

static bool is_narrow(const ck_kernel *kernel)
{
    return ck_hopper_fp4_is_narrow(kernel->info.block_tile[0]);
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

static ck_hopper_work work_of(const ck_gpu *gpu, const ck_gemm_args *args, const ck_kernel *kernel)
{
    return ck_hopper_fp4_work(gpu, args, kernel->info.block_tile[0], kernel->info.block_tile[1]);
}

/*
 * The kernel fits a routed product's stream-K to the tiles that are used, in this way. Whole tiles are timed
 * with one more row of them, which often takes another round.
 */
static ck_hopper_cut routed_cut(const ck_gpu *gpu, const ck_gemm_args *args, const ck_hopper_work *work)
{
    const uint32_t all = work->clusters, tiles = work->rows * work->columns;
    ck_hopper_work unlucky = *work;
    unlucky.rows = ck_min(work->rows + 1, ck_most_routed_tiles(args, work->tile_rows));
    const ck_hopper_cut whole = ck_hopper_timed(gpu, &unlucky, (ck_hopper_cut){.splits = 1});
    const ck_hopper_cut streamed =
        ck_hopper_timed(gpu, work, (ck_hopper_cut){1, tiles < all ? tiles : all + tiles % all, all, 0});
    return all <= CK_HOPPER_STREAM_BLOCKS && streamed.seconds < whole.seconds ? streamed : whole;
}

/* For a product that may be merged with others, it is a function of B and the batch alone. */
static ck_hopper_cut cut_of(const ck_gpu *gpu, const ck_gemm_args *args, const ck_kernel *kernel,
                            const ck_gemm_hints *hints)
{
    const ck_hopper_work work = work_of(gpu, args, kernel);
    if (args->routes.tiles)
        return routed_cut(gpu, args, &work);
    if (!ck_may_merge(args) || hints->split_k > 0)
        return ck_hopper_best_cut(gpu, &work, hints->split_k);
    if (!is_narrow(kernel))
        return ck_hopper_best_cut(gpu, &work, 1);
    const ck_gemm_args typical = ck_typical_merge(args);
    const ck_hopper_work typical_work =
        ck_hopper_fp4_work(gpu, &typical, (int)typical.m, CK_HOPPER_FP4_NARROW_ROWS);
    return ck_hopper_timed(gpu, &work, ck_hopper_best_cut(gpu, &typical_work, 0));
}

static bool has_room_to_route(const ck_kernel *kernel, int64_t rows, int64_t experts)
{
    return kernel->info.block_tile[0] <= CK_HOPPER_ROUTED_TILE && rows <= CK_HOPPER_ROUTED_ROWS &&
           experts * ck_ceil_div(rows, 32) <= CK_HOPPER_ROUTED_WORDS;
}

static bool can_route(const ck_kernel *kernel, const ck_route_args *route)
{
    return route->in_chunks && has_room_to_route(kernel, route->count.rows, route->experts);
}

static double estimate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    if (args->a.dtype != kernel->info.a || args->b.dtype != kernel->info.b ||
        !ck_kernel_takes_rows(kernel, args) || !ck_hopper_can_count(args) || !ck_hopper_can_store(args) ||
        (ck_gemm_is_fused(args) && !can_read_in_place(args)))
        return INFINITY;
    const ck_hopper_tensor a = ck_hopper_tensor_of_a(args, 0);
    const bool sorted_first = args->routes.tiles && !has_room_to_route(kernel, args->m, args->batch);
    return cut_of(gpu, args, kernel, hints).seconds + (sorted_first ? CK_LAUNCH_SECONDS : 0) +
           repack_seconds(gpu, a, ck_hopper_can_map(a)) +
           repack_seconds(gpu, codes_of(args), ck_hopper_can_map(codes_of(args))) +
           repack_seconds(gpu, scales_of(args), can_read_scales(args));
}

/* ---- Launching ---- */

/* The narrow kernels store pairs themselves, with no more than a residual, a bias and an activation. */
static ck_hopper_output output_of(const ck_gemm_args *parts, const ck_kernel *kernel)
{
    const ck_hopper_output output = ck_hopper_output_of(parts, ck_hopper_store_of(parts));
    return is_narrow(kernel) && output.has_operands && !output.has_residual
               ? ck_hopper_output_of(parts, CK_HOPPER_STORE_GENERAL)
               : output;
}

/* Where rows straddle lines of L2, two steps read each line, and it would be evicted between them. */
static bool is_read_once(const ck_gemm_args *args, ck_hopper_tensor codes, int tile_m)
{
    return ck_hopper_rows_per_matrix(args) <= tile_m &&
           ck_rows_are_aligned(&codes.matrix, CK_HOPPER_ROW_BYTES);
}

/* With no count if the schedule is of another kind. */
static ck_hopper_parts parts_of(const ck_hopper_schedule *schedule)
{
    const uint32_t tiles = schedule->rows * schedule->columns, count = schedule->clusters / tiles;
    const bool whole = count == 1 && schedule->jobs == tiles, streamed = schedule->jobs == 0;
    if (schedule->routes || schedule->batch > 1 || schedule->split.count > 1 ||
        count * tiles != schedule->clusters || !(whole || streamed))
        return (ck_hopper_parts){0};
    return (ck_hopper_parts){count, ck_magic32_make(count), .per_rows = ck_magic32_make(schedule->rows)};
}

static void launch(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *args,
                   const ck_gemm_hints *hints)
{
    const int tile_m = kernel->info.block_tile[0], tile_n = kernel->info.block_tile[1];
    const ck_hopper_tensor rows = ck_hopper_tensor_of_a(args, tile_m);
    const ck_hopper_tensor a = repacked_unless(launcher, rows, ck_hopper_can_map(rows));
    const ck_hopper_tensor codes =
        repacked_unless(launcher, codes_of(args), ck_hopper_can_map(codes_of(args)));
    const ck_hopper_tensor scales = repacked_unless(launcher, scales_of(args), can_read_scales(args));
    ck_hopper_work work = work_of(launcher->gpu, args, kernel);
    const ck_hopper_cut cut =
        ck_hopper_fit_cut(launcher, args, hints, &work, cut_of(launcher->gpu, args, kernel, hints));
    if (args->routes.tiles)
        work.may_stream = cut.stream_tiles > 0;
    const ck_gemm_args parts = ck_split_begin(launcher, args, cut.splits);
    ck_hopper_fp4_args launch = {
        .codes = {.early_steps = EARLY_STEPS, .once = is_read_once(args, codes, tile_m)},
        .output = output_of(&parts, kernel),
        .schedule =
            ck_hopper_schedule_of(launcher, args, &work, cut, args->routes.tiles ? 1 : BAND_ROWS / tile_m),
        .format = args->b.dtype,
        .k = args->k,
        .row_scales = scales.inner,
        .a_matrix = a.matrix,
        .code_rows = ck_hopper_columns_of(codes),
        .scale_rows = ck_hopper_columns_of(scales),
    };
    launch.parts = parts_of(&launch.schedule);
    launch.parts.slice_rows = ck_hopper_fp4_slice_rows(&work, &cut);
    if (hints->route) {
        launch.route = *hints->route;
        launch.a_matrix = hints->route->a;
    } else {
        ck_hopper_map_operand(launcher, &launch.a, a, tile_m);
    }
    ck_hopper_map_operand(launcher, &launch.codes, codes, tile_n);
    if (!is_narrow(kernel))
        ck_hopper_map_output(launcher, &launch.output, args->batch * cut.splits, args->m);
    launcher->launch(launcher, kernel, launch.schedule.clusters, &launch, sizeof launch);
    ck_split_finish(launcher, args, &parts, cut.splits);
}

const ck_gemm_family ck_hopper_fp4_narrow_family = {narrow_kernels, CK_COUNT(narrow_kernels), estimate,
                                                    .launch = launch, .can_route = can_route};
const ck_gemm_family ck_hopper_fp4_wide_family = {wide_kernels, CK_COUNT(wide_kernels), estimate,
                                                  .launch = launch};
