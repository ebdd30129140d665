#include "client/cli/brackets.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_GROUP_BYTES 512

size_t cli_name_length(const char *word)
{
    size_t length = strlen(word);
    while (length > 0 && word[length - 1] == ']') {
        const char *open = memrchr(word, '[', length);
        if (!open || open == word)
            break;
        length = (size_t)(open - word);
        if (open[1] == ']')
            break;
    }
    return length;
}

cli_status cli_transpose(cli_context *cli, cli_tensor **tensor)
{
    const size_t rank = (*tensor)->is->rank;
    if (rank < 2)
        return CLI_OK;
    int64_t order[CLI_MAX_RANK];
    for (size_t i = 0; i < rank; i++)
        order[i] = (int64_t)(i + 2 < rank ? i : 2 * rank - 3 - i);
    return cli_view(cli, tensor, (cktile_view_step){CKTILE_VIEW_PERMUTE, rank, order});
}

/* NAME=NUMBER,NUMBER,... */
static cli_status apply_named(cli_context *cli, const char *group, cli_tensor **tensor)
{
    static const char *const names[] = {
        [CKTILE_VIEW_PERMUTE] = "permute=",     [CKTILE_VIEW_PAD] = "pad=",
        [CKTILE_VIEW_BROADCAST] = "broadcast=", [CKTILE_VIEW_RESHAPE] = "reshape=",
        [CKTILE_VIEW_TILE] = "tile=",           [CKTILE_VIEW_WINDOW] = "window=",
    };
    for (cktile_view_kind kind = CKTILE_VIEW_PERMUTE; kind < CLI_COUNT(names); kind++) {
        if (strncmp(group, names[kind], strlen(names[kind])) != 0)
            continue;
        int64_t values[CLI_MAX_RANK];
        const size_t count = cli_read_numbers(group + strlen(names[kind]), values, CLI_COUNT(values));
        if (count == 0)
            return cli_misuse("[%s]: up to %d whole numbers must follow the =", group, CLI_MAX_RANK);
        return cli_view(cli, tensor, (cktile_view_step){kind, count, values});
    }
    return cli_misuse("[%s] is no view; see 'cktile-cli describe --help'", group);
}

/* An index, or BEGIN:END:STEP with any of them left out. */
typedef struct subscript {
    int parts;
    bool given[3];
    int64_t values[3];
} subscript;

static bool read_subscript(const char *text, subscript *found)
{
    for (*found = (subscript){0}; found->parts < 3; text++) {
        char *end;
        errno = 0;
        found->values[found->parts] = strtoll(text, &end, 10);
        found->given[found->parts++] = end != text;
        text = end;
        if (errno || *text != ':')
            return !errno && !*text && (found->parts > 1 || found->given[0]);
    }
    return false;
}

/* As in NumPy, a negative position counts from the end. Unlike there, one past either end is an error. */
static cli_status apply_subscript(cli_context *cli, const subscript *item, int64_t dim, cli_tensor **tensor)
{
    const int64_t length = (*tensor)->is->lengths[dim], step = item->given[2] ? item->values[2] : 1;
    int64_t ends[2] = {step > 0 ? 0 : length - 1, step > 0 ? length : -1};
    if (step == 0 || step == INT64_MIN)
        return cli_misuse("a slice cannot have a step of %" PRId64, step);
    for (int i = 0; i < 2; i++) {
        if (!item->given[i])
            continue;
        if (item->values[i] < -length || item->values[i] > length)
            return cli_fail("%s: %" PRId64 " is outside dimension %" PRId64 ", of length %" PRId64,
                            (*tensor)->root->name, item->values[i], dim, length);
        ends[i] = item->values[i] + (item->values[i] < 0 ? length : 0);
    }
    if (item->parts == 1)
        return cli_view(cli, tensor, CKTILE_STEP(CKTILE_VIEW_INDEX, dim, ends[0]));
    const int64_t distance = step > 0 ? ends[1] - ends[0] : ends[0] - ends[1];
    const int64_t count = distance > 0 ? (distance - 1) / llabs(step) + 1 : 0;
    return cli_view(cli, tensor,
                    CKTILE_STEP(CKTILE_VIEW_SLICE, dim, count ? ends[0] : 0, count, count > 1 ? step : 1));
}

/* From the last to the first, so that dropping a dimension moves none that is still to come. */
static cli_status apply_subscripts(cli_context *cli, char *group, cli_tensor **tensor)
{
    const int rank = (int)(*tensor)->is->rank;
    subscript items[CLI_MAX_RANK];
    int count = 0, ellipsis = -1;
    for (const char *text; (text = strsep(&group, ","));) {
        if (strcmp(text, "...") == 0 && ellipsis < 0)
            ellipsis = count;
        else if (count == rank)
            return cli_fail("%s: %s has fewer dimensions than the view has subscripts", (*tensor)->root->name,
                            cli_shape_of(*tensor).text);
        else if (!read_subscript(text, &items[count++]))
            return cli_misuse("'%s' is neither an index nor a slice such as 0:64:2", text);
    }
    for (int i = count - 1; i >= 0; i--)
        CLI_TRY(
            apply_subscript(cli, &items[i], ellipsis >= 0 && i >= ellipsis ? i + rank - count : i, tensor));
    return CLI_OK;
}

/* The text between one pair, without its spaces. */
static cli_status read_group(const char **brackets, char group[MAX_GROUP_BYTES])
{
    size_t length = 0;
    const char *at = *brackets + 1;
    for (; *at && *at != ']' && length + 1 < MAX_GROUP_BYTES; at++)
        if (*at != ' ')
            group[length++] = *at;
    group[length] = '\0';
    if (**brackets != '[' || *at != ']')
        return cli_misuse("'%s' is no view; see 'cktile-cli describe --help'", *brackets);
    *brackets = at + 1;
    return CLI_OK;
}

cli_status cli_apply_brackets(cli_context *cli, const char *brackets, cli_tensor **tensor)
{
    while (*brackets) {
        char group[MAX_GROUP_BYTES];
        CLI_TRY(read_group(&brackets, group));
        if (strcmp(group, "T") == 0)
            CLI_TRY(cli_transpose(cli, tensor));
        else if (isalpha((unsigned char)group[0]))
            CLI_TRY(apply_named(cli, group, tensor));
        else if (group[0])
            CLI_TRY(apply_subscripts(cli, group, tensor));
    }
    return CLI_OK;
}
