"""Volumes keep their data."""

import json

from harness import Lab, case, docker, expect, given
from helpers import DAEMON, expect_quiet, expect_refused


def own_volumes(lab):
    return docker("volume", "ls", "-q", "--filter", f"label=dual.home={lab.dual_home}").split()


@case()
def rebuild_keeps_volumes(lab: Lab) -> None:
    """`dual up --rebuild` makes a new container, with what was in `anonymous_volumes`."""
    lab.workspace('anonymous_volumes = ["data"]')
    given(lab.write_inside("data/rows").code == 0 and not (lab.ws / "data/rows").exists(), "data is not a volume")
    before = lab.status()["id"]
    lab.ok("dual up --rebuild")
    given(lab.status()["id"] != before, "the container was not replaced")
    expect(lab.sh("dual run cat data/rows").out == "written", "the volume's contents are gone")


@case()
def unnamed_volumes_outlive_their_container(lab: Lab) -> None:
    lab.write("Dockerfile", f"FROM {lab.image}\nRUN mkdir -m 777 /declared\nVOLUME /declared\n")
    lab.write(".devcontainer.json", json.dumps({"build": {"dockerfile": "Dockerfile"}, "mounts": ["type=volume,target=/asked"]}))
    lab.write(".dual.toml", 'devcontainer = ".devcontainer.json"')
    lab.ok("dual trust; dual run sh -c 'echo 1 > /declared/a; echo 2 > /asked/b'")
    image = lab.status()["image"]
    try:
        for change in ("dual up --rebuild", "echo \"setup = 'true'\" >> .dual.toml; dual trust"):
            before = lab.status()["id"]
            lab.ok(f"echo >> .dual.toml; dual trust; {change}; dual up")
            given(lab.status()["id"] != before, "the container was not replaced")
            expect_quiet(lab, "dual run cat /declared/a /asked/b", "1\n2")
        for ending in ("dual down", "dual down --all", f"mv {lab.ws} ~/away; (cd; dual prune); mv ~/away {lab.ws}; dual trust"):
            lab.ok(ending)
            expect(lab.sh("dual run cat /declared/a /asked/b").out == "1\n2", f"`{ending}` deleted data")
    finally:
        lab.sh("dual down")
        docker("rmi", image)


@case()
def uninstalling_keeps_volumes(lab: Lab) -> None:
    lab.workspace('anonymous_volumes = ["data"]')
    lab.write_inside("data/rows")
    lab.ok("dual setup --uninstall --no-modify-path")
    lab.install(lab.dual_home)
    expect_quiet(lab, "dual run cat data/rows", "written")


@case()
def prune_finds_volumes_with_no_container(lab: Lab) -> None:
    lab.workspace('anonymous_volumes = ["data"]')
    given(docker("rm", "-f", lab.status()["id"]) and own_volumes(lab), "no volume was left")
    lab.ok(f'rm -r "$DUAL_HOME/run" {lab.ws}; dual prune', lab.home)
    expect(not own_volumes(lab), "the volume is still there")


@case()
def deleting_a_volumes_directory_empties_it(lab: Lab) -> None:
    lab.workspace('anonymous_volumes = ["node_modules", "web/node_modules"]')
    for deletion in ("rm -rf node_modules", "rm -rf node_modules; mkdir node_modules"):
        lab.ok("dual run touch node_modules/old web/node_modules/kept")
        lab.ok(deletion)
        expect(lab.sh("dual run ls node_modules web/node_modules").out.split()[1:] == ["web/node_modules:", "kept"], deletion)

    lab.ok("dual run touch node_modules/old")
    lab.node(DAEMON)
    lab.ok("rm -rf node_modules")
    expect_refused(lab, "dual run ls node_modules", "node_modules was deleted", "dual up --rebuild")
    lab.ok("dual up --rebuild")
    expect_quiet(lab, "dual run ls node_modules", "")


@case()
def deleting_a_data_volumes_directory_deletes_no_data(lab: Lab) -> None:
    mount = f"type=volume,source={lab.tag},target=${{containerWorkspaceFolder}}/rows"
    lab.write(".devcontainer.json", json.dumps({"image": lab.image, "mounts": [mount]}))
    lab.write(".dual.toml", 'devcontainer = ".devcontainer.json"')
    lab.ok("dual trust; dual run sh -c 'echo kept > rows/one'; rm -r rows")
    expect_refused(lab, "dual run cat rows/one", "still holds its files", "dual up --rebuild")
    lab.ok("dual up --rebuild")
    expect_quiet(lab, "dual run cat rows/one", "kept")


@case()
def down_removes_a_former_anonymous_volume_unless_it_now_holds_data(lab: Lab) -> None:
    lab.workspace('anonymous_volumes = ["cache", "rows"]')
    mount = "type=volume,target=${containerWorkspaceFolder}/rows"
    lab.write(".devcontainer.json", json.dumps({"image": lab.image, "mounts": [mount], "workspaceFolder": str(lab.ws)}))
    lab.write(".dual.toml", 'devcontainer = ".devcontainer.json"')
    lab.ok("dual trust; dual run sh -c 'echo kept > rows/one'; dual down; dual down")
    expect(len(own_volumes(lab)) == 1, "the volumes are", own_volumes(lab))
    expect_quiet(lab, "dual run cat rows/one", "kept")
