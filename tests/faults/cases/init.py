"""The file that `dual init` writes must run."""

import json

from harness import Lab, case, echoes, expect, soon
from stacks import service

SERVER = "net.createServer(client => client.end('rows')).listen(5432)"
CLIENT = "net.connect(+process.argv[1], '127.0.0.1').pipe(process.stdout)"


@case("compose-5")
def stack_answers_and_the_apps_port_stays_free(lab: Lab) -> None:
    """With no `host_ports`, a database that ran before `dual init` answers, and the app can have the port that compose gives it."""
    database, app = lab.port(), lab.port()
    db = service(lab, command=["node", "-e", SERVER], network_mode="bridge", ports=[f"127.0.0.1:{database}:5432"])
    lab.write("compose.yaml", json.dumps({"name": lab.tag, "services": {"db": db, "shop": {"build": ".", "ports": [f"{app}:{app}"]}}}))
    lab.write(".env", f"DATABASE_URL=postgres://localhost:{database}/shop\nAPI_URL=http://localhost:{app}\n")
    lab.write("Makefile", "install:\n\tsudo cp shop /usr/local/bin\n")
    lab.ok("docker compose up -d db")

    written = lab.ok(f"dual init --image {lab.image} && cat .dual.toml")
    expect("host_ports = []" in written and 'services = ["db"]' in written, "init wrote", written)
    expect(soon(lambda: lab.node(CLIENT, str(database)).out.endswith("rows")), "the database is out of reach")
    lab.serve(app)
    expect(echoes(lab.connect(app)), "the app's server does not answer")
