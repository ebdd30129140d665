#!/bin/sh
# The pipeline's tests, once for each simulated target.
set -eu

for module in "$CKTILE_TEST_BUILD"/simulated/gfx*.so; do
    target=$(basename "$module" .so)
    case $target in
    *-*) continue ;;
    esac
    echo "$target"
    CKTILE_SIM_TARGET=$target CKTILE_TEST_SMALL=1 "$CKTILE_TEST_BUILD/tests/sim/test_pipeline"
done
