/* The connection that a test works on, and memory that lasts as long as it. */
#ifndef TESTS_E2E_SESSION_H
#define TESTS_E2E_SESSION_H

#include <cktile.h>

#include "tests/support/daemon.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

extern cktile_client *client;

/* Seeded anew for each test. */
extern test_random *const randomness;

/* A case whose tests each get a `client` of the shared daemon. */
TCase *session_case(Suite *suite, const char *name);

void session_open(const char *address);
void session_close(void);

cktile_client *connect_to(const char *address);

/* Zeroed, and freed by session_tidy or session_close. */
void *session_allocate(size_t bytes);
#define NEW(type, count) ((type *)session_allocate(sizeof(type) * (size_t)(count)))

/* Has `release(object)` called at the same point, the latest first. */
void session_defer(void (*release)(void *object), void *object);
void session_tidy(void);

/* Lasts as long as session memory. */
const cktile_info *info_of(cktile_client *of, unsigned flags);
uint64_t limit_named(const char *name);

/* The kernel of the last request, in session memory. */
const char *last_kernel(void);

/* A resident tensor of zeros, freed with session memory. */
cktile_tensor *tensor_new(cktile_dtype type, size_t rank, const int64_t *lengths, size_t tensor_scale_count);

/* For session_defer. */
void free_tensor(void *tensor);

#define EXPECT_OK_ON(on, call) expect_status(on, call, CKTILE_OK, "", __FILE__, __LINE__)
#define EXPECT_OK(call) EXPECT_OK_ON(client, call)

/* The call must fail with this status, and its sentence must hold these words. */
#define EXPECT_FAILURE_ON(on, call, status, words) expect_status(on, call, status, words, __FILE__, __LINE__)
#define EXPECT_FAILURE(call, status, words) EXPECT_FAILURE_ON(client, call, status, words)

void expect_status(cktile_client *on, cktile_status status, cktile_status expected, const char *words,
                   const char *file, int line);

/* OPTIONS(gemm, .beta = 1) points to a cktile_gemm_options with its size filled in. */
#define OPTIONS(kind, ...) (&(cktile_##kind##_options){.size = sizeof(cktile_##kind##_options), __VA_ARGS__})

/* One size for real devices and one for CKTILE_TEST_SMALL. */
int64_t sized(int64_t usual, int64_t small);

#endif
