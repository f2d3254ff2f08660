"""Repositories with a compose file and worktrees, for the cases about `docker = "own"`."""

import json
from pathlib import Path

from harness import Lab, docker, expect, given

UP = "docker compose up -d"
READ = f"{UP} >&2 && docker compose exec -T db cat /data/row"


def service(lab: Lab, *volumes: object, **more: object) -> dict[str, object]:
    """A service that only waits. Unless it is given a network, it has none, because making one is slow."""
    network = {} if "networks" in more else {"network_mode": "none"}
    return {"image": lab.image, "command": ["sleep", "300"], "stop_grace_period": "0s", "volumes": volumes, **network, **more}


def repository(lab: Lab, name: str = "shop", settings: str = "", **compose: object) -> Path:
    """A trusted repository with that compose file. It becomes the lab's workspace."""
    lab.ws = lab.root / "code" / f"{lab.tag}-{name}"
    lab.write("compose.yaml", json.dumps(compose))
    lab.write(".dual.toml", f'docker = "own"\n{settings or f"image = {lab.image!r}"}\n')
    lab.ok("git init -q && git add -A && git commit -qm first && dual trust")
    return lab.ws


def worktree(lab: Lab, name: str = "fix") -> Path:
    path = lab.ws.with_name(f"{lab.tag}-{name}")
    lab.ok(f"git worktree add -q --detach {path}")
    return path


def share(lab: Lab, checkout: Path, *entries: object) -> None:
    lab.write(checkout / ".dual.local.toml", f"shared = {json.dumps(list(map(str, entries)))}")
    lab.ok("dual trust", checkout)


def store(lab: Lab, checkout: Path, row: str) -> None:
    lab.ok(f"{UP} && docker compose exec -T db sh -c 'echo {row} > /data/row'", checkout)


def volume(lab: Lab, name: str, *options: str) -> str:
    """Makes a volume that no workspace owns."""
    given(made := docker("volume", "create", *options, f"{lab.tag}-{name}"), "the engine made no volume")
    return made


def running(checkout: Path) -> list[str]:
    return docker("ps", "-q", "--filter", f"label=dual.owner={checkout}").split()


def expect_refusal(lab: Lab, script: str, checkout: Path, *words: object) -> str:
    """Checks that dual itself refuses, in the shim or at the socket, and gives a hint. Returns dual's message."""
    seen = lab.sh(script, checkout)
    is_said = all(str(word) in seen.err for word in ("dual: ", "hint: ", *words))
    expect(seen.code not in (0, None) and is_said, f"`{script[:150]}` was not refused with {words}", seen)
    return seen.err
