/* Where the runs of a map lie. Offsets have 32 bits. */
#ifndef CK_GPU_ROWS_MAP_WALK_HPP
#define CK_GPU_ROWS_MAP_WALK_HPP

#include "kernels/gpu/rows/strided.hpp"

namespace ck
{

/* The same value, but what derives from it is not hoisted out of a loop in which it is seldom needed. */
CK_DEVICE uint32_t computed_here(uint32_t value)
{
#if defined(CK_ARCH_NVIDIA)
    asm volatile("" : "+r"(value));
#endif
    return value;
}

/* A run, as one sum sees it. Hexadecimal digit i of `carries` says how many dimensions start over at i. */
struct Track {
    uint32_t first, carries;

    template <bool Wraps = true, class Visit>
    CK_DEVICE void for_each(const ck_map_sum &sum, Visit visit) const
    {
        uint32_t value = first;
        CK_UNROLL
        for (int i = 0; i < run_length; i++) {
            value += i == 0 ? 0 : sum.steps[Wraps ? carries >> 4 * i & 7 : 0];
            visit(i, value);
        }
    }
};

/*
 * The indices at which so many runs start. Dimensions are used in groups, as a test of the rank costs about
 * as much as a dimension that is not there. Later groups are not set.
 */
template <int Runs> struct RunIndices {
    using Words = Vec<uint32_t, Runs>;
    Words at[CK_ROWS_RANK], carries;

    static constexpr int end_of_group(int dim)
    {
        return dim < 2 ? dim + 1 : dim < 4 ? 4 : CK_ROWS_RANK;
    }

    template <int D = 0> CK_DEVICE void set(const ck_map_args &args, const Words &elements, Words rest)
    {
        const ck_map_dim &dim = args.dims[D];
        const bool is_last = D + 1 >= args.rank;
        if constexpr (D == 0)
            carries = {};
        at[D] = rest;
        if (!is_last || args.wraps) {
            CK_UNROLL
            for (int k = 0; k < Runs; k++) {
                rest[k] = quotient_of(rest[k], dim.by_length);
                at[D][k] -= rest[k] * dim.length;
            }
        }
        if (args.wraps) {
            CK_UNROLL
            for (int k = 0; k < Runs; k++) {
                const uint32_t left = (rest[k] + 1) * dim.period - elements[k];
                carries[k] += left < run_length ? dim.repeats << 4 * left : 0;
            }
        }
        if constexpr (D + 1 < CK_ROWS_RANK)
            if (!is_last)
                return set<D + 1>(args, elements, rest);
        CK_UNROLL
        for (int d = D + 1; d < end_of_group(D); d++)
            at[d] = {};
    }

    template <int Begin = 0>
    CK_DEVICE Words sums(const ck_map_args &args, const ck_map_sum &sum, Words values = {}) const
    {
        constexpr int end = end_of_group(Begin);
        CK_UNROLL
        for (int d = Begin; d < end; d++) {
            CK_UNROLL
            for (int k = 0; k < Runs; k++)
                values[k] += at[d][k] * sum.factors[d];
        }
        if constexpr (end < CK_ROWS_RANK)
            if (end < args.rank)
                return sums<end>(args, sum, values);
        return values;
    }
};

/* The same, where some may lie outside the map: past its end, or past an edge. They go where the first run
 * does. */
template <int Runs> struct BoundedIndices : RunIndices<Runs> {
    uint32_t inside = (1U << Runs) - 1; /* a bit for each */

    CK_DEVICE BoundedIndices(const ck_map_args &args, Vec<uint32_t, Runs> elements)
    {
        const auto leave_out = [&](Vec<uint32_t, Runs> places, uint32_t limit) CK_LAMBDA {
            CK_UNROLL
            for (int k = 0; k < Runs; k++) {
                inside &= places[k] < limit ? ~0U : ~(1U << k);
                elements[k] = places[k] < limit ? uint32_t{elements[k]} : uint32_t{args.head};
            }
        };
        leave_out(elements, args.count + args.head);
        uint32_t before;
        CK_NO_UNROLL
        do {
            before = inside;
            this->set(args, elements, elements);
            CK_NO_UNROLL
            for (int g = args.first_edge; g < args.end_edge; g++)
                leave_out(this->sums(args, args.guards[g].sum), args.guards[g].limit);
        } while (inside != before);
    }
};

/* One run of one operand, which may have gaps: padding, or what lies past the last element. */
struct GuardedRun {
    Track track;
    uint32_t mask;
    bool is_whole; /* it has no gaps, and does not go on to the head */

    CK_DEVICE GuardedRun(const ck_map_args &args, const ck_map_operand &operand, uint32_t element)
    {
        RunIndices<1> index;
        index.set(args, {{element}}, {{element}});
        track = {index.sums(args, operand.offset)[0], index.carries[0]};
        const uint32_t left = args.count + args.head - element;
        mask = left < run_length ? (1U << left) - 1 : whole_run;
        CK_NO_UNROLL
        for (int g = 0; operand.guards >> g; g++) {
            const ck_map_guard &guard = args.guards[g];
            if (!(operand.guards >> g & 1))
                continue;
            const uint32_t first = guard.constant + index.sums(args, guard.sum)[0];
            if (!track.carries && first < guard.limit &&
                first + (run_length - 1) * guard.sum.steps[0] < guard.limit)
                continue;
            Track{first, track.carries}.for_each(guard.sum, [&](int i, uint32_t value) CK_LAMBDA {
                mask &= value < guard.limit ? ~0U : ~(1U << i);
            });
        }
        is_whole = mask == whole_run && element + run_length <= args.count;
    }
};

template <class T> CK_DEVICE T *address_in(const ck_map_operand &operand, uint32_t offset)
{
    return static_cast<T *>(operand.data) + static_cast<int32_t>(offset);
}

/* Zeros stand for what the mask leaves out. */
template <class T, bool Wraps = true>
CK_DEVICE Packed<T, run_length> gather(const ck_map_operand &input, Track track, uint32_t mask)
{
    Packed<T, run_length> stored = {};
    track.for_each<Wraps>(input.offset, [&](int i, uint32_t offset) CK_LAMBDA {
        stored.put(i, mask >> i & 1 ? *address_in<const T>(input, offset) : T{});
    });
    return stored;
}

template <class T>
CK_DEVICE void scatter(const ck_map_operand &output, const GuardedRun &run,
                       const Packed<T, run_length> &stored)
{
    if (run.is_whole && (output.vector || (!run.track.carries && output.offset.steps[0] == 1)))
        return store_packed(address_in<T>(output, run.track.first), 1, run_length, false, stored);
    run.track.for_each(output.offset, [&](int i, uint32_t offset) CK_LAMBDA {
        if (run.mask >> i & 1)
            *address_in<T>(output, offset) = stored[i];
    });
}

} // namespace ck

#endif
