/* What the planners of maps, reductions, norms and softmax share. kernels/tile/rows_args.h has the words. */
#ifndef CK_DEVICE_PLAN_ROWS_H
#define CK_DEVICE_PLAN_ROWS_H

#include "daemon/device/plan/convert.h"
#include "kernels/tile/rows_args.h"

extern const ck_kernel_table ck_rows_table;

typedef enum ck_rows_kernel {
    CK_KERNEL_MAP_F32,
    CK_KERNEL_MAP_F32_STAGED,
    CK_KERNEL_MAP_F32_NARROW,
    CK_KERNEL_MAP_I32, /* in the same order */
    CK_KERNEL_MAP_I32_STAGED,
    CK_KERNEL_MAP_I32_NARROW,
    CK_KERNEL_MAP_F64,
    CK_KERNEL_MAP_GENERAL,
    CK_KERNEL_REDUCE_ROWS,
    CK_KERNEL_REDUCE_COLUMNS,
    CK_KERNEL_REDUCE_ROWS_F64,
    CK_KERNEL_REDUCE_COLUMNS_F64,
    CK_KERNEL_REDUCE_ROWS_I32,
    CK_KERNEL_REDUCE_COLUMNS_I32,
    CK_KERNEL_REDUCE_STRIDED,
    CK_KERNEL_REDUCE_PACKED,
    CK_KERNEL_REDUCE_PACKED_8BIT,
    CK_KERNEL_REDUCE_PACKED_F64,
    CK_KERNEL_REDUCE_GENERAL,
    CK_KERNEL_NORM_DENSE,
    CK_KERNEL_SOFTMAX_DENSE,
    CK_KERNEL_NORM_STRIDED,
    CK_KERNEL_SOFTMAX_STRIDED,
    CK_KERNEL_NORM_PACKED,
    CK_KERNEL_SOFTMAX_PACKED,
    CK_KERNEL_NORM_PACKED_F64,
    CK_KERNEL_SOFTMAX_PACKED_F64,
    CK_KERNEL_NORMALIZE_F64,
    CK_KERNEL_NORMALIZE_LONG_F64,
    CK_KERNEL_NORM_TERM_COPIES,
    CK_KERNEL_NORM_CLUSTER,
    CK_KERNEL_SOFTMAX_CLUSTER,
    CK_KERNEL_NORM_CLUSTER_LONG,
    CK_KERNEL_NORMALIZE_CLUSTER_F64,
    CK_KERNEL_NORM_STRIPS,
    CK_KERNEL_SOFTMAX_STRIPS,
    CK_KERNEL_NORMALIZE_STRIPS_F64,
    CK_KERNEL_NORM_PATCHES,
    CK_KERNEL_SOFTMAX_PATCHES,
    CK_KERNEL_NORMALIZE_PATCHES_F64,
    CK_KERNEL_NORM_PATCH_CLUSTER,
    CK_KERNEL_SOFTMAX_PATCH_CLUSTER,
    CK_KERNEL_NORMALIZE_PATCH_CLUSTER_F64,
    CK_KERNEL_NORMALIZE_GENERAL,
} ck_rows_kernel;

/* The first that is launched is named as the plan's kernel. */
void ck_launch_rows_kernel(ck_launcher *launcher, ck_rows_kernel which, int64_t blocks, int64_t shared_bytes,
                           const void *args, size_t size);

/* Whether its latency counts for more than its rate. */
static inline bool ck_is_short_launch(const ck_launcher *launcher, int64_t blocks)
{
    return blocks <= 2 * launcher->gpu->units;
}

/* Chooses the rows of a block. False unless they are short, and fill the device. */
bool ck_pack_rows(const ck_launcher *launcher, const ck_rows_operand *source, ck_packed_rows *packed);

static inline int64_t ck_packed_shared_bytes(const ck_packed_rows *packed, const ck_rows_operand *source)
{
    return packed->image + CK_ROWS_PIECE + (int64_t)packed->block_rows * packed->length * source->size;
}

/* A view without data, whose offsets number the outputs as the partials of a split do. */
ck_view ck_numbered_outputs(const ck_reduce *reduce);

/*
 * Where all outputs have one count, splits store plain numbers, and those are reduced as any tensor is. That
 * takes a few microseconds less than the general kernel.
 */
typedef struct ck_split_join {
    ck_reduce reduce;
    ck_reduction_args args;
    ck_rows_kernel kernel;
    int64_t split_stride; /* between the numbers */
    int32_t output_stride;
} ck_split_join;

/* Takes scratch for those numbers, unless it fails. */
bool ck_prepare_join(ck_launcher *launcher, const ck_reduce *reduce, const ck_view *target, int64_t splits,
                     ck_split_join *join);
/* Changes these arguments of the first launch, whose target has been the numbered outputs. */
void ck_store_for_join(const ck_split_join *join, ck_reduction *reduction, ck_rows_operand *target);
void ck_launch_join(ck_launcher *launcher, ck_split_join *join);

/* False where the source does not suit it. The target has the source's kept dimensions alone. */
bool ck_plan_packed_reduction(ck_launcher *launcher, const ck_reduce *reduce, const ck_view *target);

/* Puts views on the device, for a general kernel. */
const ck_view *ck_views_table(ck_launcher *launcher, const ck_view *const *views, int count);

/* The indices of the dimensions from `begin` to `end`. */
ck_index_space ck_index_space_between(const ck_desc *desc, int begin, int end);

/* Of shared memory, for one run. */
static inline int ck_cells_of_run(ck_dtype type)
{
    return (int)ck_ceil_div(ck_dtype_bytes(type, CK_ROWS_RUN), CK_ROWS_PIECE);
}

/* Whether maps, and reductions along rows or across them, have code for an operand of that arithmetic. */
static inline bool ck_is_value_type(ck_dtype type, ck_dtype arithmetic)
{
    return arithmetic != CK_F64 ? !ck_is_fp4(type)
                                : type == CK_F64 || type == CK_F32 || type == CK_I32 || type == CK_I8;
}

/* The fewer types that every fast reduction and norm takes. */
static inline bool ck_goes_with(ck_dtype type, ck_dtype arithmetic)
{
    return arithmetic == CK_F32 ? type == CK_F32 || type == CK_F16 || type == CK_BF16
                                : type == CK_F64 && arithmetic == CK_F64;
}

/*
 * Fills in which runs each thread of a map takes, given its dimensions and operands. Returns the blocks, or 0
 * if too many of those runs would lie outside the map. With one run for a thread, there is always a way.
 */
int64_t ck_deal_map(ck_map_args *args, int threads, int runs);

/* The same with boxes or tiles for the inputs that they suit. 0 where neither pays. */
int64_t ck_deal_staged(ck_map_staged_args *with, int threads, int runs);

/* Boxes and tiles know no guards. What they give past the end of a lengthened row is never stored. */
static inline bool ck_can_be_staged(const ck_map_args *args, const ck_map_operand *input)
{
    return !input->guards || (args->tail && input->guards == args->output.guards);
}

/* Whether a box would speed up the loads of an input, and whether it would hold it column by column. */
bool ck_suits_box(const ck_map_args *args, const ck_map_operand *input);

static inline bool ck_is_boxed_by_columns(const ck_map_operand *input)
{
    return input->offset.factors[0] != 1;
}

/* Once the runs are dealt. `suited` has a bit for each input. */
void ck_lay_out_boxes(ck_map_staged_args *with, uint32_t suited, int threads, int runs);

#define CK_LINEAR_RANK 12
#define CK_LINEAR_VIEWS (CK_MAP_INPUTS + 1)

/* A sum over the index. */
typedef struct ck_linear_sum {
    int64_t constant, factors[CK_LINEAR_RANK];
} ck_linear_sum;

typedef struct ck_linear_dim {
    int64_t length;
    bool inner; /* summed over, or along a row */
} ck_linear_dim;

/*
 * Views of one shape whose offsets and guards are sums over one index. Dimensions are split where that turns
 * a view's division into strides, and merged where all views allow. The inner ones come first, and within
 * each kind the shortest strides of the first view. None has length 1.
 */
typedef struct ck_linear {
    int rank, inner_rank, view_count, guard_count;
    ck_linear_dim dims[CK_LINEAR_RANK];
    const ck_view *views[CK_LINEAR_VIEWS];
    int guard_ends[CK_LINEAR_VIEWS];
    int64_t limits[CK_ROWS_GUARDS];
    /* The views' offsets, then the guards. The rest is for working. */
    ck_linear_sum sums[CK_LINEAR_VIEWS + CK_ROWS_GUARDS + CK_MAX_VARIABLES];
} ck_linear;

static inline const ck_linear_sum *ck_linear_guard(const ck_linear *linear, int guard)
{
    return &linear->sums[CK_LINEAR_VIEWS + guard];
}

/*
 * The first view has the shape, which is not empty, and its last `inner` dimensions are the inner ones. The
 * others may be absent, or lack the last dimensions. False where they are not linear.
 */
bool ck_linear_of(ck_linear *linear, const ck_view *const *views, int count, int inner);

/* Bounds a sum's magnitude, with each index up to `beyond` past its last. */
double ck_linear_reach(const ck_linear *linear, const ck_linear_sum *sum, int beyond);

/* The lowest offset of a view, and the one after its highest. Its reach must fit. */
void ck_linear_bounds(const ck_linear *linear, int view, int64_t *begin, int64_t *end);

/* Whether runs that start at multiples of their length along a dimension are contiguous and aligned. */
bool ck_linear_allows_vectors(const ck_linear *linear, int view, int run_dim);

/* How a linear layout becomes a walk. */
typedef struct ck_walk_spec {
    int run_dim;     /* of the layout; -1 where runs have one element, and the walk's first dimension too */
    int first_outer; /* the walk's dimension for the first that is not inner */
    bool interleaved;
    ck_rows_walk *walk;
    ck_rows_operand *operands[CK_LINEAR_VIEWS];
    ck_rows_guard *guards; /* NULL: there may be none */
} ck_walk_spec;

/* Fills in what the spec points to, which holds zeros. False where a number does not fit. */
bool ck_linear_walk(const ck_linear *linear, const ck_walk_spec *spec);

/* Of the walk's dimensions from `begin` to `end`. */
int64_t ck_walk_items(const ck_rows_walk *walk, int begin, int end);

/* ---- Norms and softmax, once their walk is found ---- */

/* Whether the arithmetic is f64. */
bool ck_rows_are_wide(const ck_normalize_args *args);
bool ck_rows_share_terms(const ck_normalize_args *args);

/* Of the source, in a kernel that stages its runs. */
static inline ck_dtype ck_type_of_cells(const ck_normalize_args *args)
{
    return ck_rows_are_wide(args) ? CK_F64 : args->operands[CK_NORMALIZE_SOURCE].dtype;
}

/* Returns the most gaps that may come before a row. Call it before the next two. */
int ck_choose_leader(ck_normalize_args *args);
/* Whether the weight and the bias are aligned as the runs are. It may launch copies, and put those in their
 * place. */
bool ck_align_terms(ck_launcher *launcher, ck_normalize_args *args);
/* Whether `is_plain` would hold with an aligned weight and bias. */
bool ck_could_be_plain(const ck_normalize_args *args);

static inline uintptr_t ck_first_address(const ck_rows_operand *operand)
{
    return (uintptr_t)operand->data + (uintptr_t)operand->offset * operand->size;
}

/* Whether their first elements lie equally far into a piece. */
static inline bool ck_start_alike(const ck_rows_operand *a, const ck_rows_operand *b)
{
    return (ck_first_address(a) - ck_first_address(b)) % CK_ROWS_PIECE == 0;
}

/*
 * False unless the source and the target are each contiguous along the rows or across them, all rows share
 * their weight and bias, patches would fill their blocks, and scratch has room.
 */
bool ck_plan_patches(ck_launcher *launcher, const ck_view *const *views, const ck_normalize_args *rows);

/* Whether a strip kernel can take the rows, and they are enough to pay for its start. */
bool ck_strips_suit(const ck_gpu *gpu, const ck_normalize_args *rows);

void ck_plan_strips(ck_launcher *launcher, const ck_view *const *views, const ck_normalize_args *rows);

#endif
