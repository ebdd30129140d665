#include "common/files/weight.h"

#include "common/files/fp8.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read and written without swapping");

ck_weight ck_weight_make(const char *name, cktile_dtype dtype, const ck_dims *shape,
                         int64_t tensor_scale_count)
{
    return (ck_weight){
        .name = name,
        .element = ck_element_of(dtype),
        .dtype = dtype,
        .shape = *shape,
        .row_length = ck_row_length(dtype, ck_dims_columns(shape)),
        .tensor_scale_count = !ck_dtype_has_tensor_scale(dtype) ? 0
                              : tensor_scale_count              ? tensor_scale_count
                                                                : 1,
    };
}

/* Unsigned bytes hold two codes each, as in PyTorch. */
static bool assume_fp4(ck_weight *weight)
{
    weight->code_per_byte = weight->untyped;
    if (!weight->code_per_byte)
        weight->shape = ck_dims_with_columns(&weight->shape, 2 * ck_dims_columns(&weight->shape));
    weight->row_length = ck_row_length(CKTILE_FP4, ck_dims_columns(&weight->shape));
    weight->tensor_scale_count = 1;
    weight->dtype = CKTILE_FP4;
    return true;
}

static bool assume_type(ck_weight *weight, cktile_dtype from, cktile_error *error)
{
    const ck_element *element = weight->element;
    const bool raw = element->name[0] == 'U';
    if (!from && weight->untyped && element->bits == 16)
        from = CKTILE_BF16;
    if (!from && weight->untyped)
        return ck_refuse(error,
                         "the file does not name its one-byte type; give --from f8e4m3, f8e5m2 or fp4");
    if (!from || !raw)
        return ck_refuse(error, "its type, %s, is unsupported; save it as floats, I32 or I8%s", element->name,
                         raw                                  ? ", or name the type of these bits with --from"
                         : element == ck_element_named("I64") ? ", or narrow it with --from i32"
                                                              : "");
    if (from == CKTILE_FP4 && element->bits == 8)
        return assume_fp4(weight);
    if (ck_dtype_scale_block(from))
        return ck_refuse(error, "it has no block scales beside it, so --from cannot make it MXFP4 or NVFP4");
    if (ck_element_of(from)->bits != element->bits)
        return ck_refuse(error, "its elements have %d bits, but those of the --from type have %d",
                         element->bits, ck_element_of(from)->bits);
    weight->element = ck_element_of(from);
    weight->dtype = from;
    return true;
}

static bool blame(const ck_weight *weight, cktile_error *error)
{
    if (!ck_ends_with(weight->data.file->path, ".npy"))
        ck_fault_prefix(error, weight->name);
    return ck_blame(error, weight->data.file->path);
}

bool ck_weight_settle(ck_weight *weight, cktile_dtype from, cktile_error *error)
{
    if (weight->fault)
        ck_fault_set(error, "%s", weight->fault);
    else if (weight->dtype || assume_type(weight, from, error))
        return true;
    return blame(weight, error);
}

bool ck_weight_is_scaled(const ck_weight *weight)
{
    return ck_dtype_scale_block(weight->dtype) || (weight->whole ? weight->whole : weight)->fp8.codes;
}

static uint64_t bytes_of_parts(const ck_weight *weight)
{
    return weight->data.bytes + weight->scales.bytes + weight->tensor_scales.bytes;
}

uint64_t ck_weight_bytes(const ck_weight *weight)
{
    const ck_weight *whole = weight->whole;
    if (!whole)
        return bytes_of_parts(weight);
    return bytes_of_parts(whole) / (ck_dims_elements(&whole->shape) / ck_dims_elements(&weight->shape));
}

ck_matrix_box ck_weight_box(const ck_weight *weight)
{
    return (ck_matrix_box){.rows = ck_dims_rows(&weight->shape), .columns = ck_dims_columns(&weight->shape)};
}

/* A box as equal runs of bytes within a part. */
typedef struct runs {
    int64_t first, count, bytes, pitch;
} runs;

/* `measure` gives the bytes that so many columns take. */
static runs runs_of(const ck_weight *weight, ck_matrix_box box, int64_t (*measure)(cktile_dtype, int64_t))
{
    const int64_t pitch = measure(weight->dtype, ck_dims_columns(&weight->shape));
    const int64_t bytes = measure(weight->dtype, box.columns);
    const int64_t first = box.row * pitch + measure(weight->dtype, box.column);
    return bytes == pitch ? (runs){first, 1, bytes * box.rows, 0} : (runs){first, box.rows, bytes, pitch};
}

static bool read_runs(const ck_file_part *part, runs r, uint8_t *bytes, cktile_error *error)
{
    for (int64_t i = 0; r.bytes && i < r.count; i++)
        if (!ck_file_read(part->file, part->offset + r.first + i * r.pitch, bytes + i * r.bytes, r.bytes,
                          error))
            return false;
    return true;
}

static bool write_runs(const ck_file_part *part, runs r, const uint8_t *bytes, cktile_error *error)
{
    for (int64_t i = 0; r.bytes && i < r.count; i++)
        if (!ck_file_write(part->file, part->offset + r.first + i * r.pitch, bytes + i * r.bytes, r.bytes,
                           error))
            return false;
    return true;
}

/* Where a row starts among the stored elements, and how far apart its columns are. */
static int64_t locate_row(const ck_weight *weight, int64_t row, int64_t *step)
{
    const ck_dims *shape = &weight->shape;
    if (!weight->fortran_order || shape->rank < 2) {
        *step = 1;
        return row * (weight->code_per_byte ? ck_dims_columns(shape) : weight->row_length);
    }
    int64_t start = 0, stride = *step = ck_dims_rows(shape);
    for (size_t i = shape->rank - 1; i-- > 0; row /= shape->lengths[i]) {
        stride /= shape->lengths[i];
        start += row % shape->lengths[i] * stride;
    }
    return start;
}

static void gather_codes(const ck_weight *weight, const uint8_t *stored, int64_t row, ck_matrix_box box,
                         uint8_t *codes)
{
    const ck_dims *shape = &weight->shape;
    int64_t step;
    const int64_t start = locate_row(weight, row, &step);
    memset(codes, 0, ck_row_bytes(CKTILE_FP4, box.columns));
    for (int64_t i = 0; i < box.columns; i++) {
        const int64_t column = box.column + i;
        int code;
        if (weight->code_per_byte)
            code = stored[start + column * step];
        else if (weight->fortran_order && shape->rank > 1)
            code = stored[start + column / 2 * step] >> column % 2 * 4;
        else
            code = stored[(start + column) / 2] >> (start + column) % 2 * 4;
        codes[i / 2] |= (code & 15) << i % 2 * 4;
    }
}

static void gather_elements(const ck_weight *weight, const uint8_t *stored, int64_t row, ck_matrix_box box,
                            uint8_t *elements)
{
    const int size = weight->element->bits / 8;
    int64_t step;
    const int64_t start = locate_row(weight, row, &step);
    for (int64_t i = 0; i < box.columns; i++)
        memcpy(elements + i * size, stored + (start + (box.column + i) * step) * size, size);
}

/* For the rare weights whose rows are no runs of whole bytes. */
static bool gather(const ck_weight *weight, ck_matrix_box box, uint8_t *data, cktile_error *error)
{
    const size_t size = weight->data.offset + weight->data.bytes;
    uint8_t *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, weight->data.file->fd, 0);
    if (file == MAP_FAILED)
        return ck_refuse(error, "%s: %s", weight->data.file->path, strerror(errno));
    const int64_t pitch = ck_row_bytes(weight->dtype, box.columns);
    for (int64_t i = 0; i < box.rows; i++)
        (weight->dtype == CKTILE_FP4 ? gather_codes : gather_elements)(weight, file + weight->data.offset,
                                                                       box.row + i, box, data + i * pitch);
    munmap(file, size);
    return true;
}

static void reverse_each(uint8_t *bytes, int64_t count, int size)
{
    for (; count > 0; count--, bytes += size) {
        for (int i = 0; i < size / 2; i++) {
            const uint8_t byte = bytes[i];
            bytes[i] = bytes[size - 1 - i];
            bytes[size - 1 - i] = byte;
        }
    }
}

static bool is_packed(const ck_weight *weight)
{
    return !weight->fortran_order && !weight->code_per_byte &&
           !(weight->dtype == CKTILE_FP4 && weight->row_length % 2);
}

static ck_matrix_box box_in_whole(const ck_weight *weight, ck_matrix_box box)
{
    return (ck_matrix_box){weight->first_row + box.row, box.rows, weight->first_column + box.column,
                           box.columns};
}

static bool read_fp8(const ck_weight *weight, ck_matrix_box box, void *data, cktile_error *error)
{
    const ck_weight codes = {.dtype = weight->fp8.codes, .shape = weight->shape};
    return read_runs(&weight->data, runs_of(&codes, box, ck_row_bytes), data, error) &&
           ck_fp8_decode(weight, box, data, error);
}

bool ck_weight_read(const ck_weight *weight, ck_matrix_box box, void *data, void *scales, cktile_error *error)
{
    if (!box.rows || !box.columns)
        return true;
    if (weight->whole)
        return ck_weight_read(weight->whole, box_in_whole(weight, box), data, scales, error);
    if (weight->fp8.codes)
        return read_fp8(weight, box, data, error);
    if (is_packed(weight) ? !read_runs(&weight->data, runs_of(weight, box, ck_row_bytes), data, error)
                          : !gather(weight, box, data, error))
        return false;
    if (weight->big_endian && weight->element->bits > 8)
        reverse_each(data, box.rows * box.columns, weight->element->bits / 8);
    return read_runs(&weight->scales, runs_of(weight, box, ck_row_scales), scales, error);
}

bool ck_weight_write(const ck_weight *weight, ck_matrix_box box, const void *data, const void *scales,
                     cktile_error *error)
{
    if (weight->whole)
        return ck_weight_write(weight->whole, box_in_whole(weight, box), data, scales, error);
    return write_runs(&weight->data, runs_of(weight, box, ck_row_bytes), data, error) &&
           write_runs(&weight->scales, runs_of(weight, box, ck_row_scales), scales, error);
}

static bool stores_reciprocal(const ck_weight *weight)
{
    return weight->layout == CK_LAYOUT_COMPRESSED_TENSORS;
}

/* Whatever is no number comes out as 0, which is no scale. */
static void parse_scales(const char *text, float *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        char *end;
        values[i] = strtof(text, &end);
        if (*end != (i + 1 < count ? ',' : '\0'))
            values[i] = 0;
        text = *end ? end + 1 : end;
    }
}

bool ck_weight_read_tensor_scales(const ck_weight *weight, float *values, cktile_error *error)
{
    const ck_file_part *part = &weight->tensor_scales;
    if (!part->file)
        parse_scales(weight->scale_text ? weight->scale_text : "1", values, weight->tensor_scale_count);
    else if (!ck_file_read(part->file, part->offset, values, part->bytes, error))
        return false;
    for (int64_t i = 0; i < weight->tensor_scale_count; i++) {
        const float stored = values[i];
        values[i] = stores_reciprocal(weight) ? 1 / stored : stored;
        if (!isfinite(values[i]) || values[i] <= 0) {
            ck_fault_set(error, "its tensor scale, %g, is not a finite positive number", stored);
            return blame(weight, error);
        }
    }
    return true;
}

bool ck_weight_write_tensor_scales(const ck_weight *weight, const float *values, cktile_error *error)
{
    const ck_file_part *part = &weight->tensor_scales;
    for (int64_t i = 0; part->file && i < weight->tensor_scale_count; i++) {
        const float stored = stores_reciprocal(weight) ? 1 / values[i] : values[i];
        if (!isfinite(stored))
            return ck_refuse(error, "%s: this layout stores 1/g, which overflows for g = %g", weight->name,
                             values[i]);
        if (!ck_file_write(part->file, part->offset + i * sizeof stored, &stored, sizeof stored, error))
            return false;
    }
    return true;
}

char *ck_scale_text(const float *values, size_t count)
{
    const size_t capacity = count * sizeof ",-1.23456789e-38";
    char *text = malloc(capacity);
    for (size_t i = 0, used = 0; text && i < count; i++)
        used += snprintf(text + used, capacity - used, "%s%.9g", i ? "," : "", values[i]);
    return text;
}

static bool copy_part(const ck_file_part *source, const ck_file_part *target, cktile_error *error)
{
    return !source->file ||
           ck_file_copy(source->file, source->offset, target->file, target->offset, source->bytes, error);
}

bool ck_weight_copy(const ck_weight *source, const ck_weight *target, cktile_error *error)
{
    if (!copy_part(&source->data, &target->data, error) ||
        !copy_part(&source->scales, &target->scales, error))
        return false;
    if (!source->tensor_scales.file || stores_reciprocal(source) == stores_reciprocal(target))
        return copy_part(&source->tensor_scales, &target->tensor_scales, error);
    float *values = calloc(source->tensor_scale_count, sizeof *values);
    const bool copied = (values || ck_no_memory(error)) &&
                        ck_weight_read_tensor_scales(source, values, error) &&
                        ck_weight_write_tensor_scales(target, values, error);
    free(values);
    return copied;
}
