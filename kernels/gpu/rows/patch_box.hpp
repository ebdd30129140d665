/* The boxes of kernels/tile/patch_args.h: a block copies them, and its threads work on their runs. */
#ifndef CK_GPU_ROWS_PATCH_BOX_HPP
#define CK_GPU_ROWS_PATCH_BOX_HPP

#include "kernels/gpu/rows/cells.hpp"
#include "kernels/tile/patch_args.h"

namespace ck
{

/* Of so many rows and columns, which begin at an offset of the source or the target. */
template <int Role> struct PatchBox {
    const ck_patch_args &args;
    char *shared, *global; /* the first piece */
    int head, lines, line_bytes;

    CK_DEVICE PatchBox(const ck_patch_args &given, int64_t offset, int rows, int columns) : args(given)
    {
        const ck_patch_lines kind = box().lines;
        shared = kept_in_register(shared_memory() + box().place);
        global = static_cast<char *>(operand().data) + offset * operand().size;
        head = reinterpret_cast<uintptr_t>(global) % CK_ROWS_PIECE;
        global -= head;
        lines = rows;
        line_bytes = columns * operand().size;
        if (kind == CK_LINES_OF_COLUMNS) {
            lines = columns;
            line_bytes = rows * operand().size;
        } else if (kind != CK_LINES_OF_ROWS) {
            lines = kind == CK_ONE_LINE ? 1 : quotient_of(rows, args.rows.walk.by_length[1]);
            line_bytes *= kind == CK_ONE_LINE ? rows : args.rows.walk.lengths[1];
        }
    }

    CK_DEVICE const ck_patch_box &box() const
    {
        return args.boxes[Role];
    }

    CK_DEVICE const ck_rows_operand &operand() const
    {
        return args.rows.operands[Role];
    }

    /* Calls visit(shared, global) for a place in a line, and for the same place in every `leap`th after it.
     */
    template <class Visit> CK_DEVICE void down_lines(int line, int leap, int at, Visit visit) const
    {
        char *near = shared + at, *far = global + at + line * (box().stride - box().pitch);
        CK_NO_UNROLL
        do {
            visit(near, far);
            near += leap * box().pitch;
            far += leap * box().stride;
        } while ((line += leap) < lines);
    }

    /* Shares out the pieces that lines touch, or only those that they fill. */
    template <class Visit> CK_DEVICE void for_each_piece(bool filled, Visit visit) const
    {
        const int cut = filled ? CK_ROWS_PIECE - 1 : 0;
        if (box().lines == CK_ONE_LINE) {
            CK_NO_UNROLL
            for (uint32_t at = ((head + cut) & -CK_ROWS_PIECE) + thread_id() * CK_ROWS_PIECE;
                 static_cast<int>(at) + cut < head + line_bytes; at += CK_ROWS_THREADS * CK_ROWS_PIECE)
                visit(shared + at, global + at);
            return;
        }
        const int line = quotient_of(thread_id(), box().by_team), begin = head + line * box().pitch;
        if (line >= minimum(lines, box().leap))
            return;
        CK_NO_UNROLL
        for (int at = ((begin + cut) & -CK_ROWS_PIECE) + (thread_id() - line * box().team) * CK_ROWS_PIECE;
             at + cut < begin + line_bytes; at += box().team * CK_ROWS_PIECE)
            down_lines(line, box().leap, at, visit);
    }

    /* Copies the elements of the other pieces. Neighbouring threads take neighbours, which makes one access.
     */
    template <bool Stores, class Bits = uint8_t> CK_DEVICE void copy_ends() const
    {
        if constexpr (sizeof(Bits) < sizeof(uint64_t)) {
            using Wider = std::conditional_t<sizeof(Bits) == 1, uint16_t,
                                             std::conditional_t<sizeof(Bits) == 2, uint32_t, uint64_t>>;
            if (operand().size > sizeof(Bits))
                return copy_ends<Stores, Wider>();
        }
        /* Teams take the two ends side by side, if the lines of a leap are still aligned alike then. */
        constexpr int team = CK_ROWS_PIECE / sizeof(Bits), sides = sizeof(Bits) > 1 ? 2 : 1;
        const int line = thread_id() / (sides * team), begin = head + line * box().pitch,
                  end = begin + line_bytes;
        CK_NO_UNROLL
        for (int which = thread_id() / team % sides; which < 2 && line < lines; which += sides) {
            const int edge = which ? end : begin,
                      at = (edge & -CK_ROWS_PIECE) + thread_id() % team * sizeof(Bits);
            if (edge % CK_ROWS_PIECE != 0 && at >= begin && at < end)
                down_lines(line, CK_ROWS_THREADS / (sides * team), at, [](char *near, char *far) CK_LAMBDA {
                    store(Stores ? far : near, load<Bits>(Stores ? near : far));
                });
        }
    }

    /* It is there after await_cells() and a barrier. The last piece may straddle the end of an allocation. */
    CK_DEVICE void stage() const
    {
        const int64_t reach =
            head + maximum<int64_t>((lines - 1) * box().stride, 0) + line_bytes + CK_ROWS_PIECE;
        const int64_t room = static_cast<char *>(operand().data) + operand().end * operand().size - global;
        const bool exactly = box().has_ends && reach > room;
        for_each_piece(exactly, [](char *near, char *far) CK_LAMBDA { stage_streamed(near, far); });
        if (CK_RARELY(exactly))
            copy_ends<false>();
    }

    CK_DEVICE void store_lines() const
    {
        for_each_piece(true, [](char *near, char *far) CK_LAMBDA { store(far, load<Piece>(near)); });
        if (box().has_ends)
            copy_ends<true>();
    }

    /* Of floating-point elements. The block meets at a barrier before and after. */
    CK_DEVICE void negate() const
    {
        const int size = operand().size;
        const uint32_t signs = size == 1 ? 0x80808080 : size == 2 ? 0x80008000 : 0x80000000;
        for_each_piece(false, [&](char *near, char *) CK_LAMBDA {
            Piece piece = load<Piece>(near);
            CK_UNROLL
            for (int i = 0; i < CK_ROWS_PIECE / 4; i++)
                piece[i] ^= i % 2 || size < 8 ? signs : 0;
            store(near, piece);
        });
    }
};

/* The fewest elements that can be packed. */
template <class Bits> constexpr int word_length = sizeof(Bits) < 4 ? 4 / sizeof(Bits) : 1;

/* A row in a box. */
struct BoxRow {
    const ck_patch_box &box;
    char *first;

    /* Its column 0 lies so many before the box's. */
    template <int Role> static CK_DEVICE BoxRow of(const PatchBox<Role> &in, int row, int skipped = 0)
    {
        const ck_patch_box &box = in.box();
        const int matrix = quotient_of(row, in.args.rows.walk.by_length[1]);
        return {box, in.shared +
                         (in.head + matrix * box.matrix_step + row * box.row_step - skipped * box.steps[1])};
    }

    CK_DEVICE char *after(char *run, int i) const
    {
        return i == 0 ? run : run + box.steps[i];
    }

    template <class T, int Count, class Tag> CK_DEVICE Vec<T, Count> get(Tag tag, int column) const
    {
        using Bits = typename Tag::Bits;
        char *const from = first + column * box.steps[1];
        if constexpr (Count == run_length) {
            if (box.vector)
                return widen<T>(
                    tag, load_packed<Bits, Count>(reinterpret_cast<const Bits *>(from), 1, Count, true));
        }
        Vec<T, Count> values;
        CK_UNROLL
        for (int i = 0; i < Count; i++)
            values[i] = widen<T>(tag, Packed<Bits, word_length<Bits>>{{load<Bits>(after(from, i))}})[0];
        return values;
    }

    template <class Tag, class T, int Count>
    CK_DEVICE void put(Tag tag, int column, const Vec<T, Count> &values) const
    {
        using Bits = typename Tag::Bits;
        char *const to = first + column * box.steps[1];
        Vec<T, (Count < word_length<Bits> ? word_length<Bits> : Count)> padded = {};
        CK_UNROLL
        for (int i = 0; i < Count; i++)
            padded[i] = values[i];
        const auto stored = narrow(tag, padded);
        if constexpr (Count == run_length) {
            if (box.vector)
                return store_packed(reinterpret_cast<Bits *>(to), 1, Count, true, stored);
        }
        CK_UNROLL
        for (int i = 0; i < Count; i++)
            store(after(to, i), stored[i]);
    }
};

} // namespace ck

#endif
