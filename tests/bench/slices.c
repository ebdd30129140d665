#include "tests/bench/slices.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/caller.h"
#include "tests/bench/rig.h"
#include "tests/e2e/service/drawn.h"
#include "tests/e2e/service/heavy.h"

#define BUCKETS 17
#define DEADLINE_MS 10
#define DRAWN_ELEMENTS (INT64_C(1) << 28)
#define PROGRAM_NS 5000000
#define MOST_REPEATS 490
#define NAMED_SECONDS 4e-3

typedef struct watch {
    struct sockaddr_in address;
    long counts[BUCKETS]; /* each with those before it */
} watch;

/* Of the slices since the last call. */
static double longest_slice(watch *self)
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n",
                      prefix[] = "cktile_slice_duration_seconds_bucket{le=\"";
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&self->address, sizeof self->address) != 0 ||
        write(fd, request, strlen(request)) < 0)
        rig_fail("cannot ask for the metrics");
    FILE *page = fdopen(fd, "r");
    char line[512];
    double longest = 0;
    int bucket = 0;
    for (long below = 0; page && bucket < BUCKETS && fgets(line, sizeof line, page);) {
        if (strncmp(line, prefix, strlen(prefix)) != 0)
            continue;
        const long count = strtol(strrchr(line, ' '), NULL, 10), added = count - self->counts[bucket];
        longest = added > below ? strtod(line + strlen(prefix), NULL) : longest;
        below = added;
        self->counts[bucket++] = count;
    }
    if (bucket < BUCKETS)
        rig_fail("the metrics have no histogram of slices");
    fclose(page);
    return longest;
}

static watch watch_slices(const test_daemon *daemon)
{
    static const char prefix[] = "metrics on tcp:127.0.0.1:";
    char *log = daemon_log(daemon);
    const char *line = strstr(log, prefix);
    if (!line)
        rig_fail("the daemon serves no metrics");
    watch fresh = {{AF_INET, htons(strtol(line + strlen(prefix), NULL, 10)), {htonl(INADDR_LOOPBACK)}, {0}},
                   {0}};
    free(log);
    longest_slice(&fresh);
    return fresh;
}

double time_heavy_slices(const test_daemon *daemon, int64_t side, int repeats)
{
    watch slices = watch_slices(daemon);
    double longest = 0;
    fprintf(stderr, "%-24s", "ms, at most");
    for (int input = 0; input < HEAVY_INPUTS; input++)
        fprintf(stderr, " %12s", heavy_input_name(input));
    for (int which = 0; which < HEAVY_REQUESTS; which++) {
        if (which % HEAVY_INPUTS == 0)
            fprintf(stderr, "\n%-24s", heavy_shape_name(which));
        cktile_client *client = caller_connect(daemon->address);
        const cktile_status status = heavy_send(&(heavy){client, which, side, repeats, DEADLINE_MS});
        if (status != CKTILE_DEADLINE_EXCEEDED)
            must_succeed(client, status);
        cktile_disconnect(client);
        const double seconds = longest_slice(&slices);
        fprintf(stderr, " %12g", seconds * 1e3);
        longest = fmax(longest, seconds);
    }
    fputc('\n', stderr);
    return longest;
}

static bool has_run(cktile_client *client, cktile_status status)
{
    if (status == CKTILE_INVALID_ARGUMENT || status == CKTILE_OUT_OF_RANGE)
        return false;
    if (status != CKTILE_DEADLINE_EXCEEDED)
        must_succeed(client, status);
    return true;
}

double time_drawn_slices(const test_daemon *daemon, uint64_t first_seed, int count)
{
    cktile_client *client = caller_connect(daemon->address);
    drawer *requests = drawer_open(client, DRAWN_ELEMENTS);
    watch slices = watch_slices(daemon);
    int ran[2] = {0}, within[3] = {0};
    double longest = 0;
    for (uint64_t seed = first_seed; seed < first_seed + count; seed++) {
        for (int64_t repeats = 0; has_run(client, drawer_send(requests, seed, (int)repeats, DEADLINE_MS));) {
            const int64_t kernel_ns = (int64_t)cktile_last_result(client)->kernel_ns;
            const double seconds = longest_slice(&slices);
            if (seconds > NAMED_SECONDS)
                fprintf(stderr, "%g ms at most: seed %" PRIu64 ", %" PRId64 " repeats of %s\n", seconds * 1e3,
                        seed, repeats, drawer_describe(requests));
            longest = fmax(longest, seconds);
            ran[repeats > 0]++;
            for (int i = 0; i < 3; i++)
                within[i] += seconds <= 1e-3 * (1 << i);
            if (repeats > 0 || kernel_ns > PROGRAM_NS / 2)
                break;
            repeats = ck_min(PROGRAM_NS / ck_max(kernel_ns, 1) + 1, MOST_REPEATS);
        }
    }
    fprintf(
        stderr,
        "%d requests and %d programs ran. The longest slice was within 1 ms in %d, 2 ms in %d, 4 ms in %d\n",
        ran[0], ran[1], within[0], within[1], within[2]);
    drawer_close(requests);
    cktile_disconnect(client);
    return longest;
}
