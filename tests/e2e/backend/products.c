/* Single products of the plain types: shapes, layouts and type mixes. */
#include <math.h>
#include <sys/mman.h>

#include "tests/e2e/backend/cases.h"

static array *multiplied(array *a, array *b, shape of, const cktile_gemm_options *options)
{
    array *d = array_new(a->type == CKTILE_I8 ? CKTILE_I32 : CKTILE_F32, of, PACKED);
    EXPECT_OK(cktile_gemm(client, operand(a), operand(b), operand(d), options, NULL));
    return d;
}

static values constant(shape of, double value)
{
    return values_stretch((values){SCALAR, &value}, of);
}

static array *array_filled(cktile_dtype type, shape of, double value)
{
    return array_of(type, of, PACKED, constant(of, value).at);
}

START_TEST(a_tail_past_the_last_tile_counts)
{
    cktile_dtype type = product_types[_i];
    array *d = multiplied(array_filled(type, SHAPE(70, 133), 1), array_filled(type, SHAPE(133, 9), 1),
                          SHAPE(70, 9), NULL);
    expect_numbers(d, constant(d->shape, 133).at);
}
END_TEST

START_TEST(k_below_any_vector_width_works)
{
    array *row = array_of(product_types[_i], SHAPE(1, 3), PACKED, NUMBERS(1, 2, 3));
    array *column = array_of(product_types[_i], SHAPE(3, 1), PACKED, NUMBERS(4, 5, 6));
    expect_numbers(multiplied(row, column, SHAPE(1, 1), NULL), NUMBERS(32));
}
END_TEST

START_TEST(vectors_multiply_as_in_numpy)
{
    array *vector = array_of(CKTILE_F32, SHAPE(3), AT(_i), NUMBERS(1, 2, 3));
    const double *six = NUMBERS(1, 2, 3, 4, 5, 6);
    expect_numbers(multiplied(vector, vector, SCALAR, NULL), NUMBERS(14));
    expect_numbers(multiplied(array_of(CKTILE_F32, SHAPE(2, 3), AT(_i), six), vector, SHAPE(2), NULL),
                   NUMBERS(14, 32));
    expect_numbers(multiplied(vector, array_of(CKTILE_F32, SHAPE(3, 2), AT(_i), six), SHAPE(2), NULL),
                   NUMBERS(22, 28));
    expect_numbers(multiplied(vector, array_of(CKTILE_F32, SHAPE(2, 3, 1), AT(_i), six), SHAPE(2, 1), NULL),
                   NUMBERS(14, 32));
}
END_TEST

START_TEST(with_k_zero_the_product_is_zero)
{
    array *a = array_new(CKTILE_BF16, SHAPE(1, 0), AT(_i)), *b = array_new(CKTILE_BF16, SHAPE(0, 2), AT(_i));
    array *c = array_of(CKTILE_F32, SHAPE(1, 2), AT(_i), NUMBERS(1, 2));
    expect_numbers(multiplied(a, b, SHAPE(1, 2), OPTIONS(gemm, .beta = 2, .c = operand(c))), NUMBERS(2, 4));
    expect_numbers(multiplied(a, b, SHAPE(1, 2), NULL), NUMBERS(0, 0));
}
END_TEST

START_TEST(with_m_or_n_zero_the_result_is_empty)
{
    check_product((product_case){0, 5, 7, .a = CKTILE_F16, .in_a = AT(_i), .in_d = {_i, .after = 1}});
    check_product((product_case){5, 0, 7, .a = CKTILE_F16, .in_b = AT(_i), .in_d = {_i, .after = 1}});
    check_product((product_case){5, 3, 7, .batch_a = SHAPE(0), .a = CKTILE_F16, .in_d = AT(_i)});
}
END_TEST

START_TEST(with_beta_zero_c_is_not_read)
{
    array *a = array_of(model_types[_i], SHAPE(1, 1), PACKED, NUMBERS(2)),
          *b = array_of(model_types[_i], SHAPE(1, 1), PACKED, NUMBERS(3));
    array *c = array_new(CKTILE_F32, SHAPE(1, 1), AT(_i));
    expect_numbers(multiplied(a, b, SHAPE(1, 1), OPTIONS(gemm, .c = operand(c))), NUMBERS(6));
}
END_TEST

START_TEST(with_alpha_zero_a_and_b_are_not_read)
{
    array *a = array_new(model_types[_i], SHAPE(1, 40), AT(_i)),
          *b = array_new(model_types[_i], SHAPE(40, 2), AT(_i));
    array *c = array_of(CKTILE_F32, SHAPE(1, 2), PACKED, NUMBERS(1, 2));
    expect_numbers(
        multiplied(a, b, SHAPE(1, 2), OPTIONS(gemm, .alpha = NUMBERS(0), .beta = 3, .c = operand(c))),
        NUMBERS(3, 6));
}
END_TEST

START_TEST(nan_and_infinity_stay_in_their_row_and_column)
{
    product *p = product_new((product_case){70, 41, 37, .a = float_types[_i], .in_b = WEIGHT});
    oracle_store(p->a->type, p->a->data, array_offset(p->a, 3 * 37 + 36), NAN);
    oracle_store(p->a->type, p->a->data, array_offset(p->a, 69 * 37), INFINITY);
    oracle_store(p->b->type, p->b->data, array_offset(p->b, 40), NAN);
    p->is.filling = NORMAL;
    product_run(p);
    product_verify(p);
}
END_TEST

static const struct {
    int64_t m, n, k;
    bool small;
} shapes[] = {
    {1, 1, 1, true},        {1, 257, 65, true},     {131, 1, 70, true},    {7, 5, 3, true},
    {16, 64, 256, true},    {65, 33, 17, true},     {128, 128, 64, true},  {129, 136, 72, true},
    {257, 255, 133, false}, {512, 256, 192, false}, {8, 520, 1032, false}, {33, 17, 4099, false},
};

START_TEST(shapes_of_every_kind_are_exact)
{
    for (int i = 0; i < COUNT_OF(shapes); i++)
        if (shapes[i].small || !test_small())
            check_product((product_case){shapes[i].m, shapes[i].n, shapes[i].k, .a = product_types[_i],
                                         .in_b = {.transposed = i % 2}});
}
END_TEST

START_TEST(every_transposition_is_within_the_bound)
{
    for (int sides = 0; sides < 8; sides++) {
        int ragged = sides >= 4 ? 3 : 0;
        check_product((product_case){
            sized(144, 80) + ragged, sized(272, 48) + ragged, sized(160, 48) - ragged, .a = product_types[_i],
            .in_a = {RESIDENT, .transposed = sides & 1}, .in_b = {RESIDENT, .transposed = sides & 2},
            .in_d = {RESIDENT, .transposed = sides % 3 == 2}, .filling = NORMAL});
    }
}
END_TEST

START_TEST(odd_pitches_and_unaligned_bases_change_nothing)
{
    for (place where = HOST; where < PLACE_COUNT; where++) {
        check_product((product_case){72, 40, 64, .a = product_types[_i], .in_a = {where, .after = 1},
                                     .in_b = {where, true, .after = 1}, .in_d = {where, .after = 1}});
        check_product((product_case){
            72, 40, 64, .a = product_types[_i], .in_a = {where, .before = 1, .after = 15},
            .in_b = {where, .before = 3, .after = 5}, .in_d = {where, .before = 1, .after = 7}});
    }
}
END_TEST

/* Aligned pitches let kernels load whole vectors, which then reach into the NaN beside the view. */
START_TEST(what_lies_beside_an_aligned_view_is_not_read)
{
    for (int sides = 0; sides < 4; sides++)
        check_product((product_case){
            77, 45, 61, .a = product_types[_i], .in_a = {RESIDENT, sides & 1, .before = 16, .after = 3},
            .in_b = {RESIDENT, sides & 2, .after = 3}, .in_d = {RESIDENT, .before = 16, .after = 3}});
}
END_TEST

START_TEST(every_mix_of_input_types_is_within_the_bound)
{
    for (int i = 0; i < COUNT_OF(float_types); i++)
        check_product((product_case){i % 2 ? 5 : 67, 35, 50, .a = float_types[_i], .b = float_types[i],
                                     .filling = NORMAL});
}
END_TEST

START_TEST(every_output_type_is_rounded_once)
{
    for (int i = 0; i < COUNT_OF(float_types); i++) {
        check_product(
            (product_case){66, 40, 96, .a = product_types[_i], .d = float_types[i], .in_b = WEIGHT});
        check_product(
            (product_case){9, 31, 50, .a = product_types[_i], .d = float_types[i], .filling = NORMAL});
    }
}
END_TEST

/* Neither 16-bit type holds the other: one has the range, the other the bits. */
START_TEST(f16_with_bf16_loses_neither_range_nor_precision)
{
    array *a = array_of(CKTILE_F16, SHAPE(1, 1), PACKED, NUMBERS(1 + 0x1p-10));
    array *b = array_of(CKTILE_BF16, SHAPE(1, 2), PACKED, NUMBERS(0x1p100, 0x1p-100));
    expect_numbers(multiplied(a, b, SHAPE(1, 2), NULL), NUMBERS(0x1p100 + 0x1p90, 0x1p-100 + 0x1p-110));
}
END_TEST

START_TEST(outputs_overflow_as_casts_do)
{
    array *a = array_of(CKTILE_BF16, SHAPE(1, 1), PACKED, NUMBERS(1024));
    array *b = array_of(CKTILE_BF16, SHAPE(1, 3), PACKED, NUMBERS(1024, -1024, 0x1p-30));
    array *d = array_new(float_types[_i], SHAPE(1, 3), PACKED);
    EXPECT_OK(cktile_gemm(client, operand(a), operand(b), operand(d), NULL, NULL));
    expect_numbers(d, NUMBERS(0x1p20, -0x1p20, 0x1p-20));
}
END_TEST

START_TEST(f32_is_true_f32_unless_tf32_is_allowed)
{
    shape square = SHAPE(96, 96);
    values identity = values_new(square);
    for (int i = 0; i < 96; i++)
        identity.at[i * 97] = 1;
    array *a = array_random(CKTILE_F32, square, PACKED, NORMAL);
    expect_same_bits(multiplied(a, array_of(CKTILE_F32, square, PACKED, identity.at), square, NULL), a);

    for (int sides = 0; sides < 4; sides++)
        check_product((product_case){sized(200, 70), 72, 100, .a = CKTILE_F32,
                                     .in_a = {.transposed = sides & 1}, .in_b = {.transposed = sides & 2},
                                     .filling = NORMAL, .tf32 = true});
}
END_TEST

START_TEST(i8_sums_wrap_in_i32)
{
    int64_t k = 131073;
    array *d = multiplied(array_filled(CKTILE_I8, SHAPE(1, k), -128),
                          array_filled(CKTILE_I8, SHAPE(k, 1), -128), SHAPE(1, 1), NULL);
    expect_numbers(d, NUMBERS(-0x1p31 + 16384));
}
END_TEST

/* An odd sum above 2^24, which a float on the way would lose. */
START_TEST(i8_sums_keep_every_bit)
{
    array *d = multiplied(array_filled(CKTILE_I8, SHAPE(1, 1101), 127),
                          array_filled(CKTILE_I8, SHAPE(1101, 1), 127), SHAPE(1, 1), NULL);
    expect_numbers(d, NUMBERS(127 * 127 * 1101));
}
END_TEST

START_TEST(split_k_overwrites_every_element)
{
    static const int splits[] = {1, 2, 3, 7, 64};
    /* A product of NaN goes first, and leaves any workspace that is reused full of it. */
    if (product_types[_i] != CKTILE_I8)
        multiplied(array_new(product_types[_i], SHAPE(70, 520), PACKED),
                   array_new(product_types[_i], SHAPE(520, 36), PACKED), SHAPE(70, 36),
                   OPTIONS(gemm, .split_k = 7));
    for (int i = 0; i < COUNT_OF(splits); i++)
        check_product((product_case){i % 2 ? 70 : 3, 36, sized(1031, 263), .a = product_types[_i],
                                     .in_b = WEIGHT, .in_d = AT(RESIDENT), .split_k = splits[i]});
}
END_TEST

static const struct {
    int64_t rows, pitch;
} far_rows[] = {{3, INT64_C(1) << 30}, {65537, 65536}};

/* Only the pages that are touched exist. */
START_TEST(offsets_past_32_bits_do_not_wrap)
{
    int64_t rows = far_rows[_i].rows, pitch = far_rows[_i].pitch;
    size_t bytes = ((rows - 1) * pitch + 1) * sizeof(uint16_t);
    void *sparse =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ck_assert_ptr_ne(sparse, MAP_FAILED);
    values column = values_new(SHAPE(rows));
    column.at[0] = 1, column.at[1] = 2, column.at[rows - 1] = 3;
    for (int64_t i = 0; i < rows; i++)
        if (column.at[i] != 0)
            oracle_store(CKTILE_F16, sparse, i * pitch, column.at[i]);

    cktile_operand a = CKTILE_HOST(CKTILE_F16, sparse, rows, 1);
    a.strides = (int64_t[]){pitch, 1};
    array *d = array_new(CKTILE_F32, SHAPE(rows, 1), PACKED);
    EXPECT_OK(cktile_gemm(client, &a, operand(array_of(CKTILE_F16, SHAPE(1, 1), PACKED, NUMBERS(1))),
                          operand(d), NULL, NULL));
    expect_numbers(d, column.at);
    munmap(sparse, bytes);
}
END_TEST

START_TEST(a_perceptron_runs_in_one_round_trip)
{
    product *first = product_new((product_case){9, 48, 40, .a = CKTILE_BF16, .d = CKTILE_BF16, .in_b = WEIGHT,
                                                .in_d = AT(RESIDENT), .extras_at = RESIDENT,
                                                .bias = PER_COLUMN, .activation = CKTILE_ACT_RELU});
    product *second =
        product_new((product_case){9, 10, 48, .a = CKTILE_BF16, .in_b = WEIGHT, .bias = PER_COLUMN});
    second->a = first->d;
    product_prepare(first);
    product_prepare(second);

    cktile_request *layers[2];
    EXPECT_OK(product_submit(first, &layers[0]));
    EXPECT_OK(product_submit(second, &layers[1]));
    EXPECT_OK(cktile_wait(layers[1]));
    EXPECT_OK(cktile_wait(layers[0]));
    product_verify(first);
    second->inputs.a = array_values(first->d);
    product_verify(second);
}
END_TEST

void add_products(Suite *suite)
{
    TCase *tcase = session_case(suite, "products");
    ADD_TABLE_TEST(tcase, a_tail_past_the_last_tile_counts, product_types);
    ADD_TABLE_TEST(tcase, k_below_any_vector_width_works, product_types);
    tcase_add_loop_test(tcase, vectors_multiply_as_in_numpy, 0, PLACE_COUNT);
    tcase_add_loop_test(tcase, with_k_zero_the_product_is_zero, 0, PLACE_COUNT);
    tcase_add_loop_test(tcase, with_m_or_n_zero_the_result_is_empty, 0, PLACE_COUNT);
    ADD_TABLE_TEST(tcase, with_beta_zero_c_is_not_read, model_types);
    ADD_TABLE_TEST(tcase, with_alpha_zero_a_and_b_are_not_read, model_types);
    ADD_TABLE_TEST(tcase, nan_and_infinity_stay_in_their_row_and_column, float_types);
    ADD_TABLE_TEST(tcase, shapes_of_every_kind_are_exact, product_types);
    ADD_TABLE_TEST(tcase, every_transposition_is_within_the_bound, product_types);
    ADD_TABLE_TEST(tcase, odd_pitches_and_unaligned_bases_change_nothing, product_types);
    ADD_TABLE_TEST(tcase, what_lies_beside_an_aligned_view_is_not_read, product_types);
    ADD_TABLE_TEST(tcase, every_mix_of_input_types_is_within_the_bound, float_types);
    ADD_TABLE_TEST(tcase, every_output_type_is_rounded_once, product_types);
    tcase_add_test(tcase, f16_with_bf16_loses_neither_range_nor_precision);
    ADD_TABLE_TEST(tcase, outputs_overflow_as_casts_do, float_types);
    tcase_add_test(tcase, f32_is_true_f32_unless_tf32_is_allowed);
    tcase_add_test(tcase, i8_sums_keep_every_bit);
    ADD_TABLE_TEST(tcase, split_k_overwrites_every_element, product_types);
    tcase_add_loop_test(tcase, offsets_past_32_bits_do_not_wrap, 0, (int)sized(COUNT_OF(far_rows), 1));
    tcase_add_test(tcase, a_perceptron_runs_in_one_round_trip);
    if (!test_small())
        tcase_add_test(tcase, i8_sums_wrap_in_i32);
}
