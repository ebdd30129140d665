/* The epilogue's operands, in the layout of a chunk of accumulators: scales, C and the bias. */
#ifndef CK_GPU_GEMM_HOPPER_CHUNK_OPERANDS_HPP
#define CK_GPU_GEMM_HOPPER_CHUNK_OPERANDS_HPP

#include "kernels/gpu/gemm/hopper/chunk_store.hpp"

namespace ck::hopper
{

class ChunkOperands : public ChunkStore
{
  public:
    using ChunkStore::ChunkStore;

  protected:
    typedef Vec<uint32_t, 2> BiasBits;
    typedef Vec<Vec<uint32_t, 4>, 4> Residual; /* a lane's pieces of a box of C */

    /* The lane's elements of an operand whose column stride is 0 or 1. Those outside D are never stored. */
    template <class Bits>
    CK_DEVICE Vec<uint32_t, chunk_size> read_bits(const ck_matrix &matrix, Coordinate at) const
    {
        const int column = at.inner + lane % 4 * 2, width = output.n - column;
        Vec<uint32_t, chunk_size> bits = {};
        CK_UNROLL
        for (int r = 0; r < 2; r++) {
            const int row = min(at.outer + lane / 4 + 8 * r, end_row - 1);
            const Bits *first =
                static_cast<const Bits *>(matrix.data) + offset_of(matrix, at.batch, row, column);
            const uint32_t for_the_row = matrix.col_stride ? 0 : *first;
            CK_UNROLL
            for (int i = 0; i < chunk_size / 2; i++) {
                const int offset = i / 2 * 8 + i % 2;
                bits[i / 2 * 4 + 2 * r + i % 2] =
                    matrix.col_stride && offset < width ? first[offset] : for_the_row;
            }
        }
        return bits;
    }

    CK_DEVICE Chunk read_operand(const ck_matrix &matrix, Coordinate at) const
    {
        if (matrix.dtype == CK_F32)
            return bit_cast<Chunk>(read_bits<uint32_t>(matrix, at));
        const auto bits = read_bits<uint16_t>(matrix, at);
        Chunk chunk;
        CK_UNROLL
        for (int i = 0; i < chunk_size; i++)
            chunk[i] = matrix.dtype == CK_F16 ? widen_f16(bits[i]) : ck_bf16_to_f32(bits[i]);
        return chunk;
    }

    /* To the first `Count` values of a chunk. Lane l holds the bias of columns 2l and 2l + 1. */
    template <int Count = chunk_size> CK_DEVICE void add_bias(float *values, BiasBits bits) const
    {
        CK_UNROLL
        for (int p = 0; p < 2; p++) {
            const float held = widen_element(output.column_bias.dtype, bits[p]);
            CK_UNROLL
            for (int j = 0; j < Count / 4; j++) {
                const float bias = shuffle(held, 4 * j + lane % 4);
                values[4 * j + p] += bias;
                values[4 * j + 2 + p] += bias;
            }
        }
    }

    /* To all chunks. */
    template <int Count> CK_DEVICE void add_bias_transposed(float (&values)[Count], BiasBits bits) const
    {
        CK_UNROLL
        for (int r = 0; r < 2; r++) {
            const int column = warp % 4 * 16 + 8 * r + lane / 4;
            const BiasBits pair = shuffle(bits, column / 2);
            const float bias = widen_element(output.column_bias.dtype, column % 2 ? pair[1] : pair[0]);
            CK_UNROLL
            for (int i = 0; i < Count / 2; i++)
                values[i / 2 * 4 + 2 * r + i % 2] += bias;
        }
    }

    /* Of the box at this corner. Pieces outside D repeat others. */
    CK_DEVICE Residual read_residual(Coordinate at) const
    {
        const ck_matrix &c = output.epilogue.c;
        const uint16_t *first = static_cast<const uint16_t *>(c.data) + at.batch * c.batch_stride +
                                min(at.inner + lane % 8 * 8, output.n - 8);
        Residual residual;
        CK_UNROLL
        for (int i = 0; i < 4; i++)
            residual[i] = load_from_l2<Vec<uint32_t, 4>>(
                first + min(at.outer + 4 * i + lane / 8, end_row - 1) * c.row_stride);
        return residual;
    }

    /* It comes the way that D goes, through a box, which gives it the accumulators' layout. */
    CK_DEVICE void stage_residual(const Residual &residual, char *box) const
    {
        CK_UNROLL
        for (int i = 0; i < 4; i++)
            store(box + swizzled(4 * i + lane / 8, lane % 8), residual[i]);
    }

    /* To the first `Count` values of a chunk. */
    template <bool Transposed, int Count>
    CK_DEVICE void add_staged_residual(float *values, const char *box) const
    {
        const float beta = static_cast<float>(output.epilogue.beta);
        if (Transposed)
            warpgroup_barrier();
        else
            warp_barrier();
        CK_UNROLL
        for (int i = 0; i < Count / 8; i++) {
            uint32_t words[4];
            fetch_matrices<Transposed>(address_of_square<Transposed>(box, i), words);
            CK_UNROLL
            for (int j = 0; j < 8; j++) {
                const uint16_t bits = words[j / 2] >> j % 2 * 16;
                const float f16 = widen_f16(bits), bf16 = ck_bf16_to_f32(bits);
                values[8 * i + j] += beta * (output.epilogue.c.dtype == CK_F16 ? f16 : bf16);
            }
        }
    }
};

} // namespace ck::hopper

#endif
