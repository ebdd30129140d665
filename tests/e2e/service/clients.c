/* Many clients at once, and clients that vanish. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/e2e/service/cases.h"

enum {
    WIDTH = 48,
};

typedef struct worker {
    pthread_t thread;
    int number;
    const char *fault;
} worker;

/* The weight is twice the identity. */
static const char *multiply_many(cktile_client *own, cktile_tensor *weight, int number, float *x, float *y)
{
    for (int round = 0; round < 40; round++) {
        int rows = 1 + (number + round) % 4;
        for (int i = 0; i < rows * WIDTH; i++)
            x[i] = (float)(number * 10000 + round * 200 + i);
        if (cktile_gemm(own, &CKTILE_HOST(CKTILE_F32, x, rows, WIDTH), &CKTILE_RESIDENT(weight),
                        &CKTILE_HOST(CKTILE_F32, y, rows, WIDTH), NULL, NULL))
            return "a product failed";
        for (int i = 0; i < rows * WIDTH; i++)
            if (y[i] != 2 * x[i])
                return "a product was wrong";
    }
    return NULL;
}

static void *work(void *argument)
{
    worker *self = argument;
    const char *address = self->number % 3 ? server.address : server.tcp_address;
    cktile_client *own = NULL;
    cktile_tensor *weight = NULL;
    float plain[8 * WIDTH];
    void *memory = plain;
    self->fault = "it could not set up";
    if (cktile_connect(OPTIONS(connect, .address = address, .timeout_ms = 60000), &own, NULL) == CKTILE_OK &&
        cktile_tensor_open(own, "weight", &weight) == CKTILE_OK &&
        (self->number % 2 || cktile_alloc(own, sizeof plain, &memory) == CKTILE_OK))
        self->fault = multiply_many(own, weight, self->number, memory, (float *)memory + 4 * WIDTH);
    cktile_disconnect(own);
    return NULL;
}

START_TEST(many_clients_on_one_weight_each_get_their_own_results)
{
    serve(ARGUMENTS("--listen", "tcp:127.0.0.1:0"));
    values twice = values_new(SHAPE(WIDTH, WIDTH));
    for (int i = 0; i < WIDTH; i++)
        twice.at[i * (WIDTH + 1)] = 2;
    EXPECT_OK(cktile_tensor_name(operand(array_of(CKTILE_F32, twice.shape, AT(RESIDENT), twice.at))->tensor,
                                 "weight", CKTILE_NAME_PUBLISH, NULL));

    worker workers[24];
    for (int i = 0; i < COUNT_OF(workers); i++) {
        workers[i].number = i;
        ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < COUNT_OF(workers); i++) {
        pthread_join(workers[i].thread, NULL);
        ck_assert_msg(!workers[i].fault, "client %d: %s", i, workers[i].fault);
    }
}
END_TEST

START_TEST(a_thousand_connections_are_all_served)
{
    enum {
        COUNT = 1000
    };
    struct rlimit files;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &files), 0);
    files.rlim_cur = files.rlim_max;
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &files), 0);
    serve(NULL);
    int64_t before = resident_bytes();
    wire **wires = NEW(wire *, COUNT);
    for (int i = 0; i < COUNT; i++)
        wires[i] = wire_open(server.address);
    ck_assert_uint_eq(info_of(client, 0)->connections, COUNT + 1);
    ck_assert_int_lt(resident_bytes() - before, COUNT * 65536);

    for (int i = 0; i < COUNT; i++)
        wire_send_frame(wires[i], frame_of(convert_request(1, placed(CKTILE_F32, SHAPE(1), 0, 0), NULL),
                                           &(float){(float)i}, sizeof(float)));
    for (int i = 0; i < COUNT; i++) {
        const Ckwire__Done *done = wire_serve(wires[i], 1, NULL);
        WIRE_EXPECT(done, CKTILE_OK, "");
        ck_assert_float_eq(done->converted->largest, (float)i);
    }
    await_idle();
}
END_TEST

static const char *const connection_limits[][2] = {{"max_connections=2", "max_connections"},
                                                   {"tenant_connections=2", "tenant_connections"}};

START_TEST(a_connection_past_the_limit_is_told_why)
{
    serve(ARGUMENTS("--set", connection_limits[_i][0]));
    wire *second = wire_open(server.address);
    cktile_client *third = NULL;
    cktile_error error;
    ck_assert_int_ne(cktile_connect(OPTIONS(connect, .address = server.address), &third, &error), CKTILE_OK);
    ck_assert_msg(strstr(error.message, connection_limits[_i][1]), "%s", error.message);
    wire_close(second);
    await_baseline();
    wire_open(server.address);
}
END_TEST

START_TEST(a_daemon_out_of_descriptors_recovers)
{
    serve(NULL);
    rlim_t few = open_descriptors() + 4;
    ck_assert_int_eq(prlimit(server.pid, RLIMIT_NOFILE, &(struct rlimit){few, few}, NULL), 0);
    for (int i = 0; i < 20; i++)
        wire_connect(server.address);
    await_idle();
    session_tidy();
    await_baseline();
    wire_open(server.address);
}
END_TEST

static void die(void *context, const cktile_chunk *chunk)
{
    (void)context, (void)chunk;
    raise(SIGKILL);
}

enum {
    UPLOADING,
    COMPUTING,
    DOWNLOADING,
    PHASES,
};

/* In a child process, with a tensor, a region and requests of its own. */
static void work_until_killed(int phase, bool shared)
{
    enum {
        SIDE = 1024
    };
    cktile_client *own = connect_to(server.address);
    cktile_tensor *tensor = NULL;
    void *memory = NEW(float, SIDE *SIDE);
    if (cktile_tensor_create(own, CKTILE_F32, 2, (int64_t[]){SIDE, SIDE}, NULL, &tensor, NULL) ||
        (shared && cktile_alloc(own, sizeof(float) * SIDE * SIDE, &memory)))
        return;
    cktile_operand host = CKTILE_HOST(CKTILE_F32, memory, SIDE, SIDE), resident = CKTILE_RESIDENT(tensor);
    cktile_request *request = NULL;
    for (int i = 0; i < 8; i++) {
        if (phase == UPLOADING)
            cktile_copy(own, &host, &resident, NULL, &request);
        else if (phase == COMPUTING)
            cktile_gemm(own, &resident, &resident, &host, NULL, &request);
        else
            cktile_copy(own, &resident, &host, OPTIONS(copy, .call = OPTIONS(call, .on_chunk = die)),
                        &request);
    }
    cktile_info *info = NULL;
    if (phase == DOWNLOADING ? cktile_wait(request) : cktile_get_info(own, 0, &info))
        return;
    raise(SIGKILL);
}

START_TEST(a_killed_client_leaves_nothing_behind)
{
    serve(ARGUMENTS("--set", "panel_bytes=256K"));
    for (int shared = 0; shared < 2; shared++) {
        pid_t child = fork();
        if (child == 0) {
            work_until_killed(_i, shared);
            _exit(1);
        }
        int status = 0;
        ck_assert_int_eq(waitpid(child, &status, 0), child);
        ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        await_baseline();
    }
}
END_TEST

START_TEST(a_client_may_vanish_after_any_reply)
{
    serve(ARGUMENTS("--set", "panel_bytes=4K"));
    product *p = product_new((product_case){96, 64, 48, .a = CKTILE_F32});
    array *slots[] = {p->a, p->b, p->d};
    for (int replies = 0, ended = false; !ended; replies++) {
        wire *w = wire_open(server.address);
        wire_send(w, create_request(1, 1, CKTILE_F32, p->b->shape));
        wire_send(w, copy_request(2, streamed(1, CKTILE_F32, p->b->shape), by_id(1)));
        wire_send(w, gemm_request(3, streamed(0, CKTILE_F32, p->a->shape), by_id(1),
                                  streamed(2, CKTILE_F32, p->d->shape)));
        for (int i = 0; i < replies && !ended; i++) {
            if (wire_receive(w)->body_case != CKWIRE__SERVER_MESSAGE__BODY_DONE)
                wire_attend(w, slots);
            else
                ended = w->reply->id == 3;
        }
        wire_close(w);
    }
}
END_TEST

void add_clients(Suite *suite)
{
    TCase *tcase = service_case(suite, "clients");
    tcase_add_test(tcase, many_clients_on_one_weight_each_get_their_own_results);
    tcase_add_test(tcase, a_thousand_connections_are_all_served);
    ADD_TABLE_TEST(tcase, a_connection_past_the_limit_is_told_why, connection_limits);
    tcase_add_test(tcase, a_daemon_out_of_descriptors_recovers);
    tcase_add_loop_test(tcase, a_killed_client_leaves_nothing_behind, 0, PHASES);
    tcase_add_test(tcase, a_client_may_vanish_after_any_reply);
}
