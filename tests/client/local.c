/* What needs no daemon: views, descriptions, packing, and the sizes of structs. */
#include <stdio.h>

#include "tests/client/cases.h"
#include "tests/support/random.h"

static const int8_t counting[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};

typedef struct step_row {
    cktile_view_kind kind;
    size_t count;
    int64_t values[4];
} step_row;

static cktile_status view_of_counting(const step_row *row, cktile_operand **view, cktile_error *error)
{
    return cktile_view(&CKTILE_HOST(CKTILE_I8, counting, 3, 4),
                       &(cktile_view_step){row->kind, row->count, row->values}, 1, view, error);
}

static const struct {
    step_row step;
    size_t rank;
    int64_t lengths[4];
    double values[24];
} views[] = {
    {{CKTILE_VIEW_SLICE, 3, {1, 1, 2}}, 2, {3, 2}, {2, 3, 6, 7, 10, 11}},
    {{CKTILE_VIEW_SLICE, 4, {-2, 2, 2, -2}}, 2, {2, 4}, {9, 10, 11, 12, 1, 2, 3, 4}},
    {{CKTILE_VIEW_INDEX, 2, {-1, 2}}, 1, {3}, {3, 7, 11}},
    {{CKTILE_VIEW_PERMUTE, 2, {1, 0}}, 2, {4, 3}, {1, 5, 9, 2, 6, 10, 3, 7, 11, 4, 8, 12}},
    {{CKTILE_VIEW_PAD, 3, {1, 1, 0}}, 2, {3, 5}, {0, 1, 2, 3, 4, 0, 5, 6, 7, 8, 0, 9, 10, 11, 12}},
    {{CKTILE_VIEW_BROADCAST, 3, {2, 3, 4}}, 3, {2, 3, 4}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,
                                                           1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}},
    {{CKTILE_VIEW_RESHAPE, 3, {2, 1, -1}}, 3, {2, 1, 6}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}},
    {{CKTILE_VIEW_TILE, 2, {3, 2}}, 4, {1, 2, 3, 2}, {1, 2, 5, 6, 9, 10, 3, 4, 7, 8, 11, 12}},
    {{CKTILE_VIEW_WINDOW, 4, {1, 2, 1, 2}}, 3, {3, 2, 2}, {1, 3, 2, 4, 5, 7, 6, 8, 9, 11, 10, 12}},
};

static void assert_holds(const cktile_operand *view, size_t rank, const int64_t *lengths,
                         const double *values, size_t bytes)
{
    cktile_description *is;
    double got[256] = {0};
    ck_assert_int_eq(cktile_describe(view, &is, NULL), CKTILE_OK);
    ck_assert(is->rank == rank && memcmp(is->lengths, lengths, rank * sizeof *lengths) == 0);
    ck_assert_int_eq(cktile_unpack(view, got, NULL), CKTILE_OK);
    ck_assert_mem_eq(got, values, bytes);
    cktile_release(is);
}

START_TEST(each_view_holds_what_it_should)
{
    cktile_operand *view;
    ck_assert_int_eq(view_of_counting(&views[_i].step, &view, NULL), CKTILE_OK);
    assert_holds(view, views[_i].rank, views[_i].lengths, views[_i].values, sizeof views[_i].values);
    cktile_release(view);
}
END_TEST

static const struct {
    step_row step;
    const char *cause;
} bad_views[] = {
    {{CKTILE_VIEW_SLICE, 3, {1, 3, 2}}, "dimension 1"},
    {{CKTILE_VIEW_SLICE, 4, {0, 1, 3, -1}}, "dimension 0"},
    {{CKTILE_VIEW_SLICE, 4, {0, 0, 1, 0}}, "step is 0"},
    {{CKTILE_VIEW_SLICE, 2, {0, 0}}, "from 3 to 4 values"},
    {{CKTILE_VIEW_INDEX, 2, {2, 0}}, "no dimension 2"},
    {{CKTILE_VIEW_INDEX, 2, {0, 3}}, "dimension 0"},
    {{CKTILE_VIEW_PERMUTE, 2, {1, -1}}, "twice"},
    {{CKTILE_VIEW_PAD, 3, {0, INT64_MAX, 1}}, "limit"},
    {{CKTILE_VIEW_BROADCAST, 1, {4}}, "[3, 4] does not fit [4]"},
    {{CKTILE_VIEW_RESHAPE, 2, {-1, 5}}, "[3, 4] does not fit [-1, 5]"},
    {{CKTILE_VIEW_RESHAPE, 2, {INT64_MAX, 4}}, "does not fit"},
    {{CKTILE_VIEW_TILE, 1, {3}}, "dimension 1"},
    {{CKTILE_VIEW_WINDOW, 4, {0, 3, 1, INT64_MAX}}, "dimension 0"},
    {{0, 0, {0}}, "unknown kind"},
};

START_TEST(a_bad_view_is_named)
{
    cktile_operand *view;
    cktile_error error;
    ck_assert_int_eq(view_of_counting(&bad_views[_i].step, &view, &error), CKTILE_INVALID_ARGUMENT);
    ck_assert_ptr_null(view);
    assert_contains(error.message, bad_views[_i].cause);
}
END_TEST

/* Deals the factors of 72 out to a random number of dimensions, which leaves some at 1. */
static size_t draw_shape(test_random *random, int64_t lengths[6])
{
    static const int factors[] = {2, 2, 2, 3, 3};
    const int64_t rank = random_between(random, 1, 6);
    for (int i = 0; i < rank; i++)
        lengths[i] = 1;
    for (int i = 0; i < COUNT_OF(factors); i++)
        lengths[random_between(random, 0, rank - 1)] *= factors[i];
    return (size_t)rank;
}

START_TEST(reshaping_keeps_the_order_of_any_strides)
{
    test_random random = {1};
    int8_t memory[8192];
    random_bytes(&random, memory, sizeof memory);
    for (int round = 0; round < 500; round++) {
        int64_t from[6], to[6], strides[6];
        cktile_operand base = {sizeof base, .dtype = CKTILE_I8, memory, .lengths = from, .strides = strides},
                       *view;
        base.rank = draw_shape(&random, from);
        for (size_t i = 0; i < base.rank; i++)
            strides[i] = random_between(&random, 0, 40);
        double values[72];
        ck_assert_int_eq(cktile_unpack(&base, values, NULL), CKTILE_OK);
        const cktile_view_step step = {CKTILE_VIEW_RESHAPE, draw_shape(&random, to), to};
        ck_assert_int_eq(cktile_view(&base, &step, 1, &view, NULL), CKTILE_OK);
        assert_holds(view, step.count, to, values, sizeof values);
        cktile_release(view);
    }
}
END_TEST

START_TEST(a_description_counts_whole_blocks)
{
    cktile_description *is;
    ck_assert_int_eq(cktile_describe(&CKTILE_HOST(CKTILE_MXFP4, NULL, 3, 33), &is, NULL), CKTILE_OK);
    ck_assert(is->bytes == 96 && is->scale_bytes == 6 && is->strides[0] == 64 && is->tensor_scale_count == 0);
    cktile_release(is);

    cktile_operand short_buffer = CKTILE_HOST(CKTILE_MXFP4, NULL, 3, 33);
    short_buffer.bytes = 95;
    ck_assert_int_eq(cktile_describe(&short_buffer, &is, NULL), CKTILE_INVALID_ARGUMENT);
}
END_TEST

START_TEST(packing_rounds_once_and_pads_rows)
{
    uint8_t codes[4] = {0xFF, 0xFF, 0xFF, 0xFF};
    cktile_operand fp4 = CKTILE_HOST(CKTILE_FP4, codes, 2, 3);
    fp4.tensor_scales = (float[]){2};
    double values[] = {0.5, 0.75, 2.5, 10, 14, -0.5};
    ck_assert_int_eq(cktile_pack(values, &fp4, NULL), CKTILE_OK);
    ck_assert_mem_eq(codes, "\x10\x02\x76\x08", 4);
    assert_holds(&fp4, 2, fp4.lengths, (const double[]){0, 1, 2, 8, 12, -0.0}, sizeof values);
    fp4.tensor_scales[0] = 0;
    ck_assert_int_eq(cktile_pack(values, &fp4, NULL), CKTILE_INVALID_ARGUMENT);

    /* By way of f32 it would become a tie, and go down. */
    uint16_t bf16;
    ck_assert_int_eq(cktile_pack(&(double){1 + 0x1p-8 + 0x1p-40}, &CKTILE_HOST(CKTILE_BF16, &bf16, 1), NULL),
                     CKTILE_OK);
    ck_assert_uint_eq(bf16, 0x3F81);
}
END_TEST

START_TEST(structs_of_other_versions_are_read_by_their_size)
{
    struct {
        cktile_operand operand;
        int64_t later;
    } grown = {CKTILE_HOST(CKTILE_I8, counting, 2), 0};
    double values[2];
    cktile_error error;
    grown.operand.size = sizeof grown;
    ck_assert_int_eq(cktile_unpack(&grown.operand, values, NULL), CKTILE_OK);
    grown.later = 1;
    ck_assert_int_eq(cktile_unpack(&grown.operand, values, NULL), CKTILE_UNIMPLEMENTED);

    grown.operand.offset = 5;
    grown.operand.size = offsetof(cktile_operand, offset);
    ck_assert(cktile_unpack(&grown.operand, values, NULL) == CKTILE_OK && values[0] == 1);
    grown.operand.size = 0;
    ck_assert_int_eq(cktile_unpack(&grown.operand, values, &error), CKTILE_INVALID_ARGUMENT);
    assert_contains(error.message, "cktile_operand.size");
}
END_TEST

START_TEST(the_header_and_the_library_have_one_version)
{
    char start[32];
    snprintf(start, sizeof start, "%d.%d.", CKTILE_VERSION_MAJOR, CKTILE_VERSION_MINOR);
    ck_assert_msg(strncmp(cktile_version(), start, strlen(start)) == 0, "the library is %s",
                  cktile_version());
}
END_TEST

void add_local(TCase *tests)
{
    ADD_TABLE_TEST(tests, each_view_holds_what_it_should, views);
    ADD_TABLE_TEST(tests, a_bad_view_is_named, bad_views);
    tcase_add_test(tests, reshaping_keeps_the_order_of_any_strides);
    tcase_add_test(tests, a_description_counts_whole_blocks);
    tcase_add_test(tests, packing_rounds_once_and_pads_rows);
    tcase_add_test(tests, the_header_and_the_library_have_one_version);
    tcase_add_test(tests, structs_of_other_versions_are_read_by_their_size);
}
