/*
 * The epilogue of the narrow FP4 kernels. A lane holds two neighbouring columns of D, or a gate and its up
 * value, in `Rows` rows that are 8 apart. All that it needs is fetched beforehand, so that little follows the
 * last addition.
 */
#ifndef CK_GPU_GEMM_HOPPER_FP4_PAIR_EPILOGUE_HPP
#define CK_GPU_GEMM_HOPPER_FP4_PAIR_EPILOGUE_HPP

#include "kernels/gpu/gemm/hopper/output.hpp"

namespace ck::hopper
{

template <int Rows> class PairEpilogue
{
    /* Vectors have a power of two of elements. */
    static constexpr int padded_rows = Rows == 3 ? 4 : Rows;
    typedef Vec<float, 2 * padded_rows> Values;

    const ck_hopper_output &output;
    int height = 0; /* from the lane's first row to the end, or none if its columns are outside D */
    int64_t offsets[Rows] = {};
    uint32_t residual[Rows] = {}, bias_bits[2] = {};
    float tensor_scale = 1;

    /* Calls visit(i) for the rows that D has. */
    template <class Visit> CK_DEVICE void for_each_row(Visit visit) const
    {
        CK_UNROLL
        for (int i = 0; i < Rows; i++)
            if (8 * i < height)
                visit(i);
    }

    CK_DEVICE void write_general(Values values, Coordinate at) const
    {
        CK_NO_UNROLL
        for (int row = 0; row < min(height, 8 * Rows); row += 8) {
            finish_run(output.epilogue, place_of<2>(at.batch, at.outer + row, at.inner, output.n),
                       Vec<float, 2>{{values[0], values[1]}});
            CK_UNROLL
            for (int i = 2; i < 2 * Rows; i++)
                values[i - 2] = values[i];
        }
    }

    CK_DEVICE void write_gated(const Values &values, int column) const
    {
        const ck_matrix &d = output.epilogue.d;
        Vec<float, padded_rows> gates = {}, ups = {};
        CK_UNROLL
        for (int i = 0; i < Rows; i++) {
            gates[i] = values[2 * i];
            ups[i] = values[2 * i + 1];
        }
        const auto bits =
            narrow_run(d.dtype, apply_gate(output.gate, output.epilogue.activation, gates, ups));
        for_each_row([&](int i) { static_cast<uint16_t *>(d.data)[offsets[i] + column / 2] = bits[i]; });
    }

    CK_DEVICE void write_pairs(const Values &values, int column) const
    {
        const ck_matrix &d = output.epilogue.d;
        if (__builtin_expect(d.dtype == CK_F32, false)) {
            float *first = static_cast<float *>(d.data) + column;
            for_each_row([&](int i) {
                store(first + offsets[i], Vec<float, 2>{{values[2 * i], values[2 * i + 1]}});
            });
            return;
        }
        uint16_t *first = static_cast<uint16_t *>(d.data) + column;
        const auto pairs = bit_cast<Vec<uint32_t, padded_rows>>(narrow_run(d.dtype, values));
        if (__builtin_expect(output.store != CK_HOPPER_STORE_ROWWISE, true)) {
            for_each_row([&](int i) { store(first + offsets[i], pairs[i]); });
        } else {
            for_each_row([&](int i) { first[offsets[i]] = pairs[i]; });
            if (column + 1 < output.n)
                for_each_row([&](int i) { first[offsets[i] + 1] = pairs[i] >> 16; });
        }
    }

  public:
    CK_DEVICE explicit PairEpilogue(const ck_hopper_output &output) : output(output)
    {
    }

    /* `at` is the lane's first element. Nothing here waits for a load. */
    CK_DEVICE void fetch(Coordinate at, int end_row, const int64_t *row_offsets)
    {
        const ck_matrix &c = output.epilogue.c, &d = output.epilogue.d;
        height = at.inner < output.n ? end_row - at.outer : 0;
        /* Were it the same in every lane, the warp would wait to move it to a uniform register. */
        tensor_scale = height > 0 ? tensor_scale_of(output, at.batch) : 1;
        if (output.column_bias.dtype) {
            /* The first column is even, which shortens the arithmetic. */
            CK_UNROLL
            for (int r = 0; r < 2; r++)
                if (at.inner + r < output.n)
                    bias_bits[r] = load_element(output.column_bias, at.batch, (at.inner & ~1) + r);
        }
        if (row_offsets) {
            for_each_row([&](int i) { offsets[i] = row_offsets[at.outer + 8 * i]; });
        } else {
            CK_UNROLL
            for (int i = 0; i < Rows; i++)
                offsets[i] = offset_of(d, at.batch, at.outer, 0) + 8 * i * d.row_stride;
        }
        if (output.has_residual) {
            const uint16_t *first =
                static_cast<const uint16_t *>(c.data) + offset_of(c, at.batch, at.outer, 0) + at.inner;
            for_each_row([&](int i) { residual[i] = load<uint32_t>(first + 8 * i * c.row_stride); });
        }
        warp_barrier();
    }

    /* With the shared epilogue's own arithmetic. */
    CK_DEVICE void write(const float (&sums)[2 * Rows], Coordinate at) const
    {
        const ck_epilogue_args &epilogue = output.epilogue;
        Values values = {};
        CK_UNROLL
        for (int i = 0; i < 2 * Rows; i++)
            values[i] = sums[i];
        if (__builtin_expect(output.store == CK_HOPPER_STORE_GENERAL, false))
            return write_general(values, at);
        CK_UNROLL
        for (float &value : values.v)
            value *= static_cast<float>(epilogue.alpha) * tensor_scale;
        if (output.has_residual) {
            const bool f16 = epilogue.c.dtype == CK_F16;
            CK_UNROLL
            for (int i = 0; i < 2 * Rows; i++) {
                const uint16_t bits = residual[i / 2] >> i % 2 * 16;
                values[i] +=
                    static_cast<float>(epilogue.beta) * (f16 ? widen_f16(bits) : ck_bf16_to_f32(bits));
            }
        }
        if (const ck_dtype type = output.column_bias.dtype) {
            const float bias[] = {widen_element(type, bias_bits[0]), widen_element(type, bias_bits[1])};
            CK_UNROLL
            for (int i = 0; i < 2 * Rows; i++)
                values[i] += bias[i % 2];
        }
        if (__builtin_expect(output.gated, false))
            return write_gated(values, at.inner);
        if (__builtin_expect(epilogue.activation != CK_ACT_NONE, false))
            detail::activate(epilogue.activation, values);
        write_pairs(values, at.inner);
    }
};

} // namespace ck::hopper

#endif
