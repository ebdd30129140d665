/* The GEMM families of kernels/gpu/gemm/hopper, and what their planners share. */
#ifndef CK_DEVICE_PLAN_HOPPER_H
#define CK_DEVICE_PLAN_HOPPER_H

#include "daemon/device/plan/gemm.h"
#include "kernels/gpu/gemm/hopper/args.h"

/* f16, bf16, FP8, i8 and TF32. */
extern const ck_gemm_family ck_hopper_dense_family;
/* Few rows of f16 or bf16, times large weights and small ones. */
extern const ck_gemm_family ck_hopper_narrow_family, ck_hopper_direct_family;
/* f16 or bf16 times FP4 weights, for few rows and for many. They sum in different orders. */
extern const ck_gemm_family ck_hopper_fp4_narrow_family, ck_hopper_fp4_wide_family;

/* ---- hopper_dense.c ---- */

/* The even parts into which the request, or merging, has K cut. 0 where the kernel is free to choose. */
int64_t ck_hopper_fixed_splits(const ck_gpu *gpu, const ck_gemm_args *args, const ck_gemm_hints *hints);

/* The kernel that can have this product in a group, or NULL. */
const ck_kernel *ck_hopper_group_kernel(const ck_gpu *gpu, const ck_gemm_args *args,
                                        const ck_gemm_hints *hints);
/* For members that all have that kernel. K is not cut. */
double ck_hopper_group_seconds(const ck_gpu *gpu, const ck_kernel *kernel, const ck_gemm_args *members,
                               size_t count);
void ck_hopper_launch_group(ck_launcher *launcher, const ck_kernel *kernel, const ck_gemm_args *members,
                            size_t count);

/* ---- hopper_operands.c ---- */

/* Whether the kernels' 32-bit coordinates and job numbers can count this product. */
bool ck_hopper_can_count(const ck_gemm_args *args);

/* A stack of matrices as TMA sees it: `inner` counts the contiguous elements of a row. */
typedef struct ck_hopper_tensor {
    ck_matrix matrix;
    int64_t batch, outer, inner;
    /* Unless 0, rows come in pairs: the row stride leads to the next pair, and this to the second row. */
    int64_t odd_offset;
} ck_hopper_tensor;

/* A, with the spare rows of a routed product. */
ck_hopper_tensor ck_hopper_tensor_of_a(const ck_gemm_args *args, int tile_rows);
/* B as [N, K], or `transposed` as [K, N], which can be mapped only if its columns are evenly spaced. */
ck_hopper_tensor ck_hopper_tensor_of_b(const ck_gemm_args *args, bool transposed);
ck_hopper_columns ck_hopper_columns_of(ck_hopper_tensor tensor);

bool ck_hopper_can_map(ck_hopper_tensor tensor);

/*
 * For kernels that read both operands along K: the product with those repacked that TMA could not read so,
 * and what that takes. The time is infinite for a product that such a kernel cannot do.
 */
ck_gemm_args ck_hopper_along_k(ck_launcher *launcher, const ck_gemm_args *args);
double ck_hopper_repack_seconds(const ck_gpu *gpu, const ck_gemm_args *args);

/* Fills in the maps, `length` and `batched` for tiles of so many rows, given `transposed` and `shared`. */
void ck_hopper_map_operand(ck_launcher *launcher, ck_hopper_operand *operand, ck_hopper_tensor tensor,
                           int tile);

/* The same two for an A that TMA's im2col mode reads from the image. */
bool ck_hopper_can_map_image(const ck_gemm_args *args, const ck_gemm_window *window);
void ck_hopper_map_image(ck_launcher *launcher, ck_hopper_dense_args *launch, const ck_gemm_args *args,
                         const ck_im2col *im2col, int tile);

/* False if the product is to be fused, and its epilogue or its D rule that out. */
bool ck_hopper_can_store(const ck_gemm_args *args);
/* The fastest way to store D from wgmma's accumulators. */
ck_hopper_store ck_hopper_store_of(const ck_gemm_args *args);
/* The same from runs of four columns. */
ck_hopper_store ck_hopper_store_of_runs(const ck_gemm_args *args);
/* All but the map, which is the second one's job. `parts` is what ck_split_begin gave. */
ck_hopper_output ck_hopper_output_of(const ck_gemm_args *parts, ck_hopper_store store);
void ck_hopper_map_output(ck_launcher *launcher, ck_hopper_output *output, int64_t batch, int64_t m);

/* Of the distinct matrices that are read or written. */
double ck_hopper_a_bytes(const ck_gemm_args *args);
double ck_hopper_b_bytes(const ck_gemm_args *args);
double ck_hopper_d_elements(const ck_gemm_args *args);
/* What the epilogue takes for one element of D, in clocks. */
double ck_hopper_store_clocks(const ck_gemm_args *args, bool transposed);

/* ---- hopper_schedule.c ---- */

struct ck_hopper_cut;

/* What a launch has to do before K is cut, and what that costs. Times are in clocks of a multiprocessor. */
typedef struct ck_hopper_work {
    uint32_t batch, rows, columns; /* in a cluster's tiles */
    uint32_t steps;
    uint32_t clusters, cluster; /* how many the device runs at once, and the blocks of each */
    int32_t tile_bytes;         /* of a block's accumulators */
    int32_t tile_rows;          /* of a cluster */
    bool may_split, may_stream;
    bool may_slice; /* as in ck_hopper_parts */
    bool across;    /* as in ck_hopper_schedule */
    bool may_layer; /* the kernel's fix-up heeds the schedule's `layer` */
    bool pingpong;  /* a job is stored while the next one runs */

    double start;         /* until the first step, beyond what every launch takes */
    double step;          /* if nothing else holds it up */
    double crowded_step;  /* what L2 needs for it when all clusters run */
    double store;         /* of a tile of D */
    double part_store;    /* of one of split-K's parts of it */
    double tile_elements; /* of a block's tile, inside D */
    double step_bytes;    /* that a cluster loads */
    double memory_bytes;  /* that must cross device memory */
    double output_elements;

    /* Unless NULL, the kernel's own model of a cut's time, which need not read all of the above. */
    double (*seconds)(const ck_gpu *, const struct ck_hopper_work *, const struct ck_hopper_cut *);
    double depth; /* for that: the steps, of which the last may count for less */
} ck_hopper_work;

/*
 * Fills in the batch, the rows and what may be cut, given `tile_rows`. A routed product has its usual number
 * of tiles. Where that leaves many of them unused, the scheduler could not share them out evenly by stream-K.
 */
void ck_hopper_count_rows(ck_hopper_work *work, const ck_gemm_args *args);
/* In 32 bits, which divide faster: every product is planned with hundreds of these. */
static inline uint32_t ck_share_of(uint32_t count, uint32_t takers)
{
    return (count + takers - 1) / takers;
}
/* The rows of A that meet one matrix of B, on average. */
double ck_hopper_rows_per_matrix(const ck_gemm_args *args);

/* How K is cut among clusters: by split-K, where a second kernel adds the parts, or by stream-K. */
typedef struct ck_hopper_cut {
    uint32_t splits;
    uint32_t stream_tiles, stream_clusters; /* the last tiles, and how many clusters share them */
    double seconds;
} ck_hopper_cut;

/* A smooth maximum: where two limits are near, each gets in the other's way. */
double ck_hopper_slower_of(double a, double b);
double ck_hopper_memory_seconds(const ck_gpu *gpu, double bytes);
/* Of a whole tile, while all clusters run. */
double ck_hopper_job_clocks(const ck_hopper_work *work);
/* Fills in the seconds. */
ck_hopper_cut ck_hopper_timed(const ck_gpu *gpu, const ck_hopper_work *work, ck_hopper_cut cut);
/* The fastest. Unless `splits` is 0, each tile gets so many even parts, which fixes the bits. */
ck_hopper_cut ck_hopper_best_cut(const ck_gpu *gpu, const ck_hopper_work *work, int64_t splits);
/* The fastest of those that cut all tiles alike, and into how many parts. */
ck_hopper_cut ck_hopper_best_even_cut(const ck_gpu *gpu, const ck_hopper_work *work, int64_t *splits);

/* Fewer parts if scratch is short, unless the request or merging has fixed the bits. */
ck_hopper_cut ck_hopper_fit_cut(const ck_launcher *launcher, const ck_gemm_args *args,
                                const ck_gemm_hints *hints, const ck_hopper_work *work, ck_hopper_cut cut);

ck_hopper_shares ck_hopper_shares_of(uint32_t steps, uint32_t count);
/* Takes the scratch for stream-K. A band is so many rows of tiles at most, or columns if `across`. */
ck_hopper_schedule ck_hopper_schedule_of(ck_launcher *launcher, const ck_gemm_args *args,
                                         const ck_hopper_work *usual, ck_hopper_cut cut, int64_t band);

/* ---- hopper_fp4_cost.c ---- */

bool ck_hopper_fp4_is_narrow(int tile_m);
ck_hopper_work ck_hopper_fp4_work(const ck_gpu *gpu, const ck_gemm_args *args, int tile_m, int tile_n);
/* As in ck_hopper_parts. */
uint32_t ck_hopper_fp4_slice_rows(const ck_hopper_work *work, const ck_hopper_cut *cut);

#endif
