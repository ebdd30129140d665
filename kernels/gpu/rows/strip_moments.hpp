/* The moments of a strip kernel, on their way from a thread to every block of its team. */
#ifndef CK_GPU_ROWS_STRIP_MOMENTS_HPP
#define CK_GPU_ROWS_STRIP_MOMENTS_HPP

#include "kernels/gpu/rows/strip_steps.hpp"

namespace ck
{

/* As in ck_moments, of so many elements. */
template <class T, bool Softmax> struct Moments {
    static constexpr T lowest = std::numeric_limits<T>::lowest();
    T count, centre, spread;

    static CK_DEVICE Moments none()
    {
        return {0, Softmax ? lowest : 0, 0};
    }

    /* Takes in so many more, from for_each(visit), which calls visit(run, counts). A run that does not count
     * repeats one that does. */
    template <class ForEach> CK_DEVICE void add(const ck_normalize_plan &plan, int elements, ForEach for_each)
    {
        const auto sum_of = [&](auto add_to) CK_LAMBDA {
            T total = 0;
            for_each([&](const auto &run, bool counts) CK_LAMBDA {
                const T sum = fold(run, add_to);
                total += counts ? sum : 0;
            });
            return total;
        };
        const T more = static_cast<T>(elements), all = count + more;
        if constexpr (Softmax) {
            T peak = centre;
            for_each([&](const auto &run, bool) CK_LAMBDA {
                CK_UNROLL
                for (const T value : run.v)
                    peak = raised(peak, value);
            });
            spread = spread * weight_at(plan, centre - peak) +
                     sum_of([&](T sum, T x) CK_LAMBDA { return sum + weight_at(plan, x - peak); });
            centre = peak;
        } else if (plan.kind == CK_NORM_LAYER) {
            const T mean = sum_of([](T sum, T x) CK_LAMBDA { return sum + x; }) / more;
            const T apart = mean - centre, move = apart * (more / all);
            spread += fused(move * count, apart,
                            sum_of([&](T sum, T x) CK_LAMBDA { return fused(x - mean, x - mean, sum); }));
            centre += move;
        } else {
            spread += sum_of([](T sum, T x) CK_LAMBDA { return fused(x, x, sum); });
        }
        count = all;
    }

    /* Of all that the lanes of a warp bring. */
    template <int Parts>
    static CK_DEVICE Moments joined(const ck_normalize_plan &plan, const Moments (&parts)[Parts])
    {
        const auto join = [&](auto how, auto term_of) CK_LAMBDA {
            T own = term_of(parts[0]);
            CK_UNROLL
            for (int i = 1; i < Parts; i++)
                own = how(own, term_of(parts[i]));
            return join_team<T>(own, 1, wave_size, nullptr, how);
        };
        const auto plus = [](T a, T b) CK_LAMBDA { return a + b; };
        const T all = join(plus, [](Moments part) CK_LAMBDA { return part.count; });
        const T middle = Softmax
                             ? join([](T a, T b) CK_LAMBDA { return raised(a, b); },
                                    [](Moments part) CK_LAMBDA { return part.centre; })
                             : join(plus, [](Moments part) CK_LAMBDA { return part.centre * part.count; }) /
                                   larger(all, T(1));
        return {all, middle, join(plus, [&](Moments part) CK_LAMBDA {
                    const T apart = part.centre - middle;
                    return Softmax ? part.spread * weight_at(plan, apart)
                                   : fused(apart * part.count, apart, part.spread);
                })};
    }
};

/* A strip's centre and spread in global memory, with their bits flipped. A word that is still 0 is missing.
 */
template <class T> struct Post {
    using Pair = Vec<T, 2>;
    static constexpr int count = sizeof(Pair) / sizeof(uint64_t);
    using Words = Vec<uint64_t, count>;

    volatile uint64_t words[count];

    static CK_DEVICE Post &of(const ck_strip_args &args, uint32_t row, int strip)
    {
        return static_cast<Post *>(args.posts)[int64_t{row} * (args.strips + 1) + strip];
    }

    /* Only a NaN could flip to 0, and the usual one does not. */
    CK_DEVICE void publish(T first, T second)
    {
        const auto given = bit_cast<Words>(
            Pair{{first == first ? first : not_a_number<T>, second == second ? second : not_a_number<T>}});
        CK_UNROLL
        for (int i = 0; i < count; i++)
            words[i] = ~given[i];
    }

    CK_DEVICE Words peek() const
    {
        Words seen;
        CK_UNROLL
        for (int i = 0; i < count; i++)
            seen[i] = words[i];
        return seen;
    }

    static CK_DEVICE bool is_missing(const Words &seen)
    {
        return seen[0] == 0 || seen[count - 1] == 0;
    }

    static CK_DEVICE Pair values_in(Words seen)
    {
        CK_UNROLL
        for (uint64_t &word : seen.v)
            word = ~word;
        return bit_cast<Pair>(seen);
    }
};

/* A warp waits for the posts of a row's strips and ends. Every warp joins them in the same order, and gets
 * the same bits. */
template <class T, bool Softmax>
CK_DEVICE RowScaling<T, Softmax> join_posts(const ck_strip_args &args, uint32_t row, int body, int pause_ns)
{
    using Part = Moments<T, Softmax>;
    constexpr int each = (CK_STRIP_MOST_STRIPS + 1) / wave_size;
    const int strip_length = args.rows.plan.chunks * args.rows.plan.chunk_length;
    typename Post<T>::Words seen[each] = {};
    const auto for_each = [&](auto visit) CK_LAMBDA {
        CK_UNROLL
        for (int k = 0; k < each; k++)
            if (const int strip = k * wave_size + lane_id(); strip <= args.strips)
                visit(k, strip);
    };
    for (;; __nanosleep(pause_ns)) {
        bool lacks = false;
        for_each([&](int k, int strip) CK_LAMBDA {
            if (Post<T>::is_missing(seen[k]))
                seen[k] = Post<T>::of(args, row, strip).peek();
        });
        for_each([&](int k, int) CK_LAMBDA { lacks |= Post<T>::is_missing(seen[k]); });
        if (!hopper::any_lane(lacks))
            break;
    }
    Part parts[each];
    CK_UNROLL
    for (Part &part : parts)
        part = Part::none();
    for_each([&](int k, int strip) CK_LAMBDA {
        const auto pair = Post<T>::values_in(seen[k]);
        const int columns = strip == args.strips
                                ? args.rows.plan.length - body
                                : minimum(maximum(body - strip * strip_length, 0), strip_length);
        parts[k] = {static_cast<T>(columns), pair[0], pair[1]};
    });
    const Part whole = Part::joined(args.rows.plan, parts);
    return RowScaling<T, Softmax>::of(args.rows.plan, whole.centre, whole.spread);
}

} // namespace ck

#endif
