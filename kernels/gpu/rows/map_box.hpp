/*
 * An input of a map with short rows, where a block's threads take neighbouring runs. The block copies what
 * they need to a box, in which offsets are still linear, and they gather their runs from there.
 */
#ifndef CK_GPU_ROWS_MAP_BOX_HPP
#define CK_GPU_ROWS_MAP_BOX_HPP

#include "kernels/gpu/rows/cells.hpp"
#include "kernels/gpu/rows/map_walk.hpp"

namespace ck
{

template <int Threads, int Runs> struct MapBox {
    const ck_map_staged_args &with;
    const Hand<Threads, Runs> &hand;
    const int which;
    const ck_map_args &args = with.map;
    const ck_map_operand &input = args.inputs[which];
    const ck_map_box &box = with.boxes[which];
    const RunIndex start = {args, hand.first - thread_id() * run_length};
    /* A plan does not depend on addresses, so only now can it show that the next input lies in the gaps. */
    const int64_t apart = reinterpret_cast<intptr_t>(args.inputs[which + (box.gap > 0)].data) -
                          reinterpret_cast<intptr_t>(input.data);
    const bool shares = box.gap > 0 && apart >= -box.gap &&apart <= box.gap;
    const int lead = shares ? maximum<int>(-apart, 0) : 0;
    const uint32_t corner_column = box.has_columns ? 0 : start.at[0];
    const uint32_t corner =
        start.sum(args, input.offset) - (start.at[0] - corner_column) * input.offset.factors[0];
    const char *const source = byte_in(input, corner) - lead;
    const uint32_t head = reinterpret_cast<uintptr_t>(source) % CK_ROWS_PIECE;
    /* Near the input's end, a block has no box. */
    const bool fits = corner - input.begin + box.reach <= input.span;

    CK_DEVICE char *room_of(int number) const
    {
        return kept_in_register(shared_memory() + args.inputs[number].place * (Threads * CK_ROWS_PIECE));
    }

    CK_DEVICE void stage() const
    {
        const uint32_t team = box.team, teams = box.teams, parts = box.parts,
                       bytes = box.pieces * CK_ROWS_PIECE;
        const uint32_t own = quotient_of(thread_id(), box.by_team);
        if (!fits || own >= teams)
            return;
        const uint32_t stride = here<uint32_t>(teams * box.stride), pitch = here<uint32_t>(teams * box.pitch);
        char *const room = room_of(which);
        CK_NO_UNROLL
        for (uint32_t at = (thread_id() - own * team) * CK_ROWS_PIECE; at < bytes;
             at += team * CK_ROWS_PIECE) {
            uint32_t from = head + at + own * box.stride, to = head + at + own * box.pitch;
            CK_NO_UNROLL
            for (uint32_t part = own; part < parts; part += teams, from += stride, to += pitch)
                stage_piece(room + to / CK_ROWS_PIECE * CK_ROWS_PIECE,
                            source - head + from / CK_ROWS_PIECE * CK_ROWS_PIECE);
        }
    }

    template <class T, int Inputs> CK_DEVICE void gather_for(bool is_regular, uint32_t carries) const
    {
        Packed<T, run_length> runs[Inputs][Runs] = {};
        if (is_regular) {
            const uint32_t element = start.at[0] + thread_id() * run_length;
            const uint32_t row = quotient_of(element, args.dims[0].by_length);
            const int column = element - row * args.dims[0].length - corner_column;
            const char *from = room_of(which) +
                               static_cast<int>(head + lead + row * box.row_step + column * box.column_step);
            CK_UNROLL
            for (int i = 0; i < run_length; i++) {
                from += i == 0 ? 0 : carries >> 4 * i & 1 ? box.wrap_step : box.column_step;
                CK_UNROLL
                for (int k = 0; k < Inputs * Runs; k++)
                    runs[k / Runs][k % Runs].put(
                        i, load<T>(from + (k / Runs * static_cast<int>(apart) + k % Runs * box.leap)));
            }
        }
        barrier();
        CK_UNROLL
        for (int number = 0; number < Inputs; number++) {
            const Cells<Threads> cells = {room_of(which + number) + thread_id() * CK_ROWS_PIECE};
            CK_UNROLL
            for (int k = 0; k < Runs; k++)
                cells.template of_run<T>(k).put(runs[number][k]);
        }
    }

    /*
     * After await_cells() and a barrier. It has one itself, since the cells are where the box was. Returns a
     * bit for each input that it brought to its cells.
     */
    template <class T> CK_DEVICE uint32_t gather(bool is_regular, uint32_t carries) const
    {
        if (!fits)
            return 0;
        if constexpr (sizeof(T) == 2) {
            if (shares) {
                gather_for<T, 2>(is_regular, carries);
                return 3U << which;
            }
        }
        gather_for<T, 1>(is_regular, carries);
        return 1U << which;
    }
};

} // namespace ck

#endif
