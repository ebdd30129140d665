/* Plans a norm or a softmax of very long rows on Hopper, as kernels/tile/strip_args.h lays it out. */
#include "daemon/device/plan/rows.h"
#include "kernels/tile/strip_args.h"

/* In a writer's registers: the queue, and the chunk that it works on. */
#define CARRIED (CK_STRIP_QUEUE + 1)
/* A block has room for so many bytes beyond the held chunks, which load while their row's moments go round.
 */
#define MOST_MARGIN (128 << 10)  /* more would only delay the first write */
#define WANTED_MARGIN (84 << 10) /* worth a larger team, or streaming a term */
#define LEAST_MARGIN (60 << 10)  /* still better than another pass */
/* Beside their bytes, a step and a turn take as long as so many more would. */
#define STEP_BYTES (16 << 10)
#define TURN_BYTES (8 << 10)
/* L2 keeps so many bytes of a term for each block, beside what passes through it. */
#define STREAMED (68 << 10)
/* So many stages are being filled. */
#define LOADS 3
/* One multiprocessor in so many stays free, so that small requests need not wait for the launch to end. */
#define SPARE_UNIT_IN 32
#define START_SECONDS 6e-6

bool ck_strips_suit(const ck_gpu *gpu, const ck_normalize_args *rows)
{
    const ck_rows_operand *operands = rows->operands;
    const int64_t row_bytes = (int64_t)rows->plan.length * operands[CK_NORMALIZE_SOURCE].size;
    const bool wide = ck_rows_are_wide(rows);
    /* Nothing is written while the first rows are measured, which takes longest in f64. */
    const int64_t least_bytes = gpu->l2_bytes / (wide ? 1 : 3);
    bool suit = gpu->target == CK_SM90A && rows->plan.rows * row_bytes > least_bytes;
    for (const ck_rows_operand *each = operands; each < operands + CK_NORMALIZE_ROLES; each++)
        suit &=
            each->dtype == CK_NONE || (each->step == 1 && ck_goes_with(each->dtype, wide ? CK_F64 : CK_F32));
    return suit;
}

static int64_t longest_wanted_strip(const ck_rows_operand *operands)
{
    return (CK_STRIP_SHARED - CK_STRIP_RESERVED + CARRIED * CK_STRIP_MOST_CHUNK_BYTES - WANTED_MARGIN) /
           (operands[CK_NORMALIZE_SOURCE].size + operands[CK_NORMALIZE_WEIGHT].size +
            operands[CK_NORMALIZE_BIAS].size);
}

/* Takes the teams that end soonest. Measuring the first row and writing the last count as one more turn. */
static void cut_strips(const ck_gpu *gpu, ck_strip_args *args)
{
    ck_normalize_plan *plan = &args->rows.plan;
    const int64_t size = args->rows.operands[CK_NORMALIZE_SOURCE].size;
    const int64_t units = gpu->units - gpu->units / SPARE_UNIT_IN;
    const int64_t fewest_strips = ck_ceil_div(plan->length, longest_wanted_strip(args->rows.operands));
    int64_t least_work = INT64_MAX;
    for (int64_t teams = ck_max(ck_min(units / fewest_strips, plan->rows), 1); teams > 0; teams--) {
        const int64_t strips = ck_min(units / teams, CK_STRIP_MOST_STRIPS),
                      length = ck_ceil_div(plan->length, strips),
                      chunks = ck_ceil_div(length * size, (int64_t)CK_STRIP_MOST_CHUNK_BYTES);
        const int64_t work =
            (ck_ceil_div(plan->rows, teams) + 1) * (length * size + chunks * STEP_BYTES + TURN_BYTES);
        if (work < least_work) {
            least_work = work;
            args->teams = (uint32_t)teams;
            args->strips = (int32_t)strips;
            plan->chunks = (int32_t)chunks;
            plan->chunk_length = (int32_t)ck_round_up(ck_ceil_div(length, chunks), CK_STRIP_MOST_HEAD);
        }
    }
}

/* Room for the pieces that so many columns touch, at any alignment. */
static int32_t staged_bytes(const ck_rows_operand *operand, int64_t columns)
{
    return (int32_t)(columns * operand->size + CK_ROWS_PIECE);
}

/* The terms lie at the end of shared memory, and the ring takes the rest. Says if it leaves that margin. */
static bool lay_out(ck_strip_args *args, int32_t margin)
{
    int32_t end = CK_STRIP_SHARED;
    for (int term = 0; term < 2; term++) {
        const int role = CK_NORMALIZE_WEIGHT + term;
        const int64_t chunks = role == args->last_term ? args->kept : args->held;
        end -= staged_bytes(&args->rows.operands[role],
                            chunks * args->rows.plan.chunk_length + CK_STRIP_MOST_HEAD);
        args->term_places[term] = end;
    }
    const int32_t most =
        (int32_t)ck_min(args->held + MOST_MARGIN / args->stage_bytes, CK_STRIP_MOST_STEPS - 1);
    args->stages = (int32_t)ck_min((end - CK_STRIP_RESERVED) / args->stage_bytes, most - CARRIED);
    const int32_t spare = args->stages + CARRIED - args->held;
    args->lead = args->stages - LOADS;
    return args->lead > 0 && spare * args->stage_bytes >= margin;
}

/* Holds the most chunks, and then streams the fewest. Streaming only pays if the first pass writes most. */
static void share_out_memory(ck_strip_args *args)
{
    const ck_normalize_plan *plan = &args->rows.plan;
    const int32_t term_bytes = plan->chunk_length * args->rows.operands[args->last_term].size;
    args->stage_bytes = (int32_t)ck_round_up(
        staged_bytes(&args->rows.operands[CK_NORMALIZE_SOURCE], plan->chunk_length), CK_STRIP_LINE);
    for (args->held = (int32_t)ck_min(plan->chunks, CK_STRIP_MOST_STEPS);; args->held--) {
        const bool streams = term_bytes > 0 && 3 * args->held >= 2 * plan->chunks;
        const int64_t fewest =
            streams ? ck_max(args->held - ck_ceil_div(STREAMED, term_bytes), 0) : args->held;
        for (args->kept = args->held; args->kept >= fewest; args->kept--)
            if (lay_out(args, args->kept > fewest ? WANTED_MARGIN : LEAST_MARGIN) || args->held == 1)
                return;
    }
}

static int32_t alike_roles(const ck_rows_operand *operands)
{
    int32_t count = 1;
    while (count < CK_NORMALIZE_ROLES && operands[count].dtype == operands->dtype)
        count++;
    for (int role = count; role < CK_NORMALIZE_ROLES; role++)
        if (operands[role].dtype != CK_NONE)
            return 0;
    return count;
}

void ck_plan_strips(ck_launcher *launcher, const ck_view *const *views, const ck_normalize_args *rows)
{
    ck_strip_args args = {*rows, .alike_roles = alike_roles(rows->operands),
                          .terms_vary = !ck_rows_share_terms(rows),
                          .sign = rows->plan.parameter < 0 ? -1 : 1};
    args.last_term = views[CK_NORMALIZE_BIAS]->dtype != CK_NONE ? CK_NORMALIZE_BIAS : CK_NORMALIZE_WEIGHT;
    /* Without terms to keep, a row's passes follow each other at once, while L2 still has it. */
    args.band = args.rows.operands[args.last_term].size > 0 ? CK_STRIP_MOST_BAND : 1;
    cut_strips(launcher->gpu, &args);
    share_out_memory(&args);

    args.posts = launcher->scratch(launcher, rows->plan.rows * (args.strips + INT64_C(1)) *
                                                 (int64_t)sizeof(ck_moments));
    const bool wide = views[CK_NORMALIZE_SOURCE]->dtype == CK_F64;
    ck_launch_rows_kernel(launcher,
                          wide ? CK_KERNEL_NORMALIZE_STRIPS_F64
                               : CK_KERNEL_NORM_STRIPS + ck_is_softmax(rows->plan.kind),
                          (int64_t)args.teams * args.strips, CK_STRIP_SHARED, &args, sizeof args);
    launcher->seconds += START_SECONDS;
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++)
        ck_price_view(launcher, views[role], CK_BEST_ORDER, role == CK_NORMALIZE_TARGET);
    if (args.held < args.rows.plan.chunks)
        ck_price_view(launcher, views[CK_NORMALIZE_SOURCE], CK_BEST_ORDER, false);
}
