/*
 * GPU planning: from an operation to kernel launches. It makes no runtime call and remembers nothing.
 *
 * A planner states its steps to a launcher, which records them as a launch list (launch_list.h). The
 * addresses that it sees are made up: it may look at their alignment, and pass them on, plus any offset, as
 * aligned pointers. A launcher keeps its first error and ignores what follows, so planners need not check
 * each step.
 */
#ifndef CK_DEVICE_PLAN_H
#define CK_DEVICE_PLAN_H

#include "daemon/device/backend.h"
#include "kernels/tile/extended_args.h"
#include "kernels/tile/gemm_args.h"
#include "kernels/tile/separable.h"

/* The image that a device runs, one bit each. */
typedef enum ck_target {
    CK_GFX90A = 1 << 0,
    CK_GFX942 = 1 << 1,
    CK_GFX950 = 1 << 2,
    CK_GFX1100 = 1 << 3,
    CK_GFX1201 = 1 << 4,
    CK_SM80 = 1 << 5, /* sm_80 to sm_89, and by PTX the cards after Hopper */
    CK_SM90A = 1 << 6,
    CK_CDNA = CK_GFX90A | CK_GFX942 | CK_GFX950,
    CK_RDNA = CK_GFX1100 | CK_GFX1201,
    CK_NVIDIA = CK_SM80 | CK_SM90A,
    CK_ANY_TARGET = CK_CDNA | CK_RDNA | CK_NVIDIA,
} ck_target;

/* A GEMM kernel that may not serve. */
typedef struct ck_left_out {
    struct ck_left_out *next;
    const ck_kernel_info *kernel;
    char why[];
} ck_left_out;

typedef struct ck_gpu {
    ck_target target;
    int32_t units; /* multiprocessors or compute units */
    int32_t wave_size;
    int32_t shared_bytes; /* the most that one block may have */
    int64_t l2_bytes;
    double clock_hz;
    double bytes_per_second; /* of device memory */
    ck_left_out *left_out;
} ck_gpu;

/* An entry point. It takes one struct by value, of 4096 bytes at most. */
typedef struct ck_kernel {
    const char *symbol;
    uint32_t targets;     /* the images that hold it */
    int32_t shared_bytes; /* dynamic; a device that has less does not get this kernel */
    ck_kernel_info info;  /* `name` and `threads` always; the rest for those that users may list and pin */
    bool overlaps;        /* it calls await_earlier_kernels(); a launcher asks ck_kernel_overlaps */
    bool cooperates;      /* its blocks wait for each other, so all must run at once. CK_SM90A only */
    int32_t spare_shared_bytes; /* a launch may take so much beyond shared_bytes, if the device has it */
} ck_kernel;

/*
 * Whether a launch may start before the stream's last kernel ends. Only sm_90a's images hold the wait: PTX
 * for sm_80 has no such instruction, although the cards after Hopper that run it would start it early.
 */
static inline bool ck_kernel_overlaps(const ck_kernel *kernel, ck_target target)
{
    return kernel->overlaps && target == CK_SM90A;
}

/* Hopper's description of a tensor for TMA, innermost dimension first. */
typedef struct ck_tensor_map_spec {
    const void *data;
    int32_t element_bytes, rank, swizzle_bytes;
    int64_t lengths[5], stride_bytes[5]; /* stride_bytes[0] is not used */
    int32_t box[5];
    bool reads_ahead;    /* L2 fetches 256 bytes at a time, not 128 */
    bool rounds_to_tf32; /* f32 elements, as they are loaded */
    /*
     * With `im2col`, the tensor is [images, H, W, C], and a box is box[1] pixels of box[0] channels. They go
     * in `steps` along W and H, from `lower` to `upper` past the last pixel, and then on to the next line.
     */
    bool im2col;
    int32_t lower[2], upper[2], steps[2];
} ck_tensor_map_spec;

#define CK_TENSOR_MAP_BYTES 128

typedef struct ck_launcher ck_launcher;
struct ck_launcher {
    const ck_gpu *gpu;
    int64_t scratch_limit;
    /* Scratch is a stack: to reuse it for later launches, put `scratch_used` back to an earlier value. */
    int64_t scratch_used;
    const char *kernel; /* the planner sets it: what the reply names */
    double seconds;     /* the launcher adds what any launch takes, and planners the rest (price.h) */
    ck_error error;     /* a planner refuses by ck_error_set on it */

    void *(*scratch)(ck_launcher *, int64_t bytes); /* aligned to CK_MEMORY_ALIGNMENT */
    void (*zero)(ck_launcher *, void *device, int64_t bytes);
    /* Copies a table into fresh scratch and returns its device address. */
    const void *(*table)(ck_launcher *, const void *host, int64_t bytes);
    /* Writes the 128 bytes of a map. CK_SM90A only. */
    void (*tensor_map)(ck_launcher *, void *map, const ck_tensor_map_spec *);
    /* Grids have one dimension, and blocks times threads stays under 2^32. */
    void (*launch)(ck_launcher *, const ck_kernel *, int64_t blocks, const void *args, size_t size);
    /* The same with less shared memory than the kernel's entry states, so that more blocks fit on a unit. */
    void (*launch_with_shared)(ck_launcher *, const ck_kernel *, int64_t blocks, int32_t shared_bytes,
                               const void *args, size_t size);
};

/* One of so many shares of the scratch. Pieces are not made tiny, whatever the limit. */
static inline int64_t ck_scratch_share(const ck_launcher *launcher, int shares)
{
    return ck_max(launcher->scratch_limit / shares, 16 << 10);
}

static inline bool ck_is_affine_or_absent(const ck_view *view)
{
    return view->dtype == CK_NONE || view->desc.affine;
}

/* The scratch that is left; it may be negative. */
static inline int64_t ck_scratch_room(const ck_launcher *launcher)
{
    return launcher->scratch_limit - launcher->scratch_used;
}

/* Of an affine view, or NULL if it is absent or has no memory yet. */
static inline void *ck_first_element(const ck_view *view)
{
    if (!view->dtype || !view->data)
        return NULL;
    return (char *)view->data + ck_dtype_bytes(view->dtype, view->desc.offset);
}

/* An A that is read through a separable view. Of its ck_matrix, only the data and the batch stride count. */
typedef struct ck_gemm_window {
    ck_separable view;
    bool in_chunks; /* each 16 bytes along K are contiguous, aligned, and valid or invalid together */
    bool is_im2col;
    ck_im2col im2col;
} ck_gemm_window;

/* What a request asks of a GEMM kernel beside the product itself. */
typedef struct ck_gemm_hints {
    bool allow_tf32;
    int32_t split_k; /* 0: the family's choice */
    int64_t scratch_limit;
    const ck_gemm_window *window; /* NULL: A has strides */
    const ck_route_args *route;   /* unless NULL, the kernel is to do this in ck_route's place */
} ck_gemm_hints;

/* GEMM kernels that are launched alike. The planner lists them, scores each and keeps the best. */
typedef struct ck_gemm_family {
    const ck_kernel *kernels;
    size_t count;
    /* In seconds, with any repacking that the kernel needs; INFINITY where it cannot do this product. */
    double (*estimate)(const ck_gpu *, const ck_kernel *, const ck_gemm_args *, const ck_gemm_hints *);
    void (*launch)(ck_launcher *, const ck_kernel *, const ck_gemm_args *, const ck_gemm_hints *);
    /* NULL if it reads none. */
    bool (*reads_window)(const ck_gemm_args *, const ck_gemm_window *);
    /* NULL if it never does ck_route's work itself. */
    bool (*can_route)(const ck_kernel *, const ck_route_args *);
    /* Unless NULL, it gives rows that may merge the same bits as that family does. */
    const struct ck_gemm_family *sums_like;
    /* The most rows in a tile of this routed product. NULL: those of the kernel's block tile. */
    int (*routed_rows)(const ck_gpu *, const ck_kernel *, const ck_gemm_args *, const ck_gemm_hints *);
} ck_gemm_family;

/* Every family, then NULL. A family's kernel without `info.instruction` is a helper, never picked. */
extern const ck_gemm_family *const ck_gemm_families[];

typedef struct ck_kernel_table {
    const ck_kernel *kernels;
    size_t count;
} ck_kernel_table;

/* The kernels of every other operation, then NULL. */
extern const ck_kernel_table *const ck_kernel_tables[];

/* A GEMM kernel with its estimate. Where there is none: no family, no kernel, and infinite seconds. */
typedef struct ck_choice {
    const ck_gemm_family *family;
    const ck_kernel *kernel;
    double seconds;
} ck_choice;

void ck_plan_gemm(ck_launcher *launcher, const ck_gemm *gemm);
void ck_plan_attention(ck_launcher *launcher, const ck_attention *attention);
void ck_plan_convert(ck_launcher *launcher, const ck_convert *convert);
/* A copy or a cast on the way to another kernel, whose name the reply keeps. */
void ck_plan_copy(ck_launcher *launcher, const ck_view *from, const ck_view *to);
void ck_plan_largest(ck_launcher *launcher, const ck_largest *largest);
void ck_plan_rescale(ck_launcher *launcher, const ck_rescale *rescale);
void ck_plan_indexing(ck_launcher *launcher, const ck_indexing *indexing, bool scatters);
void ck_plan_top_k(ck_launcher *launcher, const ck_top_k *op);
void ck_plan_search(ck_launcher *launcher, const ck_search *search);
void ck_plan_map(ck_launcher *launcher, const ck_map *map);
void ck_plan_reduce(ck_launcher *launcher, const ck_reduce *reduce);
void ck_plan_normalize(ck_launcher *launcher, const ck_normalize *normalize);

#endif
