#!/bin/sh
# Socket activation by systemd's own tool, readiness, the watchdog, reloading and journald's priorities.
set -eu
# shellcheck source=tests/operator/common.sh
. "$CKTILE_TEST_SOURCE/tests/operator/common.sh"

noticed() {
    [ "$(grep -cx "$1" notices)" -ge "${2:-1}" ]
}

python3 "$CKTILE_TEST_SOURCE/tests/operator/notices.py" "$scratch/notify" >notices &
manager=$!
eventually test -S notify

: >"$daemon_log"
journal=$(stat -c %d:%i "$daemon_log")
setpriv --pdeathsig KILL systemd-socket-activate --listen "$scratch/activated" --setenv "NOTIFY_SOCKET=$scratch/notify" \
    --setenv WATCHDOG_USEC=30000 --setenv "JOURNAL_STREAM=$journal" --setenv OPENBLAS_CORETYPE \
    "$CKTILE_TEST_BUILD/cktiled" --device cpu --set threads=1 --set slice_us=100000000 2>>"$daemon_log" &
daemon_pid=$!
eventually logged "Listening on $scratch/activated"
! noticed READY=1 || fail "the daemon started before a client came"

export CKTILE_SERVER="unix:$scratch/activated"
says requests_served info --json
eventually noticed READY=1
eventually noticed WATCHDOG=1 3
eventually grep -q '^<6>ready' "$daemon_log"

# One uncut product holds its stream for far longer than the watchdog allows.
cli bench --shape 3072 --dtype f64 --resident abd --requests 1 >/dev/null
eventually logged "<3>the device has made no progress"
eventually noticed WATCHDOG=1 $(($(grep -cx WATCHDOG=1 notices) + 2))

kill -HUP "$daemon_pid"
eventually noticed READY=1 2
noticed RELOADING=1 || fail "the reload was not announced"

daemon_stop
wait "$manager"
noticed STOPPING=1 || fail "the stop was not announced"
[ -S activated ] || fail "the daemon removed a socket that is not its own"
