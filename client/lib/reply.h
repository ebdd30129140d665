/* What the daemon's messages mean. Nothing in them is trusted. */
#ifndef CK_LIB_REPLY_H
#define CK_LIB_REPLY_H

#include "client/lib/request.h"

/* A Chunk whose payload is still to come. */
typedef struct ck_delivery {
    ck_span span;
    const cktile_request *request;
    const ck_slot *finished; /* the output that the box is of; NULL if there is no box */
    int64_t begin[CK_MAX_RANK], lengths[CK_MAX_RANK];
} ck_delivery;

/* Acts on a message. A failure ends the connection. For a payload, it fills `delivery`. */
ck_status ck_reply_take(cktile_client *client, const Ckwire__ServerMessage *message, uint32_t payload_bytes,
                        ck_delivery *delivery, ck_error *error);

/* Its payload is in place: tells the caller. */
void ck_reply_delivered(const ck_delivery *delivery);

#endif
