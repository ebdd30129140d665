/*
 * A block finds the k best of a stream of tiles. An entry goes to shared memory only if it beats the floor,
 * the k-th best so far. When enough have, they are sorted and cut to k, which raises the floor.
 *
 * Nearly all elements are turned away before they become entries, by their image: an f32 that never orders
 * two elements the wrong way round. Where the floor is still low, the threads' greatest images give a bound.
 */
#ifndef CK_GPU_INDEX_SELECTION_HPP
#define CK_GPU_INDEX_SELECTION_HPP

#include "kernels/gpu/index/entries.hpp"

namespace ck
{

constexpr float lowest_image = -__builtin_huge_valf();

/*
 * A source has `run` elements of each tile for a thread, and these:
 *
 *   images(first, out)  reads their images, and returns a bit for each that exists. The rest are the lowest
 *   entry(first, i)     reads one again
 *   needs(floor)        the least image with which an element of a later tile may beat that floor, or NaN
 */
template <class Entry> struct Selection {
    /* A round's counter is cleared a whole round before it is used, so that one barrier a round is enough. */
    static constexpr int counters = 3;

    struct Shared {
        Entry entries[CK_RANK_CAPACITY];
        Vec<uint32_t, 4> peaks[CK_INDEX_THREADS / 4];
        uint32_t added[counters];
        float bound;
    };
    static_assert(sizeof(Shared) <= CK_RANK_SHARED(sizeof(Entry)), "the planner states the size");

    int k, room, count, round;
    Entry floor;
    float least;  /* an element whose image is below it is not among the best */
    bool crowded; /* there is no floor yet, or a tile has found too little room */

    static CK_DEVICE Shared &shared()
    {
        return *reinterpret_cast<Shared *>(shared_memory());
    }

    static CK_DEVICE uint32_t &peak(int group)
    {
        return shared().peaks[group / 4][group % 4];
    }

    static CK_DEVICE Selection begin(int k)
    {
        peak(thread_id()) = 0;
        if (thread_id() < counters)
            shared().added[thread_id()] = 0;
        barrier();
        const int room = 2 * k <= CK_INDEX_THREADS ? CK_INDEX_THREADS : ck_min(4 * k, CK_RANK_CAPACITY);
        return {k, room, 0, 0, Entry{}, lowest_image, true};
    }

    /* False if it has to wait for room. */
    CK_DEVICE bool offer(Entry entry) const
    {
        if (!(floor < entry))
            return true;
        const int at = count + atomic_add(&shared().added[round], 1U);
        if (at < room)
            shared().entries[at] = entry;
        return at < room;
    }

    /* Waits for the block's offers. False if some found no room. */
    CK_DEVICE bool end_round()
    {
        barrier();
        const int wanted = count + shared().added[round];
        if (thread_id() == 0)
            shared().added[(round + counters - 1) % counters] = 0;
        round = (round + 1) % counters;
        count = wanted < room ? wanted : room;
        return wanted <= room;
    }

    CK_DEVICE void cut()
    {
        sort(shared().entries, count);
        if (count >= k) {
            count = k;
            floor = shared().entries[k - 1];
        }
    }

    /* Starts from the list of earlier elements, whose entries lie `step` apart. */
    CK_DEVICE void resume(const Entry *list, int64_t step)
    {
        for (int i = thread_id(); i < k; i += CK_INDEX_THREADS)
            offer(list[i * step]);
        floor = list[(k - 1) * step];
        end_round();
        crowded = count < k;
    }

    /* The k-th greatest among the peaks of groups of threads. A peak's last bits make it distinct. */
    CK_DEVICE void raise_least(float greatest)
    {
        constexpr uint32_t last_bits = CK_INDEX_THREADS - 1;
        const int groups = k <= 16 ? 32 : k <= 32 ? 64 : k <= 64 ? 128 : CK_INDEX_THREADS;
        const uint32_t group = thread_id() & (groups - 1);
        atomic_max(&peak(group), (narrow_key(ck_f32_bits(greatest)) & ~last_bits) | group);
        barrier();
        if (thread_id() < groups) {
            const uint32_t own = peak(group);
            int place = 0;
            for (int i = 0; i < groups / 4; i++) {
                const auto others = load<Vec<uint32_t, 4>>(&shared().peaks[i]);
                place += (others[0] > own) + (others[1] > own) + (others[2] > own) + (others[3] > own);
            }
            if (place == k - 1)
                shared().bound = ck_f32_from_bits(narrow_value(own & ~last_bits));
        }
        barrier();
        peak(thread_id()) = 0;
        least = __builtin_fmaxf(least, shared().bound);
    }

    /* A bit for each of this thread's elements that may be among the best. */
    template <class Source> CK_DEVICE uint32_t sift(const Source &source, int64_t first)
    {
        float images[Source::run];
        const uint32_t existing = source.images(first, images);
        least = __builtin_fmaxf(least, source.needs(floor));
        if (crowded && k <= CK_INDEX_THREADS) {
            float greatest = lowest_image;
            CK_UNROLL
            for (const float image : images)
                greatest = __builtin_fmaxf(greatest, image);
            raise_least(greatest);
        }
        uint32_t below = 0;
        CK_UNROLL
        for (int i = 0; i < Source::run; i++)
            below |= images[i] < least ? 1U << i : 0;
        return existing & ~below;
    }

    template <class Source> CK_DEVICE void scan(const Source &source, int64_t begin, int64_t end)
    {
        constexpr int tile = CK_INDEX_THREADS * Source::run;
        for (int64_t first = begin; first < end; first += tile) {
            uint32_t waiting = sift(source, first);
            crowded &= first != begin;
            for (bool all_in = false; !all_in;) {
                while (waiting && offer(source.entry(first, lowest_bit(waiting))))
                    waiting &= waiting - 1;
                all_in = end_round();
                crowded |= !all_in;
                if (count > (k + room) / 2 || first + tile >= end || (first == begin && count >= k))
                    cut();
            }
        }
    }

    /* Once it is cut. */
    CK_DEVICE Entry at(int place) const
    {
        return place < count ? shared().entries[place] : Entry{};
    }
};

} // namespace ck

#endif
