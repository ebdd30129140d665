/*
 * The engine takes requests and gives replies. It touches no socket and never waits: its owner calls
 * ck_engine_step from an event loop. One thread calls it all.
 */
#ifndef CK_ENGINE_ENGINE_H
#define CK_ENGINE_ENGINE_H

#include "daemon/device/backend.h"
#include "daemon/engine/limits.h"
#include "daemon/engine/request.h"

typedef struct ck_engine ck_engine;
typedef struct ck_session ck_session;
typedef struct ck_block ck_block;

/* How a session reaches its client. None of these may call the engine, but for ck_block_free and
 * ck_peer_count. */
typedef struct ck_peer {
    void (*need)(struct ck_peer *, uint64_t id, uint64_t need, const ck_region *);
    /*
     * `region` or `finished` may be NULL. The region's bytes are at `payload`. With an `owner` they last
     * until the peer frees it with ck_block_free; without, for this call alone.
     */
    void (*chunk)(struct ck_peer *, uint64_t id, const ck_region *region, const ck_box *finished,
                  const uint8_t *payload, ck_block *owner);
    void (*done)(struct ck_peer *, uint64_t id, const ck_done *);
    int64_t backlog;     /* bytes not yet sent. The peer keeps it with ck_peer_count */
    ck_session *session; /* the engine's to set */
} ck_peer;

/* It may be called at any time. After the backlog has fallen, call ck_session_wake. */
void ck_peer_count(ck_peer *peer, int64_t change);

/*
 * Its session makes no more results while so many bytes wait to be sent. It is far less while the tenant's
 * connections together hold over tenant_queued_bytes.
 */
int64_t ck_peer_allowance(const ck_peer *peer);

typedef struct ck_usage {
    int64_t memory_resident, memory_working, shared_bytes;
    int64_t sessions, queued, running;
    int64_t served; /* copies, conversions and products that succeeded */
    int64_t merged; /* those that shared their launch */
    int64_t ended[CK_REQUEST_KINDS][CK_UNAUTHENTICATED + 1];
    ck_timing time;
} ck_usage;

/* The back end stays the caller's, and must outlive the engine. */
ck_status ck_engine_open(ck_backend *backend, const ck_limits *limits, ck_engine **engine, ck_error *error);

/* Waits for the device. Every session must have been closed, and every block freed. */
void ck_engine_close(ck_engine *engine);

/*
 * Does all that can be done now. Returns in how many milliseconds to call it again at the latest: 0 while it
 * polls the device, -1 for never. Call it also after any other call, and when the back end's wake_fd is
 * ready.
 */
int64_t ck_engine_step(ck_engine *engine);

/* With the defaults that depend on the device filled in. */
const ck_limits *ck_engine_limits(const ck_engine *engine);
const ck_device_info *ck_engine_device(const ck_engine *engine);
const ck_usage *ck_engine_usage(ck_engine *engine);

/* NULL until the device has faulted for good. */
const ck_error *ck_engine_fault(const ck_engine *engine);

/* For how long the oldest work on any stream has been waiting to end; 0 with none. */
int64_t ck_engine_stuck_ns(const ck_engine *engine);

/* Ends every request as soon as it can, and all later ones at once, with this status. */
void ck_engine_abort(ck_engine *engine, const ck_error *why);

void ck_block_free(ck_block *block);

/* ---- Sessions: one for each connection ---- */

ck_status ck_session_open(ck_engine *engine, const char *tenant, ck_peer *peer, ck_session **session,
                          ck_error *error);

/* Cancels its requests. The peer hears no more. */
void ck_session_close(ck_session *session);

/* The peer gets exactly one `done` for it, perhaps before this returns. */
void ck_session_submit(ck_session *session, const ck_request *request);

/* Answers a request that could be read only in part, as if it had been submitted and had failed. */
void ck_session_refuse(ck_session *session, const ck_request *request, const ck_error *why);

bool ck_session_has_request(const ck_session *session, uint64_t id);
void ck_session_cancel(ck_session *session, uint64_t id);
void ck_session_wake(ck_session *session);

/* Where the next bytes for a Need go. It holds until the next call to the engine. */
typedef struct ck_inbox {
    uint8_t *next;
    int64_t position, room;
} ck_inbox;

/* False where the request has ended or is failing, and the bytes are to be dropped. */
bool ck_session_inbox(ck_session *session, uint64_t id, uint64_t need, ck_inbox *inbox);
void ck_session_received(ck_session *session, uint64_t id, uint64_t need, int64_t bytes);

const char *ck_session_tenant(const ck_session *session);

/* The named tensors that it can open, by name. The caller frees the array, before the next call. */
ck_status ck_session_list(const ck_session *session, ck_tensor_facts **tensors, size_t *count,
                          ck_error *error);

#endif
