/*
 * The epilogue of a gated or routed product on the wide FP4 kernels, whose rows TMA cannot store. A warp
 * holds only 16 or 32 bytes of each row, so a warpgroup joins them in shared memory, and stores 16 bytes a
 * lane.
 *
 * In a gated product a lane decodes neighbouring rows of weights, so that it holds a gate and its up value.
 */
#ifndef CK_GPU_GEMM_HOPPER_FP4_SCATTER_HPP
#define CK_GPU_GEMM_HOPPER_FP4_SCATTER_HPP

#include "kernels/gpu/gemm/hopper/output.hpp"

namespace ck::hopper
{

/* For a tile of so many rows. */
template <int Rows> class Scatter
{
    static constexpr int chunk_rows = Rows % 64 == 0 ? 64 : 48, chunks = Rows / chunk_rows;
    static_assert(Rows % chunk_rows == 0, "whole chunks");
    typedef Vec<float, chunk_rows / 2> Chunk;

    /* A warpgroup's shared memory. */
    struct Memory {
        char buffer[chunk_rows * CK_HOPPER_ROW_BYTES];
        int64_t offsets[2 * warpgroup_size]; /* of the rows in D */
    };
    static_assert(sizeof(Memory) <= 4 * CK_HOPPER_STORE_BYTES && Rows <= 2 * warpgroup_size, "shared memory");

    const ck_hopper_output &output;
    Vec<uint32_t, 2> bias_bits;
    float tensor_scale;

    /* In a buffer whose rows have so many pieces of 16 bytes. No two of eight rows share a bank. */
    template <int Pieces> static CK_DEVICE int place_of_piece(int row, int piece)
    {
        return (row * Pieces + (piece ^ row * Pieces / 8 % Pieces)) * 16;
    }

    /*
     * Two of `bits` are a lane's part of a matrix of 8 columns by 8 rows. These go across, and then down.
     * `column` counts the gates and the up values.
     */
    template <int Pieces>
    CK_DEVICE void store_chunk(const Vec<uint16_t, chunk_rows * Pieces / 16> &bits, int column, int height,
                               char *buffer, const int64_t *offsets, int thread) const
    {
        constexpr int across = Pieces / 4, count = chunk_rows / 8 * across;
        const auto words = bit_cast<Vec<uint32_t, count>>(bits);
        const int matrix = thread / 8 % 4, warp = thread / wave_size;
        const uint32_t to =
            shared_address(buffer) +
            place_of_piece<Pieces>(matrix / across * 8 + thread % 8, warp % 4 * across + matrix % across);
        partial_barrier<warpgroup_size>(warp / 4);
        CK_UNROLL
        for (int i = 0; i < count; i += 4) {
            const uint32_t four[] = {words[i], words[i + 1], words[(i + 2) % count], words[(i + 3) % count]};
            store_matrices<true>(to + i / across * 8 * Pieces * 16, four);
        }
        partial_barrier<warpgroup_size>(warp / 4);

        const int row = thread % warpgroup_size / Pieces, piece = thread % Pieces;
        uint16_t *const first =
            static_cast<uint16_t *>(output.epilogue.d.data) + column / (8 / Pieces) + 8 * piece;
        const char *const from = buffer + place_of_piece<Pieces>(row, piece);
        height = column + piece * 64 / Pieces < output.n ? min(height, chunk_rows) : 0;
        /* The loads have no condition, so that they need no branch and go together. */
        constexpr int turn_rows = warpgroup_size / Pieces, turns = (chunk_rows + turn_rows - 1) / turn_rows;
        Vec<uint32_t, 4> pieces[turns];
        uint16_t *places[turns];
        CK_UNROLL
        for (int i = 0; i < turns; i++) {
            pieces[i] = load_shared(shared_address(from) + i * turn_rows * Pieces * 16);
            places[i] = first + offsets[i * turn_rows + row];
        }
        CK_UNROLL
        for (int i = 0; i < turns; i++)
            if (i * turn_rows + row < height)
                store(places[i], pieces[i]);
    }

    CK_DEVICE Vec<float, chunk_rows / 4> gated(const Chunk &chunk) const
    {
        Vec<float, chunk_rows / 4> gates, ups;
        CK_UNROLL
        for (int i = 0; i < chunk_rows / 4; i++) {
            gates[i] = chunk[i / 2 * 4 + i % 2];
            ups[i] = chunk[i / 2 * 4 + i % 2 + 2];
        }
        return apply_gate(output.gate, output.epilogue.activation, gates, ups);
    }

  public:
    CK_DEVICE explicit Scatter(const ck_hopper_output &output) : output(output)
    {
    }

    /* Before the main loop. `columns` are the lane's two. */
    CK_DEVICE void begin(Coordinate at, int end_row, Vec<int, 2> columns)
    {
        tensor_scale = tensor_scale_of(output, at.batch);
        if (output.row_offsets)
            prefetch_line(output.row_offsets + min(at.outer + min(16 * lane_id(), Rows - 1), end_row - 1));
        if (!output.column_bias.dtype)
            return;
        CK_UNROLL
        for (int r = 0; r < 2; r++)
            bias_bits[r] = load_element(output.column_bias, at.batch, min(columns[r], output.n - 1));
    }

    /*
     * By a warpgroup, of whose columns `at` is the corner. `first` is the first warp's shared memory.
     * The loop stays rolled, since the first tile's instructions often come from device memory.
     */
    CK_DEVICE void write(const float (&acc)[Rows / 2], Coordinate at, int end_row, char *first,
                         int warp) const
    {
        const ck_epilogue_args &epilogue = output.epilogue;
        const int thread = here(warp) * wave_size + here(lane_id()), height = min(end_row - at.outer, Rows);
        Memory &memory = *reinterpret_cast<Memory *>(first + warp / 4 * 4 * CK_HOPPER_STORE_BYTES);
        Vec<int64_t, (Rows + warpgroup_size - 1) / warpgroup_size> offsets;
        CK_UNROLL
        for (int top = 0; top < Rows; top += warpgroup_size)
            offsets[top / warpgroup_size] =
                offset_of_row(output, at.batch, at.outer + min(top + thread % warpgroup_size, height - 1));
        partial_barrier<warpgroup_size>(warp / 4);
        CK_UNROLL
        for (int top = 0; top < Rows; top += warpgroup_size)
            memory.offsets[top + thread % warpgroup_size] = offsets[top / warpgroup_size];

        const ck_dtype bias = output.column_bias.dtype;
        const float factor = static_cast<float>(epilogue.alpha) * tensor_scale;
        /* Adding -0 changes nothing. */
        const float addends[] = {bias ? widen_element(bias, bias_bits[0]) : -0.0F,
                                 bias ? widen_element(bias, bias_bits[1]) : -0.0F};
        CK_NO_UNROLL
        for (int index = 0; index * chunk_rows < height; index++, warp_barrier()) {
            Chunk chunk;
            with_constant<chunks>(index, [&](auto known) {
                CK_UNROLL
                for (int i = 0; i < chunk_rows / 2; i++)
                    chunk[i] = acc[known.value * chunk_rows / 2 + i] * factor;
            });
            CK_UNROLL
            for (int i = 0; i < chunk_rows / 2; i++)
                chunk[i] += addends[i / 2 % 2];
            const int top = index * chunk_rows;
            if (output.gated) {
                store_chunk<4>(narrow_run(epilogue.d.dtype, gated(chunk)), at.inner, height - top,
                               memory.buffer, memory.offsets + top, thread);
            } else {
                detail::activate(epilogue.activation, chunk);
                store_chunk<8>(narrow_run(epilogue.d.dtype, chunk), at.inner, height - top, memory.buffer,
                               memory.offsets + top, thread);
            }
        }
    }
};

} // namespace ck::hopper

#endif
