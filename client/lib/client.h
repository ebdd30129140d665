/* One connection, and the loop that moves it. */
#ifndef CK_LIB_CLIENT_H
#define CK_LIB_CLIENT_H

#include "client/lib/bounce.h"
#include "client/lib/liveness.h"
#include "client/lib/operand.h"
#include "client/lib/pacing.h"
#include "client/lib/receiver.h"
#include "client/lib/sender.h"
#include "client/lib/transport.h"

/* The Welcome's. All are 0 until it has come. */
typedef struct ck_daemon_limits {
    uint32_t max_message_bytes, max_payload_bytes, max_requests;
    uint64_t max_queued_bytes;
} ck_daemon_limits;

struct cktile_client {
    ck_transport transport;
    char *address;
    pid_t process; /* that connected */
    int epoll_fd;
    bool watches_writes;
    ck_daemon_limits limits;
    char **features; /* the Welcome's, then NULL */

    uint32_t deadline_ms; /* of requests that have none of their own */
    ck_liveness liveness;
    ck_pacing pacing;

    ck_sender sender;
    ck_receiver receiver;
    struct ck_requests queued, sent, ended;
    LIST_HEAD(, cktile_tensor) tensors;
    LIST_HEAD(, ck_client_region) regions;
    ck_bounce bounce;
    uint64_t last_id; /* of requests, tensors and regions alike */
    uint64_t ended_count;

    struct ck_recorder *recorder; /* what a recorder has in place of a connection */
    LIST_HEAD(, ck_recorder) recorders;

    bool busy;        /* making progress, so any call comes from a callback */
    bool dismissed;   /* the daemon has said why it closes the connection */
    ck_error failure; /* CK_OK while the connection lasts */
    ck_outcome last;
};

ck_status ck_client_check_connected(const cktile_client *client, ck_error *error);
ck_status ck_client_check_may_block(const cktile_client *client, ck_error *error);

/* Comes before a request that an older daemon would refuse or, worse, carry out without one of its fields. */
ck_status ck_client_check_feature(const cktile_client *client, const char *feature, ck_error *error);

/* Makes the failure of a call the last result, and returns its status. */
cktile_status ck_client_report(cktile_client *client, const ck_error *error);

/* Sends what the socket takes now. It runs no callback. */
void ck_client_flush(cktile_client *client);

/* Makes progress until a request that will not be freed meanwhile ends, or the time (-1: no limit) is up. */
void ck_client_await(cktile_client *client, const cktile_request *request, int64_t timeout_ms);

#endif
