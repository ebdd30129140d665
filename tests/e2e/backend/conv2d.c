/* Convolutions, against a product over an im2col matrix that is written out in full. */
#include <string.h>

#include "tests/e2e/backend/cases.h"

static const struct layer {
    int64_t n, h, w, c, k, y, x;
    int64_t stride[2], dilation[2], before[2], after[2];
    int64_t groups;
} layers[] = {
    {2, 7, 9, 16, 24, 1, 1, {1, 1}, {1, 1}, {0, 0}, {0, 0}, 1},
    {2, 8, 8, 32, 16, 1, 1, {2, 2}, {1, 1}, {0, 0}, {0, 0}, 1},
    {2, 9, 7, 16, 40, 3, 3, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1},
    {1, 14, 14, 64, 8, 3, 3, {2, 2}, {1, 1}, {1, 1}, {1, 1}, 1},
    {1, 20, 20, 3, 16, 7, 7, {2, 2}, {1, 1}, {3, 3}, {3, 3}, 1},
    {1, 11, 11, 8, 9, 3, 3, {1, 1}, {2, 2}, {2, 2}, {2, 2}, 1},
    {3, 10, 13, 5, 7, 2, 4, {3, 2}, {2, 1}, {0, 3}, {2, 1}, 1},
    {1, 2, 2, 4, 3, 3, 3, {1, 1}, {1, 1}, {4, 1}, {0, 0}, 1}, /* some windows hold nothing but padding */
    {1, 3, 3, 8, 130, 3, 3, {1, 1}, {1, 1}, {0, 0}, {0, 0}, 1},
    {2, 9, 7, 32, 12, 3, 3, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 2},
    {2, 6, 5, 24, 9, 1, 1, {1, 1}, {1, 1}, {0, 0}, {0, 0}, 3},
    {2, 9, 8, 20, 20, 3, 3, {2, 1}, {1, 2}, {1, 2}, {1, 0}, 20}, /* depthwise */
    {1, 1, 12, 5, 10, 1, 4, {1, 1}, {1, 1}, {0, 3}, {0, 0}, 5},  /* causal, with two filters a channel */
};

/* Large enough for Hopper's im2col loads. */
static const struct layer large_layers[] = {
    {3, 19, 21, 64, 8, 3, 3, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1},
    {2, 20, 17, 128, 3, 2, 3, {3, 2}, {2, 3}, {0, 3}, {2, 1}, 1},
    {5, 24, 26, 96, 136, 1, 1, {2, 2}, {1, 1}, {0, 0}, {0, 0}, 1},
    {1, 37, 30, 64, 5, 3, 1, {2, 1}, {1, 1}, {1, 0}, {1, 0}, 1},
    {2, 23, 25, 64, 4, 2, 2, {2, 1}, {1, 2}, {0, 0}, {0, 0}, 1},
};

static int64_t output_length(const struct layer *l, int axis, int64_t length, int64_t window)
{
    return (length + l->before[axis] + l->after[axis] - l->dilation[axis] * (window - 1) - 1) /
               l->stride[axis] +
           1;
}

static values im2col(const struct layer *l, values image, shape output)
{
    shape all = SHAPE(l->n, output.lengths[1], output.lengths[2], l->y, l->x, l->c);
    int64_t depth = l->y * l->x * l->c, count = shape_count(all);
    values matrix = values_new(SHAPE(count / depth, depth));
    for (int64_t flat = 0; flat < count; flat++) {
        int64_t i[MAX_RANK];
        shape_split(all, flat, i);
        int64_t h = i[1] * l->stride[0] + i[3] * l->dilation[0] - l->before[0];
        int64_t w = i[2] * l->stride[1] + i[4] * l->dilation[1] - l->before[1];
        if (h >= 0 && h < l->h && w >= 0 && w < l->w)
            matrix.at[flat] = image.at[shape_join(image.shape, (int64_t[]){i[0], h, w, i[5]})];
    }
    return matrix;
}

/* A filter is zero on the channels of other groups. */
static values filters_as_columns(const struct layer *l, values filters)
{
    int64_t depth = l->y * l->x * l->c, channels = l->c / l->groups;
    values matrix = values_new(SHAPE(depth, l->k));
    for (int64_t i = 0; i < depth * l->k; i++) {
        int64_t filter = i % l->k, channel = i / l->k % l->c, tap = i / l->k / l->c;
        if (channel / channels == filter / (l->k / l->groups))
            matrix.at[i] = filters.at[(filter * l->y * l->x + tap) * channels + channel % channels];
    }
    return matrix;
}

static values as_matrix(values of, int64_t columns)
{
    return (values){SHAPE(shape_count(of.shape) / columns, columns), of.at};
}

static void check_layer(const struct layer *l, product_case is)
{
    shape output = SHAPE(l->n, output_length(l, 0, l->h, l->y), output_length(l, 1, l->w, l->x), l->k);
    array *x = array_random(is.a, SHAPE(l->n, l->h, l->w, l->c), is.in_a, is.filling);
    array *w = array_random(is.b, SHAPE(l->k, l->y, l->x, l->c / l->groups), is.in_b, is.filling);
    array *y = array_new(is.d, output, is.in_d);
    array *c = is.beta != 0 ? array_random(CKTILE_F32, output, is.in_d, is.filling) : NULL;
    array *bias = is.bias ? array_random(CKTILE_F32, SHAPE(l->k), PACKED, is.filling) : NULL;
    array *scale = is.scale_b ? array_random(CKTILE_F32, SHAPE(l->k), PACKED, is.filling) : NULL;
    const cktile_gemm_options *gemm =
        OPTIONS(gemm, .beta = is.beta, .c = operand(c), .bias = operand(bias), .scale_b = operand(scale),
                .activation = is.activation, .kernel = is.kernel);
    EXPECT_OK(cktile_conv2d(client, operand(x), operand(w), operand(y),
                            OPTIONS(conv2d, .gemm = gemm, .stride = {l->stride[0], l->stride[1]},
                                    .dilation = {l->dilation[0], l->dilation[1]},
                                    .pad_before = {l->before[0], l->before[1]},
                                    .pad_after = {l->after[0], l->after[1]}, .groups = l->groups),
                            NULL));
    product_inputs inputs = {im2col(l, array_values(x), output), filters_as_columns(l, array_values(w)),
                             as_matrix(array_values(c), l->k), array_values(bias),
                             .scale_b = array_values(scale)};
    expect_product(&is, &inputs, as_matrix(array_values(y), l->k));
    session_tidy();
}

START_TEST(every_geometry_is_exact)
{
    for (place where = HOST; where < PLACE_COUNT; where++) {
        cktile_dtype type = model_types[(where + _i) % 3];
        check_layer(&layers[_i], (product_case){.a = type,
                                                .b = type,
                                                .d = CKTILE_F32,
                                                .in_a = AT(where),
                                                .in_b = AT(where),
                                                .in_d = AT(where)});
    }
}
END_TEST

START_TEST(epilogues_and_strided_operands_work)
{
    check_layer(&layers[_i], (product_case){.a = CKTILE_BF16,
                                            .b = CKTILE_BF16,
                                            .d = CKTILE_BF16,
                                            .filling = NORMAL,
                                            .in_a = {RESIDENT, _i % 2, .after = _i % 3 * 4},
                                            .in_b = {RESIDENT, .before = _i % 2},
                                            .in_d = {_i % PLACE_COUNT, .after = 2},
                                            .beta = 1,
                                            .bias = PER_COLUMN,
                                            .scale_b = PER_COLUMN,
                                            .activation = CKTILE_ACT_RELU});
}
END_TEST

START_TEST(large_images_are_exact_on_each_wgmma_kernel)
{
    product_case is = {.a = CKTILE_BF16, .b = CKTILE_BF16, .d = CKTILE_F32, .in_a = AT(_i % PLACE_COUNT)};
    check_layer(&large_layers[_i], is);
    cktile_info *info = NULL;
    EXPECT_OK(cktile_get_info(client, CKTILE_INFO_KERNELS, &info));
    for (size_t i = 0; i < info->kernel_count; i++) {
        is.kernel = info->kernels[i]->name;
        if (strncmp(is.kernel, "wgmma_", strlen("wgmma_")) == 0 && info->kernels[i]->b == CKTILE_BF16 &&
            !info->kernels[i]->max_m)
            check_layer(&large_layers[_i], is);
    }
    cktile_release(info);
}
END_TEST

START_TEST(every_type_convolves)
{
    cktile_dtype type = product_types[_i];
    check_layer(&layers[2], (product_case){.a = type,
                                           .b = type,
                                           .d = type == CKTILE_I8 ? CKTILE_I32 : CKTILE_F32,
                                           .in_a = AT(RESIDENT)});
}
END_TEST

START_TEST(filters_may_be_fp4)
{
    for (int i = 2; i < 4; i++)
        check_layer(
            &layers[i],
            (product_case){.a = CKTILE_F16, .b = fp4_types[_i], .d = CKTILE_F32, .in_b = AT(RESIDENT)});
}
END_TEST

static void count_chunk(void *context, const cktile_chunk *chunk)
{
    const values *seen = context;
    ck_assert_uint_eq(chunk->rank, 4);
    const shape box = SHAPE(chunk->lengths[0], chunk->lengths[1], chunk->lengths[2], chunk->lengths[3]);
    for (int64_t flat = 0; flat < shape_count(box); flat++) {
        int64_t index[MAX_RANK];
        shape_split(box, flat, index);
        for (int dim = 0; dim < 4; dim++)
            index[dim] += chunk->begin[dim];
        seen->at[shape_join(seen->shape, index)]++;
    }
}

START_TEST(the_chunks_of_groups_cover_the_output_once)
{
    values seen = values_new(SHAPE(2, 9, 7, 210));
    array *x = array_random(CKTILE_F32, SHAPE(2, 9, 7, 24), PACKED, NORMAL);
    array *w = array_random(CKTILE_F32, SHAPE(210, 1, 1, 8), PACKED, NORMAL);
    const cktile_gemm_options *gemm =
        OPTIONS(gemm, .call = OPTIONS(call, .on_chunk = count_chunk, .context = &seen));
    EXPECT_OK(cktile_conv2d(client, operand(x), operand(w),
                            operand(array_new(CKTILE_F32, seen.shape, PACKED)),
                            OPTIONS(conv2d, .gemm = gemm, .groups = 3), NULL));
    for (int64_t i = 0; i < shape_count(seen.shape); i++)
        if (seen.at[i] != 1)
            ck_abort_msg("element %d was reported %g times", (int)i, seen.at[i]);
}
END_TEST

void add_conv2d(Suite *suite)
{
    TCase *tcase = session_case(suite, "conv2d");
    ADD_TABLE_TEST(tcase, every_geometry_is_exact, layers);
    ADD_TABLE_TEST(tcase, epilogues_and_strided_operands_work, layers);
    ADD_TABLE_TEST(tcase, large_images_are_exact_on_each_wgmma_kernel, large_layers);
    ADD_TABLE_TEST(tcase, every_type_convolves, product_types);
    ADD_TABLE_TEST(tcase, filters_may_be_fp4, fp4_types);
    tcase_add_test(tcase, the_chunks_of_groups_cover_the_output_once);
}
