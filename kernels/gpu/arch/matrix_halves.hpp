/* The matrix instruction for CK_F16 or CK_BF16 that is 16 deep, which every target has. */
#ifndef CK_GPU_ARCH_MATRIX_HALVES_HPP
#define CK_GPU_ARCH_MATRIX_HALVES_HPP

#include "kernels/gpu/arch/matrix.hpp"
#include "kernels/tile/dtype.h"

namespace ck
{

template <ck_dtype Type>
using HalfInstruction =
#if defined(CK_ARCH_NVIDIA)
    std::conditional_t<Type == CK_F16, mma_m16n8k16_f16, mma_m16n8k16_bf16>;
#elif defined(CK_ARCH_CDNA)
    std::conditional_t<Type == CK_F16, mfma_f32_16x16x16f16, mfma_f32_16x16x16bf16_1k>;
#elif defined(__gfx1100__)
    std::conditional_t<Type == CK_F16, wmma_f32_16x16x16_f16_w32, wmma_f32_16x16x16_bf16_w32>;
#else
    std::conditional_t<Type == CK_F16, wmma_f32_16x16x16_f16_w32_gfx12, wmma_f32_16x16x16_bf16_w32_gfx12>;
#endif

} // namespace ck

#endif
