"""A command that names another place means the workspace there."""

import json
import shlex
from pathlib import Path

from harness import WHERE, Lab, case, expect, given, soon
from helpers import STREAM, add_worktree, expect_quiet, expect_refused
from stacks import UP, repository, service, worktree

# It prints the workspace that it runs in, then the text of each file that it is given.
WHO = """const texts = process.argv.slice(2).map(file => require("fs").readFileSync(file, "utf8"));
console.log([process.env.DUAL_WORKSPACE ?? "host", ...texts].join(" "))"""
FILES = {"who.js": WHO, "package.json": '{"scripts": {"who": "node who.js"}}', "Makefile": "who:\n\t@node who.js\n"}
SERVES = 'require("http").createServer((q, a) => a.end(require("fs").readFileSync("/code/mark"))).listen(80)'


def checkouts(lab: Lab, settings: str = "", image: str | None = None, fix: Path | None = None) -> tuple[Path, Path]:
    """The main checkout is named `ws`, and its worktree `fix`. Each has its name in the file `mark`."""
    for name, text in FILES.items():
        lab.write(name, text)
    lab.configure(settings, image)
    both = lab.ws, add_worktree(lab, fix)
    lab.ok("dual trust")
    for checkout in both:
        lab.write(checkout / "mark", checkout.name)
    return both


def explain(lab: Lab, line: str, cwd: Path) -> dict[str, object]:
    return json.loads(lab.ok(f"dual explain --json {line}", cwd))


def hook_denies(lab: Lab, line: str, cwd: Path) -> bool:
    event = {"hook_event_name": "PreToolUse", "cwd": str(cwd), "tool_name": "Bash", "tool_input": {"command": line}}
    seen = lab.sh(f"echo {shlex.quote(json.dumps(event))} | dual hook claude", cwd)
    given(seen.code in (0, 2), "the hook failed", seen)
    return seen.code == 2


@case("git", "make")
def named_directory_runs_as_if_typed_there(lab: Lab) -> None:
    main, fix = checkouts(lab, 'extra_commands = ["make"]', "host")
    for cwd in (main, lab.home, lab.outside):
        expect_quiet(lab, f"npm --prefix {fix} run -s who mark; make -sC{fix.parent} -C fix who", "fix fix\nfix", cwd)
    expect(lab.ok("npm run -s who --prefix=../fix -- mark", **STREAM) == "fix fix", "it differs on `stream`")
    expect_quiet(lab, "dual run make -s --dir ../fix", "fix")
    expect_quiet(lab, "dual run --root make -s -C ../fix", "fix")
    expect_quiet(lab, "npx --prefix ../fix -c 'node who.js mark'", "fix fix")
    expect_quiet(lab, "npm run -s who -- mark", "ws ws")

    # npm takes a relative package from the current directory, and not from the prefix.
    lab.write(lab.home / "pkg/package.json", '{"name": "pkg", "version": "1.0.0"}')
    lab.ok(f"npm --prefix {fix} install --offline --no-audit ./pkg", lab.home)
    expect((fix / "node_modules/pkg").resolve() == lab.home / "pkg", "a relative argument changed its meaning")
    for name, text in FILES.items():
        lab.write(lab.outside / name, text)
    expect_quiet(lab, f"npm --prefix {lab.outside} run -s who", "host")

    seen = explain(lab, "npm --prefix ../fix test", main)
    expect(seen["workspace"] == str(fix) and seen["workspace_reason"] == f"`--prefix` names {fix}", "it is not explained", seen)
    expect(f"`-C` names {fix}" in lab.ok("dual explain make -C ../fix"), "the text has no reason")
    expect(explain(lab, "npm install -g --prefix ../fix x", main)["workspace"] == str(main), "a global prefix counted")


@case("git", "compose-5")
def named_workspace_has_its_own_trust_rules_and_guard(lab: Lab) -> None:
    """The docker behind the shim is a stand-in, so nothing that the guard lets through reaches an engine."""
    lab.stand_in("docker", "echo passed")
    lab.write(lab.dual_home / "config.toml", '[guard]\ndown = "allow"\n')
    lab.write("compose.yaml", "services: {}")
    main, fix = checkouts(lab)
    lab.write(fix / ".dual.local.toml", '[commands]\n"npm publish" = "block"\n"npm run who" = "host"\n[guard]\ndown = "block"\n')
    expect_refused(lab, "npm --prefix ../fix run who", "dual trust")
    lab.ok("dual trust", fix)
    expect(explain(lab, "npm --prefix ../fix run who", main)["action"] == "host", "the worktree's own rule did not decide")
    for cwd in (main, lab.outside):
        for line in (f"npm --prefix {fix} publish", f"docker compose -f {fix}/compose.yaml down",
                     f"docker compose --project-directory={fix} down", f"COMPOSE_FILE={fix}/compose.yaml docker compose down"):
            expect_refused(lab, line, ".dual.local.toml", cwd=cwd, code=126)
            expect(hook_denies(lab, line, cwd), f"the hook let `{line}` through")
    for line in ("docker compose -f ../ws/compose.yaml down", "cd .. && docker compose -f ws/compose.yaml down"):
        expect_quiet(lab, line, "passed", fix)
        expect(not hook_denies(lab, line, fix), f"the hook denied `{line}`")


@case("git", "compose-5", "curl")
def named_checkout_gets_its_own_stack(lab: Lab) -> None:
    port = lab.port()
    db = service(lab, ".:/code:ro", command=["node", "-e", SERVES], network_mode="bridge", ports=[f"127.0.0.1:{port}:80"])
    main = repository(lab, services={"db": db})
    lab.write("compose.yaml", json.dumps({"name": lab.tag, "services": {"db": db}}))
    lab.write("ask.js", f'fetch("http://127.0.0.1:{port}").then(answer => answer.text()).then(console.log)')
    lab.ok("git add -A && git commit -qm more")
    fix = worktree(lab)
    for checkout, mark in ((main, "main"), (fix, "fix")):
        lab.write(checkout / "mark", mark)
    lab.ok(UP, main)
    lab.ok(f"docker compose -f {fix}/compose.yaml up -d", lab.outside)
    given(soon(lambda: lab.sh("node ask.js", fix).out == "fix"), "the worktree's service does not answer")

    read = "exec -T db cat /code/mark"
    lab.write(lab.outside / "first.yaml", "services: {}")
    for line in (f"docker compose -f {fix}/compose.yaml {read}", f"docker compose --project-directory {fix} {read}",
                 f"COMPOSE_FILE={fix}/compose.yaml docker compose {read}", f"node {fix}/ask.js",
                 f"docker compose -f first.yaml -f {fix}/compose.yaml {read}"):
        expect_quiet(lab, line, "fix", lab.outside)
    expect_quiet(lab, f"dual run docker compose -f ../{fix.name}/compose.yaml {read}", "fix", main)
    expect_quiet(lab, f"node {fix}/ask.js", "fix", lab.home)
    # The worktree's container has only `.git` in the main checkout's directory, but a script can still enter it.
    expect_quiet(lab, f"dual run sh -c 'cd {main} && node {fix}/ask.js'", "main", fix)


@case("git")
def script_means_its_workspace_and_never_a_sibling(lab: Lab) -> None:
    main, fix = checkouts(lab)
    lab.write(lab.home / "notes", "at home")
    lab.write(lab.outside / "notes", "outside")
    (lab.home / "who").symlink_to(lab.write(fix / "tool", f"#!/usr/bin/env node\n{WHO}", 0o755))
    expect_quiet(lab, f"node {main}/who.js notes", "ws at home", lab.home)
    expect_quiet(lab, "./who ./notes", "fix at home", lab.home)
    expect_quiet(lab, "dual run ./who", "fix", lab.home)
    expect_quiet(lab, "node fix/who.js fix/mark", "fix fix", fix.parent)
    expect(lab.ok(f"node {fix}/who", Path("/"), **STREAM) == "fix", "it differs on `stream`")
    # The container does not have this directory, and the script must not take another for it.
    expect_refused(lab, f"node {fix}/who.js ./notes", "not mounted", cwd=lab.outside)
    lab.write(fix / "write.js", 'require("fs").writeFileSync("made", "")')
    expect(lab.sh(f"node {fix}/write.js", lab.outside).code == 1 and not (fix / "made").exists(), "it wrote elsewhere")

    for line in ("node ../fix/who.js", "../fix/tool", "dual run node ../fix/who.js", "dual run --root ../fix/tool"):
        expect_refused(lab, line, "either", f"cd {fix} && ", f"cd {main} && ")
    ways = lab.sh("node ../fix/who.js mark").err.split("`")[1::2]
    expect([lab.ok(way) for way in ways] == ["fix fix", "ws ws"], "the two ways do not lead to the two checkouts", ways)
    seen = explain(lab, "node ../fix/who.js", main)
    expect(seen["action"] == "error" and "either" in str(seen["error"]), "it is not explained", seen)
    expect_quiet(lab, "dual host node ../fix/who.js", "host")
    lab.write(main / ".git/hooks/pre-commit", f"#!/usr/bin/env node\n{WHERE}", 0o755)
    seen = lab.sh("git commit -q --allow-empty -m x 2>&1", fix)
    expect(seen.code == 0 and seen.in_container, "a hook that the worktrees share was not routed", seen)


@case("git", "curl", "compose-5")
def siblings_name_and_directory_mean_the_sibling(lab: Lab) -> None:
    lab.ws = lab.home / "ws"
    main, fix = checkouts(lab, 'docker = "own"', "host")
    port = lab.port()
    for checkout in (main, fix):
        lab.start(f'node -e "$SERVER" {port}', checkout, SERVER=SERVES.replace("/code/", "").replace("80", "+process.argv[1]"))
        given(soon(lambda name=checkout.name: lab.sh(f"curl -s {name}.localhost:{port}", lab.home).out == name), "no server")
    for line in (f"curl -s http://fix.localhost:{port}", f"curl -s -H 'Host: fix.localhost' localhost:{port}",
                 f"dual run curl -s fix.localhost:{port}"):
        expect_quiet(lab, line, "fix")
    actions = [explain(lab, f"curl {name}.localhost", main)["action"] for name in ("fix", "ws")]
    expect(actions == ["host", "auto"], "it is not explained", actions)

    name = f"{lab.tag}-db"
    for checkout in (main, fix):
        lab.ok(f"docker run -d --network none --stop-timeout 0 --name {name} -e MARK={checkout.name} {lab.image} sleep 300", checkout)
    expect_quiet(lab, f"dual run sh -c 'for d in . ../fix; do (cd $d; docker exec {name} sh -c \"echo \\$MARK\"); done'", "ws\nfix")
    lab.write(fix / ".dual.toml", 'image = "host"')
    lab.ok("dual trust", fix)
    expect_refused(lab, f"dual run sh -c 'cd ../fix; docker exec {name} true'", "another checkout", "on the host")


@case("git")
def siblings_virtualenv_gives_way_or_is_refused(lab: Lab) -> None:
    lab.write(".gitignore", ".venv\n")
    main, fix = checkouts(lab, 'extra_commands = ["python3"]', "host")

    def virtualenv(path: Path, checkout: Path) -> str:
        """Makes one with an editable install of the checkout, and returns the line that activates it."""
        lab.ok(f"/usr/bin/python3 -m venv --without-pip {path}")
        lab.write(checkout / "src/shop.py", f"print('{checkout.name}')")
        lab.write(next(path.glob("lib/*/site-packages")) / "shop.pth", f"{checkout}/src\n")
        return f'. {path}/bin/activate; . "$DUAL_HOME/env.sh"'

    ask = "python3 -c 'import shop'"
    activations = virtualenv(main / ".venv", main), virtualenv(lab.home / "cache/shop", main)
    for activate in activations:
        expect_quiet(lab, f"{activate}; {ask}", "ws")
        expect_refused(lab, f"{activate}; {ask}", "another checkout's code", "deactivate", cwd=fix)
        expect_quiet(lab, f"{activate}; node -p 'process.env.VIRTUAL_ENV'", "undefined", fix)
    lab.write(fix / ".dual.local.toml", 'path = [".venv/bin"]')
    lab.ok(f"ln -s {main}/.venv .venv && dual trust", fix)
    expect_refused(lab, ask, "another checkout's code", "remove that link", cwd=fix)
    lab.ok("rm .venv .dual.local.toml && dual trust", fix)
    virtualenv(fix / ".venv", fix)
    for activate in activations:
        expect_quiet(lab, f"{activate}; {ask}; dual run sh -c 'echo $VIRTUAL_ENV'", f"fix\n{fix}/.venv", fix)
