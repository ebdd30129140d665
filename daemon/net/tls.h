/* The daemon's side of a TLS connection, with no I/O: it stands between a socket's bytes and a dialogue. */
#ifndef CK_NET_TLS_H
#define CK_NET_TLS_H

#include "daemon/net/access.h"
#include "daemon/net/dialogue.h"

/* NULL where there is no memory. SSL_free ends it. */
SSL *ck_tls_accept(SSL_CTX *context);

/* Takes bytes from the socket, which may be none, and feeds the dialogue for as long as it has room. */
ck_status ck_tls_receive(SSL *tls, const uint8_t *bytes, size_t count, ck_dialogue *dialogue,
                         ck_error *error);

/*
 * Encrypts the first segments of the outbox, and says how many. *bytes, which the caller frees, is what to
 * send; that includes the handshake, and may be nothing.
 */
ck_status ck_tls_send(SSL *tls, const ck_outbox *outbox, size_t *segments, uint8_t **bytes, size_t *count,
                      ck_error *error);

#endif
