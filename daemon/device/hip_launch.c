/* Replaying a launch list. The runtime copies arguments, so addresses are put into the list's own words. */
#include <string.h>

#include "daemon/device/hip.h"

static ck_status encode_map(const ck_hip *hip, ck_launch_list *list, ck_relocation *relocation,
                            ck_error *error)
{
    ck_tensor_map_spec spec;
    memcpy(&spec, list->words + relocation->offset, sizeof spec);
    if (relocation->mapped && relocation->mapped == spec.data)
        return CK_OK;
    if (!hip->runtime.encode_tensor_map)
        return ck_fail(error, CK_FAILED_PRECONDITION, "%s has no tensor maps: update the driver",
                       hip->backend.info.runtime);
    relocation->mapped = NULL;
    const hipError_t code = hip->runtime.encode_tensor_map(list->words + relocation->word, &spec);
    if (code != hipSuccess)
        return ck_fail(error, CK_INTERNAL, "a tensor map was refused with %s",
                       hip->runtime.hipGetErrorName(code));
    relocation->mapped = spec.data;
    return CK_OK;
}

ck_status ck_hip_relocate(const ck_hip *hip, const ck_hip_steps *steps, const void *scratch, ck_error *error)
{
    ck_launch_list *list = &steps->entry->list;
    for (size_t i = 0; i < list->relocation_count; i++) {
        ck_relocation *at = &list->relocations[i];
        if (at->base == CK_BASE_TENSOR_MAP)
            CK_TRY(encode_map(hip, list, at, error));
        else if (at->base == CK_BASE_SCRATCH)
            list->words[at->word] = (uintptr_t)scratch + at->offset;
        else
            list->words[at->word] = steps->addresses[at->base - CK_BASE_OPERANDS] + at->offset;
    }
    return CK_OK;
}

ck_status ck_hip_launch_kernel(ck_hip *hip, int stream, const ck_command *command, void *arguments,
                               bool proven, ck_error *error)
{
    const ck_hip_launch launch = ck_hip_launch_of(hip, hip->streams[stream].handle, command);
    return ck_hip_submit_launch(hip, &launch, arguments,
                                proven && command->argument_bytes <= CK_MAX_ARGUMENT_BYTES,
                                command->kernel->info.name, error);
}

ck_status ck_hip_run(ck_backend *backend, int stream, const ck_plan *plan, void *scratch, void *staging,
                     ck_error *error)
{
    ck_hip *hip = ck_hip_of(backend);
    const ck_hip_steps *steps = plan->steps;
    const ck_launch_list *list = &steps->entry->list;
    CK_TRY(ck_hip_relocate(hip, steps, scratch, error));
    for (size_t i = 0; i < list->command_count; i++) {
        const ck_command *command = &list->commands[i];
        uint64_t *words = list->words + command->word;
        const int64_t bytes = command->count;
        void *device = NULL;
        memcpy(&device, words, sizeof device);
        switch (command->kind) {
        case CK_COMMAND_LAUNCH:
            CK_TRY(ck_hip_launch_kernel(hip, stream, command, words, steps->entry->proven, error));
            break;
        case CK_COMMAND_ZERO:
            CK_TRY(ck_hip_zero(backend, stream, device, bytes, error));
            break;
        case CK_COMMAND_UPLOAD:
            memcpy(staging, words + 1, bytes);
            CK_TRY(ck_hip_upload(backend, stream, device, staging, bytes, 1, bytes, error));
            staging = (char *)staging + ck_round_up(bytes, CK_MEMORY_ALIGNMENT);
            break;
        }
    }
    steps->entry->proven = true;
    return CK_OK;
}
