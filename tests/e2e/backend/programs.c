/* Programs give the bits of their operations sent one by one, wherever their parameters lie. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/e2e/backend/cases.h"
#include "tests/e2e/program.h"

enum {
    MOST_STEPS = 40,
    CACHE_ROWS = 12,
    HEAD = 32,
};

/* Draws operations on matrices of one shape, for a client or a recorder alike. */
typedef struct drawing {
    cktile_client *on;
    test_random random;
    int64_t rows, width;
    const cktile_operand *weights[3], *gain, *slots, *cache;
    const cktile_operand *values[MOST_STEPS + 1];
    int count;
} drawing;

#define DO(call) EXPECT_OK_ON(self->on, call)

static int64_t draw(drawing *self, int64_t count)
{
    return random_between(&self->random, 0, count - 1);
}

/* Mostly a recent one, so that lifetimes are of all lengths. */
static const cktile_operand *any_value(drawing *self)
{
    return self->values[self->count - 1 - draw(self, draw(self, 4) && self->count > 2 ? 2 : self->count)];
}

static const cktile_operand *matrix(drawing *self, cktile_dtype type)
{
    return new_on(self->on, type, SHAPE(self->rows, self->width));
}

static const cktile_operand *columns(const cktile_operand *of, int64_t begin, int64_t count)
{
    return seen_through(of, CKTILE_STEP(CKTILE_VIEW_SLICE, 1, begin, count));
}

static void multiply(drawing *self, const cktile_operand *x, const cktile_operand *y)
{
    const cktile_operand *weight =
        seen_through(self->weights[draw(self, 3)], CKTILE_STEP(CKTILE_VIEW_PERMUTE, 1, 0));
    const double alpha = 1 / sqrt((double)self->width), beta = (double)draw(self, 2);
    const cktile_operand *c = any_value(self);
    DO(cktile_gemm(self->on, x, weight, y,
                   OPTIONS(gemm, .alpha = &alpha, .beta = beta, .c = c, .bias = self->gain), NULL));
}

static void multiply_halves(drawing *self, const cktile_operand *x, const cktile_operand *y)
{
    const int64_t half = self->width / 2;
    const double alpha = 1 / sqrt((double)self->width);
    cktile_product products[2];
    for (int i = 0; i < 2; i++)
        products[i] = (cktile_product){sizeof *products, x, columns(self->weights[0], i * half, half),
                                       .d = columns(y, i * half, half)};
    DO(cktile_gemm_grouped(self->on, products, 2, OPTIONS(gemm, .alpha = &alpha), NULL));
}

static void centre(drawing *self, const cktile_operand *x, const cktile_operand *y)
{
    const cktile_operand *mean = new_on(self->on, CKTILE_F32, SHAPE(self->rows, 1));
    DO(cktile_reduce(self->on, x, mean, OPTIONS(reduce, .reduction = CKTILE_REDUCE_MEAN), NULL));
    DO(cktile_map(self->on, "a - b", OPERANDS(x, mean), y, NULL, NULL));
}

/* The rest of y is to be zeros. */
static void keep_best(drawing *self, const cktile_operand *x, const cktile_operand *y)
{
    const cktile_operand *best = new_on(self->on, CKTILE_I32, SHAPE(self->rows, 8));
    DO(cktile_top_k(self->on, x, NULL, best, NULL, NULL));
    DO(cktile_gather(self->on, any_value(self), best, columns(y, 8, 8), OPTIONS(gather, .axis = 1), NULL));
    DO(cktile_scatter(self->on, columns(x, 0, 8), best, y, OPTIONS(scatter, .axis = 1), NULL));
}

static const cktile_operand *heads(const cktile_operand *of, int64_t rows)
{
    of = seen_through(of, CKTILE_STEP(CKTILE_VIEW_RESHAPE, 1, rows, -1, HEAD));
    return seen_through(of, CKTILE_STEP(CKTILE_VIEW_PERMUTE, 0, 2, 1, 3));
}

static void attend(drawing *self, const cktile_operand *x, const cktile_operand *y)
{
    const cktile_operand *keys = heads(self->cache, CACHE_ROWS);
    DO(cktile_scatter(self->on, any_value(self), self->slots, self->cache, NULL, NULL));
    DO(cktile_attention(self->on, heads(x, self->rows), keys, keys, heads(y, self->rows), NULL, NULL));
}

static void round_to_fp4(drawing *self, const cktile_operand *x, const cktile_operand *y)
{
    const cktile_operand *codes = matrix(self, fp4_types[draw(self, 3)]);
    DO(cktile_convert(self->on, x, codes, NULL, NULL));
    DO(cktile_convert(self->on, codes, y, NULL, NULL));
}

static void swap_halves(drawing *self, const cktile_operand *x, const cktile_operand *y)
{
    const int64_t half = self->width / 2;
    for (int64_t i = 0; i < 2; i++)
        DO(cktile_convert(self->on, columns(x, i * half, half), columns(y, (1 - i) * half, half), NULL,
                          NULL));
}

static void gate(drawing *self, const cktile_operand *x, const cktile_operand *y)
{
    const cktile_operand *other = any_value(self);
    DO(cktile_map(self->on, "silu(a) * tanh(b) + a", OPERANDS(x, other), y, NULL, NULL));
}

static void normalize(drawing *self, const cktile_operand *x, const cktile_operand *y)
{
    DO(cktile_softmax(self->on, x, y, NULL, NULL));
    DO(cktile_norm(self->on, y, y,
                   OPTIONS(norm, .kind = CKTILE_NORM_LAYER, .epsilon = 1e-6, .weight = self->gain), NULL));
}

static void draw_operations(drawing self, const cktile_operand *input, const cktile_operand *output,
                            int steps)
{
    static void (*const kinds[])(drawing *, const cktile_operand *, const cktile_operand *) = {
        multiply, multiply,     multiply_halves, centre, keep_best,
        attend,   round_to_fp4, swap_halves,     gate,   normalize};
    self.values[self.count++] = input;
    for (int i = 0; i < steps; i++) {
        const cktile_operand *x = any_value(&self),
                             *y = matrix(&self, draw(&self, 3) ? CKTILE_BF16 : CKTILE_F32);
        kinds[draw(&self, COUNT_OF(kinds))](&self, x, y);
        self.values[self.count++] = y;
    }
    const cktile_operand *const *last = self.values + self.count - 4;
    EXPECT_OK_ON(self.on, cktile_map(self.on, "a + b + c + d", last, 4, output, NULL, NULL));
}

static layout any_layout(void)
{
    const place where = (place)random_between(randomness, 0, PLACE_COUNT - 1);
    return random_between(randomness, 0, 2) ? AT(where) : (layout){where, .transposed = true, .after = 3};
}

static void expect_signal(array *output)
{
    const values found = array_values(output);
    int64_t good = 0;
    for (int64_t i = 0; i < shape_count(found.shape); i++)
        good += isfinite(found.at[i]) && found.at[i] != 0;
    ck_assert_int_gt(good, 0);
}

static void check_random_program(int64_t rows, int64_t width, int steps)
{
    const shape each = SHAPE(rows, width), cached = SHAPE(CACHE_ROWS, width);
    drawing plain = {client, {random_bits(randomness)}, rows, .width = width};
    for (int i = 0; i < 3; i++)
        plain.weights[i] =
            operand(array_random(i ? fp4_types[i] : CKTILE_BF16, SHAPE(width, width), AT(RESIDENT), NORMAL));
    plain.gain = operand(array_random(CKTILE_F32, SHAPE(width), AT(RESIDENT), NORMAL));

    drawing recorded = plain;
    cktile_client *recorder = recorded.on = recorder_of(client);
    const cktile_operand *input = parameter(recorder, "x", CKTILE_INPUT, CKTILE_BF16, each);
    recorded.slots = parameter(recorder, "slots", CKTILE_INPUT, CKTILE_I32, SHAPE(rows, 1));
    recorded.cache = parameter(recorder, "cache", CKTILE_INPUT | CKTILE_OUTPUT, CKTILE_BF16, cached);
    draw_operations(recorded, input, parameter(recorder, "y", CKTILE_OUTPUT, CKTILE_F32, each), steps);
    cktile_program *program = program_of(recorder);

    array *cache = array_random(CKTILE_BF16, cached, any_layout(), NORMAL);
    array *plain_cache = array_of(CKTILE_BF16, cached, AT(RESIDENT), array_values(cache).at);
    plain.cache = operand(plain_cache);
    for (int run = 0; run < 3; run++) {
        const values places = values_new(SHAPE(rows, 1));
        for (int64_t i = 0; i < rows; i++)
            places.at[i] = (double)random_between(randomness, 0, CACHE_ROWS - 1);
        array *x = array_random(CKTILE_BF16, each, any_layout(), NORMAL),
              *y = array_new(CKTILE_F32, each, any_layout());
        array *slots = array_of(CKTILE_I32, places.shape, any_layout(), places.at),
              *expected = array_new(CKTILE_F32, each, AT(RESIDENT));
        plain.slots = operand(array_of(CKTILE_I32, places.shape, AT(RESIDENT), places.at));
        draw_operations(plain, operand(array_of(CKTILE_BF16, each, AT(RESIDENT), array_values(x).at)),
                        operand(expected), steps);
        EXPECT_OK(cktile_program_run(
            program, OPERANDS(operand(x), operand(slots), operand(cache), operand(y)), NULL, NULL));
        expect_same_bits(y, expected);
        expect_same_bits(cache, plain_cache);
        expect_signal(y);
    }
    session_tidy();
}

START_TEST(random_programs_give_the_bits_of_their_operations)
{
    randomness->state += _i;
    for (int i = 0; i < sized(6, 2); i++)
        check_random_program(random_between(randomness, 1, sized(70, 5)),
                             64 * random_between(randomness, 1, sized(4, 1)),
                             (int)random_between(randomness, 4, sized(MOST_STEPS, 12)));
}
END_TEST

START_TEST(a_program_with_long_operations_does_too)
{
    check_random_program(sized(600, 70), sized(1024, 64), 8);
}
END_TEST

/* y = 2 * x + 1, by way of a temporary. */
static cktile_program *affine_program(shape of)
{
    cktile_client *recorder = recorder_of(client);
    const cktile_operand *x = parameter(recorder, "x", CKTILE_INPUT, CKTILE_F32, of);
    const cktile_operand *y = parameter(recorder, "y", CKTILE_OUTPUT, CKTILE_F32, of);
    const cktile_operand *twice = new_on(recorder, CKTILE_F32, of),
                         *flipped = seen_through(
                             y, CKTILE_STEP(CKTILE_VIEW_SLICE, 0, of.lengths[0] - 1, of.lengths[0], -1));
    EXPECT_OK_ON(recorder, cktile_map(recorder, "a + 1", OPERANDS(x), twice, NULL, NULL));
    EXPECT_OK_ON(recorder, cktile_map(recorder, "0", NULL, 0, flipped, NULL, NULL));
    EXPECT_OK_ON(recorder, cktile_map(recorder, "a + b", OPERANDS(twice, x), y, NULL, NULL));
    return program_of(recorder);
}

/* Large tensors are bound in place, and small ones are copied. Its input is read after its output is written.
 */
START_TEST(an_output_may_be_bound_to_the_tensor_of_an_input)
{
    const shape of = SHAPE(_i ? 270000 : 5);
    cktile_program *program = affine_program(of);
    array *x = array_random(CKTILE_F32, of, AT(RESIDENT), SMALL_INTEGERS);
    const cktile_operand *whole = &CKTILE_RESIDENT(operand(x)->tensor);
    const values expected = array_values(x);
    for (int64_t i = 0; i < of.lengths[0]; i++)
        expected.at[i] = 2 * expected.at[i] + 1;
    EXPECT_OK(cktile_program_run(program, OPERANDS(whole, whole), NULL, NULL));
    expect_numbers(x, expected.at);
}
END_TEST

/* Kernels reach small ones in the staging. At the larger size it has room for only one of the two. */
START_TEST(host_parameters_arrive_by_either_way)
{
    const shape of = SHAPE(_i / 2 ? 70001 : 1001);
    const layout where = AT(_i % 2 ? SHARED : HOST);
    array *x = array_random(CKTILE_F32, of, where, SMALL_INTEGERS), *y = array_new(CKTILE_F32, of, where);
    const values expected = array_values(x);
    for (int64_t i = 0; i < of.lengths[0]; i++)
        expected.at[i] = 2 * expected.at[i] + 1;
    EXPECT_OK(cktile_program_run(affine_program(of), OPERANDS(operand(x), operand(y)), NULL, NULL));
    expect_numbers(y, expected.at);
}
END_TEST

START_TEST(pipelined_runs_keep_their_order_over_many_tensors)
{
    enum {
        TENSORS = 11,
        RUNS = 3 * TENSORS
    };
    cktile_client *recorder = recorder_of(client);
    const cktile_operand *from =
        parameter(recorder, "from", CKTILE_INPUT | CKTILE_OUTPUT, CKTILE_I32, SHAPE(3));
    const cktile_operand *to = parameter(recorder, "to", CKTILE_INPUT | CKTILE_OUTPUT, CKTILE_I32, SHAPE(3));
    const cktile_operand *runs = new_on(client, CKTILE_I32, SHAPE(1));
    EXPECT_OK_ON(recorder, cktile_map(recorder, "a + 1", OPERANDS(runs), runs, NULL, NULL));
    EXPECT_OK_ON(recorder, cktile_map(recorder, "a + b", OPERANDS(from, runs), to, NULL, NULL));
    cktile_program *program = program_of(recorder);
    const cktile_operand *tensors[TENSORS];
    cktile_request *requests[RUNS];
    for (int i = 0; i < TENSORS; i++)
        tensors[i] = new_on(client, CKTILE_I32, SHAPE(3));
    const uint64_t served = info_of(client, 0)->requests_served;
    for (int i = 0; i < RUNS; i++)
        EXPECT_OK(cktile_program_run(program, OPERANDS(tensors[i % TENSORS], tensors[(i + 1) % TENSORS]),
                                     NULL, &requests[i]));
    for (int i = 0; i < RUNS; i++)
        EXPECT_OK(cktile_wait(requests[i]));
    ck_assert_uint_eq(info_of(client, 0)->requests_served, served + RUNS);
    int32_t last[3];
    EXPECT_OK(cktile_copy(client, tensors[0], &CKTILE_HOST(CKTILE_I32, last, 3), NULL, NULL));
    ck_assert_int_eq(last[2], RUNS * (RUNS + 1) / 2);
}
END_TEST

START_TEST(each_run_reports_its_own_bad_indices_and_non_finite_inputs)
{
    cktile_client *recorder = recorder_of(client);
    const cktile_operand *ids = parameter(recorder, "ids", CKTILE_INPUT, CKTILE_I32, SHAPE(3));
    const cktile_operand *y = parameter(recorder, "y", CKTILE_OUTPUT, CKTILE_F32, SHAPE(3));
    const cktile_operand *table = operand(array_of(CKTILE_F32, SHAPE(2), AT(RESIDENT), NUMBERS(4, INFINITY)));
    for (int i = 0; i < 2; i++) {
        EXPECT_OK_ON(recorder, cktile_gather(recorder, table, ids, y, NULL, NULL));
        EXPECT_OK_ON(recorder,
                     cktile_convert(recorder, y, new_on(recorder, fp4_types[1 + i], SHAPE(3)), NULL, NULL));
    }
    cktile_program *program = program_of(recorder);
    for (int32_t bad = 2; bad >= 0; bad--) {
        array *output = array_new(CKTILE_F32, SHAPE(3), PACKED);
        const int32_t chosen[] = {1, bad > 0 ? -1 : 0, bad > 1 ? 2 : 0};
        EXPECT_OK(cktile_program_run(program, OPERANDS(&CKTILE_HOST(CKTILE_I32, chosen, 3), operand(output)),
                                     NULL, NULL));
        ck_assert_uint_eq(cktile_last_result(client)->bad_indices, 2 * (uint64_t)bad);
        ck_assert_uint_eq(cktile_last_result(client)->non_finite, 2);
        expect_numbers(output, NUMBERS(INFINITY, bad > 0 ? 0 : 4, bad > 1 ? 0 : 4));
    }
}
END_TEST

START_TEST(a_saved_program_loads_with_weights_of_every_type)
{
    cktile_client *recorder = recorder_of(client);
    const shape of = SHAPE(4, 35), all = SHAPE(COUNT_OF(plain_types) + COUNT_OF(fp4_types), 4, 35);
    const cktile_operand *y = parameter(recorder, "y", CKTILE_OUTPUT, CKTILE_F64, all);
    const values expected = values_new(all);
    for (int64_t i = 0; i < all.lengths[0]; i++) {
        const cktile_dtype type = (cktile_dtype)(CKTILE_F64 + i);
        array *weight = array_random(
            type, of, (layout){RESIDENT, .tensor_scales = type == CKTILE_NVFP4 ? 2 : 0}, SMALL_INTEGERS);
        EXPECT_OK_ON(recorder,
                     cktile_convert(recorder, operand(weight),
                                    seen_through(y, CKTILE_STEP(CKTILE_VIEW_INDEX, 0, i)), NULL, NULL));
        memcpy(expected.at + i * shape_count(of), array_values(weight).at, shape_count(of) * sizeof(double));
    }
    char folder[SCRATCH_PATH_BYTES], path[SCRATCH_PATH_BYTES + 16];
    scratch_make(folder);
    snprintf(path, sizeof path, "%s/p.safetensors", folder);
    EXPECT_OK(cktile_program_save(program_of(recorder), path));
    cktile_program *loaded = NULL;
    EXPECT_OK(cktile_program_load(client, path, &loaded));
    session_defer(free_program, loaded);
    scratch_remove(folder);
    array *output = array_new(CKTILE_F64, all, PACKED);
    EXPECT_OK(cktile_program_run(loaded, OPERANDS(operand(output)), NULL, NULL));
    expect_numbers(output, expected.at);
}
END_TEST

void add_programs(Suite *suite)
{
    TCase *tests = session_case(suite, "programs");
    tcase_add_loop_test(tests, random_programs_give_the_bits_of_their_operations, 0, mixture_seeds());
    tcase_add_test(tests, a_program_with_long_operations_does_too);
    tcase_add_loop_test(tests, an_output_may_be_bound_to_the_tensor_of_an_input, 0, test_small() ? 1 : 2);
    tcase_add_loop_test(tests, host_parameters_arrive_by_either_way, 0, test_small() ? 2 : 4);
    tcase_add_test(tests, pipelined_runs_keep_their_order_over_many_tensors);
    tcase_add_test(tests, each_run_reports_its_own_bad_indices_and_non_finite_inputs);
    tcase_add_test(tests, a_saved_program_loads_with_weights_of_every_type);
}
