#include "client/cli/names.h"

#include <string.h>

#include "common/files/program.h"
#include "common/files/resident_name.h"

cli_status cli_check_name(const char *name, size_t length)
{
    cktile_error error;
    if (ck_resident_name_check(name, length, &error))
        return CLI_OK;
    const bool is_long = length > CK_MAX_NAME_BYTES;
    return cli_fail("@%.*s%s: %s", is_long ? 40 : (int)length, name, is_long ? "..." : "", error.message);
}

static cli_status list(cli_context *cli, cktile_info **known)
{
    CLI_TRY(cli_connect(cli));
    return cli_call(cli, cktile_get_info(cli->client, CKTILE_INFO_TENSORS, known));
}

static const cktile_tensor_info *find_own(const cktile_info *known, const char *name)
{
    for (size_t i = 0; i < known->tensor_count; i++)
        if (known->tensors[i]->owned && strcmp(known->tensors[i]->name, name) == 0)
            return known->tensors[i];
    return NULL;
}

cli_status cli_check_room(cli_context *cli, const char *const *names, size_t count)
{
    cktile_info *known = NULL;
    int64_t held = 0, added = 0, most = INT64_MAX;
    for (size_t i = 0; i < count; i++) {
        if (names[i] && !known)
            CLI_TRY(list(cli, &known));
        added += names[i] && !find_own(known, names[i]);
    }
    for (size_t i = 0; known && i < known->tensor_count; i++)
        held += known->tensors[i]->owned != 0;
    for (size_t i = 0; known && i < known->limit_count; i++)
        if (strcmp(known->limits[i].name, "tenant_names") == 0)
            most = (int64_t)known->limits[i].value;
    cktile_release(known);
    if (added > 0 && held + added > most)
        return cli_fail("the outputs would make %jd names, over tenant_names, %jd", (intmax_t)(held + added),
                        (intmax_t)most);
    return CLI_OK;
}

static unsigned settle_flags(const cktile_info *known, const char *name, unsigned flags)
{
    const cktile_tensor_info *old = flags ? NULL : find_own(known, name);
    return old && old->published ? CKTILE_NAME_PUBLISH : flags & CKTILE_NAME_PUBLISH;
}

/* Whether it is called PROGRAM/weight.N, whatever it holds. */
static bool lies_under(const cktile_tensor_info *tensor, const char *program, size_t *index)
{
    const size_t length = ck_weight_name_split(tensor->name, index);
    return length > 0 && length == strlen(program) && strncmp(tensor->name, program, length) == 0;
}

/* Another client may have been quicker. */
static cli_status remove_if_there(cli_context *cli, const char *name)
{
    const cktile_status status = cktile_tensor_remove(cli->client, name, NULL);
    return status == CKTILE_NOT_FOUND ? CLI_OK : cli_call(cli, status);
}

/* Of the program that had the name when the list was made, from weight `first` on. */
static cli_status remove_weights(cli_context *cli, const cktile_info *known, const char *name, size_t first)
{
    for (size_t i = 0, index = 0; i < known->tensor_count; i++) {
        const cktile_tensor_info *old = known->tensors[i];
        if (old->owned && old->weight && lies_under(old, name, &index) && index >= first)
            CLI_TRY(remove_if_there(cli, old->name));
    }
    return CLI_OK;
}

static cli_status remove_name(cli_context *cli, const cktile_info *known, const char *name)
{
    const cktile_tensor_info *old = find_own(known, name);
    if (old && old->weight)
        return remove_if_there(cli, name); /* it may have gone with its program */
    CLI_TRY(cli_call(cli, cktile_tensor_remove(cli->client, name, NULL)));
    return remove_weights(cli, known, name, 0);
}

cli_status cli_remove_names(cli_context *cli, char *const *words, int count)
{
    cktile_info *known;
    CLI_TRY(list(cli, &known));
    cli_status status = CLI_OK;
    for (int i = 0; i < count && status == CLI_OK; i++)
        status = remove_name(cli, known, words[i] + 1);
    cktile_release(known);
    return status;
}

cli_status cli_name_tensor(cli_context *cli, cktile_tensor *tensor, const char *name, unsigned flags)
{
    cktile_info *known;
    CLI_TRY(list(cli, &known));
    cli_status status =
        cli_call(cli, cktile_tensor_name(tensor, name, settle_flags(known, name, flags), NULL));
    if (status == CLI_OK)
        status = remove_weights(cli, known, name, 0);
    cktile_release(known);
    return status;
}

/* ---- Publishing a program ---- */

/* An attempt that was interrupted leaves published names of no program. */
static cli_status check_weight_names(const cktile_info *known, const char *name, size_t count)
{
    const char *longest = CK_WEIGHT_NAME(name, count - 1);
    CLI_TRY(count > 0 ? cli_check_name(longest, strlen(longest)) : CLI_OK);
    for (size_t i = 0, index = 0; i < known->tensor_count; i++) {
        const cktile_tensor_info *old = known->tensors[i];
        if (lies_under(old, name, &index) && index < count &&
            !(old->owned && (old->weight || old->published)))
            return cli_fail("@%s exists and is not a weight of your @%s: remove it, or choose another name",
                            old->name, name);
    }
    return CLI_OK;
}

/* A weight of another tenant's is published already, and can get no name here. */
static cli_status publish_weight(cli_context *cli, cktile_program *program, size_t index, const char *name)
{
    cktile_tensor *weight = NULL;
    CLI_TRY(cli_call(cli, cktile_program_weight(program, index, &weight)));
    const cktile_status named = cktile_tensor_name(weight, name, CKTILE_NAME_PUBLISH, NULL);
    const cli_status status =
        named == CKTILE_PERMISSION_DENIED ? remove_if_there(cli, name) : cli_call(cli, named);
    cktile_tensor_free(weight);
    return status;
}

static cli_status count_weights(const cktile_program *program, size_t *count)
{
    cktile_program_info *info;
    cktile_error error;
    if (cktile_program_describe(program, &info, &error) != CKTILE_OK)
        return cli_fail("%s", error.message);
    *count = info->weight_count;
    cktile_release(info);
    return CLI_OK;
}

/*
 * The daemon is asked first, so that no weight is published for a program that never can be. Weights go from
 * the last down: only a new name can be refused, and by then no name of the former program has changed.
 */
static cli_status publish(cli_context *cli, const cktile_info *known, cktile_program *program,
                          const char *name)
{
    size_t count = 0;
    CLI_TRY(count_weights(program, &count));
    CLI_TRY(check_weight_names(known, name, count));
    const cktile_status asked = cktile_program_name(program, name, CKTILE_NAME_PUBLISH, NULL);
    cli_status status = asked == CKTILE_FAILED_PRECONDITION ? CLI_OK : cli_call(cli, asked);
    size_t left = count;
    for (; status == CLI_OK && left > 0; left -= status == CLI_OK)
        status = publish_weight(cli, program, left - 1, CK_WEIGHT_NAME(name, left - 1));
    if (status == CLI_OK)
        status = cli_call(cli, cktile_program_name(program, name, CKTILE_NAME_PUBLISH, NULL));
    if (status == CLI_OK)
        return remove_weights(cli, known, name, count);
    for (; left < count; left++)
        cktile_tensor_remove(cli->client, CK_WEIGHT_NAME(name, left), NULL);
    return status;
}

static cli_status name_privately(cli_context *cli, const cktile_info *known, cktile_program *program,
                                 const char *name)
{
    CLI_TRY(cli_call(cli, cktile_program_name(program, name, 0, NULL)));
    return remove_weights(cli, known, name, 0);
}

cli_status cli_name_program(cli_context *cli, cktile_program *program, const char *name, unsigned flags)
{
    cktile_info *known;
    CLI_TRY(list(cli, &known));
    const cli_status status =
        (settle_flags(known, name, flags) ? publish : name_privately)(cli, known, program, name);
    cktile_release(known);
    return status;
}
