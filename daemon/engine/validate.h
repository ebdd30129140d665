/* From what a client stated to operands that are safe to run: every promise of operation.h is made here. */
#ifndef CK_ENGINE_VALIDATE_H
#define CK_ENGINE_VALIDATE_H

#include "daemon/engine/job.h"

ck_status ck_validate_gemm(ck_job *job, const ck_request *request, ck_error *error);

/* Of a Copy or a Convert. */
ck_status ck_validate_convert(ck_job *job, const ck_request *request, ck_error *error);

/* ---- operand.c, for those two ---- */

/* Builds the operand at `index` of the request, if it is there, and claims its tensor. */
ck_status ck_operand_resolve(ck_job *job, const ck_request *request, size_t index, ck_error *error);

/* Whether two operands may share an element of a resident tensor. */
bool ck_operands_overlap(const ck_operand *a, const ck_operand *b);

/* Lays out the side: `leading` values that the caller fills, then the host inputs' tensor scales. */
ck_status ck_side_build(ck_job *job, const ck_request *request, int64_t leading, ck_error *error);

const char *ck_role_name(ck_request_kind kind, ck_role role);

#endif
