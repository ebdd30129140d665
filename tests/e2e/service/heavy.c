#include "tests/e2e/service/heavy.h"

#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_OPERANDS = 4,
    MOST_RANK = 4,
};

typedef enum layout {
    PACKED,
    TRANSPOSED,
    COSTLY /* each element takes fifteen divisions and comparisons to find */
} layout;

static const struct input_kind {
    const char *name;
    cktile_dtype type, output_type;
    layout layout;
} inputs[HEAVY_INPUTS] = {{"bf16", CKTILE_BF16, CKTILE_BF16, PACKED},
                          {"f64", CKTILE_F64, CKTILE_F64, PACKED},
                          {"nvfp4", CKTILE_NVFP4, CKTILE_BF16, PACKED},
                          {"transposed", CKTILE_F32, CKTILE_F32, TRANSPOSED},
                          {"costly views", CKTILE_F32, CKTILE_F32, COSTLY}};

typedef struct view {
    cktile_operand operand;
    int64_t lengths[MOST_RANK], strides[MOST_RANK], count;
    cktile_transform transforms[HEAVY_TRANSFORMS];
} view;

typedef struct bench {
    cktile_client *client, *on; /* the second may be its recorder */
    const struct input_kind *kind;
    const cktile_call_options *call;
    int64_t side, elements;
    int64_t uncut;       /* a length that no slice divides */
    cktile_tensor *pool; /* of `elements`, in rows that ascend. Every input is a view of it */
    view views[MOST_OPERANDS];
    int made, used;
} bench;

#define SHAPE(...)                                                                                           \
    sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (const int64_t[])                                    \
    {                                                                                                        \
        __VA_ARGS__                                                                                          \
    }
#define IN_TIME(kind, ...)                                                                                   \
    (&(cktile_##kind##_options){sizeof(cktile_##kind##_options), .call = self->call, __VA_ARGS__})

/* ---- Operands ---- */

static void must(cktile_client *on, cktile_status status)
{
    if (status != CKTILE_OK)
        errx(EXIT_FAILURE, "heavy: %s", cktile_last_result(on)->message);
}

static cktile_tensor *create(bench *self, cktile_dtype type, size_t rank, const int64_t *lengths)
{
    cktile_tensor *tensor = NULL;
    must(self->client, cktile_tensor_create(self->client, type, rank, lengths, NULL, &tensor, NULL));
    return tensor;
}

/* Each of its rows holds the values i * step % modulus. */
static cktile_tensor *fill(bench *self, cktile_dtype type, int64_t step, int64_t modulus)
{
    const int64_t length = 16 * self->side, lengths[] = {self->elements / length, length};
    float *values = malloc(length * sizeof *values);
    if (!values)
        err(EXIT_FAILURE, "heavy");
    for (int64_t i = 0; i < length; i++)
        values[i] = (float)(i * step % modulus);
    cktile_tensor *row = create(self, CKTILE_F32, 1, &length), *all = create(self, type, 2, lengths);
    const cktile_operand rows = {sizeof rows, row, .rank = 2, .lengths = lengths,
                                 .strides = (int64_t[]){0, 1}};
    must(self->client, cktile_copy(self->client, &CKTILE_HOST(CKTILE_F32, values, length),
                                   &CKTILE_RESIDENT(row), NULL, NULL));
    must(self->client, cktile_convert(self->client, &rows, &CKTILE_RESIDENT(all), NULL, NULL));
    free(values);
    return all;
}

void heavy_make_costly(cktile_operand *operand, cktile_transform *transforms, int steps, const int64_t *count)
{
    static const int32_t first[] = {0};
    static const int64_t pad[] = {1, 0}, moduli[] = {3, 5, 7, 9, 11, 13, 15}, two = 2, three = 3;
    for (int i = 0; i < steps; i++)
        transforms[i] =
            i % 2 ? (cktile_transform){CKTILE_PAD, 1, .value_count = 2, .lower = first, .values = pad}
                  : (cktile_transform){CKTILE_MODULO, 1, .length_count = 1, .lower = first,
                                       .lengths = i + 1 < steps ? &moduli[i / 2] : count};
    transforms[steps] = (cktile_transform){CKTILE_UNMERGE, 1, .length_count = operand->rank, .lower = first,
                                           .lengths = operand->lengths};
    *operand = (cktile_operand){sizeof *operand,
                                operand->tensor,
                                .rank = 1,
                                .lengths = &two,
                                .strides = &three,
                                .transforms = transforms,
                                .transform_count = steps + 1};
}

/* A dimension that would leave the tensor repeats instead. */
static view *view_of(bench *self, cktile_tensor *tensor, layout order, size_t rank, const int64_t *lengths)
{
    view *made = &self->views[self->made++];
    *made = (view){
        {sizeof made->operand, tensor, .rank = rank, .lengths = made->lengths, .strides = made->strides},
        .count = 1};
    memcpy(made->lengths, lengths, rank * sizeof *lengths);
    for (int64_t i = 0, stride = 1; i < (int64_t)rank; i++) {
        const size_t dim = order == TRANSPOSED ? (size_t)i : rank - 1 - i;
        made->count *= lengths[dim];
        if (stride * lengths[dim] <= self->elements) {
            made->strides[dim] = stride;
            stride *= lengths[dim];
        }
    }
    if (order == COSTLY)
        heavy_make_costly(&made->operand, made->transforms, HEAVY_TRANSFORMS - 1, &made->count);
    return made;
}

/* The repeats of a program use the operands of the first again. */
static const cktile_operand *input(bench *self, size_t rank, const int64_t *lengths)
{
    if (self->used == self->made)
        view_of(self, self->pool, self->kind->layout, rank, lengths);
    return &self->views[self->used++].operand;
}

static const cktile_operand *typed(bench *self, cktile_dtype type, size_t rank, const int64_t *lengths)
{
    if (self->used == self->made)
        self->views[self->made++].operand = CKTILE_RESIDENT(create(self, type, rank, lengths));
    return &self->views[self->used++].operand;
}

static const cktile_operand *output(bench *self, size_t rank, const int64_t *lengths)
{
    return typed(self, self->kind->output_type, rank, lengths);
}

static const cktile_operand *indices(bench *self, int64_t count, int64_t step, int64_t bound)
{
    if (self->used == self->made)
        view_of(self, fill(self, CKTILE_I32, step, bound), PACKED, 1, &count);
    return &self->views[self->used++].operand;
}

/* ---- Shapes ---- */

static cktile_status multiply(bench *self, int64_t m, int64_t n, int64_t k)
{
    const cktile_operand *a = input(self, SHAPE(m, k)), *b = input(self, SHAPE(k, n));
    return cktile_gemm(self->on, a, b, output(self, SHAPE(m, n)), IN_TIME(gemm), NULL);
}

static cktile_status square_product(bench *self)
{
    return multiply(self, 2 * self->side, 2 * self->side, 4 * self->side);
}

static cktile_status dot_product(bench *self)
{
    return multiply(self, 1, 1, self->elements * self->side);
}

static cktile_status thin_product(bench *self)
{
    return multiply(self, self->elements / 4, 3, 3);
}

static cktile_status tiny_batches(bench *self)
{
    const int64_t batches = self->elements / 16;
    const cktile_operand *a = input(self, SHAPE(batches, 3, 3));
    return cktile_gemm(self->on, a, a, output(self, SHAPE(batches, 3, 3)), IN_TIME(gemm), NULL);
}

static cktile_status deep_gated_product(bench *self)
{
    const int64_t k = self->uncut / 4 + 1;
    const cktile_operand *a = input(self, SHAPE(self->side, k)), *b = input(self, SHAPE(k, 2 * self->side));
    return cktile_gemm(self->on, a, b, output(self, SHAPE(self->side, self->side)),
                       IN_TIME(gemm, .gate = CKTILE_GATE_HALVES), NULL);
}

static cktile_status many_experts(bench *self)
{
    const int64_t experts = 1 + self->uncut / (256 * self->side), rows = self->elements / 64;
    const cktile_operand *a = output(self, SHAPE(self->side)),
                         *b = input(self, SHAPE(experts, self->side, 64));
    const cktile_operand *ids = indices(self, rows, 1, experts);
    return cktile_gemm(self->on, a, b, output(self, SHAPE(rows, 64)), IN_TIME(gemm, .ids = ids), NULL);
}

static cktile_status conversion(bench *self)
{
    const cktile_operand *source = input(self, SHAPE(2 * self->side, 4 * self->side));
    if (self->kind->type == CKTILE_NVFP4)
        return cktile_convert(self->on, source, output(self, SHAPE(2 * self->side, 4 * self->side)),
                              IN_TIME(convert), NULL);
    return cktile_convert(self->on, source, typed(self, CKTILE_NVFP4, SHAPE(2 * self->side, 4 * self->side)),
                          IN_TIME(convert, .rule = CKTILE_RULE_BEST, .measure = self->on == self->client),
                          NULL);
}

static cktile_status long_map(bench *self)
{
    const cktile_operand *a = input(self, SHAPE(2 * self->side, 4 * self->side));
    return cktile_map(self->on, "pow(erf(sin(a * 1e30)), gelu(cos(pow(b, c)))) + pow(tanh(d), log(silu(a)))",
                      (const cktile_operand *[]){a, a, a, a}, 4,
                      output(self, SHAPE(2 * self->side, 4 * self->side)), IN_TIME(map), NULL);
}

static cktile_status reduce(bench *self, int64_t rows, int64_t length)
{
    const cktile_operand *source = input(self, SHAPE(rows, length));
    return cktile_reduce(self->on, source, output(self, 1, &rows), IN_TIME(reduce), NULL);
}

static cktile_status long_sums(bench *self)
{
    return reduce(self, self->side, self->elements);
}

static cktile_status short_sums(bench *self)
{
    return reduce(self, self->elements, 3);
}

static cktile_status long_norms(bench *self)
{
    const cktile_operand *source = input(self, SHAPE(4, self->uncut / 32 + 1));
    return cktile_norm(self->on, source, output(self, SHAPE(4, self->uncut / 32 + 1)),
                       IN_TIME(norm, .kind = CKTILE_NORM_LAYER, .weight = source, .bias = source), NULL);
}

static cktile_status short_softmax(bench *self)
{
    const cktile_operand *source = input(self, SHAPE(self->elements, 1));
    return cktile_softmax(self->on, source, output(self, SHAPE(self->elements, 1)), IN_TIME(softmax), NULL);
}

static cktile_status scattered_gather(bench *self)
{
    const cktile_operand *source = input(self, 1, &self->elements);
    const cktile_operand *at = indices(self, self->elements, 2654435761, self->elements);
    return cktile_gather(self->on, source, at, output(self, 1, &self->elements), IN_TIME(gather), NULL);
}

static cktile_status scatter_to_one_place(bench *self)
{
    const cktile_operand *source = input(self, 1, &self->elements), *at = indices(self, self->elements, 0, 1);
    return cktile_scatter(self->on, source, at, output(self, 1, &self->elements), IN_TIME(scatter), NULL);
}

static cktile_status rank(bench *self, int64_t rows, int64_t length, int64_t k)
{
    const cktile_operand *source = input(self, SHAPE(rows, length));
    return cktile_top_k(self->on, source, NULL, typed(self, CKTILE_I32, SHAPE(rows, k)), IN_TIME(top_k),
                        NULL);
}

static cktile_status top_of_ascending_rows(bench *self)
{
    return rank(self, 2 * self->side, 16 * self->side, self->side / 2);
}

static cktile_status top_of_short_rows(bench *self)
{
    return rank(self, self->elements, 2, 1);
}

static cktile_status search(bench *self, int64_t queries, int64_t vectors, int64_t depth, int64_t k)
{
    const cktile_operand *q = input(self, SHAPE(queries, depth)), *base = input(self, SHAPE(vectors, depth));
    return cktile_search(self->on, q, base, NULL, typed(self, CKTILE_I32, SHAPE(queries, k)), IN_TIME(search),
                         NULL);
}

static cktile_status search_of_long_vectors(bench *self)
{
    return search(self, self->side, self->side, self->uncut / 512 + 1, 1);
}

static cktile_status search_of_short_vectors(bench *self)
{
    return search(self, self->side, self->elements, 1, self->side / 2);
}

static cktile_status attend(bench *self, int64_t queries, int64_t keys, int64_t size)
{
    const cktile_operand *q = input(self, SHAPE(1, 8, queries, size));
    const cktile_operand *kv = input(self, SHAPE(1, 8, keys, size));
    return cktile_attention(self->on, q, kv, kv, output(self, SHAPE(1, 8, queries, size)), IN_TIME(attention),
                            NULL);
}

static cktile_status square_attention(bench *self)
{
    return attend(self, 4 * self->side, 4 * self->side, 128);
}

static cktile_status attention_to_many_keys(bench *self)
{
    return attend(self, 64, self->uncut, 8);
}

#define ROW(name)                                                                                            \
    {                                                                                                        \
        (#name), name                                                                                        \
    }
static const struct {
    const char *name;
    cktile_status (*send)(bench *);
} shapes[HEAVY_SHAPES] = {ROW(square_product),
                          ROW(dot_product),
                          ROW(thin_product),
                          ROW(tiny_batches),
                          ROW(deep_gated_product),
                          ROW(many_experts),
                          ROW(conversion),
                          ROW(long_map),
                          ROW(long_sums),
                          ROW(short_sums),
                          ROW(long_norms),
                          ROW(short_softmax),
                          ROW(scattered_gather),
                          ROW(scatter_to_one_place),
                          ROW(top_of_ascending_rows),
                          ROW(top_of_short_rows),
                          ROW(search_of_long_vectors),
                          ROW(search_of_short_vectors),
                          ROW(square_attention),
                          ROW(attention_to_many_keys)};

const char *heavy_shape_name(int which)
{
    return shapes[which / HEAVY_INPUTS].name;
}

const char *heavy_input_name(int which)
{
    return inputs[which % HEAVY_INPUTS].name;
}

/* ---- Sending ---- */

static cktile_status run_repeats(bench *self, const heavy *request)
{
    const cktile_call_options *call = self->call;
    cktile_program *program = NULL;
    self->call = NULL;
    must(self->client, cktile_record(self->client, &self->on));
    for (int i = 0; i < request->repeats; i++) {
        self->used = 0;
        must(self->on, shapes[request->which / HEAVY_INPUTS].send(self));
    }
    must(self->on, cktile_program_create(self->on, &program));
    cktile_disconnect(self->on);
    must(self->client, cktile_program_run(program, NULL, 0, NULL, NULL));
    self->call = call;
    return cktile_program_run(program, NULL, 0, IN_TIME(run), NULL);
}

cktile_status heavy_send(const heavy *request)
{
    const cktile_call_options call = {sizeof call, .deadline_ms = request->deadline_ms};
    const int64_t side = request->side, elements = 8 * side * side;
    bench self = {
        request->client, request->client,          &inputs[request->which % HEAVY_INPUTS], &call, side,
        elements,        .uncut = 4 * elements - 1};
    self.pool = fill(&self, self.kind->type, 1, elements);
    if (request->repeats > 0)
        return run_repeats(&self, request);
    for (;; self.uncut /= 2) {
        self.made = self.used = 0;
        const cktile_status status = shapes[request->which / HEAVY_INPUTS].send(&self);
        if (status != CKTILE_OUT_OF_RANGE || self.uncut == 1)
            return status;
    }
}
