#include "daemon/engine/run/order.h"

#include <stdlib.h>
#include <string.h>

void ck_order_claim(ck_job *job, ck_tensor *tensor, bool writes, int64_t elements)
{
    if (!tensor->claim) {
        tensor->claim = &job->accesses[job->access_count++];
        *tensor->claim = (ck_access){.job = job, .tensor = tensor};
        ck_tensor_count(tensor, 0, 1);
    }
    /* What an earlier task of the job has written in full no longer depends on how the job found it. */
    tensor->claim->reads |=
        !writes && (!tensor->claim->writes || tensor->claim->written < tensor->shape.count);
    tensor->claim->writes |= writes;
    tensor->claim->written += elements;
}

static uint64_t ticket_before(const ck_access *access, int stream)
{
    const uint64_t written = access->tensor->written[stream], read = access->tensor->read[stream];
    return access->writes && read > written ? read : written;
}

int ck_order_bulk_predecessor(const ck_job *job)
{
    const ck_stream *streams = job->session->engine->streams.all;
    for (int i = 0; i < CK_BULK_STREAMS; i++)
        if (job->bulk_tickets[i] > streams[CK_STREAM_BULK + i].passed)
            return CK_STREAM_BULK + i;
    return -1;
}

static void make_ready(ck_job *job)
{
    if (ck_order_bulk_predecessor(job) >= 0 && !ck_job_is_bulk(job)) {
        ck_job_queue(job, &job->session->engine->behind_bulk);
        return;
    }
    ck_job_queue(job, job->direct ? &job->session->ready_direct : &job->session->ready_sliced);
    ck_session_ready(job->session);
}

static bool is_guest(const ck_access *access)
{
    return access->tensor->owner != access->job->session->tenant;
}

static void grant(ck_tensor *tensor)
{
    for (ck_access *next; (next = TAILQ_FIRST(&tensor->waiting));) {
        if (tensor->writers > 0 || (next->writes && tensor->readers > 0))
            return;
        TAILQ_REMOVE(&tensor->waiting, next, link);
        ++*(next->writes ? &tensor->writers : &tensor->readers);
        tensor->waiting_guests -= is_guest(next);
        tensor->guests += is_guest(next);
        next->granted = true;
        for (int i = 0; i < CK_BULK_STREAMS; i++)
            if (ticket_before(next, CK_STREAM_BULK + i) > next->job->bulk_tickets[i])
                next->job->bulk_tickets[i] = ticket_before(next, CK_STREAM_BULK + i);
        if (--next->job->ungranted == 0)
            make_ready(next->job);
    }
}

void ck_order_enter(ck_job *job)
{
    job->serial = ++job->session->engine->store.serial;
    job->ungranted = (int64_t)job->access_count;
    if (job->ungranted == 0)
        make_ready(job);
    for (ck_access *access = job->accesses; access < job->accesses + job->access_count; access++) {
        ck_tensor *tensor = access->tensor;
        tensor->claim = NULL;
        access->queued = true;
        access->failed = ck_marks_last(&job->session->marks, tensor);
        tensor->waiting_guests += is_guest(access);
        TAILQ_INSERT_TAIL(&tensor->waiting, access, link);
        grant(tensor);
    }
}

static const char *told(const char *cause)
{
    return cause ? cause : "the cause is lost";
}

static ck_status check(const ck_access *access, ck_error *error)
{
    ck_tensor *tensor = access->tensor;
    const ck_job *job = access->job;
    const char *cause = tensor->failure ? tensor->failure->message : NULL;
    if (!tensor->block && !tensor->attachment && job->kind != CK_REQUEST_CREATE)
        return ck_fail(error, CK_FAILED_PRECONDITION, "a resident tensor could not be created: %s",
                       told(cause));
    if (access->reads && tensor->spoiled > tensor->rewritten)
        return ck_fail(error, CK_FAILED_PRECONDITION,
                       "a write to a resident tensor failed, so it cannot be read until all of it is "
                       "written again: %s",
                       told(cause));
    if (access->reads && access->failed > tensor->rewritten)
        return ck_fail(error, CK_FAILED_PRECONDITION,
                       "a write to a resident tensor failed, so this connection cannot read it until all of "
                       "it is written again: %s",
                       told(ck_marks_cause(&job->session->marks, tensor)));
    return CK_OK;
}

ck_status ck_order_check(const ck_job *job, ck_error *error)
{
    for (const ck_access *access = job->accesses; access < job->accesses + job->access_count; access++)
        CK_TRY(check(access, error));
    return CK_OK;
}

int ck_order_predecessor(const ck_job *job)
{
    const ck_stream *streams = job->session->engine->streams.all;
    for (const ck_access *access = job->accesses; access < job->accesses + job->access_count; access++)
        for (int stream = CK_STREAM_EXPRESS; stream < CK_STREAMS; stream++)
            if (ticket_before(access, stream) > streams[stream].passed)
                return stream;
    return -1;
}

void ck_order_pass_bulk(ck_engine *engine)
{
    for (ck_job *job = TAILQ_FIRST(&engine->behind_bulk), *next = NULL; job; job = next) {
        next = TAILQ_NEXT(job, queue_link);
        if (ck_order_bulk_predecessor(job) < 0)
            make_ready(job);
    }
}

ck_status ck_order_follow(const ck_job *job, int stream, ck_error *error)
{
    ck_streams *streams = &job->session->engine->streams;
    for (const ck_access *access = job->accesses; access < job->accesses + job->access_count; access++)
        for (int other = CK_STREAM_BULK; other < CK_STREAMS; other++)
            CK_TRY(ck_streams_wait(streams, stream, other, ticket_before(access, other), error));
    return CK_OK;
}

void ck_order_refuse(ck_session *session, ck_tensor *tensor, const ck_error *why)
{
    ck_marks_add(&session->marks, tensor, ++session->engine->store.serial, why);
}

static void spoil(ck_tensor *tensor, const ck_job *job)
{
    tensor->spoiled = job->serial;
    if (!tensor->failure)
        tensor->failure = malloc(sizeof *tensor->failure);
    if (tensor->failure)
        *tensor->failure = job->error;
}

static void mark_for_session(ck_job *job)
{
    ck_access *const first = job->accesses, *const end = first + job->access_count;
    bool awaited = false;
    for (ck_access *access = first; access < end; access++) {
        if (!access->queued || !access->writes)
            continue;
        ck_marks_add(&job->session->marks, access->tensor, job->serial, &job->error);
        access->tensor->failing = true;
        awaited |=
            access->granted ? !TAILQ_EMPTY(&access->tensor->waiting) : TAILQ_NEXT(access, link) != NULL;
    }
    for (ck_job *later = job; awaited && (later = TAILQ_NEXT(later, session_link));)
        for (ck_access *access = later->accesses; access < later->accesses + later->access_count; access++)
            if (access->tensor->failing && access->failed < job->serial)
                access->failed = job->serial;
    for (ck_access *access = first; access < end; access++)
        access->tensor->failing = false;
}

static void leave(ck_access *access)
{
    ck_tensor *tensor = access->tensor;
    if (access->granted) {
        --*(access->writes ? &tensor->writers : &tensor->readers);
        tensor->guests -= is_guest(access);
    } else {
        TAILQ_REMOVE(&tensor->waiting, access, link);
        tensor->waiting_guests -= is_guest(access);
    }
    access->queued = access->granted = false;
    grant(tensor);
}

void ck_order_leave(ck_job *job)
{
    const bool failed = job->error.status != CK_OK;
    const bool spoils = failed && (job->kind == CK_REQUEST_CREATE || (job->started_ns && !job->spared));
    if (failed && !spoils && job->session->peer)
        mark_for_session(job);
    for (ck_access *access = job->accesses; access < job->accesses + job->access_count; access++) {
        if (!access->queued)
            continue;
        if (access->writes && spoils)
            spoil(access->tensor, job);
        else if (access->writes && !failed && access->written >= access->tensor->shape.count)
            access->tensor->rewritten = job->serial;
        leave(access);
    }
}

void ck_order_hand_over(ck_job *job, int stream)
{
    const uint64_t ticket = job->session->engine->streams.all[stream].made;
    for (ck_access *access = job->accesses; access < job->accesses + job->access_count; access++) {
        ck_tensor *tensor = access->tensor;
        /* A writer has followed all before it, so whoever follows it does too. */
        if (access->writes) {
            memset(tensor->read, 0, sizeof tensor->read);
            memset(tensor->written, 0, sizeof tensor->written);
        }
        (access->writes ? tensor->written : tensor->read)[stream] = ticket;
    }
    ck_order_leave(job);
}
