/*
 * Stream-K's fix-up. A warp hands its partial accumulators, at full width, to the same warp of the block that
 * finishes the tile. That one adds them in the order of K, and so gets the bits of split-K at the same cuts.
 *
 * The accumulators lie in scratch, which may hold anything beforehand, and clearing flags there would take a
 * launch. So flags lie in the image's own memory, which starts as zeros, and each is cleared by its reader.
 * Launches on other streams share that memory: a flag holds the address of its accumulators, in any free word
 * of a mailbox.
 */
#ifndef CK_GPU_GEMM_HOPPER_STREAM_K_HPP
#define CK_GPU_GEMM_HOPPER_STREAM_K_HPP

#include "kernels/gpu/arch/wgmma.hpp"
#include "kernels/gpu/gemm/hopper/scheduler.hpp"

#include <type_traits>

namespace ck::hopper
{

constexpr int most_consumer_warps = 16;
typedef Vec<uint64_t, CK_HOPPER_STREAM_LAUNCHES> Mailbox;
static __device__ Mailbox mailboxes[CK_HOPPER_STREAM_BLOCKS][most_consumer_warps];

/* Whether another block finishes the tile. */
CK_DEVICE bool hands_on(const Job &job)
{
    return job.shared && job.first_step > 0;
}

/* For a share that finishes a tile, of which those before it take so many steps. */
CK_DEVICE int count_peers(const ck_hopper_shares &stream, uint32_t share, uint32_t other_steps)
{
    const uint32_t origin = start_of(stream, share) - other_steps;
    int peers = 1;
    CK_NO_UNROLL
    while (start_of(stream, share - peers) > origin)
        peers++;
    return peers;
}

/* By a whole warp, of which each lane that `raises` has a mailbox. It publishes the warp's stores. */
CK_DEVICE void raise_flags(uint64_t *mailbox, const void *partials, bool raises)
{
    unsigned word = 0;
    warp_barrier();
    do {
        raises = !release_if_clear(mailbox + word, reinterpret_cast<uint64_t>(partials), raises);
        word = (word + 1) % CK_HOPPER_STREAM_LAUNCHES;
    } while (any_lane(raises));
    warp_barrier();
}

/* Waits for the flags of the peers from 1 on, and clears them. Four lanes watch each mailbox. */
template <class MailboxOf, class PartialsOf>
CK_DEVICE void await_flags(int peers, MailboxOf mailbox_of, PartialsOf partials_of)
{
    constexpr int watchers = CK_HOPPER_STREAM_LAUNCHES / 2;
    CK_NO_UNROLL
    for (int first = 1; first <= peers; first += wave_size / watchers) {
        const int lane = here(lane_id()), peer = first + lane / watchers,
                  count = min(peers - first + 1, wave_size / watchers);
        const uint64_t flag = reinterpret_cast<uint64_t>(partials_of(min(peer, peers)));
        uint64_t *const words = mailbox_of(min(peer, peers)) + lane % watchers * 2;
        Vec<uint64_t, 2> seen;
        bool found;
        do {
            seen = acquire_pair(words);
            found = seen[0] == flag || seen[1] == flag;
            found &= peer <= peers;
        } while (count_lanes(found) < count);
        if (found)
            clear_flag(words + (seen[1] == flag));
    }
    warp_barrier();
}

/* For `Warps` warps of a block, with `Count` accumulators in each lane. */
template <class Acc, int Count, int Warps, int Cluster = 1> class FixUp
{
    /* Integers wrap. */
    typedef std::conditional_t<std::is_integral_v<Acc>, uint32_t, Acc> Addend;
    typedef Vec<Addend, 4> Piece;
    static constexpr int pieces = Count / 4;
    static_assert(Warps <= most_consumer_warps && Count % 4 == 0, "a mailbox, and whole pieces");

    const ck_hopper_schedule &schedule;
    const int warp, used_pieces;

    /* Peer 0 is this block, and peer p is p shares before it. */
    CK_DEVICE int block_of(int peer) const
    {
        return block_id() - peer * schedule.layer * Cluster;
    }
    CK_DEVICE Piece *partials_of(int peer) const
    {
        return static_cast<Piece *>(schedule.partials) +
               (block_of(peer) * Warps + here(warp)) * pieces * wave_size;
    }
    CK_DEVICE uint64_t *mailbox_of(int peer) const
    {
        return mailboxes[block_of(peer)][here(warp)].v;
    }

    CK_DEVICE void send(const Acc (&acc)[Count]) const
    {
        Piece *const first = partials_of(0), *const to = first + here(lane_id());
        CK_UNROLL
        for (int i = 0; i < pieces; i++)
            if (i < used_pieces)
                store(to + i * wave_size,
                      Vec<Acc, 4>{{acc[4 * i], acc[4 * i + 1], acc[4 * i + 2], acc[4 * i + 3]}});
        raise_flags(mailbox_of(0), first, elect_one());
    }

    /* The time is mostly latency, so as many pieces come at once as there are registers for. */
    CK_DEVICE void receive(Acc (&acc)[Count], int peers) const
    {
        constexpr int batch = pieces > 24 ? 11 : pieces > 16 ? 12 : pieces;
        await_flags(
            peers, [&](int peer) { return mailbox_of(peer); }, [&](int peer) { return partials_of(peer); });
        CK_NO_UNROLL
        for (int peer = 1; peer <= peers; peer++) {
            const Piece *from = partials_of(peer) + here(lane_id());
            CK_UNROLL
            for (int done = 0; done < pieces; done += batch) {
                Piece parts[batch] = {};
                CK_UNROLL
                for (int i = 0; i < batch; i++)
                    if (done + i < pieces && done + i < used_pieces)
                        parts[i] = load_from_l2<Piece>(from + (done + i) * wave_size);
                CK_UNROLL
                for (int i = 0; i < 4 * batch; i++)
                    if (4 * done + i < Count)
                        acc[4 * done + i] += parts[i / 4][i % 4];
                /* Else the compilers load all pieces first, and spill them. */
                pin(acc);
                warp_barrier();
            }
        }
        /* Split-K's reduction starts from +0, so it never gives -0. */
        CK_UNROLL
        for (Acc &value : acc)
            value += 0;
    }

  public:
    /* Only the first `used` accumulators count. */
    CK_DEVICE FixUp(const ck_hopper_schedule &schedule, int warp, int used = Count)
        : schedule(schedule), warp(warp), used_pieces(used / 4)
    {
    }

    /* Whether the accumulators are now whole. All of a tile's blocks call it, or none. */
    CK_DEVICE bool complete(Acc (&acc)[Count], const Job &job) const
    {
        if (hands_on(job)) {
            send(acc);
            return false;
        }
        if (job.shared)
            receive(acc, count_peers(schedule.stream, share_of(schedule, block_id() / Cluster),
                                     schedule.steps - job.steps));
        return true;
    }
};

} // namespace ck::hopper

#endif
