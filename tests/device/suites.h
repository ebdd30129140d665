/* Tests of the HIP back end through backend.h. The same code runs on the simulator and on a GPU. */
#ifndef TESTS_DEVICE_SUITES_H
#define TESTS_DEVICE_SUITES_H

#include "daemon/device/backend.h"
#include "tests/support/suite.h"

/* Calls a back end, whose last argument is always the error. */
#define MUST(backend, call, ...)                                                                             \
    do {                                                                                                     \
        ck_error failure;                                                                                    \
        if ((backend)->ops->call((backend), __VA_ARGS__, &failure) != CK_OK)                                 \
            ck_abort_msg("%s", failure.message);                                                             \
    } while (0)

/* The caller closes it. */
ck_backend *open_gpu(void);

void add_conversion_tests(Suite *suite);
void add_stream_tests(Suite *suite);

#endif
