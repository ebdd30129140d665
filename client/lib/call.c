#include "client/lib/call.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/recorder.h"

void ck_call_init(ck_call *call, cktile_client *client)
{
    call->client = client;
    call->request = NULL;
    call->inline_bytes = 0;
    call->product = 0;
    call->recorded = false;
    call->message = (Ckwire__ClientMessage)CKWIRE__CLIENT_MESSAGE__INIT;
    ck_arena_init(&call->arena, SIZE_MAX / 2);
}

ck_status ck_call_open(ck_call *call, const cktile_call_options *options, size_t operands)
{
    if (!call->client)
        return ck_invalid(&call->error, "the client is NULL");
    call->recorded = call->client->recorder && operands > 0;
    if (!call->recorded)
        CK_TRY(ck_client_check_connected(call->client, &call->error));
    call->hosts = ck_arena_allocate(&call->arena, operands * sizeof *call->hosts);
    call->request = ck_request_create(call->client, operands);
    if (!call->hosts || !call->request)
        return ck_no_memory(&call->error);
    return ck_read_struct(&call->request->options, sizeof *options, options, "cktile_call_options",
                          &call->error);
}

ck_status ck_call_open_feature(ck_call *call, const char *feature, const cktile_call_options *options,
                               size_t operands)
{
    CK_TRY(ck_call_open(call, options, operands));
    return ck_client_check_feature(call->client, feature, &call->error);
}

ck_status ck_call_open_for_reply(ck_call *call, ck_reply_reader *read, void *target)
{
    CK_TRY(ck_call_open(call, NULL, 0));
    call->request->read_reply = read;
    call->request->reply_target = target;
    return CK_OK;
}

void *ck_call_part(ck_call *call, const ProtobufCMessageDescriptor *type)
{
    void *part = ck_arena_allocate(&call->arena, type->sizeof_message);
    if (part)
        protobuf_c_message_init(type, part);
    return part;
}

void *ck_call_copy(ck_call *call, const void *items, size_t bytes)
{
    void *copy = ck_arena_allocate(&call->arena, bytes);
    return copy ? memcpy(copy, items, bytes) : NULL;
}

static ck_status submit(ck_call *call)
{
    cktile_client *client = call->client;
    cktile_request *request = call->request;
    CK_TRY(ck_call_route(call));
    request->id = call->message.id = ++client->last_id;
    call->message.deadline_ms =
        request->options.deadline_ms ? request->options.deadline_ms : client->deadline_ms;

    request->frame_bytes = ck_frame_size(&call->message.base);
    const uint32_t most = client->limits.max_message_bytes;
    if (most && request->frame_bytes - CK_PREFIX_BYTES > most)
        return ck_fail(&call->error, CK_RESOURCE_EXHAUSTED,
                       "a request of %zu bytes is over the daemon's max_message_bytes, %u",
                       request->frame_bytes - CK_PREFIX_BYTES, most);
    CK_TRY(ck_sender_reserve(&client->sender, request->frame_bytes + request->payload_bytes, &call->error));
    CK_TRY(ck_liveness_watch(client, request, request->urgent ? 0 : call->message.deadline_ms, &call->error));
    request->frame = malloc(request->frame_bytes);
    if (!request->frame)
        return ck_no_memory(&call->error);
    ck_frame_write(&call->message.base, (uint32_t)request->payload_bytes, request->frame);
    if (request->urgent)
        TAILQ_INSERT_HEAD(&client->queued, request, link);
    else
        TAILQ_INSERT_TAIL(&client->queued, request, link);
    ck_client_flush(client);
    return CK_OK;
}

/* What a recorder is asked for is over at once, and calls nobody back. */
static ck_status record(ck_call *call)
{
    cktile_request *request = call->request;
    if (call->message.body_case != CKWIRE__CLIENT_MESSAGE__BODY_CREATE)
        CK_TRY(ck_recorder_add(call->client->recorder, &call->message, &call->error));
    request->options.on_done = NULL;
    ck_outcome_set(&request->outcome, CK_OK, "", "");
    TAILQ_INSERT_TAIL(&call->client->queued, request, link);
    request->state = CK_QUEUED;
    ck_request_end(request);
    return CK_OK;
}

/* Afterwards the call holds nothing. */
static ck_status settle(ck_call *call, ck_status status)
{
    if (status == CK_OK)
        status = call->recorded ? record(call) : submit(call);
    if (status != CK_OK && call->request)
        ck_request_destroy(call->request);
    ck_arena_clear(&call->arena);
    return status;
}

cktile_status ck_call_finish(ck_call *call, ck_status status, cktile_request **request)
{
    if (status == CK_OK && !request)
        status = ck_client_check_may_block(call->client, &call->error);
    status = settle(call, status);
    if (request)
        *request = status == CK_OK ? call->request : NULL;
    if (status != CK_OK && call->client && call->client->recorder)
        ck_recorder_spoil(call->client->recorder, &call->error);
    if (status != CK_OK)
        return call->client ? ck_client_report(call->client, &call->error) : CKTILE_INVALID_ARGUMENT;
    if (!call->recorded)
        ck_bounce_offer(call->client);
    return request ? CKTILE_OK : cktile_wait(call->request);
}

void ck_call_post(ck_call *call, ck_status status)
{
    if (settle(call, status) == CK_OK)
        call->request->internal = call->request->released = true;
}
