/* Plans a norm or a softmax of very long rows on Hopper, as ck_normalize_lagged_args lays it out. */
#include "daemon/device/plan/rows.h"

#define CHUNK_BYTES (CK_LAGGED_DEPTH * CK_ROWS_THREADS * CK_ROWS_PIECE)
/* So much of L2 outlasts the lag. Its two halves each keep a copy, and the results pass through it too. */
#define KEPT_SHARE 0.29
/* Writing stays behind the end of a row by so many bytes. With fewer, blocks wait for its moments. */
#define LEAST_MARGIN (2 << 20)
#define MOST_MARGIN (11 << 20)
#define BLOCK_CLOCKS 2500.0

static int64_t chunks_of(const ck_normalize_args *rows)
{
    const int64_t size = rows->operands[CK_NORMALIZE_SOURCE].size;
    return ck_ceil_div((rows->plan.length - 1) * size + CK_LAGGED_LINE, CHUNK_BYTES);
}

bool ck_lagged_suits(const ck_gpu *gpu, const ck_normalize_args *rows)
{
    const ck_rows_operand *operands = rows->operands;
    const int64_t row_bytes = (int64_t)rows->plan.length * operands[CK_NORMALIZE_SOURCE].size;
    const int bias = operands[CK_NORMALIZE_BIAS].dtype, weight = operands[CK_NORMALIZE_WEIGHT].dtype;
    bool suits = gpu->target == CK_SM90A && rows->plan.rows * row_bytes > gpu->l2_bytes &&
                 (bias == CK_NONE || bias == weight);
    for (const ck_rows_operand *each = operands; each < operands + CK_NORMALIZE_ROLES; each++)
        suits &= each->dtype == CK_NONE || each->step == 1;
    return suits && chunks_of(rows) <= CK_LAGGED_POSTS * CK_ROWS_THREADS;
}

static bool is_alike(const ck_normalize_args *rows)
{
    const ck_rows_operand *source = &rows->operands[CK_NORMALIZE_SOURCE],
                          *target = &rows->operands[CK_NORMALIZE_TARGET];
    const int weight = rows->operands[CK_NORMALIZE_WEIGHT].dtype;
    bool alike = source->dtype == target->dtype && (weight == CK_NONE || weight == source->dtype) &&
                 ck_head_of(source) == ck_head_of(target);
    for (int dim = 1; dim < rows->rank; dim++)
        alike &= ((int64_t)source->strides[dim] - target->strides[dim]) * source->size % CK_ROWS_PIECE == 0;
    return alike;
}

void ck_plan_lagged(ck_launcher *launcher, const ck_view *const *views, const ck_normalize_args *rows)
{
    const ck_rows_operand *source = &rows->operands[CK_NORMALIZE_SOURCE];
    const bool softmax = ck_is_softmax(rows->plan.kind);
    ck_normalize_lagged_args args = {*rows, .is_alike = is_alike(rows),
                                     .sign = rows->plan.parameter < 0 ? -1 : 1};
    ck_normalize_plan *plan = &args.rows.plan;
    plan->chunks = (int32_t)chunks_of(rows);
    plan->chunk_length = CHUNK_BYTES / source->size;

    const int64_t row_bytes = (int64_t)plan->length * source->size;
    int64_t room = (int64_t)(KEPT_SHARE * (double)launcher->gpu->l2_bytes);
    for (int role = CK_NORMALIZE_WEIGHT; role <= CK_NORMALIZE_BIAS; role++)
        room -= views[role]->dtype == CK_NONE ? 0 : ck_dtype_bytes(views[role]->dtype, plan->length) / 2;
    const int64_t margin = ck_min(ck_max(room - row_bytes, LEAST_MARGIN), MOST_MARGIN);
    const int writers = softmax ? 1 : CK_LAGGED_NORM_WRITERS;
    args.reverses = row_bytes > room;
    args.goes_across = args.reverses && views[CK_NORMALIZE_WEIGHT]->dtype != CK_NONE;
    args.lag = (uint32_t)(args.goes_across ? plan->rows * plan->chunks : plan->chunks + margin / CHUNK_BYTES);
    args.parts = plan->chunks * writers;
    args.part_length = plan->chunk_length / writers;
    args.by_chunks = ck_magic32_make(plan->chunks);
    args.period = args.goes_across ? plan->rows : args.parts;
    args.by_period = ck_magic32_make(args.period);

    const int64_t zeros = plan->rows * (plan->chunks + INT64_C(1)) * (int64_t)sizeof(ck_moments);
    args.posts = launcher->scratch(launcher, zeros);
    launcher->zero(launcher, args.posts, zeros);
    const int64_t blocks = ((int64_t)plan->rows * plan->chunks + args.lag) * (1 + writers);
    ck_launch_rows_kernel(
        launcher, source->dtype == CK_F64 ? CK_KERNEL_NORMALIZE_LAGGED_F64 : CK_KERNEL_NORM_LAGGED + softmax,
        blocks, CK_NORMALIZE_RESERVED + plan->chunks * (int64_t)sizeof(ck_moments), &args, sizeof args);
    ck_price_items(launcher, (double)blocks * CK_ROWS_THREADS, 1, BLOCK_CLOCKS);
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++)
        ck_price_view(launcher, views[role], CK_BEST_ORDER, role == CK_NORMALIZE_TARGET);
}
