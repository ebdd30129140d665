/*
 * A parameter is copied into the instance before the program runs and out of it afterwards, or it is bound in
 * place. That saves the copies, but ties a recording to the tensor's address.
 */
#include "daemon/engine/bind.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/define.h"
#include "daemon/engine/run/direct.h"
#include "daemon/engine/run/fit.h"
#include "daemon/engine/run/instance.h"
#include "daemon/engine/run/order.h"
#include "daemon/engine/tasks.h"

/* Inputs and outputs up to this size are always copied, so a new tensor for each run needs no new recording.
 */
#define COPIED_BYTES CK_MIB
/* The copies run with the first sequence and the last, and may take so many slices' time. */
#define COPY_SLICES 2
#define LEAST_SLICE_SECONDS 1e-3

/* Bits of ck_tensor.bound. */
enum {
    READ_IN_PLACE = 1,
    WRITTEN_IN_PLACE = 2,
    WRITTEN = 4
};

typedef struct binder {
    ck_session *session;
    const ck_task_spec *bindings;
    ck_program *program;
    ck_invocation *run;
    int64_t bytes;            /* of the instance */
    ck_tensor **wholes;       /* the resident tensor, if any, that is all of each binding */
    ck_operand_spec *insides; /* the stand-in of each */
    size_t *parameters;       /* of each task */
    ck_task_spec tasks[];
} binder;

static ck_status blame(const binder *self, size_t parameter, ck_error *error)
{
    ck_error_prefix(error, "parameter \"%s\"", self->program->parameters[parameter]->name);
    return error->status;
}

/* ---- Which are bound in place ---- */

static ck_status find_whole(binder *self, const ck_operand_spec *spec, bool to_write, ck_tensor **whole,
                            ck_error *error)
{
    if (!spec || spec->kind == CK_SPEC_HOST)
        return CK_OK;
    ck_tensor *tensor = NULL;
    CK_TRY(ck_find_tensor(self->session, spec, to_write, &tensor, error));
    CK_TRY(ck_check_not_program(tensor, error));
    const ck_shape *shape = &tensor->shape;
    ck_desc view;
    CK_TRY(ck_build_view(spec, shape, &view, error));
    if (CK_SAME_LENGTHS(&view, shape) && view.offset == 0 &&
        ck_desc_is_packed(&view, ck_dtype_block(shape->dtype)))
        *whole = tensor;
    return CK_OK;
}

static ck_status choose_place(binder *self, size_t index, ck_error *error)
{
    const ck_variable *parameter = self->program->parameters[index];
    const ck_operand_spec *input = self->bindings[index].operands[CK_SOURCE];
    const ck_operand_spec *output = self->bindings[index].operands[CK_TARGET];
    if (!input != (parameter->kind == CK_OUTPUT) || !output != (parameter->kind == CK_INPUT))
        return CK_INVALID("it needs %s", parameter->kind == CK_STATE   ? "an input and an output"
                                         : parameter->kind == CK_INPUT ? "an input, and no output"
                                                                       : "an output, and no input");
    if (output && output->kind == CK_SPEC_HOST && ck_has_tensor_scales(parameter->stand_in.shape.dtype))
        return CK_INVALID("a program writes %s only to resident tensors",
                          ck_dtype_name(parameter->stand_in.shape.dtype));
    ck_tensor *read = NULL, *written = NULL;
    CK_TRY(find_whole(self, input, false, &read, error));
    CK_TRY(find_whole(self, output, true, &written, error));
    ck_tensor *tensor = self->wholes[index] = output ? written : read;
    if (written && written->bound & WRITTEN)
        return CK_INVALID("the program also writes its tensor as another parameter, or as a weight");
    const bool in_place = tensor && ck_shapes_equal(&tensor->shape, &parameter->stand_in.shape) &&
                          (parameter->kind == CK_STATE ? read == written : tensor->bytes > COPIED_BYTES) &&
                          !(tensor->bound & (output ? READ_IN_PLACE | WRITTEN_IN_PLACE : WRITTEN_IN_PLACE));
    if (tensor)
        tensor->bound |= (output ? WRITTEN : 0) | (!in_place ? 0 : output ? WRITTEN_IN_PLACE : READ_IN_PLACE);
    self->run->arguments[index] =
        (ck_argument){in_place ? tensor : NULL, self->bytes, {.shape = parameter->stand_in.shape}};
    self->bytes += in_place ? 0 : parameter->stand_in.bytes;
    return CK_OK;
}

/* Validation took the variables to be apart. So a tensor that is written in place serves only one of them. */
static ck_status choose_places(binder *self, ck_error *error)
{
    const ck_program *program = self->program;
    for (size_t i = 0; i < program->weight_count; i++)
        program->weights[i]->bound = program->held[i]->writes ? WRITTEN | WRITTEN_IN_PLACE : READ_IN_PLACE;
    ck_status status = CK_OK;
    for (size_t i = 0; i < program->parameter_count && status == CK_OK; i++)
        if (choose_place(self, i, error) != CK_OK)
            status = blame(self, i, error);
    for (size_t i = 0; i < program->weight_count; i++)
        program->weights[i]->bound = 0;
    for (size_t i = 0; i < program->parameter_count; i++)
        if (self->wholes[i])
            self->wholes[i]->bound = 0;
    return status;
}

/* ---- The job ---- */

static size_t add_copies(binder *self, int role, size_t count)
{
    for (size_t i = 0; i < self->program->parameter_count; i++) {
        ck_argument *argument = &self->run->arguments[i];
        if (argument->resident || !self->bindings[i].operands[role])
            continue;
        self->insides[i] = (ck_operand_spec){CK_SPEC_TENSOR, .tensor = &argument->stand_in};
        self->tasks[count] =
            (ck_task_spec){&ck_copy_operation, .operands = {&self->insides[i], &self->insides[i]}};
        self->tasks[count].operands[role] = self->bindings[i].operands[role];
        self->parameters[count++] = i;
    }
    return count;
}

/* In the words of a binding, where the copy that refused it would speak of its source and target. */
static void explain(const ck_job *job, const binder *self, size_t failed, ck_error *error)
{
    const int role = self->tasks[failed].operands[CK_SOURCE]->kind == CK_SPEC_TENSOR ? CK_TARGET : CK_SOURCE;
    const ck_operand *bound = job->tasks[failed].operands[role];
    const ck_shape *wanted = &self->program->parameters[self->parameters[failed]]->stand_in.shape;
    /* The copy makes a scalar a vector only once it has found that both sides are scalars. */
    if (job->tasks[failed].proved &&
        (bound->shape.dtype != wanted->dtype || (!bound->added && !CK_SAME_LENGTHS(&bound->desc, wanted))))
        ck_error_set(error, CK_INVALID_ARGUMENT, "it is %s %s, but was given %s %s",
                     ck_dtype_name(wanted->dtype), CK_SHAPE_TEXT(wanted), ck_dtype_name(bound->shape.dtype),
                     bound->added ? CK_SHAPE_TEXT(wanted) : CK_SHAPE_TEXT(&bound->desc));
    blame(self, self->parameters[failed], error);
}

static void claim(ck_job *job, const ck_variable *variable, ck_tensor *tensor, bool writes)
{
    if (!tensor)
        return;
    if (!writes && (variable->reads || !variable->writes))
        ck_order_claim(job, tensor, false, 0);
    if (writes && variable->writes)
        ck_order_claim(job, tensor, true, variable->fills || variable->zeroed ? tensor->shape.count : 0);
}

static void claim_in_place(ck_job *job, bool writes)
{
    const ck_program *program = job->run->program;
    for (size_t i = 0; i < program->weight_count; i++)
        claim(job, program->held[i], program->weights[i], writes);
    for (size_t i = 0; i < program->parameter_count; i++)
        claim(job, program->parameters[i], job->run->arguments[i].resident, writes);
}

static ck_status cut(ck_job *job, ck_error *error)
{
    const ck_program *program = job->run->program;
    ck_task *body = job->tasks;
    while (body->operation != &ck_run_operation)
        body++;
    if (body->reports) {
        memcpy(job->scalars + body->scalars_at, program->scalars, program->scalar_bytes);
        job->reporter = *body;
    }
    const ck_cut_bounds *bounds = &job->session->engine->bounds;
    ck_operand **operands = job->in_use;
    double copying = 0;
    for (ck_task *copy = job->tasks; copy < job->tasks + job->task_count; copy++) {
        if (copy != body) {
            copying += ck_task_seconds(bounds, copy, operands);
            operands += 2;
        }
    }
    ck_cut_by_passes(&job->cut, bounds, job->tasks, job->task_count, job->in_use, body);
    job->cut.seconds = fmax(job->cut.seconds, program->seconds + copying);
    if (copying > COPY_SLICES * fmax(bounds->slice_seconds, LEAST_SLICE_SECONDS))
        return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                       "copying the parameters would take over %d slices' time: bind the large ones to whole "
                       "resident tensors",
                       COPY_SLICES);
    job->direct = ck_direct_suits(job);
    return CK_OK;
}

static ck_status make_job(binder *self, const ck_request *given, ck_job **made, ck_error *error)
{
    ck_program *program = self->program;
    CK_TRY(choose_places(self, error));
    size_t count = add_copies(self, CK_SOURCE, 0);
    self->tasks[count++] =
        (ck_task_spec){&ck_run_operation, .options.run = {program->sequence_count, program->seconds,
                                                          .scalar_bytes = program->scalar_bytes}};
    ck_request request = *given;
    request.tasks = self->tasks;
    request.task_count = add_copies(self, CK_TARGET, count);
    const int64_t copies = (int64_t)request.task_count - 1,
                  most = self->session->engine->limits.max_run_copies;
    if (copies > most)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                       "%" PRId64 " copies of parameters are over max_run_copies, %" PRId64
                       ": join small parameters, or make them resident state",
                       copies, most);
    request.other_tensors = program->weight_count + program->parameter_count + 2;
    CK_TRY(ck_job_new(self->session, &request, made, error));
    ck_job *job = *made;
    job->run = self->run;
    CK_TRY(ck_job_hold(job, (int64_t)(program->parameter_count * sizeof(ck_argument)), error));

    ck_order_claim(job, program->tensor, false, 0);
    claim_in_place(job, false);
    size_t failed = 0;
    if (ck_tasks_validate(job, &request, &failed, error) != CK_OK) {
        if (failed < request.task_count)
            explain(job, self, failed, error);
        return error->status;
    }
    claim_in_place(job, true);
    CK_TRY(cut(job, error));
    CK_TRY(ck_instance_get(self->session, program, self->bytes, &job->run->instance, error));
    ck_order_claim(job, job->run->instance->memory, true, job->run->instance->memory->shape.count);
    return CK_OK;
}

ck_status ck_bind(ck_session *session, const ck_request *request, ck_job **job, ck_error *error)
{
    ck_program *program = NULL;
    *job = NULL;
    CK_TRY(ck_find_program(session, request->handle, &program, error));
    const size_t count = program->parameter_count, tasks = 2 * count + 1;
    if (request->task_count != count)
        return CK_INVALID("the program has %zu parameters, but %zu operands were given", count,
                          request->task_count);
    binder *self = malloc(sizeof *self + tasks * (sizeof(ck_task_spec) + sizeof(size_t)) +
                          count * (sizeof(ck_operand_spec) + sizeof(ck_tensor *)));
    ck_invocation *run = malloc(sizeof *run + count * sizeof(ck_argument));
    ck_status status = self && run ? CK_OK : ck_out_of_memory(error);
    if (status == CK_OK) {
        *run = (ck_invocation){.program = program};
        *self = (binder){session, request->tasks, program, run,
                         .bytes = ck_temporaries_at(program) + program->facts.temporary_bytes};
        self->insides = (ck_operand_spec *)(self->tasks + tasks);
        self->parameters = (size_t *)(self->insides + count);
        self->wholes = memset(self->parameters + tasks, 0, count * sizeof *self->wholes);
        status = make_job(self, request, job, error);
    }
    if (!*job)
        free(run);
    free(self);
    return status;
}
