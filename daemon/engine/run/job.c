/* A job's memory, and the books that count it. */
#include "daemon/engine/run/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void ck_session_ready(ck_session *session)
{
    if (!session->ready)
        TAILQ_INSERT_TAIL(&session->engine->ready, session, ready_link);
    session->ready = true;
}

static ck_status over(ck_error *error, const char *name, int64_t limit)
{
    return ck_fail(error, CK_RESOURCE_EXHAUSTED, "with the requests under way, this one is over %s, %" PRId64,
                   name, limit);
}

static ck_status check_room(const ck_session *session, const ck_request *request, int64_t operands,
                            ck_error *error)
{
    const ck_limits *limits = &session->told;
    if (session->requests >= limits->max_requests)
        return over(error, "max_requests", limits->max_requests);
    if (session->queued_bytes + request->frame_bytes > limits->max_queued_bytes)
        return over(error, "max_queued_bytes", limits->max_queued_bytes);
    if (session->queued_operands + operands > limits->max_queued_operands)
        return over(error, "max_queued_operands", limits->max_queued_operands);
    return CK_OK;
}

static void account(const ck_job *job, int sign)
{
    ck_session *session = job->session;
    session->requests += sign;
    session->queued_bytes += sign * job->frame_bytes;
    session->queued_operands += sign * (int64_t)job->operand_count;
    session->tenant->requests += sign;
    session->engine->usage.queued += sign;
}

ck_status ck_job_new(ck_session *session, const ck_request *request, ck_job **job, ck_error *error)
{
    size_t operands = 0;
    for (size_t i = 0; i < request->task_count; i++)
        for (int role = 0; role < CK_MAX_ROLES; role++)
            operands += request->tasks[i].operands[role] != NULL;
    const size_t bytes = sizeof **job + request->task_count * sizeof(ck_task) +
                         operands * (sizeof(ck_operand) + sizeof(ck_operand *)) +
                         (operands + request->other_tensors + 1) * sizeof(ck_access);
    const int64_t held_bytes = (int64_t)bytes + request->frame_bytes;
    CK_TRY(check_room(session, request, (int64_t)operands, error));
    CK_TRY(ck_tenant_hold(session->tenant, held_bytes, error));

    ck_job *fresh = malloc(bytes + request->payload_bytes);
    if (!fresh) {
        session->tenant->queued_bytes -= held_bytes;
        return ck_out_of_memory(error);
    }
    memset(fresh, 0, sizeof *fresh + request->task_count * sizeof(ck_task));
    fresh->session = session;
    fresh->kind = request->kind;
    fresh->id = request->id;
    fresh->frame_bytes = request->frame_bytes;
    fresh->held_bytes = held_bytes;
    fresh->received_ns = ck_now_ns();
    fresh->operand_count = operands;
    fresh->tasks = (ck_task *)(fresh + 1);
    fresh->operands = (ck_operand *)(fresh->tasks + request->task_count);
    fresh->in_use = (ck_operand **)(fresh->operands + operands);
    fresh->accesses = (ck_access *)(fresh->in_use + operands);
    fresh->payload = (uint8_t *)fresh + bytes;
    for (size_t i = 0; i < operands; i++)
        memset(&fresh->operands[i], 0, offsetof(ck_operand, desc));
    if (request->payload_bytes > 0)
        memcpy(fresh->payload, request->payload, request->payload_bytes);
    account(fresh, 1);
    *job = fresh;
    return CK_OK;
}

ck_status ck_job_hold(ck_job *job, int64_t bytes, ck_error *error)
{
    CK_TRY(ck_tenant_hold(job->session->tenant, bytes, error));
    job->held_bytes += bytes;
    return CK_OK;
}

void ck_job_free(ck_job *job)
{
    if (job->run && job->run->recording)
        job->run->recording->users--;
    for (size_t i = 0; i < job->access_count; i++) {
        job->accesses[i].tensor->claim = NULL;
        ck_tensor_count(job->accesses[i].tensor, 0, -1);
    }
    for (size_t i = 0; i < job->operand_count; i++)
        for (int plane = 0; plane < CK_PLANES; plane++)
            ck_shared_put(job->operands[i].shared[plane]);
    if (job->shared)
        job->shared->waiter = NULL;
    ck_shared_put(job->shared);
    account(job, -1);
    job->session->tenant->queued_bytes -= job->held_bytes;
    free(job->run);
    free(job->scalars);
    free(job);
}

void ck_job_queue(ck_job *job, ck_job_list *queue)
{
    if (job->queue)
        TAILQ_REMOVE(job->queue, job, queue_link);
    job->queue = queue;
    if (queue)
        TAILQ_INSERT_TAIL(queue, job, queue_link);
}

static int by_deadline(const ck_node *left, const ck_node *right)
{
    const ck_job *a = CK_ITEM(left, ck_job, deadline_node), *b = CK_ITEM(right, ck_job, deadline_node);
    return a->deadline_ns != b->deadline_ns ? CK_COMPARE(a->deadline_ns, b->deadline_ns)
                                            : CK_COMPARE((uintptr_t)a, (uintptr_t)b);
}

void ck_job_set_deadline(ck_job *job, uint32_t deadline_ms)
{
    ck_node **deadlines = &job->session->engine->deadlines;
    if (job->deadline_ns)
        ck_tree_remove(deadlines, &job->deadline_node, by_deadline);
    job->deadline_ns = deadline_ms ? job->received_ns + deadline_ms * INT64_C(1000000) : 0;
    if (deadline_ms)
        ck_tree_insert(deadlines, &job->deadline_node, by_deadline);
}

bool ck_job_is_bulk(const ck_job *job)
{
    const ck_cut *cut = &job->cut;
    if (job->direct || cut->task_count == 0 || cut->in_place)
        return false;
    ck_slice first;
    ck_cut_begin(cut, cut->tasks, &first);
    return !(cut->single && cut->seconds < CK_EXPRESS_SHARE * cut->bounds->slice_seconds && first.completes);
}

void ck_job_set_admitted(ck_job *job, bool admitted)
{
    ck_session *session = job->session;
    const int change = admitted - job->admitted;
    job->admitted = admitted;
    *(job->direct ? &session->direct : &session->sliced) += change;
    if (!job->direct)
        return;
    session->tenant->direct += change;
    session->direct_bytes += change * job->host_bytes;
    session->direct_seconds = session->direct > 0 ? session->direct_seconds + change * job->cut.seconds : 0;
}

void ck_job_set_running(ck_job *job, bool running)
{
    ck_usage *usage = &job->session->engine->usage;
    const int change = running - job->running;
    usage->running += change;
    usage->queued -= change;
    job->session->tenant->running += change;
    job->running = running;
    if (running && !job->started_ns)
        job->started_ns = ck_now_ns();
}

void ck_job_set_advance(ck_job *job, void (*advance)(ck_job *))
{
    ck_session *session = job->session;
    if (job->advance)
        TAILQ_REMOVE(&session->advancing, job, advancing_link);
    if (session->last_sliced == job)
        session->last_sliced = NULL;
    job->advance = advance;
    if (advance)
        TAILQ_INSERT_TAIL(&session->advancing, job, advancing_link);
    ck_session_ready(session);
}

ck_status ck_job_take_memory(const ck_job *job, int64_t bytes, ck_block **block, ck_error *error)
{
    const ck_session *session = job->session;
    return ck_heap_take(&session->engine->memory, &session->tenant->working, bytes, INT64_MAX, block, error);
}

void ck_job_set_holding(ck_job *job, bool holding)
{
    ck_engine *engine = job->session->engine;
    if (job->holding_ns)
        TAILQ_REMOVE(&engine->holding, job, holding_link);
    job->session->tenant->pipelines += holding - (job->holding_ns != 0);
    job->holding_ns = holding ? ck_now_ns() : 0;
    if (holding)
        TAILQ_INSERT_TAIL(&engine->holding, job, holding_link);
    engine->changed = true;
}

void ck_job_fail(ck_job *job, const ck_error *error)
{
    if (job->error.status == CK_OK)
        job->error = *error;
    ck_session_ready(job->session);
}

bool ck_job_check(ck_job *job, ck_status status, const ck_error *error)
{
    if (status == CK_OK)
        return true;
    ck_streams_check(&job->session->engine->streams, error);
    ck_job_fail(job, error);
    return false;
}

void ck_job_report(ck_job *job, const uint8_t *scalars)
{
    for (const ck_task *task = job->cut.tasks; task < job->cut.tasks + job->cut.task_count; task++) {
        if (!task->reports)
            continue;
        const ck_scalars *found = (const ck_scalars *)(scalars + task->scalars_at);
        ck_scalars *total = (ck_scalars *)(job->scalars + task->scalars_at);
        total->stats.non_finite += found->stats.non_finite;
        total->stats.clipped += found->stats.clipped;
        total->stats.squared_error += found->stats.squared_error;
        total->stats.squared_signal += found->stats.squared_signal;
        job->bad_indices += found->bad_indices;
        memcpy(total->values, found->values, task->value_count * sizeof *found->values);
    }
}
