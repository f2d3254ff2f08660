"""The workspace's ports on the host."""

import time
from contextlib import suppress

from harness import PROMPT, Lab, case, echoes, expect, given, soon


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
def forwarder_rests_when_out_of_descriptors(lab: Lab) -> None:
    """With more connections than descriptors, dual stays idle, and serves again once they close."""
    port = lab.port()
    lab.configure(f"ports = [{port}]")
    for limit in (64, 65):  # a connection may take two, so both an even and an odd number
        lab.ok(f"dual down; rm -f up-{port}; ulimit -n {limit}; dual up")
        lab.serve(port)
        crowd = [lab.connect(port)]
        given(echoes(crowd[0]), "the port does not answer")
        with suppress(OSError):
            crowd.extend(lab.dial(port) for _ in range(80))
        time.sleep(0.5)
        before = lab.cpu_seconds()
        time.sleep(2)
        used = lab.cpu_seconds() - before
        expect(used < 0.2, f"{used:.1f} s of CPU went in 2 s of waiting")
        for connection in crowd:
            connection.close()
        expect(soon(lambda: echoes(lab.dial(port), within=2), PROMPT), "the port did not come back")
