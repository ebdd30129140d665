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
    /* The piece before the box. */
    struct Label {
        uint32_t inputs; /* that the box holds. Near the input's end, a block has none */
        int32_t apart;   /* in bytes, from the first of them to the second */
        int32_t origin;  /* in bytes, where in the box the row of the block's first element starts */
        uint32_t column; /* of that element */
    };
    static_assert(sizeof(Label) == CK_ROWS_PIECE, "the planner leaves room for this");

    const ck_map_staged_args &with;
    const Hand<Threads, Runs> &hand;
    const int which;
    const ck_map_args &args = with.map;
    const ck_map_operand &input = args.inputs[which];
    const ck_map_box &box = with.boxes[which];
    char *const room = room_of(which);

    CK_DEVICE char *room_of(int number) const
    {
        return kept_in_register(shared_memory() + args.inputs[number].place * (Threads * CK_ROWS_PIECE));
    }

    /* Unless `swizzle` is 0, neighbouring pieces change places in every other line of 128 bytes. */
    static CK_DEVICE uint32_t swizzled(uint32_t place, uint32_t swizzle)
    {
        return place ^ (place >> 3 & swizzle);
    }

    /* From the piece at `source`, where the first part starts `head` bytes in. */
    CK_DEVICE void copy_parts(const char *source, uint32_t head) const
    {
        const uint32_t team = box.team, teams = box.teams, parts = box.parts,
                       bytes = box.pieces * CK_ROWS_PIECE;
        const uint32_t own = quotient_of(thread_id(), box.by_team);
        if (own >= teams)
            return;
        const uint32_t stride = here<uint32_t>(teams * box.stride), pitch = here<uint32_t>(teams * box.pitch);
        CK_NO_UNROLL
        for (uint32_t at = (thread_id() - own * team) * CK_ROWS_PIECE; at < bytes;
             at += team * CK_ROWS_PIECE) {
            uint32_t from = head + at + own * box.stride, to = sizeof(Label) + head + at + own * box.pitch;
            CK_NO_UNROLL
            for (uint32_t part = own; part < parts; part += teams, from += stride, to += pitch)
                stage_piece(room + swizzled(to / CK_ROWS_PIECE * CK_ROWS_PIECE, box.swizzle),
                            source + from / CK_ROWS_PIECE * CK_ROWS_PIECE);
        }
    }

    CK_DEVICE void stage() const
    {
        /* A plan does not depend on addresses, so only now can it show that the next input lies in the gaps.
         */
        const int64_t apart = reinterpret_cast<intptr_t>(args.inputs[which + (box.gap > 0)].data) -
                              reinterpret_cast<intptr_t>(input.data);
        const bool shares = box.gap > 0 && apart >= -box.gap && apart <= box.gap;
        const int lead = shares ? maximum<int>(-apart, 0) : 0;
        /* With columns, a block starts with the whole row of its first element. */
        const RunIndex start(args, hand.first - thread_id() * run_length);
        const uint32_t skipped = box.has_columns ? 0 : start.at[0];
        const uint32_t corner =
            start.sum(args, input.offset) - (start.at[0] - skipped) * input.offset.factors[0];
        const char *const source = byte_in(input, corner) - lead;
        const uint32_t head = reinterpret_cast<uintptr_t>(source) % CK_ROWS_PIECE;
        const bool fits = corner - input.begin + box.reach <= input.span;
        if (fits)
            copy_parts(source - head, head);
        if (thread_id() == 0)
            store(room, Label{fits ? 1U + shares : 0, static_cast<int32_t>(apart),
                              static_cast<int32_t>(head + lead - skipped * input.size), start.at[0]});
    }

    template <class T, int Inputs, int Swizzle = 0>
    CK_DEVICE void gather_for(Label label, bool is_regular, uint32_t carries) const
    {
        Packed<T, run_length> runs[Inputs][Runs] = {};
        if (is_regular) {
            const uint32_t element = label.column + thread_id() * run_length;
            const uint32_t row = quotient_of(element, args.dims[0].by_length),
                           column = element - row * args.dims[0].length;
            uint32_t from = sizeof label + label.origin + row * box.row_step + column * box.column_step;
            CK_UNROLL
            for (int i = 0; i < run_length; i++) {
                from += i == 0 ? 0 : carries >> 4 * i & 1 ? box.wrap_step : box.column_step;
                CK_UNROLL
                for (int k = 0; k < Inputs * Runs; k++)
                    runs[k / Runs][k % Runs].put(
                        i, load<T>(room +
                                   swizzled(from + (k / Runs * label.apart + k % Runs * box.leap), Swizzle)));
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

    /* Only inputs of 16 bits share a box, or have it swizzled. */
    template <int Swizzle> CK_DEVICE void gather_narrow(Label label, bool is_regular, uint32_t carries) const
    {
        if (label.inputs > 1)
            gather_for<uint16_t, 2, Swizzle>(label, is_regular, carries);
        else
            gather_for<uint16_t, 1, Swizzle>(label, is_regular, carries);
    }

    /*
     * After await_cells() and a barrier. It has one itself, since the cells are where the box was. Returns a
     * bit for each input that it brought to its cells.
     */
    template <class T> CK_DEVICE uint32_t gather(bool is_regular, uint32_t carries) const
    {
        const Label label = load<Label>(room);
        is_regular &= label.inputs > 0;
        if constexpr (sizeof(T) != 2)
            gather_for<T, 1>(label, is_regular, carries);
        else if (CK_RARELY(box.swizzle != 0))
            gather_narrow<CK_ROWS_PIECE>(label, is_regular, carries);
        else
            gather_narrow<0>(label, is_regular, carries);
        return ((1U << label.inputs) - 1) << which;
    }
};

} // namespace ck

#endif
