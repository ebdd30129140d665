/* From an operand in global memory to a stage, by TMA. One thread does it. */
#ifndef CK_GPU_GEMM_HOPPER_LOADER_HPP
#define CK_GPU_GEMM_HOPPER_LOADER_HPP

#include "kernels/gpu/gemm/hopper/scheduler.hpp"

namespace ck::hopper
{

/* As a kernel starts, before it knows its tile: the map that most tiles use. */
CK_DEVICE void prefetch_map_of(const ck_hopper_operand &operand, int rows)
{
    prefetch_map(operand.length >= rows ? &operand.map : &operand.edge_map);
}

/*
 * What this block loads of one tile: up to `Rows` rows of 128 bytes at each step. It asks for no rows outside
 * the matrix: TMA is slow to fill them with zeros, and what they hold goes only into accumulators that are
 * not stored.
 */
template <int Rows, int ElementBytes, int Cluster = 1, bool MayTranspose = false, bool MayInterleave = false>
class TileLoader
{
    static constexpr int step_k = CK_HOPPER_ROW_BYTES / ElementBytes;

    const ck_hopper_operand &operand;
    const ck_tensor_map *map;
    int first, batch, rows, skip;

    CK_DEVICE bool is_shared() const
    {
        return Cluster > 1 && operand.shared;
    }
    CK_DEVICE bool is_transposed() const
    {
        return MayTranspose && operand.transposed;
    }

    CK_DEVICE bool is_interleaved() const
    {
        return MayInterleave && operand.interleaved;
    }

    /* Calls visit(row, coordinate) for each box, with the row of the stage at which it begins. */
    template <class Visit> CK_DEVICE void for_each_box(int step, Visit visit) const
    {
        if (is_transposed()) {
            CK_NO_UNROLL
            for (int row = 0; row < rows; row += 64)
                visit(row + skip, Coordinate{first + row, step * step_k + skip, batch});
        } else if (rows > skip) {
            visit(skip, Coordinate{step * step_k, (first + skip) >> is_interleaved(), batch});
        }
    }

  public:
    CK_DEVICE TileLoader(const ck_hopper_operand &operand, int first, int batch, int tile_rows = Rows)
        : operand(operand), first(first), batch(operand.batched ? batch : 0),
          rows(max(min(operand.length - first, tile_rows), 0))
    {
        const int box_rows = (is_transposed() ? step_k : tile_rows) / (is_shared() ? 2 : 1);
        skip = is_shared() ? block_id() % Cluster * box_rows : 0;
        map = is_transposed() || rows - skip >= box_rows ? &operand.map : &operand.edge_map;
        if (is_transposed())
            rows = (rows + 63) / 64 * 64;
    }

    /* Into L2. */
    CK_DEVICE void prefetch_step(int step) const
    {
        for_each_box(step, [&](int, Coordinate at) {
            if (is_interleaved())
                prefetch_interleaved_box(map, at);
            else
                prefetch_box(map, at);
        });
    }

    /* For a block's first job, before it awaits the earlier kernels. */
    CK_DEVICE void prefetch(const Job &job) const
    {
        if (is_transposed() || rows > skip)
            prefetch_map(map);
        CK_NO_UNROLL
        for (int step = 0; step < min(job.steps, operand.early_steps); step++)
            prefetch_step(job.first_step + step);
    }

    /* Of a step, from both blocks together. */
    CK_DEVICE int bytes() const
    {
        return rows * CK_HOPPER_ROW_BYTES;
    }

    CK_DEVICE void load(uint32_t to, int step, uint32_t barrier) const
    {
        for_each_box(step, [&](int row, Coordinate at) {
            const uint32_t box = to + row * CK_HOPPER_ROW_BYTES;
            const Eviction eviction = operand.once ? Eviction::first : Eviction::normal;
            if (is_interleaved() && is_shared())
                load_interleaved_box_to_pair(box, map, at, barrier);
            else if (is_interleaved())
                load_interleaved_box(box, map, at, barrier, eviction);
            else if (is_shared())
                load_box_to_pair(box, map, at, barrier);
            else
                load_box(box, map, at, barrier, eviction);
        });
    }
};

/* The same for a convolution's A. A step is 128 bytes of one tap's channels, and TMA fills in the padding. */
template <int ElementBytes, int Cluster> class ImageLoader
{
    const ck_hopper_image &image;
    const bool shared;
    const int rows, skip;
    const ck_tensor_map *const map;
    Pixel corner;

    /* Takes the lowest digit off the row. */
    static CK_DEVICE int start_of_window(const ck_hopper_image_axis &axis, uint32_t &row)
    {
        const uint32_t rest = ck_magic32_divide(axis.per_outputs, row), output = row - rest * axis.outputs;
        row = rest;
        return axis.first + output * axis.step;
    }

  public:
    CK_DEVICE ImageLoader(const ck_hopper_operand &operand, const ck_hopper_image &image, int first,
                          int tile_rows)
        : image(image), shared(Cluster > 1 && operand.shared),
          rows(max(min(operand.length - first, tile_rows), 0)),
          skip(shared ? block_id() % Cluster * tile_rows / 2 : 0),
          map(rows - skip >= (shared ? tile_rows / 2 : tile_rows) ? &operand.map : &operand.edge_map)
    {
        uint32_t row = image.first_row + first + skip;
        corner.x = start_of_window(image.axes[0], row);
        corner.y = start_of_window(image.axes[1], row);
        corner.image = row;
    }

    CK_DEVICE void prefetch(const Job &) const
    {
        if (rows > skip)
            prefetch_map(map);
    }

    CK_DEVICE int bytes() const
    {
        return rows * CK_HOPPER_ROW_BYTES;
    }

    CK_DEVICE void load(uint32_t to, int step, uint32_t barrier) const
    {
        const uint32_t tap = ck_magic32_divide(image.per_tap, step);
        const uint32_t line = ck_magic32_divide(image.axes[0].per_taps, tap);
        Pixel at = corner;
        at.channel = (step - tap * image.tap_steps) * (CK_HOPPER_ROW_BYTES / ElementBytes);
        at.tap_x = (tap - line * image.axes[0].taps) * image.axes[0].dilation;
        at.tap_y = line * image.axes[1].dilation;
        if (rows > skip && shared)
            load_pixels_to_pair(to + skip * CK_HOPPER_ROW_BYTES, map, at, barrier);
        else if (rows > skip)
            load_pixels(to, map, at, barrier);
    }
};

} // namespace ck::hopper

#endif
