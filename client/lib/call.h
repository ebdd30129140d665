/*
 * The making of one request, on the stack of a public function:
 * ck_call_init, a body, ck_call_open, its operands, and in every case ck_call_finish.
 */
#ifndef CK_LIB_CALL_H
#define CK_LIB_CALL_H

#include "client/lib/client.h"

typedef struct ck_call {
    cktile_client *client;
    cktile_request *request;
    Ckwire__ClientMessage message;
    Ckwire__HostTensor **hosts; /* one for each slot */
    int64_t inline_bytes;       /* of the inputs that are not streamed or in the caller's shared memory */
    size_t product;             /* of a group: the one whose operands are being encoded */
    bool recorded;
    ck_error error; /* of every function here */
    ck_arena arena; /* for the parts of the message */
} ck_call;

#define CK_CALL_BODY(call, KIND, member, body)                                                               \
    ((call)->message.body_case = CKWIRE__CLIENT_MESSAGE__BODY_##KIND, (call)->message.member = (body))

/* The client may be NULL, which ck_call_open refuses. */
void ck_call_init(ck_call *call, cktile_client *client);

/* Makes the request, with room for so many operands. */
ck_status ck_call_open(ck_call *call, const cktile_call_options *options, size_t operands);
/* The same for an operation that only a daemon with this feature has. */
ck_status ck_call_open_feature(ck_call *call, const char *feature, const cktile_call_options *options,
                               size_t operands);
ck_status ck_call_open_for_reply(ck_call *call, ck_reply_reader *read, void *target);

/* Parts of the message, which last as long as the call. NULL when out of memory. */
void *ck_call_part(ck_call *call, const ProtobufCMessageDescriptor *type);
void *ck_call_copy(ck_call *call, const void *items, size_t bytes);

/* Encodes an operand. A host operand takes the next slot. `name` starts the sentence of a failure. */
ck_status ck_call_operand(ck_call *call, const char *name, const cktile_operand *given, bool output,
                          Ckwire__Operand **encoded);

static inline ck_status ck_call_optional(ck_call *call, const char *name, const cktile_operand *given,
                                         bool output, Ckwire__Operand **encoded)
{
    return given ? ck_call_operand(call, name, given, output, encoded) : CK_OK;
}

/* Chooses the route of every plane, once all operands are known. */
ck_status ck_call_route(ck_call *call);

/* Given CK_OK, queues the request and hands it over, or with NULL waits for it. Else reports the failure. */
cktile_status ck_call_finish(ck_call *call, ck_status status, cktile_request **request);

/* In place of ck_call_finish, for a request of the library's own: nobody waits for it or hears of a failure.
 */
void ck_call_post(ck_call *call, ck_status status);

#endif
