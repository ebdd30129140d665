/* bench-service: what calling the daemon costs, each figure beside its baseline from the same run. */
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/caller.h"
#include "tests/bench/ceilings.h"
#include "tests/bench/chains.h"
#include "tests/bench/slices.h"
#include "tests/e2e/service/noise.h"
#include "tests/support/daemon.h"

#define GIB (INT64_C(1) << 30)
#define SMALL_RUNS 5000
#define RUNS 9
#define SOCKET_RUNS 3
#define CLIENTS 64
#define CROWD_SECONDS 1.0
#define NOISY_SECONDS 5
#define DRAWN 450
#define NOISY_RUNS 40000

typedef struct bench {
    test_rig rig;
    test_daemon daemon;
    cktile_client *client;
    char *shared, *pinned, *ordinary; /* a GiB each */
    json_t *rows;
} bench;

/* A ratio is `peer` over `ours`, so that more is better; but where `at_most`, the other way round. */
static void report(bench *self, const char *name, double ours, const char *peer_name, double peer,
                   bool at_most, double must, double aim)
{
    const double ratio = at_most ? ours / peer : peer / ours;
    fprintf(stderr, "%-36s %10.1f us   %-28s %10.1f us   %6.3f  (%s %.2f)%s\n", name, ours * 1e6, peer_name,
            peer * 1e6, ratio, at_most ? "at most" : "at least", must,
            (at_most ? ratio <= must : ratio >= must) ? "" : "  MISSED");
    json_array_append_new(self->rows, json_pack("{ss sf ss sf sf sb sf sf}", "name", name, "ours_us",
                                                ours * 1e6, "peer", peer_name, "peer_us", peer * 1e6, "ratio",
                                                ratio, "at_most", at_most, "must", must, "aim", aim));
}

static double time_small_products(cktile_client *client, double share, double pause_seconds, int runs)
{
    static uint16_t values[3 * 64 * 64];
    static double samples[SMALL_RUNS];
    char *memory = (char *)values;
    fill_randomly(values, sizeof values);
    const bench_matrix a = matrix_at(&memory, 64, 64), b = matrix_at(&memory, 64, 64),
                       d = matrix_at(&memory, 64, 64);
    for (int i = 0; i < runs; i++) {
        /* Uneven pauses, so that the requests do not fall into step with another client's slices. */
        if (pause_seconds > 0)
            usleep((useconds_t)(pause_seconds * 2e6 * (i * 37 % 101) / 101));
        samples[i] = multiply(client, &a, &b, &d);
    }
    check_product(&a, &b, &d);
    return quantile(samples, runs, share);
}

static void bench_latency(bench *self)
{
    const double socket = socket_round_trip(), device = device_round_trip(&self->rig, self->pinned);
    fprintf(stderr, "the round-trip floor: %.1f us on a socket, %.1f us on the device\n", socket * 1e6,
            device * 1e6);
    report(self, "64^3 bf16, host to host, p50", time_small_products(self->client, 0.5, 0, SMALL_RUNS),
           "the round-trip floor", socket + device, true, 1.4, 1.1);
}

static void bench_chains(bench *self)
{
    chain_times times = time_chain(&self->rig, self->client, CKTILE_MXFP4, 14336, 4096, false);
    report(self, "a chain of 1x14336x4096 MXFP4, each", times.ours, "its kernels back to back", times.peer,
           true, 1.2, 1.03);
    times = time_chain(&self->rig, self->client, CKTILE_BF16, 1536, 576, false);
    report(self, "a chain of 1x1536x576 bf16, each", times.ours, "cuBLAS in a CUDA graph", times.peer, true,
           2.0, 1.2);
    report(self, "independent resident 64^3, each", time_independent(self->client, 64), "one second", 1,
           false, 120000, 250000);
}

static void bench_programs(bench *self)
{
    chain_times times = time_chain(&self->rig, self->client, CKTILE_BF16, 1536, 576, true);
    report(self, "a program of 200 1x1536x576, each", times.ours, "cuBLAS in a CUDA graph", times.peer, false,
           0.9, 1.2);
    times = time_chain(&self->rig, self->client, CKTILE_BF16, 256, 256, true);
    report(self, "a program of 200 1x256x256, each", times.ours, "cuBLAS in a CUDA graph", times.peer, false,
           0.9, 1.2);
    const double shorter = time_storing(self->client, 40000, 4);
    report(self, "storing 40,000 operations, each", time_storing(self->client, 40000, 1),
           "4 programs of 10,000", shorter, true, 1.5, 1);
}

/* ---- Transfers ---- */

enum {
    BY_SHARED,
    BY_UNIX,
    BY_TCP
};

static double time_transfer(cktile_client *client, const bench_matrix *matrix, bool down)
{
    const double start = seconds_now();
    (down ? matrix_download : matrix_upload)(client, matrix);
    return seconds_now() - start;
}

static void bench_route(bench *self, cktile_client *client, int route)
{
    static const char *const routes[] = {"shared memory", "a Unix socket", "TCP"};
    char *memory = route == BY_SHARED ? self->shared : self->ordinary;
    bench_matrix matrix = matrix_at(&memory, 16384, GIB / 2 / 16384);
    const int runs = route == BY_SHARED ? RUNS : SOCKET_RUNS;
    matrix_create(client, &matrix);
    for (int down = 0; down < 2; down++) {
        double ours[RUNS], peer[RUNS];
        for (int i = 0; i < runs; i++) {
            peer[i] = route == BY_SHARED ? pinned_copy(&self->rig, down, self->pinned, GIB)
                                         : socket_stream(route == BY_TCP, down, self->ordinary, GIB);
            if (down && i + 1 == runs)
                memset(matrix.values, 0, GIB);
            ours[i] = time_transfer(client, &matrix, down);
        }
        char name[64];
        snprintf(name, sizeof name, "1 GiB %s by %s", down ? "down" : "up", routes[route]);
        report(self, name, quantile(ours, runs, 0.5), route == BY_SHARED ? "a pinned copy" : "a bare socket",
               quantile(peer, runs, 0.5), false, route == BY_SHARED ? 0.90 : 0.80,
               route == BY_SHARED ? 0.98 : 1.0);
    }
    if (memcmp(matrix.values, route == BY_SHARED ? self->ordinary : self->shared, GIB) != 0)
        rig_fail("what came down by %s is not what went up", routes[route]);
    cktile_tensor_free(matrix.tensor);
}

static void bench_transfers(bench *self)
{
    memcpy(self->ordinary, self->shared, GIB);
    bench_route(self, self->client, BY_SHARED);
    bench_route(self, self->client, BY_UNIX);
    cktile_client *remote = caller_connect(self->daemon.tcp_address);
    bench_route(self, remote, BY_TCP);
    cktile_disconnect(remote);
}

static void bench_overlap(bench *self)
{
    char *memory = self->shared;
    const bench_matrix a = matrix_at(&memory, 8192, 8192), b = matrix_at(&memory, 8192, 8192),
                       d = matrix_at(&memory, 8192, 8192);
    double ours[RUNS];
    memcpy(self->pinned, self->shared, (char *)d.values - self->shared);
    const double peer = serial_product(&self->rig, self->pinned, 8192, RUNS);
    for (int i = 0; i < RUNS; i++)
        ours[i] = multiply(self->client, &a, &b, &d);
    check_product(&a, &b, &d);
    const int64_t bytes = (char *)b.values - self->shared;
    fprintf(stderr, "the copies alone: %.2f ms for B, %.2f ms for A and D at once\n",
            pinned_copy(&self->rig, false, self->pinned, bytes) * 1e3,
            pinned_duplex(&self->rig, self->pinned, bytes) * 1e3);
    report(self, "8192^3 bf16, host to host", quantile(ours, RUNS, 0.5), "cuBLAS with serial copies", peer,
           false, 1.25, 1.6);
    fill_randomly(self->shared, GIB);
}

/* ---- Many clients ---- */

typedef struct member {
    pthread_t thread;
    cktile_client *client;
    bench_matrix a, b, d;
    atomic_bool *stop;
    atomic_long products;
} member;

static void *keep_multiplying(void *context)
{
    member *self = context;
    while (!*self->stop) {
        multiply(self->client, &self->a, &self->b, &self->d);
        self->products++;
    }
    return NULL;
}

static void set_going(member *self, atomic_bool *stop)
{
    self->stop = stop;
    if (pthread_create(&self->thread, NULL, keep_multiplying, self) != 0)
        rig_fail("cannot start a thread");
}

static void join_crowd(member *self, const char *address, const bench_matrix *weight, int number)
{
    const int64_t n = weight->lengths[0], k = weight->lengths[1];
    char *memory = NULL;
    *self = (member){.client = caller_connect(address), .b = *weight};
    must_succeed(self->client, cktile_tensor_open(self->client, "weight", &self->b.tensor));
    must_succeed(self->client, cktile_alloc(self->client, 2 * (n + k), (void **)&memory));
    self->a = matrix_at(&memory, 1, k);
    self->d = matrix_at(&memory, 1, n);
    memcpy(self->a.values, weight->values + number, 2 * k);
}

static long count_products(member *crowd)
{
    long products = 0;
    for (int i = 0; i < CLIENTS; i++)
        products += crowd[i].products;
    return products;
}

/* The seconds from one finished request to the next. */
static double time_crowd(const bench *self, const char *address)
{
    static member crowd[CLIENTS];
    atomic_bool stop = false;
    char *memory = self->shared;
    bench_matrix weight = matrix_at(&memory, 28672, 8192);
    cktile_client *owner = caller_connect(address);
    matrix_create(owner, &weight);
    matrix_upload(owner, &weight);
    must_succeed(owner, cktile_tensor_name(weight.tensor, "weight", 0, NULL));
    for (int i = 0; i < CLIENTS; i++)
        join_crowd(&crowd[i], address, &weight, i);
    for (int i = 0; i < CLIENTS; i++)
        set_going(&crowd[i], &stop);
    usleep(200000);
    const double start = seconds_now();
    const long before = count_products(crowd);
    usleep((useconds_t)(CROWD_SECONDS * 1e6));
    const double seconds = (seconds_now() - start) / (double)(count_products(crowd) - before);
    stop = true;
    for (int i = 0; i < CLIENTS; i++) {
        pthread_join(crowd[i].thread, NULL);
        check_product(&crowd[i].a, &weight, &crowd[i].d);
        cktile_disconnect(crowd[i].client);
    }
    cktile_disconnect(owner);
    return seconds;
}

static void bench_merging(bench *self)
{
    test_daemon unmerged;
    const double ours = time_crowd(self, self->daemon.address);
    daemon_start(&unmerged, ARGUMENTS("--set", "merge=off"));
    report(self, "64 clients at M = 1, each request", ours, "with merging off",
           time_crowd(self, unmerged.address), false, 8, 12);
    daemon_stop(&unmerged);
}

static void bench_fairness(bench *self)
{
    char *memory = self->shared, *result = self->ordinary;
    member hog = {.client = self->client,
                  .a = matrix_at(&memory, 16384, 16384),
                  .b = matrix_at(&memory, 16384, 16384),
                  .d = matrix_at(&result, 16384, 16384)};
    matrix_create(hog.client, &hog.a);
    matrix_create(hog.client, &hog.b);
    matrix_create(hog.client, &hog.d);
    matrix_upload(hog.client, &hog.a);
    matrix_upload(hog.client, &hog.b);
    double alone[RUNS];
    for (int i = 0; i < RUNS; i++)
        alone[i] = multiply(hog.client, &hog.a, &hog.b, &hog.d);
    atomic_bool stop = false;
    cktile_client *small = caller_connect(self->daemon.address);
    set_going(&hog, &stop);
    const double p99 = time_small_products(small, 0.99, 500e-6, 1000);
    stop = true;
    pthread_join(hog.thread, NULL);
    matrix_download(hog.client, &hog.d);
    check_product(&hog.a, &hog.b, &hog.d);
    report(self, "64^3 beside 16384^3 products, p99", p99, "one such product", quantile(alone, RUNS, 0.5),
           true, 0.25, 0.1);
    cktile_disconnect(small);
}

/* The quiet tenant comes by TCP, and the noisy one by the Unix socket. A request that fails ends the program.
 */
static void bench_neighbours(bench *self)
{
    static double samples[NOISY_RUNS];
    cktile_client *quiet = caller_connect(self->daemon.tcp_address);
    const double alone = time_small_products(quiet, 0.99, 500e-6, 1000), start = seconds_now();
    noise *neighbour = noise_start(self->daemon.address, 1, 4096);
    int runs = 0;
    for (; runs < NOISY_RUNS && (seconds_now() - start < NOISY_SECONDS || noise_rounds(neighbour) == 0);
         runs++) {
        usleep(runs * 37 % 101 * 10);
        samples[runs] = time_small_products(quiet, 0.5, 0, 1);
        if (samples[runs] < 3e-3)
            continue;
        fprintf(stderr, "%.1f ms beside", samples[runs] * 1e3);
        for (int thread = 0; thread < NOISE_THREADS; thread++)
            fprintf(stderr, " %s", noise_now(neighbour, thread));
        fputc('\n', stderr);
    }
    fprintf(stderr,
            "%d products, none failed, beside each kind of noise %ld times or more; p99 alone %.0f us\n",
            runs, noise_rounds(neighbour), alone * 1e6);
    noise_stop(neighbour);
    cktile_disconnect(quiet);
    fprintf(stderr, "p50 %.0f us, p90 %.0f us, p99.9 %.0f us\n", quantile(samples, runs, 0.5) * 1e6,
            quantile(samples, runs, 0.9) * 1e6, quantile(samples, runs, 0.999) * 1e6);
    report(self, "64^3 beside a noisy tenant, p99", quantile(samples, runs, 0.99), "3 ms", 3e-3, true, 1,
           0.5);
}

static void bench_slices(bench *self)
{
    report(self, "slices of the costliest requests", time_heavy_slices(&self->daemon, 4096, 0), "slice_us",
           1e-3, true, 4, 2);
    report(self, "slices of programs of them", time_heavy_slices(&self->daemon, 8, 490), "slice_us", 1e-3,
           true, 4, 2);
    const char *seed = getenv("CKTILE_TEST_SEED");
    report(self, "slices of random requests and programs",
           time_drawn_slices(&self->daemon, seed ? strtoull(seed, NULL, 10) : 0, DRAWN), "slice_us", 1e-3,
           true, 4, 2);
}

/* ---- The program ---- */

static const struct {
    const char *name;
    void (*run)(bench *);
} parts[] = {{"latency", bench_latency},     {"chains", bench_chains},         {"programs", bench_programs},
             {"transfers", bench_transfers}, {"overlap", bench_overlap},       {"merging", bench_merging},
             {"fairness", bench_fairness},   {"neighbours", bench_neighbours}, {"slices", bench_slices}};

static void set_up(bench *self)
{
    ck_error error;
    if (!rig_open(&self->rig, &error) ||
        self->rig.backend->ops->allocate(self->rig.backend, CK_MEMORY_STAGING, GIB, (void **)&self->pinned,
                                         &error))
        rig_fail("%s", error.message);
    setenv("CKTILE_TEST_DEVICE", "gpu", 1);
    daemon_start(&self->daemon, ARGUMENTS("--listen", "tcp:127.0.0.1:0", "--metrics", "tcp:127.0.0.1:0"));
    self->client = caller_connect(self->daemon.address);
    const double start = seconds_now();
    must_succeed(self->client, cktile_alloc(self->client, GIB, (void **)&self->shared));
    fprintf(stderr, "%s; sharing a GiB took %.0f ms\n", self->rig.backend->info.name,
            (seconds_now() - start) * 1e3);
    fill_randomly(self->shared, GIB);
    self->ordinary = malloc(GIB);
    if (!self->ordinary)
        rig_fail("out of memory");
}

int main(int argc, char **argv)
{
    unsigned chosen = 0;
    for (int i = 1; i < argc; i++) {
        size_t part = 0;
        while (part < CK_COUNT(parts) && strcmp(argv[i], parts[part].name) != 0)
            part++;
        if (part == CK_COUNT(parts)) {
            fputs("Usage: bench-service [latency] [chains] [programs] [transfers] [overlap] [merging] "
                  "[fairness] [neighbours] [slices]\n"
                  "Starts cktiled from PATH. Prints a table on stderr, and the same as JSON on stdout.\n",
                  stderr);
            return 2;
        }
        chosen |= 1U << part;
    }
    bench self = {.rows = json_array()};
    set_up(&self);
    for (size_t part = 0; part < CK_COUNT(parts); part++)
        if (!chosen || chosen >> part & 1)
            parts[part].run(&self);
    json_t *all = json_pack("{ss so}", "device", self.rig.backend->info.name, "rows", self.rows);
    json_dumpf(all, stdout, JSON_INDENT(1) | JSON_REAL_PRECISION(5));
    putchar('\n');
    json_decref(all);
    cktile_disconnect(self.client);
    daemon_stop(&self.daemon);
    free(self.ordinary);
    return EXIT_SUCCESS;
}
