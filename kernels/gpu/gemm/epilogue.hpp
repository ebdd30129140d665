/*
 * From accumulators to D, for every GEMM kernel. It works on runs: neighbours in one row. Accumulators are
 * float, double or int32_t. An element gets the same bits from every path here, whatever its run's length and
 * alignment.
 *
 * finish_run is several hundred instructions long, so call it from one place, in a loop that stays rolled.
 */
#ifndef CK_GPU_GEMM_EPILOGUE_HPP
#define CK_GPU_GEMM_EPILOGUE_HPP

#include "kernels/gpu/arch/halves.hpp"
#include "kernels/gpu/gemm/activation.hpp"
#include "kernels/tile/activation.h"
#include "kernels/tile/gemm_args.h"

#include <type_traits>

namespace ck
{

/* The type in which the epilogue of such accumulators runs. */
template <class Acc> using Real = std::conditional_t<std::is_same_v<Acc, double>, double, float>;

/* Where a run starts, and how many of its elements are inside the matrix: one at least. */
struct Place {
    int64_t batch, row, col;
    int count;
};

CK_DEVICE int64_t offset_of(const ck_matrix &matrix, int64_t batch, int64_t row, int64_t col)
{
    return batch * matrix.batch_stride + row * matrix.row_stride + col * matrix.col_stride;
}

/* What a plain epilogue multiplies each sum by. */
template <class T = float> CK_DEVICE T plain_factor(const ck_epilogue_args &epilogue, int64_t batch)
{
    const ck_tensor_scales &scales = epilogue.tensor_b;
    return static_cast<T>(epilogue.alpha) * (scales.values ? scales.values[batch * scales.stride] : 1.0F);
}

/* Stores a whole run at an address aligned to its size, or to 16 bytes if it is larger. */
template <class T, int N> CK_DEVICE void store_run(void *address, const Vec<T, N> &run)
{
    constexpr int piece_bytes = sizeof run < 16 ? sizeof run : 16;
    const auto pieces =
        bit_cast<Vec<typename detail::Access<piece_bytes>::type, sizeof run / piece_bytes>>(run);
    CK_UNROLL
    for (int i = 0; i < int{sizeof run} / piece_bytes; i++)
        store(static_cast<char *>(address) + i * piece_bytes, pieces[i]);
}

/* Rounds to CK_F16 or CK_BF16. */
template <int N> CK_DEVICE Vec<uint16_t, N> narrow_run(ck_dtype type, const Vec<float, N> &run)
{
    Vec<uint32_t, (N + 1) / 2> pairs;
    CK_UNROLL
    for (int i = 0; i < N; i += 2) {
        const float next = run[N > 1 ? i + 1 : i];
        pairs[i / 2] = type == CK_F16 ? pack_f16(run[i], next) : pack_bf16(run[i], next);
    }
    if constexpr (N == 1)
        return {{static_cast<uint16_t>(pairs[0])}};
    else
        return bit_cast<Vec<uint16_t, N>>(pairs);
}

namespace detail
{

/* Drops the first element and appends one. It lets a rolled loop visit a run that lives in registers. */
template <class T, int N> CK_DEVICE void shift_in(Vec<T, N> &run, T last)
{
    CK_UNROLL
    for (int i = 0; i + 1 < N; i++)
        run[i] = run[i + 1];
    run[N - 1] = last;
}

/* Elements outside the matrix repeat the first. */
template <class T, int N> CK_DEVICE Vec<T, N> read_bits(const ck_matrix &matrix, const Place &place)
{
    const T *first =
        static_cast<const T *>(matrix.data) + offset_of(matrix, place.batch, place.row, place.col);
    Vec<T, N> run;
    CK_UNROLL
    for (int i = 0; i < N; i++)
        run[i] = first[i < place.count ? i * matrix.col_stride : 0];
    return run;
}

template <class T, int N>
CK_DEVICE void write_bits(const ck_matrix &matrix, const Place &place, Vec<T, N> run)
{
    T *first = static_cast<T *>(matrix.data) + offset_of(matrix, place.batch, place.row, place.col);
    if (place.count == N && matrix.col_stride == 1 &&
        reinterpret_cast<uintptr_t>(first) % alignof(Vec<T, N>) == 0)
        return store_run(first, run);
    CK_UNROLL
    for (int i = 0; i < N; i++)
        if (i < place.count)
            first[i * matrix.col_stride] = run[i];
}

template <class T> constexpr ck_dtype dtype_of = std::is_same_v<T, double> ? CK_F64 : CK_F32;

/* Whether runs of this type convert to and from T in a few instructions. */
template <class T> CK_DEVICE bool is_half_of(ck_dtype type)
{
    return std::is_same_v<T, float> && (type == CK_F16 || type == CK_BF16);
}

template <class T, int N> CK_DEVICE Vec<T, N> read_run(const ck_matrix &matrix, const Place &place)
{
    if (matrix.dtype == dtype_of<T>)
        return read_bits<T, N>(matrix, place);
    Vec<T, N> run = {};
    if (is_half_of<T>(matrix.dtype)) {
        const auto bits = read_bits<uint16_t, N>(matrix, place);
        CK_UNROLL
        for (int i = 0; i < N; i++)
            run[i] = matrix.dtype == CK_F16 ? widen_f16(bits[i]) : ck_bf16_to_f32(bits[i]);
        return run;
    }
    CK_NO_UNROLL
    for (int i = 0; i < N; i++) {
        const int64_t at = offset_of(matrix, place.batch, place.row, place.col + (i < place.count ? i : 0));
        __builtin_assume(matrix.dtype != CK_I32 && matrix.dtype <= CK_F8E5M2 && matrix.dtype >= CK_F64);
        shift_in<T>(run, std::is_same_v<T, double> ? ck_load_f64(matrix.dtype, matrix.data, at)
                                                   : ck_load_f32(matrix.dtype, matrix.data, at));
    }
    return run;
}

template <class T, int N> CK_DEVICE void write_run(const ck_matrix &matrix, const Place &place, Vec<T, N> run)
{
    if (matrix.dtype == dtype_of<T>)
        return write_bits(matrix, place, run);
    if constexpr (std::is_same_v<T, float>)
        if (is_half_of<T>(matrix.dtype))
            return write_bits(matrix, place, narrow_run(matrix.dtype, run));
    CK_NO_UNROLL
    for (int i = 0; i < place.count; i++) {
        const int64_t at = offset_of(matrix, place.batch, place.row, place.col + i);
        if constexpr (std::is_same_v<T, double>)
            ck_store_f64(matrix.dtype, matrix.data, at, run[0]);
        else
            ck_store_f32(matrix.dtype, matrix.data, at, run[0]);
        shift_in(run, T{});
    }
}

template <int N> CK_DEVICE void activate(ck_activation activation, Vec<float, N> &run)
{
    const auto apply = [&](auto function) {
        CK_UNROLL
        for (float &x : run.v)
            x = function(x);
    };
    if (activation == CK_ACT_RELU)
        apply([](float x) { return at_least(x, 0); });
    else if (activation == CK_ACT_GELU)
        apply([](float x) { return gelu(x); });
    else if (activation != CK_ACT_NONE)
        apply(Swish(activation));
}

template <int N> CK_DEVICE void activate(ck_activation activation, Vec<double, N> &run)
{
    CK_NO_UNROLL
    for (int i = 0; i < N && activation != CK_ACT_NONE; i++)
        shift_in(run, ck_activate_f64(activation, run[0]));
}

/* The scales, C and the bias, in that order. One rolled loop reads them all, which keeps the code short. */
template <class T, int N, class Read>
CK_DEVICE void apply_operands(const ck_epilogue_args &epilogue, Vec<T, N> &run, Read read)
{
    unsigned waiting = (epilogue.scale_a.dtype ? 1 : 0) | (epilogue.scale_b.dtype ? 2 : 0) |
                       (epilogue.c.dtype ? 4 : 0) | (epilogue.bias.dtype ? 8 : 0);
    CK_NO_UNROLL
    for (; waiting; waiting &= waiting - 1) {
        const ck_matrix &matrix = waiting & 1   ? epilogue.scale_a
                                  : waiting & 2 ? epilogue.scale_b
                                  : waiting & 4 ? epilogue.c
                                                : epilogue.bias;
        const Vec<T, N> operand = read(matrix);
        const T weight = waiting & 4 ? static_cast<T>(epilogue.beta) : 1;
        CK_UNROLL
        for (int i = 0; i < N; i++)
            run[i] = waiting & 3 ? run[i] * operand[i] : run[i] + weight * operand[i];
    }
}

/* An i32 D: the accumulators, plus C, wrapping. */
template <int N>
CK_DEVICE void finish_integers(const ck_epilogue_args &epilogue, const Place &place,
                               const Vec<int32_t, N> &acc)
{
    auto run = bit_cast<Vec<uint32_t, N>>(acc);
    if (epilogue.c.dtype) {
        const auto c = read_bits<uint32_t, N>(epilogue.c, place);
        CK_UNROLL
        for (int i = 0; i < N; i++)
            run[i] += c[i];
    }
    write_bits(epilogue.d, place, run);
}

} // namespace detail

/* Everything but the rounding and the store, for a kernel that stores D in its own way. */
template <class Acc, int N>
CK_DEVICE Vec<Real<Acc>, N> evaluate_run(const ck_epilogue_args &epilogue, const Place &place,
                                         const Vec<Acc, N> &acc)
{
    using T = Real<Acc>;
    const ck_tensor_scales &scales = epilogue.tensor_a;
    const T first = scales.values ? scales.values[place.batch * scales.stride] : 1.0F;
    const T second = plain_factor<T>(epilogue, place.batch);
    Vec<T, N> run;
    CK_UNROLL
    for (int i = 0; i < N; i++)
        run[i] = static_cast<T>(acc[i]) * first * second;
    detail::apply_operands(epilogue, run,
                           [&](const ck_matrix &matrix) { return detail::read_run<T, N>(matrix, place); });
    detail::activate(epilogue.activation, run);
    return run;
}

/* What a gated product makes of its gates and up values. NaN passes through. */
template <class T, int N>
CK_DEVICE Vec<T, N> apply_gate(const ck_gate &gate, ck_activation activation, Vec<T, N> gates,
                               const Vec<T, N> &ups)
{
    const T limit = static_cast<T>(gate.limit), offset = static_cast<T>(gate.up_offset);
    CK_UNROLL
    for (T &x : gates.v)
        x = x > limit ? limit : x;
    detail::activate(activation, gates);
    CK_UNROLL
    for (int i = 0; i < N; i++) {
        /* One choice inside the other would be compiled to a branch. */
        const T capped = ups[i] > limit ? limit : ups[i];
        gates[i] *= (capped < -limit ? -limit : capped) + offset;
    }
    return gates;
}

template <class Acc, int N>
CK_DEVICE void finish_run(const ck_epilogue_args &epilogue, const Place &place, const Vec<Acc, N> &acc)
{
    if constexpr (std::is_same_v<Acc, int32_t>)
        if (epilogue.d.dtype == CK_I32)
            return detail::finish_integers(epilogue, place, acc);
    detail::write_run(epilogue.d, place, evaluate_run(epilogue, place, acc));
}

/* The run that starts at (row, col) of a matrix with n columns, if it starts inside. */
template <int N> CK_DEVICE Place place_of(int64_t batch, int64_t row, int64_t col, int64_t n)
{
    return {batch, row, col, static_cast<int>(ck_min(n - col, N))};
}

} // namespace ck

#endif
