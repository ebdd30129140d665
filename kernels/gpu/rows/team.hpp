/* Sums and the like over some threads of a block, in a fixed order. */
#ifndef CK_GPU_ROWS_TEAM_HPP
#define CK_GPU_ROWS_TEAM_HPP

#include "kernels/gpu/arch/device.hpp"

namespace ck
{

/*
 * A team is the threads whose ids differ only in the bits from `low` up to `high`, both powers of two. Each
 * that `needs` it gets the same result. Every thread of the block must call, and `shared` has room for a T
 * for each, which is in use until the next barrier.
 */
template <class T, class Join>
CK_DEVICE T join_team(T value, int low, int high, T *shared, Join join, bool needs = true)
{
    const bool whole_waves = low == 1;
    CK_UNROLL
    for (int bit = 1; bit < wave_size; bit *= 2) {
        if (bit >= high)
            return value;
        if (bit >= low)
            value = join(value, shuffle_xor(value, bit));
    }
    low = low < wave_size ? wave_size : low;
    if (low >= high)
        return value;
    if (whole_waves) {
        const int waves = static_cast<unsigned>(high) / wave_size;
        if (lane_id() == 0)
            shared[wave_id()] = value;
        barrier();
        value = shared[(wave_id() & ~(waves - 1)) + (lane_id() & (waves - 1))];
        CK_NO_UNROLL
        for (int bit = 1; bit < waves; bit *= 2)
            value = join(value, shuffle_xor(value, bit));
        return value;
    }
    shared[thread_id()] = value;
    barrier();
    if (!needs)
        return value;
    const T *first = shared + (thread_id() & ~(high - low));
    value = *first;
    for (int at = low; at < high; at += low)
        value = join(value, first[at]);
    return value;
}

} // namespace ck

#endif
