/* The first read of a lagged kernel: a chunk of a contiguous row in registers, for Normalizer::measure. */
#ifndef CK_GPU_ROWS_LAGGED_CHUNK_HPP
#define CK_GPU_ROWS_LAGGED_CHUNK_HPP

#include "kernels/gpu/arch/hopper.hpp"
#include "kernels/gpu/rows/normalize.hpp"

namespace ck
{

/* Chunks start with a line of the cache. What a row has outside whole pieces goes to threads one by one. */
template <class T, class Tag> struct LaggedChunk {
    using Value = T;
    using Bits = typename Tag::Bits;
    static constexpr int length = CK_ROWS_PIECE / sizeof(Bits), leap = CK_ROWS_THREADS * length;

    struct BlockSeat : Seat {
        using Seat::Seat;
        static constexpr int team = CK_ROWS_THREADS;
    };

    const BlockSeat seat;
    int lead;
    Piece pieces[CK_LAGGED_DEPTH];
    bool has_piece[CK_LAGGED_DEPTH], has_single;
    T single = 0;

    CK_DEVICE LaggedChunk(const ck_normalize_args &args, uint32_t row, int chunk)
        : seat(args.plan, row, chunk)
    {
        const ck_rows_operand &source = args.operands[CK_NORMALIZE_SOURCE];
        const int64_t origin = RowOrigins(args, row, false).of[CK_NORMALIZE_SOURCE];
        const Bits *const first = static_cast<const Bits *>(source.data) + origin;
        lead = reinterpret_cast<uintptr_t>(first) % CK_LAGGED_LINE / sizeof(Bits);
        const int begin = seat.start_of(chunk) - lead, own = begin + thread_id() * length;
        await_earlier_kernels();
        CK_UNROLL
        for (int k = 0; k < CK_LAGGED_DEPTH; k++) {
            has_piece[k] = (k > 0 || own >= 0) && own + (k * leap + length) <= args.plan.length;
            pieces[k] =
                has_piece[k] ? hopper::load_piece(first + own + k * leap, hopper::Eviction::normal) : Piece{};
        }
        const int head = -lead & (length - 1),
                  tail = args.plan.length - ((args.plan.length + lead) & (length - 1));
        const int column = thread_id() < head ? thread_id() : tail + thread_id() - head;
        has_single = column < args.plan.length && column >= begin && column < begin + args.plan.chunk_length;
        if (has_single)
            single = load_element<T>(source, origin + column);
    }

    template <class Visit> CK_DEVICE void for_each(Visit visit)
    {
        const auto visit_if = [&](auto is_there) CK_LAMBDA {
            CK_UNROLL
            for (int k = 0; k < CK_LAGGED_DEPTH; k++) {
                hopper::forget(pieces[k]);
                if (is_there(k))
                    visit(widen<T>(Tag{}, bit_cast<Packed<Bits, length>>(pieces[k])));
            }
        };
        /* Without branches, the work on several pieces overlaps. */
        if (CK_USUALLY(has_piece[0] && has_piece[CK_LAGGED_DEPTH - 1]))
            visit_if([](int) CK_LAMBDA { return true; });
        else
            visit_if([&](int k) CK_LAMBDA { return has_piece[k]; });
        if (has_single)
            visit(Vec<T, 1>{{single}});
    }

    /* It has no gaps. */
    CK_DEVICE T fill(T) const
    {
        return 0;
    }

    CK_DEVICE void negate()
    {
        CK_UNROLL
        for (Piece &piece : pieces)
            piece = bit_cast<Piece>(negated(bit_cast<Packed<Bits, length>>(piece)));
        single = -single;
    }
};

} // namespace ck

#endif
