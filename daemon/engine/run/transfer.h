/*
 * Moving a window between a client and the device, piece by piece. Pinned shared memory is copied in place;
 * all else goes through staging. A session has a bounded weight of pieces under way in each direction.
 * A mapped buffer is itself staging, which kernels reach, so the host fills and empties it with no wait.
 */
#ifndef CK_ENGINE_TRANSFER_H
#define CK_ENGINE_TRANSFER_H

#include "daemon/engine/run/job.h"
#include "daemon/engine/run/window.h"

/* A window of a host operand on the device. */
typedef struct ck_buffer {
    ck_window window;
    ck_block *block; /* NULL where the planes lie in a resident tensor */
    uint8_t *planes[CK_PLANES];
} ck_buffer;

typedef struct ck_transfer {
    int plane; /* where the next piece starts */
    int64_t position;
    int64_t pieces; /* under way. The transfer must stay until there are none */
} ck_transfer;

bool ck_is_mapped(const ck_engine *engine, const ck_block *block);

/*
 * Starts as many pieces of a buffer as the session has room for, and returns whether all have been started.
 * The transfer is then ready for another buffer. An error goes to the job.
 */
bool ck_transfer_start(ck_transfer *transfer, ck_job *job, const ck_operand *operand,
                       const ck_buffer *buffer);

/* Gives up the pieces that still wait for a failing job's client. */
void ck_transfer_abandon(ck_job *job);

/* Whether its client has so much left to read that no more results should be made. */
bool ck_transfer_is_backed_up(const ck_session *session);

/* Whether the session waits for its client to send or to read. */
bool ck_transfer_is_stalled(const ck_session *session);

#endif
