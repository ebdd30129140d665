/*
 * What the kernels for FP4 weights share: how a step of weights reaches shared memory, what its blocks are
 * multiplied by, and the slow way for those that the 16-bit type cannot hold.
 *
 * Weights are read where they lie, in their natural order. A step is 128 rows by 256 of K.
 */
#ifndef CK_GPU_GEMM_HOPPER_FP4_WEIGHTS_HPP
#define CK_GPU_GEMM_HOPPER_FP4_WEIGHTS_HPP

#include "kernels/gpu/arch/wgmma.hpp"
#include "kernels/gpu/gemm/hopper/fp4_decode.hpp"
#include "kernels/gpu/gemm/hopper/loader.hpp"
#include "kernels/gpu/gemm/hopper/output.hpp"
#include "kernels/tile/fp4.h"

namespace ck::hopper
{

/*
 * In a stage, a swizzled box of codes comes first. Rows of scales may start at any address, which rules out
 * TMA: each gets the two aligned pieces of 16 bytes that cover its step.
 */
constexpr int fp4_code_bytes = CK_HOPPER_FP4_ROWS * CK_HOPPER_ROW_BYTES, fp4_scale_pitch = 32;
constexpr int fp4_stage_bytes = fp4_code_bytes + CK_HOPPER_FP4_ROWS * fp4_scale_pitch;

typedef Vec<uint32_t, 4> Words;

/* Rows past the edge repeat the last one. */
CK_DEVICE const uint8_t *weight_row(const ck_hopper_fp4_args &args, const ck_hopper_columns &bytes,
                                    const Job &job, int row)
{
    row = min(job.column * CK_HOPPER_FP4_ROWS + row, args.codes.length - 1);
    return static_cast<const uint8_t *>(bytes.data) + offset_of(bytes, job.batch, row);
}

CK_DEVICE int scales_per_step(ck_dtype format)
{
    return CK_HOPPER_FP4_STEP / (format == CK_MXFP4 ? 32 : 16);
}

/* For one warp. A stage's barrier counts `arrivals` of it. */
class WeightLoader
{
    static constexpr int rows_per_lane = CK_HOPPER_FP4_ROWS / wave_size;

    const ck_hopper_fp4_args &args;
    const TileLoader<CK_HOPPER_FP4_ROWS, 1, 1, false, true> codes;
    const uint8_t *scales[rows_per_lane];

    /* `count` of a step's `most`, and zeros for the rest. */
    template <bool Whole> CK_DEVICE void load_scales(uint32_t to, int first, int most, int count) const
    {
        to += fp4_code_bytes + lane_id() * fp4_scale_pitch;
        CK_UNROLL
        for (int i = 0; i < rows_per_lane; i++, to += wave_size * fp4_scale_pitch) {
            const uintptr_t start = reinterpret_cast<uintptr_t>(scales[i]) + static_cast<uint32_t>(first);
            const char *from = reinterpret_cast<const char *>(start & ~uintptr_t{15});
            const int skip = start & 15, end = skip + count;
            copy_piece(to, from, Whole ? 16 : min(end, 16));
            if (skip > 16 - most)
                copy_piece(to + 16, from + (Whole || end > 16 ? 16 : 0), Whole ? 16 : max(end - 16, 0));
        }
    }

  public:
    static constexpr int arrivals = 1 + wave_size;

    CK_DEVICE WeightLoader(const ck_hopper_fp4_args &args, const Job &job)
        : args(args), codes(args.codes, job.column * CK_HOPPER_FP4_ROWS, job.batch)
    {
        CK_UNROLL
        for (int i = 0; i < rows_per_lane; i++)
            scales[i] = weight_row(args, args.scale_rows, job, i * wave_size + lane_id());
    }

    CK_DEVICE void prefetch(const Job &job) const
    {
        if (elect_one())
            codes.prefetch(job);
        CK_UNROLL
        for (const uint8_t *row : scales)
            if (args.format != CK_FP4 && args.codes.early_steps > 0)
                prefetch_line(row + job.first_step * scales_per_step(args.format));
    }

    CK_DEVICE void load(uint32_t to, int step, uint32_t barrier) const
    {
        if (elect_one()) {
            barrier_arrive_expecting(barrier, codes.bytes());
            codes.load(to, step, barrier);
        }
        const int most = scales_per_step(args.format), first = step * most;
        /* This warp takes issue slots from the decoding, so only a row's last step counts its bytes. */
        if (first + most <= args.row_scales)
            load_scales<true>(to, first, most, most);
        else if (first < args.row_scales)
            load_scales<false>(to, first, most, args.row_scales - first);
        warp_barrier();
        barrier_arrive_after_copies(barrier);
    }
};

/* Where a lane finds the scales of `row`, and of the row 8 further on. */
template <ck_dtype Format> class ScaleRows
{
    int places[2];

  public:
    CK_DEVICE ScaleRows(const ck_hopper_fp4_args &args, const Job &job, int row)
    {
        CK_UNROLL
        for (int r = 0; r < 2; r++) {
            const uint8_t *first = weight_row(args, args.scale_rows, job, row + 8 * r);
            places[r] = fp4_code_bytes + (row + 8 * r) * fp4_scale_pitch +
                        reinterpret_cast<uintptr_t>(first + job.first_step * scales_per_step(Format)) % 16;
        }
    }

    /* For block 0 to 7 of 32 codes: its MXFP4 scale, or both of NVFP4's. */
    CK_DEVICE int read(const char *data, int r, int block) const
    {
        return Format == CK_MXFP4   ? load<uint8_t>(data + places[r] + block)
               : Format == CK_NVFP4 ? load<uint16_t>(data + places[r] + 2 * block)
                                    : 0;
    }

    CK_DEVICE void advance()
    {
        CK_UNROLL
        for (int &place : places)
            place ^= scales_per_step(Format) % 16;
    }
};

/* A lane's blocks of 32 codes. Block 2i + r is from `row` + 8r, and is number `first` + i of its step. */
template <ck_dtype Type, ck_dtype Format, int Count> struct Fp4Blocks {
    typedef Fp4Decoder<Type> Decoder;

    Words codes[Count];
    Vec<uint32_t, 2> factors[Count]; /* for each 16 codes */
    int scales[Count];
    bool unusual = false; /* the warp has MXFP4 scales that one factor cannot apply */

    CK_DEVICE Fp4Blocks(const char *data, const ScaleRows<Format> &scale_rows, int row, int first)
    {
        CK_UNROLL
        for (int i = 0; i < Count; i++) {
            codes[i] = load<Words>(data + swizzled(row, first + i / 2) + i % 2 * 8 * CK_HOPPER_ROW_BYTES);
            scales[i] = scale_rows.read(data, i % 2, first + i / 2);
        }
    }

    /* Blocks whose values the type cannot hold get a factor of 0, and set `left_out` unless they are zeros.
     */
    CK_DEVICE void find_factors(bool &left_out)
    {
        CK_UNROLL
        for (int i = 0; i < Count; i++) {
            factors[i][0] = factors[i][1] =
                Format == CK_MXFP4 ? Decoder::mx_factor(scales[i]) : Decoder::plain_factor;
            if constexpr (Format == CK_NVFP4)
                factors[i] = Decoder::nv_factors(scales[i]);
            unusual |= Format == CK_MXFP4 && !Decoder::mx_is_direct(scales[i]);
        }
        unusual = Format == CK_MXFP4 && any_lane(unusual);
        if (!unusual)
            return;
        CK_UNROLL
        for (int i = 0; i < Count; i++) {
            const bool fits = Decoder::mx_fits(scales[i]);
            const bool zeros = (codes[i][0] | codes[i][1] | codes[i][2] | codes[i][3]) == 0;
            factors[i][0] = factors[i][1] = fits ? Decoder::mx_factor(min(scales[i], Decoder::mx_direct)) : 0;
            left_out |= !fits && (!zeros || ck_fp4_scale_is_nan(CK_MXFP4, scales[i]));
        }
    }

    /* From unpacked pairs to wgmma's operands. They alternate between the rows, and otherwise go along K. */
    template <int Pairs>
    CK_DEVICE void scale(uint32_t (&operands)[Pairs], const uint32_t (&pairs)[Pairs]) const
    {
        constexpr int span = 2 * Pairs / Count;
        CK_UNROLL
        for (int i = 0; i < Pairs; i++)
            operands[i] =
                multiply_pairs<Type>(pairs[i], factors[i / span * 2 + i % 2][i % span / (span / 2)]);
        if (!unusual)
            return;
        CK_UNROLL
        for (int i = 0; i < Pairs; i++)
            operands[i] =
                multiply_pairs<Type>(operands[i], Decoder::mx_second_factor(scales[i / span * 2 + i % 2]));
    }
};

/*
 * Adds the MXFP4 blocks that were left out of `row` and the row 8 further on: one element at a time, from
 * global memory, and scaled in f32. Slow, and rare. Of each step's eight blocks it takes those in the mask.
 */
template <int Count>
CK_DEVICE void add_left_out(float (&acc)[Count], const ck_hopper_fp4_args &args, const Job &job, int row,
                            unsigned mask)
{
    const ck_matrix &a = args.a_matrix;
    row = here(row);
    const int end = min((job.first_step + job.steps) * CK_HOPPER_FP4_STEP, args.k);
    CK_NO_UNROLL
    for (int k = job.first_step * CK_HOPPER_FP4_STEP; k < end; k++) {
        bool needed[2];
        float weights[2], factors[2];
        CK_UNROLL
        for (int r = 0; r < 2; r++) {
            const int scale = weight_row(args, args.scale_rows, job, row + 8 * r)[k / 32];
            needed[r] = mask >> k / 32 % 8 & 1 && !(a.dtype == CK_F16 ? Fp4Decoder<CK_F16>::mx_fits(scale)
                                                                      : Fp4Decoder<CK_BF16>::mx_fits(scale));
            weights[r] = ck_e2m1_decode(ck_fp4_code(weight_row(args, args.code_rows, job, row + 8 * r), k));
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
                const uint16_t bits = static_cast<const uint16_t *>(a.data)[offset_of(a, job.batch, m, k)];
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
 * whether it left blocks out; `row` and `mask` are for add_left_out.
 */
template <int Count, class MainLoop>
CK_DEVICE void multiply_fp4(float (&acc)[Count], const ck_hopper_fp4_args &args, const Job &job, int row,
                            unsigned mask, MainLoop main_loop)
{
    const bool f16 = args.a_matrix.dtype == CK_F16;
    const auto with_type = [&](auto type) {
        return args.format == CK_MXFP4   ? main_loop(type, TypeTag<CK_MXFP4>{})
               : args.format == CK_NVFP4 ? main_loop(type, TypeTag<CK_NVFP4>{})
                                         : main_loop(type, TypeTag<CK_FP4>{});
    };
    if (any_lane(f16 ? with_type(TypeTag<CK_F16>{}) : with_type(TypeTag<CK_BF16>{})))
        add_left_out(acc, args, job, row, mask);
    if (args.format == CK_NVFP4) {
        CK_UNROLL
        for (float &value : acc)
            value *= f16 ? Fp4Decoder<CK_F16>::nv_shortfall : Fp4Decoder<CK_BF16>::nv_shortfall;
    }
}

} // namespace ck::hopper

#endif
