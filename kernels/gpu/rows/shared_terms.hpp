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

    /* An element as it is stored. */
    using Word = std::conditional_t<is_wide<T>, uint64_t, uint32_t>;

    /* Starts the loads of so many columns, a block's width apart. */
    template <int Batch>
    static CK_DEVICE Vec<Word, Batch> request(const ck_rows_operand &term, int column, int end)
    {
        Vec<Word, Batch> stored = {};
        const auto request_as = [&](auto bits) CK_LAMBDA {
            const auto *const first =
                static_cast<const decltype(bits) *>(term.data) + term.offset + int64_t{column} * term.step;
            CK_UNROLL
            for (int i = 0; i < Batch; i++)
                if (i == 0 || column + i * CK_ROWS_THREADS < end)
                    stored[i] = first[int64_t{i * CK_ROWS_THREADS} * term.step];
        };
        if (term.size == 2)
            request_as(uint16_t{});
        else if (is_wide<T> && term.size == 4)
            request_as(uint32_t{});
        else if (term.dtype != CK_NONE)
            request_as(Word{});
        return stored;
    }

    template <int Batch>
    static CK_DEVICE Vec<T, Batch> values_of(int type, const Vec<Word, Batch> &stored, T neutral)
    {
        Vec<T, Batch> values;
        const auto widen_as = [&](auto tag, auto value) CK_LAMBDA {
            using Run = StoredRun<decltype(tag)>;
            CK_UNROLL
            for (int i = 0; i < Batch; i++)
                values[i] = static_cast<T>(
                    widen<decltype(value)>(tag, Run{{static_cast<typename Run::Word>(stored[i])}})[0]);
        };
        if (type == CK_NONE) {
            CK_UNROLL
            for (T &value : values.v)
                value = neutral;
        } else if (is_wide<T> && type == CK_F64) {
            with_float_type<T>(type, [&](auto tag) CK_LAMBDA { widen_as(tag, T{}); });
        } else {
            with_float_type<float>(type, [&](auto tag) CK_LAMBDA { widen_as(tag, 0.0F); });
        }
        return values;
    }

    /* Of so many columns from the first. They are there after a barrier. */
    template <int Batch = 1> CK_DEVICE void stage(const ck_rows_operand *operands, int first, int count) const
    {
        const ck_rows_operand &weight = operands[CK_NORMALIZE_WEIGHT], &bias = operands[CK_NORMALIZE_BIAS];
        CK_NO_UNROLL
        for (int column = thread_id(); column < count; column += Batch * CK_ROWS_THREADS) {
            const auto stored_weights = request<Batch>(weight, first + column, first + count),
                       stored_biases = request<Batch>(bias, first + column, first + count);
            const auto weights = values_of(weight.dtype, stored_weights, 1),
                       biases = values_of(bias.dtype, stored_biases, -0.0F);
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
