/* The bounds of `--check`, on results that no device at hand gives. */
#include "client/cli/product.h"
#include "tests/support/suite.h"

#define SIDE 4
#define K 128

static cli_tensor *filled(cli_context *cli, cktile_dtype dtype, int64_t rows, int64_t columns, double value)
{
    double values[SIDE * K];
    for (int64_t i = 0; i < rows * columns; i++)
        values[i] = value;
    cli_tensor *tensor;
    ck_assert_int_eq(cli_create(cli, CLI_PRIVATE, dtype, 2, (int64_t[]){rows, columns}, 0, &tensor), CLI_OK);
    ck_assert_int_eq(cktile_pack(values, &tensor->operand, NULL), CKTILE_OK);
    return tensor;
}

static const struct {
    const char *kernel;
    double lost; /* as a part of S */
    cktile_dtype dtype;
    bool tf32, random;
    cli_status status;
} cases[] = {
    {"wgmma", 0x1p-5, CKTILE_F8E4M3, false, false, CLI_OK},
    {"wgmma", 0x1p-3, CKTILE_F8E4M3, false, false, CLI_FAILED},
    {"wgmma", 0x1p-10, CKTILE_F8E4M3, false, true, CLI_OK},
    {"wgmma", 0x1p-8, CKTILE_F8E4M3, false, true, CLI_FAILED},
    {"block", 0x1p-10, CKTILE_F8E4M3, false, false, CLI_FAILED},
    {"wgmma", 0x1p-10, CKTILE_BF16, false, false, CLI_FAILED},
    {"wgmma", 0x1p-10, CKTILE_F32, true, false, CLI_OK},
    {"wgmma", 0x1p-8, CKTILE_F32, true, false, CLI_FAILED},
};

START_TEST(each_kernel_has_the_bound_of_the_manual)
{
    cli_context cli = {0};
    const cli_product product = {.a = filled(&cli, cases[_i].dtype, SIDE, K, 1),
                                 .b = filled(&cli, cases[_i].dtype, K, SIDE, 1),
                                 .d = filled(&cli, CKTILE_F32, SIDE, SIDE, K * (1 - cases[_i].lost)),
                                 .alpha = 1,
                                 .tf32 = cases[_i].tf32,
                                 .random = cases[_i].random};
    cli_verdict verdict;
    ck_assert_int_eq(cli_check(&cli, product, cases[_i].kernel, &verdict), cases[_i].status);
    cli_close(&cli);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("check");
    TCase *tests = test_case(suite, "bounds");
    ADD_TABLE_TEST(tests, each_kernel_has_the_bound_of_the_manual, cases);
    return suite;
}
