/* Gathers and scatters, against loops over every index. Both are exact. */
#include "kernels/tile/portable.h"
#include "tests/e2e/backend/cases.h"
#include "tests/e2e/forms.h"

/* `table` is the operand that is indexed, and `rows` the other. */
typedef struct geometry {
    shape table, indices, rows;
    int axis;
} geometry;

static const geometry geometries[] = {
    {{2, {50, 96}}, {2, {7, 1}}, {2, {7, 96}}, 0},                   /* embeddings */
    {{2, {9, 1100}}, {2, {5, 1}}, {2, {5, 1100}}, -2},               /* long rows that end anywhere */
    {{2, {19, 257}}, {2, {17, 1}}, {2, {17, 257}}, 0},               /* and start anywhere */
    {{4, {2, 3, 20, 16}}, {4, {2, 1, 4, 1}}, {4, {2, 3, 4, 16}}, 2}, /* a key cache */
    {{4, {2, 3, 20, 16}}, {1, {1}}, {4, {2, 3, 1, 16}}, 2},          /* one position of it */
    {{3, {4, 6, 8}}, {3, {4, 1, 1}}, {3, {4, 6, 8}}, 0},             /* beams */
    {{2, {12, 32}}, {2, {12, 4}}, {2, {12, 4}}, -1},                 /* a router */
    {{3, {5, 7, 3}}, {3, {5, 40, 3}}, {3, {5, 40, 3}}, 1},           /* every element its own index */
    {{2, {30, 3}}, {2, {100, 1}}, {2, {100, 3}}, 0},                 /* many short rows */
    {{2, {3, 700}}, {1, {1500}}, {2, {3, 1500}}, 1},                 /* columns */
    {{1, {3000}}, {1, {5000}}, {1, {5000}}, 0},                      /* too many to look ahead through */
    {{6, {2, 3, 2, 5, 2, 4}}, {5, {3, 1, 6, 1, 4}}, {6, {2, 3, 2, 6, 2, 4}}, 3},
    {{2, {0, 8}}, {2, {3, 1}}, {2, {3, 8}}, 0}, /* every index is bad */
    {{2, {6, 8}}, {2, {0, 1}}, {2, {0, 8}}, 0},
};

typedef struct trial {
    geometry is;
    cktile_dtype from, to;
    form source, indices, target;
} trial;

typedef struct drawn {
    array *array;
    values stretched;
    uint64_t bad;
} drawn;

static int axis_of(const geometry *is)
{
    return (is->axis + is->rows.rank) % is->rows.rank;
}

static int64_t table_length(const geometry *is)
{
    return is->table.lengths[axis_of(is) + is->table.rank - is->rows.rank];
}

/* Some are bad, and in a short table many are equal. */
static drawn draw_indices(const trial *t)
{
    const int64_t length = table_length(&t->is);
    const double bad[] = {-1, (double)length, INT32_MAX, INT32_MIN};
    values given = values_new(t->is.indices);
    drawn made = {0};
    for (int64_t i = 0; i < shape_count(given.shape); i++) {
        const bool is_bad = length == 0 || (i > 0 && random_between(randomness, 0, 5) == 0);
        given.at[i] = is_bad ? bad[made.bad++ % 4] : (double)random_between(randomness, 0, length - 1);
    }
    made.array = array_formed_of(CKTILE_I32, given.shape, t->indices, given.at);
    made.stretched = values_stretch(given, t->is.rows);
    return made;
}

/* Where element `flat` of the rows lies in the table, or -1. */
static int64_t place_in_table(const geometry *is, const drawn *indices, int64_t flat)
{
    int64_t index[MAX_RANK];
    shape_split(is->rows, flat, index);
    const int64_t chosen = index[axis_of(is)] = (int64_t)indices->stretched.at[flat];
    if (chosen < 0 || chosen >= table_length(is))
        return -1;
    int64_t *own = index + is->rows.rank - is->table.rank;
    for (int dim = 0; dim < is->table.rank; dim++)
        own[dim] %= is->table.lengths[dim];
    return shape_join(is->table, own);
}

/* FP4 decodes in f32. */
static double as_read(cktile_dtype type, double value)
{
    return oracle_is_fp4(type) ? (float)value : value;
}

static void check_gather(trial t)
{
    array *table = array_formed_random(t.from, t.is.table, t.source, NORMAL);
    array *output = array_formed(t.to, t.is.rows, t.target);
    const drawn indices = draw_indices(&t);
    EXPECT_OK(cktile_gather(client, shaped(table, t.is.table), shaped(indices.array, t.is.indices),
                            shaped(output, t.is.rows), OPTIONS(gather, .axis = t.is.axis), NULL));
    ck_assert_uint_eq(cktile_last_result(client)->bad_indices, indices.bad);
    const values stored = array_values(table), expected = values_new(t.is.rows);
    for (int64_t i = 0; i < shape_count(t.is.rows); i++) {
        const int64_t at = place_in_table(&t.is, &indices, i);
        expected.at[i] = at < 0 ? 0 : as_read(t.from, stored.at[at]);
    }
    expect_numbers(output, expected.at);
    session_tidy();
}

static void check_scatter(trial t)
{
    array *source = array_formed_random(t.from, t.is.rows, t.source, NORMAL);
    array *table = array_formed_random(t.to, t.is.table, t.target, NORMAL);
    const drawn indices = draw_indices(&t);
    const values given = array_values(source), expected = array_values(table);
    EXPECT_OK(cktile_scatter(client, shaped(source, t.is.rows), shaped(indices.array, t.is.indices),
                             shaped(table, t.is.table), OPTIONS(scatter, .axis = t.is.axis), NULL));
    ck_assert_uint_eq(cktile_last_result(client)->bad_indices, indices.bad);
    for (int64_t i = 0; i < shape_count(t.is.rows); i++) {
        const int64_t at = place_in_table(&t.is, &indices, i);
        if (at >= 0)
            expected.at[at] = as_read(t.from, given.at[i]);
    }
    expect_numbers(table, expected.at);
    session_tidy();
}

static void check_both(trial t)
{
    check_gather(t);
    check_scatter(t);
}

START_TEST(every_geometry_works_in_every_form)
{
    for (form as = 0; as < FORM_COUNT; as++) {
        const cktile_dtype type = plain_types[(as + _i) % COUNT_OF(plain_types)];
        check_both((trial){geometries[_i], type, type, as, as, as});
    }
    for (int i = 0; i < sized(8, 2); i++)
        check_both((trial){geometries[_i], CKTILE_BF16, model_types[i % 3],
                           random_bits(randomness) % FORM_COUNT, random_bits(randomness) % FORM_COUNT,
                           random_bits(randomness) % FORM_COUNT});
}
END_TEST

START_TEST(every_type_becomes_every_other)
{
    const cktile_dtype from = (cktile_dtype)(CKTILE_F64 + _i);
    for (int i = 0; i < COUNT_OF(plain_types); i++) {
        check_both((trial){geometries[0], from, .to = plain_types[i]});
        check_both((trial){geometries[1 + i % 2 * 4], from, plain_types[i], .source = (i + _i) % FORM_COUNT});
    }
}
END_TEST

START_TEST(each_tensor_scale_serves_its_own_rows)
{
    const cktile_dtype type = _i % 2 ? CKTILE_NVFP4 : CKTILE_FP4;
    array *table =
        array_random(type, SHAPE(8, 48), (layout){_i / 2 ? HOST : RESIDENT, .tensor_scales = 4}, NORMAL);
    array *output = array_new(CKTILE_F32, SHAPE(3, 48), PACKED);
    const int32_t ids[] = {7, 0, 3};
    EXPECT_OK(cktile_gather(client, operand(table), &CKTILE_HOST(CKTILE_I32, ids, 3, 1), operand(output),
                            NULL, NULL));
    const values stored = array_values(table), expected = values_new(output->shape);
    for (int i = 0; i < 3 * 48; i++)
        expected.at[i] = (float)stored.at[ids[i / 48] * 48 + i % 48];
    expect_numbers(output, expected.at);
}
END_TEST

START_TEST(many_rows_of_fp4_are_decoded)
{
    static const int64_t row_lengths[] = {32, 96, 416, 9024};
    for (int i = 0; i < COUNT_OF(row_lengths); i++) {
        const int64_t length = row_lengths[i], count = sized(200000, 30000) / length;
        const geometry is = {SHAPE(7, length), SHAPE(count, 1), SHAPE(count, length), 0};
        check_gather((trial){is, fp4_types[_i], .to = model_types[(i + _i) % 3]});
    }
}
END_TEST

START_TEST(sources_are_stretched)
{
    const geometry tokens = {SHAPE(11, 16), SHAPE(3, 5, 1), SHAPE(3, 5, 16), 1};
    check_gather((trial){tokens, CKTILE_F16, CKTILE_F16, _i, _i, _i});

    array *marks = array_formed_of(CKTILE_F32, SHAPE(2, 4), _i, NUMBERS(1, 2, 3, 4, 5, 6, 7, 8));
    const int32_t chosen[] = {3, 0, 1, 1};
    EXPECT_OK(cktile_scatter(client, operand(array_of(CKTILE_F64, SCALAR, PACKED, NUMBERS(-9))),
                             &CKTILE_HOST(CKTILE_I32, chosen, 2, 2), shaped(marks, SHAPE(2, 4)),
                             OPTIONS(scatter, .axis = 1), NULL));
    expect_numbers(marks, NUMBERS(-9, 2, 3, -9, 5, -9, 7, 8));
}
END_TEST

START_TEST(padding_reads_zero_and_takes_nothing)
{
    const layout as = AT(_i);
    const cktile_view_step pad = CKTILE_STEP(CKTILE_VIEW_PAD, 0, 1, 1);
    array *table = array_of(CKTILE_F32, SHAPE(3), as, NUMBERS(1, 2, 3));
    array *indices = array_of(CKTILE_I32, SHAPE(3), as, NUMBERS(3, 4, 1));
    array *output = array_new(CKTILE_F32, SHAPE(5), as);
    EXPECT_OK(cktile_gather(client, viewed(table, pad), viewed(indices, pad), operand(output), NULL, NULL));
    ck_assert_uint_eq(cktile_last_result(client)->bad_indices, 0);
    expect_numbers(output, NUMBERS(0, 3, 0, 1, 0));
    array *source = array_of(CKTILE_F32, SHAPE(3), as, NUMBERS(7, 8, 9));
    EXPECT_OK(cktile_scatter(client, operand(source), operand(indices), viewed(table, pad), NULL, NULL));
    expect_numbers(table, NUMBERS(9, 2, 7));
}
END_TEST

START_TEST(one_type_keeps_its_bits)
{
    const uint32_t table[] = {0xFFC01234, 0x80000000, 0x7F800001, 1};
    const int32_t ids[] = {1, 0, 3, 2};
    uint32_t rows[4], elements[4];
    EXPECT_OK(cktile_gather(client, &CKTILE_HOST(CKTILE_F32, table, 2, 2),
                            &CKTILE_HOST(CKTILE_I32, ids, 2, 1), &CKTILE_HOST(CKTILE_F32, rows, 2, 2), NULL,
                            NULL));
    EXPECT_OK(cktile_gather(client, &CKTILE_HOST(CKTILE_F32, table, 4), &CKTILE_HOST(CKTILE_I32, ids, 4),
                            &CKTILE_HOST(CKTILE_F32, elements, 4), NULL, NULL));
    for (int i = 0; i < 4; i++) {
        ck_assert_uint_eq(rows[i], table[i ^ 2]);
        ck_assert_uint_eq(elements[i], table[ids[i]]);
    }
}
END_TEST

/* A GPU stores whole aligned pieces, which may hold several rows. The longest rows take several blocks. */
static const int64_t odd_lengths[] = {2, 3, 5, 9, 15, 17, 31, 67, 131, 24001};

START_TEST(rows_start_at_every_byte_on_both_sides)
{
    const int64_t length = odd_lengths[_i], count = ck_min(sized(600, 300), sized(400000, 80000) / length);
    const geometry is = {SHAPE(ck_min(48, count), length), SHAPE(count, 1), SHAPE(count, length), 0};
    check_both((trial){is, CKTILE_I8, CKTILE_I8, .source = _i % RESIDENT_TRANSPOSED});
    check_both((trial){is, CKTILE_F8E4M3, .to = model_types[_i % 3]});
    check_both((trial){is, CKTILE_F16, .to = _i % 2 ? CKTILE_F32 : CKTILE_I8});
    check_gather((trial){is, CKTILE_F32, model_types[_i % 3], .target = _i % FORM_COUNT});
}
END_TEST

START_TEST(a_gather_fills_a_packed_target_that_starts_anywhere)
{
    enum {
        ROWS = 700,
        LENGTH = 37,
        COUNT = ROWS * LENGTH,
    };
    const cktile_dtype from = _i % 2 ? CKTILE_I8 : CKTILE_F32, to = _i % 4 == 1 ? CKTILE_I8 : CKTILE_BF16;
    const trial t = {{SHAPE(48, LENGTH), SHAPE(ROWS, 1), SHAPE(ROWS, LENGTH), 0}, from, to, .indices = 0};
    array *table = array_random(from, t.is.table, AT(RESIDENT), NORMAL);
    array *whole = array_random(to, SHAPE(COUNT + 16), AT(RESIDENT), NORMAL);
    const drawn indices = draw_indices(&t);
    const values stored = array_values(table), expected = array_values(whole);
    cktile_operand part = *operand(whole);
    part.rank = 2;
    part.lengths = t.is.rows.lengths;
    part.strides = NULL;
    part.offset = _i;
    EXPECT_OK(cktile_gather(client, operand(table), shaped(indices.array, t.is.indices), &part, NULL, NULL));
    ck_assert_uint_eq(cktile_last_result(client)->bad_indices, indices.bad);
    for (int64_t i = 0; i < COUNT; i++) {
        const int64_t at = place_in_table(&t.is, &indices, i);
        expected.at[_i + i] = at < 0 ? 0 : stored.at[at];
    }
    expect_numbers(whole, expected.at);
}
END_TEST

START_TEST(many_rows_move)
{
    const int64_t count = sized(6000, 150);
    const geometry is = {SHAPE(count / 2, 256), SHAPE(count, 1), SHAPE(count, 256), 0};
    check_both((trial){is, CKTILE_F32, CKTILE_F32, _i, _i, _i});
}
END_TEST

/* Were it to cost what the table holds, the finest cut of small_panels.sh would never end. */
START_TEST(a_huge_table_costs_only_what_is_read)
{
    array *row = array_random(CKTILE_F32, SHAPE(1, 64), AT(RESIDENT), NORMAL);
    array *output = array_new(CKTILE_F32, SHAPE(1, 64), PACKED);
    const int32_t last = INT32_MAX;
    EXPECT_OK(cktile_gather(client, viewed(row, CKTILE_STEP(CKTILE_VIEW_BROADCAST, INT64_C(1) << 40, 64)),
                            &CKTILE_HOST(CKTILE_I32, &last, 1), operand(output), NULL, NULL));
    expect_same_bits(output, row);
}
END_TEST

static const cktile_operand *resident(cktile_dtype type, shape of)
{
    return operand(array_random(type, of, AT(RESIDENT), NORMAL));
}

#define EXPECT_REFUSAL(call, words) EXPECT_FAILURE(call, CKTILE_INVALID_ARGUMENT, words)

START_TEST(bad_requests_are_refused)
{
    const cktile_operand *table = resident(CKTILE_F32, SHAPE(6, 32)),
                         *ids = resident(CKTILE_I32, SHAPE(4, 1));
    const cktile_operand *rows = resident(CKTILE_F32, SHAPE(4, 32));
    EXPECT_REFUSAL(cktile_gather(client, table, NULL, rows, NULL, NULL), "indices: the operand is NULL");
    EXPECT_REFUSAL(cktile_gather(client, table, resident(CKTILE_I8, SHAPE(4, 1)), rows, NULL, NULL),
                   "the indices of a gather must be i32");
    EXPECT_REFUSAL(cktile_gather(client, table, ids, rows, OPTIONS(gather, .axis = 2), NULL), "no axis 2");
    EXPECT_REFUSAL(cktile_scatter(client, table, ids, rows, OPTIONS(scatter, .axis = INT32_MIN), NULL),
                   "no axis -");
    EXPECT_REFUSAL(
        cktile_gather(client, table, resident(CKTILE_I32, SHAPE(4)), rows, NULL, NULL),
        "shape [4], which lacks axis 0 of the output; to choose along that axis, give them the shape [4, 1]");
    const cktile_operand *across = resident(CKTILE_I32, SHAPE(32));
    EXPECT_REFUSAL(cktile_gather(client, table, across, rows, NULL, NULL), "give them the shape [32, 1]");
    EXPECT_REFUSAL(cktile_scatter(client, rows, across, table, NULL, NULL), "lacks axis 0 of the target");
    EXPECT_REFUSAL(cktile_gather(client, table, resident(CKTILE_I32, SHAPE(3, 1)), rows, NULL, NULL),
                   "gather's indices, [3, 1], does not stretch to [4, 32]");
    EXPECT_REFUSAL(cktile_gather(client, resident(CKTILE_F32, SHAPE(6, 31)), ids, rows, NULL, NULL),
                   "gather's source, [6, 31], does not stretch to [6, 32]");
    EXPECT_REFUSAL(cktile_gather(client, resident(CKTILE_F32, SHAPE(32)), ids, rows, NULL, NULL),
                   "lacks axis 0");
    EXPECT_REFUSAL(cktile_scatter(client, table, ids, rows, NULL, NULL),
                   "scatter's source, [6, 32], does not stretch to [4, 32]");
    EXPECT_REFUSAL(cktile_gather(client, table, ids, resident(CKTILE_MXFP4, SHAPE(4, 32)), NULL, NULL),
                   "the output of a gather cannot be mxfp4");
    EXPECT_REFUSAL(cktile_gather(client, rows, ids, rows, NULL, NULL), "overlaps its source");
    EXPECT_REFUSAL(cktile_scatter(client, resident(CKTILE_I32, SHAPE(4, 1)), ids, ids, NULL, NULL),
                   "the target of a scatter overlaps its indices");
    array *one = array_random(CKTILE_I32, SHAPE(1, 1), AT(RESIDENT), NORMAL);
    const cktile_operand *endless = viewed(one, CKTILE_STEP(CKTILE_VIEW_BROADCAST, INT64_C(1) << 31, 1));
    EXPECT_REFUSAL(cktile_scatter(client, endless, endless, rows, NULL, NULL), "up to 2147483647 indices");
}
END_TEST

void add_indexing(Suite *suite)
{
    TCase *tcase = session_case(suite, "indexing");
    ADD_TABLE_TEST(tcase, every_geometry_works_in_every_form, geometries);
    tcase_add_loop_test(tcase, every_type_becomes_every_other, 0, CKTILE_NVFP4);
    tcase_add_loop_test(tcase, each_tensor_scale_serves_its_own_rows, 0, 4);
    ADD_TABLE_TEST(tcase, many_rows_of_fp4_are_decoded, fp4_types);
    tcase_add_loop_test(tcase, sources_are_stretched, 0, FORM_COUNT);
    tcase_add_loop_test(tcase, padding_reads_zero_and_takes_nothing, 0, PLACE_COUNT);
    tcase_add_test(tcase, one_type_keeps_its_bits);
    ADD_TABLE_TEST(tcase, rows_start_at_every_byte_on_both_sides, odd_lengths);
    tcase_add_loop_test(tcase, a_gather_fills_a_packed_target_that_starts_anywhere, 1, 16);
    tcase_add_loop_test(tcase, many_rows_move, 0, RESIDENT_UNALIGNED);
    tcase_add_test(tcase, a_huge_table_costs_only_what_is_read);
    tcase_add_test(tcase, bad_requests_are_refused);
}
