/*
 * Many rows of f16 or bf16 times FP4 weights, at the speed of the tensor cores.
 *
 * The product is computed transposed: weights are decoded into wgmma's register operand, and the rows of A
 * are its columns, so one decoding serves up to 256 of them. Each of two or three warpgroups takes 64 rows of
 * weights. A and the weights have a ring and a producer each, since 128 bytes of a row are 64 of K in one and
 * 256 in the other.
 */
#include "kernels/gpu/arch/wgmma.hpp"
#include "kernels/gpu/gemm/hopper/epilogue.hpp"
#include "kernels/gpu/gemm/hopper/fp4_dispatch.hpp"
#include "kernels/gpu/gemm/hopper/fp4_scatter.hpp"
#include "kernels/gpu/gemm/hopper/fp4_weights.hpp"

namespace ck::hopper
{

template <int TileM, int TileN> class Fp4Wide
{
    typedef ck_hopper_fp4_args Args;
    typedef float Accumulators[TileM / 2];
    typedef WeightLoader<TileN> Weights;

    static constexpr int consumer_warps = TileN / 16, boxes_per_step = CK_HOPPER_FP4_STEP / 64;
    static constexpr int weight_stages = TileN == 128 ? 3 : 2, box_bytes = TileM * CK_HOPPER_ROW_BYTES;
    static constexpr int a_stages = stages_that_fit(box_bytes, weight_stages *fp4_stage_bytes<TileN> +
                                                                   consumer_warps * CK_HOPPER_STORE_BYTES);
    static_assert((consumer_warps + 4) * wave_size == CK_HOPPER_FP4_WIDE_THREADS(TileN),
                  "the planner launches so many");

    static constexpr int registers = TileN == 128 ? 232 : 160;
    static constexpr int spare_registers = TileN > 128 ? 48 : TileM <= 128 ? 128 : TileM < 256 ? 96 : 64;
    typedef Handover<TileM / 2, consumer_warps, spare_registers> Parts;

    static_assert(weight_stages + a_stages <= CK_HOPPER_MOST_STAGES, "barriers");

    struct Rings {
        Ring weights = {weight_stages, fp4_stage_bytes<TileN>};
        Ring a = weights.followed_by(a_stages, box_bytes);
    };

    /* The last step may have fewer boxes of A. */
    static CK_DEVICE int end_box(const Args &args, const Job &job)
    {
        return min((job.first_step + job.steps) * boxes_per_step, (args.k + 63) / 64);
    }

    static CK_DEVICE void load_a(const Args &args, Ring ring)
    {
        JobQueue jobs;
        bool first = true;
        for (Job job; jobs.next(job); first = false) {
            const TileLoader<TileM, 2> loader(args.a, job.first_row, job.batch);
            if (first && elect_one())
                loader.prefetch(job);
            await_earlier_kernels();
            CK_NO_UNROLL
            for (int box = job.first_step * boxes_per_step; box < end_box(args, job); box++, ring.advance()) {
                ring.wait_until_empty();
                if (elect_one()) {
                    barrier_arrive_expecting(ring.full(), loader.bytes());
                    loader.load(shared_address(ring.data()), box, ring.full());
                }
                warp_barrier();
            }
        }
    }

    /* A lane's codes in a box: number t is from its row t % 2, in block t / 2. Lane t of a quad has their
     * scales. */
    struct Box {
        Words codes[4];
        int scales;
    };

    /* The register operands of a box's four instructions. */
    template <ck_dtype Type, ck_dtype Format>
    static CK_DEVICE void decode(uint32_t (&operands)[16], const Box &box, int own, bool &left_out)
    {
        typedef Fp4Decoder<Type> Decoder;
        const uint32_t own_factors = Decoder::template factors<Format>(box.scales);
        const bool again = Format == CK_MXFP4 && any_lane(!Decoder::mx_is_direct(box.scales));
        CK_UNROLL
        for (int t = 0; t < 4; t++) {
            const Words pairs = Decoder::unpack(gather_codes(box.codes[t & 2], box.codes[t | 1], own)[t % 2]);
            const uint32_t factors = shuffle_in_quad(own_factors, t);
            CK_UNROLL
            for (int j = 0; j < 4; j++)
                operands[t / 2 * 8 + 2 * j + t % 2] = multiply_by_half<Type>(pairs[j], factors, j / 2);
        }
        if (again) {
            int scales[4];
            CK_UNROLL
            for (int t = 0; t < 4; t++)
                scales[t] = shuffle_in_quad(box.scales, t);
            scale_again<Type>(operands, scales, left_out, [](int i) { return i / 8 * 2 + i % 2; });
        }
    }

    /*
     * A box is decoded while the one before is multiplied. No instruction stays in flight at the end, or
     * ptxas would set its registers aside for the whole kernel; the other warpgroups fill that gap.
     */
    template <ck_dtype Type, ck_dtype Format, int Count, class Read>
    static CK_DEVICE void multiply_boxes(Accumulators &acc, Ring &ring, int own, bool &left_out, Read read)
    {
        Box box = read(0);
        uint32_t in_use = 0;
        CK_UNROLL
        for (int i = 0; i < Count; i++, ring.advance()) {
            const SharedMatrix<false> a(shared_address(ring.data()));
            uint32_t operands[16];
            /* This wait also keeps ptxas from putting the last box's instructions after the decoding. */
            ring.wait_until_full();
            decode<Type, Format>(operands, box, own, left_out);
            pin(operands);
            if (i + 1 < Count)
                box = read(i + 1);
            if (i == 0)
                pin(acc);
            wgmma_begin();
            CK_UNROLL
            for (int j = 0; j < 4; j++)
                wgmma<Type>(acc, operands + 4 * j, a[j]);
            wgmma_commit();
            if (i > 0) {
                wgmma_wait<1>();
                barrier_arrive_warp(in_use);
            }
            in_use = ring.empty();
        }
        wgmma_wait<0>();
        pin(acc);
        barrier_arrive_warp(in_use);
    }

    /* Gives whether blocks were left out. */
    template <ck_dtype Type, ck_dtype Format>
    static CK_DEVICE bool multiply(Accumulators &acc, Rings &rings, const Args &args, const Job &job,
                                   RowPair rows)
    {
        const int own = here(lane_id()) & 3;
        const RowPair places = {{here(swizzled(rows[0], 0)), here(swizzled(rows[1], 0))}};
        ScaleRow<TileN, Format> scales(args, job, own % 2 ? rows[1] : rows[0], own / 2);
        bool left_out = false;
        CK_NO_UNROLL
        for (int left = end_box(args, job) - job.first_step * boxes_per_step; left > 0;
             left -= boxes_per_step) {
            const char *data = rings.weights.data();
            const auto read = [&](int index) {
                Box box;
                box.scales = scales.read(data, 2 * index);
                CK_UNROLL
                for (int t = 0; t < 4; t++)
                    box.codes[t] =
                        load_shared((shared_address(data) + places[t % 2]) ^ (2 * index + t / 2) * 16);
                return box;
            };
            rings.weights.wait_until_full();
            if (left >= boxes_per_step) {
                multiply_boxes<Type, Format, boxes_per_step>(acc, rings.a, own, left_out, read);
            } else {
                CK_NO_UNROLL
                for (int index = 0; index < left; index++)
                    multiply_boxes<Type, Format, 1>(acc, rings.a, own, left_out,
                                                    [&](int) { return read(index); });
            }
            barrier_arrive_warp(rings.weights.empty());
            rings.weights.advance();
            scales.advance();
        }
        return left_out;
    }

    /* The epilogue takes rows by 32. */
    static constexpr int padded_rows = (TileM + 31) / 32 * 32;

    static CK_DEVICE void write(Epilogue<float, padded_rows, true> &epilogue, const Accumulators &acc,
                                Coordinate at)
    {
        float padded[padded_rows / 2] = {};
        CK_UNROLL
        for (int i = 0; i < TileM / 2; i++)
            padded[i] = acc[i];
        epilogue.write(padded, at);
    }

    static CK_DEVICE void consume(const Args &args, Rings rings, int warp)
    {
        /* A lane's rows of weights are 8 apart, or else a gate and its up value. */
        const bool gated = args.output.gated, scatters = args.output.store == CK_HOPPER_STORE_PIECES;
        const int first = 16 * warp + lane_id() / 4 * (gated ? 2 : 1);
        const RowPair rows = {{first, first + (gated ? 1 : 8)}};
        Epilogue<float, padded_rows, true> epilogue(args.output, rings.a.rest(), warp);
        JobQueue jobs;
        bool first_job = true;
        for (Job job; jobs.next(job); first_job = false) {
            /* The rows that this block stores, if any. */
            const int slice = args.parts.slice_rows, top = job.first_row + place_among(args.parts) * slice;
            const int end_row = min(job.end_row, top + (slice ? slice : TileM));
            const bool stores = slice ? top < end_row : !hands_on(job);
            const Coordinate at = {job.column * TileN + warp / 4 * 64, top, job.output_batch};
            Accumulators acc = {};
            await_earlier_kernels();
            Scatter<TileM> scatter(args.output);
            if (stores && scatters)
                scatter.begin(at, end_row, {{job.column * TileN + rows[0], job.column * TileN + rows[1]}});
            else if (stores)
                epilogue.begin(at, end_row);
            if (first_job && warp == 0)
                Parts::allow_after(rings.a);
            multiply_fp4<TileN>(acc, args, job, rows, ~0U, nullptr, [&](auto type, auto format) {
                return multiply<type.value, format.value>(acc, rings, args, job, rows);
            });
            if (at.inner >= args.output.n)
                continue;
            if (slice)
                Parts::exchange(acc, args.schedule, args.parts, warp);
            else if (!Parts::complete(acc, args.schedule, job, warp))
                continue;
            if (stores && scatters)
                scatter.write(acc, at, end_row, rings.a.rest(), warp);
            else if (stores)
                write(epilogue, acc, at);
        }
        epilogue.drain();
    }

  public:
    static CK_DEVICE void run(const Args &args)
    {
        const Rings rings;
        const int warp = uniform_warp_id();
        if (warp == 2 && elect_one()) {
            prefetch_map_of(args.codes, TileN);
            prefetch_map_of(args.a, TileM);
            if (args.output.store == CK_HOPPER_STORE_BOXES)
                prefetch_map(&args.output.map);
        }
        const Job only = warp == 3 ? only_job(args) : Job{};
        if (warp < 2)
            rings.weights.set_up(warp, 2, Weights::arrivals, consumer_warps);
        else if (warp >= 8)
            rings.a.set_up(warp - 8, consumer_warps - 4, 1, consumer_warps);
        else if (warp >= 4)
            JobQueue::set_up(warp - 4, Weights::warps + 1 + consumer_warps);
        barrier();
        admit_next_kernel();

        if (warp < 4) {
            shrink_registers<TileN == 128 ? 40 : 32>();
            if (warp == 3)
                dispatch<Parts, true>(args, only, args.schedule.routes);
            else if (warp < Weights::warps)
                Weights::run(args, rings.weights, warp);
            else
                load_a(args, rings.a);
        } else {
            grow_registers<registers>();
            consume(args, rings, warp - 4);
        }
    }
};

} // namespace ck::hopper

#define CK_HOPPER_FP4_WIDE(m, n)                                                                             \
    CK_KERNEL(ck_hopper_fp4_wide_##m##x##n, CK_HOPPER_FP4_WIDE_THREADS(n), ck_hopper_fp4_args)               \
    {                                                                                                        \
        ck::hopper::Fp4Wide<m, n>::run(args);                                                                \
    }
#include "kernels/gpu/gemm/hopper/instances.def"
