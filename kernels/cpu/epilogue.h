/* From a line of sums to a line of D, at the sums' width and with one rounding at the end. */
#ifndef CK_CPU_EPILOGUE_H
#define CK_CPU_EPILOGUE_H

#include "kernels/cpu/line.h"

/* Whether D is just the sums. */
bool ck_epilogue_is_plain(const ck_gemm *gemm, const ck_product *product);

/* `sums`, of type f32, f64 or i32, are overwritten. They may be the line of D itself. */
void ck_epilogue_finish(const ck_simd *simd, const ck_gemm *gemm, const ck_product *product,
                        const ck_line *line, ck_dtype type, void *sums);

#endif
