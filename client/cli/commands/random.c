/* random: a seeded tensor to try things on. */
#include "client/cli/random.h"

#include "client/cli/operand.h"

static cli_status run(cli_context *cli)
{
    const char *output = NULL;
    int64_t seed = 0, lengths[CLI_MAX_RANK];
    cli_form form = {.dtype = CKTILE_F32, .lengths = lengths};
    const cli_option options[] = {
        CLI_OUTPUT_OPTION(&output),
        {"dtype", "TYPE", "by default f32", .dtype = &form.dtype, .given = &form.dtype_is_asked},
        {"seed", "N", "the same seed gives the same values; by default 0", .integer = &seed},
    };
    CLI_TRY(cli_parse(cli, options, CLI_COUNT(options)));
    form.rank = cli_read_numbers(cli->argv[0], lengths, CLI_MAX_RANK);
    if (form.rank == 0)
        return cli_misuse("'%s' is not a shape such as 256x512, of up to %d lengths", cli->argv[0],
                          CLI_MAX_RANK);
    cli_tensor *tensor;
    CLI_TRY(cli_output(cli, output, form, &tensor));
    CLI_TRY(cli_randomize(cli, tensor, (uint64_t)seed, false));
    return cli_store(cli, tensor, 0);
}

const cli_command cli_random_command = {
    "random",
    "SHAPE -o OUT [OPTION]...",
    "Make a tensor of seeded random values",
    "Floats are standard normal, and integers run from -128 to 127. Only @NAME and the FP4 types need a\n"
    "daemon.\n",
    "  cktile-cli random 256x512 -o a.npy\n"
    "  cktile-cli random 4096x4096 -o @w --dtype mxfp4 --seed 7\n",
    1,
    1,
    run,
};
