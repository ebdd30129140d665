/* Norms and softmax of short packed rows, which threads change in their block's image. */
#include "kernels/gpu/rows/normalize.hpp"
#include "kernels/gpu/rows/packed.hpp"
#include "kernels/gpu/rows/shared_terms.hpp"

namespace ck
{

template <class Row> struct HeldInImage {
    using T = typename Row::T;
    using Value = T;
    static constexpr int lead = 0;
    static constexpr bool can_replace = is_wide<T>;

    /* A row has one chunk. The threads that share it lie in different waves. */
    struct Place {
        const ck_normalize_plan &plan;
        const Share &share;
        static constexpr int team = CK_ROWS_THREADS, chunk = 0;

        template <class Join> CK_DEVICE T join(T value, int, int round, Join how) const
        {
            if (Row::is_tiny || share.seats == CK_ROWS_THREADS)
                return value;
            return join_team(value, maximum(share.seats, wave_size), CK_ROWS_THREADS,
                             reinterpret_cast<T *>(shared_memory()) + round * CK_ROWS_THREADS, how);
        }

        CK_DEVICE int start_of(int which) const
        {
            return which * plan.length;
        }
    } seat;
    Row own;

    template <class Visit> CK_DEVICE void for_each(Visit visit) const
    {
        own.template walk<false>([&](int, const auto &run) CK_LAMBDA { visit(run); });
    }

    CK_DEVICE T fill(T) const
    {
        return 0;
    }

    template <class Change> CK_DEVICE void replace(Change change) const
    {
        own.template walk<true>([&](int, auto &run) CK_LAMBDA { change(run); });
    }

    CK_DEVICE void negate() const
    {
        replace([](auto &run) CK_LAMBDA {
            CK_UNROLL
            for (T &value : run.v)
                value = -value;
        });
    }

    template <class Change> CK_DEVICE void write(bool has_terms, Change change) const
    {
        const SharedTerms<T> terms;
        own.template walk<true>([&](int column, auto &run) CK_LAMBDA {
            change(run);
            if (has_terms)
                terms.apply(run, seat.share.begin + column);
        });
    }
};

template <class T, bool Softmax> CK_DEVICE void normalize_packed(const ck_normalize_packed_args &args)
{
    admit_next_kernel();
    const BlockRows rows = {args.rows, args.operands[CK_NORMALIZE_SOURCE]};
    await_earlier_kernels();
    rows.stage(true);
    if (!Softmax)
        SharedTerms<T>{}.stage(args.operands, 0, args.plan.length);
    await_cells();
    barrier();
    const int seats = minimum(args.rows.block_rows, CK_ROWS_THREADS);
    const int begin = minimum((thread_id() >> lowest_bit(seats)) * args.part_length, args.plan.length);
    const Share share = {seats, begin, minimum(args.part_length, args.plan.length - begin)};
    rows.for_each_own<T, false, most_tiny_length>(share, [&](uint32_t, auto row) CK_LAMBDA {
        HeldInImage<decltype(row)> held = {{args.plan, share}, row};
        Normalizer<decltype(held), Softmax>{held}.run_alone();
    });
    barrier();
    rows.image.store_to(rows.start_in(args.operands[CK_NORMALIZE_TARGET]));
}

} // namespace ck

CK_KERNEL_RESIDENT(ck_norm_packed, CK_ROWS_THREADS, 5, ck_normalize_packed_args)
{
    ck::normalize_packed<float, false>(ck::in_place(args));
}

CK_KERNEL_RESIDENT(ck_softmax_packed, CK_ROWS_THREADS, 6, ck_normalize_packed_args)
{
    ck::normalize_packed<float, true>(ck::in_place(args));
}

CK_KERNEL_RESIDENT(ck_norm_packed_f64, CK_ROWS_THREADS, 4, ck_normalize_packed_args)
{
    ck::normalize_packed<double, false>(ck::in_place(args));
}

CK_KERNEL_RESIDENT(ck_softmax_packed_f64, CK_ROWS_THREADS, 4, ck_normalize_packed_args)
{
    ck::normalize_packed<double, true>(ck::in_place(args));
}
