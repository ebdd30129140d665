/*
 * From a warp's registers to D, a chunk of 16 rows by 64 columns at a time. A chunk passes through the warp's
 * own shared memory, in boxes of 128 bytes a row, so no warp waits for another.
 *
 * If the product was computed transposed, a warp holds 16 columns of D, and a chunk is 64 rows. The four
 * warps of a warpgroup then trade, so that each stores 16 rows by 64 columns all the same.
 */
#ifndef CK_GPU_GEMM_HOPPER_CHUNK_STORE_HPP
#define CK_GPU_GEMM_HOPPER_CHUNK_STORE_HPP

#include "kernels/gpu/gemm/hopper/output.hpp"

namespace ck::hopper
{

class ChunkStore
{
  protected:
    static constexpr int rows = CK_HOPPER_STORE_ROWS, box_bytes = rows * CK_HOPPER_ROW_BYTES;
    static_assert(CK_HOPPER_STORE_BYTES == 2 * box_bytes, "a bank has two buffers for each warp");
    static constexpr int chunk_length = 64, chunk_size = chunk_length / 2;
    typedef Vec<float, chunk_size> Chunk;

    const ck_hopper_output &output;
    char *const buffers_of_block;
    const int own_warp;
    int buffer = 0, end_row;

    /* See `locate`. */
    int warp, lane;
    char *memory;

    /* Called in each loop, so that the addresses which derive from these take no registers outside it. */
    CK_DEVICE void locate()
    {
        warp = here(own_warp) & 15;
        lane = here(thread_id()) & (wave_size - 1);
        memory = buffers_of_block + warp * CK_HOPPER_STORE_BYTES;
    }

    /* ---- Storing ---- */

    CK_DEVICE bool has_halves() const
    {
        return output.epilogue.d.dtype == CK_F16 || output.epilogue.d.dtype == CK_BF16;
    }

    /* The next buffer, once TMA has finished with it. */
    CK_DEVICE char *next_box()
    {
        wait_for_stores<3>();
        if (!output.two_banks)
            wait_for_stores<1>();
        warp_barrier();
        buffer = (buffer + 1) & (output.two_banks ? 3 : 1);
        return memory + (buffer & 1) * box_bytes + (buffer >> 1) * CK_HOPPER_STORE_BANK_BYTES;
    }

    /* The lane's row of a chunk's square of 16 x 16. If transposed, that lies in another warp's box. */
    template <bool Transpose> CK_DEVICE uint32_t address_of_square(const char *box, int square) const
    {
        return shared_address(box) +
               (Transpose ? (square - warp % 4) * CK_HOPPER_STORE_BYTES +
                                swizzled(lane % 8 + lane / 16 * 8, warp % 4 * 2 + lane / 8 % 2)
                          : swizzled(lane % 16, 2 * square + lane / 16));
    }

    CK_DEVICE void send(const char *box, Coordinate at) const
    {
        publish_shared();
        warp_barrier();
        if (elect_one())
            store_box(&output.map, at, shared_address(box));
    }

    /* 32 columns. */
    CK_DEVICE void fill_32bit(char *box, const float *values) const
    {
        const int g = lane / 4, t = lane % 4;
        CK_UNROLL
        for (int i = 0; i < 16; i += 2)
            store(box + swizzled(g + i % 4 * 4, i / 4 * 2 + t / 2) + t % 2 * 8,
                  Vec<float, 2>{{values[i], values[i + 1]}});
    }

    template <bool Transpose> CK_DEVICE void fill_16bit(const Chunk &chunk, const char *box) const
    {
        /* Both ways, since a lone warp takes longer over a branch. */
        const bool to_f16 = output.epilogue.d.dtype == CK_F16;
        CK_UNROLL
        for (int i = 0; i < chunk_size / 8; i++) {
            uint32_t words[4];
            CK_UNROLL
            for (int j = 0; j < 4; j++) {
                const float low = chunk[8 * i + 2 * j], high = chunk[8 * i + 2 * j + 1];
                const uint32_t f16 = pack_f16(low, high), bf16 = pack_bf16(low, high);
                words[j] = to_f16 ? f16 : bf16;
            }
            store_matrices<Transpose>(address_of_square<Transpose>(box, i), words);
        }
    }

    /* What TMA cannot address, and half boxes. A warp writes 32 neighbours at a time. */
    CK_DEVICE void copy_rows(const char *box, Coordinate at, int width) const
    {
        const ck_matrix &d = output.epilogue.d;
        const int height = end_row - at.outer;
        width = min(width, output.n - at.inner);
        uint16_t *to = static_cast<uint16_t *>(d.data) + offset_of(d, at.batch, at.outer, at.inner + lane);
        store_nothing();
        warp_barrier();
        _Pragma("unroll 8") for (int row = 0; row < rows; row++, to += d.row_stride)
        {
            CK_UNROLL
            for (int column = 0; column < chunk_length; column += 32) {
                const auto bits = load<uint16_t>(box + swizzled(row, (column + lane) / 8) + lane % 8 * 2);
                if (row < height && column + lane < width)
                    to[column] = bits;
            }
        }
    }

    CK_DEVICE void store_32bit(const float *values, Coordinate at)
    {
        char *box = next_box();
        fill_32bit(box, values);
        send(box, at);
    }

    CK_DEVICE void store_chunk(const Chunk &chunk, Coordinate at, int width)
    {
        if (!has_halves()) {
            store_32bit(chunk.v, at);
            if (width > 32)
                store_32bit(chunk.v + 16, {at.inner + 32, at.outer, at.batch});
            return;
        }
        char *box = next_box();
        fill_16bit<false>(chunk, box);
        if (output.store == CK_HOPPER_STORE_BOXES && width == chunk_length)
            send(box, at);
        else
            copy_rows(box, at, width);
    }

    /* The lane's two rows, in a layout in which each quad stores 64 bytes of one. */
    CK_DEVICE Vec<int64_t, 2> find_rows(Coordinate at) const
    {
        Vec<int64_t, 2> offsets;
        CK_UNROLL
        for (int r = 0; r < 2; r++)
            offsets[r] = offset_of_row(output, at.batch, min(at.outer + lane / 4 + 8 * r, end_row - 1));
        return offsets;
    }

    typedef Vec<float, chunk_size / 2> HalfChunk;

    CK_DEVICE auto gated_bits(const HalfChunk &gates, const HalfChunk &ups) const
    {
        return narrow_run(output.epilogue.d.dtype,
                          apply_gate(output.gate, output.epilogue.activation, gates, ups));
    }

    /* A lane holds each gate beside its up value. That leaves 32 columns. */
    CK_DEVICE void fill_gated(const Chunk &chunk) const
    {
        HalfChunk gates, ups;
        CK_UNROLL
        for (int i = 0; i < chunk_size / 2; i++) {
            gates[i] = chunk[2 * i];
            ups[i] = chunk[2 * i + 1];
        }
        const auto bits = gated_bits(gates, ups);
        CK_UNROLL
        for (int i = 0; i < chunk_size / 2; i++)
            store(memory + swizzled(lane / 4 + i % 2 * 8, i / 4) + (i / 2 % 2 * 4 + lane % 4) * 2, bits[i]);
    }

    CK_DEVICE void copy_pieces(const char *box, Coordinate at, int width, Vec<int64_t, 2> offsets) const
    {
        width = min(width, output.n - at.inner) >> output.gated;
        uint16_t *to = static_cast<uint16_t *>(output.epilogue.d.data) + (at.inner >> output.gated);
        CK_UNROLL
        for (int i = 0; i < 4; i++) {
            const int row = lane / 4 + i % 2 * 8, piece = lane % 4 + i / 2 * 4;
            const auto bits = load<Vec<uint32_t, 4>>(box + swizzled(row, piece));
            if (at.outer + row < end_row && 8 * piece < width)
                store(to + offsets[i % 2] + 8 * piece, bits);
        }
    }

    CK_DEVICE void store_pieces(const Chunk &chunk, Coordinate at, int width, Vec<int64_t, 2> offsets) const
    {
        warp_barrier();
        if (output.gated)
            fill_gated(chunk);
        else
            fill_16bit<false>(chunk, memory);
        warp_barrier();
        copy_pieces(memory, at, width, offsets);
    }

    /* The shared epilogue is long, so the loop stays rolled. The chunk holds the accumulators' own bits. */
    template <class Acc> CK_DEVICE void store_general(const Chunk &chunk, Coordinate at, int width) const
    {
        constexpr int run = 8;
        warp_barrier();
        CK_UNROLL
        for (int half = 0; half < chunk_length / 32; half++)
            fill_32bit(memory + half * box_bytes, chunk.v + 16 * half);
        warp_barrier();
        CK_NO_UNROLL
        for (int pass = 0; pass < width / 16; pass++) {
            const char *box = memory + pass / 2 * box_bytes;
            const int row = pass % 2 * 8 + lane / 4, t = lane % 4;
            const int column = at.inner + pass / 2 * 32 + t * run;
            const Vec<Vec<Acc, 4>, 2> halves = {{load<Vec<Acc, 4>>(box + swizzled(row, 2 * t)),
                                                 load<Vec<Acc, 4>>(box + swizzled(row, 2 * t + 1))}};
            if (at.outer + row < end_row && column < output.n)
                finish_run(output.epilogue, place_of<run>(at.batch, at.outer + row, column, output.n),
                           bit_cast<Vec<Acc, run>>(halves));
        }
    }

    /* ---- Transposed products ---- */

    CK_DEVICE void warpgroup_barrier() const
    {
        partial_barrier<warpgroup_size>(warp / 4);
    }

    CK_DEVICE void store_transposed(const Chunk &chunk, Coordinate at, bool inside)
    {
        char *box = next_box();
        warpgroup_barrier();
        fill_16bit<true>(chunk, box);
        publish_shared();
        warpgroup_barrier();
        if (!inside)
            store_nothing();
        else if (elect_one())
            store_box(&output.map, at, shared_address(box));
    }

    /* A gate and its up value lie four lanes apart. Each of those two lanes takes one of their two pairs. */
    CK_DEVICE void fill_gated_transposed(const Chunk &chunk, char *box) const
    {
        const bool has_ups = lane & 4;
        HalfChunk gates, ups;
        CK_UNROLL
        for (int i = 0; i < chunk_size / 2; i++) {
            const float first = chunk[i / 2 * 4 + i % 2], second = chunk[i / 2 * 4 + 2 + i % 2];
            const float other = shuffle(has_ups ? first : second, lane ^ 4);
            gates[i] = has_ups ? other : first;
            ups[i] = has_ups ? second : other;
        }
        const auto bits = gated_bits(gates, ups);
        char *column = box - warp % 4 * CK_HOPPER_STORE_BYTES + (lane / 8 + (lane & 4)) * 2;
        CK_UNROLL
        for (int i = 0; i < chunk_size / 2; i++)
            store(column + i / 4 * CK_HOPPER_STORE_BYTES + i / 2 % 2 * 8 * CK_HOPPER_ROW_BYTES +
                      swizzled(lane % 4 * 2 + i % 2, warp % 4),
                  bits[i]);
    }

    /* The boxes take turns, so the barrier of the chunk before has seen this one's box emptied. */
    CK_DEVICE void store_transposed_pieces(const Chunk &chunk, Coordinate at, Vec<int64_t, 2> offsets)
    {
        buffer ^= 1;
        char *box = memory + buffer * box_bytes;
        if (output.gated)
            fill_gated_transposed(chunk, box);
        else
            fill_16bit<true>(chunk, box);
        warpgroup_barrier();
        copy_pieces(box, at, chunk_length, offsets);
    }

    /* At full width, through the warps' buffers. */
    CK_DEVICE void transpose(Chunk &chunk) const
    {
        const int g = lane / 4, t = lane % 4;
        const auto place = [](int row, int column) { return row * 256 + (column ^ row % 8 * 8) * 4; };
        char *first = memory - warp % 4 * CK_HOPPER_STORE_BYTES;
        drain();
        warpgroup_barrier();
        CK_UNROLL
        for (int i = 0; i < chunk_size; i++)
            store(first + place(i / 4 * 8 + 2 * t + i % 2, warp % 4 * 16 + i / 2 % 2 * 8 + g), chunk[i]);
        warpgroup_barrier();
        CK_UNROLL
        for (int i = 0; i < chunk_size; i += 2) {
            const auto pair = load<Vec<float, 2>>(memory + place(g + i % 4 * 4, i / 4 * 8 + 2 * t));
            chunk[i] = pair[0];
            chunk[i + 1] = pair[1];
        }
    }

  public:
    /* `first` is the shared memory of warp 0. */
    CK_DEVICE ChunkStore(const ck_hopper_output &output, char *first, int warp)
        : output(output), buffers_of_block(first), own_warp(warp)
    {
    }

    /* Shared memory must outlive the stores that read it. */
    CK_DEVICE void drain() const
    {
        wait_for_stores<0>();
        warp_barrier();
    }
};

} // namespace ck::hopper

#endif
