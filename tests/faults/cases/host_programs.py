"""Which scripts are the host's, and stay there."""

from harness import PROMPT, WHERE, Lab, case, expect, given
from helpers import PROGRAM, add_worktree


def see_host_program_stay(lab: Lab) -> None:
    seen = lab.sh(str(lab.write(lab.home / "bin/agent", PROGRAM, 0o755)))
    given(seen.on_host, "a program of the host's no longer stays there", seen)


@case()
def preload_is_no_host_program(lab: Lab) -> None:
    """`node -r /outside/executable.js app.js` runs the project's app.js in the container."""
    lab.workspace()
    see_host_program_stay(lab)
    lab.write(lab.home / "register.js", "#!/usr/bin/env node\n", 0o755)
    lab.write("app.js", WHERE)
    seen = lab.sh("node -r ~/register.js app.js")
    expect(seen.in_container or seen.refused, "the project's code was not routed", seen)


@case("git")
def hoisted_tool_is_no_host_program(lab: Lab) -> None:
    """A monorepo's ../node_modules/.bin/tool is the project's, and runs in the container."""
    lab.write("../package.json", '{"workspaces": ["ws"]}')
    lab.write("../node_modules/tool/cli.js", PROGRAM, 0o755)
    lab.ok("cd ..; git init -q; mkdir node_modules/.bin; ln -s ../tool/cli.js node_modules/.bin/tool")
    lab.workspace()
    see_host_program_stay(lab)
    seen = lab.sh("../node_modules/.bin/tool")
    expect(seen.in_container or seen.refused, "the project's tool was not routed", seen)


@case("git")
def host_programs_are_found_by_the_interpreters_options(lab: Lab) -> None:
    lab.ok(f"git init -q; git commit -q --allow-empty -m x; git worktree add -q {lab.home}/tree")
    lab.workspace()
    agent = lab.write(lab.home / "bin/agent", PROGRAM, 0o755)
    lab.write("app.js", WHERE)
    expect(lab.sh(f"node --no-warnings --title x -r fs {agent}").on_host, "a host program was routed")
    lab.write(lab.home / "tree/tool", PROGRAM, 0o755)
    lab.write(lab.home / "quiet.js", "#!/usr/bin/env node\n", 0o755)
    for line in ("node --import ~/quiet.js app.js", "node --require ~/quiet.js < app.js", 'node -e "$WHERE" ~/quiet.js'):
        expect(lab.sh(line).in_container, f"`{line}` was not routed")
    expect(lab.sh("~/tree/tool").refused, "a sibling's script was taken for the host's")


@case("git")
def users_own_scripts_never_depend_on_the_container(lab: Lab) -> None:
    """An agent takes any code but 2 from a hook for a pass, and gives an MCP server 30 seconds to start."""
    for name in ("uv", "python3"):
        lab.stand_in(name, "exit 2")
    lab.ws = lab.home / "code/shop"
    lab.configure('setup = "sleep 60"\nextra_commands = ["uv", "python3"]')
    lab.write(lab.outside / "hooks/guard.js", "process.exit(2)")
    (lab.home / ".agent").symlink_to(lab.outside)
    for script in ("hooks/guard.js", "hooks/guard.py", "server/index.js"):
        lab.write(lab.home / script, "process.exit(2)")
    hooks = ("node ~/hooks/guard.js", "node --no-warnings ../../hooks/guard", "node ~/server", "node ~/.agent/hooks/guard.js",
             "python3 -u ~/hooks/guard.py", "uv run --script ~/hooks/guard.py")
    for change in ("true", "echo 'ports = []' >> .dual.toml", "echo '[' >> .dual.toml"):
        lab.ok(change)
        for line in hooks:
            seen = lab.sh(line, within=PROMPT, DOCKER_HOST="unix:///dev/null")
            expect((seen.code, seen.err) == (2, ""), f"`{line}` did not run on the host", seen)

    lab.configure()
    fix = add_worktree(lab)
    for script in (lab.ws / "app.js", fix / "node_modules/tool.js", lab.home / "code/node_modules/tool.js"):
        expect(lab.sh(f"node {lab.write(script, WHERE)}").in_container, f"the project's {script} was not routed")
