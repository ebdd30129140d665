/* The epilogue of a kernel whose lanes hold runs of four columns of D. */
#ifndef CK_GPU_GEMM_HOPPER_RUN_EPILOGUE_HPP
#define CK_GPU_GEMM_HOPPER_RUN_EPILOGUE_HPP

#include "kernels/gpu/gemm/hopper/output.hpp"

namespace ck::hopper
{

/* Its store is general, or else in aligned runs. */
class RunEpilogue
{
    const ck_hopper_output &output;
    Vec<uint32_t, 4> bias_bits;
    float tensor_scale;

  public:
    typedef Vec<uint16_t, 4> Residual;

    /* Before the main loop, so that the constructor's loads are short. */
    static CK_DEVICE void prefetch(const ck_hopper_output &output, Coordinate at)
    {
        const ck_hopper_columns &bias = output.column_bias;
        const ck_tensor_scales &scales = output.epilogue.tensor_b;
        if (bias.dtype && at.inner < output.n)
            prefetch_line(static_cast<const char *>(bias.data) +
                          offset_of(bias, at.batch, at.inner) * (bias.dtype == CK_F32 ? 4 : 2));
        if (scales.values)
            prefetch_line(scales.values + at.batch * scales.stride);
    }

    CK_DEVICE RunEpilogue(const ck_hopper_output &output, Coordinate at)
        : output(output), tensor_scale(tensor_scale_of(output, at.batch))
    {
        const ck_hopper_columns &bias = output.column_bias;
        if (bias.dtype && at.inner < output.n) {
            CK_UNROLL
            for (int i = 0; i < 4; i++)
                bias_bits[i] = load_element(bias, at.batch, at.inner + i);
        }
    }

    /* The run of C, in a row that is inside D. */
    CK_DEVICE Residual read_residual(Coordinate at) const
    {
        const ck_matrix &c = output.epilogue.c;
        if (!output.has_residual || at.inner >= output.n)
            return {};
        return load<Residual>(static_cast<const uint16_t *>(c.data) + offset_of(c, at.batch, at.outer, 0) +
                              at.inner);
    }

    CK_DEVICE void write(Vec<float, 4> run, Coordinate at) const
    {
        write(run, at, read_residual(at));
    }

    CK_DEVICE void write(Vec<float, 4> run, Coordinate at, Residual residual) const
    {
        const ck_matrix &d = output.epilogue.d;
        if (at.inner >= output.n)
            return;
        if (output.store == CK_HOPPER_STORE_GENERAL)
            return finish_run(output.epilogue, place_of<4>(at.batch, at.outer, at.inner, output.n), run);
        CK_UNROLL
        for (int i = 0; i < 4; i++) {
            run[i] *= static_cast<float>(output.epilogue.alpha) * tensor_scale;
            if (output.has_residual)
                run[i] += static_cast<float>(output.epilogue.beta) *
                          widen_element(output.epilogue.c.dtype, residual[i]);
            if (output.column_bias.dtype)
                run[i] += widen_element(output.column_bias.dtype, bias_bits[i]);
        }
        const int64_t offset = offset_of_row(output, at.batch, at.outer) + (at.inner >> output.gated);
        if (output.gated) {
            const auto two = apply_gate<float, 2>(output.gate, output.epilogue.activation, {{run[0], run[2]}},
                                                  {{run[1], run[3]}});
            return store_run(static_cast<uint16_t *>(d.data) + offset, narrow_run(d.dtype, two));
        }
        detail::activate(output.epilogue.activation, run);
        if (d.dtype == CK_F32)
            store_run(static_cast<float *>(d.data) + offset, run);
        else
            store_run(static_cast<uint16_t *>(d.data) + offset, narrow_run(d.dtype, run));
    }
};

} // namespace ck::hopper

#endif
