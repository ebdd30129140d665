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

/* Queues the jobs and then an empty one. Only the last can be one that finishes a shared tile. */
template <class Handover> CK_DEVICE void dispatch(const ck_hopper_fp4_args &args, const Job &only)
{
    const ck_hopper_schedule &schedule = args.schedule;
    JobQueue queue;
    int peers = 0;
    const auto put = [&](const Job &job) {
        queue.put(job);
        if (hands_on(job))
            Handover::prepare_to_send(schedule);
        else
            peers = job.shared;
    };
    if (args.parts.count > 0) {
        put(only);
    } else {
        Scheduler scheduler(schedule, block_id());
        for (Job job; scheduler.next(job); put(job))
            if (job.shared && !hands_on(job))
                job.shared = count_peers(schedule, block_id(), job);
    }
    queue.put({});
    if (peers > 0)
        Handover::prepare_to_receive(schedule, peers);
}

} // namespace ck::hopper

#endif
