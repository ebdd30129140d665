#include "client/lib/transport.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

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

static ck_status open_unix(ck_transport *transport, const char *path, uint32_t timeout_ms, ck_error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t length = strlen(path);
    if (length == 0 || length >= sizeof address.sun_path)
        return ck_invalid(error, "a socket's path has 1 to %zu bytes, not %zu", sizeof address.sun_path - 1,
                          length);
    memcpy(address.sun_path, path, length + 1);
    CK_TRY(connect_to((struct sockaddr *)&address, sizeof address, timeout_ms, &transport->fd, error));
    set_option(transport->fd, SOL_SOCKET, SO_SNDBUF, UNIX_SEND_BUFFER_BYTES);
    transport->passes_fds = true;
    return CK_OK;
}

static ck_status resolve(const char *endpoint, struct addrinfo **found, ck_error *error)
{
    const char *colon = strrchr(endpoint, ':');
    char *end = NULL;
    const long port = colon ? strtol(colon + 1, &end, 10) : 0;
    if (port < 1 || port > UINT16_MAX || *end)
        return ck_invalid(error, "it must end in a port from 1 to 65535, as in tcp:localhost:7433");
    const bool bracketed = colon - endpoint > 2 && endpoint[0] == '[' && colon[-1] == ']';
    const size_t length = (size_t)(colon - endpoint) - (bracketed ? 2 : 0);
    char host[NI_MAXHOST] = "";
    if (length == 0 || length >= sizeof host)
        return ck_invalid(error, "a host's name has 1 to %zu bytes, not %zu", sizeof host - 1, length);
    memcpy(host, endpoint + bracketed, length);

    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    const int code = getaddrinfo(host, colon + 1, &hints, found);
    return code ? ck_fail(error, CK_UNAVAILABLE, "%s", gai_strerror(code)) : CK_OK;
}

static ck_status open_tcp(ck_transport *transport, const char *endpoint, uint32_t timeout_ms, ck_error *error)
{
    struct addrinfo *found;
    CK_TRY(resolve(endpoint, &found, error));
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

/* What follows a scheme, or NULL if the address has another. */
static const char *after(const char *address, const char *scheme)
{
    return strncmp(address, scheme, strlen(scheme)) == 0 ? address + strlen(scheme) : NULL;
}

ck_status ck_transport_open(ck_transport *transport, const char *address, uint32_t timeout_ms,
                            ck_error *error)
{
    const char *path = after(address, "unix:"), *endpoint = after(address, "tcp:");
    *transport = (ck_transport){.fd = -1};
    if (path)
        return open_unix(transport, path, timeout_ms, error);
    if (endpoint)
        return open_tcp(transport, endpoint, timeout_ms, error);
    if (after(address, "tls:"))
        return ck_fail(error, CK_UNIMPLEMENTED, "this version of libcktile has no TLS");
    return ck_invalid(error, "an address is unix:PATH or tcp:HOST:PORT");
}

ssize_t ck_transport_send(const ck_transport *transport, struct iovec *pieces, int count, int passed_fd)
{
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
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = (size_t)count};
    return TEMP_FAILURE_RETRY(recvmsg(transport->fd, &message, MSG_DONTWAIT));
}

void ck_transport_shut_down(const ck_transport *transport)
{
    shutdown(transport->fd, SHUT_RDWR);
}

void ck_transport_close(ck_transport *transport)
{
    if (transport->fd >= 0)
        close(transport->fd);
    transport->fd = -1;
}
