"""Signals, and the death of dual's own processes."""

import os
import signal
import time
from contextlib import suppress

from harness import PROMPT, Job, Lab, case, docker, expect, given, soon
from helpers import STREAM, attached
from processes import descendants

IDLE = """exec node -e 'fs.writeFileSync("idle", ""); setTimeout(() => {}, 90000)'"""


def expect_to_end(jobs: dict[signal.Signals, Job]) -> None:
    for number, job in jobs.items():
        job.process.send_signal(number)
    soon(lambda: all(job.process.poll() is not None for job in jobs.values()), PROMPT)
    deaf = [number.name for number, job in jobs.items() if job.process.poll() in (None, 0)]
    expect(not deaf, f"the shim had not failed {PROMPT} s after", ", ".join(deaf))


def idle_jobs(lab: Lab, **env: str) -> dict[signal.Signals, Job]:
    jobs = {}
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        jobs[number] = lab.start(IDLE, **env)
        lab.await_file("idle")
        (lab.ws / "idle").unlink()
    return jobs


@case()
def signals_end_the_shim_of_a_paused_container(lab: Lab) -> None:
    """TERM, INT and HUP each end the shim within seconds while its container is paused."""
    lab.workspace()
    jobs = idle_jobs(lab)
    given(docker("pause", lab.status()["id"]), "the container was not paused")
    expect_to_end(jobs)


@case()
def signals_end_the_shim_of_a_hung_engine(lab: Lab) -> None:
    """On `stream`, TERM, INT and HUP each end the shim within seconds while the engine hangs."""
    engine = lab.slow_engine()
    lab.workspace()
    jobs = idle_jobs(lab, **STREAM)
    engine.flowing.clear()
    expect_to_end(jobs)


@case()
def stream_leaves_no_orphan_of_a_killed_session(lab: Lab) -> None:
    """On `stream`, when the command's parent in the container is killed, the shim fails and the command's children end."""
    lab.workspace()
    lab.write("job", "while echo >> beat; do sleep .1; done & until [ -s beat ]; do sleep .1; done; kill -9 $PPID; wait")
    seen = lab.sh("dual run sh job", **STREAM)
    given(seen.code and (lab.ws / "beat").exists(), "the shim did not fail", seen)
    expect(not lab.keeps_growing("beat"), "the command's child lives on")


@case()
def command_after_a_killed_supervisor_runs(lab: Lab) -> None:
    """The command that comes right after the container's first process is killed runs, each of six times."""
    lab.workspace()
    for _ in range(6):
        pid = docker("inspect", "-f", "{{.State.Pid}}", lab.status()["id"])
        given(int(pid) > 1, "the container does not run")
        seen = lab.sh(f'kill -9 {pid} && node -e "$WHERE"')
        expect(seen.code == 0 and seen.in_container, "the next command failed", seen)


@case()
def ignored_signal_does_not_end_the_shim_of_a_paused_container(lab: Lab) -> None:
    lab.workspace()
    job = lab.start("trap '' HUP; exec dual run sh -c 'touch up; until [ -e stop ]; do sleep .1; done'")
    lab.await_file("up")
    container = lab.status()["id"]
    given(docker("pause", container), "the container was not paused")
    job.process.send_signal(signal.SIGHUP)
    time.sleep(6)
    docker("unpause", container)
    lab.write("stop")
    expect(job.result().code == 0, "nohup did not hold", job.result())


@case()
def slow_handler_is_waited_for(lab: Lab) -> None:
    attached(lab)
    job = lab.start("""exec node -e 'process.on("SIGTERM", () => setTimeout(process.exit, 6000, 7)); fs.writeFileSync("up", ""); setTimeout(() => {}, 9e4)'""")
    lab.await_file("up")
    job.process.terminate()
    expect(job.result().code == 7, "the command was not let finish", job.result())


@case()
def stopping_dual_up_with_its_descendants_spares_the_servers(lab: Lab) -> None:
    """The server never listens, so `dual up` is still waiting."""
    lab.configure('[servers]\nweb = "touch up; sleep 300"')
    up = lab.start("exec dual up")
    lab.await_file("up")
    for pid in [up.process.pid, *descendants(up.process.pid)]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    given(up.result().code == -signal.SIGTERM, "`dual up` was not stopped")
    expect(not soon(lambda: lab.status()["servers"][0]["state"] != "running", 1), "the server has ended")


@case()
def witness_does_not_look_like_its_command(lab: Lab) -> None:
    """Otherwise `pkill -f` would reach the witness, and through it the command's detached children."""
    lab.workspace()
    shim = lab.start(IDLE).process.pid
    expect(soon(lambda: "witness" in descendants(shim).values()), "the shim's children are", descendants(shim))
