/* Products with FP4 operands. */
#include <math.h>
#include <string.h>

#include "tests/e2e/backend/cases.h"

static const struct pairing {
    cktile_dtype activations, weights;
} pairings[] = {
    {CKTILE_BF16, CKTILE_MXFP4}, {CKTILE_F16, CKTILE_MXFP4}, {CKTILE_BF16, CKTILE_NVFP4},
    {CKTILE_F16, CKTILE_NVFP4},  {CKTILE_BF16, CKTILE_FP4},  {CKTILE_F16, CKTILE_FP4},
};

static const struct {
    int64_t m, n, k;
    bool small;
} shapes[] = {
    {1, 130, 256, true},    {8, 64, 32, true},      {3, 16, 2880, true}, {17, 7, 1, true},
    {64, 33, 31, true},     {2, 40, 33, true},      {70, 130, 96, true}, {16, 384, 1024, false},
    {33, 130, 2880, false}, {300, 264, 256, false},
};

START_TEST(weights_of_every_shape_are_within_the_bound)
{
    for (int i = 0; i < COUNT_OF(shapes); i++)
        if (shapes[i].small || !test_small())
            check_product((product_case){shapes[i].m, shapes[i].n, shapes[i].k, .a = pairings[_i].activations,
                                         .b = pairings[_i].weights,
                                         .d = i % 2 ? pairings[_i].activations : CKTILE_F32, .in_b = WEIGHT,
                                         .filling = NORMAL});
}
END_TEST

START_TEST(weights_may_lie_anywhere_and_in_any_view)
{
    const layout weights[] = {
        {HOST, .transposed = true},
        {SHARED, .transposed = true},
        {RESIDENT, true, .before = 32, .after = 64}, /* whole blocks */
        {RESIDENT, true, .before = 5, .after = 2},   /* cuts blocks and bytes */
        {HOST, true, .before = 5},
        {RESIDENT, .transposed = false}, /* blocks run along N */
        {HOST, .transposed = false},
    };
    for (int i = 0; i < COUNT_OF(weights); i++)
        check_product((product_case){i % 2 ? 4 : 66, 37, 96, .a = pairings[_i].activations,
                                     .b = pairings[_i].weights, .in_a = {.transposed = i % 3 == 1},
                                     .in_b = weights[i]});
}
END_TEST

START_TEST(fp4_multiplies_with_every_float_type_on_either_side)
{
    for (int i = 0; i < COUNT_OF(float_types); i++) {
        check_product((product_case){i % 2 ? 6 : 65, 20, 70, .a = float_types[i], .b = fp4_types[_i],
                                     .in_b = WEIGHT, .filling = NORMAL});
        check_product((product_case){i % 2 ? 65 : 6, 20, 70, .a = fp4_types[_i], .b = float_types[i],
                                     .in_a = AT(i % PLACE_COUNT), .filling = NORMAL});
    }
}
END_TEST

START_TEST(both_operands_may_be_fp4)
{
    for (int i = 0; i < COUNT_OF(fp4_types); i++) {
        check_product((product_case){70, 40, 160, .a = fp4_types[_i], .b = fp4_types[i], .in_a = AT(RESIDENT),
                                     .in_b = WEIGHT, .filling = NORMAL});
        check_product(
            (product_case){5, 19, 45, .a = fp4_types[_i], .b = fp4_types[i], .in_b = {.transposed = true}});
    }
}
END_TEST

START_TEST(split_k_and_batches_work_on_packed_weights)
{
    product_case is = {
        4, 40, 512, .a = pairings[_i].activations, .b = pairings[_i].weights, .in_b = WEIGHT, .split_k = 3};
    check_product(is);
    is.k = 64, is.split_k = 0, is.batch_a = SHAPE(3);
    check_product(is);
    is.batch_b = SHAPE(3), is.in_b.tensor_scales = 3;
    check_product(is);
}
END_TEST

static const struct extreme {
    cktile_dtype format, other;
    bool on_the_left;
    double size; /* of the other operand */
} extremes[] = {
    {CKTILE_MXFP4, CKTILE_BF16, false, 0x1p-9}, {CKTILE_MXFP4, CKTILE_F16, false, 0x1p-9},
    {CKTILE_MXFP4, CKTILE_F32, false, 0x1p-9},  {CKTILE_MXFP4, CKTILE_BF16, true, 0x1p-9},
    {CKTILE_MXFP4, CKTILE_F64, false, 1},       {CKTILE_NVFP4, CKTILE_BF16, false, 1},
    {CKTILE_NVFP4, CKTILE_F16, false, 1},       {CKTILE_NVFP4, CKTILE_F32, false, 1},
    {CKTILE_NVFP4, CKTILE_F16, true, 1},
};

/*
 * Row r of the FP4 operand has scale byte r. Bytes 253 and 254 make values that f32 cannot hold, and byte 0
 * subnormal ones; the other operand is of a size that keeps every sum finite and exact.
 */
START_TEST(every_scale_byte_counts_at_its_exact_value)
{
    struct extreme is = extremes[_i];
    for (int64_t rows = 3; rows <= 67; rows += 64) {
        product *p = product_new(
            is.on_the_left
                ? (product_case){256, rows, 32, .a = is.format, .b = is.other, .in_a = AT(RESIDENT)}
                : (product_case){rows, 256, 32, .a = is.other, .b = is.format, .in_b = WEIGHT});
        array *packed = is.on_the_left ? p->a : p->b, *other = is.on_the_left ? p->b : p->a;
        for (size_t i = 0; i < packed->scale_bytes; i++)
            packed->scales[i] = i / (packed->scale_bytes / 256);
        for (int64_t i = 0; i < other->elements; i++)
            oracle_store(is.other, other->data, i, oracle_load(is.other, other->data, i) * is.size);
        product_run(p);
        product_verify(p);
    }
}
END_TEST

/* The edges of the range in which f16 holds a decoded block, from both sides. */
START_TEST(a_weight_whose_scales_just_leave_the_fast_range_is_exact)
{
    static const uint8_t bytes[] = {1, 2, 103, 104, 112, 113, 140, 141, 142, 240};
    for (int i = 0; i < COUNT_OF(bytes); i++) {
        product *p = product_new((product_case){i % 2 ? 2 : 66, 16, 64, .a = pairings[_i].activations,
                                                .b = CKTILE_MXFP4, .in_b = WEIGHT});
        memset(p->b->scales, bytes[i], p->b->scale_bytes);
        product_run(p);
        product_verify(p);
    }
}
END_TEST

START_TEST(both_operands_may_have_extreme_scales)
{
    product *p =
        product_new((product_case){20, 24, 128, .a = CKTILE_MXFP4, .b = CKTILE_MXFP4, .in_b = WEIGHT});
    static const uint8_t in_a[] = {0, 254, 127, 10}, in_b[] = {254, 0, 127, 244};
    for (size_t i = 0; i < p->a->scale_bytes; i++)
        p->a->scales[i] = in_a[i % 4];
    for (size_t i = 0; i < p->b->scale_bytes; i++)
        p->b->scales[i] = in_b[i % 4];
    product_run(p);
    product_verify(p);
}
END_TEST

/* A range of scales that was noted at upload must not outlive the bytes it described. */
START_TEST(a_weight_that_is_rewritten_in_part_is_used_as_it_now_is)
{
    product *p = product_new((product_case){4, 32, 64, .a = CKTILE_F16, .b = CKTILE_MXFP4, .in_b = WEIGHT});
    product_run(p);
    product_verify(p);

    cktile_operand last_row = CKTILE_RESIDENT(p->b->view.tensor);
    last_row.rank = 1, last_row.lengths = (int64_t[]){64}, last_row.offset = 31 * 64;
    array *huge = array_of(CKTILE_F32, SHAPE(64), PACKED,
                           values_stretch((values){SCALAR, (double[]){0x1p60}}, SHAPE(64)).at);
    EXPECT_OK(cktile_convert(client, operand(huge), &last_row, NULL, NULL));
    p->is.kernel = NULL;
    product_run(p);
    ck_assert_double_eq(p->inputs.b.at[31], 0x1p60);
    product_verify(p);
}
END_TEST

START_TEST(weights_used_together_keep_their_own_tensor_scales)
{
    const float scales[] = {3.85e-5F, 4.83e-5F};
    product *p[2];
    cktile_product both[2];
    for (int i = 0; i < 2; i++) {
        p[i] = product_new((product_case){4, 32, 64, .a = CKTILE_BF16, .b = CKTILE_NVFP4, .in_b = {_i, true},
                                          .filling = NORMAL});
        p[i]->b->g[0] = scales[i];
        product_prepare(p[i]);
        both[i] = p[i]->operands;
    }
    EXPECT_OK(cktile_gemm_grouped(client, both, 2, NULL, NULL));
    product_verify(p[0]);
    product_verify(p[1]);

    product *fused = product_new((product_case){4, 64, 64, .a = CKTILE_BF16, .b = CKTILE_NVFP4,
                                                .in_b = {_i, true, .tensor_scales = 2}, .filling = NORMAL});
    memcpy(fused->b->g, scales, sizeof scales);
    product_run(fused);
    product_verify(fused);
}
END_TEST

void add_fp4_products(Suite *suite)
{
    TCase *tcase = session_case(suite, "fp4_products");
    ADD_TABLE_TEST(tcase, weights_of_every_shape_are_within_the_bound, pairings);
    ADD_TABLE_TEST(tcase, weights_may_lie_anywhere_and_in_any_view, pairings);
    ADD_TABLE_TEST(tcase, fp4_multiplies_with_every_float_type_on_either_side, fp4_types);
    ADD_TABLE_TEST(tcase, both_operands_may_be_fp4, fp4_types);
    ADD_TABLE_TEST(tcase, split_k_and_batches_work_on_packed_weights, pairings);
    ADD_TABLE_TEST(tcase, every_scale_byte_counts_at_its_exact_value, extremes);
    tcase_add_loop_test(tcase, a_weight_whose_scales_just_leave_the_fast_range_is_exact, 0, 2);
    tcase_add_test(tcase, both_operands_may_have_extreme_scales);
    tcase_add_test(tcase, a_weight_that_is_rewritten_in_part_is_used_as_it_now_is);
    tcase_add_loop_test(tcase, weights_used_together_keep_their_own_tensor_scales, 0, PLACE_COUNT);
}
