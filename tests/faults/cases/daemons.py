"""What the broker, the router and the publisher share: how they start, what they inherit, and when they end."""

import os
import resource
import signal
import socket
from contextlib import suppress
from pathlib import Path

from harness import PROMPT, Lab, case, docker, expect, given, soon
from helpers import STREAM, FarEngine, attached, text_of
from processes import answers, daemons, the_daemon, variables_of

NO_NETWORK = "unshare --map-current-user --net"


def circumstances(pid: int) -> tuple[object, ...]:
    limits = [resource.prlimit(pid, kind)[1] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_CPU, resource.RLIMIT_FSIZE)]
    is_sandboxed = "NoNewPrivs:\t1" in Path(f"/proc/{pid}/status").read_text()
    return os.getpriority(os.PRIO_PROCESS, pid), limits, is_sandboxed, os.readlink(f"/proc/{pid}/ns/net")


@case()
def sandboxed_first_command_spares_other_ports(lab: Lab) -> None:
    """After a first command from a sandbox with no network, another workspace's port is still on the host."""
    port = lab.port()
    lab.write(lab.outside / ".dual.toml", f'image = "{lab.image}"\n')
    lab.ok(f"dual trust && {NO_NETWORK} node -e 0", lab.outside)
    given(circumstances(the_daemon(lab, "__router")) != circumstances(os.getpid()), "the router is not in the sandbox")
    lab.workspace()
    lab.serve(port)
    expect(soon(lambda: answers(port), PROMPT), "nothing answers on the host, though dual says", lab.status()["ports"])


@case()
def confined_daemons_give_way_and_end_no_command(lab: Lab) -> None:
    """What only root could undo lasts until a caller comes that does not have it."""
    port = lab.port()
    lab.configure()
    for confined in ("ulimit -n 200;", "ulimit -t 1000;", "nice -n 7", "setpriv --no-new-privs", NO_NETWORK):
        lab.ok("rm -f up go; dual down")
        given(soon(lambda: not daemons(lab, "__router")), "the router did not end")
        first = lab.start(f"{confined} dual run sh -c 'touch up; until [ -e go ]; do sleep .1; done; echo whole'", **STREAM)
        lab.await_file("up")
        broker = the_daemon(lab, "__broker")
        given(circumstances(broker) != circumstances(os.getpid()), f"`{confined}` did not confine the broker")
        lab.ok(f"{confined} node -e 0")
        expect(daemons(lab, "__broker") == [broker], f"a caller under the same `{confined}` replaced the broker")
        lab.ok("node -e 0; touch go")
        seen = first.result()
        expect((seen.code, seen.out) == (0, "whole"), "the replacement ended a command", seen)
        for role in ("__broker", "__router"):
            kept = circumstances(the_daemon(lab, role))
            expect(kept == circumstances(os.getpid()), f"after `{confined}`, the {role} has", kept)
    lab.serve(port)
    expect(soon(lambda: answers(port), PROMPT), "the port is not on the host")


@case("taskset", "chrt")
def daemons_shed_what_needs_no_privilege(lab: Lab) -> None:
    lab.configure()
    one_cpu = min(os.sched_getaffinity(0))
    lab.ok(f"ulimit -Sn 200; ulimit -St 1000; ulimit -Sf 9000000; taskset -c {one_cpu} chrt --batch 0 dual up")
    for role in ("__broker", "__router"):
        pid = the_daemon(lab, role)
        limits = [resource.prlimit(pid, kind) for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_CPU, resource.RLIMIT_FSIZE)]
        expect(all(soft == hard for soft, hard in limits), f"the {role} kept a soft limit", limits)
        expect(os.sched_getaffinity(pid) >= os.sched_getaffinity(0), f"the {role} is bound to a CPU")
        expect(os.sched_getscheduler(pid) == os.SCHED_OTHER, f"the {role} is a batch job")


@case()
def killed_broker_comes_back_with_its_logins_and_without_the_router(lab: Lab) -> None:
    logins = {"AWS_PROFILE": "work", "HTTPS_PROXY": "http://127.0.0.1:9", "KUBECONFIG": "/none", "SSH_AUTH_SOCK": "/none"}
    port = lab.port()
    lab.configure()
    lab.ok("dual up", **logins)
    lab.serve(port)
    given(soon(lambda: answers(port)), "the port does not answer")
    killed = the_daemon(lab, "__broker")
    os.kill(the_daemon(lab, "__router"), signal.SIGKILL)
    os.kill(killed, signal.SIGKILL)
    expect(soon(lambda: daemons(lab, "__broker") not in ([], [killed]) and answers(port)), "the port did not come back")
    lost = [name for name, value in logins.items() if f"{name}={value}".encode() not in variables_of(the_daemon(lab, "__broker"))]
    expect(not lost, "the new broker lacks", lost)
    lab.ok("dual down")
    expect(soon(lambda: not daemons(lab, "__broker") and not daemons(lab, "__standby"), PROMPT), "a stopped broker came back")


def expect_port_after_a_lost_link(lab, port):
    """Kills each of the supervisor's processes that has no child. The container's end of the link is one of them."""
    given(soon(lambda: answers(port)), "the port does not answer")
    container, broker = lab.status()["container"], the_daemon(lab, "__broker")
    processes = [row.split(maxsplit=2) for row in docker("top", container, "-o", "pid,ppid,args").splitlines()]
    parents = {parent for _, parent, _ in processes}
    for pid, _, line in processes:
        if "__supervise" in line and pid not in parents:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
    given(soon(lambda: broker not in daemons(lab, "__broker")), "the link did not end")
    expect(soon(lambda: answers(port)), "the port did not come back")
    docker("kill", container)
    expect(soon(lambda: not daemons(lab, "__broker") and not daemons(lab, "__standby")), "a broker outlives its container")


@case()
def port_comes_back_after_a_lost_link(lab: Lab) -> None:
    port = lab.port()
    lab.workspace()
    lab.serve(port)
    expect_port_after_a_lost_link(lab, port)


@case()
def port_comes_back_after_a_lost_link_on_stream(lab: Lab) -> None:
    port = lab.port()
    lab.write("echo.js", f'require("net").createServer(c => c.on("error", () => {{}}).pipe(c)).listen({port})')
    attached(lab, '[servers]\necho = "node echo.js"')
    lab.ok("dual up")
    expect_port_after_a_lost_link(lab, port)


@case()
def daemons_end_when_their_sockets_are_removed(lab: Lab) -> None:
    port = lab.port()
    lab.workspace()
    lab.serve(port)
    given(soon(lambda: answers(port)), "the port does not answer")
    lab.ok('rm -rf "$DUAL_HOME/run"')

    def left() -> list[int]:
        return [pid for role in ("__router", "__broker", "__standby") for pid in daemons(lab, role)]

    expect(soon(lambda: not left(), PROMPT), "daemons are left", left())
    expect(not (lab.dual_home / "run").exists(), "a daemon made the directory again")
    socket.create_server(("127.0.0.1", port)).close()


@case()
def killed_publisher_comes_back_and_ends_with_its_socket(lab: Lab) -> None:
    port = lab.port()
    lab.configure('docker = "own"')
    lab.ok(f"""docker run -d -p {port}:{port} {lab.image} node -e 'net.createServer(c => c.on("error", () => {{}}).pipe(c)).listen({port})'""")
    given(soon(lambda: answers(port)), "the port does not answer")
    killed = the_daemon(lab, "__publisher")
    os.kill(killed, signal.SIGKILL)
    expect(soon(lambda: daemons(lab, "__publisher") not in ([], [killed]) and answers(port)), "the port did not come back")
    lab.ok('rm -rf "$DUAL_HOME/run"')
    expect(soon(lambda: not any(daemons(lab, role) for role in ("__publisher", "__router", "__standby")), PROMPT), "daemons are left")
    socket.create_server(("127.0.0.1", port)).close()


@case()
def replaced_broker_hands_over_the_file_sync(lab: Lab) -> None:
    lab.env["DOCKER_HOST"] = FarEngine(lab).address
    lab.configure()
    first = lab.start("nice -n 7 dual run sh -c 'touch up; until [ -e go ]; do sleep .1; done; echo whole > result'")
    lab.await_file("up")
    given(lab.status()["synced"], "the container has no copy of the files")
    lab.ok("dual run true")
    given(len(daemons(lab, "__broker")) == 2, "the broker was not replaced")
    lab.ok("dual run touch go")
    seen = first.result()
    expect(seen.code == 0 and text_of(lab.ws / "result") == "whole\n", "the command's file did not come back", seen)
