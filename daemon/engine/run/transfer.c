#include "daemon/engine/run/transfer.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/engine/run/turns.h"

/* Short enough that a small request's copy is not kept waiting, long enough to keep the bus full. */
#define PINNED_PIECE_BYTES (8 * CK_MIB)
#define MOST_MOVING (12 * CK_MIB)
#define LEAST_WEIGHT (MOST_MOVING / 32)
/* Only pinned pieces are longer, and three of them keep the bus busy across the gaps between polls. */
#define MOST_WEIGHT (MOST_MOVING / 3)
#define MOST_BACKLOG (8 * CK_MIB)
/* A session with nothing under way may always start one piece, so none waits for another of its tenant. */
#define LEAST_ALLOWANCE (64 * CK_KIB)
/* Each row of a piece costs the same, however short it is. */
#define MOST_ROWS 8192

typedef struct ck_piece {
    ck_job *job;
    ck_transfer *transfer;
    bool output;
    ck_region region;
    int64_t bytes;
    uint8_t *device;
    uint8_t *host;     /* the first row; NULL where it goes over the socket */
    ck_block *staging; /* NULL where the host memory is pinned */
    uint64_t need;
    int64_t received;
    ck_turn turn;
    ck_fence start, fence;
    TAILQ_ENTRY(ck_piece) link;
} ck_piece;

void ck_peer_count(ck_peer *peer, int64_t change)
{
    peer->backlog += change;
    if (peer->session)
        peer->session->tenant->travelling_bytes += change;
}

static int64_t allowance(const ck_session *session, int64_t usual)
{
    const bool over =
        session && session->tenant->travelling_bytes > session->tenant->limits.tenant_queued_bytes;
    return over ? ck_min(usual, LEAST_ALLOWANCE) : usual;
}

int64_t ck_peer_allowance(const ck_peer *peer)
{
    return allowance(peer->session, MOST_BACKLOG);
}

static int64_t weight_of(const ck_piece *piece)
{
    return ck_max(piece->bytes, LEAST_WEIGHT);
}

static void count(const ck_piece *piece, int sign)
{
    piece->transfer->pieces += sign;
    ck_session *session = piece->job->session;
    session->moving[piece->output] += sign * ck_min(weight_of(piece), MOST_WEIGHT);
    session->tenant->travelling_bytes += sign * piece->bytes;
}

static void free_piece(ck_piece *piece)
{
    count(piece, -1);
    ck_session_ready(piece->job->session);
    ck_block_free(piece->staging);
    free(piece);
}

static void copy_rows(uint8_t *to, int64_t to_pitch, const uint8_t *from, int64_t from_pitch,
                      const ck_region *region)
{
    for (int64_t row = 0; row < region->rows; row++)
        memcpy(to + row * to_pitch, from + row * from_pitch, region->row_bytes);
}

static void deliver(ck_piece *piece)
{
    ck_session *session = piece->job->session;
    const ck_region *region = &piece->region;
    if (piece->host) {
        copy_rows(piece->host, region->pitch, piece->staging->memory, region->row_bytes, region);
    } else if (session->peer) {
        session->peer->chunk(session->peer, piece->job->id, region, NULL, piece->staging->memory,
                             piece->staging);
        piece->staging = NULL;
    }
}

static void moved(void *context, int64_t busy_ns)
{
    ck_piece *piece = context;
    ck_job *job = piece->job;
    job->timing.transfer_ns += busy_ns;
    ck_turn_end(job->session, &piece->turn, busy_ns);
    if (piece->output && piece->staging && job->error.status == CK_OK &&
        job->session->engine->streams.fault.status == CK_OK)
        deliver(piece);
    free_piece(piece);
}

static ck_lane lane_of(bool output)
{
    return output ? CK_LANE_DOWNLOAD : CK_LANE_UPLOAD;
}

static void move(ck_piece *piece)
{
    ck_engine *engine = piece->job->session->engine;
    ck_backend *backend = engine->backend;
    uint8_t *host = piece->staging ? piece->staging->memory : piece->host;
    const ck_region shape = piece->staging
                                ? (ck_region){.row_bytes = piece->bytes, .rows = 1, .pitch = piece->bytes}
                                : piece->region;
    const int stream = piece->output ? CK_STREAM_DOWNLOAD : CK_STREAM_UPLOAD;
    piece->turn = ck_turn_take(piece->job, lane_of(piece->output), weight_of(piece));
    piece->job->spared &= piece->output || !piece->job->cut.in_place;
    ck_streams_begin(&engine->streams, stream, &piece->start);
    ck_error error;
    const ck_status status = piece->output
                                 ? backend->ops->download(backend, stream, host, piece->device,
                                                          shape.row_bytes, shape.rows, shape.pitch, &error)
                                 : backend->ops->upload(backend, stream, piece->device, host, shape.row_bytes,
                                                        shape.rows, shape.pitch, &error);
    ck_job_check(piece->job, status, &error);
    ck_streams_fence(&engine->streams, stream, &piece->fence, moved, piece);
}

static void ask(ck_piece *piece)
{
    ck_session *session = piece->job->session;
    piece->need = ++session->last_need;
    TAILQ_INSERT_TAIL(&session->needs, piece, link);
    session->peer->need(session->peer, piece->job->id, piece->need, &piece->region);
}

/* A tenant whose clients stall must not keep all of the pinned staging, so its share is bounded. */
static ck_status take_staging(ck_piece *piece, ck_error *error)
{
    const ck_session *session = piece->job->session;
    ck_pool *staging = &session->engine->staging;
    if (staging->used > staging->capacity / 2 && session->tenant->travelling_bytes > staging->capacity / 4)
        return ck_host_block_new(piece->bytes, &piece->staging, error);
    return ck_pool_take_or_heap(staging, piece->bytes, &piece->staging, error);
}

static void keep_in_pinned_part(ck_region *region, int64_t left)
{
    region->row_bytes = ck_min(region->row_bytes, left);
    if (region->rows > 1)
        region->rows = ck_min(region->rows, (left - region->row_bytes) / region->pitch + 1);
    if (region->rows == 1)
        region->pitch = region->row_bytes;
}

static ck_status start_piece(ck_transfer *transfer, ck_job *job, const ck_operand *operand,
                             const ck_buffer *buffer, ck_error *error)
{
    const bool output = operand->output;
    const int plane = transfer->plane;
    const bool pinned = operand->shared[plane] && operand->shared[plane]->pinned;
    ck_piece *piece = malloc(sizeof *piece);
    if (!piece)
        return ck_out_of_memory(error);
    *piece = (ck_piece){.job = job, .transfer = transfer, .output = output};
    piece->region = ck_window_region(&buffer->window, operand->shape.dtype, plane, transfer->position,
                                     pinned ? PINNED_PIECE_BYTES
                                            : allowance(job->session, job->session->told.max_payload_bytes));
    if (operand->host[plane])
        piece->region.rows = ck_min(piece->region.rows, MOST_ROWS);
    piece->host = operand->host[plane] ? operand->host[plane] + piece->region.offset : NULL;
    if (pinned)
        keep_in_pinned_part(&piece->region, ck_shared_part_left(operand->shared[plane], piece->host));
    piece->region.slot = operand->slot;
    piece->bytes = piece->region.rows * piece->region.row_bytes;
    piece->device = buffer->planes[plane] + transfer->position;
    if (!pinned && take_staging(piece, error) != CK_OK) {
        free(piece);
        return error->status;
    }
    transfer->position += piece->bytes;
    count(piece, 1);
    if (!output && !piece->host) {
        ask(piece);
        return CK_OK;
    }
    if (!output && piece->staging)
        copy_rows(piece->staging->memory, piece->region.row_bytes, piece->host, piece->region.pitch,
                  &piece->region);
    move(piece);
    return CK_OK;
}

bool ck_transfer_is_backed_up(const ck_session *session)
{
    return session->peer->backlog >= ck_peer_allowance(session->peer);
}

static bool has_room(const ck_session *session, bool output)
{
    return session->moving[output] < allowance(session, MOST_MOVING) &&
           (!output || !ck_transfer_is_backed_up(session));
}

bool ck_is_mapped(const ck_engine *engine, const ck_block *block)
{
    return block && block->pool == &engine->staging;
}

static void copy_mapped(const ck_job *job, const ck_operand *operand, const ck_buffer *buffer, int plane)
{
    const ck_session *session = job->session;
    const ck_dtype dtype = operand->shape.dtype;
    for (int64_t position = 0; position < ck_plane_bytes(dtype, plane, buffer->window.elements);) {
        ck_region region =
            ck_window_region(&buffer->window, dtype, plane, position, session->told.max_payload_bytes);
        region.slot = operand->slot;
        uint8_t *mapped = buffer->planes[plane] + position, *host = operand->host[plane];
        if (!operand->output)
            copy_rows(mapped, region.row_bytes, host + region.offset, region.pitch, &region);
        else if (host)
            copy_rows(host + region.offset, region.pitch, mapped, region.row_bytes, &region);
        else
            session->peer->chunk(session->peer, job->id, &region, NULL, mapped, NULL);
        position += region.rows * region.row_bytes;
    }
}

bool ck_transfer_start(ck_transfer *transfer, ck_job *job, const ck_operand *operand, const ck_buffer *buffer)
{
    const ck_engine *engine = job->session->engine;
    if (ck_is_mapped(engine, buffer->block)) {
        for (int plane = 0; plane < CK_PLANES && engine->streams.fault.status == CK_OK; plane++)
            copy_mapped(job, operand, buffer, plane);
        return true;
    }
    for (; transfer->plane < CK_PLANES; transfer->plane++, transfer->position = 0) {
        const int64_t bytes = ck_plane_bytes(operand->shape.dtype, transfer->plane, buffer->window.elements);
        while (transfer->position < bytes) {
            ck_error error;
            if (job->error.status != CK_OK || !has_room(job->session, operand->output) ||
                !ck_turn_ask(job->session, lane_of(operand->output)) ||
                !ck_job_check(job, start_piece(transfer, job, operand, buffer, &error), &error))
                return false;
        }
    }
    transfer->plane = 0;
    return true;
}

void ck_transfer_abandon(ck_job *job)
{
    ck_session *session = job->session;
    for (ck_piece *piece = TAILQ_FIRST(&session->needs), *next = NULL; piece; piece = next) {
        next = TAILQ_NEXT(piece, link);
        if (piece->job == job) {
            TAILQ_REMOVE(&session->needs, piece, link);
            free_piece(piece);
        }
    }
}

bool ck_transfer_is_stalled(const ck_session *session)
{
    return session->peer && (!TAILQ_EMPTY(&session->needs) || ck_transfer_is_backed_up(session));
}

static ck_piece *find_need(const ck_session *session, uint64_t id, uint64_t need)
{
    ck_piece *piece = TAILQ_FIRST(&session->needs);
    while (piece && (piece->need != need || piece->job->id != id))
        piece = TAILQ_NEXT(piece, link);
    return piece;
}

bool ck_session_inbox(ck_session *session, uint64_t id, uint64_t need, ck_inbox *inbox)
{
    const ck_piece *piece = find_need(session, id, need);
    if (piece)
        *inbox = (ck_inbox){piece->staging->memory + piece->received, piece->received,
                            piece->bytes - piece->received};
    return piece != NULL;
}

void ck_session_received(ck_session *session, uint64_t id, uint64_t need, int64_t bytes)
{
    ck_piece *piece = find_need(session, id, need);
    if (!piece || (piece->received += bytes) < piece->bytes)
        return;
    session->stalled_ns = 0;
    TAILQ_REMOVE(&session->needs, piece, link);
    move(piece);
}
