/*
 * The dense product on Hopper. Two threads of the first warpgroup feed A and B to a ring of stages through
 * TMA, and run ahead into the next tile while this one is stored. Each other warpgroup multiplies 64 rows of
 * the tile. In a cluster of two, the blocks' tiles lie side by side and share one operand.
 *
 * In ping-pong, the two warpgroups take whole tiles in turn instead, so that one multiplies while the other
 * runs its epilogue.
 *
 * With the operands swapped, the product is computed transposed, and each warpgroup has 64 columns. The rows
 * are then wgmma's N, so a launch may choose any multiple of 16 for the height of its tiles, and a tile with
 * fewer rows, such as an expert's, takes less time.
 *
 * A grouped kernel takes many products, one after the other, with no break in its ring.
 */
#ifndef CK_GPU_GEMM_HOPPER_DENSE_HPP
#define CK_GPU_GEMM_HOPPER_DENSE_HPP

#include "kernels/gpu/arch/wgmma.hpp"
#include "kernels/gpu/gemm/hopper/epilogue.hpp"
#include "kernels/gpu/gemm/hopper/loader.hpp"
#include "kernels/gpu/gemm/hopper/ring.hpp"
#include "kernels/gpu/gemm/hopper/stream_k.hpp"

namespace ck::hopper
{

/* As a `Kind`, CK_BF16 also stands for f16, CK_F8E4M3 also for E5M2, and CK_F32 for TF32. */
template <ck_dtype Kind, int TileM, int TileN, int Cluster, ck_hopper_form Form> class Dense
{
    typedef ck_hopper_dense_args Args;
    typedef std::conditional_t<Kind == CK_I8, int32_t, float> Acc;
    static constexpr bool pingpong = Form == CK_HOPPER_PINGPONG, swapped = Form == CK_HOPPER_SWAPPED;
    static constexpr int strips = pingpong ? 2 : 1;        /* of 64 rows, for each warpgroup */
    static constexpr int length = swapped ? TileM : TileN; /* of a strip */
    typedef Acc Accumulators[strips][length / 2];
    typedef Epilogue<Acc, length, swapped, strips> TileEpilogue;
    static_assert(!swapped || (Kind == CK_BF16 && TileN == 128), "two warpgroups, and 16 bits");
    static_assert(!pingpong || (TileM == 128 && Kind != CK_F8E4M3), "two warpgroups, and one main loop");

    static constexpr int element_bytes = Kind == CK_F32 ? 4 : Kind == CK_BF16 ? 2 : 1;
    static constexpr int consumer_warps = (swapped ? TileN : TileM) / 16,
                         strip_bytes = 64 * CK_HOPPER_ROW_BYTES;

    static constexpr bool may_transpose = Kind == CK_BF16 && !swapped;

    static CK_DEVICE int tile_m(const Args &args)
    {
        return swapped ? args.tile_m : TileM;
    }
    static CK_DEVICE int a_bytes(const Args &args)
    {
        return Form == CK_HOPPER_GROUPED ? TileM * CK_HOPPER_ROW_BYTES : args.a_bytes;
    }

    /* Where this block's tile begins. */
    static CK_DEVICE int first_row(const Args &args, const Job &job)
    {
        return job.first_row + (Cluster > 1 && args.b.shared ? block_id() % Cluster * tile_m(args) : 0);
    }
    static CK_DEVICE int first_column(const Args &args, const Job &job)
    {
        return (Cluster > 1 && args.a.shared ? job.column * Cluster + block_id() % Cluster : job.column) *
               TileN;
    }

    /* ---- Producers ---- */

    /* loader_of(job) fills each stage from `offset` on. */
    template <class LoaderOf>
    static CK_DEVICE void produce(const Args &args, Ring &ring, int taker, int offset, LoaderOf loader_of)
    {
        Scheduler scheduler(args.schedule, taker);
        bool first = true;
        for (Job job; scheduler.next(job); first = false) {
            const auto loader = loader_of(job);
            if (first)
                loader.prefetch(job);
            await_earlier_kernels();
            CK_NO_UNROLL
            for (int step = job.first_step; step < job.first_step + job.steps; step++, ring.advance()) {
                ring.wait_until_empty();
                barrier_arrive_expecting(ring.full(), loader.bytes());
                loader.load(shared_address(ring.data()) + offset, step, ring.full());
            }
        }
        /* The block must live until its partner has signalled its barriers for the last time. */
        if (Cluster > 1) {
            CK_NO_UNROLL
            for (int i = 0; i < ring.stages; i++, ring.advance())
                ring.wait_until_empty();
        }
    }

    static CK_DEVICE void produce_a(const Args &args, Ring &ring, int taker)
    {
        if (args.image.tap_steps)
            return produce(args, ring, taker, 0, [&](const Job &job) {
                return ImageLoader<element_bytes, Cluster>(args.a, args.image, first_row(args, job),
                                                           tile_m(args));
            });
        produce(args, ring, taker, 0, [&](const Job &job) {
            return TileLoader<TileM, element_bytes, Cluster, may_transpose>(args.a, first_row(args, job),
                                                                            job.batch, tile_m(args));
        });
    }

    static CK_DEVICE void produce_b(const Args &args, Ring &ring, int taker)
    {
        produce(args, ring, taker, a_bytes(args), [&](const Job &job) {
            return TileLoader<TileN, element_bytes, Cluster, may_transpose, true>(
                args.b, first_column(args, job), job.batch);
        });
    }

    /* ---- Consumers ---- */

    /* Where wgmma's operands lie in a stage, for one warpgroup. */
    struct Offsets {
        int a, b;
        int warpgroup;
    };

    /* Of a job, in this block. */
    struct Extent {
        int rows, steps;
    };

    /* A stage is written by both producers of a cluster, so both are told. */
    static CK_DEVICE void release(uint32_t empty)
    {
        if (lane_id() >= Cluster)
            return;
        if (Cluster > 1)
            barrier_arrive_in_block(empty, lane_id());
        else
            barrier_arrive(empty);
    }

    template <ck_dtype Type, bool TransposeA, bool TransposeB, int Count>
    static CK_DEVICE void start_step(Acc (&acc)[strips][Count], uint32_t a_address, uint32_t b_address,
                                     bool keep)
    {
        const SharedMatrix<TransposeA> a(a_address);
        const SharedMatrix<TransposeB> b(b_address);
        wgmma_begin();
        CK_UNROLL
        for (int i = 0; i < 4; i++) {
            CK_UNROLL
            for (int strip = 0; strip < strips; strip++)
                wgmma<Type, TransposeA, TransposeB>(acc[strip], a.moved(strip * strip_bytes)[i], b[i],
                                                    keep || i > 0);
        }
        wgmma_commit();
    }

    /* One step is always queued behind the one that runs, so that the tensor cores never wait. */
    template <ck_dtype Type, bool TransposeA = false, bool TransposeB = false, int Count>
    static CK_DEVICE void multiply_steps(Acc (&acc)[strips][Count], Ring &ring, Offsets offsets, int steps)
    {
        const auto start = [&](bool keep) {
            const uint32_t data = shared_address(ring.data()), empty = ring.empty();
            ring.wait_until_full();
            start_step<Type, TransposeA, TransposeB>(acc, data + offsets.a, data + offsets.b, keep);
            ring.advance();
            return empty;
        };
        /* Apart from the others, so that the compiler sees that nothing need clear the accumulators. */
        uint32_t previous = start(false);
        CK_NO_UNROLL
        for (int step = 1; step < steps; step++) {
            const uint32_t running = start(true);
            wgmma_wait<1>();
            release(previous);
            previous = running;
        }
        if constexpr (pingpong)
            partial_arrive<2 * warpgroup_size>(offsets.warpgroup);
        wgmma_wait<0>();
        CK_UNROLL
        for (auto &strip : acc)
            pin(strip);
        release(previous);
    }

    /* Finds the main loop for the tile's height by bisection. */
    template <ck_dtype Type, int Least = CK_HOPPER_LEAST_SWAPPED_ROWS, int Most = TileM>
    static CK_DEVICE void multiply_swapped(Accumulators &acc, Ring &ring, Offsets offsets, Extent extent)
    {
        constexpr int middle = (Least + Most) / 32 * 16;
        if constexpr (Least == Most) {
            /* wgmma is serialized if it has a part of a longer array, or if the loops' ends are merged. */
            Acc own[1][Most / 2] = {};
            multiply_steps<Type>(own, ring, offsets, extent.steps);
            CK_UNROLL
            for (int i = 0; i < Most / 2; i++)
                acc[0][i] = copy_apart<Most>(own[0][i]);
        } else if (extent.rows <= middle) {
            multiply_swapped<Type, Least, middle>(acc, ring, offsets, extent);
        } else {
            multiply_swapped<Type, middle + 16, Most>(acc, ring, offsets, extent);
        }
    }

    template <ck_dtype Type>
    static CK_DEVICE void multiply_layouts(const Args &args, Accumulators &acc, Ring &ring, Offsets offsets,
                                           Extent extent)
    {
        const int steps = extent.steps;
        if constexpr (swapped) {
            multiply_swapped<Type>(acc, ring, offsets, extent);
        } else if (args.b.transposed) {
            if (args.a.transposed)
                multiply_steps<Type, true, true>(acc, ring, offsets, steps);
            else
                multiply_steps<Type, false, true>(acc, ring, offsets, steps);
        } else if (args.a.transposed) {
            multiply_steps<Type, true, false>(acc, ring, offsets, steps);
        } else {
            multiply_steps<Type>(acc, ring, offsets, steps);
        }
    }

    /*
     * The FP8 instructions keep too few bits for a long sum, so each step starts from zero and is added in
     * f32. Registers allow that for 128 columns at a time. While one warpgroup adds, the other multiplies.
     */
    template <ck_dtype Type>
    static CK_DEVICE void multiply_fp8(Accumulators &acc, Ring &ring, Offsets offsets, int steps)
    {
        constexpr int width = 128;
        float part[1][width / 2] = {};
        CK_NO_UNROLL
        for (int step = 0; step < steps; step++, ring.advance()) {
            const uint32_t data = shared_address(ring.data());
            ring.wait_until_full();
            CK_UNROLL
            for (int column = 0; column < TileN; column += width) {
                pin(part[0]);
                start_step<Type, false, false>(part, data + offsets.a,
                                               data + offsets.b + column * CK_HOPPER_ROW_BYTES, false);
                wgmma_wait<0>();
                pin(part[0]);
                if (column + width == TileN)
                    release(ring.empty());
                CK_UNROLL
                for (int i = 0; i < width / 2; i++)
                    acc[0][column / 2 + i] += part[0][i];
            }
        }
    }

    static CK_DEVICE void multiply(const Args &args, Accumulators &acc, Ring &ring, Offsets offsets,
                                   Extent extent)
    {
        if constexpr (Kind == CK_BF16) {
            if (args.type == CK_BF16)
                multiply_layouts<CK_BF16>(args, acc, ring, offsets, extent);
            else
                multiply_layouts<CK_F16>(args, acc, ring, offsets, extent);
        } else if constexpr (Kind == CK_F8E4M3) {
            if (args.type == CK_F8E4M3)
                multiply_fp8<CK_F8E4M3>(acc, ring, offsets, extent.steps);
            else
                multiply_fp8<CK_F8E5M2>(acc, ring, offsets, extent.steps);
        } else {
            multiply_steps<Kind>(acc, ring, offsets, extent.steps);
        }
    }

    /* How many of a lane's accumulators are in use. */
    static CK_DEVICE int used_of(const Args &args)
    {
        return (swapped ? args.tile_m : strips * TileN) / 2;
    }

    /* `warp` counts among those that share the tile. */
    static CK_DEVICE void finish(const Args &args, TileEpilogue &epilogue, Accumulators &acc, const Job &job,
                                 Coordinate at, int warp)
    {
        auto &all = reinterpret_cast<Acc(&)[strips * length / 2]>(acc);
        const FixUp<Acc, strips * length / 2, consumer_warps / strips, Cluster> fix_up(args.schedule, warp,
                                                                                       used_of(args));
        if (!epilogue.is_inside(at) || !fix_up.complete(all, job))
            return;
        if constexpr (swapped)
            if (args.output.store == CK_HOPPER_STORE_PIECES)
                return epilogue.write_transposed_pieces(all, at);
        epilogue.write(all, at);
    }

    static CK_DEVICE void consume(const Args &args, Ring &ring, int taker, int warp)
    {
        const int strip = warp / 4 * strip_bytes;
        const Offsets offsets = {swapped ? a_bytes(args) + strip : strip, swapped ? 0 : a_bytes(args),
                                 warp / 4};
        TileEpilogue epilogue(args.output, ring.rest(), warp);
        WarpScheduler scheduler(args.schedule, taker);
        for (Job job; scheduler.next(job);) {
            const int top = first_row(args, job), rows = min(job.end_row - top, tile_m(args));
            const Coordinate at = {first_column(args, job) + (swapped ? warp / 4 * 64 : 0),
                                   top + (swapped ? 0 : 16 * warp), job.output_batch};
            Accumulators acc = {};
            await_earlier_kernels();
            epilogue.begin(at, swapped ? top + rows : job.end_row);
            multiply(args, acc, ring, offsets, {rows, job.steps});
            finish(args, epilogue, acc, job, at, warp);
        }
        epilogue.drain();
    }

    /*
     * A warpgroup arrives at its own barrier as its last step starts, and the other waits there for its turn.
     * That also keeps it from looking at a stage more than one phase early.
     */
    static CK_DEVICE void consume_in_turn(const Args &args, Ring &ring, int taker, int warp)
    {
        const Offsets offsets = {0, a_bytes(args), warp / 4};
        TileEpilogue epilogue(args.output, ring.rest(), warp);
        WarpScheduler scheduler(args.schedule, taker);
        Job job;
        for (bool waits = warp >= 4;; waits = true) {
            if (waits && !scheduler.next(job))
                break;
            if (waits)
                ring.skip(job.steps);
            const bool has_job = scheduler.next(job);
            const Coordinate at = {first_column(args, job), first_row(args, job) + warp % 4 * 16,
                                   job.output_batch};
            await_earlier_kernels();
            if (has_job)
                epilogue.begin(at, job.end_row);
            /* Cleared before the turn, or ptxas would do it between the first instructions. */
            Accumulators acc = {};
            CK_UNROLL
            for (auto &strip : acc)
                pin(strip);
            if (waits)
                partial_barrier<2 * warpgroup_size>(1 - warp / 4);
            if (!has_job)
                break;
            multiply(args, acc, ring, offsets, {TileM, job.steps});
            finish(args, epilogue, acc, job, at, warp % 4);
        }
        epilogue.drain();
    }

    /* for_each_product(visit) calls visit(args, this cluster's number in that product). */
    template <class ForEachProduct> static CK_DEVICE void run(Ring ring, ForEachProduct for_each_product)
    {
        const int warp = uniform_warp_id();
        ring.set_up(warp, 4 + consumer_warps, 2, consumer_warps / strips * Cluster);
        barrier();
        if (Cluster > 1)
            cluster_barrier();
        admit_next_kernel();

        /* Three warpgroups start with 168 registers a thread, and the consumers need the producer's. */
        if (warp < 4) {
            if constexpr (TileM > 64)
                shrink_registers<40>();
            if (warp == 0 && elect_one())
                for_each_product([&](const Args &args, int taker) CK_INLINED {
                    acquire_maps(args.a.map, args.a.edge_map);
                    produce_a(args, ring, taker);
                });
            else if (warp == 1 && elect_one())
                for_each_product([&](const Args &args, int taker) CK_INLINED {
                    acquire_maps(args.b.map, args.b.edge_map);
                    produce_b(args, ring, taker);
                });
        } else {
            if constexpr (TileM > 64)
                grow_registers<232>();
            for_each_product([&](const Args &args, int taker) CK_INLINED {
                acquire_maps(args.output.map);
                if constexpr (pingpong)
                    consume_in_turn(args, ring, taker, warp - 4);
                else
                    consume(args, ring, taker, warp - 4);
            });
        }
    }

    template <class... Maps> static CK_DEVICE void acquire_maps(const Maps &...maps)
    {
        if constexpr (Form == CK_HOPPER_GROUPED)
            (acquire_map(&maps), ...);
    }

  public:
    static CK_DEVICE void run(const Args &args)
    {
        if (wave_id() == 0 && args.output.store == CK_HOPPER_STORE_BOXES && elect_one())
            prefetch_map(&args.output.map);
        warp_barrier();
        run({args.stages, args.stage_bytes},
            [&](auto visit) CK_INLINED { visit(args, block_id() / Cluster); });
    }

    static CK_DEVICE void run(const ck_hopper_group_args &group)
    {
        static_assert(Cluster == 1, "a pair's producers end by draining the ring");
        run({group.stages, (TileM + TileN) * CK_HOPPER_ROW_BYTES}, [&](auto visit) CK_INLINED {
            await_earlier_kernels();
            CK_NO_UNROLL
            for (int i = 0; i < group.count; i++) {
                int taker = block_id() - group.takers[i].first;
                taker += taker < 0 ? group.blocks : 0;
                if (taker < group.takers[i].count)
                    visit(group.members[i], taker);
            }
        });
    }
};

template <ck_hopper_form Form>
using DenseArgs = std::conditional_t<Form == CK_HOPPER_GROUPED, ck_hopper_group_args, ck_hopper_dense_args>;

} // namespace ck::hopper

#define CK_HOPPER_DENSE_KERNEL_1(symbol, m, Args) CK_KERNEL(symbol, CK_HOPPER_DENSE_THREADS(m), Args)
#define CK_HOPPER_DENSE_KERNEL_2(symbol, m, Args)                                                            \
    CK_CLUSTER_KERNEL(symbol, CK_HOPPER_DENSE_THREADS(m), 2, Args)
#define CK_HOPPER_DENSE_KERNEL(name, kind, m, n, cluster, form)                                              \
    CK_HOPPER_DENSE_KERNEL_##cluster(ck_hopper_##name##_##m##x##n##x##cluster##_##form, m,                   \
                                     ck::hopper::DenseArgs<CK_HOPPER_##form>)                                \
    {                                                                                                        \
        ck::hopper::Dense<kind, m, n, cluster, CK_HOPPER_##form>::run(args);                                 \
    }

#endif
