#include "daemon/engine/run/turns.h"

#include <math.h>

/* A tenant's direct jobs under way. Each counts as at least this part of a full lane. */
#define MOST_DIRECT 256
#define TINY_SHARE (1.0 / 64) /* of a slice */
#define LAUNCH_NS 4000
/* Enough to keep the bus busy. */
#define MOST_COPY_BYTES (32 * CK_MIB)

static int64_t slice_ns(const ck_engine *engine)
{
    return engine->limits.slice_us * 1000;
}

static bool is_express(ck_lane lane)
{
    return lane == CK_LANE_TINY || lane == CK_LANE_SHORT;
}

static bool computes(ck_lane lane)
{
    return is_express(lane) || lane == CK_LANE_SLICE;
}

ck_lane ck_express_lane(const ck_engine *engine, double seconds)
{
    return seconds <= TINY_SHARE * engine->bounds.slice_seconds ? CK_LANE_TINY : CK_LANE_SHORT;
}

int ck_express_stream(const ck_engine *engine, double seconds, int predecessor)
{
    const int count = CK_EXPRESS_STREAMS - (ck_express_lane(engine, seconds) != CK_LANE_TINY);
    if (predecessor >= 0 && predecessor < CK_STREAM_EXPRESS + count)
        return predecessor;
    return ck_streams_pick(&engine->streams, CK_STREAM_EXPRESS, count);
}

/* ---- Who contends ---- */

/* The engine lists the tenants that have a session in line, or a slice on the device. */
static void relist(ck_engine *engine, ck_tenant *tenant)
{
    const bool active = tenant->waiting > 0 || tenant->loads[CK_LANE_SLICE] > 0;
    if (active && !tenant->active) {
        LIST_INSERT_HEAD(&engine->active, tenant, active_link);
        tenant->virtual_ns = fmax(tenant->virtual_ns, engine->virtual_ns);
    }
    if (!active && tenant->active)
        LIST_REMOVE(tenant, active_link);
    tenant->active = active;
}

/* It would use more of the device if it could. Others wait for it only while it really keeps the device busy.
 */
static bool contends(const ck_tenant *tenant)
{
    if (tenant->loads[CK_LANE_SLICE] > 0 || !TAILQ_EMPTY(&tenant->lanes[CK_LANE_SLICE]))
        return true;
    return tenant->loads[CK_LANE_TINY] + tenant->loads[CK_LANE_SHORT] > 0 &&
           !(TAILQ_EMPTY(&tenant->lanes[CK_LANE_TINY]) && TAILQ_EMPTY(&tenant->lanes[CK_LANE_SHORT]));
}

static double virtual_time(const ck_engine *engine, const ck_tenant *tenant)
{
    return fmax(tenant->virtual_ns, engine->virtual_ns);
}

static bool is_ahead(const ck_engine *engine, const ck_tenant *tenant, ck_lane lane)
{
    const double own = virtual_time(engine, tenant);
    for (const ck_tenant *other = LIST_FIRST(&engine->active); other; other = LIST_NEXT(other, active_link)) {
        const bool rival = lane == CK_LANE_SLICE && !TAILQ_EMPTY(&other->lanes[lane]);
        if (contends(other) && own > virtual_time(engine, other) + (rival ? 0 : (double)slice_ns(engine)))
            return true;
    }
    return false;
}

/* Time that a tenant left unused is not saved up: the engine's clock follows the contender that is last. */
static void charge(ck_engine *engine, ck_tenant *tenant, int64_t ns)
{
    double last = virtual_time(engine, tenant);
    tenant->virtual_ns = last + (double)ns / (double)tenant->limits.tenant_weight;
    for (const ck_tenant *other = LIST_FIRST(&engine->active); other; other = LIST_NEXT(other, active_link))
        if (contends(other))
            last = fmin(last, virtual_time(engine, other));
    engine->virtual_ns = last;
}

/* ---- The loop's time ---- */

static bool has_had_its_step(const ck_engine *engine, const ck_tenant *tenant)
{
    return tenant->step == engine->steps && tenant->loop_ns >= ck_loop_share_ns(&engine->store);
}

static void count_loop_time(ck_session *session)
{
    ck_engine *engine = session->engine;
    ck_tenant *tenant = session->tenant;
    const int64_t now = ck_now_ns();
    tenant->loop_ns = (tenant->step == engine->steps ? tenant->loop_ns : 0) + now - engine->lap_ns;
    tenant->step = engine->steps;
    engine->lap_ns = now;
}

void ck_turns_begin_serving(ck_session *session)
{
    session->engine->lap_ns = ck_now_ns();
}

void ck_turns_end_serving(ck_session *session)
{
    count_loop_time(session);
    session->granted = CK_LANES;
}

bool ck_turns_are_cut_short(const ck_engine *engine)
{
    for (const ck_tenant *at = LIST_FIRST(&engine->active); at; at = LIST_NEXT(at, active_link))
        if (at->waiting > 0 && has_had_its_step(engine, at))
            return true;
    return false;
}

/* ---- Lanes ---- */

bool ck_turns_may_start(const ck_engine *engine, const ck_tenant *tenant)
{
    const ck_limits *limits = &tenant->limits;
    const int64_t half = (engine->limits.memory - engine->store.held_bytes) / 2;
    return tenant->working.held < (limits->tenant_working_bytes ? limits->tenant_working_bytes
                                                                : ck_min(limits->tenant_memory, half));
}

static bool lacks_memory(const ck_engine *engine, const ck_tenant *tenant)
{
    const ck_job *job = TAILQ_FIRST(&engine->short_of_memory);
    while (job && job->session->tenant != tenant)
        job = TAILQ_NEXT(job, queue_link);
    return job != NULL;
}

bool ck_turns_overrun(const ck_tenant *tenant, ck_lane lane)
{
    return tenant->loads[lane] >= 2 * tenant->limits.slice_us * 1000;
}

static bool is_open(const ck_engine *engine, const ck_tenant *tenant, ck_lane lane)
{
    const int64_t load = tenant->loads[lane];
    if (has_had_its_step(engine, tenant))
        return false;
    switch (lane) {
    case CK_LANE_TINY:
    case CK_LANE_SHORT:
        /* A few tiny requests cost the others nothing, whatever their tenant has had. */
        return load < slice_ns(engine) && tenant->direct < MOST_DIRECT &&
               ((lane == CK_LANE_TINY && load <= slice_ns(engine) / 16) || !is_ahead(engine, tenant, lane));
    case CK_LANE_SLICE:
        return engine->bulk_slices < CK_BULK_STREAMS && !is_ahead(engine, tenant, lane);
    case CK_LANE_UPLOAD:
    case CK_LANE_DOWNLOAD:
        return load < MOST_COPY_BYTES;
    case CK_LANE_START:
        /* With nothing running, any job may be the one that frees memory. */
        return ck_turns_may_start(engine, tenant) &&
               (engine->usage.running == 0 || !lacks_memory(engine, tenant));
    default:
        return true;
    }
}

static void set_waiting(ck_session *session, ck_lane lane, bool waiting)
{
    ck_tenant *tenant = session->tenant;
    if (session->waits[lane] == waiting)
        return;
    session->waits[lane] = waiting;
    if (waiting)
        TAILQ_INSERT_TAIL(&tenant->lanes[lane], session, lane_links[lane]);
    else
        TAILQ_REMOVE(&tenant->lanes[lane], session, lane_links[lane]);
    tenant->waiting += waiting ? 1 : -1;
    relist(session->engine, tenant);
}

bool ck_turn_ask(ck_session *session, ck_lane lane)
{
    if (session->granted == lane) {
        session->granted = CK_LANES;
        return true;
    }
    count_loop_time(session);
    if (TAILQ_EMPTY(&session->tenant->lanes[lane]) && is_open(session->engine, session->tenant, lane))
        return true;
    set_waiting(session, lane, true);
    return false;
}

/* A tenant's lanes take turns too, or one of them could use up its share of every step. */
ck_session *ck_turns_next(ck_engine *engine)
{
    for (ck_tenant *tenant = LIST_FIRST(&engine->active); tenant; tenant = LIST_NEXT(tenant, active_link)) {
        for (int i = 1; i <= CK_LANES; i++) {
            const ck_lane lane = (tenant->last_lane + i) % CK_LANES;
            ck_session *first = TAILQ_FIRST(&tenant->lanes[lane]);
            if (first && is_open(engine, tenant, lane)) {
                set_waiting(first, lane, false);
                first->granted = tenant->last_lane = lane;
                return first;
            }
        }
    }
    return NULL;
}

void ck_turns_leave(ck_session *session)
{
    for (ck_lane lane = 0; lane < CK_LANES; lane++)
        set_waiting(session, lane, false);
}

ck_turn ck_turn_take(ck_job *job, ck_lane lane, int64_t amount)
{
    ck_session *session = job->session;
    ck_engine *engine = session->engine;
    const int64_t charged = computes(lane) ? amount + LAUNCH_NS : 0;
    const ck_turn turn = {lane, ck_max(amount, is_express(lane) ? slice_ns(engine) / MOST_DIRECT : 1),
                          charged};
    session->tenant->loads[lane] += turn.load;
    if (computes(lane))
        charge(engine, session->tenant, charged);
    if (lane == CK_LANE_SLICE) {
        engine->bulk_slices++;
        session->last_sliced = job;
        relist(engine, session->tenant);
    }
    return turn;
}

void ck_turn_end(ck_session *session, ck_turn *turn, int64_t busy_ns)
{
    ck_engine *engine = session->engine;
    ck_tenant *tenant = session->tenant;
    if (turn->load == 0)
        return;
    tenant->device_ns += busy_ns;
    if (computes(turn->lane))
        ck_histogram_add(&engine->usage.slices, CK_SLICE_BUCKETS, busy_ns);
    /* Tiny work spends most of its time behind that of others. */
    if (computes(turn->lane) && turn->lane != CK_LANE_TINY && busy_ns > turn->charged_ns)
        charge(engine, tenant, busy_ns - turn->charged_ns);
    tenant->loads[turn->lane] -= turn->load;
    if (turn->lane == CK_LANE_SLICE) {
        engine->bulk_slices--;
        relist(engine, tenant);
    }
    *turn = (ck_turn){0};
}
