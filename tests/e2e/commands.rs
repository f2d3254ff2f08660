//! `dual shell`, `dual run --root`, `dual host`, `dual down NAME`, and `dual status` among worktrees.

use crate::support::servers::free_port;
use crate::support::worktrees::{Way, Worktrees};
use crate::support::{Sandbox, docker, eventually, has};

tests! {
    needs ["engine"];
    a_shell_is_the_callers_own_or_the_best_there_is "script",
    root_has_a_routed_commands_fidelity_and_no_filter "script",
    a_host_command_and_all_it_calls_are_unrouted_but_guarded,
    another_workspace_is_ended_by_its_name "git",
    a_name_in_another_letter_case_is_routed,
    status_shows_every_worktree_from_inside_and_outside "git",
}

const WHERE: &str = "node -p 'fs.existsSync(\"/.dual-runtime\") ? \"inside\" : \"host\"'";

fn a_shell_is_the_callers_own_or_the_best_there_is() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    assert_eq!(
        s.ok("echo 'echo $0 $OF_IMAGE $PWD' | SHELL=/bin/zsh dual shell"),
        format!("sh yes {}", s.work.display())
    );
    assert_eq!(s.ok("SHELL=/usr/bin/ash dual shell -c 'echo $0'"), "ash");
    let typed = s.sh("echo 'test -t 0 && exit 7' | script -qec 'dual shell' /dev/null");
    assert_eq!(typed.code, 7, "{}", typed.stdout);
}

fn root_has_a_routed_commands_fidelity_and_no_filter() {
    let s = Sandbox::workspace("image = 'IMAGE'\nhost_ports = 'auto'\n[commands]\n'touch blocked' = 'block'");
    let report = "sh -c 'id -u; echo $HOME; cat; grep NoNewPrivs /proc/self/status | cut -f2'";
    assert!(s.ok(&format!("dual run {report}")).ends_with("\n1"));
    for transport in ["direct", "stream", "plain"] {
        assert_eq!(s.ok(&format!("echo in | DUAL_TRANSPORT={transport} dual run --root {report}")), "0\n/root\nin\n0");
    }
    assert_eq!(s.ok("dual run --root sh -c 'echo tool > /usr/local/bin/x'; dual run cat /usr/local/bin/x"), "tool");
    s.fails(9, "dual run --root sh -c 'exit 9'");
    s.fails(127, "dual run --root absent");
    s.fails(126, "dual run --root touch blocked");
    assert_eq!(s.ok("script -qec 'dual run --root sh -c \"test -t 0 && echo terminal\"' /dev/null"), "terminal");

    let running = s.spawn("exec dual run --root sh -c 'trap \"echo ended; exit 3\" TERM; echo up; sleep 100 & wait'");
    eventually("the command start", || running.stdout() == "up\n");
    s.ok(&format!("kill -- -{}", running.child.id()));
    let output = running.finish();
    assert_eq!((output.code, output.stdout.as_str()), (3, "up\nended\n"));
    eventually("root's supervisor end", || {
        !docker(&["top", &s.container_id()]).lines().any(|line| line.starts_with("root"))
    });
}

fn a_host_command_and_all_it_calls_are_unrouted_but_guarded() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    s.program("script", &format!("#!/bin/sh\n{WHERE}; dual run {WHERE}\n"));
    assert_eq!(s.ok(&format!("dual host {WHERE}; dual host ./script; ./script")), "host\nhost\ninside\ninside\ninside");
    s.stand_in("docker");
    for line in ["docker rm x", "sh -c 'docker rm x'", "../bin/docker rm x"] {
        has(s.fails(126, &format!("dual host {line}")), &["blocked"]);
    }
    s.ok("echo '# untrusted' >> .dual.toml");
    assert_eq!(s.ok(&format!("dual host {WHERE}")), "host");
}

fn another_workspace_is_ended_by_its_name() {
    let s = Worktrees::new(Way::Direct, "image = 'IMAGE'");
    s.ok("cd shop; dual up; cd ../fix; dual up");
    has(s.fails(125, "dual down fxi"), &["no workspace is named `fxi`", "did you mean `fix`?"]);
    s.ok("cd shop; dual down Fix");
    assert_eq!(
        ["shop", "fix"].map(|top| s.json(&format!("cd {top}; dual status --json"))["state"].clone()),
        ["running", "absent"]
    );
}

/// A Mac's file system ignores letter case, so a shim can be started under such a name.
fn a_name_in_another_letter_case_is_routed() {
    let s = Sandbox::workspace("image = 'IMAGE'\n[commands]\n'node -v' = 'block'");
    assert_eq!(s.ok(&format!("exec -a NODE ~/.dual/bin/{WHERE}")), "inside");
    s.fails(126, "exec -a Node ~/.dual/bin/node -v");
    assert_eq!(s.json("dual explain --json NPM")["action"], "container");
}

fn status_shows_every_worktree_from_inside_and_outside() {
    let (s, port) = (Worktrees::new(Way::Direct, "image = 'IMAGE'"), free_port());
    let _servers = ["shop", "fix"].map(|name| s.serve(name, port));
    let url = |name: &str| format!("http://{name}.localhost:{port}");
    let rows = |directory: &str, heading: &str| {
        let shown = s.ok(&format!("cd {directory}; dual status"));
        let table = shown.split_once(heading).unwrap_or_else(|| panic!("{shown}")).1.lines().skip(1);
        table.map(|row| row.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    let running = |name: &str| format!("{name} running {}", url(name));
    has(s.ok("cd shop; dual status"), &[&url("shop"), &format!("node server.js {port}")]);
    assert_eq!(rows("shop", "Other worktrees:\n"), [running("fix"), "idle absent -".into()]);
    assert_eq!(rows(".", "Workspaces:\n"), [running("fix"), running("shop")]);
    has(s.ok("cd idle; echo >> .dual.toml; cd ../shop; dual status"), &["idle: not trusted; see `dual trust`"]);

    s.ok(&format!("cd fix; dual kill {port}; cd ../shop; rm -r ../fix"));
    has(s.ok("cd shop; dual status 2>&1"), &["/fix is gone", "`dual prune`"]);
    s.ok("cd shop; git worktree prune");
    eventually("the worktree cleared away", || !s.ok("cd shop; dual status 2>&1").contains("fix"));
}
