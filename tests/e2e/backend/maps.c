/* Maps: each function against its bound, whole expressions exactly, and the language's errors. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/e2e/backend/rows.h"

/* ---- Functions ---- */

static long double rsqrt_of(long double x)
{
    return 1 / sqrtl(x);
}

static long double sigmoid_of(long double x)
{
    return 1 / (1 + expl(-x));
}

static long double silu_of(long double x)
{
    return x == -INFINITY ? 0 : x * sigmoid_of(x);
}

static long double gelu_of(long double x)
{
    return x == -INFINITY ? 0 : x / 2 * erfcl(-x / sqrtl(2));
}

static long double gelu_tanh_of(long double x)
{
    return x == -INFINITY ? 0 : x * sigmoid_of(2 * sqrtl(2 / M_PIl) * (x + 0.044715L * x * x * x));
}

static const struct function {
    const char *text;
    long double (*exact)(long double);
    double relative, of_slope, absolute; /* in roundoffs */
} functions[] = {
    {"floor(a)", floorl, .relative = 0},
    {"abs(a)", fabsl, .relative = 0},
    {"sqrt(a)", sqrtl, .relative = 1},
    {"rsqrt(a)", rsqrt_of, .relative = 16},
    {"log(a)", logl, .relative = 16},
    {"tanh(a)", tanhl, .relative = 16},
    {"erf(a)", erfl, .relative = 16},
    {"sin(a)", sinl, .absolute = 4},
    {"cos(a)", cosl, .absolute = 4},
    {"exp(a)", expl, 16, .of_slope = 16},
    {"sigmoid(a)", sigmoid_of, 16, .of_slope = 16},
    {"silu(a)", silu_of, 16, .of_slope = 16},
    {"gelu(a)", gelu_of, 16, .of_slope = 16},
    {"gelu_tanh(a)", gelu_tanh_of, 16, .of_slope = 16},
};

static const double edges[] = {0,  -0.0, 1,  -1,   0.5,      -0.5,      2,   -2,     3,     -3,
                               16, 17,   -7, 1e30, INFINITY, -INFINITY, NAN, 0x1p20, 1e-42, 1e-310};

/* Edges, ordinary sizes, the angles of long contexts, and random patterns of bits. */
static array *arguments(cktile_dtype type, int64_t count)
{
    static const double scales[] = {0.01, 1, 1, 4, 20, 120, 800, 2e5, 3e6};
    array *made = array_new(type, SHAPE(count), PACKED);
    for (int64_t i = 0; i < count; i++) {
        if (i < COUNT_OF(edges) || i % 10 < COUNT_OF(scales))
            oracle_store(type, made->data, i,
                         i < COUNT_OF(edges) ? edges[i] : scales[i % 10] * random_uniform(randomness));
        else
            oracle_put(type, made->data, i, random_bits(randomness));
    }
    return made;
}

static double least_error(cktile_dtype type)
{
    return type == CKTILE_F64 ? 0x1p-1010 : 0x1p-118;
}

/* An input of FP4, though unused, takes a GPU to its general kernel. */
static values map_in(cktile_dtype type, bool general, const char *text, array *a, array *b)
{
    array *output = array_new(type, a->shape, PACKED);
    array *third = array_random(general ? CKTILE_FP4 : type, SHAPE(1), PACKED, NORMAL);
    EXPECT_OK(cktile_map(client, text, INPUTS(operand(a), operand(b), operand(third)), operand(output), NULL,
                         NULL));
    return array_values(output);
}

/* A GPU has another kernel for large maps in f32. Here the inputs are repeated. */
static void expect_the_same_when_large(cktile_dtype type, const char *text, array *a, array *b, values row)
{
    if (type != CKTILE_F32)
        return;
    const int64_t length = row.shape.lengths[0];
    array *output = array_new(type, SHAPE(sized(1200000, 68000) / length + 1, length), AT(RESIDENT));
    EXPECT_OK(cktile_map(client, text, INPUTS(operand(a), operand(b)), operand(output), NULL, NULL));
    array_fetch(output);
    for (int64_t i = 0; i < 2 * length; i++)
        expect_stored(type, array_stored_value(output, i), row.at[i % length], 0, i);
}

START_TEST(every_function_keeps_its_bound)
{
    const struct function *f = &functions[_i];
    for (cktile_dtype type = CKTILE_F64; type <= CKTILE_F32; type++) {
        array *a = arguments(type, sized(40000, 600));
        const values given = array_values(a), got = map_in(type, false, f->text, a, a);
        const values in_general = map_in(type, true, f->text, a, a);
        for (int64_t i = 0; i < given.shape.lengths[0]; i++) {
            expect_stored(type, in_general.at[i], got.at[i], 0, i);
            const long double x = given.at[i], y = f->exact(x), nudge = 0x1p-30L;
            const long double slope =
                fabsl(x) < 1000 && f->of_slope ? (f->exact(x + x * nudge) - y) / nudge : 0;
            const long double error = f->relative * fabsl(y) + f->of_slope * fabsl(slope) + f->absolute;
            expect_stored(type, got.at[i], y,
                          error * oracle_roundoff(type) + (f->relative > 1 ? least_error(type) : 0), i);
        }
        expect_the_same_when_large(type, f->text, a, a, got);
    }
}
END_TEST

START_TEST(powers_keep_their_bound_and_the_special_cases_of_c)
{
    const cktile_dtype type = _i ? CKTILE_F64 : CKTILE_F32;
    const int64_t pairs = (int64_t)COUNT_OF(edges) * COUNT_OF(edges), count = pairs + sized(20000, 400);
    array *a = arguments(type, count), *b = array_around(type, SHAPE(count), PACKED, 0, 4);
    for (int64_t i = 0; i < pairs; i++) {
        oracle_store(type, a->data, i, edges[i / COUNT_OF(edges)]);
        oracle_store(type, b->data, i, edges[i % COUNT_OF(edges)]);
    }
    const values x = array_values(a), y = array_values(b), got = map_in(type, false, "pow(a, b)", a, b);
    for (int64_t i = 0; i < count; i++) {
        const long double r = powl(x.at[i], y.at[i]),
                          error = r != 0 ? fabsl(r) * (1 + fabsl(logl(fabsl(r)))) : 0;
        expect_stored(type, got.at[i], r, 16 * oracle_roundoff(type) * error + least_error(type), i);
    }
    expect_the_same_when_large(type, "pow(a, b)", a, b, got);
}
END_TEST

START_TEST(a_cast_rounds_as_a_conversion_does)
{
    char text[32];
    snprintf(text, sizeof text, "%s(a)", cktile_dtype_name(plain_types[_i]));
    for (int variant = 0; variant < 3; variant++) {
        const cktile_dtype type = variant == 2 ? CKTILE_F64 : CKTILE_F32;
        array *a = arguments(type, 500);
        const values given = array_values(a), got = map_in(type, variant == 1, text, a, a);
        for (int64_t i = 0; i < 500; i++)
            expect_stored(type, got.at[i], oracle_round(plain_types[_i], given.at[i]), 0, i);
        if (variant == 0)
            expect_the_same_when_large(type, text, a, a, got);
    }
}
END_TEST

/* ---- Whole expressions ---- */

enum {
    MOST_INPUTS = 8,
    MOST_STEPS = 16,
    CONSTANTS = 2,
};

static const struct form {
    const char *before, *between;
    int arguments;
} forms[] = {{"(", "+", 2},      {"(", "-", 2},   {"(", "*", 2},   {"min(", ",", 2}, {"max(", ",", 2},
             {"(", "<", 2},      {"le(", ",", 2}, {"(", "==", 2},  {"(", "!=", 2},   {"(", ">", 2},
             {"(", ">=", 2},     {"neg(", "", 1}, {"abs(", "", 1}, {"relu(", "", 1}, {"where(", ",", 3},
             {"where(", ",", 3}, {"(", "-", 2},   {"(", "+", 2},   {"(", "/", 2}};

static double evaluate(int form, cktile_dtype arithmetic, double a, double b, double c)
{
    const bool whole = arithmetic == CKTILE_I32, unordered = isnan(a) || isnan(b);
    const double times = whole ? (double)(int32_t)((int64_t)a * (int64_t)b) : a * b;
    const double results[COUNT_OF(forms)] = {a + b,
                                             a - b,
                                             times,
                                             unordered ? NAN : fmin(a, b),
                                             unordered ? NAN : fmax(a, b),
                                             a<b, a <= b, a == b, a != b, a>
                                                 b,
                                             a >= b,
                                             -a,
                                             fabs(a),
                                             a < 0 ? 0 : a,
                                             a != 0 ? b : c,
                                             a != 0 ? b : c,
                                             a - b,
                                             a + b,
                                             a / 7};
    return whole ? (int32_t)(int64_t)results[form] : oracle_round(arithmetic, results[form]);
}

/* Values are numbered: the inputs, two constants, then the steps. A division is always by 7. */
typedef struct drawn {
    int inputs, steps, forms[MOST_STEPS], arguments[MOST_STEPS][3];
    char text[1024];
} drawn;

static void append(drawn *d, const char *words, int value)
{
    const size_t used = strlen(d->text), room = sizeof d->text - used;
    if (value < 0)
        snprintf(d->text + used, room, "%s", words);
    else if (value < d->inputs)
        snprintf(d->text + used, room, "%s%c", words, 'a' + value);
    else if (value < d->inputs + CONSTANTS)
        snprintf(d->text + used, room, "%s%d", words, value == d->inputs ? 7 : -2);
    else
        snprintf(d->text + used, room, "%st%d", words, value);
}

/* Steps prefer values that nothing has used, so that few are dead and many are live at once. */
static drawn draw_expression(bool whole)
{
    drawn d = {(int)random_between(randomness, 0, MOST_INPUTS),
               .steps = (int)random_between(randomness, 0, MOST_STEPS)};
    bool used[MOST_INPUTS + CONSTANTS + MOST_STEPS] = {false};
    for (int step = 0; step < d.steps; step++) {
        const int value = d.inputs + CONSTANTS + step;
        const struct form *form =
            &forms[d.forms[step] = (int)random_between(randomness, 0, COUNT_OF(forms) - 1 - whole)];
        append(&d, "", value);
        append(&d, " = ", -1);
        for (int at = 0; at < form->arguments; at++) {
            int chosen = (int)random_between(randomness, 0, value - 1);
            for (int tries = 0; tries < step && (used[chosen] || chosen < value - step); tries++)
                chosen = (int)random_between(randomness, 0, value - 1);
            chosen = at == 1 && *form->between == '/' ? d.inputs : chosen;
            used[d.arguments[step][at] = chosen] = true;
            append(&d, at ? form->between : form->before, chosen);
        }
        append(&d, "); ", -1);
    }
    append(&d, "", d.inputs + CONSTANTS + d.steps - 1);
    return d;
}

static cktile_dtype draw_type(cktile_dtype arithmetic)
{
    static const cktile_dtype types[] = {CKTILE_I32,  CKTILE_I8,     CKTILE_F32,    CKTILE_F16, CKTILE_BF16,
                                         CKTILE_BF16, CKTILE_F8E4M3, CKTILE_F8E5M2, CKTILE_F32};
    /* A GPU's fast kernel for f64 takes the first three too. */
    if (arithmetic == CKTILE_F64 && random_between(randomness, 0, 7))
        return random_between(randomness, 0, 1) ? CKTILE_F64 : types[random_between(randomness, 0, 2)];
    return types[random_between(randomness, 0, arithmetic == CKTILE_I32 ? 1 : COUNT_OF(types) - 1)];
}

static layout draw_layout(shape of)
{
    const int64_t oddity = of.rank ? random_between(randomness, 0, 7) : 7;
    return (layout){random_between(randomness, 0, PLACE_COUNT - 1), oddity == 0 && of.rank > 1, oddity == 1,
                    .after = oddity == 2 ? 8 : 0};
}

void check_random_map(shape of, cktile_dtype arithmetic)
{
    const drawn d = draw_expression(arithmetic == CKTILE_I32);
    const cktile_operand *inputs[MOST_INPUTS];
    values given[MOST_INPUTS] = {0};
    for (int i = 0; i < d.inputs; i++) {
        const shape own = draw_shape(of);
        array *input =
            array_random(draw_type(arithmetic), own, draw_layout(own), i % 2 ? NORMAL : SMALL_INTEGERS);
        inputs[i] = operand(input);
        given[i] = values_stretch(array_values(input), of);
    }
    cktile_dtype type = arithmetic == CKTILE_F64 ? CKTILE_F64 : draw_type(arithmetic);
    if (arithmetic == CKTILE_F32 && oracle_roundoff(type) == 0)
        type = CKTILE_F32;
    array *output = array_new(type, of, draw_layout(of));
    EXPECT_OK(cktile_map(client, d.text, inputs, d.inputs, operand(output), NULL, NULL));

    const values got = array_values(output);
    for (int64_t i = 0, count = shape_count(of); i < count; i++) {
        double v[MOST_INPUTS + CONSTANTS + MOST_STEPS] = {0}, *next = v;
        for (int input = 0; input < d.inputs; input++)
            *next++ = given[input].at[i];
        *next++ = 7;
        *next++ = -2;
        for (int step = 0; step < d.steps; step++)
            *next++ = evaluate(d.forms[step], arithmetic, v[d.arguments[step][0]], v[d.arguments[step][1]],
                               v[d.arguments[step][2]]);
        expect_stored(type, got.at[i], next[-1], 0, i);
    }
    session_tidy();
}

static const shape shapes[] = {{0},          {1, {1}},        {2, {3, 0}},     {1, {1003}},
                               {2, {7, 40}}, {3, {3, 5, 19}}, {3, {4, 33, 2}}, {8, {2, 2, 2, 2, 2, 2, 2, 3}}};

START_TEST(random_expressions_are_exact)
{
    static const cktile_dtype arithmetics[] = {CKTILE_F32, CKTILE_I32, CKTILE_F32, CKTILE_F64};
    randomness->state += _i;
    for (int i = 0; i < sized(100, 8); i++)
        check_random_map(shapes[_i], arithmetics[i % COUNT_OF(arithmetics)]);
}
END_TEST

/* Here a GPU's threads have several runs each, in which rows end at any place. The first axis is left out. */
static const shape large_shapes[] = {
    {2, {1, 128}}, {2, {1, 197}}, {3, {1, 72, 200}}, {3, {1, 131, 45}}, {4, {1, 5, 3, 2}}};

START_TEST(large_maps_are_exact)
{
    shape of = large_shapes[_i];
    of.lengths[0] = sized(1200000, 68000) / shape_count(of) + 1;
    randomness->state += _i;
    for (int i = 0; i < sized(1, 2); i++)
        check_random_map(of, CKTILE_F32);
    check_random_map(of, CKTILE_I32);
}
END_TEST

/* Eight inputs of f32 and as many values in waiting are the most that a GPU's threads have room for. */
START_TEST(the_widest_expression_and_a_long_tensor_hold)
{
    const int64_t count = _i ? sized(3000017, 70001) : 1000;
    array *x = array_random(_i ? CKTILE_BF16 : CKTILE_F32, SHAPE(count), AT(RESIDENT), SMALL_INTEGERS);
    array *y = array_new(CKTILE_F32, x->shape, AT(RESIDENT));
    const cktile_operand *in = operand(x);
    const char *wide = "s=a+1; t=b+2; u=c+3; v=d+4; w=e+5; x=f+6; y=g+7; z=h+8; s+(t+(u+(v+(w+(x+(y+z))))))";
    EXPECT_OK(cktile_map(client, _i ? "a * 8 + 36" : wide,
                         (const cktile_operand *[]){in, in, in, in, in, in, in, in}, _i ? 1 : 8, operand(y),
                         NULL, NULL));
    const values expected = array_values(x);
    for (int64_t i = 0; i < count; i++)
        expected.at[i] = expected.at[i] * 8 + 36;
    expect_numbers(y, expected.at);
}
END_TEST

static const struct sentence {
    const char *text;
    cktile_dtype type;
    double a, b, result;
} sentences[] = {
    {"a - b - 1 + a * b / 4 * 2", CKTILE_F32, 6, 2, 9},
    {"a + 1 > b * 3", CKTILE_F32, 6, 2, 1},
    {"--a * -b - -1.5e1", CKTILE_F32, 6, 2, 3},
    {"a = a + b;\n\tb2 = a * a; a == 8 * (b2 > 63)", CKTILE_F32, 6, 2, 1},
    {"where(a < b, nan, -inf)", CKTILE_F32, 6, 2, -INFINITY},
    {"max(a, nan)", CKTILE_F32, 6, 2, NAN},
    {"min(nan, a)", CKTILE_F32, 6, 2, NAN},
    {"a", CKTILE_F32, 6, 2, 6},
    {"a + b - a", CKTILE_F32, 0x1p30, 1, 0},
    {"f64(a) + b - a", CKTILE_F32, 0x1p30, 1, 1},
    {"a * a - b", CKTILE_F32, 1 + 0x1p-12, 1 + 0x1p-11, 0},
    {"a + b", CKTILE_I32, INT32_MAX, 1, INT32_MIN},
    {"i8(a) + floor(b)", CKTILE_I32, 300, 1, 128},
    {"floor(a / b)", CKTILE_I32, INT32_MAX - 2, 2, 0x1p30 - 2},
    {"a * 0.5", CKTILE_I32, 7, 1, 4},
    {"a * b", CKTILE_I8, 100, 2, 127},
};

START_TEST(the_language_means_what_the_manual_says)
{
    const struct sentence *s = &sentences[_i];
    array *a = array_of(s->type, SCALAR, PACKED, &s->a), *b = array_of(s->type, SCALAR, PACKED, &s->b);
    array *output = array_new(s->type, SCALAR, PACKED);
    EXPECT_OK(cktile_map(client, s->text, INPUTS(operand(a), operand(b)), operand(output), NULL, NULL));
    expect_stored(s->type, array_values(output).at[0], s->result, 0, 0);
}
END_TEST

/* ---- Refusals ---- */

static const char *const mistakes[][2] = {
    {"", "lacks a value, at its end"},
    {"a + * b", "lacks a value, at column 5: \"* b\""},
    {"a b", "should end or have an operator, at column 3"},
    {"(a + b", "lacks a closing parenthesis"},
    {"a + c", "beyond the 2 given, at column 5"},
    {"a + tau", "unknown name, at column 5"},
    {"sinh(a)", "unknown function"},
    {"mxfp4(a)", "unknown function"},
    {"min(a)", "2 arguments"},
    {"exp(a, b)", "1 argument"},
    {"max(a b)", "lacks a comma"},
    {"a < b < 1", "chains comparisons, at column 7"},
    {"t = a", "semicolon"},
    {"t = t; t", "unknown name"},
    {"2a", "bad number"},
    {"1e999", "bad number"},
    {"a + \xff", "lacks a value"},
    {"a+a+a+a+a+a+a+a+a+a+a+a+a+a+a+a+a+a", "more than 16 steps, at column 34"},
    {"1+2+3+4+5+6+7+8+9+10+11+12+13+14+15+16+17", "more than 16 constants"},
};

START_TEST(mistakes_in_an_expression_are_pointed_at)
{
    const cktile_operand *x = operand(array_new(CKTILE_F32, SHAPE(4), PACKED));
    for (int i = 0; i < COUNT_OF(mistakes); i++)
        EXPECT_FAILURE(cktile_map(client, mistakes[i][0], INPUTS(x, x), x, NULL, NULL),
                       CKTILE_INVALID_ARGUMENT, mistakes[i][1]);
    char *text = NEW(char, 1000001);
    for (const char *sign = "(-"; *sign; sign++) {
        memset(text, *sign, 1000000);
        EXPECT_FAILURE(cktile_map(client, text, NULL, 0, x, NULL, NULL), CKTILE_INVALID_ARGUMENT, "nests");
    }
    for (int i = 0; i < 1000000; i++)
        text[i] = "t=1;"[i % 4];
    EXPECT_FAILURE(cktile_map(client, text, NULL, 0, x, NULL, NULL), CKTILE_INVALID_ARGUMENT, "64 names");
}
END_TEST

START_TEST(bad_operands_are_refused)
{
    array *square = array_new(CKTILE_F32, SHAPE(2, 2), AT(RESIDENT));
    const cktile_operand *x = operand(square), *three = operand(array_new(CKTILE_F32, SHAPE(3), PACKED));
    const cktile_status invalid = CKTILE_INVALID_ARGUMENT;
    EXPECT_FAILURE(cktile_map(client, "a + b", INPUTS(x, three), x, NULL, NULL), invalid,
                   "input b of the map has shape [3]");
    EXPECT_FAILURE(cktile_map(client, "a", INPUTS(viewed(square, CKTILE_STEP(CKTILE_VIEW_PERMUTE, 1, 0))), x,
                              NULL, NULL),
                   invalid, "overlaps input a");
    EXPECT_FAILURE(
        cktile_map(client, "a", INPUTS(viewed(square, CKTILE_STEP(CKTILE_VIEW_INDEX, 0, 0))), x, NULL, NULL),
        invalid, "overlaps input a");
    EXPECT_FAILURE(
        cktile_map(client, "1", NULL, 0, operand(array_new(CKTILE_MXFP4, SHAPE(32), PACKED)), NULL, NULL),
        invalid, "cannot be mxfp4");
    EXPECT_FAILURE(cktile_map(client, "a", INPUTS(x, x, x, x, x, x, x, x, x), x, NULL, NULL), invalid,
                   "8 inputs");
    EXPECT_FAILURE(cktile_map(client, "a", INPUTS(x, NULL), x, NULL, NULL), invalid, "input b");
    EXPECT_FAILURE(cktile_map(client, "a", NULL, 1, x, NULL, NULL), invalid, "NULL");
    EXPECT_FAILURE(cktile_map(client, NULL, NULL, 0, x, NULL, NULL), invalid, "NULL");
}
END_TEST

void add_maps(Suite *suite)
{
    TCase *tcase = session_case(suite, "maps");
    ADD_TABLE_TEST(tcase, every_function_keeps_its_bound, functions);
    tcase_add_loop_test(tcase, powers_keep_their_bound_and_the_special_cases_of_c, 0, 2);
    ADD_TABLE_TEST(tcase, a_cast_rounds_as_a_conversion_does, plain_types);
    ADD_TABLE_TEST(tcase, random_expressions_are_exact, shapes);
    tcase_add_loop_test(tcase, the_widest_expression_and_a_long_tensor_hold, 0, 2);
    ADD_TABLE_TEST(tcase, the_language_means_what_the_manual_says, sentences);
    tcase_add_test(tcase, mistakes_in_an_expression_are_pointed_at);
    tcase_add_test(tcase, bad_operands_are_refused);
    ADD_TABLE_TEST(tcase, large_maps_are_exact, large_shapes);
}
