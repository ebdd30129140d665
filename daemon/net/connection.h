/*
 * One client's socket, between the loop and a dialogue. Only the loop's thread calls these.
 *
 * A tenant's connections share a bounded part of each turn of the loop, and so do those of all strangers. One
 * that finds it used up is deferred: it stops reading, and is resumed in a later turn.
 */
#ifndef CK_NET_CONNECTION_H
#define CK_NET_CONNECTION_H

#include "daemon/net/server.h"

struct ck_connection {
    ck_dialogue dialogue; /* first, and its outbox first in it: their callbacks give the connection */
    ck_stream_handle uv;
    ck_server *server;
    ck_scheme scheme;
    SSL *tls;
    ck_digest token;
    char peer[64]; /* on a Unix socket, the tenant */

    bool is_operator; /* root, or the daemon's own user, on a Unix socket */
    bool paused, ending, shut_down, unflushed;
    ck_pace *deferred;       /* whose later turn it waits for, or NULL */
    uint64_t resumed_turn;   /* in which it may read once, whatever the others have had */
    int64_t began_ns;        /* the read that is under way */
    const ck_error *verdict; /* with which it ends when it is resumed, or NULL */
    uint64_t deadline_ms;    /* 0: it is not watched */
    uv_write_t write;
    bool writing;
    size_t segments_written;
    uint8_t *ciphertext;
    TAILQ_ENTRY(ck_connection) link, unflushed_link, watched_link, deferred_link;
};

static inline bool ck_connection_is_closed(const ck_connection *self)
{
    return uv_is_closing(&self->uv.handle);
}

static inline int64_t ck_server_share_ns(const ck_server *server)
{
    return ck_loop_share_ns(ck_engine_store(server->host.engine));
}

static inline ck_pace *ck_server_pace(const ck_server *server, ck_pace *pace)
{
    if (pace->turn != server->turn)
        *pace = (ck_pace){server->turn, .deferred = pace->deferred};
    return pace;
}

static inline ck_pace *ck_connection_pace(const ck_connection *self)
{
    const ck_session *session = self->dialogue.session;
    return ck_server_pace(self->server,
                          session ? &ck_session_tenant(session)->pace : &self->server->strangers);
}

/* ---- admission.c ---- */

bool ck_connections_may_accept(ck_server *server);

/* False where there is no memory for it; then the connection still waits. */
bool ck_connection_accept(ck_listener *listener);

/* Ends the connections whose token no longer stands for their tenant. */
void ck_connections_recheck(ck_server *server);

/* ---- reading.c ---- */

bool ck_connection_start_reading(ck_connection *self);
void ck_connection_defer(ck_connection *self);
void ck_connection_undefer(ck_connection *self);

/* Defers one that has paused, if what it waited for has come. */
void ck_connection_wake(ck_connection *self);

/* Goes on with connections that were deferred. */
void ck_connections_resume(ck_server *server);

/* ---- writing.c ---- */

/* The callback of a connection's outbox. */
void ck_connection_want_flush(ck_outbox *outbox);

/* Whatever its tenant has had of this turn. */
void ck_connection_flush(ck_connection *self);

/* Sends what the connections' outboxes hold. Returns whether that left the next turn something to do. */
bool ck_connections_flush(ck_server *server);

/* Whether every reply has been handed to its socket. */
bool ck_connections_are_flushed(const ck_server *server);

/* ---- ending.c ---- */

/* It ends after so long from now, or with 0 never. */
void ck_connection_watch(ck_connection *self, int64_t timeout_ms);

/* Tells the client why, and closes once that has been sent, or has had its time. */
void ck_connection_end(ck_connection *self, const ck_error *why);

/* Comes when that has been sent. */
void ck_connection_finish(ck_connection *self);

/* It is freed at the end of this turn of the loop. */
void ck_connection_close(ck_connection *self);

#endif
