#include "daemon/engine/run/record.h"

#include <inttypes.h>
#include <math.h>

#include "daemon/engine/run/fit.h"

/* What even the smallest operation takes behind another, where the back end gives no price. */
#define LEAST_SECONDS 2e-6

typedef struct recorder {
    ck_program *program;
    ck_recording *recording; /* NULL: only measure */
    uint8_t *memory;
    ck_plans plans;
    double seconds;
    int64_t slices;
} recorder;

static void begin_sequence(recorder *self)
{
    self->plans =
        (ck_plans){self->program->bounds.backend, self->program->bounds.scratch_limit, .apart = true};
    self->seconds = 0;
}

static ck_status end_sequence(recorder *self, ck_error *error)
{
    ck_program *program = self->program;
    ck_recording *recording = self->recording;
    if (recording) {
        ck_sequence **sequence = &recording->sequences[recording->sequence_count];
        CK_TRY(program->bounds.backend->ops->join(program->bounds.backend, self->plans.all, self->plans.count,
                                                  self->memory + ck_scratch_at(program), sequence, error));
        recording->sequence_count++;
        recording->host_bytes += (*sequence)->host_bytes;
    } else {
        program->sequence_count++;
        program->seconds = fmax(program->seconds, self->seconds);
        program->scratch_bytes = ck_max(program->scratch_bytes, self->plans.total.scratch_bytes);
    }
    ck_plans_clear(&self->plans);
    begin_sequence(self);
    return CK_OK;
}

/* Comes before each slice. */
static ck_status make_time(recorder *self, double seconds, ck_error *error)
{
    const ck_program *program = self->program;
    if (++self->slices > program->most_slices)
        return ck_fail(
            error, CK_RESOURCE_EXHAUSTED,
            "with the slices of its long operations, the program is over max_program_operations, %" PRId64,
            program->most_slices);
    seconds = fmax(seconds, LEAST_SECONDS);
    if (self->seconds > 0 && self->seconds + seconds > program->bounds.slice_seconds)
        CK_TRY(end_sequence(self, error));
    self->seconds += seconds;
    return CK_OK;
}

static ck_status zero(recorder *self, const ck_tensor *tensor, ck_error *error)
{
    const ck_cut_bounds *bounds = &self->program->bounds;
    const double rate = bounds->backend->info.rates.bytes;
    const int64_t most = ck_aligned((int64_t)fmin(rate * bounds->slice_seconds, 0x1p40) + 1);
    for (int64_t done = 0; done < tensor->bytes; done += most) {
        const ck_op op = {CK_OP_ZERO,
                          .zero = {tensor->planes[CK_PLANE_DATA] + done, ck_min(most, tensor->bytes - done)}};
        CK_TRY(make_time(self, (double)op.zero.bytes / rate, error));
        CK_TRY(ck_plans_add(&self->plans, &op, error));
    }
    return CK_OK;
}

/* A short slice has its price only once it has been planned. */
static ck_status record_slice(recorder *self, const ck_cut *cut, const ck_slice *slice, ck_error *error)
{
    const ck_workspace space = {
        self->memory, cut->accumulator_bytes > 0 ? self->memory + ck_accumulator_at(self->program) : NULL,
        (ck_scalars *)self->memory};
    const double expected = fmax(cut->seconds + cut->tasks->setup_seconds, LEAST_SECONDS);
    CK_TRY(make_time(self, expected, error));
    const double before = self->plans.total.seconds;
    CK_TRY(ck_lower(&self->plans, cut, slice, space, error));
    self->seconds += fmax(self->plans.total.seconds - before - expected, 0);
    return CK_OK;
}

/* It is cut as the same request would be, so it gives the same bits. */
static ck_status record_step(recorder *self, const ck_statement *step, ck_error *error)
{
    ck_program *program = self->program;
    ck_operand **operands = step->in_use;
    for (size_t done = 0, most = step->task_count; most > 0;) {
        ck_cut cut;
        CK_TRY(ck_cut_fit(&cut, &program->bounds, step->tasks + done, most, operands, true, error));
        if (!self->recording)
            program->accumulator_bytes = ck_max(program->accumulator_bytes, cut.accumulator_bytes);
        ck_slice slice;
        ck_cut_begin(&cut, cut.tasks, &slice);
        do {
            CK_TRY(record_slice(self, &cut, &slice, error));
        } while (ck_cut_next(&cut, &slice));
        done += cut.task_count;
        operands += cut.operand_count;
        most = ck_cut_following(&cut, step->task_count - done);
    }
    return CK_OK;
}

static ck_status record_steps(recorder *self, ck_error *error)
{
    const ck_program *program = self->program;
    size_t zeroed = 0;
    for (size_t i = 0; i < program->step_count; i++) {
        ck_status status = CK_OK;
        for (;
             status == CK_OK && zeroed < program->zero_count && program->to_zero[zeroed]->first == (int64_t)i;
             zeroed++)
            status = zero(self, &program->to_zero[zeroed]->stand_in, error);
        if (status != CK_OK || record_step(self, &program->steps[i], error) != CK_OK) {
            ck_error_prefix(error, "operation %zu", i);
            return error->status;
        }
    }
    return end_sequence(self, error);
}

static ck_status record(recorder *self, ck_error *error)
{
    begin_sequence(self);
    const ck_status status = record_steps(self, error);
    ck_plans_clear(&self->plans);
    return status;
}

ck_status ck_record_measure(ck_program *program, ck_error *error)
{
    for (size_t i = 0; i < program->variable_count; i++)
        ck_tensor_place(&program->variables[i].stand_in, ck_made_up(i + 1));
    return record(&(recorder){program, .memory = ck_made_up(0)}, error);
}

ck_status ck_record(ck_program *program, uint8_t *memory, ck_recording *recording, ck_error *error)
{
    uint8_t *const *address = recording->addresses;
    for (ck_variable *at = program->variables; at < program->variables + program->variable_count; at++)
        if (at->kind == CK_TEMPORARY)
            ck_tensor_place(&at->stand_in, memory + ck_temporaries_at(program) + at->offset);
    for (size_t i = 0; i < program->parameter_count; i++)
        ck_tensor_place(&program->parameters[i]->stand_in, *address++);
    for (size_t i = 0; i < program->weight_count; i++)
        ck_tensor_place(&program->held[i]->stand_in, *address++);
    return record(&(recorder){program, recording, .memory = memory}, error);
}
