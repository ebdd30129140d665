/* Finding, reading and writing the runs of kernels/tile/rows_args.h. */
#ifndef CK_GPU_ROWS_STRIDED_HPP
#define CK_GPU_ROWS_STRIDED_HPP

#include "kernels/gpu/arch/copy.hpp"
#include "kernels/gpu/convert/values.hpp"
#include "kernels/tile/rows_args.h"

#define CK_LAMBDA __attribute__((always_inline))
/* A map's code is far larger than the instruction cache. These keep its usual path together. */
#define CK_USUALLY(condition) __builtin_expect(condition, 1)
#define CK_RARELY(condition) __builtin_expect(condition, 0)

namespace ck
{

constexpr int run_length = CK_ROWS_RUN;
/* A mask has a bit for each element of a run that is there. */
constexpr uint32_t whole_run = (1U << run_length) - 1;

template <class T> using RunOf = Vec<T, run_length>;
template <class Tag> using StoredRun = Packed<typename Tag::Bits, run_length>;
using Piece = Vec<uint32_t, CK_ROWS_PIECE / 4>;

/* As ck_magic32_divide, for a dividend below 2^31, where the sum needs no carry. */
CK_DEVICE uint32_t quotient_of(uint32_t n, ck_magic32 by)
{
    return (static_cast<uint32_t>(uint64_t{n} * by.multiplier >> 32) + n) >> by.shift;
}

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
            item = quotient_of(item, walk.by_length[d]);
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

CK_DEVICE bool is_aligned(const void *address)
{
    return reinterpret_cast<uintptr_t>(address) % CK_ROWS_PIECE == 0;
}

template <class T> CK_DEVICE Packed<T, run_length> load_whole(const ck_rows_operand &operand, int64_t offset)
{
    return load_packed<T, run_length>(static_cast<const T *>(operand.data) + offset, 1, run_length, true);
}

/* Calls visit(i, address) for the elements that the mask has. With a step of 1, the addresses cost nothing.
 */
template <class T, class Visit>
CK_DEVICE void for_each_element(T *first, int32_t step, uint32_t mask, Visit visit)
{
    if (step == 1) {
        CK_UNROLL
        for (int i = 0; i < run_length; i++)
            if (mask >> i & 1)
                visit(i, first + i);
    } else {
        CK_UNROLL
        for (int i = 0; i < run_length; i++, first += step)
            if (mask >> i & 1)
                visit(i, first);
    }
}

/* Zeros stand for what the mask leaves out. */
template <class T> CK_DEVICE Packed<T, run_length> load_elements(const T *first, int32_t step, uint32_t mask)
{
    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t> elements[run_length] = {};
    for_each_element(first, step, mask, [&](int i, const T *from) CK_LAMBDA { elements[i] = *from; });
    Packed<T, run_length> stored = {};
    CK_UNROLL
    for (int i = 0; i < run_length; i++)
        stored.put(i, elements[i]);
    return stored;
}

template <class T>
CK_DEVICE Packed<T, run_length> load_elements(const ck_rows_operand &operand, int64_t offset, uint32_t mask)
{
    return load_elements(static_cast<const T *>(operand.data) + offset, operand.step, mask);
}

template <class T> CK_DEVICE Packed<T, run_length> repeated(T element)
{
    using Run = Packed<T, run_length>;
    constexpr typename Run::Word ones = ~typename Run::Word{0} / static_cast<T>(~T{0});
    Run run;
    CK_UNROLL
    for (auto &word : run.words)
        word = element * ones;
    return run;
}

/* Of floating-point elements. */
template <class T, int N> CK_DEVICE Packed<T, N> negated(Packed<T, N> run)
{
    CK_UNROLL
    for (auto &word : run.words)
        word ^= sizeof(T) == 1   ? 0x80808080
                : sizeof(T) == 2 ? 0x80008000
                                 : typename Packed<T, N>::Word{1} << (8 * sizeof word - 1);
    return run;
}

/* The first `count` elements of one run, which are not all, and the rest of another. */
template <class T>
CK_DEVICE Packed<T, run_length> spliced(Packed<T, run_length> head, int count,
                                        const Packed<T, run_length> &tail)
{
    static_assert(sizeof(T) >= 2, "a word has one element or two");
    /* A byte for each element selects its own bytes, or with 0x44 the other word's. */
    const uint64_t selectors = 0x3210321032103210 | uint64_t{0x4444444444444444} << 8 * count;
    CK_UNROLL
    for (int i = 0; i < head.word_count; i++) {
        if constexpr (sizeof(T) == 2)
            head.words[i] = permute_bytes(head.words[i], tail.words[i], selectors >> 16 * i);
        else if (i >= count)
            head.words[i] = tail.words[i];
    }
    return head;
}

/* A run whose aligned pieces, of `Length` elements each, lie so many elements apart. */
template <class T, int Length> struct Pieces {
    using Run = Packed<std::remove_const_t<T>, run_length>;
    using Piece = Vec<uint32_t, Length * sizeof(T) / 4>;
    static constexpr int count = run_length / Length;
    T *first;
    int pitch;

    CK_DEVICE Run load() const
    {
        Vec<Piece, count> pieces;
        CK_UNROLL
        for (int i = 0; i < count; i++)
            pieces[i] = ck::load<Piece>(first + i * pitch);
        return bit_cast<Run>(pieces);
    }

    CK_DEVICE void store(const Run &run) const
    {
        const auto pieces = bit_cast<Vec<Piece, count>>(run);
        CK_UNROLL
        for (int i = 0; i < count; i++)
            ck::store(first + i * pitch, pieces[i]);
    }
};

/* The bytes of the widest access to a run. One of 8-bit elements is half a piece. */
template <class T> constexpr int grain_of = sizeof(T) > 1 ? CK_ROWS_PIECE : run_length;

/* A contiguous run at any alignment, as the pieces that it touches. Its gaps hold whatever lies there. */
template <class T> struct ShiftedRun {
    static constexpr int word_count = sizeof(T) * run_length / 4, piece_words = grain_of<T> / 4;
    static constexpr int reach = run_length + grain_of<T> / sizeof(T); /* in elements from its first */
    Vec<uint32_t, word_count + CK_ROWS_PIECE / 4> words;
    uint32_t shift; /* the low bits of its address */

    /* A piece never straddles the start of an allocation, but it may straddle the end. */
    static CK_DEVICE bool is_readable(const ck_rows_operand &operand, int64_t offset)
    {
        return offset >= operand.begin && offset + reach <= operand.end;
    }

    static CK_DEVICE ShiftedRun request(const T *run)
    {
        const uint32_t shift = reinterpret_cast<uintptr_t>(run);
        return request(reinterpret_cast<const char *>(run) - shift % grain_of<T>,
                       sizeof(T) > 1 ? shift : shift % grain_of<T>);
    }

    static CK_DEVICE ShiftedRun request(const void *first_piece, uint32_t shift)
    {
        ShiftedRun found = {};
        found.shift = shift;
        const char *from = static_cast<const char *>(first_piece);
        CK_UNROLL
        for (int at = 0; at <= word_count; at += piece_words) {
            const auto piece = load<Vec<uint32_t, piece_words>>(from + 4 * at);
            CK_UNROLL
            for (int i = 0; i < piece_words; i++)
                found.words[at + i] = piece[i];
        }
        return found;
    }

    CK_DEVICE Packed<T, run_length> align() const
    {
        return bit_cast<Packed<T, run_length>>(shifted_words<word_count, sizeof(T)>(words, shift));
    }
};

/* Of an operand without guards, in the widest way. The gaps hold anything. */
template <class T>
CK_DEVICE Packed<T, run_length> load_run(const ck_rows_operand &operand, int64_t offset, uint32_t mask)
{
    if (operand.vector && mask == whole_run)
        return load_whole<T>(operand, offset);
    if (operand.step != 1 || !ShiftedRun<T>::is_readable(operand, offset))
        return load_elements<T>(operand, offset, mask);
    return ShiftedRun<T>::request(static_cast<const T *>(operand.data) + offset).align();
}

template <class T>
CK_DEVICE void store_run(T *first, int32_t step, uint32_t mask, const Packed<T, run_length> &stored)
{
    if (mask == whole_run && step == 1 && reinterpret_cast<uintptr_t>(first) % grain_of<T> == 0)
        store_packed(first, 1, run_length, true, stored);
    else
        for_each_element(first, step, mask, [&](int i, T *to) CK_LAMBDA { *to = stored[i]; });
}

/* For a block to ask the last cache for as many bytes as it reads, but further on, unless near the end. */
CK_DEVICE void prefetch_ahead(const void *data, int64_t first, int64_t bytes, int64_t end)
{
    first += CK_ROWS_AHEAD;
    const char *from = static_cast<const char *>(data) + first;
    if (first + bytes + CK_ROWS_PIECE <= end)
        prefetch_range(from - reinterpret_cast<uintptr_t>(from) % CK_ROWS_PIECE,
                       (bytes + CK_ROWS_PIECE - 1) & -CK_ROWS_PIECE);
}

/* Not from double to 16 bits, which would round twice. */
template <class Tag, class Value, int N>
CK_DEVICE Packed<typename Tag::Bits, N> narrow(Tag, const Vec<Value, N> &values)
{
    Packed<typename Tag::Bits, N> stored = {};
    CK_UNROLL
    for (int i = 0; i < N; i++) {
        if constexpr (sizeof(typename Tag::Bits) == 2) {
            static_assert(std::is_same_v<Value, float>, "the packing instructions take f32");
            if (i % 2 == 0)
                stored.words[i / 2] = Tag::dtype == CK_F16 ? pack_f16(values[i], values[i + 1])
                                                           : pack_bf16(values[i], values[i + 1]);
        } else if constexpr (is_fp8<Tag> && std::is_same_v<Value, float>) {
            if (i % 2 == 0)
                stored.words[i / 4] |= uint32_t{pack_fp8<Tag::dtype>(values[i], values[i + 1])} << i % 4 * 8;
        } else if constexpr (std::is_same_v<typename Tag::Element, Value>) {
            stored.words[i] = bit_cast<typename Tag::Bits>(values[i]);
        } else if constexpr (std::is_integral_v<Value>) {
            stored.put(i, values[i] < INT8_MIN ? INT8_MIN : values[i] > INT8_MAX ? INT8_MAX : values[i]);
        } else {
            typename Tag::Element element;
            if constexpr (std::is_same_v<Value, double>)
                ck_store_f64(Tag::dtype, &element, 0, values[i]);
            else
                ck_store_f32(Tag::dtype, &element, 0, values[i]);
            stored.put(i, bit_cast<typename Tag::Bits>(element));
        }
    }
    return stored;
}

/* Calls `visit` with the length as a constant. */
template <int Most, class Visit> CK_DEVICE void with_length(int length, Visit visit)
{
    if constexpr (Most > 1)
        if (length < Most)
            return with_length<Most - 1>(length, visit);
    visit(Most);
}

/* Calls `visit` with the type as a constant. With float it is f32, f16 or bf16, and with double it is f64. */
template <class Value, class Visit> CK_DEVICE void with_float_type([[maybe_unused]] int type, Visit visit)
{
    if constexpr (std::is_same_v<Value, double>)
        visit(TypeTag<CK_F64, double, uint64_t>{});
    else if (type == CK_BF16)
        visit(TypeTag<CK_BF16, uint16_t>{});
    else if (type == CK_F16)
        visit(TypeTag<CK_F16, uint16_t>{});
    else
        visit(TypeTag<CK_F32, float, uint32_t>{});
}

template <bool Integers = true, class Visit> CK_DEVICE void with_8bit_type(int type, Visit visit)
{
    if (type == CK_F8E4M3)
        visit(TypeTag<CK_F8E4M3, uint8_t>{});
    else if (!Integers || type == CK_F8E5M2)
        visit(TypeTag<CK_F8E5M2, uint8_t>{});
    else if constexpr (Integers)
        visit(TypeTag<CK_I8, int8_t, uint8_t>{});
}

/* The floating-point types, and also those of 8 bits with float, or f32 with double. No target is i8. */
template <class Value, int Role, class Visit>
CK_DEVICE void with_norm_type(const ck_normalize_args &args, Visit visit)
{
    const int type = args.operands[Role].dtype;
    if constexpr (std::is_same_v<Value, float>) {
        if (CK_RARELY(type > CK_BF16))
            return with_8bit_type<Role != CK_NORMALIZE_TARGET>(type, visit);
    } else if (CK_RARELY(type == CK_F32)) {
        return visit(TypeTag<CK_F32, float, uint32_t>{});
    }
    with_float_type<Value>(type, visit);
}

/* Any type that ck_is_value_type() names. */
template <class Value, class Visit> CK_DEVICE void with_value_type(int type, Visit visit)
{
    if constexpr (std::is_same_v<Value, double>) {
        if (type == CK_F64)
            return with_float_type<double>(type, visit);
        if (type == CK_F32)
            return visit(TypeTag<CK_F32, float, uint32_t>{});
    }
    if constexpr (std::is_same_v<Value, float>) {
        if (type == CK_BF16)
            return visit(TypeTag<CK_BF16, uint16_t>{});
        if (type == CK_F32)
            return visit(TypeTag<CK_F32, float, uint32_t>{});
        if (CK_USUALLY(type == CK_F16))
            return visit(TypeTag<CK_F16, uint16_t>{});
        if (type == CK_F8E4M3)
            return visit(TypeTag<CK_F8E4M3, uint8_t>{});
        if (type == CK_F8E5M2)
            return visit(TypeTag<CK_F8E5M2, uint8_t>{});
    }
    if (type == CK_I32)
        visit(TypeTag<CK_I32, int32_t, uint32_t>{});
    else
        visit(TypeTag<CK_I8, int8_t, uint8_t>{});
}

/* Of an operand whose type with_float_type() takes. */
template <class T> CK_DEVICE T load_element(const ck_rows_operand &operand, int64_t offset)
{
    T value = 0;
    with_float_type<T>(operand.dtype, [&](auto tag) CK_LAMBDA {
        const auto *const data = static_cast<const typename decltype(tag)::Bits *>(operand.data);
        value = widen<T>(tag, load_elements(data + offset, 1, 1))[0];
    });
    return value;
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

/* Fetches the first lines of the arguments, for a short launch to do while the kernel before it still runs.
 */
template <class Args, size_t Bytes = sizeof(Args)>
CK_DEVICE void warm_arguments([[maybe_unused]] const Args &args)
{
#if defined(CK_ARCH_HOPPER)
    constexpr int line_words = 16;
    const uint32_t *words = reinterpret_cast<const uint32_t *>(&args);
    uint32_t all = words[Bytes / 4 - 1];
    CK_UNROLL
    for (int at = 0; at < static_cast<int>(Bytes / 4); at += line_words)
        all ^= words[at];
    /* A use that no compiler can drop, and that does no harm. */
    if (all == 0x9E3779B9)
        __nanosleep(1);
#endif
}

} // namespace ck

#endif
