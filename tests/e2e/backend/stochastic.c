/* Stochastic rounding to FP4. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "tests/e2e/backend/cases.h"

static const uint64_t seed = UINT64_C(0x0123456789abcdef);

static array *rounded(array *source, cktile_dtype format, uint64_t with_seed, uint64_t first_index)
{
    array *target = array_new(format, source->shape, AT(source->layout.place));
    float scale = format == CKTILE_MXFP4 ? 0 : 0.5F;
    EXPECT_OK(cktile_convert(
        client, operand(source), operand(target),
        OPTIONS(convert, .scale = scale, .stochastic = 1, .seed = with_seed, .first_index = first_index),
        NULL));
    array_fetch(target);
    return target;
}

START_TEST(draws_are_those_of_philox)
{
    /* The second start crosses into the counter's high word, off a multiple of four. */
    const uint64_t starts[] = {0, (UINT64_C(1) << 34) - 1001};
    for (int s = 0; s < COUNT_OF(starts); s++) {
        array *source = array_random(model_types[_i], SHAPE(sized(301, 31), s ? 75 : 128),
                                     AT((_i + s) % PLACE_COUNT), NORMAL);
        array *target = rounded(source, fp4_types[_i], seed, starts[s]);
        values x = array_values(source);
        for (int64_t i = 0; i < shape_count(x.shape); i++) {
            int64_t offset = array_offset(target, i);
            uint8_t scale = target->scales ? target->scales[offset / oracle_block(target->type)] : 0;
            float scaled = oracle_scaled(target->type, (float)x.at[i], scale, target->g[0]);
            if (oracle_get(target->type, target->data, offset) !=
                oracle_round_at_random(scaled, seed, starts[s] + i))
                ck_abort_msg("element %" PRId64 " (%a) has the wrong code", i, scaled);
        }
    }
}
END_TEST

START_TEST(block_scales_are_those_of_nearest_rounding)
{
    array *source = array_wild(CKTILE_F32, SHAPE(33, 96), PACKED);
    array *nearest = array_new(fp4_types[_i], source->shape, PACKED);
    check_conversion(source, nearest, OPTIONS(convert, .scale = nearest->type == CKTILE_MXFP4 ? 0 : 0.5F));
    ck_assert_mem_eq(rounded(source, nearest->type, seed, 0)->scales, nearest->scales, nearest->scale_bytes);
}
END_TEST

START_TEST(the_mean_is_the_input)
{
    const double *inputs = NUMBERS(0.05, -0.3, 0.625, 1.1, -1.4, 2.25, 2.9, 1.5);
    shape of = SHAPE(sized(16384, 2048), 8);
    values x = values_stretch((values){SHAPE(8), (double *)inputs}, of);
    values y = array_values(rounded(array_of(CKTILE_F32, of, PACKED, x.at), CKTILE_FP4, seed, 0));
    for (int column = 0; column < 8; column++) {
        double sum = 0;
        for (int64_t row = 0; row < of.lengths[0]; row++)
            sum += y.at[row * 8 + column];
        /* No gap is over 1 at this scale, so one draw deviates by at most a half. */
        ck_assert_double_eq_tol(sum / (double)of.lengths[0], inputs[column],
                                4 * 0.5 / sqrt((double)of.lengths[0]));
    }
}
END_TEST

START_TEST(pieces_and_layouts_draw_as_the_whole_does)
{
    cktile_dtype format = fp4_types[_i];
    shape of = SHAPE(40, 75);
    array *source = array_random(CKTILE_F32, of, PACKED, NORMAL);
    values x = array_values(source);
    array *whole = rounded(source, format, seed, 0);
    expect_same_bits(
        rounded(array_of(CKTILE_F32, of, (layout){RESIDENT, .transposed = true}, x.at), format, seed, 0),
        whole);

    array *tail = rounded(array_of(CKTILE_F32, SHAPE(27, 75), PACKED, x.at + 13 * 75), format, seed, 13 * 75);
    ck_assert(memcmp(tail->data, whole->data + whole->bytes - tail->bytes, tail->bytes) == 0);
    ck_assert(
        memcmp(rounded(source, format, seed + (UINT64_C(1) << 32), 0)->data, whole->data, whole->bytes) != 0);
}
END_TEST

void add_stochastic(Suite *suite)
{
    TCase *tcase = session_case(suite, "stochastic");
    ADD_TABLE_TEST(tcase, draws_are_those_of_philox, fp4_types);
    tcase_add_loop_test(tcase, block_scales_are_those_of_nearest_rounding, 1, COUNT_OF(fp4_types));
    tcase_add_test(tcase, the_mean_is_the_input);
    ADD_TABLE_TEST(tcase, pieces_and_layouts_draw_as_the_whole_does, fp4_types);
}
