/* A connection's requests, from their arrival until they are jobs. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/engine/direct.h"
#include "daemon/engine/handles.h"
#include "daemon/engine/validate.h"

ck_status ck_session_open(ck_engine *engine, const char *name, ck_peer *peer, ck_session **session,
                          ck_error *error)
{
    ck_tenant *tenant = NULL;
    CK_TRY(ck_tenant_get(&engine->store, name, &tenant, error));
    const int64_t most = engine->limits.tenant_connections;
    const bool allowed = tenant->connections < most;
    ck_session *fresh = allowed ? calloc(1, sizeof *fresh) : NULL;
    if (!fresh) {
        ck_tenant_put(tenant);
        return allowed ? ck_no_memory(error)
                       : ck_fail(error, CK_RESOURCE_EXHAUSTED,
                                 "one more connection is over tenant_connections, %" PRId64, most);
    }
    fresh->engine = engine;
    fresh->tenant = tenant;
    fresh->peer = peer;
    peer->session = fresh;
    tenant->travelling_bytes += peer->backlog;
    TAILQ_INIT(&fresh->jobs);
    TAILQ_INIT(&fresh->ready_directs);
    TAILQ_INIT(&fresh->ready_streams);
    TAILQ_INIT(&fresh->needs);
    TAILQ_INSERT_TAIL(&engine->sessions, fresh, link);
    tenant->connections++;
    engine->usage.sessions++;
    *session = fresh;
    return CK_OK;
}

void ck_session_stop_all(ck_session *session, const ck_error *why)
{
    for (ck_job *job = TAILQ_FIRST(&session->jobs), *next = NULL; job; job = next) {
        next = TAILQ_NEXT(job, session_link);
        ck_job_stop(job, why);
    }
}

void ck_session_close(ck_session *session)
{
    session->tenant->travelling_bytes -= session->peer->backlog;
    session->peer->session = NULL;
    session->peer = NULL;
    session->tenant->connections--;
    session->engine->usage.sessions--;
    session->engine->changed = true;
    ck_session_stop_all(session, &(ck_error){CK_CANCELLED, "the client went away"});
    ck_handles_clear(session);
    ck_session_rouse(session);
}

void ck_session_free(ck_session *session)
{
    if (session->awake)
        TAILQ_REMOVE(&session->engine->awake, session, awake_link);
    TAILQ_REMOVE(&session->engine->sessions, session, link);
    ck_tenant_put(session->tenant);
    free(session);
}

static ck_status prepare(ck_job *job, const ck_request *request, ck_error *error)
{
    if (request->kind == CK_REQUEST_CREATE)
        return ck_create_prepare(job, request, error);
    if (request->kind == CK_REQUEST_NAME)
        return ck_name_prepare(job, request, error);
    if (request->kind == CK_REQUEST_SHARE)
        return ck_share_prepare(job, request, error);
    CK_TRY((request->kind == CK_REQUEST_GEMM ? ck_validate_gemm : ck_validate_convert)(job, request, error));
    job->direct = true;
    if (job->product_count > 0) {
        ck_cut_plan(job, 0);
        job->direct = ck_cut_is_direct(job);
        job->cut.relay &= !job->direct;
        job->mergeable = job->direct && ck_merge_suits(job);
    }
    return CK_OK;
}

static ck_status make_job(ck_session *session, const ck_request *request, ck_error *error)
{
    ck_job *job = NULL;
    CK_TRY(ck_job_new(session, request, &job, error));
    if (prepare(job, request, error) != CK_OK) {
        ck_job_free(job);
        return error->status;
    }
    ck_job_enter(job, request->deadline_ms);
    return CK_OK;
}

/* Requests that were sent behind this one count on its results, and must not read the old contents. */
static void mark_outputs(const ck_session *session, const ck_request *request, const ck_error *why)
{
    for (size_t i = 0; i < request->product_count; i++) {
        const ck_operand_spec *output = &request->operands[i * CK_ROLES + CK_ROLE_D];
        ck_tensor *tensor = NULL;
        ck_error ignored;
        if (output->kind > CK_SPEC_HOST && ck_find_tensor(session, output, true, &tensor, &ignored) == CK_OK)
            ck_order_refuse(tensor, why);
    }
}

void ck_session_refuse(ck_session *session, const ck_request *request, const ck_error *why)
{
    mark_outputs(session, request, why);
    ck_session_answer(session, request->kind, request->id,
                      &(ck_done){.status = why->status, .message = why->message});
}

void ck_session_submit(ck_session *session, const ck_request *request)
{
    ck_error error = session->engine->aborted;
    ck_tensor_facts facts;
    const bool is_job = request->kind <= CK_REQUEST_SHARE;
    if (error.status != CK_OK || (is_job ? make_job(session, request, &error)
                                         : ck_handle_request(session, request, &facts, &error)) != CK_OK)
        ck_session_refuse(session, request, &error);
    else if (!is_job)
        ck_session_answer(session, request->kind, request->id,
                          &(ck_done){.tensor = request->kind == CK_REQUEST_OPEN ? &facts : NULL});
}

static ck_job *find_job(const ck_session *session, uint64_t id)
{
    ck_job *job = TAILQ_FIRST(&session->jobs);
    while (job && job->id != id)
        job = TAILQ_NEXT(job, session_link);
    return job;
}

bool ck_session_has_request(const ck_session *session, uint64_t id)
{
    return find_job(session, id) != NULL;
}

void ck_session_cancel(ck_session *session, uint64_t id)
{
    ck_job *job = find_job(session, id);
    if (job)
        ck_job_stop(job, &(ck_error){CK_CANCELLED, "the client cancelled the request"});
}

void ck_session_wake(ck_session *session)
{
    if (TAILQ_EMPTY(&session->needs))
        session->stalled_ns = 0;
    if (!TAILQ_EMPTY(&session->jobs))
        ck_session_rouse(session);
}

const char *ck_session_tenant(const ck_session *session)
{
    return session->tenant->name;
}

ck_status ck_session_list(const ck_session *session, ck_tensor_facts **tensors, size_t *count,
                          ck_error *error)
{
    return ck_names_list(session->tenant, tensors, count, error);
}
