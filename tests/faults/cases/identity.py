"""A checkout keeps its data wherever it is moved, and no other checkout ever gets that data."""

import hashlib
import itertools
import json
import shutil
from pathlib import Path

from harness import Lab, case, docker, expect, given, soon
from helpers import SAYS, add_worktree, expect_quiet, expect_refused
from stacks import READ, UP, repository, running, service, store, worktree

ROW = f"{UP} >&2 && docker compose exec -T db sh -c 'cat /data/row 2>/dev/null || echo empty'"


def with_database(lab: Lab, name: str = "shop", **compose: object) -> Path:
    return repository(lab, name, services={"db": service(lab, "rows:/data")}, volumes={"rows": {}}, **compose)


def expect_row(lab: Lab, checkout: Path, row: str) -> None:
    seen = lab.sh(ROW, checkout)
    expect(seen.out == row, f"{checkout} does not have the row `{row}`", seen)


@case("git", "compose-5")
def moved_worktree_keeps_its_database_and_its_name(lab: Lab) -> None:
    main, fix = with_database(lab), worktree(lab)
    store(lab, main, "main")
    store(lab, fix, "fix")
    name = json.loads(lab.ok("dual status --json", fix))["name"]
    for number, move in enumerate(["git worktree move", "mv"]):
        moved = fix.with_name(f"{lab.tag}-moved-{number}")
        lab.ok(f"{move} {fix} {moved}")
        fix = moved
        expect_row(lab, fix, "fix")
        status = json.loads(lab.ok("dual status --json", fix))
        expect((status["name"], len(status["containers"])) == (name, 1), "the name or the stack has changed", status)
    expect_row(lab, main, "main")


@case("git")
def agents_worktree_is_named_after_its_branch_for_good(lab: Lab) -> None:
    """Codex names the directory of each worktree like the repository's, and may leave its HEAD detached."""
    def name(checkout: Path) -> str:
        return json.loads(lab.ok("dual status --json", checkout))["name"]

    lab.configure()
    # git has had reftables since 2.45, and an older git ignores the variable.
    lab.env["GIT_DEFAULT_REF_FORMAT"] = "reftable"
    detached, first, second, long = (lab.home / ".codex/worktrees" / it / lab.ws.name for it in ("9b2d", "1", "2", "3"))
    add_worktree(lab, detached)
    lab.ok(f"git worktree add -qb feature/Fix_Login {first} && git worktree add -q --detach {second}")
    lab.ok(f"git worktree add -qb {'x' * 200} {long}")
    lab.ok("git switch -qc feature-fix-login && git commit -q --allow-empty -m more", second)
    names = [name(checkout) for checkout in (detached, first, long, second)]
    expect(names[:3] == [f"{lab.ws.name}-9b2d", "feature-fix-login", "x" * 63], "the names are", names)
    expect(names[3].startswith("feature-fix-login-"), "the clash was given the name", names[3])

    lab.ok(f"git -C {detached} switch -qc later && git -C {first} branch -m renamed")
    expect([name(detached), name(first)] == names[:2], "a name has changed with its branch")
    seen = lab.ok("dual url 3000 && dual run sh -c 'echo $DUAL_WORKSPACE'", first)
    expect(seen.split() == ["http://feature-fix-login.localhost:3000", "feature-fix-login"], "the user sees", seen)

    lab.ok(f"git clone -q . {lab.outside}/app", GIT_DEFAULT_REF_FORMAT="files")
    lab.ok("git worktree add -qb login ../1234 && cd ../1234 && dual trust", lab.outside / "app")
    expect(name(lab.outside / "1234") == "login", "without reftables, the name is", name(lab.outside / "1234"))


@case("git", "compose-5")
def renamed_main_checkout_keeps_its_data_and_a_stranger_gets_none(lab: Lab) -> None:
    first = with_database(lab)
    store(lab, first, "first")
    lab.ok("dual down")
    renamed = first.rename(first.with_name(f"{lab.tag}-renamed"))
    expect(with_database(lab) == first, "the stranger is not at the old path")
    expect_row(lab, first, "empty")
    store(lab, first, "stranger")
    expect_row(lab, renamed, "first")
    expect_row(lab, first, "stranger")


@case("git")
def moved_checkout_keeps_its_trust_its_volumes_and_its_private_home(lab: Lab) -> None:
    lab.ok("git init -q")
    lab.workspace('home = "private"\nanonymous_volumes = ["deps"]')
    lab.ok("dual run sh -c 'echo volume > deps/file; echo home > ~/file'")
    container = lab.status()["container"]
    lab.ws = lab.ws.rename(lab.ws.with_name("moved"))
    seen = lab.sh("dual run sh -c 'cat deps/file ~/file; pwd'")
    expect(seen.out.split() == ["volume", "home", str(lab.ws)], "something was lost", seen)
    expect(lab.status()["container"] == container, "the container has another name")


@case("git", "compose-5")
def new_worktree_at_a_removed_ones_path_starts_anew(lab: Lab) -> None:
    with_database(lab, name="shop")
    for ending in ("true", "dual prune"):
        fix = worktree(lab)
        expect_row(lab, fix, "empty")
        store(lab, fix, "stray")
        lab.ok(f"git worktree remove --force {fix} && {ending}")
    fix = worktree(lab)
    expect_row(lab, fix, "empty")
    stack = lab.ok("docker compose ps -q", fix)
    lab.ok("dual prune")
    expect(docker("inspect", "-f", "{{.State.Running}}", stack) == "true", "`dual prune` stopped the new worktree's stack")
    expect(len(docker("volume", "ls", "-q", "--filter", f"name={lab.tag}-fix").split()) == 3, "a volume was lost or shared")


@case("git", "compose-5")
def removed_worktrees_volume_goes_to_no_main_checkout(lab: Lab) -> None:
    main, fix, name = with_database(lab), worktree(lab), f"{lab.tag}-by-hand"
    run = f"docker run --rm --network none -v {name}:/v {lab.image}"
    lab.ok(f"docker run -d --name {name} --network none {lab.image} sleep 300 && {run} touch /v/stray", fix)
    lab.ok(f"git worktree remove --force {fix}")
    expect_quiet(lab, f"{run} ls /v", "", main)
    expect(lab.sh(f"docker exec {name} true", main).code != 0, "the name leads to the removed worktree's container")


@case("git", "compose-5")
def copy_of_a_checkout_starts_anew(lab: Lab) -> None:
    main = with_database(lab)
    store(lab, main, "main")
    copy = main.parent / "copy" / main.name
    lab.ok(f"mkdir {copy.parent} && cp -a {main} {copy}")
    expect_refused(lab, "node -v", "not trusted", cwd=copy)
    lab.ok("dual trust", copy)
    expect_row(lab, copy, "empty")
    store(lab, copy, "copy")
    expect_row(lab, main, "main")
    shutil.rmtree(main)
    expect_row(lab, copy, "copy")


@case("git", "compose-5")
def worktrees_whose_paths_hash_alike_share_no_volume(lab: Lab) -> None:
    main, seen = with_database(lab), {}
    for number in itertools.count():
        later = lab.root / "trees" / str(number) / main.name
        if (earlier := seen.setdefault(hashlib.sha256(bytes(later)).hexdigest()[:4], later)) != later:
            break
    lab.ok(f"git worktree add -q --detach {earlier} && git worktree add -q --detach {later}")
    store(lab, earlier, "earlier")
    expect_row(lab, later, "empty")


@case("git", "compose-5")
def prune_spares_a_moved_checkouts_stack(lab: Lab) -> None:
    main, fix = with_database(lab), worktree(lab)
    store(lab, main, "main")
    store(lab, fix, "fix")
    lab.ws = main.rename(main.with_name(f"{lab.tag}-new"))
    lab.ok(f"git worktree repair && {READ} && (cd {fix} && {READ}) && git worktree move {fix} {fix}-moved && dual prune")
    expect(len(running(main) + running(fix)) == 2, "a stack was stopped")


@case("git", "compose-5")
def prune_frees_only_the_names_that_hold_nothing(lab: Lab) -> None:
    with_database(lab)
    kept, emptied = worktree(lab, "kept"), worktree(lab, "emptied")
    store(lab, kept, "kept")
    lab.ok(f"{UP} && DUAL_ALLOW=down,volumes docker compose down -v", emptied)
    lab.ok(f"git worktree remove --force {kept} && git worktree remove --force {emptied} && dual prune")
    listed = (lab.dual_home / "docker-names.json").read_text()
    expect(kept.name in listed and emptied.name not in listed, "the wrong names were freed", listed)


@case("git", "compose-5")
def checkouts_that_git_does_not_call_worktrees_take_no_data_of_the_main_checkout(lab: Lab) -> None:
    """The main checkout has rows from before dual, and a worktree's submodule or a worktree asks for them first."""
    library = with_database(lab, name="lib")
    outer, apart = library.with_name("outer"), library.with_name("apart")
    git = "git -c protocol.file.allow=always"
    lab.ok(f"git init -q {outer} && cd {outer} && {git} submodule -q add {library} {lab.tag}-sub && git commit -qm sub")
    lab.ok(f"git worktree add -q --detach ../outer-fix && cd ../outer-fix && {git} submodule -q update --init", outer)
    lab.ok(f"git clone -q --separate-git-dir {apart}.git . {apart}/{lab.tag}-apart")
    lab.ok(f"git worktree add -q --detach {apart}/fix/{lab.tag}-apart", apart / f"{lab.tag}-apart")
    for main, other in ((outer / f"{lab.tag}-sub", outer.with_name("outer-fix")), (apart / f"{lab.tag}-apart", apart / "fix")):
        lab.ok(f"export PATH=${{PATH#*:}}; {UP} && docker compose exec -T db sh -c 'echo old > /data/row' && docker compose down", main)
        for checkout, row in ((other / main.name, "empty"), (main, "old")):
            lab.ok("dual trust", checkout)
            expect_row(lab, checkout, row)


@case("git")
def lost_file_goes_on_until_down_or_revoke(lab: Lab) -> None:
    lab.ok("git init -q && git commit -q --allow-empty -m first && echo .dual.local.toml > .git/info/exclude")
    for local, ending in (("", "dual down"), ("", "dual trust --revoke"), ("[env]\nWHOSE = 'mine'", None)):
        if local:
            lab.write(".dual.local.toml", local)
        lab.configure("[env]\nFROM = 'file'")
        lab.ok("git stash -uq")
        given(not (lab.ws / ".dual.toml").exists(), "the file was not stashed")
        seen = lab.sh('node -e "$WHERE; console.log(process.env.FROM, process.env.WHOSE)"')
        expect(seen.in_container and seen.out.endswith("file mine" if local else "file undefined"), "it did not go on", seen)
        expect("is gone" in lab.ok("dual status"), "`dual status` does not say that the file is gone")
        if ending:
            expect(lab.sh(f'{ending}; node -e "$WHERE"').on_host, f"`{ending}` did not end the workspace")


@case("git")
def worktree_goes_on_when_the_file_that_it_borrows_is_gone(lab: Lab) -> None:
    lab.ok("git init -q -b old && git commit -q --allow-empty -m first && git switch -qc main")
    lab.configure()
    lab.ok("git add -A && git commit -qm dual && git worktree add -q --detach ../used old")
    used, new = lab.ws.with_name("used"), lab.ws.with_name("new")
    given(lab.sh('node -e "$WHERE"', used).in_container, "the worktree is not routed")
    lab.ok("git switch -q old && git worktree add -q --detach ../new old")
    for checkout in (used, new):
        seen = lab.sh('node -e "$WHERE"', checkout)
        expect(seen.in_container, f"{checkout.name} is not routed", seen)
    expect(lab.sh('dual down; node -e "$WHERE"', new).on_host, "`dual down` did not end the worktree's workspace")


@case("git", "curl")
def removed_worktrees_url_reaches_no_sibling_until_it_is_given_out_again(lab: Lab) -> None:
    lab.configure()
    fix, port = add_worktree(lab), lab.port()
    lab.start(f'node -e "$SAYS" {port} main', SAYS=SAYS)
    lab.await_file("up")
    ask = f"dual host curl -s -w ' %{{http_code}}' --resolve fix.localhost:{port}:127.0.0.1 fix.localhost:{port}"
    lab.ok("node -e 0", fix)
    lab.ok(f"git worktree remove --force {fix}")
    expect(lab.sh(ask, lab.outside).out.endswith(" 502"), "the removed worktree's URL was answered")
    lab.start(f'node -e "$SAYS" {port} successor', add_worktree(lab), SAYS=SAYS)
    given(soon((fix / "up").exists), "the new worktree's server did not start")
    expect(soon(lambda: lab.sh(ask, lab.outside).out == "successor 200"), "the new worktree has not got the URL")


@case()
def deleting_the_run_directory_ends_no_server(lab: Lab) -> None:
    lab.workspace()
    lab.ok("""node -e 'child_process.spawn("sh", ["-c", "while :; do echo >> beat; sleep 0.1; done"], {detached: true, stdio: "ignore"}).unref()'""")
    lab.await_file("beat")
    lab.ok('rm -rf "$DUAL_HOME/run"')
    seen = lab.sh('node -e "$WHERE"')
    expect(seen.in_container or seen.refused and "dual up --rebuild" in seen.err, "the command neither ran nor said why", seen)
    expect(lab.keeps_growing("beat"), "the server was ended")


@case("git")
def renamed_dev_container_keeps_the_volumes_that_are_named_for_its_directory(lab: Lab) -> None:
    lab.ws = lab.root / "code" / f"{lab.tag}-shop"
    mounts = ["type=volume,target=${containerWorkspaceFolder}/unnamed", "type=volume,source=${localWorkspaceFolderBasename}-rows,target=/named"]
    lab.write(".devcontainer.json", json.dumps({"image": lab.image, "mounts": mounts}))
    lab.write(".dual.toml", "devcontainer = '.'")
    lab.ok("git init -q && dual trust && dual run sh -c 'echo one > unnamed/row; echo two > /named/row'")
    lab.ws = lab.ws.rename(lab.ws.with_name(f"{lab.tag}-store"))
    seen = lab.sh("dual run cat unnamed/row /named/row")
    expect(seen.out == "one\ntwo", "a volume is new and empty", seen)
