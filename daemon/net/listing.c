#include "daemon/net/listing.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/engine/memory/names.h"
#include "daemon/net/encode.h"

/* How many entries are looked at for one page. */
#define PAGE 128
/* A full listing of up to this size is made even for a tenant that is over tenant_queued_bytes. */
#define SMALL_BYTES (64 * CK_KIB)

typedef struct page {
    size_t count;
    Ckwire__TensorInfo tensors[PAGE], *tensor_list[PAGE];
    Ckwire__TenantInfo tenants[PAGE], *tenant_list[PAGE];
    bool more;
    const char *last_tenant, *last_name;
} page;

/* A name that stands for nothing yet is passed over. */
static void add_tensor(page *self, const ck_tensor_facts *facts, bool with_tenant)
{
    self->last_name = facts->name;
    if (!facts->tenant)
        return;
    Ckwire__TensorInfo *wire = self->tensor_list[self->count] = &self->tensors[self->count];
    *wire = ck_wire_tensor(facts);
    if (with_tenant)
        wire->tenant = (char *)facts->tenant;
    self->count++;
}

static void list_visible(page *self, const ck_session *session, size_t most)
{
    ck_tensor_facts facts;
    for (size_t seen = 0;
         (self->more = ck_session_name_after(session, self->last_name, &facts)) && seen < most; seen++)
        add_tensor(self, &facts, false);
}

static void list_all(page *self, const ck_tenant *viewer, size_t most)
{
    const ck_tenant *tenant = ck_tenant_find(viewer->store, self->last_tenant);
    for (size_t seen = 0;; seen++) {
        ck_tensor_facts facts;
        const bool named = tenant && ck_names_after_of(tenant, self->last_name, viewer, &facts);
        const ck_tenant *next = named ? tenant : ck_tenant_after(viewer->store, self->last_tenant);
        self->more = next != NULL;
        if (!next || (named && self->count == most) || seen == PAGE)
            return;
        if (named) {
            add_tensor(self, &facts, true);
        } else {
            tenant = next;
            self->last_tenant = next->name;
            self->last_name = "";
        }
    }
}

static Ckwire__TenantInfo wire_tenant(const ck_tenant *tenant)
{
    Ckwire__TenantInfo wire = CKWIRE__TENANT_INFO__INIT;
    wire.name = (char *)tenant->name;
    wire.connections = tenant->connections;
    wire.names = tenant->names;
    wire.resident_bytes = ck_tenant_memory(tenant);
    wire.memory_limit = tenant->limits.tenant_memory;
    wire.working_bytes = tenant->working.held;
    wire.shared_bytes = tenant->shared_bytes;
    wire.host_bytes = tenant->queued_bytes + tenant->travelling_bytes;
    wire.queued = tenant->requests - tenant->running;
    wire.running = tenant->running;
    wire.ended = tenant->ended;
    wire.failed = tenant->failed;
    wire.device_ns = tenant->device_ns;
    wire.weight = tenant->limits.tenant_weight;
    return wire;
}

static void list_tenants(page *self, const ck_store *store, size_t most)
{
    for (const ck_tenant *at;
         (self->more = (at = ck_tenant_after(store, self->last_tenant))) && self->count < most;
         self->count++) {
        self->tenants[self->count] = wire_tenant(at);
        self->tenant_list[self->count] = &self->tenants[self->count];
        self->last_tenant = at->name;
    }
}

static void begin(page *self, const char *after_tenant, const char *after_name)
{
    self->count = 0;
    self->last_tenant = after_tenant;
    self->last_name = after_name;
}

void ck_listing_page(ck_outbox *outbox, uint64_t id, const ck_session *session, const Ckwire__List *wanted)
{
    const ck_tenant *viewer = ck_session_tenant(session);
    const size_t most = wanted->limit > 0 && wanted->limit < PAGE ? wanted->limit : PAGE;
    page self;
    Ckwire__Listing listing = CKWIRE__LISTING__INIT;
    begin(&self, wanted->after_tenant, wanted->after_name);
    if (wanted->kind == CKWIRE__LIST_KIND__LIST_TENANTS)
        list_tenants(&self, viewer->store, most);
    else if (wanted->kind == CKWIRE__LIST_KIND__LIST_ALL_TENSORS)
        list_all(&self, viewer, most);
    else
        list_visible(&self, session, most);
    *(wanted->kind == CKWIRE__LIST_KIND__LIST_TENANTS ? &listing.n_tenants : &listing.n_tensors) = self.count;
    listing.tensors = self.tensor_list;
    listing.tenants = self.tenant_list;
    listing.more = self.more;
    /* Only what the daemon has checked goes back, and a page that says "more" has moved on. */
    if (self.more && self.last_tenant != wanted->after_tenant)
        listing.last_tenant = (char *)self.last_tenant;
    else if (self.more && ck_tenant_find(viewer->store, self.last_tenant))
        listing.last_tenant = wanted->after_tenant;
    if (self.more && self.last_name != wanted->after_name)
        listing.last_name = (char *)self.last_name;
    Ckwire__Done done = CKWIRE__DONE__INIT;
    done.listing = &listing;
    ck_encode_reply(outbox, id, &done);
}

/* ---- All at once ---- */

struct ck_full_listing {
    uint64_t id;
    ck_session *session;
    Ckwire__GetInfo wanted;
    ck_outbox pages; /* each an Info with only tensors: end to end, they read as one */
    int64_t bytes;
    char last_name[CK_MAX_NAME_BYTES + 1];
};

ck_full_listing *ck_full_listing_new(uint64_t id, ck_session *session, const Ckwire__GetInfo *wanted)
{
    ck_full_listing *self = malloc(sizeof *self);
    if (self) {
        *self = (ck_full_listing){id, session, .wanted.kernels = wanted->kernels};
        ck_outbox_init(&self->pages, NULL);
    }
    return self;
}

void ck_full_listing_free(ck_full_listing *self)
{
    if (!self)
        return;
    ck_session_tenant(self->session)->travelling_bytes -= self->bytes;
    ck_outbox_drop(&self->pages, SIZE_MAX);
    free(self);
}

static ck_status add_page(ck_full_listing *self, bool *more, ck_error *error)
{
    ck_tenant *tenant = ck_session_tenant(self->session);
    page next;
    begin(&next, "", self->last_name);
    list_visible(&next, self->session, PAGE);
    *more = next.more;
    if (next.more)
        snprintf(self->last_name, sizeof self->last_name, "%s", next.last_name);
    Ckwire__Info info = CKWIRE__INFO__INIT;
    info.n_tensors = next.count;
    info.tensors = next.tensor_list;
    const size_t count = ckwire__info__get_packed_size(&info);
    uint8_t *bytes = ck_outbox_reserve(&self->pages, count);
    if (!bytes)
        return ck_out_of_memory(error);
    ckwire__info__pack(&info, bytes);
    self->bytes += (int64_t)count;
    tenant->travelling_bytes += (int64_t)count;
    if (self->bytes > CK_MAX_REPLY_BYTES - CK_MIB)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED,
                       "one reply has no room for all tensors; a newer client lists them page by page");
    if (self->bytes > SMALL_BYTES && tenant->travelling_bytes > tenant->limits.tenant_queued_bytes)
        return ck_fail(
            error, CK_RESOURCE_EXHAUSTED,
            "with the replies that wait to be read, this one is over tenant_queued_bytes, %" PRId64,
            tenant->limits.tenant_queued_bytes);
    return CK_OK;
}

bool ck_full_listing_step(ck_full_listing *self, ck_engine *engine, ck_outbox *outbox)
{
    bool more = false;
    ck_error error;
    if (add_page(self, &more, &error) != CK_OK) {
        ck_encode_error(outbox, self->id, &error);
        return true;
    }
    if (!more)
        ck_encode_info(outbox, self->id, engine, self->session, &self->wanted, &self->pages);
    return !more;
}
