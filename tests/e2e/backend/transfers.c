/* The ways in which host operands travel: in the request's frame, streamed, and through shared memory. */
#include <string.h>

#include "tests/e2e/backend/cases.h"

static array *noise(cktile_dtype type, shape of, layout as)
{
    array *a = array_new(type, of, as);
    random_bytes(randomness, a->data, a->bytes);
    random_bytes(randomness, a->scales, a->scale_bytes);
    for (int i = 0; i < MAX_TENSOR_SCALES && oracle_is_fp4(type) && type != CKTILE_MXFP4; i++)
        a->g[i] = 0.1F + (float)i;
    return a;
}

static void check_round_trip(array *source)
{
    layout resident = {RESIDENT, .tensor_scales = source->layout.tensor_scales};
    array *middle = array_new(source->type, source->shape, resident),
          *back = array_new(source->type, source->shape, source->layout);
    EXPECT_OK(cktile_copy(client, operand(source), &middle->view, NULL, NULL));
    EXPECT_OK(cktile_copy(client, &middle->view, operand(back), NULL, NULL));
    array_fetch(back);
    ck_assert(memcmp(back->data, source->data, source->bytes) == 0);
    ck_assert(!source->scales || memcmp(back->scales, source->scales, source->scale_bytes) == 0);
    ck_assert_mem_eq(back->g, source->g,
                     sizeof(float) * (resident.tensor_scales ? resident.tensor_scales : 1));
    session_tidy();
}

START_TEST(every_size_goes_up_and_comes_back)
{
    for (int64_t bytes = 1; bytes <= sized(16 << 20, 1 << 20); bytes *= 16)
        for (int64_t step = -1; step <= 1; step++)
            check_round_trip(noise(CKTILE_I8, SHAPE(bytes + step), AT(_i)));
}
END_TEST

START_TEST(every_type_goes_up_and_comes_back)
{
    for (cktile_dtype type = CKTILE_F64; cktile_dtype_name(type); type++) {
        check_round_trip(
            noise(type, SHAPE(4, 3, 32), (layout){_i, .tensor_scales = type == CKTILE_NVFP4 ? 4 : 0}));
        check_round_trip(noise(type, SHAPE(sized(1031, 131), oracle_is_fp4(type) ? 4128 : 521), AT(_i)));
    }
}
END_TEST

START_TEST(a_new_tensor_holds_zeros_whatever_was_there_before)
{
    shape of = SHAPE(300, 96);
    for (cktile_dtype type = CKTILE_F64; cktile_dtype_name(type); type++) {
        operand(array_new(type, of, AT(RESIDENT)));
        session_tidy();
        array *read = array_new(CKTILE_F32, of, PACKED);
        EXPECT_OK(cktile_convert(client, &CKTILE_RESIDENT(tensor_new(type, 2, of.lengths, 0)), operand(read),
                                 NULL, NULL));
        expect_numbers(read, values_new(of).at);
    }
}
END_TEST

START_TEST(a_new_tensor_that_is_written_in_part_is_zero_elsewhere)
{
    operand(array_new(CKTILE_I32, SHAPE(2, 4), AT(RESIDENT)));
    session_tidy();
    array *tensor = array_new(CKTILE_I32, SHAPE(2, 4), AT(RESIDENT));
    tensor->uploaded = true;
    EXPECT_OK(cktile_copy(client, operand(array_of(CKTILE_I32, SHAPE(2), AT(_i), NUMBERS(5, 6))),
                          viewed(tensor, CKTILE_STEP(CKTILE_VIEW_INDEX, 1, 2)), NULL, NULL));
    expect_numbers(tensor, NUMBERS(0, 0, 5, 0, 0, 0, 6, 0));
}
END_TEST

START_TEST(operands_of_one_product_may_each_lie_elsewhere)
{
    for (int i = 0; i < PLACE_COUNT * PLACE_COUNT; i++)
        check_product((product_case){20, 30, 40, .a = CKTILE_F16, .in_a = AT(_i), .in_b = AT(i / PLACE_COUNT),
                                     .in_d = AT(i % PLACE_COUNT), .extras_at = (i + _i) % PLACE_COUNT,
                                     .beta = 1, .bias = PER_COLUMN});
}
END_TEST

/* Each makes one operand too large for a frame, at little cost in arithmetic. */
static const int64_t streamed[][3] = {{4099, 3, 160}, {3, 4099, 160}, {700, 1031, 2}, {2, 3, 300007}};

START_TEST(large_host_operands_are_streamed)
{
    int64_t shrink = sized(1, 8), m = streamed[_i][0], n = streamed[_i][1], k = streamed[_i][2];
    for (place where = HOST; where <= SHARED; where++)
        check_product((product_case){m > 100 ? m / shrink : m, n > 2000 ? n / shrink : n,
                                     k > 1000 ? k / shrink : k, .a = CKTILE_F32,
                                     .in_a = {where, where == SHARED}, .in_b = {where, _i % 2, .after = 1},
                                     .in_d = {where, .before = 1}});
}
END_TEST

typedef struct coverage {
    array *output, *expected;
    uint8_t *times;
    int64_t early;
} coverage;

static void note_chunk(void *context, const cktile_chunk *chunk)
{
    coverage *seen = context;
    ck_assert_ptr_eq(chunk->output, &seen->output->view);
    ck_assert_uint_eq(chunk->rank, 2);
    for (int64_t i = chunk->begin[0]; i < chunk->begin[0] + chunk->lengths[0]; i++) {
        for (int64_t j = chunk->begin[1]; j < chunk->begin[1] + chunk->lengths[1]; j++) {
            int64_t flat = i * seen->output->shape.lengths[1] + j;
            seen->times[flat]++;
            seen->early += oracle_get(CKTILE_F32, seen->output->data, array_offset(seen->output, flat)) !=
                           oracle_get(CKTILE_F32, seen->expected->data, flat);
        }
    }
}

START_TEST(chunks_cover_the_output_once_and_hold_their_result)
{
    product *p = product_new((product_case){sized(1100, 150), 700, 3, .a = CKTILE_F32});
    product_run(p);
    int64_t count = shape_count(p->d->shape);
    layout as = {_i % 2 ? SHARED : HOST, .transposed = _i / 2 == 1, .after = _i / 2 == 2};
    coverage seen = {array_new(CKTILE_F32, p->d->shape, as), p->d, NEW(uint8_t, count), 0};
    p->operands.d = operand(seen.output);
    p->options.call = OPTIONS(call, .on_chunk = note_chunk, .context = &seen);
    EXPECT_OK(product_submit(p, NULL));
    ck_assert_int_eq(seen.early, 0);
    ck_assert(seen.times[0] == 1 && memcmp(seen.times, seen.times + 1, count - 1) == 0);
}
END_TEST

void add_transfers(Suite *suite)
{
    TCase *tcase = session_case(suite, "transfers");
    tcase_add_loop_test(tcase, every_size_goes_up_and_comes_back, HOST, SHARED + 1);
    tcase_add_loop_test(tcase, every_type_goes_up_and_comes_back, HOST, SHARED + 1);
    tcase_add_test(tcase, a_new_tensor_holds_zeros_whatever_was_there_before);
    tcase_add_loop_test(tcase, a_new_tensor_that_is_written_in_part_is_zero_elsewhere, 0, PLACE_COUNT);
    tcase_add_loop_test(tcase, operands_of_one_product_may_each_lie_elsewhere, 0, PLACE_COUNT);
    ADD_TABLE_TEST(tcase, large_host_operands_are_streamed, streamed);
    tcase_add_loop_test(tcase, chunks_cover_the_output_once_and_hold_their_result, 0, 6);
}
