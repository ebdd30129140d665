/* The requests that make, name and let go of tensors and shared regions, and the ids that clients give them.
 */
#ifndef CK_ENGINE_HANDLES_H
#define CK_ENGINE_HANDLES_H

#include "daemon/engine/job.h"

/* These two lend what they find. */
ck_status ck_find_tensor(const ck_session *session, const ck_operand_spec *spec, bool to_write,
                         ck_tensor **tensor, ck_error *error);
ck_status ck_find_shared(const ck_session *session, uint64_t id, ck_shared **shared, ck_error *error);

/* Open, Release, Remove and Unshare take effect at once. An Open fills `facts`. */
ck_status ck_handle_request(ck_session *session, const ck_request *request, ck_tensor_facts *facts,
                            ck_error *error);

/* Create binds its id at once. Its job takes the memory and zeroes it. */
ck_status ck_create_prepare(ck_job *job, const ck_request *request, ck_error *error);
/* `least` is the memory that it needs, or INT64_MAX where no wait would make room for it. */
ck_status ck_create_start(ck_job *job, int64_t *least, ck_error *error);

/* Name binds at once too. Its job waits for earlier writes, and settling undoes the name if they failed. */
ck_status ck_name_prepare(ck_job *job, const ck_request *request, ck_error *error);
void ck_name_settle(ck_job *job);

/* Share binds its id at once as well. Its job pins the region; each advance takes one such job a step on. */
ck_status ck_share_prepare(ck_job *job, const ck_request *request, ck_error *error);
void ck_share_advance(ck_engine *engine);

void ck_handles_clear(ck_session *session);

#endif
