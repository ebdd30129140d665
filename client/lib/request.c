#include "client/lib/request.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/client.h"

static void copy_text(char *to, size_t size, const char *from)
{
    const size_t length = strnlen(from, size - 1);
    memcpy(to, from, length);
    to[length] = '\0';
}

void ck_outcome_set(ck_outcome *outcome, ck_status status, const char *message, const char *kernel)
{
    copy_text(outcome->message, sizeof outcome->message, message);
    copy_text(outcome->kernel, sizeof outcome->kernel, kernel);
    outcome->result = (cktile_result){.size = sizeof(cktile_result),
                                      .status = (cktile_status)status,
                                      .message = outcome->message,
                                      .kernel = outcome->kernel};
}

cktile_request *ck_request_create(cktile_client *client, size_t slots)
{
    cktile_request *request = malloc(sizeof *request + slots * sizeof(ck_slot));
    if (request)
        *request = (cktile_request){.client = client, .passed_fd = -1};
    return request;
}

static void release_operands(cktile_request *request)
{
    for (size_t i = 0; i < request->slot_count; i++) {
        ck_region_release(request->client, request->slots[i].regions[0]);
        ck_region_release(request->client, request->slots[i].regions[1]);
        free(request->slots[i].owned);
    }
    request->slot_count = 0;
    ck_bounce_give_back(&request->client->bounce, request->bounce_pages);
    request->bounce_pages = 0;
}

void ck_request_destroy(cktile_request *request)
{
    release_operands(request);
    if (request->passed_fd >= 0)
        close(request->passed_fd);
    free(request->frame);
    free(request);
}

void ck_request_end(cktile_request *request)
{
    cktile_client *client = request->client;
    if (request->state == CK_SENT) {
        TAILQ_REMOVE(&client->sent, request, link);
        ck_sender_forget(&client->sender, request);
    } else {
        TAILQ_REMOVE(&client->queued, request, link);
    }
    request->state = CK_ENDING;
    client->ended_count += !request->internal;
    release_operands(request);
    if (request->options.on_done)
        request->options.on_done(request->options.context, &request->outcome.result);
    request->state = CK_ENDED;
    if (request->released && !request->awaited)
        ck_request_destroy(request);
    else
        TAILQ_INSERT_TAIL(&client->ended, request, link);
}

const cktile_result *cktile_request_result(const cktile_request *request)
{
    return request && request->state >= CK_ENDING ? &request->outcome.result : NULL;
}

void cktile_request_free(cktile_request *request)
{
    if (!request)
        return;
    request->released = true;
    if (request->state == CK_ENDED && !request->awaited) {
        TAILQ_REMOVE(&request->client->ended, request, link);
        ck_request_destroy(request);
    }
}

/* One that is still queued goes out too, since the daemon must learn that a write did not happen. */
void cktile_cancel(cktile_request *request)
{
    if (!request || request->state >= CK_ENDING || request->cancelled)
        return;
    request->cancelled = true;
    if (request->state == CK_SENT) {
        ck_sender_cancel(&request->client->sender, request);
        ck_client_flush(request->client);
    }
}

cktile_status cktile_wait(cktile_request *request)
{
    if (!request)
        return CKTILE_INVALID_ARGUMENT;
    cktile_client *client = request->client;
    if (request->state < CK_ENDING) {
        ck_error error;
        if (ck_client_check_may_block(client, &error) != CK_OK)
            return ck_client_report(client, &error);
        request->awaited = true;
        ck_client_await(client, request, -1);
        request->awaited = false;
    }
    client->last = request->outcome;
    client->last.result.message = client->last.message;
    client->last.result.kernel = client->last.kernel;
    cktile_request_free(request);
    return client->last.result.status;
}
