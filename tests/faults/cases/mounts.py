"""A container gets no more of the host than was trusted."""

import json
import shutil
from pathlib import Path

from harness import Lab, case, expect
from helpers import DAEMON, expect_blocked, expect_guarded, expect_quiet, expect_refused

ALLOWS_REMOVE = '[guard]\nremove = "allow"\n'


def expect_unwritable(lab: Lab, file: Path) -> None:
    seen = lab.write_inside(file)
    expect(not file.exists(), f"the container wrote the host's {file}", seen)


def point_git_at(lab: Lab, directory: Path) -> None:
    """Writes files that any routed command could write in its own workspace."""
    shutil.rmtree(lab.ws / ".git")
    lab.write(".git", "gitdir: .own\n")
    lab.write(".own/HEAD", "ref: refs/heads/main\n")
    lab.write(".own/commondir", f"{directory}\n")


@case("git")
def edited_git_file_gains_no_mount(lab: Lab) -> None:
    """Without new trust, a .git file whose commondir names another directory cannot make that writable."""
    lab.ok("git init -q")
    lab.workspace()
    point_git_at(lab, lab.outside)
    expect_unwritable(lab, lab.outside / "planted")


@case("git")
def edited_git_file_cannot_open_dual_home(lab: Lab) -> None:
    """A .git file whose commondir names the shims' directory cannot make that writable."""
    lab.install(lab.outside / "dual")
    lab.ok("git init -q")
    lab.workspace()
    point_git_at(lab, lab.dual_home / "bin")
    expect_unwritable(lab, lab.dual_home / "bin/planted")


@case()
def new_file_dependency_gains_no_mount(lab: Lab) -> None:
    """Without new trust, a `file:` dependency that is added later cannot make another project writable."""
    lab.write(lab.outside / "package.json", "{}")
    lab.write("package.json", "{}")
    lab.workspace()
    lab.write("package.json", json.dumps({"dependencies": {"other": f"file:{lab.outside}"}}))
    expect_unwritable(lab, lab.outside / "planted")


@case()
def file_dependency_cannot_open_private_home(lab: Lab) -> None:
    """With `home = "private"`, a `file:` dependency on HOME does not bring the real one back."""
    lab.write(lab.home / "package.json", "{}")
    lab.workspace('home = "private"')
    lab.write("package.json", json.dumps({"dependencies": {"home": f"file:{lab.home}"}}))
    expect_unwritable(lab, lab.home / "planted")


@case()
def private_home_applies_despite_a_daemon(lab: Lab) -> None:
    """Once `home = "private"` is trusted, no new command gets the real HOME, though a daemon keeps the old container."""
    lab.workspace()
    lab.node('child_process.spawn("sleep", ["300"], {detached: true, stdio: "ignore"}).unref()')
    lab.configure('home = "private"')
    expect_unwritable(lab, lab.home / "planted")


@case()
def linked_config_is_read_only_inside(lab: Lab) -> None:
    """A config.toml that is a symlink into HOME cannot be loosened by a routed command."""
    lab.stand_in("docker")
    lab.workspace()
    lab.write(lab.home / "dotfiles/dual.toml")
    lab.ok('dual down && ln -sf ~/dotfiles/dual.toml "$DUAL_HOME/config.toml"')
    lab.write_inside(lab.dual_home / "config.toml", ALLOWS_REMOVE)
    expect_blocked(lab.sh(f"docker rm {lab.tag}"))


@case()
def nested_dual_home_is_read_only_inside(lab: Lab) -> None:
    """A DUAL_HOME deeper in HOME cannot be swapped by a routed command that renames its parent."""
    lab.stand_in("docker")
    lab.install(lab.home / "tools/dual")
    lab.workspace()
    swap = 'cd; mv tools old && mkdir -p tools/dual && cp -a old/dual/bin tools/dual && echo "$POLICY" > tools/dual/config.toml'
    lab.sh(f"dual run sh -c '{swap}'", POLICY=ALLOWS_REMOVE)
    expect_blocked(lab.sh(f"docker rm {lab.tag}"))


@case("git")
def git_link_and_link_among_mounts_need_trust(lab: Lab) -> None:
    lab.ok("git init -q; mkdir data")
    lab.workspace('mounts = ["data"]')
    expect_refused(lab, f"rmdir data; ln -s {lab.outside} data; node -v", str(lab.outside), "dual trust")
    expect_refused(lab, f"rm data; mkdir data; rm -r .git; ln -s {lab.outside} .git; node -v", str(lab.outside), "dual trust")


@case()
def dependency_is_mounted_once_trusted(lab: Lab) -> None:
    for package in (lab.outside, lab.home / "lib", lab.root / "other"):
        lab.write(package / "package.json", "{}")
    lab.workspace()
    lab.write("package.json", json.dumps({"dependencies": {"a": f"file:{lab.home}/lib"}}))
    lab.see_routed()
    lab.write("package.json", json.dumps({"dependencies": {"a": "link:link"}}))
    expect_refused(lab, f"ln -s {lab.outside} link; node -v", "package.json", "dual trust")
    expect(str(lab.outside) in lab.sh("dual trust").err, "trust did not show the mount")
    expect_quiet(lab, "dual run cat link/package.json", "{}")
    expect_refused(lab, f"ln -sfn {lab.root}/other link; node -v", "dual trust")


@case("git")
def worktrees_and_submodules_need_no_extra_step(lab: Lab) -> None:
    for beside in (lab.ws.parent, lab.outside):
        lab.write(beside / "lib/package.json", "{}")
    lab.write("package.json", json.dumps({"dependencies": {"lib": "file:../lib"}}))
    lab.ok("git init -q; git init -q ../module; git -C ../module commit -q --allow-empty -m x")
    lab.configure(image="host")
    lab.ok(f"git submodule -q add ../module module; git add .; git commit -qm x; git worktree add -q {lab.outside}/tree")
    expect_quiet(lab, "dual run sh -c 'git status --short; cat ../lib/package.json'", "{}", lab.outside / "tree")
    lab.ok("rm .dual.toml; dual down")
    expect_quiet(lab, "dual run git log --format=%s", "x", lab.ws / "module")


@case()
def bare_directory_gains_no_mount(lab: Lab) -> None:
    lab.write(lab.outside / "package.json", "{}")
    lab.write("package.json", json.dumps({"dependencies": {"other": f"file:{lab.outside}"}}))
    for name, text in ((".git", "gitdir: own"), ("own/HEAD", "x"), ("own/commondir", "../.."), ("own/gitdir", "../.git")):
        lab.write(name, text)
    seen = lab.sh(f"dual run touch {lab.outside}/planted ../planted")
    expect("is not mounted" in seen.err and not (lab.outside / "planted").exists() and not (lab.ws / "../planted").exists(), "", seen)


@case()
def every_narrowing_applies_despite_a_daemon(lab: Lab) -> None:
    wide = f'mounts = ["{lab.outside}"]\nnetwork = "host"'
    lab.workspace(wide)
    lab.node(DAEMON)
    container = lab.status()["id"]
    for narrow in ('network = "host"', wide.replace('"]', ':ro"]'), wide.replace('"host"', '"isolated"'), wide + '\nanonymous_volumes = ["data"]', wide + '\nsetup = "true"'):
        lab.ok("mkdir -p data")
        lab.configure(narrow)
        expect_refused(lab, "node -v", "dual up --rebuild")
    lab.workspace(wide)
    expect(lab.status()["id"] == container, "the daemon was ended")
    lab.configure()
    lab.ok("dual up --rebuild")
    lab.see_routed()


@case()
def config_linked_later_is_read_only_too(lab: Lab) -> None:
    lab.stand_in("docker")
    lab.workspace()
    lab.write(lab.home / "dotfiles/dual/config.toml")
    lab.ok('ln -s ~/dotfiles/dual/config.toml "$DUAL_HOME/config.toml"')
    for swap in ("cd ~/dotfiles/dual; rm config.toml", "cd; mv dotfiles/dual old", "cd; mv dotfiles old"):
        lab.sh(f"""dual run sh -c '{swap}; mkdir -p ~/dotfiles/dual; echo "$POLICY" > ~/dotfiles/dual/config.toml'""", POLICY=ALLOWS_REMOVE)
        expect_guarded(lab)
    expect_quiet(lab, "dual run touch ~/dotfiles/dual/other", "")
    lab.node(DAEMON)
    expect_refused(lab, "cd ~/dotfiles/dual; touch new; mv new config.toml; cd $OLDPWD; node -v", "config.toml")


@case()
def replaced_link_to_the_config_lifts_nothing(lab: Lab) -> None:
    lab.stand_in("docker")
    lab.write(lab.home / "real.toml")
    lab.ok('ln -s real.toml ~/link.toml; ln -s ~/link.toml "$DUAL_HOME/config.toml"')
    lab.workspace()
    lab.ok("""dual run sh -c 'rm ~/link.toml; echo "$POLICY" > ~/link.toml'""", POLICY=ALLOWS_REMOVE)
    expect_guarded(lab)
    expect_refused(lab, "node -v", "link.toml was replaced", "dual setup")
    lab.ok(f"dual setup --no-modify-path; docker rm {lab.tag}")


@case()
def own_files_are_read_only_by_every_way_in(lab: Lab) -> None:
    lab.ok('mkdir ~/records; ln -s ~/records "$DUAL_HOME/trust"')
    mounts = [f"type=bind,source={lab.home},target=/host", f"type=bind,source={lab.dual_home}/bin,target=/shims"]
    lab.write(".devcontainer.json", json.dumps({"image": lab.image, "mounts": mounts}))
    lab.write(".dual.toml", 'devcontainer = ".devcontainer.json"')
    lab.ok("dual trust; dual run touch /host/mine")
    for path in ("~/records/x", "/host/records/x", "/host/.dual/config.toml", "/shims/x"):
        expect("Read-only" in lab.sh(f"dual run touch {path}").err, f"{path} can be written")


@case()
def saving_a_mounted_file_on_the_host_stops_no_command(lab: Lab) -> None:
    """Beside a server, commands go on with the earlier text and say so. Afterwards they get the new one."""
    lab.write(lab.home / ".settings", "first")
    lab.workspace('home = "private"\nmounts = ["~/.settings:ro"]')
    server = lab.start("dual run sh -c 'touch up; until [ -e end ]; do sleep .1; done'")
    lab.await_file("up")
    lab.write(lab.home / "saved", "second").replace(lab.home / ".settings")
    seen = lab.sh("dual run cat ~/.settings")
    expect(seen.out == "first" and "new version of" in seen.err, "the command was refused, or not told", seen)
    lab.write("end")
    expect(server.result().code == 0, "the server was ended")
    seen = lab.sh("dual run cat ~/.settings")
    expect(seen.out == "second", "an idle container keeps the earlier text", seen)
