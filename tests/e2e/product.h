/* Products with random operands, run through the daemon and checked by the oracle. */
#ifndef TESTS_E2E_PRODUCT_H
#define TESTS_E2E_PRODUCT_H

#include "tests/e2e/array.h"

typedef enum extent {
    ABSENT,
    PER_TENSOR,
    PER_ROW,
    PER_COLUMN,
    PER_ELEMENT,
} extent;

/* Zero means the default throughout. */
typedef struct product_case {
    int64_t m, n, k;
    shape batch_a, batch_b;
    cktile_dtype a, b, d; /* b defaults to a; d to the type of the sums */
    cktile_dtype extras;  /* of C, the bias and the scales; by default that of the sums */
    layout in_a, in_b, in_d;
    place extras_at;
    filling filling;
    double alpha, beta; /* a beta brings a C */
    extent bias, scale_a, scale_b;
    cktile_activation activation;
    bool c_is_d, tf32;
    int split_k;
    const char *kernel;
} product_case;

/* What went into a product, as numbers. */
typedef struct product_inputs {
    values a, b, c, bias, scale_a, scale_b;
} product_inputs;

/* In session memory. The arrays may be changed until the first run. */
typedef struct product {
    product_case is;
    array *a, *b, *d, *c, *bias, *scale_a, *scale_b;
    product_inputs inputs;
    cktile_gemm_options options;
    cktile_product operands; /* for a grouped call */
} product;

product *product_new(product_case is);

/* Notes the inputs, uploads what is resident, and fills `options` and `operands`. product_run does it too. */
void product_prepare(product *p);

cktile_status product_submit(product *p, cktile_request **request);
void product_run(product *p);
void product_verify(product *p);

/* All of the above. It frees the session's memory afterwards. */
void check_product(product_case is);

/* For products whose operands a test makes itself: `is` gives the types, factors and filling alone. */
void expect_product(const product_case *is, const product_inputs *inputs, values d);

/* For B: resident, and stored [N, K]. */
#define WEIGHT ((layout){.place = RESIDENT, .transposed = true})

#endif
