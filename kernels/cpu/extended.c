/*
 * Rows go in strips: neighbours in one batch or, if routed, rows with the same expert, which are gathered. A
 * plain product leaves a strip's sums in scratch, once for the gates and once for the up values. The
 * activation and the gate follow, on the way to D.
 */
#include "kernels/cpu/extended.h"

#include "kernels/cpu/line.h"
#include "kernels/tile/activation.h"

#include <string.h>

#define MOST_STRIP_ROWS 1024
/* Ids are sorted so many at a time. */
#define MOST_SORTED_ROWS 65536
/* Finishing so many elements is worth waking a thread for. */
#define LANE_ELEMENTS 32768

typedef struct strips {
    const ck_cpu *cpu;
    const ck_gemm *gemm;
    const ck_product *product;
    ck_dtype type;         /* of the sums */
    int64_t rows, m, n, k; /* `rows` counts those of all batches */
    int64_t most;          /* rows in a strip */

    /* The parts of the scratch, in this order. */
    int64_t order_bytes, a_bytes, half_bytes, plain_bytes;
    char *scratch;

    /* The strip at hand. Its row i is row first + order[i] of them all, or first + i without an order. */
    int64_t first, count;
    const int32_t *order;
    int32_t expert;
} strips;

static bool is_routed(const strips *s)
{
    return s->product->ids.dtype != CK_NONE;
}

static int halves_of(const strips *s)
{
    return s->gemm->gated ? 2 : 1;
}

static char *gathered_rows(const strips *s)
{
    return s->scratch + s->order_bytes;
}

static char *sums_of(const strips *s, int half, int64_t row)
{
    return gathered_rows(s) + s->a_bytes + half * s->half_bytes + ck_dtype_bytes(s->type, row * s->n);
}

/* The start of a row of D, A or the ids, counting through all batches. */
static ck_index index_of(const strips *s, int64_t row)
{
    const ck_desc *d = &s->product->d.desc;
    return ck_index_from_position(d->rank, d->lengths, row * s->n);
}

static ck_line line_of(const strips *s, int64_t i, int64_t column, int64_t columns)
{
    ck_line line = {index_of(s, s->first + (s->order ? s->order[i] : i)), s->product->d.desc.rank - 1,
                    ck_min(CK_LINE, columns - column)};
    line.start.at[line.dim] = column;
    return line;
}

/* ---- The plain product of a strip ---- */

static void describe(ck_view *view, ck_dtype type, void *data, int64_t rows, int64_t columns)
{
    ck_view_of_memory(view, type, data, 2, (int64_t[]){rows, columns}, NULL);
}

/* Keeps the matrix of one half and one batch or expert. */
static void keep_matrix(const strips *s, ck_view *view, bool paired, int half, const ck_index *at)
{
    if (paired)
        ck_desc_freeze(&view->desc, 0, half);
    for (int dim = 0; view->desc.rank > 2; dim++)
        ck_desc_freeze(&view->desc, 0, is_routed(s) ? s->expert : at->at[dim]);
}

static void make_plain(const strips *s, int half, ck_gemm *gemm, ck_product *plain)
{
    const ck_index at = index_of(s, s->first);
    ck_view *inputs[] = {&plain->a, &plain->b, &plain->c, &plain->bias, &plain->scale_a, &plain->scale_b};
    *plain = *s->product;
    plain->ids.dtype = CK_NONE;
    for (size_t i = is_routed(s); i < CK_COUNT(inputs); i++) {
        ck_view *view = inputs[i];
        if (view->dtype == CK_NONE)
            continue;
        keep_matrix(s, view, s->gemm->gated && view != &plain->a, half, &at);
        if (view != &plain->b && is_routed(s))
            ck_desc_broadcast(&view->desc, 2, (int64_t[]){s->count, s->n});
        else if (view != &plain->b)
            ck_desc_narrow(&view->desc, 0, s->first % s->m, s->count);
    }
    if (is_routed(s))
        describe(&plain->a, plain->a.dtype, s->scratch ? gathered_rows(s) : NULL, s->count, s->k);
    describe(&plain->d, s->type, s->scratch ? sums_of(s, half, 0) : NULL, s->count, s->n);

    /* The few-row kernels cannot be promised for every strip. */
    const char *kernel = s->gemm->kernel;
    *gemm = (ck_gemm){.products = plain,
                      .count = 1,
                      .alpha = s->gemm->alpha,
                      .beta = s->gemm->beta,
                      .kernel = kernel && strcmp(kernel, CK_CPU_FEW_ROWS_NAME) != 0 ? kernel : NULL};
}

/* BLAS can do any strip in what it takes for the longest. With that as their limit, others keep to it too. */
static int64_t plain_scratch(strips s, int64_t scratch_limit)
{
    ck_gemm gemm;
    ck_product plain;
    s.count = s.most;
    make_plain(&s, 0, &gemm, &plain);
    gemm.kernel = "";
    int64_t most = ck_cpu_gemm_scratch(s.cpu, &gemm, scratch_limit);
    for (s.count = ck_min(s.most, CK_CPU_FEW_ROWS); s.count > 0; s.count /= 4) {
        make_plain(&s, 0, &gemm, &plain);
        most = ck_max(most, ck_cpu_gemm_scratch(s.cpu, &gemm, scratch_limit));
    }
    return most;
}

static int64_t part_bytes(ck_dtype type, int64_t elements)
{
    return ck_round_up(ck_dtype_bytes(type, elements), 64);
}

/* The strips take half of the scratch, and their products the rest. */
static strips strips_of(const ck_cpu *cpu, const ck_gemm *gemm, const ck_product *product,
                        int64_t scratch_limit)
{
    const ck_desc *d = &product->d.desc;
    strips s = {cpu,
                gemm,
                product,
                ck_cpu_sum_type(product) == CK_F64 ? CK_F64 : CK_F32,
                .m = d->lengths[d->rank - 2],
                .n = d->lengths[d->rank - 1],
                .k = product->a.desc.lengths[d->rank - 1]};
    s.rows = ck_desc_count(d) / s.n;
    const int64_t gathered = is_routed(&s) ? s.k : 0;
    const int64_t row_bytes =
        ck_dtype_bytes(product->a.dtype, gathered) + ck_dtype_bytes(s.type, halves_of(&s) * s.n);
    s.most = ck_min(ck_min(is_routed(&s) ? s.rows : s.m, MOST_STRIP_ROWS),
                    ck_max(scratch_limit / 2 / row_bytes, 1));
    s.order_bytes = is_routed(&s) ? part_bytes(CK_I32, 2 * ck_min(s.rows, MOST_SORTED_ROWS)) : 0;
    s.a_bytes = part_bytes(product->a.dtype, s.most * gathered);
    s.half_bytes = part_bytes(s.type, s.most * s.n);
    s.plain_bytes = plain_scratch(s, scratch_limit / 2);
    return s;
}

/* ---- From the sums to D ---- */

#define AT_MOST(x, most) ((x) > (most) ? (most) : (x))
#define CLAMPED(x, limit) ((x) < -(limit) ? -(limit) : AT_MOST(x, limit))

static void finish_f32(const strips *s, const ck_line *line, float *values, const float *ups)
{
    const float limit = (float)s->gemm->gate.limit, offset = (float)s->gemm->gate.up_offset;
    for (int64_t i = 0; ups && i < line->count; i++)
        values[i] = AT_MOST(values[i], limit);
    s->cpu->simd->activate(s->gemm->activation, values, line->count);
    for (int64_t i = 0; ups && i < line->count; i++)
        values[i] *= CLAMPED(ups[i], limit) + offset;
    ck_line_write_f32(s->cpu->simd, &s->product->d, line, values);
}

static void finish_f64(const strips *s, const ck_line *line, double *values, const double *ups)
{
    const ck_gate *gate = &s->gemm->gate;
    for (int64_t i = 0; i < line->count; i++) {
        values[i] = ck_activate_f64(s->gemm->activation, ups ? AT_MOST(values[i], gate->limit) : values[i]);
        if (ups)
            values[i] *= CLAMPED(ups[i], gate->limit) + gate->up_offset;
    }
    ck_line_write_f64(&s->product->d, line, values);
}

static void finish_row(void *context, int64_t row, int lane)
{
    (void)lane;
    const strips *s = context;
    for (int64_t column = 0; column < s->n; column += CK_LINE) {
        const ck_line line = line_of(s, row, column, s->n);
        const int64_t skip = ck_dtype_bytes(s->type, column);
        void *values = sums_of(s, 0, row) + skip, *ups = s->gemm->gated ? sums_of(s, 1, row) + skip : NULL;
        if (s->type == CK_F64)
            finish_f64(s, &line, values, ups);
        else
            finish_f32(s, &line, values, ups);
    }
}

static void multiply_strip(strips *s)
{
    for (int half = 0; half < halves_of(s); half++) {
        ck_gemm gemm;
        ck_product plain;
        make_plain(s, half, &gemm, &plain);
        ck_cpu_gemm(s->cpu, &gemm, s->plain_bytes, sums_of(s, halves_of(s), 0));
    }
    const int64_t lanes = ck_min(ck_ceil_div(s->count * s->n, LANE_ELEMENTS), s->cpu->threads);
    ck_cpu_pool_run(s->cpu->pool, (int)lanes, s->count, finish_row, s);
}

/* ---- Routing ---- */

static void gather_strip(const strips *s)
{
    const ck_view *a = &s->product->a;
    for (int64_t row = 0; row < s->count; row++) {
        for (int64_t column = 0; column < s->k; column += CK_LINE) {
            const ck_line line = line_of(s, row, column, s->k);
            ck_line_buffer buffer;
            memcpy(gathered_rows(s) + ck_dtype_bytes(a->dtype, row * s->k + column),
                   ck_line_gather(a, &line, &buffer), (size_t)ck_dtype_bytes(a->dtype, line.count));
        }
    }
}

static void clear_strip(const strips *s)
{
    static const ck_line_buffer zeros;
    for (int64_t row = 0; row < s->count; row++) {
        for (int64_t column = 0; column < s->n; column += CK_LINE) {
            const ck_line line = line_of(s, row, column, s->n);
            ck_line_scatter(&s->product->d, &line, &zeros);
        }
    }
}

/* A bad id counts as one past the last expert. Each is read once, since a client may be writing to it. */
static int32_t read_id(const strips *s, int64_t row, int32_t experts)
{
    const ck_line line = {index_of(s, row), s->product->d.desc.rank - 1, 1};
    int32_t buffer;
    const int32_t id = *(const volatile int32_t *)ck_line_gather(&s->product->ids, &line, &buffer);
    return id >= 0 && id < experts ? id : experts;
}

/* For so many rows from the first. */
static void route(strips *s, int32_t rows)
{
    const ck_desc *b = &s->product->b.desc;
    const int32_t experts = (int32_t)b->lengths[b->rank - 3];
    int32_t *ids = (int32_t *)s->scratch, *order = ids + rows, ends[CK_MAX_EXPERTS + 2];
    memset(ends, 0, (size_t)(experts + 2) * sizeof *ends);
    for (int32_t row = 0; row < rows; row++) {
        ids[row] = read_id(s, s->first + row, experts);
        ends[ids[row] + 1]++;
    }
    for (int32_t expert = 0; expert < experts; expert++)
        ends[expert + 1] += ends[expert];
    for (int32_t row = 0; row < rows; row++)
        order[ends[ids[row]]++] = row;

    for (s->order = order; s->order < order + rows; s->order += s->count) {
        s->expert = ids[*s->order];
        s->count = ck_min(order + ends[s->expert] - s->order, s->most);
        if (s->expert < experts) {
            gather_strip(s);
            multiply_strip(s);
        } else {
            clear_strip(s);
            if (s->gemm->bad_indices)
                *s->gemm->bad_indices += (uint64_t)s->count;
        }
    }
}

/* ---- Whole products ---- */

/* Judged by a strip of the usual length. */
bool ck_cpu_extended_has_few_rows(const ck_cpu *cpu, const ck_gemm *gemm, int64_t scratch_limit)
{
    strips s = strips_of(cpu, gemm, gemm->products, scratch_limit);
    const ck_desc *b = &gemm->products->b.desc;
    s.count = is_routed(&s) ? ck_min(ck_ceil_div(s.rows, b->lengths[b->rank - 3]), s.most) : s.most;
    ck_gemm inner;
    ck_product plain;
    make_plain(&s, 0, &inner, &plain);
    return ck_cpu_gemm_has_few_rows(cpu, &inner, s.plain_bytes);
}

int64_t ck_cpu_extended_scratch(const ck_cpu *cpu, const ck_gemm *gemm, int64_t scratch_limit)
{
    int64_t most = 0;
    for (size_t i = 0; i < gemm->count; i++) {
        const strips s = strips_of(cpu, gemm, &gemm->products[i], scratch_limit);
        most = ck_max(most, s.order_bytes + s.a_bytes + halves_of(&s) * s.half_bytes + s.plain_bytes);
    }
    return most;
}

void ck_cpu_extended(const ck_cpu *cpu, const ck_gemm *gemm, int64_t scratch_limit, void *scratch)
{
    for (size_t i = 0; i < gemm->count; i++) {
        strips s = strips_of(cpu, gemm, &gemm->products[i], scratch_limit);
        s.scratch = scratch;
        for (; is_routed(&s) && s.first < s.rows; s.first += MOST_SORTED_ROWS)
            route(&s, (int32_t)ck_min(s.rows - s.first, MOST_SORTED_ROWS));
        for (; s.first < s.rows; s.first += s.count) {
            s.count = ck_min(s.m - s.first % s.m, s.most);
            multiply_strip(&s);
        }
    }
}
