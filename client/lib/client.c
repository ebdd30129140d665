#include "client/lib/client.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>

#include "client/lib/recorder.h"

/* Once its time is up, a wait takes no more turns than this, however much keeps coming. */
#define LATE_TURNS 64

ck_status ck_client_check_connected(const cktile_client *client, ck_error *error)
{
    if (client->failure.status != CK_OK)
        *error = client->failure;
    return client->failure.status;
}

ck_status ck_client_check_may_block(const cktile_client *client, ck_error *error)
{
    return client->busy ? ck_fail(error, CK_FAILED_PRECONDITION, "a callback may not block") : CK_OK;
}

ck_status ck_client_check_feature(const cktile_client *client, const char *feature, ck_error *error)
{
    for (char **listed = client->features; listed && *listed; listed++)
        if (strcmp(*listed, feature) == 0)
            return client->recorder ? ck_recorder_need(client->recorder, *listed, error) : CK_OK;
    return ck_fail(error, CK_UNIMPLEMENTED, "the daemon lacks the feature \"%s\": upgrade cktiled", feature);
}

cktile_status ck_client_report(cktile_client *client, const ck_error *error)
{
    ck_outcome_set(&client->last, error->status, error->message, "");
    return (cktile_status)error->status;
}

const cktile_result *cktile_last_result(const cktile_client *client)
{
    static const cktile_result none = {sizeof none, CKTILE_INVALID_ARGUMENT, "the client is NULL",
                                       .kernel = ""};
    return client ? &client->last.result : &none;
}

int cktile_fd(const cktile_client *client)
{
    return client ? client->epoll_fd : -1;
}

/* Keeps cktile_fd true to what there is to do, whenever control goes back to the caller. */
static void update_watch(cktile_client *client)
{
    if (client->watches_writes == client->sender.stalled)
        return;
    struct epoll_event event = {.events = EPOLLIN | (client->sender.stalled ? EPOLLOUT : 0)};
    if (epoll_ctl(client->epoll_fd, EPOLL_CTL_MOD, client->transport.fd, &event) == 0)
        client->watches_writes = client->sender.stalled;
}

void ck_client_flush(cktile_client *client)
{
    if (client->busy)
        return;
    ck_send(client);
    update_watch(client);
}

static cktile_request *first_under_way(const cktile_client *client)
{
    return TAILQ_EMPTY(&client->sent) ? TAILQ_FIRST(&client->queued) : TAILQ_FIRST(&client->sent);
}

static void fail(cktile_client *client, const ck_error *error, bool timed_out)
{
    const int64_t now = ck_now_ns();
    client->failure = *error;
    client->sender.broken = true;
    ck_transport_shut_down(&client->transport);
    for (cktile_request *request; (request = first_under_way(client));) {
        const bool overdue = timed_out && request->due_ns && request->due_ns <= now;
        ck_outcome_set(&request->outcome, overdue ? CK_DEADLINE_EXCEEDED : error->status, error->message, "");
        ck_request_end(request);
    }
}

/* Reads, then writes what that and the callbacks have made due. Returns whether any byte moved. */
static bool take_turn(cktile_client *client)
{
    bool moved = false, received;
    ck_error error;
    do {
        const bool lost = ck_receive(client, &received, &error) != CK_OK;
        if (lost || ck_liveness_check(client, received, &error) != CK_OK) {
            fail(client, &error, !lost);
            return true;
        }
        moved |= ck_send(client) || received;
    } while (received && ck_transport_holds_input(&client->transport));
    return moved;
}

/* False if a signal ended it. */
static bool sleep_until_ready(const cktile_client *client, int64_t timeout_ns)
{
    if (client->liveness.wake_ns) {
        const int64_t left_ns = ck_max(client->liveness.wake_ns - ck_now_ns(), 0);
        timeout_ns = timeout_ns < 0 ? left_ns : ck_min(timeout_ns, left_ns);
    }
    struct pollfd watch = {client->transport.fd, POLLIN | (client->sender.stalled ? POLLOUT : 0), 0};
    const struct timespec timeout = {timeout_ns / 1000000000, timeout_ns % 1000000000};
    return ppoll(&watch, 1, timeout_ns < 0 ? NULL : &timeout, NULL) >= 0 || errno != EINTR;
}

/* Spins once, or sleeps for `left_ns` at most unless that is negative. False if a signal ended it. */
static bool pause_waiting(cktile_client *client, int64_t now_ns, int64_t left_ns)
{
    const int64_t sleep_ns = ck_pacing_sleep_ns(&client->pacing, now_ns);
    if (sleep_ns == 0) {
        sched_yield();
        return true;
    }
    return sleep_until_ready(client, sleep_ns < 0 || left_ns < 0 ? ck_max(sleep_ns, left_ns)
                                                                 : ck_min(sleep_ns, left_ns));
}

/* With no request, it stops at the end of any, and for a signal. */
void ck_client_await(cktile_client *client, const cktile_request *request, int64_t timeout_ms)
{
    const uint64_t ended_before = client->ended_count;
    const int64_t start = ck_now_ns(), limit = timeout_ms * 1000000;
    client->busy = true;
    for (int late_turns = 0; client->failure.status == CK_OK && late_turns < LATE_TURNS;) {
        const bool moved = take_turn(client);
        if (request ? request->state == CK_ENDED
                    : client->ended_count != ended_before || (!moved && !first_under_way(client)))
            break;
        const int64_t spent = ck_now_ns() - start;
        const bool late = limit >= 0 && spent >= limit;
        late_turns += late;
        if (moved)
            continue;
        if (late)
            break;
        if (!pause_waiting(client, start + spent, limit < 0 ? -1 : limit - spent) && !request)
            break;
    }
    if (client->ended_count != ended_before)
        ck_pacing_end_wait(&client->pacing, ck_now_ns());
    client->busy = false;
    update_watch(client);
}

cktile_status cktile_process(cktile_client *client, int timeout_ms)
{
    if (!client)
        return CKTILE_INVALID_ARGUMENT;
    ck_error error;
    if (ck_client_check_may_block(client, &error) != CK_OK)
        return ck_client_report(client, &error);
    ck_client_await(client, NULL, timeout_ms);
    return client->failure.status == CK_OK ? CKTILE_OK : ck_client_report(client, &client->failure);
}
