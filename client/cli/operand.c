#include "client/cli/operand.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/brackets.h"
#include "client/cli/names.h"
#include "common/files/program.h"

static cli_status copy_name(const char *word, char **name)
{
    *name = strndup(word, cli_name_length(word));
    return *name ? CLI_OK : cli_fail("out of memory");
}

/* ck_array_load or its kin; NULL to peek. */
typedef bool array_loader(cktile_client *client, const char *name, cktile_dtype from, ck_array **array,
                          cktile_error *error);

static cli_status open_root(cli_context *cli, const char *name, cktile_dtype from, array_loader *load,
                            cli_tensor **tensor)
{
    if (name[0] == '@' || load)
        CLI_TRY(cli_connect(cli));
    ck_array *array = NULL;
    cktile_tensor *handle = NULL;
    cktile_error error;
    if (name[0] == '@')
        CLI_TRY(cli_call(cli, cktile_tensor_open(cli->client, name + 1, &handle)));
    else if (load ? !load(cli->client, name, from, &array, &error)
                  : !ck_array_peek(name, from, &array, &error))
        return ck_is_program_file(name) ? cli_fail("%s holds a program, not a tensor", name)
                                        : cli_fail("%s", error.message);
    else if (load == ck_array_load && array->has_fp8_scales)
        cli_report("warning: %s is taken as FP8 codes, without the scales beside it; dequantize applies them",
                   name);
    return cli_adopt(cli, array, handle, tensor);
}

static cli_status open_word(cli_context *cli, const char *word, cktile_dtype from, array_loader *load,
                            cli_tensor **tensor)
{
    char *name;
    CLI_TRY(copy_name(word, &name));
    const cli_status status = open_root(cli, name, from, load, tensor);
    if (status != CLI_OK) {
        free(name);
        return status;
    }
    (*tensor)->name = name;
    return cli_apply_brackets(cli, word + strlen(name), tensor);
}

cli_status cli_input(cli_context *cli, const char *word, cktile_dtype from, cli_tensor **tensor)
{
    *tensor = NULL;
    return word ? open_word(cli, word, from, ck_array_load, tensor) : CLI_OK;
}

cli_status cli_input_weight(cli_context *cli, const char *word, cktile_dtype from, cli_tensor **tensor)
{
    return open_word(cli, word, from, ck_array_load_weight, tensor);
}

cli_status cli_peek(cli_context *cli, const char *word, cktile_dtype from, cli_tensor **tensor)
{
    return open_word(cli, word, from, NULL, tensor);
}

static bool has_view(const char *word)
{
    const char *brackets = word + cli_name_length(word);
    return *brackets && strcmp(brackets, "[]") != 0;
}

static cli_status check_file(const char *word, cktile_dtype dtype, const char *input)
{
    char *name = NULL, *input_name = NULL;
    cktile_error error;
    cli_status status = copy_name(word, &name);
    if (status == CLI_OK && input)
        status = copy_name(input, &input_name);
    if (status == CLI_OK && !ck_array_check_output(name, dtype, (const char *[]){input_name}, 1, &error))
        status = cli_fail("%s", error.message);
    free(name);
    free(input_name);
    return status;
}

cli_status cli_check_output(const char *word, cktile_dtype dtype, const char *const *inputs, size_t count)
{
    if (word[0] == '@')
        return word[1] ? cli_check_name(word + 1, cli_name_length(word) - 1)
                       : cli_misuse("'@' needs a name after it");
    if (has_view(word))
        return cli_misuse("%s: a file is written whole; only @NAME can be written through a view", word);
    CLI_TRY(check_file(word, dtype, NULL));
    for (size_t i = 0; i < count; i++)
        if (inputs[i])
            CLI_TRY(check_file(word, dtype, inputs[i]));
    return CLI_OK;
}

static cli_status open_in_place(cli_context *cli, const char *word, cli_form form, cli_tensor **tensor)
{
    CLI_TRY(cli_input(cli, word, 0, tensor));
    const cktile_description *is = (*tensor)->is;
    if (is->rank != form.rank || memcmp(is->lengths, form.lengths, is->rank * sizeof *is->lengths) != 0)
        return cli_fail("%s is %s, but the result is %s", word, cli_shape_of(*tensor).text,
                        cli_shape(form.rank, form.lengths).text);
    if (form.dtype_is_asked && is->dtype != form.dtype)
        return cli_fail("%s holds %s, not %s", word, cli_dtype_name(is->dtype), cli_dtype_name(form.dtype));
    return CLI_OK;
}

cli_status cli_output(cli_context *cli, const char *word, cli_form form, cli_tensor **tensor)
{
    CLI_TRY(cli_check_output(word, form.dtype, NULL, 0));
    if (has_view(word))
        return open_in_place(cli, word, form, tensor);
    const cli_place place = word[0] == '@' ? CLI_RESIDENT : cli->client ? CLI_SHARED : CLI_PRIVATE;
    CLI_TRY(cli_create(cli, place, form.dtype, form.rank, form.lengths, form.tensor_scale_count, tensor));
    return copy_name(word, &(*tensor)->name);
}

cli_status cli_store(cli_context *cli, const cli_tensor *output, unsigned flags)
{
    const cli_tensor *root = output->root;
    if (root != output && !flags)
        return CLI_OK;
    if (root->handle)
        return cli_name_tensor(cli, root->handle, root->name + 1, flags);
    cktile_error error;
    return ck_array_save(root->name, root->array, &error) ? CLI_OK : cli_fail("%s", error.message);
}
