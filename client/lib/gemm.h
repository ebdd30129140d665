/* Products. */
#ifndef CK_LIB_GEMM_H
#define CK_LIB_GEMM_H

#include "client/lib/call.h"

/* Gives a call its body and opens it. The first product's size is the distance from each to the next. */
ck_status ck_gemm_build(ck_call *call, const cktile_product *products, size_t count,
                        const cktile_gemm_options *options);

#endif
