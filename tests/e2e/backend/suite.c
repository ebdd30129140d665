#include "tests/e2e/backend/cases.h"

Suite *test_suite(void)
{
    daemon_share(NULL);
    Suite *suite = suite_create("backend");
    add_casts(suite);
    add_quantize(suite);
    add_importance(suite);
    add_stochastic(suite);
    add_maps(suite);
    add_map_layouts(suite);
    add_reductions(suite);
    add_norms(suite);
    add_products(suite);
    add_epilogues(suite);
    add_batches(suite);
    add_experts(suite);
    add_fp4_products(suite);
    add_kernels(suite);
    add_views(suite);
    add_conv2d(suite);
    add_attention(suite);
    add_indexing(suite);
    add_ranking(suite);
    add_mixtures(suite);
    add_refusals(suite);
    add_transfers(suite);
    add_tiling(suite);
    add_repeatable(suite);
    add_programs(suite);
    add_order(suite);
    add_pinned(suite);
    add_churn(suite);
    if (test_large())
        add_large(suite);
    return suite;
}
