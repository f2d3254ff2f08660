"""Pids, inside and outside."""

from harness import WHERE, Lab, case, expect, given


@case()
def language_server_sees_its_editor(lab: Lab) -> None:
    """A routed server that probes its caller's pid with signal 0 finds it, and does not find one that has ended."""
    lab.workspace()
    lab.write("server.js", WHERE + 'try { process.kill(+process.argv[2].split("=")[1], 0) } catch (e) { console.log(e.code) }')
    seen = lab.sh("node server.js --clientProcessId=$$; true")
    expect(seen.in_container and "ESRCH" not in seen.out, "the editor seems gone", seen)
    seen = lab.sh("true & wait; node server.js --clientProcessId=$!")
    expect("ESRCH" in seen.out, "an editor that has ended seems alive", seen)


@case()
def workspaces_do_not_collide_in_tmp(lab: Lab) -> None:
    """Files named /tmp/x.$$ by one workspace's commands are not taken by another's."""
    directory = lab.scratch("/tmp")
    claim = f"""mkdir -p {directory} && cd {directory} &&
        for n in $(seq 100); do sh -c 'if [ -e x.$$ ]; then echo taken; else : > x.$$; fi'; done"""
    lab.workspace()
    given(not lab.ok('dual run sh -c "$CLAIM"', CLAIM=claim), "names collide within one workspace")
    lab.ws = lab.root / "code/other"
    lab.workspace()
    taken = lab.ok('dual run sh -c "$CLAIM"', CLAIM=claim).split()
    expect(not taken, f"{len(taken)} of 100 names were the other workspace's")


@case("script")
def terminal_works_where_its_session_is_out_of_sight(lab: Lab) -> None:
    """In a sandbox with its own pids, the kernel gives 0 as the number of the terminal's session."""
    lab.workspace()
    lab.ok("node -e 0")
    lab.write("raw.js", WHERE + "process.stdin.setRawMode(true); console.log('raw', process.stdin.isRaw)")
    apart = "unshare --map-current-user --pid --fork --mount-proc"
    given(lab.ok(f"{apart} cut -d' ' -f6 /proc/self/stat") == "0", "the session has a number there")
    seen = lab.sh(f"script -qec '{apart} node raw.js' /dev/null")
    expect(seen.code == 0 and seen.in_container and "raw true" in seen.out, "the command did not run", seen)
