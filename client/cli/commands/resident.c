/* put, get, ls and rm: the tensors and programs that stay in the daemon. */
#include <string.h>

#include "client/cli/names.h"
#include "client/cli/operand.h"
#include "client/cli/program.h"

static cli_status need_resident(const cli_context *cli, const char *word)
{
    if (word[0] == '@' && word[1])
        return CLI_OK;
    return cli_misuse("'%s' is not @NAME; usage: cktile-cli %s %s", word, cli->command->name,
                      cli->command->usage);
}

static cli_status copy(cli_context *cli, const char *input, const char *output, cktile_dtype from,
                       unsigned flags)
{
    bool is_program;
    CLI_TRY(cli_is_program(cli, input, &is_program));
    if (is_program)
        return cli_copy_program(cli, input, output, flags);
    cli_tensor *source, *target;
    CLI_TRY(cli_check_output(output, 0, &input, 1));
    CLI_TRY(cli_input(cli, input, from, &source));
    const cktile_description *is = source->is;
    CLI_TRY(cli_output(cli, output,
                       (cli_form){is->dtype, true, is->rank, is->lengths, cli_tensor_scale_count(source)},
                       &target));
    CLI_TRY(cli_call(cli, cktile_copy(cli->client, &source->operand, &target->operand, NULL, NULL)));
    return cli_store(cli, target, flags);
}

static cli_status run_put(cli_context *cli)
{
    cktile_dtype from = 0;
    bool publish = false, withdraw = false;
    const cli_option options[] = {
        {"publish", NULL, "let every user of the daemon read it", .flag = &publish},
        {"private", NULL, "withdraw a name that is published", .flag = &withdraw},
        CLI_FROM_OPTION(&from),
    };
    CLI_TRY(cli_parse(cli, options, CLI_COUNT(options)));
    CLI_TRY(need_resident(cli, cli->argv[1]));
    if (publish && withdraw)
        return cli_misuse("--publish and --private exclude each other");
    return copy(cli, cli->argv[0], cli->argv[1], from,
                publish    ? CKTILE_NAME_PUBLISH
                : withdraw ? CLI_NAME_PRIVATE
                           : 0);
}

static cli_status run_get(cli_context *cli)
{
    const char *output = NULL;
    CLI_TRY(cli_parse(cli, &CLI_OUTPUT_OPTION(&output), 1));
    CLI_TRY(need_resident(cli, cli->argv[0]));
    return copy(cli, cli->argv[0], output, 0, 0);
}

static cli_status run_rm(cli_context *cli)
{
    const char *tenant = NULL;
    CLI_TRY(cli_parse(
        cli, &(cli_option){"tenant", "TENANT", "for an administrator: that tenant's names", .text = &tenant},
        1));
    for (int i = 0; i < cli->argc; i++)
        CLI_TRY(need_resident(cli, cli->argv[i]));
    if (!tenant)
        return cli_remove_names(cli, cli->argv, cli->argc);
    CLI_TRY(cli_connect(cli));
    for (int i = 0; i < cli->argc; i++)
        CLI_TRY(cli_call(cli, cktile_tenant_remove_name(cli->client, tenant, cli->argv[i] + 1)));
    return CLI_OK;
}

static const char *type_of(const cktile_tensor_info *named)
{
    return named->program ? "program" : cli_dtype_name(named->dtype);
}

static json_t *list_as_json(const cktile_listing *info)
{
    json_t *list = json_array();
    for (size_t i = 0; i < info->tensor_count; i++) {
        const cktile_tensor_info *t = info->tensors[i];
        json_array_append_new(
            list, json_pack("{so ss so sI sb sb}", "name", cli_json_text(t->name), "dtype", type_of(t),
                            "shape", cli_json_shape(t->program ? 0 : t->rank, t->lengths), "bytes",
                            (json_int_t)t->bytes, "published", t->published, "owned", t->owned));
        if (*t->tenant)
            json_object_set_new(json_array_get(list, i), "tenant", cli_json_text(t->tenant));
    }
    return list;
}

static void print_list(const cktile_listing *info)
{
    size_t widest = 0, widest_tenant = 0;
    for (size_t i = 0; i < info->tensor_count; i++) {
        const size_t width = cli_put_text(NULL, info->tensors[i]->name);
        widest = width > widest ? width : widest;
        const size_t tenant = cli_put_text(NULL, info->tensors[i]->tenant);
        widest_tenant = tenant > widest_tenant ? tenant : widest_tenant;
    }
    for (size_t i = 0; i < info->tensor_count; i++) {
        const cktile_tensor_info *t = info->tensors[i];
        if (widest_tenant > 0)
            printf("%*s", (int)(widest_tenant + 2 - cli_put_text(stdout, t->tenant)), "");
        putchar('@');
        const size_t width = cli_put_text(stdout, t->name);
        printf("%*s  %-7s  %11s%s%s%s\n", (int)(widest - width), "", type_of(t), cli_size(t->bytes).text,
               t->program ? "" : "  ", t->program ? "" : cli_shape(t->rank, t->lengths).text,
               !t->owned && !*t->tenant ? "  published by another"
               : t->published           ? "  published"
                                        : "");
    }
}

static cli_status show(const cktile_listing *listing, bool json)
{
    if (json)
        return cli_print_json(list_as_json(listing));
    print_list(listing);
    return CLI_OK;
}

/* This much works with a daemon that has no pages. */
static cli_status list_plainly(cli_context *cli, bool json)
{
    cktile_info *info;
    CLI_TRY(cli_call(cli, cktile_get_info(cli->client, CKTILE_INFO_TENSORS, &info)));
    const cli_status status =
        show(&(cktile_listing){.tensor_count = info->tensor_count, .tensors = info->tensors}, json);
    cktile_release(info);
    return status;
}

static cli_status run_ls(cli_context *cli)
{
    bool json = false, all = false;
    const char *tenant = NULL, *after = NULL;
    int64_t limit = 0;
    const cli_option options[] = {
        {"json", NULL, "list as JSON", .flag = &json},
        {"all", NULL, "for an administrator: every tenant's", .flag = &all},
        {"tenant", "TENANT", "for an administrator: that tenant's; with --all, from that one on",
         .text = &tenant},
        {"after", "@NAME", "start after this name", .text = &after},
        {"limit", "N", "list so many at most", .integer = &limit, .least = 1},
    };
    CLI_TRY(cli_parse(cli, options, CLI_COUNT(options)));
    if (after)
        CLI_TRY(need_resident(cli, after));
    if (after && all && !tenant)
        return cli_misuse("with --all, --after needs the --tenant of that name");
    CLI_TRY(cli_connect(cli));
    if (!all && !tenant && !after && !limit)
        return list_plainly(cli, json);
    const cktile_list_options from = {sizeof from, tenant, after ? after + 1 : NULL, (size_t)limit};
    cktile_listing *listing;
    CLI_TRY(
        cli_call(cli, cktile_list(cli->client, all || tenant ? CKTILE_LIST_ALL_TENSORS : CKTILE_LIST_TENSORS,
                                  &from, &listing)));
    cktile_listing wanted = {.tensors = listing->tensors};
    while (wanted.tensor_count < listing->tensor_count &&
           (all || !tenant || strcmp(wanted.tensors[wanted.tensor_count]->tenant, tenant) == 0))
        wanted.tensor_count++;
    const cli_status status = show(&wanted, json);
    cktile_release(listing);
    return status;
}

const cli_command cli_put_command = {
    "put",
    "IN @NAME [OPTION]...",
    "Upload a tensor or a program, to stay in the daemon under a name",
    "It replaces whatever had that name, and stays until rm or until the daemon stops.\n"
    "A name that is published stays so.\n"
    "The weights of a program are published with it, as @NAME/weight.0 and so on.\n",
    "  cktile-cli put model.safetensors:fc1.weight @w1\n"
    "  cktile-cli put rows.npy '@w1[0:16]'\n",
    2,
    2,
    run_put,
};

const cli_command cli_get_command = {
    "get",
    "@NAME -o OUT",
    "Download a tensor or a program from the daemon",
    NULL,
    "  cktile-cli get @hidden -o hidden.npy\n"
    "  cktile-cli get '@hidden[-1]' -o last.safetensors:row\n",
    1,
    1,
    run_get,
};

const cli_command cli_ls_command = {
    "ls",
    "[OPTION]...",
    "List the named tensors and programs in the daemon",
    NULL,
    "  cktile-cli ls --after @llama/ --limit 20\n"
    "  cktile-cli ls --all\n",
    0,
    0,
    run_ls,
};

const cli_command cli_rm_command = {
    "rm",
    "@NAME... [--tenant TENANT]",
    "Remove named tensors and programs from the daemon",
    "Clients that have one open can go on using it. A program's weights, @NAME/weight.N, go with it,\n"
    "except with --tenant.\n",
    "  cktile-cli rm @w1 @hidden\n",
    1,
    INT32_MAX,
    run_rm,
};
