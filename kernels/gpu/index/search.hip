/*
 * A search of 16-bit vectors by a few queries, which stay in shared memory. The base goes from global memory
 * straight into the operands of the matrix instructions, a group of vectors to each wave.
 *
 * The first launch keeps only the best score of each group. The k best vectors lie in the k best groups, so
 * the second launch scores just those again, with the same instructions and so to the same bits.
 */
#include "kernels/gpu/arch/copy.hpp"
#include "kernels/gpu/arch/matrix_halves.hpp"
#include "kernels/gpu/index/entries.hpp"

namespace ck
{

using Piece = Vec<uint32_t, 4>;

/* So many bytes of 16 rows, as an operand on either side. A lane holds whole pieces of 16 bytes. */
template <class Instruction> struct Slab {
    using Matrix = Atom<Instruction>;
    static constexpr int sums = sizeof(typename Matrix::Accumulators) / sizeof(float);
#if defined(CK_ARCH_NVIDIA)
    static constexpr int bytes = 64, count = 2, gap = 64, under_way = 4;
    /* The lanes that share a row of sums, and the rows that a lane has. */
    static constexpr int row_lanes = 4, rows = 2;
#else
    static constexpr int bytes = Matrix::step_bytes, count = Matrix::lane_bytes / 16, gap = 16;
    static constexpr int row_lanes = atom_size, rows = sums, under_way = lanes_repeat_operands ? 2 : 4;
#endif
    Vec<Piece, count> pieces;

#if defined(CK_ARCH_NVIDIA)
    static CK_DEVICE int row_of(int piece)
    {
        return lane_id() / 4 + piece * 8;
    }

    static CK_DEVICE int byte_of(int)
    {
        return lane_id() % 4 * 16;
    }

    static constexpr int row_of_sum(int sum)
    {
        return sum / 2 % 2;
    }

    /* Any order of K will do that both sides have. */
    static CK_DEVICE void multiply(typename Matrix::Accumulators &acc, const Slab &a, const Slab &b)
    {
        CK_UNROLL
        for (int w = 0; w < 4; w += 2)
            Matrix::multiply(acc, {{a.pieces[0][w], a.pieces[1][w], a.pieces[0][w + 1], a.pieces[1][w + 1]}},
                             {{b.pieces[0][w], b.pieces[0][w + 1], b.pieces[1][w], b.pieces[1][w + 1]}});
    }
#else
    static CK_DEVICE int row_of(int)
    {
        return lane_id() % atom_size;
    }

    static CK_DEVICE int byte_of(int piece)
    {
        return Matrix::part() * Matrix::lane_bytes + piece * 16;
    }

    static constexpr int row_of_sum(int sum)
    {
        return sum;
    }

    static CK_DEVICE void multiply(typename Matrix::Accumulators &acc, const Slab &a, const Slab &b)
    {
        Matrix::multiply(acc, bit_cast<typename Matrix::A>(a.pieces), bit_cast<typename Matrix::B>(b.pieces));
    }
#endif
};

/* A piece that is aligned to so many bytes only. Zeros follow the bytes that are `left`. */
template <int Unit> CK_DEVICE Piece load_by(const char *from, int left)
{
    using Part = Vec<uint32_t, Unit / 4>;
    Vec<Part, sizeof(Piece) / Unit> parts;
    CK_UNROLL
    for (int at = 0; at < static_cast<int>(sizeof(Piece)); at += Unit)
        parts[at / Unit] = at < left ? load<Part>(from + at) : Part{};
    return bit_cast<Piece>(parts);
}

/* NaN is the greatest. */
CK_DEVICE float greater(float best, float other)
{
    return other > best || other != other ? other : best;
}

template <class Instruction, int Queries> struct GroupSearch {
    using Operand = Slab<Instruction>;
    using Matrix = typename Operand::Matrix;
    static constexpr int query_atoms = Queries / atom_size, atoms = CK_SEARCH_GROUP / atom_size;
    static constexpr int waves = CK_SEARCH_THREADS / wave_size;
    /* The slabs of a vector that are under way at once. */
    static constexpr int ring = Operand::under_way, chunk = ring * Operand::bytes;
    static_assert(CK_SEARCH_CHUNK % chunk == 0 && Operand::gap <= CK_SEARCH_GAP, "the queries must fit");

    const ck_search_args &args;
    int pitch;
    const char *rows[atoms][Operand::count]; /* of the group that is being read */
    Operand slabs[ring][atoms];
    typename Matrix::Accumulators acc[query_atoms][atoms];

    CK_DEVICE void stage_queries() const
    {
        const int pieces = (pitch - Operand::gap) / 16,
                  count = ck_round_up(args.query_count, atom_size) * pieces;
        for (int i = thread_id(); i < count; i += CK_SEARCH_THREADS) {
            const int row = i / pieces, byte = i % pieces * 16;
            const int left = row < args.query_count ? args.vector_bytes - byte : 0;
            store(shared_memory() + row * pitch + byte,
                  load_by<4>(args.queries + row * args.query_pitch + byte, left));
        }
        barrier();
    }

    /* The first vector of a task's group. */
    CK_DEVICE uint32_t first_of(uint32_t task) const
    {
        return (args.groups ? Narrow{args.groups[task]}.index() : task) * CK_SEARCH_GROUP;
    }

    /* The last vector stands in for those past it, which leaves the best of its group as it is. */
    CK_DEVICE uint32_t clamped(uint32_t vector) const
    {
        return vector < args.vectors ? vector : args.vectors - 1;
    }

    CK_DEVICE void point_at(uint32_t first)
    {
        CK_UNROLL
        for (int n = 0; n < atoms; n++) {
            CK_UNROLL
            for (int i = 0; i < Operand::count; i++)
                rows[n][i] = args.base +
                             clamped(first + n * atom_size + Operand::row_of(i)) * args.base_pitch +
                             Operand::byte_of(i);
        }
    }

    template <class Load> CK_DEVICE void fetch_with(int slot, int byte, int end, Load load_piece)
    {
        CK_UNROLL
        for (int n = 0; n < atoms; n++) {
            CK_UNROLL
            for (int i = 0; i < Operand::count; i++)
                slabs[slot][n].pieces[i] = load_piece(rows[n][i] + byte, end - byte - Operand::byte_of(i));
        }
    }

    /* Zeros from `end` on. */
    CK_DEVICE void fetch(int slot, int byte, int end)
    {
        if (args.alignment == sizeof(Piece))
            fetch_with(slot, byte, end,
                       [](const char *from, int left) { return left > 0 ? load_streamed(from) : Piece{}; });
        else if (args.alignment == 8)
            fetch_with(slot, byte, end, [](const char *from, int left) { return load_by<8>(from, left); });
        else
            fetch_with(slot, byte, end, [](const char *from, int left) { return load_by<4>(from, left); });
    }

    CK_DEVICE void multiply(int slot, int byte)
    {
        CK_UNROLL
        for (int m = 0; m < query_atoms; m++) {
            if (m > 0 && m * atom_size >= args.query_count)
                continue;
            Operand queries;
            CK_UNROLL
            for (int i = 0; i < Operand::count; i++)
                queries.pieces[i] =
                    load<Piece>(shared_memory() + (m * atom_size + Operand::row_of(i)) * pitch + byte +
                                Operand::byte_of(i));
            CK_UNROLL
            for (int n = 0; n < atoms; n++)
                Operand::multiply(acc[m][n], queries, slabs[slot][n]);
        }
    }

    CK_DEVICE void scale_and_shift(uint32_t first)
    {
        CK_UNROLL
        for (int i = 0; i < atoms * Operand::sums; i++) {
            const int n = i / Operand::sums, r = i % Operand::sums;
            const int64_t vector = clamped(first + n * atom_size + Matrix::col(r));
            const float scale = args.scale ? args.scale[vector * args.scale_step] : 1.0F;
            const float bias = args.bias ? args.bias[vector * args.bias_step] : -0.0F;
            CK_UNROLL
            for (int m = 0; m < query_atoms; m++)
                acc[m][n][r] = acc[m][n][r] * scale + bias;
        }
    }

    CK_DEVICE void keep_best(uint32_t group, int m) const
    {
        float best[Operand::rows];
        int row[Operand::rows];
        CK_UNROLL
        for (int r = 0; r < Operand::sums; r++) {
            best[Operand::row_of_sum(r)] = acc[m][0][r];
            row[Operand::row_of_sum(r)] = m * atom_size + Matrix::row(r);
        }
        CK_UNROLL
        for (int i = 0; i < atoms * Operand::sums; i++) {
            float &own = best[Operand::row_of_sum(i % Operand::sums)];
            own = greater(own, acc[m][i / Operand::sums][i % Operand::sums]);
        }
        CK_UNROLL
        for (int i = 0; i < Operand::rows; i++) {
            CK_UNROLL
            for (int mask = 1; mask < Operand::row_lanes; mask *= 2)
                best[i] = greater(best[i], shuffle_xor(best[i], mask));
            if (lane_id() % Operand::row_lanes == 0 && row[i] < args.query_count)
                args.best[row[i] * args.best_pitch + group] = best[i];
        }
    }

    CK_DEVICE void keep_all(uint32_t task, uint32_t first, int m) const
    {
        const int query = task / args.k;
        CK_UNROLL
        for (int i = 0; i < atoms * Operand::sums; i++) {
            const int n = i / Operand::sums, r = i % Operand::sums, column = n * atom_size + Matrix::col(r);
            const Narrow entry =
                Narrow::of(ck_f32_bits(acc[m][n][r]), false, args.first_index + first + column);
            if (m * atom_size + Matrix::row(r) == query)
                args.entries[int64_t{task} * CK_SEARCH_GROUP + column] =
                    first + column < args.vectors ? entry.bits : 0;
        }
    }

    /* The next group's first slabs are on their way while this one's sums are put away. */
    CK_DEVICE void run()
    {
        const uint32_t step = args.blocks * waves;
        const int length = pitch - Operand::gap;
        uint32_t task = wave_id() * args.blocks + block_id(), first = task < args.tasks ? first_of(task) : 0;
        point_at(first);
        CK_UNROLL
        for (int slot = 0; slot < ring; slot++)
            fetch(slot, slot * Operand::bytes, task < args.tasks ? args.vector_bytes : 0);
        stage_queries();
        for (; task < args.tasks; task += step) {
            const bool has_next = task + step < args.tasks;
            const uint32_t next = has_next ? first_of(task + step) : 0;
            __builtin_memset(acc, 0, sizeof acc);
            for (int byte = 0; byte < length; byte += chunk) {
                const bool last = byte + chunk == length;
                if (last)
                    point_at(next);
                CK_UNROLL
                for (int slot = 0; slot < ring; slot++) {
                    multiply(slot, byte + slot * Operand::bytes);
                    fetch(slot, (last ? 0 : byte + chunk) + slot * Operand::bytes,
                          last && !has_next ? 0 : args.vector_bytes);
                }
            }
            if (args.scale || args.bias)
                scale_and_shift(first);
            CK_UNROLL
            for (int m = 0; m < query_atoms; m++) {
                if (args.groups && m == static_cast<int>(task / args.k / atom_size))
                    keep_all(task, first, m);
                else if (!args.groups && m * atom_size < args.query_count)
                    keep_best(task, m);
            }
            first = next;
        }
    }
};

template <class Instruction, int Queries> CK_DEVICE void search_groups(const ck_search_args &args)
{
    admit_next_kernel();
    await_earlier_kernels();
    const int pitch = ck_round_up(args.vector_bytes, CK_SEARCH_CHUNK) + Slab<Instruction>::gap;
    GroupSearch<Instruction, Queries>{args, pitch, {}, {}, {}}.run();
}

} // namespace ck

CK_KERNEL(ck_search_f16, CK_SEARCH_THREADS, ck_search_args)
{
    ck::search_groups<ck::HalfInstruction<CK_F16>, CK_SEARCH_QUERIES>(args);
}

CK_KERNEL(ck_search_bf16, CK_SEARCH_THREADS, ck_search_args)
{
    ck::search_groups<ck::HalfInstruction<CK_BF16>, CK_SEARCH_QUERIES>(args);
}

CK_KERNEL_RESIDENT(ck_search_few_f16, CK_SEARCH_THREADS, CK_SEARCH_FEW_RESIDENT, ck_search_args)
{
    ck::search_groups<ck::HalfInstruction<CK_F16>, CK_SEARCH_FEW_QUERIES>(args);
}

CK_KERNEL_RESIDENT(ck_search_few_bf16, CK_SEARCH_THREADS, CK_SEARCH_FEW_RESIDENT, ck_search_args)
{
    ck::search_groups<ck::HalfInstruction<CK_BF16>, CK_SEARCH_FEW_QUERIES>(args);
}
