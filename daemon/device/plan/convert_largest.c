/* Plans the two steps to NVFP4's tensor scale. */
#include "daemon/device/plan/convert.h"

#define RUN_CLOCKS 1500.0
/* The general kernel takes as long to join what its threads found as for so many elements each. */
#define JOINING_ELEMENTS 8

static ck_peak_args peaks_of(const ck_largest *largest, int64_t items, int64_t blocks)
{
    return (ck_peak_args){largest->largest, largest->span,
                          ck_round_up(ck_ceil_div(items, blocks), CK_CONVERT_THREADS)};
}

static bool search_runs(ck_launcher *launcher, const ck_largest *largest, int64_t count)
{
    const ck_desc *desc = &largest->src.desc;
    if (!desc->affine || ck_is_fp4(largest->src.dtype))
        return false;
    ck_view indices = {0};
    if (ck_desc_init(&indices.desc, desc->rank, desc->lengths, NULL, largest->first_index, 1,
                     &(ck_error){0}) != CK_OK)
        return false;

    /* No run may lie in two spans. */
    const int64_t first = largest->first_index;
    const bool one_span = first / largest->span == (first + count - 1) / largest->span;
    ck_layout layout =
        ck_layout_of(&largest->src, &indices, one_span ? CK_ANY_DIM : desc->rank - 1, !one_span);
    const bool turned = ck_layout_turn(&layout);
    ck_largest_run_args args;
    if (!ck_layout_runs(&layout, CK_LARGEST_RUN, turned, &args.runs))
        return false;
    const int64_t blocks = ck_looping_blocks(launcher->gpu, args.runs.walk.items);
    args.peaks = peaks_of(largest, args.runs.walk.items, blocks);
    ck_price_items(launcher, (double)args.runs.walk.items, 0, RUN_CLOCKS);
    ck_launch_convert_kernel(launcher, CK_KERNEL_LARGEST_RUNS, blocks, &args, sizeof args);
    return true;
}

void ck_plan_largest(ck_launcher *launcher, const ck_largest *largest)
{
    const int64_t count = ck_desc_count(&largest->src.desc);
    ck_price_view(launcher, &largest->src, CK_BEST_ORDER, false);
    if (count == 0 || search_runs(launcher, largest, count))
        return;
    ck_price_items(launcher, (double)count, JOINING_ELEMENTS, 2 * ck_element_clocks(&largest->src));
    const int64_t blocks = ck_looping_blocks(launcher->gpu, count);
    const ck_largest_args args = {.peaks = peaks_of(largest, count, blocks),
                                  .src = largest->src,
                                  .space = ck_index_space_of(&largest->src.desc, 1),
                                  .first_index = largest->first_index};
    ck_launch_convert_kernel(launcher, CK_KERNEL_LARGEST_GENERAL, blocks, &args, sizeof args);
}

void ck_plan_rescale(ck_launcher *launcher, const ck_rescale *rescale)
{
    ck_launch_convert_kernel(launcher, CK_KERNEL_RESCALE, ck_ceil_div(rescale->count, CK_CONVERT_THREADS),
                             rescale, sizeof *rescale);
}
