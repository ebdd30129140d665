/* What every Check suite shares: its main, and the settings that come from the environment. */
#ifndef TESTS_SUPPORT_SUITE_H
#define TESTS_SUPPORT_SUITE_H

#include <check.h>
#include <stdbool.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Runs a test once for each row of a table, with _i as the row. */
#define ADD_TABLE_TEST(tcase, test, table) tcase_add_loop_test(tcase, test, 0, COUNT_OF(table))

/*
 * Each test program defines this, and gets a main that runs the suite. While it runs, TMPDIR is a private
 * folder that goes afterwards, and the limit for one test is two minutes unless CK_DEFAULT_TIMEOUT says else.
 */
Suite *test_suite(void);

/* Makes a case and adds it to the suite. CK_RUN_CASE=NAME runs it alone. */
TCase *test_case(Suite *suite, const char *name);

/* CKTILE_TEST_SMALL=1: sizes for the simulator and for compute-sanitizer. */
bool test_small(void);

/* CKTILE_TEST_LARGE=1: also the cases that need a GPU's memory and speed. */
bool test_large(void);

#endif
