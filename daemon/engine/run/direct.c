#include "daemon/engine/run/direct.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/engine/run/end.h"
#include "daemon/engine/run/merge.h"
#include "daemon/engine/run/order.h"
#include "daemon/engine/run/turns.h"

#define MOST_BYTES CK_MIB
#define MOST_SLICES 0.25
/* Below both, a fence between the copies and the kernel would cost more than its timing is worth. */
#define TIMED_BYTES (64 * CK_KIB)
#define TIMED_SECONDS 10e-6
/* Below TIMED_BYTES and this, kernels read their operands so few times that the copies would cost more. */
#define IN_PLACE_SECONDS 100e-9
/* Between so many bytes of results, the loop sends replies and reads requests, which keeps the device fed. */
#define DELIVERY_BYTES (256 * CK_KIB)
#define REPLY_BYTES (32 * CK_KIB) /* copying so many takes as long as sending a reply */

/*
 * Its memory holds the inputs, the scalars, then the outputs. Its staging is a mirror of that. What kernels
 * can reach, a client's pinned memory or the resident rows of a merged job, does not pass through the
 * staging.
 */
typedef struct ck_batch {
    ck_engine *engine;
    int stream, count, delivered;
    double seconds;
    int64_t scalars_at, outputs_at, bytes;
    bool staged[2], moved[2]; /* whether any input, or any output, travels in that way */
    bool downloads_apart;
    ck_block *memory; /* NULL where the kernels work on the staging itself */
    ck_block *scratch, *staging, *tables;
    ck_fence start, uploaded, computed, ended;
    ck_timing timing;
    ck_tensor *weight; /* whose other jobs wait for this batch */
    STAILQ_ENTRY(ck_batch) link;
    ck_job *jobs[];
} ck_batch;

static int64_t host_bytes(const ck_operand *operand, int plane)
{
    return operand->tensor ? 0 : ck_plane_bytes(operand->shape.dtype, plane, operand->shape.elements);
}

bool ck_direct_suits(ck_job *job)
{
    const ck_cut *cut = &job->cut;
    if (!cut->single || cut->task_count < job->task_count || (cut->stepped && cut->stepped->passes > 1) ||
        cut->seconds > MOST_SLICES * cut->bounds->slice_seconds)
        return false;
    for (size_t i = 0; i < cut->operand_count; i++) {
        const ck_operand *operand = cut->operands[i];
        for (int plane = 0; plane < CK_PLANES; plane++) {
            job->host_bytes += host_bytes(operand, plane);
            if (job->host_bytes > ck_min(MOST_BYTES, cut->bounds->job_bytes) ||
                (host_bytes(operand, plane) > 0 && !operand->host[plane] && !operand->output))
                return false;
        }
    }
    return true;
}

/* ---- Memory and plans ---- */

/* What a plane takes up in the batch's memory. */
static int64_t placed_bytes(const ck_batch *self, const ck_job *job, const ck_operand *operand, int plane)
{
    if (self->count == 1)
        return host_bytes(operand, plane);
    for (int role = 0; role < CK_MAX_ROLES && plane == CK_PLANE_DATA; role++)
        if (job->tasks->operands[role] == operand && ck_is_stacked(job->tasks, role))
            return ck_dtype_bytes(operand->shape.dtype, ck_desc_count(&operand->desc));
    return 0;
}

/* Merged jobs have like operands, and the rows of each lie back to back. */
static void place(ck_batch *self, bool outputs)
{
    const ck_cut *cut = &self->jobs[0]->cut;
    for (size_t i = 0; i < cut->operand_count; i++) {
        for (int plane = 0; cut->operands[i]->output == outputs && plane < CK_PLANES; plane++) {
            for (ck_job **job = self->jobs; job < self->jobs + self->count; job++) {
                ck_operand *operand = (*job)->cut.operands[i];
                operand->whole = true;
                operand->offsets[plane] = self->bytes;
                self->bytes += placed_bytes(self, *job, operand, plane);
            }
            self->bytes = ck_aligned(self->bytes);
        }
    }
}

static bool overlaps_another(const ck_cut *cut, const ck_operand *output, int plane)
{
    const uintptr_t begin = (uintptr_t)output->host[plane], end = begin + host_bytes(output, plane);
    for (size_t i = 0; i < cut->operand_count * CK_PLANES; i++) {
        const ck_operand *other = cut->operands[i / CK_PLANES];
        const uintptr_t at = (uintptr_t)other->host[i % CK_PLANES];
        if (other != output && at < end && begin < at + host_bytes(other, (int)(i % CK_PLANES)))
            return true;
    }
    return false;
}

static uint8_t *reach(const ck_batch *self, const ck_job *job, const ck_operand *operand, int plane)
{
    if (operand->tensor)
        return operand->tensor->planes[plane] + ck_dtype_bytes(operand->shape.dtype, operand->desc.offset);
    if (!operand->shared[plane])
        return NULL;
    uint8_t *address =
        ck_shared_reach(operand->shared[plane], operand->host[plane], host_bytes(operand, plane));
    /* While long work fills the device, a kernel that moves bytes would have to wait for room. */
    if (self->memory) {
        const bool aligned = ((uintptr_t)address | operand->offsets[plane]) % CK_MOVE_ALIGNMENT == 0;
        return aligned && self->engine->bulk_slices == 0 ? address : NULL;
    }
    /* In place, the planner must see what it would in staging, and no output may change an input. */
    const bool suits = job->task_count == 1 && self->count == 1 &&
                       (uintptr_t)address % CK_MEMORY_ALIGNMENT == 0 &&
                       !(operand->output && overlaps_another(&job->cut, operand, plane));
    return suits ? address : NULL;
}

static void route(ck_batch *self, const ck_job *job)
{
    for (size_t i = 0; i < job->cut.operand_count; i++) {
        ck_operand *operand = job->cut.operands[i];
        for (int plane = 0; plane < CK_PLANES; plane++) {
            const bool placed = placed_bytes(self, job, operand, plane) > 0;
            operand->reached[plane] = placed ? reach(self, job, operand, plane) : NULL;
            (operand->reached[plane] ? self->moved : self->staged)[operand->output] |= placed;
        }
    }
}

/*
 * The scalars stay on the device, since kernels update them with atomics. Every job that reads indices has
 * scalars, so no kernel reads an index from memory that its client could change meanwhile.
 */
static bool works_in_place(const ck_batch *self)
{
    return self->engine->backend->maps_staging && self->staging->pool && !self->jobs[0]->scalars &&
           self->bytes < TIMED_BYTES && self->seconds < IN_PLACE_SECONDS;
}

static uint8_t *memory_of(const ck_batch *self)
{
    return ck_block_memory(self->memory ? self->memory : self->staging);
}

static ck_status lower(const ck_batch *self, ck_plans *plans, ck_error *error)
{
    const ck_job *job = self->jobs[0];
    uint8_t *memory = memory_of(self);
    if (self->count > 1)
        return ck_merge_lower(plans, self->jobs, self->count, memory, error);
    for (size_t i = 0; i < job->cut.operand_count; i++) {
        ck_operand *operand = job->cut.operands[i];
        for (int plane = 0; !operand->tensor && plane < CK_PLANES; plane++)
            operand->planes[plane] = !self->memory && operand->reached[plane]
                                         ? operand->reached[plane]
                                         : memory + operand->offsets[plane];
    }
    const ck_workspace space = {.scalars = job->scalars ? memory + self->scalars_at : NULL};
    return ck_lower(plans, &job->cut, NULL, space, error);
}

static ck_status prepare(ck_batch *self, ck_plans *plans, ck_error *error)
{
    ck_engine *engine = self->engine;
    const ck_job *job = self->jobs[0];
    if (job->task_count == 0)
        return CK_OK;
    place(self, false);
    self->scalars_at = self->bytes;
    self->outputs_at = self->bytes += ck_aligned(job->scalar_bytes);
    place(self, true);
    self->staged[false] = job->scalars != NULL;
    self->staged[true] = job->reports;
    bool on_host = false;
    for (size_t i = 0; i < job->cut.operand_count; i++)
        on_host |= !job->cut.operands[i]->tensor;
    if (self->bytes > 0 || on_host) {
        CK_TRY(ck_pool_take_or_heap(&engine->staging, self->bytes, &self->staging, error));
        if (!works_in_place(self))
            CK_TRY(ck_pool_take(&engine->memory, self->bytes, &self->memory, error));
        for (int i = 0; i < self->count; i++)
            route(self, self->jobs[i]);
    }
    CK_TRY(lower(self, plans, error));
    if (plans->total.scratch_bytes > 0)
        CK_TRY(ck_pool_take(&engine->memory, plans->total.scratch_bytes, &self->scratch, error));
    if (plans->total.staging_bytes > 0)
        CK_TRY(ck_pool_take_or_heap(&engine->staging, plans->total.staging_bytes, &self->tables, error));
    return CK_OK;
}

static void free_batch(ck_batch *self)
{
    ck_block_free(self->memory);
    ck_block_free(self->scratch);
    ck_block_free(self->staging);
    ck_block_free(self->tables);
    free(self);
}

/* ---- Ending ---- */

static void deliver_output(const ck_batch *self, const ck_job *job, const ck_operand *output)
{
    ck_peer *peer = job->session->peer;
    const ck_box box = ck_cut_box(&job->cut, NULL, output);
    const int last = host_bytes(output, CK_PLANE_SCALES) > 0 ? CK_PLANE_SCALES : CK_PLANE_DATA;
    for (int plane = 0; plane <= last; plane++) {
        const uint8_t *result = self->staging->memory + output->offsets[plane];
        const int64_t bytes = host_bytes(output, plane);
        if (output->host[plane] && !output->reached[plane])
            memcpy(output->host[plane], result, bytes);
        for (int64_t sent = 0, part = 0; !output->host[plane] && sent < bytes; sent += part) {
            part = ck_min(bytes - sent, job->session->told.max_payload_bytes);
            const ck_region region = {output->slot, plane, sent, part, 1, part};
            peer->chunk(peer, job->id, &region, plane == last && sent + part == bytes ? &box : NULL,
                        result + sent, NULL);
        }
    }
    if (output->host[last])
        peer->chunk(peer, job->id, NULL, &box, NULL, NULL);
}

static void end_job(const ck_batch *self, ck_job *job)
{
    if (self->staging && job->error.status == CK_OK && self->engine->streams.fault.status == CK_OK &&
        job->session->peer) {
        ck_job_report(job, self->staging->memory + self->scalars_at);
        for (size_t i = 0; i < job->cut.operand_count; i++)
            if (job->cut.operands[i]->output && !job->cut.operands[i]->tensor)
                deliver_output(self, job, job->cut.operands[i]);
    }
    job->timing = self->timing;
    ck_job_end(job);
}

void ck_direct_deliver(ck_engine *engine)
{
    int64_t bytes = 0;
    for (ck_batch *self; bytes < DELIVERY_BYTES && (self = STAILQ_FIRST(&engine->to_deliver));) {
        ck_job *job = self->jobs[self->delivered++];
        bytes += self->staged[true] ? job->host_bytes : 0;
        bytes += REPLY_BYTES;
        end_job(self, job);
        if (self->delivered == self->count) {
            STAILQ_REMOVE_HEAD(&engine->to_deliver, link);
            free_batch(self);
        }
    }
}

static void transferred(void *context, int64_t busy_ns)
{
    ((ck_batch *)context)->timing.transfer_ns += busy_ns;
}

static void computed(void *context, int64_t busy_ns)
{
    ((ck_batch *)context)->timing.kernel_ns += busy_ns;
}

/* Jobs that have handed their tensors over end here and now, so that they end before those that follow. */
static void ended(void *context, int64_t busy_ns)
{
    ck_batch *self = context;
    ck_engine *engine = self->engine;
    (self->downloads_apart ? transferred : computed)(self, busy_ns);
    engine->streams.all[self->stream].load -= self->seconds + TIMED_SECONDS;
    engine->changed = true;
    if (self->weight)
        self->weight->merging = false;
    int kept = 0;
    for (int i = 0; i < self->count; i++) {
        if (self->jobs[i]->has_host_outputs)
            self->jobs[kept++] = self->jobs[i];
        else
            end_job(self, self->jobs[i]);
    }
    self->count = kept;
    if (kept > 0)
        STAILQ_INSERT_TAIL(&engine->to_deliver, self, link);
    else
        free_batch(self);
}

/* ---- Starting ---- */

static void stage_inputs(const ck_batch *self, const ck_job *job)
{
    uint8_t *staging = self->staging->memory;
    for (size_t i = 0; i < job->cut.operand_count; i++) {
        const ck_operand *operand = job->cut.operands[i];
        for (int plane = 0; !operand->output && plane < CK_PLANES; plane++)
            if (host_bytes(operand, plane) > 0 && !operand->reached[plane])
                memcpy(staging + operand->offsets[plane], operand->host[plane], host_bytes(operand, plane));
    }
    if (job->scalars)
        memcpy(staging + self->scalars_at, job->scalars, job->scalar_bytes);
}

/* Behind other work, only long jobs are timed by the device: its fences keep kernels from overlapping. */
static bool is_timed(const ck_batch *self)
{
    const bool idle = STAILQ_EMPTY(&self->engine->streams.all[self->stream].fences);
    return self->bytes >= TIMED_BYTES || self->seconds >= (idle ? TIMED_SECONDS : CK_RUN_SECONDS);
}

static ck_status move(const ck_batch *self, bool outputs, ck_error *error)
{
    ck_backend *backend = self->engine->backend;
    ck_move moves[CK_MAX_MOVES];
    int count = 0;
    for (ck_job *const *job = self->jobs; job < self->jobs + self->count; job++) {
        for (size_t i = 0; i < (*job)->cut.operand_count * CK_PLANES; i++) {
            const ck_operand *operand = (*job)->cut.operands[i / CK_PLANES];
            const int plane = (int)(i % CK_PLANES);
            if (operand->output != outputs || !operand->reached[plane])
                continue;
            if (count == CK_MAX_MOVES) {
                CK_TRY(backend->ops->move(backend, self->stream, moves, count, error));
                count = 0;
            }
            uint8_t *placed = memory_of(self) + operand->offsets[plane], *reached = operand->reached[plane];
            moves[count++] = (ck_move){outputs ? reached : placed, outputs ? placed : reached,
                                       placed_bytes(self, *job, operand, plane)};
        }
    }
    return backend->ops->move(backend, self->stream, moves, count, error);
}

/* Between the staging, or wherever else the bytes are, and the batch's memory. */
static ck_status transfer(const ck_batch *self, bool outputs, ck_error *error)
{
    ck_backend *backend = self->engine->backend;
    uint8_t *memory = memory_of(self), *staging = ck_block_memory(self->staging);
    const int64_t up = self->outputs_at, from = self->jobs[0]->reports ? self->scalars_at : up;
    const int64_t down = self->bytes - from;
    if (self->memory && self->staged[outputs])
        CK_TRY(outputs ? backend->ops->download(backend, self->stream, staging + from, memory + from, down, 1,
                                                down, error)
                       : backend->ops->upload(backend, self->stream, memory, staging, up, 1, up, error));
    /* Merged rows are stacked even where that is in the staging. */
    return self->moved[outputs] && (self->memory || self->count > 1) ? move(self, outputs, error) : CK_OK;
}

static ck_status enqueue(ck_batch *self, const ck_plans *plans, ck_error *error)
{
    ck_streams *streams = &self->engine->streams;
    const bool timed = is_timed(self);
    for (int i = 0; i < self->count; i++)
        CK_TRY(ck_order_follow(self->jobs[i], self->stream, error));
    ck_streams_begin(streams, self->stream, timed ? &self->start : NULL);
    CK_TRY(transfer(self, false, error));
    if (timed && self->memory && (self->staged[false] || self->moved[false]))
        ck_streams_fence(streams, self->stream, &self->uploaded, transferred, self);
    CK_TRY(ck_plans_run(plans, self->stream, ck_block_memory(self->scratch), ck_block_memory(self->tables),
                        error));
    self->downloads_apart = timed && self->memory && (self->staged[true] || self->moved[true]);
    if (self->downloads_apart)
        ck_streams_fence(streams, self->stream, &self->computed, computed, self);
    return transfer(self, true, error);
}

static void launch(ck_batch *self, const ck_plans *plans)
{
    ck_streams *streams = &self->engine->streams;
    const ck_job *first = self->jobs[0];
    self->stream = ck_express_stream(self->engine, self->seconds, ck_order_predecessor(first));
    streams->all[self->stream].load += self->seconds + TIMED_SECONDS;
    for (int i = 0; i < self->count; i++) {
        ck_job *job = self->jobs[i];
        ck_job_queue(job, NULL);
        ck_job_set_running(job, true);
        job->kernel = plans->total.kernel;
        job->merged = job->task_count > 0 ? self->count : 0;
        if (self->staged[false])
            stage_inputs(self, job);
    }
    if (first->mergeable && !ck_weight_of(first)->merging) {
        self->weight = ck_weight_of(first);
        self->weight->merging = true;
        self->weight->merger = self->count == 1 ? first->session : NULL;
    }
    ck_error error;
    const ck_status status = enqueue(self, plans, &error);
    ck_streams_end(streams, self->stream, self->seconds, &self->ended, ended, self);
    for (int i = 0; i < self->count; i++) {
        /* A later request may read a host output, which is written only when the job ends. */
        if (ck_job_check(self->jobs[i], status, &error) && !self->jobs[i]->has_host_outputs)
            ck_order_hand_over(self->jobs[i], self->stream);
    }
}

ck_status ck_direct_start(ck_job *const *jobs, int count, ck_error *error)
{
    ck_batch *self = calloc(1, sizeof *self + count * sizeof *jobs);
    if (!self)
        return ck_out_of_memory(error);
    ck_engine *engine = self->engine = jobs[0]->session->engine;
    self->count = count;
    self->seconds = jobs[0]->cut.seconds;
    memcpy(self->jobs, jobs, count * sizeof *jobs);

    ck_plans plans = {.backend = engine->backend, .scratch_limit = engine->bounds.scratch_limit};
    const ck_status status = prepare(self, &plans, error);
    if (status == CK_OK)
        launch(self, &plans);
    else
        free_batch(self);
    ck_plans_clear(&plans);
    return status;
}
