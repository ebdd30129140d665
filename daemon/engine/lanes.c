#include "daemon/engine/lanes.h"

void ck_lanes_init(ck_lanes *lanes, ck_backend *backend)
{
    *lanes = (ck_lanes){.backend = backend};
    for (int stream = 0; stream < CK_STREAMS; stream++)
        STAILQ_INIT(&lanes->lanes[stream].fences);
}

static void settle(ck_lanes *lanes, int stream)
{
    for (ck_fence *fence = STAILQ_FIRST(&lanes->lanes[stream].fences); fence;
         fence = STAILQ_NEXT(fence, link)) {
        lanes->settled += !fence->settled;
        fence->settled = true;
    }
}

void ck_lanes_check(ck_lanes *lanes, const ck_error *error)
{
    if (error->status != CK_UNAVAILABLE || lanes->fault.status != CK_OK)
        return;
    lanes->fault = *error;
    for (int stream = 0; stream < CK_STREAMS; stream++)
        settle(lanes, stream);
}

/* A stream that cannot even be waited for leaves no way to know when its memory is free. */
static void drain(ck_lanes *lanes, int stream)
{
    ck_error error;
    if (lanes->fault.status == CK_OK && lanes->backend->ops->drain(lanes->backend, stream, &error) != CK_OK) {
        error.status = CK_UNAVAILABLE;
        ck_lanes_check(lanes, &error);
    }
    settle(lanes, stream);
}

void ck_lanes_drain(ck_lanes *lanes)
{
    for (int stream = 0; stream < CK_STREAMS; stream++)
        drain(lanes, stream);
}

void ck_lanes_fence(ck_lanes *lanes, int stream, ck_fence *fence, void (*passed)(void *, int64_t),
                    void *context)
{
    *fence = (ck_fence){
        .passed = passed, .context = context, .queued_ns = ck_now_ns(), .timed = lanes->lanes[stream].timing};
    STAILQ_INSERT_TAIL(&lanes->lanes[stream].fences, fence, link);
    lanes->waiting++;
    ck_error error = lanes->fault;
    if (error.status != CK_OK ||
        lanes->backend->ops->fence(lanes->backend, stream, fence->timed, &error) != CK_OK) {
        ck_lanes_check(lanes, &error);
        drain(lanes, stream);
    }
}

void ck_lanes_begin(ck_lanes *lanes, int stream, ck_fence *start)
{
    ck_lane *lane = &lanes->lanes[stream];
    /* Work that follows timed work starts when that ends. */
    const bool follows = lane->timing && !STAILQ_EMPTY(&lane->fences);
    lane->timing = start != NULL;
    if (start && !follows)
        ck_lanes_fence(lanes, stream, start, NULL, NULL);
}

static bool has_passed(ck_lanes *lanes, int stream, const ck_fence *fence, int64_t *clock_ns)
{
    bool done = false;
    ck_error error;
    if (!fence->settled &&
        lanes->backend->ops->poll(lanes->backend, stream, &done, clock_ns, &error) != CK_OK) {
        ck_lanes_check(lanes, &error);
        drain(lanes, stream);
    }
    return done || fence->settled;
}

static bool pass_fence(ck_lanes *lanes, int stream)
{
    ck_lane *lane = &lanes->lanes[stream];
    ck_fence *fence = STAILQ_FIRST(&lane->fences);
    int64_t clock_ns = lane->clock_ns;
    if (!fence || !has_passed(lanes, stream, fence, &clock_ns))
        return false;
    STAILQ_REMOVE_HEAD(&lane->fences, link);
    lanes->waiting--;
    lanes->settled -= fence->settled;
    const int64_t now = ck_now_ns();
    const int64_t busy_ns =
        fence->timed ? clock_ns - lane->clock_ns : now - ck_max(lane->passed_ns, fence->queued_ns);
    lane->passed_ns = now;
    if (fence->timed)
        lane->clock_ns = clock_ns;
    if (fence->passed)
        fence->passed(fence->context, ck_max(busy_ns, 0));
    return true;
}

bool ck_lanes_poll(ck_lanes *lanes)
{
    bool any = false;
    for (int stream = CK_STREAMS - 1; stream >= 0 && lanes->waiting > 0; stream--)
        while (pass_fence(lanes, stream))
            any = true;
    return any;
}

int ck_lanes_pick(const ck_lanes *lanes, int first, int count)
{
    int best = first;
    for (int stream = first + 1; stream < first + count; stream++)
        if (lanes->lanes[stream].load < lanes->lanes[best].load)
            best = stream;
    return best;
}

int64_t ck_lanes_stuck_ns(const ck_lanes *lanes)
{
    const int64_t now = ck_now_ns();
    int64_t longest = 0;
    for (const ck_lane *lane = lanes->lanes; lane < lanes->lanes + CK_STREAMS; lane++)
        if (!STAILQ_EMPTY(&lane->fences))
            longest = ck_max(longest, now - ck_max(lane->passed_ns, STAILQ_FIRST(&lane->fences)->queued_ns));
    return longest;
}
