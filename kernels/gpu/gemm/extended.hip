/* What runs before a routed product, and after a routed or gated one whose kernel does not finish it. */
#include "kernels/gpu/gemm/epilogue.hpp"
#include "kernels/tile/extended_args.h"

namespace ck
{

/*
 * A counting sort in one launch. Every block counts all the ids for itself, which tells it where its own rows
 * go. The counts are integers, so the order of the atomics has no say.
 */
class Router
{
    static constexpr uint32_t threads = CK_ROUTE_THREADS;

    /* A bad id counts as one past the last expert. */
    struct Tables {
        uint32_t counts[CK_MAX_EXPERTS + 4];
        uint32_t starts[CK_MAX_EXPERTS + 4]; /* of this block's rows among the expert's, and then among all */
        uint32_t experts[threads], places[threads]; /* of this block's rows */
        Vec<uint32_t, 2> totals[threads];
    };
    static_assert(sizeof(Tables) <= CK_ROUTE_SHARED_BYTES, "the planner allows so much");

    const ck_route_args &args;
    Tables &tables;
    const uint32_t thread, first, own_rows;

    CK_DEVICE void count() const
    {
        constexpr int together = 8;
        const uint32_t *ids = static_cast<const uint32_t *>(args.ids.data);
        for (uint32_t start = thread; start < args.count.rows; start += together * threads) {
            uint32_t found[together];
            CK_UNROLL
            for (int i = 0; i < together; i++)
                found[i] = ids[ck_row_offset(&args.ids, &args.count,
                                             ck_min(start + i * threads, args.count.rows - 1))];
            CK_UNROLL
            for (int i = 0; i < together; i++) {
                const uint32_t row = start + i * threads, expert = ck_min(found[i], args.experts);
                if (row < args.count.rows)
                    atomic_add(&tables.counts[expert], 1U);
                if (row < first)
                    atomic_add(&tables.starts[expert], 1U);
                else if (row - first < own_rows)
                    tables.experts[row - first] = expert;
            }
        }
    }

    CK_DEVICE uint32_t tiles_of(uint32_t expert) const
    {
        return expert < args.experts ? (tables.counts[expert] + args.tile_rows - 1) / args.tile_rows : 0;
    }

    /* An expert's tiles are about as tall as each other, since on some kernels their time follows their rows.
     */
    CK_DEVICE uint32_t height_of(uint32_t expert) const
    {
        const uint32_t tiles = ck_max(tiles_of(expert), 1U),
                       even = (tables.counts[expert] + tiles - 1) / tiles;
        return ck_min((even + 15) / 16 * 16, args.tile_rows);
    }

    /* The sums of what earlier threads hold, and of what all do. */
    CK_DEVICE Vec<uint32_t, 2> scan(const Vec<uint32_t, 2> &own, Vec<uint32_t, 2> &all) const
    {
        Vec<uint32_t, 2> sums = own;
        CK_UNROLL
        for (int distance = 1; distance < wave_size; distance *= 2) {
            const Vec<uint32_t, 2> other = shuffle(sums, (lane_id() - distance) & (wave_size - 1));
            if (lane_id() >= distance)
                sums = {{sums[0] + other[0], sums[1] + other[1]}};
        }
        if (lane_id() == wave_size - 1)
            tables.totals[wave_id()] = sums;
        barrier();
        all = {};
        CK_UNROLL
        for (int i = 0; i < 2 * int{threads} / wave_size; i++) {
            sums[i % 2] += i / 2 < wave_id() ? tables.totals[i / 2][i % 2] : 0;
            all[i % 2] += tables.totals[i / 2][i % 2];
        }
        return {{sums[0] - own[0], sums[1] - own[1]}};
    }

    /* Each thread takes a few neighbouring experts. The first block also writes their tiles. */
    CK_DEVICE void lay_out() const
    {
        const uint32_t each = args.experts / threads + 1, end = ck_min((thread + 1) * each, args.experts + 1);
        Vec<uint32_t, 2> own = {}, all;
        for (uint32_t expert = thread * each; expert < end; expert++)
            own = {{own[0] + tables.counts[expert], own[1] + tiles_of(expert)}};
        const Vec<uint32_t, 2> before = scan(own, all);
        uint32_t row = before[0], tile = before[1];
        for (uint32_t expert = thread * each; expert < end; expert++) {
            const uint32_t end_row = row + tables.counts[expert], height = height_of(expert);
            tables.starts[expert] += row;
            for (; block_id() == 0 && expert < args.experts && row < end_row; row += height, tile++)
                write_tile(tile, expert, row, ck_min(row + height, end_row), all[1]);
            row = end_row;
        }
        for (tile = all[1] + thread; block_id() == 0 && tile < args.tile_count; tile += threads)
            write_tile(tile, 0, 0, 0, all[1]);
    }

    CK_DEVICE void write_tile(uint32_t tile, int32_t expert, int32_t first_row, int32_t end_row,
                              int32_t used) const
    {
        if (tile < args.tile_count)
            store(args.tiles + tile, ck_routed_tile{expert, first_row, end_row, used});
    }

    CK_DEVICE void place() const
    {
        const uint32_t expert = tables.experts[thread];
        uint32_t place = tables.starts[expert];
        for (uint32_t other = 0; other < thread; other++)
            place += tables.experts[other] == expert;
        tables.places[thread] = place;
        args.row_offsets[place] =
            expert < args.experts ? ck_row_offset(&args.d, &args.count, first + thread) : CK_NO_ROW;
    }

    /* A unit is an element or a chunk, and `per_unit` elements. A row takes a wave, or more if there are few.
     */
    template <int Bytes> CK_DEVICE void gather(int per_unit) const
    {
        typedef typename detail::Access<Bytes>::type Unit;
        constexpr int together = Bytes == 16 ? 8 : 1;
        const uint32_t team = own_rows < threads / wave_size ? threads : wave_size;
        const int64_t units = args.k / per_unit;
        for (uint32_t row = thread / team; row < own_rows; row += threads / team) {
            const Unit *from = static_cast<const Unit *>(args.a.data) +
                               ck_row_offset(&args.a, &args.count, first + row) / per_unit;
            Unit *to = static_cast<Unit *>(args.sorted.data) +
                       tables.places[row] * (args.sorted.row_stride / per_unit);
            for (int64_t start = thread % team; start < units; start += together * team) {
                Unit held[together];
                CK_UNROLL
                for (int i = 0; i < together; i++)
                    held[i] = from[ck_min(start + i * team, units - 1) * args.a.col_stride];
                CK_UNROLL
                for (int i = 0; i < together; i++)
                    if (start + i * team < units)
                        to[start + i * team] = held[i];
            }
        }
    }

    CK_DEVICE void clear_bad_rows() const
    {
        const int bytes = ck_dtype_bytes(args.d.dtype, 1);
        for (uint32_t row = 0; row < own_rows; row++) {
            char *to =
                static_cast<char *>(args.d.data) + ck_row_offset(&args.d, &args.count, first + row) * bytes;
            for (int64_t column = thread; tables.experts[row] == args.experts && column < args.n;
                 column += threads)
                for (int byte = 0; byte < bytes; byte++)
                    to[column * args.d.col_stride * bytes + byte] = 0;
        }
        if (block_id() == 0 && thread == 0 && args.bad_indices)
            atomic_add(args.bad_indices, uint64_t{tables.counts[args.experts]});
    }

  public:
    CK_DEVICE explicit Router(const ck_route_args &args)
        : args(args), tables(*reinterpret_cast<Tables *>(shared_memory())), thread(thread_id()),
          first(block_id() * args.block_rows), own_rows(ck_min(args.block_rows, args.count.rows - first))
    {
    }

    CK_DEVICE void run() const
    {
        for (uint32_t expert = thread; expert <= args.experts; expert += threads)
            tables.counts[expert] = tables.starts[expert] = 0;
        barrier();
        admit_next_kernel();
        await_earlier_kernels();
        count();
        barrier();
        lay_out();
        barrier();
        if (thread < own_rows)
            place();
        barrier();
        const int bytes = ck_dtype_bytes(args.a.dtype, 1);
        if (args.in_chunks)
            gather<16>(16 / bytes);
        else if (bytes == 1)
            gather<1>(1);
        else if (bytes == 2)
            gather<2>(1);
        else if (bytes == 4)
            gather<4>(1);
        else
            gather<8>(1);
        if (tables.counts[args.experts] > 0)
            clear_bad_rows();
    }
};

template <class T> CK_DEVICE void finish(const ck_finish_args &args)
{
    typedef Vec<T, CK_REDUCE_RUN> Run;
    const int64_t index = int64_t{block_id()} * CK_FINISH_THREADS + thread_id();
    const int64_t row = ck_magic64_divide(args.per_row, index),
                  column = index * CK_REDUCE_RUN - row * args.pitch;
    admit_next_kernel();
    await_earlier_kernels();
    if (row >= args.count.rows)
        return;
    const int64_t offset =
        args.row_offsets ? args.row_offsets[row] : ck_row_offset(&args.d, &args.count, row);
    if (offset == CK_NO_ROW)
        return;
    Run run = static_cast<const Run *>(args.sums)[index];
    if (args.ups)
        run = apply_gate(args.gate, args.activation, run, static_cast<const Run *>(args.ups)[index]);
    else
        detail::activate(args.activation, run);
    const ck_matrix by_offset = {args.d.data, 0, 1, args.d.col_stride, args.d.dtype};
    detail::write_run(by_offset, place_of<CK_REDUCE_RUN>(0, offset, column, args.n), run);
}

} // namespace ck

CK_KERNEL(ck_route, CK_ROUTE_THREADS, ck_route_args)
{
    ck::Router(args).run();
}

CK_KERNEL(ck_finish_f32, CK_FINISH_THREADS, ck_finish_args)
{
    ck::finish<float>(args);
}

CK_KERNEL(ck_finish_f64, CK_FINISH_THREADS, ck_finish_args)
{
    ck::finish<double>(args);
}
