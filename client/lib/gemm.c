#include "client/lib/gemm.h"

/* Whether two host operands give every index the same address. */
static bool are_same(const cktile_operand *c, const cktile_operand *d)
{
    ck_client_operand first, second;
    ck_error error;
    return ck_operand_read(&first, c, &error) == CK_OK && ck_operand_read(&second, d, &error) == CK_OK &&
           first.given.data == second.given.data && first.dtype == second.dtype &&
           ck_desc_equal(&first.view, &second.view);
}

static ck_status encode_product(ck_call *call, const cktile_product *product, Ckwire__Product *wire)
{
    CK_TRY(ck_call_operand(call, "A", product->a, false, &wire->a));
    CK_TRY(ck_call_operand(call, "B", product->b, false, &wire->b));
    CK_TRY(ck_call_operand(call, "D", product->d, true, &wire->d));
    CK_TRY(ck_call_optional(call, "C", product->c, false, &wire->c));
    CK_TRY(ck_call_optional(call, "bias", product->bias, false, &wire->bias));
    CK_TRY(ck_call_optional(call, "scale_a", product->scale_a, false, &wire->scale_a));
    CK_TRY(ck_call_optional(call, "scale_b", product->scale_b, false, &wire->scale_b));
    if (wire->c && wire->c->tensor_case == CKWIRE__OPERAND__TENSOR_HOST &&
        wire->d->tensor_case == CKWIRE__OPERAND__TENSOR_HOST && are_same(product->c, product->d))
        call->request->slots[wire->c->host->slot].updated = &call->request->slots[wire->d->host->slot];
    return CK_OK;
}

/* With the operands that it takes from the options, and without a C that will not be read. */
static ck_status read_product(const cktile_product *products, size_t i, const cktile_gemm_options *options,
                              cktile_product *product, ck_error *error)
{
    const void *given = (const uint8_t *)products + i * products->size;
    CK_TRY(ck_read_struct(product, sizeof *product, given, "cktile_product", error));
    product->c = options->beta == 0 ? NULL : product->c ? product->c : options->c;
    product->bias = product->bias ? product->bias : options->bias;
    product->scale_a = product->scale_a ? product->scale_a : options->scale_a;
    product->scale_b = product->scale_b ? product->scale_b : options->scale_b;
    return CK_OK;
}

static void encode_options(const cktile_gemm_options *options, Ckwire__Gemm *gemm)
{
    if (options->alpha) {
        gemm->has_alpha_case = CKWIRE__GEMM__HAS_ALPHA_ALPHA;
        gemm->alpha = *options->alpha;
    }
    gemm->beta = options->beta;
    gemm->activation = (Ckwire__Activation)options->activation;
    gemm->allow_tf32 = options->allow_tf32 != 0;
    gemm->split_k = options->split_k;
    if (options->kernel)
        gemm->kernel = (char *)options->kernel;
    gemm->gate = (Ckwire__Gate)options->gate;
    gemm->gate_limit = options->gate_limit;
    gemm->up_offset = options->up_offset;
}

static ck_status check_features(const cktile_client *client, const cktile_gemm_options *options,
                                ck_error *error)
{
    if (options->ids)
        CK_TRY(ck_client_check_feature(client, "routed", error));
    if (options->gate != CKTILE_GATE_NONE || options->gate_limit != 0 || options->up_offset != 0)
        CK_TRY(ck_client_check_feature(client, "gated", error));
    if (options->activation == CKTILE_ACT_GELU_TANH || options->activation == CKTILE_ACT_GELU_SIGMOID)
        CK_TRY(ck_client_check_feature(client, "gelu_forms", error));
    return CK_OK;
}

static ck_status count_operands(const cktile_product *products, size_t count,
                                const cktile_gemm_options *options, size_t *operands, ck_error *error)
{
    *operands = options->ids != NULL;
    for (size_t i = 0; i < count; i++) {
        cktile_product product;
        CK_TRY(read_product(products, i, options, &product, error));
        *operands += 3 + !!product.c + !!product.bias + !!product.scale_a + !!product.scale_b;
    }
    return CK_OK;
}

ck_status ck_gemm_build(ck_call *call, const cktile_product *products, size_t count,
                        const cktile_gemm_options *given)
{
    ck_error *error = &call->error;
    if (!products || count == 0)
        return ck_invalid(error, "a grouped product needs at least one product");
    cktile_gemm_options options;
    size_t operands;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_gemm_options", error));
    if (options.ids && count > 1)
        return ck_invalid(error, "ids are for a single product, not for a group");
    CK_TRY(count_operands(products, count, &options, &operands, error));
    CK_TRY(ck_call_open(call, options.call, operands));
    CK_TRY(check_features(call->client, &options, error));

    Ckwire__Gemm *gemm = ck_call_part(call, &ckwire__gemm__descriptor);
    Ckwire__Product **list = ck_arena_allocate(&call->arena, count * sizeof *list);
    if (!gemm || !list)
        return ck_no_memory(error);
    CK_CALL_BODY(call, GEMM, gemm, gemm);
    encode_options(&options, gemm);
    gemm->n_products = count;
    gemm->products = list;
    for (size_t i = 0; i < count; i++) {
        cktile_product product;
        CK_TRY(read_product(products, i, &options, &product, error));
        call->product = i;
        list[i] = ck_call_part(call, &ckwire__product__descriptor);
        const ck_status status = list[i] ? encode_product(call, &product, list[i]) : ck_no_memory(error);
        if (status != CK_OK && count > 1)
            ck_error_prefix(error, "product %zu", i);
        CK_TRY(status);
    }
    return ck_call_optional(call, "ids", options.ids, false, &list[0]->ids);
}

cktile_status cktile_gemm_grouped(cktile_client *client, const cktile_product *products, size_t count,
                                  const cktile_gemm_options *options, cktile_request **request)
{
    ck_call call;
    ck_call_init(&call, client);
    return ck_call_finish(&call, ck_gemm_build(&call, products, count, options), request);
}

cktile_status cktile_gemm(cktile_client *client, const cktile_operand *a, const cktile_operand *b,
                          const cktile_operand *d, const cktile_gemm_options *options,
                          cktile_request **request)
{
    const cktile_product product = {.size = sizeof product, .a = a, .b = b, .d = d};
    return cktile_gemm_grouped(client, &product, 1, options, request);
}
