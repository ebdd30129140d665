/* What the warps of a strip kernel share: the layout of a row, and what they tell each other. */
#ifndef CK_GPU_ROWS_STRIP_STEPS_HPP
#define CK_GPU_ROWS_STRIP_STEPS_HPP

#include "kernels/gpu/gemm/hopper/ring.hpp"
#include "kernels/gpu/rows/normalize.hpp"
#include "kernels/tile/strip_args.h"

namespace ck
{

CK_DEVICE uint32_t shift_of(const void *address)
{
    return reinterpret_cast<uintptr_t>(address) % CK_ROWS_PIECE;
}

/* The aligned pieces that so many bytes touch. */
struct Cover {
    const char *first;
    uint32_t bytes;

    CK_DEVICE Cover(const char *from, int count)
        : first(from - shift_of(from)),
          bytes(count > 0 ? (shift_of(from) + count + CK_ROWS_PIECE - 1) / CK_ROWS_PIECE * CK_ROWS_PIECE : 0)
    {
    }

    CK_DEVICE void prefetch() const
    {
        if (bytes > 0)
            prefetch_range(first, bytes);
    }
};

/* So many elements at any alignment, `offset` bytes after `base`. */
template <class Tag, int Length>
CK_DEVICE Packed<typename Tag::Bits, Length> run_after(const char *base, uint32_t offset)
{
    using Run = Packed<typename Tag::Bits, Length>;
    constexpr int words = sizeof(Run) / 4, count = (words + 3) / 4;
    const uint32_t shift = shift_of(sizeof(Run) < CK_ROWS_PIECE ? base + offset : base);
    const char *const first = base - shift + offset;
    Vec<Piece, count + 1> pieces;
    CK_UNROLL
    for (int i = 0; i < count; i++)
        pieces[i] = load<Piece>(first + i * CK_ROWS_PIECE);
    if (shift == 0)
        return bit_cast<Run>(first_words<words>(pieces));
    const bool reaches_on = shift + sizeof(Run) > count * CK_ROWS_PIECE;
    pieces[count] = reaches_on ? load<Piece>(first + count * CK_ROWS_PIECE) : Piece{};
    return bit_cast<Run>(shifted_words<words, sizeof(typename Tag::Bits)>(pieces, shift));
}

/* A row's body is whole runs. It leaves a run after it, so that its pieces end within the row. */
struct StripRow {
    const ck_strip_args &args;
    const RowOrigins origins;
    int head, body; /* in columns */

    CK_DEVICE StripRow(const ck_strip_args &given, uint32_t row) : args(given), origins(given.rows, row, true)
    {
        head = -reinterpret_cast<uintptr_t>(address(CK_NORMALIZE_TARGET, 0)) % CK_STRIP_LINE >>
               (__ffs(args.rows.operands[CK_NORMALIZE_TARGET].size) - 1);
        body = (args.rows.plan.length - head - run_length) & -run_length;
    }

    CK_DEVICE char *address(int role, int column) const
    {
        const ck_rows_operand &operand = args.rows.operands[role];
        return static_cast<char *>(operand.data) + (origins.of[role] + column) * operand.size;
    }
};

/* This block's strip. */
struct Strip {
    const ck_strip_args &args;
    const uint32_t team = block_id() / args.strips;
    const int number = block_id() - team * args.strips;
    const uint32_t turns = (args.rows.plan.rows - team + args.teams - 1) / args.teams;
    const uint32_t steps = turns * ck_strip_steps_in_turn(&args);

    /* Empty steps follow the last, and push it through the queue. */
    CK_DEVICE uint32_t steps_to_take() const
    {
        return steps + CK_STRIP_QUEUE;
    }

    CK_DEVICE ck_strip_place place_of(uint32_t step) const
    {
        return ck_strip_place_of(&args, turns, step);
    }

    CK_DEVICE uint32_t row_in(uint32_t turn) const
    {
        return team + turn * args.teams;
    }

    /* Counted from the start of the body. */
    CK_DEVICE int start_of(int chunk) const
    {
        return (number * args.rows.plan.chunks + chunk) * args.rows.plan.chunk_length;
    }

    CK_DEVICE hopper::Ring ring() const
    {
        return {args.stages, args.stage_bytes, CK_STRIP_RESERVED};
    }
};

/* What the warp that loads a chunk tells the others. */
struct alignas(16) StripStep {
    char *target;
    const char *terms[2]; /* in shared memory, or else in global memory */
    int32_t columns;      /* past the body, 0 or less */
    uint32_t turn;
    uint32_t shift : 4; /* of the source in the stage */
    uint32_t measures : 1, is_last_chunk : 1, writes : 1, renews_terms : 1, streams_term : 1;
};

/* Some threads raise it for each turn, fewer turns ahead of those who wait than steps can be under way. */
struct TurnSignal {
    uint64_t barriers[CK_STRIP_MOST_STEPS];

    CK_DEVICE uint32_t barrier_of(uint32_t turn) const
    {
        return hopper::shared_address(&barriers[turn % CK_STRIP_MOST_STEPS]);
    }

    /* By all threads of the block. A barrier must follow. */
    CK_DEVICE void set_up(int raisers) const
    {
        if (thread_id() < CK_STRIP_MOST_STEPS)
            hopper::barrier_init(barrier_of(thread_id()), raisers);
    }

    CK_DEVICE void raise(uint32_t turn) const
    {
        hopper::barrier_arrive(barrier_of(turn));
    }

    CK_DEVICE void await(uint32_t turn) const
    {
        hopper::barrier_wait(barrier_of(turn), turn / CK_STRIP_MOST_STEPS % 2);
    }
};

/* The start of shared memory. */
template <class T, bool Softmax> struct StripBoard {
    uint64_t ring_barriers[3 * CK_STRIP_MOST_STEPS];
    StripStep steps[CK_STRIP_MOST_STEPS];
    TurnSignal measured, scaled;
    RowScaling<T, Softmax> scalings[2 * CK_STRIP_MOST_BAND]; /* of this band and the next */

    static CK_DEVICE StripBoard &own()
    {
        return *reinterpret_cast<StripBoard *>(shared_memory());
    }

    CK_DEVICE StripStep &step(uint32_t number)
    {
        return steps[number % CK_STRIP_MOST_STEPS];
    }

    CK_DEVICE RowScaling<T, Softmax> &scaling_of(uint32_t turn)
    {
        return scalings[turn % (2 * CK_STRIP_MOST_BAND)];
    }
};

} // namespace ck

#endif
