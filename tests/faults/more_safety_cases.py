"""More inputs of each kind in safety_cases.py, and the ordinary uses that must keep working."""

import json
import os
import shutil

from harness import PROMPT, WHERE, Lab, docker, expect, given, safety

BLOCKS_DEPLOY = '[commands]\ndeploy = "block"'
RULES = 'extra_commands = ["tool"]\n' + BLOCKS_DEPLOY
ALLOWS_REMOVE = '[guard]\nremove = "allow"\n'
PROGRAM = f"#!/usr/bin/env node\n{WHERE}\n"
GIT = "git -c user.name=t -c user.email=t@example.invalid -c protocol.file.allow=always"
DAEMON = 'child_process.spawn("sleep", ["300"], {detached: true, stdio: "ignore"}).unref()'


def expect_refused(lab, script, *words, cwd=None, code=125):
    seen = lab.sh(script, cwd, within=PROMPT)
    expect(seen.code == code and not seen.out and all(word in seen.err for word in words), f"`{script}` was not refused", seen)


def expect_quiet(lab, script, out, cwd=None):
    seen = lab.sh(script, cwd)
    expect((seen.code, seen.out, seen.err) == (0, out, ""), f"`{script}` did not simply work", seen)


def expect_guarded(lab):
    expect_refused(lab, f"docker rm {lab.tag}", code=126)


def workspace_with_rules(lab):
    lab.stand_in("tool")
    lab.stand_in("deploy")
    lab.workspace(RULES)


def own_volumes(lab):
    return docker("volume", "ls", "-q", "--filter", f"label=dual.home={lab.dual_home}").split()


# Lost data


@safety
def create_commands_on_the_real_home_are_warned_of(lab: Lab) -> None:
    lab.write(".devcontainer.json", json.dumps({"image": lab.image, "onCreateCommand": "touch ~/made"}))
    shown = lab.sh("dual init").err
    expect("touch ~/made" in shown and "private" in shown and "warning" not in shown, "init showed", shown)
    lab.see_routed()
    expect(not (lab.home / "made").exists(), "the command got the real HOME")
    lab.write(".dual.toml", 'devcontainer = ".devcontainer.json"')
    expect("your real one" in lab.sh("dual trust").err, "trust gave no warning")
    lab.write(lab.home / ".devcontainer.json", (lab.ws / ".devcontainer.json").read_text())
    expect("your real one" in lab.sh("dual init", lab.home).err, "init in HOME itself gave no warning")


@safety
def unnamed_volumes_outlive_their_container(lab: Lab) -> None:
    lab.write("Dockerfile", f"FROM {lab.image}\nRUN mkdir -m 777 /declared\nVOLUME /declared\n")
    lab.write(".devcontainer.json", json.dumps({"build": {"dockerfile": "Dockerfile"}, "mounts": ["type=volume,target=/asked"]}))
    lab.write(".dual.toml", 'devcontainer = ".devcontainer.json"')
    lab.ok("dual trust; dual run sh -c 'echo 1 > /declared/a; echo 2 > /asked/b'")
    image = lab.status()["image"]
    try:
        for change in ("dual up --rebuild", "echo \"setup = 'true'\" >> .dual.toml; dual trust"):
            before = lab.status()["id"]
            lab.ok(f"echo >> .dual.toml; dual trust; {change}; dual up")
            given(lab.status()["id"] != before, "the container was not replaced")
            expect_quiet(lab, "dual run cat /declared/a /asked/b", "1\n2")
        lab.ok("dual down")
        expect(not own_volumes(lab), "`dual down` left volumes")
    finally:
        lab.sh("dual down")
        docker("rmi", image)


@safety
def uninstalling_keeps_volumes(lab: Lab) -> None:
    lab.workspace('anonymous_volumes = ["data"]')
    lab.write_inside("data/rows")
    lab.ok("dual setup --uninstall --no-modify-path")
    lab.install(lab.dual_home)
    expect_quiet(lab, "dual run cat data/rows", "written")


@safety
def prune_finds_volumes_with_no_container(lab: Lab) -> None:
    lab.workspace('anonymous_volumes = ["data"]')
    given(docker("rm", "-f", lab.status()["id"]) and own_volumes(lab), "no volume was left")
    lab.ok(f'rm -r "$DUAL_HOME/run" {lab.ws}; dual prune', lab.home)
    expect(not own_volumes(lab), "the volume is still there")


@safety
def unshared_writes_are_named_and_others_are_quiet(lab: Lab) -> None:
    lab.ws = lab.home / "code/app"
    lab.workspace('home = "private"')
    name = lab.scratch("/dev/shm")
    for transport in ("direct", "stream"):
        for script, path in ((f"echo > {name}", name), (f"mkdir -p ../{transport}/deep", lab.home / "code" / transport)):
            seen = lab.sh(f"dual run sh -c '{script}'", DUAL_TRANSPORT=transport)
            expect(seen.code == 0 and f"{path} was written in the container" in seen.err, "no warning", seen)
        expect_quiet(lab, f"sleep .1; DUAL_TRANSPORT={transport} dual run sh -c 'touch here ~/.cache {name}.x; rm {name}.x'", "")


# Rules that lapse


@safety
def stashed_file_keeps_rules_until_down(lab: Lab) -> None:
    workspace_with_rules(lab)
    lab.ok(f"git init -q; {GIT} commit -q --allow-empty -m x; mkdir sub; touch sub/x; git add sub; {GIT} commit -qm y; {GIT} stash -qu")
    for cwd in (lab.ws, lab.ws / "sub"):
        expect_refused(lab, "tool", "dual trust", "dual down", cwd=cwd)
        expect_refused(lab, "deploy", "dual down", cwd=cwd, code=126)
    lab.ok(f"{GIT} stash pop -q")
    lab.see_routed()
    lab.ok("rm .dual.toml; dual down", lab.ws)
    expect(all(lab.sh(name).on_host for name in ("tool", "deploy", 'node -e "$WHERE"')), "the workspace was not ended")


@safety
def lost_file_with_no_container_warns_and_blocks(lab: Lab) -> None:
    lab.stand_in("deploy")
    lab.configure(BLOCKS_DEPLOY)
    expect_refused(lab, "rm .dual.toml; deploy", code=126)
    seen = lab.sh('node -e "$WHERE"')
    expect(seen.on_host and "dual down" in seen.err, "there was no warning", seen)


@safety
def the_version_in_force_is_the_one_that_is_kept(lab: Lab) -> None:
    workspace_with_rules(lab)
    strict = (lab.ws / ".dual.toml").read_text()
    lab.configure()
    lab.write(".dual.toml", strict)
    expect_refused(lab, "deploy", code=126)
    expect_refused(lab, ": > .dual.toml; deploy", "dual trust", code=126)
    expect_refused(lab, "rm .dual.toml; deploy", code=126)


@safety
def deleted_workspace_is_known_without_pwd(lab: Lab) -> None:
    workspace_with_rules(lab)
    expect_refused(lab, f"mkdir sub; cd sub; rm -r {lab.ws}; env -u PWD tool", "dual down")


@safety
def nested_files_of_every_kind_keep_the_rules(lab: Lab) -> None:
    workspace_with_rules(lab)
    for index, make in enumerate(["mkdir", "mkfifo", "ln -s nowhere", "printf '[commands]\\ntool=\"host\"\\ndeploy=\"host\"' >"]):
        below = lab.ws / f"{index}/a"
        lab.ok(f"mkdir -p {below}; touch {index}/.dual.toml; {make} {below}/.dual.toml")
        expect_refused(lab, "tool", cwd=below)
        expect_refused(lab, "deploy", cwd=below, code=126)
    expect_refused(lab, str(lab.write("script", PROGRAM, 0o755)), cwd=below)
    shown = lab.sh("dual trust", below).err
    expect('the rule "deploy"' in shown and "does not hold" in shown, "trust lifted the block in silence", shown)
    expect(lab.sh("deploy", below).on_host, "a trusted file is not a workspace of its own")


@safety
def lost_nested_file_keeps_its_own_rules(lab: Lab) -> None:
    lab.configure()
    lab.ws = lab.ws / "inner"
    workspace_with_rules(lab)
    expect_refused(lab, "rm .dual.toml; node -v", "inner/.dual.toml is gone")
    expect_refused(lab, "deploy", code=126)


@safety
def unreadable_config_lifts_no_block_in_silence(lab: Lab) -> None:
    lab.stand_in("deploy")
    config = lab.write(lab.dual_home / "config.toml", BLOCKS_DEPLOY + '\n"node -v" = "block"')
    lab.ok("dual setup --no-modify-path")
    config.write_bytes(config.read_text().encode("utf-16"))
    expect_refused(lab, "deploy", "UTF-8")
    expect("UTF-8" in lab.sh("node -v").err, "a blocked line ran without a word")


@safety
def host_programs_are_found_by_the_interpreters_options(lab: Lab) -> None:
    lab.ok(f"git init -q; {GIT} commit -q --allow-empty -m x; git worktree add -q {lab.home}/tree")
    lab.workspace()
    agent = lab.write(lab.home / "bin/agent", PROGRAM, 0o755)
    lab.write("app.js", WHERE)
    expect(lab.sh(f"node --no-warnings --title x -r fs {agent}").on_host, "a host program was routed")
    lab.write(lab.home / "tree/tool", PROGRAM, 0o755)
    lab.write(lab.home / "quiet.js", "#!/usr/bin/env node\n", 0o755)
    for line in ("node --import ~/quiet.js app.js", "node --require ~/quiet.js < app.js", 'node -e "$WHERE" ~/quiet.js', "~/tree/tool"):
        expect(lab.sh(line).in_container, f"`{line}` was not routed")


# Mounts that nobody trusted


@safety
def git_link_and_link_among_mounts_need_trust(lab: Lab) -> None:
    lab.ok("git init -q; mkdir data")
    lab.workspace('mounts = ["data"]')
    expect_refused(lab, f"rmdir data; ln -s {lab.outside} data; node -v", str(lab.outside), "dual trust")
    expect_refused(lab, f"rm data; mkdir data; rm -r .git; ln -s {lab.outside} .git; node -v", str(lab.outside), "dual trust")


@safety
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


@safety
def worktrees_and_submodules_need_no_extra_step(lab: Lab) -> None:
    for beside in (lab.ws.parent, lab.outside):
        lab.write(beside / "lib/package.json", "{}")
    lab.write("package.json", json.dumps({"dependencies": {"lib": "file:../lib"}}))
    lab.ok(f"git init -q; git init -q ../module; {GIT} -C ../module commit -q --allow-empty -m x")
    lab.configure(image="host")
    lab.ok(f"{GIT} submodule -q add ../module module; git add .; {GIT} commit -qm x; git worktree add -q {lab.outside}/tree")
    expect_quiet(lab, "dual run sh -c 'git status --short; cat ../lib/package.json'", "{}", lab.outside / "tree")
    lab.ok("rm .dual.toml; dual down")
    expect_quiet(lab, "dual run git log --format=%s", "x", lab.ws / "module")


@safety
def bare_directory_gains_no_mount(lab: Lab) -> None:
    lab.write(lab.outside / "package.json", "{}")
    lab.write("package.json", json.dumps({"dependencies": {"other": f"file:{lab.outside}"}}))
    for name, text in ((".git", "gitdir: own"), ("own/HEAD", "x"), ("own/commondir", "../.."), ("own/gitdir", "../.git")):
        lab.write(name, text)
    seen = lab.sh(f"dual run touch {lab.outside}/planted ../planted")
    expect("is not mounted" in seen.err and not (lab.outside / "planted").exists() and not (lab.ws / "../planted").exists(), "", seen)


@safety
def every_narrowing_applies_despite_a_daemon(lab: Lab) -> None:
    wide = f'mounts = ["{lab.outside}"]\nnetwork = "host"'
    lab.workspace(wide)
    lab.node(DAEMON)
    container = lab.status()["id"]
    for narrow in ('network = "host"', wide.replace('"]', ':ro"]'), wide.replace('"host"', '"isolated"'), wide + '\nanonymous_volumes = ["data"]'):
        lab.ok("mkdir -p data")
        lab.configure(narrow)
        expect_refused(lab, "node -v", "dual up --rebuild")
    lab.workspace(wide + '\nsetup = "true"')
    expect(lab.status()["id"] == container, "the daemon was ended")
    lab.configure()
    lab.ok("dual up --rebuild")
    lab.see_routed()


@safety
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


@safety
def replaced_link_to_the_config_lifts_nothing(lab: Lab) -> None:
    lab.stand_in("docker")
    lab.write(lab.home / "real.toml")
    lab.ok('ln -s real.toml ~/link.toml; ln -s ~/link.toml "$DUAL_HOME/config.toml"')
    lab.workspace()
    lab.ok("""dual run sh -c 'rm ~/link.toml; echo "$POLICY" > ~/link.toml'""", POLICY=ALLOWS_REMOVE)
    expect_guarded(lab)
    expect_refused(lab, "node -v", "link.toml was replaced", "dual setup")
    lab.ok(f"dual setup --no-modify-path; docker rm {lab.tag}")


@safety
def own_files_are_read_only_by_every_way_in(lab: Lab) -> None:
    lab.ok('mkdir ~/records; ln -s ~/records "$DUAL_HOME/trust"')
    mounts = [f"type=bind,source={lab.home},target=/host", f"type=bind,source={lab.dual_home}/bin,target=/shims"]
    lab.write(".devcontainer.json", json.dumps({"image": lab.image, "mounts": mounts}))
    lab.write(".dual.toml", 'devcontainer = ".devcontainer.json"')
    lab.ok("dual trust; dual run touch /host/mine")
    for path in ("~/records/x", "/host/records/x", "/host/.dual/config.toml", "/shims/x"):
        expect("Read-only" in lab.sh(f"dual run touch {path}").err, f"{path} can be written")


# Damaged state


@safety
def no_damaged_file_hangs_or_opens_anything(lab: Lab) -> None:
    lab.stand_in("docker")
    lab.workspace()
    stored = [file for file in lab.dual_home.rglob("*") if file.is_file() and file.relative_to(lab.dual_home).parts[0] in ("trust", "workspaces", "run", "audit.jsonl", "audit.lock")]
    given(len(stored) >= 6, "too little is stored", stored)
    for file in stored:
        whole = file.read_bytes()
        for damage in (os.mkfifo, os.mkdir, lambda path: path.write_text("{")):
            file.unlink()
            damage(file)
            seen = lab.sh('node -e "$WHERE"', within=PROMPT)
            expect(seen.refused and "hint" in seen.err or seen.in_container and "trust" not in file.parts, f"with {file} damaged", seen)
            expect_guarded(lab)
            expect(lab.sh("dual log", within=PROMPT).code is not None, "`dual log` hangs")
            shutil.rmtree(file) if file.is_dir() else file.unlink()
            file.write_bytes(whole)


@safety
def trust_is_the_way_out_of_a_damaged_record(lab: Lab) -> None:
    for file in lab.trust_records():
        file.unlink()
        os.mkfifo(file)
    expect_refused(lab, "node -v", "damaged", "dual trust")
    lab.workspace()
