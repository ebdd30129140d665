/* Jobs take their turns on a resident tensor in the order that they came; readers share a turn. */
#include <stdlib.h>

#include "daemon/engine/job.h"

void ck_order_claim(ck_job *job, ck_tensor *tensor, bool writes, int64_t elements)
{
    if (!tensor->claim) {
        tensor->claim = &job->accesses[job->access_count++];
        *tensor->claim = (ck_access){.job = job, .tensor = tensor};
        ck_tensor_count(tensor, 0, 1);
    }
    tensor->claim->reads |= !writes;
    tensor->claim->writes |= writes;
    tensor->claim->written += elements;
}

static void grant(ck_tensor *tensor)
{
    for (ck_access *next; (next = TAILQ_FIRST(&tensor->waiting));) {
        if (tensor->writers > 0 || (next->writes && tensor->readers > 0))
            return;
        TAILQ_REMOVE(&tensor->waiting, next, link);
        ++*(next->writes ? &tensor->writers : &tensor->readers);
        tensor->marked |= next->follows_failure;
        next->marked = tensor->marked;
        next->granted = true;
        if (--next->job->ungranted == 0)
            ck_schedule_ready(next->job);
    }
}

void ck_order_enter(ck_job *job)
{
    job->ungranted = (int64_t)job->access_count;
    if (job->ungranted == 0)
        ck_schedule_ready(job);
    for (ck_access *access = job->accesses; access < job->accesses + job->access_count; access++) {
        ck_tensor *tensor = access->tensor;
        tensor->claim = NULL;
        access->follows_failure = tensor->marked_after;
        tensor->marked_after = false;
        TAILQ_INSERT_TAIL(&tensor->waiting, access, link);
        grant(tensor);
    }
}

ck_status ck_order_check(const ck_job *job, ck_error *error)
{
    for (const ck_access *access = job->accesses; access < job->accesses + job->access_count; access++) {
        const ck_tensor *tensor = access->tensor;
        const char *cause = tensor->failure ? tensor->failure->message : "the cause is lost";
        if (!tensor->block && job->kind != CK_REQUEST_CREATE)
            return ck_fail(error, CK_FAILED_PRECONDITION, "a resident tensor could not be created: %s",
                           cause);
        if (access->marked && access->reads)
            return ck_fail(error, CK_FAILED_PRECONDITION,
                           "a write to a resident tensor failed, so it cannot be read until all of it is "
                           "written again: %s",
                           cause);
    }
    return CK_OK;
}

/* Down a chain of requests, the first cause is the one worth telling. */
static void keep_cause(ck_tensor *tensor, const ck_error *why)
{
    if (tensor->failure && (!tensor->block || why->status == CK_FAILED_PRECONDITION))
        return;
    if (!tensor->failure)
        tensor->failure = malloc(sizeof *why);
    if (tensor->failure)
        *tensor->failure = *why;
}

void ck_order_refuse(ck_tensor *tensor, const ck_error *why)
{
    tensor->marked_after = true;
    keep_cause(tensor, why);
}

static void leave(ck_access *access, const ck_error *error)
{
    ck_tensor *tensor = access->tensor;
    const bool spoils = access->writes && error->status != CK_OK;
    if (spoils)
        keep_cause(tensor, error);
    if (access->granted) {
        --*(access->writes ? &tensor->writers : &tensor->readers);
        if (spoils || (access->writes && access->written >= tensor->shape.count))
            tensor->marked = spoils;
    } else {
        /* Those who stand before it must not see its failure. */
        ck_access *next = TAILQ_NEXT(access, link);
        *(next ? &next->follows_failure : &tensor->marked_after) |= spoils || access->follows_failure;
        TAILQ_REMOVE(&tensor->waiting, access, link);
    }
    grant(tensor);
}

void ck_order_leave(ck_job *job, bool entered)
{
    for (ck_access *access = job->accesses; access < job->accesses + job->access_count; access++) {
        access->tensor->claim = NULL;
        if (entered)
            leave(access, &job->error);
        ck_tensor_count(access->tensor, 0, -1);
    }
    job->access_count = 0;
}
