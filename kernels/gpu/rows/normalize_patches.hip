/* Norms and softmax of patches, by blocks that do not wait for each other. */
#include "kernels/gpu/rows/patch.hpp"

namespace ck
{

CK_DEVICE Patch own_patch(const ck_patch_args &args)
{
    /* Writing starts with what was measured last, which the cache may still hold. */
    const uint32_t number =
        args.pass == CK_PATCH_WRITE ? args.rows.plan.chunks * args.chunk_blocks - 1 - block_id() : block_id();
    const int chunk = args.pass == CK_PATCH_ALL ? 0 : number / args.chunk_blocks;
    return {args, number - chunk * args.chunk_blocks, chunk};
}

CK_DEVICE ck_moments &moments_of(const Patch &patch, int chunk)
{
    return patch.plan
        .moments[int64_t{chunk} * patch.plan.rows + patch.first_row + minimum(patch.row, patch.rows - 1)];
}

template <class Row> CK_DEVICE void store_moments(const Patch &patch, int chunk, const Row &found)
{
    if (patch.member == 0 && patch.row < patch.rows)
        moments_of(patch, chunk) = {found.centre, found.spread};
}

/* In f64, since a thread may add up thousands. */
template <bool Softmax> CK_DEVICE void join_chunks(const Patch &patch)
{
    HeldInPatch<double, Mixed, false> nothing = {
        {patch}, false, 0, {patch.args.boxes[CK_NORMALIZE_SOURCE], nullptr}};
    Normalizer<decltype(nothing), Softmax> whole{nothing};
    whole.join_moments(patch.member, patch.team,
                       [&](int chunk) CK_LAMBDA { return moments_of(patch, chunk); });
    store_moments(patch, patch.plan.chunks, whole);
}

template <class T, bool Softmax> CK_DEVICE void normalize_patch(const ck_patch_args &args)
{
    admit_next_kernel();
    const Patch patch = own_patch(args);
    const PatchNormalizer<T, Softmax> block = {patch};
    await_earlier_kernels();
    if (args.pass == CK_PATCH_JOIN)
        return join_chunks<Softmax>(patch);
    block.load(args.pass != CK_PATCH_MEASURE);
    if (args.pass == CK_PATCH_ALL && patch.team == 1)
        return block.run_alone();
    block.run_in_teams([&](auto &normalizer) CK_LAMBDA {
        if (args.pass == CK_PATCH_WRITE) {
            const ck_moments whole = moments_of(patch, patch.plan.chunks);
            normalizer.centre = whole.centre;
            normalizer.spread = whole.spread;
            return true;
        }
        normalizer.measure();
        if (args.pass == CK_PATCH_MEASURE)
            store_moments(patch, patch.chunk, normalizer);
        return args.pass == CK_PATCH_ALL;
    });
}

} // namespace ck

CK_KERNEL_RESIDENT(ck_norm_patches, CK_ROWS_THREADS, 4, ck_patch_args)
{
    ck::normalize_patch<float, false>(ck::in_place(args));
}

CK_KERNEL_RESIDENT(ck_softmax_patches, CK_ROWS_THREADS, 4, ck_patch_args)
{
    ck::normalize_patch<float, true>(ck::in_place(args));
}

CK_KERNEL_RESIDENT(ck_normalize_patches_f64, CK_ROWS_THREADS, 3, ck_patch_args)
{
    if (ck_is_softmax(args.rows.plan.kind))
        ck::normalize_patch<double, true>(ck::in_place(args));
    else
        ck::normalize_patch<double, false>(ck::in_place(args));
}
