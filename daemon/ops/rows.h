/* What maps, reductions, norms and softmax share. */
#ifndef CK_OPS_ROWS_H
#define CK_OPS_ROWS_H

#include "daemon/ops/ops.h"

/* `role` is that of an output. It must be there, and of a type that is written element by element. */
ck_status ck_check_plain_output(const ck_task *task, int role, ck_error *error);

/* Stretches an input, which may be absent, to the shape of the output. */
ck_status ck_stretch_input(ck_task *task, int role, int output, ck_error *error);

/* An input, which may be absent, shares no element with the output, or is the very same view. */
ck_status ck_check_in_place(const ck_task *task, int role, int output, ck_error *error);

/* Whether every operand has an integer type, and whether any is f64. */
bool ck_has_only_integers(const ck_task *task);
bool ck_has_f64(const ck_task *task);

/* Reading or writing one element of an operand takes as long as so many operations of a 16-bit product. */
double ck_element_flops(const ck_operand *operand);

#endif
