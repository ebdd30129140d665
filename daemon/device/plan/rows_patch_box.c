/* Lays out the box of one operand of a patch, as kernels/tile/patch_args.h describes it. */
#include "daemon/device/plan/patch.h"

#define BANKS 32
#define BANK_BYTES 4

/* The turns that the banks of shared memory take when the first threads each access a run. */
static int bank_turns(const ck_patch_args *args, const ck_patch_box *box, int size)
{
    const int words = box->vector ? (int)ck_min(CK_ROWS_RUN * size, CK_ROWS_PIECE) / BANK_BYTES : 1;
    int turns[BANKS] = {0}, most = 0, last = -1;
    for (int thread = 0; thread < BANKS / words; thread++) {
        const int row = thread % args->seats, member = thread / args->seats;
        const int matrix = (int)ck_magic32_divide(args->rows.walk.by_length[1], row);
        const int word =
            (matrix * box->matrix_step + row * box->row_step + member * CK_ROWS_RUN * box->steps[1]) /
            BANK_BYTES;
        if (word != last && row < args->height) {
            turns[word % BANKS]++;
            most = (int)ck_max(most, turns[word % BANKS]);
        }
        last = word;
    }
    return most;
}

/* The lines of a full box. */
typedef struct lines {
    ck_patch_lines of;
    int64_t count, bytes, stride;
    bool join;       /* they follow each other in global memory, in every patch */
    uint64_t bounds; /* in elements. A power of two that divides this divides where each starts and ends */
} lines;

static lines lines_of(const ck_patch_args *args, const ck_rows_operand *operand, int64_t columns)
{
    const int64_t size = operand->size, length = args->rows.plan.length, across = ck_rows_across(args);
    const int64_t height = args->height, step = operand->step, row_stride = operand->strides[1];
    const bool packed = ck_has_packed_matrices(args, operand);
    if (!ck_is_transposed(operand))
        return (lines){CK_LINES_OF_ROWS,
                       height,
                       columns * size,
                       row_stride * size,
                       packed && columns == length,
                       row_stride | columns | length};
    if (height > across)
        return (lines){
            CK_LINES_OF_MATRICES, height / across, across * length * size, across * length * size, true,
            across * length};
    return (lines){CK_LINES_OF_COLUMNS,   columns, height * size, step * size, packed && height == across,
                   step | height | across};
}

/* Whether a line may start or end inside an aligned unit of so many bytes. */
static bool cuts(const ck_patch_args *args, const ck_rows_operand *operand, uint64_t bounds, int unit)
{
    for (int dim = 2; dim < args->rows.rank; dim++)
        bounds |= (uint64_t)operand->strides[dim];
    return ((ck_first_address(operand) | bounds * operand->size) & (unit - 1)) != 0;
}

static void set_pitch(const ck_patch_args *args, ck_patch_box *box, int32_t pitch, int32_t size)
{
    const int32_t column_bytes =
        (int32_t)(box->lines == CK_LINES_OF_MATRICES ? ck_rows_across(args) * size : 0);
    const int32_t step = box->lines == CK_LINES_OF_ROWS ? size : column_bytes ? column_bytes : pitch;
    box->pitch = pitch;
    box->row_step = box->lines == CK_LINES_OF_ROWS ? pitch : size;
    box->matrix_step = column_bytes ? pitch - column_bytes : 0;
    for (int i = 0; i < CK_ROWS_RUN; i++)
        box->steps[i] = i * step;
}

static void share_out_lines(ck_patch_box *box, int64_t count, int64_t pieces)
{
    /* After so many lines, their alignment repeats. */
    const int64_t period = ck_min(CK_ROWS_PIECE >> __builtin_ctz(box->pitch | CK_ROWS_PIECE), count);
    box->team = (int32_t)ck_ceil_div(pieces, ck_ceil_div(pieces, CK_ROWS_THREADS / period));
    box->by_team = ck_magic32_make(box->team);
    box->leap = (int32_t)(CK_ROWS_THREADS / box->team / period * period);
}

ck_box_size ck_lay_out_patch_box(ck_patch_args *args, int role, int64_t columns, int64_t place)
{
    const ck_rows_operand *operand = &args->rows.operands[role];
    const lines in = lines_of(args, operand, columns);
    ck_patch_box *box = &args->boxes[role];
    *box = (ck_patch_box){in.of, operand->vector, cuts(args, operand, in.bounds, CK_ROWS_PIECE),
                          .place = (int32_t)place, .stride = in.stride};
    /* No two lines may share a piece, unless they become one. */
    const int64_t slack = box->has_ends ? CK_ROWS_PIECE - operand->size : 0, spaced = in.bytes + slack;
    const int32_t least =
        (int32_t)(in.join ? in.bytes : spaced + ((in.stride - spaced) & (CK_ROWS_PIECE - 1)));
    /* Short lines that are kept apart are mostly ends, which cost more than a second turn. */
    const int enough = in.join && box->has_ends && in.bytes < BANKS * BANK_BYTES ? 2 : 1;
    int32_t best = least;
    int fewest_turns = INT32_MAX;
    for (int32_t pitch = least; pitch < least + BANKS * BANK_BYTES && fewest_turns > enough;
         pitch += CK_ROWS_PIECE) {
        set_pitch(args, box, pitch, operand->size);
        const int turns = bank_turns(args, box, operand->size);
        best = turns < fewest_turns ? pitch : best;
        fewest_turns = (int)ck_min(fewest_turns, turns);
    }
    set_pitch(args, box, best, operand->size);
    share_out_lines(box, in.count, ck_ceil_div(spaced, CK_ROWS_PIECE));
    if (in.join && best == least)
        box->lines = CK_ONE_LINE;
    return (ck_box_size){ck_round_up(in.count * best + slack, CK_ROWS_PIECE),
                         box->lines == CK_ONE_LINE ? 1 : in.count, fewest_turns,
                         cuts(args, operand, in.bounds, CK_SECTOR_BYTES)};
}
