/* The two ways to fill the runtime table from a vendor's library. Neither looks for a device. */
#ifndef CK_DEVICE_BINDINGS_H
#define CK_DEVICE_BINDINGS_H

#include "daemon/device/runtime.h"

ck_status ck_bind_amdhip(ck_runtime *runtime, ck_error *error);
ck_status ck_bind_cuda(ck_runtime *runtime, ck_error *error);

typedef struct ck_symbol {
    const char *name;
    void *slot; /* the function pointer that receives it */
} ck_symbol;

/* Opens the first of the files that loads, for good, and resolves every symbol. NULL ends `files`. */
ck_status ck_bind_library(const char *const *files, const ck_symbol *symbols, size_t count, void **library,
                          ck_error *error);

/* False, with the slot NULL, where the library lacks it. */
bool ck_bind_symbol(void *library, ck_symbol symbol);

#endif
