#include "daemon/engine/tasks.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "daemon/engine/run/direct.h"
#include "daemon/engine/run/fit.h"
#include "daemon/engine/run/merge.h"
#include "daemon/engine/run/order.h"

/* ---- One operand: where its bytes are, and the proof that its view stays among them ---- */

ck_status ck_find_tensor(ck_session *session, const ck_operand_spec *spec, bool to_write, ck_tensor **tensor,
                         ck_error *error)
{
    ck_binding binding;
    if (spec->kind == CK_SPEC_NAME)
        CK_TRY(ck_name_find(&session->ids, spec->name, &binding, error));
    else
        CK_TRY(ck_ids_find_tensor(&session->ids, spec->id, &binding.tensor, error));
    if (to_write && binding.tensor->owner != session->tenant)
        return ck_fail(error, CK_PERMISSION_DENIED, "the tensor is another tenant's, and can only be read");
    *tensor = binding.tensor;
    return CK_OK;
}

static ck_status place_plane(ck_job *job, const ck_request *request, const ck_place_spec *place, int plane,
                             ck_operand *operand, ck_error *error)
{
    const uint64_t bytes = ck_plane_bytes(operand->shape.dtype, plane, operand->shape.elements);
    if (!place->given || bytes == 0)
        return CK_OK;
    uint8_t *memory = job->payload;
    uint64_t room = request->payload_bytes;
    if (place->region != 0) {
        CK_TRY(ck_ids_find_region(&job->session->ids, place->region, &operand->shared[plane], error));
        operand->shared[plane]->references++;
        memory = operand->shared[plane]->memory;
        room = operand->shared[plane]->bytes;
    } else if (operand->output) {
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

static ck_status find_host(ck_job *job, const ck_request *request, const ck_operand_spec *spec,
                           ck_operand *operand, ck_error *error)
{
    CK_TRY(ck_shape_init(&operand->shape, &spec->host, error));
    for (int64_t i = 0; spec->tensor_scales && !operand->output && i < operand->shape.scale_count; i++)
        if (!(spec->tensor_scales[i] > 0) || isinf(spec->tensor_scales[i]))
            return ck_fail(error, CK_INVALID_ARGUMENT, "a tensor scale must be finite and positive, not %g",
                           spec->tensor_scales[i]);
    operand->slot = spec->slot;
    for (int plane = 0; plane < CK_PLANES; plane++)
        CK_TRY(place_plane(job, request, &spec->places[plane], plane, operand, error));
    return CK_OK;
}

ck_status ck_build_view(const ck_operand_spec *spec, const ck_shape *shape, ck_desc *view, ck_error *error)
{
    const int block = ck_dtype_block(shape->dtype);
    if (!spec->has_layout)
        CK_TRY(ck_desc_init(view, shape->rank, shape->lengths, NULL, 0, block, error));
    else if (spec->stride_count != 0 && spec->stride_count != spec->rank)
        return ck_fail(error, CK_INVALID_ARGUMENT, "its layout has %zu lengths but %zu strides", spec->rank,
                       spec->stride_count);
    else
        CK_TRY(ck_desc_init(view, spec->rank, spec->lengths, spec->stride_count ? spec->strides : NULL,
                            spec->offset, block, error));
    if (spec->transform_count > CK_MAX_TRANSFORMS)
        return ck_fail(error, CK_INVALID_ARGUMENT, "%zu transforms are over max_transforms, %d",
                       spec->transform_count, CK_MAX_TRANSFORMS);
    for (size_t i = 0; i < spec->transform_count; i++)
        CK_TRY(ck_desc_apply(view, &spec->transforms[i], error));
    return ck_desc_check_inside(view, shape->elements, error);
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

static ck_status resolve(ck_finder *finder, const ck_operand_spec *spec, ck_operand *operand, ck_error *error)
{
    CK_TRY(finder->find(finder, spec, operand, error));
    if (operand->tensor)
        operand->shape = operand->tensor->shape;
    CK_TRY(ck_build_view(spec, &operand->shape, &operand->desc, error));
    if (operand->output)
        CK_TRY(check_output(operand, error));
    if (operand->tensor)
        ck_desc_extent(&operand->desc, &operand->begin, &operand->end);
    operand->view_steps = operand->desc.step_count;
    for (uint8_t dim = 0; dim < CK_MAX_RANK; dim++)
        operand->axes[dim] = dim;
    return CK_OK;
}

/* ---- The list ---- */

ck_status ck_task_build(ck_task *task, const ck_task_spec *spec, ck_operand **next, ck_finder *finder,
                        ck_error *error)
{
    task->operation = spec->operation;
    task->options = spec->options;
    task->joins = spec->joins;
    task->passes = 1;
    for (int role = 0; role < CK_MAX_ROLES; role++) {
        if (!spec->operands[role])
            continue;
        ck_operand *operand = task->operands[role] = (*next)++;
        operand->output = task->operation->outputs >> role & 1;
        if (resolve(finder, spec->operands[role], operand, error) != CK_OK) {
            ck_error_prefix(error, "%s", task->operation->roles[role]);
            return error->status;
        }
    }
    task->proved = true;
    ck_task *group = task;
    while (group->joins)
        group--;
    return task->operation->validate(group, task - group + 1, finder->device, error);
}

typedef struct job_finder {
    ck_finder base;
    ck_job *job;
    const ck_request *request;
} job_finder;

static ck_status find_for_job(ck_finder *finder, const ck_operand_spec *spec, ck_operand *operand,
                              ck_error *error)
{
    const job_finder *self = (job_finder *)finder;
    if (spec->kind == CK_SPEC_HOST)
        return find_host(self->job, self->request, spec, operand, error);
    operand->tensor = spec->tensor;
    if (spec->kind != CK_SPEC_TENSOR)
        CK_TRY(ck_find_tensor(self->job->session, spec, operand->output, &operand->tensor, error));
    return ck_check_not_program(operand->tensor, error);
}

ck_status ck_check_not_program(const ck_tensor *tensor, ck_error *error)
{
    return ck_is_program(tensor) ? ck_fail(error, CK_INVALID_ARGUMENT, "it is a program, not a tensor")
                                 : CK_OK;
}

/* A stand-in is part of a tensor that the job claims by itself. */
static bool needs_claim(const ck_operand *operand)
{
    return operand->tensor && operand->tensor->owner;
}

/* A group's outputs do not overlap, so they add up. A chain may hold padding: only strides show how much. */
static void claim_tensors(ck_job *job, const ck_operand *first, const ck_operand *end)
{
    for (const ck_operand *input = first; input < end; input++)
        if (needs_claim(input) && !input->output)
            ck_order_claim(job, input->tensor, false, 0);
    for (const ck_operand *output = first; output < end; output++)
        if (needs_claim(output) && output->output)
            ck_order_claim(job, output->tensor, true,
                           output->desc.affine && !output->partial ? ck_desc_count(&output->desc) : 0);
    /* Those of two groups may overlap, so a part that was written is not carried over. */
    for (const ck_operand *output = first; output < end; output++)
        if (needs_claim(output) && output->tensor->claim->written < output->shape.count)
            output->tensor->claim->written = 0;
}

/* A task's own scalars come first, and the tensor scales of its host inputs after them. */
static int64_t place_scalars(ck_task *task, int64_t bytes)
{
    task->scalars_at = bytes = ck_round_up(bytes, _Alignof(ck_scalars));
    bytes += task->reports ? (int64_t)(sizeof(ck_scalars) + task->value_count * sizeof(float)) : 0;
    for (int role = 0; role < CK_MAX_ROLES; role++) {
        ck_operand *operand = task->operands[role];
        if (!operand || operand->tensor)
            continue;
        operand->scales_at = operand->output ? task->scalars_at + (int64_t)sizeof(ck_scalars) : bytes;
        bytes += operand->output ? 0 : operand->shape.scale_count * (int64_t)sizeof(float);
    }
    return bytes;
}

static void fill_scalars(ck_job *job, const ck_task *task, const ck_task_spec *spec)
{
    for (int64_t i = 0; i < task->value_count; i++)
        ((ck_scalars *)(job->scalars + task->scalars_at))->values[i] = task->first_value;
    for (int role = 0; role < CK_MAX_ROLES; role++) {
        const ck_operand *input = task->operands[role];
        if (!input || input->tensor || input->output)
            continue;
        const float *given = spec->operands[role]->tensor_scales;
        for (int64_t i = 0; i < input->shape.scale_count; i++)
            ((float *)(job->scalars + input->scales_at))[i] = given ? given[i] : 1;
    }
    job->reports |= task->reports;
    if (task->reports && task->operation->report)
        job->reporter = *task;
}

static ck_status build_scalars(ck_job *job, const ck_request *request, ck_error *error)
{
    for (size_t i = 0; i < request->task_count; i++)
        job->scalar_bytes = place_scalars(&job->tasks[i], job->scalar_bytes);
    if (job->scalar_bytes == 0)
        return CK_OK;
    CK_TRY(ck_job_hold(job, job->scalar_bytes, error));
    job->scalars = calloc(1, job->scalar_bytes);
    if (!job->scalars)
        return ck_out_of_memory(error);
    for (size_t i = 0; i < request->task_count; i++)
        fill_scalars(job, &job->tasks[i], &request->tasks[i]);
    return CK_OK;
}

size_t ck_tasks_drop_empty(ck_task *tasks, size_t count, ck_operand **in_use)
{
    ck_task *kept = tasks;
    bool joins = false;
    for (const ck_task *task = tasks; task < tasks + count; task++) {
        joins &= task->joins;
        if (task->empty)
            continue;
        if (kept != task)
            *kept = *task;
        kept->joins = joins;
        joins = true;
        for (int role = 0; role < CK_MAX_ROLES; role++)
            if (kept->operands[role])
                *in_use++ = kept->operands[role];
        kept++;
    }
    return kept - tasks;
}

static ck_status settle(ck_job *job, const ck_request *request, ck_error *error)
{
    const size_t count = request->task_count;
    ck_operand *group = job->operands, *next = group;
    for (size_t i = 0; i < count; i++) {
        for (int role = 0; role < CK_MAX_ROLES; role++) {
            const ck_operand *operand = job->tasks[i].operands[role];
            next += operand != NULL;
            job->has_host_outputs |= operand && operand->output && !operand->tensor && !job->tasks[i].empty;
        }
        if (i + 1 == count || !request->tasks[i + 1].joins) {
            claim_tensors(job, group, next);
            group = next;
        }
    }
    CK_TRY(build_scalars(job, request, error));
    job->task_count = ck_tasks_drop_empty(job->tasks, count, job->in_use);
    return CK_OK;
}

static ck_status prove(ck_job *job, const ck_request *request, ck_finder *finder, size_t *failed,
                       ck_error *error)
{
    ck_operand *next = job->operands;
    for (*failed = 0; *failed < request->task_count; ++*failed) {
        if (*failed > 0 && request->until_ns && ck_now_ns() > request->until_ns)
            return ck_fail(error, CK_ABORTED, "it takes long");
        CK_TRY(ck_task_build(&job->tasks[*failed], &request->tasks[*failed], &next, finder, error));
    }
    return CK_OK;
}

ck_status ck_tasks_validate(ck_job *job, const ck_request *request, size_t *failed, ck_error *error)
{
    job_finder finder = {{find_for_job, &job->session->engine->backend->info}, job, request};
    CK_TRY(prove(job, request, &finder.base, failed, error));
    return settle(job, request, error);
}

static ck_status blame(const ck_request *request, size_t failed, ck_error *error)
{
    if (request->task_count > 1 && failed < request->task_count)
        ck_error_prefix(error, "%s %zu", request->tasks[failed].operation->noun, failed);
    return error->status;
}

static ck_status cut(ck_job *job, ck_error *error)
{
    CK_TRY(ck_cut_fit(&job->cut, &job->session->engine->bounds, job->tasks, job->task_count, job->in_use,
                      false, error));
    job->direct = ck_direct_suits(job);
    job->cut.in_place &= !job->direct;
    job->mergeable = job->direct && ck_merge_suits(job);
    return CK_OK;
}

ck_status ck_tasks_build(ck_job *job, const ck_request *request, ck_error *error)
{
    size_t failed = 0;
    if (ck_tasks_validate(job, request, &failed, error) != CK_OK)
        return blame(request, failed, error);
    return cut(job, error);
}

/* ---- The same in steps ---- */

ck_status ck_tasks_find(ck_job *job, const ck_request *request, ck_error *error)
{
    job_finder finder = {{find_for_job, NULL}, job, request};
    ck_operand *operand = job->operands;
    for (size_t i = 0; i < request->task_count; i++) {
        const ck_task_spec *spec = &request->tasks[i];
        for (int role = 0; role < CK_MAX_ROLES; role++) {
            if (!spec->operands[role])
                continue;
            operand->output = spec->operation->outputs >> role & 1;
            if (find_for_job(&finder.base, spec->operands[role], operand, error) != CK_OK) {
                operand->tensor = NULL;
                ck_error_prefix(error, "%s", spec->operation->roles[role]);
                return blame(request, i, error);
            }
            if (operand->tensor)
                ck_tensor_count(operand->tensor, 0, 1);
            operand++;
        }
    }
    return CK_OK;
}

static ck_status keep_found(ck_finder *finder, const ck_operand_spec *spec, ck_operand *operand,
                            ck_error *error)
{
    (void)finder, (void)spec, (void)operand, (void)error;
    return CK_OK;
}

ck_status ck_tasks_prove(ck_job *job, const ck_request *request, ck_error *error)
{
    ck_finder finder = {keep_found, &job->session->engine->backend->info};
    size_t failed = 0;
    return prove(job, request, &finder, &failed, error) == CK_OK ? CK_OK : blame(request, failed, error);
}

ck_status ck_tasks_settle(ck_job *job, const ck_request *request, ck_error *error)
{
    CK_TRY(settle(job, request, error));
    return cut(job, error);
}

void ck_tasks_let_go(ck_job *job)
{
    for (const ck_operand *at = job->operands; at < job->operands + job->operand_count; at++)
        if (at->tensor)
            ck_tensor_count(at->tensor, 0, -1);
}
