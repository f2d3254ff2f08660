#!/bin/sh
# A deployment script under the guard. Run it in a directory with a Dockerfile and a compose file.
set -eu

# The shims go first on PATH, and DOCKER_BIN names the docker shim unless it is set already.
eval "$(dual env)"

# A deployment builds and takes the old stack down. Each use goes into `dual log`. The other
# classes stay blocked, so a stray `docker system prune` or `compose down -v` here would still fail.
export DUAL_ALLOW=build,down

"$DOCKER_BIN" build --tag "shop:${1:-latest}" .
"$DOCKER_BIN" compose down
"$DOCKER_BIN" compose up --detach
