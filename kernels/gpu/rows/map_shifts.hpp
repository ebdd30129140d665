/* Reads an input of a map whose runs are contiguous but not aligned, by the pieces that they touch. */
#ifndef CK_GPU_ROWS_MAP_SHIFTS_HPP
#define CK_GPU_ROWS_MAP_SHIFTS_HPP

#include "kernels/gpu/rows/map_walk.hpp"

namespace ck
{

template <class T> constexpr bool can_shift = sizeof(T) == 2 || sizeof(T) == 4;

/* Without taking the words out of their registers. */
template <int Runs> CK_DEVICE uint32_t word_at(const Vec<uint32_t, Runs> &words, int k)
{
    uint32_t word = words[0];
    CK_UNROLL
    for (int i = 1; i < Runs; i++)
        word = permute_bytes(word, words[i], k == i ? 0x7654 : 0x3210);
    return word;
}

template <class T> CK_DEVICE bool is_shiftable(const ck_map_operand &input, uint32_t offset)
{
    return offset - input.begin <= input.span - ShiftedRun<T>::reach;
}

/* Calls put(k, run) for all runs. Returns a bit for each that is wrong, since it lies at the input's end. */
template <class T, int Runs, class Put>
CK_DEVICE uint32_t load_shifted(const ck_map_operand &input, const Vec<uint32_t, Runs> &offsets, Put put)
{
    ShiftedRun<T> found[Runs];
    uint32_t wrong = 0;
    CK_UNROLL
    for (int k = 0; k < Runs; k++) {
        const bool inside = is_shiftable<T>(input, offsets[k]);
        found[k] = ShiftedRun<T>::request(address_in<const T>(input, inside ? offsets[k] : input.begin));
        wrong |= inside ? 0 : 1U << k;
    }
    CK_UNROLL
    for (int k = 0; k < Runs; k++)
        put(k, found[k].align());
    return wrong;
}

/* Zeros stand for what lies past the input's end. */
template <class T> CK_DEVICE Packed<T, run_length> load_at_end(const ck_map_operand &input, uint32_t offset)
{
    const uint32_t left = input.span - (offset - input.begin);
    return load_elements(address_in<const T>(input, offset), 1,
                         left < run_length ? (1U << left) - 1 : whole_run);
}

/* Of a run that load_shifted got wrong, or in which a row ends. Rows are longer than runs. */
template <class T>
CK_DEVICE Packed<T, run_length> mended(const ck_map_operand &input, Track track,
                                       const Packed<T, run_length> &run)
{
    if (track.carries && is_shiftable<T>(input, track.first)) {
        const int count = lowest_bit(track.carries) / 4;
        /* Where the run would start, if all of it were in the next row. */
        const uint32_t next = track.first + input.offset.steps[track.carries >> 4 * count] - 1;
        if (is_shiftable<T>(input, next))
            return spliced(run, count, ShiftedRun<T>::request(address_in<const T>(input, next)).align());
    }
    return gather<T>(input, track, whole_run);
}

} // namespace ck

#endif
