/* The ways in which a thread's runs of one input of a map reach its cells. */
#ifndef CK_GPU_ROWS_MAP_INPUTS_HPP
#define CK_GPU_ROWS_MAP_INPUTS_HPP

#include "kernels/gpu/rows/cells.hpp"
#include "kernels/gpu/rows/map_walk.hpp"

namespace ck
{

/* Element i becomes the one that was `count` further on, in a ring. */
template <class T, int By = run_length / 2>
CK_DEVICE Packed<T, run_length> rotated(const Packed<T, run_length> &run, uint32_t count)
{
    constexpr int bytes = By * sizeof(T), words = Packed<T, run_length>::word_count;
    Packed<T, run_length> moved;
    CK_UNROLL
    for (int i = 0; i < words; i++)
        moved.words[i] = permute_bytes(run.words[i], run.words[(i + (bytes + 3) / 4) % words],
                                       !(count & By) ? 0x3210
                                       : bytes < 4   ? 0x5432
                                                     : 0x7654);
    if constexpr (By > 1)
        return rotated<T, By / 2>(moved, count);
    return moved;
}

/* All but load_guarded need a regular hand, and an operand whose guards can be ignored. */
template <class T, int Threads, int Runs> struct MapInput {
    using Run = Packed<T, run_length>;
    static constexpr bool can_shift = sizeof(T) == 2 || sizeof(T) == 4;

    const ck_map_operand &operand;
    const Hand<Threads, Runs> &hand;
    const Cells<Threads> cells;
    const Track track; /* of the first run */

    CK_DEVICE Cells<Threads> cells_of(int k) const
    {
        return cells.template of_run<T>(k);
    }

    CK_DEVICE const T *address_of(int k, uint32_t offset) const
    {
        return address_in<const T>(operand, offset + hand.distance_of(k, operand));
    }

    /* Of a `vector`. */
    CK_DEVICE void copy() const
    {
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            cells_of(k).stage(address_of(k, track.first));
    }

    CK_DEVICE void load_guarded(const ck_map_args &args) const
    {
        CK_NO_UNROLL
        for (int k = 0; k <= hand.last; k++) {
            const GuardedRun run(args, operand, here<uint32_t>(hand.first) + k * args.deal.leap);
            if (operand.vector && run.is_whole)
                cells_of(k).stage(address_in<const T>(operand, run.track.first));
            else
                cells_of(k).put(gather<T>(operand, run.track, run.mask));
        }
    }

    /* ---- By the aligned pieces that runs touch. The planner aligns all of a thread's alike ---- */

    CK_DEVICE bool is_shiftable(uint32_t offset) const
    {
        const uint32_t from = offset - operand.begin, most = operand.span - ShiftedRun<T>::reach;
        return from <= most && from + hand.distance_of(Runs - 1, operand) <= most;
    }

    template <class Take> CK_DEVICE void load_shifted(uint32_t offset, Take take) const
    {
        const ShiftedRun<T> first = ShiftedRun<T>::request(address_of(0, offset));
        const T *const pieces = address_of(0, offset) - first.shift % CK_ROWS_PIECE / sizeof(T);
        ShiftedRun<T> found[Runs] = {first};
        CK_UNROLL
        for (int k = 1; k < Runs; k++)
            found[k] = ShiftedRun<T>::request(pieces + hand.distance_of(k, operand), first.shift);
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            take(cells_of(k), found[k].align());
    }

    /* False near the operand's end. Rows are longer than runs. */
    CK_DEVICE bool try_shifted() const
    {
        if constexpr (can_shift) {
            const int count = track.carries ? lowest_bit(track.carries) / 4 : 0;
            /* Where the run would start, if all of it were in the row in which it ends. */
            const uint32_t next = track.first + operand.offset.steps[track.carries >> 4 * count] - 1;
            if (!is_shiftable(track.first) || !is_shiftable(next))
                return false;
            load_shifted(track.first, [](Cells<Threads> to, const Run &run) CK_LAMBDA { to.put(run); });
            if (count > 0)
                load_shifted(next, [&](Cells<Threads> to, const Run &run)
                                       CK_LAMBDA { to.put(spliced(to.template get<Run>(), count, run)); });
        }
        return can_shift;
    }

    /* ---- Element by element ---- */

    /* Of one that is broadcast along the rows. */
    CK_DEVICE void load_repeated() const
    {
        T elements[Runs];
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            elements[k] = *address_of(k, track.first);
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            cells_of(k).put(repeated(elements[k]));
    }

    CK_DEVICE void gather_runs(const Packed<uint32_t, run_length> &offsets) const
    {
        Run runs[Runs] = {};
        CK_UNROLL
        for (int k = 0; k < Runs; k++) {
            CK_UNROLL
            for (int i = 0; i < run_length; i++)
                runs[k].put(i, *address_of(k, offsets[i]));
        }
        if constexpr (sizeof(T) == 2) {
            if (operand.turned) {
                CK_UNROLL
                for (Run &run : runs)
                    run = rotated(run, here<uint32_t>(hand.column));
            }
        }
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            cells_of(k).put(runs[k]);
    }

    /* Each load of a turned input takes the same column in all of a patch's strips, where they are
     * neighbours. */
    CK_DEVICE void load_elements(bool wraps) const
    {
        if (!wraps && operand.offset.steps[0] == 0)
            return load_repeated();
        Packed<uint32_t, run_length> offsets;
        track.for_each(operand.offset, [&](int i, uint32_t offset) CK_LAMBDA { offsets.words[i] = offset; });
        if (sizeof(T) == 2 && operand.turned)
            offsets = rotated(offsets, -here<uint32_t>(hand.column));
        gather_runs(offsets);
    }
};

} // namespace ck

#endif
