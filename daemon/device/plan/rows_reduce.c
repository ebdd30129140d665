/* Plans a reduction. Where there are too few outputs to fill the device, a second launch joins the splits. */
#include <math.h>
#include <stdlib.h>

#include "daemon/device/plan/rows.h"

#define THREADS_SHIFT 8
#define BLOCKS_PER_UNIT 4
/* A second launch pays once it leaves a thread so many items. */
#define LEAST_ITEMS 16
/* Splits are then cut down to so many, while the device has room. */
#define LEAST_SPLIT_ITEMS 4
/* The most of a thread along a row. Those of 8 bits have half the bytes. */
#define ROW_ITEMS (4 * CK_REDUCTION_DEPTH)
#define BYTE_ROW_ITEMS (2 * ROW_ITEMS)
/* Teams take more outputs, in rounds, until a thread has so many items. */
#define ROUNDS_ITEMS 4
/* With rows of no more, a thread has too few loads in flight, so blocks prefetch. */
#define SHORT_ROW_ITEMS 12
/* A row of at least so many has a team of four or more. */
#define WIDE_ROW_ITEMS 8
/* An unaligned row of no more has one thread, since finding its ends costs more than summing it. */
#define LONE_ROW_BYTES 96
/* So many threads read neighbouring outputs, where they can, and so many at least. */
#define ACROSS_SHIFT 5
#define LEAST_ACROSS_SHIFT 4
/* A team across rows joins whole runs, and its splits store them. So it has more items, and grows for longer.
 */
#define ACROSS_ITEMS 48
#define ACROSS_BLOCKS 2
/* Blocks that do not all fit at once fill the device so many times, so that a thin last fill counts little.
 */
#define LEAST_FILLS 4
#define EVEN_FILLS 3
#define LONG_ITEMS 32
/* With so many splits, too few blocks would join them across rows. Those of an output then form a row. */
#define MANY_SPLITS 128
/* Keeps the counts of a split within 32 bits. */
#define MOST_ITEMS (INT64_C(1) << 28)
/* Rows are summed first if they are so long, and each unit has so many elements. */
#define LEAST_FIRST_LENGTH 8
#define LEAST_FIRST_ELEMENTS INT64_C(32768)
/* Of a thread: for a run, and for its part in a result. */
#define DENSE_CLOCKS 200.0
#define STRIDED_CLOCKS 1400.0
#define RESULT_CLOCKS 2500.0

_Static_assert(CK_ROWS_THREADS == 1 << THREADS_SHIFT, "teams are powers of two");

typedef struct grid {
    int team_shift;
    int64_t kept_blocks, splits, split_items;
} grid;

/* `kept` items, each with `summed` items to sum. */
typedef struct extent {
    int64_t kept, summed;
    bool across;
    int64_t lone_items; /* a row of no more needs no team */
    bool has_bytes;
} extent;

static int64_t blocks_for(extent e, int team_shift)
{
    return ck_max(ck_ceil_div(e.kept, CK_ROWS_THREADS >> team_shift), 1);
}

static int choose_team_shift(int64_t units, extent e)
{
    const int kept_shift = e.across ? ck_ceil_log2(e.kept) : 0;
    const int most = THREADS_SHIFT - (int)ck_min(kept_shift, LEAST_ACROSS_SHIFT);
    const int items = e.across ? ACROSS_ITEMS : e.has_bytes ? BYTE_ROW_ITEMS : ROW_ITEMS;
    int shift = (int)ck_min(ck_ceil_log2(ck_ceil_div(e.summed, items)),
                            THREADS_SHIFT - ck_min(kept_shift, ACROSS_SHIFT));
    /* A team along a row reads whole sectors. Where the device has room, it grows on. */
    const int least = e.summed >= WIDE_ROW_ITEMS ? 2 : e.summed > ck_max(e.lone_items, 2);
    while (shift < most && INT64_C(1) << shift < e.summed &&
           ((!e.across && shift < least) ||
            e.kept < (e.across ? ACROSS_BLOCKS : 1) * units * (CK_ROWS_THREADS >> shift)))
        shift++;
    const int64_t fill = units * BLOCKS_PER_UNIT;
    while (shift < THREADS_SHIFT - LEAST_ACROSS_SHIFT && e.summed >> (shift + 1) >= LEAST_ITEMS &&
           blocks_for(e, shift) > fill && blocks_for(e, shift) < LEAST_FILLS * fill)
        shift++;
    return shift;
}

/* A split keeps `split_bytes` in scratch. */
static grid choose_grid(const ck_launcher *launcher, extent e, int64_t split_bytes)
{
    const int64_t fill = (int64_t)launcher->gpu->units * BLOCKS_PER_UNIT, summed = e.summed;
    grid g = {.team_shift = choose_team_shift(launcher->gpu->units, e)};
    g.kept_blocks = blocks_for(e, g.team_shift);
    const int64_t each = summed >> g.team_shift;
    if (each >= 2L * LEAST_ITEMS)
        g.splits = g.kept_blocks > fill ? ck_min(LEAST_FILLS * fill / g.kept_blocks, each / LEAST_ITEMS)
                                        : ck_min(fill / g.kept_blocks, each / LEAST_SPLIT_ITEMS);
    /* Units differ in their rates, and several fills of long splits even that out. */
    g.splits = ck_max(g.splits, ck_min(EVEN_FILLS * fill / g.kept_blocks, each / LONG_ITEMS));
    g.splits = ck_max(split_bytes ? ck_min(g.splits, launcher->scratch_limit / split_bytes) : 1, 1);
    g.split_items = ck_round_up(ck_ceil_div(ck_max(summed, 1), g.splits), CK_REDUCTION_DEPTH << g.team_shift);
    g.splits = ck_ceil_div(ck_max(summed, 1), g.split_items);
    return g;
}

static void price(ck_launcher *launcher, grid g, int64_t summed, double item_clocks, double result_clocks)
{
    const int64_t each = ck_ceil_div(ck_min(g.split_items, summed), 1 << g.team_shift);
    ck_price_items(launcher, (double)(g.kept_blocks * g.splits) * CK_ROWS_THREADS, 1,
                   (double)each * item_clocks + result_clocks);
}

static int64_t partial_bytes(const ck_reduce *reduce)
{
    return ck_desc_count(&reduce->dst.desc) * (int64_t)sizeof(ck_partial);
}

static ck_reduction_general_args general_args(const ck_reduce *reduce)
{
    const ck_desc *source = &reduce->src.desc;
    const int kept = source->rank - reduce->count;
    return (ck_reduction_general_args){*reduce, ck_index_space_between(source, 0, kept),
                                       .summed = ck_index_space_between(source, kept, source->rank)};
}

static void launch_general(ck_launcher *launcher, ck_reduction_general_args *args, grid g)
{
    args->split_items = g.split_items;
    args->kept_blocks = (uint32_t)g.kept_blocks;
    args->team_shift = g.team_shift;
    ck_launch_rows_kernel(launcher, CK_KERNEL_REDUCE_GENERAL, g.kept_blocks * g.splits,
                          CK_ROWS_THREADS * sizeof(ck_partial), args, sizeof *args);
    price(launcher, g, args->items, args->from ? DENSE_CLOCKS * 3 : ck_element_clocks(&args->reduce.src),
          RESULT_CLOCKS + ck_element_clocks(&args->reduce.dst));
}

ck_view ck_numbered_outputs(const ck_reduce *reduce)
{
    ck_view numbers = {.dtype = CK_F32};
    ck_error unused;
    ck_desc_init(&numbers.desc, reduce->src.desc.rank - reduce->count, reduce->src.desc.lengths, NULL, 0, 1,
                 &unused);
    return numbers;
}

static void join_partials(ck_launcher *launcher, const ck_reduce *reduce, const ck_partial *partials,
                          int64_t splits)
{
    ck_reduction_general_args args = general_args(reduce);
    args.from = partials;
    args.items = splits;
    args.across = splits <= args.kept.count / LEAST_ITEMS;
    launch_general(launcher, &args,
                   choose_grid(launcher, (extent){args.kept.count, splits, .across = args.across}, 0));
}

static void plan_general(ck_launcher *launcher, const ck_reduce *reduce)
{
    ck_reduction_general_args args = general_args(reduce);
    args.items = args.summed.count;
    args.across = args.kept.rank > 0 && reduce->src.desc.strides[args.kept.rank - 1] == 1;
    const grid g = choose_grid(launcher, (extent){args.kept.count, args.items, .across = args.across},
                               partial_bytes(reduce));
    if (g.splits > 1)
        args.to = launcher->scratch(launcher, g.splits * partial_bytes(reduce));
    launch_general(launcher, &args, g);
    ck_price_view(launcher, &reduce->src, (args.across ? args.kept.rank : reduce->src.desc.rank) - 1, false);
    if (g.splits > 1)
        join_partials(launcher, reduce, args.to, g.splits);
}

/* Whether the strided kernel takes the source. */
static bool can_stride(const ck_reduce *reduce)
{
    return reduce->arithmetic == CK_F32 && ck_goes_with(reduce->src.dtype, CK_F32);
}

/* The outputs of a run share one count, so the padding of a mean must not vary along it. */
static bool goes_across(const ck_linear *linear, const ck_reduce *reduce)
{
    const int kept = linear->inner_rank;
    if (kept == linear->rank)
        return false;
    for (int guard = 0; guard < linear->guard_count && reduce->reduction == CK_REDUCE_MEAN; guard++)
        if (ck_linear_guard(linear, guard)->factors[kept] != 0)
            return false;
    const int64_t *strides = linear->sums[0].factors;
    if (!can_stride(reduce) && kept == 1 && strides[0] == 1)
        return false;
    if (kept == 0 || linear->dims[0].length < CK_ROWS_RUN)
        return kept == 0 || linear->dims[kept].length > linear->dims[0].length;
    return linear->dims[kept].length >= CK_ROWS_RUN / 2 && strides[kept] != 0 &&
           fabs((double)strides[kept]) < fabs((double)strides[0]);
}

/* The target has the source's kept dimensions alone. */
static bool find_walk(const ck_reduce *reduce, const ck_view *target, ck_reduction_args *args,
                      ck_rows_kernel *kernel)
{
    ck_linear linear;
    *args = (ck_reduction_args){.reduction = reduce->reduction};
    if (!ck_linear_of(&linear, (const ck_view *[]){&reduce->src, target}, 2, reduce->count))
        return false;
    args->across = goes_across(&linear, reduce);
    args->summed_end = linear.inner_rank;
    args->kept_end = CK_REDUCTION_SUMMED_RANK + linear.rank - linear.inner_rank;
    const int run_dim = args->across ? linear.inner_rank : linear.inner_rank > 0 ? 0 : -1;
    const bool contiguous = run_dim >= 0 && linear.sums[0].factors[run_dim] == 1 && linear.inner_rank <= 1 &&
                            linear.guard_count == 0;
    const ck_walk_spec spec = {run_dim,
                               CK_REDUCTION_SUMMED_RANK,
                               !contiguous && !ck_linear_allows_vectors(&linear, 0, run_dim),
                               &args->walk,
                               {&args->source, &args->target},
                               args->guards};
    if (!ck_linear_walk(&linear, &spec))
        return false;
    int64_t summed = ck_walk_items(&args->walk, 0, CK_REDUCTION_SUMMED_RANK);
    const int64_t kept = ck_walk_items(&args->walk, CK_REDUCTION_SUMMED_RANK, CK_ROWS_RANK);
    const int64_t length = linear.inner_rank > 0 ? linear.dims[0].length : 1;
    /* A row that is not aligned starts inside its first run. */
    if (contiguous && !args->across && !args->source.vector)
        summed =
            ck_ceil_div(length + ck_min(CK_ROWS_PIECE / args->source.size, CK_ROWS_RUN) - 1, CK_ROWS_RUN);
    args->is_dense = args->source.vector && args->walk.run_counts[1] == 0;
    args->length = (uint32_t)length;
    args->summed_items = (uint32_t)summed;
    args->kept_items = (uint32_t)kept;
    const ck_rows_kernel along_rows = reduce->arithmetic == CK_F64   ? CK_KERNEL_REDUCE_ROWS_F64
                                      : reduce->arithmetic == CK_I32 ? CK_KERNEL_REDUCE_ROWS_I32
                                                                     : CK_KERNEL_REDUCE_ROWS;
    *kernel = contiguous ? along_rows + args->across : CK_KERNEL_REDUCE_STRIDED;
    return summed <= MOST_ITEMS && kept <= INT32_MAX && (contiguous || can_stride(reduce));
}

static extent extent_of(const ck_reduction_args *args, ck_rows_kernel kernel)
{
    const bool unaligned =
        (kernel == CK_KERNEL_REDUCE_ROWS || kernel == CK_KERNEL_REDUCE_ROWS_I32) && !args->is_dense;
    return (extent){args->kept_items, args->summed_items, args->across,
                    unaligned ? LONE_ROW_BYTES / ck_dtype_bytes(args->source.dtype, CK_ROWS_RUN) : 0,
                    args->source.size == 1};
}

/* Where a thread has few items, starting it would cost more than they do. Its team must need no barrier. */
static int32_t rounds_for(const ck_launcher *launcher, grid g, const ck_reduction_args *args)
{
    if (g.splits > 1 || 1 << g.team_shift > (args->across ? 1 : launcher->gpu->wave_size))
        return 1;
    const int64_t wanted = ((int64_t)ROUNDS_ITEMS << g.team_shift) / args->summed_items;
    return (int32_t)ck_max(ck_min(wanted, g.kept_blocks / ((int64_t)launcher->gpu->units * BLOCKS_PER_UNIT)),
                           1);
}

static void launch_linear(ck_launcher *launcher, const ck_reduce *reduce, ck_reduction_args *args,
                          ck_rows_kernel kernel, grid g)
{
    const ck_desc *source = &reduce->src.desc;
    args->team_shift = g.team_shift;
    args->split_items = (uint32_t)g.split_items;
    args->rounds = rounds_for(launcher, g, args);
    args->kept_blocks = (uint32_t)ck_ceil_div(g.kept_blocks, args->rounds);
    args->is_short = ck_is_short_launch(launcher, g.kept_blocks * g.splits);
    if (!args->across && g.splits == 1 && args->summed_items <= SHORT_ROW_ITEMS &&
        ck_desc_is_packed(source, 1))
        args->block_elements = (uint32_t)(ck_desc_count(source) / ck_desc_count(&reduce->dst.desc) *
                                          args->rounds * (CK_ROWS_THREADS >> g.team_shift));
    ck_launch_rows_kernel(launcher, kernel, args->kept_blocks * g.splits,
                          CK_REDUCTION_SHARED(ck_dtype_bytes(reduce->arithmetic, 1)), args, sizeof *args);
    price(launcher, g, args->summed_items, kernel == CK_KERNEL_REDUCE_STRIDED ? STRIDED_CLOCKS : DENSE_CLOCKS,
          RESULT_CLOCKS);
    ck_price_view(launcher, &reduce->src, CK_BEST_ORDER, false);
}

bool ck_prepare_join(ck_launcher *launcher, const ck_reduce *reduce, const ck_view *target, int64_t splits,
                     ck_split_join *join)
{
    const int64_t mark = launcher->scratch_used, outputs = ck_desc_count(&reduce->dst.desc);
    ck_desc results = ck_numbered_outputs(reduce).desc;
    const bool in_rows = splits >= MANY_SPLITS || outputs < CK_ROWS_RUN;
    join->output_stride = in_rows ? (int32_t)splits : 1;
    join->split_stride = in_rows ? 1 : outputs;
    for (int dim = 0; dim < results.rank; dim++)
        results.strides[dim] *= join->output_stride;
    results.lengths[results.rank] = splits;
    results.strides[results.rank] = join->split_stride;
    join->reduce = *reduce;
    join->reduce.count = 1;
    ck_view_of_memory(&join->reduce.src, reduce->arithmetic,
                      launcher->scratch(launcher, ck_dtype_bytes(reduce->arithmetic, splits * outputs)),
                      results.rank + 1, results.lengths, results.strides);
    if (!find_walk(&join->reduce, target, &join->args, &join->kernel)) {
        launcher->scratch_used = mark;
        return false;
    }
    join->args.divisor = (uint32_t)(ck_desc_count(&reduce->src.desc) / outputs);
    return true;
}

void ck_store_for_join(const ck_split_join *join, ck_reduction *reduction, ck_rows_operand *target)
{
    *reduction = join->reduce.reduction == CK_REDUCE_MEAN ? CK_REDUCE_SUM : join->reduce.reduction;
    target->data = join->reduce.src.data;
    target->dtype = join->reduce.arithmetic;
    target->size = (uint8_t)ck_dtype_bytes(target->dtype, 1);
    target->step *= join->output_stride;
    for (int dim = 0; dim < CK_ROWS_RANK; dim++)
        target->strides[dim] *= join->output_stride;
}

void ck_launch_join(ck_launcher *launcher, ck_split_join *join)
{
    launch_linear(launcher, &join->reduce, &join->args, join->kernel,
                  choose_grid(launcher, extent_of(&join->args, join->kernel), 0));
}

/* Whether a fast kernel can read the source. A maximum must stay exact until it is stored. */
static bool can_read(const ck_reduce *reduce)
{
    const bool rounds_twice = reduce->src.dtype == CK_I32 && reduce->arithmetic == CK_F32 &&
                              reduce->dst.dtype != CK_F32 && reduce->reduction > CK_REDUCE_MEAN;
    return ck_is_value_type(reduce->src.dtype, reduce->arithmetic) && !rounds_twice &&
           ck_desc_count(&reduce->src.desc) > 0;
}

static bool plan_linear(ck_launcher *launcher, const ck_reduce *reduce)
{
    const ck_dtype from = reduce->src.dtype, to = reduce->dst.dtype, arithmetic = reduce->arithmetic;
    const bool delivers =
        (arithmetic == CK_F32 ? ck_goes_with(to, arithmetic) : ck_is_value_type(to, arithmetic)) &&
        reduce->dst.desc.affine && !reduce->partials;
    ck_view target = reduce->dst;
    target.desc.rank = reduce->src.desc.rank - reduce->count;
    const bool packs = ck_dtype_bits(from) == 8
                           ? arithmetic != CK_F64
                           : ck_goes_with(from, arithmetic) && ck_goes_with(to, arithmetic);
    if (delivers && packs && ck_plan_packed_reduction(launcher, reduce, &target))
        return true;
    ck_reduction_args args;
    ck_rows_kernel kernel = CK_KERNEL_REDUCE_GENERAL;
    const bool direct = delivers && find_walk(reduce, &target, &args, &kernel) &&
                        choose_grid(launcher, extent_of(&args, kernel), partial_bytes(reduce)).splits == 1;
    const ck_view numbers = ck_numbered_outputs(reduce);
    if (!direct &&
        (partial_bytes(reduce) > launcher->scratch_limit || !find_walk(reduce, &numbers, &args, &kernel)))
        return false;
    const grid g = choose_grid(launcher, extent_of(&args, kernel), partial_bytes(reduce));
    ck_split_join join;
    if (g.splits > 1 && delivers && kernel != CK_KERNEL_REDUCE_STRIDED &&
        ck_prepare_join(launcher, reduce, &target, g.splits, &join)) {
        ck_store_for_join(&join, &args.reduction, &args.target);
        args.split_stride = join.split_stride;
        launch_linear(launcher, reduce, &args, kernel, g);
        ck_launch_join(launcher, &join);
        return true;
    }
    args.split_stride = ck_desc_count(&reduce->dst.desc);
    args.partials = direct ? NULL : launcher->scratch(launcher, g.splits * partial_bytes(reduce));
    launch_linear(launcher, reduce, &args, kernel, g);
    if (!direct)
        join_partials(launcher, reduce, args.partials, g.splits);
    return true;
}

/* How many of the summed dimensions lie packed at the end, and how many elements they have. */
static int packed_tail(const ck_reduce *reduce, int64_t *length)
{
    const ck_desc *source = &reduce->src.desc;
    int count = 0;
    *length = 1;
    for (int dim = source->rank - 1;
         count < reduce->count && (source->strides[dim] == *length || source->lengths[dim] == 1);
         dim--, count++)
        *length *= source->lengths[dim];
    return count;
}

/* Packed, with its dimensions in the order that the source's have in memory. */
static void lay_out_like(const ck_desc *source, int rank, int64_t *strides)
{
    for (int dim = 0; dim < rank; dim++) {
        strides[dim] = 1;
        for (int other = 0; other < rank; other++) {
            const int64_t own = llabs(source->strides[dim]), its = llabs(source->strides[other]);
            strides[dim] *= its < own || (its == own && other > dim) ? source->lengths[other] : 1;
        }
    }
}

/* A large sum over rows and another axis takes the rows first, since their kernels are faster. */
static bool plan_rows_first(ck_launcher *launcher, const ck_reduce *reduce)
{
    const ck_desc *source = &reduce->src.desc;
    int64_t length = 0, strides[CK_MAX_RANK];
    const int count = packed_tail(reduce, &length), rank = source->rank - count;
    /* The partials of a mean count elements, and would not mix with counts of rows. */
    if (!source->affine || count == reduce->count || length < LEAST_FIRST_LENGTH || reduce->partials ||
        ck_desc_count(source) < LEAST_FIRST_ELEMENTS * launcher->gpu->units)
        return false;
    const int64_t bytes = ck_dtype_bytes(reduce->arithmetic, ck_desc_count(source) / length);
    if (2 * bytes > ck_scratch_room(launcher))
        return false;
    ck_reduce first = *reduce, second = *reduce;
    lay_out_like(source, rank, strides);
    ck_view_of_memory(&second.src, reduce->arithmetic, launcher->scratch(launcher, bytes), rank,
                      source->lengths, strides);
    first.dst = second.src;
    first.count = count;
    second.count -= count;
    const int64_t limit = launcher->scratch_limit, mark = launcher->scratch_used;
    launcher->scratch_limit = ck_scratch_room(launcher);
    ck_plan_reduce(launcher, &first);
    launcher->scratch_used = mark;
    ck_plan_reduce(launcher, &second);
    launcher->scratch_limit = limit;
    return true;
}

void ck_plan_reduce(ck_launcher *launcher, const ck_reduce *reduce)
{
    const bool is_readable = can_read(reduce);
    if (is_readable && plan_rows_first(launcher, reduce))
        return;
    if (!is_readable || !plan_linear(launcher, reduce))
        plan_general(launcher, reduce);
    ck_price_view(launcher, &reduce->dst, reduce->dst.desc.rank - 1, true);
}
