/* Hopper's norms and softmax of long rows. Most take the blocks of a cluster. */
#include "kernels/gpu/arch/cluster.hpp"
#include "kernels/gpu/rows/staged_row.hpp"

namespace ck
{

/* ---- In one large block ---- */

template <class Held, bool Softmax> CK_DEVICE void normalize_alone(const ck_normalize_args &args)
{
    admit_next_kernel();
    Held held(args, Seat{args.plan}, !Softmax);
    held.load(false);
    Normalizer<Held, Softmax>{held}.run_alone();
}

/* ---- In a cluster ---- */

/* Where the moments of a row's chunks reach each of its blocks, which are neighbours in the cluster. */
struct Inbox {
    ck_moments moments[CK_NORMALIZE_CLUSTER];
    hopper::Mailbox mailbox;

    static CK_DEVICE Inbox &own()
    {
        static_assert(CK_NORMALIZE_INBOX + sizeof(Inbox) <= CK_NORMALIZE_RESERVED,
                      "it lies before the cells");
        return *reinterpret_cast<Inbox *>(shared_memory() + CK_NORMALIZE_INBOX);
    }

    CK_DEVICE void exchange(ck_moments sent, int chunk, int chunks)
    {
        mailbox.await_others();
        if (thread_id() < chunks)
            mailbox.send(&moments[chunk], sent, block_id() % CK_NORMALIZE_CLUSTER - chunk + thread_id());
        mailbox.await_all_bytes();
    }
};

template <class Held, bool Softmax> CK_DEVICE void normalize_in_cluster(const ck_normalize_args &args)
{
    admit_next_kernel();
    Held held(args, Seat{args.plan}, !Softmax);
    held.load(false);
    Normalizer<Held, Softmax> row{held};
    row.take_sign();
    row.measure();
    Inbox::own().exchange({row.centre, row.spread}, held.seat.chunk, args.plan.chunks);
    row.join_moments(thread_id() & (CK_NORMALIZE_CLUSTER - 1), CK_NORMALIZE_CLUSTER,
                     [](int chunk) CK_LAMBDA { return Inbox::own().moments[chunk]; });
    row.write();
}

} // namespace ck

CK_KERNEL_RESIDENT(ck_normalize_long_f64, CK_ROWS_THREADS, 3, ck_normalize_args)
{
    if (ck_is_softmax(args.plan.kind))
        ck::normalize_alone<ck::Staged<double, false, 64>, true>(args);
    else
        ck::normalize_alone<ck::Staged<double, false, 64>, false>(args);
}

#define CLUSTER_INSTANCE(name, blocks, term_bytes, softmax)                                                  \
    extern "C" __global__ void __launch_bounds__(CK_ROWS_THREADS, blocks)                                    \
        __cluster_dims__(CK_NORMALIZE_CLUSTER) name(const __grid_constant__ ck_normalize_args args)          \
    {                                                                                                        \
        ck::Inbox::own().mailbox.open(args.plan.chunks * sizeof(ck_moments));                                \
        if (args.is_dense)                                                                                   \
            ck::normalize_in_cluster<ck::Staged<float, true, term_bytes>, softmax>(args);                    \
        else                                                                                                 \
            ck::normalize_in_cluster<ck::Staged<float, false, term_bytes>, softmax>(args);                   \
    }

CLUSTER_INSTANCE(ck_norm_cluster, 4, 32, false)
CLUSTER_INSTANCE(ck_norm_cluster_long, 3, 64, false)
CLUSTER_INSTANCE(ck_softmax_cluster, 6, 32, true)

extern "C" __global__ void __launch_bounds__(CK_ROWS_THREADS, 3) __cluster_dims__(CK_NORMALIZE_CLUSTER)
    ck_normalize_cluster_f64(const __grid_constant__ ck_normalize_args args)
{
    ck::Inbox::own().mailbox.open(args.plan.chunks * sizeof(ck_moments));
    if (ck_is_softmax(args.plan.kind))
        ck::normalize_in_cluster<ck::Staged<double, false, 64>, true>(args);
    else
        ck::normalize_in_cluster<ck::Staged<double, false, 64>, false>(args);
}
