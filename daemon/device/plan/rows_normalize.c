/* Plans a norm or a softmax. */
#include <string.h>

#include "daemon/device/plan/rows.h"

/* How far ahead of its loads a launch prefetches. */
#define PREFETCH_BYTES (2 << 20)
/* Of a thread, for all that it holds of one operand. */
#define DENSE_CLOCKS 700.0
#define STRIDED_CLOCKS 5500.0
#define GENERAL_CLOCKS 4000.0

static void price(ck_launcher *launcher, const ck_view *const *views, const ck_normalize_plan *plan,
                  double threads, ck_rows_kernel kernel)
{
    const double held = plan->length / plan->chunks / (1 << plan->team_shift);
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++) {
        const double clocks = kernel == CK_KERNEL_NORMALIZE_GENERAL
                                  ? GENERAL_CLOCKS + held * ck_element_clocks(views[role])
                              : kernel == CK_KERNEL_NORMALIZE_STRIDED ? STRIDED_CLOCKS
                                                                      : DENSE_CLOCKS;
        for (int sweep = 0; views[role]->dtype && sweep <= (role == CK_NORMALIZE_SOURCE && plan->chunks > 1);
             sweep++) {
            ck_price_items(launcher, threads, 1, clocks);
            ck_price_view(launcher, views[role], views[role]->desc.rank - 1, role == CK_NORMALIZE_TARGET);
        }
    }
    /* Each team joins the moments of all of its row's chunks. */
    const double joined = plan->chunks > 1 ? (double)plan->chunks / (1 << plan->team_shift) : 0;
    ck_price_items(launcher, threads * joined, joined, DENSE_CLOCKS);
}

/*
 * Sizes the teams, and returns the blocks. A team is the smallest that leaves each thread `wanted` runs,
 * unless the device has room. A thread can hold `depth`.
 */
static int64_t choose_teams(ck_launcher *launcher, ck_normalize_plan *plan, int threads, int wanted,
                            int depth)
{
    const int64_t runs = plan->runs, units = launcher->gpu->units;
    int shift = 0;
    while (1 << shift < ck_min(threads, runs) &&
           (wanted << shift < runs || shift < 2 || plan->rows < units * (threads >> shift)))
        shift++;
    plan->team_shift = shift;
    plan->chunks = (uint32_t)ck_ceil_div(plan->runs, depth << shift);
    plan->depth = (int32_t)ck_ceil_div(plan->runs, plan->chunks << shift);
    const int64_t teams = (int64_t)plan->rows * plan->chunks;
    if (plan->chunks > 1)
        plan->moments = launcher->scratch(launcher, teams * (int64_t)sizeof(ck_moments));
    return ck_ceil_div(teams, threads >> shift);
}

/* The arguments begin with the plan. */
static void launch(ck_launcher *launcher, ck_rows_kernel kernel, int64_t blocks, ck_normalize_plan *plan,
                   size_t size)
{
    plan->measures = true;
    if (plan->chunks > 1)
        ck_launch_rows_kernel(launcher, kernel, blocks, plan, size);
    plan->measures = false;
    ck_launch_rows_kernel(launcher, kernel, blocks, plan, size);
}

static bool find_walk(const ck_view *const *views, ck_normalize_args *args)
{
    ck_walk_spec spec = {.first_outer = 1, .walk = &args->walk};
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++) {
        if (views[role]->dtype != CK_NONE && !ck_is_model_type(views[role]->dtype))
            return false;
        spec.operands[role] = &args->operands[role];
    }
    ck_linear linear;
    if (!ck_linear_of(&linear, views, CK_NORMALIZE_ROLES, 1))
        return false;
    spec.run_dim = linear.inner_rank > 0 ? 0 : -1;
    args->rank = 1 + linear.rank - linear.inner_rank;
    return ck_linear_walk(&linear, &spec);
}

void ck_plan_normalize(ck_launcher *launcher, const ck_normalize *normalize)
{
    const ck_view *const views[] = {&normalize->src, &normalize->dst, &normalize->weight, &normalize->bias};
    const ck_desc *shape = &normalize->src.desc;
    const int64_t length = shape->lengths[shape->rank - 1], rows = ck_desc_count(shape) / length;
    if (rows > INT32_MAX) {
        ck_error_set(&launcher->error, CK_OUT_OF_RANGE, "a slice has too many rows for one launch");
        return;
    }
    const ck_normalize_plan plan = {.kind = normalize->kind,
                                    .rows = (uint32_t)rows,
                                    .length = (double)length,
                                    .parameter = normalize->parameter};
    ck_normalize_args args = {.plan = plan};
    if (!find_walk(views, &args)) {
        ck_normalize_general_args general = {plan, ck_views_table(launcher, views, CK_NORMALIZE_ROLES),
                                             ck_index_space_between(shape, 0, shape->rank - 1),
                                             ck_index_space_between(shape, shape->rank - 1, shape->rank)};
        general.plan.runs =
            (uint32_t)ck_cut_into_runs(length, true, &general.plan.long_runs, general.plan.run_counts);
        const int64_t blocks = choose_teams(launcher, &general.plan, CK_ROWS_THREADS, 1, 1);
        launch(launcher, CK_KERNEL_NORMALIZE_GENERAL, blocks, &general.plan, sizeof general);
        price(launcher, views, &general.plan, (double)blocks * CK_ROWS_THREADS, CK_KERNEL_NORMALIZE_GENERAL);
        return;
    }
    args.plan.runs = args.walk.lengths[0];
    args.plan.long_runs = args.walk.long_runs;
    memcpy(args.plan.run_counts, args.walk.run_counts, sizeof args.plan.run_counts);
    bool dense = length % CK_ROWS_RUN == 0;
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++)
        dense &= args.operands[role].vector || views[role]->dtype == CK_NONE;
    const bool wide = dense && args.plan.runs > CK_ROWS_THREADS * CK_NORMALIZE_DEPTH &&
                      args.plan.runs <= CK_NORMALIZE_WIDE_THREADS * CK_NORMALIZE_DEPTH;
    const ck_rows_kernel kernel =
        (wide ? CK_KERNEL_NORM_LONG : CK_KERNEL_NORM_DENSE) + ck_is_softmax(plan.kind);
    const int threads = wide ? CK_NORMALIZE_WIDE_THREADS : CK_ROWS_THREADS;
    const int wanted = normalize->src.dtype == CK_F32 ? CK_NORMALIZE_DEPTH / 2 : CK_NORMALIZE_DEPTH;
    const int64_t blocks = choose_teams(launcher, &args.plan, threads, wanted, CK_NORMALIZE_DEPTH);
    args.is_short = ck_is_short_launch(launcher, blocks);
    if (dense && !args.is_short && args.plan.chunks == 1 && ck_desc_is_packed(shape, 1))
        args.ahead = (uint32_t)(PREFETCH_BYTES / ck_dtype_bytes(normalize->src.dtype, length));
    launch(launcher, dense ? kernel : CK_KERNEL_NORMALIZE_STRIDED, blocks, &args.plan, sizeof args);
    price(launcher, views, &args.plan, (double)blocks * threads,
          dense ? kernel : CK_KERNEL_NORMALIZE_STRIDED);
}
