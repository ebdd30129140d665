/* Plans a norm or a softmax in patches. It lays out each shape of patch that may suit, and takes the fastest.
 */
#include <math.h>
#include <string.h>

#include "daemon/device/plan/patch.h"

#define MOST_PANELS 8
/* A patch or a chunk that is cut smaller leaves most threads idle. */
#define LEAST_ELEMENTS 512
/* In a chunk of rows that are read twice, the source takes one part in so many of the most shared memory. */
#define REREAD_SHARE 3
#define JOINED_CHUNKS 4 /* for a thread, unless a row has too many for that */
#define LINE_ALIGNMENT 128

/* The clocks of a multiprocessor for a block, fitted to an H100. First those for its instructions: */
#define BLOCK_CLOCKS 968.0
#define RUN_CLOCKS 158.0        /* for one of each thread, */
#define SOURCE_TURN_CLOCKS 45.0 /* and for each further turn of the banks in that */
#define TARGET_TURN_CLOCKS 31.0
#define PANEL_CLOCKS 256.0
#define ENDS_CLOCKS 3.9   /* for a line of the target that has some */
#define TERMS_CLOCKS 51.0 /* for a weight and a bias of each thread */
#define MESSAGE_CLOCKS 63.0
/* They grow by this over the square of the blocks that are resident, since those wait at times. */
#define WAITING 5.3
#define CLUSTER_WAITING 8.2
#define UNIT_SHARED_BYTES (228 << 10)
#define WIDE_BLOCKS 3 /* the most that are resident in f64 */
/* Then those for memory, beside its bytes: for a line of the source, and one of the target that cuts sectors.
 */
#define LINE_CLOCKS 1.6
#define CUT_LINE_CLOCKS 2.8
#define SHARED_CUT_CLOCKS 6.3 /* if other patches write the rest of those, and there are no clusters */
#define REREADING 1.6         /* the time of three launches, over that of one, */
#define JOIN_CLOCKS 1500.0    /* and for each chunk of a thread that joins moments */

typedef struct choice {
    ck_patch_args args;
    int64_t shared_bytes;
    double clocks; /* of all launches */
} choice;

/* Whether a patch may have several matrices. */
static bool can_stack(const ck_patch_args *args)
{
    bool can = args->rows.rank > 2;
    for (int role = CK_NORMALIZE_SOURCE; role <= CK_NORMALIZE_TARGET; role++)
        can &= ck_has_packed_matrices(args, &args->rows.operands[role]) &&
               args->rows.operands[role].strides[2] == ck_rows_across(args) * args->rows.plan.length;
    return can;
}

/* Then results can replace the source in its box. */
static bool lie_alike(const ck_normalize_args *rows)
{
    const ck_rows_operand *source = &rows->operands[CK_NORMALIZE_SOURCE],
                          *target = &rows->operands[CK_NORMALIZE_TARGET];
    bool alike =
        source->size == target->size && source->step == target->step && ck_start_alike(source, target);
    for (int dim = 1; dim < rows->rank; dim++)
        alike &= source->strides[dim] == target->strides[dim];
    return alike;
}

static bool takes_clusters(const ck_patch_args *args)
{
    return args->pass == CK_PATCH_ALL && args->rows.plan.chunks > 1;
}

static int64_t most_shared(const ck_launcher *launcher)
{
    return ck_min(launcher->gpu->shared_bytes, CK_NORMALIZE_PAIR_SHARED);
}

static int64_t scratch_bytes(const ck_patch_args *args)
{
    const ck_normalize_plan *plan = &args->rows.plan;
    return args->pass == CK_PATCH_ALL
               ? 0
               : (plan->chunks + INT64_C(1)) * plan->rows * (int64_t)sizeof(ck_moments);
}

static void set_patches(ck_patch_args *args, int64_t group, int64_t height)
{
    args->group = (uint32_t)group;
    args->height = (int32_t)height;
    args->patches = (uint32_t)ck_ceil_div(group, height);
    args->by_patches = ck_magic32_make(args->patches);
    args->chunk_blocks = args->rows.plan.rows / args->group * args->patches;
    /* Where a power of two has as large a team, its members do not share waves. */
    const int32_t rounded = 1 << ck_ceil_log2(ck_min(height, CK_ROWS_THREADS));
    const bool is_tight =
        rounded > CK_PATCH_FEW_SEATS && CK_ROWS_THREADS / height > CK_ROWS_THREADS / rounded;
    args->seats = is_tight ? args->height : rounded;
    args->by_seats = ck_magic32_make(args->seats);
    args->team = CK_ROWS_THREADS / args->seats;
}

/* Into patches of up to so many rows, with so many chunks. In a cluster, the last chunks may be empty. */
static void cut(ck_patch_args *args, int64_t rows, int64_t chunks)
{
    ck_normalize_plan *plan = &args->rows.plan;
    const int64_t across = ck_rows_across(args);
    plan->chunk_length =
        (int32_t)ck_min(ck_round_up(ck_ceil_div(plan->length, chunks), CK_ROWS_PIECE), plan->length);
    plan->chunks =
        (int32_t)(args->pass == CK_PATCH_ALL ? chunks : ck_ceil_div(plan->length, plan->chunk_length));
    const bool stacks = rows >= 2 * across && chunks == 1 && can_stack(args);
    const int64_t even = ck_round_up(ck_ceil_div(across, ck_ceil_div(across, rows)), CK_ROWS_PIECE);
    const int64_t group = stacks ? across * args->rows.walk.lengths[2] : across;
    set_patches(args, group, ck_min(stacks ? rows / across * across : ck_min(rows, even), group));
}

/* The weight and the bias, and a cluster's inbox. Returns where the boxes may begin. */
static int64_t reserve(ck_patch_args *args)
{
    const ck_normalize_plan *plan = &args->rows.plan;
    const int64_t size = ck_rows_are_wide(&args->rows) ? sizeof(double) : sizeof(float);
    const int64_t terms = ck_is_softmax(plan->kind) ? 0 : 2 * size * plan->chunk_length;
    const int64_t messages = takes_clusters(args) ? plan->chunks * args->seats : 0;
    args->inbox = (int32_t)(CK_NORMALIZE_PACKED_RESERVED(size) + ck_round_up(terms, CK_ROWS_PIECE));
    return ck_round_up(args->inbox + CK_ROWS_PIECE + 2 * size * messages, LINE_ALIGNMENT);
}

static double estimate(const ck_gpu *gpu, const choice *c, ck_box_size source, ck_box_size target)
{
    const ck_patch_args *args = &c->args;
    const ck_normalize_plan *plan = &args->rows.plan;
    const bool clusters = takes_clusters(args);
    const double blocks = (double)args->chunk_blocks * plan->chunks;
    const double panels = (double)ck_ceil_div(plan->chunk_length, args->panel_length);
    const double runs =
        (double)ck_ceil_div(args->height, CK_ROWS_THREADS) * plan->chunk_length / (args->team * CK_ROWS_RUN);
    const double ends = args->boxes[CK_NORMALIZE_TARGET].has_ends ? (double)target.lines : 0;
    const double terms =
        ck_is_softmax(plan->kind) ? 0 : (double)ck_ceil_div(plan->chunk_length, CK_ROWS_THREADS);
    const double issue = BLOCK_CLOCKS + terms * TERMS_CLOCKS + panels * (PANEL_CLOCKS + ends * ENDS_CLOCKS) +
                         (clusters ? plan->chunks * MESSAGE_CLOCKS : 0) +
                         runs * (RUN_CLOCKS + (source.bank_turns - 1) * SOURCE_TURN_CLOCKS +
                                 (target.bank_turns - 1) * TARGET_TURN_CLOCKS);
    const bool wide = ck_rows_are_wide(&args->rows);
    const double resident =
        (double)ck_min(UNIT_SHARED_BYTES / (c->shared_bytes + 1024), wide ? WIDE_BLOCKS : 4 + clusters);
    /* In f64, a further row for each thread never pays for a resident block. */
    if (wide && args->height > CK_ROWS_THREADS && resident < WIDE_BLOCKS)
        return INFINITY;
    const double bytes =
        (double)plan->rows * plan->length / blocks *
        (args->rows.operands[CK_NORMALIZE_SOURCE].size + args->rows.operands[CK_NORMALIZE_TARGET].size);
    const bool shares_cuts = args->boxes[CK_NORMALIZE_TARGET].lines == CK_LINES_OF_COLUMNS && !clusters;
    const double cut_clocks = shares_cuts ? SHARED_CUT_CLOCKS : CUT_LINE_CLOCKS;
    const double memory = bytes * gpu->units * gpu->clock_hz / gpu->bytes_per_second +
                          (double)source.lines * LINE_CLOCKS +
                          (target.cuts_sectors ? panels * (double)target.lines * cut_clocks : 0);
    const double once =
        hypot(issue * (1 + (clusters ? CLUSTER_WAITING : WAITING) / (resident * resident)), memory) *
        fmax(blocks / gpu->units, 1);
    return args->pass == CK_PATCH_ALL ? once
                                      : once * REREADING + JOIN_CLOCKS * plan->chunks / CK_ROWS_THREADS;
}

/* Tries each count of panels for a patch that is cut. */
static void consider(const ck_launcher *launcher, choice *trial, choice *best)
{
    ck_patch_args *args = &trial->args;
    const ck_normalize_plan *plan = &args->rows.plan;
    const int64_t most = most_shared(launcher);
    const int64_t elements = (int64_t)args->height * plan->chunk_length;
    if (elements * args->rows.operands[CK_NORMALIZE_SOURCE].size > most ||
        (elements < LEAST_ELEMENTS && (args->patches > 1 || plan->chunks > 1)) ||
        (plan->chunks == 1 && args->pass != CK_PATCH_ALL) ||
        scratch_bytes(args) > ck_max(ck_scratch_room(launcher), 0))
        return;
    const int64_t place = reserve(args);
    const ck_box_size source = ck_lay_out_patch_box(args, CK_NORMALIZE_SOURCE, plan->chunk_length, place);
    const bool in_place = lie_alike(&args->rows);
    const bool is_whole =
        in_place || args->height > ck_rows_across(args) || (args->team == 1 && plan->chunks == 1);
    const int64_t turn = (int64_t)args->team * (args->team % 2 ? CK_ROWS_PIECE : CK_ROWS_RUN);
    for (int panels = 1; panels <= (is_whole ? 1 : MOST_PANELS); panels *= 2) {
        args->panel_length =
            (int32_t)ck_min(ck_round_up(ck_ceil_div(plan->chunk_length, panels), turn), plan->chunk_length);
        const int64_t target_place = place + (in_place ? 0 : source.bytes);
        const ck_box_size target =
            ck_lay_out_patch_box(args, CK_NORMALIZE_TARGET, args->panel_length, target_place);
        trial->shared_bytes = target_place + target.bytes;
        trial->clocks =
            trial->shared_bytes > most ? INFINITY : estimate(launcher->gpu, trial, source, target);
        if (trial->clocks < best->clocks)
            *best = *trial;
    }
}

/* Powers of two, and some heights between them that suit other teams or fit more blocks. */
static int64_t next_count(int64_t count)
{
    static const int counts[] = {32, 40, 48, 64, 80, 128, 192, 256};
    for (size_t i = 0; i + 1 < CK_COUNT(counts); i++)
        if (counts[i] == count)
            return counts[i + 1];
    return 2 * count;
}

static choice choose(const ck_launcher *launcher, const ck_normalize_args *rows)
{
    choice trial = {0}, best = {.clocks = INFINITY};
    /* After an assignment, clang-tidy would take it to be zero still. */
    memcpy(&trial.args.rows, rows, sizeof *rows);
    const int64_t row_bytes = (int64_t)rows->plan.length * rows->operands[CK_NORMALIZE_SOURCE].size;
    const int64_t across = ck_rows_across(&trial.args);
    const int64_t most_rows = can_stack(&trial.args) ? across * rows->walk.lengths[2] : across;
    for (int64_t count = 1;
         count < 2 * most_rows && count <= ck_max(most_shared(launcher) / row_bytes, CK_ROWS_THREADS);
         count = next_count(count)) {
        const bool can_chunk = count <= CK_ROWS_THREADS && count < 2 * across;
        const int most_chunks = can_chunk && launcher->gpu->target == CK_SM90A ? CK_NORMALIZE_CLUSTER : 1;
        trial.args.pass = CK_PATCH_ALL;
        for (int chunks = 1; chunks <= most_chunks; chunks *= 2) {
            cut(&trial.args, count, chunks);
            consider(launcher, &trial, &best);
        }
        if (can_chunk) {
            trial.args.pass = CK_PATCH_MEASURE;
            /* A weight and a bias take as much room as some rows. */
            cut(&trial.args, count,
                ck_ceil_div(ck_max(count, CK_ROWS_RUN) * row_bytes, most_shared(launcher) / REREAD_SHARE));
            consider(launcher, &trial, &best);
        }
    }
    return best;
}

static void launch(ck_launcher *launcher, const ck_patch_args *args, int64_t shared_bytes)
{
    const ck_normalize_plan *plan = &args->rows.plan;
    const bool clusters = takes_clusters(args);
    const int64_t blocks = (int64_t)args->chunk_blocks * (args->pass == CK_PATCH_JOIN ? 1 : plan->chunks);
    const ck_rows_kernel first = clusters ? CK_KERNEL_NORM_PATCH_CLUSTER : CK_KERNEL_NORM_PATCHES;
    ck_launch_rows_kernel(launcher, first + (ck_rows_are_wide(&args->rows) ? 2 : ck_is_softmax(plan->kind)),
                          ck_round_up(blocks, clusters ? CK_NORMALIZE_CLUSTER : 1), shared_bytes, args,
                          sizeof *args);
}

/* Its teams suit the count of chunks, and it has no use for matrices. */
static void launch_join(ck_launcher *launcher, ck_patch_args args)
{
    const ck_normalize_plan *plan = &args.rows.plan;
    const int team_shift = ck_ceil_log2(ck_min(ck_ceil_div(plan->chunks, JOINED_CHUNKS), CK_ROWS_THREADS));
    args.pass = CK_PATCH_JOIN;
    set_patches(&args, plan->rows, CK_ROWS_THREADS >> team_shift);
    launch(launcher, &args, CK_NORMALIZE_PACKED_RESERVED(sizeof(double)));
}

bool ck_plan_patches(ck_launcher *launcher, const ck_view *const *views, const ck_normalize_args *rows)
{
    for (int role = CK_NORMALIZE_SOURCE; role <= CK_NORMALIZE_TARGET; role++)
        if (ck_is_transposed(&rows->operands[role]) && rows->operands[role].strides[1] != 1)
            return false;
    if (!ck_rows_share_terms(rows))
        return false;
    choice chosen = choose(launcher, rows);
    ck_patch_args *args = &chosen.args;
    if (isinf(chosen.clocks) || ((int64_t)args->height * args->rows.plan.chunk_length < LEAST_ELEMENTS &&
                                 !ck_is_short_launch(launcher, args->chunk_blocks)))
        return false;
    if (args->pass == CK_PATCH_MEASURE) {
        args->rows.plan.moments = launcher->scratch(launcher, scratch_bytes(args));
        launch(launcher, args, chosen.shared_bytes);
        launch_join(launcher, *args);
        args->pass = CK_PATCH_WRITE;
    }
    launch(launcher, args, chosen.shared_bytes);
    /* The estimate takes it that neighbouring patches use the rest of a short line's sectors. */
    const double estimated = launcher->seconds + chosen.clocks / launcher->gpu->clock_hz;
    for (int role = CK_NORMALIZE_SOURCE; role <= CK_NORMALIZE_TARGET; role++)
        ck_price_view(launcher, views[role], CK_BEST_ORDER, role == CK_NORMALIZE_TARGET);
    launcher->seconds = fmax(launcher->seconds, estimated);
    return true;
}
