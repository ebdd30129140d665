/*
 * Jobs, sessions and the state that they share. daemon/ops/ops.h says what tasks and slices are.
 *
 *   job      a request that has been validated and has not ended; mostly a list of tasks
 *   access   a job's place in the queue of one resident tensor
 *   scalars  the few bytes that travel with a job: statistics and tensor scales
 *   direct   a short job whose inputs are at hand: all of it goes onto one stream at once
 *   batch    the direct jobs of one launch; more than one where they were merged
 *   sliced   any other job: its slices overlap on the upload, compute and download streams
 *   bulk     a sliced job on one of the compute streams that short work does not use
 *   piece    one region of a host operand on its way to or from the device
 *
 * A job waits for its accesses (order.c), then for its tenant's turn (turns.c) and for memory (schedule.c),
 * runs (direct.c, sliced.c) and ends (end.c). A callback starts no work: it leaves that to the scheduler.
 */
#ifndef CK_ENGINE_JOB_H
#define CK_ENGINE_JOB_H

#include "daemon/engine/memory/ids.h"
#include "daemon/engine/memory/marks.h"
#include "daemon/engine/memory/names.h"
#include "daemon/engine/run/program.h"
#include "daemon/engine/run/streams.h"
#include "daemon/log.h"

typedef struct ck_engine ck_engine;
typedef struct ck_session ck_session;
typedef struct ck_job ck_job;
typedef TAILQ_HEAD(ck_job_list, ck_job) ck_job_list;

typedef struct ck_access {
    ck_job *job;
    ck_tensor *tensor;
    bool reads, writes;
    int64_t written; /* elements: all of them clear a mark */
    bool queued;     /* among those who wait for the tensor, or have it */
    bool granted;
    uint64_t failed; /* the serial of the last write to the tensor that its session failed before it */
    TAILQ_ENTRY(ck_access) link;
} ck_access;

/* A piece of work's part in its tenant's share. */
typedef struct ck_turn {
    ck_lane lane;
    int64_t load, charged_ns;
} ck_turn;

struct ck_job {
    ck_session *session;
    int kind;
    uint64_t id;
    uint64_t serial; /* its place in the order of all requests */
    int64_t frame_bytes, held_bytes;

    size_t task_count, operand_count, access_count;
    ck_task *tasks;
    ck_operand *operands;
    ck_operand **in_use; /* those of the tasks that are not empty, in order */
    ck_access *accesses;
    uint8_t *payload, *scalars;
    int64_t scalar_bytes;
    bool reports;     /* its scalars come back */
    ck_task reporter; /* the last task with a report, if it has an operation. It may have been empty */
    uint64_t bad_indices;

    ck_shared *shared;            /* of a Share */
    ck_naming *naming;            /* of a Name */
    struct ck_creation *creation; /* of a large Create, while it runs */

    ck_invocation *run;              /* of a Run */
    const ck_program_facts *defined; /* of a Define that has ended a definition */

    ck_cut cut;
    bool direct, mergeable, has_host_outputs;
    int64_t host_bytes; /* of a direct job */

    int64_t ungranted;
    uint64_t bulk_tickets[CK_BULK_STREAMS]; /* that its granted accesses must follow */
    bool admitted, running;
    bool handed_over;          /* all of its work is queued, and others count on that */
    bool spared;               /* it has started, but is known to have written no resident tensor yet */
    void (*advance)(ck_job *); /* of a long job: does all that can be done for it now */
    ck_turn turn;              /* of a direct job */
    int64_t least_bytes;       /* of device memory that it is known to need */
    ck_error error;
    struct ck_pipeline *pipeline; /* of a sliced job, while it runs */

    int64_t received_ns, started_ns, deadline_ns;
    int64_t lined_ns, holding_ns; /* since when it waits for memory; since when it holds some, or 0 */
    int64_t own_ns;               /* what counts towards run_timeout_ms */
    ck_timing timing;
    const char *kernel;
    uint32_t merged;

    ck_job_list *queue; /* the one that it waits in, if any */
    TAILQ_ENTRY(ck_job) queue_link, session_link, advancing_link, holding_link;
    ck_node deadline_node;
};

struct ck_session {
    ck_engine *engine;
    ck_tenant *tenant;
    ck_peer *peer; /* NULL once closed */
    ck_ids ids;
    ck_marks marks;
    ck_limits told; /* the limits as they were when it opened. Those of its Welcome hold for its life */

    ck_job_list jobs, ready_direct, ready_sliced, advancing;
    uint64_t highest_id;
    int64_t requests, queued_bytes, queued_operands;
    int64_t sliced, direct, direct_bytes; /* admitted */
    double direct_seconds;

    LIST_HEAD(, ck_program_instance) instances;
    TAILQ_HEAD(, ck_piece) needs;
    uint64_t last_need;
    int64_t moving[2];                     /* the weight of the pieces under way: in, out */
    int64_t stalled_ns;                    /* since when its client is known to have kept it waiting, or 0 */
    int64_t checked_ns, checked_device_ns; /* when its timeouts were checked, and its tenant's time then */

    bool ready, waits[CK_LANES];
    ck_lane granted;     /* the lane whose turn has come, or CK_LANES */
    ck_job *last_sliced; /* that has taken a turn at a slice while the session is served */
    TAILQ_ENTRY(ck_session) link, ready_link, lane_links[CK_LANES];
};

struct ck_engine {
    ck_backend *backend;
    ck_limits limits;
    ck_cut_bounds bounds;

    ck_usage usage;
    ck_pool memory, staging;
    ck_store store;
    ck_worker releaser, planner;
    ck_streams streams;
    ck_error aborted;
    TAILQ_HEAD(, ck_program_instance) instances; /* the one that was used last is last */

    TAILQ_HEAD(, ck_session) sessions, ready;
    LIST_HEAD(, ck_tenant) active;
    ck_job_list short_of_memory, short_of_room, to_merge, behind_bulk;
    ck_job_list holding; /* long jobs that have working memory, the eldest first */
    ck_node *deadlines;
    ck_log_ration stopping_lines;
    STAILQ_HEAD(, ck_batch) to_deliver;
    int64_t bulk_slices;
    double virtual_ns;
    uint64_t steps;
    bool changed; /* something has ended or come to wait, so the queues need another look */
    int64_t active_ns, trimmed_ns, lap_ns;
};

/* Has the scheduler look at the session. */
void ck_session_ready(ck_session *session);

/* With room for the request's tasks. Refuses what would pass a session's or a tenant's limits. */
ck_status ck_job_new(ck_session *session, const ck_request *request, ck_job **job, ck_error *error);

/* Counts more host memory against its tenant, until the job is freed. */
ck_status ck_job_hold(ck_job *job, int64_t bytes, ck_error *error);

/* It must be in no queue. */
void ck_job_free(ck_job *job);

/* Moves it to the end of a queue, or with NULL out of any. */
void ck_job_queue(ck_job *job, ck_job_list *queue);

/* Counted from its arrival. 0 takes the deadline away. */
void ck_job_set_deadline(ck_job *job, uint32_t deadline_ms);

/* A slice that takes less than this share of the longest may overtake the bulk, if its job has no other. */
#define CK_EXPRESS_SHARE 0.125

/* Whether the slices of its present cut go onto a bulk stream. */
bool ck_job_is_bulk(const ck_job *job);

void ck_job_set_admitted(ck_job *job, bool admitted);
void ck_job_set_running(ck_job *job, bool running);

/* From now on the scheduler calls this whenever it serves the session. It may end its own job. NULL stops it.
 */
void ck_job_set_advance(ck_job *job, void (*advance)(ck_job *));

/* Device memory that a long job keeps while it waits for turns or its client. It counts against its tenant.
 */
ck_status ck_job_take_memory(const ck_job *job, int64_t bytes, ck_block **block, ck_error *error);

/* While it has such memory, others may wait for it, and the timeouts apply. */
void ck_job_set_holding(ck_job *job, bool holding);

/* Keeps the first error. Whoever runs the job ends it. */
void ck_job_fail(ck_job *job, const ck_error *error);

/* The same for what the back end returns. Tells whether all is well. */
bool ck_job_check(ck_job *job, ck_status status, const ck_error *error);

/* Takes what the tasks of its cut reported, from a copy of the scalars that one slice left on the device. */
void ck_job_report(ck_job *job, const uint8_t *scalars);

#endif
