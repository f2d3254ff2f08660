# shellcheck shell=bash
# Installs what the tests and the other checks need, and sets $tools to the directory of those from conda-forge.

tests/install-tools

missing=()
for program in gcc shellcheck; do
    command -v "$program" >/dev/null || missing+=("$program")
done
compgen -G '/usr/lib/llvm-*/lib/libunwind.a' >/dev/null || missing+=(libunwind-14-dev)
if ((${#missing[@]})); then
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

if ! cargo fmt --version || ! cargo clippy --version; then
    rustup component add rustfmt clippy
fi

tools=${XDG_CACHE_HOME:-$HOME/.cache}/dual-ci/rust-1.96
if [[ ! -x $tools/bin/actionlint || ! -d $tools/lib/rustlib/src ]]; then
    micromamba create -y -q -p "$tools" -c conda-forge rust=1.96 rust-src rust-std-aarch64-apple-darwin actionlint
fi
ruff=${tools%/*}/python/bin/ruff
[[ -x $ruff ]] || /usr/bin/pip3 install -q --upgrade --target "${tools%/*}/python" ruff==0.14.0
