#include "tests/e2e/session.h"

#include <stdlib.h>
#include <string.h>

typedef struct deferred {
    struct deferred *next;
    void (*release)(void *object);
    void *object;
} deferred;

static test_random sequence;
static deferred *pending;

cktile_client *client;
test_random *const randomness = &sequence;

cktile_client *connect_to(const char *address)
{
    cktile_client *connected = NULL;
    cktile_error error;
    if (cktile_connect(OPTIONS(connect, .address = address, .timeout_ms = 60000), &connected, &error))
        ck_abort_msg("%s", error.message);
    return connected;
}

void session_open(const char *address)
{
    sequence = (test_random){2688};
    client = connect_to(address);
}

void session_close(void)
{
    session_tidy();
    cktile_disconnect(client);
    client = NULL;
}

static void open_shared(void)
{
    session_open(daemon_shared()->address);
}

TCase *session_case(Suite *suite, const char *name)
{
    TCase *tcase = test_case(suite, name);
    tcase_add_checked_fixture(tcase, open_shared, session_close);
    return tcase;
}

void session_defer(void (*release)(void *object), void *object)
{
    deferred *entry = malloc(sizeof *entry);
    if (!entry)
        abort();
    *entry = (deferred){pending, release, object};
    pending = entry;
}

void session_tidy(void)
{
    while (pending) {
        deferred *entry = pending;
        pending = entry->next;
        entry->release(entry->object);
        free(entry);
    }
}

void *session_allocate(size_t bytes)
{
    void *memory = calloc(bytes + !bytes, 1);
    if (!memory)
        abort();
    session_defer(free, memory);
    return memory;
}

const cktile_info *info_of(cktile_client *of, unsigned flags)
{
    cktile_info *info = NULL;
    EXPECT_OK_ON(of, cktile_get_info(of, flags, &info));
    session_defer(cktile_release, info);
    return info;
}

uint64_t limit_named(const char *name)
{
    const cktile_info *info = info_of(client, 0);
    for (size_t i = 0; i < info->limit_count; i++)
        if (strcmp(info->limits[i].name, name) == 0)
            return info->limits[i].value;
    ck_abort_msg("the daemon states no limit %s", name);
    return 0;
}

void free_tensor(void *tensor)
{
    cktile_tensor_free(tensor);
}

cktile_tensor *tensor_new(cktile_dtype type, size_t rank, const int64_t *lengths, size_t tensor_scale_count)
{
    cktile_tensor *tensor = NULL;
    EXPECT_OK(cktile_tensor_create(client, type, rank, lengths,
                                   OPTIONS(tensor, .tensor_scale_count = tensor_scale_count), &tensor, NULL));
    session_defer(free_tensor, tensor);
    return tensor;
}

void expect_status(cktile_client *on, cktile_status status, cktile_status expected, const char *words,
                   const char *file, int line)
{
    if (status == CKTILE_OK && expected == CKTILE_OK)
        return;
    const char *message = status == CKTILE_OK ? "" : cktile_last_result(on)->message;
    if (status != expected || !*message || !strstr(message, words))
        ck_abort_msg("%s:%d: expected %s \"%s\", got %s \"%s\"", file, line, cktile_status_name(expected),
                     words, cktile_status_name(status), message);
}

const char *last_kernel(void)
{
    char *name = strdup(cktile_last_result(client)->kernel);
    session_defer(free, name);
    return name;
}

int64_t sized(int64_t usual, int64_t small)
{
    return test_small() ? small : usual;
}
