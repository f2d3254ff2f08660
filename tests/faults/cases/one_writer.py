"""What checkouts cannot each have their own of is refused to the second one."""

import json
import os
import re
import socket

from harness import Lab, case, docker, expect, given
from stacks import READ, UP, expect_refusal, repository, running, service, share, store, volume, worktree


def sleeper(lab: Lab, options: str, verb: str = "run -d") -> str:
    return f"docker {verb} --network none --stop-timeout 0 {options} {lab.image} sleep 300"


@case("git", "compose-2")
def refused_up_replaces_nothing(lab: Lab) -> None:
    """Only the services that a line starts count, and they are checked before compose touches any."""
    rows = volume(lab, "rows")
    web = service(lab, environment={"BUILD": "${BUILD:-1}"})
    services = {"web": web, "db": service(lab, "data:/data", profiles=["db"], depends_on=["web"])}
    main = repository(lab, services=services, volumes={"data": {"external": True, "name": rows}})
    fix = worktree(lab)
    lab.ok(f"{UP} db")
    lab.ok(UP, fix)
    before = running(fix)
    for line in (f"{UP} db", f"COMPOSE_PROFILES=db {UP}", "docker compose run --rm db true"):
        expect_refusal(lab, f"export BUILD=2; {line}", fix, rows, main)
    expect(len(before) == 1 and running(fix) == before, "a refused line changed the stack")
    # The main checkout only uses the volume, so another worktree must not get an empty one of that name.
    expect_refusal(lab, sleeper(lab, f"-v {rows}:/data:ro"), worktree(lab, "idle"), rows, "docker volume create")


@case("git", "compose-5")
def data_directory_outside_is_not_shared(lab: Lab) -> None:
    """However the second names it. What the refusal suggests for `shared` works, once it is trusted."""
    rows = lab.home / "rows"
    (rows / "base").mkdir(parents=True)
    (lab.outside / "link").symlink_to(rows)
    repository(lab, services={"db": service(lab, "~/rows:/data", user=str(os.getuid()))})
    fix = worktree(lab)
    (fix / "link").symlink_to(rows)
    store(lab, lab.ws, "main")
    bound = volume(lab, "bound", "-o", "type=none", "-o", "o=bind", "-o", f"device={rows}")
    lab.ok(f"docker volume create -o type=none -o o=bind -o device={rows} {bound}", fix)
    for source in (lab.outside / "link", "$PWD/link", rows / "base", lab.home, bound):
        expect_refusal(lab, sleeper(lab, f"-v {source}:/data"), fix, rows)
    expect_refusal(lab, sleeper(lab, f"--mount type=bind,src={rows},dst=/data", "create"), fix, rows)
    expect_refusal(lab, sleeper(lab, f"--volumes-from {running(lab.ws)[0]}"), fix, rows)
    suggestion = re.search(r"`(shared = .*?)`", expect_refusal(lab, UP, fix, rows))[1]
    lab.write(fix / ".dual.local.toml", suggestion)
    expect_refusal(lab, UP, fix, rows)
    shown = lab.sh("dual trust", fix)
    expect(re.search(f"shared +{rows}", shown.err), "`dual trust` does not show it", shown)
    expect(lab.ok(READ, fix) == "main", "the directory is not shared")


@case("git", "compose-5")
def harmless_mounts_are_not_refused(lab: Lab) -> None:
    """Each checkout's own files, also in a nested worktree; what is only read; sockets and devices; git's data."""
    listener = lab.cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(lab.root / "s"))
    mounts = [".:/app", f"{lab.outside}:/read:ro", f"{lab.root}/s:/socket", "/dev/null:/nothing", "${GIT}:/git", "data:/data"]
    main = repository(lab, services={"db": service(lab, *mounts)}, volumes={"data": None})
    lab.env["GIT"] = f"{main}/.git"
    lab.ok(f"git worktree add -q --detach trees/{lab.tag}-fix && {UP} && dual up")
    fix = main / f"trees/{lab.tag}-fix"
    lab.ok(f"{UP} && {sleeper(lab, f'-v {lab.home}:/home')}", fix)
    expect(len(running(fix)) == 2, "the worktree's containers do not run")


@case("git")
def second_start_is_refused_also_at_the_same_moment(lab: Lab) -> None:
    main = repository(lab)
    both = (main, worktree(lab))
    ids = [lab.ok(sleeper(lab, f"-v {lab.outside}:/data", "create"), checkout) for checkout in both]
    for verb in ("start", "restart"):
        jobs = [lab.start(f"DUAL_ALLOW=stop docker {verb} {id}", checkout) for id, checkout in zip(ids, both)]
        results = [job.result() for job in jobs]
        started = [id for checkout in both for id in running(checkout)]
        expect(len(started) == 1, f"{len(started)} run after `{verb}`", [str(result) for result in results])
        expect(any("second writer" in result.err for result in results), "neither was told why")
        docker("kill", *started)
    lab.ok(f"docker start {ids[0]}", main)
    request = f"""http.request({{socketPath: "/var/run/docker.sock", method: "POST", path: "/containers/{ids[1]}/start"}},
        reply => console.log(reply.resume().statusCode)).end()"""
    expect(lab.ok('node -e "$REQUEST"', both[1], REQUEST=request) == "403", "the socket let the second start")


@case("git", "compose-5")
def containers_from_before_dual_count(lab: Lab) -> None:
    """Compose's is known by its directory. One that was started by hand may be anyone's."""
    by_compose, by_hand = lab.outside / "a", lab.outside / "b"
    by_compose.mkdir()
    by_hand.mkdir()
    main = repository(lab, services={"db": service(lab, f"{by_compose}:/data")})
    fix, port = worktree(lab), lab.port()
    lab.ok(f"PATH=${{PATH#*:}} {UP}")
    given(not running(main), "dual started the first")
    expect_refusal(lab, UP, fix, by_compose, main)
    line = f"docker run -d --stop-timeout 0 -p 127.0.0.1:{port}:80 -v {by_hand}:/data {lab.image} sleep 300"
    lab.ok(f"PATH=${{PATH#*:}} {line} ")
    for checkout in (fix, main):
        expect_refusal(lab, line, checkout, by_hand)


@case("git", "compose-5")
def names_on_a_network_and_the_hosts_network_stay_the_firsts(lab: Lab) -> None:
    given(docker("network", "create", "--internal", lab.tag), "the engine made no network")
    services = {"db": service(lab, networks=["edge"]), "agent": service(lab, network_mode="host")}
    repository(lab, services=services, networks={"edge": {"external": True, "name": lab.tag}})
    fix = worktree(lab)
    lab.ok(UP)
    expect_refusal(lab, f"{UP} db", fix, "`db`", lab.tag)
    expect_refusal(lab, f"{UP} agent", fix, 'shared = ["host"]')
    other = lab.ok(f"docker compose run --rm -T db true && docker create {lab.image} true", fix)
    expect_refusal(lab, f"docker network connect --alias db {lab.tag} {other}", fix, "`db`")
    share(lab, fix, lab.tag, "host")
    lab.ok(UP, fix)
    expect(len(running(fix)) == 2, "`shared` did not let them start")


@case("git", "compose-5")
def dev_containers_stack_gets_no_second_writer(lab: Lab) -> None:
    """dual's own mounts and the folder that holds the checkouts are no obstacle, and a refused rebuild removes nothing."""
    lab.ws = lab.root / "code" / f"{lab.tag}-shop"
    lab.write(".devcontainer.json", json.dumps({"dockerComposeFile": "compose.yaml", "service": "app"}))
    services = {"app": service(lab, "..:/workspaces"), "db": service(lab, f"{lab.outside}:/data")}
    main = repository(lab, settings="devcontainer = '.'", services=services)
    fix = worktree(lab)
    lab.ok("dual up")
    expect_refusal(lab, "dual up", fix, lab.outside, main)
    share(lab, fix, lab.outside)
    lab.ok("dual up", fix)
    before = running(fix)
    share(lab, fix)
    expect_refusal(lab, "dual up --rebuild", fix, lab.outside)
    expect(len(before) == 2 and running(fix) == before, "the refused rebuild changed the stack")
