/* A weight and a bias that all of a block's rows share, as pairs of values in its shared memory. */
#ifndef CK_GPU_ROWS_SHARED_TERMS_HPP
#define CK_GPU_ROWS_SHARED_TERMS_HPP

#include "kernels/gpu/rows/cells.hpp"
#include "kernels/gpu/rows/functions.hpp"

namespace ck
{

template <class T> struct SharedTerms {
    using Pair = Vec<T, 2>;

    char *const pairs = kept_in_register(shared_memory() + CK_NORMALIZE_PACKED_RESERVED(sizeof(T)));

    CK_DEVICE char *of(int column) const
    {
        return pairs + column * sizeof(Pair);
    }

    /* Of so many columns, a block's width apart. All loads start before the first is used. */
    template <int Batch>
    CK_DEVICE Vec<T, Batch> read(const ck_rows_operand &term, int column, int end, T neutral) const
    {
        Vec<T, Batch> values;
        const auto read_as = [&](auto tag, auto value) CK_LAMBDA {
            using Bits = typename decltype(tag)::Bits;
            const Bits *const first =
                static_cast<const Bits *>(term.data) + term.offset + int64_t{column} * term.step;
            Packed<Bits, run_length> stored[Batch] = {};
            CK_UNROLL
            for (int i = 0; i < Batch; i++)
                if (i == 0 || column + i * CK_ROWS_THREADS < end)
                    stored[i].words[0] = first[int64_t{i * CK_ROWS_THREADS} * term.step];
            CK_UNROLL
            for (int i = 0; i < Batch; i++)
                values[i] = static_cast<T>(widen<decltype(value)>(tag, stored[i])[0]);
        };
        if (term.dtype == CK_NONE) {
            CK_UNROLL
            for (T &value : values.v)
                value = neutral;
        } else if (is_wide<T> && term.dtype == CK_F64) {
            with_float_type<double>(term.dtype, [&](auto tag) CK_LAMBDA { read_as(tag, 0.0); });
        } else {
            with_float_type<float>(term.dtype, [&](auto tag) CK_LAMBDA { read_as(tag, 0.0F); });
        }
        return values;
    }

    /* Of so many columns from the first. They are there after a barrier. */
    template <int Batch = 1> CK_DEVICE void stage(const ck_rows_operand *operands, int first, int count) const
    {
        CK_NO_UNROLL
        for (int column = thread_id(); column < count; column += Batch * CK_ROWS_THREADS) {
            const auto weights = read<Batch>(operands[CK_NORMALIZE_WEIGHT], first + column, first + count, 1),
                       biases =
                           read<Batch>(operands[CK_NORMALIZE_BIAS], first + column, first + count, -0.0F);
            CK_UNROLL
            for (int i = 0; i < Batch; i++)
                if (i == 0 || column + i * CK_ROWS_THREADS < count)
                    store(of(column + i * CK_ROWS_THREADS), Pair{{weights[i], biases[i]}});
        }
    }

    /* It loads so many pairs at once. That number divides the column. */
    template <int Pairs = 1, int Count> CK_DEVICE void apply(Vec<T, Count> &values, int column) const
    {
        CK_UNROLL
        for (int at = 0; at < Count; at += Pairs) {
            const auto terms = load<Vec<T, 2 * Pairs>>(of(column + at));
            CK_UNROLL
            for (int i = 0; i < Pairs; i++)
                values[at + i] = fused(values[at + i], terms[2 * i], terms[2 * i + 1]);
        }
    }
};

} // namespace ck

#endif
