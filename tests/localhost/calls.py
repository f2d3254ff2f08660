"""Makes the network's system calls under a storm of handled signals, and prints how each kind has ended.

Its arguments are four ports: a host's server that says `host`, one whose backlog is full, and two that are free.
"""

import collections
import errno
import select
import signal
import socket
import sys
from collections.abc import Callable

HOST, FULL, CLOSED, OWN = (("127.0.0.1", int(port)) for port in sys.argv[1:])


def tally(name: str, times: int, attempt: Callable[[socket.socket], object]) -> None:
    outcomes: collections.Counter[str] = collections.Counter()
    for _ in range(times):
        with socket.socket() as one:
            try:
                outcomes[str(attempt(one))] += 1
            except OSError as error:
                outcomes[errno.errorcode[error.errno]] += 1
    print(name, *sorted(outcomes))


def bind(one: socket.socket) -> str:
    one.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    one.bind(CLOSED)
    return "bound"


def call_host(one: socket.socket) -> str:
    one.connect(HOST)
    return one.recv(4).decode() if one.getpeername() == HOST else "elsewhere"


def call_own(one: socket.socket) -> bool:
    one.connect(OWN)
    with own.accept()[0] as accepted:
        return accepted.getpeername() == one.getsockname()


def call_full(one: socket.socket) -> str:
    one.setblocking(False)
    started = errno.errorcode[one.connect_ex(FULL)]
    return "ended" if select.select([], [one], [], 0.3)[1] else started


def count(*_: object) -> None:
    global signals
    signals += 1


own, signals = socket.create_server(OWN), 0
signal.signal(signal.SIGALRM, count)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
tally("bind", 2000, bind)
tally("host", 300, call_host)
tally("own", 200, call_own)
tally("closed", 100, lambda one: one.connect(CLOSED))
tally("full", 1, call_full)
signal.setitimer(signal.ITIMER_REAL, 0)
print("storm", signals > 100)
