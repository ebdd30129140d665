/*
 * Private daemons for tests; daemon.sh is the same for the shell. None outlives the thread that started it.
 * A failure prints the daemon's log and ends the process, which fails the test.
 *
 *   CKTILE_TEST_DAEMON   the program; by default cktiled in CKTILE_TEST_BUILD, or else on PATH
 *   CKTILE_TEST_DEVICE   its --device; by default cpu
 *   CKTILE_TEST_OPTIONS  more arguments, split at spaces
 *   CKTILE_TEST_SERVER   the address of a running daemon, in place of the shared one
 */
#ifndef TESTS_SUPPORT_DAEMON_H
#define TESTS_SUPPORT_DAEMON_H

#include <stdbool.h>
#include <sys/types.h>

#include "tests/support/scratch.h"

/* ARGUMENTS("--memory", "1M") is a list for the calls below. NULL is an empty one. */
#define ARGUMENTS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct test_daemon {
    pid_t pid;
    char folder[SCRATCH_PATH_BYTES];
    char address[SCRATCH_PATH_BYTES + 16]; /* "unix:FOLDER/socket" */
    char tcp_address[64];                  /* with --listen tcp:HOST:0, the address that it took */
} test_daemon;

/* Starts a daemon and waits until it is ready. */
void daemon_start(test_daemon *daemon, const char *const *arguments);

/* The same, but false if it ends first; then call daemon_wait. */
bool daemon_try_start(test_daemon *daemon, const char *const *arguments);

/* Stops it with SIGTERM. A bad exit status or a sanitizer's report is a failure. */
void daemon_stop(test_daemon *daemon);

/* Starts a daemon and does not wait. */
void daemon_spawn(test_daemon *daemon, const char *const *arguments);

/*
 * Waits for it to end by itself, and returns its exit status; daemon_stop then only tidies up. A signal or a
 * sanitizer's report is a failure.
 */
int daemon_wait(test_daemon *daemon);

/* All that it has logged, which the caller frees. It can be read until daemon_stop. */
char *daemon_log(const test_daemon *daemon);

/* Called from test_suite(): starts one daemon for all tests of the suite, which main stops. */
void daemon_share(const char *const *arguments);

/* That daemon. With CKTILE_TEST_SERVER it has only an address. */
const test_daemon *daemon_shared(void);

/* For main: whether the shared daemon, if any, stopped well; and the logs of those that failed tests left. */
bool daemon_unshare(bool print_log);
void daemon_print_logs(const char *parent);

#endif
