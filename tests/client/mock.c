#include "tests/client/mock.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

void mock_listen(mock *m)
{
    static char *features[] = {"program"};
    *m = (mock){.fd = -1, .passed_fd = -1, .welcome = CKWIRE__WELCOME__INIT};
    ck_arena_init(&m->arena, SIZE_MAX / 2);
    m->welcome.version = CK_PROTOCOL_VERSION;
    m->welcome.max_message_bytes = 1 << 16;
    m->welcome.max_payload_bytes = 4 << 20;
    m->welcome.max_requests = 64;
    m->welcome.max_queued_bytes = 16 << 20;
    m->welcome.features = features;
    m->welcome.n_features = COUNT_OF(features);

    scratch_make(m->folder);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    ck_assert_uint_lt(snprintf(address.sun_path, sizeof address.sun_path, "%s/mock", m->folder),
                      sizeof address.sun_path);
    snprintf(m->address, sizeof m->address, "unix:%s", address.sun_path);
    m->listener = socket(AF_UNIX, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(m->listener, (struct sockaddr *)&address, sizeof address), 0);
    ck_assert_int_eq(listen(m->listener, 4), 0);
}

static void *run_script(void *context)
{
    mock *m = context;
    m->script(m);
    return NULL;
}

void mock_start_script(mock *m, void (*script)(mock *))
{
    m->script = script;
    ck_assert_int_eq(pthread_create(&m->thread, NULL, run_script, m), 0);
}

void mock_finish_script(mock *m)
{
    ck_assert_int_eq(pthread_join(m->thread, NULL), 0);
    m->script = NULL;
}

void mock_accept(mock *m)
{
    m->fd = accept(m->listener, NULL, NULL);
    ck_assert_int_ge(m->fd, 0);
    mock_expect(m, HELLO);
}

void mock_welcome(mock *m)
{
    mock_accept(m);
    Ckwire__Done done = CKWIRE__DONE__INIT;
    done.welcome = &m->welcome;
    mock_reply(m, m->message->id, &done);
}

void mock_connect(mock *m)
{
    mock_start_script(m, mock_welcome);
    const cktile_connect_options options = {sizeof options, .address = m->address};
    cktile_error error;
    ck_assert_msg(cktile_connect(&options, &m->client, &error) == CKTILE_OK, "%s", error.message);
    mock_finish_script(m);
}

void mock_open(mock *m)
{
    mock_listen(m);
    mock_connect(m);
}

void mock_hang_up(mock *m)
{
    if (m->fd >= 0)
        close(m->fd);
    m->fd = -1;
}

void mock_close(mock *m)
{
    cktile_disconnect(m->client);
    mock_hang_up(m);
    close(m->listener);
    if (m->passed_fd >= 0)
        close(m->passed_fd);
    free(m->payload);
    ck_arena_clear(&m->arena);
    scratch_remove(m->folder);
}

/* The client moves only when cktile_fd says so, as in an event loop: a missed wake-up fails the test. */
static void await_socket(mock *m, short events)
{
    struct pollfd watched[] = {{m->fd, events, 0}, {m->script ? -1 : cktile_fd(m->client), POLLIN, 0}};
    ck_assert_msg(poll(watched, 2, 30000) > 0, "neither end can move");
    if (watched[1].revents)
        cktile_process(m->client, 0);
}

static void read_bytes(mock *m, void *bytes, size_t count)
{
    while (count > 0) {
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
        struct msghdr message = {.msg_iov = &(struct iovec){bytes, count},
                                 .msg_iovlen = 1,
                                 .msg_control = control,
                                 .msg_controllen = sizeof control};
        const ssize_t got = recvmsg(m->fd, &message, MSG_DONTWAIT);
        if (got < 0 && errno == EAGAIN) {
            await_socket(m, POLLIN);
            continue;
        }
        ck_assert_int_gt(got, 0);
        const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        if (header)
            memcpy(&m->passed_fd, CMSG_DATA(header), sizeof m->passed_fd);
        bytes = (uint8_t *)bytes + got;
        count -= (size_t)got;
    }
}

const Ckwire__ClientMessage *mock_read(mock *m, Ckwire__ClientMessage__BodyCase kind)
{
    uint8_t head[CK_PREFIX_BYTES];
    ck_prefix prefix;
    ck_error error;
    read_bytes(m, head, sizeof head);
    ck_assert_int_eq(
        ck_prefix_read(head, (ck_prefix){1 << 16, m->welcome.max_payload_bytes}, &prefix, &error), CK_OK);
    free(m->payload);
    m->payload = malloc(1 + (size_t)prefix.message_bytes + prefix.payload_bytes);
    read_bytes(m, m->payload, prefix.message_bytes);
    ProtobufCMessage *message;
    ck_assert_int_eq(ck_message_read(&ckwire__client_message__descriptor, m->payload, prefix.message_bytes,
                                     &m->arena, &message, &error),
                     CK_OK);
    m->message = (const Ckwire__ClientMessage *)message;
    m->payload_bytes = prefix.payload_bytes;
    read_bytes(m, m->payload, m->payload_bytes);
    ck_assert_int_eq(m->message->body_case, kind);
    return m->message;
}

bool mock_is_quiet(mock *m)
{
    cktile_process(m->client, 0);
    return poll(&(struct pollfd){m->fd, POLLIN, 0}, 1, 0) == 0;
}

/* Gives up quietly on a client that has closed, as it should after a bad reply. */
void mock_write(mock *m, const void *bytes, size_t count)
{
    while (count > 0) {
        const ssize_t sent = send(m->fd, bytes, count, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN)
            return;
        if (sent < 0) {
            await_socket(m, POLLOUT);
            continue;
        }
        bytes = (const uint8_t *)bytes + sent;
        count -= (size_t)sent;
    }
}

/* The body's three kinds share one place in the message. */
static void send_frame(mock *m, uint64_t id, Ckwire__ServerMessage__BodyCase kind, void *body,
                       const void *payload, size_t bytes)
{
    Ckwire__ServerMessage message = CKWIRE__SERVER_MESSAGE__INIT;
    message.id = id;
    message.body_case = kind;
    message.done = body;
    uint8_t *frame = malloc(ck_frame_size(&message.base));
    mock_write(m, frame, ck_frame_write(&message.base, (uint32_t)bytes, frame));
    mock_write(m, payload, bytes);
    free(frame);
}

void mock_reply(mock *m, uint64_t id, Ckwire__Done *done)
{
    send_frame(m, id, CKWIRE__SERVER_MESSAGE__BODY_DONE, done, NULL, 0);
}

void mock_done(mock *m, uint64_t id, Ckwire__Status status, const char *message)
{
    Ckwire__Done done = CKWIRE__DONE__INIT;
    done.status = status;
    done.message = (char *)message;
    mock_reply(m, id, &done);
}

static Ckwire__Region encode_region(mock_region from)
{
    Ckwire__Region region = CKWIRE__REGION__INIT;
    region.slot = from.slot;
    region.plane = (Ckwire__Plane)from.plane;
    region.offset = from.offset;
    region.row_bytes = from.row_bytes;
    region.rows = from.rows;
    region.pitch = from.pitch;
    return region;
}

void mock_need(mock *m, uint64_t id, uint64_t number, mock_region region)
{
    Ckwire__Region encoded = encode_region(region);
    Ckwire__Need need = CKWIRE__NEED__INIT;
    need.need = number;
    need.region = &encoded;
    send_frame(m, id, CKWIRE__SERVER_MESSAGE__BODY_NEED, &need, NULL, 0);
}

void mock_chunk(mock *m, uint64_t id, mock_region region, const void *payload, size_t bytes)
{
    Ckwire__Region encoded = encode_region(region);
    Ckwire__Chunk chunk = CKWIRE__CHUNK__INIT;
    chunk.region = &encoded;
    send_frame(m, id, CKWIRE__SERVER_MESSAGE__BODY_CHUNK, &chunk, payload, bytes);
}

void mock_box(mock *m, uint64_t id, uint32_t slot, size_t rank, const int64_t *begin, const int64_t *lengths)
{
    Ckwire__Box box = CKWIRE__BOX__INIT;
    box.slot = slot;
    box.n_begin = box.n_lengths = rank;
    box.begin = (int64_t *)begin;
    box.lengths = (int64_t *)lengths;
    Ckwire__Chunk chunk = CKWIRE__CHUNK__INIT;
    chunk.finished = &box;
    send_frame(m, id, CKWIRE__SERVER_MESSAGE__BODY_CHUNK, &chunk, NULL, 0);
}

void mock_fetch(mock *m, uint64_t id, mock_region region, void *bytes)
{
    const uint64_t number = region.offset + 1;
    mock_need(m, id, number, region);
    for (size_t position = 0; position < region.rows * region.row_bytes; position += m->payload_bytes) {
        const Ckwire__ClientMessage *message = mock_expect(m, DATA);
        ck_assert(message->id == id && message->data->need == number && message->data->position == position);
        ck_assert_uint_le(position + m->payload_bytes, region.rows * region.row_bytes);
        memcpy((uint8_t *)bytes + position, m->payload, m->payload_bytes);
    }
}
