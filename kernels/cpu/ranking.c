/* top_k and search. A row's best so far are a heap, with the worst of them on top. */
#include "kernels/tile/ranking.h"
#include "kernels/cpu/routine.h"
#include "kernels/cpu/walk.h"

#include <string.h>

#define TASK_ELEMENTS (1 << 15)
/* So many values are compared with the heap's top at once, in a loop that compilers vectorize. */
#define GROUP 32
#define PANEL_QUERIES 256
#define PANEL_BYTES (4 << 20)

typedef struct job {
    const ck_simd *simd;
    const ck_top_k *op;
    int64_t rows, tasks;
} job;

/* Puts an entry in place of the top. */
static void sink(ck_entry *heap, int64_t count, ck_entry entry)
{
    int64_t at = 0;
    for (int64_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && ck_entry_beats(heap[child], heap[child + 1]);
        if (!ck_entry_beats(entry, heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

static void offer(ck_entry *heap, int64_t k, double value, int64_t index)
{
    const ck_entry entry = ck_entry_of(value, (uint32_t)index);
    if (ck_entry_beats(entry, heap[0]))
        sink(heap, k, entry);
}

/* A later element must be greater to get in. While the heap has room, its top reads as NaN. */
static bool may_enter(const ck_entry *heap, const float *values)
{
    const float least = (float)ck_entry_value(heap[0]);
    int entering = 0;
    for (int i = 0; i < GROUP; i++)
        entering |= !(values[i] <= least);
    return entering;
}

static void offer_line(const job *j, const ck_line *line, ck_entry *heap)
{
    const ck_view *source = &j->op->source;
    const int64_t k = j->op->part.k, first = j->op->part.first_index + line->start.at[line->dim];
    ck_line_buffer buffer;
    if (source->dtype == CK_F64 || source->dtype == CK_I32) {
        ck_line_read_f64(j->simd, source, line, buffer.f64);
        for (int64_t i = 0; i < line->count; i++)
            offer(heap, k, buffer.f64[i], first + i);
        return;
    }
    ck_line_read_f32(j->simd, source, line, buffer.f32);
    for (int64_t group = 0; group < line->count; group += GROUP)
        if (group + GROUP > line->count || may_enter(heap, buffer.f32 + group))
            for (int64_t i = group; i < ck_min(group + GROUP, line->count); i++)
                offer(heap, k, buffer.f32[i], first + i);
}

/* Takes the heap apart, from the worst to the best. */
static void write_row(const ck_top_k *op, ck_index at, ck_entry *heap)
{
    for (int64_t place = op->part.k - 1, offset = 0; place >= 0; place--) {
        at.at[at.rank - 1] = place;
        if (op->values.dtype && ck_desc_offset(&op->values.desc, at.at, &offset))
            ck_store_entry(op->source.dtype, &op->values, offset, heap[0]);
        if (op->indices.dtype && ck_desc_offset(&op->indices.desc, at.at, &offset))
            ((int32_t *)op->indices.data)[offset] = ck_tag_index(heap[0].tag);
        sink(heap, place, heap[place]);
    }
}

static void rank_row(const job *j, int64_t row)
{
    const ck_desc *desc = &j->op->source.desc;
    const ck_ranking_part *part = &j->op->part;
    const int last = desc->rank - 1;
    const int64_t length = desc->lengths[last];
    ck_entry own[CK_MAX_K], *heap = part->carry ? part->carry + row * part->k : own;
    if (!part->carry || part->first_index == 0)
        memset(heap, 0, part->k * sizeof *heap);
    ck_line line = {ck_index_from_position(desc->rank, desc->lengths, row * length), last, 0};
    for (; line.start.at[last] < length; line.start.at[last] += CK_LINE) {
        line.count = ck_min(CK_LINE, length - line.start.at[last]);
        offer_line(j, &line, heap);
    }
    if (part->completes)
        write_row(j->op, line.start, heap);
}

static void run_task(void *context, int64_t task, int lane)
{
    (void)lane;
    const job *j = context;
    for (int64_t row = j->rows * task / j->tasks; row < j->rows * (task + 1) / j->tasks; row++)
        rank_row(j, row);
}

static void rank(const ck_cpu *cpu, const ck_top_k *op)
{
    const ck_desc *desc = &op->source.desc;
    job j = {cpu->simd, op, ck_desc_count(desc) / desc->lengths[desc->rank - 1], 0};
    j.tasks = ck_min(ck_min(j.rows, CK_WALK_TASKS), ck_ceil_div(ck_desc_count(desc), TASK_ELEMENTS));
    ck_cpu_pool_run(cpu->pool, cpu->threads, j.tasks, run_task, &j);
}

static void run_top_k(const ck_cpu *cpu, const ck_op *op, int64_t scratch_limit, void *scratch)
{
    (void)scratch_limit;
    (void)scratch;
    rank(cpu, &op->top_k);
}

static bool top_k_is_short(const ck_op *op)
{
    return ck_desc_count(&op->top_k.source.desc) <= CK_CPU_SHORT_ELEMENTS;
}

const ck_cpu_routine ck_cpu_top_k_routine = {"cpu_top_k", top_k_is_short, run_top_k, NULL};

/* ---- Search. Its scratch holds a panel's scores, the heaps of its queries, and the product's own. ---- */

typedef struct search_plan {
    ck_search_panel first;
    int64_t heaps_at, product_at;
} search_plan;

static search_plan plan_search(const ck_search *search, int64_t scratch_limit)
{
    const int64_t heap_bytes = search->part.k * (int64_t)sizeof(ck_entry);
    const int64_t queries = ck_min(PANEL_QUERIES, ck_max(1, scratch_limit / 4 / heap_bytes));
    search_plan plan = {.first =
                            ck_search_first_panel(search, queries, ck_min(PANEL_BYTES, scratch_limit / 4))};
    plan.heaps_at = ck_round_up(ck_search_score_bytes(search, &plan.first), _Alignof(ck_line_buffer));
    plan.product_at = ck_round_up(plan.heaps_at + plan.first.queries * heap_bytes, _Alignof(ck_line_buffer));
    return plan;
}

/* Panels have four sizes at most: those of the corners. */
static int64_t search_scratch(const ck_cpu *cpu, const ck_op *op, int64_t scratch_limit)
{
    const ck_search *search = &op->search;
    const search_plan plan = plan_search(search, scratch_limit);
    int64_t most = 0;
    for (int corner = 0; corner < 4; corner++) {
        ck_search_panel panel = plan.first;
        if (corner & 1)
            panel.queries = (search->queries.desc.lengths[0] - 1) % panel.queries + 1;
        if (corner & 2)
            panel.vectors = (search->base.desc.lengths[1] - 1) % panel.vectors + 1;
        ck_product product;
        ck_top_k top_k;
        ck_search_steps(search, &panel, NULL, &product, &top_k);
        most = ck_max(most, ck_cpu_gemm_scratch(cpu, &(ck_gemm){&product, 1, .alpha = 1}, scratch_limit / 2));
    }
    return plan.product_at + most;
}

static void run_search(const ck_cpu *cpu, const ck_op *op, int64_t scratch_limit, void *scratch)
{
    const ck_search *search = &op->search;
    const search_plan plan = plan_search(search, scratch_limit);
    ck_search_panel panel = plan.first;
    do {
        ck_product product;
        ck_top_k top_k;
        ck_search_steps(search, &panel, scratch, &product, &top_k);
        if (top_k.part.carry)
            top_k.part.carry += panel.first_query * top_k.part.k;
        else
            top_k.part.carry = (ck_entry *)((char *)scratch + plan.heaps_at);
        top_k.part.completes &= panel.first_vector + panel.vectors == search->base.desc.lengths[1];
        ck_cpu_gemm(cpu, &(ck_gemm){&product, 1, .alpha = 1}, scratch_limit / 2,
                    (char *)scratch + plan.product_at);
        rank(cpu, &top_k);
    } while (ck_search_next_panel(search, &plan.first, &panel));
}

static bool search_is_short(const ck_op *op)
{
    const ck_desc *queries = &op->search.queries.desc;
    return (double)queries->lengths[0] * (double)op->search.base.desc.lengths[1] *
               (double)ck_max(queries->lengths[1], 1) <=
           CK_CPU_SHORT_ELEMENTS;
}

const ck_cpu_routine ck_cpu_search_routine = {"cpu_search", search_is_short, run_search, search_scratch};
