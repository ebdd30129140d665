/* Hopper's norms and softmax of long rows. Most take several blocks, which wait for each other's moments. */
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
    row.join_moments(CK_NORMALIZE_CLUSTER, [](int chunk) CK_LAMBDA { return Inbox::own().moments[chunk]; });
    row.write();
}

/* ---- Across the grid ---- */

/* About 4 MiB. With 1 or 10 MiB, the rate is up to a tenth lower. */
constexpr int blocks_ahead = 112;
/* Together a few hundred microseconds. On a device with room, half as many polls are enough. */
constexpr int most_polls = 256, pause_ns = 256;

/*
 * The moments of a chunk in global memory, where a word that is still 0 is missing. So each is stored xor a
 * rare one. Moments that hold that very word are never seen to come, and wait for the second launch.
 */
template <class T> struct Post {
    struct Moments {
        T centre, spread;
    };
    static constexpr int count = sizeof(Moments) / 4;
    static constexpr uint32_t rare_word = 0x7FA5C3E1;
    using Words = Vec<uint32_t, count>;

    Words words;

    static CK_DEVICE Words flipped(Words given)
    {
        CK_UNROLL
        for (uint32_t &word : given.v)
            word ^= rare_word;
        return given;
    }

    CK_DEVICE void publish(Moments moments)
    {
        hopper::store_relaxed(this, flipped(bit_cast<Words>(moments)));
    }

    /* False if they are still missing after so many reads. */
    CK_DEVICE bool await(int polls, Moments &moments) const
    {
        for (;; __nanosleep(pause_ns)) {
            const Words seen = hopper::load_relaxed<count>(this);
            bool whole = true;
            CK_UNROLL
            for (const uint32_t word : seen.v)
                whole &= word != 0;
            moments = bit_cast<Moments>(flipped(seen));
            if (whole || --polls == 0)
                return whole;
        }
    }
};

CK_DEVICE Seat seat_of(const ck_normalize_grid_args &args, uint32_t block)
{
    const ck_normalize_plan &plan = args.rows.plan;
    const uint32_t turn = block / plan.chunks;
    return Seat(plan, args.rows.copy_pitch ? turn * run_length % args.turns : turn,
                block - turn * plan.chunks);
}

/* A row's blocks start and end together, so the memory would be idle in between. The source is packed. */
CK_DEVICE void prefetch_chunk(const ck_normalize_grid_args &args, uint32_t block)
{
    const ck_normalize_plan &plan = args.rows.plan;
    const ck_rows_operand &source = args.rows.operands[CK_NORMALIZE_SOURCE];
    const Seat seat = seat_of(args, block);
    const int64_t first = source.offset + int64_t{seat.row} * plan.length + seat.start_of(seat.chunk);
    if (block < gridDim.x)
        prefetch_within(source.data, first * source.size, plan.chunk_length * source.size,
                        source.end * source.size);
}

/* False if the block gave up waiting, and wrote nothing. In the second launch every post is there. */
template <class Held, bool Softmax>
CK_DEVICE bool normalize_chunk(const ck_normalize_grid_args &args, uint32_t block)
{
    using OwnPost = Post<typename Held::Value>;
    const ck_normalize_plan &plan = args.rows.plan;
    Held held(args.rows, seat_of(args, block), !Softmax);
    OwnPost *const posts = static_cast<OwnPost *>(args.posts) + held.seat.row * plan.chunks;
    held.stage(CK_NORMALIZE_SOURCE);
    if (args.rows.prefetches && thread_id() == 0)
        prefetch_chunk(args, block + blocks_ahead);
    await_cells();
    /* Once a block has given up, the device is crowded, and no other waits. */
    const int polls = *static_cast<volatile uint32_t *>(args.deferred_count) ? 1 : most_polls;
    Normalizer<Held, Softmax> row{held};
    row.take_sign();
    if (plan.measures) {
        row.measure();
        if (thread_id() == 0)
            posts[held.seat.chunk].publish({row.centre, row.spread});
    }
    typename OwnPost::Moments moments = {};
    const bool arrived = thread_id() >= plan.chunks || posts[thread_id()].await(polls, moments);
    if (!__syncthreads_and(arrived || !plan.measures))
        return false;
    row.join_moments(CK_ROWS_THREADS, [&](int) CK_LAMBDA { return moments; });
    row.write();
    return true;
}

template <class Held, bool Softmax> CK_DEVICE void normalize_in_grid(const ck_normalize_grid_args &args)
{
    admit_next_kernel();
    await_earlier_kernels();
    const bool is_first = args.rows.plan.measures;
    const uint32_t count = is_first ? gridDim.x : *args.deferred_count;
    CK_NO_UNROLL
    for (uint32_t i = block_id(); i < count; i += gridDim.x) {
        const uint32_t block = is_first ? i : args.deferred[i];
        if (!normalize_chunk<Held, Softmax>(args, block) && thread_id() == 0)
            args.deferred[atomic_add(args.deferred_count, 1U)] = block;
    }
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

#define GRID_INSTANCE(name, blocks, term_bytes, softmax)                                                     \
    CK_KERNEL_RESIDENT(name, CK_ROWS_THREADS, blocks, ck_normalize_grid_args)                                \
    {                                                                                                        \
        if (args.rows.is_dense)                                                                              \
            ck::normalize_in_grid<ck::Staged<float, true, term_bytes>, softmax>(args);                       \
        else                                                                                                 \
            ck::normalize_in_grid<ck::Staged<float, false, term_bytes>, softmax>(args);                      \
    }

GRID_INSTANCE(ck_norm_grid, 4, 32, false)
GRID_INSTANCE(ck_softmax_grid, 5, 32, true)

CK_KERNEL_RESIDENT(ck_normalize_grid_f64, CK_ROWS_THREADS, 3, ck_normalize_grid_args)
{
    if (ck_is_softmax(args.rows.plan.kind))
        ck::normalize_in_grid<ck::Staged<double, false, 64>, true>(args);
    else
        ck::normalize_in_grid<ck::Staged<double, false, 64>, false>(args);
}
