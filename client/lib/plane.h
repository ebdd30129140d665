/*
 * Where the bytes of a packed tensor, as the wire counts them, lie in the caller's memory.
 *
 *   plane  all of its data, or all of its block scales
 *   run    as much of a plane as is contiguous in memory
 *   span   part of a plane on its way through the socket, with how far it has got
 */
#ifndef CK_LIB_PLANE_H
#define CK_LIB_PLANE_H

#include <sys/uio.h>

#include "kernels/tile/descriptor.h"

typedef struct ck_plane {
    uint8_t *base; /* of the first run */
    int64_t bytes, run;
    int rank; /* of the runs; 0 for one run */
    int64_t lengths[CK_MAX_RANK], strides[CK_MAX_RANK];
    const ck_desc *chain; /* if set, it places each run, of one element, in place of the strides */
} ck_plane;

/* Starts as one run. Each axis, the innermost first, repeats all that is there `stride` bytes further on. */
void ck_plane_init(ck_plane *plane, void *base, int64_t run);
void ck_plane_repeat(ck_plane *plane, int64_t length, int64_t stride);

static inline bool ck_plane_is_contiguous(const ck_plane *plane)
{
    return plane->rank == 0 && !plane->chain;
}

/* It touches no address outside [*begin, *end). */
void ck_plane_extent(const ck_plane *plane, uintptr_t *begin, uintptr_t *end);

/* Each copies all of a plane, to or from where it lies packed. */
void ck_plane_gather(const ck_plane *plane, uint8_t *packed);
void ck_plane_scatter(const ck_plane *plane, const uint8_t *packed);

typedef struct ck_span {
    const ck_plane *plane;
    int64_t offset, row_bytes, pitch;
    int64_t position, bytes;
} ck_span;

/* The numbers are not trusted: false unless the rows lie inside the plane, and total no more than it. */
bool ck_span_init(ck_span *span, const ck_plane *plane, uint64_t offset, uint64_t row_bytes, uint64_t rows,
                  uint64_t pitch);

static inline int64_t ck_span_left(const ck_span *span)
{
    return span->bytes - span->position;
}

/* Whether its pieces are long enough for the socket to take them one by one faster than a copy would. */
bool ck_span_is_direct(const ck_span *span);

/* Lists up to `most` of the pieces that come next in a direct span, and returns how many. */
int ck_span_pieces(const ck_span *span, struct iovec *pieces, int most);

/* Each moves the span's next bytes, and its position. */
void ck_span_gather(ck_span *span, uint8_t *buffer, int64_t bytes);
void ck_span_scatter(ck_span *span, const uint8_t *buffer, int64_t bytes);

#endif
