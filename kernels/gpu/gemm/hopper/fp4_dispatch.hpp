/* The warp of an FP4 kernel that queues the block's jobs, and does whatever else can be done ahead of them.
 */
#ifndef CK_GPU_GEMM_HOPPER_FP4_DISPATCH_HPP
#define CK_GPU_GEMM_HOPPER_FP4_DISPATCH_HPP

#include "kernels/gpu/gemm/hopper/fp4_handover.hpp"

namespace ck::hopper
{

/* If the schedule is one of `parts`. The scheduler would cut K in the same places. */
CK_DEVICE Job only_job(const ck_hopper_fp4_args &args)
{
    const ck_hopper_schedule &schedule = args.schedule;
    const ck_hopper_parts &parts = args.parts;
    const auto divide = [&](uint32_t count) { return ck_magic32_divide(parts.per_count, count); };
    const uint32_t tile = divide(block_id()), part = block_id() - tile * parts.count;
    const uint32_t low = divide(part * schedule.steps), high = divide((part + 1) * schedule.steps);
    Job job = {};
    job.column = ck_magic32_divide(parts.per_rows, tile);
    job.first_row = (tile - job.column * schedule.rows) * schedule.tile_rows;
    job.end_row = schedule.m;
    job.first_step = schedule.steps - high;
    job.steps = high - low;
    job.shared = parts.count - 1;
    return job;
}

/*
 * The jobs of a routed product, of which only the kernel knows the number. It has to wait for that, so it is
 * much shorter than the scheduler: tiles go along their rows and, in stream-K, the blocks share the last
 * whole round and what follows it.
 */
class RoutedScheduler
{
    const ck_hopper_schedule &schedule;
    const ck_routed_tile *const routes;
    ck_hopper_shares shares;
    uint32_t tile = block_id(), whole_tiles, begin, end;

    CK_DEVICE Job job_of(uint32_t tile, uint32_t first_step, uint32_t steps) const
    {
        const uint32_t row = ck_magic32_divide(schedule.per_band, tile);
        const auto route = load<ck_routed_tile>(routes + row);
        Job job = {route.first_row, route.end_row};
        job.column = tile - row * schedule.columns;
        job.batch = job.output_batch = route.expert;
        job.first_step = first_step;
        job.steps = steps;
        job.shared = steps < schedule.steps;
        return job;
    }

  public:
    /* A band must be one row of tiles. If there is stream-K, every block must be meant to take part. */
    CK_DEVICE RoutedScheduler(const ck_hopper_schedule &schedule, const ck_routed_tile *routes)
        : schedule(schedule), routes(routes), shares(schedule.stream)
    {
        await_earlier_kernels();
        const uint32_t tiles = routes->used * schedule.columns, blocks = shares.count;
        whole_tiles = blocks ? (max(ck_magic32_divide(shares.per_count, tiles), 1) - 1) * blocks : tiles;
        /* If there are fewer steps than blocks, the first ones take one each. */
        const uint32_t steps = (tiles - whole_tiles) * schedule.steps;
        shares.each = max(ck_magic32_divide(shares.per_count, steps), 1);
        shares.rest = max(steps, blocks) - shares.each * blocks;
        begin = start_of(shares, block_id());
        end = min(start_of(shares, block_id() + 1), steps);
    }

    CK_DEVICE bool next(Job &job)
    {
        const bool whole = tile < whole_tiles;
        if (!whole && end <= begin)
            return false;
        const uint32_t last = ck_magic32_divide(schedule.per_tile, end - 1), origin = last * schedule.steps;
        const uint32_t high = whole ? schedule.steps : end - origin,
                       low = whole ? 0 : max(begin, origin) - origin;
        job = job_of(whole ? tile : whole_tiles + last, schedule.steps - high, high - low);
        end = whole ? end : origin;
        tile += schedule.clusters;
        return true;
    }

    CK_DEVICE const ck_hopper_shares &stream() const
    {
        return shares;
    }
};

/*
 * Queues the jobs and then an empty one. Only the last can be one that finishes a shared tile. `routes` is
 * NULL, the schedule's or the block's own.
 */
template <class Handover, bool MayExchange = false>
CK_DEVICE void dispatch(const ck_hopper_fp4_args &args, const Job &only, const ck_routed_tile *routes)
{
    JobQueue queue;
    int peers = 0;
    const auto put = [&](Job job, const ck_hopper_shares &stream) {
        if (job.shared && !hands_on(job))
            peers = job.shared = count_peers(stream, block_id(), args.schedule.steps - job.steps);
        queue.put(job);
        if (hands_on(job))
            Handover::prepare_to_send(args.schedule);
    };
    if (args.parts.count > 0) {
        queue.put(only);
        if (MayExchange && args.parts.slice_rows)
            Handover::prepare_to_exchange(args.schedule, args.parts);
        else if (hands_on(only))
            Handover::prepare_to_send(args.schedule);
        else
            peers = only.shared;
    } else if (routes) {
        RoutedScheduler scheduler(args.schedule, routes);
        for (Job job; scheduler.next(job);)
            put(job, scheduler.stream());
    } else {
        Scheduler scheduler(args.schedule, block_id());
        for (Job job; scheduler.next(job);)
            put(job, args.schedule.stream);
    }
    queue.put({});
    if (peers > 0)
        Handover::prepare_to_receive(args.schedule, peers);
}

} // namespace ck::hopper

#endif
