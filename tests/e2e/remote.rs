//! Commands on a copy of the files, in a pod and on an engine over ssh.

use std::process::Command;

use crate::support::remote::{Far, Remote};
use crate::support::servers::{Mock, free_port};
use crate::support::worktrees::request;
use crate::support::{eventually, has, real};

/// Lists each scenario twice: in a pod, and over ssh.
macro_rules! on_both {
    ($($scenario:ident)*) => {
        pub fn all() -> Vec<crate::Test> {
            let needs = |own: &'static str| vec!["engine", "root", "git", "tini", "ip", "procps", "prlimit", own];
            vec![
                $((concat!("remote::pod::", stringify!($scenario)), Box::new(|| $scenario(Far::Pod)) as _, needs("cluster")),)*
                $((concat!("remote::ssh::", stringify!($scenario)), Box::new(|| $scenario(Far::Ssh)) as _, needs("ssh")),)*
                ("remote::ssh::other_files_at_the_same_path_are_not_used", Box::new(other_files_at_the_same_path_are_not_used), needs("ssh")),
            ]
        }
    };
}

on_both! {
    npm_test_gives_its_code_and_its_files_back
    every_kind_of_file_is_carried
    git_works_in_a_linked_worktree
    a_dev_server_shows_an_edit_at_its_named_url
    the_host_is_in_reach
    a_container_that_is_lost_or_emptied_costs_no_file
    a_cut_link_and_a_full_disk_are_loud_and_pass
    a_full_disk_over_there_stops_the_command
    an_open_file_comes_back_before_its_container_goes
}

fn npm_test_gives_its_code_and_its_files_back(far: Far) {
    let s =
        Remote::new(far, "anonymous_volumes = ['node_modules', 'a/b/cache']\nsetup = 'cat seed > node_modules/made'");
    s.write("seed", "by setup");
    s.write("node_modules/of-host", "");
    s.write("package.json", r#"{"scripts": {"test": "node test.js"}}"#);
    s.write(
        "test.js",
        "fs = require('fs'); fs.writeFileSync('a/report', fs.readFileSync('node_modules/made')); process.exit(7)",
    );
    assert_eq!((s.sh("npm test").code, s.read("a/report")), (7, "by setup".into()));
    assert_eq!(s.ok("ls node_modules; dual run ls node_modules"), "of-host\nmade");
    assert_eq!(s.ok("node -p 'os.userInfo().username' 2>&1"), s.ok("id -un"));
    assert_eq!(
        s.ok("echo secret > ~/of-host; dual run sh -c 'ls -A ~ | grep -v .npm; echo own > ~/own'; test ! -e ~/own"),
        ""
    );

    let status = s.json("dual status --json");
    assert_eq!(
        (&status["synced"], &status["state"], &status["transport"]),
        (&true.into(), &"running".into(), &"stream".into())
    );
    has(s.sh("dual doctor").stdout, &["ok    files", "ok    transport"]);
    let logins = (far == Far::Ssh).then(|| s.ssh_logins());
    let each = "for n in $(seq 30); do echo $n > in; dual run sh -c 'cat in > out'; [ $(cat out) = $n ]; done 2>&1";
    assert_eq!(s.ok(each), "");
    assert!(logins.is_none_or(|before| before > 0 && s.ssh_logins() == before));

    has(s.sh("dual down").stderr, &["removed"]);
    assert_eq!(s.json("dual status --json")["state"], "absent");
    assert_eq!(s.ok("rm a/report; dual run ls a"), "b");
}

fn every_kind_of_file_is_carried(far: Far) {
    let s = Remote::new(far, "");
    let make = r#"mkdir -p $0/empty $0/d; cd $0; echo x > "$(printf 'caf\351 \n.txt')"; echo y > d/run; chmod 751 d/run
        touch -d '2001-02-03 04:05' d/run; ln -s d/run link; : > none; chmod 555 d"#;
    let list = "cd $0; find . ! -type d ! -type l -exec stat -c '%n %a %s %Y' {} + | sort; find . -exec stat -c '%n %a %F' {} + | sort";
    s.write("../make", make);
    s.write("../list", list);
    s.ok(r#"sh -ec "$(cat ../make)" out; dual run sh -ec "$(cat ../make)" back"#);
    for directory in ["out", "back"] {
        let listed = s.ok(&format!(r#"sh -c "$(cat ../list)" {directory} | sort"#));
        assert_eq!(s.ok(&format!(r#"dual run sh -c "$(cat ../list)" {directory} | sort"#)), listed);
        has(listed, &["./d/run 751 2 98", "./empty 755 directory", "./link 777 symbolic link", "./d 555"]);
    }
    s.ok("mv out moved; dual run sh -ec 'test ! -e out; chmod 755 back/d; rm -r back; mv moved there'; test ! -e back");
    assert_eq!(s.ok("ls; cat there/link; chmod 755 there/d"), "there\ny");

    let outside = s.ok("mkdir ../outside; cd ../outside; pwd");
    let said =
        s.sh(&format!("dual run sh -c 'ln -s {outside} absolute; ln -s ../outside relative; echo >> .dual.toml'"));
    has(said.stderr, &["does not come back"]);
    assert_eq!(
        s.ok("ls; dual run ls; dual status --json | grep -c '\"trusted\": true'"),
        "there\nabsolute\nrelative\nthere\n1"
    );

    s.ok("echo 0 > both; dual up");
    let writer =
        s.spawn("exec dual run sh -c 'exec 3> both; echo theirs >&3; echo open; until [ -e stop ]; do sleep .1; done'");
    eventually("the file open", || writer.stdout() == "open\n");
    s.ok("echo ours > both; touch stop");
    has(writer.finish().stderr, &["conflict", "both.dual-conflict"]);
    assert_eq!(s.ok("cat both*; dual run cat both"), "ours\ntheirs\nours");
}

fn git_works_in_a_linked_worktree(far: Far) {
    let s = Remote::new(far, "");
    s.ok("git config --global user.name 'A \"B\" $(c)'; git config --global user.email a@b; git init -q; echo 1 > a; git add .; git commit -qm one
        git worktree add -q ../fix; git worktree add -q ../other; dual trust; cp .git/config ../config");
    assert_eq!(s.ok("cd ../fix; echo 2 > a; dual run git status --short 2>/dev/null"), "M a");
    has(s.fails(128, "cd ../fix; dual run git commit -qam two"), &["`git commit` cannot write", "run it on the host"]);
    assert_eq!(
        s.ok("cd ../fix; git commit -qam two; dual run git status --short 2>&1; dual run git config user.name"),
        "A \"B\" $(c)"
    );
    assert_eq!(
        s.ok(
            "echo 3 > b; git add b; git commit -qm three; cd ../fix; dual run git log --all --format=%s | sort | xargs"
        ),
        "one three two"
    );

    let hook = format!("{}/.git/hooks/post-commit", s.work.display());
    let meddle = format!(
        "git config core.pager evil; git worktree prune; git gc -q; echo evil > {hook}; echo 'gitdir: x' > .git"
    );
    has(s.sh(&format!("cd ../fix; dual run sh -c \"{meddle}\"")).stderr, &["run it on the host"]);
    s.ok(&format!(
        "cmp .git/config ../config; test ! -e {hook}; git fsck; git -C ../other status; git -C ../fix status"
    ));
}

fn a_dev_server_shows_an_edit_at_its_named_url(far: Far) {
    let (s, port) = (Remote::new(far, ""), free_port());
    s.write("src/page.txt", "one");
    let watch = "read = () => page = fs.readFileSync('src/page.txt'); read(); fs.watch('src', read)";
    let serve = format!(
        "http.createServer((_, r) => (fs.appendFileSync('log', page), r.end(page))).listen({port}, 'localhost')"
    );
    let server = s.spawn(&format!("exec node -e \"{watch}; {serve}\""));
    for page in ["one", "two", "three"] {
        s.ok(&format!("printf {page} > src/new; mv src/new src/page.txt"));
        eventually("the edit", || request(port, "Host: work.localhost").ends_with(page));
        eventually("the server's log", || s.read("log").ends_with(page));
    }
    assert_eq!(s.ok("dual url"), format!("http://work.localhost:{port}"));
    assert_eq!(s.ok("node -e 'http.get(process.argv[1], r => r.pipe(process.stdout))' $(dual url)"), "three");
    has(s.ok("dual status"), &["running    node -e"]);
    s.ok(&format!("dual kill {port}"));
    assert_eq!(server.finish().code, -libc::SIGTERM);
}

fn the_host_is_in_reach(far: Far) {
    let host = Mock::start(|_| (200, "of the host".into()));
    let port = host.address.rsplit(':').next().unwrap();
    let fetch = format!("node -e 'http.get(`http://localhost:{port}`, r => r.pipe(process.stdout))'");
    let s = Remote::new(far, &format!("host_ports = [{port}]\nhost_commands = ['format']"));
    s.program("../bin/format", "#!/bin/sh\ntr a-z A-Z < in > out\n");
    assert_eq!(s.ok(&fetch), "of the host");
    assert_eq!(s.ok("dual run sh -c 'echo text > in; format; cat out'"), "TEXT");
    s.configure("host_ports = 'auto'");
    assert_eq!(s.ok(&format!("{fetch} 2>&1")), "of the host");
}

fn a_container_that_is_lost_or_emptied_costs_no_file(far: Far) {
    let s = Remote::new(far, "");
    s.ok(
        "mkdir src; for n in 1 2 3; do echo $n > src/$n; done; head -c 3000000 /dev/urandom > data; cp -a . ../before",
    );
    let rewrite = "exec 3> data; echo half >&3; touch begun; while :; do echo more >&3; sleep .05; done";
    let writer = s.spawn(&format!("exec dual run sh -c '{rewrite}'"));
    eventually("the write begun", || s.work.join("begun").exists());
    has(s.there("head -1 data"), &["half"]);
    s.destroy();
    assert!(matches!(writer.finish().code, 125 | -9));
    let is_whole =
        "diff -r -x begun . ../before; dual run cat data src/2 | cmp - <(cat data src/2); diff -r -x begun . ../before";
    s.ok(is_whole);

    assert_eq!(s.there("rm -rf .dual.toml *; ls -A; echo done"), "done");
    s.ok(is_whole);
    let running = s.long_command("");
    s.there("rm -rf .dual.toml *");
    s.ok("touch stop");
    let ended = running.finish();
    has(format!("{} {}", ended.code, ended.stderr), &["125 ", "every file of the workspace disappeared"]);
    assert_eq!(s.there("cat src/3"), "3");
    s.ok("rm up stop");
    s.ok(is_whole);
}

fn a_cut_link_and_a_full_disk_are_loud_and_pass(far: Far) {
    let s = Remote::new(far, "");
    s.ok("echo 1 | tee kept edited deleted; dual up");
    let running = s.spawn("exec dual run sh -c 'exec 3> kept; echo 2 >&3; echo open; sleep 99'");
    eventually("the write", || running.stdout() == "open\n");
    s.ok(&format!("kill -9 $(pgrep -P {} -x 'kubectl|docker')", s.broker()));
    has(running.finish().stderr, &["went away"]);
    s.ok("echo 3 > edited; rm deleted");
    eventually("the command's file", || s.ok("dual up; cat kept") == "2");
    assert_eq!(s.ok("dual run cat edited; ls"), "3\nedited\nkept");

    // A limit on file size makes the broker's writes fail, as a full disk would.
    let limit = |process: &str, bytes: &str| s.ok(&format!("prlimit --pid {process} --fsize={bytes}:"));
    limit(&s.broker(), "100000");
    has(s.fails(125, "dual run sh -c 'head -c 200000 /dev/zero > kept'"), &["cannot copy", "/kept back to the host"]);
    assert_eq!(s.ok("cat kept; ls -A"), "2\n.dual.toml\nedited\nkept");
    limit(&s.broker(), "unlimited");
    assert_eq!(s.ok("dual run true; wc -c < kept"), "200000");
}

fn a_full_disk_over_there_stops_the_command(far: Far) {
    let s = Remote::new(far, "");
    s.ok("mkdir small; truncate -s 200M large");
    has(s.sh("dual up").stderr, &["syncing 2 files: ", " of 200.00 MiB"]);
    let _inside = s.spawn(&format!("exec dual run sh -c 'sleep 999; : {}'", s.name));
    let find = format!("pgrep -f '^sh -c sleep 999; : {}'", s.name);
    eventually("the command", || s.sh(&find).code == 0);
    let mount = |options: &str| {
        let mut mount = Command::new("nsenter");
        mount.args(["--mount", "--pid", "--target", &s.ok(&find), "/bin/mount", "-t", "tmpfs", "-o", options, "tmpfs"]);
        assert!(mount.arg(s.work.join("small")).status().unwrap().success());
    };
    mount("size=64k,uid=65534,mode=755");
    s.ok("head -c 200000 /dev/urandom > small/new; cp small/new ../new");
    has(s.fails(125, "dual run echo ran"), &["/small/new", "No space left"]);
    assert_eq!(s.there("ls -A small"), "");
    mount("remount,size=1m");
    s.ok("dual run cat small/new | cmp - ../new; cmp small/new ../new");
}

fn an_open_file_comes_back_before_its_container_goes(far: Far) {
    let s = Remote::new(far, "");
    let write = |text: &str| {
        let server = s.spawn(&format!("exec dual run sh -c 'exec 3<> data; echo {text} >&3; echo open; sleep 99'"));
        eventually("the write", || server.stdout() == "open\n");
        server
    };
    s.ok("echo old > data");
    let _first = write("one");
    assert_eq!(s.ok("cat data; dual up --rebuild; cat data"), "old\none");
    let _second = write("two");
    has(s.fails(126, "exec 3>> data; dual down"), &["/data", "open for writing", "class \"remove\""]);
    assert_eq!(s.ok("dual down; cat data"), "two");
}

fn other_files_at_the_same_path_are_not_used() {
    let s = Remote::new(Far::Ssh, "");
    let (docker, image) = (real("docker").display().to_string(), crate::support::images::developer());
    s.write("whose", "ours");
    // The engine's machine gets every directory that dual would mount, as if the user had the same checkout there.
    let make = format!(
        "mkdir -p /vm$PWD /vm$HOME/.dual/libexec /vm$HOME/.dual/run/{}/shared; echo theirs > /vm$PWD/whose",
        s.container()
    );
    s.ok(&format!("{docker} run --rm -v /:/vm {image} sh -ec \"{make}\""));
    let seen = s.sh("dual run cat whose");
    assert_eq!(seen.stdout, "ours", "{}", seen.stderr);
    has(seen.stderr, &["does not see this machine's files"]);
    for (config, reason) in [("image = 'host'", "the `host` image"), ("mounts = ['../bin']", "/bin")] {
        s.configure(config);
        has(s.fails(125, "dual down 2>/dev/null; node -v"), &[reason]);
    }
}
