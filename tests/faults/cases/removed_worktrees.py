"""A removed worktree is cleared away by itself, and its data stays until `dual prune --data`."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

from harness import HOST_PATH, Lab, case, docker, expect, given, soon
from helpers import add_worktree, expect_refused, type_at_terminal
from processes import daemons
from stacks import UP, repository, running, service, share, store, volume, worktree

DELETE = "DUAL_ALLOW=volumes dual prune --data"


def with_database(lab: Lab, settings: str = "", **more: object) -> Path:
    settings = f"image = {lab.image!r}\n{settings}"
    return repository(lab, settings=settings, services={"db": service(lab, "rows:/data", **more)}, volumes={"rows": {}})


def listed(lab: Lab, kind: str) -> set[str]:
    """The names of the case's volumes or networks."""
    return {line.split()[0] for line in docker(kind, "ls", "--format", "{{.Name}} {{.Labels}}").splitlines() if lab.tag in line}


def inspect(container: str, field: str) -> str:
    return docker("inspect", "-f", f"{{{{.{field}}}}}", container)


def remove(lab: Lab, checkout: Path) -> None:
    lab.ok(f"git worktree remove --force {checkout}")


def cleared(lab: Lab, count: int = 1) -> bool:
    return soon(lambda: len(list(lab.dual_home.glob("workspaces/*.cleared"))) == count)


def events(lab: Lab, name: str) -> list[str]:
    return [entry["rule"] for entry in map(json.loads, lab.log()) if entry["event"] == name]


def gone(lab: Lab) -> dict[str, dict]:
    return {status["name"]: status for status in json.loads(lab.ok("dual status --all --json")) if "volumes" in status}


def kill(lab: Lab, *roles: str) -> None:
    for pid in [pid for role in roles for pid in daemons(lab, role)]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@case("git", "compose-5")
def all_ends_and_the_data_stays(lab: Lab) -> None:
    """One service ignores SIGTERM and asks for ten minutes, and the other gets the time to save its rows."""
    saves = ["sh", "-c", "trap 'sleep 1; echo saved >> /data/row; exit' TERM; while :; do sleep .1; done"]
    services = {
        "db": service(lab, "rows:/data", networks=["default"], command=saves, stop_grace_period="10s", restart="always"),
        "deaf": service(lab, stop_grace_period="600s"),
    }
    repository(lab, settings=f"image = {lab.image!r}\nanonymous_volumes = ['deps/a/b']", services=services, volumes={"rows": {}})
    lab.write(".gitignore", "deps\nup-*\n")
    lab.ok("git add -A && git commit -qm ignore")
    fix, port = worktree(lab), lab.port()
    store(lab, fix, "fix")
    server = lab.start(f'node -e "$ECHO" {port}', fix)
    given(soon((fix / f"up-{port}").exists), "the server did not start")
    own, volumes = json.loads(lab.ok("dual status --json", fix))["id"], listed(lab, "volume")
    given(len(volumes) == 2 and listed(lab, "network"), "the worktree has not got its things", volumes)

    lab.ok(f"git worktree remove {fix}")
    expect(cleared(lab), "the worktree was not cleared away")
    expect(server.result().code is not None and not inspect(own, "Id") and not running(fix), "something still runs")
    expect(not listed(lab, "network") and listed(lab, "volume") == volumes, "the wrong things were removed")
    expect(soon(lambda: not any(daemons(lab, role) for role in ("__broker", "__publisher", "__router", "__standby"))), "a daemon is left")
    expect(events(lab, "clear") == [str(fix)], "the audit log has", events(lab, "clear"))
    database = f"{fix.name}-db-1"
    expect(inspect(database, "HostConfig.RestartPolicy.Name") == "no", "the engine would start the database again")
    expect(docker("start", database) and docker("exec", database, "cat", "/data/row") == "fix\nsaved", "the rows cannot be read")
    docker("kill", database)

    status = gone(lab)[fix.name]
    sizes = {entry["name"]: entry["bytes"] for entry in status["volumes"]}
    expect((status["state"], set(sizes), sizes[f"{fix.name}_rows"]) == ("removed", volumes, 10), "the status is", status)
    for command in ("dual status --all", "dual prune"):
        expect(f"{fix.name}_rows (10 B)" in lab.ok(command), f"`{command}` does not list the volume")


@case("git")
def broker_with_no_ports_notices_too(lab: Lab) -> None:
    """The worktree lies inside the main checkout, as a coding agent's does."""
    lab.configure("auto_ports = false")
    fix = add_worktree(lab, lab.ws / "trees/fix")
    command = lab.start("dual run sh -c 'touch up; exec sleep 300'", fix)
    given(soon((fix / "up").exists), "the command did not start")
    lab.ok(f"rm -rf {fix} && git worktree prune")
    expect(cleared(lab) and command.result().code is not None, "the command still runs")


@case("git")
def worktree_that_an_agent_removed_loses_its_container(lab: Lab) -> None:
    """Claude Code removes a sub-agent's idle worktree from inside the main checkout. No hook has to tell dual."""
    lab.workspace()
    fix = add_worktree(lab, lab.ws / ".claude/worktrees/agent-a1")
    given(lab.sh('node -e "$WHERE"', fix).in_container, "node is not routed in the worktree")
    container = json.loads(lab.ok("dual status --json", fix))["id"]
    remove(lab, fix)
    expect(soon(lambda: not docker("ps", "-q", "--filter", f"id={container}")), "its container still runs")
    lab.see_routed()


@case("git")
def attached_container_loses_only_the_worktrees_commands_and_servers(lab: Lab) -> None:
    code = lab.ws.parent
    given(docker("run", "-d", "--name", lab.tag, "-v", f"{code}:{code}", lab.image, "sleep", "300"), "no container started")
    lab.write(".dual.toml", f'container = "{lab.tag}"\n[servers]\nweb = "httpd -f -p {lab.port()}"\n')
    fix = add_worktree(lab)
    lab.ok("dual trust && dual up", fix)
    lab.start("dual run sleep 299", fix)
    given(soon(lambda: all(word in docker("top", lab.tag) for word in ("httpd", "sleep 299"))), "they did not start")
    remove(lab, fix)
    expect(cleared(lab), "the worktree was not cleared away")
    expect(soon(lambda: not any(word in docker("top", lab.tag) for word in ("httpd", "sleep 299"))), "it has", docker("top", lab.tag))
    expect(inspect(lab.tag, "State.Running") == "true", "the container was stopped")


@case("git", "compose-5")
def checkouts_that_may_come_back_are_not_harmed(lab: Lab) -> None:
    """The last worktree is removed, so its clearing shows that the others have been looked at."""
    with_database(lab, ports=[f"127.0.0.1:{lab.port()}:80"], network_mode="bridge")
    deleted, moved, locked, replaced = checkouts = [worktree(lab, name) for name in ("deleted", "moved", "locked", "replaced")]
    for checkout in checkouts:
        lab.ok(UP, checkout)
    lab.ok(f"git worktree lock {locked} && mv {locked} {lab.outside} && git worktree prune")
    lab.ok(f"rm -r {deleted} && git worktree move {moved} {moved}-again")
    remove(lab, replaced)
    lab.ok(UP, worktree(lab, "replaced"))
    expect(cleared(lab) and not running(replaced), "the removed worktree was not cleared away")
    expect(all(map(running, [deleted, moved, locked, f"{replaced}#1"])), "a stack was stopped")
    states = sorted(status["state"] for status in gone(lab).values())
    expect(states == ["missing", "missing", "removed"], "the states are", states)
    before = listed(lab, "volume")
    lab.ok(DELETE)
    expect(before - listed(lab, "volume") == {f"{replaced.name}_rows"}, "the wrong volumes were deleted")
    expect(running(moved) and running(f"{replaced}#1"), "the stack of a checkout that is there was stopped")


@case("git", "compose-5")
def removal_in_the_middle_of_dual_up_leaves_nothing(lab: Lab) -> None:
    never = {"test": ["CMD", "false"], "interval": "1s", "retries": 300}
    with_database(lab, "services = ['db']", networks=["default"], healthcheck=never)
    fix = worktree(lab)
    waiting = lab.start("dual up", fix)
    given(soon(lambda: running(fix)), "the service did not start")
    remove(lab, fix)
    expect(cleared(lab) and waiting.result().code not in (0, None), "`dual up` goes on")
    left = docker("ps", "-q", "--filter", f"label=dual.home={lab.dual_home}")
    expect(not left and not running(fix) and not listed(lab, "network"), "something is left")


@case("git", "compose-5")
def next_start_clears_in_time_for_its_subnet(lab: Lab) -> None:
    """No daemon is left to notice the removal, and the first clearer is killed."""
    subnet = {"ipam": {"config": [{"subnet": f"10.213.{lab.port() % 256}.0/24"}]}}
    repository(lab, services={"db": service(lab, networks=["default"], stop_grace_period="2s")}, networks={"default": subnet})
    fix = worktree(lab)
    lab.ok(UP, fix)
    kill(lab, "__standby", "__publisher")
    remove(lab, fix)
    lab.ok("docker compose config && docker ps")
    given(running(fix), "the stack was stopped before anything started")
    other = lab.start("node -e 0")
    given(soon(lambda: events(lab, "clear")), "the start of a workspace's own container cleared nothing")
    kill(lab, "__clearer")
    given(other.result().code == 0 and f"{fix.name}_default" in listed(lab, "network"), "the clearer was not cut short")
    seen = lab.sh(UP)
    expect(seen.code == 0 and not running(fix), "the subnet was not free in time", seen)


@case("git", "compose-5")
def what_stopping_would_delete_is_left_and_named(lab: Lab) -> None:
    with_database(lab, networks=["default"])
    fix, name = worktree(lab), f"{lab.tag}-once"
    lab.ok(f"{UP} && docker compose run -d --rm --name {name} db", fix)
    remove(lab, fix)
    expect(soon(lambda: len(running(fix)) == 1 and not daemons(lab, "__publisher")), "the other container was not stopped")
    expect(name in lab.ok("dual prune 2>&1") and name in events(lab, "clear")[0], "the container is not named")
    expect(inspect(name, "State.Running") == "true" and listed(lab, "network"), "it has lost its life or its network")
    docker("rm", "-f", name)
    lab.ok("node -e 0")
    expect(cleared(lab) and not listed(lab, "network"), "the network was not freed once it could be")


@case("git", "compose-5")
def only_the_worktrees_own_data_is_deleted(lab: Lab) -> None:
    external, common = volume(lab, "external"), f"{lab.tag}-common"
    mounts = ["rows:/data", "lent:/lent", "old:/old", "outer:/outer", "common:/common", "/unnamed"]
    volumes = {"rows": {}, "lent": {}, "old": {}, "outer": {"name": external, "external": True}, "common": {"name": common}}
    settings = f"image = {lab.image!r}\nhome = 'private'"
    repository(lab, settings=settings, services={"db": service(lab, *mounts)}, volumes=volumes)
    fix = worktree(lab)
    labels = [f"--label=com.docker.compose.{label}" for label in (f"project={fix.name}", "volume=old")]
    given(docker("volume", "create", *labels, f"{fix.name}_old"), "the volume from before dual was not made")
    share(lab, fix, common)
    lab.ok(f"{UP} && docker volume create {lab.tag}-by-hand && docker tag {lab.image} {lab.tag}:mine", fix)
    lab.ok("dual run sh -c 'mkdir -p ~/cache/fixed && touch ~/cache/fixed/file && chmod 500 ~/cache/fixed'", fix)
    unnamed = docker("inspect", "-f", '{{range .Mounts}}{{if eq .Destination "/unnamed"}}{{.Name}}{{end}}{{end}}', f"{fix.name}-db-1")
    given(docker("create", "--label", lab.tag, "-v", f"{fix.name}_lent:/lent", lab.image, "true"), "no container was made")
    remove(lab, fix)
    given(cleared(lab), "the worktree was not cleared away")
    # Someone runs compose without dual, in another directory of the same name.
    namesake = lab.write(lab.outside / fix.name / "compose.yaml", json.dumps({"services": {"other": service(lab)}})).parent
    lab.ok(UP, namesake, PATH=HOST_PATH)

    shown = lab.sh(DELETE)
    expect(shown.code == 0 and unnamed in shown.out and f"{fix.name}_lent" in shown.err, "it did not say what goes", shown)
    kept = {external, common, f"{fix.name}_lent", f"{fix.name}_old"}
    expect(listed(lab, "volume") == kept and not docker("volume", "inspect", unnamed).strip("[]"), "left:", listed(lab, "volume"))
    expect(not inspect(f"{fix.name}-db-1", "Id") and inspect(f"{fix.name}-other-1", "State.Running") == "true", "wrong containers")
    expect(not docker("images", "-q", lab.tag) and not any(lab.dual_home.glob("homes/*")), "an image or a home is left")
    lab.ok(DELETE)
    expect(listed(lab, "volume") == kept and not gone(lab), "the second run deleted more, or the worktree is still listed")


@case("git", "compose-5")
def deleting_takes_a_yes(lab: Lab) -> None:
    with_database(lab)
    fix = worktree(lab)
    lab.ok(UP, fix)
    remove(lab, fix)
    config, asked = lab.dual_home / "config.toml", ["dual", "prune", "--data"]
    lab.write(config, '[guard]\nown = "allow"\nprune = "allow"\nremove = "allow"\n')
    seen = lab.sh("dual prune --data")
    expect(seen.code == 126 and "no terminal" in seen.err, "it was not blocked", seen)
    for line, code in [("dual prune", 0), ("dual prune --data", 2), ("dual prune --data=fix", 2), ("dual prune $(cat flag)", 2)]:
        event = json.dumps({"tool_name": "Bash", "tool_input": {"command": line}, "cwd": str(lab.ws)})
        seen = lab.sh('echo "$EVENT" | dual hook claude', EVENT=event)
        expect((seen.code == 2 or '"deny"' in seen.out) == (code == 2), f"the hook's answer to `{line}` is", seen)
    expect(type_at_terminal(lab, asked, ("[y/N]", "n\n")) == 126, "a no was not a block")
    lab.write(config, '[guard]\nvolumes = "block"\nlocked = true\n')
    expect(lab.sh(DELETE).code == 126, "a locked class was lifted")
    expect(listed(lab, "volume") and running(fix), "a command that was blocked has changed something")
    config.unlink()
    expect(type_at_terminal(lab, asked, ("[y/N]", "y\n")) == 0 and not listed(lab, "volume"), "a yes deleted nothing")
    expect(events(lab, "confirm") and events(lab, "delete") == [f"{fix}: {fix.name}_rows"], "the audit log has", lab.log())


@case("git", "compose-5")
def a_name_never_hits_another_checkout(lab: Lab) -> None:
    main = with_database(lab)
    fix, name = worktree(lab), f"{lab.tag}-fix"
    lab.ok(f"{UP} && dual status", fix)
    expect_refused(lab, f"{DELETE} {name}", "is not gone")
    lab.ok(f"mv {fix} {lab.outside}/unplugged")
    expect_refused(lab, f"{DELETE} {name}x", f"did you mean `{name}`")
    missing = gone(lab)[name]["container"]
    namesake = lab.outside / name
    lab.ok(f"git worktree add -q --detach {namesake} && cd {namesake} && {UP} && dual status")
    expect_refused(lab, f"{DELETE} {name}", "more than one", missing)
    remove(lab, namesake)
    expect_refused(lab, f"{DELETE} {name}", "more than one", missing, "removed")
    before = listed(lab, "volume")
    lab.ok(f"{DELETE} {missing}", main)
    expect(before - listed(lab, "volume") == {f"{name}_rows"} and len(before) == 2, "the wrong volumes were deleted")
    lab.ok(f"{DELETE} {name.upper()}")
    expect(not listed(lab, "volume"), "the name that is now clear deleted nothing")


@case("git", "compose-5")
def dev_containers_service_leaves_no_unnamed_volume(lab: Lab) -> None:
    services = {"app": service(lab, ".:/work", "/work/deep/modules", "/cache"), "db": service(lab)}
    dev = {"dockerComposeFile": "compose.yaml", "service": "app", "workspaceFolder": "/work"}
    lab.ws = lab.root / "code" / f"{lab.tag}-shop"
    lab.write(".devcontainer.json", json.dumps(dev))
    repository(lab, settings="devcontainer = '.'", services=services)
    fix = worktree(lab)
    lab.ok("dual up", fix)
    own = json.loads(lab.ok("dual status --json", fix))["id"]
    unnamed = docker("inspect", "-f", "{{range .Mounts}}{{.Name}} {{end}}", own).split()
    lab.cleanup.callback(lambda: docker("volume", "rm", *unnamed))
    given(len(unnamed) >= 2, "the service has no unnamed volumes", unnamed)
    remove(lab, fix)
    expect(cleared(lab) and not running(fix), "the worktree was not cleared away")
    expect(set(unnamed) <= set(docker("volume", "ls", "-q").split()), "a volume was deleted unasked")
    lab.ok(DELETE)
    expect(not set(unnamed) & set(docker("volume", "ls", "-q").split()), "an unnamed volume is left")


@case("git", "compose-5")
def prune_frees_a_removed_worktrees_network(lab: Lab) -> None:
    """`dual prune` frees the network of a worktree that is gone, as an engine has only some thirty."""
    with_database(lab, networks=["default"])
    fix = worktree(lab)
    lab.ok(UP, fix)
    given(listed(lab, "network"), "the worktree has no network")
    lab.ok(f"git worktree remove {fix} && {{ dual prune & dual prune && wait $!; }}")
    expect(not listed(lab, "network"), "the network still holds its addresses")


@case("git", "compose-5")
def networks_that_others_have_are_kept(lab: Lab) -> None:
    outer, common = f"{lab.tag}-outer", f"{lab.tag}-common"
    networks = {"outer": {"name": outer, "external": True}, "common": {"name": common}, "lent": {}}
    repository(lab, services={"db": service(lab, networks=list(networks))}, networks=networks)
    fix = worktree(lab)
    share(lab, fix, common)
    lab.ok(f"docker network create {outer} && {UP}", fix)
    given(docker("create", "--label", lab.tag, "--network", f"{fix.name}_lent", lab.image, "true"), "no container was made")
    lab.ok(f"git worktree remove --force {fix} && dual prune && {DELETE}")
    expect(listed(lab, "network") == {outer, common, f"{fix.name}_lent"}, "only these are left:", listed(lab, "network"))
