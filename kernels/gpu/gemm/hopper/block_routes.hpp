/*
 * Routing without ck_route, whose launch would take as long as a small product. Where a block has a thread
 * for each row, it sorts the ids for itself, into shared memory. A stays where it is.
 */
#ifndef CK_GPU_GEMM_HOPPER_BLOCK_ROUTES_HPP
#define CK_GPU_GEMM_HOPPER_BLOCK_ROUTES_HPP

#include "kernels/gpu/arch/hopper.hpp"
#include "kernels/gpu/gemm/hopper/args.h"

namespace ck::hopper
{

/* Rows are in sorted order. Only the tiles that are used are written, or else the first one, empty. */
struct alignas(16) BlockRoutes {
    ck_routed_tile tiles[CK_HOPPER_ROUTED_ROWS];
    int64_t a_offsets[CK_HOPPER_ROUTED_ROWS], d_offsets[CK_HOPPER_ROUTED_ROWS];
};

/*
 * A stable counting sort by all of a block's threads. Each expert has a bit for each row, from which a row
 * learns its rank. An expert's first row then stands for it, so experts come in the order of their first
 * rows.
 */
template <int TileRows> class BlockRouter
{
    static constexpr int threads = CK_HOPPER_ROUTED_ROWS;

    /* Rows are counted in the low half of a word, and tiles in the high. */
    struct Room {
        uint32_t bits[CK_HOPPER_ROUTED_WORDS]; /* [expert, warp] */
        uint32_t totals[wave_size];            /* of each warp */
        uint32_t starts[threads];              /* of the expert whose first row that is */
    };

    const ck_route_args &args;
    Room &room;
    const int warp, words;
    const bool has_row;
    const uint32_t *id;
    int64_t a_offset, d_offset;

    /* Of a row among its expert's. */
    struct Standing {
        uint32_t rank, count, first_row;
    };

    CK_DEVICE Standing standing_in(uint32_t expert) const
    {
        const uint32_t *bits = room.bits + expert * words;
        Standing standing = {static_cast<uint32_t>(__popc(bits[warp] & ((1U << lane_id()) - 1))), 0, 0};
        _Pragma("unroll 2") for (int word = words - 1; word >= 0; word--)
        {
            const uint32_t rows = bits[word];
            standing.count += __popc(rows);
            standing.rank += word < warp ? __popc(rows) : 0;
            standing.first_row = rows ? word * wave_size + lowest_bit(rows) : standing.first_row;
        }
        return standing;
    }

    static CK_DEVICE uint32_t sum_up_to_lane(uint32_t value)
    {
        CK_UNROLL
        for (int distance = 1; distance < wave_size; distance *= 2) {
            const uint32_t other = __shfl_up_sync(~0U, value, distance);
            value += lane_id() >= distance ? other : 0;
        }
        return value;
    }

    /* D has 16 bits, in rows of whole aligned pieces of 16 bytes. */
    CK_DEVICE void clear_rows(uint32_t lanes) const
    {
        if (args.bad_indices && lane_id() == 0)
            atomic_add(args.bad_indices, static_cast<uint64_t>(__popc(lanes)));
        CK_NO_UNROLL
        for (; lanes; lanes &= lanes - 1, warp_barrier()) {
            uint16_t *const row = static_cast<uint16_t *>(args.d.data) + shuffle(d_offset, lowest_bit(lanes));
            CK_NO_UNROLL
            for (int64_t column = 8 * lane_id(); column < args.n; column += 8 * wave_size)
                store(row + column, Vec<uint32_t, 4>{});
        }
    }

  public:
    static constexpr int room_bytes = sizeof(Room);

    /* All that need not wait for earlier kernels. A barrier must follow. */
    CK_DEVICE BlockRouter(const ck_route_args &args, char *memory, int warp)
        : args(args), room(*reinterpret_cast<Room *>(memory)), warp(warp),
          words((args.count.rows + wave_size - 1) / wave_size), has_row(thread_id() < args.count.rows)
    {
        const uint32_t row = has_row ? thread_id() : 0;
        id = static_cast<const uint32_t *>(args.ids.data) + ck_row_offset(&args.ids, &args.count, row);
        a_offset = ck_row_offset(&args.a, &args.count, row);
        d_offset = ck_row_offset(&args.d, &args.count, row);
        asm volatile("" : "+l"(a_offset), "+l"(d_offset));
        if (has_row)
            prefetch_line(id);
        CK_NO_UNROLL
        for (uint32_t word = thread_id(); word < args.experts * words; word += threads)
            room.bits[word] = 0;
        warp_barrier();
    }

    /* It ends with a barrier, after which TMA may fill the room. */
    CK_DEVICE void run(BlockRoutes &routes) const
    {
        await_earlier_kernels();
        const uint32_t expert = has_row ? *id : args.experts;
        const bool routed = expert < args.experts;
        if (routed)
            atomicOr(&room.bits[expert * words + warp], 1U << lane_id());
        barrier();

        Standing standing = {};
        if (warp < words) {
            standing = standing_in(routed ? expert : 0);
            const uint32_t tiles = (standing.count + TileRows - 1) / TileRows;
            const uint32_t own = routed && standing.rank == 0 ? standing.count | tiles << 16 : 0;
            const uint32_t sum = sum_up_to_lane(own);
            room.starts[thread_id()] = sum - own;
            if (lane_id() == wave_size - 1)
                room.totals[warp] = sum;
        }
        barrier();

        if (warp < words) {
            const uint32_t total = lane_id() < words ? room.totals[lane_id()] : 0;
            const uint32_t sum = sum_up_to_lane(total);
            const int32_t used = shuffle(sum, wave_size - 1) >> 16;
            const uint32_t before =
                shuffle(sum - total, standing.first_row / wave_size) + room.starts[standing.first_row];
            const int32_t start = before & 0xFFFF, place = start + standing.rank;
            if (routed) {
                routes.a_offsets[place] = a_offset;
                routes.d_offsets[place] = d_offset;
            }
            if (routed && standing.rank % TileRows == 0)
                routes.tiles[(before >> 16) + standing.rank / TileRows] = {
                    static_cast<int32_t>(expert), place, min(place + TileRows, start + int(standing.count)),
                    used};
            if (used == 0)
                routes.tiles[0] = {};
            if (const uint32_t bad = __ballot_sync(~0U, has_row && !routed); bad && block_id() == 0)
                clear_rows(bad);
        }
        publish_shared();
        barrier();
    }
};

} // namespace ck::hopper

#endif
