/* Which job starts when. Each session has a bounded amount of work admitted, so that all get their share. */
#include "daemon/engine/direct.h"
#include "daemon/engine/handles.h"
#include "daemon/engine/stream.h"

#define SESSION_STREAMS 2
#define SESSION_DIRECTS 64

void ck_session_rouse(ck_session *session)
{
    if (!session->awake)
        TAILQ_INSERT_TAIL(&session->engine->awake, session, awake_link);
    session->awake = true;
}

void ck_schedule_ready(ck_job *job)
{
    ck_job_queue(job, job->direct ? &job->session->ready_directs : &job->session->ready_streams);
    ck_session_rouse(job->session);
}

static void count_admitted(const ck_job *job, int sign)
{
    ck_session *session = job->session;
    if (!job->direct) {
        session->streams += sign;
        return;
    }
    session->directs += sign;
    session->direct_bytes += sign * job->host_bytes;
    session->direct_cost = session->directs > 0 ? session->direct_cost + sign * job->cut.cost : 0;
}

void ck_schedule_leave(ck_job *job)
{
    if (job->admitted)
        count_admitted(job, -1);
    job->session->engine->changed = true;
    ck_session_rouse(job->session);
}

/* A tensor that waits for a freed one to go is not held up by working memory, so it stands aside. */
static bool waits_for_room(const ck_job *job)
{
    const ck_tensor *tensor = job->kind == CK_REQUEST_CREATE ? job->accesses[0].tensor : NULL;
    ck_error unused;
    return tensor && ck_tensor_check_room(tensor, false, &unused) != CK_OK &&
           ck_tensor_check_room(tensor, true, &unused) == CK_OK;
}

ck_job *ck_schedule_in_line(ck_job *from)
{
    while (from && waits_for_room(from))
        from = TAILQ_NEXT(from, queue_link);
    return from;
}

static ck_job *first_in_line(const ck_engine *engine)
{
    return ck_schedule_in_line(TAILQ_FIRST(&engine->short_of_memory));
}

/* Returns false where it may wait, and lacks memory that other jobs may give back. */
static bool try_start(ck_job *job, bool may_wait)
{
    ck_engine *engine = job->session->engine;
    int64_t least = 0;
    ck_error error;
    const ck_status status = job->kind == CK_REQUEST_CREATE ? ck_create_start(job, &least, &error)
                             : job->direct                  ? ck_direct_start(&job, 1, &error)
                                                            : ck_stream_start(job, &least, &error);
    const int64_t staying = engine->usage.memory_resident - engine->store.leaving_bytes;
    if (status == CK_RESOURCE_EXHAUSTED && may_wait && least <= engine->limits.memory - staying)
        return false;
    ck_job_queue(job, NULL);
    if (!ck_job_check(job, status, &error))
        ck_job_end(job);
    return true;
}

/*
 * Those who wait for memory get it in turn. Short jobs may pass them, but only while a long one runs:
 * after that the device empties, and end_standstill takes over.
 */
void ck_schedule_start(ck_job *job)
{
    ck_engine *engine = job->session->engine;
    const bool may_try = !first_in_line(engine) || (job->direct && engine->streaming > 0);
    if (!may_try || !try_start(job, true))
        ck_job_queue(job, &engine->short_of_memory);
}

static void admit(ck_job *job)
{
    ck_engine *engine = job->session->engine;
    if (job->kind == CK_REQUEST_SHARE) {
        ck_job_queue(job, &engine->to_pin);
        return;
    }
    const bool has_work = job->product_count > 0 || job->kind == CK_REQUEST_CREATE;
    if (ck_order_check(job, &job->error) != CK_OK || !has_work) {
        ck_job_end(job);
        return;
    }
    /* Creates that wait for memory must not keep out the jobs that would free it. */
    job->admitted = job->kind != CK_REQUEST_CREATE;
    if (job->admitted)
        count_admitted(job, 1);
    if (job->mergeable) {
        ck_job_queue(job, &engine->to_merge);
        engine->changed = true;
    } else {
        ck_schedule_start(job);
    }
}

static bool has_room_for_direct(const ck_session *session)
{
    return session->directs < SESSION_DIRECTS && session->direct_cost < 1 &&
           session->direct_bytes + session->peer->backlog < ck_peer_allowance(session->peer);
}

static void serve(ck_session *session)
{
    /* Each of these loops may end the job that it is at, but no other. */
    for (ck_job *job;
         session->peer && has_room_for_direct(session) && (job = TAILQ_FIRST(&session->ready_directs));)
        admit(job);
    for (ck_job *job; session->streams < SESSION_STREAMS && (job = TAILQ_FIRST(&session->ready_streams));)
        admit(job);
    for (ck_job *job = TAILQ_FIRST(&session->jobs), *next = NULL; job && session->streams > 0; job = next) {
        next = TAILQ_NEXT(job, session_link);
        if (job->stream)
            ck_stream_advance(job);
    }
    if (!session->peer && TAILQ_EMPTY(&session->jobs))
        ck_session_free(session);
}

/* A job waits here only while other small products run on its weight, so one that is alone never does. */
static void start_merged(ck_engine *engine)
{
    for (ck_job *first = TAILQ_FIRST(&engine->to_merge); first;) {
        if (ck_weight_of(first)->merging) {
            first = TAILQ_NEXT(first, queue_link);
            continue;
        }
        ck_job *jobs[CK_MERGE_ROWS], *before = TAILQ_PREV(first, ck_job_list, queue_link);
        ck_error error;
        const int count = ck_merge_gather(first, jobs);
        if (count == 1 || first_in_line(engine) || ck_direct_start(jobs, count, &error) != CK_OK)
            ck_schedule_start(first);
        first = before ? TAILQ_NEXT(before, queue_link) : TAILQ_FIRST(&engine->to_merge);
    }
}

static void start_all(ck_engine *engine)
{
    while (engine->changed || !TAILQ_EMPTY(&engine->awake)) {
        for (ck_session *session; (session = TAILQ_FIRST(&engine->awake));) {
            TAILQ_REMOVE(&engine->awake, session, awake_link);
            session->awake = false;
            serve(session);
        }
        if (!engine->changed)
            continue;
        engine->changed = false;
        for (ck_job *first; (first = first_in_line(engine)) && try_start(first, true);)
            continue;
        start_merged(engine);
    }
}

/*
 * Jobs wait for memory and none runs. One behind the first may be the last user of a tensor that has been
 * freed; if none of them can start either, the first never will.
 */
static void end_standstill(ck_engine *engine)
{
    ck_job *job = TAILQ_FIRST(&engine->short_of_memory);
    while (job && !try_start(job, true))
        job = TAILQ_NEXT(job, queue_link);
    if (!job)
        try_start(TAILQ_FIRST(&engine->short_of_memory), false);
    engine->changed = true;
}

void ck_schedule(ck_engine *engine)
{
    start_all(engine);
    while (engine->usage.running == 0 && !TAILQ_EMPTY(&engine->short_of_memory)) {
        end_standstill(engine);
        start_all(engine);
    }
}
