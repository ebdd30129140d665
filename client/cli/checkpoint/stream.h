/*
 * Converts weights from file to file in pieces of a fixed size, so that memory does not grow with the model.
 * Several pieces are under way at once: the daemon works on some while another is read or written.
 */
#ifndef CK_CHECKPOINT_STREAM_H
#define CK_CHECKPOINT_STREAM_H

#include "client/cli/checkpoint/plan.h"
#include "client/cli/checkpoint/progress.h"

typedef struct ck_stream ck_stream;

/* For the conversions of this plan. Close the stream whatever the result. */
bool ck_stream_open(cktile_client *client, const ck_plan *plan, ck_progress *progress, ck_stream **stream,
                    cktile_error *error);

/* Starts a job whose target has its place. Its last pieces are written by later calls. */
bool ck_stream_convert(ck_stream *stream, ck_job *job, cktile_error *error);

/* Writes all that is under way. */
bool ck_stream_drain(ck_stream *stream, cktile_error *error);

/* Cancels what is under way. NULL is fine. */
void ck_stream_close(ck_stream *stream);

#endif
