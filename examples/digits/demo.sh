#!/bin/sh
# Exports the digits model, runs it, swaps in retrained weights, and runs the same program again.
# UNLADEN names the binary to use; without it, Cargo builds one.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cp "$here/digits.pt2" "$here/retrained.safetensors" "$here/seven.safetensors" "$work"
cd "$work"

unladen() {
    printf '\n$ unladen %s\n' "$*"
    if [ -n "${UNLADEN:-}" ]; then
        "$UNLADEN" "$@"
    else
        cargo run --quiet --release --manifest-path "$here/../../Cargo.toml" -- "$@"
    fi
}

[ -n "${UNLADEN:-}" ] || cargo build --release --manifest-path "$here/../../Cargo.toml"
unladen export digits.pt2 --output digits.pte --weights v1.ptd --swappable
unladen run digits.pte --data v1.ptd --input seven.safetensors
unladen refit digits.pte --from retrained.safetensors --weights v2.ptd
unladen run digits.pte --data v2.ptd --input seven.safetensors
