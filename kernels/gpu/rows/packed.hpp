/* Short packed rows. A block copies its rows as one image, where neighbouring threads take different rows. */
#ifndef CK_GPU_ROWS_PACKED_HPP
#define CK_GPU_ROWS_PACKED_HPP

#include "kernels/gpu/rows/functions.hpp"
#include "kernels/gpu/rows/image.hpp"

namespace ck
{

/* A kernel takes either the floating-point types of its arithmetic, or those of 8 bits. */
template <class T, bool Bytes, class Visit> CK_DEVICE void with_packed_type(int type, Visit visit)
{
    if constexpr (Bytes)
        with_8bit_type(type, visit);
    else
        with_float_type<T>(type, visit);
}

/* A thread's row in shared memory, or its part of one. Accesses have so many bytes, where the row has them.
 */
template <class Tag, int Unit> struct OwnRow {
    using Bits = typename Tag::Bits;
    using T = std::conditional_t<Tag::dtype == CK_F64, double, float>;
    static constexpr bool is_tiny = Unit == 2;                                    /* and never shared */
    static constexpr size_t grain = Unit == grain_of<Bits> ? Unit : sizeof(Bits); /* divides its bytes */

    int length;
    int head = 0;  /* the elements before its first whole unit */
    int twist = 0; /* changes the order of its runs, by an exclusive or */
    Bits *row = nullptr;

    template <bool Changes, int Count, class Visit> CK_DEVICE void visit_part(int column, Visit visit) const
    {
        constexpr int bytes = Count * sizeof(Bits), each = bytes < Unit ? bytes : Unit;
        using Access =
            std::conditional_t<each == 1, uint8_t,
                               std::conditional_t<each == 2, uint16_t, Vec<uint32_t, (each + 3) / 4>>>;
        using Accesses = Vec<Access, sizeof(StoredRun<Tag>) / each>;
        char *const first = reinterpret_cast<char *>(row + column);
        Accesses stored = {};
        CK_UNROLL
        for (int i = 0; i < bytes / each; i++)
            stored[i] = load<Access>(first + i * each);
        RunOf<T> run = widen<T>(Tag{}, bit_cast<StoredRun<Tag>>(stored));
        Vec<T, Count> values;
        CK_UNROLL
        for (int i = 0; i < Count; i++)
            values[i] = run[i];
        visit(column, values);
        if constexpr (Changes) {
            CK_UNROLL
            for (int i = 0; i < Count; i++)
                run[i] = values[i];
            stored = bit_cast<Accesses>(narrow(Tag{}, run));
            CK_UNROLL
            for (int i = 0; i < bytes / each; i++)
                store(first + i * each, stored[i]);
        }
    }

    template <bool Changes, int Count, class Visit> CK_DEVICE void visit_rest(int column, Visit visit) const
    {
        const int taken = (length - head) & Count;
        if (taken)
            visit_part<Changes, Count>(column, visit);
        if constexpr (Count * sizeof(Bits) > grain)
            visit_rest<Changes, Count / 2>(column + taken, visit);
    }

    /* Calls visit(column, values) for up to a run at a time, and stores them if that `Changes` them. */
    template <bool Changes, class Visit> CK_DEVICE void walk(Visit visit) const
    {
        CK_UNROLL
        for (int column = 0; (column + 1) * sizeof(Bits) < sizeof(uint32_t); column++)
            if (column < head)
                visit_part<Changes, 1>(column, visit);
        int column = head;
        CK_NO_UNROLL
        for (; column + run_length <= length; column += run_length)
            visit_part<Changes, run_length>(column ^ twist, visit);
        if (grain < sizeof(StoredRun<Tag>) && column < length)
            visit_rest<Changes, run_length / 2>(column, visit);
    }
};

/* Threads whose ids agree below `seats` have the same rows, and this one has these columns of them. */
struct Share {
    int seats, begin, length;
};

struct BlockRows {
    const ck_packed_rows &of;
    const ck_rows_operand &source;
    const uint32_t first = block_id() * of.block_rows, end = of.rows;
    const int count = minimum<uint32_t>(end - first, of.block_rows), row_bytes = of.length * source.size;
    const Image image = {shared_memory() + of.image,
                         static_cast<int>(reinterpret_cast<uintptr_t>(start_in(source)) % CK_ROWS_PIECE),
                         (count * row_bytes)};

    /* Of the source, or of an operand that is packed like it. */
    CK_DEVICE char *start_in(const ck_rows_operand &operand) const
    {
        return static_cast<char *>(operand.data) +
               (operand.offset + int64_t{first} * of.length) * source.size;
    }

    /* They are there after await_cells() and a barrier. Prefetching suits blocks that follow each other in
     * memory. */
    CK_DEVICE void stage(bool prefetches) const
    {
        const char *const data = static_cast<const char *>(source.data);
        image.stage_from(start_in(source));
        if (prefetches && thread_id() == 0)
            prefetch_ahead(data, start_in(source) - data, image.bytes, source.end * source.size);
    }

    /* Calls visit(number, row). Rows of up to `Tiny` 16-bit elements have code for their own length. */
    template <class T, bool Bytes = false, int Tiny = 0, class Visit>
    CK_DEVICE void for_each_own(Share share, Visit visit) const
    {
        const int seat = thread_id() & (share.seats - 1);
        /* Where rows end inside a word, a wave takes every other, which suits the banks. */
        const int own = row_bytes % 4 == 0 ? seat : (seat & -64) + (seat & 31) * 2 + (seat >> 5 & 1);
        const int place = image.head + own * row_bytes + share.begin * source.size;
        const int length = own < count ? share.length : 0;
        const auto visit_as = [&](auto row) CK_LAMBDA {
            row.row = reinterpret_cast<decltype(row.row)>(image.pieces + place);
            /* Threads that share rows meet at barriers, also those past the last row. */
            const int limit = share.seats < CK_ROWS_THREADS ? share.seats : count;
            CK_NO_UNROLL
            for (int at = own; at < limit; at += CK_ROWS_THREADS, row.row += CK_ROWS_THREADS * of.length)
                visit(first + at, row);
        };
        with_packed_type<T, Bytes>(source.dtype, [&](auto tag) CK_LAMBDA {
            using Tag = decltype(tag);
            constexpr int size = sizeof(typename Tag::Bits), widest = grain_of<typename Tag::Bits>;
            if constexpr (size == 2 && Tiny > 0) {
                if (of.length <= Tiny)
                    return with_length<Tiny>(of.length,
                                             [&](int length) CK_LAMBDA { visit_as(OwnRow<Tag, 2>{length}); });
            }
            /* Neighbours start with different runs, which suits the banks. */
            const int twist = Bytes ? seat * run_length & ((row_bytes & -row_bytes) - 1) : 0;
            if ((image.head | row_bytes) % widest == 0)
                visit_as(OwnRow<Tag, widest>{length, 0, twist});
            else
                visit_as(OwnRow<Tag, sizeof(T)>{length, size < 4 ? minimum((-place & 3) / size, length) : 0});
        });
    }
};

} // namespace ck

#endif
