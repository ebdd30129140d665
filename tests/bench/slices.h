/*
 * How long slices hold the device, from the histogram in a daemon's metrics, which must be on a TCP port.
 * Each call prints what it found, and returns the bound in seconds of the highest bucket that a slice fell
 * in.
 */
#ifndef TESTS_BENCH_SLICES_H
#define TESTS_BENCH_SLICES_H

#include <stdint.h>

#include "tests/support/daemon.h"

/* `side` and `repeats` are those of heavy.h. */
double time_heavy_slices(const test_daemon *daemon, int64_t side, int repeats);

/* A request that is short runs as a program too, so many times that it fills some slices. */
double time_drawn_slices(const test_daemon *daemon, uint64_t first_seed, int count);

#endif
