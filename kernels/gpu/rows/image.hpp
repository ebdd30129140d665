/* A block's copy of contiguous bytes in shared memory, aligned as they are in global memory. */
#ifndef CK_GPU_ROWS_IMAGE_HPP
#define CK_GPU_ROWS_IMAGE_HPP

#include "kernels/gpu/rows/cells.hpp"

namespace ck
{

struct Image {
    char *pieces;
    int head, bytes; /* it begins so far into its first piece */

    /* Shares out the offsets from `pieces`: of whole pieces, and of each byte at the ends. */
    template <class Whole, class Part> CK_DEVICE void share_out(Whole whole, Part part) const
    {
        const int tail = head + bytes, first = head ? CK_ROWS_PIECE : 0, last = tail & -CK_ROWS_PIECE;
        CK_NO_UNROLL
        for (int at = first + thread_id() * CK_ROWS_PIECE; at < last; at += CK_ROWS_THREADS * CK_ROWS_PIECE)
            whole(at);
        const bool in_first = thread_id() < CK_ROWS_PIECE;
        const int at = in_first ? thread_id() : last + thread_id() - CK_ROWS_PIECE;
        if (at >= head && at < tail && (at < first || !in_first))
            part(at);
    }

    /* It is there after await_cells() and a barrier. */
    CK_DEVICE void stage_from(const char *global) const
    {
        const char *from = global - head;
        share_out([&](int at) CK_LAMBDA { stage_piece(pieces + at, from + at); },
                  [&](int at) CK_LAMBDA { pieces[at] = from[at]; });
    }

    CK_DEVICE void store_to(char *global) const
    {
        char *to = global - head;
        share_out([&](int at) CK_LAMBDA { store(to + at, load<Piece>(pieces + at)); },
                  [&](int at) CK_LAMBDA { to[at] = pieces[at]; });
    }
};

} // namespace ck

#endif
