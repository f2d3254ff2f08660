#!/bin/sh
# Usage: archives.sh BINARIES OUT. Makes a release archive of each BINARIES/dual-SYSTEM-ARCHITECTURE.
# Each archive holds every Linux build too, as the supervisor for an engine of that architecture.
set -eu

binaries=$1 out=$2
mkdir -p "$out"
chmod +x "$binaries"/dual-*
native=$binaries/dual-linux-$(uname -m)
for binary in "$binaries"/dual-*; do
    name=${binary##*/}
    mkdir -p "$out/$name/completions"
    cp "$binary" "$out/$name/dual"
    cp -R "$binaries"/dual-linux-* README.md LICENSE-* docs "$out/$name"
    "$native" man >"$out/$name/dual.1"
    for shell in bash zsh fish; do
        "$native" completions "$shell" >"$out/$name/completions/dual.$shell"
    done
    tar -czf "$out/$name.tar.gz" -C "$out" "$name"
    rm -r "${out:?}/$name"
done
cd "$out"
sha256sum ./*.tar.gz >SHA256SUMS
