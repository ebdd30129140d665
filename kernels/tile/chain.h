/*
 * A descriptor opened up for reasoning: every sum has a factor for every variable, and every variable has
 * the range that it takes over the valid indices. Private to this folder.
 *
 * The invariant: a variable is only ever replaced by a sum whose range lies within its own. So no sum's range
 * grows past that of the base, the factor of a variable with two or more values is at most that range, and
 * arithmetic modulo 2^64 gives true results, however large a constant is on the way.
 */
#ifndef CK_TILE_CHAIN_H
#define CK_TILE_CHAIN_H

#include "kernels/tile/descriptor.h"

/* Room for one more transform before folding. */
#define CK_CHAIN_STEPS (CK_MAX_STEPS + CK_MAX_RANK)
#define CK_CHAIN_VARIABLES CK_QUOTIENT(CK_CHAIN_STEPS)

typedef struct ck_sum {
    int64_t constant;
    int64_t factors[CK_CHAIN_VARIABLES];
} ck_sum;

typedef struct ck_range {
    int64_t least, most;
} ck_range;

typedef struct ck_chain_step {
    ck_step_kind kind;
    bool folded; /* nothing names its results any more */
    int64_t length;
    ck_sum input;
} ck_chain_step;

typedef struct ck_chain {
    int rank, step_count;
    int64_t lengths[CK_MAX_RANK];
    ck_sum offset;
    ck_range ranges[CK_CHAIN_VARIABLES];
    ck_chain_step steps[CK_CHAIN_STEPS];
} ck_chain;

static inline int64_t ck_abs(int64_t n)
{
    return n < 0 ? -n : n;
}

static inline int ck_chain_variables(const ck_chain *chain)
{
    return CK_QUOTIENT(chain->step_count);
}

static inline bool ck_chain_varies(const ck_chain *chain, int variable)
{
    return chain->ranges[variable].least < chain->ranges[variable].most;
}

/* False if no index is valid, which leaves the ranges without meaning. */
bool ck_chain_open(ck_chain *chain, const ck_desc *desc);

/* Folds what it can, and packs the rest. */
ck_status ck_chain_close(ck_chain *chain, ck_desc *desc, ck_error *error);

ck_range ck_chain_range(const ck_chain *chain, const ck_sum *sum);

/* How far a variable alone can move a sum. */
int64_t ck_chain_reach(const ck_chain *chain, const ck_sum *sum, int variable);

/* sum += times * other */
void ck_sum_add(ck_sum *sum, const ck_sum *other, int64_t times);

/* Refuses a shape with a negative length, or whose other lengths multiply to more than CK_MAX_ELEMENTS. */
ck_status ck_shape_check(int rank, const int64_t *lengths, ck_error *error);

/* A descriptor of this shape in which no index is valid. `lengths` may be the descriptor's own. */
void ck_desc_make_void(ck_desc *desc, int rank, const int64_t *lengths);

#endif
