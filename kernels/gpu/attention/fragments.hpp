/*
 * Attention's two products on 16 x 16 atoms, laid out so that the scores of the first become the weights of
 * the second without leaving their lanes. On NVIDIA queries run down an atom. On AMD they run across it, so
 * both products are computed transposed.
 *
 *   slots, slot(r)    how many rows a lane has a share of, and which of them accumulator r belongs to
 *   row(slot), key(r) where that is in the atom
 *   load_values       16 keys by 32 columns of V, as the operands of two atoms
 *   Pair, pair(i)     two neighbouring columns among the accumulators of those two
 */
#ifndef CK_GPU_ATTENTION_FRAGMENTS_HPP
#define CK_GPU_ATTENTION_FRAGMENTS_HPP

#include "kernels/gpu/arch/matrix_halves.hpp"
#include "kernels/gpu/attention/softmax.hpp"

namespace ck::attention
{

struct Pair {
    int column;
    float first, second;
};

template <ck_dtype Type> struct Fragments : Atom<HalfInstruction<Type>, true> {
    using Matrix = Atom<HalfInstruction<Type>, true>;
    using Operand = typename Matrix::A;
    using Sums = typename Matrix::Accumulators;
    static constexpr int count = sizeof(Sums) / sizeof(float);

    static CK_DEVICE Vec<uint32_t, count / 2> packed(const Sums &weights)
    {
        Vec<uint32_t, count / 2> words;
        CK_UNROLL
        for (int i = 0; i < count / 2; i++)
            words[i] = pack<Type>(weights[2 * i], weights[2 * i + 1]);
        return words;
    }

#if defined(CK_ARCH_NVIDIA)
    static constexpr int slots = 2, first_mask = 1,
                         last_mask = 2; /* the bits in which a row's lanes differ */

    static constexpr CK_DEVICE int slot(int r)
    {
        return r / 2 % 2;
    }

    static CK_DEVICE int row(int slot)
    {
        return Matrix::row(2 * slot);
    }

    static CK_DEVICE int key(int r)
    {
        return Matrix::col(r);
    }

    static CK_DEVICE void multiply(Sums &sums, const Operand &by_row, const Operand &other)
    {
        Matrix::multiply(sums, by_row, other);
    }

    static CK_DEVICE Operand operand_of(const Sums &weights)
    {
        return packed(weights);
    }

    template <class Tile> static CK_DEVICE Vec<Operand, 2> load_values(const Tile &tile, int byte)
    {
        const int line = lane_id() % 16, mine = byte + lane_id() / 16 * 16;
        return {
            { load_transposed_matrices(tile.at(line, mine)),
              load_transposed_matrices(tile.at(line, mine + 32)) }};
    }

    static CK_DEVICE Pair pair(const Sums *sums, int slot, int i)
    {
        const int r = i % 2 * 4 + slot * 2;
        return {i / 2 * atom_size + Matrix::col(r), sums[i / 2][r], sums[i / 2][r + 1]};
    }
#else
    static constexpr int slots = 1, first_mask = atom_size, last_mask = wave_size / 2;

    static constexpr CK_DEVICE int slot(int)
    {
        return 0;
    }

    static CK_DEVICE int row(int)
    {
        return Matrix::col(0);
    }

    static CK_DEVICE int key(int r)
    {
        return Matrix::row(r);
    }

    static CK_DEVICE void multiply(Sums &sums, const Operand &by_row, const Operand &other)
    {
        Matrix::multiply(sums, other, by_row);
    }

    /* Where both halves of a wave hold a whole operand, its even keys come first. */
    static CK_DEVICE Operand operand_of(const Sums &weights)
    {
        const auto mine = packed(weights);
        if constexpr (lanes_repeat_operands)
            return bit_cast<Operand>(
                Vec<Vec<uint32_t, count / 2>, 2>{{shuffle(mine, row(0)), shuffle(mine, row(0) + atom_size)}});
        else
            return mine;
    }

    /* A lane reads two columns of each of its keys, one for each atom. */
    template <class Tile> static CK_DEVICE Vec<Operand, 2> load_values(const Tile &tile, int byte)
    {
        Vec<Operand, 2> operands;
        CK_UNROLL
        for (int i = 0; i < int{sizeof(Operand)} / 4; i++) {
            const int line = lanes_repeat_operands ? 4 * i % atom_size + i / 4 : key(2 * i);
            const uint32_t low = load<uint32_t>(tile.at(line, byte + 4 * row(0)));
            const uint32_t high =
                load<uint32_t>(tile.at(line + (lanes_repeat_operands ? 2 : 1), byte + 4 * row(0)));
            operands[0][i] = permute_bytes(low, high, 0x5410);
            operands[1][i] = permute_bytes(low, high, 0x7632);
        }
        return operands;
    }

    static CK_DEVICE Pair pair(const Sums *sums, int, int i)
    {
        return {2 * Matrix::row(i), sums[0][i], sums[1][i]};
    }
#endif

    static constexpr int pairs = count / slots; /* of each slot */

    static CK_DEVICE bool leads_row()
    {
        return (lane_id() & (first_mask | last_mask)) == 0;
    }

    static CK_DEVICE float largest_of_row(float value)
    {
        CK_UNROLL
        for (int mask = first_mask; mask <= last_mask; mask *= 2)
            value = __builtin_fmaxf(value, shuffle_xor(value, mask));
        return value;
    }

    static CK_DEVICE float sum_of_row(float value)
    {
        CK_UNROLL
        for (int mask = first_mask; mask <= last_mask; mask *= 2)
            value += shuffle_xor(value, mask);
        return value;
    }
};

} // namespace ck::attention

#endif
