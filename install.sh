#!/bin/sh
# Builds dual and runs `dual setup`, which gets this script's flags. The exception is --all-cpus, which on Linux also
# builds the supervisor for an engine or a pod with the other kind of processor.
set -eu

say() { printf 'install.sh: %s\n' "$*" >&2; }

supervisors=
for flag do
    shift
    case $flag in
    --all-cpus) if [ "$(uname -m)" = aarch64 ]; then supervisors=x86_64; else supervisors=aarch64; fi ;;
    --no-modify-path | --uninstall) set -- "$@" "$flag" ;;
    *)
        say "usage: install.sh [--all-cpus] [--no-modify-path] [--uninstall]; DUAL_HOME says where (default ~/.dual)"
        [ "$flag" = --help ] || [ "$flag" = -h ] || exit 125
        exit 0
        ;;
    esac
done
if ! command -v cargo >/dev/null; then
    say "cargo is not on PATH; install Rust 1.95 or later, then run this again"
    exit 127
fi

CDPATH='' cd -- "$(dirname -- "$0")"
target=${CARGO_TARGET_DIR:-target}
build() { cargo rustc --release --locked --target-dir "$target" --bin dual "$@"; }

# The engine on a Mac runs Linux, so the supervisor is another build. rust-lld links it, and dual
# has no C in it, so no cross compiler is needed.
build_supervisor() {
    triple=$1-unknown-linux-musl
    rustup target add "$triple" || say "rustup could not add $triple; trying without"
    build --target "$triple" --config "target.$triple.linker = 'rust-lld'" &&
        cp "$target/$triple/release/dual" "$target/release/dual-linux-$1"
}

if [ "$(uname -s)" = Linux ]; then
    # With no loader to run and nothing to relocate, a shim starts sooner.
    build -- -C target-feature=+crt-static -C relocation-model=static || {
        say "the static build failed, as it does without a static libc (glibc-static); building a dynamic one"
        build
    }
else
    build
    # uname does not tell the engine's CPU: its machine may be emulated, and so may this shell.
    supervisors='aarch64 x86_64'
fi
# A supervisor from an earlier build may speak another protocol.
rm -f "$target"/release/dual-linux-*
for architecture in $supervisors; do
    build_supervisor "$architecture" ||
        say "no supervisor was built for $architecture; that takes a Rust from rustup, with the target $triple"
done
exec "$target/release/dual" setup "$@"
