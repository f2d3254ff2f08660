"""Which workspace a connection means, where no name tells."""

import json
import shutil
import socket
from pathlib import Path

from harness import HOST_NODE, HOST_PATH, Lab, case, expect, given, soon
from helpers import SAYS, add_worktree, text_of
from stacks import repository, worktree

AUTO = 'host_ports = "auto"'
# `node -e "$GET" PORT [HOST]` prints the answer, or the error's code.
GET = """http.get({host: "127.0.0.1", port: process.argv[1], headers: {host: process.argv[2] || "localhost"}},
    a => a.statusCode == 200 ? a.pipe(process.stdout) : console.log(a.resume().statusCode)).on("error", e => console.log(e.code))"""


def ask(lab: Lab, directory: Path, port: int, host: str = "", before: str = "", node: str = "node") -> str:
    return lab.ok(f'{node} -e "$BEFORE;$GET" {port} {host}', directory, GET=GET, BEFORE=before)


def serve(lab: Lab, directory: Path, port: int, word: str, node: str = "node") -> None:
    lab.start(f'{node} -e "$SAYS" {port} {word}', directory, SAYS=SAYS)
    given(soon(lambda: ask(lab, directory, port, node=HOST_NODE) == word), f"{word} does not answer")


def store(lab: Lab, port: int, inbox: int | None = None) -> dict[str, object]:
    """A service that answers with its checkout's file `who`, and keeps there all that is sent to the port `inbox`."""
    program = """http.createServer((q, a) => a.end(fs.readFileSync("/top/who"))).listen(80)
    net.createServer(c => c.on("error", () => {}).on("data", text => fs.appendFileSync("/top/got", text))).listen(81)"""
    return {
        "image": lab.image, "command": ["node", "-e", program], "stop_grace_period": "0s", "network_mode": "bridge",
        "volumes": [".:/top"], "ports": [f"127.0.0.1:{port}:80", f"127.0.0.1:{inbox or ''}:81"],
    }


def up(lab: Lab, checkout: Path, port: int, word: str, prefix: str = "") -> None:
    lab.write(checkout / "who", word)
    lab.ok(f"{prefix} docker compose up -d", checkout)
    given(soon(lambda: ask(lab, checkout, port) == word), f"{word} does not answer")


@case("git", "curl")
def page_and_caller_lead_to_their_worktree(lab: Lab) -> None:
    lab.workspace()
    fix, api, page, hosts_page = add_worktree(lab), lab.port(), lab.port(), lab.port()
    serve(lab, lab.ws, api, "main")
    serve(lab, fix, api, "fix")
    serve(lab, fix, page, "page")
    serve(lab, fix, hosts_page, "page", HOST_NODE)
    private = json.loads(lab.ok("dual status --json", fix))["ports"][0]["private_port"]
    curl = f"{shutil.which('curl', path=HOST_PATH)} -s localhost:{api}"
    for directory, script, expected in [
        (lab.outside, curl, "main"),
        (lab.outside, f"{curl} -H 'Origin: http://localhost:{page}'", "fix"),
        (lab.outside, f"{curl} -e http://127.0.0.1:{private}/page", "fix"),
        (lab.outside, f"{curl} -H 'Origin: http://localhost:{hosts_page}'", "fix"),
        (lab.outside, f"{curl} -H 'Origin: http://site.invalid:{page}'", "main"),
        (lab.ws, f"{curl} -H 'Origin: http://localhost:{page}'", "main"),
        (lab.outside, f"env PWD={fix} {curl}", "fix"),
        (fix, f"(cd /; env -i {curl}); true", "fix"),
        (fix, f"""exec {HOST_NODE} -e 'process.chdir("/"); child_process.execSync("{curl}", {{stdio: "inherit"}})'""", "fix"),
    ]:
        seen = lab.sh(script, directory)
        expect(seen.out == expected, f"`{script}` in {directory.name} did not get {expected}", seen)


@case()
def printed_address_of_a_database_is_its_private_port(lab: Lab) -> None:
    lab.workspace()
    seen = lab.sh("dual url 1521")
    expect(seen.refused and "no server" in seen.err, "with no server, an address was printed", seen)
    lab.serve(1521)
    port = lab.status()["ports"][0]
    url = f"http://{lab.ws.name}.localhost:{port['private_port']}"
    expect((lab.ok("dual url 1521"), port["named_url"]) == (url, url), "the URL has the shared port", port)
    expect("another program's" not in lab.sh("dual doctor").out, "the doctor takes the port for another program's")


@case("git")
def host_program_answers_only_its_own_checkout(lab: Lab) -> None:
    listed, free, anyones = lab.port(), lab.port(), lab.port()
    lab.workspace(AUTO)
    fix = add_worktree(lab)
    serve(lab, lab.ws, free, "main", HOST_NODE)
    serve(lab, lab.ws, listed, "main", HOST_NODE)
    serve(lab, lab.outside, anyones, "anyones", HOST_NODE)
    seen = [ask(lab, lab.ws, free), ask(lab, lab.ws, free, "fix.localhost"), ask(lab, fix, free), ask(lab, fix, anyones)]
    expect(seen == ["main", "502", "ECONNREFUSED", "anyones"], 'under "auto", the answers are', seen)
    lab.write(fix / ".dual.local.toml", f"host_ports = [{listed}]")
    lab.ok("dual trust", fix)
    seen = [ask(lab, fix, listed), ask(lab, fix, listed, f"{lab.ws.name}.localhost")]
    expect(seen == ["502", "main"], "with a list, the answers are", seen)


@case("git", "compose-5")
def stack_from_before_dual_answers_no_sibling(lab: Lab) -> None:
    port = lab.port()
    main = repository(lab, settings=f"image = {lab.image!r}\n{AUTO}", services={"db": store(lab, port)})
    up(lab, main, port, "main", f"cd /; PATH=${{PATH#*:}}; export COMPOSE_FILE={main}/compose.yaml;")
    fix = worktree(lab)
    seen = [ask(lab, fix, port), ask(lab, main, port), ask(lab, main, port, f"{fix.name}.localhost")]
    expect(seen == ["ECONNREFUSED", "main", "502"], "the answers are", seen)


@case("git", "compose-5")
def stopped_database_is_not_replaced(lab: Lab) -> None:
    port = lab.port()
    blog, shop = (repository(lab, name, f"image = {lab.image!r}\n{AUTO}", services={"db": store(lab, port)}) for name in ("blog", "shop"))
    up(lab, blog, port, "blog")
    up(lab, shop, port, "shop")
    lab.ok("dual down", shop)
    seen = [ask(lab, shop, port, node=HOST_NODE), ask(lab, shop, port), ask(lab, blog, port)]
    expect(seen == ["502", "ECONNREFUSED", "blog"], "after `dual down`, the answers are", seen)

    lab.ok("dual down --all && docker compose start", blog)
    given(soon(lambda: ask(lab, blog, port, node=HOST_NODE) == "blog"), "the other project does not answer")
    expect(ask(lab, shop, port, node=HOST_NODE) == "502", "the claim did not outlast every daemon")
    lab.ok("DUAL_ALLOW=stop docker compose stop", blog)
    given(soon(lambda: ask(lab, lab.outside, port, node=HOST_NODE) == "ECONNREFUSED"), "the router keeps the port")
    with socket.create_server(("127.0.0.1", port)):
        expect(ask(lab, shop, port) == "ECONNREFUSED", "a host program stood in for the stopped container")
    lab.ok("docker compose start", blog)
    lab.ok("DUAL_ALLOW=down docker compose down", shop)
    expect(soon(lambda: ask(lab, shop, port) == "blog"), "the claim outlasted the container")


@case("git", "compose-5")
def callers_inside_are_not_taken_for_each_other(lab: Lab) -> None:
    port, inbox = lab.port(), lab.port()
    main = repository(lab, settings=f'image = {lab.image!r}\n{AUTO}\nmounts = [".."]', services={"db": store(lab, port, inbox)})
    fix = worktree(lab)
    up(lab, main, port, "main")
    up(lab, fix, port, "fix")
    send = f'const s = net.connect({inbox}, "127.0.0.1", () => s.write(process.argv[1], () => process.exit()))'
    for checkout, word in ((main, "own"), (fix, "moved")):
        lab.ok(f"""dual run sh -c 'cd {checkout} && node -e "$SEND" {word}'""", main, SEND=send)
        expect(soon(lambda: text_of(checkout / "got")), f"the message `{word}` did not arrive")  # noqa: B023
    seen = [text_of(checkout / "got") for checkout in (main, fix)]
    expect(seen == ["own", "moved"], "the stores got", seen)

    # Only the worktree serves this port, so its client is let through while the other one is refused.
    serve(lab, fix, dev := lab.port(), "dev")
    many = f"""(async () => {{ for (let n = 0; n < 100; n++)
        console.log(await fetch("http://127.0.0.1:{dev}", {{headers: {{connection: "close"}}}}).then(a => a.text(), () => "")) }})()"""
    clients = [lab.start(f"""dual run sh -c 'cd {checkout} && node -e "$MANY"'""", main, MANY=many) for checkout in (main, fix)]
    seen = [client.result().out.split().count("dev") for client in clients]
    expect(seen == [0, 100], "the counts of the worktree's answers are", seen)
