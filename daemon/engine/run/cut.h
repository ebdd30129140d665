/*
 * Cutting tasks into slices that overlap their transfers, fit a share of memory, and are soon over. A cut is
 * a pure function of the tasks and the bounds, so the same request gives the same bits under any load.
 */
#ifndef CK_ENGINE_CUT_H
#define CK_ENGINE_CUT_H

#include "daemon/engine/run/window.h"

#define CK_STAGES 4 /* slices of a job under way at once */
/* What an estimate may come to where work cannot be cut. It leaves room for its error, under four slices. */
#define CK_MOST_SLICES 2.5

typedef struct ck_cut_bounds {
    ck_backend *backend;
    double slice_seconds;
    int64_t job_bytes, panel_bytes, scratch_limit;
    double most_seconds; /* for a slice that cannot be cut further */
} ck_cut_bounds;

typedef struct ck_cut {
    const ck_cut_bounds *bounds;
    ck_task *tasks; /* several go together only in a single slice */
    ck_operand **operands;
    size_t task_count, operand_count;
    int64_t steps[CK_MAX_AXES];
    bool single;               /* one slice, which makes all passes */
    ck_task *stepped;          /* or one for each pass of this task. Those before it run in the first */
    bool in_place;             /* a plain upload or download: the resident tensor is the buffer */
    double seconds;            /* of one slice */
    int64_t accumulator_bytes; /* where the sum is cut */
} ck_cut;

/* Takes as many of these tasks as make one slice, or else the first. `operands` lists theirs in order. */
void ck_cut_plan(ck_cut *cut, const ck_cut_bounds *bounds, ck_task *tasks, size_t count,
                 ck_operand **operands);

/* Halves the slices of one task so many times, or as often as they can be. False if that is never. */
bool ck_cut_halve(ck_cut *cut, int times);

/* Takes all of these tasks, however long. Only the passes of one of them take turns. */
void ck_cut_by_passes(ck_cut *cut, const ck_cut_bounds *bounds, ck_task *tasks, size_t count,
                      ck_operand **operands, ck_task *stepped);

/* The first slice of one of its tasks. */
void ck_cut_begin(const ck_cut *cut, const ck_task *task, ck_slice *slice);

/* False after the last slice. */
bool ck_cut_next(const ck_cut *cut, ck_slice *slice);

/* The part of an operand's view that a slice uses. */
void ck_cut_view(const ck_cut *cut, const ck_slice *slice, const ck_operand *operand, ck_desc *view);

/* How many buffers an operand needs, and of how many bytes. */
int ck_cut_buffers(const ck_cut *cut, const ck_operand *operand, int64_t *bytes);

/* The part of an output that a slice completes. A single slice may be NULL. */
ck_box ck_cut_box(const ck_cut *cut, const ck_slice *slice, const ck_operand *output);

/* A buffer's planes lie one after the other. */
int64_t ck_buffer_bytes(ck_dtype dtype, int64_t elements);

#endif
