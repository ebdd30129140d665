/* Views of host and resident tensors, as inputs and as outputs. */
#include <inttypes.h>
#include <math.h>

#include "tests/e2e/backend/cases.h"
#include "tests/e2e/backend/transforms.h"
#include "tests/e2e/offsets.h"

enum {
    MAX_STEPS = 4,
};

/* Each makes a matrix of a base of [12, 32]. */
static const struct chain {
    bool writable;
    cktile_transform steps[MAX_STEPS];
} chains[] = {
    {true, {{CKTILE_PASS_THROUGH, LOWER(0, 1), UPPER(1, 0)}}},
    {true,
     {{CKTILE_SLICE, LOWER(1), LENGTHS(21), VALUES(3)}, {CKTILE_SLICE, LOWER(0), LENGTHS(7), VALUES(5)}}},
    {true, {{CKTILE_PAD, LOWER(0), VALUES(2, 3)}, {CKTILE_PAD, LOWER(1), VALUES(1, 4)}}},
    {true,
     {{CKTILE_EMBED, LOWER(1), LENGTHS(11), VALUES(-3, 31)},
      {CKTILE_EMBED, LOWER(0), LENGTHS(12), VALUES(-1, 11)}}},
    {false, {{CKTILE_EMBED, LOWER(1), LENGTHS(14, 3), VALUES(2, 2)}, {CKTILE_MERGE, LOWER(0, 1)}}},
    {true, {{CKTILE_MERGE, LOWER(1, 0)}, {CKTILE_UNMERGE, LOWER(0), LENGTHS(24, 16)}}},
    {true, {{CKTILE_UNMERGE, LOWER(1), LENGTHS(4, 8)}, {CKTILE_MERGE, LOWER(1, 0)}}},
    {true, {{CKTILE_UNMERGE, LOWER(1), LENGTHS(8, 4), UPPER(2, 0)}, {CKTILE_FREEZE, LOWER(0), VALUES(3)}}},
    {false, {{CKTILE_FREEZE, LOWER(0), VALUES(7)}, {CKTILE_REPLICATE, LENGTHS(9)}}},
    {false, {{CKTILE_FREEZE, LOWER(1), VALUES(30)}, {CKTILE_REPLICATE, LENGTHS(17), UPPER(1)}}},
    {false, {{CKTILE_MODULO, LOWER(0), LENGTHS(29)}, {CKTILE_MODULO, LOWER(1), LENGTHS(40)}}},
    {true, {{CKTILE_XOR, LOWER(0, 1)}}},
    {true,
     {{CKTILE_PAD, LOWER(1), VALUES(0, 1)},
      {CKTILE_MERGE, LOWER(0, 1)},
      {CKTILE_UNMERGE, LOWER(0), LENGTHS(18, 22)}}},
};

typedef struct view {
    array *base;
    cktile_operand operand;
    offsets table;
} view;

static view view_of(array *base, const cktile_transform *steps)
{
    view made = {base, *operand(base), offsets_of(base)};
    made.operand.transforms = steps;
    for (int i = 0; i < MAX_STEPS && steps[i].kind; i++, made.operand.transform_count++)
        made.table = offsets_apply(made.table, &steps[i]);
    return made;
}

static view random_view(cktile_dtype type, place where, const struct chain *chain)
{
    return view_of(array_random(type, SHAPE(12, 32), AT(where), SMALL_INTEGERS), chain->steps);
}

static view poisoned_view(cktile_dtype type, place where, const struct chain *chain)
{
    return view_of(array_new(type, SHAPE(12, 32), AT(where)), chain->steps);
}

/* The view must hold `written` wherever it is not padding, and the rest of its base must still be poison. */
static void expect_written(view output, values written)
{
    array *expected = array_new(output.base->type, output.base->shape, PACKED);
    for (int64_t i = 0; i < shape_count(written.shape); i++)
        if (output.table.at[i] != PADDING)
            oracle_store(expected->type, expected->data, output.table.at[i], written.at[i]);
    expect_same_bits(output.base, expected);
}

static void check_reading(view source, cktile_dtype to)
{
    array *target = array_new(to, source.table.shape, PACKED);
    if (to == source.base->type)
        EXPECT_OK(cktile_copy(client, &source.operand, operand(target), NULL, NULL));
    else
        EXPECT_OK(cktile_convert(client, &source.operand, operand(target), NULL, NULL));
    expect_converted(offsets_read(source.table, source.base), target, CKTILE_RULE_DEFAULT, 0);
}

START_TEST(a_view_is_copied_and_converted)
{
    for (place where = HOST; where < PLACE_COUNT; where++) {
        cktile_dtype type = plain_types[(_i + where) % COUNT_OF(plain_types)];
        check_reading(random_view(type, where, &chains[_i]), type);
        check_reading(random_view(CKTILE_F16, where, &chains[_i]), CKTILE_F32);
        check_reading(random_view(CKTILE_BF16, where, &chains[_i]), fp4_types[where]);
        check_reading(random_view(fp4_types[(_i + where) % 3], where, &chains[_i]), CKTILE_F32);
    }
}
END_TEST

START_TEST(a_view_is_written_and_its_gaps_kept)
{
    for (place where = HOST; where < PLACE_COUNT; where++) {
        cktile_dtype type = plain_types[(_i + where) % COUNT_OF(plain_types)];
        view copied = poisoned_view(type, where, &chains[_i]),
             cast = poisoned_view(CKTILE_BF16, where, &chains[_i]);
        array *source = array_random(type, copied.table.shape, AT(_i % PLACE_COUNT), NORMAL);
        cktile_status status = cktile_copy(client, operand(source), &copied.operand, NULL, NULL);
        if (!chains[_i].writable) {
            EXPECT_FAILURE(status, CKTILE_INVALID_ARGUMENT, "dimension");
            continue;
        }
        EXPECT_OK(status);
        expect_written(copied, array_values(source));
        EXPECT_OK(cktile_convert(client, operand(source), &cast.operand, NULL, NULL));
        expect_written(cast, array_values(source));
    }
}
END_TEST

START_TEST(a_view_is_either_factor_of_a_product)
{
    static const cktile_dtype types[] = {CKTILE_BF16, CKTILE_F32, CKTILE_MXFP4};
    for (int i = 0; i < 2 * COUNT_OF(types); i++) {
        view factor = random_view(types[i / 2], i % 2 ? RESIDENT : _i % 2, &chains[_i]);
        values numbers = offsets_read(factor.table, factor.base);
        int64_t rows = numbers.shape.lengths[0], columns = numbers.shape.lengths[1];
        cktile_dtype other = oracle_is_fp4(factor.base->type) ? CKTILE_F16 : factor.base->type;
        product_case is = {.a = other};

        array *b = array_random(other, SHAPE(columns, 5), PACKED, SMALL_INTEGERS),
              *d = array_new(CKTILE_F32, SHAPE(rows, 5), PACKED);
        EXPECT_OK(cktile_gemm(client, &factor.operand, operand(b), operand(d), NULL, NULL));
        expect_product(&is, &(product_inputs){.a = numbers, .b = array_values(b)}, array_values(d));

        array *a = array_random(other, SHAPE(3, rows), PACKED, SMALL_INTEGERS);
        d = array_new(CKTILE_F32, SHAPE(3, columns), PACKED);
        EXPECT_OK(cktile_gemm(client, operand(a), &factor.operand, operand(d), NULL, NULL));
        expect_product(&is, &(product_inputs){.a = array_values(a), .b = numbers}, array_values(d));
    }
}
END_TEST

START_TEST(a_view_is_c_bias_or_d_of_a_product)
{
    for (place where = HOST; where < PLACE_COUNT; where++) {
        view c = random_view(CKTILE_F32, where, &chains[_i]),
             bias = random_view(CKTILE_F16, where, &chains[_i]);
        shape of = c.table.shape;
        product *p = product_new((product_case){of.lengths[0], of.lengths[1], 40, .a = CKTILE_BF16, .beta = 2,
                                                .split_k = (int)where});
        product_prepare(p);
        p->options.c = &c.operand, p->inputs.c = offsets_read(c.table, c.base);
        p->options.bias = &bias.operand, p->inputs.bias = offsets_read(bias.table, bias.base);
        EXPECT_OK(product_submit(p, NULL));
        product_verify(p);
        if (!chains[_i].writable)
            continue;

        view d = poisoned_view(CKTILE_F32, where, &chains[_i]);
        p->operands.d = &d.operand;
        EXPECT_OK(product_submit(p, NULL));
        expect_written(d, array_values(p->d));

        p->operands.d = &c.operand;
        EXPECT_OK(product_submit(p, NULL));
        array_fetch(c.base);
        expect_written(d, offsets_read(c.table, c.base));
    }
}
END_TEST

typedef struct step_room {
    int32_t lower[2], upper[2];
    int64_t lengths[2], values[3];
} step_room;

static int64_t pick(int64_t least, int64_t most)
{
    return random_between(randomness, least, most);
}

static int64_t random_divisor(int64_t of)
{
    int64_t divisor = pick(1, of);
    while (of % divisor != 0)
        divisor--;
    return divisor;
}

/* A valid transform of a view of this shape, or one of no kind where the kind drawn does not fit. */
static cktile_transform random_step(shape of, step_room *room)
{
    int first = (int)pick(0, of.rank - 1),
        second = (first + (int)pick(1, of.rank > 1 ? of.rank - 1 : 1)) % of.rank;
    int64_t length = of.lengths[first], other = of.lengths[second], begin = pick(0, length - 1);
    cktile_transform step = {pick(CKTILE_PASS_THROUGH, CKTILE_XOR),
                             .lower_count = 1,
                             .lower = room->lower,
                             .upper = room->upper,
                             .lengths = room->lengths,
                             .values = room->values};
    *room =
        (step_room){{first, second}, {second, first}, {pick(1, length - begin), 2}, {begin, pick(0, 2), 0}};
    bool fits = true;
    switch (step.kind) {
    case CKTILE_PASS_THROUGH:
    case CKTILE_XOR:
        step.lower_count = step.upper_count = 2;
        fits = first != second && (step.kind != CKTILE_XOR || (other & (other - 1)) == 0);
        break;
    case CKTILE_SLICE:
        step.length_count = step.value_count = 1;
        break;
    case CKTILE_PAD:
        step.value_count = 2, room->values[0] = pick(0, 3);
        break;
    case CKTILE_EMBED:
        step.length_count = 2, step.value_count = 3;
        room->values[0] = -1, room->values[1] = -begin, room->values[2] = length - 1;
        break;
    case CKTILE_MERGE:
        step.lower_count = 2, fits = first != second;
        break;
    case CKTILE_UNMERGE:
        step.length_count = 2, room->lengths[0] = random_divisor(length),
        room->lengths[1] = length / room->lengths[0];
        break;
    case CKTILE_FREEZE:
        step.value_count = 1, fits = of.rank > 1;
        break;
    case CKTILE_REPLICATE:
        step.lower_count = 0, step.length_count = step.upper_count = 1, room->lengths[0] = 2;
        break;
    case CKTILE_MODULO:
        step.length_count = 1, room->lengths[0] = pick(1, length + 5);
        break;
    default:
        break;
    }
    return fits ? step : (cktile_transform){0};
}

START_TEST(random_chains_read_what_the_model_reads)
{
    randomness->state += _i;
    for (int round = 0; round < sized(60, 15); round++) {
        array *base = array_random(round % 2 ? CKTILE_F32 : CKTILE_F16, SHAPE(pick(1, 4), 8, pick(1, 9)),
                                   (layout){_i, round % 3 == 0, .before = round % 2}, NORMAL);
        cktile_transform steps[MAX_STEPS] = {0};
        step_room rooms[MAX_STEPS];
        for (int i = 0; i < MAX_STEPS; i += steps[i].kind != 0)
            steps[i] = random_step(view_of(base, steps).table.shape, &rooms[i]);
        check_reading(view_of(base, steps), round % 4 < 2 ? base->type : CKTILE_F64);
        session_tidy();
    }
}
END_TEST

/* Each of a base of [2, 4] that counts from 1. */
static const struct {
    cktile_view_kind kind;
    size_t count;
    int64_t arguments[4];
    shape shape;
    double numbers[16];
} helpers[] = {
    {CKTILE_VIEW_SLICE, 4, {-1, 3, 2, -2}, {2, {2, 2}}, {4, 2, 8, 6}},
    {CKTILE_VIEW_INDEX, 2, {1, 2}, {1, {2}}, {3, 7}},
    {CKTILE_VIEW_PERMUTE, 2, {1, 0}, {2, {4, 2}}, {1, 5, 2, 6, 3, 7, 4, 8}},
    {CKTILE_VIEW_PAD, 3, {1, 1, 0}, {2, {2, 5}}, {0, 1, 2, 3, 4, 0, 5, 6, 7, 8}},
    {CKTILE_VIEW_BROADCAST, 3, {2, 2, 4}, {3, {2, 2, 4}}, {1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8}},
    {CKTILE_VIEW_RESHAPE, 2, {-1, 2}, {2, {4, 2}}, {1, 2, 3, 4, 5, 6, 7, 8}},
    {CKTILE_VIEW_TILE, 2, {2, 2}, {4, {1, 2, 2, 2}}, {1, 2, 5, 6, 3, 4, 7, 8}},
    {CKTILE_VIEW_WINDOW, 4, {1, 2, 1, 2}, {3, {2, 2, 2}}, {1, 3, 2, 4, 5, 7, 6, 8}},
};

START_TEST(the_common_views_read_as_documented)
{
    for (int i = 0; i < COUNT_OF(helpers); i++) {
        array *base = array_of(CKTILE_F32, SHAPE(2, 4), AT(_i), NUMBERS(1, 2, 3, 4, 5, 6, 7, 8));
        array *target = array_new(CKTILE_F32, helpers[i].shape, PACKED);
        cktile_view_step step = {helpers[i].kind, helpers[i].count, helpers[i].arguments};
        EXPECT_OK(cktile_copy(client, viewed(base, step), operand(target), NULL, NULL));
        expect_numbers(target, helpers[i].numbers);
    }
}
END_TEST

START_TEST(transposing_copies_move_every_width)
{
    const shape shapes[] = {SHAPE(128, 192), SHAPE(3, 67, 130), SHAPE(1, 500), SHAPE(sized(1000, 100), 3)};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        array *source = array_new(plain_types[_i], shapes[i], (layout){RESIDENT, .transposed = i % 2});
        array *target = array_new(plain_types[_i], shapes[i], (layout){RESIDENT, .transposed = !(i % 2)});
        random_bytes(randomness, source->data, source->bytes);
        EXPECT_OK(cktile_copy(client, operand(source), operand(target), NULL, NULL));
        expect_same_bits(source, target);
    }
}
END_TEST

START_TEST(one_half_of_a_tensor_is_copied_to_the_other)
{
    array *both = array_of(CKTILE_I32, SHAPE(2, 4), AT(RESIDENT), NUMBERS(1, 2, 3, 4, 5, 6, 7, 8));
    EXPECT_OK(cktile_copy(client, viewed(both, CKTILE_STEP(CKTILE_VIEW_SLICE, 1, 1, 2, -1)),
                          viewed(both, CKTILE_STEP(CKTILE_VIEW_SLICE, 1, 2, 2)), NULL, NULL));
    expect_numbers(both, NUMBERS(1, 2, 2, 1, 5, 6, 6, 5));
}
END_TEST

void add_views(Suite *suite)
{
    TCase *tcase = session_case(suite, "views");
    ADD_TABLE_TEST(tcase, a_view_is_copied_and_converted, chains);
    ADD_TABLE_TEST(tcase, a_view_is_written_and_its_gaps_kept, chains);
    ADD_TABLE_TEST(tcase, a_view_is_either_factor_of_a_product, chains);
    ADD_TABLE_TEST(tcase, a_view_is_c_bias_or_d_of_a_product, chains);
    tcase_add_loop_test(tcase, random_chains_read_what_the_model_reads, 0, PLACE_COUNT);
    tcase_add_loop_test(tcase, the_common_views_read_as_documented, 0, PLACE_COUNT);
    ADD_TABLE_TEST(tcase, transposing_copies_move_every_width, plain_types);
    tcase_add_test(tcase, one_half_of_a_tensor_is_copied_to_the_other);
}
