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

# was_refused STATUS WANTED TEXT WHAT: the command exited as wanted, with one line that has TEXT, and left no out.npy.
was_refused() {
    [ "$1" -eq "$2" ] || fail "$4 exited with $1, not $2: $(cat stderr)"
    [ "$(wc -l <stderr)" -eq 1 ] || fail "$4 did not print one line: $(cat stderr)"
    grep -qF -- "$3" stderr || fail "$4 did not say '$3', but: $(cat stderr)"
    [ ! -e out.npy ] || fail "$4 left its output"
}

# refuses STATUS TEXT ARGUMENT...: cktile-cli is refused in that way.
refuses() {
    wanted=$1 text=$2 status=0
    shift 2
    cli "$@" >stdout 2>stderr || status=$?
    was_refused "$status" "$wanted" "$text" "cktile-cli $*"
}
