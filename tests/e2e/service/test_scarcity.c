/*
 * Fails each allocation of a typical exchange in turn, in the daemon and then in the library. The fixture
 * finds what the daemon did not give back, and LeakSanitizer what either lost.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/e2e/service/cases.h"
#include "tests/e2e/service/errands.h"
#include "tests/e2e/service/scarcity.h"

static cktile_status prepare(cktile_client *on, test_random *random)
{
    (void)random;
    return errands_prepare(on);
}

/* On a connection of its own, since losing that is one clean way to fail. */
static cktile_status attempt(int index)
{
    const cktile_connect_options options = {sizeof options, .address = server.address};
    cktile_client *own = NULL;
    cktile_error error;
    cktile_status status = cktile_connect(&options, &own, &error);
    if (status == CKTILE_OK)
        status = (index < ERRANDS ? errands[index].run : prepare)(own, &(test_random){7});
    cktile_disconnect(own);
    return status;
}

static void fail_each(atomic_long *countdown, int index)
{
    EXPECT_OK(errands_prepare(client));
    synchronize();
    long failures = 0;
    for (long nth = 1, left = 0; left == 0; nth++) {
        *countdown = nth;
        const cktile_status status = attempt(index);
        left = atomic_exchange(countdown, 0);
        ck_assert_msg(status == CKTILE_OK || (left == 0 && (status == CKTILE_RESOURCE_EXHAUSTED ||
                                                            status == CKTILE_UNAVAILABLE)),
                      "allocation %ld ends in %s", nth, cktile_status_name(status));
        failures += status != CKTILE_OK;
        ck_assert_msg(attempt(index) == CKTILE_OK, "no recovery after allocation %ld", nth);
    }
    ck_assert_int_gt(failures, 0);
}

START_TEST(in_the_daemon)
{
    char folder[SCRATCH_PATH_BYTES], path[SCRATCH_PATH_BYTES + 16];
    scratch_make(folder);
    snprintf(path, sizeof path, "%s/countdown", folder);
    setenv(SCARCITY_FILE, path, 1);
    setenv("CKTILE_TEST_DAEMON", SCARCE_DAEMON, 1);
    /* With no pool, each buffer is an allocation too. */
    serve(ARGUMENTS("--set", "pool=off", "--set", "panel_bytes=128K"));
    fail_each(scarcity_map(path), _i);
}
END_TEST

START_TEST(in_the_library)
{
    serve(NULL);
    fail_each(scarcity_countdown, _i);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("scarcity");
    TCase *tcase = service_case(suite, "allocations");
    tcase_add_loop_test(tcase, in_the_daemon, 0, ERRANDS + 1);
    tcase_add_loop_test(tcase, in_the_library, 0, ERRANDS + 1);
    return suite;
}
