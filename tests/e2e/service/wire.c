#include "tests/e2e/service/wire.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    MAX_DESCRIPTORS = 16,
};

static const char magic[4] = {'C', 'K', 'T', 'L'};

void wire_close(wire *w)
{
    if (w->socket >= 0)
        close(w->socket);
    w->socket = -1;
}

static void release_wire(void *object)
{
    wire *w = object;
    wire_close(w);
    if (w->reply)
        ckwire__server_message__free_unpacked(w->reply, NULL);
    free(w->payload);
}

wire *wire_connect(const char *address)
{
    wire *w = NEW(wire, 1);
    w->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    session_defer(release_wire, w);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path, sizeof name.sun_path, "%s", address + strlen("unix:"));
    if (connect(w->socket, (struct sockaddr *)&name, sizeof name) != 0)
        ck_abort_msg("%s: %s", address, strerror(errno));
    return w;
}

wire *wire_open(const char *address)
{
    wire *w = wire_connect(address);
    const Ckwire__Done *done = wire_call(w, REQUEST(1, HELLO, Hello, hello, .version = 1));
    WIRE_EXPECT(done, CKTILE_OK, "");
    w->welcome = *done->welcome;
    return w;
}

frame frame_of(const request_message *request, const void *payload, size_t payload_bytes)
{
    size_t message_bytes = ckwire__client_message__get_packed_size(request);
    frame made = {.count = PREFIX_BYTES + message_bytes + payload_bytes};
    made.bytes = session_allocate(made.count);
    memcpy(made.bytes, magic, sizeof magic);
    oracle_put(CKTILE_I32, made.bytes, 1, message_bytes);
    oracle_put(CKTILE_I32, made.bytes, 2, payload_bytes);
    ckwire__client_message__pack(request, made.bytes + PREFIX_BYTES);
    if (payload_bytes)
        memcpy(made.bytes + PREFIX_BYTES + message_bytes, payload, payload_bytes);
    return made;
}

bool wire_send_bytes(wire *w, const void *bytes, size_t count)
{
    return send(w->socket, bytes, count, MSG_NOSIGNAL) == (ssize_t)count;
}

bool wire_send_frame(wire *w, frame whole)
{
    return wire_send_bytes(w, whole.bytes, whole.count);
}

bool wire_send(wire *w, const request_message *request)
{
    return wire_send_frame(w, frame_of(request, NULL, 0));
}

bool wire_send_descriptors(wire *w, const request_message *request, const int *descriptors, int count)
{
    frame whole = frame_of(request, NULL, 0);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int) * MAX_DESCRIPTORS)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){whole.bytes, whole.count},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = CMSG_SPACE(sizeof(int) * count)};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int) * count), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), descriptors, sizeof(int) * count);
    return sendmsg(w->socket, &message, MSG_NOSIGNAL) == (ssize_t)whole.count;
}

static bool read_all(wire *w, void *bytes, size_t count)
{
    return count == 0 || recv(w->socket, bytes, count, MSG_WAITALL) == (ssize_t)count;
}

const Ckwire__ServerMessage *wire_receive(wire *w)
{
    if (w->peeked) {
        w->peeked = false;
        return w->reply;
    }
    uint8_t prefix[PREFIX_BYTES];
    if (!read_all(w, prefix, sizeof prefix))
        return NULL;
    if (memcmp(prefix, magic, sizeof magic) != 0)
        ck_abort_msg("a reply does not start with the prefix");
    size_t message_bytes = oracle_get(CKTILE_I32, prefix, 1);
    w->payload_bytes = oracle_get(CKTILE_I32, prefix, 2);
    free(w->payload);
    w->payload = malloc(w->payload_bytes + message_bytes + 1);
    uint8_t *message = w->payload + w->payload_bytes;
    if (!read_all(w, message, message_bytes) || !read_all(w, w->payload, w->payload_bytes))
        return NULL;

    if (w->reply)
        ckwire__server_message__free_unpacked(w->reply, NULL);
    w->reply = ckwire__server_message__unpack(NULL, message_bytes, message);
    if (!w->reply || (w->welcome.version && w->payload_bytes > w->welcome.max_payload_bytes))
        ck_abort_msg("a reply is malformed, or longer than the daemon said");
    return w->reply;
}

const Ckwire__ServerMessage *wire_peek(wire *w)
{
    w->peeked = wire_receive(w) != NULL;
    if (!w->peeked)
        ck_abort_msg("the daemon hung up");
    return w->reply;
}

static uint8_t *row_of(array *const *slots, const Ckwire__Region *region, uint64_t row)
{
    const array *a = slots[region->slot];
    bool scales = region->plane == CKWIRE__PLANE__PLANE_SCALES;
    uint64_t offset = region->offset + row * region->pitch;
    if (offset + region->row_bytes > (scales ? a->scale_bytes : a->bytes))
        ck_abort_msg("a region leaves its tensor");
    return (scales ? a->scales : a->data) + offset;
}

static void answer_need(wire *w, array *const *slots)
{
    const Ckwire__Need *need = w->reply->need;
    const Ckwire__Region *region = need->region;
    size_t total = region->rows * region->row_bytes, most = w->welcome.max_payload_bytes;
    uint8_t *gathered = session_allocate(total);
    for (uint64_t row = 0; row < region->rows; row++)
        memcpy(gathered + row * region->row_bytes, row_of(slots, region, row), region->row_bytes);
    for (size_t sent = 0; sent < total; sent += most)
        wire_send_frame(
            w, frame_of(REQUEST(w->reply->id, DATA, Data, data, .need = need->need, .position = sent),
                        gathered + sent, total - sent < most ? total - sent : most));
}

void wire_attend(wire *w, array *const *slots)
{
    if (w->reply->body_case == CKWIRE__SERVER_MESSAGE__BODY_NEED) {
        answer_need(w, slots);
        return;
    }
    const Ckwire__Region *region = w->reply->chunk->region;
    if (region && region->rows * region->row_bytes != w->payload_bytes)
        ck_abort_msg("a chunk's payload is not the size of its region");
    for (uint64_t row = 0; region && row < region->rows; row++)
        memcpy(row_of(slots, region, row), w->payload + row * region->row_bytes, region->row_bytes);
}

const Ckwire__Done *wire_serve(wire *w, uint64_t id, array *const *slots)
{
    while (wire_receive(w)) {
        if (w->reply->body_case != CKWIRE__SERVER_MESSAGE__BODY_DONE) {
            if (slots)
                wire_attend(w, slots);
        } else if (w->reply->id == id || w->reply->id == 0) {
            return w->reply->done;
        }
    }
    ck_abort_msg("the daemon hung up without a word on request %" PRIu64, id);
    return NULL;
}

const Ckwire__Done *wire_call(wire *w, const request_message *request)
{
    wire_send(w, request);
    return wire_serve(w, request->id, NULL);
}

const Ckwire__Done *wire_farewell(wire *w)
{
    while (wire_receive(w))
        continue;
    if (!w->reply || w->reply->body_case != CKWIRE__SERVER_MESSAGE__BODY_DONE)
        ck_abort_msg("the daemon hung up without a word");
    return w->reply->done;
}

void wire_expect(const Ckwire__Done *done, cktile_status status, const char *words, const char *file,
                 int line)
{
    if ((cktile_status)done->status != status || (status != CKTILE_OK && !*done->message) ||
        !strstr(done->message, words))
        ck_abort_msg("%s:%d: expected %s \"%s\", got %s \"%s\"", file, line, cktile_status_name(status),
                     words, cktile_status_name((cktile_status)done->status), done->message);
}
