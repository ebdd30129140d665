/* An engine on the CPU back end, with no socket, and a record of what reaches the back end. */
#ifndef TESTS_UNIT_WATCHED_H
#define TESTS_UNIT_WATCHED_H

#include "daemon/engine/engine.h"

#define WATCHED_ROWS 64

typedef struct watched_engine {
    ck_engine *engine;
    ck_backend *backend;
    bool frozen;                          /* no fence seems to pass */
    bool full;                            /* device memory is refused */
    bool idle;                            /* operations and clearing are counted, and not done */
    double launch_seconds, depth_seconds; /* the price of a product, and more for each step of K */
    double odd_seconds;                   /* more still for each, where K is odd */

    int runs, fences, waits;
    int64_t zeroed_most, allocated_most; /* the second on the loop's thread */
    /* Of products, by their M. The streams have a bit each. */
    int products[WATCHED_ROWS], streams[WATCHED_ROWS];
} watched_engine;

/* There is one at a time. */
extern watched_engine watched;

void watched_open(int64_t memory, int64_t slice_us, const ck_quotas *quotas);

/* Its sessions must have been closed. */
void watched_close(void);

/* Steps until it would sleep. */
void watched_settle(void);

/* Thaws it, and steps until every request has ended. */
void watched_finish(void);

#endif
