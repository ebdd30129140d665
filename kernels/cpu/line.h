/* Moves a line of a view, however it lies in memory, to and from a contiguous array. */
#ifndef CK_CPU_LINE_H
#define CK_CPU_LINE_H

#include "kernels/cpu/simd.h"
#include "kernels/tile/multi_index.h"

/* The longest line: with its conversions, it stays in the first-level cache. */
#define CK_LINE 1024

/* `count` neighbours along one dimension. */
typedef struct ck_line {
    ck_index start;
    int dim;
    int64_t count;
} ck_line;

/* Room for a line of any type. */
typedef union ck_line_buffer {
    _Alignas(64) double f64[CK_LINE];
    float f32[CK_LINE];
    int32_t i32[CK_LINE];
    uint16_t halves[CK_LINE];
    uint8_t bytes[CK_LINE];
} ck_line_buffer;

/* Whether the line can be used in place. Never for a view with a chain. */
bool ck_line_is_contiguous(const ck_view *view, const ck_line *line);

/* Of a valid element of any type but FP4. */
void *ck_view_address(const ck_view *view, const ck_index *index);

/* The elements as stored, with zeros for padding: in place if they are contiguous, else in `buffer`. Not FP4.
 */
const void *ck_line_gather(const ck_view *view, const ck_line *line, void *buffer);
void ck_line_scatter(const ck_view *view, const ck_line *line, const void *from);

/* The codes of an FP4 line, packed from the first nibble and followed by zeros up to a whole block. */
void ck_line_gather_codes(const ck_view *view, const ck_line *line, uint8_t *to);

/* Any type. False if an FP4 scale is so large or so small that f32 may not hold the values well. */
bool ck_line_read_f32(const ck_simd *simd, const ck_view *view, const ck_line *line, float *to);
/* Any type, exactly. */
void ck_line_read_f64(const ck_simd *simd, const ck_view *view, const ck_line *line, double *to);

/* Any type but FP4. */
void ck_line_write_f32(const ck_simd *simd, const ck_view *view, const ck_line *line, const float *from);
void ck_line_write_f64(const ck_view *view, const ck_line *line, const double *from);

/* The FP4 elements from an offset that starts a block: `count` of them, or fewer where the tensor scale ends.
 */
ck_fp4_run ck_fp4_run_at(const ck_view *view, int64_t offset, int64_t count);

#endif
