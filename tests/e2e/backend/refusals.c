/* Bad requests get a sentence that names the cause, write nothing, and leave the connection in order. */
#include <math.h>

#include "tests/e2e/backend/cases.h"
#include "tests/e2e/backend/transforms.h"

#define REFUSED(call, words) EXPECT_FAILURE(call, CKTILE_INVALID_ARGUMENT, words)

static const cktile_operand *some(cktile_dtype type, shape of, place where)
{
    return operand(array_random(type, of, AT(where), SMALL_INTEGERS));
}

static void still_serves(void)
{
    check_product((product_case){3, 4, 5, .a = CKTILE_F32});
}

START_TEST(shapes_that_do_not_fit_are_both_printed)
{
    const cktile_operand *a = some(CKTILE_F32, SHAPE(2, 3), _i), *b = some(CKTILE_F32, SHAPE(3, 5), _i);
    const cktile_operand *other = some(CKTILE_F32, SHAPE(4, 5), _i);
    array *untouched = array_random(CKTILE_F32, SHAPE(2, 5), AT(_i), NORMAL);
    values before = array_values(untouched);
    const cktile_operand *d = operand(untouched);

    REFUSED(cktile_gemm(client, a, other, d, NULL, NULL), "[2, 3]");
    REFUSED(cktile_gemm(client, a, other, d, NULL, NULL), "[4, 5]");
    REFUSED(cktile_gemm(client, a, b, other, NULL, NULL), "[2, 5]");
    REFUSED(cktile_gemm(client, a, b, other, NULL, NULL), "[4, 5]");
    REFUSED(cktile_gemm(client, a, b, d, OPTIONS(gemm, .beta = 1, .c = other), NULL), "[4, 5]");
    REFUSED(cktile_gemm(client, a, b, d, OPTIONS(gemm, .bias = some(CKTILE_F32, SHAPE(2), _i)), NULL), "[2]");
    REFUSED(cktile_gemm(client, a, b, d, OPTIONS(gemm, .scale_a = some(CKTILE_F32, SHAPE(5), _i)), NULL),
            "[5]");
    REFUSED(cktile_gemm(client, a, b, d, OPTIONS(gemm, .scale_b = some(CKTILE_F32, SHAPE(2), _i)), NULL),
            "[2]");
    REFUSED(cktile_gemm(client, some(CKTILE_F32, SHAPE(2, 2, 3), _i), some(CKTILE_F32, SHAPE(3, 3, 5), _i),
                        some(CKTILE_F32, SHAPE(2, 2, 5), _i), NULL, NULL),
            "[3, 3, 5]");
    REFUSED(cktile_gemm(client, some(CKTILE_F32, SCALAR, _i), b, d, NULL, NULL), "a scalar is no matrix");
    REFUSED(cktile_copy(client, a, d, NULL, NULL), "[2, 3]");
    REFUSED(cktile_convert(client, a, d, NULL, NULL), "[2, 5]");
    if (_i != RESIDENT)
        expect_numbers(untouched, before.at);
}
END_TEST

START_TEST(types_that_do_not_fit_are_named)
{
    shape of = SHAPE(32, 32);
    const cktile_operand *f32 = some(CKTILE_F32, of, _i), *i8 = some(CKTILE_I8, of, _i),
                         *i32 = some(CKTILE_I32, of, _i);
    const cktile_operand *d = some(CKTILE_F32, of, _i), *sums = some(CKTILE_I32, of, _i);
    REFUSED(cktile_gemm(client, i8, f32, d, NULL, NULL), "i8");
    REFUSED(cktile_gemm(client, i32, i32, sums, NULL, NULL), "i32");
    REFUSED(cktile_gemm(client, f32, f32, sums, NULL, NULL), "i32");
    REFUSED(cktile_gemm(client, i8, i8, some(CKTILE_I8, of, _i), NULL, NULL), "i8");
    REFUSED(cktile_gemm(client, f32, f32, some(CKTILE_MXFP4, of, _i), NULL, NULL), "mxfp4");
    REFUSED(cktile_gemm(client, f32, f32, d, OPTIONS(gemm, .bias = some(CKTILE_FP4, of, _i)), NULL), "fp4");
    REFUSED(cktile_gemm(client, i8, i8, sums, OPTIONS(gemm, .alpha = NUMBERS(2)), NULL), "float");
    REFUSED(cktile_gemm(client, i8, i8, sums, OPTIONS(gemm, .activation = CKTILE_ACT_RELU), NULL), "float");
    REFUSED(cktile_copy(client, f32, sums, NULL, NULL), "i32");

    cktile_operand unknown = *some(CKTILE_F32, of, HOST);
    unknown.dtype = 99;
    REFUSED(cktile_copy(client, &unknown, d, NULL, NULL), "99");
}
END_TEST

START_TEST(options_of_a_product_are_checked)
{
    shape of = SHAPE(8, 8);
    const cktile_operand *a = some(CKTILE_F32, of, HOST), *d = some(CKTILE_F32, of, HOST);
    REFUSED(cktile_gemm(client, a, a, d, OPTIONS(gemm, .beta = 1), NULL), "beta");
    REFUSED(cktile_gemm(client, a, a, d, OPTIONS(gemm, .activation = 9), NULL), "activation");
    REFUSED(cktile_gemm(client, a, a, d, OPTIONS(gemm, .split_k = -1), NULL), "split");
    EXPECT_FAILURE(cktile_gemm(client, a, a, d, OPTIONS(gemm, .kernel = "no_such_kernel"), NULL),
                   CKTILE_NOT_FOUND, "no_such_kernel");

    const cktile_info *info = info_of(client, CKTILE_INFO_KERNELS);
    size_t i = 0;
    while (i + 1 < info->kernel_count && info->kernels[i]->a != CKTILE_I8)
        i++;
    const char *name = info->kernels[i]->name;
    REFUSED(cktile_gemm(client, a, a, d, OPTIONS(gemm, .kernel = name), NULL), name);
}
END_TEST

START_TEST(a_group_must_agree_with_itself)
{
    shape of = SHAPE(8, 8);
    const cktile_operand *f32 = some(CKTILE_F32, of, HOST), *f16 = some(CKTILE_F16, of, HOST);
    cktile_product pair[2];
    for (int i = 0; i < 2; i++)
        pair[i] = (cktile_product){sizeof pair[i], .a = f32, .b = f32, .d = some(CKTILE_F32, of, RESIDENT)};
    pair[1].a = f16;
    REFUSED(cktile_gemm_grouped(client, pair, 2, NULL, NULL), "type");
    pair[1].a = pair[1].bias = f32;
    REFUSED(cktile_gemm_grouped(client, pair, 2, NULL, NULL), "bias");
    pair[1].bias = NULL, pair[1].d = pair[0].d;
    REFUSED(cktile_gemm_grouped(client, pair, 2, NULL, NULL), "overlap");
    cktile_product on_host[] = {pair[0], pair[0]};
    on_host[0].d = on_host[1].d = some(CKTILE_F32, of, HOST);
    REFUSED(cktile_gemm_grouped(client, on_host, 2, NULL, NULL), "the outputs of products 0 and 1 overlap");
    pair[1].d = some(CKTILE_F32, of, RESIDENT), pair[1].b = pair[0].d;
    REFUSED(cktile_gemm_grouped(client, pair, 2, NULL, NULL), "overlap");
}
END_TEST

START_TEST(options_of_a_conversion_are_checked)
{
    shape of = SHAPE(2, 32);
    const cktile_operand *x = some(CKTILE_F32, of, HOST), *half = some(CKTILE_F16, of, HOST);
    const cktile_operand *plain = some(CKTILE_FP4, of, HOST), *mx = some(CKTILE_MXFP4, of, HOST),
                         *nv = some(CKTILE_NVFP4, of, HOST);
    REFUSED(cktile_convert(client, x, mx, OPTIONS(convert, .rule = CKTILE_RULE_MAX), NULL), "rule");
    REFUSED(cktile_convert(client, x, nv, OPTIONS(convert, .rule = CKTILE_RULE_FLOOR), NULL), "rule");
    REFUSED(cktile_convert(client, x, half, OPTIONS(convert, .rule = CKTILE_RULE_BEST), NULL), "rule");
    REFUSED(cktile_convert(client, x, mx, OPTIONS(convert, .rule = 77), NULL), "rule");
    REFUSED(cktile_convert(client, x, half, OPTIONS(convert, .stochastic = 1), NULL), "stochastic");
    REFUSED(cktile_convert(client, x, mx, OPTIONS(convert, .scale = 2), NULL), "scale");

    const float bad_scales[] = {-1, INFINITY, NAN};
    for (int i = 0; i < COUNT_OF(bad_scales); i++) {
        REFUSED(cktile_convert(client, x, plain, OPTIONS(convert, .scale = bad_scales[i]), NULL), "scale");
        REFUSED(cktile_convert(client, x, nv, OPTIONS(convert, .scale = bad_scales[i]), NULL), "scale");
        nv->tensor_scales[0] = bad_scales[i];
        REFUSED(cktile_convert(client, nv, half, NULL, NULL), "scale");
    }
}
END_TEST

static const cktile_transform escapes[] = {
    {CKTILE_SLICE, LOWER(1), LENGTHS(6), VALUES(1)},
    {CKTILE_SLICE, LOWER(1), LENGTHS(6), VALUES(-1)},
    {CKTILE_SLICE, LOWER(1), LENGTHS(6), VALUES(INT64_C(1) << 32)},
    {CKTILE_EMBED, LOWER(1), LENGTHS(6), VALUES(2)},
    {CKTILE_EMBED, LOWER(1), LENGTHS(6), VALUES(-1)},
    {CKTILE_EMBED, LOWER(1), LENGTHS(5), VALUES(INT64_C(1) << 32)},
    {CKTILE_UNMERGE, LOWER(1), LENGTHS(2, 4)},
    {CKTILE_FREEZE, LOWER(1), VALUES(6)},
    {CKTILE_XOR, LOWER(0, 1)},
    {CKTILE_PAD, LOWER(1), VALUES(-1, 0)},
    {CKTILE_MERGE, LOWER(1, 1)},
    {CKTILE_MERGE, LOWER(0, 2)},
};

START_TEST(a_view_may_not_leave_its_buffer)
{
    const cktile_operand *base = some(CKTILE_F32, SHAPE(4, 6), _i);
    for (int i = 0; i < COUNT_OF(escapes); i++) {
        cktile_operand bad = *base;
        bad.transforms = &escapes[i], bad.transform_count = 1;
        REFUSED(cktile_convert(client, &bad, NULL, NULL, NULL), "dimension");
    }

    static const struct {
        int64_t lengths[2], strides[2], offset;
        const char *reason;
    } bases[] = {
        {{4, 6}, {7, 1}, 0, "reaches element 26"},        {{4, 6}, {6, 1}, 1, "reaches element 24"},
        {{4, 6}, {-6, 1}, 17, "reaches element -1"},      {{1, 1}, {6, 1}, -1, "offset -1 is outside"},
        {{65537, 1}, {65536, 1}, 0, "leaves its buffer"}, {{3, 1}, {INT64_MIN, 1}, 0, "dimension 0"},
        {{INT64_MAX, 2}, {0, 0}, 0, "limit of 2^48"},     {{-1, 6}, {6, 1}, 0, "negative"},
    };
    for (int i = 0; i < COUNT_OF(bases); i++) {
        cktile_operand bad = *base;
        bad.rank = 2, bad.lengths = bases[i].lengths, bad.strides = bases[i].strides,
        bad.offset = bases[i].offset;
        REFUSED(cktile_convert(client, &bad, NULL, NULL, NULL), bases[i].reason);
    }
}
END_TEST

START_TEST(an_output_may_not_write_an_element_twice)
{
    const int64_t strides[][2] = {{0, 1}, {3, 1}, {1, 1}};
    for (int i = 0; i < COUNT_OF(strides); i++) {
        cktile_operand bad = *some(CKTILE_F32, SHAPE(4, 4), _i);
        bad.rank = 2, bad.lengths = (int64_t[]){4, 4}, bad.strides = strides[i];
        const cktile_operand *a = some(CKTILE_F32, SHAPE(4, 4), HOST);
        REFUSED(cktile_copy(client, a, &bad, NULL, NULL), "dimension");
        REFUSED(cktile_gemm(client, a, a, &bad, NULL, NULL), "dimension");
    }
}
END_TEST

START_TEST(an_output_may_not_overlap_an_input)
{
    array *square = array_random(CKTILE_F32, SHAPE(4, 4), AT(RESIDENT), NORMAL);
    const cktile_operand *d = operand(square), *other = some(CKTILE_F32, SHAPE(4, 4), HOST);
    const cktile_operand *transposed = viewed(square, CKTILE_STEP(CKTILE_VIEW_PERMUTE, 1, 0));
    REFUSED(cktile_gemm(client, d, other, d, NULL, NULL), "overlap");
    REFUSED(cktile_gemm(client, other, transposed, d, NULL, NULL), "overlap");
    REFUSED(cktile_gemm(client, other, other, d, OPTIONS(gemm, .beta = 1, .c = transposed), NULL), "overlap");
    REFUSED(cktile_gemm(client, other, other, d,
                        OPTIONS(gemm, .bias = viewed(square, CKTILE_STEP(CKTILE_VIEW_INDEX, 0, 1))), NULL),
            "overlap");
    REFUSED(cktile_copy(client, transposed, d, NULL, NULL), "overlap");
}
END_TEST

START_TEST(an_fp4_output_must_be_whole_blocks_along_its_last_axis)
{
    shape of = SHAPE(32, 32);
    const cktile_operand *x = some(CKTILE_F32, of, HOST);
    REFUSED(cktile_convert(client, x, operand(array_new(CKTILE_MXFP4, of, (layout){_i, .before = 8})), NULL,
                           NULL),
            "block");
    REFUSED(cktile_convert(client, x, operand(array_new(CKTILE_MXFP4, of, (layout){_i, .transposed = true})),
                           NULL, NULL),
            "block");
    REFUSED(cktile_convert(client, some(CKTILE_F32, SHAPE(2, 20), HOST),
                           operand(array_new(CKTILE_MXFP4, SHAPE(2, 20), (layout){RESIDENT, .after = 44})),
                           NULL, NULL),
            "block");
    REFUSED(cktile_convert(client, x, operand(array_new(CKTILE_NVFP4, of, (layout){RESIDENT, .after = 16})),
                           NULL, NULL),
            "tensor scale");
}
END_TEST

START_TEST(rank_and_chain_length_have_stated_limits)
{
    size_t rank = limit_named("max_rank") + 1, steps = limit_named("max_transforms") + 1;
    cktile_operand bad = *some(CKTILE_F32, SHAPE(1), _i);
    cktile_transform *chain = NEW(cktile_transform, steps);
    static const int32_t first[] = {0};
    for (size_t i = 0; i < steps; i++)
        chain[i] = (cktile_transform){CKTILE_PASS_THROUGH, .lower_count = 1, .lower = first};
    bad.transforms = chain, bad.transform_count = steps - 1;
    EXPECT_OK(cktile_convert(client, &bad, NULL, NULL, NULL));
    bad.transform_count = steps;
    REFUSED(cktile_convert(client, &bad, NULL, NULL, NULL), "transforms");

    int64_t *ones = NEW(int64_t, rank);
    for (size_t i = 0; i < rank; i++)
        ones[i] = 1;
    bad.transform_count = 0, bad.lengths = ones, bad.rank = rank - 1;
    EXPECT_OK(cktile_convert(client, &bad, NULL, NULL, NULL));
    bad.rank = rank;
    REFUSED(cktile_convert(client, &bad, NULL, NULL, NULL), "rank");
}
END_TEST

START_TEST(a_tensor_past_the_memory_budget_is_refused)
{
    cktile_tensor *tensor = NULL;
    int64_t bytes = (int64_t)info_of(client, 0)->memory_budget + 1;
    EXPECT_FAILURE(cktile_tensor_create(client, CKTILE_I8, 1, &bytes, NULL, &tensor, NULL),
                   CKTILE_RESOURCE_EXHAUSTED, "memory");
    REFUSED(cktile_tensor_create(client, CKTILE_F64, 2, (int64_t[]){INT64_C(1) << 32, INT64_C(1) << 32}, NULL,
                                 &tensor, NULL),
            "limit of 2^48");
    REFUSED(cktile_tensor_create(client, CKTILE_NVFP4, 2, (int64_t[]){4, 16},
                                 OPTIONS(tensor, .tensor_scale_count = 3), &tensor, NULL),
            "tensor scale");
}
END_TEST

START_TEST(a_convolution_must_fit)
{
    const cktile_operand *x = some(CKTILE_F32, SHAPE(1, 4, 4, 3), HOST),
                         *w = some(CKTILE_F32, SHAPE(2, 3, 3, 3), HOST);
    const cktile_operand *y = some(CKTILE_F32, SHAPE(1, 2, 2, 2), HOST);
    EXPECT_OK(cktile_conv2d(client, x, w, y, NULL, NULL));
    REFUSED(cktile_conv2d(client, x, some(CKTILE_F32, SHAPE(2, 3, 3, 4), HOST), y, NULL, NULL),
            "[2, 3, 3, 4]");
    REFUSED(cktile_conv2d(client, x, w, some(CKTILE_F32, SHAPE(1, 4, 1, 2), HOST), NULL, NULL),
            "[1, 2, 2, 2]");
    REFUSED(cktile_conv2d(client, x, w, y, OPTIONS(conv2d, .dilation = {2, 2}), NULL),
            "shorter than 3 elements");
    REFUSED(cktile_conv2d(client, x, w, y, OPTIONS(conv2d, .stride = {-1, 1}), NULL), "stride");
    REFUSED(cktile_conv2d(client, x, w, y, OPTIONS(conv2d, .pad_after = {INT64_MAX, 0}), NULL), "pad");
}
END_TEST

void add_refusals(Suite *suite)
{
    TCase *tcase = session_case(suite, "refusals");
    tcase_add_checked_fixture(tcase, NULL, still_serves);
    tcase_add_loop_test(tcase, shapes_that_do_not_fit_are_both_printed, 0, PLACE_COUNT);
    tcase_add_loop_test(tcase, types_that_do_not_fit_are_named, 0, PLACE_COUNT);
    tcase_add_test(tcase, options_of_a_product_are_checked);
    tcase_add_test(tcase, a_group_must_agree_with_itself);
    tcase_add_test(tcase, options_of_a_conversion_are_checked);
    tcase_add_loop_test(tcase, a_view_may_not_leave_its_buffer, 0, PLACE_COUNT);
    tcase_add_loop_test(tcase, an_output_may_not_write_an_element_twice, 0, PLACE_COUNT);
    tcase_add_test(tcase, an_output_may_not_overlap_an_input);
    tcase_add_loop_test(tcase, an_fp4_output_must_be_whole_blocks_along_its_last_axis, 0, PLACE_COUNT);
    tcase_add_loop_test(tcase, rank_and_chain_length_have_stated_limits, 0, PLACE_COUNT);
    tcase_add_test(tcase, a_tensor_past_the_memory_budget_is_refused);
    tcase_add_test(tcase, a_convolution_must_fit);
}
