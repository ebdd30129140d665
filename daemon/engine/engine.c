/* The engine as a whole: its share of the device, its clock, and its end. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/engine/engine.h"
#include "daemon/engine/run/direct.h"
#include "daemon/engine/run/end.h"
#include "daemon/engine/run/schedule.h"
#include "daemon/engine/run/timeouts.h"

#define MS INT64_C(1000000)
#define SLAB_BYTES (64 * CK_MIB)
#define TRIM_AFTER_NS (10000 * MS)

static void size_up(ck_engine *engine)
{
    const ck_device_info *device = &engine->backend->info;
    ck_limits *limits = &engine->limits;
    if (limits->memory == 0)
        limits->memory = device->memory / 10 * (device->gpu ? 9 : 5) / CK_MIB * CK_MIB;
    const int64_t usual_slice_us = device->gpu ? 1000 : 500000;
    if (limits->slice_us == 0)
        limits->slice_us = usual_slice_us;

    const int64_t reserve = ck_working_reserve(limits->memory);
    const int64_t scratch_limit = reserve / 4, job_bytes = reserve - scratch_limit;
    /* A short slice_us makes no request invalid. */
    const double most_us = CK_MOST_SLICES * (double)ck_max(limits->slice_us, usual_slice_us);
    engine->bounds = (ck_cut_bounds){engine->backend, 1e-6 * (double)limits->slice_us,
                                     job_bytes,       ck_min(limits->panel_bytes, job_bytes / 16),
                                     scratch_limit,   1e-6 * most_us};
    engine->store = (ck_store){.backend = engine->backend,
                               .limits = limits,
                               .memory = &engine->memory,
                               .capacity = limits->memory - reserve};
    engine->memory = (ck_pool){.backend = engine->backend,
                               .kind = CK_MEMORY_DEVICE,
                               .capacity = limits->memory,
                               .slab_bytes = limits->pool ? ck_aligned(ck_min(reserve / 4, SLAB_BYTES)) : 0,
                               .worker = engine->backend->takes_threads ? &engine->releaser : NULL};
    engine->staging = (ck_pool){.backend = engine->backend,
                                .kind = CK_MEMORY_STAGING,
                                .capacity = ck_aligned(limits->staging_bytes),
                                .slab_bytes = ck_aligned(limits->staging_bytes)};
}

void ck_engine_configure(ck_engine *engine, const ck_limits *limits, const ck_quotas *quotas)
{
    ck_limits *own = &engine->limits;
    for (const ck_limit_key *key = ck_limit_keys; key < ck_limit_keys + ck_limit_key_count; key++)
        if (key->scope != CK_SCOPE_START)
            ck_limit_put(own, key, ck_limit_get(limits, key));
    own->max_message_bytes = ck_min(own->max_message_bytes, own->max_queued_bytes);
    ck_limits_settle(own, engine->store.capacity);
    engine->store.quotas = *quotas;
    ck_tenants_renew(&engine->store);
    engine->changed = engine->store.freed = true;
}

ck_status ck_engine_open(ck_backend *backend, const ck_limits *limits, ck_engine **engine, ck_error *error)
{
    if (limits->memory != 0 && limits->memory < CK_MIB)
        return ck_fail(error, CK_OUT_OF_RANGE, "memory must be 1M or more, not %" PRId64 " bytes",
                       limits->memory);
    ck_engine *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return ck_out_of_memory(error);
    fresh->backend = backend;
    fresh->limits = *limits;
    size_up(fresh);
    if (ck_chores_open(&fresh->store.chores, error) != CK_OK) {
        free(fresh);
        return error->status;
    }
    ck_worker_init(&fresh->releaser, &fresh->store.chores);
    ck_worker_init(&fresh->planner, &fresh->store.chores);
    ck_engine_configure(fresh, limits, &(ck_quotas){0});
    ck_streams_init(&fresh->streams, backend);
    TAILQ_INIT(&fresh->sessions);
    TAILQ_INIT(&fresh->ready);
    TAILQ_INIT(&fresh->short_of_memory);
    TAILQ_INIT(&fresh->to_merge);
    TAILQ_INIT(&fresh->short_of_room);
    TAILQ_INIT(&fresh->behind_bulk);
    TAILQ_INIT(&fresh->holding);
    TAILQ_INIT(&fresh->instances);
    STAILQ_INIT(&fresh->to_deliver);

    /* Pinning is slow, so all of the staging memory is taken now. */
    ck_block *all = NULL;
    if (ck_pool_take(&fresh->staging, fresh->staging.capacity, &all, error) != CK_OK) {
        ck_error_prefix(error, "staging_bytes");
        ck_engine_close(fresh);
        return error->status;
    }
    ck_block_free(all);
    *engine = fresh;
    return CK_OK;
}

void ck_engine_close(ck_engine *engine)
{
    while (!TAILQ_EMPTY(&engine->sessions)) {
        ck_streams_drain(&engine->streams);
        ck_streams_poll(&engine->streams);
        ck_chores_finish(&engine->store.chores);
        ck_direct_deliver(engine);
        ck_schedule(engine);
    }
    ck_names_clear(&engine->store);
    ck_chores_finish(&engine->store.chores);
    engine->memory.worker = NULL;
    ck_pool_trim(&engine->memory, 0);
    ck_pool_trim(&engine->staging, 0);
    ck_tenants_clear(&engine->store);
    ck_chores_close(&engine->store.chores);
    free(engine);
}

void ck_engine_abort(ck_engine *engine, const ck_error *why)
{
    engine->aborted = *why;
    for (ck_session *session = TAILQ_FIRST(&engine->sessions); session; session = TAILQ_NEXT(session, link))
        ck_session_stop_all(session, why);
}

ck_status ck_engine_remove_name(ck_engine *engine, ck_tenant *tenant, const char *name, ck_error *error)
{
    engine->changed = true;
    return ck_name_remove_of(tenant, name, error);
}

/* ---- Time ---- */

static int64_t next_trim(const ck_engine *engine)
{
    const bool idle = engine->usage.running == 0;
    return idle && engine->trimmed_ns < engine->active_ns ? engine->active_ns + TRIM_AFTER_NS : INT64_MAX;
}

static void trim(ck_engine *engine, int64_t now)
{
    ck_pool *pool = &engine->memory;
    engine->trimmed_ns = now;
    ck_pool_trim(pool, pool->capacity - ck_pool_room(pool) + pool->slab_bytes);
}

int64_t ck_engine_step(ck_engine *engine)
{
    const ck_streams *streams = &engine->streams;
    const bool active = ck_streams_poll(&engine->streams) || engine->changed;
    const int64_t now = ck_now_ns();
    if (active)
        engine->active_ns = now;
    if (streams->fault.status != CK_OK && engine->aborted.status == CK_OK)
        ck_engine_abort(engine, &streams->fault);
    ck_timeouts_check(engine, now);
    if (next_trim(engine) <= now)
        trim(engine, now);
    ck_direct_deliver(engine);
    bool unfinished = ck_schedule(engine);
    /* What a chore's end lets start is left to the next turn, since both can be long. */
    if (ck_chores_poll(&engine->store.chores))
        unfinished = engine->changed = true;

    const bool polls = engine->backend->wake_fd < 0;
    if (ck_streams_flush(&engine->streams) || unfinished || !STAILQ_EMPTY(&engine->to_deliver) ||
        (polls && (streams->waiting > 0 || now - engine->active_ns < engine->limits.spin_us * 1000)))
        return 0;
    const int64_t next = ck_min(ck_timeouts_due(engine), next_trim(engine));
    return next == INT64_MAX ? -1 : ck_ceil_div(ck_max(next - now, 0), MS);
}

/* ---- Facts ---- */

int ck_engine_wake_fd(const ck_engine *engine)
{
    return engine->store.chores.wake_fd;
}

ck_store *ck_engine_store(ck_engine *engine)
{
    return &engine->store;
}

const ck_limits *ck_engine_limits(const ck_engine *engine)
{
    return &engine->limits;
}

const ck_device_info *ck_engine_device(const ck_engine *engine)
{
    return &engine->backend->info;
}

const ck_usage *ck_engine_usage(ck_engine *engine)
{
    engine->usage.memory_resident = engine->store.resident_bytes;
    engine->usage.shared_bytes = engine->store.shared_bytes;
    engine->usage.memory_working = engine->memory.used - engine->usage.memory_resident;
    return &engine->usage;
}

const ck_error *ck_engine_fault(const ck_engine *engine)
{
    return engine->streams.fault.status != CK_OK ? &engine->streams.fault : NULL;
}

int64_t ck_engine_stuck_ns(const ck_engine *engine)
{
    return ck_streams_stuck_ns(&engine->streams);
}
