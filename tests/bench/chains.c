#include "tests/bench/chains.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/ceilings.h"
#include "tests/bench/peer.h"
#include "tests/support/random.h"

#define UNDER_WAY 128
#define CHAIN_LENGTH 600
#define PROGRAM_LENGTH 200
#define INDEPENDENT_PRODUCTS 20000
#define RUNS 7
/* Of the numbers that random_bf16 draws. */
#define MEAN_SQUARE 0.775

typedef struct step {
    cktile_operand a, b, d;
    cktile_gemm_options options;
} step;

/* Goes round the steps, and waits for the oldest request only when UNDER_WAY have been sent. */
static double pipeline(cktile_client *client, const step *steps, int step_count, int products)
{
    cktile_request *requests[UNDER_WAY];
    const double start = seconds_now();
    for (int i = 0; i < products + UNDER_WAY; i++) {
        const step *next = &steps[i % step_count];
        cktile_request **request = &requests[i % UNDER_WAY];
        if (i >= UNDER_WAY)
            must_succeed(client, cktile_wait(*request));
        if (i < products)
            must_succeed(client, cktile_gemm(client, &next->a, &next->b, &next->d, &next->options, request));
    }
    return (seconds_now() - start) / products;
}

static void *take(int64_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        rig_fail("out of memory");
    return memory;
}

/* ---- Chains ---- */

/* One direction: `in` times the transpose of `weight`. */
typedef struct layer {
    bench_matrix in, weight; /* the weight's host values are exactly those of its type */
    int64_t turned_lengths[2], turned_strides[2];
    double alpha; /* keeps the rows' size steady */
    ck_view rig_in, rig_weight;
} layer;

static ck_view put_on_rig(test_rig *rig, const void *values, int64_t bytes, ck_dtype type,
                          const int64_t *lengths, const int64_t *strides)
{
    ck_view view = {.dtype = type, .data = rig_take(rig, bytes), .scale_span = CK_MAX_ELEMENTS};
    ck_error error;
    rig_upload(rig, view.data, bytes, values, bytes);
    if (ck_desc_init(&view.desc, 2, lengths, strides, 0, 1, &error) != CK_OK)
        rig_fail("%s", error.message);
    return view;
}

/* The values do not repeat, since a weight of low rank would make the rows grow. */
static void make_layer(layer *self, test_rig *rig, cktile_client *client, cktile_dtype type, int64_t n,
                       int64_t k)
{
    const int64_t count = n * k, data_bytes = ck_dtype_bytes((ck_dtype)type, count), scale_bytes = count / 32;
    char *memory = take(2 * (count + k)), *packed = take(data_bytes + scale_bytes);
    *self = (layer){.in = matrix_at(&memory, 1, k),
                    .turned_lengths = {k, n},
                    .turned_strides = {1, k},
                    .alpha = 1 / sqrt(MEAN_SQUARE * (double)k)};
    self->weight = matrix_at(&memory, n, k);
    test_random random = {(uint64_t)n};
    for (int64_t i = 0; i < count + k; i++)
        self->in.values[i] = random_bf16(&random);
    matrix_create(client, &self->in);

    const cktile_operand values = CKTILE_HOST(CKTILE_BF16, self->weight.values, n, k);
    cktile_operand stored = CKTILE_HOST(type, packed, n, k);
    stored.scales = type == CKTILE_MXFP4 ? packed + data_bytes : NULL;
    must_succeed(client, cktile_convert(client, &values, &stored, NULL, NULL));
    must_succeed(client, cktile_convert(client, &stored, &values, NULL, NULL));
    must_succeed(client, cktile_tensor_create(client, type, 2, self->weight.lengths, NULL,
                                              &self->weight.tensor, NULL));
    must_succeed(client, cktile_copy(client, &stored, &CKTILE_RESIDENT(self->weight.tensor), NULL, NULL));

    self->rig_in = put_on_rig(rig, self->in.values, 2 * k, CK_BF16, self->in.lengths, NULL);
    self->rig_weight =
        put_on_rig(rig, packed, data_bytes, (ck_dtype)type, self->turned_lengths, self->turned_strides);
    if (stored.scales) {
        self->rig_weight.scales = rig_take(rig, scale_bytes);
        rig_upload(rig, self->rig_weight.scales, scale_bytes, stored.scales, scale_bytes);
    }
    free(packed);
}

static step step_of(layer *self, const layer *next)
{
    step made = {CKTILE_RESIDENT(self->in.tensor),
                 CKTILE_RESIDENT(self->weight.tensor),
                 CKTILE_RESIDENT(next->in.tensor),
                 {.size = sizeof made.options, .alpha = &self->alpha}};
    made.b.rank = 2;
    made.b.lengths = self->turned_lengths;
    made.b.strides = self->turned_strides;
    return made;
}

static double time_own_kernels(test_rig *rig, const layer layers[2], int length)
{
    ck_product products[2];
    ck_op ops[2];
    for (int i = 0; i < 2; i++) {
        products[i] = (ck_product){.a = layers[i].rig_in, .b = layers[i].rig_weight, .d = layers[!i].rig_in};
        ops[i] =
            (ck_op){CK_OP_GEMM, .gemm = {.products = &products[i], .count = 1, .alpha = layers[i].alpha}};
    }
    rig_stall(rig);
    rig_mark(rig);
    for (int i = 0; i < length; i++)
        rig_queue(rig, &ops[i % 2]);
    rig_mark(rig);
    return rig_elapsed(rig) / length;
}

static double time_cublas(const layer layers[2], void *workspace, int length)
{
    peer_plan *plans[2];
    for (int i = 0; i < 2; i++)
        plans[i] = peer_prepare(&(peer_product){.m = 1,
                                                .n = layers[i].weight.lengths[0],
                                                .k = layers[i].weight.lengths[1],
                                                .input = CK_BF16,
                                                .output = CK_BF16,
                                                .b_transposed = true,
                                                .alpha = layers[i].alpha},
                                workspace);
    void *const rows[] = {layers[0].rig_in.data, layers[1].rig_in.data};
    void *const weights[] = {layers[0].rig_weight.data, layers[1].rig_weight.data};
    const double seconds = peer_time_chain(plans, rows, weights, length);
    peer_release(plans[0]);
    peer_release(plans[1]);
    return seconds / length;
}

/* The whole chain has the bits of the same kernels run in process, so no step overtook another. */
static void check_chain(test_rig *rig, cktile_client *client, layer layers[2], int length)
{
    const int64_t bytes = 2 * layers[0].in.lengths[1];
    uint16_t *expected = take(bytes);
    rig_upload(rig, layers[0].rig_in.data, bytes, layers[0].in.values, bytes);
    time_own_kernels(rig, layers, length);
    rig_download(rig, expected, layers[0].rig_in.data, bytes);
    matrix_download(client, &layers[0].in);
    matrix_download(client, &layers[1].in);
    if (memcmp(expected, layers[0].in.values, bytes) != 0)
        rig_fail("a chain through the daemon differs from the same chain in process");
    check_scaled_product(&layers[1].in, &layers[1].weight, &layers[0].in, layers[1].alpha);
    free(expected);
}

static cktile_program *record_chain(cktile_client *client, const step steps[2], int length)
{
    cktile_client *recorder = NULL;
    cktile_program *program = NULL;
    must_succeed(client, cktile_record(client, &recorder));
    for (int i = 0; i < length; i++) {
        const step *next = &steps[i % 2];
        must_succeed(recorder, cktile_gemm(recorder, &next->a, &next->b, &next->d, &next->options, NULL));
    }
    must_succeed(recorder, cktile_program_create(recorder, &program));
    cktile_disconnect(recorder);
    return program;
}

static double time_run(cktile_client *client, cktile_program *program)
{
    const double start = seconds_now();
    must_succeed(client, cktile_program_run(program, NULL, 0, NULL, NULL));
    return seconds_now() - start;
}

chain_times time_chain(test_rig *rig, cktile_client *client, cktile_dtype type, int64_t n, int64_t k,
                       bool as_program)
{
    const int length = as_program ? PROGRAM_LENGTH : CHAIN_LENGTH;
    layer layers[2];
    make_layer(&layers[0], rig, client, type, n, k);
    make_layer(&layers[1], rig, client, type, k, n);
    const step steps[] = {step_of(&layers[0], &layers[1]), step_of(&layers[1], &layers[0])};
    void *workspace = rig_take(rig, PEER_WORKSPACE_BYTES);
    cktile_program *program = as_program ? record_chain(client, steps, length) : NULL;
    double ours[RUNS], peer[RUNS];
    for (int run = 0; run < RUNS; run++) {
        rig_upload(rig, layers[0].rig_in.data, 2 * k, layers[0].in.values, 2 * k);
        peer[run] = type == CKTILE_BF16 ? time_cublas(layers, workspace, length)
                                        : time_own_kernels(rig, layers, length);
        matrix_upload(client, &layers[0].in);
        ours[run] = program ? time_run(client, program) / length : pipeline(client, steps, 2, length);
    }
    cktile_program_free(program);
    check_chain(rig, client, layers, length);
    for (int i = 0; i < 2; i++) {
        cktile_tensor_free(layers[i].in.tensor);
        cktile_tensor_free(layers[i].weight.tensor);
        free(layers[i].in.values);
    }
    rig_clear(rig);
    return (chain_times){quantile(ours, RUNS, 0.5), quantile(peer, RUNS, 0.5)};
}

/* ---- Storing programs ---- */

/* Each product goes into a temporary of its own. Returns the time of storing alone. */
static double store_chain(cktile_client *client, int length, cktile_program **program)
{
    cktile_client *recorder = NULL;
    cktile_tensor *x = NULL, *w = NULL;
    must_succeed(client, cktile_record(client, &recorder));
    must_succeed(recorder,
                 cktile_parameter(recorder, "x", CKTILE_INPUT, CKTILE_BF16, 2, (int64_t[]){8, 64}, NULL, &x));
    must_succeed(recorder, cktile_parameter(recorder, "w", CKTILE_INPUT, CKTILE_BF16, 2, (int64_t[]){64, 64},
                                            NULL, &w));
    for (int i = 0; i < length; i++) {
        const cktile_operand in = CKTILE_RESIDENT(x), weight = CKTILE_RESIDENT(w);
        must_succeed(recorder,
                     cktile_tensor_create(recorder, CKTILE_BF16, 2, (int64_t[]){8, 64}, NULL, &x, NULL));
        must_succeed(recorder, cktile_gemm(recorder, &in, &weight, &CKTILE_RESIDENT(x), NULL, NULL));
    }
    const double start = seconds_now();
    must_succeed(recorder, cktile_program_create(recorder, program));
    const double seconds = seconds_now() - start;
    cktile_disconnect(recorder);
    return seconds;
}

double time_storing(cktile_client *client, int operations, int programs)
{
    double samples[RUNS] = {0};
    cktile_program **stored = malloc(programs * sizeof *stored);
    if (!stored)
        rig_fail("out of memory");
    for (int run = 0; run < RUNS; run++) {
        for (int i = 0; i < programs; i++)
            samples[run] += store_chain(client, operations / programs, &stored[i]) / operations;
        for (int i = 0; i < programs; i++)
            cktile_program_free(stored[i]);
    }
    free(stored);
    return quantile(samples, RUNS, 0.5);
}

/* ---- Independent products ---- */

double time_independent(cktile_client *client, int64_t length)
{
    static bench_matrix matrices[UNDER_WAY + 2];
    static step steps[UNDER_WAY];
    const int64_t bytes = (int64_t)CK_COUNT(matrices) * 2 * length * length, strides[] = {1, length};
    char *values = take(bytes), *memory = values;
    fill_randomly(values, bytes);
    for (size_t i = 0; i < CK_COUNT(matrices); i++) {
        matrices[i] = matrix_at(&memory, length, length);
        matrix_create(client, &matrices[i]);
        matrix_upload(client, &matrices[i]);
    }
    const bench_matrix *a = &matrices[UNDER_WAY], *b = a + 1;
    for (int i = 0; i < UNDER_WAY; i++) {
        steps[i] = (step){CKTILE_RESIDENT(a->tensor),
                          CKTILE_RESIDENT(b->tensor),
                          CKTILE_RESIDENT(matrices[i].tensor),
                          {.size = sizeof(cktile_gemm_options)}};
        steps[i].b.rank = 2;
        steps[i].b.lengths = b->lengths;
        steps[i].b.strides = strides;
    }
    double samples[RUNS];
    for (int run = 0; run < RUNS; run++)
        samples[run] = pipeline(client, steps, UNDER_WAY, INDEPENDENT_PRODUCTS);
    for (int i = 0; i < UNDER_WAY; i++) {
        matrix_download(client, &matrices[i]);
        check_product(a, b, &matrices[i]);
    }
    for (size_t i = 0; i < CK_COUNT(matrices); i++)
        cktile_tensor_free(matrices[i].tensor);
    free(values);
    return quantile(samples, RUNS, 0.5);
}
