#include "daemon/engine/run/end.h"

#include "daemon/engine/run/order.h"
#include "daemon/engine/run/turns.h"

void ck_session_answer(ck_session *session, int kind, uint64_t id, const ck_done *done)
{
    ck_usage *usage = &session->engine->usage;
    usage->ended[kind][done->status]++;
    usage->served += done->status == CK_OK && kind < CK_OPERATIONS;
    usage->merged += done->merged > 1;
    usage->time.total_ns += done->timing.total_ns;
    usage->time.queue_ns += done->timing.queue_ns;
    usage->time.transfer_ns += done->timing.transfer_ns;
    usage->time.kernel_ns += done->timing.kernel_ns;
    session->tenant->ended++;
    session->tenant->failed += done->status != CK_OK;
    ck_histogram_add(&usage->latencies[kind], CK_LATENCY_BUCKETS, done->timing.total_ns);
    if (session->peer)
        session->peer->done(session->peer, id, done);
}

static void answer(const ck_job *job)
{
    const int64_t now = ck_now_ns();
    const ck_task *task = &job->reporter;
    ck_done done = {job->error.status,
                    job->error.message,
                    job->kernel,
                    job->timing,
                    job->merged,
                    .bad_indices = job->bad_indices,
                    .program = job->defined};
    done.timing.total_ns = now - job->received_ns;
    done.timing.queue_ns = (job->started_ns ? job->started_ns : now) - job->received_ns;
    ck_converted converted;
    if (done.status == CK_OK && task->operation) {
        converted = task->operation->report(task, (const ck_scalars *)(job->scalars + task->scalars_at));
        done.converted = &converted;
    }
    ck_session_answer(job->session, job->kind, job->id, &done);
}

void ck_job_end(ck_job *job)
{
    ck_session *session = job->session;
    const ck_error *fault = &session->engine->streams.fault;
    if (fault->status != CK_OK)
        job->error = *fault;
    if (job->naming)
        ck_naming_end(job->naming, job->error.status == CK_OK);
    ck_turn_end(session, &job->turn,
                (job->timing.kernel_ns + job->timing.transfer_ns) / ck_max(job->merged, 1));
    ck_job_set_advance(job, NULL);
    ck_job_set_holding(job, false);
    ck_job_set_deadline(job, 0);
    ck_job_queue(job, NULL);
    ck_job_set_running(job, false);
    ck_job_set_admitted(job, false);
    ck_order_leave(job);
    TAILQ_REMOVE(&session->jobs, job, session_link);
    session->engine->changed = true;
    ck_session_ready(session);
    answer(job);
    ck_job_free(job);
}

void ck_job_stop(ck_job *job, const ck_error *why)
{
    ck_job_set_deadline(job, 0);
    /* These have all of their work queued, and may as well succeed. */
    if (job->handed_over ||
        (job->running && job->direct && !job->advance && (!job->run || job->run->recording)))
        return;
    ck_job_fail(job, why);
    if (!job->running)
        ck_job_end(job);
}

/* The last first, so that no job is granted a tensor, or marked, only to be stopped. */
void ck_session_stop_all(ck_session *session, const ck_error *why)
{
    for (ck_job *job = TAILQ_LAST(&session->jobs, ck_job_list), *next = NULL; job; job = next) {
        next = TAILQ_PREV(job, ck_job_list, session_link);
        ck_job_stop(job, why);
    }
}
