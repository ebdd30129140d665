/* Reductions of short packed rows, and down the columns of small or narrow packed matrices. */
#include "kernels/gpu/rows/packed.hpp"
#include "kernels/gpu/rows/team.hpp"

namespace ck
{

/*
 * A minimum is found as the maximum of the negatives. With `Bytes` the source has 8 bits. A block takes so
 * few integers for a result that their sum is exact in f32.
 */
template <class T, bool Bytes, bool Sums> struct PackedReducer {
    using Exact =
        std::conditional_t<is_wide<T>, TypeTag<CK_F64, double, uint64_t>, TypeTag<CK_F32, float, uint32_t>>;
    static constexpr T neutral = Sums ? 0 : -infinity<T>;

    const ck_reduction_packed_args &args;
    const T sign = !Sums && args.reduction == CK_REDUCE_MIN ? -1 : 1;
    const int team = 1 << args.team_shift, member = thread_id() & (team - 1);

    static CK_DEVICE T join(T a, T b)
    {
        return Sums ? a + b : maximum(a, b);
    }

    CK_DEVICE int64_t offset_of(int32_t matrix, int32_t column) const
    {
        return args.target.offset + int64_t{matrix} * args.matrix_step + int64_t{column} * args.column_step;
    }

    CK_DEVICE T result_of(T total, int length) const
    {
        return Sums && args.reduction == CK_REDUCE_MEAN ? total / static_cast<T>(length) : sign * total;
    }

    CK_DEVICE void write(T total, int64_t offset) const
    {
        const ck_rows_operand &target = args.target;
        const T result = result_of(total, args.length);
        const auto store_as = [&](auto tag, auto value) CK_LAMBDA {
            static_cast<typename decltype(tag)::Bits *>(target.data)[offset] =
                narrow(tag, RunOf<decltype(value)>{{value}})[0];
        };
        if constexpr (Bytes) {
            if (target.dtype == CK_I32 || target.dtype == CK_I8)
                return with_value_type<int32_t>(
                    target.dtype, [&](auto tag) CK_LAMBDA { store_as(tag, static_cast<int32_t>(result)); });
        }
        with_float_type<T>(target.dtype, [&](auto tag) CK_LAMBDA { store_as(tag, result); });
    }

    CK_DEVICE void along_rows(const BlockRows &rows) const
    {
        const Share whole = {CK_ROWS_THREADS, 0, args.length};
        rows.for_each_own<T, Bytes>(whole, [&](uint32_t number, auto row) CK_LAMBDA {
            T total = neutral;
            row.template walk<false>([&](int, const auto &values) CK_LAMBDA {
                T part = Sums ? -0.0F : neutral;
                CK_UNROLL
                for (const T value : values.v)
                    part = join(part, sign * value);
                total = join(total, part);
            });
            write(total, offset_of(number, 0));
        });
    }

    /* Of the image's elements from `at` to `end`, so far apart. */
    template <class Tag> CK_DEVICE T total_of(Tag tag, const Image &image, int at, int end, int leap) const
    {
        const auto *const elements = reinterpret_cast<const typename Tag::Bits *>(image.pieces + image.head);
        const auto value_at = [&](int element) CK_LAMBDA {
            return sign * widen<T>(tag, StoredRun<Tag>{{elements[element]}})[0];
        };
        T total = neutral;
        CK_NO_UNROLL
        for (; at + 3 * leap < end; at += 4 * leap)
            total = join(total, join(join(value_at(at), value_at(at + leap)),
                                     join(value_at(at + 2 * leap), value_at(at + 3 * leap))));
        CK_NO_UNROLL
        for (; at < end; at += leap)
            total = join(total, value_at(at));
        return total;
    }

    /* By a team, of a column whose elements lie from `begin` to `end` in the image. */
    template <class Tag> CK_DEVICE T down_column(Tag tag, const Image &image, int begin, int end) const
    {
        return join_team<T>(total_of(tag, image, begin + member * args.width, end, team * args.width), 1,
                            minimum(team, wave_size), nullptr, [](T a, T b) CK_LAMBDA { return join(a, b); });
    }

    /* A thread for each result, in a target of the source's type. Finding it costs more than summing it. */
    template <class Tag> CK_DEVICE void down_short(Tag tag, const BlockRows &rows, int length) const
    {
        using Bits = typename Tag::Bits;
        const Bits *const elements = reinterpret_cast<const Bits *>(rows.image.pieces + rows.image.head);
        Bits *const target = static_cast<Bits *>(args.target.data) + offset_of(rows.first, 0);
        const int outputs = rows.count * args.width;
        CK_NO_UNROLL
        for (int output = thread_id(); output < outputs; output += CK_ROWS_THREADS) {
            const Bits *const column =
                elements + output + quotient_of(output, args.by_width) * (length - 1) * args.width;
            T total = neutral;
            CK_UNROLL
            for (int i = 0; i < CK_REDUCTION_SHORT; i++)
                if (i < length)
                    total = join(total, sign * widen<T>(tag, StoredRun<Tag>{{column[i * args.width]}})[0]);
            target[output] = narrow(tag, RunOf<T>{{result_of(total, length)}})[0];
        }
    }

    template <class Tag> CK_DEVICE void down_small(Tag tag, const BlockRows &rows) const
    {
        if constexpr (!Bytes) {
            if (args.has_short_columns)
                return with_length<CK_REDUCTION_SHORT>(
                    args.length, [&](int length) CK_LAMBDA { down_short(tag, rows, length); });
        }
        const int outputs = rows.count * args.width;
        CK_NO_UNROLL
        for (int first = 0; first < outputs; first += CK_ROWS_THREADS >> args.team_shift) {
            const int output = first + (thread_id() >> args.team_shift);
            const int matrix = quotient_of(output, args.by_width), column = output - matrix * args.width;
            const int begin = matrix * args.rows.length;
            const T total =
                down_column(tag, rows.image, begin + column, output < outputs ? begin + args.rows.length : 0);
            if (member == 0 && output < outputs)
                write(total, offset_of(rows.first + matrix, column));
        }
    }

    /* Neighbouring threads take neighbouring elements, which suits the banks. Their parts form a small
     * matrix. */
    template <class Tag> CK_DEVICE void down_tall(Tag tag) const
    {
        const int matrix = block_id() / args.splits, split = block_id() - matrix * args.splits;
        const int column = thread_id() >> args.team_shift;
        const int length = minimum(args.split_length, args.length - split * args.split_length);
        const uint32_t begin = matrix * args.length + split * args.split_length;
        const int takers = quotient_of(CK_ROWS_THREADS, args.by_width) * args.width;
        T part = neutral;
        CK_NO_UNROLL
        for (uint32_t first = begin; first < begin + length; first += args.rows.block_rows) {
            const BlockRows rows = {args.rows, args.source, first, begin + length};
            stage(rows);
            const int end = thread_id() < takers ? rows.count * args.width : 0;
            part = join(part, total_of(tag, rows.image, thread_id(), end, takers));
            barrier();
        }
        const Image parts = {shared_memory() + args.rows.image, 0, CK_ROWS_THREADS * sizeof(T)};
        reinterpret_cast<T *>(parts.pieces)[thread_id()] = sign * part;
        barrier();
        const T total = down_column(Exact{}, parts, column, column < args.width ? takers : 0);
        if (member == 0 && column < args.width)
            write(total, split * args.split_stride + offset_of(matrix, column));
    }

    CK_DEVICE void stage(const BlockRows &rows) const
    {
        rows.stage(!args.splits);
        await_cells();
        barrier();
    }

    CK_DEVICE void run() const
    {
        if (args.splits)
            return with_packed_type<T, Bytes>(args.source.dtype, [&](auto tag) CK_LAMBDA { down_tall(tag); });
        const BlockRows rows = {args.rows, args.source};
        stage(rows);
        if (args.width == 1)
            along_rows(rows);
        else
            with_packed_type<T, Bytes>(args.source.dtype, [&](auto tag) CK_LAMBDA { down_small(tag, rows); });
    }
};

template <class T, bool Bytes = false> CK_DEVICE void reduce_packed(const ck_reduction_packed_args &args)
{
    admit_next_kernel();
    await_earlier_kernels();
    if (args.reduction <= CK_REDUCE_MEAN)
        PackedReducer<T, Bytes, true>{args}.run();
    else
        PackedReducer<T, Bytes, false>{args}.run();
}

} // namespace ck

CK_KERNEL_RESIDENT(ck_reduction_packed, CK_ROWS_THREADS, 8, ck_reduction_packed_args)
{
    ck::reduce_packed<float>(ck::in_place(args));
}

CK_KERNEL_RESIDENT(ck_reduction_packed_8bit, CK_ROWS_THREADS, 8, ck_reduction_packed_args)
{
    ck::reduce_packed<float, true>(ck::in_place(args));
}

CK_KERNEL_RESIDENT(ck_reduction_packed_f64, CK_ROWS_THREADS, 6, ck_reduction_packed_args)
{
    ck::reduce_packed<double>(ck::in_place(args));
}
