#include "daemon/startup.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "daemon/log.h"
#include "daemon/net/sockets.h"
#include "daemon/preload.h"

#define VENDOR_AMD 0x1002
#define VENDOR_NVIDIA 0x10DE
#define CLASS_DISPLAY 0x03
#define CLASS_ACCELERATOR 0x12

ck_status ck_load_credentials(const ck_settings *settings, bool starting, ck_credentials *credentials,
                              ck_error *error)
{
    if (settings->tls_certificate || settings->tls_key)
        CK_TRY(ck_credentials_load_certificate(credentials, settings->tls_certificate, settings->tls_key,
                                               !starting, error));
    return settings->tokens ? ck_credentials_load_tokens(credentials, settings->tokens, error) : CK_OK;
}

static unsigned long read_number(const char *device, const char *name)
{
    char path[PATH_MAX], text[32] = "";
    snprintf(path, sizeof path, "%s/%s", device, name);
    FILE *file = fopen(path, "re");
    const bool read = file && fgets(text, sizeof text, file);
    if (file)
        fclose(file);
    return read ? strtoul(text, NULL, 16) : 0;
}

bool ck_find_gpu(const char *devices, char address[32])
{
    DIR *folder = opendir(devices);
    bool found = false;
    for (const struct dirent *entry; folder && !found && (entry = readdir(folder));) {
        char device[PATH_MAX / 2];
        snprintf(device, sizeof device, "%s/%s", devices, entry->d_name);
        snprintf(address, 32, "%.31s", entry->d_name);
        const unsigned long vendor = read_number(device, "vendor"), kind = read_number(device, "class") >> 16;
        found = (vendor == VENDOR_AMD || vendor == VENDOR_NVIDIA) &&
                (kind == CLASS_DISPLAY || kind == CLASS_ACCELERATOR);
    }
    if (folder)
        closedir(folder);
    return found;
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

/* What a device has free is known only to a daemon that has opened it. */
static ck_status check_preloads(const ck_settings *settings, ck_error *error)
{
    ck_limits limits = settings->limits;
    int64_t bytes = 0;
    for (size_t i = 0; i < settings->preload_names.count; i++)
        CK_TRY(ck_preload_check(settings->preload_names.items[i], settings->preload_files.items[i], &limits,
                                &bytes, error));
    ck_quotas_apply(&settings->quotas, CK_PRELOAD_TENANT, &limits);
    const int64_t capacity = limits.memory ? limits.memory - ck_working_reserve(limits.memory) : INT64_MAX;
    const int64_t room = limits.tenant_memory ? ck_min(limits.tenant_memory, capacity) : capacity;
    if (bytes <= room)
        return CK_OK;
    return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                   "the tensors of [preload] take %" PRId64 " bytes, and %s leaves them %" PRId64, bytes,
                   room == capacity ? "memory" : "tenant_memory", room);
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
    ck_credentials credentials = {0};
    const ck_status status = ck_load_credentials(settings, false, &credentials, error);
    ck_credentials_free(&credentials);
    return status == CK_OK ? check_preloads(settings, error) : status;
}
