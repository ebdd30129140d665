/*
 * A request, from its making to its end.
 *
 *   queued  waiting for room in the daemon's window, or in the socket
 *   sent    its frame has begun to go out, and its Done has not been read
 *   ending  its on_done runs
 *   ended   it has its result, and waits to be freed
 */
#ifndef CK_LIB_REQUEST_H
#define CK_LIB_REQUEST_H

#include <sys/queue.h>

#include "client/lib/memory.h"
#include "client/lib/plane.h"
#include "proto/frame.h"

typedef enum ck_route {
    CK_STREAMED, /* by Need and Data, or by Chunk */
    CK_INLINE_PAYLOAD,
    CK_SHARED,
    CK_BOUNCED,
} ck_route;

/* A host operand. Its position in the request is its slot on the wire. */
typedef struct ck_slot {
    const cktile_operand *output; /* the caller's pointer, only to hand back; NULL for an input */
    ck_plane planes[2];           /* data and scales */
    ck_route routes[2];
    int64_t places[2];             /* where in the payload, or in the bounce region */
    ck_client_region *regions[2];  /* held, where a plane lies in memory from cktile_alloc */
    void *owned;                   /* an output's chain, or the copy of an input that an output overlaps */
    const struct ck_slot *updated; /* of a C that is its D, or a scatter's initial values: that slot */

    /* For messages, while the request is being made. */
    const char *name;
    size_t product;

    /* Of an output. */
    int64_t received[2];
    int rank;
    int64_t lengths[CK_MAX_RANK];
    int64_t image[2]; /* of a convolution: Ho and Wo, which its rows stand for; else zeros */
    float *tensor_scales;
    size_t tensor_scale_count;
} ck_slot;

/* A result with room for its strings. It points into itself. */
typedef struct ck_outcome {
    cktile_result result;
    char message[512], kernel[128];
} ck_outcome;

/* Fills all of it, with no timings. */
void ck_outcome_set(ck_outcome *outcome, ck_status status, const char *message, const char *kernel);

/* Takes what only one kind of request needs from a Done that says OK. A failure becomes the request's. */
typedef ck_status ck_reply_reader(void *target, const Ckwire__Done *done, ck_error *error);

struct cktile_request {
    TAILQ_ENTRY(cktile_request) link;
    cktile_client *client;
    uint64_t id;
    enum {
        CK_QUEUED,
        CK_SENT,
        CK_ENDING,
        CK_ENDED
    } state;
    bool released; /* nobody holds it: it goes when it ends */
    bool awaited;  /* by a call that will free it */
    bool internal; /* the caller does not know of it */
    bool urgent;   /* it passes the others, and needs no room in the daemon's window */
    bool cancelled;
    bool owes_cancel;

    uint8_t *frame; /* the prefix and the message */
    size_t frame_bytes, payload_bytes;
    int passed_fd; /* or -1; owned until the sender takes it */
    uint64_t bounce_pages;
    int64_t due_ns; /* or 0 */

    cktile_call_options options;
    ck_reply_reader *read_reply;
    void *reply_target;
    ck_outcome outcome;

    size_t slot_count;
    ck_slot slots[];
};

TAILQ_HEAD(ck_requests, cktile_request);

/* With room for so many slots, and on no list. NULL when out of memory. */
cktile_request *ck_request_create(cktile_client *client, size_t slots);

/* For one that is on no list. */
void ck_request_destroy(cktile_request *request);

/* Ends a queued or sent request with the outcome that it holds. It may be gone afterwards. */
void ck_request_end(cktile_request *request);

#endif
