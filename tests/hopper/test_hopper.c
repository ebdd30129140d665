/*
 * Every kernel that is Hopper's own, on the back end itself. The simulator has no model of them, so this is
 * skipped without a Hopper card. CKTILE_TEST_SMALL=1 makes it short enough for compute-sanitizer. Arguments
 * name the types of B to test, as in `test_hopper bf16 mxfp4`, so that several processes can share the work.
 */
#include "tests/hopper/problem.h"
#include "tests/support/oracle.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SKIPPED 77

/* What Hopper's FP8 instructions add to the bounds (docs/numerics.md): on random data, and on any. */
#define FP8_SLACK 0x1p-9
#define FP8_WORST_SLACK 0x1p-4

#define PICK(choices) (choices)[random_between(&dice, 0, CK_COUNT(choices) - 1)]

static const ck_dtype type_pairs[][2] = {
    {CK_BF16, CK_BF16},     {CK_F16, CK_F16},       {CK_BF16, CK_MXFP4}, {CK_F16, CK_NVFP4},
    {CK_F8E4M3, CK_F8E4M3}, {CK_BF16, CK_NVFP4},    {CK_F16, CK_MXFP4},  {CK_BF16, CK_FP4},
    {CK_F16, CK_FP4},       {CK_F8E5M2, CK_F8E5M2}, {CK_I8, CK_I8},      {CK_F32, CK_F32},
};

static test_rig rig;
static test_random dice = {90};
static int runs, failures;

static bool one_in(int count)
{
    return random_between(&dice, 1, count) == 1;
}

static void fail(const test_problem *problem, const char *kernel, const char *why)
{
    failures++;
    printf("FAIL %s: %s\n  ", kernel, why);
    problem_print(problem);
}

static bool is_direct(const ck_kernel_info *kernel)
{
    return strncmp(kernel->name, "direct_", strlen("direct_")) == 0;
}

static bool is_for(const ck_kernel_info *kernel, const test_problem *problem, int64_t rows)
{
    /* The planner joins batches that share their weights. */
    rows *= problem->b.batch == 1 ? problem->d.batch : 1;
    return (strcmp(kernel->instruction, "wgmma") == 0 || is_direct(kernel)) && kernel->a == problem->a.type &&
           kernel->b == problem->b.type && (kernel->max_m == 0 || rows <= kernel->max_m);
}

static uint8_t *copy_of_output(const test_problem *problem)
{
    uint8_t *copy = malloc(tensor_bytes(&problem->d));
    if (!copy)
        rig_fail("out of memory");
    return memcpy(copy, problem->d.bytes, tensor_bytes(&problem->d));
}

/* Releases the problem. The oracle is slow, so it does not see the same bits twice in a row. */
static void check_every_kernel(test_problem *problem)
{
    const ck_device_info *info = &rig.backend->info;
    uint8_t *accepted = NULL;
    ck_error refusal;
    char why[256];
    problem_upload(&rig, problem);
    for (size_t i = 0; i < info->kernel_count; i++) {
        const char *kernel = info->kernels[i]->name;
        if (!is_for(info->kernels[i], problem, problem->d.rows))
            continue;
        runs++;
        if (!problem_run(&rig, problem, kernel, problem->d.rows, &refusal)) {
            fail(problem, kernel, refusal.message);
        } else if (!accepted || memcmp(accepted, problem->d.bytes, tensor_bytes(&problem->d)) != 0) {
            free(accepted);
            accepted = problem_is_right(problem, why, sizeof why) ? copy_of_output(problem) : NULL;
            if (!accepted)
                fail(problem, kernel, why);
        }
    }
    free(accepted);
    problem_release(&rig, problem);
}

static hopper_tensor matrix(ck_dtype type, int64_t rows, int64_t columns)
{
    return (hopper_tensor){.type = type, .batch = 1, .rows = rows, .columns = columns};
}

static test_problem plain_problem(const ck_dtype types[2], int64_t m, int64_t n, int64_t k)
{
    test_problem problem = {.a = matrix(types[0], m, k),
                            .b = matrix(types[1], k, n),
                            .d = matrix(CK_F32, m, n),
                            .alpha = 1,
                            .slack = types[0] == CK_F32                                  ? ORACLE_TF32_SLACK
                                     : ck_dtype_bits(types[0]) == 8 && types[0] != CK_I8 ? FP8_SLACK
                                                                                         : 0,
                            .tf32 = types[0] == CK_F32};
    problem.b.transposed = true;
    return problem;
}

/* ---- Shapes, layouts and epilogues at random ---- */

static void scramble(hopper_tensor *tensor, int64_t batch)
{
    const bool fp4 = ck_is_fp4(tensor->type);
    tensor->batch = one_in(3) ? 1 : batch;
    tensor->transposed = fp4 || one_in(2);
    tensor->layout = one_in(2) ? PADDED : (test_layout)random_between(&dice, PACKED, fp4 ? SHIFTED : SPACED);
}

static hopper_tensor maybe_operand(int64_t batch, int64_t rows, int64_t columns)
{
    static const ck_dtype types[] = {CK_F32, CK_BF16, CK_F16};
    hopper_tensor tensor = matrix(one_in(2) ? PICK(types) : CK_NONE, rows, columns);
    scramble(&tensor, batch);
    if (!one_in(4)) {
        tensor.transposed = false;
        tensor.layout = one_in(2) ? PACKED : SHIFTED;
    }
    return tensor;
}

static void add_epilogue(test_problem *problem)
{
    const int64_t batch = problem->d.batch, m = problem->d.rows, n = problem->d.columns;
    problem->c = maybe_operand(batch, m, n);
    problem->beta = problem->c.type == CK_NONE ? 0 : -2;
    problem->bias = one_in(4) ? maybe_operand(batch, m, 1) : maybe_operand(batch, 1, n);
    problem->scale_a = maybe_operand(batch, m, 1);
    problem->scale_b = maybe_operand(batch, 1, n);
    problem->activation =
        (ck_activation)random_between(&dice, CK_ACT_NONE, problem->exact ? CK_ACT_RELU : CK_ACTIVATIONS - 1);
}

static void check_random_problem(const ck_dtype types[2])
{
    static const int few_rows[] = {1, 3, 8, 9, 16, 17, 32, 41, 64, 65, 150, 300},
                     rows[] = {1, 7, 16, 29, 64, 65, 128, 130, 264};
    static const int columns[] = {1, 8, 33, 64, 130, 200, 264, 520};
    static const int depths[] = {1, 16, 32, 133, 256, 328, 512, 800, 1440, 2880};
    static const ck_dtype outputs[] = {CK_F32, CK_BF16, CK_F16, CK_F32, CK_BF16, CK_F16, CK_F64, CK_F8E5M2};
    const int64_t m = ck_is_fp4(types[1]) ? PICK(few_rows) : PICK(rows), n = PICK(columns);
    const int64_t batch = one_in(3) ? 3 : 1;
    test_problem problem = plain_problem(types, m, n, PICK(depths));
    problem.d.type = PICK(outputs);
    /* The bounds are for sums in f32; a wider or much narrower D is checked where the sums are exact. */
    problem.exact = one_in(2) || ck_dtype_bits(problem.d.type) == 64 || ck_dtype_bits(problem.d.type) == 8;
    problem.alpha = one_in(2) ? 1 : -0.5;
    problem.split_k = one_in(4) ? 3 : 0;
    scramble(&problem.a, batch);
    scramble(&problem.b, batch);
    scramble(&problem.d, batch);
    problem.d.batch = batch;
    problem.d.transposed = one_in(6);
    if (types[0] == CK_I8 && one_in(2)) {
        problem.d.type = CK_I32;
        problem.alpha = 1;
    } else if (one_in(2)) {
        add_epilogue(&problem);
    }
    problem_create(&problem, &dice);
    check_every_kernel(&problem);
}

/* More jobs than multiprocessors, and more steps than stages. */
static void check_long_runs(const ck_dtype types[2])
{
    const bool fp4 = ck_is_fp4(types[1]);
    test_problem wide = plain_problem(types, fp4 ? 7 : 260, 17408, fp4 ? 32 : 16);
    test_problem deep = plain_problem(types, 5, 40, 8192);
    wide.d.type = CK_BF16;
    wide.exact = true;
    deep.split_k = 1;
    problem_create(&wide, &dice);
    check_every_kernel(&wide);
    problem_create(&deep, &dice);
    check_every_kernel(&deep);
}

/* An odd count of tiles across makes pairs share B. Their jobs then run across, here in three bands. */
static void check_bands_across(const ck_dtype types[2])
{
    test_problem problem = plain_problem(types, 500, INT64_C(33) * 128, 16);
    problem.d.type = types[0];
    problem.exact = true;
    problem_create(&problem, &dice);
    check_every_kernel(&problem);
}

/* The swapped kernel has a main loop for each height of its tiles. Many columns keep it from halving that. */
static void check_heights(const ck_dtype types[2])
{
    for (int64_t m = 77; m < 256; m += 16) {
        test_problem problem = plain_problem(types, m, 8704, 16);
        char why[256];
        ck_error refusal;
        const char *kernel =
            types[0] == CK_F16 ? "wgmma_f16_256x128_pair_swapped" : "wgmma_bf16_256x128_pair_swapped";
        problem.d.type = types[0];
        problem.exact = true;
        problem_create(&problem, &dice);
        problem_upload(&rig, &problem);
        runs++;
        if (!problem_run(&rig, &problem, kernel, m, &refusal))
            fail(&problem, kernel, refusal.message);
        else if (!problem_is_right(&problem, why, sizeof why))
            fail(&problem, kernel, why);
        problem_release(&rig, &problem);
    }
}

/* A linear layer as models have it, which every kernel finishes in its fastest way. */
static void check_layer(const ck_dtype types[2], int64_t m, ck_activation activation, bool residual)
{
    test_problem problem = plain_problem(types, m, 328, 96);
    problem.d.type = one_in(2) ? CK_BF16 : CK_F16;
    problem.bias = matrix(one_in(2) ? CK_F32 : problem.d.type, 1, 328);
    problem.c = matrix(!residual ? CK_NONE : one_in(2) ? CK_BF16 : CK_F16, m, 328);
    problem.beta = residual ? 1.5 : 0;
    problem.alpha = 0.125;
    problem.activation = activation;
    problem_create(&problem, &dice);
    check_every_kernel(&problem);
}

/* Far down the negative tail, only an error relative to the tiny result keeps the bound in norm. */
static void check_tail(ck_activation activation, double middle)
{
    static const ck_dtype types[] = {CK_F16, CK_F16};
    test_problem problem = plain_problem(types, 1, 512, 1);
    problem.activation = activation;
    problem_create(&problem, &dice);
    oracle_store(CKTILE_F16, problem.a.bytes, 0, 1);
    for (int i = 0; i < 512; i++)
        oracle_store(CKTILE_F16, problem.b.bytes, i, middle + (i - 256) / 512.0);
    check_every_kernel(&problem);
}

/* ---- Merging ---- */

/* The first call keeps its result in `whole`; later ones must repeat as much of it as they compute. */
static void check_rows_agree(test_problem *problem, const char *kernel, int64_t rows, uint8_t **whole)
{
    ck_error refusal;
    const char *used = problem_run(&rig, problem, kernel, rows, &refusal);
    runs++;
    if (!used)
        fail(problem, kernel ? kernel : "the planner", refusal.message);
    else if (!*whole)
        *whole = copy_of_output(problem);
    else if (memcmp(*whole, problem->d.bytes, ck_dtype_bytes(problem->d.type, rows * problem->d.columns)) !=
             0)
        fail(problem, used, "the same rows gave other bits");
}

/* These are families of their own, each with its own order. */
static bool sums_apart(const ck_kernel_info *kernel)
{
    return is_direct(kernel) || (ck_is_fp4(kernel->b) && kernel->block_tile[0] > CK_MERGE_ROWS);
}

/* Rows have the same bits however many follow them: on the planner's pick, and on any of these kernels. */
static void check_merging(const ck_dtype types[2], int64_t n, int64_t k)
{
    static const int64_t row_counts[] = {CK_MERGE_ROWS, 40, 17, 13, 8, 1};
    const ck_device_info *info = &rig.backend->info;
    test_problem problem = plain_problem(types, CK_MERGE_ROWS, n, k);
    uint8_t *unaided = NULL, *pinned = NULL, *apart = NULL;
    problem_create(&problem, &dice);
    problem_upload(&rig, &problem);
    for (size_t i = 0; i < CK_COUNT(row_counts); i++) {
        check_rows_agree(&problem, NULL, row_counts[i], &unaided);
        for (size_t j = 0; j < info->kernel_count; j++)
            if (is_for(info->kernels[j], &problem, row_counts[i]))
                check_rows_agree(&problem, info->kernels[j]->name, row_counts[i],
                                 sums_apart(info->kernels[j]) ? &apart : &pinned);
    }
    free(unaided);
    free(pinned);
    free(apart);
    problem_release(&rig, &problem);
}

/* ---- Stream-K ---- */

/*
 * Few tiles and a long K, which the planner spreads over the device. Launches on other streams then take
 * multiprocessors from each other and share the mailboxes, but none may hang or change its bits.
 */
static void check_sharing_the_device(const ck_dtype types[2], int64_t m, int64_t n, int parts)
{
    const ck_device_info *info = &rig.backend->info;
    test_problem problem = plain_problem(types, m, n, 6400);
    ck_error refusal;
    problem.split_k = parts;
    problem_create(&problem, &dice);
    problem_upload(&rig, &problem);
    for (size_t i = 0; i < info->kernel_count; i++) {
        const char *kernel = info->kernels[i]->name;
        if (!is_for(info->kernels[i], &problem, m))
            continue;
        runs++;
        if (!problem_run(&rig, &problem, kernel, m, &refusal))
            fail(&problem, kernel, refusal.message);
        else if (!problem_repeats_on_all_streams(&rig, &problem, kernel, 10 * RIG_LANES))
            fail(&problem, kernel, "it gave other bits beside other launches");
    }
    check_every_kernel(&problem);
}

/* The FP4 kernels mark parts that are yet to come with a NaN. One in a part must not be taken for that. */
static void check_nan_in_a_part(const ck_dtype types[2], int64_t m)
{
    const int64_t k = 4096;
    test_problem problem = plain_problem(types, m, 136, k);
    problem.split_k = 4;
    problem_create(&problem, &dice);
    memset(problem.a.bytes + ck_dtype_bytes(types[0], 2 * k - 1), 0xFF, ck_dtype_bytes(types[0], 1));
    check_every_kernel(&problem);
}

/* The blocks of a wide FP4 tile each finish some of its rows. The last tile ends inside or before those. */
static void check_slices(const ck_dtype types[2], int parts)
{
    test_problem problem = plain_problem(types, random_between(&dice, 257, 380), 136, 2080);
    problem.d.type = one_in(3) ? CK_F32 : types[0];
    problem.split_k = parts;
    if (one_in(2))
        add_epilogue(&problem);
    problem_create(&problem, &dice);
    check_every_kernel(&problem);
}

/* ---- Extreme values ---- */

/*
 * Each weight row has one of 128 scale bytes. Every other row has it in all blocks, and the rest in one block
 * among ordinary ones. A is scaled so that the sums are normal numbers.
 */
static void check_scale_bytes(const ck_dtype types[2], int first_byte, int64_t rows)
{
    const int block = ck_dtype_block(types[1]), k = 512;
    const double factor = types[1] == CK_NVFP4 ? 1 : first_byte == 0 ? 0x1p12 : 0x1p-14;
    test_problem problem = plain_problem(types, rows, 256, k);
    problem.exact = true;
    problem_create(&problem, &dice);
    problem.exact = false;
    for (int64_t i = 0; i < rows * k; i++)
        oracle_store((cktile_dtype)types[0], problem.a.bytes, i,
                     factor * oracle_load((cktile_dtype)types[0], problem.a.bytes, i));
    for (int row = 0; row < 256; row++)
        for (int i = 0; i < k / block; i++)
            if (row % 2 == 0 || i == row / 2 % (k / block))
                problem.b.scales[row * (k / block) + i] = first_byte + row / 2;
    check_every_kernel(&problem);
}

/*
 * Each 128 of K has one large product, then many small ones for the instruction to drop. It aligns them by
 * exponent, so the worst case is a large product with a subnormal factor.
 */
static void check_fp8_truncation(double large_factor)
{
    static const ck_dtype types[] = {CK_F8E4M3, CK_F8E4M3};
    const int64_t m = 14, n = 16, k = 512;
    test_problem problem = plain_problem(types, m, n, k);
    problem.slack = FP8_WORST_SLACK;
    problem_create(&problem, &dice);
    for (int64_t i = 0; i < m * k; i++)
        oracle_store(CKTILE_F8E4M3, problem.a.bytes, i, i % 128 ? ldexp(240, (int)-(i / k)) : large_factor);
    for (int64_t i = 0; i < n * k; i++)
        oracle_store(CKTILE_F8E4M3, problem.b.bytes, i, i % 128 ? ldexp(64, (int)-(i / k)) : 256);
    check_every_kernel(&problem);
}

static bool is_wanted(ck_dtype type, char **names)
{
    bool wanted = !*names;
    for (; *names; names++)
        wanted |= strcmp(*names, ck_dtype_name(type)) == 0;
    return wanted;
}

int main(int argc, char **argv)
{
    ck_error error;
    if (!rig_open(&rig, &error) || strcmp(rig.backend->info.arch, "sm_90") != 0) {
        printf("skipped: %s\n", rig.backend ? "the GPU is not a Hopper" : error.message);
        if (rig.backend)
            rig_close(&rig);
        return SKIPPED;
    }
    setlinebuf(stdout);
    const bool small = getenv("CKTILE_TEST_SMALL") != NULL;
    for (size_t i = 0; i < CK_COUNT(type_pairs); i++) {
        const ck_dtype *types = type_pairs[i];
        if (!is_wanted(types[1], argv + (argc > 0)))
            continue;
        const int problems = (small ? 2 : 20) * (ck_dtype_bits(types[1]) == 16 ? 4 : 1);
        for (int j = 0; j < problems; j++)
            check_random_problem(types);
        for (ck_activation activation = CK_ACT_NONE; activation < CK_ACTIVATIONS; activation++)
            check_layer(types, activation % 2 ? 13 : 270, activation, false);
        check_layer(types, 270, CK_ACT_NONE, true);
        check_layer(types, 13, CK_ACT_SILU, true);
        if (ck_has_block_scales(types[1])) {
            check_nan_in_a_part(types, 5);
            check_nan_in_a_part(types, 70);
            for (int parts = 2; parts <= 8; parts++)
                check_slices(types, parts);
            check_scale_bytes(types, 0, 8);
            check_scale_bytes(types, 128, 19);
            check_scale_bytes(types, 128, 270);
        }
        if (!small && ck_dtype_bits(types[1]) == 16)
            check_heights(types);
        if (!small && types[1] == CK_F16)
            check_bands_across(types);
        if (!small && i < 5) {
            check_long_runs(types);
            check_merging(types, 136, 4096);
            check_merging(types, 2304, 544);
            check_merging(types, 1104, 3360);
        }
        if (!small && (i == 0 || types[1] == CK_MXFP4 || types[1] == CK_I8)) {
            check_sharing_the_device(types, 7, 2500, 0);
            check_sharing_the_device(types, 130, 1100, 0);
            check_sharing_the_device(types, 130, 900, 8);
        }
    }
    for (int middle = 2; middle >= -3; middle--) {
        check_tail(CK_ACT_GELU, middle);
        check_tail(CK_ACT_GELU_TANH, middle);
        check_tail(CK_ACT_GELU_SIGMOID, 2 * middle);
    }
    for (int middle = 2; middle >= -16; middle -= 6)
        check_tail(CK_ACT_SILU, middle);
    check_fp8_truncation(256);
    check_fp8_truncation(0x1p-9);
    rig_close(&rig);
    printf("%d products, %d wrong\n", runs, failures);
    return failures == 0 && runs > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
