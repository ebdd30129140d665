/*
 * What the kernels for FP4 weights share: how a step of weights reaches shared memory, what its blocks are
 * multiplied by, and the slow way for those that the 16-bit type cannot hold.
 *
 * Weights are read where they lie, in their natural order. A step is a tile's `Rows` by 256 of K.
 */
#ifndef CK_GPU_GEMM_HOPPER_FP4_WEIGHTS_HPP
#define CK_GPU_GEMM_HOPPER_FP4_WEIGHTS_HPP

#include "kernels/gpu/arch/wgmma.hpp"
#include "kernels/gpu/gemm/hopper/fp4_decode.hpp"
#include "kernels/gpu/gemm/hopper/fp4_jobs.hpp"
#include "kernels/gpu/gemm/hopper/loader.hpp"
#include "kernels/gpu/gemm/hopper/output.hpp"
#include "kernels/tile/fp4.h"

namespace ck::hopper
{

/*
 * In a stage, a swizzled box of codes comes first. Rows of scales may start at any address, which rules out
 * TMA: each gets the two aligned pieces of 16 bytes that cover its step.
 */
constexpr int fp4_scale_pitch = 32;
template <int Rows> constexpr int fp4_code_bytes = Rows *CK_HOPPER_ROW_BYTES;
template <int Rows> constexpr int fp4_stage_bytes = fp4_code_bytes<Rows> + Rows *fp4_scale_pitch;

/* Rows past the edge repeat the last one. */
template <int Rows>
CK_DEVICE const uint8_t *weight_row(const ck_hopper_fp4_args &args, const ck_hopper_columns &bytes,
                                    const Job &job, int row)
{
    row = min(job.column * Rows + row, args.codes.length - 1);
    return static_cast<const uint8_t *>(bytes.data) + offset_of(bytes, job.batch, row);
}

/* The two rows of a tile that a lane decodes. */
typedef Vec<int, 2> RowPair;

/* Plain FP4 is multiplied as MXFP4, with these scales at every step of every row. */
static __device__ const Words unit_scales = {{0x7F7F7F7F, 0x7F7F7F7F, 0x7F7F7F7F, 0x7F7F7F7F}};

CK_DEVICE int scales_per_step(ck_dtype format)
{
    return format == CK_FP4 ? 0 : CK_HOPPER_FP4_STEP / (format == CK_MXFP4 ? 32 : 16);
}

/*
 * Each of two warps loads the scales of half the rows, and the first also the codes. They take issue slots
 * from the decoding, so each should have a scheduler of its own. A stage's barrier counts `arrivals` of them.
 */
template <int Rows> class WeightLoader
{
    /* Memory serves all that is asked for at once, so later steps are asked for only when the first has come.
     */
    static constexpr int lead_steps = 2;
    static constexpr int rows_per_lane = Rows / 2 / wave_size;

    const ck_hopper_fp4_args &args;
    const int warp;
    const TileLoader<Rows, 1, 1, false, true> codes;
    const uint8_t *scales[rows_per_lane];

    CK_DEVICE int row_of(int i) const
    {
        return (warp * rows_per_lane + i) * wave_size + lane_id();
    }

    /* For a block's `first` job it asks L2 for the first bytes, and for the codes before anything else. */
    CK_DEVICE WeightLoader(const ck_hopper_fp4_args &args, const Job &job, int warp, bool first)
        : args(args), warp(warp), codes(args.codes, job.column * Rows, job.batch)
    {
        if (first && warp == 0 && elect_one())
            codes.prefetch(job);
        CK_UNROLL
        for (int i = 0; i < rows_per_lane; i++) {
            scales[i] = args.format == CK_FP4 ? reinterpret_cast<const uint8_t *>(&unit_scales)
                                              : weight_row<Rows>(args, args.scale_rows, job, row_of(i));
            if (first)
                prefetch_line(scales[i] + job.first_step * scales_per_step(args.format));
        }
    }

    /* `count` of a step's `most`, and zeros for the rest. */
    template <bool Whole> CK_DEVICE void load_scales(uint32_t stage, int first, int most, int count) const
    {
        CK_UNROLL
        for (int i = 0; i < rows_per_lane; i++) {
            const uint32_t to = stage + fp4_code_bytes<Rows> + row_of(i) * fp4_scale_pitch;
            const uintptr_t start = reinterpret_cast<uintptr_t>(scales[i]) + static_cast<uint32_t>(first);
            const char *from = reinterpret_cast<const char *>(start & ~uintptr_t{15});
            const int skip = start & 15, end = skip + count;
            copy_piece(to, from, Whole ? 16 : min(end, 16));
            if (skip > 16 - most)
                copy_piece(to + 16, from + (Whole || end > 16 ? 16 : 0), Whole ? 16 : max(end - 16, 0));
        }
    }

    CK_DEVICE void load(uint32_t to, int step, uint32_t barrier) const
    {
        if (warp == 0 && elect_one()) {
            barrier_arrive_expecting(barrier, codes.bytes());
            codes.load(to, step, barrier);
        }
        const int most = scales_per_step(args.format), first = step * most;
        if (first + most <= args.row_scales)
            load_scales<true>(to, first, most, most);
        else if (first < args.row_scales)
            load_scales<false>(to, first, most, args.row_scales - first);
        warp_barrier();
        barrier_arrive_after_copies(barrier);
    }

  public:
    static constexpr int warps = 2, arrivals = 1 + warps * wave_size;

    /* For all of the block's jobs. */
    static CK_DEVICE void run(const ck_hopper_fp4_args &args, Ring ring, int warp)
    {
        JobQueue jobs;
        const Ring first_stage = ring;
        int lead = lead_steps;
        bool first = true;
        for (Job job; jobs.next(job); first = false) {
            const WeightLoader loader(args, job, warp, first);
            await_earlier_kernels();
            CK_NO_UNROLL
            for (int step = job.first_step; step < job.first_step + job.steps; step++, ring.advance()) {
                if (lead-- == 0)
                    first_stage.wait_until_full();
                ring.wait_until_empty();
                loader.load(shared_address(ring.data()), step, ring.full());
            }
        }
        wait_for_copies();
    }
};

/* Where a lane finds the scales of a row, from one of a step's eight blocks of 32 codes on. */
template <int Rows, ck_dtype Format> class ScaleRow
{
    static constexpr int block_bytes = Format == CK_NVFP4 ? 2 : 1;
    int place, flip; /* a step's scales begin at one of two places in their pieces, in turn */

  public:
    CK_DEVICE ScaleRow(const ck_hopper_fp4_args &args, const Job &job, int row, int block)
    {
        const int start = fp4_code_bytes<Rows> + row * fp4_scale_pitch + block * block_bytes;
        const int skip = reinterpret_cast<uintptr_t>(weight_row<Rows>(args, args.scale_rows, job, row) +
                                                     job.first_step * scales_per_step(Format)) %
                         16;
        place = here(start + skip);
        flip = Format == CK_MXFP4 ? here(place ^ (start + (skip ^ 8))) : 0;
    }

    /* So many blocks further on: its MXFP4 scale, or both of NVFP4's. */
    CK_DEVICE int read(const char *data, int blocks = 0) const
    {
        const char *from = data + place + blocks * block_bytes;
        return Format == CK_MXFP4 ? load<uint8_t>(from) : load<uint16_t>(from);
    }

    CK_DEVICE void advance()
    {
        place ^= flip;
    }
};

/*
 * Where the warp has MXFP4 scales that one factor cannot apply: the second product, for operands of which
 * number i is from block block_of(i). Blocks that the type cannot hold become zeros, and set `left_out`
 * unless they were.
 */
template <ck_dtype Type, int Count, int Blocks, class BlockOf>
CK_DEVICE void scale_again(uint32_t (&operands)[Count], const int (&scales)[Blocks], bool &left_out,
                           BlockOf block_of)
{
    CK_UNROLL
    for (int block = 0; block < Blocks; block++) {
        const uint32_t factor = Fp4Decoder<Type>::mx_second_factor(scales[block]);
        uint32_t bits = ck_fp4_scale_is_nan(CK_MXFP4, scales[block]);
        CK_UNROLL
        for (int i = 0; i < Count; i++) {
            if (block_of(i) == block) {
                bits |= operands[i];
                operands[i] = multiply_pairs<Type>(operands[i], factor);
            }
        }
        left_out |= factor == 0 && bits != 0;
    }
}

/*
 * Adds the MXFP4 blocks that were left out of a lane's rows: one element at a time, from
 * global memory, and scaled in f32. Slow, and rare. Of each step's eight blocks it takes those in the mask.
 * Unless NULL, `a_offsets` says where the rows of A start.
 */
template <int Rows, int Count>
CK_DEVICE void add_left_out(float (&acc)[Count], const ck_hopper_fp4_args &args, const Job &job, RowPair rows,
                            unsigned mask, const int64_t *a_offsets)
{
    const ck_matrix &a = args.a_matrix;
    rows = {{here(rows[0]), here(rows[1])}};
    const int end = min((job.first_step + job.steps) * CK_HOPPER_FP4_STEP, args.k);
    CK_NO_UNROLL
    for (int k = job.first_step * CK_HOPPER_FP4_STEP; k < end; k++) {
        bool needed[2];
        float weights[2], factors[2];
        CK_UNROLL
        for (int r = 0; r < 2; r++) {
            const int scale = weight_row<Rows>(args, args.scale_rows, job, rows[r])[k / 32];
            needed[r] = mask >> k / 32 % 8 & 1 && !(a.dtype == CK_F16 ? Fp4Decoder<CK_F16>::mx_fits(scale)
                                                                      : Fp4Decoder<CK_BF16>::mx_fits(scale));
            weights[r] = ck_e2m1_decode(ck_fp4_code(weight_row<Rows>(args, args.code_rows, job, rows[r]), k));
            factors[r] = ck_e8m0_to_f32(scale);
        }
        if (!any_lane(needed[0] || needed[1])) {
            k += 31;
            continue;
        }
        /* The warp reads 32 rows of A at a time. */
        const int lane = here(lane_id());
        float held = 0;
        CK_UNROLL
        for (int i = 0; i < Count; i++) {
            if (i % 16 == 0) {
                const int m = min(job.first_row + 2 * i + lane, job.end_row - 1);
                const int64_t offset = a_offsets ? a_offsets[m] + k : offset_of(a, job.batch, m, k);
                const uint16_t bits = static_cast<const uint16_t *>(a.data)[offset];
                held = a.dtype == CK_F16 ? widen_f16(bits) : ck_bf16_to_f32(bits);
            }
            const float x = shuffle(held, i % 16 / 4 * 8 + (lane & 3) * 2 + i % 2);
            const int r = i / 2 % 2;
            acc[i] = needed[r] ? fmaf(weights[r] * x, factors[r], acc[i]) : acc[i];
            if (i % 8 == 7)
                pin(acc);
        }
    }
}

template <ck_dtype Type> using TypeTag = std::integral_constant<ck_dtype, Type>;

/*
 * Runs main_loop(type, format) with tags for the product's own, and completes the accumulators. It gives
 * whether it left blocks out; the three arguments before it are for add_left_out.
 */
template <int Rows, int Count, class MainLoop>
CK_DEVICE void multiply_fp4(float (&acc)[Count], const ck_hopper_fp4_args &args, const Job &job, RowPair rows,
                            unsigned mask, const int64_t *a_offsets, MainLoop main_loop)
{
    const bool f16 = args.a_matrix.dtype == CK_F16;
    const auto with_type = [&](auto type) {
        return args.format == CK_NVFP4 ? main_loop(type, TypeTag<CK_NVFP4>{})
                                       : main_loop(type, TypeTag<CK_MXFP4>{});
    };
    if (any_lane(f16 ? with_type(TypeTag<CK_F16>{}) : with_type(TypeTag<CK_BF16>{})))
        add_left_out<Rows>(acc, args, job, rows, mask, a_offsets);
    if (args.format == CK_NVFP4) {
        CK_UNROLL
        for (float &value : acc)
            value *= f16 ? Fp4Decoder<CK_F16>::nv_shortfall : Fp4Decoder<CK_BF16>::nv_shortfall;
    }
}

} // namespace ck::hopper

#endif
