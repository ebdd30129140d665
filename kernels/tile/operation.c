#include "kernels/tile/operation.h"

void ck_view_of_memory(ck_view *view, ck_dtype dtype, void *data, int rank, const int64_t *lengths,
                       const int64_t *strides)
{
    ck_error unused;
    *view = (ck_view){.dtype = dtype, .data = data, .scale_span = CK_MAX_ELEMENTS};
    ck_desc_init(&view->desc, rank, lengths, strides, 0, 1, &unused);
}
