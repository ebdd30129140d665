/* To and from the three FP4 formats. */
#include <math.h>
#include <string.h>

#include "tests/e2e/backend/cases.h"

static const cktile_dtype half_types[] = {CKTILE_F16, CKTILE_BF16};

static const struct scheme {
    cktile_dtype format;
    cktile_rule rule;
} schemes[] = {
    {CKTILE_FP4, CKTILE_RULE_DEFAULT}, {CKTILE_MXFP4, CKTILE_RULE_DEFAULT}, {CKTILE_MXFP4, CKTILE_RULE_FLOOR},
    {CKTILE_MXFP4, CKTILE_RULE_EVEN},  {CKTILE_MXFP4, CKTILE_RULE_RCEIL},   {CKTILE_MXFP4, CKTILE_RULE_CEIL},
    {CKTILE_MXFP4, CKTILE_RULE_BEST},  {CKTILE_NVFP4, CKTILE_RULE_DEFAULT}, {CKTILE_NVFP4, CKTILE_RULE_MAX},
    {CKTILE_NVFP4, CKTILE_RULE_BEST},
};

/* One, a power of two, one that makes the division inexact, and both ends of f32. */
static const float plain_scales[] = {0, 2, 0.3F, 0x1p-140F, 3e38F};

static array *every_half(cktile_dtype type)
{
    array *patterns = array_new(type, SHAPE(256, 256), PACKED);
    for (int64_t i = 0; i < 65536; i++)
        oracle_put(type, patterns->data, i, i);
    return patterns;
}

/* The codes of the first row, one hexadecimal digit each. */
static const char *codes_of(const array *a, size_t count)
{
    char *text = NEW(char, count + 1);
    for (size_t i = 0; i < count; i++)
        text[i] = "0123456789ABCDEF"[oracle_get(a->type, a->data, (int64_t)i)];
    return text;
}

static array *quantized(cktile_dtype format, shape of, const double *numbers,
                        const cktile_convert_options *options)
{
    array *target = array_new(format, of, PACKED);
    check_conversion(array_of(CKTILE_F32, of, PACKED, numbers), target, options);
    return target;
}

START_TEST(every_16_bit_pattern_becomes_plain_fp4)
{
    array *source = every_half(half_types[_i]);
    for (int i = 0; i < COUNT_OF(plain_scales); i++) {
        const cktile_result *result = check_conversion(source, array_new(CKTILE_FP4, source->shape, PACKED),
                                                       OPTIONS(convert, .scale = plain_scales[i]));
        ck_assert_uint_eq(result->non_finite, half_types[_i] == CKTILE_F16 ? 2048 : 256);
    }
}
END_TEST

START_TEST(every_16_bit_pattern_becomes_block_scaled)
{
    array *source = every_half(half_types[_i]);
    check_conversion(source, array_new(CKTILE_MXFP4, source->shape, PACKED), NULL);
    check_conversion(source, array_new(CKTILE_NVFP4, source->shape, PACKED), NULL);
    check_conversion(source, array_new(CKTILE_NVFP4, source->shape, PACKED), OPTIONS(convert, .scale = 0.3F));
}
END_TEST

START_TEST(all_256_bytes_come_back)
{
    for (int i = 0; i < COUNT_OF(plain_scales); i++) {
        array *source = array_new(CKTILE_FP4, SHAPE(512), PACKED);
        for (int byte = 0; byte < 256; byte++)
            source->data[byte] = byte;
        source->g[0] = plain_scales[i] != 0 ? plain_scales[i] : 1;
        check_conversion(source, array_new(plain_types[_i], source->shape, PACKED), NULL);
    }
}
END_TEST

START_TEST(every_code_comes_back_under_every_scale_byte)
{
    const struct {
        cktile_dtype format;
        float g;
    } inputs[] = {{CKTILE_MXFP4, 1},
                  {CKTILE_NVFP4, 1},
                  {CKTILE_NVFP4, 0.3F},
                  {CKTILE_NVFP4, 0x1p-126F},
                  {CKTILE_NVFP4, 1e37F}};
    for (int i = 0; i < COUNT_OF(inputs); i++) {
        array *source =
            array_new(inputs[i].format, SHAPE(256, oracle_block(inputs[i].format)), AT(i % 2 * RESIDENT));
        for (int64_t offset = 0; offset < source->elements; offset++)
            oracle_put(source->type, source->data, offset, offset % 16);
        for (int byte = 0; byte < 256; byte++)
            source->scales[byte] = byte;
        source->g[0] = inputs[i].g;
        check_conversion(source, array_new(model_types[_i], source->shape, PACKED), NULL);
    }
}
END_TEST

START_TEST(plain_fp4_gives_the_values_of_the_manual)
{
    ck_assert_uint_eq(quantized(CKTILE_FP4, SHAPE(2), NUMBERS(0.5, 6), NULL)->data[0], 0x71);
    ck_assert_str_eq(codes_of(quantized(CKTILE_FP4, SHAPE(5), NUMBERS(6, 0.25, 1.25, 2.5, 5), NULL), 6),
                     "702460");
    const double *edges = NUMBERS(0.75, 1.75, 3.5, 5.0625, -0.25, NAN, -INFINITY, 1e30);
    ck_assert_str_eq(codes_of(quantized(CKTILE_FP4, SHAPE(8), edges, NULL), 8), "246787F7");

    array *halved =
        quantized(CKTILE_FP4, SHAPE(6), NUMBERS(0.5, 0.75, 2.5, 10, 14, -0.0), OPTIONS(convert, .scale = 2));
    array *back = array_new(CKTILE_F16, SHAPE(6), PACKED);
    check_conversion(halved, back, NULL);
    expect_numbers(back, NUMBERS(0, 1, 2, 8, 12, -0.0));
    ck_assert_uint_eq(oracle_get(CKTILE_F16, back->data, 5), 0x8000);
}
END_TEST

static const struct {
    double block[10];
    uint8_t scales[4]; /* floor, even, rceil, ceil */
    const char *codes[4];
} mx_blocks[] = {
    {{6, .25, .75, 1.25, 1.75, 2.5, 3.5, 5, -0.0, -.1},
     {0x7f, 0x7f, 0x7f, 0x80},
     {"7022446688", "7022446688", "7022446688", "5011224488"}},
    {{7, 1}, {0x7f, 0x80, 0x80, 0x80}, {"72", "61", "61", "61"}},
    {{6.5, 1}, {0x7f, 0x7f, 0x80, 0x80}, {"72", "72", "51", "51"}},
    {{0x1p-127, 0x1p-128}, {0, 0, 0, 0}, {"21", "21", "21", "21"}},
    {{3.3895e38, 1}, {0xfc, 0xfc, 0xfc, 0xfc}, {"70", "70", "70", "70"}},
    {{0}, {0, 0, 0, 0}, {"00", "00", "00", "00"}},
    {{1, -INFINITY}, {255, 255, 255, 255}, {"00", "00", "00", "00"}},
};

START_TEST(mxfp4_gives_the_values_of_the_manual)
{
    for (int i = 0; i < COUNT_OF(mx_blocks); i++) {
        array *block = quantized(CKTILE_MXFP4, SHAPE(10), mx_blocks[i].block,
                                 OPTIONS(convert, .rule = CKTILE_RULE_FLOOR + _i));
        ck_assert_uint_eq(block->scales[0], mx_blocks[i].scales[_i]);
        ck_assert_str_eq(codes_of(block, strlen(mx_blocks[i].codes[_i])), mx_blocks[i].codes[_i]);
    }
}
END_TEST

START_TEST(nvfp4_gives_the_values_of_the_manual)
{
    array *blocks = quantized(CKTILE_NVFP4, SHAPE(5, 1), NUMBERS(2688, 0, 0.03, 0.003, 6), NULL);
    ck_assert(blocks->g[0] == 1);
    ck_assert_mem_eq(blocks->scales, "\x7e\x38\x03\x01\x38", 5);
}
END_TEST

START_TEST(nvfp4_of_zeros_decodes_to_zeros)
{
    const double zeros[64] = {0};
    array *blocks = quantized(CKTILE_NVFP4, SHAPE(2, 32), zeros, NULL);
    ck_assert(blocks->g[0] == 1);
    ck_assert_mem_eq(blocks->scales, "\x38\x38\x38\x38", 4);
    array *back = array_new(CKTILE_F32, blocks->shape, PACKED);
    check_conversion(blocks, back, NULL);
    expect_numbers(back, zeros);
}
END_TEST

START_TEST(nvfp4_of_tiny_values_keeps_a_normal_tensor_scale)
{
    array *blocks = quantized(CKTILE_NVFP4, SHAPE(2, 1), NUMBERS(0x1p-120, 0x1p-149), NULL);
    ck_assert(blocks->g[0] == 0x1p-126F);
}
END_TEST

START_TEST(every_rule_holds_on_wild_data)
{
    struct scheme scheme = schemes[_i];
    bool searches = scheme.format == CKTILE_NVFP4 && scheme.rule == CKTILE_RULE_BEST;
    shape of = SHAPE(searches ? 9 : sized(67, 17), 256);
    for (int i = 0; i < COUNT_OF(float_types); i++) {
        layout as = AT(i % PLACE_COUNT);
        check_conversion(array_wild(float_types[i], of, as), array_new(scheme.format, of, as),
                         OPTIONS(convert, .rule = scheme.rule));
        session_tidy();
    }
}
END_TEST

START_TEST(a_supplied_tensor_scale_is_used)
{
    const float supplied[] = {1e-3F, 0x1p-126F, 1e30F};
    for (int i = 0; i < COUNT_OF(supplied); i++)
        check_conversion(
            array_random(CKTILE_BF16, SHAPE(5, 96), PACKED, NORMAL),
            array_new(CKTILE_NVFP4, SHAPE(5, 96), AT(i % PLACE_COUNT)),
            OPTIONS(convert, .rule = _i ? CKTILE_RULE_BEST : CKTILE_RULE_MAX, .scale = supplied[i]));
}
END_TEST

START_TEST(ragged_rows_are_padded_and_come_back_in_shape)
{
    static const int64_t lengths[] = {1, 15, 17, 31, 33, 95, 130};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        shape of = SHAPE(3, lengths[i]);
        layout as = AT(i % PLACE_COUNT);
        array *packed = array_new(fp4_types[_i], of, as);
        check_conversion(array_random(model_types[i % 3], of, as, NORMAL), packed, NULL);
        check_conversion(packed, array_new(model_types[i % 3], of, as), NULL);
    }
}
END_TEST

/* As experts stored [E, in, out] need: blocks run along the view's last axis, however the source lies. */
START_TEST(strided_and_transposed_sources_quantize)
{
    const layout sources[] = {{RESIDENT, .before = 1, .after = 2},
                              {RESIDENT, .transposed = true},
                              {HOST, .transposed = true},
                              {SHARED, .after = 3}};
    shape of = SHAPE(2, 64, 64);
    for (int i = 0; i < COUNT_OF(sources); i++) {
        array *packed = array_new(fp4_types[_i], of, AT(sources[i].place));
        check_conversion(array_random(CKTILE_BF16, of, sources[i], NORMAL), packed, NULL);
        check_conversion(packed, array_new(CKTILE_F16, of, sources[i]), NULL);
    }
}
END_TEST

START_TEST(mxfp4_is_written_into_a_window_of_whole_blocks)
{
    shape of = SHAPE(5, 64);
    check_conversion(array_random(CKTILE_F32, of, PACKED, NORMAL),
                     array_new(CKTILE_MXFP4, of, (layout){_i, .before = 32, .after = 64}), NULL);
}
END_TEST

START_TEST(views_that_cut_blocks_dequantize)
{
    const layout sources[] = {{RESIDENT, .before = 3, .after = 5},
                              {RESIDENT, .transposed = true},
                              {HOST, .before = 17},
                              {SHARED, .transposed = true, .before = 1}};
    for (int i = 0; i < COUNT_OF(sources); i++)
        check_conversion(array_random(fp4_types[_i], SHAPE(37, 45), sources[i], NORMAL),
                         array_new(CKTILE_F32, SHAPE(37, 45), PACKED), NULL);
}
END_TEST

START_TEST(one_fp4_format_converts_to_another)
{
    for (int step = 1; step < COUNT_OF(fp4_types); step++)
        check_conversion(array_random(fp4_types[_i], SHAPE(7, 70), PACKED, NORMAL),
                         array_new(fp4_types[(_i + step) % COUNT_OF(fp4_types)], SHAPE(7, 70), PACKED), NULL);
}
END_TEST

START_TEST(each_expert_has_its_own_tensor_scale)
{
    shape of = SHAPE(4, 9, 40);
    values experts = array_values(array_random(CKTILE_F32, of, PACKED, NORMAL));
    const double sizes[] = {0.1, 700, 0, 3e-5};
    for (int64_t i = 0; i < shape_count(of); i++)
        experts.at[i] *= sizes[i / (9 * 40)];
    array *packed = array_new(CKTILE_NVFP4, of, (layout){_i, .tensor_scales = 4});
    check_conversion(array_of(CKTILE_F32, of, AT(_i), experts.at), packed, NULL);
    check_conversion(packed, array_new(CKTILE_BF16, of, AT(_i)), NULL);
}
END_TEST

START_TEST(the_largest_finite_magnitude_is_reported)
{
    shape of = SHAPE(sized(301, 31), 333);
    array *source = array_random(model_types[_i], of, (layout){_i, .after = 1}, NORMAL);
    oracle_store(source->type, source->data, array_offset(source, 5), INFINITY);
    oracle_store(source->type, source->data, array_offset(source, 6), NAN);
    oracle_store(source->type, source->data, array_offset(source, shape_count(of) - 1), -12.5);
    EXPECT_OK(cktile_convert(client, operand(source), NULL, NULL, NULL));
    ck_assert_float_eq(cktile_last_result(client)->largest, 12.5F);
}
END_TEST

static cktile_result expected_statistics(values before, array *target)
{
    values after = source_values(target);
    cktile_result sums = {0};
    for (int64_t i = 0; i < shape_count(before.shape); i++) {
        int64_t offset = array_offset(target, i);
        uint8_t scale = target->scales ? target->scales[offset / oracle_block(target->type)] : 0;
        double x = before.at[i];
        sums.non_finite += !isfinite(x);
        sums.clipped += isfinite(x) && fabsf(oracle_scaled(target->type, (float)x, scale, target->g[0])) > 6;
        if (isfinite(x) && isfinite(after.at[i])) {
            sums.squared_error += (after.at[i] - x) * (after.at[i] - x);
            sums.squared_signal += x * x;
        }
    }
    return sums;
}

START_TEST(statistics_count_every_element_once)
{
    shape of = SHAPE(sized(211, 23), 200);
    array *source = array_random(CKTILE_BF16, of, AT(_i), NORMAL);
    for (int i = 0; i < 7; i++)
        oracle_store(source->type, source->data, random_between(randomness, 0, shape_count(of) - 1),
                     i % 2 ? NAN : -INFINITY);
    array *target = array_new(fp4_types[_i], of, PACKED);
    const cktile_result *result = check_conversion(
        source, target, OPTIONS(convert, .measure = 1, .scale = target->type == CKTILE_FP4 ? 0.25F : 0));

    cktile_result expected = expected_statistics(array_values(source), target);
    ck_assert_uint_gt(expected.clipped, 0);
    ck_assert_uint_eq(result->non_finite, expected.non_finite);
    ck_assert_uint_eq(result->clipped, expected.clipped);
    ck_assert_double_eq_tol(result->squared_error, expected.squared_error, 1e-10 * expected.squared_error);
    ck_assert_double_eq_tol(result->squared_signal, expected.squared_signal, 1e-10 * expected.squared_signal);
}
END_TEST

void add_quantize(Suite *suite)
{
    TCase *tcase = session_case(suite, "quantize");
    ADD_TABLE_TEST(tcase, every_16_bit_pattern_becomes_plain_fp4, half_types);
    ADD_TABLE_TEST(tcase, every_16_bit_pattern_becomes_block_scaled, half_types);
    ADD_TABLE_TEST(tcase, all_256_bytes_come_back, plain_types);
    ADD_TABLE_TEST(tcase, every_code_comes_back_under_every_scale_byte, model_types);
    tcase_add_test(tcase, plain_fp4_gives_the_values_of_the_manual);
    ADD_TABLE_TEST(tcase, mxfp4_gives_the_values_of_the_manual, mx_blocks[0].scales);
    tcase_add_test(tcase, nvfp4_gives_the_values_of_the_manual);
    tcase_add_test(tcase, nvfp4_of_zeros_decodes_to_zeros);
    tcase_add_test(tcase, nvfp4_of_tiny_values_keeps_a_normal_tensor_scale);
    ADD_TABLE_TEST(tcase, every_rule_holds_on_wild_data, schemes);
    tcase_add_loop_test(tcase, a_supplied_tensor_scale_is_used, 0, 2);
    ADD_TABLE_TEST(tcase, ragged_rows_are_padded_and_come_back_in_shape, fp4_types);
    ADD_TABLE_TEST(tcase, strided_and_transposed_sources_quantize, fp4_types);
    tcase_add_loop_test(tcase, mxfp4_is_written_into_a_window_of_whole_blocks, 0, PLACE_COUNT);
    ADD_TABLE_TEST(tcase, views_that_cut_blocks_dequantize, fp4_types);
    ADD_TABLE_TEST(tcase, one_fp4_format_converts_to_another, fp4_types);
    tcase_add_loop_test(tcase, each_expert_has_its_own_tensor_scale, 0, PLACE_COUNT);
    ADD_TABLE_TEST(tcase, the_largest_finite_magnitude_is_reported, model_types);
    ADD_TABLE_TEST(tcase, statistics_count_every_element_once, fp4_types);
}
