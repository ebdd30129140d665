#include "daemon/engine/define.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/compile.h"
#include "daemon/engine/run/end.h"
#include "daemon/engine/run/instance.h"
#include "daemon/engine/run/order.h"
#include "daemon/engine/tasks.h"

/* Finding more than this many at once would hold the loop. */
#define PART_WEIGHTS 4096

static void free_parts(ck_chore *chore)
{
    ck_program *program = CK_CONTAINER(chore, ck_program, ending);
    ck_compiled_free(program);
    free(program->facts.definition);
    free(program->weights);
}

static void freed(ck_chore *chore)
{
    free(CK_CONTAINER(chore, ck_program, ending));
}

static void dispose(ck_attachment *attachment)
{
    ck_program *program = (ck_program *)attachment;
    while (!LIST_EMPTY(&program->instances))
        ck_instance_drop(LIST_FIRST(&program->instances));
    for (size_t i = 0; i < program->weight_count; i++)
        ck_tensor_let_go(program->weights[i], program->tensor->owner);
    program->tensor->owner->program_bytes -= program->held_bytes;
    program->ending = (ck_chore){.run = free_parts, .done = freed};
    ck_worker_post(&program->engine->planner, &program->ending);
}

static const ck_tensor *weight_of(const ck_attachment *attachment, size_t index)
{
    const ck_program *program = (const ck_program *)attachment;
    return index < program->weight_count ? program->weights[index] : NULL;
}

/* Counts host memory against the tenant, even where it is too much. */
static ck_status hold(ck_program *program, int64_t bytes, ck_error *error)
{
    const int64_t most = program->tensor->owner->limits.tenant_program_bytes;
    program->held_bytes += bytes;
    if ((program->tensor->owner->program_bytes += bytes) > most)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "the program is over tenant_program_bytes, %" PRId64,
                       most);
    return CK_OK;
}

static ck_status create(ck_session *session, uint64_t id, ck_tensor **tensor, ck_error *error)
{
    ck_engine *engine = session->engine;
    ck_program *program = malloc(sizeof *program);
    if (!program)
        return ck_out_of_memory(error);
    if (ck_tensor_new(session->tenant, &(ck_tensor_spec){CK_I8, 1, (int64_t[]){0}, 0}, tensor, error) !=
        CK_OK) {
        free(program);
        return error->status;
    }
    *program = (ck_program){{dispose, weight_of, .is_program = true},
                            engine,
                            *tensor,
                            .bounds = engine->bounds,
                            .most_slices = engine->limits.max_program_operations};
    (*tensor)->attachment = &program->base;
    if (hold(program, sizeof *program + sizeof **tensor, error) == CK_OK)
        return ck_ids_add_tensor(&session->ids, id, *tensor, error);
    ck_tensor_count(*tensor, -1, 0);
    return error->status;
}

static ck_status append(ck_session *session, ck_program *program, const ck_program_part *part,
                        ck_error *error)
{
    const ck_limits *limits = &session->engine->limits;
    ck_program_facts *facts = &program->facts;
    const size_t size = facts->size + part->size, weights = program->weight_count + part->weight_count;
    if (size > (size_t)limits->max_program_bytes)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "the definition is over max_program_bytes, %" PRId64,
                       limits->max_program_bytes);
    if (part->weight_count > PART_WEIGHTS || weights > (size_t)limits->max_program_weights)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                       "a program has %d weights in a part at most, and max_program_weights, %" PRId64
                       ", in all",
                       PART_WEIGHTS, limits->max_program_weights);
    const size_t bytes = part->size + part->weight_count * sizeof *program->weights;
    if (hold(program, (int64_t)bytes, error) != CK_OK) {
        hold(program, -(int64_t)bytes, &(ck_error){0});
        return error->status;
    }
    uint8_t *definition = realloc(facts->definition, size + 1);
    facts->definition = definition ? definition : facts->definition;
    ck_tensor **tensors = realloc(program->weights, (weights + 1) * sizeof *tensors);
    program->weights = tensors ? tensors : program->weights;
    if (!definition || !tensors)
        return ck_out_of_memory(error);
    if (part->size > 0)
        memcpy(definition + facts->size, part->definition, part->size);
    program->base.definition_bytes = (int64_t)(facts->size = size);
    for (size_t i = 0; i < part->weight_count; i++) {
        ck_tensor *weight = NULL;
        if (ck_ids_find_tensor(&session->ids, part->weights[i], &weight, error) != CK_OK ||
            ck_check_not_program(weight, error) != CK_OK) {
            ck_error_prefix(error, "weight %zu", program->weight_count);
            return error->status;
        }
        CK_TRY(ck_tensor_hold(weight, session->tenant, error));
        tensors[program->weight_count++] = weight;
    }
    return CK_OK;
}

ck_status ck_define_prepare(ck_job *job, const ck_request *request, ck_error *error)
{
    ck_session *session = job->session;
    ck_tensor *tensor = NULL;
    if (ck_ids_find_tensor(&session->ids, request->handle, &tensor, error) != CK_OK)
        CK_TRY(create(session, request->handle, &tensor, error));
    ck_program *program = ck_program_of(tensor);
    if (!program || program->state != CK_PROGRAM_OPEN)
        return ck_fail(error, CK_ALREADY_EXISTS, "the id %" PRIu64 " is in use on this connection",
                       request->handle);
    program->state = CK_PROGRAM_CLOSED;
    CK_TRY(append(session, program, &request->part, error));
    program->state = request->part.decode ? CK_PROGRAM_CLOSED : CK_PROGRAM_OPEN;
    ck_order_claim(job, tensor, false, 0);
    job->direct = false;
    return CK_OK;
}

/* ---- Compiling ---- */

typedef struct compiling {
    ck_chore chore;
    ck_job *job;
    ck_program *program;
    ck_program_decoder *decode;
    ck_limits limits;
    int64_t bytes;
    ck_error error;
} compiling;

static void compile(ck_chore *chore)
{
    compiling *self = (compiling *)chore;
    ck_compile(self->program, self->decode, &self->limits, &self->bytes, &self->error);
}

static void compiled(ck_chore *chore)
{
    compiling *self = (compiling *)chore;
    ck_job *job = self->job;
    ck_error over;
    const ck_status room = hold(self->program, self->bytes, &over);
    const ck_program_facts facts = {.temporary_bytes = self->program->facts.temporary_bytes};
    if (ck_job_check(job, self->error.status, &self->error) && ck_job_check(job, room, &over) &&
        job->error.status == CK_OK) {
        self->program->state = CK_PROGRAM_READY;
        job->defined = &facts;
    }
    free(self);
    ck_job_end(job);
}

void ck_define_start(ck_job *job, const ck_request *request)
{
    ck_engine *engine = job->session->engine;
    ck_tensor *tensor = job->accesses[0].tensor;
    tensor->claim = NULL;
    compiling *self = request->part.decode ? malloc(sizeof *self) : NULL;
    if (!self) {
        if (request->part.decode)
            job->error.status = ck_out_of_memory(&job->error);
        ck_job_end(job);
        return;
    }
    *self = (compiling){{.run = compile, .done = compiled},
                        job,
                        ck_program_of(tensor),
                        request->part.decode,
                        tensor->owner->limits,
                        tensor->owner->limits.tenant_program_bytes - tensor->owner->program_bytes,
                        {0}};
    ck_job_set_running(job, true);
    ck_worker_post_in_turn(&engine->planner, &self->chore, &job->session->tenant->planner_round);
}

/* ---- Access ---- */

static ck_status check_ready(const ck_program *program, ck_error *error)
{
    if (program->state != CK_PROGRAM_READY)
        return ck_fail(error, CK_FAILED_PRECONDITION,
                       "the program's definition has failed, or has not ended");
    return CK_OK;
}

ck_status ck_find_program(ck_session *session, uint64_t id, ck_program **program, ck_error *error)
{
    ck_tensor *tensor = NULL;
    CK_TRY(ck_ids_find_tensor(&session->ids, id, &tensor, error));
    *program = ck_program_of(tensor);
    return *program ? check_ready(*program, error) : CK_INVALID("it is a tensor, not a program");
}

ck_status ck_program_check_access(const ck_program *program, const ck_tenant *tenant, ck_error *error)
{
    CK_TRY(check_ready(program, error));
    const size_t count = tenant == program->tensor->owner ? 0 : program->weight_count;
    for (size_t i = 0; i < count; i++)
        if (program->weights[i]->owner != tenant && program->held[i]->writes)
            return ck_fail(
                error, CK_PERMISSION_DENIED,
                "the program writes its weight %zu, which other tenants may not; make that a parameter", i);
    /* One who publishes can mend this, and is told so by the status. */
    for (size_t i = 0; i < count; i++)
        if (program->weights[i]->owner != tenant && program->weights[i]->publications == 0)
            return ck_fail(error, tenant ? CK_PERMISSION_DENIED : CK_FAILED_PRECONDITION,
                           "the program's weight %zu is not published, so other tenants may not read it", i);
    return CK_OK;
}
