//! Under `data = "copy"`, a new worktree gets the main checkout's ignored files.

use crate::support::{Sandbox, eventually, has, images};

tests! {
    needs ["git"];
    env_files_come_once_before_a_passed_command_and_replace_nothing,
    a_routed_command_and_dual_up_find_them "engine",
    the_list_is_read_as_git_reads_an_ignore_file,
    what_would_run_the_main_checkouts_code_stays_there,
    no_link_leads_back_into_the_main_checkout,
    nothing_is_copied_unless_a_trusted_file_asks,
    a_copy_that_fails_is_finished_by_the_next_command,
    a_database_comes_with_its_journal_or_not_at_all "python3",
}

/// A repository `shop` that ignores these patterns, with a stand-in for docker. `script` runs there after the commit.
fn shop(ignored: &str, script: &str) -> Sandbox {
    let s = Sandbox::new();
    s.stand_in("docker");
    s.write("shop/.dual.toml", "data = 'copy'");
    s.write("shop/.gitignore", &ignored.replace(' ', "\n"));
    s.ok(&format!(
        "git config --global user.name t; git config --global user.email t@t
        cd shop; git init -q; git add .; git commit -qm first; dual trust; {script}"
    ));
    s
}

/// Adds a worktree, and returns what dual says at its first command.
fn born(s: &Sandbox, name: &str) -> String {
    s.ok(&format!("git -C shop worktree add -q ../{name}; cd {name}; docker version 2>&1 >/dev/null"))
}

/// The files that git does not track.
fn untracked(s: &Sandbox, checkout: &str) -> String {
    s.ok(&format!("cd {checkout}; git -c core.quotePath=false ls-files --others")).replace('\n', " ")
}

fn env_files_come_once_before_a_passed_command_and_replace_nothing() {
    let s = shop(
        ".env .env.local .env.test build node_modules notes.txt",
        "mkdir -p web build node_modules/a; touch .env.local .env.test .env.new notes.txt {web,build,node_modules/a}/.env
        echo A=main > .env; chmod 600 .env; touch -d 2020-01-01 .env; git worktree add -q .trees/fix",
    );
    let fix = "cd shop/.trees/fix";
    // In a hook of git's, these variables are the worktree's.
    let said = s.ok(&format!(
        "{fix}; echo own > .env.test; export GIT_DIR=$(git rev-parse --git-dir) GIT_INDEX_FILE=none
        for n in 1 2 3 4 5 6; do (docker version; grep -q A=main .env || echo missing) 2>&1 & done; wait"
    ));
    assert_eq!(said.matches("dual: copied .env, .env.local, web/.env from ").count(), 1, "{said}");
    assert!(!said.contains("missing"), "{said}");
    assert_eq!(untracked(&s, "shop/.trees/fix"), ".env .env.local .env.test web/.env");
    assert_eq!(s.ok(&format!("{fix}; cat .env.test; stat -c '%a %y' .env | cut -c-14")), "own\n600 2020-01-01");
    assert_eq!(s.ok(&format!("{fix}; rm .env; docker version 2>&1; ls -A")).matches(".env\n").count(), 0);
    // The worktree inside the main checkout has files of those names now, but they are not the main checkout's.
    born(&s, "next");
    assert_eq!(untracked(&s, "next"), ".env .env.local .env.test web/.env");
}

fn a_routed_command_and_dual_up_find_them() {
    let s = shop(".env", "echo main > .env").with_engine();
    let settings =
        "data = 'copy'\nsetup = 'cp .env seen'\nservers.web = 'httpd -f -p 127.0.0.1:8080'\nauto_ports = false";
    s.write("shop/.dual.toml", &format!("image = '{}'\n{settings}", images::node()));
    s.ok("cd shop; git commit -qam second; dual trust");
    for (name, line) in [
        ("a", "cd a; node -v"),
        ("b", "cd b; dual up"),
        ("d", "cd d; dual restart"),
        ("c", "cd shop; npm --prefix ../c -v || test $? = 127"),
    ] {
        assert_eq!(s.ok(&format!("git -C shop worktree add -q ../{name}; ({line}) >&2; cat {name}/seen")), "main");
    }
}

fn the_list_is_read_as_git_reads_an_ignore_file() {
    let s = shop(
        "* !.gitignore !.dual.toml !free.pem",
        "mkdir -p certs/old data/sub node_modules/a
        touch .env 'a b' '#x' :x free.pem é.pem certs/a.pem certs/old/b.pem data/a data/sub/a data/big node_modules/a/c.pem",
    );
    let list = "*.pem\n# .env\n\n!certs/old/*.pem\n/data/*\n!/data/big\na b  \n\\#x\n:x\n";
    let variants = [
        list.into(),
        format!("\u{feff}{}", list.replace('\n', "\r\n")),
        list.replace('\n', "\r"),
        list.trim_end().into(),
    ];
    for (number, text) in variants.iter().enumerate() {
        s.write("shop/.worktreeinclude", text);
        born(&s, &format!("w{number}"));
        assert_eq!(untracked(&s, &format!("w{number}")), "#x :x a b certs/a.pem data/a data/sub/a é.pem", "{text:?}");
    }
    s.ok(r"printf '# caf\xe9\nnode_modules/\n' > shop/.worktreeinclude");
    born(&s, "latin");
    assert_eq!(untracked(&s, "latin"), "node_modules/a/c.pem");
    s.ok(r"printf '\xff\xfe.\0e\0n\0v\0' > shop/.worktreeinclude; git -C shop worktree add -q ../wide");
    has(s.fails(125, "cd wide; docker version"), &["shop/.worktreeinclude", "UTF-8"]);
    // A branch may be the first to have the list.
    s.ok("rm shop/.worktreeinclude; cd wide; echo /data/big > .worktreeinclude; docker version");
    assert_eq!(untracked(&s, "wide"), ".worktreeinclude data/big");
}

fn what_would_run_the_main_checkouts_code_stays_there() {
    let s = shop(
        ".env env target out .venv",
        "mkdir -p env/bin api/target/debug out; touch .env env/{pyvenv.cfg,bin/python} api/target/debug/app out/.rustc_info.json
        ln -s env .venv; echo '*' > .worktreeinclude",
    );
    has(born(&s, "fix"), &["copied .env from", "did not copy .venv, api/target, env, out, which would run"]);
    assert_eq!(untracked(&s, "fix"), ".env");
}

fn no_link_leads_back_into_the_main_checkout() {
    let s = shop(
        ".env* secret",
        "mkdir web api; echo main | tee .env secret ../outside api/.env; ln -s ../.env web/.env; ln -s $PWD/.env .env.absolute
        ln -s ../shop/.env .env.around; ln -s secret .env.unlisted; ln -s ../outside .env.outside; git worktree add -q ../deep/fix",
    );
    s.ok("mkdir elsewhere; cd deep/fix; ln -s ../../elsewhere api; docker version; echo own > .env");
    assert_eq!(
        s.ok("cd deep/fix; cat web/.env .env.absolute .env.around; readlink web/.env"),
        "own\nown\nown\n../.env"
    );
    assert_eq!(s.ok("cd deep/fix; test ! -L .env.unlisted; cat .env.unlisted .env.outside"), "main\nmain");
    assert_eq!(s.ok("ls -A elsewhere"), "");
}

fn nothing_is_copied_unless_a_trusted_file_asks() {
    let s = shop(".env", "touch .env; git worktree add -q ../fix");
    for script in ["echo 'data = \"empty\"' > .dual.toml; dual trust", "printf 'data = \"copy\"\\n#' > .dual.toml"] {
        s.ok(&format!("cd fix; {script}; docker version; test ! -e .env"));
    }
    s.ok("cd fix; dual trust; docker version; test -e .env");
    let said = s
        .ok("git clone -q --bare shop bare.git; git -C bare.git worktree add -q ../one; cd one; dual trust 2>/dev/null
        docker version 2>&1; docker version 2>&1");
    assert_eq!(said.matches("this repository has no main checkout").count(), 1, "{said}");
}

fn a_copy_that_fails_is_finished_by_the_next_command() {
    let s = shop(".env*", "touch .env; echo whole > .env.local; chmod 0 .env.local; git worktree add -q ../fix");
    has(s.fails(125, "cd fix; docker version"), &["shop/.env.local", "Permission denied", "tries again"]);
    assert_eq!(untracked(&s, "fix"), ".env");
    s.ok("chmod 600 shop/.env.local; truncate -s $(($(df --output=size . | tail -1) * 2))K shop/.env.huge");
    has(s.fails(125, "cd fix; docker version"), &["ignored files take", "make room"]);
    assert_eq!(s.ok("rm shop/.env.huge; cd fix; docker version >&2; cat .env.local"), "whole");
}

fn a_database_comes_with_its_journal_or_not_at_all() {
    let s = shop("db*", "echo 'db*' > .worktreeinclude");
    let python = |script: &str| {
        format!(
            "dual host python3 -uc \"import sqlite3, time; db = sqlite3.connect('db', isolation_level=None)\n{script}\""
        )
    };
    let writer =
        "db.executescript('PRAGMA journal_mode=WAL; CREATE TABLE t(a); INSERT INTO t VALUES (7)'); print('open')";
    let app = s.spawn(&format!("cd shop; exec {}", python(&format!("{writer}; time.sleep(600)"))));
    eventually("the row is written", || app.stdout().contains("open"));
    born(&s, "fix");
    assert_eq!(untracked(&s, "fix"), "db db-wal");
    assert_eq!(s.ok(&format!("cd fix; {}", python("print(db.execute('SELECT a FROM t').fetchall())"))), "[(7,)]");
    s.ok("git -C shop worktree add -q ../own; cd own; touch db; docker version");
    assert_eq!(untracked(&s, "own"), "db");
}
