/*
 * Few rows of f16 or bf16 times FP4 weights, at the speed of memory.
 *
 * The product is computed transposed: weights are decoded into wgmma's register operand, and the rows of A
 * are its columns. A tile is 128 rows of weights by up to 64 of A, and a step is 256 of K. Four warpgroups
 * share a step, by halves of the rows and halves of K. A lane decodes 32 neighbouring codes, which is not
 * wgmma's order along K, so more warps put A in the same order once it has landed.
 *
 * What is added to a sum, and when, depends on the weights alone: every instance gives the same bits.
 */
#include "kernels/gpu/arch/wgmma.hpp"
#include "kernels/gpu/gemm/hopper/block_routes.hpp"
#include "kernels/gpu/gemm/hopper/fp4_dispatch.hpp"
#include "kernels/gpu/gemm/hopper/fp4_pair_epilogue.hpp"
#include "kernels/gpu/gemm/hopper/fp4_weights.hpp"

namespace ck::hopper
{

template <int TileM> class Fp4Narrow
{
    typedef ck_hopper_fp4_args Args;
    typedef float Accumulators[TileM / 2];
    typedef float Sums[TileM / 4]; /* of both halves of K */

    static constexpr int tile_n = CK_HOPPER_FP4_NARROW_ROWS;
    typedef WeightLoader<tile_n> Weights;

    /* One warpgroup finds jobs and loads, one reorders A, and the rest multiply. */
    static constexpr int consumer_warps = 16;
    static constexpr int reorder_warps = TileM == 8 ? 2 : 4;
    static_assert((consumer_warps + 8) * wave_size == CK_HOPPER_FP4_NARROW_THREADS,
                  "the planner launches so many");

    /* A stage: the weights, and four boxes of A. */
    static constexpr int a_box_bytes = TileM * CK_HOPPER_ROW_BYTES;
    static constexpr int stage_bytes = fp4_stage_bytes<tile_n> + 4 * a_box_bytes;

    /* The two halves of K meet here, with so many pieces of each lane at a time. */
    static constexpr int piece_length = TileM % 16 ? 2 : 4,
                         meeting_pieces = (TileM < 32 ? TileM : 32) / 4 / piece_length;
    typedef Vec<float, piece_length> Piece;
    typedef Piece Meeting[consumer_warps][meeting_pieces][wave_size];
    typedef Handover<TileM / 4, consumer_warps, 48> Parts;

    /* The routes lie after the meeting. Until they are made, the router has the stages. */
    static constexpr bool may_route = TileM <= CK_HOPPER_ROUTED_TILE;
    typedef BlockRouter<TileM> Router;

    /* More would fit, but with more in flight an H100 is slower. */
    static constexpr int stages = 4;
    static_assert(stages_that_fit(stage_bytes, sizeof(Meeting) + may_route * sizeof(BlockRoutes)) >= stages &&
                      Router::room_bytes <= stages * stage_bytes,
                  "shared memory");

    static CK_DEVICE bool routes_itself(const Args &args)
    {
        return may_route && args.route.count.rows > 0;
    }

    static CK_DEVICE BlockRoutes &own_routes(const Ring &ring)
    {
        return *reinterpret_cast<BlockRoutes *>(ring.rest() + sizeof(Meeting));
    }

    /* Where piece 0 to 15, of eight elements, lies in a stage, for a row of A and a half of the step. */
    static CK_DEVICE int a_piece(int half, int row, int piece)
    {
        return fp4_stage_bytes<tile_n> + (2 * half + piece / 8) * a_box_bytes + swizzled(row, piece % 8);
    }

    /* ---- Loading and reordering A ---- */

    static CK_DEVICE void load_a(const Args &args, Ring ring)
    {
        JobQueue jobs;
        for (Job job; jobs.next(job);) {
            const TileLoader<TileM, 2> a(args.a, job.first_row, job.batch);
            await_earlier_kernels();
            CK_NO_UNROLL
            for (int step = job.first_step; step < job.first_step + job.steps; step++, ring.advance()) {
                const uint32_t to = shared_address(ring.data()) + a_piece(0, 0, 0);
                ring.wait_until_empty();
                if (elect_one()) {
                    barrier_arrive_expecting(ring.landed(), 4 * a.bytes());
                    CK_UNROLL
                    for (int box = 0; box < 4; box++)
                        a.load(to + box * a_box_bytes, 4 * step + box, ring.landed());
                }
                warp_barrier();
            }
        }
    }

    /* The same for rows that have not been sorted. Eight lanes take every fourth. */
    static CK_DEVICE void gather_a(const Args &args, Ring ring)
    {
        const int row = lane_id() / 8, piece = lane_id() % 8;
        await_earlier_kernels();
        JobQueue jobs;
        for (Job job; jobs.next(job);) {
            const int height = job.end_row - job.first_row;
            const uint16_t *rows[TileM / 4];
            CK_UNROLL
            for (int i = 0; i < TileM / 4; i++)
                rows[i] = static_cast<const uint16_t *>(args.a_matrix.data) + 8 * piece +
                          own_routes(ring).a_offsets[job.first_row + min(4 * i + row, height - 1)];
            CK_NO_UNROLL
            for (int step = job.first_step; step < job.first_step + job.steps; step++, ring.advance()) {
                const uint32_t k = step * CK_HOPPER_FP4_STEP, to = shared_address(ring.data());
                const int left = args.k - k - 8 * piece;
                ring.wait_until_empty();
                CK_UNROLL
                for (int i = 0; i < TileM / 4; i++) {
                    CK_UNROLL
                    for (int box = 0; box < 4; box++)
                        if (4 * i + row < height)
                            copy_piece(to + a_piece(0, 4 * i + row, piece) + box * a_box_bytes,
                                       rows[i] + k + 64 * box, 64 * box < left ? 16 : 0);
                }
                warp_barrier();
                barrier_arrive_after_copies(ring.landed());
            }
        }
        wait_for_copies();
    }

    /*
     * Lane t of a quad makes pair i of its word j from the codes 32t + 8j + i and 4 further on. wgmma wants
     * their partners as word t of piece 4j + i. A warp does half a step of eight rows, in place.
     */
    static CK_DEVICE void reorder_rows(char *rows)
    {
        const int row = lane_id() % 8, j = lane_id() / 8;
        Words from[4];
        CK_UNROLL
        for (int t = 0; t < 4; t++)
            from[t] = load<Words>(rows + a_piece(0, row, t % 2 * 4 + j) + t / 2 * a_box_bytes);
        warp_barrier();
        CK_UNROLL
        for (int i = 0; i < 4; i++) {
            Words to;
            CK_UNROLL
            for (int t = 0; t < 4; t++)
                to[t] = permute_bytes(from[t][i / 2], from[t][i / 2 + 2], i % 2 ? 0x7632 : 0x5410);
            store(rows + a_piece(0, row, 4 * j + i), to);
        }
    }

    static CK_DEVICE void reorder(const Args &args, Ring ring, int warp)
    {
        JobQueue jobs;
        for (Job job; jobs.next(job);) {
            CK_NO_UNROLL
            for (int left = job.steps; left > 0; left--, ring.advance()) {
                char *rows = ring.data() + warp % 2 * 2 * a_box_bytes + warp / 2 * 8 * CK_HOPPER_ROW_BYTES;
                ring.wait_until_landed();
                CK_UNROLL
                for (int row = 0; row < TileM; row += 16)
                    if (row + warp / 2 * 8 < min(job.end_row - job.first_row, TileM))
                        reorder_rows(rows + row * CK_HOPPER_ROW_BYTES);
                publish_shared();
                barrier_arrive_warp(ring.full());
            }
        }
    }

    /* ---- Consumers ---- */

    /* A lane's share of a step: 32 codes of each of two neighbouring rows. */
    struct Share {
        int half, t;
        RowPair rows;

        /* Neighbouring quads take rows 4 apart, whose swizzled pieces lie in different banks. */
        CK_DEVICE explicit Share(int warp) : half(warp / 8), t(lane_id() % 4)
        {
            const int g = lane_id() / 4;
            rows[0] = warp % 8 * 16 + g / 4 * 8 + g % 2 * 4 + g / 2 % 2 * 2;
            rows[1] = rows[0] + 1;
        }
    };

    /* The register operands of a step's eight instructions: two for each word of codes. */
    template <ck_dtype Type, ck_dtype Format>
    static CK_DEVICE void decode(uint32_t (&operands)[32], const char *data, RowPair places,
                                 const int (&scales)[2], bool &left_out)
    {
        typedef Fp4Decoder<Type> Decoder;
        const bool direct = Decoder::mx_is_direct(scales[0]) & Decoder::mx_is_direct(scales[1]);
        const bool again = Format == CK_MXFP4 && any_lane(!direct);
        CK_UNROLL
        for (int r = 0; r < 2; r++) {
            const Words codes = load<Words>(data + places[r]);
            const uint32_t factors = Decoder::template factors<Format>(scales[r]);
            CK_UNROLL
            for (int j = 0; j < 4; j++) {
                const Words pairs = Decoder::unpack(codes[j]);
                CK_UNROLL
                for (int i = 0; i < 4; i++)
                    operands[8 * j + 2 * i + r] = multiply_by_half<Type>(pairs[i], factors, j / 2);
            }
        }
        if (again)
            scale_again<Type>(operands, scales, left_out, [](int i) { return i % 2; });
    }

    /* Gives whether blocks were left out. */
    template <ck_dtype Type, ck_dtype Format>
    static CK_DEVICE bool multiply(Accumulators &acc, Ring &ring, const Args &args, const Job &job,
                                   const Share &share)
    {
        const SharedMatrix<false> first_a(shared_address(shared_memory()) + ring.first_byte +
                                          a_piece(share.half, 0, 0));
        const int block = 4 * share.half + share.t;
        ScaleRow<tile_n, Format> upper(args, job, share.rows[0], block),
            lower(args, job, share.rows[1], block);
        const RowPair places = {{here(swizzled(share.rows[0], block)), here(swizzled(share.rows[1], block))}};
        /* The second half of the last step may lie past the end of K. */
        const bool idles =
            (job.first_step + job.steps) * CK_HOPPER_FP4_STEP - args.k >= CK_HOPPER_FP4_STEP / 2 &&
            share.half;
        bool left_out = false;
        CK_NO_UNROLL
        for (int left = job.steps - idles; left > 0;
             left--, ring.advance(), upper.advance(), lower.advance()) {
            const SharedMatrix<false> a = first_a.moved(ring.stage * stage_bytes);
            uint32_t operands[32];
            ring.wait_until_full();
            decode<Type, Format>(operands, ring.data(), places,
                                 {upper.read(ring.data()), lower.read(ring.data())}, left_out);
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
        if (idles) {
            ring.wait_until_full();
            barrier_arrive_warp(ring.empty());
            ring.advance();
        }
        return left_out;
    }

    /* The warps of the two halves of K trade. That of the first keeps the even rows of A, and the other the
     * odd. */
    static CK_DEVICE void add_halves(Sums &sums, const Accumulators &acc, Meeting &meeting, int warp)
    {
        constexpr int span = meeting_pieces * piece_length;
        const bool odd = warp >= 8;
        CK_UNROLL
        for (int first = 0; first < TileM / 4; first += span) {
            Piece pieces[meeting_pieces];
            CK_UNROLL
            for (int i = 0; i < span; i++) {
                const float even_row = acc[2 * (first + i)], odd_row = acc[2 * (first + i) + 1];
                sums[first + i] = odd ? odd_row : even_row;
                pieces[i / piece_length][i % piece_length] = odd ? even_row : odd_row;
            }
            partial_barrier<2 * wave_size>(warp % 8);
            CK_UNROLL
            for (int i = 0; i < meeting_pieces; i++)
                store(&meeting[warp][i][lane_id()], pieces[i]);
            partial_barrier<2 * wave_size>(warp % 8);
            CK_UNROLL
            for (int i = 0; i < meeting_pieces; i++)
                pieces[i] = load<Piece>(&meeting[warp ^ 8][i][lane_id()]);
            CK_UNROLL
            for (int i = 0; i < span; i++)
                sums[first + i] += pieces[i / piece_length][i % piece_length];
        }
    }

    static CK_DEVICE void consume(const Args &args, Ring ring, int warp)
    {
        /* The largest tile has no registers to hold the epilogue's operands meanwhile. */
        constexpr bool fetches_early = TileM < 64;
        const Share share(warp);
        const int64_t *const a_offsets = routes_itself(args) ? own_routes(ring).a_offsets : nullptr;
        const int64_t *const d_offsets =
            routes_itself(args) ? own_routes(ring).d_offsets : args.output.row_offsets;
        JobQueue jobs;
        bool first_job = true;
        for (Job job; jobs.next(job); first_job = false, warp_barrier()) {
            const Coordinate at = {job.column * tile_n + share.rows[0],
                                   job.first_row + 2 * share.t + share.half, job.output_batch};
            const bool has_rows = job.first_row + share.half < job.end_row;
            const bool finishes = has_rows && !hands_on(job);
            PairEpilogue<TileM / 8> epilogue(args.output);
            await_earlier_kernels();
            if (fetches_early && finishes)
                epilogue.fetch(at, job.end_row, d_offsets);
            if (first_job && warp == 0)
                Parts::allow_after(ring);
            Accumulators acc = {};
            multiply_fp4<tile_n>(acc, args, job, share.rows, 0xF << 4 * share.half, a_offsets,
                                 [&](auto type, auto format) {
                                     return multiply<type.value, format.value>(acc, ring, args, job, share);
                                 });

            Sums sums;
            add_halves(sums, acc, *reinterpret_cast<Meeting *>(ring.rest()), warp);
            if (!fetches_early && finishes)
                epilogue.fetch(at, job.end_row, d_offsets);
            if (has_rows && Parts::complete(sums, args.schedule, job, warp))
                epilogue.write(sums, at);
        }
    }

  public:
    static CK_DEVICE void run(const Args &args)
    {
        const Ring ring = {stages, stage_bytes};
        const int warp = uniform_warp_id();
        if (warp == 2 && elect_one()) {
            prefetch_map_of(args.codes, tile_n);
            if (!routes_itself(args))
                prefetch_map_of(args.a, TileM);
        }
        const Job only = warp == 3 ? only_job(args) : Job{};
        if (warp >= 12)
            ring.set_up(warp - 12, stages, Weights::arrivals + reorder_warps, consumer_warps,
                        routes_itself(args) ? wave_size : 1);
        else if (warp >= 8)
            JobQueue::set_up(warp - 8, Weights::warps + 1 + reorder_warps + consumer_warps);
        if (routes_itself(args)) {
            const Router router(args.route, ring.data(), warp);
            barrier();
            admit_next_kernel();
            router.run(own_routes(ring));
        } else {
            barrier();
            admit_next_kernel();
        }

        if (warp >= 8) {
            grow_registers<96>();
            consume(args, ring, warp - 8);
        } else {
            shrink_registers<48>();
            if (warp == 3)
                dispatch<Parts>(args, only,
                                routes_itself(args) ? own_routes(ring).tiles : args.schedule.routes);
            else if (warp < Weights::warps)
                Weights::run(args, ring, warp);
            else if (warp == 2 && routes_itself(args))
                gather_a(args, ring);
            else if (warp == 2)
                load_a(args, ring);
            else if (warp >= 8 - reorder_warps)
                reorder(args, ring, 7 - warp);
        }
    }
};

} // namespace ck::hopper

#define CK_HOPPER_FP4_NARROW(m)                                                                              \
    CK_KERNEL(ck_hopper_fp4_narrow_##m, CK_HOPPER_FP4_NARROW_THREADS, ck_hopper_fp4_args)                    \
    {                                                                                                        \
        ck::hopper::Fp4Narrow<m>::run(args);                                                                 \
    }
#include "kernels/gpu/gemm/hopper/instances.def"
