/* convert: casts, and plain FP4 with one scale. */
#include <float.h>
#include <inttypes.h>

#include "client/cli/operand.h"

static cli_status replace_scale(cli_context *cli, cli_tensor **source, float scale)
{
    CLI_TRY(cli_localize(cli, source));
    for (size_t i = 0; i < (*source)->is->tensor_scale_count; i++)
        (*source)->operand.tensor_scales[i] = scale;
    return CLI_OK;
}

static cli_status run(cli_context *cli)
{
    const char *output = NULL;
    cktile_dtype to = 0, from = 0;
    double scale = 0;
    bool scaled = false;
    const cli_option options[] = {
        CLI_OUTPUT_OPTION(&output),
        {"to", "TYPE", "f64, f32, f16, bf16, f8e4m3, f8e5m2, i32, i8 or fp4", .required = true, .dtype = &to},
        {"scale", "X", "to fp4: divides; from fp4: multiplies, in place of the stored one", .real = &scale,
         .given = &scaled},
        CLI_FROM_OPTION(&from),
    };
    CLI_TRY(cli_parse(cli, options, CLI_COUNT(options)));
    if (scaled && !(scale <= FLT_MAX && (float)scale > 0))
        return cli_misuse("--scale: %g is not a positive f32", scale);
    CLI_TRY(cli_check_output(output, to, (const char *const *)cli->argv, 1));

    cli_tensor *source, *target;
    CLI_TRY(cli_input(cli, cli->argv[0], from, &source));
    const cktile_dtype type = source->is->dtype;
    const bool scales_target = (to == CKTILE_FP4 || to == CKTILE_NVFP4) && to != type;
    if (scaled && !scales_target && type != CKTILE_FP4)
        return cli_misuse("--scale is for fp4, not for a cast from %s to %s", cli_dtype_name(type),
                          cli_dtype_name(to));
    if (scaled && !scales_target)
        CLI_TRY(replace_scale(cli, &source, (float)scale));

    const size_t scale_count = to == type ? cli_tensor_scale_count(source) : 0;
    CLI_TRY(cli_output(cli, output, (cli_form){to, true, source->is->rank, source->is->lengths, scale_count},
                       &target));
    const cktile_convert_options convert = {.size = sizeof convert,
                                            .scale = scales_target ? (float)scale : 0};
    CLI_TRY(cli_call(cli, cktile_convert(cli->client, &source->operand, &target->operand, &convert, NULL)));
    const uint64_t non_finite = cktile_last_result(cli->client)->non_finite;
    CLI_TRY(cli_store(cli, target, 0));
    if (non_finite)
        cli_report("warning: %" PRIu64 " values were NaN or infinite, which %s has no code for", non_finite,
                   cli_dtype_name(to));
    return CLI_OK;
}

const cli_command cli_convert_command = {
    "convert",
    "IN -o OUT --to TYPE [OPTION]...",
    "Cast a tensor, or take it to or from plain FP4",
    "Values are rounded once, to nearest with ties to even. For MXFP4 and NVFP4, see quantize.\n",
    "  cktile-cli convert x.npy -o x16.safetensors --to bf16\n"
    "  cktile-cli convert x.npy -o x4.safetensors --to fp4 --scale 0.5\n"
    "  cktile-cli convert 'x4.safetensors[T]' -o xt.npy --to f32\n",
    1,
    1,
    run,
};
