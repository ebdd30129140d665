#!/bin/sh
# Compares libcktile's ABI with its stored description. With "renew", it stores today's instead.
set -eu

stored=$CKTILE_TEST_SOURCE/tests/compat/libcktile.abi
headers=$CKTILE_TEST_SOURCE/client/include
cc=${CKTILE_TEST_CC:-cc}
library=$CKTILE_TEST_BUILD/.libs/libcktile.so

skip() {
    echo "$1"
    exit 77
}

describe() {
    abidw --headers-dir "$headers" --drop-private-types --drop-undefined-syms --exported-interfaces-only \
        --no-corpus-path --no-comp-dir-path --no-show-locs --short-locs --no-elf-needed --no-parameter-names \
        --type-id-style hash "$library"
}

# What a description does not show: the flags, and padding at the end of a struct that starts with its size.
# A later field would land there, and the size could not tell whether it is present.
assertions() {
    echo '#include <cktile.h>'
    echo '_Static_assert(CKTILE_INFO_KERNELS == 1 && CKTILE_INFO_TENSORS == 2 && CKTILE_NAME_PUBLISH == 1, "flags");'
    $cc -E -P "$headers/cktile.h" | tr -s ' \n' ' ' | grep -o '{ size_t size;[^}]*} cktile_[a-z0-9_]*' |
        sed -E 's/.*[ *]([a-z0-9_]+)(\[[0-9]+\])?; \} (.*)/\3 \1/' | while read -r type last; do
        echo "_Static_assert(offsetof($type, $last) + sizeof(($type *)0)->$last == sizeof($type), \"$type ends in padding\");"
    done
}

assertions | $cc -fsyntax-only -I "$headers" -x c -

command -v abidiff || skip "abidiff is missing (Debian: abigail-tools)"
[ "$(uname -m)" = x86_64 ] || skip "the description is of x86-64"
readelf --debug-dump=info "$library" | grep -q DW_TAG_member || skip "the library was built without -g"

if [ "${1-}" = renew ]; then
    describe >"$stored"
    exit
fi
today=$(mktemp)
trap 'rm -f "$today"' EXIT
describe >"$today"
abidiff --no-default-suppression --harmless "$stored" "$today" || {
    echo "The ABI has changed. If it has only grown, run 'make renew-abi'." >&2
    exit 1
}
