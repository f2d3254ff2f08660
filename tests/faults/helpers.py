"""What the cases of several features share."""

from harness import PROMPT, WHERE, Result, expect, given

PROGRAM = f"#!/usr/bin/env node\n{WHERE}\n"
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
    """Commands then go over an exec, as on a Mac."""
    lab.write(".dual.toml", f'container = "{lab.container_to_attach()}"\n{settings}\n')
    lab.ok("dual trust")
    lab.see_routed()
    given(lab.status()["transport"] == "stream", "the transport is not stream")


def expect_output(lab, script, out, **env):
    seen = lab.sh(script, within=PROMPT * 2, **env)
    expect((seen.code, seen.out, seen.err) == (0, out, ""), f"`{script[:70]}` did not give {out!r}", seen)
