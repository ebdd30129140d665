/* A product of i8 with a float D, where K is cut. Its sums stay in i32 until the last part has been added. */
#ifndef CK_OPS_INTEGER_SUMS_H
#define CK_OPS_INTEGER_SUMS_H

#include "daemon/ops/ops.h"

/* Adds a slice's bare product to the accumulator. After the last part, a map applies the epilogue of `whole`.
 */
ck_status ck_emit_integer_part(const ck_gemm *whole, const ck_task *task, ck_lowering *lowering,
                               ck_error *error);

#endif
