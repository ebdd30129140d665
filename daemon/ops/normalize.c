/*
 * Norms and softmax. Their axes are the dimensions that number the rows, and a last one of length 1, since a
 * last axis is only cut coarsely. A row is never cut.
 */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/ops/rows.h"

/* How often the source is read, at most. */
#define SWEEPS 3

enum {
    ROLE_SOURCE,
    ROLE_TARGET,
    ROLE_WEIGHT,
    ROLE_BIAS
};

static ck_status check_options(const ck_task *task, ck_error *error)
{
    const ck_normalize_options *options = &task->options.normalize;
    const double x = options->parameter;
    if (task->operation == &ck_softmax_operation) {
        if (!(fabs(x) >= FLT_MIN && fabs(x) <= 1 / FLT_MIN))
            return CK_INVALID("the scale of a softmax must be from 2^-126 to 2^126 in magnitude, not %g", x);
        return CK_OK;
    }
    if (options->kind != CK_NORM_RMS && options->kind != CK_NORM_LAYER)
        return CK_INVALID("unknown kind of norm %d", options->kind);
    if (!(x >= 0 && x <= FLT_MAX))
        return CK_INVALID("the epsilon of a norm must be finite in f32 and not negative, not %g", x);
    return CK_OK;
}

static int view_steps(const ck_task *task)
{
    int steps = 0;
    for (int role = 0; role <= ROLE_BIAS; role++)
        steps += task->operands[role] ? task->operands[role]->view_steps : 0;
    return steps;
}

static ck_status check_shapes(const ck_task *task, ck_error *error)
{
    const char *noun = task->operation->noun;
    const ck_desc *from = &task->operands[ROLE_SOURCE]->desc, *to = &task->operands[ROLE_TARGET]->desc;
    if (!CK_SAME_LENGTHS(from, to))
        return CK_INVALID("the source of the %s has shape %s and the target %s", noun, CK_SHAPE_TEXT(from),
                          CK_SHAPE_TEXT(to));
    if (from->rank == 0)
        return CK_INVALID("the source of the %s is a scalar, which has no last axis", noun);
    const int64_t longest = CK_MAX_ROW / (1 + view_steps(task));
    if (from->lengths[from->rank - 1] > longest)
        return ck_fail(error, CK_OUT_OF_RANGE,
                       "the source of the %s has rows of %" PRId64 " elements, and the limit%s is %" PRId64,
                       noun, from->lengths[from->rank - 1], longest < CK_MAX_ROW ? " for these views" : "",
                       longest);
    return CK_OK;
}

static ck_status validate(ck_task *group, size_t count, const ck_device_info *device, ck_error *error)
{
    (void)device;
    ck_task *task = &group[count - 1];
    CK_TRY(check_options(task, error));
    if (!task->operands[ROLE_SOURCE])
        return CK_INVALID("the %s has no source", task->operation->noun);
    CK_TRY(ck_check_plain_output(task, ROLE_TARGET, error));
    const ck_operand *target = task->operands[ROLE_TARGET];
    if (ck_is_integer(target->shape.dtype))
        return CK_INVALID("the target of a %s must have a float type, not %s", task->operation->noun,
                          ck_dtype_name(target->shape.dtype));
    CK_TRY(check_shapes(task, error));
    const int last = target->desc.rank - 1;
    for (int role = 0; role <= ROLE_BIAS; role++) {
        if (role >= ROLE_WEIGHT)
            CK_TRY(ck_stretch_input(task, role, ROLE_TARGET, error));
        if (role != ROLE_TARGET)
            CK_TRY(ck_check_in_place(task, role, ROLE_TARGET, error));
        if (task->operands[role])
            task->operands[role]->axes[last] = CK_NO_AXIS;
    }
    task->empty = ck_desc_count(&target->desc) == 0;
    task->axes = last + 1;
    memcpy(task->lengths, target->desc.lengths, last * sizeof *task->lengths);
    task->lengths[last] = 1;
    return CK_OK;
}

static double seconds(const ck_task *task, const int64_t *lengths, const ck_device_info *device)
{
    const ck_operand *source = task->operands[ROLE_SOURCE], *target = task->operands[ROLE_TARGET];
    double elements = (double)source->desc.lengths[task->axes - 1];
    for (int axis = 0; axis < task->axes; axis++)
        elements *= (double)lengths[axis];
    double flops = ck_element_flops(source);
    for (int role = 0; role <= ROLE_BIAS; role++)
        flops += ck_element_flops(task->operands[role]);
    const double bytes = (ck_dtype_bits(source->shape.dtype) + ck_dtype_bits(target->shape.dtype)) / 8.0;
    return elements * (fmax(flops / device->rates.flops16, bytes / device->rates.bytes) +
                       SWEEPS * view_steps(task) / device->rates.view_steps);
}

static ck_status lower(const ck_task *task, size_t count, ck_lowering *lowering, ck_error *error)
{
    (void)count;
    ck_op op;
    ck_normalize *normalize = &op.normalize;
    op.kind = CK_OP_NORMALIZE;
    lowering->view(lowering, task->operands[ROLE_SOURCE], &normalize->src);
    lowering->view(lowering, task->operands[ROLE_TARGET], &normalize->dst);
    lowering->view(lowering, task->operands[ROLE_WEIGHT], &normalize->weight);
    lowering->view(lowering, task->operands[ROLE_BIAS], &normalize->bias);
    normalize->kind = (ck_normalization)task->options.normalize.kind;
    normalize->arithmetic = ck_has_f64(task) ? CK_F64 : CK_F32;
    normalize->parameter = task->options.normalize.parameter;
    return lowering->emit(lowering, &op, error);
}

const ck_operation ck_norm_operation = {
    .name = "norm",
    .noun = "norm",
    .roles = {"source", "target", "weight", "bias"},
    .outputs = 1 << ROLE_TARGET,
    .features = {"norm"},
    .cut = CK_CUT_RANGES,
    .validate = validate,
    .seconds = seconds,
    .lower = lower,
};

const ck_operation ck_softmax_operation = {
    .name = "softmax",
    .noun = "softmax",
    .roles = {"source", "target"},
    .outputs = 1 << ROLE_TARGET,
    .features = {"softmax"},
    .cut = CK_CUT_RANGES,
    .validate = validate,
    .seconds = seconds,
    .lower = lower,
};
