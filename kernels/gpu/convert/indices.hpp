/* From a number to a multi-index, for the kernels that read descriptors. */
#ifndef CK_GPU_CONVERT_INDICES_HPP
#define CK_GPU_CONVERT_INDICES_HPP

#include "kernels/gpu/arch/device.hpp"
#include "kernels/tile/convert_args.h"
#include "kernels/tile/multi_index.h"

namespace ck
{

CK_DEVICE ck_index index_at(const ck_index_space &space, int64_t position)
{
    ck_index index = ck_index_zero(space.rank);
    for (int d = space.rank - 1; d > 0; d--) {
        const int64_t rest = ck_magic64_divide(space.by_length[d], position);
        index.at[d] = position - rest * space.lengths[d];
        position = rest;
    }
    index.at[0] = position;
    return index;
}

} // namespace ck

#endif
