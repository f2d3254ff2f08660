"""More inputs of each kind in process_cases.py, and the broker's own promises. Most use a kept-open exec."""

import os
import signal
import socket
import struct
import time
from pathlib import Path

from harness import HOST_NODE, PROMPT, Lab, docker, echoes, expect, given, process, soon


def attached(lab, settings=""):
    """Commands then go over an exec, as on a Mac."""
    lab.write(".dual.toml", f'container = "{lab.container_to_attach()}"\n{settings}\n')
    lab.ok("dual trust")
    lab.see_routed()
    given(lab.status()["transport"] == "stream", "the transport is not stream")


def brokers(lab):
    def is_ours(process):
        try:
            return b"__broker" in (process / "cmdline").read_bytes() and f"HOME={lab.home}".encode() in (process / "environ").read_bytes()
        except OSError:
            return False

    return [int(process.name) for process in Path("/proc").glob("[0-9]*") if is_ours(process)]


def expect_output(lab, script, out, **env):
    seen = lab.sh(script, within=PROMPT * 2, **env)
    expect((seen.code, seen.out, seen.err) == (0, out, ""), f"`{script[:70]}` did not give {out!r}", seen)


# Descriptors


@process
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


@process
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


@process
def handle_over_ipc_fails_loudly_from_either_side(lab: Lab) -> None:
    attached(lab)
    send = 'net.createServer().listen(0, "127.0.0.1", function () { PEER.send("x", this) })'
    wait = 'process.on("message", () => {})'
    for in_parent, in_child in ((send.replace("PEER", "child"), wait), ("", wait + ";" + send.replace("PEER", "process"))):
        lab.write("child.js", 'const net = require("net");' + in_child)
        parent = f'const child = child_process.fork("child.js", {{execPath: "node", execArgv: []}}).on("exit", process.exit); {in_parent}'
        seen = lab.sh(f'{HOST_NODE} -e "$PARENT"', within=PROMPT, PARENT=parent)
        expect(seen.refused and "handle" in seen.err, "the handle was dropped in silence", seen)


@process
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


@process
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


# The broker


@process
def commands_that_race_start_one_broker_and_it_ends_with_its_container(lab: Lab) -> None:
    lab.workspace("auto_ports = false")
    for broker in brokers(lab):
        os.kill(broker, signal.SIGKILL)
    given(soon(lambda: not brokers(lab)), "there is a broker already")
    expect_output(lab, "for n in $(seq 30); do dual run echo x & done | wc -l", "30", DUAL_TRANSPORT="stream")
    expect(len(brokers(lab)) == 1, "there is not one broker", brokers(lab))
    modes = lab.ok('stat -c %a "$DUAL_HOME"/run/sockets "$DUAL_HOME"/run/sockets/*.sock').split()
    expect(modes == ["700", "600"], "its socket is open to others", modes)
    given(docker("kill", lab.status()["id"]), "the container was not killed")
    expect(soon(lambda: not brokers(lab), PROMPT), "the broker outlived its container")


@process
def killed_broker_is_replaced_and_nothing_runs_twice(lab: Lab) -> None:
    port = lab.port()
    attached(lab, f"ports = [{port}]")
    job = lab.start("dual run sh -c 'echo >> ran; while echo >> beat; do sleep .1; done'")
    lab.await_file("beat")
    os.kill(*brokers(lab), signal.SIGKILL)
    seen = job.result(PROMPT)
    expect(seen.refused and not lab.keeps_growing("beat") and (lab.ws / "ran").read_text() == "\n", "the command was not ended once", seen)
    lab.serve(port)
    expect(echoes(lab.connect(port)), "the port did not come back")
    lab.ok("dual down")
    expect(soon(lambda: not brokers(lab) and "__supervise" not in docker("top", lab.tag), PROMPT), "something of dual's is left")


@process
def direct_command_needs_no_broker_and_its_server_outlives_one(lab: Lab) -> None:
    port = lab.port()
    lab.workspace(f"ports = [{port}]")
    lab.serve(port)
    (broker,) = brokers(lab)
    os.kill(broker, signal.SIGSTOP)
    try:
        expect(lab.sh('node -e "$WHERE"', within=2).in_container, "a direct command waited for the broker")
    finally:
        os.kill(broker, signal.SIGKILL)
    given(soon(lambda: broker not in brokers(lab)), "the broker lives")
    lab.see_routed()
    expect(soon(lambda: lab.status()["ports"], PROMPT) and echoes(lab.connect(port)), "the port did not come back")


@process
def stopped_command_holds_up_nothing_else(lab: Lab) -> None:
    port = lab.port()
    attached(lab, f"ports = [{port}]")
    lab.serve(port)
    floods = [lab.start(f"exec dual run sh -c 'touch up{n}; exec yes' > /dev/zero") for n in range(3)]
    for n, flood in enumerate(floods):
        lab.await_file(f"up{n}")
        flood.process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    expect_output(lab, "head -c 9000000 /dev/zero | dual run cat | wc -c", "9000000")
    expect(echoes(lab.connect(port)), "the port was held up")


@process
def container_cannot_use_a_brokers_socket(lab: Lab) -> None:
    lab.workspace()
    lab.ok("node -e 0", DUAL_TRANSPORT="stream")
    before = brokers(lab)
    stop = 'net.connect(process.argv[1]).on("data", () => console.log("obeyed")).on("error", () => {}).write(Buffer.from([1, 0, 0, 0, 255, 255, 255, 255, 1]))'
    call = """cd "$DUAL_HOME/run/sockets"; {} -e "$STOP" *-*.sock"""
    expect_output(lab, "dual run sh -c \"$CALL\"", "", CALL=call.format("node"), STOP=stop)
    expect(brokers(lab) == before, "the container stopped the broker")
    expect_output(lab, call.format(HOST_NODE), "obeyed", STOP=stop)


@process
def upgrade_moves_the_ports_and_lets_the_old_broker_finish(lab: Lab) -> None:
    port = lab.port()
    attached(lab, f"ports = [{port}]")
    lab.serve(port)
    connection = lab.connect(port)
    given(echoes(connection), "the port does not answer")
    lab.ok(f"cp '{lab.dual}' ~/dual; echo >> ~/dual; ~/dual setup --no-modify-path")
    lab.see_routed()
    given(len(brokers(lab)) == 2, "there is no second broker", brokers(lab))
    expect(echoes(connection) and echoes(lab.connect(port)), "the upgrade cut the port")
    lab.cleanup.close()
    docker("stop", "-t", "0", lab.tag)
    expect(soon(lambda: not brokers(lab), PROMPT), "a broker is left")


# Signals and life cycle


@process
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


@process
def slow_handler_is_waited_for(lab: Lab) -> None:
    attached(lab)
    job = lab.start("""exec node -e 'process.on("SIGTERM", () => setTimeout(process.exit, 6000, 7)); fs.writeFileSync("up", ""); setTimeout(() => {}, 9e4)'""")
    lab.await_file("up")
    job.process.terminate()
    expect(job.result().code == 7, "the command was not let finish", job.result())


@process
def another_tmpdir_keeps_what_setup_wrote(lab: Lab) -> None:
    lab.workspace('setup = "echo kept > /var/tmp/file; echo >> setups"', image="host")
    lab.write(lab.outside / "mine", "seen")
    expect_output(lab, "dual run sh -c 'cat /var/tmp/file $TMPDIR/mine; cat setups'", "kept\nseen", TMPDIR=str(lab.outside))
    snapshot = docker("inspect", "-f", "{{.Image}}", lab.status()["id"])
    lab.ok("dual down")
    expect(snapshot and not docker("image", "inspect", "-f", "{{.Id}}", snapshot), "the snapshot is left")


@process
def restart_by_name_prefers_the_same_program(lab: Lab) -> None:
    lab.stand_in("launcher", '[ -e updated ] && echo ran || { touch updated; launcher "$@"; }')
    lab.write(lab.outside / "launcher", "#!/bin/sh\necho another\n", 0o755)
    expect_output(lab, f"dual shim add launcher; PATH=$PATH:{lab.outside} launcher install", "ran")
