/* Batched and grouped products. */
#include <string.h>

#include "tests/e2e/backend/cases.h"

static const struct {
    shape a, b;
} batches[] = {
    {{1, {3}}, {1, {3}}},
    {{1, {3}}, {0}},
    {{0}, {1, {3}}},
    {{1, {1}}, {1, {4}}},
    {{2, {2, 3}}, {2, {2, 3}}},
    {{2, {2, 1}}, {1, {3}}},
    {{3, {2, 1, 2}}, {3, {1, 3, 1}}},
    {{6, {2, 1, 1, 2, 1, 1}}, {4, {2, 1, 1, 2}}},
};

START_TEST(batches_broadcast_as_in_numpy)
{
    for (place where = HOST; where < PLACE_COUNT; where++)
        check_product((product_case){where == RESIDENT ? sized(70, 9) : 5, 19, 24, batches[_i].a,
                                     batches[_i].b, .a = model_types[(where + _i) % 3], .in_a = AT(where),
                                     .in_b = {where, .transposed = _i % 2},
                                     .in_d = {where, .after = _i % 3}});
}
END_TEST

START_TEST(each_product_of_a_batch_has_its_own_epilogue)
{
    check_product((product_case){6, 21, 70, batches[_i].a, batches[_i].b, .a = CKTILE_BF16,
                                 .extras_at = _i % PLACE_COUNT, .beta = 2,
                                 .bias = _i % 2 ? PER_ELEMENT : PER_COLUMN, .scale_a = PER_ELEMENT,
                                 .scale_b = _i % 2 ? PER_COLUMN : PER_ELEMENT, .split_k = _i % 3});
}
END_TEST

START_TEST(batches_of_aligned_matrices_work_in_every_type)
{
    check_product((product_case){sized(144, 72), sized(160, 32), 64, SHAPE(3), SHAPE(3),
                                 .a = product_types[_i], .in_a = AT(RESIDENT), .in_b = WEIGHT,
                                 .in_d = AT(RESIDENT), .filling = NORMAL});
}
END_TEST

/* More than a grid's second and third dimensions hold. */
START_TEST(a_batch_may_be_longer_than_65535)
{
    check_product((product_case){2, 1, 3, SHAPE(66000), SHAPE(66000), .a = CKTILE_F16});
}
END_TEST

static void check_group(product **members, int count)
{
    cktile_product *operands = NEW(cktile_product, count);
    for (int i = 0; i < count; i++) {
        product_prepare(members[i]);
        operands[i] = members[i]->operands;
    }
    cktile_gemm_options options = members[0]->options;
    options.c = options.bias = options.scale_a = options.scale_b = NULL;
    EXPECT_OK(cktile_gemm_grouped(client, operands, count, &options, NULL));
    const char *kernel = last_kernel();
    for (int i = 0; i < count; i++) {
        members[i]->is.kernel = kernel;
        product_verify(members[i]);
    }
}

static const product_case groups[] = {
    {.a = CKTILE_BF16, .d = CKTILE_BF16},
    {.a = CKTILE_F16,
     .filling = NORMAL,
     .bias = PER_COLUMN,
     .scale_a = PER_ROW,
     .activation = CKTILE_ACT_SILU},
    {.a = CKTILE_F32, .alpha = 2, .beta = -1},
    {.a = CKTILE_F64, .beta = 1, .c_is_d = true},
    {.a = CKTILE_BF16, .split_k = 2},
    {.a = CKTILE_F8E4M3},
    {.a = CKTILE_I8, .filling = NORMAL},
    {.a = CKTILE_F16, .b = CKTILE_F32, .filling = NORMAL},
    {.a = CKTILE_BF16, .b = CKTILE_MXFP4, .filling = NORMAL},
    {.a = CKTILE_F16, .b = CKTILE_NVFP4, .filling = NORMAL},
    {.a = CKTILE_MXFP4, .b = CKTILE_MXFP4},
};

START_TEST(a_group_holds_many_shapes)
{
    static const int64_t sizes[][3] = {{1, 64, 96},  {70, 33, 64}, {0, 16, 32},
                                       {17, 130, 5}, {4, 8, 0},    {130, 8, 160}};
    product *members[COUNT_OF(sizes)];
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        product_case is = groups[_i];
        is.m = sizes[i][0], is.n = sizes[i][1], is.k = sizes[i][2];
        is.in_a = is.in_d = AT((i + _i) % PLACE_COUNT);
        is.in_b = WEIGHT;
        members[i] = product_new(is);
    }
    check_group(members, COUNT_OF(members));
}
END_TEST

START_TEST(members_of_a_group_may_differ_in_layout_and_batch)
{
    product *members[8];
    for (int i = 0; i < COUNT_OF(members); i++)
        members[i] = product_new((product_case){20 + i, 24, 40, i % 3 ? SCALAR : SHAPE(2), .a = CKTILE_F16,
                                                .in_a = {RESIDENT, i & 1, .before = i / 4},
                                                .in_b = {RESIDENT, i & 2}, .in_d = {RESIDENT, i & 4}});
    check_group(members, COUNT_OF(members));
}
END_TEST

/* On some GPUs the large one gets a kernel of its own. */
START_TEST(a_large_member_may_come_between_small_ones)
{
    const product_case small = {5, 24, 40, .a = CKTILE_BF16};
    product *members[] = {product_new(small),
                          product_new((product_case){sized(1024, 64), 1024, 512, .a = CKTILE_BF16}),
                          product_new(small)};
    check_group(members, COUNT_OF(members));
}
END_TEST

static const product_case layer_groups[] = {
    {.a = CKTILE_BF16, .d = CKTILE_BF16, .bias = PER_COLUMN, .activation = CKTILE_ACT_RELU},
    {.a = CKTILE_F16, .beta = -1},
};

/* Hopper gives these to one wgmma kernel. The second group's tables lie where the first one's did. */
START_TEST(a_group_may_hold_layers_of_several_tiles)
{
    const cktile_info *info = info_of(client, CKTILE_INFO_KERNELS);
    bool on_hopper = false;
    for (size_t i = 0; i < info->kernel_count; i++)
        on_hopper |= strstr(info->kernels[i]->name, "_grouped") != NULL;
    for (int round = 0; round < 2; round++) {
        const int count = (int)sized(40, 3);
        product **members = NEW(product *, count);
        for (int i = 0; i < count; i++) {
            product_case is = layer_groups[_i];
            is.m = 8 * (1 + (7 * i + round) % 20), is.n = 136 + 40 * ((i + round) % 4),
            is.k = 712 - 256 * (i % 3);
            is.in_a = (layout){RESIDENT, .transposed = i % 5 == 1},
            is.in_b = (layout){RESIDENT, .transposed = i % 3 != 0};
            is.in_d = (layout){RESIDENT, .after = i % 7 == 2}, is.extras_at = RESIDENT;
            members[i] = product_new(is);
        }
        check_group(members, count);
        if (on_hopper && !test_small())
            ck_assert_msg(strstr(members[0]->is.kernel, "_grouped"), "the group ran on %s",
                          members[0]->is.kernel);
    }
}
END_TEST

START_TEST(a_group_may_have_hundreds_of_members)
{
    int count = (int)sized(256, 40);
    product **members = NEW(product *, count);
    for (int i = 0; i < count; i++)
        members[i] = product_new((product_case){i % 5, 8, 16, .a = CKTILE_BF16});
    check_group(members, count);
}
END_TEST

static const cktile_dtype expert_types[] = {CKTILE_BF16, CKTILE_MXFP4, CKTILE_NVFP4};

/* Tokens sorted by expert: each product takes rows of one input, one expert of one weight, and rows of one
 * output. */
START_TEST(a_mixture_of_experts_runs_on_views_of_three_tensors)
{
    enum {
        EXPERTS = 4,
        N = 48,
        K = 96
    };
    static const int64_t first_token[EXPERTS + 1] = {0, 3, 3, 73, 74};
    array *tokens = array_random(CKTILE_BF16, SHAPE(74, K), AT(RESIDENT), NORMAL);
    array *weights = array_random(expert_types[_i], SHAPE(EXPERTS, K, N),
                                  (layout){RESIDENT, true, .tensor_scales = EXPERTS}, NORMAL);
    array *bias = array_random(CKTILE_F32, SHAPE(N), PACKED, NORMAL);
    array *output = array_new(CKTILE_F32, SHAPE(74, N), AT(_i));
    cktile_product experts[EXPERTS];
    for (int e = 0; e < EXPERTS; e++) {
        cktile_view_step rows =
            CKTILE_STEP(CKTILE_VIEW_SLICE, 0, first_token[e], first_token[e + 1] - first_token[e]);
        experts[e] = (cktile_product){sizeof experts[e], .a = viewed(tokens, rows),
                                      .b = viewed(weights, CKTILE_STEP(CKTILE_VIEW_INDEX, 0, e)),
                                      .d = viewed(output, rows)};
    }
    EXPECT_OK(cktile_gemm_grouped(client, experts, EXPERTS, OPTIONS(gemm, .bias = operand(bias)), NULL));

    values a = array_values(tokens), b = array_values(weights), d = array_values(output);
    for (int e = 0; e < EXPERTS; e++) {
        int64_t first = first_token[e], m = first_token[e + 1] - first;
        product_inputs inputs = {
            {SHAPE(m, K), a.at + first * K}, {SHAPE(K, N), b.at + e * K * N}, .bias = array_values(bias)};
        expect_product(&(product_case){.a = CKTILE_BF16, .b = weights->type, .filling = NORMAL}, &inputs,
                       (values){SHAPE(m, N), d.at + first * N});
    }
}
END_TEST

void add_batches(Suite *suite)
{
    TCase *tcase = session_case(suite, "batches");
    ADD_TABLE_TEST(tcase, batches_broadcast_as_in_numpy, batches);
    ADD_TABLE_TEST(tcase, each_product_of_a_batch_has_its_own_epilogue, batches);
    ADD_TABLE_TEST(tcase, batches_of_aligned_matrices_work_in_every_type, product_types);
    ADD_TABLE_TEST(tcase, a_group_holds_many_shapes, groups);
    tcase_add_test(tcase, members_of_a_group_may_differ_in_layout_and_batch);
    tcase_add_test(tcase, a_large_member_may_come_between_small_ones);
    ADD_TABLE_TEST(tcase, a_group_may_hold_layers_of_several_tiles, layer_groups);
    tcase_add_test(tcase, a_group_may_have_hundreds_of_members);
    ADD_TABLE_TEST(tcase, a_mixture_of_experts_runs_on_views_of_three_tensors, expert_types);
    if (!test_small())
        tcase_add_test(tcase, a_batch_may_be_longer_than_65535);
}
