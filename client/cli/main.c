/* cktile-cli: finds the command and runs it. */
#include <errno.h>
#include <string.h>

#include "client/cli/cli.h"

#define CLI_COMMAND(name) extern const cli_command cli_##name##_command;
#include "client/cli/commands.def"
#undef CLI_COMMAND

static const cli_command *const commands[] = {
#define CLI_COMMAND(name) &cli_##name##_command,
#include "client/cli/commands.def"
#undef CLI_COMMAND
    NULL,
};

static cli_status print_help(void)
{
    puts("Usage: cktile-cli [--server ADDRESS] [--token-file FILE] [--ca-file FILE] [--timeout SECONDS]\n"
         "                  COMMAND [ARGUMENT]...\n"
         "Matrix products and FP4 conversion on the device that cktiled shares.\n\n"
         "Commands:");
    for (const cli_command *const *command = commands; *command; command++)
        printf("  %-12s%s\n", (*command)->name, (*command)->summary);
    puts("\nA tensor is x.npy, file.safetensors[:NAME], or @NAME for one that stays in the daemon.\n"
         "A view may follow it, as in 'x.npy[0:64,::2][T]'; see 'cktile-cli describe --help'.\n"
         "ADDRESS is unix:PATH, tcp:HOST:PORT or tls:HOST:PORT. The default is $CKTILE_SERVER, or else\n"
         "the first cktile.sock that answers in $XDG_RUNTIME_DIR, /tmp/cktile-UID and /run/cktile.\n\n"
         "Examples:\n"
         "  cktile-cli gemm a.npy b.npy -o d.npy --check\n"
         "  cktile-cli quantize w.npy -o w.safetensors --format mxfp4\n"
         "  cktile-cli gemm --help");
    return CLI_HELPED;
}

static cli_status run_command(cli_context *cli)
{
    for (const cli_command *const *command = commands; *command; command++)
        if (strcmp((*command)->name, cli->argv[0]) == 0) {
            cli->command = *command;
            return cli->command->run(cli);
        }
    return cli_misuse("unknown command '%s'; see 'cktile-cli --help'", cli->argv[0]);
}

/* As --NAME=VALUE or --NAME VALUE. It leaves argv at the last word that it took. */
static cli_status take_server_option(cli_context *cli)
{
    const char *word = cli->argv[0];
    const size_t length = strcspn(word, "=");
    cli_option options[CLI_SERVER_OPTIONS];
    cli_server_options(&cli->server, options);
    for (const cli_option *option = options; option < options + CLI_SERVER_OPTIONS; option++) {
        if (length != 2 + strlen(option->name) || word[1] != '-' ||
            strncmp(word + 2, option->name, length - 2) != 0)
            continue;
        if (!word[length] && --cli->argc == 0)
            return cli_misuse("%s needs a value", word);
        *option->text = word[length] ? word + length + 1 : *++cli->argv;
        return CLI_OK;
    }
    return cli_misuse("unknown option '%s' before the command; see 'cktile-cli --help'", word);
}

static cli_status run(cli_context *cli)
{
    for (; cli->argc > 0; cli->argc--, cli->argv++) {
        char *word = cli->argv[0];
        if (strcmp(word, "help") == 0 && cli->argc > 1) {
            cli->argv[0] = cli->argv[1];
            cli->argv[1] = "--help";
            return run_command(cli);
        }
        if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0)
            return print_help();
        if (strcmp(word, "--version") == 0) {
            printf("cktile-cli %s\n", cktile_version());
            return CLI_OK;
        }
        if (word[0] != '-')
            return run_command(cli);
        CLI_TRY(take_server_option(cli));
    }
    return cli_misuse("no command given; see 'cktile-cli --help'");
}

int main(int argc, char **argv)
{
    cli_context cli = {.argc = argc - 1, .argv = argv + 1};
    cli_status status = run(&cli);
    cli_close(&cli);
    if (status == CLI_HELPED)
        status = CLI_OK;
    if (status == CLI_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = cli_fail("cannot write to standard output: %s", strerror(errno));
    return status;
}
