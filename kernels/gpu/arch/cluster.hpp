/* Messages between the blocks of a Hopper cluster. */
#ifndef CK_GPU_ARCH_CLUSTER_HPP
#define CK_GPU_ARCH_CLUSTER_HPP

#include "kernels/gpu/arch/hopper.hpp"

namespace ck::hopper
{

/*
 * Counts the bytes that other blocks store in this one's shared memory, once. A barrier of the whole cluster
 * could publish them too, but it would wait for a fence of the whole device.
 */
struct Mailbox {
    uint64_t counter;

    /* Every thread of the cluster calls this, and later await_others(). */
    CK_DEVICE void open(int bytes)
    {
        if (thread_id() == 0)
            barrier_init(shared_address(&counter), 1);
        /* ptxas may make that an instruction of the whole warp, which racecheck charges to every lane. */
        warp_barrier();
        if (thread_id() == 0) {
            barrier_arrive_expecting(shared_address(&counter), bytes);
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    }

    /* Until all of them are open. */
    static CK_DEVICE void await_others()
    {
        asm volatile("barrier.cluster.wait;" ::: "memory");
    }

    /* Stores 8 or 16 aligned bytes at the same place in the block of this rank. */
    template <class T> CK_DEVICE void send(T *shared, const T &value, int rank) const
    {
        const auto words = bit_cast<Vec<uint64_t, sizeof(T) / 8>>(value);
        const uint32_t to = in_block(shared, rank), its_counter = in_block(&counter, rank);
        if constexpr (sizeof(T) == 8)
            asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];"
                         :
                         : "r"(to), "l"(words[0]), "r"(its_counter)
                         : "memory");
        else
            asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b64 [%0], {%1, %2}, [%3];"
                         :
                         : "r"(to), "l"(words[0]), "l"(words[1]), "r"(its_counter)
                         : "memory");
    }

    /* The block must not end before this. */
    CK_DEVICE void await_all_bytes() const
    {
        barrier_wait(shared_address(&counter), 0);
    }

    static CK_DEVICE uint32_t in_block(const void *shared, int rank)
    {
        uint32_t address = shared_address(shared);
        asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
        return address;
    }
};

} // namespace ck::hopper

#endif
