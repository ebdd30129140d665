/*
 * The last word on a cut. An operation's row knows what its plain cases cost. Only a GPU's planner knows
 * which kernels a slice gets, so it is asked too, and a slice that it finds too long is halved further.
 */
#ifndef CK_ENGINE_FIT_H
#define CK_ENGINE_FIT_H

#include "daemon/engine/run/cut.h"

/*
 * As ck_cut_plan, and as pure. Fails where the dimensions that are never cut make even its shortest slices
 * too long. `apart`: on the planner's thread.
 */
ck_status ck_cut_fit(ck_cut *cut, const ck_cut_bounds *bounds, ck_task *tasks, size_t count,
                     ck_operand **operands, bool apart, ck_error *error);

/* How many of the tasks that are `left` to offer the next cut. Far more than this one took would be in vain.
 */
static inline size_t ck_cut_following(const ck_cut *cut, size_t left)
{
    return left < 2 * cut->task_count ? left : 2 * cut->task_count;
}

/* The seconds of one task, uncut. */
double ck_task_seconds(const ck_cut_bounds *bounds, ck_task *task, ck_operand **operands);

#endif
