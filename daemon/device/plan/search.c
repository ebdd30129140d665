/*
 * Plans a search. A few 16-bit queries have kernels of their own (kernels/gpu/index/search.hip). Any other is
 * a product and a ranking for each panel, whose scores stay in the L2 cache, and whose lists go on to the
 * next.
 */
#include "daemon/device/plan/index.h"

#define PANEL_QUERIES 256
/* Of the L2 cache, for a panel's scores. */
#define PANEL_SHARE 0.5
/* The base has at least so many vectors for each one that is scored twice. */
#define VECTORS_PER_CANDIDATE 4
/* Of a thread, for a chunk of a vector and 16 queries. */
#define CHUNK_CLOCKS 400.0

#define KERNEL(kernel, kernel_targets, shared)                                                               \
    {                                                                                                        \
        .symbol = "ck_" #kernel, .targets = (kernel_targets), .shared_bytes = (shared) << 10,                \
        .info = {.name = #kernel, .threads = CK_SEARCH_THREADS}, .overlaps = true,                           \
    }

/* In pairs, and those for few queries first. */
static const ck_kernel kernels[] = {
    KERNEL(search_few_f16, CK_ANY_TARGET, 33), KERNEL(search_few_bf16, CK_ANY_TARGET, 33),
    KERNEL(search_f16, CK_SM90A, 132),         KERNEL(search_bf16, CK_SM90A, 132),
    KERNEL(search_f16, CK_SM80, 99),           KERNEL(search_bf16, CK_SM80, 99),
    KERNEL(search_f16, CK_CDNA | CK_RDNA, 64), KERNEL(search_bf16, CK_CDNA | CK_RDNA, 64),
};
const ck_kernel_table ck_search_table = {kernels, CK_COUNT(kernels)};

/* ---- By panels ---- */

static void multiply(ck_launcher *launcher, const ck_product *product)
{
    const int64_t mark = launcher->scratch_used, limit = launcher->scratch_limit;
    launcher->scratch_limit = ck_max(limit - mark, limit / 2);
    ck_plan_gemm(launcher, &(ck_gemm){product, 1, .alpha = 1});
    launcher->scratch_limit = limit;
    launcher->scratch_used = mark;
}

/* The queries' lists lie back to back, as they do where a slice takes them all at once. */
static void move_carry(ck_top_k *top_k, const ck_search_panel *panel)
{
    const int64_t before = panel->first_query * (ck_rank_list_bytes(top_k) / panel->queries);
    if (top_k->part.carry)
        top_k->part.carry = (ck_entry *)((char *)top_k->part.carry + before);
}

static void search_panels(ck_launcher *launcher, const ck_search *search)
{
    const int64_t share = launcher->scratch_limit / 4, vectors = search->base.desc.lengths[1];
    const int64_t queries =
        ck_min(PANEL_QUERIES, ck_max(1, share / search->part.k / (int64_t)sizeof(ck_entry)));
    const ck_search_panel first = ck_search_first_panel(
        search, queries, ck_min(share, (int64_t)(PANEL_SHARE * (double)launcher->gpu->l2_bytes)));
    void *scores = launcher->scratch(launcher, ck_search_score_bytes(search, &first));
    ck_product product;
    ck_top_k top_k;
    ck_search_steps(search, &first, scores, &product, &top_k);
    const int64_t parts = ck_rank_count_parts(launcher, &top_k);
    void *lists =
        first.vectors < vectors ? launcher->scratch(launcher, parts * ck_rank_list_bytes(&top_k)) : NULL;
    const int64_t mark = launcher->scratch_used;
    const char *kernel = NULL;
    ck_search_panel panel = first;
    do {
        ck_search_steps(search, &panel, scores, &product, &top_k);
        move_carry(&top_k, &panel);
        multiply(launcher, &product);
        kernel = kernel ? kernel : launcher->kernel;
        if (lists) {
            const ck_rank_args args = ck_rank_describe(launcher, &top_k);
            ck_rank_parts(launcher, &top_k, args, parts, panel.first_vector > 0 ? lists : NULL, lists);
            if (panel.first_vector + panel.vectors == vectors)
                ck_rank_merge(launcher, &top_k, &search->part, args, parts, lists);
        } else {
            ck_plan_top_k(launcher, &top_k);
        }
        launcher->scratch_used = mark;
    } while (launcher->error.status == CK_OK && ck_search_next_panel(search, &first, &panel));
    launcher->kernel = kernel;
}

/* ---- By groups ---- */

/* In bytes, of both ends of each vector, and 16 at most. 0 unless they are contiguous. */
static uint32_t alignment_of(const ck_view *view, int along)
{
    const ck_desc *desc = &view->desc;
    const int64_t pitch = desc->lengths[1 - along] > 1 ? desc->strides[1 - along] : 0;
    if (!desc->affine || desc->strides[along] != 1 || desc->lengths[along] == 0)
        return 0;
    return 1U << __builtin_ctzll((uintptr_t)ck_first_element(view) |
                                 2 * (uint64_t)(pitch | desc->lengths[along]) | 16);
}

static bool is_plain_term(const ck_view *term)
{
    return !term->dtype || (term->dtype == CK_F32 && term->desc.affine);
}

static bool is_for_few(const ck_kernel *kernel)
{
    return kernel < kernels + 2;
}

/* NULL unless the kernels can do it, and the base is long enough to be worth their five launches. */
static const ck_kernel *find_kernel(const ck_launcher *launcher, const ck_search *search)
{
    const ck_gpu *gpu = launcher->gpu;
    const ck_dtype type = search->base.dtype;
    const int64_t queries = search->queries.desc.lengths[0], vectors = search->base.desc.lengths[1];
    const int64_t candidates = queries * search->part.k * CK_SEARCH_GROUP;
    const int64_t scratch = queries * vectors / CK_SEARCH_GROUP * (int64_t)sizeof(float) + candidates * 8;
    if ((type != CK_F16 && type != CK_BF16) || search->queries.dtype != type || queries > CK_SEARCH_QUERIES ||
        alignment_of(&search->queries, 1) < 4 || alignment_of(&search->base, 0) < 4 ||
        !is_plain_term(&search->scale) || !is_plain_term(&search->bias) ||
        !ck_is_affine_or_absent(&search->scores) || !ck_is_affine_or_absent(&search->indices) ||
        vectors < candidates * VECTORS_PER_CANDIDATE || vectors < (int64_t)gpu->units * CK_SEARCH_THREADS ||
        scratch > launcher->scratch_limit / 2)
        return NULL;
    const int64_t pitch = ck_round_up(2 * search->base.desc.lengths[0], CK_SEARCH_CHUNK) + CK_SEARCH_GAP;
    for (size_t i = type == CK_BF16; i < CK_COUNT(kernels); i += 2)
        if (kernels[i].targets & gpu->target &&
            (queries <= CK_SEARCH_FEW_QUERIES || !is_for_few(&kernels[i])) &&
            ck_round_up(queries, 16) * pitch <= kernels[i].shared_bytes &&
            kernels[i].shared_bytes <= gpu->shared_bytes)
            return &kernels[i];
    return NULL;
}

/* Returns each query's list of its k best groups. */
static const uint64_t *rank_groups(ck_launcher *launcher, const ck_search_args *args)
{
    ck_top_k op = {.part = {.k = args->k}};
    ck_view_of_memory(&op.source, CK_F32, args->best, 2, (int64_t[]){args->query_count, args->tasks},
                      (int64_t[]){args->best_pitch, 1});
    op.part.carry = launcher->scratch(launcher, ck_rank_list_bytes(&op));
    ck_plan_top_k(launcher, &op);
    return (const uint64_t *)op.part.carry;
}

/*
 * Long vectors that end inside chunks leave parts of lines to later loads, so the caches must keep those. One
 * block for each unit leaves them room. Where vectors share sectors, loads of 8 bytes go by way of L1.
 */
static void spare_caches(const ck_launcher *launcher, ck_search_args *args)
{
    if (args->vector_bytes < CK_SEARCH_CHUNK || args->base_pitch % CK_SEARCH_CHUNK == 0)
        return;
    args->blocks = launcher->gpu->units;
    if (args->base_pitch % CK_SECTOR_BYTES != 0)
        args->alignment = ck_min(args->alignment, 8);
}

static void search_groups(ck_launcher *launcher, const ck_search *search, const ck_kernel *kernel)
{
    const ck_desc *queries = &search->queries.desc, *base = &search->base.desc;
    const int64_t groups = ck_ceil_div(base->lengths[1], CK_SEARCH_GROUP);
    ck_search_args args = {.queries = ck_first_element(&search->queries),
                           .base = ck_first_element(&search->base),
                           .query_pitch = 2 * queries->strides[0],
                           .base_pitch = 2 * base->strides[1],
                           .scale = ck_first_element(&search->scale),
                           .bias = ck_first_element(&search->bias),
                           .scale_step = search->scale.desc.strides[1],
                           .bias_step = search->bias.desc.strides[1],
                           .query_count = (int32_t)queries->lengths[0],
                           .vector_bytes = (int32_t)(2 * base->lengths[0]),
                           .alignment = alignment_of(&search->base, 0),
                           .vectors = base->lengths[1],
                           .tasks = groups,
                           .blocks = launcher->gpu->units * (is_for_few(kernel) ? CK_SEARCH_FEW_RESIDENT : 1),
                           .best_pitch = ck_round_up(groups, CK_RUN_BYTES / sizeof(float)),
                           .k = search->part.k,
                           .first_index = search->part.first_index};
    if (is_for_few(kernel))
        spare_caches(launcher, &args);
    args.best = launcher->scratch(launcher, args.query_count * args.best_pitch * (int64_t)sizeof(float));
    launcher->launch(launcher, kernel, args.blocks, &args, sizeof args);

    args.groups = rank_groups(launcher, &args);
    args.tasks = args.query_count * args.k;
    args.blocks = ck_min(args.blocks, args.tasks);
    args.entries =
        launcher->scratch(launcher, (int64_t)args.tasks * CK_SEARCH_GROUP * (int64_t)sizeof(uint64_t));
    launcher->launch(launcher, kernel, args.blocks, &args, sizeof args);

    ck_product unused;
    ck_top_k last;
    ck_search_steps(search, &(ck_search_panel){0, args.query_count, 0, 1}, args.best, &unused, &last);
    ck_rank_merge(launcher, &last, &search->part, ck_rank_describe(launcher, &last), CK_SEARCH_GROUP,
                  args.entries);
    launcher->kernel = kernel->info.name;
    ck_price_view(launcher, &search->base, CK_BEST_ORDER, false);
    const double chunks = (double)ck_ceil_div(args.vector_bytes, CK_SEARCH_CHUNK);
    ck_price_items(launcher, (double)args.vectors * (double)ck_ceil_div(args.query_count, 16), 2,
                   chunks * CHUNK_CLOCKS);
}

void ck_plan_search(ck_launcher *launcher, const ck_search *search)
{
    const ck_kernel *kernel = find_kernel(launcher, search);
    if (kernel)
        search_groups(launcher, search, kernel);
    else
        search_panels(launcher, search);
}
