#include "client/lib/receiver.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/lib/client.h"

#define BUFFER_BYTES (128 << 10)
/* Read past the end of a direct payload: enough for the next message, and little of its payload. */
#define LOOKAHEAD_BYTES 512
#define MAX_PIECES 256
#define MAX_UNPACKED_BYTES ((size_t)16 * CK_MAX_REPLY_BYTES)

static ck_status reserve(ck_receiver *receiver, size_t capacity, ck_error *error)
{
    if (capacity <= receiver->capacity)
        return CK_OK;
    uint8_t *bytes = realloc(receiver->bytes, capacity);
    if (!bytes)
        return ck_no_memory(error);
    receiver->bytes = bytes;
    receiver->capacity = capacity;
    return CK_OK;
}

ck_status ck_receiver_init(ck_receiver *receiver, ck_error *error)
{
    *receiver = (ck_receiver){0};
    return reserve(receiver, BUFFER_BYTES, error);
}

void ck_receiver_free(ck_receiver *receiver)
{
    free(receiver->bytes);
}

static ck_status take_message(cktile_client *client, const uint8_t *bytes, ck_prefix prefix, ck_error *error)
{
    ck_arena arena;
    ck_arena_init(&arena, MAX_UNPACKED_BYTES);
    ProtobufCMessage *message;
    ck_status status = ck_message_read(&ckwire__server_message__descriptor, bytes, prefix.message_bytes,
                                       &arena, &message, error);
    if (status == CK_OK)
        status = ck_reply_take(client, (const Ckwire__ServerMessage *)message, prefix.payload_bytes,
                               &client->receiver.delivery, error);
    ck_arena_clear(&arena);
    return status;
}

static void take_payload(ck_receiver *receiver)
{
    ck_span *span = &receiver->delivery.span;
    const int64_t bytes = MIN(ck_span_left(span), (int64_t)(receiver->end - receiver->begin));
    ck_span_scatter(span, receiver->bytes + receiver->begin, bytes);
    receiver->begin += (size_t)bytes;
    if (ck_span_left(span) == 0)
        ck_reply_delivered(&receiver->delivery);
}

/* Leaves less than one message in the buffer, and room for the rest of it. */
static ck_status take_frames(cktile_client *client, ck_error *error)
{
    ck_receiver *receiver = &client->receiver;
    while (receiver->begin < receiver->end) {
        if (ck_span_left(&receiver->delivery.span) > 0) {
            take_payload(receiver);
            continue;
        }
        const uint8_t *frame = receiver->bytes + receiver->begin;
        const size_t held = receiver->end - receiver->begin;
        if (held < CK_PREFIX_BYTES)
            break;
        ck_prefix prefix;
        CK_TRY(ck_prefix_read(frame, (ck_prefix){CK_MAX_REPLY_BYTES, client->limits.max_payload_bytes},
                              &prefix, error));
        const size_t head = CK_PREFIX_BYTES + (size_t)prefix.message_bytes;
        if (held < head) {
            CK_TRY(reserve(receiver, head, error));
            break;
        }
        receiver->begin += head;
        CK_TRY(take_message(client, frame + CK_PREFIX_BYTES, prefix, error));
    }
    memmove(receiver->bytes, receiver->bytes + receiver->begin, receiver->end - receiver->begin);
    receiver->end -= receiver->begin;
    receiver->begin = 0;
    return CK_OK;
}

/* Where the next bytes go: the first `*direct` of them straight to the caller's memory. */
static int list_pieces(const ck_receiver *receiver, struct iovec *pieces, int64_t *direct)
{
    const ck_span *span = &receiver->delivery.span;
    *direct = 0;
    if (ck_span_left(span) == 0 || !ck_span_is_direct(span)) {
        pieces[0] = (struct iovec){receiver->bytes + receiver->end, receiver->capacity - receiver->end};
        return 1;
    }
    int count = ck_span_pieces(span, pieces, MAX_PIECES - 1);
    for (int i = 0; i < count; i++)
        *direct += (int64_t)pieces[i].iov_len;
    pieces[count++] = (struct iovec){receiver->bytes, LOOKAHEAD_BYTES};
    return count;
}

ck_status ck_receive(cktile_client *client, bool *moved, ck_error *error)
{
    ck_receiver *receiver = &client->receiver;
    struct iovec pieces[MAX_PIECES];
    int64_t direct;
    const int count = list_pieces(receiver, pieces, &direct);
    const ssize_t bytes = ck_transport_receive(&client->transport, pieces, count);
    *moved = bytes > 0;
    if (bytes < 0 && errno == EAGAIN)
        return CK_OK;
    if (bytes < 0)
        return ck_fail(error, CK_UNAVAILABLE, "the connection to the daemon is lost: %m");
    if (bytes == 0)
        return ck_fail(error, CK_UNAVAILABLE, "the connection to the daemon is lost: it has closed");

    direct = MIN(direct, bytes);
    receiver->delivery.span.position += direct;
    receiver->end += (size_t)(bytes - direct);
    if (direct > 0 && ck_span_left(&receiver->delivery.span) == 0)
        ck_reply_delivered(&receiver->delivery);
    const ck_status status = take_frames(client, error);
    if (status == CK_OK || client->dismissed)
        return status;
    ck_error_prefix(error, "cannot follow the daemon's replies");
    return error->status = CK_UNAVAILABLE;
}
