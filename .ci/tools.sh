# shellcheck shell=bash
# Installs what the tests and the other checks need, and sets $tools, $ruff and $mac_symbols to where some of it is.

tests/install-tools

missing=()
command -v shellcheck >/dev/null || missing+=(shellcheck)
compgen -G '/usr/lib/llvm-*/lib/libunwind.a' >/dev/null || missing+=(libunwind-14-dev)
((${#missing[@]} == 0)) || .ci/apt-install "${missing[@]}"

if ! cargo fmt --version || ! cargo clippy --version; then
    rustup component add rustfmt clippy
fi

tools=${XDG_CACHE_HOME:-$HOME/.cache}/dual-ci/rust-1.96
if [[ ! -x $tools/bin/actionlint || ! -d $tools/lib/rustlib/src ]]; then
    micromamba create -y -q -p "$tools" -c conda-forge rust=1.96 rust-src rust-std-aarch64-apple-darwin actionlint
fi
ruff=${tools%/*}/python/bin/ruff
[[ -x $ruff ]] || /usr/bin/pip3 install -q --upgrade --target "${tools%/*}/python" ruff==0.14.0
mac_symbols=${tools%/*}/zig/ziglang/lib/libc/darwin/libSystem.tbd
[[ -f $mac_symbols ]] || /usr/bin/pip3 install -q --upgrade --no-compile --target "${tools%/*}/zig" ziglang==0.14.1
