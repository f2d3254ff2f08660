#!/bin/sh
# Builds dual and runs `dual setup`, which gets this script's flags.
set -eu

say() { printf 'install.sh: %s\n' "$*" >&2; }

for flag do
    case $flag in
    --no-modify-path | --uninstall) ;;
    *)
        say "usage: install.sh [--no-modify-path] [--uninstall]; DUAL_HOME says where (default ~/.dual)"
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
    for architecture in aarch64 x86_64; do
        build_supervisor $architecture ||
            say "no supervisor was built for $architecture, so an engine of that kind will use the plain transport"
    done
fi
exec "$target/release/dual" setup "$@"
