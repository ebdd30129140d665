#!/bin/sh
# What an administrator may do and others may not, quotas for single tenants, and what a reload changes.
set -eu
# shellcheck source=tests/operator/common.sh
. "$CKTILE_TEST_SOURCE/tests/operator/common.sh"

reload() {
    reloads=$((${reloads:-0} + 1))
    kill -HUP "$daemon_pid"
    eventually logged "reloaded the settings" $reloads
}

printf 'alice alicealicealicealice\nbob bobbobbobbobbobbob\n' >tokens
printf '[daemon]\ntokens = tokens\ntenant_memory = 1M # each\n[tenant alice]\ntenant_memory = 8M\n' >conf
daemon_start --config conf --listen tcp:127.0.0.1:0
tcp=tcp:127.0.0.1:$(port_of "listening on tcp")
with_token() { (export CKTILE_SERVER="$tcp" CKTILE_TOKEN="$1" && shift && "$@"); }
alice() { with_token alicealicealicealice "$@"; }
bob() { with_token bobbobbobbobbobbob "$@"; }

cli random 1024x1024 --dtype f32 -o large.npy >/dev/null
cli random 2x2 --dtype f32 -o small.npy >/dev/null
alice cli put large.npy @large
bob refuses 1 "tenant_memory, 1048576" put large.npy @large
for name in a b c; do bob cli put small.npy @$name; done

alice cli put small.npy @shared --publish
alice cli put small.npy @shared
bob says "published by another" ls
alice cli put small.npy @shared --private
bob refuses 1 "no resident tensor" get @shared -o out.npy

# lists WANTED ARGUMENT...: the words before each tensor's type.
lists() {
    wanted=$1
    shift
    got=$(cli ls "$@" | sed 's/ *f32.*//; s/  */ /' | paste -sd, -)
    [ "$got" = "$wanted" ] || fail "ls $* lists '$got', not '$wanted'"
}
lists "alice @large,alice @shared,bob @a,bob @b,bob @c" --all
lists "alice @large,alice @shared" --tenant alice
lists "alice @shared,bob @a" --all --tenant alice --after @large --limit 2
bob lists "@b" --after @a --limit 1
says '"tenant": "bob"' ls --all --json
cli tenants | grep -Eq '^alice +0 +2 +4\.[0-9]+ MiB +8\.00 MiB' || fail "tenants lists: $(cli tenants)"

for command in tenants "ls --all" "rm --tenant alice @large" "disconnect alice"; do
    # shellcheck disable=SC2086 # a list of words
    bob refuses 1 "only an administrator" $command
done
refuses 1 'no tenant "carol"' rm --tenant carol @large
refuses 1 'no resident tensor' rm --tenant bob @large
cli rm --tenant bob @a @b
bob lists "@c"
eventually logged 'has removed "b" of bob'

endless() {
    cli gemm 'small.npy[0:1,0:1][broadcast=64,1099511627776]' 'small.npy[0:1,0:1][broadcast=1099511627776,64]' -o out.npy "$@"
}
bob endless 2>ended &
runs() { cli tenants --json | tr -d ' \n' | grep -Eq '"name":"bob"[^}]*"running":'"$1"; }
eventually runs 1
says "ended 1 connection" disconnect bob
! wait $! || fail "an endless product ended"
grep -q "an administrator has ended it" ended || fail "the client was not told why: $(cat ended)"
eventually runs 0
eventually times_out deadline endless --timeout 0.05
refuses 2 "--timeout" --timeout 0 info

# A reload changes quotas and rights, and keeps what is resident.
printf '[tenant bob]\ntenant_memory = 8M\nadministrator = on\n[daemon]\nslice_us = 7\n' >>conf
reload
logged "the change of slice_us needs a restart" || fail "a key was passed over in silence"
bob cli put large.npy @large
bob lists "alice @large,alice @shared" --tenant alice

# Preloads come, change and go.
cli convert small.npy --to f32 -o one.safetensors:w >/dev/null
cli convert large.npy --to f32 -o two.safetensors:w >/dev/null
preloads() {
    loads=$((${loads:-0} + 1))
    reload
    eventually logged "the preloads are up to date" $loads
}
cp conf plain.conf
printf '[preload]\nkept = one.safetensors\nchanged = changed.safetensors\n' >>conf
cp one.safetensors changed.safetensors
preloads
cli rm --tenant preload @kept
cp two.safetensors changed.safetensors
preloads
lists "preload @changed" --tenant preload
says "[1024, 1024]" ls --tenant preload
cp plain.conf conf
preloads
lists "" --tenant preload

echo 'tenant_memory = lots' >>conf
kill -HUP "$daemon_pid"
eventually logged "keeping the old settings: conf:"
bob says alice tenants
