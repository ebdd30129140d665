/* A product or a convolution of a command's tensors, and its check against a local one in f64. */
#ifndef CK_CLI_PRODUCT_H
#define CK_CLI_PRODUCT_H

#include "client/cli/tensor.h"

typedef struct cli_product {
    cli_tensor *a, *b, *d;
    cli_tensor *c, *bias, *scale_a, *scale_b, *ids; /* may be NULL */
    double alpha, beta, gate_limit, up_offset;
    int activation, gate;
    bool tf32;
    bool random; /* the inputs are, so the check holds Hopper's FP8 kernels to their tighter bound */
    int64_t split_k;
    const char *kernel;

    /* With this, a, b and d are the X, W and Y of a convolution. */
    const cktile_conv2d_options *convolution;
} cli_product;

/* The shape of D, whose lengths the caller has room for. It fails if A and B do not fit. */
cli_status cli_product_shape(const cli_product *product, size_t *rank, int64_t lengths[CLI_MAX_RANK]);

/* The type of D where none is asked for. */
cktile_dtype cli_product_dtype(const cli_product *product);

/* As cktile_gemm; it reports nothing. */
cktile_status cli_multiply(cktile_client *client, const cli_product *product, const cktile_call_options *call,
                           cktile_request **request);

typedef struct cli_verdict {
    int64_t checked, elements; /* fewer were checked where all would take long */
    double worst;              /* the largest error, as a part of its bound */
    double norm_error;         /* relative */
} cli_verdict;

/*
 * Fails, naming an element, if D is not within the bounds that docs/numerics.md gives for the kernel that
 * ran. C must still be as it was.
 */
cli_status cli_check(cli_context *cli, cli_product product, const char *kernel, cli_verdict *verdict);

void cli_print_verdict(const cli_verdict *verdict);
json_t *cli_json_verdict(const cli_verdict *verdict);

#endif
