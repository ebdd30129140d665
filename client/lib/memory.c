#include "client/lib/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/lib/call.h"

ck_region *ck_region_find(const cktile_client *client, uintptr_t begin, uintptr_t end)
{
    for (ck_region *region = LIST_FIRST(&client->regions); region; region = LIST_NEXT(region, link))
        if (begin >= (uintptr_t)region->base && end <= (uintptr_t)region->base + region->bytes)
            return region;
    return NULL;
}

void ck_region_destroy(ck_region *region)
{
    munmap(region->base, region->bytes);
    free(region);
}

void ck_region_release(cktile_client *client, ck_region *region)
{
    if (!region || --region->holders > 0)
        return;
    if (region->id) {
        Ckwire__Unshare unshare = CKWIRE__UNSHARE__INIT;
        unshare.region = region->id;
        ck_call call;
        ck_call_init(&call, client);
        CK_CALL_BODY(&call, UNSHARE, unshare, &unshare);
        ck_call_post(&call);
    }
    LIST_REMOVE(region, link);
    ck_region_destroy(region);
}

/* -1 if there can be none. Past the limit on file sizes, ftruncate would raise SIGXFSZ. */
static int make_sealed_file(size_t bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes > limit.rlim_cur)
        return -1;
    const int fd = memfd_create("cktile", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || (ftruncate(fd, (off_t)bytes) == 0 &&
                   fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0))
        return fd;
    close(fd);
    return -1;
}

/* Memory that the daemon will not take still serves, through the socket. */
static void share(cktile_client *client, ck_region *region, int fd)
{
    Ckwire__Share body = CKWIRE__SHARE__INIT;
    body.region = ++client->last_id;
    body.bytes = region->bytes;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, SHARE, share, &body);
    const ck_status status = ck_call_open(&call, NULL, 0);
    if (status == CK_OK)
        call.request->passed_fd = fd;
    if (ck_call_finish(&call, status, NULL) == CKTILE_OK)
        region->id = body.region;
}

static ck_status map(cktile_client *client, ck_region *region, ck_error *error)
{
    /* A private mapping comes first: the kernel refuses one that it could never back, but no shared one. */
    region->base = mmap(NULL, region->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region->base == MAP_FAILED)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "cannot allocate %zu bytes: %m", region->bytes);
    const int fd = client->transport.local ? make_sealed_file(region->bytes) : -1;
    uint8_t *shared =
        fd < 0 ? MAP_FAILED : mmap(NULL, region->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared != MAP_FAILED) {
        munmap(region->base, region->bytes);
        region->base = shared;
    }
    madvise(region->base, region->bytes, MADV_HUGEPAGE);
    if (shared != MAP_FAILED)
        share(client, region, fd);
    if (fd >= 0)
        close(fd);
    return CK_OK;
}

static ck_status allocate(cktile_client *client, size_t bytes, void **memory, ck_error *error)
{
    if (!memory)
        return ck_invalid(error, "memory is NULL");
    *memory = NULL;
    CK_TRY(ck_client_check_may_block(client, error));
    ck_outcome_set(&client->last, CK_OK, "", "");
    ck_region *region = malloc(sizeof *region);
    if (!region)
        return ck_no_memory(error);
    *region = (ck_region){.bytes = bytes ? bytes : 1, .holders = 1};
    const ck_status status = map(client, region, error);
    if (status != CK_OK) {
        free(region);
        return status;
    }
    if (ck_client_check_connected(client, error) != CK_OK) {
        ck_region_destroy(region);
        return error->status;
    }
    LIST_INSERT_HEAD(&client->regions, region, link);
    *memory = region->base;
    return CK_OK;
}

cktile_status cktile_alloc(cktile_client *client, size_t bytes, void **memory)
{
    if (!client)
        return CKTILE_INVALID_ARGUMENT;
    ck_error error;
    return allocate(client, bytes, memory, &error) == CK_OK ? CKTILE_OK : ck_client_report(client, &error);
}

void cktile_free(cktile_client *client, void *memory)
{
    ck_region *region = client ? ck_region_find(client, (uintptr_t)memory, (uintptr_t)memory + 1) : NULL;
    if (region && region->base == memory && !region->freed) {
        region->freed = true;
        ck_region_release(client, region);
    }
}
