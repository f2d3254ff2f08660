"""git in a container cannot harm the worktrees that it does not see."""

from pathlib import Path

from harness import Lab, case, expect, given
from helpers import DAEMON, add_worktree, expect_quiet, expect_refused

HARM = ["git worktree prune", "git -c gc.worktreePruneExpire=now gc -q", "git worktree remove -f -f {other}", "git worktree repair"]


def expect_unharmed(lab: Lab, inside: Path, other: Path) -> None:
    lab.ok("echo $RANDOM > file; git add file; git commit -qm work; echo staged > new; git add new", other)
    given(lab.sh(f"dual run test -e {other}/file", inside).code == 1, "the container sees the other checkout")
    for line in HARM:
        lab.sh(f"dual run {line.format(other=other)}", inside)
        expect_quiet(lab, "git log -1 --format=%s; git status --short", "work\nA  new", other)
    lab.ok("git rm -qf new", other)


@case("git")
def routed_git_keeps_a_worktree_that_came_later(lab: Lab) -> None:
    """The container is older than the repository's first worktree, and a server keeps it from being replaced."""
    lab.ok("git init -q")
    lab.workspace(image="host")
    lab.ok("git worktree prune; git gc -q")
    lab.node(DAEMON)
    fix = add_worktree(lab)
    expect_unharmed(lab, lab.ws, fix)
    expect(len(lab.ok("git worktree list").splitlines()) == 2, "git lists dual's own entry")


@case("git")
def routed_git_in_a_worktree_keeps_its_siblings_and_still_commits(lab: Lab) -> None:
    lab.configure(image="host")
    fix, other = add_worktree(lab), add_worktree(lab, lab.outside / "other")
    expect_unharmed(lab, fix, other)
    lab.ok("dual run sh -c 'echo a > a && git add a && git commit -qm inside && git checkout -qb topic && git stash -q'", fix)
    expect_quiet(lab, "git log -1 --format=%s topic", "inside")
    expect_quiet(lab, f"git worktree remove -f {fix} && git worktree remove -f {other} && git worktree list | wc -l", "1")


@case("git")
def repository_made_under_a_server_is_refused_once_it_has_a_worktree(lab: Lab) -> None:
    lab.workspace(image="host")
    lab.node(DAEMON)
    lab.ok("git init -q")
    lab.see_routed()
    fix = add_worktree(lab)
    expect_refused(lab, "dual run git worktree prune", ".git/worktrees", "dual up --rebuild")
    lab.ok("dual up --rebuild")
    expect_unharmed(lab, lab.ws, fix)


@case("git")
def script_adds_a_worktree_through_the_hosts_git(lab: Lab) -> None:
    lab.configure(image="host")
    add_worktree(lab)
    script = "dual run sh -c 'git worktree add -q --detach inner'"
    expect(lab.sh(script).code != 0 and not (lab.ws / "inner/.git").exists(), "git inside wrote a worktree's entry")
    lab.configure('host_commands = ["git"]', image="host")
    lab.ok(script)
    expect_quiet(lab, "git log -1 --format=%s", "all", lab.ws / "inner")


@case("git")
def borrowed_objects_can_be_read_and_not_changed(lab: Lab) -> None:
    """A clone that borrows its objects, through a link and from a clone that borrows too, has them inside once that is trusted."""
    first, second = lab.outside / "first", lab.outside / "second"
    lab.ok("git init -q first && git -C first commit -q --allow-empty -m borrowed && git clone -q --shared first second", lab.outside)
    lab.ok("git init -q")
    lab.configure('home = "private"', image="host")
    (lab.outside / "link").symlink_to(second)
    lab.write(".git/objects/info/alternates", f"# A comment\n{lab.outside}/link/.git/objects\n")
    show = f"dual run /usr/bin/git log --format=%s {lab.ok('git rev-parse HEAD', first)}"
    seen = lab.sh(show)
    expect(seen.refused and "borrows" in seen.err, "the objects were mounted without trust", seen)
    lab.ok("dual trust")
    seen = lab.sh(show)
    expect(seen.out == "borrowed" and not seen.err, "the objects are not there", seen)
    seen = lab.sh(f"dual run touch {first}/.git/objects/new")
    expect("Read-only" in seen.err, "the objects can be changed", seen)
