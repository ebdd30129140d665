/* Conversions, run through the daemon and compared with the oracle bit for bit. */
#ifndef TESTS_E2E_CONVERSION_H
#define TESTS_E2E_CONVERSION_H

#include "tests/e2e/array.h"

/* What a conversion reads from an array: FP4 is decoded in f32. */
values source_values(array *source);

/* `target` must hold `source`, converted. Its view starts on a block, and `scale` is as in the options. */
void expect_converted(values source, array *target, cktile_rule rule, float scale);

/* Converts and compares. The result, in session memory, has no strings. */
const cktile_result *check_conversion(array *source, array *target, const cktile_convert_options *options);

/* Blocks of every magnitude that the type has, with ties, zeros, subnormals, and a few values that are not
 * finite. */
array *array_wild(cktile_dtype type, shape of, layout as);

#endif
