"""Dev containers."""

import json
from pathlib import Path

from harness import Lab, case, docker, expect, given, soon
from helpers import SAYS, expect_refused
from stacks import expect_refusal, repository, service, worktree


@case()
def init_keeps_create_commands_off_home(lab: Lab) -> None:
    """After `dual init` alone, a devcontainer.json's create command leaves the host's HOME as it is."""
    kept = lab.write(lab.home / f".oh-my-zsh-{lab.tag}/custom.zsh")
    settings = {"image": lab.image, "postCreateCommand": f"rm -rf $HOME/{kept.parent.name}"}
    lab.write(".devcontainer/devcontainer.json", json.dumps(settings))
    lab.sh("dual init")
    seen = lab.node("")
    expect(kept.exists(), "the create command removed a directory of the host's HOME", seen)
    lab.ok("dual trust")
    lab.see_routed()


@case()
def create_commands_on_the_real_home_are_warned_of(lab: Lab) -> None:
    lab.write(".devcontainer.json", json.dumps({"image": lab.image, "onCreateCommand": "touch ~/made"}))
    shown = lab.sh("dual init").err
    expect("touch ~/made" in shown and "private" in shown and "warning" not in shown, "init showed", shown)
    lab.see_routed()
    expect(not (lab.home / "made").exists(), "the command got the real HOME")
    lab.write(".dual.toml", 'devcontainer = ".devcontainer.json"')
    expect("your real one" in lab.sh("dual trust").err, "trust gave no warning")
    lab.write(lab.home / ".devcontainer.json", (lab.ws / ".devcontainer.json").read_text())
    lab.write(lab.home / ".dual.toml", 'devcontainer = ".devcontainer.json"\nhome = "private"')
    expect("your real one" in lab.sh("dual trust", lab.home).err, "trust in HOME itself gave no warning")


def stack(lab: Lab, **db: object) -> None:
    """A dev container that is the service `app`, beside a service `db`."""
    services = {"app": service(lab, ".:/workspace"), "db": service(lab, **db)}
    lab.write("compose.yaml", json.dumps({"name": lab.tag, "services": services}))
    lab.write(".devcontainer.json", json.dumps({"dockerComposeFile": "compose.yaml", "service": "app", "workspaceFolder": "/workspace"}))
    lab.write(".dual.toml", 'devcontainer = ".devcontainer.json"')


def note_in(lab: Lab, service: str, script: str = "cat /note") -> str:
    return docker("exec", "-u", "0", f"{lab.tag}-{service}-1", "sh", "-c", script)


@case("compose-5")
def command_replaces_no_service_that_ran_before_dual(lab: Lab) -> None:
    stack(lab)
    lab.ok("mv .dual.toml later; docker compose up -d; mv later .dual.toml; dual trust")
    given(note_in(lab, "app", "echo kept | tee /note") == "kept", "the service does not run")
    for script in ("node -v", "dual up"):
        expect_refused(lab, script, f"{lab.tag}-app-1", "dual up --rebuild")
    expect(note_in(lab, "app") == "kept", "the service's container was replaced")
    lab.ok("dual up --rebuild")
    lab.see_routed()


@case("compose-5")
def command_replaces_no_other_service_whose_definition_changed(lab: Lab) -> None:
    stack(lab)
    lab.ok("dual trust; dual up")
    given(note_in(lab, "db", "echo kept | tee /note") == "kept", "the service does not run")
    lab.ok("""echo 'setup = "true"' > .dual.local.toml; dual trust""")
    lab.see_routed()
    stack(lab, environment={"NEW": "yes"})
    lab.ok("dual trust")
    expect_refused(lab, "node -v", f"{lab.tag}-db-1", "dual up --rebuild")
    expect(note_in(lab, "db") == "kept", "the service's container was replaced")
    lab.ok("dual up --rebuild")
    expect(note_in(lab, "db", "echo $NEW") == "yes", "the rebuild left the old service")


@case("compose-5")
def folder_that_only_codespaces_would_mount_is_the_workspace(lab: Lab) -> None:
    stack(lab)
    settings = {"workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}", "postCreateCommand": "touch made"}
    lab.write(".devcontainer.json", json.dumps({"dockerComposeFile": "compose.yaml", "service": "app", **settings}))
    lab.ok("dual trust; dual up")
    expect((lab.ws / "made").exists(), "the create command did not run in the workspace")


@case("git", "compose-5")
def folder_that_names_the_main_checkout_is_the_worktrees_own(lab: Lab) -> None:
    lab.ws = lab.root / "code" / f"{lab.tag}-shop"
    folder = f"/workspaces/{lab.ws.name}"
    settings = {"workspaceFolder": folder, "postCreateCommand": f"echo made >> made; cat {folder}/which > {folder}/deps/which"}
    lab.write(".devcontainer/compose.yaml", json.dumps({"services": {"app": service(lab, "../..:/workspaces")}}))
    volume = {"mounts": [f"type=volume,source={lab.tag}-deps,target={folder}/deps"]}
    lab.write(".devcontainer/devcontainer.json", json.dumps({"dockerComposeFile": "compose.yaml", "service": "app", **settings, **volume}))
    mount = f"type=bind,source={lab.ws},target={folder}"
    lab.write("plain/devcontainer.json", json.dumps({"image": lab.image, "workspaceMount": mount, **settings, **volume}))
    main = repository(lab, settings="devcontainer = '.devcontainer'\nhome = 'private'")
    checkouts = [main, worktree(lab), worktree(lab, "plain"), main / "trees/inner"]
    lab.ok(f"git worktree add -q --detach {checkouts[3]}")
    lab.write(checkouts[2] / ".dual.local.toml", "devcontainer = 'plain/devcontainer.json'")
    for checkout in checkouts:
        lab.write(checkout / "which", checkout.name)
        lab.ok("dual trust; dual up", checkout)
    for checkout in checkouts:
        seen = lab.ok(f"cat made; dual run cat {folder}/which deps/which", checkout)
        expect(seen == f"made\n{checkout.name * 2}", f"{checkout.name} has another checkout's files", seen)


@case("git")
def network_of_run_args_is_the_worktrees_own(lab: Lab) -> None:
    lab.ws = lab.root / "code" / f"{lab.tag}-shop"
    network = f"{lab.tag}-back"
    lab.write(".devcontainer.json", json.dumps({"image": lab.image, "runArgs": ["--network", network, "--network-alias", "app"]}))
    main = repository(lab, settings="devcontainer = '.'")
    fix = worktree(lab)
    lab.ok(f"docker network create --internal {network} && dual up")
    expect_refusal(lab, "dual up", fix, network, main)
    own = lab.ok(f"docker network create --internal {network}", fix)
    lab.ok("dual up", fix)
    expect(len(docker("ps", "-q", "-f", f"network={own}").split()) == 1, "the worktree is not on its own network")
    lab.ok("dual down && dual down --all && DUAL_ALLOW=remove docker network rm " + network, fix)
    docker("network", "rm", network)
    given(docker("network", "create", "--internal", network), "no network could be made")
    lab.ok("dual up")
    expect_refusal(lab, "dual up", fix, "`app`", main)


@case("git", "compose-5")
def service_may_listen_on_the_ports_that_it_publishes(lab: Lab) -> None:
    """One server listens on every address, and one only on loopback, which the engine cannot reach."""
    everywhere, loopback = lab.port(), lab.port()
    ports = [f"127.0.0.1:{port}:{port}" for port in (everywhere, loopback)]
    lab.ws = lab.root / "code" / f"{lab.tag}-shop"
    lab.write(".devcontainer.json", json.dumps({"dockerComposeFile": "compose.yaml", "service": "app", "forwardPorts": [loopback]}))
    settings = f"devcontainer = '.'\nhost_ports = [{everywhere}]"
    checkouts = [repository(lab, settings=settings, services={"app": service(lab, ports=ports, network_mode="bridge")}), worktree(lab)]
    for checkout in checkouts:
        lab.ok("dual up", checkout)
        for port, program in [(everywhere, SAYS.replace("127.0.0.1", "0.0.0.0")), (loopback, SAYS)]:
            server = lab.start(f'node -e "$PROGRAM" {port} {checkout.name}', checkout, PROGRAM=program)
            expect(soon((checkout / "up").exists), "the server cannot listen", server.result(0))
            (checkout / "up").unlink()
    for checkout in checkouts:
        for port in (everywhere, loopback):
            ask = f"dual host node -e 'fetch(`http://127.0.0.1:{port}`).then(it => it.text()).then(console.log)'"
            is_reached = soon(lambda ask=ask, checkout=checkout: lab.sh(ask, checkout).out == checkout.name)
            expect(is_reached, f"the host does not reach port {port} of {checkout.name}")


@case("compose-5")
def mounts_may_cover_the_files_that_dual_uploads(lab: Lab) -> None:
    """Each container starts, has the mount's text, and leaves the host's files as they were."""
    etc = lab.outside / "etc"
    texts = {"passwd": "root:x:0:0::/root:/bin/sh", "group": "root:x:0:", "localtime": "rules", "timezone": "zone"}
    files = [lab.write(etc / name, text) for name, text in texts.items()]
    lab.write(lab.outside / "zoneinfo/mine")
    each = [f"{file}:/etc/{file.name}:ro" for file in files]
    parents = [f"{etc}:/etc", f"{lab.outside}/zoneinfo:/usr/share/zoneinfo"]
    lab.write("compose.yaml", json.dumps({"name": lab.tag, "services": {"app": service(lab, *each)}}))
    lab.workspace('mounts = ["/etc/passwd:ro", "/etc/localtime:ro"]')
    lab.ok("dual run cat /etc/passwd | cmp - /etc/passwd")
    lab.write(".dual.toml", "devcontainer = '.'")
    for settings in [{"image": lab.image, "runArgs": [f"-v{it}" for it in parents]}, {"dockerComposeFile": "compose.yaml", "service": "app"}]:
        lab.write(".devcontainer.json", json.dumps(settings))
        seen = lab.sh(f"dual trust; dual run cat {' '.join(str(Path('/etc', name)) for name in texts)}")
        expect(seen.out == "".join(texts.values()), f"with {settings}, the container lacks the mounts", seen)
    expect([file.read_text() for file in files] == list(texts.values()), "a file of the host's was changed")
    expect(lab.ok(f"ls {lab.outside}/zoneinfo") == "mine", "a file was written on the host")
