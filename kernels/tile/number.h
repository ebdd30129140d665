/*
 * Casts between the number types, as docs/numerics.md defines them: one rounding, to nearest with ties to
 * even; subnormals kept; NaN to the positive quiet NaN; FP8 and integers saturate, infinities included.
 * Narrow floats travel as their bits.
 */
#ifndef CK_TILE_NUMBER_H
#define CK_TILE_NUMBER_H

#include "kernels/tile/dtype.h"

#define CK_F32_SIGN 0x80000000U
#define CK_F32_INFINITY 0x7F800000U
#define CK_F32_NAN 0x7FC00000U
#define CK_F64_NAN UINT64_C(0x7FF8000000000000)
#define CK_F16_NAN 0x7E00U
#define CK_BF16_NAN 0x7FC0U
#define CK_E4M3_NAN 0x7FU
#define CK_E4M3_LARGEST 0x7EU
#define CK_E5M2_NAN 0x7EU
#define CK_E5M2_LARGEST 0x7BU

CK_INLINE uint32_t ck_f32_bits(float x)
{
    uint32_t bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
}

CK_INLINE float ck_f32_from_bits(uint32_t bits)
{
    float x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

CK_INLINE uint64_t ck_f64_bits(double x)
{
    uint64_t bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
}

CK_INLINE double ck_f64_from_bits(uint64_t bits)
{
    double x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

/* The bits of |x|. They order as magnitudes do, with infinity and then NaN on top. */
CK_INLINE uint32_t ck_magnitude_bits(float x)
{
    return ck_f32_bits(x) & ~CK_F32_SIGN;
}

CK_INLINE float ck_abs_f32(float x)
{
    return ck_f32_from_bits(ck_magnitude_bits(x));
}

CK_INLINE double ck_abs_f64(double x)
{
    return ck_f64_from_bits(ck_f64_bits(x) & (UINT64_MAX >> 1));
}

CK_INLINE bool ck_is_nan_f32(float x)
{
    return ck_magnitude_bits(x) > CK_F32_INFINITY;
}

CK_INLINE bool ck_is_nan_f64(double x)
{
    return ck_f64_bits(ck_abs_f64(x)) > UINT64_C(0x7FF0000000000000);
}

CK_INLINE bool ck_is_finite_f32(float x)
{
    return ck_magnitude_bits(x) < CK_F32_INFINITY;
}

CK_INLINE bool ck_is_finite_f64(double x)
{
    return ck_f64_bits(ck_abs_f64(x)) < UINT64_C(0x7FF0000000000000);
}

/* 2^exponent, for the exponents of normal numbers. */
CK_INLINE float ck_pow2_f32(int exponent)
{
    return ck_f32_from_bits((uint32_t)(exponent + 127) << 23);
}

CK_INLINE double ck_pow2_f64(int exponent)
{
    return ck_f64_from_bits((uint64_t)(exponent + 1023) << 52);
}

/*
 * The code of |x| in a format with so many fraction bits and such a bias, or `limit` if that is less. Adding
 * a power of two whose last place is the format's makes the adder round, subnormals included.
 */
CK_INLINE uint32_t ck_minifloat_encode(float x, int fraction_bits, int bias, uint32_t limit)
{
    const uint32_t least = (uint32_t)(128 - bias), huge = 0x4F000000U;
    const uint32_t magnitude = ck_magnitude_bits(x) < huge ? ck_magnitude_bits(x) : huge;
    const uint32_t exponent = magnitude >> 23 > least ? magnitude >> 23 : least;
    const uint32_t anchor = (exponent + (uint32_t)(23 - fraction_bits)) << 23;
    const uint32_t places = ck_f32_bits(ck_f32_from_bits(magnitude) + ck_f32_from_bits(anchor)) - anchor;
    const uint32_t code = ((exponent - least) << fraction_bits) + places;
    return code < limit ? code : limit;
}

/* The value of a finite code without its sign. */
CK_INLINE float ck_minifloat_decode(uint32_t code, int fraction_bits, int bias)
{
    if (code >> fraction_bits == 0)
        return ck_mul_f32((float)code, ck_pow2_f32(1 - bias - fraction_bits));
    return ck_f32_from_bits((code << (23 - fraction_bits)) + ((uint32_t)(127 - bias) << 23));
}

CK_INLINE float ck_with_sign(float magnitude, uint32_t negative)
{
    return ck_f32_from_bits(ck_f32_bits(magnitude) | negative << 31);
}

CK_INLINE float ck_f16_to_f32(uint16_t bits)
{
    const uint32_t code = bits & 0x7FFFU;
    const float magnitude =
        code >= 0x7C00U ? ck_f32_from_bits(CK_F32_INFINITY | code << 13) : ck_minifloat_decode(code, 10, 15);
    return ck_with_sign(magnitude, bits >> 15);
}

CK_INLINE float ck_bf16_to_f32(uint16_t bits)
{
    return ck_f32_from_bits((uint32_t)bits << 16);
}

CK_INLINE float ck_e4m3_to_f32(uint8_t bits)
{
    const uint32_t code = bits & 0x7FU;
    return code == CK_E4M3_NAN ? ck_f32_from_bits(CK_F32_NAN)
                               : ck_with_sign(ck_minifloat_decode(code, 3, 7), bits >> 7);
}

CK_INLINE float ck_e5m2_to_f32(uint8_t bits)
{
    return ck_f16_to_f32((uint16_t)(bits << 8));
}

CK_INLINE uint16_t ck_f32_to_f16(float x)
{
    const uint32_t sign = ck_f32_bits(x) >> 31 << 15;
    return (uint16_t)(ck_is_nan_f32(x) ? CK_F16_NAN : sign | ck_minifloat_encode(x, 10, 15, 0x7C00U));
}

CK_INLINE uint16_t ck_f32_to_bf16(float x)
{
    const uint32_t bits = ck_f32_bits(x);
    return (uint16_t)(ck_is_nan_f32(x) ? CK_BF16_NAN : (bits + 0x7FFFU + (bits >> 16 & 1)) >> 16);
}

CK_INLINE uint8_t ck_f32_to_e4m3(float x)
{
    const uint32_t sign = ck_f32_bits(x) >> 31 << 7;
    return (uint8_t)(ck_is_nan_f32(x) ? CK_E4M3_NAN : sign | ck_minifloat_encode(x, 3, 7, CK_E4M3_LARGEST));
}

CK_INLINE uint8_t ck_f32_to_e5m2(float x)
{
    const uint32_t sign = ck_f32_bits(x) >> 31 << 7;
    return (uint8_t)(ck_is_nan_f32(x) ? CK_E5M2_NAN : sign | ck_minifloat_encode(x, 2, 15, CK_E5M2_LARGEST));
}

/* Rounds to odd, so that a later rounding to a narrower float gives what one rounding of x would. */
CK_INLINE float ck_f64_to_odd_f32(double x)
{
    const float nearest = (float)x;
    if ((double)nearest == x || ck_is_nan_f32(nearest))
        return nearest;
    const uint32_t overshot = ck_abs_f64((double)nearest) > ck_abs_f64(x);
    return ck_f32_from_bits((ck_f32_bits(nearest) - overshot) | 1);
}

/* Rounds into [-largest - 1, largest]; NaN gives 0. */
CK_INLINE int32_t ck_f64_to_integer(double x, int32_t largest)
{
    const double anchor = 6755399441055744.0; /* 1.5 * 2^52, whose last place is 1 */
    if (ck_is_nan_f64(x))
        return 0;
    if (x >= (double)largest)
        return largest;
    if (x <= -1.0 - (double)largest)
        return -largest - 1;
    return (int32_t)((x + anchor) - anchor);
}

/* The same without f64, which is slow on a GPU. */
CK_INLINE int8_t ck_f32_to_i8(float x)
{
    const float anchor = 12582912.0F; /* 1.5 * 2^23 */
    const float within = x > INT8_MAX ? INT8_MAX : x < INT8_MIN ? INT8_MIN : x;
    return (int8_t)(ck_is_nan_f32(x) ? 0 : ck_f32_bits(within + anchor));
}

/* The largest finite value of a type; for the FP4 types, before scaling. */
CK_INLINE double ck_dtype_largest(ck_dtype type)
{
    switch (type) {
    case CK_F64:
        return 1.7976931348623157e308;
    case CK_F32:
        return 3.4028234663852886e38;
    case CK_F16:
        return 65504;
    case CK_BF16:
        return 3.3895313892515355e38;
    case CK_F8E4M3:
        return 448;
    case CK_F8E5M2:
        return 57344;
    case CK_I32:
        return INT32_MAX;
    case CK_I8:
        return INT8_MAX;
    default:
        return 6;
    }
}

/* Element `at` of an array of any type but FP4 (see fp4.h). It rounds f64 and i32. */
CK_INLINE float ck_load_f32(ck_dtype type, const void *data, int64_t at)
{
    switch (type) {
    case CK_F64:
        return (float)((const double *)data)[at];
    case CK_F32:
        return ((const float *)data)[at];
    case CK_F16:
        return ck_f16_to_f32(((const uint16_t *)data)[at]);
    case CK_BF16:
        return ck_bf16_to_f32(((const uint16_t *)data)[at]);
    case CK_F8E4M3:
        return ck_e4m3_to_f32(((const uint8_t *)data)[at]);
    case CK_F8E5M2:
        return ck_e5m2_to_f32(((const uint8_t *)data)[at]);
    case CK_I32:
        return (float)((const int32_t *)data)[at];
    default:
        return (float)((const int8_t *)data)[at];
    }
}

/* The same, and always exact. */
CK_INLINE double ck_load_f64(ck_dtype type, const void *data, int64_t at)
{
    if (type == CK_F64)
        return ((const double *)data)[at];
    if (type == CK_I32)
        return (double)((const int32_t *)data)[at];
    return (double)ck_load_f32(type, data, at);
}

/* Casts x into element `at` of an array of any type but FP4. */
CK_INLINE void ck_store_f32(ck_dtype type, void *data, int64_t at, float x)
{
    switch (type) {
    case CK_F64:
        ((double *)data)[at] = ck_is_nan_f32(x) ? ck_f64_from_bits(CK_F64_NAN) : (double)x;
        break;
    case CK_F32:
        ((float *)data)[at] = ck_f32_from_bits(ck_is_nan_f32(x) ? CK_F32_NAN : ck_f32_bits(x));
        break;
    case CK_F16:
        ((uint16_t *)data)[at] = ck_f32_to_f16(x);
        break;
    case CK_BF16:
        ((uint16_t *)data)[at] = ck_f32_to_bf16(x);
        break;
    case CK_F8E4M3:
        ((uint8_t *)data)[at] = ck_f32_to_e4m3(x);
        break;
    case CK_F8E5M2:
        ((uint8_t *)data)[at] = ck_f32_to_e5m2(x);
        break;
    case CK_I32:
        ((int32_t *)data)[at] = ck_f64_to_integer((double)x, INT32_MAX);
        break;
    default:
        ((int8_t *)data)[at] = ck_f32_to_i8(x);
        break;
    }
}

CK_INLINE void ck_store_f64(ck_dtype type, void *data, int64_t at, double x)
{
    if (type == CK_F64)
        ((double *)data)[at] = ck_f64_from_bits(ck_is_nan_f64(x) ? CK_F64_NAN : ck_f64_bits(x));
    else if (type == CK_I32)
        ((int32_t *)data)[at] = ck_f64_to_integer(x, INT32_MAX);
    else
        ck_store_f32(type, data, at, type == CK_F32 ? (float)x : ck_f64_to_odd_f32(x));
}

#endif
