#include "client/lib/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

/* So much is encrypted for one write, and read ahead. */
#define BATCH_BYTES ((size_t)256 << 10)

/*
 * OpenSSL reads from the socket but writes to memory: its own writes would raise SIGPIPE, and would have to
 * be retried with the same bytes, which a request that has ended no longer has.
 */
struct ck_tls {
    SSL *ssl;
    int fd;
    size_t flushed; /* of what is in the writing BIO */
};

static ck_status refuse(ck_error *error, ck_status status, const char *what)
{
    const unsigned long code = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return ck_fail(error, status, "%s: %s", what, reason ? reason : "the connection was closed");
}

bool ck_tls_holds_output(const ck_tls *tls)
{
    return BIO_ctrl_pending(SSL_get_wbio(tls->ssl)) > 0;
}

bool ck_tls_holds_input(const ck_tls *tls)
{
    return SSL_has_pending(tls->ssl);
}

/* False, with errno, unless all has gone. */
static bool flush(ck_tls *tls)
{
    char *bytes;
    const size_t count = (size_t)BIO_get_mem_data(SSL_get_wbio(tls->ssl), &bytes);
    while (tls->flushed < count) {
        const ssize_t sent = TEMP_FAILURE_RETRY(
            send(tls->fd, bytes + tls->flushed, count - tls->flushed, MSG_DONTWAIT | MSG_NOSIGNAL));
        if (sent < 0)
            return false;
        tls->flushed += (size_t)sent;
    }
    tls->flushed = 0;
    if (count > 0)
        BIO_reset(SSL_get_wbio(tls->ssl));
    return true;
}

ssize_t ck_tls_send(ck_tls *tls, const struct iovec *pieces, int count)
{
    if (!flush(tls))
        return -1;
    size_t taken = 0;
    ERR_clear_error();
    for (int i = 0; i < count && taken < BATCH_BYTES; i++) {
        const size_t bytes = MIN(pieces[i].iov_len, BATCH_BYTES - taken);
        if (SSL_write(tls->ssl, pieces[i].iov_base, (int)bytes) <= 0) {
            ERR_clear_error();
            errno = EPROTO;
            return -1;
        }
        taken += bytes;
    }
    return flush(tls) || errno == EAGAIN ? (ssize_t)taken : -1;
}

/* What a read that gave nothing stands for. */
static ssize_t explain_empty_read(const ck_tls *tls)
{
    const int system_cause = errno, cause = SSL_get_error(tls->ssl, 0);
    ERR_clear_error();
    errno = cause == SSL_ERROR_WANT_READ ? EAGAIN : cause == SSL_ERROR_SYSCALL ? system_cause : EPROTO;
    return cause == SSL_ERROR_ZERO_RETURN ? 0 : -1;
}

ssize_t ck_tls_receive(ck_tls *tls, const struct iovec *pieces, int count)
{
    ssize_t total = 0;
    ERR_clear_error();
    for (int i = 0; i < count; i++)
        for (size_t filled = 0, got; filled < pieces[i].iov_len; filled += got) {
            if (!SSL_read_ex(tls->ssl, (uint8_t *)pieces[i].iov_base + filled, pieces[i].iov_len - filled,
                             &got)) {
                const ssize_t nothing = explain_empty_read(tls);
                /* A broken stream is found again by the next read, which this wakes. */
                if (total > 0 && errno != EAGAIN)
                    shutdown(tls->fd, SHUT_RD);
                return total > 0 ? total : nothing;
            }
            total += (ssize_t)got;
            if (!ck_tls_holds_input(tls))
                return total;
        }
    return total;
}

static ck_status configure(SSL_CTX *context, const char *ca_file, ck_error *error)
{
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    /* Frames carry their lengths, so a stream that is cut short shows without a closing alert. */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, BATCH_BYTES);
    if (ca_file ? SSL_CTX_load_verify_file(context, ca_file) : SSL_CTX_set_default_verify_paths(context))
        return CK_OK;
    return refuse(error, CK_FAILED_PRECONDITION, ca_file ? ca_file : "the system's certificates");
}

static ck_status start_session(ck_tls *tls, const char *host, const char *ca_file, ck_error *error)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    const ck_status status = context ? configure(context, ca_file, error) : ck_no_memory(error);
    tls->ssl = status == CK_OK ? SSL_new(context) : NULL;
    SSL_CTX_free(context);
    CK_TRY(status);
    if (!tls->ssl)
        return ck_no_memory(error);
    SSL_set_bio(tls->ssl, BIO_new_socket(tls->fd, BIO_NOCLOSE), BIO_new(BIO_s_mem()));
    if (!SSL_get_rbio(tls->ssl) || !SSL_get_wbio(tls->ssl) || !BIO_socket_nbio(tls->fd, 1))
        return ck_no_memory(error);
    SSL_set_hostflags(tls->ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls->ssl), host) ||
        (SSL_set1_host(tls->ssl, host) && SSL_set_tlsext_host_name(tls->ssl, host)))
        return CK_OK;
    return refuse(error, CK_INVALID_ARGUMENT, "the host's name");
}

static ck_status shake_hands(ck_tls *tls, int64_t deadline_ns, ck_error *error)
{
    for (;;) {
        ERR_clear_error();
        const int cause = SSL_get_error(tls->ssl, SSL_connect(tls->ssl));
        const bool flushed = flush(tls);
        const long verdict = SSL_get_verify_result(tls->ssl);
        if (verdict != X509_V_OK) {
            ERR_clear_error();
            return ck_fail(error, CK_UNAUTHENTICATED, "its certificate is not trusted: %s",
                           X509_verify_cert_error_string(verdict));
        }
        if (cause == SSL_ERROR_NONE)
            return CK_OK;
        if (cause != SSL_ERROR_WANT_READ)
            return refuse(error, CK_UNAVAILABLE, "no TLS 1.3 handshake");
        const int64_t left_ms = (deadline_ns - ck_now_ns()) / 1000000;
        if (left_ms <= 0)
            return ck_fail(error, CK_UNAVAILABLE, "the TLS handshake timed out");
        poll(&(struct pollfd){tls->fd, POLLIN | (flushed ? 0 : POLLOUT), 0}, 1, (int)MIN(left_ms, INT_MAX));
    }
}

ck_status ck_tls_connect(int fd, const char *host, const char *ca_file, int64_t deadline_ns, ck_tls **tls,
                         ck_error *error)
{
    *tls = calloc(1, sizeof **tls);
    if (!*tls)
        return ck_no_memory(error);
    (*tls)->fd = fd;
    CK_TRY(start_session(*tls, host, ca_file, error));
    return shake_hands(*tls, deadline_ns, error);
}

void ck_tls_free(ck_tls *tls)
{
    if (tls)
        SSL_free(tls->ssl);
    free(tls);
}
