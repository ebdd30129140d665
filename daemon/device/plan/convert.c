/* Plans a conversion. Each fast path says whether it took the work; the general kernels take the rest. */
#include "daemon/device/plan/convert.h"

#include <math.h>

/* Below this on either side, most of a tile would be empty. */
#define LEAST_TRANSPOSED_LENGTH 16

/* Of a thread: for a run, and in the general kernels for an element beside finding it. */
#define RUN_CLOCKS 1500.0
#define CAST_CLOCKS 4000.0
#define TILE_CLOCKS 5000.0
#define GATHERED_CLOCKS 800.0 /* for each element of a run that is not contiguous */
#define MEASURE_CLOCKS 2000.0
#define QUANTIZE_CLOCKS 1000.0
#define BEST_CLOCKS 8000.0
/* NVFP4 tries many more scales, and threads that do slow each other down. */
#define CROWDED_BEST_CLOCKS 90000.0

static bool is_common_float(ck_dtype type)
{
    return type == CK_F32 || type == CK_F16 || type == CK_BF16;
}

/* Among the kernels that quantize, or those that dequantize. */
static int place_of_pair(ck_dtype fp4, ck_dtype common_float)
{
    return 3 * (int)(fp4 - CK_FP4) + (int)(common_float - CK_F32);
}

static bool starts_aligned(const ck_walk_side *side)
{
    return ((uintptr_t)side->data + ck_dtype_bytes(side->dtype, side->offset)) % CK_RUN_BYTES == 0;
}

/* For a kernel whose runs have `run` elements, and whose dense blocks take `depth` of them a thread. */
static bool launch_runs(ck_launcher *launcher, int kernel, ck_layout layout, int run, int depth,
                        const ck_convert *convert)
{
    ck_run_args args;
    const bool turned = ck_layout_turn(&layout);
    if (!ck_layout_runs(&layout, run, turned, &args))
        return false;
    if (layout.rank == 1 && args.src.step == 1 && args.dst.step == 1 && starts_aligned(&args.src) &&
        starts_aligned(&args.dst))
        args.dense_blocks = args.columns / run / depth / CK_CONVERT_THREADS;
    args.rule = convert->rule;
    args.non_finite = convert->stats ? &convert->stats->non_finite : NULL;
    const int64_t blocks = ck_ceil_div(args.walk.items, CK_CONVERT_THREADS) - args.dense_blocks * (depth - 1);
    ck_launch_convert_kernel(launcher, kernel, blocks, &args, sizeof args);
    const bool casts = kernel == CK_KERNEL_CAST || kernel == CK_KERNEL_CAST_WIDE;
    const bool whole = args.src.step == 1 && args.dst.step == 1 && starts_aligned(&args.src) &&
                       starts_aligned(&args.dst) && (layout.rank == 1 || args.columns % run == 0);
    ck_price_items(launcher, (double)blocks * CK_CONVERT_THREADS, 1,
                   (casts ? CAST_CLOCKS : RUN_CLOCKS) +
                       (whole || (turned && !casts) ? 0 : GATHERED_CLOCKS * run));
    return true;
}

static bool transpose(ck_launcher *launcher, ck_layout layout, int log_bytes)
{
    const ck_layout_dim *dims = layout.dims;
    ck_transpose_args args;
    if (!ck_layout_turn(&layout) || dims[0].dst_stride != 1 || dims[1].src_stride != 1 ||
        ck_min(dims[0].length, dims[1].length) < LEAST_TRANSPOSED_LENGTH || !ck_layout_tiles(&layout, &args))
        return false;
    ck_launch_convert_kernel(launcher, CK_KERNEL_TRANSPOSE + log_bytes, args.walk.items, &args, sizeof args);
    ck_price_items(launcher, (double)args.walk.items * CK_CONVERT_THREADS, 1, TILE_CLOCKS);
    return true;
}

static bool copy(ck_launcher *launcher, const ck_convert *convert, const ck_layout *layout)
{
    const int log_bytes = (int)ck_ceil_log2(ck_dtype_bytes(layout->dst.dtype, 1));
    return transpose(launcher, *layout, log_bytes) ||
           launch_runs(launcher, CK_KERNEL_COPY + log_bytes, *layout, CK_RUN_BYTES >> log_bytes,
                       CK_COPY_DEPTH, convert);
}

/* The codes or the scales of two block-aligned views, as bytes that each stand for so many elements. */
static ck_layout as_bytes(ck_layout layout, void *from, void *to, int elements)
{
    layout.src = (ck_walk_side){.dtype = CK_I8, .data = from, .offset = layout.src.offset / elements};
    layout.dst = (ck_walk_side){.dtype = CK_I8, .data = to, .offset = layout.dst.offset / elements};
    layout.dims[0].length /= elements;
    for (int d = 1; d < layout.rank; d++) {
        layout.dims[d].src_stride /= elements;
        layout.dims[d].dst_stride /= elements;
    }
    return layout;
}

/* Only where rows are whole blocks, so that no padding has to be zeroed, and nothing has to be counted. */
static bool copy_fp4(ck_launcher *launcher, const ck_convert *convert)
{
    const ck_view *src = &convert->src, *dst = &convert->dst;
    const int block = ck_dtype_block(dst->dtype), last = dst->desc.rank - 1;
    if (convert->stats || !ck_desc_is_block_aligned(&src->desc, block) ||
        dst->desc.lengths[last] % block != 0)
        return false;
    const ck_layout layout = ck_layout_of(src, dst, last, false);
    const ck_layout scales = as_bytes(layout, src->scales, dst->scales, block);
    const ck_layout codes = as_bytes(layout, src->data, dst->data, 2);
    return (!ck_has_block_scales(dst->dtype) || copy(launcher, convert, &scales)) &&
           copy(launcher, convert, &codes);
}

/* A run has one tensor scale. Spans end on blocks, but plain FP4's blocks are shorter than runs. */
static bool scales_suit_runs(const ck_view *view)
{
    return view->dtype != CK_FP4 || view->scale_span >= CK_MAX_ELEMENTS;
}

static bool quantize(ck_launcher *launcher, const ck_convert *convert)
{
    const ck_view *src = &convert->src, *dst = &convert->dst;
    if (!is_common_float(src->dtype) || convert->stochastic || convert->rule == CK_RULE_BEST ||
        !scales_suit_runs(dst))
        return false;
    const int kernel = CK_KERNEL_QUANTIZE + place_of_pair(dst->dtype, src->dtype);
    const int run = dst->dtype == CK_FP4 ? CK_PLAIN_FP4_RUN : ck_dtype_block(dst->dtype);
    return launch_runs(launcher, kernel, ck_layout_of(src, dst, dst->desc.rank - 1, false), run,
                       CK_QUANTIZE_ELEMENTS / run, convert);
}

/* Whether every row along the first dimension starts on a multiple of so many codes. */
static bool source_rows_start_on(const ck_layout *layout, int codes)
{
    bool aligned = layout->dims[0].src_stride == 1 && layout->src.offset % codes == 0;
    for (int d = 1; d < layout->rank; d++)
        aligned &= layout->dims[d].src_stride % codes == 0;
    return aligned;
}

static bool dequantize(ck_launcher *launcher, const ck_convert *convert)
{
    const ck_view *src = &convert->src, *dst = &convert->dst;
    if (!is_common_float(dst->dtype) || !scales_suit_runs(src))
        return false;
    int along = src->desc.rank - 1;
    while (along >= 0 && (src->desc.strides[along] != 1 || src->desc.lengths[along] == 1))
        along--;
    const ck_layout layout = ck_layout_of(src, dst, along < 0 ? CK_ANY_DIM : along, false);
    const int run = CK_RUN_BYTES / (int)ck_dtype_bytes(dst->dtype, 1);
    return source_rows_start_on(&layout, (int)ck_min(run, ck_dtype_block(src->dtype))) &&
           launch_runs(launcher, CK_KERNEL_DEQUANTIZE + place_of_pair(src->dtype, dst->dtype), layout, run,
                       CK_DEQUANTIZE_DEPTH, convert);
}

static bool convert_quickly(ck_launcher *launcher, const ck_convert *convert)
{
    const ck_dtype from = convert->src.dtype, to = convert->dst.dtype;
    if (convert->measure || !convert->src.desc.affine || !convert->dst.desc.affine)
        return false;
    if (ck_is_fp4(to))
        return from == to ? copy_fp4(launcher, convert) : quantize(launcher, convert);
    if (ck_is_fp4(from))
        return dequantize(launcher, convert);

    const ck_layout layout = ck_layout_of(&convert->src, &convert->dst, CK_ANY_DIM, false);
    if (from == to)
        return copy(launcher, convert, &layout);
    const int kernel = from == CK_F64 || from == CK_I32 ? CK_KERNEL_CAST_WIDE : CK_KERNEL_CAST;
    return launch_runs(launcher, kernel, layout, CK_CAST_RUN, 1, convert);
}

static void price_general(ck_launcher *launcher, const ck_convert *convert, int64_t items)
{
    const ck_dtype to = convert->dst.dtype;
    const double block = ck_dtype_block(to),
                 last = (double)convert->dst.desc.lengths[convert->dst.desc.rank - 1];
    const double each = ck_element_clocks(&convert->src) + convert->measure * MEASURE_CLOCKS;
    const double coding = !ck_is_fp4(to) ? 0 : convert->rule == CK_RULE_BEST ? BEST_CLOCKS : QUANTIZE_CLOCKS;
    ck_price_items(launcher, (double)items, 1,
                   ck_element_clocks(&convert->dst) + fmin(block, last) * each + block * coding);
    if (to == CK_NVFP4 && convert->rule == CK_RULE_BEST)
        ck_price_items(launcher, (double)items * block, 0, CROWDED_BEST_CLOCKS);
}

static void convert_generally(ck_launcher *launcher, const ck_convert *convert)
{
    const ck_dtype to = convert->dst.dtype;
    ck_general_args args = {.convert = *convert,
                            .items = ck_index_space_of(&convert->dst.desc, ck_dtype_block(to))};
    const int64_t blocks = ck_looping_blocks(launcher->gpu, args.items.count);
    args.threads = blocks * CK_CONVERT_THREADS;
    if (convert->measure)
        args.parts = launcher->scratch(launcher, blocks * (int64_t)sizeof(ck_stats));
    ck_launch_convert_kernel(launcher, ck_is_fp4(to) ? CK_KERNEL_QUANTIZE_GENERAL : CK_KERNEL_CONVERT_GENERAL,
                             blocks, &args, sizeof args);
    price_general(launcher, convert, args.items.count);
    if (convert->measure) {
        const ck_sum_stats_args sum = {args.parts, blocks, convert->stats};
        launcher->launch(launcher, &ck_convert_kernels[CK_KERNEL_SUM_STATS], 1, &sum, sizeof sum);
    }
}

static bool has_unit_stride(const ck_desc *desc)
{
    const int dim = ck_nearest_dim(desc, 0);
    return dim >= 0 && desc->strides[dim] == 1 && desc->lengths[dim] >= LEAST_TRANSPOSED_LENGTH;
}

void ck_plan_convert(ck_launcher *launcher, const ck_convert *convert)
{
    if (ck_desc_count(&convert->dst.desc) == 0)
        return;
    const bool quick = convert_quickly(launcher, convert);
    if (!quick)
        convert_generally(launcher, convert);
    const ck_desc *to = &convert->dst.desc;
    const bool transposes = quick &&
                            (convert->src.dtype == convert->dst.dtype || ck_is_fp4(convert->dst.dtype)) &&
                            has_unit_stride(&convert->src.desc) && has_unit_stride(to);
    const int along = transposes ? CK_BEST_ORDER : quick ? ck_nearest_dim(to, 0) : to->rank - 1;
    ck_price_view(launcher, &convert->src, along, false);
    ck_price_view(launcher, &convert->dst, along, true);
}

void ck_plan_copy(ck_launcher *launcher, const ck_view *from, const ck_view *to)
{
    const char *kernel = launcher->kernel;
    ck_plan_convert(launcher, &(ck_convert){.src = *from, .dst = *to});
    launcher->kernel = kernel;
}
