/* Finding a daemon, greeting it, and leaving. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "client/lib/call.h"
#include "client/lib/recorder.h"
#include "common/user_folder.h"
#include "proto/address.h"

#define DEFAULT_TIMEOUT_MS 10000

static void destroy_requests(struct ck_requests *requests)
{
    for (cktile_request *request = TAILQ_FIRST(requests), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        ck_request_destroy(request);
    }
}

/* A forked child shares the socket and the epoll instance, so it changes neither. */
void cktile_disconnect(cktile_client *client)
{
    if (!client)
        return;
    if (client->process == getpid() && client->transport.fd >= 0)
        ck_transport_shut_down(&client->transport);
    ck_transport_close(&client->transport);
    if (client->epoll_fd >= 0)
        close(client->epoll_fd);
    if (client->liveness.timer_fd >= 0)
        close(client->liveness.timer_fd);
    ck_error_set(&client->failure, CK_UNAVAILABLE, "the client has disconnected");

    for (ck_recorder *recorder = LIST_FIRST(&client->recorders), *next; recorder; recorder = next) {
        next = LIST_NEXT(recorder, link);
        cktile_disconnect(&recorder->face);
    }
    if (client->recorder)
        ck_recorder_clear(client->recorder);
    destroy_requests(&client->queued);
    destroy_requests(&client->sent);
    destroy_requests(&client->ended);
    for (cktile_tensor *tensor = LIST_FIRST(&client->tensors), *next; tensor; tensor = next) {
        next = LIST_NEXT(tensor, link);
        free(tensor);
    }
    for (ck_client_region *region = LIST_FIRST(&client->regions), *next; region; region = next) {
        next = LIST_NEXT(region, link);
        ck_region_destroy(region);
    }
    ck_bounce_close(&client->bounce);
    ck_sender_free(&client->sender);
    ck_receiver_free(&client->receiver);
    for (char **feature = client->features; feature && *feature; feature++)
        free(*feature);
    free(client->features);
    free(client->address);
    free(client);
}

static ck_status read_welcome(void *target, const Ckwire__Done *done, ck_error *error)
{
    cktile_client *client = target;
    const Ckwire__Welcome *welcome = done->welcome;
    if (!welcome || !welcome->max_message_bytes || !welcome->max_payload_bytes || !welcome->max_requests)
        return ck_fail(error, CK_UNAVAILABLE, "the daemon's welcome lacks its limits");
    if (welcome->version < 1 || welcome->version > CK_PROTOCOL_VERSION)
        return ck_fail(error, CK_UNIMPLEMENTED, "the daemon speaks version %u of the protocol, not %d",
                       welcome->version, CK_PROTOCOL_VERSION);
    client->limits = (ck_daemon_limits){welcome->max_message_bytes, welcome->max_payload_bytes,
                                        welcome->max_requests, welcome->max_queued_bytes};
    client->features = calloc(welcome->n_features + 1, sizeof *client->features);
    if (!client->features)
        return ck_no_memory(error);
    for (size_t i = 0; i < welcome->n_features; i++) {
        client->features[i] = strdup(welcome->features[i]);
        if (!client->features[i])
            return ck_no_memory(error);
    }
    return CK_OK;
}

static ck_status greet(cktile_client *client, const cktile_connect_options *options, ck_error *error)
{
    Ckwire__Hello hello = CKWIRE__HELLO__INIT;
    hello.version = CK_PROTOCOL_VERSION;
    if (options->token && !client->transport.local)
        hello.token = (char *)options->token;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, HELLO, hello, &hello);
    cktile_request *request;
    ck_status status = ck_call_open_for_reply(&call, read_welcome, client);
    status = (ck_status)ck_call_finish(&call, status, &request);
    if (status == CK_OK) {
        ck_client_await(client, request, options->timeout_ms);
        if (!cktile_request_result(request))
            return ck_fail(error, CK_UNAVAILABLE, "no answer within %u ms", options->timeout_ms);
        status = (ck_status)cktile_wait(request);
    }
    return status == CK_OK ? CK_OK : ck_fail(error, status, "%s", client->last.message);
}

static ck_status start(cktile_client *client, const cktile_connect_options *options, ck_error *error)
{
    CK_TRY(ck_transport_open(&client->transport, client->address, options, error));
    CK_TRY(ck_receiver_init(&client->receiver, error));
    struct epoll_event event = {.events = EPOLLIN};
    client->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (client->epoll_fd < 0 || epoll_ctl(client->epoll_fd, EPOLL_CTL_ADD, client->transport.fd, &event) != 0)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "cannot watch the socket: %m");
    CK_TRY(greet(client, options, error));
    client->deadline_ms = options->deadline_ms;
    return CK_OK;
}

/* The tries so far. */
typedef struct search {
    const cktile_connect_options *options;
    cktile_client *client;
    ck_status status; /* of the first failure that is more than an absent daemon */
    cktile_error causes;
} search;

static void note_failure(search *tries, const char *address, const ck_error *error)
{
    char *text = tries->causes.message;
    const size_t used = strlen(text);
    snprintf(text + used, sizeof tries->causes.message - used, "%s %.160s (%.300s)",
             used ? " or" : "cannot connect to", address, error->message);
    if (tries->status == CK_UNAVAILABLE)
        tries->status = error->status;
}

/* Takes the address, which is NULL if there was no memory for it. */
static void try_address(search *tries, char *address)
{
    cktile_client *client = address ? malloc(sizeof *client) : NULL;
    ck_error error;
    if (!client) {
        (void)ck_no_memory(&error);
        note_failure(tries, "a daemon", &error);
        free(address);
        return;
    }
    *client = (cktile_client){
        .transport.fd = -1, .address = address, .process = getpid(), .epoll_fd = -1, .liveness.timer_fd = -1};
    TAILQ_INIT(&client->queued);
    TAILQ_INIT(&client->sent);
    TAILQ_INIT(&client->ended);
    ck_sender_init(&client->sender);
    if (start(client, tries->options, &error) == CK_OK) {
        tries->client = client;
        return;
    }
    note_failure(tries, address, &error);
    cktile_disconnect(client);
}

static void try_list(search *tries, const char *list)
{
    for (const char *end; !tries->client; list = end + 1) {
        end = strchrnul(list, ',');
        try_address(tries, strndup(list, (size_t)(end - list)));
        if (!*end)
            break;
    }
}

static void try_folder(search *tries, const char *folder)
{
    char *address;
    if (!tries->client)
        try_address(tries, asprintf(&address, "unix:%s/" CK_SOCKET_NAME, folder) < 0 ? NULL : address);
}

static void try_defaults(search *tries)
{
    const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
    if (runtime && *runtime)
        try_folder(tries, runtime);
    const ck_user_folder own = ck_user_folder_name();
    ck_error error;
    const ck_status status = ck_user_folder_check(own.path, &error);
    if (status == CK_OK) {
        try_folder(tries, own.path);
    } else if (status != CK_NOT_FOUND) {
        error.status = CK_UNAVAILABLE;
        note_failure(tries, "your own daemon", &error);
    }
    try_folder(tries, CK_SYSTEM_FOLDER);
}

/* What the caller gave, or else the variable, unless that is empty. */
static const char *or_variable(const char *given, const char *name)
{
    const char *value = given ? given : secure_getenv(name);
    return given || (value && *value) ? value : NULL;
}

cktile_status cktile_connect(const cktile_connect_options *given, cktile_client **client, cktile_error *error)
{
    ck_error cause;
    if (!client)
        return ck_export(ck_invalid(&cause, "client is NULL"), &cause, error);
    *client = NULL;
    cktile_connect_options options;
    const ck_status status =
        ck_read_struct(&options, sizeof options, given, "cktile_connect_options", &cause);
    if (status != CK_OK)
        return ck_export(status, &cause, error);

    options.address = or_variable(options.address, "CKTILE_SERVER");
    options.token = or_variable(options.token, "CKTILE_TOKEN");
    options.ca_file = or_variable(options.ca_file, "CKTILE_CA_FILE");
    options.timeout_ms = options.timeout_ms ? options.timeout_ms : DEFAULT_TIMEOUT_MS;
    search tries = {&options, .status = CK_UNAVAILABLE};
    if (options.address)
        try_list(&tries, options.address);
    else
        try_defaults(&tries);
    *client = tries.client;
    if (tries.client)
        return ck_export(CK_OK, NULL, error);
    if (error)
        *error = tries.causes;
    return (cktile_status)tries.status;
}
