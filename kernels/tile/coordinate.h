/*
 * An index into a descriptor that keeps its offset as it moves. A move touches only the steps whose input it
 * changes, and divides only where a remainder carries. It may leave the lengths and come back; while it is
 * outside, `offset` and `valid` mean nothing.
 */
#ifndef CK_TILE_COORDINATE_H
#define CK_TILE_COORDINATE_H

#include "kernels/tile/multi_index.h"

typedef struct ck_coordinate {
    int64_t offset;
    bool valid;
    int64_t values[CK_MAX_VARIABLES]; /* the index comes first */
    int64_t inputs[CK_MAX_STEPS];
} ck_coordinate;

CK_INLINE void ck_coordinate_init(ck_coordinate *coordinate, const ck_desc *desc, const ck_index *index)
{
    int64_t offset = desc->offset;
    for (int dim = 0; dim < desc->rank; dim++) {
        coordinate->values[dim] = index->at[dim];
        offset = ck_wrapping_mad(index->at[dim], desc->strides[dim], offset);
    }
    coordinate->valid = true;
    for (int at = desc->step_count - 1; at >= 0; at--) {
        const ck_step *step = &desc->steps[at];
        const int64_t input =
            ck_desc_add_terms(desc, step->first_term, step->term_count, coordinate->values, step->constant);
        coordinate->inputs[at] = input;
        coordinate->valid &= ck_step_admits(step, input);
        ck_step_run(step, input, &coordinate->values[CK_QUOTIENT(at)]);
    }
    coordinate->offset = ck_desc_add_terms(desc, 0, desc->offset_terms, coordinate->values, offset);
}

/* Moves a step's input by `change`, and writes how far that moves its two results. */
CK_INLINE void ck_step_move(const ck_step *step, int64_t change, int64_t *input, int64_t results[2],
                            int64_t changes[2])
{
    int64_t moved[2] = {results[0], ck_wrapping_mad(change, 1, results[1])};
    const bool no_carry =
        step->kind == CK_STEP_DIVIDE && *input >= 0 && (uint64_t)moved[1] < (uint64_t)step->length;
    *input = ck_wrapping_mad(change, 1, *input);
    if (change != 0 && !no_carry)
        ck_step_run(step, *input, moved);
    for (int i = 0; i < 2; i++) {
        changes[i] = ck_wrapping_mad(results[i], -1, moved[i]);
        results[i] = moved[i];
    }
}

CK_INLINE void ck_coordinate_move(ck_coordinate *coordinate, const ck_desc *desc, const ck_index *by)
{
    int64_t changes[CK_MAX_VARIABLES];
    int64_t offset = coordinate->offset;
    for (int dim = 0; dim < desc->rank; dim++) {
        changes[dim] = by->at[dim];
        coordinate->values[dim] += by->at[dim];
        offset = ck_wrapping_mad(by->at[dim], desc->strides[dim], offset);
    }
    coordinate->valid = true;
    for (int at = desc->step_count - 1; at >= 0; at--) {
        const ck_step *step = &desc->steps[at];
        ck_step_move(step, ck_desc_add_terms(desc, step->first_term, step->term_count, changes, 0),
                     &coordinate->inputs[at], &coordinate->values[CK_QUOTIENT(at)],
                     &changes[CK_QUOTIENT(at)]);
        coordinate->valid &= ck_step_admits(step, coordinate->inputs[at]);
    }
    coordinate->offset = ck_desc_add_terms(desc, 0, desc->offset_terms, changes, offset);
}

/* Neighbours along a dimension that lie one stride apart, and are all valid or all invalid. */
typedef struct ck_run {
    int64_t count, stride;
} ck_run;

/* How many of value, value + slope, ..., up to `most`, come before the first outside [0, length). */
CK_INLINE int64_t ck_count_inside(int64_t value, int64_t slope, int64_t length, int64_t most)
{
    if (slope == 0)
        return most;
    const int64_t room = slope > 0 ? length - 1 - value : value, pace = slope > 0 ? slope : -slope;
    return ck_min(most, 1 + (pace == 1 ? room : room / pace));
}

/* How many of them come before the first that is no longer on the same side of [0, length). */
CK_INLINE int64_t ck_count_outside(int64_t value, int64_t slope, int64_t length, int64_t most)
{
    if (value < 0)
        return slope > 0 ? ck_min(most, ck_ceil_div(-value, slope)) : most;
    return slope < 0 ? ck_min(most, ck_ceil_div(value - length + 1, -slope)) : most;
}

/* The run that starts here, of at least one element and at most `most`, which must stay within the length. */
CK_INLINE ck_run ck_coordinate_run(const ck_coordinate *coordinate, const ck_desc *desc, int dim,
                                   int64_t most)
{
    int64_t slopes[CK_MAX_VARIABLES];
    for (int other = 0; other < desc->rank; other++)
        slopes[other] = other == dim;
    ck_run run = {most, 0};
    for (int at = desc->step_count - 1; at >= 0 && run.count > 1; at--) {
        const ck_step *step = &desc->steps[at];
        const int64_t slope = ck_desc_add_terms(desc, step->first_term, step->term_count, slopes, 0);
        if (!ck_step_admits(step, coordinate->inputs[at])) {
            run.count = ck_count_outside(coordinate->inputs[at], slope, step->length, run.count);
            return run;
        }
        const bool laps = step->kind != CK_STEP_GUARD && (slope >= step->length || slope <= -step->length);
        slopes[CK_QUOTIENT(at)] = laps ? slope / step->length : 0;
        slopes[CK_REMAINDER(at)] = laps ? slope % step->length : slope;
        run.count = step->kind == CK_STEP_SWIZZLE && slope != 0
                        ? 1
                        : ck_count_inside(coordinate->values[CK_REMAINDER(at)], slopes[CK_REMAINDER(at)],
                                          step->length, run.count);
    }
    if (run.count > 1)
        run.stride = ck_desc_add_terms(desc, 0, desc->offset_terms, slopes, desc->strides[dim]);
    return run;
}

#endif
