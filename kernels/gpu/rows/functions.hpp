/*
 * The functions of a map, in f32 and f64, with no maths library: AMD images link none. docs/functions.md has
 * their bounds. Each brings its argument into a short range, where a few terms of Taylor's series suffice.
 */
#ifndef CK_GPU_ROWS_FUNCTIONS_HPP
#define CK_GPU_ROWS_FUNCTIONS_HPP

#include <limits>
#include <type_traits>

#include "kernels/gpu/gemm/activation.hpp"
#include "kernels/tile/activation.h"

namespace ck
{

template <class T> constexpr bool is_wide = std::is_same_v<T, double>;
template <class T> constexpr T infinity = std::numeric_limits<T>::infinity();
template <class T> constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();
constexpr double pi = 3.14159265358979323846, ln_2 = 0.69314718055994530942, root_2 = 1.41421356237309504880;

#define CK_BUILTIN(name, builtin)                                                                            \
    template <class T, class... More> CK_DEVICE T name(T x, More... more)                                    \
    {                                                                                                        \
        if constexpr (is_wide<T>)                                                                            \
            return __builtin_##builtin(x, static_cast<T>(more)...);                                          \
        else                                                                                                 \
            return __builtin_##builtin##f(x, static_cast<T>(more)...);                                       \
    }
CK_BUILTIN(fused, fma)
CK_BUILTIN(larger, fmax) /* which passes over a NaN */
CK_BUILTIN(magnitude, fabs)
CK_BUILTIN(with_sign_of, copysign)
CK_BUILTIN(round_down, floor)
CK_BUILTIN(square_root, sqrt)
#undef CK_BUILTIN

/* The same as `larger` for a peak that is no NaN, and far quicker in f64. */
template <class T> CK_DEVICE T raised(T peak, T value)
{
    return is_wide<T> ? (value > peak ? value : peak) : larger(peak, value);
}

constexpr double factorial(int n)
{
    return n < 2 ? 1 : n * factorial(n - 1);
}

enum class Series {
    exp2,
    expm1, /* (e^x - 1) / x */
    sin,   /* sin(x) / x, in x^2, as are the rest */
    cos,
    atanh, /* atanh(x) / x */
    erf,   /* erf(x) / x */
};

constexpr double coefficient(Series series, int n)
{
    const double sign = n % 2 ? -1 : 1;
    return series == Series::exp2    ? (n == 0 ? 1 : coefficient(series, n - 1) * ln_2 / n)
           : series == Series::expm1 ? 1 / factorial(n + 1)
           : series == Series::sin   ? sign / factorial(2 * n + 1)
           : series == Series::cos   ? sign / factorial(2 * n)
           : series == Series::atanh ? 1.0 / (2 * n + 1)
                                     : sign * 1.12837916709551257390 / factorial(n) / (2 * n + 1);
}

/* So many terms in f32, and so many in f64. */
template <Series Of, int Narrow, int Wide, int N = 0, class T> CK_DEVICE T sum_series(T x)
{
    constexpr T term = static_cast<T>(coefficient(Of, N));
    if constexpr (N + 1 == (is_wide<T> ? Wide : Narrow))
        return term;
    else
        return fused(sum_series<Of, Narrow, Wide, N + 1>(x), x, term);
}

/* It may give 0 for a subnormal result. */
CK_DEVICE float quick_exp(float x)
{
    return fast_exp2(x * CK_LOG2_E_F32);
}

/* The power of two goes straight into the exponent. It is one too small, so that the largest fits. */
CK_DEVICE double quick_exp(double x)
{
    constexpr double anchor = 0x1.8p52, ln_2_rest = 2.3190468138462996e-17;
    const double anchored = fused(x, 1 / ln_2, anchor), twos = anchored - anchor;
    const double rest = fused(-twos, ln_2_rest, fused(-twos, ln_2, x));
    const double doubled = fused(sum_series<Series::expm1, 0, 13>(rest), 2 * rest, 2);
    const double result = doubled * ck_f64_from_bits((ck_f64_bits(anchored) + 1022) << 52);
    return x < -708 ? 0 : x > 710 ? infinity<double> : result;
}

/* 2 to a power that is not positive. It may give 0 for a subnormal result. */
CK_DEVICE double quick_exp2(double x)
{
    constexpr double anchor = 0x1.8p52;
    const double anchored = x + anchor, rest = x - (anchored - anchor);
    const double result =
        sum_series<Series::exp2, 0, 13>(rest) * ck_f64_from_bits((ck_f64_bits(anchored) + 1023) << 52);
    return x < -1022 ? 0 : result;
}

template <class T> CK_DEVICE T quick_reciprocal(T x)
{
    if constexpr (is_wide<T>)
        return 1 / x;
    else
        return fast_reciprocal(x);
}

template <class T> CK_DEVICE T exponential(T x)
{
    const bool halves = x < (is_wide<T> ? -700 : -80);
    const T root = quick_exp(halves ? x / 2 : x);
    return halves ? root * root : root;
}

template <class T> CK_DEVICE T logarithm(T x)
{
    using Bits = std::conditional_t<is_wide<T>, int64_t, int32_t>;
    constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
    constexpr T least = std::numeric_limits<T>::min();
    const bool subnormal = x < least;
    const Bits bits = bit_cast<Bits>(magnitude(subnormal ? x * T(0x1p64) : x));
    const Bits exponent = (bits - bit_cast<Bits>(T(root_2 / 2))) >> fraction_bits;
    const T near_one = bit_cast<T>(bits - exponent * (Bits{1} << fraction_bits));
    const T s = (near_one - 1) * quick_reciprocal(near_one + 1);
    const T result = fused(T(static_cast<int>(exponent) - (subnormal ? 64 : 0)), ln_2,
                           2 * s * sum_series<Series::atanh, 5, 11>(s * s));
    return x > 0 ? (x < infinity<T> ? result : x) : x == 0 ? -infinity<T> : not_a_number<T>;
}

/* An angle as a number of quarter turns, and a rest of about an eighth of a turn at most. */
template <class T> struct Angle {
    uint32_t quarters;
    T rest;
};

/*
 * Payne and Hanek's way, for a magnitude of a half or more. The bits of 1 / 2 pi that only add whole turns
 * are left out, and the next 128 give the fraction of a turn.
 */
CK_DEVICE Angle<double> reduce_any_angle(double x)
{
    static const uint64_t turns_per_radian[] = {
        0x0000000000000000, 0x28BE60DB9391054A, 0x7F09D5F47D4D3770, 0x36D8A5664F10E410, 0x7F9458EAF7AEF158,
        0x6DC91B8E909374B8, 0x01924BBA82746487, 0x3F877AC72C4A69CF, 0xBA208D7D4BAED121, 0x3A671C09AD17DF90,
        0x4E64758E60D4CE7D, 0x272117E2EF7E4A0E, 0xC7FE25FFF7816603, 0xFBCBC462D6829B47, 0xDB4D9FB3C9F2C26D,
        0xD3D18FD9A797FA8B, 0x5D49EEB1FAF97C5E, 0xCF41CE7DE294A4BA, 0x9AFED7EC47E35742};
    const uint64_t bits = ck_f64_bits(magnitude(x)), one = uint64_t{1} << 52, mantissa = bits % one + one;
    const int skipped = static_cast<int>(bits >> 52) - 1075 + 64, shift = skipped % 64;
    const uint64_t *words = turns_per_radian + skipped / 64;
    const uint64_t high = words[0] << shift | words[1] >> 1 >> (63 - shift);
    const uint64_t low = words[1] << shift | words[2] >> 1 >> (63 - shift);
    const uint64_t turn = mantissa * high + static_cast<uint64_t>(__uint128_t{mantissa} * low >> 64);
    const uint64_t signed_turn = x < 0 ? 0 - turn : turn,
                   quarters = (signed_turn + (uint64_t{1} << 61)) >> 62;
    const double rest =
        static_cast<double>(static_cast<int64_t>(signed_turn - (quarters << 62))) * (pi * 0x1p-63);
    return {static_cast<uint32_t>(quarters), ck_is_finite_f64(x) ? rest : not_a_number<double>};
}

template <class T> CK_DEVICE Angle<T> reduce_angle(T x)
{
    if (magnitude(x) < T(is_wide<T> ? pi / 4 : 0x1p20)) {
        if constexpr (is_wide<T>) {
            return {0, x};
        } else {
            constexpr float anchor = 0x1.8p23F, high = pi / 2, low = pi / 2 - high;
            const float anchored = fused(x, 2 / pi, anchor), quarters = anchored - anchor;
            return {ck_f32_bits(anchored), fused(-quarters, low, fused(-quarters, high, x))};
        }
    }
    const Angle<double> angle = reduce_any_angle(x);
    return {angle.quarters, static_cast<T>(angle.rest)};
}

/* Of x and so many quarter turns. */
template <class T> CK_DEVICE T sine(T x, uint32_t quarters)
{
    const Angle<T> angle = reduce_angle(x);
    const T square = angle.rest * angle.rest;
    quarters += angle.quarters;
    const T value = quarters % 2 ? sum_series<Series::cos, 6, 10>(square)
                                 : angle.rest * sum_series<Series::sin, 5, 9>(square);
    return quarters & 2 ? -value : value;
}

template <class T> CK_DEVICE T hyperbolic_tangent(T x)
{
    const T twice = 2 * minimum(magnitude(x), T(20));
    const T grown = twice < T(0.75) ? twice * sum_series<Series::expm1, 9, 16>(twice) : quick_exp(twice) - 1;
    return with_sign_of(twice > 38 ? 1 : minimum(grown * quick_reciprocal(grown + 2), T(1)), x);
}

CK_DEVICE double gelu(double x)
{
    return ck_gelu_f64(x);
}

CK_DEVICE float silu(float x)
{
    return Swish(CK_ACT_SILU)(x);
}

CK_DEVICE double silu(double x)
{
    return ck_swish_f64(x, 1);
}

/* gelu(-a) / -a is the normal distribution's tail beyond a. */
template <class T> CK_DEVICE T error_function(T x)
{
    const T a = minimum(magnitude(x), T(7)) * T(root_2);
    const T far = fused(2 * gelu(-a), quick_reciprocal(a), 1);
    return magnitude(x) < 1 ? x * sum_series<Series::erf, 11, 19>(x * x) : with_sign_of(far, x);
}

template <class T> CK_DEVICE T sigmoid(T x)
{
    return quick_reciprocal(1 + quick_exp(-x));
}

template <class T> CK_DEVICE T gelu_tanh(T x)
{
    constexpr double linear = 1.59576912160573071176; /* 2 sqrt(2 / pi) */
    x = x < -32 ? -32 : x;
    return x * sigmoid(x * fused(x * x, linear * 0.044715, linear));
}

/* Small whole powers are products, so that they are exact where they can be. */
template <class T> CK_DEVICE T power(T x, T y)
{
    if (y == 2 || y == 3)
        return y == 2 ? x * x : x * x * x;
    const bool whole = round_down(y) == y;
    if (whole && y >= 0 && y <= 16) {
        T product = 1;
        CK_NO_UNROLL
        for (int bits = static_cast<int>(y); bits > 0; bits /= 2, x *= x)
            product *= bits % 2 ? x : 1;
        return product;
    }
    const T exponent = magnitude(x) == 1 ? 0 : y * logarithm(magnitude(x));
    const T result = is_wide<T> ? ck_exp_f64(exponent) : exponential(exponent);
    if (x > 0)
        return result;
    if (!whole && x < 0 && x > -infinity<T>)
        return not_a_number<T>;
    return whole && round_down(y / 2) != y / 2 ? with_sign_of(result, x) : result;
}

} // namespace ck

#endif
