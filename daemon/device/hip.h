/*
 * The inside of the HIP back end. hip.c opens and closes it; each other hip_*.c has one job. Every `close`
 * below also takes apart what a failed `open` left.
 */
#ifndef CK_DEVICE_HIP_H
#define CK_DEVICE_HIP_H

#include <sys/queue.h>

#include "daemon/device/launch_list.h"
#include "daemon/device/runtime.h"

#define CK_PLAN_BUCKETS 4096
#define CK_MAX_ARGUMENT_BYTES 4096

typedef struct ck_hip_fence ck_hip_fence;
typedef struct ck_hip_function ck_hip_function;
typedef struct ck_hip_submitter ck_hip_submitter;

typedef struct ck_hip_stream {
    hipStream_t handle;
    ck_hip_fence *oldest, *newest;
} ck_hip_stream;

typedef struct ck_cached_list {
    ck_launch_list list;
    int64_t references; /* the cache's own, and one for each plan */
    bool proven;        /* it has been queued without a failure */
    size_t bytes, key_words;
    LIST_ENTRY(ck_cached_list) bucket_link;
    TAILQ_ENTRY(ck_cached_list) age_link;
    uint64_t key[];
} ck_cached_list;

/* Of a slice that may never run, since it may be found too long. */
typedef struct ck_cached_price {
    ck_price price;
    int64_t most_launches;
    size_t key_words;
    uint64_t key[];
} ck_cached_price;

typedef struct ck_plan_cache {
    LIST_HEAD(, ck_cached_list) buckets[CK_PLAN_BUCKETS];
    TAILQ_HEAD(, ck_cached_list) by_age; /* since their last use, the oldest first */
    size_t bytes;
    ck_cached_price *prices[CK_PLAN_BUCKETS]; /* the last of each bucket */
    ck_op_key key;                            /* of the operation at hand */
} ck_plan_cache;

/* What ck_plan.steps points to. */
typedef struct ck_hip_steps {
    ck_cached_list *entry;
    uint64_t addresses[];
} ck_hip_steps;

typedef struct ck_hip {
    ck_backend backend;
    ck_runtime runtime;
    ck_gpu gpu;
    int ordinal;
    ck_plan_cache plans, plans_apart; /* one for each thread that plans */
    ck_error fault; /* CK_UNAVAILABLE, with the first cause, once the device has faulted for good */

    ck_hip_stream streams[CK_STREAMS];
    ck_hip_fence *spare_fences[2]; /* without and with timing */
    uint64_t fence_count;
    ck_hip_submitter *submitter; /* NULL where the runtime takes one thread only */
    hipEvent_t origin;           /* a finished event, from which the clock counts */
    int64_t origin_ns;

    /* The largest block of staging memory, or none. The engine keeps its staging in one. */
    const char *staging;
    int64_t staging_bytes;

    hipModule_t *modules;
    size_t module_count;
    ck_hip_function *functions;
    size_t function_count;
    const ck_kernel_info **listed; /* what backend.info.kernels points to */
} ck_hip;

static inline ck_hip *ck_hip_of(ck_backend *backend)
{
    return (ck_hip *)backend;
}

/* hip_error.c. Words the failure of `what`, as in "hipMalloc", and notes whether it is for good. */
void ck_hip_explain(ck_hip *hip, hipError_t code, const char *what, ck_error *error);

static inline ck_status ck_hip_check(ck_hip *hip, hipError_t code, const char *what, ck_error *error)
{
    if (code == hipSuccess)
        return CK_OK;
    ck_hip_explain(hip, code, what, error);
    return error->status == CK_OK ? CK_INTERNAL : error->status;
}

/* Makes a call of the runtime table and yields its ck_status. */
#define CK_HIP(hip, error, call, ...) ck_hip_check((hip), (hip)->runtime.call(__VA_ARGS__), #call, (error))

/* hip_identify.c. Makes the device current, picks its images and fills `gpu` and most of backend.info. */
ck_status ck_hip_identify(ck_hip *hip, int ordinal, ck_error *error);

/* hip_modules.c. Loads every kernel that the device can run; any other has no function. */
ck_status ck_hip_open_modules(ck_hip *hip, ck_error *error);
void ck_hip_close_modules(ck_hip *hip);
hipFunction_t ck_hip_function_of(const ck_hip *hip, const ck_kernel *kernel);

/* hip_streams.c */
ck_status ck_hip_open_streams(ck_hip *hip, ck_error *error);
void ck_hip_close_streams(ck_hip *hip);
ck_status ck_hip_fence_stream(ck_backend *, int stream, bool timed, ck_error *);
ck_status ck_hip_poll(ck_backend *, int stream, bool *done, int64_t *clock_ns, ck_error *);
ck_status ck_hip_wait(ck_backend *, int stream, int other, ck_error *);
ck_status ck_hip_drain(ck_backend *, int stream, ck_error *);

/* hip_memory.c */
ck_status ck_hip_allocate(ck_backend *, ck_memory_kind, int64_t bytes, void **memory, ck_error *);
void ck_hip_release(ck_backend *, ck_memory_kind, void *memory, int64_t bytes);
bool ck_hip_pin(ck_backend *, void *memory, int64_t bytes);
void *ck_hip_map(ck_backend *, void *pinned);
void ck_hip_unpin(ck_backend *, void *memory);
ck_status ck_hip_upload(ck_backend *, int stream, void *device, const void *host, int64_t row_bytes,
                        int64_t rows, int64_t pitch, ck_error *);
ck_status ck_hip_download(ck_backend *, int stream, void *host, const void *device, int64_t row_bytes,
                          int64_t rows, int64_t pitch, ck_error *);
ck_status ck_hip_zero(ck_backend *, int stream, void *device, int64_t bytes, ck_error *);
ck_status ck_hip_move(ck_backend *, int stream, const ck_move *, int count, ck_error *);

/* hip_plans.c */
ck_status ck_hip_plan(ck_backend *, const ck_op *, int64_t scratch_limit, ck_plan *, ck_error *);
ck_status ck_hip_plan_apart(ck_backend *, const ck_op *, int64_t scratch_limit, ck_plan *, ck_error *);
ck_price ck_hip_price(ck_backend *, const ck_op *, int64_t scratch_limit, bool apart, int64_t most_launches);
void ck_hip_forget(const ck_plan *);
void ck_hip_drop_plans(ck_hip *hip);
void ck_hip_close_plans(ck_plan_cache *cache);

/* hip_launch.c. A launch is `proven` where one like it has been queued before. */
ck_status ck_hip_launch_kernel(ck_hip *hip, int stream, const ck_command *command, void *arguments,
                               bool proven, ck_error *error);
ck_status ck_hip_run(ck_backend *, int stream, const ck_plan *, void *scratch, void *staging, ck_error *);
/* Puts a plan's addresses into the words of its list. Any thread may call it, for a cache of its own. */
ck_status ck_hip_relocate(const ck_hip *hip, const ck_hip_steps *steps, const void *scratch, ck_error *error);

/* hip_sequence.c */
ck_status ck_hip_join(ck_backend *, const ck_plan *, size_t count, void *scratch, ck_sequence **, ck_error *);
void ck_hip_discard(ck_backend *, ck_sequence *);
ck_status ck_hip_replay(ck_backend *, int stream, const ck_sequence *, ck_error *);

/* hip_submit.c. Launches and the records of events go through here. */
typedef struct ck_hip_launch {
    __typeof__(hipModuleLaunchKernel) *start;
    hipFunction_t function;
    hipStream_t stream;
    unsigned blocks, threads, shared_bytes;
    size_t argument_bytes;
} ck_hip_launch;

ck_hip_launch ck_hip_launch_of(const ck_hip *hip, hipStream_t stream, const ck_command *command);
/* Straight to the runtime, from any thread. */
hipError_t ck_hip_launch_now(const ck_hip_launch *launch, void *arguments);

ck_status ck_hip_open_submitter(ck_hip *hip, int ordinal, ck_error *error);
void ck_hip_close_submitter(ck_hip *hip);
ck_status ck_hip_submit_launch(ck_hip *hip, const ck_hip_launch *launch, void *arguments, bool proven,
                               const char *name, ck_error *error);
/* The event's queries need its `position`, and a `serial` that is above 0 and that no other record has. */
ck_status ck_hip_submit_record(ck_hip *hip, hipEvent_t event, hipStream_t stream, uint64_t *position,
                               ck_error *error);
ck_status ck_hip_submit_query(ck_hip *hip, int stream, hipEvent_t event, uint64_t serial, uint64_t position,
                              bool *passed, ck_error *error);
/* Comes before any other call on a stream: waits until the runtime has all that was submitted. */
ck_status ck_hip_settle(ck_hip *hip, ck_error *error);

#endif
