/* From a caller's operand to the wire's. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/call.h"
#include "client/lib/packing.h"
#include "client/lib/recorder.h"

/* Types are cast from one enum to the other, here and in the daemon. */
#define CK_FORMAT(id, number, ...)                                                                           \
    _Static_assert(CKTILE_##id == (number) && CKWIRE__DTYPE__DTYPE_##id == (number), #id);
#include "kernels/tile/formats.def"
#undef CK_FORMAT

static ck_status encode_layout(ck_call *call, const ck_desc *base, const int64_t *strides, int64_t offset,
                               Ckwire__Operand *wire)
{
    Ckwire__Layout *layout = wire->layout = ck_call_part(call, &ckwire__layout__descriptor);
    if (!layout)
        return ck_no_memory(&call->error);
    layout->n_lengths = layout->n_strides = (size_t)base->rank;
    layout->lengths = ck_call_copy(call, base->lengths, layout->n_lengths * sizeof(int64_t));
    layout->strides = ck_call_copy(call, strides, layout->n_strides * sizeof(int64_t));
    layout->offset = offset;
    return layout->lengths && layout->strides ? CK_OK : ck_no_memory(&call->error);
}

/* Those that have not folded into the base. They point into the caller's arrays. */
static ck_status encode_transforms(ck_call *call, const ck_client_operand *operand, Ckwire__Operand *wire)
{
    wire->n_transforms = operand->given.transform_count - operand->folded;
    wire->transforms = ck_arena_allocate(&call->arena, wire->n_transforms * sizeof *wire->transforms);
    if (!wire->transforms)
        return ck_no_memory(&call->error);
    for (size_t i = 0; i < wire->n_transforms; i++) {
        const cktile_transform *from = &operand->given.transforms[operand->folded + i];
        Ckwire__Transform *to = wire->transforms[i] = ck_call_part(call, &ckwire__transform__descriptor);
        if (!to)
            return ck_no_memory(&call->error);
        to->kind = (Ckwire__TransformKind)from->kind;
        to->n_lower = from->lower_count;
        to->lower = (int32_t *)from->lower;
        to->n_upper = from->upper_count;
        to->upper = (int32_t *)from->upper;
        to->n_lengths = from->length_count;
        to->lengths = (int64_t *)from->lengths;
        to->n_values = from->value_count;
        to->values = (int64_t *)from->values;
    }
    return CK_OK;
}

static ck_status encode_resident(ck_call *call, const ck_client_operand *operand, Ckwire__Operand *wire)
{
    const cktile_operand *given = &operand->given;
    wire->tensor_case = CKWIRE__OPERAND__TENSOR_ID;
    wire->id = given->tensor->id;
    if (given->tensor->client != call->client) {
        if (!call->recorded || given->tensor->client != call->client->recorder->client)
            return ck_fail(&call->error, CK_NOT_FOUND, "%s",
                           given->tensor->client->recorder
                               ? "the tensor exists only in the program that was recorded with it"
                               : "the tensor is another client's");
        CK_TRY(ck_recorder_weight(call->client->recorder, given->tensor, &wire->id, &call->error));
    }
    const ck_desc *base = ck_operand_base(operand);
    if (given->lengths || given->strides || given->offset || operand->folded)
        CK_TRY(encode_layout(call, base, base->strides, base->offset, wire));
    return encode_transforms(call, operand, wire);
}

static ck_status pack_output(const ck_client_operand *operand, ck_packing *packing, ck_slot *slot,
                             ck_error *error)
{
    CK_TRY(ck_pack_output(operand, packing, slot->planes, error));
    slot->rank = operand->view.rank;
    memcpy(slot->lengths, operand->view.lengths, sizeof slot->lengths);
    slot->tensor_scale_count = packing->tensor_scale_count;
    if (operand->given.tensor_scales)
        slot->tensor_scales = operand->given.tensor_scales + packing->first_tensor_scale;
    if (!slot->planes[0].chain)
        return CK_OK;
    slot->owned = malloc(sizeof operand->view);
    if (!slot->owned)
        return ck_no_memory(error);
    slot->planes[0].chain = memcpy(slot->owned, &operand->view, sizeof operand->view);
    return CK_OK;
}

static bool is_shared(const cktile_client *client, const void *data)
{
    const ck_client_region *region = ck_region_find(client, (uintptr_t)data, (uintptr_t)data + 1);
    return region && region->id;
}

static ck_status encode_host(ck_call *call, const ck_client_operand *operand, const cktile_operand *output,
                             Ckwire__Operand *wire)
{
    if (call->recorded)
        return ck_invalid(&call->error,
                          "a program cannot hold host memory: make it resident, or a parameter");
    const size_t number = call->request->slot_count++;
    ck_slot *slot = &call->request->slots[number];
    *slot = (ck_slot){.output = output, .product = call->product};
    ck_packing packing;
    CK_TRY(ck_operand_check_memory(operand, output, &call->error));
    if (output)
        CK_TRY(pack_output(operand, &packing, slot, &call->error));
    else
        ck_pack_input(operand, is_shared(call->client, operand->given.data), &packing, slot->planes);

    Ckwire__HostTensor *host = ck_call_part(call, &ckwire__host_tensor__descriptor);
    int64_t *shape = ck_call_copy(call, packing.shape, (size_t)packing.rank * sizeof *shape);
    if (!host || !shape)
        return ck_no_memory(&call->error);
    wire->tensor_case = CKWIRE__OPERAND__TENSOR_HOST;
    wire->host = call->hosts[number] = host;
    host->slot = (uint32_t)number;
    host->dtype = (Ckwire__Dtype)operand->dtype;
    host->n_shape = (size_t)packing.rank;
    host->shape = shape;
    if (output) {
        host->tensor_scale_count = (uint32_t)packing.tensor_scale_count;
    } else if (operand->given.tensor_scales) {
        host->n_tensor_scales = packing.tensor_scale_count;
        host->tensor_scales = operand->given.tensor_scales + packing.first_tensor_scale;
    }
    if (packing.has_layout)
        CK_TRY(encode_layout(call, ck_operand_base(operand), packing.strides, packing.offset, wire));
    return output ? CK_OK : encode_transforms(call, operand, wire);
}

static ck_status encode(ck_call *call, const cktile_operand *given, bool output, Ckwire__Operand **encoded)
{
    ck_client_operand operand;
    CK_TRY(ck_operand_read(&operand, given, &call->error));
    *encoded = ck_call_part(call, &ckwire__operand__descriptor);
    if (!*encoded)
        return ck_no_memory(&call->error);
    return operand.given.tensor ? encode_resident(call, &operand, *encoded)
                                : encode_host(call, &operand, output ? given : NULL, *encoded);
}

ck_status ck_call_operand(ck_call *call, const char *name, const cktile_operand *given, bool output,
                          Ckwire__Operand **encoded)
{
    const ck_status status = encode(call, given, output, encoded);
    if (status != CK_OK)
        ck_error_prefix(&call->error, "%s", name);
    else if ((*encoded)->tensor_case == CKWIRE__OPERAND__TENSOR_HOST)
        call->request->slots[(*encoded)->host->slot].name = name;
    return status;
}
