"""A rule holds though its file is broken, changed or gone."""

from harness import Lab, Result, case, expect, given
from helpers import PROGRAM, expect_blocked, expect_quiet, expect_refused

ROUTES_TOOL = 'extra_commands = ["tool"]'
BLOCKS_DEPLOY = '[commands]\ndeploy = "block"'
RULES = 'extra_commands = ["tool"]\n' + BLOCKS_DEPLOY


def expect_no_quiet_host_run(seen: Result) -> None:
    expect(seen.in_container or seen.err and seen.code is not None, "a routed name ran on the host without a word", seen)


def workspace_with_rules(lab):
    lab.stand_in("tool")
    lab.stand_in("deploy")
    lab.workspace(RULES)


@case()
def broken_nested_file_keeps_routes(lab: Lab) -> None:
    """Below a broken .dual.toml, a name that the workspace above routes is never run quietly on the host."""
    lab.stand_in("tool")
    lab.workspace(ROUTES_TOOL)
    given(not lab.sh("tool").on_host, "the tool is not routed")
    lab.write("vendor/.dual.toml", "image = \n")
    expect_no_quiet_host_run(lab.sh("tool", lab.ws / "vendor"))


@case()
def untrusted_nested_file_keeps_routes(lab: Lab) -> None:
    """Below an untrusted .dual.toml, a name that the workspace above routes is never run quietly on the host."""
    lab.stand_in("tool")
    lab.workspace(ROUTES_TOOL)
    given(not lab.sh("tool").on_host, "the tool is not routed")
    lab.write("vendor/.dual.toml", "ports = []\n")
    expect_no_quiet_host_run(lab.sh("tool", lab.ws / "vendor"))


@case()
def untrusted_nested_file_keeps_blocks(lab: Lab) -> None:
    """Below an untrusted .dual.toml, what the workspace above blocks stays blocked."""
    lab.stand_in("deploy")
    lab.workspace(BLOCKS_DEPLOY)
    given(lab.sh("deploy").code == 126, "deploy is not blocked")
    lab.write("vendor/.dual.toml")
    expect_blocked(lab.sh("deploy", lab.ws / "vendor"))


@case()
def removed_file_keeps_routes(lab: Lab) -> None:
    """While its container exists, a workspace that lost its .dual.toml never runs node quietly on the host."""
    lab.workspace()
    expect_no_quiet_host_run(lab.sh('rm .dual.toml; node -e "$WHERE"'))


@case()
def removed_file_keeps_blocks(lab: Lab) -> None:
    """While its container exists, a workspace that lost its .dual.toml keeps its blocks."""
    lab.stand_in("deploy")
    lab.workspace(BLOCKS_DEPLOY)
    given(lab.sh("deploy").code == 126, "deploy is not blocked")
    expect_blocked(lab.sh("rm .dual.toml; deploy"))


@case()
def deleted_workspace_keeps_routes(lab: Lab) -> None:
    """A shell that is left in a deleted workspace never runs node quietly on the host."""
    lab.workspace()
    expect_no_quiet_host_run(lab.sh(f'rm -r {lab.ws}; node -e "$WHERE"'))


@case("git")
def stashed_file_keeps_rules_until_down(lab: Lab) -> None:
    workspace_with_rules(lab)
    lab.ok("git init -q; git commit -q --allow-empty -m x; mkdir sub; touch sub/x; git add sub; git commit -qm y; git stash -qu")
    for cwd in (lab.ws, lab.ws / "sub"):
        expect_refused(lab, "tool", "not found", cwd=cwd, code=127)
        expect_refused(lab, "deploy", "dual down", cwd=cwd, code=126)
    lab.ok("git stash pop -q")
    lab.see_routed()
    lab.ok("rm .dual.toml; dual down", lab.ws)
    expect(all(lab.sh(name).on_host for name in ("tool", "deploy", 'node -e "$WHERE"')), "the workspace was not ended")


@case()
def lost_file_with_no_container_routes_and_blocks(lab: Lab) -> None:
    lab.stand_in("deploy")
    lab.configure(BLOCKS_DEPLOY)
    expect_refused(lab, "rm .dual.toml; deploy", code=126)
    lab.see_routed()


@case()
def the_version_in_force_is_the_one_that_is_kept(lab: Lab) -> None:
    workspace_with_rules(lab)
    strict = (lab.ws / ".dual.toml").read_text()
    lab.configure()
    lab.write(".dual.toml", strict)
    expect_refused(lab, "deploy", code=126)
    expect_refused(lab, ": > .dual.toml; deploy", "dual trust", code=126)
    expect_refused(lab, "rm .dual.toml; deploy", code=126)


@case()
def deleted_workspace_is_known_without_pwd(lab: Lab) -> None:
    workspace_with_rules(lab)
    expect_refused(lab, f"mkdir sub; cd sub; rm -r {lab.ws}; env -u PWD tool", "dual down")


@case()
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


@case()
def lost_nested_file_keeps_its_own_rules(lab: Lab) -> None:
    lab.configure()
    lab.ws = lab.ws / "inner"
    workspace_with_rules(lab)
    expect_refused(lab, "rm .dual.toml; deploy", "inner/.dual.toml is gone", code=126)
    lab.see_routed()


@case()
def unreadable_config_lifts_no_block_in_silence(lab: Lab) -> None:
    lab.stand_in("deploy")
    config = lab.write(lab.dual_home / "config.toml", BLOCKS_DEPLOY + '\n"node -v" = "block"')
    lab.ok("dual setup --no-modify-path")
    config.write_bytes(config.read_text().encode("utf-16"))
    expect_refused(lab, "deploy", "UTF-8")
    expect_refused(lab, "node -v", "UTF-8")
    expect_quiet(lab, "dual host node -p 1", "1")
