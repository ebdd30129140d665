/* TLS 1.3 on a connected socket. The calls that move bytes behave as those of transport.h do. */
#ifndef CK_LIB_TLS_H
#define CK_LIB_TLS_H

#include <sys/types.h>
#include <sys/uio.h>

#include "client/lib/support.h"

typedef struct ck_tls ck_tls;

/*
 * Shakes hands before the deadline, and verifies that the certificate is for `host`, a name or an IP address.
 * A NULL `ca_file` means the system's authorities. The caller frees *tls whatever the status, and keeps `fd`.
 */
ck_status ck_tls_connect(int fd, const char *host, const char *ca_file, int64_t deadline_ns, ck_tls **tls,
                         ck_error *error);

ssize_t ck_tls_send(ck_tls *tls, const struct iovec *pieces, int count);
ssize_t ck_tls_receive(ck_tls *tls, const struct iovec *pieces, int count);
bool ck_tls_holds_output(const ck_tls *tls);
bool ck_tls_holds_input(const ck_tls *tls);

/* It sends nothing, so a forked child may call it. NULL is fine. */
void ck_tls_free(ck_tls *tls);

#endif
