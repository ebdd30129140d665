#include "client/lib/liveness.h"

#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/timerfd.h>

#include "client/lib/call.h"

#define MS INT64_C(1000000)
#define QUIET_NS (250 * MS)
#define ANSWER_MS 2000

static void wake_at(ck_liveness *liveness, int64_t ns)
{
    const struct itimerspec when = {.it_value = {ns / (1000 * MS), ns % (1000 * MS)}};
    timerfd_settime(liveness->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
    liveness->wake_ns = ns;
}

ck_status ck_liveness_watch(cktile_client *client, cktile_request *request, uint32_t deadline_ms,
                            ck_error *error)
{
    ck_liveness *liveness = &client->liveness;
    if (!deadline_ms)
        return CK_OK;
    if (liveness->timer_fd < 0)
        liveness->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (!liveness->listed && epoll_ctl(client->epoll_fd, EPOLL_CTL_ADD, liveness->timer_fd,
                                       &(struct epoll_event){.events = EPOLLIN}) != 0)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "cannot make a timer for the deadline: %m");
    liveness->listed = true;
    request->due_ns = ck_now_ns() + deadline_ms * MS;
    if (!liveness->wake_ns || request->due_ns + QUIET_NS < liveness->wake_ns)
        wake_at(liveness, request->due_ns + QUIET_NS);
    return CK_OK;
}

static int64_t earliest(const struct ck_requests *requests, int64_t due_ns)
{
    for (const cktile_request *request = TAILQ_FIRST(requests); request; request = TAILQ_NEXT(request, link))
        if (request->due_ns)
            due_ns = MIN(due_ns, request->due_ns);
    return due_ns;
}

/* A daemon answers this at once, however many requests are under way, so it passes those that are queued. */
static void ask(cktile_client *client)
{
    Ckwire__GetInfo body = CKWIRE__GET_INFO__INIT;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, GET_INFO, get_info, &body);
    const ck_status status = ck_call_open(&call, NULL, 0);
    if (status == CK_OK)
        call.request->urgent = true;
    ck_call_post(&call, status);
}

ck_status ck_liveness_check(cktile_client *client, bool heard, ck_error *error)
{
    ck_liveness *liveness = &client->liveness;
    if (!liveness->wake_ns)
        return CK_OK;
    const int64_t now = ck_now_ns();
    if (heard) {
        liveness->heard_ns = now;
        liveness->asked_ns = 0;
    }
    if (now < liveness->wake_ns)
        return CK_OK;
    const int64_t due_ns = earliest(&client->sent, earliest(&client->queued, INT64_MAX));
    if (due_ns == INT64_MAX) {
        wake_at(liveness, 0);
        return CK_OK;
    }
    if (!liveness->asked_ns && now >= MAX(due_ns, liveness->heard_ns) + QUIET_NS) {
        liveness->asked_ns = now;
        ask(client);
    }
    const int64_t next =
        liveness->asked_ns ? liveness->asked_ns + ANSWER_MS * MS : MAX(due_ns, liveness->heard_ns) + QUIET_NS;
    wake_at(liveness, next > now ? next : 0);
    if (next > now)
        return CK_OK;
    return ck_fail(error, CK_UNAVAILABLE,
                   "a request is past its deadline, and the daemon has not answered for %d ms", ANSWER_MS);
}
