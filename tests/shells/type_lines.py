"""Runs a shell on a terminal, types each line of stdin at its prompt, and prints what the terminal showed."""

import fcntl
import os
import pty
import re
import select
import struct
import sys
import termios

lines = sys.stdin.read().splitlines()
pid, terminal = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 50, 2000, 0, 0))
    os.execvp(sys.argv[1], sys.argv[1:])


def read_until(pattern):
    shown = b""
    while not re.search(pattern, shown, re.DOTALL):
        if not select.select([terminal], [], [], 100)[0]:
            os.kill(pid, 9)
            sys.exit(f"no prompt after {shown!r}")
        shown += os.read(terminal, 65536)
    sys.stdout.buffer.write(shown)


read_until(rb"READY>")
for line in lines:
    os.write(terminal, line.encode() + b"\n")
    read_until(rb"\n.*READY>")
os.close(terminal)
os.waitpid(pid, 0)
