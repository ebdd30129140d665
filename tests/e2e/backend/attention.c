/* Attention, with every option, type and kind of view, whole and in slices. */
#include "tests/e2e/attention.h"

#include <math.h>

#include "tests/e2e/backend/cases.h"

static const attention_case cases[] = {
    {1, 1, 1, 1, 1, 8, .causal = false},
    {2, 2, 2, 70, 70, 64, .by_position = true},
    {1, 4, 2, 75, 75, 32, .causal = true, .by_position = true},
    {1, 2, 1, 67, 150, 128, .causal = true, .in_kv = {.after = 8}},
    {1, 1, 1, 33, 70, 256, .causal = true, .sinks = true},
    {1, 3, 1, 50, 20, 16, .causal = true}, /* the first queries see nothing */
    {1, 2, 2, 150, 150, 24, 40, .window = 17},
    {1, 2, 1, 90, 200, 40, 16, .causal = true, .window = 70, .sinks = true, .soft_cap = 2},
    {2, 2, 1, 37, 81, 64, .bias = BIAS_PER_HEAD, .scale = 1},
    {2, 1, 1, 70, 90, 32, .bias = MASK_PER_KEY, .limited = true, .begin = {3, 0}, .end = {90, 2}},
    {4, 2, 1, 40, 130, 32, .causal = true, .limited = true, .begin = {0, 71, 50, -1},
     .end = {45, 129, 20, 131}},
    {2, 1, 1, 20, 30, 8, .window = 4, .limited = true, .begin = {INT32_MIN, INT32_MAX},
     .end = {INT32_MAX, INT32_MIN}},
    {1, 2, 1, 9, 40, 192, 128, .window = INT64_MAX},
    {1, 2, 2, 19, 45, 7, 5, .causal = true, .soft_cap = 30},
    {1, 2, 1, 5, 37, 300, 270, .in_kv = {.before = 1}},
    {1, 2, 1, 21, 48, 32, .in_kv = {.transposed = true}},
    {2, 2, 1, 3, 0, 16, .sinks = true},
    /* Few queries. A GPU splits the longer keys. */
    {1, 8, 2, 1, 300, 128, .causal = true, .by_position = true},
    {3, 3, 1, 1, 1500, 64, .sinks = true, .limited = true, .begin = {0, 700, 9}, .end = {1, 1500, 800}},
    {1, 4, 1, 3, 2100, 32, .causal = true, .window = 1100, .bias = BIAS_PER_HEAD, .soft_cap = 5},
    {2, 1, 1, 1, 1100, 256, .bias = MASK_PER_KEY, .limited = true, .end = {0, 700}},
    {1, 20, 1, 2, 1300, 16, .causal = true, .scale = 4},
};

START_TEST(every_option_keeps_the_bound)
{
    for (int i = 0; i < COUNT_OF(model_types); i++) {
        attention_case is = cases[_i];
        is.type = model_types[i];
        is.place = (i + _i) % PLACE_COUNT;
        check_attention(is);
        session_tidy();
    }
}
END_TEST

/* A large GPU picks its kernels for many rows only once those fill it. */
START_TEST(every_option_holds_for_many_heads)
{
    attention_case is = cases[_i];
    const int64_t times = is.keys > 200 ? 12 : 1 + 280 / (is.batch * is.heads);
    is.heads *= times;
    is.key_heads *= times;
    is.type = _i % 2 ? CKTILE_F16 : CKTILE_BF16;
    is.place = RESIDENT;
    check_attention(is);
}
END_TEST

/* Enough keys for every stage of those kernels' pipelines. */
static const attention_case long_cases[] = {
    {1, 8, 2, 700, 700, 128, .causal = true, .by_position = true},
    {2, 5, 5, 520, 650, 64, .scale = 1},
    {2, 9, 3, 300, 900, 128, .causal = true, .window = 400, .sinks = true, .limited = true, .begin = {0, 333},
     .end = {515, 890}},
    {2, 6, 1, 400, 800, 64, .window = 290, .soft_cap = 3, .limited = true, .begin = {129, 0},
     .end = {800, 300}},
    {1, 14, 2, 330, 420, 256, .causal = true, .in_kv = {.after = 8}},
    {1, 16, 2, 300, 300, 96, .bias = BIAS_PER_HEAD},
    {1, 22, 2, 200, 200, 256, .bias = MASK_PER_KEY},
    {1, 72, 1, 64, 1500, 32, .bias = MASK_PER_KEY},
    {2, 8, 2, 1, 9000, 128, .limited = true, .end = {8999, 4100}},
};

START_TEST(long_sequences_keep_the_bound)
{
    attention_case is = long_cases[_i];
    is.type = _i % 2 ? CKTILE_F16 : CKTILE_BF16;
    is.place = RESIDENT;
    check_attention(is);
}
END_TEST

static const cktile_dtype types[][3] = {
    {CKTILE_F64, CKTILE_F64, CKTILE_F64},       {CKTILE_F32, CKTILE_F16, CKTILE_F64},
    {CKTILE_BF16, CKTILE_BF16, CKTILE_F32},     {CKTILE_BF16, CKTILE_F8E4M3, CKTILE_BF16},
    {CKTILE_F8E5M2, CKTILE_F32, CKTILE_F8E4M3}, {CKTILE_F16, CKTILE_MXFP4, CKTILE_F16},
    {CKTILE_FP4, CKTILE_NVFP4, CKTILE_F32},
};

START_TEST(types_mix)
{
    attention_case is = {2,
                         2,
                         1,
                         18,
                         41,
                         48,
                         33,
                         types[_i][0],
                         types[_i][1],
                         types[_i][2],
                         .causal = true,
                         .sinks = true,
                         .soft_cap = 4};
    is.place = _i % PLACE_COUNT;
    check_attention(is);
    is.queries = 1;
    is.keys = 700;
    check_attention(is);
}
END_TEST

static values unpacked(const cktile_operand *view, shape of)
{
    const values numbers = values_new(of);
    ck_assert_int_eq(cktile_unpack(view, numbers.at, NULL), CKTILE_OK);
    return numbers;
}

START_TEST(views_need_not_be_strides)
{
    attention_case is = {.type = model_types[_i], .causal = true, .limited = true, .end = {30, 0}};
    const shape asked = SHAPE(2, 4, 6, 16), cached = SHAPE(2, 2, 35, 16), scores = SHAPE(2, 4, 6, 35);
    const cktile_operand *q =
        viewed(array_random(is.type, SHAPE(24, 32), (layout){.transposed = true}, NORMAL),
               CKTILE_STEP(CKTILE_VIEW_RESHAPE, 2, 4, 6, 16));
    const cktile_operand *k = viewed(array_random(is.type, SHAPE(2, 2, 35, 13), PACKED, NORMAL),
                                     CKTILE_STEP(CKTILE_VIEW_PAD, 3, 1, 2));
    const cktile_operand *v = viewed(array_random(is.type, SHAPE(2, 2, 31, 16), PACKED, NORMAL),
                                     CKTILE_STEP(CKTILE_VIEW_PAD, 2, 4, 0));
    const cktile_operand *bias = viewed(array_random(CKTILE_F16, SHAPE(2, 4, 6, 20), PACKED, NORMAL),
                                        CKTILE_STEP(CKTILE_VIEW_PAD, 3, 0, 15));
    const cktile_operand *sinks =
        viewed(array_random(CKTILE_F32, SHAPE(3), PACKED, NORMAL), CKTILE_STEP(CKTILE_VIEW_PAD, 0, 1, 0));
    const cktile_operand *end =
        viewed(array_of(CKTILE_I32, SHAPE(1), PACKED, NUMBERS(30)), CKTILE_STEP(CKTILE_VIEW_PAD, 0, 0, 1));
    array *output = array_new(is.type, SHAPE(24, 32), (layout){RESIDENT, true, .after = 1});
    EXPECT_OK(cktile_attention(client, q, k, v, viewed(output, CKTILE_STEP(CKTILE_VIEW_RESHAPE, 2, 4, 6, 16)),
                               OPTIONS(attention, .bias = bias, .sinks = sinks, .end = end, .causal = 1),
                               NULL));
    const attention_inputs inputs = {unpacked(q, asked), unpacked(k, cached), unpacked(v, cached),
                                     unpacked(bias, scores), unpacked(sinks, SHAPE(4))};
    expect_attention(&is, &inputs, (values){asked, array_values(output).at});
}
END_TEST

/* With equal scores, each query gives the mean of the values that it sees. Value j is j. */
START_TEST(positions_are_as_documented)
{
    const cktile_dtype type = model_types[_i];
    const values zeros = values_new(SHAPE(1, 1, 8, 8)), ramp = values_new(zeros.shape);
    for (int i = 0; i < 64; i++)
        ramp.at[i] = i >> 3;
    const cktile_operand *q = operand(array_of(type, SHAPE(1, 1, 3, 8), PACKED, zeros.at));
    const cktile_operand *v = operand(array_of(type, ramp.shape, PACKED, ramp.at));
    const cktile_operand *four = operand(array_of(CKTILE_I32, SCALAR, PACKED, NUMBERS(4)));
    const cktile_operand *sink = operand(array_of(CKTILE_F32, SCALAR, PACKED, zeros.at));
    const struct {
        const cktile_attention_options *options;
        double means[3];
    } checks[] = {
        {NULL, {3.5, 3.5, 3.5}},
        {OPTIONS(attention, .causal = 1), {2.5, 3, 3.5}},
        {OPTIONS(attention, .causal = 1, .window = 2), {4.5, 5.5, 6.5}},
        {OPTIONS(attention, .window = 2), {5, 6, 6.5}},
        {OPTIONS(attention, .causal = 1, .end = four), {0.5, 1, 1.5}},
        {OPTIONS(attention, .causal = 1, .begin = four), {4.5, 5, 5.5}},
        {OPTIONS(attention, .window = 1, .sinks = sink), {2.5, 3, 3.5}},
    };
    for (int i = 0; i < COUNT_OF(checks); i++) {
        array *output = array_new(type, SHAPE(1, 1, 3, 8), PACKED);
        EXPECT_OK(cktile_attention(client, q, v, v, operand(output), checks[i].options, NULL));
        const values means = array_values(output);
        for (int j = 0; j < 24; j++)
            ck_assert_double_eq_tol(means.at[j], checks[i].means[j / 8], 1e-5);
    }
}
END_TEST

START_TEST(a_nan_score_spoils_its_row_alone)
{
    const cktile_dtype type = model_types[_i];
    for (int64_t keys = 20; keys < 1000; keys += 900) {
        array *q = array_random(type, SHAPE(1, 2, 1, 16), PACKED, NORMAL),
              *output = array_new(type, q->shape, PACKED);
        const cktile_operand *k = operand(array_random(type, SHAPE(1, 1, keys, 16), PACKED, NORMAL));
        oracle_store(type, q->data, 3, NAN);
        EXPECT_OK(cktile_attention(client, operand(q), k, k, operand(output), NULL, NULL));
        const values got = array_values(output);
        for (int i = 0; i < 32; i++)
            ck_assert_int_eq(isnan(got.at[i]) != 0, i < 16);
    }
}
END_TEST

/* Such a score's rounding error alone would overflow a weight. Query i meets keys 2i and 2i + 1. */
START_TEST(a_huge_score_takes_all_the_weight)
{
    const cktile_dtype type = model_types[_i];
    const int64_t heads = test_large() ? 40 : 1, size = 72;
    for (int64_t queries = 1; queries <= size; queries += size - 1) {
        const values q = values_new(SHAPE(1, heads, queries, size)),
                     k = values_new(SHAPE(1, heads, 2 * size, size));
        for (int64_t row = 0; row < heads * queries; row++)
            q.at[row * size + row % queries] = (double)random_between(randomness, 129, 255);
        for (int64_t row = 0; row < heads * 2 * size; row++)
            k.at[row * size + row / 2 % size] = row % 2 ? 251 : 128;
        const cktile_operand *asked = operand(array_of(type, q.shape, PACKED, q.at)),
                             *keys = operand(array_of(type, k.shape, PACKED, k.at));
        for (int64_t i = 0; i < shape_count(q.shape); i++)
            q.at[i] = q.at[i] != 0 ? 251 : 0;
        for (int exponent = 7; exponent < 60; exponent += exponent < 16 ? 3 : 20) {
            array *output = array_new(type, q.shape, PACKED);
            EXPECT_OK(cktile_attention(client, asked, keys, keys, operand(output),
                                       OPTIONS(attention, .scale = ldexp(1, exponent)), NULL));
            const values got = array_values(output);
            for (int64_t i = 0; i < shape_count(q.shape); i++)
                if (!(fabs(got.at[i] - q.at[i]) < 1.5))
                    ck_abort_msg("a scale of 2^%d gives %g, not %g", exponent, got.at[i], q.at[i]);
        }
    }
}
END_TEST

START_TEST(the_same_request_gives_the_same_bits)
{
    const attention_case is = {2, 4, 1, 1, sized(5000, 900), 64, .type = model_types[_i], .place = RESIDENT};
    const test_random start = *randomness;
    array *first = check_attention(is);
    *randomness = start;
    expect_same_bits(first, check_attention(is));
}
END_TEST

static const cktile_operand *zeros(cktile_dtype type, shape of)
{
    cktile_operand *resident = NEW(cktile_operand, 1);
    *resident = CKTILE_RESIDENT(tensor_new(type, of.rank, of.lengths, 0));
    return resident;
}

#define F32(...) zeros(CKTILE_F32, SHAPE(__VA_ARGS__))
#define EXPECT_REFUSAL(words, ...)                                                                           \
    EXPECT_FAILURE(cktile_attention(client, __VA_ARGS__, NULL), CKTILE_INVALID_ARGUMENT, words)

START_TEST(what_does_not_fit_is_refused)
{
    const cktile_operand *q = F32(2, 4, 3, 8), *k = F32(2, 2, 5, 8), *out = F32(2, 4, 3, 8);
    EXPECT_REFUSAL("Q has shape [4, 3, 8]", F32(4, 3, 8), k, k, out, NULL);
    EXPECT_REFUSAL("one batch and one head size", q, F32(2, 2, 5, 7), k, out, NULL);
    EXPECT_REFUSAL("only their head sizes may differ", q, k, F32(2, 2, 6, 8), out, NULL);
    EXPECT_REFUSAL("no multiple of the 3", q, F32(2, 3, 5, 8), F32(2, 3, 5, 8), out, NULL);
    EXPECT_REFUSAL("no multiple of the 0", q, F32(2, 0, 5, 8), F32(2, 0, 5, 8), out, NULL);
    EXPECT_REFUSAL("give [2, 4, 3, 6]", q, k, F32(2, 2, 5, 6), out, NULL);
    EXPECT_REFUSAL("from 1 to 1024, not 0", F32(2, 4, 3, 0), F32(2, 2, 5, 0), k, out, NULL);
    EXPECT_REFUSAL("from 1 to 1024, not 1025", q, k, F32(2, 2, 5, 1025), F32(2, 4, 3, 1025), NULL);
    EXPECT_REFUSAL("K is i8", q, zeros(CKTILE_I8, SHAPE(2, 2, 5, 8)), k, out, NULL);
    EXPECT_REFUSAL("output is fp4", q, k, k, zeros(CKTILE_FP4, SHAPE(2, 4, 3, 8)), NULL);
    EXPECT_REFUSAL("overlaps Q", q, k, k, q, NULL);
    EXPECT_REFUSAL("V", q, k, NULL, out, NULL);
    EXPECT_REFUSAL("end is f32", q, k, k, out, OPTIONS(attention, .end = F32(2)));
    EXPECT_REFUSAL("begin has shape [3]", q, k, k, out,
                   OPTIONS(attention, .begin = zeros(CKTILE_I32, SHAPE(3))));
    EXPECT_REFUSAL("sinks has shape [2]", q, k, k, out, OPTIONS(attention, .sinks = F32(2)));
    EXPECT_REFUSAL("stretch to [2, 4, 3, 5]", q, k, k, out, OPTIONS(attention, .bias = F32(5, 3)));
    EXPECT_REFUSAL("scale", q, k, k, out, OPTIONS(attention, .scale = -1));
    EXPECT_REFUSAL("soft cap", q, k, k, out, OPTIONS(attention, .soft_cap = NAN));
    EXPECT_REFUSAL("window", q, k, k, out, OPTIONS(attention, .window = -1));
    const cktile_operand *endless = viewed(array_new(CKTILE_F32, SHAPE(8), PACKED),
                                           CKTILE_STEP(CKTILE_VIEW_BROADCAST, 2, 2, (1 << 25) + 1, 8));
    EXPECT_FAILURE(cktile_attention(client, q, endless, endless, out, NULL, NULL), CKTILE_OUT_OF_RANGE,
                   "the limit is 33554432");
    EXPECT_OK(cktile_attention(client, F32(2, 4, 0, 8), k, k, F32(2, 4, 0, 8), NULL, NULL));
}
END_TEST

/* ---- In slices ---- */

static test_daemon hurried;

static void start_hurried(void)
{
    daemon_start(&hurried, ARGUMENTS("--set", "slice_us=1", "--set", "panel_bytes=8K"));
}

static void stop_hurried(void)
{
    daemon_stop(&hurried);
}

static void open_hurried(void)
{
    session_open(hurried.address);
}

/* The panels end between rows of the batch, inside a group of heads, and between queries. */
static const attention_case cut_cases[] = {
    {4, 2, 1, 20, 9, 32, .sinks = true, .limited = true, .begin = {0, -3, 2, 1}, .end = {9, 5, 10, 99}},
    {1, 15, 3, 30, 2, 32, .sinks = true, .bias = BIAS_PER_HEAD, .by_position = true},
    {2, 3, 3, 40, 50, 32, .causal = true, .bias = MASK_PER_KEY},
    {2, 2, 1, 170, 190, 32, .causal = true, .window = 60, .limited = true, .begin = {-1, 30},
     .end = {180, 191}},
};

START_TEST(slices_keep_the_bound)
{
    for (int i = 0; i < COUNT_OF(model_types); i++) {
        attention_case is = cut_cases[_i];
        is.type = model_types[i];
        is.place = (i + _i) % PLACE_COUNT;
        check_attention(is);
        session_tidy();
    }
}
END_TEST

void add_attention(Suite *suite)
{
    TCase *tcase = session_case(suite, "attention");
    ADD_TABLE_TEST(tcase, every_option_keeps_the_bound, cases);
    ADD_TABLE_TEST(tcase, types_mix, types);
    ADD_TABLE_TEST(tcase, views_need_not_be_strides, model_types);
    ADD_TABLE_TEST(tcase, positions_are_as_documented, model_types);
    ADD_TABLE_TEST(tcase, a_nan_score_spoils_its_row_alone, model_types);
    ADD_TABLE_TEST(tcase, a_huge_score_takes_all_the_weight, model_types);
    ADD_TABLE_TEST(tcase, the_same_request_gives_the_same_bits, model_types);
    tcase_add_test(tcase, what_does_not_fit_is_refused);
    if (test_large()) {
        ADD_TABLE_TEST(session_case(suite, "wide_attention"), every_option_holds_for_many_heads, cases);
        ADD_TABLE_TEST(session_case(suite, "long_attention"), long_sequences_keep_the_bound, long_cases);
    }

    tcase = test_case(suite, "cut_attention");
    tcase_add_unchecked_fixture(tcase, start_hurried, stop_hurried);
    tcase_add_checked_fixture(tcase, open_hurried, session_close);
    ADD_TABLE_TEST(tcase, slices_keep_the_bound, cut_cases);
}
