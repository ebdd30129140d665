/*
 * Products with a K of a few elements, such as a weighted sum of experts' outputs. A tile would be mostly
 * padding, so a thread multiplies one run of D straight from global memory.
 */
#include "kernels/gpu/gemm/epilogue.hpp"
#include "kernels/tile/shallow_args.h"

namespace ck
{

constexpr int run_length = CK_SHALLOW_RUN, together = CK_SHALLOW_STEP;

/* It awaits the earlier kernels, once it has its addresses. */
template <ck_dtype Type>
CK_DEVICE Vec<float, run_length> multiply(const ck_shallow_args &args, const Place &place)
{
    using Bits = std::conditional_t<Type == CK_F32, float, uint16_t>;
    using Run = Vec<Bits, run_length>;
    const auto widen = [](Bits bits) -> float {
        if constexpr (Type == CK_F32)
            return bits;
        else
            return Type == CK_F16 ? widen_f16(bits) : ck_bf16_to_f32(bits);
    };
    const Bits *from_a =
        static_cast<const Bits *>(args.a.data) + offset_of(args.a, place.batch, place.row, 0);
    const Bits *from_b =
        static_cast<const Bits *>(args.b.data) + offset_of(args.b, place.batch, 0, place.col);
    await_earlier_kernels();
    Vec<float, run_length> acc = {};
    CK_NO_UNROLL
    for (int64_t first = 0; first < args.k; first += together) {
        const int count = ck_min(args.k - first, together);
        Bits a[together] = {};
        Run b[together] = {};
        CK_UNROLL
        for (int i = 0; i < together; i++, from_a += args.a.col_stride, from_b += args.b.row_stride) {
            if (i < count)
                a[i] = *from_a;
            if (i < count && args.in_runs)
                b[i] = *reinterpret_cast<const Run *>(from_b);
        }
        if (__builtin_expect(!args.in_runs, false)) {
            CK_UNROLL
            for (int i = 0; i < together; i++)
                if (i < count)
                    b[i] = detail::read_bits<Bits, run_length>(
                        args.b, {place.batch, first + i, place.col, place.count});
        }
        CK_UNROLL
        for (int i = 0; i < together * run_length; i++)
            acc[i % run_length] = __builtin_fmaf(
                widen(a[i / run_length]), widen(b[i / run_length][i % run_length]), acc[i % run_length]);
    }
    return acc;
}

} // namespace ck

CK_KERNEL(ck_shallow, CK_SHALLOW_THREADS, ck_shallow_args)
{
    using namespace ck;
    const uint32_t index = uint32_t{CK_SHALLOW_THREADS} * block_id() + thread_id();
    const uint32_t row = ck_magic32_divide(args.per_row, index),
                   batch = ck_magic32_divide(args.per_batch, row);
    admit_next_kernel();
    const Place place = place_of<run_length>(batch, row - batch * args.m,
                                             int64_t{index - row * args.runs} * run_length, args.n);
    if (batch >= args.batch)
        return;
    const ck_matrix &d = args.epilogue.d;
    uint16_t *const to = static_cast<uint16_t *>(d.data) + offset_of(d, batch, place.row, place.col);
    const auto acc = args.a.dtype == CK_BF16  ? multiply<CK_BF16>(args, place)
                     : args.a.dtype == CK_F16 ? multiply<CK_F16>(args, place)
                                              : multiply<CK_F32>(args, place);
    /* The shared epilogue would take longer than all the rest of a small product. */
    if (args.bare)
        store_run(to, narrow_run(d.dtype, acc));
    else
        finish_run(args.epilogue, place, acc);
}
