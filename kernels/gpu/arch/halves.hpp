/* The floats of 16 and 8 bits, by the device's own conversions. They round as number.h does, but a NaN is any
 * NaN. */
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

#if defined(CK_ARCH_HOPPER)

constexpr bool converts_fp8 = true;

template <ck_dtype Type> CK_DEVICE uint16_t pack_fp8(float low, float high)
{
    uint16_t pair;
    if constexpr (Type == CK_F8E4M3)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

CK_DEVICE uint32_t e4m3_pair_to_f16(uint16_t bytes)
{
    uint32_t pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
    return pair;
}

/* Of the pair's low or high byte. */
CK_DEVICE float widen_e4m3(uint16_t pair, bool high)
{
    return widen_f16(e4m3_pair_to_f16(pair) >> 16 * high);
}

#else

constexpr bool converts_fp8 = false;

template <ck_dtype Type> CK_DEVICE uint16_t pack_fp8(float low, float high)
{
    return Type == CK_F8E4M3 ? ck_f32_to_e4m3(low) | ck_f32_to_e4m3(high) << 8
                             : ck_f32_to_e5m2(low) | ck_f32_to_e5m2(high) << 8;
}

/* Put at the foot of an f32's exponent, the bits are worth 2^-120 of the code. */
CK_DEVICE float widen_e4m3(uint16_t pair, bool high)
{
    const uint8_t bits = pair >> 8 * high;
    const uint32_t spread = static_cast<int32_t>(uint32_t{bits} << 24) >> 4;
    return (bits & CK_E4M3_NAN) == CK_E4M3_NAN ? ck_f32_from_bits(CK_F32_NAN)
                                               : ck_f32_from_bits(spread & 0x87F00000U) * 0x1p120F;
}

#endif

} // namespace ck

#endif
