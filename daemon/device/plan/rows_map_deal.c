/* Chooses which runs each thread of a map takes. ck_map_deal, in kernels/tile/rows_args.h, has the words. */
#include <math.h>
#include <stdlib.h>

#include "daemon/device/plan/rows.h"

#define MOST_LEAP (INT64_C(1) << 27)
/* A cost is a multiple of the least work. Beyond this one, the kernel with one run for a thread is faster. */
#define MOST_COST 2.0
/* And beyond this, patches of several strips lose more than they gain. */
#define MOST_PATCH_COST 4.0
/* For strips that end inside a line of the caches, and for those that leave nothing to prefetch. */
#define CUT_PENALTY 0.05
#define UNPREFETCHED_PENALTY 0.1
/* A wave with a run that leaves its sheet takes so much longer. */
#define IRREGULAR_COST 3.0
#define MOST_BOX_COST 1.8
#define MOST_STRIP_BLOCKS 6
#define WAVE_ELEMENTS (32.0 * CK_ROWS_RUN)
#define LINE_ELEMENTS 64 /* of 16 bits, in a line of the caches */

typedef struct option {
    int dim;
    int64_t lines; /* so many steps of that dimension make a strip */
    int width_shift, height_shift;
} option;

typedef struct dealing {
    ck_map_args *args;
    int runs;
    option best;
    double cost; /* of that, over the least that any could have */
} dealing;

/* The elements in a step of a dimension. */
static int64_t line_of(const ck_map_args *args, int dim)
{
    return dim > 0 ? args->dims[dim - 1].period : 1;
}

static ck_map_deal deal_of(const dealing *d, option o)
{
    const int64_t sheet = d->args->dims[o.dim].period, strip = o.lines * line_of(d->args, o.dim);
    const uint32_t across = (uint32_t)ck_ceil_div(strip, CK_ROWS_RUN << o.width_shift),
                   down = (uint32_t)ck_ceil_div(sheet, d->runs * strip << o.height_shift);
    return (ck_map_deal){(uint32_t)sheet,
                         (uint32_t)strip,
                         (uint32_t)(strip << o.height_shift),
                         across,
                         down,
                         .width_shift = o.width_shift,
                         .height_shift = o.height_shift};
}

static int64_t threads_in_sheet(const ck_map_deal *deal)
{
    return (int64_t)deal->across * deal->down << (deal->width_shift + deal->height_shift);
}

/* `penalty` is for what it costs memory. */
static void consider(dealing *d, option o, double penalty)
{
    if (o.lines * line_of(d->args, o.dim) << o.height_shift > MOST_LEAP)
        return;
    const ck_map_deal deal = deal_of(d, o);
    const bool is_ragged = d->args->wraps && deal.sheet < d->args->count;
    const double cost = penalty * (double)threads_in_sheet(&deal) * d->runs * CK_ROWS_RUN / deal.sheet *
                        (1 + is_ragged * IRREGULAR_COST * fmin(d->runs * WAVE_ELEMENTS / deal.sheet, 1));
    if (cost < d->cost) {
        d->best = o;
        d->cost = cost;
    }
}

/* So many steps of a dimension are whole runs, and leave each shifted input as well aligned as it was. */
static int64_t least_lines(const ck_map_args *args, int dim)
{
    uint32_t strides = (uint32_t)line_of(args, dim) | CK_ROWS_RUN;
    for (int i = 0; i < args->input_count; i++)
        strides |= args->shifted >> i & 1 ? args->inputs[i].offset.factors[dim] : 0;
    return CK_ROWS_RUN >> __builtin_ctz(strides);
}

/* Strips should have whole lines of the caches, and a run for each thread of a block. */
static void consider_strips(dealing *d, int dim, int threads)
{
    const int64_t line = line_of(d->args, dim), least = least_lines(d->args, dim);
    const int64_t aligned = ck_max(least, LINE_ELEMENTS >> __builtin_ctzll(line | LINE_ELEMENTS));
    const int64_t enough = ck_ceil_div((int64_t)threads * CK_ROWS_RUN, line),
                  share = ck_ceil_div(d->args->dims[dim].length, d->runs);
    /* Twice the least has whole sectors. */
    const int64_t choices[] = {ck_round_up(enough, aligned), ck_round_up(enough, 2 * least),
                               ck_round_up(share, aligned), ck_round_up(share, least)};
    for (size_t i = 0; i < CK_COUNT(choices); i++) {
        const int64_t strip = choices[i] * line;
        const bool prefetches =
            (int64_t)sizeof(float) * d->runs * strip <= CK_MAP_AHEAD &&
            d->args->dims[dim].period >= ck_min(INT64_C(4) * CK_MAP_AHEAD, d->args->count);
        const double cut_lines =
            strip % LINE_ELEMENTS ? CUT_PENALTY + (double)LINE_ELEMENTS / (double)strip : 0;
        consider(d, (option){dim, .lines = choices[i]},
                 1 + cut_lines + (prefetches ? 0 : UNPREFETCHED_PENALTY));
    }
}

/* Whether an input is contiguous along the dimension, although it is not so along the output's rows. */
static bool is_transposed(const ck_map_args *args, int input, int dim)
{
    const uint32_t *factors = args->inputs[input].offset.factors;
    return dim > 0 && labs((int32_t)factors[0]) > CK_ROWS_RUN && labs((int32_t)factors[dim]) == 1 &&
           args->dims[dim].length >= CK_ROWS_RUN;
}

static bool can_have_tile(const ck_map_args *args, int input, int dim)
{
    return is_transposed(args, input, dim) && args->inputs[input].offset.factors[dim] == 1 &&
           ck_can_be_staged(args, &args->inputs[input]);
}

/* The penalties are from timings on an H100. */
static void consider_patches(dealing *d, int dim)
{
    static const struct {
        int width_shift, height_shift;
        double penalty;
    } patches[] = {{2, 4, 1}, {3, 3, 1.02}, {2, 3, 1.05}, {1, 4, 1.1}, {0, 4, 1.3}};
    for (size_t i = 0; i < CK_COUNT(patches); i++)
        consider(d, (option){dim, 1, patches[i].width_shift, patches[i].height_shift}, patches[i].penalty);
}

/* Narrow elements make more work for each byte, so they cannot afford as many idle threads. */
static void consider_tiles(dealing *d, int dim, int size, int threads)
{
    const int height_shift = __builtin_ctz((unsigned)threads / 8);
    if (size > 2 || line_of(d->args, dim) > LINE_ELEMENTS)
        consider(d, (option){dim, 1, 3, height_shift}, 1);
    if (size <= 2 && line_of(d->args, dim) > LINE_ELEMENTS)
        consider(d, (option){dim, 1, 2, height_shift + 1}, 1.25);
}

/* A plain deal of several dimensions has one run for a thread, so it needs leaps only to prefetch what is
 * packed. */
static void set_leap(const ck_map_args *args, ck_map_sum *sum, option o)
{
    sum->leap = sum->factors[o.dim] * (uint32_t)(o.lines << o.height_shift);
    for (int dim = 1; dim < args->rank && args->deal.is_plain; dim++)
        if (sum->factors[dim] != sum->factors[0] * line_of(args, dim))
            sum->leap = 0;
}

/* Fills in the best option, or else a plain deal, and returns the blocks. */
static int64_t apply(const dealing *d, int threads)
{
    ck_map_args *args = d->args;
    const bool is_plain = d->best.lines == 0;
    const option o = is_plain ? (option){.lines = (int64_t)threads * CK_ROWS_RUN} : d->best;
    ck_map_deal *deal = &args->deal;
    *deal = deal_of(d, o);
    deal->by_across = ck_magic32_make(deal->across);
    deal->by_down = ck_magic32_make(deal->down);
    deal->is_plain = is_plain;
    set_leap(args, &args->output.offset, o);
    for (int i = 0; i < args->input_count; i++) {
        set_leap(args, &args->inputs[i].offset, o);
        args->inputs[i].turned = args->wraps && args->inputs[i].size == 2 && is_transposed(args, i, o.dim);
    }
    return is_plain ? ck_ceil_div(args->count, o.lines * d->runs)
                    : ck_ceil_div(threads_in_sheet(deal) * (args->count / deal->sheet), threads);
}

int64_t ck_deal_map(ck_map_args *args, int threads, int runs)
{
    dealing d = {args, runs, .cost = MOST_PATCH_COST};
    for (int input = 0; input < args->input_count; input++)
        for (int dim = 0; dim < args->rank; dim++)
            if (is_transposed(args, input, dim))
                consider_patches(&d, dim);
    if (d.best.lines == 0 && runs > 1 && args->rank > 1) {
        d.cost = MOST_COST;
        for (int dim = args->rank - 1; dim >= 0; dim--)
            consider_strips(&d, dim, threads);
        if (d.best.lines == 0)
            return 0;
    }
    return apply(&d, threads);
}

/* `ignored` has a bit for each input that needs none. */
static dealing best_tiles(ck_map_args *args, uint32_t ignored, int threads, int runs)
{
    dealing d = {args, runs, .cost = MOST_COST};
    for (int input = 0; input < args->input_count; input++)
        for (int dim = 0; dim < args->rank; dim++)
            if (!(ignored >> input & 1) && can_have_tile(args, input, dim))
                consider_tiles(&d, dim, args->inputs[input].size, threads);
    return d;
}

/* A block has one patch. */
static int64_t deal_tiles(ck_map_staged_args *with, int threads, int runs)
{
    ck_map_args *args = &with->map;
    const dealing d = best_tiles(args, 0, threads, runs);
    if (d.best.lines == 0)
        return 0;
    const int32_t columns = (CK_ROWS_RUN << d.best.width_shift) + CK_ROWS_RUN,
                  height = runs << d.best.height_shift;
    const int32_t table = columns * CK_MAP_COLUMN_BYTES / CK_ROWS_PIECE;
    for (int i = 0; i < args->input_count; i++) {
        const int32_t pieces = height * args->inputs[i].size / CK_ROWS_PIECE + 1;
        if (!can_have_tile(args, i, d.best.dim))
            continue;
        with->owners |= 1 << i;
        with->cells[i] = (uint8_t)ck_ceil_div(table + columns * pieces + columns / CK_ROWS_RUN, threads);
        with->tiles[i] = (ck_map_tile){table, pieces, ck_magic32_make((uint32_t)pieces)};
    }
    return apply(&d, threads);
}

/* Strips that nearly fill up to so many blocks. Twice the least lines have whole sectors. */
static void consider_boxes(dealing *d, int threads, int most_blocks)
{
    const int64_t length = d->args->dims[0].length, least = least_lines(d->args, 1);
    for (int64_t blocks = 1; blocks <= most_blocks; blocks++) {
        for (int64_t grain = least; grain <= 2 * least; grain += least) {
            const int64_t lines = blocks * threads * CK_ROWS_RUN / length / grain * grain;
            if (lines > 0)
                consider(d, (option){1, lines, .width_shift = __builtin_ctz((unsigned)threads)},
                         lines * length % (2L * CK_ROWS_RUN) ? 1 + CUT_PENALTY : 1);
        }
    }
}

static int64_t deal_boxes(ck_map_staged_args *with, int threads, int runs)
{
    ck_map_args *args = &with->map;
    uint32_t suited = 0;
    bool needs_whole_rows = false;
    for (int i = 0; i < args->input_count && args->rank > 1; i++) {
        const bool suits = ck_suits_box(args, &args->inputs[i]);
        suited |= (uint32_t)suits << i;
        needs_whole_rows |= suits && ck_is_boxed_by_columns(&args->inputs[i]);
    }
    dealing d = {args, runs, .cost = MOST_BOX_COST};
    /* A map has boxes or tiles, and an input loses more without its tile than without its box. */
    if (suited && best_tiles(args, suited, threads, runs).best.lines == 0)
        consider_boxes(&d, threads, needs_whole_rows ? 1 : MOST_STRIP_BLOCKS);
    if (d.best.lines == 0)
        return 0;
    const int64_t blocks = apply(&d, threads);
    ck_lay_out_boxes(with, suited, threads, runs);
    return blocks;
}

int64_t ck_deal_staged(ck_map_staged_args *with, int threads, int runs)
{
    const int64_t blocks = deal_boxes(with, threads, runs);
    with->has_boxes = blocks > 0;
    return with->has_boxes ? blocks : deal_tiles(with, threads, runs);
}
