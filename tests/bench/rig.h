/* A GPU back end with blocking helpers, for programs that measure or check it. Any failure ends the program.
 */
#ifndef TESTS_BENCH_RIG_H
#define TESTS_BENCH_RIG_H

#include "daemon/device/backend.h"

#define RIG_STREAM CK_STREAM_BULK

typedef struct test_rig {
    ck_backend *backend;
    char *device;   /* scratch, the ballast of rig_stall, and then what rig_take hands out */
    int64_t queued; /* operations */
    int64_t taken;
    char *host; /* staging, and then a buffer for uploads */
} test_rig;

_Noreturn void rig_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* False, with the reason, where there is no GPU to use. */
bool rig_open(test_rig *rig, ck_error *error);
void rig_close(test_rig *rig);

/* Device memory that lasts until rig_clear. */
void *rig_take(test_rig *rig, int64_t bytes);
void rig_clear(test_rig *rig);

/* Fills device memory with as many repeats of a pattern as it takes, of up to RIG_PATTERN_BYTES. */
#define RIG_PATTERN_BYTES (INT64_C(32) << 20)
void rig_upload(test_rig *rig, void *device, int64_t bytes, const void *pattern, int64_t pattern_bytes);
void rig_download(test_rig *rig, void *host, const void *device, int64_t bytes);

/* The kernel that would do the work, or NULL if the back end refuses the operation. */
const char *rig_plan(test_rig *rig, const ck_op *op, ck_error *error);
/* The seconds that the planner expects it to take. */
double rig_price(test_rig *rig, const ck_op *op);
void rig_queue(test_rig *rig, const ck_op *op);

/* On one of the streams that run kernels, with a share of the scratch; `op` may have no table. */
#define RIG_LANES (CK_STREAMS - RIG_STREAM)
void rig_queue_in_lane(test_rig *rig, int lane, const ck_op *op);
void rig_drain_lanes(test_rig *rig);

/* Keeps the stream busy for most of a millisecond, so that what follows is queued before it can start. */
void rig_stall(test_rig *rig);
/* What it zeroes to that end. */
void *rig_ballast(const test_rig *rig);
#define RIG_BALLAST_BYTES (INT64_C(2) << 30)

/* rig_elapsed waits for two marks, and gives the seconds between them on the device's clock. */
void rig_mark(test_rig *rig);
double rig_elapsed(test_rig *rig);

#endif
