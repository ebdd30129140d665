/*
 * The epilogue of a gated or routed product on the wide FP4 kernels. Its lanes decode neighbouring rows of
 * weights, so each holds a gate beside its up value, or two neighbouring columns of D, and stores them
 * itself.
 */
#ifndef CK_GPU_GEMM_HOPPER_FP4_SCATTER_HPP
#define CK_GPU_GEMM_HOPPER_FP4_SCATTER_HPP

#include "kernels/gpu/gemm/hopper/output.hpp"

namespace ck::hopper
{

/* Calls put(address, i) for the lane's row i of D, if the tile has it. `offsets` says where the rows start.
 */
template <int Rows, class Put>
CK_DEVICE void for_each_row(uint16_t *first, const int64_t *offsets, int height, Put put)
{
    const int own = lane_id() % 4 * 2;
    CK_UNROLL
    for (int i = 0; i < Rows / 4; i += 2) {
        const auto two = load<Vec<int64_t, 2>>(offsets + 4 * i + own);
        CK_UNROLL
        for (int p = 0; p < 2; p++)
            if (4 * i + p < height - own)
                put(first + two[p], i + p);
    }
}

/* `at` is the lane's first column, in the tile's first row. `memory` is the warp's own shared memory. */
template <int Count>
CK_DEVICE void scatter(const ck_hopper_output &output, const float (&acc)[Count], Coordinate at, int end_row,
                       char *memory)
{
    constexpr int rows = 2 * Count, each = (rows + wave_size - 1) / wave_size;
    static_assert(each * wave_size * sizeof(int64_t) <= CK_HOPPER_STORE_BYTES, "the offsets");
    const ck_matrix &d = output.epilogue.d;
    const ck_hopper_columns &bias = output.column_bias;
    const int height = at.inner < output.n ? end_row - at.outer : 0;
    const float factor = static_cast<float>(output.epilogue.alpha) * tensor_scale_of(output, at.batch);
    Vec<uint32_t, 2> bias_bits = {};
    CK_UNROLL
    for (int r = 0; r < 2; r++)
        if (bias.dtype && height > 0)
            bias_bits[r] = load_element(bias, at.batch, at.inner + r);

    int64_t *const offsets = reinterpret_cast<int64_t *>(memory);
    Vec<int64_t, each> found;
    CK_UNROLL
    for (int i = 0; i < each; i++)
        found[i] = offset_of_row(output, at.batch, min(at.outer + i * wave_size + lane_id(), end_row - 1));
    warp_barrier();
    CK_UNROLL
    for (int i = 0; i < each; i++)
        offsets[i * wave_size + lane_id()] = found[i];
    warp_barrier();

    /* Adding -0 changes nothing. */
    Vec<float, Count / 2> columns[2];
    CK_UNROLL
    for (int r = 0; r < 2; r++) {
        const float addend = bias.dtype ? widen_element(bias.dtype, bias_bits[r]) : -0.0F;
        CK_UNROLL
        for (int i = 0; i < Count / 2; i++)
            columns[r][i] = acc[i / 2 * 4 + 2 * r + i % 2] * factor + addend;
    }
    uint16_t *const first = static_cast<uint16_t *>(d.data) + (at.inner >> output.gated);
    if (output.gated) {
        const auto bits =
            narrow_run(d.dtype, apply_gate(output.gate, output.epilogue.activation, columns[0], columns[1]));
        for_each_row<rows>(first, offsets, height, [&](uint16_t *to, int i) { *to = bits[i]; });
    } else {
        Vec<float, Count> both;
        CK_UNROLL
        for (int i = 0; i < Count; i++)
            both[i] = columns[i % 2][i / 2];
        detail::activate(output.epilogue.activation, both);
        const auto pairs = bit_cast<Vec<uint32_t, Count / 2>>(narrow_run(d.dtype, both));
        for_each_row<rows>(first, offsets, height, [&](uint16_t *to, int i) { store(to, pairs[i]); });
    }
    warp_barrier();
}

} // namespace ck::hopper

#endif
