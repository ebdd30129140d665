#include "tests/support/random.h"

#include <string.h>

/* SplitMix64. */
uint64_t random_bits(test_random *random)
{
    uint64_t z = random->state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

int64_t random_between(test_random *random, int64_t least, int64_t most)
{
    return least + (int64_t)(random_bits(random) % (uint64_t)(most - least + 1));
}

double random_uniform(test_random *random)
{
    return (double)(random_bits(random) >> 11) * 0x1p-52 - 1;
}

/* A sum of uniform draws needs no libm, whose last bits differ between machines. */
double random_normal(test_random *random)
{
    double sum = 0;
    for (int i = 0; i < 4; i++)
        sum += random_uniform(random);
    return sum * 0.8660254037844386;
}

void random_bytes(test_random *random, void *bytes, size_t count)
{
    for (size_t done = 0; done < count; done += sizeof(uint64_t)) {
        uint64_t bits = random_bits(random);
        memcpy((char *)bytes + done, &bits, count - done < sizeof bits ? count - done : sizeof bits);
    }
}
