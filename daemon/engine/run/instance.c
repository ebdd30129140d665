#include "daemon/engine/run/instance.h"

#include <stdlib.h>

#include "daemon/engine/run/end.h"
#include "daemon/engine/run/record.h"

/* Enough for a few key caches that take turns. */
#define KEPT_RECORDINGS 8

/* ---- Recordings ---- */

static void discard(ck_chore *chore)
{
    const ck_recording *recording = CK_CONTAINER(chore, ck_recording, chore);
    for (int i = 0; i < recording->sequence_count; i++)
        recording->backend->ops->discard(recording->backend, recording->sequences[i]);
}

static void discarded(ck_chore *chore)
{
    free(CK_CONTAINER(chore, ck_recording, chore));
}

static void forget(ck_program_instance *self, ck_recording *recording)
{
    TAILQ_REMOVE(&self->recordings, recording, link);
    self->memory->owner->sequence_bytes -= recording->host_bytes;
    recording->chore = (ck_chore){.run = discard, .done = discarded};
    ck_worker_post(&self->engine->planner, &recording->chore);
}

static void forget_oldest(ck_program_instance *self)
{
    int count = 0;
    for (ck_recording *at = TAILQ_FIRST(&self->recordings), *next = NULL; at; at = next) {
        next = TAILQ_NEXT(at, link);
        if (++count > KEPT_RECORDINGS && at->users == 0)
            forget(self, at);
    }
}

/* ---- Instances ---- */

static void dispose(ck_attachment *attachment)
{
    ck_program_instance *self = (ck_program_instance *)attachment;
    while (!TAILQ_EMPTY(&self->recordings))
        forget(self, TAILQ_FIRST(&self->recordings));
    free(self);
}

void ck_instance_drop(ck_program_instance *self)
{
    TAILQ_REMOVE(&self->engine->instances, self, link);
    LIST_REMOVE(self, session_link);
    LIST_REMOVE(self, program_link);
    self->session = NULL;
    ck_tensor_count(self->memory, -1, 0);
}

ck_status ck_instance_get(ck_session *session, ck_program *program, int64_t bytes,
                          ck_program_instance **instance, ck_error *error)
{
    ck_engine *engine = session->engine;
    ck_program_instance *self = LIST_FIRST(&program->instances);
    while (self && self->session != session)
        self = LIST_NEXT(self, program_link);
    if (self && self->memory->bytes >= bytes) {
        TAILQ_REMOVE(&engine->instances, self, link);
    } else {
        if (self)
            ck_instance_drop(self);
        self = malloc(sizeof *self);
        if (!self)
            return ck_out_of_memory(error);
        *self = (ck_program_instance){{.dispose = dispose}, engine, .session = session};
        TAILQ_INIT(&self->recordings);
        if (ck_tensor_new(session->tenant, &(ck_tensor_spec){CK_I8, 1, &bytes, 0}, &self->memory, error) !=
            CK_OK) {
            free(self);
            return error->status;
        }
        self->memory->attachment = &self->base;
        LIST_INSERT_HEAD(&session->instances, self, session_link);
        LIST_INSERT_HEAD(&program->instances, self, program_link);
    }
    TAILQ_INSERT_TAIL(&engine->instances, self, link);
    *instance = self;
    return CK_OK;
}

/* Another tenant's instances go only where the device is what is full. */
void ck_instances_make_room(ck_engine *engine, const ck_tensor *tensor)
{
    if (ck_tensor_has_room(tensor, true))
        return;
    const ck_tenant *owner = tensor->owner;
    const ck_store *store = &engine->store;
    int64_t all = store->resident_bytes - store->leaving_bytes + tensor->bytes;
    int64_t own = owner->resident.used - owner->leaving_bytes + tensor->bytes;
    for (const ck_program_instance *at = TAILQ_FIRST(&engine->instances); at; at = TAILQ_NEXT(at, link)) {
        all -= at->memory->block ? at->memory->bytes : 0;
        own -= at->memory->block && at->memory->owner == owner ? at->memory->bytes : 0;
    }
    if (all > store->capacity || own > owner->limits.tenant_memory)
        return;
    for (ck_program_instance *at = TAILQ_FIRST(&engine->instances), *next = NULL;
         at && !ck_tensor_has_room(tensor, true); at = next) {
        next = TAILQ_NEXT(at, link);
        if (at->memory->block &&
            (at->memory->owner == owner || store->held_bytes + tensor->bytes > store->capacity))
            ck_instance_drop(at);
    }
}

static void keep_sequence_limit(ck_engine *engine, const ck_tenant *tenant)
{
    for (ck_program_instance *at = TAILQ_FIRST(&engine->instances), *next = NULL;
         at && tenant->sequence_bytes > tenant->limits.tenant_program_bytes; at = next) {
        next = TAILQ_NEXT(at, link);
        if (at->memory->owner == tenant)
            ck_instance_drop(at);
    }
}

/* ---- Preparing a run ---- */

typedef struct making {
    ck_chore chore;
    ck_job *job;
    ck_program *program;
    uint8_t *memory;
    ck_recording *recording;
    ck_error error;
} making;

static void use(ck_job *job, ck_recording *recording)
{
    ck_program_instance *instance = job->run->instance;
    ck_run_options *options = &job->cut.stepped->options.run;
    TAILQ_INSERT_HEAD(&instance->recordings, recording, link);
    recording->users++;
    job->run->recording = recording;
    options->sequences = recording->sequences;
    options->scalars = instance->memory->block->memory;
}

static void make(ck_chore *chore)
{
    making *self = (making *)chore;
    ck_record(self->program, self->memory, self->recording, &self->error);
}

static void made(ck_chore *chore)
{
    making *self = (making *)chore;
    ck_job *job = self->job;
    ck_engine *engine = job->session->engine;
    ck_program_instance *instance = job->run->instance;
    job->session->tenant->sequence_bytes += self->recording->host_bytes;
    if (ck_job_check(job, self->error.status, &self->error)) {
        use(job, self->recording);
        forget_oldest(instance);
        keep_sequence_limit(engine, job->session->tenant);
    } else {
        TAILQ_INSERT_HEAD(&instance->recordings, self->recording, link);
        forget(instance, self->recording);
    }
    free(self);
    ck_job_set_running(job, false);
    ck_job_set_admitted(job, false);
    job->started_ns = 0; /* it has written nothing */
    ck_session_ready(job->session);
    if (job->error.status == CK_OK)
        ck_job_queue(job, job->direct ? &job->session->ready_direct : &job->session->ready_sliced);
    else
        ck_job_end(job);
}

static uint8_t *address_of(const ck_invocation *run, size_t parameter)
{
    const ck_argument *argument = &run->arguments[parameter];
    return argument->resident ? argument->resident->block->memory
                              : run->instance->memory->block->memory + argument->offset;
}

static bool suits(const ck_recording *recording, const ck_invocation *run)
{
    for (size_t i = 0; i < run->program->parameter_count; i++)
        if (recording->addresses[i] != address_of(run, i))
            return false;
    return true;
}

static ck_status start_making(ck_job *job, ck_error *error)
{
    const ck_invocation *run = job->run;
    ck_program *program = run->program;
    const size_t addresses = program->parameter_count + program->weight_count;
    const size_t bytes = sizeof(ck_recording) + (addresses + program->sequence_count) * sizeof(void *);
    making *self = malloc(sizeof *self);
    ck_recording *recording = malloc(bytes);
    if (!self || !recording) {
        free(self);
        free(recording);
        return ck_out_of_memory(error);
    }
    *recording = (ck_recording){.backend = program->bounds.backend,
                                .host_bytes = (int64_t)bytes,
                                .sequences = (ck_sequence **)(recording->addresses + addresses)};
    for (size_t i = 0; i < addresses; i++)
        recording->addresses[i] = i < program->parameter_count
                                      ? address_of(run, i)
                                      : program->weights[i - program->parameter_count]->block->memory;
    *self = (making){{.run = make, .done = made},          job,       program,
                     run->instance->memory->block->memory, recording, {0}};
    ck_job_set_running(job, true);
    ck_worker_post_in_turn(&job->session->engine->planner, &self->chore,
                           &job->session->tenant->planner_round);
    return CK_OK;
}

ck_status ck_instance_prepare(ck_job *job, ck_error *error)
{
    ck_invocation *run = job->run;
    ck_program_instance *self = run->instance;
    if (run->recording)
        return CK_OK;
    if (!self->memory->block) {
        ck_instances_make_room(self->engine, self->memory);
        job->least_bytes = ck_tensor_has_room(self->memory, true) ? self->memory->bytes : INT64_MAX;
        if (ck_tensor_allocate(self->memory, error) != CK_OK) {
            ck_error_prefix(error, "the program's temporaries");
            return error->status;
        }
        job->least_bytes = 0;
    }
    for (size_t i = 0; i < run->program->parameter_count; i++)
        if (!run->arguments[i].resident)
            ck_tensor_place(&run->arguments[i].stand_in, address_of(run, i));
    ck_recording *recording = TAILQ_FIRST(&self->recordings);
    while (recording && !suits(recording, run))
        recording = TAILQ_NEXT(recording, link);
    if (!recording)
        return start_making(job, error);
    TAILQ_REMOVE(&self->recordings, recording, link);
    use(job, recording);
    return CK_OK;
}
