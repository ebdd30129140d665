/* How the Hopper kernels share out a product: whole tiles, split-K or stream-K. */
#include "daemon/device/plan/hopper.h"

#include <math.h>

_Static_assert(CK_STREAMS - CK_STREAM_BULK <= CK_HOPPER_STREAM_LAUNCHES,
               "a word of each mailbox for each stream");

/* What the scheduler counts in 32 bits. */
#define MOST_JOBS (INT64_C(1) << 30)
#define MOST_SHARES 65535

#define MOST_SPLIT_ROUNDS 4
#define LEAST_STEPS_OF_A_SHARE 2
#define STREAMED_SHARE_OF_ROUTES 0.85

/* Fitted to timings on an H100 and an H200. */
#define START_SECONDS 2.47e-6
#define MEMORY_SHARE 0.884    /* of the nominal rate */
#define IDLE_LOSS 0.0785      /* of that, times the share of the multiprocessors that ask for nothing */
#define JOB_CLOCKS 455.0      /* from one job's last step to the next one's first, without the store */
#define TURN_CLOCKS 990.0     /* the same in ping-pong */
#define TURN_STORE 1.24       /* half as many warps take so much longer to store a tile */
#define TURN_JOB_CLOCKS 633.0 /* and so much more to find the next */
#define REDUCE_SECONDS 2.08e-6
#define REDUCE_PART_SECONDS 2.85e-8 /* more for each part, since a thread adds them in turn */
#define PART_TRIPS 1.04             /* partial sums are written and read back, partly within L2 */
#define FIX_UP_CLOCKS 1500.0
#define SEND_CLOCKS 0.0953          /* for an element of stream-K */
#define CROWDED_SEND_CLOCKS 6.29e-4 /* more, for each block that sends */
#define RECEIVE_CLOCKS 0.0433
#define PEER_CLOCKS 381.0

/*
 * Clusters at different depths of K do not read the same lines together. That crowds L2, and a share of their
 * loads goes to memory once the operands are larger than L2.
 */
#define UNEVEN_CROWDING 1.62
#define UNEVEN_MISSES 0.952

static uint32_t tiles_of(const ck_hopper_work *work)
{
    return work->batch * work->rows * work->columns;
}

double ck_hopper_rows_per_matrix(const ck_gemm_args *args)
{
    return (double)args->m / (args->routes.tiles ? ck_usual_routed_tiles(args, args->m) : 1);
}

void ck_hopper_count_rows(ck_hopper_work *work, const ck_gemm_args *args)
{
    work->batch = args->routes.tiles ? 1 : args->batch;
    work->rows = ck_ceil_div(args->m, work->tile_rows);
    work->may_split = !args->routes.tiles && !args->pairs.gated;
    work->may_stream = true;
    if (args->routes.tiles) {
        const int64_t most = ck_most_routed_tiles(args, work->tile_rows);
        const double usual = ck_usual_routed_tiles(args, work->tile_rows);
        work->may_stream = usual >= STREAMED_SHARE_OF_ROUTES * (double)most;
        work->rows = work->may_stream ? most : llround(usual);
    }
}

/* ---- The cost model ---- */

double ck_hopper_slower_of(double a, double b)
{
    const double a2 = a * a, b2 = b * b;
    return sqrt(sqrt(a2 * a2 + b2 * b2));
}

/* Whether stream-K cuts all its tiles alike. */
static bool is_even(ck_hopper_cut cut)
{
    return cut.stream_tiles > 0 && cut.stream_clusters % cut.stream_tiles == 0;
}

static double step_clocks(const ck_hopper_work *work, double clusters)
{
    return ck_hopper_slower_of(work->step, work->crowded_step * clusters / work->clusters);
}

static double uneven_step_clocks(const ck_gpu *gpu, const ck_hopper_work *work, ck_hopper_cut cut)
{
    const double bytes = work->memory_bytes * sqrt((double)cut.stream_tiles / tiles_of(work));
    const double missed =
        UNEVEN_MISSES * fmax(1 - (double)gpu->l2_bytes / bytes, 0) * work->step_bytes * cut.stream_clusters;
    return ck_hopper_slower_of(step_clocks(work, cut.stream_clusters * UNEVEN_CROWDING),
                               missed / gpu->bytes_per_second * gpu->clock_hz);
}

double ck_hopper_memory_seconds(const ck_gpu *gpu, double bytes)
{
    return bytes / (MEMORY_SHARE * gpu->bytes_per_second);
}

double ck_hopper_job_clocks(const ck_hopper_work *work)
{
    return work->steps * step_clocks(work, work->clusters) + work->store + JOB_CLOCKS;
}

ck_hopper_cut ck_hopper_timed(const ck_gpu *gpu, const ck_hopper_work *work, ck_hopper_cut cut)
{
    if (work->seconds) {
        cut.seconds = work->seconds(gpu, work, &cut);
        return cut;
    }
    const uint32_t jobs = (tiles_of(work) - cut.stream_tiles) * cut.splits,
                   rounds = ck_share_of(jobs, work->clusters);
    const double store =
        (cut.splits > 1 ? work->part_store : work->store) * (work->pingpong ? TURN_STORE : 1);
    const double steps_of_job = ck_share_of(work->steps, ck_max(cut.splits, 1));
    const double gap = work->pingpong ? fmax(TURN_CLOCKS, store + TURN_JOB_CLOCKS - steps_of_job * work->step)
                                      : store + JOB_CLOCKS;
    double busy = -gap, tail = work->start + store;
    if (jobs > 0)
        busy += rounds * (steps_of_job * step_clocks(work, (double)jobs / rounds) + gap);
    if (cut.stream_tiles > 0 && cut.stream_clusters > 0) {
        const bool even = is_even(cut);
        const uint32_t peers = ck_share_of(cut.stream_clusters, cut.stream_tiles) - even;
        const uint32_t finished = ck_share_of(cut.stream_tiles, cut.stream_clusters);
        const double step =
            even ? step_clocks(work, cut.stream_clusters) : uneven_step_clocks(gpu, work, cut);
        /* Blocks with a shorter share send their parts while the longer ones still multiply. */
        const uint32_t steps = cut.stream_tiles * work->steps;
        busy += (ck_share_of(steps, cut.stream_clusters) + (double)steps / cut.stream_clusters) / 2 * step +
                finished * gap + (even ? 0 : JOB_CLOCKS);
        const uint32_t senders = (cut.stream_clusters - (even ? cut.stream_tiles : 0)) * work->cluster;
        tail += (FIX_UP_CLOCKS + work->tile_elements * (SEND_CLOCKS + peers * RECEIVE_CLOCKS) +
                 peers * PEER_CLOCKS) *
                    (work->pingpong ? TURN_STORE : 1) +
                senders * work->tile_elements * CROWDED_SEND_CLOCKS;
    }
    const double idle = 1 - fmax(jobs ? (double)jobs / rounds : 0, cut.stream_clusters) / work->clusters;
    const double memory = ck_hopper_memory_seconds(gpu, work->memory_bytes * (1 + IDLE_LOSS * idle));
    cut.seconds = START_SECONDS + ck_hopper_slower_of(busy / gpu->clock_hz, memory) + tail / gpu->clock_hz;
    if (cut.splits > 1)
        cut.seconds +=
            REDUCE_SECONDS + cut.splits * (REDUCE_PART_SECONDS + PART_TRIPS * work->output_elements *
                                                                     sizeof(float) / gpu->bytes_per_second);
    return cut;
}

/* ---- The choice ---- */

static void consider(const ck_gpu *gpu, const ck_hopper_work *work, ck_hopper_cut cut, ck_hopper_cut *best)
{
    cut = ck_hopper_timed(gpu, work, cut);
    if (cut.seconds < best->seconds)
        *best = cut;
}

static void consider_stream(const ck_gpu *gpu, const ck_hopper_work *work, uint32_t tiles, uint32_t clusters,
                            ck_hopper_cut *best)
{
    const int64_t steps = (int64_t)tiles * work->steps;
    if (work->may_stream && clusters <= work->clusters &&
        clusters * work->cluster <= CK_HOPPER_STREAM_BLOCKS && clusters <= steps && steps < MOST_JOBS)
        consider(gpu, work, (ck_hopper_cut){1, tiles, clusters, 0}, best);
}

/* If all the parts can run at once, stream-K gives split-K's bits without a second kernel. */
static void consider_splits(const ck_gpu *gpu, const ck_hopper_work *work, uint32_t splits,
                            ck_hopper_cut *best)
{
    if (splits == 1 || work->may_split)
        consider(gpu, work, (ck_hopper_cut){.splits = splits}, best);
    if (splits > 1)
        consider_stream(gpu, work, tiles_of(work), tiles_of(work) * splits, best);
}

ck_hopper_cut ck_hopper_best_even_cut(const ck_gpu *gpu, const ck_hopper_work *work, int64_t *splits)
{
    const uint32_t tiles = tiles_of(work), most = work->steps / LEAST_STEPS_OF_A_SHARE;
    ck_hopper_cut best = {.seconds = INFINITY};
    consider_splits(gpu, work, 1, &best);
    for (uint32_t quarters = 1, tried = 1; quarters <= 4 * MOST_SPLIT_ROUNDS;
         quarters += quarters < 4 ? 1 : quarters) {
        const uint32_t parts = ck_min(quarters * work->clusters / 4 / tiles, most);
        if (parts > tried)
            consider_splits(gpu, work, tried = parts, &best);
    }
    *splits = best.stream_tiles ? best.stream_clusters / tiles : best.splits;
    return best;
}

ck_hopper_cut ck_hopper_best_cut(const ck_gpu *gpu, const ck_hopper_work *work, int64_t splits)
{
    const uint32_t tiles = tiles_of(work), all = work->clusters, rest = tiles % all;
    ck_hopper_cut best = {.seconds = INFINITY};
    if (splits > 0) {
        consider_splits(gpu, work,
                        ck_min(ck_min(splits, work->steps), ck_min(MOST_JOBS / tiles, MOST_SHARES)), &best);
        return best;
    }
    best = ck_hopper_best_even_cut(gpu, work, &splits);
    if (rest == 0)
        return best;
    /* The last round's tiles are spread over all clusters, or a few each, or joined by the round before. */
    if (tiles > all || all % rest != 0)
        consider_stream(gpu, work, rest, all, &best);
    if (tiles > all) {
        for (uint32_t parts = 2; parts <= 8 && parts * rest < all; parts += parts / 2)
            consider_stream(gpu, work, rest, parts * rest, &best);
        consider_stream(gpu, work, rest + all, all, &best);
    }
    return best;
}

static int64_t partial_bytes(const ck_hopper_work *work, ck_hopper_cut cut)
{
    return (int64_t)cut.stream_clusters * work->cluster * work->tile_bytes;
}

ck_hopper_cut ck_hopper_fit_cut(const ck_launcher *launcher, const ck_gemm_args *args,
                                const ck_gemm_hints *hints, const ck_hopper_work *work, ck_hopper_cut cut)
{
    const bool fixed = ck_may_merge(args) || hints->split_k > 0;
    const int64_t room = ck_scratch_room(launcher);
    if (!fixed && partial_bytes(work, cut) > room)
        return (ck_hopper_cut){.splits = 1};
    while (!fixed && cut.splits > 1 && ck_split_bytes(args, cut.splits) > room)
        cut.splits /= 2;
    return cut;
}

/* ---- The kernel's view ---- */

ck_hopper_shares ck_hopper_shares_of(uint32_t steps, uint32_t count)
{
    return count ? (ck_hopper_shares){count, steps / count, steps % count, ck_magic32_make(count)}
                 : (ck_hopper_shares){0};
}

ck_hopper_schedule ck_hopper_schedule_of(ck_launcher *launcher, const ck_gemm_args *args,
                                         const ck_hopper_work *usual, ck_hopper_cut cut, int64_t band)
{
    /* Routed tiles that are not needed come last, and short bands keep them there. */
    const bool routed = args->routes.tiles;
    ck_hopper_work most = *usual;
    const ck_hopper_work *work = &most;
    if (routed) {
        most.rows = ck_most_routed_tiles(args, work->tile_rows);
        band = ck_max(ck_min(band, (int64_t)ck_hopper_rows_per_matrix(args) / work->tile_rows), 1);
    }
    if (usual->across) {
        most.rows = usual->columns;
        most.columns = usual->rows;
    }
    const uint32_t jobs = (tiles_of(work) - cut.stream_tiles) * cut.splits;
    /* The fewest clusters that need no extra round: they finish together, and have L2 to themselves. */
    const uint32_t clusters =
        !work->may_stream
            ? ck_min(jobs, work->clusters)
            : ck_max(jobs ? ck_share_of(jobs, ck_share_of(jobs, work->clusters)) : 0, cut.stream_clusters);
    band = ck_min(band, work->rows);
    const uint32_t layer = work->may_layer && is_even(cut) ? cut.stream_tiles : 1;
    return (ck_hopper_schedule){
        .jobs = jobs,
        .clusters = clusters,
        .rounds = jobs / clusters,
        .last_round = jobs % clusters,
        .rows = work->rows,
        .columns = work->columns,
        .band = band,
        .batch = work->batch,
        .steps = work->steps,
        .m = args->m,
        .tile_rows = routed ? 1 : work->tile_rows,
        .routes = args->routes.tiles,
        .split = ck_hopper_shares_of(work->steps, cut.splits),
        .stream = ck_hopper_shares_of(cut.stream_tiles * work->steps, cut.stream_clusters),
        .across = work->across,
        .layer = layer,
        .layers = cut.stream_clusters / layer,
        .per_layer = ck_magic32_make(layer),
        .per_matrix = ck_magic32_make(work->rows * work->columns),
        .per_band = ck_magic32_make(band * work->columns),
        .per_column = ck_magic32_make(band),
        .per_last_column = ck_magic32_make((work->rows - 1) % band + 1),
        .per_batch = ck_magic32_make(work->batch),
        .per_tile = ck_magic32_make(work->steps),
        .partials = cut.stream_tiles ? launcher->scratch(launcher, partial_bytes(work, cut)) : NULL,
    };
}
