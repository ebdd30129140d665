/*
 * Stream-K's fix-up for the FP4 kernels. It gives the bits of stream_k.hpp, and uses its mailboxes, but no
 * flag follows the accumulators: that would take three more trips to L2, in a kernel of a few microseconds.
 *
 * Instead, while the main loop runs, a spare warp marks the block's scratch as empty and raises the flag. The
 * block that finishes the tile sees the flag early, and then reads the scratch until no word is empty.
 */
#ifndef CK_GPU_GEMM_HOPPER_FP4_HANDOVER_HPP
#define CK_GPU_GEMM_HOPPER_FP4_HANDOVER_HPP

#include "kernels/gpu/gemm/hopper/fp4_jobs.hpp"
#include "kernels/gpu/gemm/hopper/stream_k.hpp"

namespace ck::hopper
{

/* For `Warps` warps, with `Count` accumulators in each lane and registers for `Room` more. */
template <int Count, int Warps, int Room> class Handover
{
    static constexpr int length = Count % 4 ? 2 : 4, pieces = Count / length;
    typedef Vec<uint32_t, length> Piece;
    static constexpr int block_pieces = Warps * pieces * wave_size, bytes = block_pieces * sizeof(Piece);

    enum {
        may_send,
        may_receive,
        may_mark
    };

    /* So many stores would hold up the block's first loads. */
    static constexpr bool marks_late = bytes > 8192;

    /* A NaN. One with these very bits is sent as its neighbour. */
    static constexpr uint32_t empty = ~0U;

    static CK_DEVICE Piece *partials_of(const ck_hopper_schedule &schedule, int block)
    {
        return static_cast<Piece *>(schedule.partials) + block * block_pieces;
    }

    static CK_DEVICE void send(const float (&acc)[Count], Piece *to)
    {
        barrier_wait(JobQueue::spare_barrier(may_send), 0);
        CK_UNROLL
        for (int i = 0; i < pieces; i++) {
            Piece piece;
            CK_UNROLL
            for (int j = 0; j < length; j++)
                piece[j] = min(bit_cast<uint32_t>(acc[i * length + j]), empty - 1);
            store_relaxed(to + i * wave_size, piece);
        }
    }

    /* The time is mostly latency, so many pieces come at once: of several peers, if the tile is small. */
    static CK_DEVICE void receive(float (&acc)[Count], const Piece *from, int peers)
    {
        constexpr int rounds = (Count + Room - 1) / Room, batch = (pieces + rounds - 1) / rounds;
        constexpr int together = rounds > 1 ? 1 : Room / Count < 8 ? Room / Count : 8;
        barrier_wait(JobQueue::spare_barrier(may_receive), 0);
        CK_NO_UNROLL
        for (; peers > 0; peers -= together, from -= together * block_pieces) {
            CK_UNROLL
            for (int done = 0; done < pieces; done += batch) {
                Piece parts[together * batch] = {};
                for (uint32_t most = empty; any_lane(most == empty);) {
                    CK_UNROLL
                    for (int i = 0; i < together * batch; i++) {
                        const int peer = i / batch, piece = done + i % batch;
                        if (piece < pieces && (peer == 0 || peer < peers))
                            parts[i] = load_relaxed<length>(from + piece * wave_size - peer * block_pieces);
                    }
                    most = 0;
                    CK_UNROLL
                    for (int i = 0; i < together * batch * length; i++)
                        most = max(most, parts[i / length][i % length]);
                }
                CK_UNROLL
                for (int i = 0; i < together * batch * length; i++)
                    if (const int at = length * done + i % (length * batch); at < Count)
                        acc[at] += bit_cast<float>(parts[i / length][i % length]);
                pin(acc);
            }
        }
        /* Split-K's reduction starts from +0, so it never gives -0. */
        CK_UNROLL
        for (float &value : acc)
            value += 0;
    }

  public:
    /* By one warp that multiplies, as it begins its first job. */
    static CK_DEVICE void allow_after(const Ring &first_stage)
    {
        if (!marks_late)
            return;
        first_stage.wait_until_full();
        barrier_arrive_warp(JobQueue::spare_barrier(may_mark));
    }

    /* These two are for the spare warp. */
    static CK_DEVICE void prepare_to_send(const ck_hopper_schedule &schedule)
    {
        char *const first = reinterpret_cast<char *>(partials_of(schedule, block_id()));
        await_earlier_kernels();
        if (marks_late)
            barrier_wait(JobQueue::spare_barrier(may_mark), 0);
        _Pragma("unroll 8") for (int at = 0; at < bytes; at += 16 * wave_size)
            store_relaxed<4>(first + at + 16 * lane_id(), {{empty, empty, empty, empty}});
        raise_flag(mailboxes[block_id()][0].v, first);
        barrier_arrive_warp(JobQueue::spare_barrier(may_send));
    }

    static CK_DEVICE void prepare_to_receive(const ck_hopper_schedule &schedule, int peers)
    {
        await_earlier_kernels();
        await_flags(
            peers, [](int peer) { return mailboxes[block_id() - peer][0].v; },
            [&](int peer) { return partials_of(schedule, block_id() - peer); });
        barrier_arrive_warp(JobQueue::spare_barrier(may_receive));
    }

    /* Whether the accumulators are now whole, and this warp's to store. All of a tile's blocks call it, or
     * none. */
    static CK_DEVICE bool complete(float (&acc)[Count], const ck_hopper_schedule &schedule, const Job &job,
                                   int warp)
    {
        if (!job.shared)
            return true;
        Piece *const own = partials_of(schedule, block_id()) + (here(warp) * pieces * wave_size + lane_id());
        if (hands_on(job))
            send(acc, own);
        else
            receive(acc, own - block_pieces, job.shared);
        return !hands_on(job);
    }
};

} // namespace ck::hopper

#endif
