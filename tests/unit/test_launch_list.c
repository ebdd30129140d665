/* Which operations share a launch list, what it launches, and which of its words are addresses. It needs no
 * device. */
#include <string.h>

#include "daemon/device/launch_list.h"
#include "tests/support/suite.h"

#define SCRATCH_LIMIT (1 << 30)

static const ck_gpu gpu = {.target = CK_SM80,
                           .units = 108,
                           .wave_size = 32,
                           .shared_bytes = 160 << 10,
                           .l2_bytes = 40 << 20,
                           .clock_hz = 1.4e9,
                           .bytes_per_second = 1.5e12};
static _Alignas(CK_MEMORY_ALIGNMENT) uint8_t memory[8 * CK_MEMORY_ALIGNMENT];
static ck_error error;

/* Nothing reads the memory, so the views may reach past it. */
static ck_op quantizing(int place, int64_t offset, uint64_t seed)
{
    ck_op op;
    memset(&op, 0, sizeof op);
    op.kind = CK_OP_CONVERT;
    op.convert.rule = CK_RULE_FLOOR;
    op.convert.stochastic = true;
    op.convert.seed = seed;
    op.convert.src = (ck_view){.dtype = CK_F32, .data = memory + place};
    op.convert.dst = (ck_view){.dtype = CK_MXFP4, .data = memory + 1024, .scales = memory + 1280};
    ck_assert_int_eq(ck_desc_init(&op.convert.src.desc, 1, (int64_t[]){4096}, NULL, offset, 1, &error),
                     CK_OK);
    ck_assert_int_eq(ck_desc_init(&op.convert.dst.desc, 1, (int64_t[]){4096}, NULL, 0, 32, &error), CK_OK);
    return op;
}

static bool share_a_list(ck_op a, ck_op b)
{
    ck_op_key x = {0}, y = {0};
    ck_assert_int_eq(ck_op_key_make(&x, &a, SCRATCH_LIMIT, &error), CK_OK);
    ck_assert_int_eq(ck_op_key_make(&y, &b, SCRATCH_LIMIT, &error), CK_OK);
    const bool same = x.word_count == y.word_count && memcmp(x.words, y.words, 8 * x.word_count) == 0;
    ck_op_key_free(&x);
    ck_op_key_free(&y);
    return same;
}

START_TEST(of_an_address_only_the_alignment_counts)
{
    ck_assert(share_a_list(quantizing(0, 0, 1), quantizing(512, 0, 1)));
    ck_assert(share_a_list(quantizing(0, 0, 1), quantizing(0, 64, 1)));
    ck_assert(share_a_list(quantizing(4, 0, 1), quantizing(0, 1, 1)));
    ck_assert(!share_a_list(quantizing(0, 0, 1), quantizing(4, 0, 1)));
    ck_assert(!share_a_list(quantizing(0, 0, 1), quantizing(0, 0, 2)));
}
END_TEST

/* Returns how many addresses it has, and gives the made-up value of the first. */
static size_t record(uint64_t seed, uint64_t *first)
{
    const ck_op op = quantizing(0, 0, seed);
    ck_op_key key = {0};
    ck_launch_list list;
    ck_assert_int_eq(ck_op_key_make(&key, &op, SCRATCH_LIMIT, &error), CK_OK);
    ck_assert_int_eq(ck_launch_list_record(&list, &gpu, &op, &key, SCRATCH_LIMIT, &error), CK_OK);
    const size_t count = list.relocation_count;
    ck_assert_uint_ge(count, key.address_count);
    *first = list.words[list.relocations->word];
    ck_launch_list_free(&list);
    ck_op_key_free(&key);
    return count;
}

START_TEST(a_seed_that_equals_an_address_stays_a_seed)
{
    uint64_t address = 0;
    const size_t addresses = record(1, &address);
    ck_assert_uint_eq(record(address, &address), addresses);
}
END_TEST

static const ck_gpu hopper = {.target = CK_SM90A,
                              .units = 132,
                              .wave_size = 32,
                              .shared_bytes = 227 << 10,
                              .l2_bytes = 50 << 20,
                              .clock_hz = 1.98e9,
                              .bytes_per_second = 3.35e12};

/* Weights are stored [N, K]. */
static ck_view matrices(ck_dtype type, int64_t count, int64_t rows, int64_t columns)
{
    const bool weights = type == CK_MXFP4;
    ck_view view = {type, memory, .scales = weights ? memory : NULL, .scale_span = CK_MAX_ELEMENTS};
    ck_assert_int_eq(ck_desc_init(&view.desc, 3, (int64_t[]){count, rows, columns},
                                  weights ? (int64_t[]){rows * columns, 1, rows} : NULL, 0, 1, &error),
                     CK_OK);
    return view;
}

/* Only its kernel and counts remain. */
static ck_launch_list list_on_hopper(const ck_op *op)
{
    ck_op_key key = {0};
    ck_launch_list list;
    ck_assert_int_eq(ck_op_key_make(&key, op, SCRATCH_LIMIT, &error), CK_OK);
    ck_assert_int_eq(ck_launch_list_record(&list, &hopper, op, &key, SCRATCH_LIMIT, &error), CK_OK);
    const ck_launch_list outline = {list.kernel, .command_count = list.command_count};
    ck_launch_list_free(&list);
    ck_op_key_free(&key);
    return outline;
}

static size_t launches_on_hopper(ck_product product)
{
    return list_on_hopper(&(ck_op){CK_OP_GEMM, .gemm = {&product, 1, .alpha = 1}}).command_count;
}

START_TEST(hopper_never_decodes_fp4_weights_into_scratch)
{
    const int64_t m = INT64_C(1) << _i, n = 1536, k = 2048;
    const ck_product product = {matrices(CK_BF16, 1, m, k), matrices(CK_MXFP4, 1, k, n),
                                .d = matrices(CK_BF16, 1, m, n)};
    ck_assert_uint_eq(launches_on_hopper(product), 1);
}
END_TEST

START_TEST(hopper_routes_up_to_768_rows_to_fp4_experts_in_the_same_launch)
{
    const int64_t tokens = (int64_t[]){1, 192, 193}[_i], n = 2880;
    const ck_product product = {matrices(CK_BF16, tokens, 4, n), matrices(CK_MXFP4, 128, n, n),
                                matrices(CK_BF16, tokens, 4, n), .ids = matrices(CK_I32, tokens, 4, 1)};
    ck_assert_uint_eq(launches_on_hopper(product), tokens <= 192 ? 1 : 2);
}
END_TEST

static const struct long_softmax {
    ck_dtype type;
    int64_t rows, length;
    const char *kernel;
    size_t commands;
} long_softmaxes[] = {
    {CK_BF16, 1000, 128256, "softmax_cluster", 1},    {CK_F32, 16, 262144, "softmax_cluster", 1},
    {CK_F32, 19, 262144, "softmax_strips", 1},        {CK_F32, 2, 16777216, "softmax_strips", 1},
    {CK_F32, 1, 2600000, "softmax_dense", 2},         {CK_F64, 200, 64000, "normalize_strips_f64", 1},
    {CK_F64, 500, 16000, "normalize_cluster_f64", 1}, {CK_F64, 900, 9000, "normalize_long_f64", 1},
    {CK_F64, 2, 900000, "normalize_f64", 2},          {CK_F64, 90, 60000, "normalize_cluster_f64", 1},
};

START_TEST(hopper_reads_long_rows_from_memory_once)
{
    const struct long_softmax *of = &long_softmaxes[_i];
    const ck_view rows = matrices(of->type, 1, of->rows, of->length);
    const ck_op op = {CK_OP_NORMALIZE,
                      .normalize = {rows, rows, .kind = CK_SOFTMAX_PLAIN,
                                    .arithmetic = of->type == CK_F64 ? CK_F64 : CK_F32, .parameter = 1}};
    const ck_launch_list list = list_on_hopper(&op);
    ck_assert_str_eq(list.kernel, of->kernel);
    ck_assert_uint_eq(list.command_count, of->commands);
}
END_TEST

static const ck_dtype float_types[] = {CK_F16, CK_BF16, CK_F32, CK_F64};

/* Of the middle axis of a packed tensor, which the planner gets as the last. */
static const char *kernel_of_mean(ck_dtype type, int64_t matrices, int64_t length, int64_t width)
{
    ck_op op = {CK_OP_REDUCE, .reduce = {.reduction = CK_REDUCE_MEAN,
                                         .arithmetic = type == CK_F64 ? CK_F64 : CK_F32,
                                         .count = 1,
                                         .completes = true}};
    ck_view_of_memory(&op.reduce.src, type, memory, 3, (int64_t[]){matrices, width, length},
                      (int64_t[]){length * width, 1, width});
    ck_view_of_memory(&op.reduce.dst, type, memory, 3, (int64_t[]){matrices, width, 1}, NULL);
    return list_on_hopper(&op).kernel;
}

START_TEST(large_packed_tensors_are_reduced_by_a_kernel_for_their_layout)
{
    const int64_t count = 1 << 27;
    for (int64_t width = 1; width < count / 2; width += 1 + width / 8 * (width > 40 ? 7 : 0))
        for (int64_t length = 2; length * width <= count; length += 1 + length / 8 * 5) {
            const char *kernel = kernel_of_mean(float_types[_i], count / (length * width), length, width);
            ck_assert_msg(!strstr(kernel, "general") && !strstr(kernel, "strided"), "%lld x %lld takes %s",
                          (long long)length, (long long)width, kernel);
        }
}
END_TEST

/* In one launch, unless no cluster holds enough of its rows. */
START_TEST(hopper_normalizes_a_middle_axis_in_patches)
{
    const int64_t count = 1 << 22;
    for (int64_t width = 2; width < count / 2; width += 1 + width / 2 * 3)
        for (int64_t length = 2; length * width <= count; length += 1 + length / 2 * 3) {
            ck_op op = {CK_OP_NORMALIZE,
                        .normalize = {.kind = CK_SOFTMAX_PLAIN,
                                      .arithmetic = float_types[_i] == CK_F64 ? CK_F64 : CK_F32,
                                      .parameter = 1}};
            const int64_t shape[] = {count / (length * width), width, length};
            ck_view_of_memory(&op.normalize.src, float_types[_i], memory, 3, shape,
                              (int64_t[]){length * width, 1, width});
            op.normalize.dst = op.normalize.src;
            const ck_launch_list list = list_on_hopper(&op);
            ck_assert_msg(strstr(list.kernel, "patch") && (list.command_count == 1 || length > 512),
                          "%lld x %lld takes %s", (long long)length, (long long)width, list.kernel);
        }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("launch lists");
    TCase *tcase = test_case(suite, "launch lists");
    tcase_add_test(tcase, of_an_address_only_the_alignment_counts);
    tcase_add_test(tcase, a_seed_that_equals_an_address_stays_a_seed);
    tcase_add_loop_test(tcase, hopper_never_decodes_fp4_weights_into_scratch, 0, 17);
    tcase_add_loop_test(tcase, hopper_routes_up_to_768_rows_to_fp4_experts_in_the_same_launch, 0, 3);
    ADD_TABLE_TEST(tcase, hopper_reads_long_rows_from_memory_once, long_softmaxes);
    ADD_TABLE_TEST(tcase, large_packed_tensors_are_reduced_by_a_kernel_for_their_layout, float_types);
    ADD_TABLE_TEST(tcase, hopper_normalizes_a_middle_axis_in_patches, float_types);
    return suite;
}
