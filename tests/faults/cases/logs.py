"""The daemons' logs, and `DUAL_LOG`."""

import json
import os
import re
import socket
from pathlib import Path

from harness import Lab, case, echoes, expect, given, soon
from helpers import expect_quiet


@case()
def each_daemon_has_a_log_where_doctor_says(lab: Lab) -> None:
    lab.env |= {"DUAL_LOG": "trace", "TOKEN": "decoy-one", "DOCKER_AUTH_CONFIG": "decoy-two"}
    port = lab.port()
    lab.workspace('[env]\nKEY = "decoy-three"')
    lab.serve(port)
    given(soon(lambda: lab.status()["ports"]) and echoes(lab.connect(port)), "the server does not answer")
    seen = lab.sh("node -e 0 decoy-four")
    expect("node: Container" in seen.err and not seen.out, "the shim's log is not on stderr", seen)

    named = next(check for check in json.loads(lab.sh("dual doctor --json").out)["checks"] if check["name"] == "logs")
    patterns = re.findall(r"/\S+\.log", named["detail"])
    logs = {Path(file).name: Path(file).read_text() for file in lab.ok(f"ls {' '.join(patterns)}").split()}
    expect("has joined" in logs["router.log"], "the router's log", logs)
    expect("DEBUG" in logs["broker.log"], "the broker's log", logs)
    expect("ended with Code(0)" in logs[f"supervisor-{os.getuid()}.log"], "the supervisor's log", logs)
    expect("decoy" not in seen.err + "".join(logs.values()), "a log has a secret", logs)


@case()
def a_tasks_error_is_logged(lab: Lab) -> None:
    lab.workspace()
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect(str(lab.dual_home / "run/sockets/router.sock"))
        caller.sendall(b'{"decoy": 1}\n')
        caller.recv(1)
    log = lab.dual_home / "run/router.log"
    expect(soon(lambda: "cannot answer a request: invalid data" in log.read_text()), "the log says", log.read_text())
    expect("decoy" not in log.read_text() and log.stat().st_mode & 0o077 == 0, "the log is not private")


@case()
def a_command_logs_only_when_asked(lab: Lab) -> None:
    expect_quiet(lab, "node -p 1; DUAL_LOG=off node -p 2", "1\n2")
    seen = lab.sh("DUAL_LOG=loud node -p 1")
    expect(seen.out == "1" and "`loud`, which is not a level" in seen.err, "a bad level", seen)
    expect(not list(lab.dual_home.rglob("*.log")), "a passed command wrote a log")
