/* The folder in /tmp that holds a user's socket. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/user_folder.h"
#include "tests/support/scratch.h"
#include "tests/support/suite.h"

static char parent[SCRATCH_PATH_BYTES], path[SCRATCH_PATH_BYTES + 8];
static ck_error error;

static void set_up(void)
{
    scratch_make(parent);
    snprintf(path, sizeof path, "%s/folder", parent);
}

static void tear_down(void)
{
    scratch_remove(parent);
}

static void expect_refusal(void)
{
    ck_assert_int_eq(ck_user_folder_check(path, &error), CK_FAILED_PRECONDITION);
    ck_assert_int_eq(ck_user_folder_make(path, &error), CK_FAILED_PRECONDITION);
    ck_assert_ptr_nonnull(strstr(error.message, "not a folder that only you can use"));
}

START_TEST(it_is_made_private_and_used_again)
{
    ck_assert_int_eq(ck_user_folder_check(path, &error), CK_NOT_FOUND);
    umask(0);
    ck_assert_int_eq(ck_user_folder_make(path, &error), CK_OK);
    ck_assert_int_eq(ck_user_folder_make(path, &error), CK_OK);
    struct stat made;
    ck_assert_int_eq(stat(path, &made), 0);
    ck_assert_uint_eq(made.st_mode & ALLPERMS, 0700);
}
END_TEST

START_TEST(one_that_others_can_use_is_refused)
{
    ck_assert_int_eq(mkdir(path, 0700), 0);
    ck_assert_int_eq(chmod(path, 0700 | 1U << _i), 0);
    expect_refusal();
}
END_TEST

START_TEST(a_link_to_a_private_folder_is_refused)
{
    ck_assert_int_eq(ck_user_folder_check(parent, &error), CK_OK);
    ck_assert_int_eq(symlink(parent, path), 0);
    expect_refusal();
}
END_TEST

START_TEST(another_users_is_refused)
{
    ck_assert_int_eq(mkdir(path, 0700), 0);
    ck_assert_int_eq(chown(path, 1, 1), 0);
    expect_refusal();
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("user_folder");
    TCase *tests = test_case(suite, "user_folder");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, it_is_made_private_and_used_again);
    tcase_add_loop_test(tests, one_that_others_can_use_is_refused, 0, 6);
    tcase_add_test(tests, a_link_to_a_private_folder_is_refused);
    if (geteuid() == 0)
        tcase_add_test(tests, another_users_is_refused);
    return suite;
}
