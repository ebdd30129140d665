/*
 * A transposed input of a map, where a block has one patch. Each column of the patch is contiguous in memory,
 * so the block copies the columns to a tile in whole pieces, and threads gather their runs from there.
 */
#ifndef CK_GPU_ROWS_MAP_TILE_HPP
#define CK_GPU_ROWS_MAP_TILE_HPP

#include "kernels/gpu/rows/cells.hpp"
#include "kernels/gpu/rows/map_walk.hpp"

namespace ck
{

template <int Threads, int Runs> struct MapTile {
    struct Column {
        int32_t piece;  /* of its first element, from the one where the input's sum is 0 */
        uint16_t place; /* of that element in the tile, where it is aligned alike */
        uint16_t bytes; /* to copy, from the start of its first piece */
    };
    static_assert(sizeof(Column) == CK_MAP_COLUMN_BYTES, "the planner leaves room for these");

    const ck_map_staged_args &with;
    const Hand<Threads, Runs> &hand;
    const int which;
    const ck_map_args &args = with.map;
    const ck_map_operand &input = args.inputs[which];
    const ck_map_tile &tile = with.tiles[which];
    char *const first = kept_in_register(shared_memory() + input.place * (Threads * CK_ROWS_PIECE));
    const int width = run_length << args.deal.width_shift;
    const int own_line = thread_id() >> args.deal.width_shift, own_column = hand.column & (width - 1);
    /* Runs that start in the patch may end past it. */
    const int columns =
        minimum<int>(width, args.deal.strip - (hand.column - own_column)) + (args.wraps ? run_length - 1 : 0);

    CK_DEVICE const char *origin() const
    {
        return static_cast<const char *>(input.data) -
               reinterpret_cast<uintptr_t>(input.data) % CK_ROWS_PIECE;
    }

    CK_DEVICE Column column_at(int column) const
    {
        return load<Column>(first + column * sizeof(Column));
    }

    CK_DEVICE void locate() const
    {
        const uint32_t corner = hand.first - own_line * args.deal.strip - own_column;
        CK_NO_UNROLL
        for (int column = thread_id(); column < columns; column += Threads) {
            const RunIndex index(args, corner + column);
            const uint32_t offset = index.sum(args, input.offset);
            const int64_t start = byte_in(input, offset) - origin();
            const int head = start & (CK_ROWS_PIECE - 1);
            const uint32_t left = input.span - minimum(offset - input.begin, input.span);
            const int most = left ? head + minimum<uint32_t>(left, CK_ROWS_SHARED) * input.size : 0;
            const int wanted = head + (Runs * input.size << args.deal.height_shift);
            /* A piece more for each run puts the neighbouring threads' columns in other banks. */
            const int piece = tile.first_piece + column * tile.pieces + column / run_length;
            store(
                first + column * sizeof(Column),
                Column{static_cast<int32_t>((start - head) / CK_ROWS_PIECE),
                       static_cast<uint16_t>(piece * CK_ROWS_PIECE + head),
                       static_cast<uint16_t>(minimum((wanted + CK_ROWS_PIECE - 1) & -CK_ROWS_PIECE, most))});
        }
    }

    /* After a barrier. A team has a thread for each piece of a column. Only the input's last piece may be
     * copied in part. */
    CK_DEVICE void stage() const
    {
        const int teams = quotient_of(Threads, tile.by_pieces),
                  own = quotient_of(thread_id(), tile.by_pieces);
        const int at = (thread_id() - own * tile.pieces) * CK_ROWS_PIECE;
        const char *const source = origin() + at;
        CK_NO_UNROLL
        for (int number = own < teams ? own : columns; number < columns; number += teams) {
            const Column column = column_at(number);
            const char *const from = source + int64_t{column.piece} * CK_ROWS_PIECE;
            char *const to = first + (column.place & -CK_ROWS_PIECE) + at;
            if (at + CK_ROWS_PIECE <= column.bytes) {
                stage_piece(to, from);
                continue;
            }
            CK_NO_UNROLL
            for (int i = 0; at + i < column.bytes; i++)
                to[i] = from[i];
        }
    }

    /* As MapBox::gather. */
    template <class T> CK_DEVICE uint32_t gather(bool is_regular, uint32_t) const
    {
        const char *const line = first + own_line * sizeof(T);
        const int leap = sizeof(T) << args.deal.height_shift;
        Packed<T, run_length> runs[Runs] = {};
        if (is_regular) {
            CK_UNROLL
            for (int i = 0; i < run_length; i++) {
                const int place = column_at(own_column + i).place;
                CK_UNROLL
                for (int k = 0; k < Runs; k++)
                    runs[k].put(i, load<T>(line + k * leap + place));
            }
        }
        barrier();
        const Cells<Threads> cells = {first + thread_id() * CK_ROWS_PIECE};
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            cells.template of_run<T>(k).put(runs[k]);
        return 1U << which;
    }
};

} // namespace ck

#endif
