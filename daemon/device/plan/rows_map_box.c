/* Lays out the boxes of a map. ck_map_box, in kernels/tile/rows_args.h, has the words. */
#include <string.h>

#include "daemon/device/plan/rows.h"

/* With longer rows, a tile is as fast for a transposed input, and shifted loads for one with gaps. */
#define LONGEST_TRANSPOSED_ROW 63
#define LONGEST_GAPPED_ROW 256
/* With longer rows, swizzling costs more instructions than it saves conflicts. */
#define LONGEST_SWIZZLED_ROW 5

/* Those that lengthen a row to whole runs. Threads gather them, but nothing is copied to them. */
static uint32_t spare_columns(const ck_map_args *args)
{
    return args->tail ? CK_ROWS_RUN - args->tail : 0;
}

/* One that is transposed, or else has 16 bits, and gaps between rows that end inside runs. */
bool ck_suits_box(const ck_map_args *args, const ck_map_operand *input)
{
    const int64_t length = args->dims[0].length, across = (int32_t)input->offset.factors[0],
                  down = (int32_t)input->offset.factors[1];
    if (!ck_can_be_staged(args, input) || input->vector || (int64_t)input->span * input->size > INT32_MAX)
        return false;
    if (ck_is_boxed_by_columns(input))
        return down == 1 && across > CK_ROWS_RUN && length - spare_columns(args) <= LONGEST_TRANSPOSED_ROW;
    return input->size == 2 && args->wraps && length <= LONGEST_GAPPED_ROW && down > length &&
           down <= 2 * length;
}

/* Returns the elements from the first of a part to its last. */
static int32_t lay_out_columns(const ck_map_args *args, const ck_map_operand *input, int runs,
                               ck_map_box *box)
{
    box->parts = args->dims[0].length - spare_columns(args);
    box->stride = input->offset.factors[0] * (uint32_t)input->size;
    return (int32_t)(args->deal.strip / args->dims[0].length) * runs + (int32_t)args->wraps;
}

static int32_t lay_out_rows(const ck_map_args *args, const ck_map_operand *input, int runs, ck_map_box *box)
{
    const int32_t length = (int32_t)args->dims[0].length, gap = (int32_t)input->offset.factors[1] - length;
    const int32_t elements = (int32_t)ck_min(CK_ROWS_RUN << args->deal.width_shift, args->deal.strip);
    box->parts = (uint32_t)runs;
    box->stride = input->offset.leap * (uint32_t)input->size;
    return elements + (int32_t)ck_ceil_div(elements - 1, length) * gap + box->gap / input->size;
}

static ck_map_box box_of(const ck_map_args *args, const ck_map_operand *input, bool may_share, int threads,
                         int runs)
{
    const int32_t size = input->size, length = (int32_t)args->dims[0].length;
    ck_map_box box = {ck_is_boxed_by_columns(input), .row_step = (int32_t)input->offset.factors[1] * size};
    box.gap = may_share ? box.row_step - length * size : 0;
    const int32_t elements = (box.has_columns ? lay_out_columns : lay_out_rows)(args, input, runs, &box);
    box.pieces = (uint32_t)ck_ceil_div((int64_t)(elements - 1) * size + CK_ROWS_PIECE, CK_ROWS_PIECE);
    box.reach = ((box.parts - 1) * box.stride + box.pieces * CK_ROWS_PIECE) / (uint32_t)size;
    box.team = (uint32_t)ck_min(box.pieces, threads);
    box.teams = (uint32_t)threads / box.team;
    box.by_team = ck_magic32_make(box.team);
    /* An odd count of pieces spreads the parts over the banks. */
    box.pitch = (box.pieces | 1) * CK_ROWS_PIECE + box.stride % CK_ROWS_PIECE;
    box.swizzle = !box.has_columns && length <= LONGEST_SWIZZLED_ROW ? CK_ROWS_PIECE : 0;
    box.column_step = box.has_columns ? (int32_t)box.pitch : size;
    box.wrap_step = box.row_step - (length - 1) * box.column_step;
    box.leap = box.has_columns ? (int32_t)args->deal.strip / length * size : (int32_t)box.pitch;
    return box;
}

void ck_lay_out_boxes(ck_map_staged_args *with, uint32_t suited, int threads, int runs)
{
    const ck_map_args *args = &with->map;
    for (int i = 0; i < args->input_count; i++) {
        const ck_map_operand *input = &args->inputs[i];
        if (!(suited >> i & 1))
            continue;
        const bool may_share =
            suited >> (i + 1) & 1 && !ck_is_boxed_by_columns(input) &&
            memcmp(input->offset.factors, input[1].offset.factors, sizeof input->offset.factors) == 0;
        const ck_map_box box = with->boxes[i] = box_of(args, input, may_share, threads, runs);
        with->owners |= 1 << i;
        /* A piece more for the label, and one for the first part's alignment. */
        with->cells[i] =
            (uint8_t)ck_ceil_div(((int64_t)box.parts + spare_columns(args)) * box.pitch + 2L * CK_ROWS_PIECE,
                                 (int64_t)threads * CK_ROWS_PIECE);
        suited &= ~((uint32_t)may_share << (i + 1));
    }
}
