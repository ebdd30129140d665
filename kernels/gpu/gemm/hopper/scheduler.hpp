/* The tile scheduler of every Hopper kernel: what a persistent block works through. args.h has the scheme. */
#ifndef CK_GPU_GEMM_HOPPER_SCHEDULER_HPP
#define CK_GPU_GEMM_HOPPER_SCHEDULER_HPP

#include "kernels/gpu/arch/hopper.hpp"
#include "kernels/gpu/gemm/hopper/args.h"

namespace ck::hopper
{

/* Some steps of one tile. */
struct alignas(16) Job {
    int first_row, end_row; /* of A and D. The cluster's tile may end sooner */
    int column;             /* in a cluster's tiles */
    int batch, output_batch;
    int first_step, steps; /* no steps: there is no such job */
    int shared;            /* by stream-K: other clusters have a part in the tile */
};

CK_DEVICE uint32_t start_of(const ck_hopper_shares &shares, uint32_t taker)
{
    return taker * shares.each + ck_magic32_divide(shares.per_count, taker * shares.rest);
}

/* Which of stream-K's shares a cluster has, if it has one. */
CK_DEVICE uint32_t share_of(const ck_hopper_schedule &schedule, uint32_t cluster)
{
    const uint32_t depth = ck_magic32_divide(schedule.per_layer, cluster);
    return (cluster - depth * schedule.layer) * schedule.layers + depth;
}

/*
 * Looks up a routed job, whose `first_row` so far is its row of tiles. False if the tile is not needed; every
 * block that has a part in it then leaves it out.
 */
CK_DEVICE bool follow_routes(const ck_hopper_schedule &schedule, Job &job)
{
    if (!schedule.routes)
        return true;
    await_earlier_kernels();
    const auto tile = load<ck_routed_tile>(schedule.routes + job.first_row);
    job.batch = job.output_batch = tile.expert;
    job.first_row = tile.first_row;
    job.end_row = tile.end_row;
    return tile.end_row > 0;
}

/*
 * Each warp that needs the jobs has a scheduler of its own, and all see the same ones.
 *
 * Shares run against K: a tile's first steps go to the last cluster that has a part in it, which finishes it.
 * A cluster works through its share from the end, so it has handed on its one partial tile before it waits
 * for any. It waits only for clusters with lower numbers, which started no later, so a launch completes even
 * when other streams leave it few multiprocessors.
 */
class Scheduler
{
    const ck_hopper_schedule &schedule;
    const uint32_t cluster;
    uint32_t taken = 0, whole_jobs, begin = 0, end = 0;

    /* Gives the share of split-K. */
    CK_DEVICE uint32_t locate(Job &job, uint32_t tile) const
    {
        job.output_batch = ck_magic32_divide(schedule.per_matrix, tile);
        tile -= job.output_batch * schedule.rows * schedule.columns;

        const uint32_t band = ck_magic32_divide(schedule.per_band, tile), top = band * schedule.band;
        const uint32_t in_band = tile - top * schedule.columns;
        const uint32_t height = min(schedule.band, schedule.rows - top);
        uint32_t column = ck_magic32_divide(
            height == schedule.band ? schedule.per_column : schedule.per_last_column, in_band);
        const uint32_t row = top + in_band - column * height;
        /* Every other band runs backwards, and so begins on the columns that L2 still holds. */
        if (band % 2)
            column = schedule.columns - 1 - column;
        job.column = schedule.across ? row : column;
        job.first_row = (schedule.across ? column : row) * schedule.tile_rows;
        job.end_row = schedule.m;

        const uint32_t split = ck_magic32_divide(schedule.per_batch, job.output_batch);
        job.batch = job.output_batch - split * schedule.batch;
        return split;
    }

  public:
    CK_DEVICE Scheduler(const ck_hopper_schedule &schedule, uint32_t cluster)
        : schedule(schedule), cluster(cluster), whole_jobs(schedule.rounds + (cluster < schedule.last_round))
    {
        if (cluster < schedule.stream.count) {
            const uint32_t share = share_of(schedule, cluster);
            begin = start_of(schedule.stream, share);
            end = start_of(schedule.stream, share + 1);
        }
    }

    /* This cluster's job with that number. It has no branches, so lanes may ask for different ones. */
    CK_DEVICE Job at(uint32_t number) const
    {
        const bool streaming = number >= whole_jobs;
        const uint32_t last = ck_magic32_divide(schedule.per_tile, end - 1), back = number - whole_jobs;
        const uint32_t origin = (last - back) * schedule.steps;
        const uint32_t tile = streaming ? schedule.jobs + last - back : cluster + number * schedule.clusters;
        Job job;
        const uint32_t share = schedule.split.count - locate(job, tile);
        const uint32_t low = streaming ? max(begin, origin) - origin : start_of(schedule.split, share - 1);
        const uint32_t high = streaming ? min(end - origin, schedule.steps) : start_of(schedule.split, share);
        job.first_step = schedule.steps - high;
        job.steps = streaming && (begin == end || back > last || low >= high) ? 0 : high - low;
        job.shared = streaming && high - low < schedule.steps;
        return job;
    }

    CK_DEVICE bool next(Job &job)
    {
        do {
            if (taken >= whole_jobs && begin == end)
                return false;
            job = at(taken++);
        } while (job.steps > 0 && !follow_routes(schedule, job));
        return job.steps > 0;
    }
};

/* The same for a whole warp. Its lanes look 32 jobs ahead, since the tensor cores idle meanwhile. */
class WarpScheduler
{
    const ck_hopper_schedule &schedule;
    const Scheduler scheduler;
    uint32_t taken = 0;
    Job held;

  public:
    CK_DEVICE WarpScheduler(const ck_hopper_schedule &schedule, uint32_t cluster)
        : schedule(schedule), scheduler(schedule, cluster)
    {
    }

    CK_DEVICE bool next(Job &job)
    {
        do {
            if (taken % wave_size == 0) {
                held = scheduler.at(taken + lane_id());
                if (held.steps > 0)
                    follow_routes(schedule, held);
                warp_barrier();
            }
            job = shuffle(held, taken++ % wave_size);
        } while (job.steps > 0 && job.end_row == 0);
        return job.steps > 0;
    }
};

} // namespace ck::hopper

#endif
