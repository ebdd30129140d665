/*
 * One warp of an FP4 kernel works out the block's jobs, and queues them for the others. The scheduler is a
 * long chain of dependent instructions, which takes most of a microsecond and would hold up every warp that
 * ran it.
 */
#ifndef CK_GPU_GEMM_HOPPER_FP4_JOBS_HPP
#define CK_GPU_GEMM_HOPPER_FP4_JOBS_HPP

#include "kernels/gpu/gemm/hopper/ring.hpp"
#include "kernels/gpu/gemm/hopper/scheduler.hpp"

namespace ck::hopper
{

/* A position in the queue, which lies behind the barriers of the other rings. */
class JobQueue
{
    static constexpr int slots = 4, first_barrier = 3 * CK_HOPPER_MOST_STAGES;
    static constexpr int first_byte = CK_HOPPER_BARRIER_BYTES - slots * sizeof(Job);
    static_assert(8 * (first_barrier + 3 * slots) <= first_byte, "the barriers come first");

    uint32_t passed = 0;

    static CK_DEVICE Ring slot(uint32_t number)
    {
        return {slots,
                sizeof(Job),
                first_byte,
                first_barrier,
                static_cast<int>(number % slots),
                number / slots % 2};
    }

  public:
    /* By warps from 0 to 3 at least. A barrier must follow. */
    static CK_DEVICE void set_up(int warp, int reading_warps)
    {
        slot(0).set_up(warp, slots, 1, reading_warps, 1);
    }

    /* Number 0 to 3 of the queue's `landed` barriers, which it does not use. Each takes one arrival. */
    static CK_DEVICE uint32_t spare_barrier(int number)
    {
        return slot(number).landed();
    }

    CK_DEVICE void put(const Job &job)
    {
        const Ring ring = slot(passed++);
        ring.wait_until_empty();
        if (elect_one()) {
            *reinterpret_cast<Job *>(ring.data()) = job;
            barrier_arrive(ring.full());
        }
        warp_barrier();
    }

    /* By a whole warp. In a job that finishes a tile, `shared` counts the other blocks that have a part in
     * it. */
    CK_DEVICE bool next(Job &job)
    {
        const Ring ring = slot(passed++);
        ring.wait_until_full();
        job = *reinterpret_cast<const Job *>(ring.data());
        barrier_arrive_warp(ring.empty());
        return job.steps > 0;
    }
};

} // namespace ck::hopper

#endif
