/* One step of a map on N values, so that choosing the function costs little for each. */
#ifndef CK_GPU_ROWS_STEPS_HPP
#define CK_GPU_ROWS_STEPS_HPP

#include "kernels/gpu/rows/functions.hpp"
#include "kernels/gpu/rows/strided.hpp"

namespace ck
{

/* Integers wrap. */
template <class T> using Wrapping = std::conditional_t<std::is_integral_v<T>, uint32_t, T>;

/* The first `By` values leave, and `last` follows the others. */
template <int By, class T, int N> CK_DEVICE void rotate(Vec<T, N> &x, const Vec<T, By> &last)
{
    CK_UNROLL
    for (int i = 0; i < N; i++)
        x[i] = i + By < N ? x[(i + By) % N] : last[(i + By) % N % By];
}

/* One copy of long code serves all, as the values take turns in the first registers, so many at a time. */
template <int Most, class T, int N, class Function>
CK_DEVICE void apply_in_turns(Vec<T, N> &x, Vec<T, N> y, Function function)
{
    constexpr int at_once = is_wide<T> ? 1 : Most < N ? Most : N;
    CK_NO_UNROLL
    for (int turn = 0; turn < N / at_once; turn++) {
        Vec<T, at_once> results;
        CK_UNROLL
        for (int i = 0; i < at_once; i++)
            results[i] = function(x[i], y[i]);
        rotate(x, results);
        rotate(y, results);
    }
}

#define CK_IN_TURNS(most, formula)                                                                           \
    return apply_in_turns<most>(x, x, [=](T a, T) CK_LAMBDA { return (formula); })
#define CK_EACH(formula)                                                                                     \
    CK_UNROLL                                                                                                \
    for (int i = 0; i < N; i++)                                                                              \
        x[i] = (formula);                                                                                    \
    return

/* x becomes the function of x and y. */
template <class T, int N> CK_DEVICE void apply_binary(int function, Vec<T, N> &x, const Vec<T, N> &y)
{
    using W = Wrapping<T>;
    if (function == CK_FN_MUL) {
        CK_EACH(W(x[i]) * W(y[i]));
    }
    if (CK_USUALLY(function == CK_FN_ADD)) {
        CK_EACH(W(x[i]) + W(y[i]));
    }
    switch (function) {
    case CK_FN_SUB:
        CK_EACH(W(x[i]) - W(y[i]));
    case CK_FN_MIN:
        CK_EACH(minimum(x[i], y[i]));
    case CK_FN_MAX:
        CK_EACH(maximum(x[i], y[i]));
    case CK_FN_EQ:
        CK_EACH(x[i] == y[i]);
    case CK_FN_NE:
        CK_EACH(x[i] != y[i]);
    case CK_FN_LT:
        CK_EACH(x[i] < y[i]);
    case CK_FN_LE:
        CK_EACH(x[i] <= y[i]);
    case CK_FN_GT:
        CK_EACH(x[i] > y[i]);
    case CK_FN_GE:
        CK_EACH(x[i] >= y[i]);
    }
    if constexpr (!std::is_integral_v<T>) {
        if (function == CK_FN_POW)
            return apply_in_turns<4>(x, y, [](T a, T b) CK_LAMBDA { return power(a, b); });
        apply_in_turns<8>(x, y, [](T a, T b) CK_LAMBDA { return a / b; });
    }
}

/* Not for casts. */
template <class T, int N> CK_DEVICE void apply_unary(int function, Vec<T, N> &x)
{
    if constexpr (std::is_integral_v<T>) {
        switch (function) {
        case CK_FN_NEG:
            CK_EACH(0 - Wrapping<T>(x[i]));
        case CK_FN_ABS:
            CK_EACH(x[i] < 0 ? 0 - Wrapping<T>(x[i]) : x[i]);
        case CK_FN_RELU:
            CK_EACH(x[i] < 0 ? 0 : x[i]);
        }
    } else {
        switch (__builtin_expect(function, CK_FN_SILU)) {
        case CK_FN_NEG:
            CK_EACH(-x[i]);
        case CK_FN_RELU:
            CK_EACH(x[i] < 0 ? 0 : x[i]);
        case CK_FN_ABS:
            CK_EACH(magnitude(x[i]));
        case CK_FN_FLOOR:
            CK_EACH(round_down(x[i]));
        case CK_FN_SQRT:
            CK_IN_TURNS(8, square_root(a));
        case CK_FN_EXP:
            CK_IN_TURNS(N, exponential(a));
        case CK_FN_LOG:
            CK_IN_TURNS(8, logarithm(a));
        case CK_FN_TANH:
            CK_IN_TURNS(8, hyperbolic_tangent(a));
        case CK_FN_ERF:
            CK_IN_TURNS(8, error_function(a));
        case CK_FN_SIGMOID:
            CK_IN_TURNS(N, sigmoid(a));
        case CK_FN_SILU:
            CK_IN_TURNS(N, silu(a));
        case CK_FN_GELU:
            CK_IN_TURNS(N, gelu(a));
        case CK_FN_GELU_TANH:
            CK_IN_TURNS(N, gelu_tanh(a));
        case CK_FN_RSQRT:
            CK_IN_TURNS(8, quick_reciprocal(square_root(a)));
        case CK_FN_SIN:
        case CK_FN_COS:
            CK_IN_TURNS(8, sine(a, function == CK_FN_COS));
        }
    }
}

#undef CK_EACH
#undef CK_IN_TURNS

} // namespace ck

#endif
