#include "kernels/tile/chain.h"

#include <string.h>

void ck_sum_add(ck_sum *sum, const ck_sum *other, int64_t times)
{
    if (times == 0)
        return;
    sum->constant = ck_wrapping_mad(other->constant, times, sum->constant);
    for (int variable = 0; variable < CK_CHAIN_VARIABLES; variable++)
        sum->factors[variable] = ck_wrapping_mad(other->factors[variable], times, sum->factors[variable]);
}

ck_range ck_chain_range(const ck_chain *chain, const ck_sum *sum)
{
    ck_range range = {sum->constant, sum->constant};
    for (int variable = 0; variable < ck_chain_variables(chain); variable++) {
        const int64_t factor = sum->factors[variable];
        const ck_range own = chain->ranges[variable];
        range.least = ck_wrapping_mad(factor, factor > 0 ? own.least : own.most, range.least);
        range.most = ck_wrapping_mad(factor, factor > 0 ? own.most : own.least, range.most);
    }
    return range;
}

int64_t ck_chain_reach(const ck_chain *chain, const ck_sum *sum, int variable)
{
    return ck_abs(sum->factors[variable] * (chain->ranges[variable].most - chain->ranges[variable].least));
}

/* False if a guard admits nothing. */
static bool range_step(ck_chain *chain, int at)
{
    const ck_chain_step *step = &chain->steps[at];
    const ck_range input = ck_chain_range(chain, &step->input);
    ck_range *quotient = &chain->ranges[CK_QUOTIENT(at)], *remainder = &chain->ranges[CK_REMAINDER(at)];
    if (step->kind == CK_STEP_GUARD) {
        *remainder = (ck_range){ck_max(input.least, 0), ck_min(input.most, step->length - 1)};
        return remainder->least <= remainder->most;
    }
    *quotient = (ck_range){input.least / step->length, input.most / step->length};
    if (step->kind == CK_STEP_DIVIDE && quotient->least == quotient->most)
        *remainder = (ck_range){input.least % step->length, input.most % step->length};
    else
        *remainder = (ck_range){0, step->length - 1};
    return true;
}

static bool find_ranges(ck_chain *chain)
{
    memset(chain->ranges, 0, sizeof chain->ranges);
    for (int dim = 0; dim < chain->rank; dim++) {
        if (chain->lengths[dim] == 0)
            return false;
        chain->ranges[dim].most = chain->lengths[dim] - 1;
    }
    for (int at = chain->step_count - 1; at >= 0; at--)
        if (!chain->steps[at].folded && !range_step(chain, at))
            return false;
    return true;
}

static void unpack_terms(ck_sum *sum, const ck_desc *desc, int first, int count)
{
    for (int term = first; term < first + count; term++)
        sum->factors[desc->variables[term]] = desc->factors[term];
}

bool ck_chain_open(ck_chain *chain, const ck_desc *desc)
{
    chain->rank = desc->rank;
    chain->step_count = desc->step_count;
    memcpy(chain->lengths, desc->lengths, sizeof chain->lengths);
    chain->offset = (ck_sum){.constant = desc->offset};
    memcpy(chain->offset.factors, desc->strides, (size_t)desc->rank * sizeof desc->strides[0]);
    unpack_terms(&chain->offset, desc, 0, desc->offset_terms);
    for (int at = 0; at < desc->step_count; at++) {
        const ck_step *step = &desc->steps[at];
        chain->steps[at] =
            (ck_chain_step){.kind = step->kind, .length = step->length, .input.constant = step->constant};
        unpack_terms(&chain->steps[at].input, desc, step->first_term, step->term_count);
    }
    return find_ranges(chain);
}

/* Sum `user` of those that may name the results of step `at`: the inputs below it, then the offset. */
static ck_sum *user_of(ck_chain *chain, int at, int user)
{
    return user < at ? &chain->steps[user].input : &chain->offset;
}

static void replace(ck_chain *chain, int at, int variable, const ck_sum *value)
{
    for (int user = 0; user <= at; user++) {
        ck_sum *sum = user_of(chain, at, user);
        ck_sum_add(sum, value, sum->factors[variable]);
        sum->factors[variable] = 0;
    }
}

/* A guard that admits all that it can get. */
static bool fold_guard(ck_chain *chain, int at)
{
    const ck_chain_step *step = &chain->steps[at];
    const ck_range input = ck_chain_range(chain, &step->input);
    if (input.least < 0 || input.most >= step->length)
        return false;
    replace(chain, at, CK_REMAINDER(at), &step->input);
    return true;
}

/* A division whose input already falls into multiples of the divisor and a rest that never carries. */
static bool fold_carryless(ck_chain *chain, int at)
{
    const ck_chain_step *step = &chain->steps[at];
    ck_sum quotient = {0}, remainder = {0};
    for (int variable = 0; variable < ck_chain_variables(chain); variable++) {
        const int64_t factor = step->input.factors[variable];
        if (factor % step->length == 0)
            quotient.factors[variable] = factor / step->length;
        else
            remainder.factors[variable] = factor;
    }
    const int64_t least = ck_chain_range(chain, &step->input).least;
    const ck_range rest = ck_chain_range(chain, &remainder);
    if (least % step->length + ck_wrapping_mad(rest.least, -1, rest.most) >= step->length)
        return false;
    quotient.constant = ck_wrapping_mad(ck_chain_range(chain, &quotient).least, -1, least / step->length);
    remainder.constant = ck_wrapping_mad(rest.least, -1, least % step->length);
    replace(chain, at, CK_QUOTIENT(at), &quotient);
    replace(chain, at, CK_REMAINDER(at), &remainder);
    return true;
}

/* A step whose results nothing uses, or a division whose users all put its results together again. */
static bool fold_rejoined(ck_chain *chain, int at)
{
    const ck_chain_step *step = &chain->steps[at];
    for (int user = 0; user <= at; user++) {
        const int64_t *factors = user_of(chain, at, user)->factors;
        int64_t joined;
        if (__builtin_mul_overflow(factors[CK_REMAINDER(at)], step->length, &joined) ||
            joined != factors[CK_QUOTIENT(at)] || (step->kind == CK_STEP_SWIZZLE && joined != 0))
            return false;
    }
    replace(chain, at, CK_QUOTIENT(at), &(ck_sum){0});
    replace(chain, at, CK_REMAINDER(at), &step->input);
    return true;
}

static bool fold_step(ck_chain *chain, int at)
{
    ck_chain_step *step = &chain->steps[at];
    if (step->kind == CK_STEP_GUARD)
        step->folded = fold_guard(chain, at);
    else
        step->folded =
            (step->kind == CK_STEP_DIVIDE && fold_carryless(chain, at)) || fold_rejoined(chain, at);
    if (step->folded)
        step->input = (ck_sum){0}; /* so that it no longer counts as a user */
    return step->folded;
}

/* Moves the variables that have one value into the constant. */
static void settle(const ck_chain *chain, ck_sum *sum, int first_variable)
{
    for (int variable = first_variable; variable < ck_chain_variables(chain); variable++) {
        if (ck_chain_varies(chain, variable))
            continue;
        sum->constant = ck_wrapping_mad(sum->factors[variable], chain->ranges[variable].least, sum->constant);
        sum->factors[variable] = 0;
    }
}

/* False if no index is valid. Each fold can narrow ranges and so allow another. */
static bool fold(ck_chain *chain)
{
    for (bool again = true; again;) {
        if (!find_ranges(chain))
            return false;
        settle(chain, &chain->offset, CK_MAX_RANK);
        for (int at = 0; at < chain->step_count; at++)
            settle(chain, &chain->steps[at].input, 0);
        again = false;
        for (int at = chain->step_count - 1; at >= 0 && !again; at--)
            again = !chain->steps[at].folded && fold_step(chain, at);
    }
    return true;
}

typedef struct packer {
    ck_desc *desc;
    int terms;
    uint8_t names[CK_CHAIN_VARIABLES]; /* what each variable is called once the folded steps are gone */
} packer;

/* Counts on past the last term that fits. */
static uint8_t pack_terms(packer *out, const ck_chain *chain, const ck_sum *sum, int first_variable)
{
    const int first = out->terms;
    for (int variable = first_variable; variable < ck_chain_variables(chain); variable++) {
        if (sum->factors[variable] == 0)
            continue;
        if (out->terms < CK_MAX_TERMS) {
            out->desc->factors[out->terms] = sum->factors[variable];
            out->desc->variables[out->terms] = out->names[variable];
        }
        out->terms++;
    }
    return (uint8_t)(out->terms - first);
}

static void pack_step(packer *out, const ck_chain *chain, const ck_chain_step *step)
{
    const ck_magic64 magic = ck_magic64_make(step->length);
    ck_step *packed = &out->desc->steps[out->desc->step_count++];
    packed->constant = step->input.constant;
    packed->length = step->length;
    packed->multiplier = magic.multiplier;
    packed->shift = (uint8_t)magic.shift;
    packed->kind = (uint8_t)step->kind;
    packed->first_term = (uint8_t)out->terms;
    packed->term_count = pack_terms(out, chain, &step->input, 0);
}

/* Returns how many steps are left. */
static int name_variables(packer *out, const ck_chain *chain)
{
    int kept = 0;
    for (int dim = 0; dim < CK_MAX_RANK; dim++)
        out->names[dim] = (uint8_t)dim;
    for (int at = 0; at < chain->step_count; at++) {
        out->names[CK_QUOTIENT(at)] = (uint8_t)CK_QUOTIENT(kept);
        out->names[CK_REMAINDER(at)] = (uint8_t)CK_REMAINDER(kept);
        kept += !chain->steps[at].folded;
    }
    return kept;
}

ck_status ck_chain_close(ck_chain *chain, ck_desc *desc, ck_error *error)
{
    if (!fold(chain)) {
        ck_desc_make_void(desc, chain->rank, chain->lengths);
        return CK_OK;
    }
    packer out = {.desc = desc};
    const int steps = name_variables(&out, chain);
    if (steps > CK_MAX_STEPS)
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "the view is too intricate: it needs %d divisions and pads, and the limit is %d",
                       steps, CK_MAX_STEPS);

    *desc = (ck_desc){.rank = chain->rank, .affine = steps == 0, .offset = chain->offset.constant};
    for (int dim = 0; dim < chain->rank; dim++) {
        const int64_t stride = chain->offset.factors[dim];
        const bool sensible = stride >= -CK_MAX_ELEMENTS && stride <= CK_MAX_ELEMENTS;
        desc->lengths[dim] = chain->lengths[dim];
        desc->strides[dim] = sensible || chain->lengths[dim] > 1 ? stride : 0;
    }
    desc->offset_terms = pack_terms(&out, chain, &chain->offset, CK_MAX_RANK);
    for (int at = 0; at < chain->step_count; at++)
        if (!chain->steps[at].folded)
            pack_step(&out, chain, &chain->steps[at]);
    if (out.terms > CK_MAX_TERMS)
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "the view is too intricate: its index sums have %d terms, and the limit is %d",
                       out.terms, CK_MAX_TERMS);
    return CK_OK;
}
