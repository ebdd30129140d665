#include "daemon/net/metrics.h"

#include <errno.h>
#include <inttypes.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "config.h"
#include "daemon/log.h"

#define SCRAPER_TIMEOUT_SECONDS 10
/* Slices take milliseconds, so a stream that has not moved for this long is hung. */
#define STUCK_NS INT64_C(30000000000)

static void declare(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP cktile_%s %s\n# TYPE cktile_%s %s\n", name, help, name, type);
}

static void single(FILE *out, const char *name, const char *type, const char *help, int64_t value)
{
    declare(out, name, type, help);
    fprintf(out, "cktile_%s %" PRId64 "\n", name, value);
}

static void print_label(FILE *out, const char *name, const char *text)
{
    fprintf(out, ",%s=\"", name);
    for (; *text; text++)
        fputc(*text >= ' ' && *text < 0x7F && !strchr("\"\\", *text) ? *text : '_', out);
    fputc('"', out);
}

static const char *kind_name(int kind)
{
    static const char *const others[] = {"create", "name",    "define", "share",
                                         "open",   "release", "remove", "unshare"};
    return kind < CK_OPERATIONS ? ck_operations[kind]->name : others[kind - CK_OPERATIONS];
}

/* `label` may be empty. */
static void print_histogram(FILE *out, const char *name, const char *label, const ck_histogram *histogram,
                            ck_buckets buckets)
{
    int64_t count = 0, bound_ns = buckets.first_ns;
    for (int bucket = 0; bucket <= buckets.count; bucket++, bound_ns *= buckets.growth) {
        char bound[32] = "+Inf";
        if (bucket < buckets.count)
            snprintf(bound, sizeof bound, "%.9g", (double)bound_ns * 1e-9);
        count += histogram->counts[bucket];
        fprintf(out, "cktile_%s_bucket{%s%sle=\"%s\"} %" PRId64 "\n", name, label, *label ? "," : "", bound,
                count);
    }
    const char *open = *label ? "{" : "", *close = *label ? "}" : "";
    fprintf(out, "cktile_%s_sum%s%s%s %.9f\n", name, open, label, close, (double)histogram->sum_ns * 1e-9);
    fprintf(out, "cktile_%s_count%s%s%s %" PRId64 "\n", name, open, label, close, count);
}

static void print_latencies(FILE *out, const ck_usage *usage)
{
    declare(out, "request_duration_seconds", "histogram", "Time from the arrival of a request to its end.");
    for (int kind = 0; kind <= CK_REQUEST_SHARE; kind++) {
        char label[32];
        snprintf(label, sizeof label, "kind=\"%s\"", kind_name(kind));
        print_histogram(out, "request_duration_seconds", label, &usage->latencies[kind], CK_LATENCY_BUCKETS);
    }
    declare(out, "slice_duration_seconds", "histogram",
            "Time that a slice, or a short request, took on its stream.");
    print_histogram(out, "slice_duration_seconds", "", &usage->slices, CK_SLICE_BUCKETS);
}

static void print_tenants(FILE *out, const ck_store *store)
{
    static const struct {
        const char *name, *type, *help;
    } rows[] = {
        {"tenant_resident_bytes", "gauge", "Device memory that counts against a tenant's tenant_memory."},
        {"tenant_memory_limit_bytes", "gauge", "A tenant's tenant_memory."},
        {"tenant_working_bytes", "gauge", "Device memory of a tenant's long requests."},
        {"tenant_shared_bytes", "gauge", "Host memory that a tenant shares."},
        {"tenant_host_bytes", "gauge", "Host memory of a tenant's requests and unsent replies."},
        {"tenant_connections", "gauge", "A tenant's connections."},
        {"tenant_pending_requests", "gauge", "A tenant's requests under way."},
        {"tenant_requests_total", "counter", "A tenant's requests that have ended."},
        {"tenant_errors_total", "counter", "A tenant's requests that have failed."},
        {"tenant_device_seconds_total", "counter", "Time that a tenant's work took on the device's streams."},
    };
    for (size_t row = 0; row < CK_COUNT(rows); row++) {
        declare(out, rows[row].name, rows[row].type, rows[row].help);
        for (const ck_tenant *t = ck_tenant_after(store, ""); t; t = ck_tenant_after(store, t->name)) {
            const int64_t values[CK_COUNT(rows)] = {ck_tenant_memory(t),
                                                    t->limits.tenant_memory,
                                                    t->working.held,
                                                    t->shared_bytes,
                                                    t->queued_bytes + t->travelling_bytes,
                                                    t->connections,
                                                    t->requests,
                                                    t->ended,
                                                    t->failed,
                                                    t->device_ns};
            fprintf(out, "cktile_%s{tenant=\"%s\"} ", rows[row].name, t->name);
            if (strstr(rows[row].name, "_seconds"))
                fprintf(out, "%.9f\n", (double)values[row] * 1e-9);
            else
                fprintf(out, "%" PRId64 "\n", values[row]);
        }
    }
}

static void print_requests(FILE *out, const ck_usage *usage)
{
    declare(out, "requests_total", "counter", "Requests that have ended.");
    for (int kind = 0; kind < CK_REQUEST_KINDS; kind++) {
        int64_t total = 0;
        for (int status = CK_OK; status <= CK_UNAUTHENTICATED; status++)
            total += usage->ended[kind][status];
        fprintf(out, "cktile_requests_total{kind=\"%s\"} %" PRId64 "\n", kind_name(kind), total);
    }
    declare(out, "errors_total", "counter", "Requests that have failed.");
    for (int status = CK_CANCELLED; status <= CK_UNAUTHENTICATED; status++) {
        int64_t total = 0;
        for (int kind = 0; kind < CK_REQUEST_KINDS; kind++)
            total += usage->ended[kind][status];
        const char *name = protobuf_c_enum_descriptor_get_value(&ckwire__status__descriptor, status)->name;
        fprintf(out, "cktile_errors_total{status=\"%s\"} %" PRId64 "\n", name + strlen("STATUS_"), total);
    }
    single(out, "merged_requests_total", "counter", "Products that shared a launch with others.",
           usage->merged);
    single(out, "queued_requests", "gauge", "Requests that wait for a tensor, a turn or memory.",
           usage->queued);
    single(out, "running_requests", "gauge", "Requests that have work on the device.", usage->running);

    const struct {
        const char *name;
        int64_t ns;
    } phases[] = {{"queue", usage->time.queue_ns},
                  {"transfer", usage->time.transfer_ns},
                  {"kernel", usage->time.kernel_ns}};
    declare(out, "phase_seconds_total", "counter", "Time that requests spent in each phase; phases overlap.");
    for (size_t i = 0; i < CK_COUNT(phases); i++)
        fprintf(out, "cktile_phase_seconds_total{phase=\"%s\"} %.9f\n", phases[i].name,
                (double)phases[i].ns * 1e-9);
    declare(out, "request_seconds_total", "counter", "Time from the arrival of requests to their end.");
    fprintf(out, "cktile_request_seconds_total %.9f\n", (double)usage->time.total_ns * 1e-9);
}

static void print_metrics(FILE *out, const ck_metrics *metrics)
{
    const ck_server *server = metrics->server;
    const ck_usage *usage = ck_engine_usage(server->host.engine);
    const ck_device_info *device = ck_engine_device(server->host.engine);
    const ck_traffic *traffic = &server->traffic;
    declare(out, "info", "gauge", "The daemon and its device.");
    fputs("cktile_info{version=\"" PACKAGE_VERSION "\"", out);
    print_label(out, "device", device->name);
    print_label(out, "arch", device->arch);
    print_label(out, "runtime", device->runtime);
    fputs("} 1\n", out);
    single(out, "gpu_unused", "gauge", "1 where the CPU serves although the host has a GPU.",
           metrics->gpu_unused);
    single(out, "reload_failed", "gauge", "1 where the last reload kept something old.",
           metrics->reload_failed);
    if (server->credentials->tls)
        single(out, "certificate_expiry_timestamp_seconds", "gauge", "When the TLS certificate expires.",
               server->credentials->expires);
    print_requests(out, usage);
    print_latencies(out, usage);
    print_tenants(out, ck_engine_store(server->host.engine));
    single(out, "memory_budget_bytes", "gauge", "Device memory that the daemon may use.",
           server->limits->memory);
    single(out, "memory_resident_bytes", "gauge", "Device memory of resident tensors.",
           usage->memory_resident);
    single(out, "memory_working_bytes", "gauge", "Device memory of running requests.", usage->memory_working);
    single(out, "memory_held_bytes", "gauge", "Device memory that the daemon has taken, in use or not.",
           ck_engine_store(server->host.engine)->memory->held);
    single(out, "shared_memory_bytes", "gauge", "Host memory that clients share.", usage->shared_bytes);
    single(out, "connections", "gauge", "Open connections.", traffic->connections);
    single(out, "accepted_connections_total", "counter", "Connections made.", traffic->accepted);
    single(out, "refused_connections_total", "counter", "Connections ended before a Welcome.",
           traffic->refused);
    single(out, "refused_tokens_total", "counter", "Hellos with no token or an unknown one.",
           traffic->refused_tokens);
    single(out, "received_bytes_total", "counter", "Bytes read from sockets.", traffic->bytes_received);
    single(out, "sent_bytes_total", "counter", "Bytes written to sockets.", traffic->bytes_sent);
}

/* Why the daemon is not well, or NULL. */
static const char *ailment(const ck_server *server, bool for_new_work)
{
    const ck_engine *engine = server->host.engine;
    if (ck_engine_fault(engine))
        return ck_engine_fault(engine)->message;
    if (ck_engine_stuck_ns(engine) > STUCK_NS)
        return "the device makes no progress";
    if (for_new_work && server->host.closed.status != CK_OK)
        return server->host.closed.message;
    return for_new_work && server->host.starting ? "the daemon is preloading" : NULL;
}

static unsigned print_page(FILE *out, const ck_metrics *metrics, const char *method, const char *path)
{
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return MHD_HTTP_METHOD_NOT_ALLOWED;
    if (strcmp(path, "/metrics") == 0) {
        print_metrics(out, metrics);
        return MHD_HTTP_OK;
    }
    const bool readiness = strcmp(path, "/readyz") == 0;
    if (!readiness && strcmp(path, "/healthz") != 0) {
        fputs("the pages are /metrics, /healthz and /readyz\n", out);
        return MHD_HTTP_NOT_FOUND;
    }
    const char *why = ailment(metrics->server, readiness);
    fprintf(out, "%s\n", why ? why : "ok");
    return why ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK;
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *body, size_t *body_size,
                              void **state)
{
    (void)version, (void)body, (void)body_size, (void)state;
    char *page = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&page, &size);
    if (!out)
        return MHD_NO;
    const unsigned code = print_page(out, context, method, path);
    struct MHD_Response *response =
        fclose(out) == 0 ? MHD_create_response_from_buffer(size, page, MHD_RESPMEM_MUST_COPY) : NULL;
    free(page);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    const enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

/* Connections that say nothing must not keep out a health check. */
static void notice(void *context, struct MHD_Connection *connection, void **state,
                   enum MHD_ConnectionNotificationCode code)
{
    (void)state;
    ck_metrics *metrics = context;
    size_t leaving = 0;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        metrics->scrapers[metrics->scraper_count++] = connection;
        if (metrics->scraper_count <= CK_MAX_SCRAPERS / 2)
            return;
        shutdown(MHD_get_connection_info(metrics->scrapers[0], MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
                 SHUT_RDWR);
    } else {
        metrics->closed_one = true;
        while (leaving < metrics->scraper_count && metrics->scrapers[leaving] != connection)
            leaving++;
    }
    if (leaving < metrics->scraper_count)
        memmove(metrics->scrapers + leaving, metrics->scrapers + leaving + 1,
                (--metrics->scraper_count - leaving) * sizeof *metrics->scrapers);
}

/* libmicrohttpd listens again only in the run after the one that closed a connection. */
static void run(uv_timer_t *timer)
{
    ck_metrics *metrics = timer->data;
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    metrics->closed_one = false;
    MHD_run(metrics->http);
    if (metrics->closed_one || MHD_get_timeout(metrics->http, &wait_ms) == MHD_YES)
        uv_timer_start(timer, run, wait_ms + 1, 0);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    run(&((ck_metrics *)poll->data)->timer);
}

ck_status ck_metrics_start(ck_metrics *metrics, ck_server *server, ck_socket *socket, ck_error *error)
{
    metrics->server = server;
    metrics->http = MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, answer, metrics, MHD_OPTION_LISTEN_SOCKET,
                                     socket->fd, MHD_OPTION_CONNECTION_LIMIT, (unsigned)CK_MAX_SCRAPERS,
                                     MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)SCRAPER_TIMEOUT_SECONDS,
                                     MHD_OPTION_NOTIFY_CONNECTION, notice, metrics, MHD_OPTION_END);
    if (!metrics->http)
        return ck_fail(error, CK_FAILED_PRECONDITION, "cannot serve metrics on %s: %s", socket->address,
                       strerror(errno));
    socket->fd = -1;
    metrics->poll.data = metrics->timer.data = metrics;
    uv_timer_init(server->loop, &metrics->timer);
    uv_poll_init(server->loop, &metrics->poll,
                 MHD_get_daemon_info(metrics->http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_poll_start(&metrics->poll, UV_READABLE, on_ready);
    ck_log(LOG_INFO, "metrics on %s", socket->address);
    return CK_OK;
}

void ck_metrics_stop(ck_metrics *metrics)
{
    if (!metrics->http)
        return;
    uv_close((uv_handle_t *)&metrics->poll, NULL);
    uv_close((uv_handle_t *)&metrics->timer, NULL);
    MHD_stop_daemon(metrics->http);
    metrics->http = NULL;
}
