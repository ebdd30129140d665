/*
 * The softmax, a step of keys at a time. A weight is power(score - shift), where the shift follows the
 * largest score so far. In f32 scores are counted in powers of two, and in f64 in powers of e.
 */
#ifndef CK_GPU_ATTENTION_SOFTMAX_HPP
#define CK_GPU_ATTENTION_SOFTMAX_HPP

#include "kernels/gpu/arch/halves.hpp"
#include "kernels/gpu/arch/math.hpp"
#include "kernels/gpu/attention/job.hpp"
#include "kernels/tile/activation.h"

namespace ck::attention
{

template <class Real> constexpr Real score_unit = sizeof(Real) == 4 ? 1.4426950408889634 : 1;
template <class Real> constexpr Real hidden = -__builtin_inf();

/* The largest weight is 2 to this power or more, which keeps small ones from f16's underflow. */
constexpr float headroom = 4;

CK_DEVICE float power(float x)
{
    return fast_exp2(x);
}

CK_DEVICE double power(double x)
{
    return ck_exp_f64(x);
}

CK_DEVICE float reciprocal(float x)
{
    return fast_reciprocal(x);
}

CK_DEVICE double reciprocal(double x)
{
    return 1 / x;
}

/* Takes a product of a query and a key to its score, but for the bias. */
template <class Real> struct Scorer {
    Real scale, cap, steepness;

    CK_DEVICE explicit Scorer(const ck_attention_args &args)
        : scale(static_cast<Real>(args.scale) * score_unit<Real>),
          cap(static_cast<Real>(args.soft_cap) * score_unit<Real>),
          steepness(2 * scale * reciprocal(static_cast<Real>(args.soft_cap)))
    {
    }

    CK_DEVICE Real capped(Real product) const
    {
        return cap - 2 * cap * reciprocal(power(product * steepness) + 1);
    }
};

/* What goes with a sum of weighted values. */
template <class Real> struct alignas(2 * sizeof(Real)) Weights {
    Real shift, total;

    static CK_DEVICE Weights none()
    {
        return {hidden<Real>, 0};
    }

    /* What to take from the scores: finite, even while all of them are hidden. */
    CK_DEVICE Real subtrahend() const
    {
        return shift == hidden<Real> ? 0 : shift;
    }

    /* Returns the factor for the values summed so far. */
    CK_DEVICE Real raise_to(Real least)
    {
        const Real before = shift;
        shift = greater(shift, least);
        const Real factor = power(before - subtrahend());
        total *= factor;
        return factor;
    }

    /* The factor that takes the sum to the result. */
    CK_DEVICE Real finish(Real sink)
    {
        sink *= score_unit<Real>;
        const Real factor = raise_to(sink);
        total += power(sink - subtrahend());
        return total == 0 ? 0 : factor * reciprocal(total);
    }
};

/* Some of a row's columns, over some of its keys. */
template <class Real, int N> struct Partial {
    Weights<Real> weights;
    Vec<Real, N> sums;

    CK_DEVICE void add(const Partial &other)
    {
        const Real mine = weights.raise_to(other.weights.shift),
                   theirs = power(other.weights.shift - weights.subtrahend());
        weights.total += other.weights.total * theirs;
        CK_UNROLL
        for (int i = 0; i < N; i++)
            sums[i] = sums[i] * mine + other.sums[i] * theirs;
    }
};

/* ---- For the kernels on matrix instructions, whose sinks and bias are plain strides ---- */

template <ck_dtype Type> CK_DEVICE uint32_t pack(float low, float high)
{
    return Type == CK_F16 ? pack_f16(low, high) : pack_bf16(low, high);
}

/*
 * These kernels scale a product and take the shift from it in one fma. But the shift has been rounded, and
 * from here on by enough to overflow a weight. So such products are scaled first, which rounds them alike.
 */
CK_DEVICE bool is_huge(float largest, float scale)
{
    return __builtin_fabsf(largest * scale) >= 0x1p22F;
}

CK_DEVICE float sink_of(const ck_attention_args &args, int head)
{
    const ck_attention_operand &sinks = args.sinks;
    return sinks.data ? ck_load_f32(sinks.dtype, sinks.data, head * sinks.strides[0]) : hidden<float>;
}

} // namespace ck::attention

#endif
