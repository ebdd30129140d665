/* The engine on a libuv loop, behind listening sockets. */
#ifndef CK_NET_SERVER_H
#define CK_NET_SERVER_H

#include <uv.h>

#include "daemon/log.h"
#include "daemon/net/access.h"
#include "daemon/net/dialogue.h"
#include "daemon/net/sockets.h"

typedef struct ck_server ck_server;
typedef struct ck_connection ck_connection;
typedef TAILQ_HEAD(ck_connection_list, ck_connection) ck_connection_list;

typedef union ck_stream_handle {
    uv_handle_t handle;
    uv_stream_t stream;
    uv_pipe_t pipe;
    uv_tcp_t tcp;
} ck_stream_handle;

typedef struct ck_listener {
    ck_stream_handle uv;
    ck_server *server;
    ck_scheme scheme;
    ck_stream_handle turned_away; /* takes a connection for which there is no memory */
    bool turning_away, has_waiting;
    bool deferred; /* a connection waits to be accepted in the next turn */
} ck_listener;

typedef struct ck_traffic {
    int64_t connections, accepted, refused, refused_tokens, bytes_received, bytes_sent;
} ck_traffic;

struct ck_server {
    uv_loop_t *loop;
    const ck_limits *limits;
    const ck_credentials *credentials;
    void (*turned)(ck_server *); /* after each step of the engine; may be NULL */
    void *context;

    ck_listener listeners[CK_MAX_SOCKETS];
    size_t listener_count;
    ck_connection_list connections, unflushed, watched, deferred;
    uint64_t turn;
    ck_pace strangers;
    int64_t spare_fds; /* how many passed descriptors may wait for their frames */
    ck_traffic traffic;
    ck_log_ration closing_lines, refusal_lines, token_lines;

    uv_prepare_t step;
    uv_idle_t spin;
    uv_timer_t alarm, sweep;
    uv_poll_t wake, engine_wake;
    int wake_fd;

    ck_host host;
    uint8_t ciphertext[CK_SHARED_INPUT_BYTES];
};

/* The credentials are read for each new connection, so the caller may replace them between turns. */
void ck_server_init(ck_server *server, uv_loop_t *loop, ck_engine *engine, int wake_fd,
                    const ck_credentials *credentials);

/* Takes over the descriptors, and sets each to -1. */
ck_status ck_server_listen(ck_server *server, ck_sockets *sockets, ck_error *error);

/* Until this call, clients are welcomed and their requests wait. */
void ck_server_start(ck_server *server);

/* Takes no more connections, and answers new requests with `why`. Those under way go on. */
void ck_server_drain(ck_server *server, const ck_error *why);

/* Tells each client why, and closes. The loop ends soon after. */
void ck_server_close(ck_server *server, const ck_error *why);

#endif
