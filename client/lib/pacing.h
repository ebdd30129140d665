/*
 * When a wait spins, and when it sleeps. Waking costs as much as a small product, so a wait spins around the
 * time at which it is due to end. That is known only after a short wait, or after waits of like length, as
 * when a model is run again and again. Otherwise the processor is better left to others.
 */
#ifndef CK_LIB_PACING_H
#define CK_LIB_PACING_H

#include <stdbool.h>
#include <stdint.h>

/* It starts as zeros. A wait lasts until a request ends, and so may span several calls that time out. */
typedef struct ck_pacing {
    bool waiting;
    int64_t began_ns;
    int64_t last_ns; /* the length of the wait before */
    int64_t due_ns;  /* and of this one, or -1 if that is not known */
} ck_pacing;

/* How long to sleep at most, when there is nothing to do: 0 to spin, or -1 for as long as it takes. */
int64_t ck_pacing_sleep_ns(ck_pacing *pacing, int64_t now_ns);

void ck_pacing_end_wait(ck_pacing *pacing, int64_t now_ns);

#endif
