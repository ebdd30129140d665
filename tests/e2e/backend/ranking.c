/* top_k and search, against a sort of every row. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/tile/portable.h"
#include "tests/e2e/backend/cases.h"
#include "tests/e2e/backend/rows.h"
#include "tests/e2e/forms.h"

typedef struct candidate {
    double value;
    int64_t index;
} candidate;

static int compare_candidates(const void *first, const void *second)
{
    const candidate *a = first, *b = second;
    if (isnan(a->value) != isnan(b->value))
        return isnan(a->value) ? -1 : 1;
    if (!isnan(a->value) && a->value != b->value)
        return a->value > b->value ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static void sort_row(const double *row, int64_t length, candidate *sorted)
{
    for (int64_t i = 0; i < length; i++)
        sorted[i] = (candidate){row[i], i};
    qsort(sorted, length, sizeof *sorted, compare_candidates);
}

static shape with_last(shape of, int64_t length)
{
    of.lengths[of.rank - 1] = length;
    return of;
}

/* Either output may be NULL. */
static void expect_best(values all, int64_t k, array *best, array *indices)
{
    const int64_t length = all.shape.lengths[all.shape.rank - 1];
    const shape result = with_last(all.shape, k);
    const values numbers = values_new(result), places = values_new(result);
    candidate *sorted = NEW(candidate, length);
    for (int64_t i = 0; i < shape_count(result); i++) {
        if (i % k == 0)
            sort_row(all.at + i / k * length, length, sorted);
        numbers.at[i] = sorted[i % k].value;
        places.at[i] = (double)sorted[i % k].index;
    }
    if (indices)
        expect_numbers(indices, places.at);
    if (best)
        expect_numbers(best, numbers.at);
}

/* ---- top_k ---- */

static void check_top_k(array *source, shape of, int64_t k, cktile_dtype to, form as)
{
    const shape result = with_last(of, k);
    array *best = array_formed(to, result, as), *indices = array_formed(CKTILE_I32, result, as);
    EXPECT_OK(
        cktile_top_k(client, shaped(source, of), shaped(best, result), shaped(indices, result), NULL, NULL));
    const values all = {of, array_values(source).at};
    for (int64_t i = 0; oracle_is_fp4(source->type) && i < shape_count(of); i++)
        all.at[i] = (float)all.at[i];
    expect_best(all, k, best, indices);
    session_tidy();
}

static const struct problem {
    shape source;
    int64_t k;
} problems[] = {
    {{2, {37, 32}}, 4},   {{3, {2, 5, 128}}, 8}, {{2, {3, 500}}, 16},         {{2, {4, 1}}, 1},
    {{2, {3, 100}}, 100}, {{1, {2049}}, 1},      {{2, {2, 9001}}, 50},        {{2, {2, 700}}, 300},
    {{2, {0, 10}}, 3},    {{2, {3, 10}}, 0},     {{5, {2, 1, 3, 2, 600}}, 2},
};

START_TEST(every_size_works_in_every_form)
{
    const struct problem *is = &problems[_i];
    for (form as = 0; as < FORM_COUNT; as++) {
        const cktile_dtype type = model_types[(as + _i) % 3];
        check_top_k(array_formed_random(type, is->source, as, NORMAL), is->source, is->k, type, as);
    }
}
END_TEST

START_TEST(every_type_is_ranked)
{
    const cktile_dtype from = (cktile_dtype)(CKTILE_F64 + _i);
    for (int i = 0; i < 4; i++) {
        const shape of = SHAPE(2, i % 2 ? 2500 : 70);
        check_top_k(array_formed_random(from, of, i, NORMAL), of, 5, plain_types[(i * 2 + _i) % 8],
                    RESIDENT_PACKED);
    }
}
END_TEST

START_TEST(long_rows_and_large_k_work)
{
    const int64_t ks[] = {1, 64, 257, 1024, 2048};
    const shape of = SHAPE(sized(_i == 1 ? 16 : 2, 1), sized(_i == 0 ? 3000017 : 128256, 6500));
    const cktile_dtype type = _i == 2 ? CKTILE_F64 : model_types[_i % 3];
    check_top_k(array_formed_random(type, of, _i % 2, NORMAL), of, ks[_i], type, _i % 2);
}
END_TEST

/* Rising rows put every element among the best so far. */
static double in_order(int order, int64_t i, int64_t length)
{
    const int64_t sawtooth = i % 256;
    const double orders[] = {(double)i, (double)-i, 3, (double)sawtooth, i == length - 1 ? 0 : -INFINITY};
    return orders[order];
}

START_TEST(the_order_of_a_row_does_not_matter)
{
    const int64_t lengths[] = {300, sized(70001, 5000), sized(30000, 2500)}, ks[] = {7, 20, 400};
    for (int size = 0; size < 3; size++) {
        const values row = values_new(SHAPE(lengths[size]));
        for (int64_t i = 0; i < lengths[size]; i++)
            row.at[i] = in_order(_i, i, lengths[size]);
        check_top_k(array_of(CKTILE_F32, row.shape, AT(RESIDENT), row.at), row.shape, ks[size], CKTILE_F32,
                    HOST_PACKED);
    }
}
END_TEST

START_TEST(nan_is_greatest_and_zeros_are_equal)
{
    const double special[] = {-0.0, -INFINITY, NAN, 0, -0x1p-14, INFINITY, -NAN, -0.0, 0x1p-14};
    for (int64_t length = COUNT_OF(special); length < 4000; length *= 20) {
        const values row = values_new(SHAPE(length));
        for (int64_t i = 0; i < length; i++)
            row.at[i] = i % (length / 9) == 0 ? special[i / (length / 9)] : -1;
        array *source = array_of(float_types[_i], row.shape, PACKED, row.at);
        const uint64_t negative = UINT64_C(1) << (oracle_bits(source->type) - 1);
        const int64_t second_nan = 6 * (length / 9);
        oracle_put(source->type, source->data, second_nan,
                   oracle_get(source->type, source->data, second_nan) | negative);
        check_top_k(source, row.shape, 9, float_types[_i], HOST_PACKED);
    }
}
END_TEST

START_TEST(infinities_of_e5m2_are_kept_within_that_type)
{
    static const uint8_t one = 0x3C, largest = 0x7B, infinity = 0x7C, minus = 0x80;
    const int64_t length = _i ? 5000 : 4;
    uint8_t *row = memset(NEW(uint8_t, length), minus | infinity, length), best[4];
    row[0] = one, row[1] = largest, row[length - 1] = infinity;
    EXPECT_OK(cktile_top_k(client, &CKTILE_HOST(CKTILE_F8E5M2, row, length),
                           &CKTILE_HOST(CKTILE_F8E5M2, best, 4), NULL, NULL, NULL));
    ck_assert_mem_eq(best, ((uint8_t[]){infinity, largest, one, minus | infinity}), sizeof best);
    EXPECT_OK(cktile_top_k(client, &CKTILE_HOST(CKTILE_F32, ((float[]){1, INFINITY}), 2),
                           &CKTILE_HOST(CKTILE_F8E5M2, best, 1), NULL, NULL, NULL));
    ck_assert_uint_eq(best[0], largest);
}
END_TEST

START_TEST(wide_numbers_are_not_rounded)
{
    const double *integers = NUMBERS(INT32_MIN, INT32_MAX - 1, -1, INT32_MAX, INT32_MIN + 1, 0);
    check_top_k(array_of(CKTILE_I32, SHAPE(6), PACKED, integers), SHAPE(6), 6, CKTILE_I32, HOST_PACKED);
    const double *reals = NUMBERS(1, 1 + 0x1p-52, 1e-300, 2e-300, 1e300, 2e300);
    check_top_k(array_of(CKTILE_F64, SHAPE(6), PACKED, reals), SHAPE(6), 6, CKTILE_F64, HOST_PACKED);
}
END_TEST

START_TEST(either_output_may_be_left_out)
{
    const shape of = SHAPE(3, _i ? 5000 : 40);
    array *source = array_random(CKTILE_F16, of, AT(RESIDENT), NORMAL);
    array *best = array_new(CKTILE_F16, SHAPE(3, 2), PACKED),
          *indices = array_new(CKTILE_I32, SHAPE(3, 2), PACKED);
    EXPECT_OK(cktile_top_k(client, operand(source), operand(best), NULL, NULL, NULL));
    EXPECT_OK(cktile_top_k(client, operand(source), NULL, operand(indices), NULL, NULL));
    expect_best(array_values(source), 2, best, indices);
}
END_TEST

/* ---- Search ---- */

typedef struct search_case {
    int64_t queries, vectors, depth, k; /* 0 queries: one, as a vector */
    cktile_dtype of_queries, of_base;
    bool scaled, shifted;
} search_case;

static const search_case searches[] = {
    {0, 700, 64, 10, CKTILE_F16, CKTILE_F16, false, false},
    {3, 1500, 40, 1, CKTILE_BF16, CKTILE_BF16, true, true},
    {70, 300, 32, 5, CKTILE_F16, CKTILE_F16, false, true},
    {2, 600, 48, 600, CKTILE_F32, CKTILE_F32, false, false},
    {5, 520, 64, 7, CKTILE_F8E4M3, CKTILE_F8E4M3, true, false},
    {4, 800, 64, 9, CKTILE_I8, CKTILE_I8, false, false},
    {4, 300, 33, 9, CKTILE_I8, CKTILE_I8, true, false},
    {2, 530, 96, 12, CKTILE_BF16, CKTILE_MXFP4, false, false},
    {2, 530, 48, 12, CKTILE_F16, CKTILE_NVFP4, false, true},
    {1, 300, 32, 3, CKTILE_FP4, CKTILE_FP4, false, false},
    {2, 300, 8, 4, CKTILE_F64, CKTILE_F16, false, false},
    {2, 40, 0, 4, CKTILE_F16, CKTILE_F16, false, true},
};

/* Each score keeps a product's bound, and no vector that was passed over is better by more than that. */
static void expect_nearly_best(values all, const double *bounds, int64_t k, values best, values indices)
{
    const int64_t length = all.shape.lengths[all.shape.rank - 1];
    for (int64_t row = 0; row < shape_count(all.shape) / length; row++) {
        const double *exact = all.at + row * length, *bound = bounds + row * length,
                     *found = best.at + row * k;
        bool *taken = NEW(bool, length);
        for (int64_t i = 0; i < k; i++) {
            const int64_t at = (int64_t)indices.at[row * k + i];
            if (at < 0 || at >= length || taken[at] || !(fabs(found[i] - exact[at]) <= bound[at]) ||
                (i > 0 && found[i] > found[i - 1]))
                ck_abort_msg("query %" PRId64 " has vector %" PRId64 " in place %" PRId64 ", with %g", row,
                             at, i, found[i]);
            taken[at] = true;
        }
        for (int64_t at = 0; at < length; at++)
            if (!taken[at] && exact[at] - bound[at] > found[k - 1])
                ck_abort_msg("query %" PRId64 " missed vector %" PRId64, row, at);
    }
}

/* Small integers sum exactly and tie often, so that their results must be those of the sort. Returns the
 * kernel. */
static const char *check_search(search_case is, form as, filling with)
{
    const shape of_queries = is.queries ? SHAPE(is.queries, is.depth) : SHAPE(is.depth);
    const shape of_base = SHAPE(is.vectors, is.depth), result = with_last(of_queries, is.k);
    array *queries = array_formed_random(is.of_queries, of_queries, as, with);
    array *base = array_formed_random(is.of_base, of_base, as, with);
    array *scale = is.scaled ? array_formed_random(CKTILE_F32, SHAPE(is.vectors), as, with) : NULL;
    array *bias = is.shifted ? array_formed_random(is.vectors % 2 ? CKTILE_F32 : CKTILE_BF16,
                                                   SHAPE(is.vectors), as, with)
                             : NULL;
    array *best = array_formed(CKTILE_F64, result, as), *indices = array_formed(CKTILE_I32, result, as);
    EXPECT_OK(cktile_search(
        client, shaped(queries, of_queries), shaped(base, of_base), shaped(best, result),
        shaped(indices, result),
        OPTIONS(search, .scale = shaped(scale, SHAPE(is.vectors)), .bias = shaped(bias, SHAPE(is.vectors))),
        NULL));
    const char *kernel = last_kernel();

    const double *q = array_values(queries).at, *b = array_values(base).at;
    const double *factors = array_values(scale).at, *shifts = array_values(bias).at;
    const values all = values_new(with_last(of_queries, is.vectors)), bounds = values_new(all.shape);
    const double unit = is.of_queries == CKTILE_F64 ? 0x1p-53 : 0x1p-24;
    const double slack = is.of_queries == CKTILE_F8E4M3 ? 0x1p-9 : 0;
    for (int64_t i = 0; i < shape_count(all.shape); i++) {
        const int64_t row = i / is.vectors, column = i % is.vectors;
        double sum = 0, magnitude = 0;
        for (int64_t d = 0; d < is.depth; d++) {
            sum += q[row * is.depth + d] * b[column * is.depth + d];
            magnitude += fabs(q[row * is.depth + d] * b[column * is.depth + d]);
        }
        const double factor = factors ? factors[column] : 1, shift = shifts ? shifts[column] : 0;
        all.at[i] = sum * factor + shift;
        bounds.at[i] = with == NORMAL ? (((double)is.depth + 16) * 4 * unit + slack) *
                                            (magnitude * fabs(factor) + fabs(shift))
                                      : 0;
    }
    expect_nearly_best(all, bounds.at, is.k, array_values(best), array_values(indices));
    if (with == SMALL_INTEGERS)
        expect_best(all, is.k, NULL, indices);
    return kernel;
}

void check_nearest_vectors(int64_t queries, int64_t vectors)
{
    check_search((search_case){queries, vectors, 8, 1, CKTILE_F16, CKTILE_F16, false, false}, RESIDENT_PACKED,
                 SMALL_INTEGERS);
}

START_TEST(every_kind_of_vector_is_searched)
{
    check_search(searches[_i], RESIDENT_PACKED, NORMAL);
    for (form as = _i % sized(1, 4); as < FORM_COUNT; as += sized(1, 4)) {
        session_tidy();
        check_search(searches[_i], as, SMALL_INTEGERS);
    }
}
END_TEST

START_TEST(a_long_base_is_searched)
{
    const search_case long_ones[] = {
        {1, sized(300001, 5000), 16, 10, CKTILE_F16, CKTILE_F16, false, false},
        {sized(64, 3), sized(150001, 4100), 8, 100, CKTILE_BF16, CKTILE_BF16, true, true},
        {sized(1100, 2), sized(9000, 2100), 8, 3, CKTILE_I8, CKTILE_I8, false, false},
    };
    check_search(long_ones[_i], _i % 2, SMALL_INTEGERS);
}
END_TEST

/* Sizes at which a GPU keeps only the best score of each group of vectors at first. */
START_TEST(a_few_queries_meet_a_long_base)
{
    const search_case few[] = {
        {1, sized(60001, 3101), 136, 10, CKTILE_F16, CKTILE_F16, false, false},
        {sized(64, 17), sized(90001, 4401), 8, sized(10, 2), CKTILE_BF16, CKTILE_BF16, true, true},
        {sized(33, 49), sized(52000, 6400), sized(40, 8), 1, CKTILE_F16, CKTILE_F16, true, false},
    };
    check_search(few[_i / 2], RESIDENT_PACKED, _i % 2 ? NORMAL : SMALL_INTEGERS);
}
END_TEST

START_TEST(vectors_need_not_be_multiples_of_16_bytes)
{
    const int64_t least = ck_max(enough_units() * 256, sized(50000, 2048));
    const search_case unaligned[] = {
        {2, least + 53, 132, 3, CKTILE_F16, CKTILE_F16, false, false},
        {17, least + 253, 10, 1, CKTILE_BF16, CKTILE_BF16, false, true},
    };
    expect_gpu_kernel(check_search(unaligned[_i], RESIDENT_PACKED, SMALL_INTEGERS),
                      _i ? "search_bf16" : "search_few_f16");
}
END_TEST

START_TEST(a_search_ranks_nan_first_and_reaches_the_last_vector)
{
    const int64_t count = sized(60001, 3101);
    const values base = values_new(SHAPE(count, 8));
    for (int64_t i = 0; i < count; i++)
        base.at[i * 8] = i == 77 ? NAN : i == 78 ? INFINITY : i == count - 1 ? -1 : -2;
    array *best = array_new(CKTILE_F32, SHAPE(4), PACKED), *indices = array_new(CKTILE_I32, SHAPE(4), PACKED);
    EXPECT_OK(cktile_search(
        client, operand(array_of(model_types[_i], SHAPE(8), PACKED, NUMBERS(2, 1, 1, 1, 1, 1, 1, 1))),
        operand(array_of(model_types[_i], base.shape, AT(RESIDENT), base.at)), operand(best),
        operand(indices), NULL, NULL));
    expect_numbers(best, NUMBERS(NAN, INFINITY, -2, -4));
    expect_numbers(indices, NUMBERS(77, 78, (double)count - 1, 0));
}
END_TEST

/* ---- Refusals ---- */

static const cktile_operand *resident(cktile_dtype type, shape of)
{
    return operand(array_random(type, of, AT(RESIDENT), NORMAL));
}

static const cktile_operand *repeated(int64_t rows, int64_t columns)
{
    return viewed(array_random(CKTILE_F16, SHAPE(1), AT(RESIDENT), NORMAL),
                  CKTILE_STEP(CKTILE_VIEW_BROADCAST, rows, columns));
}

#define EXPECT_REFUSAL(call, words) EXPECT_FAILURE(call, CKTILE_INVALID_ARGUMENT, words)

START_TEST(bad_requests_are_refused)
{
    const cktile_operand *x = resident(CKTILE_F32, SHAPE(2, 8)), *best = resident(CKTILE_F32, SHAPE(2, 3));
    const cktile_operand *base = resident(CKTILE_F32, SHAPE(5, 8));
    EXPECT_REFUSAL(cktile_top_k(client, x, NULL, NULL, NULL, NULL), "its values, its indices or both");
    EXPECT_REFUSAL(cktile_top_k(client, resident(CKTILE_F32, SCALAR), best, NULL, NULL, NULL),
                   "one dimension");
    EXPECT_REFUSAL(cktile_top_k(client, x, NULL, best, NULL, NULL), "the indices of a top_k must be i32");
    EXPECT_REFUSAL(cktile_top_k(client, x, resident(CKTILE_FP4, SHAPE(2, 2)), NULL, NULL, NULL), "not fp4");
    EXPECT_REFUSAL(cktile_top_k(client, x, best, resident(CKTILE_I32, SHAPE(2, 4)), NULL, NULL),
                   "the indices of a top_k have shape [2, 4], but need [2, 3]");
    EXPECT_REFUSAL(cktile_top_k(client, best, x, NULL, NULL, NULL), "cannot choose 8 among 3");
    EXPECT_REFUSAL(cktile_top_k(client, x, x, NULL, NULL, NULL), "overlap its source");
    EXPECT_REFUSAL(
        cktile_top_k(client, repeated(1, 5000), resident(CKTILE_F16, SHAPE(1, 2049)), NULL, NULL, NULL),
        "2048 at most");
    EXPECT_REFUSAL(cktile_top_k(client, repeated(2, INT64_C(1) << 31), best, NULL, NULL, NULL),
                   "among 2147483647 at most");
    EXPECT_REFUSAL(cktile_search(client, x, resident(CKTILE_F32, SHAPE(8, 5)), best, NULL, NULL, NULL),
                   "not [2, 8] and [8, 5]");
    EXPECT_REFUSAL(cktile_search(client, x, resident(CKTILE_I8, SHAPE(5, 8)), best, NULL, NULL, NULL),
                   "both i8 or both floats");
    EXPECT_REFUSAL(cktile_search(client, x, x, best, NULL, NULL, NULL), "a search cannot choose 3 among 2");
    EXPECT_REFUSAL(cktile_search(client, x, base, best, NULL, OPTIONS(search, .bias = x), NULL),
                   "search's bias, [2, 8], does not stretch to [5]");
    EXPECT_REFUSAL(cktile_search(client, x, base, best, NULL,
                                 OPTIONS(search, .scale = resident(CKTILE_I32, SHAPE(5))), NULL),
                   "the scale of a search must be a float");
    EXPECT_REFUSAL(cktile_search(client, repeated(2, 1 << 21), repeated(5, 1 << 21), best, NULL, NULL, NULL),
                   "1048576 elements at most");
}
END_TEST

void add_ranking(Suite *suite)
{
    TCase *tcase = session_case(suite, "ranking");
    ADD_TABLE_TEST(tcase, every_size_works_in_every_form, problems);
    tcase_add_loop_test(tcase, every_type_is_ranked, 0, CKTILE_NVFP4);
    tcase_add_loop_test(tcase, long_rows_and_large_k_work, 0, 5);
    tcase_add_loop_test(tcase, the_order_of_a_row_does_not_matter, 0, 5);
    ADD_TABLE_TEST(tcase, nan_is_greatest_and_zeros_are_equal, float_types);
    tcase_add_loop_test(tcase, infinities_of_e5m2_are_kept_within_that_type, 0, 2);
    tcase_add_test(tcase, wide_numbers_are_not_rounded);
    tcase_add_loop_test(tcase, either_output_may_be_left_out, 0, 2);
    ADD_TABLE_TEST(tcase, every_kind_of_vector_is_searched, searches);
    tcase_add_loop_test(tcase, a_long_base_is_searched, 0, 3);
    tcase_add_loop_test(tcase, a_few_queries_meet_a_long_base, 0, 6);
    tcase_add_loop_test(tcase, vectors_need_not_be_multiples_of_16_bytes, 0, 2);
    ADD_TABLE_TEST(tcase, a_search_ranks_nan_first_and_reaches_the_last_vector, model_types);
    tcase_add_test(tcase, bad_requests_are_refused);
}
