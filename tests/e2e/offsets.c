#include "tests/e2e/offsets.h"

#include <string.h>

offsets offsets_of(const array *base)
{
    int64_t count = shape_count(base->shape);
    offsets table = {base->shape, NEW(int64_t, count)};
    for (int64_t i = 0; i < count; i++)
        table.at[i] = array_offset(base, i);
    return table;
}

static shape upper_shape(const cktile_transform *t, shape lower)
{
    switch (t->kind) {
    case CKTILE_PASS_THROUGH:
    case CKTILE_XOR:
        return lower;
    case CKTILE_PAD:
        return SHAPE(t->values[0] + lower.lengths[0] + t->values[1]);
    case CKTILE_MERGE:
        return SHAPE(shape_count(lower));
    default: {
        shape given = {.rank = (int)t->length_count};
        for (int i = 0; i < given.rank; i++)
            given.lengths[i] = t->lengths[i];
        return given;
    }
    }
}

/* False for padding. */
static bool map_down(const cktile_transform *t, shape upper, const int64_t *u, shape lower, int64_t *l)
{
    switch (t->kind) {
    case CKTILE_PASS_THROUGH:
        memcpy(l, u, sizeof *u * upper.rank);
        break;
    case CKTILE_SLICE:
        l[0] = u[0] + t->values[0];
        break;
    case CKTILE_PAD:
        l[0] = u[0] - t->values[0];
        return l[0] >= 0 && l[0] < lower.lengths[0];
    case CKTILE_EMBED:
        l[0] = t->value_count > t->length_count ? t->values[t->length_count] : 0;
        for (int i = 0; i < upper.rank; i++)
            l[0] += u[i] * t->values[i];
        break;
    case CKTILE_MERGE:
        shape_split(lower, u[0], l);
        break;
    case CKTILE_UNMERGE:
        l[0] = shape_join(upper, u);
        break;
    case CKTILE_FREEZE:
        l[0] = t->values[0];
        break;
    case CKTILE_MODULO:
        l[0] = u[0] % lower.lengths[0]; // NOLINT(clang-analyzer-core.DivideZero): the transform is valid
        break;
    case CKTILE_XOR:
        l[0] = u[0];
        l[1] = u[1] ^ (u[0] % lower.lengths[1]); // NOLINT(clang-analyzer-core.DivideZero): as above
        break;
    default: /* a replicate has no lower index */
        break;
    }
    return true;
}

/* Where each dimension of the new view comes from. */
typedef struct wiring {
    shape lower, upper, whole;
    int upper_at[MAX_RANK]; /* the position of each of the transform's own */
    int kept_at[MAX_RANK];  /* the new position of each old dimension, or -1 if the transform takes it */
} wiring;

static wiring wire(const cktile_transform *t, shape below)
{
    wiring w = {.lower.rank = (int)t->lower_count};
    int least = t->lower_count ? MAX_RANK : 0;
    for (int i = 0; i < w.lower.rank; i++) {
        w.lower.lengths[i] = below.lengths[t->lower[i]];
        w.kept_at[t->lower[i]] = -1;
        least = t->lower[i] < least ? t->lower[i] : least;
    }
    w.upper = upper_shape(t, w.lower);
    w.whole.rank = below.rank - w.lower.rank + w.upper.rank;

    bool taken[MAX_RANK] = {false};
    for (int i = 0; i < w.upper.rank; i++) {
        w.upper_at[i] = t->upper_count ? t->upper[i] : least + i;
        w.whole.lengths[w.upper_at[i]] = w.upper.lengths[i];
        taken[w.upper_at[i]] = true;
    }
    for (int old = 0, next = 0; old < below.rank; old++) {
        if (w.kept_at[old] < 0)
            continue;
        while (taken[next])
            next++;
        w.whole.lengths[next] = below.lengths[old];
        w.kept_at[old] = next++;
    }
    return w;
}

offsets offsets_apply(offsets below, const cktile_transform *t)
{
    wiring w = wire(t, below.shape);
    int64_t count = shape_count(w.whole);
    offsets above = {w.whole, NEW(int64_t, count)};
    for (int64_t flat = 0; flat < count; flat++) {
        int64_t index[MAX_RANK] = {0}, u[MAX_RANK] = {0}, l[MAX_RANK] = {0}, old[MAX_RANK] = {0};
        shape_split(w.whole, flat, index);
        for (int i = 0; i < w.upper.rank; i++)
            u[i] = index[w.upper_at[i]];
        bool valid = map_down(t, w.upper, u, w.lower, l);
        for (int i = 0; i < below.shape.rank; i++)
            old[i] = w.kept_at[i] < 0 ? 0 : index[w.kept_at[i]];
        for (int i = 0; i < w.lower.rank; i++)
            old[t->lower[i]] = l[i];
        above.at[flat] = valid ? below.at[shape_join(below.shape, old)] : PADDING;
    }
    return above;
}

values offsets_read(offsets view, const array *base)
{
    values read = values_new(view.shape);
    for (int64_t i = 0, count = shape_count(view.shape); i < count; i++)
        read.at[i] = view.at[i] == PADDING ? 0 : array_stored_value(base, view.at[i]);
    return read;
}
