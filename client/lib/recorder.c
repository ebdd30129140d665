#include "client/lib/recorder.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef struct weight {
    const cktile_tensor *tensor;
    uint64_t id;
} weight;

cktile_status cktile_record(cktile_client *client, cktile_client **recorder)
{
    if (recorder)
        *recorder = NULL;
    if (!client)
        return CKTILE_INVALID_ARGUMENT;
    ck_error error;
    ck_status status =
        recorder ? ck_client_check_connected(client, &error) : ck_invalid(&error, "recorder is NULL");
    if (status == CK_OK)
        status = ck_client_check_feature(client, "program", &error);
    ck_recorder *self = status == CK_OK ? calloc(1, sizeof *self) : NULL;
    if (!self) {
        error.status = status == CK_OK ? ck_no_memory(&error) : status;
        return ck_client_report(client, &error);
    }
    cktile_client *face = *recorder = &self->face;
    *face = (cktile_client){.transport.fd = -1,
                            .epoll_fd = -1,
                            .liveness.timer_fd = -1,
                            .features = client->features,
                            .recorder = self};
    TAILQ_INIT(&face->queued);
    TAILQ_INIT(&face->sent);
    TAILQ_INIT(&face->ended);
    ck_sender_init(&face->sender);
    ck_error_set(&face->failure, CK_FAILED_PRECONDITION, "a recorder takes only operations and temporaries");
    ck_outcome_set(&face->last, CK_OK, "", "");
    self->client = client;
    self->program = (Ckwire__Program)CKWIRE__PROGRAM__INIT;
    ck_arena_init(&self->arena, SIZE_MAX / 2);
    LIST_INSERT_HEAD(&client->recorders, self, link);
    return CKTILE_OK;
}

static void *keep(ck_recorder *self, const void *item, size_t bytes)
{
    void *copy = ck_arena_allocate(&self->arena, bytes);
    return copy ? memcpy(copy, item, bytes) : NULL;
}

/* To an array in the arena, whose room is the power of two from its count up. */
static ck_status append(ck_recorder *self, void *array, size_t *count, const void *item, size_t size,
                        ck_error *error)
{
    uint8_t *items = NULL;
    memcpy(&items, array, sizeof items);
    if ((*count & (*count - 1)) == 0) {
        uint8_t *larger = ck_arena_allocate(&self->arena, (*count ? 2 * *count : 1) * size);
        if (!larger)
            return ck_no_memory(error);
        items = *count ? memcpy(larger, items, *count * size) : larger;
        memcpy(array, &items, sizeof items);
    }
    memcpy(items + (*count)++ * size, item, size);
    return CK_OK;
}

ck_status ck_recorder_declare(ck_recorder *self, Ckwire__VariableKind kind, const char *name,
                              const cktile_tensor *tensor, uint64_t *id, ck_error *error)
{
    Ckwire__Variable variable = CKWIRE__VARIABLE__INIT;
    variable.kind = kind;
    variable.name = keep(self, name, strlen(name) + 1);
    variable.dtype = (Ckwire__Dtype)tensor->dtype;
    variable.n_shape = tensor->rank;
    variable.shape = keep(self, tensor->lengths, sizeof tensor->lengths);
    variable.tensor_scale_count = tensor->tensor_scale_count;
    const Ckwire__Variable *kept = keep(self, &variable, sizeof variable);
    if (!kept || !variable.name || !variable.shape)
        return ck_no_memory(error);
    CK_TRY(append(self, &self->program.variables, &self->program.n_variables, &kept, sizeof kept, error));
    *id = self->program.n_variables;
    return CK_OK;
}

static int by_tensor(const void *a, const void *b)
{
    const uint64_t x = ((const weight *)a)->tensor->id, y = ((const weight *)b)->tensor->id;
    return (x > y) - (x < y);
}

ck_status ck_recorder_weight(ck_recorder *self, cktile_tensor *tensor, uint64_t *id, ck_error *error)
{
    weight sought = {tensor, 0}, *const *found = tfind(&sought, &self->weight_tree, by_tensor);
    if (found) {
        *id = (*found)->id;
        return CK_OK;
    }
    CK_TRY(append(self, &self->weights, &self->weight_count, &tensor, sizeof tensor, error));
    tensor->recorders++;
    CK_TRY(ck_recorder_declare(self, CKWIRE__VARIABLE_KIND__VARIABLE_WEIGHT, "", tensor, id, error));
    sought.id = *id;
    const weight *kept = keep(self, &sought, sizeof sought);
    return kept && tsearch(kept, &self->weight_tree, by_tensor) ? CK_OK : ck_no_memory(error);
}

ck_status ck_recorder_add(ck_recorder *self, const Ckwire__ClientMessage *operation, ck_error *error)
{
    ProtobufCBinaryData packed = {protobuf_c_message_get_packed_size(&operation->base), NULL};
    packed.data = ck_arena_allocate(&self->arena, packed.len);
    if (!packed.data)
        return ck_no_memory(error);
    protobuf_c_message_pack(&operation->base, packed.data);
    return append(self, &self->program.operations, &self->program.n_operations, &packed, sizeof packed,
                  error);
}

ck_status ck_recorder_need(ck_recorder *self, char *feature, ck_error *error)
{
    for (size_t i = 0; i < self->program.n_features; i++)
        if (self->program.features[i] == feature)
            return CK_OK;
    return append(self, &self->program.features, &self->program.n_features, &feature, sizeof feature, error);
}

void ck_recorder_spoil(ck_recorder *self, const ck_error *error)
{
    if (self->spoiled.status != CK_OK)
        return;
    self->spoiled = *error;
    ck_error_prefix(&self->spoiled, "a call failed after %zu operations had been recorded",
                    self->program.n_operations);
}

static void leave_in_arena(void *item)
{
    (void)item;
}

void ck_recorder_clear(ck_recorder *self)
{
    tdestroy(self->weight_tree, leave_in_arena);
    for (size_t i = 0; i < self->weight_count; i++)
        if (--self->weights[i]->recorders == 0 && self->weights[i]->freed)
            cktile_tensor_free(self->weights[i]);
    ck_arena_clear(&self->arena);
    LIST_REMOVE(self, link);
    self->face.features = NULL;
}
