#!/bin/sh
# /metrics counts what happened, and /readyz fails while the daemon drains.
set -eu
# shellcheck source=tests/operator/common.sh
. "$CKTILE_TEST_SOURCE/tests/operator/common.sh"

daemon_start --metrics tcp:127.0.0.1:0 --set drain_timeout_ms=100000
url=http://127.0.0.1:$(port_of "metrics on tcp")

# answers CODE PATH [OPTION]...: leaves the body in `page`.
answers() {
    code=$1 path=$2
    shift 2
    [ "$(curl -s --noproxy '*' -o page -w '%{http_code}' "$@" "$url$path")" = "$code" ]
}

shows() {
    answers 200 /metrics && grep -qxE -- "$1" page
}

answers 200 /healthz || fail "not healthy"
answers 200 /readyz || fail "not ready"
answers 404 /other || fail "an unknown page was found"
answers 405 /metrics -X DELETE || fail "DELETE was allowed"

cli random 64x64 --dtype f32 -o a.npy >/dev/null
cli put a.npy @a >/dev/null
cli gemm a.npy @a -o d.npy >/dev/null
shows 'cktile_errors_total\{status="NOT_FOUND"\} 0' || fail "an error was counted before there was one"
refuses 1 "no resident tensor" rm @missing
for line in 'cktile_requests_total\{kind="gemm"\} 1' 'cktile_errors_total\{status="NOT_FOUND"\} [1-9]' \
    'cktile_memory_resident_bytes 16384' 'cktile_phase_seconds_total\{phase="kernel"\} 0\.0*[1-9][0-9]*' \
    'cktile_received_bytes_total [1-9][0-9]+' 'cktile_connections 0' 'cktile_shared_memory_bytes 0' \
    'cktile_request_duration_seconds_bucket\{kind="gemm",le="\+Inf"\} 1' \
    'cktile_request_duration_seconds_bucket\{kind="gemm",le="104.8576"\} 1' \
    'cktile_slice_duration_seconds_bucket\{le="4.096"\} [1-9]' 'cktile_slice_duration_seconds_count [1-9]' \
    'cktile_tenant_errors_total\{tenant="uid:[0-9]+"\} [1-9]' 'cktile_tenant_resident_bytes\{.*\} [1-9][0-9]{4,}'; do
    eventually shows "$line"
done
cp "$CKTILE_TEST_SOURCE/daemon/alerts.yml" rules.yml
cp "$CKTILE_TEST_SOURCE/tests/operator/alerts.yml" cases.yml
grep -o 'cktile_[a-z_]*' rules.yml | grep -v certificate >watched
while read -r name; do
    grep -q "^${name}[ {]" page || fail "an alert watches $name, which is no metric"
done <watched
if command -v promtool >/dev/null; then
    promtool check metrics <page || fail "promtool finds fault with the metrics"
    promtool check rules rules.yml >/dev/null || fail "promtool finds fault with the alerts"
    promtool test rules cases.yml || fail "the alerts do not fire as they should"
fi

# A product over a broadcast, with no end in sight, keeps the daemon draining.
cli random 1x1 --dtype f32 -o one.npy >/dev/null
cli gemm 'one.npy[broadcast=64,1099511627776]' 'one.npy[broadcast=1099511627776,64]' -o out.npy 2>stopped &
client=$!
eventually shows 'cktile_running_requests 1'
kill -TERM "$daemon_pid"
eventually answers 503 /readyz
grep -q stopping page || fail "/readyz does not say why: $(cat page)"
answers 200 /healthz || fail "draining is no illness"
daemon_stop
! wait "$client" || fail "an endless product ended"
grep -q stopping stopped || fail "the client was not told why: $(cat stopped)"
