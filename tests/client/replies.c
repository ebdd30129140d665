/* A daemon that misbehaves gets an error, and no byte outside the operands is read or written. */
#include <endian.h>

#include "tests/client/mock.h"

enum {
    BYTES = 1 << 19,
    SOURCE = 0,
    TARGET = 1,
    FENCE = 64
};

static mock m;
static uint8_t source[BYTES], fenced[FENCE + BYTES + FENCE], ones[BYTES];
static cktile_request *request;
static uint64_t id;

static void set_up(void)
{
    memset(ones, 1, sizeof ones);
    mock_open(&m);
    ck_assert_int_eq(cktile_copy(m.client, &CKTILE_HOST(CKTILE_I8, source, BYTES),
                                 &CKTILE_HOST(CKTILE_I8, fenced + FENCE, BYTES), NULL, &request),
                     CKTILE_OK);
    id = mock_expect(&m, COPY)->id;
}

static void tear_down(void)
{
    ck_assert(!memchr(source, 1, BYTES) && !memchr(fenced, 1, FENCE) &&
              !memchr(fenced + FENCE + BYTES, 1, FENCE));
    mock_close(&m);
}

static void assert_ends(cktile_status status, const char *cause)
{
    ck_assert_int_eq(cktile_wait(request), status);
    assert_contains(cktile_last_result(m.client)->message, cause);
}

/* Each as a Need of the source, and as a Chunk of the target. */
static const mock_region outside[] = {
    {0, 0, BYTES - 7, 8, 1, 0},         {0, 0, UINT64_MAX - 3, 8, 1, 0},
    {0, 0, 0, 4, 2, BYTES - 3},         {0, 0, 8, 4, 2, UINT64_MAX - 15},
    {0, 0, 0, 2, 5, UINT64_C(1) << 62}, {0, 0, 0, (UINT64_C(1) << 63) + 4, 2, 0},
    {0, 0, 0, 8, UINT64_C(1) << 40, 0}, {0, 1, 0, 8, 1, 0},
};

START_TEST(a_need_outside_the_input_is_refused)
{
    mock_need(&m, id, 1, outside[_i]);
    assert_ends(CKTILE_UNAVAILABLE, "leaves its tensor");
}
END_TEST

START_TEST(a_chunk_outside_the_output_is_refused)
{
    mock_region region = outside[_i];
    region.slot = TARGET;
    mock_chunk(&m, id, region, ones, 8);
    assert_ends(CKTILE_UNAVAILABLE, "leaves its tensor");
}
END_TEST

static void need_the_output(void)
{
    mock_need(&m, id, 1, (mock_region){TARGET, 0, 0, 8, 1, 0});
}

static void need_a_third_slot(void)
{
    mock_need(&m, id, 1, (mock_region){2, 0, 0, 8, 1, 0});
}

static void need_a_third_plane(void)
{
    mock_need(&m, id, 1, (mock_region){SOURCE, 2, 0, 8, 1, 0});
}

static void need_without_end(void)
{
    for (uint64_t need = 0; need < 70000 && !cktile_request_result(request); need++)
        mock_need(&m, id, need, (mock_region){SOURCE, 0, 0, BYTES, 1, 0});
}

static void write_the_input(void)
{
    mock_chunk(&m, id, (mock_region){SOURCE, 0, 0, 8, 1, 0}, ones, 8);
}

static void overfill_a_region(void)
{
    mock_chunk(&m, id, (mock_region){TARGET, 0, BYTES - 8, 8, 1, 0}, ones, 16);
}

static void finish_too_much(void)
{
    mock_box(&m, id, TARGET, 1, (const int64_t[]){1}, (const int64_t[]){INT64_MAX});
}

static void finish_another_rank(void)
{
    mock_box(&m, id, TARGET, 2, (const int64_t[]){0, 0}, (const int64_t[]){1, 1});
}

static void end_another_request(void)
{
    mock_done(&m, id + 1, CKWIRE__STATUS__STATUS_OK, "");
}

static void write_prefix(uint32_t message_bytes, uint32_t payload_bytes)
{
    mock_write(&m, "CKTL", 4);
    mock_write(&m, (const uint32_t[]){htole32(message_bytes), htole32(payload_bytes)}, 8);
}

static void announce_a_huge_message(void)
{
    write_prefix(UINT32_MAX, 0);
}

static void announce_a_huge_payload(void)
{
    write_prefix(0, UINT32_MAX);
}

static void send_garbage(void)
{
    write_prefix(3, 0);
    mock_write(&m, "\xff\xff\xff", 3);
}

static void stop_in_mid_frame(void)
{
    write_prefix(100, 0);
    mock_hang_up(&m);
}

static const struct {
    void (*misbehave)(void);
    const char *cause;
} faults[] = {
    {need_the_output, "not of a streamed input"},
    {need_a_third_slot, "not of a streamed input"},
    {need_a_third_plane, "not of a streamed input"},
    {need_without_end, "without reading them"},
    {write_the_input, "not of a streamed output"},
    {overfill_a_region, "16 bytes for a region of 8"},
    {finish_too_much, "leaves its output"},
    {finish_another_rank, "not of an output"},
    {end_another_request, "not under way"},
    {announce_a_huge_message, "max_message_bytes"},
    {announce_a_huge_payload, "max_payload_bytes"},
    {send_garbage, "valid ServerMessage"},
    {stop_in_mid_frame, "is lost"},
};

START_TEST(a_fault_ends_the_connection_and_is_named)
{
    faults[_i].misbehave();
    assert_ends(CKTILE_UNAVAILABLE, faults[_i].cause);
    ck_assert_int_eq(cktile_process(m.client, -1), CKTILE_UNAVAILABLE);
}
END_TEST

START_TEST(success_without_all_of_the_output_is_a_failure)
{
    mock_chunk(&m, id, (mock_region){TARGET, 0, 0, BYTES - 1, 1, 0}, ones, BYTES - 1);
    mock_done(&m, id, CKWIRE__STATUS__STATUS_OK, "");
    assert_ends(CKTILE_DATA_LOSS, "524287 of an output's 524288 bytes");
}
END_TEST

START_TEST(a_strange_status_and_a_long_sentence_are_tamed)
{
    static char sentence[300000];
    memset(sentence, 'x', sizeof sentence - 1);
    mock_done(&m, id, (Ckwire__Status)-5, sentence);
    assert_ends(CKTILE_UNKNOWN, "xxx");
    ck_assert_uint_lt(strlen(cktile_last_result(m.client)->message), sizeof(cktile_error));
    ck_assert_int_eq(cktile_process(m.client, 0), CKTILE_OK);
}
END_TEST

static void answer_emptily(mock *daemon)
{
    int64_t shape[20] = {0};
    Ckwire__TensorInfo tensor = CKWIRE__TENSOR_INFO__INIT;
    tensor.dtype = CKWIRE__DTYPE__DTYPE_F32;
    tensor.n_shape = COUNT_OF(shape);
    tensor.shape = shape;
    Ckwire__Done done = CKWIRE__DONE__INIT;
    done.tensor = &tensor;
    mock_reply(daemon, mock_expect(daemon, GET_INFO)->id, &done);
    mock_reply(daemon, mock_expect(daemon, CONVERT)->id, &done);
    mock_reply(daemon, mock_expect(daemon, OPEN)->id, &done);
}

START_TEST(a_reply_that_lacks_its_answer_is_a_failure)
{
    cktile_info *info;
    cktile_tensor *tensor;
    mock_start_script(&m, answer_emptily);
    ck_assert(cktile_get_info(m.client, 0, &info) == CKTILE_INTERNAL && !info);
    ck_assert_int_eq(cktile_convert(m.client, &CKTILE_HOST(CKTILE_I8, source, 2),
                                    &CKTILE_HOST(CKTILE_FP4, fenced + FENCE, 2), NULL, NULL),
                     CKTILE_DATA_LOSS);
    ck_assert(cktile_tensor_open(m.client, "w", &tensor) == CKTILE_INTERNAL && !tensor);
    mock_finish_script(&m);
}
END_TEST

/* A program of one operation, which is a Cancel: the only message that has no fields. */
static void define_oddly(mock *daemon)
{
    uint8_t operation[16], definition[32];
    Ckwire__Cancel cancel = CKWIRE__CANCEL__INIT;
    Ckwire__ClientMessage message = CKWIRE__CLIENT_MESSAGE__INIT;
    message.body_case = CKWIRE__CLIENT_MESSAGE__BODY_CANCEL;
    message.cancel = &cancel;
    Ckwire__Program program = CKWIRE__PROGRAM__INIT;
    program.n_operations = 1;
    program.operations = &(ProtobufCBinaryData){protobuf_c_message_pack(&message.base, operation), operation};
    Ckwire__ProgramInfo info = CKWIRE__PROGRAM_INFO__INIT;
    info.definition = (ProtobufCBinaryData){protobuf_c_message_pack(&program.base, definition), definition};
    Ckwire__Done done = CKWIRE__DONE__INIT;
    done.program = &info;
    mock_reply(daemon, mock_expect(daemon, OPEN)->id, &done);
}

START_TEST(a_message_without_fields_is_described_by_its_name)
{
    cktile_program *program;
    cktile_program_info *info;
    mock_start_script(&m, define_oddly);
    ck_assert_int_eq(cktile_program_open(m.client, "p", &program), CKTILE_OK);
    mock_finish_script(&m);
    ck_assert_int_eq(cktile_program_describe(program, &info, NULL), CKTILE_OK);
    ck_assert(info->operation_count == 1 && info->parameter_count == 0);
    ck_assert_str_eq(info->operations[0], "cancel");
    cktile_release(info);
}
END_TEST

void add_replies(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    ADD_TABLE_TEST(tests, a_need_outside_the_input_is_refused, outside);
    ADD_TABLE_TEST(tests, a_chunk_outside_the_output_is_refused, outside);
    ADD_TABLE_TEST(tests, a_fault_ends_the_connection_and_is_named, faults);
    tcase_add_test(tests, success_without_all_of_the_output_is_a_failure);
    tcase_add_test(tests, a_strange_status_and_a_long_sentence_are_tamed);
    tcase_add_test(tests, a_reply_that_lacks_its_answer_is_a_failure);
    tcase_add_test(tests, a_message_without_fields_is_described_by_its_name);
}
