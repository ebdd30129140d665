#include "daemon/engine/memory/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* A region this small is pinned only once copying its bytes through staging has cost as much. */
#define UNPINNED_BYTES (256 * CK_KIB)
#define WORTH_PINNING_BYTES (4 * CK_MIB)
/* The kernel holds the process's address space while it brings pages in or takes them out. */
#define STEP_BYTES (2 * CK_MIB)

/* A file that could shrink, or whose pages could run out as huge ones can, would end the daemon by SIGBUS. */
static ck_status check_memfd(int fd, uint64_t bytes, ck_error *error)
{
    if (fd < 0)
        return ck_fail(error, CK_INVALID_ARGUMENT, "no file descriptor came with the shared region");
    struct stat file;
    struct statfs system;
    const int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(fd, &system) != 0 || system.f_type != TMPFS_MAGIC ||
        fstat(fd, &file) != 0)
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "a shared region must be a memfd of ordinary pages, sealed against shrinking");
    if (bytes == 0 || (uint64_t)file.st_size < bytes)
        return ck_fail(error, CK_INVALID_ARGUMENT,
                       "the shared region is empty or short: it has %" PRId64 " bytes, and %" PRIu64
                       " were stated",
                       (int64_t)file.st_size, bytes);
    return CK_OK;
}

ck_status ck_shared_map(ck_tenant *owner, int fd, uint64_t bytes, ck_shared **shared, ck_error *error)
{
    ck_store *store = owner->store;
    CK_TRY(check_memfd(fd, bytes, error));
    if (owner->regions >= owner->limits.max_regions)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "one more shared region is over max_regions, %" PRId64,
                       owner->limits.max_regions);
    if (bytes > (uint64_t)ck_max(owner->limits.tenant_shared_bytes - owner->shared_bytes, 0))
        return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                       "a shared region of %" PRIu64 " bytes, beside the %" PRId64
                       " that this tenant has, is over tenant_shared_bytes, %" PRId64,
                       bytes, owner->shared_bytes, owner->limits.tenant_shared_bytes);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return ck_fail(error, errno == ENOMEM ? CK_RESOURCE_EXHAUSTED : CK_INVALID_ARGUMENT,
                       "cannot map the shared region: %s", strerror(errno));
    *shared = malloc(sizeof **shared);
    if (!*shared) {
        munmap(memory, bytes);
        return ck_out_of_memory(error);
    }
    **shared = (ck_shared){.owner = owner, .references = 1, .memory = memory, .bytes = (int64_t)bytes};
    owner->references++;
    owner->regions++;
    owner->shared_bytes += (int64_t)bytes;
    store->shared_bytes += (int64_t)bytes;
    return CK_OK;
}

/* ---- Unmapping ---- */

static ck_backend *backend_of(const ck_shared *shared)
{
    return shared->owner->store->backend;
}

static void advise(const ck_shared *shared, int64_t part, int advice)
{
    for (int64_t at = part; at < ck_min(part + CK_PIN_BYTES, shared->bytes); at += STEP_BYTES)
        madvise(shared->memory + at, ck_min(STEP_BYTES, shared->bytes - at), advice);
}

static void unpin_part(const ck_shared *shared, int64_t part)
{
    if (part < shared->pinned_bytes)
        backend_of(shared)->ops->unpin(backend_of(shared), shared->memory + part);
}

/* The runtime's lock is free while the pages of a part go. */
static void unmap(ck_chore *chore)
{
    ck_shared *shared = (ck_shared *)chore;
    if (shared->pinned_bytes > 0)
        backend_of(shared)->ops->attach(backend_of(shared));
    for (int64_t part = 0; part < shared->bytes; part += CK_PIN_BYTES) {
        unpin_part(shared, part);
        if (shared->bytes > STEP_BYTES)
            advise(shared, part, MADV_DONTNEED);
    }
    munmap(shared->memory, shared->bytes);
}

static void unmapped(ck_chore *chore)
{
    ck_tenant_put(((ck_shared *)chore)->owner);
    free(chore);
}

/* The tenant has its quota back at once. Its worker pins no later region before this one has gone. */
static void let_go(ck_shared *shared)
{
    ck_tenant *owner = shared->owner;
    ck_backend *backend = backend_of(shared);
    owner->regions--;
    owner->shared_bytes -= shared->bytes;
    owner->store->shared_bytes -= shared->bytes;
    if (!backend->takes_threads) {
        for (int64_t part = 0; part < shared->pinned_bytes; part += CK_PIN_BYTES)
            unpin_part(shared, part);
        shared->pinned_bytes = 0;
    }
    shared->chore = (ck_chore){.run = unmap, .done = unmapped};
    if (shared->pinned_bytes > 0 || shared->bytes > UNPINNED_BYTES) {
        ck_worker_post(&owner->worker, &shared->chore);
    } else {
        unmap(&shared->chore);
        unmapped(&shared->chore);
    }
}

void ck_shared_put(ck_shared *shared)
{
    if (!shared || --shared->references > 0)
        return;
    if (shared->pinning)
        shared->unwanted = true;
    else
        let_go(shared);
}

/* ---- Pinning ---- */

/* Kernels can use the region only if its parts lie together for them too. */
static bool pin_next_part(ck_shared *shared)
{
    ck_backend *backend = backend_of(shared);
    const int64_t part = shared->pinned_bytes, bytes = ck_min(CK_PIN_BYTES, shared->bytes - part);
    if (!backend->ops->pin(backend, shared->memory + part, bytes))
        return false;
    uint8_t *reached = backend->info.gpu ? backend->ops->map(backend, shared->memory + part) : NULL;
    if (part == 0)
        shared->reached = reached;
    else if (shared->reached && reached != shared->reached + part)
        shared->reached = NULL;
    shared->pinned_bytes += bytes;
    return true;
}

/* Most of the time goes to bringing the pages in, and the runtime's lock is free meanwhile. */
static void pin(ck_chore *chore)
{
    ck_shared *shared = (ck_shared *)chore;
    ck_backend *backend = backend_of(shared);
    if (backend->takes_threads)
        backend->ops->attach(backend);
    for (int64_t part = 0; part < shared->bytes && !shared->unwanted; part += CK_PIN_BYTES) {
        if (backend->info.gpu)
            advise(shared, part, MADV_POPULATE_WRITE);
        if (backend->takes_threads && !pin_next_part(shared))
            return;
    }
}

static void pinned(ck_chore *chore)
{
    ck_shared *shared = (ck_shared *)chore;
    while (!backend_of(shared)->takes_threads && !shared->unwanted && shared->pinned_bytes < shared->bytes &&
           pin_next_part(shared))
        continue;
    shared->pinning = false;
    shared->pinned = shared->pinned_bytes == shared->bytes;
    shared->mapped = shared->pinned ? shared->reached : NULL;
    if (shared->unwanted)
        let_go(shared);
    else if (shared->waiter)
        shared->ready(shared->waiter);
}

static void start_pinning(ck_shared *shared)
{
    shared->pinning = true;
    shared->chore = (ck_chore){.run = pin, .done = pinned};
    ck_worker_post(&shared->owner->worker, &shared->chore);
}

bool ck_shared_pin(ck_shared *shared)
{
    if (shared->bytes > UNPINNED_BYTES)
        start_pinning(shared);
    return shared->pinning;
}

uint8_t *ck_shared_reach(ck_shared *shared, const uint8_t *host, int64_t bytes)
{
    if (shared->bytes <= UNPINNED_BYTES && shared->used_bytes < WORTH_PINNING_BYTES &&
        (shared->used_bytes += bytes) >= WORTH_PINNING_BYTES)
        start_pinning(shared);
    return shared->mapped ? shared->mapped + (host - shared->memory) : NULL;
}
