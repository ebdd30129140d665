/*
 * A back end: one device, with memory and in-order streams. The engine knows no more of a device than this.
 *
 * One thread calls a back end. No call waits for queued work, except `release` and `unpin`, which may, and
 * `close`. Work on one stream runs in the order queued. Streams are ordered against one another only by
 * `wait`. The engine frees what some work touches only once a fence behind it is done.
 *
 * A call that fails may have queued part of its work. CK_UNAVAILABLE means that the device has faulted for
 * good: nothing more will run or complete.
 */
#ifndef CK_DEVICE_BACKEND_H
#define CK_DEVICE_BACKEND_H

#include "common/error.h"
#include "kernels/tile/operation.h"

/* Streams by purpose. The express streams take short requests whole, and overtake long work. */
enum {
    CK_STREAM_UPLOAD,
    CK_STREAM_DOWNLOAD,
    CK_STREAM_BULK,
    CK_BULK_STREAMS = 2,
    CK_STREAM_EXPRESS = CK_STREAM_BULK + CK_BULK_STREAMS,
    CK_EXPRESS_STREAMS = 4,
    CK_STREAMS = CK_STREAM_EXPRESS + CK_EXPRESS_STREAMS,
};

typedef enum ck_memory_kind {
    CK_MEMORY_DEVICE,
    CK_MEMORY_STAGING, /* host memory that copies fast */
} ck_memory_kind;

#define CK_MEMORY_ALIGNMENT 256

/* A block GEMM problem that the device can run, as `cktile-cli kernels` lists it. */
typedef struct ck_kernel_info {
    const char *name;
    const char *instruction; /* as in "mfma_f32_16x16x16f16", "wgmma" or "fma" */
    ck_dtype a, b, c;        /* c is the type of the sums */
    bool tf32;               /* runs only where the request allows TF32 */
    int32_t threads;
    int32_t block_tile[3], waves[3], wave_tile[3]; /* M, N, K */
    int32_t max_m;                                 /* 0: any */
} ck_kernel_info;

/* Rough and fixed, for a second. They decide how long work is sliced, and so they never depend on load. */
typedef struct ck_rates {
    double flops16, flops32, flops64; /* in products of inputs of up to so many bits */
    double bytes;                     /* of device memory, read or written */
    double view_steps;                /* divisions, in finding the offsets of views that are not affine */
} ck_rates;

typedef struct ck_device_info {
    bool gpu;
    bool untried;     /* its kernels have run on no card of its target */
    char name[128];   /* "NVIDIA H100 80GB HBM3" */
    char arch[32];    /* "sm_90", "gfx942", "x86_64" */
    char runtime[64]; /* "CUDA driver 13.0", "HIP 6.2", "OpenBLAS 0.3.21" */
    int64_t memory;   /* bytes free at start */
    ck_rates rates;
    const ck_kernel_info *const *kernels;
    size_t kernel_count;
} ck_device_info;

/* What a planner expects of its launches, each behind the one before. */
typedef struct ck_price {
    double seconds;
    int64_t launches;
} ck_price;

/* An operation that is ready to run, and what it needs beside its operands. */
typedef struct ck_plan {
    const char *kernel;    /* static: the kernel that does most of the work */
    int64_t scratch_bytes; /* of device memory; may hold anything beforehand */
    int64_t staging_bytes; /* of host memory, for tables that go to the device */
    void *steps;           /* the back end's own, until `forget` */
    double seconds;        /* its price, or 0 */
} ck_plan;

/* Plans that are queued as one, with their scratch and tables fixed. A back end's own fields follow. */
typedef struct ck_sequence {
    int64_t host_bytes; /* roughly what it holds */
} ck_sequence;

typedef struct ck_backend ck_backend;

typedef struct ck_backend_ops {
    /* Aligned to CK_MEMORY_ALIGNMENT. Both are slow, so the engine pools. */
    ck_status (*allocate)(ck_backend *, ck_memory_kind, int64_t bytes, void **memory, ck_error *);
    void (*release)(ck_backend *, ck_memory_kind, void *memory, int64_t bytes);

    /* Where the back end `takes_threads`: lets the calling thread use device memory's two calls, and the next
     * three. */
    void (*attach)(ck_backend *);

    /* Makes mapped host memory copy as fast as staging. Where it fails, copies still work. */
    bool (*pin)(ck_backend *, void *memory, int64_t bytes);
    void (*unpin)(ck_backend *, void *memory);
    /* The address at which kernels reach pinned memory, or NULL. Only a GPU has this, and `move`. */
    void *(*map)(ck_backend *, void *pinned);

    /* Rows lie back to back on the device and `pitch` bytes apart on the host. */
    ck_status (*upload)(ck_backend *, int stream, void *device, const void *host, int64_t row_bytes,
                        int64_t rows, int64_t pitch, ck_error *);
    ck_status (*download)(ck_backend *, int stream, void *host, const void *device, int64_t row_bytes,
                          int64_t rows, int64_t pitch, ck_error *);
    ck_status (*zero)(ck_backend *, int stream, void *device, int64_t bytes, ck_error *);
    /* Up to CK_MAX_MOVES, by one kernel. */
    ck_status (*move)(ck_backend *, int stream, const ck_move *, int count, ck_error *);

    /*
     * A pure function of the operation, the device and `scratch_limit`, which the scratch stays under if it
     * can. It keeps the pointers but looks only at their alignment. `op` is not needed after the call.
     */
    ck_status (*plan)(ck_backend *, const ck_op *, int64_t scratch_limit, ck_plan *, ck_error *);
    /* Queues it, as often as asked. Scratch and staging are needed until the work is done; the plan is not.
     */
    ck_status (*run)(ck_backend *, int stream, const ck_plan *, void *scratch, void *staging, ck_error *);
    void (*forget)(const ck_plan *);

    /*
     * One other thread may make these three calls, which are slow, and `forget` its own plans. A sequence
     * needs none of the plans that it was joined from.
     */
    ck_status (*plan_apart)(ck_backend *, const ck_op *, int64_t scratch_limit, ck_plan *, ck_error *);
    ck_status (*join)(ck_backend *, const ck_plan *, size_t count, void *scratch, ck_sequence **, ck_error *);
    void (*discard)(ck_backend *, ck_sequence *);
    /*
     * The price of the plan, or zeros where there is none. Past `most_launches` it may stop counting. With
     * `apart`, that other thread calls. NULL where the rates say it all.
     */
    ck_price (*price)(ck_backend *, const ck_op *, int64_t scratch_limit, bool apart, int64_t most_launches);
    /* Queues a sequence, which is needed until the work is done. */
    ck_status (*replay)(ck_backend *, int stream, const ck_sequence *, ck_error *);

    /*
     * `fence` marks the end of what a stream holds so far. `poll` takes the oldest fence of a stream that
     * has one, if its work is done, and gives the device's clock at that moment in nanoseconds, from any
     * origin that all streams share. The clock is read only for a `timed` fence, since that may cost.
     */
    ck_status (*fence)(ck_backend *, int stream, bool timed, ck_error *);
    ck_status (*poll)(ck_backend *, int stream, bool *done, int64_t *clock_ns, ck_error *);
    /* What `stream` is given from now on starts only once the fences that `other` has so far are done. */
    ck_status (*wait)(ck_backend *, int stream, int other, ck_error *);
    /* Waits for a stream and drops its fences: the way out when `fence` or `poll` fails. */
    ck_status (*drain)(ck_backend *, int stream, ck_error *);

    void (*close)(ck_backend *);
} ck_backend_ops;

struct ck_backend {
    const ck_backend_ops *ops;
    ck_device_info info;
    bool maps_staging; /* operations may use staging memory as device memory, though it is slow */
    bool takes_threads;
    int wake_fd; /* an eventfd that turns readable when a fence is done, or -1: then keep polling */
};

#define ck_out_of_memory(error) ck_fail((error), CK_RESOURCE_EXHAUSTED, "the daemon is out of host memory")

/* Plans an operation and queues it once. */
static inline ck_status ck_backend_queue(ck_backend *backend, int stream, const ck_op *op,
                                         int64_t scratch_limit, void *scratch, void *staging, ck_error *error)
{
    ck_plan plan;
    CK_TRY(backend->ops->plan(backend, op, scratch_limit, &plan, error));
    const ck_status status = backend->ops->run(backend, stream, &plan, scratch, staging, error);
    backend->ops->forget(&plan);
    return status;
}

/* `threads` 0 means all cores. */
ck_status ck_cpu_open(int threads, ck_backend **backend, ck_error *error);

/*
 * CK_NOT_FOUND: this machine has no such GPU, or no runtime. CK_FAILED_PRECONDITION: it has one, but this
 * build has no image for it; the sentence names the GPU and the compiler to install.
 */
ck_status ck_hip_open(int ordinal, ck_backend **backend, ck_error *error);

/*
 * No later plan has this kernel, one of info.kernels, and a request that pins it is told `why`. No other
 * thread may be using the back end.
 */
ck_status ck_hip_leave_out(ck_backend *backend, const ck_kernel_info *kernel, const char *why,
                           ck_error *error);

#endif
