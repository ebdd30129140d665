/* Casts between the plain types. */
#include <math.h>

#include "tests/e2e/backend/cases.h"

static array *every_pattern(cktile_dtype type)
{
    int64_t count = INT64_C(1) << oracle_bits(type);
    array *patterns = array_new(type, SHAPE(count), PACKED);
    for (int64_t i = 0; i < count; i++)
        oracle_put(type, patterns->data, i, i);
    return patterns;
}

/* Values of `from` that are hard to round to `to`: its ties with their two neighbours, and random patterns.
 */
static array *hard_values(cktile_dtype from, cktile_dtype to)
{
    static const double edges[] = {0,        -0.0,     INFINITY,       -INFINITY,      NAN,
                                   -NAN,     465,      61440,          65520,          127.5,
                                   -128.5,   0x1p31,   -0x1p31 - 1024, 0x1p31 - 0.5,   0x1p-25,
                                   0x1p-134, 0x1p-150, 0x1.ffp127,     0x1.ffffffp127, 1e300};
    int64_t count = sized(16384, 2048);
    array *hard = array_new(from, SHAPE(count), PACKED);
    uint64_t mask = UINT64_MAX >> (64 - oracle_bits(to));
    for (int64_t i = 0; i < count; i += 4) {
        uint64_t below = random_bits(randomness) & mask;
        double tie = oracle_decode(to, below) / 2 + oracle_decode(to, (below + 1) & mask) / 2;
        uint64_t bits = oracle_encode(from, i / 4 < COUNT_OF(edges) ? edges[i / 4] : tie);
        oracle_put(from, hard->data, i, bits - 1);
        oracle_put(from, hard->data, i + 1, bits);
        oracle_put(from, hard->data, i + 2, bits + 1);
        oracle_put(from, hard->data, i + 3, random_bits(randomness));
    }
    return hard;
}

START_TEST(every_cast_rounds_once)
{
    cktile_dtype from = plain_types[_i];
    for (int i = 0; i < COUNT_OF(plain_types); i++) {
        cktile_dtype to = plain_types[i];
        array *source = oracle_bits(from) <= 16 ? every_pattern(from) : hard_values(from, to);
        array *target = array_new(to, source->shape, PACKED);
        if (from == to) {
            EXPECT_OK(cktile_convert(client, operand(source), operand(target), NULL, NULL));
            expect_same_bits(source, target);
        } else {
            check_conversion(source, target, NULL);
        }
        session_tidy();
    }
}
END_TEST

START_TEST(casts_hold_at_every_length_and_alignment)
{
    static const int64_t lengths[] = {1, 2, 3, 7, 8, 9, 15, 17, 31, 33, 255, 257, 1025};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        shape of = SHAPE(3, lengths[i]);
        array *source = array_random(model_types[_i], of, (layout){RESIDENT, .before = i % 3}, NORMAL);
        cktile_dtype to = model_types[(_i + 1 + i % 2) % COUNT_OF(model_types)];
        check_conversion(source, array_new(to, of, (layout){RESIDENT, .before = i % 2, .after = 1}), NULL);
    }
}
END_TEST

START_TEST(casts_transpose_on_either_side)
{
    shape of = SHAPE(2, 67, 131);
    for (int sides = 1; sides < 4; sides++)
        check_conversion(array_random(CKTILE_F32, of, (layout){_i, .transposed = sides & 1}, NORMAL),
                         array_new(CKTILE_BF16, of, (layout){_i, .transposed = sides & 2}), NULL);
}
END_TEST

START_TEST(scalars_and_empty_tensors_convert)
{
    check_conversion(array_of(CKTILE_F64, SCALAR, AT(_i), NUMBERS(0.1)),
                     array_new(CKTILE_F16, SCALAR, AT(_i)), NULL);
    check_conversion(array_new(CKTILE_F32, SHAPE(0, 5), AT(_i)), array_new(CKTILE_F16, SHAPE(0, 5), AT(_i)),
                     NULL);
    check_conversion(array_new(CKTILE_F32, SHAPE(5, 0), AT(_i)), array_new(CKTILE_F16, SHAPE(5, 0), AT(_i)),
                     NULL);
}
END_TEST

START_TEST(a_measured_cast_reports_its_loss)
{
    array *source = array_of(CKTILE_F32, SHAPE(6), PACKED, NUMBERS(1, 17, 465, -1000, NAN, INFINITY));
    const cktile_result *result =
        check_conversion(source, array_new(CKTILE_F8E4M3, SHAPE(6), PACKED), OPTIONS(convert, .measure = 1));
    ck_assert_uint_eq(result->non_finite, 2);
    ck_assert_uint_eq(result->clipped, 2);
    ck_assert_double_eq(result->squared_error, 1 + 17 * 17 + 552 * 552);
    ck_assert_double_eq(result->squared_signal, 1 + 17 * 17 + 465 * 465 + 1000 * 1000);
}
END_TEST

void add_casts(Suite *suite)
{
    TCase *tcase = session_case(suite, "casts");
    ADD_TABLE_TEST(tcase, every_cast_rounds_once, plain_types);
    ADD_TABLE_TEST(tcase, casts_hold_at_every_length_and_alignment, model_types);
    tcase_add_loop_test(tcase, casts_transpose_on_either_side, 0, PLACE_COUNT);
    tcase_add_loop_test(tcase, scalars_and_empty_tensors_convert, 0, PLACE_COUNT);
    tcase_add_test(tcase, a_measured_cast_reports_its_loss);
}
