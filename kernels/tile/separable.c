/* Rewrites each variable of a chain as a sum of the two indices and their quotients, where that can be done.
 */
#include "kernels/tile/separable.h"

#include "kernels/tile/chain.h"

/* The sums here name slots, not variables: for each axis its index, then its quotients. */
enum {
    AXIS_SLOTS = 1 + CK_AXIS_QUOTIENTS,
    SLOTS = 2 * AXIS_SLOTS
};

typedef struct separation {
    ck_chain chain;
    int used[2];                             /* slots of each axis */
    int64_t addends[SLOTS], divisors[SLOTS]; /* a slot is (index + addend) / divisor */
    int guard_count;
    ck_sum guards[CK_SEPARABLE_GUARDS];
    ck_sum variables[CK_MAX_VARIABLES];
} separation;

static ck_sum in_slots(const separation *s, const ck_sum *sum)
{
    ck_sum result = {.constant = sum->constant};
    for (int variable = 0; variable < ck_chain_variables(&s->chain); variable++)
        ck_sum_add(&result, &s->variables[variable], sum->factors[variable]);
    return result;
}

/* The slot of a sum that is one slot plus a constant, else -1. */
static int only_slot(const ck_sum *sum)
{
    int found = -1;
    for (int slot = 0; slot < SLOTS; slot++) {
        if (sum->factors[slot] == 0)
            continue;
        if (sum->factors[slot] != 1 || found >= 0)
            return -1;
        found = slot;
    }
    return found;
}

/* A quotient of a quotient is a quotient of the index. */
static bool separate_division(separation *s, int at, const ck_sum *input)
{
    const int from = only_slot(input), axis = from / AXIS_SLOTS;
    const int64_t length = s->chain.steps[at].length;
    if (from < 0 || s->used[axis] == AXIS_SLOTS || length > INT32_MAX || ck_abs(input->constant) > INT32_MAX)
        return false;
    const int slot = axis * AXIS_SLOTS + s->used[axis]++;
    s->addends[slot] = s->addends[from] + input->constant * s->divisors[from];
    s->divisors[slot] = s->divisors[from] * length;
    s->variables[CK_QUOTIENT(at)].factors[slot] = 1;
    s->variables[CK_REMAINDER(at)] = *input;
    s->variables[CK_REMAINDER(at)].factors[slot] = -length;
    return s->addends[slot] >= 0 && s->addends[slot] <= INT32_MAX && s->divisors[slot] <= INT32_MAX;
}

static bool separate_guard(separation *s, int at, const ck_sum *input, ck_separable *view)
{
    const ck_chain_step *step = &s->chain.steps[at];
    const ck_range range = ck_chain_range(&s->chain, &step->input);
    if (s->guard_count == CK_SEPARABLE_GUARDS || step->length > INT32_MAX || range.least < INT32_MIN ||
        range.most > INT32_MAX)
        return false;
    view->limits[s->guard_count] = (uint32_t)step->length;
    s->guards[s->guard_count++] = s->variables[CK_REMAINDER(at)] = *input;
    return true;
}

static bool separate_step(separation *s, int at, ck_separable *view)
{
    const ck_chain_step *step = &s->chain.steps[at];
    for (int dim = 0; dim < s->chain.rank - 2; dim++)
        if (ck_chain_reach(&s->chain, &step->input, dim) != 0)
            return false;
    const ck_sum input = in_slots(s, &step->input);
    if (step->kind == CK_STEP_GUARD)
        return separate_guard(s, at, &input, view);
    return step->kind == CK_STEP_DIVIDE && separate_division(s, at, &input);
}

/* A slot of -1 stands for the constants. */
static ck_part weight_of(const separation *s, const ck_sum *offset, int slot)
{
    ck_part part = {.offset = slot < 0 ? offset->constant : offset->factors[slot]};
    for (int i = 0; i < CK_SEPARABLE_GUARDS; i++)
        part.guards[i] = (uint32_t)(slot < 0 ? s->guards[i].constant : s->guards[i].factors[slot]);
    return part;
}

static void fill_axis(const separation *s, const ck_sum *offset, int first_slot, ck_axis *axis)
{
    axis->unit = weight_of(s, offset, first_slot);
    for (int i = 0; i < CK_AXIS_QUOTIENTS; i++) {
        const int slot = first_slot + 1 + i;
        axis->weights[i] = weight_of(s, offset, slot);
        axis->divisors[i] = ck_magic32_make((uint32_t)s->divisors[slot]);
        axis->addends[i] = (uint32_t)s->addends[slot];
    }
}

bool ck_desc_separate(const ck_desc *desc, ck_separable *view)
{
    separation s = {.used = {1, 1}};
    const int rows = desc->rank - 2, columns = desc->rank - 1;
    if (rows < 0 || desc->lengths[rows] > INT32_MAX || desc->lengths[columns] > INT32_MAX)
        return false;
    *view = (ck_separable){0};
    if (!ck_chain_open(&s.chain, desc))
        return true; /* limits of 0 admit nothing */
    for (int slot = 0; slot < SLOTS; slot++)
        s.divisors[slot] = 1;
    for (int i = 0; i < CK_SEPARABLE_GUARDS; i++)
        view->limits[i] = 1;
    s.variables[rows].factors[0] = s.variables[columns].factors[AXIS_SLOTS] = 1;
    for (int at = desc->step_count - 1; at >= 0; at--)
        if (!separate_step(&s, at, view))
            return false;

    const ck_sum offset = in_slots(&s, &s.chain.offset);
    view->rows.origin = weight_of(&s, &offset, -1);
    fill_axis(&s, &offset, 0, &view->rows);
    fill_axis(&s, &offset, AXIS_SLOTS, &view->columns);
    return true;
}
