/*
 * Copies a thread's runs of a row of bytes, at any alignment on either side. A run is what the row has of one
 * aligned piece of the target. It is cut from the two aligned pieces of the source that it touches.
 */
#ifndef CK_GPU_INDEX_RAGGED_RUNS_HPP
#define CK_GPU_INDEX_RAGGED_RUNS_HPP

#include "kernels/gpu/convert/packed.hpp"
#include "kernels/tile/index_args.h"

namespace ck
{

struct RaggedRuns {
    static constexpr int length = CK_RUN_BYTES, word_count = length / 4;
    using Piece = Vec<uint32_t, word_count>;
    using Window = Vec<Piece, 2>;

    /* At the first run's piece of the target, and at the same byte of the row in the source. */
    char *to;
    const char *from;
    int begin;      /* of the row in that piece, or 0 */
    int64_t left;   /* from there to the row's end */
    int64_t spread; /* from run to run */

    CK_DEVICE RaggedRuns(char *target_row, const char *source_row, int64_t row_bytes, int64_t column,
                         int64_t between_runs)
        : spread(between_runs)
    {
        const int lead = reinterpret_cast<uintptr_t>(target_row) % length;
        to = target_row + (column - lead);
        from = source_row + (column - lead);
        begin = column == 0 ? lead : 0;
        left = row_bytes - (column - lead);
    }

    /* Where the row ends in run i's piece, or the piece does. It is 0 if there is no such run. */
    CK_DEVICE int end_of(int i) const
    {
        return static_cast<int>(ck_max(ck_min(left - i * spread, length), 0));
    }

    static CK_DEVICE Piece cut(const Window &window, uint32_t shift)
    {
        return shifted_words<word_count, 1>(window, shift);
    }

    /* Bytes of a piece that lie within one word, and are not all of it. */
    static CK_DEVICE void store_bytes(char *piece_to, const Piece &piece, int first, int end)
    {
        if (first >= end)
            return;
        const uint32_t odd = first & 4 ? 0x7654 : 0x3210, high = first & 8 ? 0x7654 : 0x3210;
        const uint32_t word = permute_bytes(permute_bytes(piece[0], piece[1], odd),
                                            permute_bytes(piece[2], piece[3], odd), high);
        if (first & 1)
            piece_to[first] = static_cast<char>(word >> 8 * (first & 3));
        first += first & 1;
        if (first + 2 <= end)
            store(piece_to + first, static_cast<uint16_t>(word >> 8 * (first & 3)));
        if (end & 1 && first < end)
            piece_to[end - 1] = static_cast<char>(word >> 8 * ((end - 1) & 3));
    }

    static CK_DEVICE void store_part(char *piece_to, const Piece &piece, int first, int end)
    {
        CK_UNROLL
        for (int i = 0; i < word_count; i++)
            if (4 * i >= first && 4 * i + 4 <= end)
                store(piece_to + 4 * i, piece[i]);
        const int words_begin = (first + 3) & -4, words_end = end & -4;
        store_bytes(piece_to, piece, first, words_begin < end ? words_begin : end);
        store_bytes(piece_to, piece, words_end > words_begin ? words_end : words_begin, end);
    }

    /* Without `reads` it stores zeros. Each piece that it loads holds some of the row. */
    template <int Depth> CK_DEVICE void copy(bool reads) const
    {
        const int shift = reinterpret_cast<uintptr_t>(from) % length;
        Window windows[Depth] = {};
        int ends[Depth];
        CK_UNROLL
        for (int i = 0; i < Depth; i++) {
            const char *const window = from - shift + i * spread;
            ends[i] = end_of(i);
            if (reads && ends[i] > 0 && (i > 0 || shift + begin < length))
                windows[i][0] = load<Piece>(window);
            if (reads && shift + ends[i] > length)
                windows[i][1] = load<Piece>(window + length);
        }
        /* The row's two ends wait, so that a wave goes through their long code once, as a rule. */
        Piece part = cut(windows[0], shift), last = part;
        int last_run = 0, last_end = 0;
        CK_UNROLL
        for (int i = 0; i < Depth; i++) {
            const Piece piece = i == 0 ? part : cut(windows[i], shift);
            if (ends[i] == length && (i > 0 || begin == 0)) {
                store(to + i * spread, piece);
            } else if (ends[i] > 0 && (i > 0 || begin == 0)) {
                last = piece;
                last_run = i;
                last_end = ends[i];
            }
        }
        CK_NO_UNROLL
        for (int first = begin; first > 0 || last_end > 0; first = 0) {
            store_part(first ? to : to + last_run * spread, first ? part : last, first,
                       first ? ends[0] : last_end);
            last_end = first ? last_end : 0;
        }
    }

    /* For a row whose last piece may reach past the end of the source's memory. */
    CK_DEVICE void copy_bytewise(int depth) const
    {
        CK_NO_UNROLL
        for (int i = 0; i < depth; i++) {
            CK_NO_UNROLL
            for (int at = i == 0 ? begin : 0; at < end_of(i); at++)
                to[i * spread + at] = from[i * spread + at];
        }
    }
};

} // namespace ck

#endif
