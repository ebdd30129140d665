# shellcheck shell=sh
# Runs cktile-cli in a private folder, and checks what it says. It brings daemon.sh along.
# shellcheck source=tests/support/daemon.sh
. "$CKTILE_TEST_SOURCE/tests/support/daemon.sh"
cd "$scratch" || exit 1

cli() {
    "$CKTILE_TEST_BUILD/cktile-cli" "$@"
}

# says TEXT ARGUMENT...: the command succeeds, and prints TEXT.
says() {
    text=$1
    shift
    cli "$@" >stdout || fail "cktile-cli $* failed"
    grep -qF -- "$text" stdout || fail "cktile-cli $* printed no '$text', but: $(cat stdout)"
}

# refuses STATUS TEXT ARGUMENT...: it exits so, with one line that has TEXT, and leaves no out.npy.
refuses() {
    wanted=$1 text=$2 status=0
    shift 2
    cli "$@" >stdout 2>stderr || status=$?
    [ "$status" -eq "$wanted" ] || fail "cktile-cli $* exited with $status, not $wanted: $(cat stderr)"
    [ "$(wc -l <stderr)" -eq 1 ] || fail "cktile-cli $* did not print one line: $(cat stderr)"
    grep -qF -- "$text" stderr || fail "cktile-cli $* did not say '$text', but: $(cat stderr)"
    [ ! -e out.npy ] || fail "cktile-cli $* left its output"
}
