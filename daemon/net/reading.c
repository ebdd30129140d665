/* From a connection's socket into its dialogue, at its tenant's pace. */
#include <fcntl.h>
#include <stdlib.h>

#include "common/clock.h"
#include "daemon/net/connection.h"
#include "daemon/net/tls.h"

#define MOST_RESUMED 8

static void pause_reading(ck_connection *self)
{
    self->paused = true;
    uv_read_stop(&self->uv.stream);
    if (self->dialogue.session)
        ck_connection_watch(self, 0);
}

void ck_connection_defer(ck_connection *self)
{
    if (self->deferred || ck_connection_is_closed(self))
        return;
    pause_reading(self);
    self->deferred = ck_connection_pace(self);
    self->deferred->deferred++;
    TAILQ_INSERT_TAIL(&self->server->deferred, self, deferred_link);
}

void ck_connection_undefer(ck_connection *self)
{
    if (!self->deferred)
        return;
    self->deferred->deferred--;
    self->deferred = NULL;
    TAILQ_REMOVE(&self->server->deferred, self, deferred_link);
}

void ck_connection_wake(ck_connection *self)
{
    if (self->paused && !self->ending && ck_dialogue_can_resume(&self->dialogue))
        ck_connection_defer(self);
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

/* libuv hands a passed descriptor only to a handle, whatever it is a descriptor of. */
static ck_status take_passed_fds(ck_connection *self, ck_error *error)
{
    while (self->scheme == CK_SCHEME_UNIX && uv_pipe_pending_count(&self->uv.pipe) > 0) {
        uv_pipe_t *carrier = malloc(sizeof *carrier);
        uv_os_fd_t fd = -1;
        if (carrier) {
            uv_pipe_init(self->server->loop, carrier, 0);
            if (uv_accept(&self->uv.stream, (uv_stream_t *)carrier) == 0 &&
                uv_fileno((uv_handle_t *)carrier, &fd) == 0)
                fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
            uv_close((uv_handle_t *)carrier, free_handle);
        }
        if (fd < 0)
            return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                           "the daemon has no room for another file descriptor");
        CK_TRY(ck_dialogue_add_fd(&self->dialogue, fd, error));
    }
    return CK_OK;
}

static void begin_reading(ck_connection *self, const ck_pace *pace)
{
    self->began_ns = ck_now_ns();
    if (self->dialogue.session)
        ck_tenant_heard(ck_session_tenant(self->dialogue.session), self->began_ns);
    self->dialogue.until_ns = self->began_ns + ck_server_share_ns(self->server) - pace->reading_ns;
}

/* With no space, libuv reads nothing and says so to on_read. */
static void give_space(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    (void)suggested;
    ck_connection *self = handle->data;
    const ck_pace *pace = ck_connection_pace(self);
    uint8_t *space = self->server->ciphertext;
    size_t size = sizeof self->server->ciphertext;
    ck_error error;
    if (self->resumed_turn != pace->turn &&
        (pace->reading_ns >= ck_server_share_ns(self->server) || pace->deferred > 0)) {
        *buffer = uv_buf_init(NULL, 0);
        return;
    }
    self->resumed_turn = 0;
    begin_reading(self, pace);
    if (!self->tls && !self->ending && ck_dialogue_space(&self->dialogue, &space, &size, &error) != CK_OK)
        ck_connection_end(self, &error);
    *buffer = uv_buf_init((char *)space, size);
}

static void after_input(ck_connection *self, ck_status status, ck_error *error)
{
    ck_server *server = self->server;
    if (self->tls)
        ck_connection_want_flush(&self->dialogue.outbox);
    if (status == CK_OK && self->dialogue.fd_count > 0 && server->host.waiting_fds > server->spare_fds)
        status = ck_fail(error, CK_RESOURCE_EXHAUSTED, "the daemon has no room for another file descriptor");
    if (status != CK_OK) {
        ck_connection_end(self, error);
    } else if (!ck_dialogue_takes_input(&self->dialogue)) {
        pause_reading(self);
        ck_connection_wake(self);
    } else if (self->dialogue.session) {
        ck_connection_watch(self,
                            ck_dialogue_is_in_frame(&self->dialogue) ? server->limits->frame_timeout_ms : 0);
    }
}

static void take_input(ck_connection *self, const uint8_t *bytes, size_t count)
{
    ck_error error;
    self->server->traffic.bytes_received += (int64_t)count;
    ck_status status = take_passed_fds(self, &error);
    if (status == CK_OK)
        status = self->tls ? ck_tls_receive(self->tls, bytes, count, &self->dialogue, &error)
                           : ck_dialogue_filled(&self->dialogue, bytes, count, &error);
    after_input(self, status, &error);
}

/* A tenant outlives the turn in which its last session is closed, and so does its pace. */
static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer)
{
    ck_connection *self = stream->data;
    if (count == UV_ENOBUFS) {
        ck_connection_defer(self);
        return;
    }
    ck_pace *pace = ck_connection_pace(self);
    const int64_t began_ns = self->began_ns ? self->began_ns : ck_now_ns();
    if (count < 0)
        ck_connection_close(self);
    else if (count > 0 && !self->ending)
        take_input(self, (uint8_t *)buffer->base, count);
    else if (count > 0 && self->scheme == CK_SCHEME_UNIX)
        uv_read_stop(stream);
    pace->reading_ns += ck_now_ns() - began_ns;
    self->began_ns = 0;
}

bool ck_connection_start_reading(ck_connection *self)
{
    return uv_read_start(&self->uv.stream, give_space, on_read) == 0;
}

static void resume(ck_connection *self)
{
    ck_error error;
    self->paused = false;
    self->resumed_turn = self->server->turn;
    ck_connection_start_reading(self);
    if (self->verdict)
        ck_connection_end(self, self->verdict);
    if (self->ending)
        return;
    ck_status status = ck_dialogue_resume(&self->dialogue, &error);
    if (status == CK_OK && self->tls)
        status = ck_tls_receive(self->tls, NULL, 0, &self->dialogue, &error);
    after_input(self, status, &error);
}

void ck_connections_resume(ck_server *server)
{
    /* Those that are deferred anew go behind the last. */
    const ck_connection *last = TAILQ_LAST(&server->deferred, ck_connection_list);
    for (ck_connection *self = TAILQ_FIRST(&server->deferred), *next = NULL; self; self = next) {
        next = self == last ? NULL : TAILQ_NEXT(self, deferred_link);
        ck_pace *pace = ck_connection_pace(self);
        if (pace->reading_ns >= ck_server_share_ns(server) || pace->resumed == MOST_RESUMED)
            continue;
        pace->resumed++;
        ck_connection_undefer(self);
        begin_reading(self, pace);
        resume(self);
        pace->reading_ns += ck_now_ns() - self->began_ns;
        self->began_ns = 0;
    }
}
