"""Making, replacing and ending a container."""

import threading
import time

from harness import PROMPT, Lab, case, docker, expect, given
from helpers import expect_output

COUNTED_SETUP = 'setup = "echo ran >> setups"'


def setups(lab: Lab) -> int:
    file = lab.ws / "setups"
    return len(file.read_text().splitlines()) if file.exists() else 0


@case()
def down_does_not_wait_for_setup(lab: Lab) -> None:
    """During a long `setup`, `dual down` removes the container within seconds, or fails with 125."""
    lab.configure('setup = "touch begun; sleep 90"')
    lab.start("node -e 0")
    lab.await_file("begun")
    container = lab.status()["id"]
    seen = lab.sh("dual down", within=PROMPT + 5)
    expect(seen.refused or seen.code == 0 and not docker("ps", "-q", "-f", f"id={container}"), "`dual down` did not do it", seen)


@case()
def interrupted_cold_start_spares_the_next(lab: Lab) -> None:
    """When a command is killed while the engine makes its container, the next command runs."""
    engine, first, second = lab.slow_engine(), threading.Event(), threading.Event()

    def finish_the_first_late(request: bytes) -> None:
        if b"/containers/create" in request and not second.is_set():
            if first.is_set():
                second.set()
                time.sleep(1.5)
            else:
                first.set()
                second.wait(PROMPT / 2)

    engine.before_request = finish_the_first_late
    lab.configure()
    job = lab.start("exec node -e 0")
    given(first.wait(3 * PROMPT), "no container was asked for")
    time.sleep(0.2)
    job.end()
    seen = lab.sh('node -e "$WHERE"')
    expect(seen.code == 0 and seen.in_container, "the next command failed", seen)


@case()
def setup_runs_once_across_tmpdirs(lab: Lab) -> None:
    """A caller with another TMPDIR can use it, and does not make `setup` run again."""
    lab.workspace(COUNTED_SETUP)
    given(setups(lab) == 1, "setup did not run once")
    lab.ok("dual run mktemp", TMPDIR=str(lab.outside))
    expect(setups(lab) == 1, "setup ran again")


@case()
def setup_runs_once_without_the_cache(lab: Lab) -> None:
    """Deleting the files of the cache in $DUAL_HOME/run does not make `setup` run again."""
    lab.workspace(COUNTED_SETUP)
    given(setups(lab) == 1, "setup did not run once")
    lab.ok('find "$DUAL_HOME/run" -type f -delete')
    lab.see_routed()
    expect(setups(lab) == 1, "setup ran again")


@case()
def attached_container_runs_a_new_setup(lab: Lab) -> None:
    """A `setup` that is added for an attached container runs, once."""
    name = lab.container_to_attach()
    for settings in ("", COUNTED_SETUP, COUNTED_SETUP):
        lab.write(".dual.toml", f'container = "{name}"\n{settings}\n')
        lab.ok("dual trust")
        lab.see_routed()
    expect(setups(lab) == 1, f"setup ran {setups(lab)} times")


@case()
def another_tmpdir_keeps_what_setup_wrote(lab: Lab) -> None:
    lab.workspace('setup = "echo kept > /var/tmp/file; echo >> setups"', image="host")
    lab.write(lab.outside / "mine", "seen")
    expect_output(lab, "dual run sh -c 'cat /var/tmp/file $TMPDIR/mine; cat setups'", "kept\nseen", TMPDIR=str(lab.outside))
    snapshot = docker("inspect", "-f", "{{.Image}}", lab.status()["id"])
    lab.ok("dual down")
    expect(snapshot and not docker("image", "inspect", "-f", "{{.Id}}", snapshot), "the snapshot is left")
