#!/bin/sh
# Usage: macos.sh TOOLCHAIN LIBSYSTEM. Lints and links dual for both of a Mac's processors, and its unit tests for one.
# LIBSYSTEM is Zig's list of the symbols in a Mac's C library, so a call that a Mac lacks fails here. Nothing is run.
set -eu

toolchain=$1 symbols=$2
target=$PWD/target/cross
export SDKROOT="$target/MacOSX.sdk" PATH="$toolchain/bin:$PATH"
mkdir -p "$SDKROOT/usr/lib"
# The libc crate asks for libiconv, and dual calls nothing in it.
for library in System c m iconv; do ln -sf "$symbols" "$SDKROOT/usr/lib/lib$library.tbd"; done

# With clippy as the compiler of dual's own crates, one pass both lints and builds. RUSTC_BOOTSTRAP is for the last build,
# and is set for all so that they share their macros with each other and with musl.sh.
export RUSTC_WORKSPACE_WRAPPER="$toolchain/bin/clippy-driver" CLIPPY_ARGS=-Dwarnings RUSTC_BOOTSTRAP=1
build() {
    triple=$1-apple-darwin
    shift
    cargo "$@" --locked --target "$triple" --target-dir "$target" --config "target.$triple.linker = 'rust-lld'"
}
build aarch64 build --bin dual
build aarch64 test --lib --no-run
# conda-forge has no standard library of this version for an Intel Mac, so it is built from TOOLCHAIN's rust-src.
build x86_64 build --bin dual -Zbuild-std
