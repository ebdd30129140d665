/* Makes one allocation fail. A program that links this has malloc and its kin wrapped by the linker. */
#ifndef TESTS_E2E_SERVICE_SCARCITY_H
#define TESTS_E2E_SERVICE_SCARCITY_H

#include <stdatomic.h>

/* The file, named by this variable, through which a test reaches a daemon's countdown. */
#define SCARCITY_FILE "CKTILE_TEST_COUNTDOWN"

/* While it is positive, each allocation takes one off, and the one that makes it 0 fails. */
extern atomic_long *scarcity_countdown;

atomic_long *scarcity_map(const char *path);

#endif
