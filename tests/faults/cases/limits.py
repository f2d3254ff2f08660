"""Faults at a container's limits."""

from harness import PROMPT, Lab, case, docker, expect, given


@case()
def a_command_at_the_limit_on_processes_ends(lab: Lab) -> None:
    """Where the container can start no more processes, a command runs or says why not within twenty seconds."""
    lab.workspace()
    lab.start("dual run sh -c 'touch up; exec sleep 90'")
    lab.await_file("up")
    container = lab.status()["id"]
    given(docker("update", "--pids-limit", "2", container), "the engine did not take the limit")
    try:
        seen = lab.start("node -p 1").result(2 * PROMPT)
    finally:
        docker("update", "--pids-limit", "-1", container)
    expect(seen.code == 125 and "limit of 2 processes" in seen.err, "it did not say why it could not run", seen)
    lab.see_routed()
