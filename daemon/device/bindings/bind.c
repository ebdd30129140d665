/* Picks the vendor whose library has a GPU to offer. */
#include "daemon/device/bindings/bindings.h"

#include <dlfcn.h>
#include <string.h>

bool ck_bind_symbol(void *library, ck_symbol symbol)
{
    void *address = dlsym(library, symbol.name);
    memcpy(symbol.slot, &address, sizeof address);
    return address != NULL;
}

ck_status ck_bind_library(const char *const *files, const ck_symbol *symbols, size_t count, void **library,
                          ck_error *error)
{
    const char *const *file = files;
    while (*file && !(*library = dlopen(*file, RTLD_NOW | RTLD_LOCAL)))
        file++;
    if (!*file)
        return ck_fail(error, CK_NOT_FOUND, "%s", dlerror());
    for (size_t i = 0; i < count; i++)
        if (!ck_bind_symbol(*library, symbols[i]))
            return ck_fail(error, CK_NOT_FOUND, "%s is too old: it lacks %s", *file, symbols[i].name);
    return CK_OK;
}

/* NVIDIA comes first: beside an NVIDIA card, an AMD GPU is most often the one built into the processor. */
ck_status ck_runtime_bind(ck_runtime *runtime, ck_error *error)
{
    ck_error nvidia, amd;
    if (ck_bind_cuda(runtime, &nvidia) == CK_OK && ck_runtime_find_device(runtime, 0, &nvidia) == CK_OK)
        return CK_OK;
    if (ck_bind_amdhip(runtime, &amd) == CK_OK && ck_runtime_find_device(runtime, 0, &amd) == CK_OK)
        return CK_OK;
    return ck_fail(error, CK_NOT_FOUND, "no GPU found (NVIDIA: %s; AMD: %s)", nvidia.message, amd.message);
}
