#include "daemon/engine/run/fit.h"

#include <math.h>

#include "daemon/engine/run/lower.h"

/* Of a slice. By the row's estimate, so little work is short on any kernel, and asking would slow it down. */
#define SURELY_SHORT (1.0 / 4096)
/* A slice may be priced so much over its bound. Once it has to be halved, it is halved until it is within. */
#define TOLERANCE 1.5
/* Halving stops where it would gain no more than this. */
#define NEAR_FLOOR 1.25
/* A launch takes the loop so long to plan and to queue. */
#define LAUNCH_HOST_SECONDS 12e-6
/* No kernel is much shorter than a tenth of this, so a shorter slice_us is left to the rows. */
#define LEAST_SLICE_SECONDS 200e-6
/* In slices, for one with so many launches that the planner was stopped. */
#define UNKNOWN_LENGTH 8

static double slice_seconds(const ck_cut_bounds *bounds)
{
    return fmax(bounds->slice_seconds, LEAST_SLICE_SECONDS);
}

/* As if it ended each pass, which is the most that it may do. INFINITY where it has too many launches. */
static double price_slice(const ck_cut *cut, ck_slice slice, bool apart)
{
    const int64_t most = (int64_t)fmin(
        TOLERANCE * cut->bounds->most_seconds / CK_MOST_SLICES / LAUNCH_HOST_SECONDS, INT32_MAX);
    const int passes = cut->single ? 1 : cut->tasks->passes;
    double seconds = 0;
    for (; slice.pass < passes; slice.pass++) {
        slice.completes = slice.pass == passes - 1;
        const ck_price found = ck_lower_to_price(cut, &slice, apart, most);
        seconds = found.launches > most ? INFINITY : fmax(seconds, found.seconds);
    }
    return seconds;
}

/* Goes to the slice of this number along every axis, or to the last. False if it is there already. */
static bool move_to(const ck_cut *cut, ck_slice *slice, int64_t number)
{
    bool moved = false;
    for (int axis = 0; axis < cut->tasks->axes; axis++) {
        const int64_t step = cut->steps[axis], length = cut->tasks->lengths[axis];
        if (step >= length)
            continue;
        const int64_t begin = ck_min(number, (length - 1) / step) * step;
        moved |= begin != slice->begin[axis];
        slice->begin[axis] = begin;
        slice->lengths[axis] = ck_min(step, length - begin);
    }
    return moved;
}

/* The second slice may begin, and the last may end, where the first one's kernel cannot. */
static double price(const ck_cut *cut, bool apart)
{
    ck_slice slice;
    ck_cut_begin(cut, cut->tasks, &slice);
    double seconds = price_slice(cut, slice, apart);
    if (!cut->single && !isinf(seconds) && move_to(cut, &slice, 1))
        seconds = fmax(seconds, price_slice(cut, slice, apart));
    if (!cut->single && !isinf(seconds) && move_to(cut, &slice, INT64_MAX))
        seconds = fmax(seconds, price_slice(cut, slice, apart));
    return seconds;
}

static bool is_priced(const ck_cut *cut)
{
    return cut->bounds->backend->ops->price && cut->task_count > 0 && !cut->in_place &&
           cut->seconds > SURELY_SHORT * slice_seconds(cut->bounds);
}

/* A slice takes no less than half of its time when it is halved, so as many halvings as that allows go at
 * once. */
static double shorten(ck_cut *cut, double seconds, bool apart)
{
    ck_cut finest = *cut;
    ck_cut_halve(&finest, INT32_MAX);
    const double floor = price(&finest, apart);
    if (isinf(floor))
        return 0;
    const double bound =
        fmax(slice_seconds(cut->bounds), fmin(NEAR_FLOOR * floor, fmax(floor, cut->bounds->most_seconds)));
    while (seconds > bound &&
           ck_cut_halve(cut, (int)fmax(log2(isinf(seconds) ? UNKNOWN_LENGTH : seconds / bound), 1)))
        seconds = price(cut, apart);
    return seconds;
}

ck_status ck_cut_fit(ck_cut *cut, const ck_cut_bounds *bounds, ck_task *tasks, size_t count,
                     ck_operand **operands, bool apart, ck_error *error)
{
    const double bound = TOLERANCE * slice_seconds(bounds);
    double seconds = 0;
    do {
        ck_cut_plan(cut, bounds, tasks, count, operands);
        seconds = is_priced(cut) ? price(cut, apart) : 0;
        count = cut->task_count / 2;
    } while (seconds > bound && count > 0);
    if (seconds > bound)
        seconds = shorten(cut, seconds, apart);
    cut->seconds = fmax(cut->seconds, seconds);
    seconds = cut->task_count == 1 ? cut->seconds + tasks->setup_seconds : 0;
    if (seconds <= bounds->most_seconds)
        return CK_OK;
    return ck_fail(
        error, CK_OUT_OF_RANGE,
        "the shortest slice of this %s would hold the device for about %.1f ms, and slice_us allows "
        "%.1f: shorten the dimensions that are never cut, or use plainer types and views",
        tasks->operation->noun, 1e3 * seconds, 1e3 * bounds->most_seconds);
}

double ck_task_seconds(const ck_cut_bounds *bounds, ck_task *task, ck_operand **operands)
{
    ck_cut cut;
    ck_cut_by_passes(&cut, bounds, task, 1, operands, NULL);
    return is_priced(&cut) ? fmax(cut.seconds, price(&cut, false)) : cut.seconds;
}
