/*
 * The names of resident tensors. A tenant sees its own, then those that others have published.
 *
 * A name changes in two steps. While the change is pending, only the connection that asked for it sees it. So
 * whatever fails, and in whatever order, all others find the last good tensor under the name.
 */
#ifndef CK_ENGINE_NAMES_H
#define CK_ENGINE_NAMES_H

#include "common/files/resident_name.h"
#include "daemon/engine/memory/ids.h"

/* What a name stands for. One that is kept is a holder of its tensor. */
typedef struct ck_binding {
    ck_tensor *tensor;
    bool published;
} ck_binding;

typedef struct ck_naming ck_naming;

/* Refuses what is not 1 to 255 bytes of UTF-8, so that the text can be repeated in a reply. */
ck_status ck_name_check(const char *name, ck_error *error);

/* As the connection with these ids sees it. The binding is borrowed. */
ck_status ck_name_find(const ck_ids *viewer, const char *name, ck_binding *binding, ck_error *error);

ck_status ck_naming_begin(ck_ids *viewer, const char *name, ck_binding binding, ck_naming **naming,
                          ck_error *error);

/* Frees it. One that succeeded takes effect, unless the name has been given or removed since it began. */
void ck_naming_end(ck_naming *naming, bool succeeded);

ck_status ck_name_remove(const ck_ids *viewer, const char *name, ck_error *error);

/* The same for the operator: one of a tenant's own names. */
ck_status ck_name_remove_of(ck_tenant *tenant, const char *name, ck_error *error);

/*
 * The first name after this one that a connection can open, or that a tenant has. False after the last. The
 * facts have no tenant where that name stands for nothing yet, and they last until the store changes.
 */
bool ck_names_after(const ck_ids *viewer, const char *name, ck_tensor_facts *facts);
bool ck_names_after_of(const ck_tenant *tenant, const char *name, const ck_tenant *viewer,
                       ck_tensor_facts *facts);

/* Removes every tenant's names. None may be pending. */
void ck_names_clear(ck_store *store);

#endif
