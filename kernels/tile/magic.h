/* Division by a divisor known in advance, as a multiplication and a shift. */
#ifndef CK_TILE_MAGIC_H
#define CK_TILE_MAGIC_H

#include "kernels/tile/portable.h"

/* For every 32-bit dividend, and every 32-bit divisor from 1 up. */
typedef struct ck_magic32 {
    uint32_t multiplier, shift;
} ck_magic32;

/* For dividends from 0, and divisors from 1, up to INT64_MAX. */
typedef struct ck_magic64 {
    uint64_t multiplier;
    uint32_t shift;
} ck_magic64;

CK_INLINE uint32_t ck_ceil_log2(uint64_t n)
{
    uint32_t shift = 0;
    while (shift < 64 && UINT64_C(1) << shift < n)
        shift++;
    return shift;
}

CK_INLINE ck_magic32 ck_magic32_make(uint32_t divisor)
{
    const uint32_t shift = ck_ceil_log2(divisor);
    const ck_magic32 magic = {(uint32_t)((((UINT64_C(1) << shift) - divisor) << 32) / divisor + 1), shift};
    return magic;
}

/* The sum needs 33 bits once n reaches 2^31. */
CK_INLINE uint32_t ck_magic32_divide(ck_magic32 magic, uint32_t n)
{
    return (uint32_t)((((uint64_t)n * magic.multiplier >> 32) + n) >> magic.shift);
}

/* Rounds toward zero, as C does. */
CK_INLINE int32_t ck_magic32_divide_signed(ck_magic32 magic, int32_t n)
{
    const int64_t quotient = ck_magic32_divide(magic, n < 0 ? 0U - (uint32_t)n : (uint32_t)n);
    return (int32_t)(n < 0 ? -quotient : quotient);
}

/* By long division, since devices cannot divide 128 bits. */
CK_INLINE ck_magic64 ck_magic64_make(int64_t divisor)
{
    const uint64_t d = (uint64_t)divisor;
    ck_magic64 magic = {0, ck_ceil_log2(d)};
    uint64_t rest = (UINT64_C(1) << magic.shift) - d;
    for (int bit = 0; bit < 64; bit++) {
        rest <<= 1;
        magic.multiplier = magic.multiplier << 1 | (uint64_t)(rest >= d);
        rest -= rest >= d ? d : 0;
    }
    magic.multiplier++;
    return magic;
}

CK_INLINE int64_t ck_magic64_divide(ck_magic64 magic, int64_t n)
{
    const uint64_t high = (uint64_t)((__uint128_t)(uint64_t)n * magic.multiplier >> 64);
    return (int64_t)((high + (uint64_t)n) >> magic.shift);
}

#endif
