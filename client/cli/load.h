/* Keeps a daemon busy from many clients, and times the requests. */
#ifndef CK_CLI_LOAD_H
#define CK_CLI_LOAD_H

#include "client/cli/cli.h"

/* Queues a client's request. Each `lane`, from 0 to the depth, has one under way at most. */
typedef cktile_status cli_submit(void *work, int64_t client, int64_t lane, const cktile_call_options *call,
                                 cktile_request **request);

typedef struct cli_load {
    cli_context *clients; /* connected; each gets a thread */
    int64_t client_count, depth;
    double seconds;
    int64_t requests; /* for each client; if not 0, in place of the time */
    cli_submit *submit;
    void *work;
} cli_load;

/* Times are in seconds. The daemon's are means over the requests. */
typedef struct cli_timings {
    int64_t requests;
    double elapsed, p50, p99;
    double total, queue, transfer, kernel, merged;
    cli_label kernel_name;
} cli_timings;

/* Warms up, then measures. No request is under way afterwards. */
cli_status cli_run_load(const cli_load *load, cli_timings *timings);

#endif
