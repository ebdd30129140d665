#include "client/lib/plane.h"

#include <string.h>
#include <sys/param.h>

#define LEAST_DIRECT_BYTES 2048

void ck_plane_init(ck_plane *plane, void *base, int64_t run)
{
    *plane = (ck_plane){.base = base, .bytes = run, .run = run};
}

void ck_plane_repeat(ck_plane *plane, int64_t length, int64_t stride)
{
    const int outer = plane->rank - 1;
    plane->bytes *= length;
    if (plane->rank == 0 && stride == plane->run) {
        plane->run *= length;
    } else if (plane->rank > 0 && stride == plane->strides[outer] * plane->lengths[outer]) {
        plane->lengths[outer] *= length;
    } else {
        plane->lengths[plane->rank] = length;
        plane->strides[plane->rank++] = stride;
    }
}

void ck_plane_extent(const ck_plane *plane, uintptr_t *begin, uintptr_t *end)
{
    int64_t low = 0, high = plane->run;
    if (plane->chain) {
        ck_desc_extent(plane->chain, &low, &high);
        low *= plane->run;
        high *= plane->run;
    }
    for (int i = 0; i < plane->rank; i++)
        *(plane->strides[i] < 0 ? &low : &high) += (plane->lengths[i] - 1) * plane->strides[i];
    *begin = (uintptr_t)plane->base + (uintptr_t)low;
    *end = (uintptr_t)plane->base + (uintptr_t)high;
}

/* NULL for an element of a chain's padding. */
static uint8_t *find_run(const ck_plane *plane, int64_t number)
{
    int64_t offset = 0;
    if (plane->chain)
        return ck_desc_offset_at(plane->chain, number, &offset) ? plane->base + offset * plane->run : NULL;
    for (int i = 0; i < plane->rank; i++) {
        offset += number % plane->lengths[i] * plane->strides[i];
        number /= plane->lengths[i];
    }
    return plane->base + offset;
}

static inline void copy_runs(uint8_t *to, int64_t to_stride, const uint8_t *from, int64_t from_stride,
                             size_t run, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, run);
}

/* Runs of one element get a length that the compiler knows. */
static void copy_strided(uint8_t *to, int64_t to_stride, const uint8_t *from, int64_t from_stride,
                         int64_t run, int64_t count)
{
    if (run == 2)
        copy_runs(to, to_stride, from, from_stride, 2, count);
    else if (run == 4)
        copy_runs(to, to_stride, from, from_stride, 4, count);
    else if (run == 8)
        copy_runs(to, to_stride, from, from_stride, 8, count);
    else
        copy_runs(to, to_stride, from, from_stride, (size_t)run, count);
}

static void move(const ck_plane *plane, int64_t offset, int64_t bytes, uint8_t *buffer, bool gather)
{
    while (bytes > 0) {
        const int64_t number = offset / plane->run, within = offset % plane->run;
        const int64_t piece = MIN(plane->run - within, bytes);
        const bool whole_runs = plane->rank > 0 && piece == plane->run;
        const int64_t count =
            whole_runs ? MIN(bytes / piece, plane->lengths[0] - number % plane->lengths[0]) : 1;
        uint8_t *run = find_run(plane, number);
        if (run && gather)
            copy_strided(buffer, piece, run + within, plane->strides[0], piece, count);
        else if (run)
            copy_strided(run + within, plane->strides[0], buffer, piece, piece, count);
        buffer += piece * count;
        offset += piece * count;
        bytes -= piece * count;
    }
}

void ck_plane_gather(const ck_plane *plane, uint8_t *packed)
{
    move(plane, 0, plane->bytes, packed, true);
}

void ck_plane_scatter(const ck_plane *plane, const uint8_t *packed)
{
    move(plane, 0, plane->bytes, (uint8_t *)packed, false);
}

bool ck_span_init(ck_span *span, const ck_plane *plane, uint64_t offset, uint64_t row_bytes, uint64_t rows,
                  uint64_t pitch)
{
    const uint64_t size = (uint64_t)plane->bytes;
    uint64_t bytes, last_row;
    *span = (ck_span){.plane = plane};
    if (__builtin_mul_overflow(rows, row_bytes, &bytes) || bytes > size || offset > size)
        return false;
    if (bytes == 0)
        return true;
    if (__builtin_mul_overflow(rows - 1, pitch, &last_row) || last_row > size - offset ||
        row_bytes > size - offset - last_row)
        return false;
    const bool one_row = rows == 1 || pitch == row_bytes;
    span->offset = (int64_t)offset;
    span->row_bytes = (int64_t)(one_row ? bytes : row_bytes);
    span->pitch = (int64_t)(one_row ? bytes : pitch);
    span->bytes = (int64_t)bytes;
    return true;
}

bool ck_span_is_direct(const ck_span *span)
{
    return span->row_bytes >= LEAST_DIRECT_BYTES && span->plane->run >= LEAST_DIRECT_BYTES;
}

/* Where a position lies in the plane, and how much of its row follows. */
static int64_t locate(const ck_span *span, int64_t position, int64_t *offset)
{
    const int64_t within = position % span->row_bytes;
    *offset = span->offset + position / span->row_bytes * span->pitch + within;
    return MIN(span->row_bytes - within, span->bytes - position);
}

int ck_span_pieces(const ck_span *span, struct iovec *pieces, int most)
{
    const ck_plane *plane = span->plane;
    int count = 0;
    for (int64_t position = span->position; position < span->bytes && count < most; count++) {
        int64_t offset;
        const int64_t row = locate(span, position, &offset), within = offset % plane->run;
        const int64_t bytes = MIN(row, plane->run - within);
        pieces[count] = (struct iovec){find_run(plane, offset / plane->run) + within, (size_t)bytes};
        position += bytes;
    }
    return count;
}

static void move_span(ck_span *span, uint8_t *buffer, int64_t bytes, bool gather)
{
    while (bytes > 0) {
        int64_t offset;
        const int64_t row = locate(span, span->position, &offset), piece = MIN(row, bytes);
        move(span->plane, offset, piece, buffer, gather);
        span->position += piece;
        buffer += piece;
        bytes -= piece;
    }
}

void ck_span_gather(ck_span *span, uint8_t *buffer, int64_t bytes)
{
    move_span(span, buffer, bytes, true);
}

void ck_span_scatter(ck_span *span, const uint8_t *buffer, int64_t bytes)
{
    move_span(span, (uint8_t *)buffer, bytes, false);
}
