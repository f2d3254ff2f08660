"""Each checkout keeps its own containers and volumes, and is never given an empty volume in silence."""

import json
import os
import re
import time
from pathlib import Path

from harness import Lab, case, docker, expect, given, soon
from stacks import READ, UP, expect_refusal, repository, service, share, store, volume, worktree


def with_named_volume(lab: Lab, name: str = "shop", **more: object) -> Path:
    """A repository in which compose would give every checkout the same container and volume."""
    db = service(lab, "data:/data", container_name=f"{lab.tag}-{name}-db")
    return repository(lab, name, services={"db": db}, volumes={"data": {"name": f"{lab.tag}-rows"}}, **more)


def with_dev_container(lab: Lab, *volumes: str) -> Path:
    """The first volume is at /v0, the next at /v1."""
    lab.ws = lab.root / "code" / f"{lab.tag}-shop"
    mounts = [f"type=volume,source={name},target=/v{index}" for index, name in enumerate(volumes)]
    lab.write(".devcontainer.json", json.dumps({"image": lab.image, "mounts": mounts}))
    return repository(lab, settings="devcontainer = '.'")


@case("git", "compose-5")
def another_projects_volume_is_not_swapped_for_an_empty_one(lab: Lab) -> None:
    store(lab, with_named_volume(lab, "blog"), "blog")
    rows, main = f"{lab.tag}-rows", with_named_volume(lab)
    fix = worktree(lab)

    def listing(option: str) -> str:
        return f"docker run --rm --network none {option} {lab.image} ls /data"

    for line in (listing(f"-v {rows}:/data:ro"), listing(f"--mount src={rows},dst=/data"), UP):
        expect_refusal(lab, line, main, rows, "docker volume create")
    expect(docker("volume", "ls", "-q", "--filter", f"name={rows}") == rows, "a refused line made a volume")
    lab.ok("docker compose config")
    share(lab, main, rows)
    expect(lab.ok(listing(f"-v {rows}:/data")) == "row", "`shared` does not lead to the volume")
    share(lab, fix)
    expect_refusal(lab, UP, fix, rows)
    lab.ok(f"docker volume create {rows}", fix)
    store(lab, fix, "fix")
    expect(lab.ok(READ, fix) == "fix" and docker("exec", f"{lab.tag}-blog-db", "cat", "/data/row") == "blog", "the rows are mixed")
    expect_refusal(lab, listing(f"-v {volume(lab, 'by-hand')}:/data"), fix, "by-hand")


@case("git")
def dev_containers_named_volume_is_own(lab: Lab) -> None:
    """The main checkout has the plain name, `dual down` keeps both volumes, and `shared` joins them."""
    modules = f"{lab.tag}-modules"
    main, fix = with_dev_container(lab, modules), worktree(lab)
    lab.ok("dual run sh -c 'echo fix > /v0/row'", fix)
    lab.ok("dual run sh -c 'echo main > /v0/row'", main)
    expect(lab.ok("dual down && dual run cat /v0/row", fix) == "fix", "the worktree lost its own volume")
    seen = docker("run", "--rm", "--network", "none", "-v", f"{modules}:/v", lab.image, "cat", "/v/row")
    expect(seen == "main", "the plain name is not the main checkout's", seen)
    share(lab, fix, modules)
    expect(lab.ok("dual run cat /v0/row", fix) == "main", "`shared` does not lead to the main checkout's volume")


@case("git")
def dev_container_keeps_the_volume_that_only_it_used(lab: Lab) -> None:
    """A container that was made without "own" has the plain names, as one of the last release does."""
    with_dev_container(lab, f"{lab.tag}-rows", "${localWorkspaceFolderBasename}-modules")
    fix = worktree(lab)
    lab.write(fix / ".dual.local.toml", "docker = 'none'")
    lab.ok("dual trust && dual run sh -c 'echo a > /v0/row; echo b > /v1/row' && rm .dual.local.toml", fix)
    expect(lab.ok("dual up --rebuild && dual run cat /v0/row /v1/row", fix) == "a\nb", "a volume was swapped")
    lab.ok('dual down && rm "$DUAL_HOME/docker-names.json"', fix)
    expect_refusal(lab, "dual up", fix, f"{lab.tag}-rows", "docker volume create")
    seen = lab.ok(f"docker volume create {lab.tag}-rows >&2 && dual run sh -c 'ls /v0; cat /v1/row'", fix)
    expect(seen == "b", "the way on does not give an empty volume beside the one named for the worktree", seen)


@case("git", "compose-5")
def damaged_files_lead_to_no_siblings_volume(lab: Lab) -> None:
    """The compose file that dual keeps, .env, docker's config.json and .git."""
    main, fix = with_named_volume(lab), worktree(lab)
    name = f"COMPOSE_PROJECT_NAME={lab.tag}\n".encode()
    for checkout, row in ((main, "main"), (fix, "fix")):
        (checkout / ".env").write_bytes(name)
        store(lab, checkout, row)
    given(kept := list((lab.dual_home / "run").rglob("*.yaml")), "dual keeps no compose file")
    for part in (0, 0.5):
        for file in kept:
            os.truncate(file, int(file.stat().st_size * part))
        expect(lab.ok(READ, fix) == "fix", f"with {part} of dual's file, the worktree lost its row")
    read = "docker compose exec -T db cat /data/row"
    for start in (b"# Caf\xe9\n", b"\xef\xbb\xbf", b"#" * (2 << 20) + b"\n"):
        (fix / ".env").write_bytes(start + name)
        expect(lab.ok(read, fix) == "fix", f"after {start[:8]!r} in .env, the worktree lost its row")
    lab.ok("rm .env && ln -s .env .env", fix)
    expect_refusal(lab, read, fix, ".env", "--env-file /dev/null")
    lab.ok("rm .env", fix)
    lab.env["COMPOSE_PROJECT_NAME"] = lab.tag

    config = lab.write(lab.home / ".docker/config.json", "{")
    expect_refusal(lab, f"unset DOCKER_HOST; docker exec {lab.tag}-shop-db true", fix, "config.json")
    config.unlink()

    (fix / ".git").write_text("")
    expect_refusal(lab, read, fix, fix / ".git", "git worktree repair")
    lab.ok("git worktree repair", main)
    expect(lab.ok(read, fix) == "fix", "after the repair, the worktree lost its row")


@case("git", "compose-5")
def compose_outside_path_gets_no_siblings_volume(lab: Lab) -> None:
    repository(lab, services={"db": service(lab, "data:/data")}, volumes={"data": {"name": f"{lab.tag}-rows"}})
    fix = worktree(lab)
    store(lab, lab.ws, "main")
    labels = {f"com.docker.compose.{key}": str(value) for key, value in (("project", fix.name), ("project.working_dir", fix))}
    body = json.dumps({"Image": lab.image, "Cmd": ["true"], "Labels": labels, "HostConfig": {"Binds": [f"{lab.tag}-rows:/data"]}})
    request = """http.request({socketPath: "/var/run/docker.sock", method: "POST", path: "/containers/create"},
        reply => reply.pipe(process.stdout)).end(process.env.BODY)"""
    seen = lab.ok('node -e "$REQUEST"', fix, REQUEST=request, BODY=body)
    expect(f"belongs to {lab.ws}" in seen, "it got the main checkout's volume", seen)


@case("git")
def down_removes_no_data_when_it_says_so(lab: Lab) -> None:
    """A container that was started with --rm is left running and named, and the others are stopped."""
    repository(lab)
    for name, option in (("brief", "--rm"), ("lasting", "")):
        lab.ok(f"docker run -d {option} --stop-timeout 0 --network none --name {lab.tag}-{name} -v /data {lab.image} sleep 300")
    seen = lab.sh("dual down")
    expect(seen.code == 0 and f"left {lab.tag}-brief running" in seen.err, "it was not named", seen)
    expect(docker("ps", "--format", "{{.Names}}", "--filter", f"name={lab.tag}") == f"{lab.tag}-brief", "the wrong ones run")


@case("git", "compose-5")
def advice_at_uninstall_keeps_a_worktree_off_the_main_stack(lab: Lab) -> None:
    main, fix = with_named_volume(lab), worktree(lab)
    lab.env["COMPOSE_PROJECT_NAME"] = lab.tag
    for checkout in (main, fix):
        store(lab, checkout, checkout.name)
    mains = lab.ok("docker compose ps -q db")
    said = lab.sh("dual setup --uninstall --no-modify-path", lab.outside)
    for checkout in (fix, main):
        given(advice := re.search(f"{checkout} without dual, run `(.*?) up (.*?)`", said.err), "there is no advice", said)
        expect(mains in docker("ps", "-aq", "--no-trunc"), "the main checkout's container was replaced")
        row = lab.ok(f"{advice[1]} up -d {advice[2]} >&2 && {advice[1]} exec -T db cat /data/row", checkout)
        expect(row == checkout.name, "the advice leads to another volume", row)


@case("git")
def worktree_gets_no_port_whose_address_leads_to_the_main_checkout(lab: Lab) -> None:
    main, fix, port = repository(lab), worktree(lab), lab.port()
    create = f"docker create -p {{}}:{port}:80 {lab.image} true"
    lab.ok(create.format("192.0.2.1"), main)
    expect_refusal(lab, create.format("192.0.2.1"), fix, port, "127.0.0.1")
    lab.ok(create.format("127.0.0.1"), fix)


@case("git", "compose-5")
def label_filter_finds_no_siblings_thing(lab: Lab) -> None:
    main = repository(lab, services={})
    fix, label, start = worktree(lab), f"reuse={lab.tag}", int(time.time()) - 1
    create = f"create -l {label} --network none {lab.image} true"
    # The events are followed from the start, because the engine keeps only its last 256, and other tests make many.
    follow = f"docker events --since {start} --format '{{{{.Actor.ID}}}}' -f type=container -f label={label}"
    events = {place: lab.start(follow, place) for place in (fix, main)}
    made = {place: lab.ok(f"docker {create}", place)[:12] for place in (fix, main)}
    volumes = {place: lab.ok(f"docker volume create --label {label} {lab.tag}", place) for place in (fix, main)}
    network = lab.ok(f"docker network create --internal --label {label} {lab.tag}-edge", main)[:12]
    for place, own in made.items():
        for listing in ("ps -aq", "ps -lq"):
            seen = lab.ok(f"docker {listing} -f label={label} | cut -c-12", place)
            expect(seen == own, f"`{listing}` in {place} has other containers than its own", seen)
        expect(lab.ok(f"docker volume ls -q -f label={label}", place) == volumes[place], "a sibling's volume is listed")
    expect(lab.ok(f"docker ps -aq -f label=dual.owner={main}", fix) == made[main], "a sibling cannot be asked for")
    networks = f"docker network ls -q -f label={label}"
    expect((lab.ok(networks, main), lab.ok(networks, fix)) == (network, ""), "a sibling's network is listed")
    share(lab, fix, f"{lab.tag}-edge")
    expect(lab.ok(networks, fix) == network, "a shared network is not listed")
    outside = docker(*create.split(), lab.tag)[:12]
    lab.cleanup.callback(docker, "rm", outside)
    expect(lab.ok(f"docker ps -aq -f label={label}", fix).split() == [outside, made[fix]], "nobody's container is hidden")
    for place, job in events.items():
        expect(soon(lambda job=job: outside in job.result(0).out), "the event of nobody's container is hidden")
        seen = [line[:12] for line in job.result(0).out.split()]
        expect(seen == [made[place], outside], f"{place} has other events than its own and nobody's", seen)


@case("git", "compose-5")
def siblings_name_is_refused_with_its_id(lab: Lab) -> None:
    main = repository(lab, services={"db": service(lab)})
    fix, name = worktree(lab), f"{main.name}-db-1"
    lab.ok(UP)
    short = docker("inspect", "-f", "{{.Id}}", name)[:12]
    for line in (f"exec {name} true", f"logs {name}", f"commit {name}", f"run --rm --pid container:{name} {lab.image} true"):
        said = expect_refusal(lab, f"docker {line}", fix, main, short)
        expect(f"{name}-" not in said, "the message has a name that nobody typed", said)
    lab.ok(f"docker exec {short} true && DUAL_ALLOW=remove docker rm -f {name} && docker exec {short} true", fix)


@case("git", "compose-5")
def fixed_subnet_address_and_bridge_are_refused_with_the_cause(lab: Lab) -> None:
    start, edge = f"10.233.{lab.port() % 100}", f"{lab.tag}-edge"
    given(docker("network", "create", "--internal", "--subnet", f"{start}.128/25", edge), "no network could be made")
    networks = {
        "subnet": {"ipam": {"config": [{"subnet": f"{start}.0/25"}]}},
        "bridge": {"driver_opts": {"com.docker.network.bridge.name": lab.tag[-12:]}},
        "edge": {"name": edge, "external": True},
    }
    services = {name: service(lab, networks=[name]) for name in ("subnet", "bridge")}
    services["address"] = service(lab, networks={"edge": {"ipv4_address": f"{start}.200"}})
    main = repository(lab, services=services, networks=networks)
    fix = worktree(lab)
    lab.ok(UP)
    share(lab, fix, edge)
    for name, word in (("subnet", f"{start}.0/25"), ("bridge", lab.tag[-12:]), ("address", f"{start}.200")):
        expect_refusal(lab, f"{UP} {name}", fix, main, word)
    lab.ok(f"docker run -d --init --network {edge} --hostname Cache {lab.image} sleep 300")
    share(lab, fix)
    expect_refusal(lab, f"docker run --rm --network {edge} --network-alias cache {lab.image} true", fix, main, "`cache`")
