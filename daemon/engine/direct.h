/* Direct jobs: one upload, the kernels and one download, queued together on an express stream. */
#ifndef CK_ENGINE_DIRECT_H
#define CK_ENGINE_DIRECT_H

#include "daemon/engine/work.h"

/*
 * Runs one job, or several that ck_merge_gather chose. With an error, nothing has been queued and the jobs
 * are as they were; otherwise they end by themselves.
 */
ck_status ck_direct_start(ck_job *const *jobs, int count, ck_error *error);

/* ---- merge.c ---- */

/* Whether a direct job is a few rows times a resident weight, with nothing else that differs by row. */
bool ck_merge_suits(const ck_job *job);

/* Takes `first` and the jobs behind it in their queue that can join it. Returns how many. */
int ck_merge_gather(ck_job *first, ck_job *jobs[CK_MERGE_ROWS]);

/* Makes the first job's product that of all, with the rows of A and of D in one matrix each. */
void ck_merge_widen(ck_product *product, ck_job *const *jobs, int count, uint8_t *memory);

/* Moves the rows of resident operands in one role to or from that matrix. */
ck_status ck_merge_move(ck_job *const *jobs, int count, ck_role role, uint8_t *memory, int stream,
                        ck_error *error);

static inline ck_tensor *ck_weight_of(const ck_job *job)
{
    return job->operands[CK_ROLE_B]->tensor;
}

#endif
