#include "daemon/engine/run/timeouts.h"

#include <inttypes.h>

#include "daemon/engine/run/end.h"
#include "daemon/engine/run/schedule.h"
#include "daemon/engine/run/transfer.h"

#define MS INT64_C(1000000)
/* Of the loop's time, in one call. */
#define CHECK_NS 200000

/* Whether a line holds a job of another tenant, or with `of_session` one of any other session. */
static bool has_other(const ck_job_list *line, const ck_session *session, bool of_session)
{
    const ck_job *job = TAILQ_FIRST(line);
    while (job && (of_session ? job->session == session : job->session->tenant == session->tenant))
        job = TAILQ_NEXT(job, queue_link);
    return job != NULL;
}

/* What others wait for. */
typedef struct wants {
    bool memory, room;
} wants;

static wants wants_of_others(const ck_session *session, bool of_session)
{
    const ck_engine *engine = session->engine;
    const ck_session *starting = TAILQ_FIRST(&session->tenant->lanes[CK_LANE_START]);
    if (starting == session)
        starting = TAILQ_NEXT(starting, lane_links[CK_LANE_START]);
    const bool lacking =
        !ck_pool_is_busy(&engine->memory) && has_other(&engine->short_of_memory, session, of_session);
    return (wants){lacking || (of_session && starting),
                   has_other(&engine->short_of_room, session, of_session)};
}

/* Only a tensor's owner writes it, so other tenants wait for the owner alone, and the owner for them. */
static bool blocks_another_tenant(const ck_access *access)
{
    const ck_tensor *tensor = access->tensor;
    if (tensor->owner != access->job->session->tenant)
        return access->granted && !TAILQ_EMPTY(&tensor->waiting);
    return access->queued && tensor->waiting_guests > 0;
}

static bool blocks_another_session(const ck_access *access)
{
    const ck_access *other = access->granted ? TAILQ_FIRST(&access->tensor->waiting) : NULL;
    while (other && other->job->session == access->job->session)
        other = TAILQ_NEXT(other, link);
    return other != NULL;
}

static bool is_waited_for(const ck_job *job, wants wanted, bool (*blocks)(const ck_access *))
{
    for (const ck_access *access = job->accesses; access < job->accesses + job->access_count; access++)
        if (blocks(access) || (wanted.room && access->tensor->holders == 0))
            return true;
    return wanted.memory && job->holding_ns;
}

static bool waits_for_another_tenant(const ck_job *job)
{
    const ck_engine *engine = job->session->engine;
    for (const ck_access *access = job->accesses; access < job->accesses + job->access_count; access++)
        if (access->queued && !access->granted &&
            (access->tensor->owner != job->session->tenant || access->tensor->guests > 0))
            return true;
    return job->queue == &engine->short_of_memory || job->queue == &engine->short_of_room;
}

static void stop_overlong(ck_session *session, int64_t own_ns, int64_t now)
{
    const int64_t timeout_ms = session->engine->limits.run_timeout_ms;
    const wants wanted = wants_of_others(session, false);
    int stopped = 0;
    for (ck_job *job = TAILQ_FIRST(&session->jobs), *next = NULL; job; job = next) {
        next = TAILQ_NEXT(job, session_link);
        if (!waits_for_another_tenant(job))
            job->own_ns += ck_min(own_ns, now - job->received_ns);
        if (job->own_ns < timeout_ms * MS || job->error.status != CK_OK ||
            !is_waited_for(job, wanted, blocks_another_tenant))
            continue;
        ck_error why;
        ck_error_set(&why, CK_DEADLINE_EXCEEDED,
                     "the request was under way for run_timeout_ms, %" PRId64
                     ", and another tenant waited for it",
                     timeout_ms);
        if (stopped++ == 0)
            ck_log_rationed(&session->engine->stopping_lines, LOG_NOTICE, "stopping work of %s: %s",
                            session->tenant->name, why.message);
        ck_job_stop(job, &why);
    }
}

static bool holds_others_up(const ck_session *session)
{
    const wants wanted = wants_of_others(session, true);
    for (const ck_job *job = TAILQ_FIRST(&session->jobs); job; job = TAILQ_NEXT(job, session_link))
        if (is_waited_for(job, wanted, blocks_another_session))
            return true;
    return false;
}

static void stop_stalled(ck_session *session, int64_t now)
{
    const int64_t timeout_ms = session->engine->limits.stall_timeout_ms;
    if (TAILQ_EMPTY(&session->jobs) || !ck_transfer_is_stalled(session)) {
        session->stalled_ns = 0;
        return;
    }
    session->tenant->stalled_ns = now;
    if (!session->stalled_ns)
        session->stalled_ns = now;
    if (now - session->stalled_ns < timeout_ms * MS || !holds_others_up(session))
        return;
    ck_error why;
    ck_error_set(&why, CK_DEADLINE_EXCEEDED,
                 "the client neither sent nor read for stall_timeout_ms, %" PRId64 ", while others waited",
                 timeout_ms);
    ck_log_rationed(&session->engine->stopping_lines, LOG_NOTICE, "stopping work of %s: %s",
                    session->tenant->name, why.message);
    ck_session_stop_all(session, &why);
}

/* The tensor in its way may be kept by a job that waits for this one. On a busy device only time tells. */
static void end_wait_for_room(ck_session *session, int64_t now)
{
    const ck_engine *engine = session->engine;
    const bool own_alone = engine->store.leaving_bytes == session->tenant->leaving_bytes;
    const int64_t timeout_ms =
        own_alone ? engine->limits.stall_timeout_ms : 2 * engine->limits.run_timeout_ms;
    for (ck_job *job = TAILQ_FIRST(&session->jobs); job; job = TAILQ_NEXT(job, session_link)) {
        if (job->queue == &engine->short_of_room && session->tenant->running == 0 &&
            now - job->lined_ns >= timeout_ms * MS) {
            ck_schedule_last_try(job);
            return;
        }
    }
}

static void check(ck_session *session, int64_t now)
{
    ck_tenant *tenant = session->tenant;
    const int64_t elapsed = now - session->checked_ns;
    stop_stalled(session, now);
    const int64_t own_ns =
        tenant->stalled_ns > session->checked_ns ? elapsed : tenant->device_ns - session->checked_device_ns;
    session->checked_ns = now;
    session->checked_device_ns = tenant->device_ns;
    if (TAILQ_EMPTY(&session->jobs))
        return;
    stop_overlong(session, ck_min(own_ns, elapsed), now);
    end_wait_for_room(session, now);
}

/* The engine's sessions stand in the order in which they were last checked. */
static int64_t next_check(const ck_engine *engine)
{
    const int64_t period_ns = ck_min(engine->limits.stall_timeout_ms, engine->limits.run_timeout_ms) * MS / 4;
    return engine->usage.queued + engine->usage.running > 1
               ? TAILQ_FIRST(&engine->sessions)->checked_ns + period_ns
               : INT64_MAX;
}

static ck_job *first_to_expire(const ck_engine *engine)
{
    return CK_ITEM(ck_tree_first(engine->deadlines), ck_job, deadline_node);
}

static int64_t next_deadline(const ck_engine *engine)
{
    return engine->deadlines ? first_to_expire(engine)->deadline_ns : INT64_MAX;
}

int64_t ck_timeouts_due(const ck_engine *engine)
{
    return ck_min(next_deadline(engine), next_check(engine));
}

void ck_timeouts_check(ck_engine *engine, int64_t now)
{
    while (ck_timeouts_due(engine) <= now) {
        if (next_deadline(engine) <= next_check(engine)) {
            ck_job_stop(first_to_expire(engine),
                        &(ck_error){CK_DEADLINE_EXCEEDED, "the request did not end before its deadline"});
        } else {
            ck_session *session = TAILQ_FIRST(&engine->sessions);
            TAILQ_REMOVE(&engine->sessions, session, link);
            TAILQ_INSERT_TAIL(&engine->sessions, session, link);
            check(session, now);
        }
        if (ck_now_ns() - now > CHECK_NS)
            return;
    }
}
