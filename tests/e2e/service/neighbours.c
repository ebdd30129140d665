/* What one tenant makes the daemon hold or do is its own affair. Here TCP is the second tenant. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/e2e/service/cases.h"
#include "tests/e2e/service/drawn.h"
#include "tests/e2e/service/errands.h"
#include "tests/e2e/service/heavy.h"
#include "tests/e2e/service/noise.h"

#define SERVE(...) serve(ARGUMENTS("--listen", "tcp:127.0.0.1:0", __VA_ARGS__))
#define MIB (INT64_C(1) << 20)

static cktile_status create_on(cktile_client *on, int64_t bytes, cktile_tensor **tensor)
{
    return cktile_tensor_create(on, CKTILE_I8, 1, &bytes, NULL, tensor, NULL);
}

static const cktile_tenant_info *books_of(cktile_client *of)
{
    cktile_listing *listing = NULL;
    const char *name = info_of(of, 0)->tenant;
    EXPECT_OK(cktile_list(client, CKTILE_LIST_TENANTS, NULL, &listing));
    session_defer(cktile_release, listing);
    for (size_t i = 0; i < listing->tenant_count; i++)
        if (strcmp(listing->tenants[i]->name, name) == 0)
            return listing->tenants[i];
    ck_abort_msg("%s is not listed", name);
    return NULL;
}

/* ---- Memory ---- */

START_TEST(small_tensors_between_large_ones_keep_no_memory_from_others)
{
    SERVE("--memory", "64M", "--set", "tenant_memory=54M");
    cktile_tensor *tensor = NULL;
    for (int i = 0; i < 40; i++) {
        EXPECT_OK(create_on(client, (1 + i) * MIB / 16, &tensor));
        tensor_new(CKTILE_I8, 1, (int64_t[]){1024}, 0);
        cktile_tensor_free(tensor);
    }
    const uint64_t held = books_of(client)->resident_bytes;
    ck_assert(held >= 40 * 1024 && held <= 2 * MIB);
    cktile_client *other = stranger();
    EXPECT_OK_ON(other, create_on(other, 54 * MIB, &tensor));
}
END_TEST

START_TEST(a_removed_tensor_counts_against_those_who_keep_it_open)
{
    SERVE("--set", "tenant_memory=10M");
    cktile_client *reader = stranger();
    cktile_tensor *own = NULL, *seen[3] = {NULL};
    for (int version = 0; version < 3; version++) {
        EXPECT_OK(create_on(client, 9 * MIB, &own));
        EXPECT_OK(cktile_tensor_name(own, "w", CKTILE_NAME_PUBLISH, NULL));
        ck_assert_uint_eq(books_of(reader)->resident_bytes, version * 9 * MIB);
        if (version == 2) {
            EXPECT_FAILURE_ON(reader, cktile_tensor_open(reader, "w", &seen[2]), CKTILE_RESOURCE_EXHAUSTED,
                              "tenant_memory");
            cktile_tensor_free(seen[0]);
        }
        EXPECT_OK_ON(reader, cktile_tensor_open(reader, "w", &seen[version]));
        cktile_tensor_free(own);
        EXPECT_OK(cktile_tensor_remove(client, "w", NULL));
    }
    EXPECT_OK_ON(reader, cktile_convert(reader, &CKTILE_RESIDENT(seen[1]), NULL, NULL, NULL));
}
END_TEST

/* With no timeout to end them. */
START_TEST(stalled_uploads_keep_only_their_tenant_s_working_memory)
{
    SERVE("--memory", "64M", "--set", "tenant_working_bytes=4M", "--set", "stall_timeout_ms=86400000");
    for (int i = 0; i < 100; i++)
        wire_send(wire_open(server.address),
                  convert_request(1, streamed(0, CKTILE_I8, SHAPE(1 << 30)), NULL));
    AWAIT(books_of(client)->queued + books_of(client)->running == 100);
    ck_assert_uint_le(books_of(client)->working_bytes, 12 * MIB);
    cktile_client *other = stranger();
    cktile_tensor *tensor = NULL;
    EXPECT_OK_ON(other, create_on(other, 48 * MIB, &tensor));
    EXPECT_OK_ON(other, errands[LONG_ERRAND].run(other, randomness));
}
END_TEST

START_TEST(a_tensor_that_waits_for_a_stalled_client_s_memory_holds_up_no_other_tenant)
{
    SERVE("--memory", "64M", "--set", "stall_timeout_ms=86400000");
    for (int i = 0; i < 12; i++)
        wire_send(wire_open(server.address),
                  convert_request(1, streamed(0, CKTILE_I8, SHAPE(1 << 30)), NULL));
    AWAIT(books_of(client)->running == 12);
    wire_send(wire_open(server.address), create_request(1, 1, CKTILE_I8, SHAPE(52 * MIB)));
    AWAIT(books_of(client)->queued == 1);
    cktile_client *other = stranger();
    EXPECT_OK_ON(other, errands[LONG_ERRAND].run(other, randomness));
    ck_assert_uint_eq(books_of(client)->queued, 1);
}
END_TEST

static void give_names(int count)
{
    cktile_tensor *tensor = tensor_new(CKTILE_I8, 0, NULL, 0);
    cktile_request *last = NULL;
    for (int i = 0; i < count; i++) {
        char name[256];
        snprintf(name, sizeof name, "%0255d", i);
        cktile_request_free(last);
        EXPECT_OK(cktile_tensor_name(tensor, name, 0, &last));
    }
    EXPECT_OK(cktile_wait(last));
}

START_TEST(unfinished_frames_count_against_their_tenant)
{
    SERVE("--set", "tenant_queued_bytes=4M");
    const frame whole =
        frame_of(convert_request(1, placed(CKTILE_I8, SHAPE(MIB), 0, 0), NULL), session_allocate(MIB), MIB);
    wire *senders[12];
    for (int i = 0; i < COUNT_OF(senders); i++) {
        senders[i] = wire_open(server.address);
        wire_send_bytes(senders[i], whole.bytes, whole.count - 1);
    }
    await_idle();
    ck_assert_uint_le(books_of(client)->host_bytes, 4 * MIB);
    int refused = 0;
    for (int i = 0; i < COUNT_OF(senders); i++) {
        wire_send_bytes(senders[i], "", 1);
        refused += strstr(wire_serve(senders[i], 1, NULL)->message, "tenant_queued_bytes") != NULL;
        WIRE_EXPECT(wire_call(senders[i], info_request(2)), CKTILE_OK, "");
    }
    ck_assert_int_eq(refused, COUNT_OF(senders) - 3);
}
END_TEST

START_TEST(unread_listings_count_against_their_tenant)
{
    enum {
        NAMES = 4000
    };
    SERVE("--set", "tenant_queued_bytes=4M");
    give_names(NAMES);
    wire *readers[30];
    int listed = 0;
    for (int i = 0; i < COUNT_OF(readers); i++) {
        readers[i] = wire_open(server.address);
        wire_send(readers[i], REQUEST(1, GET_INFO, GetInfo, get_info, .tensors = true));
        wire_send(readers[i], REQUEST(2, GET_INFO, GetInfo, get_info, .tensors = true));
    }
    await_idle();
    ck_assert_uint_le(books_of(client)->host_bytes, 5 * MIB);
    for (int i = 0; i < 2 * COUNT_OF(readers); i++) {
        const Ckwire__Done *done = wire_serve(readers[i / 2], 1 + i % 2, NULL);
        if (done->info)
            ck_assert(done->info->n_tensors == NAMES && done->info->n_limits > 0 && ++listed);
        else
            WIRE_EXPECT(done, CKTILE_RESOURCE_EXHAUSTED, "tenant_queued_bytes");
    }
    ck_assert_int_gt(listed, 0);
}
END_TEST

START_TEST(long_lists_come_in_pages)
{
    enum {
        NAMES = 700
    };
    serve(NULL);
    give_names(NAMES);
    ck_assert_uint_eq(info_of(client, CKTILE_INFO_TENSORS)->tensor_count, NAMES);
    cktile_list_options from = {sizeof from, .limit = 300};
    cktile_listing *page = NULL;
    int seen = 0;
    do {
        EXPECT_OK(cktile_list(client, (cktile_list_kind)_i, &from, &page));
        session_defer(cktile_release, page);
        ck_assert_uint_eq(page->tensor_count, page->more ? from.limit : NAMES % from.limit);
        for (size_t i = 0; i < page->tensor_count; i++)
            ck_assert_int_eq(strtol(page->tensors[i]->name, NULL, 10), seen++);
        from.after_tenant = page->tensors[page->tensor_count - 1]->tenant;
        from.after_name = page->tensors[page->tensor_count - 1]->name;
    } while (page->more);
    ck_assert_int_eq(seen, NAMES);
}
END_TEST

/* ---- Time ---- */

/* The reader holds the stranger's "b" while it waits for "a", which the stranger itself keeps it from. */
START_TEST(time_spent_waiting_for_another_tenant_does_not_count)
{
    SERVE("--set", "slice_us=5000", "--set", "run_timeout_ms=200");
    cktile_client *owner = stranger();
    cktile_tensor *a = NULL, *b = NULL;
    EXPECT_OK_ON(owner, cktile_tensor_create(owner, CKTILE_F32, 2, (int64_t[]){16, 16}, NULL, &a, NULL));
    EXPECT_OK_ON(owner, cktile_tensor_create(owner, CKTILE_F32, 2, (int64_t[]){16, 16}, NULL, &b, NULL));
    EXPECT_OK_ON(owner, cktile_tensor_name(a, "a", CKTILE_NAME_PUBLISH, NULL));
    EXPECT_OK_ON(owner, cktile_tensor_name(b, "b", CKTILE_NAME_PUBLISH, NULL));

    /* Its sum is never done, so it never writes. */
    const int64_t k = INT64_C(1) << 40;
    cktile_operand left = {sizeof left, b, .rank = 2, .lengths = (int64_t[]){16, k},
                           .strides = (int64_t[]){0, 0}},
                   right = left;
    right.lengths = (int64_t[]){k, 16};
    cktile_request *endless = NULL, *write = NULL;
    EXPECT_OK_ON(owner, cktile_gemm(owner, &left, &right, &CKTILE_RESIDENT(a), NULL, &endless));
    info_of(owner, 0);
    wire *reader = wire_open(server.address);
    wire_send(reader, gemm_request(1, by_name("a"), by_name("b"), streamed(0, CKTILE_F32, SHAPE(16, 16))));
    wire_call(reader, info_request(2));
    EXPECT_OK_ON(owner, cktile_copy(owner, operand(array_random(CKTILE_F32, SHAPE(16, 16), PACKED, NORMAL)),
                                    &CKTILE_RESIDENT(b), NULL, &write));

    EXPECT_FAILURE_ON(owner, cktile_wait(endless), CKTILE_DEADLINE_EXCEEDED, "run_timeout_ms");
    WIRE_EXPECT(wire_serve(reader, 1, NULL), CKTILE_OK, "");
    EXPECT_OK_ON(owner, cktile_wait(write));
    EXPECT_OK_ON(owner, cktile_tensor_remove(owner, "a", NULL));
    EXPECT_OK_ON(owner, cktile_tensor_remove(owner, "b", NULL));
}
END_TEST

/* bench-service says how soon after it. */
START_TEST(every_heavy_request_ends_at_its_deadline)
{
    SERVE("--set", "slice_us=1000");
    int ended = 0;
    for (int which = 0; which < 2 * HEAVY_REQUESTS; which++) {
        const bool program = which >= HEAVY_REQUESTS;
        cktile_client *own = NULL;
        ck_assert_int_eq(cktile_connect(OPTIONS(connect, .address = server.address), &own, NULL), CKTILE_OK);
        const cktile_status status =
            heavy_send(&(heavy){own, which % HEAVY_REQUESTS, program ? 8 : 32, program ? 2 : 0, 1});
        ck_assert_msg(status == CKTILE_OK || status == CKTILE_DEADLINE_EXCEEDED, "%s on %s: %s",
                      heavy_shape_name(which % HEAVY_REQUESTS), heavy_input_name(which),
                      cktile_last_result(own)->message);
        ended += status == CKTILE_DEADLINE_EXCEEDED;
        cktile_disconnect(own);
    }
    ck_assert_int_gt(ended, 0);
}
END_TEST

START_TEST(random_requests_and_programs_run_or_are_refused)
{
    SERVE("--set", "slice_us=1000");
    cktile_client *own = NULL;
    ck_assert_int_eq(cktile_connect(OPTIONS(connect, .address = server.address), &own, NULL), CKTILE_OK);
    drawer *requests = drawer_open(own, 1 << 14);
    int ran = 0;
    for (int seed = 0; seed < 300; seed++) {
        const cktile_status status = drawer_send(requests, seed, seed % 2 * 2, 20);
        ran += status == CKTILE_OK || status == CKTILE_DEADLINE_EXCEEDED;
        ck_assert_msg(status == CKTILE_OK || status == CKTILE_DEADLINE_EXCEEDED ||
                          status == CKTILE_INVALID_ARGUMENT || status == CKTILE_OUT_OF_RANGE,
                      "%s: %s", drawer_describe(requests), cktile_last_result(own)->message);
    }
    ck_assert_int_gt(ran, 240);
    drawer_close(requests);
    cktile_disconnect(own);
}
END_TEST

#define REPEATED(tensor, ...)                                                                                \
    (&(cktile_operand){sizeof(cktile_operand), tensor, .rank = COUNT_OF(((int64_t[]){__VA_ARGS__})),         \
                       .lengths = (int64_t[]){__VA_ARGS__}, .strides = (int64_t[4]){0}})

/* The keys are within their own limit, and no slice divides them. */
START_TEST(what_cannot_be_cut_short_is_refused)
{
    serve(ARGUMENTS("--set", "threads=1"));
    cktile_client *recorder = NULL;
    cktile_program *program = NULL;
    const cktile_operand q = CKTILE_RESIDENT(tensor_new(CKTILE_F64, 4, (int64_t[]){1, 1, 1, 1}, 0)),
                         output = CKTILE_RESIDENT(tensor_new(CKTILE_F64, 4, (int64_t[]){1, 1, 1, 1}, 0));
    const cktile_operand keys = *REPEATED(q.tensor, 1, 1, 1 << 28, 1);
    EXPECT_FAILURE_ON(client, cktile_attention(client, &q, &keys, &keys, &output, NULL, NULL),
                      CKTILE_OUT_OF_RANGE, "slice_us");
    EXPECT_OK(cktile_attention(client, &q, &q, &q, &output, NULL, NULL));
    EXPECT_OK(cktile_record(client, &recorder));
    EXPECT_OK_ON(recorder, cktile_attention(recorder, &q, &keys, &keys, &output, NULL, NULL));
    EXPECT_FAILURE_ON(recorder, cktile_program_create(recorder, &program), CKTILE_OUT_OF_RANGE, "slice_us");
    cktile_disconnect(recorder);

    /* A gated product takes all of K, also where it is not the first of its group. */
    const int64_t depths[] = {1, INT64_C(1) << 40};
    float sums[2];
    const cktile_product products[] = {
        {sizeof *products, .a = REPEATED(q.tensor, 1, depths[0]), .b = REPEATED(q.tensor, depths[0], 2),
         .d = &CKTILE_HOST(CKTILE_F32, sums, 1, 1)},
        {sizeof *products, .a = REPEATED(q.tensor, 1, depths[1]), .b = REPEATED(q.tensor, depths[1], 2),
         .d = &CKTILE_HOST(CKTILE_F32, sums + 1, 1, 1)}};
    EXPECT_FAILURE_ON(
        client, cktile_gemm_grouped(client, products, 2, OPTIONS(gemm, .gate = CKTILE_GATE_HALVES), NULL),
        CKTILE_OUT_OF_RANGE, "slice_us");
}
END_TEST

/* ---- The loop ---- */

/* Products over blocks of columns of the tensor with the id 1. The last one's D starts at `last`. */
static request_message *group_request(uint64_t id, int count, int64_t last)
{
    Ckwire__Product **products = NEW(Ckwire__Product *, count);
    for (int i = 0; i < count; i++) {
        Ckwire__Operand *blocks[3];
        for (int j = 0; j < 3; j++)
            blocks[j] = strided(by_id(1), SHAPE(8, 8), (int64_t[]){count * 24, 1},
                                i == count - 1 && j == 2 ? last : i * 24 + 8 * j);
        products[i] = MESSAGE(Product, product, .a = blocks[0], .b = blocks[1], .d = blocks[2]);
    }
    return REQUEST(id, GEMM, Gemm, gemm, .n_products = count, .products = products);
}

/* The first has a short message, and the second a long one. */
static const int groups[] = {200, 512};

START_TEST(long_proofs_leave_the_loop_and_keep_their_place)
{
    const int count = groups[_i];
    serve(NULL);
    wire *w = wire_open(server.address);
    wire_call(w, create_request(1, 1, CKTILE_F32, SHAPE(8, count * 24)));
    const int64_t loop_ns = loop_processor_ns(), all_ns = processor_ns();
    for (int i = 0; i < 3; i++)
        WIRE_EXPECT(wire_call(w, group_request(2, count, count * 24 - 8)), CKTILE_OK, "");
    wire_send(w, group_request(2, count, 0));
    wire_send(w, convert_request(3, by_id(1), NULL));
    WIRE_EXPECT(wire_serve(w, 2, NULL), CKTILE_INVALID_ARGUMENT, "overlaps");
    WIRE_EXPECT(wire_serve(w, 3, NULL), CKTILE_FAILED_PRECONDITION, "overlaps");
    ck_assert_int_lt(2 * (loop_processor_ns() - loop_ns), processor_ns() - all_ns);

    /* The fixture finds what a client that leaves in the middle of one leaves behind. */
    wire_send(w, group_request(4, count, count * 24 - 8));
    wire_close(w);
}
END_TEST

START_TEST(a_large_region_is_unmapped_off_the_loop)
{
    serve(NULL);
    const int64_t bytes = 96 * MIB;
    void *memory = NULL;
    EXPECT_OK(cktile_alloc(client, bytes, &memory));
    memset(memory, 1, bytes);
    EXPECT_OK(cktile_convert(client, &CKTILE_HOST(CKTILE_F64, memory, bytes / 8), NULL, NULL, NULL));
    await_idle();
    const int64_t loop_ns = loop_processor_ns(), all_ns = processor_ns();
    cktile_free(client, memory);
    AWAIT(mapped_regions() == 0);
    await_idle();
    ck_assert_int_lt(2 * (loop_processor_ns() - loop_ns), processor_ns() - all_ns);
}
END_TEST

/* ---- A daemon that does not answer ---- */

START_TEST(a_deadline_holds_against_a_frozen_daemon)
{
    serve(NULL);
    cktile_client *own = NULL;
    ck_assert_int_eq(
        cktile_connect(OPTIONS(connect, .address = server.address, .deadline_ms = 10), &own, NULL),
        CKTILE_OK);
    float x = 2;
    const cktile_operand one = CKTILE_HOST(CKTILE_F32, &x, 1);
    cktile_request *overdue = NULL, *patient = NULL;
    ck_assert(kill(server.pid, SIGSTOP) == 0 && waitpid(server.pid, NULL, WUNTRACED) == server.pid);
    EXPECT_OK_ON(own, cktile_convert(own, &one, NULL,
                                     OPTIONS(convert, .call = OPTIONS(call, .deadline_ms = UINT32_MAX)),
                                     &patient));
    EXPECT_OK_ON(own, cktile_convert(own, &one, NULL, NULL, &overdue));
    /* As an event loop would. */
    while (_i && !cktile_request_result(overdue)) {
        ck_assert_int_eq(poll(&(struct pollfd){.fd = cktile_fd(own), .events = POLLIN}, 1, 60000), 1);
        cktile_process(own, 0);
    }
    EXPECT_FAILURE_ON(own, cktile_wait(overdue), CKTILE_DEADLINE_EXCEEDED, "has not answered");
    EXPECT_FAILURE_ON(own, cktile_wait(patient), CKTILE_UNAVAILABLE, "has not answered");
    kill(server.pid, SIGCONT);
    cktile_disconnect(own);
}
END_TEST

/* The second request is overdue while it waits in the library, where the daemon cannot end it. */
START_TEST(a_daemon_that_is_only_busy_is_not_given_up)
{
    serve(ARGUMENTS("--set", "max_requests=1"));
    gate *closed = gate_close(SHAPE(2, 2));
    cktile_request *first = NULL, *second = NULL;
    EXPECT_OK(cktile_convert(client, &closed->tensor, NULL, NULL, &first));
    EXPECT_OK(cktile_convert(client, &closed->tensor, NULL,
                             OPTIONS(convert, .call = OPTIONS(call, .deadline_ms = 200)), &second));
    EXPECT_OK(cktile_process(client, 3000));
    gate_open(closed);
    EXPECT_OK(cktile_wait(first));
    ck_assert_int_ne(cktile_wait(second), CKTILE_UNAVAILABLE);
}
END_TEST

/* ---- All at once ---- */

START_TEST(no_request_fails_beside_a_noisy_neighbour)
{
    const char *setting = getenv("CKTILE_TEST_SEEDS");
    SERVE("--memory", "512M", "--set", "slice_us=5000", "--set", "stall_timeout_ms=1000");
    cktile_client *quiet = stranger();
    for (long seed = 1; seed <= (setting ? strtol(setting, NULL, 10) : 1); seed++) {
        noise *neighbour = noise_start(server.address, seed, 128);
        for (int i = 0; i < 200 || noise_rounds(neighbour) == 0; i++) {
            EXPECT_OK_ON(quiet, errands[i % 50 ? SMALL_ERRAND : LONG_ERRAND].run(quiet, randomness));
            usleep(1000);
        }
        noise_stop(neighbour);
    }
}
END_TEST

void add_neighbours(Suite *suite)
{
    TCase *tcase = service_case(suite, "neighbours");
    tcase_add_test(tcase, small_tensors_between_large_ones_keep_no_memory_from_others);
    tcase_add_test(tcase, a_removed_tensor_counts_against_those_who_keep_it_open);
    tcase_add_test(tcase, stalled_uploads_keep_only_their_tenant_s_working_memory);
    tcase_add_test(tcase, a_tensor_that_waits_for_a_stalled_client_s_memory_holds_up_no_other_tenant);
    tcase_add_test(tcase, unfinished_frames_count_against_their_tenant);
    tcase_add_test(tcase, unread_listings_count_against_their_tenant);
    tcase_add_loop_test(tcase, long_lists_come_in_pages, CKTILE_LIST_TENSORS, CKTILE_LIST_TENANTS);
    tcase_add_test(tcase, time_spent_waiting_for_another_tenant_does_not_count);
    tcase_add_test(tcase, every_heavy_request_ends_at_its_deadline);
    tcase_add_test(tcase, random_requests_and_programs_run_or_are_refused);
    tcase_add_test(tcase, what_cannot_be_cut_short_is_refused);
    ADD_TABLE_TEST(tcase, long_proofs_leave_the_loop_and_keep_their_place, groups);
    tcase_add_test(tcase, a_large_region_is_unmapped_off_the_loop);
    tcase_add_loop_test(tcase, a_deadline_holds_against_a_frozen_daemon, 0, 2);
    tcase_add_test(tcase, a_daemon_that_is_only_busy_is_not_given_up);
    tcase_add_test(tcase, no_request_fails_beside_a_noisy_neighbour);
}
