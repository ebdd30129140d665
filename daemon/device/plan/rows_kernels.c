/* The kernels of kernels/gpu/rows, and what the general ones are given. */
#include <string.h>

#include "daemon/device/plan/rows.h"
#include "kernels/tile/strip_args.h"

#define KERNEL_FOR(images, kernel, size, shared, early)                                                      \
    {                                                                                                        \
        .symbol = "ck_" #kernel, .targets = (images), .shared_bytes = (shared),                              \
        .info = {.name = #kernel, .threads = (size)}, .overlaps = (early),                                   \
    }
#define MAP_WITH(kernel, threads, runs) KERNEL_FOR(CK_ANY_TARGET, kernel, threads, CK_ROWS_SHARED, true)
#define MAP(...) MAP_WITH(__VA_ARGS__)
#define CLUSTER(kernel) KERNEL_FOR(CK_SM90A, kernel, CK_ROWS_THREADS, CK_NORMALIZE_CLUSTER_SHARED, true)
#define HOPPER(kernel) KERNEL_FOR(CK_SM90A, kernel, CK_ROWS_THREADS, CK_NORMALIZE_PAIR_SHARED, true)
#define STRIPS(kernel)                                                                                       \
    {                                                                                                        \
        .symbol = "ck_" #kernel, .targets = CK_SM90A, .shared_bytes = CK_STRIP_SHARED,                       \
        .info = {.name = #kernel, .threads = CK_STRIP_THREADS}, .cooperates = true,                          \
    }
#define PATCHES(kernel)                                                                                      \
    {                                                                                                        \
        .symbol = "ck_" #kernel, .targets = CK_ANY_TARGET, .shared_bytes = CK_ROWS_SHARED,                   \
        .spare_shared_bytes = CK_NORMALIZE_PAIR_SHARED - CK_ROWS_SHARED,                                     \
        .info = {.name = #kernel, .threads = CK_ROWS_THREADS}, .overlaps = true,                             \
    }
#define KERNEL(kernel, early) KERNEL_FOR(CK_ANY_TARGET, kernel, CK_ROWS_THREADS, CK_ROWS_SHARED, early)

/* Each launch says how much of the shared memory it needs. */
static const ck_kernel kernels[] = {
    [CK_KERNEL_MAP_F32] = MAP(map_f32, CK_MAP_LARGE),
    [CK_KERNEL_MAP_F32_STAGED] = MAP(map_f32_staged, CK_MAP_LARGE),
    [CK_KERNEL_MAP_F32_NARROW] = MAP(map_f32_narrow, CK_MAP_SMALL),
    [CK_KERNEL_MAP_I32] = MAP(map_i32, CK_MAP_LARGE),
    [CK_KERNEL_MAP_I32_STAGED] = MAP(map_i32_staged, CK_MAP_LARGE),
    [CK_KERNEL_MAP_I32_NARROW] = MAP(map_i32_narrow, CK_MAP_SMALL),
    [CK_KERNEL_MAP_F64] = MAP(map_f64, CK_MAP_F64),
    [CK_KERNEL_MAP_GENERAL] = KERNEL(map_general, false),
    [CK_KERNEL_REDUCE_ROWS] = KERNEL(reduction_rows, true),
    [CK_KERNEL_REDUCE_COLUMNS] = KERNEL(reduction_columns, true),
    [CK_KERNEL_REDUCE_ROWS_F64] = KERNEL(reduction_rows_f64, true),
    [CK_KERNEL_REDUCE_COLUMNS_F64] = KERNEL(reduction_columns_f64, true),
    [CK_KERNEL_REDUCE_ROWS_I32] = KERNEL(reduction_rows_i32, true),
    [CK_KERNEL_REDUCE_COLUMNS_I32] = KERNEL(reduction_columns_i32, true),
    [CK_KERNEL_REDUCE_STRIDED] = KERNEL(reduction_strided, true),
    [CK_KERNEL_REDUCE_PACKED] = KERNEL(reduction_packed, true),
    [CK_KERNEL_REDUCE_PACKED_8BIT] = KERNEL(reduction_packed_8bit, true),
    [CK_KERNEL_REDUCE_PACKED_F64] = KERNEL(reduction_packed_f64, true),
    [CK_KERNEL_REDUCE_GENERAL] = KERNEL(reduction_general, true),
    [CK_KERNEL_NORM_DENSE] = KERNEL(norm_dense, true),
    [CK_KERNEL_SOFTMAX_DENSE] = KERNEL(softmax_dense, true),
    [CK_KERNEL_NORM_STRIDED] = KERNEL(norm_strided, true),
    [CK_KERNEL_SOFTMAX_STRIDED] = KERNEL(softmax_strided, true),
    [CK_KERNEL_NORM_PACKED] = KERNEL(norm_packed, true),
    [CK_KERNEL_SOFTMAX_PACKED] = KERNEL(softmax_packed, true),
    [CK_KERNEL_NORM_PACKED_F64] = KERNEL(norm_packed_f64, true),
    [CK_KERNEL_SOFTMAX_PACKED_F64] = KERNEL(softmax_packed_f64, true),
    [CK_KERNEL_NORMALIZE_F64] = KERNEL(normalize_f64, true),
    [CK_KERNEL_NORMALIZE_LONG_F64] = HOPPER(normalize_long_f64),
    [CK_KERNEL_NORM_TERM_COPIES] = KERNEL(norm_term_copies, true),
    [CK_KERNEL_NORM_CLUSTER] = CLUSTER(norm_cluster),
    [CK_KERNEL_SOFTMAX_CLUSTER] = CLUSTER(softmax_cluster),
    [CK_KERNEL_NORM_CLUSTER_LONG] = CLUSTER(norm_cluster_long),
    [CK_KERNEL_NORMALIZE_CLUSTER_F64] = CLUSTER(normalize_cluster_f64),
    [CK_KERNEL_NORM_STRIPS] = STRIPS(norm_strips),
    [CK_KERNEL_SOFTMAX_STRIPS] = STRIPS(softmax_strips),
    [CK_KERNEL_NORMALIZE_STRIPS_F64] = STRIPS(normalize_strips_f64),
    [CK_KERNEL_NORM_PATCHES] = PATCHES(norm_patches),
    [CK_KERNEL_SOFTMAX_PATCHES] = PATCHES(softmax_patches),
    [CK_KERNEL_NORMALIZE_PATCHES_F64] = PATCHES(normalize_patches_f64),
    [CK_KERNEL_NORM_PATCH_CLUSTER] = HOPPER(norm_patch_cluster),
    [CK_KERNEL_SOFTMAX_PATCH_CLUSTER] = HOPPER(softmax_patch_cluster),
    [CK_KERNEL_NORMALIZE_PATCH_CLUSTER_F64] = HOPPER(normalize_patch_cluster_f64),
    [CK_KERNEL_NORMALIZE_GENERAL] = KERNEL(normalize_general, false),
};
const ck_kernel_table ck_rows_table = {kernels, CK_COUNT(kernels)};

_Static_assert(sizeof(ck_reduction_general_args) <= 4096, "two descriptors must fit a kernel's arguments");

void ck_launch_rows_kernel(ck_launcher *launcher, ck_rows_kernel which, int64_t blocks, int64_t shared_bytes,
                           const void *args, size_t size)
{
    if (!*launcher->kernel)
        launcher->kernel = kernels[which].info.name;
    launcher->launch_with_shared(launcher, &kernels[which], blocks, (int32_t)shared_bytes, args, size);
}

const ck_view *ck_views_table(ck_launcher *launcher, const ck_view *const *views, int count)
{
    ck_view table[CK_LINEAR_VIEWS];
    memset(table, 0, count * sizeof *table);
    for (int i = 0; i < count; i++) {
        memcpy(&table[i], views[i], offsetof(ck_view, desc));
        if (views[i]->dtype != CK_NONE)
            ck_desc_copy(&table[i].desc, &views[i]->desc);
    }
    return launcher->table(launcher, table, count * (int64_t)sizeof *table);
}

ck_index_space ck_index_space_between(const ck_desc *desc, int begin, int end)
{
    ck_desc part = {.rank = end - begin};
    memcpy(part.lengths, desc->lengths + begin, part.rank * sizeof *part.lengths);
    return ck_index_space_of(&part, 1);
}
