/*
 * Tensor descriptors: from an index to an offset, counted in elements (nibbles for FP4).
 *
 *   base       lengths and signed strides, from an offset
 *   transform  maps upper indices, nearer the user, to lower indices, nearer memory
 *   chain      the transforms on top of the base, over hidden dimensions
 *   affine     a descriptor whose chain has folded away, so that strides say everything
 *   valid      an index that no pad transform puts outside its tensor; the others read 0 and write nothing
 *
 * A descriptor is a plain value of fixed size: copy it freely, to the device too. The CK_INLINE functions
 * run on host and device; the others on the host only. A call that fails names the dimension and leaves
 * the descriptor unusable.
 */
#ifndef CK_TILE_DESCRIPTOR_H
#define CK_TILE_DESCRIPTOR_H

#include "kernels/tile/error.h"
#include "kernels/tile/portable.h"

#define CK_MAX_RANK 8
#define CK_MAX_TRANSFORMS 16
/* Bounds every length, element count, stride and offset, so that sums and byte counts cannot overflow. */
#define CK_MAX_ELEMENTS (INT64_C(1) << 48)

/* cktile.h and cktile.proto carry the same numbers. u is an upper index, l a lower one. */
typedef enum ck_transform_kind {
    CK_PASS_THROUGH = 1, /* n to n      l[i] = u[i]                                                */
    CK_SLICE = 2,        /* 1 to 1      l = u + values[0]; lengths[0] of them                      */
    CK_PAD = 3,          /* 1 to 1      l = u - values[0]; values[1] more at the end               */
    CK_EMBED = 4,        /* n to 1      l = sum of u[i] * values[i], plus values[n] if it is given */
    CK_MERGE = 5,        /* 1 to n      u split row-major into l[]                                 */
    CK_UNMERGE = 6,      /* n to 1      u[] joined row-major; lengths[] multiply to l's length     */
    CK_FREEZE = 7,       /* 0 to 1      l = values[0]                                              */
    CK_REPLICATE = 8,    /* n to 0      new dimensions of lengths[] that do not move the offset    */
    CK_MODULO = 9,       /* 1 to 1      l = u mod l's length; lengths[0] of them                   */
    CK_XOR = 10,         /* 2 to 2      l[0] = u[0], l[1] = u[1] ^ (u[0] mod l[1]'s length)        */
} ck_transform_kind;

/*
 * A transform as a caller states it; nothing in it is trusted. `lower` holds positions among the view's
 * present dimensions, `upper` positions among those of the new view. Dimensions that `lower` does not name
 * fill the other positions in their old order. With no `upper`, the new dimensions stand side by side
 * where the least of `lower` stood (first, for a replicate). `lengths` are the upper lengths, given only
 * where the table above or, for an embed, its sum needs them.
 */
typedef struct ck_transform_spec {
    int32_t kind;
    size_t lower_count, upper_count, length_count, value_count;
    const int32_t *lower, *upper;
    const int64_t *lengths, *values;
} ck_transform_spec;

typedef struct ck_desc {
    int32_t rank;
    bool affine;
    int64_t lengths[CK_MAX_RANK];
    int64_t strides[CK_MAX_RANK]; /* when affine */
    int64_t offset;               /* when affine: of index zero */
    /* The chain follows. */
} ck_desc;

/* A base. NULL strides mean row-major with the last axis padded to a multiple of `block`. */
ck_status ck_desc_init(ck_desc *desc, size_t rank, const int64_t *lengths, const int64_t *strides,
                       int64_t offset, int block, ck_error *error);

/* Puts a transform on top and folds what has become affine. Its lower indices are proved to be in range. */
ck_status ck_desc_apply(ck_desc *desc, const ck_transform_spec *transform, ck_error *error);

/* Keeps [begin, begin + length) of a dimension, which must have them. Works on any chain, however long. */
void ck_desc_narrow(ck_desc *desc, int dim, int64_t begin, int64_t length);

/* Stretches to a shape as NumPy does; false if the shapes do not fit. Works on any chain, however long. */
bool ck_desc_broadcast(ck_desc *desc, int rank, const int64_t *lengths);

/* The number of indices. */
int64_t ck_desc_count(const ck_desc *desc);

/* Every valid index has an offset in [*begin, *end); both are 0 when there is no index. Tight if affine. */
void ck_desc_extent(const ck_desc *desc, int64_t *begin, int64_t *end);

/* Proves that every valid index falls inside a buffer of so many elements. */
ck_status ck_desc_check_inside(const ck_desc *desc, int64_t elements, ck_error *error);

/* Proves that no two valid indices share an offset, as an output needs. */
ck_status ck_desc_check_distinct(const ck_desc *desc, ck_error *error);

/* False only where two views of one buffer are proved to share no element. */
bool ck_desc_may_overlap(const ck_desc *a, const ck_desc *b);

/* True only where two views have one shape and give every index the same offset. */
bool ck_desc_equal(const ck_desc *a, const ck_desc *b);

/* Whether it is affine and row-major with no gaps but a last axis padded to a multiple of `block`. */
bool ck_desc_is_packed(const ck_desc *desc, int block);

/* Whether it is affine, runs along its last axis, and starts every row on a multiple of `block`. */
bool ck_desc_is_block_aligned(const ck_desc *desc, int block);

/* The largest power of two, up to `most`, such that each such run along `dim` is contiguous and aligned. */
int64_t ck_desc_vector_length(const ck_desc *desc, int dim, int64_t most);

/* Both write like snprintf. A shape reads "[2, 3]". */
int ck_desc_print(char *text, size_t size, const ck_desc *desc);
int ck_shape_print(char *text, size_t size, int rank, const int64_t *lengths);

#endif
