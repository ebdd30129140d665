/* Tensors as a command line names them: a file or @NAME, and then perhaps views in brackets. */
#ifndef CK_CLI_OPERAND_H
#define CK_CLI_OPERAND_H

#include "client/cli/tensor.h"

/* The option that names the type of inputs whose files do not. */
#define CLI_FROM_OPTION(pointer)                                                                             \
    ((cli_option){"from", "TYPE", "the type of inputs whose files hold raw bytes", .dtype = (pointer)})

#define CLI_OUTPUT_OPTION(pointer)                                                                           \
    ((cli_option){"output", "OUT", "a file, @NAME, or a view of @NAME to write in place", 'o', true,         \
                  .text = (pointer)})

/* Reads a file into shared memory, or opens a resident tensor. A NULL word gives NULL. */
cli_status cli_input(cli_context *cli, const char *word, cktile_dtype from, cli_tensor **tensor);

/* The same for a word that is not NULL, with the scales of an FP8 weight applied. */
cli_status cli_input_weight(cli_context *cli, const char *word, cktile_dtype from, cli_tensor **tensor);

/* The same, but a file's elements are not read, and need no daemon. */
cli_status cli_peek(cli_context *cli, const char *word, cktile_dtype from, cli_tensor **tensor);

/* Before any work: whether the output can be written and is none of the inputs' files. NULLs are skipped. */
cli_status cli_check_output(const char *word, cktile_dtype dtype, const char *const *inputs, size_t count);

/* What an output is to hold. A view that is written in place keeps its own type unless `dtype_is_asked`. */
typedef struct cli_form {
    cktile_dtype dtype;
    bool dtype_is_asked;
    size_t rank;
    const int64_t *lengths;
    size_t tensor_scale_count;
} cli_form;

/* The tensor to write into. Nothing that others can see changes until cli_store, except in place. */
cli_status cli_output(cli_context *cli, const char *word, cli_form form, cli_tensor **tensor);

/* Writes the file or takes the name. `flags` are those of cli_name_tensor. */
cli_status cli_store(cli_context *cli, const cli_tensor *output, unsigned flags);

#endif
