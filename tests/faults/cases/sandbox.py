"""A command stays in its caller's sandbox."""

import shlex
from pathlib import Path

from harness import Lab, case, expect, given
from helpers import expect_refused, text_of

CONFINE = Path(__file__).resolve().parent.parent / "confine"
WRITE = """node -e 'fs.writeFileSync(process.env.HOME + "/decoy", "")'"""


def confined(lab, kinds, line, **marks):
    seen = lab.sh(f"{CONFINE} {kinds} bash -c {shlex.quote(line)}", **marks)
    given("no confinement" not in seen.err and "Traceback" not in seen.err, "the imitation does not work here", seen)
    return seen


@case()
def no_command_leaves_a_sandbox(lab: Lab) -> None:
    lab.stand_in("tool")
    lab.configure('setup = "touch ~/set-up"\n[commands]\ntool = "auto"')
    for has_container in (False, True):
        for kinds, mark, way in (
            ("mounts", "CODEX_THREAD_ID", "require_escalated"),
            ("mounts,sealed", "SANDBOX_RUNTIME", "dangerouslyDisableSandbox"),
            ("landlock", "CURSOR_SANDBOX", "required_permissions"),
        ):
            given(confined(lab, kinds, "touch here ~/decoy").code and (lab.ws / "here").exists(), "it does not confine")
            for line in (WRITE, f"dual run {WRITE}", f"dual run --root {WRITE}", "dual shell -c 'touch ~/decoy'", "dual up"):
                seen = confined(lab, kinds, line, **{mark: "1"})
                expect(seen.refused and "in a sandbox" in seen.err and way in seen.err, f"`{line}` under {kinds}", seen)
            expect(confined(lab, kinds, "tool").out.startswith("mnt:"), "an `auto` command did not run")
            seen = confined(lab, kinds, f"dual host node -p 1; dual host {WRITE}")
            expect(seen.out == "1" and seen.code, "`dual host` is not confined", seen)
            expect(not (lab.home / "decoy").exists() and (lab.home / "set-up").exists() == has_container, "HOME was written")
        lab.see_routed()


@case()
def the_way_out_is_the_innermost_agents(lab: Lab) -> None:
    lab.configure()
    ways = {"dangerouslyDisableSandbox", "require_escalated", "required_permissions", "GEMINI_SANDBOX", "requestSandboxBypass"}
    for outer, inner, expected in (
        ("CLAUDECODE", "CODEX_THREAD_ID", {"require_escalated"}),
        ("CODEX_THREAD_ID", "SANDBOX_RUNTIME", {"dangerouslyDisableSandbox"}),
        ("CODEX_THREAD_ID", "GEMINI_CLI", {"GEMINI_SANDBOX"}),
        ("GEMINI_CLI", "COPILOT_CLI", {"requestSandboxBypass"}),
        ("NO_AGENT", "NO_AGENT", set()),
    ):
        seen = confined(lab, "landlock", f"{inner}=1 node; exit", **{outer: "1"})
        expect({way for way in ways if way in seen.err} == expected, f"with {inner} inside {outer}", seen)


@case()
def only_the_user_lets_a_command_leave(lab: Lab) -> None:
    lab.workspace()
    lab.write(".dual.local.toml", "leave_sandbox = true")
    expect_refused(lab, "dual trust; rm .dual.local.toml; exit 125", "only the user", "config.toml")
    lab.write(lab.dual_home / "config.toml", "leave_sandbox = true")
    seen = confined(lab, "landlock", WRITE)
    expect(seen.code == 0 and (lab.home / "decoy").exists(), "the key has no effect", seen)
    lab.ok("dual down")
    seen = confined(lab, "mounts", WRITE, CODEX_THREAD_ID="made-up")
    expect(seen.code == 125 and "`dual up` outside the sandbox" in seen.err, "a cold start names another cause", seen)
    lab.ok("dual up")
    expect(confined(lab, "mounts", WRITE).code == 0, "`dual up` outside the sandbox was not enough")
    lab.ok(r'find "$DUAL_HOME" \( -type f -o -type d \) -exec chmod a-w {} +')
    lab.see_routed()


@case("strace")
def full_disk_is_no_sandbox(lab: Lab) -> None:
    lab.workspace()
    full = 'strace -o ~/calls -P "$DUAL_HOME/run/writable" -e inject=open,openat:error=ENOSPC'
    seen = lab.sh(f'{full} node -e "$WHERE"')
    given("INJECTED" in text_of(lab.home / "calls"), "no fault was injected")
    expect(seen.in_container, "the command was not routed", seen)
