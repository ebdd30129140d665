#include "tests/e2e/product.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static cktile_dtype sum_type(const product_case *is)
{
    if (is->a == CKTILE_I8)
        return CKTILE_I32;
    return is->a == CKTILE_F64 || is->b == CKTILE_F64 ? CKTILE_F64 : CKTILE_F32;
}

static product_case with_defaults(product_case is)
{
    is.b = is.b ? is.b : is.a;
    is.d = is.d ? is.d : sum_type(&is);
    if (!is.extras)
        is.extras = is.a == CKTILE_I8 && is.d != CKTILE_I32 ? CKTILE_F32 : sum_type(&is);
    is.alpha = is.alpha != 0 ? is.alpha : 1;
    return is;
}

static shape append(shape to, int64_t length)
{
    to.lengths[to.rank++] = length;
    return to;
}

static shape matrices(shape batch, int64_t rows, int64_t columns)
{
    return append(append(batch, rows), columns);
}

static shape common_batch(shape a, shape b)
{
    shape longer = a.rank > b.rank ? a : b, shorter = a.rank > b.rank ? b : a;
    for (int i = 1; i <= shorter.rank; i++)
        if (longer.lengths[longer.rank - i] == 1)
            longer.lengths[longer.rank - i] = shorter.lengths[shorter.rank - i];
    return longer;
}

static array *new_bias(const product_case *is, shape d)
{
    const shape shapes[] = {
        [PER_TENSOR] = SCALAR, [PER_ROW] = SHAPE(is->m, 1), [PER_COLUMN] = SHAPE(is->n), [PER_ELEMENT] = d};
    return is->bias ? array_random(is->extras, shapes[is->bias], AT(is->extras_at), is->filling) : NULL;
}

/* PER_ELEMENT: each product of the batch has its own. */
static array *new_scale(const product_case *is, extent kind, shape batch, int64_t length)
{
    if (kind == ABSENT)
        return NULL;
    if (kind == PER_TENSOR)
        return array_of(is->extras, SHAPE(1), AT(is->extras_at), NUMBERS(-1.5));
    return array_random(is->extras, append(kind == PER_ELEMENT ? batch : SCALAR, length), AT(is->extras_at),
                        is->filling);
}

product *product_new(product_case is)
{
    is = with_defaults(is);
    shape batch = common_batch(is.batch_a, is.batch_b), d = matrices(batch, is.m, is.n);
    product *p = NEW(product, 1);
    p->is = is;
    p->a = array_random(is.a, matrices(is.batch_a, is.m, is.k), is.in_a, is.filling);
    p->b = array_random(is.b, matrices(is.batch_b, is.k, is.n), is.in_b, is.filling);
    p->d = is.c_is_d ? array_random(is.d, d, is.in_d, is.filling) : array_new(is.d, d, is.in_d);
    if (is.beta != 0)
        p->c = is.c_is_d ? p->d : array_random(is.extras, d, AT(is.extras_at), is.filling);
    p->bias = new_bias(&is, d);
    p->scale_a = new_scale(&is, is.scale_a, batch, is.m);
    p->scale_b = new_scale(&is, is.scale_b, batch, is.n);
    return p;
}

void product_prepare(product *p)
{
    p->inputs = (product_inputs){array_values(p->a),    array_values(p->b),       array_values(p->c),
                                 array_values(p->bias), array_values(p->scale_a), array_values(p->scale_b)};
    p->operands =
        (cktile_product){sizeof p->operands, operand(p->a),    operand(p->b),       operand(p->d),
                         operand(p->c),      operand(p->bias), operand(p->scale_a), operand(p->scale_b)};
    p->options = *OPTIONS(gemm, .alpha = &p->is.alpha, .beta = p->is.beta, .c = p->operands.c,
                          .bias = p->operands.bias, .scale_a = p->operands.scale_a,
                          .scale_b = p->operands.scale_b, .activation = p->is.activation,
                          .allow_tf32 = p->is.tf32, .split_k = p->is.split_k, .kernel = p->is.kernel);
}

static int print_operand(char *text, size_t size, cktile_dtype type, layout as)
{
    return snprintf(text, size, " %s/%c%s%s", cktile_dtype_name(type), "HSR"[as.place],
                    as.transposed ? "t" : "", as.before || as.after ? "+" : "");
}

static _Noreturn void fail_product(const product_case *is, const char *kernel, const char *why)
{
    char operands[96];
    int used = print_operand(operands, sizeof operands, is->a, is->in_a);
    used += print_operand(operands + used, sizeof operands - used, is->b, is->in_b);
    print_operand(operands + used, sizeof operands - used, is->d, is->in_d);
    ck_abort_msg("%" PRId64 "x%" PRId64 "x%" PRId64 "%s, split %d, kernel \"%s\": %s", is->m, is->n, is->k,
                 operands, is->split_k, kernel, why);
    __builtin_unreachable();
}

cktile_status product_submit(product *p, cktile_request **request)
{
    return cktile_gemm(client, p->operands.a, p->operands.b, p->operands.d, &p->options, request);
}

void product_run(product *p)
{
    product_prepare(p);
    cktile_status status = product_submit(p, NULL);
    const cktile_result *result = cktile_last_result(client);
    if (status != CKTILE_OK)
        fail_product(&p->is, p->is.kernel ? p->is.kernel : "", result->message);
    if (p->is.kernel)
        ck_assert_str_eq(result->kernel, p->is.kernel);
    /* From here on it serves failure messages. */
    p->is.kernel = strcpy(NEW(char, strlen(result->kernel) + 1), result->kernel); // NOLINT: sized just here
}

/* Hopper's FP8 instruction sums with fewer bits than f32, and has the bound of TF32. */
static bool sums_fp8_short(const product_case *is)
{
    if (!is->kernel || oracle_bits(is->a) != 8 || oracle_bits(is->b) != 8 || is->a == CKTILE_I8)
        return false;
    const cktile_info *info = info_of(client, CKTILE_INFO_KERNELS);
    for (size_t i = 0; i < info->kernel_count; i++)
        if (strcmp(info->kernels[i]->name, is->kernel) == 0)
            return strstr(info->kernels[i]->instruction, "wgmma") != NULL;
    return false;
}

static const double *slab(values of, int64_t batch, int64_t elements)
{
    return of.at ? of.at + batch * elements : NULL;
}

void expect_product(const product_case *given, const product_inputs *inputs, values d)
{
    product_case is = with_defaults(*given);
    shape batch = d.shape;
    batch.rank -= 2;
    int64_t m = is.m = d.shape.lengths[batch.rank], n = is.n = d.shape.lengths[batch.rank + 1];
    int64_t k = is.k = inputs->a.shape.lengths[inputs->a.shape.rank - 1];
    values a = values_stretch(inputs->a, matrices(batch, m, k)),
           b = values_stretch(inputs->b, matrices(batch, k, n));
    values c = values_stretch(inputs->c, d.shape), bias = values_stretch(inputs->bias, d.shape);
    values scale_a = values_stretch(inputs->scale_a, append(batch, m));
    values scale_b = values_stretch(inputs->scale_b, append(batch, n));

    oracle_product expected = {.m = m,
                               .n = n,
                               .k = k,
                               .alpha = is.alpha,
                               .beta = is.beta,
                               .activation = is.activation,
                               .sums = sum_type(&is),
                               .output = is.d,
                               .slack = is.tf32 || sums_fp8_short(&is) ? ORACLE_TF32_SLACK : 0,
                               .exact = is.filling == SMALL_INTEGERS && is.activation <= CKTILE_ACT_RELU};
    for (int64_t i = 0; i < shape_count(batch); i++) {
        expected.a = slab(a, i, m * k);
        expected.b = slab(b, i, k * n);
        expected.c = slab(c, i, m * n);
        expected.bias = slab(bias, i, m * n);
        expected.scale_a = slab(scale_a, i, m);
        expected.scale_b = slab(scale_b, i, n);
        char why[192];
        int used = snprintf(why, sizeof why, "batch %" PRId64 ": ", i);
        if (!oracle_accepts(&expected, slab(d, i, m * n), why + used, sizeof why - used))
            fail_product(&is, is.kernel ? is.kernel : "", why);
    }
}

void product_verify(product *p)
{
    expect_product(&p->is, &p->inputs, array_values(p->d));
}

void check_product(product_case is)
{
    product *p = product_new(is);
    product_run(p);
    product_verify(p);
    session_tidy();
}
