/* Device and pinned memory, and the copies between them. */
#include "daemon/device/hip.h"

#include <inttypes.h>

/* Both vendors refuse a two-dimensional copy with a pitch beyond this. */
#define PITCH_LIMIT INT32_MAX

ck_status ck_hip_allocate(ck_backend *backend, ck_memory_kind kind, int64_t bytes, void **memory,
                          ck_error *error)
{
    ck_hip *hip = ck_hip_of(backend);
    size_t size = ck_max(bytes, 1); /* HIP answers a size of 0 with NULL, CUDA with an error */
    ck_status status = kind == CK_MEMORY_DEVICE
                           ? CK_HIP(hip, error, hipMalloc, memory, size)
                           : CK_HIP(hip, error, hipHostMalloc, memory, size, hipHostMallocDefault);
    if (status == CK_RESOURCE_EXHAUSTED)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "no %s memory left for %" PRId64 " bytes",
                       kind == CK_MEMORY_DEVICE ? "device" : "pinned host", bytes);
    return status;
}

/* Giving memory back fails only after a fault, which the next call reports. */
void ck_hip_release(ck_backend *backend, ck_memory_kind kind, void *memory, int64_t bytes)
{
    const ck_runtime *runtime = &ck_hip_of(backend)->runtime;
    (void)bytes;
    (void)(kind == CK_MEMORY_DEVICE ? runtime->hipFree(memory) : runtime->hipHostFree(memory));
}

bool ck_hip_pin(ck_backend *backend, void *memory, int64_t bytes)
{
    return ck_hip_of(backend)->runtime.hipHostRegister(memory, bytes, hipHostRegisterDefault) == hipSuccess;
}

void ck_hip_unpin(ck_backend *backend, void *memory)
{
    (void)ck_hip_of(backend)->runtime.hipHostUnregister(memory);
}

typedef struct row_copy {
    hipMemcpyKind direction;
    char *to;
    const char *from;
    int64_t to_pitch, from_pitch, row_bytes, rows;
} row_copy;

static ck_status copy_rows(ck_hip *hip, int index, const row_copy *copy, ck_error *error)
{
    hipStream_t stream = hip->streams[index].handle;
    int64_t narrow = ck_min(copy->to_pitch, copy->from_pitch),
            wide = ck_max(copy->to_pitch, copy->from_pitch);
    if (copy->rows == 0 || copy->row_bytes == 0)
        return CK_OK;
    if (copy->rows == 1 || narrow == wide)
        return CK_HIP(hip, error, hipMemcpyAsync, copy->to, copy->from, copy->rows * copy->row_bytes,
                      copy->direction, stream);
    if (narrow >= copy->row_bytes && wide < PITCH_LIMIT)
        return CK_HIP(hip, error, hipMemcpy2DAsync, copy->to, copy->to_pitch, copy->from, copy->from_pitch,
                      copy->row_bytes, copy->rows, copy->direction, stream);
    for (int64_t row = 0; row < copy->rows; row++)
        CK_TRY(CK_HIP(hip, error, hipMemcpyAsync, copy->to + row * copy->to_pitch,
                      copy->from + row * copy->from_pitch, copy->row_bytes, copy->direction, stream));
    return CK_OK;
}

ck_status ck_hip_upload(ck_backend *backend, int stream, void *device, const void *host, int64_t row_bytes,
                        int64_t rows, int64_t pitch, ck_error *error)
{
    const row_copy copy = {hipMemcpyHostToDevice, device, host, row_bytes, pitch, row_bytes, rows};
    return copy_rows(ck_hip_of(backend), stream, &copy, error);
}

ck_status ck_hip_download(ck_backend *backend, int stream, void *host, const void *device, int64_t row_bytes,
                          int64_t rows, int64_t pitch, ck_error *error)
{
    const row_copy copy = {hipMemcpyDeviceToHost, host, device, pitch, row_bytes, row_bytes, rows};
    return copy_rows(ck_hip_of(backend), stream, &copy, error);
}

ck_status ck_hip_zero(ck_backend *backend, int stream, void *device, int64_t bytes, ck_error *error)
{
    ck_hip *hip = ck_hip_of(backend);
    if (bytes == 0)
        return CK_OK;
    return CK_HIP(hip, error, hipMemsetAsync, device, 0, bytes, hip->streams[stream].handle);
}
