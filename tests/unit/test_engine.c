/* The engine: lists of tasks, and what reaches the back end when. */
#include <string.h>

#include "tests/support/suite.h"
#include "tests/unit/watched.h"

enum {
    SIDE = 4,
    COUNT = SIDE * SIDE,
    CHAIN = 40,
};

static ck_session *session;
static uint64_t last_id, ended[2 * CHAIN];
static int answers;
static ck_error outcome;
static float result[COUNT];

static void on_chunk(ck_peer *peer, uint64_t id, const ck_region *region, const ck_box *finished,
                     const uint8_t *payload, ck_block *owner)
{
    (void)peer, (void)id, (void)finished;
    if (region)
        memcpy((char *)result + region->offset, payload, region->rows * region->row_bytes);
    ck_block_free(owner);
}

static void on_done(ck_peer *peer, uint64_t id, const ck_done *done)
{
    (void)peer;
    ended[answers++] = id;
    if (done->status != CK_OK)
        ck_error_set(&outcome, done->status, "%s", done->message);
}

static const int64_t lengths[] = {SIDE, SIDE};

static void open_engine(int64_t slice_us)
{
    static ck_peer peer = {.chunk = on_chunk, .done = on_done};
    watched_open(8 * CK_MIB, slice_us, &(ck_quotas){0});
    ck_assert_int_eq(ck_session_open(watched.engine, "test", &peer, &session, &outcome), CK_OK);
    for (uint64_t handle = 1; handle <= 4; handle++)
        ck_session_submit(session, &(ck_request){.kind = CK_REQUEST_CREATE,
                                                 .id = ++last_id,
                                                 .handle = handle,
                                                 .create = {handle == 4 ? CK_F16 : CK_F32, 2, lengths}});
    watched_finish();
    watched.runs = watched.fences = 0;
}

static void close_engine(void)
{
    ck_session_close(session);
    watched_close();
}

#define RESIDENT(number) (&(ck_operand_spec){.kind = CK_SPEC_ID, .id = (number)})
/* The one input of a request, which is its payload, and an output, which arrives in `result`. */
#define INPUT (&(ck_operand_spec){.kind = CK_SPEC_HOST, .host = {CK_F32, 2, lengths}, .places = {{true}}})
#define OUTPUT (&(ck_operand_spec){.kind = CK_SPEC_HOST, .host = {CK_F32, 2, lengths}})
#define CONVERT(...) ((ck_task_spec){ck_operations[CK_CONVERT], .operands = {__VA_ARGS__}})
#define GEMM(...) ((ck_task_spec){ck_operations[CK_GEMM], {.gemm = {.alpha = 1}}, .operands = {__VA_ARGS__}})

/* Its input is twice the identity. */
static void submit(const ck_task_spec *tasks, size_t count)
{
    static const float input[COUNT] = {[0] = 2, [5] = 2, [10] = 2, [15] = 2};
    ck_session_submit(session, &(ck_request){.kind = CK_GEMM,
                                             .id = ++last_id,
                                             .payload = (const uint8_t *)input,
                                             .payload_bytes = sizeof input,
                                             .tasks = tasks,
                                             .task_count = count});
}

static void expect_identity_times(float factor)
{
    ck_assert_msg(outcome.status == CK_OK, "%s", outcome.message);
    for (int i = 0; i < COUNT; i++)
        ck_assert_float_eq(result[i], i % (SIDE + 1) ? 0 : factor);
}

/* With slices of a microsecond the list is too long to be direct. */
START_TEST(a_job_runs_a_list_of_different_operations_in_order)
{
    open_engine(_i);
    const ck_task_spec tasks[] = {CONVERT(INPUT, RESIDENT(4)), GEMM(RESIDENT(4), INPUT, RESIDENT(1)),
                                  GEMM(RESIDENT(1), RESIDENT(1), RESIDENT(2)), CONVERT(RESIDENT(2), OUTPUT)};
    submit(tasks, COUNT_OF(tasks));
    watched_finish();
    expect_identity_times(16);
    ck_assert_int_eq(ck_engine_usage(watched.engine)->served, 1);
    close_engine();
}
END_TEST

START_TEST(a_refused_list_names_the_task_and_marks_every_output)
{
    open_engine(0);
    submit((ck_task_spec[]){CONVERT(INPUT, RESIDENT(1)), GEMM(RESIDENT(1), RESIDENT(9), RESIDENT(2))}, 2);
    ck_assert_str_eq(outcome.message, "product 1: B: this connection has no tensor with the id 9");
    submit(&CONVERT(RESIDENT(1), OUTPUT), 1);
    watched_finish();
    ck_assert_int_eq(outcome.status, CK_FAILED_PRECONDITION);

    /* A list may read what it has itself written in full. */
    outcome.status = CK_OK;
    submit((ck_task_spec[]){CONVERT(INPUT, RESIDENT(1)), CONVERT(RESIDENT(1), OUTPUT)}, 2);
    watched_finish();
    expect_identity_times(2);
    close_engine();
}
END_TEST

START_TEST(a_chain_is_queued_whole_before_any_of_it_has_ended)
{
    open_engine(0);
    watched.frozen = true;
    submit(&CONVERT(INPUT, RESIDENT(1)), 1);
    submit(&CONVERT(INPUT, RESIDENT(2)), 1);
    for (int i = 0; i < CHAIN; i++)
        submit(&GEMM(RESIDENT(1), RESIDENT(2 + i % 2), RESIDENT(3 - i % 2)), 1);
    submit(&CONVERT(RESIDENT(2), OUTPUT), 1);
    watched_settle();
    ck_assert_int_eq(watched.runs, CHAIN + 3);
    ck_assert_int_eq(watched.waits, 1);
    ck_assert_int_le(watched.fences, CHAIN / 4);

    watched_finish();
    expect_identity_times(0x2p40F);
    for (int i = answers - CHAIN - 1; i < answers; i++)
        ck_assert_uint_eq(ended[i], i + 1);
    close_engine();
}
END_TEST

/* Two products that each take half a slice, of which the second reads the first. Returns the first's id. */
static uint64_t submit_long_chain(uint32_t deadline_ms)
{
    open_engine(1000);
    for (uint64_t handle = 5; handle <= 7; handle++)
        ck_session_submit(session, &(ck_request){.kind = CK_REQUEST_CREATE,
                                                 .id = ++last_id,
                                                 .handle = handle,
                                                 .create = {CK_F32, 2, (int64_t[]){48, 48}}});
    watched_finish();
    watched.runs = watched.waits = 0;
    watched.launch_seconds = 500e-6;
    watched.frozen = true;
    for (int i = 0; i < 2; i++)
        ck_session_submit(session,
                          &(ck_request){.kind = CK_GEMM,
                                        .id = ++last_id,
                                        .deadline_ms = deadline_ms,
                                        .tasks = &GEMM(RESIDENT(5 + i), RESIDENT(5 + i), RESIDENT(6 + i)),
                                        .task_count = 1});
    watched_settle();
    return last_id - 1;
}

START_TEST(long_jobs_follow_each_other_on_the_device_and_short_ones_wait_outside)
{
    const uint64_t first = submit_long_chain(0);
    ck_assert_int_eq(watched.runs, 2);
    ck_assert_int_eq(__builtin_popcount(watched.streams[48]), 1);
    submit(&CONVERT(RESIDENT(7), RESIDENT(5)), 1);
    ck_session_cancel(session, first);
    watched_settle();
    ck_assert_int_eq(watched.runs, 2);

    watched_finish();
    ck_assert_msg(outcome.status == CK_OK, "%s", outcome.message);
    ck_assert_int_eq(watched.runs, 3);
    ck_assert_int_eq(watched.waits, 0);
    for (int i = 0; i < answers; i++)
        ck_assert_uint_eq(ended[i], i + 1);
    close_engine();
}
END_TEST

START_TEST(a_long_job_with_a_deadline_can_fail_to_its_end)
{
    const uint64_t first = submit_long_chain(60000);
    ck_assert_int_eq(watched.runs, 1);
    ck_session_cancel(session, first);
    watched_finish();
    ck_assert_int_eq(outcome.status, CK_FAILED_PRECONDITION);
    ck_assert_int_eq(watched.runs, 1);
    close_engine();
}
END_TEST

START_TEST(a_session_may_close_while_jobs_wait_behind_long_ones)
{
    submit_long_chain(0);
    submit(&CONVERT(RESIDENT(7), RESIDENT(5)), 1);
    ck_session_close(session);
    watched_finish();
    ck_assert_int_eq(watched.runs, 2);
    watched_close();
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("engine");
    TCase *tcase = test_case(suite, "engine");
    tcase_add_loop_test(tcase, a_job_runs_a_list_of_different_operations_in_order, 0, 2);
    tcase_add_test(tcase, a_refused_list_names_the_task_and_marks_every_output);
    tcase_add_test(tcase, a_chain_is_queued_whole_before_any_of_it_has_ended);
    tcase_add_test(tcase, long_jobs_follow_each_other_on_the_device_and_short_ones_wait_outside);
    tcase_add_test(tcase, a_long_job_with_a_deadline_can_fail_to_its_end);
    tcase_add_test(tcase, a_session_may_close_while_jobs_wait_behind_long_ones);
    return suite;
}
