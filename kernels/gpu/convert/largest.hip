/* The largest finite magnitude of each span of a tensor, and from it NVFP4's tensor scale. */
#include "kernels/gpu/convert/indices.hpp"
#include "kernels/gpu/convert/values.hpp"

namespace ck
{

/* A thread's largest magnitude in the span that it is in. A maximum is the same in any order. */
class Peak
{
  public:
    CK_DEVICE explicit Peak(const ck_peak_args &peaks) : args(peaks)
    {
    }

    CK_DEVICE void move_to(int64_t index)
    {
        if (index >= begin && index < begin + args.span)
            return;
        publish();
        slot = index / args.span;
        begin = slot * args.span;
        bits = 0;
    }

    CK_DEVICE void include(float x)
    {
        if (ck_is_finite_f32(x) && ck_magnitude_bits(x) > bits)
            bits = ck_magnitude_bits(x);
    }

    /* Lanes that ended in the first lane's span share one atomic. Every lane must come here. */
    CK_DEVICE void finish()
    {
        const bool shares = shuffle(slot, 0) == slot;
        uint32_t shared = shares ? bits : 0;
        CK_UNROLL
        for (int mask = 1; mask < wave_size; mask *= 2)
            shared = ck_max(shared, shuffle_xor(shared, mask));
        if (shares)
            bits = lane_id() == 0 ? shared : 0;
        publish();
    }

  private:
    CK_DEVICE void publish() const
    {
        if (bits > 0)
            atomic_max(reinterpret_cast<uint32_t *>(args.largest + slot), bits);
    }

    const ck_peak_args &args;
    int64_t slot = 0, begin = 0;
    uint32_t bits = 0;
};

} // namespace ck

CK_KERNEL(ck_largest_runs, CK_CONVERT_THREADS, ck_largest_run_args)
{
    const int64_t first = ck::block_id() * args.peaks.items_per_block;
    const int64_t end = ck_min(first + args.peaks.items_per_block, args.runs.walk.items);
    ck::Peak peak(args.peaks);
    for (int64_t item = first + ck::thread_id(); item < end; item += CK_CONVERT_THREADS) {
        const ck::Run run = ck::find_run<CK_LARGEST_RUN>(args.runs, item);
        const auto values = ck::read_values<float, CK_LARGEST_RUN>(args.runs, run);
        peak.move_to(run.dst);
        CK_UNROLL
        for (const float x : values.v)
            peak.include(x);
    }
    peak.finish();
}

CK_KERNEL(ck_largest_general, CK_CONVERT_THREADS, ck_largest_args)
{
    const int64_t first = ck::block_id() * args.peaks.items_per_block;
    const int64_t end = ck_min(first + args.peaks.items_per_block, args.space.count);
    ck::Peak peak(args.peaks);
    for (int64_t position = first + ck::thread_id(); position < end; position += CK_CONVERT_THREADS) {
        int64_t offset;
        if (!ck_desc_offset(&args.src.desc, ck::index_at(args.space, position).at, &offset))
            continue;
        peak.move_to(args.first_index + position);
        peak.include(ck_view_load_f32(&args.src, offset));
    }
    peak.finish();
}

CK_KERNEL(ck_rescale_nvfp4, CK_CONVERT_THREADS, ck_rescale)
{
    const int64_t i = int64_t{ck::block_id()} * CK_CONVERT_THREADS + ck::thread_id();
    if (i < args.count)
        args.values[i] = ck_nvfp4_tensor_scale(args.values[i]);
}
