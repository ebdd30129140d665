/* Philox4x32-10, the counter-based generator behind stochastic rounding. */
#ifndef CK_TILE_PHILOX_H
#define CK_TILE_PHILOX_H

#include "kernels/tile/portable.h"

typedef struct ck_philox_words {
    uint32_t word[4];
} ck_philox_words;

/* The low half of `key` is the first key word. */
CK_INLINE ck_philox_words ck_philox(uint64_t key, ck_philox_words counter)
{
    uint32_t key0 = (uint32_t)key, key1 = (uint32_t)(key >> 32);
    CK_UNROLL
    for (int round = 0; round < 10; round++) {
        const uint64_t first = (uint64_t)0xD2511F53U * counter.word[0];
        const uint64_t second = (uint64_t)0xCD9E8D57U * counter.word[2];
        counter.word[0] = (uint32_t)(second >> 32) ^ counter.word[1] ^ key0;
        counter.word[1] = (uint32_t)second;
        counter.word[2] = (uint32_t)(first >> 32) ^ counter.word[3] ^ key1;
        counter.word[3] = (uint32_t)first;
        key0 += 0x9E3779B9U;
        key1 += 0xBB67AE85U;
    }
    return counter;
}

/* The draws of the four elements whose logical indices start at 4 * quad. */
CK_INLINE ck_philox_words ck_random_quad(uint64_t seed, int64_t quad)
{
    const ck_philox_words counter = {{(uint32_t)quad, (uint32_t)((uint64_t)quad >> 32), 0, 0}};
    return ck_philox(seed, counter);
}

/* The draw of one element. Selecting, not indexing, keeps the words in a GPU's registers. */
CK_INLINE uint32_t ck_random_draw(uint64_t seed, int64_t index)
{
    const ck_philox_words quad = ck_random_quad(seed, index >> 2);
    const uint32_t low = index & 1 ? quad.word[1] : quad.word[0];
    const uint32_t high = index & 1 ? quad.word[3] : quad.word[2];
    return index & 2 ? high : low;
}

#endif
