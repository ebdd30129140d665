/* One operand: where its bytes are, and the proof that its view stays among them. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "daemon/engine/handles.h"
#include "daemon/engine/validate.h"

const char *ck_role_name(ck_request_kind kind, ck_role role)
{
    static const char *const names[CK_ROLES] = {"A", "B", "D", "C", "bias", "scale_a", "scale_b"};
    if (kind == CK_REQUEST_GEMM)
        return names[role];
    return role == CK_ROLE_SOURCE ? "source" : "target";
}

static ck_status place_plane(ck_job *job, const ck_request *request, const ck_place_spec *place, int plane,
                             bool output, ck_operand *operand, ck_error *error)
{
    const uint64_t bytes = ck_plane_bytes(operand->shape.dtype, plane, operand->shape.elements);
    if (!place->given || bytes == 0)
        return CK_OK;
    uint8_t *memory = job->payload;
    uint64_t room = request->payload_bytes;
    if (place->region != 0) {
        CK_TRY(ck_find_shared(job->session, place->region, &operand->shared[plane], error));
        operand->shared[plane]->references++;
        memory = operand->shared[plane]->memory;
        room = operand->shared[plane]->bytes;
    } else if (output) {
        return ck_fail(error, CK_INVALID_ARGUMENT, "an output cannot lie in the request's payload");
    }
    if (place->offset > room || bytes > room - place->offset)
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "its %s %" PRIu64 " bytes from offset %" PRIu64 ", but the %s has only %" PRIu64,
                       plane == CK_PLANE_DATA ? "data needs" : "scales need", bytes, place->offset,
                       place->region ? "shared region" : "payload", room);
    operand->host[plane] = memory + place->offset;
    return CK_OK;
}

static ck_status find_host(ck_job *job, const ck_request *request, const ck_operand_spec *spec, bool output,
                           ck_operand *operand, ck_error *error)
{
    CK_TRY(ck_shape_init(&operand->shape, &spec->host, error));
    for (int64_t i = 0; spec->tensor_scales && !output && i < operand->shape.scale_count; i++)
        if (!(spec->tensor_scales[i] > 0) || isinf(spec->tensor_scales[i]))
            return ck_fail(error, CK_INVALID_ARGUMENT, "a tensor scale must be finite and positive, not %g",
                           spec->tensor_scales[i]);
    operand->slot = spec->slot;
    for (int plane = 0; plane < CK_PLANES; plane++)
        CK_TRY(place_plane(job, request, &spec->places[plane], plane, output, operand, error));
    return CK_OK;
}

static ck_status build_view(const ck_operand_spec *spec, ck_operand *operand, ck_error *error)
{
    const ck_shape *shape = &operand->shape;
    const int block = ck_dtype_block(shape->dtype);
    if (!spec->has_layout)
        CK_TRY(ck_desc_init(&operand->desc, shape->rank, shape->lengths, NULL, 0, block, error));
    else if (spec->stride_count != 0 && spec->stride_count != spec->rank)
        return ck_fail(error, CK_INVALID_ARGUMENT, "its layout has %zu lengths but %zu strides", spec->rank,
                       spec->stride_count);
    else
        CK_TRY(ck_desc_init(&operand->desc, spec->rank, spec->lengths,
                            spec->stride_count ? spec->strides : NULL, spec->offset, block, error));
    if (spec->transform_count > CK_MAX_TRANSFORMS)
        return ck_fail(error, CK_INVALID_ARGUMENT, "%zu transforms are over max_transforms, %d",
                       spec->transform_count, CK_MAX_TRANSFORMS);
    for (size_t i = 0; i < spec->transform_count; i++)
        CK_TRY(ck_desc_apply(&operand->desc, &spec->transforms[i], error));
    return ck_desc_check_inside(&operand->desc, shape->elements, error);
}

/* A block that a row does not fill is zeroed to its end, so that must be the padding of the tensor's row. */
static bool ends_on_blocks(const ck_operand *operand)
{
    const ck_desc *view = &operand->desc;
    const ck_shape *shape = &operand->shape;
    const int block = ck_dtype_block(shape->dtype);
    const int64_t length = view->rank ? view->lengths[view->rank - 1] : 1;
    const int64_t row = shape->rank ? shape->lengths[shape->rank - 1] : 1, pitch = ck_round_up(row, block);
    if (length % block == 0 && row % block == 0)
        return true;
    for (int dim = 0; dim + 1 < view->rank; dim++)
        if (view->lengths[dim] > 1 && view->strides[dim] % pitch != 0)
            return false;
    const int64_t end = view->offset % pitch + length;
    return length % block == 0 ? end <= row : end == row;
}

static ck_status check_output(const ck_operand *operand, ck_error *error)
{
    const ck_desc *view = &operand->desc;
    const ck_dtype dtype = operand->shape.dtype;
    CK_TRY(ck_desc_check_distinct(view, error));
    if (ck_is_fp4(dtype) && ck_desc_count(view) > 0 &&
        !(ck_desc_is_block_aligned(view, ck_dtype_block(dtype)) && ends_on_blocks(operand)))
        return ck_fail(
            error, CK_INVALID_ARGUMENT,
            "%s is written in whole blocks of %d along its last dimension, and this view cuts them",
            ck_dtype_name(dtype), ck_dtype_block(dtype));
    /* Whatever it left out would come back holding what the buffer held before. */
    if (!operand->tensor && (!view->affine || ck_padded_count(view, dtype) != operand->shape.elements))
        return ck_fail(
            error, CK_INVALID_ARGUMENT,
            "the view of a host output must write each element of its tensor once, by strides alone");
    return CK_OK;
}

static ck_status resolve(ck_job *job, const ck_request *request, const ck_operand_spec *spec, bool output,
                         ck_operand *operand, ck_error *error)
{
    if (spec->kind == CK_SPEC_HOST) {
        CK_TRY(find_host(job, request, spec, output, operand, error));
    } else {
        CK_TRY(ck_find_tensor(job->session, spec, output, &operand->tensor, error));
        operand->shape = operand->tensor->shape;
    }
    CK_TRY(build_view(spec, operand, error));
    if (output)
        CK_TRY(check_output(operand, error));
    if (!operand->tensor)
        return CK_OK;
    ck_desc_extent(&operand->desc, &operand->begin, &operand->end);
    /* A chain may hold padding, so only strides show how much is written. */
    ck_order_claim(job, operand->tensor, output,
                   output && operand->desc.affine ? ck_desc_count(&operand->desc) : 0);
    return CK_OK;
}

ck_status ck_operand_resolve(ck_job *job, const ck_request *request, size_t index, ck_error *error)
{
    const ck_operand_spec *spec = &request->operands[index];
    const ck_role role = (ck_role)(index % CK_ROLES);
    if (spec->kind == CK_SPEC_ABSENT)
        return CK_OK;
    /* Operands are resolved in order, so the next free one follows the last that is in use. */
    size_t before = index;
    while (before > 0 && !job->operands[before - 1])
        before--;
    job->operands[index] = before > 0 ? job->operands[before - 1] + 1 : job->storage;
    const ck_status status = resolve(job, request, spec, role == CK_ROLE_D, job->operands[index], error);
    if (status != CK_OK)
        ck_error_prefix(error, "%s", ck_role_name(job->kind, role));
    return status;
}

bool ck_operands_overlap(const ck_operand *a, const ck_operand *b)
{
    /* A group asks this of every pair, so the bounds answer where they can. */
    return a && b && a->tensor && a->tensor == b->tensor && a->begin < b->end && b->begin < a->end &&
           ck_desc_may_overlap(&a->desc, &b->desc);
}

static int64_t input_scales(const ck_job *job, size_t index)
{
    const ck_operand *operand = job->operands[index];
    return ck_on_host(operand) && index % CK_ROLES != CK_ROLE_D ? operand->shape.scale_count : 0;
}

ck_status ck_side_build(ck_job *job, const ck_request *request, int64_t leading, ck_error *error)
{
    const size_t slots = request->product_count * CK_ROLES;
    int64_t count = leading;
    for (size_t i = 0; i < slots; i++)
        count += input_scales(job, i);
    if (count == 0 && job->report_bytes == 0)
        return CK_OK;
    job->side_bytes = (int64_t)(sizeof *job->side + count * sizeof(float));
    CK_TRY(ck_job_hold(job, job->side_bytes, error));
    job->side = calloc(1, job->side_bytes);
    if (!job->side)
        return ck_no_memory(error);
    for (size_t i = 0; i < slots; i++) {
        const float *given = request->operands[i].tensor_scales;
        if (input_scales(job, i) > 0)
            job->operands[i]->side_index = leading;
        for (int64_t j = 0; j < input_scales(job, i); j++)
            job->side->values[leading++] = given ? given[j] : 1;
    }
    return CK_OK;
}
