/*
 * What the attention kernels and their planner agree on.
 *
 *   unit  a key head of one row of the batch; for Hopper's kernel, a query head
 *   row   one query of one head. Row r of a unit is query r / group of the unit's head r % group
 *   job   a tile of a unit's rows
 *   part  a job over one of several ranges of its keys
 */
#ifndef CK_GPU_ATTENTION_ARGS_H
#define CK_GPU_ATTENTION_ARGS_H

#include "kernels/gpu/gemm/hopper/args.h"
#include "kernels/tile/operation.h"

typedef struct ck_attention_operand {
    void *data;
    int64_t strides[4];
    const ck_view *view; /* on the device, where strides do not say everything; else NULL */
    ck_dtype dtype;
    bool in_runs; /* of the type that is computed in, with rows that are whole aligned runs of four */
} ck_attention_operand;

typedef struct ck_divisor {
    ck_magic32 magic;
    uint32_t value;
} ck_divisor;

/*
 * Jobs run through one section of units after another, so that L2 holds their keys. Within a section the unit
 * runs fastest. Every other section takes its tiles backwards, the last one among them: so under a causal
 * mask neighbours take about as long, and the shortest jobs come last.
 */
typedef struct ck_attention_order {
    ck_divisor section_jobs, section_units, batch_units;
    uint32_t jobs, tiles, sections;
} ck_attention_order;

typedef struct ck_attention_args {
    ck_attention_operand q, k, v, output, begin, end, sinks, bias;
    uint64_t *bad_indices;
    /*
     * Unless NULL, the kernel leaves the output to a second one. For each part, and each row in the output's
     * order, it writes the weighted sum of the values, and a pair: the shift of the scores and the sum of
     * weights.
     */
    void *part_sums, *part_weights;
    int64_t all_rows;
    ck_attention_order order;
    ck_divisor group, parts, panels; /* a panel is as many of the output's columns as one block computes */
    ck_band band;
    int32_t heads, queries, rows, keys, depth, width;
    double scale, soft_cap;
} ck_attention_args;

typedef struct ck_hopper_attention_args {
    ck_tensor_map q_map, k_map, v_map, output_map;
    ck_attention_args attention;
    uint32_t blocks;
} ck_hopper_attention_args;

enum {
    CK_ATTENTION_THREADS = 256, /* of the general kernels, and of those that combine parts */
    CK_ATTENTION_STEP = 64,     /* their keys at a time, and columns of a head */
    CK_ATTENTION_PANEL = 128,
    CK_ATTENTION_CLUSTER = 8,
    CK_HOPPER_ATTENTION_ROWS = 128,
    CK_HOPPER_ATTENTION_THREADS = 384,
    CK_HOPPER_ATTENTION_V_ROWS = 64, /* of a box */
};

#define CK_HOPPER_ATTENTION_KEYS(size) ((size) > 128 ? 64 : 128)

#define CK_GENERAL_ATTENTION_ROWS(real_bytes) (128 / (real_bytes))
#define CK_GENERAL_ATTENTION_SHARED(real_bytes)                                                              \
    ((2 * CK_GENERAL_ATTENTION_ROWS(real_bytes) + CK_ATTENTION_STEP) * (CK_ATTENTION_STEP + 4) * (real_bytes))

/* Q and the stages, whose place the waves' sums take at the end. In a cluster, those of its blocks come
 * after. */
#define CK_MATRIX_ATTENTION_TILES(size, rows, keys, stages) (((rows) + 2 * (keys) * (stages)) * (size)*2)
#define CK_CLUSTER_ATTENTION_INBOX(size) (16 * (size) / 4 * 24 + 16)

#endif
