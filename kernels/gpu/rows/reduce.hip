/* Reductions of linear views. A minimum is found as the maximum of the values in reverse order. */
#include "kernels/gpu/rows/functions.hpp"
#include "kernels/gpu/rows/strided.hpp"
#include "kernels/gpu/rows/team.hpp"

namespace ck
{

constexpr int first_kept = CK_REDUCTION_SUMMED_RANK;

/* What is contiguous. The first two sum over one dimension, and have no guards. */
enum class Layout {
    rows,
    columns,
    strided,
};

/* From byte `At` on, in the widest aligned parts, where the run starts `Shift` bytes into a piece. */
template <int Shift, int At, class Run> CK_DEVICE void store_parts(char *first, const Run &run)
{
    constexpr int left = sizeof(Run) - At, bounds = (Shift + At) | CK_ROWS_PIECE;
    if constexpr (left > 0) {
        constexpr int aligned = bounds & -bounds, bytes = left >= aligned ? aligned
                                                          : left >= 8     ? 8
                                                          : left >= 4     ? 4
                                                                          : 2;
        Vec<uint16_t, bytes / 2> part;
        CK_UNROLL
        for (int i = 0; i < bytes / 2; i++)
            part[i] = bit_cast<Vec<uint16_t, sizeof(Run) / 2>>(run)[At / 2 + i];
        store(first + At, part);
        store_parts<Shift, At + bytes>(first, run);
    }
}

/* A whole contiguous run at any alignment. */
template <class Bits, int Shift = 0>
CK_DEVICE void store_shifted(Bits *first, const Packed<Bits, run_length> &run)
{
    if constexpr (Shift + sizeof(Bits) < CK_ROWS_PIECE)
        if (reinterpret_cast<uintptr_t>(first) % CK_ROWS_PIECE != Shift)
            return store_shifted<Bits, Shift + sizeof(Bits)>(first, run);
    store_parts<Shift, 0>(reinterpret_cast<char *>(first), run);
}

template <class T, Layout Is, bool Sums> struct Reducer {
    static constexpr bool is_integer = std::is_integral_v<T>;
    static constexpr T neutral = Sums ? 0 : is_integer ? std::numeric_limits<T>::lowest() : -infinity<T>;

    const ck_reduction_args &args;
    const ck_rows_operand &source = args.source;
    const bool across = Is == Layout::strided ? args.across : Is == Layout::columns;
    const T sign = !Sums && args.reduction == CK_REDUCE_MIN ? -1 : 1;
    const uint32_t team = 1 << args.team_shift;
    WalkIndex index = {};
    RunOf<T> totals = {}; /* along rows, only the first counts */
    uint32_t count = 0;   /* unless it is strided, the first split counts for all */

    static CK_DEVICE T join(T a, T b)
    {
        if constexpr (Sums && is_integer)
            return static_cast<uint32_t>(a) + b;
        else
            return Sums ? a + b : maximum(a, b);
    }

    /* For a minimum, it reverses the order. The least integer has no negative. */
    CK_DEVICE T oriented(T value) const
    {
        if constexpr (is_integer)
            return value ^ sign >> 1;
        else
            return Sums ? value : sign * value;
    }

    /* The strided kernel's code is long, so it takes only the usual types. */
    template <class Visit> static CK_DEVICE void with_source_type(int type, Visit visit)
    {
        if constexpr (Is == Layout::strided)
            with_float_type<T>(type, visit);
        else
            with_value_type<T>(type, visit);
    }

    template <class Visit> static CK_DEVICE void with_target_type(int type, Visit visit)
    {
        if constexpr (std::is_same_v<T, float>)
            with_float_type<T>(type, visit);
        else
            with_value_type<T>(type, visit);
    }

    /* So many runs are under way at a time. */
    template <class Bits>
    static constexpr int depth_of = is_wide<T> && sizeof(Bits) > 1      ? CK_REDUCTION_DEPTH / 2
                                    : sizeof(Bits) == 1 && converts_fp8 ? 2 * CK_REDUCTION_DEPTH
                                                                        : CK_REDUCTION_DEPTH;

    static CK_DEVICE T join_all(const RunOf<T> &x)
    {
        static_assert(run_length == 8, "the tree has three levels");
        return join(join(join(x[0], x[1]), join(x[2], x[3])), join(join(x[4], x[5]), join(x[6], x[7])));
    }

    /* Integers are oriented while they are packed, a word at a time. */
    template <class Tag> CK_DEVICE void add(Tag tag, StoredRun<Tag> stored, uint32_t mask = whole_run)
    {
        if constexpr (is_integer) {
            CK_UNROLL
            for (auto &word : stored.words)
                word = oriented(word);
        }
        RunOf<T> values = widen<T>(tag, stored);
        if constexpr (!is_integer) {
            CK_UNROLL
            for (T &value : values.v)
                value = oriented(value);
        }
        fill_gaps(values, mask, neutral);
        if constexpr (Is == Layout::rows) {
            totals[0] = join(totals[0], join_all(values));
        } else {
            CK_UNROLL
            for (int i = 0; i < run_length; i++)
                totals[i] = join(totals[i], values[i]);
        }
    }

    /* Calls request(item) for so many of this thread's items at a time, and then take(item, its result). */
    template <int Depth, class Request, class Take>
    CK_DEVICE void in_batches(uint32_t item, uint32_t end, Request request, Take take) const
    {
        CK_NO_UNROLL
        for (; item < end; item += Depth * team) {
            decltype(request(item)) batch[Depth] = {};
            CK_UNROLL
            for (int i = 0; i < Depth; i++)
                if (i == 0 || item + i * team < end)
                    batch[i] = request(item + i * team);
            /* Backwards, or ptxas would wait for the first before it has requested the others. */
            CK_UNROLL
            for (int i = Depth - 1; i >= 0; i--)
                if (i == 0 || item + i * team < end)
                    take(item + i * team, batch[i]);
        }
    }

    /* Runs start where the source is aligned. One that reaches past its end is read element by element. */
    template <class Tag> CK_DEVICE void gather_row(Tag tag, int64_t origin, uint32_t item, uint32_t end)
    {
        using Bits = typename Tag::Bits;
        constexpr int depth = depth_of<Bits>;
        const Bits *row = static_cast<const Bits *>(source.data) + origin;
        const auto request_from = [&](const Bits *first) CK_LAMBDA {
            return [=](uint32_t at) CK_LAMBDA {
                return load_packed<Bits, run_length>(first + uint64_t{at} * run_length, 1, run_length, true);
            };
        };
        if (args.is_dense)
            return in_batches<depth>(item, end, request_from(row),
                                     [&](uint32_t, const StoredRun<Tag> &stored)
                                         CK_LAMBDA { add(tag, stored); });

        const uint32_t lead = reinterpret_cast<uintptr_t>(row) % grain_of<Bits> / sizeof(Bits);
        const uint32_t span = lead + args.length, last = (span - 1) / run_length;
        const uint32_t head = whole_run << lead & whole_run, tail = whole_run >> (-span % run_length);
        const auto mask_of = [&](uint32_t at) CK_LAMBDA {
            return (at == 0 ? head : whole_run) & (at == last ? tail : whole_run);
        };
        const int64_t last_offset = origin - lead + int64_t{last} * run_length;
        end = minimum(end, last + 1);
        if (last_offset + run_length > source.end && last < end) {
            end = last;
            if (item <= last && ((last - item) & (team - 1)) == 0)
                add(tag, load_elements<Bits>(source, last_offset, mask_of(last)), mask_of(last));
        }
        in_batches<depth>(item, end, request_from(row - lead),
                          [&](uint32_t at, const StoredRun<Tag> &stored) CK_LAMBDA {
                              add(tag, stored, at != 0 && at != last ? whole_run : mask_of(at));
                          });
    }

    /* A run's gaps are outputs that are not stored. At the source's end, runs are read element by element. */
    template <class Tag>
    CK_DEVICE void gather_columns(Tag tag, int64_t origin, uint32_t item, uint32_t end, uint32_t mask)
    {
        using Bits = typename Tag::Bits;
        using Run = ShiftedRun<Bits>;
        const auto offset_of = [&](uint32_t at) CK_LAMBDA {
            return origin + int64_t{static_cast<int32_t>(at)} * source.strides[0];
        };
        const Bits *next = static_cast<const Bits *>(source.data) + offset_of(item);
        const int64_t leap = int64_t{source.strides[0]} * team;
        const auto advance = [&]() CK_LAMBDA { return (next += leap) - leap; };
        if (args.is_dense)
            return in_batches<depth_of<Bits>>(
                item, end,
                [&](uint32_t)
                    CK_LAMBDA { return load_packed<Bits, run_length>(advance(), 1, run_length, true); },
                [&](uint32_t, const StoredRun<Tag> &stored) CK_LAMBDA { add(tag, stored); });

        uint32_t rest = item;
        if (item < end && Run::is_readable(source, offset_of(item)))
            rest += ((end - 1 - item) & -team) + team;
        CK_NO_UNROLL
        while (rest > item && !Run::is_readable(source, offset_of(rest - team)))
            rest -= team;
        in_batches<(sizeof(Bits) > 2 ? 8 / sizeof(Bits) : CK_REDUCTION_DEPTH)>(
            item, rest, [&](uint32_t) CK_LAMBDA { return Run::request(advance()); },
            [&](uint32_t, Run run) CK_LAMBDA { add(tag, run.align()); });
        CK_NO_UNROLL
        for (; rest < end; rest += team)
            add(tag, load_elements<Bits>(source, offset_of(rest), mask));
    }

    template <class Tag>
    CK_DEVICE void gather_strided(Tag tag, int64_t origin, uint32_t item, uint32_t end, uint32_t kept_mask)
    {
        using Bits = typename Tag::Bits;
        struct Masked {
            StoredRun<Tag> stored;
            uint32_t mask;
        };
        const auto request = [&](uint32_t at) CK_LAMBDA {
            index.template set<0, first_kept>(args.walk, args.summed_end, at);
            const int64_t offset = origin + index.template offset<0, first_kept>(source, args.summed_end);
            const uint32_t mask =
                index.guarded(source, args.guards, across ? kept_mask : mask_of_run(args.walk, index.at[0]));
            return Masked{source.vector && mask == whole_run ? load_whole<Bits>(source, offset)
                                                             : load_elements<Bits>(source, offset, mask),
                          mask};
        };
        in_batches<CK_REDUCTION_DEPTH>(item, end, request, [&](uint32_t, const Masked &run) CK_LAMBDA {
            count += across ? run.mask != 0 : __builtin_popcount(run.mask);
            add(tag, run.stored, run.mask);
        });
    }

    CK_DEVICE void gather(uint32_t item, uint32_t end, uint32_t kept_mask)
    {
        const int64_t origin = source.offset + index.template offset<first_kept>(source, args.kept_end);
        CK_UNROLL
        for (T &value : totals.v)
            value = neutral;
        with_source_type(source.dtype, [&](auto tag) CK_LAMBDA {
            if constexpr (Is == Layout::rows)
                gather_row(tag, origin, item, end);
            else if constexpr (Is == Layout::columns)
                gather_columns(tag, origin, item, end, kept_mask);
            else
                gather_strided(tag, origin, item, end, kept_mask);
        });
    }

    CK_DEVICE void join_members(int low, int high)
    {
        RunOf<T> *shared = reinterpret_cast<RunOf<T> *>(shared_memory());
        if (Is == Layout::strided && args.reduction == CK_REDUCE_MEAN)
            count = join_team(count, low, high, reinterpret_cast<uint32_t *>(shared + CK_ROWS_THREADS),
                              [](uint32_t a, uint32_t b) CK_LAMBDA { return a + b; });
        if (!across) {
            totals[0] = join_team(Is == Layout::rows ? totals[0] : join_all(totals), 1, high, shared->v,
                                  [](T a, T b) CK_LAMBDA { return join(a, b); });
        } else if (team > 1) {
            totals = join_team(
                totals, low, high, shared,
                [](RunOf<T> a, const RunOf<T> &b) CK_LAMBDA {
                    CK_UNROLL
                    for (int i = 0; i < run_length; i++)
                        a[i] = join(a[i], b[i]);
                    return a;
                },
                thread_id() < low);
        }
    }

    /* The reciprocal of a power of two is exact, and spares most divisions. */
    template <int Count> static CK_DEVICE void divide(RunOf<T> &values, uint32_t divisor)
    {
        if (Count > 1 && __builtin_popcount(divisor) == 1) {
            const T reciprocal = 1 / static_cast<T>(divisor);
            CK_UNROLL
            for (int i = 0; i < Count; i++)
                values[i] *= reciprocal;
        } else {
            CK_UNROLL
            for (int i = 0; i < Count; i++)
                values[i] /= static_cast<T>(divisor);
        }
    }

    /* Of the first so many totals. */
    template <int Count> CK_DEVICE void write(uint32_t split, uint32_t mask) const
    {
        const ck_rows_operand &target = args.target;
        const int64_t offset = target.offset + split * args.split_stride +
                               index.template offset<first_kept>(target, args.kept_end);
        RunOf<T> results = {};
        CK_UNROLL
        for (int i = 0; i < Count; i++)
            results[i] = oriented(totals[i]);
        if (args.partials) {
            CK_UNROLL
            for (int i = 0; i < Count; i++)
                if (mask >> i & 1)
                    args.partials[offset + int64_t{i} * target.step] = {static_cast<double>(results[i]),
                                                                        count};
            return;
        }
        if (Sums && !is_integer && args.reduction == CK_REDUCE_MEAN)
            divide<Count>(results, args.divisor ? args.divisor : count);
        with_target_type(target.dtype, [&](auto tag) CK_LAMBDA {
            auto *const first = static_cast<typename decltype(tag)::Bits *>(target.data) + offset;
            const auto stored = narrow(tag, results);
            if constexpr (Is == Layout::columns && sizeof *first > 1) {
                if (mask == whole_run && target.step == 1)
                    return store_shifted(first, stored);
            }
            store_run(first, target.step, mask, stored);
        });
    }

    CK_DEVICE void run()
    {
        const int teams = CK_ROWS_THREADS >> args.team_shift;
        const uint32_t member = across ? thread_id() * team / CK_ROWS_THREADS : thread_id() & (team - 1);
        const uint32_t split = block_id() < args.kept_blocks ? 0 : block_id() / args.kept_blocks;
        const uint32_t begin = split * args.split_items,
                       end = minimum(begin + args.split_items, args.summed_items);
        uint32_t kept = (block_id() - split * args.kept_blocks) * args.rounds * teams +
                        (across ? thread_id() & (teams - 1) : thread_id() >> args.team_shift);
        await_earlier_kernels();
        if (Is == Layout::rows && args.block_elements && thread_id() == 0) {
            const int64_t size = source.size, bytes = args.block_elements * size;
            prefetch_ahead(source.data, source.offset * size + block_id() * bytes, bytes, source.end * size);
        }
        int round = 0;
        CK_NO_UNROLL
        do {
            index.template set<first_kept>(args.walk, args.kept_end, kept);
            const uint32_t mask = mask_of_run(args.walk, index.at[first_kept]); /* if they go across */
            count = Is == Layout::strided || split > 0 ? 0 : args.length;
            gather(begin + member, kept < args.kept_items ? end : 0, mask);
            join_members(across ? teams : 1, across ? CK_ROWS_THREADS : team);
            if (member == 0 && kept < args.kept_items) {
                if (across)
                    write<run_length>(split, mask);
                else
                    write<1>(split, 1);
            }
            kept += teams;
        } while (++round < args.rounds);
    }
};

template <class T, Layout Is> CK_DEVICE void reduce(const ck_reduction_args &args)
{
    admit_next_kernel();
    if (args.is_short)
        warm_arguments(args);
    if (args.reduction <= CK_REDUCE_MEAN)
        Reducer<T, Is, true>{args}.run();
    else
        Reducer<T, Is, false>{args}.run();
}

} // namespace ck

#define INSTANCE(name, T, layout, blocks)                                                                    \
    CK_KERNEL_RESIDENT(name, CK_ROWS_THREADS, blocks, ck_reduction_args)                                     \
    {                                                                                                        \
        ck::reduce<T, ck::Layout::layout>(ck::in_place(args));                                               \
    }

INSTANCE(ck_reduction_rows, float, rows, 4)
INSTANCE(ck_reduction_columns, float, columns, 4)
INSTANCE(ck_reduction_rows_f64, double, rows, 4)
INSTANCE(ck_reduction_columns_f64, double, columns, 3)
INSTANCE(ck_reduction_rows_i32, int32_t, rows, 4)
INSTANCE(ck_reduction_columns_i32, int32_t, columns, 4)
INSTANCE(ck_reduction_strided, float, strided, 3)
