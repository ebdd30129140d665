/*
 * bench-functions: maps, reductions, norms and softmax through a daemon of its own, on resident tensors.
 * Large ones stand beside the runtime's own copy, and short ones are timed as a program of dependent steps.
 * Some rows of each result are checked. It fails on a wrong result, not on a missed target.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "daemon/device/hip.h"
#include "kernels/tile/number.h"
#include "tests/bench/function_cases.h"
#include "tests/bench/rig.h"
#include "tests/support/daemon.h"

#define LARGE (INT64_C(1) << 27)
/* Inputs repeat so many random numbers. It is a prime, so no two rows are alike. */
#define PERIOD INT64_C(1000003)
#define COPY_BYTES (INT64_C(1) << 29)
#define MUST 0.80

enum {
    ROUNDS = 5,
    CALLS = 16,
    STEPS = 200,
    CHECKED_ROWS = 4,
    DRAWS = 16,
    RANK = 4,
    PADDING = 64, /* of SLICED rows */
};

static const char *const family_names[] = {"map", "reduce", "norm", "softmax"};

/* An input starts `first` places into the pattern. Rows have two dimensions here, and so have columns. */
typedef struct input {
    cktile_dtype type;
    cktile_tensor *tensor;
    int64_t first, offset, strides[RANK];
} input;

typedef struct trial {
    const function_work *work;
    cktile_dtype type, result_type;
    int64_t rows, columns, shape[RANK];
    int input_count;
    input inputs[FUNCTION_INPUTS];
    cktile_tensor *output;
} trial;

static cktile_client *client;
static cktile_tensor *resident_pattern;
static float pattern[PERIOD];

static void must(cktile_client *on, cktile_status status)
{
    if (status != CKTILE_OK)
        rig_fail("%s", cktile_last_result(on)->message);
}

/* ---- Operands ---- */

static cktile_tensor *create(cktile_dtype type, int64_t count)
{
    cktile_tensor *tensor = NULL;
    must(client, cktile_tensor_create(client, type, 1, &count, NULL, &tensor, NULL));
    return tensor;
}

static cktile_operand view_of(cktile_tensor *tensor, size_t rank, const int64_t *lengths,
                              const int64_t *strides, int64_t offset)
{
    return (cktile_operand){sizeof(cktile_operand), tensor,          .rank = rank, .lengths = lengths,
                            .strides = strides,     .offset = offset};
}

static cktile_tensor *repeat_pattern(cktile_dtype type, int64_t count, int64_t first)
{
    const int64_t shape[] = {ck_ceil_div(count, PERIOD), ck_min(count, PERIOD)};
    cktile_tensor *tensor = create(type, shape[0] * shape[1]);
    const cktile_operand source = view_of(resident_pattern, 2, shape, (int64_t[]){0, 1}, first);
    const cktile_operand target = view_of(tensor, 2, shape, NULL, 0);
    must(client, cktile_convert(client, &source, &target, NULL, NULL));
    return tensor;
}

/* Returns the bytes of it that no other input shares. */
static int64_t add_input(trial *t, input_form form)
{
    const int64_t inner = t->shape[1], n = t->columns, part = t->shape[3], padded = ck_round_up(n, PADDING);
    const int64_t strides[][RANK] = {[PACKED] = {inner * n, n, part, 1},
                                     [EACH_COLUMN] = {0, 0, part, 1},
                                     [EACH_ROW] = {inner, 1, 0, 0},
                                     [TRANSPOSED] = {inner, 1, 0, t->rows},
                                     [LEFT_HALF] = {2 * inner * n, 2 * n, part, 1},
                                     [SLICED] = {inner * padded, padded, part, 1},
                                     [SWAPPED] = {inner * n, n, -part, 1},
                                     [EACH_TOKEN] = {n, 0, part, 1},
                                     [MIDDLE] = {inner * n, 1, 0, inner},
                                     [CHANNELS] = {0, part, inner * part, 1}};
    const input_form like = form == RIGHT_HALF ? LEFT_HALF : form == MASK || form == WIDE ? PACKED : form;
    const bool shares = form == RIGHT_HALF || form == SWAPPED;
    input *in = &t->inputs[t->input_count];
    *in = (input){form == MASK   ? CKTILE_I8
                  : form == WIDE ? CKTILE_F32
                                 : t->type,
                  t->inputs[0].tensor, shares ? 0 : t->input_count, .offset = shares ? part : 0};
    t->input_count++;
    int64_t count = 1;
    for (int dim = 0; dim < RANK; dim++) {
        in->strides[dim] = strides[like][dim];
        count *= in->strides[dim] ? t->shape[dim] : 1;
    }
    const int64_t stored = form == LEFT_HALF ? 2 * count : form == SLICED ? t->rows * padded : count;
    if (!shares)
        in->tensor = repeat_pattern(in->type, stored, in->first);
    return form == SWAPPED ? 0 : ck_dtype_bytes((ck_dtype)in->type, count);
}

static int64_t results_in_row(const trial *t)
{
    return t->work->family == REDUCE ? 1 : t->columns;
}

static int64_t result_pitch(const trial *t)
{
    return ck_round_up(results_in_row(t), t->work->slices_output ? PADDING : 1);
}

static cktile_status call(cktile_client *on, const trial *t, cktile_request **request)
{
    const function_work *work = t->work;
    cktile_operand x[FUNCTION_INPUTS];
    for (int i = 0; i < t->input_count; i++)
        x[i] = view_of(t->inputs[i].tensor, RANK, t->shape, t->inputs[i].strides, t->inputs[i].offset);
    const int64_t strides[] = {t->shape[1] * result_pitch(t), result_pitch(t), t->shape[3], 1};
    const cktile_operand y = view_of(t->output, work->family == REDUCE ? 2 : RANK, t->shape, strides, 0);
    const cktile_reduce_options reduce = {sizeof reduce, .reduction = work->kind, .axis_count = 2};
    const cktile_norm_options norm = {sizeof norm, NULL,  work->kind,
                                      1e-5,        &x[1], t->input_count > 2 ? &x[2] : NULL};
    const cktile_softmax_options softmax = {sizeof softmax, .log = work->kind};
    switch (work->family) {
    case MAP:
        return cktile_map(on, work->expression, (const cktile_operand *[]){x, x + 1, x + 2, x + 3},
                          t->input_count, &y, NULL, request);
    case REDUCE:
        return cktile_reduce(on, x, &y, &reduce, request);
    case NORM:
        return cktile_norm(on, x, &y, &norm, request);
    default:
        return cktile_softmax(on, x, &y, &softmax, request);
    }
}

/* ---- Checks ---- */

static double input_at(const trial *t, int which, int64_t row, int64_t column)
{
    const input *in = &t->inputs[which];
    const int64_t offset = in->offset + row / t->shape[1] * in->strides[0] +
                           row % t->shape[1] * in->strides[1] + column / t->shape[3] * in->strides[2] +
                           column % t->shape[3] * in->strides[3];
    uint64_t stored = 0;
    ck_store_f32((ck_dtype)in->type, &stored, 0, pattern[(in->first + offset) % PERIOD]);
    return ck_load_f64((ck_dtype)in->type, &stored, 0);
}

static double allowed_error(const trial *t, double value)
{
    /* Of rounding to a type: relative, and near zero. */
    static const double roundoffs[CKTILE_I8 + 1][2] = {
        [CKTILE_F16] = {0x1p-11, 0x1p-24},   [CKTILE_BF16] = {0x1p-8, 0}, [CKTILE_F8E4M3] = {0x1p-4, 0x1p-10},
        [CKTILE_F8E5M2] = {0x1p-3, 0x1p-17}, [CKTILE_I32] = {0, 0.5},     [CKTILE_I8] = {0, 0.5}};
    const double *const roundoff = roundoffs[t->result_type];
    const double arithmetic = t->type == CKTILE_F64 ? 1e-12 : 1e-5;
    double terms = t->work->family == SOFTMAX ? t->work->kind : 1; /* the size of what may cancel */
    if (t->work->family == REDUCE)
        terms = pow((double)t->columns, t->work->kind == CKTILE_REDUCE_MEAN ? -0.5 : 0.5);
    return (roundoff[0] + arithmetic) * fabs(value) + roundoff[1] + arithmetic * terms;
}

static void check_row(const trial *t, int64_t row)
{
    const function_family family = t->work->family;
    const int64_t count = results_in_row(t);
    double *got = malloc(count * sizeof *got);
    if (!got)
        rig_fail("out of memory");
    const cktile_operand stored = view_of(t->output, 1, &count, NULL, row * result_pitch(t));
    must(client, cktile_convert(client, &stored, &CKTILE_HOST(CKTILE_F64, got, count), NULL, NULL));
    function_terms terms = {.length = (double)t->columns, .largest = -INFINITY};
    const bool is_max = family == REDUCE && t->work->kind == CKTILE_REDUCE_MAX;
    /* After one period, a maximum has seen every value. */
    for (int64_t column = 0; column < (is_max ? ck_min(t->columns, PERIOD) : t->columns); column++) {
        const double a = input_at(t, 0, row, column);
        terms.sum += a;
        terms.squares += a * a;
        terms.exponentials += family == SOFTMAX ? exp(a) : 0;
        terms.largest = fmax(terms.largest, a);
    }
    for (int64_t column = 0; column < count; column++) {
        double *const elements[] = {&terms.a, &terms.b, &terms.c, &terms.d};
        for (int i = 0; i < t->input_count; i++)
            *elements[i] = input_at(t, i, row, column);
        const double value = t->work->expected(&terms);
        if (!(fabs(got[column] - value) <= allowed_error(t, value)))
            rig_fail("%s gives %g for %g in row %lld, column %lld", t->work->name, got[column], value,
                     (long long)row, (long long)column);
    }
    free(got);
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
static double time_requests(const trial *t, cktile_program *program)
{
    cktile_request *requests[CALLS];
    const int64_t start = ck_now_ns();
    for (int i = 0; i < CALLS; i++)
        must(client, program ? cktile_program_run(program, NULL, 0, NULL, &requests[i])
                             : call(client, t, &requests[i]));
    for (int i = 0; i < CALLS; i++)
        must(client, cktile_wait(requests[i]));
    return 1e-9 * (double)(ck_now_ns() - start) / CALLS;
}

static cktile_program *record_steps(const trial *t)
{
    cktile_client *recorder = NULL;
    cktile_program *program = NULL;
    must(client, cktile_record(client, &recorder));
    for (int i = 0; i < STEPS; i++)
        must(recorder, call(recorder, t, NULL));
    must(recorder, cktile_program_create(recorder, &program));
    cktile_disconnect(recorder);
    return program;
}

static const function_work *work_named(const char *name)
{
    const function_work *work = function_works;
    while (work->name && strcmp(work->name, name) != 0)
        work++;
    return work->name ? work : NULL;
}

/* Without its tensors. Reductions of 8 bits give 32. */
static trial trial_of(const function_case *c)
{
    const function_work *work = work_named(c->work);
    const int64_t inner = ck_max(c->inner, 1), parts = work->inputs[2] == SWAPPED ? 2 : 1;
    const int64_t outer = ck_max((c->rows ? c->rows : LARGE / c->columns) / inner, 1);
    trial t = {work, c->type, c->type, .shape = {outer, inner, parts, c->columns / parts}};
    if (work->inputs[0] == CHANNELS) {
        t.shape[0] = 1;
        t.shape[2] = outer;
    }
    t.rows = t.shape[0] * t.shape[1];
    t.columns = t.shape[2] * t.shape[3];
    if (work->family == REDUCE && ck_dtype_bits((ck_dtype)c->type) == 8)
        t.result_type = c->type == CKTILE_I8 ? CKTILE_I32 : CKTILE_F32;
    return t;
}

/* Prints a line, and returns the ratio to the copy's rate. A short case has none. */
static double measure(const function_case *c, double copy)
{
    trial t = trial_of(c);
    const function_work *work = t.work;
    int64_t bytes = ck_dtype_bytes((ck_dtype)t.result_type, t.rows * results_in_row(&t));
    t.output = create(t.result_type, t.rows * result_pitch(&t));
    for (int i = 0; i < FUNCTION_INPUTS && work->inputs[i] != ABSENT; i++)
        bytes += add_input(&t, work->inputs[i]);
    must(client, call(client, &t, NULL));
    char shape[64];
    snprintf(shape, sizeof shape, c->inner > 1 ? "%lld x %lld (%lld)" : "%lld x %lld",
             (long long)(t.rows * t.columns / c->columns), (long long)c->columns, (long long)c->inner);
    printf("%-14s %-6s %-22s %-18s", work->name, cktile_dtype_name(t.type), shape,
           cktile_last_result(client)->kernel);

    cktile_program *program = t.rows * t.columns < PERIOD ? record_steps(&t) : NULL;
    double seconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        seconds[round] = time_requests(&t, program) / (program ? STEPS : 1);
    for (int i = 0; i < ck_min(CHECKED_ROWS, t.rows); i++)
        check_row(&t, (t.rows - 1) * i / (CHECKED_ROWS - 1));
    const double rate = (double)bytes / median(seconds), ratio = program ? NAN : rate / copy;
    printf(" %8.2f", 1e6 * median(seconds));
    if (!program)
        printf(" %6.0f %5.2f%s", 1e-9 * rate, ratio, ratio < MUST ? " missed" : "");
    putchar('\n');
    fflush(stdout);
    cktile_program_free(program);
    cktile_tensor_free(t.output);
    for (int i = 0; i < t.input_count; i++)
        if (i == 0 || t.inputs[i].tensor != t.inputs[0].tensor)
            cktile_tensor_free(t.inputs[i].tensor);
    return ratio;
}

static void measure_family(function_family family, uint64_t seed, double copy)
{
    for (const function_case *c = function_cases; c->work; c++)
        if (work_named(c->work)->family == family)
            measure(c, copy);
    printf("random, from seed %llu:\n", (unsigned long long)seed);
    test_random random = {seed * FAMILIES + family};
    double logarithms = 0, least = INFINITY;
    for (int i = 0; i < DRAWS; i++) {
        const function_case drawn = function_draw(family, &random);
        const double ratio = measure(&drawn, copy);
        logarithms += log(ratio);
        least = fmin(least, ratio);
    }
    printf("%s, %d random cases: geometric mean %.2f, least %.2f\n\n", family_names[family], DRAWS,
           exp(logarithms / DRAWS), least);
}

/* ---- The command line ---- */

static _Noreturn void usage(void)
{
    fputs("usage: bench-functions [map|reduce|norm|softmax|all [SEED]]\n"
          "       bench-functions WORK TYPE ROWS COLUMNS [INNER]\n"
          "TYPE is f64, f32, f16, bf16, f8e4m3, f8e5m2, i32 or i8. With 0 ROWS there are 2^27 elements.\n"
          "INNER is the number of heads for rope, of channels for mean-channels, and the last axis for\n"
          "those along a middle one. WORK is one of:\n ",
          stderr);
    for (const function_work *work = function_works; work->name; work++)
        fprintf(stderr, " %s", work->name);
    fputc('\n', stderr);
    exit(2);
}

static int64_t number_from(const char *text, int64_t least)
{
    char *end = NULL;
    const int64_t number = strtoll(text, &end, 10);
    if (end == text || *end || number < least || number > INT32_MAX)
        usage();
    return number;
}

static function_case case_from(int count, char **words)
{
    function_case c = {words[0], .type = CKTILE_F64};
    while (c.type <= CKTILE_I8 && strcmp(cktile_dtype_name(c.type), words[1]) != 0)
        c.type++;
    if (count > 5 || !work_named(c.work) || c.type > CKTILE_I8)
        usage();
    c.rows = number_from(words[2], 0);
    c.columns = number_from(words[3], 2);
    c.inner = count > 4 ? number_from(words[4], 1) : 1;
    return c;
}

/* FAMILIES stands for all. */
static function_family family_from(const char *name)
{
    function_family family = MAP;
    while (family < FAMILIES && strcmp(family_names[family], name) != 0)
        family++;
    if (family == FAMILIES && strcmp(name, "all") != 0)
        usage();
    return family;
}

/* Every float of 16 bits or more holds these exactly. The resident copy goes on for long enough to start at
 * any input's place. */
static void make_pattern(void)
{
    test_random random = {1};
    for (int64_t i = 0; i < PERIOD; i++)
        pattern[i] = ck_bf16_to_f32(ck_f32_to_bf16((float)(rint(random_normal(&random) * 0x1p14) * 0x1p-14)));
    resident_pattern = create(CKTILE_F32, 2 * PERIOD);
    const cktile_operand source = CKTILE_HOST(CKTILE_F32, pattern, PERIOD);
    for (int i = 0; i < 2; i++) {
        const cktile_operand half = view_of(resident_pattern, 1, (int64_t[]){PERIOD}, NULL, i * PERIOD);
        must(client, cktile_convert(client, &source, &half, NULL, NULL));
    }
}

int main(int argc, char **argv)
{
    const function_case one = argc > 4 ? case_from(argc - 1, argv + 1) : (function_case){0};
    const function_family only = argc == 1 || one.work ? FAMILIES : family_from(argv[1]);
    const uint64_t seed = argc == 3 ? number_from(argv[2], 0) : 1;
    if (argc == 4)
        usage();
    test_rig rig;
    ck_error failure;
    if (!rig_open(&rig, &failure))
        rig_fail("%s", failure.message);
    test_daemon daemon;
    cktile_error error;
    setenv("CKTILE_TEST_DEVICE", "gpu", 1);
    daemon_start(&daemon, ARGUMENTS("--memory", "8G"));
    if (cktile_connect(&(cktile_connect_options){sizeof(cktile_connect_options), .address = daemon.address},
                       &client, &error) != CKTILE_OK)
        rig_fail("%s", error.message);
    make_pattern();

    rig_upload(&rig, rig_ballast(&rig), 2 * COPY_BYTES, pattern, sizeof pattern);
    double rates[ROUNDS];
    for (int round = 0; round < ROUNDS; round++)
        rates[round] = copy_rate(&rig);
    const double copy = median(rates);
    printf("%s, which copies at %.0f GB/s\n%-44s %-18s %8s %6s %5s\n", rig.backend->info.name, 1e-9 * copy,
           "", "kernel", "us", "GB/s", "ratio");
    if (one.work)
        measure(&one, copy);
    for (function_family family = MAP; family < FAMILIES && !one.work; family++)
        if (only == FAMILIES || only == family)
            measure_family(family, seed, copy);
    cktile_disconnect(client);
    daemon_stop(&daemon);
    rig_close(&rig);
    return 0;
}
