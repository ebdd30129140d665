/* Seeded random data, the same on every machine. `test_random random = {SEED};` starts a sequence. */
#ifndef TESTS_SUPPORT_RANDOM_H
#define TESTS_SUPPORT_RANDOM_H

#include <stddef.h>
#include <stdint.h>

typedef struct test_random {
    uint64_t state;
} test_random;

uint64_t random_bits(test_random *random);

/* From `least` to `most`, both included. */
int64_t random_between(test_random *random, int64_t least, int64_t most);

/* In [-1, 1). */
double random_uniform(test_random *random);

/* With mean 0 and variance 1, bell-shaped within 3.5 of the mean. */
double random_normal(test_random *random);

void random_bytes(test_random *random, void *bytes, size_t count);

#endif
