/* Loads the device's images and finds every kernel in them at the start, since loading one later blocks. */
#include "daemon/device/hip.h"

#include <stdlib.h>
#include <string.h>

struct ck_hip_function {
    const ck_kernel *kernel;
    hipFunction_t handle;
};

static int by_kernel(const void *a, const void *b)
{
    uintptr_t left = (uintptr_t)((const ck_hip_function *)a)->kernel;
    uintptr_t right = (uintptr_t)((const ck_hip_function *)b)->kernel;
    return (left > right) - (left < right);
}

hipFunction_t ck_hip_function_of(const ck_hip *hip, const ck_kernel *kernel)
{
    const ck_hip_function key = {.kernel = kernel};
    const ck_hip_function *found = bsearch(&key, hip->functions, hip->function_count, sizeof key, by_kernel);
    return found ? found->handle : NULL;
}

static ck_status load_image(ck_hip *hip, const ck_image *image, ck_error *error)
{
    const ck_device_info *info = &hip->backend.info;
    hipError_t code = hip->runtime.hipModuleLoadData(&hip->modules[hip->module_count], image->data);
    if (code == hipErrorOutOfMemory)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "%s has no memory left for the kernels", info->name);
    if (code != hipSuccess)
        return ck_fail(error, CK_FAILED_PRECONDITION,
                       "%s cannot load the kernel image %s on %s (%s): update the driver, or build with an "
                       "older %s",
                       info->runtime, image->unit, info->name, hip->runtime.hipGetErrorName(code),
                       image->target & CK_NVIDIA ? "nvcc" : "clang");
    hip->module_count++;
    return CK_OK;
}

static ck_status find_function(ck_hip *hip, const ck_kernel *kernel, hipFunction_t *handle, ck_error *error)
{
    for (size_t i = 0; i < hip->module_count; i++) {
        hipError_t code = hip->runtime.hipModuleGetFunction(handle, hip->modules[i], kernel->symbol);
        if (code != hipErrorNotFound)
            return ck_hip_check(hip, code, "hipModuleGetFunction", error);
    }
    return ck_fail(error, CK_FAILED_PRECONDITION,
                   "the kernel images for %s lack %s: they are of other sources", hip->backend.info.arch,
                   kernel->symbol);
}

static ck_status add_kernels(ck_hip *hip, const ck_kernel *kernels, size_t count, ck_error *error)
{
    for (const ck_kernel *kernel = kernels; kernel < kernels + count; kernel++) {
        if (!(kernel->targets & hip->gpu.target) || kernel->shared_bytes > hip->gpu.shared_bytes)
            continue;
        hipFunction_t handle = NULL;
        CK_TRY(find_function(hip, kernel, &handle, error));
        if (hip->runtime.allow_shared_bytes)
            CK_TRY(CK_HIP(
                hip, error, allow_shared_bytes, handle,
                (int)ck_min(kernel->shared_bytes + kernel->spare_shared_bytes, hip->gpu.shared_bytes)));
        hip->functions[hip->function_count++] = (ck_hip_function){kernel, handle};
        if (kernel->info.instruction)
            hip->listed[hip->backend.info.kernel_count++] = &kernel->info;
    }
    return CK_OK;
}

static ck_status allocate_tables(ck_hip *hip, ck_error *error)
{
    size_t images = 1, kernels = 1;
    for (const ck_image *image = ck_images; image->data; image++)
        images++;
    for (const ck_gemm_family *const *family = ck_gemm_families; *family; family++)
        kernels += (*family)->count;
    for (const ck_kernel_table *const *table = ck_kernel_tables; *table; table++)
        kernels += (*table)->count;

    hip->modules = calloc(images, sizeof *hip->modules);
    hip->functions = calloc(kernels, sizeof *hip->functions);
    hip->listed = calloc(kernels, sizeof *hip->listed);
    if (!hip->modules || !hip->functions || !hip->listed)
        return ck_out_of_memory(error);
    hip->backend.info.kernels = hip->listed;
    return CK_OK;
}

ck_status ck_hip_open_modules(ck_hip *hip, ck_error *error)
{
    CK_TRY(allocate_tables(hip, error));
    for (const ck_image *image = ck_images; image->data; image++)
        if (image->target == hip->gpu.target)
            CK_TRY(load_image(hip, image, error));

    for (const ck_kernel_table *const *table = ck_kernel_tables; *table; table++)
        CK_TRY(add_kernels(hip, (*table)->kernels, (*table)->count, error));
    for (const ck_gemm_family *const *family = ck_gemm_families; *family; family++)
        CK_TRY(add_kernels(hip, (*family)->kernels, (*family)->count, error));
    qsort(hip->functions, hip->function_count, sizeof *hip->functions, by_kernel);
    return CK_OK;
}

ck_status ck_hip_leave_out(ck_backend *backend, const ck_kernel_info *kernel, const char *why,
                           ck_error *error)
{
    ck_hip *hip = ck_hip_of(backend);
    const size_t why_bytes = strlen(why) + 1;
    ck_left_out *entry = malloc(sizeof *entry + why_bytes);
    if (!entry)
        return ck_out_of_memory(error);
    *entry = (ck_left_out){.next = hip->gpu.left_out, .kernel = kernel};
    memcpy(entry->why, why, why_bytes);
    hip->gpu.left_out = entry;
    ck_hip_drop_plans(hip);
    return CK_OK;
}

void ck_hip_close_modules(ck_hip *hip)
{
    for (ck_left_out *entry = hip->gpu.left_out, *next = NULL; entry; entry = next) {
        next = entry->next;
        free(entry);
    }
    for (size_t i = 0; i < hip->module_count; i++)
        (void)hip->runtime.hipModuleUnload(hip->modules[i]);
    free(hip->modules);
    free(hip->functions);
    free(hip->listed);
}
