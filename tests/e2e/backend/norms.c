/* Norms and softmax. */
#include <math.h>

#include "kernels/tile/portable.h"
#include "tests/e2e/backend/rows.h"
#include "tests/e2e/backend/transforms.h"

typedef enum variant {
    RMS,
    LAYER,
    SOFTMAX,
    LOG_SOFTMAX,
    VARIANTS
} variant;

/* `parameter` is the epsilon or the scale. */
typedef struct request {
    variant is;
    double parameter;
    array *weight, *bias;
} request;

typedef struct row {
    int64_t length;
    const double *x, *weight, *bias;
    long double *reference, *slack;
    double u, gamma;
} row;

static void expect_norm(const request *asked, row r)
{
    long double mean = 0, magnitude = 0, variance = 0;
    for (int64_t i = 0; i < r.length && asked->is == LAYER; i++) {
        mean += r.x[i] / (long double)r.length;
        magnitude += fabs(r.x[i]) / (long double)r.length;
    }
    for (int64_t i = 0; i < r.length; i++)
        variance += (r.x[i] - mean) * (r.x[i] - mean) / (long double)r.length;
    const long double deviation = sqrtl(variance + asked->parameter);
    for (int64_t i = 0; i < r.length; i++) {
        const long double z = (r.x[i] - mean) / deviation, w = r.weight ? r.weight[i] : 1,
                          b = r.bias ? r.bias[i] : 0;
        r.reference[i] = z * w + b;
        r.slack[i] = r.gamma * (fabsl(w) * (fabsl(z) + magnitude / deviation * (1 + fabsl(z))) + fabsl(b));
    }
}

static void expect_softmax(const request *asked, row r)
{
    const long double scale = asked->parameter != 0 ? asked->parameter : 1;
    long double peak = -INFINITY, sum = 0;
    for (int64_t i = 0; i < r.length; i++)
        peak = fmaxl(peak, scale * r.x[i]);
    for (int64_t i = 0; i < r.length; i++)
        sum += expl(scale * r.x[i] - peak);
    const long double log_sum = logl(sum);
    for (int64_t i = 0; i < r.length; i++) {
        const long double ln = scale * r.x[i] - peak - log_sum, error = r.gamma + 8 * r.u * fabsl(ln);
        r.reference[i] = asked->is == LOG_SOFTMAX ? ln : expl(ln);
        r.slack[i] = asked->is == LOG_SOFTMAX ? error : isinf(ln) ? 0 : error * r.reference[i] + 0x1p-125;
    }
}

static cktile_status submit(const request *asked, const cktile_operand *source, const cktile_operand *target)
{
    if (asked->is >= SOFTMAX)
        return cktile_softmax(client, source, target,
                              OPTIONS(softmax, .log = asked->is == LOG_SOFTMAX, .scale = asked->parameter),
                              NULL);
    return cktile_norm(client, source, target,
                       OPTIONS(norm, .kind = asked->is == LAYER ? CKTILE_NORM_LAYER : CKTILE_NORM_RMS,
                               .epsilon = asked->parameter, .weight = operand(asked->weight),
                               .bias = operand(asked->bias)),
                       NULL);
}

/* Returns the kernel that ran. */
static const char *check(request asked, const seen *source, const seen *target)
{
    const values x = offsets_read(source->table, source->base);
    const double *weight = asked.weight ? values_stretch(array_values(asked.weight), x.shape).at : NULL;
    const double *bias = asked.bias ? values_stretch(array_values(asked.bias), x.shape).at : NULL;
    const int64_t count = shape_count(x.shape), length = x.shape.lengths[x.shape.rank - 1];
    const double u = roundoff_of_arithmetic(source->base->type, target->base->type);
    long double *reference = NEW(long double, count), *slack = NEW(long double, count);
    for (int64_t at = 0; at < count; at += length)
        (asked.is >= SOFTMAX ? expect_softmax : expect_norm)(
            &asked, (row){length, x.at + at, weight ? weight + at : NULL, bias ? bias + at : NULL,
                          reference + at, slack + at, u, u * (128 + (u < 0x1p-24 ? (double)length : 0))});
    EXPECT_OK(submit(&asked, &source->operand, &target->operand));
    const char *kernel = last_kernel();
    expect_within(target, reference, slack);
    return kernel;
}

static void check_arrays(request asked, array *source, array *target)
{
    const seen from = seen_under(source, NULL), to = seen_under(target, NULL);
    check(asked, &from, &to);
}

static request usual(variant is, shape of, cktile_dtype type, place where)
{
    const shape last = SHAPE(of.lengths[of.rank - 1]);
    if (is >= SOFTMAX)
        return (request){is, .parameter = is == SOFTMAX ? 0 : 0.7};
    return (request){
        is, 1e-2, array_random(type, last, AT(where), NORMAL),
        is == LAYER ? array_random(last.lengths[0] % 3 ? type : CKTILE_F32, last, AT(where), NORMAL) : NULL};
}

void check_norms(shape of, cktile_dtype type, layout as)
{
    array *source = array_around(type, of, as, 3, 2);
    for (variant is = RMS; is < VARIANTS; is++)
        check_arrays(usual(is, of, type, as.place), source,
                     array_new(type == CKTILE_F64 || (is + shape_count(of)) % 4 ? type : CKTILE_F32, of, as));
    session_tidy();
}

static const shape shapes[] = {{1, {1}},      {2, {9, 1}},      {2, {0, 8}},   {2, {3, 0}},   {2, {70, 5}},
                               {2, {67, 64}}, {3, {2, 3, 197}}, {2, {5, 576}}, {2, {2, 4104}}};

START_TEST(every_variant_holds_at_every_length)
{
    static const cktile_dtype types[] = {CKTILE_BF16, CKTILE_F32, CKTILE_F16, CKTILE_F64};
    for (int i = 0; i < COUNT_OF(types); i++)
        check_norms(shapes[_i], types[i], (layout){(i + _i) % PLACE_COUNT, .before = i == 2});
    check_norms(shapes[_i], CKTILE_F32, (layout){_i % PLACE_COUNT, .transposed = shapes[_i].rank > 1});
}
END_TEST

/* A GPU takes these in one block, in clusters of two to eight, and in two launches. */
static const struct long_rows {
    int64_t rows, length;
    cktile_dtype type;
} long_rows[] = {{3, 8200, CKTILE_F32},   {9, 25001, CKTILE_F16},   {9, 32776, CKTILE_BF16},
                 {2, 12004, CKTILE_BF16}, {9, 33001, CKTILE_F32},   {2, 9001, CKTILE_F64},
                 {9, 70001, CKTILE_F32},  {2, 100003, CKTILE_BF16}, {9, 200001, CKTILE_BF16},
                 {9, 440001, CKTILE_F32}};

START_TEST(long_rows_hold)
{
    const struct long_rows *of = &long_rows[_i];
    if (of->length < (test_large() ? INT32_MAX : sized(200000, 40000)))
        check_norms(SHAPE(sized(of->rows, 1 + _i % 2), of->length), of->type, AT(RESIDENT));
}
END_TEST

/* The first three exceed Hopper's L2, and go to its strip kernels. The others go to clusters or large
 * blocks. */
static const struct long_rows large_rows[] = {{58, 460001, CKTILE_BF16},
                                              {51, 262144, CKTILE_F32},
                                              {133, 50001, CKTILE_F64},
                                              {140, 16000, CKTILE_F64},
                                              {140, 9001, CKTILE_F64}};

START_TEST(many_long_rows_hold)
{
    const struct long_rows *of = &large_rows[_i / VARIANTS];
    const shape both = SHAPE(of->rows, of->length), last = SHAPE(of->length);
    request asked = {_i % VARIANTS, .parameter = _i % VARIANTS == LOG_SOFTMAX ? -0.7 : 0.5};
    if (asked.is < SOFTMAX)
        asked.weight = array_random(of->type, last, AT(RESIDENT), NORMAL);
    if (asked.is == LAYER)
        asked.bias = array_random(of->type, last, AT(RESIDENT), NORMAL);
    check_arrays(asked, array_around(of->type, both, AT(RESIDENT), 3, 2),
                 array_new(of->type, both, AT(RESIDENT)));
}
END_TEST

/* For the strip kernels too. The longest rows take several passes, and leave a part of a term to L2. */
static const struct large_mixture {
    variant is;
    cktile_dtype source, target, terms;
    shape of;
    int before[3]; /* in the source, the target and the terms */
} large_mixtures[] = {
    {LAYER, CKTILE_BF16, CKTILE_BF16, CKTILE_F32, {2, {60, 440003}}, {0, 0, 1}},
    {LAYER, CKTILE_F32, CKTILE_F16, CKTILE_BF16, {3, {9, 8, 188415}}, {3, 5, 7}},
    {LAYER, CKTILE_F16, CKTILE_F16, CKTILE_F16, {2, {4, 7000001}}, {1, 1, 0}},
    {RMS, CKTILE_BF16, CKTILE_F32, CKTILE_F32, {2, {6, 4500007}}, {5, 1, 3}},
    {RMS, CKTILE_F16, CKTILE_F32, CKTILE_F16, {2, {135, 196608}}, {0, 0, 0}},
    {RMS, CKTILE_F64, CKTILE_F64, CKTILE_F64, {2, {135, 49152}}, {1, 0, 1}},
    {RMS, CKTILE_F32, CKTILE_F32, 0, {2, {100, 131071}}, {0, 0, 0}},
    {SOFTMAX, CKTILE_BF16, CKTILE_F32, 0, {2, {100, 262147}}, {0, 0, 0}},
    {SOFTMAX, CKTILE_F32, CKTILE_F32, 0, {2, {2, 8388001}}, {0, 0, 0}},
    {LOG_SOFTMAX, CKTILE_F32, CKTILE_BF16, 0, {2, {50, 262147}}, {2, 0, 0}},
    {LOG_SOFTMAX, CKTILE_F16, CKTILE_F16, 0, {2, {100, 262144}}, {3, 0, 0}},
    /* These go to a large block, to clusters and to two launches. */
    {SOFTMAX, CKTILE_F32, CKTILE_F64, 0, {2, {140, 9001}}, {1, 0, 0}},
    {SOFTMAX, CKTILE_F32, CKTILE_F64, 0, {2, {140, 30001}}, {0, 0, 0}},
    {LAYER, CKTILE_BF16, CKTILE_F8E4M3, CKTILE_F32, {2, {70, 200001}}, {0, 0, 1}},
    {LAYER, CKTILE_F64, CKTILE_F32, CKTILE_F32, {2, {30, 250001}}, {0, 1, 3}},
};

START_TEST(many_long_rows_hold_in_any_types_and_alignments)
{
    const struct large_mixture *in = &large_mixtures[_i];
    const int64_t length = in->of.lengths[in->of.rank - 1];
    const shape of_terms = in->of.rank > 2 ? SHAPE(in->of.lengths[1], length) : SHAPE(length);
    const layout as_terms = {RESIDENT, .before = in->before[2]};
    request asked = {in->is, .parameter = in->is == LOG_SOFTMAX ? -0.7 : 0.5};
    if (in->terms)
        asked.weight = array_random(in->terms, of_terms, as_terms, NORMAL);
    if (in->is == LAYER)
        asked.bias = array_random(in->terms, of_terms, AT(RESIDENT), NORMAL);
    check_arrays(asked, array_around(in->source, in->of, (layout){RESIDENT, .before = in->before[0]}, 3, 2),
                 array_new(in->target, in->of, (layout){RESIDENT, .before = in->before[1]}));
}
END_TEST

/* Blocks wait for each other's moments, also where launches share the device, or a moment is NaN. */
START_TEST(long_rows_keep_their_bits_on_a_crowded_device)
{
    enum {
        COPIES = 8
    };
    const request asked = {.is = SOFTMAX};
    array *x = array_around(CKTILE_F32, SHAPE(7, 2600001), AT(RESIDENT), 0, 1), *copies[COPIES];
    for (int64_t i = 0; i < 100000; i++)
        oracle_store(CKTILE_F32, x->data, i, -INFINITY);
    oracle_store(CKTILE_F32, x->data, 3000000, NAN);
    const double *numbers = array_values(x).at;
    array *alone = array_new(CKTILE_F32, x->shape, AT(RESIDENT));
    check_arrays(asked, x, alone);

    const cktile_operand *operands[COPIES];
    cktile_request *requests[COPIES];
    for (int i = 0; i < COPIES; i++)
        operands[i] = operand(copies[i] = array_of(CKTILE_F32, x->shape, AT(RESIDENT), numbers));
    for (int i = 0; i < COPIES; i++)
        EXPECT_OK(cktile_softmax(client, operands[i], operands[i], NULL, &requests[i]));
    for (int i = 0; i < COPIES; i++) {
        EXPECT_OK(cktile_wait(requests[i]));
        expect_same_bits(copies[i], alone);
    }
}
END_TEST

/* Each step finds the moments of the one before in its scratch. */
START_TEST(long_rows_keep_their_bits_in_a_program)
{
    enum {
        RUNS = 2
    };
    const shape of = SHAPE(33, 420001);
    array *x = array_around(CKTILE_F32, of, AT(RESIDENT), 0, 1);
    array *replayed = array_of(CKTILE_F32, of, AT(RESIDENT), array_values(x).at);
    cktile_client *recorder = NULL;
    cktile_program *program = NULL;
    EXPECT_OK(cktile_record(client, &recorder));
    for (int step = 0; step < 3 * RUNS; step++) {
        const cktile_softmax_options *options = OPTIONS(softmax, .log = true, .scale = step % 3 - 1.5);
        EXPECT_OK(cktile_softmax(client, operand(x), operand(x), options, NULL));
        if (step < 3)
            EXPECT_OK(cktile_softmax(recorder, operand(replayed), operand(replayed), options, NULL));
    }
    EXPECT_OK(cktile_program_create(recorder, &program));
    cktile_disconnect(recorder);
    for (int run = 0; run < RUNS; run++)
        EXPECT_OK(cktile_program_run(program, NULL, 0, NULL, NULL));
    expect_same_bits(replayed, x);
    cktile_program_free(program);
}
END_TEST

/* A GPU starts its runs where the source or the target is aligned, and shifts what it reads of the others. */
START_TEST(each_operand_may_have_its_own_alignment)
{
    static const cktile_dtype types[] = {CKTILE_BF16, CKTILE_F32, CKTILE_F16};
    randomness->state += _i;
    for (int i = 0; i < sized(120, 12); i++) {
        const shape of =
            SHAPE(random_between(randomness, 1, 9), random_between(randomness, 1, i % 2 ? 40 : 300));
        array *x[4];
        for (int role = 0; role < COUNT_OF(x); role++) {
            const layout as = {RESIDENT, .before = (int)ck_max(random_between(randomness, -3, 8), 0),
                               .after = i % 3 == 0};
            const cktile_dtype narrow = types[random_between(randomness, 0, 2)],
                               wide = narrow == CKTILE_F32 ? CKTILE_F32 : CKTILE_F64;
            const bool quantizes = role == 1 && i % 6 == 1;
            x[role] = array_around(i % 3 == 2  ? wide
                                   : quantizes ? CKTILE_F8E4M3
                                               : narrow,
                                   role < 2 || i % 4 == role ? of : SHAPE(of.lengths[1]), as, 1, 2);
        }
        check_arrays((request){_i, _i < SOFTMAX ? 1e-2 : i % 4 - 1.5, _i < SOFTMAX ? x[2] : NULL,
                               _i < SOFTMAX ? x[3] : NULL},
                     x[0], x[1]);
        session_tidy();
    }
}
END_TEST

/* With many rows, a GPU's threads each take more of one. */
static const int64_t many_rows[] = {8, 29, 104, 197, 1001};

START_TEST(many_rows_hold)
{
    check_norms(SHAPE(sized(600000, 40000) / many_rows[_i] + 1, many_rows[_i]),
                _i == 4 ? CKTILE_F32 : CKTILE_BF16, AT(RESIDENT));
}
END_TEST

/* For so many odd rows, a GPU first copies the weight and the bias to each alignment. */
static const struct odd_rows {
    variant is;
    cktile_dtype type, terms, target;
    int64_t length;
    int gap; /* after each row. With it, all are aligned, and need only one copy */
} odd_rows[] = {{LAYER, CKTILE_BF16, CKTILE_BF16, CKTILE_BF16, 167, 0},
                {RMS, CKTILE_F32, CKTILE_F32, CKTILE_F32, 1001, 0},
                {LAYER, CKTILE_F64, CKTILE_F64, CKTILE_F64, 333, 0},
                {LAYER, CKTILE_F16, CKTILE_F16, CKTILE_F16, 1007, 1},
                {LAYER, CKTILE_BF16, CKTILE_F32, CKTILE_BF16, 1031, 0},
                {RMS, CKTILE_F32, CKTILE_F16, CKTILE_F32, 1029, 0},
                {LAYER, CKTILE_F16, CKTILE_F32, CKTILE_F32, 1027, 0},
                {LAYER, CKTILE_F32, CKTILE_F32, CKTILE_F64, 333, 0},
                {RMS, CKTILE_F64, CKTILE_F64, CKTILE_F32, 1001, 0},
                {LAYER, CKTILE_BF16, CKTILE_BF16, CKTILE_F8E4M3, 1033, 0},
                {RMS, CKTILE_F32, CKTILE_F32, CKTILE_F8E5M2, 1601, 0}};

START_TEST(odd_rows_share_their_weight_and_bias)
{
    const struct odd_rows *rows = &odd_rows[_i];
    const shape of = SHAPE(sized(4800000, 540000) / rows->length + 1, rows->length),
                last = SHAPE(rows->length);
    const layout shifted = {RESIDENT, .before = 3}, spaced = {RESIDENT, .after = rows->gap};
    check_arrays((request){rows->is, 1e-2, array_random(rows->terms, last, shifted, NORMAL),
                           rows->is == LAYER ? array_random(rows->terms, last, AT(RESIDENT), NORMAL) : NULL},
                 array_around(rows->type, of, spaced, 3, 2), array_new(rows->target, of, spaced));
}
END_TEST

/* On a GPU a thread takes two of the first rows, and one of the next. Several threads share each of the last.
 */
static const struct short_rows {
    int64_t length, for_each_unit;
    cktile_dtype type;
} short_rows[] = {{2, 512, CKTILE_F16},  {3, 512, CKTILE_BF16},  {6, 512, CKTILE_BF16}, {9, 256, CKTILE_BF16},
                  {22, 256, CKTILE_F16}, {24, 256, CKTILE_BF16}, {12, 256, CKTILE_F32}, {15, 256, CKTILE_F32},
                  {45, 128, CKTILE_F16}, {44, 64, CKTILE_F32},   {83, 64, CKTILE_BF16}, {2, 256, CKTILE_F64},
                  {22, 64, CKTILE_F64}};

/* In place, from the second row, which leaves odd rows aligned at neither end. The rows around them must
 * stay. */
START_TEST(short_packed_rows_hold)
{
    const struct short_rows *of = &short_rows[_i];
    const int64_t rows = enough_units() * of->for_each_unit + 3;
    for (variant is = RMS; is < VARIANTS; is++) {
        array *x = array_around(of->type, SHAPE(rows + 2, of->length), AT(RESIDENT), 3, 2);
        const double *before = array_values(x).at;
        const seen inner = seen_under(x, THROUGH({CKTILE_EMBED, LOWER(0), LENGTHS(rows), VALUES(1, 1)}));
        request asked = usual(is, x->shape, of->type, RESIDENT);
        asked.parameter *= is == LOG_SOFTMAX ? -1 : 1;
        const char *const names[2][2] = {{"norm_packed", "norm_packed_f64"},
                                         {"softmax_packed", "softmax_packed_f64"}};
        expect_gpu_kernel(check(asked, &inner, &inner), names[is >= SOFTMAX][of->type == CKTILE_F64]);
        for (int64_t outer = 0; outer < rows + 2; outer += rows + 1)
            for (int64_t at = outer * of->length; at < (outer + 1) * of->length; at++)
                ck_assert_double_eq(array_stored_value(x, at), before[at]);
        session_tidy();
    }
}
END_TEST

/* A bit of the case makes one operand f64. One is enough for the arithmetic to be f64. */
START_TEST(short_rows_take_any_mixture_of_f32_and_f64)
{
    const int64_t length = (int64_t[]){3, 20, 22}[_i % 3];
    const shape of = SHAPE(enough_units() * 256 + 3, length);
    array *x[4];
    for (int role = 0; role < COUNT_OF(x); role++)
        x[role] = array_around(_i >> role & 1 ? CKTILE_F64 : CKTILE_F32, role < 2 ? of : SHAPE(length),
                               AT(RESIDENT), 1, 2);
    check_arrays((request){LAYER, 1e-2, x[2], x[3]}, x[0], x[1]);
    check_arrays((request){RMS, 1e-2, _i % 2 ? x[2] : NULL, _i % 2 ? NULL : x[3]}, x[0], x[1]);
}
END_TEST

/* As logits are that were padded. Their rows start at other alignments than those of a packed target. */
static const struct long_rows sliced_rows[] = {{600, 1001, CKTILE_BF16}, {40, 4097, CKTILE_F16},
                                               {20, 12001, CKTILE_BF16}, {5, 50257, CKTILE_BF16},
                                               {300, 1003, CKTILE_F32},  {30, 2049, CKTILE_F64}};

START_TEST(sliced_rows_hold)
{
    const struct long_rows *in = &sliced_rows[_i];
    const shape of = SHAPE(in->rows, in->length);
    const seen source = seen_under(array_around(in->type, of, (layout){RESIDENT, .after = 7}, 3, 2), NULL),
               target = seen_under(array_new(in->type, of, AT(RESIDENT)), NULL);
    for (variant is = 0; is < VARIANTS; is++)
        check(usual(is, of, in->type, RESIDENT), &source, &target);
}
END_TEST

/* Tensors of [matrices, length, across], normalized along their middle axis. */
static const struct channels {
    int64_t matrices, length, across;
    cktile_dtype source, target;
} channels[] = {{2, 96, 200, CKTILE_BF16, CKTILE_BF16},    {2, 21, 1031, CKTILE_F32, CKTILE_F32},
                {1, 2, 9001, CKTILE_F16, CKTILE_F16},      {3, 150, 49, CKTILE_BF16, CKTILE_F32},
                {700, 7, 3, CKTILE_F16, CKTILE_BF16},      {300, 16, 2, CKTILE_BF16, CKTILE_BF16},
                {150, 16, 8, CKTILE_F32, CKTILE_F32},      {1, 2100, 19, CKTILE_F32, CKTILE_F16},
                {2, 9001, 2, CKTILE_F32, CKTILE_F32},      {2, 45, 67, CKTILE_F64, CKTILE_F64},
                {1, 4100, 5, CKTILE_F64, CKTILE_F64},      {2, 64, 144, CKTILE_I8, CKTILE_F8E4M3},
                {3, 37, 77, CKTILE_F8E5M2, CKTILE_F8E5M2}, {1, 24001, 20, CKTILE_F16, CKTILE_F16},
                {3, 131, 250, CKTILE_F32, CKTILE_F32},     {2, 300, 130, CKTILE_F8E4M3, CKTILE_F16},
                {3, 3, 2500, CKTILE_BF16, CKTILE_BF16},    {90, 4, 49, CKTILE_F16, CKTILE_F16},
                {2, 5, 1301, CKTILE_BF16, CKTILE_BF16},    {2, 6, 1024, CKTILE_F16, CKTILE_F16},
                {2, 3, 1500, CKTILE_BF16, CKTILE_F32},     {60, 5, 40, CKTILE_F32, CKTILE_F16},
                {2, 2, 3001, CKTILE_I8, CKTILE_F8E4M3},    {1, 1, 2001, CKTILE_F8E5M2, CKTILE_BF16},
                {2, 1773, 36, CKTILE_BF16, CKTILE_BF16},   {1, 1301, 83, CKTILE_F16, CKTILE_F16},
                {3, 211, 17, CKTILE_F64, CKTILE_F64},      {2, 3, 701, CKTILE_F64, CKTILE_F64},
                {40, 6, 30, CKTILE_F64, CKTILE_F32}};

/* The source, the target or both are transposed. Every other time, their lines have gaps and odd starts. */
START_TEST(a_middle_axis_is_normalized)
{
    const struct channels *in = &channels[_i];
    const shape of = SHAPE(in->matrices, in->across, in->length);
    const char *const names[] = {"norm_patch", "softmax_patch", "normalize_patch"};
    for (int i = 0; i < sized(24, 4); i++) {
        const variant is = i % VARIANTS;
        const int which = (i + _i) % 3, odd = (i + i / VARIANTS + _i / 3) % 2;
        const layout from = {RESIDENT, .transposed = which != 1, .before = odd, .after = odd * (_i % 3)},
                     to = {RESIDENT, .transposed = which != 2, .before = odd * (1 + i / 2 % 2 * 2),
                           .after = odd * (_i % 3)};
        const seen source = seen_under(array_around(in->source, of, from, 3, 2), NULL),
                   target = seen_under(array_new(in->target, of, to), NULL);
        request asked = usual(is, of, in->source == CKTILE_F64 ? CKTILE_F64 : CKTILE_BF16, RESIDENT);
        if (in->source == CKTILE_F64 && is == LAYER)
            asked.bias = asked.weight;
        if (is >= SOFTMAX && in->source != CKTILE_I8)
            asked.parameter = odd ? -0.7 : 0.7;
        const char *const kernel = check(asked, &source, &target);
        if (!odd)
            expect_gpu_family(kernel, names[in->source == CKTILE_F64 ? 2 : is >= SOFTMAX]);
        session_tidy();
    }
}
END_TEST

/* What each chunk adds to the sum is under half of the last place of an f32 that holds the first element's 1.
 */
START_TEST(many_faint_chunks_of_a_column_all_count)
{
    const int64_t length = 1 << 19, across = 64;
    const shape of = SHAPE(across, length);
    const layout transposed = {RESIDENT, .transposed = true};
    array *x = array_new(CKTILE_F32, of, transposed);
    for (int64_t at = 0; at < length * across; at++)
        oracle_store(CKTILE_F32, x->data, at, at < across ? 0 : -21.3);
    check_arrays((request){.is = SOFTMAX}, x, array_new(CKTILE_F32, of, transposed));
}
END_TEST

/* In one pass, these would cancel a sum of squares, or rescale a sum of weights at every run. */
START_TEST(outliers_and_ramps_along_a_middle_axis_hold)
{
    const int64_t length = (int64_t[]){90, 401, 3000}[_i], across = sized(600000, 60000) / length;
    const shape of = SHAPE(across, length);
    const layout transposed = {RESIDENT, .transposed = true};
    array *x = array_new(CKTILE_F32, of, transposed);
    for (int64_t at = 0; at < length * across; at++) {
        const int64_t column = at / across;
        const double ramp = (double)column, noise = (double)(at % 7) / 7;
        const double kinds[] = {column == 0 ? 1e4 + noise : noise,
                                column < 8 ? 3e3 + noise : noise,
                                3e3 + noise,
                                ramp / 1e4,
                                ramp / 3,
                                -ramp / 3,
                                column + 1 < length ? -1e16 : 5};
        oracle_store(CKTILE_F32, x->data, at, kinds[at % across % COUNT_OF(kinds)]);
    }
    for (variant is = LAYER; is < VARIANTS; is++)
        check_arrays((request){.is = is}, x, array_new(CKTILE_F32, of, transposed));
}
END_TEST

/* Contiguous rows, of types that differ or have 8 bits. */
static const struct mixed_rows {
    int64_t length;
    cktile_dtype source, target;
    const char *kernel; /* of a norm. Beside f64, its weight is f32 */
} mixed_rows[] = {
    {10, CKTILE_F32, CKTILE_BF16, "norm_patches"},      {77, CKTILE_F16, CKTILE_F32, "norm_patches"},
    {768, CKTILE_BF16, CKTILE_F8E4M3, "norm_dense"},    {333, CKTILE_BF16, CKTILE_F8E5M2, "norm_strided"},
    {1024, CKTILE_F8E4M3, CKTILE_F8E4M3, "norm_dense"}, {600, CKTILE_F32, CKTILE_F64, "normalize_f64"},
    {301, CKTILE_F64, CKTILE_F32, "normalize_f64"},     {520, CKTILE_I8, CKTILE_F16, "norm_dense"},
    {30001, CKTILE_I8, CKTILE_F32, "norm_patch"},       {32, CKTILE_BF16, CKTILE_F32, "norm_patches"},
    {56, CKTILE_BF16, CKTILE_F8E4M3, "norm_patches"},   {200, CKTILE_F16, CKTILE_F32, "norm_dense"},
    {5, CKTILE_F32, CKTILE_F64, "normalize_patch"},     {45, CKTILE_F64, CKTILE_F32, "normalize_patch"},
    {77, CKTILE_F32, CKTILE_F8E4M3, "norm_patches"},    {88, CKTILE_BF16, CKTILE_F32, "norm_patches"},
    {3001, CKTILE_F32, CKTILE_F64, "normalize_f64"},    {45, CKTILE_BF16, CKTILE_F8E5M2, "norm_patches"}};

START_TEST(rows_of_mixed_types_need_no_general_kernel)
{
    const struct mixed_rows *in = &mixed_rows[_i];
    const shape of = SHAPE((in->length < 100 ? enough_units() * 24600 : 40000) / in->length + 1, in->length);
    const seen source = seen_under(array_around(in->source, of, AT(RESIDENT), 3, 2), NULL),
               target = seen_under(array_new(in->target, of, AT(RESIDENT)), NULL);
    const bool wide = in->source == CKTILE_F64 || in->target == CKTILE_F64;
    expect_gpu_family(check(usual(LAYER, of, CKTILE_BF16, RESIDENT), &source, &target),
                      wide ? "normalize_patch" : in->kernel);
    if (wide)
        expect_gpu_family(check(usual(LAYER, of, CKTILE_F32, RESIDENT), &source, &target), in->kernel);
    check((request){SOFTMAX + _i % 2, .parameter = 0.7}, &source, &target);
    check((request){LOG_SOFTMAX - _i % 2, .parameter = -0.7}, &source, &target);
}
END_TEST

START_TEST(any_types_and_any_shape_of_weight_hold)
{
    const cktile_dtype from =
        _i < COUNT_OF(plain_types) ? plain_types[_i] : fp4_types[_i - COUNT_OF(plain_types)];
    const shape of = SHAPE(2, 3, 64), terms[] = {SHAPE(64), SHAPE(3, 64), SHAPE(2, 1, 1), of};
    array *source = array_random(from, of, PACKED, SMALL_INTEGERS);
    for (int i = 0; i < COUNT_OF(float_types); i++) {
        array *term = array_random(from, terms[i % COUNT_OF(terms)], PACKED, SMALL_INTEGERS);
        check_arrays((request){i % 2, 0, i % 3 ? term : NULL, i % 3 == 1 ? NULL : term}, source,
                     array_new(float_types[i], of, PACKED));
        check_arrays((request){SOFTMAX + i % 2, .parameter = -2.5}, source,
                     array_new(float_types[i], of, PACKED));
    }
}
END_TEST

START_TEST(any_view_is_normalized)
{
    const seen source = matrix_view(array_around(CKTILE_F16, SHAPE(12, 32), AT(_i % PLACE_COUNT), 1, 1), _i);
    for (variant is = RMS; is < VARIANTS; is++) {
        const seen target = _i < WRITABLE_MATRIX_VIEWS && is % 2
                                ? matrix_view(array_new(CKTILE_F32, SHAPE(12, 32), AT(RESIDENT)), _i)
                                : seen_under(array_new(CKTILE_F32, source.table.shape, PACKED), NULL);
        check(usual(is, source.table.shape, CKTILE_BF16, HOST), &source, &target);
    }
}
END_TEST

START_TEST(the_source_may_be_the_target)
{
    for (int i = 0; i < 2; i++) {
        array *x = array_around(i ? CKTILE_F64 : CKTILE_F32, SHAPE(3, 2501), AT(RESIDENT), 0, 1);
        check_arrays(usual(_i, x->shape, CKTILE_F32, RESIDENT), x, x);
    }
}
END_TEST

START_TEST(large_values_neither_overflow_nor_cancel)
{
    const shape of = SHAPE(3, 300);
    array *halves = array_around(CKTILE_F16, of, PACKED, 50000, 1000),
          *shifted = array_around(CKTILE_F32, of, PACKED, 3000, 1);
    check_arrays((request){.is = _i}, halves, array_new(CKTILE_F16, of, PACKED));
    check_arrays((request){_i, .parameter = _i < SOFTMAX ? 0 : 0x1p126}, halves,
                 array_new(CKTILE_F16, of, PACKED));
    check_arrays((request){.is = _i}, shifted, array_new(CKTILE_F32, of, PACKED));
}
END_TEST

/* The rows: masked but for the last element; all masked; with infinity; with NaN; all the least number. */
START_TEST(masks_and_non_finite_rows_are_as_in_pytorch)
{
    const cktile_dtype type = _i >= 2 ? CKTILE_F64 : CKTILE_F32;
    const int64_t length = (int64_t[]){37, 32800, 2100, 9001}[_i];
    array *x = array_around(type, SHAPE(5, length), AT(RESIDENT), 0, 1);
    for (int64_t i = 0; i < length; i++) {
        oracle_store(type, x->data, i, i + 1 < length ? -INFINITY : 5);
        oracle_store(type, x->data, length + i, -INFINITY);
        oracle_store(type, x->data, 4 * length + i, -oracle_largest(type));
    }
    oracle_store(type, x->data, 2 * length + 9, INFINITY);
    oracle_store(type, x->data, 3 * length + 9, NAN);
    for (variant is = SOFTMAX; is <= LOG_SOFTMAX; is++)
        for (int turned = 0; turned < 2; turned++)
            check_arrays((request){.is = is}, x,
                         array_new(type, x->shape, (layout){RESIDENT, .transposed = turned}));
}
END_TEST

START_TEST(bad_norms_are_refused)
{
    array *matrix = array_new(CKTILE_F32, SHAPE(3, 3), AT(RESIDENT)),
          *two = array_new(CKTILE_F32, SHAPE(2), PACKED);
    const cktile_operand *x = operand(matrix), *scalar = operand(array_new(CKTILE_F32, SCALAR, PACKED));
    const cktile_status invalid = CKTILE_INVALID_ARGUMENT;
    for (variant is = RMS; is < VARIANTS; is += 2) {
        const request plain = {.is = is};
        EXPECT_FAILURE(submit(&plain, x, operand(two)), invalid, "and the target [2]");
        EXPECT_FAILURE(submit(&plain, scalar, scalar), invalid, "scalar");
        EXPECT_FAILURE(submit(&plain, x, operand(array_new(CKTILE_I32, matrix->shape, PACKED))), invalid,
                       "float type");
        EXPECT_FAILURE(submit(&plain, x, viewed(matrix, CKTILE_STEP(CKTILE_VIEW_PERMUTE, 1, 0))), invalid,
                       "overlaps");
        EXPECT_FAILURE(submit(&(request){is, .parameter = NAN}, x, x), invalid,
                       is == RMS ? "epsilon" : "scale");
        EXPECT_FAILURE(submit(&(request){is, .parameter = 1e39}, x, x), invalid,
                       is == RMS ? "epsilon" : "scale");
    }
    EXPECT_FAILURE(submit(&(request){RMS, .parameter = -1}, x, x), invalid, "epsilon");
    EXPECT_FAILURE(submit(&(request){RMS, .weight = two}, x, x), invalid, "weight of the norm has shape [2]");
    EXPECT_FAILURE(cktile_norm(client, x, x, OPTIONS(norm, .kind = 2), NULL), invalid, "unknown kind");
    const cktile_operand too_long =
        CKTILE_RESIDENT(tensor_new(CKTILE_F8E4M3, 1, (int64_t[]){(1 << 24) + 1}, 0));
    EXPECT_FAILURE(cktile_softmax(client, &too_long, &too_long, NULL, NULL), CKTILE_OUT_OF_RANGE,
                   "limit is 16777216");
}
END_TEST

void add_norms(Suite *suite)
{
    TCase *tcase = session_case(suite, "norms");
    ADD_TABLE_TEST(tcase, every_variant_holds_at_every_length, shapes);
    tcase_add_loop_test(tcase, each_operand_may_have_its_own_alignment, 0, VARIANTS);
    tcase_add_loop_test(tcase, any_types_and_any_shape_of_weight_hold, 0,
                        COUNT_OF(plain_types) + COUNT_OF(fp4_types));
    tcase_add_loop_test(tcase, any_view_is_normalized, 0, MATRIX_VIEWS);
    tcase_add_loop_test(tcase, the_source_may_be_the_target, 0, VARIANTS);
    tcase_add_loop_test(tcase, large_values_neither_overflow_nor_cancel, 0, VARIANTS);
    tcase_add_loop_test(tcase, masks_and_non_finite_rows_are_as_in_pytorch, 0, 4);
    tcase_add_test(tcase, bad_norms_are_refused);
    ADD_TABLE_TEST(session_case(suite, "long-norms"), long_rows_hold, long_rows);
    if (test_large()) {
        tcase = session_case(suite, "large-norms");
        tcase_add_loop_test(tcase, many_long_rows_hold, 0, COUNT_OF(large_rows) * VARIANTS);
        tcase_add_test(tcase, long_rows_keep_their_bits_on_a_crowded_device);
        tcase_add_test(tcase, long_rows_keep_their_bits_in_a_program);
        tcase_add_test(session_case(suite, "large-patches"), many_faint_chunks_of_a_column_all_count);
        ADD_TABLE_TEST(session_case(suite, "large-mixed-norms"),
                       many_long_rows_hold_in_any_types_and_alignments, large_mixtures);
    }

    tcase = session_case(suite, "many-norms");
    ADD_TABLE_TEST(tcase, many_rows_hold, many_rows);
    ADD_TABLE_TEST(tcase, short_packed_rows_hold, short_rows);
    tcase_add_loop_test(tcase, short_rows_take_any_mixture_of_f32_and_f64, 1, 16);
    ADD_TABLE_TEST(tcase, odd_rows_share_their_weight_and_bias, odd_rows);
    ADD_TABLE_TEST(tcase, sliced_rows_hold, sliced_rows);

    tcase = session_case(suite, "patches");
    ADD_TABLE_TEST(tcase, a_middle_axis_is_normalized, channels);
    tcase_add_loop_test(tcase, outliers_and_ramps_along_a_middle_axis_hold, 0, 3);
    ADD_TABLE_TEST(tcase, rows_of_mixed_types_need_no_general_kernel, mixed_rows);
}
