/*
 * From wgmma's accumulators to D. A warp holds 16 rows of a tile, or 16 columns if the product was computed
 * `Transposed`, and takes them a chunk at a time. It may have several such `Strips`, 64 rows apart.
 *
 * The usual epilogues are applied in registers, with the shared epilogue's own arithmetic. The rest go to the
 * shared epilogue whole.
 */
#ifndef CK_GPU_GEMM_HOPPER_EPILOGUE_HPP
#define CK_GPU_GEMM_HOPPER_EPILOGUE_HPP

#include "kernels/gpu/gemm/hopper/chunk_operands.hpp"

namespace ck::hopper
{

template <class Acc, int Length, bool Transposed = false, int Strips = 1>
class Epilogue : public ChunkOperands
{
    static constexpr int count = Strips * Length / 2; /* of a lane's accumulators */
    static constexpr int strip_chunks = (Length + chunk_length - 1) / chunk_length,
                         chunks = Strips * strip_chunks;
    static_assert(Strips == 1 || (!Transposed && Length % chunk_length == 0), "strips of whole chunks");
    static_assert(Length % 32 == 0, "only the last chunk may be half of one");

    /* Read during the main loop. A lane has the bias of two columns of each chunk. */
    BiasBits bias_bits[Transposed ? 1 : strip_chunks];
    float tensor_scale;

    /* From so many columns into the tile. */
    template <int Start, class T> static CK_DEVICE Chunk chunk_of(const T (&acc)[count])
    {
        Chunk chunk;
        CK_UNROLL
        for (int i = 0; i < chunk_size; i++) {
            const int from = Start / 2 + i;
            chunk[i] = from < count ? bit_cast<float>(acc[from % count]) : 0;
        }
        return chunk;
    }

    /* Values start with the accumulators' own bits. */
    template <int Count> CK_DEVICE void scale(float (&values)[Count]) const
    {
        const float factor = static_cast<float>(output.epilogue.alpha) * tensor_scale;
        if (std::is_integral_v<Acc> ? output.epilogue.d.dtype == CK_I32 : factor == 1)
            return;
        CK_UNROLL
        for (float &value : values)
            value = static_cast<float>(bit_cast<Acc>(value)) * factor;
    }

    /* How far along the strips, laid end to end, anything lies inside D. */
    CK_DEVICE int length_inside(Coordinate corner) const
    {
        const int whole_strips = min(Strips - 1, (end_row - corner.outer - 1) >> 6);
        return (Strips > 1 ? whole_strips * Length : 0) +
               min(Length, Transposed ? end_row - corner.outer : output.n - corner.inner);
    }

    /* Of the 16 rows that this warp stores. */
    CK_DEVICE Coordinate corner_of(int start, Coordinate at) const
    {
        if (Strips > 1)
            return {at.inner + start % Length, at.outer + start / Length * 64, at.batch};
        (Transposed ? at.outer : at.inner) += start + (Transposed ? warp % 4 * rows : 0);
        return at;
    }

    static CK_DEVICE int width_of(int index)
    {
        return Transposed || Length % chunk_length == 0 ? chunk_length
                                                        : min(chunk_length, Length - index * chunk_length);
    }

    /* ---- The usual epilogues ---- */

    typedef float Values[count];

    /* No more than a factor, a residual, a column bias and an activation, on the way to boxes. */
    CK_DEVICE bool is_usual() const
    {
        return output.store == CK_HOPPER_STORE_BOXES && (!output.has_operands || output.has_residual) &&
               (has_halves() || (!Transposed && output.epilogue.activation <= CK_ACT_RELU));
    }

    /* How many of a chunk's values the tile has. */
    static constexpr CK_DEVICE int count_of(int index)
    {
        return (index + 1) * chunk_size <= count ? chunk_size : chunk_size / 2;
    }

    /* Two chunks of it are on their way at a time. */
    template <int Index = 0>
    CK_DEVICE void add_residual(Values &values, Coordinate corner, Residual first, Residual second) const
    {
        char *box = memory + Index % 2 * box_bytes;
        stage_residual(first, box);
        if constexpr (Index + 2 < chunks)
            first = read_residual(corner_of((Index + 2) * chunk_length, corner));
        add_staged_residual<Transposed, count_of(Index)>(values + Index * chunk_size, box);
        if constexpr (Index + 1 < chunks)
            add_residual<Index + 1>(values, corner, second, first);
    }

    template <int Index = 0> CK_DEVICE void add_biases(Values &values) const
    {
        if constexpr (Transposed) {
            add_bias_transposed(values, bias_bits[0]);
        } else if constexpr (Index < chunks) {
            add_bias<count_of(Index)>(values + Index * chunk_size, bias_bits[Index % strip_chunks]);
            add_biases<Index + 1>(values);
        }
    }

    /* TMA stores whole boxes, so a last half chunk moves back and stores 32 columns again. */
    static constexpr CK_DEVICE int start_of_box(int index)
    {
        return Transposed || (index + 1) * chunk_size <= count ? index * chunk_length : Length - chunk_length;
    }

    CK_DEVICE void store_box_of(const Chunk &chunk, int index, Coordinate corner)
    {
        const Coordinate at = corner_of(start_of_box(index), corner);
        if constexpr (Transposed) {
            store_transposed(chunk, at, at.outer - corner.outer < length_inside(corner));
        } else {
            char *box = next_box();
            fill_16bit<false>(chunk, box);
            send(box, at);
        }
        warp_barrier();
    }

    template <int Index = 0> CK_DEVICE void store_halves(const Values &values, Coordinate corner)
    {
        store_box_of(chunk_of<start_of_box(Index)>(values), Index, corner);
        if constexpr (Index < chunks - 1)
            if ((Index + 1) * chunk_length < length_inside(corner))
                store_halves<Index + 1>(values, corner);
    }

    /* Rolled, or the warp would spend a third of its time waiting for instructions. */
    CK_DEVICE void store_activated(const Values &values, Coordinate corner)
    {
        const Swish swish(output.epilogue.activation);
        CK_NO_UNROLL
        for (int index = 0; index * chunk_length < length_inside(corner); index++) {
            Chunk chunk;
            with_constant<chunks>(index,
                                  [&](auto known) { chunk = chunk_of<start_of_box(known.value)>(values); });
            if (output.epilogue.activation == CK_ACT_GELU) {
                CK_UNROLL
                for (float &value : chunk.v)
                    value = gelu(value);
            } else {
                CK_UNROLL
                for (float &value : chunk.v)
                    value = swish(value);
            }
            store_box_of(chunk, index, corner);
        }
    }

    CK_DEVICE void store_words(const Values &values, Coordinate corner)
    {
        CK_UNROLL
        for (int column = 0; column < 2 * count; column += 32) {
            if (column >= length_inside(corner))
                break;
            store_32bit(values + column / 2, corner_of(column, corner));
            warp_barrier();
        }
    }

    /*
     * A warp has its scheduler nearly to itself, so each branch costs as much as dozens of additions. Each
     * stage therefore takes the whole tile. Only the long activations go with the stores, which they hide.
     */
    CK_DEVICE void write_usual(const Acc (&acc)[count], Coordinate corner)
    {
        const ck_activation activation = output.epilogue.activation;
        /* ptxas spills if branches change wgmma's own registers. */
        Values values;
        CK_UNROLL
        for (int i = 0; i < count; i++)
            values[i] = copy_apart(bit_cast<float>(acc[i]));
        scale(values);
        if (output.has_residual) {
            const Residual first = read_residual(corner_of(0, corner)),
                           second = read_residual(corner_of(chunks > 1 ? chunk_length : 0, corner));
            drain();
            add_residual(values, corner, first, second);
        }
        if (output.column_bias.dtype)
            add_biases(values);
        if (activation == CK_ACT_RELU) {
            CK_UNROLL
            for (float &value : values)
                value = at_least(value, 0);
        }
        if (!Transposed && !has_halves())
            store_words(values, corner);
        else if (activation <= CK_ACT_RELU)
            store_halves(values, corner);
        else
            store_activated(values, corner);
    }

    /* ---- Any other ---- */

    CK_DEVICE void write_any(const Acc (&acc)[count], Coordinate corner)
    {
        const ck_epilogue_args &epilogue = output.epilogue;
        CK_NO_UNROLL
        for (int index = 0; index * chunk_length < length_inside(corner); index++, warp_barrier()) {
            locate();
            const Coordinate at = corner_of(index * chunk_length, corner);
            if (Strips > 1 && at.inner >= output.n)
                continue;
            BiasBits bias;
            Chunk chunk;
            const Vec<int64_t, 2> offsets = find_rows(at);
            with_constant<chunks>(index, [&](auto known) {
                bias = bias_bits[Transposed ? 0 : known.value % strip_chunks];
                chunk = chunk_of<known.value * chunk_length>(acc);
            });
            if constexpr (Transposed) {
                transpose(chunk);
                if (at.outer - corner.outer >= length_inside(corner))
                    continue;
            }
            if (output.store == CK_HOPPER_STORE_GENERAL) {
                store_general<Acc>(chunk, at, width_of(index));
                continue;
            }
            scale(chunk.v);
            detail::apply_operands(epilogue, chunk,
                                   [&](const ck_matrix &matrix) { return read_operand(matrix, at); });
            if (output.column_bias.dtype)
                add_bias(chunk.v, bias);
            if (Transposed || !output.gated)
                activate_briefly(chunk);
            if (!Transposed && output.store == CK_HOPPER_STORE_PIECES)
                store_pieces(chunk, at, width_of(index), offsets);
            else
                store_chunk(chunk, at, width_of(index));
        }
    }

    /* In short code: it takes eight values at a time from the chunk's front, and puts them at its back. */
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

    /* Into L1: where the warp's rows lie in D, if they are scattered. */
    CK_DEVICE void prefetch_rows(Coordinate corner)
    {
        if (!output.row_offsets)
            return;
        locate();
        const Coordinate at = corner_of(min(lane / 2, chunks - 1) * chunk_length, corner);
        prefetch_line_to_l1(output.row_offsets + min(at.outer + lane % 2 * (rows - 1), end_row - 1));
    }

    /* Before the main loop. */
    CK_DEVICE void begin(Coordinate at, int end_row_of_job)
    {
        const ck_hopper_columns &bias = output.column_bias;
        end_row = end_row_of_job;
        tensor_scale = tensor_scale_of(output, at.batch);
        prefetch_residual(at);
        prefetch_rows(at);
        if (!bias.dtype)
            return;
        locate();
        CK_UNROLL
        for (int i = 0; i < 2 * int{CK_COUNT(bias_bits)}; i++) {
            const int column = min(at.inner + i / 2 * chunk_length + 2 * lane + i % 2, output.n - 1);
            bias_bits[i / 2][i % 2] = load_element(bias, at.batch, column);
        }
    }

    /* A gate or a scatter. It has no operands but the column bias, so D's own type can change warps. */
    CK_DEVICE void write_transposed_pieces(const Acc (&acc)[count], Coordinate corner)
    {
        CK_NO_UNROLL
        for (int index = 0; index * chunk_length < length_inside(corner); index++, warp_barrier()) {
            locate();
            const Coordinate at = corner_of(index * chunk_length, corner);
            const Vec<int64_t, 2> offsets = find_rows(at);
            Chunk chunk;
            with_constant<chunks>(index,
                                  [&](auto known) { chunk = chunk_of<known.value * chunk_length>(acc); });
            scale(chunk.v);
            if (output.column_bias.dtype)
                add_bias_transposed(chunk.v, bias_bits[0]);
            if (!output.gated)
                activate_briefly(chunk);
            store_transposed_pieces(chunk, at, offsets);
        }
    }

    /* Any store but transposed pieces. */
    CK_DEVICE void write(const Acc (&acc)[count], Coordinate corner)
    {
        locate();
        if (is_usual())
            write_usual(acc, corner);
        else
            write_any(acc, corner);
    }
};

} // namespace ck::hopper

#endif
