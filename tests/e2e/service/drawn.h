/* Requests drawn from a seed: any operation, with any options, shapes, types and views. */
#ifndef TESTS_E2E_SERVICE_DRAWN_H
#define TESTS_E2E_SERVICE_DRAWN_H

#include <cktile.h>

typedef struct drawer drawer;

/* Makes the tensors that all operands are views of. `elements`, of each, is a power of two from 2^14. */
drawer *drawer_open(cktile_client *client, int64_t elements);
void drawer_close(drawer *self);

/*
 * Blocks, and the client's last result is that of the request. Unless `repeats` is 0, a program holds it so
 * many times. Some are invalid or out of range.
 */
cktile_status drawer_send(drawer *self, uint64_t seed, int repeats, uint32_t deadline_ms);

/* Of the last request. */
const char *drawer_describe(const drawer *self);

#endif
