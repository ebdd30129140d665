/* What the conversion planners share. kernels/tile/convert_args.h says what runs and walks are. */
#ifndef CK_DEVICE_PLAN_CONVERT_H
#define CK_DEVICE_PLAN_CONVERT_H

#include "daemon/device/plan/price.h"
#include "kernels/tile/convert_args.h"

extern const ck_kernel ck_convert_kernels[];
extern const ck_kernel_table ck_convert_table;

/* Places in ck_convert_kernels. */
enum {
    CK_KERNEL_COPY,                                 /* of 1, 2, 4 and 8 bytes */
    CK_KERNEL_TRANSPOSE = CK_KERNEL_COPY + 4,       /* likewise */
    CK_KERNEL_DEQUANTIZE = CK_KERNEL_TRANSPOSE + 4, /* from each FP4 type in turn, to f32, f16 and bf16 */
    CK_KERNEL_QUANTIZE = CK_KERNEL_DEQUANTIZE + 9,  /* the same pairs */
    CK_KERNEL_CAST = CK_KERNEL_QUANTIZE + 9,
    CK_KERNEL_CAST_WIDE,
    CK_KERNEL_CONVERT_GENERAL,
    CK_KERNEL_QUANTIZE_GENERAL,
    CK_KERNEL_SUM_STATS,
    CK_KERNEL_LARGEST_RUNS,
    CK_KERNEL_LARGEST_GENERAL,
    CK_KERNEL_RESCALE,
    CK_KERNEL_MOVE,
};

/* Launches one of them, and names it as the plan's kernel. */
void ck_launch_convert_kernel(ck_launcher *launcher, int which, int64_t blocks, const void *args,
                              size_t size);

/* The blocks of a grid that loops over so many items. It depends on the device alone, and so do the sums. */
int64_t ck_looping_blocks(const ck_gpu *gpu, int64_t items);

/* The indices of a shape, its last axis counted in blocks. A scalar has one. */
ck_index_space ck_index_space_of(const ck_desc *desc, int block);

/* With no step yet. */
ck_walk_side ck_walk_side_of(const ck_view *view);

typedef struct ck_layout_dim {
    int64_t length, src_stride, dst_stride;
} ck_layout_dim;

/* Two affine views of one shape, in as few dimensions as they allow. Runs go along the first. */
typedef struct ck_layout {
    int rank;
    ck_layout_dim dims[CK_MAX_RANK];
    ck_walk_side src, dst;
} ck_layout;

/* In place of a dimension: whichever has the target's least stride. */
#define CK_ANY_DIM (-1)

/* `run_dim` is among the views' dimensions. With `keep_rows`, no other is merged into it. */
ck_layout ck_layout_of(const ck_view *src, const ck_view *dst, int run_dim, bool keep_rows);

/* Puts second the dimension in which the source is closest to contiguous. False if that is the first. */
bool ck_layout_turn(ck_layout *layout);

/* These are false where a walk cannot hold the layout. A `turned` walk follows the source before the runs. */
bool ck_layout_runs(const ck_layout *layout, int run, bool turned, ck_run_args *args);
bool ck_layout_tiles(const ck_layout *turned, ck_transpose_args *args);

#endif
