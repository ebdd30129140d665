/*
 * Few rows of f16 or bf16 times large weights, at the speed of memory.
 *
 * The product is computed transposed. A tile is up to 64 rows of weights, so few that all multiprocessors
 * have work without sharing out K. Where the dense kernels would cut K, a sum is set aside and another begun,
 * which gives their bits.
 *
 * Memory should not idle between two products. So a block leaves room for small kernels, and admits the next
 * as its last loads go out. While a block awaits the earlier kernels, it fetches weights into L2.
 */
#include "kernels/gpu/arch/wgmma.hpp"
#include "kernels/gpu/gemm/hopper/loader.hpp"
#include "kernels/gpu/gemm/hopper/ring.hpp"
#include "kernels/gpu/gemm/hopper/run_epilogue.hpp"

namespace ck::hopper
{

template <int TileM> class Narrow
{
    typedef ck_hopper_narrow_args Args;
    typedef float Accumulators[TileM / 2];
    typedef TileLoader<CK_HOPPER_NARROW_COLUMNS, 2, 1, false, true> Weights;

    /* Sums change lanes here, to lie in runs. The padding spreads the banks. */
    typedef float Meeting[TileM][CK_HOPPER_NARROW_COLUMNS + 4];
    static_assert(sizeof(Meeting) <= CK_HOPPER_NARROW_REST_BYTES, "the planner leaves so much");
    static constexpr int row_runs = CK_HOPPER_NARROW_COLUMNS / 4, pass_rows = warpgroup_size / row_runs;

    /*
     * Calls visit(first step, steps) for each stage of a tile, and end_part() after each part of K. As in the
     * scheduler, shares run against K. Handing a stage over takes longer than a step, so it holds several.
     */
    template <class Visit, class EndPart>
    static CK_DEVICE void for_each_stage(const Args &args, Ring &ring, Visit visit, EndPart end_part)
    {
        int step = 0;
        CK_NO_UNROLL
        for (int share = args.parts.count - 1; share >= 0; share--, end_part()) {
            const int end = args.schedule.steps - start_of(args.parts, share);
            CK_NO_UNROLL
            for (; step < end; step += args.stage_steps, ring.advance())
                visit(step, min(args.stage_steps, end - step));
            step = end;
        }
    }

    /* ---- Producers ---- */

    template <class Loader>
    static CK_DEVICE void fill(const Args &args, const Ring &ring, const Loader &loader, int offset,
                               int first, int steps)
    {
        ring.wait_until_empty();
        barrier_arrive_expecting(ring.full(), steps * loader.bytes());
        uint32_t to = shared_address(ring.data()) + offset;
        CK_NO_UNROLL
        for (int step = first; step < first + steps; step++, to += args.step_bytes)
            loader.load(to, step, ring.full());
    }

    static CK_DEVICE void produce_weights(const Args &args, Ring ring)
    {
        Scheduler scheduler(args.schedule, block_id());
        bool first = true;
        for (Job job; scheduler.next(job); first = false) {
            const Weights weights(args.b, job.column * args.tile_n, job.batch, args.tile_n);
            const auto visit = [&](int step, int steps) { fill(args, ring, weights, 0, step, steps); };
            if (first)
                weights.prefetch(job);
            await_earlier_kernels();
            for_each_stage(args, ring, visit, [] {});
        }
        admit_next_kernel();
    }

    static CK_DEVICE void produce_a(const Args &args, Ring ring)
    {
        Scheduler scheduler(args.schedule, block_id());
        prefetch_map_of(args.a, TileM);
        for (Job job; scheduler.next(job);) {
            const TileLoader<TileM, 2> a(args.a, job.first_row, job.batch);
            const auto visit = [&](int step, int steps) {
                fill(args, ring, a, args.tile_n * CK_HOPPER_ROW_BYTES, step, steps);
            };
            await_earlier_kernels();
            for_each_stage(args, ring, visit, [] {});
        }
    }

    /* ---- Consumers ---- */

    /* wgmma reads whole tiles wherever short ones end. What that adds goes into sums that are not stored. */
    template <ck_dtype Type> static CK_DEVICE void multiply(Accumulators &total, Ring &ring, const Args &args)
    {
        Accumulators acc = {};
        bool keep = false;
        const auto visit = [&](int, int steps) {
            SharedMatrix<false> weights(shared_address(ring.data()));
            ring.wait_until_full();
            pin(acc);
            CK_NO_UNROLL
            do {
                const SharedMatrix<false> a = weights.moved(args.tile_n * CK_HOPPER_ROW_BYTES);
                wgmma_begin();
                CK_UNROLL
                for (int i = 0; i < 4; i++)
                    wgmma<Type, false, false>(acc, weights[i], a[i], keep || i > 0);
                wgmma_commit();
                keep = true;
                weights = weights.moved(args.step_bytes);
            } while (--steps > 0);
            wgmma_wait<0>();
            pin(acc);
            barrier_arrive_warp(ring.empty());
        };
        /* Split-K's reduction starts from +0, and adding to -0 changes nothing. */
        CK_UNROLL
        for (float &sum : total)
            sum = args.parts.count > 1 ? 0.0F : -0.0F;
        for_each_stage(args, ring, visit, [&] {
            CK_UNROLL
            for (int i = 0; i < TileM / 2; i++)
                total[i] += acc[i];
            keep = false;
        });
    }

    static CK_DEVICE void consume(const Args &args, Ring ring, int warp)
    {
        Meeting &meeting = *reinterpret_cast<Meeting *>(ring.rest());
        const int column = thread_id() % row_runs * 4, first_row = thread_id() / row_runs;
        Scheduler scheduler(args.schedule, block_id());
        for (Job job; scheduler.next(job); warp_barrier()) {
            const Coordinate at = {job.column * args.tile_n + column, job.first_row, job.output_batch};
            const int rows = column < args.tile_n ? min(job.end_row - job.first_row, TileM) : 0;
            RunEpilogue::prefetch(args.output, at);
            await_earlier_kernels();
            const RunEpilogue epilogue(args.output, at);
            Vec<RunEpilogue::Residual, TileM / pass_rows> residuals = {};
            CK_UNROLL
            for (int pass = 0; pass < TileM / pass_rows; pass++)
                if (const int row = first_row + pass * pass_rows; row < rows)
                    residuals[pass] = epilogue.read_residual({at.inner, at.outer + row, at.batch});
            warp_barrier();

            Accumulators acc;
            if (args.type == CK_BF16)
                multiply<CK_BF16>(acc, ring, args);
            else
                multiply<CK_F16>(acc, ring, args);
            partial_barrier<warpgroup_size>();
            CK_UNROLL
            for (int i = 0; i < TileM / 2; i++)
                meeting[i / 4 * 8 + lane_id() % 4 * 2 + i % 2][16 * warp + i / 2 % 2 * 8 + lane_id() / 4] =
                    acc[i];
            partial_barrier<warpgroup_size>();
            CK_NO_UNROLL
            for (int row = first_row; row < rows; row += pass_rows) {
                epilogue.write(load<Vec<float, 4>>(&meeting[row][column]),
                               {at.inner, at.outer + row, at.batch}, residuals[0]);
                detail::shift_in(residuals, {});
            }
        }
    }

  public:
    static CK_DEVICE void run(const Args &args)
    {
        const Ring ring = {args.stages, args.stage_steps * args.step_bytes};
        const int warp = uniform_warp_id();
        ring.set_up(warp, CK_HOPPER_NARROW_THREADS / wave_size, 2, 4);
        barrier();
        if (warp < 4)
            consume(args, ring, warp);
        else if (warp == 4 && elect_one())
            produce_weights(args, ring);
        else if (warp == 5 && elect_one())
            produce_a(args, ring);
    }
};

} // namespace ck::hopper

#define CK_HOPPER_NARROW(m)                                                                                  \
    CK_KERNEL_RESIDENT(ck_hopper_narrow_##m, CK_HOPPER_NARROW_THREADS, 3, ck_hopper_narrow_args)             \
    {                                                                                                        \
        ck::hopper::Narrow<m>::run(args);                                                                    \
    }
#include "kernels/gpu/gemm/hopper/instances.def"
