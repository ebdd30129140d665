/* Every kernel that the daemon lists, pinned by name. */
#include <string.h>

#include "tests/e2e/backend/cases.h"

/* The list is known only once a test runs, so each test takes every so manyth kernel of it. */
enum {
    SHARES = 8,
};

static int64_t rows_for(const cktile_kernel_info *kernel, int64_t wanted)
{
    return kernel->max_m && wanted > kernel->max_m ? kernel->max_m : wanted;
}

static void check_kernel(const cktile_kernel_info *kernel)
{
    /* The CPU's kernels state no tile. */
    const int32_t *tile = kernel->block_tile[0] ? kernel->block_tile : (const int32_t[]){64, 64, 32};
    product_case is = {.a = kernel->a,
                       .b = kernel->b,
                       .in_a = AT(RESIDENT),
                       .in_b = WEIGHT,
                       .in_d = {RESIDENT, .after = 8},
                       .tf32 = kernel->tf32,
                       .kernel = kernel->name};

    /* Past one tile in every direction, and along K past any pipeline's depth. */
    is.m = rows_for(kernel, tile[0] + 3), is.n = tile[1] + 5, is.k = sized(9, 2) * tile[2];
    is.k += kernel->a == CKTILE_MXFP4 ? 32 : 7; /* an instruction for FP4 on both sides takes whole blocks */
    check_product(is);

    is.m = rows_for(kernel, 5), is.n = 24, is.k = 3 * tile[2] + 32;
    is.filling = NORMAL, is.bias = kernel->a == CKTILE_I8 ? ABSENT : PER_COLUMN;
    check_product(is);
    if (test_small())
        return;

    /* Whole tiles, a narrow output, a split, and each way round that the operands can lie. */
    is.m = rows_for(kernel, 2 * tile[0]), is.n = 2 * tile[1], is.k = 4 * tile[2];
    is.filling = SMALL_INTEGERS, is.bias = ABSENT, is.d = kernel->a == CKTILE_I8 ? CKTILE_I32 : CKTILE_BF16;
    for (int sides = 0; sides < 4; sides++) {
        is.in_a.transposed = sides & 1 && !oracle_is_fp4(kernel->a);
        is.in_b.transposed = sides & 2 || oracle_is_fp4(kernel->b);
        is.split_k = sides == 3 ? 2 : 0;
        check_product(is);
    }
}

START_TEST(each_listed_kernel_runs_when_pinned)
{
    cktile_info *info = NULL;
    EXPECT_OK(cktile_get_info(client, CKTILE_INFO_KERNELS, &info));
    ck_assert_uint_gt(info->kernel_count, 0);
    for (size_t i = _i; i < info->kernel_count; i += SHARES)
        check_kernel(info->kernels[i]);
    cktile_release(info);
}
END_TEST

START_TEST(a_reply_names_a_listed_kernel)
{
    const cktile_info *info = info_of(client, CKTILE_INFO_KERNELS);
    product *p = product_new((product_case){20, 20, 20, .a = product_types[_i]});
    product_run(p);
    int listed = 0;
    for (size_t i = 0; i < info->kernel_count; i++)
        listed += strcmp(info->kernels[i]->name, p->is.kernel) == 0;
    ck_assert_msg(listed == 1, "\"%s\" is listed %d times", p->is.kernel, listed);
}
END_TEST

void add_kernels(Suite *suite)
{
    TCase *tcase = session_case(suite, "kernels");
    tcase_add_loop_test(tcase, each_listed_kernel_runs_when_pinned, 0, SHARES);
    ADD_TABLE_TEST(tcase, a_reply_names_a_listed_kernel, product_types);
}
