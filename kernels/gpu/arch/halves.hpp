/* The 16-bit floats, by the device's own conversions. They round as number.h does, but a NaN is any NaN. */
#ifndef CK_GPU_ARCH_HALVES_HPP
#define CK_GPU_ARCH_HALVES_HPP

#include "kernels/gpu/arch/device.hpp"
#include "kernels/tile/number.h"

namespace ck
{

CK_DEVICE float widen_f16(uint16_t bits)
{
#if defined(CK_ARCH_NVIDIA)
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#elif defined(CK_SIMULATOR)
    return ck_f16_to_f32(bits);
#else
    return bit_cast<_Float16>(bits);
#endif
}

CK_DEVICE uint32_t pack_f16(float low, float high)
{
#if defined(CK_ARCH_NVIDIA)
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#elif defined(CK_SIMULATOR)
    return ck_f32_to_f16(low) | uint32_t{ck_f32_to_f16(high)} << 16;
#else
    return bit_cast<uint32_t>(Vec<_Float16, 2>{{static_cast<_Float16>(low), static_cast<_Float16>(high)}});
#endif
}

CK_DEVICE uint32_t pack_bf16(float low, float high)
{
#if defined(CK_ARCH_NVIDIA)
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return ck_f32_to_bf16(low) | uint32_t{ck_f32_to_bf16(high)} << 16;
#endif
}

} // namespace ck

#endif
