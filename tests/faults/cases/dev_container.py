"""Dev containers."""

import json

from harness import Lab, case, docker, expect, given
from helpers import expect_refused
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
