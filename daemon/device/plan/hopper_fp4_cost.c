/* How long the Hopper kernels for FP4 weights take. They start and hand on parts in their own way. */
#include "daemon/device/plan/hopper.h"

#include <math.h>

/* Clocks of a multiprocessor at its highest rate, fitted to timings on an H200. A row is one of A's tile. */
#define START_CLOCKS 7390.0
#define START_ROW_CLOCKS 15.2
#define SCHEDULER_CLOCKS 3090.0 /* more, unless each block has one even part of a tile */
#define JOB_CLOCKS 1870.0       /* from one job's last step to the next one's first, without the store */

/* Of a step of 128 rows of weights. In the wide kernels, decoding and multiplying partly overlap. */
#define NARROW_DECODE_CLOCKS 1020.0
#define NARROW_ROW_CLOCKS 18.8
#define WIDE_DECODE_CLOCKS 2380.0
#define WIDEST_DECODE_CLOCKS 1860.0 /* with three warpgroups */
#define WIDE_ROW_CLOCKS 18.4
#define IDLE_GAIN 0.132 /* of a step, times the share of the multiprocessors that idle */
/* Of a step, for each row, where blocks are at different depths of K and so do not read A together. */
#define UNEVEN_ROW_LOSS 3.45e-4

/* For an element of a tile. */
#define STORE_CLOCKS 0.0242
#define GENERAL_STORE_CLOCKS 0.5
#define PART_CLOCKS 0.212 /* of split-K */
#define SEND_CLOCKS 0.0644
#define UNEVEN_SEND_CLOCKS 0.0181 /* more */
#define RECEIVE_CLOCKS 0.0619

#define STORED_ROWS 64 /* at a time */

#define FIX_UP_CLOCKS 789.0
#define EXCHANGE_CLOCKS 2400.0
#define REDUCE_CLOCKS 1330.0
#define PART_TRIPS 1.33     /* partial sums are written and read back, partly within L2 */
#define MEMORY_SHARE 0.9    /* of the nominal rate */
#define SHORTFALL_SHARE 0.8 /* that shows, of what memory needs beyond the multiprocessors' time */

/*
 * Blocks that exchange wait for later ones, and would deadlock if they filled the device. Blocks start in
 * order, so each launch has one tile at most that has started in part. All of those must leave a
 * multiprocessor free.
 */
uint32_t ck_hopper_fp4_slice_rows(const ck_hopper_work *work, const ck_hopper_cut *cut)
{
    const uint32_t tiles = work->rows * work->columns, parts = cut->stream_clusters / tiles;
    const bool exchanges = work->may_slice && cut->stream_tiles == tiles &&
                           parts * tiles == cut->stream_clusters &&
                           CK_HOPPER_CAN_SLICE(work->tile_rows, parts) &&
                           (parts - 1) * CK_HOPPER_STREAM_LAUNCHES < work->clusters;
    return exchanges ? work->tile_rows / parts : 0;
}

/* Of the jobs that stream-K shares out. */
static double stream_clocks(const ck_hopper_work *work, const ck_hopper_cut *cut, double step)
{
    const bool even = cut->stream_clusters % cut->stream_tiles == 0;
    const uint32_t parts = ck_share_of(cut->stream_clusters, cut->stream_tiles), peers = parts - even;
    const uint32_t steps = cut->stream_tiles * work->steps;
    /* Blocks with a shorter share send their parts while the longer ones still multiply. */
    const double share =
        even ? fmin(ck_share_of(work->steps, parts), work->depth)
             : (ck_share_of(steps, cut->stream_clusters) + (double)steps / cut->stream_clusters) / 2 *
                   work->depth / work->steps * (1 + UNEVEN_ROW_LOSS * work->tile_rows);
    const double stored =
        (double)ck_round_up(ck_hopper_fp4_slice_rows(work, cut), STORED_ROWS) / work->tile_rows;
    if (stored > 0)
        return share * step + work->store * stored + JOB_CLOCKS + EXCHANGE_CLOCKS +
               work->tile_elements * (SEND_CLOCKS + RECEIVE_CLOCKS) * peers / parts;
    return share * step + ck_share_of(cut->stream_tiles, cut->stream_clusters) * (work->store + JOB_CLOCKS) +
           FIX_UP_CLOCKS +
           work->tile_elements * (SEND_CLOCKS + peers * RECEIVE_CLOCKS + (even ? 0 : UNEVEN_SEND_CLOCKS));
}

static double seconds_of(const ck_gpu *gpu, const ck_hopper_work *work, const ck_hopper_cut *cut)
{
    const uint32_t jobs = (work->batch * work->rows * work->columns - cut->stream_tiles) * cut->splits;
    const uint32_t rounds = ck_share_of(jobs, work->clusters);
    const bool streams = cut->stream_tiles > 0 && cut->stream_clusters > 0, splits = cut->splits > 1;
    const bool even_parts =
        streams ? jobs == 0 && cut->stream_clusters % cut->stream_tiles == 0 : rounds == 1 && !splits;
    const double busy = fmax(jobs ? (double)jobs / rounds : 0, cut->stream_clusters) / work->clusters;
    const double step = work->step * (1 - IDLE_GAIN * (1 - busy));
    const double job = splits
                           ? ck_share_of(work->steps, cut->splits) * step + work->tile_elements * PART_CLOCKS
                           : work->depth * step + work->store;
    const double clocks =
        rounds * (job + JOB_CLOCKS) + (streams ? stream_clocks(work, cut, step) : 0) - JOB_CLOCKS;
    const double fixed = work->start + (even_parts ? 0 : SCHEDULER_CLOCKS) + (splits ? REDUCE_CLOCKS : 0);

    const double own = clocks / gpu->clock_hz,
                 memory = work->memory_bytes / (MEMORY_SHARE * gpu->bytes_per_second);
    const double parts = splits ? PART_TRIPS * cut->splits * work->output_elements * sizeof(float) : 0;
    return fixed / gpu->clock_hz + own + SHORTFALL_SHARE * fmax(memory - own, 0) +
           parts / gpu->bytes_per_second;
}

bool ck_hopper_fp4_is_narrow(int tile_m)
{
    return tile_m <= CK_MERGE_ROWS;
}

ck_hopper_work ck_hopper_fp4_work(const ck_gpu *gpu, const ck_gemm_args *args, int tile_m, int tile_n)
{
    const bool narrow = ck_hopper_fp4_is_narrow(tile_m);
    const double elements = ck_hopper_d_elements(args);
    const double scale_share = ck_has_block_scales(args->b.dtype) ? 2.0 / ck_dtype_block(args->b.dtype) : 0;
    const double step =
        narrow ? NARROW_DECODE_CLOCKS + NARROW_ROW_CLOCKS * tile_m
               : hypot(tile_n > 128 ? WIDEST_DECODE_CLOCKS : WIDE_DECODE_CLOCKS, WIDE_ROW_CLOCKS * tile_m);
    const bool general = ck_hopper_store_of(args) == CK_HOPPER_STORE_GENERAL;
    const int64_t grain = narrow ? CK_HOPPER_FP4_STEP : CK_HOPPER_FP4_STEP / 4;
    ck_hopper_work work = {
        .tile_rows = tile_m,
        .columns = ck_ceil_div(args->n, tile_n),
        .steps = ck_ceil_div(args->k, CK_HOPPER_FP4_STEP),
        .depth = (double)ck_round_up(args->k, grain) / CK_HOPPER_FP4_STEP,
        .clusters = gpu->units,
        .cluster = 1,
        .may_slice = !narrow && args->batch == 1 && !args->routes.tiles,
        .tile_bytes = tile_m * tile_n * (int)sizeof(float),
        .start = START_CLOCKS + START_ROW_CLOCKS * tile_m,
        .step = step * tile_n / 128,
        .store = tile_m * tile_n * (general ? GENERAL_STORE_CLOCKS : STORE_CLOCKS),
        .tile_elements = tile_m * tile_n,
        .memory_bytes = ck_hopper_b_bytes(args) * (1 + scale_share) + ck_hopper_a_bytes(args) +
                        elements * ck_dtype_bytes(args->epilogue.d.dtype, 1),
        .output_elements = elements,
        .seconds = seconds_of,
    };
    ck_hopper_count_rows(&work, args);
    if (args->routes.tiles)
        work.rows = llround(ck_usual_routed_tiles(args, tile_m));
    return work;
}
