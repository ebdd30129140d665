/* The parts of chunks that a writing thread of a strip kernel has in its registers. */
#ifndef CK_GPU_ROWS_STRIP_SHARE_HPP
#define CK_GPU_ROWS_STRIP_SHARE_HPP

#include "kernels/gpu/rows/strip_steps.hpp"

namespace ck
{

/* A thread's runs of one operand in a chunk, as they are stored. Each fills a piece of the target. */
struct StripShare {
    static constexpr int size = CK_STRIP_MOST_CHUNK_BYTES / CK_STRIP_WRITERS, pieces = size / CK_ROWS_PIECE;
    Vec<uint32_t, size / 4> words;

    template <int Length> static CK_DEVICE int column_of(int run)
    {
        return (run * CK_STRIP_WRITERS + thread_id()) * Length;
    }

    /* The first run stands in for those past the end. */
    template <class Bits, int Length> static CK_DEVICE uint32_t offset_of(int run, int columns)
    {
        return column_of<Length>(run) < columns ? column_of<Length>(run) * sizeof(Bits) : 0;
    }

    /* Of elements as large as the target's. All threads shift alike, so branches spare them most permutes. */
    template <class Bits> static CK_DEVICE StripShare of_pieces(const char *base, int columns)
    {
        constexpr int grain = sizeof(Bits) < 4 ? 4 : sizeof(Bits);
        const uint32_t shift = shift_of(base);
        const auto piece = [&](int run, int which) CK_LAMBDA {
            return load<Piece>(base - shift + offset_of<Bits, CK_ROWS_PIECE / sizeof(Bits)>(run, columns) +
                               which * CK_ROWS_PIECE);
        };
        Vec<Piece, pieces> own, next;
        CK_UNROLL
        for (int run = 0; run < pieces; run++)
            own[run] = piece(run, 0);
        StripShare share = bit_cast<StripShare>(own);
        if (shift == 0)
            return share;
        CK_UNROLL
        for (int run = 0; run < pieces; run++)
            next[run] = piece(run, 1);
        hopper::with_constant<CK_ROWS_PIECE / grain>(shift / grain, [&](auto grains) CK_LAMBDA {
            CK_UNROLL
            for (int i = 0; i < size / 4; i++) {
                const auto window = bit_cast<Vec<uint32_t, 8>>(Vec<Piece, 2>{{own[i / 4], next[i / 4]}});
                const int at = grains * grain / 4 + i % 4;
                share.words[i] =
                    sizeof(Bits) < 4 ? __funnelshift_r(window[at], window[at + 1], shift * 8) : window[at];
            }
        });
        return share;
    }

    template <class Tag, int Length> static CK_DEVICE StripShare of(const char *base, int columns)
    {
        using Run = Packed<typename Tag::Bits, Length>;
        if constexpr (sizeof(Run) == CK_ROWS_PIECE) {
            return of_pieces<typename Tag::Bits>(base, columns);
        } else {
            Vec<Run, size / sizeof(Run)> runs;
            CK_UNROLL
            for (int run = 0; run < size / sizeof(Run); run++)
                runs[run] = run_after<Tag, Length>(base, offset_of<typename Tag::Bits, Length>(run, columns));
            return bit_cast<StripShare>(runs);
        }
    }

    template <class Tag, int Length> CK_DEVICE auto at(int run) const
    {
        using Run = Packed<typename Tag::Bits, Length>;
        return bit_cast<Vec<Run, size / sizeof(Run)>>(words)[run];
    }

    /* For a loop that is not unrolled: gives the first run, and moves the others up. */
    template <class Tag, int Length> CK_DEVICE auto pop()
    {
        const auto first = at<Tag, Length>(0);
        constexpr int count = sizeof first / 4;
        CK_UNROLL
        for (int i = count; i < size / 4; i++)
            words[i - count] = words[i];
        return first;
    }
};

struct ShareQueue {
    StripShare shares[CK_STRIP_QUEUE] = {};

    /* Takes it in, and gives the one that has waited longest. */
    CK_DEVICE StripShare exchange(const StripShare &newest)
    {
        const StripShare oldest = shares[0];
        CK_UNROLL
        for (int place = 0; place < CK_STRIP_QUEUE; place++)
            shares[place] = place + 1 < CK_STRIP_QUEUE ? shares[place + 1] : newest;
        return oldest;
    }
};

} // namespace ck

#endif
