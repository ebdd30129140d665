# shellcheck shell=sh
# What the operator's tests share, beside cli.sh.
# shellcheck source=tests/client/cli.sh
. "$CKTILE_TEST_SOURCE/tests/client/cli.sh"
unset CKTILE_TOKEN CKTILE_CA_FILE NOTIFY_SOCKET JOURNAL_STREAM

# eventually COMMAND...: it succeeds within a minute.
eventually() {
    tries=0
    until "$@"; do
        [ $((tries += 1)) -lt 1200 ] || fail "this never held: $*"
        sleep 0.05
    done
}

# serves OPTION...: a daemon answers. A socket's file is there before anyone listens on it.
serves() {
    cli "$@" info >stdout 2>stderr && grep -qF requests_served stdout
}

# times_out TEXT COMMAND...: it fails with TEXT. --timeout also limits connecting, so that failure is tried again.
times_out() {
    text=$1 status=0
    shift
    "$@" >/dev/null 2>stderr || status=$?
    ! grep -q "no answer within" stderr || return 1
    was_refused "$status" 1 "$text" "$*"
}

# logged TEXT [COUNT]: the daemon's log has so many lines with TEXT, or more.
logged() {
    [ "$(grep -cF -- "$1" "$daemon_log")" -ge "${2:-1}" ]
}

# port_of WORDS: the port of the log's line with those words.
port_of() {
    sed -n "s/.*$1:127.0.0.1://p" "$daemon_log"
}

# rejects TEXT ARGUMENT...: the daemon finds fault with these settings, in one line that has TEXT.
rejects() {
    text=$1
    shift
    ! "$CKTILE_TEST_BUILD/cktiled" --check-config "$@" 2>stderr || fail "cktiled took $*"
    [ "$(wc -l <stderr)" -eq 1 ] || fail "cktiled $* did not print one line: $(cat stderr)"
    grep -qF -- "$text" stderr || fail "cktiled $* did not say '$text', but: $(cat stderr)"
}

accepts() {
    "$CKTILE_TEST_BUILD/cktiled" --check-config "$@" 2>stderr || fail "cktiled refused $*: $(cat stderr)"
}
