#include "daemon/ops/shape.h"

#include <inttypes.h>
#include <string.h>

int64_t ck_padded_count(const ck_desc *desc, ck_dtype dtype)
{
    const int64_t count = ck_desc_count(desc), row = desc->rank ? desc->lengths[desc->rank - 1] : 1;
    return count ? count / row * ck_round_up(row, ck_dtype_block(dtype)) : 0;
}

const char *ck_shape_words(char *text, size_t size, int rank, const int64_t *lengths)
{
    ck_shape_print(text, size, rank, lengths);
    return text;
}

static ck_status share_scales(ck_shape *shape, int64_t count, ck_error *error)
{
    if (!ck_has_tensor_scales(shape->dtype)) {
        if (count > 1)
            return ck_fail(error, CK_INVALID_ARGUMENT, "%s has no tensor scales",
                           ck_dtype_name(shape->dtype));
        return CK_OK;
    }
    if (count > CK_MAX_TENSOR_SCALES)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                       "%" PRId64 " tensor scales are over max_tensor_scales, %d", count,
                       CK_MAX_TENSOR_SCALES);
    const int block = ck_dtype_block(shape->dtype);
    if (shape->elements % (count * block) != 0)
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "%" PRId64 " tensor scales cannot serve equal shares of a tensor of shape %s", count,
                       CK_SHAPE_TEXT(shape));
    shape->scale_count = count;
    shape->scale_span = ck_max(shape->elements / count, block);
    return CK_OK;
}

ck_status ck_shape_init(ck_shape *shape, const ck_tensor_spec *spec, ck_error *error)
{
    if (spec->dtype <= CK_NONE || spec->dtype >= CK_DTYPE_END)
        return ck_fail(error, CK_INVALID_ARGUMENT, "unknown type %d", spec->dtype);
    const ck_dtype dtype = (ck_dtype)spec->dtype;
    ck_desc desc;
    CK_TRY(ck_desc_init(&desc, spec->rank, spec->lengths, NULL, 0, ck_dtype_block(dtype), error));
    *shape = (ck_shape){.dtype = dtype,
                        .rank = desc.rank,
                        .count = ck_desc_count(&desc),
                        .elements = ck_padded_count(&desc, dtype)};
    memcpy(shape->lengths, desc.lengths, desc.rank * sizeof *desc.lengths);
    return share_scales(shape, ck_max(spec->scale_count, 1), error);
}

bool ck_shapes_equal(const ck_shape *a, const ck_shape *b)
{
    return a->dtype == b->dtype && a->scale_count == b->scale_count && CK_SAME_LENGTHS(a, b);
}
