/* A connection's timeouts, and its end. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "daemon/net/connection.h"
#include "daemon/net/encode.h"

#define LINGER_MS 2000

static void free_connection(uv_handle_t *handle)
{
    ck_connection *self = handle->data;
    ck_outbox_drop(&self->dialogue.outbox, SIZE_MAX);
    SSL_free(self->tls);
    free(self->ciphertext);
    free(self);
}

void ck_connection_close(ck_connection *self)
{
    ck_server *server = self->server;
    if (ck_connection_is_closed(self))
        return;
    ck_connection_undefer(self);
    ck_dialogue_end(&self->dialogue);
    ck_connection_watch(self, 0);
    if (self->unflushed)
        TAILQ_REMOVE(&server->unflushed, self, unflushed_link);
    TAILQ_REMOVE(&server->connections, self, link);
    server->traffic.connections--;
    uv_close(&self->uv.handle, free_connection);
}

void ck_connection_end(ck_connection *self, const ck_error *why)
{
    if (self->ending || ck_connection_is_closed(self))
        return;
    ck_server *server = self->server;
    const ck_session *session = self->dialogue.session;
    /* Anyone can be a stranger, so only their wrong tokens and a lack of room are worth a line. */
    if (session && server->host.closed.status == CK_OK && why->status != CK_CANCELLED)
        ck_log_rationed(&server->closing_lines, LOG_NOTICE, "closing a connection of %s from %s: %s",
                        ck_session_tenant(session)->name,
                        self->scheme == CK_SCHEME_UNIX ? "this host" : self->peer, why->message);
    else if (!session && why->status == CK_RESOURCE_EXHAUSTED)
        ck_log_rationed(&server->refusal_lines, LOG_WARNING, "refusing %s: %s", self->peer, why->message);
    else
        ck_log(LOG_DEBUG, "closing the connection of %s: %s", self->peer, why->message);
    server->traffic.refused += !session;
    self->ending = true;
    ck_connection_undefer(self);
    ck_dialogue_end(&self->dialogue);
    if (self->paused && self->scheme != CK_SCHEME_UNIX)
        ck_connection_defer(self);
    ck_encode_error(&self->dialogue.outbox, 0, why);
    ck_connection_watch(self, LINGER_MS);
}

/* Closing TCP with input unread would reset it, and the client might lose the reason. So wait for its close.
 */
void ck_connection_finish(ck_connection *self)
{
    uv_os_fd_t fd = -1;
    if (self->scheme == CK_SCHEME_UNIX || uv_fileno(&self->uv.handle, &fd) != 0)
        ck_connection_close(self);
    else if (!self->shut_down)
        self->shut_down = shutdown(fd, SHUT_WR) == 0;
}

/* ---- Timeouts ---- */

static void time_out(ck_connection *self)
{
    const ck_limits *limits = self->server->limits;
    ck_error why;
    if (self->ending) {
        ck_connection_close(self);
        return;
    }
    if (self->dialogue.session)
        ck_error_set(&why, CK_DEADLINE_EXCEEDED,
                     "the rest of a frame did not come within frame_timeout_ms, %" PRId64,
                     limits->frame_timeout_ms);
    else
        ck_error_set(&why, CK_DEADLINE_EXCEEDED, "no Hello came within hello_timeout_ms, %" PRId64,
                     limits->hello_timeout_ms);
    ck_connection_end(self, &why);
}

static void sweep(uv_timer_t *timer)
{
    ck_server *server = timer->data;
    for (ck_connection *at = TAILQ_FIRST(&server->watched), *next = NULL; at; at = next) {
        next = TAILQ_NEXT(at, watched_link);
        if (at->deadline_ms <= uv_now(server->loop))
            time_out(at);
    }
    if (TAILQ_EMPTY(&server->watched))
        uv_timer_stop(timer);
}

void ck_connection_watch(ck_connection *self, int64_t timeout_ms)
{
    ck_server *server = self->server;
    if (self->deadline_ms && !timeout_ms)
        TAILQ_REMOVE(&server->watched, self, watched_link);
    if (!self->deadline_ms && timeout_ms)
        TAILQ_INSERT_TAIL(&server->watched, self, watched_link);
    self->deadline_ms = timeout_ms ? uv_now(server->loop) + timeout_ms : 0;
    if (timeout_ms && !uv_is_active((uv_handle_t *)&server->sweep)) {
        const int64_t shortest = ck_min(server->limits->hello_timeout_ms, server->limits->frame_timeout_ms);
        const int64_t period = ck_max(ck_min(shortest, LINGER_MS) / 4, 1);
        uv_timer_start(&server->sweep, sweep, period, period);
    }
}
