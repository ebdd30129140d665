/* Turns requests, cancels and the answers to Needs into bytes, and writes them as the socket takes them. */
#ifndef CK_LIB_SENDER_H
#define CK_LIB_SENDER_H

#include "client/lib/request.h"

typedef struct ck_sender {
    /* Whole frames, and then perhaps the head of a Data frame whose payload is `direct`. */
    uint8_t *bytes;
    size_t capacity, begin, end;
    int passed_fd; /* owned; goes with the next byte, unless it is -1 */

    ck_span direct; /* written from the caller's memory; zeros once its request has ended */
    const cktile_request *direct_request;

    STAILQ_HEAD(, ck_need) needs;
    size_t need_count, cancel_count;

    /* What the sent requests take of the daemon's window. */
    uint32_t request_count;
    uint64_t request_bytes;

    bool stalled; /* it has more, and the socket is full */
    bool broken;  /* a write failed; the receiver will learn why */
} ck_sender;

void ck_sender_init(ck_sender *sender);
void ck_sender_free(ck_sender *sender);

/* Makes room for a request's frame, so that sending it cannot fail. */
ck_status ck_sender_reserve(ck_sender *sender, size_t frame_bytes, ck_error *error);

/* These two take a sent request. */
ck_status ck_sender_answer(ck_sender *sender, const cktile_request *request, uint64_t need,
                           const ck_span *span, ck_error *error);
void ck_sender_cancel(ck_sender *sender, cktile_request *request);

/* A sent request has ended: its memory is not read again, and its part of the window is free. */
void ck_sender_forget(ck_sender *sender, cktile_request *request);

/* Writes until the socket is full or nothing is left. Returns whether any byte went. */
bool ck_send(cktile_client *client);

#endif
