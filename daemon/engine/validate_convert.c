/* Copies and conversions: types, options, and where the target's tensor scales come from. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/engine/validate.h"

#define INVALID(...) ck_fail(error, CK_INVALID_ARGUMENT, __VA_ARGS__)

static ck_status choose_rule(int32_t *rule, ck_dtype target, ck_error *error)
{
    if (*rule < CK_RULE_DEFAULT || *rule > CK_RULE_MAX)
        return INVALID("unknown rule %d", *rule);
    if (*rule == CK_RULE_DEFAULT && ck_has_block_scales(target))
        *rule = target == CK_MXFP4 ? CK_RULE_FLOOR : CK_RULE_MAX;
    if (target == CK_MXFP4 && *rule == CK_RULE_MAX)
        return INVALID("the rules of mxfp4 are floor, even, rceil, ceil and best");
    if (target == CK_NVFP4 && *rule != CK_RULE_MAX && *rule != CK_RULE_BEST)
        return INVALID("the rules of nvfp4 are max and best");
    if (!ck_has_block_scales(target) && *rule != CK_RULE_DEFAULT)
        return INVALID("a rule chooses block scales, which %s does not have", ck_dtype_name(target));
    return CK_OK;
}

static ck_status check_options(ck_job *job, ck_dtype source, ck_dtype target, ck_error *error)
{
    ck_convert_options *options = &job->convert;
    if (job->kind == CK_REQUEST_COPY && source != target)
        return INVALID("a copy keeps its type, but the source is %s and the target %s; convert it instead",
                       ck_dtype_name(source), ck_dtype_name(target));
    if (ck_is_fp4(source) && source == target &&
        (options->rule || options->scale != 0 || options->stochastic))
        return INVALID("the source is already %s; to quantize it anew, convert it to f32 first",
                       ck_dtype_name(source));
    if (!(options->scale >= 0) || isinf(options->scale))
        return INVALID("a tensor scale must be finite and positive, not %g", options->scale);
    if (options->scale != 0 && !ck_has_tensor_scales(target))
        return INVALID("a scale was given, but %s has no tensor scale", ck_dtype_name(target));
    if (options->stochastic && !ck_is_fp4(target))
        return INVALID("stochastic rounding needs an FP4 target, not %s", ck_dtype_name(target));
    if (options->first_index > (UINT64_C(1) << 62))
        return INVALID("first_index may be 2^62 at most");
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

static ck_status copy_scales(const ck_operand *source, ck_new_scales *scales, ck_error *error)
{
    int64_t count = 0;
    const bool in_turn = find_spans(source, &scales->source_first, &count);
    if (count > 1 && !in_turn)
        return INVALID("the source spans %" PRId64 " tensor scales, so a copy must take all that they serve, "
                       "in order; convert it to f32 instead",
                       count);
    if (count > 1 && count != scales->count)
        return INVALID("the source has %" PRId64 " tensor scales and the target %" PRId64, count,
                       scales->count);
    scales->origin = CK_SCALES_COPIED;
    scales->source_step = count > 1;
    return CK_OK;
}

static ck_status plan_scales(ck_job *job, const ck_operand *source, const ck_operand *target, ck_error *error)
{
    ck_new_scales *scales = &job->scales;
    const ck_desc *view = &target->desc;
    if (!ck_has_tensor_scales(target->shape.dtype))
        return CK_OK;
    scales->origin = CK_SCALES_GIVEN;
    if (ck_desc_count(view) == 0) {
        scales->count = target->shape.scale_count;
        return CK_OK;
    }
    if (!find_spans(target, &scales->first, &scales->count))
        return INVALID("%s is written with its tensor scales, so the target must cover all that each serves, "
                       "in order",
                       ck_dtype_name(target->shape.dtype));
    if (source->shape.dtype == target->shape.dtype)
        return copy_scales(source, scales, error);
    if (target->shape.dtype != CK_NVFP4 || job->convert.scale != 0)
        return CK_OK;
    scales->origin = CK_SCALES_COMPUTED;
    if (ck_desc_count(view) / view->lengths[view->rank - 1] % scales->count != 0)
        return INVALID("computed tensor scales must each serve whole rows");
    return CK_OK;
}

/* Nothing past validation deals in scalars. */
static void make_vector(ck_operand *operand)
{
    if (operand && operand->desc.rank == 0 && ck_desc_broadcast(&operand->desc, 1, (int64_t[]){1}))
        operand->added = 1;
}

static ck_status check_target(ck_job *job, ck_operand *source, ck_operand *target, ck_error *error)
{
    const ck_desc *from = &source->desc, *to = &target->desc;
    if (from->rank != to->rank || memcmp(from->lengths, to->lengths, to->rank * sizeof *to->lengths) != 0)
        return INVALID("the source has shape %s and the target %s", CK_SHAPE_TEXT(from), CK_SHAPE_TEXT(to));
    make_vector(source);
    make_vector(target);
    const ck_dtype dtype = source->shape.dtype;
    CK_TRY(check_options(job, dtype, target->shape.dtype, error));
    if (ck_operands_overlap(source, target))
        return INVALID("the target overlaps the source");
    if (dtype == target->shape.dtype && ck_has_block_scales(dtype) && ck_desc_count(from) > 0 &&
        !ck_desc_is_block_aligned(from, ck_dtype_block(dtype)))
        return INVALID("%s is copied in whole blocks of %d along its last dimension, and the source's view "
                       "cuts them; convert it instead",
                       ck_dtype_name(dtype), ck_dtype_block(dtype));
    return plan_scales(job, source, target, error);
}

ck_status ck_validate_convert(ck_job *job, const ck_request *request, ck_error *error)
{
    job->convert = request->convert;
    CK_TRY(ck_operand_resolve(job, request, CK_ROLE_SOURCE, error));
    CK_TRY(ck_operand_resolve(job, request, CK_ROLE_TARGET, error));
    ck_operand *source = job->operands[CK_ROLE_SOURCE], *target = job->operands[CK_ROLE_TARGET];
    if (!source || (!target && job->kind == CK_REQUEST_COPY))
        return INVALID("the request has no %s", source ? "target" : "source");
    if (target)
        CK_TRY(check_target(job, source, target, error));
    make_vector(source);
    job->product_count = ck_desc_count(&source->desc) > 0;

    const int64_t leading = target ? job->scales.count : 1;
    const bool quantizes =
        target && ck_is_fp4(target->shape.dtype) && target->shape.dtype != source->shape.dtype;
    job->counts = quantizes || job->convert.measure;
    if (leading > 0 || job->counts)
        job->report_bytes = (int64_t)(sizeof(ck_side) + leading * sizeof(float));
    CK_TRY(ck_side_build(job, request, leading, error));
    for (int64_t i = 0; job->scales.origin == CK_SCALES_GIVEN && i < leading; i++)
        job->side->values[i] = job->convert.scale != 0 ? job->convert.scale : 1;
    return CK_OK;
}
