#!/bin/sh
# The client over TLS on loopback: whom it trusts, its token, and large transfers both ways.
set -eu
# shellcheck source=tests/client/cli.sh
. "$CKTILE_TEST_SOURCE/tests/client/cli.sh"
unset CKTILE_TOKEN CKTILE_CA_FILE

# certify NAME SUBJECTS: a self-signed NAME.pem, with NAME.key.
certify() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test \
        -addext "subjectAltName=$2" -keyout "$1.key" -out "$1.pem" 2>stderr || fail "openssl: $(cat stderr)"
}

# serve NAME: a daemon with that certificate; sets tls_port and tcp_port.
serve() {
    daemon_stop
    daemon_start --listen tls:127.0.0.1:0 --listen tcp:127.0.0.1:0 --set "tokens=$scratch/tokens" \
        --set "tls_certificate=$scratch/$1.pem" --set "tls_key=$scratch/$1.key"
    tls_port=$(sed -n 's/.*listening on tls:127.0.0.1://p' "$daemon_log")
    tcp_port=$(sed -n 's/.*listening on tcp:127.0.0.1://p' "$daemon_log")
    export CKTILE_SERVER="tls:127.0.0.1:$tls_port"
}

token=0123456789abcdef0123456789abcdef
echo "alice $token" >tokens
chmod 600 tokens
printf '\357\273\277%s\r\n' "$token" >token
certify by_address IP:127.0.0.1
certify by_name DNS:localhost

serve by_name
says alice --ca-file by_name.pem --token-file=token --server "tls:localhost:$tls_port" info
refuses 1 "IP address mismatch" info --ca-file by_name.pem --token-file token

serve by_address
refuses 1 "certificate is not trusted" info --token-file token
refuses 1 "certificate is not trusted" info --token-file token --ca-file by_name.pem
refuses 1 "missing.pem: No such file" info --token-file token --ca-file missing.pem
export CKTILE_CA_FILE=by_address.pem
refuses 1 "hostname mismatch" info --token-file token --server "tls:localhost:$tls_port"
refuses 1 "no TLS 1.3 handshake" info --token-file token --server "tls:127.0.0.1:$tcp_port"
refuses 1 "asks for a token); check --token-file" info
refuses 1 "tokens must hold one token" info --token-file tokens
export CKTILE_TOKEN="x$token"
refuses 1 "token" info

export CKTILE_TOKEN="$token"
says alice info --server "tcp:127.0.0.1:$tcp_port"
says "tests passed" selftest
says "transport tls" bench upload --size 16M --depth 3 --requests 3
says "transport tls" bench download --size 16M --depth 3 --requests 3
says "transport tls" bench --shape 700x600x200 --dtype f32 --clients 2 --depth 8 --requests 16
