/*
 * The daemon's end of a connection, worked by the test itself. While it waits for the socket it lets the
 * client make progress, so one thread drives both ends. For calls that block, a script runs in a second.
 */
#ifndef TESTS_CLIENT_MOCK_H
#define TESTS_CLIENT_MOCK_H

#include <pthread.h>

#include "proto/frame.h"
#include "tests/client/cases.h"
#include "tests/support/scratch.h"

typedef struct mock {
    char folder[SCRATCH_PATH_BYTES], address[SCRATCH_PATH_BYTES + 16];
    int listener, fd;
    Ckwire__Welcome welcome;
    cktile_client *client;

    void (*script)(struct mock *);
    pthread_t thread;

    /* The frame that was read last. Every message lasts until mock_close. */
    const Ckwire__ClientMessage *message;
    uint8_t *payload;
    size_t payload_bytes;
    int passed_fd;
    ck_arena arena;
} mock;

/* Listens, with a welcome that the test may change before mock_connect. */
void mock_listen(mock *m);
void mock_connect(mock *m);
/* Both at once. */
void mock_open(mock *m);
/* Disconnects the client too. */
void mock_close(mock *m);

void mock_start_script(mock *m, void (*script)(mock *));
void mock_finish_script(mock *m);

/* Accepts a connection and reads its Hello. */
void mock_accept(mock *m);
void mock_welcome(mock *m);
void mock_hang_up(mock *m);

/* The next frame, which must be of that kind. */
#define mock_expect(m, KIND) mock_read((m), CKWIRE__CLIENT_MESSAGE__BODY_##KIND)
const Ckwire__ClientMessage *mock_read(mock *m, Ckwire__ClientMessage__BodyCase kind);

/* Whether the client, given the chance, has sent nothing more. */
bool mock_is_quiet(mock *m);

typedef struct mock_region {
    uint32_t slot, plane;
    uint64_t offset, row_bytes, rows, pitch;
} mock_region;

void mock_write(mock *m, const void *bytes, size_t count);
void mock_reply(mock *m, uint64_t id, Ckwire__Done *done);
void mock_done(mock *m, uint64_t id, Ckwire__Status status, const char *message);
void mock_need(mock *m, uint64_t id, uint64_t need, mock_region region);
void mock_chunk(mock *m, uint64_t id, mock_region region, const void *payload, size_t bytes);
void mock_box(mock *m, uint64_t id, uint32_t slot, size_t rank, const int64_t *begin, const int64_t *lengths);

/* Asks for a region and collects its Data. */
void mock_fetch(mock *m, uint64_t id, mock_region region, void *bytes);

#endif
