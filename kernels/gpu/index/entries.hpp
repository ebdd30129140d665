/* Entries (kernels/tile/ranking.h) in their two widths, which compare with <, and the sorting of them. */
#ifndef CK_GPU_INDEX_ENTRIES_HPP
#define CK_GPU_INDEX_ENTRIES_HPP

#include "kernels/gpu/arch/device.hpp"
#include "kernels/tile/index_args.h"

namespace ck
{

/* Between the bits of an f32 and its key. */
CK_DEVICE uint32_t narrow_key(uint32_t bits)
{
    return (bits & ~CK_F32_SIGN) > CK_F32_INFINITY ? UINT32_MAX
           : bits > CK_F32_SIGN                    ? ~bits
                                                   : bits | CK_F32_SIGN;
}

CK_DEVICE uint32_t narrow_value(uint32_t key)
{
    return key >= CK_F32_SIGN ? key ^ CK_F32_SIGN : ~key;
}

/* Its value is the bits of an f32, or of an i32. */
struct Narrow {
    uint64_t bits;

    static CK_DEVICE Narrow of(uint32_t value, bool integer, uint32_t index)
    {
        const uint32_t key = integer ? value ^ CK_F32_SIGN : narrow_key(value);
        return {uint64_t{key} << 32 | ck_tag_of(index, !integer && value == CK_F32_SIGN)};
    }

    CK_DEVICE uint32_t key() const
    {
        return bits >> 32;
    }

    CK_DEVICE uint32_t value(bool integer) const
    {
        return integer ? key() ^ CK_F32_SIGN : narrow_value(key()) | static_cast<uint32_t>(bits) << 31;
    }

    CK_DEVICE int32_t index() const
    {
        return ck_tag_index(static_cast<uint32_t>(bits));
    }

    CK_DEVICE bool operator<(Narrow other) const
    {
        return bits < other.bits;
    }
};

struct Wide {
    ck_entry entry;

    CK_DEVICE bool operator<(Wide other) const
    {
        return ck_entry_beats(other.entry, entry);
    }
};

template <class Entry> CK_DEVICE Entry better(Entry a, Entry b)
{
    return a < b ? b : a;
}

/* Each thread counts the entries that beat its own. */
template <class Entry> CK_DEVICE void sort_few(Entry *entries, int count)
{
    const bool has_one = thread_id() < count;
    const Entry own = entries[has_one ? thread_id() : 0];
    int place = 0;
    for (int i = 0, end = has_one ? count : 0; i < end; i++)
        place += own < entries[i];
    barrier();
    if (has_one)
        entries[place] = own;
    barrier();
}

/* A bitonic network in which every exchange has one direction, so that what lies past the end stays there. */
template <class Entry> CK_DEVICE void sort_many(Entry *entries, int count)
{
    for (int size = 2; size < 2 * count; size *= 2) {
        for (int gap = size / 2; gap > 0; gap /= 2) {
            for (int pair = thread_id();; pair += CK_INDEX_THREADS) {
                const int low = 2 * pair - (pair & (gap - 1)),
                          high = low ^ (2 * gap == size ? size - 1 : gap);
                if (low >= count)
                    break;
                if (high >= count)
                    continue;
                const Entry first = entries[low], second = entries[high];
                if (first < second) {
                    entries[low] = second;
                    entries[high] = first;
                }
            }
            barrier();
        }
    }
}

/* The whole block puts distinct entries in order, the best first, after a barrier and before one. */
template <class Entry> CK_DEVICE void sort(Entry *entries, int count)
{
    if (count > CK_INDEX_THREADS)
        sort_many(entries, count);
    else if (count > 1)
        sort_few(entries, count);
}

} // namespace ck

#endif
