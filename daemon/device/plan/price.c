#include "daemon/device/plan/price.h"

#include <math.h>
#include <stdlib.h>

#define RESIDENT_THREADS 1024.0
/* What reading a lone element from memory costs. Writing one reads it too. */
#define BURST_BYTES 64.0
#define LINE_READS_PER_CLOCK 3.0

#define ELEMENT_CLOCKS 900.0
#define DIMENSION_CLOCKS 270.0
#define FP4_CLOCKS 3500.0
#define CHAIN_CLOCKS 9000.0 /* more where a view has steps, */
#define STEP_CLOCKS 1400.0  /* and for each */

void ck_price_items(ck_launcher *launcher, double items, double serial, double clocks)
{
    const ck_gpu *gpu = launcher->gpu;
    launcher->seconds += fmax(serial, items / (gpu->units * RESIDENT_THREADS)) * clocks / gpu->clock_hz;
}

int ck_nearest_dim(const ck_desc *desc, int64_t above)
{
    int nearest = -1;
    for (int dim = 0; dim < desc->rank; dim++)
        if (desc->lengths[dim] > 1 && llabs(desc->strides[dim]) > above &&
            (nearest < 0 || llabs(desc->strides[dim]) < llabs(desc->strides[nearest])))
            nearest = dim;
    return nearest;
}

/* Neighbours along `dim` share sectors, and so do its runs where the next dimension keeps them close. */
static double bytes_each(const ck_desc *desc, int dim, double size)
{
    const int next = ck_nearest_dim(desc, llabs(desc->strides[dim]));
    const double step = (double)llabs(desc->strides[dim]) * size, run = (double)desc->lengths[dim];
    const double pitch = next < 0 ? INFINITY : (double)llabs(desc->strides[next]) * size;
    return fmin(fmin(pitch, step * run + BURST_BYTES) / run, BURST_BYTES);
}

static void price_desc(ck_launcher *launcher, const ck_desc *desc, ck_dtype type, int along, bool written)
{
    const double size = ck_dtype_bits(type) / 8.0;
    double elements = 1, each = size;
    for (int dim = 0; dim < desc->rank; dim++)
        elements *= desc->affine && desc->strides[dim] == 0 ? 1 : (double)desc->lengths[dim];
    while (along > 0 && desc->lengths[along] == 1)
        along--;
    if (along < 0 || desc->lengths[along] == 1 || desc->strides[along] == 0)
        along = ck_nearest_dim(desc, 0);
    if (desc->affine && along >= 0)
        each = fmax(bytes_each(desc, along, size), size);
    if (written && each > 2 * size)
        each *= 2;
    launcher->seconds += elements * each / (CK_MEMORY_SHARE * launcher->gpu->bytes_per_second);
}

void ck_price_view(ck_launcher *launcher, const ck_view *view, int along, bool written)
{
    if (view->dtype != CK_NONE)
        price_desc(launcher, &view->desc, view->dtype, along, written);
}

void ck_price_matrix(ck_launcher *launcher, const ck_matrix *matrix, int64_t batch, int64_t rows,
                     int64_t columns, bool written)
{
    const ck_desc desc = {3, true, .lengths = {batch, rows, columns},
                          .strides = {matrix->batch_stride, matrix->row_stride, matrix->col_stride}};
    if (matrix->dtype != CK_NONE)
        price_desc(launcher, &desc, matrix->dtype, 2, written);
}

void ck_price_rereading(ck_launcher *launcher, double rows, double row_bytes, double bytes)
{
    launcher->seconds += rows * ceil(row_bytes / CK_LINE_BYTES) / fmax(bytes / CK_LINE_BYTES, 1) /
                         LINE_READS_PER_CLOCK / launcher->gpu->clock_hz;
}

double ck_element_clocks(const ck_view *view)
{
    if (view->dtype == CK_NONE)
        return 0;
    const ck_desc *desc = &view->desc;
    return ELEMENT_CLOCKS + DIMENSION_CLOCKS * desc->rank + (ck_is_fp4(view->dtype) ? FP4_CLOCKS : 0) +
           (desc->affine ? 0 : CHAIN_CLOCKS + STEP_CLOCKS * desc->step_count);
}
