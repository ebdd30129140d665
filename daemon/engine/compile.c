#include "daemon/engine/compile.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/memory/packing.h"
#include "daemon/engine/run/record.h"
#include "daemon/engine/tasks.h"

/* So many writes that share no element may fill a variable together. Past that it is zeroed first. */
#define MOST_PARTS 16

/* How much of a variable is sure to have been written. */
typedef struct coverage {
    const ck_operand *parts[MOST_PARTS];
    int part_count;
    int64_t elements;
} coverage;

typedef struct compiler {
    ck_program_reader reader;
    ck_finder finder;
    ck_program *program;
    int64_t room, taken;
    coverage *covered;
    ck_variable **used; /* in the order of their first steps */
    size_t used_count;
} compiler;

static ck_status take(compiler *self, size_t count, size_t size, void *pointer, ck_error *error)
{
    self->taken += (int64_t)(count * size);
    if (self->taken > self->room)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "the program is over tenant_program_bytes, %" PRId64,
                       self->reader.limits->tenant_program_bytes);
    void *memory = calloc(1, count * size + 1);
    memcpy(pointer, &memory, sizeof memory);
    return memory ? CK_OK : ck_out_of_memory(error);
}

/* ---- Variables ---- */

static ck_status declare_parameter(compiler *self, ck_variable *variable, const char *name, ck_error *error)
{
    ck_program *program = self->program;
    if (program->parameter_count == CK_MAX_PARAMETERS)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "one more parameter is over max_parameters, %d",
                       CK_MAX_PARAMETERS);
    CK_TRY(ck_name_check(name, error));
    for (size_t i = 0; i < program->parameter_count; i++)
        if (strcmp(program->parameters[i]->name, name) == 0)
            return CK_INVALID("two parameters are named \"%s\"", name);
    CK_TRY(take(self, strlen(name) + 1, 1, &variable->name, error));
    memcpy(variable->name, name, strlen(name));
    program->parameters[program->parameter_count++] = variable;
    return CK_OK;
}

static ck_status check_weight(const ck_shape *stated, const ck_shape *shape, ck_error *error)
{
    if (ck_shapes_equal(stated, shape))
        return CK_OK;
    return CK_INVALID("the weight is %s %s with %" PRId64
                      " tensor scales, but its tensor is %s %s with %" PRId64,
                      ck_dtype_name(stated->dtype), CK_SHAPE_TEXT(stated), stated->scale_count,
                      ck_dtype_name(shape->dtype), CK_SHAPE_TEXT(shape), shape->scale_count);
}

static ck_status declare(compiler *self, ck_variable *variable, const ck_variable_spec *spec, size_t *weights,
                         ck_error *error)
{
    ck_program *program = self->program;
    if (spec->kind < CK_WEIGHT || spec->kind > CK_STATE)
        return CK_INVALID("unknown kind %d", spec->kind);
    variable->kind = (ck_variable_kind)spec->kind;
    variable->first = -1;
    CK_TRY(ck_shape_init(&variable->stand_in.shape, &spec->tensor, error));
    variable->stand_in.bytes = ck_tensor_bytes(&variable->stand_in.shape);
    if (variable->stand_in.bytes > self->reader.limits->memory)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "a tensor of %" PRId64 " bytes is over memory, %" PRId64,
                       variable->stand_in.bytes, self->reader.limits->memory);
    if (variable->kind != CK_WEIGHT)
        return variable->kind == CK_TEMPORARY ? CK_OK : declare_parameter(self, variable, spec->name, error);
    if (*weights == program->weight_count)
        return CK_INVALID("it is a weight, and no tensor was given for it");
    program->held[*weights] = variable;
    variable->weight = program->weights[(*weights)++];
    return check_weight(&variable->stand_in.shape, &variable->weight->shape, error);
}

static int by_weight(const void *a, const void *b)
{
    const uintptr_t x = (uintptr_t)(*(ck_variable *const *)a)->weight,
                    y = (uintptr_t)(*(ck_variable *const *)b)->weight;
    return (x > y) - (x < y);
}

/* Validation sees two operands overlap only where they have one variable. */
static ck_status check_weights_differ(compiler *self, ck_error *error)
{
    const ck_program *program = self->program;
    ck_variable **sorted = memcpy(self->used, program->held, program->weight_count * sizeof *sorted);
    qsort(sorted, program->weight_count, sizeof *sorted, by_weight);
    for (size_t i = 1; i < program->weight_count; i++)
        if (sorted[i]->weight == sorted[i - 1]->weight)
            return CK_INVALID("one tensor was given for two weights");
    return CK_OK;
}

static ck_status begin(ck_program_reader *reader, const ck_variable_spec *specs, size_t count,
                       size_t operations, ck_error *error)
{
    compiler *self = (compiler *)reader;
    ck_program *program = self->program;
    if (operations > (size_t)program->most_slices)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                       "%zu operations are over max_program_operations, %" PRId64, operations,
                       program->most_slices);
    CK_TRY(take(self, operations, sizeof *program->steps, &program->steps, error));
    CK_TRY(take(self, count, sizeof *program->variables, &program->variables, error));
    CK_TRY(take(self, ck_min((int64_t)count, CK_MAX_PARAMETERS), sizeof *program->parameters,
                &program->parameters, error));
    CK_TRY(take(self, program->weight_count, sizeof *program->held, &program->held, error));
    CK_TRY(take(self, count, sizeof *program->to_zero, &program->to_zero, error));
    CK_TRY(take(self, count, sizeof *self->used, &self->used, error));
    CK_TRY(take(self, count, sizeof *self->covered, &self->covered, error));
    program->variable_count = count;
    size_t weights = 0;
    for (size_t i = 0; i < count; i++) {
        if (declare(self, &program->variables[i], &specs[i], &weights, error) != CK_OK) {
            ck_error_prefix(error, "variable %zu", i + 1);
            return error->status;
        }
    }
    if (weights < program->weight_count)
        return CK_INVALID("%zu tensors were given for %zu weights", program->weight_count, weights);
    return check_weights_differ(self, error);
}

/* ---- Steps ---- */

static ck_status find(ck_finder *finder, const ck_operand_spec *spec, ck_operand *operand, ck_error *error)
{
    const ck_program *program = CK_CONTAINER(finder, compiler, finder)->program;
    if (spec->kind != CK_SPEC_ID || spec->id == 0 || spec->id > program->variable_count)
        return CK_INVALID("it is not one of the program's weights, temporaries or parameters");
    ck_variable *variable = &program->variables[spec->id - 1];
    if (operand->output && variable->kind == CK_INPUT)
        return CK_INVALID("\"%s\" is an input, and cannot be written", variable->name);
    if (operand->output && variable->weight && variable->weight->owner != program->tensor->owner)
        return ck_fail(error, CK_PERMISSION_DENIED, "the tensor is another tenant's, and can only be read");
    operand->tensor = &variable->stand_in;
    return CK_OK;
}

static ck_variable *use(compiler *self, const ck_operand *operand)
{
    ck_variable *variable = (ck_variable *)operand->tensor;
    variable->last = (int64_t)self->program->step_count - 1;
    if (variable->first < 0) {
        variable->first = variable->last;
        self->used[self->used_count++] = variable;
    }
    return variable;
}

static bool starts_empty(const ck_variable *variable)
{
    return variable->kind == CK_TEMPORARY || variable->kind == CK_OUTPUT;
}

static ck_status note_read(compiler *self, const ck_operand *operand, ck_error *error)
{
    if (operand->shape.count == 0 || ck_desc_count(&operand->desc) == 0)
        return CK_OK;
    ck_variable *variable = use(self, operand);
    if (starts_empty(variable) && !variable->writes)
        return variable->name ? CK_INVALID("the output \"%s\" is read before it is written", variable->name)
                              : CK_INVALID("a temporary is read before it is written");
    *(starts_empty(variable) ? &variable->zeroed : &variable->reads) |= !variable->fills;
    return CK_OK;
}

static void note_write(compiler *self, const ck_operand *operand)
{
    ck_variable *variable = use(self, operand);
    coverage *covered = &self->covered[variable - self->program->variables];
    const int64_t elements = operand->desc.affine && !operand->partial ? ck_desc_count(&operand->desc) : 0;
    bool apart = elements > 0 && covered->part_count < MOST_PARTS;
    for (int i = 0; apart && i < covered->part_count; i++)
        apart = !ck_operands_overlap(operand, covered->parts[i]);
    if (apart) {
        covered->parts[covered->part_count++] = operand;
        covered->elements += elements;
    }
    variable->writes = true;
    variable->fills |= elements == operand->shape.count || covered->elements == operand->shape.count;
}

/* All of a step's inputs are read before any of its outputs is written. */
static ck_status note_uses(compiler *self, const ck_task *tasks, size_t count, ck_error *error)
{
    for (const ck_task *task = tasks; task < tasks + count; task++) {
        for (int role = 0; role < CK_MAX_ROLES && !task->empty; role++) {
            const ck_operand *input = task->operands[role];
            if (input && !input->output && note_read(self, input, error) != CK_OK) {
                ck_error_prefix(error, "%s: %s", task->operation->noun, task->operation->roles[role]);
                return error->status;
            }
        }
    }
    for (const ck_task *task = tasks; task < tasks + count; task++)
        for (int role = 0; role < CK_MAX_ROLES; role++)
            if (task->operands[role] && task->operands[role]->output)
                note_write(self, task->operands[role]);
    return CK_OK;
}

/* A task that only counts has no scalars of its own. */
static void place_scalars(ck_program *program, ck_task *task)
{
    if (!task->reports)
        return;
    program->scalar_bytes =
        ck_round_up(ck_max(program->scalar_bytes, sizeof(ck_scalars)), _Alignof(ck_scalars));
    task->scalars_at = task->value_count > 0 ? program->scalar_bytes : 0;
    if (task->value_count > 0)
        program->scalar_bytes += (int64_t)(sizeof(ck_scalars) + task->value_count * sizeof(float));
}

static ck_status add(ck_program_reader *reader, const ck_task_spec *specs, size_t count, ck_error *error)
{
    compiler *self = (compiler *)reader;
    ck_statement *step = &self->program->steps[self->program->step_count++];
    size_t operands = 0;
    for (size_t i = 0; i < count; i++)
        for (int role = 0; role < CK_MAX_ROLES; role++)
            operands += specs[i].operands[role] != NULL;
    CK_TRY(take(self, 1, count * sizeof(ck_task) + operands * (sizeof(ck_operand) + sizeof(ck_operand *)),
                &step->tasks, error));
    ck_operand *next = (ck_operand *)(step->tasks + count);
    step->in_use = (ck_operand **)(next + operands);
    for (size_t i = 0; i < count; i++) {
        ck_task *task = &step->tasks[i];
        ck_status status = ck_task_build(task, &specs[i], &next, &self->finder, error);
        if (status == CK_OK && task->tells)
            status = CK_INVALID("a program reports no measurements, so it cannot hold this");
        if (status != CK_OK) {
            ck_error_prefix(error, count > 1 ? "%s %zu" : "%s", specs[i].operation->noun, i);
            return status;
        }
        place_scalars(self->program, task);
    }
    CK_TRY(note_uses(self, step->tasks, count, error));
    step->task_count = ck_tasks_drop_empty(step->tasks, count, step->in_use);
    return CK_OK;
}

/* ---- The whole ---- */

static ck_status check_outputs(const ck_program *program, ck_error *error)
{
    for (size_t i = 0; i < program->parameter_count; i++) {
        ck_variable *output = program->parameters[i];
        if (output->kind == CK_OUTPUT && !output->writes && output->stand_in.shape.count > 0)
            return CK_INVALID("no operation writes the output \"%s\"", output->name);
        output->zeroed |= output->kind == CK_OUTPUT && !output->fills;
    }
    return CK_OK;
}

static ck_status place_temporaries(compiler *self, ck_error *error)
{
    ck_program *program = self->program;
    ck_lifetime *buffers = calloc(self->used_count + 1, sizeof *buffers);
    if (!buffers)
        return ck_out_of_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < self->used_count; i++) {
        ck_variable *variable = self->used[i];
        if (variable->zeroed)
            program->to_zero[program->zero_count++] = variable;
        if (variable->kind == CK_TEMPORARY) {
            self->used[count] = variable;
            buffers[count++] = (ck_lifetime){variable->first, variable->last, variable->stand_in.bytes, 0};
        }
    }
    const ck_status status = ck_pack_lifetimes(buffers, count, &program->facts.temporary_bytes, error);
    for (size_t i = 0; i < count; i++)
        self->used[i]->offset = buffers[i].offset;
    free(buffers);
    return status;
}

static ck_status fill_scalars(compiler *self, ck_error *error)
{
    ck_program *program = self->program;
    CK_TRY(take(self, program->scalar_bytes, 1, &program->scalars, error));
    for (const ck_statement *step = program->steps; step < program->steps + program->step_count; step++)
        for (const ck_task *task = step->tasks; task < step->tasks + step->task_count; task++)
            for (int64_t i = 0; i < task->value_count; i++)
                ((ck_scalars *)(program->scalars + task->scalars_at))->values[i] = task->first_value;
    return CK_OK;
}

static ck_status compile(compiler *self, ck_program_decoder *decode, ck_error *error)
{
    ck_program *program = self->program;
    CK_TRY(decode(program->facts.definition, program->facts.size, &self->reader, error));
    CK_TRY(check_outputs(program, error));
    CK_TRY(place_temporaries(self, error));
    if (program->facts.temporary_bytes > self->reader.limits->tenant_memory)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                       "temporaries of %" PRId64 " bytes are over tenant_memory, %" PRId64,
                       program->facts.temporary_bytes, self->reader.limits->tenant_memory);
    CK_TRY(fill_scalars(self, error));
    return ck_record_measure(program, error);
}

ck_status ck_compile(ck_program *program, ck_program_decoder *decode, const ck_limits *limits, int64_t *bytes,
                     ck_error *error)
{
    compiler self = {{limits, begin, add}, {find, &program->bounds.backend->info}, program, .room = *bytes};
    const ck_status status = compile(&self, decode, error);
    free(self.used);
    free(self.covered);
    *bytes = self.taken;
    return status;
}

void ck_compiled_free(ck_program *program)
{
    for (size_t i = 0; i < program->step_count; i++)
        free(program->steps[i].tasks);
    for (size_t i = 0; i < program->variable_count; i++)
        free(program->variables[i].name);
    free(program->steps);
    free(program->variables);
    free(program->parameters);
    free(program->held);
    free(program->to_zero);
    free(program->scalars);
}
