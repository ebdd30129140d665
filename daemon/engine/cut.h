/* Cutting a job into slices that overlap their transfers, fit its share of memory, and are soon over. */
#ifndef CK_ENGINE_CUT_H
#define CK_ENGINE_CUT_H

#include "daemon/engine/job.h"

/* Sets job->cut for the products from `first` on: all of them if they make one slice, else that one alone. */
void ck_cut_plan(ck_job *job, size_t first);

/* Whether the job, cut from its first product, is short and has its inputs at hand. Sets job->host_bytes. */
bool ck_cut_is_direct(ck_job *job);

void ck_cut_begin(const ck_cut *cut, ck_position *position);

/* False after the last slice. */
bool ck_cut_next(const ck_job *job, ck_position *position);

/* The part of an operand's view that a slice uses. */
void ck_cut_view(const ck_job *job, const ck_position *position, size_t slot, ck_desc *view);

/* How many buffers a host operand needs, and of how many bytes. */
int ck_cut_buffers(const ck_job *job, size_t slot, int64_t *bytes);

/* Whether the slice computes the final value of its part of the output. */
bool ck_cut_completes(const ck_job *job, const ck_position *position);

ck_box ck_cut_box(const ck_job *job, const ck_position *position, size_t slot);

ck_dtype ck_partial_type(ck_operand *const *product);

/* A buffer's planes lie one after the other. */
int64_t ck_buffer_bytes(ck_dtype dtype, int64_t elements);

#endif
