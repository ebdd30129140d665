/* Where the rows of D, the bias and the tensor scale lie, for every Hopper epilogue. */
#ifndef CK_GPU_GEMM_HOPPER_OUTPUT_HPP
#define CK_GPU_GEMM_HOPPER_OUTPUT_HPP

#include "kernels/gpu/arch/hopper.hpp"
#include "kernels/gpu/gemm/epilogue.hpp"
#include "kernels/gpu/gemm/hopper/args.h"

namespace ck::hopper
{

using ck::offset_of;

CK_DEVICE int64_t offset_of(const ck_hopper_columns &columns, int batch, int column)
{
    return batch * columns.batch_stride + (column >> 1) * columns.pair_stride +
           (column & 1 ? columns.odd_offset : 0);
}

/* Where a row of D starts. */
CK_DEVICE int64_t offset_of_row(const ck_hopper_output &output, int batch, int row)
{
    return output.row_offsets ? output.row_offsets[row] : offset_of(output.epilogue.d, batch, row, 0);
}

/* An element of f32, f16 or bf16, in two steps, so that nothing waits for the load until it is needed. */
CK_DEVICE uint32_t load_element(const ck_hopper_columns &columns, int batch, int column)
{
    const int64_t offset = offset_of(columns, batch, column);
    return columns.dtype == CK_F32 ? static_cast<const uint32_t *>(columns.data)[offset]
                                   : static_cast<const uint16_t *>(columns.data)[offset];
}

CK_DEVICE float widen_element(ck_dtype type, uint32_t bits)
{
    return type == CK_F16 ? widen_f16(bits) : bit_cast<float>(type == CK_F32 ? bits : bits << 16);
}

CK_DEVICE float tensor_scale_of(const ck_hopper_output &output, int batch)
{
    const ck_tensor_scales &scales = output.epilogue.tensor_b;
    return scales.values ? scales.values[batch * scales.stride] : 1.0F;
}

} // namespace ck::hopper

#endif
