"""The file sync, for an engine that cannot see the workspace."""

import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from harness import HOST_PATH, Job, Lab, case, docker, expect, given, soon
from helpers import FarEngine, expect_quiet, expect_refused, type_at_terminal

# Changes dev.db in place and keeps it open, so that only a last round brings the change back.
HOLD_OPEN = "dual run sh -c 'exec 3<>dev.db; printf \"$0\" >&3; touch \"wrote-$0\"; sleep 99'"


def synced(lab: Lab) -> FarEngine:
    engine = FarEngine(lab)
    lab.env["DOCKER_HOST"] = engine.address
    lab.workspace()
    given(lab.status()["synced"], "the container has no copy of the files")
    return engine


def bring(lab: Lab, name: str) -> str:
    """Puts a program of the host's in the workspace, for an image that lacks it. Returns its full path there."""
    program, kit = shutil.which(name, path=HOST_PATH), lab.ws / "tools"
    libraries = re.findall(r"(/\S+) \(", subprocess.run(["ldd", program], capture_output=True, text=True).stdout)
    (kit / "lib").mkdir(parents=True)
    for file in (program, *libraries):
        shutil.copy(file, kit / "lib")
    script = f'#!/bin/sh\nexec {next(kit.glob("lib/ld-*"))} --library-path {kit}/lib {kit}/lib/{name} "$@"\n'
    return str(lab.write(kit / name, script, 0o755))


def repository(lab: Lab) -> str:
    """A synced workspace with one commit. Returns the path of a git that runs inside."""
    git = bring(lab, "git")
    lab.write(".gitignore", "tools\n.dual.toml\n")
    lab.write("checked", "good\n")
    lab.ok("git init -q && git add -A && git commit -qm start && git tag v1")
    synced(lab)
    return git


def text_of(file: Path) -> str:
    return file.read_text() if file.exists() else ""


def hold_open(lab: Lab, text: str) -> Job:
    job = lab.start(f"{HOLD_OPEN} {text}")
    lab.await_file(f"wrote-{text}")
    given(text_of(lab.ws / "dev.db") != text, "the open file came back by itself")
    return job


@case("git")
def git_reads_inside_and_its_writes_fail_with_the_way_on(lab: Lab) -> None:
    git = repository(lab)
    lab.ok("git branch old && git pack-refs --all && git branch feature && git init -q nested && echo bad > checked")
    for line in ("status --short", "diff", "log --oneline", "describe --tags --dirty", "ls-files", "-C nested status -s"):
        expect_quiet(lab, f"dual run {git} {line}", lab.ok(f"git {line}"))
    state = "find .git nested/.git -type f | sort | xargs cksum; cat checked"
    before = lab.ok(state)
    writes = ["commit -am x", "add checked", "pack-refs --all", "branch new", "tag v2", "config a.b c", "stash"]
    for line in [*writes, "checkout checked", "update-index --force-write-index", "-C nested commit --allow-empty -m x"]:
        seen = lab.sh(f"dual run sh -c '{git} {line} 2>/dev/null'")
        expect(seen.code not in (0, None) and "run it on the host" in seen.err, f"`git {line}` was not refused", seen)
    steps = [("", f"{git} commit -am x\n"), ("run it on the host", "exit 0\n")]
    expect(type_at_terminal(lab, ["dual", "run", "sh"], *steps) == 0, "the shell failed")
    # Permissions do not stop root.
    for line in ("branch new", "rm -q --cached checked"):
        expect_refused(lab, f"dual run --root {git} -c safe.directory='*' {line}", "undone", "on the host")
    expect(lab.ok(state) == before, "the host's repository has changed")
    lab.ok("git commit -qam bad")
    expect_quiet(lab, f"dual run sh -c '{git} log -1 --format=%s; {git} branch -l new'", "bad")


@case("git")
def repository_that_a_command_makes_keeps_working(lab: Lab) -> None:
    git = repository(lab)
    commit = f"echo $$ >> f && {git} add f && {git} -c maintenance.auto=false commit -qm more && {git} rev-list --count HEAD"
    for place in ("/tmp/test", "temporary"):
        expect_quiet(lab, f"dual run sh -c '{git} init -q --template= {place} && (cd {place} && {commit}) && rm -rf {place}'", "1")
    seen = lab.sh(f"dual run sh -c '{git} init -q --template= cache && cd cache && {commit}'")
    expect(seen.code == 0 and "only in the container" in seen.err, "nothing was said of the new repository", seen)
    expect_quiet(lab, f"dual run sh -c 'cd cache && {commit}'", "2")


@case("git")
def hook_sees_the_index_that_git_names(lab: Lab) -> None:
    git = repository(lab)
    staged = f"dual run {git} diff --cached --name-only"
    lab.write(".git/hooks/pre-commit", f"#!/bin/sh\n{staged} > {lab.outside}/staged\n", 0o755)
    (lab.outside / "link").symlink_to(lab.ws)
    for line in ("git commit -qam all", "git commit -qm part checked", f"cd {lab.outside}/link && git commit -qam link"):
        lab.ok(f"echo more >> checked && {line}")
        expect(text_of(lab.outside / "staged") == "checked\n", f"the hook of `{line}` did not see the change")
    for index in (lab.outside / "index", lab.ws / "index", lab.ws / ".git/other"):
        named = f"export GIT_INDEX_FILE={index}"
        expect_quiet(lab, f"{named}; git read-tree HEAD; git rm -q --cached .gitignore; {staged}", ".gitignore")
        seen = lab.sh(f"{named}; dual run {git} read-tree HEAD")
        expect(seen.code == 128 and "run it on the host" in seen.err, "a write to the index was lost", seen)
    large = lab.outside / "large"
    expect_refused(lab, f"truncate -s 13M {large}; GIT_INDEX_FILE={large} dual run true", "limit", "git directory")
    expect_quiet(lab, f"mv {large} .git; GIT_INDEX_FILE=$PWD/.git/large dual run sh -c 'wc -c < $GIT_INDEX_FILE'", str(13 << 20))


@case("git")
def hook_sees_the_index_in_a_worktree_a_submodule_and_a_nested_repository(lab: Lab) -> None:
    start = "git init -q && echo good > checked && git add -A && git commit -qm start"
    lab.ok(start, lab.outside)
    lab.ok(f"{start} && git worktree add -q ../fix")
    lab.ws = lab.ws.with_name("fix")
    lab.ok(f"git submodule -q add {lab.outside} module && git commit -qm module && git clone -q {lab.outside} nested")
    git = bring(lab, "git")
    synced(lab)
    hook = lab.write(lab.root / "hooks/pre-commit", f"#!/bin/sh\ndual run {git} diff --cached --name-only\n", 0o755)
    for place in (".", "module", "nested"):
        seen = lab.sh(f"echo bad > checked && git -c core.hooksPath={hook.parent} commit -qam bad", lab.ws / place)
        expect((seen.code, seen.err) == (0, "checked"), f"the hook in {place} did not see the change", seen)
        for line in ("config a.b c", "commit --allow-empty -m x"):
            seen = lab.sh(f"dual run {git} {line}", lab.ws / place)
            expect(seen.code not in (0, 125) and "run it on the host" in seen.err, f"`git {line}` in {place} was not refused", seen)


@case()
def file_that_root_made_can_be_changed_on_the_host(lab: Lab) -> None:
    synced(lab)
    lab.ok("dual run --root sh -c 'umask 077; mkdir made && echo one > made/file'")
    expect_quiet(lab, "cat made/file; echo two > made/file; dual run cat made/file", "one\ntwo")
    # As sudo inside would.
    docker("exec", "-u", "0", "-w", str(lab.ws), lab.status()["container"], "sh", "-c", "mkdir other; echo one > other/file")
    expect_quiet(lab, "dual run stat -c %u other; echo two > other/file; dual run cat other/file", "0\ntwo")


@case()
def writes_to_an_open_file_outlast_a_hosts_change(lab: Lab) -> None:
    synced(lab)
    for name, run in (("journal", "dual run"), ("of-root", "dual run --root")):
        job = lab.start(f"{run} sh -c 'exec 3>>{name}; echo one >&3; until [ -e go-{name} ]; do sleep 0.1; done; echo two >&3'")
        given(soon(lambda name=name: text_of(lab.ws / name)), "the file did not come back")
        said = lab.ok(f"echo host >> {name} && dual run true 2>&1 && touch go-{name}")
        seen = job.result()
        kept = [text_of(lab.ws / file) for file in (name, f"{name}.dual-conflict")]
        expect(kept == ["one\nhost\n", "one\ntwo\n"] and "open for writing" in said, f"{kept} after {said!r}", seen)
    with (lab.ws / "journal").open("a"):
        expect_refused(lab, "dual run sh -c 'echo new > journal'", "open for writing")
    expect_quiet(lab, "dual run true; cat journal", "new")


@case("sqlite3")
def database_keeps_every_row_while_the_host_reads_it(lab: Lab) -> None:
    program = bring(lab, "sqlite3")
    synced(lab)

    def count(name: str) -> int:
        with closing(sqlite3.connect(lab.ws / name)) as database:
            expect(database.execute("pragma integrity_check").fetchone() == ("ok",), f"{name} is damaged")
            return database.execute("select count(*) from t").fetchone()[0]

    def write_while_read(name: str, mode: str, ending: str) -> None:
        """With a journal mode, the database is made first."""
        if mode:
            lab.ok(f"sqlite3 {name} 'pragma journal_mode={mode}; create table t(n)'")
        reader, writer = os.pipe()
        job = lab.start(f"exec dual run sh -c 'echo $$ > pid; exec {program} {name}'", stdin=reader)
        os.close(reader)
        with open(writer, "w", buffering=1) as statements:
            for number in range(10):
                mark = f"done-{name}-{mode}-{number}"
                statements.write(f"insert into t values({number});\n.once {mark}\nselect 1;\n")
                lab.await_file(mark)
                count(name)
            lab.ok(ending)
        given(job.result().code is not None, "sqlite3 did not end")

    for mode in ("delete", "wal"):
        write_while_read(f"{mode}.db", mode, "true")
        expect(count(f"{mode}.db") == 10, f"rows are lost in the mode {mode}")
    # A program that is killed leaves its journal, and so the next query on the host changes the database.
    write_while_read("killed.db", "wal", "dual run sh -c 'kill -9 $(cat pid)'")
    given(soon((lab.ws / "killed.db-wal").exists), "no journal was left")
    write_while_read("killed.db", "", "dual down")
    expect(count("killed.db") == 20, "rows are lost", sorted(file.name for file in lab.ws.glob("killed*")))


@case()
def every_removal_fetches_an_open_file(lab: Lab) -> None:
    lab.write("dev.db", "old")
    synced(lab)
    for text, removal in (("one", "dual down"), ("two", "dual up --rebuild"), ("six", "dual down --all")):
        hold_open(lab, text)
        lab.ok(removal)
        expect(text_of(lab.ws / "dev.db") == text, f"`{removal}` lost the change")
    for text, verb, removal in (("ten", "kill", "dual down"), ("end", "pause", "dual up --rebuild")):
        hold_open(lab, text)
        given(docker(verb, lab.status()["container"]), f"`docker {verb}` failed")
        lab.ok(removal)
        expect(text in [text_of(file) for file in lab.ws.glob("dev.db*")], f"the change is lost after `docker {verb}`")
    given(docker("rm", "-f", lab.status()["container"]), "the container was not removed")
    lab.ok("dual down")


@case()
def removal_that_would_lose_a_change_is_blocked(lab: Lab) -> None:
    lab.write("dev.db", "old")
    synced(lab)
    server = lab.start("dual run sleep 99")
    with (lab.ws / "dev.db").open("a"):
        def strand_a_change() -> None:
            expect_refused(lab, "dual run sh -c 'echo new > dev.db'", "open for writing")

        strand_a_change()
        for removal in ("dual down", "dual down --all", "dual up --rebuild"):
            expect_refused(lab, removal, "dev.db", "open for writing", 'class "remove"', code=126)
        expect(server.result(0).code is None, "a removal that was blocked ended a command")
        lab.ok("DUAL_ALLOW=remove dual up --rebuild")
        strand_a_change()
        lab.configure("anonymous_volumes = ['cache']")
        expect_refused(lab, "dual run true", "dev.db", 'class "remove"', code=126)
        expect(type_at_terminal(lab, ["dual", "allow", "dual", "down"], ("[y/N]", "y\n")) == 0, "`dual allow` failed")
        strand_a_change()
        lab.ws.rename(lab.ws.with_name("moved"))
        expect_refused(lab, "dual prune", "dev.db", "gone", 'class "remove"', cwd=lab.outside, code=126)
        lab.write(lab.dual_home / "config.toml", '[guard]\nremove = "allow"\n')
        expect("removed" in lab.ok("dual prune 2>&1", lab.outside), "the policy did not let the removal through")


@case()
def running_commands_deletions_stay(lab: Lab) -> None:
    for name in ("a", "b", "c", "d/e"):
        lab.write(name, name)
    synced(lab)
    job = lab.start("dual run sh -c 'rm -r *; until [ -e .go ]; do sleep 0.1; done; ls'")
    expect(soon(lambda: not list(lab.ws.glob("[a-d]"))), "the deletions did not reach the host")
    lab.write(".go")
    seen = job.result()
    expect((seen.code, seen.out, seen.err) == (0, "", ""), "the command found the files there again", seen)


@case()
def growing_file_is_not_sent_whole_each_time(lab: Lab) -> None:
    log = lab.cleanup.enter_context((lab.ws / "host.log").open("wb", buffering=0))
    log.write(bytes(9 << 20))
    engine = synced(lab)
    lab.ok("dual run cp host.log there.log")
    before = engine.carried
    lab.start("dual run sh -c 'exec 3>>there.log; for n in 1 2 3; do until [ -e go$n ]; do sleep 0.05; done; echo $n >&3; done; sleep 99'")
    for number in (1, 2, 3):
        log.write(b"a line\n")
        lab.write(f"go{number}")
        expect(soon(lambda size=(9 << 20) + 2 * number: (lab.ws / "there.log").stat().st_size == size), "a line did not come back")
    expect(lab.ok("dual run tail -c 14 host.log") == "a line\na line", "the lines did not arrive")
    expect(engine.carried - before < 1 << 20, f"{engine.carried - before} bytes were carried for six lines")
