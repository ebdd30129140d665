#!/bin/sh
# Cases of the back-end suite once more, on a daemon that cuts every request as finely as it can.
set -eu
unset CKTILE_TEST_SERVER
export CKTILE_TEST_SMALL=1
export CKTILE_TEST_OPTIONS='--set panel_bytes=256 --set slice_us=1 --set max_payload_bytes=4K --set pool=off'
for part in views batches conv2d indexing ranking epilogues stochastic importance programs mixtures \
    maps reductions norms order; do
    CK_RUN_CASE=$part "$CKTILE_TEST_BUILD/tests/e2e/test_backend"
done
