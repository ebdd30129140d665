/*
 * FP4 weights to f16 or bf16, exactly, in registers.
 *
 * Unpacking moves a code's bits to the sign, the lowest exponent bits and the highest fraction bit, which
 * gives its value times 2^-14 in f16 or 2^-126 in bf16, subnormals included. One product with a `factor` then
 * undoes that and applies the block's scale.
 */
#ifndef CK_GPU_GEMM_HOPPER_FP4_DECODE_HPP
#define CK_GPU_GEMM_HOPPER_FP4_DECODE_HPP

#include "kernels/gpu/arch/hopper.hpp"

namespace ck::hopper
{

typedef Vec<uint32_t, 4> Words;

/*
 * In wgmma's own order along K, a pair is the two codes of one byte, and lane t of a quad has byte t of each
 * word. From two blocks of 32 codes, this makes a word each, of which unpack gives the pair of word i as pair
 * i.
 */
CK_DEVICE Vec<uint32_t, 2> gather_codes(const Words &first, const Words &second, int t)
{
    const uint32_t selector = 0x11 * t + 0x40;
    uint32_t bytes[2]; /* of the even words, and of the odd */
    CK_UNROLL
    for (int i = 0; i < 2; i++)
        bytes[i] = permute_bytes(permute_bytes(first[i], first[i + 2], selector),
                                 permute_bytes(second[i], second[i + 2], selector), 0x5410);
    const uint32_t low = select_bits(0x0F0F0F0F, bytes[0], bytes[1] << 4);
    const uint32_t high = select_bits(0x0F0F0F0F, bytes[0] >> 4, bytes[1]);
    return {{permute_bytes(low, high, 0x5410), permute_bytes(low, high, 0x7632)}};
}

template <ck_dtype Type> struct Fp4Decoder {
    static constexpr bool f16 = Type == CK_F16;
    static constexpr int bias = f16 ? 15 : 127;

    /* A pair of 2^exponent. */
    static constexpr CK_DEVICE uint32_t power_of_two(int exponent)
    {
        return (exponent + bias) * (f16 ? 0x04000400U : 0x00800080U);
    }

    /* Pair i holds the codes i and i + 4 of the word. */
    static CK_DEVICE Words unpack(uint32_t word)
    {
        Words pairs;
        if constexpr (f16) {
            const uint32_t even = (word << 1 & 0x0E0E0E0E) | (word << 4 & 0x80808080);
            const uint32_t odd = (word >> 3 & 0x0E0E0E0E) | (word & 0x80808080);
            pairs = {{permute_bytes(even, 0, 0x2404), permute_bytes(odd, 0, 0x2404), even & 0xFF00FF00,
                      odd & 0xFF00FF00}};
        } else {
            /* A byte's second code moves into place, and its first comes to lie four bits lower. */
            const uint32_t low = select_bits(0x88008800, word << 8, word << 2);
            const uint32_t high = select_bits(0x88008800, word, word >> 6);
            pairs = {{low << 4 & 0x81C081C0, low & 0x81C081C0, high << 4 & 0x81C081C0, high & 0x81C081C0}};
        }
        return pairs;
    }

    /*
     * MXFP4. The type holds every code exactly for scale bytes from `least` to `most`. A factor reaches only
     * to byte `direct`; above it, a second product makes up the rest.
     */
    static constexpr int mx_least = f16 ? 104 : 0, mx_direct = 128, mx_most = f16 ? 140 : 252;

    static CK_DEVICE bool mx_is_direct(int scale)
    {
        return scale >= mx_least && scale <= mx_direct;
    }
    static CK_DEVICE bool mx_fits(int scale)
    {
        return scale >= mx_least && scale <= mx_most;
    }
    /* 0 for a block that the type cannot hold. */
    static CK_DEVICE uint32_t mx_second_factor(int scale)
    {
        return mx_fits(scale) ? power_of_two(max(scale - mx_direct, 0)) : 0;
    }

    /* NVFP4. A factor for the scale 448 would overflow, so all weights come out `nv_shortfall` too small. */
    static constexpr float nv_shortfall = f16 ? 128 : 256;

    /* For the first and the last 16 of 32 codes, from their MXFP4 scale or their two of NVFP4. */
    template <ck_dtype Format> static CK_DEVICE uint32_t factors(int scales)
    {
        if constexpr (Format == CK_MXFP4) {
            return power_of_two(min(f16 ? max(scales, mx_least) : scales, mx_direct) - 127 + bias - 1);
        } else {
            const uint32_t both = e4m3_pair_to_f16(scales);
            return f16 ? multiply_pairs<Type>(both, power_of_two(14 - 7))
                       : pack_pair<Type>(widen_f16(both) * 0x1p118F, widen_f16(both >> 16) * 0x1p118F);
        }
    }
};

} // namespace ck::hopper

#endif
