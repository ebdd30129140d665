/* The launch thread of the HIP back end, on a runtime that only takes note of its calls. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "daemon/device/hip.h"
#include "tests/unit/expect.h"

enum {
    ROUNDS = 20,
    BURST = 150, /* more than the ring holds */
    PAUSE_NS = 50000000,
};

static ck_hip hip;
static ck_error error;
static pthread_t loop;
static atomic_long launches, by_other_thread, out_of_order;
static atomic_bool failing;
/* The launches before its last record. As with a real one, it has passed until it is recorded anew. */
static atomic_long event;

static hipError_t start(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                        unsigned threads_y, unsigned threads_z, unsigned shared, hipStream_t stream,
                        void **parameters, void **extra)
{
    (void)function, (void)x, (void)y, (void)z, (void)threads_x, (void)threads_y, (void)threads_z,
        (void)shared;
    (void)stream, (void)parameters;
    const bool elsewhere = !pthread_equal(pthread_self(), loop);
    if (elsewhere && failing)
        return hipErrorUnknown;
    by_other_thread += elsewhere;
    out_of_order += *(const long *)extra[1] != launches++;
    /* So that the other thread gets its turn even on one core. */
    sched_yield();
    return hipSuccess;
}

static hipError_t record(hipEvent_t recorded, hipStream_t stream)
{
    (void)recorded, (void)stream;
    event = launches;
    return hipSuccess;
}

static hipError_t query(hipEvent_t queried)
{
    (void)queried;
    return hipSuccess;
}

static hipError_t set_device(int ordinal)
{
    (void)ordinal;
    return hipSuccess;
}

static const char *name_of(hipError_t code)
{
    (void)code;
    return "hipErrorUnknown";
}

static void open_submitter(void)
{
    loop = pthread_self();
    hip.runtime = (ck_runtime){.takes_threads = true,
                               .hipSetDevice = set_device,
                               .hipEventRecord = record,
                               .hipEventQuery = query,
                               .hipGetErrorName = name_of};
    ck_assert_int_eq(ck_hip_open_submitter(&hip, 0, &error), CK_OK);
}

static ck_status launch(long number, bool proven)
{
    const ck_hip_launch what = {start, (hipFunction_t)&hip, .argument_bytes = sizeof number};
    return ck_hip_submit_launch(&hip, &what, &number, proven, "kernel", &error);
}

START_TEST(calls_keep_their_order_and_a_fence_passes_only_once_it_is_recorded)
{
    long number = 0;
    open_submitter();
    for (uint64_t round = 1; round <= ROUNDS || by_other_thread == 0; round++) {
        uint64_t position = 0;
        for (int i = 0; i < BURST; i++)
            EXPECT(launch(number++, i != 5) == CK_OK, "%s", error.message);
        const long before = number;
        EXPECT(ck_hip_submit_record(&hip, NULL, NULL, &position, &error) == CK_OK, "%s", error.message);
        for (bool passed = false; !passed;) {
            EXPECT(launch(number++, true) == CK_OK, "%s", error.message);
            EXPECT(ck_hip_submit_query(&hip, 0, NULL, round, position, &passed, &error) == CK_OK, "%s",
                   error.message);
        }
        EXPECT(event == before, "a fence behind launch %ld passed at %ld", before, (long)event);
    }
    ck_hip_close_submitter(&hip);
    ck_assert_int_eq(launches, number);
    ck_assert_int_eq(out_of_order, 0);
}
END_TEST

START_TEST(a_lone_launch_stays_on_the_loop_thread)
{
    open_submitter();
    for (long number = 0; number < ROUNDS; number++) {
        bool passed = false;
        ck_assert_int_eq(launch(number, true), CK_OK);
        ck_assert_int_eq(launches, number + 1);
        ck_assert_int_eq(ck_hip_submit_query(&hip, 0, NULL, number + 1, 0, &passed, &error), CK_OK);
    }
    ck_hip_close_submitter(&hip);
    ck_assert_int_eq(by_other_thread, 0);
}
END_TEST

/* A kernel's first launch stays on the loop thread, and may take longer than the other thread spins. */
START_TEST(a_burst_wakes_the_thread_again_after_a_pause)
{
    long number = 0;
    open_submitter();
    while (number < BURST)
        EXPECT(launch(number++, false) == CK_OK, "%s", error.message);
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    while (by_other_thread == 0)
        EXPECT(launch(number++, true) == CK_OK, "%s", error.message);
    ck_hip_close_submitter(&hip);
    ck_assert_int_eq(launches, number);
    ck_assert_int_eq(out_of_order, 0);
}
END_TEST

START_TEST(a_launch_that_fails_late_is_a_fault_and_no_fence_passes)
{
    bool passed = false;
    open_submitter();
    failing = true;
    while (launch(0, true) == CK_OK)
        continue;
    ck_assert_int_eq(error.status, CK_UNAVAILABLE);
    ck_assert_int_eq(ck_hip_submit_query(&hip, 0, NULL, 1, 0, &passed, &error), CK_UNAVAILABLE);
    ck_assert(!passed);
    ck_hip_close_submitter(&hip);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("the launch thread");
    TCase *tcase = test_case(suite, "submit");
    tcase_add_test(tcase, calls_keep_their_order_and_a_fence_passes_only_once_it_is_recorded);
    tcase_add_test(tcase, a_lone_launch_stays_on_the_loop_thread);
    tcase_add_test(tcase, a_burst_wakes_the_thread_again_after_a_pause);
    tcase_add_test(tcase, a_launch_that_fails_late_is_a_fault_and_no_fence_passes);
    return suite;
}
