"""`dual setup`, `trust` and `init` are whole or absent, and finish when they are run again."""

import json

from harness import Lab, case, expect, given
from helpers import expect_refused, text_of

ROUTES_CARGO = 'extra_commands = ["cargo"]'
CHANGES = "rename,renameat,renameat2,symlink,symlinkat,unlink,unlinkat"


def kills(lab, command, step=1):
    """Runs the command again and again, killed a little later each time, until it gets to its end."""
    for call in ("rename", "renameat", "symlink"):
        for count in range(1, 200, step):
            killing = f"strace -o /dev/null -e trace={CHANGES} -e inject={call}:signal=KILL:when={count}"
            seen = lab.sh(f"{killing} {command}; echo $?")
            yield seen.out == "137"
            if seen.out != "137":
                given(seen.out == "0", f"`{command}` failed", seen)
                break


def expect_cargo_routed(lab):
    decision = json.loads(lab.ok("dual explain --json cargo"))
    expect((decision["action"], decision.get("reached")) == ("container", True), "cargo would run on the host", decision)


@case()
def full_disk_leaves_no_half_line(lab: Lab) -> None:
    """A limit on a file's size stands in for a disk with room for twenty more bytes."""
    for name, signal_handling in ((".bashrc", "trap '' XFSZ"), (".profile", "true")):
        before = "#" * ((1 << 20) - 21) + "\n"
        file = lab.write(lab.home / name, before)
        seen = lab.sh(f"{signal_handling}; ulimit -f 1024; dual setup", lab.outside)
        given(f"cannot add a line to {file}" in seen.err, "the write did not fail", seen)
        expect(file.read_text() == before, "the file has changed")
        lab.ok(f"dual setup; bash -n {file}; grep -q env.sh {file}", lab.outside)


@case()
def half_line_of_an_earlier_setup_is_completed(lab: Lab) -> None:
    file = lab.write(lab.home / ".bashrc", "alias ll='ls -l'\n")
    (lab.home / "linked").hardlink_to(file)
    lab.ok("dual setup")
    whole = file.read_text()
    file.write_text(whole[:30])
    given(lab.sh(f"bash -n {file}").code != 0, "the file is not broken")
    lab.ok("dual setup")
    expect((lab.home / "linked").read_text() == whole, "the file is not as it was", file.read_text())


@case("strace")
def second_setup_finishes_a_killed_one(lab: Lab) -> None:
    """This includes the shims of a trusted version that is not the one on disk at that time."""
    lab.stand_in("cargo")
    lab.configure(ROUTES_CARGO)
    trusted = (lab.ws / ".dual.toml").read_text()
    lab.ok("dual setup --uninstall --no-modify-path; rm .dual.toml")
    lab.ok("cp -a ~/.dual ~/uninstalled")
    killed = 0
    for was_killed in kills(lab, f"{lab.dual} setup --no-modify-path", step=7):
        killed += was_killed
        lab.ok(f"{lab.dual} setup --no-modify-path")
        lab.write(".dual.toml", trusted)
        expect_cargo_routed(lab)
        lab.ok("rm -r .dual.toml ~/.dual; cp -a ~/uninstalled ~/.dual")
    given(killed > 5, "set-up was hardly killed", killed)


@case("strace")
def killed_trust_or_init_is_whole_or_absent(lab: Lab) -> None:
    lab.stand_in("cargo")
    lab.write("Cargo.toml", '[package]\nname = "a"\n')
    lab.write("kept.toml", f'image = "{lab.image}"\n{ROUTES_CARGO}\n')
    for command, reset in (("dual trust", "cp kept.toml .dual.toml"), (f"dual init --image {lab.image}", "rm .dual.toml")):
        reset += "; cd ~/.dual; rm -rf trust workspaces names.json shims.json bin/cargo"
        lab.ok(reset)
        killed = 0
        for was_killed in kills(lab, command):
            killed += was_killed
            if not (lab.ws / ".dual.toml").exists() or not lab.status()["trusted"]:
                lab.ok(command)
            expect_cargo_routed(lab)
            expect(lab.sh("cargo", lab.outside).on_host and '"cargo"' in text_of(lab.dual_home / "shims.json"), "the shim is not a rule's")
            lab.ok(reset)
        given(killed > 3, f"`{command}` was hardly killed", killed)


@case()
def trust_that_cannot_link_a_shim_trusts_nothing(lab: Lab) -> None:
    lab.write(".dual.toml", f'image = "{lab.image}"\n{ROUTES_CARGO}\n')
    expect_refused(lab, 'chmod 555 "$DUAL_HOME/bin"; dual trust', "cargo")
    expect(not lab.status()["trusted"], "the workspace is trusted")
    lab.ok('chmod 755 "$DUAL_HOME/bin"; dual trust')
    expect_cargo_routed(lab)


@case()
def init_leaves_a_file_of_the_users_alone(lab: Lab) -> None:
    lab.ok(f"dual init --image {lab.image}; echo '# mine' >> .dual.toml")
    expect_refused(lab, f"dual init --image {lab.image}", "is there already")
    expect("# mine" in (lab.ws / ".dual.toml").read_text(), "the file was written over")
