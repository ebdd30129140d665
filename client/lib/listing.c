#include "client/lib/listing.h"

#include <stdlib.h>

/* Messages that are packed end to end read as one, whose lists are theirs joined. */
typedef struct pages {
    uint8_t *bytes;
    size_t size, capacity, entries;
    bool more;
    char tenant[256], name[256];
} pages;

static ck_status read_page(void *target, const Ckwire__Done *done, ck_error *error)
{
    pages *self = target;
    const Ckwire__Listing *page = done->listing;
    if (!page || strlen(page->last_tenant) >= sizeof self->tenant ||
        strlen(page->last_name) >= sizeof self->name)
        return ck_fail(error, CK_INTERNAL, "the daemon's reply has no valid list");
    const int order = strcmp(page->last_tenant, self->tenant);
    if (page->more && (order ? order : strcmp(page->last_name, self->name)) <= 0)
        return ck_fail(error, CK_INTERNAL, "the daemon's list does not move on");
    const size_t size = self->size + ckwire__listing__get_packed_size(page);
    if (size >= self->capacity) {
        uint8_t *larger = realloc(self->bytes, 2 * size + 1);
        if (!larger)
            return ck_no_memory(error);
        self->bytes = larger;
        self->capacity = 2 * size + 1;
    }
    self->size += ckwire__listing__pack(page, self->bytes + self->size);
    self->entries += page->n_tensors + page->n_tenants;
    self->more = page->more;
    memcpy(self->tenant, page->last_tenant, strlen(page->last_tenant) + 1);
    memcpy(self->name, page->last_name, strlen(page->last_name) + 1);
    return CK_OK;
}

static cktile_status fetch_page(cktile_client *client, Ckwire__List *wanted, pages *self)
{
    ck_call call;
    ck_call_init(&call, client);
    CK_CALL_BODY(&call, LIST, list, wanted);
    ck_status status = ck_call_open_for_reply(&call, read_page, self);
    if (status == CK_OK)
        status = ck_client_check_feature(client, "list", &call.error);
    return ck_call_finish(&call, status, NULL);
}

cktile_status ck_listing_fetch(cktile_client *client, Ckwire__List wanted, ck_arena *arena,
                               Ckwire__Listing **listing)
{
    const size_t most = wanted.limit ? wanted.limit : SIZE_MAX;
    pages self = {0};
    cktile_status status = fetch_page(client, &wanted, &self);
    wanted.after_tenant = self.tenant;
    wanted.after_name = self.name;
    while (status == CKTILE_OK && self.more && self.entries < most) {
        wanted.limit = wanted.limit ? (uint32_t)(most - self.entries) : 0;
        status = fetch_page(client, &wanted, &self);
    }
    ck_error error;
    ProtobufCMessage *all = NULL;
    if (status == CKTILE_OK &&
        ck_message_read(&ckwire__listing__descriptor, self.bytes, self.size, arena, &all, &error) != CK_OK)
        status = ck_client_report(client, &error);
    *listing = (Ckwire__Listing *)all;
    if (all)
        (*listing)->more = self.more;
    free(self.bytes);
    return status;
}

/* ---- As the caller gets them ---- */

static const cktile_tensor_info *keep_tensor(ck_flat *b, const Ckwire__TensorInfo *from)
{
    cktile_tensor_info tensor = {
        .size = sizeof tensor,
        .dtype = (cktile_dtype)from->dtype,
        .rank = from->n_shape,
        .bytes = from->bytes,
        .published = from->published,
        .owned = from->owned,
        .program = from->program,
        .weight = from->weight,
    };
    tensor.name = ck_flat_text(b, from->name);
    tensor.tenant = ck_flat_text(b, from->tenant);
    tensor.lengths = ck_flat_keep(b, from->shape, from->n_shape * sizeof *from->shape);
    return ck_flat_keep(b, &tensor, sizeof tensor);
}

const cktile_tensor_info *const *ck_flat_tensors(ck_flat *b, Ckwire__TensorInfo *const *from, size_t count)
{
    const cktile_tensor_info **tensors = ck_flat_take(b, count * sizeof *tensors);
    for (size_t i = 0; i < count; i++) {
        const cktile_tensor_info *tensor = keep_tensor(b, from[i]);
        if (tensors)
            tensors[i] = tensor;
    }
    return tensors;
}

static const cktile_tenant_info *keep_tenant(ck_flat *b, const Ckwire__TenantInfo *from)
{
    const cktile_tenant_info tenant = {
        .size = sizeof tenant,
        .name = ck_flat_text(b, from->name),
        .connections = from->connections,
        .names = from->names,
        .resident_bytes = from->resident_bytes,
        .memory_limit = from->memory_limit,
        .working_bytes = from->working_bytes,
        .shared_bytes = from->shared_bytes,
        .host_bytes = from->host_bytes,
        .queued = from->queued,
        .running = from->running,
        .ended = from->ended,
        .failed = from->failed,
        .device_ns = from->device_ns,
        .weight = from->weight,
    };
    return ck_flat_keep(b, &tenant, sizeof tenant);
}

static void keep_listing(ck_flat *b, const Ckwire__Listing *from)
{
    cktile_listing *listing = ck_flat_take(b, sizeof *listing);
    const cktile_tensor_info *const *tensors = ck_flat_tensors(b, from->tensors, from->n_tensors);
    const cktile_tenant_info **tenants = ck_flat_take(b, from->n_tenants * sizeof *tenants);
    for (size_t i = 0; i < from->n_tenants; i++) {
        const cktile_tenant_info *tenant = keep_tenant(b, from->tenants[i]);
        if (tenants)
            tenants[i] = tenant;
    }
    if (listing)
        *listing = (cktile_listing){sizeof *listing, from->n_tensors, from->n_tenants,
                                    tensors,         tenants,         .more = from->more};
}

static cktile_status keep_or_report(cktile_client *client, const Ckwire__Listing *from,
                                    cktile_listing **listing)
{
    ck_error error;
    ck_flat b = {0};
    keep_listing(&b, from);
    b = (ck_flat){.memory = malloc(b.used)};
    if (!b.memory) {
        (void)ck_no_memory(&error);
        return ck_client_report(client, &error);
    }
    keep_listing(&b, from);
    *listing = (cktile_listing *)b.memory;
    return CKTILE_OK;
}

static ck_status read_options(cktile_list_kind kind, const cktile_list_options *given, Ckwire__List *wanted,
                              ck_error *error)
{
    cktile_list_options options;
    CK_TRY(ck_read_struct(&options, sizeof options, given, "cktile_list_options", error));
    if ((unsigned)kind > CKTILE_LIST_TENANTS)
        return ck_invalid(error, "there is no list number %d", (int)kind);
    wanted->kind = (Ckwire__ListKind)kind;
    wanted->after_tenant = (char *)(options.after_tenant ? options.after_tenant : "");
    wanted->after_name = (char *)(options.after_name ? options.after_name : "");
    wanted->limit = options.limit < UINT32_MAX ? (uint32_t)options.limit : 0;
    return CK_OK;
}

cktile_status cktile_list(cktile_client *client, cktile_list_kind kind, const cktile_list_options *options,
                          cktile_listing **listing)
{
    Ckwire__List wanted = CKWIRE__LIST__INIT;
    ck_error error;
    if (listing)
        *listing = NULL;
    if ((listing ? read_options(kind, options, &wanted, &error) : ck_invalid(&error, "listing is NULL")) !=
        CK_OK)
        return client ? ck_client_report(client, &error) : CKTILE_INVALID_ARGUMENT;
    Ckwire__Listing *all = NULL;
    ck_arena arena;
    ck_arena_init(&arena, SIZE_MAX / 2);
    cktile_status status = ck_listing_fetch(client, wanted, &arena, &all);
    if (status == CKTILE_OK)
        status = keep_or_report(client, all, listing);
    ck_arena_clear(&arena);
    return status;
}
