#include "daemon/engine/cut.h"

#include <math.h>
#include <string.h>

#define TILE 256             /* cuts fall on multiples of this, which every kernel's tile divides, */
#define FINEST 32            /* and never inside an FP4 block */
#define ELEMENT_FLOPS 1000.0 /* moving an element takes about as long as so many tensor-core operations */
#define DIRECT_BYTES CK_MIB
#define DIRECT_COST 0.25

static bool is_gemm(const ck_job *job)
{
    return job->kind == CK_REQUEST_GEMM;
}

/* The axis that a dimension of an operand runs along. */
static int axis_of(const ck_job *job, size_t slot, int dim)
{
    const int k = job->cut.axes - 1;
    const size_t role = slot % CK_ROLES;
    return is_gemm(job) && ((role == CK_ROLE_A && dim == k - 1) || (role == CK_ROLE_B && dim == k - 2)) ? k
                                                                                                        : dim;
}

void ck_cut_view(const ck_job *job, const ck_position *position, size_t slot, ck_desc *view)
{
    *view = CK_CUT_OPERANDS(job)[slot]->desc;
    for (int dim = 0; !job->cut.single && dim < view->rank; dim++) {
        const int axis = axis_of(job, slot, dim);
        if (position->lengths[axis] < view->lengths[dim])
            ck_desc_narrow(view, dim, position->begin[axis], position->lengths[axis]);
    }
}

void ck_cut_begin(const ck_cut *cut, ck_position *position)
{
    *position = (ck_position){.opens_round = true};
    memcpy(position->lengths, cut->steps, sizeof cut->steps);
}

bool ck_cut_next(const ck_job *job, ck_position *position)
{
    const ck_cut *cut = &job->cut;
    position->opens_round = false;
    for (int back = 1; back <= cut->axes; back++) {
        /* M runs faster than N, so that a panel of B stays on the device while A passes by. */
        const int axis = cut->axes - (is_gemm(job) && (back == 2 || back == 3) ? 5 - back : back);
        const int64_t next = position->begin[axis] + cut->steps[axis];
        position->begin[axis] = next < cut->lengths[axis] ? next : 0;
        position->lengths[axis] = ck_min(cut->steps[axis], cut->lengths[axis] - position->begin[axis]);
        if (position->begin[axis] > 0)
            return true;
    }
    position->opens_round = true;
    return ++position->round < cut->rounds;
}

bool ck_cut_completes(const ck_job *job, const ck_position *position)
{
    const int k = job->cut.axes - 1;
    if (is_gemm(job))
        return position->begin[k] + position->lengths[k] == job->cut.lengths[k];
    return position->round == job->cut.rounds - 1;
}

ck_box ck_cut_box(const ck_job *job, const ck_position *position, size_t slot)
{
    const ck_operand *output = CK_CUT_OPERANDS(job)[slot];
    ck_box box = {.slot = output->slot};
    for (int dim = 0; dim < output->desc.rank; dim++) {
        if (output->added >> dim & 1)
            continue;
        box.begin[box.rank] = job->cut.single ? 0 : position->begin[dim];
        box.lengths[box.rank++] = job->cut.single ? output->desc.lengths[dim] : position->lengths[dim];
    }
    return box;
}

ck_dtype ck_partial_type(ck_operand *const *product)
{
    if (product[CK_ROLE_D]->shape.dtype == CK_I32)
        return CK_I32;
    return product[CK_ROLE_A]->shape.dtype == CK_F64 || product[CK_ROLE_B]->shape.dtype == CK_F64 ? CK_F64
                                                                                                  : CK_F32;
}

int64_t ck_buffer_bytes(ck_dtype dtype, int64_t elements)
{
    return ck_aligned(ck_plane_bytes(dtype, CK_PLANE_DATA, elements)) +
           ck_plane_bytes(dtype, CK_PLANE_SCALES, elements);
}

int ck_cut_buffers(const ck_job *job, size_t slot, int64_t *bytes)
{
    const ck_operand *operand = CK_CUT_OPERANDS(job)[slot];
    *bytes = 0;
    if (!ck_on_host(operand))
        return 0;
    ck_position first;
    ck_desc view;
    ck_window window;
    ck_cut_begin(&job->cut, &first);
    ck_cut_view(job, &first, slot, &view);
    bool moves = false;
    for (int dim = 0; dim < view.rank && view.affine && !operand->whole; dim++)
        moves |= view.lengths[dim] < operand->desc.lengths[dim] && operand->desc.strides[dim] != 0;
    ck_window_fit(&window, &view, &operand->shape, operand->whole);
    *bytes = ck_buffer_bytes(operand->shape.dtype, window.elements);
    return moves ? CK_DEPTH : 1;
}

/* ---- Choosing the steps ---- */

/* What one slice asks for, in doubles, since a client may state shapes whose products overflow. */
typedef struct demand {
    double cost, bytes, sum_bytes;
    double excess; /* bytes by which windows pass the panel size */
} demand;

static double product_flops(const ck_job *job, ck_operand *const *product, const int64_t *lengths, int axes)
{
    const int bits = (int)ck_max(ck_dtype_bits(product[CK_ROLE_A]->shape.dtype),
                                 ck_dtype_bits(product[CK_ROLE_B]->shape.dtype));
    const bool gpu = job->session->engine->backend->info.gpu;
    /* A GPU pays for whole tiles. That also makes the cut the same for every M that can be merged. */
    const int64_t least = gpu ? CK_MERGE_ROWS : 8;
    double flops = 2 * (gpu && bits > 16 ? 14.0 : bits > 32 ? 2.0 : 1.0);
    for (int axis = 0; axis < axes; axis++)
        flops *= (double)(axis < axes - 3 ? lengths[axis] : ck_max(lengths[axis], least));
    return flops;
}

static int find_lengths(const ck_job *job, ck_operand *const *product, int64_t *lengths)
{
    const ck_desc *a = &product[CK_ROLE_A]->desc, *full = is_gemm(job) ? &product[CK_ROLE_D]->desc : a;
    memcpy(lengths, full->lengths, full->rank * sizeof *lengths);
    lengths[full->rank] = a->lengths[a->rank - 1];
    return full->rank + is_gemm(job);
}

static double count_flops(const ck_job *job)
{
    const ck_cut *cut = &job->cut;
    if (!is_gemm(job)) {
        double flops = cut->relay                          ? 0
                       : job->convert.rule == CK_RULE_BEST ? 64 * ELEMENT_FLOPS
                                                           : ELEMENT_FLOPS;
        for (int axis = 0; axis < cut->axes; axis++)
            flops *= (double)cut->steps[axis];
        return flops;
    }
    double flops = product_flops(job, CK_CUT_OPERANDS(job), cut->steps, cut->axes);
    for (size_t i = 1; i < cut->count; i++) {
        int64_t lengths[CK_MAX_AXES];
        ck_operand *const *product = ck_job_product(job, cut->first + i);
        flops += product_flops(job, product, lengths, find_lengths(job, product, lengths));
    }
    return flops;
}

static demand measure(const ck_job *job)
{
    const ck_engine *engine = job->session->engine;
    const ck_cut *cut = &job->cut;
    demand asked = {.cost = count_flops(job) / engine->slice_flops};
    for (size_t slot = 0; slot < CK_CUT_SLOTS(job); slot++) {
        int64_t bytes = 0;
        /* No cut makes a whole operand smaller. */
        if (ck_cut_buffers(job, slot, &bytes) == 0 || (cut->count == 1 && CK_CUT_OPERANDS(job)[slot]->whole))
            continue;
        asked.bytes += cut->relay ? 0 : (double)bytes * (cut->single ? 1 : CK_DEPTH);
        asked.excess += (double)ck_max(bytes - engine->panel_bytes, 0);
    }
    const int k = cut->axes - 1;
    if (is_gemm(job) && cut->steps[k] < cut->lengths[k]) {
        asked.sum_bytes = ck_dtype_bits(ck_partial_type(CK_CUT_OPERANDS(job))) / 8.0;
        for (int axis = 0; axis < k; axis++)
            asked.sum_bytes *= (double)cut->steps[axis];
    }
    return asked;
}

static int64_t half_of(const ck_job *job, int axis)
{
    const int64_t step = job->cut.steps[axis], half = ck_ceil_div(step, 2);
    if (axis < job->cut.axes - (is_gemm(job) ? 3 : 1))
        return half;
    return ck_min(step, ck_round_up(half, step > TILE ? TILE : FINEST));
}

static demand measure_halved(ck_job *job, int axis)
{
    const int64_t step = job->cut.steps[axis];
    job->cut.steps[axis] = half_of(job, axis);
    const demand halved = measure(job);
    job->cut.steps[axis] = step;
    return halved;
}

static bool is_too_large(const ck_job *job, const demand *asked)
{
    return asked->bytes + asked->sum_bytes > (double)job->session->engine->job_bytes;
}

/* Whether halving an axis brings something down that is over its bound. */
static bool halving_helps(ck_job *job, int axis, bool for_panels)
{
    if (half_of(job, axis) == job->cut.steps[axis])
        return false;
    const demand now = measure(job), then = measure_halved(job, axis);
    return (now.cost > 1 && then.cost < now.cost) || (for_panels && then.excess < now.excess) ||
           (is_too_large(job, &now) && (then.bytes < now.bytes || then.sum_bytes < now.sum_bytes));
}

/* Halves the longest of M, N and K that helps. K counts for less, since cutting it needs partial sums. */
static bool halve_product(ck_job *job)
{
    int64_t *steps = job->cut.steps, longest = 0;
    const int m = job->cut.axes - 3, k = m + 2;
    int best = -1;
    for (int axis = m; axis <= k; axis++) {
        const int64_t length = axis == k ? steps[axis] : 16 * steps[axis];
        if (length > longest && halving_helps(job, axis, false)) {
            longest = length;
            best = axis;
        }
    }
    if (best >= 0)
        steps[best] = half_of(job, best);
    return best >= 0;
}

static void cut_product(ck_job *job)
{
    int64_t *steps = job->cut.steps;
    const int m = job->cut.axes - 3;
    /* Thinner panels would starve the kernel, unless the panel size itself asks for them. */
    const int64_t thinnest =
        ck_min(TILE, ck_max(CK_MERGE_ROWS, job->session->engine->panel_bytes / (32 * CK_KIB)));
    for (int axis = 0; axis < m; axis++)
        while (halving_helps(job, axis, true))
            steps[axis] = half_of(job, axis);
    while (steps[m] > thinnest && measure_halved(job, m).excess < measure(job).excess)
        steps[m] = half_of(job, m);
    while (halve_product(job))
        continue;
}

/* A slice of a conversion is a range of its indices in row-major order, which counts the random draws. */
static void cut_conversion(ck_job *job)
{
    int64_t *steps = job->cut.steps;
    for (int axis = 0; axis < job->cut.axes; axis++) {
        while (halving_helps(job, axis, true))
            steps[axis] = half_of(job, axis);
        const demand asked = measure(job);
        if (asked.cost <= 1 && asked.excess == 0)
            return;
        steps[axis] = axis + 1 < job->cut.axes ? 1 : steps[axis];
    }
}

static bool can_relay(const ck_job *job)
{
    const ck_operand *source = job->operands[CK_ROLE_SOURCE], *target = job->operands[CK_ROLE_TARGET];
    if (is_gemm(job) || !target || source->shape.dtype != target->shape.dtype || job->convert.measure ||
        ck_on_host(source) == ck_on_host(target))
        return false;
    /* Rows that are padded go through a kernel, which zeroes the padding. */
    const int block = ck_dtype_block(source->shape.dtype);
    return ck_desc_is_packed(&source->desc, block) && ck_desc_is_packed(&target->desc, block) &&
           source->desc.lengths[source->desc.rank - 1] % block == 0 && source->desc.offset % block == 0;
}

/* Small inputs are sent once, and so is one that is read twice, where there is room for it. */
static void choose_whole(const ck_job *job)
{
    const ck_engine *engine = job->session->engine;
    const int64_t most = job->cut.rounds > 1 ? engine->job_bytes / (2 * CK_DEPTH) : engine->panel_bytes / 16;
    for (size_t slot = 0; slot < CK_CUT_SLOTS(job); slot++) {
        ck_operand *operand = CK_CUT_OPERANDS(job)[slot];
        if (ck_on_host(operand))
            operand->whole = slot % CK_ROLES != CK_ROLE_D && !job->cut.relay &&
                             (!operand->desc.affine ||
                              ck_planes_bytes(operand->shape.dtype, operand->shape.elements) <= most);
    }
}

static demand leave_uncut(ck_job *job, size_t first, size_t count)
{
    ck_cut *cut = &job->cut;
    *cut = (ck_cut){.first = first, .count = count, .single = true, .relay = can_relay(job)};
    cut->rounds = job->scales.origin == CK_SCALES_COMPUTED ? 2 : 1;
    cut->axes = find_lengths(job, CK_CUT_OPERANDS(job), cut->lengths);
    memcpy(cut->steps, cut->lengths, sizeof cut->steps);
    choose_whole(job);
    return measure(job);
}

void ck_cut_plan(ck_job *job, size_t first)
{
    ck_cut *cut = &job->cut;
    demand asked = leave_uncut(job, first, first == 0 ? job->product_count : 1);
    /* One launch for a whole group is worth a longer wait for others. */
    if (cut->count > 1 && (asked.cost > 4 || is_too_large(job, &asked)))
        asked = leave_uncut(job, first, 1);
    if (cut->count == 1 && (asked.cost > 1 || asked.excess > 0 || is_too_large(job, &asked))) {
        cut->single = false;
        (is_gemm(job) ? cut_product : cut_conversion)(job);
        cut->single = memcmp(cut->steps, cut->lengths, cut->axes * sizeof *cut->steps) == 0;
        asked = measure(job);
    }
    cut->cost = asked.cost;
    cut->sum_bytes = (int64_t)fmin(asked.sum_bytes, 0x1p60);
}

bool ck_cut_is_direct(ck_job *job)
{
    const ck_cut *cut = &job->cut;
    const int64_t most = ck_min(DIRECT_BYTES, job->session->engine->job_bytes);
    if (!cut->single || cut->count < job->product_count || cut->cost > DIRECT_COST)
        return false;
    for (size_t slot = 0; slot < CK_CUT_SLOTS(job); slot++) {
        const ck_operand *operand = job->operands[slot];
        for (int plane = 0; ck_on_host(operand) && plane < CK_PLANES; plane++) {
            const int64_t bytes = ck_plane_bytes(operand->shape.dtype, plane, operand->shape.elements);
            job->host_bytes += bytes;
            if (job->host_bytes > most ||
                (bytes > 0 && !operand->host[plane] && slot % CK_ROLES != CK_ROLE_D))
                return false;
        }
    }
    return true;
}
