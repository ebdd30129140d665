/*
 * The engine's own types.
 *
 *   job      a request that has been validated and has not ended
 *   access   a job's place in the queue of one resident tensor
 *   cut      how a job's index space is divided; a pure function of the request and the settings
 *   slice    one box of a cut: it is loaded, computed and stored
 *   piece    one region of a host operand on its way to or from the device
 *   side     the few bytes that travel with a job: statistics and host operands' tensor scales
 *   direct   a short job whose inputs are at hand: all of it goes onto one stream at once
 *   stream   any other job: its slices overlap on the upload, compute and download streams
 *   batch    the direct jobs of one launch; more than one where they were merged
 *
 * A job waits for its accesses (order.c), then for its session's turn and for memory (schedule.c), runs
 * (direct.c, stream.c) and ends (job.c). A callback only records what happened and wakes a session.
 */
#ifndef CK_ENGINE_JOB_H
#define CK_ENGINE_JOB_H

#include "daemon/engine/lanes.h"
#include "daemon/engine/names.h"
#include "daemon/engine/window.h"

#define CK_DEPTH 4                    /* slices of a job under way at once */
#define CK_MAX_AXES (CK_MAX_RANK + 1) /* a product has K beside the dimensions of D */

typedef struct ck_job ck_job;
typedef TAILQ_HEAD(ck_job_list, ck_job) ck_job_list;

typedef struct ck_access {
    ck_job *job;
    ck_tensor *tensor;
    bool reads, writes;
    int64_t written; /* elements: all of them clear a mark */
    bool granted;
    bool follows_failure, marked;
    TAILQ_ENTRY(ck_access) link;
} ck_access;

/* A window of a host operand on the device. */
typedef struct ck_buffer {
    ck_window window;
    ck_block *block; /* NULL where the planes lie in memory that another owns */
    uint8_t *planes[CK_PLANES];
} ck_buffer;

typedef struct ck_operand {
    ck_shape shape;
    ck_tensor *tensor;  /* NULL: on the host */
    int64_t begin, end; /* bound the offsets of a resident view */
    uint32_t added;     /* a bit for each dimension that was put in to make a vector a matrix */

    uint32_t slot;
    uint8_t *host[CK_PLANES]; /* NULL: streamed */
    ck_shared *shared[CK_PLANES];
    int64_t side_index; /* of its tensor scales */
    bool whole;         /* goes to the device once, in one window */
    int newest;         /* of the buffers */
    ck_buffer buffers[CK_DEPTH];
    int64_t offsets[CK_PLANES]; /* in the memory of a batch */

    ck_desc desc;
} ck_operand;

typedef struct ck_side {
    ck_stats stats;
    float values[]; /* the target's tensor scales or the largest magnitude, then the inputs' tensor scales */
} ck_side;

/* The tensor scales that a copy or a conversion writes. */
typedef struct ck_new_scales {
    enum {
        CK_SCALES_NONE,
        CK_SCALES_GIVEN,
        CK_SCALES_COMPUTED,
        CK_SCALES_COPIED
    } origin;
    int64_t count, first;              /* among the target's */
    int64_t source_first, source_step; /* where copied */
} ck_new_scales;

typedef struct ck_cut {
    size_t first, count; /* of the job's products. Several go together only where nothing is cut */
    int axes;            /* a product's are its batch dimensions, M, N and K */
    int64_t lengths[CK_MAX_AXES], steps[CK_MAX_AXES];
    int rounds;        /* 2 where the largest magnitude is found first */
    bool single;       /* one slice in each round */
    bool relay;        /* a plain upload or download: the resident tensor is the buffer */
    double cost;       /* of one slice, as a share of the longest that a slice may be */
    int64_t sum_bytes; /* for partial sums, where K is cut */
} ck_cut;

/* Which slice of a cut. */
typedef struct ck_position {
    int64_t begin[CK_MAX_AXES], lengths[CK_MAX_AXES];
    int round;
    bool opens_round;
    uint8_t buffers[CK_ROLES]; /* which of each host operand's it uses */
} ck_position;

struct ck_job {
    ck_session *session;
    ck_request_kind kind;
    uint64_t id;
    int64_t frame_bytes, held_bytes;

    size_t product_count, operand_count, access_count;
    ck_operand **operands; /* CK_ROLES for each product with a result; NULL where absent */
    ck_operand *storage;
    ck_access *accesses;
    uint8_t *payload;
    ck_gemm_options gemm;
    ck_convert_options convert;
    ck_new_scales scales;
    bool counts; /* a conversion that gathers statistics */
    ck_side *side;
    int64_t side_bytes, report_bytes; /* the first `report_bytes` come back */
    ck_shared *shared;                /* of a Share */
    char *name;                       /* of a Name, */
    ck_binding previous;              /* and what to put back if it fails */

    ck_cut cut;
    bool direct, mergeable;
    int64_t host_bytes;

    int64_t ungranted;
    bool admitted, running;
    ck_error error;
    struct ck_stream *stream;
    ck_fence fence; /* of a Create, */
    ck_block *staging;

    int64_t received_ns, started_ns, deadline_ns;
    ck_timing timing;
    ck_stats stats;
    const char *kernel;
    uint32_t merged;

    ck_job_list *queue; /* the one that it waits in, if any */
    TAILQ_ENTRY(ck_job) queue_link, session_link, deadline_link;
};

struct ck_session {
    ck_engine *engine;
    ck_tenant *tenant;
    ck_peer *peer; /* NULL once closed */
    void *tensor_ids, *region_ids;
    int64_t handles;

    ck_job_list jobs, ready_directs, ready_streams;
    int64_t requests, queued_bytes, queued_operands;
    int64_t streams, directs, direct_bytes; /* admitted */
    double direct_cost;

    TAILQ_HEAD(, ck_piece) needs;
    uint64_t last_need;
    int64_t moving[2];  /* the weight of the pieces under way: in, out */
    int64_t stalled_ns; /* since when its client is known to have kept it waiting, or 0 */

    bool awake;
    TAILQ_ENTRY(ck_session) link, awake_link;
};

struct ck_engine {
    ck_backend *backend;
    ck_limits limits;
    int64_t job_bytes, scratch_limit, panel_bytes; /* what one job's cut may count on */
    double slice_flops;

    ck_usage usage;
    ck_pool memory, staging;
    ck_store store;
    ck_lanes lanes;
    ck_error aborted;

    TAILQ_HEAD(, ck_session) sessions, awake;
    ck_job_list short_of_memory, to_merge, to_compute, to_pin;
    ck_job_list deadlines; /* the soonest first */
    int64_t streaming, bulk_slices;
    bool changed; /* something has ended or come to wait, so the queues need another look */
    int64_t active_ns, stalls_checked_ns, trimmed_ns;
};

static inline ck_operand **ck_job_product(const ck_job *job, size_t index)
{
    return job->operands + index * CK_ROLES;
}

/* The operands of the present cut. */
#define CK_CUT_OPERANDS(job) ck_job_product((job), (job)->cut.first)
#define CK_CUT_SLOTS(job) ((job)->cut.count * CK_ROLES)

static inline bool ck_on_host(const ck_operand *operand)
{
    return operand && !operand->tensor;
}

/* ---- job.c ---- */

/* With room for the request's operands. Refuses what would pass a session's or a tenant's limits. */
ck_status ck_job_new(ck_session *session, const ck_request *request, ck_job **job, ck_error *error);

/* Counts more host memory against its tenant, until the job is freed. */
ck_status ck_job_hold(ck_job *job, int64_t bytes, ck_error *error);

/* Puts a validated job into the queues of its tensors. */
void ck_job_enter(ck_job *job, uint32_t deadline_ms);

/* Moves it to the end of a queue, or with NULL out of any. */
void ck_job_queue(ck_job *job, ck_job_list *queue);

void ck_job_set_running(ck_job *job, bool running);

/* For what the back end returns. Keeps the first error, and tells whether all is well. The runner ends it. */
bool ck_job_check(ck_job *job, ck_status status, const ck_error *error);

/* Ends it with this error: at once if it has nothing on the device, else as soon as that can be done. */
void ck_job_stop(ck_job *job, const ck_error *why);

/* Takes the statistics and scales that came back from one slice. */
void ck_job_report(ck_job *job, const ck_side *report);

/* Answers with job->error, and frees it. */
void ck_job_end(ck_job *job);

/* Frees one that has not entered. */
void ck_job_free(ck_job *job);

/* Counts a request that has ended, and tells its client. */
void ck_session_answer(ck_session *session, ck_request_kind kind, uint64_t id, const ck_done *done);

/* ---- order.c ---- */

/* Notes, while a job is validated, that it reads a tensor, or writes so many of its elements. */
void ck_order_claim(ck_job *job, ck_tensor *tensor, bool writes, int64_t elements);
void ck_order_enter(ck_job *job);

/* Once all are granted: fails where a tensor that the job needs holds no good data. */
ck_status ck_order_check(const ck_job *job, ck_error *error);

/* Gives the accesses up, and marks what a failed job was to write. */
void ck_order_leave(ck_job *job, bool entered);

/* Marks the tensor that a refused request was to write, for all requests that follow. */
void ck_order_refuse(ck_tensor *tensor, const ck_error *why);

/* ---- schedule.c ---- */

/* The job's accesses have all been granted. */
void ck_schedule_ready(ck_job *job);
void ck_schedule_leave(ck_job *job);

/* Starts all that can start. */
void ck_schedule(ck_engine *engine);

/* Starts a job, or has it wait for memory, or ends it. */
void ck_schedule_start(ck_job *job);

/* From this one on in short_of_memory, the first job that waits for working memory, or NULL. */
ck_job *ck_schedule_in_line(ck_job *from);

/* Has the next ck_schedule look at the session. */
void ck_session_rouse(ck_session *session);

/* ---- session.c ---- */

void ck_session_stop_all(ck_session *session, const ck_error *why);

/* Once it is closed and has no jobs. */
void ck_session_free(ck_session *session);

#endif
