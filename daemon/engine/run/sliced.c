#include "daemon/engine/run/sliced.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/engine/run/end.h"
#include "daemon/engine/run/fit.h"
#include "daemon/engine/run/order.h"
#include "daemon/engine/run/transfer.h"
#include "daemon/engine/run/turns.h"

/* Behind a longer slice, the host's few microseconds between two jobs do not count. */
#define MOST_HANDED_SECONDS 2e-3
/* Of one run. Kernels take so many bytes over the bus sooner than the copy streams would bring them. */
#define MOST_MAPPED_BYTES (512 * CK_KIB)

/* The buffers of one operand of the cut. A resident one has none. */
typedef struct ring {
    ck_buffer buffers[CK_STAGES];
    int newest;
    int used[CK_STAGES];   /* the buffer that each stage has */
    bool loads[CK_STAGES]; /* false where that holds the window already */
} ring;

typedef struct stage {
    ck_job *job;
    int index;
    ck_slice slice;
    bool is_last;
    size_t operand; /* the one that is being moved */
    ck_transfer transfer;
    ck_block *staging; /* the scalars, then the kernels' tables */
    ck_block *outgrown_scratch;
    ck_turn turn;
    ck_fence start, fence;
} stage;

/* Slices take each step in order; a counter tells how many have. */
typedef struct ck_pipeline {
    int64_t opened, requested, queued, computed, offered, retired;
    ck_slice next;
    bool has_next, bulk;
    int stream;
    int64_t mapped_bytes;
    ck_block *scalars, *accumulator, *scratch;
    stage stages[CK_STAGES];
    ring rings[];
} ck_pipeline;

static ck_engine *engine_of(const ck_job *job)
{
    return job->session->engine;
}

/* What a job adds to the load of its stream. */
static double load_of(const ck_job *job)
{
    return CK_EXPRESS_SHARE * job->cut.bounds->slice_seconds;
}

/* ---- Memory ---- */

static void free_pipeline(ck_job *job)
{
    ck_pipeline *pipeline = job->pipeline;
    for (size_t i = 0; i < job->cut.operand_count; i++)
        for (int buffer = 0; buffer < CK_STAGES; buffer++)
            ck_block_free(pipeline->rings[i].buffers[buffer].block);
    ck_block_free(pipeline->scalars);
    ck_block_free(pipeline->accumulator);
    ck_block_free(pipeline->scratch);
    free(pipeline);
    job->pipeline = NULL;
}

/* The buffer is not in use. */
static ck_status fit_buffer(const ck_job *job, ck_buffer *buffer, int64_t bytes, ck_error *error)
{
    if (buffer->block && buffer->block->bytes >= bytes)
        return CK_OK;
    ck_block_free(buffer->block);
    buffer->block = NULL;
    CK_TRY(ck_job_take_memory(job, bytes, &buffer->block, error));
    buffer->planes[CK_PLANE_DATA] = buffer->planes[CK_PLANE_SCALES] = buffer->block->memory;
    return CK_OK;
}

/* Scratch that earlier slices may still use goes to the stage. The caller clears the plans. */
static ck_status plan_slice(stage *self, ck_plans *plans, ck_error *error)
{
    const ck_job *job = self->job;
    ck_engine *engine = engine_of(job);
    ck_pipeline *pipeline = job->pipeline;
    for (size_t i = 0; i < job->cut.operand_count; i++) {
        const ring *own = &pipeline->rings[i];
        memcpy(job->cut.operands[i]->planes, own->buffers[own->used[self->index]].planes,
               sizeof own->buffers->planes);
    }
    const ck_workspace space = {ck_block_memory(pipeline->scalars), ck_block_memory(pipeline->accumulator),
                                NULL};
    *plans = (ck_plans){.backend = engine->backend, .scratch_limit = engine->bounds.scratch_limit};
    CK_TRY(ck_lower(plans, &job->cut, &self->slice, space, error));
    if (plans->total.scratch_bytes <= (pipeline->scratch ? pipeline->scratch->bytes : 0))
        return CK_OK;
    ck_block *larger = NULL;
    CK_TRY(ck_job_take_memory(job, plans->total.scratch_bytes, &larger, error));
    self->outgrown_scratch = pipeline->scratch;
    pipeline->scratch = larger;
    return CK_OK;
}

/* A program's kernels never see its parameters or scalars, only copies. So those may come from staging. */
static bool may_map(const ck_job *job)
{
    return job->cut.stepped && engine_of(job)->backend->maps_staging;
}

static ck_block *take_mapped(const ck_job *job, int64_t bytes)
{
    ck_engine *engine = engine_of(job);
    ck_pool *staging = &engine->staging;
    ck_block *block = NULL;
    ck_error unused;
    if (!may_map(job) || staging->used > staging->capacity / 2 ||
        job->pipeline->mapped_bytes + bytes > MOST_MAPPED_BYTES ||
        ck_pool_take_or_heap(staging, bytes, &block, &unused) != CK_OK)
        return NULL;
    if (!ck_is_mapped(engine, block)) {
        ck_block_free(block);
        return NULL;
    }
    job->pipeline->mapped_bytes += bytes;
    return block;
}

/* Only for a plain copy, which takes each byte once and in order, and for an input that is at hand. */
static bool map_buffer(const ck_job *job, const ck_operand *operand, ck_buffer *buffer, int64_t bytes)
{
    if (!may_map(job))
        return false;
    bool plain = false;
    for (const ck_task *task = job->cut.tasks; task < job->cut.tasks + job->cut.task_count; task++)
        plain |= task->plain_copy && task->operands[operand->output ? CK_TARGET : CK_SOURCE] == operand;
    if (plain && !ck_is_fp4(operand->shape.dtype) && (operand->output || operand->host[CK_PLANE_DATA]))
        buffer->block = take_mapped(job, bytes);
    buffer->planes[CK_PLANE_DATA] = ck_block_memory(buffer->block);
    return buffer->block != NULL;
}

static ck_status take_buffers(const ck_job *job, int64_t *least, ck_error *error)
{
    ck_status status = CK_OK;
    for (size_t i = 0; i < job->cut.operand_count && !job->cut.in_place; i++) {
        int64_t bytes = 0;
        const int count = ck_cut_buffers(&job->cut, job->cut.operands[i], &bytes);
        if (count == 1 && map_buffer(job, job->cut.operands[i], job->pipeline->rings[i].buffers, bytes))
            continue;
        *least += count * bytes;
        for (int buffer = 0; buffer < count && status == CK_OK; buffer++)
            status = fit_buffer(job, &job->pipeline->rings[i].buffers[buffer], bytes, error);
    }
    return status;
}

/* Plans the first slice too, so that a job which cannot run is refused before its inputs are asked for. */
static ck_status take_memory(ck_job *job, int64_t *least, ck_error *error)
{
    ck_pipeline *pipeline = job->pipeline;
    CK_TRY(take_buffers(job, least, error));
    if (job->scalars && !(pipeline->scalars = take_mapped(job, job->scalar_bytes)))
        CK_TRY(ck_job_take_memory(job, job->scalar_bytes, &pipeline->scalars, error));
    if (job->cut.accumulator_bytes > 0)
        CK_TRY(ck_job_take_memory(job, job->cut.accumulator_bytes, &pipeline->accumulator, error));
    ck_plans plans;
    const ck_status status = plan_slice(&(stage){.job = job, .slice = pipeline->next}, &plans, error);
    *least += plans.total.scratch_bytes;
    ck_plans_clear(&plans);
    return status;
}

/* An upload in place writes its tensor from the upload stream. All else reaches one by way of its own. */
static ck_status follow(const ck_job *job, ck_error *error)
{
    if (job->cut.in_place && job->cut.operands[1]->tensor)
        CK_TRY(ck_order_follow(job, CK_STREAM_UPLOAD, error));
    return ck_order_follow(job, job->pipeline->stream, error);
}

/* That of the job before it, unless another has less load even without that job. */
static int bulk_stream(const ck_job *job)
{
    const ck_streams *streams = &engine_of(job)->streams;
    const int before = ck_order_bulk_predecessor(job);
    const int least = ck_streams_pick(streams, CK_STREAM_BULK, CK_BULK_STREAMS);
    return before >= 0 && streams->all[before].load - streams->all[least].load < 1.5 * load_of(job) ? before
                                                                                                    : least;
}

static void advance(ck_job *job);
static void finish(ck_job *job);

ck_status ck_sliced_start(ck_job *job, int64_t *least, ck_error *error)
{
    ck_engine *engine = engine_of(job);
    const ck_cut *cut = &job->cut;
    ck_pipeline *pipeline = job->pipeline = calloc(1, sizeof *pipeline + cut->operand_count * sizeof(ring));
    if (!pipeline)
        return ck_out_of_memory(error);
    ck_cut_begin(cut, cut->tasks, &pipeline->next);
    pipeline->has_next = true;
    pipeline->bulk = ck_job_is_bulk(job);
    pipeline->stream = pipeline->bulk ? bulk_stream(job) : ck_express_stream(engine, cut->seconds, -1);
    if (take_memory(job, least, error) != CK_OK || follow(job, error) != CK_OK) {
        free_pipeline(job);
        return error->status;
    }
    engine->streams.all[pipeline->stream].load += load_of(job);
    job->spared |= !job->started_ns;
    ck_job_set_holding(job, true);
    ck_job_set_running(job, true);
    ck_job_set_advance(job, advance);
    return CK_OK;
}

/* ---- Opening a slice ---- */

static void point_at_resident(const stage *self, const ck_operand *resident, ck_buffer *buffer)
{
    const ck_tensor *tensor = resident->tensor;
    ck_desc view;
    ck_cut_view(&self->job->cut, &self->slice, resident, &view);
    for (int plane = 0; plane < CK_PLANES; plane++)
        buffer->planes[plane] =
            tensor->planes[plane] + ck_plane_bytes(tensor->shape.dtype, plane, view.offset);
}

/* An operand moves on by one buffer at most for each slice, so the one that it comes to is free. */
static ck_status choose_buffer(const stage *self, size_t index, ck_error *error)
{
    const ck_job *job = self->job;
    const ck_operand *operand = job->cut.operands[index];
    ring *own = &job->pipeline->rings[index];
    const bool first = job->pipeline->opened == 0;
    ck_desc view;
    ck_window window;
    ck_cut_view(&job->cut, &self->slice, operand, &view);
    ck_window_fit(&window, &view, &operand->shape, operand->whole);
    own->loads[self->index] = first || !ck_window_equal(&window, &own->buffers[own->newest].window);
    if (own->loads[self->index] && !first)
        own->newest = (own->newest + 1) % CK_STAGES;
    own->used[self->index] = own->newest;
    ck_buffer *buffer = &own->buffers[own->newest];
    buffer->window = window;
    if (job->cut.in_place) {
        point_at_resident(self, job->cut.operands[1 - index], buffer);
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
    ck_pipeline *pipeline = job->pipeline;
    if (!pipeline->has_next || pipeline->opened - pipeline->retired == CK_STAGES ||
        ck_transfer_is_backed_up(job->session))
        return false;
    const int index = (int)(pipeline->opened % CK_STAGES);
    stage *self = &pipeline->stages[index];
    *self = (stage){.job = job, .index = index, .slice = pipeline->next};
    ck_error error;
    for (size_t i = 0; i < job->cut.operand_count; i++)
        if (!job->cut.operands[i]->tensor && !ck_job_check(job, choose_buffer(self, i, &error), &error))
            return false;
    pipeline->has_next = ck_cut_next(&job->cut, &pipeline->next);
    self->is_last = !pipeline->has_next;
    pipeline->opened++;
    return true;
}

/* ---- Loading and storing ---- */

static bool move_operands(stage *self, bool outputs)
{
    ck_job *job = self->job;
    for (; self->operand < job->cut.operand_count; self->operand++) {
        const ck_operand *operand = job->cut.operands[self->operand];
        const ring *own = &job->pipeline->rings[self->operand];
        const bool wanted =
            operand->output ? outputs && self->slice.completes : !outputs && own->loads[self->index];
        if (wanted && !operand->tensor &&
            !ck_transfer_start(&self->transfer, job, operand, &own->buffers[own->used[self->index]]))
            return false;
    }
    self->operand = 0;
    return true;
}

/* Takes the next slice that has taken the step before through the start of its transfers. */
static bool start_transfers(ck_pipeline *pipeline, int64_t *count, int64_t before, bool outputs)
{
    if (*count == before || !move_operands(&pipeline->stages[*count % CK_STAGES], outputs))
        return false;
    ++*count;
    return true;
}

static bool retire_slice(ck_job *job)
{
    ck_pipeline *pipeline = job->pipeline;
    const stage *self = &pipeline->stages[pipeline->retired % CK_STAGES];
    if (pipeline->retired == pipeline->offered || self->transfer.pieces > 0)
        return false;
    ck_peer *peer = job->session->peer;
    for (size_t i = 0; i < job->cut.operand_count && self->slice.completes; i++) {
        const ck_operand *operand = job->cut.operands[i];
        if (operand->output && !operand->tensor) {
            const ck_box box = ck_cut_box(&job->cut, &self->slice, operand);
            peer->chunk(peer, job->id, NULL, &box, NULL, NULL);
        }
    }
    pipeline->retired++;
    return true;
}

/* ---- Computing ---- */

/* Bad indices, and all that a program counts, add up there until the last slice. */
static bool counts_on_device(const ck_job *job)
{
    return job->cut.stepped || !job->cut.tasks->operation->report;
}

static bool brings_scalars(const stage *self)
{
    return self->job->reports && (self->is_last || !counts_on_device(self->job));
}

static bool maps_scalars(const ck_job *job)
{
    return ck_is_mapped(engine_of(job), job->pipeline->scalars);
}

static void computed(void *context, int64_t busy_ns)
{
    stage *self = context;
    ck_job *job = self->job;
    job->timing.kernel_ns += job->cut.in_place ? 0 : busy_ns;
    if (job->error.status == CK_OK && brings_scalars(self))
        ck_job_report(job, (maps_scalars(job) ? job->pipeline->scalars : self->staging)->memory);
    ck_block_free(self->staging);
    ck_block_free(self->outgrown_scratch);
    job->pipeline->computed++;
    ck_turn_end(job->session, &self->turn, busy_ns);
    ck_session_ready(job->session);
    /* Here and now, so that it ends before those that follow it. */
    if (job->handed_over && job->pipeline->computed == job->pipeline->queued) {
        ck_order_pass_bulk(engine_of(job));
        finish(job);
    }
}

/* The scalars go up once. Other statistics start anew with each slice, and the host adds them up. */
static ck_status enqueue(stage *self, const ck_plans *plans, ck_error *error)
{
    ck_job *job = self->job;
    ck_engine *engine = engine_of(job);
    ck_backend *backend = engine->backend;
    const ck_pipeline *pipeline = job->pipeline;
    const int stream = pipeline->stream;
    if (self->slice.opens_pass && !job->cut.in_place)
        job->kernel = plans->total.kernel;
    const int64_t bytes = job->scalar_bytes, tables = ck_aligned(bytes);
    CK_TRY(
        ck_pool_take_or_heap(&engine->staging, tables + plans->total.staging_bytes, &self->staging, error));
    uint8_t *staging = self->staging->memory, *scalars = ck_block_memory(pipeline->scalars);
    if (scalars && pipeline->queued == 0) {
        memcpy(maps_scalars(job) ? scalars : staging, job->scalars, bytes);
        if (!maps_scalars(job))
            CK_TRY(backend->ops->upload(backend, stream, scalars, staging, bytes, 1, bytes, error));
    } else if (job->cut.tasks->reports && !counts_on_device(job)) {
        CK_TRY(backend->ops->zero(backend, stream, scalars + job->cut.tasks->scalars_at, sizeof(ck_scalars),
                                  error));
    }
    CK_TRY(ck_plans_run(plans, stream, ck_block_memory(pipeline->scratch), staging + tables, error));
    if (!brings_scalars(self) || maps_scalars(job))
        return CK_OK;
    return backend->ops->download(backend, stream, staging, scalars, bytes, 1, bytes, error);
}

static bool compute_slice(ck_job *job)
{
    ck_pipeline *pipeline = job->pipeline;
    ck_streams *streams = &engine_of(job)->streams;
    stage *self = &pipeline->stages[pipeline->queued % CK_STAGES];
    const ck_lane lane = pipeline->bulk ? CK_LANE_SLICE : ck_express_lane(engine_of(job), job->cut.seconds);
    if (pipeline->queued == pipeline->requested || self->transfer.pieces > 0 ||
        !ck_turn_ask(job->session, job->cut.in_place ? CK_LANE_LOOP : lane))
        return false;
    if (!job->cut.in_place)
        self->turn = ck_turn_take(job, lane, (int64_t)(1e9 * job->cut.seconds));
    /* Partial sums stay in the accumulator, and an upload in place has written when its pieces came. */
    job->spared &= !self->slice.completes && job->cut.tasks->passes == 1 && !job->cut.stepped;
    ck_plans plans;
    ck_error error;
    const bool planned = ck_job_check(job, plan_slice(self, &plans, &error), &error);
    ck_streams_begin(streams, pipeline->stream, job->cut.in_place ? NULL : &self->start);
    if (planned)
        ck_job_check(job, enqueue(self, &plans, &error), &error);
    ck_plans_clear(&plans);
    ck_streams_fence(streams, pipeline->stream, &self->fence, computed, self);
    pipeline->queued++;
    job->merged = 1;
    return true;
}

/* ---- Advancing ---- */

static bool is_quiet(const ck_pipeline *pipeline)
{
    for (int i = 0; i < CK_STAGES; i++)
        if (pipeline->stages[i].transfer.pieces > 0)
            return false;
    return pipeline->computed == pipeline->queued;
}

static void finish(ck_job *job)
{
    ck_engine *engine = engine_of(job);
    ck_cut *cut = &job->cut;
    ck_task *next = cut->tasks + cut->task_count;
    engine->streams.all[job->pipeline->stream].load -= load_of(job);
    ck_job_set_holding(job, false);
    free_pipeline(job);
    const size_t count = ck_cut_following(cut, job->tasks + job->task_count - next);
    ck_error error;
    if (job->error.status != CK_OK || count == 0 ||
        !ck_job_check(
            job, ck_cut_fit(cut, cut->bounds, next, count, cut->operands + cut->operand_count, false, &error),
            &error)) {
        ck_job_end(job);
        return;
    }
    ck_job_set_running(job, false);
    ck_job_set_admitted(job, false);
    ck_job_set_advance(job, NULL);
    ck_job_queue(job, &job->session->ready_sliced);
}

/* From then on nothing stops the job, so one with a deadline keeps its tensors. */
static void hand_over_if_queued(ck_job *job)
{
    const ck_pipeline *pipeline = job->pipeline;
    const ck_cut *cut = &job->cut;
    if (job->handed_over || !pipeline->bulk || pipeline->has_next || pipeline->queued < pipeline->opened ||
        pipeline->computed == pipeline->queued || job->error.status != CK_OK || job->has_host_outputs ||
        job->deadline_ns || cut->seconds > MOST_HANDED_SECONDS ||
        cut->tasks + cut->task_count < job->tasks + job->task_count)
        return;
    job->handed_over = true;
    ck_order_hand_over(job, pipeline->stream);
}

static void advance(ck_job *job)
{
    ck_pipeline *pipeline = job->pipeline;
    while (job->error.status == CK_OK &&
           (compute_slice(job) || start_transfers(pipeline, &pipeline->offered, pipeline->computed, true) ||
            retire_slice(job) || start_transfers(pipeline, &pipeline->requested, pipeline->opened, false) ||
            open_slice(job)))
        continue;
    hand_over_if_queued(job);
    if (job->error.status != CK_OK)
        ck_transfer_abandon(job);
    if (job->error.status != CK_OK ? is_quiet(pipeline)
                                   : !pipeline->has_next && pipeline->retired == pipeline->opened)
        finish(job);
}
