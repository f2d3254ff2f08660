"""A compose file or `.env` that compose accepts works under dual, and means the same."""

import json
from pathlib import Path

from harness import HOST_PATH, Lab, case, docker, expect, given
from stacks import UP, repository, running, service, worktree

# Each names compose.yaml and `more files/dev.yaml`.
FILE_LISTS = [
    b"COMPOSE_FILE=compose.yaml:more files/${STAGE:-dev}.yaml",
    b"COMPOSE_FILE: compose.yaml:more files/dev.yaml # both",
    b'COMPOSE_FILE=compose.yaml\nCOMPOSE_FILE="$COMPOSE_FILE:more files/dev.yaml"',
    b"TITLE=Caf\xe9 Joe's\r\nMORE='more files'\r\nexport COMPOSE_FILE=compose.yaml:$MORE/dev.yaml\r\n",
    b'COMPOSE_PATH_SEPARATOR="\\t"\nCOMPOSE_FILE="compose.yaml\\t${UNSET:-${TITLE-more files}}/dev.yaml"',
]


def config(lab: Lab, checkout: Path, **env: str) -> dict:
    return json.loads(lab.ok("docker compose config --format json", checkout, **env))


def files_are_the_same(lab: Lab) -> None:
    lab.ws = lab.root / "code" / f"{lab.tag}-shop"
    lab.write("more files/dev.yaml", json.dumps({"services": {"cache": service(lab, container_name=f"{lab.tag}-cache")}}))
    repository(lab, services={"db": service(lab, environment={"TITLE": "${TITLE:-}"})})
    fix = worktree(lab)
    for text in FILE_LISTS:
        (fix / ".env").write_bytes(text)
        plain, own = config(lab, fix, PATH=HOST_PATH)["services"], config(lab, fix)["services"]
        given("cache" in plain, f"compose does not find the second file in {text!r}")
        expect(own.keys() == plain.keys() and own["db"] == plain["db"], f"dual reads {text!r} in another way", own)
        expect(own["cache"]["container_name"] != f"{lab.tag}-cache", f"with {text!r}, a name is the main checkout's")


@case("git", "compose-5")
def dotenv_names_the_same_files_in_a_worktree(lab: Lab) -> None:
    files_are_the_same(lab)


@case("git", "compose-2")
def dotenv_names_the_same_files_for_compose_2(lab: Lab) -> None:
    files_are_the_same(lab)


@case("git", "compose-5")
def project_name_with_a_colon_stays_in_its_worktree(lab: Lab) -> None:
    main = repository(lab, services={"db": service(lab, environment={"CHECKOUT": "${PWD}"})})
    fix = worktree(lab)
    for checkout in (main, fix):
        lab.write(checkout / ".env", f"COMPOSE_PROJECT_NAME: {lab.tag}\n")
        lab.ok(UP, checkout)
    seen = lab.sh("docker compose exec -T db sh -c 'echo $CHECKOUT'", fix)
    expect(seen.out == str(fix), "it ran in another checkout's service", seen)


@case("git", "compose-5")
def odd_values_reach_the_service(lab: Lab) -> None:
    """The commit id 12e4567 looks like a number, and compose prints a Latin-1 value as binary data."""
    db = service(lab, environment={"REVISION": "${REVISION}", "TITLE": "${TITLE}"}, container_name="${REVISION}")
    repository(lab, services={"db": db})
    fix = worktree(lab)
    (fix / ".env").write_bytes(b"TITLE=Caf\xe9\nREVISION=12e4567\n")
    seen = lab.sh(f"{UP} >&2 && docker exec 12e4567 sh -c 'echo $REVISION $TITLE'", fix)
    expect(seen.out.startswith("12e4567 Caf"), "the service does not have its name and its variables", seen)


def unused_services_stop_nothing(lab: Lab) -> None:
    """Two services of profiles that are off share a name, and others have a missing and a malformed env file."""
    name = f"{lab.tag}-db"
    services = {
        "db": service(lab, "data:/data", container_name=name, profiles=["old"], env_file="db.env"),
        "next": service(lab, container_name=name, profiles=["new"]),
        "mail": service(lab, env_file="compose.yaml", profiles=["mail"]),
    }
    repository(lab, include=["web.yaml"], services=services, volumes={"data": {"name": f"{lab.tag}-rows"}})
    fix = worktree(lab)
    lab.write(fix / "web.yaml", json.dumps({"services": {"web": service(lab, env_file=".env.local")}}))
    lab.write(fix / "db.env", "ROLE=primary\n")
    seen = lab.sh(f"{UP} db >&2 && docker exec {name} sh -c 'echo $ROLE'", fix)
    expect(seen.out == "primary", "the service did not start with its own env file", seen)
    taken = docker("volume", "ls", "-q", "--filter", f"name=^{lab.tag}-rows$") + docker("ps", "-q", "--filter", f"name=^{name}$")
    expect(not taken, "the worktree took the main checkout's names", taken)
    seen = lab.sh(f"{UP} web", fix)
    expect(seen.code != 0 and ".env.local" in seen.err, "a service started without its env file", seen)


@case("git", "compose-5")
def service_starts_whatever_other_services_lack(lab: Lab) -> None:
    unused_services_stop_nothing(lab)


@case("git", "compose-2")
def service_starts_whatever_other_services_lack_for_compose_2(lab: Lab) -> None:
    unused_services_stop_nothing(lab)


@case("git", "compose-5")
def dev_container_starts_with_the_same_odd_files(lab: Lab) -> None:
    lab.ws = lab.root / "code" / f"{lab.tag}-shop"
    lab.write(".devcontainer.json", json.dumps({"dockerComposeFile": "compose.yaml", "service": "app", "runServices": ["app"]}))
    (lab.ws / ".env").write_bytes(b"TITLE=Caf\xe9\nREVISION: ${UNSET:-12e4567}\n")
    app = service(lab, environment={"REVISION": "${REVISION}", "TITLE": "${TITLE}"})
    repository(lab, settings="devcontainer = '.'", services={"app": app, "web": service(lab, env_file=".env.local")})
    seen = lab.sh("node -p process.env.REVISION")
    expect(seen.out == "12e4567", "the command did not run with the service's variables", seen)


@case("git", "compose-5")
def dev_containers_stack_moves_with_its_worktree(lab: Lab) -> None:
    """Compose names the project for its directory, and a moved worktree still has the project that it had."""
    lab.ws = lab.root / "code" / f"{lab.tag}-shop"
    lab.write(".devcontainer.json", json.dumps({"dockerComposeFile": "compose.yaml", "service": "app"}))
    services = {"app": service(lab, ".:/app"), "db": service(lab, "data:/data")}
    repository(lab, settings="devcontainer = '.'", services=services, volumes={"data": {}})
    fix = worktree(lab)
    lab.ok("node -e 0 && docker compose exec -T db sh -c 'echo kept > /data/row'", fix)
    moved = fix.with_name(f"{lab.tag}-moved")
    lab.ok(f"git worktree move {fix} {moved}")
    seen = lab.sh("node -p 'process.cwd()' && docker compose exec -T db cat /data/row", moved)
    expect(seen.out == f"{moved}\nkept", "the moved worktree does not have its stack", seen)


@case("git", "compose-5", "matrix")
def large_stack_costs_the_same_in_each_worktree(lab: Lab) -> None:
    """With 200 services, the twelfth worktree's first compose line takes under twice the CPU time of the first one's."""
    services = {f"s{number}": service(lab, f"v{number}:/data") for number in range(200)}
    repository(lab, services=services, volumes={f"v{number}": {} for number in range(200)})
    costs = []
    for number in range(12):
        timed = lab.ok("TIMEFORMAT='%U %S'; { time docker compose config >/dev/null 2>&1; } 2>&1", worktree(lab, f"w{number}"))
        costs.append(sum(map(float, timed.split())))
    expect(min(costs[-2:]) < 2 * min(costs[:2]), "the cost grows with the worktrees", costs)


def files_count_in_a_worktree(lab: Lab) -> None:
    """With `-p` and no `-f`, compose's `stop` and `down` ignore the files, and reach every container of the project."""
    services = {"db": service(lab), "tool": service(lab, "data:/data", profiles=["tools"])}
    main, fix = repository(lab, services=services, volumes={"data": {}}), worktree(lab)
    for checkout in (main, fix):
        lab.write(checkout / ".env", f"COMPOSE_PROJECT_NAME={lab.tag}\n")
    lab.ok("docker compose --profile tools up -d", fix)
    for line in ("DUAL_ALLOW=stop docker compose stop", "DUAL_ALLOW=down,volumes docker compose down -v"):
        lab.ok(line, fix)
        expect(len(running(fix)) == 1, f"`{line}` did not leave just the service of the other profile")
    lab.write(fix / "compose.yaml", "services: [")
    seen = lab.sh(f"DUAL_ALLOW=down docker compose -p {lab.tag} down", fix)
    expect(seen.code == 0 and not running(fix), "a project cannot be ended by its name while its file is broken", seen)


@case("git", "compose-5")
def inactive_profile_is_left_alone_in_a_worktree(lab: Lab) -> None:
    files_count_in_a_worktree(lab)


@case("git", "compose-2")
def inactive_profile_is_left_alone_by_compose_2(lab: Lab) -> None:
    files_count_in_a_worktree(lab)


@case("git", "compose-5")
def upgrade_keeps_the_volumes_of_a_project_whose_name_was_missed(lab: Lab) -> None:
    """The release before read no `NAME: value`, so the stack starts without that line, and is then migrated with it."""
    services = {"app": service(lab), "db": service(lab, "data:/data")}
    lab.write(".devcontainer/compose.yaml", json.dumps({"services": services, "volumes": {"data": {}}}))
    lab.write(".devcontainer/devcontainer.json", json.dumps({"dockerComposeFile": "compose.yaml", "service": "app"}))
    lab.write(".dual.toml", "devcontainer = '.'")
    in_database = "docker exec $(docker ps -q -f label=dual.owner=$PWD -f label=com.docker.compose.service=db)"
    lab.ok(f"dual trust && dual up && {in_database} sh -c 'echo kept > /data/row'")
    lab.write(".devcontainer/.env", f"COMPOSE_PROJECT_NAME: {lab.tag}-named")
    lab.ok('rm "$DUAL_HOME/checkouts/migrated"; dual setup --no-modify-path && dual down && dual trust && dual up --rebuild')
    seen = lab.sh(f"{in_database} cat /data/row")
    expect(seen.out == "kept", "the stack has new, empty volumes", seen)
