#!/bin/sh
# installed.sh BINDIR LIBDIR CONFIG: the installed daemon, with its installed settings, passes the self-test.
set -eu
export PATH="$1:$PATH" LD_LIBRARY_PATH="$2" CKTILE_TEST_DAEMON="$1/cktiled"
# shellcheck source=tests/support/daemon.sh
. "$(dirname "$0")/../support/daemon.sh"
cd "$scratch"
daemon_start --config "$3"
"$1/cktile-cli" selftest >report || fail "$(cat report)"
echo "$1: $(tail -n 1 report)"
