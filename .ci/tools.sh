# shellcheck shell=bash
# Installs what the checks need, and sets $tools to the directory of those from conda-forge.

declare -A packages=(
    [busybox]=busybox-static [curl]=curl [fish]=fish [gcc]=gcc [git]=git [make]=make [man]=man-db [node]=nodejs [npm]=npm
    [openssl]=openssl [patchelf]=patchelf [podman]=podman [ps]=procps [runc]=runc [shellcheck]=shellcheck [socat]=socat
    [ssh-agent]=openssh-client [zsh]=zsh [/usr/bin/python3]=python3 [bindfs]=bindfs [chromium]=chromium [lsof]=lsof
    [pg_createcluster]=postgresql [script]=bsdutils [tini]=tini [ip]=iproute2 [/usr/bin/pip3]=python3-pip
    [direnv]=direnv [/usr/bin/pre-commit]=pre-commit [strace]=strace
    [gpg]=gnupg [gpg-agent]=gpg-agent [perl]=perl [rootlesskit]=rootlesskit [newuidmap]=uidmap
    [docker-registry]=docker-registry [htpasswd]=apache2-utils
)
missing=()
for program in "${!packages[@]}"; do
    command -v "$program" >/dev/null || missing+=("${packages[$program]}")
done
compgen -G '/lib/ld-musl-*' >/dev/null || missing+=(musl)
compgen -G '/usr/lib/*-linux-musl/libc.a' >/dev/null || missing+=(musl-dev)
compgen -G '/usr/lib/llvm-*/lib/libunwind.a' >/dev/null || missing+=(libunwind-14-dev)
/usr/bin/python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
if command -v busybox >/dev/null && ldd "$(command -v busybox)" >/dev/null 2>&1; then
    missing+=(busybox-static)
fi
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
    if ! command -v micromamba >/dev/null; then
        echo "the macOS check, the musl build and actionlint come from conda-forge: install micromamba, then run this again" >&2
        exit 1
    fi
    micromamba create -y -q -p "$tools" -c conda-forge rust=1.96 rust-src rust-std-aarch64-apple-darwin actionlint
fi

clients=${tools%/*}/docker-clients
if [[ ! -e $clients/bin/compose-5 ]]; then
    /usr/bin/pip3 install -q --upgrade --target "$clients/python" docker==7.2.0 testcontainers==4.15.0
    mkdir -p "$clients/bin"
    for major in 2 5; do
        micromamba create -y -q -p "$clients/$major" -c conda-forge "docker-compose=$major"
        ln -sf "../$major/bin/docker-compose" "$clients/bin/compose-$major"
    done
fi
PATH=$PATH:$clients/bin
shell_tools=${tools%/*}/shell-tools
[[ -x $shell_tools/bin/mise ]] || micromamba create -y -q -p "$shell_tools" -c conda-forge mise lefthook
PATH=$PATH:$shell_tools/bin
# For the tests of `dual init`. In /opt, so that an ordinary user can read them and the `host` image has them.
managers=/opt/dual-ci/package-managers
if ! compgen -G "$managers/wheels/pytest-*" >/dev/null; then
    if ((EUID == 0)); then install -d "${managers%/*}"; else sudo install -d -o "$EUID" "${managers%/*}"; fi
    micromamba create -y -q -p "$managers" -c conda-forge pnpm=10 uv python=3.12 pip
    "$managers/bin/python" -m pip download -q -d "$managers/wheels" pytest colorama
fi
# For the walkthrough's test, which has no network.
wheels=${managers%/*}/walkthrough-wheels
if ! cmp -s examples/notes/requirements.txt "$wheels/requirements.txt"; then
    /usr/bin/pip3 download -q -d "$wheels" -r examples/notes/requirements.txt
    cp examples/notes/requirements.txt "$wheels"
fi
