"""What the cases of several features share."""

import fcntl
import os
import pty
import re
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

from harness import ENGINE, PROMPT, WHERE, EngineRelay, Lab, Result, expect, given, soon

PROGRAM = f"#!/usr/bin/env node\n{WHERE}\n"
DAEMON = 'child_process.spawn("sleep", ["300"], {detached: true, stdio: "ignore"}).unref()'
STREAM = {"DUAL_TRANSPORT": "stream"}


def expect_blocked(seen: Result) -> None:
    expect(seen.code in (125, 126) and not seen.on_host, "the block was lifted", seen)


def expect_refused(lab, script, *words, cwd=None, code=125):
    seen = lab.sh(script, cwd, within=PROMPT)
    expect(seen.code == code and not seen.out and all(word in seen.err for word in words), f"`{script}` was not refused", seen)


def expect_quiet(lab, script, out, cwd=None):
    seen = lab.sh(script, cwd)
    expect((seen.code, seen.out, seen.err) == (0, out, ""), f"`{script}` did not simply work", seen)


def expect_guarded(lab):
    expect_refused(lab, f"docker rm {lab.tag}", code=126)


def attached(lab, settings=""):
    """Makes the workspace use an attached container. Commands then go over an exec, as they do on a Mac."""
    lab.write(".dual.toml", f'container = "{lab.container_to_attach()}"\n{settings}\n')
    lab.ok("dual trust")
    lab.see_routed()
    given(lab.status()["transport"] == "stream", "the transport is not stream")


def expect_output(lab, script, out, **env):
    seen = lab.sh(script, within=PROMPT * 2, **env)
    expect((seen.code, seen.out, seen.err) == (0, out, ""), f"`{script[:70]}` did not give {out!r}", seen)


# `node -e "$SAYS" PORT WORD` answers every request with the word.
SAYS = 'http.createServer((q, a) => a.end(process.argv[2])).listen(+process.argv[1], "127.0.0.1", () => fs.writeFileSync("up", ""))'


def add_worktree(lab: Lab, path: Path | None = None) -> Path:
    """Makes the workspace a repository, commits all its files, and adds a worktree."""
    path = path or lab.ws.with_name("fix")
    lab.ok(f"git init -q && git add -A && git commit -q --allow-empty -m all && git worktree add -q --detach '{path}'")
    return path


def type_at_terminal(lab: Lab, argv: list[str], *steps: tuple[str, str]) -> int:
    """Waits for the first text of each step, and then types the second. Returns the exit code."""
    ours, theirs = pty.openpty()
    lab.cleanup.callback(os.close, ours)
    process = subprocess.Popen(
        argv, cwd=lab.ws, env=lab.env, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    lab.cleanup.callback(process.kill)
    lab.cleanup.callback(os.close, theirs)
    os.set_blocking(ours, False)
    shown = bytearray()

    def has_shown(text: str) -> bool:
        with suppress(BlockingIOError):
            shown.extend(os.read(ours, 1 << 16))
        return text.encode() in shown

    for awaited, typed in steps:
        expect(soon(lambda awaited=awaited: has_shown(awaited)), f"{awaited!r} was not shown", shown)
        os.write(ours, typed.encode())
    return process.wait(30)


def text_of(file: Path) -> str:
    return file.read_text(errors="replace") if file.exists() else ""


class FarEngine(EngineRelay):
    """Stands for an engine on another machine: it has none of the case's files.

    `received` is all that was sent to it, and `carried` counts the bytes in both directions.
    """

    def __init__(self, lab: Lab) -> None:
        given(ENGINE.startswith("unix://"), "the engine is not at a unix socket")
        self.received, self.carried = bytearray(), 0
        self.real, self.absent = lab.tag.encode(), lab.tag.upper().encode()
        super().__init__(lab.root / "far.sock")
        lab.cleanup.callback(self.close)

    def rewrite(self, chunk: bytes, is_request: bool) -> bytes:
        self.carried += len(chunk)
        if not is_request:
            return chunk.replace(self.absent, self.real)
        self.received += chunk
        return re.sub(rb'"Source":"/[^"]*', lambda found: found[0].replace(self.real, self.absent), chunk)
