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

    /* Of so many columns from the first. They are there after a barrier. */
    CK_DEVICE void stage(const ck_rows_operand *operands, int first, int count) const
    {
        CK_NO_UNROLL
        for (int column = thread_id(); column < count; column += CK_ROWS_THREADS) {
            const auto term_or = [&](const ck_rows_operand &term, T neutral) CK_LAMBDA {
                const int64_t offset = term.offset + int64_t{first + column} * term.step;
                return term.dtype == CK_NONE ? neutral
                       : is_wide<T> && term.dtype == CK_F64
                           ? static_cast<T>(load_element<double>(term, offset))
                           : load_element<float>(term, offset);
            };
            store(of(column), Pair{{term_or(operands[CK_NORMALIZE_WEIGHT], 1),
                                    term_or(operands[CK_NORMALIZE_BIAS], -0.0F)}});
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
