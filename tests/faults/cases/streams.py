"""A command's streams, descriptors and variables."""

import os
import socket
import struct
import termios
import time

from harness import HOST_NODE, PROMPT, WHERE, Lab, case, expect, given, soon
from helpers import STREAM, attached, expect_output


@case()
def plain_drops_a_non_utf8_variable(lab: Lab) -> None:
    """On `plain`, a variable that is not UTF-8 is dropped with a warning, and the command runs."""
    lab.workspace()
    seen = lab.sh(r"""JUNK=$'caf\xe9' dual run sh -c 'readlink /proc/self/ns/mnt; printf %s "$JUNK" > got'""", DUAL_TRANSPORT="plain")
    expect(seen.code == 0 and seen.in_container, "the command did not run", seen)
    got = (lab.ws / "got").read_bytes()
    expect(got == b"caf\xe9" or not got and seen.err, f"the variable became {got!r} without a word")


@case()
def stream_reports_a_read_error(lab: Lab) -> None:
    """On `stream`, input that cannot be read does not pass for an empty one: the exit code is not 0."""
    lab.workspace()
    given(lab.ok("echo whole | dual run cat", **STREAM) == "whole", "input is not carried")
    seen = lab.sh("dual run cat < .", **STREAM)
    expect(seen.code, "a read error became an end of file", seen)


@case()
def stream_reports_a_reset(lab: Lab) -> None:
    """On `stream`, input that is cut off by a connection reset does not end in exit code 0."""
    lab.workspace()
    sender, stdin = socket.socketpair()
    with sender, stdin:
        stdin.send(b"unread, so that closing the other end is a reset")
        job = lab.start("dual run sh -c 'cat > got'", stdin=stdin, **STREAM)
        sender.send(b"the first half")
        given(soon(lambda: (lab.ws / "got").exists() and (lab.ws / "got").read_text()), "input is not carried")
    seen = job.result()
    expect(seen.code, "a reset became an end of file", seen)


@case()
def stream_feeds_a_background_child(lab: Lab) -> None:
    """On `stream`, a child that outlives the command gets the rest of its input, or dual says not; nothing hangs."""
    lab.workspace()
    command = "dual run sh -c 'exec 3<&0; cat <&3 & touch left'"
    seen = lab.sh(f"(until [ -e left ]; do sleep .1; done; sleep 1; echo late) | {command} | cat", within=PROMPT + 2, **STREAM)
    given((lab.ws / "left").exists(), "the command did not run", seen)
    expect(seen.code is not None and (seen.out == "late" or seen.err), "the child's input was lost", seen)


@case()
def stream_carries_nodes_ipc(lab: Lab) -> None:
    """On `stream`, a host parent's `fork` through the shim gets its message, or the child fails with 125."""
    lab.workspace()
    lab.write("child.js", WHERE + 'process.once("message", m => process.send(m, () => process.exit(0)))')
    parent = """const child = child_process.fork(process.argv[1], {execPath: "node", execArgv: []});
        child.on("message", console.log).on("error", () => {}).on("exit", code => process.exitCode = code).send("echoed")"""
    seen = lab.sh(f'{HOST_NODE} -e "$PARENT" child.js', within=PROMPT, PARENT=parent, **STREAM)
    expect(seen.code == 0 and seen.in_container and "echoed" in seen.out or seen.refused, "the channel was not carried", seen)


@case()
def stream_carries_an_input_above_2(lab: Lab) -> None:
    """On `stream`, a command can read `3<file`, or dual fails with 125."""
    lab.workspace()
    lab.write("file", "three")
    seen = lab.sh("dual run sh -c 'cat <&3' 3<file", **STREAM)
    expect(seen.out == "three" or seen.refused, "descriptor 3 was not carried", seen)


@case()
def overlapping_commands_restore_the_terminal(lab: Lab) -> None:
    """Two commands that overlap on one terminal, each turning a mode off and on again, leave its modes as they were."""
    lab.workspace()
    lab.write("prompt", "stty -$1; sleep 1; touch $2; until [ -e $3 ]; do sleep .1; done; stty $1")
    lab.write("both", """dual run sh -e prompt echo first second </dev/tty && touch ended &
        until [ -e first ]; do sleep .1; done; dual run sh -e prompt echoe second ended </dev/tty && wait $!""")
    master, slave = os.openpty()
    lab.cleanup.callback(lambda: [os.close(master), os.close(slave)])
    before = termios.tcgetattr(slave)
    lab.ok(f"exec bash both <>{os.ttyname(slave)}")  # a session's leader gets the terminal that it opens
    expect(termios.tcgetattr(slave) == before, "the terminal was left in other modes")


@case()
def input_is_taken_only_as_it_is_read(lab: Lab) -> None:
    attached(lab)
    lab.write("lines", "a\nb\nc\n")
    one_line = "dual run sh -c 'read x <&{0}; echo in $x'; cat <&{0}"
    for script, out in [
        ("cat lines | while read x; do dual run echo $x; done", "a\nb\nc"),
        ("while read -u 3 x; do dual run echo $x; done 3< <(cat lines)", "a\nb\nc"),
        ("while read x; do dual run echo $x; done < lines", "a\nb\nc"),
        (f"{{ {one_line.format(0)}; }} < lines", "in a\nb\nc"),
        (f"cat lines | {{ {one_line.format(0)}; }}", "in a\nb\nc"),
        (f"{{ {one_line.format(7)}; }} 7<> lines", "in a\nb\nc"),
        ("seq 300000 > big; dual run sh -c 'cat <&4; cat <&5' 4< big 5< <(cat big) | cmp - <(cat big big)", ""),
        ("mkfifo fifo; echo late > fifo & dual run cat < fifo", "late"),
    ]:
        expect_output(lab, script, out)


@case()
def socket_is_carried_both_ways_and_half_closed(lab: Lab) -> None:
    attached(lab)
    lab.write("parent.py", """
import socket, subprocess, threading
ours, theirs = socket.socketpair()
ours.sendall(b"kept\\n")
subprocess.run(["node", "-e", "0"], pass_fds=[theirs.fileno()], check=True)
echo = "s = new net.Socket({fd: %d, allowHalfOpen: true}); s.pipe(s)" % theirs.fileno()
child = subprocess.Popen(["node", "-e", echo], pass_fds=[theirs.fileno()])
theirs.close()
threading.Thread(target=lambda: (ours.sendall(b"x\\n" * 500000), ours.shutdown(socket.SHUT_WR))).start()
print(ours.makefile("rb").read() == b"kept\\n" + b"x\\n" * 500000, child.wait())
""")
    expect_output(lab, "python3 parent.py", "True 0")


@case()
def handle_over_ipc_fails_loudly_from_either_side(lab: Lab) -> None:
    attached(lab)
    send = 'net.createServer().listen(0, "127.0.0.1", function () { PEER.send("x", this) })'
    wait = 'process.on("message", () => {})'
    for in_parent, in_child in ((send.replace("PEER", "child"), wait), ("", wait + ";" + send.replace("PEER", "process"))):
        lab.write("child.js", 'const net = require("net");' + in_child)
        parent = f'const child = child_process.fork("child.js", {{execPath: "node", execArgv: []}}).on("exit", process.exit); {in_parent}'
        seen = lab.sh(f'{HOST_NODE} -e "$PARENT"', within=PROMPT, PARENT=parent)
        expect(seen.refused and "handle" in seen.err, "the handle was dropped in silence", seen)


@case()
def what_cannot_be_carried_cannot_be_used(lab: Lab) -> None:
    attached(lab)
    expect_output(lab, "node -p 'try { fs.readSync(3, Buffer.alloc(1)) } catch (e) { e.code }' 3< .", "EBADF")
    expect_output(lab, "dual run echo unread < .", "unread")
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as stdin:
        sender = server.accept()[0]
        job = lab.start("dual run sh -c 'cat > got; touch whole'", stdin=stdin)
        sender.send(b"half")
        given(soon(lambda: (lab.ws / "got").exists() and (lab.ws / "got").read_text()), "input is not carried")
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sender.close()
        seen = job.result()
    time.sleep(0.5)
    expect(seen.refused and "descriptor 0" in seen.err and not (lab.ws / "whole").exists(), "a reset passed for an end", seen)


@case("make")
def job_server_keeps_its_tokens(lab: Lab) -> None:
    attached(lab)
    # The idle command must leave the spare token to `second`, which `first` waits for.
    lab.write("Makefile", """all: first wait second
wait:
\t@until [ -e begun ]; do sleep .1; done; sleep .5
first:
\t+@dual run sh -c 'touch begun; until [ -e second ]; do sleep .1; done'
second:
\t@touch second
client:
\t+@dual run sh client
.PHONY: client
""")
    expect_output(lab, "make -j2", "")
    read_one = "node -e \"const [r, w] = /auth=(\\d+),(\\d+)/.exec(process.env.MAKEFLAGS).slice(1).map(Number); const b = Buffer.alloc(9); console.log(fs.writeSync(w, b, 0, fs.readSync(r, b)))\""
    lab.write("client", read_one)
    expect_output(lab, "make -j3 client", "1")
    expect_output(lab, 'mkfifo pool; exec 9<>pool; printf ab >&9; MAKEFLAGS="-j --jobserver-auth=fifo:$PWD/pool" dual run sh client 9>&-; echo >&9; head -1 <&9 | wc -c', "1\n3")


@case()
def read_error_is_never_an_end_of_file(lab: Lab) -> None:
    lab.workspace()
    for transport, line in (
        ("stream", "wc -c /dev/fd/7 7<."),
        ("stream", "cat /dev/stdin <."),
        ("stream", "cat /dev/stdin 0>written"),
        ("plain", "wc -c <."),
    ):
        seen = lab.sh(f"timeout 5 dual run {line}", DUAL_TRANSPORT=transport)
        expect(seen.code not in (0, 124) and seen.err, f"on {transport}, `{line}` succeeded", seen)
    expect_output(lab, "dual run echo ran 0>/dev/null", "ran", DUAL_TRANSPORT="plain")
