/* Finding, reading and writing the runs of kernels/tile/rows_args.h. */
#ifndef CK_GPU_ROWS_STRIDED_HPP
#define CK_GPU_ROWS_STRIDED_HPP

#include "kernels/gpu/convert/values.hpp"
#include "kernels/tile/rows_args.h"

#define CK_LAMBDA __attribute__((always_inline))

namespace ck
{

constexpr int run_length = CK_ROWS_RUN;
/* A mask has a bit for each element of a run that is there. */
constexpr uint32_t whole_run = (1U << run_length) - 1;

template <class T> using RunOf = Vec<T, run_length>;
template <class Tag> using StoredRun = Packed<typename Tag::Bits, run_length>;

struct WalkIndex {
    uint32_t at[CK_ROWS_RANK] = {};

    /* Spreads an item over the dimensions from Begin to `end`, which is End at most. */
    template <int Begin, int End = CK_ROWS_RANK>
    CK_DEVICE void set(const ck_rows_walk &walk, int end, uint32_t item)
    {
        CK_UNROLL
        for (int d = Begin; d < End; d++) {
            at[d] = item;
            if (d + 1 >= end)
                break;
            item = ck_magic32_divide(walk.by_length[d], item);
            at[d] -= item * walk.lengths[d];
        }
    }

    /* What those dimensions add to an offset. */
    template <int Begin, int End = CK_ROWS_RANK>
    CK_DEVICE int64_t offset(const ck_rows_operand &operand, int end) const
    {
        int64_t sum = 0;
        CK_UNROLL
        for (int d = Begin; d < End; d++) {
            sum += int64_t{static_cast<int32_t>(at[d])} * operand.strides[d];
            if (d + 1 >= end)
                break;
        }
        return sum;
    }

    /* Takes the operand's padding out of a mask. */
    CK_DEVICE uint32_t guarded(const ck_rows_operand &operand, const ck_rows_guard *guards,
                               uint32_t mask) const
    {
        CK_NO_UNROLL
        for (int g = operand.first_guard; g < operand.end_guard; g++) {
            const ck_rows_guard &guard = guards[g];
            uint32_t sum = guard.constant;
            CK_UNROLL
            for (int d = 0; d < CK_ROWS_RANK; d++)
                sum += at[d] * guard.factors[d];
            if (sum < guard.limit && sum + (run_length - 1) * guard.step < guard.limit)
                continue;
            CK_UNROLL
            for (int i = 0; i < run_length; i++, sum += guard.step)
                mask &= sum < guard.limit ? ~0U : ~(1U << i);
        }
        return mask;
    }
};

template <class Walk> CK_DEVICE uint32_t mask_of_run(const Walk &walk, uint32_t run)
{
    return (1U << (run < walk.long_runs ? walk.run_counts[0] : walk.run_counts[1])) - 1;
}

/* Of an element of 16 or 32 bits. */
CK_DEVICE int stored_bytes(const ck_rows_operand &operand)
{
    return operand.dtype == CK_BF16 || operand.dtype == CK_F16 ? 2 : 4;
}

template <class T> CK_DEVICE T *element_at(T *first, int32_t step, int i)
{
    return first + int64_t{step} * i;
}

template <class T> CK_DEVICE Packed<T, run_length> load_whole(const ck_rows_operand &operand, int64_t offset)
{
    return load_packed<T, run_length>(static_cast<const T *>(operand.data) + offset, 1, run_length, true);
}

/* Zeros stand for what the mask leaves out. `Dense` promises a vector operand, and a mask of all or none. */
template <class T, bool Dense = false>
CK_DEVICE Packed<T, run_length> load_run(const ck_rows_operand &operand, int64_t offset, uint32_t mask)
{
    Packed<T, run_length> stored = {};
    if (Dense ? mask != 0 : operand.vector && mask == whole_run) {
        stored = load_whole<T>(operand, offset);
    } else if (!Dense && mask != 0) {
        const T *first = static_cast<const T *>(operand.data) + offset;
        CK_UNROLL
        for (int i = 0; i < run_length; i++)
            stored.put(i, mask >> i & 1 ? *element_at(first, operand.step, i) : T{});
    }
    return stored;
}

template <bool Dense = false, class T>
CK_DEVICE void store_run(const ck_rows_operand &operand, int64_t offset, uint32_t mask,
                         const Packed<T, run_length> &stored)
{
    T *first = static_cast<T *>(operand.data) + offset;
    if (Dense ? mask != 0 : operand.vector && mask == whole_run) {
        store_packed(first, 1, run_length, true, stored);
    } else if (!Dense && mask != 0) {
        CK_UNROLL
        for (int i = 0; i < run_length; i++)
            if (mask >> i & 1)
                *element_at(first, operand.step, i) = stored[i];
    }
}

/* `Value` is float, or int32_t for the integer types. */
template <class Value, class Tag> CK_DEVICE RunOf<Value> widen(Tag, const StoredRun<Tag> &stored)
{
    RunOf<Value> values;
    CK_UNROLL
    for (int i = 0; i < run_length; i++) {
        const auto element = bit_cast<typename Tag::Element>(stored[i]);
        if constexpr (std::is_integral_v<Value>)
            values[i] = element;
        else if constexpr (Tag::dtype == CK_F16)
            values[i] = widen_f16(element);
        else if constexpr (Tag::dtype == CK_BF16)
            values[i] =
                ck_f32_from_bits(i % 2 ? stored.words[i / 2] & 0xFFFF0000U : stored.words[i / 2] << 16);
        else
            values[i] = ck_load_f32(Tag::dtype, &element, 0);
    }
    return values;
}

template <class Tag, class Value> CK_DEVICE StoredRun<Tag> narrow(Tag, const RunOf<Value> &values)
{
    StoredRun<Tag> stored = {};
    CK_UNROLL
    for (int i = 0; i < run_length; i++) {
        if constexpr (sizeof(typename Tag::Bits) == 2) {
            if (i % 2 == 0)
                stored.words[i / 2] = Tag::dtype == CK_F16 ? pack_f16(values[i], values[i + 1])
                                                           : pack_bf16(values[i], values[i + 1]);
        } else if constexpr (std::is_same_v<typename Tag::Element, Value>) {
            stored.words[i] = bit_cast<uint32_t>(values[i]);
        } else if constexpr (std::is_integral_v<Value>) {
            stored.put(i, values[i] < INT8_MIN ? INT8_MIN : values[i] > INT8_MAX ? INT8_MAX : values[i]);
        } else {
            typename Tag::Element element;
            ck_store_f32(Tag::dtype, &element, 0, values[i]);
            stored.put(i, bit_cast<typename Tag::Bits>(element));
        }
    }
    return stored;
}

/* For f32, f16 or bf16: calls `visit` with the type as a constant. */
template <class Visit> CK_DEVICE void with_model_type(int type, Visit visit)
{
    if (type == CK_BF16)
        visit(TypeTag<CK_BF16, uint16_t>{});
    else if (type == CK_F16)
        visit(TypeTag<CK_F16, uint16_t>{});
    else
        visit(TypeTag<CK_F32, float, uint32_t>{});
}

template <class T> CK_DEVICE void fill_gaps(RunOf<T> &values, uint32_t mask, T filler)
{
    if (mask == whole_run)
        return;
    CK_UNROLL
    for (int i = 0; i < run_length; i++)
        values[i] = mask >> i & 1 ? values[i] : filler;
}

/* clang would copy arguments that have many uses to private memory. */
template <class Args> CK_DEVICE const Args &in_place(const Args &args)
{
    return entry_or_argument<Args>(nullptr, args);
}

/* Fetches every line of the arguments, for a short launch to do while the kernel before it still runs. */
template <class Args> CK_DEVICE void warm_arguments([[maybe_unused]] const Args &args)
{
#if defined(CK_ARCH_HOPPER)
    constexpr int line_words = 16;
    const uint32_t *words = reinterpret_cast<const uint32_t *>(&args);
    uint32_t all = words[sizeof args / 4 - 1];
    CK_UNROLL
    for (int at = 0; at < static_cast<int>(sizeof args / 4); at += line_words)
        all ^= words[at];
    /* A use that no compiler can drop, and that does no harm. */
    if (all == 0x9E3779B9)
        __nanosleep(1);
#endif
}

} // namespace ck

#endif
