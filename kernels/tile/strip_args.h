/*
 * The arguments of Hopper's kernels for norms and softmax of the longest rows, and the order of their work.
 *
 * One cooperative launch has a block on each multiprocessor. A team of blocks takes row after row, and each
 * of them has the same strip of every row. So it can keep that strip's weight and bias in shared memory.
 * Chunks of the source wait in a ring there, until all strips of their row have posted their moments in
 * global memory. A queue in the registers of the threads that write them makes the ring longer. All operands
 * are contiguous along the rows.
 *
 *   body  the columns in strips, which start with a line of the target. The few others are the row's ends
 *   term  the weight or the bias
 *   turn  the number of a row among those of its team
 *   step  takes one chunk through the ring
 *   pass  writes as many chunks of a strip as a block can hold. The first also measures all of them
 *   band  the turns that go through one pass before the next begins
 */
#ifndef CK_TILE_STRIP_ARGS_H
#define CK_TILE_STRIP_ARGS_H

#include "kernels/tile/rows_args.h"

#define CK_STRIP_THREADS 896
#define CK_STRIP_WRITERS 512
#define CK_STRIP_MEASURERS 256
#define CK_STRIP_SHARED CK_NORMALIZE_CLUSTER_SHARED
#define CK_STRIP_RESERVED 6144 /* before the stages */
#define CK_STRIP_LINE 128      /* of the cache, in bytes */
#define CK_STRIP_MOST_HEAD 64  /* the columns before a body. A chunk has a multiple of it */
#define CK_STRIP_MOST_CHUNK_BYTES (2 * CK_STRIP_WRITERS * CK_ROWS_PIECE)
#define CK_STRIP_QUEUE 3       /* chunks */
#define CK_STRIP_MOST_STEPS 32 /* under way at once: in the ring, in the queue, and being written */
#define CK_STRIP_MOST_BAND 64
#define CK_STRIP_MOST_STRIPS (5 * 32 - 1)

typedef struct ck_strip_args {
    ck_normalize_args rows; /* its plan has the chunks of a strip */
    uint32_t teams, band;
    int32_t strips;
    int32_t held;      /* the chunks of a pass */
    int32_t last_term; /* its role */
    int32_t kept;      /* for so many held chunks that term is in shared memory. L2 keeps the rest */
    int32_t term_places[2];
    int32_t stages, stage_bytes;
    int32_t lead;        /* a chunk leaves the ring once so many later ones have arrived */
    int32_t alike_roles; /* how many operands there are, if they are the first ones and have one type. Or 0 */
    bool terms_vary;     /* from row to row */
    float sign;          /* of a softmax's scale */
    void *posts;         /* room for a ck_moments for each strip and the ends of each row */
} ck_strip_args;

typedef struct ck_strip_place {
    uint32_t turn;
    int32_t pass, chunk;
    int32_t first_written, end_written; /* the chunks that this pass writes */
    bool starts_band;                   /* its turn does */
} ck_strip_place;

CK_INLINE uint32_t ck_strip_steps_in_turn(const ck_strip_args *args)
{
    return 2 * args->rows.plan.chunks - args->held;
}

/* Where a team with so many turns is at a step. The first pass writes a strip's last chunks, and the next
 * those before. */
CK_INLINE ck_strip_place ck_strip_place_of(const ck_strip_args *args, uint32_t turns, uint32_t step)
{
    const uint32_t chunks = args->rows.plan.chunks, held = args->held;
    const uint32_t first_turn = step / (args->band * ck_strip_steps_in_turn(args)) * args->band;
    const uint32_t in_band = (uint32_t)ck_min(args->band, turns - first_turn);
    uint32_t pass = 0;
    step -= first_turn * ck_strip_steps_in_turn(args);
    if (step >= in_band * chunks) {
        step -= in_band * chunks;
        pass = 1 + step / (in_band * held);
        step %= in_band * held;
    }
    const uint32_t end = chunks - pass * held, first_written = end > held ? end - held : 0;
    const uint32_t first = pass == 0 ? 0 : first_written, count = end - first;
    const ck_strip_place place = {first_turn + step / count, (int32_t)pass, (int32_t)(first + step % count),
                                  (int32_t)first_written,    (int32_t)end,  step < count};
    return place;
}

#endif
