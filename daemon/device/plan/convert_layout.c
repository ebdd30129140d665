/* From descriptors to the numberings that the conversion kernels follow. */
#include "daemon/device/plan/convert.h"

#include <stdlib.h>

ck_index_space ck_index_space_of(const ck_desc *desc, int block)
{
    ck_index_space space = {.rank = desc->rank, .count = 1};
    for (int d = 0; d < desc->rank; d++) {
        space.lengths[d] = ck_ceil_div(desc->lengths[d], d == desc->rank - 1 ? block : 1);
        space.count *= space.lengths[d];
        if (d > 0 && space.count > 0)
            space.by_length[d] = ck_magic64_make(space.lengths[d]);
    }
    return space;
}

ck_walk_side ck_walk_side_of(const ck_view *view)
{
    return (ck_walk_side){.dtype = view->dtype,
                          .data = view->data,
                          .scales = view->scales,
                          .tensor_scales = view->tensor_scales,
                          .scale_origin = view->scale_origin,
                          .scale_span = view->scale_span,
                          .offset = view->desc.offset};
}

static ck_layout_dim dim_of(const ck_view *src, const ck_view *dst, int d)
{
    const int64_t length = dst->desc.lengths[d];
    return length == 1 ? (ck_layout_dim){1, 1, 1}
                       : (ck_layout_dim){length, src->desc.strides[d], dst->desc.strides[d]};
}

/* Keeps the dimensions from `first` on in the order of the target's strides. */
static void insert(ck_layout *layout, int first, ck_layout_dim dim)
{
    int at = layout->rank++;
    for (; at > first && llabs(layout->dims[at - 1].dst_stride) > llabs(dim.dst_stride); at--)
        layout->dims[at] = layout->dims[at - 1];
    layout->dims[at] = dim;
}

static void merge_neighbours(ck_layout *layout, int first)
{
    int kept = first;
    for (int d = first + 1; d < layout->rank; d++) {
        ck_layout_dim *inner = &layout->dims[kept];
        const ck_layout_dim outer = layout->dims[d];
        if (outer.src_stride == inner->src_stride * inner->length &&
            outer.dst_stride == inner->dst_stride * inner->length)
            inner->length *= outer.length;
        else
            layout->dims[++kept] = outer;
    }
    layout->rank = ck_min(layout->rank, kept + 1);
}

ck_layout ck_layout_of(const ck_view *src, const ck_view *dst, int run_dim, bool keep_rows)
{
    ck_layout layout = {.dims = {{1, 1, 1}}, .src = ck_walk_side_of(src), .dst = ck_walk_side_of(dst)};
    if (run_dim != CK_ANY_DIM)
        insert(&layout, 0, dim_of(src, dst, run_dim));
    for (int d = 0; d < dst->desc.rank; d++)
        if (d != run_dim && dst->desc.lengths[d] != 1)
            insert(&layout, run_dim != CK_ANY_DIM, dim_of(src, dst, d));
    layout.rank = ck_max(layout.rank, 1);
    merge_neighbours(&layout, keep_rows);
    return layout;
}

bool ck_layout_turn(ck_layout *layout)
{
    int closest = 0;
    for (int d = 1; d < layout->rank; d++) {
        const int64_t stride = llabs(layout->dims[d].src_stride);
        if (stride != 0 && stride < llabs(layout->dims[closest].src_stride))
            closest = d;
    }
    const ck_layout_dim moved = layout->dims[closest];
    for (int d = closest; d > 1; d--)
        layout->dims[d] = layout->dims[d - 1];
    if (closest > 0)
        layout->dims[1] = moved;
    return closest > 0;
}

static ck_layout_dim in_pieces(ck_layout_dim dim, int piece)
{
    return (ck_layout_dim){ck_ceil_div(dim.length, piece), dim.src_stride * piece, dim.dst_stride * piece};
}

/* Over `first` and `second`, which stand for the layout's first two dimensions, and then its others. */
static bool make_walk(const ck_layout *layout, ck_layout_dim first, ck_layout_dim second, ck_walk *walk)
{
    if (layout->rank > CK_WALK_RANK)
        return false;
    int64_t items = 1;
    for (int d = 0; d < layout->rank; d++) {
        const ck_layout_dim dim = d == 0 ? first : d == 1 ? second : layout->dims[d];
        items *= dim.length;
        if (items > CK_WALK_ITEMS)
            return false;
        walk->dims[d] =
            (ck_walk_dim){dim.length, ck_magic32_make(dim.length), dim.src_stride, dim.dst_stride};
    }
    walk->rank = layout->rank;
    walk->items = items;
    return true;
}

bool ck_layout_runs(const ck_layout *layout, int run, bool turned, ck_run_args *args)
{
    const ck_layout_dim row = layout->dims[0], runs = in_pieces(row, run), next = layout->dims[1];
    *args = (ck_run_args){.src = layout->src, .dst = layout->dst, .run_dim = turned, .columns = row.length};
    args->src.step = row.src_stride;
    args->dst.step = row.dst_stride;
    return make_walk(layout, turned ? next : runs, turned ? runs : next, &args->walk);
}

bool ck_layout_tiles(const ck_layout *turned, ck_transpose_args *args)
{
    const ck_layout_dim dst_row = turned->dims[0], src_row = turned->dims[1];
    const int side = CK_TRANSPOSE_SIDE(ck_dtype_bytes(turned->dst.dtype, 1));
    *args = (ck_transpose_args){
        .src = turned->src, .dst = turned->dst, .src_columns = src_row.length, .dst_columns = dst_row.length};
    args->src.step = dst_row.src_stride;
    args->dst.step = src_row.dst_stride;
    return make_walk(turned, in_pieces(src_row, side), in_pieces(dst_row, side), &args->walk) &&
           args->walk.items <= UINT32_MAX / CK_CONVERT_THREADS;
}
