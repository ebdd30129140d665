#include "client/cli/program.h"

#include "client/cli/brackets.h"
#include "client/cli/names.h"
#include "client/cli/operand.h"
#include "common/files/program.h"

cli_status cli_is_program(cli_context *cli, const char *word, bool *is_program)
{
    *is_program = word[0] != '@' && ck_is_program_file(word);
    if (word[0] != '@' || word[cli_name_length(word)])
        return CLI_OK;
    CLI_TRY(cli_connect(cli));
    cktile_tensor *tensor = NULL;
    cktile_program *program = NULL;
    if (cktile_tensor_open(cli->client, word + 1, &tensor) == CKTILE_INVALID_ARGUMENT) {
        const cktile_status status = cktile_program_open(cli->client, word + 1, &program);
        *is_program = status == CKTILE_OK || status == CKTILE_PERMISSION_DENIED;
    }
    cktile_tensor_free(tensor);
    cktile_program_free(program);
    return CLI_OK;
}

cli_status cli_open_program(cli_context *cli, const char *word, cktile_program **program)
{
    CLI_TRY(cli_connect(cli));
    return cli_call(cli, word[0] == '@' ? cktile_program_open(cli->client, word + 1, program)
                                        : cktile_program_load(cli->client, word, program));
}

cli_status cli_describe_program(cli_context *cli, const char *word, cktile_program_info **info)
{
    cktile_program *program = NULL;
    if (word[0] == '@')
        CLI_TRY(cli_open_program(cli, word, &program));
    cktile_error error;
    const cktile_status status = program ? cktile_program_describe(program, info, &error)
                                         : cktile_program_describe_file(word, info, &error);
    cktile_program_free(program);
    return status == CKTILE_OK ? CLI_OK : cli_fail("%s", error.message);
}

const char *cli_parameter_kind(const cktile_variable_info *parameter)
{
    return parameter->flags == CKTILE_INPUT    ? "input"
           : parameter->flags == CKTILE_OUTPUT ? "output"
                                               : "state";
}

cli_status cli_copy_program(cli_context *cli, const char *input, const char *output, unsigned flags)
{
    if (output[0] == '@' ? output[cli_name_length(output)] != '\0' : !ck_array_names_whole_file(output))
        return cli_misuse("%s: a program needs a name or a .safetensors file of its own", output);
    CLI_TRY(cli_check_output(output, 0, &input, 1));
    cktile_program *program;
    CLI_TRY(cli_open_program(cli, input, &program));
    if (output[0] != '@')
        return cli_call(cli, cktile_program_save(program, output));
    return cli_name_program(cli, program, output + 1, flags);
}
