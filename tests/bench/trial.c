#include "tests/bench/trial.h"

#include "kernels/tile/number.h"
#include "tests/bench/operand.h"
#include "tests/bench/peer.h"
#include "tests/support/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SAMPLE_SECONDS 3e-3
#define MOST_LAUNCHES 32 /* the host must queue them all within one stall */
#define REFERENCE_ELEMENTS 128
#define COMPARED_AT_ONCE (1 << 18) /* elements */
/* What TF32, and Hopper's FP8 instructions, add to the bounds (docs/numerics.md). */
#define SLACK 0x1p-9

struct bench_trial {
    test_rig *rig;
    bench_product product;
    bench_operand a, b, decoded_b, bias, c;
    ck_dtype output;
    ck_product *members; /* of the request */
    size_t member_count;
    peer_plan *peer;
    int64_t turn, d_bytes;
    char *ours, *theirs; /* the two results, on the device */
    struct {
        int64_t at;
        double value, magnitude;
    } references[REFERENCE_ELEMENTS];
};

const char *trial_activation_name(ck_activation activation)
{
    static const char *const names[CK_ACTIVATIONS] = {"",     "relu",      "gelu",
                                                      "silu", "gelu-tanh", "gelu-sigmoid"};
    return names[activation];
}

void trial_name(char *text, size_t size, const bench_product *product)
{
    const bench_shape *shape = &product->shape;
    const bool mixed = product->a != product->b, active = product->activation != CK_ACT_NONE;
    char batch[32] = "";
    if (shape->batch)
        snprintf(batch, sizeof batch, ",%s=%" PRId64, product->grouped ? "group" : "batch", shape->batch);
    snprintf(text, size, "%" PRId64 "x%" PRId64 "x%" PRId64 ",%s%s%s%s%s%s%s%s%s", shape->m, shape->n,
             shape->k, product->tf32 ? "tf32" : ck_dtype_name(product->a), mixed ? "," : "",
             mixed ? ck_dtype_name(product->b) : "", product->a_transposed ? ",a=km" : "",
             product->b_plain ? ",b=kn" : "", batch, product->residual ? ",c" : "", shape->bias ? "," : "",
             active        ? trial_activation_name(product->activation)
             : shape->bias ? "bias"
                           : "");
}

static int64_t output_elements(const bench_shape *shape)
{
    return ck_max(shape->batch, 1) * shape->m * shape->n;
}

/* ---- Timing ---- */

/* The request has the product itself, or each of its batches. */
static void fill_request(bench_trial *trial, const ck_product *product)
{
    for (size_t i = 0; i < trial->member_count; i++) {
        ck_product *member = &trial->members[i];
        ck_view *views[] = {&member->a, &member->b, &member->d, &member->c, &member->bias};
        *member = *product;
        for (size_t j = 0; j < CK_COUNT(views) && trial->product.grouped; j++)
            if (views[j]->dtype)
                ck_desc_narrow(&views[j]->desc, 0, (int64_t)i, 1);
    }
}

static void queue_ours(bench_trial *trial, const ck_op *op)
{
    const ck_view b = operand_view(&trial->b, trial->turn++);
    for (ck_product *member = trial->members; member < trial->members + trial->member_count; member++) {
        member->b.data = b.data;
        member->b.scales = b.scales;
        member->b.tensor_scales = b.tensor_scales;
    }
    rig_queue(trial->rig, op);
}

static double time_ours(bench_trial *trial, const ck_op *op, int launches)
{
    rig_stall(trial->rig);
    queue_ours(trial, op);
    rig_mark(trial->rig);
    for (int i = 0; i < launches; i++)
        queue_ours(trial, op);
    rig_mark(trial->rig);
    return rig_elapsed(trial->rig) / launches;
}

static void queue_peer(bench_trial *trial)
{
    const bench_operand *b = trial->decoded_b.memory ? &trial->decoded_b : &trial->b;
    peer_queue(trial->peer, operand_data(&trial->a, 0), operand_data(b, trial->turn++), trial->theirs);
}

static double time_peer(bench_trial *trial, int launches)
{
    peer_stall(trial->peer, rig_ballast(trial->rig));
    queue_peer(trial);
    peer_mark(trial->peer);
    for (int i = 0; i < launches; i++)
        queue_peer(trial);
    peer_mark(trial->peer);
    return peer_elapsed(trial->peer) / launches;
}

static int compare_seconds(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double trial_median(double samples[TRIAL_SAMPLES])
{
    qsort(samples, TRIAL_SAMPLES, sizeof samples[0], compare_seconds);
    return samples[TRIAL_SAMPLES / 2];
}

/* ---- Checking ---- */

static bool is_fp8(ck_dtype type)
{
    return type == CK_F8E4M3 || type == CK_F8E5M2;
}

double trial_activate(ck_activation activation, double x)
{
    if (activation == CK_ACT_NONE || activation == CK_ACT_RELU)
        return activation == CK_ACT_RELU ? fmax(x, 0) : x;
    if (activation == CK_ACT_GELU)
        return x * erfc(-x / sqrt(2)) / 2;
    const double slope = activation == CK_ACT_GELU_TANH ? 2 * sqrt(2 / M_PI) * (1 + 0.044715 * x * x)
                         : activation == CK_ACT_SILU    ? 1
                                                        : 1.702;
    return x / (1 + exp(-slope * x));
}

/* The last element, and others at random, in f64. */
static void compute_references(bench_trial *trial)
{
    const bench_shape *shape = &trial->product.shape;
    test_random random = {1};
    for (int i = 0; i < REFERENCE_ELEMENTS; i++) {
        const int64_t last = output_elements(shape) - 1,
                      at = i == 0 ? last : random_between(&random, 0, last);
        const int64_t batch = at / shape->n / shape->m, row = at / shape->n % shape->m,
                      column = at % shape->n;
        double value = shape->bias ? operand_value(&trial->bias, 0, 0, column) : 0, magnitude = fabs(value);
        if (trial->product.residual) {
            const double residual = operand_value(&trial->c, batch, row, column);
            value += residual;
            magnitude += fabs(residual);
        }
        for (int64_t k = 0; k < shape->k; k++) {
            const double term = (double)operand_value(&trial->a, batch, row, k) *
                                operand_value(&trial->b, batch, k, column) * trial->b.tensor_scale;
            value += term;
            magnitude += fabs(term);
        }
        trial->references[i].at = at;
        trial->references[i].value = trial_activate(trial->product.activation, value);
        trial->references[i].magnitude = magnitude;
    }
}

static double roundoff(ck_dtype type)
{
    return type == CK_I32   ? 0
           : type == CK_F64 ? 0x1p-53
           : type == CK_F32 ? 0x1p-24
           : type == CK_F16 ? 0x1p-11
                            : 0x1p-8;
}

/* By the bounds of docs/numerics.md. */
static void check_references(const bench_trial *trial, const char *kernel, double sum_roundoff, double slack)
{
    const ck_dtype type = trial->output;
    for (int i = 0; i < REFERENCE_ELEMENTS; i++) {
        const int64_t at = trial->references[i].at;
        double bits = 0;
        rig_download(trial->rig, &bits, trial->ours + ck_dtype_bytes(type, at), ck_dtype_bytes(type, 1));
        const double found = ck_load_f64(type, &bits, 0), wanted = trial->references[i].value;
        const double bound = roundoff(type) * fabs(wanted) + (type == CK_F16 ? 0x1p-24 : 0) +
                             ((double)(trial->product.shape.k + 16) * 4 * sum_roundoff + slack) *
                                 trial->references[i].magnitude;
        if (!(fabs(found - wanted) <= bound))
            rig_fail("%s gave %g for element %" PRId64 ", not %g", kernel, found, at, wanted);
    }
}

/* Most outputs have 16 bits, and converting them would take longer than timing them. */
static const float *table_of(ck_dtype type)
{
    static float table[1 << 16];
    static ck_dtype held;
    for (int i = 0; i < (int)CK_COUNT(table) && type != held; i++)
        table[i] = type == CK_F16 ? ck_f16_to_f32(i) : ck_bf16_to_f32(i);
    held = type;
    return table;
}

static inline double element(ck_dtype type, const float *table, const void *data, int64_t i)
{
    return table ? table[((const uint16_t *)data)[i]] : ck_load_f64(type, data, i);
}

/* Relative, in norm. */
static double distance_from_peer(const bench_trial *trial)
{
    static double ours[COMPARED_AT_ONCE], theirs[COMPARED_AT_ONCE];
    const ck_dtype type = trial->output;
    const int64_t elements = output_elements(&trial->product.shape);
    const float *table = ck_dtype_bits(type) == 16 ? table_of(type) : NULL;
    double error = 0, signal = 0;
    for (int64_t first = 0; first < elements; first += COMPARED_AT_ONCE) {
        const int64_t count = ck_min(COMPARED_AT_ONCE, elements - first),
                      offset = ck_dtype_bytes(type, first);
        rig_download(trial->rig, ours, trial->ours + offset, ck_dtype_bytes(type, count));
        rig_download(trial->rig, theirs, trial->theirs + offset, ck_dtype_bytes(type, count));
        for (int64_t i = 0; i < count; i++) {
            const double wanted = element(type, table, theirs, i),
                         difference = element(type, table, ours, i) - wanted;
            error += difference * difference;
            signal += wanted * wanted;
        }
    }
    return sqrt(error / signal);
}

static void check(const bench_trial *trial, const char *kernel)
{
    const double sum_roundoff = roundoff(ck_dtype_bits(trial->output) == 16 ? CK_F32 : trial->output);
    const double slack = is_fp8(trial->product.a) || trial->product.tf32 ? SLACK : 0;
    const double bound =
        roundoff(trial->output) + 16 * sqrt((double)trial->product.shape.k) * sum_roundoff + slack;
    check_references(trial, kernel, sum_roundoff, slack);
    const ck_activation activation = trial->product.activation;
    const double distance =
        activation == CK_ACT_SILU || activation == CK_ACT_GELU_SIGMOID ? 0 : distance_from_peer(trial);
    if (!(distance <= 2 * bound))
        rig_fail("%s differs from cuBLAS by %g in norm", kernel, distance);
}

/* All ones is NaN in every float type. */
static void poison_output(const bench_trial *trial)
{
    static char poison[1 << 20];
    rig_upload(trial->rig, trial->ours, trial->d_bytes, memset(poison, 0xFF, sizeof poison), sizeof poison);
}

/* ---- The trial ---- */

static void create_operands(bench_trial *trial)
{
    const bench_product *product = &trial->product;
    const bench_shape *shape = &product->shape;
    const ck_dtype output = is_fp8(product->a) ? CK_BF16 : product->a == CK_I8 ? CK_I32 : product->a;
    trial->a = (bench_operand){.type = product->a,
                               .rows = shape->m,
                               .columns = shape->k,
                               .batch = shape->batch,
                               .transposed = product->a_transposed};
    trial->b = (bench_operand){.type = product->b,
                               .rows = shape->k,
                               .columns = shape->n,
                               .batch = shape->batch,
                               .transposed = !product->b_plain};
    trial->bias = (bench_operand){.type = output, .rows = 1, .columns = shape->n};
    operand_create(trial->rig, &trial->a, 1, false);
    operand_create(trial->rig, &trial->b, 2, true);
    if (shape->bias)
        operand_create(trial->rig, &trial->bias, 3, false);
    trial->c = (bench_operand){.type = output, .rows = shape->m, .columns = shape->n, .batch = shape->batch};
    if (product->residual)
        operand_create(trial->rig, &trial->c, 0, false);
    if (product->b != product->a)
        trial->decoded_b = operand_decoded(trial->rig, &trial->b, product->a);
    trial->output = output;
    trial->d_bytes = ck_dtype_bytes(output, output_elements(shape));
}

bench_trial *trial_prepare(test_rig *rig, const bench_product *product)
{
    bench_trial *trial = calloc(1, sizeof *trial);
    if (!trial)
        rig_fail("out of memory");
    trial->rig = rig;
    trial->product = *product;
    trial->member_count = product->grouped ? ck_max(product->shape.batch, 1) : 1;
    trial->members = calloc(trial->member_count, sizeof *trial->members);
    if (!trial->members)
        rig_fail("out of memory");
    create_operands(trial);
    compute_references(trial);
    trial->ours = rig_take(rig, trial->d_bytes);
    trial->theirs = rig_take(rig, trial->d_bytes);

    const bench_shape *shape = &product->shape;
    trial->peer = peer_prepare(&(peer_product){shape->m, shape->n, shape->k, product->a, trial->output,
                                               product->a_transposed, !product->b_plain,
                                               trial->b.tensor_scale, trial->bias.memory, product->activation,
                                               product->tf32, shape->batch, trial->c.memory},
                               rig_take(rig, PEER_WORKSPACE_BYTES));
    return trial;
}

void trial_release(bench_trial *trial)
{
    bench_operand *operands[] = {&trial->a, &trial->b, &trial->decoded_b, &trial->bias, &trial->c};
    for (size_t i = 0; i < CK_COUNT(operands); i++)
        operand_release(operands[i]);
    rig_clear(trial->rig);
    peer_release(trial->peer);
    free(trial->members);
    free(trial);
}

bool trial_run(bench_trial *trial, bench_choice choice, bench_timing *timing, ck_error *error)
{
    const bench_shape *shape = &trial->product.shape;
    const bench_operand d = {.type = trial->output,
                             .rows = shape->m,
                             .columns = shape->n,
                             .batch = shape->batch,
                             .copies = 1,
                             .memory = trial->ours};
    ck_product product = {
        .a = operand_view(&trial->a, 0), .b = operand_view(&trial->b, 0), .d = operand_view(&d, 0)};
    if (shape->bias) {
        product.bias = operand_view(&trial->bias, 0);
        ck_desc_broadcast(&product.bias.desc, 3, product.d.desc.lengths);
    }
    if (trial->product.residual)
        product.c = operand_view(&trial->c, 0);
    fill_request(trial, &product);
    const ck_op op = {.kind = CK_OP_GEMM,
                      .gemm = {.products = trial->members,
                               .count = trial->member_count,
                               .alpha = 1,
                               .beta = trial->product.residual,
                               .activation = trial->product.activation,
                               .allow_tf32 = trial->product.tf32,
                               .split_k = choice.split_k,
                               .kernel = choice.kernel}};
    timing->kernel = rig_plan(trial->rig, &op, error);
    if (!timing->kernel)
        return false;
    if (choice.most_seconds > 0 && rig_price(trial->rig, &op) > choice.most_seconds) {
        ck_error_set(error, CK_OUT_OF_RANGE, "%s would take too long", timing->kernel);
        return false;
    }

    poison_output(trial);
    const int filling = (int)fmin(ceil(SAMPLE_SECONDS / time_ours(trial, &op, 1)), MOST_LAUNCHES);
    const int launches = choice.launches ? choice.launches : filling;
    double ours[TRIAL_SAMPLES], peer[TRIAL_SAMPLES];
    for (int i = 0; i < TRIAL_SAMPLES; i++) {
        /* The card slows down as it draws power, so the sides take turns at going first. */
        if (i % 2 == 0)
            peer[i] = time_peer(trial, launches);
        ours[i] = time_ours(trial, &op, launches);
        if (i % 2 != 0)
            peer[i] = time_peer(trial, launches);
    }
    timing->ours = trial_median(ours);
    timing->peer = trial_median(peer);
    check(trial, timing->kernel);
    return true;
}
