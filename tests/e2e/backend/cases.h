/* The back-end suite: what every device must compute, to the same bits or within the same bounds. */
#ifndef TESTS_E2E_BACKEND_CASES_H
#define TESTS_E2E_BACKEND_CASES_H

#include "tests/e2e/conversion.h"
#include "tests/e2e/product.h"

/* Each adds the case of its name. */
void add_casts(Suite *suite);
void add_quantize(Suite *suite);
void add_importance(Suite *suite);
void add_stochastic(Suite *suite);
void add_maps(Suite *suite);
void add_map_layouts(Suite *suite);
void add_reductions(Suite *suite);
void add_norms(Suite *suite);
void add_products(Suite *suite);
void add_epilogues(Suite *suite);
void add_batches(Suite *suite);
void add_experts(Suite *suite);
void add_fp4_products(Suite *suite);
void add_kernels(Suite *suite);
void add_views(Suite *suite);
void add_conv2d(Suite *suite);
void add_attention(Suite *suite);
void add_indexing(Suite *suite);
void add_ranking(Suite *suite);
void add_mixtures(Suite *suite);
void add_refusals(Suite *suite);
void add_transfers(Suite *suite);
void add_tiling(Suite *suite);
void add_repeatable(Suite *suite);
void add_programs(Suite *suite);
void add_order(Suite *suite);
void add_pinned(Suite *suite);
void add_churn(Suite *suite);
void add_large(Suite *suite);

/* Each checks one request drawn at random, with lengths of about `most` at most. */
void check_random_product(int most);
void check_random_conversion(int most);
void check_random_experts(int most);
void check_nearest_vectors(int64_t queries, int64_t vectors);

/* A random expression; every reduction over `count` axes; both norms and both forms of softmax. */
void check_random_map(shape of, cktile_dtype arithmetic);
void check_reductions(shape of, int count, cktile_dtype type, layout as);
void check_norms(shape of, cktile_dtype type, layout as);

/* How many sequences of those to run: a few, or CKTILE_TEST_SEEDS. */
int mixture_seeds(void);

static const cktile_dtype plain_types[] = {CKTILE_F64,    CKTILE_F32,    CKTILE_F16, CKTILE_BF16,
                                           CKTILE_F8E4M3, CKTILE_F8E5M2, CKTILE_I32, CKTILE_I8};
static const cktile_dtype float_types[] = {CKTILE_F64,  CKTILE_F32,    CKTILE_F16,
                                           CKTILE_BF16, CKTILE_F8E4M3, CKTILE_F8E5M2};
static const cktile_dtype fp4_types[] = {CKTILE_FP4, CKTILE_MXFP4, CKTILE_NVFP4};

/* Those that multiply with their own kind, FP4 aside. */
static const cktile_dtype product_types[] = {CKTILE_F64,    CKTILE_F32,    CKTILE_F16, CKTILE_BF16,
                                             CKTILE_F8E4M3, CKTILE_F8E5M2, CKTILE_I8};

/* Those that models are kept in. */
static const cktile_dtype model_types[] = {CKTILE_F32, CKTILE_F16, CKTILE_BF16};

#endif
