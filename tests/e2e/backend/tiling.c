/* Work that is cut into many panels, or passes through a device too small for it, gives the same results. */
#include <string.h>

#include "tests/e2e/backend/cases.h"

static test_daemon cramped;

enum {
    BUDGET = 1 << 20,
};

static void start_cramped(void)
{
    daemon_start(&cramped, ARGUMENTS("--memory", "1M", "--set", "panel_bytes=16K"));
}

static void stop_cramped(void)
{
    daemon_stop(&cramped);
}

static void open_cramped(void)
{
    session_open(cramped.address);
}

static const product_case products[] = {
    {300, 70, 90, .a = CKTILE_F32, .in_b = {.transposed = true}, .beta = 2, .bias = PER_COLUMN,
     .scale_a = PER_ROW},
    {70, 300, 90, .a = CKTILE_BF16, .d = CKTILE_BF16, .in_a = {.transposed = true},
     .in_d = {.transposed = true}, .bias = PER_ROW, .scale_b = PER_COLUMN},
    {130, 140, 60, .a = CKTILE_F16, .in_d = {.after = 3}, .beta = -1, .c_is_d = true},
    {5, 9, 9001, .a = CKTILE_BF16, .d = CKTILE_BF16, .filling = NORMAL, .beta = 1, .bias = PER_COLUMN,
     .activation = CKTILE_ACT_GELU},
    {5, 9, 20011, .a = CKTILE_I8, .filling = NORMAL},
    {5, 9, 3001, .a = CKTILE_F64, .filling = NORMAL, .alpha = 0.3},
    {20, 30, 40, {2, {5, 1}}, {1, {4}}, .a = CKTILE_F32, .bias = PER_ELEMENT, .scale_a = PER_ELEMENT},
    {9, 300, 288, .a = CKTILE_BF16, .b = CKTILE_MXFP4, .in_b = {.transposed = true}},
    {9,
     100,
     290,
     {1, {3}},
     {1, {3}},
     .a = CKTILE_F16,
     .b = CKTILE_NVFP4,
     .in_b = {.transposed = true, .tensor_scales = 3}},
    {400, 9, 200, .a = CKTILE_NVFP4, .b = CKTILE_FP4, .in_a = {.tensor_scales = 4}},
};

START_TEST(products_hold_in_small_panels)
{
    for (int variant = 0; variant < 4; variant++) {
        product_case is = products[_i];
        is.in_a.place = variant % PLACE_COUNT;
        is.in_b.place = variant == 3 ? RESIDENT : variant;
        is.in_d.place = is.extras_at = variant % PLACE_COUNT;
        check_product(is);
    }
}
END_TEST

/* The first two thirds of K cancel, after partial sums that f32 cannot hold. */
START_TEST(i8_sums_stay_exact_where_k_is_cut)
{
    enum {
        THIRD = 20011
    };
    const bool bare = _i == CKTILE_ACT_NONE;
    product *p = product_new((product_case){
        5, 9, INT64_C(3) * THIRD, .a = CKTILE_I8, .d = CKTILE_F32, .extras = CKTILE_F32,
        .in_b = {.transposed = true}, .alpha = _i <= CKTILE_ACT_RELU ? 0.5 : 0x1p-9, .beta = bare ? 0 : -2,
        .bias = bare ? ABSENT : PER_COLUMN, .scale_a = bare ? ABSENT : PER_ROW,
        .scale_b = bare ? ABSENT : PER_COLUMN, .activation = _i});
    int8_t *a = (int8_t *)p->a->data, *b = (int8_t *)p->b->data;
    for (int64_t k = 0; k < THIRD; k++) {
        for (int64_t row = 0; row < p->is.m; row++)
            a[row * p->is.k + k] = a[row * p->is.k + THIRD + k] = 127;
        for (int8_t *column = b; column < b + p->is.n * p->is.k; column += p->is.k) {
            column[k] = (int8_t)(120 + column[k]);
            column[THIRD + k] = (int8_t)-column[k];
        }
    }
    product_run(p);
    product_verify(p);
}
END_TEST

static const shape shapes[] = {{2, {210, 96}}, {1, {30001}}, {3, {3, 2, 9001}}, {2, {6000, 3}}};

START_TEST(conversions_hold_in_small_panels)
{
    for (int i = 0; i < COUNT_OF(fp4_types); i++) {
        layout as = {.place = (i + _i) % PLACE_COUNT, .tensor_scales = shapes[_i].rank > 1 && i == 2 ? 3 : 0};
        array *source = array_random(model_types[i], shapes[_i], AT(i), NORMAL),
              *packed = array_new(fp4_types[i], shapes[_i], as);
        check_conversion(source, packed, NULL);
        check_conversion(
            packed, array_new(CKTILE_F16, shapes[_i], (layout){.transposed = shapes[_i].rank > 1}), NULL);
        session_tidy();
    }
}
END_TEST

START_TEST(maps_reductions_and_norms_hold_in_small_panels)
{
    const shape of = shapes[_i];
    const cktile_dtype type = _i % 2 ? CKTILE_F32 : CKTILE_BF16;
    const layout turned = {SHARED, .transposed = of.rank > 1};
    check_random_map(SHAPE(3, of.lengths[of.rank - 1] % 3000), CKTILE_F32);
    check_reductions(of, 1, type, PACKED);
    check_reductions(of, of.rank, type, turned);
    check_reductions(SHAPE(7, 3001), 1, _i % 2 ? CKTILE_I8 : type, (layout){.transposed = true});
    check_norms(SHAPE(3, 10 * _i + 1, 400), type, _i % 2 ? PACKED : turned);
}
END_TEST

/* A small GPU takes some slices of these by panels of a few queries, and others with all queries at once. */
START_TEST(the_slices_of_a_search_agree_on_the_best_so_far)
{
    check_nearest_vectors(20, 18600 + 5200 * _i);
}
END_TEST

static cktile_result measured_at_random(cktile_client *on, array *source, array *target)
{
    EXPECT_OK_ON(on, cktile_convert(
                         on, operand(source), operand(target),
                         OPTIONS(convert, .measure = 1, .stochastic = 1, .seed = 9, .first_index = 3), NULL));
    const cktile_result *result = cktile_last_result(on);
    return (cktile_result){
        .clipped = result->clipped, .non_finite = result->non_finite, .squared_error = result->squared_error};
}

START_TEST(draws_and_statistics_do_not_depend_on_panels)
{
    cktile_client *roomy = connect_to(daemon_shared()->address);
    for (int i = 0; i < COUNT_OF(fp4_types); i++) {
        array *source =
            array_wild(CKTILE_F16, shapes[_i], (layout){.transposed = i == 1 && shapes[_i].rank > 1});
        array *whole = array_new(fp4_types[i], shapes[_i], PACKED),
              *cut = array_new(fp4_types[i], shapes[_i], PACKED);
        cktile_result expected = measured_at_random(roomy, source, whole),
                      result = measured_at_random(client, source, cut);
        expect_same_bits(cut, whole);
        ck_assert_uint_eq(result.clipped, expected.clipped);
        ck_assert_uint_eq(result.non_finite, expected.non_finite);
        ck_assert_double_eq_tol(result.squared_error, expected.squared_error, 1e-10 * expected.squared_error);
    }
    cktile_disconnect(roomy);
}
END_TEST

START_TEST(random_requests_hold_in_small_panels)
{
    randomness->state += 1000 + _i;
    for (int i = 0; i < sized(12, 4); i++) {
        check_random_product((int)sized(160, 96));
        check_random_conversion(96);
        check_random_experts(96);
    }
}
END_TEST

/* In turn A, B and D are four times the budget; then both inputs, along K alone. */
static const int64_t oversized[][3] = {{2050, 2, 513}, {2, 2050, 513}, {1030, 1027, 2}, {1, 1, BUDGET + 1}};

START_TEST(a_product_four_times_the_budget_is_exact)
{
    ck_assert_uint_eq(info_of(client, 0)->memory_budget, BUDGET);
    for (place where = HOST; where <= SHARED; where++)
        check_product((product_case){oversized[_i][0], oversized[_i][1], oversized[_i][2], .a = CKTILE_F32,
                                     .in_a = AT(where), .in_b = {where, where == SHARED}, .in_d = AT(where),
                                     .bias = PER_COLUMN});
}
END_TEST

START_TEST(nvfp4_of_a_tensor_past_the_budget_finds_its_tensor_scale)
{
    shape of = SHAPE(sized(1030, 300), 1024);
    array *source = array_random(CKTILE_F32, of, PACKED, NORMAL);
    oracle_store(CKTILE_F32, source->data, shape_count(of) - 1, 50);
    check_conversion(source, array_new(CKTILE_NVFP4, of, PACKED), NULL);
}
END_TEST

START_TEST(work_goes_on_while_resident_tensors_fill_the_device)
{
    cktile_tensor *tensor = NULL;
    int held = 0;
    for (; cktile_tensor_create(client, CKTILE_I8, 1, (int64_t[]){BUDGET / 16}, NULL, &tensor, NULL) ==
           CKTILE_OK;
         held++)
        ck_assert_int_lt(held, 16);
    ck_assert_int_eq(cktile_last_result(client)->status, CKTILE_RESOURCE_EXHAUSTED);
    ck_assert_int_ge(held, 8);
    check_product(products[0]);
}
END_TEST

/* It is here because no other client uses this daemon's memory. */
START_TEST(a_resident_weight_stays_packed_and_returns_its_bytes)
{
    uint64_t before = info_of(client, 0)->memory_resident;
    array *weight = array_new(fp4_types[_i], SHAPE(512, 1024), AT(RESIDENT));
    array *copy = array_new(weight->type, weight->shape, PACKED);
    random_bytes(randomness, weight->data, weight->bytes);
    random_bytes(randomness, weight->scales, weight->scale_bytes);
    EXPECT_OK(cktile_copy(client, operand(weight), operand(copy), NULL, NULL));
    ck_assert(memcmp(copy->data, weight->data, weight->bytes) == 0);
    ck_assert(!weight->scales || memcmp(copy->scales, weight->scales, weight->scale_bytes) == 0);
    ck_assert_uint_le(info_of(client, 0)->memory_resident,
                      before + weight->bytes + weight->scale_bytes + 4096);
}
END_TEST

void add_tiling(Suite *suite)
{
    TCase *tcase = test_case(suite, "tiling");
    tcase_add_unchecked_fixture(tcase, start_cramped, stop_cramped);
    tcase_add_checked_fixture(tcase, open_cramped, session_close);
    ADD_TABLE_TEST(tcase, products_hold_in_small_panels, products);
    tcase_add_loop_test(tcase, i8_sums_stay_exact_where_k_is_cut, CKTILE_ACT_NONE,
                        CKTILE_ACT_GELU_SIGMOID + 1);
    ADD_TABLE_TEST(tcase, conversions_hold_in_small_panels, shapes);
    ADD_TABLE_TEST(tcase, maps_reductions_and_norms_hold_in_small_panels, shapes);
    tcase_add_loop_test(tcase, the_slices_of_a_search_agree_on_the_best_so_far, 0, 2);
    ADD_TABLE_TEST(tcase, draws_and_statistics_do_not_depend_on_panels, shapes);
    tcase_add_loop_test(tcase, random_requests_hold_in_small_panels, 0, mixture_seeds());
    if (!test_small())
        ADD_TABLE_TEST(tcase, a_product_four_times_the_budget_is_exact, oversized);
    tcase_add_test(tcase, nvfp4_of_a_tensor_past_the_budget_finds_its_tensor_scale);
    ADD_TABLE_TEST(tcase, a_resident_weight_stays_packed_and_returns_its_bytes, fp4_types);
    tcase_add_test(tcase, work_goes_on_while_resident_tensors_fill_the_device);
}
