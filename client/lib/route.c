/* How each plane of a request travels: shared, bounced, in the request's own frame, or streamed. */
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
    if (!ck_plane_is_contiguous(slot->planes) || !ck_plane_is_contiguous(writer->planes))
        return CK_OK;
    if (slot->product != writer->product)
        return ck_invalid(error, "the outputs of products %zu and %zu overlap", slot->product,
                          writer->product);
    return ck_invalid(error, "the outputs \"%s\" and \"%s\" overlap", slot->name, writer->name);
}

/* Also holds any memory from cktile_alloc that the plane lies in, shared or not. */
static bool route_in_place(ck_call *call, ck_slot *slot, int p, Ckwire__Place *place)
{
    const ck_plane *plane = &slot->planes[p];
    uintptr_t begin, end;
    ck_plane_extent(plane, &begin, &end);
    ck_client_region *region = slot->regions[p] = ck_region_find(call->client, begin, end);
    if (!region)
        return false;
    region->holders++;
    const ck_dtype dtype = (ck_dtype)call->hosts[slot - call->request->slots]->dtype;
    const uintptr_t alignment = p == 0 ? (uintptr_t)ck_dtype_bytes(dtype, 1) : 1;
    if (!region->id || !ck_plane_is_contiguous(plane) || (begin & (alignment - 1)) != 0)
        return false;
    slot->routes[p] = CK_SHARED;
    place->region = region->id;
    place->offset = begin - (uintptr_t)region->base;
    return true;
}

static bool route_by_bounce(ck_call *call, ck_slot *slot, int p, Ckwire__Place *place)
{
    ck_bounce *bounce = &call->client->bounce;
    if (!ck_bounce_take(bounce, slot->planes[p].bytes, &call->request->bounce_pages, &slot->places[p]))
        return false;
    if (!slot->output)
        ck_plane_gather(&slot->planes[p], bounce->base + slot->places[p]);
    slot->routes[p] = CK_BOUNCED;
    place->region = bounce->id;
    place->offset = (uint64_t)slot->places[p];
    return true;
}

/* One that is bounced counts against the frame too, so that what is streamed does not depend on the load. */
static void route_input(ck_call *call, ck_slot *slot, int p, Ckwire__Place *place)
{
    const ck_daemon_limits *limits = &call->client->limits;
    const uint64_t room = MIN(MIN(INLINE_BYTES, limits->max_payload_bytes), limits->max_queued_bytes / 2);
    const int64_t total = ck_round_up(call->inline_bytes, INLINE_ALIGNMENT) + slot->planes[p].bytes;
    if ((uint64_t)total > room)
        return;
    call->inline_bytes = total;
    if (route_by_bounce(call, slot, p, place))
        return;
    slot->routes[p] = CK_INLINE_PAYLOAD;
    slot->places[p] = ck_round_up((int64_t)call->request->payload_bytes, INLINE_ALIGNMENT);
    place->offset = (uint64_t)slot->places[p];
    call->request->payload_bytes = (size_t)(slot->places[p] + slot->planes[p].bytes);
}

/* A bounced output reaches the caller only at the end, which is too late for on_chunk. */
static void choose_route(ck_call *call, ck_slot *slot, int p, Ckwire__Place *place)
{
    if (route_in_place(call, slot, p, place))
        return;
    if (!slot->output)
        route_input(call, slot, p, place);
    else if (!call->request->options.on_chunk)
        route_by_bounce(call, slot, p, place);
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
