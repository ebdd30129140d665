/* Device and pinned memory, and the copies between them. */
#include "daemon/device/hip.h"

#include <inttypes.h>

#include "daemon/device/plan/convert.h"

/* Both vendors refuse a two-dimensional copy with a pitch beyond this. */
#define PITCH_LIMIT INT32_MAX
/* Up to here, a download's time is mostly the handover from the compute units to the copy engine. */
#define SHORT_DOWNLOAD_BYTES (64 << 10)
/* Enough to fill the bus. Beyond this, blocks loop. */
#define MOVE_BLOCKS 512

/* Another thread may call it, so it leaves a fault for the next call to report. */
ck_status ck_hip_allocate(ck_backend *backend, ck_memory_kind kind, int64_t bytes, void **memory,
                          ck_error *error)
{
    ck_hip *hip = ck_hip_of(backend);
    size_t size = ck_max(bytes, 1); /* HIP answers a size of 0 with NULL, CUDA with an error */
    const hipError_t code = kind == CK_MEMORY_DEVICE
                                ? hip->runtime.hipMalloc(memory, size)
                                : hip->runtime.hipHostMalloc(memory, size, hipHostMallocDefault);
    const char *what = kind == CK_MEMORY_DEVICE ? "device" : "pinned host";
    if (code == hipErrorOutOfMemory)
        return ck_fail(error, CK_RESOURCE_EXHAUSTED, "no %s memory left for %" PRId64 " bytes", what, bytes);
    if (code != hipSuccess)
        return ck_fail(error, CK_INTERNAL, "allocating %s memory failed with %s", what,
                       hip->runtime.hipGetErrorName(code));
    if (kind == CK_MEMORY_STAGING && bytes > hip->staging_bytes) {
        hip->staging = *memory;
        hip->staging_bytes = bytes;
    }
    return CK_OK;
}

/* Giving memory back fails only after a fault, which the next call reports. */
void ck_hip_release(ck_backend *backend, ck_memory_kind kind, void *memory, int64_t bytes)
{
    ck_hip *hip = ck_hip_of(backend);
    const ck_runtime *runtime = &hip->runtime;
    (void)bytes;
    if (memory == hip->staging)
        hip->staging_bytes = 0;
    (void)(kind == CK_MEMORY_DEVICE ? runtime->hipFree(memory) : runtime->hipHostFree(memory));
}

bool ck_hip_pin(ck_backend *backend, void *memory, int64_t bytes)
{
    return ck_hip_of(backend)->runtime.hipHostRegister(memory, bytes, hipHostRegisterDefault) == hipSuccess;
}

void *ck_hip_map(ck_backend *backend, void *pinned)
{
    void *device = NULL;
    return ck_hip_of(backend)->runtime.hipHostGetDevicePointer(&device, pinned, 0) == hipSuccess ? device
                                                                                                 : NULL;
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
    CK_TRY(ck_hip_settle(hip, error));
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

/*
 * Kernels can write staging memory at its own address, and one starts sooner after another than a copy does.
 * But while long work fills the device, it would have to wait for room.
 */
static bool suits_a_kernel(const ck_hip *hip, int stream, const void *host, int64_t bytes)
{
    for (int i = 0; i < CK_BULK_STREAMS; i++)
        if (hip->streams[CK_STREAM_BULK + i].oldest)
            return false;
    return stream >= CK_STREAM_EXPRESS && bytes <= SHORT_DOWNLOAD_BYTES &&
           (uintptr_t)host - (uintptr_t)hip->staging < (uint64_t)hip->staging_bytes;
}

ck_status ck_hip_move(ck_backend *backend, int stream, const ck_move *moves, int count, ck_error *error)
{
    ck_move_args args = {0};
    int64_t longest = 0;
    for (int i = 0; i < count; i++)
        longest = ck_max(longest, (args.moves[i] = moves[i]).bytes);
    if (longest == 0)
        return CK_OK;
    args.blocks_each = (uint32_t)ck_min(ck_ceil_div(longest, CK_MOVE_BLOCK_BYTES), MOVE_BLOCKS / count);
    const ck_kernel *kernel = &ck_convert_kernels[CK_KERNEL_MOVE];
    const ck_command launch = {CK_COMMAND_LAUNCH, kernel->shared_bytes, kernel,
                               (int64_t)args.blocks_each * count, .argument_bytes = sizeof args};
    return ck_hip_launch_kernel(ck_hip_of(backend), stream, &launch, &args, false, error);
}

ck_status ck_hip_download(ck_backend *backend, int stream, void *host, const void *device, int64_t row_bytes,
                          int64_t rows, int64_t pitch, ck_error *error)
{
    if (rows == 1 && suits_a_kernel(ck_hip_of(backend), stream, host, row_bytes))
        return ck_hip_move(backend, stream, &(ck_move){host, device, row_bytes}, 1, error);
    const row_copy copy = {hipMemcpyDeviceToHost, host, device, pitch, row_bytes, row_bytes, rows};
    return copy_rows(ck_hip_of(backend), stream, &copy, error);
}

ck_status ck_hip_zero(ck_backend *backend, int stream, void *device, int64_t bytes, ck_error *error)
{
    ck_hip *hip = ck_hip_of(backend);
    if (bytes == 0)
        return CK_OK;
    CK_TRY(ck_hip_settle(hip, error));
    return CK_HIP(hip, error, hipMemsetAsync, device, 0, bytes, hip->streams[stream].handle);
}
