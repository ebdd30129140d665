/*
 * Products. Their axes are the batch dimensions, M, N and K. In a routed or gated one, every slice takes all
 * of K and all the experts, and the last axis has a length of 1.
 */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/ops/integer_sums.h"
#include "kernels/tile/separable.h"

#define MAX_SPLIT_K 1024
/* Products in one operation of the device. Each takes 12 KiB, and touching many more would hold the loop. */
#define MOST_TOGETHER 128

enum {
    ROLE_A,
    ROLE_B,
    ROLE_D,
    ROLE_C,
    ROLE_BIAS,
    ROLE_SCALE_A,
    ROLE_SCALE_B,
    ROLE_IDS,
    ROLES
};

/* cktile.h and cktile.proto carry the same numbers. */
enum {
    GATE_NONE,
    GATE_HALVES,
    GATE_INTERLEAVED
};

static const char *name_of(int role)
{
    return ck_gemm_operation.roles[role];
}

static ck_dtype type_of(const ck_operand *operand)
{
    return operand ? operand->shape.dtype : CK_NONE;
}

static bool is_extended(const ck_task *task)
{
    return task->operands[ROLE_IDS] || task->options.gemm.gate != GATE_NONE;
}

/* ---- Validation: types, NumPy's rules for shapes, and what may overlap ---- */

static ck_status check_options(ck_gemm_options *options, const ck_device_info *device, ck_error *error)
{
    if (options->activation < CK_ACT_NONE || options->activation >= CK_ACTIVATIONS)
        return CK_INVALID("unknown activation %d", options->activation);
    if (options->gate < GATE_NONE || options->gate > GATE_INTERLEAVED)
        return CK_INVALID("unknown gate %d", options->gate);
    if (options->gate == GATE_NONE && (options->gate_limit != 0 || options->up_offset != 0))
        return CK_INVALID("gate_limit and up_offset need a gate");
    if (!(options->gate_limit >= 0))
        return CK_INVALID("gate_limit must be positive, or 0 for none, not %g", options->gate_limit);
    if (!isfinite(options->up_offset))
        return CK_INVALID("up_offset must be finite, not %g", options->up_offset);
    if (options->split_k < 0 || options->split_k > MAX_SPLIT_K)
        return CK_INVALID("split_k must be from 0 to %d, not %d", MAX_SPLIT_K, options->split_k);
    if (!options->kernel)
        return CK_OK;
    for (size_t i = 0; i < device->kernel_count; i++) {
        if (strcmp(device->kernels[i]->name, options->kernel) == 0) {
            options->kernel = device->kernels[i]->name;
            return CK_OK;
        }
    }
    return ck_fail(error, CK_NOT_FOUND, "this device has no kernel \"%s\"; cktile-cli kernels lists them",
                   options->kernel);
}

static ck_status check_types(const ck_gemm_options *options, ck_operand *const *product, ck_error *error)
{
    const ck_dtype a = type_of(product[ROLE_A]), b = type_of(product[ROLE_B]);
    if ((ck_is_integer(a) || ck_is_integer(b)) && (a != CK_I8 || b != CK_I8))
        return CK_INVALID("cannot multiply %s by %s: A and B are both i8, or both floats", ck_dtype_name(a),
                          ck_dtype_name(b));
    if (type_of(product[ROLE_D]) == CK_I32 && a == CK_I8) {
        const ck_operand *c = product[ROLE_C];
        if (product[ROLE_IDS] || options->gate != GATE_NONE)
            return CK_INVALID("ids and gates need a float output");
        if (options->alpha != 1 || options->activation != CK_ACT_NONE || product[ROLE_BIAS] ||
            product[ROLE_SCALE_A] || product[ROLE_SCALE_B] ||
            (c && (type_of(c) != CK_I32 || options->beta != 1)))
            return CK_INVALID(
                "alpha, scales, bias and activations need a float output; an i32 output can only "
                "add an i32 C with beta 1");
        return CK_OK;
    }
    for (int role = ROLE_D; role <= ROLE_SCALE_B; role++)
        if (ck_is_integer(type_of(product[role])) || ck_is_fp4(type_of(product[role])))
            return CK_INVALID("%s is %s, but must be a float type of 8 bits or more%s", name_of(role),
                              ck_dtype_name(type_of(product[role])),
                              role == ROLE_D && a == CK_I8 ? ", or i32" : "");
    return CK_OK;
}

static ck_status check_routing(const ck_task *task, size_t count, ck_error *error)
{
    ck_operand *const *product = task->operands;
    if (type_of(product[ROLE_IDS]) != CK_I32)
        return CK_INVALID("ids are %s, but must be i32", ck_dtype_name(type_of(product[ROLE_IDS])));
    if (count > 1)
        return CK_INVALID("ids are for a single product, not for a group");
    if (product[ROLE_C] || product[ROLE_SCALE_A] || task->options.gemm.split_k > 1)
        return CK_INVALID("a product with ids takes no C, scale_a or split_k");
    if (ck_is_fp4(type_of(product[ROLE_A])))
        return CK_INVALID("A is %s, but with ids it must have 8 bits or more",
                          ck_dtype_name(type_of(product[ROLE_A])));
    return CK_OK;
}

typedef struct extents {
    int rank;
    int64_t lengths[CK_MAX_RANK];
} extents;

/* The shape that a product has once its vectors are matrices, and which of its dimensions that added. */
static ck_status find_result(const ck_desc *a, const ck_desc *b, extents *full, uint32_t *added,
                             ck_error *error)
{
    if (a->rank == 0 || b->rank == 0)
        return CK_INVALID("cannot multiply %s by %s: a scalar is no matrix", CK_SHAPE_TEXT(a),
                          CK_SHAPE_TEXT(b));
    const int64_t a_k = a->lengths[a->rank - 1], b_k = b->lengths[b->rank > 1 ? b->rank - 2 : 0];
    if (a_k != b_k)
        return CK_INVALID("cannot multiply %s by %s: K is %" PRId64 " in A and %" PRId64 " in B",
                          CK_SHAPE_TEXT(a), CK_SHAPE_TEXT(b), a_k, b_k);
    const int rank = full->rank = (int)ck_max(2, ck_max(a->rank, b->rank));
    for (int back = 3; back <= rank; back++) {
        const int64_t x = back <= a->rank ? a->lengths[a->rank - back] : 1;
        const int64_t y = back <= b->rank ? b->lengths[b->rank - back] : 1;
        if (x != y && x != 1 && y != 1)
            return CK_INVALID("cannot multiply %s by %s: their batch dimensions do not broadcast",
                              CK_SHAPE_TEXT(a), CK_SHAPE_TEXT(b));
        full->lengths[rank - back] = x == 1 ? y : x;
    }
    full->lengths[rank - 2] = a->rank > 1 ? a->lengths[a->rank - 2] : 1;
    full->lengths[rank - 1] = b->rank > 1 ? b->lengths[b->rank - 1] : 1;
    *added = (a->rank == 1 ? 1U << (rank - 2) : 0) | (b->rank == 1 ? 1U << (rank - 1) : 0);
    return CK_OK;
}

static extents without(const extents *full, uint32_t dims)
{
    extents rest = {0};
    for (int dim = 0; dim < full->rank; dim++)
        if (!(dims >> dim & 1))
            rest.lengths[rest.rank++] = full->lengths[dim];
    return rest;
}

/* Stretches an operand that lacks the dimensions `added` to the shape `full`. */
static ck_status stretch(ck_operand *operand, int role, const extents *full, uint32_t added, ck_error *error)
{
    if (!operand)
        return CK_OK;
    ck_desc *view = &operand->desc;
    const extents wanted = without(full, added);
    extents given = {view->rank, {0}};
    memcpy(given.lengths, view->lengths, sizeof given.lengths);
    if (!ck_desc_broadcast(view, wanted.rank, wanted.lengths))
        return CK_INVALID("%s has shape %s, which does not stretch to %s", name_of(role),
                          CK_SHAPE_TEXT(&given), CK_SHAPE_TEXT(&wanted));
    for (int32_t dim = 0; dim < full->rank; dim++) {
        const ck_transform_spec insert = {.kind = CK_REPLICATE,
                                          .upper_count = 1,
                                          .length_count = 1,
                                          .upper = &dim,
                                          .lengths = (int64_t[]){1}};
        if (added >> dim & 1)
            CK_TRY(ck_desc_apply(view, &insert, error));
    }
    if (added && !ck_desc_broadcast(view, full->rank, full->lengths))
        return CK_INVALID("%s cannot be stretched to %s", name_of(role), CK_SHAPE_TEXT(full));
    operand->added = added;
    return CK_OK;
}

/* D's shape, given that of the product before any gate. */
static ck_status apply_gate(const ck_task *task, const extents *full, extents *gated, ck_error *error)
{
    const ck_desc *b = &task->operands[ROLE_B]->desc;
    *gated = *full;
    if (task->options.gemm.gate == GATE_NONE)
        return CK_OK;
    if (b->rank < 2 || full->lengths[full->rank - 1] % 2 != 0)
        return CK_INVALID("B has shape %s, but a gate needs an even number of columns", CK_SHAPE_TEXT(b));
    if (full->rank == CK_MAX_RANK)
        return CK_INVALID("a gated product has %d dimensions at most", CK_MAX_RANK - 1);
    gated->lengths[full->rank - 1] /= 2;
    return CK_OK;
}

static ck_status fit_routed_shapes(const ck_task *task, ck_error *error)
{
    ck_operand *const *product = task->operands;
    const ck_desc *a = &product[ROLE_A]->desc, *b = &product[ROLE_B]->desc, *d = &product[ROLE_D]->desc;
    const ck_desc *ids = &product[ROLE_IDS]->desc;
    const int last = ids->rank;
    if (b->rank != 3 || b->lengths[0] < 1 || b->lengths[0] > CK_MAX_EXPERTS)
        return CK_INVALID("B has shape %s, but with ids it must be [E, K, N], with 1 to %d experts",
                          CK_SHAPE_TEXT(b), CK_MAX_EXPERTS);
    if (last < 1 || last >= CK_MAX_RANK)
        return CK_INVALID("ids have shape %s, but must have 1 to %d dimensions", CK_SHAPE_TEXT(ids),
                          CK_MAX_RANK - 1);
    if ((a->rank != last && a->rank != last + 1) || a->lengths[a->rank - 1] != b->lengths[1])
        return CK_INVALID("A has shape %s, but with ids of %s it must have a row of %" PRId64
                          " for each id, or for each row of ids",
                          CK_SHAPE_TEXT(a), CK_SHAPE_TEXT(ids), b->lengths[1]);
    extents full = {last + 1, {0}}, result;
    memcpy(full.lengths, ids->lengths, last * sizeof *ids->lengths);
    full.lengths[last] = b->lengths[2];
    CK_TRY(apply_gate(task, &full, &result, error));
    if (!CK_SAME_LENGTHS(d, &result))
        return CK_INVALID("D has shape %s, but ids of %s and experts of %s give %s", CK_SHAPE_TEXT(d),
                          CK_SHAPE_TEXT(ids), CK_SHAPE_TEXT(b), CK_SHAPE_TEXT(&result));

    const extents by_expert = {3, {b->lengths[0], 1, b->lengths[2]}};
    CK_TRY(stretch(product[ROLE_BIAS], ROLE_BIAS, &by_expert, 1U << 1, error));
    CK_TRY(stretch(product[ROLE_SCALE_B], ROLE_SCALE_B, &by_expert, 1U << 1, error));
    full.lengths[last] = b->lengths[1];
    CK_TRY(stretch(product[ROLE_A], ROLE_A, &full, a->rank == last ? 1U << (last - 1) : 0, error));
    full.lengths[last] = 1;
    return stretch(product[ROLE_IDS], ROLE_IDS, &full, 1U << last, error);
}

static ck_status fit_shapes(const ck_task *task, ck_error *error)
{
    ck_operand *const *product = task->operands;
    const ck_desc *a = &product[ROLE_A]->desc, *b = &product[ROLE_B]->desc, *d = &product[ROLE_D]->desc;
    extents full = {0}, gated;
    uint32_t added = 0;
    CK_TRY(find_result(a, b, &full, &added, error));
    CK_TRY(apply_gate(task, &full, &gated, error));
    const extents result = without(&gated, added);
    if (!CK_SAME_LENGTHS(d, &result))
        return CK_INVALID("D has shape %s, but %s times %s gives %s", CK_SHAPE_TEXT(d), CK_SHAPE_TEXT(a),
                          CK_SHAPE_TEXT(b), CK_SHAPE_TEXT(&result));

    const uint32_t n = 1U << full.rank >> 1, m = n >> 1;
    extents left = full, right = full;
    left.lengths[full.rank - 1] = right.lengths[full.rank - 2] = a->lengths[a->rank - 1];
    CK_TRY(stretch(product[ROLE_A], ROLE_A, &left, added & m, error));
    CK_TRY(stretch(product[ROLE_B], ROLE_B, &right, added & n, error));
    for (int role = ROLE_D; role <= ROLE_BIAS; role++)
        CK_TRY(stretch(product[role], role, role == ROLE_D ? &gated : &full, added, error));
    CK_TRY(stretch(product[ROLE_SCALE_A], ROLE_SCALE_A, &full, n, error));
    return stretch(product[ROLE_SCALE_B], ROLE_SCALE_B, &full, m, error);
}

static ck_status check_overlaps(const ck_task *writer, const ck_task *task, ck_error *error)
{
    const ck_operand *d = writer->operands[ROLE_D];
    for (int role = 0; d->tensor && role < ROLES; role++) {
        const ck_operand *other = task->operands[role];
        const bool own_c = task == writer && role == ROLE_C;
        if (other != d && ck_operands_overlap(d, other) && !(own_c && ck_desc_equal(&d->desc, &other->desc)))
            return CK_INVALID("D overlaps %s%s; it may only be the very same view as its own C",
                              name_of(role), task == writer ? "" : " of another product");
    }
    return CK_OK;
}

static void set_axes(ck_task *task)
{
    ck_operand *a = task->operands[ROLE_A], *b = task->operands[ROLE_B];
    const ck_desc *d = &task->operands[ROLE_D]->desc;
    const int k = d->rank;
    if (task->options.gemm.alpha == 0) {
        ck_desc_narrow(&a->desc, k - 1, 0, 0);
        ck_desc_narrow(&b->desc, b->desc.rank - 2, 0, 0);
    }
    memcpy(task->lengths, d->lengths, k * sizeof *d->lengths);
    task->lengths[k] = a->desc.lengths[k - 1];
    task->axes = k + 1;
    task->accumulator = ck_accumulator_type(a->shape.dtype, b->shape.dtype);
    task->empty = ck_desc_count(d) == 0;
    a->axes[k - 1] = b->axes[k - 2] = (uint8_t)k;
    if (!a->desc.affine && ck_desc_separate(&a->desc, &(ck_separable){0}))
        a->view_steps = 0;
}

/* Puts a dimension in front that picks the gate or the up value, and leaves N columns. */
static ck_status pair_columns(ck_operand *operand, int gate, ck_error *error)
{
    const int32_t last = operand->desc.rank - 1;
    const int64_t n = operand->desc.lengths[last] / 2;
    const bool halves = gate == GATE_HALVES;
    const ck_transform_spec unmerge = {.kind = CK_UNMERGE,
                                       .lower_count = 1,
                                       .upper_count = 2,
                                       .length_count = 2,
                                       .lower = &last,
                                       .upper = (int32_t[]){halves ? 0 : last + 1, halves ? last + 1 : 0},
                                       .lengths = (int64_t[]){halves ? 2 : n, halves ? n : 2}};
    memmove(operand->axes + 1, operand->axes, CK_MAX_RANK - 1);
    operand->axes[0] = CK_NO_AXIS;
    return ck_desc_apply(&operand->desc, &unmerge, error);
}

static ck_status set_extended_axes(ck_task *task, ck_error *error)
{
    ck_operand *ids = task->operands[ROLE_IDS];
    const int n = task->axes - 2, gate = task->options.gemm.gate;
    task->lengths[n + 1] = 1;
    task->accumulator = CK_NONE;
    task->reports = ids != NULL;
    task->operands[ROLE_A]->axes[n] = task->operands[ROLE_B]->axes[n - 1] = CK_NO_AXIS;
    if (ids)
        ids->axes[n] = CK_NO_AXIS;
    for (int role = ROLE_B; role <= ROLE_SCALE_B; role++) {
        ck_operand *operand = task->operands[role];
        if (!operand || role == ROLE_D)
            continue;
        if (ids)
            memcpy(operand->axes, (uint8_t[]){CK_NO_AXIS, CK_NO_AXIS, (uint8_t)n}, 3);
        if (gate != GATE_NONE && !task->empty)
            CK_TRY(pair_columns(operand, gate, error));
    }
    return CK_OK;
}

static ck_status validate(ck_task *group, size_t count, const ck_device_info *device, ck_error *error)
{
    ck_task *task = &group[count - 1];
    ck_operand *const *product = task->operands;
    ck_gemm_options *options = &task->options.gemm;
    CK_TRY(check_options(options, device, error));
    for (int role = 0; role < ROLES; role++)
        if (type_of(product[role]) != type_of(group->operands[role]))
            return CK_INVALID("%s must have one type in all products of a group, and be in all or in none",
                              name_of(role));
    if (!product[ROLE_A] || !product[ROLE_B] || !product[ROLE_D])
        return CK_INVALID("a product needs A, B and D");
    if (!product[ROLE_C] && options->beta != 0)
        return CK_INVALID("beta is %g, but there is no C", options->beta);
    CK_TRY(check_types(options, product, error));
    if (product[ROLE_IDS])
        CK_TRY(check_routing(task, count, error));
    CK_TRY(product[ROLE_IDS] ? fit_routed_shapes(task, error) : fit_shapes(task, error));
    for (const ck_task *other = group; other <= task; other++) {
        CK_TRY(check_overlaps(task, other, error));
        if (other < task)
            CK_TRY(check_overlaps(other, task, error));
    }
    set_axes(task);
    return is_extended(task) ? set_extended_axes(task, error) : CK_OK;
}

/* ---- Running ---- */

/* It counts A and B too, since K is no axis. Rows may all go to different experts, each of them a tile. */
static double extended_seconds(const ck_task *task, const int64_t *lengths, int64_t least, double rate,
                               const ck_device_info *device)
{
    const ck_rates *rates = &device->rates;
    const ck_operand *a = task->operands[ROLE_A], *b = task->operands[ROLE_B];
    const int m = task->axes - 3;
    double matrices = 1;
    for (int axis = 0; axis < m; axis++)
        matrices *= (double)lengths[axis];
    const double rows = matrices * (double)lengths[m], k = (double)a->desc.lengths[m + 1];
    const double stored = task->operands[ROLE_IDS] ? (double)b->desc.lengths[b->desc.rank - 3] : matrices;
    matrices = fmin(rows, stored);
    const double n = (double)lengths[m + 1] * (task->options.gemm.gate == GATE_NONE ? 1 : 2);
    const double flops =
        2 * fmax(rows, matrices * (double)least) * fmax(n, (double)least) * fmax(k, (double)least);
    const double bits = k * (rows * ck_dtype_bits(type_of(a)) + matrices * n * ck_dtype_bits(type_of(b)));
    return fmax(flops / rate, bits / 8 / rates->bytes) +
           k * (rows * a->view_steps + n * matrices * b->view_steps) / rates->view_steps;
}

/* A GPU pays for whole tiles. That also makes the cost the same for every M that can be merged. */
static double seconds(const ck_task *task, const int64_t *lengths, const ck_device_info *device)
{
    const int64_t bits = ck_max(ck_dtype_bits(type_of(task->operands[ROLE_A])),
                                ck_dtype_bits(type_of(task->operands[ROLE_B])));
    const int64_t least = device->gpu ? CK_MERGE_ROWS : 8;
    const ck_rates *rates = &device->rates;
    const double rate = bits > 32 ? rates->flops64 : bits > 16 ? rates->flops32 : rates->flops16;
    if (is_extended(task))
        return extended_seconds(task, lengths, least, rate, device);
    double flops = 2;
    for (int axis = 0; axis < task->axes; axis++)
        flops *= (double)(axis < task->axes - 3 ? lengths[axis] : ck_max(lengths[axis], least));
    return flops / rate;
}

/*
 * Where K is cut, the first part starts the accumulator with C and the bias, each part adds to it with its
 * scales, and the last applies the activation and rounds into D.
 */
static void accumulate(ck_gemm *gemm, ck_product *product, const ck_task *task, const ck_lowering *lowering)
{
    const int k = task->axes - 1;
    ck_view partial;
    ck_view_of_memory(&partial, task->accumulator, lowering->accumulator, k, lowering->slice->lengths, NULL);
    if (lowering->slice->begin[k] > 0) {
        product->c = partial;
        product->bias.dtype = CK_NONE;
        gemm->beta = 1;
    }
    if (!lowering->slice->completes) {
        product->d = partial;
        gemm->activation = CK_ACT_NONE;
    }
}

static ck_status lower_together(const ck_task *group, size_t count, ck_lowering *lowering, ck_error *error)
{
    ck_product one, *products = count > 1 ? malloc(count * sizeof *products) : &one;
    if (!products)
        return ck_out_of_memory(error);
    for (size_t i = 0; i < count; i++) {
        ck_product *product = &products[i];
        ck_view *views[ROLES] = {&product->a,    &product->b,       &product->d,       &product->c,
                                 &product->bias, &product->scale_a, &product->scale_b, &product->ids};
        for (int role = 0; role < ROLES; role++)
            lowering->view(lowering, group[i].operands[role], views[role]);
    }
    const ck_gemm_options *options = &group->options.gemm;
    ck_op op;
    op.kind = CK_OP_GEMM;
    memset(&op.gemm, 0, sizeof op.gemm); /* the padding is part of a plan's key */
    op.gemm.products = products;
    op.gemm.count = count;
    op.gemm.alpha = options->alpha;
    op.gemm.beta = options->beta;
    op.gemm.activation = (ck_activation)options->activation;
    op.gemm.allow_tf32 = options->allow_tf32;
    op.gemm.split_k = options->split_k;
    op.gemm.kernel = options->kernel;
    op.gemm.gated = options->gate != GATE_NONE;
    op.gemm.gate = (ck_gate){options->gate_limit > 0 ? options->gate_limit : INFINITY, options->up_offset};
    /* Slices of other columns see the same ids again. */
    if (group->operands[ROLE_IDS] && lowering->scalars && lowering->slice->begin[group->axes - 2] == 0)
        op.gemm.bad_indices = &lowering->scalars->bad_indices;
    const bool exact = lowering->accumulator && ck_is_integer(group->accumulator) &&
                       !ck_is_integer(type_of(group->operands[ROLE_D]));
    if (lowering->accumulator && !exact)
        accumulate(&op.gemm, products, group, lowering);
    const ck_status status =
        exact ? ck_emit_integer_part(&op.gemm, group, lowering, error) : lowering->emit(lowering, &op, error);
    if (products != &one)
        free(products);
    return status;
}

static ck_status lower(const ck_task *group, size_t count, ck_lowering *lowering, ck_error *error)
{
    const size_t most = ck_ceil_div((int64_t)count, ck_ceil_div((int64_t)count, MOST_TOGETHER));
    for (size_t done = 0; done < count; done += most)
        CK_TRY(lower_together(group + done, count - done < most ? count - done : most, lowering, error));
    return CK_OK;
}

/* A GPU sums every M up to CK_MERGE_ROWS in one order, whichever kernel the planner picks. */
static bool can_merge(const ck_task *a, const ck_task *b)
{
    const ck_gemm_options *x = &a->options.gemm, *y = &b->options.gemm;
    return !x->kernel && !is_extended(a) && !a->operands[ROLE_C] && !a->operands[ROLE_SCALE_A] &&
           x->alpha == y->alpha && x->activation == y->activation && x->allow_tf32 == y->allow_tf32 &&
           x->split_k == y->split_k;
}

const ck_operation ck_gemm_operation = {
    .name = "gemm",
    .noun = "product",
    .roles = {"A", "B", "D", "C", "bias", "scale_a", "scale_b", "ids"},
    .outputs = 1 << ROLE_D,
    .features = {"gemm", "gelu_forms", "gated", "routed"},
    .cut = CK_CUT_TILES,
    .validate = validate,
    .seconds = seconds,
    .lower = lower,
    .stacked = 1 << ROLE_A | 1 << ROLE_D,
    .weight = ROLE_B,
    .can_merge = can_merge,
};
