/* Norms and softmax of strided views of f32, f16 and bf16. */
#include "kernels/gpu/arch/copy.hpp"
#include "kernels/gpu/rows/normalize.hpp"

namespace ck
{

template <int Threads, bool Dense> struct StridedAccess {
    using Value = float;
    static constexpr int depth = CK_NORMALIZE_DEPTH, threads = Threads;
    static constexpr bool dense = Dense;

    const ck_normalize_args &args;
    const uint32_t row;

    CK_DEVICE bool has(int role) const
    {
        return args.operands[role].dtype != CK_NONE;
    }

    CK_DEVICE int64_t origin(const ck_rows_operand &operand) const
    {
        if (args.rank <= 2)
            return operand.offset + int64_t{static_cast<int32_t>(row)} * operand.strides[1];
        WalkIndex index;
        index.set<1>(args.walk, args.rank, row);
        return operand.offset + index.offset<1>(operand, args.rank);
    }

    static CK_DEVICE int64_t along(const ck_rows_operand &operand, uint32_t run)
    {
        return Dense ? run * run_length : int64_t{static_cast<int32_t>(run)} * operand.strides[0];
    }

    template <bool IsSource, class Combine>
    CK_DEVICE void read(int role, const Share<depth> &share, Combine combine) const
    {
        const ck_rows_operand &operand = args.operands[role];
        const int64_t first = origin(operand);
        with_model_type(operand.dtype, [&](auto tag) CK_LAMBDA {
            using Tag = decltype(tag);
            /* Beside the source's values, there are registers for only so many loads. */
            constexpr int batch = IsSource ? depth : (Dense ? 8 : 4) / sizeof(typename Tag::Bits);
            CK_UNROLL
            for (int base = 0; base < depth; base += batch) {
                StoredRun<Tag> stored[batch];
                CK_UNROLL
                for (int k = 0; k < batch; k++)
                    stored[k] = load_run<typename Tag::Bits, Dense>(
                        operand, first + along(operand, share.runs[base + k]), share.masks[base + k]);
                CK_UNROLL
                for (int k = 0; k < batch; k++)
                    if (IsSource || base + k < args.plan.depth)
                        combine(base + k, widen<float>(tag, stored[k]));
            }
        });
    }

    /* They are needed only after the sums, and in a short launch the wait for them would show. */
    CK_DEVICE void prefetch_terms(const Share<depth> &share) const
    {
        CK_NO_UNROLL
        for (int role = CK_NORMALIZE_WEIGHT; role <= CK_NORMALIZE_BIAS && row == 0; role++) {
            const ck_rows_operand &operand = args.operands[role];
            CK_UNROLL
            for (int k = 0; k < depth; k++)
                if (has(role) && share.masks[k])
                    prefetch(static_cast<const char *>(operand.data) +
                             (operand.offset + along(operand, share.runs[k])) * stored_bytes(operand));
        }
    }

    /* A team sums or it waits, so its own loads would leave the memory idle for part of the time. */
    CK_DEVICE void prefetch_source() const
    {
        const ck_rows_operand &source = args.operands[CK_NORMALIZE_SOURCE];
        const uint32_t size = stored_bytes(source), length = args.plan.runs * run_length;
        const uint32_t later = row + args.ahead, rows = Threads >> args.plan.team_shift;
        if (later + rows <= args.plan.rows)
            prefetch_range(static_cast<const char *>(source.data) +
                               (source.offset + int64_t{later} * length) * size,
                           rows * length * size);
    }

    CK_DEVICE void write(const Share<depth> &share, const RunOf<float> *runs) const
    {
        const ck_rows_operand &target = args.operands[CK_NORMALIZE_TARGET];
        const int64_t first = origin(target);
        with_model_type(target.dtype, [&](auto tag) CK_LAMBDA {
            CK_UNROLL
            for (int k = 0; k < depth; k++)
                if (share.masks[k])
                    store_run<Dense>(target, first + along(target, share.runs[k]), share.masks[k],
                                     narrow(tag, runs[k]));
        });
    }
};

template <int Threads, bool Dense> CK_DEVICE void normalize(const ck_normalize_args &args, bool softmax)
{
    admit_next_kernel();
    Chunk<StridedAccess<Threads, Dense>> chunk(args.plan);
    const StridedAccess<Threads, Dense> access = {args, chunk.row};
    if (args.is_short) {
        warm_arguments(args);
        if (!softmax)
            access.prefetch_terms(chunk.share);
    }
    await_earlier_kernels();
    if (Dense && args.ahead && thread_id() == 0)
        access.prefetch_source();
    chunk.read(access);
    if (softmax)
        chunk.softmax(access);
    else
        chunk.norm(access);
}

} // namespace ck

CK_KERNEL_RESIDENT(ck_norm_dense, CK_ROWS_THREADS, 4, ck_normalize_args)
{
    ck::normalize<CK_ROWS_THREADS, true>(args, false);
}

CK_KERNEL_RESIDENT(ck_softmax_dense, CK_ROWS_THREADS, 4, ck_normalize_args)
{
    ck::normalize<CK_ROWS_THREADS, true>(args, true);
}

CK_KERNEL(ck_norm_long, CK_NORMALIZE_WIDE_THREADS, ck_normalize_args)
{
    ck::normalize<CK_NORMALIZE_WIDE_THREADS, true>(args, false);
}

CK_KERNEL(ck_softmax_long, CK_NORMALIZE_WIDE_THREADS, ck_normalize_args)
{
    ck::normalize<CK_NORMALIZE_WIDE_THREADS, true>(args, true);
}

CK_KERNEL_RESIDENT(ck_normalize_strided, CK_ROWS_THREADS, 4, ck_normalize_args)
{
    ck::normalize<CK_ROWS_THREADS, false>(ck::in_place(args), ck_is_softmax(args.plan.kind));
}
