/* Pipelined requests on resident tensors. Times are the seconds for one product, and medians of several runs.
 */
#ifndef TESTS_BENCH_CHAINS_H
#define TESTS_BENCH_CHAINS_H

#include "tests/bench/caller.h"
#include "tests/bench/rig.h"

typedef struct chain_times {
    double ours, peer;
} chain_times;

/*
 * A row of `k` goes through a weight to a row of `n`, and back through another, again and again. For bf16
 * weights the peer is cuBLAS in a CUDA graph; for MXFP4, the daemon's own kernels back to back in process.
 * Ours is many requests, or one run of a program.
 */
chain_times time_chain(test_rig *rig, cktile_client *client, cktile_dtype type, int64_t n, int64_t k,
                       bool as_program);

/*
 * For each of so many products, in chains that are so many programs. All are kept until the end, since memory
 * that was just freed is much faster to fill than new pages.
 */
double time_storing(cktile_client *client, int operations, int programs);

/* Square bf16 products, each into a tensor that no other under way uses. */
double time_independent(cktile_client *client, int64_t length);

#endif
