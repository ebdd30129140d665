/*
 * Requests and replies as plain C: what cktile.proto says, with no protobuf types. Nothing in a request is
 * trusted, enum values included. Every pointer is borrowed for the length of the call that it is passed to.
 */
#ifndef CK_ENGINE_REQUEST_H
#define CK_ENGINE_REQUEST_H

#include "daemon/engine/memory/store.h"
#include "daemon/ops/ops.h"

typedef struct ck_place_spec {
    bool given;
    uint64_t region, offset;
} ck_place_spec;

typedef struct ck_operand_spec {
    enum {
        CK_SPEC_HOST,
        CK_SPEC_ID,
        CK_SPEC_NAME,
        CK_SPEC_TENSOR /* the engine's own */
    } kind;
    uint32_t slot; /* of a host tensor */
    uint64_t id;
    const char *name;
    ck_tensor *tensor;

    ck_tensor_spec host;
    ck_place_spec places[CK_PLANES];
    const float *tensor_scales; /* host.scale_count of them, or NULL */

    bool has_layout;
    size_t rank, stride_count, transform_count;
    const int64_t *lengths, *strides;
    int64_t offset;
    const ck_transform_spec *transforms;
} ck_operand_spec;

typedef struct ck_task_spec {
    const ck_operation *operation;
    ck_options options;
    const ck_operand_spec *operands[CK_MAX_ROLES]; /* NULL where absent */
    bool joins; /* the group of the task before it, which has the same operation and options */
} ck_task_spec;

#define CK_MAX_PARAMETERS 1024

/* cktile.proto carries the same numbers. */
typedef enum ck_variable_kind {
    CK_WEIGHT = 1,
    CK_TEMPORARY,
    CK_INPUT, /* those from here on are parameters */
    CK_OUTPUT,
    CK_STATE,
} ck_variable_kind;

typedef struct ck_variable_spec {
    int32_t kind;
    const char *name;
    ck_tensor_spec tensor;
} ck_variable_spec;

/* Is told what a program's definition holds: its variables, then the tasks of each operation. */
typedef struct ck_program_reader {
    const ck_limits *limits;
    ck_status (*begin)(struct ck_program_reader *, const ck_variable_spec *, size_t count, size_t operations,
                       ck_error *);
    ck_status (*add)(struct ck_program_reader *, const ck_task_spec *, size_t count, ck_error *);
} ck_program_reader;

/* Any thread may call it. */
typedef ck_status ck_program_decoder(const uint8_t *definition, size_t size, ck_program_reader *, ck_error *);

typedef struct ck_program_part {
    const uint8_t *definition;
    size_t size;
    const uint64_t *weights;
    size_t weight_count;
    ck_program_decoder *decode; /* only with the last part */
} ck_program_part;

typedef struct ck_program_facts {
    uint8_t *definition;
    size_t size;
    int64_t temporary_bytes;
} ck_program_facts;

/* The kinds of request. A list of tasks has the ck_operation_id of its message. */
enum {
    CK_REQUEST_CREATE = CK_OPERATIONS,
    CK_REQUEST_NAME,
    CK_REQUEST_DEFINE,
    CK_REQUEST_SHARE, /* those up to here become jobs */
    CK_REQUEST_OPEN,
    CK_REQUEST_RELEASE,
    CK_REQUEST_REMOVE,
    CK_REQUEST_UNSHARE,
    CK_REQUEST_KINDS,
};

typedef struct ck_request {
    int kind;
    uint32_t deadline_ms;
    uint64_t id;
    int64_t frame_bytes; /* its message and payload */
    const uint8_t *payload;
    int64_t payload_bytes;

    /* They take effect in this order. A Run has a copy for each binding, from its input to its output. */
    const ck_task_spec *tasks;
    size_t task_count;
    int64_t until_ns;     /* the engine's: unless 0, validation gives up after this with CK_ABORTED */
    size_t other_tensors; /* the engine's: how many its job uses beside their operands */

    uint64_t handle; /* of a tensor, a program or a shared region */
    ck_program_part part;
    uint64_t weight_of, weight;
    ck_tensor_spec create;
    const char *name;
    bool opens_program, publish;
    int fd; /* of a Share, or -1. It stays the caller's */
    uint64_t region_bytes;
} ck_request;

/* `rows` runs of `row_bytes`, `pitch` bytes apart, in a plane of a host tensor. */
typedef struct ck_region {
    uint32_t slot;
    int32_t plane;
    int64_t offset, row_bytes, rows, pitch;
} ck_region;

typedef struct ck_box {
    uint32_t slot;
    int32_t rank;
    int64_t begin[CK_MAX_RANK], lengths[CK_MAX_RANK];
} ck_box;

typedef struct ck_timing {
    int64_t total_ns, queue_ns, transfer_ns, kernel_ns;
} ck_timing;

typedef struct ck_done {
    ck_status status;
    const char *message, *kernel; /* either may be NULL */
    ck_timing timing;
    uint32_t merged;
    const ck_tensor_facts *tensor; /* of an Open */
    const ck_converted *converted; /* of the last task that reports */
    uint64_t bad_indices;
    const ck_program_facts *program;
} ck_done;

/* How a session reaches its client. None of these may call the engine, but for ck_block_free and
 * ck_peer_count. */
typedef struct ck_peer {
    void (*need)(struct ck_peer *, uint64_t id, uint64_t need, const ck_region *);
    /*
     * `region` or `finished` may be NULL. The region's bytes are at `payload`. With an `owner` they last
     * until the peer frees it with ck_block_free; without, for this call alone.
     */
    void (*chunk)(struct ck_peer *, uint64_t id, const ck_region *region, const ck_box *finished,
                  const uint8_t *payload, ck_block *owner);
    void (*done)(struct ck_peer *, uint64_t id, const ck_done *);
    int64_t backlog;            /* bytes not yet sent. The peer keeps it with ck_peer_count */
    struct ck_session *session; /* the engine's to set */
} ck_peer;

/* It may be called at any time. After the backlog has fallen, call ck_session_wake. */
void ck_peer_count(ck_peer *peer, int64_t change);

/*
 * Its session makes no more results while so many bytes wait to be sent. It is far less while the tenant's
 * connections together hold over tenant_queued_bytes.
 */
int64_t ck_peer_allowance(const ck_peer *peer);

/* Where the next bytes for a Need go. It holds until the next call to the engine. */
typedef struct ck_inbox {
    uint8_t *next;
    int64_t position, room;
} ck_inbox;

/* False where the request has ended or is failing, and the bytes are to be dropped. */
bool ck_session_inbox(struct ck_session *session, uint64_t id, uint64_t need, ck_inbox *inbox);
void ck_session_received(struct ck_session *session, uint64_t id, uint64_t need, int64_t bytes);

#define CK_MOST_BUCKETS 16

/* Each bound is `growth` times the one before. One more bucket takes the rest. */
typedef struct ck_buckets {
    int64_t first_ns, growth;
    int count;
} ck_buckets;

#define CK_LATENCY_BUCKETS ((ck_buckets){25000, 4, 12})
#define CK_SLICE_BUCKETS ((ck_buckets){125000, 2, CK_MOST_BUCKETS})

typedef struct ck_histogram {
    int64_t counts[CK_MOST_BUCKETS + 1], sum_ns;
} ck_histogram;

static inline void ck_histogram_add(ck_histogram *histogram, ck_buckets buckets, int64_t ns)
{
    int bucket = 0;
    for (int64_t bound = buckets.first_ns; bucket < buckets.count && ns > bound; bound *= buckets.growth)
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_ns += ns;
}

typedef struct ck_usage {
    int64_t memory_resident, memory_working, shared_bytes;
    int64_t sessions, queued, running;
    int64_t served; /* lists of tasks that succeeded */
    int64_t merged; /* those that shared their launch */
    int64_t ended[CK_REQUEST_KINDS][CK_UNAUTHENTICATED + 1];
    ck_histogram latencies[CK_REQUEST_KINDS], slices;
    ck_timing time;
} ck_usage;

#endif
