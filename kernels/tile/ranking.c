/* A search as products and rankings. */
#include "kernels/tile/ranking.h"

/* Panels are whole tiles of every product kernel, and never cut an FP4 block of a transposed base. */
#define GRAIN 256
#define SCORE_ALIGNMENT 32

ck_dtype ck_search_score_type(const ck_search *search)
{
    const ck_dtype sums = ck_accumulator_type(search->queries.dtype, search->base.dtype);
    return sums == CK_I32 && (search->scale.dtype || search->bias.dtype) ? CK_F32 : sums;
}

static int64_t even_pieces(int64_t length, int64_t most, int64_t grain)
{
    const int64_t pieces = ck_ceil_div(length, ck_max(most - most % grain, grain));
    return ck_min(length, ck_round_up(ck_ceil_div(length, pieces), grain));
}

ck_search_panel ck_search_first_panel(const ck_search *search, int64_t most_queries, int64_t bytes)
{
    const int64_t scores = bytes / ck_dtype_bytes(ck_search_score_type(search), 1);
    const int64_t queries = even_pieces(search->queries.desc.lengths[0], ck_min(most_queries, scores / GRAIN),
                                        scores / GRAIN >= CK_MERGE_ROWS ? CK_MERGE_ROWS : 1);
    return (ck_search_panel){0, queries, 0,
                             even_pieces(search->base.desc.lengths[1], scores / queries, GRAIN)};
}

bool ck_search_next_panel(const ck_search *search, const ck_search_panel *first, ck_search_panel *panel)
{
    const int64_t queries = search->queries.desc.lengths[0], vectors = search->base.desc.lengths[1];
    panel->first_vector += panel->vectors;
    if (panel->first_vector == vectors) {
        panel->first_vector = 0;
        panel->first_query += panel->queries;
    }
    panel->queries = ck_min(first->queries, queries - panel->first_query);
    panel->vectors = ck_min(first->vectors, vectors - panel->first_vector);
    return panel->queries > 0;
}

int64_t ck_search_score_bytes(const ck_search *search, const ck_search_panel *panel)
{
    return ck_dtype_bytes(ck_search_score_type(search),
                          panel->queries * ck_round_up(panel->vectors, SCORE_ALIGNMENT));
}

static void take_queries(ck_view *view, const ck_search_panel *panel)
{
    if (view->dtype)
        ck_desc_narrow(&view->desc, 0, panel->first_query, panel->queries);
}

static void take_vectors(ck_view *view, const ck_search_panel *panel)
{
    if (view->dtype)
        ck_desc_narrow(&view->desc, 1, panel->first_vector, panel->vectors);
}

void ck_search_steps(const ck_search *search, const ck_search_panel *panel, void *memory, ck_product *product,
                     ck_top_k *top_k)
{
    ck_error unused;
    ck_view scores = {ck_search_score_type(search), memory, .scale_span = CK_MAX_ELEMENTS};
    ck_desc_init(&scores.desc, 2, (int64_t[]){panel->queries, panel->vectors}, NULL, 0, SCORE_ALIGNMENT,
                 &unused);
    *product =
        (ck_product){search->queries, search->base, scores, .bias = search->bias, .scale_b = search->scale};
    take_queries(&product->a, panel);
    take_queries(&product->bias, panel);
    take_queries(&product->scale_b, panel);
    take_vectors(&product->b, panel);
    take_vectors(&product->bias, panel);
    take_vectors(&product->scale_b, panel);

    *top_k = (ck_top_k){scores, search->scores, search->indices, search->part};
    take_queries(&top_k->values, panel);
    take_queries(&top_k->indices, panel);
    top_k->part.first_index += panel->first_vector;
}
