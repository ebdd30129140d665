/* Which tensors are quantized or dequantized, and to what shape. docs/checkpoints.md states these rules. */
#include "client/cli/checkpoint/plan.h"
#include "client/cli/checkpoint/roles.h"

#include <stdlib.h>

/* What the choice for one tensor needs to know of the others. */
typedef struct chooser {
    ck_plan *plan;
    const ck_settings *settings;
    const char *model_type;
    bool alone;         /* one tensor, to which no rule for skipping applies */
    bool any_quantized; /* then the rest was left alone on purpose */
    bool only_experts;  /* transformers takes nothing else in the gpt-oss layout */
} chooser;

static bool matches(const cli_texts *patterns, const char *name)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (ck_name_matches(patterns->items[i], name))
            return true;
    return false;
}

static bool is_wide_float(cktile_dtype dtype)
{
    return dtype == CKTILE_F64 || dtype == CKTILE_F32 || dtype == CKTILE_F16 || dtype == CKTILE_BF16;
}

static bool has_whole_blocks(cktile_dtype format, const ck_shape *shape)
{
    return ck_shape_columns(shape) % ck_dtype_scale_block(format) == 0;
}

/* Why one tensor of several is not quantized, or NULL. */
static const char *reason_to_skip(const chooser *c, const ck_weight *weight)
{
    if (matches(&c->settings->exclude, weight->name))
        return "excluded";
    if (ck_dtype_scale_block(weight->dtype))
        return NULL;
    if (!is_wide_float(weight->dtype))
        return "not a float of 16 bits or more";
    if (!ck_shape_elements(&weight->shape))
        return "empty";
    if (matches(&c->settings->include, weight->name))
        return NULL;
    const char *role = ck_sensitive_role(weight->name);
    if (role)
        return role;
    const bool experts = ck_is_expert_stack(weight);
    const bool linear =
        weight->shape.rank == 2 && (!c->plan->model.shards.folder || ck_ends_with(weight->name, ".weight"));
    if (!experts && !linear)
        return "not a linear weight";
    if (c->any_quantized)
        return "unquantized in the input";
    return c->only_experts && !experts ? "not an expert" : NULL;
}

static void copy(ck_job *job, const char *role)
{
    job->action = CK_COPY;
    job->role = role;
    job->target = *job->source;
}

static void decode(const chooser *c, ck_job *job, ck_weight *source, cktile_dtype dtype)
{
    if (c->settings->order && source->shape.rank >= 2 && (c->alone || source->shape.rank == 3))
        source->in_out = c->settings->order == CK_ORDER_IN_OUT;
    const ck_shape shape = source->in_out ? ck_shape_transposed(&source->shape) : source->shape;
    job->action = CK_CONVERT;
    job->target = ck_weight_make(source->name, dtype, &shape, 0);
}

/* f32 holds every FP4 value as well as any type does. */
static void leave_unquantized(const chooser *c, ck_job *job, ck_weight *source, const char *role)
{
    if (ck_dtype_scale_block(source->dtype))
        decode(c, job, source, CKTILE_F32);
    else
        copy(job, role);
}

static bool holds_experts(const chooser *c, const ck_weight *weight)
{
    return ck_is_expert_stack(weight) || (weight->shape.rank == 3 && c->settings->order);
}

static ck_order order_of(const chooser *c, const ck_weight *weight)
{
    if (ck_dtype_is_quantized(weight->dtype))
        return weight->in_out ? CK_ORDER_IN_OUT : CK_ORDER_OUT_IN;
    if (holds_experts(c, weight))
        return c->settings->order ? c->settings->order : ck_expert_order(c->model_type);
    if (weight->shape.rank == 2 && c->alone && c->settings->order)
        return c->settings->order;
    if (weight->shape.rank == 2 && ck_has_transposed_linears(c->model_type) &&
        !ck_sensitive_role(weight->name))
        return CK_ORDER_IN_OUT;
    return CK_ORDER_OUT_IN;
}

static bool shape_target(const chooser *c, ck_job *job, cktile_error *error)
{
    const ck_weight *source = job->source;
    const ck_order order = order_of(c, source);
    if (order == CK_ORDER_UNKNOWN)
        return ck_refuse(
            error,
            "'%.200s' %s holds experts as [E, in, out] or [E, out, in], and model_type does not tell "
            "which; give --experts in-out or --experts out-in",
            source->name, ck_spell_shape(&source->shape).text);
    const bool turn = order == CK_ORDER_IN_OUT && !ck_dtype_is_quantized(source->dtype);
    const ck_shape shape = turn ? ck_shape_transposed(&source->shape) : source->shape;
    int64_t scale_count = holds_experts(c, source) && ck_shape_elements(&shape) ? shape.lengths[0] : 1;

    job->action = source->dtype == c->settings->dtype ? CK_RELAYOUT : CK_CONVERT;
    if (job->action == CK_RELAYOUT)
        scale_count = source->tensor_scale_count;
    job->target = ck_weight_make(source->name, c->settings->dtype, &shape, scale_count);
    job->target.layout = c->plan->layout;
    job->target.in_out = order == CK_ORDER_IN_OUT;
    return true;
}

/* Why one tensor of several cannot go into the layout, or NULL. Only the plain layout takes them all. */
static const char *misfit(const chooser *c, const ck_weight *target)
{
    if (target->layout == CK_LAYOUT_PLAIN)
        return NULL;
    if (!has_whole_blocks(target->dtype, &target->shape))
        return "is left unquantized: its K is no whole number of blocks, and only --layout plain pads";
    if (target->in_out && target->shape.rank == 2 && !c->alone)
        return "is left unquantized: it is stored [in, out], which only --layout plain can record";
    return NULL;
}

const char *ck_rounding_warning(const ck_settings *settings, const ck_job *job)
{
    const cktile_convert_options *options = &settings->convert;
    if (job->action == CK_RELAYOUT && (options->rule || options->scale || options->stochastic))
        return "is in this format already and keeps its codes; dequantize it first to choose them anew";
    if (job->action == CK_CONVERT && ck_quantizing(settings) && ck_dtype_is_quantized(job->source->dtype))
        return "was in another FP4 format, and is rounded a second time";
    return NULL;
}

static const char *surprise(const chooser *c, const ck_job *job)
{
    const char *rounding = ck_rounding_warning(c->settings, job);
    if (rounding || c->plan->container != CK_CONTAINER_OTHER)
        return rounding;
    const bool stack = job->target.shape.rank == 3;
    if (job->target.layout == CK_LAYOUT_COMPRESSED_TENSORS && stack)
        return "stays one stack of experts, which other readers of compressed-tensors do not load; "
               "a gpt-oss model wants --layout gpt-oss";
    if (job->target.layout == CK_LAYOUT_GPT_OSS && !stack)
        return "is no stack of experts, so transformers does not load it in the gpt-oss layout";
    return NULL;
}

static bool choose_quantized(const chooser *c, ck_job *job, ck_weight *source, cktile_error *error)
{
    const char *role = c->alone ? NULL : reason_to_skip(c, source);
    if (role) {
        leave_unquantized(c, job, source, role);
        return true;
    }
    if (!shape_target(c, job, error))
        return false;
    job->warning = misfit(c, &job->target);
    if (!job->warning)
        job->warning = surprise(c, job);
    else if (c->alone)
        job->warning = "is padded to whole blocks, which other readers of this layout do not undo";
    else
        leave_unquantized(c, job, source, "does not fit the layout");
    return true;
}

static bool add_job(const chooser *c, ck_weight *source, cktile_error *error)
{
    if ((c->alone || source->fault) && !ck_weight_settle(source, c->settings->from, error))
        return false;
    ck_job *job = &c->plan->jobs[c->plan->count++];
    job->source = source;
    if (ck_quantizing(c->settings))
        return choose_quantized(c, job, source, error);
    if (ck_dtype_is_quantized(source->dtype))
        decode(c, job, source, c->settings->dtype);
    else
        copy(job, "not quantized");
    return true;
}

static void look_over(chooser *c)
{
    const ck_model *model = &c->plan->model;
    for (const ck_weight *weight = model->weights; weight < model->weights + model->count; weight++) {
        c->any_quantized |= ck_dtype_scale_block(weight->dtype) != 0;
        c->only_experts |=
            c->plan->layout == CK_LAYOUT_GPT_OSS && model->shards.folder && ck_is_expert_stack(weight);
    }
}

/* A pattern that matches nothing is a typing mistake, and would otherwise pass unseen. */
static bool check_patterns(const ck_model *model, const cli_texts *patterns, const char *option,
                           cktile_error *error)
{
    for (size_t p = 0; p < patterns->count; p++) {
        size_t i = 0;
        while (i < model->count && !ck_name_matches(patterns->items[p], model->weights[i].name))
            i++;
        if (i == model->count)
            return ck_refuse(error, "--%s '%.200s' matches no tensor of %s", option, patterns->items[p],
                             model->path);
    }
    return true;
}

static bool check_any_work(const ck_plan *plan, cktile_error *error)
{
    const ck_job *warned = NULL;
    for (const ck_job *job = plan->jobs; job < plan->jobs + plan->count; job++) {
        if (job->action != CK_COPY)
            return true;
        warned = job->warning ? job : warned;
    }
    if (!ck_quantizing(plan->settings))
        ck_fault_set(error, "it has no FP4 tensor to dequantize");
    else if (warned)
        ck_fault_set(error, "there is nothing to quantize: %.200s %s", warned->source->name, warned->warning);
    else
        ck_fault_set(error, "there is no linear or expert weight to quantize; choose tensors with --include");
    return ck_blame(error, plan->settings->input);
}

bool ck_choose_jobs(ck_plan *plan, cktile_error *error)
{
    const ck_model *model = &plan->model;
    chooser c = {
        .plan = plan,
        .settings = plan->settings,
        .model_type = json_string_value(plan->config.model_type),
        .alone = plan->input.tensor || (model->count <= 1 && !model->shards.folder),
    };
    plan->jobs = calloc(c.alone ? 1 : model->count + 1, sizeof *plan->jobs);
    if (!plan->jobs)
        return ck_no_memory(error);
    if (c.alone) {
        ck_weight *only;
        return ck_model_pick(model, plan->input.tensor, &only, error) && add_job(&c, only, error) &&
               check_any_work(plan, error);
    }

    if (!check_patterns(model, &c.settings->include, "include", error) ||
        !check_patterns(model, &c.settings->exclude, "exclude", error))
        return false;
    look_over(&c);
    for (ck_weight *weight = model->weights; weight < model->weights + model->count; weight++) {
        if (c.any_quantized && model->shards.folder && ck_is_activation_scale(weight->name))
            plan->dropped++;
        else if (!add_job(&c, weight, error))
            return false;
    }
    return check_any_work(plan, error);
}
