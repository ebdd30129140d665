/*
 * Memory from a back end, kept for reuse, since giving it back synchronises the device. A block holds
 * whatever its last user left in it.
 *
 *   slab   one allocation of the back end. Small blocks share one, and a large block has its own
 *   heap   slabs that have one owner, who answers for their gaps too
 *   spare  an empty slab, which any heap may take
 */
#ifndef CK_ENGINE_POOL_H
#define CK_ENGINE_POOL_H

#include "common/tree.h"
#include "daemon/device/backend.h"
#include "daemon/engine/memory/worker.h"

typedef struct ck_block ck_block;

/* Start from zeros. */
typedef struct ck_heap {
    int64_t used, held; /* in blocks; in slabs */
    bool lasting;       /* its blocks stay for long, so it takes no spare that is larger than it needs */
    ck_node *gaps;
} ck_heap;

typedef struct ck_pool {
    ck_backend *backend;
    ck_memory_kind kind;
    int64_t capacity;   /* the most that slabs may add up to */
    int64_t slab_bytes; /* the largest that blocks share; 0: every block is an allocation of its own */
    ck_worker *worker;  /* gives slabs back, and allocates the largest; NULL where the caller must */

    /* A caller sets these around its requests. */
    bool tight;   /* new slabs have no room to spare */
    bool patient; /* rather than wait for the worker, a request fails and comes again */

    int64_t used, held;                                 /* in all blocks; in all slabs */
    int64_t spare_bytes, releasing_bytes, coming_bytes; /* the last two with the worker */
    bool refused; /* it got no memory, so the next caller finds out why */
    ck_node *spares;
    ck_heap common; /* for blocks that are soon freed, whatever any client does */
} ck_pool;

struct ck_block {
    uint8_t *memory;
    int64_t bytes;

    ck_pool *pool; /* NULL: ordinary host memory */
    ck_heap *heap;
    ck_block *below, *above; /* its neighbours in the slab */
    int64_t slab_bytes;
    bool is_gap;
    ck_node node;
};

/* CK_RESOURCE_EXHAUSTED where it does not fit, or where the heap would grow by more than `room`. */
ck_status ck_heap_take(ck_pool *pool, ck_heap *heap, int64_t bytes, int64_t room, ck_block **block,
                       ck_error *error);

/* Whether a block would go into one of the heap's gaps. */
bool ck_heap_has_gap(const ck_pool *pool, const ck_heap *heap, int64_t bytes);

/* From the common heap. */
ck_status ck_pool_take(ck_pool *pool, int64_t bytes, ck_block **block, ck_error *error);

/* Makes no new slab, but takes ordinary host memory, so that nobody waits for another's staging. */
ck_status ck_pool_take_or_heap(ck_pool *pool, int64_t bytes, ck_block **block, ck_error *error);
ck_status ck_host_block_new(int64_t bytes, ck_block **block, ck_error *error);

/* NULL is fine. */
void ck_block_free(ck_block *block);

/* Gives spares back, until the pool holds `keep` bytes at most once its worker has done. */
void ck_pool_trim(ck_pool *pool, int64_t keep);

/* What is in no heap. */
static inline int64_t ck_pool_room(const ck_pool *pool)
{
    return pool->capacity - pool->held + pool->spare_bytes + pool->releasing_bytes + pool->coming_bytes;
}

/* Whether a request that has failed may soon succeed, though no block is freed. */
static inline bool ck_pool_is_busy(const ck_pool *pool)
{
    return pool->releasing_bytes + pool->coming_bytes > 0;
}

static inline int64_t ck_aligned(int64_t bytes)
{
    return ck_round_up(bytes, CK_MEMORY_ALIGNMENT);
}

static inline uint8_t *ck_block_memory(const ck_block *block)
{
    return block ? block->memory : NULL;
}

#endif
