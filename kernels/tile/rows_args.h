/*
 * The argument structs of the kernels for maps, reductions, norms and softmax. Each has a general kernel for
 * any views and types, and a fast one for views whose offsets and paddings are linear in the index.
 *
 *   run    up to CK_ROWS_RUN elements of one dimension, which a thread takes together. They are neighbours
 *          where that allows wide accesses. Otherwise runs interleave, so that threads touch neighbours
 *   walk   the dimensions that all operands share, the fastest first. One of them counts runs
 *   guard  a sum over the index, which is below a limit where the element is no padding
 *   team   the threads that share a row or an output: a power of two
 *   dense  has only whole runs, each of them contiguous and aligned
 *   short  a launch of few blocks, which prepares what it can while the kernel before it runs
 */
#ifndef CK_TILE_ROWS_ARGS_H
#define CK_TILE_ROWS_ARGS_H

#include "kernels/tile/convert_args.h"

#define CK_ROWS_RUN 8
#define CK_ROWS_RANK 7
#define CK_ROWS_THREADS 256

typedef struct ck_rows_walk {
    uint32_t lengths[CK_ROWS_RANK];
    ck_magic32 by_length[CK_ROWS_RANK];
    /* So many of the first runs of a row have the first count of elements, and the others the second. */
    uint32_t long_runs;
    uint8_t run_counts[2];
} ck_rows_walk;

/* The sums wrap. `step` is between the elements of a run. */
typedef struct ck_rows_guard {
    uint32_t constant, limit, step, factors[CK_ROWS_RANK];
} ck_rows_guard;

#define CK_ROWS_GUARDS 8 /* of all operands together */

typedef struct ck_rows_operand {
    void *data;
    int64_t offset;
    int32_t step, strides[CK_ROWS_RANK];
    uint8_t dtype;
    bool vector; /* whole runs are contiguous and aligned */
    uint8_t first_guard, end_guard;
} ck_rows_operand;

/* ---- Maps ---- */

/*
 * An item is two runs, one from each half of a row, so that decoding the arguments costs less for an element.
 * A thread first brings its items of all inputs to cells of shared memory that are its own, which keeps many
 * loads in flight. Then it runs a program on each item, for a machine with one accumulator.
 */
#define CK_MAP_ITEM_RUNS 2
#define CK_MAP_THREADS 128
#define CK_MAP_CELL_BYTES 16
#define CK_MAP_SHARED (CK_MAP_THREADS * 12 * CK_MAP_CELL_BYTES)
#define CK_MAP_INSTRUCTIONS (4 * CK_MAP_STEPS + 1)

/* Beside the functions, of which `where` puts its operand in the places that the last test found zero. */
enum {
    CK_MAP_LOAD = CK_FN_END,
    CK_MAP_TEST,
};

/* Beside the types, which stand for an input. A cast has its type here, and no operand. */
enum {
    CK_MAP_TEMPORARY = CK_DTYPE_END,
    CK_MAP_CONSTANT,
};

#define CK_MAP_NO_CELL UINT8_MAX

typedef struct ck_map_instruction {
    uint8_t function, source;
    uint8_t place; /* the operand's first cell or the number of a constant, if there is an operand */
    uint8_t keep;  /* the first cell of the temporary that gets the result too */
} ck_map_instruction;

typedef struct ck_map_args {
    uint32_t items, row_runs; /* the walk's first dimension counts items */
    bool is_short, is_dense;  /* a dense map has no padding, and both runs of every item */
    bool is_flat; /* it is dense, and each operand is one contiguous row of 16 or 32 bits an element */
    bool locates; /* it is short and dense, and 16 bytes of an input fill each cell */
    int32_t threads, depth; /* so many threads of a block work, each on so many items */
    int32_t rank, input_count, instruction_count;
    int32_t temporary_cells, input_cells; /* the second for each item */
    ck_rows_walk walk;
    ck_rows_operand output, inputs[CK_MAP_INPUTS];
    ck_map_instruction program[CK_MAP_INSTRUCTIONS];
    uint32_t constants[CK_MAP_CONSTANTS];
    ck_rows_guard guards[CK_ROWS_GUARDS];
} ck_map_args;

typedef struct ck_map_general_args {
    const ck_view *views; /* the inputs, then the output */
    ck_dtype arithmetic;
    int64_t threads;              /* in the grid, which strides over the elements */
    ck_index_space rows, columns; /* the second is the last dimension */
    ck_magic64 by_columns;
    ck_expression expression;
} ck_map_general_args;

/* ---- Reductions ---- */

#define CK_REDUCTION_DEPTH 4
#define CK_REDUCTION_SUMMED_RANK 3 /* the walk's first dimensions are summed, and the others kept */
#define CK_REDUCTION_SHARED (CK_ROWS_THREADS * (CK_ROWS_RUN + 1) * 4)

/* Each block takes one split of the summed items, for as many kept items as it has teams. */
typedef struct ck_reduction_args {
    ck_reduction reduction;
    bool is_short;
    bool across; /* runs lie along the first kept dimension, and not along the first summed one */
    int32_t summed_end, kept_end, team_shift;
    uint32_t kept_items, summed_items, split_items, kept_blocks;
    ck_partial *partials; /* if not NULL, the target numbers these, which lie split after split */
    int64_t outputs;
    ck_rows_walk walk;
    ck_rows_operand source, target;
    ck_rows_guard guards[CK_ROWS_GUARDS];
} ck_reduction_args;

/* The items of an output are the source's elements, or else the splits of an earlier launch. */
typedef struct ck_reduction_general_args {
    ck_reduce reduce;
    ck_index_space kept, summed;
    const ck_partial *from; /* NULL: the source */
    ck_partial *to;         /* NULL: the results are delivered */
    int64_t items, split_items;
    uint32_t kept_blocks;
    int32_t team_shift;
    bool across; /* neighbouring threads have neighbouring outputs */
} ck_reduction_general_args;

/* ---- Norms and softmax ---- */

/* A team holds a chunk of a row in registers, in so many runs for each thread. */
#define CK_NORMALIZE_DEPTH 4
#define CK_NORMALIZE_WIDE_THREADS 1024
#define CK_NORMALIZE_SHARED(threads) (2 * (threads)*8)

/* Of a chunk: its mean and the sum of squares about that, or its maximum and the sum of exponentials. */
typedef struct ck_moments {
    double centre, spread;
} ck_moments;

/* A row of several chunks takes two launches: one measures them, and the next joins their moments. */
typedef struct ck_normalize_plan {
    ck_normalization kind;
    bool measures;
    int32_t team_shift, depth;
    uint32_t rows, runs, chunks; /* the last two for each row */
    uint32_t long_runs;          /* as in a walk */
    uint8_t run_counts[2];
    double length, parameter;
    ck_moments *moments;
} ck_normalize_plan;

enum {
    CK_NORMALIZE_SOURCE,
    CK_NORMALIZE_TARGET,
    CK_NORMALIZE_WEIGHT,
    CK_NORMALIZE_BIAS,
    CK_NORMALIZE_ROLES,
};

typedef struct ck_normalize_args {
    ck_normalize_plan plan;
    bool is_short;
    int32_t rank;
    uint32_t ahead; /* unless 0, the source is packed, and a block prefetches the rows so much further on */
    ck_rows_walk walk;
    ck_rows_operand operands[CK_NORMALIZE_ROLES];
} ck_normalize_args;

/* Its threads have one run each, and its runs interleave. */
typedef struct ck_normalize_general_args {
    ck_normalize_plan plan;
    const ck_view *views;
    ck_index_space rows, columns;
} ck_normalize_general_args;

#endif
