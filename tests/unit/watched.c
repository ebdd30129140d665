#include "tests/unit/watched.h"

#include <unistd.h>

#include "tests/support/suite.h"

watched_engine watched;

static const ck_backend_ops *cpu;
static int64_t planned_rows;

static ck_status allocate(ck_backend *on, ck_memory_kind kind, int64_t bytes, void **memory, ck_error *error)
{
    if (gettid() == getpid())
        watched.allocated_most = ck_max(watched.allocated_most, bytes);
    return watched.full ? ck_fail(error, CK_RESOURCE_EXHAUSTED, "the device is full")
                        : cpu->allocate(on, kind, bytes, memory, error);
}

static ck_status plan(ck_backend *on, const ck_op *op, int64_t limit, ck_plan *made, ck_error *error)
{
    planned_rows = op->kind == CK_OP_GEMM ? op->gemm.products->d.desc.lengths[0] : WATCHED_ROWS;
    return cpu->plan(on, op, limit, made, error);
}

static ck_price price(ck_backend *on, const ck_op *op, int64_t limit, bool apart, int64_t most_launches)
{
    (void)on, (void)limit, (void)apart, (void)most_launches;
    const int64_t k = op->kind == CK_OP_GEMM ? op->gemm.products->a.desc.lengths[1] : 0;
    return (ck_price){watched.launch_seconds +
                          (watched.depth_seconds + (double)(k % 2) * watched.odd_seconds) * (double)k,
                      1};
}

static ck_status run(ck_backend *on, int stream, const ck_plan *made, void *scratch, void *staging,
                     ck_error *error)
{
    watched.runs++;
    if (planned_rows < WATCHED_ROWS) {
        watched.products[planned_rows]++;
        watched.streams[planned_rows] |= 1 << stream;
    }
    return watched.idle ? CK_OK : cpu->run(on, stream, made, scratch, staging, error);
}

static ck_status zero(ck_backend *on, int stream, void *device, int64_t bytes, ck_error *error)
{
    watched.zeroed_most = ck_max(watched.zeroed_most, bytes);
    return watched.idle ? CK_OK : cpu->zero(on, stream, device, bytes, error);
}

static ck_status fence(ck_backend *on, int stream, bool timed, ck_error *error)
{
    watched.fences++;
    return cpu->fence(on, stream, timed, error);
}

static ck_status wait_for(ck_backend *on, int stream, int other, ck_error *error)
{
    watched.waits++;
    return cpu->wait(on, stream, other, error);
}

static ck_status poll_fence(ck_backend *on, int stream, bool *done, int64_t *clock_ns, ck_error *error)
{
    *done = false;
    return watched.frozen ? CK_OK : cpu->poll(on, stream, done, clock_ns, error);
}

void watched_open(int64_t memory, int64_t slice_us, const ck_quotas *quotas)
{
    static ck_backend_ops ops;
    ck_error error;
    ck_limits limits;
    ck_limits_init(&limits);
    limits.memory = memory;
    limits.staging_bytes = CK_MIB;
    limits.slice_us = slice_us;
    watched = (watched_engine){0};
    ck_assert_int_eq(ck_cpu_open(1, &watched.backend, &error), CK_OK);
    cpu = watched.backend->ops;
    ops = *cpu;
    ops.allocate = allocate;
    ops.plan = plan;
    ops.price = price;
    ops.run = run;
    ops.zero = zero;
    ops.fence = fence;
    ops.wait = wait_for;
    ops.poll = poll_fence;
    watched.backend->ops = &ops;
    ck_assert_int_eq(ck_engine_open(watched.backend, &limits, &watched.engine, &error), CK_OK);
    ck_engine_configure(watched.engine, &limits, quotas);
}

void watched_close(void)
{
    watched.frozen = false;
    ck_engine_close(watched.engine);
    cpu->close(watched.backend);
}

void watched_settle(void)
{
    while (ck_engine_step(watched.engine) == 0)
        continue;
}

void watched_finish(void)
{
    watched.frozen = false;
    while (ck_engine_usage(watched.engine)->queued + ck_engine_usage(watched.engine)->running > 0)
        ck_engine_step(watched.engine);
}
