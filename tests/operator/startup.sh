#!/bin/sh
# A daemon that is still preloading, one that is short of descriptors, and one whose log nobody reads.
set -eu
# shellcheck source=tests/operator/common.sh
. "$CKTILE_TEST_SOURCE/tests/operator/common.sh"

# model TENSORS: a file of so many MiB of zeros that takes no room, and a config file that preloads it.
model() {
    python3 - "$1" <<'END'
import json, sys
count = int(sys.argv[1])
header = json.dumps({f"w{i}": {"dtype": "F32", "shape": [512, 512], "data_offsets": [i << 20, i + 1 << 20]} for i in range(count)})
with open("model.safetensors", "wb") as file:
    file.write(len(header).to_bytes(8, "little") + header.encode())
    file.truncate(file.tell() + (count << 20))
END
    printf 'tenant_memory = 1M\ntenant_names = 1\n[preload]\nm = model.safetensors\n' >conf
}

# spawn COMMAND...: starts a daemon by that command, and does not wait for it.
spawn() {
    : >"$daemon_log"
    setpriv --pdeathsig KILL "$@" --listen "$CKTILE_SERVER" --device cpu --metrics tcp:127.0.0.1:0 2>>"$daemon_log" &
    daemon_pid=$!
    eventually logged "metrics on"
}

answers() {
    [ "$(curl -s --noproxy '*' -m 5 -o page -w '%{http_code}' "http://127.0.0.1:$(port_of "metrics on tcp")$2")" = "$1" ]
}

# hold COUNT PORT: keeps so many silent connections open, until it is killed.
hold() {
    rm -f holding
    python3 -c 'import signal, socket, sys
held = [socket.create_connection(("127.0.0.1", int(sys.argv[2]))) for _ in range(int(sys.argv[1]))]
open("holding", "w").close()
signal.alarm(120)
signal.pause()' "$@" &
    holder=$!
    eventually test -e holding
}

export CKTILE_SERVER="unix:$scratch/socket"
cktiled=$CKTILE_TEST_BUILD/cktiled

# With such panels, it would load for minutes.
model 3000
rejects "memory leaves them" --config conf --memory 1G
spawn "$cktiled" --config conf --memory 4G --set panel_bytes=256
answers 200 /healthz || fail "it is not healthy while it preloads"
{ answers 503 /readyz && grep -q preloading page; } || fail "it is ready while it preloads"
kill -HUP "$daemon_pid"
eventually logged "reloaded the settings"
! "$cktiled" --listen "$CKTILE_SERVER" --device cpu 2>stderr || fail "a second daemon started"
grep -q "in use" stderr || fail "$(cat stderr)"
eventually times_out "past its deadline" cli --timeout 0.05 ls
daemon_stop

# Preloads are under no tenant's quotas, and a client that comes early sees all of them.
model 6
accepts --config conf --memory 64M
spawn "$cktiled" --config conf --memory 64M --set panel_bytes=256
[ "$(cli ls | wc -l)" -eq 6 ] || fail "an early client saw: $(cli ls)"
hold 100 "$(port_of "metrics on tcp")"
answers 200 /readyz || fail "silent connections keep out a health check"
kill "$holder"
daemon_stop

spawn prlimit --nofile=256:256 "$cktiled" --listen tcp:127.0.0.1:0
logged "max_connections is cut to" || fail "the limit on open files is not told"
hold 300 "$(port_of "listening on tcp")"
says requests_served info
answers 200 /healthz || fail "silent connections keep out a health check"
eventually logged "is over max_connections"
kill "$holder"
daemon_stop

# Each connection is a line, and together they overfill the pipe and the daemon's backlog.
mkfifo unread
exec 3<>unread
setpriv --pdeathsig KILL "$cktiled" --listen "$CKTILE_SERVER" --device cpu --set log_level=debug 2>unread 3<&- &
daemon_pid=$!
eventually serves
python3 -c 'import socket
for _ in range(8000):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(60)
        peer.connect("socket")
        peer.sendall(b"no frame at all")
        peer.recv(1)'
says requests_served info
grep -q "lines were dropped" <&3 || fail "the log does not say that it lacks lines"
daemon_stop
