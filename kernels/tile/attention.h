/* Which keys a query of an attention sees. Every back end takes that from here. */
#ifndef CK_TILE_ATTENTION_H
#define CK_TILE_ATTENTION_H

#include "kernels/tile/portable.h"

#define CK_MAX_HEAD_SIZE 1024
/* Bounds the elements of one head's keys and values together, and the queries of a group of heads. */
#define CK_MAX_SEQUENCE (INT32_C(1) << 29)
/* Further than any key lies from any query, yet a sum with a position fits 32 bits. */
#define CK_ANY_DISTANCE (INT32_C(1) << 30)

typedef struct ck_key_range {
    int32_t begin, end; /* empty unless begin < end */
} ck_key_range;

/* Query i stands at key end - `from_end` + i, and sees so many keys on each side of that one. */
typedef struct ck_band {
    int32_t from_end, behind, ahead;
} ck_band;

/* A `begin` or an `end` as it is used. */
CK_INLINE int32_t ck_key_clamped(int32_t given, int32_t keys)
{
    return given < 0 ? 0 : given > keys ? keys : given;
}

/* Those of the filled keys that any query from `first` to `last` sees. */
CK_INLINE ck_key_range ck_keys_seen(ck_band band, ck_key_range filled, int32_t first, int32_t last)
{
    const int32_t origin = filled.end - band.from_end;
    const int32_t begin = origin + first - band.behind, end = origin + last + band.ahead + 1;
    const ck_key_range seen = {begin > filled.begin ? begin : filled.begin,
                               end < filled.end ? end : filled.end};
    return seen;
}

#endif
