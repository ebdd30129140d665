#include "daemon/engine/memory/pool.h"

#include <inttypes.h>
#include <stdlib.h>

/* A shared slab holds at least so many of the block that it was made for. */
#define BLOCKS_IN_SLAB 8
/* The largest shared slab over the smallest. At most that is 2 MiB, the unit in which GPUs map memory. */
#define SLAB_RANGE 32
/* The worker allocates what is larger than so many of the largest shared slabs: 1 GiB takes a millisecond. */
#define QUICK_SLABS 16

static ck_status no_room(int64_t bytes, ck_error *error)
{
    return ck_fail(error, CK_RESOURCE_EXHAUSTED, "no memory left for a buffer of %" PRId64 " bytes", bytes);
}

static int by_size(const ck_node *left, const ck_node *right)
{
    const ck_block *a = CK_ITEM(left, ck_block, node), *b = CK_ITEM(right, ck_block, node);
    return a->bytes != b->bytes ? CK_COMPARE(a->bytes, b->bytes)
                                : CK_COMPARE((uintptr_t)a->memory, (uintptr_t)b->memory);
}

static ck_block *tightest(ck_node *tree, int64_t bytes)
{
    return CK_ITEM(ck_tree_from(tree, &(ck_block){.bytes = bytes}.node, by_size), ck_block, node);
}

/* ---- Slabs ---- */

static void release(ck_block *slab)
{
    ck_pool *pool = slab->pool;
    pool->backend->ops->release(pool->backend, pool->kind, slab->memory, slab->slab_bytes);
}

static void forget(ck_block *slab)
{
    slab->pool->held -= slab->slab_bytes;
    free(slab);
}

typedef struct slab_chore {
    ck_chore chore;
    ck_block *slab;
} slab_chore;

static void release_in_thread(ck_chore *chore)
{
    ck_block *slab = ((slab_chore *)chore)->slab;
    slab->pool->backend->ops->attach(slab->pool->backend);
    release(slab);
}

static void released(ck_chore *chore)
{
    ck_block *slab = ((slab_chore *)chore)->slab;
    slab->pool->releasing_bytes -= slab->slab_bytes;
    forget(slab);
    free(chore);
}

static void make_spare(ck_block *slab)
{
    ck_tree_insert(&slab->pool->spares, &slab->node, by_size);
    slab->pool->spare_bytes += slab->slab_bytes;
}

static void take_spare(ck_pool *pool, ck_block *slab)
{
    ck_tree_remove(&pool->spares, &slab->node, by_size);
    pool->spare_bytes -= slab->slab_bytes;
}

static void give_back_largest(ck_pool *pool, bool by_worker)
{
    ck_block *slab = CK_ITEM(ck_tree_last(pool->spares), ck_block, node);
    slab_chore *chore = by_worker && pool->worker ? malloc(sizeof *chore) : NULL;
    take_spare(pool, slab);
    if (chore) {
        *chore = (slab_chore){{.run = release_in_thread, .done = released}, slab};
        pool->releasing_bytes += slab->slab_bytes;
        ck_worker_post(pool->worker, &chore->chore);
    } else {
        release(slab);
        forget(slab);
    }
}

void ck_pool_trim(ck_pool *pool, int64_t keep)
{
    while (pool->spares && pool->held - pool->releasing_bytes > keep)
        give_back_largest(pool, true);
}

static void make_room(ck_pool *pool, int64_t keep)
{
    if (pool->patient)
        ck_pool_trim(pool, keep);
    while (!pool->patient && pool->spares && pool->held > keep)
        give_back_largest(pool, false);
}

static ck_status fill(ck_block *slab, ck_error *error)
{
    ck_backend *backend = slab->pool->backend;
    void *memory = NULL;
    CK_TRY(backend->ops->allocate(backend, slab->pool->kind, slab->bytes, &memory, error));
    slab->memory = memory;
    return CK_OK;
}

static void fill_in_thread(ck_chore *chore)
{
    ck_block *slab = ((slab_chore *)chore)->slab;
    slab->pool->backend->ops->attach(slab->pool->backend);
    fill(slab, &(ck_error){0});
}

static void filled(ck_chore *chore)
{
    ck_block *slab = ((slab_chore *)chore)->slab;
    slab->pool->coming_bytes = 0;
    slab->pool->refused = !slab->memory;
    (slab->memory ? make_spare : forget)(slab);
    free(chore);
}

static bool is_for_worker(const ck_pool *pool, int64_t bytes)
{
    return pool->patient && pool->worker && !pool->refused && pool->slab_bytes > 0 &&
           bytes > QUICK_SLABS * pool->slab_bytes;
}

/* What the worker allocates becomes a spare, which the request finds when it comes again. */
static ck_status allocate(ck_pool *pool, int64_t bytes, ck_block **slab, ck_error *error)
{
    const bool later = is_for_worker(pool, bytes);
    if (later && pool->coming_bytes > 0)
        return no_room(bytes, error);
    make_room(pool, pool->capacity - bytes);
    ck_block *fresh = pool->held + bytes <= pool->capacity ? malloc(sizeof *fresh) : NULL;
    if (!fresh)
        return no_room(bytes, error);
    *fresh = (ck_block){.bytes = bytes, .pool = pool, .slab_bytes = bytes};
    pool->held += bytes;
    slab_chore *chore = later ? malloc(sizeof *chore) : NULL;
    if (chore) {
        *chore = (slab_chore){{.run = fill_in_thread, .done = filled}, fresh};
        pool->coming_bytes = bytes;
        ck_worker_post(pool->worker, &chore->chore);
        return no_room(bytes, error);
    }
    ck_status status = fill(fresh, error);
    /* Another process may have taken part of the budget. */
    if (status == CK_RESOURCE_EXHAUSTED && pool->spares) {
        make_room(pool, 0);
        status = fill(fresh, error);
    }
    pool->refused &= status != CK_OK;
    if (status == CK_OK)
        *slab = fresh;
    else
        forget(fresh);
    return status;
}

static bool is_small(const ck_pool *pool, int64_t bytes)
{
    return bytes <= pool->slab_bytes / BLOCKS_IN_SLAB;
}

/* Shared slabs come in a few sizes, so that spares fit again, and they grow with their heap. */
static int64_t usual_slab_bytes(const ck_pool *pool, const ck_heap *heap, int64_t bytes)
{
    int64_t size = ck_aligned(pool->slab_bytes / SLAB_RANGE);
    if (!is_small(pool, bytes))
        return pool->backend->info.gpu && size > 0 ? ck_round_up(bytes, size) : bytes;
    while (size < pool->slab_bytes && size < ck_max(bytes * BLOCKS_IN_SLAB, heap->held / BLOCKS_IN_SLAB))
        size *= 2;
    return size;
}

static void join(ck_heap *heap, ck_block *slab)
{
    slab->heap = heap;
    heap->held += slab->slab_bytes;
}

static ck_status add_slab(ck_pool *pool, ck_heap *heap, int64_t bytes, int64_t room, ck_block **slab,
                          ck_error *error)
{
    room = ck_min(room, ck_pool_room(pool));
    if (bytes > room)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                       "no device memory left: %" PRId64 " bytes are needed, and %" PRId64
                       " of the budget (memory = %" PRId64 ") are free",
                       bytes, ck_max(room, 0), pool->capacity);
    int64_t size = usual_slab_bytes(pool, heap, bytes);
    if (pool->tight || size > room)
        size = bytes;
    const int64_t most = pool->tight || heap->lasting ? size : ck_min(size + size / 4, room);
    *slab = tightest(pool->spares, size);
    if (*slab && (*slab)->bytes <= most)
        take_spare(pool, *slab);
    else
        CK_TRY(allocate(pool, size, slab, error));
    join(heap, *slab);
    return CK_OK;
}

/* ---- Blocks ---- */

static void make_gap(ck_block *block)
{
    block->is_gap = true;
    ck_tree_insert(&block->heap->gaps, &block->node, by_size);
}

static void take_gap(ck_block *gap)
{
    ck_tree_remove(&gap->heap->gaps, &gap->node, by_size);
    gap->is_gap = false;
}

static void count(const ck_block *block, int sign)
{
    block->pool->used += sign * block->bytes;
    block->heap->used += sign * block->bytes;
}

static ck_status split(ck_block *block, int64_t bytes, ck_error *error)
{
    count(block, 1);
    if (block->bytes == bytes)
        return CK_OK;
    ck_block *rest = malloc(sizeof *rest);
    if (!rest) {
        ck_block_free(block);
        return no_room(bytes, error);
    }
    *rest = *block;
    rest->memory += bytes;
    rest->bytes -= bytes;
    rest->below = block;
    if (rest->above)
        rest->above->below = rest;
    block->above = rest;
    block->bytes = bytes;
    count(rest, -1);
    make_gap(rest);
    return CK_OK;
}

bool ck_heap_has_gap(const ck_pool *pool, const ck_heap *heap, int64_t bytes)
{
    return is_small(pool, bytes) && tightest(heap->gaps, bytes);
}

ck_status ck_heap_take(ck_pool *pool, ck_heap *heap, int64_t bytes, int64_t room, ck_block **block,
                       ck_error *error)
{
    bytes = pool->slab_bytes ? ck_aligned(ck_max(bytes, 1)) : ck_max(bytes, 1);
    ck_block *found = is_small(pool, bytes) ? tightest(heap->gaps, bytes) : NULL;
    if (found)
        take_gap(found);
    else
        CK_TRY(add_slab(pool, heap, bytes, room, &found, error));
    /* What a large block leaves of its slab is no gap: a small block there would keep all of it. */
    if (!is_small(pool, bytes))
        found->bytes = bytes;
    CK_TRY(split(found, bytes, error));
    *block = found;
    return CK_OK;
}

ck_status ck_pool_take(ck_pool *pool, int64_t bytes, ck_block **block, ck_error *error)
{
    return ck_heap_take(pool, &pool->common, bytes, INT64_MAX, block, error);
}

ck_status ck_host_block_new(int64_t bytes, ck_block **block, ck_error *error)
{
    const int64_t head = ck_aligned(sizeof **block);
    bytes = ck_aligned(ck_max(bytes, 1));
    *block = aligned_alloc(CK_MEMORY_ALIGNMENT, head + bytes);
    if (!*block)
        return no_room(bytes, error);
    **block = (ck_block){.memory = (uint8_t *)*block + head, .bytes = bytes};
    return CK_OK;
}

ck_status ck_pool_take_or_heap(ck_pool *pool, int64_t bytes, ck_block **block, ck_error *error)
{
    bytes = ck_aligned(ck_max(bytes, 1));
    ck_block *found = tightest(pool->common.gaps, bytes);
    if (found) {
        take_gap(found);
    } else if ((found = tightest(pool->spares, bytes))) {
        take_spare(pool, found);
        join(&pool->common, found);
    } else {
        return ck_host_block_new(bytes, block, error);
    }
    CK_TRY(split(found, bytes, error));
    *block = found;
    return CK_OK;
}

static void absorb_above(ck_block *block)
{
    ck_block *above = block->above;
    block->bytes += above->bytes;
    block->above = above->above;
    if (block->above)
        block->above->below = block;
    free(above);
}

void ck_block_free(ck_block *block)
{
    ck_pool *pool = block ? block->pool : NULL;
    if (!pool) {
        free(block);
        return;
    }
    count(block, -1);
    if (block->above && block->above->is_gap) {
        take_gap(block->above);
        absorb_above(block);
    }
    if (block->below && block->below->is_gap) {
        block = block->below;
        take_gap(block);
        absorb_above(block);
    }
    if (block->above || block->below) {
        make_gap(block);
        return;
    }
    block->heap->held -= block->bytes = block->slab_bytes;
    if (pool->slab_bytes) {
        make_spare(block);
    } else {
        release(block);
        forget(block);
    }
}
