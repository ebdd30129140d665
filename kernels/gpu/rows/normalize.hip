/* Norms and softmax of strided views, by blocks that do not wait for each other. */
#include "kernels/gpu/rows/staged_row.hpp"

namespace ck
{

template <class Held, bool Softmax> CK_DEVICE void normalize(const ck_normalize_args &args)
{
    admit_next_kernel();
    Held held(args, Seat{args.plan}, !Softmax);
    const auto for_each_term = [&](auto visit) CK_LAMBDA {
        CK_UNROLL
        for (int role = CK_NORMALIZE_WEIGHT; role <= CK_NORMALIZE_BIAS; role++)
            if (!Softmax && Held::dense && args.stages_terms && held.has(role))
                visit(role);
    };
    if (args.is_short)
        warm_arguments(args);
    for_each_term([&](int role) CK_LAMBDA {
        if (held.seat.row == 0)
            held.prefetch_term(role);
    });
    await_earlier_kernels();
    held.stage(CK_NORMALIZE_SOURCE);
    for_each_term([&](int role) CK_LAMBDA { held.stage(role); });
    if (args.prefetches && thread_id() == 0)
        held.prefetch_source();
    await_cells();
    Normalizer<Held, Softmax>{held}.run();
}

} // namespace ck

#define INSTANCE(name, blocks, dense, softmax)                                                               \
    CK_KERNEL_RESIDENT(name, CK_ROWS_THREADS, blocks, ck_normalize_args)                                     \
    {                                                                                                        \
        ck::normalize<ck::Staged<float, dense>, softmax>(ck::in_place(args));                                \
    }

INSTANCE(ck_norm_dense, 5, true, false)
INSTANCE(ck_softmax_dense, 6, true, true)
INSTANCE(ck_norm_strided, 4, false, false)
INSTANCE(ck_softmax_strided, 5, false, true)

CK_KERNEL_RESIDENT(ck_normalize_f64, CK_ROWS_THREADS, 3, ck_normalize_args)
{
    if (ck_is_softmax(args.plan.kind))
        ck::normalize<ck::Staged<double, false>, true>(ck::in_place(args));
    else
        ck::normalize<ck::Staged<double, false>, false>(ck::in_place(args));
}
