/* From f32, f16 and bf16 to the FP4 types, rounding to nearest, at the speed of memory. A run is a block. */
#include "kernels/gpu/convert/runs.hpp"

namespace ck
{

CK_DEVICE uint32_t lesser(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

/*
 * The codes of eight products x * inverse, where `inverse` is a power of two; an infinity or NaN saturates.
 * The signs are those of `signs_of`.
 *
 * Before rounding, the code of a magnitude a is min(2a, a + 2, a / 2 + 4, 7). Each line is one fma onto 2^22,
 * whose last place is a half, so the adder rounds it to even and leaves the code in the low bits.
 */
CK_DEVICE uint32_t encode_eight(const float *x, float inverse, const float *signs_of)
{
    constexpr float anchor = 0x1p22F;
    const uint32_t zero = ck_f32_bits(anchor);
    uint32_t codes = 0, signs = 0;
    CK_UNROLL
    for (int i = 7; i >= 0; i--) {
        const float a = __builtin_fabsf(x[i]);
        const uint32_t fine = ck_f32_bits(__builtin_fmaf(a, inverse, anchor));
        const uint32_t middle = ck_f32_bits(__builtin_fmaf(a, 0.5F * inverse, anchor + 1));
        const uint32_t coarse = ck_f32_bits(__builtin_fmaf(a, 0.25F * inverse, anchor + 2));
        codes = codes * 16 + lesser(lesser(fine, middle), lesser(coarse, zero + 7));
        signs = signs << 4 | ck_f32_bits(signs_of[i]) >> 28;
    }
    return (codes - zero * 0x11111111U) | (signs & 0x88888888U);
}

/* Within this range no part of `divide` underflows for a quotient that could round to a code above zero. */
CK_DEVICE bool divides_quickly(float step)
{
    return step >= 0x1p-60F && step <= 0x1p60F;
}

/* The rounded quotient from the rounded reciprocal, by Markstein's correction. Overflow gives NaN. */
CK_DEVICE float divide(float x, float step, float reciprocal)
{
    const float estimate = x * reciprocal;
    return __builtin_fmaf(__builtin_fmaf(-estimate, step, x), reciprocal, estimate);
}

template <ck_dtype Source, ck_dtype Target> struct Quantize {
    static constexpr int length = Target == CK_MXFP4   ? CK_MXFP4_BLOCK
                                  : Target == CK_NVFP4 ? CK_NVFP4_BLOCK
                                                       : CK_PLAIN_FP4_RUN;
    using Input = Packed<Stored<Source>, length>;

    static CK_DEVICE Input read(const ck_run_args &args, const Run &run)
    {
        return read_source<Stored<Source>, length>(args, run);
    }

    /* Rows are padded to whole blocks, and those of plain FP4 to whole bytes. */
    static CK_DEVICE int bytes_of(const Run &run)
    {
        return Target == CK_FP4 ? (run.count + 1) / 2 : length / 2;
    }

    static CK_DEVICE uint8_t *codes_of(const ck_run_args &args, const Run &run)
    {
        return static_cast<uint8_t *>(args.dst.data) + (run.dst >> 1);
    }

    /* For non-finite inputs and extreme steps. It reads again, since a rolled loop cannot index registers. */
    static CK_DEVICE void write_slowly(const ck_run_args &args, const Run &run, uint8_t scale, float step)
    {
        const auto *source = static_cast<const Stored<Source> *>(args.src.data) + run.src;
        uint64_t non_finite = 0;
        uint32_t pair = 0;
        CK_NO_UNROLL
        for (int i = 0; i < 2 * bytes_of(run); i++) {
            const float x = i < run.count ? widen_stored<Source>(source[i * args.src.step]) : 0.0F;
            const uint32_t code =
                ck_fp4_scale_is_nan(Target, scale) ? 0 : ck_e2m1_encode(ck_fp4_scaled(x, step));
            non_finite += !ck_is_finite_f32(x);
            pair = pair >> 4 | code << 4;
            if (i % 2 == 1)
                codes_of(args, run)[i / 2] = pair;
        }
        if (non_finite > 0 && args.non_finite)
            atomic_add(args.non_finite, non_finite);
    }

    static CK_DEVICE Packed<uint8_t, length / 2> encode(const float *x, uint8_t scale, float step)
    {
        const float reciprocal = Target == CK_MXFP4 ? ck_mxfp4_inverse_step(scale) : ck_div_f32(1.0F, step);
        Packed<uint8_t, length / 2> codes;
        CK_UNROLL
        for (int word = 0; word < length / 8; word++, x += 8) {
            float quotients[8];
            CK_UNROLL
            for (int i = 0; i < 8; i++)
                quotients[i] = Target == CK_MXFP4 ? x[i] : divide(x[i], step, reciprocal);
            codes.words[word] = encode_eight(quotients, Target == CK_MXFP4 ? reciprocal : 1.0F, x);
        }
        return codes;
    }

    static CK_DEVICE void write(const ck_run_args &args, const Run &run, const Input &input)
    {
        float x[length];
        CK_UNROLL
        for (int i = 0; i < length; i++)
            x[i] = widen_stored<Source>(input[i]);

        const uint32_t largest = ck_block_largest(x, length);
        const float g = Target == CK_MXFP4 ? 1.0F : tensor_scale(args.dst, run.dst);
        const uint8_t scale = Target == CK_MXFP4   ? ck_mxfp4_scale(args.rule, largest)
                              : Target == CK_NVFP4 ? ck_nvfp4_scale(largest, g)
                                                   : 0;
        const float step = ck_fp4_step(Target, scale, g);
        if (Target != CK_FP4)
            args.dst.scales[static_cast<uint64_t>(run.dst) / length] = scale;

        if (largest < CK_F32_INFINITY && (Target == CK_MXFP4 || divides_quickly(step)))
            store_packed(codes_of(args, run), 1, bytes_of(run), run.dense, encode(x, scale, step));
        else
            write_slowly(args, run, scale, step);
    }
};

template <ck_dtype Source, ck_dtype Target> CK_DEVICE void quantize(const ck_run_args &args)
{
    using Job = Quantize<Source, Target>;
    convert_runs<Job, CK_QUANTIZE_ELEMENTS / Job::length>(args);
}

} // namespace ck

/* Unless it must leave room for four blocks, nvcc spends registers on the addresses of strided runs. */
#define CK_QUANTIZE_KERNEL(name, source, target)                                                             \
    CK_KERNEL_RESIDENT(ck_##name, CK_CONVERT_THREADS, 4, ck_run_args)                                        \
    {                                                                                                        \
        ck::quantize<source, target>(args);                                                                  \
    }

CK_QUANTIZE_KERNEL(quantize_f32_fp4, CK_F32, CK_FP4)
CK_QUANTIZE_KERNEL(quantize_f16_fp4, CK_F16, CK_FP4)
CK_QUANTIZE_KERNEL(quantize_bf16_fp4, CK_BF16, CK_FP4)
CK_QUANTIZE_KERNEL(quantize_f32_mxfp4, CK_F32, CK_MXFP4)
CK_QUANTIZE_KERNEL(quantize_f16_mxfp4, CK_F16, CK_MXFP4)
CK_QUANTIZE_KERNEL(quantize_bf16_mxfp4, CK_BF16, CK_MXFP4)
CK_QUANTIZE_KERNEL(quantize_f32_nvfp4, CK_F32, CK_NVFP4)
CK_QUANTIZE_KERNEL(quantize_f16_nvfp4, CK_F16, CK_NVFP4)
CK_QUANTIZE_KERNEL(quantize_bf16_nvfp4, CK_BF16, CK_NVFP4)
