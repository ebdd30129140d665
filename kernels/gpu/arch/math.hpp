/* The devices' own approximations in f32. They are good to two ulps, and give 0 for a subnormal result. */
#ifndef CK_GPU_ARCH_MATH_HPP
#define CK_GPU_ARCH_MATH_HPP

#include "kernels/gpu/arch/device.hpp"

namespace ck
{

CK_DEVICE float fast_exp2(float x)
{
#if defined(CK_ARCH_NVIDIA)
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#elif defined(CK_SIMULATOR)
    return x < -126 ? 0 : __builtin_exp2f(x);
#else
    return __builtin_amdgcn_exp2f(x);
#endif
}

CK_DEVICE float fast_reciprocal(float x)
{
#if defined(CK_ARCH_NVIDIA)
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#elif defined(CK_SIMULATOR)
    return __builtin_fabsf(x) > 0x1p126F ? 0 : 1 / x;
#else
    return __builtin_amdgcn_rcpf(x);
#endif
}

/* Exact. Unlike fmaxf, it lets NaN through. */
CK_DEVICE float at_least(float x, float least)
{
#if defined(CK_ARCH_NVIDIA)
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(least));
    return x;
#else
    return x < least ? least : x;
#endif
}

/* NaN wins both. */
template <class T> CK_DEVICE T maximum(T a, T b)
{
    return a > b || a != a ? a : b;
}

template <class T> CK_DEVICE T minimum(T a, T b)
{
    return a < b || a != a ? a : b;
}

#if defined(CK_ARCH_NVIDIA)
CK_DEVICE float maximum(float a, float b)
{
    return at_least(a, b);
}
#endif

} // namespace ck

#endif
