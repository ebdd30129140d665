/* From one slice of a cut to the back end's plans. */
#ifndef CK_ENGINE_LOWER_H
#define CK_ENGINE_LOWER_H

#include "daemon/engine/run/cut.h"

/* Set the first three, and zero the rest. It may not be moved. */
typedef struct ck_plans {
    ck_backend *backend;
    int64_t scratch_limit;
    bool apart;    /* on the worker's thread */
    ck_plan total; /* the plans share their scratch, but not their staging */
    ck_plan *all, few[4];
    size_t count;
    const ck_sequence *sequence; /* borrowed. It runs after so many of the plans: */
    size_t sequence_at;
} ck_plans;

/* An aligned address for planning, where there is no memory yet. Each `number` has a terabyte. */
static inline uint8_t *ck_made_up(size_t number)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): never dereferenced */
    return (uint8_t *)((number + 1) << 40);
}

/* The device memory that a job has beside its operands. Any may be NULL. */
typedef struct ck_workspace {
    uint8_t *scalars;
    void *accumulator;
    ck_scalars *totals; /* where all tasks count, and not each in its own scalars */
} ck_workspace;

/* The planes of its host operands must be those of the slice's windows. A single slice may be NULL. */
ck_status ck_lower(ck_plans *plans, const ck_cut *cut, const ck_slice *slice, ck_workspace space,
                   ck_error *error);

/* The same at made-up addresses, only to ask a back end that prices. It changes the operands' planes. */
ck_price ck_lower_to_price(const ck_cut *cut, const ck_slice *slice, bool apart, int64_t most_launches);

ck_status ck_plans_add(ck_plans *plans, const ck_op *op, ck_error *error);
ck_status ck_plans_run(const ck_plans *plans, int stream, void *scratch, uint8_t *staging, ck_error *error);
void ck_plans_clear(ck_plans *plans);

#endif
