/*
 * Jobs take their turns on a resident tensor in the order that they came; readers share a turn. A job whose
 * work is all on one stream gives its turn up at once, and the device keeps those that follow behind it. But
 * only bulk jobs follow a bulk job in that way: any other would hold up a stream that short work needs.
 *
 * A write that fails once it has begun spoils its tensor for all. One that fails before that only marks it
 * for its own session. Either way, reads fail until all of the tensor has been written again.
 */
#ifndef CK_ENGINE_ORDER_H
#define CK_ENGINE_ORDER_H

#include "daemon/engine/run/job.h"

/* Notes, while a job is validated, that it reads a tensor, or writes so many of its elements. */
void ck_order_claim(ck_job *job, ck_tensor *tensor, bool writes, int64_t elements);

/* Puts it into the queues of its tensors. Once all are granted, it goes to its session's ready jobs. */
void ck_order_enter(ck_job *job);

/* Once all are granted: fails where a tensor that the job needs holds no good data. */
ck_status ck_order_check(const ck_job *job, ck_error *error);

/* An express stream that holds work which the job must follow, or -1. */
int ck_order_predecessor(const ck_job *job);

/* The same among the bulk streams. It does not go through the accesses, of which a run may have thousands. */
int ck_order_bulk_predecessor(const ck_job *job);

/* A job that was handed over on a bulk stream has ended. Readies those that waited for that. */
void ck_order_pass_bulk(ck_engine *engine);

/* Has a stream wait for all the work that the job must follow. */
ck_status ck_order_follow(const ck_job *job, int stream, ck_error *error);

/* All of the job's work is on this stream, before its newest fence. Leaves as ck_order_leave does. */
void ck_order_hand_over(ck_job *job, int stream);

/* Gives the accesses up, if it has not yet, and marks what a failed job was to write. */
void ck_order_leave(ck_job *job);

/* Marks the tensor that a refused request was to write, for the requests that follow it. */
void ck_order_refuse(ck_session *session, ck_tensor *tensor, const ck_error *why);

#endif
