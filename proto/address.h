/* Addresses, as the daemon and its clients both write them: unix:PATH, tcp:HOST:PORT or tls:HOST:PORT. */
#ifndef CK_PROTO_ADDRESS_H
#define CK_PROTO_ADDRESS_H

#include <netdb.h>
#include <stdbool.h>
#include <sys/un.h>

#include "common/error.h"

#define CK_SOCKET_NAME "cktile.sock"
#define CK_SYSTEM_FOLDER "/run/cktile"

typedef enum ck_scheme {
    CK_SCHEME_UNIX,
    CK_SCHEME_TCP,
    CK_SCHEME_TLS
} ck_scheme;

typedef struct ck_address {
    ck_scheme scheme;
    struct sockaddr_un local;
    char host[256], port[6]; /* an IPv6 host has lost its brackets */
} ck_address;

/* Neither sentence repeats the address. */
ck_status ck_address_parse(const char *text, ck_address *address, ck_error *error);

/* The caller frees the list with freeaddrinfo. */
ck_status ck_address_resolve(const ck_address *address, struct addrinfo **found, ck_error *error);

#endif
