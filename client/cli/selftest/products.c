/* Self-tests of products and programs. */
#include <inttypes.h>
#include <string.h>

#include "client/cli/brackets.h"
#include "client/cli/product.h"
#include "client/cli/selftest/selftest.h"

/* ---- Products ---- */

/* A, and a resident B that is stored [N, K], as weights are. */
static cli_status make_factors(cli_context *cli, cktile_dtype a, cktile_dtype b, int64_t m, int64_t n,
                               int64_t k, cli_product *p)
{
    *p = (cli_product){.alpha = 1};
    CLI_TRY(cli_make_random(cli, CLI_PRIVATE, a, SHAPE(m, k), &p->a));
    CLI_TRY(cli_make_random(cli, CLI_RESIDENT, b, SHAPE(n, k), &p->b));
    return cli_transpose(cli, &p->b);
}

/* It starts out random, so that an element that is never written shows. */
static cli_status make_output(cli_context *cli, cli_place place, cli_product *p)
{
    size_t rank;
    int64_t lengths[CLI_MAX_RANK];
    CLI_TRY(cli_product_shape(p, &rank, lengths));
    return cli_make_random(cli, place, cli_product_dtype(p), rank, lengths, &p->d);
}

static cli_status check(cli_context *cli, const cli_product *p)
{
    cli_product product = *p;
    product.random = true;
    cli_verdict verdict;
    return cli_check(cli, product, cktile_last_result(cli->client)->kernel, &verdict);
}

static cli_status multiply(cli_context *cli, cli_product *p)
{
    CLI_TRY(make_output(cli, CLI_PRIVATE, p));
    CLI_TRY(cli_call(cli, cli_multiply(cli->client, p, NULL, NULL)));
    if (p->kernel && !strstr(cktile_last_result(cli->client)->kernel, p->kernel))
        return cli_fail("%s ran in place of %s", cktile_last_result(cli->client)->kernel, p->kernel);
    return check(cli, p);
}

cli_status cli_test_types(cli_context *cli)
{
    static const cktile_dtype pairs[][2] = {
        {CKTILE_F64, CKTILE_F64},    {CKTILE_F32, CKTILE_F32},       {CKTILE_F16, CKTILE_F16},
        {CKTILE_BF16, CKTILE_BF16},  {CKTILE_F8E4M3, CKTILE_F8E4M3}, {CKTILE_F8E5M2, CKTILE_F8E5M2},
        {CKTILE_I8, CKTILE_I8},      {CKTILE_F16, CKTILE_BF16},      {CKTILE_BF16, CKTILE_FP4},
        {CKTILE_BF16, CKTILE_MXFP4}, {CKTILE_F16, CKTILE_NVFP4},     {CKTILE_MXFP4, CKTILE_MXFP4},
    };
    for (size_t i = 0; i < CLI_COUNT(pairs); i++) {
        cli_product p;
        CLI_TRY(make_factors(cli, pairs[i][0], pairs[i][1], 19, 35, 67, &p));
        CLI_TRY(multiply(cli, &p));
    }
    return CLI_OK;
}

cli_status cli_test_epilogue(cli_context *cli)
{
    cli_product p;
    CLI_TRY(make_factors(cli, CKTILE_F16, CKTILE_F16, 17, 21, 200, &p));
    CLI_TRY(cli_make_random(cli, CLI_PRIVATE, CKTILE_F32, SHAPE(17, 21), &p.c));
    CLI_TRY(cli_make_random(cli, CLI_PRIVATE, CKTILE_BF16, SHAPE(21), &p.bias));
    CLI_TRY(cli_make_random(cli, CLI_PRIVATE, CKTILE_F32, SHAPE(17), &p.scale_a));
    CLI_TRY(cli_make_random(cli, CLI_RESIDENT, CKTILE_F32, SHAPE(21), &p.scale_b));
    p.alpha = 0.25;
    p.beta = -1.5;
    for (p.activation = CKTILE_ACT_NONE; p.activation <= CKTILE_ACT_SILU; p.activation++) {
        p.split_k = p.activation;
        CLI_TRY(multiply(cli, &p));
    }
    return CLI_OK;
}

cli_status cli_test_batches(cli_context *cli)
{
    cli_product p = {.alpha = 1};
    CLI_TRY(cli_make_random(cli, CLI_SHARED, CKTILE_F32, SHAPE(2, 1, 24, 9), &p.a));
    CLI_TRY(cli_transpose(cli, &p.a));
    CLI_TRY(cli_make_random(cli, CLI_SHARED, CKTILE_F32, SHAPE(3, 24, 10), &p.b));
    CLI_TRY(multiply(cli, &p));
    CLI_TRY(cli_make_random(cli, CLI_PRIVATE, CKTILE_F32, SHAPE(24), &p.a));
    return multiply(cli, &p);
}

cli_status cli_test_groups(cli_context *cli)
{
    cli_product p[3];
    cktile_product group[CLI_COUNT(p)];
    for (size_t i = 0; i < CLI_COUNT(p); i++) {
        CLI_TRY(make_factors(cli, CKTILE_BF16, CKTILE_BF16, 1 + 9 * i, 40 - 7 * i, 24 + 13 * i, &p[i]));
        CLI_TRY(make_output(cli, CLI_PRIVATE, &p[i]));
        group[i] = (cktile_product){sizeof *group, &p[i].a->operand, &p[i].b->operand, .d = &p[i].d->operand};
    }
    CLI_TRY(cli_call(cli, cktile_gemm_grouped(cli->client, group, CLI_COUNT(group), NULL, NULL)));
    for (size_t i = 0; i < CLI_COUNT(p); i++)
        CLI_TRY(check(cli, &p[i]));
    return CLI_OK;
}

cli_status cli_test_convolution(cli_context *cli)
{
    for (int64_t groups = 1; groups <= 3; groups += 2) {
        const cktile_conv2d_options options = {sizeof options, NULL, {2, 1}, {1, 2}, {1, 2}, {1, 0}, groups};
        cli_product p = {.alpha = 1, .convolution = &options};
        CLI_TRY(cli_make_random(cli, CLI_PRIVATE, CKTILE_F16, SHAPE(2, 7, 6, 5 * groups), &p.a));
        CLI_TRY(cli_make_random(cli, CLI_RESIDENT, CKTILE_F16, SHAPE(9, 3, 3, 5), &p.b));
        CLI_TRY(multiply(cli, &p));
    }
    return CLI_OK;
}

cli_status cli_test_pipeline(cli_context *cli)
{
    cli_product first, second;
    CLI_TRY(make_factors(cli, CKTILE_BF16, CKTILE_BF16, 4, 48, 32, &first));
    CLI_TRY(make_output(cli, CLI_RESIDENT, &first));
    CLI_TRY(make_factors(cli, CKTILE_BF16, CKTILE_BF16, 4, 16, 48, &second));
    second.a = first.d;
    CLI_TRY(make_output(cli, CLI_PRIVATE, &second));
    cktile_request *request;
    CLI_TRY(cli_call(cli, cli_multiply(cli->client, &first, NULL, &request)));
    const cli_status status = cli_call(cli, cli_multiply(cli->client, &second, NULL, NULL));
    CLI_TRY(cli_call(cli, cktile_wait(request)));
    CLI_TRY(status);
    CLI_TRY(check(cli, &first));
    return check(cli, &second);
}

cli_status cli_test_endings(cli_context *cli)
{
    cli_product p;
    CLI_TRY(make_factors(cli, CKTILE_F32, CKTILE_F32, 8, 8, 8, &p));
    CLI_TRY(make_output(cli, CLI_PRIVATE, &p));
    cktile_request *request;
    CLI_TRY(cli_call(cli, cli_multiply(cli->client, &p, NULL, &request)));
    cktile_cancel(request);
    const cktile_status status = cktile_wait(request);
    if (status != CKTILE_CANCELLED) {
        CLI_TRY(cli_call(cli, status));
        CLI_TRY(check(cli, &p));
    }
    CLI_TRY(cli_view(cli, &p.a, CKTILE_STEP(CKTILE_VIEW_SLICE, 1, 0, 7)));
    if (cli_multiply(cli->client, &p, NULL, NULL) != CKTILE_INVALID_ARGUMENT)
        return cli_fail("shapes that do not fit are not refused as invalid");
    return CLI_OK;
}

/* One block and a ragged part of the next along M and N, and more than two steps along K. */
cli_status cli_test_kernel(cli_context *cli, const cktile_kernel_info *kernel)
{
    const int64_t m =
        kernel->max_m ? kernel->max_m - (kernel->max_m > 1) : kernel->block_tile[0] + INT64_C(3);
    const int64_t n = kernel->block_tile[1] + INT64_C(8), k = kernel->block_tile[2] * INT64_C(2) + 32;
    cli_product p;
    CLI_TRY(make_factors(cli, kernel->a, kernel->b, m, n, k, &p));
    p.tf32 = kernel->tf32;
    p.kernel = kernel->name;
    return multiply(cli, &p);
}

/* ---- Programs ---- */

/* total += softmax(x.w), through a temporary. */
static cktile_status record_total(cktile_client *recorder, const cktile_operand *w, cktile_program **program)
{
    cktile_tensor *x = NULL, *total = NULL, *scores = NULL;
    /* A call that fails spoils the recorder, so the last one reports it. */
    cktile_parameter(recorder, "x", CKTILE_INPUT, CKTILE_BF16, SHAPE(5, 64), NULL, &x);
    cktile_parameter(recorder, "total", CKTILE_INPUT | CKTILE_OUTPUT, CKTILE_F32, SHAPE(5, 24), NULL, &total);
    cktile_tensor_create(recorder, CKTILE_F32, SHAPE(5, 24), NULL, &scores, NULL);
    const cktile_operand *terms[] = {&CKTILE_RESIDENT(total), &CKTILE_RESIDENT(scores)};
    cktile_gemm(recorder, &CKTILE_RESIDENT(x), w, terms[1], NULL, NULL);
    cktile_softmax(recorder, terms[1], terms[1], NULL, NULL);
    cktile_map(recorder, "a + b", terms, 2, terms[0], NULL, NULL);
    return cktile_program_create(recorder, program);
}

static cli_status compare_runs(cli_context *cli, cktile_program *program, cli_product *p)
{
    cli_tensor *got, *wanted;
    CLI_TRY(cli_make_random(cli, CLI_RESIDENT, CKTILE_F32, SHAPE(5, 24), &got));
    CLI_TRY(cli_copy(cli, CLI_RESIDENT, got, &wanted));
    CLI_TRY(cli_make_random(cli, CLI_RESIDENT, CKTILE_F32, SHAPE(5, 24), &p->d));
    const cktile_operand *terms[] = {&wanted->operand, &p->d->operand};
    for (cli_place place = CLI_PRIVATE; place <= CLI_RESIDENT; place++) {
        cli_tensor *x;
        CLI_TRY(cli_make_random(cli, place, CKTILE_BF16, SHAPE(5, 64), &x));
        const cktile_operand *operands[] = {&x->operand, &got->operand};
        CLI_TRY(cli_call(cli, cktile_program_run(program, operands, 2, NULL, NULL)));
        CLI_TRY(cli_copy(cli, CLI_RESIDENT, x, &p->a));
        CLI_TRY(cli_call(cli, cli_multiply(cli->client, p, NULL, NULL)));
        CLI_TRY(cli_call(cli, cktile_softmax(cli->client, terms[1], terms[1], NULL, NULL)));
        CLI_TRY(cli_call(cli, cktile_map(cli->client, "a + b", terms, 2, terms[0], NULL, NULL)));
    }
    return cli_expect_near(cli, got, wanted, 0);
}

cli_status cli_test_program(cli_context *cli)
{
    cli_product p;
    cktile_client *recorder;
    cktile_program *program = NULL;
    CLI_TRY(make_factors(cli, CKTILE_BF16, CKTILE_MXFP4, 5, 24, 64, &p));
    CLI_TRY(cli_call(cli, cktile_record(cli->client, &recorder)));
    const cli_status status = record_total(recorder, &p.b->operand, &program) == CKTILE_OK
                                  ? compare_runs(cli, program, &p)
                                  : cli_fail("%s", cktile_last_result(recorder)->message);
    cktile_program_free(program);
    cktile_disconnect(recorder);
    return status;
}
