/* run: a program, on operands from files and in the daemon. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/brackets.h"
#include "client/cli/names.h"
#include "client/cli/operand.h"
#include "client/cli/program.h"

/* Each array has an entry for each parameter. */
typedef struct invocation {
    const char *output;
    cktile_program_info *info;
    const char **words; /* NULL where none was given */
    cli_tensor **tensors;
    const cktile_operand **operands;
    const char **names;      /* that outputs are to take; else NULL */
    ck_named_array *results; /* of those that go to the file, with no gaps */
    size_t result_count;
} invocation;

static bool goes_to_file(const invocation *self, size_t index)
{
    const char *word = self->words[index];
    return self->info->parameters[index]->flags & CKTILE_OUTPUT && (!word || word[0] != '@');
}

/* Names and files may both hold '=', so the longest name that fits is meant. */
static cli_status assign(invocation *self, const char *program, const char *assignment)
{
    size_t found = 0, longest = 0;
    for (size_t i = 0; i < self->info->parameter_count; i++) {
        const char *name = self->info->parameters[i]->name;
        const size_t length = strlen(name);
        if (length > longest && strncmp(assignment, name, length) == 0 && assignment[length] == '=') {
            found = i;
            longest = length;
        }
    }
    if (longest == 0)
        return cli_misuse("'%s' is not NAME=OPERAND for a parameter; 'cktile-cli describe %s' lists them",
                          assignment, program);
    const cktile_variable_info *parameter = self->info->parameters[found];
    const char *word = assignment + longest + 1;
    if (self->words[found])
        return cli_misuse("'%s' is given twice", parameter->name);
    if (parameter->flags == CKTILE_OUTPUT && word[0] != '@')
        return cli_misuse("the output '%s' takes only @NAME; without that it goes to --output",
                          parameter->name);
    self->words[found] = word;
    return CLI_OK;
}

static bool goes_to_name(const invocation *self, size_t index)
{
    return self->info->parameters[index]->flags & CKTILE_OUTPUT && !goes_to_file(self, index);
}

/* Views do not tell two apart, as a run takes each parameter to have its tensor to itself. */
static cli_status check_name(const invocation *self, size_t index)
{
    const char *word = self->words[index];
    const size_t length = cli_name_length(word);
    for (size_t i = 0; i < index; i++)
        if (goes_to_name(self, i) && cli_name_length(self->words[i]) == length &&
            strncmp(self->words[i], word, length) == 0)
            return cli_misuse("'%s' and '%s' would both write %.*s", self->info->parameters[i]->name,
                              self->info->parameters[index]->name, (int)length, word);
    return cli_check_output(word, 0, NULL, 0);
}

static cli_status check_words(const invocation *self, const char *program)
{
    const size_t count = self->info->parameter_count;
    for (size_t i = 0; i < count; i++) {
        const cktile_variable_info *parameter = self->info->parameters[i];
        if (parameter->flags == CKTILE_INPUT && !self->words[i])
            return cli_misuse("the input '%s' is missing: it is %s %s", parameter->name,
                              cli_dtype_name(parameter->dtype),
                              cli_shape(parameter->rank, parameter->lengths).text);
        if (goes_to_file(self, i) && !self->output)
            return cli_misuse("--output is missing, for the %s '%s'", cli_parameter_kind(parameter),
                              parameter->name);
        if (goes_to_name(self, i))
            CLI_TRY(check_name(self, i));
    }
    if (!self->output)
        return CLI_OK;
    CLI_TRY(cli_check_output(self->output, 0, &program, 1));
    return cli_check_output(self->output, 0, self->words, count);
}

/* Always to a resident tensor, as a run may copy only so much. */
static cli_status bind(cli_context *cli, const cktile_variable_info *parameter, const char *word,
                       cli_tensor **tensor)
{
    const cli_form form = {parameter->dtype, true, parameter->rank, parameter->lengths,
                           parameter->tensor_scale_count};
    if (!word)
        return cli_create(cli, CLI_RESIDENT, form.dtype, form.rank, form.lengths, form.tensor_scale_count,
                          tensor);
    if (parameter->flags == CKTILE_OUTPUT)
        return cli_output(cli, word, form, tensor);
    CLI_TRY(cli_input(cli, word, parameter->dtype, tensor));
    return word[0] == '@' ? CLI_OK : cli_copy(cli, CLI_RESIDENT, *tensor, tensor);
}

/* A run may change state, so whatever could keep its results from being stored is found before it. */
static cli_status prepare_results(cli_context *cli, invocation *self)
{
    for (size_t i = 0; i < self->info->parameter_count; i++) {
        const cktile_variable_info *parameter = self->info->parameters[i];
        cli_tensor *local;
        if (goes_to_file(self, i)) {
            CLI_TRY(cli_create(cli, CLI_SHARED, parameter->dtype, parameter->rank, parameter->lengths,
                               parameter->tensor_scale_count, &local));
            self->results[self->result_count++] = (ck_named_array){parameter->name, local->array};
        } else if (parameter->flags == CKTILE_OUTPUT) {
            self->names[i] = self->tensors[i]->root->name + 1;
        }
    }
    cktile_error error;
    if (self->output && !ck_array_check_all(self->output, self->results, self->result_count, &error))
        return cli_fail("%s", error.message);
    return cli_check_room(cli, self->names, self->info->parameter_count);
}

static cli_status store(cli_context *cli, const invocation *self)
{
    const size_t count = self->info->parameter_count;
    const ck_named_array *next = self->results;
    for (size_t i = 0; i < count; i++)
        if (goes_to_file(self, i))
            CLI_TRY(cli_call(
                cli, cktile_copy(cli->client, self->operands[i], &next++->array->operand, NULL, NULL)));
    cktile_error error;
    if (self->output && !ck_array_save_all(self->output, self->results, self->result_count, &error))
        return cli_fail("%s", error.message);
    for (size_t i = 0; i < count; i++)
        if (self->names[i])
            CLI_TRY(cli_store(cli, self->tensors[i], 0));
    return CLI_OK;
}

static void print_results(const invocation *self, double seconds)
{
    for (size_t i = 0; i < self->info->parameter_count; i++) {
        const cktile_variable_info *parameter = self->info->parameters[i];
        if (!(parameter->flags & CKTILE_OUTPUT))
            continue;
        cli_put_text(stdout, goes_to_file(self, i) ? self->output : self->words[i]);
        fputs(": ", stdout);
        cli_put_text(stdout, parameter->name);
        printf(", %s %s\n", cli_dtype_name(parameter->dtype), cli_shape_of(self->tensors[i]).text);
    }
    const size_t count = self->info->operation_count;
    printf("%zu operation%s in %s\n", count, count == 1 ? "" : "s", cli_duration(seconds).text);
}

static cli_status invoke(cli_context *cli, invocation *self)
{
    const cktile_program_info *info = self->info;
    for (int i = 1; i < cli->argc; i++)
        CLI_TRY(assign(self, cli->argv[0], cli->argv[i]));
    CLI_TRY(check_words(self, cli->argv[0]));
    for (size_t i = 0; i < info->parameter_count; i++) {
        CLI_TRY(bind(cli, info->parameters[i], self->words[i], &self->tensors[i]));
        self->operands[i] = &self->tensors[i]->operand;
    }
    CLI_TRY(prepare_results(cli, self));
    cktile_program *program;
    CLI_TRY(cli_open_program(cli, cli->argv[0], &program));
    CLI_TRY(cli_call(cli, cktile_program_run(program, self->operands, info->parameter_count, NULL, NULL)));
    const cktile_result *result = cktile_last_result(cli->client);
    const double seconds = (double)result->total_ns * 1e-9;
    if (result->bad_indices > 0)
        return cli_fail("%ju %s out of range", (uintmax_t)result->bad_indices,
                        result->bad_indices == 1 ? "index was" : "indices were");
    if (result->non_finite > 0)
        cli_report("warning: %ju %s not finite", (uintmax_t)result->non_finite,
                   result->non_finite == 1 ? "value to be quantized was" : "values to be quantized were");
    CLI_TRY(store(cli, self));
    print_results(self, seconds);
    return CLI_OK;
}

static cli_status run(cli_context *cli)
{
    invocation self = {0};
    CLI_TRY(
        cli_parse(cli, &(cli_option){"output", "OUT", "a .safetensors file", 'o', .text = &self.output}, 1));
    if (self.output && !ck_array_names_whole_file(self.output))
        return cli_misuse("%s: the outputs need a .safetensors file of their own", self.output);
    CLI_TRY(cli_describe_program(cli, cli->argv[0], &self.info));
    const size_t room = self.info->parameter_count + 1;
    self.words = calloc(room, sizeof(const char *));
    self.tensors = calloc(room, sizeof(cli_tensor *));
    self.operands = calloc(room, sizeof(const cktile_operand *));
    self.names = calloc(room, sizeof(const char *));
    self.results = calloc(room, sizeof *self.results);
    const cli_status status = self.words && self.tensors && self.operands && self.names && self.results
                                  ? invoke(cli, &self)
                                  : cli_fail("out of memory");
    free(self.words);
    free(self.tensors);
    free(self.operands);
    free(self.names);
    free(self.results);
    cktile_release(self.info);
    return status;
}

const cli_command cli_run_command = {
    "run",
    "PROGRAM [NAME=OPERAND]... [-o OUT]",
    "Run a program",
    "PROGRAM is a file or @NAME, and 'cktile-cli describe' lists its parameters.\n"
    "  input    needs an operand of its type and shape\n"
    "  output   goes to OUT under its name, unless it is given @NAME\n"
    "  state    is updated in place if it is given @NAME; else it starts from a file, or zeros, and goes to "
    "OUT\n",
    "  cktile-cli run best.safetensors x=x.npy -o out.safetensors\n"
    "  cktile-cli run @decoder 'token=ids.npy[:1]' cache=@cache logits=@logits\n",
    1,
    INT32_MAX,
    run,
};
