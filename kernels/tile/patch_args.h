/*
 * The arguments of the patch kernels. They take norms and softmax whose source or target is transposed, as
 * the channels of [N, C, H, W] are, and types and short rows that no other kernel has wide accesses for.
 *
 *   matrix  the rows that differ only in the walk's second dimension
 *   patch   what a block holds: a chunk of some rows of a matrix, or several whole matrices
 *   box     an operand's part of a patch, in shared memory. It is copied in whole pieces
 *   line    a part of a box that is contiguous in global memory, and aligned as it is there
 *   panel   the columns whose results a block collects at a time
 *
 * Neighbouring threads take neighbouring rows, and the members of a team take turns with a row's runs.
 */
#ifndef CK_TILE_PATCH_ARGS_H
#define CK_TILE_PATCH_ARGS_H

#include "kernels/tile/rows_args.h"

typedef enum ck_patch_lines {
    CK_LINES_OF_ROWS,
    CK_LINES_OF_COLUMNS,
    CK_LINES_OF_MATRICES,
    CK_ONE_LINE,
} ck_patch_lines;

typedef struct ck_patch_box {
    ck_patch_lines lines;
    bool vector;   /* runs are contiguous and aligned */
    bool has_ends; /* a line may start or end inside a piece */
    /* So many threads copy a line, and then the one that is `leap` further on, which is aligned alike. */
    int32_t team, leap;
    ck_magic32 by_team;
    /* The rest is in bytes. */
    int32_t place;
    int32_t pitch;              /* from line to line */
    int64_t stride;             /* the same in global memory */
    int32_t steps[CK_ROWS_RUN]; /* across 0 to 7 columns. A table spares a GPU the additions */
    int32_t row_step;
    int32_t matrix_step; /* beyond the steps of its rows */
} ck_patch_box;

/*
 * Rows of several chunks take the blocks of a cluster, or else three launches. Their moments lie chunk by
 * chunk, and then those of whole rows.
 */
typedef enum ck_patch_pass {
    CK_PATCH_ALL,
    CK_PATCH_MEASURE,
    CK_PATCH_JOIN,
    CK_PATCH_WRITE,
} ck_patch_pass;

/* Up to so many seats are a power of two, so that a wave's shuffles can join a team. */
#define CK_PATCH_FEW_SEATS 16

/* Shared memory begins as for packed rows. All rows share their weight and bias. */
typedef struct ck_patch_args {
    ck_normalize_args rows;
    ck_patch_pass pass;
    uint32_t group;   /* no patch has rows on both sides of a multiple of this */
    uint32_t patches; /* of a group, for each chunk */
    ck_magic32 by_patches;
    uint32_t chunk_blocks; /* of all groups */
    int32_t height;        /* the rows of a patch */
    int32_t seats;         /* for rows. Thread t has seat t % seats, and is member t / seats of its team */
    int32_t team;          /* the members of each. Threads that are left over have no seat */
    ck_magic32 by_seats;
    int32_t panel_length; /* all of a row, where one thread has that */
    int32_t inbox; /* in a cluster: where a mailbox lies, and a piece later the moments of all chunks */
    ck_patch_box boxes[2]; /* of the source and the target. They may be the same */
} ck_patch_args;

#endif
