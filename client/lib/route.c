/* How each plane of a request travels: in shared memory, in the request's own frame, or streamed. */
#include <stdlib.h>
#include <sys/param.h>

#include "client/lib/call.h"

/* Up to here, a copy into the frame costs less than the round trip of a Need. */
#define INLINE_BYTES (256 << 10)
/* The daemon can use the payload where it lands, with the widest loads. */
#define INLINE_ALIGNMENT 128

static bool extents_meet(const ck_plane *a, const ck_plane *b)
{
    if (a->bytes == 0 || b->bytes == 0)
        return false;
    uintptr_t a_begin, a_end, b_begin, b_end;
    ck_plane_extent(a, &a_begin, &a_end);
    ck_plane_extent(b, &b_begin, &b_end);
    return a_begin < b_end && b_begin < a_end;
}

static bool slots_meet(const ck_slot *a, const ck_slot *b)
{
    for (int p = 0; p < 4; p++)
        if (extents_meet(&a->planes[p / 2], &b->planes[p % 2]))
            return true;
    return false;
}

/* The first other output that may write where `slot` lies. Each element of a C is read before its D is. */
static const ck_slot *find_writer(const cktile_request *request, const ck_slot *slot)
{
    for (const ck_slot *other = request->slots; other < request->slots + request->slot_count; other++)
        if (other->output && other != slot && other != slot->updated && slots_meet(slot, other))
            return other;
    return NULL;
}

/* Results come back while inputs are still asked for, so an input that they may land on is set aside. */
static ck_status set_aside(ck_slot *slot, ck_error *error)
{
    uint8_t *copy = slot->owned = malloc((size_t)(slot->planes[0].bytes + slot->planes[1].bytes));
    if (!copy)
        return ck_no_memory(error);
    for (int p = 0; p < 2; p++) {
        ck_plane_gather(&slot->planes[p], copy);
        ck_plane_init(&slot->planes[p], copy, slot->planes[p].bytes);
        copy += slot->planes[p].bytes;
    }
    return CK_OK;
}

static ck_status guard(const cktile_request *request, ck_slot *slot, ck_error *error)
{
    const ck_slot *writer = find_writer(request, slot);
    if (!writer)
        return CK_OK;
    if (!slot->output)
        return set_aside(slot, error);
    if (ck_plane_is_contiguous(slot->planes) && ck_plane_is_contiguous(writer->planes))
        return ck_invalid(error, "two outputs overlap");
    return CK_OK;
}

/* Fills in the route, and where it is not streamed, the place. */
static void choose_route(ck_call *call, ck_slot *slot, int p, Ckwire__Place *place)
{
    const ck_plane *plane = &slot->planes[p];
    const ck_limits *limits = &call->client->limits;
    uintptr_t begin, end;
    ck_plane_extent(plane, &begin, &end);
    ck_region *region = slot->regions[p] = ck_region_find(call->client, begin, end);
    if (region)
        region->holders++;

    const ck_dtype dtype = (ck_dtype)call->hosts[slot - call->request->slots]->dtype;
    const uintptr_t alignment = p == 0 ? (uintptr_t)ck_dtype_bytes(dtype, 1) : 1;
    const int64_t start = ck_round_up((int64_t)call->request->payload_bytes, INLINE_ALIGNMENT);
    const uint64_t room = MIN(MIN(INLINE_BYTES, limits->max_payload_bytes), limits->max_queued_bytes / 2);
    if (region && region->id && ck_plane_is_contiguous(plane) && (begin & (alignment - 1)) == 0) {
        slot->routes[p] = CK_SHARED;
        place->region = region->id;
        place->offset = begin - (uintptr_t)region->base;
    } else if (!slot->output && (uint64_t)(start + plane->bytes) <= room) {
        slot->routes[p] = CK_INLINE_PAYLOAD;
        slot->places[p] = start;
        place->offset = (uint64_t)start;
        call->request->payload_bytes = (size_t)(start + plane->bytes);
    }
}

static ck_status route_plane(ck_call *call, ck_slot *slot, int p, Ckwire__Place **encoded)
{
    Ckwire__Place place = CKWIRE__PLACE__INIT;
    if (slot->planes[p].bytes > 0)
        choose_route(call, slot, p, &place);
    if (slot->routes[p] == CK_STREAMED)
        return CK_OK;
    *encoded = ck_call_copy(call, &place, sizeof place);
    return *encoded ? CK_OK : ck_no_memory(&call->error);
}

ck_status ck_call_route(ck_call *call)
{
    for (size_t i = 0; i < call->request->slot_count; i++) {
        ck_slot *slot = &call->request->slots[i];
        CK_TRY(guard(call->request, slot, &call->error));
        CK_TRY(route_plane(call, slot, 0, &call->hosts[i]->data));
        CK_TRY(route_plane(call, slot, 1, &call->hosts[i]->scales));
    }
    return CK_OK;
}
