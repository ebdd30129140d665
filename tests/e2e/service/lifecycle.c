/* Starting, listening and stopping. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/e2e/service/cases.h"

static void expect_no_start(const char *const *arguments, int exit_status, const char *words)
{
    test_daemon refused;
    ck_assert_msg(!daemon_try_start(&refused, arguments), "the daemon started with %s %s", arguments[0],
                  arguments[1]);
    int status = daemon_wait(&refused);
    char *log = daemon_log(&refused);
    ck_assert_msg(status == exit_status && strstr(log, words), "status %d: %s", status, log);
    free(log);
    daemon_stop(&refused);
}

static void check_over(const char *address)
{
    cktile_client *usual = client;
    client = connect_to(address);
    check_product((product_case){300, 1000, 20, .a = CKTILE_F32, .in_a = AT(SHARED), .in_b = WEIGHT,
                                 .in_d = AT(SHARED)});
    cktile_disconnect(client);
    client = usual;
}

START_TEST(the_same_calls_work_over_tcp)
{
    serve(ARGUMENTS("--listen", "tcp:127.0.0.1:0"));
    check_over(server.tcp_address);
}
END_TEST

START_TEST(tcp_beyond_loopback_needs_insecure)
{
    expect_no_start(ARGUMENTS("--listen", "tcp:0.0.0.0:0"), 1, "--insecure");
    serve(ARGUMENTS("--listen", "tcp:0.0.0.0:0", "--insecure"));
    char address[64];
    snprintf(address, sizeof address, "tcp:127.0.0.1%s", strrchr(server.tcp_address, ':'));
    check_over(address);
}
END_TEST

START_TEST(wrong_arguments_are_named)
{
    serve(NULL);
    expect_no_start(ARGUMENTS("--set", "no_such_key=1"), 2, "no_such_key");
    expect_no_start(ARGUMENTS("--set", "max_requests=0"), 2, "max_requests");
    expect_no_start(ARGUMENTS("--memory", "99999999999T"), 2, "memory");
    expect_no_start(ARGUMENTS("--device", "abacus"), 2, "abacus");
    expect_no_start(ARGUMENTS("--listen", "smoke:signal"), 2, "unix:PATH");
    char address[512];
    snprintf(address, sizeof address, "unix:%s/%0120d", server.folder, 0);
    expect_no_start(ARGUMENTS("--listen", address), 2, "path");
}
END_TEST

START_TEST(a_second_daemon_leaves_the_first_its_addresses)
{
    serve(ARGUMENTS("--listen", "tcp:127.0.0.1:0"));
    expect_no_start(ARGUMENTS("--listen", server.address), 1, "in use");
    expect_no_start(ARGUMENTS("--listen", server.tcp_address), 1, "in use");
    check_over(server.address);
}
END_TEST

START_TEST(a_file_in_the_way_of_the_socket_is_kept)
{
    serve(NULL);
    char address[512];
    snprintf(address, sizeof address, "unix:%s/daemon.log", server.folder);
    expect_no_start(ARGUMENTS("--listen", address), 1, "daemon.log");
    ck_assert_int_eq(access(address + strlen("unix:"), F_OK), 0);
}
END_TEST

START_TEST(a_crash_ends_every_request_and_its_socket_is_taken_over)
{
    serve(NULL);
    gate *closed = gate_close(SHAPE(2, 2));
    cktile_request *waiting = NULL;
    EXPECT_OK(cktile_convert(client, &closed->tensor, NULL, NULL, &waiting));
    kill(server.pid, SIGKILL);
    waitpid(server.pid, NULL, 0);
    server.pid = 0;
    EXPECT_FAILURE(cktile_wait(waiting), CKTILE_UNAVAILABLE, "");

    test_daemon successor;
    daemon_start(&successor, ARGUMENTS("--listen", server.address));
    check_over(server.address);
    daemon_stop(&successor);
}
END_TEST

static bool socket_exists(void)
{
    return access(server.address + strlen("unix:"), F_OK) == 0;
}

START_TEST(sigterm_lets_requests_under_way_finish)
{
    serve(ARGUMENTS("--set", "drain_timeout_ms=100000"));
    gate *closed = gate_close(SHAPE(5, 5));
    array *read = array_new(CKTILE_F32, SHAPE(5, 5), PACKED);
    cktile_request *reader = NULL;
    EXPECT_OK(cktile_copy(client, &closed->tensor, operand(read), NULL, &reader));
    synchronize();
    wire *idle = wire_open(server.address);

    kill(server.pid, _i ? SIGINT : SIGTERM);
    AWAIT(!socket_exists());
    gate_open(closed);
    EXPECT_OK(cktile_wait(reader));
    expect_same_bits(read, closed->contents);
    WIRE_EXPECT(wire_farewell(idle), CKTILE_UNAVAILABLE, "");
    ck_assert_int_eq(daemon_wait(&server), 0);
}
END_TEST

START_TEST(sigterm_does_not_wait_for_ever)
{
    serve(ARGUMENTS("--set", "drain_timeout_ms=50"));
    gate *closed = gate_close(SHAPE(5, 5));
    wire *deaf = wire_open(server.address);
    wire_call(deaf, create_request(1, 1, CKTILE_I8, SHAPE(4 << 20)));
    wire_send(deaf, copy_request(2, by_id(1), streamed(0, CKTILE_I8, SHAPE(4 << 20))));
    wire_peek(deaf);
    wire_send_bytes(wire_connect(server.address), "CK", 2);

    kill(server.pid, SIGTERM);
    ck_assert_int_eq(daemon_wait(&server), 0);
    WIRE_EXPECT(wire_serve(closed->holder, 1, NULL), CKTILE_UNAVAILABLE, "");
    ck_assert(!socket_exists());
}
END_TEST

static void await_notice(int manager, const char *line)
{
    char notice[1024] = "";
    while (!strstr(notice, line)) {
        ssize_t length = recv(manager, notice, sizeof notice - 1, 0);
        ck_assert_int_gt(length, 0);
        notice[length] = '\0';
    }
}

START_TEST(the_service_manager_hears_ready_and_stopping)
{
    char folder[SCRATCH_PATH_BYTES];
    scratch_make(folder);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    ck_assert_int_lt(snprintf(name.sun_path, sizeof name.sun_path, "%s/notify", folder),
                     sizeof name.sun_path);
    int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ck_assert_int_eq(bind(manager, (struct sockaddr *)&name, sizeof name), 0);
    setenv("NOTIFY_SOCKET", name.sun_path, 1);
    daemon_spawn(&server, NULL);
    unsetenv("NOTIFY_SOCKET");

    await_notice(manager, "READY=1");
    check_over(server.address);
    kill(server.pid, SIGTERM);
    await_notice(manager, "STOPPING=1");
    ck_assert_int_eq(daemon_wait(&server), 0);
    close(manager);
}
END_TEST

void add_lifecycle(Suite *suite)
{
    TCase *tcase = service_case(suite, "lifecycle");
    tcase_add_test(tcase, the_same_calls_work_over_tcp);
    tcase_add_test(tcase, tcp_beyond_loopback_needs_insecure);
    tcase_add_test(tcase, wrong_arguments_are_named);
    tcase_add_test(tcase, a_second_daemon_leaves_the_first_its_addresses);
    tcase_add_test(tcase, a_file_in_the_way_of_the_socket_is_kept);
    tcase_add_test(tcase, a_crash_ends_every_request_and_its_socket_is_taken_over);
    tcase_add_loop_test(tcase, sigterm_lets_requests_under_way_finish, 0, 2);
    tcase_add_test(tcase, sigterm_does_not_wait_for_ever);
    tcase_add_test(tcase, the_service_manager_hears_ready_and_stopping);
}
