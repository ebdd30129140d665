/* Routed and gated products. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/e2e/backend/cases.h"
#include "tests/e2e/backend/transforms.h"

/* Zero means the default throughout. */
typedef struct experts_case {
    int64_t tokens, choices, n, k;
    int64_t experts; /* 0: it is not routed, and is a batch of `tokens` products with `choices` rows each */
    double gate_limit, up_offset;
    const char *kernel;
    cktile_dtype a, b, d;
    cktile_gate gate;
    cktile_activation activation;
    bool bias, scale_b, c, scale_a;
    bool row_for_each_choice, bad_ids, one_expert, tf32;
    bool huge;    /* every third block of MXFP4 weights is too large for f16 */
    bool skewed;  /* the lower an expert's number, the more rows it gets */
    bool chained; /* every operand is seen through a view that strides cannot describe */
    layout in_a, in_b, in_d;
    place extras_at;
} experts_case;

#define GPT_OSS                                                                                              \
    .gate = CKTILE_GATE_INTERLEAVED, .activation = CKTILE_ACT_GELU_SIGMOID, .gate_limit = 0.7,               \
    .up_offset = 1, .bias = true
#define SWIGLU .gate = CKTILE_GATE_HALVES, .activation = CKTILE_ACT_SILU

static const double alpha = 0.125, beta = -0.5;

/* The chain turns each row by one place. */
static const cktile_operand *seen(const experts_case *is, array *of)
{
    if (!is->chained || !of)
        return operand(of);
    const int32_t last = of->shape.rank - 1;
    const int64_t length = of->shape.lengths[last];
    const cktile_transform turn[] = {{CKTILE_MODULO, LOWER(last), LENGTHS(2 * length)},
                                     {CKTILE_SLICE, LOWER(last), LENGTHS(length), VALUES(1)}};
    cktile_operand chained = *operand(of), *view = NULL;
    chained.transforms = turn;
    chained.transform_count = COUNT_OF(turn);
    ck_assert_int_eq(cktile_view(&chained, NULL, 0, &view, NULL), CKTILE_OK);
    session_defer(cktile_release, view);
    return view;
}

static values values_seen(const experts_case *is, array *of)
{
    const values all = array_values(of);
    if (!is->chained || !of)
        return all;
    const values turned = values_new(all.shape);
    const int64_t length = all.shape.lengths[all.shape.rank - 1];
    for (int64_t i = 0; i < shape_count(all.shape); i++)
        turned.at[i] = all.at[i - i % length + (i + 1) % length];
    return turned;
}

/* A chain for an output, which leaves its elements in place, by swizzling them twice. */
static const cktile_operand *written(const experts_case *is, array *d)
{
    if (!is->chained || is->in_d.place != RESIDENT)
        return operand(d);
    const cktile_transform there_and_back[] = {{CKTILE_XOR, LOWER(0, 1)}, {CKTILE_XOR, LOWER(0, 1)}};
    cktile_operand chained = *operand(d), *view = NULL;
    chained.transforms = there_and_back;
    chained.transform_count = is->choices & (is->choices - 1) ? 0 : COUNT_OF(there_and_back);
    ck_assert_int_eq(cktile_view(&chained, NULL, 0, &view, NULL), CKTILE_OK);
    session_defer(cktile_release, view);
    return view;
}

static array *maybe(bool wanted, const experts_case *is, cktile_dtype type, shape of)
{
    return wanted ? array_random(type, of, AT(is->extras_at), NORMAL) : NULL;
}

static array *random_ids(const experts_case *is, uint64_t *bad)
{
    const double wrong[] = {-1, (double)is->experts, INT32_MAX, INT32_MIN, 65536};
    const values ids = values_new(SHAPE(is->tokens, is->choices));
    for (int64_t i = 0; i < shape_count(ids.shape); i++) {
        ids.at[i] = (double)random_between(randomness, is->one_expert ? is->experts - 1 : 0, is->experts - 1);
        if (is->skewed)
            ids.at[i] = (double)random_between(randomness, 0, (int64_t)ids.at[i]);
        if (is->bad_ids && i % 3 == 0)
            ids.at[i] = wrong[(*bad)++ % COUNT_OF(wrong)];
    }
    return array_of(CKTILE_I32, ids.shape, AT(is->extras_at), ids.at);
}

typedef struct experts_values {
    values a, b, d, ids, bias, scale_b, c, scale_a;
} experts_values;

static const double *part(values of, int64_t index, int64_t count)
{
    return of.at ? of.at + index * count : NULL;
}

/* The rows that one matrix of B meets. Where it is -1, those with a bad id. */
static void expect_matrix(const experts_case *is, const experts_values *in, int64_t matrix,
                          const char *kernel)
{
    const int64_t rows = is->tokens * is->choices, width = is->gate ? 2 * is->n : is->n;
    double *a = NEW(double, rows * is->k + 1), *d = NEW(double, rows * is->n + 1);
    int64_t m = 0;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t id = is->experts ? (int64_t)in->ids.at[row] : row / is->choices;
        if ((is->experts && (id < 0 || id >= is->experts) ? -1 : id) != matrix)
            continue;
        const int64_t source = in->a.shape.rank == 3 ? row : row / is->choices;
        for (int64_t l = 0; l < is->k; l++)
            a[m * is->k + l] = in->a.at[source * is->k + l];
        memcpy(d + m++ * is->n, in->d.at + row * is->n, is->n * sizeof *d);
    }
    if (matrix < 0) {
        for (int64_t i = 0; i < m * is->n; i++)
            ck_assert_msg(d[i] == 0, "a row with a bad id holds %g", d[i]);
        return;
    }
    const values bias = {SHAPE(width), (double *)part(in->bias, is->experts ? matrix : 0, width)};
    const bool short_sums = strncmp(kernel, "wgmma_f8", strlen("wgmma_f8")) == 0;
    const oracle_product expected = {m,
                                     is->n,
                                     is->k,
                                     a,
                                     part(in->b, matrix, is->k * width),
                                     part(in->c, matrix, m * width),
                                     values_stretch(bias, SHAPE(m, width)).at,
                                     part(in->scale_a, matrix, m),
                                     part(in->scale_b, matrix, width),
                                     alpha,
                                     is->c ? beta : 0,
                                     is->activation,
                                     is->a == CKTILE_F64 ? CKTILE_F64 : CKTILE_F32,
                                     is->d,
                                     is->tf32 || short_sums ? ORACLE_TF32_SLACK : 0,
                                     false,
                                     is->gate,
                                     is->gate_limit,
                                     is->up_offset};
    char why[192];
    ck_assert_msg(oracle_accepts(&expected, d, why, sizeof why),
                  "%s, [%d, %d] by %d x %d, gate %d, matrix %d of %d: %s", kernel, (int)is->tokens,
                  (int)is->choices, (int)is->k, (int)is->n, is->gate, (int)matrix, (int)is->experts, why);
}

/* It frees the session's memory afterwards. */
static void check_experts(experts_case is)
{
    is.a = is.a ? is.a : CKTILE_BF16;
    is.b = is.b ? is.b : is.a;
    is.d = is.d ? is.d : is.a == CKTILE_F64 || is.a == CKTILE_F32 || is.a == CKTILE_F16 ? is.a : CKTILE_BF16;
    const int64_t matrices = is.experts ? is.experts : is.tokens, width = is.gate ? 2 * is.n : is.n;
    if (is.b == CKTILE_NVFP4 && matrices > 0 && matrices <= MAX_TENSOR_SCALES && width > 0)
        is.in_b.tensor_scales = (int)matrices;
    const shape rows =
        is.experts && !is.row_for_each_choice ? SHAPE(is.tokens, is.k) : SHAPE(is.tokens, is.choices, is.k);
    uint64_t bad = 0;
    array *a = array_random(is.a, rows, is.in_a, NORMAL),
          *b = array_random(is.b, SHAPE(matrices, is.k, width), is.in_b, NORMAL);
    for (size_t i = 0; i < b->scale_bytes && is.huge; i += 3)
        b->scales[i] = 142;
    array *d = array_new(is.d, SHAPE(is.tokens, is.choices, is.n), is.in_d),
          *ids = is.experts ? random_ids(&is, &bad) : NULL;
    array *bias = maybe(is.bias, &is, is.d, is.experts ? SHAPE(matrices, width) : SHAPE(width));
    array *scale_b = maybe(is.scale_b, &is, CKTILE_F32, SHAPE(matrices, width));
    array *c = maybe(is.c, &is, is.d, SHAPE(is.tokens, is.choices, width));
    array *scale_a = maybe(is.scale_a, &is, CKTILE_F32, SHAPE(is.tokens, is.choices));

    EXPECT_OK(cktile_gemm(client, seen(&is, a), seen(&is, b), written(&is, d),
                          OPTIONS(gemm, .alpha = &alpha, .beta = c ? beta : 0, .c = seen(&is, c),
                                  .bias = seen(&is, bias), .scale_a = operand(scale_a),
                                  .scale_b = seen(&is, scale_b), .activation = is.activation,
                                  .allow_tf32 = is.tf32, .kernel = is.kernel, .ids = seen(&is, ids),
                                  .gate = is.gate, .gate_limit = is.gate_limit, .up_offset = is.up_offset),
                          NULL));
    char kernel[128];
    snprintf(kernel, sizeof kernel, "%s", cktile_last_result(client)->kernel);
    ck_assert_uint_eq(cktile_last_result(client)->bad_indices, is.n > 0 ? bad : 0);
    const experts_values in = {values_seen(&is, a),   values_seen(&is, b),    array_values(d),
                               values_seen(&is, ids), values_seen(&is, bias), values_seen(&is, scale_b),
                               values_seen(&is, c),   array_values(scale_a)};
    for (int64_t matrix = -1; matrix < matrices && shape_count(d->shape) > 0; matrix++)
        expect_matrix(&is, &in, matrix, kernel);
    session_tidy();
}

#define STORED_N_K                                                                                           \
    {                                                                                                        \
        .place = RESIDENT, .transposed = true                                                                \
    }

static const experts_case cases[] = {
    {1, 4, 48, 96, 8, .b = CKTILE_MXFP4, GPT_OSS, .in_b = STORED_N_K},
    {37, 2, 136, 64, 5, .b = CKTILE_NVFP4, SWIGLU, .bias = true, .bad_ids = true, .in_b = STORED_N_K},
    {37, 2, 72, 160, 5, .a = CKTILE_F16, .b = CKTILE_MXFP4, .bias = true, .row_for_each_choice = true,
     .in_b = STORED_N_K},
    /* Hopper's blocks route these for themselves, up to the last one: it has a row too many. */
    {1, 4, 72, 864, 6, .b = CKTILE_MXFP4, GPT_OSS, .in_b = STORED_N_K},
    {1, 1, 8, 32, 2, .b = CKTILE_MXFP4, .bad_ids = true, .in_b = STORED_N_K},
    {13, 3, 24, 352, 2, .b = CKTILE_NVFP4, .one_expert = true, .row_for_each_choice = true,
     .in_b = STORED_N_K},
    {5, 3, 24, 320, 4, .a = CKTILE_F16, .b = CKTILE_MXFP4, .d = CKTILE_BF16, .huge = true,
     .in_b = STORED_N_K},
    {32, 4, 8, 32, 4096, .b = CKTILE_MXFP4, .bad_ids = true, .in_b = STORED_N_K},
    {96, 8, 16, 32, 200, .b = CKTILE_MXFP4, SWIGLU, .bad_ids = true, .in_b = STORED_N_K},
    {769, 1, 16, 32, 200, .b = CKTILE_MXFP4, SWIGLU, .bad_ids = true, .in_b = STORED_N_K},
    {70, 3, 40, 64, 3, GPT_OSS, .one_expert = true, .in_b = {RESIDENT}},
    {20, 3, 40, 64, 3, SWIGLU, .in_a = {SHARED, .before = 1}, .in_d = {RESIDENT, .after = 8},
     .extras_at = RESIDENT},
    {9, 2, 13, 7, 4, .a = CKTILE_F32, GPT_OSS, .scale_b = true, .bad_ids = true, .in_a = {.transposed = true},
     .in_d = {.transposed = true}},
    {9, 2, 13, 33, 4, .a = CKTILE_F64, .gate = CKTILE_GATE_HALVES, .activation = CKTILE_ACT_GELU_TANH,
     .bad_ids = true},
    {9, 2, 24, 64, 4, .a = CKTILE_F32, .b = CKTILE_MXFP4, GPT_OSS, .in_b = STORED_N_K},
    {9, 2, 24, 64, 4, .a = CKTILE_BF16, .b = CKTILE_F32, .d = CKTILE_F32, .activation = CKTILE_ACT_RELU,
     .bias = true},
    {9, 2, 24, 64, 4, .b = CKTILE_FP4, SWIGLU},
    {9, 2, 24, 128, 4, .a = CKTILE_F8E4M3, .scale_b = true, .in_b = STORED_N_K},
    {9, 2, 24, 48, 4, .a = CKTILE_I8, .d = CKTILE_F32, .scale_b = true, .bad_ids = true},
    {9, 2, 24, 40, 4, GPT_OSS, .scale_b = true, .bad_ids = true, .chained = true, .in_d = {RESIDENT}},
    {300, 1, 8, 8, 4096, .bad_ids = true, .in_b = STORED_N_K},
    {1, 1, 8, 8, 1, .bad_ids = true},
    {9, 2, 16, 0, 4, GPT_OSS, .bad_ids = true},
    {0, 2, 16, 8, 4, GPT_OSS},
    {3, 2, 0, 8, 4, SWIGLU},

    {1, 1, 136, 288, .b = CKTILE_MXFP4, SWIGLU, .in_b = STORED_N_K},
    {1, 70, 72, 96, .b = CKTILE_NVFP4, GPT_OSS, .in_b = STORED_N_K},
    {3, 20, 72, 64, SWIGLU, .bias = true, .in_b = STORED_N_K},
    {2, 20, 72, 64, .a = CKTILE_F16, GPT_OSS},
    {2, 9, 13, 21, .a = CKTILE_F32, SWIGLU, .bias = true, .c = true, .scale_a = true, .scale_b = true},
    {2, 9, 13, 21, .a = CKTILE_F64, .gate = CKTILE_GATE_INTERLEAVED, .gate_limit = 0.5, .c = true},
    {2, 8, 16, 24, SWIGLU, .bias = true, .c = true, .chained = true, .in_d = {RESIDENT}},
    {2, 9, 16, 0, GPT_OSS},
};

START_TEST(routed_and_gated_products_keep_their_bounds)
{
    check_experts(cases[_i]);
}
END_TEST

static bool one_in(int count)
{
    return random_between(randomness, 1, count) == 1;
}

void check_random_experts(int most)
{
    const bool routed = !one_in(3), aligned = !one_in(3);
    experts_case is = {random_between(randomness, 1, routed ? most : 2),
                       random_between(randomness, 1, routed ? 4 : most), random_between(randomness, 1, most),
                       random_between(randomness, 1, most),
                       .experts = routed ? random_between(randomness, 1, 8) : 0};
    is.n = aligned ? (is.n + 7) / 8 * 8 : is.n;
    is.k = aligned ? (is.k + 31) / 32 * 32 : is.k;
    is.a = model_types[random_between(randomness, 0, 2)];
    is.b = one_in(2) ? fp4_types[random_between(randomness, 0, 2)] : is.a;
    is.gate = (cktile_gate)random_between(randomness, routed ? CKTILE_GATE_NONE : CKTILE_GATE_HALVES,
                                          CKTILE_GATE_INTERLEAVED);
    is.activation = (cktile_activation)random_between(randomness, CKTILE_ACT_NONE, CKTILE_ACT_GELU_SIGMOID);
    is.gate_limit = is.gate && one_in(2) ? 1.5 : 0;
    is.bias = one_in(2), is.scale_b = one_in(6), is.c = !routed && one_in(6);
    is.row_for_each_choice = one_in(2), is.bad_ids = one_in(3), is.chained = one_in(10);
    layout *layouts[] = {&is.in_a, &is.in_b, &is.in_d};
    for (int i = 0; i < COUNT_OF(layouts); i++)
        *layouts[i] =
            (layout){(place)random_between(randomness, HOST, RESIDENT), .transposed = one_in(6) != (i == 1)};
    is.extras_at = (place)random_between(randomness, HOST, RESIDENT);
    check_experts(is);
}

START_TEST(so_do_random_ones)
{
    randomness->state += _i;
    for (int i = 0; i < sized(30, 3); i++)
        check_random_experts((int)sized(150, 40));
}
END_TEST

enum {
    SHARES = 8,
};

/* Past one tile down and across. The long K is for kernels that share it out. */
static void check_kernel(const cktile_kernel_info *kernel)
{
    const int64_t rows = kernel->block_tile[0], columns = kernel->block_tile[1],
                  depth = kernel->block_tile[2];
    const experts_case kinds[] = {
        {rows + 3, 3, columns / 2 + 8, depth + 32, 2, SWIGLU, .bias = true, .bad_ids = true},
        {1, 3, 24, 12 * depth, 16, GPT_OSS},
        {rows + 3, 2, columns + 8, 32, 3, .bias = true, .row_for_each_choice = true},
        {2 * rows, 2, columns + 8, 16, 9, .bias = true, .activation = CKTILE_ACT_RELU, .skewed = true},
        {2 * rows, 2, 40, 16, 9, GPT_OSS, .skewed = true},
        {5, 2, 20, depth, 3, .d = CKTILE_F32, .scale_b = true},
        {1, kernel->max_m ? kernel->max_m : 2 * rows + 3, columns + 8, 64, SWIGLU, .bias = true},
        {1, 5, 40, 12 * depth, GPT_OSS},
        {1, kernel->max_m ? kernel->max_m : rows + 19, 40, 12 * depth, GPT_OSS},
    };
    for (int i = 0; i < sized(COUNT_OF(kinds), 1); i++) {
        experts_case is = kinds[i];
        is.a = kernel->a, is.b = kernel->b, is.tf32 = kernel->tf32, is.kernel = kernel->name;
        is.d = is.d ? is.d : kernel->a == CKTILE_F16 ? CKTILE_F16 : CKTILE_BF16;
        is.in_b = WEIGHT;
        check_experts(is);
    }
}

/* Every so manyth, in the simulator, where they differ in little but the tile. */
START_TEST(each_tiled_kernel_routes_and_gates_when_pinned)
{
    cktile_info *info = NULL;
    EXPECT_OK(cktile_get_info(client, CKTILE_INFO_KERNELS, &info));
    for (size_t i = _i; i < info->kernel_count; i += sized(SHARES, 3 * SHARES + 1))
        if (info->kernels[i]->block_tile[0] >= 8 && !oracle_is_fp4(info->kernels[i]->a))
            check_kernel(info->kernels[i]);
    cktile_release(info);
}
END_TEST

START_TEST(more_rows_than_one_sort_takes_are_routed)
{
    check_experts((experts_case){35000, 2, 8, 8, 3, .bad_ids = true, .in_a = AT(RESIDENT),
                                 .in_d = AT(RESIDENT), .extras_at = RESIDENT});
}
END_TEST

/* With tiles of 8 rows, where the device has them, that is two rounds and a part. Only the second needs
 * ck_route. */
START_TEST(tiles_past_the_last_whole_round_are_shared_out)
{
    experts_case is = {190, 4, 136, 1568, 3, .b = CKTILE_MXFP4, GPT_OSS, .in_b = STORED_N_K};
    cktile_info *info = NULL;
    EXPECT_OK(cktile_get_info(client, CKTILE_INFO_KERNELS, &info));
    for (size_t i = 0; i < info->kernel_count; i++)
        if (info->kernels[i]->a == CKTILE_BF16 && info->kernels[i]->b == is.b &&
            info->kernels[i]->block_tile[0] == 8)
            is.kernel = info->kernels[i]->name;
    is.tokens += 10 * _i;
    check_experts(is);
    cktile_release(info);
}
END_TEST

/* A kernel can read the gates' weights as they lie, but not the up values'. */
START_TEST(the_halves_of_routed_weights_may_lie_differently)
{
    const bool cuts_blocks = _i == 0; /* or else the up values have two tensor scales */
    array *stored = cuts_blocks ? array_random(CKTILE_MXFP4, SHAPE(2, 8, 96), PACKED, SMALL_INTEGERS)
                                : array_random(CKTILE_NVFP4, SHAPE(1, 24, 48), (layout){.tensor_scales = 2},
                                               SMALL_INTEGERS);
    const cktile_view_step steps[] = {cuts_blocks ? CKTILE_STEP(CKTILE_VIEW_RESHAPE, 2, 16, 48)
                                                  : CKTILE_STEP(CKTILE_VIEW_SLICE, 1, 0, 16),
                                      CKTILE_STEP(CKTILE_VIEW_PERMUTE, 0, 2, 1)};
    cktile_operand *b = NULL;
    ck_assert_int_eq(cktile_view(operand(stored), steps, COUNT_OF(steps), &b, NULL), CKTILE_OK);
    session_defer(cktile_release, b);
    const values weights = values_new(SHAPE(stored->shape.lengths[0], 48, 16));
    ck_assert_int_eq(cktile_unpack(b, weights.at, NULL), CKTILE_OK);

    const cktile_operand *a = operand(array_random(CKTILE_BF16, SHAPE(3, 48), PACKED, SMALL_INTEGERS));
    const cktile_gemm_options *options =
        OPTIONS(gemm, .ids = operand(array_of(CKTILE_I32, SHAPE(3, 1), PACKED, NUMBERS(0, cuts_blocks, 0))),
                .gate = cuts_blocks ? CKTILE_GATE_INTERLEAVED : CKTILE_GATE_HALVES);
    array *found = array_new(CKTILE_F32, SHAPE(3, 1, 8), PACKED),
          *wanted = array_new(CKTILE_F32, found->shape, PACKED);
    EXPECT_OK(cktile_gemm(client, a, b, operand(found), options, NULL));
    EXPECT_OK(cktile_gemm(client, a, operand(array_of(CKTILE_F32, weights.shape, PACKED, weights.at)),
                          operand(wanted), options, NULL));
    expect_same_bits(found, wanted);
}
END_TEST

START_TEST(a_gate_gives_known_values)
{
    /* The gates are 1, 3 and -2, and the up values 0.5, -4 and NaN. */
    array *a = array_of(CKTILE_F32, SHAPE(1), PACKED, NUMBERS(1)),
          *d = array_new(CKTILE_F32, SHAPE(3), PACKED);
    array *b = array_of(CKTILE_F32, SHAPE(1, 6), PACKED, NUMBERS(1, 3, -2, 0.5, -4, NAN));
    EXPECT_OK(cktile_gemm(client, operand(a), operand(b), operand(d),
                          OPTIONS(gemm, .gate = CKTILE_GATE_HALVES, .gate_limit = 2, .up_offset = 1), NULL));
    const values found = array_values(d);
    ck_assert(found.at[0] == 1.5 && found.at[1] == -2 && isnan(found.at[2]));
}
END_TEST

static void expect_refusal(shape a, shape b, shape d, const cktile_gemm_options *options, const char *words)
{
    EXPECT_FAILURE(cktile_gemm(client, operand(array_new(CKTILE_F32, a, PACKED)),
                               operand(array_new(CKTILE_F32, b, PACKED)),
                               operand(array_new(CKTILE_F32, d, PACKED)), options, NULL),
                   CKTILE_INVALID_ARGUMENT, words);
}

START_TEST(what_does_not_fit_is_refused)
{
    const cktile_operand *ids = operand(array_new(CKTILE_I32, SHAPE(5, 2), PACKED));
    const cktile_operand *floats = operand(array_new(CKTILE_F32, SHAPE(5, 2), PACKED));
    const shape a = SHAPE(5, 3), b = SHAPE(4, 3, 6), d = SHAPE(5, 2, 6);
    expect_refusal(a, b, d, OPTIONS(gemm, .ids = floats), "must be i32");
    expect_refusal(a, SHAPE(3, 6), d, OPTIONS(gemm, .ids = ids), "[E, K, N]");
    expect_refusal(a, SHAPE(4097, 3, 6), d, OPTIONS(gemm, .ids = ids), "4096 experts");
    expect_refusal(SHAPE(5, 4), b, d, OPTIONS(gemm, .ids = ids), "a row of 3");
    expect_refusal(SHAPE(6, 3), b, d, OPTIONS(gemm, .ids = ids), "does not stretch");
    expect_refusal(a, b, SHAPE(5, 6), OPTIONS(gemm, .ids = ids), "give [5, 2, 6]");
    expect_refusal(a, b, d, OPTIONS(gemm, .ids = ids, .bias = floats), "does not stretch to [4, 6]");
    expect_refusal(a, b, d, OPTIONS(gemm, .ids = ids, .scale_a = floats), "takes no C");
    expect_refusal(a, b, d, OPTIONS(gemm, .ids = ids, .gate = CKTILE_GATE_HALVES), "give [5, 2, 3]");
    expect_refusal(a, SHAPE(3, 5), SHAPE(5, 2), OPTIONS(gemm, .gate = CKTILE_GATE_HALVES), "even number");
    expect_refusal(a, SHAPE(3, 4), SHAPE(5, 2), OPTIONS(gemm, .gate = (cktile_gate)3), "unknown gate");
    expect_refusal(a, SHAPE(3, 4), SHAPE(5, 2), OPTIONS(gemm, .gate = CKTILE_GATE_HALVES, .gate_limit = NAN),
                   "positive");
    expect_refusal(a, SHAPE(3, 4), SHAPE(5, 4), OPTIONS(gemm, .up_offset = 1), "need a gate");
}
END_TEST

void add_experts(Suite *suite)
{
    TCase *tcase = session_case(suite, "experts");
    ADD_TABLE_TEST(tcase, routed_and_gated_products_keep_their_bounds, cases);
    tcase_add_loop_test(tcase, so_do_random_ones, 0, mixture_seeds());
    tcase_add_loop_test(tcase, each_tiled_kernel_routes_and_gates_when_pinned, 0, SHARES);
    if (!test_small()) {
        tcase_add_test(tcase, more_rows_than_one_sort_takes_are_routed);
        tcase_add_loop_test(tcase, tiles_past_the_last_whole_round_are_shared_out, 0, 2);
    }
    tcase_add_loop_test(tcase, the_halves_of_routed_weights_may_lie_differently, 0, 2);
    tcase_add_test(tcase, a_gate_gives_known_values);
    tcase_add_test(tcase, what_does_not_fit_is_refused);
}
