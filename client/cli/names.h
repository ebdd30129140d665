/* Giving and removing names in the daemon. Names here have no '@'. */
#ifndef CK_CLI_NAMES_H
#define CK_CLI_NAMES_H

#include "client/cli/cli.h"

/* A name that is published stays so, unless the flags have this in place of CKTILE_NAME_PUBLISH. */
#define CLI_NAME_PRIVATE 0x100

/* Before any work: whether the daemon takes so many bytes of the text as a name. */
cli_status cli_check_name(const char *name, size_t length);

/* Before any work: whether the tenant may have all of these names, which differ. NULLs are skipped. */
cli_status cli_check_room(cli_context *cli, const char *const *names, size_t count);

/* A program that loses its name to any of these three takes the names of its weights with it. */
cli_status cli_name_tensor(cli_context *cli, cktile_tensor *tensor, const char *name, unsigned flags);

/* If it is published, so are its weights, as NAME/weight.N. A private tensor of such a name is an error. */
cli_status cli_name_program(cli_context *cli, cktile_program *program, const char *name, unsigned flags);

/* These words do have their '@'. */
cli_status cli_remove_names(cli_context *cli, char *const *words, int count);

#endif
