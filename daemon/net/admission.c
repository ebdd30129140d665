/* Which connections are taken, whose they are, and who may put an end to them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "daemon/net/connection.h"
#include "daemon/net/tls.h"

#define SOCKET_BUFFER_BYTES (4 << 20)
#define KEEPALIVE_SECONDS 60

/* It reads no more, and ends in its turn. */
static void condemn(ck_connection *self, const ck_error *why)
{
    self->verdict = why;
    ck_connection_defer(self);
}

void ck_connections_recheck(ck_server *server)
{
    static const ck_error withdrawn = {CK_UNAUTHENTICATED, "the token has been withdrawn"};
    for (ck_connection *self = TAILQ_FIRST(&server->connections); self; self = TAILQ_NEXT(self, link)) {
        if (!self->dialogue.session || self->scheme == CK_SCHEME_UNIX || !server->credentials->has_tokens)
            continue;
        const char *tenant = ck_credentials_tenant(server->credentials, &self->token);
        if (!tenant || strcmp(tenant, ck_session_tenant(self->dialogue.session)->name) != 0)
            condemn(self, &withdrawn);
    }
}

/* ---- For its dialogue ---- */

static ck_status identify(ck_dialogue *dialogue, const char *token, const char **tenant, ck_error *error)
{
    ck_connection *self = (ck_connection *)dialogue;
    const ck_credentials *credentials = self->server->credentials;
    if (credentials->has_tokens)
        self->token = ck_digest_of(token);
    *tenant = self->scheme == CK_SCHEME_UNIX ? self->peer
              : credentials->has_tokens      ? ck_credentials_tenant(credentials, &self->token)
                                             : "anonymous";
    if (*tenant)
        return CK_OK;
    self->server->traffic.refused_tokens++;
    ck_log_rationed(&self->server->token_lines, LOG_NOTICE, "refusing %s, which gave %s token", self->peer,
                    *token ? "an unknown" : "no");
    return ck_fail(error, CK_UNAUTHENTICATED,
                   *token ? "the daemon does not know this token" : "the daemon asks for a token");
}

static bool is_administrator(const ck_dialogue *dialogue)
{
    const ck_connection *self = (const ck_connection *)dialogue;
    return self->is_operator || ck_session_tenant(dialogue->session)->limits.administrator;
}

static int64_t disconnect(ck_dialogue *dialogue, const ck_tenant *tenant)
{
    static const ck_error evicted = {CK_ABORTED, "an administrator has ended it"};
    const ck_connection *self = (ck_connection *)dialogue;
    int64_t count = 0;
    for (ck_connection *at = TAILQ_FIRST(&self->server->connections); at; at = TAILQ_NEXT(at, link)) {
        if (at != self && !at->verdict && at->dialogue.session &&
            ck_session_tenant(at->dialogue.session) == tenant) {
            condemn(at, &evicted);
            count++;
        }
    }
    return count;
}

static void wake(void *dialogue)
{
    ck_connection_wake(dialogue);
}

static const ck_dialogue_ops dialogue_ops = {identify, is_administrator, disconnect, wake};

/* ---- Beginning ---- */

static bool set_up_unix(ck_connection *self)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    uv_os_fd_t fd = -1;
    if (uv_fileno(&self->uv.handle, &fd) != 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return false;
    snprintf(self->peer, sizeof self->peer, "uid:%u", (unsigned)peer.uid);
    self->is_operator = peer.uid == 0 || peer.uid == geteuid();
    uv_send_buffer_size(&self->uv.handle, &(int){SOCKET_BUFFER_BYTES});
    return true;
}

static bool set_up_tcp(ck_connection *self)
{
    struct sockaddr_storage peer;
    int size = sizeof peer;
    if (uv_tcp_getpeername(&self->uv.tcp, (struct sockaddr *)&peer, &size) != 0)
        return false;
    uv_ip_name((struct sockaddr *)&peer, self->peer, sizeof self->peer);
    uv_tcp_nodelay(&self->uv.tcp, 1);
    uv_tcp_keepalive(&self->uv.tcp, 1, KEEPALIVE_SECONDS);
    if (self->scheme == CK_SCHEME_TLS)
        self->tls = ck_tls_accept(self->server->credentials->tls);
    return self->tls || self->scheme != CK_SCHEME_TLS;
}

/* Peers that have not said who they are may not keep out those who will. */
static void make_room(ck_connection *self)
{
    ck_server *server = self->server;
    if (server->traffic.connections <= server->limits->max_connections)
        return;
    ck_connection *stranger = TAILQ_FIRST(&server->watched);
    while (stranger != self && stranger->dialogue.session)
        stranger = TAILQ_NEXT(stranger, watched_link);
    ck_error why;
    ck_error_set(&why, CK_RESOURCE_EXHAUSTED, "one more connection is over max_connections, %" PRId64,
                 server->limits->max_connections);
    ck_connection_end(stranger, &why);
    if (stranger == self)
        return;
    ck_connection_flush(stranger);
    ck_connection_close(stranger);
    if (server->traffic.connections > server->limits->max_connections)
        ck_connection_end(self, &why);
}

bool ck_connections_may_accept(ck_server *server)
{
    return ck_server_pace(server, &server->strangers)->reading_ns < ck_server_share_ns(server);
}

bool ck_connection_accept(ck_listener *listener)
{
    ck_server *server = listener->server;
    const int64_t began_ns = ck_now_ns();
    ck_connection *self = calloc(1, sizeof *self);
    if (!self)
        return false;
    const bool local = listener->scheme == CK_SCHEME_UNIX;
    self->server = server;
    self->scheme = listener->scheme;
    self->dialogue.host = &server->host;
    self->dialogue.ops = &dialogue_ops;
    ck_outbox_init(&self->dialogue.outbox, ck_connection_want_flush);
    if (local)
        uv_pipe_init(server->loop, &self->uv.pipe, 1);
    else
        uv_tcp_init(server->loop, &self->uv.tcp);
    self->uv.handle.data = self;
    TAILQ_INSERT_TAIL(&server->connections, self, link);
    server->traffic.connections++;
    server->traffic.accepted++;
    ck_connection_watch(self, server->limits->hello_timeout_ms);
    if (uv_accept(&listener->uv.stream, &self->uv.stream) == 0 && (local ? set_up_unix : set_up_tcp)(self) &&
        ck_connection_start_reading(self))
        make_room(self);
    else
        ck_connection_close(self);
    ck_server_pace(server, &server->strangers)->reading_ns += ck_now_ns() - began_ns;
    return true;
}
