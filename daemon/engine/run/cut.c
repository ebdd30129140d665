#include "daemon/engine/run/cut.h"

#include <math.h>
#include <string.h>

#define TILE 256  /* cuts fall on multiples of this, which every kernel's tile divides, */
#define FINEST 32 /* and never inside an FP4 block */
/* One launch for a whole group is worth a longer wait for others. */
#define LIST_SLICES 2

static bool is_tiled(const ck_task *task)
{
    return task->operation->cut == CK_CUT_TILES;
}

/* ---- Walking the slices ---- */

static int first_summed(const ck_task *task)
{
    return task->axes - (task->accumulator ? 1 + task->more_summed : 0);
}

static bool ends_sum(const ck_task *task, const ck_slice *slice)
{
    for (int axis = first_summed(task); axis < task->axes; axis++)
        if (slice->begin[axis] + slice->lengths[axis] < task->lengths[axis])
            return false;
    return true;
}

void ck_cut_begin(const ck_cut *cut, const ck_task *task, ck_slice *slice)
{
    *slice = (ck_slice){.opens_pass = true};
    memcpy(slice->lengths, cut->single ? task->lengths : cut->steps, sizeof slice->lengths);
    slice->completes =
        cut->single ? !cut->stepped || cut->stepped->passes == 1 : task->passes == 1 && ends_sum(task, slice);
}

bool ck_cut_next(const ck_cut *cut, ck_slice *slice)
{
    const ck_task *task = cut->tasks;
    if (cut->stepped) {
        slice->completes = ++slice->pass == cut->stepped->passes - 1;
        return slice->pass < cut->stepped->passes;
    }
    if (cut->single)
        return false;
    slice->opens_pass = true;
    for (int back = 1; back <= task->axes && slice->opens_pass; back++) {
        /* Rows run faster than columns, so that a panel of a weight stays on the device while rows pass by.
         */
        const int axis = task->axes - (is_tiled(task) && (back == 2 || back == 3) ? 5 - back : back);
        const int64_t next = slice->begin[axis] + cut->steps[axis];
        slice->begin[axis] = next < task->lengths[axis] ? next : 0;
        slice->lengths[axis] = ck_min(cut->steps[axis], task->lengths[axis] - slice->begin[axis]);
        slice->opens_pass = slice->begin[axis] == 0;
    }
    slice->pass += slice->opens_pass;
    slice->completes = slice->pass == task->passes - 1 && ends_sum(task, slice);
    return slice->pass < task->passes;
}

void ck_cut_view(const ck_cut *cut, const ck_slice *slice, const ck_operand *operand, ck_desc *view)
{
    ck_desc_copy(view, &operand->desc);
    for (int dim = 0; !cut->single && dim < view->rank; dim++) {
        const int axis = operand->axes[dim];
        if (axis != CK_NO_AXIS && slice->lengths[axis] < view->lengths[dim])
            ck_desc_narrow(view, dim, slice->begin[axis], slice->lengths[axis]);
    }
}

ck_box ck_cut_box(const ck_cut *cut, const ck_slice *slice, const ck_operand *output)
{
    ck_box box = {.slot = output->slot};
    for (int dim = 0; dim < output->desc.rank; dim++) {
        if (output->added >> dim & 1)
            continue;
        const bool whole = cut->single || output->axes[dim] == CK_NO_AXIS;
        box.begin[box.rank] = whole ? 0 : slice->begin[output->axes[dim]];
        box.lengths[box.rank++] = whole ? output->desc.lengths[dim] : slice->lengths[output->axes[dim]];
    }
    return box;
}

int64_t ck_buffer_bytes(ck_dtype dtype, int64_t elements)
{
    return ck_aligned(ck_plane_bytes(dtype, CK_PLANE_DATA, elements)) +
           ck_plane_bytes(dtype, CK_PLANE_SCALES, elements);
}

int ck_cut_buffers(const ck_cut *cut, const ck_operand *operand, int64_t *bytes)
{
    *bytes = 0;
    if (operand->tensor)
        return 0;
    ck_slice first;
    ck_desc view;
    ck_window window;
    ck_cut_begin(cut, cut->tasks, &first);
    ck_cut_view(cut, &first, operand, &view);
    bool moves = false;
    for (int dim = 0; dim < view.rank && view.affine && !operand->whole; dim++)
        moves |= view.lengths[dim] < operand->desc.lengths[dim] && operand->desc.strides[dim] != 0;
    ck_window_fit(&window, &view, &operand->shape, operand->whole);
    *bytes = ck_buffer_bytes(operand->shape.dtype, window.elements);
    return moves ? CK_STAGES : 1;
}

/* ---- What a slice costs ---- */

/* In doubles, since a client may state shapes whose products overflow. */
typedef struct demand {
    double seconds, bytes, accumulator_bytes;
    double excess; /* bytes by which windows pass the panel size */
} demand;

/* The arithmetic and the memory work at the same time. The steps of views come on top. */
static double seconds_of(const ck_task *task, const int64_t *lengths, const ck_device_info *device)
{
    /* As many rows as can be merged all count alike, so that they are cut alike. */
    const int64_t least_rows =
        task->operation->stacked && is_tiled(task) && task->axes == 3 ? CK_MERGE_ROWS : 0;
    double bytes = 0, steps = 0;
    for (int role = 0; role < CK_MAX_ROLES; role++) {
        const ck_operand *operand = task->operands[role];
        if (!operand)
            continue;
        double elements = 1;
        for (int dim = 0; dim < operand->desc.rank; dim++)
            if (operand->axes[dim] != CK_NO_AXIS)
                elements *= (double)ck_max(lengths[operand->axes[dim]], operand->axes[dim] ? 0 : least_rows);
        bytes += elements * ck_dtype_bits(operand->shape.dtype) / 8;
        steps += elements * operand->view_steps;
    }
    return fmax(task->operation->seconds(task, lengths, device), bytes / device->rates.bytes) +
           steps / device->rates.view_steps;
}

static demand measure(const ck_cut *cut)
{
    const ck_task *task = cut->tasks;
    demand asked = {0};
    for (size_t i = 0; i < cut->task_count && !cut->in_place; i++)
        asked.seconds += seconds_of(&task[i], i ? task[i].lengths : cut->steps, &cut->bounds->backend->info);
    for (size_t i = 0; i < cut->operand_count; i++) {
        int64_t bytes = 0;
        /* No cut makes a whole operand smaller. */
        if ((cut->task_count == 1 && cut->operands[i]->whole) ||
            !ck_cut_buffers(cut, cut->operands[i], &bytes))
            continue;
        asked.bytes += cut->in_place ? 0 : (double)bytes * (cut->single ? 1 : CK_STAGES);
        asked.excess += (double)ck_max(bytes - cut->bounds->panel_bytes, 0);
    }
    bool sum_is_cut = false;
    for (int axis = first_summed(task); axis < task->axes; axis++)
        sum_is_cut |= cut->steps[axis] < task->lengths[axis];
    if (sum_is_cut) {
        asked.accumulator_bytes =
            (double)(task->partial_bytes ? task->partial_bytes : ck_dtype_bytes(task->accumulator, 1));
        for (int axis = 0; axis < first_summed(task); axis++)
            asked.accumulator_bytes *= (double)cut->steps[axis];
    }
    return asked;
}

static bool is_too_long(const ck_cut *cut, const demand *asked)
{
    return asked->seconds > cut->bounds->slice_seconds * (cut->task_count > 1 ? LIST_SLICES : 1);
}

static bool is_too_large(const ck_cut *cut, const demand *asked)
{
    return asked->bytes + asked->accumulator_bytes > (double)cut->bounds->job_bytes;
}

/* ---- Choosing the steps ---- */

static int64_t half_of(const ck_cut *cut, int axis)
{
    const int64_t step = cut->steps[axis], half = ck_ceil_div(step, 2);
    if (axis < cut->tasks->axes - (is_tiled(cut->tasks) ? 3 : 1))
        return half;
    return ck_min(step, ck_round_up(half, step > TILE ? TILE : FINEST));
}

static demand measure_halved(const ck_cut *cut, int axis)
{
    ck_cut halved = *cut;
    halved.steps[axis] = half_of(cut, axis);
    return measure(&halved);
}

/* Whether halving an axis brings something down that is over its bound. */
static bool halving_helps(const ck_cut *cut, int axis, bool for_panels)
{
    if (half_of(cut, axis) == cut->steps[axis])
        return false;
    const demand now = measure(cut), then = measure_halved(cut, axis);
    return (is_too_long(cut, &now) && then.seconds < now.seconds) ||
           (for_panels && then.excess < now.excess) ||
           (is_too_large(cut, &now) &&
            (then.bytes < now.bytes || then.accumulator_bytes < now.accumulator_bytes));
}

/* Of one of the last three axes of tiles. The sum counts for less: it needs an accumulator. */
static int64_t weight_of(const ck_cut *cut, int axis)
{
    return cut->steps[axis] * (axis == cut->tasks->axes - 1 ? 1 : 16);
}

/* Halves the longest of them that helps. */
static bool halve_tile(ck_cut *cut)
{
    const int sum = cut->tasks->axes - 1;
    int64_t longest = 0;
    int best = -1;
    for (int axis = sum - 2; axis <= sum; axis++) {
        const int64_t length = weight_of(cut, axis);
        if (length > longest && halving_helps(cut, axis, false)) {
            longest = length;
            best = axis;
        }
    }
    if (best >= 0)
        cut->steps[best] = half_of(cut, best);
    return best >= 0;
}

static void cut_tiles(ck_cut *cut)
{
    int64_t *steps = cut->steps;
    const int rows = cut->tasks->axes - 3;
    /* Thinner panels would starve the kernel, unless the panel size itself asks for them. */
    const int64_t thinnest = ck_min(TILE, ck_max(CK_MERGE_ROWS, cut->bounds->panel_bytes / (32 * CK_KIB)));
    for (int axis = 0; axis < rows; axis++)
        while (halving_helps(cut, axis, true))
            steps[axis] = half_of(cut, axis);
    while (steps[rows] > thinnest && measure_halved(cut, rows).excess < measure(cut).excess)
        steps[rows] = half_of(cut, rows);
    while (halve_tile(cut))
        continue;
}

static void cut_ranges(ck_cut *cut)
{
    const int axes = cut->tasks->axes;
    for (int axis = 0; axis < axes; axis++) {
        while (halving_helps(cut, axis, true))
            cut->steps[axis] = half_of(cut, axis);
        const demand asked = measure(cut);
        if (!is_too_long(cut, &asked) && asked.excess == 0)
            return;
        if (axis + 1 < axes)
            cut->steps[axis] = 1;
    }
}

/* Small inputs are sent once, and so is one that is read in several passes, where there is room for it. */
static demand leave_uncut(ck_cut *cut, size_t count)
{
    const ck_task *first = cut->tasks;
    cut->task_count = count;
    cut->operand_count = 0;
    cut->in_place =
        count == 1 && first->plain_copy && !first->operands[0]->tensor != !first->operands[1]->tensor;
    for (const ck_task *task = first; task < first + count; task++) {
        const int64_t most =
            task->passes > 1 ? cut->bounds->job_bytes / (2 * CK_STAGES) : cut->bounds->panel_bytes / 16;
        for (int role = 0; role < CK_MAX_ROLES; role++) {
            ck_operand *operand = task->operands[role];
            cut->operand_count += operand != NULL;
            if (operand && !operand->tensor)
                operand->whole = operand->indexed ||
                                 (!operand->output && !cut->in_place &&
                                  (!operand->desc.affine ||
                                   ck_planes_bytes(operand->shape.dtype, operand->shape.elements) <= most));
        }
    }
    return measure(cut);
}

/* Goes on from the steps that it has. */
static void divide(ck_cut *cut, demand asked)
{
    if (cut->task_count == 1 && (is_too_long(cut, &asked) || asked.excess > 0 || is_too_large(cut, &asked))) {
        cut->single = false;
        (is_tiled(cut->tasks) ? cut_tiles : cut_ranges)(cut);
        cut->single = memcmp(cut->steps, cut->tasks->lengths, sizeof cut->steps) == 0;
        asked = measure(cut);
    }
    cut->seconds = asked.seconds;
    cut->accumulator_bytes = (int64_t)fmin(asked.accumulator_bytes, 0x1p60);
}

void ck_cut_plan(ck_cut *cut, const ck_cut_bounds *bounds, ck_task *tasks, size_t count,
                 ck_operand **operands)
{
    *cut = (ck_cut){bounds, tasks, operands, .single = true};
    if (count == 0)
        return;
    memcpy(cut->steps, tasks->lengths, sizeof cut->steps);
    demand asked = leave_uncut(cut, count);
    while (cut->task_count > 1 && (is_too_long(cut, &asked) || is_too_large(cut, &asked)))
        asked = leave_uncut(cut, cut->task_count / 2);
    divide(cut, asked);
}

/* Ranges and batches go in order. Among the last three axes of tiles it is the longest, as in halve_tile. */
static int next_to_halve(const ck_cut *cut)
{
    const int axes = cut->tasks->axes, in_order = is_tiled(cut->tasks) ? axes - 3 : axes;
    int best = -1;
    for (int axis = 0; axis < axes && (best < 0 || best >= in_order); axis++)
        if (half_of(cut, axis) < cut->steps[axis] &&
            (best < 0 || weight_of(cut, axis) > weight_of(cut, best)))
            best = axis;
    return best;
}

bool ck_cut_halve(ck_cut *cut, int times)
{
    int done = 0;
    for (int axis; done < times && (axis = next_to_halve(cut)) >= 0; done++) {
        cut->steps[axis] = half_of(cut, axis);
        cut->single = false;
    }
    divide(cut, measure(cut));
    return done > 0;
}

void ck_cut_by_passes(ck_cut *cut, const ck_cut_bounds *bounds, ck_task *tasks, size_t count,
                      ck_operand **operands, ck_task *stepped)
{
    *cut = (ck_cut){bounds, tasks, operands, .single = true, .stepped = stepped};
    memcpy(cut->steps, tasks->lengths, sizeof cut->steps);
    cut->seconds = leave_uncut(cut, count).seconds;
}
