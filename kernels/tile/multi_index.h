/* Multi-indices: short tuples of integers or floats, passed by value. Two operands have one rank. */
#ifndef CK_TILE_MULTI_INDEX_H
#define CK_TILE_MULTI_INDEX_H

#include "kernels/tile/activation.h"
#include "kernels/tile/descriptor.h"

/* Entries past the rank are 0. */
typedef struct ck_index {
    int32_t rank;
    int64_t at[CK_MAX_RANK];
} ck_index;

typedef struct ck_float_tuple {
    int32_t rank;
    float at[CK_MAX_RANK];
} ck_float_tuple;

CK_INLINE ck_index ck_index_zero(int rank)
{
    const ck_index zero = {rank, {0}};
    return zero;
}

CK_INLINE ck_index ck_index_make(int rank, const int64_t *values)
{
    ck_index index = ck_index_zero(rank);
    for (int i = 0; i < rank; i++)
        index.at[i] = values[i];
    return index;
}

CK_INLINE ck_index ck_index_add(ck_index a, ck_index b)
{
    for (int i = 0; i < CK_MAX_RANK; i++)
        a.at[i] += b.at[i];
    return a;
}

CK_INLINE ck_index ck_index_subtract(ck_index a, ck_index b)
{
    for (int i = 0; i < CK_MAX_RANK; i++)
        a.at[i] -= b.at[i];
    return a;
}

CK_INLINE ck_index ck_index_multiply(ck_index a, ck_index b)
{
    for (int i = 0; i < CK_MAX_RANK; i++)
        a.at[i] *= b.at[i];
    return a;
}

CK_INLINE ck_index ck_index_scale(ck_index a, int64_t factor)
{
    for (int i = 0; i < CK_MAX_RANK; i++)
        a.at[i] *= factor;
    return a;
}

CK_INLINE ck_index ck_index_max(ck_index a, ck_index b)
{
    for (int i = 0; i < CK_MAX_RANK; i++)
        a.at[i] = ck_max(a.at[i], b.at[i]);
    return a;
}

/* The index that comes at `position` when a shape, which is not empty, is walked row-major. */
CK_INLINE ck_index ck_index_from_position(int rank, const int64_t *lengths, int64_t position)
{
    ck_index index = ck_index_zero(rank);
    for (int i = rank - 1; i > 0; i--) {
        index.at[i] = position % lengths[i];
        position /= lengths[i];
    }
    index.at[0] = position;
    return index;
}

CK_INLINE int64_t ck_index_to_position(ck_index index, const int64_t *lengths)
{
    int64_t position = 0;
    for (int i = 0; i < index.rank; i++)
        position = position * lengths[i] + index.at[i];
    return position;
}

CK_INLINE ck_float_tuple ck_index_to_floats(ck_index index)
{
    ck_float_tuple tuple = {index.rank, {0}};
    for (int i = 0; i < index.rank; i++)
        tuple.at[i] = (float)index.at[i];
    return tuple;
}

CK_INLINE ck_float_tuple ck_float_tuple_exp(ck_float_tuple tuple)
{
    for (int i = 0; i < tuple.rank; i++)
        tuple.at[i] = ck_exp_f32(tuple.at[i]);
    return tuple;
}

/* Writes "[2, 3]" like snprintf. Host code only. */
static inline int ck_index_print(char *text, size_t size, ck_index index)
{
    return ck_shape_print(text, size, index.rank, index.at);
}

#endif
