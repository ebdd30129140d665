/* A packed tensor's type and shape, and the planes of bytes that follow from them. */
#ifndef CK_OPS_SHAPE_H
#define CK_OPS_SHAPE_H

#include <string.h>

#include "kernels/tile/operation.h"

#define CK_MAX_TENSOR_SCALES 65536

enum {
    CK_PLANE_DATA,
    CK_PLANE_SCALES,
    CK_PLANES
};

typedef struct ck_tensor_spec {
    int32_t dtype;
    size_t rank;
    const int64_t *lengths;
    int64_t scale_count; /* 0 means 1 */
} ck_tensor_spec;

typedef struct ck_shape {
    ck_dtype dtype;
    int32_t rank;
    int64_t lengths[CK_MAX_RANK];
    int64_t count;       /* of indices */
    int64_t elements;    /* the padding of rows included */
    int64_t scale_count; /* of tensor scales; 0 for a type that has none */
    int64_t scale_span;  /* the elements that each serves */
} ck_shape;

/* Checks what a client stated. */
ck_status ck_shape_init(ck_shape *shape, const ck_tensor_spec *spec, ck_error *error);

/* The bytes of one plane for so many elements, which are whole blocks. */
static inline int64_t ck_plane_bytes(ck_dtype dtype, int plane, int64_t elements)
{
    if (plane == CK_PLANE_DATA)
        return ck_dtype_bytes(dtype, elements);
    return ck_has_block_scales(dtype) ? elements / ck_dtype_block(dtype) : 0;
}

static inline int64_t ck_planes_bytes(ck_dtype dtype, int64_t elements)
{
    return ck_plane_bytes(dtype, CK_PLANE_DATA, elements) + ck_plane_bytes(dtype, CK_PLANE_SCALES, elements);
}

/* The elements that a view's rows take up once they are padded to whole blocks. */
int64_t ck_padded_count(const ck_desc *desc, ck_dtype dtype);

/* Of any two things that have a rank and lengths. */
#define CK_SAME_LENGTHS(a, b)                                                                                \
    ((a)->rank == (b)->rank && memcmp((a)->lengths, (b)->lengths, (a)->rank * sizeof(int64_t)) == 0)

/* In type, lengths and count of scales. */
bool ck_shapes_equal(const ck_shape *a, const ck_shape *b);

/* A shape as text, for a message: CK_SHAPE_TEXT(desc) lasts to the end of its block. */
const char *ck_shape_words(char *text, size_t size, int rank, const int64_t *lengths);
#define CK_SHAPE_TEXT(of) ck_shape_words((char[160]){0}, 160, (of)->rank, (of)->lengths)

#endif
