/*
 * top_k and search. The axes of a top_k are the dimensions of its source. Those of a search are the queries,
 * one of length 1, and the base. Where the last is cut, the accumulator carries each row's best so far.
 */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/ops/ops.h"
#include "kernels/tile/ranking.h"

#define MAX_VECTOR_LENGTH (1 << 20)
/* In bytes of a copy: looking at an element, starting a row, and putting one of its best in order. */
#define ELEMENT_BYTES 4.0
#define WIDE_ELEMENT_BYTES 64.0
#define ROW_BYTES 1024.0
#define ENTRY_BYTES 512.0

enum {
    ROLE_VALUES,
    ROLE_INDICES,
    ROLE_SOURCE,
    ROLE_QUERIES = ROLE_SOURCE,
    ROLE_BASE,
    ROLE_SCALE,
    ROLE_BIAS,
    ROLES
};

enum {
    AXIS_QUERIES,
    AXIS_BASE = 2,
};

/* ---- Validation ---- */

/* The outputs have the shape of the rows, and then k. */
static ck_status check_output(const ck_task *task, int role, const ck_desc *rows, int64_t k, ck_error *error)
{
    ck_operand *output = task->operands[role];
    const char *name = task->operation->roles[role], *noun = task->operation->noun;
    const ck_dtype dtype = output->shape.dtype;
    if (role == ROLE_INDICES ? dtype != CK_I32 : ck_is_fp4(dtype))
        return CK_INVALID("the %s of a %s must be %s, not %s", name, noun,
                          role == ROLE_INDICES ? "i32" : "of 8 bits or more", ck_dtype_name(dtype));
    int64_t lengths[CK_MAX_RANK];
    memcpy(lengths, rows->lengths, sizeof lengths);
    lengths[rows->rank - 1] = k;
    char wanted[160];
    if (output->desc.rank != rows->rank ||
        memcmp(output->desc.lengths, lengths, rows->rank * sizeof *lengths) != 0)
        return CK_INVALID("the %s of a %s have shape %s, but need %s", name, noun,
                          CK_SHAPE_TEXT(&output->desc),
                          ck_shape_words(wanted, sizeof wanted, rows->rank, lengths));
    for (int other = role + 1; other < ROLES; other++)
        if (ck_operands_overlap(output, task->operands[other]))
            return CK_INVALID("the %s of a %s overlap its %s", name, noun, task->operation->roles[other]);
    output->axes[rows->rank - 1] = CK_NO_AXIS;
    return CK_OK;
}

static ck_status check_outputs(ck_task *task, int64_t candidates, ck_error *error)
{
    const ck_desc *rows = &task->operands[ROLE_SOURCE]->desc;
    const ck_operand *first = task->operands[task->operands[ROLE_VALUES] ? ROLE_VALUES : ROLE_INDICES];
    const char *noun = task->operation->noun;
    if (!first)
        return CK_INVALID("a %s needs its %s, its indices or both", noun,
                          task->operation->roles[ROLE_VALUES]);
    const int64_t k = first->desc.rank > 0 ? first->desc.lengths[first->desc.rank - 1] : 1;
    for (int role = ROLE_VALUES; role <= ROLE_INDICES; role++)
        if (task->operands[role])
            CK_TRY(check_output(task, role, rows, k, error));
    if (candidates > INT32_MAX)
        return CK_INVALID("a %s chooses among %d at most, not %" PRId64, noun, INT32_MAX, candidates);
    if (k > candidates)
        return CK_INVALID("a %s cannot choose %" PRId64 " among %" PRId64, noun, k, candidates);
    if (k > CK_MAX_K)
        return CK_INVALID("the k of a %s may be %d at most, not %" PRId64, noun, CK_MAX_K, k);
    task->options.ranking.k = k;
    task->empty = ck_desc_count(&first->desc) == 0;
    task->accumulator = CK_I8;
    task->partial_bytes = k * (int64_t)sizeof(ck_entry);
    return CK_OK;
}

static ck_status validate_top_k(ck_task *group, size_t count, const ck_device_info *device, ck_error *error)
{
    (void)device;
    ck_task *task = &group[count - 1];
    const ck_operand *source = task->operands[ROLE_SOURCE];
    if (!source || source->desc.rank == 0)
        return CK_INVALID("a top_k needs a source with at least one dimension");
    task->axes = source->desc.rank;
    memcpy(task->lengths, source->desc.lengths, sizeof source->desc.lengths);
    return check_outputs(task, task->lengths[task->axes - 1], error);
}

static ck_status check_vectors(const ck_operand *queries, const ck_operand *base, ck_error *error)
{
    if (!queries || !base)
        return CK_INVALID("a search needs queries and a base");
    const ck_desc *q = &queries->desc, *b = &base->desc;
    if (q->rank < 1 || q->rank > 2 || b->rank != 2 || q->lengths[q->rank - 1] != b->lengths[1])
        return CK_INVALID("a search takes queries [Q, D] or [D] and a base [N, D], not %s and %s",
                          CK_SHAPE_TEXT(q), CK_SHAPE_TEXT(b));
    if (b->lengths[1] > MAX_VECTOR_LENGTH)
        return CK_INVALID("the vectors of a search may have %d elements at most, not %" PRId64,
                          MAX_VECTOR_LENGTH, b->lengths[1]);
    const ck_dtype x = queries->shape.dtype, y = base->shape.dtype;
    if ((ck_is_integer(x) || ck_is_integer(y)) && (x != CK_I8 || y != CK_I8))
        return CK_INVALID("the queries and the base of a search are both i8 or both floats, not %s and %s",
                          ck_dtype_name(x), ck_dtype_name(y));
    return CK_OK;
}

static ck_status fit_term(const ck_task *task, int role, ck_error *error)
{
    ck_operand *term = task->operands[role];
    if (!term)
        return CK_OK;
    const char *name = task->operation->roles[role];
    const int64_t vectors = task->lengths[AXIS_BASE];
    if (ck_is_integer(term->shape.dtype) || ck_is_fp4(term->shape.dtype))
        return CK_INVALID("the %s of a search must be a float type of 8 bits or more, not %s", name,
                          ck_dtype_name(term->shape.dtype));
    if (!ck_desc_broadcast(&term->desc, 1, &vectors))
        return CK_INVALID("the shape of a search's %s, %s, does not stretch to [%" PRId64 "]", name,
                          CK_SHAPE_TEXT(&term->desc), vectors);
    term->axes[0] = AXIS_BASE;
    return CK_OK;
}

/* A lone query becomes a matrix of one row, and so do its results. */
static void make_matrix(ck_operand *operand)
{
    if (!operand)
        return;
    if (operand->desc.rank == 1) {
        ck_desc_broadcast(&operand->desc, 2, (int64_t[]){1, operand->desc.lengths[0]});
        operand->added = 1;
    }
    operand->axes[0] = AXIS_QUERIES;
    operand->axes[1] = CK_NO_AXIS;
}

static ck_status validate_search(ck_task *group, size_t count, const ck_device_info *device, ck_error *error)
{
    (void)device;
    ck_task *task = &group[count - 1];
    ck_operand *queries = task->operands[ROLE_QUERIES], *base = task->operands[ROLE_BASE];
    CK_TRY(check_vectors(queries, base, error));
    CK_TRY(check_outputs(task, base->desc.lengths[0], error));
    for (int role = 0; role <= ROLE_QUERIES; role++)
        make_matrix(task->operands[role]);
    task->axes = AXIS_BASE + 1;
    memcpy(task->lengths, (int64_t[]){queries->desc.lengths[0], 1, base->desc.lengths[0]},
           task->axes * sizeof(int64_t));
    CK_TRY(fit_term(task, ROLE_SCALE, error));
    CK_TRY(fit_term(task, ROLE_BIAS, error));
    /* The base is B of a product. */
    base->axes[0] = CK_NO_AXIS;
    base->axes[1] = AXIS_BASE;
    const ck_transform_spec transpose = {CK_PASS_THROUGH, 2, 2, .lower = (int32_t[]){0, 1},
                                         .upper = (int32_t[]){1, 0}};
    return ck_desc_apply(&base->desc, &transpose, error);
}

/* ---- Running ---- */

/* The best of a row come early, as a rule: about k times the logarithm of its length get in. */
static double ranking_seconds(const ck_task *task, ck_dtype type, double rows, double length,
                              const ck_device_info *device)
{
    const double k = fmin((double)task->options.ranking.k, length);
    bool narrow = ck_has_narrow_keys(type);
    for (int role = 0; role <= ROLE_SOURCE; role++)
        narrow &= !task->operands[role] || task->operands[role]->desc.affine;
    const double row = length * (narrow ? ELEMENT_BYTES : WIDE_ELEMENT_BYTES) + ROW_BYTES;
    return rows * (row + k * log2(1 + length / fmax(k, 1)) * ENTRY_BYTES) / device->rates.bytes;
}

static double top_k_seconds(const ck_task *task, const int64_t *lengths, const ck_device_info *device)
{
    double rows = 1;
    for (int axis = 0; axis + 1 < task->axes; axis++)
        rows *= (double)lengths[axis];
    return ranking_seconds(task, task->operands[ROLE_SOURCE]->shape.dtype, rows,
                           (double)lengths[task->axes - 1], device);
}

/* Scores stay in the cache, where a GPU ranks them about four times as fast. */
static double search_seconds(const ck_task *task, const int64_t *lengths, const ck_device_info *device)
{
    const ck_operand *queries = task->operands[ROLE_QUERIES], *base = task->operands[ROLE_BASE];
    const ck_rates *rates = &device->rates;
    const int64_t bits = ck_max(ck_dtype_bits(queries->shape.dtype), ck_dtype_bits(base->shape.dtype));
    const double rows = (double)lengths[AXIS_QUERIES], vectors = (double)lengths[AXIS_BASE];
    const double depth = (double)base->desc.lengths[0];
    const double flops = 2 * fmax(rows, 8) * vectors * depth;
    const double bytes =
        depth * (rows * ck_dtype_bits(queries->shape.dtype) + vectors * ck_dtype_bits(base->shape.dtype)) / 8;
    return fmax(flops / (bits > 32   ? rates->flops64
                         : bits > 16 ? rates->flops32
                                     : rates->flops16),
                bytes / rates->bytes) +
           depth * (rows * queries->view_steps + vectors * base->view_steps) / rates->view_steps +
           ranking_seconds(task, bits > 32 ? CK_F64 : CK_F32, rows, vectors, device) /
               (device->gpu && bits <= 32 ? 4 : 1);
}

static ck_ranking_part part_of(const ck_task *task, const ck_lowering *lowering)
{
    return (ck_ranking_part){lowering->accumulator, task->options.ranking.k,
                             lowering->slice->begin[task->axes - 1], lowering->slice->completes};
}

static ck_status lower_top_k(const ck_task *task, size_t count, ck_lowering *lowering, ck_error *error)
{
    (void)count;
    ck_op op;
    op.kind = CK_OP_TOP_K;
    op.top_k.part = part_of(task, lowering);
    lowering->view(lowering, task->operands[ROLE_SOURCE], &op.top_k.source);
    lowering->view(lowering, task->operands[ROLE_VALUES], &op.top_k.values);
    lowering->view(lowering, task->operands[ROLE_INDICES], &op.top_k.indices);
    return lowering->emit(lowering, &op, error);
}

static ck_status lower_search(const ck_task *task, size_t count, ck_lowering *lowering, ck_error *error)
{
    (void)count;
    ck_op op;
    op.kind = CK_OP_SEARCH;
    ck_search *search = &op.search;
    search->part = part_of(task, lowering);
    ck_view *views[ROLES] = {&search->scores, &search->indices, &search->queries,
                             &search->base,   &search->scale,   &search->bias};
    const int64_t shape[] = {lowering->slice->lengths[AXIS_QUERIES], lowering->slice->lengths[AXIS_BASE]};
    for (int role = 0; role < ROLES; role++) {
        lowering->view(lowering, task->operands[role], views[role]);
        if (role >= ROLE_SCALE && task->operands[role])
            ck_desc_broadcast(&views[role]->desc, 2, shape);
    }
    return lowering->emit(lowering, &op, error);
}

const ck_operation ck_top_k_operation = {
    .name = "top_k",
    .noun = "top_k",
    .roles = {"values", "indices", "source"},
    .outputs = 1 << ROLE_VALUES | 1 << ROLE_INDICES,
    .features = {"top_k"},
    .cut = CK_CUT_RANGES,
    .validate = validate_top_k,
    .seconds = top_k_seconds,
    .lower = lower_top_k,
};

const ck_operation ck_search_operation = {
    .name = "search",
    .noun = "search",
    .roles = {"scores", "indices", "queries", "base", "scale", "bias"},
    .outputs = 1 << ROLE_VALUES | 1 << ROLE_INDICES,
    .features = {"search"},
    .cut = CK_CUT_TILES,
    .validate = validate_search,
    .seconds = search_seconds,
    .lower = lower_search,
};
