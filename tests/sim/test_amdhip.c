/* The real libamdhip64, with any card hidden from it. Its header is needed to build, so it is installed. */
#include <stdlib.h>
#include <string.h>

#include "daemon/device/bindings/bindings.h"
#include "tests/support/suite.h"

static ck_runtime runtime;

static void bind_library(void)
{
    setenv("HIP_VISIBLE_DEVICES", "-1", 1);
    ck_error error;
    ck_assert_msg(ck_bind_amdhip(&runtime, &error) == CK_OK, "%s", error.message);
}

START_TEST(every_entry_resolves)
{
#define ASSERT_BOUND(call) ck_assert_msg(runtime.call, "%s is not bound", #call);
    CK_HIP_CALLS(ASSERT_BOUND)
    ASSERT_BOUND(get_architecture)
}
END_TEST

/* The back end acts on these codes, by the numbers of the header that it was built with. */
START_TEST(error_codes_are_the_headers)
{
#define ASSERT_NAMED(code) ck_assert_str_eq(runtime.hipGetErrorName(code), #code)
    ASSERT_NAMED(hipErrorOutOfMemory);
    ASSERT_NAMED(hipErrorNoDevice);
    ASSERT_NAMED(hipErrorECCNotCorrectable);
    ASSERT_NAMED(hipErrorNotFound);
    ASSERT_NAMED(hipErrorNotReady);
    ASSERT_NAMED(hipErrorIllegalAddress);
    ASSERT_NAMED(hipErrorLaunchFailure);
}
END_TEST

START_TEST(no_device_is_a_clean_error)
{
    int count = 0;
    ck_assert_int_eq(runtime.hipGetDeviceCount(&count), hipErrorNoDevice);
    ck_error error;
    ck_assert_int_eq(ck_runtime_find_device(&runtime, 0, &error), CK_NOT_FOUND);
    ck_assert_msg(strstr(error.message, "finds no GPU"), "%s", error.message);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("libamdhip64");
    TCase *tcase = test_case(suite, "binding");
    tcase_add_checked_fixture(tcase, bind_library, NULL);
    tcase_add_test(tcase, every_entry_resolves);
    tcase_add_test(tcase, error_codes_are_the_headers);
    tcase_add_test(tcase, no_device_is_a_clean_error);
    return suite;
}
