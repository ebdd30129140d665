/* A Normalizer that saves a pass where `Held::reads_slowly`. Its runs must have no gaps. */
#ifndef CK_GPU_ROWS_ONE_PASS_HPP
#define CK_GPU_ROWS_ONE_PASS_HPP

#include "kernels/gpu/rows/normalize.hpp"

namespace ck
{

/* A thread finds the moments of its own runs in one pass. Its team then moves them to a common centre. */
template <class Held, bool Softmax> struct OnePassNormalizer : Normalizer<Held, Softmax> {
    using Base = Normalizer<Held, Softmax>;
    using T = typename Held::Value;
    using Base::centre, Base::held, Base::plan, Base::spread;

    /* The online softmax of Milakov and Gimelshein. */
    CK_DEVICE void measure_softmax()
    {
        T peak = Base::lowest, total = 0;
        held.for_each([&](const auto &run) CK_LAMBDA {
            const T before = peak;
            CK_UNROLL
            for (const T value : run.v)
                peak = raised(peak, value);
            const T sum = fold(run, [&](T part, T x) CK_LAMBDA { return part + weight_at(plan, x - peak); });
            total = fused(total, weight_at(plan, before - peak), sum);
        });
        centre = this->max_over(peak, held.seat.team);
        spread = this->sum_over(total * weight_at(plan, peak - centre), held.seat.team, 1);
    }

    /* Chan's update, by runs. Every term of the squares is positive, so none cancels. */
    CK_DEVICE void measure_layer()
    {
        T count = 0, mean = 0, squares = 0;
        held.for_each([&](const auto &run) CK_LAMBDA {
            constexpr T length = std::extent_v<decltype(run.v)>;
            const T middle = fold(run, [](T part, T x) CK_LAMBDA { return part + x; }) * (1 / length);
            squares += fold(run, [&](T part, T x) CK_LAMBDA { return fused(x - middle, x - middle, part); });
            const T apart = middle - mean, step = apart * (length * quick_reciprocal(count + length));
            squares = fused(step * count, apart, squares);
            mean += step;
            count += length;
        });
        centre = this->sum_over(mean * count, held.seat.team, 0) /
                 larger(this->elements_in(held.seat.chunk), T(1));
        spread = this->sum_over(fused((mean - centre) * count, mean - centre, squares), held.seat.team, 1);
    }

    /* An RMS norm has only one pass anyway. */
    CK_DEVICE void measure()
    {
        if (!Held::reads_slowly || (!Softmax && plan.kind != CK_NORM_LAYER))
            Base::measure();
        else if constexpr (Softmax)
            measure_softmax();
        else
            measure_layer();
    }
};

} // namespace ck

#endif
