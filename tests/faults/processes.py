"""Finds a case's daemons, and asks whether their ports answer."""

import socket
from contextlib import suppress
from pathlib import Path

from harness import PROMPT, Lab, echoes, given, soon


def daemons(lab: Lab, role: str) -> list[int]:
    """The processes of this case's installation that have that role, such as `__router`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            has_role = (process / "cmdline").read_bytes().split(b"\0")[1:2] == [role.encode()]
            if has_role and f"DUAL_HOME={lab.dual_home}".encode() in variables_of(int(process.name)):
                found.append(int(process.name))
    return found


def the_daemon(lab: Lab, role: str) -> int:
    """Waits until the role has one process, because a daemon that was replaced may still be ending."""
    found: list[int] = []

    def is_alone() -> bool:
        found[:] = daemons(lab, role)
        return len(found) == 1

    given(soon(is_alone), f"there is not one {role}", found)
    return found[0]


def descendants(pid: int) -> dict[int, str]:
    """The command line of each, by its pid."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"\nPPid:\t{pid}\n" in (process / "status").read_text(errors="replace"):
                found[int(process.name)] = (process / "cmdline").read_text(errors="replace").strip("\0")
                found |= descendants(int(process.name))
    return found


def variables_of(pid: int) -> list[bytes]:
    return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")


def answers(port: int) -> bool:
    """Whether a new connection is echoed. A reset may come as early as in `connect`."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), PROMPT) as connection:
        return echoes(connection, within=2)
    return False
