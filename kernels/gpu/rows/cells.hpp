/* Runs in the cells of kernels/tile/rows_args.h. They need no barrier, as each has one thread. */
#ifndef CK_GPU_ROWS_CELLS_HPP
#define CK_GPU_ROWS_CELLS_HPP

#include "kernels/gpu/rows/strided.hpp"

namespace ck
{

/* Of a run whose elements have so many bytes. */
constexpr int cells_of_run(int size)
{
    return (size * run_length + CK_ROWS_PIECE - 1) / CK_ROWS_PIECE;
}

/* Starts a copy to shared memory, which is done after await_cells(). */
template <int Bytes = CK_ROWS_PIECE, class T> CK_DEVICE void stage_piece(T *shared, const void *global)
{
    if constexpr (has_async_copies)
        copy_async_cached<Bytes>(shared, global);
    else
        store(shared, load<Vec<uint32_t, Bytes / 4>>(global));
}

/* The same place in shared memory. nvcc would otherwise read a slow register for its base at every use. */
CK_DEVICE char *kept_in_register(char *shared)
{
#if defined(CK_ARCH_NVIDIA)
    shared = static_cast<char *>(__cvta_shared_to_generic(here<uint32_t>(__cvta_generic_to_shared(shared))));
#endif
    return shared;
}

/* A thread's cells lie a row of all threads' cells apart, so that a wave's accesses meet in no bank. */
template <int Threads> struct Cells {
    char *first;

    static CK_DEVICE Cells after(int reserved_bytes)
    {
        return {shared_memory() + reserved_bytes + thread_id() * CK_ROWS_PIECE};
    }

    CK_DEVICE Cells from(int cell) const
    {
        return {first + cell * (Threads * CK_ROWS_PIECE)};
    }

    template <class T> CK_DEVICE Cells of_run(int k) const
    {
        return from(k * cells_of_run(sizeof(T)));
    }

    template <class Run> CK_DEVICE void put(const Run &run) const
    {
        if constexpr (sizeof(Run) <= sizeof(Piece)) {
            store(first, run);
        } else {
            constexpr int count = sizeof(Run) / sizeof(Piece);
            const auto pieces = bit_cast<Vec<Piece, count>>(run);
            CK_UNROLL
            for (int i = 0; i < count; i++)
                store(from(i).first, pieces[i]);
        }
    }

    template <class Run> CK_DEVICE Run get() const
    {
        if constexpr (sizeof(Run) <= sizeof(Piece)) {
            return load<Run>(first);
        } else {
            constexpr int count = sizeof(Run) / sizeof(Piece);
            Vec<Piece, count> pieces;
            CK_UNROLL
            for (int i = 0; i < count; i++)
                pieces[i] = load<Piece>(from(i).first);
            return bit_cast<Run>(pieces);
        }
    }

    /* Of a run whose pieces are aligned, and lie so many elements apart. */
    template <class T> CK_DEVICE void stage(const T *run, int pitch = CK_ROWS_PIECE / sizeof(T)) const
    {
        constexpr int bytes = sizeof(T) * run_length / cells_of_run(sizeof(T));
        CK_UNROLL
        for (int i = 0; i < cells_of_run(sizeof(T)); i++)
            stage_piece<bytes>(from(i).first, run + i * pitch);
    }
};

CK_DEVICE void await_cells()
{
    commit_copies();
    await_copies<0>();
}

} // namespace ck

#endif
