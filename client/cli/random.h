/* Seeded test data: standard normal floats, or integers that cover i8. */
#ifndef CK_CLI_RANDOM_H
#define CK_CLI_RANDOM_H

#include "client/cli/tensor.h"

/*
 * Fills a tensor that is whole. The daemon quantizes the FP4 types.
 * With `may_repeat`, a large one repeats its first million values or so, which is much faster.
 */
cli_status cli_randomize(cli_context *cli, const cli_tensor *tensor, uint64_t seed, bool may_repeat);

#endif
