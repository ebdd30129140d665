#include "client/lib/bounce.h"

#include <sys/mman.h>

#include "client/lib/call.h"

#define PAGE_BYTES 4096
#define PAGES 64
#define REGION_BYTES ((size_t)PAGES * PAGE_BYTES)
/* Less than this adds next to nothing to a frame; more would leave no room for a second operand. */
#define LEAST_BYTES 1024
#define MOST_BYTES (PAGES / 2 * PAGE_BYTES)

static ck_status read_acceptance(void *target, const Ckwire__Done *done, ck_error *error)
{
    (void)done;
    (void)error;
    ((ck_bounce *)target)->free = UINT64_MAX;
    return CK_OK;
}

void ck_bounce_offer(cktile_client *client)
{
    ck_bounce *bounce = &client->bounce;
    if (!bounce->wanted || bounce->tried || !client->transport.local)
        return;
    bounce->tried = true;
    Ckwire__Share body = CKWIRE__SHARE__INIT;
    body.region = bounce->id = ++client->last_id;
    body.bytes = REGION_BYTES;
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, SHARE, share, &body);
    ck_status status = ck_call_open_for_reply(&call, read_acceptance, bounce);
    if (status == CK_OK)
        status = ck_map_sealed("cktile-bounce", REGION_BYTES, &bounce->base, &call.request->passed_fd,
                               &call.error);
    ck_call_post(&call, status);
}

bool ck_bounce_take(ck_bounce *bounce, int64_t bytes, uint64_t *pages, int64_t *offset)
{
    if (bytes < LEAST_BYTES || bytes > MOST_BYTES)
        return false;
    bounce->wanted = true;
    const int count = (int)((bytes + PAGE_BYTES - 1) / PAGE_BYTES);
    for (int first = 0; bounce->free && first + count <= PAGES; first++) {
        const uint64_t run = ((UINT64_C(1) << count) - 1) << first;
        if ((bounce->free & run) == run) {
            bounce->free &= ~run;
            *pages |= run;
            *offset = (int64_t)first * PAGE_BYTES;
            return true;
        }
    }
    return false;
}

void ck_bounce_close(ck_bounce *bounce)
{
    if (bounce->base)
        munmap(bounce->base, REGION_BYTES);
}
