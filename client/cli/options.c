/* A command's options, and the help that is made from them. */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/cli.h"

#define MAX_OPTIONS 48
#define HELP_COLUMN 28
/* getopt_long yields this plus an option's position, which no letter can be. */
#define FIRST_CODE 256
/* With "-" it yields operands in their turn, so options may follow them even under POSIXLY_CORRECT. */
#define OPERAND_CODE 1

static void append(cli_label *label, const char *separator, const char *word)
{
    const size_t used = strlen(label->text);
    snprintf(label->text + used, sizeof label->text - used, "%s%s", used ? separator : "", word);
}

static cli_label list_choices(const cli_option *option, const char *separator)
{
    cli_label list = {""};
    for (const char *const *choice = option->choices; *choice; choice++)
        if (**choice)
            append(&list, separator, *choice);
    return list;
}

static void print_option(const cli_option *option)
{
    int width = option->letter ? printf("  -%c, --%s", option->letter, option->name)
                               : printf("      --%s", option->name);
    if (option->choice)
        width += printf(" %s", list_choices(option, "|").text);
    else if (option->placeholder)
        width += printf(" %s", option->placeholder);
    if (width > HELP_COLUMN - 2) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
}

static cli_status print_help(const cli_command *command, const cli_option *options, size_t count)
{
    printf("Usage: cktile-cli %s %s\n%s\n\n", command->name, command->usage, command->summary);
    if (command->details)
        printf("%s\n", command->details);
    puts("Options:");
    for (size_t i = 0; i < count; i++)
        print_option(&options[i]);
    printf("\nExamples:\n%s", command->examples);
    return CLI_HELPED;
}

cktile_dtype cli_dtype_named(const char *name)
{
    for (cktile_dtype type = CKTILE_F64; cktile_dtype_name(type); type++)
        if (strcmp(cktile_dtype_name(type), name) == 0)
            return type;
    return 0;
}

size_t cli_read_numbers(const char *text, int64_t *numbers, size_t most)
{
    for (size_t count = 0; count < most;) {
        char *end;
        errno = 0;
        numbers[count++] = strtoll(text, &end, 10);
        if (errno || end == text || (*end && *end != ',' && *end != 'x'))
            return 0;
        if (!*end)
            return count;
        text = end + 1;
    }
    return 0;
}

static cli_status take_dtype(const cli_option *option, const char *value)
{
    *option->dtype = cli_dtype_named(value);
    if (*option->dtype)
        return CLI_OK;
    cli_label list = {""};
    for (cktile_dtype type = CKTILE_F64; cktile_dtype_name(type); type++)
        append(&list, ", ", cktile_dtype_name(type));
    return cli_misuse("--%s: unknown type '%s'; the types are %s", option->name, value, list.text);
}

static cli_status take_choice(const cli_option *option, const char *value)
{
    for (int i = 0; option->choices[i]; i++)
        if (*value && strcmp(option->choices[i], value) == 0) {
            *option->choice = i;
            return CLI_OK;
        }
    return cli_misuse("--%s: '%s' is not one of %s", option->name, value, list_choices(option, ", ").text);
}

static cli_status take_integer(const cli_option *option, const char *value)
{
    const int64_t most = option->most ? option->most : INT64_MAX;
    char *end;
    errno = 0;
    *option->integer = strtoll(value, &end, 10);
    if (errno || end == value || *end || *option->integer < option->least || *option->integer > most)
        return cli_misuse("--%s: '%s' is not a whole number from %" PRId64 " to %" PRId64, option->name,
                          value, option->least, most);
    return CLI_OK;
}

static cli_status take_real(const cli_option *option, const char *value)
{
    char *end;
    *option->real = strtod(value, &end);
    if (end == value || *end || !isfinite(*option->real))
        return cli_misuse("--%s: '%s' is not a finite number", option->name, value);
    return CLI_OK;
}

static cli_status take(const cli_option *option, const char *value)
{
    if (option->given)
        *option->given = true;
    if (option->dtype)
        return take_dtype(option, value);
    if (option->choice)
        return take_choice(option, value);
    if (option->integer)
        return take_integer(option, value);
    if (option->real)
        return take_real(option, value);
    if (option->flag)
        *option->flag = true;
    else if (option->text)
        *option->text = value;
    else if (option->texts->count < CLI_COUNT(option->texts->items))
        option->texts->items[option->texts->count++] = value;
    else
        return cli_misuse("--%s is given more than %zu times", option->name, option->texts->count);
    return CLI_OK;
}

/* The position of the option that getopt_long's code stands for, or `count`. */
static size_t find(const cli_option *options, size_t count, int code)
{
    size_t i = 0;
    while (i < count && code != FIRST_CODE + (int)i && (!code || code != options[i].letter))
        i++;
    return i;
}

static cli_status refuse(const cli_context *cli, const cli_option *options, size_t count)
{
    const size_t i = find(options, count, optopt);
    if (i < count)
        return cli_misuse("--%s %s", options[i].name, options[i].flag ? "takes no value" : "needs a value");
    const char letter[] = {'-', (char)optopt, '\0'};
    return cli_misuse("unknown option '%s'; see 'cktile-cli %s --help'",
                      optopt ? letter : cli->argv[optind - 1], cli->command->name);
}

static cli_status read_options(cli_context *cli, const cli_option *options, size_t count, bool *seen)
{
    struct option table[MAX_OPTIONS + 1] = {0};
    char letters[2 * MAX_OPTIONS + 3] = "-:";
    char *letter = letters + strlen(letters);
    for (size_t i = 0; i < count; i++) {
        table[i] = (struct option){options[i].name, !options[i].flag, NULL, FIRST_CODE + (int)i};
        if (options[i].letter)
            *letter++ = options[i].letter;
        if (options[i].letter && !options[i].flag)
            *letter++ = ':';
    }
    int operands = 0;
    for (int code; (code = getopt_long(cli->argc, cli->argv, letters, table, NULL)) != -1;) {
        if (code == OPERAND_CODE) {
            cli->argv[operands++] = optarg;
            continue;
        }
        const size_t i = find(options, count, code);
        if (i == count)
            return refuse(cli, options, count);
        seen[i] = true;
        CLI_TRY(take(&options[i], optarg));
    }
    while (optind < cli->argc)
        cli->argv[operands++] = cli->argv[optind++];
    cli->argc = operands;
    return CLI_OK;
}

cli_status cli_parse(cli_context *cli, const cli_option *options, size_t count)
{
    const cli_command *command = cli->command;
    bool help = false, seen[MAX_OPTIONS] = {false};
    cli_option all[MAX_OPTIONS];
    if (count + CLI_SERVER_OPTIONS + 1 > MAX_OPTIONS)
        return cli_fail("%s has more options than the parser holds", command->name);
    for (size_t i = 0; i < count; i++)
        all[i] = options[i];
    cli_server_options(&cli->server, all + count);
    count += CLI_SERVER_OPTIONS;
    all[count++] = (cli_option){"help", NULL, "print this help", 'h', .flag = &help};

    CLI_TRY(read_options(cli, all, count, seen));
    if (help)
        return print_help(command, all, count);
    if (cli->argc > command->most_operands)
        return cli_misuse("unexpected operand '%s'; usage: cktile-cli %s %s",
                          cli->argv[command->most_operands], command->name, command->usage);
    if (cli->argc < command->least_operands)
        return cli_misuse("an operand is missing; usage: cktile-cli %s %s", command->name, command->usage);
    for (size_t i = 0; i < count; i++)
        if (all[i].required && !seen[i])
            return cli_misuse("--%s is missing; usage: cktile-cli %s %s", all[i].name, command->name,
                              command->usage);
    return CLI_OK;
}
