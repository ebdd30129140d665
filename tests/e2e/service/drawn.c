#include "tests/e2e/service/drawn.h"

#include <err.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/e2e/service/heavy.h"
#include "tests/support/random.h"

enum {
    TYPES = CKTILE_NVFP4 + 1,
    MOST_PRODUCTS = 64,
    MOST_OPERANDS = 3 * MOST_PRODUCTS,
    MOST_RANK = 4,
    ROW = 8192,
};

typedef struct view {
    cktile_operand operand;
    int64_t lengths[MOST_RANK], strides[MOST_RANK], count;
    cktile_transform transforms[HEAVY_TRANSFORMS];
    int32_t padded;
} view;

struct drawer {
    cktile_client *client, *on; /* the second may be its recorder */
    cktile_info *info;
    int64_t elements;
    cktile_tensor *inputs[TYPES], *outputs[TYPES]; /* inputs ascend, which suits a ranking least */
    cktile_tensor *indices;

    /* Of the last request. */
    cktile_tensor *quantized;
    cktile_program *program;
    bool repeats; /* its indices have been written */
    test_random random;
    const cktile_call_options *call;
    int64_t most;      /* elements of an operand */
    cktile_dtype type; /* of most operands */
    bool plain;        /* all of them, and they are packed */
    view views[MOST_OPERANDS];
    int view_count;
    char text[512];
};

#define SHAPE(...) sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), ((const int64_t[]){__VA_ARGS__})
#define ONE_OF(...) one_of(self, SHAPE(__VA_ARGS__))
#define OPTIONS(kind) cktile_##kind##_options options = {sizeof options, .call = self->call}

static void must(cktile_client *on, cktile_status status)
{
    if (status != CKTILE_OK)
        errx(EXIT_FAILURE, "drawn: %s", cktile_last_result(on)->message);
}

__attribute__((format(printf, 2, 3))) static void note(drawer *self, const char *format, ...)
{
    const size_t used = strlen(self->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->text + used, sizeof self->text - used, format, arguments);
    va_end(arguments);
}

/* ---- Numbers ---- */

static bool one_in(drawer *self, int count)
{
    return random_between(&self->random, 1, count) == 1;
}

static int64_t one_of(drawer *self, size_t count, const int64_t *values)
{
    return values[random_between(&self->random, 0, (int64_t)count - 1)];
}

/* Each power of two is as likely as another, and so are round numbers and ragged ones. */
static int64_t up_to(drawer *self, int64_t most)
{
    const int64_t power = INT64_C(1) << random_between(&self->random, 0, 63 - __builtin_clzll(most | 1));
    const int64_t ragged = random_between(&self->random, power, 2 * power);
    return ragged > most || one_in(self, 2) ? power : ragged;
}

/* Lengths whose product is near `most`. */
static void share_out(drawer *self, int64_t most, int count, int64_t *lengths)
{
    const int first = (int)random_between(&self->random, 0, count - 1);
    for (int i = 0; i < count; i++) {
        const int64_t length = i + 1 < count ? up_to(self, most) : most - (most > 1 && one_in(self, 2));
        lengths[(first + i) % count] = length;
        most /= length;
    }
}

static int64_t at_most(int64_t length, int64_t most)
{
    return length < most ? length : most > 1 ? most : 1;
}

/* ---- Operands ---- */

static bool is_fp4(cktile_dtype type)
{
    return type >= CKTILE_FP4;
}

static cktile_dtype any_float(drawer *self)
{
    return (cktile_dtype)ONE_OF(CKTILE_F64, CKTILE_F32, CKTILE_F32, CKTILE_F16, CKTILE_BF16, CKTILE_BF16,
                                CKTILE_BF16, CKTILE_F8E4M3, CKTILE_F8E5M2, CKTILE_FP4, CKTILE_MXFP4,
                                CKTILE_NVFP4);
}

static cktile_dtype input_type(drawer *self)
{
    return self->plain || !one_in(self, 4) ? self->type : any_float(self);
}

static cktile_dtype output_type(drawer *self)
{
    const cktile_dtype type = input_type(self);
    return is_fp4(type) ? CKTILE_BF16 : type;
}

/* In any order, and `step` apart where there is room. A dimension that would leave the tensor repeats. */
static void set_strides(drawer *self, view *made, size_t rank, bool shuffled, int64_t step)
{
    size_t order[MOST_RANK];
    for (size_t i = 0; i < rank; i++) {
        const size_t other = shuffled ? (size_t)random_between(&self->random, 0, (int64_t)i) : i;
        order[i] = i;
        order[i] = order[other];
        order[other] = rank - 1 - i;
    }
    int64_t stride = at_most(step, (self->elements - 1) / made->count);
    for (size_t i = 0; i < rank; i++) {
        if (stride * made->lengths[order[i]] < self->elements) {
            made->strides[order[i]] = stride;
            stride *= made->lengths[order[i]];
        }
    }
}

static void pad(drawer *self, view *made, size_t rank)
{
    static const int64_t before[] = {1, 0};
    made->padded = (int32_t)random_between(&self->random, 0, (int64_t)rank - 1);
    if (made->lengths[made->padded] == 1)
        return;
    made->lengths[made->padded]--;
    made->transforms[0] =
        (cktile_transform){CKTILE_PAD, 1, .value_count = 2, .lower = &made->padded, .values = before};
    made->operand.transforms = made->transforms;
    made->operand.transform_count = 1;
}

static view *view_of(drawer *self, cktile_tensor *tensor, cktile_dtype type, size_t rank,
                     const int64_t *lengths)
{
    view *made = &self->views[self->view_count++];
    *made = (view){
        {sizeof made->operand, tensor, .rank = rank, .lengths = made->lengths, .strides = made->strides},
        .count = 1};
    const bool packed = self->plain || one_in(self, 2);
    const bool shuffled = !packed && one_in(self, 2);
    note(self, " %s", cktile_dtype_name(type));
    for (size_t dim = 0; dim < rank; dim++)
        made->count *= made->lengths[dim] = lengths[dim];
    set_strides(self, made, rank, shuffled, packed ? 1 : ONE_OF(1, 1, 1, 2, 3, 67, 4099));
    made->operand.offset = !packed && one_in(self, 4);
    for (size_t dim = 0; dim < rank; dim++)
        note(self, "%c%" PRId64 ":%" PRId64, dim ? ',' : '[', lengths[dim], made->strides[dim]);
    note(self, "]%s", made->operand.offset ? "+1" : "");
    return made;
}

static const cktile_operand *read_from(drawer *self, cktile_tensor *tensor, cktile_dtype type, size_t rank,
                                       const int64_t *lengths)
{
    view *made = view_of(self, tensor, type, rank, lengths);
    if (!self->plain && one_in(self, 12)) {
        pad(self, made, rank);
        note(self, "padded");
    } else if (!self->plain && one_in(self, 12)) {
        const int steps = (int)ONE_OF(1, 3, HEAVY_TRANSFORMS - 1);
        heavy_make_costly(&made->operand, made->transforms, steps, &made->count);
        note(self, "costly%d", steps);
    }
    return &made->operand;
}

static const cktile_operand *typed(drawer *self, cktile_dtype type, size_t rank, const int64_t *lengths)
{
    return read_from(self, self->inputs[type], type, rank, lengths);
}

static const cktile_operand *input(drawer *self, size_t rank, const int64_t *lengths)
{
    return typed(self, input_type(self), rank, lengths);
}

/* Half of the time there is none. */
static const cktile_operand *term(drawer *self, size_t rank, const int64_t *lengths)
{
    return one_in(self, 2) ? typed(self, output_type(self), rank, lengths) : NULL;
}

static const cktile_operand *written(drawer *self, cktile_dtype type, size_t rank, const int64_t *lengths)
{
    return &view_of(self, self->outputs[type], type, rank, lengths)->operand;
}

static const cktile_operand *output(drawer *self, size_t rank, const int64_t *lengths)
{
    return written(self, output_type(self), rank, lengths);
}

/* Below `bound`: all equal, in order, or scattered. */
static const cktile_operand *indices(drawer *self, int64_t bound, size_t rank, const int64_t *lengths)
{
    const int64_t step = ONE_OF(0, 1, 40503);
    int64_t count = 1, share = 1;
    for (size_t dim = 0; dim < rank; dim++)
        count *= lengths[dim];
    while (2 * share <= bound)
        share *= 2;
    const cktile_operand from = {sizeof from, self->inputs[CKTILE_I32], .rank = 1, .lengths = &count},
                         to = {sizeof to, self->indices, .rank = 1, .lengths = &count};
    char expression[128];
    snprintf(expression, sizeof expression,
             "a * %" PRId64 " - floor(a * %" PRId64 " / %" PRId64 ") * %" PRId64, step, step, share, share);
    if (!self->repeats)
        must(self->client,
             cktile_map(self->client, expression, (const cktile_operand *[]){&from}, 1, &to, NULL, NULL));
    note(self, " by %" PRId64, step);
    return read_from(self, self->indices, CKTILE_I32, rank, lengths);
}

/* ---- Products ---- */

static cktile_gemm_options gemm_options(drawer *self, const char *name)
{
    OPTIONS(gemm);
    options.activation = one_in(self, 2) ? CKTILE_ACT_NONE : (cktile_activation)ONE_OF(1, 2, 3, 4, 5);
    options.allow_tf32 = one_in(self, 4);
    note(self, "%s act %d tf32 %d", name, options.activation, options.allow_tf32);
    return options;
}

/* Batches, M, N and K, with no operand over `most` elements. */
static void draw_extents(drawer *self, int64_t most, int64_t extents[4])
{
    extents[0] = one_in(self, 3) ? up_to(self, most) : 1;
    most /= extents[0];
    const int first = (int)random_between(&self->random, 0, 2);
    int64_t two[2];
    share_out(self, most, 2, two);
    const int64_t longest = most / (two[0] > two[1] ? two[0] : two[1]);
    extents[1 + first] = two[0];
    extents[1 + (first + 1) % 3] = two[1];
    extents[1 + (first + 2) % 3] = one_in(self, 2) ? longest : up_to(self, longest);
}

static void pin_kernel(drawer *self, cktile_gemm_options *options)
{
    const size_t count = self->info->kernel_count;
    const size_t first = count ? random_bits(&self->random) % count : 0;
    for (size_t i = 0; i < count && !options->kernel; i++)
        if (self->info->kernels[(first + i) % count]->b == self->type)
            options->kernel = self->info->kernels[(first + i) % count]->name;
    note(self, " on %s", options->kernel ? options->kernel : "any");
}

static cktile_status product(drawer *self)
{
    cktile_gemm_options options = gemm_options(self, "product");
    int64_t e[4];
    draw_extents(self, self->most, e);
    options.split_k = one_in(self, 6) ? (int32_t)up_to(self, 1024) : 0;
    options.gate = one_in(self, 5) ? (cktile_gate)ONE_OF(1, 2) : CKTILE_GATE_NONE;
    note(self, " split %d gate %d", options.split_k, options.gate);
    if (one_in(self, 8))
        pin_kernel(self, &options);
    const bool integers = one_in(self, 12);
    const int64_t width = options.gate ? (e[2] + 1) / 2 : e[2], n = options.gate ? 2 * width : width;
    const cktile_operand *a = typed(self, integers ? CKTILE_I8 : input_type(self), SHAPE(e[0], e[1], e[3]));
    view *b = (view *)typed(self, integers ? CKTILE_I8 : input_type(self), SHAPE(e[0], e[3], n));
    if (self->plain && one_in(self, 2)) {
        memcpy(b->strides + 1, (int64_t[]){1, e[3]}, 2 * sizeof(int64_t));
        note(self, "transposed");
    }
    const cktile_operand *d = output(self, SHAPE(e[0], e[1], width));
    options.c = one_in(self, 2) ? term(self, SHAPE(e[0], e[1], n)) : NULL;
    options.beta = options.c != NULL;
    options.bias = term(self, SHAPE(n));
    return cktile_gemm(self->on, a, &b->operand, d, &options, NULL);
}

static cktile_status group(drawer *self)
{
    const cktile_gemm_options options = gemm_options(self, "group");
    const int64_t count = at_most(up_to(self, MOST_PRODUCTS), self->most);
    const cktile_dtype a = input_type(self), b = input_type(self), d = output_type(self);
    cktile_product products[MOST_PRODUCTS];
    for (int64_t i = 0; i < count; i++) {
        int64_t e[4];
        draw_extents(self, self->most / count, e);
        products[i] = (cktile_product){sizeof *products, .a = typed(self, a, SHAPE(e[1], e[3]))};
        products[i].b = typed(self, b, SHAPE(e[3], e[2]));
        view *result = view_of(self, self->outputs[d], d, SHAPE(e[1], e[2]));
        memcpy(result->strides, (int64_t[]){e[2], 1}, 2 * sizeof(int64_t));
        result->operand.offset = i * (self->most / count);
        products[i].d = &result->operand;
    }
    return cktile_gemm_grouped(self->on, products, count, &options, NULL);
}

static cktile_status experts(drawer *self)
{
    cktile_gemm_options options = gemm_options(self, "experts");
    int64_t e[4];
    const int64_t count = at_most(up_to(self, 4096), self->most);
    draw_extents(self, self->most / count, e);
    options.gate = (cktile_gate)ONE_OF(0, 0, 1, 2);
    note(self, " gate %d", options.gate);
    const int64_t width = options.gate ? (e[2] + 1) / 2 : e[2], n = options.gate ? 2 * width : width;
    const int64_t rows = e[1] * up_to(self, count * e[0]);
    const cktile_operand *a = typed(self, output_type(self), SHAPE(rows, e[3]));
    view *b = (view *)input(self, SHAPE(count, e[3], n));
    if (self->plain)
        memcpy(b->strides + 1, (int64_t[]){1, e[3]}, 2 * sizeof(int64_t));
    const cktile_operand *d = output(self, SHAPE(rows, width));
    options.ids = indices(self, count, SHAPE(rows));
    return cktile_gemm(self->on, a, &b->operand, d, &options, NULL);
}

static cktile_status convolution(drawer *self)
{
    const cktile_gemm_options gemm = gemm_options(self, "convolution");
    const int64_t side = ONE_OF(1, 3, 3, 7), edge = side / 2;
    int64_t x[4];
    share_out(self, self->most, 4, x);
    const int64_t groups = one_in(self, 4) ? x[3] : 1;
    const int64_t filters =
        groups > 1 ? groups : up_to(self, at_most(x[3] * 4, self->elements / 64 / (x[3] * side * side)));
    const cktile_conv2d_options options = {sizeof options, &gemm, .pad_before = {edge, edge},
                                           .pad_after = {edge, edge}, .groups = groups};
    const cktile_operand *image = input(self, 4, x);
    const cktile_operand *weight = input(self, SHAPE(filters, side, side, x[3] / groups));
    return cktile_conv2d(self->on, image, weight, output(self, SHAPE(x[0], x[1], x[2], filters)), &options,
                         NULL);
}

/* ---- Other operations ---- */

static cktile_status conversion(drawer *self)
{
    OPTIONS(convert);
    int64_t shape[3];
    share_out(self, self->most, 3, shape);
    const cktile_dtype type = (cktile_dtype)random_between(&self->random, CKTILE_F64, CKTILE_NVFP4);
    options.measure = one_in(self, 4) && self->on == self->client;
    options.stochastic = is_fp4(type) && one_in(self, 4);
    options.rule = type > CKTILE_FP4 && one_in(self, 2) ? CKTILE_RULE_BEST : CKTILE_RULE_DEFAULT;
    options.scale = type == CKTILE_NVFP4 && one_in(self, 2) ? 1 : 0;
    note(self, "conversion to %s rule %d measure %d stochastic %d", cktile_dtype_name(type), options.rule,
         options.measure, options.stochastic);
    const cktile_operand *source = input(self, 3, shape);
    if (!is_fp4(type))
        return cktile_convert(self->on, source, one_in(self, 8) ? NULL : written(self, type, 3, shape),
                              &options, NULL);
    if (options.rule == CKTILE_RULE_BEST && one_in(self, 2))
        options.importance = typed(self, CKTILE_F32, 3, shape);
    if (!self->quantized)
        must(self->client, cktile_tensor_create(self->client, type, 3, shape, NULL, &self->quantized, NULL));
    return cktile_convert(self->on, source, &CKTILE_RESIDENT(self->quantized), &options, NULL);
}

static cktile_status map(drawer *self)
{
    static const struct {
        const char *text;
        size_t inputs;
    } expressions[] = {{"a", 1},
                       {"a + b", 2},
                       {"silu(a) * b", 2},
                       {"a + b + c + d + e + f + g + h", 8},
                       {"sin(a * 1e30)", 1},
                       {"pow(a, 0.3)", 1},
                       {"log(tanh(log(tanh(erf(erf(sqrt(sqrt(a / b / a / b / a / b))))))))", 2},
                       {"sin(cos(sin(cos(sin(cos(a * 1e30) * 1e30) * 1e30) * 1e30) * 1e30) * 1e30)", 1},
                       {"pow(pow(pow(pow(a, 0.3), b), pow(b, 0.3)), pow(pow(a, 0.3), pow(b, 0.3)))", 2}};
    OPTIONS(map);
    const size_t which = random_bits(&self->random) % (sizeof expressions / sizeof *expressions);
    const cktile_operand *inputs[8];
    int64_t shape[3];
    share_out(self, self->most, 3, shape);
    self->type = one_in(self, 8) ? (cktile_dtype)ONE_OF(CKTILE_I32, CKTILE_I8) : self->type;
    note(self, "map %.14s", expressions[which].text);
    for (size_t i = 0; i < expressions[which].inputs; i++)
        inputs[i] = input(self, 3, shape);
    return cktile_map(self->on, expressions[which].text, inputs, expressions[which].inputs,
                      output(self, 3, shape), &options, NULL);
}

static cktile_status reduction(drawer *self)
{
    OPTIONS(reduce);
    int64_t shape[4];
    share_out(self, self->most, 4, shape);
    options.reduction = (cktile_reduction)ONE_OF(0, 1, 2, 3);
    options.axis_count = (uint32_t)ONE_OF(1, 1, 2, 3, 4);
    self->type = one_in(self, 8) ? (cktile_dtype)ONE_OF(CKTILE_I32, CKTILE_I8) : self->type;
    note(self, "reduction %d of %u", options.reduction, options.axis_count);
    const cktile_operand *source = input(self, 4, shape);
    for (uint32_t i = 0; i < options.axis_count; i++)
        shape[3 - i] = 1;
    return cktile_reduce(self->on, source, output(self, 4, shape), &options, NULL);
}

static cktile_status norm(drawer *self)
{
    OPTIONS(norm);
    int64_t shape[3];
    share_out(self, self->most, 3, shape);
    const bool softmax = one_in(self, 2);
    options.kind = (cktile_norm_kind)ONE_OF(0, 1);
    note(self, "%s %d", softmax ? "softmax" : "norm", options.kind);
    const cktile_operand *source = input(self, 3, shape), *target = output(self, 3, shape);
    if (softmax)
        return cktile_softmax(
            self->on, source, target,
            &(cktile_softmax_options){sizeof(cktile_softmax_options), self->call, .log = (int)options.kind},
            NULL);
    options.weight = term(self, SHAPE(shape[2]));
    options.bias = term(self, 3, shape);
    return cktile_norm(self->on, source, target, &options, NULL);
}

static cktile_status indexing(drawer *self)
{
    int64_t shape[3], table[3], each[3];
    const bool scatters = one_in(self, 2);
    const int32_t axis = (int32_t)ONE_OF(0, 1, 2);
    share_out(self, self->most, 3, shape);
    for (int dim = 0; dim < 3; dim++) {
        table[dim] = shape[dim];
        each[dim] = dim == axis || one_in(self, 2) ? shape[dim] : 1;
    }
    table[axis] = up_to(self, (self->elements - 1) / (shape[0] * shape[1] * shape[2] / shape[axis]));
    note(self, "%s along %d", scatters ? "scatter" : "gather", axis);
    const cktile_operand *source = input(self, 3, scatters ? shape : table);
    const cktile_operand *target = output(self, 3, scatters ? table : shape);
    const cktile_operand *at = indices(self, table[axis], 3, each);
    return scatters
               ? cktile_scatter(
                     self->on, source, at, target,
                     &(cktile_scatter_options){sizeof(cktile_scatter_options), self->call, .axis = axis},
                     NULL)
               : cktile_gather(
                     self->on, source, at, target,
                     &(cktile_gather_options){sizeof(cktile_gather_options), self->call, .axis = axis}, NULL);
}

static cktile_status top_k(drawer *self)
{
    OPTIONS(top_k);
    int64_t shape[2];
    share_out(self, self->most, 2, shape);
    const int64_t k = up_to(self, at_most(shape[1], 2048));
    self->type = one_in(self, 3) ? (cktile_dtype)ONE_OF(CKTILE_I32, CKTILE_F32) : self->type;
    note(self, "top_k");
    const cktile_operand *source = input(self, 2, shape), *values = output(self, SHAPE(shape[0], k));
    return cktile_top_k(self->on, source, output_type(self) == CKTILE_I32 ? NULL : values,
                        written(self, CKTILE_I32, SHAPE(shape[0], k)), &options, NULL);
}

static cktile_status search(drawer *self)
{
    OPTIONS(search);
    int64_t base[2];
    share_out(self, self->most, 2, base);
    const int64_t k = up_to(self, at_most(base[0], 2048));
    const int64_t queries = up_to(self, at_most(8192, self->most / (k > base[1] ? k : base[1])));
    note(self, "search");
    const cktile_operand *q = input(self, SHAPE(queries, base[1])), *vectors = input(self, 2, base);
    const cktile_operand *best = written(self, CKTILE_I32, SHAPE(queries, k));
    options.bias = one_in(self, 2) ? typed(self, CKTILE_F32, SHAPE(base[0])) : NULL;
    return cktile_search(self->on, q, vectors, NULL, best, &options, NULL);
}

static cktile_status attention(drawer *self)
{
    OPTIONS(attention);
    const int64_t size = at_most(one_in(self, 2) ? ONE_OF(64, 128, 256) : up_to(self, 1024), self->most);
    const int64_t width = one_in(self, 4) ? at_most(up_to(self, 1024), self->most) : size;
    const int64_t rows = self->most / (size > width ? size : width);
    int64_t kv[3];
    share_out(self, rows, 3, kv);
    const int64_t heads = kv[1] * up_to(self, at_most(16, kv[2]));
    const int64_t queries = up_to(self, at_most(rows / (kv[0] * heads), 65536));
    options.causal = one_in(self, 3);
    options.window = one_in(self, 5) ? up_to(self, kv[2]) : 0;
    options.soft_cap = one_in(self, 5) ? 30 : 0;
    note(self, "attention causal %d window %" PRId64 " cap %g", options.causal, options.window,
         options.soft_cap);
    const cktile_operand *q = input(self, SHAPE(kv[0], heads, queries, size));
    const cktile_operand *k = input(self, SHAPE(kv[0], kv[1], kv[2], size));
    const cktile_operand *v = input(self, SHAPE(kv[0], kv[1], kv[2], width));
    const cktile_operand *result = output(self, SHAPE(kv[0], heads, queries, width));
    options.bias = one_in(self, 2) ? term(self, SHAPE(queries, kv[2])) : NULL;
    return cktile_attention(self->on, q, k, v, result, &options, NULL);
}

/* ---- Sending ---- */

static cktile_status draw(drawer *self, uint64_t seed)
{
    static cktile_status (*const kinds[])(drawer *) = {
        product, product,   product,  group, experts, convolution, conversion, map,
        norm,    reduction, indexing, top_k, search,  attention,   attention};
    self->random = (test_random){seed};
    self->view_count = 0;
    self->text[0] = '\0';
    self->most = one_in(self, 2) ? self->elements / 2 : up_to(self, self->elements / 2);
    self->type = any_float(self);
    self->plain = one_in(self, 2);
    return kinds[seed % (sizeof kinds / sizeof *kinds)](self);
}

static cktile_status run_repeats(drawer *self, uint64_t seed, int repeats, const cktile_call_options *call)
{
    cktile_program *program = NULL;
    cktile_status status = CKTILE_OK;
    must(self->client, cktile_record(self->client, &self->on));
    for (int i = 0; i < repeats && status == CKTILE_OK; i++, self->repeats = true)
        status = draw(self, seed);
    if (status == CKTILE_OK)
        status = cktile_program_create(self->on, &program);
    cktile_disconnect(self->on);
    if (status != CKTILE_OK)
        return status;
    /* The first run waits for its sequences to be made, and may pass its deadline there. */
    const cktile_run_options options = {sizeof options, call};
    status = cktile_program_run(program, NULL, 0, &options, NULL);
    if (status == CKTILE_DEADLINE_EXCEEDED && cktile_last_result(self->client)->kernel_ns == 0)
        status = cktile_program_run(program, NULL, 0, &options, NULL);
    self->program = program;
    return status;
}

cktile_status drawer_send(drawer *self, uint64_t seed, int repeats, uint32_t deadline_ms)
{
    const cktile_call_options call = {sizeof call, .deadline_ms = deadline_ms};
    cktile_program_free(self->program);
    cktile_tensor_free(self->quantized);
    self->program = NULL;
    self->quantized = NULL;
    self->repeats = false;
    self->on = self->client;
    self->call = repeats ? NULL : &call;
    return repeats ? run_repeats(self, seed, repeats, &call) : draw(self, seed);
}

const char *drawer_describe(const drawer *self)
{
    return self->text;
}

static cktile_tensor *create(const drawer *self, cktile_dtype type, int64_t rows)
{
    cktile_tensor *tensor = NULL;
    must(self->client, cktile_tensor_create(self->client, type, SHAPE(rows, ROW), NULL, &tensor, NULL));
    return tensor;
}

drawer *drawer_open(cktile_client *client, int64_t elements)
{
    drawer *self = calloc(1, sizeof *self);
    const int64_t rows = elements / ROW, count = rows > ROW ? rows : ROW;
    int32_t *numbers = calloc(count, sizeof *numbers);
    if (!self || !numbers)
        err(EXIT_FAILURE, "drawn");
    self->client = client;
    self->elements = elements;
    must(client, cktile_get_info(client, CKTILE_INFO_KERNELS, &self->info));
    for (int64_t i = 0; i < count; i++)
        numbers[i] = (int32_t)i;
    for (cktile_dtype type = CKTILE_F64; type <= CKTILE_NVFP4; type++) {
        self->inputs[type] = create(self, type, rows);
        self->outputs[type] = is_fp4(type) ? NULL : create(self, type, rows);
    }
    self->indices = create(self, CKTILE_I32, rows);
    const cktile_operand *parts[] = {&CKTILE_HOST(CKTILE_I32, numbers, rows, 1),
                                     &CKTILE_HOST(CKTILE_I32, numbers, ROW)};
    const cktile_operand all = CKTILE_RESIDENT(self->inputs[CKTILE_I32]);
    must(client, cktile_map(client, "a * 8192 + b", parts, 2, &all, NULL, NULL));
    /* The narrow types would overflow, so in them each row ascends anew. */
    const cktile_operand first_row = {sizeof first_row, all.tensor, .rank = 2,
                                      .lengths = (int64_t[]){rows, ROW}, .strides = (int64_t[]){0, 1}};
    for (cktile_dtype type = CKTILE_F64; type <= CKTILE_NVFP4; type++)
        if (type != CKTILE_I32)
            must(client, cktile_convert(client, type <= CKTILE_F32 || type == CKTILE_BF16 ? &all : &first_row,
                                        &CKTILE_RESIDENT(self->inputs[type]), NULL, NULL));
    free(numbers);
    return self;
}

void drawer_close(drawer *self)
{
    cktile_release(self->info);
    free(self);
}
