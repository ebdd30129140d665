# shellcheck shell=sh
# A private daemon for shell tests, with the variables of daemon.h. Source this file, then:
#
#   daemon_start [ARGUMENT]...   waits until it is ready; exports CKTILE_SERVER; sets daemon_pid and daemon_log
#   daemon_stop                  SIGTERM; fails on a bad exit status or a sanitizer's report
#   fail MESSAGE                 ends the test
#
# $scratch is a private folder. On exit the daemon is stopped and the folder removed, so set no EXIT trap.
# With CKTILE_TEST_SERVER, a daemon_start without arguments uses that daemon.

scratch=$(mktemp -d "${TMPDIR:-/tmp}/ckXXXXXX") || exit 1
daemon_log=$scratch/daemon.log
daemon_pid=

fail() {
    echo "FAIL: $*" >&2
    exit 1
}

daemon_start() {
    if [ $# -eq 0 ] && [ -n "${CKTILE_TEST_SERVER:-}" ]; then
        export CKTILE_SERVER="$CKTILE_TEST_SERVER"
        return
    fi
    export CKTILE_SERVER="unix:$scratch/socket"
    : >"$daemon_log"
    # shellcheck disable=SC2086 # the options are split at spaces
    setpriv --pdeathsig KILL "${CKTILE_TEST_DAEMON:-${CKTILE_TEST_BUILD:+$CKTILE_TEST_BUILD/}cktiled}" \
        --listen "$CKTILE_SERVER" --device "${CKTILE_TEST_DEVICE:-cpu}" ${CKTILE_TEST_OPTIONS:-} "$@" \
        >>"$daemon_log" 2>&1 &
    daemon_pid=$!
    daemon_polls=0
    until grep -qw ready "$daemon_log"; do
        kill -0 "$daemon_pid" 2>/dev/null || fail "the daemon ended before it was ready"
        [ $((daemon_polls += 1)) -lt 3000 ] || fail "the daemon was not ready within a minute"
        sleep 0.02
    done
}

daemon_stop() {
    [ -n "$daemon_pid" ] || return 0
    kill -TERM "$daemon_pid" 2>/dev/null || :
    daemon_status=0
    wait "$daemon_pid" || daemon_status=$?
    daemon_pid=
    if [ "$daemon_status" -ne 0 ] || grep -Eq 'Sanitizer:|runtime error:' "$daemon_log"; then
        echo "FAIL: the daemon exited with status $daemon_status, or drew a sanitizer's report" >&2
        return 1
    fi
}

daemon_clean_up() {
    test_status=$?
    daemon_stop || test_status=1
    if [ "$test_status" -ne 0 ] && [ -f "$daemon_log" ]; then
        tail -n 100 "$daemon_log" >&2
    fi
    rm -rf "$scratch"
    exit "$test_status"
}

trap daemon_clean_up EXIT
trap 'exit 1' HUP INT TERM
