"""The supervisor's files, and what it does to a server's sockets."""

import socket
import threading
from pathlib import Path

from harness import Lab, case, expect, given, soon


def damage_supervisor(lab: Lab, damage: str) -> None:
    """`damage` is a command that writes the damaged version of the file `$file` to stdout."""
    files = lab.ok("ls ~/.dual/libexec/*/dual").split()
    given(files, "there is no supervisor in libexec")
    for file in files:
        lab.ok(f"{damage} > ~/damaged && chmod +x ~/damaged && mv -f ~/damaged $file", file=file)


def mark_as_another_build(lab: Lab, binary: str) -> None:
    """Sets a bit in the ELF header's flags, which nothing reads on x86-64 or ARM."""
    lab.ok(f"printf '\\1' | dd of={binary} bs=1 seek=48 conv=notrunc status=none")


@case()
def damaged_supervisor_is_replaced(lab: Lab) -> None:
    """A supervisor in libexec that is empty, cut short or full of zeros stops no command."""
    lab.workspace()
    for damage in ("true", "head -c 100000 $file", "head -c $(stat -c %s $file) /dev/zero"):
        lab.ok("dual down")
        damage_supervisor(lab, damage)
        seen = lab.sh('node -e "$WHERE"')
        expect(seen.in_container, f"no command runs after `{damage}`", seen)


@case()
def setup_replaces_a_damaged_supervisor(lab: Lab) -> None:
    lab.workspace()
    damage_supervisor(lab, "true")
    seen = lab.sh(f"'{lab.dual}' setup --no-modify-path && cmp ~/.dual/bin/dual ~/.dual/libexec/*/dual")
    expect(seen.code == 0, "the supervisor is still damaged", seen)


@case()
def two_copies_of_one_build_share_a_supervisor(lab: Lab) -> None:
    """Cargo's copy of dual and the installed one do not take each other for an upgrade."""
    count = "ls -d ~/.dual/libexec/*/ | wc -l"
    lab.workspace()
    lab.ok("mkdir ~/copy; cp ~/.dual/bin/dual ~/copy; touch -d yesterday ~/copy/dual; ~/copy/dual run true")
    expect(lab.ok(count) == "1", "a copy counts as another build")
    mark_as_another_build(lab, "$HOME/copy/dual")
    lab.ok("~/copy/dual run true")
    expect(lab.ok(count) == "2", "another build counts as the same")


@case()
def server_is_forwarded_whatever_its_backlog(lab: Lab) -> None:
    """dual's own listeners in the container have a backlog of three less than the limit, and so may a server."""
    port = lab.port()
    lab.workspace()
    backlog = min(int(lab.ok("dual run cat /proc/sys/net/core/somaxconn")), 4096) - 3
    server = f"net.createServer().listen({{port: {port}, backlog: {backlog}}}, () => fs.writeFileSync('up', ''))"
    lab.start(f'exec node -e "{server}"')
    lab.await_file("up")
    expect(soon(lambda: port in [it["port"] for it in lab.status()["ports"]], 10), "the server's port is not on the host")


BIND_AFTER_A_CALL = """
import socket, sys
port = int(sys.argv[1])
held = socket.create_connection(("::1", port))
held.recv(1)
server = socket.socket(socket.AF_INET6)
options = [(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY), (socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT)]
for option in options:
    server.setsockopt(*option, 1)
server.bind(("::", port))
print(*(server.getsockopt(*option) for option in options))
"""


@case("python3")
def server_keeps_its_socket_options_on_a_port_that_led_to_the_host(lab: Lab) -> None:
    """A connection to the host is open on the port of this server, which must keep its own socket."""
    port = lab.port()
    with socket.create_server(("::1", port), family=socket.AF_INET6) as host:
        def greet() -> None:
            with host.accept()[0] as caller:
                caller.sendall(b"!")
                caller.recv(1)

        threading.Thread(target=greet, daemon=True).start()
        lab.workspace('host_ports = "auto"', image="host")
        lab.write("bind.py", BIND_AFTER_A_CALL)
        seen = lab.sh(f"dual run python3 bind.py {port}")
        expect(seen.out == "1 1", "the server's options were lost", seen)


MULTIPATH_SERVER = """
import signal, socket, sys
listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262)
listener.bind(("127.0.0.1", int(sys.argv[1])))
listener.listen()
open("up-" + sys.argv[1], "w").close()
signal.pause()
"""


@case("python3")
def multipath_listener_accepts_at_once(lab: Lab) -> None:
    """Go's listeners are MPTCP from 1.24 on. On a kernel without it they are TCP, and so is this one."""
    switch = Path("/proc/sys/net/mptcp/enabled")
    has_multipath = switch.exists() and switch.read_text().strip() == "1"
    lab.workspace('host_ports = "auto"', image="host")
    lab.write("server.py", MULTIPATH_SERVER if has_multipath else MULTIPATH_SERVER.replace("262", "0"))
    for port in [lab.port() for _ in range(3)]:
        lab.start(f"dual run python3 server.py {port}")
        lab.await_file(f"up-{port}")
        with socket.socket() as client:
            expect(client.connect_ex(("127.0.0.1", port)) == 0, "the host refused after `listen` had returned")
