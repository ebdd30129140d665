/* Reads the daemon's frames, and puts each Chunk's payload where it belongs. */
#ifndef CK_LIB_RECEIVER_H
#define CK_LIB_RECEIVER_H

#include "client/lib/reply.h"

typedef struct ck_receiver {
    uint8_t *bytes;
    size_t capacity, begin, end;
    ck_delivery delivery; /* under way while its span has bytes left */
} ck_receiver;

ck_status ck_receiver_init(ck_receiver *receiver, ck_error *error);
void ck_receiver_free(ck_receiver *receiver);

/* Reads once, and acts on every whole message. After a failure the connection is of no more use. */
ck_status ck_receive(cktile_client *client, bool *moved, ck_error *error);

#endif
