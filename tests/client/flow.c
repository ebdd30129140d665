/* The window, cancels, early ends and callbacks. */
#include <poll.h>
#include <sys/mman.h>

#include "tests/client/mock.h"

#define OK CKWIRE__STATUS__STATUS_OK

static cktile_request *send_bytes(mock *m, const void *data, int64_t bytes, const cktile_call_options *call)
{
    const cktile_convert_options options = {sizeof options, .call = call};
    cktile_request *request;
    ck_assert_int_eq(
        cktile_convert(m->client, &CKTILE_HOST(CKTILE_I8, data, bytes), NULL, &options, &request), CKTILE_OK);
    return request;
}

/* Either limit lets three requests of 1000 bytes through. */
static const struct {
    uint32_t max_requests;
    uint64_t max_queued_bytes;
} windows[] = {{3, 1 << 20}, {64, 3500}};

START_TEST(requests_keep_to_the_window_and_their_order)
{
    static int8_t data[10][1000];
    mock m;
    mock_listen(&m);
    m.welcome.max_requests = windows[_i].max_requests;
    m.welcome.max_queued_bytes = windows[_i].max_queued_bytes;
    mock_connect(&m);
    cktile_request *requests[COUNT_OF(data)];
    uint64_t ids[COUNT_OF(data)];
    for (int i = 0; i < COUNT_OF(data); i++) {
        data[i][0] = (int8_t)i;
        requests[i] = send_bytes(&m, data[i], sizeof data[i], NULL);
    }
    for (int i = 0; i < COUNT_OF(data); i++) {
        if (i >= 3) {
            ck_assert(mock_is_quiet(&m));
            mock_done(&m, ids[i - 3], OK, "");
        }
        ids[i] = mock_expect(&m, CONVERT)->id;
        ck_assert_int_eq(m.payload[0], i);
    }
    mock_done(&m, ids[9], OK, "");
    ck_assert_int_eq(cktile_wait(requests[9]), CKTILE_OK);
    ck_assert(cktile_request_result(requests[6]) && !cktile_request_result(requests[7]));
    mock_close(&m);
}
END_TEST

START_TEST(a_cancel_follows_its_request_once)
{
    mock m;
    mock_listen(&m);
    m.welcome.max_requests = 1;
    mock_connect(&m);
    cktile_request *requests[] = {send_bytes(&m, "a", 1, NULL), send_bytes(&m, "b", 1, NULL)};
    for (int i = 0; i < 4; i++)
        cktile_cancel(requests[i % 2]);
    for (int i = 0; i < 2; i++) {
        const uint64_t id = mock_expect(&m, CONVERT)->id;
        ck_assert_uint_eq(mock_expect(&m, CANCEL)->id, id);
        ck_assert(mock_is_quiet(&m));
        mock_done(&m, id, CKWIRE__STATUS__STATUS_CANCELLED, "cancelled");
        ck_assert_int_eq(cktile_wait(requests[i]), CKTILE_CANCELLED);
    }
    mock_close(&m);
}
END_TEST

START_TEST(an_early_end_finishes_the_frame_without_the_memory)
{
    enum {
        BYTES = 64 << 20
    };
    mock m;
    mock_open(&m);
    void *data = mmap(NULL, BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cktile_request *request = send_bytes(&m, data, BYTES, NULL);
    const uint64_t id = mock_expect(&m, CONVERT)->id;
    for (int need = 0; need < 2; need++)
        mock_need(&m, id, need, (mock_region){0, 0, 0, BYTES, 1, 0});
    cktile_process(m.client, 0);
    mock_done(&m, id, CKWIRE__STATUS__STATUS_DEADLINE_EXCEEDED, "too late");
    ck_assert_int_eq(cktile_wait(request), CKTILE_DEADLINE_EXCEEDED);
    munmap(data, BYTES);

    size_t sent = 0;
    for (; !mock_is_quiet(&m); sent += m.payload_bytes)
        mock_expect(&m, DATA);
    ck_assert(sent > 0 && sent < BYTES);
    send_bytes(&m, "next", 4, NULL);
    mock_expect(&m, CONVERT);
    ck_assert_mem_eq(m.payload, "next", 4);
    mock_close(&m);
}
END_TEST

/* The mock writes all of the output before it reads any input, and both are far larger than the socket. */
START_TEST(it_reads_while_it_writes)
{
    enum {
        BYTES = 4 << 20
    };
    static int8_t source[BYTES], target[BYTES], result[BYTES];
    memset(result, 7, BYTES);
    mock m;
    mock_open(&m);
    cktile_request *request;
    ck_assert_int_eq(cktile_copy(m.client, &CKTILE_HOST(CKTILE_I8, source, BYTES),
                                 &CKTILE_HOST(CKTILE_I8, target, BYTES), NULL, &request),
                     CKTILE_OK);
    const uint64_t id = mock_expect(&m, COPY)->id;
    mock_need(&m, id, 1, (mock_region){0, 0, 0, BYTES, 1, 0});
    mock_chunk(&m, id, (mock_region){1, 0, 0, BYTES, 1, 0}, result, BYTES);
    for (size_t sent = 0; sent < BYTES; sent += m.payload_bytes)
        mock_expect(&m, DATA);
    mock_done(&m, id, OK, "");
    ck_assert_int_eq(cktile_wait(request), CKTILE_OK);
    ck_assert(memcmp(target, result, BYTES) == 0);
    ck_assert_int_eq(poll(&(struct pollfd){cktile_fd(m.client), POLLIN, 0}, 1, 0), 0);
    mock_close(&m);
}
END_TEST

typedef struct relay {
    mock *m;
    cktile_request *request;
    int calls;
} relay;

static void queue_another(void *context, const cktile_result *result)
{
    relay *state = context;
    cktile_client *client = state->m->client;
    state->calls++;
    ck_assert_ptr_eq(cktile_request_result(state->request), result);
    ck_assert_int_eq(cktile_tensor_remove(client, "w", NULL), CKTILE_FAILED_PRECONDITION);
    ck_assert_int_eq(cktile_process(client, 0), CKTILE_FAILED_PRECONDITION);
    cktile_request_free(state->request);
    send_bytes(state->m, "b", 1, NULL);
}

START_TEST(a_callback_may_queue_and_free_but_not_block)
{
    mock m;
    mock_open(&m);
    relay state = {.m = &m};
    state.request =
        send_bytes(&m, "a", 1,
                   &(cktile_call_options){sizeof(cktile_call_options), 3600000, NULL, queue_another, &state});
    ck_assert_uint_eq(mock_expect(&m, CONVERT)->deadline_ms, 3600000);
    ck_assert(cktile_process(m.client, 10) == CKTILE_OK && state.calls == 0);
    mock_done(&m, m.message->id, OK, "");
    ck_assert_int_eq(_i ? cktile_wait(state.request) : cktile_process(m.client, -1), CKTILE_OK);
    ck_assert_int_eq(state.calls, 1);
    mock_expect(&m, CONVERT);
    ck_assert_int_eq(m.payload[0], 'b');
    mock_close(&m);
}
END_TEST

START_TEST(a_call_that_fails_makes_no_request)
{
    mock m;
    mock_listen(&m);
    m.welcome.max_message_bytes = 100;
    mock_connect(&m);
    float x[4];
    cktile_operand twice = CKTILE_HOST(CKTILE_F32, x, 2, 2);
    twice.strides = (const int64_t[]){1, 1};
    cktile_request *request;
    ck_assert_int_eq(cktile_copy(m.client, &twice, &twice, NULL, &request), CKTILE_INVALID_ARGUMENT);
    assert_contains(cktile_last_result(m.client)->message, "target: ");

    char name[200] = "";
    memset(name, 'w', sizeof name - 1);
    ck_assert_int_eq(cktile_tensor_remove(m.client, name, &request), CKTILE_RESOURCE_EXHAUSTED);
    assert_contains(cktile_last_result(m.client)->message, "max_message_bytes");
    ck_assert(!request && cktile_process(m.client, -1) == CKTILE_OK && mock_is_quiet(&m));
    mock_close(&m);
}
END_TEST

void add_flow(TCase *tests)
{
    ADD_TABLE_TEST(tests, requests_keep_to_the_window_and_their_order, windows);
    tcase_add_test(tests, a_cancel_follows_its_request_once);
    tcase_add_test(tests, an_early_end_finishes_the_frame_without_the_memory);
    tcase_add_test(tests, it_reads_while_it_writes);
    tcase_add_loop_test(tests, a_callback_may_queue_and_free_but_not_block, 0, 2);
    tcase_add_test(tests, a_call_that_fails_makes_no_request);
}
