#!/bin/sh
# The netlib testers, as Debian installs them, with libcktile-blas preloaded.
set -eu
# shellcheck source=tests/support/daemon.sh
. "$CKTILE_TEST_SOURCE/tests/support/daemon.sh"

testers=$(dirname /usr/lib/*/blas/xblat3d)
[ -x "$testers/xblat3d" ] || { echo "the testers are missing (Debian: libblas-test)" && exit 77; }
library=$CKTILE_TEST_BUILD/.libs/libcktile-blas.so
# A sanitizer's runtime has to be loaded first.
preload="$(ldd "$library" | awk '/lib[at]san/ { print $3 }') $library"
cd "$scratch"

[ "$(nm -D --defined-only "$library" | awk '{ print $3 }' | LC_ALL=C sort | xargs)" = \
    "cblas_dgemm cblas_sgemm dgemm_ sgemm_" ] || fail "the library exports more or less than its four routines"

served() {
    "$CKTILE_TEST_BUILD/cktile-cli" info | awk '$1 == "requests_served" { print $2 }'
}

# run TESTER INPUT PASSES: leaves the number of valid GEMM calls in $calls, and what went to stderr in ./said.
# The CBLAS testers need the reference BLAS, which lies beside them.
run() {
    rm -f ./*.out
    LD_LIBRARY_PATH=$testers:$CKTILE_TEST_BUILD/.libs LD_PRELOAD=$preload ASAN_OPTIONS=detect_leaks=0 \
        "$testers/$1" <"$testers/$2" >stdout.out 2>said || fail "$1 failed: $(cat said)"
    grep -hi gemm ./*.out | tee report
    if grep -E '\*\*\*\*|FAIL|SUSPECT' ./*.out; then
        fail "$1 found a fault"
    fi
    grep -q 'PASSED THE TESTS OF ERROR-EXITS' report || fail "$1 did not pass its error exits"
    [ "$(grep -c 'PASSED THE .*COMPUTATIONAL TESTS' report)" -eq "$3" ] || fail "$1 did not pass its products"
    calls=$(awk -F '[()]' '/CALLS/ { sum += $2 } END { print sum }' report)
}

run_in_daemon() {
    before=$(served)
    run "$@"
    arrived=$(($(served) - before))
    echo "$arrived requests arrived"
    [ "$arrived" -eq "$calls" ] || fail "$1 made $calls calls"
    [ ! -s said ] || fail "$1 said: $(cat said)"
}

export CKTILE_BLAS_MIN_FLOPS=0
# This daemon inherits the library, as from a user's shell, and must not send its own products to itself.
cat >preloaded <<END
#!/bin/sh
LD_LIBRARY_PATH='$CKTILE_TEST_BUILD/.libs' LD_PRELOAD='$preload' exec '${CKTILE_TEST_DAEMON:-$CKTILE_TEST_BUILD/cktiled}' "\$@"
END
chmod +x preloaded
CKTILE_TEST_DAEMON=$scratch/preloaded daemon_start --set log_level=info
run_in_daemon xblat3s sblat3.in 1
run_in_daemon xblat3d dblat3.in 1
run_in_daemon xscblat3 sin3 2
run_in_daemon xdcblat3 din3 2
if grep cktile-blas "$daemon_log"; then
    fail "the daemon tried to call itself"
fi
daemon_stop

run xdcblat3 din3 2
[ "$(wc -l <said)" -eq 1 ] || fail "with no daemon there should be one warning, not: $(cat said)"
