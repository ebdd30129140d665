/* Pipelines, deadlines, cancellation, back-pressure, overlap and fairness. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "tests/e2e/service/cases.h"

static void count_success(void *context, const cktile_result *result)
{
    *(int *)context += result->status == CKTILE_OK;
}

/* Far more requests than the daemon takes at once, and far more bytes than the socket holds, both ways. */
static const struct {
    int count;
    int64_t elements;
} pipelines[] = {{3000, 4}, {300, 8192}, {8, 1 << 19}};

START_TEST(deep_pipelines_do_not_deadlock)
{
    serve(NULL);
    int count = pipelines[_i].count, succeeded = 0;
    int64_t elements = pipelines[_i].elements;
    int32_t *in = NEW(int32_t, count * elements), *out = NEW(int32_t, count * elements);
    random_bytes(randomness, in, sizeof *in * count * elements);
    const cktile_call_options *call = OPTIONS(call, .on_done = count_success, .context = &succeeded);
    cktile_tensor *unused = NULL;
    EXPECT_OK(
        cktile_tensor_create(client, CKTILE_I32, 1, &elements, OPTIONS(tensor, .call = call), &unused, NULL));
    cktile_tensor_free(unused);
    ck_assert_int_eq(succeeded, 1);
    succeeded = 0;
    for (int i = 0; i < count; i++) {
        cktile_request *request = NULL;
        EXPECT_OK(cktile_copy(client, &CKTILE_HOST(CKTILE_I32, in + i * elements, elements),
                              &CKTILE_HOST(CKTILE_I32, out + i * elements, elements),
                              OPTIONS(copy, .call = call), &request));
        cktile_request_free(request);
    }
    /* As an event loop would. */
    while (succeeded < count) {
        ck_assert_int_eq(poll(&(struct pollfd){.fd = cktile_fd(client), .events = POLLIN}, 1, 60000), 1);
        EXPECT_OK(cktile_process(client, 0));
    }
    ck_assert(memcmp(in, out, sizeof *in * count * elements) == 0);
    ck_assert_uint_eq(info_of(client, 0)->requests_served, count);
}
END_TEST

cktile_request *endless_product_of(cktile_tensor *tensor, uint32_t deadline_ms)
{
    int64_t k = INT64_C(1) << 40;
    cktile_request *request = NULL;
    cktile_operand a = {.size = sizeof a, .tensor = tensor, .rank = 2, .strides = (int64_t[]){0, 0}}, b = a;
    a.lengths = (int64_t[]){16, k};
    b.lengths = (int64_t[]){k, 16};
    EXPECT_OK(cktile_gemm(client, &a, &b, operand(array_new(CKTILE_F32, SHAPE(16, 16), PACKED)),
                          OPTIONS(gemm, .call = OPTIONS(call, .deadline_ms = deadline_ms)), &request));
    return request;
}

static cktile_request *endless_product(uint32_t deadline_ms)
{
    return endless_product_of(tensor_new(CKTILE_F32, 0, NULL, 0), deadline_ms);
}

START_TEST(a_deadline_ends_a_request_that_waits_or_runs)
{
    serve(ARGUMENTS("--set", "slice_us=5000"));
    gate *closed = gate_close(SHAPE(2, 2));
    EXPECT_FAILURE(cktile_convert(client, &closed->tensor, NULL,
                                  OPTIONS(convert, .call = OPTIONS(call, .deadline_ms = 20)), NULL),
                   CKTILE_DEADLINE_EXCEEDED, "deadline");
    EXPECT_FAILURE(cktile_wait(endless_product(50)), CKTILE_DEADLINE_EXCEEDED, "deadline");

    request_message *unfed = convert_request(1, streamed(0, CKTILE_F32, SHAPE(8)), NULL);
    unfed->deadline_ms = 20;
    WIRE_EXPECT(wire_call(wire_open(server.address), unfed), CKTILE_DEADLINE_EXCEEDED, "deadline");

    gate_open(closed);
    EXPECT_OK(cktile_convert(client, &closed->tensor, NULL,
                             OPTIONS(convert, .call = OPTIONS(call, .deadline_ms = UINT32_MAX)), NULL));
}
END_TEST

START_TEST(endless_work_lets_others_through_and_can_be_cancelled)
{
    serve(ARGUMENTS("--set", "slice_us=5000"));
    cktile_request *endless[12];
    for (int i = 0; i < COUNT_OF(endless); i++)
        endless[i] = endless_product(0);
    synchronize();

    cktile_client *other = connect_to(server.address);
    for (int i = 0; i < 3; i++) {
        float x = (float)i, square = -1;
        EXPECT_OK_ON(other, cktile_gemm(other, &CKTILE_HOST(CKTILE_F32, &x, 1, 1),
                                        &CKTILE_HOST(CKTILE_F32, &x, 1, 1),
                                        &CKTILE_HOST(CKTILE_F32, &square, 1, 1), NULL, NULL));
        ck_assert_float_eq(square, x * x);
    }
    cktile_disconnect(other);

    for (int i = 0; i < COUNT_OF(endless); i++)
        cktile_cancel(endless[i]);
    for (int i = 0; i < COUNT_OF(endless); i++)
        EXPECT_FAILURE(cktile_wait(endless[i]), CKTILE_CANCELLED, "cancel");
}
END_TEST

static request_message *small_download(uint64_t id)
{
    return copy_request(id, by_id(1), streamed(0, CKTILE_F32, SHAPE(64, 64)));
}

START_TEST(a_request_cancelled_as_it_ends_gets_one_status)
{
    enum {
        ROUNDS = 300
    };
    serve(ARGUMENTS("--set", "panel_bytes=4K"));
    wire *w = wire_open(server.address);
    wire_call(w, create_request(1, 1, CKTILE_F32, SHAPE(64, 64)));
    int endings[2] = {0};
    for (uint64_t id = 1; id <= ROUNDS; id++) {
        /* The cancel goes out after none, some or all of the replies. */
        wire_send(w, small_download(id));
        bool ended = false;
        for (uint64_t seen = 0; !ended; seen++) {
            if (seen == id % 8)
                wire_send(w, cancel_request(id));
            ck_assert_ptr_nonnull(wire_receive(w));
            ck_assert_uint_eq(w->reply->id, id);
            ended = w->reply->body_case == CKWIRE__SERVER_MESSAGE__BODY_DONE;
        }
        ck_assert_int_le(w->reply->done->status, CKTILE_CANCELLED);
        endings[w->reply->done->status]++;
        wire_send(w, cancel_request(id));
    }
    wire_send(w, info_request(ROUNDS + 1));
    ck_assert_uint_eq(wire_receive(w)->id, ROUNDS + 1);
    ck_assert_uint_eq(w->reply->done->info->requests_served, endings[CKTILE_OK]);
}
END_TEST

/* Asks for 64 GiB, made of one small resident row. */
static wire *greedy_client(int requests)
{
    wire *w = wire_open(server.address);
    shape of = SHAPE((1 << 20) / requests, 1 << 16);
    wire_call(w, create_request(1, 1, CKTILE_I8, SHAPE(1 << 16)));
    for (int i = 0; i < requests; i++)
        wire_send(
            w, copy_request(2 + i, strided(by_id(1), of, (int64_t[]){0, 1}, 0), streamed(0, CKTILE_I8, of)));
    return w;
}

START_TEST(a_client_that_never_reads_holds_bounded_memory)
{
    serve(ARGUMENTS("--set", "panel_bytes=1M"));
    int64_t before = resident_bytes();
    wire_peek(greedy_client(_i ? 128 : 1));
    await_idle();
    ck_assert_int_lt(resident_bytes() - before, 256 << 20);
    ck_assert_uint_lt(info_of(client, 0)->memory_working, 64 << 20);
    check_product((product_case){300, 1000, 4, .a = CKTILE_F32});
}
END_TEST

START_TEST(a_client_that_only_sends_is_stopped)
{
    enum {
        BATCH = 1000,
        MOST_BATCHES = 2000
    };
    serve(NULL);
    wire *w = wire_open(server.address);
    frame one = frame_of(info_request(1), NULL, 0);
    uint8_t *many = NEW(uint8_t, BATCH * one.count);
    for (int i = 0; i < BATCH; i++)
        memcpy(many + i * one.count, one.bytes, one.count);

    size_t position = 0;
    int batches = 0;
    for (bool rested = false; batches < MOST_BATCHES;) {
        ssize_t sent =
            send(w->socket, many + position, BATCH * one.count - position, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && (rested || errno != EAGAIN))
            break;
        rested = sent < 0;
        if (rested)
            await_idle();
        else
            position = (position + sent) % (BATCH * one.count), batches += position == 0;
    }
    ck_assert_int_lt(batches, MOST_BATCHES);
}
END_TEST

START_TEST(requests_past_the_stated_limit_are_not_queued)
{
    serve(ARGUMENTS("--set", "max_requests=4"));
    gate *closed = gate_close(SHAPE(2, 2));
    wire *w = wire_open(server.address);
    ck_assert_uint_eq(w->welcome.max_requests, 4);
    for (int id = 1; id <= 5; id++)
        wire_send(w, convert_request(id, by_name("gate"), NULL));
    WIRE_EXPECT(wire_serve(w, 5, NULL), CKTILE_RESOURCE_EXHAUSTED, "max_requests");
    gate_open(closed);
}
END_TEST

/* Each holds staging memory, and together they would take all of it. */
START_TEST(stalled_clients_do_not_starve_the_others)
{
    serve(ARGUMENTS("--memory", "8M", "--set", "staging_bytes=2M", "--set", "stall_timeout_ms=800"));
    for (int i = 0; i < 12; i++) {
        if (_i)
            greedy_client(1);
        else
            wire_send(wire_open(server.address),
                      convert_request(1, streamed(0, CKTILE_I8, SHAPE(1 << 30)), NULL));
    }
    await_idle();
    check_product((product_case){300, 1000, 4, .a = CKTILE_F32});
}
END_TEST

START_TEST(a_stalled_writer_loses_its_turn)
{
    serve(ARGUMENTS("--set", "stall_timeout_ms=100"));
    gate *closed = gate_close(SHAPE(2, 2));
    EXPECT_OK(cktile_copy(client, operand(closed->contents), &closed->tensor, NULL, NULL));
    WIRE_EXPECT(wire_serve(closed->holder, 1, NULL), CKTILE_DEADLINE_EXCEEDED, "stall_timeout_ms");
}
END_TEST

static bool reaches_the_end(const Ckwire__Region *region, const array *of)
{
    return region->slot == 0 &&
           region->offset + (region->rows - 1) * region->pitch + region->row_bytes == of->bytes;
}

START_TEST(the_first_chunk_leaves_before_the_last_input_arrives)
{
    serve(ARGUMENTS("--set", "panel_bytes=16K"));
    product *p = product_new((product_case){2048, 32, 32, .a = CKTILE_F32});
    product_prepare(p);
    array *packed = array_new(CKTILE_MXFP4, p->a->shape, PACKED), *slots[] = {p->a, p->b, _i ? packed : p->d};
    Ckwire__Operand *a = streamed(0, CKTILE_F32, p->a->shape),
                    *output = streamed(2, slots[2]->type, slots[2]->shape);
    wire *w = wire_open(server.address);
    wire_send(w, _i ? convert_request(1, a, output)
                    : gemm_request(1, a, streamed(1, CKTILE_F32, p->b->shape), output));
    while (wire_peek(w)->body_case == CKWIRE__SERVER_MESSAGE__BODY_NEED) {
        ck_assert(!reaches_the_end(wire_receive(w)->need->region, p->a));
        wire_attend(w, slots);
    }
    WIRE_EXPECT(wire_serve(w, 1, slots), CKTILE_OK, "");
    if (_i)
        expect_converted(p->inputs.a, packed, CKTILE_RULE_DEFAULT, 0);
    else
        product_verify(p);
}
END_TEST

START_TEST(three_gib_that_do_not_fit_are_refused_before_the_upload)
{
    serve(ARGUMENTS("--memory", "1G"));
    wire *w = wire_open(server.address);
    shape of = SHAPE(INT64_C(3) << 30);
    wire_send(w, create_request(1, 1, CKTILE_I8, of));
    wire_send(w, copy_request(2, streamed(0, CKTILE_I8, of), by_id(1)));
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(wire_receive(w)->body_case, CKWIRE__SERVER_MESSAGE__BODY_DONE);
        ck_assert_ptr_nonnull(strstr(w->reply->done->message, "memory"));
    }
}
END_TEST

START_TEST(a_reply_says_where_the_time_went)
{
    serve(NULL);
    product_run(product_new((product_case){200, 200, 200, .a = CKTILE_F32}));
    const cktile_result *result = cktile_last_result(client);
    ck_assert_uint_gt(result->kernel_ns, 0);
    ck_assert_uint_ge(result->total_ns, result->kernel_ns);
    ck_assert_uint_ge(result->total_ns, result->queue_ns);
    ck_assert_uint_eq(result->merged, 1);
}
END_TEST

void add_flow(Suite *suite)
{
    TCase *tcase = service_case(suite, "flow");
    ADD_TABLE_TEST(tcase, deep_pipelines_do_not_deadlock, pipelines);
    tcase_add_test(tcase, a_deadline_ends_a_request_that_waits_or_runs);
    tcase_add_test(tcase, endless_work_lets_others_through_and_can_be_cancelled);
    tcase_add_test(tcase, a_request_cancelled_as_it_ends_gets_one_status);
    tcase_add_loop_test(tcase, a_client_that_never_reads_holds_bounded_memory, 0, 2);
    tcase_add_test(tcase, a_client_that_only_sends_is_stopped);
    tcase_add_test(tcase, requests_past_the_stated_limit_are_not_queued);
    tcase_add_loop_test(tcase, stalled_clients_do_not_starve_the_others, 0, 2);
    tcase_add_test(tcase, a_stalled_writer_loses_its_turn);
    tcase_add_loop_test(tcase, the_first_chunk_leaves_before_the_last_input_arrives, 0, 2);
    tcase_add_test(tcase, three_gib_that_do_not_fit_are_refused_before_the_upload);
    tcase_add_test(tcase, a_reply_says_where_the_time_went);
}
