/* Reads the tensors to preload, one at a time, with the command line's reader of safetensors. */
#include <stdio.h>
#include <stdlib.h>

#include "common/files/model.h"
#include "common/files/name.h"
#include "common/files/program.h"
#include "daemon/engine/memory/names.h"
#include "daemon/net/decode.h"
#include "daemon/preload.h"
#include "proto/cktile.pb-c.h"

typedef struct target {
    ck_loader *loader;       /* NULL for a check */
    const ck_limits *limits; /* of a check that reads all of a program */
    int64_t bytes;
    cktile_error fault;
} target;

static ck_status file_error(const target *to, ck_error *error)
{
    return ck_fail(error, CK_INVALID_ARGUMENT, "%.380s", to->fault.message);
}

/* Also what a check of the settings can tell. */
static ck_status count(target *to, const char *name, cktile_dtype dtype, size_t rank, const int64_t *lengths,
                       ck_error *error)
{
    ck_shape shape;
    CK_TRY(ck_name_check(name, error));
    CK_TRY(ck_shape_init(&shape, &(ck_tensor_spec){(int32_t)dtype, rank, lengths, 0}, error));
    to->bytes += ck_tensor_bytes(&shape);
    return CK_OK;
}

static ck_status read_and_upload(target *to, const ck_weight *weight, ck_preloaded *tensor, ck_error *error)
{
    const int64_t rows = ck_dims_rows(&weight->shape), columns = ck_dims_columns(&weight->shape);
    tensor->data = malloc(rows * ck_row_bytes(weight->dtype, columns) + 1);
    tensor->scales = malloc(rows * ck_row_scales(weight->dtype, columns) + 1);
    tensor->tensor_scales = calloc(weight->tensor_scale_count + 1, sizeof(float));
    if (!tensor->data || !tensor->scales || !tensor->tensor_scales)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "no host memory to read it into");
    if (!ck_weight_read(weight, ck_weight_box(weight), tensor->data, tensor->scales, &to->fault) ||
        (weight->tensor_scale_count > 0 &&
         !ck_weight_read_tensor_scales(weight, tensor->tensor_scales, &to->fault)))
        return file_error(to, error);
    return ck_preload_upload(to->loader, tensor, error);
}

static ck_status load_weight(target *to, ck_weight *weight, const char *name, ck_error *error)
{
    if (!ck_weight_settle(weight, 0, &to->fault))
        return file_error(to, error);
    CK_TRY(count(to, name, weight->dtype, weight->shape.rank, weight->shape.lengths, error));
    ck_preloaded tensor = {.name = name,
                           .dtype = (ck_dtype)weight->dtype,
                           .rank = weight->shape.rank,
                           .lengths = weight->shape.lengths,
                           .tensor_scale_count = weight->tensor_scale_count};
    const ck_status status = to->loader ? read_and_upload(to, weight, &tensor, error) : CK_OK;
    free(tensor.data);
    free(tensor.scales);
    free(tensor.tensor_scales);
    return status;
}

/* Each goes by NAME/TENSOR. Those of a type that cannot be resident, such as a table of i64, are left out. */
static ck_status load_all(target *to, const ck_model *model, const char *prefix, ck_error *error)
{
    for (ck_weight *weight = model->weights; weight < model->weights + model->count; weight++) {
        char name[512];
        snprintf(name, sizeof name, "%s/%s", prefix, weight->name);
        if ((weight->dtype || weight->fault) && load_weight(to, weight, name, error) != CK_OK) {
            ck_error_prefix(error, "%.200s", weight->name);
            return error->status;
        }
    }
    return CK_OK;
}

static ck_status load_saved_weight(target *to, const ck_program_file *file, const Ckwire__Variable *variable,
                                   const char *program, size_t index, ck_error *error)
{
    ck_saved_weight weight = {(cktile_dtype)variable->dtype, variable->n_shape, variable->shape,
                              .tensor_scale_count = variable->tensor_scale_count};
    CK_TRY(count(to, CK_WEIGHT_NAME(program, index), weight.dtype, weight.rank, weight.lengths, error));
    if (!to->loader && !to->limits)
        return ck_program_file_check(file, index, &weight, &to->fault) ? CK_OK : file_error(to, error);
    const bool read = ck_program_file_read(file, index, &weight, &to->fault);
    const ck_preloaded tensor = {
        NULL,        (ck_dtype)weight.dtype, weight.rank,          weight.lengths,
        weight.data, weight.scales,          weight.tensor_scales, variable->tensor_scale_count};
    const ck_status status = !read        ? file_error(to, error)
                             : to->loader ? ck_preload_add_weight(to->loader, &tensor, index, error)
                                          : CK_OK;
    ck_saved_weight_free(&weight);
    return status;
}

typedef struct inspector {
    ck_program_reader reader;
    const ck_variable_spec *variables;
    size_t count;
} inspector;

static ck_status note_variables(ck_program_reader *reader, const ck_variable_spec *variables, size_t count,
                                size_t operations, ck_error *error)
{
    (void)operations, (void)error;
    *(inspector *)reader = (inspector){*reader, variables, count};
    return CK_OK;
}

static ck_status check_writes(ck_program_reader *reader, const ck_task_spec *tasks, size_t count,
                              ck_error *error)
{
    const inspector *self = (inspector *)reader;
    for (const ck_task_spec *task = tasks; task < tasks + count; task++) {
        for (int role = 0; role < CK_MAX_ROLES; role++) {
            const ck_operand_spec *operand = task->operands[role];
            if (operand && task->operation->outputs >> role & 1 && operand->id - 1 < self->count &&
                self->variables[operand->id - 1].kind == CK_WEIGHT)
                return ck_fail(
                    error, CK_PERMISSION_DENIED,
                    "it writes a weight, which a published program may not; make that a parameter");
        }
    }
    return CK_OK;
}

static ck_status load_program(target *to, const char *path, const char *name, ck_error *error)
{
    CK_TRY(ck_name_check(name, error));
    ck_program_file *file = NULL;
    uint8_t *definition = NULL;
    size_t size = 0, weights = 0;
    const bool opened = ck_program_file_open(path, &file, &definition, &size, &to->fault);
    Ckwire__Program *program = opened ? ckwire__program__unpack(NULL, size, definition) : NULL;
    ck_status status = program  ? CK_OK
                       : opened ? ck_fail(error, CK_INVALID_ARGUMENT, "its definition is not a valid message")
                                : file_error(to, error);
    if (status == CK_OK && to->limits)
        status = ck_decode_program(definition, size,
                                   &(inspector){.reader = {to->limits, note_variables, check_writes}}.reader,
                                   error);
    for (size_t i = 0; program && status == CK_OK && i < program->n_variables; i++)
        if (program->variables[i]->kind == CKWIRE__VARIABLE_KIND__VARIABLE_WEIGHT)
            status = load_saved_weight(to, file, program->variables[i], name, weights++, error);
    if (status == CK_OK && to->loader)
        status = ck_preload_define(to->loader, name, definition, size, weights, error);
    ckwire__program__free_unpacked(program, NULL);
    ck_program_file_close(file);
    return status;
}

static ck_status load(target *to, const ck_name *source, ck_model *model, const char *name, ck_error *error)
{
    ck_weight *weight = NULL;
    if (!source->tensor && ck_is_program_file(source->path))
        return load_program(to, source->path, name, error);
    if (!ck_model_open(source->path, model, &to->fault))
        return file_error(to, error);
    if (!source->tensor && model->count > 1)
        return load_all(to, model, name, error);
    if (!ck_model_pick(model, source->tensor, &weight, &to->fault))
        return file_error(to, error);
    return load_weight(to, weight, name, error);
}

static ck_status load_line(target *to, const char *name, const char *text, ck_error *error)
{
    ck_name source = {0};
    ck_model model = {0};
    const ck_status status = ck_name_of_input(text, &source, &to->fault)
                                 ? load(to, &source, &model, name, error)
                                 : file_error(to, error);
    ck_model_close(&model);
    free(source.path);
    if (status != CK_OK)
        ck_error_prefix(error, "cannot preload %.100s", name);
    return status;
}

ck_status ck_preload(ck_loader *loader, const char *name, const char *source, ck_error *error)
{
    return load_line(&(target){.loader = loader}, name, source, error);
}

ck_status ck_preload_check(const char *name, const char *source, const ck_limits *limits, int64_t *bytes,
                           ck_error *error)
{
    target to = {.limits = limits};
    const ck_status status = load_line(&to, name, source, error);
    *bytes += to.bytes;
    return status;
}
