#include "proto/address.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static ck_status parse_path(const char *path, ck_address *address, ck_error *error)
{
    const size_t length = strlen(path), most = sizeof address->local.sun_path - 1;
    if (length == 0 || length > most)
        return ck_fail(error, CK_INVALID_ARGUMENT, "a socket's path has 1 to %zu bytes, not %zu", most,
                       length);
    address->local.sun_family = AF_UNIX;
    memcpy(address->local.sun_path, path, length);
    return CK_OK;
}

static ck_status parse_host(const char *host, ck_address *address, ck_error *error)
{
    const char *colon = strrchr(host, ':'), *port = colon ? colon + 1 : "";
    const size_t digits = strspn(port, "0123456789");
    if (digits == 0 || digits >= sizeof address->port || port[digits] || strtol(port, NULL, 10) > 65535)
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "the address must end in HOST:PORT, with a port up to 65535");
    size_t length = colon - host;
    if (length >= 2 && host[0] == '[' && host[length - 1] == ']') {
        host++;
        length -= 2;
    }
    if (length == 0 || length >= sizeof address->host)
        return ck_fail(error, CK_INVALID_ARGUMENT, "the address's host is empty or too long");
    memcpy(address->host, host, length);
    memcpy(address->port, port, digits);
    return CK_OK;
}

ck_status ck_address_parse(const char *text, ck_address *address, ck_error *error)
{
    *address = (ck_address){.scheme = CK_SCHEME_UNIX};
    if (strncmp(text, "unix:", 5) == 0)
        return parse_path(text + 5, address, error);
    if (strncmp(text, "tcp:", 4) != 0 && strncmp(text, "tls:", 4) != 0)
        return ck_fail(error, CK_INVALID_ARGUMENT, "an address is unix:PATH, tcp:HOST:PORT or tls:HOST:PORT");
    address->scheme = text[1] == 'l' ? CK_SCHEME_TLS : CK_SCHEME_TCP;
    return parse_host(text + 4, address, error);
}

ck_status ck_address_resolve(const ck_address *address, struct addrinfo **found, ck_error *error)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    const int code = getaddrinfo(address->host, address->port, &hints, found);
    return code == 0 ? CK_OK : ck_fail(error, CK_UNAVAILABLE, "cannot find the host: %s", gai_strerror(code));
}
