/* The program's connection to the daemon. */
#include "client/cli/tensor.h"

cli_status cli_connect(cli_context *cli)
{
    if (cli->client)
        return CLI_OK;
    const cktile_connect_options options = {.size = sizeof options, .address = cli->server};
    cktile_error error;
    switch (cktile_connect(&options, &cli->client, &error)) {
    case CKTILE_OK:
        return CLI_OK;
    case CKTILE_INVALID_ARGUMENT:
        return cli_misuse("%s", error.message);
    case CKTILE_UNAVAILABLE:
        return cli_fail("%s; start a daemon with 'cktiled &' or 'systemctl start cktiled', or name one with "
                        "--server",
                        error.message);
    default:
        return cli_fail("%s", error.message);
    }
}

void cli_close(cli_context *cli)
{
    cli_free_tensors(cli, NULL);
    cktile_disconnect(cli->client);
    cli->client = NULL;
}

cli_status cli_call(const cli_context *cli, cktile_status status)
{
    return status == CKTILE_OK ? CLI_OK : cli_fail("%s", cktile_last_result(cli->client)->message);
}
