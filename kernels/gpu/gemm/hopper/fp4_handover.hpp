/*
 * Stream-K's fix-up for the FP4 kernels. It gives the bits of stream_k.hpp, and uses its mailboxes, but no
 * flag follows the accumulators: that would take three more trips to L2, in a kernel of a few microseconds.
 *
 * Instead, while the main loop runs, a spare warp marks the block's scratch as empty and raises the flag. The
 * block that finishes the tile sees the flag early, and then reads the scratch until no word is empty.
 *
 * One multiprocessor reads large parts slowly. So where each block has one even part, a tile's blocks may
 * exchange their sums, as in a reduce-scatter: each finishes one slice of the rows.
 */
#ifndef CK_GPU_GEMM_HOPPER_FP4_HANDOVER_HPP
#define CK_GPU_GEMM_HOPPER_FP4_HANDOVER_HPP

#include "kernels/gpu/gemm/hopper/fp4_jobs.hpp"
#include "kernels/gpu/gemm/hopper/stream_k.hpp"

namespace ck::hopper
{

/* Of a tile's even parts, in the order of K. Place 0 is the tile's last block. */
CK_DEVICE int place_among(const ck_hopper_parts &parts)
{
    return (ck_magic32_divide(parts.per_count, block_id()) + 1) * parts.count - 1 - block_id();
}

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

    static CK_DEVICE Piece *partials_of_lane(const ck_hopper_schedule &schedule, int warp)
    {
        return partials_of(schedule, block_id()) + (here(warp) * pieces * wave_size + lane_id());
    }

    static CK_DEVICE Piece piece_of(const float (&acc)[Count], int i)
    {
        Piece piece;
        CK_UNROLL
        for (int j = 0; j < length; j++)
            piece[j] = at_most<empty - 1>(bit_cast<uint32_t>(acc[i * length + j]));
        return piece;
    }

    static CK_DEVICE void send(const float (&acc)[Count], Piece *to)
    {
        barrier_wait(JobQueue::spare_barrier(may_send), 0);
        CK_UNROLL
        for (int i = 0; i < pieces; i++)
            store_relaxed(to + i * wave_size, piece_of(acc, i));
    }

    /* Each slice that goes to another block leaves its registers to what comes from there. */
    template <int Slices> static CK_DEVICE void exchange_slices(float (&acc)[Count], Piece *own, int place)
    {
        constexpr int each = pieces / Slices;
        Piece parts[pieces];
        barrier_wait(JobQueue::spare_barrier(may_send), 0);
        CK_UNROLL
        for (int i = 0; i < pieces; i++)
            parts[i] = piece_of(acc, i);
        const auto for_each_foreign = [&](auto visit) {
            CK_UNROLL
            for (int slice = 0; slice < Slices; slice++) {
                if (slice == place)
                    continue;
                CK_UNROLL
                for (int i = 0; i < each; i++)
                    visit(slice, i, parts[slice * each + i]);
            }
        };
        for_each_foreign([&](int slice, int i, const Piece &part) {
            store_relaxed(own + (slice * each + i) * wave_size, part);
        });
        const Piece *const first = own + place * (block_pieces + each * wave_size);
        barrier_wait(JobQueue::spare_barrier(may_receive), 0);
        for (uint32_t most = empty; any_lane(most == empty);) {
            for_each_foreign([&](int slice, int i, Piece &part) {
                part = load_relaxed<length>(first - slice * block_pieces + i * wave_size);
            });
            most = 0;
            CK_UNROLL
            for (int i = 0; i < Count; i++)
                most = max(most, parts[i / length][i % length]);
        }
        CK_UNROLL
        for (int i = 0; i < Count; i++) {
            acc[i] = 0;
            acc[i % (Count / Slices)] += bit_cast<float>(parts[i / length][i % length]);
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

    /* These three are for the spare warp. Each reader has a mailbox of its own. */
    static CK_DEVICE void prepare_to_send(const ck_hopper_schedule &schedule, uint32_t readers = 1)
    {
        char *const first = reinterpret_cast<char *>(partials_of(schedule, block_id()));
        await_earlier_kernels();
        if (marks_late)
            barrier_wait(JobQueue::spare_barrier(may_mark), 0);
        _Pragma("unroll 8") for (int at = 0; at < bytes; at += 16 * wave_size)
            store_relaxed<4>(first + at + 16 * lane_id(), {{empty, empty, empty, empty}});
        raise_flags(mailboxes[block_id()][lane_id() % CK_HOPPER_MOST_SLICES].v, first,
                    readers >> lane_id() & 1);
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

    static CK_DEVICE void prepare_to_exchange(const ck_hopper_schedule &schedule,
                                              const ck_hopper_parts &parts)
    {
        const int place = place_among(parts);
        const auto block_of = [&](int peer) { return block_id() + place - peer + (peer <= place); };
        prepare_to_send(schedule, (1U << parts.count) - 1 - (1U << place));
        await_flags(
            parts.count - 1, [&](int peer) { return mailboxes[block_of(peer)][place].v; },
            [&](int peer) { return partials_of(schedule, block_of(peer)); });
        barrier_arrive_warp(JobQueue::spare_barrier(may_receive));
    }

    /* The first accumulators become this block's slice, whole. All of a tile's blocks call it, or none. */
    static CK_DEVICE void exchange(float (&acc)[Count], const ck_hopper_schedule &schedule,
                                   const ck_hopper_parts &parts, int warp)
    {
        Piece *const own = partials_of_lane(schedule, warp);
        const int place = here(place_among(parts));
        with_constant<CK_HOPPER_MOST_SLICES + 1, 2>(parts.count, [&](auto slices) {
            if constexpr (CK_HOPPER_CAN_SLICE(2 * Count, slices.value))
                exchange_slices<slices.value>(acc, own, place);
        });
    }

    /* Whether the accumulators are now whole, and this warp's to store. All of a tile's blocks call it, or
     * none. */
    static CK_DEVICE bool complete(float (&acc)[Count], const ck_hopper_schedule &schedule, const Job &job,
                                   int warp)
    {
        if (!job.shared)
            return true;
        Piece *const own = partials_of_lane(schedule, warp);
        if (hands_on(job))
            send(acc, own);
        else
            receive(acc, own - block_pieces, job.shared);
        return !hands_on(job);
    }
};

} // namespace ck::hopper

#endif
