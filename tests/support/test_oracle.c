/* The oracle against values worked out by hand, the compiler's own casts and Philox's published vectors. */
#include <math.h>
#include <string.h>

#include "tests/support/oracle.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

static const struct {
    cktile_dtype type;
    double value;
    uint64_t bits;
} casts[] = {
    {CKTILE_F16, 1, 0x3c00},
    {CKTILE_F16, 65519, 0x7bff},
    {CKTILE_F16, 65520, 0x7c00},
    {CKTILE_F16, 0x1p-25, 0},
    {CKTILE_F16, 0x1.8p-24, 2},
    {CKTILE_F16, -NAN, 0x7e00},
    {CKTILE_BF16, 0x1.01p0, 0x3f80},
    {CKTILE_BF16, 0x1.03p0, 0x3f82},
    {CKTILE_F8E4M3, 465, 0x7e},
    {CKTILE_F8E4M3, -INFINITY, 0xfe},
    {CKTILE_F8E4M3, 0x1p-9, 1},
    {CKTILE_F8E5M2, 1e9, 0x7b},
    {CKTILE_I8, -2.5, 0xfe},
    {CKTILE_I8, -300, 0x80},
    {CKTILE_I32, 1e10, 0x7fffffff},
    {CKTILE_I32, NAN, 0},
    {CKTILE_FP4, 0.25, 0},
    {CKTILE_FP4, 0.75, 2},
    {CKTILE_FP4, 5, 6},
    {CKTILE_FP4, 5.0625, 7},
    {CKTILE_FP4, -0.25, 8},
    {CKTILE_FP4, -NAN, 7},
};

START_TEST(casts_give_known_bits)
{
    ck_assert_uint_eq(oracle_encode(casts[_i].type, casts[_i].value), casts[_i].bits);
}
END_TEST

START_TEST(f32_and_f64_agree_with_the_compiler)
{
    test_random random = {1};
    for (int i = 0; i < 20000; i++) {
        double wide = ldexp(random_uniform(&random), (int)random_between(&random, -160, 135));
        float narrow = (float)wide;
        if (oracle_encode(CKTILE_F32, wide) != oracle_get(CKTILE_F32, &narrow, 0) ||
            oracle_encode(CKTILE_F64, wide) != oracle_get(CKTILE_F64, &wide, 0) ||
            oracle_load(CKTILE_F32, &narrow, 0) != narrow || oracle_load(CKTILE_F64, &wide, 0) != wide)
            ck_abort_msg("%a", wide);
    }
}
END_TEST

START_TEST(block_scales_are_those_of_the_manual)
{
    const float seven[] = {7, 1}, six_and_a_half[] = {6.5F, 1}, huge[] = {3.3895e38F, 1};
    ck_assert_uint_eq(oracle_block_scale(CKTILE_MXFP4, CKTILE_RULE_FLOOR, seven, 2, 1), 0x7f);
    ck_assert_uint_eq(oracle_block_scale(CKTILE_MXFP4, CKTILE_RULE_EVEN, seven, 2, 1), 0x80);
    ck_assert_uint_eq(oracle_block_scale(CKTILE_MXFP4, CKTILE_RULE_EVEN, six_and_a_half, 2, 1), 0x7f);
    ck_assert_uint_eq(oracle_block_scale(CKTILE_MXFP4, CKTILE_RULE_RCEIL, six_and_a_half, 2, 1), 0x80);
    ck_assert_uint_eq(oracle_block_scale(CKTILE_MXFP4, CKTILE_RULE_CEIL, huge, 2, 1), 0xfc);

    const float maxima[] = {2688, 0, 0.03F, 0.003F, 6};
    uint8_t codes[5 * 8] = {0}, scales[5];
    ck_assert(oracle_tensor_scale(maxima, 5) == 1);
    oracle_quantize(CKTILE_NVFP4, CKTILE_RULE_MAX, 1, maxima, 5, 1, codes, scales);
    ck_assert_mem_eq(scales, "\x7e\x38\x03\x01\x38", 5);
}
END_TEST

START_TEST(philox_gives_its_published_vector)
{
    uint32_t words[4];
    oracle_philox((uint32_t[]){0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344},
                  (uint32_t[]){0xa4093822, 0x299f31d0}, words);
    const uint32_t expected[] = {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1};
    ck_assert_mem_eq(words, expected, sizeof words);
}
END_TEST

START_TEST(wrong_products_are_rejected)
{
    const double a[] = {1, 2, 3}, b[] = {4, 5, 6};
    oracle_product product = {
        .m = 1, .n = 1, .k = 3, .a = a, .b = b, .alpha = 1, .sums = CKTILE_F32, .output = CKTILE_F32};
    char why[128];
    ck_assert(oracle_accepts(&product, (double[]){32.00001}, why, sizeof why));
    ck_assert(!oracle_accepts(&product, (double[]){32.001}, why, sizeof why));
    ck_assert(!oracle_accepts(&product, (double[]){NAN}, why, sizeof why));
    product.exact = true;
    ck_assert(oracle_accepts(&product, (double[]){32}, why, sizeof why));
    ck_assert(!oracle_accepts(&product, (double[]){32.00001}, why, sizeof why));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("oracle");
    TCase *tcase = test_case(suite, "oracle");
    ADD_TABLE_TEST(tcase, casts_give_known_bits, casts);
    tcase_add_test(tcase, f32_and_f64_agree_with_the_compiler);
    tcase_add_test(tcase, block_scales_are_those_of_the_manual);
    tcase_add_test(tcase, philox_gives_its_published_vector);
    tcase_add_test(tcase, wrong_products_are_rejected);
    return suite;
}
