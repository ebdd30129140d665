/* What the Hopper kernels and their planners agree on: arguments, and the layout of shared memory. */
#ifndef CK_GPU_GEMM_HOPPER_ARGS_H
#define CK_GPU_GEMM_HOPPER_ARGS_H

#include "kernels/tile/extended_args.h"
#include "kernels/tile/gemm_args.h"
#include "kernels/tile/magic.h"

enum {
    CK_HOPPER_ROW_BYTES = 128,           /* of every swizzled box */
    CK_HOPPER_SHARED_BYTES = 227 * 1024, /* a whole multiprocessor's */
    CK_HOPPER_BARRIER_BYTES = 1024,      /* with which shared memory begins */
    CK_HOPPER_MOST_STAGES = 32,
    CK_HOPPER_STORE_ROWS = 16,    /* of a box of D */
    CK_HOPPER_STORE_BYTES = 4096, /* of shared memory, for each warp that multiplies */
    CK_HOPPER_STORE_BANK_BYTES = 8 * CK_HOPPER_STORE_BYTES,
    CK_HOPPER_STREAM_BLOCKS = 144, /* the most that stream-K takes */
    CK_HOPPER_STREAM_LAUNCHES = 8, /* that may use it at once */
    CK_HOPPER_MOST_MEMBERS = 512,  /* of a group, in one launch */
    CK_HOPPER_LEAST_SWAPPED_ROWS = 64,
    CK_HOPPER_NARROW_COLUMNS = 64, /* the most that a tile has */
    CK_HOPPER_NARROW_THREADS = 192,
    CK_HOPPER_NARROW_REST_BYTES = 9 * 1024, /* of shared memory, after the stages */
    CK_HOPPER_DIRECT_ROWS = 16,
    CK_HOPPER_DIRECT_STEP = 32, /* elements of K */
    CK_HOPPER_DIRECT_THREADS = 256,
    CK_HOPPER_FP4_NARROW_ROWS = 128, /* of weights in a tile */
    CK_HOPPER_FP4_STEP = 256,        /* elements of K */
    CK_HOPPER_FP4_NARROW_THREADS = 768,
    CK_HOPPER_ROUTED_ROWS = CK_HOPPER_FP4_NARROW_THREADS, /* the most that a block routes for itself */
    CK_HOPPER_ROUTED_WORDS = 16384,                       /* which hold a bit for each row and expert */
    CK_HOPPER_ROUTED_TILE = 16, /* taller ones lose more by gathering A than they gain */
};

/* How a dense kernel's warpgroups share the work; dense.hpp explains. */
typedef enum ck_hopper_form {
    CK_HOPPER_PLAIN,
    CK_HOPPER_PINGPONG,
    CK_HOPPER_SWAPPED,
    CK_HOPPER_GROUPED,
} ck_hopper_form;

#define CK_HOPPER_DENSE_THREADS(tile_m) ((tile_m) > 64 ? 384 : 256)

#define CK_HOPPER_FP4_WIDE_THREADS(tile_n) (128 + 2 * (tile_n))

/* TMA's description of a tensor: [batch, outer, inner]. */
typedef struct ck_tensor_map {
    uint64_t opaque[16];
} __attribute__((aligned(64))) ck_tensor_map;

/* Steps dealt out evenly to fewer than 2^16 takers: share i begins at i * each + i * rest / count. */
typedef struct ck_hopper_shares {
    uint32_t count, each, rest;
    ck_magic32 per_count;
} ck_hopper_shares;

/*
 * The work of one launch, in a cluster's tiles. Tiles are numbered down `band` rows before they move to the
 * next column, so that those in flight share their operands in L2. Neighbouring clusters then ask for the
 * same lines of B, which costs L2 less. Where pairs share B already, the numbers run `across` instead, for
 * the sake of A: `rows` then counts the columns, and `columns` the rows.
 *
 * First come the `jobs`, which the clusters take in turn. Each is a tile or, in split-K, one share of its
 * steps: share s of batch b goes to batch s * batch + b of D. The remaining tiles are for stream-K: their
 * steps form one line, and each of the first clusters takes a share of that. Neighbouring shares go to
 * clusters that are `layer` apart. Where all tiles are cut alike, that lets neighbouring clusters work at the
 * same depth of K, on the same rows.
 *
 * In a routed product there is one batch, and each row of tiles looks up its rows of A and its expert.
 */
typedef struct ck_hopper_schedule {
    uint32_t jobs, clusters;
    uint32_t rounds, last_round; /* jobs / clusters, and the remainder */
    uint32_t rows, columns, band, batch;
    uint32_t steps;       /* along the whole of K */
    int32_t m, tile_rows; /* of A; `tile_rows` is 1 if it is routed */
    ck_hopper_shares split, stream;
    uint32_t layer, layers; /* their product is the count of stream-K's shares */
    ck_magic32 per_matrix, per_band, per_column, per_last_column, per_batch, per_tile, per_layer;
    bool across;
    void *partials;               /* for stream-K: a tile of accumulators for each block that has a share */
    const ck_routed_tile *routes; /* NULL: it is not routed */
} ck_hopper_schedule;

/* An operand whose tiles TMA loads. */
typedef struct ck_hopper_operand {
    ck_tensor_map map;
    ck_tensor_map edge_map; /* for the last box of M or N, if that is short and not transposed */
    int32_t length;         /* M or N */
    int32_t early_steps;    /* so many are fetched into L2 while the stream's last kernel ends */
    bool transposed;        /* runs along M or N */
    bool interleaved;       /* the maps join two matrices, row by row: gates and up values */
    bool shared;            /* both blocks of a cluster need the same tile, and each loads half for both */
    bool batched;           /* else one matrix serves every batch */
    bool once;              /* only one job reads each tile */
} ck_hopper_operand;

/* As ck_im2col_axis. */
typedef struct ck_hopper_image_axis {
    uint32_t outputs, taps;
    int32_t first, step, dilation;
    ck_magic32 per_outputs, per_taps;
} ck_hopper_image_axis;

/* A convolution's A, whose maps are of the image. */
typedef struct ck_hopper_image {
    uint32_t tap_steps; /* 0: A is a matrix */
    uint32_t first_row;
    ck_magic32 per_tap;
    ck_hopper_image_axis axes[2];
} ck_hopper_image;

/*
 * All but the first need the epilogue's operands in f32, f16 or bf16, with column strides of 0 or 1, and D in
 * one of those types or in i32, with contiguous rows.
 */
typedef enum ck_hopper_store {
    CK_HOPPER_STORE_GENERAL, /* the shared epilogue */
    CK_HOPPER_STORE_BOXES,   /* through the map of D, whose rows are whole aligned pieces of 16 bytes */
    CK_HOPPER_STORE_ROWWISE, /* f16 or bf16 at any address */
    CK_HOPPER_STORE_PIECES,  /* f16 or bf16 in such pieces; only this gates and scatters */
} ck_hopper_store;

/* Something for each column of B: column 2j + i is j * pair_stride + i * odd_offset into its batch. */
typedef struct ck_hopper_columns {
    const void *data;
    int64_t batch_stride, pair_stride, odd_offset;
    ck_dtype dtype; /* CK_NONE: absent */
} ck_hopper_columns;

typedef struct ck_hopper_output {
    ck_tensor_map map;
    int32_t n;
    ck_hopper_store store;
    bool has_operands; /* `epilogue` has C, scales or a bias */
    bool has_residual; /* only C, in f16 or bf16 and in whole aligned pieces of 16 bytes */
    bool two_banks;    /* of buffers, so that a whole tile can leave while the next is multiplied */
    ck_epilogue_args epilogue;
    ck_hopper_columns column_bias; /* a bias that is the same in every row, unless the store is general */
    const int64_t *row_offsets;    /* as in ck_routes */
    bool gated;                    /* `n` then counts the gates and the up values */
    ck_gate gate;
} ck_hopper_output;

typedef struct ck_hopper_dense_args {
    ck_hopper_operand a, b;
    ck_hopper_output output;
    ck_hopper_schedule schedule;
    ck_dtype type;                        /* of A and B */
    int32_t stages, stage_bytes, a_bytes; /* a stage has room only for the rows that A has; then comes B */
    int32_t tile_m;                       /* if the operands are swapped */
    ck_hopper_image image;
} ck_hopper_dense_args;

/* Products for one launch. Each deals out its jobs to so many blocks, from the first on and round again. */
typedef struct ck_hopper_group_args {
    const ck_hopper_dense_args *members; /* on the device. Their stages have room for whole tiles */
    int32_t count, blocks, stages;
    struct {
        uint16_t first, count;
    } takers[CK_HOPPER_MOST_MEMBERS];
} ck_hopper_group_args;

/* Few rows of f16 or bf16 times weights of that type. Every job is a whole tile. */
typedef struct ck_hopper_narrow_args {
    ck_hopper_operand a, b;
    ck_hopper_output output;
    ck_hopper_schedule schedule;
    ck_hopper_shares parts; /* of K, which are summed apart */
    ck_dtype type;
    int32_t tile_n, stages, stage_steps;
    int32_t step_bytes; /* of the weights, then A */
} ck_hopper_narrow_args;

/* The same without TMA. Each block has one tile. The rows of A and B start on 16 bytes. */
typedef struct ck_hopper_direct_args {
    ck_matrix a;
    ck_hopper_columns b;
    int32_t m, k;
    uint32_t rows, columns; /* in tiles */
    ck_magic32 per_line, per_batch;
    const ck_routed_tile *routes; /* NULL: it is not routed */
    ck_hopper_output output;
} ck_hopper_direct_args;

/* A schedule in which each block has one job: an even part of a tile of one matrix. It is quicker to work
 * out. */
typedef struct ck_hopper_parts {
    uint32_t count; /* to a tile. 0: the schedule is not of this kind */
    ck_magic32 per_count, per_rows;
    uint32_t slice_rows; /* unless 0, a tile's blocks exchange their sums, and each finishes so many rows */
} ck_hopper_parts;

/* Whether so many parts of a wide kernel's tile can exchange. A warp stores 16 rows at a time. */
#define CK_HOPPER_MOST_SLICES 8
#define CK_HOPPER_CAN_SLICE(tile_rows, parts)                                                                \
    ((parts) > 1 && (parts) <= CK_HOPPER_MOST_SLICES && (tile_rows) % (16 * (parts)) == 0)

/* 16-bit activations times FP4 weights. */
typedef struct ck_hopper_fp4_args {
    ck_hopper_operand a, codes;
    ck_hopper_output output;
    ck_hopper_schedule schedule;
    ck_hopper_parts parts;
    ck_dtype format;
    int32_t k, row_scales; /* how many scales a row has */
    ck_matrix a_matrix;
    ck_hopper_columns code_rows, scale_rows; /* of bytes. NVFP4's rows of scales start on even addresses */
    ck_route_args route;                     /* it has no rows unless each block is to route for itself */
} ck_hopper_fp4_args;

#endif
