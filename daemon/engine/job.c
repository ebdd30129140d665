/* A job's beginning and end. */
#include "daemon/engine/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/handles.h"

static ck_status over(ck_error *error, const char *name, int64_t limit)
{
    return ck_fail(error, CK_RESOURCE_EXHAUSTED, "with the requests under way, this one is over %s, %" PRId64,
                   name, limit);
}

static ck_status check_tenant_room(const ck_session *session, int64_t bytes, ck_error *error)
{
    const int64_t most = session->engine->limits.tenant_queued_bytes;
    return session->tenant->queued_bytes + bytes > most ? over(error, "tenant_queued_bytes", most) : CK_OK;
}

static ck_status check_room(const ck_session *session, const ck_request *request, int64_t operands,
                            int64_t held_bytes, ck_error *error)
{
    const ck_limits *limits = &session->engine->limits;
    if (session->requests >= limits->max_requests)
        return over(error, "max_requests", limits->max_requests);
    if (session->queued_bytes + request->frame_bytes > limits->max_queued_bytes)
        return over(error, "max_queued_bytes", limits->max_queued_bytes);
    if (session->queued_operands + operands > limits->max_queued_operands)
        return over(error, "max_queued_operands", limits->max_queued_operands);
    return check_tenant_room(session, held_bytes, error);
}

static void account(const ck_job *job, int sign)
{
    ck_session *session = job->session;
    session->requests += sign;
    session->queued_bytes += sign * job->frame_bytes;
    session->queued_operands += sign * (int64_t)job->operand_count;
    session->tenant->queued_bytes += sign * job->held_bytes;
    session->engine->usage.queued += sign;
}

ck_status ck_job_new(ck_session *session, const ck_request *request, ck_job **job, ck_error *error)
{
    const size_t slots = request->product_count * CK_ROLES;
    size_t operands = 0;
    for (size_t i = 0; i < slots; i++)
        operands += request->operands[i].kind != CK_SPEC_ABSENT;
    const size_t bytes = sizeof **job + operands * sizeof(ck_operand) + (operands + 1) * sizeof(ck_access) +
                         slots * sizeof(ck_operand *);
    const int64_t held_bytes = (int64_t)bytes + request->frame_bytes;
    CK_TRY(check_room(session, request, (int64_t)operands, held_bytes, error));

    ck_job *fresh = malloc(bytes + request->payload_bytes);
    if (!fresh)
        return ck_no_memory(error);
    memset(fresh, 0, bytes);
    fresh->session = session;
    fresh->kind = request->kind;
    fresh->id = request->id;
    fresh->frame_bytes = request->frame_bytes;
    fresh->held_bytes = held_bytes;
    fresh->received_ns = ck_now_ns();
    fresh->operand_count = operands;
    fresh->storage = (ck_operand *)(fresh + 1);
    fresh->accesses = (ck_access *)(fresh->storage + operands);
    fresh->operands = (ck_operand **)(fresh->accesses + operands + 1);
    fresh->payload = (uint8_t *)fresh + bytes;
    if (request->payload_bytes > 0)
        memcpy(fresh->payload, request->payload, request->payload_bytes);
    account(fresh, 1);
    *job = fresh;
    return CK_OK;
}

ck_status ck_job_hold(ck_job *job, int64_t bytes, ck_error *error)
{
    CK_TRY(check_tenant_room(job->session, bytes, error));
    job->held_bytes += bytes;
    job->session->tenant->queued_bytes += bytes;
    return CK_OK;
}

void ck_job_free(ck_job *job)
{
    ck_order_leave(job, false);
    for (size_t i = 0; i < job->operand_count; i++)
        for (int plane = 0; plane < CK_PLANES; plane++)
            ck_shared_put(job->storage[i].shared[plane]);
    ck_shared_put(job->shared);
    account(job, -1);
    free(job->side);
    free(job->name);
    free(job);
}

void ck_job_enter(ck_job *job, uint32_t deadline_ms)
{
    ck_job_list *deadlines = &job->session->engine->deadlines;
    TAILQ_INSERT_TAIL(&job->session->jobs, job, session_link);
    if (deadline_ms > 0) {
        job->deadline_ns = job->received_ns + deadline_ms * INT64_C(1000000);
        ck_job *before = TAILQ_LAST(deadlines, ck_job_list);
        while (before && before->deadline_ns > job->deadline_ns)
            before = TAILQ_PREV(before, ck_job_list, deadline_link);
        if (before)
            TAILQ_INSERT_AFTER(deadlines, before, job, deadline_link);
        else
            TAILQ_INSERT_HEAD(deadlines, job, deadline_link);
    }
    ck_order_enter(job);
}

static void forget_deadline(ck_job *job)
{
    if (job->deadline_ns)
        TAILQ_REMOVE(&job->session->engine->deadlines, job, deadline_link);
    job->deadline_ns = 0;
}

void ck_job_queue(ck_job *job, ck_job_list *queue)
{
    if (job->queue)
        TAILQ_REMOVE(job->queue, job, queue_link);
    job->queue = queue;
    if (queue)
        TAILQ_INSERT_TAIL(queue, job, queue_link);
}

void ck_job_set_running(ck_job *job, bool running)
{
    ck_usage *usage = &job->session->engine->usage;
    const int change = running - job->running;
    usage->running += change;
    usage->queued -= change;
    job->running = running;
    if (running && !job->started_ns)
        job->started_ns = ck_now_ns();
}

static void keep_error(ck_job *job, const ck_error *error)
{
    if (job->error.status == CK_OK)
        job->error = *error;
    ck_session_rouse(job->session);
}

bool ck_job_check(ck_job *job, ck_status status, const ck_error *error)
{
    if (status == CK_OK)
        return true;
    ck_lanes_check(&job->session->engine->lanes, error);
    keep_error(job, error);
    return false;
}

void ck_job_stop(ck_job *job, const ck_error *why)
{
    forget_deadline(job);
    /* A direct job has all of its work queued, and may as well succeed. */
    if (job->running && job->direct)
        return;
    keep_error(job, why);
    if (!job->running)
        ck_job_end(job);
}

void ck_job_report(ck_job *job, const ck_side *report)
{
    job->stats.non_finite += report->stats.non_finite;
    job->stats.clipped += report->stats.clipped;
    job->stats.squared_error += report->stats.squared_error;
    job->stats.squared_signal += report->stats.squared_signal;
    memcpy(job->side->values, report->values, job->report_bytes - sizeof *report);
}

void ck_session_answer(ck_session *session, ck_request_kind kind, uint64_t id, const ck_done *done)
{
    ck_usage *usage = &session->engine->usage;
    usage->ended[kind][done->status]++;
    usage->served += done->status == CK_OK && kind <= CK_REQUEST_CONVERT;
    usage->merged += done->merged > 1;
    usage->time.total_ns += done->timing.total_ns;
    usage->time.queue_ns += done->timing.queue_ns;
    usage->time.transfer_ns += done->timing.transfer_ns;
    usage->time.kernel_ns += done->timing.kernel_ns;
    if (session->peer)
        session->peer->done(session->peer, id, done);
}

static void answer(const ck_job *job)
{
    const int64_t now = ck_now_ns();
    ck_done done = {job->error.status, job->error.message, job->kernel, job->timing, job->merged, NULL, NULL};
    done.timing.total_ns = now - job->received_ns;
    done.timing.queue_ns = (job->started_ns ? job->started_ns : now) - job->received_ns;
    ck_converted converted = {.stats = job->stats};
    if (done.status == CK_OK && job->report_bytes > 0) {
        const ck_operand *target = job->operands[CK_ROLE_TARGET];
        converted.largest = target ? 0 : job->side->values[0];
        converted.tensor_scales = job->side->values;
        converted.tensor_scale_count = ck_on_host(target) ? job->scales.count : 0;
        done.converted = &converted;
    }
    ck_session_answer(job->session, job->kind, job->id, &done);
}

void ck_job_end(ck_job *job)
{
    ck_session *session = job->session;
    const ck_error *fault = &session->engine->lanes.fault;
    if (fault->status != CK_OK)
        job->error = *fault;
    if (job->kind == CK_REQUEST_NAME)
        ck_name_settle(job);
    forget_deadline(job);
    ck_job_queue(job, NULL);
    ck_job_set_running(job, false);
    ck_schedule_leave(job);
    TAILQ_REMOVE(&session->jobs, job, session_link);
    ck_order_leave(job, true);
    answer(job);
    ck_job_free(job);
}
