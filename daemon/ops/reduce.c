/* Reductions. Their axes are the dimensions of the source. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/ops/rows.h"

/* So many columns are reduced side by side: cutting between them would leave short runs of the source. */
#define UNCUT_COLUMNS 65536

enum {
    ROLE_SOURCE,
    ROLE_TARGET
};

static ck_status check_shapes(const ck_desc *source, const ck_desc *target, int64_t count, ck_error *error)
{
    if (count < 1 || count > source->rank)
        return CK_INVALID("a reduction cannot take the last %" PRId64 " axes of a source of shape %s", count,
                          CK_SHAPE_TEXT(source));
    const int kept = source->rank - (int)count;
    bool fits = target->rank == kept || target->rank == source->rank;
    for (int dim = 0; fits && dim < target->rank; dim++)
        fits = target->lengths[dim] == (dim < kept ? source->lengths[dim] : 1);
    if (!fits)
        return CK_INVALID("the reduction of a source of shape %s gives %s, but the target has shape %s",
                          CK_SHAPE_TEXT(source), ck_shape_words((char[160]){0}, 160, kept, source->lengths),
                          CK_SHAPE_TEXT(target));
    return CK_OK;
}

static bool has_few_columns(const ck_desc *source, const ck_desc *target, int kept)
{
    bool columns = false;
    for (int dim = 0; dim < kept; dim++)
        columns |= source->lengths[dim] > 1 && llabs(source->strides[dim]) == 1;
    return columns && source->affine && ck_desc_count(target) <= UNCUT_COLUMNS;
}

static void set_axes(ck_task *task, int count)
{
    ck_operand *source = task->operands[ROLE_SOURCE], *target = task->operands[ROLE_TARGET];
    const int rank = source->desc.rank, kept = rank - count;
    const int uncut = has_few_columns(&source->desc, &target->desc, kept) ? kept : 0;
    task->axes = rank - uncut;
    memcpy(task->lengths, source->desc.lengths + uncut, task->axes * sizeof *task->lengths);
    for (int dim = 0; dim < rank; dim++) {
        source->axes[dim] = dim < uncut ? CK_NO_AXIS : dim - uncut;
        target->axes[dim] = dim < kept ? source->axes[dim] : CK_NO_AXIS;
    }
    task->accumulator = CK_F64;
    task->more_summed = count - 1;
    task->partial_bytes = (int64_t)sizeof(ck_partial) * (uncut ? ck_desc_count(&target->desc) : 1);
}

static ck_status validate(ck_task *group, size_t count, const ck_device_info *device, ck_error *error)
{
    (void)device;
    ck_task *task = &group[count - 1];
    const ck_reduce_options *options = &task->options.reduce;
    ck_operand *source = task->operands[ROLE_SOURCE], *target = task->operands[ROLE_TARGET];
    if (options->reduction < CK_REDUCE_SUM || options->reduction > CK_REDUCE_MIN)
        return CK_INVALID("unknown reduction %d", options->reduction);
    if (!source)
        return CK_INVALID("the reduction has no source");
    CK_TRY(ck_check_plain_output(task, ROLE_TARGET, error));
    CK_TRY(check_shapes(&source->desc, &target->desc, options->count, error));
    if (ck_operands_overlap(source, target))
        return CK_INVALID("the target of the reduction overlaps the source");
    if (target->desc.rank == 0 && ck_desc_broadcast(&target->desc, 1, (int64_t[]){1}))
        target->added = 1;
    task->empty = ck_desc_count(&target->desc) == 0;
    if (!task->empty)
        set_axes(task, (int)options->count);
    return CK_OK;
}

/* An empty sum still has its result to write. */
static double seconds(const ck_task *task, const int64_t *lengths, const ck_device_info *device)
{
    const ck_operand *source = task->operands[ROLE_SOURCE];
    double elements = 1;
    for (int dim = 0; dim < source->desc.rank; dim++)
        elements *= (double)ck_max(
            source->axes[dim] == CK_NO_AXIS ? source->desc.lengths[dim] : lengths[source->axes[dim]], 1);
    const double flops = elements * ck_element_flops(source);
    const double bytes = elements * ck_dtype_bits(source->shape.dtype) / 8;
    return fmax(flops / device->rates.flops16, bytes / device->rates.bytes);
}

static ck_status lower(const ck_task *task, size_t count, ck_lowering *lowering, ck_error *error)
{
    (void)count;
    const ck_reduce_options *options = &task->options.reduce;
    ck_op op;
    ck_reduce *reduce = &op.reduce;
    op.kind = CK_OP_REDUCE;
    lowering->view(lowering, task->operands[ROLE_SOURCE], &reduce->src);
    lowering->view(lowering, task->operands[ROLE_TARGET], &reduce->dst);
    reduce->partials = lowering->accumulator;
    reduce->reduction = (ck_reduction)options->reduction;
    reduce->count = (int32_t)options->count;
    if (ck_has_only_integers(task))
        reduce->arithmetic = reduce->reduction == CK_REDUCE_MEAN ? CK_F64 : CK_I32;
    else
        reduce->arithmetic = ck_has_f64(task) ? CK_F64 : CK_F32;
    reduce->resumes = false;
    for (int axis = task->axes - reduce->count; axis < task->axes; axis++)
        reduce->resumes |= lowering->slice->begin[axis] > 0;
    reduce->completes = lowering->slice->completes;
    return lowering->emit(lowering, &op, error);
}

const ck_operation ck_reduce_operation = {
    .name = "reduce",
    .noun = "reduction",
    .roles = {"source", "target"},
    .outputs = 1 << ROLE_TARGET,
    .features = {"reduce"},
    .cut = CK_CUT_RANGES,
    .validate = validate,
    .seconds = seconds,
    .lower = lower,
};
