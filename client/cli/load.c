#include "client/cli/load.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define WARM_UP_SECONDS 0.1
#define WARM_UP_ROUNDS 2

typedef struct lane {
    struct runner *runner;
    int64_t number;
    double sent;
} lane;

typedef struct runner {
    const cli_load *load;
    int64_t number;
    pthread_t thread;
    lane *lanes;

    /* Of one round: it goes on until both the deadline and the quota are reached. */
    double deadline, end;
    int64_t quota, sent, under_way;
    double *latencies;
    size_t capacity;
    cli_timings sums;
    cktile_error failure; /* "" while all is well */
} runner;

static void note_failure(runner *self, const char *message)
{
    if (!self->failure.message[0])
        snprintf(self->failure.message, sizeof self->failure.message, "%s", message);
}

static void record(runner *self, double latency, const cktile_result *result)
{
    cli_timings *sums = &self->sums;
    if ((size_t)sums->requests == self->capacity) {
        double *more = reallocarray(self->latencies, 2 * self->capacity + 1024, sizeof *more);
        if (!more) {
            note_failure(self, "out of memory");
            return;
        }
        self->latencies = more;
        self->capacity = 2 * self->capacity + 1024;
    }
    if (sums->requests == 0)
        snprintf(sums->kernel_name.text, sizeof sums->kernel_name.text, "%s", result->kernel);
    self->latencies[sums->requests++] = latency;
    sums->total += (double)result->total_ns * 1e-9;
    sums->queue += (double)result->queue_ns * 1e-9;
    sums->transfer += (double)result->transfer_ns * 1e-9;
    sums->kernel += (double)result->kernel_ns * 1e-9;
    sums->merged += result->merged ? result->merged : 1;
}

static void send_next(lane *way);

static void on_done(void *context, const cktile_result *result)
{
    lane *way = context;
    runner *self = way->runner;
    self->end = cli_seconds();
    self->under_way--;
    if (result->status == CKTILE_OK)
        record(self, self->end - way->sent, result);
    else
        note_failure(self, result->message);
    send_next(way);
}

static void send_next(lane *way)
{
    runner *self = way->runner;
    const cli_load *load = self->load;
    way->sent = cli_seconds();
    if (self->failure.message[0] || (self->sent >= self->quota && way->sent >= self->deadline))
        return;
    const cktile_call_options call = {.size = sizeof call, .on_done = on_done, .context = way};
    cktile_request *request;
    if (load->submit(load->work, self->number, way->number, &call, &request) != CKTILE_OK) {
        note_failure(self, cktile_last_result(load->clients[self->number].client)->message);
        return;
    }
    cktile_request_free(request);
    self->sent++;
    self->under_way++;
}

static void *run_client(void *context)
{
    runner *self = context;
    for (int64_t i = 0; i < self->load->depth; i++) {
        self->lanes[i] = (lane){.runner = self, .number = i};
        send_next(&self->lanes[i]);
    }
    while (self->under_way > 0)
        cktile_process(self->load->clients[self->number].client, -1);
    return NULL;
}

static cli_status run_round(const cli_load *load, runner *runners, double seconds, int64_t quota,
                            double *elapsed)
{
    const double start = cli_seconds();
    int64_t started = 0;
    int refusal = 0;
    while (started < load->client_count && !refusal) {
        runner *self = &runners[started];
        self->deadline = start + seconds;
        self->quota = quota;
        self->sent = 0;
        self->sums = (cli_timings){0};
        refusal = pthread_create(&self->thread, NULL, run_client, self);
        started += !refusal;
    }
    *elapsed = 0;
    for (int64_t i = 0; i < started; i++) {
        pthread_join(runners[i].thread, NULL);
        *elapsed = fmax(*elapsed, runners[i].end - start);
    }
    for (int64_t i = 0; i < started; i++)
        if (runners[i].failure.message[0])
            return cli_fail("%s", runners[i].failure.message);
    return refusal ? cli_fail("cannot start a thread for each client: %s", strerror(refusal)) : CLI_OK;
}

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static cli_status summarize(const cli_load *load, const runner *runners, cli_timings *all)
{
    for (int64_t i = 0; i < load->client_count; i++)
        all->requests += runners[i].sums.requests;
    double *latencies = all->requests ? calloc((size_t)all->requests, sizeof *latencies) : NULL;
    if (!latencies)
        return cli_fail("out of memory");
    const double count = (double)all->requests;
    for (int64_t i = 0, filled = 0; i < load->client_count; filled += runners[i++].sums.requests) {
        const cli_timings *sums = &runners[i].sums;
        memcpy(latencies + filled, runners[i].latencies, (size_t)sums->requests * sizeof *latencies);
        all->total += sums->total / count;
        all->queue += sums->queue / count;
        all->transfer += sums->transfer / count;
        all->kernel += sums->kernel / count;
        all->merged += sums->merged / count;
    }
    qsort(latencies, (size_t)all->requests, sizeof *latencies, compare_doubles);
    all->p50 = latencies[(all->requests - 1) / 2];
    all->p99 = latencies[(all->requests * 99 - 1) / 100];
    all->kernel_name = runners[0].sums.kernel_name;
    free(latencies);
    return CLI_OK;
}

static cli_status measure(const cli_load *load, runner *runners, lane *lanes, cli_timings *timings)
{
    for (int64_t i = 0; i < load->client_count; i++)
        runners[i] = (runner){.load = load, .number = i, .lanes = lanes + i * load->depth};
    *timings = (cli_timings){0};
    CLI_TRY(run_round(load, runners, load->requests ? 0 : WARM_UP_SECONDS, WARM_UP_ROUNDS * load->depth,
                      &timings->elapsed));
    CLI_TRY(run_round(load, runners, load->requests ? 0 : load->seconds, load->requests ? load->requests : 1,
                      &timings->elapsed));
    return summarize(load, runners, timings);
}

cli_status cli_run_load(const cli_load *load, cli_timings *timings)
{
    runner *runners = calloc((size_t)load->client_count, sizeof *runners);
    lane *lanes = calloc((size_t)(load->client_count * load->depth), sizeof *lanes);
    const cli_status status =
        runners && lanes ? measure(load, runners, lanes, timings) : cli_fail("out of memory");
    for (int64_t i = 0; runners && i < load->client_count; i++)
        free(runners[i].latencies);
    free(runners);
    free(lanes);
    return status;
}
