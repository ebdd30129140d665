#include "daemon/engine/memory/names.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/files/program.h"

/* In its tenant's tree, and in the store's too while it is published or about to be. */
typedef struct name_entry {
    ck_node own_node, published_node;
    const char *name;
    ck_tenant *tenant;
    ck_binding binding; /* empty while the first is pending */
    uint64_t serial;    /* of the last change that took effect */
    int64_t pending, publishing;
    bool reserved; /* in the store's tree */
} entry;

struct ck_naming {
    entry *entry;
    ck_binding binding;
    uint64_t serial;
    LIST_ENTRY(ck_naming) link;
};

static int by_own_name(const ck_node *a, const ck_node *b)
{
    return strcmp(CK_ITEM(a, entry, own_node)->name, CK_ITEM(b, entry, own_node)->name);
}

static int by_published_name(const ck_node *a, const ck_node *b)
{
    return strcmp(CK_ITEM(a, entry, published_node)->name, CK_ITEM(b, entry, published_node)->name);
}

typedef ck_node *tree_search(ck_node *, const ck_node *, ck_node_order *);

static entry *own_entry(const ck_tenant *tenant, const char *name, tree_search *search)
{
    return CK_ITEM(search(tenant->name_tree, &(entry){.name = name}.own_node, by_own_name), entry, own_node);
}

static entry *published_entry(const ck_store *store, const char *name, tree_search *search)
{
    return CK_ITEM(search(store->published, &(entry){.name = name}.published_node, by_published_name), entry,
                   published_node);
}

ck_status ck_name_check(const char *name, ck_error *error)
{
    cktile_error fault;
    return ck_resident_name_check(name, strlen(name), &fault)
               ? CK_OK
               : ck_fail(error, CK_INVALID_ARGUMENT, "%s", fault.message);
}

/* ---- Finding ---- */

static ck_binding seen_by(const ck_ids *viewer, const entry *own)
{
    const ck_naming *naming = own->pending > 0 ? LIST_FIRST(&viewer->namings) : NULL;
    while (naming && naming->entry != own)
        naming = LIST_NEXT(naming, link);
    return naming && naming->serial > own->serial ? naming->binding : own->binding;
}

static ck_binding look_up(const ck_ids *viewer, const char *name)
{
    const entry *own = own_entry(viewer->tenant, name, ck_tree_find);
    const ck_binding binding = own ? seen_by(viewer, own) : (ck_binding){0};
    const entry *other = binding.tensor ? NULL : published_entry(viewer->tenant->store, name, ck_tree_find);
    return other && other->binding.published ? other->binding : binding;
}

static ck_status not_found(const char *name, ck_error *error)
{
    CK_TRY(ck_name_check(name, error));
    return ck_fail(error, CK_NOT_FOUND, "no resident tensor is named \"%s\"", name);
}

ck_status ck_name_find(const ck_ids *viewer, const char *name, ck_binding *binding, ck_error *error)
{
    *binding = look_up(viewer, name);
    return binding->tensor ? CK_OK : not_found(name, error);
}

static bool names_weight(const char *name, const ck_tensor *tensor)
{
    size_t index = 0;
    char prefix[CK_MAX_NAME_BYTES + 1] = "";
    strncat(prefix, name, ck_weight_name_split(name, &index));
    const entry *found = own_entry(tensor->owner, prefix, ck_tree_find);
    const ck_tensor *program = found ? found->binding.tensor : NULL;
    return program && ck_is_program(program) &&
           program->attachment->weight(program->attachment, index) == tensor;
}

static void describe(const char *name, ck_binding binding, const ck_tenant *viewer, ck_tensor_facts *facts)
{
    *facts = binding.tensor ? ck_tensor_describe(binding.tensor, viewer) : (ck_tensor_facts){0};
    facts->name = name;
    facts->published = binding.published;
    facts->weight = binding.tensor && names_weight(name, binding.tensor);
}

bool ck_names_after(const ck_ids *viewer, const char *name, ck_tensor_facts *facts)
{
    const entry *own = own_entry(viewer->tenant, name, ck_tree_after);
    const entry *other = published_entry(viewer->tenant->store, name, ck_tree_after);
    const entry *next = !own || (other && strcmp(other->name, own->name) < 0) ? other : own;
    if (next)
        describe(next->name, look_up(viewer, next->name), viewer->tenant, facts);
    return next != NULL;
}

bool ck_names_after_of(const ck_tenant *tenant, const char *name, const ck_tenant *viewer,
                       ck_tensor_facts *facts)
{
    const entry *next = own_entry(tenant, name, ck_tree_after);
    if (next)
        describe(next->name, next->binding, viewer, facts);
    return next != NULL;
}

/* ---- Changing ---- */

static ck_status add(ck_tenant *tenant, const char *name, entry **added, ck_error *error)
{
    const int64_t most = tenant->limits.tenant_names;
    if (tenant->names >= most)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "one more name is over tenant_names, %" PRId64, most);
    const size_t size = strlen(name) + 1;
    entry *fresh = *added = malloc(sizeof *fresh + size);
    if (!fresh)
        return ck_out_of_memory(error);
    *fresh = (entry){.name = memcpy(fresh + 1, name, size), .tenant = tenant};
    ck_tree_insert(&tenant->name_tree, &fresh->own_node, by_own_name);
    tenant->names++;
    tenant->references++;
    return CK_OK;
}

/* Comes after each change of an entry, and may free it. */
static void settle(entry *self)
{
    ck_tenant *tenant = self->tenant;
    const bool reserved = self->binding.published || self->publishing > 0;
    if (reserved && !self->reserved)
        ck_tree_insert(&tenant->store->published, &self->published_node, by_published_name);
    if (!reserved && self->reserved)
        ck_tree_remove(&tenant->store->published, &self->published_node, by_published_name);
    self->reserved = reserved;
    if (self->binding.tensor || self->pending > 0)
        return;
    ck_tree_remove(&tenant->name_tree, &self->own_node, by_own_name);
    tenant->names--;
    free(self);
    ck_tenant_put(tenant);
}

static void rebind(entry *self, ck_binding binding, uint64_t serial)
{
    ck_tensor *old = self->binding.tensor;
    if (self->binding.published)
        old->publications--;
    if (binding.published)
        binding.tensor->publications++;
    self->binding = binding;
    self->serial = serial;
    settle(self);
    if (old)
        ck_tensor_count(old, -1, 0);
}

ck_status ck_naming_begin(ck_ids *viewer, const char *name, ck_binding binding, ck_naming **naming,
                          ck_error *error)
{
    ck_tenant *tenant = viewer->tenant;
    CK_TRY(ck_name_check(name, error));
    entry *own = own_entry(tenant, name, ck_tree_find);
    const entry *rival = published_entry(tenant->store, name, ck_tree_find);
    if (binding.published && rival && rival != own)
        return ck_fail(error, CK_ALREADY_EXISTS, "another tenant has published a tensor named \"%s\"", name);
    if (!own)
        CK_TRY(add(tenant, name, &own, error));
    *naming = malloc(sizeof **naming);
    if (*naming) {
        **naming = (ck_naming){own, binding, .serial = ++tenant->store->serial};
        LIST_INSERT_HEAD(&viewer->namings, *naming, link);
        ck_tensor_count(binding.tensor, 1, 0);
        own->pending++;
        own->publishing += binding.published;
    }
    settle(own);
    return *naming ? CK_OK : ck_out_of_memory(error);
}

void ck_naming_end(ck_naming *naming, bool succeeded)
{
    entry *own = naming->entry;
    LIST_REMOVE(naming, link);
    own->pending--;
    own->publishing -= naming->binding.published;
    if (succeeded && naming->serial > own->serial) {
        rebind(own, naming->binding, naming->serial);
    } else {
        settle(own);
        ck_tensor_count(naming->binding.tensor, -1, 0);
    }
    free(naming);
}

ck_status ck_name_remove_of(ck_tenant *tenant, const char *name, ck_error *error)
{
    entry *own = own_entry(tenant, name, ck_tree_find);
    if (!own)
        return not_found(name, error);
    rebind(own, (ck_binding){0}, ++tenant->store->serial);
    return CK_OK;
}

ck_status ck_name_remove(const ck_ids *viewer, const char *name, ck_error *error)
{
    ck_binding binding;
    CK_TRY(ck_name_find(viewer, name, &binding, error));
    if (binding.tensor->owner != viewer->tenant)
        return ck_fail(error, CK_PERMISSION_DENIED, "\"%s\" belongs to another tenant", name);
    return ck_name_remove_of(viewer->tenant, name, error);
}

void ck_names_clear(ck_store *store)
{
    for (ck_tenant *tenant = ck_tenant_after(store, ""), *next = NULL; tenant; tenant = next) {
        tenant->references++;
        for (entry *first; (first = own_entry(tenant, "", ck_tree_after));)
            rebind(first, (ck_binding){0}, 0);
        next = ck_tenant_after(store, tenant->name);
        ck_tenant_put(tenant);
    }
}
