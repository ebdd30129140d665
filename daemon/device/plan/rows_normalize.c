/* Plans a norm or a softmax. */
#include <math.h>
#include <string.h>

#include "daemon/device/plan/rows.h"

/* The most cells of a thread where rows are many. Far fewer would not pay for finding the row. */
#define WANTED_CELLS 7
#define LEAST_WANTED_RUNS 3 /* with fewer, up to half of a team's runs would be gaps */
/* The most runs of a thread where rows are so few that latency counts. */
#define FEW_ROWS_DEPTH 4
/* With more than this in one block, too few would load while the others sum. */
#define CHUNK_BYTES (44 << 10)
/* With more in a block that has a whole row, L1 has no room for the weight. */
#define WEIGHED_ROW_BYTES (32 << 10)
#define CHUNK_GRAIN 32 /* in runs. Chunks are about equal, since a cluster waits for its longest */
/* A team that stores less at a time leaves too many sectors partly written. */
#define LEAST_STORE_BYTES 128
#define PATCH_ELEMENTS 8192 /* about as many as a patch has */
/* Unaligned rows up to so long are faster in patches. */
#define PATCH_LENGTH 128
#define MIXED_PATCH_LENGTH 384         /* in a norm of several types, */
#define LAYER_PATCH_LENGTH 1024        /* or in such a layer norm whose target is no wider */
#define F32_TO_BYTES_PATCH_LENGTH 1536 /* in a norm to 8 bits */
#define HALF_TO_BYTES_PATCH_LENGTH 320
#define WIDE_SOFTMAX_PATCH_LENGTH 56 /* between f32 and f64, where patches take each exponential twice */
#define SHIFTED_PATCH_LENGTH 896     /* where the source and the target are aligned differently */
/* So are aligned rows, where the target has 32 bits or more, and in a norm to 8 bits. */
#define WORDS_PATCH_LENGTH 96
#define WIDE_WORDS_PATCH_LENGTH 32 /* in f64 */
#define BYTES_PATCH_LENGTH 136
/* Of a thread: for its part in a row, and for a run of one operand. */
#define ROW_CLOCKS 1200.0
#define VECTOR_CLOCKS 250.0
#define GATHERED_CLOCKS 4000.0
#define GENERAL_CLOCKS 4000.0
#define PACKED_CLOCKS 100.0 /* for an element */

/* How the chunks of a row learn each other's moments. */
typedef enum exchange {
    BETWEEN_LAUNCHES,
    IN_CLUSTER,
    IN_STRIPS,
} exchange;

typedef struct grid {
    ck_rows_kernel kernel;
    int64_t blocks, shared_bytes;
    exchange exchange;
} grid;

static void price(ck_launcher *launcher, const ck_view *const *views, const ck_normalize_plan *plan, grid g)
{
    const double threads = (double)g.blocks * CK_ROWS_THREADS,
                 held = (double)plan->length / plan->chunks / (1 << plan->team_shift);
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++) {
        const ck_view *view = views[role];
        if (view->dtype == CK_NONE)
            continue;
        const int last = view->desc.rank - 1;
        const double clocks =
            g.kernel == CK_KERNEL_NORMALIZE_GENERAL
                ? GENERAL_CLOCKS + held * ck_element_clocks(view)
                : plan->depth * (view->desc.strides[last] == 1 ? VECTOR_CLOCKS : GATHERED_CLOCKS) +
                      (role == CK_NORMALIZE_SOURCE ? ROW_CLOCKS : 0);
        for (int sweep = 0; sweep <= (role == CK_NORMALIZE_SOURCE && plan->moments); sweep++) {
            ck_price_items(launcher, threads, 1, clocks);
            ck_price_view(launcher, view, last, role == CK_NORMALIZE_TARGET);
        }
    }
    /* Each block joins the moments of all of its row's chunks. */
    const double joined = plan->moments ? (double)plan->chunks / CK_ROWS_THREADS : 0;
    ck_price_items(launcher, threads * joined, joined, VECTOR_CLOCKS);
}

/* The smallest team that leaves each thread `wanted` runs at most. It grows on where the device has room. */
static int team_shift_for(const ck_launcher *launcher, int64_t rows, int64_t runs, int wanted,
                          int least_shift)
{
    int shift = 0;
    while (1 << shift < ck_min(CK_ROWS_THREADS, runs) &&
           (wanted << shift < runs || (shift < least_shift && 2 << shift < runs) ||
            rows < launcher->gpu->units * (CK_ROWS_THREADS >> shift)))
        shift++;
    return shift;
}

static void cut_rows(ck_normalize_plan *plan, grid *g, int64_t runs, int team_shift, int64_t chunks)
{
    plan->team_shift = team_shift;
    plan->chunks = (int32_t)chunks;
    plan->depth = (int32_t)ck_ceil_div(runs, chunks << team_shift);
    const int64_t even = ck_round_up(ck_ceil_div(runs, chunks), CHUNK_GRAIN);
    plan->chunk_length = (int32_t)(ck_min(even, (int64_t)plan->depth << team_shift) * CK_ROWS_RUN);
    g->blocks = ck_ceil_div(plan->rows * chunks, CK_ROWS_THREADS >> team_shift);
}

/* The arguments begin with the plan. */
static void launch(ck_launcher *launcher, const ck_view *const *views, ck_normalize_plan *plan, size_t size,
                   grid g)
{
    if (plan->chunks > 1 && g.exchange == BETWEEN_LAUNCHES) {
        plan->moments = launcher->scratch(launcher, g.blocks * (int64_t)sizeof(ck_moments));
        plan->measures = true;
        ck_launch_rows_kernel(launcher, g.kernel, g.blocks, g.shared_bytes, plan, size);
        plan->measures = false;
    }
    ck_launch_rows_kernel(launcher, g.kernel, g.blocks, g.shared_bytes, plan, size);
    price(launcher, views, plan, g);
}

static void plan_general(ck_launcher *launcher, const ck_view *const *views, const ck_normalize_plan *plan)
{
    const ck_desc *shape = &views[CK_NORMALIZE_SOURCE]->desc;
    ck_normalize_general_args args = {*plan, ck_views_table(launcher, views, CK_NORMALIZE_ROLES),
                                      ck_index_space_between(shape, 0, shape->rank - 1),
                                      ck_index_space_between(shape, shape->rank - 1, shape->rank)};
    const int64_t runs = ck_ceil_div(plan->length, CK_ROWS_RUN);
    grid g = {CK_KERNEL_NORMALIZE_GENERAL, .shared_bytes = CK_NORMALIZE_RESERVED};
    cut_rows(&args.plan, &g, runs, team_shift_for(launcher, plan->rows, runs, 1, 0),
             ck_ceil_div(runs, CK_ROWS_THREADS));
    launch(launcher, views, &args.plan, sizeof args, g);
}

/* Whether any fast kernel takes the type in that role. */
static bool has_kernel(ck_dtype type, ck_dtype arithmetic, int role)
{
    if (type == CK_NONE || type == CK_F32 || ck_goes_with(type, arithmetic))
        return true;
    return role > CK_NORMALIZE_TARGET ? ck_goes_with(type, CK_F32)
                                      : arithmetic == CK_F32 && ck_dtype_bits(type) == 8;
}

static bool find_walk(const ck_view *const *views, ck_dtype arithmetic, ck_normalize_args *args)
{
    ck_walk_spec spec = {.first_outer = 1, .walk = &args->walk};
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++) {
        if (!has_kernel(views[role]->dtype, arithmetic, role))
            return false;
        spec.operands[role] = &args->operands[role];
    }
    /* For a negative scale the kernels change signs in place, which the least integer would not survive. */
    if (views[CK_NORMALIZE_SOURCE]->dtype == CK_I8 && args->plan.parameter < 0)
        return false;
    ck_linear linear;
    if (!ck_linear_of(&linear, views, CK_NORMALIZE_ROLES, 1))
        return false;
    spec.run_dim = linear.inner_rank > 0 ? 0 : -1;
    args->rank = 1 + linear.rank - linear.inner_rank;
    return ck_linear_walk(&linear, &spec);
}

bool ck_rows_are_wide(const ck_normalize_args *args)
{
    bool wide = false;
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++)
        wide |= args->operands[role].dtype == CK_F64;
    return wide;
}

bool ck_rows_share_terms(const ck_normalize_args *args)
{
    for (int role = CK_NORMALIZE_WEIGHT; role <= CK_NORMALIZE_BIAS; role++)
        for (int dim = 1; dim < args->rank; dim++)
            if (args->operands[role].strides[dim] != 0)
                return false;
    return true;
}

static bool is_dense(const ck_normalize_args *args)
{
    bool dense = args->plan.length % CK_ROWS_RUN == 0;
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++)
        dense &= args->operands[role].vector || args->operands[role].dtype == CK_NONE;
    return dense;
}

/* Whether the rows follow each other in the order of the walk. */
static bool is_packed(const ck_normalize_args *args, int role)
{
    const ck_rows_operand *operand = &args->operands[role];
    int64_t count = args->plan.length;
    for (int dim = 1; dim < args->rank; count *= args->walk.lengths[dim++])
        if (operand->strides[dim] != count)
            return false;
    return operand->step == 1;
}

/* Whether small teams that stored their own rows would leave sectors partly written. */
static bool would_collect(const ck_normalize_args *args)
{
    return is_packed(args, CK_NORMALIZE_TARGET) && args->plan.length > CK_ROWS_RUN &&
           ck_dtype_bytes(args->operands[CK_NORMALIZE_TARGET].dtype, args->plan.length) % CK_SECTOR_BYTES !=
               0;
}

static int64_t shared_bytes_of(int64_t cells)
{
    return CK_NORMALIZE_RESERVED + cells * CK_ROWS_THREADS * CK_ROWS_PIECE;
}

/* A row goes to a team, a block, a cluster, a strip kernel or two launches, which spread few rows the
 * widest. */
static grid choose_grid(const ck_launcher *launcher, ck_normalize_args *args)
{
    ck_normalize_plan *plan = &args->plan;
    const ck_dtype type = ck_type_of_cells(args);
    const int64_t runs = ck_ceil_div(plan->length + ck_choose_leader(args), CK_ROWS_RUN);
    const int cells = ck_cells_of_run(type), softmax = ck_is_softmax(plan->kind);
    const int64_t row_bytes = runs * cells * CK_ROWS_PIECE;
    args->is_dense = is_dense(args);
    /* A wider target needs as large a team as a source of its type does, or its stores cut too many lines. */
    const int64_t widest = ck_max(cells, ck_cells_of_run(args->operands[CK_NORMALIZE_TARGET].dtype));
    const int wanted = (int)ck_max(WANTED_CELLS / widest, LEAST_WANTED_RUNS);
    const int team_shift = team_shift_for(launcher, plan->rows, runs, wanted, would_collect(args) ? 0 : 2);
    const bool few = (int64_t)plan->rows * CK_NORMALIZE_CLUSTER <= launcher->gpu->units / 2;
    const bool weighs = args->operands[CK_NORMALIZE_WEIGHT].dtype != CK_NONE;
    const bool on_hopper = launcher->gpu->target == CK_SM90A, wide = type == CK_F64;
    const bool would_split = !wide && (row_bytes > (weighs ? WEIGHED_ROW_BYTES : CHUNK_BYTES) ||
                                       (few && runs > FEW_ROWS_DEPTH << team_shift));
    grid g = {.kernel = wide ? CK_KERNEL_NORMALIZE_F64
                             : (args->is_dense ? CK_KERNEL_NORM_DENSE : CK_KERNEL_NORM_STRIDED) + softmax};
    cut_rows(plan, &g, runs, team_shift, 1);
    g.shared_bytes = shared_bytes_of((int64_t)plan->depth * cells);
    if (g.shared_bytes <= CK_ROWS_SHARED && !(on_hopper && would_split))
        return g;
    if (on_hopper && wide && !weighs && (int64_t)plan->rows >= launcher->gpu->units &&
        g.shared_bytes <= CK_NORMALIZE_PAIR_SHARED)
        return (grid){CK_KERNEL_NORMALIZE_LONG_F64, g.blocks, g.shared_bytes, BETWEEN_LAUNCHES};

    int chunks = 2;
    while (chunks < CK_NORMALIZE_CLUSTER && (few || row_bytes > (int64_t)chunks * CHUNK_BYTES))
        chunks *= 2;
    /* Then too few blocks of clusters fit on a multiprocessor. */
    const bool crowds = row_bytes > (int64_t)chunks * CHUNK_BYTES;
    if (crowds && ck_strips_suit(launcher->gpu, args))
        return (grid){.exchange = IN_STRIPS};
    cut_rows(plan, &g, runs, team_shift, chunks);
    g.shared_bytes = shared_bytes_of((int64_t)plan->depth * cells);
    /* It takes two blocks on a multiprocessor to hide the loads of a weight. */
    if (on_hopper && g.shared_bytes <= (weighs ? CK_NORMALIZE_PAIR_SHARED : CK_NORMALIZE_CLUSTER_SHARED) &&
        !(few && plan->depth > FEW_ROWS_DEPTH))
        return (grid){wide               ? CK_KERNEL_NORMALIZE_CLUSTER_F64
                      : weighs && crowds ? CK_KERNEL_NORM_CLUSTER_LONG
                                         : CK_KERNEL_NORM_CLUSTER + softmax,
                      ck_round_up(g.blocks, CK_NORMALIZE_CLUSTER), g.shared_bytes, IN_CLUSTER};

    const int64_t depth = ck_ceil_div(plan->rows * runs, (int64_t)launcher->gpu->units * CK_ROWS_THREADS);
    cut_rows(plan, &g, runs, team_shift,
             ck_ceil_div(runs, ck_min(ck_max(depth, 2), wanted) * CK_ROWS_THREADS));
    g.shared_bytes = shared_bytes_of((int64_t)plan->depth * cells);
    return g;
}

/* A short launch stages its weight and bias. Blocks of small teams collect their results. */
static void add_shared_memory(ck_normalize_args *args, grid *g)
{
    const ck_dtype type = args->operands[CK_NORMALIZE_TARGET].dtype;
    const int64_t with_terms = shared_bytes_of(3L * args->plan.depth * ck_cells_of_run(CK_F32));
    const int64_t row_bytes = ck_dtype_bytes(type, args->plan.length);
    const int64_t with_image =
        g->shared_bytes + CK_ROWS_PIECE + row_bytes * (CK_ROWS_THREADS >> args->plan.team_shift);
    if (args->is_short && g->kernel == CK_KERNEL_NORM_DENSE && with_terms <= CK_ROWS_SHARED) {
        args->stages_terms = true;
        g->shared_bytes = with_terms;
    } else if (would_collect(args) &&
               ck_dtype_bytes(type, CK_ROWS_RUN) << args->plan.team_shift <= LEAST_STORE_BYTES &&
               with_image <= CK_ROWS_SHARED) {
        args->image = (int32_t)g->shared_bytes;
        g->shared_bytes = with_image;
    }
}

static bool plan_packed(ck_launcher *launcher, const ck_view *const *views, const ck_normalize_args *walked)
{
    const ck_rows_operand *source = &walked->operands[CK_NORMALIZE_SOURCE],
                          *target = &walked->operands[CK_NORMALIZE_TARGET];
    const int32_t length = walked->plan.length;
    ck_normalize_packed_args args = {walked->plan, .rows = {walked->plan.rows, .length = length}};
    if (source->dtype != target->dtype || source->dtype != ck_type_of_cells(walked) || source->size == 1 ||
        !ck_start_alike(source, target) || !is_packed(walked, CK_NORMALIZE_SOURCE) ||
        !is_packed(walked, CK_NORMALIZE_TARGET) || !ck_rows_share_terms(walked) ||
        !ck_pack_rows(launcher, source, &args.rows))
        return false;
    const bool wide = source->dtype == CK_F64;
    const int32_t size = wide ? sizeof(double) : sizeof(float);
    args.rows.image =
        CK_NORMALIZE_PACKED_RESERVED(size) + (int32_t)ck_round_up(2L * length * size, CK_ROWS_PIECE);
    args.part_length = (int32_t)ck_round_up(
        ck_ceil_div(length, ck_max(CK_ROWS_THREADS / args.rows.block_rows, 1)), CK_ROWS_RUN);
    memcpy(args.operands, walked->operands, sizeof args.operands);
    ck_launch_rows_kernel(
        launcher, (wide ? CK_KERNEL_NORM_PACKED_F64 : CK_KERNEL_NORM_PACKED) + ck_is_softmax(args.plan.kind),
        ck_ceil_div(args.plan.rows, args.rows.block_rows), ck_packed_shared_bytes(&args.rows, source), &args,
        sizeof args);
    ck_price_items(launcher, (double)args.plan.rows * length,
                   (double)args.rows.block_rows * length / CK_ROWS_THREADS, PACKED_CLOCKS);
    for (int role = CK_NORMALIZE_SOURCE; role <= CK_NORMALIZE_TARGET; role++)
        ck_price_view(launcher, views[role], CK_BEST_ORDER, role == CK_NORMALIZE_TARGET);
    return true;
}

/* Whether the kernels that stage runs take its types. */
static bool can_stage(const ck_normalize_args *args, ck_dtype arithmetic)
{
    bool can = true;
    for (int role = 0; role < CK_NORMALIZE_ROLES; role++) {
        const ck_rows_operand *each = &args->operands[role];
        can &= each->dtype == CK_NONE || ck_goes_with(each->dtype, arithmetic) ||
               (each->dtype == CK_F32 && each->step == 1) ||
               (each->size == 1 && (role == CK_NORMALIZE_TARGET || is_dense(args)));
    }
    return can;
}

static bool are_aligned_alike(const ck_normalize_args *args)
{
    const ck_rows_operand *source = &args->operands[CK_NORMALIZE_SOURCE],
                          *target = &args->operands[CK_NORMALIZE_TARGET];
    bool alike = ck_start_alike(source, target);
    for (int dim = 1; dim < args->rank; dim++)
        alike &= ((int64_t)source->strides[dim] - target->strides[dim]) * source->size % CK_ROWS_PIECE == 0;
    return alike;
}

/* Of contiguous rows. Up to here, patches were faster on an H100. */
static int longest_in_patches(const ck_normalize_args *args)
{
    const ck_rows_operand *source = &args->operands[CK_NORMALIZE_SOURCE],
                          *target = &args->operands[CK_NORMALIZE_TARGET];
    const bool widens = target->size > source->size, is_softmax = ck_is_softmax(args->plan.kind);
    const bool wide = ck_rows_are_wide(args);
    if (is_dense(args)) {
        if (source->size == 1)
            return 0;
        if (target->size >= 4 && args->plan.length > CK_ROWS_RUN)
            return wide ? WIDE_WORDS_PATCH_LENGTH : WORDS_PATCH_LENGTH;
        return target->size == 1 && !is_softmax ? BYTES_PATCH_LENGTH : 0;
    }
    if (wide && (source->dtype == CK_F32 || target->dtype == CK_F32))
        return is_softmax ? WIDE_SOFTMAX_PATCH_LENGTH : PATCH_LENGTH;
    if (target->size == 1 && !is_softmax)
        return source->dtype == CK_F32 ? F32_TO_BYTES_PATCH_LENGTH : HALF_TO_BYTES_PATCH_LENGTH;
    bool is_mixed = false;
    for (const ck_rows_operand *each = source; !wide && each < source + CK_NORMALIZE_ROLES; each++)
        is_mixed |= each->dtype != CK_NONE && each->dtype != source->dtype;
    if (is_mixed && !is_softmax)
        return args->plan.kind == CK_NORM_LAYER && !widens ? LAYER_PATCH_LENGTH : MIXED_PATCH_LENGTH;
    if (is_mixed)
        return PATCH_LENGTH;
    return !are_aligned_alike(args)               ? SHIFTED_PATCH_LENGTH
           : is_packed(args, CK_NORMALIZE_SOURCE) ? 0
                                                  : PATCH_LENGTH;
}

/* Runs would be gathered or scattered, or else be shifted often or stored in short parts. */
static bool prefers_patches(const ck_launcher *launcher, const ck_normalize_args *args)
{
    const ck_normalize_plan *plan = &args->plan;
    if (args->operands[CK_NORMALIZE_SOURCE].step != 1 || args->operands[CK_NORMALIZE_TARGET].step != 1)
        return true;
    return plan->length <= longest_in_patches(args) &&
           !ck_is_short_launch(launcher, (int64_t)plan->rows * plan->length / PATCH_ELEMENTS);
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
    ck_normalize_args args = {.plan = {.kind = normalize->kind,
                                       .length = (int32_t)length,
                                       .rows = (uint32_t)rows,
                                       .parameter = normalize->parameter,
                                       .narrow_parameter = (float)normalize->parameter,
                                       .reciprocal_length = 1 / (float)length,
                                       .binary_scale = ck_is_softmax(normalize->kind)
                                                           ? (float)(fabs(normalize->parameter) * M_LOG2E)
                                                           : 0}};
    if (!find_walk(views, normalize->arithmetic, &args)) {
        plan_general(launcher, views, &args.plan);
        return;
    }
    const bool stages = can_stage(&args, normalize->arithmetic);
    if (stages && plan_packed(launcher, views, &args))
        return;
    if ((!stages || prefers_patches(launcher, &args)) && ck_plan_patches(launcher, views, &args))
        return;
    if (!stages) {
        plan_general(launcher, views, &args.plan);
        return;
    }
    grid g = choose_grid(launcher, &args);
    if (g.exchange == IN_STRIPS) {
        ck_plan_strips(launcher, views, &args);
        return;
    }
    args.is_short = ck_is_short_launch(launcher, g.blocks);
    args.prefetches = !args.is_short && is_packed(&args, CK_NORMALIZE_SOURCE);
    add_shared_memory(&args, &g);
    const bool has_aligned_terms = ck_align_terms(launcher, &args);
    args.is_plain = has_aligned_terms && ck_could_be_plain(&args) && !args.stages_terms;
    launch(launcher, views, &args.plan, sizeof args, g);
}
