#!/bin/sh
# Saved programs that cannot be preloaded, and those for which the tenant has too few names left.
set -eu
# shellcheck source=tests/operator/common.sh
. "$CKTILE_TEST_SOURCE/tests/operator/common.sh"

daemon_start --set tenant_names=1
"$CKTILE_TEST_BUILD/tests/client/save_program" good.safetensors
"$CKTILE_TEST_BUILD/tests/client/save_program" counting.safetensors counting
cli random 2x3 --dtype i8 -o x.npy >stdout
cli random 2x2 --dtype i32 -o total.npy >stdout
cli put total.npy @total
refuses 1 "over tenant_names" run good.safetensors x=x.npy total=@total y=@y
cli get @total -o after.npy
cmp total.npy after.npy || fail "a run that was refused moved its state"
daemon_stop

daemon_start --set tenant_names=2
"$CKTILE_TEST_BUILD/tests/client/save_program" biased.safetensors biased
cli put good.safetensors @p --publish
cli ls >before
refuses 1 "over tenant_names" put biased.safetensors @p --publish
cli ls | cmp - before || fail "a put that failed changed the names"
daemon_stop

cp good.safetensors damaged.safetensors
printf x | dd of=damaged.safetensors bs=1 seek=$(($(wc -c <good.safetensors) - 1)) conv=notrunc 2>stderr

preload() {
    printf '[tenant preload]\ntenant_names = 2\n[preload]\np = %s.safetensors\n' "$1" >preload.conf
}

preload damaged
rejects "weight.0 does not match its checksum" --config preload.conf
preload counting
rejects "cannot preload p: operation 2: it writes a weight" --config preload.conf
preload good
accepts --config preload.conf

# A reload that fails leaves the former program published, which it is only while its weights are.
daemon_start --config preload.conf
for trial in "damaged:weight.0 does not match its checksum" "counting:writes its weight 0" \
    "biased:over tenant_names"; do
    preload "${trial%%:*}"
    kill -HUP "$daemon_pid"
    eventually logged "${trial#*:}"
    cli get @p -o back.safetensors
    cmp good.safetensors back.safetensors || fail "a reload that failed changed the program"
done
