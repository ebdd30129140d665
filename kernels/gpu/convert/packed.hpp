/* Short runs of bits in registers, and their loads and stores at any alignment, stride and length. */
#ifndef CK_GPU_CONVERT_PACKED_HPP
#define CK_GPU_CONVERT_PACKED_HPP

#include <type_traits>

#include "kernels/gpu/arch/device.hpp"

namespace ck
{

/* N unsigned integers. They are kept as words, since nvcc would take an array of narrow ones apart bytewise.
 */
template <class T, int N> struct Packed {
    using Word = std::conditional_t<sizeof(T) == 8, uint64_t,
                                    std::conditional_t<sizeof(T) * N == 2, uint16_t, uint32_t>>;
    static constexpr int per_word = sizeof(Word) / sizeof(T), word_count = N / per_word;
    static constexpr int words_per_access = alignof(Vec<Word, word_count>) / sizeof(Word);

    Word words[word_count];

    CK_DEVICE T operator[](int i) const
    {
        return static_cast<T>(words[i / per_word] >> 8 * sizeof(T) * (i % per_word));
    }

    /* Into a place that holds zero. */
    CK_DEVICE void put(int i, T value)
    {
        words[i / per_word] |= Word{value} << 8 * sizeof(T) * (i % per_word);
    }

    template <int Words> static CK_DEVICE bool allows(const T *address, int64_t step, int count)
    {
        return step == 1 && count == N && reinterpret_cast<uintptr_t>(address) % (Words * sizeof(Word)) == 0;
    }

    template <int Words> CK_DEVICE void load_by(const T *from)
    {
        CK_UNROLL
        for (int at = 0; at < word_count; at += Words) {
            const auto piece = load<Vec<Word, Words>>(from + at * per_word);
            CK_UNROLL
            for (int i = 0; i < Words; i++)
                words[at + i] = piece[i];
        }
    }

    template <int Words> CK_DEVICE void store_by(T *to) const
    {
        CK_UNROLL
        for (int at = 0; at < word_count; at += Words) {
            Vec<Word, Words> piece;
            CK_UNROLL
            for (int i = 0; i < Words; i++)
                piece[i] = words[at + i];
            store(to + at * per_word, piece);
        }
    }
};

/* `count` elements that lie `step` apart, then zeros. `dense` promises that the widest accesses fit. */
template <class T, int N>
CK_DEVICE Packed<T, N> load_packed(const T *from, int64_t step, int count, bool dense)
{
    using Values = Packed<T, N>;
    Values values = {};
    if (dense || Values::template allows<Values::words_per_access>(from, step, count)) {
        values.template load_by<Values::words_per_access>(from);
    } else if (Values::template allows<1>(from, step, count)) {
        values.template load_by<1>(from);
    } else {
        CK_UNROLL
        for (int i = 0; i < N; i++, from += step)
            values.put(i, i < count ? *from : T{});
    }
    return values;
}

template <class T, int N>
CK_DEVICE void store_packed(T *to, int64_t step, int count, bool dense, const Packed<T, N> &values)
{
    using Values = Packed<T, N>;
    if (dense || Values::template allows<Values::words_per_access>(to, step, count)) {
        values.template store_by<Values::words_per_access>(to);
    } else if (Values::template allows<1>(to, step, count)) {
        values.template store_by<1>(to);
    } else {
        CK_UNROLL
        for (int i = 0; i < N; i++, to += step)
            if (i < count)
                *to = values[i];
    }
}

template <int Words, class Window> CK_DEVICE Vec<uint32_t, Words> first_words(const Window &window)
{
    const auto all = bit_cast<Vec<uint32_t, sizeof(Window) / 4>>(window);
    Vec<uint32_t, Words> words;
    CK_UNROLL
    for (int i = 0; i < Words; i++)
        words[i] = all[i];
    return words;
}

/*
 * Those that start `shift` % 16 bytes into the window, which is a multiple of `Grain`. It permutes, since
 * nvcc would take a choice between two words for an index, and put them in memory.
 */
template <int Words, int Grain, class Window>
CK_DEVICE Vec<uint32_t, Words> shifted_words(const Window &window, uint32_t shift)
{
    auto words = first_words<Words + 4>(window);
    const auto move_down = [&](int count, int by, uint32_t selector) {
        CK_UNROLL
        for (int i = 0; i < count; i++)
            words[i] = permute_bytes(words[i], words[i + by], selector);
    };
    move_down(Words + 2, 2, shift & 8 ? 0x7654 : 0x3210);
    if constexpr (Grain < 8)
        move_down(Words + 1, 1, shift & 4 ? 0x7654 : 0x3210);
    if constexpr (Grain < 4)
        move_down(Words, 1, Grain == 2 ? (shift & 2 ? 0x5432 : 0x3210) : 0x3210 + 0x1111 * (shift & 3));
    return first_words<Words>(words);
}

} // namespace ck

#endif
