/* What the hardware does with no daemon in the way: the baselines of the service's benchmark. In seconds. */
#ifndef TESTS_BENCH_CEILINGS_H
#define TESTS_BENCH_CEILINGS_H

#include "tests/bench/rig.h"

double seconds_now(void);

/* Sorts the samples. */
double quantile(double *samples, size_t count, double share);

/* The median for one byte there and back, between two threads on a Unix socket. */
double socket_round_trip(void);

/* One stream on a Unix socket or on loopback TCP, between `memory` and a buffer that stays in the cache. */
double socket_stream(bool tcp, bool into_memory, char *memory, int64_t bytes);

/* The median for 8 KiB up, a launch and 8 KiB down. */
double device_round_trip(test_rig *rig, char *pinned);

double pinned_copy(test_rig *rig, bool down, char *pinned, int64_t bytes);

/* So many bytes up and as many down, at once. */
double pinned_duplex(test_rig *rig, char *pinned, int64_t bytes);

/* A square bf16 product by cuBLAS: A and B up from `pinned`, the product, then D down behind them. */
double serial_product(test_rig *rig, char *pinned, int64_t length, int runs);

#endif
