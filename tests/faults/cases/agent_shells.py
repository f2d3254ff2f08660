"""A coding agent's shell finds the shims, whatever its start-up files or its line do to PATH. The agents are imitated."""

import json
import re
import shlex

from harness import Lab, Result, case, expect, given

NODE = 'node -e "$WHERE"'
ON_HOST = "#!/bin/sh\nreadlink /proc/self/ns/mnt\n"
# A trap undoes these.
ACTIVATIONS = [
    f". ~/tools/bin/activate && {NODE}",
    f"(source ~/use.sh && true | {NODE})",
    f'eval "$(fnm env)" && {NODE}',
    f"(. ~/use.sh && {NODE}) & wait $!",
    f". ~/nvm.sh\nnvm use 22 && {NODE}",
    f"bash -c '. ~/use.sh && {NODE}'",
    f". ~/use.sh && sh -c true src && {NODE}",
    f"bash <<'END'\n. ~/use.sh && {NODE}\nEND",
]
# In one shell or the other, no trap runs before node in these.
ASSIGNMENTS = [
    f'export PATH="$HOME/tools/bin:$PATH" && {NODE}',
    f"PATH=~/tools/bin:$PATH {NODE}",
    f'export PATH=~/tools/bin:$PATH; echo "PATH=$PATH" >/dev/null; {NODE}',
    f"sh -c '. ~/use.sh && {NODE}'",
]


def add_version_manager(lab: Lab) -> None:
    export = f"export PATH={lab.write(lab.home / 'tools/bin/node', ON_HOST, 0o755).parent}:$PATH"
    lab.write(lab.home / "tools/bin/activate", export)
    lab.write(lab.home / "use.sh", ". ~/tools/bin/activate\n")
    lab.write(lab.home / "nvm.sh", f"nvm() {{ {export}; }}\n")
    lab.stand_in("fnm", f"echo '{export}'")


def fire(lab: Lab, agent: str, event: dict, **env: str) -> Result:
    return lab.sh(f"dual hook {agent} < {lab.write(lab.root / 'event.json', json.dumps(event))}", **env)


def ask(lab: Lab, agent: str, line: str, **env: str) -> Result:
    return fire(lab, agent, {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": line}}, **env)


def codex_variables(lab: Lab) -> dict[str, str]:
    lab.ok("dual hook codex --install")
    return dict(re.findall(r'^(\w+) = "(.*)"$', (lab.home / ".codex/config.toml").read_text(), re.MULTILINE))


@case("zsh")
def activating_on_an_agents_line_is_routed_or_denied(lab: Lab) -> None:
    lab.workspace()
    add_version_manager(lab)
    session = lab.write(lab.root / "session.sh")
    fire(lab, "claude", {"hook_event_name": "SessionStart"}, CLAUDE_ENV_FILE=str(session))
    for agent, shell, start in (("claude", "bash", f". {session}"), ("claude", "zsh", f". {session}"), ("gemini", "bash", ":")):
        env = {"SHELL": f"/bin/{shell}", "CLAUDECODE": "1"}
        for line in ACTIVATIONS + ASSIGNMENTS:
            answer = ask(lab, agent, line, **env)
            expect(not answer.code or agent == "gemini" or line in ASSIGNMENTS, f"`{line}` was not routed in {shell}", answer)
            expect(answer.code or "additionalContext" in answer.out or line in ASSIGNMENTS, "the model is not told", answer)
            if answer.code:
                given_line = re.findall("instead: `(.*)`", answer.err)
                line = given_line[0] if given_line else re.findall("`(.*)` at its start", answer.err)[0] + line
                answer = ask(lab, agent, line, **env)
                expect(answer.code == 0, f"the line to use, `{line}`, is denied too", answer)
            seen = lab.sh(f"{shell} -c {shlex.quote(f'{start} && eval {shlex.quote(line)}')}")
            expect(seen.in_container, f"`{line}` ran on the host for {agent} in {shell}", seen)


@case("zsh")
def an_agents_shell_behaves_as_it_does_without_the_trap(lab: Lab) -> None:
    lab.write("script", "echo a")
    for shell, line in (
        ("bash", "bash -x script"),
        ("bash", "trap 'echo step' DEBUG; echo $(echo a)"),
        ("zsh", "(cd / && sh -c 'echo $$') > pid & wait; echo $(($! - $(cat pid)))"),
    ):
        plain, seen = (
            lab.sh(f"{shell} -c {shlex.quote(f'{start} && eval {shlex.quote(line)}')}")
            for start in (":", f". {lab.dual_home}/agent-shell/env.sh")
        )
        expect((seen.out, seen.err) == (plain.out, plain.err), f"`{line}` gave {plain}, and now", seen)


@case()
def a_line_that_hides_no_shim_passes(lab: Lab) -> None:
    lab.configure()
    add_version_manager(lab)
    lab.write(".env", "# export PATH=/opt\nDATABASE_PATH=db\nURL=http://a/?path=(b)\nNOTE='Do not. Ever'\n")
    lab.write(lab.home / ".cargo/env", 'case :$PATH: in\n  *) export PATH="$HOME/.cargo/bin:$PATH" ;;\nesac\n')
    lab.write(".venv/pyvenv.cfg")
    lab.write(".venv/bin/activate", "PATH=$PWD/.venv/bin:$PATH")
    for line in (
        "source .env && npm test",
        '. "$HOME/.cargo/env" && npm test',
        "conda env list; node -v",
        "npm test && . ~/use.sh && git status",
        ". ~/use.sh && dual host node",
        ". ~/use.sh && . ~/.dual/env.sh && node",
        ". .venv/bin/activate && npm test",
        "PATH=.venv/bin:$PATH npm test",
        "PATH=$PATH:~/tools/bin node",
        "echo 'export PATH=~/tools/bin:$PATH' >> .envrc && node",
        f"cd {lab.outside} && . ~/use.sh && node",
    ):
        answer = ask(lab, "gemini", line)
        expect(answer.code == 0, f"`{line}` was denied", answer)
    rest = """echo "PATH=$PATH"; docker exec db sh -c 'ls'; node"""
    answer = ask(lab, "gemini", f"export PATH=~/tools/bin:$PATH; {rest}")
    expect(f"; {rest}`" in answer.err, "the line to use has other changes too", answer)


@case("zsh")
def codex_is_routed_whatever_its_login_shell_does(lab: Lab) -> None:
    lab.workspace()
    add_version_manager(lab)
    lab.env |= {"ZDOTDIR": str(lab.home / "zsh"), "BASH_ENV": str(lab.write(lab.home / "mine.sh", "export MINE=1"))}
    lab.write(lab.home / "zsh/.zshenv", "export MINE=1")
    for profile in (".profile", "zsh/.zprofile"):
        lab.write(lab.home / profile, "PATH=/usr/bin:/bin; . ~/use.sh")
    variables = codex_variables(lab)
    script = lab.write("script", "#!/bin/bash\ncommand -v node", 0o755)
    line = shlex.quote(f'{NODE}; (. ~/use.sh && {NODE}); echo "$MINE $ZDOTDIR $BASH_ENV"; PATH=~/tools/bin {script}')
    for shell in ("bash", "zsh"):
        # With a snapshot of the login shell, Codex loads that in one shell and runs the line in a second.
        with_snapshot = shlex.quote(f"PATH=/usr/bin:/bin; . ~/use.sh; exec '{shell}' -c {line}")
        for command in (f"{shell} -lc {line}", f"{shell} -c {with_snapshot}"):
            seen = lab.sh("env " + " ".join(map("=".join, variables.items())) + " " + command)
            expect(seen.in_container and seen.out.count("mnt:") == 2, f"node ran on the host under `{command}`", seen)
            expect(f"1 {lab.home}/zsh {lab.home}/mine.sh\n" in seen.out, "the user's own start-up files are lost", seen)
            expect(seen.out.endswith("tools/bin/node"), "a script's PATH was changed", seen)
    expect(ask(lab, "codex", ACTIVATIONS[0]).code == 0, "a line that is routed was denied")


@case()
def codex_keeps_the_users_configuration(lab: Lab) -> None:
    before = 'model = "a" # mine\r\n[shell_environment_policy]\r\nset = { ZDOTDIR = "/mine" }\r\n'
    config = lab.home / ".codex/config.toml"
    lab.write(lab.home / "dotfiles/codex").write_bytes(before.encode())
    lab.ok(f"mkdir ~/.codex; ln -s ../dotfiles/codex {config}")
    seen = lab.sh("dual hook codex --install")
    given(seen.code == 0 and "BASH_ENV" in config.read_text(), "it was not installed", seen)
    expect("ZDOTDIR" in seen.err, "the user's own value is not named", seen)
    config.write_bytes(config.read_bytes() + b"[later]\r\n")
    lab.ok("dual setup --uninstall")
    expect(config.read_bytes().decode() == before + "[later]\r\n", "the file is now", config.read_bytes())


@case()
def installing_again_renews_codexs_variables(lab: Lab) -> None:
    lab.write(lab.home / ".codex/config.toml", '[shell_environment_policy.set]\nZDOTDIR = "/old/.dual/agent-shell"\n')
    expect(codex_variables(lab)["ZDOTDIR"] == f"{lab.dual_home}/agent-shell", "another installation's value is left")
    lab.env["ZDOTDIR"] = "/mine"
    expect(codex_variables(lab).get("DUAL_USERS_ZDOTDIR") == "/mine", "the user's new value is not kept")
    typed = "".join(f"shell_environment_policy.set.{name} = '{value}'\n" for name, value in codex_variables(lab).items())
    config = lab.write(lab.home / ".codex/config.toml", typed)
    lab.ok("dual hook codex --install")
    expect(config.read_text() == typed, "values that were right are written again")


@case()
def geminis_entry_passes_where_dual_cannot_run(lab: Lab) -> None:
    old = {"matcher": "run_shell_command", "hooks": [{"type": "command", "command": f"{lab.dual_home}/bin/dual hook gemini"}]}
    settings = lab.write(lab.home / ".gemini/settings.json", json.dumps({"hooks": {"BeforeTool": [old]}}))
    lab.ok("dual hook gemini --install")
    [entry] = json.loads(settings.read_text())["hooks"]["BeforeTool"]
    command = entry["hooks"][0]["command"]

    def run(line: str, program: str = "") -> Result:
        event = {"hook_event_name": "BeforeTool", "tool_name": "run_shell_command", "tool_input": {"command": line}}
        script = command.replace(f"{lab.dual_home}/bin/dual", program) if program else command
        return lab.sh(f"bash -c {shlex.quote(script)} < {lab.write(lab.root / 'event.json', json.dumps(event))}")

    seen = run("/opt/bin/docker rm db")
    expect(seen.code == 2 and seen.err.startswith("dual: blocked"), "it does not deny outside the sandbox", seen)
    foreign = lab.write(lab.root / "foreign/dual", "\x7fELF\0\0\0\0", 0o755)
    for seen in (run("ls"), run("ls", "/absent/dual"), run("ls", str(foreign))):
        expect((seen.code, seen.out, seen.err) == (0, "", ""), "Gemini would deny the command, or show a warning", seen)
    settings.write_text(settings.read_text() + "\n")
    lab.ok("dual setup --uninstall")
    expect("dual" not in settings.read_text(), "the entry is left")
