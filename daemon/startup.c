#include "daemon/startup.h"

#include "daemon/log.h"
#include "daemon/net/sockets.h"
#include "daemon/preload.h"

ck_status ck_load_credentials(const ck_settings *settings, ck_credentials *credentials, ck_error *error)
{
    return ck_credentials_load(credentials, settings->tls_certificate, settings->tls_key, settings->tokens,
                               error);
}

ck_status ck_check_exposure(const ck_settings *settings, const char *address, ck_scheme scheme,
                            bool beyond_loopback, ck_error *error)
{
    if (scheme == CK_SCHEME_TLS && !settings->tls_certificate)
        return ck_fail(error, CK_FAILED_PRECONDITION, "%s needs tls_certificate and tls_key", address);
    if (!beyond_loopback || (scheme == CK_SCHEME_TLS && settings->tokens))
        return CK_OK;
    if (!settings->insecure)
        return ck_fail(error, CK_FAILED_PRECONDITION,
                       "%s reaches beyond loopback, so it needs both TLS and tokens, or else --insecure",
                       address);
    ck_log(LOG_WARNING, "%s is open to the network without %s", address,
           scheme == CK_SCHEME_TLS ? "tokens" : "TLS");
    return CK_OK;
}

ck_status ck_check_metrics_exposure(const ck_settings *settings, bool beyond_loopback, ck_error *error)
{
    if (!beyond_loopback || settings->public_metrics || settings->insecure)
        return CK_OK;
    return ck_fail(error, CK_FAILED_PRECONDITION,
                   "metrics have neither TLS nor tokens, so %s, beyond loopback, needs public_metrics = on",
                   settings->metrics);
}

static ck_status locate(const char *text, ck_scheme *scheme, bool *beyond_loopback, ck_error *error)
{
    ck_address address;
    struct addrinfo *found = NULL;
    CK_TRY(ck_address_parse(text, &address, error));
    *scheme = address.scheme;
    *beyond_loopback = false;
    if (address.scheme == CK_SCHEME_UNIX)
        return CK_OK;
    if (ck_address_resolve(&address, &found, error) != CK_OK) {
        ck_error_prefix(error, "%s", text);
        return error->status;
    }
    for (const struct addrinfo *at = found; at; at = at->ai_next)
        *beyond_loopback |= !ck_is_loopback(at->ai_addr);
    freeaddrinfo(found);
    return CK_OK;
}

ck_status ck_preload_all(const ck_settings *settings, struct ck_engine *engine, int wake_fd, ck_error *error)
{
    for (size_t i = 0; i < settings->preload_names.count; i++)
        CK_TRY(ck_preload(engine, wake_fd, settings->preload_names.items[i], settings->preload_files.items[i],
                          error));
    return CK_OK;
}

ck_status ck_check_settings(const ck_settings *settings, ck_error *error)
{
    ck_scheme scheme = CK_SCHEME_UNIX;
    bool beyond_loopback = false;
    for (size_t i = 0; i < settings->listen.count; i++) {
        CK_TRY(locate(settings->listen.items[i], &scheme, &beyond_loopback, error));
        CK_TRY(ck_check_exposure(settings, settings->listen.items[i], scheme, beyond_loopback, error));
    }
    if (settings->metrics) {
        CK_TRY(locate(settings->metrics, &scheme, &beyond_loopback, error));
        CK_TRY(ck_check_metrics_exposure(settings, beyond_loopback, error));
    }
    ck_credentials credentials;
    CK_TRY(ck_load_credentials(settings, &credentials, error));
    ck_credentials_free(&credentials);
    return ck_preload_all(settings, NULL, -1, error);
}
