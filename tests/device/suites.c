#include "tests/device/suites.h"

ck_backend *open_gpu(void)
{
    ck_backend *gpu = NULL;
    ck_error error;
    if (ck_hip_open(0, &gpu, &error) != CK_OK)
        ck_abort_msg("%s", error.message);
    return gpu;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("HIP back end");
    add_stream_tests(suite);
    add_conversion_tests(suite);
    return suite;
}
