/*
 * From wgmma's accumulators to D. A warp holds 16 rows of a tile, or 16 columns if the product was computed
 * `Transposed`, and takes them a chunk at a time.
 *
 * The usual epilogues are applied in registers, with the shared epilogue's own arithmetic. The rest go to the
 * shared epilogue whole.
 */
#ifndef CK_GPU_GEMM_HOPPER_EPILOGUE_HPP
#define CK_GPU_GEMM_HOPPER_EPILOGUE_HPP

#include "kernels/gpu/gemm/hopper/chunk_operands.hpp"

namespace ck::hopper
{

template <class Acc, int Length, bool Transposed = false> class Epilogue : public ChunkOperands
{
    static constexpr int chunks = (Length + chunk_length - 1) / chunk_length;
    static_assert(Length % 32 == 0, "only the last chunk may be half of one");

    /* Read while the main loop runs. A lane has two columns of each chunk's bias, or its own two if
     * transposed. */
    BiasBits bias_bits[Transposed ? 1 : chunks];
    float tensor_scale;

    /* From so many columns into the tile. */
    template <int Start> static CK_DEVICE Chunk chunk_of(const Acc (&acc)[Length / 2])
    {
        Chunk chunk;
        CK_UNROLL
        for (int i = 0; i < chunk_size; i++) {
            const int from = Start / 2 + i;
            chunk[i] = from < Length / 2 ? bit_cast<float>(acc[from % (Length / 2)]) : 0;
        }
        return chunk;
    }

    /*
     * Registers cannot be indexed, so a branch for each chunk moves it into place. The assembly differs from
     * branch to branch, which keeps the compiler from merging them into one that indexes after all.
     */
    template <int Index = 0>
    CK_DEVICE void take(Chunk &chunk, BiasBits &bias, const Acc (&acc)[Length / 2], int index) const
    {
        if constexpr (Index < chunks - 1)
            if (index != Index)
                return take<Index + 1>(chunk, bias, acc, index);
        bias = bias_bits[Transposed ? 0 : Index];
        chunk = chunk_of<Index * chunk_length>(acc);
        asm volatile("// chunk %0" ::"n"(Index) : "memory");
    }

    /* A chunk starts with the accumulators' own bits. */
    CK_DEVICE void scale(Chunk &chunk) const
    {
        const float factor = static_cast<float>(output.epilogue.alpha) * tensor_scale;
        if (std::is_integral_v<Acc> ? output.epilogue.d.dtype == CK_I32 : factor == 1)
            return;
        CK_UNROLL
        for (float &value : chunk.v)
            value = static_cast<float>(bit_cast<Acc>(value)) * factor;
    }

    /* How much of the tile's length lies inside D. */
    CK_DEVICE int length_inside(Coordinate corner) const
    {
        return min(Length, Transposed ? end_row - corner.outer : output.n - corner.inner);
    }

    /* Of the 16 rows that this warp stores. */
    CK_DEVICE Coordinate corner_of(int start, Coordinate at) const
    {
        (Transposed ? at.outer : at.inner) += start + (Transposed ? warp % 4 * rows : 0);
        return at;
    }

    static CK_DEVICE int width_of(int index)
    {
        return Transposed || Length % chunk_length == 0 ? chunk_length
                                                        : min(chunk_length, Length - index * chunk_length);
    }

    /* C may be D, so it cannot be read where chunks overlap. */
    CK_DEVICE bool has_residual() const
    {
        return (Transposed || Length % chunk_length == 0) && output.has_residual;
    }

    /* Whether there is no more than a factor, a residual, a column bias and an activation, on the way to
     * boxes. */
    CK_DEVICE bool is_usual() const
    {
        return output.store == CK_HOPPER_STORE_BOXES && (!output.has_operands || has_residual()) &&
               !(Transposed && output.epilogue.d.dtype == CK_F32);
    }

    /* TMA stores whole boxes, so a last half chunk moves back and stores 32 columns again. */
    static constexpr CK_DEVICE int usual_start(int index)
    {
        return Transposed || (index + 1) * chunk_length <= Length ? index * chunk_length
                                                                  : Length - chunk_length;
    }

    /* Unrolled, since the tensor cores idle meanwhile. A transposed chunk is turned as it is rounded. */
    template <int Index = 0>
    CK_DEVICE void write_usual(const Acc (&acc)[Length / 2], Coordinate corner, Residual &residual)
    {
        const Coordinate at = corner_of(usual_start(Index), corner);
        Chunk chunk = chunk_of<usual_start(Index)>(acc);
        scale(chunk);
        if (has_residual()) {
            stage_residual(residual);
            if constexpr (Index < chunks - 1)
                residual = read_residual(corner_of(usual_start(Index + 1), corner));
            add_staged_residual<Transposed>(chunk);
        }
        if (Transposed && output.column_bias.dtype)
            add_bias_transposed(chunk, bias_bits[0]);
        else if (output.column_bias.dtype)
            add_bias(chunk, bias_bits[Transposed ? 0 : Index]);
        detail::activate(output.epilogue.activation, chunk);
        if constexpr (Transposed)
            store_transposed(chunk, at, (Index * chunk_length + warp % 4 * rows) < length_inside(corner));
        else
            store_chunk(chunk, at, chunk_length, true);
        warp_barrier();
        if constexpr (Index < chunks - 1)
            if ((Index + 1) * chunk_length < length_inside(corner))
                write_usual<Index + 1>(acc, corner, residual);
    }

    CK_DEVICE void write_any(const Acc (&acc)[Length / 2], Coordinate corner)
    {
        const ck_epilogue_args &epilogue = output.epilogue;
        CK_NO_UNROLL
        for (int index = 0; index * chunk_length < length_inside(corner); index++, warp_barrier()) {
            locate();
            const Coordinate at = corner_of(index * chunk_length, corner);
            BiasBits bias;
            Chunk chunk;
            const Vec<int64_t, 2> offsets = find_rows(at);
            take(chunk, bias, acc, index);
            if constexpr (Transposed) {
                transpose(chunk);
                if (at.outer - corner.outer >= length_inside(corner))
                    continue;
            }
            if (output.store == CK_HOPPER_STORE_GENERAL) {
                store_general<Acc>(chunk, at, width_of(index));
                continue;
            }
            scale(chunk);
            detail::apply_operands(epilogue, chunk,
                                   [&](const ck_matrix &matrix) { return read_operand(matrix, at); });
            if (output.column_bias.dtype)
                add_bias(chunk, bias);
            if (!output.gated)
                activate_briefly(chunk);
            if (output.store == CK_HOPPER_STORE_PIECES)
                store_pieces(chunk, at, width_of(index), offsets);
            else
                store_chunk(chunk, at, width_of(index), output.store == CK_HOPPER_STORE_BOXES);
        }
    }

    /* In short code: it takes eight elements at a time from the front of the chunk, and puts them at its
     * back. */
    CK_DEVICE void activate_briefly(Chunk &chunk) const
    {
        CK_NO_UNROLL
        for (int done = 0; done < chunk_size && output.epilogue.activation != CK_ACT_NONE; done += 8) {
            Vec<float, 8> front;
            CK_UNROLL
            for (int i = 0; i < 8; i++)
                front[i] = chunk[i];
            detail::activate(output.epilogue.activation, front);
            CK_UNROLL
            for (int i = 0; i < chunk_size; i++)
                chunk[i] = i + 8 < chunk_size ? chunk[(i + 8) % chunk_size] : front[i % 8];
        }
    }

  public:
    using ChunkOperands::ChunkOperands;

    /* `at` is the corner of the warp's rows or, if transposed, of the warpgroup's columns. */
    CK_DEVICE bool is_inside(Coordinate at) const
    {
        return at.outer < end_row && at.inner < output.n;
    }

    /* Into L2: the lines that the warp will store. */
    CK_DEVICE void prefetch_residual(Coordinate corner)
    {
        const ck_matrix &c = output.epilogue.c;
        if (!output.has_residual)
            return;
        locate();
        CK_UNROLL
        for (int index = 0; index < chunks; index += 2) {
            const Coordinate at = corner_of(min(index + lane / rows, chunks - 1) * chunk_length, corner);
            prefetch_line(static_cast<const uint16_t *>(c.data) +
                          offset_of(c, at.batch, min(at.outer + lane % rows, end_row - 1),
                                    min(at.inner, output.n - 1)));
        }
    }

    /* Before the main loop. */
    CK_DEVICE void begin(Coordinate at, int end_row_of_job)
    {
        const ck_hopper_columns &bias = output.column_bias;
        end_row = end_row_of_job;
        tensor_scale = tensor_scale_of(output, at.batch);
        prefetch_residual(at);
        if (!bias.dtype)
            return;
        locate();
        CK_UNROLL
        for (int i = 0; i < 2 * int{CK_COUNT(bias_bits)}; i++) {
            const int start = is_usual() ? usual_start(i / 2) : i / 2 * chunk_length;
            const int column = min(at.inner + start + 2 * lane + i % 2, output.n - 1);
            bias_bits[i / 2][i % 2] = load_element(bias, at.batch, column);
        }
    }

    CK_DEVICE void write(const Acc (&acc)[Length / 2], Coordinate corner)
    {
        locate();
        if (!is_usual())
            return write_any(acc, corner);
        Residual residual = {};
        if (has_residual())
            residual = read_residual(corner_of(0, corner));
        write_usual(acc, corner, residual);
    }
};

} // namespace ck::hopper

#endif
