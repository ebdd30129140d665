#include "client/lib/pacing.h"

#include <stdlib.h>

#define SPIN_BEFORE_NS 300000 /* of which waking takes some */
#define SPIN_AFTER_NS 100000
#define SHORT_WAIT_NS 150000
#define LONG_WAIT_NS 20000000

int64_t ck_pacing_sleep_ns(ck_pacing *pacing, int64_t now_ns)
{
    if (!pacing->waiting)
        pacing->began_ns = now_ns;
    pacing->waiting = true;
    const int64_t left_ns = pacing->began_ns + pacing->due_ns - now_ns;
    if (pacing->due_ns < 0 || left_ns <= -SPIN_AFTER_NS)
        return -1;
    return left_ns > SPIN_BEFORE_NS ? left_ns - SPIN_BEFORE_NS : 0;
}

void ck_pacing_end_wait(ck_pacing *pacing, int64_t now_ns)
{
    if (!pacing->waiting)
        return;
    const int64_t length_ns = now_ns - pacing->began_ns, change_ns = llabs(length_ns - pacing->last_ns);
    /* Spinning itself shortens a wait, so once they spin, waits may differ by more. */
    const bool is_steady = change_ns <= length_ns / 8 || (pacing->due_ns > 0 && change_ns <= SPIN_BEFORE_NS);
    *pacing = (ck_pacing){.last_ns = length_ns, .due_ns = -1};
    if (length_ns < SHORT_WAIT_NS)
        pacing->due_ns = 0;
    else if (is_steady && length_ns < LONG_WAIT_NS)
        pacing->due_ns = length_ns;
}
