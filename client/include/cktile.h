/**
 * @defgroup cktile matrix products, FP4 conversion and more, on a GPU that cktiled shares
 *
 * Include cktile.h, and build with the flags of `pkg-config --cflags --libs cktile`.
 *
 * @par Calls
 * An operation's last argument is a `cktile_request **`. With NULL the call blocks, and cktile_last_result()
 * tells how it went. Otherwise the request is queued, and any number may be in flight. Those that touch one
 * resident tensor take effect in the order made. A call that returns an error has made no request, and never
 * calls back.
 *
 * @par Memory
 * Structs, and the arrays of lengths, strides and transforms that they point to, are read only during the
 * call. An operand's data and scales must stay valid, and unchanged by the caller, until its request ends.
 * A host output may overlap the host inputs of its request: they count as read first.
 *
 * @par Compatibility
 * A struct that starts with `size` may gain fields at its end. If you fill it, set `size` to its sizeof; zero
 * in any other field means the default, and so does NULL for a struct of options. If the library hands it
 * out, never copy or allocate it, and read `size` to know which fields this library has. Other structs are
 * fixed. A field named `unused` takes the place of final padding, in which `size` could not show a later
 * field. Enums gain values, and a later daemon may send some that this header lacks, so give each switch a
 * default. Their members that end in 32_BITS only fix their width.
 *
 * @par Threads
 * One thread at a time uses a client, with its tensors, programs and requests. A forked child may only
 * disconnect its parent's client, which leaves the parent undisturbed, and must make its own connection.
 * The library never prints, aborts or raises SIGPIPE, and keeps no global state.
 *
 * @par See also
 * cktile-connections(3), cktile-operands(3), cktile-operations(3), cktile-tensors(3), cktile-programs(3),
 * cktile-requests(3), cktile-status(3), cktile-cli(1), cktiled(8)
 */
#ifndef CKTILE_H
#define CKTILE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CKTILE_API __attribute__((visibility("default")))

typedef struct cktile_client cktile_client;
typedef struct cktile_tensor cktile_tensor;
typedef struct cktile_request cktile_request;
typedef struct cktile_program cktile_program;

/**
 * @defgroup cktile-status status codes, error messages and the results of requests
 * @{
 */

/** The version of this header. cktile_version() gives that of the library that was loaded. */
#define CKTILE_VERSION_MAJOR 0
#define CKTILE_VERSION_MINOR 2

/** How a call or a request ended. The numbers are those of gRPC. */
typedef enum cktile_status {
    CKTILE_OK = 0,
    CKTILE_CANCELLED = 1,
    CKTILE_UNKNOWN = 2,
    CKTILE_INVALID_ARGUMENT = 3,
    CKTILE_DEADLINE_EXCEEDED = 4,
    CKTILE_NOT_FOUND = 5,
    CKTILE_ALREADY_EXISTS = 6,
    CKTILE_PERMISSION_DENIED = 7,
    CKTILE_RESOURCE_EXHAUSTED = 8,
    CKTILE_FAILED_PRECONDITION = 9,
    CKTILE_ABORTED = 10,
    CKTILE_OUT_OF_RANGE = 11,
    CKTILE_UNIMPLEMENTED = 12,
    CKTILE_INTERNAL = 13,
    CKTILE_UNAVAILABLE = 14, /**< no daemon, or the connection is lost for good: connect again */
    CKTILE_DATA_LOSS = 15,
    CKTILE_UNAUTHENTICATED = 16,
    CKTILE_STATUS_32_BITS = 0x7FFFFFFF,
} cktile_status;

/** Where a call that has no client puts its error message. The pointer to it may be NULL. */
typedef struct cktile_error {
    char message[512];
} cktile_error;

/** How a request ended. */
typedef struct cktile_result {
    size_t size;
    cktile_status status;
    const char *message; /**< names the cause; empty on success */
    const char *kernel;  /**< the kernel that did most of the work; empty if none ran */

    /** Time in the daemon. Transfers and kernels overlap, so the parts may add up to more than the total. */
    uint64_t total_ns, queue_ns, transfer_ns, kernel_ns;
    uint32_t merged; /**< how many requests ran as one product, this one included */

    uint64_t non_finite; /**< a conversion's NaN and infinite inputs, for an FP4 target or with `measure` */
    uint64_t clipped;    /**< with `measure`: the inputs beyond the target's range */
    double squared_error, squared_signal; /**< with `measure`: sums over all finite elements */
    float largest;                        /**< of a conversion with no target: the largest finite magnitude */
    uint32_t unused;

    uint64_t bad_indices; /**< indices that were out of range: each read zeros or wrote nothing */
} cktile_result;

/** Returns the version of the library, such as "0.2.0". */
CKTILE_API const char *cktile_version(void);

/** Returns the name of a status, such as "NOT_FOUND", or "UNKNOWN" for one that it does not know. */
CKTILE_API const char *cktile_status_name(cktile_status status);

/** @} */

/**
 * @defgroup cktile-operands element types, and views of host memory or resident tensors
 * @{
 */

/** The types of elements. */
typedef enum cktile_dtype {
    CKTILE_F64 = 1,
    CKTILE_F32 = 2,
    CKTILE_F16 = 3,
    CKTILE_BF16 = 4,
    CKTILE_F8E4M3 = 5,
    CKTILE_F8E5M2 = 6,
    CKTILE_I32 = 7,
    CKTILE_I8 = 8,
    CKTILE_FP4 = 9,    /**< E2M1 codes, the even element in the low nibble, times a tensor scale */
    CKTILE_MXFP4 = 10, /**< codes, and an E8M0 scale for every 32 */
    CKTILE_NVFP4 = 11, /**< codes, an E4M3 scale for every 16, and a tensor scale */
    CKTILE_DTYPE_32_BITS = 0x7FFFFFFF,
} cktile_dtype;

/** Returns the name of a type, such as "bf16", or NULL for a number that is no type. */
CKTILE_API const char *cktile_dtype_name(cktile_dtype dtype);

/** How a transform maps the indices u of the new view to the indices l of the view below it. */
typedef enum cktile_transform_kind {
    CKTILE_PASS_THROUGH = 1, /**< n to n  l[i] = u[i] */
    CKTILE_SLICE = 2,        /**< 1 to 1  l = u + values[0]; lengths[0] of them */
    CKTILE_PAD = 3,          /**< 1 to 1  values[0] zeros before and values[1] after; writes skip them */
    CKTILE_EMBED = 4,        /**< n to 1  l = sum of u[i] * values[i], plus values[n] if given; lengths[] */
    CKTILE_MERGE = 5,        /**< 1 to n  u split row-major into l[] */
    CKTILE_UNMERGE = 6,      /**< n to 1  u[], of lengths[], joined row-major */
    CKTILE_FREEZE = 7,       /**< 0 to 1  l = values[0] */
    CKTILE_REPLICATE = 8,    /**< n to 0  new dimensions of lengths[] that do not move the offset */
    CKTILE_MODULO = 9,       /**< 1 to 1  l = u mod l's length; lengths[0] of them */
    CKTILE_XOR = 10,         /**< 2 to 2  l[0] = u[0], l[1] = u[1] ^ (u[0] mod l[1]'s length) */
    CKTILE_TRANSFORM_KIND_32_BITS = 0x7FFFFFFF,
} cktile_transform_kind;

/**
 * One transform of a view. `lower` holds positions among the dimensions so far, and `upper` positions among
 * those of the new view. The dimensions that `lower` leaves out fill the other positions in their old order.
 * With no `upper`, the new dimensions stand side by side where the least of `lower` stood (first, for a
 * replicate).
 */
typedef struct cktile_transform {
    cktile_transform_kind kind;
    size_t lower_count, upper_count, length_count, value_count;
    const int32_t *lower, *upper;
    const int64_t *lengths, *values;
} cktile_transform;

/**
 * Host memory or a resident tensor, with the descriptor that says how to read or write it: lengths, strides
 * and an offset, then transforms. Strides and the offset count elements (nibbles for the FP4 types). NULL
 * strides mean packed: row-major, with rows of FP4, MXFP4 and NVFP4 padded to multiples of 2, 32 and 16.
 * A resident tensor is addressed as if packed. The gaps of an output view keep their bytes.
 */
typedef struct cktile_operand {
    size_t size;

    cktile_tensor *tensor; /**< a resident tensor; then the next six fields stay zero */

    cktile_dtype dtype;
    void *data;
    size_t bytes;         /**< at `data`, which the view may not leave; 0 takes the descriptor on trust */
    void *scales;         /**< MXFP4, NVFP4: one byte for each block of `data`, in the same order */
    float *tensor_scales; /**< FP4, NVFP4: read from an input (NULL means 1), written to an output */
    size_t tensor_scale_count; /**< each serves an equal share of `data`, such as one expert; 0 means 1 */

    size_t rank;
    const int64_t *lengths; /**< NULL for a resident tensor: its own shape. With rank 0: a scalar */
    const int64_t *strides;
    int64_t offset;
    const cktile_transform *transforms;
    size_t transform_count;
} cktile_operand;

#ifndef __cplusplus
/** CKTILE_HOST(CKTILE_F32, x, 2, 3) is a packed 2 by 3 matrix, which lasts as long as its block. C only. */
#define CKTILE_HOST(type, pointer, ...)                                                                      \
    ((cktile_operand){.size = sizeof(cktile_operand),                                                        \
                      .dtype = (type),                                                                       \
                      .data = (void *)(pointer),                                                             \
                      .rank = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),                            \
                      .lengths = (const int64_t[]){__VA_ARGS__}})
/** An operand for all of a resident tensor. C only. */
#define CKTILE_RESIDENT(handle) ((cktile_operand){.size = sizeof(cktile_operand), .tensor = (handle)})
/** A cktile_view_step: CKTILE_STEP(CKTILE_VIEW_PERMUTE, 1, 0) transposes. C only. */
#define CKTILE_STEP(step_kind, ...)                                                                          \
    ((cktile_view_step){(step_kind), sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),                     \
                        (const int64_t[]){__VA_ARGS__}})
#endif

/** The common views, each with its values. A negative dimension counts from the last. */
typedef enum cktile_view_kind {
    CKTILE_VIEW_SLICE = 1,     /**< dimension, begin, length[, step]; a negative step runs backwards */
    CKTILE_VIEW_INDEX = 2,     /**< dimension, index: the dimension goes */
    CKTILE_VIEW_PERMUTE = 3,   /**< the old dimensions in their new order */
    CKTILE_VIEW_PAD = 4,       /**< dimension, before, after */
    CKTILE_VIEW_BROADCAST = 5, /**< the new shape, by NumPy's rule */
    CKTILE_VIEW_RESHAPE = 6,   /**< the new shape, row-major; one length may be -1 */
    CKTILE_VIEW_TILE = 7,      /**< tile lengths: [.., a, b] becomes [.., a/t0, b/t1, t0, t1] */
    CKTILE_VIEW_WINDOW = 8,    /**< dimension, length[, stride[, dilation]]: it becomes [windows, length] */
    CKTILE_VIEW_KIND_32_BITS = 0x7FFFFFFF,
} cktile_view_kind;

/** One step of cktile_view(). */
typedef struct cktile_view_step {
    cktile_view_kind kind;
    size_t count;
    const int64_t *values;
} cktile_view_step;

/**
 * Makes an operand that sees the memory of `base` through `count` steps. It needs no daemon, and keeps no
 * pointer to the struct `base`. Free the result with cktile_release().
 */
CKTILE_API cktile_status cktile_view(const cktile_operand *base, const cktile_view_step *steps, size_t count,
                                     cktile_operand **view, cktile_error *error);

/** What cktile_describe() finds. */
typedef struct cktile_description {
    size_t size;
    cktile_dtype dtype;
    size_t rank;
    const int64_t *lengths; /**< after the transforms */
    const int64_t *strides; /**< NULL unless the whole descriptor folds into strides and an offset */
    int64_t offset;
    size_t bytes, scale_bytes; /**< the least that `data` and `scales` must hold */
    size_t tensor_scale_count;
    const char *text; /**< the descriptor, for people */
} cktile_description;

/**
 * Checks an operand, and gives its shape and size. It needs no daemon, and a host operand's `data` may be
 * NULL. Free the result with cktile_release().
 */
CKTILE_API cktile_status cktile_describe(const cktile_operand *operand, cktile_description **description,
                                         cktile_error *error);

/** Frees a view, description, listing or info that the library has handed out. NULL is allowed. */
CKTILE_API void cktile_release(void *object);

/**
 * Stores doubles into a host operand, in row-major order of its view, with the daemon's rounding. It needs no
 * daemon. It takes any type but MXFP4 and NVFP4, and for FP4 it divides by the operand's tensor scale.
 */
CKTILE_API cktile_status cktile_pack(const double *values, const cktile_operand *target, cktile_error *error);

/** Reads a host operand of any type into doubles, exactly, in row-major order of its view. */
CKTILE_API cktile_status cktile_unpack(const cktile_operand *source, double *values, cktile_error *error);

/** @} */

/**
 * @defgroup cktile-connections connecting to a daemon, asking about it, and sharing memory with it
 * @{
 */

/** Options of cktile_connect(). */
typedef struct cktile_connect_options {
    size_t size;
    /**
     * Either unix:PATH, tcp:HOST:PORT or tls:HOST:PORT. Of a list with commas, the first that answers.
     * NULL means $CKTILE_SERVER. Without that, the user's own daemon is tried, and then the system's at
     * /run/cktile/cktile.sock. The user's is cktile.sock in $XDG_RUNTIME_DIR, or else in /tmp/cktile-UID.
     */
    const char *address;
    /**
     * For each step at each address: connecting to one of its IP addresses, the TLS handshake, and the
     * daemon's greeting. Looking up a host name has the resolver's own limits. The default is 10 seconds.
     */
    uint32_t timeout_ms;
    const char *token;    /**< names the tenant over tls: and, in the clear, tcp:. NULL: $CKTILE_TOKEN */
    const char *ca_file;  /**< PEM certificates to trust. NULL: $CKTILE_CA_FILE, or else the system's */
    uint32_t deadline_ms; /**< for every request that has none of its own; 0 means none */
    uint32_t unused;
} cktile_connect_options;

/** Connects to a daemon, and blocks until it has answered. Free the client with cktile_disconnect(). */
CKTILE_API cktile_status cktile_connect(const cktile_connect_options *options, cktile_client **client,
                                        cktile_error *error);

/**
 * Abandons the requests in flight, and frees a client or a recorder. Its requests, recorders, handles and
 * cktile_alloc() memory go with it. NULL is allowed.
 */
CKTILE_API void cktile_disconnect(cktile_client *client);

/**
 * Returns the result of the last call on this client that blocked, waited or failed. It is valid until the
 * next call.
 */
CKTILE_API const cktile_result *cktile_last_result(const cktile_client *client);

/** One of the limits in force for this client. */
typedef struct cktile_limit {
    const char *name;
    uint64_t value;
} cktile_limit;

/** One of the device's kernels for products. */
typedef struct cktile_kernel_info {
    size_t size;
    const char *name, *instruction;
    cktile_dtype a, b, c; /**< the types of A, of B, and of the accumulator */
    int tf32;             /**< runs only with allow_tf32 */
    int32_t threads;
    int32_t block_tile[3], waves[3], wave_tile[3]; /**< M, N, K */
    int32_t max_m;                                 /**< the most rows that it takes; 0 means any */
    uint32_t unused;
} cktile_kernel_info;

/** A named tensor or program. */
typedef struct cktile_tensor_info {
    size_t size;
    const char *name;
    cktile_dtype dtype;
    size_t rank;
    const int64_t *lengths;
    uint64_t bytes;
    int published;      /**< every tenant may read it */
    int owned;          /**< it belongs to this client's tenant */
    int program;        /**< it is a program, and `bytes` counts its definition */
    int weight;         /**< it is named P/weight.N, and is weight N of its owner's program P */
    const char *tenant; /**< its owner, in a list of all tensors; else empty */
} cktile_tensor_info;

/** What a daemon tells of itself. */
typedef struct cktile_info {
    size_t size;
    const char *address, *version, *tenant;
    const char *device, *arch, *runtime;
    int gpu;
    uint64_t memory_budget, memory_resident, memory_working; /**< bytes on the device */
    uint64_t requests_served, connections;
    size_t limit_count, kernel_count, tensor_count;
    const cktile_limit *limits;
    const cktile_kernel_info *const *kernels; /**< with CKTILE_INFO_KERNELS */
    const cktile_tensor_info *const *tensors; /**< with CKTILE_INFO_TENSORS: the named ones, by name */
    double f64_flops; /**< roughly what its f64 products reach in a second; 0 where it does not say */
    size_t feature_count;
    const char *const *features; /**< what it can do, such as "attention". docs/protocol.md lists them */
} cktile_info;

/** Flags of cktile_get_info(). */
enum {
    CKTILE_INFO_KERNELS = 1,
    CKTILE_INFO_TENSORS = 2,
};

/** Asks the daemon about itself, and blocks. Free the result with cktile_release(). */
CKTILE_API cktile_status cktile_get_info(cktile_client *client, unsigned flags, cktile_info **info);

/** What cktile_list() lists. */
typedef enum cktile_list_kind {
    CKTILE_LIST_TENSORS = 0,     /**< those that this client can open, by name */
    CKTILE_LIST_ALL_TENSORS = 1, /**< for an administrator: by tenant, then by name */
    CKTILE_LIST_TENANTS = 2,     /**< for an administrator */
    CKTILE_LIST_KIND_32_BITS = 0x7FFFFFFF,
} cktile_list_kind;

/** Options of cktile_list(). */
typedef struct cktile_list_options {
    size_t size;
    /** Start after this entry. In a list of all tensors, a tenant alone means the start of its names. */
    const char *after_tenant, *after_name;
    size_t limit; /**< the most entries to list; 0 means all */
} cktile_list_options;

/** What a tenant holds and runs. */
typedef struct cktile_tenant_info {
    size_t size;
    const char *name;
    uint64_t connections, names;
    uint64_t resident_bytes; /**< what counts against its tenant_memory */
    uint64_t memory_limit;   /**< its tenant_memory */
    uint64_t working_bytes;  /**< on the device, for its long requests */
    uint64_t shared_bytes;
    uint64_t host_bytes;               /**< of its requests and unsent replies */
    uint64_t queued, running;          /**< its requests in flight */
    uint64_t ended, failed, device_ns; /**< totals so far */
    uint64_t weight;                   /**< its tenant_weight */
} cktile_tenant_info;

/** What cktile_list() gives: tensors or tenants. */
typedef struct cktile_listing {
    size_t size;
    size_t tensor_count, tenant_count;
    const cktile_tensor_info *const *tensors;
    const cktile_tenant_info *const *tenants;
    int more; /**< `limit` has cut it short */
    int unused;
} cktile_listing;

/**
 * Lists named tensors or tenants, and blocks. An entry that changes meanwhile may be listed or not. Free the
 * result with cktile_release().
 */
CKTILE_API cktile_status cktile_list(cktile_client *client, cktile_list_kind kind,
                                     const cktile_list_options *options, cktile_listing **listing);

/** Removes the name of one of a tenant's tensors or programs, and blocks. Only an administrator may. */
CKTILE_API cktile_status cktile_tenant_remove_name(cktile_client *client, const char *tenant,
                                                   const char *name);

/**
 * Ends all of a tenant's connections but this one, and blocks. Only an administrator may. `count`, which may
 * be NULL, gets how many were ended.
 */
CKTILE_API cktile_status cktile_tenant_disconnect(cktile_client *client, const char *tenant, uint64_t *count);

/**
 * Allocates zeroed host memory that transfers fast, and blocks. Over a Unix socket it is shared with the
 * daemon, and otherwise it is ordinary. If the daemon will not share it, the call still succeeds, with the
 * reason in cktile_last_result().
 */
CKTILE_API cktile_status cktile_alloc(cktile_client *client, size_t bytes, void **memory);

/** Frees memory from cktile_alloc(), once the requests that use it have ended. NULL is allowed. */
CKTILE_API void cktile_free(cktile_client *client, void *memory);

/** @} */

/**
 * @defgroup cktile-requests waiting for requests, cancelling them, and running them from an event loop
 * @{
 */

/** A piece of a host output that now holds its result: a box of the output's view. */
typedef struct cktile_chunk {
    size_t size;
    /** The pointer that the call was given, to tell outputs apart. Do not read through it. */
    const cktile_operand *output;
    size_t rank;
    const int64_t *begin, *lengths;
} cktile_chunk;

/**
 * Options that every request has. Callbacks run inside cktile_process() and the calls that block. They may
 * queue, cancel and free requests, but not block or disconnect.
 */
typedef struct cktile_call_options {
    size_t size;
    /**
     * Counted from when the daemon reads the request; the default is the connection's. If a request is
     * overdue and the daemon gives no sign of life for two seconds, it ends and the connection is lost.
     */
    uint32_t deadline_ms;
    /** Called for each part of a host output, as soon as it holds its result. */
    void (*on_chunk)(void *context, const cktile_chunk *chunk);
    /** Called once, when the request ends. */
    void (*on_done)(void *context, const cktile_result *result);
    void *context;
} cktile_call_options;

/**
 * Returns a descriptor for an event loop: call cktile_process() whenever it is readable. It stays the same
 * for the client's life.
 */
CKTILE_API int cktile_fd(const cktile_client *client);

/**
 * Sends and receives what it can. If that ends no request, it waits up to `timeout_ms` (-1: no limit) for one
 * to end, or for a signal. It returns at once when nothing is in flight. An error means that the connection
 * is lost, and every request has ended with it.
 */
CKTILE_API cktile_status cktile_process(cktile_client *client, int timeout_ms);

/** Returns NULL while the request is in flight, and then its result, which lasts as long as the request. */
CKTILE_API const cktile_result *cktile_request_result(const cktile_request *request);

/** Blocks until the request ends, frees it, and returns its status. cktile_last_result() has the rest. */
CKTILE_API cktile_status cktile_wait(cktile_request *request);

/** Asks the daemon to end a request early. The request still ends exactly once, cancelled or not. */
CKTILE_API void cktile_cancel(cktile_request *request);

/**
 * Frees a request. One that is in flight runs on, with its callbacks, and still needs its operands' memory.
 * NULL is allowed.
 */
CKTILE_API void cktile_request_free(cktile_request *request);

/** @} */

/**
 * @defgroup cktile-tensors tensors that stay on the device
 * @{
 */

/** Options of cktile_tensor_create() and cktile_parameter(). */
typedef struct cktile_tensor_options {
    size_t size;
    const cktile_call_options *call;
    size_t tensor_scale_count; /**< FP4, NVFP4: each serves an equal share of the rows; 0 means 1 */
} cktile_tensor_options;

/**
 * Creates a tensor of zeros on the device. The handle can be used at once; if the request fails, so do its
 * uses. Free it with cktile_tensor_free().
 *
 * After a write that fails or is cancelled, reads fail until the whole tensor is written again. That holds on
 * this connection, and on all others if the write had begun.
 */
CKTILE_API cktile_status cktile_tensor_create(cktile_client *client, cktile_dtype dtype, size_t rank,
                                              const int64_t *lengths, const cktile_tensor_options *options,
                                              cktile_tensor **tensor, cktile_request **request);

/** Opens a named tensor, and blocks. The handle keeps to that tensor, whatever becomes of the name. */
CKTILE_API cktile_status cktile_tensor_open(cktile_client *client, const char *name, cktile_tensor **tensor);

/** Flags of cktile_tensor_name() and cktile_program_name(). */
enum {
    CKTILE_NAME_PUBLISH = 1, /**< let every tenant read it */
};

/**
 * Gives a tensor a name of 1 to 255 bytes of UTF-8, in place of any tensor that had it. A named tensor
 * outlives the connection, but not the daemon.
 */
CKTILE_API cktile_status cktile_tensor_name(cktile_tensor *tensor, const char *name, unsigned flags,
                                            cktile_request **request);

/** Removes the name of one of this tenant's tensors or programs. Open handles stay valid. */
CKTILE_API cktile_status cktile_tensor_remove(cktile_client *client, const char *name,
                                              cktile_request **request);

/** Frees a handle. The tensor goes once it has no handle, name or request. NULL is allowed. */
CKTILE_API void cktile_tensor_free(cktile_tensor *tensor);

/** @} */

/**
 * @defgroup cktile-operations products, conversions, maps, reductions, attention, indexing and search
 * @{
 */

/** Options of cktile_copy(). */
typedef struct cktile_copy_options {
    size_t size;
    const cktile_call_options *call;
} cktile_copy_options;

/**
 * Copies between two views of one type and shape, bit for bit. That is an upload, a download or a change of
 * layout.
 *
 * An FP4 output of any kind is written in whole blocks along its last axis. One that has tensor scales gets
 * them with its elements, so it must cover all that each of those scales serves. A lone scale of a host
 * output is taken to serve its view alone.
 */
CKTILE_API cktile_status cktile_copy(cktile_client *client, const cktile_operand *source,
                                     const cktile_operand *target, const cktile_copy_options *options,
                                     cktile_request **request);

/** How a block's scale is chosen. docs/numerics.md has the formulas. */
typedef enum cktile_rule {
    CKTILE_RULE_DEFAULT = 0, /**< floor for MXFP4, max for NVFP4 */
    CKTILE_RULE_FLOOR = 1,
    CKTILE_RULE_EVEN = 2,
    CKTILE_RULE_RCEIL = 3,
    CKTILE_RULE_CEIL = 4,
    CKTILE_RULE_BEST = 5, /**< either format */
    CKTILE_RULE_MAX = 6,  /**< NVFP4 */
    CKTILE_RULE_32_BITS = 0x7FFFFFFF,
} cktile_rule;

/** Options of cktile_convert(). */
typedef struct cktile_convert_options {
    size_t size;
    const cktile_call_options *call;
    cktile_rule rule;
    float scale;    /**< the target's tensor scale. 0: for FP4, 1; for NVFP4, computed from the source */
    int measure;    /**< report the squared error and the count of clipped values */
    int stochastic; /**< round to an FP4 type at random, without bias */
    uint64_t seed;
    /** Where the source starts in a larger tensor, so that its pieces are rounded as the whole would be. */
    uint64_t first_index;
    /**
     * What each element's squared error counts for in rule `best`, which it implies: f32 with plain strides,
     * broadcast to the source's shape, such as one value for each column. What is not positive counts as 0.
     */
    const cktile_operand *importance;
} cktile_convert_options;

/**
 * Casts, quantizes or dequantizes between two views of one shape. With a NULL target it only finds the
 * largest finite magnitude, which the result has in `largest`.
 */
CKTILE_API cktile_status cktile_convert(cktile_client *client, const cktile_operand *source,
                                        const cktile_operand *target, const cktile_convert_options *options,
                                        cktile_request **request);

/** Options of cktile_map(). */
typedef struct cktile_map_options {
    size_t size;
    const cktile_call_options *call;
} cktile_map_options;

/**
 * Evaluates an expression, such as "t = a * b; t + tanh(t)", for each element of the output. Up to eight
 * inputs are named a to h, and are broadcast to the output's shape. docs/functions.md has the language.
 *
 * Each operand has its own type, but the output is not FP4. A resident output may be the very same view as an
 * input.
 */
CKTILE_API cktile_status cktile_map(cktile_client *client, const char *expression,
                                    const cktile_operand *const *inputs, size_t count,
                                    const cktile_operand *output, const cktile_map_options *options,
                                    cktile_request **request);

/** What cktile_reduce() computes. */
typedef enum cktile_reduction {
    CKTILE_REDUCE_SUM = 0,
    CKTILE_REDUCE_MEAN = 1,
    CKTILE_REDUCE_MAX = 2,
    CKTILE_REDUCE_MIN = 3,
    CKTILE_REDUCTION_32_BITS = 0x7FFFFFFF,
} cktile_reduction;

/** Options of cktile_reduce(). */
typedef struct cktile_reduce_options {
    size_t size;
    const cktile_call_options *call;
    cktile_reduction reduction;
    uint32_t axis_count; /**< how many of the last axes to reduce; 0 means 1 */
} cktile_reduce_options;

/**
 * Reduces over the source's last axes, which the target lacks or has with length 1. Padding is skipped. The
 * target is not FP4, and does not overlap the source.
 */
CKTILE_API cktile_status cktile_reduce(cktile_client *client, const cktile_operand *source,
                                       const cktile_operand *target, const cktile_reduce_options *options,
                                       cktile_request **request);

/** Which norm cktile_norm() applies. */
typedef enum cktile_norm_kind {
    CKTILE_NORM_RMS = 0,
    CKTILE_NORM_LAYER = 1, /**< first subtracts the row's mean from x */
    CKTILE_NORM_KIND_32_BITS = 0x7FFFFFFF,
} cktile_norm_kind;

/** Options of cktile_norm(). */
typedef struct cktile_norm_options {
    size_t size;
    const cktile_call_options *call;
    cktile_norm_kind kind;
    double epsilon;                      /**< with 0, a row of zeros gives NaN */
    const cktile_operand *weight, *bias; /**< broadcast to the source's shape */
} cktile_norm_options;

/**
 * Computes x / sqrt(mean(x * x) + epsilon) * weight + bias, along the last axis. A resident target may be the
 * very same view as the source.
 */
CKTILE_API cktile_status cktile_norm(cktile_client *client, const cktile_operand *source,
                                     const cktile_operand *target, const cktile_norm_options *options,
                                     cktile_request **request);

/** Options of cktile_softmax(). */
typedef struct cktile_softmax_options {
    size_t size;
    const cktile_call_options *call;
    int log;      /**< give the logarithm of the result */
    double scale; /**< 0 means 1 */
} cktile_softmax_options;

/**
 * Computes exp(scale * x) / sum(exp(scale * x)), along the last axis. A resident target may be the very same
 * view as the source.
 */
CKTILE_API cktile_status cktile_softmax(cktile_client *client, const cktile_operand *source,
                                        const cktile_operand *target, const cktile_softmax_options *options,
                                        cktile_request **request);

/** The function that a product applies last. */
typedef enum cktile_activation {
    CKTILE_ACT_NONE = 0,
    CKTILE_ACT_RELU = 1,
    CKTILE_ACT_GELU = 2, /**< the erf form */
    CKTILE_ACT_SILU = 3,
    CKTILE_ACT_GELU_TANH = 4,    /**< the tanh form */
    CKTILE_ACT_GELU_SIGMOID = 5, /**< x * sigmoid(1.702 * x) */
    CKTILE_ACTIVATION_32_BITS = 0x7FFFFFFF,
} cktile_activation;

/** Which of a gated product's 2N columns are the gates. The others are the up values, in the same order. */
typedef enum cktile_gate {
    CKTILE_GATE_NONE = 0,
    CKTILE_GATE_HALVES = 1,      /**< the first N */
    CKTILE_GATE_INTERLEAVED = 2, /**< the even ones */
    CKTILE_GATE_32_BITS = 0x7FFFFFFF,
} cktile_gate;

/** Options of cktile_gemm() and cktile_gemm_grouped(). */
typedef struct cktile_gemm_options {
    size_t size;
    const cktile_call_options *call;
    const double *alpha; /**< NULL means 1 */
    double beta;
    const cktile_operand *c, *bias; /**< broadcast to D's shape. C may be D, and is not read if beta is 0 */
    const cktile_operand *scale_a;  /**< broadcast to [..., M]: one for the tensor, or one for each row */
    const cktile_operand *scale_b;  /**< broadcast to [..., N] */
    cktile_activation activation;
    int allow_tf32;     /**< let f32 inputs be rounded to TF32 */
    int32_t split_k;    /**< into how many parts a GPU cuts K; 0 leaves it to the daemon */
    const char *kernel; /**< pins one of cktile_info's kernels */

    /**
     * Routes each row to an expert. With i32 ids of [..., S], D is [..., S, N] and B is [E, K, N]. A is
     * [..., S, K], or [..., K] where a token's row goes to all of its experts. The bias and scale_b are
     * broadcast to [E, N]. An id outside [0, E) gives a row of zeros, and counts in `bad_indices`.
     */
    const cktile_operand *ids;

    double gate_limit; /**< bounds the gate from above, and up from both sides; 0 means no bound */
    double up_offset;
    /**
     * With a gate, B, C, the bias and scale_b have 2N columns, and D has N:
     * D = activation(min(gate, gate_limit)) * (clamp(up, -gate_limit, gate_limit) + up_offset)
     */
    cktile_gate gate;
    uint32_t unused;
} cktile_gemm_options;

/**
 * Computes D = activation(alpha * scale_a * scale_b * A.B + beta * C + bias).
 *
 * A is [..., M, K], B is [..., K, N] and D is [..., M, N]. Batches and vectors are as in NumPy's matmul.
 */
CKTILE_API cktile_status cktile_gemm(cktile_client *client, const cktile_operand *a, const cktile_operand *b,
                                     const cktile_operand *d, const cktile_gemm_options *options,
                                     cktile_request **request);

/** One product of cktile_gemm_grouped(). */
typedef struct cktile_product {
    size_t size;
    const cktile_operand *a, *b, *d;
    const cktile_operand *c, *bias, *scale_a, *scale_b; /**< NULL: that of the options, if any */
} cktile_product;

/**
 * Computes products of many shapes in one request. Each operand has one type throughout, and is in all
 * products or in none. The first product's `size` is the distance from each to the next.
 */
CKTILE_API cktile_status cktile_gemm_grouped(cktile_client *client, const cktile_product *products,
                                             size_t count, const cktile_gemm_options *options,
                                             cktile_request **request);

/** Options of cktile_conv2d(). */
typedef struct cktile_conv2d_options {
    size_t size;
    const cktile_gemm_options *gemm; /**< c has Y's shape; bias and scale_b run over K */
    int64_t stride[2], dilation[2];  /**< along H and W; 0 means 1 */
    int64_t pad_before[2], pad_after[2];
    int64_t groups; /**< each has C / groups channels and K / groups filters; 0 means 1 */
} cktile_conv2d_options;

/**
 * Convolves images with filters, as a product over the images' im2col view. X is [N, H, W, C], W is [K, Y, X,
 * C / groups], and the output is [N, Ho, Wo, K].
 */
CKTILE_API cktile_status cktile_conv2d(cktile_client *client, const cktile_operand *x,
                                       const cktile_operand *w, const cktile_operand *y,
                                       const cktile_conv2d_options *options, cktile_request **request);

/** Options of cktile_attention(). */
typedef struct cktile_attention_options {
    size_t size;
    const cktile_call_options *call;
    const cktile_operand *bias;  /**< broadcast to [B, H, S, T]; -INFINITY hides a key */
    const cktile_operand *sinks; /**< broadcast to [H]: the score of one more key, whose value is zero */
    /**
     * i32, broadcast to [B], and read on the device: only the keys from `begin` up to `end` count. NULL
     * means 0 and T. A value outside of those is clamped, and counted in bad_indices.
     */
    const cktile_operand *begin, *end;
    double scale;    /**< 0 means 1 / sqrt(D) */
    double soft_cap; /**< before the bias, a score x becomes soft_cap * tanh(x / soft_cap); 0: none */
    int64_t window;  /**< a query sees no key that is this far from it, or further; 0: none */
    int causal;      /**< a query sees no key that comes after it */
    uint32_t unused;
} cktile_attention_options;

/**
 * Computes softmax(scale * Q.K^T + bias).V, without storing the scores.
 *
 * Q is [B, H, S, D], K is [B, Hk, T, D], V is [B, Hk, T, Dv] and the output is [B, H, S, Dv]. H is a multiple
 * of Hk, and head h uses key head h / (H / Hk). For `causal` and `window`, query i stands at key end - S + i.
 * A query that sees no key gives zeros.
 */
CKTILE_API cktile_status cktile_attention(cktile_client *client, const cktile_operand *q,
                                          const cktile_operand *k, const cktile_operand *v,
                                          const cktile_operand *output,
                                          const cktile_attention_options *options, cktile_request **request);

/** Options of cktile_gather(). */
typedef struct cktile_gather_options {
    size_t size;
    const cktile_call_options *call;
    int32_t axis; /**< of the output; a negative one counts from the last */
    uint32_t unused;
} cktile_gather_options;

/**
 * Sets output[a, i, b] = source[a, indices[a, i, b], b], where i runs along the axis. The i32 indices are
 * broadcast to the output's shape, and so is the source but for its axis: a table [V, D] and indices [T, 1]
 * give [T, D]. Indices [T] lack that axis, and are refused unless T is 1. An index that is negative or too
 * large reads zero, and counts in `bad_indices`. The output may have any type but the FP4 ones.
 */
CKTILE_API cktile_status cktile_gather(cktile_client *client, const cktile_operand *source,
                                       const cktile_operand *indices, const cktile_operand *output,
                                       const cktile_gather_options *options, cktile_request **request);

/** Options of cktile_scatter(). */
typedef struct cktile_scatter_options {
    size_t size;
    const cktile_call_options *call;
    int32_t axis; /**< of the target; a negative one counts from the last */
    uint32_t unused;
} cktile_scatter_options;

/**
 * Sets target[a, indices[a, i, b], b] = source[a, i, b], and leaves the target's other elements alone. The
 * source and the indices are broadcast to the target's shape, with their own length along the axis. Among
 * equal indices the greatest i wins. One that is negative or too large writes nothing, and counts in
 * `bad_indices`.
 */
CKTILE_API cktile_status cktile_scatter(cktile_client *client, const cktile_operand *source,
                                        const cktile_operand *indices, const cktile_operand *target,
                                        const cktile_scatter_options *options, cktile_request **request);

/** Options of cktile_top_k(). */
typedef struct cktile_top_k_options {
    size_t size;
    const cktile_call_options *call;
} cktile_top_k_options;

/**
 * Finds the k greatest elements along the last axis, the greatest first. The source is [..., N]. The values
 * and their i32 indices are [..., k], with k up to 2048, and one of the two may be NULL. NaN ranks above all
 * numbers, and among equals the lower index comes first.
 */
CKTILE_API cktile_status cktile_top_k(cktile_client *client, const cktile_operand *source,
                                      const cktile_operand *values, const cktile_operand *indices,
                                      const cktile_top_k_options *options, cktile_request **request);

/** Options of cktile_search(). */
typedef struct cktile_search_options {
    size_t size;
    const cktile_call_options *call;
    const cktile_operand *scale, *bias; /**< broadcast to [N]: a score is scale * inner product + bias */
} cktile_search_options;

/**
 * Finds the k greatest inner products of each query with the rows of a base, without ever holding all the
 * scores. The queries are [Q, D] or [D], the base is [N, D], and their types are those that cktile_gemm()
 * multiplies. `scores` and the i32 `indices` are [Q, k] or [k], and one of the two may be NULL.
 */
CKTILE_API cktile_status cktile_search(cktile_client *client, const cktile_operand *queries,
                                       const cktile_operand *base, const cktile_operand *scores,
                                       const cktile_operand *indices, const cktile_search_options *options,
                                       cktile_request **request);

/** @} */

/**
 * @defgroup cktile-programs many operations that one request runs
 * @{
 */

/**
 * Makes a recorder, which takes the place of the client in any operation, and lists it without running it.
 * Operands may be the client's resident tensors, which become the program's weights; temporaries, from
 * cktile_tensor_create() on the recorder; and parameters, from cktile_parameter().
 *
 * After a call on the recorder has failed, cktile_program_create() fails too and reports it, so one check is
 * enough. cktile_disconnect() frees the recorder, with the handles of its temporaries and parameters.
 */
CKTILE_API cktile_status cktile_record(cktile_client *client, cktile_client **recorder);

/** Flags of cktile_parameter(). */
enum {
    CKTILE_INPUT = 1,
    CKTILE_OUTPUT = 2, /**< with CKTILE_INPUT: state, which a run updates */
};

/**
 * Declares a tensor that each run of the program supplies. Of the options, only the count of tensor scales is
 * used.
 */
CKTILE_API cktile_status cktile_parameter(cktile_client *recorder, const char *name, unsigned flags,
                                          cktile_dtype dtype, size_t rank, const int64_t *lengths,
                                          const cktile_tensor_options *options, cktile_tensor **tensor);

/**
 * Has the daemon validate, plan and keep what has been recorded, and blocks. The program belongs to the
 * recorder's client, and keeps its weights alive. A failure is the recorder's last result. Free the handle
 * with cktile_program_free().
 */
CKTILE_API cktile_status cktile_program_create(cktile_client *recorder, cktile_program **program);

/** Options of cktile_program_run(). */
typedef struct cktile_run_options {
    size_t size;
    const cktile_call_options *call;
} cktile_run_options;

/**
 * Runs a program. It takes a host or resident operand for each parameter, in the order of their declaration,
 * and of exactly their types and shapes.
 */
CKTILE_API cktile_status cktile_program_run(cktile_program *program, const cktile_operand *const *operands,
                                            size_t count, const cktile_run_options *options,
                                            cktile_request **request);

/**
 * Gives a program a name, as cktile_tensor_name() does. Programs and tensors share one set of names, and
 * cktile_tensor_remove() removes either.
 *
 * Publishing fails with PERMISSION_DENIED if the program writes any of its weights, and with
 * FAILED_PRECONDITION if they are not all published.
 */
CKTILE_API cktile_status cktile_program_name(cktile_program *program, const char *name, unsigned flags,
                                             cktile_request **request);

/** Opens a named program, and blocks. */
CKTILE_API cktile_status cktile_program_open(cktile_client *client, const char *name,
                                             cktile_program **program);

/**
 * Opens one of a program's weights, and blocks. They are counted from 0 in the order of their first use, and
 * an index past the last gives OUT_OF_RANGE. Free the handle with cktile_tensor_free().
 */
CKTILE_API cktile_status cktile_program_weight(cktile_program *program, size_t index, cktile_tensor **tensor);

/** Saves a program with its weights as one safetensors file, which appears whole or not at all. Blocks. */
CKTILE_API cktile_status cktile_program_save(cktile_program *program, const char *path);

/**
 * Makes a program from a saved file, uploads its weights, and blocks. A missing file gives NOT_FOUND, and a
 * damaged one INVALID_ARGUMENT.
 */
CKTILE_API cktile_status cktile_program_load(cktile_client *client, const char *path,
                                             cktile_program **program);

/** Frees a handle. The program goes once it has no handle, name or request. NULL is allowed. */
CKTILE_API void cktile_program_free(cktile_program *program);

/** A parameter or a weight of a program. */
typedef struct cktile_variable_info {
    size_t size;
    const char *name;
    unsigned flags; /**< CKTILE_INPUT, CKTILE_OUTPUT or both; 0 for a weight */
    cktile_dtype dtype;
    size_t rank;
    const int64_t *lengths;
    size_t tensor_scale_count;
} cktile_variable_info;

/** What a program holds. */
typedef struct cktile_program_info {
    size_t size;
    size_t parameter_count, weight_count, operation_count;
    const cktile_variable_info *const *parameters, *const *weights;
    const char *const *operations; /**< a line for each, for people */
    uint64_t temporary_bytes;      /**< on the device, for each connection that runs it; 0 for a file */
} cktile_program_info;

/** Lists a program's parameters, weights and operations. Free the result with cktile_release(). */
CKTILE_API cktile_status cktile_program_describe(const cktile_program *program, cktile_program_info **info,
                                                 cktile_error *error);

/** Does the same as cktile_program_describe() for a saved file. It reads no weights, and needs no daemon. */
CKTILE_API cktile_status cktile_program_describe_file(const char *path, cktile_program_info **info,
                                                      cktile_error *error);

/** @} */

#ifdef __cplusplus
}
#endif

#endif
