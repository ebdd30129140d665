/* These kernels read only aligned rows along K. Other operands are repacked, or left to the pipeline. */
#include "daemon/device/plan/amd.h"

#include "daemon/device/plan/gemm_cost.h"
#include "daemon/device/plan/gemm_families.h"
#include "kernels/gpu/gemm/amd/args.h"

#include <math.h>
#include <stdlib.h>

/* With 256 rows of this many bytes, a tile's offsets stay under 2^31. */
#define MOST_ROW_BYTES ((INT64_C(1) << 23) - 256)
/* A split's first loads and its last stores hide behind nothing, so it takes this many steps at least. */
#define LEAST_STEPS 4

#define CK_AMD_DENSE(on, name_, a_, b_, instruction_, m, n, k, waves_m, waves_n, stages, resident)           \
    {.symbol = "ck_" #name_ "_" #m "x" #n "x" #k,                                                            \
     .targets = CK_##on,                                                                                     \
     .shared_bytes = (stages)*CK_AMD_STAGE_BYTES(CK_TYPE_##a_, CK_TYPE_##b_, m, n, k),                       \
     .info = {.name = #name_ "_" #m "x" #n "x" #k,                                                           \
              .instruction = #instruction_,                                                                  \
              .a = CK_TYPE_##a_,                                                                             \
              .b = CK_TYPE_##b_,                                                                             \
              .c = CK_F32,                                                                                   \
              .threads = (waves_m) * (waves_n) * (CK_CDNA & CK_##on ? 64 : 32),                              \
              .block_tile = {m, n, k},                                                                       \
              .waves = {waves_m, waves_n, 1},                                                                \
              .wave_tile = {(m) / (waves_m), (n) / (waves_n), k}}},
#define CK_AMD_FP4_WEIGHTS CK_AMD_DENSE

static const ck_kernel kernels[] = {
#include "kernels/gpu/gemm/amd/instances.def"
};

/* Registers count as a stage. */
#undef CK_AMD_DENSE
#define CK_AMD_DENSE(on, name, a, b, instruction, m, n, k, waves_m, waves_n, stages, resident) {2, resident},

static const ck_occupancy occupancies[] = {
#include "kernels/gpu/gemm/amd/instances.def"
};

/* `operand` is [rows, K]. */
static bool is_readable(ck_matrix operand)
{
    return ck_rows_are_aligned(&operand, CK_CHUNK_BYTES) &&
           ck_dtype_bytes(operand.dtype, llabs(operand.row_stride)) <= MOST_ROW_BYTES;
}

/* Rows that a kernel loads: the A of a product, since that is what can be repacked. */
typedef struct source {
    ck_gemm_args product;
    bool readable;
} source;

/* `operand` is [rows, K], and one of the bytes at `data` stands for `span` of its elements. */
static source bytes_of(const ck_gemm_args *args, ck_matrix operand, int64_t rows, const void *data, int span)
{
    const ck_matrix bytes = {(void *)data, operand.batch_stride / span, operand.row_stride / span, 1, CK_I8};
    return (source){
        .product = {.batch = args->batch, .m = rows, .k = ck_ceil_div(args->k, span), .a = bytes}};
}

typedef struct fp4_operand {
    source codes, scales;
} fp4_operand;

/*
 * A lane loads four scales of an MXFP4 pair, and else those of 32 weights, whole even where the row ends.
 * Where the codes' rows lie too far apart, the scales' may too, so they are copied with them.
 */
static fp4_operand fp4_operand_of(const ck_gemm_args *args, ck_matrix operand, int64_t rows,
                                  const ck_fp4_scales *scales)
{
    const int block = ck_dtype_block(operand.dtype), at_once = 32 / block;
    fp4_operand parts = {bytes_of(args, operand, rows, operand.data, 2),
                         bytes_of(args, operand, rows, scales->blocks, block)};
    parts.codes.readable = is_readable(parts.codes.product.a);
    parts.scales.readable =
        parts.codes.readable && parts.scales.product.k % at_once == 0 &&
        ck_rows_are_aligned(&parts.scales.product.a, ck_is_fp4(args->a.dtype) ? 4 : at_once);
    return parts;
}

static int64_t copy_bytes(const source *rows)
{
    return rows->readable ? 0 : ck_repack_bytes(&rows->product, &rows->product.a, rows->product.m);
}

/*
 * ck_plan_gemm leaves room to repack what no kernel reads well. The pipeline reads FP4 as it lies, and 16-bit
 * operands across K, so a copy of those must fit into a share of the scratch that is otherwise unused.
 */
static double repack_seconds(const ck_gpu *gpu, const ck_gemm_args *args, ck_matrix operand, int64_t rows,
                             const ck_fp4_scales *scales, int64_t room)
{
    int64_t bytes;
    bool unplanned = true;
    if (ck_is_fp4(operand.dtype)) {
        const fp4_operand parts = fp4_operand_of(args, operand, rows, scales);
        bytes = copy_bytes(&parts.codes) + copy_bytes(&parts.scales);
    } else {
        const ck_matrix across = ck_matrix_transposed(operand);
        bytes = is_readable(operand) ? 0 : ck_repack_bytes(args, &operand, rows);
        unplanned = ck_dtype_bits(operand.dtype) == 16 && ck_rows_are_aligned(&across, CK_CHUNK_BYTES);
    }
    return bytes == 0 ? 0 : unplanned && bytes > room ? INFINITY : ck_repack_seconds(gpu, bytes);
}

static ck_matrix repacked_unless_readable(ck_launcher *launcher, source rows)
{
    if (!rows.readable)
        ck_repack_a(launcher, &rows.product);
    return rows.product.a;
}

/* The operand, [rows, K], or a copy that the kernels can read. */
static ck_matrix make_readable(ck_launcher *launcher, const ck_gemm_args *args, ck_matrix operand,
                               int64_t rows, const ck_fp4_scales *scales, ck_matrix *scale_bytes)
{
    if (!ck_is_fp4(operand.dtype))
        return repacked_unless_readable(
            launcher,
            (source){{.batch = args->batch, .m = rows, .k = args->k, .a = operand}, is_readable(operand)});
    const fp4_operand parts = fp4_operand_of(args, operand, rows, scales);
    const ck_matrix codes = repacked_unless_readable(launcher, parts.codes);
    *scale_bytes = repacked_unless_readable(launcher, parts.scales);
    return (ck_matrix){codes.data, 2 * codes.batch_stride, 2 * codes.row_stride, 1, operand.dtype};
}

static ck_pipeline_product product_of(const ck_kernel *kernel, const ck_gemm_args *args, int64_t wanted)
{
    const int64_t grain = ck_max(CK_SPLIT_GRAIN, kernel->info.block_tile[2]);
    return (ck_pipeline_product){.gemm = *args,
                                 .split_depth = ck_round_up(ck_ceil_div(args->k, wanted), grain)};
}

static double seconds_for(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                          int64_t wanted)
{
    const ck_instance instance = {gpu, kernel, occupancies[kernel - kernels], .interleaved = true};
    const ck_pipeline_product product = product_of(kernel, args, wanted);
    const int64_t splits = ck_ceil_div(args->k, product.split_depth);
    if (args->routes.tiles)
        return ck_routed_seconds(&instance, product);
    ck_workload workload = {0};
    ck_workload_add(&workload, &instance, &product, splits);
    return ck_workload_seconds(&workload, &instance) + ck_split_seconds(gpu, args, splits);
}

/* Where requests may merge, the split follows from B alone. */
static int64_t choose_splits(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                             const ck_gemm_hints *hints)
{
    if (args->routes.tiles)
        return 1;
    if (hints->split_k > 0)
        return hints->split_k;
    const ck_gemm_args product = ck_may_merge(args) ? ck_typical_merge(args) : *args;
    const int64_t slots = (int64_t)gpu->units * occupancies[kernel - kernels].resident;
    const int64_t most =
        ck_min(slots / ck_tile_count(kernel, &product), args->k / LEAST_STEPS / kernel->info.block_tile[2]);
    int64_t best = 1;
    for (int64_t splits = most; splits > 1; splits -= ck_ceil_div(splits, 4))
        if (ck_split_bytes(&product, splits) <= hints->scratch_limit / 6 &&
            seconds_for(gpu, kernel, &product, splits) < seconds_for(gpu, kernel, &product, best))
            best = splits;
    return best;
}

static double estimate(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *args,
                       const ck_gemm_hints *hints)
{
    if (ck_gemm_is_fused(args) || ck_ends_inside_block(args) ||
        ck_dtype_bytes(args->a.dtype, args->k) > MOST_ROW_BYTES)
        return INFINITY;
    const int64_t room_for_a = ck_may_merge(args) ? INT64_MAX : hints->scratch_limit / 3;
    return seconds_for(gpu, kernel, args, choose_splits(gpu, kernel, args, hints)) +
           repack_seconds(gpu, args, args->a, args->m, &args->a_scales, room_for_a) +
           repack_seconds(gpu, args, ck_matrix_transposed(args->b), args->n, &args->b_scales,
                          hints->scratch_limit / 2);
}

/*
 * MI300's dies have 38 compute units each, and MI350's have 32. Routed tiles stay in turn, since the last are
 * often not needed, and would leave whole dies idle.
 */
static uint32_t count_dies(const ck_gpu *gpu, const ck_gemm_args *args)
{
    return gpu->target & CK_RDNA || args->routes.tiles
               ? 1
               : (uint32_t)ck_ceil_div(gpu->units, gpu->target == CK_GFX942 ? 38 : 32);
}

static void launch(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *args,
                   const ck_gemm_hints *hints)
{
    ck_amd_args call = {.product =
                            product_of(kernel, args, choose_splits(launcher->gpu, kernel, args, hints)),
                        .dies = count_dies(launcher->gpu, args)};
    const int64_t splits = ck_ceil_div(args->k, call.product.split_depth);
    ck_gemm_args *parts = &call.product.gemm;
    *parts = ck_split_begin(launcher, args, splits);
    parts->b = ck_matrix_transposed(make_readable(launcher, args, ck_matrix_transposed(args->b), args->n,
                                                  &args->b_scales, &call.b_scales));
    parts->a = make_readable(launcher, args, args->a, args->m, &args->a_scales, &call.a_scales);
    call.b_scales = ck_matrix_transposed(call.b_scales);
    call.blocks = (uint32_t)(args->routes.tiles ? ck_routed_blocks(kernel, args)
                                                : ck_tile_count(kernel, parts) * splits);
    launcher->launch(launcher, kernel, call.blocks, &call, sizeof call);
    ck_split_finish(launcher, args, parts, splits);
}

const ck_gemm_family ck_amd_family = {kernels, CK_COUNT(kernels), estimate, .launch = launch};
