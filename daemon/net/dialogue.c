#include "daemon/net/dialogue.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "daemon/engine/memory/names.h"
#include "daemon/log.h"
#include "daemon/net/decode.h"
#include "daemon/net/encode.h"

/* All that a peer may send before it is known. */
#define HELLO_BYTES 2048
/* A longer message is unpacked off the loop. */
#define QUICK_BYTES (16 * CK_KIB)

#define VIOLATION(...) ck_fail(error, CK_INVALID_ARGUMENT, __VA_ARGS__)

static const ck_limits *limits_of(const ck_dialogue *self)
{
    return self->session ? ck_session_limits(self->session) : ck_engine_limits(self->host->engine);
}

/* ---- Descriptors ---- */

ck_status ck_dialogue_add_fd(ck_dialogue *self, int fd, ck_error *error)
{
    if (!self->session || self->fd_count == CK_MAX_WAITING_FDS) {
        close(fd);
        return VIOLATION("file descriptors came that no Share asked for");
    }
    self->fds[self->fd_count++] = fd;
    self->host->waiting_fds++;
    return CK_OK;
}

static int take_fd(ck_dialogue *self)
{
    if (self->fd_count == 0)
        return -1;
    const int fd = self->fds[0];
    self->host->waiting_fds--;
    memmove(self->fds, self->fds + 1, --self->fd_count * sizeof *self->fds);
    return fd;
}

/* ---- Messages ---- */

static ck_status greet(ck_dialogue *self, const Ckwire__ClientMessage *message, ck_error *error)
{
    if (message->body_case != CKWIRE__CLIENT_MESSAGE__BODY_HELLO)
        return VIOLATION("the first message must be a Hello");
    if (message->hello->version < 1)
        return ck_fail(error, CK_UNIMPLEMENTED,
                       "this daemon speaks version %d of the protocol, not version 0", CK_PROTOCOL_VERSION);
    const char *tenant = NULL;
    CK_TRY(self->ops->identify(self, message->hello->token, &tenant, error));
    CK_TRY(ck_session_open(self->host->engine, tenant, &self->outbox.peer, &self->session, error));
    const uint32_t version = ck_min(message->hello->version, CK_PROTOCOL_VERSION);
    ck_encode_welcome(&self->outbox, message->id, version, limits_of(self));
    return CK_OK;
}

static ck_status expect_data(ck_dialogue *self, const Ckwire__ClientMessage *message, uint32_t bytes,
                             ck_error *error)
{
    const Ckwire__Data *data = message->data;
    ck_inbox inbox;
    self->data_left = bytes;
    self->data_need = data->need;
    self->data_id = ck_session_inbox(self->session, message->id, data->need, &inbox) ? message->id : 0;
    if (self->data_id && (data->position != (uint64_t)inbox.position || bytes > inbox.room))
        return VIOLATION("Data of %u bytes at %" PRIu64 " does not fit its Need, which has had %" PRId64
                         " bytes and lacks %" PRId64,
                         bytes, data->position, inbox.position, inbox.room);
    return CK_OK;
}

/* ---- The operator's requests ---- */

static ck_status check_administrator(const ck_dialogue *self, ck_error *error)
{
    if (self->ops->is_administrator(self))
        return CK_OK;
    return ck_fail(error, CK_PERMISSION_DENIED, "only an administrator may do this, and %s is none",
                   ck_session_tenant(self->session)->name);
}

static ck_status find_tenant(const ck_dialogue *self, const char *name, ck_tenant **tenant, ck_error *error)
{
    CK_TRY(check_administrator(self, error));
    CK_TRY(ck_name_check(name, error));
    *tenant = ck_tenant_find(ck_engine_store(self->host->engine), name);
    return *tenant ? CK_OK : ck_fail(error, CK_NOT_FOUND, "the daemon knows no tenant \"%s\"", name);
}

static ck_status list(ck_dialogue *self, uint64_t id, const Ckwire__List *wanted, ck_error *error)
{
    if ((unsigned)wanted->kind > CKWIRE__LIST_KIND__LIST_TENANTS)
        return ck_fail(error, CK_UNIMPLEMENTED, "this daemon has no list number %d", (int)wanted->kind);
    if (wanted->kind != CKWIRE__LIST_KIND__LIST_TENSORS)
        CK_TRY(check_administrator(self, error));
    ck_listing_page(&self->outbox, id, self->session, wanted);
    return CK_OK;
}

static ck_status administer(ck_dialogue *self, const Ckwire__ClientMessage *message, ck_error *error)
{
    const char *own = ck_session_tenant(self->session)->name;
    Ckwire__Done done = CKWIRE__DONE__INIT;
    ck_tenant *tenant = NULL;
    if (message->body_case == CKWIRE__CLIENT_MESSAGE__BODY_DISCONNECT) {
        CK_TRY(find_tenant(self, message->disconnect->tenant, &tenant, error));
        done.disconnected = self->ops->disconnect(self, tenant);
        ck_log(LOG_NOTICE, "%s ends %" PRIu64 " connections of %s", own, done.disconnected, tenant->name);
    } else {
        const Ckwire__RemoveTenantName *remove = message->remove_tenant_name;
        CK_TRY(find_tenant(self, remove->tenant, &tenant, error));
        CK_TRY(ck_engine_remove_name(self->host->engine, tenant, remove->name, error));
        ck_log(LOG_NOTICE, "%s has removed \"%s\" of %s", own, remove->name, remove->tenant);
    }
    ck_encode_reply(&self->outbox, message->id, &done);
    return CK_OK;
}

/* ---- Requests ---- */

/* A frame whose message has been unpacked. */
typedef struct frame {
    const Ckwire__ClientMessage *message;
    ck_prefix prefix;
    const uint8_t *payload; /* NULL where it is dropped, and the request refused */
    ck_request *request;
    const ck_error *refusal; /* CK_OK where it has been decoded */
} frame;

static void submit(ck_dialogue *self, const frame *given)
{
    ck_request *request = given->request;
    const ck_error *refusal = given->refusal->status != CK_OK ? given->refusal : &self->host->closed;
    ck_status status = CK_OK;
    ck_error error;
    request->payload = given->payload;
    request->payload_bytes = given->prefix.payload_bytes;
    request->frame_bytes = (int64_t)given->prefix.message_bytes + given->prefix.payload_bytes;
    if (request->kind == CK_REQUEST_SHARE)
        request->fd = take_fd(self);
    if (refusal->status == CK_UNIMPLEMENTED)
        ck_encode_error(&self->outbox, request->id, refusal);
    else if (refusal->status != CK_OK)
        ck_session_refuse(self->session, request, refusal);
    else if (self->slow)
        ck_slow_frame_submit(self->slow, self->session);
    else if (!ck_session_try(self->session, request))
        status =
            ck_slow_frame_start(self->session, given->prefix, given->payload - given->prefix.message_bytes,
                                self->ops->wake, self, &self->slow, &error);
    if (status != CK_OK)
        ck_session_refuse(self->session, request, &error);
    if (request->fd >= 0)
        close(request->fd);
}

/* An error is the request's, not the connection's. */
static ck_status answer(ck_dialogue *self, const frame *given, ck_error *error)
{
    const Ckwire__ClientMessage *message = given->message;
    switch (message->body_case) {
    case CKWIRE__CLIENT_MESSAGE__BODY_GET_INFO:
        if (!message->get_info->tensors)
            ck_encode_info(&self->outbox, message->id, self->host->engine, self->session, message->get_info,
                           NULL);
        else if (!(self->listing = ck_full_listing_new(message->id, self->session, message->get_info)))
            return ck_out_of_memory(error);
        return CK_OK;
    case CKWIRE__CLIENT_MESSAGE__BODY_LIST:
        return list(self, message->id, message->list, error);
    case CKWIRE__CLIENT_MESSAGE__BODY_REMOVE_TENANT_NAME:
    case CKWIRE__CLIENT_MESSAGE__BODY_DISCONNECT:
        return administer(self, message, error);
    default:
        submit(self, given);
        return CK_OK;
    }
}

static ck_status dispatch(ck_dialogue *self, const frame *given, ck_error *error)
{
    const Ckwire__ClientMessage *message = given->message;
    if (message->body_case == CKWIRE__CLIENT_MESSAGE__BODY_CANCEL) {
        ck_session_cancel(self->session, message->id);
        return CK_OK;
    }
    if (message->body_case == CKWIRE__CLIENT_MESSAGE__BODY_HELLO)
        return VIOLATION("a second Hello came");
    if (ck_session_has_request(self->session, message->id))
        return VIOLATION("the id %" PRIu64 " is that of a request under way", message->id);
    if (answer(self, given, error) != CK_OK)
        ck_encode_error(&self->outbox, message->id, error);
    return CK_OK;
}

/* ---- Frames ---- */

static ck_status check_id(const Ckwire__ClientMessage *message, ck_error *error)
{
    return message->id ? CK_OK : VIOLATION("a message's id may not be 0");
}

/* Whether its tenant has room for it to wait for the rest of a frame. What one read brings always has. */
static ck_status check_room(const ck_dialogue *self, ck_error *error)
{
    if (self->wanted <= CK_SHARED_INPUT_BYTES || (int64_t)self->wanted <= self->counted_bytes)
        return CK_OK;
    ck_tenant *tenant = ck_session_tenant(self->session);
    const int64_t more = (int64_t)self->wanted - self->counted_bytes;
    CK_TRY(ck_tenant_hold(tenant, more, error));
    tenant->queued_bytes -= more;
    return CK_OK;
}

static void count_held(ck_dialogue *self, int64_t bytes)
{
    if (!self->session)
        return;
    ck_session_tenant(self->session)->queued_bytes += bytes - self->counted_bytes;
    self->counted_bytes = bytes;
}

/* Each of these uses what it can of `count` bytes. Where that is none, self->wanted says how many would do.
 */

static ck_status use_message(ck_dialogue *self, const uint8_t *bytes, size_t count, ck_prefix prefix,
                             ck_arena *arena, size_t *used, ck_error *error)
{
    const size_t head = CK_PREFIX_BYTES + (size_t)prefix.message_bytes;
    ProtobufCMessage *unpacked = NULL;
    CK_TRY(ck_message_read(&ckwire__client_message__descriptor, bytes + CK_PREFIX_BYTES, prefix.message_bytes,
                           arena, &unpacked, error));
    const Ckwire__ClientMessage *message = (Ckwire__ClientMessage *)unpacked;
    CK_TRY(check_id(message, error));
    *used = head;
    if (!self->session)
        return greet(self, message, error);
    if (message->body_case == CKWIRE__CLIENT_MESSAGE__BODY_DATA)
        return expect_data(self, message, prefix.payload_bytes, error);

    ck_request request;
    ck_error refusal;
    refusal.status = CK_OK;
    self->wanted = head + prefix.payload_bytes;
    const bool whole = count >= self->wanted;
    if (!whole && check_room(self, &refusal) == CK_OK) {
        *used = 0;
        return CK_OK;
    }
    if (whole) {
        *used = self->wanted;
        count_held(self, 0);
    } else {
        self->data_id = 0;
        self->data_left = prefix.payload_bytes;
    }
    ck_decode(message, limits_of(self), arena, &request, &refusal);
    return dispatch(self, &(frame){message, prefix, whole ? bytes + head : NULL, &request, &refusal}, error);
}

static ck_status use_frame(ck_dialogue *self, const uint8_t *bytes, size_t count, size_t *used,
                           ck_error *error)
{
    const ck_limits *limits = limits_of(self);
    const ck_prefix most = self->session ? (ck_prefix){limits->max_message_bytes, limits->max_payload_bytes}
                                         : (ck_prefix){HELLO_BYTES, 0};
    ck_prefix prefix;
    self->wanted = CK_PREFIX_BYTES;
    if (count < self->wanted)
        return CK_OK;
    CK_TRY(ck_prefix_read(bytes, most, &prefix, error));
    const bool slow = prefix.message_bytes > QUICK_BYTES;
    self->wanted += (size_t)prefix.message_bytes + (slow ? prefix.payload_bytes : 0);
    if (count < self->wanted)
        return check_room(self, error);
    if (slow) {
        *used = self->wanted;
        return ck_slow_frame_start(self->session, prefix, bytes + CK_PREFIX_BYTES, self->ops->wake, self,
                                   &self->slow, error);
    }
    ck_arena arena;
    ck_arena_init(&arena, ck_decode_allowance(prefix.message_bytes, limits));
    const ck_status status = use_message(self, bytes, count, prefix, &arena, used, error);
    ck_arena_clear(&arena);
    return status;
}

static size_t use_data(ck_dialogue *self, const uint8_t *bytes, size_t count)
{
    const int64_t used = ck_min((int64_t)count, self->data_left);
    ck_inbox inbox;
    if (ck_session_inbox(self->session, self->data_id, self->data_need, &inbox)) {
        if (inbox.next != bytes)
            memcpy(inbox.next, bytes, used);
        ck_session_received(self->session, self->data_id, self->data_need, used);
    }
    self->data_left -= used;
    return used;
}

static ck_status use_slow_frame(ck_dialogue *self, ck_error *error)
{
    ck_slow_frame *slow = self->slow;
    const uint8_t *payload = slow->bytes + slow->prefix.message_bytes;
    if (!slow->message)
        return (*error = slow->error).status;
    CK_TRY(check_id(slow->message, error));
    if (slow->message->body_case != CKWIRE__CLIENT_MESSAGE__BODY_DATA)
        return dispatch(self, &(frame){slow->message, slow->prefix, payload, &slow->request, &slow->error},
                        error);
    CK_TRY(expect_data(self, slow->message, slow->prefix.payload_bytes, error));
    use_data(self, payload, slow->prefix.payload_bytes);
    return CK_OK;
}

/* Goes on with what comes before the next frame, for as long as it has time. */
static ck_status catch_up(ck_dialogue *self, ck_error *error)
{
    if (self->slow && !self->slow->busy && !self->slow->used) {
        self->slow->used = true;
        CK_TRY(use_slow_frame(self, error));
    }
    if (self->slow && !self->slow->busy) {
        ck_slow_frame_free(self->slow);
        self->slow = NULL;
    }
    do {
        if (self->listing && ck_full_listing_step(self->listing, self->host->engine, &self->outbox)) {
            ck_full_listing_free(self->listing);
            self->listing = NULL;
        }
        self->yielded = ck_now_ns() > self->until_ns;
    } while (self->listing && !self->yielded);
    return CK_OK;
}

static ck_status use_input(ck_dialogue *self, const uint8_t *bytes, size_t count, size_t *used,
                           ck_error *error)
{
    for (size_t step = 1; step > 0 && *used < count; *used += step) {
        step = self->wanted = 0;
        if (self->data_left > 0) {
            step = use_data(self, bytes + *used, count - *used);
        } else if (ck_dialogue_takes_input(self)) {
            CK_TRY(use_frame(self, bytes + *used, count - *used, &step, error));
            if (step > 0)
                CK_TRY(catch_up(self, error));
        }
    }
    return CK_OK;
}

/* ---- Input ---- */

static ck_status grow_held(ck_dialogue *self, size_t size, ck_error *error)
{
    if (!self->held || size > self->held_size) {
        uint8_t *larger = realloc(self->held, size);
        if (!larger)
            return ck_fail(error, CK_RESOURCE_EXHAUSTED, "no memory for a frame of %zu bytes", size);
        self->held = larger;
        self->held_size = size;
    }
    count_held(self, (int64_t)self->held_size);
    return CK_OK;
}

static void drop_held(ck_dialogue *self)
{
    free(self->held);
    self->held = NULL;
    self->held_count = self->held_size = 0;
    count_held(self, 0);
}

static ck_status use_held(ck_dialogue *self, ck_error *error)
{
    size_t used = 0;
    CK_TRY(use_input(self, self->held, self->held_count, &used, error));
    self->held_count -= used;
    if (self->held_count == 0) {
        drop_held(self);
        return CK_OK;
    }
    memmove(self->held, self->held + used, self->held_count);
    return grow_held(self, self->wanted + HELLO_BYTES, error);
}

/* It does at least one thing, however little time it has. */
ck_status ck_dialogue_resume(ck_dialogue *self, ck_error *error)
{
    self->yielded = false;
    if (self->slow || self->listing)
        CK_TRY(catch_up(self, error));
    return use_held(self, error);
}

ck_status ck_dialogue_space(ck_dialogue *self, uint8_t **space, size_t *size, ck_error *error)
{
    ck_inbox inbox;
    *space = self->host->input;
    *size = sizeof self->host->input;
    if (self->held) {
        /* A little past the frame, so that the next one is seen without reading all of it into here. */
        const size_t room = ck_max((int64_t)self->wanted - (int64_t)self->held_count, 0) + HELLO_BYTES;
        CK_TRY(grow_held(self, self->held_count + room, error));
        *space = self->held + self->held_count;
        *size = room;
    } else if (self->data_left > 0 &&
               ck_session_inbox(self->session, self->data_id, self->data_need, &inbox)) {
        *space = inbox.next;
        *size = self->data_left;
    }
    return CK_OK;
}

ck_status ck_dialogue_filled(ck_dialogue *self, const uint8_t *space, size_t count, ck_error *error)
{
    if (self->held) {
        self->held_count += count;
        return self->held_count < self->wanted ? CK_OK : use_held(self, error);
    }
    size_t used = 0;
    CK_TRY(use_input(self, space, count, &used, error));
    if (used == count)
        return CK_OK;
    CK_TRY(grow_held(self, ck_max((int64_t)(count - used), (int64_t)self->wanted) + HELLO_BYTES, error));
    self->held_count = count - used;
    memcpy(self->held, space + used, self->held_count);
    return CK_OK;
}

/* The engine stops at its own bound, so only a client that sends and never reads comes to this one. */
static bool is_behind(const ck_dialogue *self, int allowances)
{
    return self->outbox.peer.backlog >= allowances * ck_peer_allowance(&self->outbox.peer);
}

static bool is_early(const ck_dialogue *self)
{
    return self->session && self->host->starting;
}

bool ck_dialogue_takes_input(const ck_dialogue *self)
{
    return !self->yielded && !self->slow && !self->listing && !is_early(self) && !is_behind(self, 4);
}

bool ck_dialogue_can_resume(const ck_dialogue *self)
{
    return !(self->slow && self->slow->busy) && !is_early(self) && !is_behind(self, 2);
}

bool ck_dialogue_is_in_frame(const ck_dialogue *self)
{
    return self->held || self->data_left > 0;
}

void ck_dialogue_end(ck_dialogue *self)
{
    drop_held(self);
    ck_full_listing_free(self->listing);
    if (self->session)
        ck_session_close(self->session);
    ck_slow_frame_free(self->slow);
    self->session = NULL;
    self->listing = NULL;
    self->slow = NULL;
    self->data_left = 0;
    while (self->fd_count > 0)
        close(take_fd(self));
}
