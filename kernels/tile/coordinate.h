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

#endif
