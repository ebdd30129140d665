/* A client that speaks raw frames, for all that libcktile would never send. Everything is in session memory.
 */
#ifndef TESTS_E2E_SERVICE_WIRE_H
#define TESTS_E2E_SERVICE_WIRE_H

#include "proto/cktile.pb-c.h"
#include "tests/e2e/array.h"

#define PREFIX_BYTES 12

typedef Ckwire__ClientMessage request_message;

typedef struct wire {
    int socket;
    Ckwire__ServerMessage *reply; /* the latest, with its payload */
    uint8_t *payload;
    size_t payload_bytes;
    bool peeked;
    Ckwire__Welcome welcome;
} wire;

/* To a Unix address. wire_open says hello as well. */
wire *wire_connect(const char *address);
wire *wire_open(const char *address);
void wire_close(wire *w);

typedef struct frame {
    uint8_t *bytes;
    size_t count;
} frame;

frame frame_of(const request_message *request, const void *payload, size_t payload_bytes);

/* Sending is false once the daemon has hung up. */
bool wire_send_bytes(wire *w, const void *bytes, size_t count);
bool wire_send_frame(wire *w, frame whole);
bool wire_send(wire *w, const request_message *request);
bool wire_send_descriptors(wire *w, const request_message *request, const int *descriptors, int count);

/* The next reply, which lasts until the one after; NULL once the daemon has hung up. A peek leaves it there.
 */
const Ckwire__ServerMessage *wire_receive(wire *w);
const Ckwire__ServerMessage *wire_peek(wire *w);

/* Answers the Need that is the latest reply, or stores its Chunk, with `slots` as the host tensors. */
void wire_attend(wire *w, array *const *slots);

/* Does that until this request ends. With NULL for `slots`, needs and chunks are ignored. */
const Ckwire__Done *wire_serve(wire *w, uint64_t id, array *const *slots);

/* Sends a request without payload and waits for its end. */
const Ckwire__Done *wire_call(wire *w, const request_message *request);

/* Reads to the end of the connection, whose last reply must say why it ends. */
const Ckwire__Done *wire_farewell(wire *w);

#define WIRE_EXPECT(done, status, words) wire_expect(done, status, words, __FILE__, __LINE__)
void wire_expect(const Ckwire__Done *done, cktile_status status, const char *words, const char *file,
                 int line);

/* MESSAGE(Open, open, .tensor = 1) points to a message. */
#define MESSAGE(Type, type, ...)                                                                             \
    ((Ckwire__##Type *)wire_keep(                                                                            \
        &(Ckwire__##Type){.base = PROTOBUF_C_MESSAGE_INIT(&ckwire__##type##__descriptor), __VA_ARGS__},      \
        sizeof(Ckwire__##Type)))
#define REQUEST(request_id, BODY, Type, type, ...)                                                           \
    MESSAGE(ClientMessage, client_message, .id = (request_id),                                               \
            .body_case = CKWIRE__CLIENT_MESSAGE__BODY_##BODY, .type = MESSAGE(Type, type, __VA_ARGS__))
void *wire_keep(const void *object, size_t bytes);

Ckwire__Operand *streamed(uint32_t slot, cktile_dtype type, shape of);
Ckwire__Operand *placed(cktile_dtype type, shape of, uint64_t region, uint64_t offset);
Ckwire__Operand *by_id(uint64_t tensor);
Ckwire__Operand *by_name(const char *name);

/* Gives an operand a layout, and returns it. */
Ckwire__Operand *strided(Ckwire__Operand *operand, shape of, const int64_t *strides, int64_t offset);

request_message *create_request(uint64_t id, uint64_t tensor, cktile_dtype type, shape of);
request_message *copy_request(uint64_t id, Ckwire__Operand *source, Ckwire__Operand *target);
request_message *convert_request(uint64_t id, Ckwire__Operand *source, Ckwire__Operand *target);
request_message *gemm_request(uint64_t id, Ckwire__Operand *a, Ckwire__Operand *b, Ckwire__Operand *d);
request_message *share_request(uint64_t id, uint64_t region, uint64_t bytes);
request_message *cancel_request(uint64_t id);
request_message *info_request(uint64_t id);

#endif
