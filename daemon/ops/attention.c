/* Attention. Its axes are the batch, the query heads and the queries. The keys are never cut. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/ops/ops.h"

/* Of the device's rate for products, what the softmax leaves. */
#define PRODUCT_SHARE 0.7

enum {
    ROLE_Q,
    ROLE_K,
    ROLE_V,
    ROLE_OUTPUT,
    ROLE_BIAS,
    ROLE_SINKS,
    ROLE_BEGIN,
    ROLE_END,
    ROLES
};

enum {
    AXIS_BATCH,
    AXIS_HEAD,
    AXIS_QUERY,
    AXES
};

static const char *name_of(int role)
{
    return ck_attention_operation.roles[role];
}

static int64_t length_of(const ck_task *task, int role, int dim)
{
    return task->operands[role]->desc.lengths[dim];
}

/* How many query heads share a key head. */
static int64_t group_of(const ck_task *task)
{
    return length_of(task, ROLE_Q, 1) / length_of(task, ROLE_K, 1);
}

static ck_band band_of(const ck_task *task, int64_t first_query)
{
    const ck_attention_options *options = &task->options.attention;
    const int32_t reach =
        options->window ? (int32_t)ck_min(options->window - 1, CK_ANY_DISTANCE) : CK_ANY_DISTANCE;
    return (ck_band){(int32_t)(task->lengths[AXIS_QUERY] - first_query), reach, options->causal ? 0 : reach};
}

/* ---- Validation ---- */

static ck_status check_factor(const char *name, double value, ck_error *error)
{
    if (value == 0 || (value >= 0x1p-60 && value <= 0x1p60))
        return CK_OK;
    return CK_INVALID("the %s of an attention must be from 2^-60 to 2^60, not %g", name, value);
}

static ck_status check_type(int role, ck_dtype type, ck_error *error)
{
    const char *wanted = NULL;
    if (role >= ROLE_BEGIN)
        wanted = type == CK_I32 ? NULL : "i32";
    else if (ck_is_integer(type))
        wanted = "a float type";
    else if (role >= ROLE_OUTPUT && ck_is_fp4(type))
        wanted = "a float type of 8 bits or more";
    return wanted
               ? CK_INVALID("attention: %s is %s, but must be %s", name_of(role), ck_dtype_name(type), wanted)
               : CK_OK;
}

static ck_status check_shapes(ck_operand *const *operands, ck_error *error)
{
    for (int role = ROLE_Q; role <= ROLE_OUTPUT; role++)
        if (operands[role]->desc.rank != 4)
            return CK_INVALID("attention: %s has shape %s, but must be [batch, heads, length, head size]",
                              name_of(role), CK_SHAPE_TEXT(&operands[role]->desc));
    const ck_desc *q = &operands[ROLE_Q]->desc, *k = &operands[ROLE_K]->desc, *v = &operands[ROLE_V]->desc;
    const ck_desc *output = &operands[ROLE_OUTPUT]->desc;
    if (k->lengths[0] != q->lengths[0] || k->lengths[3] != q->lengths[3])
        return CK_INVALID("attention: Q is %s and K is %s, but they must have one batch and one head size",
                          CK_SHAPE_TEXT(q), CK_SHAPE_TEXT(k));
    if (memcmp(k->lengths, v->lengths, 3 * sizeof *k->lengths) != 0)
        return CK_INVALID("attention: K is %s and V is %s, but only their head sizes may differ",
                          CK_SHAPE_TEXT(k), CK_SHAPE_TEXT(v));
    if (k->lengths[1] ? q->lengths[1] % k->lengths[1] != 0 : q->lengths[1] != 0)
        return CK_INVALID("attention: the %" PRId64 " heads of Q are no multiple of the %" PRId64 " of K",
                          q->lengths[1], k->lengths[1]);
    const int64_t result[] = {q->lengths[0], q->lengths[1], q->lengths[2], v->lengths[3]};
    if (memcmp(output->lengths, result, sizeof result) != 0)
        return CK_INVALID("attention: the output has shape %s, but Q %s and V %s give %s",
                          CK_SHAPE_TEXT(output), CK_SHAPE_TEXT(q), CK_SHAPE_TEXT(v),
                          ck_shape_words((char[160]){0}, 160, 4, result));
    return CK_OK;
}

static ck_status check_limits(const ck_task *task, ck_error *error)
{
    const int64_t depth = length_of(task, ROLE_K, 3), width = length_of(task, ROLE_V, 3);
    if (depth < 1 || ck_max(depth, width) > CK_MAX_HEAD_SIZE)
        return CK_INVALID("attention: a head size must be from 1 to %d, not %" PRId64, CK_MAX_HEAD_SIZE,
                          depth < 1 ? depth : ck_max(depth, width));
    if (length_of(task, ROLE_K, 2) > CK_MAX_SEQUENCE / (depth + width))
        return ck_fail(error, CK_OUT_OF_RANGE,
                       "attention: K has %" PRId64 " keys, but with these head sizes the limit is %" PRId64,
                       length_of(task, ROLE_K, 2), CK_MAX_SEQUENCE / (depth + width));
    if (length_of(task, ROLE_Q, 2) * group_of(task) > CK_MAX_SEQUENCE)
        return ck_fail(error, CK_OUT_OF_RANGE,
                       "attention: Q has %" PRId64 " queries for each key head, but the limit is %d",
                       length_of(task, ROLE_Q, 2) * group_of(task), CK_MAX_SEQUENCE);
    return CK_OK;
}

static ck_status stretch(ck_task *task, int role, int rank, const int64_t *lengths, ck_error *error)
{
    if (!task->operands[role])
        return CK_OK;
    ck_desc *view = &task->operands[role]->desc;
    ck_shape given = {.rank = view->rank};
    memcpy(given.lengths, view->lengths, sizeof given.lengths);
    if (ck_desc_broadcast(view, rank, lengths))
        return CK_OK;
    return CK_INVALID("attention: %s has shape %s, which does not stretch to %s", name_of(role),
                      CK_SHAPE_TEXT(&given), ck_shape_words((char[160]){0}, 160, rank, lengths));
}

static void set_axes(ck_task *task)
{
    ck_operand *const *operands = task->operands;
    task->axes = AXES;
    memcpy(task->lengths, operands[ROLE_Q]->desc.lengths, AXES * sizeof *task->lengths);
    for (int role = ROLE_Q; role <= ROLE_BIAS; role++)
        if (operands[role])
            operands[role]->axes[3] = CK_NO_AXIS;
    for (int role = ROLE_K; role <= ROLE_V; role++) {
        operands[role]->axes[1] = group_of(task) == 1 ? AXIS_HEAD : CK_NO_AXIS;
        operands[role]->axes[2] = CK_NO_AXIS;
    }
    if (operands[ROLE_SINKS])
        operands[ROLE_SINKS]->axes[0] = AXIS_HEAD;
    task->reports = operands[ROLE_BEGIN] || operands[ROLE_END];
}

static ck_status validate(ck_task *group, size_t count, const ck_device_info *device, ck_error *error)
{
    (void)device;
    ck_task *task = &group[count - 1];
    ck_operand *const *operands = task->operands;
    const ck_attention_options *options = &task->options.attention;
    if (!operands[ROLE_Q] || !operands[ROLE_K] || !operands[ROLE_V] || !operands[ROLE_OUTPUT])
        return CK_INVALID("an attention needs Q, K, V and an output");
    CK_TRY(check_factor("scale", options->scale, error));
    CK_TRY(check_factor("soft cap", options->soft_cap, error));
    if (options->window < 0)
        return CK_INVALID("the window of an attention cannot be %" PRId64, options->window);
    for (int role = 0; role < ROLES; role++) {
        if (operands[role])
            CK_TRY(check_type(role, operands[role]->shape.dtype, error));
        if (role != ROLE_OUTPUT && ck_operands_overlap(operands[ROLE_OUTPUT], operands[role]))
            return CK_INVALID("attention: the output overlaps %s", name_of(role));
    }
    CK_TRY(check_shapes(operands, error));
    const int64_t *q = operands[ROLE_Q]->desc.lengths;
    CK_TRY(stretch(task, ROLE_BIAS, 4, (int64_t[]){q[0], q[1], q[2], length_of(task, ROLE_K, 2)}, error));
    CK_TRY(stretch(task, ROLE_SINKS, 1, &q[1], error));
    CK_TRY(stretch(task, ROLE_BEGIN, 1, q, error));
    CK_TRY(stretch(task, ROLE_END, 1, q, error));
    task->empty = ck_desc_count(&operands[ROLE_OUTPUT]->desc) == 0;
    if (task->empty)
        return CK_OK;
    CK_TRY(check_limits(task, error));
    set_axes(task);
    return CK_OK;
}

/* ---- Running ---- */

/* Of the last queries, which see the most, when every key is filled. */
static double seconds(const ck_task *task, const int64_t *lengths, const ck_device_info *device)
{
    const ck_band band = band_of(task, 0);
    const int64_t queries = lengths[AXIS_QUERY], all = length_of(task, ROLE_K, 2);
    const int64_t reach = (int64_t)band.behind + band.ahead;
    const double seen = (double)ck_min(band.ahead ? all : all - ck_min(queries, all) / 2, reach + 128);
    const double read = (double)ck_min(all, reach + queries);
    const double batch = (double)lengths[AXIS_BATCH], rows = batch * (double)(lengths[AXIS_HEAD] * queries);
    const double key_heads = batch * (double)ck_ceil_div(lengths[AXIS_HEAD], group_of(task));
    /* A few rows cost as much as a tile of them, and each tile reads the keys anew. */
    const double tiles = fmax(rows / 16, key_heads);
    const int64_t bits = ck_max(ck_dtype_bits(task->operands[ROLE_Q]->shape.dtype),
                                ck_dtype_bits(task->operands[ROLE_K]->shape.dtype));
    const double rate = bits > 32                   ? device->rates.flops64
                        : bits > 16 || !device->gpu ? device->rates.flops32
                                                    : device->rates.flops16;
    double flops = 0, bytes = 0, steps = 0;
    for (int role = ROLE_K; role <= ROLE_V; role++) {
        const ck_operand *operand = task->operands[role];
        const double size = (double)operand->desc.lengths[3];
        flops += 2 * 16 * tiles * seen * (double)ck_round_up(operand->desc.lengths[3], 32);
        bytes += key_heads * read * size * ck_dtype_bits(operand->shape.dtype) / 8;
        steps += tiles * seen * size * operand->view_steps;
    }
    const ck_operand *bias = task->operands[ROLE_BIAS];
    if (bias) {
        bytes += rows * seen * ck_dtype_bits(bias->shape.dtype) / 8;
        steps += rows * seen * bias->view_steps;
    }
    return fmax(flops / (PRODUCT_SHARE * rate), bytes / device->rates.bytes) +
           steps / device->rates.view_steps;
}

/* Emits `count` of the slice's heads from `first`: whole groups, or part of one. */
static ck_status emit_heads(const ck_task *task, ck_lowering *lowering, int64_t first, int64_t count,
                            ck_error *error)
{
    const ck_slice *slice = lowering->slice;
    const int64_t group = group_of(task), head = slice->begin[AXIS_HEAD] + first;
    ck_op op;
    op.kind = CK_OP_ATTENTION;
    ck_attention *attention = &op.attention;
    ck_view *views[ROLES] = {&attention->q,    &attention->k,     &attention->v,     &attention->output,
                             &attention->bias, &attention->sinks, &attention->begin, &attention->end};
    for (int role = 0; role < ROLES; role++) {
        lowering->view(lowering, task->operands[role], views[role]);
        if (!task->operands[role] || role >= ROLE_BEGIN ||
            slice->lengths[AXIS_HEAD] == task->lengths[AXIS_HEAD])
            continue;
        if (group > 1 && (role == ROLE_K || role == ROLE_V))
            ck_desc_narrow(&views[role]->desc, 1, head / group, ck_ceil_div(count, group));
        else
            ck_desc_narrow(&views[role]->desc, role == ROLE_SINKS ? 0 : 1, first, count);
    }
    const ck_attention_options *options = &task->options.attention;
    attention->scale = options->scale != 0 ? options->scale : 1 / sqrt((double)length_of(task, ROLE_Q, 3));
    attention->soft_cap = options->soft_cap;
    attention->band = band_of(task, slice->begin[AXIS_QUERY]);
    attention->unused = 0;
    const bool counts = lowering->scalars && head == 0 && slice->begin[AXIS_QUERY] == 0;
    attention->bad_indices = counts ? &lowering->scalars->bad_indices : NULL;
    return lowering->emit(lowering, &op, error);
}

static ck_status lower(const ck_task *task, size_t count, ck_lowering *lowering, ck_error *error)
{
    (void)count;
    const int64_t group = group_of(task), heads = lowering->slice->lengths[AXIS_HEAD];
    for (int64_t first = 0, run = 0; first < heads; first += run) {
        const int64_t within = (lowering->slice->begin[AXIS_HEAD] + first) % group, left = heads - first;
        run = within || left < group ? ck_min(group - within, left) : left - left % group;
        CK_TRY(emit_heads(task, lowering, first, run, error));
    }
    return CK_OK;
}

const ck_operation ck_attention_operation = {
    .name = "attention",
    .noun = "attention",
    .roles = {"Q", "K", "V", "output", "bias", "sinks", "begin", "end"},
    .outputs = 1 << ROLE_OUTPUT,
    .features = {"attention"},
    .cut = CK_CUT_RANGES,
    .validate = validate,
    .seconds = seconds,
    .lower = lower,
};
