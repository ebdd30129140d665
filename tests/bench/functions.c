/*
 * bench-functions: maps, reductions, norms and softmax through a daemon of its own, on resident tensors.
 * Large ones stand beside the runtime's own copy, and short ones are timed as a program of dependent steps.
 * Some rows of each result are checked. It fails on a wrong result, not on a missed target.
 */
#include <cktile.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "daemon/device/hip.h"
#include "kernels/tile/number.h"
#include "tests/bench/rig.h"
#include "tests/support/daemon.h"
#include "tests/support/random.h"

#define LARGE (INT64_C(1) << 28)
/* Inputs repeat so many random numbers. It is a prime, so no two rows are alike. */
#define PERIOD INT64_C(1000003)
#define COPY_BYTES (INT64_C(1) << 29)
#define EPSILON 1e-5
#define MUST 0.80

enum {
    ROUNDS = 5,
    CALLS = 16,
    STEPS = 200,
    CHECKED_ROWS = 3,
};

typedef enum work {
    ADD,
    GELU,
    GATE,
    ROTATE,
    SUM,
    MAXIMUM,
    RMS_NORM,
    LAYER_NORM,
    SOFTMAX,
} work;

static const char *const expressions[] = {"a + b", "gelu(a)", "silu(a) * b", "a * c + b * d"};

typedef struct trial {
    const char *name;
    work is;
    cktile_dtype type;
    int64_t columns, rows; /* no rows: as many as make it large */
    bool transposed, extra;
} trial;

static const trial trials[] = {
    {"a + b", ADD, CKTILE_BF16, .columns = 4096},
    {"a + b", ADD, CKTILE_F32, .columns = 4096},
    {"gelu(a)", GELU, CKTILE_BF16, .columns = 4096},
    {"silu(a) * b", GATE, CKTILE_BF16, .columns = 4096},
    {"sum of rows", SUM, CKTILE_BF16, .columns = 4096},
    {"sum of columns", SUM, CKTILE_BF16, 16384, .transposed = true},
    {"max of all", MAXIMUM, CKTILE_F32, .columns = LARGE},
    {"RMS norm", RMS_NORM, CKTILE_BF16, .columns = 4096},
    {"layer norm", LAYER_NORM, CKTILE_BF16, .columns = 768},
    {"layer norm", LAYER_NORM, CKTILE_F32, .columns = 4096},
    {"softmax", SOFTMAX, CKTILE_BF16, .columns = 4096},
    {"softmax", SOFTMAX, CKTILE_F32, .columns = 512},
    {"RoPE", ROTATE, CKTILE_BF16, 128, .extra = true},
    {"sum of rows", SUM, CKTILE_BF16, 128, .extra = true},
    {"max of rows", MAXIMUM, CKTILE_BF16, 4096, .extra = true},
    {"RMS norm", RMS_NORM, CKTILE_BF16, 128, .extra = true},
    {"RMS norm", RMS_NORM, CKTILE_BF16, 16384, .extra = true},
    {"softmax", SOFTMAX, CKTILE_BF16, 197, .extra = true},
    {"softmax", SOFTMAX, CKTILE_BF16, 32000, .extra = true},
    {"softmax", SOFTMAX, CKTILE_F32, 50257, .extra = true},
    {"softmax", SOFTMAX, CKTILE_BF16, 128256, .extra = true},
    {"a + b", ADD, CKTILE_F64, 4096, 8192, .extra = true},
    {"sum of rows", SUM, CKTILE_F64, 4096, 8192, .extra = true},
    {"softmax", SOFTMAX, CKTILE_F64, 4096, 8192, .extra = true},
    {"a + b", ADD, CKTILE_BF16, 4096, .rows = 1},
    {"silu(a) * b", GATE, CKTILE_BF16, 14336, .rows = 1},
    {"RoPE", ROTATE, CKTILE_BF16, 128, .rows = 40},
    {"sum of rows", SUM, CKTILE_BF16, 4096, .rows = 1},
    {"RMS norm", RMS_NORM, CKTILE_BF16, 4096, .rows = 1},
    {"layer norm", LAYER_NORM, CKTILE_BF16, 768, .rows = 128},
    {"softmax", SOFTMAX, CKTILE_F32, 128256, .rows = 1},
};

/* Input i starts i places into the pattern. The last two are one row long. */
typedef struct tensors {
    const trial *trial;
    int64_t shape[2], strides[2];
    cktile_tensor *inputs[4], *output;
} tensors;

static cktile_client *client;
static float pattern[PERIOD];

static void must(cktile_client *on, cktile_status status)
{
    if (status != CKTILE_OK)
        rig_fail("%s", cktile_last_result(on)->message);
}

static bool reduces(const trial *t)
{
    return t->is == SUM || t->is == MAXIMUM;
}

static cktile_tensor *create(cktile_dtype type, int64_t count)
{
    cktile_tensor *tensor = NULL;
    must(client, cktile_tensor_create(client, type, 1, &count, NULL, &tensor, NULL));
    return tensor;
}

static cktile_tensor *create_input(cktile_dtype type, int64_t count, int64_t first)
{
    cktile_tensor *tensor = create(type, count);
    const cktile_transform repeat[] = {
        {CKTILE_MODULO, 1, 0, 1, 0, (int32_t[]){0}, NULL, (int64_t[]){first + count}, NULL},
        {CKTILE_SLICE, 1, 0, 1, 1, (int32_t[]){0}, NULL, &count, &first}};
    cktile_operand source = CKTILE_HOST(CKTILE_F32, pattern, PERIOD);
    source.transforms = repeat;
    source.transform_count = CK_COUNT(repeat);
    must(client, cktile_convert(client, &source, &CKTILE_RESIDENT(tensor), NULL, NULL));
    return tensor;
}

static cktile_operand view_of(cktile_tensor *tensor, size_t rank, const int64_t *lengths,
                              const int64_t *strides, int64_t offset)
{
    return (cktile_operand){sizeof(cktile_operand), tensor,          .rank = rank, .lengths = lengths,
                            .strides = strides,     .offset = offset};
}

/* The second input is the first with the halves of each row swapped. */
static cktile_status rotate(cktile_client *on, const tensors *m, cktile_request **request)
{
    const int64_t half = m->shape[1] / 2, shape[] = {m->shape[0], 2, half}, swapped[] = {2 * half, -half, 1};
    const cktile_operand a = view_of(m->inputs[0], 3, shape, NULL, 0),
                         b = view_of(m->inputs[0], 3, shape, swapped, half);
    const cktile_operand c = view_of(m->inputs[2], 2, shape + 1, NULL, 0),
                         d = view_of(m->inputs[3], 2, shape + 1, NULL, 0);
    const cktile_operand y = view_of(m->output, 3, shape, NULL, 0);
    return cktile_map(on, expressions[ROTATE], (const cktile_operand *[]){&a, &b, &c, &d}, 4, &y, NULL,
                      request);
}

static cktile_status call(cktile_client *on, const tensors *m, cktile_request **request)
{
    const work is = m->trial->is;
    const cktile_operand a = view_of(m->inputs[0], 2, m->shape, m->strides, 0);
    const cktile_operand b = view_of(m->inputs[1], 2, m->shape, NULL, 0);
    const cktile_operand y = view_of(m->output, reduces(m->trial) ? 1 : 2, m->shape, NULL, 0);
    if (is == ROTATE)
        return rotate(on, m, request);
    if (is < ROTATE)
        return cktile_map(on, expressions[is], (const cktile_operand *[]){&a, &b}, is == GELU ? 1 : 2, &y,
                          NULL, request);
    if (is == SOFTMAX)
        return cktile_softmax(on, &a, &y, NULL, request);
    const cktile_reduce_options reduce = {sizeof reduce,
                                          .reduction = is == SUM ? CKTILE_REDUCE_SUM : CKTILE_REDUCE_MAX};
    if (reduces(m->trial))
        return cktile_reduce(on, &a, &y, &reduce, request);
    const cktile_operand weight = CKTILE_RESIDENT(m->inputs[2]), bias = CKTILE_RESIDENT(m->inputs[3]);
    const cktile_norm_options norm = {
        sizeof norm, NULL,    is == LAYER_NORM ? CKTILE_NORM_LAYER : CKTILE_NORM_RMS,
        EPSILON,     &weight, is == LAYER_NORM ? &bias : NULL};
    return cktile_norm(on, &a, &y, &norm, request);
}

/* ---- Checks ---- */

static double input_at(const tensors *m, int input, int64_t row, int64_t column)
{
    return pattern[(input + row * m->strides[0] + column * m->strides[1]) % PERIOD];
}

typedef struct sums {
    double values, squares, exponentials, largest;
} sums;

static double expected(const tensors *m, const sums *of, int64_t row, int64_t column)
{
    const double n = (double)m->shape[1], mean = m->trial->is == LAYER_NORM ? of->values / n : 0;
    const double a = input_at(m, 0, row, column), b = input_at(m, 1, row, column);
    const double c = input_at(m, 2, 0, column), d = input_at(m, 3, 0, column);
    const double normed = (a - mean) / sqrt(of->squares / n - mean * mean + EPSILON) * c;
    return (double[]){[ADD] = a + b,
                      [GELU] = a / 2 * erfc(-a * M_SQRT1_2),
                      [GATE] = a / (1 + exp(-a)) * b,
                      [ROTATE] = a * c + input_at(m, 0, row, (column + m->shape[1] / 2) % m->shape[1]) * d,
                      [SUM] = of->values,
                      [MAXIMUM] = of->largest,
                      [RMS_NORM] = normed,
                      [LAYER_NORM] = normed + d,
                      [SOFTMAX] = exp(a) / of->exponentials}[m->trial->is];
}

static void check_row(const tensors *m, int64_t row)
{
    static double got[PERIOD];
    const int64_t count = reduces(m->trial) ? 1 : m->shape[1];
    const cktile_operand stored = view_of(m->output, 1, &count, NULL, row * count);
    must(client, cktile_convert(client, &stored, &CKTILE_HOST(CKTILE_F64, got, count), NULL, NULL));
    sums of = {.largest = -INFINITY};
    /* Only a maximum has longer rows, and has seen every value by then. */
    for (int64_t column = 0; column < ck_min(m->shape[1], PERIOD); column++) {
        const double a = input_at(m, 0, row, column);
        of = (sums){of.values + a, of.squares + a * a, of.exponentials + exp(a), fmax(of.largest, a)};
    }
    const double roundoff = m->trial->type == CKTILE_BF16 ? 0x1p-8 : 0;
    for (int64_t column = 0; column < count; column++) {
        const double value = expected(m, &of, row, column);
        const double floor = m->trial->is == SOFTMAX ? 0 : m->trial->is == SUM ? 1e-3 : 1e-5;
        if (!(fabs(got[column] - value) <= (roundoff + 1e-5) * fabs(value) + floor))
            rig_fail("%s gives %g for %g", m->trial->name, got[column], value);
    }
}

/* ---- Timing ---- */

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double samples[ROUNDS])
{
    qsort(samples, ROUNDS, sizeof *samples, by_value);
    return samples[ROUNDS / 2];
}

/* Bytes read and written in a second. */
static double copy_rate(test_rig *rig)
{
    ck_hip *hip = ck_hip_of(rig->backend);
    char *memory = rig_ballast(rig);
    ck_error error;
    for (int i = -1; i < CALLS; i++) {
        if (i == 0)
            rig_mark(rig);
        if (CK_HIP(hip, &error, hipMemcpyAsync, memory, memory + COPY_BYTES, COPY_BYTES,
                   hipMemcpyDeviceToDevice, hip->streams[RIG_STREAM].handle) != CK_OK)
            rig_fail("%s", error.message);
    }
    rig_mark(rig);
    return 2.0 * COPY_BYTES * CALLS / rig_elapsed(rig);
}

/* On the client's clock, for each of some requests that are sent at once. */
static double time_requests(const tensors *m, cktile_program *program)
{
    cktile_request *requests[CALLS];
    const int64_t start = ck_now_ns();
    for (int i = 0; i < CALLS; i++)
        must(client, program ? cktile_program_run(program, NULL, 0, NULL, &requests[i])
                             : call(client, m, &requests[i]));
    for (int i = 0; i < CALLS; i++)
        must(client, cktile_wait(requests[i]));
    return 1e-9 * (double)(ck_now_ns() - start) / CALLS;
}

static cktile_program *record_steps(const tensors *m)
{
    cktile_client *recorder = NULL;
    cktile_program *program = NULL;
    must(client, cktile_record(client, &recorder));
    for (int i = 0; i < STEPS; i++)
        must(recorder, call(recorder, m, NULL));
    must(recorder, cktile_program_create(recorder, &program));
    cktile_disconnect(recorder);
    return program;
}

static void measure(test_rig *rig, const trial *t)
{
    const int64_t rows = t->rows ? t->rows : LARGE / t->columns, count = rows * t->columns;
    const bool is_short = count < PERIOD, has_second = t->is == ADD || t->is == GATE;
    tensors m = {t,
                 {rows, t->columns},
                 {t->transposed ? 1 : t->columns, t->transposed ? rows : 1},
                 .output = create(t->type, reduces(t) ? rows : count)};
    for (int i = 0; i < 4; i++)
        m.inputs[i] =
            create_input(t->type, i == 0 || (i == 1 && has_second) ? count : ck_min(t->columns, PERIOD), i);
    must(client, call(client, &m, NULL));
    printf("%-15s %-5s %8lld x %-10lld %-18s", t->name, cktile_dtype_name(t->type), (long long)rows,
           (long long)t->columns, cktile_last_result(client)->kernel);

    cktile_program *program = is_short ? record_steps(&m) : NULL;
    const double bytes = (double)ck_dtype_bytes((ck_dtype)t->type, count) * (reduces(t) ? 1 : 2 + has_second);
    double seconds[ROUNDS], rates[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        rates[round] = is_short ? 0 : copy_rate(rig);
        /* The copy ran in another process, and the GPU takes a few hundred microseconds to change over. */
        must(client, call(client, &m, NULL));
        seconds[round] = time_requests(&m, program) / (is_short ? STEPS : 1);
    }
    for (int i = 0; i < CHECKED_ROWS; i++)
        check_row(&m, (rows - 1) * i / (CHECKED_ROWS - 1));
    const double rate = bytes / median(seconds), ratio = rate / median(rates);
    printf(" %8.2f", 1e6 * median(seconds));
    if (!is_short)
        printf(" %6.0f %6.0f %6.2f%s", 1e-9 * rate, 1e-9 * median(rates), ratio,
               ratio < MUST && !t->extra ? " missed" : "");
    putchar('\n');
    fflush(stdout);
    cktile_program_free(program);
    cktile_tensor_free(m.output);
    for (int i = 0; i < 4; i++)
        cktile_tensor_free(m.inputs[i]);
}

int main(int argc, char **argv)
{
    const bool all = argc == 2 && strcmp(argv[1], "--all") == 0;
    if (argc > 1 && !all) {
        fputs("usage: bench-functions [--all]\n  --all  also the large cases that have no target\n", stderr);
        return 2;
    }
    test_rig rig;
    ck_error failure;
    if (!rig_open(&rig, &failure))
        rig_fail("%s", failure.message);
    /* Every type holds these exactly. */
    test_random random = {1};
    for (int64_t i = 0; i < PERIOD; i++)
        pattern[i] = ck_bf16_to_f32(ck_f32_to_bf16((float)random_normal(&random)));
    rig_upload(&rig, rig_ballast(&rig), 2 * COPY_BYTES, pattern, sizeof pattern);

    test_daemon daemon;
    cktile_error error;
    setenv("CKTILE_TEST_DEVICE", "gpu", 1);
    daemon_start(&daemon, ARGUMENTS("--memory", "8G"));
    if (cktile_connect(&(cktile_connect_options){sizeof(cktile_connect_options), .address = daemon.address},
                       &client, &error) != CKTILE_OK)
        rig_fail("%s", error.message);
    printf("%-43s %-18s %8s %6s %6s %6s\n", rig.backend->info.name, "kernel", "us", "GB/s", "copy", "ratio");
    for (const trial *t = trials; t < trials + CK_COUNT(trials); t++)
        if (all || !t->extra)
            measure(&rig, t);
    cktile_disconnect(client);
    daemon_stop(&daemon);
    rig_close(&rig);
    return 0;
}
