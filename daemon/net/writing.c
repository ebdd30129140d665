/* From a connection's outbox to its socket, at its tenant's pace. */
#include <stdlib.h>

#include "common/clock.h"
#include "daemon/net/connection.h"
#include "daemon/net/tls.h"

#define WRITE_SEGMENTS 64
/* Less than any allowance of a session, so that none waits to hear that so much has been sent. */
#define SHORT_WRITE_BYTES (32 << 10)

void ck_connection_want_flush(ck_outbox *outbox)
{
    ck_connection *self = (ck_connection *)outbox;
    if (self->unflushed || ck_connection_is_closed(self))
        return;
    self->unflushed = true;
    TAILQ_INSERT_TAIL(&self->server->unflushed, self, unflushed_link);
}

static void on_written(uv_write_t *write, int status)
{
    ck_connection *self = write->handle->data;
    ck_outbox *outbox = &self->dialogue.outbox;
    if (status < 0 || ck_connection_is_closed(self)) {
        ck_connection_close(self);
        return;
    }
    self->writing = false;
    free(self->ciphertext);
    self->ciphertext = NULL;
    ck_outbox_drop(outbox, self->segments_written);
    if (self->dialogue.session)
        ck_session_wake(self->dialogue.session);
    ck_connection_wake(self);
    if (self->ending || self->tls || !STAILQ_EMPTY(&outbox->segments))
        ck_connection_want_flush(outbox);
}

/* Returns how many buffers to write, or -1. */
static int gather(ck_connection *self, uv_buf_t buffers[WRITE_SEGMENTS])
{
    ck_outbox *outbox = &self->dialogue.outbox;
    outbox->open = NULL;
    if (self->tls) {
        size_t count = 0;
        ck_error error;
        if (ck_tls_send(self->tls, outbox, &self->segments_written, &self->ciphertext, &count, &error) !=
            CK_OK)
            return -1;
        buffers[0] = uv_buf_init((char *)self->ciphertext, count);
        return count > 0;
    }
    int count = 0;
    for (ck_segment *at = STAILQ_FIRST(&outbox->segments); at && count < WRITE_SEGMENTS;
         at = STAILQ_NEXT(at, link))
        buffers[count++] = uv_buf_init((char *)at->bytes, at->count);
    self->segments_written = count;
    return count;
}

/* Short replies mostly go out at once, which spares the loop a callback. Returns whether all did. */
static bool write_at_once(ck_connection *self, uv_buf_t *buffer)
{
    if (self->tls || self->ending || (self->paused && !self->deferred) || buffer->len > SHORT_WRITE_BYTES)
        return false;
    const int64_t written = ck_max(uv_try_write(&self->uv.stream, buffer, 1), 0);
    buffer->base += written;
    buffer->len -= written;
    if (buffer->len == 0)
        ck_outbox_drop(&self->dialogue.outbox, 1);
    return buffer->len == 0;
}

void ck_connection_flush(ck_connection *self)
{
    uv_buf_t buffers[WRITE_SEGMENTS];
    if (self->unflushed)
        TAILQ_REMOVE(&self->server->unflushed, self, unflushed_link);
    self->unflushed = false;
    const int count = self->dialogue.outbox.broken ? -1 : self->writing ? 0 : gather(self, buffers);
    for (int i = 0; i < count; i++)
        self->server->traffic.bytes_sent += (int64_t)buffers[i].len;
    if (count == 1 && write_at_once(self, buffers))
        return;
    if (count < 0 || (count > 0 && uv_write(&self->write, &self->uv.stream, buffers, count, on_written) != 0))
        ck_connection_close(self);
    else if (count > 0)
        self->writing = true;
    else if (self->ending && !self->writing)
        ck_connection_finish(self);
}

bool ck_connections_flush(ck_server *server)
{
    const int64_t before = server->traffic.connections;
    int64_t lap_ns = TAILQ_EMPTY(&server->unflushed) ? 0 : ck_now_ns();
    for (ck_connection *self = TAILQ_FIRST(&server->unflushed), *next = NULL; self; self = next) {
        next = TAILQ_NEXT(self, unflushed_link);
        ck_pace *pace = ck_connection_pace(self);
        if (pace->writing_ns >= ck_server_share_ns(server))
            continue;
        ck_connection_flush(self);
        const int64_t now = ck_now_ns();
        pace->writing_ns += now - lap_ns;
        lap_ns = now;
    }
    return server->traffic.connections != before || !TAILQ_EMPTY(&server->unflushed);
}

bool ck_connections_are_flushed(const ck_server *server)
{
    for (const ck_connection *self = TAILQ_FIRST(&server->connections); self; self = TAILQ_NEXT(self, link))
        if (self->dialogue.session && self->dialogue.outbox.peer.backlog > 0)
            return false;
    return true;
}
