"""Faults met in a day's work with a stack and several worktrees."""

import re

from harness import Lab, case, docker, expect, soon
from helpers import FarEngine, add_worktree, expect_quiet, expect_refused
from stacks import UP, repository, service


@case("git", "compose-5")
def service_name_resolves_for_routed_commands(lab: Lab) -> None:
    """With `docker = "own"`, a routed command reaches the compose service `db` by that name."""
    serves = ["node", "-e", "http.createServer((q, r) => r.end('db')).listen(5432)"]
    database = service(lab, networks=["default"], command=serves)
    repository(lab, settings=f"image = {lab.image!r}\nhost_ports = 'auto'", services={"db": database})
    lab.see_routed()
    lab.ok(UP)
    fetch = "node -e \"fetch('http://db:5432').then(r => r.text()).then(console.log, e => console.error(e.cause.code))\""
    expect(soon(lambda: lab.sh(fetch).out == "db"), "db cannot be reached", lab.sh(fetch))


@case("git", "compose-5")
def restart_of_own_service_passes_or_names_the_setting(lab: Lab) -> None:
    """`docker compose restart` of a worktree's own service works, or the refusal names the setting that allows it."""
    repository(lab, services={"db": service(lab)})
    lab.ok(UP)
    seen = lab.sh("docker compose restart db")
    expect(seen.code == 0 or re.search(r'own = "?allow', seen.err), "blocked, with no lasting way out", seen)


@case("git", "compose-5")
def down_does_not_claim_to_leave_what_it_stops(lab: Lab) -> None:
    """`dual down` does not say that it left an attached container as it is and then stop it."""
    name = f"{lab.tag}-shop-db-1"
    repository(lab, settings=f"container = {name!r}", services={"db": service(lab, f"{lab.root}/code:{lab.root}/code")})
    lab.ok(f"{UP} && node -v")
    seen = lab.sh("dual down")
    stopped = docker("inspect", "-f", "{{.State.Running}}", name) == "false"
    expect(seen.code == 0 and stopped != ("as it is" in seen.err), "dual did not do what it said", seen)


@case("git")
def env_file_linked_from_the_main_checkout_is_there(lab: Lab) -> None:
    """A worktree's `.env` that is a link to the main checkout's can be read inside, once that is trusted."""
    lab.configure()
    fix, read = add_worktree(lab), "dual run cat .env .env.local"
    (fix / ".env").symlink_to(lab.write(".env", "MODE=test\n"))
    (lab.ws / ".env.local").symlink_to(lab.write(lab.outside / "secrets", "KEY=1"))
    (fix / ".env.local").symlink_to(f"../{lab.ws.name}/.env.local")
    expect_refused(lab, read, ".env", "dual trust", cwd=fix)
    lab.ok("dual trust", fix)
    expect_quiet(lab, read, "MODE=test\nKEY=1", fix)
    lab.ok("sed -i s/test/saved/ .env")
    expect_quiet(lab, read, "MODE=saved\nKEY=1", fix)
    lab.ok("dual down", fix)
    lab.env["DOCKER_HOST"] = FarEngine(lab).address
    lab.ok("dual trust", fix)
    expect_refused(lab, read, str(lab.ws / ".env"), "does not see", cwd=fix)
