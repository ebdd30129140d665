#include "daemon/engine/run/schedule.h"

#include <stdlib.h>

#include "daemon/engine/run/create.h"
#include "daemon/engine/run/direct.h"
#include "daemon/engine/run/end.h"
#include "daemon/engine/run/instance.h"
#include "daemon/engine/run/merge.h"
#include "daemon/engine/run/order.h"
#include "daemon/engine/run/sliced.h"
#include "daemon/engine/run/turns.h"

#define SESSION_SLICED 2
#define SESSION_DIRECT 64
/* A tenant's tensors that may wait for freed ones to go. */
#define MOST_SHORT_OF_ROOM 2048
#define BUS_BYTES_PER_SECOND 20e9
/* Of a closed session's ids and marks, between two looks at the clock. */
#define DROPS 32

static double direct_seconds(const ck_job *job)
{
    return job->cut.seconds + (double)job->host_bytes / BUS_BYTES_PER_SECOND;
}

static ck_lane direct_lane(const ck_job *job)
{
    return ck_express_lane(job->session->engine, direct_seconds(job));
}

/* Merged jobs share the time of one. */
static void take_direct_turn(ck_job *job, int merged)
{
    job->turn = ck_turn_take(job, direct_lane(job), (int64_t)(1e9 * direct_seconds(job) / merged));
}

/* ---- Memory ---- */

static ck_status start_now(ck_job *job, ck_error *error)
{
    job->least_bytes = 0;
    if (job->kind == CK_REQUEST_CREATE)
        return ck_create_start(job, &job->least_bytes, error);
    if (job->run)
        CK_TRY(ck_instance_prepare(job, error));
    if (job->running)
        return CK_OK;
    if (!job->direct)
        return ck_sliced_start(job, &job->least_bytes, error);
    CK_TRY(ck_direct_start(&job, 1, error));
    take_direct_turn(job, 1);
    return CK_OK;
}

/* Returns false where it may wait, and lacks memory that other jobs may give back. */
static bool try_start(ck_job *job, bool may_wait)
{
    ck_engine *engine = job->session->engine;
    ck_pool *pool = &engine->memory;
    const int64_t staying = engine->store.resident_bytes - engine->store.leaving_bytes;
    if (may_wait && job->least_bytes > ck_pool_room(pool) + job->session->tenant->working.held &&
        job->least_bytes <= engine->limits.memory - staying)
        return false;
    ck_error error;
    pool->patient = may_wait;
    ck_status status = start_now(job, &error);
    pool->tight = status == CK_RESOURCE_EXHAUSTED && (!ck_pool_is_busy(pool) || !may_wait);
    if (pool->tight)
        status = start_now(job, &error);
    pool->patient = pool->tight = false;
    if (status == CK_RESOURCE_EXHAUSTED && may_wait && job->least_bytes <= engine->limits.memory - staying)
        return false;
    ck_job_queue(job, NULL);
    if (!ck_job_check(job, status, &error))
        ck_job_end(job);
    return true;
}

void ck_schedule_last_try(ck_job *job)
{
    try_start(job, false);
}

/* A tensor that waits for a freed one to go is not held up by working memory, so it has a line of its own. */
static bool waits_for_room(const ck_job *job)
{
    const ck_tensor *tensor = job->kind == CK_REQUEST_CREATE ? job->accesses[0].tensor
                              : job->run                     ? job->run->instance->memory
                                                             : NULL;
    return tensor && !tensor->block && !ck_tensor_has_room(tensor, false) && ck_tensor_has_room(tensor, true);
}

static void wait_for_room(ck_job *job)
{
    ck_engine *engine = job->session->engine;
    int64_t own = 0;
    for (const ck_job *at = TAILQ_FIRST(&engine->short_of_room); at; at = TAILQ_NEXT(at, queue_link))
        own += at->session->tenant == job->session->tenant;
    /* It must not keep out the jobs that would make the room. */
    ck_job_set_admitted(job, false);
    job->lined_ns = ck_now_ns();
    if (own < MOST_SHORT_OF_ROOM)
        ck_job_queue(job, &engine->short_of_room);
    else
        try_start(job, false);
}

/*
 * Those who wait for memory get it in turn. Short jobs may pass them while a long one runs. So may one long
 * job of each other tenant, while the first in line still waits for a job that was there before it.
 */
static bool may_pass(const ck_job *job, const ck_job *first)
{
    const ck_engine *engine = job->session->engine;
    const ck_tenant *tenant = job->session->tenant;
    const ck_job *eldest = TAILQ_FIRST(&engine->holding);
    if (job->direct && job->kind != CK_REQUEST_CREATE)
        return eldest || ck_pool_is_busy(&engine->memory);
    return tenant != first->session->tenant && tenant->pipelines == 0 && eldest &&
           eldest->holding_ns <= first->lined_ns;
}

static void start(ck_job *job)
{
    ck_engine *engine = job->session->engine;
    const ck_job *first = TAILQ_FIRST(&engine->short_of_memory);
    const bool needs_memory = job->task_count > 0 || job->kind == CK_REQUEST_CREATE;
    if (waits_for_room(job)) {
        wait_for_room(job);
    } else if ((needs_memory && first && !may_pass(job, first)) || !try_start(job, true)) {
        job->lined_ns = ck_now_ns();
        ck_job_queue(job, &engine->short_of_memory);
    }
}

static void start_those_in_line(ck_engine *engine)
{
    const ck_job *first = NULL;
    for (ck_job *job = TAILQ_FIRST(&engine->short_of_memory), *next = NULL; job; job = next) {
        next = TAILQ_NEXT(job, queue_link);
        const bool is_long = !job->direct || job->kind == CK_REQUEST_CREATE;
        if (waits_for_room(job))
            wait_for_room(job);
        else if (first && is_long && may_pass(job, first))
            try_start(job, true);
        else if (!first && !try_start(job, true))
            first = job;
    }
    if (!engine->store.freed)
        return;
    engine->store.freed = false;
    for (ck_job *job = TAILQ_FIRST(&engine->short_of_room), *next = NULL; job; job = next) {
        next = TAILQ_NEXT(job, queue_link);
        if (!waits_for_room(job))
            start(job);
    }
}

/* ---- Sessions ---- */

static void end_share(void *job)
{
    ck_job_end(job);
}

static void admit(ck_job *job)
{
    ck_engine *engine = job->session->engine;
    if (job->kind == CK_REQUEST_SHARE && ck_shared_pin(job->shared)) {
        ck_job_queue(job, NULL);
        job->shared->ready = end_share;
        job->shared->waiter = job;
        return;
    }
    /* A job that has run one of its cuts has been checked. */
    if (job->kind == CK_REQUEST_SHARE || (!job->started_ns && ck_order_check(job, &job->error) != CK_OK)) {
        ck_job_end(job);
        return;
    }
    ck_job_set_admitted(job, true);
    if (job->mergeable) {
        ck_job_queue(job, &engine->to_merge);
        engine->changed = true;
    } else {
        start(job);
    }
}

static bool has_room_for_direct(const ck_session *session)
{
    return session->direct < SESSION_DIRECT &&
           session->direct_seconds < session->engine->bounds.slice_seconds &&
           session->direct_bytes + session->peer->backlog < ck_peer_allowance(session->peer);
}

/* A session may have a million ids, so they go in turns. Returns whether all have gone. */
static bool clear(ck_session *session)
{
    while (ck_turn_ask(session, CK_LANE_LOOP))
        for (int i = 0; i < DROPS; i++)
            if (!ck_ids_drop_one(&session->ids) && !ck_marks_drop_one(&session->marks))
                return true;
    return false;
}

static void free_session(ck_session *session)
{
    if (session->ready)
        TAILQ_REMOVE(&session->engine->ready, session, ready_link);
    while (!LIST_EMPTY(&session->instances))
        ck_instance_drop(LIST_FIRST(&session->instances));
    ck_turns_leave(session);
    TAILQ_REMOVE(&session->engine->sessions, session, link);
    ck_tenant_put(session->tenant);
    free(session);
}

static void advance_all(ck_session *session)
{
    for (ck_job *job = TAILQ_FIRST(&session->advancing), *next = NULL; job; job = next) {
        next = TAILQ_NEXT(job, advancing_link);
        job->advance(job);
    }
    /* The one that had the last turn at a slice goes last. */
    if (session->last_sliced) {
        TAILQ_REMOVE(&session->advancing, session->last_sliced, advancing_link);
        TAILQ_INSERT_TAIL(&session->advancing, session->last_sliced, advancing_link);
        session->last_sliced = NULL;
    }
}

static void serve(ck_session *session)
{
    ck_turns_begin_serving(session);
    /* Each of these loops may end the job that it is at, but no other. */
    for (ck_job *job; session->peer && has_room_for_direct(session) &&
                      (job = TAILQ_FIRST(&session->ready_direct)) && ck_turn_ask(session, direct_lane(job));)
        admit(job);
    for (ck_job *job; session->sliced < SESSION_SLICED && (job = TAILQ_FIRST(&session->ready_sliced)) &&
                      ck_turn_ask(session, CK_LANE_START);)
        admit(job);
    advance_all(session);
    const bool gone = !session->peer && clear(session) && TAILQ_EMPTY(&session->jobs);
    session->engine->changed |= !session->peer;
    ck_turns_end_serving(session);
    if (gone)
        free_session(session);
}

/* ---- Merging ---- */

/*
 * A job waits only while other small jobs run on its weight, so one that is alone never does. Nor does a step
 * of a chain wait for its own session's earlier steps, until somebody else waits too.
 */
static bool waits_to_merge(const ck_job *job)
{
    ck_tensor *weight = ck_weight_of(job);
    if (!weight->merging || (weight->merger == job->session && ck_order_predecessor(job) >= 0))
        return false;
    weight->merger = NULL;
    return true;
}

static bool start_together(ck_engine *engine, ck_job *const *jobs, int count)
{
    ck_error error;
    const ck_job *first = TAILQ_FIRST(&engine->short_of_memory);
    if (count == 1 || (first && !may_pass(jobs[0], first)) || ck_direct_start(jobs, count, &error) != CK_OK)
        return false;
    for (int i = 0; i < count; i++)
        take_direct_turn(jobs[i], count);
    return true;
}

/* These jobs were let in while their lane was open, but they fill it only now. */
static void start_merged(ck_engine *engine)
{
    for (ck_job *first = TAILQ_FIRST(&engine->to_merge); first;) {
        if (waits_to_merge(first) || ck_turns_overrun(first->session->tenant, direct_lane(first))) {
            first = TAILQ_NEXT(first, queue_link);
            continue;
        }
        ck_job *jobs[CK_MERGE_ROWS], *before = TAILQ_PREV(first, ck_job_list, queue_link);
        if (!start_together(engine, jobs, ck_merge_gather(first, jobs)))
            start(first);
        first = before ? TAILQ_NEXT(before, queue_link) : TAILQ_FIRST(&engine->to_merge);
    }
}

/* ---- All of it ---- */

static ck_session *next_to_serve(ck_engine *engine)
{
    ck_session *session = TAILQ_FIRST(&engine->ready);
    if (!session)
        return ck_turns_next(engine);
    TAILQ_REMOVE(&engine->ready, session, ready_link);
    session->ready = false;
    return session;
}

static void start_all(ck_engine *engine)
{
    for (;;) {
        for (ck_session *session; (session = next_to_serve(engine));)
            serve(session);
        if (!engine->changed)
            return;
        engine->changed = false;
        start_those_in_line(engine);
        start_merged(engine);
    }
}

/* Jobs wait for memory, and nothing is under way that could free any. */
static ck_job *first_in_standstill(const ck_engine *engine)
{
    if (engine->usage.running > 0 || ck_pool_is_busy(&engine->memory))
        return NULL;
    ck_job *first = TAILQ_FIRST(&engine->short_of_memory);
    return first ? first : TAILQ_FIRST(&engine->short_of_room);
}

/* One behind the first may be the last user of a freed tensor. If none can start, the first never will. */
static void end_standstill(ck_engine *engine)
{
    ck_job *job = TAILQ_FIRST(&engine->short_of_memory);
    while (job && !try_start(job, true))
        job = TAILQ_NEXT(job, queue_link);
    if (!job && first_in_standstill(engine))
        try_start(first_in_standstill(engine), false);
    engine->changed = true;
}

bool ck_schedule(ck_engine *engine)
{
    engine->steps++;
    start_all(engine);
    if (ck_turns_are_cut_short(engine))
        return true;
    if (!first_in_standstill(engine))
        return false;
    end_standstill(engine);
    return true;
}
