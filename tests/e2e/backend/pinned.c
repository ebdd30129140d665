/* Short requests on shared memory that a GPU's kernels reach themselves, wherever in it the operands lie. */
#include <string.h>

#include "tests/e2e/backend/cases.h"

enum {
    REGION_FLOATS = 1 << 18, /* enough to be pinned at once */
    ROWS = 12,
};

static const struct {
    int64_t m, n, k;
    int64_t a_at, d_at; /* in floats */
} places[] = {
    {8, 8, 8, 0, 1024},        {8, 8, 8, 1, 1027},         {8, 8, 8, 0, 0},
    {24, 40, 40, 0, 64},       {128, 100, 40, 0, 1 << 16}, {128, 100, 40, 3, (1 << 16) + 1},
    {128, 100, 100, 256, 256},
};

static float *new_region(int64_t floats)
{
    float *region = NULL;
    EXPECT_OK(cktile_alloc(client, floats * sizeof(float), (void **)&region));
    for (int64_t i = 0; i < floats; i++)
        region[i] = (float)random_between(randomness, -4, 4);
    return region;
}

static float *copy_of(const float *region, int64_t floats)
{
    return memcpy(NEW(float, floats), region, floats * sizeof(float));
}

static cktile_operand new_weight(int64_t k, int64_t n, float **contents)
{
    const cktile_operand weight = CKTILE_RESIDENT(tensor_new(CKTILE_F32, 2, (int64_t[]){k, n}, 0));
    *contents = NEW(float, k *n);
    for (int64_t i = 0; i < k * n; i++)
        (*contents)[i] = (float)random_between(randomness, -4, 4);
    EXPECT_OK(cktile_copy(client, &CKTILE_HOST(CKTILE_F32, *contents, k, n), &weight, NULL, NULL));
    return weight;
}

static void multiply(const float *a, const float *b, float *d, int64_t m, int64_t n, int64_t k)
{
    for (int64_t i = 0; i < m * n; i++) {
        d[i] = 0;
        for (int64_t j = 0; j < k; j++)
            d[i] += a[i / n * k + j] * b[j * n + i % n];
    }
}

static void expect_region(float *region, const float *expected, int64_t floats)
{
    for (int64_t i = 0; i < floats; i++)
        if (region[i] != expected[i])
            ck_abort_msg("float %ld of the region is %g, not %g", i, region[i], expected[i]);
    cktile_free(client, region);
}

START_TEST(an_output_may_lie_anywhere_even_on_its_input)
{
    const int64_t m = places[_i].m, n = places[_i].n, k = places[_i].k;
    float *region = new_region(REGION_FLOATS), *expected = copy_of(region, REGION_FLOATS), *b = NULL;
    const cktile_operand weight = new_weight(k, n, &b);
    multiply(region + places[_i].a_at, b, expected + places[_i].d_at, m, n, k);
    EXPECT_OK(cktile_gemm(client, &CKTILE_HOST(CKTILE_F32, region + places[_i].a_at, m, k), &weight,
                          &CKTILE_HOST(CKTILE_F32, region + places[_i].d_at, m, n), NULL, NULL));
    expect_region(region, expected, REGION_FLOATS);
}
END_TEST

/* They may merge. Every third comes from ordinary memory, and an odd N leaves rows that are not aligned. */
START_TEST(rows_of_pipelined_products_go_to_their_own_places)
{
    const int64_t n = _i == 0 ? 20 : _i == 1 ? 2048 : 2047, k = 16, pitch = 4096;
    float *region = new_region(REGION_FLOATS), *expected = copy_of(region, REGION_FLOATS), *b = NULL;
    const cktile_operand weight = new_weight(k, n, &b);
    cktile_request *requests[ROWS];
    for (int64_t row = 0; row < ROWS; row++) {
        float *a = region + row * k, *d = region + (row + 1) * pitch;
        multiply(a, b, expected + (d - region), 1, n, k);
        EXPECT_OK(cktile_gemm(client, &CKTILE_HOST(CKTILE_F32, row % 3 ? a : copy_of(a, k), 1, k), &weight,
                              &CKTILE_HOST(CKTILE_F32, d, 1, n), NULL, &requests[row]));
    }
    for (int row = 0; row < ROWS; row++)
        EXPECT_OK(cktile_wait(requests[row]));
    expect_region(region, expected, REGION_FLOATS);
}
END_TEST

START_TEST(a_small_region_gives_the_same_before_and_after_it_is_pinned)
{
    const int64_t half = 16384;
    float *region = new_region(2 * half), *expected = copy_of(region, 2 * half);
    for (int turn = 0; turn < 40; turn++) {
        expected[turn] = region[turn] = (float)turn;
        memcpy(expected + half, expected, half * sizeof(float));
        EXPECT_OK(cktile_copy(client, &CKTILE_HOST(CKTILE_F32, region, half),
                              &CKTILE_HOST(CKTILE_F32, region + half, half), NULL, NULL));
        ck_assert_mem_eq(region, expected, 2 * half * sizeof(float));
    }
    expect_region(region, expected, 2 * half);
}
END_TEST

/* In floats. A region is pinned 16 MiB at a time. */
static const struct {
    int64_t first, rows, length, pitch;
} crossings[] = {
    {(1 << 22) - 300000, 1, 600000, 0}, {(1 << 22) - 250500, 400, 1000, 1250}, {7, 2, 200000, 1 << 23}};

START_TEST(a_copy_may_cross_the_parts_in_which_a_region_is_pinned)
{
    const int64_t rows = crossings[_i].rows, length = crossings[_i].length, pitch = crossings[_i].pitch;
    float *region = NULL, *expected = NEW(float, rows *length), *got = NEW(float, rows *length);
    EXPECT_OK(cktile_alloc(client, 33 << 20, (void **)&region));
    float *first = region + crossings[_i].first;
    for (int64_t i = 0; i < rows * length; i++)
        expected[i] = first[i / length * pitch + i % length] = (float)i;
    cktile_operand shared = CKTILE_HOST(CKTILE_F32, first, rows, length);
    shared.strides = (int64_t[]){pitch, 1};
    const cktile_operand resident = CKTILE_RESIDENT(tensor_new(CKTILE_F32, 2, shared.lengths, 0));
    EXPECT_OK(cktile_copy(client, &shared, &resident, NULL, NULL));
    EXPECT_OK(cktile_copy(client, &resident, &CKTILE_HOST(CKTILE_F32, got, rows, length), NULL, NULL));
    ck_assert_mem_eq(got, expected, rows * length * sizeof *got);

    first = region + (1 << 23) - rows * length + 1000;
    EXPECT_OK(cktile_copy(client, &resident, &CKTILE_HOST(CKTILE_F32, first, rows, length), NULL, NULL));
    ck_assert_mem_eq(first, expected, rows * length * sizeof *got);
    cktile_free(client, region);
}
END_TEST

void add_pinned(Suite *suite)
{
    TCase *tcase = session_case(suite, "pinned");
    ADD_TABLE_TEST(tcase, an_output_may_lie_anywhere_even_on_its_input, places);
    tcase_add_loop_test(tcase, rows_of_pipelined_products_go_to_their_own_places, 0, 3);
    ADD_TABLE_TEST(tcase, a_copy_may_cross_the_parts_in_which_a_region_is_pinned, crossings);
    tcase_add_test(tcase, a_small_region_gives_the_same_before_and_after_it_is_pinned);
}
