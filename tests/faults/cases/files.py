"""A routed command sees the host's files, and what it writes reaches them."""

import json
import shutil
from pathlib import Path

from harness import HOST_PATH, Lab, Result, case, expect
from helpers import DAEMON, expect_quiet, expect_refused


@case()
def var_tmp_is_the_hosts(lab: Lab) -> None:
    for image in ("host", lab.image):
        lab.workspace(image=image)
        file = lab.scratch("/var/tmp", f"-{len(image)}")
        expect_quiet(lab, f"echo host > {file}; dual run sh -c 'echo inside >> {file}'; cat {file}", "host\ninside")


@case()
def write_beside_the_workspace_fails_or_arrives(lab: Lab) -> None:
    """The write reaches the host if the workspace's parent is in HOME, in a temporary directory, or listed in `mounts`."""
    for place, settings in ((lab.home, ""), (lab.scratch("/var/tmp"), ""), (lab.outside, ""), (lab.home, 'home = "private"')):
        lab.ws = place / f"team-{len(settings)}/code/app"
        lab.workspace(settings)
        is_shared = place != lab.outside and not settings
        for path in ("../file", "../../file"):
            seen = lab.write_inside(path)
            expect((seen.code == 0) == (lab.ws / path).exists() == is_shared, f"{path} from {lab.ws}", seen)
        lab.workspace(f'{settings}\nmounts = [".."]')
        expect_quiet(lab, "dual run sh -c 'echo again > ../file'; cat ../file", "again")


@case()
def named_file_that_stays_in_the_container_fails_the_command(lab: Lab) -> None:
    """A file that the caller did not name is taken for a temporary one, and dual only warns about it."""
    lab.workspace()
    for transport in ("direct", "stream"):
        lab.env["DUAL_TRANSPORT"] = transport
        name = lab.scratch("/dev/shm", transport)
        for script in (f"dual run touch {name}.a", f"OUT={name}.b dual run sh -c 'mkdir $OUT'", f"dual run dd of={name}.c status=none"):
            expect_refused(lab, f"sleep .1; {script}", "was written in the container", "write in the workspace")
        lab.write("job.sh", f"touch {name}.d")
        seen = lab.sh("sleep .1; dual run sh job.sh")
        expect(seen.code == 0 and f"{name}.d was written in the container" in seen.err, "no warning", seen)
        expect_quiet(lab, f"sleep .1; dual run sh -c 'touch here {name}.x; rm {name}.x'", "")
    lab.workspace('mounts = ["/dev/shm"]')
    expect_quiet(lab, f"dual run sh -c 'echo there > {name}'; cat {name}", "there")


def with_hosts(lab: Lab, script: str) -> Result:
    """Runs the script where ~/hosts is /etc/hosts. The machine's own file is not touched."""
    start = 'mount --bind ~/hosts /etc/hosts && exec setpriv --ambient-caps=-all --inh-caps=-all bash -ec "$SCRIPT"'
    return lab.sh(f"unshare --map-current-user --keep-caps --mount sh -c '{start}'", SCRIPT=script)


@case()
def names_in_etc_hosts_hold_inside(lab: Lab) -> None:
    lab.configure()
    lab.write(lab.home / "hosts", "127.0.0.1 localhost\n192.0.2.1\tapi.example.invalid old # a test server\n")
    lab.env["ASK"] = 'dns.lookup(process.argv[1], (_, address) => console.log(address))'
    lab.env["DAEMON"] = DAEMON
    script = """node -e "$ASK" api.example.invalid; node -e "$ASK" old; node -e "$DAEMON"
        echo '192.0.2.2 api.example.invalid' > ~/hosts; node -e "$ASK" api.example.invalid; node -e "$ASK" localhost
        dual run grep -c old /etc/hosts || true"""
    seen = with_hosts(lab, script)
    expect(seen.out.replace("::1", "127.0.0.1").split() == ["192.0.2.1", "192.0.2.1", "192.0.2.2", "127.0.0.1", "0"], "it gave", seen)


@case()
def npx_runs_no_package_that_another_system_built(lab: Lab) -> None:
    """Neither the host nor the container runs the other's package, wherever npm's cache is."""
    npx = Path(shutil.which("npx", path=HOST_PATH)).resolve()
    lab.write("tools/npx", f'#!/bin/sh\nexec node {npx} "$@"', 0o755)
    lab.workspace(f'mounts = ["{npx.parents[1]}:ro"]\npath = ["tools"]')
    system = 'require("fs").readdirSync("/usr/bin").length'
    manifest = {"name": lab.tag, "version": "1.0.0", "bin": {lab.tag: "run.js"}, "scripts": {"install": "node build.js"}}
    lab.write(lab.home / "package/package.json", json.dumps(manifest))
    lab.write(lab.home / "package/build.js", f'require("fs").writeFileSync("built.json", String({system}))')
    lab.write(lab.home / "package/run.js", f'#!/usr/bin/env node\nconsole.log(require("./built.json") == {system})')
    lab.ok("tar -czf addon.tgz package", lab.home)
    line = f"npx -y --offline --no-audit --package ~/addon.tgz {lab.tag}"
    for places in ((lab.ws, lab.home), (lab.home, lab.ws)):
        for place in places:
            expect(lab.ok(line, place) == "true", f"npx in {place} ran what was built for the other system")
        lab.write(lab.home / ".npmrc", "cache = ~/elsewhere\r\n")
    expect((lab.home / "elsewhere/_dual").is_dir(), "the user's choice of a cache was not followed")


@case()
def pythons_caches_are_the_images_own_unless_chosen(lab: Lab) -> None:
    lab.workspace()
    show = "dual run sh -c 'echo $PIP_CACHE_DIR $UV_CACHE_DIR'"
    pip, uv = map(Path, lab.ok(show, UV_CACHE_DIR="/tmp/chosen").split())
    expect(pip.parents[1] == lab.home / ".cache/dual" and uv == Path("/tmp/chosen"), "the caches are", (pip, uv))
    lab.workspace(image="host")
    expect_quiet(lab, show, "")
