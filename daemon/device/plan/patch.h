/* What the planners of patches share. kernels/tile/patch_args.h has the words. */
#ifndef CK_DEVICE_PLAN_PATCH_H
#define CK_DEVICE_PLAN_PATCH_H

#include "daemon/device/plan/rows.h"
#include "kernels/tile/patch_args.h"

static inline bool ck_is_transposed(const ck_rows_operand *operand)
{
    return operand->step != 1;
}

/* How many rows a matrix has. */
static inline int64_t ck_rows_across(const ck_patch_args *args)
{
    return args->rows.walk.lengths[1];
}

static inline bool ck_has_packed_matrices(const ck_patch_args *args, const ck_rows_operand *operand)
{
    return ck_is_transposed(operand) ? operand->step == ck_rows_across(args)
                                     : operand->strides[1] == args->rows.plan.length;
}

typedef struct ck_box_size {
    int64_t bytes, lines;
    int bank_turns; /* for an access of its threads */
    bool cuts_sectors;
} ck_box_size;

/* For so many columns, once the patch has its height and its teams. Its pitch suits the banks best. */
ck_box_size ck_lay_out_patch_box(ck_patch_args *args, int role, int64_t columns, int64_t place);

#endif
