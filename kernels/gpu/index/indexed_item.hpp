/* Finds the index that moves an item of the walk of a gather or a scatter. */
#ifndef CK_GPU_INDEX_INDEXED_ITEM_HPP
#define CK_GPU_INDEX_INDEXED_ITEM_HPP

#include "kernels/gpu/convert/runs.hpp"
#include "kernels/tile/index_args.h"

namespace ck
{

CK_DEVICE void count_bad(uint64_t *bad_indices)
{
    if (bad_indices)
        atomic_add(bad_indices, uint64_t{1});
}

/* It reads no memory, so it may come before await_earlier_kernels(). */
struct IndexedItem {
    const Spot spot;
    const int32_t *index;
    uint32_t position = 0; /* along the axis */
    bool counts = true;    /* it is the first that has this index */

    CK_DEVICE IndexedItem(const ck_indexed_run_args &args, uint32_t item)
        : spot(locate(args.runs, item)), index(args.indices)
    {
        CK_UNROLL
        for (int d = 0; d < CK_WALK_RANK; d++) {
            index += spot.index[d] * args.index_strides[d];
            position += spot.index[d] * args.on_axis[d];
            counts &= args.on_axis[d] || args.index_strides[d] != 0 || spot.index[d] == 0;
        }
    }
};

} // namespace ck

#endif
