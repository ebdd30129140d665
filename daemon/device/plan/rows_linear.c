/* From descriptors to sums over one index, and from those to a walk. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/device/plan/rows.h"

#define FIRST_VARIABLE (CK_LINEAR_VIEWS + CK_ROWS_GUARDS)

#define FOR_EACH_SUM(sum, linear)                                                                            \
    for (ck_linear_sum * (sum) = (linear)->sums; (sum) < (linear)->sums + CK_COUNT((linear)->sums); (sum)++)

/* ---- Descriptors ---- */

static void add_multiple(ck_linear_sum *sum, const ck_linear_sum *other, int64_t times)
{
    sum->constant = ck_wrapping_mad(other->constant, times, sum->constant);
    for (int dim = 0; dim < CK_LINEAR_RANK; dim++)
        sum->factors[dim] = ck_wrapping_mad(other->factors[dim], times, sum->factors[dim]);
}

static void add_terms(const ck_linear *linear, const ck_desc *desc, int first, int count, ck_linear_sum *sum)
{
    for (int term = first; term < first + count; term++)
        add_multiple(sum, &linear->sums[FIRST_VARIABLE + desc->variables[term]], desc->factors[term]);
}

double ck_linear_reach(const ck_linear *linear, const ck_linear_sum *sum, int beyond)
{
    double most = fabs((double)sum->constant);
    for (int dim = 0; dim < linear->rank; dim++)
        most += fabs((double)sum->factors[dim]) * (double)(linear->dims[dim].length - 1 + beyond);
    return most;
}

/* The dimension keeps `length`, which divides it, and a new last one counts such pieces. */
static void split_dim(ck_linear *linear, int dim, int64_t length)
{
    const int added = linear->rank++;
    linear->dims[added] = (ck_linear_dim){linear->dims[dim].length / length, linear->dims[dim].inner};
    linear->dims[dim].length = length;
    FOR_EACH_SUM(sum, linear)
    sum->factors[added] = ck_wrapping_mad(sum->factors[dim], length, 0);
}

/* Moves the multiples of the divisor to the quotient. False unless the rest always stays below it. */
static bool divide(ck_linear *linear, int64_t divisor, ck_linear_sum *quotient, ck_linear_sum *rest)
{
    if (ck_linear_reach(linear, rest, 0) > 0x1p60)
        return false;
    for (int dim = 0; dim < linear->rank && linear->rank < CK_LINEAR_RANK; dim++) {
        const int64_t factor = llabs(rest->factors[dim]), length = linear->dims[dim].length;
        const int64_t period = factor && divisor % factor == 0 ? divisor / factor : 1;
        if (period > 1 && period < length && length % period == 0)
            split_dim(linear, dim, period);
    }
    int64_t least = rest->constant, most = rest->constant;
    for (int dim = 0; dim < linear->rank; dim++) {
        const int64_t factor = rest->factors[dim];
        quotient->factors[dim] = factor % divisor == 0 ? factor / divisor : 0;
        rest->factors[dim] = factor % divisor == 0 ? 0 : factor;
        *(factor < 0 ? &least : &most) += rest->factors[dim] * (linear->dims[dim].length - 1);
    }
    quotient->constant = least / divisor - (least % divisor < 0);
    rest->constant -= quotient->constant * divisor;
    return most - quotient->constant * divisor < divisor;
}

static bool add_view(ck_linear *linear, const ck_desc *desc, ck_linear_sum *offset)
{
    ck_linear_sum *variables = &linear->sums[FIRST_VARIABLE];
    offset->constant = desc->offset;
    for (int dim = 0; dim < desc->rank; dim++)
        add_multiple(offset, &variables[dim], desc->strides[dim]);
    for (int at = desc->step_count - 1; at >= 0; at--) {
        const ck_step *step = &desc->steps[at];
        ck_linear_sum *quotient = &variables[CK_QUOTIENT(at)], *rest = &variables[CK_REMAINDER(at)];
        *quotient = (ck_linear_sum){0};
        *rest = (ck_linear_sum){.constant = step->constant};
        add_terms(linear, desc, step->first_term, step->term_count, rest);
        if (step->kind == CK_STEP_GUARD && linear->guard_count < CK_ROWS_GUARDS) {
            linear->limits[linear->guard_count] = step->length;
            linear->sums[CK_LINEAR_VIEWS + linear->guard_count++] = *rest;
        } else if (step->kind != CK_STEP_DIVIDE || !divide(linear, step->length, quotient, rest)) {
            return false;
        }
    }
    add_terms(linear, desc, 0, desc->offset_terms, offset);
    return true;
}

/* ---- The order of the dimensions ---- */

static void swap_with_next(ck_linear *linear, int dim)
{
    const ck_linear_dim kept = linear->dims[dim];
    linear->dims[dim] = linear->dims[dim + 1];
    linear->dims[dim + 1] = kept;
    FOR_EACH_SUM(sum, linear)
    {
        const int64_t factor = sum->factors[dim];
        sum->factors[dim] = sum->factors[dim + 1];
        sum->factors[dim + 1] = factor;
    }
}

static bool belongs_after_next(const ck_linear *linear, int dim)
{
    const int64_t *strides = linear->sums[0].factors;
    if (linear->dims[dim].inner != linear->dims[dim + 1].inner)
        return linear->dims[dim + 1].inner;
    return strides[dim + 1] != 0 &&
           (strides[dim] == 0 || fabs((double)strides[dim]) > fabs((double)strides[dim + 1]));
}

static bool continues_into_next(const ck_linear *linear, int dim)
{
    for (const ck_linear_sum *sum = linear->sums; sum < linear->sums + FIRST_VARIABLE; sum++)
        if (ck_wrapping_mad(sum->factors[dim], linear->dims[dim].length, 0) != sum->factors[dim + 1])
            return false;
    return linear->dims[dim].inner == linear->dims[dim + 1].inner;
}

static void arrange(ck_linear *linear)
{
    for (int sorted = 1; sorted < linear->rank; sorted++)
        for (int dim = sorted - 1; dim >= 0 && belongs_after_next(linear, dim); dim--)
            swap_with_next(linear, dim);
    for (int dim = linear->rank - 2; dim >= 0; dim--) {
        if (!continues_into_next(linear, dim))
            continue;
        linear->dims[dim].length *= linear->dims[dim + 1].length;
        linear->rank--;
        for (int gone = dim + 1; gone < linear->rank; gone++)
            swap_with_next(linear, gone);
    }
    for (int dim = 0; dim < linear->rank; dim++)
        linear->inner_rank += linear->dims[dim].inner;
}

bool ck_linear_of(ck_linear *linear, const ck_view *const *views, int count, int inner)
{
    const ck_desc *shape = &views[0]->desc;
    *linear = (ck_linear){.view_count = count};
    for (int dim = shape->rank - 1; dim >= 0; dim--) {
        if (shape->lengths[dim] == 1)
            continue;
        linear->sums[FIRST_VARIABLE + dim].factors[linear->rank] = 1;
        linear->dims[linear->rank++] = (ck_linear_dim){shape->lengths[dim], dim >= shape->rank - inner};
    }
    for (int i = 0; i < count; i++) {
        linear->views[i] = views[i];
        if (views[i]->dtype != CK_NONE && !add_view(linear, &views[i]->desc, &linear->sums[i]))
            return false;
        linear->guard_ends[i] = linear->guard_count;
    }
    arrange(linear);
    return true;
}

/* ---- Walks ---- */

static int64_t cut_into_runs(int64_t length, bool interleaved, uint32_t *long_runs, uint8_t counts[2])
{
    const int64_t runs = ck_ceil_div(length, CK_ROWS_RUN);
    *long_runs = (uint32_t)(interleaved ? length % runs : length / CK_ROWS_RUN);
    counts[0] = (uint8_t)(interleaved ? length / runs + 1 : CK_ROWS_RUN);
    counts[1] = (uint8_t)(interleaved ? length / runs : length % CK_ROWS_RUN);
    return runs;
}

bool ck_linear_allows_vectors(const ck_linear *linear, int view, int run_dim)
{
    const ck_linear_sum *offset = &linear->sums[view];
    const uint64_t size = ck_dtype_bytes(linear->views[view]->dtype, 1);
    uint64_t bytes = (uintptr_t)linear->views[view]->data + (uint64_t)offset->constant * size;
    for (int dim = 0; dim < linear->rank; dim++)
        bytes |= dim == run_dim ? 0 : (uint64_t)offset->factors[dim] * size;
    return run_dim >= 0 && offset->factors[run_dim] == 1 &&
           bytes % ck_min(CK_ROWS_RUN * size, CK_ROWS_PIECE) == 0;
}

typedef struct placing {
    const ck_linear *linear;
    const ck_walk_spec *spec;
    int64_t pitch, gap; /* between the starts of runs, and between the elements of one */
} placing;

static int walk_dim(const placing *p, int dim)
{
    return dim < p->linear->inner_rank ? dim : dim - p->linear->inner_rank + p->spec->first_outer;
}

static bool scale(int64_t factor, int64_t times, uint32_t *to)
{
    int32_t product = 0;
    const bool fits = !__builtin_mul_overflow(factor, times, &product);
    *to = (uint32_t)product;
    return fits;
}

static bool place_sum(const placing *p, const ck_linear_sum *sum, uint32_t *step, uint32_t *factors)
{
    const int run_dim = p->spec->run_dim;
    bool fits = run_dim < 0 || scale(sum->factors[run_dim], p->gap, step);
    for (int dim = 0; dim < p->linear->rank; dim++)
        fits &= scale(sum->factors[dim], dim == run_dim ? p->pitch : 1, &factors[walk_dim(p, dim)]);
    return fits;
}

static bool place_dims(placing *p, bool interleaved)
{
    const ck_linear *linear = p->linear;
    ck_rows_walk *walk = p->spec->walk;
    if (linear->inner_rank > p->spec->first_outer || walk_dim(p, linear->rank) > CK_ROWS_RANK)
        return false;
    walk->run_counts[1] = 1;
    for (int dim = 0; dim < CK_ROWS_RANK; dim++)
        walk->lengths[dim] = 1;
    for (int dim = 0; dim < linear->rank; dim++) {
        int64_t length = linear->dims[dim].length;
        if (dim == p->spec->run_dim) {
            length = cut_into_runs(length, interleaved, &walk->long_runs, walk->run_counts);
            p->pitch = interleaved ? 1 : CK_ROWS_RUN;
            p->gap = interleaved ? length : 1;
        }
        if (length > INT32_MAX)
            return false;
        walk->lengths[walk_dim(p, dim)] = (uint32_t)length;
    }
    for (int dim = 0; dim < CK_ROWS_RANK; dim++)
        walk->by_length[dim] = ck_magic32_make(walk->lengths[dim]);
    return true;
}

void ck_linear_bounds(const ck_linear *linear, int view, int64_t *begin, int64_t *end)
{
    const ck_linear_sum *offset = &linear->sums[view];
    *begin = offset->constant;
    *end = offset->constant + 1;
    for (int dim = 0; dim < linear->rank; dim++)
        *(offset->factors[dim] < 0 ? begin : end) += offset->factors[dim] * (linear->dims[dim].length - 1);
}

bool ck_linear_walk(const ck_linear *linear, const ck_walk_spec *spec)
{
    const bool interleaved = spec->interleaved;
    placing p = {linear, spec, 1, 1};
    if (!place_dims(&p, interleaved) || (linear->guard_count > 0 && !spec->guards))
        return false;
    bool fits = true;
    for (int i = 0; i < linear->view_count; i++) {
        const ck_view *view = linear->views[i];
        ck_rows_operand *operand = spec->operands[i];
        operand->data = view->data;
        operand->offset = linear->sums[i].constant;
        operand->dtype = (uint8_t)view->dtype;
        operand->size = view->dtype == CK_NONE ? 0 : (uint8_t)ck_dtype_bytes(view->dtype, 1);
        operand->vector = !interleaved && ck_linear_allows_vectors(linear, i, spec->run_dim);
        operand->first_guard = (uint8_t)(i > 0 ? linear->guard_ends[i - 1] : 0);
        operand->end_guard = (uint8_t)linear->guard_ends[i];
        fits &= ck_linear_reach(linear, &linear->sums[i], CK_ROWS_RUN) < 0x1p56 &&
                place_sum(&p, &linear->sums[i], (uint32_t *)&operand->step, (uint32_t *)operand->strides);
        if (fits)
            ck_linear_bounds(linear, i, &operand->begin, &operand->end);
    }
    for (int i = 0; i < linear->guard_count; i++) {
        const ck_linear_sum *sum = ck_linear_guard(linear, i);
        ck_rows_guard *guard = &spec->guards[i];
        guard->constant = (uint32_t)sum->constant;
        guard->limit = (uint32_t)ck_min(linear->limits[i], INT32_MAX);
        fits &= ck_linear_reach(linear, sum, CK_ROWS_RUN) < INT32_MAX &&
                place_sum(&p, sum, &guard->step, guard->factors);
    }
    return fits;
}

int64_t ck_walk_items(const ck_rows_walk *walk, int begin, int end)
{
    int64_t items = 1;
    for (int dim = begin; dim < end; dim++)
        items *= walk->lengths[dim];
    return items;
}
