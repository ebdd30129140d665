/* Magic division and multi-indices. */
#include "kernels/tile/multi_index.h"
#include "tests/support/random.h"
#include "tests/unit/expect.h"

/* A quotient first goes wrong just before or at a multiple, and most easily at the largest. */
static void check_32(uint32_t d, uint32_t other)
{
    const ck_magic32 magic = ck_magic32_make(d);
    const uint32_t last = UINT32_MAX / d * d;
    const uint32_t dividends[] = {0,    1,          d - 1,     d,        d + 1, last - 1,
                                  last, UINT32_MAX, INT32_MAX, 1U << 31, other};
    for (int i = 0; i < COUNT_OF(dividends); i++) {
        const uint32_t n = dividends[i];
        EXPECT(ck_magic32_divide(magic, n) == n / d, "%u / %u", n, d);
        EXPECT(ck_magic32_divide_signed(magic, (int32_t)n) == (int32_t)n / (int64_t)d, "%d / %u", (int32_t)n,
               d);
    }
}

static void check_64(int64_t d, int64_t other)
{
    const ck_magic64 magic = ck_magic64_make(d);
    const int64_t last = INT64_MAX / d * d;
    const int64_t dividends[] = {0, 1, d - 1, d, last - 1, last, INT64_MAX, UINT32_MAX, other};
    for (int i = 0; i < COUNT_OF(dividends); i++)
        EXPECT(ck_magic64_divide(magic, dividends[i]) == dividends[i] / d, "%ld / %ld", dividends[i], d);
}

START_TEST(divides_at_the_edges)
{
    ck_assert_uint_eq(ck_magic32_divide(ck_magic32_make(3), 3221225472U), 1073741824U);
    for (int bit = 1; bit < 63; bit++) {
        for (int64_t d = (INT64_C(1) << bit) - 1; d <= (INT64_C(1) << bit) + 1; d++) {
            check_64(d, 0);
            if (d <= UINT32_MAX)
                check_32((uint32_t)d, 0);
        }
    }
    check_64(INT64_MAX, 0);
}
END_TEST

START_TEST(divides_by_small_and_random_divisors)
{
    test_random random = {1};
    for (uint32_t d = 1; d < 50000; d++) {
        check_32(d, (uint32_t)random_bits(&random));
        check_32((uint32_t)random_between(&random, 1, UINT32_MAX >> d % 32), (uint32_t)random_bits(&random));
        check_64(random_between(&random, 1, INT64_MAX >> d % 63), (int64_t)(random_bits(&random) >> 1));
    }
}
END_TEST

static void expect_index(ck_index index, const char *expected)
{
    char text[64];
    ck_index_print(text, sizeof text, index);
    ck_assert_str_eq(text, expected);
}

START_TEST(indices_combine_by_element)
{
    const ck_index a = ck_index_make(3, (int64_t[]){1, -2, 30}), b = ck_index_make(3, (int64_t[]){4, 5, 6});
    expect_index(ck_index_zero(2), "[0, 0]");
    expect_index(ck_index_add(a, b), "[5, 3, 36]");
    expect_index(ck_index_subtract(a, b), "[-3, -7, 24]");
    expect_index(ck_index_multiply(a, b), "[4, -10, 180]");
    expect_index(ck_index_scale(a, -2), "[-2, 4, -60]");
    expect_index(ck_index_max(a, b), "[4, 5, 30]");
}
END_TEST

START_TEST(indices_convert)
{
    const int64_t lengths[] = {4, 5, 6};
    const ck_index index = ck_index_from_position(3, lengths, 73);
    expect_index(index, "[2, 2, 1]");
    ck_assert_int_eq(ck_index_to_position(index, lengths), 73);

    const ck_float_tuple tuple =
        ck_float_tuple_exp(ck_index_to_floats(ck_index_make(3, (int64_t[]){0, 1, -2})));
    ck_assert_int_eq(tuple.rank, 3);
    ck_assert_float_eq(tuple.at[0], 1);
    ck_assert_float_eq_tol(tuple.at[1], 2.7182818F, 5e-7F);
    ck_assert_float_eq_tol(tuple.at[2], 0.13533528F, 3e-8F);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("index");
    TCase *tests = test_case(suite, "index");
    tcase_add_test(tests, divides_at_the_edges);
    tcase_add_test(tests, divides_by_small_and_random_divisors);
    tcase_add_test(tests, indices_combine_by_element);
    tcase_add_test(tests, indices_convert);
    return suite;
}
