/* Programs as a command line names them: a file that one was saved to, or @NAME. */
#ifndef CK_CLI_PROGRAM_H
#define CK_CLI_PROGRAM_H

#include "client/cli/cli.h"

/* Whether the word names a program. What names nothing is left for the reader of tensors to report. */
cli_status cli_is_program(cli_context *cli, const char *word, bool *is_program);

/* Opens or loads it. The handle lasts until cli_close. */
cli_status cli_open_program(cli_context *cli, const char *word, cktile_program **program);

/* A file needs no daemon. The caller releases the info. */
cli_status cli_describe_program(cli_context *cli, const char *word, cktile_program_info **info);

/* To a file or to @NAME. `flags` are those of cli_name_program. */
cli_status cli_copy_program(cli_context *cli, const char *input, const char *output, unsigned flags);

/* "input", "output" or "state". */
const char *cli_parameter_kind(const cktile_variable_info *parameter);

#endif
