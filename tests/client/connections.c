/* Finding a daemon, and losing it. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/client/mock.h"

static cktile_status try_connect(const char *address, uint32_t timeout_ms, cktile_client **client,
                                 cktile_error *error)
{
    const cktile_connect_options options = {sizeof options, address, .timeout_ms = timeout_ms};
    return cktile_connect(&options, client, error);
}

static const struct {
    const char *address, *cause;
} malformed[] = {
    {"", "unix:PATH"},         {"socket", "unix:PATH"},         {"unix:", "1 to 107 bytes"},
    {"tcp:127.0.0.1", "port"}, {"tcp:127.0.0.1:70000", "port"}, {"tcp::7433", "host is empty"},
};

START_TEST(a_malformed_address_is_named)
{
    cktile_client *client;
    cktile_error error;
    ck_assert_int_eq(try_connect(malformed[_i].address, 0, &client, &error), CKTILE_INVALID_ARGUMENT);
    ck_assert_ptr_null(client);
    assert_contains(error.message, malformed[_i].cause);
}
END_TEST

START_TEST(the_first_address_that_answers_is_taken)
{
    mock m;
    mock_listen(&m);
    char list[3 * SCRATCH_PATH_BYTES];
    cktile_error error;
    snprintf(list, sizeof list, "%s.1,%s.2", m.address, m.address);
    ck_assert_int_eq(try_connect(list, 0, &m.client, &error), CKTILE_UNAVAILABLE);
    assert_contains(error.message, "mock.1 (No such file or directory) or unix:");

    snprintf(list, sizeof list, "%s.1,%s", m.address, m.address);
    setenv("CKTILE_SERVER", list, 1);
    mock_start_script(&m, mock_welcome);
    ck_assert_int_eq(cktile_connect(NULL, &m.client, NULL), CKTILE_OK);
    mock_finish_script(&m);
    mock_close(&m);
}
END_TEST

static void speak_http(mock *m)
{
    static const char text[] = "HTTP/1.1 400 Bad Request\r\n\r\n";
    mock_accept(m);
    mock_write(m, text, sizeof text);
}

static void refuse(mock *m)
{
    mock_accept(m);
    mock_done(m, 0, CKWIRE__STATUS__STATUS_RESOURCE_EXHAUSTED, "too many connections");
}

static void omit_welcome(mock *m)
{
    mock_accept(m);
    mock_done(m, m->message->id, CKWIRE__STATUS__STATUS_OK, "");
}

static void speak_another_version(mock *m)
{
    m->welcome.version++;
    mock_welcome(m);
}

static const struct {
    void (*script)(mock *);
    uint32_t timeout_ms;
    cktile_status status;
    const char *cause;
} greetings[] = {
    {mock_accept, 50, CKTILE_UNAVAILABLE, "no answer within 50 ms"},
    {speak_http, 0, CKTILE_UNAVAILABLE, "not a cktile frame"},
    {refuse, 0, CKTILE_RESOURCE_EXHAUSTED, "too many connections"},
    {omit_welcome, 0, CKTILE_UNAVAILABLE, "limits"},
    {speak_another_version, 0, CKTILE_UNIMPLEMENTED, "version 2"},
};

START_TEST(a_bad_greeting_is_named)
{
    mock m;
    cktile_error error;
    mock_listen(&m);
    mock_start_script(&m, greetings[_i].script);
    ck_assert_int_eq(try_connect(m.address, greetings[_i].timeout_ms, &m.client, &error),
                     greetings[_i].status);
    assert_contains(error.message, greetings[_i].cause);
    mock_finish_script(&m);
    mock_close(&m);
}
END_TEST

/* Writing to a closed socket would also raise SIGPIPE, which nothing here ignores. */
START_TEST(a_lost_connection_ends_every_request_and_stays_lost)
{
    mock m;
    mock_listen(&m);
    m.welcome.max_requests = 2;
    mock_connect(&m);
    mock_done(&m, 0, CKWIRE__STATUS__STATUS_ABORTED, "it is stopping");
    mock_hang_up(&m);
    cktile_request *requests[4];
    for (int i = 0; i < COUNT_OF(requests); i++)
        ck_assert_int_eq(cktile_tensor_remove(m.client, "w", &requests[i]), CKTILE_OK);
    ck_assert_int_eq(cktile_process(m.client, -1), CKTILE_UNAVAILABLE);
    for (int i = 0; i < COUNT_OF(requests); i++) {
        ck_assert_int_eq(cktile_request_result(requests[i])->status, CKTILE_UNAVAILABLE);
        assert_contains(cktile_request_result(requests[i])->message, "it is stopping");
    }
    ck_assert_int_eq(cktile_tensor_remove(m.client, "w", requests), CKTILE_UNAVAILABLE);
    ck_assert_ptr_null(requests[0]);
    mock_close(&m);
}
END_TEST

START_TEST(a_child_that_disconnects_leaves_its_parent_connected)
{
    mock m;
    mock_open(&m);
    cktile_tensor *tensor;
    cktile_request *request;
    ck_assert_int_eq(cktile_tensor_create(m.client, CKTILE_F32, 0, NULL, NULL, &tensor, &request), CKTILE_OK);
    const pid_t child = fork();
    if (child == 0) {
        cktile_disconnect(m.client);
        _exit(0);
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    mock_done(&m, mock_expect(&m, CREATE)->id, CKWIRE__STATUS__STATUS_OK, "");
    ck_assert_int_eq(cktile_wait(request), CKTILE_OK);
    ck_assert(mock_is_quiet(&m));
    mock_close(&m);
}
END_TEST

START_TEST(a_token_is_not_told_to_a_local_socket)
{
    mock m;
    setenv("CKTILE_TOKEN", "meant-for-another-daemon", 1);
    mock_open(&m);
    ck_assert_str_eq(m.message->hello->token, "");
    mock_close(&m);
}
END_TEST

void add_connections(TCase *tests)
{
    ADD_TABLE_TEST(tests, a_malformed_address_is_named, malformed);
    tcase_add_test(tests, the_first_address_that_answers_is_taken);
    tcase_add_test(tests, a_token_is_not_told_to_a_local_socket);
    ADD_TABLE_TEST(tests, a_bad_greeting_is_named, greetings);
    tcase_add_test(tests, a_lost_connection_ends_every_request_and_stays_lost);
    tcase_add_test(tests, a_child_that_disconnects_leaves_its_parent_connected);
}
