/* gemm and conv2d. */
#include <inttypes.h>
#include <string.h>

#include "client/cli/brackets.h"
#include "client/cli/operand.h"
#include "client/cli/product.h"

typedef struct arguments {
    cli_product product;
    const char *output, *c, *bias, *scale_a, *scale_b, *ids;
    cktile_dtype dtype, from;
    bool beta_given, trans_a, trans_b, check, json;
} arguments;

/* The options that both commands have, and then up to six of one's own. */
static cli_status parse(cli_context *cli, arguments *args, const cli_option *own, size_t own_count)
{
    static const char *const activations[] = {"none",      "relu",         "gelu", "silu",
                                              "gelu-tanh", "gelu-sigmoid", NULL};
    cli_product *p = &args->product;
    const cli_option common[] = {
        CLI_OUTPUT_OPTION(&args->output),
        {"dtype", "TYPE", "of the output; by default that of the wider input", .dtype = &args->dtype},
        {"alpha", "X", "multiplies the product; by default 1", .real = &p->alpha},
        {"c", "C", "is added, stretched to the output's shape", .text = &args->c},
        {"beta", "X", "multiplies C; by default 1", .real = &p->beta, .given = &args->beta_given},
        {"bias", "V", "is added: one value for each column", .text = &args->bias},
        {"scale-a", "V", "a tensor of one factor, or of one for each row", .text = &args->scale_a},
        {"scale-b", "V", "the same for each column", .text = &args->scale_b},
        {"act", NULL, "the activation, applied last", .choice = &p->activation, .choices = activations},
        {"tf32", NULL, "let f32 inputs be rounded to TF32", .flag = &p->tf32},
        {"split-k", "N", "cut K into so many parts on a GPU", .integer = &p->split_k, .least = 1,
         .most = INT32_MAX},
        {"kernel", "NAME", "pin one that 'cktile-cli kernels' lists", .text = &p->kernel},
        CLI_FROM_OPTION(&args->from),
        {"check", NULL, "compare with a local product in f64; fail if it is off", .flag = &args->check},
        {"json", NULL, "report as JSON", .flag = &args->json},
    };
    cli_option options[CLI_COUNT(common) + 6];
    memcpy(options, own, own_count * sizeof *own);
    memcpy(options + own_count, common, sizeof common);
    p->alpha = 1;
    CLI_TRY(cli_parse(cli, options, own_count + CLI_COUNT(common)));
    if (p->beta != 0 && !args->c)
        return cli_misuse("--beta needs --c");
    if (args->c && !args->beta_given)
        p->beta = 1;
    return CLI_OK;
}

static cli_status read_inputs(cli_context *cli, arguments *args)
{
    cli_product *p = &args->product;
    const char *words[] = {cli->argv[0],  cli->argv[1],  args->c,  args->bias,
                           args->scale_a, args->scale_b, args->ids};
    cli_tensor **tensors[] = {&p->a, &p->b, &p->c, &p->bias, &p->scale_a, &p->scale_b, &p->ids};
    CLI_TRY(cli_check_output(args->output, args->dtype, words, CLI_COUNT(words)));
    for (size_t i = 0; i < CLI_COUNT(words); i++)
        CLI_TRY(cli_input(cli, words[i], tensors[i] == &p->ids ? CKTILE_I32 : args->from, tensors[i]));
    if (args->trans_a)
        CLI_TRY(cli_transpose(cli, &p->a));
    return args->trans_b ? cli_transpose(cli, &p->b) : CLI_OK;
}

/* The daemon's account of the product, kept past the calls that follow it. */
typedef struct account {
    uint64_t total_ns, queue_ns, transfer_ns, kernel_ns;
    cli_label kernel;
} account;

static cli_status print_json(const arguments *args, const account *run, const cli_verdict *verdict)
{
    const cktile_description *d = args->product.d->is;
    return cli_print_json(
        json_pack("{so ss so so sI sI sI sI so*}", "output", cli_json_text(args->output), "dtype",
                  cli_dtype_name(d->dtype), "shape", cli_json_shape(d->rank, d->lengths), "kernel",
                  cli_json_text(run->kernel.text), "total_ns", (json_int_t)run->total_ns, "queue_ns",
                  (json_int_t)run->queue_ns, "transfer_ns", (json_int_t)run->transfer_ns, "kernel_ns",
                  (json_int_t)run->kernel_ns, "check", args->check ? cli_json_verdict(verdict) : NULL));
}

static void print_text(const arguments *args, const account *run, const cli_verdict *verdict)
{
    const cli_tensor *d = args->product.d;
    cli_put_text(stdout, args->output);
    printf(": %s %s in %s", cli_dtype_name(d->is->dtype), cli_shape_of(d).text,
           cli_duration((double)run->total_ns * 1e-9).text);
    if (run->kernel.text[0]) {
        printf(", by ");
        cli_put_text(stdout, run->kernel.text);
    }
    putchar('\n');
    if (args->check)
        cli_print_verdict(verdict);
}

static cli_status multiply(cli_context *cli, arguments *args)
{
    cli_product *p = &args->product;
    int64_t lengths[CLI_MAX_RANK];
    CLI_TRY(read_inputs(cli, args));
    cli_form form = {args->dtype ? args->dtype : cli_product_dtype(p), args->dtype != 0, .lengths = lengths};
    CLI_TRY(cli_product_shape(p, &form.rank, lengths));
    CLI_TRY(cli_output(cli, args->output, form, &p->d));

    /* The check needs C as it was, and D may be C. */
    cli_product before = *p;
    if (args->check && p->beta != 0)
        CLI_TRY(cli_localize(cli, &before.c));
    CLI_TRY(cli_call(cli, cli_multiply(cli->client, p, NULL, NULL)));
    const cktile_result *result = cktile_last_result(cli->client);
    if (result->bad_indices > 0)
        return cli_fail("%" PRIu64 " of the ids name%s no expert", result->bad_indices,
                        result->bad_indices == 1 ? "s" : "");
    account run = {result->total_ns, result->queue_ns, result->transfer_ns, result->kernel_ns, {""}};
    snprintf(run.kernel.text, sizeof run.kernel.text, "%s", result->kernel);

    cli_verdict verdict = {0};
    if (args->check)
        CLI_TRY(cli_check(cli, before, run.kernel.text, &verdict));
    CLI_TRY(cli_store(cli, p->d, 0));
    if (args->json)
        return print_json(args, &run, &verdict);
    print_text(args, &run, &verdict);
    return CLI_OK;
}

static cli_status run_gemm(cli_context *cli)
{
    static const char *const gates[] = {"none", "halves", "interleaved", NULL};
    arguments args = {0};
    const cli_option options[] = {
        {"trans-a", NULL, "A is stored [..., K, M]", .flag = &args.trans_a},
        {"trans-b", NULL, "B is stored [..., N, K], as weights are", .flag = &args.trans_b},
        {"ids", "IDS", "i32 [..., S]: each row's experts, in a B of [E, K, N]", .text = &args.ids},
        {"gate", NULL, "where B has its gates; OUT is act(gate) * up", .choice = &args.product.gate,
         .choices = gates},
        {"gate-limit", "X", "bounds the gate from above, and up from both sides",
         .real = &args.product.gate_limit},
        {"up-offset", "X", "is then added to up", .real = &args.product.up_offset},
    };
    CLI_TRY(parse(cli, &args, options, CLI_COUNT(options)));
    if (args.check && (args.ids || args.product.gate))
        return cli_misuse("--check is for products without --ids or --gate");
    return multiply(cli, &args);
}

static cli_status read_pair(const char *option, const char *text, int64_t least, int64_t pair[2])
{
    const size_t count = cli_read_numbers(text, pair, 2);
    if (count == 1)
        pair[1] = pair[0];
    if (count == 0 || pair[0] < least || pair[1] < least || pair[0] > INT32_MAX || pair[1] > INT32_MAX)
        return cli_misuse("--%s: '%s' is not N or H,W, from %d to %d", option, text, (int)least, INT32_MAX);
    return CLI_OK;
}

static cli_status run_conv2d(cli_context *cli)
{
    cktile_conv2d_options convolution = {.size = sizeof convolution, .groups = 1};
    arguments args = {.product.convolution = &convolution};
    const char *stride = "1", *pad = "0", *dilation = "1";
    const cli_option options[] = {
        {"stride", "N|H,W", "between windows; by default 1", .text = &stride},
        {"pad", "N|H,W", "zeros on each side of the image; by default 0", .text = &pad},
        {"dilation", "N|H,W", "between the filter's taps; by default 1", .text = &dilation},
        {"groups", "N", "that share out the channels and the filters; by default 1",
         .integer = &convolution.groups, .least = 1},
    };
    CLI_TRY(parse(cli, &args, options, CLI_COUNT(options)));
    CLI_TRY(read_pair("stride", stride, 1, convolution.stride));
    CLI_TRY(read_pair("pad", pad, 0, convolution.pad_before));
    CLI_TRY(read_pair("dilation", dilation, 1, convolution.dilation));
    memcpy(convolution.pad_after, convolution.pad_before, sizeof convolution.pad_after);
    return multiply(cli, &args);
}

const cli_command cli_gemm_command = {
    "gemm",
    "A B -o OUT [OPTION]...",
    "Multiply matrices, with a fused epilogue",
    "OUT = act(alpha * scale-a * scale-b * A.B + beta * C + bias)\n"
    "A is [..., M, K] and B is [..., K, N]; batches and vectors are as in NumPy's matmul.\n",
    "  cktile-cli gemm a.npy b.npy -o d.npy --check\n"
    "  cktile-cli gemm x.npy model.safetensors:fc1.weight --trans-b --bias b.npy --act gelu -o @hidden\n"
    "  cktile-cli gemm '@hidden[0:8]' @w2 --trans-b --dtype f32 -o y.npy\n",
    2,
    2,
    run_gemm,
};

const cli_command cli_conv2d_command = {
    "conv2d",
    "X W -o OUT [OPTION]...",
    "Convolve images with filters",
    "X is [N, H, W, C], W is [K, Y, X, C / groups] and OUT is [N, Ho, Wo, K]. The epilogue is that of gemm,\n"
    "with a row for each pixel and a column for each filter.\n",
    "  cktile-cli conv2d x.npy w.npy -o y.npy --stride 2 --pad 1 --act relu --check\n"
    "  cktile-cli conv2d 'nchw.npy[permute=0,2,3,1]' 'kcyx.npy[permute=0,2,3,1]' -o y.npy\n",
    2,
    2,
    run_conv2d,
};
