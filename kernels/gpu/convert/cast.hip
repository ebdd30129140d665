/* Casts between affine views of any two types but FP4. */
#include "kernels/gpu/convert/values.hpp"

namespace ck
{

/* `Value` holds every value of the source exactly, so that the store is the one rounding. */
template <class Value> CK_DEVICE void cast(const ck_run_args &args)
{
    const uint32_t item = block_id() * CK_CONVERT_THREADS + thread_id();
    if (item >= args.walk.items)
        return;
    const Run run = find_run<CK_CAST_RUN>(args, item);
    write_values(args, run, read_values<Value, CK_CAST_RUN>(args, run));
}

} // namespace ck

CK_KERNEL(ck_cast, CK_CONVERT_THREADS, ck_run_args)
{
    ck::cast<float>(args);
}

CK_KERNEL(ck_cast_wide, CK_CONVERT_THREADS, ck_run_args)
{
    ck::cast<double>(args);
}
