"""The guard's class `volumes`, and the settings with which compose removes containers."""

import json
import subprocess

from harness import Lab, case, docker, expect, given
from helpers import expect_refused
from stacks import service

ORPHANS = "COMPOSE_REMOVE_ORPHANS"


def start_stack(lab: Lab, settings: str | None) -> None:
    """A stack whose one service has a row in a named and in an anonymous volume. Without settings it is no workspace."""
    lab.write("compose.yaml", json.dumps({"name": lab.tag, "services": {"db": service(lab, "data:/data", "/more")}, "volumes": {"data": {}}}))
    if settings is not None:
        lab.configure(settings)
    lab.ok("docker compose up -d && docker compose exec -T db sh -c 'echo kept | tee /data/row /more/row'")
    anonymous = docker("inspect", "-f", '{{range .Mounts}}{{if eq .Destination "/more"}}{{.Name}}{{end}}{{end}}', f"{lab.tag}-db-1")
    # Compose leaves the anonymous volume behind when it replaces or removes the container. The last callback runs first.
    lab.cleanup.callback(docker, "volume", "rm", anonymous)
    lab.cleanup.callback(docker, "rm", "-fv", f"{lab.tag}-db-1")


def change_volume(lab: Lab) -> None:
    document = json.loads((lab.ws / "compose.yaml").read_text())
    lab.write("compose.yaml", json.dumps(document | {"volumes": {"data": {"labels": {"backup": "daily"}}}}))


def row(lab: Lab) -> str:
    return docker("run", "--rm", "--network=none", "-v", f"{lab.tag}_data:/data", lab.image, "cat", "/data/row")


def hook_denies(lab: Lab, command: str) -> bool:
    event = {"hook_event_name": "PreToolUse", "cwd": str(lab.ws), "tool_name": "Bash", "tool_input": {"command": command}}
    return lab.sh('echo "$EVENT" | dual hook claude', EVENT=json.dumps(event)).code == 2


@case()
def allowing_down_does_not_allow_deleting_volumes(lab: Lab) -> None:
    """Under the `DUAL_ALLOW=build,down` of examples/deploy.sh, `compose down` passes and `compose down -v` does not."""
    lab.stand_in("docker", 'echo "$*"')
    lab.ok("docker compose down", DUAL_ALLOW="build,down")
    expect_refused(lab, "DUAL_ALLOW=build,down docker compose down -v", '"down" and "volumes"', code=126)
    expect(lab.ok("docker compose down -v", DUAL_ALLOW="down,volumes") == "compose down -v", "the way on does not work")
    entries = [(entry["event"], entry["class"], entry["classes"]) for entry in map(json.loads, lab.log())]
    expect(entries[1:] == [("block", "volumes", ["down", "volumes"]), ("override", "down", ["down", "volumes"])], "the log is wrong", entries)
    explained = json.loads(lab.ok("dual explain --json docker compose down -v"))
    expect((explained["class"], explained["classes"]) == ("down", ["down", "volumes"]), "a class is not explained", explained)


@case()
def redirected_line_deletes_volumes_only_on_the_record(lab: Lab) -> None:
    """A redirect of `down` does not let `down -v` through, and still applies once `volumes` is lifted."""
    lab.stand_in("other-tool", 'echo "other $*"')
    lab.write(lab.dual_home / "config.toml", '[guard]\ndown = { redirect = "other-tool" }\n')
    expect_refused(lab, "docker compose down -v", '"volumes"', code=126)
    expect(lab.ok("docker compose down -v", DUAL_ALLOW="volumes") == "other compose down -v", "the line was not redirected")
    expect([json.loads(entry)["event"] for entry in lab.log()] == ["block", "override", "redirect"], "the log is wrong", lab.log())


@case("compose-5")
def compose_up_yes_keeps_a_volume(lab: Lab) -> None:
    """No yes to compose deletes a volume whose definition changed, until `volumes` is lifted."""
    start_stack(lab, 'docker = "own"')
    change_volume(lab)
    expect_refused(lab, "docker compose up -d -y", '"volumes"', code=126)
    # `run` keeps its input, so here the answer reaches compose, as it does from a terminal.
    for line in ("echo y | docker compose run --rm -T db true", "echo y | DUAL_ALLOW=build docker compose run --build --rm -T db true"):
        seen = lab.sh(line)
        given("data will be lost" in seen.out + seen.err, "compose did not ask", seen)
        expect(row(lab) == "kept" and '"volumes"' in seen.out + seen.err, f"`{line}` was not blocked", seen)
    lab.ok("yes | DUAL_ALLOW=volumes docker compose up -d")
    expect(row(lab) == "", "the way on does not work")


@case("compose-2")
def piped_yes_keeps_a_volume_without_a_workspace(lab: Lab) -> None:
    """`yes | docker compose up` keeps a volume whose definition changed, and `-f -` still reads its input."""
    start_stack(lab, None)
    change_volume(lab)
    seen = lab.sh("yes | docker compose up -d")
    given("data will be lost" in seen.out + seen.err, "compose did not ask", seen)
    expect(row(lab) == "kept", "the volume was made anew", seen)
    lab.ok("docker compose -f - up -d < compose.yaml")


def removal_keeps_a_services_volumes(lab: Lab, settings: str | None) -> None:
    start_stack(lab, settings)
    name = f"{lab.tag}-db-1"
    lab.ok(f"docker run -d --init --network none --name {lab.tag} -v /data {lab.image} sleep 200")
    lab.write(lab.dual_home / "config.toml", '[guard]\nremove = "allow"\n')
    denied = [hook_denies(lab, f"/usr/bin/docker rm -fv {container}") for container in (name, lab.tag)]
    expect(denied == [True, False], "the hook does not tell the two containers apart", denied)

    lab.ok(f"docker rm -fv {lab.tag} {lab.tag}-absent && docker compose run --rm -T db true")
    seen = lab.sh(f"docker container rm --force --volumes {name}")
    expect(seen.code != 0 and '"remove" and "volumes"' in seen.err, "the removal was not blocked", seen)
    expect(docker("exec", name, "cat", "/more/row") == "kept", "the service lost its data")
    lab.ok(f"docker rm -fv {name}", DUAL_ALLOW="volumes")
    expect(not docker("ps", "-aqf", f"name={lab.tag}"), "a container that may go is still there")


@case("compose-5")
def rm_keeps_a_services_volumes_without_a_workspace(lab: Lab) -> None:
    """`docker rm -v` needs `volumes` for a container that compose made, and not for another."""
    removal_keeps_a_services_volumes(lab, None)


@case("compose-5")
def rm_keeps_a_services_volumes_at_the_socket(lab: Lab) -> None:
    """`docker rm -v` also needs `volumes` when the line's requests go through the workspace's socket."""
    removal_keeps_a_services_volumes(lab, 'docker = "own"')


@case("compose-5")
def remove_orphans_in_dotenv_is_guarded(lab: Lab) -> None:
    """COMPOSE_REMOVE_ORPHANS in .env removes no container, from the host or from inside, and both suggested fixes keep it."""
    start_stack(lab, 'docker = "own"')
    lab.write("tools.yaml", json.dumps({"name": lab.tag, "services": {"tool": service(lab)}}))
    lab.write(".env", f"{ORPHANS}=1\n")
    line = "docker compose -f tools.yaml up -d"
    for way in (line, f"dual run sh -c '{line}'"):
        expect_refused(lab, way, f".env sets {ORPHANS}", code=126)
    expect(hook_denies(lab, f"sudo {line}"), "the hook let it pass")
    lab.ok(f"{line} --remove-orphans=false && {ORPHANS}=0 {line}")
    expect(docker("ps", "-qf", f"name={lab.tag}-db"), "the database's container was removed")
    lab.ok(line, DUAL_ALLOW="remove")
    given(not docker("ps", "-qf", f"name={lab.tag}-db"), "compose does not heed the variable")


@case("compose-5")
def env_file_is_read_as_compose_reads_it(lab: Lab) -> None:
    """In any format of .env, `up` is blocked exactly when compose finds the variable on. An unreadable .env blocks."""
    lab.write("compose.yaml", json.dumps({"services": {"db": service(lab) | {"labels": {"found": f"${{{ORPHANS}:-}}"}}}}))
    texts = [
        b"# caf\xe9\nTITLE=caf\xe9\nNAME=true\n", b"\xef\xbb\xbfNAME=1\r\nB=2\r\n", b'export NAME = "True" # tidy', b"NAME: y",
        b"ON=t\nNAME=${UNSET:-$ON}", b"FILLER=" + b"x" * (2 << 20) + b"\nNAME='1'", b"NAME=1\nNAME=0", b"NAME=${UNSET:-false}",
        b'NOTE="one\nNAME=1\n"', b"# NAME=1", b"NAME=yes",
    ]
    for text in texts:
        (lab.ws / ".env").write_bytes(text.replace(b"NAME", ORPHANS.encode()))
        found = json.loads(lab.ok("docker compose config --format json"))["services"]["db"]["labels"]["found"]
        action = json.loads(lab.ok("dual explain --json docker compose up"))["action"]
        expect((action == "block") == (found.lower() in ("1", "t", "true", "y")), f"compose finds {found!r} in {text[-40:]!r}", action)

    lab.stand_in("docker")
    for make in (["ln", "-s", ".env", ".env"], ["mkfifo", ".env"]):
        (lab.ws / ".env").unlink()
        subprocess.run(make, cwd=lab.ws, check=True)
        expect_refused(lab, "docker compose up", ".env may set", code=126)
        lab.ok(f"docker compose ps && {ORPHANS}=0 docker compose up")
