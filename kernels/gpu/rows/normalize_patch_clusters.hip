/* Hopper's norms and softmax of patches whose chunks take neighbouring blocks of a cluster. */
#include "kernels/gpu/arch/cluster.hpp"
#include "kernels/gpu/rows/patch.hpp"

namespace ck
{

template <class T, bool Softmax> CK_DEVICE void normalize_in_cluster(const ck_patch_args &args)
{
    struct Pair {
        T centre, spread;
    };
    const int chunks = args.rows.plan.chunks;
    const uint32_t number = block_id() >> lowest_bit(chunks);
    const Patch patch(args, number, block_id() & (chunks - 1));
    auto &mailbox = *reinterpret_cast<hopper::Mailbox *>(shared_memory() + args.inbox);
    mailbox.open(chunks * patch.seats * sizeof(Pair));
    admit_next_kernel();
    if (number >= args.chunk_blocks)
        return mailbox.await_others();
    const PatchNormalizer<T, Softmax> block = {patch};
    await_earlier_kernels();
    block.load(true);
    mailbox.await_others();
    block.run_in_teams([&](auto &normalizer) CK_LAMBDA {
        Pair *const inbox =
            reinterpret_cast<Pair *>(shared_memory() + args.inbox + CK_ROWS_PIECE) + patch.row;
        normalizer.measure();
        CK_NO_UNROLL
        for (int to = patch.member; to < chunks; to += patch.team)
            mailbox.send(inbox + patch.chunk * patch.seats, Pair{normalizer.centre, normalizer.spread},
                         block_id() % CK_NORMALIZE_CLUSTER - patch.chunk + to);
        mailbox.await_all_bytes();
        normalizer.join_moments(0, 1,
                                [&](int chunk) CK_LAMBDA { return load<Pair>(inbox + chunk * patch.seats); });
        return true;
    });
}

} // namespace ck

#define CLUSTER_KERNEL(name, blocks)                                                                         \
    extern "C" __global__ void __launch_bounds__(CK_ROWS_THREADS, blocks)                                    \
        __cluster_dims__(CK_NORMALIZE_CLUSTER) name(const __grid_constant__ ck_patch_args args)

CLUSTER_KERNEL(ck_norm_patch_cluster, 5)
{
    ck::normalize_in_cluster<float, false>(args);
}

CLUSTER_KERNEL(ck_softmax_patch_cluster, 5)
{
    ck::normalize_in_cluster<float, true>(args);
}

CLUSTER_KERNEL(ck_normalize_patch_cluster_f64, 3)
{
    if (ck_is_softmax(args.rows.plan.kind))
        ck::normalize_in_cluster<double, true>(args);
    else
        ck::normalize_in_cluster<double, false>(args);
}
