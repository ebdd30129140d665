/* Norms and softmax of strided views, by blocks that do not wait for each other. */
#include "kernels/gpu/rows/staged_row.hpp"

namespace ck
{

template <class Held, bool Softmax> CK_DEVICE void normalize(const ck_normalize_args &args)
{
    admit_next_kernel();
    Held held(args, Seat{args.plan}, !Softmax);
    held.load(!Softmax && Held::dense && args.stages_terms);
    Normalizer<Held, Softmax>{held}.run();
}

template <class Bits> CK_DEVICE void copy_run(const ck_term_copy_args &args, int which, int run)
{
    const ck_rows_operand &term = args.terms[which];
    const int gaps = run / args.copy_runs, column = (run - gaps * args.copy_runs) * run_length - gaps;
    store_packed(static_cast<Bits *>(args.copies[which]) + int64_t{run} * run_length, 1, run_length, true,
                 load_run<Bits>(term, term.offset + column, mask_in_row(column, args.length)));
}

} // namespace ck

CK_KERNEL(ck_norm_term_copies, CK_ROWS_THREADS, ck_term_copy_args)
{
    const ck_term_copy_args &given = ck::in_place(args);
    const int which = ck::block_id() >= given.term_blocks, size = given.terms[0].size;
    const int run = (ck::block_id() - which * given.term_blocks) * CK_ROWS_THREADS + ck::thread_id();
    ck::admit_next_kernel();
    ck::await_earlier_kernels();
    if (run >= given.term_runs)
        return;
    if (size == 2)
        ck::copy_run<uint16_t>(given, which, run);
    else if (size == 4)
        ck::copy_run<uint32_t>(given, which, run);
    else
        ck::copy_run<uint64_t>(given, which, run);
}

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
