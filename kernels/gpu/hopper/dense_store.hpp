/*
 * From one warp's sums, 16 rows of a tile, to D. They pass through the warp's own shared memory in boxes of
 * 128 bytes a row, so no warp waits for another.
 */
#ifndef CK_GPU_HOPPER_DENSE_STORE_HPP
#define CK_GPU_HOPPER_DENSE_STORE_HPP

#include "kernels/gpu/arch/hopper.hpp"
#include "kernels/gpu/gemm/epilogue.hpp"
#include "kernels/gpu/hopper/args.h"

namespace ck::hopper
{

template <int Columns> class TileStore
{
    typedef float Sums[Columns / 2];
    static constexpr int rows = CK_HOPPER_STORE_ROWS;
    static constexpr int box_bytes = rows * CK_HOPPER_ROW_BYTES;
    static constexpr int buffers = 2;

    const ck_hopper_dense_args &args;
    char *const memory;
    int turn = 0;

    /* A buffer that the copy engine has finished with. */
    CK_DEVICE char *next_box()
    {
        if (lane_id() == 0)
            wait_for_stores<buffers - 1>();
        warp_barrier();
        turn = (turn + 1) % buffers;
        return memory + turn * box_bytes;
    }

    CK_DEVICE void send(const char *box, Coordinate at) const
    {
        publish_shared();
        warp_barrier();
        if (lane_id() == 0)
            store_box(&args.d_map, at, shared_address(box));
    }

    /* 32 columns. */
    static CK_DEVICE void fill_f32(char *box, const float *sums, float factor)
    {
        const int g = lane_id() / 4, t = lane_id() % 4;
        CK_UNROLL
        for (int i = 0; i < 16; i += 2)
            store(box + swizzled(g + i % 4 * 4, i / 4 * 2 + t / 2) + t % 2 * 8,
                  Vec<float, 2>{{sums[i] * factor, sums[i + 1] * factor}});
    }

    /* 64 columns. */
    template <ck_dtype Type> static CK_DEVICE void fill_16bit(char *box, const float *sums, float factor)
    {
        CK_UNROLL
        for (int i = 0; i < 4; i++) {
            uint32_t words[4];
            CK_UNROLL
            for (int j = 0; j < 4; j++)
                words[j] = pack_pair<Type>(sums[8 * i + 2 * j] * factor, sums[8 * i + 2 * j + 1] * factor);
            store_matrices(shared_address(box) + swizzled(lane_id() % 16, 2 * i + lane_id() / 16), words);
        }
    }

    /* Rows that the copy engine cannot address. A warp writes 32 neighbours at a time. */
    CK_DEVICE void copy_rows(const char *box, Coordinate at) const
    {
        const ck_matrix &d = args.epilogue.d;
        const int lane = lane_id(), height = args.m - at.outer, width = args.n - at.inner;
        uint16_t *to = static_cast<uint16_t *>(d.data) + offset_of(d, at.batch, at.outer, at.inner + lane);
        warp_barrier();
        _Pragma("unroll 8") for (int row = 0; row < rows; row++, to += d.row_stride)
        {
            CK_UNROLL
            for (int column = 0; column < 64; column += 32) {
                const auto bits = load<uint16_t>(box + swizzled(row, (column + lane) / 8) + lane % 8 * 2);
                if (row < height && column + lane < width)
                    to[column] = bits;
            }
        }
    }

    CK_DEVICE void write_f32(const Sums &sums, Coordinate at, float factor)
    {
        CK_UNROLL
        for (int column = 0; column < Columns; column += 32, at.inner += 32) {
            char *box = next_box();
            fill_f32(box, sums + column / 2, factor);
            send(box, at);
        }
    }

    CK_DEVICE void write_16bit(const Sums &sums, Coordinate at, float factor)
    {
        CK_UNROLL
        for (int column = 0; column + 64 <= Columns; column += 64, at.inner += 64) {
            char *box = next_box();
            if (args.epilogue.d.dtype == CK_F16)
                fill_16bit<CK_F16>(box, sums + column / 2, factor);
            else
                fill_16bit<CK_BF16>(box, sums + column / 2, factor);
            if (args.store == CK_HOPPER_STORE_BOXES)
                send(box, at);
            else
                copy_rows(box, at);
        }
    }

    /* The shared epilogue is long, so the loop stays rolled and picks its registers by branches. */
    CK_DEVICE void write_general(const Sums &sums, Coordinate at) const
    {
        constexpr int run = 8;
        CK_NO_UNROLL
        for (int pass = 0; pass < Columns / 16 && at.inner + pass / 2 * 32 < args.n; pass++) {
            warp_barrier();
            CK_UNROLL
            for (int column = 0; column < Columns; column += 32)
                if (pass == column / 16)
                    fill_f32(memory, sums + column / 2, 1.0F);
            warp_barrier();
            const int row = pass % 2 * 8 + lane_id() / 4, t = lane_id() % 4;
            const int column = at.inner + pass / 2 * 32 + t * run;
            const Vec<Vec<float, 4>, 2> halves = {{load<Vec<float, 4>>(memory + swizzled(row, 2 * t)),
                                                   load<Vec<float, 4>>(memory + swizzled(row, 2 * t + 1))}};
            if (at.outer + row < args.m && column < args.n)
                finish_run(args.epilogue, place_of<run>(at.batch, at.outer + row, column, args.n),
                           bit_cast<Vec<float, run>>(halves));
        }
    }

  public:
    static constexpr int shared_bytes = buffers * box_bytes;

    CK_DEVICE TileStore(const ck_hopper_dense_args &args, char *memory) : args(args), memory(memory)
    {
    }

    /* A plain epilogue in a 16-bit type needs a multiple of 64 columns. */
    CK_DEVICE void write(const Sums &sums, Coordinate at)
    {
        if (at.outer >= args.m || at.inner >= args.n)
            return;
        if (args.store == CK_HOPPER_STORE_GENERAL)
            write_general(sums, at);
        else if (args.epilogue.d.dtype == CK_F32)
            write_f32(sums, at, plain_factor(args.epilogue, at.batch));
        else
            write_16bit(sums, at, plain_factor(args.epilogue, at.batch));
    }

    /* Shared memory must outlive the stores that read it. */
    CK_DEVICE void drain() const
    {
        if (lane_id() == 0)
            wait_for_stores<0>();
    }
};

} // namespace ck::hopper

#endif
