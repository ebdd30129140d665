#include "daemon/ops/integer_sums.h"

#include <string.h>

#include "kernels/tile/activation.h"

/* These give the number of the value that they add. */
static uint8_t add_input(ck_map *map, const ck_view *view)
{
    if (!view->dtype)
        return 0;
    map->inputs[map->expression.input_count] = *view;
    return (uint8_t)map->expression.input_count++;
}

static uint8_t add_step(ck_expression *expression, ck_function function, int first, int second)
{
    expression->steps[expression->step_count] = (ck_map_step){function, CK_NONE, {first, second}};
    expression->result = ck_first_step(expression) + expression->step_count++;
    return (uint8_t)expression->result;
}

/* A product's epilogue, in f32, on sums that are complete. */
static void map_epilogue(ck_map *map, const ck_gemm *gemm, const ck_view *sums)
{
    static const ck_function activations[CK_ACTIVATIONS] = {[CK_ACT_RELU] = CK_FN_RELU,
                                                            [CK_ACT_GELU] = CK_FN_GELU,
                                                            [CK_ACT_SILU] = CK_FN_SILU,
                                                            [CK_ACT_GELU_TANH] = CK_FN_GELU_TANH};
    const ck_product *product = gemm->products;
    ck_expression *e = &map->expression;
    memset(map, 0, sizeof *map);
    map->output = product->d;
    map->arithmetic = CK_F32;
    uint8_t x = add_input(map, sums);
    const uint8_t scales[] = {add_input(map, &product->scale_a), add_input(map, &product->scale_b)};
    const uint8_t c = gemm->beta != 0 ? add_input(map, &product->c) : 0,
                  bias = add_input(map, &product->bias);
    const int alpha = e->input_count, beta = alpha + 1, slope = alpha + 2;
    e->constant_count = 3;
    memcpy(e->constants, (double[]){gemm->alpha, gemm->beta, CK_GELU_SIGMOID_SLOPE}, 3 * sizeof(double));

    x = add_step(e, CK_FN_MUL, x, alpha);
    for (size_t i = 0; i < CK_COUNT(scales); i++)
        if (scales[i])
            x = add_step(e, CK_FN_MUL, x, scales[i]);
    if (c)
        x = add_step(e, CK_FN_ADD, x, add_step(e, CK_FN_MUL, c, beta));
    if (bias)
        x = add_step(e, CK_FN_ADD, x, bias);
    if (gemm->activation == CK_ACT_GELU_SIGMOID)
        add_step(e, CK_FN_MUL, x, add_step(e, CK_FN_SIGMOID, add_step(e, CK_FN_MUL, x, slope), 0));
    else if (gemm->activation != CK_ACT_NONE)
        add_step(e, activations[gemm->activation], x, 0);
}

ck_status ck_emit_integer_part(const ck_gemm *whole, const ck_task *task, ck_lowering *lowering,
                               ck_error *error)
{
    const int k = task->axes - 1;
    ck_product bare = {.a = whole->products->a, .b = whole->products->b};
    ck_view_of_memory(&bare.d, task->accumulator, lowering->accumulator, k, lowering->slice->lengths, NULL);
    if (lowering->slice->begin[k] > 0)
        bare.c = bare.d;
    ck_op op;
    op.kind = CK_OP_GEMM;
    memcpy(&op.gemm, whole, sizeof op.gemm);
    op.gemm.products = &bare;
    op.gemm.alpha = 1;
    op.gemm.beta = bare.c.dtype ? 1 : 0;
    op.gemm.activation = CK_ACT_NONE;
    CK_TRY(lowering->emit(lowering, &op, error));
    if (!lowering->slice->completes)
        return CK_OK;
    op.kind = CK_OP_MAP;
    map_epilogue(&op.map, whole, &bare.d);
    return lowering->emit(lowering, &op, error);
}
