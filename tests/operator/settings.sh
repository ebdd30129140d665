#!/bin/sh
# The config file: mistakes by line, files as editors save them, options over it, and preloading.
set -eu
# shellcheck source=tests/operator/common.sh
. "$CKTILE_TEST_SOURCE/tests/operator/common.sh"

# bad TEXT CONTENT: a file with that content, as printf writes it, is rejected with TEXT.
bad() {
    printf '%b' "$2" >bad.conf
    rejects "$1" --config bad.conf
}

bad 'bad.conf:3: there is no setting "memroy"' '# a comment\n[daemon]\nmemroy = 1G\n'
bad 'bad.conf:1: memory must be a size' 'memory = lots\n'
bad 'bad.conf:2: max_requests must be from 1 to' '\nmax_requests = 0'
bad 'bad.conf:2: a line is KEY = VALUE' 'merge = off\nmerge\nmemroy = 1\n'
bad 'bad.conf:2: the sections are' '[deamon]\nmerge = off\n'
bad 'bad.conf:1: an address is' 'listen = /run/x.sock\n'
bad 'bad.conf:1: a line may have' "tokens = $(printf '%0300d' 0)\n"
bad 'save it as UTF-8' '\0377\0376m\0e\0r\0g\0e\0\n\0'
bad 'save it with LF or CRLF' 'merge = off\rpool = off\r'
bad 'needs both TLS and tokens' 'listen = tcp:0.0.0.0:7433\n'
bad 'needs tls_certificate' 'listen = tls:127.0.0.1:7433\n'
bad 'needs public_metrics' 'metrics = tcp:0.0.0.0:7434\n'
bad 'bad.conf:1: a tenant has' '[tenant al/ice]\ntenant_names = 1\n'
bad 'bad.conf:2: memory is the same for all' '[tenant alice]\nmemory = 1G\n'
bad 'bad.conf:1: administrator is for single' 'administrator = on\n'
bad 'cannot preload w' '[preload]\nw = missing.safetensors\n'
rejects 'cannot read missing.conf' --config missing.conf
rejects 'Is a directory' --config .
accepts --config "$CKTILE_TEST_SOURCE/daemon/systemd/cktiled.conf"

"$CKTILE_TEST_BUILD/cktiled" --help | sed -n '/^Keys/,/^$/s/^  \([a-z_]*\) .*/\1/p' >keys
[ "$(wc -l <keys)" -gt 20 ] || fail "the help lists no keys"
while read -r key; do
    grep -q "\`$key\`" "$CKTILE_TEST_SOURCE/docs/operations.md" || fail "docs/operations.md lacks $key"
done <keys

cli random 300x4096 --dtype f32 -o w.npy >/dev/null
cli random 8x4096 --dtype f32 --seed 2 -o x.npy >/dev/null
daemon_start
cli quantize w.npy --format nvfp4 -o q.safetensors >/dev/null
cli convert w.npy --to bf16 -o h.safetensors:half >/dev/null
cli gemm x.npy q.safetensors --trans-b -o wanted.npy >/dev/null
daemon_stop

# A byte order mark, CRLF, indents, a trailing comment, a long comment and no final newline.
printf '\357\273\277[daemon]\r\n  max_products = 7 # seven\r\n  max_requests = 9 ; nine\r\n# %0300d\r\n' 0 >good.conf
printf 'memory = 64 MiB\r\n[preload]\r\nq = q.safetensors\r\nh = h.safetensors:half' >>good.conf
printf '\n[daemon]\nlisten = unix:%s/s  # main socket\n' "$scratch" >>good.conf
"$CKTILE_TEST_BUILD/cktiled" --config good.conf --device cpu 2>>"$daemon_log" &
daemon_pid=$!
eventually serves --server "unix:$scratch/s"
daemon_stop
daemon_start --set max_requests=11 --config good.conf
cli info >facts
grep -Eq 'max_products +7$' facts || fail "the file was not read: $(cat facts)"
grep -Eq 'max_requests +11$' facts || fail "the option did not go over the file: $(cat facts)"
cli gemm x.npy @q --trans-b -o got.npy >/dev/null
cmp wanted.npy got.npy || fail "the preloaded weight gives another product"
cli get @h -o back.safetensors:half >/dev/null
cmp h.safetensors back.safetensors || fail "the preloaded tensor has other bytes"
refuses 1 "another tenant" rm @h
