/* Runs of any type but FP4, which is named at run time, as values of f32 or f64. */
#ifndef CK_GPU_CONVERT_VALUES_HPP
#define CK_GPU_CONVERT_VALUES_HPP

#include "kernels/gpu/convert/runs.hpp"

namespace ck
{

/* `Element` is what number.h takes, and `Bits` what travels. */
template <ck_dtype Type, class T, class U = T> struct TypeTag {
    static constexpr ck_dtype dtype = Type;
    using Element = T;
    using Bits = U;
};

template <class Tag> constexpr bool is_fp8 = Tag::dtype == CK_F8E4M3 || Tag::dtype == CK_F8E5M2;

/* Branches once for a whole run, and calls `visit` with the type as a constant. */
template <class Visitor> CK_DEVICE void with_type(ck_dtype type, Visitor &visitor)
{
    switch (type) {
    case CK_F64:
        return visitor.visit(TypeTag<CK_F64, double, uint64_t>{});
    case CK_F32:
        return visitor.visit(TypeTag<CK_F32, float, uint32_t>{});
    case CK_F16:
        return visitor.visit(TypeTag<CK_F16, uint16_t>{});
    case CK_BF16:
        return visitor.visit(TypeTag<CK_BF16, uint16_t>{});
    case CK_F8E4M3:
        return visitor.visit(TypeTag<CK_F8E4M3, uint8_t>{});
    case CK_F8E5M2:
        return visitor.visit(TypeTag<CK_F8E5M2, uint8_t>{});
    case CK_I32:
        return visitor.visit(TypeTag<CK_I32, int32_t, uint32_t>{});
    default:
        return visitor.visit(TypeTag<CK_I8, int8_t, uint8_t>{});
    }
}

/* One byte of a word goes to the foot of 2^23. A conversion would wait for the unit that takes exponentials.
 */
CK_DEVICE float widen_i8(uint32_t word, int byte)
{
    return ck_f32_from_bits(permute_bytes(word ^ 0x80808080, 0x4B000000, 0x7440 + byte)) - (0x1p23F + 128);
}

/* `Value` is float, double, or int32_t for the integer types. */
template <class Value, class Tag, int N>
CK_DEVICE Vec<Value, N> widen(Tag, const Packed<typename Tag::Bits, N> &stored)
{
    Vec<Value, N> values;
    CK_UNROLL
    for (int i = 0; i < N; i++) {
        const auto element = bit_cast<typename Tag::Element>(stored[i]);
        if constexpr (Tag::dtype == CK_F16)
            values[i] = widen_f16(element);
        else if constexpr (Tag::dtype == CK_BF16)
            values[i] =
                ck_f32_from_bits(i % 2 ? stored.words[i / 2] & 0xFFFF0000U : stored.words[i / 2] << 16);
        else if constexpr (Tag::dtype == CK_F8E5M2)
            values[i] = widen_f16(element << 8);
        else if constexpr (Tag::dtype == CK_F8E4M3)
            values[i] = widen_e4m3(stored.words[i / 4] >> (i & 2) * 8, i % 2);
        else if constexpr (Tag::dtype == CK_I8 && std::is_same_v<Value, float>)
            values[i] = widen_i8(stored.words[i / 4], i % 4);
        else
            values[i] = static_cast<Value>(element);
    }
    return values;
}

template <class Value, int N> struct ValueReader {
    const ck_run_args &args;
    const Run &run;
    Vec<Value, N> values;

    template <class Tag> CK_DEVICE void visit(Tag tag)
    {
        values = widen<Value>(tag, read_source<typename Tag::Bits, N>(args, run));
    }
};

template <class Value, int N> struct ValueWriter {
    const ck_run_args &args;
    const Run &run;
    const Vec<Value, N> &values;

    template <class Tag> CK_DEVICE void visit(Tag)
    {
        Packed<typename Tag::Bits, N> stored = {};
        CK_UNROLL
        for (int i = 0; i < N; i++) {
            typename Tag::Element element;
            if constexpr (std::is_same_v<Value, double>)
                ck_store_f64(Tag::dtype, &element, 0, values[i]);
            else
                ck_store_f32(Tag::dtype, &element, 0, values[i]);
            stored.put(i, bit_cast<typename Tag::Bits>(element));
        }
        write_target(args, run, stored);
    }
};

template <class Value, int N> CK_DEVICE Vec<Value, N> read_values(const ck_run_args &args, const Run &run)
{
    ValueReader<Value, N> reader = {args, run, {}};
    with_type(args.src.dtype, reader);
    return reader.values;
}

template <class Value, int N>
CK_DEVICE void write_values(const ck_run_args &args, const Run &run, const Vec<Value, N> &values)
{
    ValueWriter<Value, N> writer = {args, run, values};
    with_type(args.dst.dtype, writer);
}

} // namespace ck

#endif
