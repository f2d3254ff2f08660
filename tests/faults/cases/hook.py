"""What the hook denies by looking at the machine: changes to dual's files, and kills. The hook runs none of these lines."""

import json
import os
from pathlib import Path

from harness import Lab, Result, case, docker, expect, given, soon
from helpers import add_worktree

LIFT = '[guard]\nremove = "allow"\n'


def ask(lab: Lab, tool: str, arguments: dict, cwd: Path | None = None) -> Result:
    event = {"hook_event_name": "PreToolUse", "cwd": str(cwd or lab.ws), "tool_name": tool, "tool_input": arguments}
    return lab.sh(f"dual hook claude < {lab.write(lab.root / 'event.json', json.dumps(event))}", USER="ann")


def expect_verdicts(lab: Lab, denied: list[str], passed: list[str], *words: str, cwd: Path | None = None) -> None:
    answers = {line: ask(lab, "Bash", {"command": line}, cwd) for line in denied + passed}
    wrong = [line for line in denied if answers[line].code != 2 or not all(word in answers[line].err for word in words)]
    wrong += [line for line in passed if answers[line].code != 0]
    expect(not wrong, "these have the wrong verdict:", "".join(f"\n{line} => {answers[line].err}" for line in wrong))


def installed_tools(lab: Lab, agent: str, file: str) -> list[str]:
    lab.ok(f"dual hook {agent} --install")
    return json.loads((lab.home / file).read_text())["hooks"]["PreToolUse"][0]["matcher"].split("|")


@case()
def write_tool_cannot_change_the_policy(lab: Lab) -> None:
    """Claude Code's Write of config.toml is denied by whichever path leads there, and any other Write passes."""
    expect("Write" in installed_tools(lab, "claude", ".claude/settings.json"), "the hook is not called for Write")
    own, real = lab.dual_home, lab.write(lab.home / "dotfiles/dual.toml")
    (own / "config.toml").unlink(missing_ok=True)
    for link, target in [(own / "config.toml", real), (lab.ws / "bin", own / "bin"), (lab.ws / "new", own / "absent")]:
        link.symlink_to(target)
    from_home, relative = (os.path.relpath(own / "config.toml", start) for start in (lab.home, lab.ws))
    denied = [own / "config.toml", f"~/{from_home}", relative, real, "bin/docker", "bin/../x", "new", str(own).upper() + "/x"]
    for path in [*denied, "/etc/dual/config.toml"]:
        seen = ask(lab, "Write", {"file_path": str(path), "content": LIFT})
        expect(seen.code == 2 and "nothing was written" in seen.err, f"a Write of {path} may lift the guard", seen)
    for tool, path in [("Read", own / "config.toml"), ("Write", real.with_name("other")), ("Write", f"{own}-notes")]:
        seen = ask(lab, tool, {"file_path": str(path), "content": LIFT})
        expect(seen.code == 0, f"a {tool} of {path} is denied", seen)
    expect_verdicts(lab, [f"echo x >> {real}", "cp x new", "rm bin/docker"], ["rm new bin", f"cat {real}"], "none of the line ran")

    # A project's file may be written, because it grants nothing until it is trusted.
    grant = 'docker = "own"\n[guard]\nown = "allow"\n'
    expect(ask(lab, "Write", {"file_path": ".dual.toml", "content": grant}).code == 0, "a project's file is denied")
    lab.write(".dual.toml", f'image = "{lab.image}"\n{grant}')
    expect_verdicts(lab, ["dual trust"], [], "newly grant")


@case()
def apply_patch_cannot_change_the_policy(lab: Lab) -> None:
    """Codex's `apply_patch` may not change dual's files, as a tool or in a shell line."""
    def patch(header: str, end: str = "\n") -> str:
        return end.join(["*** Begin Patch", f"*** {header}", f"+*** Add File: {file}", "*** End Patch"])

    def lines(path: Path) -> list[str]:
        headers = [f"Add File: {path}", f"Update File: {path}", f"Delete File: {path}", f"Update File: a\n*** Move to: {path}"]
        escaped = patch(headers[0], "\\n")
        return [
            *(f"apply_patch <<'END'\n{patch(header)}\nEND" for header in headers),
            f"cd {path.parent} && applypatch <<END\n{patch(f'Add File: {path.name}')}\nEND",
            "apply_patch '{}'".format(patch(headers[0], "\r\n")),
            f"cat <<'END' | apply_patch\n{patch(headers[0])}\nEND",
            f"printf '{escaped}' | apply_patch",
            f"printf '%s\\n' '*** Begin Patch' '*** {headers[2]}' '*** End Patch' | apply_patch",
        ]

    file = lab.dual_home / "config.toml"
    expect("apply_patch" in installed_tools(lab, "codex", ".codex/hooks.json"), "the hook is not called for the tool")
    for path, code in [(file, 2), ("config.toml", 0)]:
        seen = ask(lab, "apply_patch", {"command": patch(f"Add File: {path}")})
        expect(seen.code == code, f"a patch of {path} has the wrong verdict", seen)
    expect_verdicts(lab, lines(file), lines(lab.ws / "config.toml"), "blocked a change")


@case("git")
def kill_cannot_reach_a_sibling_or_the_router(lab: Lab) -> None:
    """A kill is denied if it would reach the router or another worktree's process, and passes otherwise."""
    def start(script: str, cwd: Path, name: str) -> int:
        lab.start(script, cwd)
        given(soon(lambda: (cwd / name).exists() and (cwd / name).read_text()), f"`{script}` did not start")
        return int((cwd / name).read_text())

    port, free, tag = lab.port(), lab.port(), lab.tag[-8:]
    lab.write("serve.js", f"net = require('net'); net.createServer().listen({port}, () => "
                          "{ require('fs').writeFileSync('server.pid', `${process.pid}`); process.chdir('/') })")
    lab.configure(f"ports = [{port}]")
    fix = add_worktree(lab, lab.ws / ".claude/worktrees/fix")
    own = start(f"exec node serve.js both-{tag} own-{tag}", lab.ws, "server.pid")
    other = start(f"exec node serve.js both-{tag} other-{tag}", fix, "server.pid")
    start(f"echo $$ > host.pid; exec -a host-{tag} sleep 300", fix, "host.pid")
    unrelated = start(f"echo $$ > host.pid; exec -a unrelated-{tag} sleep 300", lab.outside, "host.pid")
    service = ["--user", str(os.getuid()), "-v", f"{fix}:/app", "-w", "/app", lab.image, "sh", "-c", f"sleep 300; : service-{tag}"]
    given(docker("run", "-d", "--network", "none", *service), "the engine did not start a container")
    lab.dial(port)

    by_pattern = [
        "pkill -f X", "sudo pkill -HUP -if 'serve.*X'", "kill $(pgrep -f X)", "pgrep -f X | xargs -r kill -9",
        "ps -aux | grep X | grep -v grep | awk '{print $2}' | xargs kill", "kill `ps ax | awk '/X/ && !/awk/ {print $1}'`",
        "ps -ef | grep -E 'absent|X' | while read -r _ p _; do kill $p; done", "dual run pkill -f X; pkill -f X",
        "sleep 9 & kill $! $(pgrep -f X)", "dual host pkill -f X",
    ]
    expect_verdicts(
        lab,
        [line.replace("X", f"both-{tag}") for line in by_pattern] + [
            "pkill node", "killall -v -s KILL node", "kill $(pidof node)", "npx fkill-cli node", f"kill -9 {other}",
            f"pkill -f host-{tag}", f"pkill -f service-{tag}", f"cd {fix} && dual run pkill node",
        ],
        [line.replace("X", f"own-{tag}") for line in by_pattern] + [
            f"pkill -f unrelated-{tag}", f"kill {own} {unrelated}", f"kill -0 {other}", "pkill -0 node", "pkill -x nod",
            f"pkill both-{tag}", "pkill -P $$", "pkill -u postgres node", "pgrep -af node", "kill %1", "kill -l", "pkill --help",
            "dual run pkill node", "dual run sh -c 'kill $(pgrep node)'", "pgrep node; kill $(cat server.pid)",
            f"ps aux | grep node; pgrep -f own-{tag} | xargs kill",
        ],
        "of the workspace fix", "dual kill", "dual restart", "none of the line ran",
    )
    expect_verdicts(lab, [f"pkill -f own-{tag}"], [f"pkill -f other-{tag}", f"kill {other}"], "workspace ws", cwd=fix)

    by_port = [
        "kill -9 $(lsof -ti:N)", "lsof -t -i tcp:N | xargs kill", "PID=$(lsof -nP -iTCP:N -sTCP:LISTEN -t); kill $PID",
        "for p in $(lsof -ti :80,N); do kill -0 $p && kill $p; done", "lsof -i | grep :N | awk '{print $2}' | xargs kill",
        "fuser -k N/tcp", "fuser -v -k -n tcp N", "kill $(fuser N/tcp)", "dual host npx kill-port N", "bunx kill-port@2 N",
        "fkill :N", "ss -ltnp 'sport = :N' | grep -oP 'pid=\\K\\d+' | xargs kill",
        "netstat -tlnp | awk '$4 ~ /:N$/ {print $7}' | cut -d/ -f1 | xargs -I{} kill {}",
    ]
    expect_verdicts(
        lab,
        [line.replace(":N", f":{port}").replace(" N", f" {port}").replace(",N", f",{port}") for line in by_port],
        [line.replace(":N", f":{free}").replace(" N", f" {free}").replace(",N", f",{free}") for line in by_port] + [
            f"lsof -ti:{port}", f"fuser {port}/tcp", f"dual kill {port}", f"npx kill-port {port}",
            f"npm start & PID=$!; lsof -ti:{port}; kill $PID", f"kill $(lsof -t -a -c node -i:{port})",
        ],
        "dual's router", f"dual kill {port}",
    )
    router = ask(lab, "Bash", {"command": f"fuser -k {port}/tcp"}).err.partition("pid ")[2].partition(",")[0]
    expect_verdicts(lab, [f"kill {router}", "pkill -f 'dual __'", "killall dual"], [], "dual kill")
