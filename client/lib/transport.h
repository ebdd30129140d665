/* A stream of bytes to a daemon. Nothing else in the library knows what kind it is. */
#ifndef CK_LIB_TRANSPORT_H
#define CK_LIB_TRANSPORT_H

#include <sys/types.h>
#include <sys/uio.h>

#include "client/lib/support.h"

typedef struct ck_transport {
    int fd;          /* to poll */
    bool passes_fds; /* so memory can be shared */
} ck_transport;

/* Blocks for up to `timeout_ms`. The sentence of a failure does not repeat the address. */
ck_status ck_transport_open(ck_transport *transport, const char *address, uint32_t timeout_ms,
                            ck_error *error);

/*
 * Neither blocks, and both return as sendmsg and recvmsg do, but never with EINTR. A `passed_fd` other than
 * -1 goes with the first byte.
 */
ssize_t ck_transport_send(const ck_transport *transport, struct iovec *pieces, int count, int passed_fd);
ssize_t ck_transport_receive(const ck_transport *transport, struct iovec *pieces, int count);

/* Ends the stream for every process that holds it. What has arrived can still be read. */
void ck_transport_shut_down(const ck_transport *transport);

/* Lets go of it in this process alone. */
void ck_transport_close(ck_transport *transport);

#endif
