/*
 * Plans a top_k. Where rows are too few to fill the device, each is ranked in parts, and a second launch
 * merges their lists.
 */
#include <math.h>

#include "daemon/device/plan/index.h"

#define BLOCKS_PER_UNIT 4
#define MOST_BLOCKS (1 << 20)
/* One block ranks so many tiles sooner than two launches would. */
#define FEW_TILES 2
/* Of a block: for a tile, for one step of a sort, and in the kernel for short rows for each of the best. */
#define TILE_CLOCKS 11000.0
#define EXCHANGE_CLOCKS 280.0
#define FEW_SORT_CLOCKS 6000.0
#define PICK_CLOCKS 400.0
/* So many times k elements of a tile may pass its filter. */
#define ENTERING_LISTS 10

enum {
    SHORT,
    PARTS,
    PARTS_WIDE,
    MERGE,
    MERGE_WIDE,
};

#define NARROW_SHARED CK_RANK_SHARED(sizeof(uint64_t))
#define WIDE_SHARED CK_RANK_SHARED(sizeof(ck_entry))

static const ck_kernel kernels[] = {
    [SHORT] = CK_INDEX_KERNEL(top_k_short, 0, true),
    [PARTS] = CK_INDEX_KERNEL(top_k_narrow, NARROW_SHARED, true),
    [PARTS_WIDE] = CK_INDEX_KERNEL(top_k_wide, WIDE_SHARED, true),
    [MERGE] = CK_INDEX_KERNEL(top_k_merge_narrow, NARROW_SHARED, true),
    [MERGE_WIDE] = CK_INDEX_KERNEL(top_k_merge_wide, WIDE_SHARED, true),
};
const ck_kernel_table ck_ranking_table = {kernels, CK_COUNT(kernels)};

/* The same for every slice of a request, so that they agree on the form of the carry. */
static bool is_wide(const ck_top_k *op)
{
    return !ck_has_narrow_keys(op->source.dtype) || !op->source.desc.affine ||
           (op->values.dtype && !op->values.desc.affine) || (op->indices.dtype && !op->indices.desc.affine);
}

static int64_t tile_of(const ck_top_k *op)
{
    return CK_INDEX_THREADS * (is_wide(op) ? CK_WIDE_RUN : CK_NARROW_RUN);
}

static int64_t row_length(const ck_top_k *op)
{
    return op->source.desc.lengths[op->source.desc.rank - 1];
}

static int64_t row_count(const ck_top_k *op)
{
    return ck_desc_count(&op->source.desc) / row_length(op);
}

int64_t ck_rank_list_bytes(const ck_top_k *op)
{
    return row_count(op) * op->part.k * (int64_t)(is_wide(op) ? sizeof(ck_entry) : sizeof(uint64_t));
}

static ck_rank_side side_of(const ck_view *view)
{
    if (!view->dtype)
        return (ck_rank_side){0};
    return (ck_rank_side){ck_first_element(view), view->desc.strides[view->desc.rank - 1], view->dtype};
}

static int64_t stride_of(const ck_view *view, int dim)
{
    return view->dtype ? view->desc.strides[dim] : 0;
}

ck_rank_args ck_rank_describe(ck_launcher *launcher, const ck_top_k *op)
{
    ck_rank_args args = {.rows = row_count(op),
                         .length = row_length(op),
                         .parts = 1,
                         .k = op->part.k,
                         .first_index = op->part.first_index};
    if (is_wide(op)) {
        args.views = launcher->table(launcher, op, sizeof *op);
        return args;
    }
    args.source = side_of(&op->source);
    args.values = side_of(&op->values);
    args.indices = side_of(&op->indices);
    for (int dim = op->source.desc.rank - 2; dim >= 0; dim--) {
        const int64_t length = op->source.desc.lengths[dim];
        if (length > 1)
            args.dims[args.rank++] =
                (ck_rank_dim){length, ck_magic64_make(length), stride_of(&op->source, dim),
                              stride_of(&op->values, dim), stride_of(&op->indices, dim)};
    }
    return args;
}

static void launch(ck_launcher *launcher, int kernel, ck_rank_args *args, int64_t blocks)
{
    args->blocks = ck_min(blocks, MOST_BLOCKS);
    launcher->launch(launcher, &kernels[kernel], args->blocks, args, sizeof *args);
}

/*
 * Rows that ascend are the slowest. They have every element sorted in where k is over a block's threads, or
 * wide keys differ by less than a float shows. Half of that counts.
 */
static void price(ck_launcher *launcher, const ck_top_k *op, const ck_rank_args *args, bool merges)
{
    const bool wide = is_wide(op);
    const double length = (double)ck_min(args->part_length, args->length), k = args->k;
    const double tiles = ceil(length / (double)(merges ? CK_INDEX_THREADS * CK_WIDE_RUN : tile_of(op)));
    const double room =
        2 * k <= CK_INDEX_THREADS ? CK_INDEX_THREADS : (double)ck_min(4 * (int64_t)args->k, CK_RANK_CAPACITY);
    const double sorted = fmin(room, length + k),
                 entering =
                     k > CK_INDEX_THREADS || wide ? length / 2 : fmin(ENTERING_LISTS * k * tiles, length / 2);
    const double sort =
        sorted <= CK_INDEX_THREADS
            ? FEW_SORT_CLOCKS * (1 + 2 * wide) * sorted / CK_INDEX_THREADS
            : pow(log2(sorted), 2) / 2 * ceil(sorted / 2 / CK_INDEX_THREADS) * EXCHANGE_CLOCKS * (1 + wide);
    const double reads =
        wide && !merges ? 3 * ceil(length / CK_INDEX_THREADS) * ck_element_clocks(&op->source) : 0;
    const double clocks = (tiles + 1) * TILE_CLOCKS + reads + (1 + entering / (room - k)) * sort;
    ck_price_items(launcher, (double)args->rows * (double)args->parts * CK_INDEX_THREADS, 1, clocks);
}

int64_t ck_rank_count_parts(const ck_launcher *launcher, const ck_top_k *op)
{
    const int64_t tiles = ck_ceil_div(row_length(op), tile_of(op));
    const int64_t balanced = (int64_t)sqrt(2.0 * (double)row_length(op) / (double)op->part.k) + 1;
    const int64_t fitting = ck_scratch_room(launcher) / 2 / ck_rank_list_bytes(op);
    const int64_t filling = launcher->gpu->units * BLOCKS_PER_UNIT / row_count(op);
    const int64_t most = ck_max(1, ck_min(ck_min(balanced, fitting), filling));
    return tiles <= FEW_TILES ? 1 : ck_ceil_div(tiles, ck_ceil_div(tiles, most));
}

void ck_rank_parts(ck_launcher *launcher, const ck_top_k *op, ck_rank_args args, int64_t parts,
                   const void *earlier, void *best)
{
    args.parts = parts;
    args.part_length = ck_round_up(ck_ceil_div(args.length, parts), tile_of(op));
    args.earlier = earlier;
    args.best = best;
    launch(launcher, PARTS + is_wide(op), &args, args.rows * parts);
    price(launcher, op, &args, false);
}

void ck_rank_merge(ck_launcher *launcher, const ck_top_k *op, const ck_ranking_part *whole, ck_rank_args args,
                   int64_t count, const void *lists)
{
    args.lists = lists;
    args.part_length = args.length = count * args.k;
    args.earlier = whole->first_index > 0 ? op->part.carry : NULL;
    args.best = whole->completes ? NULL : op->part.carry;
    launch(launcher, MERGE + is_wide(op), &args, args.rows);
    price(launcher, op, &args, true);
}

void ck_plan_top_k(ck_launcher *launcher, const ck_top_k *op)
{
    const ck_ranking_part *part = &op->part;
    ck_rank_args args = ck_rank_describe(launcher, op);
    ck_price_view(launcher, &op->source, op->source.desc.rank - 1, false);
    ck_price_view(launcher, &op->values, op->source.desc.rank - 1, true);
    ck_price_view(launcher, &op->indices, op->source.desc.rank - 1, true);
    if (!is_wide(op) && !part->carry && args.length <= CK_SHORT_ROW && part->k <= CK_SHORT_ROW_K) {
        launcher->kernel = kernels[SHORT].info.name;
        launch(launcher, SHORT, &args, ck_ceil_div(args.rows, CK_INDEX_THREADS / launcher->gpu->wave_size));
        ck_price_items(launcher, (double)args.rows * launcher->gpu->wave_size, 1,
                       PICK_CLOCKS * (double)(part->k + 4));
        return;
    }
    launcher->kernel = kernels[PARTS + is_wide(op)].info.name;
    const int64_t parts = ck_rank_count_parts(launcher, op);
    if (parts == 1) {
        ck_rank_parts(launcher, op, args, 1, part->first_index > 0 ? part->carry : NULL,
                      part->completes ? NULL : part->carry);
        return;
    }
    void *lists = launcher->scratch(launcher, parts * ck_rank_list_bytes(op));
    ck_rank_parts(launcher, op, args, parts, NULL, lists);
    ck_rank_merge(launcher, op, part, args, parts, lists);
}
