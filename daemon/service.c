#include "daemon/service.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/user_folder.h"
#include "config.h"
#include "daemon/log.h"
#include "daemon/net/connection.h"
#include "daemon/net/metrics.h"
#include "daemon/preload.h"
#include "daemon/screening.h"
#include "daemon/startup.h"

/* How long clients get to read their last replies. */
#define FAREWELL_MS 1000
/* For the metrics' connections, the runtime, listeners and files. */
#define OWN_DESCRIPTORS 128
#define READY_DESCRIPTORS 16384
/* Larger blocks go back to the kernel when they are freed. No frame or piece is so large by default. */
#define MAPPED_BYTES (4 << 20)

typedef struct service {
    const ck_settings *settings; /* of the start */
    ck_settings reloaded;        /* the engine has its quotas */
    int64_t descriptors;
    ck_credentials credentials;
    ck_sockets sockets, metrics_sockets;
    ck_backend *backend;
    ck_engine *engine;
    ck_loader *loader;
    ck_error failure; /* of the start */

    uv_loop_t loop;
    uv_signal_t signals[3];
    uv_timer_t watchdog, patience;
    uint64_t watchdog_us;
    enum {
        SERVING,
        DRAINING,
        ABORTING,
        CLOSED
    } phase;
    ck_metrics metrics;
    ck_server server;
} service;

static const ck_error stopping = {CK_UNAVAILABLE, "the daemon is stopping"};

/* ---- Starting ---- */

static ck_status bind_default(service *self, ck_error *error)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    const ck_user_folder own = ck_user_folder_name();
    const char *folder = own.path;
    if (runtime && *runtime)
        folder = runtime;
    else if ((mkdir(CK_SYSTEM_FOLDER, 0755) == 0 || errno == EEXIST) && access(CK_SYSTEM_FOLDER, W_OK) == 0)
        folder = CK_SYSTEM_FOLDER;
    else
        CK_TRY(ck_user_folder_make(folder, error));
    char address[256];
    snprintf(address, sizeof address, "unix:%s/" CK_SOCKET_NAME, folder);
    return ck_sockets_bind(&self->sockets, address, self->settings->socket_mode, error);
}

static ck_status bind_sockets(service *self, ck_error *error)
{
    const ck_settings *settings = self->settings;
    CK_TRY(ck_sockets_inherit(&self->sockets, error));
    for (size_t i = 0; i < settings->listen.count; i++)
        CK_TRY(ck_sockets_bind(&self->sockets, settings->listen.items[i], settings->socket_mode, error));
    if (self->sockets.count == 0)
        CK_TRY(bind_default(self, error));
    for (const ck_socket *at = self->sockets.items; at < self->sockets.items + self->sockets.count; at++)
        CK_TRY(ck_check_exposure(settings, at->address, at->scheme, at->beyond_loopback, error));
    return CK_OK;
}

static ck_status bind_metrics(service *self, ck_error *error)
{
    const ck_settings *settings = self->settings;
    if (!settings->metrics)
        return CK_OK;
    CK_TRY(ck_sockets_bind(&self->metrics_sockets, settings->metrics, settings->socket_mode, error));
    return ck_check_metrics_exposure(settings, self->metrics_sockets.items[0].beyond_loopback, error);
}

static ck_status open_device(service *self, ck_error *error)
{
    const ck_settings *settings = self->settings;
    if (settings->device != CK_DEVICE_CPU) {
        const ck_status status = ck_hip_open(settings->ordinal, &self->backend, error);
        const bool absent = status == CK_NOT_FOUND;
        if (settings->device == CK_DEVICE_GPU || !(absent || status == CK_FAILED_PRECONDITION))
            return status;
        char address[32];
        const bool hidden = absent && ck_find_gpu("/sys/bus/pci/devices", address);
        if (hidden)
            ck_error_prefix(error, "this host has one at %s, but its driver or runtime does not offer it",
                            address);
        self->metrics.gpu_unused = hidden || !absent;
        if (self->metrics.gpu_unused)
            ck_log(LOG_WARNING, "THE GPU IS NOT USED, and the CPU serves in its place: %s", error->message);
        else
            ck_log(LOG_NOTICE, "no GPU, so serving from the CPU: %s", error->message);
    }
    return ck_cpu_open((int)settings->limits.threads, &self->backend, error);
}

static int64_t allow_descriptors(void)
{
    struct rlimit files = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &files);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0)
        files.rlim_cur = files.rlim_max;
    const int64_t allowed = files.rlim_cur < INT32_MAX ? (int64_t)files.rlim_cur : INT32_MAX;
    /* Once there are threads, each doubling of the kernel's table of them stops the caller for some 20 ms. */
    const int last = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)ck_min(allowed, READY_DESCRIPTORS) - 1);
    if (last >= 0)
        close(last);
    return allowed;
}

/*
 * Left alone, glibc puts off joining small free blocks, and shrinks the heap all at once. After a client with
 * many tensors has gone, either holds the loop for tens of milliseconds.
 */
static void tame_allocator(void)
{
    mallopt(M_MXFAST, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
    mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES);
}

/* Out of descriptors, the daemon could not even tell a client why. So connections run out first. */
static void configure(service *self, const ck_settings *settings)
{
    ck_limits limits = settings->limits;
    const int64_t usable = ck_max(self->descriptors - OWN_DESCRIPTORS, self->descriptors / 4);
    const int64_t most = ck_max(usable - usable / 8, 2);
    if (limits.max_connections > most) {
        ck_log(LOG_WARNING,
               "max_connections is cut to %" PRId64 ", since the limit on open files is %" PRId64, most,
               self->descriptors);
        limits.max_connections = most;
        if (limits.tenant_connections >= most)
            limits.tenant_connections = most / 2;
    }
    self->server.spare_fds = usable - limits.max_connections;
    ck_engine_configure(self->engine, &limits, &settings->quotas);
    ck_log_set_level(settings->log_level);
}

/* ---- Stopping ---- */

static void close_all(service *self)
{
    const ck_error *fault = ck_engine_fault(self->engine);
    self->phase = CLOSED;
    ck_loader_close(self->loader);
    self->loader = NULL;
    ck_metrics_stop(&self->metrics);
    ck_server_close(&self->server, fault ? fault : &stopping);
    for (size_t i = 0; i < CK_COUNT(self->signals); i++)
        uv_close((uv_handle_t *)&self->signals[i], NULL);
    uv_close((uv_handle_t *)&self->watchdog, NULL);
    uv_close((uv_handle_t *)&self->patience, NULL);
}

static void lose_patience(uv_timer_t *timer)
{
    service *self = timer->data;
    if (self->phase == ABORTING) {
        close_all(self);
        return;
    }
    self->phase = ABORTING;
    ck_engine_abort(self->engine, &stopping);
    uv_timer_start(&self->patience, lose_patience, FAREWELL_MS, 0);
}

static void begin_drain(service *self, const ck_error *why, int64_t timeout_ms)
{
    self->phase = DRAINING;
    sd_notifyf(0, "STOPPING=1\nSTATUS=%s", why->message);
    ck_loader_close(self->loader);
    self->loader = NULL;
    ck_server_drain(&self->server, why);
    ck_sockets_close(&self->sockets);
    uv_timer_start(&self->patience, lose_patience, timeout_ms, 0);
}

static void after_turn(ck_server *server)
{
    service *self = server->context;
    const ck_error *fault = ck_engine_fault(self->engine);
    if (fault && self->phase == SERVING)
        begin_drain(self, fault, FAREWELL_MS);
    if (self->phase == SERVING)
        ck_loader_turn(self->loader);
    if (self->phase == SERVING || self->phase == CLOSED)
        return;
    const ck_usage *usage = ck_engine_usage(self->engine);
    if (usage->queued + usage->running == 0 && ck_connections_are_flushed(server))
        close_all(self);
}

/* ---- Reloading. A mistake in one file holds up none of the others ---- */

static void keep_old(service *self, const char *what, const ck_error *error)
{
    self->metrics.reload_failed = true;
    ck_log(LOG_ERR, "keeping the old %s: %s", what, error->message);
}

static void reload_credentials(service *self)
{
    const ck_settings *settings = self->settings;
    ck_error error;
    if (settings->tokens && ck_credentials_load_tokens(&self->credentials, settings->tokens, &error) != CK_OK)
        keep_old(self, "tokens", &error);
    ck_connections_recheck(&self->server);
    if (settings->tls_certificate &&
        ck_credentials_load_certificate(&self->credentials, settings->tls_certificate, settings->tls_key,
                                        true, &error) != CK_OK)
        keep_old(self, "certificate", &error);
}

static ck_status reload_settings(service *self, ck_error *error)
{
    ck_settings fresh;
    ck_settings_init(&fresh);
    if (ck_settings_reread(self->settings, &fresh, error) != CK_OK) {
        ck_settings_free(&fresh);
        return error->status;
    }
    const char *key = ck_settings_need_restart(self->settings, &fresh);
    if (key)
        ck_log(LOG_WARNING, "the change of %s needs a restart", key);
    configure(self, &fresh);
    ck_settings_free(&self->reloaded);
    self->reloaded = fresh;
    return CK_OK;
}

static void reload(service *self)
{
    const ck_settings *before = self->reloaded.config ? &self->reloaded : self->settings;
    const bool had_preloads = before->preload_names.count > 0;
    ck_error error;
    if (!self->server.host.starting)
        sd_notify(0, "RELOADING=1");
    self->metrics.reload_failed = false;
    reload_credentials(self);
    if (reload_settings(self, &error) != CK_OK)
        keep_old(self, "settings", &error);
    else if ((had_preloads || self->reloaded.preload_names.count > 0) &&
             ck_loader_run(self->loader, &self->reloaded, &error) != CK_OK)
        keep_old(self, "preloads", &error);
    if (!self->metrics.reload_failed)
        ck_log(LOG_INFO, "reloaded the settings");
    if (!self->server.host.starting)
        sd_notify(0, "READY=1");
}

static void on_signal(uv_signal_t *handle, int number)
{
    service *self = handle->data;
    if (number == SIGHUP) {
        if (self->phase == SERVING)
            reload(self);
    } else if (self->phase == SERVING) {
        ck_log(LOG_INFO, "stopping once the requests under way have ended");
        begin_drain(self, &stopping, self->server.limits->drain_timeout_ms);
    } else {
        lose_patience(&self->patience);
    }
}

/* ---- Serving ---- */

static void feed_watchdog(uv_timer_t *timer)
{
    const service *self = timer->data;
    const int64_t stuck_us = ck_engine_stuck_ns(self->engine) / 1000;
    if (stuck_us < (int64_t)self->watchdog_us)
        sd_notify(0, "WATCHDOG=1");
    else
        ck_log(LOG_ERR, "the device has made no progress for %" PRId64 " ms", stuck_us / 1000);
}

/* A reload that comes while the device is opened waits for the loop. A stop need not. */
static void hold_signals(int how)
{
    sigset_t hangup;
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    pthread_sigmask(how, &hangup, NULL);
}

static void watch_signals(service *self)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < CK_COUNT(numbers); i++) {
        uv_signal_init(&self->loop, &self->signals[i]);
        self->signals[i].data = self;
        uv_signal_start(&self->signals[i], on_signal, numbers[i]);
    }
    hold_signals(SIG_UNBLOCK);
}

static void announce(service *self)
{
    const ck_device_info *device = &self->backend->info;
    if (sd_watchdog_enabled(1, &self->watchdog_us) > 0) {
        const uint64_t period_ms = ck_max((int64_t)self->watchdog_us / 3000, 1);
        uv_timer_start(&self->watchdog, feed_watchdog, period_ms, period_ms);
    }
    ck_server_start(&self->server);
    sd_notifyf(0, "READY=1\nSTATUS=%sserving on %s", self->metrics.gpu_unused ? "THE GPU IS NOT USED: " : "",
               device->name);
    ck_log(LOG_INFO, "ready: version " PACKAGE_VERSION " on %s (%s, %s), with %" PRId64 " MiB", device->name,
           device->arch, device->runtime, self->server.limits->memory / CK_MIB);
}

static void preloaded(void *context, const ck_error *outcome)
{
    service *self = context;
    if (!self->server.host.starting && outcome->status != CK_OK) {
        self->metrics.reload_failed = true;
        ck_log(LOG_ERR, "%s", outcome->message);
    } else if (!self->server.host.starting) {
        ck_log(LOG_INFO, "the preloads are up to date");
    } else if (outcome->status == CK_OK) {
        announce(self);
    } else {
        self->failure = *outcome;
        begin_drain(self, &(ck_error){CK_UNAVAILABLE, "the daemon could not start"}, 0);
    }
}

static ck_status begin(service *self, ck_error *error)
{
    CK_TRY(ck_server_listen(&self->server, &self->sockets, error));
    if (self->metrics_sockets.count > 0)
        CK_TRY(ck_metrics_start(&self->metrics, &self->server, &self->metrics_sockets.items[0], error));
    CK_TRY(ck_loader_open(&self->loop, self->engine, preloaded, self, &self->loader, error));
    if (self->settings->preload_names.count == 0) {
        announce(self);
        return CK_OK;
    }
    sd_notify(0, "STATUS=preloading");
    return ck_loader_run(self->loader, self->settings, error);
}

static ck_status serve(service *self, ck_error *error)
{
    const int failure = uv_loop_init(&self->loop);
    if (failure)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "cannot make an event loop: %s", uv_strerror(failure));
    ck_server_init(&self->server, &self->loop, self->engine, self->backend->wake_fd, &self->credentials);
    self->server.turned = after_turn;
    self->server.context = self;
    uv_timer_init(&self->loop, &self->watchdog);
    uv_timer_init(&self->loop, &self->patience);
    self->watchdog.data = self->patience.data = self;
    watch_signals(self);
    if (begin(self, &self->failure) != CK_OK)
        close_all(self);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    *error = self->failure;
    if (!ck_engine_fault(self->engine))
        return error->status;
    return ck_fail(error, CK_UNAVAILABLE, "the device is lost: %s", ck_engine_fault(self->engine)->message);
}

static ck_status start_and_serve(service *self, ck_error *error)
{
    CK_TRY(ck_log_start(error));
    CK_TRY(ck_load_credentials(self->settings, true, &self->credentials, error));
    CK_TRY(bind_sockets(self, error));
    CK_TRY(bind_metrics(self, error));
    CK_TRY(open_device(self, error));
    CK_TRY(ck_screen_kernels(self->settings, self->backend, error));
    CK_TRY(ck_engine_open(self->backend, &self->settings->limits, &self->engine, error));
    configure(self, self->settings);
    return serve(self, error);
}

ck_status ck_service_run(const ck_settings *settings, ck_error *error)
{
    service *self = calloc(1, sizeof *self);
    if (!self)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "out of memory");
    self->settings = settings;
    signal(SIGPIPE, SIG_IGN);
    hold_signals(SIG_BLOCK);
    ck_settings_init(&self->reloaded);
    self->descriptors = allow_descriptors();
    tame_allocator();
    const ck_status status = start_and_serve(self, error);
    ck_sockets_close(&self->sockets);
    ck_sockets_close(&self->metrics_sockets);
    if (self->engine)
        ck_engine_close(self->engine);
    if (self->backend)
        self->backend->ops->close(self->backend);
    ck_credentials_free(&self->credentials);
    ck_settings_free(&self->reloaded);
    free(self);
    return status;
}
