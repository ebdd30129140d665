#!/bin/sh
# Speaks to the daemon with stock protobuf: as a new client from the docs, and as one of version 1.
set -eu
# shellcheck source=tests/support/daemon.sh
. "$CKTILE_TEST_SOURCE/tests/support/daemon.sh"

here=$CKTILE_TEST_SOURCE/tests/compat
# The system's Python, whose protobuf goes with the system's protoc.
python=/usr/bin/python3
if ! command -v protoc || ! $python -c 'import google.protobuf, tomllib'; then
    echo "protoc or Python's protobuf is missing (Debian: protobuf-compiler, python3-protobuf)"
    exit 77
fi
protoc -I "$CKTILE_TEST_SOURCE/proto" --python_out="$scratch" --descriptor_set_out="$scratch/schema" cktile.proto

# Small panels and frames, so that a small product takes many of both.
daemon_start --set panel_bytes=8K --set max_payload_bytes=4K
$python "$here/replay.py" "$scratch/socket" "$scratch/schema"
PYTHONPATH=$scratch $python "$here/client.py" "$scratch/socket"
