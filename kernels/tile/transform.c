/* Checks a transform as a caller stated it, and puts it on top of a chain. */
#include "kernels/tile/chain.h"

#include <inttypes.h>
#include <string.h>

/* A transform on its way in. Its sums are in the variables of the new view. */
typedef struct placed {
    const ck_transform_spec *spec;
    ck_chain *chain;
    int lower_count, upper_count;
    int upper[CK_MAX_RANK];
    int64_t lower_lengths[CK_MAX_RANK];
    int64_t *upper_lengths[CK_MAX_RANK];
    ck_sum old_indices[CK_MAX_RANK];
} placed;

static ck_sum *lower_index(placed *t, int i)
{
    return &t->old_indices[t->spec->lower[i]];
}

/* Adds a step whose remainder is lower index i. */
static ck_chain_step *add_step(placed *t, int i, ck_step_kind kind)
{
    const int at = t->chain->step_count++;
    lower_index(t, i)->factors[CK_REMAINDER(at)] = 1;
    t->chain->steps[at] = (ck_chain_step){.kind = kind, .length = t->lower_lengths[i]};
    return &t->chain->steps[at];
}

static bool is_empty(const placed *t)
{
    for (int i = 0; i < t->upper_count; i++)
        if (*t->upper_lengths[i] == 0)
            return true;
    return false;
}

static ck_status refuse_range(const placed *t, int64_t index, ck_error *error)
{
    return ck_fail(error, CK_INVALID_ARGUMENT,
                   "index %" PRId64 " is outside dimension %d, of length %" PRId64, index, t->spec->lower[0],
                   t->lower_lengths[0]);
}

static ck_status map_pass_through(placed *t, ck_error *error)
{
    (void)error;
    for (int i = 0; i < t->lower_count; i++) {
        *t->upper_lengths[i] = t->lower_lengths[i];
        lower_index(t, i)->factors[t->upper[i]] = 1;
    }
    return CK_OK;
}

static ck_status map_slice(placed *t, ck_error *error)
{
    const int64_t begin = t->spec->values[0], end = begin + *t->upper_lengths[0];
    if (begin < 0 || end > t->lower_lengths[0])
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "[%" PRId64 ", %" PRId64 ") is outside dimension %d, of length %" PRId64, begin, end,
                       t->spec->lower[0], t->lower_lengths[0]);
    lower_index(t, 0)->constant = begin;
    lower_index(t, 0)->factors[t->upper[0]] = 1;
    return CK_OK;
}

static ck_status map_pad(placed *t, ck_error *error)
{
    const int64_t before = t->spec->values[0], after = t->spec->values[1];
    if (before < 0 || after < 0)
        return ck_fail(error, CK_INVALID_ARGUMENT, "dimension %d cannot have a negative amount of padding",
                       t->spec->lower[0]);
    *t->upper_lengths[0] = before + t->lower_lengths[0] + after;
    ck_chain_step *step = add_step(t, 0, CK_STEP_GUARD);
    step->input.constant = -before;
    step->input.factors[t->upper[0]] = 1;
    return CK_OK;
}

static ck_status map_embed(placed *t, ck_error *error)
{
    const int64_t *values = t->spec->values;
    const int64_t origin = t->spec->value_count > (size_t)t->upper_count ? values[t->upper_count] : 0;
    if (is_empty(t))
        return CK_OK;
    ck_range range = {origin, origin};
    for (int i = 0; i < t->upper_count; i++) {
        int64_t reach;
        if (__builtin_mul_overflow(ck_abs(values[i]), *t->upper_lengths[i] - 1, &reach) ||
            reach > CK_MAX_ELEMENTS)
            return ck_fail(error, CK_INVALID_ARGUMENT,
                           "a step of %" PRId64 " goes far outside dimension %d, of length %" PRId64,
                           values[i], t->spec->lower[0], t->lower_lengths[0]);
        range.least -= values[i] < 0 ? reach : 0;
        range.most += values[i] > 0 ? reach : 0;
        lower_index(t, 0)->factors[t->upper[i]] = values[i];
    }
    lower_index(t, 0)->constant = origin;
    if (range.least < 0 || range.most >= t->lower_lengths[0])
        return refuse_range(t, range.least < 0 ? range.least : range.most, error);
    return CK_OK;
}

/* The last lower index is split off first, so its step is the last. */
static ck_status map_merge(placed *t, ck_error *error)
{
    (void)error;
    int64_t length = t->lower_lengths[0];
    ck_sum *rest = lower_index(t, 0);
    for (int i = 1; i < t->lower_count; i++) {
        length *= t->lower_lengths[i];
        rest->factors[CK_QUOTIENT(t->chain->step_count)] = 1;
        rest = &add_step(t, i, CK_STEP_DIVIDE)->input;
    }
    rest->factors[t->upper[0]] = 1;
    *t->upper_lengths[0] = length;
    return CK_OK;
}

static ck_status map_unmerge(placed *t, ck_error *error)
{
    int64_t length = 1;
    for (int i = t->upper_count - 1; i >= 0; i--) {
        lower_index(t, 0)->factors[t->upper[i]] = length;
        length *= *t->upper_lengths[i];
    }
    if (length == t->lower_lengths[0])
        return CK_OK;
    char shape[192];
    ck_shape_print(shape, sizeof shape, t->upper_count, t->spec->lengths);
    return ck_fail(error, CK_INVALID_ARGUMENT, "dimension %d, of length %" PRId64 ", does not split into %s",
                   t->spec->lower[0], t->lower_lengths[0], shape);
}

static ck_status map_freeze(placed *t, ck_error *error)
{
    const int64_t index = t->spec->values[0];
    lower_index(t, 0)->constant = index;
    return index < 0 || index >= t->lower_lengths[0] ? refuse_range(t, index, error) : CK_OK;
}

static ck_status map_replicate(placed *t, ck_error *error)
{
    (void)t;
    (void)error;
    return CK_OK;
}

static ck_status map_modulo(placed *t, ck_error *error)
{
    if (t->lower_lengths[0] == 0 && !is_empty(t))
        return refuse_range(t, 0, error);
    add_step(t, 0, CK_STEP_DIVIDE)->input.factors[t->upper[0]] = 1;
    return CK_OK;
}

/* The step takes both indices as one number, so that it has one input as the others do. */
static ck_status map_xor(placed *t, ck_error *error)
{
    const int64_t width = t->lower_lengths[1];
    if (width == 0 || (width & (width - 1)) != 0)
        return ck_fail(error, CK_INVALID_ARGUMENT, "dimension %d has length %" PRId64 ", not a power of two",
                       t->spec->lower[1], width);
    *t->upper_lengths[0] = t->lower_lengths[0];
    *t->upper_lengths[1] = width;
    lower_index(t, 0)->factors[CK_QUOTIENT(t->chain->step_count)] = 1;
    ck_chain_step *step = add_step(t, 1, width > 1 ? CK_STEP_SWIZZLE : CK_STEP_DIVIDE);
    step->input.factors[t->upper[0]] = width;
    step->input.factors[t->upper[1]] = 1;
    return CK_OK;
}

enum {
    SOME = -1,     /* from 1 to CK_MAX_RANK */
    AS_LOWER = -2, /* as many as there are lower dimensions */
    AS_UPPER = -3, /* one for each upper dimension, and perhaps one more */
};

typedef struct signature {
    const char *name;
    int lower, upper, values;
    bool takes_lengths; /* then they say how many upper dimensions there are */
    ck_status (*map)(placed *, ck_error *);
} signature;

static const signature signatures[] = {
    [CK_PASS_THROUGH] = {"pass_through", SOME, AS_LOWER, 0, false, map_pass_through},
    [CK_SLICE] = {"slice", 1, 1, 1, true, map_slice},
    [CK_PAD] = {"pad", 1, 1, 2, false, map_pad},
    [CK_EMBED] = {"embed", 1, SOME, AS_UPPER, true, map_embed},
    [CK_MERGE] = {"merge", SOME, 1, 0, false, map_merge},
    [CK_UNMERGE] = {"unmerge", 1, SOME, 0, true, map_unmerge},
    [CK_FREEZE] = {"freeze", 1, 0, 1, false, map_freeze},
    [CK_REPLICATE] = {"replicate", 0, SOME, 0, true, map_replicate},
    [CK_MODULO] = {"modulo", 1, 1, 0, true, map_modulo},
    [CK_XOR] = {"xor", 2, 2, 0, false, map_xor},
};

static ck_status check_count(const char *what, size_t count, const void *array, int wanted, ck_error *error)
{
    if (wanted == SOME && (count < 1 || count > CK_MAX_RANK))
        return ck_fail(error, CK_INVALID_ARGUMENT, "the count of %s must be from 1 to %d, not %zu", what,
                       CK_MAX_RANK, count);
    if (wanted != SOME && count != (size_t)wanted)
        return ck_fail(error, CK_INVALID_ARGUMENT, "the count of %s must be %d, not %zu", what, wanted,
                       count);
    if (count > 0 && !array)
        return ck_fail(error, CK_INVALID_ARGUMENT, "the %s are missing", what);
    return CK_OK;
}

static ck_status check_counts(placed *t, const signature *form, ck_error *error)
{
    const ck_transform_spec *spec = t->spec;
    CK_TRY(check_count("lower dimensions", spec->lower_count, spec->lower, form->lower, error));
    CK_TRY(check_count("lengths", spec->length_count, spec->lengths, form->takes_lengths ? form->upper : 0,
                       error));
    t->lower_count = (int)spec->lower_count;
    t->upper_count = form->takes_lengths       ? (int)spec->length_count
                     : form->upper == AS_LOWER ? t->lower_count
                                               : form->upper;
    if (spec->upper_count > 0)
        CK_TRY(check_count("upper dimensions", spec->upper_count, spec->upper, t->upper_count, error));
    const int values = form->values == AS_UPPER
                           ? t->upper_count + (spec->value_count > (size_t)t->upper_count)
                           : form->values;
    CK_TRY(check_count("values", spec->value_count, spec->values, values, error));
    for (int i = 0; i < values; i++)
        if (spec->values[i] < -CK_MAX_ELEMENTS || spec->values[i] > CK_MAX_ELEMENTS)
            return ck_fail(error, CK_INVALID_ARGUMENT,
                           "the value %" PRId64 " for dimension %d is past the limit of 2^48",
                           spec->values[i], spec->lower[0]);
    return CK_OK;
}

static ck_status mark(const char *side, int dim, int rank, bool *marks, ck_error *error)
{
    if (dim < 0 || dim >= rank)
        return ck_fail(error, CK_INVALID_ARGUMENT, "there is no %s dimension %d in a view of rank %d", side,
                       dim, rank);
    if (marks[dim])
        return ck_fail(error, CK_INVALID_ARGUMENT, "%s dimension %d is named twice", side, dim);
    marks[dim] = true;
    return CK_OK;
}

/* Gives every dimension its new position, and maps those that the transform leaves alone. */
static ck_status place(placed *t, const ck_desc *old, ck_error *error)
{
    bool consumed[CK_MAX_RANK] = {0}, taken[CK_MAX_RANK] = {0};
    int first = t->lower_count > 0 ? CK_MAX_RANK : 0;
    for (int i = 0; i < t->lower_count; i++) {
        CK_TRY(mark("lower", t->spec->lower[i], old->rank, consumed, error));
        first = (int)ck_min(first, t->spec->lower[i]);
        t->lower_lengths[i] = old->lengths[t->spec->lower[i]];
    }
    const int rank = t->chain->rank = old->rank - t->lower_count + t->upper_count;
    if (rank > CK_MAX_RANK)
        return ck_fail(error, CK_INVALID_ARGUMENT, "the view would have rank %d, and the limit is %d", rank,
                       CK_MAX_RANK);
    for (int i = 0; i < t->upper_count; i++) {
        t->upper[i] = t->spec->upper_count > 0 ? t->spec->upper[i] : first + i;
        CK_TRY(mark("upper", t->upper[i], rank, taken, error));
        t->upper_lengths[i] = &t->chain->lengths[t->upper[i]];
        *t->upper_lengths[i] = t->spec->length_count > 0 ? t->spec->lengths[i] : 1;
    }
    for (int dim = 0, position = 0; dim < old->rank; dim++) {
        if (consumed[dim])
            continue;
        while (taken[position])
            position++;
        t->chain->lengths[position] = old->lengths[dim];
        t->old_indices[dim].factors[position++] = 1;
    }
    return ck_shape_check(rank, t->chain->lengths, error);
}

static void replace_indices(ck_sum *sum, const placed *t)
{
    int64_t factors[CK_MAX_RANK];
    memcpy(factors, sum->factors, sizeof factors);
    memset(sum->factors, 0, sizeof factors);
    for (int dim = 0; dim < CK_MAX_RANK; dim++)
        ck_sum_add(sum, &t->old_indices[dim], factors[dim]);
}

static ck_status apply(ck_desc *desc, const ck_transform_spec *spec, const signature *form, ck_error *error)
{
    ck_chain chain;
    const bool any_valid = ck_chain_open(&chain, desc);
    placed t = {.spec = spec, .chain = &chain};
    CK_TRY(check_counts(&t, form, error));
    CK_TRY(place(&t, desc, error));
    CK_TRY(form->map(&t, error));
    CK_TRY(ck_shape_check(chain.rank, chain.lengths, error));
    if (!any_valid) {
        ck_desc_make_void(desc, chain.rank, chain.lengths);
        return CK_OK;
    }
    replace_indices(&chain.offset, &t);
    for (int at = 0; at < desc->step_count; at++)
        replace_indices(&chain.steps[at].input, &t);
    return ck_chain_close(&chain, desc, error);
}

ck_status ck_desc_apply(ck_desc *desc, const ck_transform_spec *transform, ck_error *error)
{
    if (transform->kind < CK_PASS_THROUGH || transform->kind >= (int)CK_COUNT(signatures))
        return ck_fail(error, CK_INVALID_ARGUMENT, "unknown kind of transform %d", transform->kind);
    const signature *form = &signatures[transform->kind];
    const ck_status status = apply(desc, transform, form, error);
    if (status != CK_OK)
        ck_error_prefix(error, "%s", form->name);
    return status;
}
