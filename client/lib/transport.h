/* A stream of bytes to a daemon. Nothing else in the library knows what kind it is. */
#ifndef CK_LIB_TRANSPORT_H
#define CK_LIB_TRANSPORT_H

#include "client/lib/tls.h"

typedef struct ck_transport {
    int fd;      /* to poll */
    bool local;  /* the daemon knows the user, and takes descriptors */
    ck_tls *tls; /* or NULL */
} ck_transport;

/* Blocks for up to the options' timeout. The sentence of a failure does not repeat the address. */
ck_status ck_transport_open(ck_transport *transport, const char *address,
                            const cktile_connect_options *options, ck_error *error);

/*
 * Neither blocks, and both return as sendmsg and recvmsg do, but never with EINTR. A `passed_fd` other than
 * -1 goes with the first byte.
 */
ssize_t ck_transport_send(const ck_transport *transport, struct iovec *pieces, int count, int passed_fd);
ssize_t ck_transport_receive(const ck_transport *transport, struct iovec *pieces, int count);

/* Bytes that it keeps, which polling does not show. A send, even of no pieces, or a receive moves them on. */
bool ck_transport_holds_output(const ck_transport *transport);
bool ck_transport_holds_input(const ck_transport *transport);

/* Ends the stream for every process that holds it. What has arrived can still be read. */
void ck_transport_shut_down(const ck_transport *transport);

/* Lets go of it in this process alone, also after an open that failed. */
void ck_transport_close(ck_transport *transport);

#endif
