/*
 * Shared memory of the library's own, which small operands in ordinary memory pass through: two copies of a
 * few KiB cost less than carrying them through a socket. It is made when a request could first have used it.
 */
#ifndef CK_LIB_BOUNCE_H
#define CK_LIB_BOUNCE_H

#include "client/lib/support.h"

typedef struct ck_bounce {
    bool wanted, tried;
    uint8_t *base;
    uint64_t id;   /* of the region */
    uint64_t free; /* a bit for each page; none until the daemon has taken the region */
} ck_bounce;

/* Offers the region to the daemon if it is wanted, once, and does not wait. Requests do well without it. */
void ck_bounce_offer(cktile_client *client);

/* Takes pages for so many bytes, and adds them to `*pages`. False if the size does not suit or none are free.
 */
bool ck_bounce_take(ck_bounce *bounce, int64_t bytes, uint64_t *pages, int64_t *offset);

static inline void ck_bounce_give_back(ck_bounce *bounce, uint64_t pages)
{
    bounce->free |= pages;
}

void ck_bounce_close(ck_bounce *bounce);

#endif
