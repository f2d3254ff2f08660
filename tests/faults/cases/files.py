"""A routed command sees the host's files, and what it writes reaches them."""

from pathlib import Path

from harness import Lab, case, expect
from helpers import expect_quiet


def expect_on_host_or_loud(lab: Lab, path: Path | str) -> None:
    seen = lab.write_inside(path)
    expect((lab.ws / path).exists() or seen.err, f"{path} was written without a word, and is not on the host", seen)


@case()
def write_to_var_tmp_is_not_lost(lab: Lab) -> None:
    """A write to /var/tmp reaches the host, or fails or warns."""
    lab.workspace(image="host")
    expect_on_host_or_loud(lab, lab.scratch("/var/tmp"))


@case()
def write_to_dev_shm_is_not_lost(lab: Lab) -> None:
    """A write to /dev/shm reaches the host, or fails or warns."""
    lab.workspace()
    expect_on_host_or_loud(lab, lab.scratch("/dev/shm"))


@case()
def write_to_parent_is_not_lost(lab: Lab) -> None:
    """A write to the parent of a workspace in /var/tmp reaches the host, or fails or warns."""
    lab.ws = lab.scratch("/var/tmp")
    lab.workspace(image="host")
    expect_on_host_or_loud(lab, Path("..", lab.scratch("/var/tmp", ".txt").name))


@case()
def unshared_writes_are_named_and_others_are_quiet(lab: Lab) -> None:
    lab.ws = lab.home / "code/app"
    lab.workspace('home = "private"')
    name = lab.scratch("/dev/shm")
    for transport in ("direct", "stream"):
        for script, path in ((f"echo > {name}", name), (f"mkdir -p ../{transport}/deep", lab.home / "code" / transport)):
            seen = lab.sh(f"dual run sh -c '{script}'", DUAL_TRANSPORT=transport)
            expect(seen.code == 0 and f"{path} was written in the container" in seen.err, "no warning", seen)
        expect_quiet(lab, f"sleep .1; DUAL_TRANSPORT={transport} dual run sh -c 'touch here ~/.cache {name}.x; rm {name}.x'", "")
