/* Chooses where the runs of a staged row start, and aligns its weight and bias with them. */
#include "daemon/device/plan/rows.h"

/* Copying a weight or a bias takes a launch, which pays with so many rows, and elements for each unit. */
#define LEAST_COPYING_ROWS 64
#define LEAST_COPYING_ELEMENTS INT64_C(32768)

/* The elements of an operand's widest access. Beside f64, f32 goes in pairs too. */
static int piece_length(const ck_normalize_args *args, const ck_rows_operand *operand)
{
    return ck_rows_are_wide(args) ? 2 : (int)ck_min(CK_ROWS_PIECE / operand->size, CK_ROWS_RUN);
}

/* How many ways a row can lie in its runs. */
static int alignments(const ck_normalize_args *args)
{
    return args->leader < 0 ? 1 : piece_length(args, &args->operands[args->leader]);
}

/*
 * Stores cannot be shifted as loads can, so the target leads. But where the source has the longer pieces,
 * they start at only some of the target's.
 */
int ck_choose_leader(ck_normalize_args *args)
{
    ck_rows_operand *source = &args->operands[CK_NORMALIZE_SOURCE],
                    *target = &args->operands[CK_NORMALIZE_TARGET];
    const bool source_leads =
        source->step == 1 && (target->step != 1 || (piece_length(args, source) > piece_length(args, target) &&
                                                    source->vector == target->vector));
    const ck_rows_operand *leader = source_leads ? source : target;
    args->leader = leader->vector || leader->step != 1 ? -1 : (int32_t)(leader - args->operands);
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++)
        args->operands[role].vector &= args->leader < 0;
    return alignments(args) - 1;
}

bool ck_could_be_plain(const ck_normalize_args *args)
{
    const ck_rows_operand *source = &args->operands[CK_NORMALIZE_SOURCE],
                          *target = &args->operands[CK_NORMALIZE_TARGET];
    const ck_dtype weight = args->operands[CK_NORMALIZE_WEIGHT].dtype,
                   bias = args->operands[CK_NORMALIZE_BIAS].dtype;
    bool could = source->size > 1 && (target->vector || args->leader == CK_NORMALIZE_TARGET) &&
                 (weight == CK_NONE || weight == CK_F32 || weight == ck_type_of_cells(args)) &&
                 (bias == CK_NONE || bias == weight);
    for (const ck_rows_operand *each = source; each < source + CK_NORMALIZE_ROLES; each++)
        could &= each->dtype == CK_NONE || each->step == 1;
    return could;
}

/* So that every row finds whole, aligned runs. */
static void copy_terms(ck_launcher *launcher, ck_normalize_args *args, int count)
{
    const char *const named = launcher->kernel;
    ck_rows_operand *terms = &args->operands[CK_NORMALIZE_WEIGHT];
    ck_term_copy_args copy = {.length = args->plan.length, .copy_runs = args->copy_pitch / CK_ROWS_RUN};
    copy.term_runs = copy.copy_runs * alignments(args);
    copy.term_blocks = (uint32_t)ck_ceil_div(copy.term_runs, CK_ROWS_THREADS);
    for (int i = 0; i < count; i++) {
        copy.terms[i] = terms[i];
        terms[i].data = copy.copies[i] =
            launcher->scratch(launcher, (int64_t)copy.term_runs * CK_ROWS_RUN * terms->size);
        terms[i].offset = 0;
    }
    ck_launch_rows_kernel(launcher, CK_KERNEL_NORM_TERM_COPIES, (int64_t)count * copy.term_blocks, 0, &copy,
                          sizeof copy);
    launcher->kernel = named;
}

bool ck_align_terms(ck_launcher *launcher, ck_normalize_args *args)
{
    const ck_normalize_plan *plan = &args->plan;
    const int64_t pitch = ck_round_up(plan->length + CK_ROWS_RUN - 1, CK_ROWS_RUN) + 1;
    const int count = (args->operands[CK_NORMALIZE_WEIGHT].dtype != CK_NONE) +
                      (args->operands[CK_NORMALIZE_BIAS].dtype != CK_NONE);
    const ck_rows_operand *weight = &args->operands[CK_NORMALIZE_WEIGHT], *bias = weight + 1;
    const int64_t bytes = pitch * weight->size * count * alignments(args);
    if (args->is_dense || count == 0)
        return true;
    const bool can_copy =
        weight->step == 1 && (bias->size == 0 || (bias->size == weight->size && bias->step == 1));
    if (!can_copy || !ck_rows_share_terms(args) || plan->rows < LEAST_COPYING_ROWS ||
        2 * bytes > ck_scratch_room(launcher) ||
        (int64_t)plan->rows * plan->length < LEAST_COPYING_ELEMENTS * launcher->gpu->units)
        return false;
    args->copy_pitch = (int32_t)pitch;
    copy_terms(launcher, args, count);
    return true;
}
