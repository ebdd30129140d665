/* What lets the headers of this folder compile as C11, as C++ and as device code. */
#ifndef CK_TILE_PORTABLE_H
#define CK_TILE_PORTABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__CUDACC__) || defined(__HIP__)
#define CK_INLINE static inline __attribute__((host, device, always_inline))
#else
#define CK_INLINE static inline
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP__)
#define CK_UNROLL _Pragma("unroll")
#else
#define CK_UNROLL
#endif

#define CK_COUNT(array) (sizeof(array) / sizeof((array)[0]))

CK_INLINE int64_t ck_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

CK_INLINE int64_t ck_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* For n >= 0 and d > 0. */
CK_INLINE int64_t ck_ceil_div(int64_t n, int64_t d)
{
    return (n + d - 1) / d;
}

CK_INLINE int64_t ck_round_up(int64_t n, int64_t multiple)
{
    return ck_ceil_div(n, multiple) * multiple;
}

/*
 * Products and quotients that are rounded on their own. Device compilers would fuse a plain product with the
 * sum that follows; host code is built with -ffp-contract=off.
 */
CK_INLINE float ck_mul_f32(float a, float b)
{
#if defined(__CUDA_ARCH__)
    return __fmul_rn(a, b);
#else
#if defined(__clang__)
#pragma clang fp contract(off)
#endif
    return a * b;
#endif
}

CK_INLINE double ck_mul_f64(double a, double b)
{
#if defined(__CUDA_ARCH__)
    return __dmul_rn(a, b);
#else
#if defined(__clang__)
#pragma clang fp contract(off)
#endif
    return a * b;
#endif
}

CK_INLINE float ck_div_f32(float a, float b)
{
#if defined(__CUDA_ARCH__)
    return __fdiv_rn(a, b);
#else
    return a / b;
#endif
}

#endif
