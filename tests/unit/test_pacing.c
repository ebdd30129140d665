/* When the library's waits spin, on a clock of the test's own. */
#include "client/lib/pacing.h"
#include "tests/support/suite.h"

#define US INT64_C(1000)
#define WAKING (150 * US)

static ck_pacing pacing;
static int64_t now, spun;

static void start_afresh(void)
{
    pacing = (ck_pacing){0};
}

/* For a reply that comes after `length`. No sleep is longer than `turn`. Gives how late the reply is seen. */
static int64_t wait_in_turns(int64_t length, int64_t turn)
{
    const int64_t reply = now + length;
    for (spun = 0; now < reply;) {
        const int64_t wanted = ck_pacing_sleep_ns(&pacing, now),
                      sleep = wanted < 0 || wanted > turn ? turn : wanted;
        spun += sleep ? 0 : US;
        now = sleep ? (now + sleep < reply ? now + sleep : reply) + WAKING : now + US;
    }
    ck_pacing_end_wait(&pacing, now);
    return now - reply;
}

static int64_t wait_for(int64_t length)
{
    return wait_in_turns(length, INT32_MAX);
}

START_TEST(steady_waits_end_without_waking_and_spin_little)
{
    static const int64_t lengths[] = {40 * US, 260 * US, 600 * US, 2800 * US, 14000 * US};
    for (int i = 0; i < 20; i++) {
        const int64_t late =
            wait_in_turns(lengths[_i / 2] + i % 3 * (4 * US), _i % 2 ? 1000 * US : INT32_MAX);
        if (i >= 4)
            ck_assert_int_le(late, US);
        ck_assert_int_le(spun, 400 * US);
    }
}
END_TEST

START_TEST(uneven_and_long_waits_only_sleep)
{
    wait_for(5000 * US);
    for (int i = 0; i < 20; i++) {
        wait_for(_i ? 50000 * US : (1 + i % 3) * (700 * US));
        ck_assert_int_eq(spun, 0);
    }
}
END_TEST

START_TEST(an_overdue_wait_goes_to_sleep)
{
    for (int i = 0; i < 5; i++)
        wait_for(_i ? 900 * US : 30 * US);
    ck_assert_int_eq(wait_for(1000000 * US), WAKING);
    ck_assert_int_gt(spun, 0);
    ck_assert_int_le(spun, 400 * US);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("pacing");
    TCase *tcase = test_case(suite, "waits");
    tcase_add_checked_fixture(tcase, start_afresh, NULL);
    tcase_add_loop_test(tcase, steady_waits_end_without_waking_and_spin_little, 0, 10);
    tcase_add_loop_test(tcase, uneven_and_long_waits_only_sleep, 0, 2);
    tcase_add_loop_test(tcase, an_overdue_wait_goes_to_sleep, 0, 2);
    return suite;
}
