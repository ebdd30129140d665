#include "client/lib/transport.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/address.h"

/* Unix sockets do not grow their buffer as TCP does. The kernel caps this at net.core.wmem_max. */
#define UNIX_SEND_BUFFER_BYTES (1 << 20)
/* A host that vanishes is noticed after a minute of silence. */
#define KEEPALIVE_IDLE_SECONDS 30
#define KEEPALIVE_INTERVAL_SECONDS 10
#define KEEPALIVE_PROBES 3

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

/* The socket blocks, so that a full backlog is waited for; later calls ask not to, each for itself. */
static ck_status connect_to(const struct sockaddr *address, socklen_t length, uint32_t timeout_ms, int *fd,
                            ck_error *error)
{
    *fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*fd < 0)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "cannot make a socket: %m");
    const int64_t deadline = ck_now_ns() + timeout_ms * INT64_C(1000000);
    for (int64_t left_us; (left_us = (deadline - ck_now_ns()) / 1000) > 0;) {
        const struct timeval timeout = {left_us / 1000000, left_us % 1000000};
        setsockopt(*fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
        if (connect(*fd, address, length) == 0 || errno == EISCONN)
            return CK_OK;
        if (errno != EINTR)
            break;
    }
    if (errno == EINTR || errno == EAGAIN || errno == EINPROGRESS || errno == EALREADY)
        errno = ETIMEDOUT;
    const ck_status status = errno == EACCES ? CK_PERMISSION_DENIED : CK_UNAVAILABLE;
    ck_error_set(error, status, "%m");
    close(*fd);
    *fd = -1;
    return status;
}

static ck_status open_unix(ck_transport *transport, const ck_address *address, uint32_t timeout_ms,
                           ck_error *error)
{
    CK_TRY(connect_to((const struct sockaddr *)&address->local, sizeof address->local, timeout_ms,
                      &transport->fd, error));
    set_option(transport->fd, SOL_SOCKET, SO_SNDBUF, UNIX_SEND_BUFFER_BYTES);
    transport->local = true;
    return CK_OK;
}

static ck_status open_tcp(ck_transport *transport, const ck_address *address, uint32_t timeout_ms,
                          ck_error *error)
{
    struct addrinfo *found;
    CK_TRY(ck_address_resolve(address, &found, error));
    ck_status status = CK_UNAVAILABLE;
    for (const struct addrinfo *each = found; each && status != CK_OK; each = each->ai_next)
        status = connect_to(each->ai_addr, each->ai_addrlen, timeout_ms, &transport->fd, error);
    freeaddrinfo(found);
    CK_TRY(status);
    set_option(transport->fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(transport->fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(transport->fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    set_option(transport->fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    set_option(transport->fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    return CK_OK;
}

ck_status ck_transport_open(ck_transport *transport, const char *text, const cktile_connect_options *options,
                            ck_error *error)
{
    ck_address address;
    *transport = (ck_transport){.fd = -1};
    CK_TRY(ck_address_parse(text, &address, error));
    if (address.scheme == CK_SCHEME_UNIX)
        return open_unix(transport, &address, options->timeout_ms, error);
    CK_TRY(open_tcp(transport, &address, options->timeout_ms, error));
    if (address.scheme == CK_SCHEME_TCP)
        return CK_OK;
    return ck_tls_connect(transport->fd, address.host, options->ca_file,
                          ck_now_ns() + options->timeout_ms * INT64_C(1000000), &transport->tls, error);
}

ssize_t ck_transport_send(const ck_transport *transport, struct iovec *pieces, int count, int passed_fd)
{
    if (transport->tls)
        return ck_tls_send(transport->tls, pieces, count);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof passed_fd)] = {0};
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = (size_t)count};
    if (passed_fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(sizeof passed_fd);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &passed_fd, sizeof passed_fd);
    }
    return TEMP_FAILURE_RETRY(sendmsg(transport->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL));
}

ssize_t ck_transport_receive(const ck_transport *transport, struct iovec *pieces, int count)
{
    if (transport->tls)
        return ck_tls_receive(transport->tls, pieces, count);
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = (size_t)count};
    return TEMP_FAILURE_RETRY(recvmsg(transport->fd, &message, MSG_DONTWAIT));
}

bool ck_transport_holds_output(const ck_transport *transport)
{
    return transport->tls && ck_tls_holds_output(transport->tls);
}

bool ck_transport_holds_input(const ck_transport *transport)
{
    return transport->tls && ck_tls_holds_input(transport->tls);
}

void ck_transport_shut_down(const ck_transport *transport)
{
    shutdown(transport->fd, SHUT_RDWR);
}

void ck_transport_close(ck_transport *transport)
{
    ck_tls_free(transport->tls);
    if (transport->fd >= 0)
        close(transport->fd);
    *transport = (ck_transport){.fd = -1};
}
