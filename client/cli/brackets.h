/* The syntax of views: brackets after a tensor's name, as in x.npy[0:64,::2][T][reshape=8,-1]. */
#ifndef CK_CLI_BRACKETS_H
#define CK_CLI_BRACKETS_H

#include "client/cli/tensor.h"

/* How much of a word is the name. An empty pair ends a name that itself ends in brackets. */
size_t cli_name_length(const char *word);

/* Replaces *tensor by its view through the rest of the word. */
cli_status cli_apply_brackets(cli_context *cli, const char *brackets, cli_tensor **tensor);

/* Swaps the last two dimensions. A vector stays as it is. */
cli_status cli_transpose(cli_context *cli, cli_tensor **tensor);

#endif
