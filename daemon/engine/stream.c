#include "daemon/engine/stream.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/engine/transfer.h"
#include "daemon/engine/work.h"

/* A slice that costs less than this may overtake the bulk of the work, if its job has no other. */
#define EXPRESS_COST 0.125

typedef struct slice {
    ck_job *job;
    ck_position position;
    bool loads[CK_ROLES]; /* false where the buffer holds the window already */
    size_t slot;          /* of the operand that is being moved */
    ck_transfer transfer;
    ck_block *staging; /* the side, then the kernels' tables */
    ck_block *outgrown_scratch;
    ck_fence start, fence;
} slice;

/* Slices pass each stage in order; a counter tells how many have. */
typedef struct ck_stream {
    int64_t opened, requested, queued, computed, offered, retired;
    ck_position next;
    bool has_next, bulk;
    int lane;
    ck_block *side, *sums, *scratch;
    slice slices[CK_DEPTH];
} ck_stream;

static ck_engine *engine_of(const ck_job *job)
{
    return job->session->engine;
}

static ck_workspace workspace_of(const ck_stream *stream)
{
    return (ck_workspace){(ck_side *)ck_block_memory(stream->side), ck_block_memory(stream->sums)};
}

/* ---- Memory ---- */

static void free_stream(ck_job *job)
{
    for (size_t slot = 0; slot < CK_CUT_SLOTS(job); slot++) {
        ck_operand *operand = CK_CUT_OPERANDS(job)[slot];
        for (int i = 0; operand && i < CK_DEPTH; i++) {
            ck_block_free(operand->buffers[i].block);
            operand->buffers[i] = (ck_buffer){0};
        }
    }
    ck_block_free(job->stream->side);
    ck_block_free(job->stream->sums);
    ck_block_free(job->stream->scratch);
    free(job->stream);
    job->stream = NULL;
}

/* The buffer is not in use. */
static ck_status fit_buffer(const ck_job *job, ck_buffer *buffer, int64_t bytes, ck_error *error)
{
    if (buffer->block && buffer->block->bytes >= bytes)
        return CK_OK;
    ck_block_free(buffer->block);
    buffer->block = NULL;
    CK_TRY(ck_pool_take(&engine_of(job)->memory, bytes, &buffer->block, error));
    buffer->planes[CK_PLANE_DATA] = buffer->planes[CK_PLANE_SCALES] = buffer->block->memory;
    return CK_OK;
}

/* Scratch that earlier slices may still use goes to `outgrown`. */
static ck_status plan_slice(const ck_job *job, const ck_position *position, ck_work *work,
                            ck_block **outgrown, ck_error *error)
{
    ck_stream *stream = job->stream;
    CK_TRY(ck_work_add(work, job, position, workspace_of(stream), error));
    CK_TRY(ck_work_plan(work, engine_of(job), error));
    if (work->plan.scratch_bytes <= (stream->scratch ? stream->scratch->bytes : 0))
        return CK_OK;
    ck_block *larger = NULL;
    CK_TRY(ck_pool_take(&engine_of(job)->memory, work->plan.scratch_bytes, &larger, error));
    *outgrown = stream->scratch;
    stream->scratch = larger;
    return CK_OK;
}

static ck_status take_buffers(const ck_job *job, int64_t *least, ck_error *error)
{
    ck_status status = CK_OK;
    for (size_t slot = 0; slot < CK_CUT_SLOTS(job) && !job->cut.relay; slot++) {
        int64_t bytes = 0;
        const int count = ck_cut_buffers(job, slot, &bytes);
        *least += count * bytes;
        for (int i = 0; i < count && status == CK_OK; i++)
            status = fit_buffer(job, &CK_CUT_OPERANDS(job)[slot]->buffers[i], bytes, error);
    }
    return status;
}

/* Plans the first slice too, so that a job which cannot run is refused before its inputs are asked for. */
static ck_status take_memory(const ck_job *job, int64_t *least, ck_error *error)
{
    ck_stream *stream = job->stream;
    ck_pool *memory = &engine_of(job)->memory;
    CK_TRY(take_buffers(job, least, error));
    if (job->side)
        CK_TRY(ck_pool_take(memory, job->side_bytes, &stream->side, error));
    if (job->cut.sum_bytes > 0)
        CK_TRY(ck_pool_take(memory, job->cut.sum_bytes, &stream->sums, error));
    ck_work work;
    ck_block *none = NULL;
    ck_work_init(&work);
    const ck_status status = plan_slice(job, &stream->next, &work, &none, error);
    *least += work.plan.scratch_bytes;
    ck_work_clear(&work);
    return status;
}

ck_status ck_stream_start(ck_job *job, int64_t *least, ck_error *error)
{
    ck_engine *engine = engine_of(job);
    ck_stream *stream = job->stream = calloc(1, sizeof *stream);
    if (!stream)
        return ck_no_memory(error);
    ck_cut_begin(&job->cut, &stream->next);
    if (take_memory(job, least, error) != CK_OK) {
        free_stream(job);
        return error->status;
    }
    stream->has_next = true;
    stream->bulk = !job->cut.relay && !(job->cut.single && job->cut.cost < EXPRESS_COST);
    stream->lane = stream->bulk ? ck_lanes_pick(&engine->lanes, CK_STREAM_BULK, CK_BULK_STREAMS)
                                : ck_lanes_pick(&engine->lanes, CK_STREAM_EXPRESS, CK_EXPRESS_STREAMS);
    engine->lanes.lanes[stream->lane].load += EXPRESS_COST;
    engine->streaming++;
    ck_job_set_running(job, true);
    ck_session_rouse(job->session);
    return CK_OK;
}

/* ---- Opening a slice ---- */

static void point_at_resident(const ck_job *job, const ck_position *position, size_t slot, ck_buffer *buffer)
{
    const size_t other = slot == CK_ROLE_SOURCE ? CK_ROLE_TARGET : CK_ROLE_SOURCE;
    const ck_tensor *tensor = job->operands[other]->tensor;
    ck_desc view;
    ck_cut_view(job, position, other, &view);
    for (int plane = 0; plane < CK_PLANES; plane++)
        buffer->planes[plane] =
            tensor->planes[plane] + ck_plane_bytes(tensor->shape.dtype, plane, view.offset);
}

/* An operand moves on by one buffer at most for each slice, so the one that it comes to is free. */
static ck_status choose_buffer(slice *self, size_t slot, ck_error *error)
{
    const ck_job *job = self->job;
    ck_operand *operand = CK_CUT_OPERANDS(job)[slot];
    const size_t role = slot % CK_ROLES;
    const bool first = job->stream->opened == 0;
    ck_desc view;
    ck_window window;
    ck_cut_view(job, &self->position, slot, &view);
    ck_window_fit(&window, &view, &operand->shape, operand->whole);
    self->loads[role] = first || !ck_window_equal(&window, &operand->buffers[operand->newest].window);
    if (self->loads[role])
        operand->newest = first ? 0 : (operand->newest + 1) % CK_DEPTH;
    self->position.buffers[role] = operand->newest;
    ck_buffer *buffer = &operand->buffers[operand->newest];
    buffer->window = window;
    if (job->cut.relay) {
        point_at_resident(job, &self->position, slot, buffer);
        return CK_OK;
    }
    const ck_dtype dtype = operand->shape.dtype;
    CK_TRY(fit_buffer(job, buffer, ck_buffer_bytes(dtype, window.elements), error));
    buffer->planes[CK_PLANE_SCALES] =
        buffer->block->memory + ck_aligned(ck_plane_bytes(dtype, CK_PLANE_DATA, window.elements));
    return CK_OK;
}

static bool open_slice(ck_job *job)
{
    ck_stream *stream = job->stream;
    if (!stream->has_next || stream->opened - stream->retired == CK_DEPTH ||
        ck_transfer_is_backed_up(job->session))
        return false;
    slice *self = &stream->slices[stream->opened % CK_DEPTH];
    *self = (slice){.job = job, .position = stream->next};
    ck_error error;
    for (size_t slot = 0; slot < CK_CUT_SLOTS(job); slot++)
        if (ck_on_host(CK_CUT_OPERANDS(job)[slot]) &&
            !ck_job_check(job, choose_buffer(self, slot, &error), &error))
            return false;
    stream->has_next = ck_cut_next(job, &stream->next);
    stream->opened++;
    return true;
}

/* ---- Loading and storing ---- */

static bool move_operands(slice *self, bool outputs)
{
    ck_job *job = self->job;
    for (; self->slot < CK_CUT_SLOTS(job); self->slot++) {
        const ck_operand *operand = CK_CUT_OPERANDS(job)[self->slot];
        const size_t role = self->slot % CK_ROLES;
        const bool wanted = role == CK_ROLE_D ? outputs && ck_cut_completes(job, &self->position)
                                              : !outputs && self->loads[role];
        if (wanted && ck_on_host(operand) &&
            !ck_transfer_start(&self->transfer, job, operand, &operand->buffers[self->position.buffers[role]],
                               outputs))
            return false;
    }
    self->slot = 0;
    return true;
}

/* Takes the next slice that has passed the stage before through the start of its transfers. */
static bool start_transfers(ck_stream *stream, int64_t *count, int64_t before, bool outputs)
{
    if (*count == before || !move_operands(&stream->slices[*count % CK_DEPTH], outputs))
        return false;
    ++*count;
    return true;
}

static bool retire_slice(ck_job *job)
{
    ck_stream *stream = job->stream;
    const slice *self = &stream->slices[stream->retired % CK_DEPTH];
    if (stream->retired == stream->offered || self->transfer.pieces > 0)
        return false;
    ck_peer *peer = job->session->peer;
    for (size_t slot = CK_ROLE_D; slot < CK_CUT_SLOTS(job); slot += CK_ROLES) {
        if (ck_on_host(CK_CUT_OPERANDS(job)[slot]) && ck_cut_completes(job, &self->position)) {
            const ck_box box = ck_cut_box(job, &self->position, slot);
            peer->chunk(peer, job->id, NULL, &box, NULL, NULL);
        }
    }
    stream->retired++;
    return true;
}

/* ---- Computing ---- */

static void offer_turn(ck_engine *engine)
{
    if (!TAILQ_EMPTY(&engine->to_compute) && engine->bulk_slices < CK_BULK_STREAMS)
        ck_session_rouse(TAILQ_FIRST(&engine->to_compute)->session);
}

/* Few bulk slices are queued at once, and jobs take turns, so that none waits long behind another. */
static bool take_turn(ck_job *job)
{
    ck_engine *engine = engine_of(job);
    if (job->queue != &engine->to_compute)
        ck_job_queue(job, &engine->to_compute);
    if (engine->bulk_slices == CK_BULK_STREAMS || TAILQ_FIRST(&engine->to_compute) != job)
        return false;
    ck_job_queue(job, NULL);
    engine->bulk_slices++;
    offer_turn(engine);
    return true;
}

static void computed(void *context, int64_t busy_ns)
{
    slice *self = context;
    ck_job *job = self->job;
    job->timing.kernel_ns += job->cut.relay ? 0 : busy_ns;
    if (job->report_bytes > 0 && job->error.status == CK_OK)
        ck_job_report(job, (const ck_side *)self->staging->memory);
    ck_block_free(self->staging);
    ck_block_free(self->outgrown_scratch);
    job->stream->computed++;
    engine_of(job)->bulk_slices -= job->stream->bulk;
    offer_turn(engine_of(job));
    ck_session_rouse(job->session);
}

static ck_status enqueue(slice *self, ck_work *work, ck_error *error)
{
    ck_job *job = self->job;
    ck_engine *engine = engine_of(job);
    ck_backend *backend = engine->backend;
    const ck_stream *stream = job->stream;
    CK_TRY(plan_slice(job, &self->position, work, &self->outgrown_scratch, error));
    if (self->position.opens_round && !job->cut.relay)
        job->kernel = work->plan.kernel;
    const int64_t tables = ck_aligned(job->side_bytes), report = job->report_bytes;
    CK_TRY(ck_pool_take_or_heap(&engine->staging, tables + work->plan.staging_bytes, &self->staging, error));
    uint8_t *staging = self->staging->memory, *side = ck_block_memory(stream->side);
    if (side && stream->queued == 0) {
        memcpy(staging, job->side, job->side_bytes);
        CK_TRY(backend->ops->upload(backend, stream->lane, side, staging, job->side_bytes, 1, job->side_bytes,
                                    error));
    } else if (report > 0) {
        CK_TRY(backend->ops->zero(backend, stream->lane, side, sizeof(ck_stats), error));
    }
    CK_TRY(
        ck_work_run(work, engine, stream->lane, ck_block_memory(stream->scratch), staging + tables, error));
    return report > 0 ? backend->ops->download(backend, stream->lane, staging, side, report, 1, report, error)
                      : CK_OK;
}

static bool compute_slice(ck_job *job)
{
    ck_stream *stream = job->stream;
    slice *self = &stream->slices[stream->queued % CK_DEPTH];
    if (stream->queued == stream->requested || self->transfer.pieces > 0 || (stream->bulk && !take_turn(job)))
        return false;
    ck_work work;
    ck_error error;
    ck_work_init(&work);
    ck_lanes_begin(&engine_of(job)->lanes, stream->lane, job->cut.relay ? NULL : &self->start);
    ck_job_check(job, enqueue(self, &work, &error), &error);
    ck_work_clear(&work);
    ck_lanes_fence(&engine_of(job)->lanes, stream->lane, &self->fence, computed, self);
    stream->queued++;
    job->merged = 1;
    return true;
}

/* ---- Advancing ---- */

static bool is_quiet(const ck_stream *stream)
{
    for (int i = 0; i < CK_DEPTH; i++)
        if (stream->slices[i].transfer.pieces > 0)
            return false;
    return stream->computed == stream->queued;
}

static void finish(ck_job *job)
{
    ck_engine *engine = engine_of(job);
    const size_t next = job->cut.first + job->cut.count;
    engine->lanes.lanes[job->stream->lane].load -= EXPRESS_COST;
    engine->streaming--;
    engine->changed = true;
    free_stream(job);
    if (job->error.status != CK_OK || next == job->product_count) {
        ck_job_end(job);
        return;
    }
    ck_job_set_running(job, false);
    ck_cut_plan(job, next);
    ck_schedule_start(job);
}

void ck_stream_advance(ck_job *job)
{
    ck_stream *stream = job->stream;
    while (job->error.status == CK_OK &&
           (compute_slice(job) || start_transfers(stream, &stream->offered, stream->computed, true) ||
            retire_slice(job) || start_transfers(stream, &stream->requested, stream->opened, false) ||
            open_slice(job)))
        continue;
    if (job->error.status != CK_OK) {
        ck_transfer_abandon(job);
        ck_job_queue(job, NULL);
        offer_turn(engine_of(job));
    }
    if (job->error.status != CK_OK ? is_quiet(stream)
                                   : !stream->has_next && stream->retired == stream->opened)
        finish(job);
}
