/* The ring of stages in shared memory, along which a block's steps pass from producers to consumers. */
#ifndef CK_GPU_GEMM_HOPPER_RING_HPP
#define CK_GPU_GEMM_HOPPER_RING_HPP

#include "kernels/gpu/arch/hopper.hpp"
#include "kernels/gpu/gemm/hopper/args.h"

namespace ck::hopper
{

/*
 * A position in a ring. A producer fills a stage once it is `empty`, and consumers read it once it is `full`.
 * `landed` is for kernels in which other warps rework a stage between the two.
 *
 * Shared memory holds the barriers, the stages of one ring or two, and then whatever else the kernel needs.
 */
struct Ring {
    const int stages, stage_bytes; /* boxes start on 1024 bytes, so stages must */
    const int first_byte = CK_HOPPER_BARRIER_BYTES, first_barrier = 0;
    int stage = 0;
    uint32_t parity = 0;

    static_assert(3 * 8 * CK_HOPPER_MOST_STAGES <= CK_HOPPER_BARRIER_BYTES, "three barriers for each stage");

    CK_DEVICE Ring followed_by(int next_stages, int next_stage_bytes) const
    {
        return {next_stages, next_stage_bytes, first_byte + stages * stage_bytes, first_barrier + 3 * stages};
    }
    CK_DEVICE char *rest() const
    {
        return shared_memory() + first_byte + stages * stage_bytes;
    }
    CK_DEVICE char *data() const
    {
        return shared_memory() + first_byte + stage * stage_bytes;
    }
    CK_DEVICE uint32_t full() const
    {
        return shared_address(shared_memory()) + 8 * (first_barrier + 3 * stage);
    }
    CK_DEVICE uint32_t empty() const
    {
        return full() + 8;
    }
    CK_DEVICE uint32_t landed() const
    {
        return full() + 16;
    }

    /* By several warps, since the lanes of one would take turns. A barrier must follow. */
    CK_DEVICE void set_up(int warp, int warps, int fillers, int readers, int landers = 0) const
    {
        if (warp >= stages || !elect_one())
            return;
        Ring ring = *this;
        CK_NO_UNROLL
        for (ring.stage = warp; ring.stage < stages; ring.stage += warps) {
            barrier_init(ring.full(), fillers);
            barrier_init(ring.empty(), readers);
            if (landers > 0)
                barrier_init(ring.landed(), landers);
        }
        publish_shared();
    }

    CK_DEVICE void wait_until_empty() const
    {
        barrier_wait(empty(), parity ^ 1);
    }
    CK_DEVICE void wait_until_landed() const
    {
        barrier_wait(landed(), parity);
    }
    CK_DEVICE void wait_until_full() const
    {
        barrier_wait(full(), parity);
    }

    CK_DEVICE void skip(uint32_t steps)
    {
        const uint32_t rounds = (stage + steps) / stages;
        stage += steps - rounds * stages;
        parity ^= rounds % 2;
    }

    CK_DEVICE void advance()
    {
        if (++stage == stages) {
            stage = 0;
            parity ^= 1;
        }
    }
};

/* How many stages fit beside the barriers and so many other bytes. */
constexpr int stages_that_fit(int stage_bytes, int other_bytes)
{
    return (CK_HOPPER_SHARED_BYTES - CK_HOPPER_BARRIER_BYTES - other_bytes) / stage_bytes;
}

} // namespace ck::hopper

#endif
