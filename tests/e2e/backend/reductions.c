/* Sums, means, maxima and minima. */
#include <math.h>

#include "kernels/tile/portable.h"
#include "tests/e2e/backend/rows.h"

#define REDUCTIONS 4

static bool is_integer(cktile_dtype type)
{
    return type == CKTILE_I32 || type == CKTILE_I8;
}

/* Of the stored elements at these offsets. */
static long double reduced(cktile_reduction reduction, const array *base, const int64_t *at, int64_t length,
                           long double *magnitude)
{
    long double sum = 0, most = -INFINITY, least = INFINITY, count = 0;
    *magnitude = 0;
    for (int64_t i = 0; i < length; i++) {
        if (at[i] == PADDING)
            continue;
        const double x = array_stored_value(base, at[i]);
        sum += x;
        count++;
        *magnitude += fabs(x);
        most = x > most || isnan(x) ? x : most;
        least = x < least || isnan(x) ? x : least;
    }
    *magnitude *=
        reduction > CKTILE_REDUCE_MEAN ? 0 : (count + 16) / (reduction == CKTILE_REDUCE_MEAN ? count : 1);
    return (long double[]){sum, sum / count, most, least}[reduction];
}

/* Where the sums are `exact`, as with small integers, only a mean's division may round. Returns the kernel.
 */
static const char *check_into(const seen *source, int count, cktile_reduction reduction, const seen *target,
                              bool exact)
{
    EXPECT_OK(cktile_reduce(client, &source->operand, &target->operand,
                            OPTIONS(reduce, .reduction = reduction, .axis_count = count), NULL));
    const char *kernel = last_kernel();
    const cktile_dtype from = source->base->type, to = target->base->type;
    const int64_t outputs = shape_count(target->table.shape);
    const int64_t length = outputs ? shape_count(source->table.shape) / outputs : 0;
    const bool whole = is_integer(from) && is_integer(to);
    const double u = whole ? 0x1p-53 : roundoff_of_arithmetic(from, to);
    long double *reference = NEW(long double, outputs), *slack = NEW(long double, outputs);
    for (int64_t i = 0; i < outputs; i++) {
        reference[i] = reduced(reduction, source->base, source->table.at + i * length, length, &slack[i]);
        slack[i] = u * (!exact ? slack[i] : reduction == CKTILE_REDUCE_MEAN ? fabsl(reference[i]) : 0);
        if (whole && reduction == CKTILE_REDUCE_SUM)
            reference[i] = (int32_t)(int64_t)reference[i];
    }
    expect_within(target, reference, slack);
    return kernel;
}

static void check_all(const seen *source, int count, cktile_dtype type, place where, bool exact)
{
    for (int reduction = 0; reduction < REDUCTIONS; reduction++) {
        shape of = source->table.shape;
        for (int dim = of.rank - count; dim < of.rank; dim++)
            of.lengths[dim] = 1;
        of.rank -= reduction % 2 ? 0 : count;
        const seen target = seen_under(
            array_new(type, of, (layout){where, .transposed = of.rank > 1 && reduction == 2}), NULL);
        check_into(source, count, reduction, &target, exact);
    }
}

void check_reductions(shape of, int count, cktile_dtype type, layout as)
{
    const seen source = seen_under(array_random(type, of, as, SMALL_INTEGERS), NULL);
    check_all(&source, count, type == CKTILE_I8 ? CKTILE_I32 : CKTILE_F32, as.place, true);
    session_tidy();
}

static const struct problem {
    shape shape;
    int count;
} problems[] = {
    {{2, {1, 1}}, 1},     {{2, {37, 1}}, 1},   {{2, {70, 3}}, 1},    {{2, {5, 64}}, 1},
    {{2, {33, 1031}}, 1}, {{2, {264, 40}}, 1}, {{3, {3, 7, 24}}, 2}, {{4, {2, 3, 5, 9}}, 4},
    {{2, {0, 5}}, 1},     {{2, {5, 0}}, 1},    {{3, {2, 0, 3}}, 2},  {{3, {4, 6, 10}}, 1},
    {{2, {16, 2100}}, 1},
};

START_TEST(every_reduction_holds_along_rows_and_down_columns)
{
    static const cktile_dtype types[] = {CKTILE_BF16, CKTILE_F32, CKTILE_F16, CKTILE_F64, CKTILE_I8};
    for (int i = 0; i < 2 * COUNT_OF(types); i++)
        check_reductions(problems[_i].shape, problems[_i].count, types[i / 2],
                         (layout){(i + _i) % PLACE_COUNT, i % 2, .before = i / 2 == 2});
}
END_TEST

/* A GPU reads aligned pieces and shifts them, and must leave out what lies between the rows. */
START_TEST(rows_may_start_at_any_alignment)
{
    static const cktile_dtype types[] = {CKTILE_BF16, CKTILE_F32, CKTILE_F64};
    for (int i = 0; i < 2 * COUNT_OF(types); i++) {
        const layout as = {RESIDENT, i % 2, .before = _i, .after = _i % 3 == 2};
        const seen source =
            seen_under(array_random(types[i / 2], SHAPE(2, 21, 13 + 9 * _i), as, SMALL_INTEGERS), NULL);
        check_all(&source, 1, types[i / 2] == CKTILE_F64 ? CKTILE_F64 : CKTILE_F32, RESIDENT, true);
    }
}
END_TEST

/* With many rows, a GPU's threads each take more of one. Gaps keep these from the kernel for packed rows. */
static const int64_t many_rows[] = {8, 13, 32, 77, 21, 256};

START_TEST(many_short_rows_hold)
{
    check_reductions(SHAPE(sized(1200000, 30000) / many_rows[_i] + 1, many_rows[_i]), 1,
                     _i == 1 ? CKTILE_F32 : CKTILE_BF16,
                     (layout){RESIDENT, .after = many_rows[_i] % 32 ? 8 : 0});
}
END_TEST

/* Rows, or matrices whose columns are reduced. A GPU's block holds many, and a team takes each long column.
 */
static const struct packed_rows {
    int64_t length, width, for_each_unit;
    cktile_dtype type;
} packed_rows[] = {{3, 1, 512, CKTILE_BF16}, {23, 1, 256, CKTILE_F16}, {24, 1, 256, CKTILE_BF16},
                   {12, 1, 256, CKTILE_F32}, {99, 1, 64, CKTILE_BF16}, {7, 33, 44, CKTILE_BF16},
                   {101, 17, 5, CKTILE_F16}, {700, 3, 2, CKTILE_F32},  {3, 7, 488, CKTILE_BF16},
                   {3, 1, 768, CKTILE_F64},  {3, 3, 284, CKTILE_F64},  {100, 5, 5, CKTILE_F64}};

/* From the second row, which leaves odd rows aligned at neither end. One of them has a NaN. */
START_TEST(packed_rows_and_small_matrices_hold)
{
    const struct packed_rows *of = &packed_rows[_i];
    const int64_t rows = enough_units() * of->for_each_unit + 3;
    const bool wide = of->type == CKTILE_F64;
    const shape stored = SHAPE(rows + 2, of->width, of->length);
    array *x = array_random(of->type, stored, (layout){RESIDENT, .transposed = true}, SMALL_INTEGERS);
    oracle_store(x->type, x->data, 3 * of->length * of->width - 1, NAN);
    const seen source = seen_under(x, THROUGH({CKTILE_EMBED, LOWER(0), LENGTHS(rows), VALUES(1, 1)}));
    for (int reduction = 0; reduction < REDUCTIONS; reduction++) {
        const layout as = {RESIDENT, .transposed = reduction == 2};
        const seen target = seen_under(
            array_new(reduction % 2 && !wide ? CKTILE_F32 : of->type, SHAPE(rows, of->width), as), NULL);
        expect_gpu_kernel(check_into(&source, 1, reduction, &target, true),
                          wide ? "reduction_packed_f64" : "reduction_packed");
    }
}
END_TEST

static const struct packed_bytes {
    int64_t length, width, for_each_unit;
    cktile_dtype from, to;
} packed_bytes[] = {{2, 1, 256, CKTILE_I8, CKTILE_I32},       {128, 1, 128, CKTILE_I8, CKTILE_I32},
                    {192, 1, 64, CKTILE_F8E5M2, CKTILE_F32},  {77, 1, 256, CKTILE_I8, CKTILE_I8},
                    {24, 1, 256, CKTILE_I8, CKTILE_F16},      {13, 1, 256, CKTILE_F8E4M3, CKTILE_F32},
                    {16, 1, 256, CKTILE_F8E5M2, CKTILE_BF16}, {101, 17, 12, CKTILE_I8, CKTILE_I32},
                    {3, 7, 976, CKTILE_F8E4M3, CKTILE_F32},   {20001, 3, 1, CKTILE_F8E4M3, CKTILE_F32}};

/* From the second row. A mean of integers to integers is taken in f64, by another kernel. */
START_TEST(packed_rows_and_matrices_of_8_bits_hold)
{
    const struct packed_bytes *of = &packed_bytes[_i];
    const int64_t rows = enough_units() * of->for_each_unit + 3;
    array *x = array_random(of->from, SHAPE(rows + 2, of->width, of->length),
                            (layout){RESIDENT, .transposed = true}, NORMAL);
    const seen source = seen_under(x, THROUGH({CKTILE_EMBED, LOWER(0), LENGTHS(rows), VALUES(1, 1)}));
    for (int reduction = 0; reduction < REDUCTIONS; reduction++) {
        const seen target = seen_under(array_new(of->to, SHAPE(rows, of->width), AT(RESIDENT)), NULL);
        const char *kernel = check_into(&source, 1, reduction, &target, of->from == CKTILE_I8);
        if (reduction != CKTILE_REDUCE_MEAN || !is_integer(of->to))
            expect_gpu_kernel(kernel, "reduction_packed_8bit");
    }
}
END_TEST

/* So many columns that none needs a split to fill the device. Each sum is odd, and beyond 2^24. */
START_TEST(long_sums_of_bytes_are_exact)
{
    const int64_t matrices = 8 * enough_units(), length = 150001;
    cktile_tensor *bytes = NULL;
    EXPECT_OK(
        cktile_tensor_create(client, CKTILE_I8, 3, (int64_t[]){matrices, length, 2}, NULL, &bytes, NULL));
    const cktile_operand columns = {sizeof columns, bytes, .rank = 3,
                                    .lengths = (int64_t[]){matrices, 2, length},
                                    .strides = (int64_t[]){2 * length, 1, 2}};
    array *sums = array_new(CKTILE_I32, SHAPE(matrices, 2), AT(RESIDENT));
    EXPECT_OK(cktile_map(client, "127", NULL, 0, &columns, NULL, NULL));
    EXPECT_OK(cktile_reduce(client, &columns, operand(sums), NULL, NULL));
    expect_gpu_kernel(last_kernel(), "reduction_packed_8bit");
    const values got = array_values(sums);
    for (int64_t i = 0; i < 2 * matrices; i++)
        ck_assert_int_eq((int64_t)got.at[i], 127 * length);
    cktile_tensor_free(bytes);
}
END_TEST

/* A GPU cuts these into splits. On a small one, the last are so many that a block takes a whole one in steps.
 */
START_TEST(tall_narrow_matrices_hold)
{
    const int64_t units = enough_units();
    const struct {
        shape of;
        cktile_dtype type;
    } cases[] = {{SHAPE(1, 3, 3500 * units + 25001), CKTILE_BF16},
                 {SHAPE(units / 2 + 1, 17, 801), CKTILE_F32},
                 {SHAPE(33 * ck_min(units, 8), 5, 4999), CKTILE_BF16},
                 {SHAPE(2, 7, 365 * ck_max(units, 130)), CKTILE_F64}};
    const shape of = cases[_i].of;
    const bool wide = cases[_i].type == CKTILE_F64;
    const seen source = seen_under(
        array_random(cases[_i].type, of, (layout){RESIDENT, .transposed = true}, SMALL_INTEGERS), NULL);
    for (int reduction = _i >= 2 ? CKTILE_REDUCE_MEAN : 0; reduction < REDUCTIONS; reduction += 1 + _i / 2) {
        const layout as = {RESIDENT, .transposed = reduction > CKTILE_REDUCE_MEAN};
        const seen target = seen_under(
            array_new(wide ? CKTILE_F64 : CKTILE_F32, SHAPE(of.lengths[0], of.lengths[1]), as), NULL);
        expect_gpu_kernel(check_into(&source, 1, reduction, &target, true),
                          wide ? "reduction_packed_f64" : "reduction_packed");
    }
}
END_TEST

/* On a large GPU, the splits are so many that those of one output lie in a row. */
START_TEST(many_splits_of_wider_matrices_hold)
{
    const seen source = seen_under(array_random(CKTILE_BF16, SHAPE(2, 44, sized(90001, 3001)),
                                                (layout){RESIDENT, .transposed = true}, SMALL_INTEGERS),
                                   NULL);
    check_all(&source, 1, CKTILE_F32, RESIDENT, true);
}
END_TEST

/* The results of each matrix start one element further from an aligned address. */
START_TEST(results_of_columns_hold_at_every_alignment)
{
    const cktile_dtype type = (cktile_dtype[]){CKTILE_F16, CKTILE_F32, CKTILE_F64}[_i];
    const seen source = seen_under(
        array_random(type, SHAPE(8, 41, 2), (layout){RESIDENT, .transposed = true}, SMALL_INTEGERS), NULL);
    const seen target = seen_under(array_new(type, SHAPE(8, 41), AT(RESIDENT)), NULL);
    expect_gpu_kernel(check_into(&source, 1, CKTILE_REDUCE_SUM, &target, true),
                      type == CKTILE_F64 ? "reduction_columns_f64" : "reduction_columns");
}
END_TEST

START_TEST(short_rows_of_f64_need_no_general_kernel)
{
    const seen source =
        seen_under(array_random(CKTILE_F64, SHAPE(50, _i), AT(RESIDENT), SMALL_INTEGERS), NULL);
    const seen target = seen_under(array_new(CKTILE_F64, SHAPE(50), AT(RESIDENT)), NULL);
    expect_gpu_kernel(check_into(&source, 1, CKTILE_REDUCE_MEAN, &target, true), "reduction_rows_f64");
}
END_TEST

static const struct other_types {
    cktile_dtype from, to;
    const char *kernels[2]; /* of a sum along rows, and down columns */
} other_types[] = {{CKTILE_I8, CKTILE_I32, {"reduction_rows_i32", "reduction_columns_i32"}},
                   {CKTILE_I8, CKTILE_I8, {"reduction_rows_i32", "reduction_columns_i32"}},
                   {CKTILE_I32, CKTILE_I32, {"reduction_rows_i32", "reduction_columns_i32"}},
                   {CKTILE_I32, CKTILE_F32, {"reduction_rows", "reduction_columns"}},
                   {CKTILE_F8E4M3, CKTILE_F32, {"reduction_rows", "reduction_columns"}},
                   {CKTILE_F8E5M2, CKTILE_F8E5M2, {"reduction_rows", "reduction_columns"}},
                   {CKTILE_F32, CKTILE_F64, {"reduction_rows_f64", "reduction_columns_f64"}}};

/* Aligned and not, and long enough to be split. */
START_TEST(integers_bytes_and_wider_sums_need_no_general_kernel)
{
    const struct other_types *in = &other_types[_i];
    const shape shapes[] = {SHAPE(24, 64), SHAPE(2, 21, 37), SHAPE(19, 9), SHAPE(9, 9001)};
    for (int i = 0; i < 2 * COUNT_OF(shapes); i++) {
        shape of = shapes[i / 2];
        const layout as = {RESIDENT, i % 2, .before = i / 2 * 3};
        const seen source = seen_under(array_random(in->from, of, as, SMALL_INTEGERS), NULL);
        of.rank--;
        const seen target = seen_under(array_new(in->to, of, AT(RESIDENT)), NULL);
        expect_gpu_kernel(check_into(&source, 1, CKTILE_REDUCE_SUM, &target, true), in->kernels[i % 2]);
        check_all(&source, 1, in->to, RESIDENT, true);
    }
}
END_TEST

/* The statistics of each channel of [N, C, H, W]. */
START_TEST(rows_are_summed_before_the_batch)
{
    const cktile_dtype from = (cktile_dtype[]){CKTILE_BF16, CKTILE_I8}[_i], to = _i ? CKTILE_I32 : CKTILE_F32;
    array *images = array_random(from, SHAPE(enough_units() * 135, 5, 7, 7), AT(RESIDENT), SMALL_INTEGERS);
    const seen source = seen_under(images, THROUGH({CKTILE_PASS_THROUGH, LOWER(0, 1), UPPER(1, 0)}));
    const seen target = seen_under(array_new(to, SHAPE(5), AT(RESIDENT)), NULL);
    expect_gpu_kernel(check_into(&source, 3, CKTILE_REDUCE_SUM, &target, true),
                      _i ? "reduction_packed_8bit" : "reduction_packed");
    check_all(&source, 3, to, RESIDENT, false);
}
END_TEST

/* By way of f32 it would lose its last bit, and then round to even. */
START_TEST(a_maximum_of_integers_rounds_once)
{
    const seen source = seen_under(array_of(CKTILE_I32, SHAPE(1, 2), PACKED, NUMBERS(0x1010001, 0)), NULL);
    const seen target = seen_under(array_new(CKTILE_BF16, SHAPE(1), PACKED), NULL);
    check_into(&source, 1, CKTILE_REDUCE_MAX, &target, true);
    ck_assert_double_eq(array_stored_value(target.base, 0), 0x1020000);
}
END_TEST

START_TEST(few_outputs_of_many_elements_hold)
{
    const int64_t length = sized(1000003, 70001);
    const cktile_dtype type = _i ? CKTILE_F64 : CKTILE_BF16;
    check_reductions(SHAPE(length), 1, type, AT(RESIDENT));
    check_reductions(SHAPE(24, length / 24), 1, type, (layout){RESIDENT, .transposed = true});
    check_reductions(SHAPE(2, 3, length / 6), 2, type, (layout){RESIDENT, .after = 1});
}
END_TEST

START_TEST(any_two_types_keep_the_bound)
{
    const cktile_dtype from =
        _i < COUNT_OF(plain_types) ? plain_types[_i] : fp4_types[_i - COUNT_OF(plain_types)];
    /* NVFP4's values are not all exact in f32. */
    const seen source = seen_under(
        array_random(from, SHAPE(6, 96), PACKED, oracle_is_fp4(from) ? SMALL_INTEGERS : NORMAL), NULL);
    for (int i = 0; i < COUNT_OF(plain_types); i++)
        check_all(&source, 1, plain_types[i], HOST, false);
}
END_TEST

START_TEST(padding_is_skipped_in_any_view)
{
    for (int i = 0; i < 2; i++) {
        array *base =
            array_around(i ? CKTILE_F64 : CKTILE_F16, SHAPE(12, 32), AT(i ? HOST : RESIDENT), -20, 1);
        const seen source = matrix_view(base, _i);
        check_all(&source, 1, CKTILE_F32, HOST, false);
        check_all(&source, 2, CKTILE_F32, RESIDENT, false);
    }
}
END_TEST

/* Windows of 3 by 3 with stride 2, with the channels last and first. */
START_TEST(pooling_is_a_reduction_of_windows)
{
    const int h = _i ? 2 : 1, w = h + 1;
    array *image =
        array_around(CKTILE_BF16, _i ? SHAPE(2, 3, 9, 21) : SHAPE(2, 9, 21, 16), AT(RESIDENT), -20, 1);
    const seen windows =
        seen_under(image, THROUGH({CKTILE_PAD, LOWER(h), VALUES(1, 1)}, {CKTILE_PAD, LOWER(w), VALUES(1, 1)},
                                  {CKTILE_EMBED, LOWER(h), LENGTHS(5, 3), VALUES(2, 1), UPPER(h, 4)},
                                  {CKTILE_EMBED, LOWER(w), LENGTHS(11, 3), VALUES(2, 1), UPPER(w, 5)}));
    check_all(&windows, 2, CKTILE_BF16, RESIDENT, false);
}
END_TEST

START_TEST(a_target_may_be_any_view)
{
    const seen target = matrix_view(array_new(CKTILE_F32, SHAPE(12, 32), AT(RESIDENT)), _i);
    const shape of = SHAPE(target.table.shape.lengths[0], target.table.shape.lengths[1], 5);
    const seen source = seen_under(array_random(CKTILE_F16, of, PACKED, SMALL_INTEGERS), NULL);
    check_into(&source, 1, CKTILE_REDUCE_SUM, &target, true);
}
END_TEST

START_TEST(nan_wins_and_integers_wrap)
{
    array *floats = array_random(_i ? CKTILE_F64 : CKTILE_F32, SHAPE(4, 300), PACKED, SMALL_INTEGERS);
    oracle_store(floats->type, floats->data, 0, NAN);
    oracle_store(floats->type, floats->data, 599, NAN);
    oracle_store(floats->type, floats->data, 700, -INFINITY);
    const seen source = seen_under(floats, NULL);
    check_all(&source, 1, CKTILE_F32, HOST, true);
    const seen integers = seen_under(array_of(CKTILE_I32, SHAPE(2, 3), AT(_i),
                                              NUMBERS(INT32_MAX, INT32_MAX - 1, 3, INT32_MIN, -1, -16777217)),
                                     NULL);
    check_all(&integers, 1, CKTILE_I32, HOST, true);
}
END_TEST

/* Its only large operand is a view, so the daemon alone must cut it. */
START_TEST(a_row_past_32_bits_is_cut_and_counted)
{
    array *ones = array_new(CKTILE_BF16, SHAPE(4096), AT(RESIDENT)),
          *mean = array_new(CKTILE_F32, SCALAR, PACKED);
    EXPECT_OK(cktile_map(client, "1", NULL, 0, operand(ones), NULL, NULL));
    const cktile_operand *source = viewed(ones, CKTILE_STEP(CKTILE_VIEW_BROADCAST, 1 << 21, 4096));
    for (int reduction = CKTILE_REDUCE_SUM; reduction <= CKTILE_REDUCE_MEAN; reduction++) {
        EXPECT_OK(cktile_reduce(client, source, operand(mean),
                                OPTIONS(reduce, .reduction = reduction, .axis_count = 2), NULL));
        expect_numbers(mean, NUMBERS(reduction == CKTILE_REDUCE_MEAN ? 1 : 0x1p33));
    }
}
END_TEST

START_TEST(bad_reductions_are_refused)
{
    array *matrix = array_new(CKTILE_F32, SHAPE(2, 3), AT(RESIDENT));
    const cktile_operand *x = operand(matrix), *two = operand(array_new(CKTILE_F32, SHAPE(2), PACKED));
    const cktile_status invalid = CKTILE_INVALID_ARGUMENT;
    EXPECT_FAILURE(cktile_reduce(client, x, two, OPTIONS(reduce, .axis_count = 3), NULL), invalid,
                   "last 3 axes");
    EXPECT_FAILURE(cktile_reduce(client, x, two, OPTIONS(reduce, .axis_count = 2), NULL), invalid,
                   "the target has shape [2]");
    EXPECT_FAILURE(cktile_reduce(client, x, two, OPTIONS(reduce, .reduction = 4), NULL), invalid,
                   "unknown reduction");
    EXPECT_FAILURE(cktile_reduce(client, x, viewed(matrix, CKTILE_STEP(CKTILE_VIEW_INDEX, 1, 0)), NULL, NULL),
                   invalid, "overlaps the source");
    EXPECT_FAILURE(cktile_reduce(client, x, operand(array_new(CKTILE_FP4, SHAPE(2), PACKED)), NULL, NULL),
                   invalid, "cannot be fp4");
    EXPECT_FAILURE(cktile_reduce(client, NULL, two, NULL, NULL), invalid, "source");
}
END_TEST

void add_reductions(Suite *suite)
{
    TCase *tcase = session_case(suite, "reductions");
    ADD_TABLE_TEST(tcase, every_reduction_holds_along_rows_and_down_columns, problems);
    tcase_add_loop_test(tcase, rows_may_start_at_any_alignment, 0, 8);
    ADD_TABLE_TEST(tcase, many_short_rows_hold, many_rows);
    ADD_TABLE_TEST(tcase, packed_rows_and_small_matrices_hold, packed_rows);
    tcase_add_loop_test(tcase, tall_narrow_matrices_hold, 0, 4);
    tcase_add_test(tcase, many_splits_of_wider_matrices_hold);
    tcase_add_loop_test(tcase, results_of_columns_hold_at_every_alignment, 0, 3);
    tcase_add_loop_test(tcase, short_rows_of_f64_need_no_general_kernel, 2, 5);
    ADD_TABLE_TEST(tcase, integers_bytes_and_wider_sums_need_no_general_kernel, other_types);
    ADD_TABLE_TEST(tcase, packed_rows_and_matrices_of_8_bits_hold, packed_bytes);
    tcase_add_test(tcase, long_sums_of_bytes_are_exact);
    tcase_add_loop_test(tcase, rows_are_summed_before_the_batch, 0, 2);
    tcase_add_test(tcase, a_maximum_of_integers_rounds_once);
    tcase_add_loop_test(tcase, few_outputs_of_many_elements_hold, 0, 2);
    tcase_add_loop_test(tcase, any_two_types_keep_the_bound, 0, COUNT_OF(plain_types) + COUNT_OF(fp4_types));
    tcase_add_loop_test(tcase, padding_is_skipped_in_any_view, 0, MATRIX_VIEWS);
    tcase_add_loop_test(tcase, pooling_is_a_reduction_of_windows, 0, 2);
    tcase_add_loop_test(tcase, a_target_may_be_any_view, 0, WRITABLE_MATRIX_VIEWS);
    tcase_add_loop_test(tcase, nan_wins_and_integers_wrap, 0, 2);
    if (test_large())
        tcase_add_test(tcase, a_row_past_32_bits_is_cut_and_counted);
    tcase_add_test(tcase, bad_reductions_are_refused);
}
