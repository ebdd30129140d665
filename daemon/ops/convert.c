/* Copies and conversions. Their axes are the dimensions of the source. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/ops/ops.h"

/* Converting an element takes about as long as so many operations of a 16-bit product. */
#define ELEMENT_FLOPS 1000.0
#define BEST_RULE_TRIES 64

/* ---- Validation: types, options, and where the target's tensor scales come from ---- */

static ck_status choose_rule(int32_t *rule, ck_dtype target, ck_error *error)
{
    if (*rule < CK_RULE_DEFAULT || *rule > CK_RULE_MAX)
        return CK_INVALID("unknown rule %d", *rule);
    if (*rule == CK_RULE_DEFAULT && ck_has_block_scales(target))
        *rule = target == CK_MXFP4 ? CK_RULE_FLOOR : CK_RULE_MAX;
    if (target == CK_MXFP4 && *rule == CK_RULE_MAX)
        return CK_INVALID("the rules of mxfp4 are floor, even, rceil, ceil and best");
    if (target == CK_NVFP4 && *rule != CK_RULE_MAX && *rule != CK_RULE_BEST)
        return CK_INVALID("the rules of nvfp4 are max and best");
    if (!ck_has_block_scales(target) && *rule != CK_RULE_DEFAULT)
        return CK_INVALID("a rule chooses block scales, which %s does not have", ck_dtype_name(target));
    return CK_OK;
}

static ck_status check_options(ck_task *task, ck_dtype source, ck_dtype target, ck_error *error)
{
    ck_convert_options *options = &task->options.convert;
    if (task->operation == &ck_copy_operation && source != target)
        return CK_INVALID("a copy keeps its type, but the source is %s and the target %s; convert it instead",
                          ck_dtype_name(source), ck_dtype_name(target));
    if (ck_is_fp4(source) && source == target &&
        (options->rule || options->scale != 0 || options->stochastic))
        return CK_INVALID("the source is already %s; to quantize it anew, convert it to f32 first",
                          ck_dtype_name(source));
    if (!(options->scale >= 0) || isinf(options->scale))
        return CK_INVALID("a tensor scale must be finite and positive, not %g", options->scale);
    if (options->scale != 0 && !ck_has_tensor_scales(target))
        return CK_INVALID("a scale was given, but %s has no tensor scale", ck_dtype_name(target));
    if (options->stochastic && !ck_is_fp4(target))
        return CK_INVALID("stochastic rounding needs an FP4 target, not %s", ck_dtype_name(target));
    if (options->first_index > (UINT64_C(1) << 62))
        return CK_INVALID("first_index may be 2^62 at most");
    return choose_rule(&options->rule, target, error);
}

/* Which tensor scales serve a view, and whether it runs through all that they serve, each in turn. */
static bool find_spans(const ck_operand *operand, int64_t *first, int64_t *count)
{
    const ck_shape *shape = &operand->shape;
    int64_t begin = 0, end = 0;
    ck_desc_extent(&operand->desc, &begin, &end);
    *first = ck_min(ck_max(begin, 0) / shape->scale_span, shape->scale_count - 1);
    *count = ck_max(ck_min(ck_ceil_div(end, shape->scale_span), shape->scale_count) - *first, 1);
    return ck_padded_count(&operand->desc, shape->dtype) == *count * shape->scale_span &&
           (*count == 1 || ck_desc_is_packed(&operand->desc, ck_dtype_block(shape->dtype)));
}

static ck_status copy_scales(const ck_operand *source, struct ck_new_scales *scales, ck_error *error)
{
    int64_t count = 0;
    const bool in_turn = find_spans(source, &scales->source_first, &count);
    if (count > 1 && !in_turn)
        return CK_INVALID("the source spans %" PRId64
                          " tensor scales, so a copy must take all that they serve, "
                          "in order; convert it to f32 instead",
                          count);
    if (count > 1 && count != scales->count)
        return CK_INVALID("the source has %" PRId64 " tensor scales and the target %" PRId64, count,
                          scales->count);
    scales->origin = CK_SCALES_COPIED;
    scales->source_step = count > 1;
    return CK_OK;
}

static ck_status plan_scales(ck_convert_options *options, const ck_operand *source, const ck_operand *target,
                             ck_error *error)
{
    struct ck_new_scales *scales = &options->scales;
    const ck_desc *view = &target->desc;
    if (!ck_has_tensor_scales(target->shape.dtype))
        return CK_OK;
    scales->origin = CK_SCALES_GIVEN;
    if (ck_desc_count(view) == 0) {
        scales->count = target->shape.scale_count;
        return CK_OK;
    }
    if (!find_spans(target, &scales->first, &scales->count))
        return CK_INVALID(
            "%s is written with its tensor scales, so the target must cover all that each serves, "
            "in order",
            ck_dtype_name(target->shape.dtype));
    if (source->shape.dtype == target->shape.dtype)
        return copy_scales(source, scales, error);
    if (target->shape.dtype != CK_NVFP4 || options->scale != 0)
        return CK_OK;
    scales->origin = CK_SCALES_COMPUTED;
    if (ck_desc_count(view) / view->lengths[view->rank - 1] % scales->count != 0)
        return CK_INVALID("computed tensor scales must each serve whole rows");
    return CK_OK;
}

/* Nothing past validation deals in scalars. */
static void make_vector(ck_operand *operand)
{
    if (operand && operand->desc.rank == 0 && ck_desc_broadcast(&operand->desc, 1, (int64_t[]){1}))
        operand->added = 1;
}

static ck_status check_target(ck_task *task, ck_operand *source, ck_operand *target, ck_error *error)
{
    const ck_desc *from = &source->desc, *to = &target->desc;
    if (!CK_SAME_LENGTHS(from, to))
        return CK_INVALID("the source has shape %s and the target %s", CK_SHAPE_TEXT(from),
                          CK_SHAPE_TEXT(to));
    make_vector(source);
    make_vector(target);
    const ck_dtype dtype = source->shape.dtype;
    CK_TRY(check_options(task, dtype, target->shape.dtype, error));
    if (ck_operands_overlap(source, target))
        return CK_INVALID("the target overlaps the source");
    if (dtype == target->shape.dtype && ck_has_block_scales(dtype) && ck_desc_count(from) > 0 &&
        !ck_desc_is_block_aligned(from, ck_dtype_block(dtype)))
        return CK_INVALID(
            "%s is copied in whole blocks of %d along its last dimension, and the source's view "
            "cuts them; convert it instead",
            ck_dtype_name(dtype), ck_dtype_block(dtype));
    return plan_scales(&task->options.convert, source, target, error);
}

/* Importance implies rule `best`. */
static ck_status check_importance(ck_task *task, ck_error *error)
{
    const ck_operand *source = task->operands[CK_SOURCE], *target = task->operands[CK_TARGET];
    ck_operand *importance = task->operands[CK_IMPORTANCE];
    int32_t *rule = &task->options.convert.rule;
    if (!target || !ck_has_block_scales(target->shape.dtype))
        return CK_INVALID("importance chooses block scales, so it needs an mxfp4 or nvfp4 target");
    if (*rule != CK_RULE_DEFAULT && *rule != CK_RULE_BEST)
        return CK_INVALID("importance weights the rule best, and no other");
    *rule = CK_RULE_BEST;
    if (importance->shape.dtype != CK_F32)
        return CK_INVALID("importance must be f32, not %s", ck_dtype_name(importance->shape.dtype));
    const ck_desc given = importance->desc;
    if (!ck_desc_broadcast(&importance->desc, source->desc.rank, source->desc.lengths))
        return CK_INVALID("importance has shape %s, which does not stretch to %s", CK_SHAPE_TEXT(&given),
                          CK_SHAPE_TEXT(&source->desc));
    make_vector(importance);
    if (!importance->desc.affine)
        return CK_INVALID("the view of importance must be one that strides can express");
    return CK_OK;
}

/* Rows that are padded go through a kernel, which zeroes the padding. */
static bool is_plain_copy(const ck_operand *source, const ck_operand *target)
{
    const int block = ck_dtype_block(source->shape.dtype);
    return source->shape.dtype == target->shape.dtype && ck_desc_is_packed(&source->desc, block) &&
           ck_desc_is_packed(&target->desc, block) &&
           source->desc.lengths[source->desc.rank - 1] % block == 0 && source->desc.offset % block == 0;
}

static bool gathers_stats(const ck_task *task)
{
    const ck_operand *source = task->operands[CK_SOURCE], *target = task->operands[CK_TARGET];
    return task->options.convert.measure ||
           (target && ck_is_fp4(target->shape.dtype) && target->shape.dtype != source->shape.dtype);
}

/* With no target, the one value is the largest magnitude. Otherwise the values are the new tensor scales. */
static ck_status validate(ck_task *group, size_t count, const ck_device_info *device, ck_error *error)
{
    (void)device;
    ck_task *task = &group[count - 1];
    const ck_convert_options *options = &task->options.convert;
    ck_operand *source = task->operands[CK_SOURCE], *target = task->operands[CK_TARGET];
    if (!source || (!target && task->operation == &ck_copy_operation))
        return CK_INVALID("the request has no %s", source ? "target" : "source");
    if (task->operands[CK_IMPORTANCE])
        CK_TRY(check_importance(task, error));
    if (target)
        CK_TRY(check_target(task, source, target, error));
    make_vector(source);
    task->empty = ck_desc_count(&source->desc) == 0;
    task->axes = source->desc.rank;
    memcpy(task->lengths, source->desc.lengths, sizeof source->desc.lengths);
    task->passes = options->scales.origin == CK_SCALES_COMPUTED ? 2 : 1;
    task->plain_copy = target && !options->measure && is_plain_copy(source, target);
    task->value_count = target ? options->scales.count : 1;
    task->reports = task->value_count > 0 || gathers_stats(task);
    task->tells = options->measure || !target;
    if (options->scales.origin == CK_SCALES_GIVEN)
        task->first_value = options->scale != 0 ? options->scale : 1;
    return CK_OK;
}

/* ---- Running ---- */

static double seconds(const ck_task *task, const int64_t *lengths, const ck_device_info *device)
{
    double flops = ELEMENT_FLOPS * (task->options.convert.rule == CK_RULE_BEST ? BEST_RULE_TRIES : 1);
    for (int axis = 0; axis < task->axes; axis++)
        flops *= (double)lengths[axis];
    return flops / device->rates.flops16;
}

/* Slices are ranges in row-major order, so this one number places their random draws and their spans. */
static int64_t first_index(const ck_task *task, const ck_slice *slice)
{
    int64_t index = 0;
    for (int axis = 0; axis < task->axes; axis++)
        index = index * task->lengths[axis] + slice->begin[axis];
    return index;
}

static ck_status find_largest(const ck_task *task, ck_lowering *lowering, ck_error *error)
{
    const ck_operand *source = task->operands[CK_SOURCE];
    ck_op op = {CK_OP_LARGEST, .largest = {.first_index = first_index(task, lowering->slice),
                                           .span = ck_desc_count(&source->desc) / task->value_count,
                                           .largest = lowering->values}};
    lowering->view(lowering, source, &op.largest.src);
    return lowering->emit(lowering, &op, error);
}

static ck_status write_scales(const ck_task *task, ck_lowering *lowering, ck_error *error)
{
    const struct ck_new_scales *scales = &task->options.convert.scales;
    const ck_operand *source = task->operands[CK_SOURCE], *target = task->operands[CK_TARGET];
    const bool copied = scales->origin == CK_SCALES_COPIED;
    float *values = lowering->values;
    if (scales->origin == CK_SCALES_COMPUTED)
        CK_TRY(lowering->emit(lowering, &(ck_op){CK_OP_RESCALE, .rescale = {values, scales->count}}, error));
    if (!copied && !target->tensor)
        return CK_OK;
    ck_op op = {CK_OP_CONVERT, .convert = {.rule = CK_RULE_DEFAULT}};
    ck_view_of_memory(&op.convert.src, CK_F32, copied ? source->tensor_scales + scales->source_first : values,
                      1, &scales->count, copied ? &scales->source_step : NULL);
    ck_view_of_memory(&op.convert.dst, CK_F32, target->tensor_scales + scales->first, 1, &scales->count,
                      NULL);
    return lowering->emit(lowering, &op, error);
}

static void find_importance(const ck_task *task, const ck_lowering *lowering, ck_importance *importance)
{
    ck_view view;
    lowering->view(lowering, task->operands[CK_IMPORTANCE], &view);
    importance->data = (const float *)view.data + view.desc.offset;
    memcpy(importance->strides, view.desc.strides, view.desc.rank * sizeof *importance->strides);
}

static ck_status lower(const ck_task *task, size_t count, ck_lowering *lowering, ck_error *error)
{
    (void)count;
    const ck_convert_options *options = &task->options.convert;
    const ck_slice *slice = lowering->slice;
    if (!task->operands[CK_TARGET] || !slice->completes)
        return find_largest(task, lowering, error);
    if (slice->opens_pass && options->scales.origin != CK_SCALES_NONE)
        CK_TRY(write_scales(task, lowering, error));
    if (lowering->copied)
        return CK_OK;
    ck_op op = {CK_OP_CONVERT,
                .convert = {.rule = (ck_rule)options->rule,
                            .stochastic = options->stochastic,
                            .measure = options->measure,
                            .seed = options->seed,
                            .first_index = (int64_t)options->first_index + first_index(task, slice),
                            .stats = gathers_stats(task) ? &lowering->scalars->stats : NULL}};
    lowering->view(lowering, task->operands[CK_SOURCE], &op.convert.src);
    lowering->view(lowering, task->operands[CK_TARGET], &op.convert.dst);
    if (task->operands[CK_IMPORTANCE])
        find_importance(task, lowering, &op.convert.importance);
    return lowering->emit(lowering, &op, error);
}

static ck_converted report(const ck_task *task, const ck_scalars *scalars)
{
    const ck_operand *target = task->operands[CK_TARGET];
    return (ck_converted){scalars->stats, target ? 0 : scalars->values[0], scalars->values,
                          target && !target->tensor ? task->value_count : 0};
}

const ck_operation ck_copy_operation = {
    .name = "copy",
    .noun = "copy",
    .roles = {"source", "target"},
    .outputs = 1 << CK_TARGET,
    .features = {"copy"},
    .cut = CK_CUT_RANGES,
    .validate = validate,
    .seconds = seconds,
    .lower = lower,
    .report = report,
};

const ck_operation ck_convert_operation = {
    .name = "convert",
    .noun = "conversion",
    .roles = {"source", "target", "importance"},
    .outputs = 1 << CK_TARGET,
    .features = {"convert", "importance"},
    .cut = CK_CUT_RANGES,
    .validate = validate,
    .seconds = seconds,
    .lower = lower,
    .report = report,
};
