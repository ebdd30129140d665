/* Where the runs of a map lie. Offsets have 32 bits. */
#ifndef CK_GPU_ROWS_MAP_WALK_HPP
#define CK_GPU_ROWS_MAP_WALK_HPP

#include "kernels/gpu/rows/functions.hpp"
#include "kernels/gpu/rows/strided.hpp"

namespace ck
{

/* A run, as one sum sees it. Hexadecimal digit i of `carries` says how many dimensions start over at i. */
struct Track {
    uint32_t first, carries;

    template <class Visit> CK_DEVICE void for_each(const ck_map_sum &sum, Visit visit) const
    {
        uint32_t value = first;
        CK_UNROLL
        for (int i = 0; i < run_length; i++) {
            value += i == 0 ? 0 : sum.steps[carries >> 4 * i & 7];
            visit(i, value);
        }
    }
};

/*
 * The index at which a run starts. A test of the rank costs more than a dimension of length 1, so there is
 * only one, after CK_MAP_FIRST_DIMS.
 */
struct RunIndex {
    uint32_t at[CK_ROWS_RANK] = {}, carries = 0;

    template <int Begin, int End>
    CK_DEVICE uint32_t set(const ck_map_args &args, uint32_t element, uint32_t rest)
    {
        uint32_t rests[CK_ROWS_RANK];
        CK_UNROLL
        for (int d = Begin; d < End; d++) {
            rests[d] = quotient_of(rest, args.dims[d].by_length);
            at[d] = rest - rests[d] * args.dims[d].length;
            rest = rests[d];
        }
        if (args.wraps) {
            CK_UNROLL
            for (int d = Begin; d < End; d++) {
                const uint32_t left = (rests[d] + 1) * args.dims[d].period - element;
                carries += left < run_length ? args.dims[d].repeats << 4 * left : 0;
            }
        }
        return rest;
    }

    CK_DEVICE RunIndex(const ck_map_args &args, uint32_t element)
    {
        const uint32_t rest = set<0, CK_MAP_FIRST_DIMS>(args, element, element);
        if (args.rank > CK_MAP_FIRST_DIMS)
            set<CK_MAP_FIRST_DIMS, CK_ROWS_RANK>(args, element, rest);
    }

    template <int Begin = 0, int End = CK_MAP_FIRST_DIMS>
    CK_DEVICE uint32_t partial_sum(const ck_map_sum &of, uint32_t value = 0) const
    {
        CK_UNROLL
        for (int d = Begin; d < End; d++)
            value += at[d] * of.factors[d];
        return value;
    }

    CK_DEVICE uint32_t sum(const ck_map_args &args, const ck_map_sum &of) const
    {
        const uint32_t value = partial_sum(of);
        return args.rank > CK_MAP_FIRST_DIMS ? partial_sum<CK_MAP_FIRST_DIMS, CK_ROWS_RANK>(of, value)
                                             : value;
    }
};

/* The runs that one thread of the block is dealt. */
template <int Threads, int Runs> struct Hand {
    const ck_map_deal &deal;
    uint32_t first;      /* the element at which the first starts */
    uint32_t column = 0; /* and where that is in its strip */
    int32_t room;        /* from there to the end of its sheet */
    int last = -1;       /* of the runs that are there */

    CK_DEVICE Hand(const ck_map_args &args, uint32_t member) : deal(args.deal)
    {
        uint32_t end = args.count;
        first = (block_id() * Threads * Runs + member) * run_length;
        if (!deal.is_plain) {
            const uint32_t thread = block_id() * Threads + member;
            const uint32_t line = thread >> deal.width_shift, patch = line >> deal.height_shift;
            const uint32_t band = quotient_of(patch, deal.by_across), sheet = quotient_of(band, deal.by_down);
            const uint32_t strip = sheet * deal.sheet + (band - sheet * deal.down) * (Runs * deal.leap) +
                                   (line - (patch << deal.height_shift)) * deal.strip;
            const uint32_t run = thread + ((patch - band * deal.across - line) << deal.width_shift);
            column = -strip % run_length + run * run_length;
            first = strip + column;
            end = column < deal.strip ? minimum((sheet + 1) * deal.sheet, end) : 0;
        }
        CK_UNROLL
        for (int k = 0; k < Runs; k++)
            last += first + k * deal.leap < end;
        first += args.head;
        room = static_cast<int32_t>(end - first);
    }

    /* Whether a run so many leaps from the first is whole, and in the same sheet. */
    CK_DEVICE bool reaches(uint32_t leaps) const
    {
        return static_cast<int32_t>(leaps * deal.leap + run_length) <= room;
    }

    /* Then rows end at the same places in all of its runs. */
    CK_DEVICE bool is_regular() const
    {
        return reaches(Runs > 1 ? last : 0);
    }

    /* Whether run k is the last of its row. */
    CK_DEVICE bool ends_row(const ck_map_dim &row, int k) const
    {
        const uint32_t end = first + k * deal.leap + run_length;
        return quotient_of(end, row.by_length) * row.length == end;
    }

    /* Where run k of an operand lies, from its first. The last stands in for those that are not there. */
    CK_DEVICE int32_t distance_of(int k, const ck_map_operand &operand) const
    {
        return static_cast<int32_t>((k == 0 ? 0 : minimum(k, last)) * operand.offset.leap);
    }
};

/* One run of one operand, which may have gaps: padding, or what lies past the last element. */
struct GuardedRun {
    Track track;
    uint32_t mask;
    bool is_whole; /* it has no gaps, and does not go on to the head */

    CK_DEVICE GuardedRun(const ck_map_args &args, const ck_map_operand &operand, uint32_t element)
    {
        const RunIndex index(args, element);
        track = {index.sum(args, operand.offset), index.carries};
        const uint32_t left = args.count + args.head - element;
        mask = left < run_length ? (1U << left) - 1 : whole_run;
        CK_NO_UNROLL
        for (int g = 0; operand.guards >> g; g++) {
            const ck_map_guard &guard = args.guards[g];
            if (!(operand.guards >> g & 1))
                continue;
            const uint32_t first = guard.constant + index.sum(args, guard.sum);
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

CK_DEVICE const char *byte_in(const ck_map_operand &operand, uint32_t offset)
{
    return static_cast<const char *>(operand.data) + int64_t{static_cast<int32_t>(offset)} * operand.size;
}

/* Zeros stand for what the mask leaves out. */
template <class T>
CK_DEVICE Packed<T, run_length> gather(const ck_map_operand &input, Track track, uint32_t mask)
{
    Packed<T, run_length> stored = {};
    track.for_each(input.offset, [&](int i, uint32_t offset) CK_LAMBDA {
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
