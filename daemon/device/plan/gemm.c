/*
 * From a request to launches. Each product gets its types, is cut until its pieces fit a launch and the
 * scratch, has what no kernel can reach staged, and goes to the best kernel.
 *
 * K is never cut here, and N only for the sake of B or of N itself. So for a given B, a row of A meets the
 * same pieces whatever rows come with it.
 */
#include "daemon/device/plan/gemm_extended.h"
#include "daemon/device/plan/gemm_types.h"
#include "daemon/device/plan/hopper.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* No kernel has a smaller tile, and with this many a launch stays under 2^32 threads. */
#define LEAST_TILE_M 16
#define LEAST_TILE_N 32
#define MOST_TILES (INT64_C(1) << 23)
/* Batches that no one stride describes get a launch each if they are few or large, and are staged if not. */
#define FEW_LAUNCHES 16
#define LARGE_PRODUCT 1e8 /* multiplications */
#define TYPICAL_GROUP 32

typedef struct planner {
    ck_launcher *launcher;
    ck_gemm_hints hints;
    ck_choice pinned;
} planner;

/* One of D's dimensions, and the length of a piece of it. */
typedef struct cut {
    int dim;
    int64_t length;
} cut;

static const cut no_cut = {-1, 0};

static const ck_desc *output_of(const ck_gemm_job *job)
{
    return &job->views[CK_ROLE_D].desc;
}

static int rows_dim(const ck_gemm_job *job)
{
    return output_of(job)->rank - 2;
}

static int cols_dim(const ck_gemm_job *job)
{
    return output_of(job)->rank - 1;
}

/* The outermost batch dimension that can be cut, or else `otherwise`. */
static int batch_dim_or(const ck_gemm_job *job, int otherwise)
{
    for (int dim = 0; dim < rows_dim(job); dim++)
        if (output_of(job)->lengths[dim] > 1)
            return dim;
    return otherwise;
}

/* Even pieces, of whole tiles where they are long, that bring `need` down to `budget`. */
static cut cut_to_fit(const ck_gemm_job *job, int dim, double need, double budget)
{
    const int64_t length = output_of(job)->lengths[dim];
    if (need <= budget || length == 1)
        return no_cut;
    int64_t most = ck_max(1, ck_min(length - 1, (int64_t)((double)length * budget / need)));
    const int64_t grain = most >= 512 ? 256 : most >= 16 ? 16 : 1;
    most -= most % grain;
    return (cut){dim, ck_round_up(ck_ceil_div(length, ck_ceil_div(length, most)), grain)};
}

static double tile_bound(ck_gemm_shape shape)
{
    return (double)shape.batch * (double)ck_ceil_div(ck_max(shape.m, CK_MERGE_ROWS), LEAST_TILE_M) *
           (double)ck_ceil_div(shape.n, LEAST_TILE_N);
}

static int64_t requested_splits(const planner *p, ck_gemm_shape shape)
{
    return ck_max(1, ck_min(p->hints.split_k, ck_ceil_div(shape.k, 16)));
}

static cut cut_for_grid(const planner *p, const ck_gemm_job *job)
{
    const ck_gemm_shape shape = ck_job_shape(job);
    const int dim =
        batch_dim_or(job, shape.m > ck_max(shape.n, CK_MERGE_ROWS) ? rows_dim(job) : cols_dim(job));
    return cut_to_fit(job, dim, tile_bound(shape) * (double)requested_splits(p, shape), MOST_TILES);
}

static cut cut_for_batches(const ck_gemm_job *job)
{
    bool irregular = false;
    for (int role = 0; role < CK_ROLES; role++) {
        const ck_view *view = &job->views[role];
        irregular |= view->dtype && view->desc.affine && !ck_view_has_batch_stride(view);
    }
    if (!irregular)
        return no_cut;
    const ck_gemm_shape shape = ck_job_shape(job);
    const int dim = batch_dim_or(job, -1);
    const int64_t count = output_of(job)->lengths[dim];
    const double each =
        (double)shape.batch / (double)count * (double)shape.m * (double)shape.n * (double)shape.k;
    return count <= FEW_LAUNCHES || each >= LARGE_PRODUCT ? (cut){dim, 1} : no_cut;
}

/* What it takes if it is staged here, or may take if a family repacks it. */
static int64_t scratch_for(const planner *p, const ck_gemm_job *job, ck_role role)
{
    const bool is_copied =
        !ck_job_is_direct(job, role) || ck_job_is_awkward(p->launcher->gpu, job, role, p->hints.allow_tf32);
    return is_copied ? ck_job_staged_bytes(job, role) : 0;
}

/* B may take half of the scratch. */
static cut cut_for_b(const planner *p, const ck_gemm_job *job)
{
    const bool shared = ck_view_is_shared_by_batches(&job->views[CK_ROLE_B]);
    return cut_to_fit(job, shared ? cols_dim(job) : batch_dim_or(job, cols_dim(job)),
                      (double)scratch_for(p, job, CK_ROLE_B), (double)ck_scratch_share(p->launcher, 2));
}

/* All that grows with M may take a third. The rest is for a split that a family chooses. */
static cut cut_for_rows(const planner *p, const ck_gemm_job *job, bool windowed)
{
    const ck_gemm_shape shape = ck_job_shape(job);
    if (job->in_strips && shape.m > CK_MERGE_ROWS)
        return (cut){rows_dim(job), CK_MERGE_ROWS};
    double need = 0;
    for (int role = 0; role < CK_ROLES; role++)
        if (role != CK_ROLE_B && !(windowed && role == CK_ROLE_A))
            need += (double)scratch_for(p, job, role);
    if (requested_splits(p, shape) > 1) {
        const ck_dtype type = ck_accumulator_type(job->types[CK_ROLE_A], job->types[CK_ROLE_B]);
        need += (double)requested_splits(p, shape) *
                (double)ck_dtype_bytes(type, shape.batch * shape.m * ck_round_up(shape.n, CK_REDUCE_RUN));
    }
    return cut_to_fit(job, batch_dim_or(job, rows_dim(job)), need, (double)ck_scratch_share(p->launcher, 3));
}

/* Where M is small enough to merge, the family is the one for that B, whether it reads the window or not. */
static bool reads_window(const planner *p, const ck_gemm_job *job, ck_gemm_window *window)
{
    if (!ck_job_find_window(job, window))
        return false;
    const ck_gemm_args args = ck_job_args(job);
    const ck_gpu *gpu = p->launcher->gpu;
    ck_gemm_hints hints = p->hints;
    hints.window = window;
    const ck_gemm_family *family = p->pinned.kernel      ? p->pinned.family
                                   : ck_may_merge(&args) ? ck_merging_family(gpu, &args, &hints)
                                                         : ck_choose(gpu, &args, &hints).family;
    return family && ck_family_reads(family, &args, window);
}

static bool pinned_kernel_can(const planner *p, const ck_gemm_args *args, const ck_gemm_hints *hints)
{
    const ck_kernel_info *info = &p->pinned.kernel->info;
    if (info->max_m && args->m > info->max_m)
        ck_error_set(&p->launcher->error, CK_INVALID_ARGUMENT, "kernel %s takes up to %d rows, not %" PRId64,
                     info->name, info->max_m, args->m);
    else if (isinf(p->pinned.family->estimate(p->launcher->gpu, p->pinned.kernel, args, hints)))
        ck_error_set(&p->launcher->error, CK_INVALID_ARGUMENT,
                     "kernel %s cannot do a product of M = %" PRId64 ", N = %" PRId64 ", K = %" PRId64
                     " with these operands",
                     info->name, args->m, args->n, args->k);
    return p->launcher->error.status == CK_OK;
}

static void launch_best(const planner *p, const ck_gemm_args *args, const ck_gemm_window *window)
{
    ck_launcher *launcher = p->launcher;
    ck_gemm_hints hints = p->hints;
    hints.window = window;
    if (args->k == 0) {
        ck_launch_empty_product(launcher, args);
    } else if (!p->pinned.kernel || pinned_kernel_can(p, args, &hints)) {
        ck_choice choice = p->pinned;
        if (choice.kernel)
            choice.seconds = choice.family->estimate(launcher->gpu, choice.kernel, args, &hints);
        else
            choice = ck_choose(launcher->gpu, args, &hints);
        if (choice.kernel)
            ck_launch_choice(launcher, choice, args, &hints);
        else
            ck_refuse_types(launcher, args);
    }
}

static void redo_if_inexact(const planner *p, ck_gemm_job *job)
{
    job->views[CK_ROLE_B] = job->packed_b;
    job->types[CK_ROLE_B] = job->packed_b.dtype;
    const ck_gemm_args args = ck_job_args(job);
    ck_pipeline_launch_if(p->launcher, &args, job->inexact);
}

static void stage_and_launch(const planner *p, ck_gemm_job *job, const ck_gemm_window *window)
{
    const bool staged_output = !ck_job_is_direct(job, CK_ROLE_D);
    const ck_view output = job->views[CK_ROLE_D];
    for (int role = window ? CK_ROLE_B : CK_ROLE_A; role < CK_ROLES; role++)
        if (!ck_job_is_direct(job, role))
            ck_job_stage(p->launcher, job, role);
    const ck_gemm_args args = ck_job_args(job);
    launch_best(p, &args, window);
    if (job->inexact)
        redo_if_inexact(p, job);
    if (staged_output)
        ck_plan_copy(p->launcher, &job->views[CK_ROLE_D], &output);
}

/* It changes the job. Each level of the recursion shortens a dimension for good, so it stays shallow. */
static void plan_job(const planner *p, ck_gemm_job *job) /* NOLINT(misc-no-recursion) */
{
    const int64_t mark = p->launcher->scratch_used;
    cut next = cut_for_batches(job);
    if (next.dim < 0)
        next = cut_for_grid(p, job);
    if (next.dim < 0)
        next = cut_for_b(p, job);
    if (next.dim < 0) {
        if (!ck_job_is_direct(job, CK_ROLE_B))
            ck_job_stage(p->launcher, job, CK_ROLE_B);
        ck_gemm_window window;
        const bool windowed = reads_window(p, job, &window);
        next = cut_for_rows(p, job, windowed);
        if (next.dim < 0)
            stage_and_launch(p, job, windowed ? &window : NULL);
    }
    const int64_t length = next.dim < 0 ? 0 : output_of(job)->lengths[next.dim];
    for (int64_t begin = 0; begin < length && p->launcher->error.status == CK_OK; begin += next.length) {
        ck_gemm_job piece = *job;
        ck_job_narrow(&piece, next.dim, begin, ck_min(next.length, length - begin));
        plan_job(p, &piece);
    }
    p->launcher->scratch_used = mark;
}

static bool set_types(const planner *p, ck_gemm_job *job, const ck_gemm_family *family)
{
    if (p->pinned.kernel)
        return ck_match_types(p->launcher, job, p->pinned.kernel, &p->hints);
    ck_choose_types(p->launcher->gpu, job, family, &p->hints);
    return true;
}

/* Kernels decode B, so FP4 weights on the left of a few columns change sides. */
static void put_weights_right(const planner *p, ck_gemm_job *job)
{
    const ck_gemm_shape shape = ck_job_shape(job);
    if (!p->pinned.kernel && ck_is_fp4(job->views[CK_ROLE_A].dtype) &&
        !ck_is_fp4(job->views[CK_ROLE_B].dtype) && shape.m > CK_MERGE_ROWS && shape.n <= CK_MERGE_ROWS)
        ck_job_transpose(job);
}

static void plan_product(const planner *p, const ck_gemm *gemm, const ck_product *product)
{
    ck_gemm_job job;
    ck_job_init(&job, gemm, product);
    put_weights_right(p, &job);
    if (set_types(p, &job, NULL))
        plan_job(p, &job);
}

/* Products that wait for one launch. Their staged inputs lie in scratch from `mark` on. */
typedef struct group {
    ck_gemm_args *products;
    size_t count;
    double tiles;
    int64_t mark;
} group;

/* The pipeline takes any group. On Hopper there is another kernel, for members that TMA can read. */
static ck_choice choose_for_group(const planner *p, const ck_gemm_args *members, size_t count)
{
    const ck_gpu *gpu = p->launcher->gpu;
    const ck_choice portable = ck_pipeline_choose_for_group(gpu, p->pinned.kernel, members, count, &p->hints);
    const ck_kernel *kernel = ck_hopper_group_kernel(gpu, members, &p->hints);
    for (size_t i = 1; i < count && kernel; i++)
        kernel = ck_hopper_group_kernel(gpu, &members[i], &p->hints);
    if (!kernel || p->pinned.kernel)
        return portable;
    const ck_choice hopper = {&ck_hopper_dense_family, kernel,
                              ck_hopper_group_seconds(gpu, kernel, members, count)};
    return hopper.seconds < portable.seconds ? hopper : portable;
}

static void launch_group(const planner *p, const ck_gemm_args *members, size_t count)
{
    const ck_choice choice = choose_for_group(p, members, count);
    if (!choice.kernel) {
        ck_refuse_types(p->launcher, members);
        return;
    }
    if (choice.family == &ck_pipeline_family)
        ck_pipeline_launch_group(p->launcher, choice.kernel, members, count);
    else
        ck_hopper_launch_group(p->launcher, choice.kernel, members, count);
    p->launcher->kernel = choice.kernel->info.name;
    p->launcher->seconds += choice.seconds;
    for (size_t i = 0; i < count; i++)
        ck_price_epilogue(p->launcher, &members[i]);
}

static void flush_group(const planner *p, group *waiting)
{
    if (waiting->count > 0)
        launch_group(p, waiting->products, waiting->count);
    waiting->count = 0;
    waiting->tiles = 0;
    p->launcher->scratch_used = waiting->mark;
}

static bool has_types_of(const group *waiting, const ck_gemm_job *job)
{
    const ck_gemm_args *first = waiting->products;
    return waiting->count == 0 ||
           (first->a.dtype == job->types[CK_ROLE_A] && first->b.dtype == job->types[CK_ROLE_B]);
}

/* Whether the best kernel, with a launch of its own, takes less than it would add to the group's. */
static bool is_faster_alone(const planner *p, const ck_gemm_job *job)
{
    const ck_gemm_shape shape = ck_job_shape(job);
    if (p->pinned.kernel ||
        (double)shape.batch * (double)shape.m * (double)shape.n * (double)shape.k < LARGE_PRODUCT)
        return false;
    ck_gemm_args args = ck_typical_product(job->types[CK_ROLE_A], job->types[CK_ROLE_B], shape.batch, shape.m,
                                           shape.n, shape.k);
    const ck_choice alone = ck_choose(p->launcher->gpu, &args, &p->hints);
    args.batch *= TYPICAL_GROUP;
    return alone.family != &ck_pipeline_family &&
           alone.seconds * TYPICAL_GROUP < choose_for_group(p, &args, 1).seconds;
}

/* False for a product that gets launches of its own. */
static bool join_group(const planner *p, group *waiting, ck_gemm_job *job)
{
    const double tiles = tile_bound(ck_job_shape(job)), budget = (double)ck_scratch_share(p->launcher, 2);
    double need = 0;
    for (int role = 0; role < CK_ROLES; role++)
        need += ck_job_is_direct(job, role) ? 0 : (double)ck_job_staged_bytes(job, role);
    if (!ck_job_is_direct(job, CK_ROLE_D) || ck_job_is_checked(job, CK_ROLE_B) || tiles > MOST_TILES ||
        need > budget || is_faster_alone(p, job))
        return false;
    if (!has_types_of(waiting, job) || waiting->tiles + tiles > MOST_TILES ||
        (double)(p->launcher->scratch_used - waiting->mark) + need > budget)
        flush_group(p, waiting);
    for (int role = 0; role < CK_ROLES; role++)
        if (!ck_job_is_direct(job, role))
            ck_job_stage(p->launcher, job, role);
    const ck_gemm_args args = ck_job_args(job);
    if (args.k > 0 && p->pinned.kernel && !pinned_kernel_can(p, &args, &p->hints))
        return true;
    waiting->products[waiting->count++] = args;
    waiting->tiles += tiles;
    return true;
}

static void plan_group(const planner *p, const ck_gemm *gemm)
{
    group waiting = {.products = calloc(gemm->count, sizeof *waiting.products),
                     .mark = p->launcher->scratch_used};
    if (!waiting.products) {
        ck_error_set(&p->launcher->error, CK_RESOURCE_EXHAUSTED, "no memory to plan %zu products",
                     gemm->count);
        return;
    }
    for (size_t i = 0; i < gemm->count && p->launcher->error.status == CK_OK; i++) {
        ck_gemm_job job;
        ck_job_init(&job, gemm, &gemm->products[i]);
        if (set_types(p, &job, &ck_pipeline_family) && !join_group(p, &waiting, &job)) {
            if (p->launcher->scratch_used > waiting.mark)
                flush_group(p, &waiting);
            plan_product(p, gemm, &gemm->products[i]);
        }
    }
    flush_group(p, &waiting);
    free(waiting.products);
}

void ck_plan_gemm(ck_launcher *launcher, const ck_gemm *gemm)
{
    if (gemm->count == 0)
        return;
    const ck_product *first = gemm->products;
    planner p = {launcher,
                 {gemm->allow_tf32 || ck_fits_tf32(first->a.dtype, first->b.dtype), gemm->split_k,
                  launcher->scratch_limit, .window = NULL},
                 {0}};
    if (gemm->kernel) {
        p.pinned = ck_choose_by_name(launcher->gpu, gemm->kernel);
        if (!p.pinned.kernel) {
            ck_error_set(
                &launcher->error, CK_NOT_FOUND,
                "this device has no kernel named \"%.100s\"; `cktile-cli kernels` lists those that it has",
                gemm->kernel);
            return;
        }
        const char *why = ck_why_left_out(launcher->gpu, p.pinned.kernel);
        if (why) {
            ck_error_set(&launcher->error, CK_FAILED_PRECONDITION, "kernel %s is left out: %s", gemm->kernel,
                         why);
            return;
        }
    }
    if (ck_gemm_is_extended(gemm)) {
        ck_plan_extended(launcher, gemm, &p.hints, p.pinned);
        return;
    }
    if (gemm->count > 1 && gemm->split_k <= 1 &&
        (!p.pinned.kernel || p.pinned.family == &ck_pipeline_family)) {
        plan_group(&p, gemm);
        return;
    }
    for (size_t i = 0; i < gemm->count && launcher->error.status == CK_OK; i++)
        plan_product(&p, gemm, &gemm->products[i]);
}
