#include "kernels/cpu/epilogue.h"

#include "kernels/tile/activation.h"

/* A line of sums on its way to D. */
typedef struct finishing {
    const ck_simd *simd;
    const ck_line *line;
    float *narrow; /* one of the two is NULL */
    double *wide;
} finishing;

static bool present(const ck_view *view)
{
    return view->dtype != CK_NONE;
}

bool ck_epilogue_is_plain(const ck_gemm *gemm, const ck_product *product)
{
    return gemm->alpha == 1 && gemm->activation == CK_ACT_NONE && !present(&product->c) &&
           !present(&product->bias) && !present(&product->scale_a) && !present(&product->scale_b);
}

static void scale(const finishing *f, double factor)
{
    if (factor == 1)
        return;
    for (int64_t i = 0; f->narrow && i < f->line->count; i++)
        f->narrow[i] *= (float)factor;
    for (int64_t i = 0; f->wide && i < f->line->count; i++)
        f->wide[i] *= factor;
}

static void read_operand(const finishing *f, const ck_view *view, ck_line_buffer *values)
{
    if (f->narrow)
        ck_line_read_f32(f->simd, view, f->line, values->f32);
    else
        ck_line_read_f64(f->simd, view, f->line, values->f64);
}

static void multiply(const finishing *f, const ck_view *view)
{
    if (!present(view))
        return;
    ck_line_buffer values;
    read_operand(f, view, &values);
    for (int64_t i = 0; f->narrow && i < f->line->count; i++)
        f->narrow[i] *= values.f32[i];
    for (int64_t i = 0; f->wide && i < f->line->count; i++)
        f->wide[i] *= values.f64[i];
}

static void add(const finishing *f, double factor, const ck_view *view)
{
    if (!present(view))
        return;
    ck_line_buffer values;
    read_operand(f, view, &values);
    for (int64_t i = 0; f->narrow && i < f->line->count; i++)
        f->narrow[i] += (float)factor * values.f32[i];
    for (int64_t i = 0; f->wide && i < f->line->count; i++)
        f->wide[i] += factor * values.f64[i];
}

static void activate(const finishing *f, ck_activation activation)
{
    if (activation == CK_ACT_NONE)
        return;
    if (f->narrow)
        f->simd->activate(activation, f->narrow, f->line->count);
    for (int64_t i = 0; f->wide && i < f->line->count; i++)
        f->wide[i] = ck_activate_f64(activation, f->wide[i]);
}

static void finish_floats(const finishing *f, const ck_gemm *gemm, const ck_product *product)
{
    /* A product of nothing is zero, whatever the scales hold. */
    if (product->a.desc.lengths[product->a.desc.rank - 1] > 0) {
        scale(f, gemm->alpha);
        multiply(f, &product->scale_a);
        multiply(f, &product->scale_b);
    }
    add(f, gemm->beta, &product->c);
    add(f, 1, &product->bias);
    activate(f, gemm->activation);
    if (f->narrow)
        ck_line_write_f32(f->simd, &product->d, f->line, f->narrow);
    else
        ck_line_write_f64(&product->d, f->line, f->wide);
}

static void finish_integers(const ck_product *product, const ck_line *line, uint32_t *sums)
{
    if (present(&product->c)) {
        ck_line_buffer buffer;
        const uint32_t *c = ck_line_gather(&product->c, line, &buffer);
        for (int64_t i = 0; i < line->count; i++)
            sums[i] += c[i];
    }
    ck_line_scatter(&product->d, line, sums);
}

void ck_epilogue_finish(const ck_simd *simd, const ck_gemm *gemm, const ck_product *product,
                        const ck_line *line, ck_dtype type, void *sums)
{
    if (product->d.dtype == CK_I32) {
        finish_integers(product, line, sums);
        return;
    }
    float converted[CK_LINE];
    if (type == CK_I32)
        simd->widen(CK_I32, sums, line->count, converted);
    const finishing f = {simd, line,
                         type == CK_I32   ? converted
                         : type == CK_F32 ? sums
                                          : NULL,
                         type == CK_F64 ? sums : NULL};
    finish_floats(&f, gemm, product);
}
