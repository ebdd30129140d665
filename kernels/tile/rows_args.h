/*
 * The argument structs of the kernels for maps, reductions, norms and softmax. Each has a general kernel for
 * any views and types, and a fast one for views whose offsets and paddings are linear in the index.
 *
 *   run    up to CK_ROWS_RUN elements, which a thread takes together. They are neighbours where that allows
 *          wide accesses. In a reduction they may interleave instead, so that threads touch neighbours
 *   piece  16 aligned bytes, the widest access
 *   cell   room for a piece in shared memory, which only one thread uses, unless a tile or a box lies there
 *   walk   the dimensions that all operands share, the fastest first. One of them may count runs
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
#define CK_ROWS_PIECE 16
#define CK_ROWS_SHARED (64 << 10) /* the most that a block takes on every target */
/* How many bytes ahead of its loads a long launch asks the last cache for an operand. */
#define CK_ROWS_AHEAD (2 << 20)
#define CK_MAP_AHEAD (5 << 18)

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
    int64_t begin, end; /* every offset between these may be read, unless there are guards */
    int32_t step, strides[CK_ROWS_RANK];
    uint8_t dtype, size; /* the size is 0 if it is absent */
    bool vector;         /* whole runs are contiguous and aligned */
    uint8_t first_guard, end_guard;
} ck_rows_operand;

/* Short rows that follow each other. A block copies so many of them to shared memory, as one image. */
typedef struct ck_packed_rows {
    uint32_t rows;
    int32_t length;
    int32_t block_rows; /* a multiple of 64, where each has one thread */
    int32_t image;      /* where that begins */
} ck_packed_rows;

/* ---- Maps ---- */

/*
 * A map numbers its elements along the walk, and a run is eight in that order, also where a row ends among
 * them. A thread first brings its runs of all inputs to its cells, which keeps many loads in flight. Then it
 * runs a program on all of them at once, for a machine with one accumulator. Each instance has so many
 * threads in a block, and so many runs for a thread.
 */
#define CK_MAP_LARGE 128, 4
#define CK_MAP_SMALL 128, 1
#define CK_MAP_F64 64, 1
#define CK_MAP_FIRST_DIMS 4 /* that most maps stay within */
#define CK_MAP_INSTRUCTIONS (4 * CK_MAP_STEPS + 1)

/* Beside the functions, of which `where` puts its operand in the places that the last test found zero. */
enum {
    CK_MAP_LOAD = CK_FN_END,
    CK_MAP_TEST,
};

/* Beside the types, which stand for cells. A cast has its type here, and no operand. */
enum {
    CK_MAP_CONSTANT = CK_DTYPE_END,
};

#define CK_MAP_NO_CELL UINT8_MAX

typedef struct __attribute__((aligned(4))) ck_map_instruction {
    uint8_t function, source;
    uint8_t place; /* the operand's first cell or the number of a constant, if there is an operand */
    uint8_t keep;  /* the first cell of the temporary that gets the result too */
} ck_map_instruction;

/*
 * A sum over the index, which wraps. From one element to the next it grows by steps[n], where n dimensions
 * start over. After the last element all do. From one run of a thread to the next it grows by `leap`.
 */
typedef struct ck_map_sum {
    uint32_t leap, factors[CK_ROWS_RANK], steps[CK_ROWS_RANK + 1];
} ck_map_sum;

typedef struct ck_map_guard {
    uint32_t constant, limit;
    ck_map_sum sum;
} ck_map_guard;

#define CK_MAP_COLUMN_BYTES 8

/*
 * A copy of a block's patch of a transposed input, in that input's cells and the next. It begins with a table
 * of where the columns lie.
 */
typedef struct ck_map_tile {
    int32_t first_piece; /* after the table */
    int32_t pieces;      /* of a column */
    ck_magic32 by_pieces;
} ck_map_tile;

/*
 * A copy of what a block needs of an input with short rows, in that input's cells and the next. It has a part
 * for each column of a transposed input, or else for each run of a thread. Parts are aligned as in memory.
 */
typedef struct ck_map_box {
    uint32_t has_columns;
    uint32_t parts;
    uint32_t pieces; /* of a part */
    uint32_t reach;  /* in elements, from the first to the end of the last piece */
    uint32_t teams;  /* each copies one part at a time */
    uint32_t team;   /* the threads of one, which here need not be a power of two */
    ck_magic32 by_team;
    /* The rest is in bytes. */
    uint32_t stride, pitch; /* from part to part, in memory and in the box */
    int32_t column_step, row_step;
    int32_t wrap_step; /* from a row's last element to the next row's first */
    int32_t leap;      /* between a thread's runs */
    /* A piece where rows are so short that their threads would meet in few banks, or else 0. */
    uint32_t swizzle;
    int32_t gap; /* unless 0, the next input has the same strides, and shares the box if it is so near */
} ck_map_box;

typedef struct ck_map_operand {
    void *data; /* where the sum is 0 */
    int32_t dtype, size;
    int32_t place;  /* an input's first cell */
    uint8_t guards; /* a bit for each */
    bool vector;    /* every run is contiguous and aligned */
    bool turned;    /* it has 16 bits, is contiguous from strip to strip, and runs start in any column */
    uint32_t begin, span; /* without guards, all of these offsets may be read */
    ck_map_sum offset;
} ck_map_operand;

typedef struct ck_map_dim {
    uint32_t length;
    ck_magic32 by_length;
    uint32_t period;  /* it starts over after so many elements */
    uint32_t repeats; /* has a 1 in hexadecimal digit i where the period divides i */
} ck_map_dim;

/*
 * Which runs a thread takes. They differ in the index of one dimension alone, by equal leaps, so it works out
 * one index for all. A sheet is what that dimension spans. It is cut into strips, and a run belongs to the
 * strip in which it starts. Neighbouring threads take a patch, of so many runs from each of so many strips.
 * Patches are one strip high, unless an input is transposed: then they are squarer, to suit both orders.
 */
typedef struct ck_map_deal {
    uint32_t sheet, strip, leap; /* in elements. A leap is the height of a patch */
    uint32_t across, down;       /* the patches that threads start in, along a strip and down a sheet */
    ck_magic32 by_across, by_down;
    int32_t width_shift, height_shift;
    uint32_t is_plain; /* there is one sheet, and a strip has a run for each thread of a block */
} ck_map_deal;

typedef struct ck_map_args {
    uint32_t count; /* of elements */
    uint32_t head;  /* runs start at this one, where the output is aligned. Those before it follow the last */
    ck_map_deal deal;
    /* Flags are words, which a GPU tests in fewer instructions. */
    uint32_t is_short;
    uint32_t is_dense;       /* all inputs are dense, and have no guards */
    uint32_t stores_vectors; /* the output is a `vector`, and has no guards */
    uint32_t wraps;          /* a row may end inside a run */
    /* A bit for some inputs without guards of their own. The first two need no more than CK_MAP_FIRST_DIMS.
     */
    uint32_t copied;     /* each `vector` */
    uint32_t prefetched; /* each whose runs `leaps_ahead` the last cache is asked for */
    uint32_t shifted;    /* each whose rows are contiguous, but not aligned */
    uint32_t leaps_ahead;
    int32_t rank, input_count, instruction_count;
    ck_map_dim dims[CK_ROWS_RANK];
    ck_map_instruction program[CK_MAP_INSTRUCTIONS + 1]; /* a load ends it */
    uint64_t constants[CK_MAP_CONSTANTS];
    ck_map_operand output, inputs[CK_MAP_INPUTS];
    ck_map_guard guards[CK_ROWS_GUARDS];
    /*
     * Rows may be lengthened to whole runs, with one more guard for all operands. If the output has no other,
     * this is how many elements of a row's last run are there. Else it is 0. The narrow kernels use neither
     * this nor the next, which would slow a short launch.
     */
    uint32_t tail;
    uint32_t overread; /* a bit for each input that may ignore that guard, inside its span */
} ck_map_args;

typedef struct ck_map_staged_args {
    ck_map_args map;
    uint32_t owners; /* a bit for each input that has a tile or a box */
    uint32_t has_boxes;
    uint8_t cells[CK_MAP_INPUTS]; /* the least that an input needs for them */
    union {
        ck_map_tile tiles[CK_MAP_INPUTS];
        ck_map_box boxes[CK_MAP_INPUTS];
    };
} ck_map_staged_args;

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
#define CK_REDUCTION_SHORT 5
#define CK_REDUCTION_SUMMED_RANK 3 /* the walk's first dimensions are summed, and the others kept */
#define CK_REDUCTION_SHARED(size) (CK_ROWS_THREADS * (CK_ROWS_RUN * (size) + 4))

/* Each block takes one split of the summed items, for as many kept items as it has teams, in each round. */
typedef struct ck_reduction_args {
    ck_reduction reduction;
    bool is_short, is_dense;
    bool across; /* runs lie along the first kept dimension, and not along the first summed one */
    int32_t summed_end, kept_end, team_shift, rounds;
    uint32_t length;  /* the elements that an output sums, unless the source is strided */
    uint32_t divisor; /* of a mean of splits' sums. Otherwise 0, and the elements are counted */
    uint32_t kept_items, summed_items, split_items, kept_blocks;
    ck_partial *partials;    /* if not NULL, the target numbers these */
    int64_t split_stride;    /* from a split's results to the next's */
    uint32_t block_elements; /* unless 0, each block reads the next so many of a packed source */
    ck_rows_walk walk;
    ck_rows_operand source, target;
    ck_rows_guard guards[CK_ROWS_GUARDS];
} ck_reduction_args;

/*
 * Down the columns of packed matrices. With more than one column, a team takes each. A small matrix counts as
 * one of the `rows`. Of a tall one, a block takes a split, so many of its own rows at a time.
 */
typedef struct ck_reduction_packed_args {
    ck_reduction reduction;
    ck_packed_rows rows;
    int32_t length, width; /* of a column, and how many there are */
    ck_magic32 by_width;
    int32_t team_shift;               /* a wave at most */
    int32_t splits, split_length;     /* 0 unless they are tall */
    int32_t matrix_step, column_step; /* in the target */
    bool has_short_columns; /* of CK_REDUCTION_SHORT at most, and a packed target of the source's type */
    int64_t split_stride;   /* as in ck_reduction_args */
    ck_rows_operand source, target;
} ck_reduction_packed_args;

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

/*
 * A team holds a chunk of a row, so that it is read once. A row of several chunks takes the blocks of a
 * cluster, or a strip kernel. Otherwise it is read twice: one launch measures the chunks, and the next joins
 * their moments.
 */
#define CK_NORMALIZE_CLUSTER 8
#define CK_NORMALIZE_CLUSTER_SHARED (227 << 10)
#define CK_NORMALIZE_PAIR_SHARED (113 << 10) /* of each of two blocks on a multiprocessor of Hopper */
/* Before the cells: two values for each wave, then a cluster's moments and their mailbox. */
#define CK_NORMALIZE_INBOX 128
#define CK_NORMALIZE_RESERVED 384

/* Of a chunk: its mean and the sum of squares about that, or its maximum and the sum of exponentials. */
typedef struct ck_moments {
    double centre, spread;
} ck_moments;

typedef struct ck_normalize_plan {
    ck_normalization kind;
    bool measures;
    int32_t team_shift, depth; /* a thread has so many runs */
    int32_t length, chunks;    /* of a row */
    int32_t chunk_length;      /* of all but the last */
    uint32_t rows;
    double parameter;
    float narrow_parameter, reciprocal_length;
    float binary_scale; /* the magnitude of the scale, over ln 2 */
    ck_moments *moments;
} ck_normalize_plan;

enum {
    CK_NORMALIZE_SOURCE,
    CK_NORMALIZE_TARGET,
    CK_NORMALIZE_WEIGHT,
    CK_NORMALIZE_BIAS,
    CK_NORMALIZE_ROLES,
};

/* Runs start where the leader is aligned, so the first and the last of a row may have gaps. */
typedef struct ck_normalize_args {
    ck_normalize_plan plan;
    bool is_short, is_dense, prefetches;
    /*
     * Rows are contiguous, and runs are aligned in all but the source, which has over 8 bits. A weight is f32
     * or has the type of the source's cells. A bias comes with a weight of its type.
     */
    bool is_plain;
    bool stages_terms; /* the weight and the bias have cells too */
    int32_t image;     /* unless 0, where in shared memory a block collects its rows of a packed target */
    int32_t leader;    /* a role, or -1 where runs start with the row */
    /* Unless 0, the weight and the bias have a copy for each count of gaps before a row, so far apart. */
    int32_t copy_pitch;
    int32_t rank;
    ck_rows_operand operands[CK_NORMALIZE_ROLES];
    ck_rows_walk walk;
} ck_normalize_args;

/* Makes those copies. Each is whole runs, and starts with one gap more than the one before. */
typedef struct ck_term_copy_args {
    ck_rows_operand terms[2];
    void *copies[2];
    int32_t length, copy_runs;
    int32_t term_runs; /* of all copies of one term */
    uint32_t term_blocks;
} ck_term_copy_args;

/* Two numbers for each thread come first in shared memory, then two for each column, then the image. */
#define CK_NORMALIZE_PACKED_RESERVED(size) (2 * CK_ROWS_THREADS * (size))

/* The source and the target have one type and alignment. All rows share their weight and bias. */
typedef struct ck_normalize_packed_args {
    ck_normalize_plan plan;
    ck_packed_rows rows;
    int32_t part_length; /* of a row, for each of the threads that share it: whole runs */
    ck_rows_operand operands[CK_NORMALIZE_ROLES];
} ck_normalize_packed_args;

/* Its threads have one run each. */
typedef struct ck_normalize_general_args {
    ck_normalize_plan plan;
    const ck_view *views;
    ck_index_space rows, columns;
} ck_normalize_general_args;

#endif
