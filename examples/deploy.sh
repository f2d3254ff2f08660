#!/bin/sh
# A deployment script under the guard. Run it in a directory with a Dockerfile and a compose file:
# at a prompt, from cron, or as an npm script.
set -eu

# cron's PATH does not have dual.
command -v dual >/dev/null || PATH=${DUAL_HOME:-${HOME:-$(eval echo "~$(id -un)")}/.dual}/bin:$PATH

# The shims go first on PATH, and DOCKER_BIN names the docker shim unless it is set already.
eval "$(dual env)"

# A deployment builds and takes the old stack down. Each use goes into `dual log`. The other
# classes stay blocked, so a stray `docker system prune` or `compose down -v` here would still fail.
# `dual explain docker ...` shows what a line needs.
export DUAL_ALLOW=build,down

# DOCKER_BIN may be a path with spaces in it, or a command line such as `docker --context prod`.
run_docker() {
    if [ -f "$DOCKER_BIN" ]; then "$DOCKER_BIN" "$@"; else $DOCKER_BIN "$@"; fi
}

run_docker build --tag "shop:${1:-latest}" .
run_docker compose down
run_docker compose up --detach
