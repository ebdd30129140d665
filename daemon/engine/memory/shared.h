/* Shared memory: a client's memfd, mapped. Its tenant's worker pins and unmaps all but the smallest. */
#ifndef CK_ENGINE_SHARED_H
#define CK_ENGINE_SHARED_H

#include "daemon/engine/memory/tenant.h"

/*
 * A runtime holds its lock while it pins or unpins, and every launch waits. So a region is pinned in parts of
 * this size, which take under a millisecond each. No copy may cross from one into the next.
 */
#define CK_PIN_BYTES (16 * CK_MIB)

typedef struct ck_shared {
    ck_chore chore; /* first, so that it gives the region */
    ck_tenant *owner;
    int64_t references;
    uint8_t *memory;
    uint8_t *mapped; /* where kernels reach it, or NULL */
    int64_t bytes, used_bytes;
    bool pinned;

    bool pinning;
    atomic_bool unwanted;        /* its last reference went meanwhile */
    int64_t pinned_bytes;        /* the worker's while it pins, as is */
    uint8_t *reached;            /* where kernels reach those, or NULL */
    void (*ready)(void *waiter); /* called once pinning is over, unless `waiter` is NULL by then */
    void *waiter;
} ck_shared;

/* With one reference. */
ck_status ck_shared_map(ck_tenant *owner, int fd, uint64_t bytes, ck_shared **shared, ck_error *error);

/* Starts to pin it, and it can be used meanwhile. False where it is too small for that to pay yet. */
bool ck_shared_pin(ck_shared *shared);

/* Where kernels reach these bytes of it, or NULL. A small region is pinned once it has been used enough. */
uint8_t *ck_shared_reach(ck_shared *shared, const uint8_t *host, int64_t bytes);

/* From an address in it to the end of the part that was pinned with that. */
static inline int64_t ck_shared_part_left(const ck_shared *shared, const uint8_t *host)
{
    return CK_PIN_BYTES - (host - shared->memory) % CK_PIN_BYTES;
}

/* NULL is fine. */
void ck_shared_put(ck_shared *shared);

#endif
