/* What the planner asks of Hopper's kernels for products. It needs no device. */
#include <string.h>

#include "daemon/device/plan/gemm_families.h"
#include "daemon/device/plan/hopper.h"
#include "tests/support/suite.h"

#define HOPPER(l2_mib, rate)                                                                                 \
    {                                                                                                        \
        CK_SM90A, 132, 32, CK_HOPPER_SHARED_BYTES, (l2_mib) << 20, 1.98e9, .bytes_per_second = (rate)        \
    }

/* An H100 and an H200. */
static const ck_gpu cards[] = {HOPPER(50, 3.35e12), HOPPER(60, 4.81e12)};
static const ck_gemm_hints hints = {.scratch_limit = 1 << 30};

/* What the last plan launched. */
static ck_hopper_dense_args dense, members[2];
static ck_hopper_group_args group;
static ck_hopper_fp4_args fp4;
static int64_t most_scratch;

static void *count_scratch(ck_launcher *launcher, int64_t bytes)
{
    static _Alignas(CK_MEMORY_ALIGNMENT) char never_read[1];
    launcher->scratch_used += bytes;
    most_scratch = ck_max(most_scratch, launcher->scratch_used);
    return never_read;
}

static const void *keep_table(ck_launcher *launcher, const void *host, int64_t bytes)
{
    (void)launcher;
    ck_assert_int_eq(bytes, sizeof members);
    return memcpy(members, host, sizeof members);
}

static void skip_map(ck_launcher *launcher, void *map, const ck_tensor_map_spec *spec)
{
    (void)launcher, (void)map, (void)spec;
}

static void keep_launch(ck_launcher *launcher, const ck_kernel *kernel, int64_t blocks, const void *args,
                        size_t bytes)
{
    (void)launcher, (void)blocks;
    if (strstr(kernel->info.name, "_grouped"))
        memcpy(&group, args, sizeof group);
    else if (strstr(kernel->symbol, "hopper_fp4"))
        memcpy(&fp4, args, sizeof fp4);
    else if (bytes == sizeof dense)
        memcpy(&dense, args, sizeof dense);
}

static void keep_sized_launch(ck_launcher *launcher, const ck_kernel *kernel, int64_t blocks,
                              int32_t shared_bytes, const void *args, size_t bytes)
{
    (void)shared_bytes;
    keep_launch(launcher, kernel, blocks, args, bytes);
}

static ck_launcher launcher_of(const ck_gpu *gpu)
{
    memset(&dense, 0, sizeof dense);
    most_scratch = 0;
    return (ck_launcher){gpu,
                         hints.scratch_limit,
                         .scratch = count_scratch,
                         .table = keep_table,
                         .tensor_map = skip_map,
                         .launch = keep_launch,
                         .launch_with_shared = keep_sized_launch};
}

/* Gives the scratch that it takes. */
static int64_t plan(const ck_gpu *gpu, const ck_gemm_args *args)
{
    ck_launcher launcher = launcher_of(gpu);
    const ck_choice choice = ck_choose(gpu, args, &hints);
    ck_assert_ptr_eq(choice.family, &ck_hopper_dense_family);
    choice.family->launch(&launcher, choice.kernel, args, &hints);
    return launcher.scratch_used;
}

static ck_gemm_args product(int64_t batch, int64_t m, int64_t n, int64_t k)
{
    return ck_typical_product(CK_BF16, CK_BF16, batch, m, n, k);
}

/* Large tiles need many parts of K to fill the device, and those take longer to add than to compute. */
START_TEST(a_small_result_with_a_long_k_has_few_partial_sums)
{
    static const int64_t shapes[][3] = {
        {256, 256, 65536}, {128, 128, 131072}, {128, 512, 65536}, {512, 128, 100352}, {256, 256, 32768}};
    for (size_t i = 0; i < CK_COUNT(shapes); i++) {
        const ck_gemm_args args = product(1, shapes[i][0], shapes[i][1], shapes[i][2]);
        const int64_t partial_bytes = plan(&cards[_i], &args);
        ck_assert_int_gt(partial_bytes, 0);
        ck_assert_int_le(partial_bytes, 2 * (args.m + args.n) * args.k / 7);
    }
}
END_TEST

/* Clusters at different depths of K would each read them from memory, which takes half as long again. */
START_TEST(operands_larger_than_l2_are_not_cut_unevenly)
{
    static const int64_t shapes[][3] = {{1165, 1792, 17792}, {1274, 1280, 20864}};
    for (size_t i = 0; i < CK_COUNT(shapes); i++) {
        const ck_gemm_args args = product(1, shapes[i][0], shapes[i][1], shapes[i][2]);
        plan(&cards[_i], &args);
        ck_assert_uint_eq(dense.schedule.stream.count % (dense.schedule.rows * dense.schedule.columns), 0);
    }
}
END_TEST

/* Their counts scatter around 128, so half of them would need a second tile of that height. */
START_TEST(an_expert_of_about_128_rows_gets_one_tile)
{
    static const ck_routed_tile never_read;
    static const int64_t no_offsets;
    ck_gemm_args args = product(128, INT64_C(128) * 128, 2048, 768);
    args.a.batch_stride = 0;
    args.routes = (ck_routes){&never_read, &no_offsets};
    const ck_choice choice = ck_choose(&cards[_i], &args, &hints);
    plan(&cards[_i], &args);
    ck_assert_int_eq(choice.family->routed_rows(&cards[_i], choice.kernel, &args, &hints), dense.tile_m);
    ck_assert_double_lt(ck_usual_routed_tiles(&args, dense.tile_m), 1.1 * 128);
}
END_TEST

/* test_hopper has this shape for its bands across. */
START_TEST(pairs_that_share_b_take_their_tiles_across)
{
    const ck_gemm_args args = product(1, 500, INT64_C(33) * 128, 16);
    const ck_choice choice = ck_choose_by_name(cards, "wgmma_bf16_128x128_pair");
    ck_launcher launcher = launcher_of(cards);
    choice.family->launch(&launcher, choice.kernel, &args, &hints);
    ck_assert(dense.b.shared && dense.schedule.across);
    ck_assert_uint_eq(dense.schedule.rows, 33);
    ck_assert_uint_lt(2 * dense.schedule.band, 33);
}
END_TEST

/* A short K gets a second bank of buffers for D, behind stages that all members share. */
START_TEST(every_member_of_a_group_fits_shared_memory)
{
    ck_gemm_args products[2];
    products[_i] = product(1, 256, 256, 4096);
    products[1 - _i] = product(1, 256, 256, 128);
    ck_launcher launcher = launcher_of(cards);
    ck_hopper_launch_group(&launcher, ck_hopper_group_kernel(cards, products, &hints), products, 2);
    ck_assert(members[1 - _i].output.two_banks);
    ck_assert_int_gt(group.stages, 1);
    ck_assert_int_le(CK_HOPPER_BARRIER_BYTES + group.stages * members->stage_bytes +
                         2 * CK_HOPPER_STORE_BANK_BYTES,
                     CK_HOPPER_SHARED_BYTES);
}
END_TEST

START_TEST(the_shallow_kernel_is_priced_at_seconds_on_a_deep_transposed_b)
{
    const ck_gemm_args args = product(1, 6495, 10920, 5856);
    ck_launcher launcher = launcher_of(cards);
    ck_choice choice = ck_choose_by_name(cards, "shallow_bf16");
    choice.seconds = choice.family->estimate(cards, choice.kernel, &args, &hints);
    ck_launch_choice(&launcher, choice, &args, &hints);
    ck_assert_double_gt(launcher.seconds, 5);
}
END_TEST

/* test_hopper relies on this, to reach each way of slicing a tile. */
START_TEST(even_parts_of_a_wide_fp4_tile_exchange)
{
    const ck_gemm_args args = ck_typical_product(CK_BF16, CK_MXFP4, 1, 300, 136, 2080);
    const ck_gemm_hints split = {.split_k = _i, .scratch_limit = hints.scratch_limit};
    const ck_choice choice =
        ck_choose_by_name(cards, _i == 8 ? "wgmma_bf16_mxfp4_128x128" : "wgmma_bf16_mxfp4_192x128");
    ck_launcher launcher = launcher_of(cards);
    choice.family->launch(&launcher, choice.kernel, &args, &split);
    ck_assert_uint_eq(fp4.parts.slice_rows, ((uint32_t[]){[2] = 96, 64, 48, 0, 32, 0, 16})[_i]);
}
END_TEST

/* TMA reads neither TF32 across K, nor rows of codes that start off 16 bytes. */
START_TEST(copies_of_b_keep_to_the_scratch_limit)
{
    static _Alignas(CK_MEMORY_ALIGNMENT) char never_read[1];
    const int64_t m = _i ? 16 : 512, n = 32768, k = 8208;
    ck_product p = {0};
    ck_view_of_memory(&p.a, _i ? CK_BF16 : CK_F32, never_read, 2, (int64_t[]){m, k}, NULL);
    ck_view_of_memory(&p.b, _i ? CK_NVFP4 : CK_F32, never_read, 2, (int64_t[]){k, n},
                      _i ? (int64_t[]){1, k} : NULL);
    ck_view_of_memory(&p.d, CK_F32, never_read, 2, (int64_t[]){m, n}, NULL);
    p.b.scales = (void *)never_read;
    p.b.tensor_scales = (void *)never_read;
    ck_launcher launcher = launcher_of(cards);
    launcher.scratch_limit = 64 << 20;
    ck_plan_gemm(&launcher, &(ck_gemm){&p, 1, .alpha = 1, .allow_tf32 = true});
    ck_assert_int_eq(launcher.error.status, CK_OK);
    ck_assert_ptr_nonnull(strstr(launcher.kernel, "wgmma"));
    ck_assert_int_le(most_scratch, launcher.scratch_limit);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("Hopper's plans");
    TCase *tcase = test_case(suite, "plans");
    tcase_add_loop_test(tcase, a_small_result_with_a_long_k_has_few_partial_sums, 0, CK_COUNT(cards));
    tcase_add_loop_test(tcase, operands_larger_than_l2_are_not_cut_unevenly, 0, CK_COUNT(cards));
    tcase_add_loop_test(tcase, an_expert_of_about_128_rows_gets_one_tile, 0, CK_COUNT(cards));
    tcase_add_test(tcase, pairs_that_share_b_take_their_tiles_across);
    tcase_add_loop_test(tcase, every_member_of_a_group_fits_shared_memory, 0, 2);
    tcase_add_test(tcase, the_shallow_kernel_is_priced_at_seconds_on_a_deep_transposed_b);
    tcase_add_loop_test(tcase, even_parts_of_a_wide_fp4_tile_exchange, 2, 9);
    tcase_add_loop_test(tcase, copies_of_b_keep_to_the_scratch_limit, 0, 2);
    return suite;
}
