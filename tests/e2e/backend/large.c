/* Sizes at which 32-bit counts and offsets give out, and at which every unit of a GPU has work. */
#include <inttypes.h>

#include "tests/e2e/backend/cases.h"

static cktile_operand rows_of(cktile_tensor *tensor, const int64_t lengths[2], int64_t first_row)
{
    cktile_operand rows = CKTILE_RESIDENT(tensor);
    rows.rank = 2, rows.lengths = lengths, rows.offset = first_row * lengths[1];
    return rows;
}

static void check_rows(product *p, cktile_tensor *d, int64_t first, int64_t count)
{
    array *rows = array_new(p->is.d, SHAPE(count, p->is.n), PACKED);
    cktile_operand source = rows_of(d, rows->shape.lengths, first);
    EXPECT_OK(cktile_copy(client, &source, operand(rows), NULL, NULL));
    product_inputs inputs = {.a = {SHAPE(count, p->is.k), p->inputs.a.at + first * p->is.k},
                             .b = p->inputs.b};
    expect_product(&p->is, &inputs, array_values(rows));
}

/* D.x = A.(B.x) for a random x, exactly: one wrong element of D anywhere shows. */
static void check_every_element(product *p, cktile_tensor *d)
{
    int64_t m = p->is.m, n = p->is.n, k = p->is.k;
    values x = values_new(SHAPE(n, 1)), bx = values_new(SHAPE(k, 1));
    for (int64_t j = 0; j < n; j++)
        x.at[j] = random_bits(randomness) % 2 ? 1 : -1;
    for (int64_t i = 0; i < k * n; i++)
        bx.at[i / n] += p->inputs.b.at[i] * x.at[i % n];
    array *dx = array_new(CKTILE_F32, SHAPE(m, 1), PACKED);
    EXPECT_OK(cktile_gemm(client, &CKTILE_RESIDENT(d), operand(array_of(p->is.d, x.shape, PACKED, x.at)),
                          operand(dx), NULL, NULL));
    expect_product(&(product_case){.a = CKTILE_F32}, &(product_inputs){.a = p->inputs.a, .b = bx},
                   array_values(dx));
}

static const product_case products[] = {
    {46400, 46408, 16, .a = CKTILE_BF16, .d = CKTILE_BF16},
    {46401, 46403, 9, .a = CKTILE_F32, .d = CKTILE_F16},
    {4096, 4096, 512, .a = CKTILE_BF16, .d = CKTILE_F32},
    {4099, 2053, 1001, .a = CKTILE_F16, .d = CKTILE_F32},
    {3000, 3000, 512, .a = CKTILE_F8E4M3, .d = CKTILE_F32},
    {1100, 4096, 512, .a = CKTILE_BF16, .b = CKTILE_MXFP4, .d = CKTILE_F32},
};

START_TEST(a_large_product_is_exact_everywhere)
{
    product_case is = products[_i];
    is.b = is.b ? is.b : is.a;
    product p = {is, .a = array_random(is.a, SHAPE(is.m, is.k), AT(RESIDENT), SMALL_INTEGERS),
                 .b = array_random(is.b, SHAPE(is.k, is.n), WEIGHT, SMALL_INTEGERS)};
    p.inputs = (product_inputs){.a = array_values(p.a), .b = array_values(p.b)};
    cktile_tensor *d = tensor_new(is.d, 2, (int64_t[]){is.m, is.n}, 0);
    EXPECT_OK(cktile_gemm(client, operand(p.a), operand(p.b), &CKTILE_RESIDENT(d), NULL, NULL));
    check_rows(&p, d, 0, 2);
    check_rows(&p, d, is.m - 2, 2);
    check_every_element(&p, d);
}
END_TEST

START_TEST(random_products_of_many_tiles_are_within_the_bound)
{
    randomness->state += 2000 + _i;
    for (int i = 0; i < 10; i++)
        check_random_product(640);
}
END_TEST

START_TEST(rows_of_a_resident_tensor_may_be_2_to_the_30_apart)
{
    cktile_operand spread =
        CKTILE_RESIDENT(tensor_new(CKTILE_BF16, 1, (int64_t[]){(INT64_C(2) << 30) + 64}, 0));
    spread.rank = 2, spread.lengths = (int64_t[]){3, 64}, spread.strides = (int64_t[]){1 << 30, 1};
    product *p = product_new((product_case){3, 40, 64, .a = CKTILE_BF16});
    product_prepare(p);
    EXPECT_OK(cktile_copy(client, p->operands.a, &spread, NULL, NULL));
    p->operands.a = &spread;
    EXPECT_OK(product_submit(p, NULL));
    product_verify(p);
}
END_TEST

START_TEST(more_than_2_to_the_32_elements_are_quantized)
{
    enum {
        PERIOD = 3,
        COLUMNS = 4096,
        REPEATS = 349600
    };
    array *pattern = array_random(CKTILE_BF16, SHAPE(PERIOD, COLUMNS), AT(RESIDENT), NORMAL);
    cktile_tensor *packed = tensor_new(CKTILE_MXFP4, 3, (int64_t[]){REPEATS, PERIOD, COLUMNS}, 0);
    EXPECT_OK(cktile_convert(client,
                             viewed(pattern, CKTILE_STEP(CKTILE_VIEW_BROADCAST, REPEATS, PERIOD, COLUMNS)),
                             &CKTILE_RESIDENT(packed), NULL, NULL));
    const int64_t places[] = {0, REPEATS / 2, REPEATS - 1};
    for (int i = 0; i < COUNT_OF(places); i++) {
        array *read = array_new(CKTILE_MXFP4, pattern->shape, PACKED);
        cktile_operand source = rows_of(packed, read->shape.lengths, places[i] * PERIOD);
        EXPECT_OK(cktile_copy(client, &source, operand(read), NULL, NULL));
        expect_converted(array_values(pattern), read, CKTILE_RULE_DEFAULT, 0);
    }
}
END_TEST

START_TEST(three_gib_go_up_and_come_back)
{
    enum {
        COUNT = 3 << 28,
        STEP = 1021
    };
    void *memory = NULL;
    if (_i == SHARED)
        EXPECT_OK(cktile_alloc(client, sizeof(int32_t) * COUNT, &memory));
    int32_t *numbers = _i == SHARED ? memory : NEW(int32_t, COUNT);
    for (int32_t i = 0; i < COUNT; i += STEP)
        numbers[i] = i;
    cktile_operand host = CKTILE_HOST(CKTILE_I32, numbers, COUNT),
                   resident = CKTILE_RESIDENT(tensor_new(CKTILE_I32, 1, host.lengths, 0));
    EXPECT_OK(cktile_copy(client, &host, &resident, NULL, NULL));
    for (int32_t i = 0; i < COUNT; i += STEP)
        numbers[i] = -1;
    EXPECT_OK(cktile_copy(client, &resident, &host, NULL, NULL));
    for (int32_t i = 0; i < COUNT; i += STEP)
        if (numbers[i] != i)
            ck_abort_msg("element %" PRId32 " came back as %" PRId32, i, numbers[i]);
}
END_TEST

void add_large(Suite *suite)
{
    TCase *tcase = session_case(suite, "large");
    ADD_TABLE_TEST(tcase, a_large_product_is_exact_everywhere, products);
    tcase_add_loop_test(tcase, random_products_of_many_tiles_are_within_the_bound, 0, mixture_seeds());
    tcase_add_test(tcase, rows_of_a_resident_tensor_may_be_2_to_the_30_apart);
    tcase_add_test(tcase, more_than_2_to_the_32_elements_are_quantized);
    tcase_add_loop_test(tcase, three_gib_go_up_and_come_back, HOST, SHARED + 1);
}
