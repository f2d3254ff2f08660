"""The workspace's ports on the host."""

import os
import re
import resource
import time
from contextlib import suppress
from pathlib import Path

from harness import HOST_PATH, PROMPT, Lab, case, echoes, expect, given, soon
from helpers import SAYS, add_worktree, text_of
from processes import answers


def router_pid(lab: Lab) -> int:
    return int(re.findall(r"dual\[(\d+)\] .* has joined", text_of(lab.dual_home / "run/router.log"))[-1])


def descriptors_of(pid: int) -> int:
    """A process that has ended has none."""
    with suppress(OSError):
        return len(os.listdir(f"/proc/{pid}/fd"))
    return 0


@case()
def full_backlog_spares_other_ports(lab: Lab) -> None:
    """While one port's server does not accept, another port answers within 3 s."""
    stuck, live = lab.port(), lab.port()
    lab.workspace(f"ports = [{stuck}, {live}]")
    lab.serve(live)
    given(echoes(lab.connect(live)), "the port does not answer")
    lab.start(f"""node -e 'net.createServer().listen({{port: {stuck}, host: "127.0.0.1", backlog: 1}}, () => {{
        fs.writeFileSync("stuck", ""); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 90000) }})'""")
    lab.await_file("stuck")
    for _ in range(8):
        lab.dial(stuck)
    time.sleep(0.5)
    expect(echoes(lab.dial(live), within=3), "the other port froze")


@case()
def new_port_keeps_live_connections(lab: Lab) -> None:
    """Adding a port to `ports` opens it, and leaves a connection on another port as it is."""
    old, new = lab.port(), lab.port()
    lab.workspace(f"ports = [{old}]")
    lab.serve(old)
    connection = lab.connect(old)
    given(echoes(connection), "the port does not answer")
    lab.workspace(f"ports = [{old}, {new}]")
    lab.serve(new)
    given(echoes(lab.connect(new)), "the new port does not answer")
    expect(echoes(connection), "the live connection was dropped")


@case()
def router_rests_when_out_of_descriptors(lab: Lab) -> None:
    """With more connections than descriptors, dual stays idle, and serves again once they close."""
    port = lab.port()
    lab.configure(f"ports = [{port}]")
    for limit in (64, 65):  # a connection may take two, so both an even and an odd number
        lab.ok(f"rm -f up-{port}; dual up")
        router = router_pid(lab)
        resource.prlimit(router, resource.RLIMIT_NOFILE, (limit, limit))
        lab.serve(port)
        crowd = [lab.connect(port)]
        given(echoes(crowd[0]), "the port does not answer")
        # Each is held before the next comes, until one cannot be. The rest then wait to be accepted.
        with suppress(OSError):
            while echoes(crowd[-1], within=2):
                crowd.append(lab.dial(port))
        for _ in range(40):
            with suppress(OSError):
                crowd.append(lab.dial(port))
        given(descriptors_of(router) >= limit - 1, "the router has descriptors left", descriptors_of(router))
        time.sleep(0.5)
        before = lab.cpu_seconds()
        time.sleep(2)
        used = lab.cpu_seconds() - before
        expect(used < 0.2, f"{used:.1f} s of CPU went in 2 s of waiting")
        for connection in crowd:
            connection.close()
        expect(soon(lambda: answers(port), PROMPT), "the port did not come back")
        lab.ok("dual down")
        given(soon(lambda router=router: descriptors_of(router) == 0), "the router did not end")


@case()
def spare_sockets_leave_room_for_a_connection(lab: Lab) -> None:
    """Under a low limit on descriptors, the sockets that are kept for one workspace take none that another needs."""
    busy, other = lab.port(), lab.port()
    lab.configure(f"ports = [{busy}]")
    lab.ok("dual up")
    resource.prlimit(router_pid(lab), resource.RLIMIT_NOFILE, (64, 64))
    lab.serve(busy)
    lab.write(lab.outside / ".dual.toml", f'image = "{lab.image}"\nports = [{other}]\n')
    lab.ok("dual trust", lab.outside)
    lab.start(f'node -e "$ECHO" {other}', lab.outside)
    given(soon(lambda: answers(other)), "the other port does not answer")
    given(resource.prlimit(router_pid(lab), resource.RLIMIT_NOFILE) == (64, 64), "the router has another limit")
    expect(all(answers(busy) for _ in range(20)), "a connection to the busy workspace failed")
    expect(all(echoes(lab.dial(port)) for port in [other, busy] * 8), "one of 16 connections failed")


@case()
def open_connection_keeps_no_spare_sockets_of_a_removed_container(lab: Lab) -> None:
    port = lab.port()
    lab.workspace(f"ports = [{port}]")
    lab.serve(port)
    lab.status()
    router = router_pid(lab)
    idle = descriptors_of(router)
    given(echoes(lab.connect(port)), "the port does not answer")
    given(descriptors_of(router) > idle + 16, "the router keeps no spare sockets")
    lab.ok("dual down")
    # The connection has two sockets, and a pipe between them.
    expect(soon(lambda: 0 < descriptors_of(router) <= idle + 4, PROMPT), "the router still has", descriptors_of(router))


@case("git")
def sender_that_has_left_spares_the_sibling(lab: Lab) -> None:
    """What a worktree writes to localhost just before it closes the socket never reaches its sibling's server."""
    lab.workspace()
    fix, port = add_worktree(lab), lab.port()
    record = 'net.createServer(c => c.on("error", () => {}).on("data", d => fs.appendFileSync("received", d)))'
    lab.start(f"""node -e '{record}.listen({port}, "127.0.0.1")'""")
    given(soon(lambda: lab.status()["ports"]), "the port is not forwarded")
    router = router_pid(lab)
    # While the router is stopped, the sender is sure to have left before anybody looks for it.
    send = f"echo FLUSHALL > /dev/tcp/127.0.0.1/{port}"
    lab.ok(f"dual focus; cd {fix}; kill -STOP {router}; {send}; kill -CONT {router}; for n in $(seq 20); do {send}; done; true")
    expect(soon(lambda: "dropped a connection" in text_of(lab.dual_home / "run/router.log")), "no drop is logged")
    lab.start(f"exec 3<>/dev/tcp/127.0.0.1/{port}; echo mine >&3; read -r _ <&3")
    expect(soon(lambda: text_of(lab.ws / "received")), "the checkout's own message did not arrive")
    expect(text_of(lab.ws / "received") == "mine\n", "the server got", text_of(lab.ws / "received"))


@case("git", "curl")
def error_page_tells_a_foreign_site_nothing(lab: Lab) -> None:
    lab.workspace('name = "secret-project"')
    fix, port = add_worktree(lab), lab.port()
    lab.start(f'node -e "$SAYS" {port} served', SAYS=SAYS)
    given(soon(lambda: lab.status()["ports"]), "the port is not forwarded")
    for host, is_local in (
        ("localhost", True), ("127.0.0.1", True), ("[::1]", True), ("fix.LOCALHOST.", True),
        ("site.invalid", False), ("localhost.site.invalid", False), ("notlocalhost", False), ("127.0.0.1.site.invalid", False),
    ):
        page = lab.ok(f"dual host curl -si -H 'Host: {host}:{port}' http://127.0.0.1:{port}/", fix)
        given("502" in page, f"for {host} there is no error page", page)
        expect(("secret-project" in page, str(lab.ws) in page) == (is_local, is_local), f"the page for {host}", page)


def publish_name(lab: Lab, checkout: Path, port: int, name: str) -> None:
    """Starts a container of the checkout's own, which answers with the name."""
    server = f'http.createServer((q, a) => a.end("{name}")).listen(80)'
    lab.ok(f"docker run -d -p {port}:80 {lab.image} node -e '{server}'", checkout)
    given(soon(lambda: who_answers(lab, checkout, port) == name), f"{name} does not answer")


def who_answers(lab: Lab, directory: Path, port: int, host: str = "localhost") -> str:
    """The name that a request from that directory gets, or nothing if it fails."""
    return lab.sh(f"dual host curl -sf -H 'Host: {host}:{port}' http://127.0.0.1:{port}/", directory).out


@case("git", "curl")
def moved_checkout_reaches_its_own_containers_at_once(lab: Lab) -> None:
    lab.configure('docker = "own"')
    fix, port = add_worktree(lab), lab.port()
    publish_name(lab, lab.ws, port, "main")
    publish_name(lab, fix, port, "fix")
    for number, move in enumerate(["git worktree move", "mv"]):
        moved = fix.with_name(f"moved-{number}")
        lab.ok(f"{move} {fix} {moved}")
        fix = moved
        expect(who_answers(lab, fix, port) != "main", f"after `{move}`, the main checkout answered for the worktree")
        lab.ok("docker ps", fix)
        seen = [who_answers(lab, fix, port), who_answers(lab, lab.ws, port, "fix.localhost"), who_answers(lab, lab.ws, port)]
        expect(seen == ["fix", "fix", "main"], f"after `{move}`, the answers are", seen)
    lab.ok(f"git worktree repair {fix}")
    lab.ws = lab.ws.rename(lab.ws.with_name("renamed"))
    lab.ok("git worktree repair && docker ps && git worktree add -q --detach ../unused")
    seen = [who_answers(lab, checkout, port) for checkout in (lab.ws, fix, lab.ws.with_name("unused"))]
    expect(seen == ["main", "fix", ""], "after the main checkout's move, the answers are", seen)


@case("git", "curl")
def new_worktree_at_a_removed_ones_path_reaches_none_of_its_servers(lab: Lab) -> None:
    lab.configure('docker = "own"')
    fix, port = add_worktree(lab), lab.port()
    publish_name(lab, fix, port, "removed")
    ask = f"curl -sf http://127.0.0.1:{port}/"
    left_behind = lab.start(f"touch {lab.ws}/waits; until [ -e {lab.ws}/go ]; do sleep .1; done; {ask}", fix, PATH=HOST_PATH)
    lab.await_file("waits")
    lab.ok(f"git worktree remove --force {fix} && git worktree add -q --detach {fix}")
    seen = [who_answers(lab, fix, port), who_answers(lab, lab.ws, port, "fix.localhost")]
    expect(seen == ["", ""], "the removed worktree's container answered", seen)
    publish_name(lab, fix, port, "new")
    lab.write("go")
    expect(left_behind.result().out != "new", "a process of the removed worktree reached the new one's container")


@case("git", "curl")
def removed_worktrees_url_reaches_no_sibling(lab: Lab) -> None:
    """The URL of a removed worktree gets a 502, even after a prune, and after another workspace has been given a name."""
    lab.workspace()
    fix, port = add_worktree(lab), lab.port()
    lab.start(f'node -e "$SAYS" {port} served', SAYS=SAYS)
    given(soon(lambda: lab.status()["ports"]), "the port is not forwarded")
    lab.ok("dual trust && node -e 0 && dual down", fix)
    lab.ok(f"git worktree remove --force '{fix}' && dual prune")
    lab.ok("dual trust && node -e 0", add_worktree(lab, lab.ws.with_name("next")))

    def ask(name: str) -> str:
        return lab.ok(f"dual host curl -si -H 'Host: {name}.localhost:{port}' http://127.0.0.1:{port}/")

    given(ask(lab.ws.name).endswith("served"), "the main checkout does not answer")
    expect(ask("fix").startswith("HTTP/1.1 502"), "fix.localhost got", ask("fix"))
