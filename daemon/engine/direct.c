#include "daemon/engine/direct.h"

#include <stdlib.h>
#include <string.h>

/* Below both, a fence between the copies and the kernel would cost more than its timing is worth. */
#define TIMED_BYTES (64 * CK_KIB)
#define TIMED_COST 0.01
/* Below TIMED_BYTES and this, the kernels read their operands so few times that the copies would cost more.
 */
#define IN_PLACE_COST 1e-4

/* Its memory holds the inputs, the side, then the outputs. Its staging is a mirror of that. */
typedef struct batch {
    ck_engine *engine;
    int stream, count;
    double cost;
    int64_t side_offset, output_offset, bytes;
    bool has_host_inputs, has_host_outputs;
    ck_block *memory; /* NULL where the kernels work on the staging itself */
    ck_block *scratch, *staging, *tables;
    ck_fence start, uploaded, computed, ended;
    bool downloads_apart;
    ck_timing timing;
    ck_tensor *weight;
    ck_job *jobs[];
} batch;

static bool is_output(size_t slot)
{
    return slot % CK_ROLES == CK_ROLE_D;
}

static int64_t plane_bytes(const ck_operand *operand, int plane)
{
    return ck_on_host(operand) ? ck_plane_bytes(operand->shape.dtype, plane, operand->shape.elements) : 0;
}

static void place_operands(batch *self, bool outputs)
{
    const ck_job *job = self->jobs[0];
    for (size_t slot = 0; slot < CK_CUT_SLOTS(job); slot++) {
        ck_operand *operand = job->operands[slot];
        for (int plane = 0; ck_on_host(operand) && is_output(slot) == outputs && plane < CK_PLANES; plane++) {
            operand->offsets[plane] = self->bytes;
            self->bytes += ck_aligned(plane_bytes(operand, plane));
            *(outputs ? &self->has_host_outputs : &self->has_host_inputs) = true;
        }
    }
}

static void place_rows(batch *self, bool outputs)
{
    for (int i = 0; i < self->count; i++) {
        ck_operand *operand = self->jobs[i]->operands[outputs ? CK_ROLE_D : CK_ROLE_A];
        operand->offsets[CK_PLANE_DATA] = self->bytes;
        self->bytes += ck_dtype_bytes(operand->shape.dtype, ck_desc_count(&operand->desc));
        *(outputs ? &self->has_host_outputs : &self->has_host_inputs) |= ck_on_host(operand);
    }
    self->bytes = ck_aligned(self->bytes);
}

static void lay_out(batch *self)
{
    void (*place)(batch *, bool) = self->count > 1 ? place_rows : place_operands;
    place(self, false);
    self->side_offset = self->bytes;
    self->output_offset = self->bytes += ck_aligned(self->jobs[0]->side_bytes);
    place(self, true);
}

static uint8_t *memory_of(const batch *self)
{
    return (self->memory ? self->memory : self->staging)->memory;
}

static ck_status build_work(batch *self, ck_work *work, ck_error *error)
{
    const ck_job *job = self->jobs[0];
    uint8_t *memory = memory_of(self);
    for (size_t slot = 0; slot < CK_CUT_SLOTS(job); slot++) {
        ck_operand *operand = job->operands[slot];
        for (int plane = 0; ck_on_host(operand) && plane < CK_PLANES; plane++)
            operand->buffers[0].planes[plane] = memory + operand->offsets[plane];
    }
    const ck_workspace space = {.side = job->side ? (ck_side *)(memory + self->side_offset) : NULL};
    ck_position position;
    ck_cut_begin(&job->cut, &position);
    do
        CK_TRY(ck_work_add(work, job, &position, space, error));
    while (ck_cut_next(job, &position));
    if (self->count > 1)
        ck_merge_widen(work->products, self->jobs, self->count, memory);
    return ck_work_plan(work, self->engine, error);
}

/* The side stays on the device, since kernels update it with atomics. */
static bool works_in_place(const batch *self)
{
    const ck_job *job = self->jobs[0];
    return self->bytes == 0 || (self->engine->backend->maps_staging && self->staging->pool && !job->side &&
                                self->bytes < TIMED_BYTES && job->cut.cost < IN_PLACE_COST);
}

static ck_status prepare(batch *self, ck_work *work, ck_error *error)
{
    ck_engine *engine = self->engine;
    lay_out(self);
    CK_TRY(ck_pool_take_or_heap(&engine->staging, self->bytes, &self->staging, error));
    if (!works_in_place(self))
        CK_TRY(ck_pool_take(&engine->memory, self->bytes, &self->memory, error));
    CK_TRY(build_work(self, work, error));
    if (work->plan.scratch_bytes > 0)
        CK_TRY(ck_pool_take(&engine->memory, work->plan.scratch_bytes, &self->scratch, error));
    if (work->plan.staging_bytes > 0)
        CK_TRY(ck_pool_take_or_heap(&engine->staging, work->plan.staging_bytes, &self->tables, error));
    return CK_OK;
}

static void free_batch(batch *self)
{
    ck_block_free(self->memory);
    ck_block_free(self->scratch);
    ck_block_free(self->staging);
    ck_block_free(self->tables);
    free(self);
}

static void stage_inputs(const batch *self, const ck_job *job)
{
    uint8_t *staging = self->staging->memory;
    for (size_t slot = 0; slot < CK_CUT_SLOTS(job); slot++) {
        const ck_operand *operand = job->operands[slot];
        for (int plane = 0; !is_output(slot) && plane < CK_PLANES; plane++)
            if (plane_bytes(operand, plane) > 0)
                memcpy(staging + operand->offsets[plane], operand->host[plane], plane_bytes(operand, plane));
    }
    if (job->side)
        memcpy(staging + self->side_offset, job->side, job->side_bytes);
}

static void deliver_output(const batch *self, const ck_job *job, size_t slot)
{
    ck_peer *peer = job->session->peer;
    const ck_operand *output = job->operands[slot];
    const ck_box box = ck_cut_box(job, NULL, slot);
    const int last = plane_bytes(output, CK_PLANE_SCALES) > 0 ? CK_PLANE_SCALES : CK_PLANE_DATA;
    for (int plane = 0; plane <= last; plane++) {
        const uint8_t *result = self->staging->memory + output->offsets[plane];
        const int64_t bytes = plane_bytes(output, plane);
        if (output->host[plane])
            memcpy(output->host[plane], result, bytes);
        for (int64_t sent = 0, part = 0; !output->host[plane] && sent < bytes; sent += part) {
            part = ck_min(bytes - sent, self->engine->limits.max_payload_bytes);
            const ck_region region = {output->slot, plane, sent, part, 1, part};
            peer->chunk(peer, job->id, &region, plane == last && sent + part == bytes ? &box : NULL,
                        result + sent, NULL);
        }
    }
    if (output->host[last])
        peer->chunk(peer, job->id, NULL, &box, NULL, NULL);
}

static void deliver(const batch *self, ck_job *job)
{
    if (job->error.status != CK_OK || self->engine->lanes.fault.status != CK_OK || !job->session->peer)
        return;
    if (job->report_bytes > 0)
        ck_job_report(job, (const ck_side *)(self->staging->memory + self->side_offset));
    for (size_t slot = CK_ROLE_D; slot < CK_CUT_SLOTS(job); slot += CK_ROLES)
        if (ck_on_host(job->operands[slot]))
            deliver_output(self, job, slot);
}

static void transferred(void *context, int64_t busy_ns)
{
    ((batch *)context)->timing.transfer_ns += busy_ns;
}

static void computed(void *context, int64_t busy_ns)
{
    ((batch *)context)->timing.kernel_ns += busy_ns;
}

static void ended(void *context, int64_t busy_ns)
{
    batch *self = context;
    (self->downloads_apart ? transferred : computed)(self, busy_ns);
    self->engine->lanes.lanes[self->stream].load -= self->cost;
    if (self->weight)
        self->weight->merging = false;
    for (int i = 0; i < self->count; i++) {
        deliver(self, self->jobs[i]);
        self->jobs[i]->timing = self->timing;
        ck_job_end(self->jobs[i]);
    }
    free_batch(self);
}

static ck_status enqueue(batch *self, const ck_work *work, ck_error *error)
{
    ck_engine *engine = self->engine;
    ck_backend *backend = engine->backend;
    const ck_job *job = self->jobs[0];
    uint8_t *memory = memory_of(self), *staging = self->staging->memory;
    const bool timed = self->bytes >= TIMED_BYTES || job->cut.cost >= TIMED_COST;
    ck_lanes_begin(&engine->lanes, self->stream, timed ? &self->start : NULL);

    const int64_t up = self->output_offset;
    if (self->memory && up > 0 && (self->has_host_inputs || job->side)) {
        CK_TRY(backend->ops->upload(backend, self->stream, memory, staging, up, 1, up, error));
        if (timed)
            ck_lanes_fence(&engine->lanes, self->stream, &self->uploaded, transferred, self);
    }
    if (self->count > 1)
        CK_TRY(ck_merge_move(self->jobs, self->count, CK_ROLE_A, memory, self->stream, error));
    CK_TRY(ck_work_run(work, engine, self->stream, ck_block_memory(self->scratch),
                       ck_block_memory(self->tables), error));
    if (self->count > 1)
        CK_TRY(ck_merge_move(self->jobs, self->count, CK_ROLE_D, memory, self->stream, error));

    const int64_t from = job->report_bytes > 0 ? self->side_offset : self->output_offset,
                  down = self->bytes - from;
    if (!self->memory || (!self->has_host_outputs && job->report_bytes == 0))
        return CK_OK;
    self->downloads_apart = timed;
    if (timed)
        ck_lanes_fence(&engine->lanes, self->stream, &self->computed, computed, self);
    return backend->ops->download(backend, self->stream, staging + from, memory + from, down, 1, down, error);
}

static void launch(batch *self, const ck_work *work)
{
    ck_lanes *lanes = &self->engine->lanes;
    self->stream = ck_lanes_pick(lanes, CK_STREAM_EXPRESS, CK_EXPRESS_STREAMS);
    self->cost = self->jobs[0]->cut.cost + TIMED_COST;
    lanes->lanes[self->stream].load += self->cost;
    for (int i = 0; i < self->count; i++) {
        ck_job *job = self->jobs[i];
        ck_job_queue(job, NULL);
        ck_job_set_running(job, true);
        job->kernel = work->plan.kernel;
        job->merged = self->count;
        stage_inputs(self, job);
    }
    if (self->jobs[0]->mergeable && !ck_weight_of(self->jobs[0])->merging) {
        self->weight = ck_weight_of(self->jobs[0]);
        self->weight->merging = true;
    }
    ck_error error;
    const ck_status status = enqueue(self, work, &error);
    for (int i = 0; i < self->count; i++)
        ck_job_check(self->jobs[i], status, &error);
    ck_lanes_fence(lanes, self->stream, &self->ended, ended, self);
}

ck_status ck_direct_start(ck_job *const *jobs, int count, ck_error *error)
{
    batch *self = calloc(1, sizeof *self + count * sizeof *jobs);
    if (!self)
        return ck_no_memory(error);
    self->engine = jobs[0]->session->engine;
    self->count = count;
    memcpy(self->jobs, jobs, count * sizeof *jobs);
    for (size_t i = 0; i < jobs[0]->operand_count; i++)
        jobs[0]->storage[i].whole = true;

    ck_work work;
    ck_work_init(&work);
    const ck_status status = prepare(self, &work, error);
    if (status == CK_OK)
        launch(self, &work);
    else
        free_batch(self);
    ck_work_clear(&work);
    return status;
}
