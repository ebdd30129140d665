/* The block GEMM pipeline and its planner, in what a client cannot steer or see: instances, scratch,
 * launches. */
#include "tests/sim/products.h"

#include "kernels/tile/fp4.h"
#include "tests/support/suite.h"

#include <stdlib.h>
#include <string.h>

#define TIGHT_SCRATCH (INT64_C(96) << 10)

static const ck_dtype float_types[] = {CK_F64,    CK_F32, CK_F16,   CK_BF16, CK_F8E4M3,
                                       CK_F8E5M2, CK_FP4, CK_MXFP4, CK_NVFP4};
static const ck_dtype fp4_types[] = {CK_FP4, CK_MXFP4, CK_NVFP4};

static ck_gemm gemm_of(const ck_product *product)
{
    return (ck_gemm){.products = product, .count = 1, .alpha = 1};
}

static ck_plan check_product(const ck_product *product, int64_t scratch_limit)
{
    const ck_gemm gemm = gemm_of(product);
    return check_gemm(&gemm, scratch_limit);
}

static ck_product product_of(ck_dtype a, ck_dtype b, ck_dtype d, int64_t m, int64_t n, int64_t k)
{
    return (ck_product){.a = make_matrix(a, m, k, ROW_MAJOR),
                        .b = make_weights(b, n, k, ROW_MAJOR),
                        .d = make_matrix(d, m, n, ROW_MAJOR)};
}

static ck_view stretched(ck_view view, const ck_view *like)
{
    ck_assert(ck_desc_broadcast(&view.desc, like->desc.rank, like->desc.lengths));
    return view;
}

static bool is_pipeline(const ck_kernel_info *kernel)
{
    return strncmp(kernel->name, "block_", 6) == 0;
}

/* With no scratch to repack into, the kernel reads every layout itself. */
static void check_pinned(const ck_product *product, const ck_kernel_info *kernel)
{
    const ck_gemm gemm = {
        product, 1, .alpha = 1, .allow_tf32 = kernel->tf32, .split_k = 1, .kernel = kernel->name};
    ck_assert_str_eq(check_gemm(&gemm, 0).kernel, kernel->name);
}

static void pad(ck_view *view, int32_t dim, int64_t before, int64_t after)
{
    apply(view, (ck_transform_spec){CK_PAD, 1, .value_count = 2, .lower = &dim,
                                    .values = (int64_t[]){before, after}});
}

/* Each way to load meets a ragged edge on one side or the other. K goes round the ring where loads are whole.
 */
static void check_instance(const ck_kernel_info *kernel, layout how)
{
    const int32_t *tile = kernel->block_tile;
    const bool spans_tiles = how == COLUMN_MAJOR || !test_small();
    const int64_t m = spans_tiles ? tile[0] + 3 : tile[0] - 5,
                  n = how == ROW_MAJOR || !test_small() ? tile[1] + 7 : tile[1] - 16;
    const int64_t depth = how == ROW_MAJOR || !test_small() ? 6 * tile[2] : tile[2];
    const ck_product product = {
        .a = make_matrix(kernel->a, m, depth + (ck_is_fp4(kernel->a) ? 32 : 5),
                         ck_is_fp4(kernel->a) ? how & UNALIGNED : how),
        .b = make_weights(kernel->b, n, depth + (ck_is_fp4(kernel->a) ? 32 : 5),
                          ck_is_fp4(kernel->b) ? how & UNALIGNED : how),
        .d = make_matrix(kernel->c, m, n, how),
    };
    check_pinned(&product, kernel);
}

START_TEST(every_instance_reads_every_layout)
{
    const ck_device_info *device = &products_backend->info;
    int checked = 0;
    for (size_t i = 0; i < device->kernel_count; i++) {
        if (is_pipeline(device->kernels[i])) {
            check_instance(device->kernels[i], _i);
            checked++;
        }
    }
    ck_assert_int_ge(checked, 20);
}
END_TEST

/* A along K and B across it, in whole tiles and with a tail: what a user's A times B is. */
START_TEST(every_instance_reads_b_stored_k_by_n)
{
    const ck_device_info *device = &products_backend->info;
    for (size_t i = 0; i < device->kernel_count; i++) {
        const ck_kernel_info *kernel = device->kernels[i];
        if (!is_pipeline(kernel) || ck_is_fp4(kernel->b))
            continue;
        const int64_t k = 6 * kernel->block_tile[2] + 16;
        ck_product product = product_of(kernel->a, kernel->b, kernel->c, 9, kernel->block_tile[1] - 16, k);
        product.b = make_matrix(kernel->b, k, kernel->block_tile[1] - 16, ROW_MAJOR);
        check_pinned(&product, kernel);
    }
}
END_TEST

START_TEST(every_mix_of_types_is_exact)
{
    for (int b = 0; b < COUNT_OF(float_types); b++) {
        const ck_product product = product_of(float_types[_i], float_types[b], CK_F32, 5, 9, 96);
        check_product(&product, ROOMY_SCRATCH);
    }
}
END_TEST

START_TEST(the_epilogue_takes_every_type)
{
    const ck_dtype sums[] = {CK_BF16, CK_F64, CK_I8};
    for (int i = 0; i < COUNT_OF(sums); i++) {
        ck_product product = product_of(sums[i], sums[i], float_types[_i], 6, 11, 300);
        product.c = product.d;
        product.bias = stretched(make_matrix(float_types[(_i + 1) % 6], 1, 11, UNALIGNED), &product.d);
        product.scale_a = stretched(make_matrix(float_types[(_i + 2) % 6], 6, 1, SCATTERED), &product.d);
        product.scale_b = stretched(make_matrix(float_types[(_i + 3) % 6], 1, 1, ROW_MAJOR), &product.d);
        const ck_gemm gemm = {&product, 1, 0.25, -2, CK_ACT_RELU, .split_k = 1 + (_i + i) % 3};
        check_gemm(&gemm, ROOMY_SCRATCH);
    }
}
END_TEST

START_TEST(a_bias_and_a_relu_take_the_short_way)
{
    const ck_dtype type = float_types[_i];
    ck_product product = product_of(type, type, type, 70, 38, 16);
    product.bias = stretched(make_matrix(float_types[_i + 1], 1, 38, SCATTERED), &product.d);
    const ck_gemm gemm = {&product, 1, 0.5, .activation = _i % 2 ? CK_ACT_RELU : CK_ACT_NONE};
    check_gemm(&gemm, ROOMY_SCRATCH);
}
END_TEST

START_TEST(staged_operands_are_cut_to_the_scratch)
{
    ck_product product = product_of(CK_BF16, float_types[_i], CK_F32, 150, 200, 130);
    product.a = make_matrix(CK_BF16, 150, 127, UNALIGNED);
    pad(&product.a, 1, 2, 1);
    product.b = make_weights(float_types[_i], 200, 130, COLUMN_MAJOR);
    product.d = make_matrix(CK_F32, 147, 200, UNALIGNED);
    pad(&product.d, 0, 1, 2);
    product.c = product.d;
    ck_gemm gemm = gemm_of(&product);
    gemm.beta = 1;
    check_gemm(&gemm, TIGHT_SCRATCH);
}
END_TEST

/* A is [outer, 1, M, K] and B is [1, 3, N, K] transposed, with a tensor scale for each matrix. */
START_TEST(batches_with_no_one_stride_are_right)
{
    const int64_t outer = _i % 2 ? 17 : 2;
    const ck_dtype b = _i / 2 ? CK_NVFP4 : CK_F16;
    ck_product product = {
        .a = make_view(CK_F16, 4, (int64_t[]){outer, 3, 2, 32}, (int64_t[]){64, 0, 32, 1}, 0),
        .b = make_view(b, 4, (int64_t[]){outer, 3, 32, 5}, (int64_t[]){0, 160, 1, 32}, 0),
        .d = make_view(CK_F32, 4, (int64_t[]){outer, 3, 2, 5}, NULL, 0),
    };
    product.b.scale_span = 160;
    check_product(&product, ROOMY_SCRATCH);
}
END_TEST

START_TEST(batches_that_share_b_become_rows)
{
    ck_product product = {
        .a = make_view(CK_BF16, 3, (int64_t[]){40, 1 + _i, 24}, NULL, 0),
        .b = make_view(CK_BF16, 3, (int64_t[]){40, 24, 8}, (int64_t[]){0, 8, 1}, 0),
        .d = make_view(CK_BF16, 3, (int64_t[]){40, 1 + _i, 8}, NULL, 0),
    };
    product.bias = stretched(make_matrix(CK_F32, 1, 8, ROW_MAJOR), &product.d);
    check_product(&product, ROOMY_SCRATCH);
}
END_TEST

START_TEST(fp4_views_that_no_kernel_reads_are_decoded)
{
    const ck_dtype type = fp4_types[_i];
    ck_product product = product_of(CK_BF16, type, CK_F32, 3, 10, 70);
    product.b = make_weights(type, 10, 96, ROW_MAJOR);
    ck_desc_narrow(&product.b.desc, 0, 7, 70);
    check_product(&product, ROOMY_SCRATCH);

    product.b = make_weights(type, 10, 64, ROW_MAJOR);
    pad(&product.b, 0, 4, 2);
    check_product(&product, ROOMY_SCRATCH);

    product.b = make_weights(type, 10, 70, ROW_MAJOR);
    product.b.scale_span = 3 * 96;
    check_product(&product, ROOMY_SCRATCH);
}
END_TEST

START_TEST(fp4_on_the_left_stays_packed)
{
    ck_product product = product_of(fp4_types[_i], CK_BF16, CK_F32, 140, 3, 64);
    product.bias = stretched(make_matrix(CK_F32, 140, 1, ROW_MAJOR), &product.d);
    ck_assert_ptr_nonnull(strstr(check_product(&product, ROOMY_SCRATCH).kernel, "fp4"));
}
END_TEST

/* Column j has the scale byte j. D is exact because each row of A has one element. */
START_TEST(every_scale_byte_counts_at_its_value)
{
    const ck_dtype a = _i & 1 ? CK_F16 : CK_BF16, b = _i & 2 ? CK_NVFP4 : CK_MXFP4;
    const int64_t m = 8, blocks = 32 / ck_dtype_block(b);
    ck_product product = product_of(a, b, CK_F32, m, 256, 32);
    for (int64_t i = 0; i < m * 32; i++)
        ck_store_f64(a, product.a.data, i, i % 32 == i / 32 * 4 ? 0.125 : 0);
    for (int64_t i = 0; i < 256 * blocks; i++)
        product.b.scales[i] = i / blocks;
    check_product(&product, ROOMY_SCRATCH);

    /* No kernel for packed weights reads a chain. */
    pad(&product.b, 1, 0, 1);
    product.d = make_matrix(CK_F32, m, 257, ROW_MAJOR);
    check_product(&product, ROOMY_SCRATCH);
}
END_TEST

/* The least and the largest scale that f16 holds, and their neighbours, which it does not. */
static const uint8_t f16_scales[] = {103, 104, 140, 141};

START_TEST(mxfp4_weights_that_overflow_f16_are_redone)
{
    const ck_product product = product_of(CK_F16, CK_MXFP4, CK_F32, 70, 40, 32);
    product.b.scales[39] = f16_scales[_i];
    ck_gemm gemm = gemm_of(&product);
    /* gfx90a flushes f16 subnormals, so it never takes that route. */
    const char *target = getenv("CKTILE_SIM_TARGET");
    gemm.kernel = target && strcmp(target, "gfx90a") == 0 ? NULL : "block_f16_32x64x64";
    check_gemm(&gemm, ROOMY_SCRATCH);
}
END_TEST

START_TEST(extreme_scales_cancel_between_two_fp4_operands)
{
    const ck_product product = product_of(CK_MXFP4, CK_MXFP4, CK_F32, 4, 4, 32);
    memset(product.a.scales, _i ? 254 : 0, 4);
    memset(product.b.scales, _i ? 0 : 254, 4);
    check_product(&product, ROOMY_SCRATCH);
}
END_TEST

static const struct {
    ck_dtype type;
    int64_t channels, stride, dilation;
} convolutions[] = {
    {CK_BF16, 40, 1, 1}, {CK_F16, 3, 2, 1}, {CK_F32, 4, 1, 2}, {CK_I8, 16, 2, 2}, {CK_F64, 1, 1, 1}};

START_TEST(a_convolution_is_read_in_place)
{
    const ck_dtype type = convolutions[_i].type;
    const int64_t channels = convolutions[_i].channels, stride = convolutions[_i].stride;
    const int64_t dilation = convolutions[_i].dilation, out = (13 + 2 - 2 * dilation - 1) / stride + 1;
    ck_view x = make_view(type, 4, (int64_t[]){2, 13, 13, channels}, NULL, 0);
    for (int32_t dim = 2; dim >= 1; dim--) {
        pad(&x, dim, 1, 1);
        apply(&x,
              (ck_transform_spec){CK_EMBED, 1, .length_count = 2, .value_count = 2, .lower = &dim,
                                  .lengths = (int64_t[]){out, 3}, .values = (int64_t[]){stride, dilation}});
    }
    apply(&x, (ck_transform_spec){CK_MERGE, 3, .lower = (int32_t[]){0, 1, 3}});
    apply(&x, (ck_transform_spec){CK_MERGE, 3, .lower = (int32_t[]){1, 2, 3}});
    const ck_product product = {.a = x,
                                .b = make_weights(type, 20, 9 * channels, ROW_MAJOR),
                                .d = make_matrix(CK_F32, 2 * out * out, 20, ROW_MAJOR)};
    ck_gemm gemm = gemm_of(&product);
    gemm.split_k = 1;
    ck_assert_int_eq(check_gemm(&gemm, ROOMY_SCRATCH).scratch_bytes, 0);
}
END_TEST

static const ck_dtype group_types[][2] = {
    {CK_BF16, CK_BF16}, {CK_F16, CK_NVFP4}, {CK_F8E4M3, CK_F32}, {CK_MXFP4, CK_MXFP4}};

START_TEST(a_group_shares_one_table)
{
    const int64_t shapes[][3] = {{1, 70, 64}, {37, 5, 33}, {3, 3, 0}, {70, 130, 32}, {2, 8, 160}};
    ck_product *products = calloc(COUNT_OF(shapes), sizeof *products);
    ck_assert_ptr_nonnull(products);
    for (int i = 0; i < COUNT_OF(shapes); i++)
        products[i] = product_of(group_types[_i][0], group_types[_i][1], CK_F32, shapes[i][0], shapes[i][1],
                                 shapes[i][2]);
    const ck_gemm gemm = {products, COUNT_OF(shapes), .alpha = 2};
    ck_assert_int_gt(check_gemm(&gemm, ROOMY_SCRATCH).staging_bytes, 0);
    free(products);
}
END_TEST

static const ck_dtype merge_types[][2] = {{CK_BF16, CK_BF16},  {CK_F32, CK_F32},       {CK_F16, CK_MXFP4},
                                          {CK_BF16, CK_NVFP4}, {CK_F8E4M3, CK_F8E4M3}, {CK_F16, CK_F32}};

START_TEST(a_row_has_the_same_bits_among_any_others)
{
    const int64_t n = 24, k = 1100, rows[] = {1, 17, 33};
    const ck_dtype type = merge_types[_i][0];
    const ck_product all = product_of(type, merge_types[_i][1], CK_F32, CK_MERGE_ROWS, n, k);
    make_inexact(&all.a);
    make_inexact(&all.b);
    ck_gemm gemm = gemm_of(&all);
    ck_plan plan;
    ck_error error;
    ck_assert_int_eq(run_gemm(&gemm, ROOMY_SCRATCH, &plan, &error), CK_OK);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        const ck_product few = {.a = make_matrix(type, rows[i], k, COLUMN_MAJOR + i),
                                .b = all.b,
                                .d = make_matrix(CK_F32, rows[i], n, SCATTERED - i)};
        int64_t from, to;
        for (int64_t at = 0; at < rows[i] * k; at++)
            if (ck_desc_offset_at(&all.a.desc, at, &from) && ck_desc_offset_at(&few.a.desc, at, &to))
                ck_store_f64(type, few.a.data, to, ck_load_f64(type, all.a.data, from));
        gemm.products = &few;
        ck_assert_int_eq(run_gemm(&gemm, ROOMY_SCRATCH, &plan, &error), CK_OK);
        for (int64_t at = 0; at < rows[i] * n; at++) {
            ck_assert(ck_desc_offset_at(&all.d.desc, at, &from) && ck_desc_offset_at(&few.d.desc, at, &to));
            ck_assert_uint_eq(((uint32_t *)few.d.data)[to], ((uint32_t *)all.d.data)[from]);
        }
    }
}
END_TEST

static const struct {
    const char *kernel;
    ck_dtype b;
    layout how;
    ck_status status;
    const char *cause;
} refusals[] = {
    {"quick", CK_BF16, ROW_MAJOR, CK_NOT_FOUND, "no kernel named \"quick\""},
    {"reduce_f32", CK_BF16, ROW_MAJOR, CK_NOT_FOUND, "no kernel named"},
    {"block_f16_32x64x64", CK_BF16, ROW_MAJOR, CK_INVALID_ARGUMENT, "f16 by f16, not bf16 by bf16"},
    {"block_bf16_mxfp4_16x128x128", CK_MXFP4, COLUMN_MAJOR, CK_INVALID_ARGUMENT, "blocks run along K"},
};

START_TEST(a_pinned_kernel_says_what_it_cannot_do)
{
    ck_product product = product_of(CK_BF16, refusals[_i].b, CK_F32, 4, 32, 32);
    product.b = make_weights(refusals[_i].b, 32, 32, refusals[_i].how);
    ck_gemm gemm = gemm_of(&product);
    gemm.kernel = refusals[_i].kernel;
    ck_plan plan;
    ck_error error;
    ck_assert_int_eq(run_gemm(&gemm, ROOMY_SCRATCH, &plan, &error), refusals[_i].status);
    ck_assert_msg(strstr(error.message, refusals[_i].cause), "%s", error.message);
}
END_TEST

static TCase *device_case(Suite *suite, const char *name)
{
    TCase *tcase = test_case(suite, name);
    tcase_add_checked_fixture(tcase, products_open, products_close);
    return tcase;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("pipeline");
    TCase *instances = device_case(suite, "instances");
    tcase_add_loop_test(instances, every_instance_reads_every_layout, 0, LAYOUTS);
    tcase_add_test(instances, every_instance_reads_b_stored_k_by_n);

    TCase *lowering = device_case(suite, "lowering");
    ADD_TABLE_TEST(lowering, every_mix_of_types_is_exact, float_types);
    tcase_add_loop_test(lowering, the_epilogue_takes_every_type, 0, 6);
    tcase_add_loop_test(lowering, a_bias_and_a_relu_take_the_short_way, 0, 4);
    ADD_TABLE_TEST(lowering, staged_operands_are_cut_to_the_scratch, float_types);
    tcase_add_loop_test(lowering, batches_with_no_one_stride_are_right, 0, 4);
    tcase_add_loop_test(lowering, batches_that_share_b_become_rows, 0, 2);
    ADD_TABLE_TEST(lowering, a_convolution_is_read_in_place, convolutions);
    ADD_TABLE_TEST(lowering, a_group_shares_one_table, group_types);
    ADD_TABLE_TEST(lowering, a_row_has_the_same_bits_among_any_others, merge_types);
    ADD_TABLE_TEST(lowering, a_pinned_kernel_says_what_it_cannot_do, refusals);

    TCase *fp4 = device_case(suite, "fp4");
    ADD_TABLE_TEST(fp4, fp4_views_that_no_kernel_reads_are_decoded, fp4_types);
    ADD_TABLE_TEST(fp4, fp4_on_the_left_stays_packed, fp4_types);
    tcase_add_loop_test(fp4, every_scale_byte_counts_at_its_value, 0, 4);
    tcase_add_loop_test(fp4, extreme_scales_cancel_between_two_fp4_operands, 0, 2);
    ADD_TABLE_TEST(fp4, mxfp4_weights_that_overflow_f16_are_redone, f16_scales);
    return suite;
}
