/* `quantize` and `dequantize`: their options and help. */
#include "client/cli/checkpoint/run.h"
#include "client/cli/operand.h"

#include <math.h>

const char *const cli_layout_names[] = {
    [CK_LAYOUT_PLAIN] = "plain",
    [CK_LAYOUT_COMPRESSED_TENSORS] = "compressed-tensors",
    [CK_LAYOUT_GPT_OSS] = "gpt-oss",
    NULL,
};

const char *const cli_rule_names[] = {
    [CKTILE_RULE_DEFAULT] = "",  [CKTILE_RULE_FLOOR] = "floor",
    [CKTILE_RULE_EVEN] = "even", [CKTILE_RULE_RCEIL] = "rceil",
    [CKTILE_RULE_CEIL] = "ceil", [CKTILE_RULE_BEST] = "best",
    [CKTILE_RULE_MAX] = "max",   NULL,
};

static const char *const order_names[] = {
    [CLI_ORDER_UNKNOWN] = "",
    [CLI_ORDER_IN_OUT] = "in-out",
    [CLI_ORDER_OUT_IN] = "out-in",
    NULL,
};

static const char *const format_names[] = {"mxfp4", "nvfp4", NULL};

static cli_status run(cli_context *cli, cli_settings *settings)
{
    return cli_needs_operands(settings) ? cli_run_operands(cli, settings) : cli_run_files(cli, settings);
}

static cli_status check_quantize(const cli_settings *settings, bool scale_given)
{
    const cktile_convert_options *convert = &settings->convert;
    const bool nvfp4 = settings->dtype == CKTILE_NVFP4;
    if (convert->rule && convert->rule != CKTILE_RULE_BEST && nvfp4 != (convert->rule == CKTILE_RULE_MAX))
        return cli_misuse("--rule %s is not for %s, which has %s", cli_rule_names[convert->rule],
                          cktile_dtype_name(settings->dtype),
                          nvfp4 ? "max and best" : "floor, even, rceil, ceil and best");
    if (settings->imatrix && convert->rule != CKTILE_RULE_BEST)
        return cli_misuse("--imatrix weights the search of --rule best, and --rule %s has none",
                          cli_rule_names[convert->rule]);
    if (settings->imatrix && cli_needs_operands(settings))
        return cli_misuse("--imatrix is for files, not for resident tensors and views");
    if (scale_given && !nvfp4)
        return cli_misuse("--scale is for nvfp4; mxfp4 has no tensor scale");
    if (scale_given && !(convert->scale > 0 && isfinite(convert->scale)))
        return cli_misuse("--scale must be a positive number that f32 can hold");
    if (nvfp4 && settings->layout == CK_LAYOUT_GPT_OSS)
        return cli_misuse("the gpt-oss layout holds only mxfp4");
    return CLI_OK;
}

static cli_status quantize(cli_context *cli)
{
    cli_settings s = {0};
    int format = 0, rule = 0, layout = 0, order = 0;
    double scale = 0;
    int64_t seed = 0;
    bool scale_given = false, stochastic = false;
    const cli_option options[] = {
        {"output", "OUT", "a .safetensors file, a new folder or @NAME", 'o', true, .text = &s.output},
        {"format", NULL, "the block format", .required = true, .choice = &format, .choices = format_names},
        {"rule", NULL, "how block scales are chosen (default: floor for mxfp4, max for nvfp4)",
         .choice = &rule, .choices = cli_rule_names},
        {"imatrix", "FILE",
         "weight --rule best, which it implies, by a file of llama-imatrix or cktile-model",
         .text = &s.imatrix},
        {"layout", NULL, "tensor names and shapes (default: what loaders take for a folder, else plain)",
         .choice = &layout, .choices = cli_layout_names, .given = &s.layout_given},
        {"include", "PATTERN", "also quantize the tensors that match; may be repeated", .texts = &s.include},
        {"exclude", "PATTERN", "leave the tensors that match unquantized; may be repeated",
         .texts = &s.exclude},
        {"experts", NULL, "how stacked experts are stored (default: from model_type)", .choice = &order,
         .choices = order_names},
        {"scale", "X", "nvfp4's tensor scale (default: computed)", .real = &scale, .given = &scale_given},
        {"stochastic", NULL, "round at random, without bias", .flag = &stochastic},
        {"seed", "N", "for --stochastic, which it implies (default: 0)", .integer = &seed,
         .given = &stochastic},
        CLI_FROM_OPTION(&s.from),
        {"json", NULL, "print the report as JSON", .flag = &s.json},
    };
    CLI_TRY(cli_parse(cli, options, CLI_COUNT(options)));
    s.dtype = cli_dtype_named(format_names[format]);
    s.input = cli->argv[0];
    s.layout = layout;
    s.order = order;
    s.convert = (cktile_convert_options){.size = sizeof s.convert,
                                         .rule = s.imatrix && !rule ? CKTILE_RULE_BEST : rule,
                                         .scale = (float)scale,
                                         .measure = true,
                                         .stochastic = stochastic,
                                         .seed = seed};
    CLI_TRY(check_quantize(&s, scale_given));
    return run(cli, &s);
}

static cli_status dequantize(cli_context *cli)
{
    cli_settings s = {.dtype = CKTILE_F32, .convert = {.size = sizeof s.convert}};
    int order = 0;
    const cli_option options[] = {
        {"output", "OUT", "a .npy or .safetensors file, a new folder or @NAME", 'o', true, .text = &s.output},
        {"dtype", "TYPE", "the type of the results (default: f32)", .dtype = &s.dtype},
        {"experts", NULL, "how to store stacked experts (default: as they were)", .choice = &order,
         .choices = order_names},
        CLI_FROM_OPTION(&s.from),
        {"json", NULL, "print the report as JSON", .flag = &s.json},
    };
    CLI_TRY(cli_parse(cli, options, CLI_COUNT(options)));
    s.input = cli->argv[0];
    s.order = order;
    if (cli_quantizing(&s))
        return cli_misuse("--dtype %s is a quantized type; use quantize or convert",
                          cktile_dtype_name(s.dtype));
    return run(cli, &s);
}

const cli_command cli_quantize_command = {
    .name = "quantize",
    .usage = "IN -o OUT --format mxfp4|nvfp4 [OPTION]...",
    .summary = "Quantize a tensor, a safetensors file or a Hugging Face folder",
    .details =
        "One tensor is always quantized. Of several, the linear and expert weights are; embeddings, norms,\n"
        "routers, the output head and all else are copied. Weights that are already in the format keep\n"
        "their bits and change only their layout. A PATTERN is a shell pattern for a tensor's name, or\n"
        "for some of its dotted parts.\n",
    .examples =
        "  cktile-cli quantize SmolLM2-135M -o SmolLM2-nvfp4 --format nvfp4 --rule best\n"
        "  cktile-cli quantize model -o small --format mxfp4 --exclude down_proj --exclude 'layers.[01]'\n"
        "  cktile-cli quantize model.safetensors:mlp.up_proj.weight -o @up --format mxfp4\n"
        "  cktile-cli quantize w.npy -o w.safetensors --format nvfp4 --json\n",
    .least_operands = 1,
    .most_operands = 1,
    .run = quantize,
};

const cli_command cli_dequantize_command = {
    .name = "dequantize",
    .usage = "IN -o OUT [OPTION]...",
    .summary = "Turn the FP4 and FP8 weights of a tensor, a file or a folder back into floats",
    .details = "It reads the plain, Model Optimizer, Quark, compressed-tensors and gpt-oss layouts, and\n"
               "FP8 with scales. Name a quantized tensor by its base name. Other tensors are copied.\n",
    .examples = "  cktile-cli dequantize SmolLM2-nvfp4 -o SmolLM2-restored --dtype bf16\n"
                "  cktile-cli dequantize SmolLM2-nvfp4:model.layers.0.mlp.up_proj.weight -o up.npy\n",
    .least_operands = 1,
    .most_operands = 1,
    .run = dequantize,
};
