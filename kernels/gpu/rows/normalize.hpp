/*
 * Norms and softmax of a chunk of a row that a team holds. `Held` has a thread's runs of it:
 *
 *   Value                   the arithmetic
 *   lead                    so many gaps come before the row's first element
 *   reads_slowly            whether to measure in one pass. Only one_pass.hpp needs this
 *   for_each(visit)         calls visit(run) for each. A run may be shorter than usual
 *   fill(value)             puts it in the gaps, as nearly as it can. Returns the squares of the errors
 *   replace(change)         keeps each as change(run) leaves it. Only if `can_replace`, which needs f64
 *   negate()                changes the sign of each. Only take_sign() needs this
 *   write(terms, change)    stores each after change(run), times the weight plus the bias if `terms`
 */
#ifndef CK_GPU_ROWS_NORMALIZE_HPP
#define CK_GPU_ROWS_NORMALIZE_HPP

#include "kernels/gpu/rows/functions.hpp"
#include "kernels/gpu/rows/strided.hpp"
#include "kernels/gpu/rows/team.hpp"

namespace ck
{

/* Up to here, looping over a row would cost more than the work on it. */
constexpr int most_tiny_length = 6;

/* Of the run that starts at a column, which is less than a run outside the row. */
CK_DEVICE uint32_t mask_in_row(int column, int length)
{
    if (column >= 0 && column + run_length <= length)
        return whole_run;
    return whole_run << maximum(-column, 0) & whole_run >> maximum(column + run_length - length, 0);
}

/* Which chunk a thread works on, and which of its runs. */
struct Seat {
    const ck_normalize_plan &plan;
    const int team = 1 << plan.team_shift, member = thread_id() & (team - 1);
    uint32_t row = block_id() * (CK_ROWS_THREADS >> plan.team_shift) + (thread_id() >> plan.team_shift);
    int chunk = 0;

    CK_DEVICE explicit Seat(const ck_normalize_plan &given) : plan(given)
    {
        if (plan.chunks == 1)
            return;
        /* A second launch starts with what the first read last, which the cache may still hold. */
        const uint32_t number = joins_launches() ? plan.rows * plan.chunks - 1 - row : row;
        row = number / plan.chunks;
        chunk = number - row * plan.chunks;
    }

    /* Over so many neighbours. Each round, of two, has shared memory of its own. */
    template <class T, class Join> static CK_DEVICE T join(T value, int count, int round, Join how)
    {
        constexpr int most_waves = CK_ROWS_THREADS / 32;
        return join_team(value, 1, count, reinterpret_cast<T *>(shared_memory()) + round * most_waves, how);
    }

    CK_DEVICE bool joins_launches() const
    {
        return plan.moments && !plan.measures;
    }

    /* If the row had no lead. */
    CK_DEVICE int start_of(int which) const
    {
        return which * plan.chunk_length;
    }

    CK_DEVICE uint32_t mask_at(int column) const
    {
        return mask_in_row(column, plan.length);
    }
};

/* Where a row starts in each operand. */
struct RowOrigins {
    int64_t of[CK_NORMALIZE_ROLES] = {};

    CK_DEVICE RowOrigins(const ck_normalize_args &args, uint32_t row, bool has_terms)
    {
        const int roles = has_terms ? CK_NORMALIZE_ROLES : CK_NORMALIZE_WEIGHT;
        CK_UNROLL
        for (int role = 0; role < roles; role++)
            of[role] = args.operands[role].offset +
                       int64_t{static_cast<int32_t>(row)} * args.operands[role].strides[1];
        if (args.rank > 2) {
            WalkIndex index;
            index.set<1>(args.walk, args.rank, row);
            CK_UNROLL
            for (int role = 0; role < roles; role++)
                of[role] = args.operands[role].offset + index.offset<1>(args.operands[role], args.rank);
        }
    }
};

template <class T> CK_DEVICE T parameter_of(const ck_normalize_plan &plan)
{
    return is_wide<T> ? static_cast<T>(plan.parameter) : plan.narrow_parameter;
}

/* e to the power of a distance from the peak, scaled. */
template <class T> CK_DEVICE T weight_at(const ck_normalize_plan &plan, T distance)
{
    if constexpr (is_wide<T>)
        return quick_exp2(distance * (magnitude(plan.parameter) * (1 / ln_2)));
    else
        return fast_exp2(distance * plan.binary_scale);
}

/* What the moments of a whole row do to each of its elements. */
template <class T, bool Softmax> struct RowScaling {
    T centre, factor;

    static CK_DEVICE RowScaling of(const ck_normalize_plan &plan, T centre, T spread)
    {
        if constexpr (Softmax)
            return {centre, plan.kind == CK_LOG_SOFTMAX ? logarithm(spread) : quick_reciprocal(spread)};
        const T variance =
            is_wide<T> ? spread / static_cast<T>(plan.length) : spread * plan.reciprocal_length;
        return {centre, quick_reciprocal(square_root(variance + parameter_of<T>(plan)))};
    }

    template <class Run> CK_DEVICE void apply(const ck_normalize_plan &plan, Run &run) const
    {
        if (Softmax && plan.kind == CK_LOG_SOFTMAX) {
            CK_UNROLL
            for (T &value : run.v)
                value = (value - centre) * magnitude(parameter_of<T>(plan)) - factor;
        } else {
            CK_UNROLL
            for (T &value : run.v)
                value = (Softmax ? weight_at(plan, value - centre) : value - centre) * factor;
        }
    }
};

template <class T, int N, class Add> CK_DEVICE T fold(const Vec<T, N> &run, Add add)
{
    T sum = T(-0.0);
    CK_UNROLL
    for (const T value : run.v)
        sum = add(sum, value);
    return sum;
}

template <class Held, bool Softmax> struct Normalizer {
    using T = typename Held::Value;
    /* A peak is never minus infinity, so a chunk that is all masked sums to zero, and not to NaN. */
    static constexpr T lowest = std::numeric_limits<T>::lowest();

    Held &held;
    const ck_normalize_plan &plan = held.seat.plan;
    T centre = Softmax ? lowest : 0, spread = 0;
    T kept_centre = 0; /* the peak that kept exponentials are relative to */

    CK_DEVICE T sum_over(T value, int team, int round) const
    {
        return held.seat.join(value, team, round, [](T a, T b) CK_LAMBDA { return a + b; });
    }

    CK_DEVICE T max_over(T value, int team) const
    {
        return held.seat.join(value, team, 0, [](T a, T b) CK_LAMBDA { return raised(a, b); });
    }

    /* Runs are summed apart, which keeps the chain of roundings short. */
    template <class Add> CK_DEVICE T sum_of(T total, int round, Add add) const
    {
        held.for_each([&](const auto &run) CK_LAMBDA { total += fold(run, add); });
        return sum_over(total, held.seat.team, round);
    }

    CK_DEVICE T elements_in(int chunk) const
    {
        const int begin = held.seat.start_of(chunk) - held.lead,
                  end = held.seat.start_of(chunk + 1) - held.lead;
        return static_cast<T>(maximum(minimum(end, plan.length) - maximum(begin, 0), 0));
    }

    /* In f64 an exponential costs more than storing it. But nothing held outlasts a launch. */
    CK_DEVICE bool keeps_weights() const
    {
        return Softmax && Held::can_replace && plan.kind == CK_SOFTMAX_PLAIN && !plan.moments;
    }

    CK_DEVICE T sum_of_weights()
    {
        if constexpr (Held::can_replace) {
            if (keeps_weights()) {
                kept_centre = centre;
                held.replace([&](auto &run) CK_LAMBDA {
                    CK_UNROLL
                    for (T &value : run.v)
                        value = weight_at(plan, value - centre);
                });
                return sum_of(0, 1, [](T sum, T weight) CK_LAMBDA { return sum + weight; });
            }
        }
        return sum_of(0, 1, [&](T sum, T x) CK_LAMBDA { return sum + weight_at(plan, x - centre); });
    }

    /* No element is nearer to the mean than what fills the gaps, so taking their part away cancels little. */
    CK_DEVICE void measure()
    {
        held.fill(Softmax ? -infinity<T> : 0);
        if constexpr (Softmax) {
            held.for_each([&](const auto &run) CK_LAMBDA {
                CK_UNROLL
                for (const T value : run.v)
                    centre = raised(centre, value);
            });
            centre = max_over(centre, held.seat.team);
            spread = sum_of_weights();
        } else if (plan.kind == CK_NORM_LAYER) {
            centre = sum_of(0, 0, [](T sum, T x) CK_LAMBDA { return sum + x; }) /
                     larger(elements_in(held.seat.chunk), T(1));
            spread = sum_of(-held.fill(centre), 1,
                            [&](T sum, T x) CK_LAMBDA { return fused(x - centre, x - centre, sum); });
        } else {
            spread = sum_of(0, 1, [](T sum, T x) CK_LAMBDA { return fused(x, x, sum); });
        }
    }

    /* From those of all the row's chunks, which so many readers share out, and read by moments_of(chunk). */
    template <class MomentsOf> CK_DEVICE void join_moments(int reader, int readers, MomentsOf moments_of)
    {
        const auto for_each = [&](auto visit) CK_LAMBDA {
            CK_NO_UNROLL
            for (int at = reader; at < plan.chunks; at += readers) {
                const auto moments = moments_of(at);
                visit(elements_in(at), static_cast<T>(moments.centre), static_cast<T>(moments.spread));
            }
        };
        centre = Softmax ? lowest : 0;
        for_each([&](T count, T its_centre, T) CK_LAMBDA {
            centre = Softmax ? raised(centre, its_centre) : fused(its_centre, count, centre);
        });
        centre =
            Softmax ? max_over(centre, readers) : sum_over(centre, readers, 0) / static_cast<T>(plan.length);
        spread = 0;
        for_each([&](T count, T its_centre, T its_spread) CK_LAMBDA {
            const T apart = its_centre - centre;
            spread += Softmax ? its_spread * weight_at(plan, apart) : fused(apart * count, apart, its_spread);
        });
        spread = sum_over(spread, readers, 1);
    }

    CK_DEVICE void write() const
    {
        auto scaling = RowScaling<T, Softmax>::of(plan, centre, spread);
        if (keeps_weights() && plan.chunks > 1)
            scaling.factor *= weight_at(plan, kept_centre - centre);
        held.write(!Softmax, [&](auto &run) CK_LAMBDA {
            if (!keeps_weights())
                return scaling.apply(plan, run);
            CK_UNROLL
            for (T &weight : run.v)
                weight *= scaling.factor;
        });
    }

    /* This comes first. From then on only the magnitude of a softmax's scale counts. */
    CK_DEVICE void take_sign() const
    {
        if (Softmax && parameter_of<T>(plan) < 0)
            held.negate();
    }

    /* Of a row in one chunk. */
    CK_DEVICE void run_alone()
    {
        take_sign();
        measure();
        write();
    }

    /* The same, or one of the two launches of a longer row. */
    CK_DEVICE void run()
    {
        take_sign();
        if (!held.seat.joins_launches())
            measure();
        if (plan.chunks > 1) {
            ck_moments *const stored = plan.moments + int64_t{held.seat.row} * plan.chunks;
            if (plan.measures && held.seat.member == 0)
                stored[held.seat.chunk] = {centre, spread};
            if (plan.measures)
                return;
            join_moments(thread_id(), CK_ROWS_THREADS, [&](int chunk) CK_LAMBDA { return stored[chunk]; });
        }
        write();
    }
};

/* Times the weight plus the bias, rounded once. read(role) gives a run of either, if has(role). */
template <class T, int N, class Has, class Read>
CK_DEVICE void apply_terms(Vec<T, N> &run, Has has, Read read)
{
    const auto term_or = [&](int role, T neutral) CK_LAMBDA {
        Vec<T, N> term;
        CK_UNROLL
        for (T &value : term.v)
            value = neutral;
        return has(role) ? read(role) : term;
    };
    const Vec<T, N> weights = term_or(CK_NORMALIZE_WEIGHT, 1), biases = term_or(CK_NORMALIZE_BIAS, T(-0.0));
    CK_UNROLL
    for (int i = 0; i < N; i++)
        run[i] = fused(run[i], weights[i], biases[i]);
}

} // namespace ck

#endif
