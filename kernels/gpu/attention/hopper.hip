/*
 * Attention for many queries on Hopper. A block stays on its multiprocessor and takes job after job. Two
 * warps load, by TMA, and two warpgroups have 64 of the job's queries each.
 *
 * A warpgroup starts the scores of one step together with the values' product of the step before, also across
 * the end of a job, and runs the softmax beside the latter. The two take turns at starting products, so that
 * the tensor cores work for one while the other is in its softmax.
 */
#include "kernels/gpu/arch/wgmma.hpp"
#include "kernels/gpu/attention/fragments.hpp"

namespace ck::attention
{

using namespace hopper;

/* ---- The instructions that only attention needs ---- */

using Corner = Vec<int32_t, 4>; /* column, query or key, head, batch */

CK_DEVICE void load_box(uint32_t to, const ck_tensor_map &map, Corner at, uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
                 "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(barrier)
                 : "memory");
}

CK_DEVICE void store_box(const ck_tensor_map &map, Corner at, uint32_t from)
{
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(from)
                 : "memory");
}

/* d += A.B, with A in four registers and B transposed. */
#define CK_WGMMA_VALUES(n, count, operands, keep_name)                                                       \
    template <ck_dtype Type> CK_DEVICE void multiply_values(float(&d)[count], const uint32_t *a, uint64_t b) \
    {                                                                                                        \
        if constexpr (Type == CK_F16)                                                                        \
            CK_WGMMA(n, count, "+f", "k16.f32.f16.f16", operands, keep_name, ", 1, 1, 1",                    \
                     CK_REGISTER_INPUTS);                                                                    \
        else                                                                                                 \
            CK_WGMMA(n, count, "+f", "k16.f32.bf16.bf16", operands, keep_name, ", 1, 1, 1",                  \
                     CK_REGISTER_INPUTS);                                                                    \
    }

CK_WGMMA_VALUES(64, 32, "{%32, %33, %34, %35}, %36", "%37")
CK_WGMMA_VALUES(128, 64, "{%64, %65, %66, %67}, %68", "%69")
CK_WGMMA_VALUES(256, 128, "{%128, %129, %130, %131}, %132", "%133")

/* ---- Shared memory ---- */

constexpr int tile_rows = CK_HOPPER_ATTENTION_ROWS, group_rows = tile_rows / 2, consumer_warps = 8;
constexpr int box_columns = 64, line_bytes = 128, value_rows = CK_HOPPER_ATTENTION_V_ROWS;

/* A job, as the warp that loads Q hands it on. After the last comes one with no steps. */
struct alignas(16) Ticket {
    int steps, first_key;
    ck_key_range filled;
    Row first;
    float sink;
};

/* A position in the ring of one operand. Its barriers start at byte `Barriers`, and its stages at `Data`. */
template <int Stages, int Bytes, int Barriers, int Data> struct Stream {
    static constexpr int bytes = Bytes, end = Data + Stages * Bytes;
    uint32_t count = 0;

    CK_DEVICE int stage() const
    {
        return count % Stages;
    }
    CK_DEVICE char *data() const
    {
        return shared_memory() + Data + stage() * Bytes;
    }
    CK_DEVICE uint32_t address() const
    {
        return shared_address(data());
    }
    CK_DEVICE uint32_t full() const
    {
        return shared_address(shared_memory()) + Barriers + 16 * stage();
    }

    /* By one thread. */
    static CK_DEVICE void set_up()
    {
        for (Stream each; each.count < Stages; each.count++) {
            barrier_init(each.full(), 1);
            barrier_init(each.full() + 8, consumer_warps);
        }
    }

    CK_DEVICE void wait_until_empty() const
    {
        barrier_wait(full() + 8, ~(count / Stages) & 1);
    }
    CK_DEVICE void wait_until_full() const
    {
        barrier_wait(full(), count / Stages & 1);
    }
    CK_DEVICE void release()
    {
        barrier_arrive_warp(full() + 8);
        count++;
    }
};

template <int Size> struct Layout {
    static constexpr int keys = CK_HOPPER_ATTENTION_KEYS(Size), boxes = Size / box_columns;
    static constexpr int stages = Size > 64 ? 2 : 4, store_bytes = CK_HOPPER_STORE_ROWS * line_bytes;
    using Q = Stream<(Size > 128 ? 1 : 2), tile_rows * Size * 2, 0, 1024>;
    using K = Stream<stages, keys * Size * 2, 128, Q::end>;
    using V = Stream<stages, keys * Size * 2, 256, K::end>;
    static_assert(V::end + consumer_warps * 2 * store_bytes <= CK_HOPPER_SHARED_BYTES,
                  "with two boxes for each warp");

    static CK_DEVICE Ticket &ticket_of(const Q &q)
    {
        return reinterpret_cast<Ticket *>(shared_memory() + 512)[q.stage()];
    }
};

/* ---- Loading ---- */

template <int Size> struct Producer : Layout<Size> {
    using L = Layout<Size>;
    const ck_hopper_attention_args &args;

    /* Blocks take the jobs of each round in the other order, which evens out a slope in their lengths. */
    CK_DEVICE Ticket ticket(uint32_t round, bool counts) const
    {
        const ck_attention_args &a = args.attention;
        const uint32_t number = round * args.blocks + (round % 2 ? args.blocks - 1 - block_id() : block_id());
        if (number >= a.order.jobs)
            return {};
        const Job job(a.order, number, tile_rows);
        const ck_key_range filled = job.filled(a, counts);
        const ck_key_range seen =
            ck_keys_seen(a.band, filled, job.first_row, lesser(job.first_row + tile_rows, a.queries) - 1);
        const int steps = seen.end > seen.begin ? (seen.end - seen.begin + L::keys - 1) / L::keys : 1;
        return {steps, seen.begin, filled, {job.batch, job.unit, job.first_row}, sink_of(a, job.unit)};
    }

    CK_DEVICE Corner key_corner(const Ticket &job, int box, int key) const
    {
        return {{box * box_columns, job.first_key + key, divide(job.first.head, args.attention.group).whole,
                 job.first.batch}};
    }

    CK_DEVICE void load_queries_and_keys() const
    {
        typename L::Q q;
        typename L::K k;
        for (;; q.count++) {
            const Ticket job = ticket(q.count, true);
            q.wait_until_empty();
            L::ticket_of(q) = job;
            if (job.steps == 0)
                return barrier_arrive(q.full());
            barrier_arrive_expecting(q.full(), q.bytes);
            for (int box = 0; box < L::boxes; box++)
                load_box(q.address() + box * tile_rows * line_bytes, args.q_map,
                         {{box * box_columns, job.first.query, job.first.head, job.first.batch}}, q.full());
            for (int step = 0; step < job.steps; step++, k.count++) {
                k.wait_until_empty();
                barrier_arrive_expecting(k.full(), k.bytes);
                for (int box = 0; box < L::boxes; box++)
                    load_box(k.address() + box * L::keys * line_bytes, args.k_map,
                             key_corner(job, box, step * L::keys), k.full());
            }
        }
    }

    CK_DEVICE void load_values() const
    {
        typename L::V v;
        for (uint32_t round = 0;; round++) {
            const Ticket job = ticket(round, false);
            if (job.steps == 0)
                return;
            for (int step = 0; step < job.steps; step++, v.count++) {
                v.wait_until_empty();
                barrier_arrive_expecting(v.full(), v.bytes);
                for (int box = 0; box < L::boxes * L::keys / value_rows; box++)
                    load_box(v.address() + box * value_rows * line_bytes, args.v_map,
                             key_corner(job, box % L::boxes, step * L::keys + box / L::boxes * value_rows),
                             v.full());
            }
        }
    }
};

/* ---- Computing ---- */

template <ck_dtype Type, int Size> struct Consumer {
    using L = Layout<Size>;
    using F = Fragments<Type>;
    static constexpr int keys = L::keys;
    /* A shift stays until a score passes it by so much more. Then the sums seldom need scaling, and f16 still
     * holds a weight. */
    static constexpr float slack = 8;

    const ck_hopper_attention_args &args;
    const int warp, group;
    /* They live outside, since nvcc keeps so large a struct in memory. */
    float (&scores)[keys / 2], (&sums)[Size / 2];
    uint32_t (&rounded)[keys / 4];
    const Scorer<float> scorer{args.attention};
    typename L::Q q;
    typename L::K k;
    typename L::V v;

    Ticket job;
    int key, steps_left;
    ck_key_range seen_by_all;
    Weights<float> weights[2];
    float factors[2];

    CK_DEVICE void await_turn() const
    {
        partial_barrier<2 * warpgroup_size>(group);
    }

    CK_DEVICE void end_turn() const
    {
        partial_arrive<2 * warpgroup_size>(1 - group);
    }

    CK_DEVICE bool take_job()
    {
        q.wait_until_full();
        job = shuffle(L::ticket_of(q), 0); /* so that the compiler knows it to be uniform */
        job.first.query += warp * atom_size;
        key = job.first_key;
        steps_left = job.steps;
        seen_by_all =
            ck_keys_seen(args.attention.band, job.filled, job.first.query + atom_size - 1, job.first.query);
        return job.steps > 0;
    }

    CK_DEVICE void start_scores()
    {
        const SharedMatrix<false> a(q.address() + group * group_rows * line_bytes), b(k.address());
        wgmma_begin();
        CK_UNROLL
        for (int i = 0; i < Size / 16; i++)
            wgmma<Type, false, false>(scores, a.moved(i / 4 * tile_rows * line_bytes)[i % 4],
                                      b.moved(i / 4 * keys * line_bytes)[i % 4], i > 0);
        wgmma_commit();
    }

    /* TMA brings whole boxes, and what lies past `end` may be NaN, which a weight of 0 does not hide. */
    CK_DEVICE void clear_unfilled_values() const
    {
        if (key <= job.filled.end || job.filled.end == args.attention.keys)
            return;
        v.wait_until_full();
        const int thread = here(thread_id()) % warpgroup_size;
        CK_NO_UNROLL
        for (int first = greater(job.filled.end - (key - keys), 0); first < keys;
             first += warpgroup_size / 8) {
            const int line = lesser(first + thread / 8, keys - 1);
            CK_UNROLL
            for (int box = 0; box < L::boxes; box++)
                store(v.data() +
                          ((line / value_rows * L::boxes + box) * value_rows + line % value_rows) *
                              line_bytes +
                          thread % 8 * 16,
                      Vec<uint32_t, 4>{});
        }
        publish_shared();
        warp_barrier();
        partial_barrier<warpgroup_size>(2 + group);
    }

    CK_DEVICE void start_values()
    {
        const SharedMatrix<true> b(v.address());
        wgmma_begin();
        CK_UNROLL
        for (int i = 0; i < keys / 16; i++)
            multiply_values<Type>(sums, &rounded[4 * i], b.moved(i / 4 * value_rows * Size * 2)[i % 4]);
        wgmma_commit();
    }

    CK_DEVICE void mask()
    {
        CK_UNROLL
        for (int r = 0; r < 2; r++) {
            const int query = job.first.query + F::row(r);
            const ck_key_range seen = ck_keys_seen(args.attention.band, job.filled, query, query);
            const uint32_t count = seen.end > seen.begin ? seen.end - seen.begin : 0,
                           first = key + F::key(0) - seen.begin;
            CK_UNROLL
            for (int i = 0; i < keys / 4; i++) {
                float &score = scores[i / 2 * 4 + 2 * r + i % 2];
                score = first + (i / 2 * 8 + i % 2) < count ? score : hidden<float>;
            }
        }
    }

    /* Once the scores are in. */
    CK_DEVICE void weigh()
    {
        pin(scores);
        k.release();
        if (--steps_left == 0)
            q.release();
        if (scorer.cap != 0) {
            CK_UNROLL
            for (float &score : scores)
                score = scorer.capped(score);
        }
        if (key < seen_by_all.begin || key + keys > seen_by_all.end)
            mask();
        key += keys;
        float scale = scorer.cap != 0 ? 1 : scorer.scale, largest[2], subtrahends[2];
        CK_UNROLL
        for (int r = 0; r < 2; r++) {
            float even = scores[2 * r], odd = scores[2 * r + 1];
            CK_UNROLL
            for (int i = 4 + 2 * r; i < keys / 2; i += 4) {
                even = fmaxf(even, scores[i]);
                odd = fmaxf(odd, scores[i + 1]);
            }
            largest[r] = F::largest_of_row(fmaxf(even, odd));
        }
        if (any_lane(is_huge(largest[0], scale) | is_huge(largest[1], scale))) {
            CK_UNROLL
            for (float &score : scores)
                score *= scale;
            largest[0] *= scale;
            largest[1] *= scale;
            scale = 1;
        }
        CK_UNROLL
        for (int r = 0; r < 2; r++) {
            const float least = fused(largest[r], scale, -headroom);
            const bool rises = least - weights[r].shift >= slack;
            const float factor = weights[r].raise_to(rises ? least : hidden<float>);
            factors[r] = rises ? factor : 1;
            subtrahends[r] = weights[r].subtrahend();
        }
        CK_UNROLL
        for (int i = 0; i < keys / 2; i++) {
            scores[i] = power(fused(scores[i], scale, -subtrahends[i / 2 % 2]));
            weights[i / 2 % 2].total += scores[i];
        }
        pin(scores);
    }

    /* Once the values' product is done. */
    CK_DEVICE void round_weights()
    {
        CK_UNROLL
        for (int i = 0; i < keys / 4; i++)
            rounded[i] = pack<Type>(scores[2 * i], scores[2 * i + 1]);
        pin(rounded);
    }

    CK_DEVICE void finish_values()
    {
        /* This passes at once. But it is a loop, and without one ptxas moves the wait above the softmax. */
        v.wait_until_full();
        wgmma_wait<0>();
        pin(sums);
        pin(rounded);
        v.release();
    }

    /* What the last step of a job leaves for its results. */
    struct Ending {
        Row first;
        float factors[2];
    };

    CK_DEVICE Ending ending() const
    {
        Ending end = {job.first};
        CK_UNROLL
        for (int r = 0; r < 2; r++)
            end.factors[r] =
                Weights<float>{weights[r].shift, F::sum_of_row(weights[r].total)}.finish(job.sink);
        return end;
    }

    /* Each warp stores its own rows, through two boxes of its own. */
    CK_DEVICE void write(const Ending &end) const
    {
        const int lane = here(lane_id());
        CK_UNROLL
        for (int box = 0; box < L::boxes; box++) {
            const uint32_t buffer =
                shared_address(shared_memory()) + L::V::end + (2 * warp + box % 2) * L::store_bytes;
            wait_for_stores<(L::boxes > 1)>();
            warp_barrier();
            CK_UNROLL
            for (int piece = 0; piece < 8; piece += 2) {
                const float *some = &sums[box * 32 + piece * 4];
                uint32_t words[4];
                CK_UNROLL
                for (int i = 0; i < 4; i++)
                    words[i] =
                        pack<Type>(some[2 * i] * end.factors[i % 2], some[2 * i + 1] * end.factors[i % 2]);
                store_matrices<false>(buffer + swizzled(lane % 16, piece + lane / 16), words);
            }
            publish_shared();
            warp_barrier();
            if (elect_one())
                store_box(args.output_map,
                          {{box * box_columns, end.first.query, end.first.head, end.first.batch}}, buffer);
            warp_barrier();
        }
    }

    CK_DEVICE void weigh_first()
    {
        weights[0] = weights[1] = Weights<float>::none();
        weigh();
    }

    CK_DEVICE void start_both()
    {
        k.wait_until_full();
        await_turn();
        start_scores();
        v.wait_until_full();
        start_values();
        end_turn();
    }

    CK_DEVICE void clear_sums()
    {
        CK_UNROLL
        for (float &sum : sums)
            sum = 0;
        pin(sums);
    }

    CK_DEVICE void run()
    {
        if (group == 1)
            end_turn();
        take_job();
        k.wait_until_full();
        start_scores();
        wgmma_wait<0>();
        weigh_first();
        round_weights();
        for (;;) {
            clear_sums();
            while (steps_left > 0) {
                start_both();
                wgmma_wait<1>();
                weigh();
                finish_values();
                if (any_lane(factors[0] != 1 || factors[1] != 1)) {
                    CK_UNROLL
                    for (int i = 0; i < Size / 2; i++)
                        sums[i] *= factors[i / 2 % 2];
                }
                pin(sums);
                round_weights();
            }
            const Ending end = ending();
            clear_unfilled_values();
            if (!take_job()) {
                v.wait_until_full();
                start_values();
                finish_values();
                write(end);
                break;
            }
            start_both();
            wgmma_wait<1>();
            weigh_first();
            finish_values();
            round_weights();
            write(end);
        }
        if (group == 0)
            await_turn();
        wait_for_stores<0>();
    }
};

template <ck_dtype Type, int Size> CK_DEVICE void attend_on_hopper(const ck_hopper_attention_args &args)
{
    using L = Layout<Size>;
    const int warp = uniform_warp_id();
    if (thread_id() == 0) {
        L::Q::set_up();
        L::K::set_up();
        L::V::set_up();
        publish_shared();
    } else if (warp == 1 && lane_id() < 4) {
        prefetch_map(&args.q_map + lane_id());
    }
    barrier();
    admit_next_kernel();
    await_earlier_kernels();
    if (warp < 4) {
        shrink_registers<40>();
        const Producer<Size> producer = {{}, args};
        if (warp == 0 && elect_one())
            producer.load_queries_and_keys();
        else if (warp == 1 && elect_one())
            producer.load_values();
    } else {
        grow_registers<232>();
        float scores[L::keys / 2], sums[Size / 2];
        uint32_t rounded[L::keys / 4];
        Consumer<Type, Size>{args, warp - 4, warp / 4 - 1, scores, sums, rounded}.run();
    }
}

} // namespace ck::attention

#define INSTANCE(type, dtype, size)                                                                          \
    CK_KERNEL(ck_attention_wgmma_##type##_##size, CK_HOPPER_ATTENTION_THREADS, ck_hopper_attention_args)     \
    {                                                                                                        \
        ck::attention::attend_on_hopper<dtype, size>(args);                                                  \
    }

INSTANCE(f16, CK_F16, 64)
INSTANCE(f16, CK_F16, 128)
INSTANCE(f16, CK_F16, 256)
INSTANCE(bf16, CK_BF16, 64)
INSTANCE(bf16, CK_BF16, 128)
INSTANCE(bf16, CK_BF16, 256)
