#include "tests/bench/rig.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What the daemon allows one operation on a large card. */
#define SCRATCH_LIMIT (INT64_C(1) << 30)
#define SCRATCH_BYTES (2 * SCRATCH_LIMIT)
#define STAGING_BYTES (INT64_C(16) << 20)
#define TABLE_BYTES                                                                                          \
    (INT64_C(256) << 10) /* of that, for one operation. Those that wait in a queue take turns */
#define DEVICE_BYTES (INT64_C(10) << 30)
#define HOST_BYTES (STAGING_BYTES + RIG_PATTERN_BYTES)

/* Calls the back end, whose last argument is always the error. */
#define MUST(rig, call, ...)                                                                                 \
    do {                                                                                                     \
        ck_error failure;                                                                                    \
        if ((rig)->backend->ops->call((rig)->backend, __VA_ARGS__, &failure) != CK_OK)                       \
            rig_fail("%s", failure.message);                                                                 \
    } while (0)

void rig_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

bool rig_open(test_rig *rig, ck_error *error)
{
    *rig = (test_rig){0};
    if (ck_hip_open(0, &rig->backend, error) != CK_OK)
        return false;
    MUST(rig, allocate, CK_MEMORY_DEVICE, DEVICE_BYTES, (void **)&rig->device);
    MUST(rig, allocate, CK_MEMORY_STAGING, HOST_BYTES, (void **)&rig->host);
    rig_clear(rig);
    return true;
}

void rig_close(test_rig *rig)
{
    const ck_backend_ops *ops = rig->backend->ops;
    ops->release(rig->backend, CK_MEMORY_STAGING, rig->host, HOST_BYTES);
    ops->release(rig->backend, CK_MEMORY_DEVICE, rig->device, DEVICE_BYTES);
    ops->close(rig->backend);
}

void *rig_take(test_rig *rig, int64_t bytes)
{
    char *memory = rig->device + rig->taken;
    rig->taken += ck_round_up(bytes, CK_MEMORY_ALIGNMENT);
    if (rig->taken > DEVICE_BYTES)
        rig_fail("the operands are too large");
    return memory;
}

void rig_clear(test_rig *rig)
{
    rig->taken = SCRATCH_BYTES + RIG_BALLAST_BYTES;
}

void rig_upload(test_rig *rig, void *device, int64_t bytes, const void *pattern, int64_t pattern_bytes)
{
    if (pattern_bytes > RIG_PATTERN_BYTES)
        rig_fail("the pattern is too long");
    pattern = memcpy(rig->host + STAGING_BYTES, pattern, ck_min(pattern_bytes, bytes));
    for (int64_t done = 0; done < bytes; done += pattern_bytes) {
        const int64_t piece = ck_min(pattern_bytes, bytes - done);
        MUST(rig, upload, RIG_STREAM, (char *)device + done, pattern, piece, 1, piece);
    }
    MUST(rig, drain, RIG_STREAM);
}

void rig_download(test_rig *rig, void *host, const void *device, int64_t bytes)
{
    for (int64_t done = 0; done < bytes; done += RIG_PATTERN_BYTES) {
        const int64_t piece = ck_min(RIG_PATTERN_BYTES, bytes - done);
        MUST(rig, download, RIG_STREAM, rig->host + STAGING_BYTES, (const char *)device + done, piece, 1,
             piece);
        MUST(rig, drain, RIG_STREAM);
        memcpy((char *)host + done, rig->host + STAGING_BYTES, piece);
    }
}

const char *rig_plan(test_rig *rig, const ck_op *op, ck_error *error)
{
    ck_plan plan;
    if (rig->backend->ops->plan(rig->backend, op, SCRATCH_LIMIT, &plan, error) != CK_OK)
        return NULL;
    rig->backend->ops->forget(&plan);
    if (plan.scratch_bytes > SCRATCH_BYTES || plan.staging_bytes > TABLE_BYTES)
        rig_fail("%s wants more scratch than the rig has", plan.kernel);
    return plan.kernel;
}

double rig_price(test_rig *rig, const ck_op *op)
{
    return rig->backend->ops->price(rig->backend, op, SCRATCH_LIMIT, false, INT64_MAX).seconds;
}

static void queue(test_rig *rig, int stream, const ck_op *op, int64_t scratch_limit, char *scratch)
{
    ck_error error;
    char *tables = rig->host + rig->queued++ * TABLE_BYTES % STAGING_BYTES;
    if (ck_backend_queue(rig->backend, stream, op, scratch_limit, scratch, tables, &error) != CK_OK)
        rig_fail("%s", error.message);
}

void rig_queue(test_rig *rig, const ck_op *op)
{
    queue(rig, RIG_STREAM, op, SCRATCH_LIMIT, rig->device);
}

void rig_queue_in_lane(test_rig *rig, int lane, const ck_op *op)
{
    const int64_t share = SCRATCH_BYTES / CK_STREAMS;
    queue(rig, RIG_STREAM + lane, op, share / 2, rig->device + lane * share);
}

void rig_drain_lanes(test_rig *rig)
{
    for (int lane = 0; lane < RIG_LANES; lane++)
        MUST(rig, drain, RIG_STREAM + lane);
}

void rig_stall(test_rig *rig)
{
    MUST(rig, zero, RIG_STREAM, rig_ballast(rig), RIG_BALLAST_BYTES);
}

void *rig_ballast(const test_rig *rig)
{
    return rig->device + SCRATCH_BYTES;
}

void rig_mark(test_rig *rig)
{
    MUST(rig, fence, RIG_STREAM, true);
}

static int64_t next_mark(test_rig *rig)
{
    int64_t clock_ns = 0;
    for (bool done = false; !done;)
        MUST(rig, poll, RIG_STREAM, &done, &clock_ns);
    return clock_ns;
}

double rig_elapsed(test_rig *rig)
{
    const int64_t start = next_mark(rig);
    return 1e-9 * (double)(next_mark(rig) - start);
}
