#include "daemon/net/server.h"

#include <sys/eventfd.h>

#include "daemon/net/connection.h"

/* An active idle handle keeps the loop from sleeping, and a timer wakes it. Neither has more to do. */
static void keep_turning(uv_idle_t *idle)
{
    (void)idle;
}

static void wake_up(uv_timer_t *timer)
{
    (void)timer;
}

static void notice(uv_poll_t *poll, int status, int events)
{
    (void)poll, (void)status, (void)events;
}

static void clear_wake_fd(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    eventfd_t count = 0;
    eventfd_read(((ck_server *)poll->data)->wake_fd, &count);
}

static void on_connection(uv_stream_t *stream, int status);

static bool accept_deferred(ck_server *server)
{
    bool left = false;
    for (ck_listener *at = server->listeners; at < server->listeners + server->listener_count; at++) {
        if (at->deferred)
            on_connection(&at->uv.stream, 0);
        left |= at->deferred;
    }
    return left;
}

/* Runs just before the loop waits for input, so all that one turn brought is handled together. */
static void step(uv_prepare_t *prepare)
{
    ck_server *server = prepare->data;
    server->turn++;
    const bool accepting = accept_deferred(server);
    ck_connections_resume(server);
    int64_t wait_ms = ck_engine_step(server->host.engine);
    if (ck_connections_flush(server) || accepting || !TAILQ_EMPTY(&server->deferred))
        wait_ms = 0;
    if (wait_ms == 0)
        uv_idle_start(&server->spin, keep_turning);
    else
        uv_idle_stop(&server->spin);
    if (wait_ms > 0)
        uv_timer_start(&server->alarm, wake_up, wait_ms, 0);
    else
        uv_timer_stop(&server->alarm);
    if (server->turned)
        server->turned(server);
}

void ck_server_init(ck_server *server, uv_loop_t *loop, ck_engine *engine, int wake_fd,
                    const ck_credentials *credentials)
{
    server->loop = loop;
    server->limits = ck_engine_limits(engine);
    server->credentials = credentials;
    server->host.engine = engine;
    server->host.starting = true;
    server->wake_fd = wake_fd;
    TAILQ_INIT(&server->deferred);
    TAILQ_INIT(&server->connections);
    TAILQ_INIT(&server->unflushed);
    TAILQ_INIT(&server->watched);
    uv_prepare_init(loop, &server->step);
    uv_idle_init(loop, &server->spin);
    uv_timer_init(loop, &server->alarm);
    uv_timer_init(loop, &server->sweep);
    server->step.data = server->sweep.data = server->wake.data = server;
    uv_prepare_start(&server->step, step);
    uv_poll_init(loop, &server->engine_wake, ck_engine_wake_fd(engine));
    uv_poll_start(&server->engine_wake, UV_READABLE, notice);
    if (wake_fd >= 0) {
        uv_poll_init(loop, &server->wake, wake_fd);
        uv_poll_start(&server->wake, UV_READABLE, clear_wake_fd);
    }
}

static void turned_away(uv_handle_t *handle)
{
    ck_listener *listener = handle->data;
    const bool has_waiting = listener->has_waiting && !uv_is_closing(&listener->uv.handle);
    listener->turning_away = listener->has_waiting = false;
    if (has_waiting)
        on_connection(&listener->uv.stream, 0);
}

/* libuv offers no further connection until this one has been accepted. */
static void turn_away(ck_listener *listener)
{
    listener->has_waiting = listener->turning_away;
    if (listener->turning_away)
        return;
    listener->turning_away = true;
    listener->server->traffic.refused++;
    uv_pipe_init(listener->server->loop, &listener->turned_away.pipe, 0);
    listener->turned_away.handle.data = listener;
    uv_accept(&listener->uv.stream, &listener->turned_away.stream);
    uv_close(&listener->turned_away.handle, turned_away);
}

static void on_connection(uv_stream_t *stream, int status)
{
    ck_listener *listener = stream->data;
    ck_server *server = listener->server;
    listener->deferred = status == 0 && !ck_connections_may_accept(server);
    if (status < 0)
        ck_log_rationed(&server->refusal_lines, LOG_WARNING, "cannot accept a connection: %s",
                        uv_strerror(status));
    else if (!listener->deferred && !ck_connection_accept(listener))
        turn_away(listener);
}

ck_status ck_server_listen(ck_server *server, ck_sockets *sockets, ck_error *error)
{
    for (ck_socket *socket = sockets->items; socket < sockets->items + sockets->count; socket++) {
        ck_listener *listener = &server->listeners[server->listener_count++];
        const bool local = socket->scheme == CK_SCHEME_UNIX;
        *listener = (ck_listener){.server = server, .scheme = socket->scheme};
        if (local)
            uv_pipe_init(server->loop, &listener->uv.pipe, 0);
        else
            uv_tcp_init(server->loop, &listener->uv.tcp);
        listener->uv.handle.data = listener;
        int status =
            local ? uv_pipe_open(&listener->uv.pipe, socket->fd) : uv_tcp_open(&listener->uv.tcp, socket->fd);
        if (status == 0) {
            socket->fd = -1;
            status = uv_listen(&listener->uv.stream, SOMAXCONN, on_connection);
        }
        if (status != 0)
            return ck_fail(error, CK_FAILED_PRECONDITION, "cannot listen on %s: %s", socket->address,
                           uv_strerror(status));
        ck_log(LOG_INFO, "listening on %s", socket->address);
    }
    return CK_OK;
}

void ck_server_start(ck_server *server)
{
    server->host.starting = false;
    for (ck_connection *at = TAILQ_FIRST(&server->connections); at; at = TAILQ_NEXT(at, link))
        ck_connection_wake(at);
    uv_idle_start(&server->spin, keep_turning);
}

void ck_server_drain(ck_server *server, const ck_error *why)
{
    server->host.closed = *why;
    while (server->listener_count > 0)
        uv_close(&server->listeners[--server->listener_count].uv.handle, NULL);
}

void ck_server_close(ck_server *server, const ck_error *why)
{
    ck_server_drain(server, why);
    for (ck_connection *at = TAILQ_FIRST(&server->connections); at; at = TAILQ_NEXT(at, link))
        ck_connection_end(at, why);
    while (!TAILQ_EMPTY(&server->unflushed))
        ck_connection_flush(TAILQ_FIRST(&server->unflushed));
    while (!TAILQ_EMPTY(&server->connections))
        ck_connection_close(TAILQ_FIRST(&server->connections));
    uv_close((uv_handle_t *)&server->step, NULL);
    uv_close((uv_handle_t *)&server->spin, NULL);
    uv_close((uv_handle_t *)&server->alarm, NULL);
    uv_close((uv_handle_t *)&server->sweep, NULL);
    uv_close((uv_handle_t *)&server->engine_wake, NULL);
    if (server->wake_fd >= 0)
        uv_close((uv_handle_t *)&server->wake, NULL);
}
