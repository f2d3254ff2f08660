//! A workspace's processes, and the host's.

use crate::support::{Background, Sandbox, docker, eventually, has, images};

tests! {
    needs ["engine"];
    pkill_reaches_no_other_workspace_and_not_the_host "procps",
    a_pid_means_the_same_on_both_sides "git",
    the_setting_decides_whose_pids_a_container_has,
    a_language_server_lives_as_long_as_its_editor,
    an_editor_is_not_signalled,
    the_supervisor_works_among_the_hosts_processes,
    a_command_ends_with_a_container_that_has_the_hosts_pids,
}

const ISOLATED: &str = "processes = 'isolated'";

/// No process but a test's own has this name.
fn name(s: &Sandbox) -> String {
    format!("node-{}", s.root.to_str().unwrap().rsplit('-').next().unwrap())
}

/// The test calls `node` from outside any workspace to run it on the host.
fn idle(s: &Sandbox, directory: &str, name: &str) -> Background {
    let script = format!("process.title = \"{name}\"; console.log(process.pid); setInterval(() => {{}}, 1000)");
    let running = s.spawn(&format!("cd {directory}; exec node -e '{script}'"));
    eventually("node start", || !running.stdout().is_empty());
    running
}

fn pkill_reaches_no_other_workspace_and_not_the_host() {
    for config in ["", "image = 'IMAGE'", &format!("image = '{}'", images::procps())] {
        let s = Sandbox::workspace(config);
        s.ok("mkdir ../other; cp .dual.toml ../other; cd ../other; dual trust");
        let name = name(&s);
        let mut spared = ["../other", "/"].map(|directory| idle(&s, directory, &name));
        // sudo and login shells set PATH anew.
        let in_login_shell = format!("dual run sh -c 'PATH=/usr/local/bin:/usr/bin:/bin; pkill -x {name}'");
        for (line, signal) in [
            (format!("dual run pkill {name}"), libc::SIGTERM),
            (format!("DUAL_TRANSPORT=stream dual run pkill -9 -f ^{name}"), libc::SIGKILL),
            (format!("dual run killall -w -s HUP {name}"), libc::SIGHUP),
            (in_login_shell, libc::SIGTERM),
            (format!("dual run /usr/bin/pkill {name}"), libc::SIGTERM),
        ] {
            let own = idle(&s, ".", &name);
            let pid = own.stdout().trim().to_string();
            assert_eq!(
                s.ok(&format!("dual run pgrep -l {name}; dual run pidof {name}")),
                format!("{pid} {name}\n{pid}")
            );
            s.ok(&line);
            assert_eq!(own.finish().code, -signal, "{line}");
        }
        for tool in ["pgrep", "pkill", "killall", "pidof", "--root pkill", "/bin/pidof", "env PATH=/usr/bin pgrep"] {
            s.fails(1, &format!("dual run {tool} {name}"));
        }
        s.fails(1, "dual run pgrep -f __supervise");
        s.fails(2, "dual run pkill --no-such-flag x");
        assert!(spared.iter_mut().all(|other| other.child.try_wait().unwrap().is_none()));
    }
}

fn a_pid_means_the_same_on_both_sides() {
    let s = Sandbox::workspace("");
    for transport in ["direct", "stream"] {
        let script = "fs.writeFileSync(\"server.pid\", `${process.pid}`); console.log(1); setInterval(() => {}, 1000)";
        let server = s.spawn(&format!("DUAL_TRANSPORT={transport} exec node -e '{script}'"));
        eventually("the server", || !server.stdout().is_empty());
        // Nothing is signalled unless the pid is this server's.
        s.ok("grep -q server.pid /proc/$(cat server.pid)/cmdline && kill $(cat server.pid)");
        assert_eq!(server.finish().code, -libc::SIGTERM);
    }
    s.ok("git init -q");
    has(s.sh("echo $$ $(uname -n) > .git/gc.pid; dual run git gc -q; true").stderr, &["already running"]);
    s.ok("dual run git gc -q");

    // The guess that a command is a language server would cost it `sudo`.
    has(s.ok("dual run sh -c 'grep NoNewPrivs /proc/self/status' --stdio"), &["0"]);
    let daemon = s.ok("dual run sh -c 'setsid sleep 200 >/dev/null 2>&1 & echo $!'");
    s.ok("dual down");
    eventually("the daemon end", || !std::path::Path::new("/proc").join(&daemon).exists());
}

fn the_setting_decides_whose_pids_a_container_has() {
    let s = Sandbox::workspace("image = 'IMAGE'\nprocesses = 'isolated'");
    let has_ours = || s.ok("dual run readlink /proc/self/ns/pid") == s.ok("readlink /proc/self/ns/pid");
    // A container from an earlier release has its own pids too, and keeps them while something runs in it.
    let running = idle(&s, ".", &name(&s));
    s.configure("image = 'IMAGE'");
    assert!(!has_ours());
    s.ok(&format!("dual run kill {}", running.stdout()));
    running.finish();
    assert!(has_ours());
    for (setting, expected) in
        [("processes = 'isolated'", false), ("home = 'private'", false), ("processes = 'host'", true)]
    {
        s.configure(&format!("image = 'IMAGE'\n{setting}"));
        assert_eq!(has_ours(), expected, "{setting}");
    }
    let hosts = idle(&s, "/", &name(&s));
    assert_eq!(s.ok(&format!("dual run pidof {}", name(&s))), hosts.stdout().trim());
}

fn a_command_ends_with_a_container_that_has_the_hosts_pids() {
    let s = Sandbox::workspace("");
    for setting in ["", "processes = 'host'"] {
        s.configure(&format!("image = 'IMAGE'\n{setting}"));
        for transport in ["stream", "plain"] {
            let running = s.long_command(&format!("DUAL_TRANSPORT={transport}"));
            docker(&["kill", &s.container_id()]);
            assert!(matches!(running.finish().code, 125 | -9), "{setting} {transport}");
        }
    }
}

fn a_language_server_lives_as_long_as_its_editor() {
    let s = Sandbox::workspace("");
    // The pid comes on stdin, as in the `initialize` request.
    let server = r#"const fs = require("fs"), editor = +fs.readFileSync(0, "utf8");
        setInterval(() => {
            try { process.kill(editor, 0); fs.appendFileSync("log", ".") } catch (e) { fs.appendFileSync("log", e.code); process.exit() }
        }, 100)"#;
    s.write("server.js", server);
    for (config, transport) in [
        ("", "direct"),
        (ISOLATED, "direct"),
        (ISOLATED, "stream"),
        (&format!("{ISOLATED}\nhost_ports = 'auto'"), "direct"),
    ] {
        s.configure(&format!("image = 'IMAGE'\n{config}"));
        let editor = "DUAL_TRANSPORT=TRANSPORT node server.js --stdio <<< $$ & until [ -e quit ]; do sleep .1; done";
        s.ok("rm -f log quit");
        let editor = s.spawn(&editor.replace("TRANSPORT", transport));
        eventually("a dozen probes", || s.read("log").len() > 12 || s.read("log").contains('E'));
        assert!(!s.read("log").contains('E'), "{config} {transport}: {}", s.read("log"));
        s.write("quit", "");
        editor.finish();
        eventually("the server end", || s.read("log").ends_with("ESRCH"));
    }
}

fn an_editor_is_not_signalled() {
    let s = Sandbox::workspace(&format!("image = 'IMAGE'\n{ISOLATED}"));
    s.write("server.js", "for (const signal of [0, 'SIGWINCH']) try { process.kill(+process.argv[3], signal) } catch (e) { console.log(signal, e.code) }");
    assert_eq!(s.ok("trap 'echo signalled' WINCH; node server.js --clientProcessId $$; true"), "SIGWINCH ESRCH");
}

fn the_supervisor_works_among_the_hosts_processes() {
    let s = Sandbox::workspace("image = 'IMAGE'\nprocesses = 'host'\nnetwork = 'host'");
    let serve = |directory: &str| {
        let script =
            "const server = net.createServer().listen(0, \"127.0.0.1\", () => console.log(server.address().port))";
        let server = s.spawn(&format!("cd {directory}; exec node -e '{script}'"));
        eventually("the server", || !server.stdout().is_empty());
        server
    };
    let (own, mut hosts) = (serve("."), serve("/"));
    let orphan = s.ok("dual run sh -c 'sleep 200 >/dev/null 2>&1 & echo $!'");
    has(s.ok(&format!("cat /proc/$(cut -d' ' -f4 /proc/{orphan}/stat)/cmdline")), &["__supervise"]);
    let status = s.ok("dual status");
    has(&status, &["net.createServer", "sleep 200"]);
    assert_eq!(status.matches("net.createServer").count(), 1, "{status}");
    s.ok(&format!("kill {orphan}"));
    eventually("the orphan reaped", || !std::path::Path::new("/proc").join(&orphan).exists());

    s.fails(125, &format!("dual kill {}", hosts.stdout()));
    s.ok(&format!("dual kill {}", own.stdout()));
    assert_eq!(own.finish().code, -libc::SIGTERM);
    assert!(hosts.child.try_wait().unwrap().is_none());

    let left = idle(&s, ".", &name(&s));
    let pid = left.stdout();
    s.ok("dual down");
    assert!(matches!(left.finish().code, 125 | -9 | -15));
    eventually("the command end", || !std::path::Path::new("/proc").join(pid.trim()).exists());
}
