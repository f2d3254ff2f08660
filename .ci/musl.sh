#!/bin/sh
# Usage: musl.sh TOOLCHAIN. Makes a debug build for musl, as a Mac's supervisor is, and prints its path.
# Neither conda-forge nor Debian has Rust's standard library for musl, so it is built from TOOLCHAIN's rust-src,
# over Debian's musl and LLVM's unwinder. As in install.sh, rust-lld links it with no C compiler.
set -eu

toolchain=$1 architecture=$(uname -m)
triple=$architecture-unknown-linux-musl
target=$PWD/target/cross
mkdir -p "$target/lib"
ln -sf "/usr/lib/$architecture-linux-musl"/*.[ao] "$target/lib"
ln -sf "$(gcc -print-file-name=crtbeginS.o)" "$(gcc -print-file-name=crtendS.o)" "$target/lib"
ln -sf "$(gcc -print-file-name=crtbegin.o)" "$(gcc -print-file-name=crtend.o)" "$target/lib"
for unwinder in /usr/lib/llvm-*/lib/libunwind.a; do ln -sf "$unwinder" "$target/lib"; done

# The unwinder was compiled for glibc, and calls this only on its way to an abort.
PATH=$toolchain/bin:$PATH RUSTC_BOOTSTRAP=1 "$toolchain/bin/cargo" rustc --locked -Zbuild-std --bin dual \
    --target "$triple" --target-dir "$target" --config "target.$triple.linker = 'rust-lld'" \
    --config "target.$triple.rustflags = ['-L', 'native=$target/lib']" \
    -- -C link-arg=--defsym=__fprintf_chk=abort >&2
echo "$target/$triple/debug/dual"
