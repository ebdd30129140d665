/*
 * Gathers and scatters. Their axes are the dimensions of the operand that is not indexed: a gather's output,
 * and a scatter's source.
 */
#include <inttypes.h>
#include <string.h>

#include "daemon/ops/ops.h"

/* What an access to a lone element costs, in bytes of a copy. */
#define SECTOR_BYTES 32.0
/* The accesses that it takes to find out whether a scatter's index comes again. */
#define CLAIM_ACCESSES 3
/* On a GPU they are atomic, so they take turns where all indices are equal. */
#define CONTENDED_ACCESSES 56
/* What decoding an element adds on the CPU. A GPU's planner prices the kernel that does it. */
#define FP4_BYTES 96.0

enum {
    ROLE_SOURCE,
    ROLE_INDICES,
    ROLE_TARGET,
    ROLE_INITIAL,
};

static bool scatters(const ck_task *task)
{
    return task->operation == &ck_scatter_operation;
}

/* ---- Validation ---- */

/* Broadcasting would lay such indices along later axes, where the caller most likely means this one. */
static ck_status check_indices_have_axis(const ck_task *task, ck_error *error)
{
    const ck_desc *indices = &task->operands[ROLE_INDICES]->desc;
    const int axis = task->options.indexing.axis, rank = task->axes - axis;
    if (indices->rank >= rank || ck_desc_count(indices) <= 1)
        return CK_OK;
    int64_t lengths[CK_MAX_RANK] = {ck_desc_count(indices)};
    for (int dim = 1; dim < rank; dim++)
        lengths[dim] = 1;
    char wanted[160];
    return CK_INVALID(
        "the indices of a %s have shape %s, which lacks axis %d of the %s; to choose along that "
        "axis, give them the shape %s",
        task->operation->noun, CK_SHAPE_TEXT(indices), axis, task->operation->roles[ROLE_TARGET],
        ck_shape_words(wanted, sizeof wanted, rank, lengths));
}

static ck_status check_operands(ck_task *task, ck_error *error)
{
    ck_operand *const *operands = task->operands;
    const char *const *names = task->operation->roles, *noun = task->operation->noun;
    for (int role = 0; role <= ROLE_TARGET; role++)
        if (!operands[role])
            return CK_INVALID("a %s needs its %s", noun, names[role]);
    const ck_operand *target = operands[ROLE_TARGET];
    if (operands[ROLE_INDICES]->shape.dtype != CK_I32)
        return CK_INVALID("the indices of a %s must be i32, not %s", noun,
                          ck_dtype_name(operands[ROLE_INDICES]->shape.dtype));
    if (ck_is_fp4(target->shape.dtype))
        return CK_INVALID("the %s of a %s cannot be %s: quantize it afterwards", names[ROLE_TARGET], noun,
                          ck_dtype_name(target->shape.dtype));
    for (int role = 0; role < ROLE_TARGET; role++)
        if (ck_operands_overlap(target, operands[role]))
            return CK_INVALID("the %s of a %s overlaps its %s", names[ROLE_TARGET], noun, names[role]);
    int32_t *axis = &task->options.indexing.axis;
    if (*axis < -target->desc.rank || *axis >= target->desc.rank)
        return CK_INVALID("the %s of a %s has shape %s, and so no axis %d", names[ROLE_TARGET], noun,
                          CK_SHAPE_TEXT(&target->desc), *axis);
    *axis += *axis < 0 ? target->desc.rank : 0;
    task->axes = target->desc.rank;
    memcpy(task->lengths, target->desc.lengths, sizeof target->desc.lengths);
    return check_indices_have_axis(task, error);
}

/* Its length along the task's axis, with dimensions matched from the last; -1 if it has too few. */
static int64_t length_along_axis(const ck_task *task, int role)
{
    const ck_desc *view = &task->operands[role]->desc;
    const int dim = task->options.indexing.axis + view->rank - task->axes;
    return dim < 0 ? -1 : view->lengths[dim];
}

/* To the task's lengths, but for that of the axis. */
static ck_status stretch(const ck_task *task, int role, int64_t along_axis, ck_error *error)
{
    ck_desc *view = &task->operands[role]->desc;
    int64_t lengths[CK_MAX_RANK];
    memcpy(lengths, task->lengths, sizeof lengths);
    lengths[task->options.indexing.axis] = along_axis;
    if (ck_desc_broadcast(view, task->axes, lengths))
        return CK_OK;
    char wanted[160];
    return CK_INVALID("the shape of a %s's %s, %s, does not stretch to %s", task->operation->noun,
                      task->operation->roles[role], CK_SHAPE_TEXT(view),
                      ck_shape_words(wanted, sizeof wanted, task->axes, lengths));
}

static bool is_constant_along(const ck_desc *view, int dim)
{
    const ck_step *last = view->affine ? NULL : &view->steps[view->step_count - 1];
    for (int term = 0; last && term < last->first_term + last->term_count; term++)
        if (view->variables[term] == dim && view->factors[term] != 0)
            return view->lengths[dim] == 1;
    return view->strides[dim] == 0 || view->lengths[dim] == 1;
}

/* Until they are lowered, the indices have length 1 where they repeat, so that the engine counts them once.
 */
static ck_status fit_indices(ck_task *task, ck_error *error)
{
    ck_indexing_options *options = &task->options.indexing;
    ck_operand *indices = task->operands[ROLE_INDICES];
    CK_TRY(stretch(task, ROLE_INDICES, task->lengths[options->axis], error));
    task->empty = ck_desc_count(&indices->desc) == 0;
    task->reports = true;
    options->repeats = 0;
    for (int dim = 0; dim < task->axes && !task->empty; dim++) {
        if (dim == options->axis || !is_constant_along(&indices->desc, dim))
            continue;
        options->repeats |= 1U << dim;
        indices->axes[dim] = CK_NO_AXIS;
        ck_desc_narrow(&indices->desc, dim, 0, 1);
    }
    return CK_OK;
}

static ck_status validate_gather(ck_task *group, size_t count, const ck_device_info *device, ck_error *error)
{
    (void)device;
    ck_task *task = &group[count - 1];
    CK_TRY(check_operands(task, error));
    ck_operand *source = task->operands[ROLE_SOURCE];
    const int64_t length = length_along_axis(task, ROLE_SOURCE);
    if (length < 0)
        return CK_INVALID("the source of a gather has shape %s, which lacks axis %d of the output, %s",
                          CK_SHAPE_TEXT(&source->desc), task->options.indexing.axis,
                          CK_SHAPE_TEXT(&task->operands[ROLE_TARGET]->desc));
    CK_TRY(stretch(task, ROLE_SOURCE, length, error));
    source->axes[task->options.indexing.axis] = CK_NO_AXIS;
    source->indexed = true;
    return fit_indices(task, error);
}

static ck_status check_initial(const ck_operand *target, ck_operand *initial, ck_error *error)
{
    if (!initial == !target->tensor)
        return CK_INVALID("a scatter has initial values if, and only if, its target is on the host");
    if (!initial)
        return CK_OK;
    if (initial->shape.dtype != target->shape.dtype || !CK_SAME_LENGTHS(&initial->desc, &target->desc))
        return CK_INVALID("the initial values of a scatter must have the type and shape of its target");
    memset(initial->axes, CK_NO_AXIS, sizeof initial->axes);
    initial->indexed = true;
    return CK_OK;
}

static double copy_seconds(const ck_operand *from, const ck_operand *to, const ck_device_info *device)
{
    const double bytes = 2 * ck_dtype_bits(to->shape.dtype) / 8.0;
    return (double)ck_desc_count(&to->desc) *
           (bytes / device->rates.bytes + (from->view_steps + to->view_steps) / device->rates.view_steps);
}

static ck_status validate_scatter(ck_task *group, size_t count, const ck_device_info *device, ck_error *error)
{
    ck_task *task = &group[count - 1];
    CK_TRY(check_operands(task, error));
    ck_operand *target = task->operands[ROLE_TARGET];
    CK_TRY(check_initial(target, task->operands[ROLE_INITIAL], error));
    if (task->operands[ROLE_INITIAL])
        task->setup_seconds = copy_seconds(task->operands[ROLE_INITIAL], target, device);
    int64_t length = length_along_axis(task, ROLE_INDICES);
    if (length == 1 || length < 0)
        length = length_along_axis(task, ROLE_SOURCE);
    if (length > INT32_MAX)
        return CK_INVALID("a scatter takes up to %d indices along its axis, not %" PRId64, INT32_MAX, length);
    length = task->lengths[task->options.indexing.axis] = length < 0 ? 1 : length;
    CK_TRY(stretch(task, ROLE_SOURCE, length, error));
    CK_TRY(fit_indices(task, error));
    /* A host target comes back even if nothing is written to it. */
    task->empty &= target->tensor || ck_desc_count(&target->desc) == 0;
    /* It is final only after the last slice, like a sum over every axis. */
    task->accumulator = target->tensor ? CK_NONE : CK_I8;
    task->more_summed = task->axes - 1;
    memset(target->axes, CK_NO_AXIS, sizeof target->axes);
    target->partial = target->indexed = true;
    return CK_OK;
}

/* ---- Running ---- */

/* In bytes of a copy, for each element. */
static double traffic_of(const ck_operand *operand, int64_t row_length, const ck_device_info *device)
{
    const ck_desc *view = &operand->desc;
    const double bytes = ck_dtype_bits(operand->shape.dtype) / 8.0;
    const bool runs = view->affine && view->strides[view->rank - 1] == 1;
    return (runs ? bytes + SECTOR_BYTES / (double)ck_max(row_length, 1) : SECTOR_BYTES) +
           (ck_is_fp4(operand->shape.dtype) && !device->gpu ? FP4_BYTES : 0);
}

static double seconds(const ck_task *task, const int64_t *lengths, const ck_device_info *device)
{
    const uint32_t repeats = task->options.indexing.repeats;
    const ck_operand *indexed = task->operands[scatters(task) ? ROLE_TARGET : ROLE_SOURCE];
    const ck_operand *other = task->operands[scatters(task) ? ROLE_SOURCE : ROLE_TARGET];
    const int last = task->axes - 1;
    double elements = 1, indices = 1;
    for (int axis = 0; axis <= last; axis++) {
        elements *= (double)lengths[axis];
        indices *= repeats >> axis & 1 ? 1 : (double)lengths[axis];
    }
    const int claims = !scatters(task) ? 0 : device->gpu ? CONTENDED_ACCESSES : CLAIM_ACCESSES;
    const double bytes = elements * (traffic_of(indexed, repeats >> last & 1 ? lengths[last] : 1, device) +
                                     traffic_of(other, lengths[last], device)) +
                         indices * claims * SECTOR_BYTES;
    return bytes / device->rates.bytes + elements * indexed->view_steps / device->rates.view_steps;
}

/* Every slice that has an index sees it, and the first of them counts it. */
static void describe(const ck_task *task, const ck_lowering *lowering, ck_indexing *op)
{
    const ck_indexing_options *options = &task->options.indexing;
    const ck_slice *slice = lowering->slice;
    lowering->view(lowering, task->operands[ROLE_SOURCE], &op->source);
    lowering->view(lowering, task->operands[ROLE_INDICES], &op->indices);
    lowering->view(lowering, task->operands[ROLE_TARGET], &op->target);
    ck_desc_broadcast(&op->indices.desc, task->axes, slice->lengths);
    op->bad_indices = &lowering->scalars->bad_indices;
    op->axis = options->axis;
    op->repeats = options->repeats;
    for (int dim = 0; dim < task->axes; dim++) {
        if (options->repeats >> dim & 1 && slice->begin[dim] > 0)
            op->bad_indices = NULL;
        if (scatters(task) && dim != options->axis)
            ck_desc_narrow(&op->target.desc, dim, slice->begin[dim], slice->lengths[dim]);
    }
}

static ck_status start_target(const ck_task *task, ck_lowering *lowering, ck_error *error)
{
    ck_op op = {CK_OP_CONVERT, .convert = {.rule = CK_RULE_DEFAULT}};
    lowering->view(lowering, task->operands[ROLE_INITIAL], &op.convert.src);
    lowering->view(lowering, task->operands[ROLE_TARGET], &op.convert.dst);
    return ck_desc_count(&op.convert.dst.desc) > 0 ? lowering->emit(lowering, &op, error) : CK_OK;
}

static ck_status lower(const ck_task *task, size_t count, ck_lowering *lowering, ck_error *error)
{
    (void)count;
    if (task->operands[ROLE_INITIAL] && lowering->slice->opens_pass)
        CK_TRY(start_target(task, lowering, error));
    if (ck_desc_count(&task->operands[ROLE_INDICES]->desc) == 0)
        return CK_OK;
    ck_op op;
    op.kind = scatters(task) ? CK_OP_SCATTER : CK_OP_GATHER;
    describe(task, lowering, &op.indexing);
    return lowering->emit(lowering, &op, error);
}

const ck_operation ck_gather_operation = {
    .name = "gather",
    .noun = "gather",
    .roles = {"source", "indices", "output"},
    .outputs = 1 << ROLE_TARGET,
    .features = {"gather"},
    .cut = CK_CUT_RANGES,
    .validate = validate_gather,
    .seconds = seconds,
    .lower = lower,
};

const ck_operation ck_scatter_operation = {
    .name = "scatter",
    .noun = "scatter",
    .roles = {"source", "indices", "target", "initial values"},
    .outputs = 1 << ROLE_TARGET,
    .features = {"scatter"},
    .cut = CK_CUT_RANGES,
    .validate = validate_scatter,
    .seconds = seconds,
    .lower = lower,
};
