/* Hopper's norms and softmax of the longest rows, as ck_normalize_lagged_args lays them out. */
#include "kernels/gpu/rows/lagged_part.hpp"

namespace ck
{

/* Two values in global memory, with their bits flipped. A word that is still 0 is missing. */
template <class T> struct Post {
    using Pair = Vec<T, 2>;
    static constexpr int count = sizeof(Pair) / sizeof(uint64_t);
    static constexpr int pause_ns = 100;
    using Words = Vec<uint64_t, count>;

    volatile uint64_t words[count];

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

    CK_DEVICE Pair await(Words seen) const
    {
        for (; seen[0] == 0 || seen[count - 1] == 0; seen = peek())
            __nanosleep(pause_ns);
        CK_UNROLL
        for (uint64_t &word : seen.v)
            word = ~word;
        return bit_cast<Pair>(seen);
    }
};

/* The moments of its chunks, and then its scaling. */
template <class T> CK_DEVICE Post<T> *posts_of(const ck_normalize_lagged_args &args, uint32_t row)
{
    return static_cast<Post<T> *>(args.posts) + int64_t{row} * (args.rows.plan.chunks + 1);
}

/* Each thread gets the posts that it will join. */
template <class T> CK_DEVICE void collect(const Post<T> *posts, int chunks, ck_moments *collected)
{
    typename Post<T>::Words seen[CK_LAGGED_POSTS] = {};
    const auto for_each = [&](auto visit) CK_LAMBDA {
        CK_UNROLL
        for (int k = 0; k < CK_LAGGED_POSTS; k++)
            if (const int chunk = k * CK_ROWS_THREADS + thread_id(); chunk < chunks)
                visit(k, chunk);
    };
    for_each([&](int k, int chunk) CK_LAMBDA { seen[k] = posts[chunk].peek(); });
    for_each([&](int k, int chunk) CK_LAMBDA {
        const auto pair = posts[chunk].await(seen[k]);
        collected[chunk] = {pair[0], pair[1]};
    });
}

template <class T, bool Softmax, class Tag>
CK_DEVICE void measure_chunk(const ck_normalize_lagged_args &args, uint32_t turn)
{
    const ck_normalize_plan &plan = args.rows.plan;
    const uint32_t number = quotient_of(turn, args.by_chunks);
    const int chunk = turn - number * plan.chunks;
    if (number >= plan.rows)
        return;
    LaggedChunk<T, Tag> held(args.rows, number, chunk);
    Normalizer<LaggedChunk<T, Tag>, Softmax> row{held};
    row.take_sign();
    row.measure();
    Post<T> *const posts = posts_of<T>(args, number);
    if (thread_id() == 0)
        posts[chunk].publish(row.centre, row.spread);
    if (chunk + 1 < plan.chunks)
        return;
    ck_moments *const collected = reinterpret_cast<ck_moments *>(shared_memory() + CK_NORMALIZE_RESERVED);
    collect(posts, plan.chunks, collected);
    row.join_moments(CK_ROWS_THREADS, [&](int which) CK_LAMBDA { return collected[which]; });
    if (thread_id() == 0) {
        const auto scaling = RowScaling<T, Softmax>::of(plan, row.centre, row.spread);
        posts[plan.chunks].publish(scaling.centre, scaling.factor);
    }
}

/* One thread of a block waits for a row's post. With one in each warp, they would queue at its line. */
template <class T, bool Softmax>
CK_DEVICE void write_part(const ck_normalize_lagged_args &args, uint32_t number)
{
    const uint32_t slow = quotient_of(number, args.by_period), fast = number - slow * args.period;
    const uint32_t row = args.goes_across ? fast : slow, place = args.goes_across ? slow : fast;
    const int part = args.reverses ? args.parts - 1 - place : place;
    auto &scaling = *reinterpret_cast<RowScaling<T, Softmax> *>(shared_memory());
    const LaggedPart<T, Softmax> writer = {args, part, RowOrigins(args.rows, row, !Softmax), scaling};
    await_earlier_kernels();
    writer.write([&]() CK_LAMBDA {
        if (thread_id() == 0) {
            const Post<T> &post = posts_of<T>(args, row)[args.rows.plan.chunks];
            const auto pair = post.await(post.peek());
            scaling = {pair[0], pair[1]};
        }
        barrier();
    });
}

template <class T, bool Softmax> CK_DEVICE void normalize_lagged(const ck_normalize_lagged_args &args)
{
    constexpr uint32_t writers = Softmax ? 1 : CK_LAGGED_NORM_WRITERS;
    admit_next_kernel();
    const uint32_t turn = block_id() / (1 + writers), place = block_id() % (1 + writers);
    if (place == 0)
        with_float_type<T>(args.rows.operands[CK_NORMALIZE_SOURCE].dtype,
                           [&](auto tag) CK_LAMBDA { measure_chunk<T, Softmax, decltype(tag)>(args, turn); });
    else if (turn >= args.lag)
        write_part<T, Softmax>(args, (turn - args.lag) * writers + place - 1);
}

} // namespace ck

CK_KERNEL_RESIDENT(ck_norm_lagged, CK_ROWS_THREADS, 4, ck_normalize_lagged_args)
{
    ck::normalize_lagged<float, false>(args);
}

CK_KERNEL_RESIDENT(ck_softmax_lagged, CK_ROWS_THREADS, 4, ck_normalize_lagged_args)
{
    ck::normalize_lagged<float, true>(args);
}

CK_KERNEL_RESIDENT(ck_normalize_lagged_f64, CK_ROWS_THREADS, 4, ck_normalize_lagged_args)
{
    if (ck_is_softmax(args.rows.plan.kind))
        ck::normalize_lagged<double, true>(args);
    else
        ck::normalize_lagged<double, false>(args);
}
