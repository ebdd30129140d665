/* The k best of each row: by a wave where rows are short, and otherwise by a block for each part of one. */
#include "kernels/gpu/arch/halves.hpp"
#include "kernels/gpu/convert/packed.hpp"
#include "kernels/gpu/index/selection.hpp"
#include "kernels/tile/fp4.h"
#include "kernels/tile/multi_index.h"

namespace ck
{

/* A row of affine views, whose source is f32, i32, f16 or bf16. */
struct NarrowRow {
    using Entry = Narrow;
    /* A thread's run is several pieces of neighbours. */
    static constexpr int run = CK_NARROW_RUN, piece = 8;
    const ck_rank_args &args;
    int64_t source, values, indices;

    static CK_DEVICE NarrowRow at(const ck_rank_args &args, int64_t row)
    {
        NarrowRow found = {args, 0, 0, 0};
        for (int d = 0; d < args.rank; d++) {
            const ck_rank_dim &dim = args.dims[d];
            const int64_t rest = d + 1 < args.rank ? ck_magic64_divide(dim.by_length, row) : 0;
            const int64_t coordinate = row - rest * dim.length;
            found.source += coordinate * dim.source_stride;
            found.values += coordinate * dim.values_stride;
            found.indices += coordinate * dim.indices_stride;
            row = rest;
        }
        return found;
    }

    CK_DEVICE bool integer() const
    {
        return args.source.dtype == CK_I32;
    }

    CK_DEVICE bool has_halves() const
    {
        return args.source.dtype == CK_F16 || args.source.dtype == CK_BF16;
    }

    CK_DEVICE uint32_t widen(uint16_t half) const
    {
        return args.source.dtype == CK_F16 ? ck_f32_bits(widen_f16(half)) : uint32_t{half} << 16;
    }

    template <class T> CK_DEVICE const T *address(int64_t column) const
    {
        return static_cast<const T *>(args.source.data) + source + column * args.source.step;
    }

    CK_DEVICE uint32_t stored(int64_t column) const
    {
        return has_halves() ? *address<uint16_t>(column) : *address<uint32_t>(column);
    }

    CK_DEVICE Narrow entry_of(uint32_t stored, int64_t column) const
    {
        return Narrow::of(has_halves() ? widen(stored) : stored, integer(),
                          args.first_index + static_cast<uint32_t>(column));
    }

    CK_DEVICE float image_of(uint32_t value) const
    {
        return integer() ? static_cast<float>(static_cast<int32_t>(value)) : ck_f32_from_bits(value);
    }

    static CK_DEVICE int64_t column_of(int64_t first, int i)
    {
        return first + (i / piece * CK_INDEX_THREADS + thread_id()) * piece + i % piece;
    }

    /* All of a whole, aligned tile is asked for at once. */
    template <class T, class Image> CK_DEVICE uint32_t read(int64_t first, float *images, Image image) const
    {
        Packed<T, piece> pieces[run / piece];
        uint32_t existing = 0;
        if (first + CK_INDEX_THREADS * run <= args.length &&
            Packed<T, piece>::template allows<4>(address<T>(first), args.source.step, piece)) {
            CK_UNROLL
            for (int i = 0; i < run; i += piece)
                pieces[i / piece] =
                    load_packed<T, piece>(address<T>(first) + column_of(0, i), 1, piece, true);
            CK_UNROLL
            for (int i = 0; i < run; i++)
                images[i] = image(pieces[i / piece][i % piece]);
            return UINT32_MAX;
        }
        CK_UNROLL
        for (int i = 0; i < run; i += piece) {
            const int count = static_cast<int>(ck_max(0, ck_min(piece, args.length - column_of(first, i))));
            pieces[i / piece] = count > 0 ? load_packed<T, piece>(address<T>(column_of(first, i)),
                                                                  args.source.step, count, false)
                                          : Packed<T, piece>{};
            existing |= ((1U << count) - 1) << i;
        }
        CK_UNROLL
        for (int i = 0; i < run; i++)
            images[i] = existing >> i & 1 ? image(pieces[i / piece][i % piece]) : lowest_image;
        return existing;
    }

    CK_DEVICE uint32_t images(int64_t first, float *images) const
    {
        if (has_halves())
            return read<uint16_t>(first, images,
                                  [&](uint16_t half) { return ck_f32_from_bits(widen(half)); });
        return read<uint32_t>(first, images, [&](uint32_t word) { return image_of(word); });
    }

    CK_DEVICE Narrow entry(int64_t first, int i) const
    {
        return entry_of(stored(column_of(first, i)), column_of(first, i));
    }

    CK_DEVICE float image(Narrow entry) const
    {
        return image_of(entry.value(integer()));
    }

    /* The image of a float is exact, and a later one that is only equal loses. */
    CK_DEVICE float needs(Narrow floor) const
    {
        return integer() ? image(floor) : ck_f32_from_bits(narrow_value(floor.key() + 1));
    }

    CK_DEVICE void write(int place, Narrow entry) const
    {
        const uint32_t value = entry.value(integer());
        if (args.values.data)
            ck_store_f64(args.values.dtype, args.values.data, values + place * args.values.step,
                         integer() ? static_cast<double>(static_cast<int32_t>(value))
                                   : ck_f32_from_bits(value));
        if (args.indices.data)
            static_cast<int32_t *>(args.indices.data)[indices + place * args.indices.step] = entry.index();
    }
};

/* A row of any views. */
struct WideRow {
    using Entry = Wide;
    static constexpr int run = CK_WIDE_RUN;
    const ck_rank_args &args;
    ck_index start;

    static CK_DEVICE WideRow at(const ck_rank_args &args, int64_t row)
    {
        const ck_desc &desc = args.views->source.desc;
        return {args, ck_index_from_position(desc.rank, desc.lengths, row * desc.lengths[desc.rank - 1])};
    }

    CK_DEVICE bool find(const ck_view &view, int64_t column, int64_t *offset) const
    {
        ck_index index = start;
        index.at[index.rank - 1] = column;
        return view.dtype != CK_NONE && ck_desc_offset(&view.desc, index.at, offset);
    }

    CK_DEVICE Wide entry(int64_t first, int i) const
    {
        const int64_t column = first + i * CK_INDEX_THREADS + thread_id();
        int64_t offset = 0;
        const bool present = find(args.views->source, column, &offset);
        return {ck_entry_of(present ? ck_view_load_f64(&args.views->source, offset) : 0,
                            args.first_index + static_cast<uint32_t>(column))};
    }

    CK_DEVICE float image(Wide entry) const
    {
        return static_cast<float>(ck_entry_value(entry.entry));
    }

    CK_DEVICE uint32_t images(int64_t first, float *images) const
    {
        uint32_t existing = 0;
        CK_NO_UNROLL
        for (int i = 0; i < run; i++) {
            const bool exists = first + i * CK_INDEX_THREADS + thread_id() < args.length;
            images[i] = exists ? image(entry(first, i)) : lowest_image;
            existing |= static_cast<uint32_t>(exists) << i;
        }
        return existing;
    }

    CK_DEVICE float needs(Wide floor) const
    {
        return image(floor);
    }

    CK_DEVICE void write(int place, Wide entry) const
    {
        const ck_view &values = args.views->values, &indices = args.views->indices;
        int64_t offset = 0;
        if (find(values, place, &offset))
            ck_store_entry(args.views->source.dtype, &values, offset, entry.entry);
        if (find(indices, place, &offset))
            static_cast<int32_t *>(indices.data)[offset] = ck_tag_index(entry.entry.tag);
    }
};

/* The lists of a row's parts, or any entries of it. */
template <class Row> struct Lists {
    using Entry = typename Row::Entry;
    static constexpr int run = 8;
    const Row &row;
    const Entry *entries;

    CK_DEVICE Entry entry(int64_t first, int i) const
    {
        const int64_t at = first + i * CK_INDEX_THREADS + thread_id();
        return at < row.args.length ? entries[at] : Entry{};
    }

    CK_DEVICE uint32_t images(int64_t first, float *images) const
    {
        uint32_t existing = 0;
        CK_UNROLL
        for (int i = 0; i < run; i++) {
            const Entry own = entry(first, i);
            images[i] = Entry{} < own ? row.image(own) : lowest_image;
            existing |= static_cast<uint32_t>(Entry{} < own) << i;
        }
        return existing;
    }

    CK_DEVICE float needs(Entry floor) const
    {
        return row.image(floor);
    }
};

template <class Row, bool Merges> CK_DEVICE void rank_parts(const ck_rank_args &args)
{
    using Entry = typename Row::Entry;
    admit_next_kernel();
    await_earlier_kernels();
    for (int64_t unit = block_id(); unit < args.rows * args.parts; unit += args.blocks) {
        /* Rows are cut into parts only where they are few. */
        const int64_t number = args.parts > 1 ? static_cast<uint32_t>(unit) / args.parts : unit;
        const int64_t part = unit - number * args.parts, list = number * args.k * args.parts + part;
        const int64_t begin = part * args.part_length, end = ck_min(args.length, begin + args.part_length);
        if (begin >= end && args.earlier)
            continue;
        const Row row = Row::at(args, number);
        auto selection = Selection<Entry>::begin(args.k);
        if (args.earlier)
            selection.resume(static_cast<const Entry *>(args.earlier) + list, args.parts);
        if constexpr (Merges)
            selection.scan(Lists<Row>{row, static_cast<const Entry *>(args.lists) + number * args.length},
                           begin, end);
        else
            selection.scan(row, begin, end);
        for (uint32_t place = thread_id(); place < args.k; place += CK_INDEX_THREADS) {
            if (args.best)
                static_cast<Entry *>(args.best)[list + int64_t{place} * args.parts] = selection.at(place);
            else
                row.write(place, selection.at(place));
        }
        barrier();
    }
}

/* The row lies in the wave's registers, and gives up its best k times. */
template <int Length> CK_DEVICE void rank_short_row(const ck_rank_args &args, int64_t number)
{
    constexpr int most = Length / wave_size;
    const NarrowRow row = NarrowRow::at(args, number);
    uint32_t stored[most];
    CK_UNROLL
    for (int i = 0; i < most; i++)
        stored[i] = row.stored(ck_min(i * wave_size + lane_id(), args.length - 1));
    Narrow entries[most];
    CK_UNROLL
    for (int i = 0; i < most; i++) {
        const int column = i * wave_size + lane_id();
        entries[i] = column < args.length ? row.entry_of(stored[i], column) : Narrow{};
    }
    Narrow kept = {}, last = {UINT64_MAX};
    for (uint32_t place = 0; place < args.k; place++) {
        Narrow best = {};
        CK_UNROLL
        for (const Narrow entry : entries)
            best = entry < last ? better(best, entry) : best;
        CK_UNROLL
        for (int mask = wave_size / 2; mask > 0; mask /= 2)
            best = better(best, shuffle_xor(best, mask));
        kept = place == static_cast<uint32_t>(lane_id()) ? best : kept;
        last = best;
    }
    if (static_cast<uint32_t>(lane_id()) < args.k)
        row.write(lane_id(), kept);
}

} // namespace ck

CK_KERNEL_RESIDENT(ck_top_k_short, CK_INDEX_THREADS, 3, ck_rank_args)
{
    constexpr int64_t waves = CK_INDEX_THREADS / ck::wave_size;
    ck::admit_next_kernel();
    ck::await_earlier_kernels();
    for (int64_t row = ck::block_id() * waves + ck::wave_id(); row < args.rows; row += args.blocks * waves)
        if (args.length <= CK_SHORT_ROW / 4)
            ck::rank_short_row<CK_SHORT_ROW / 4>(args, row);
        else
            ck::rank_short_row<CK_SHORT_ROW>(args, row);
}

CK_KERNEL_RESIDENT(ck_top_k_narrow, CK_INDEX_THREADS, 4, ck_rank_args)
{
    ck::rank_parts<ck::NarrowRow, false>(args);
}

CK_KERNEL(ck_top_k_merge_narrow, CK_INDEX_THREADS, ck_rank_args)
{
    ck::rank_parts<ck::NarrowRow, true>(args);
}

CK_KERNEL(ck_top_k_wide, CK_INDEX_THREADS, ck_rank_args)
{
    ck::rank_parts<ck::WideRow, false>(args);
}

CK_KERNEL(ck_top_k_merge_wide, CK_INDEX_THREADS, ck_rank_args)
{
    ck::rank_parts<ck::WideRow, true>(args);
}
