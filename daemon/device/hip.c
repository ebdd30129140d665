/* The HIP back end: opening and closing it. */
#include "daemon/device/hip.h"

#include <stdlib.h>
#include <string.h>

static void close_backend(ck_backend *backend)
{
    ck_hip *hip = ck_hip_of(backend);
    ck_hip_close_submitter(hip);
    ck_hip_close_streams(hip);
    ck_hip_close_plans(&hip->plans);
    ck_hip_close_plans(&hip->plans_apart);
    ck_hip_close_modules(hip);
    free(hip);
}

static void attach(ck_backend *backend)
{
    const ck_hip *hip = ck_hip_of(backend);
    (void)hip->runtime.hipSetDevice(hip->ordinal);
}

static const ck_backend_ops ops = {
    .allocate = ck_hip_allocate,
    .release = ck_hip_release,
    .attach = attach,
    .pin = ck_hip_pin,
    .map = ck_hip_map,
    .unpin = ck_hip_unpin,
    .upload = ck_hip_upload,
    .download = ck_hip_download,
    .zero = ck_hip_zero,
    .move = ck_hip_move,
    .plan = ck_hip_plan,
    .run = ck_hip_run,
    .forget = ck_hip_forget,
    .plan_apart = ck_hip_plan_apart,
    .price = ck_hip_price,
    .join = ck_hip_join,
    .discard = ck_hip_discard,
    .replay = ck_hip_replay,
    .fence = ck_hip_fence_stream,
    .poll = ck_hip_poll,
    .wait = ck_hip_wait,
    .drain = ck_hip_drain,
    .close = close_backend,
};

enum {
    WARM_ROW = 128,
    WARM_BYTES = 4 * WARM_ROW
};

/* One element, through the kernel that has the most local memory. */
static ck_status exercise_kernel(ck_backend *backend, int stream, uint8_t *device, ck_error *error)
{
    const int64_t one = 1;
    ck_op op = {.kind = CK_OP_CONVERT};
    op.convert =
        (ck_convert){.src = {.dtype = CK_I8, .data = device},
                     .dst = {.dtype = CK_MXFP4, .data = device + WARM_ROW, .scales = device + 2 * WARM_ROW},
                     .rule = CK_RULE_BEST};
    CK_TRY(ck_desc_init(&op.convert.src.desc, 1, &one, NULL, 0, 1, error));
    op.convert.dst.desc = op.convert.src.desc;
    return ck_backend_queue(backend, stream, &op, 0, NULL, NULL, error);
}

static ck_status exercise_stream(ck_backend *backend, int stream, void *device, void *host, ck_error *error)
{
    CK_TRY(ck_hip_upload(backend, stream, device, host, WARM_ROW, 2, 2 * WARM_ROW, error));
    CK_TRY(ck_hip_upload(backend, stream, device, host, WARM_ROW, 1, WARM_ROW, error));
    CK_TRY(ck_hip_zero(backend, stream, device, WARM_ROW, error));
    CK_TRY(exercise_kernel(backend, stream, device, error));
    CK_TRY(ck_hip_download(backend, stream, host, device, WARM_ROW, 2, 2 * WARM_ROW, error));
    CK_TRY(ck_hip_download(backend, stream, host, device, WARM_ROW, 2, WARM_ROW, error));
    CK_TRY(ck_hip_fence_stream(backend, stream, false, error));
    CK_TRY(ck_hip_wait(backend, (stream + 1) % CK_STREAMS, stream, error));
    return ck_hip_drain(backend, stream, error);
}

/* A runtime blocks to set up a stream's queue, its own copy kernels and local memory when first used. */
static ck_status warm_up(ck_backend *backend, ck_error *error)
{
    void *device = NULL, *host = NULL;
    CK_TRY(ck_hip_allocate(backend, CK_MEMORY_DEVICE, WARM_BYTES, &device, error));
    ck_status status = ck_hip_allocate(backend, CK_MEMORY_STAGING, WARM_BYTES, &host, error);
    if (status == CK_OK) {
        memset(host, 0, WARM_BYTES);
        for (int stream = 0; stream < CK_STREAMS && status == CK_OK; stream++)
            status = exercise_stream(backend, stream, device, host, error);
        ck_hip_release(backend, CK_MEMORY_STAGING, host, WARM_BYTES);
    }
    ck_hip_release(backend, CK_MEMORY_DEVICE, device, WARM_BYTES);
    return status;
}

static ck_status start(ck_hip *hip, int ordinal, ck_error *error)
{
    CK_TRY(ck_runtime_bind(&hip->runtime, error));
    hip->backend.takes_threads = hip->runtime.takes_threads;
    CK_TRY(ck_hip_identify(hip, ordinal, error));
    CK_TRY(ck_hip_open_modules(hip, error));
    CK_TRY(ck_hip_open_streams(hip, error));
    CK_TRY(warm_up(&hip->backend, error));
    CK_TRY(ck_hip_open_submitter(hip, ordinal, error));

    size_t free_bytes = 0, total_bytes = 0;
    CK_TRY(CK_HIP(hip, error, hipMemGetInfo, &free_bytes, &total_bytes));
    hip->backend.info.memory = (int64_t)free_bytes;
    return CK_OK;
}

ck_status ck_hip_open(int ordinal, ck_backend **backend, ck_error *error)
{
    ck_hip *hip = calloc(1, sizeof *hip);
    if (!hip)
        return ck_out_of_memory(error);
    hip->backend.ops = &ops;
    hip->backend.maps_staging = true;
    hip->backend.wake_fd = -1;
    hip->ordinal = ordinal;
    TAILQ_INIT(&hip->plans.by_age);
    TAILQ_INIT(&hip->plans_apart.by_age);

    ck_status status = start(hip, ordinal, error);
    if (status != CK_OK) {
        close_backend(&hip->backend);
        return status;
    }
    *backend = &hip->backend;
    return CK_OK;
}
