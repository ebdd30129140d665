/* Shares out packed rows that blocks hold in shared memory, and plans their reductions. */
#include "daemon/device/plan/rows.h"

/* The size to aim at for a block's rows. */
#define IMAGE_BYTES (20 << 10)
#define LEAST_BLOCK_ROWS 64
/* With longer rows, too few blocks would fit a unit. */
#define MOST_ROW_BYTES 900
#define MOST_8BIT_LENGTH 700
/* Threads whose rows lie a multiple of this apart would meet in the banks of shared memory. */
#define CLASHING_BYTES 64
/* Aligned rows of 8 bits avoid that. From this length on, another kernel is faster for them. */
#define LEAST_CLASHING_8BIT_LENGTH 256
#define MOST_MATRIX_BYTES (48 << 10)
/* Shorter columns are reduced faster in runs, where a matrix is wide enough to fill those. */
#define LEAST_COLUMN_BYTES 12
/* A taller matrix that is narrower than this would leave too many gaps in runs. */
#define NARROW_WIDTH 32
#define SPLITS_PER_UNIT 8
/* The sum of so many i8 is exact in f32. */
#define MOST_SPLIT_INTEGERS (1 << 17)
#define ELEMENT_CLOCKS 25.0

bool ck_pack_rows(const ck_launcher *launcher, const ck_rows_operand *source, ck_packed_rows *packed)
{
    const int64_t row_bytes = (int64_t)packed->length * source->size, units = launcher->gpu->units;
    const bool twists = source->size == 1 && ck_first_address(source) % CK_ROWS_RUN == 0 &&
                        row_bytes < LEAST_CLASHING_8BIT_LENGTH;
    if (row_bytes > (source->size == 1 ? MOST_8BIT_LENGTH : MOST_ROW_BYTES) ||
        (row_bytes % CLASHING_BYTES == 0 && !twists))
        return false;
    const int64_t each = ck_min(IMAGE_BYTES / row_bytes, packed->rows / units) / CK_ROWS_THREADS;
    packed->block_rows = (int32_t)ck_max(each, 1) * CK_ROWS_THREADS;
    while (packed->block_rows > LEAST_BLOCK_ROWS && packed->block_rows * row_bytes > IMAGE_BYTES)
        packed->block_rows /= 2;
    return packed->rows >= units * packed->block_rows;
}

static void choose_team(const ck_launcher *launcher, ck_reduction_packed_args *args, int columns)
{
    while (1 << args->team_shift < launcher->gpu->wave_size &&
           columns << (args->team_shift + 1) <= CK_ROWS_THREADS)
        args->team_shift++;
}

static bool pack_matrices(const ck_launcher *launcher, ck_reduction_packed_args *args)
{
    const int64_t size = args->source.size;
    args->has_short_columns = args->length <= CK_REDUCTION_SHORT && size > 1 &&
                              args->target.dtype == args->source.dtype && args->column_step == 1 &&
                              args->matrix_step == args->width;
    if (!args->has_short_columns && args->length * size < LEAST_COLUMN_BYTES &&
        args->width >= 2 * CK_ROWS_RUN)
        return false;
    args->rows.block_rows = (int32_t)ck_max(IMAGE_BYTES / (args->rows.length * size), 1);
    choose_team(launcher, args, args->rows.block_rows * args->width);
    return args->rows.rows >= (int64_t)launcher->gpu->units * args->rows.block_rows;
}

static void find_steps(ck_reduction_packed_args *args)
{
    args->matrix_step = args->target.strides[args->width > 1 ? 2 : 1];
    args->column_step = args->target.strides[1];
}

/* Until they are packed, the `rows` are the matrices. */
static bool find_matrices(const ck_reduce *reduce, const ck_view *target, ck_reduction_packed_args *args)
{
    ck_linear linear;
    if (!ck_linear_of(&linear, (const ck_view *[]){&reduce->src, target}, 2, reduce->count) ||
        linear.inner_rank != 1)
        return false;
    const int64_t *strides = linear.sums[0].factors, length = linear.dims[0].length, width = strides[0];
    const int outer = width > 1 ? 2 : 1;
    if (width < 1 || linear.rank < 2 || linear.rank > outer + 1 || strides[outer - 1] != 1 ||
        (width > 1 && linear.dims[1].length != width) || ck_desc_count(&reduce->src.desc) > INT32_MAX ||
        (linear.rank > outer && strides[outer] != length * width))
        return false;
    *args = (ck_reduction_packed_args){
        reduce->reduction,
        {linear.rank > outer ? (uint32_t)linear.dims[outer].length : 1, .length = (int32_t)(length * width)},
        (int32_t)length,
        (int32_t)width,
        .by_width = ck_magic32_make((uint32_t)width)};
    ck_rows_walk walk = {.long_runs = 0};
    const bool fits = ck_linear_walk(
        &linear, &(ck_walk_spec){.first_outer = 1, .walk = &walk, {&args->source, &args->target}});
    find_steps(args);
    return fits;
}

/* A team sums `length` elements for each result. */
static void launch(ck_launcher *launcher, const ck_reduce *reduce, const ck_reduction_packed_args *args,
                   int64_t blocks, int64_t length)
{
    const int64_t each = ck_ceil_div(length, 1 << args->team_shift);
    const ck_rows_kernel kernel = args->source.size == 1         ? CK_KERNEL_REDUCE_PACKED_8BIT
                                  : reduce->arithmetic == CK_F64 ? CK_KERNEL_REDUCE_PACKED_F64
                                                                 : CK_KERNEL_REDUCE_PACKED;
    ck_launch_rows_kernel(launcher, kernel, blocks, ck_packed_shared_bytes(&args->rows, &args->source), args,
                          sizeof *args);
    ck_price_items(launcher, (double)ck_desc_count(&reduce->src.desc), (double)each, ELEMENT_CLOCKS);
    ck_price_view(launcher, &reduce->src, CK_BEST_ORDER, false);
}

static bool plan_tall(ck_launcher *launcher, const ck_reduce *reduce, const ck_view *target,
                      ck_reduction_packed_args args)
{
    if (args.width >= NARROW_WIDTH || args.width % CK_ROWS_RUN == 0)
        return false;
    const int64_t matrices = args.rows.rows, units = launcher->gpu->units;
    const int32_t block_rows = IMAGE_BYTES / args.source.size / args.width;
    const int64_t steps = ck_ceil_div(args.length, block_rows);
    const int64_t split_steps =
        ck_min(ck_ceil_div(steps, ck_max(SPLITS_PER_UNIT * units / matrices, 1)),
               reduce->arithmetic == CK_I32 ? MOST_SPLIT_INTEGERS / block_rows : steps);
    const int64_t splits = ck_ceil_div(steps, split_steps), outputs = matrices * args.width;
    const int64_t bytes = ck_dtype_bytes(reduce->arithmetic, splits * outputs);
    ck_split_join join;
    const ck_view numbers = ck_numbered_outputs(reduce);
    if (matrices * steps < units ||
        (splits > 1 && (bytes > launcher->scratch_limit || !find_matrices(reduce, &numbers, &args) ||
                        !ck_prepare_join(launcher, reduce, target, splits, &join))))
        return false;
    args.rows = (ck_packed_rows){(uint32_t)(matrices * args.length), args.width, .block_rows = block_rows};
    args.splits = (int32_t)splits;
    args.split_length = (int32_t)ck_min(split_steps * block_rows, args.length);
    if (splits > 1) {
        ck_store_for_join(&join, &args.reduction, &args.target);
        args.split_stride = join.split_stride;
        find_steps(&args);
    }
    choose_team(launcher, &args, args.width);
    launch(launcher, reduce, &args, matrices * splits, args.split_length);
    if (splits > 1)
        ck_launch_join(launcher, &join);
    return true;
}

bool ck_plan_packed_reduction(ck_launcher *launcher, const ck_reduce *reduce, const ck_view *target)
{
    ck_reduction_packed_args args;
    /* A small source cannot fill the device, and its plan should not wait for a second look at the views. */
    const bool is_small = ck_desc_count(&reduce->src.desc) < (int64_t)launcher->gpu->units * CK_ROWS_THREADS;
    if (is_small || !find_matrices(reduce, target, &args))
        return false;
    if (args.width > 1 && (int64_t)args.rows.length * args.source.size > MOST_MATRIX_BYTES)
        return plan_tall(launcher, reduce, target, args);
    if (!(args.width > 1 ? pack_matrices(launcher, &args) : ck_pack_rows(launcher, &args.source, &args.rows)))
        return false;
    launch(launcher, reduce, &args, ck_ceil_div(args.rows.rows, args.rows.block_rows), args.length);
    return true;
}
