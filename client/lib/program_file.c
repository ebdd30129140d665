/* Saving and loading programs, a weight at a time. */
#include <errno.h>
#include <stdlib.h>

#include "client/lib/program.h"
#include "common/files/program.h"

/* The weights of a definition, and the file that has them. Start from zeros. */
typedef struct transfer {
    ck_arena arena;
    ck_saved_weight *weights;
    cktile_tensor **tensors;
    size_t count;
    ck_program_file *file;
    cktile_error fault;
} transfer;

static ck_status status_of(int cause)
{
    switch (cause) {
    case ENOENT:
    case ENOTDIR:
        return CK_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return CK_PERMISSION_DENIED;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
        return CK_RESOURCE_EXHAUSTED;
    case EIO:
        return CK_DATA_LOSS;
    default:
        return CK_INVALID_ARGUMENT;
    }
}

static ck_status file_error(const transfer *self, ck_error *error)
{
    const ck_status status = status_of(errno);
    return ck_fail(error, status, "%.380s", self->fault.message);
}

#define CHECK_FILE(self, call) CK_TRY((call) ? CK_OK : file_error((self), error))

static ck_status list_weights(transfer *self, ProtobufCBinaryData definition, ck_error *error)
{
    Ckwire__Program *program = NULL;
    CK_TRY(ck_definition_read(definition, &self->arena, &program, error));
    self->weights = calloc(program->n_variables + 1, sizeof *self->weights);
    self->tensors = calloc(program->n_variables + 1, sizeof *self->tensors);
    if (!self->weights || !self->tensors)
        return ck_no_memory(error);
    for (size_t i = 0; i < program->n_variables; i++) {
        const Ckwire__Variable *v = program->variables[i];
        if (v->kind == CKWIRE__VARIABLE_KIND__VARIABLE_WEIGHT)
            self->weights[self->count++] = (ck_saved_weight){(cktile_dtype)v->dtype, v->n_shape, v->shape,
                                                             .tensor_scale_count = v->tensor_scale_count};
    }
    return CK_OK;
}

static void clear(transfer *self)
{
    for (size_t i = 0; i < self->count; i++) {
        ck_saved_weight_free(&self->weights[i]);
        cktile_tensor_free(self->tensors[i]);
    }
    free(self->weights);
    free(self->tensors);
    ck_program_file_close(self->file);
    ck_arena_clear(&self->arena);
}

static cktile_status finish(transfer *self, cktile_client *client, ck_status status, const ck_error *error)
{
    clear(self);
    if (status != CK_OK)
        return ck_client_report(client, error);
    ck_outcome_set(&client->last, CK_OK, "", "");
    return CKTILE_OK;
}

static ck_status copy(cktile_tensor *tensor, const ck_saved_weight *weight, bool up, ck_error *error)
{
    const cktile_operand resident = CKTILE_RESIDENT(tensor);
    const cktile_operand host = {sizeof host,
                                 .dtype = weight->dtype,
                                 .data = weight->data,
                                 .scales = weight->scales,
                                 .tensor_scales = weight->tensor_scales,
                                 .tensor_scale_count = weight->tensor_scale_count,
                                 .rank = weight->rank,
                                 .lengths = weight->lengths};
    const cktile_status status =
        cktile_copy(tensor->client, up ? &host : &resident, up ? &resident : &host, NULL, NULL);
    return ck_client_outcome(tensor->client, status, error);
}

static ck_status save(transfer *self, cktile_program *program, const char *path, ck_error *error)
{
    const ProtobufCBinaryData definition = program->definition;
    if (!path)
        return ck_invalid(error, "the path is NULL");
    CK_TRY(list_weights(self, definition, error));
    CHECK_FILE(self, ck_program_file_create(path, definition.data, definition.len, self->weights, self->count,
                                            &self->file, &self->fault));
    for (size_t i = 0; i < self->count; i++) {
        ck_saved_weight *weight = &self->weights[i];
        CK_TRY(ck_client_outcome(program->handle.client, cktile_program_weight(program, i, &self->tensors[i]),
                                 error));
        CHECK_FILE(self, ck_saved_weight_allocate(weight, &self->fault));
        CK_TRY(copy(self->tensors[i], weight, false, error));
        CHECK_FILE(self, ck_program_file_write(self->file, i, weight, &self->fault));
        ck_saved_weight_free(weight);
    }
    CHECK_FILE(self, ck_program_file_commit(self->file, &self->fault));
    return CK_OK;
}

cktile_status cktile_program_save(cktile_program *program, const char *path)
{
    if (!program)
        return CKTILE_INVALID_ARGUMENT;
    transfer self = {0};
    ck_error error;
    return finish(&self, program->handle.client, save(&self, program, path, &error), &error);
}

static ck_status open_file(transfer *self, const char *path, ProtobufCBinaryData *definition, ck_error *error)
{
    if (!path)
        return ck_invalid(error, "the path is NULL");
    CHECK_FILE(self,
               ck_program_file_open(path, &self->file, &definition->data, &definition->len, &self->fault));
    CK_TRY(list_weights(self, *definition, error));
    for (size_t i = 0; i < self->count; i++)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it takes a write to `fault` for one to all of `self` */
        CHECK_FILE(self, ck_program_file_check(self->file, i, &self->weights[i], &self->fault));
    return CK_OK;
}

static ck_status load(transfer *self, cktile_client *client, const char *path, cktile_program **program,
                      ck_error *error)
{
    if (!program)
        return ck_invalid(error, "program is NULL");
    *program = NULL;
    CK_TRY(ck_client_check_connected(client, error));
    CK_TRY(ck_client_check_feature(client, "program", error));
    ProtobufCBinaryData definition;
    CK_TRY(open_file(self, path, &definition, error));
    for (size_t i = 0; i < self->count; i++) {
        ck_saved_weight *weight = &self->weights[i];
        const cktile_tensor_options options = {sizeof options,
                                               .tensor_scale_count = weight->tensor_scale_count};
        const cktile_status created = cktile_tensor_create(
            client, weight->dtype, weight->rank, weight->lengths, &options, &self->tensors[i], NULL);
        CK_TRY(ck_client_outcome(client, created, error));
        CHECK_FILE(self, ck_program_file_read(self->file, i, weight, &self->fault));
        CK_TRY(copy(self->tensors[i], weight, true, error));
        ck_saved_weight_free(weight);
    }
    return ck_program_define(client, definition, self->tensors, self->count, program, error);
}

cktile_status cktile_program_load(cktile_client *client, const char *path, cktile_program **program)
{
    if (!client)
        return CKTILE_INVALID_ARGUMENT;
    transfer self = {0};
    ck_error error;
    return finish(&self, client, load(&self, client, path, program, &error), &error);
}

cktile_status cktile_program_describe_file(const char *path, cktile_program_info **info, cktile_error *error)
{
    transfer self = {0};
    ProtobufCBinaryData definition;
    ck_error cause;
    ck_status status = open_file(&self, path, &definition, &cause);
    if (status == CK_OK)
        status = ck_definition_describe(definition, info, &cause);
    clear(&self);
    return ck_export(status, &cause, error);
}
