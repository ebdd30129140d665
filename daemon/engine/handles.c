#include "daemon/engine/handles.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Zeroing more than this would hold up the short requests behind it. */
#define EXPRESS_ZERO_BYTES (64 * CK_MIB)

typedef struct handle {
    uint64_t id;
    ck_tensor *tensor; /* one of the two */
    ck_shared *shared;
} handle;

static int compare_handles(const void *a, const void *b)
{
    const uint64_t x = ((const handle *)a)->id, y = ((const handle *)b)->id;
    return (x > y) - (x < y);
}

static ck_status find(void *const *tree, uint64_t id, const char *what, handle **found, ck_error *error)
{
    handle **node = tfind(&(handle){.id = id}, tree, compare_handles);
    if (!node)
        return ck_fail(error, CK_NOT_FOUND, "this connection has no %s with the id %" PRIu64, what, id);
    *found = *node;
    return CK_OK;
}

static void let_go(const handle *held)
{
    if (held->tensor)
        ck_tensor_count(held->tensor, -1, 0);
    ck_shared_put(held->shared);
}

static void free_handle(void *held)
{
    let_go(held);
    free(held);
}

static ck_status insert(void **tree, const handle *held, ck_error *error)
{
    if (held->id == 0)
        return ck_fail(error, CK_INVALID_ARGUMENT, "the id of a tensor or a region may not be 0");
    if (tfind(held, tree, compare_handles))
        return ck_fail(error, CK_ALREADY_EXISTS, "the id %" PRIu64 " is in use on this connection", held->id);
    handle *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *held;
    if (copy && tsearch(copy, tree, compare_handles))
        return CK_OK;
    free(copy);
    return ck_no_memory(error);
}

static void count_handles(ck_session *session, int64_t change)
{
    session->handles += change;
    session->tenant->handles += change;
}

/* Takes over the reference, also when it fails. */
static ck_status add(ck_session *session, handle held, ck_error *error)
{
    const int64_t most = session->engine->limits.max_handles;
    const ck_status status =
        session->tenant->handles >= most
            ? ck_fail(error, CK_RESOURCE_EXHAUSTED, "one more id is over max_handles, %" PRId64, most)
            : insert(held.tensor ? &session->tensor_ids : &session->region_ids, &held, error);
    if (status == CK_OK)
        count_handles(session, 1);
    else
        let_go(&held);
    return status;
}

static ck_status drop(ck_session *session, void **tree, uint64_t id, const char *what, ck_error *error)
{
    handle *found = NULL;
    CK_TRY(find(tree, id, what, &found, error));
    tdelete(found, tree, compare_handles);
    free_handle(found);
    count_handles(session, -1);
    return CK_OK;
}

void ck_handles_clear(ck_session *session)
{
    tdestroy(session->tensor_ids, free_handle);
    tdestroy(session->region_ids, free_handle);
    session->tensor_ids = session->region_ids = NULL;
    count_handles(session, -session->handles);
}

ck_status ck_find_tensor(const ck_session *session, const ck_operand_spec *spec, bool to_write,
                         ck_tensor **tensor, ck_error *error)
{
    ck_binding binding;
    if (spec->kind == CK_SPEC_NAME) {
        CK_TRY(ck_name_find(session->tenant, spec->name, &binding, error));
    } else {
        handle *found = NULL;
        CK_TRY(find(&session->tensor_ids, spec->id, "tensor", &found, error));
        binding.tensor = found->tensor;
    }
    if (to_write && binding.tensor->owner != session->tenant)
        return ck_fail(error, CK_PERMISSION_DENIED, "the tensor is another tenant's, and can only be read");
    *tensor = binding.tensor;
    return CK_OK;
}

ck_status ck_find_shared(const ck_session *session, uint64_t id, ck_shared **shared, ck_error *error)
{
    handle *found = NULL;
    CK_TRY(find(&session->region_ids, id, "shared region", &found, error));
    *shared = found->shared;
    return CK_OK;
}

static ck_status open_tensor(ck_session *session, const ck_request *request, ck_tensor_facts *facts,
                             ck_error *error)
{
    ck_binding binding;
    CK_TRY(ck_name_find(session->tenant, request->name, &binding, error));
    *facts = ck_tensor_describe(binding.tensor, session->tenant);
    facts->name = request->name;
    facts->published = binding.published;
    ck_tensor_count(binding.tensor, 1, 0);
    return add(session, (handle){.id = request->handle, .tensor = binding.tensor}, error);
}

ck_status ck_handle_request(ck_session *session, const ck_request *request, ck_tensor_facts *facts,
                            ck_error *error)
{
    session->engine->changed = true;
    switch (request->kind) {
    case CK_REQUEST_OPEN:
        return open_tensor(session, request, facts, error);
    case CK_REQUEST_RELEASE:
        return drop(session, &session->tensor_ids, request->handle, "tensor", error);
    case CK_REQUEST_REMOVE:
        return ck_name_remove(session->tenant, request->name, error);
    default:
        return drop(session, &session->region_ids, request->handle, "shared region", error);
    }
}

/* ---- Create ---- */

ck_status ck_create_prepare(ck_job *job, const ck_request *request, ck_error *error)
{
    ck_tensor *tensor = NULL;
    CK_TRY(ck_tensor_new(job->session->tenant, &request->create, &tensor, error));
    CK_TRY(add(job->session, (handle){.id = request->handle, .tensor = tensor}, error));
    ck_order_claim(job, tensor, true, tensor->shape.count);
    job->direct = true;
    return CK_OK;
}

static void created(void *context, int64_t busy_ns)
{
    ck_job *job = context;
    job->timing.kernel_ns = busy_ns;
    ck_block_free(job->staging);
    ck_job_end(job);
}

static ck_status clear(ck_job *job, const ck_tensor *tensor, int stream, ck_error *error)
{
    ck_engine *engine = job->session->engine;
    ck_backend *backend = engine->backend;
    CK_TRY(backend->ops->zero(backend, stream, tensor->block->memory, tensor->bytes, error));
    const int64_t bytes = tensor->shape.scale_count * (int64_t)sizeof(float);
    if (bytes == 0)
        return CK_OK;
    CK_TRY(ck_pool_take_or_heap(&engine->staging, bytes, &job->staging, error));
    float *ones = (float *)job->staging->memory;
    for (int64_t i = 0; i < tensor->shape.scale_count; i++)
        ones[i] = 1;
    return backend->ops->upload(backend, stream, tensor->tensor_scales, ones, bytes, 1, bytes, error);
}

ck_status ck_create_start(ck_job *job, int64_t *least, ck_error *error)
{
    ck_lanes *lanes = &job->session->engine->lanes;
    ck_tensor *tensor = job->accesses[0].tensor;
    *least = ck_tensor_check_room(tensor, true, error) == CK_OK ? tensor->bytes : INT64_MAX;
    CK_TRY(ck_tensor_allocate(tensor, error));
    const int stream = tensor->bytes > EXPRESS_ZERO_BYTES
                           ? ck_lanes_pick(lanes, CK_STREAM_BULK, CK_BULK_STREAMS)
                           : ck_lanes_pick(lanes, CK_STREAM_EXPRESS, CK_EXPRESS_STREAMS);
    ck_job_set_running(job, true);
    ck_lanes_begin(lanes, stream, NULL);
    ck_job_check(job, clear(job, tensor, stream, error), error);
    ck_lanes_fence(lanes, stream, &job->fence, created, job);
    return CK_OK;
}

/* ---- Name ---- */

ck_status ck_name_prepare(ck_job *job, const ck_request *request, ck_error *error)
{
    ck_binding binding = {.published = request->publish};
    const ck_operand_spec spec = {.kind = CK_SPEC_ID, .id = request->handle};
    CK_TRY(ck_find_tensor(job->session, &spec, true, &binding.tensor, error));
    job->name = strdup(request->name);
    if (!job->name)
        return ck_no_memory(error);
    ck_order_claim(job, binding.tensor, false, 0);
    job->direct = true;
    return ck_name_bind(job->session->tenant, job->name, binding, &job->previous, error);
}

void ck_name_settle(ck_job *job)
{
    ck_tenant *tenant = job->session->tenant;
    ck_binding now;
    ck_error ignored;
    if (job->error.status != CK_OK && ck_name_find(tenant, job->name, &now, &ignored) == CK_OK &&
        now.tensor == job->accesses[0].tensor) {
        if (job->previous.tensor && ck_name_bind(tenant, job->name, job->previous, &now, &ignored) == CK_OK)
            ck_tensor_count(now.tensor, -1, 0);
        else
            ck_name_remove(tenant, job->name, &ignored);
    }
    if (job->previous.tensor)
        ck_tensor_count(job->previous.tensor, -1, 0);
}

/* ---- Share ---- */

ck_status ck_share_prepare(ck_job *job, const ck_request *request, ck_error *error)
{
    ck_shared *shared = NULL;
    CK_TRY(ck_shared_map(job->session->tenant, request->fd, request->region_bytes, &shared, error));
    CK_TRY(add(job->session, (handle){.id = request->handle, .shared = shared}, error));
    shared->references++;
    job->shared = shared;
    job->direct = true;
    return CK_OK;
}

void ck_share_advance(ck_engine *engine)
{
    ck_job *job = TAILQ_FIRST(&engine->to_pin);
    if (job && ck_shared_pin(job->shared))
        ck_job_end(job);
    else if (job)
        ck_job_queue(job, &engine->to_pin);
}
