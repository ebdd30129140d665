/*
 * Few rows of f16 or bf16 times FP4 weights, at the speed of memory.
 *
 * The product is computed transposed: weights are decoded into wgmma's register operand, and the rows of A
 * are its columns. A tile is 128 rows of weights by up to 64 of A, and a step is 256 of K. Four warpgroups
 * share a step, by halves of the rows and halves of K. A lane decodes 32 neighbouring codes, which is not
 * wgmma's order along K, so up to three more warps put A in the same order once it has landed.
 *
 * What is added to a sum, and when, depends on the weights alone: every instance gives the same bits.
 */
#include "kernels/gpu/arch/wgmma.hpp"
#include "kernels/gpu/gemm/hopper/fp4_weights.hpp"
#include "kernels/gpu/gemm/hopper/ring.hpp"
#include "kernels/gpu/gemm/hopper/run_epilogue.hpp"
#include "kernels/gpu/gemm/hopper/stream_k.hpp"

namespace ck::hopper
{

template <int TileM> class Fp4Narrow
{
    typedef ck_hopper_fp4_args Args;
    typedef float Accumulators[TileM / 2];
    typedef Vec<float, 4> Run;

    static constexpr int tile_n = CK_HOPPER_FP4_ROWS;
    static constexpr int consumer_warps = 16, consumers = consumer_warps * wave_size;
    static constexpr int reorder_warps = TileM < 24 ? TileM / 8 : 3;
    static_assert(consumers + warpgroup_size == CK_HOPPER_FP4_NARROW_THREADS, "the planner launches so many");

    /* A stage: the weights, and four boxes of A. */
    static constexpr int a_box_bytes = TileM * CK_HOPPER_ROW_BYTES;
    static constexpr int stage_bytes = fp4_stage_bytes + 4 * a_box_bytes;

    /* The two halves of K meet here, for so many rows of A at a time. The padding spreads the banks. */
    static constexpr int meeting_rows = TileM < 16 ? TileM : 16, meetings = TileM / meeting_rows;
    typedef float Meeting[2][meeting_rows][tile_n + 4];

    /* More stages would only delay the first data: memory serves all that is asked for at once. */
    static constexpr int stages = 4;
    static_assert(stages_that_fit(stage_bytes, sizeof(Meeting)) >= stages, "shared memory");

    /* Where piece 0 to 15, of eight elements, lies in a stage, for a row of A and a half of the step. */
    static CK_DEVICE int a_piece(int half, int row, int piece)
    {
        return fp4_stage_bytes + (2 * half + piece / 8) * a_box_bytes + swizzled(row, piece % 8);
    }

    static CK_DEVICE int rows_of(const Job &job)
    {
        return min(job.end_row - job.first_row, TileM);
    }

    /* ---- Producer ---- */

    static CK_DEVICE void produce(const Args &args, Ring ring)
    {
        Scheduler scheduler(args.schedule, block_id());
        bool first = true;
        for (Job job; scheduler.next(job); first = false) {
            const TileLoader<TileM, 2> a(args.a, job.first_row, job.batch);
            const WeightLoader weights(args, job);
            if (first)
                weights.prefetch(job);
            await_earlier_kernels();
            CK_NO_UNROLL
            for (int step = job.first_step; step < job.first_step + job.steps; step++, ring.advance()) {
                const uint32_t to = shared_address(ring.data());
                ring.wait_until_empty();
                if (elect_one()) {
                    barrier_arrive_expecting(ring.landed(), 4 * a.bytes());
                    CK_UNROLL
                    for (int box = 0; box < 4; box++)
                        a.load(to + fp4_stage_bytes + box * a_box_bytes, 4 * step + box, ring.landed());
                }
                weights.load(to, step, ring.full());
            }
        }
        wait_for_copies();
    }

    /* ---- Reordering A ---- */

    /*
     * Lane t of a quad makes pair i of its word j from the codes 32t + 8j + i and 4 further on. wgmma wants
     * their partners as word t of piece 4j + i. A warp does eight rows, in place.
     */
    static CK_DEVICE void reorder_rows(char *rows)
    {
        const int row = lane_id() % 8, j = lane_id() / 8;
        Words from[2][4];
        CK_UNROLL
        for (int i = 0; i < 8; i++)
            from[i / 4][i % 4] = load<Words>(rows + a_piece(0, row, i % 2 * 4 + j) + i / 2 * a_box_bytes);
        warp_barrier();
        CK_UNROLL
        for (int i = 0; i < 4; i++) {
            char *piece = rows + a_piece(0, row, 4 * j + i);
            CK_UNROLL
            for (int half = 0; half < 2; half++) {
                Words to;
                CK_UNROLL
                for (int t = 0; t < 4; t++)
                    to[t] = permute_bytes(from[half][t][i / 2], from[half][t][i / 2 + 2],
                                          i % 2 ? 0x7632 : 0x5410);
                store(piece + 2 * half * a_box_bytes, to);
            }
        }
    }

    static CK_DEVICE void reorder(const Args &args, Ring ring, int warp)
    {
        if (warp >= reorder_warps)
            return;
        Scheduler scheduler(args.schedule, block_id());
        for (Job job; scheduler.next(job);) {
            CK_NO_UNROLL
            for (int left = job.steps; left > 0; left--, ring.advance()) {
                ring.wait_until_landed();
                CK_NO_UNROLL
                for (int row = 8 * warp; row < rows_of(job); row += 8 * reorder_warps)
                    reorder_rows(ring.data() + row * CK_HOPPER_ROW_BYTES);
                publish_shared();
                barrier_arrive_warp(ring.full());
            }
        }
    }

    /* ---- Consumers ---- */

    /* A lane's share of a step: 32 codes of `row`, and of the row 8 further on. */
    struct Share {
        int half, row, t;

        /* Neighbouring quads take rows 4 apart, whose swizzled pieces lie in different banks. */
        CK_DEVICE explicit Share(int warp)
            : half(warp / 8), row(warp % 8 * 16 + lane_id() / 8 + lane_id() / 4 % 2 * 4), t(lane_id() % 4)
        {
        }
    };

    /* The register operands of a step's eight instructions: two for each word of codes. */
    template <ck_dtype Type, ck_dtype Format>
    static CK_DEVICE void decode(uint32_t (&operands)[32], const Fp4Blocks<Type, Format, 2> &blocks)
    {
        uint32_t pairs[32];
        CK_UNROLL
        for (int word = 0; word < 8; word++) {
            const int r = word % 2, j = word / 2;
            const Words four = Fp4Decoder<Type>::unpack(blocks.codes[r][j]);
            CK_UNROLL
            for (int i = 0; i < 4; i++)
                pairs[8 * j + 2 * i + r] = four[i];
        }
        blocks.scale(operands, pairs);
    }

    /* Gives whether blocks were left out. */
    template <ck_dtype Type, ck_dtype Format>
    static CK_DEVICE bool multiply(Accumulators &acc, Ring &ring, const Args &args, const Job &job,
                                   const Share &share)
    {
        const SharedMatrix<false> first_a(shared_address(shared_memory()) + ring.first_byte +
                                          a_piece(share.half, 0, 0));
        ScaleRows<Format> scales(args, job, share.row);
        bool left_out = false;
        CK_NO_UNROLL
        for (int left = job.steps; left > 0; left--, ring.advance(), scales.advance()) {
            const SharedMatrix<false> a = first_a.moved(ring.stage * stage_bytes);
            uint32_t operands[32];
            ring.wait_until_full();
            Fp4Blocks<Type, Format, 2> blocks(ring.data(), scales, share.row, 4 * share.half + share.t);
            blocks.find_factors(left_out);
            decode(operands, blocks);
            pin(operands);
            pin(acc);
            wgmma_begin();
            CK_UNROLL
            for (int i = 0; i < 8; i++)
                wgmma<Type>(acc, operands + 4 * i, a.moved(i / 4 * a_box_bytes)[i % 4]);
            wgmma_commit();
            wgmma_wait<0>();
            pin(acc);
            barrier_arrive_warp(ring.empty());
        }
        return left_out;
    }

    /* Adds the halves of K. Warp w then holds the rows w, w + 16 and so on, with four columns in each lane.
     */
    static CK_DEVICE void add_halves(float (&runs)[4 * meetings], const Accumulators &acc, Meeting &meeting,
                                     const Share &share, int warp)
    {
        CK_UNROLL
        for (int pass = 0; pass < meetings; pass++) {
            partial_barrier<consumers>();
            CK_UNROLL
            for (int i = 0; i < meeting_rows / 2; i++)
                meeting[share.half][i / 4 * 8 + 2 * share.t + i % 2][share.row + i % 4 / 2 * 8] =
                    acc[pass * meeting_rows / 2 + i];
            partial_barrier<consumers>();
            const Run first = load<Run>(&meeting[0][warp % meeting_rows][4 * lane_id()]);
            const Run second = load<Run>(&meeting[1][warp % meeting_rows][4 * lane_id()]);
            CK_UNROLL
            for (int i = 0; i < 4; i++)
                runs[4 * pass + i] = first[i] + second[i];
        }
    }

    static CK_DEVICE void consume(const Args &args, Ring ring, int warp)
    {
        const Share share(warp);
        const FixUp<float, 4 * meetings, consumer_warps> fix_up(args.schedule, warp);
        /* The largest tile leaves no registers to look ahead. */
        std::conditional_t < TileM<64, WarpScheduler, Scheduler> scheduler(args.schedule, block_id());
        for (Job job; scheduler.next(job);) {
            if constexpr (TileM == 64)
                job = shuffle(job, 0);
            const Coordinate at = {job.column * tile_n + 4 * lane_id(), job.first_row + warp,
                                   job.output_batch};
            if (warp == 0)
                RunEpilogue::prefetch(args.output, at);
            await_earlier_kernels();
            Accumulators acc = {};
            multiply_fp4(acc, args, job, share.row, 0xF << 4 * share.half, [&](auto type, auto format) {
                return multiply<type.value, format.value>(acc, ring, args, job, share);
            });

            const RunEpilogue epilogue(args.output, at);
            float runs[4 * meetings];
            add_halves(runs, acc, *reinterpret_cast<Meeting *>(ring.rest()), share, warp);
            if (warp >= rows_of(job) || !fix_up.complete(runs, job))
                continue;
            CK_NO_UNROLL
            for (int row = warp; row < rows_of(job); row += consumer_warps) {
                epilogue.write({{runs[0], runs[1], runs[2], runs[3]}},
                               {at.inner, job.first_row + row, at.batch});
                warp_barrier();
                CK_UNROLL
                for (int i = 0; i + 4 < 4 * meetings; i++)
                    runs[i] = runs[i + 4];
            }
        }
    }

  public:
    static CK_DEVICE void run(const Args &args)
    {
        const Ring ring = {stages, stage_bytes};
        const int warp = uniform_warp_id();
        if (warp == stages && elect_one()) {
            prefetch_map_of(args.codes, tile_n);
            prefetch_map_of(args.a, TileM);
        }
        ring.set_up(warp, 4 + consumer_warps, WeightLoader::arrivals + reorder_warps, consumer_warps, true);
        barrier();
        admit_next_kernel();

        if (warp >= 4)
            consume(args, ring, warp - 4);
        else if (warp > 0)
            reorder(args, ring, warp - 1);
        else
            produce(args, ring);
    }
};

} // namespace ck::hopper

#define CK_HOPPER_FP4_NARROW(m)                                                                              \
    CK_KERNEL(ck_hopper_fp4_narrow_##m, CK_HOPPER_FP4_NARROW_THREADS, ck_hopper_fp4_args)                    \
    {                                                                                                        \
        ck::hopper::Fp4Narrow<m>::run(args);                                                                 \
    }
#include "kernels/gpu/gemm/hopper/instances.def"
