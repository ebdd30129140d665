/* The same request gives the same bits, whatever else the daemon does and whatever it is merged with. */
#include "tests/e2e/backend/cases.h"

static const product_case weights[] = {
    {.a = CKTILE_BF16},
    {.a = CKTILE_F16},
    {.a = CKTILE_F32},
    {.a = CKTILE_F8E4M3},
    {.a = CKTILE_BF16, .b = CKTILE_MXFP4},
    {.a = CKTILE_F16, .b = CKTILE_NVFP4},
};

/* With an f32 output, so that any other order of summing shows. */
static product *on_weight(int which, int64_t m)
{
    product_case is = weights[which];
    is.m = m, is.n = sized(264, 24), is.k = sized(2112, 544), is.in_b = WEIGHT, is.filling = NORMAL;
    product *p = product_new(is);
    product_run(p);
    return p;
}

START_TEST(bits_repeat_under_load)
{
    enum {
        COPIES = 6
    };
    product *p = on_weight(_i, 67);
    product_verify(p);
    array *outputs[COPIES];
    cktile_request *requests[COPIES];
    for (int i = 0; i < COPIES; i++)
        outputs[i] = array_new(CKTILE_F32, p->d->shape, PACKED);
    for (int i = 0; i < COPIES; i++)
        EXPECT_OK(cktile_gemm(client, operand(p->a), operand(p->b), operand(outputs[i]), NULL, &requests[i]));
    for (int i = 0; i < COPIES; i++) {
        EXPECT_OK(cktile_wait(requests[i]));
        expect_same_bits(outputs[i], p->d);
    }
}
END_TEST

START_TEST(statistics_repeat)
{
    array *source = array_random(CKTILE_F32, SHAPE(sized(500, 50), 512), AT(RESIDENT), NORMAL);
    array *target = array_new(CKTILE_MXFP4, source->shape, AT(RESIDENT));
    double first = check_conversion(source, target, OPTIONS(convert, .measure = 1))->squared_error;
    for (int i = 0; i < 4; i++) {
        EXPECT_OK(
            cktile_convert(client, operand(source), operand(target), OPTIONS(convert, .measure = 1), NULL));
        ck_assert_double_eq(cktile_last_result(client)->squared_error, first);
    }
}
END_TEST

/* Some rows of a product, as a request of their own. */
typedef struct part {
    array *a, *d;
    const double *expected;
    cktile_request *request;
} part;

static part part_of(product *whole, int64_t first, int64_t rows, layout as)
{
    const product_case *is = &whole->is;
    return (part){.a = array_of(is->a, SHAPE(rows, is->k), as, whole->inputs.a.at + first * is->k),
                  .d = array_new(CKTILE_F32, SHAPE(rows, is->n), as),
                  .expected = array_values(whole->d).at + first * is->n};
}

START_TEST(rows_do_not_depend_on_m_up_to_64)
{
    static const int64_t counts[] = {1, 2, 8, 9, 16, 17, 32, 33, 63};
    product *whole = on_weight(_i, 64);
    product_verify(whole);
    for (int i = 0; i < COUNT_OF(counts); i++) {
        part some = part_of(whole, 64 - counts[i], counts[i],
                            (layout){i % PLACE_COUNT, i % 4 == 3, .before = i % 5 == 4});
        EXPECT_OK(cktile_gemm(client, operand(some.a), operand(whole->b), operand(some.d), NULL, NULL));
        expect_numbers(some.d, some.expected);
    }
}
END_TEST

START_TEST(rows_do_not_depend_on_merging)
{
    enum {
        PARTS = 24,
        MOST_ROUNDS = 50
    };
    product *whole = on_weight(_i, 64);
    part parts[PARTS];
    for (int i = 0; i < PARTS; i++)
        parts[i] = part_of(whole, 2 * i, 1 + i % 3, AT(i % 2 ? SHARED : HOST));

    bool merged = false;
    for (int round = 0; round < MOST_ROUNDS && !merged; round++) {
        for (int i = 0; i < PARTS; i++)
            EXPECT_OK(cktile_gemm(client, operand(parts[i].a), operand(whole->b), operand(parts[i].d), NULL,
                                  &parts[i].request));
        for (int i = 0; i < PARTS; i++) {
            EXPECT_OK(cktile_wait(parts[i].request));
            merged |= cktile_last_result(client)->merged > 1;
            expect_numbers(parts[i].d, parts[i].expected);
        }
    }
    ck_assert_msg(merged, "no requests were merged");
}
END_TEST

START_TEST(requests_that_wait_together_keep_their_own_epilogues)
{
    static const product_case kinds[] = {
        {.alpha = 1},
        {.alpha = 2},
        {.bias = PER_COLUMN},
        {.beta = 1},
        {.activation = CKTILE_ACT_RELU},
        {.d = CKTILE_BF16},
        {.scale_a = PER_ROW},
        {.in_d = {RESIDENT}},
        {.in_a = {RESIDENT}},
    };
    enum {
        COUNT = 3 * COUNT_OF(kinds)
    };
    product *all[COUNT];
    cktile_request *requests[COUNT];
    for (int i = 0; i < COUNT; i++) {
        product_case is = kinds[i % COUNT_OF(kinds)];
        is.m = 1 + i % 2, is.n = 40, is.k = 64, is.a = CKTILE_BF16, is.in_b = WEIGHT;
        all[i] = product_new(is);
        all[i]->b = all[0]->b;
        product_prepare(all[i]);
    }
    for (int i = 0; i < COUNT; i++)
        EXPECT_OK(product_submit(all[i], &requests[i]));
    for (int i = 0; i < COUNT; i++) {
        EXPECT_OK(cktile_wait(requests[i]));
        product_verify(all[i]);
    }
}
END_TEST

/* Outside any test, so without Check's assertions. A daemon that does not answer fails every test anyway. */
static bool shared_daemon_is_on_gpu(void)
{
    cktile_client *asking = NULL;
    cktile_info *info = NULL;
    if (cktile_connect(OPTIONS(connect, .address = daemon_shared()->address), &asking, NULL) != CKTILE_OK)
        return false;
    bool gpu = cktile_get_info(asking, 0, &info) == CKTILE_OK && info->gpu;
    cktile_release(info);
    cktile_disconnect(asking);
    return gpu;
}

void add_repeatable(Suite *suite)
{
    TCase *tcase = session_case(suite, "repeatable");
    ADD_TABLE_TEST(tcase, bits_repeat_under_load, weights);
    tcase_add_test(tcase, statistics_repeat);
    tcase_add_test(tcase, requests_that_wait_together_keep_their_own_epilogues);
    if (shared_daemon_is_on_gpu()) {
        ADD_TABLE_TEST(tcase, rows_do_not_depend_on_m_up_to_64, weights);
        ADD_TABLE_TEST(tcase, rows_do_not_depend_on_merging, weights);
    }
}
