"""A script works in a workspace as it does on the host, and elsewhere as it did before dual."""

import json
import shutil
import socket
from contextlib import suppress

from harness import HOST_PATH, Lab, case, expect, given, soon


@case()
def preamble_works_in_a_routed_script(lab: Lab) -> None:
    """A script that starts with `dual env` works as `npm run deploy`, under the guard, whatever DOCKER_BIN holds."""
    lab.write("package.json", json.dumps({"scripts": {"deploy": "sh deploy.sh"}}))
    lab.write("deploy.sh", 'set -eu\neval "$(dual env)"\nexport DUAL_ALLOW=down\n$DOCKER_BIN compose down\n$DOCKER_BIN system prune\n')
    lab.workspace('docker = "shared"', image="host")
    # dual reaches the engine by itself, so from here on the script's docker can be a stand-in.
    lab.stand_in("docker", 'echo "docker $*"')
    lab.stand_in("podman", 'echo "podman $*"')
    wrapper = lab.write("wrapper", '#!/bin/sh\necho wrapper\ndocker "$@"\n', 0o755)
    passer = lab.write("passer", '#!/bin/sh\necho wrapper\nexec docker "$@"\n', 0o755)
    for transport in ("direct", "stream"):
        for named, expected in {
            "": "docker compose down",
            f"{lab.dual_home}/bin/docker": "docker compose down",
            str(lab.ws): "docker compose down",
            "docker --context x": "docker --context x compose down",
            "podman": "podman compose down",
            str(wrapper): "wrapper\ndocker compose down",
            str(passer): "wrapper\ndocker compose down\nwrapper",
        }.items():
            seen = lab.sh("npm run -s deploy", DOCKER_BIN=named, DUAL_TRANSPORT=transport)
            expect(seen.out == expected and seen.code == 126 and "prune" in seen.err, f"with DOCKER_BIN={named}", seen)
    seen = lab.sh("""dual run sh -c 'dual run node -e "$WHERE"; dual down'""")
    expect(seen.in_container and seen.code == 127 and "on the host" in seen.err, "`dual run` or `dual down` is wrong inside", seen)


@case("python3")
def one_projects_shims_break_no_probe_elsewhere(lab: Lab) -> None:
    """Elsewhere, a script that prefers `python` to `python3` still runs, and any other name says why it was found."""
    given(not shutil.which("python", path=HOST_PATH), "the host has a `python`")
    lab.configure('extra_commands = ["python", "ruff"]')
    probe = '"$(command -v python || command -v python3)" -c "print(1)"'
    for has_shim in (False, True):
        if has_shim:
            lab.ok("dual shim add python3")
        seen = lab.sh(probe, lab.outside)
        expect(seen.out == "1" and not seen.err, "python3 did not run", seen)
    seen = lab.sh("ruff check", lab.outside)
    expect(seen.code == 127 and "only as dual's shim" in seen.err, "nothing says why ruff is on PATH", seen)


@case("compose-5")
def port_published_on_every_address_stays_so(lab: Lab) -> None:
    """A lone checkout's `0.0.0.0:PORT` also answers on the machine's other addresses, when a script's wrapper starts it."""
    port = lab.port()
    web = {
        "image": lab.image, "command": ["node", "-e", "net.createServer(c => c.end('web')).listen(80)"],
        "stop_grace_period": "0s", "network_mode": "bridge", "ports": [f"0.0.0.0:{port}:80"],
    }
    lab.write("compose.yaml", json.dumps({"name": lab.tag, "services": {"web": web}}))
    lab.configure('docker = "own"')
    wrapper = lab.write("wrapper", '#!/bin/sh\necho run >> runs\nexec docker --host "$DOCKER_HOST" "$@"\n', 0o755)
    lab.ok('"$DOCKER_BIN" compose up -d', DOCKER_BIN=str(wrapper))
    expect((lab.ws / "runs").read_text() == "run\n", "the wrapper did not run once")

    def answers_elsewhere() -> bool:
        # 127.0.0.2 stands for the machine's other addresses.
        with suppress(OSError), socket.create_connection(("127.0.0.2", port), 1) as connection:
            return connection.recv(3) == b"web"
        return False

    expect(soon(answers_elsewhere), "the service is on 127.0.0.1 alone")


@case()
def client_inside_can_ask_the_credential_store(lab: Lab) -> None:
    """The helpers that the host's docker config names answer inside, and store nothing."""
    for store in ("desktop", "cloud"):
        lab.stand_in(f"docker-credential-{store}", f'echo "{store} $1 $(cat)"')
    lab.write(lab.home / ".docker/config.json", json.dumps({"credsStore": "desktop", "credHelpers": {"a.test": "cloud"}}))
    lab.workspace('docker = "own"')
    seen = lab.sh("dual run sh -c 'docker-credential-desktop list; echo a.test | docker-credential-cloud get; docker-credential-cloud erase'")
    expect(seen.out == "desktop list \ncloud get a.test" and seen.code == 126, "the helpers' answers are wrong", seen)
    events = [json.loads(line)["event"] for line in lab.log()]
    expect(events == ["trust", "credential", "credential", "block"], "the log is wrong", events)
