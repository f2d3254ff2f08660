//! The container tools besides docker, as stand-ins: their shims, and the guard in front of them.

use crate::support::{Sandbox, has};

tests! {
    needs [];
    every_installed_tool_is_guarded_and_runs_on_the_host,
    corepack_and_mise_leave_the_shims_whole,
    setup_and_doctor_follow_a_tool_that_comes_and_goes,
    a_shim_that_a_rule_routes_needs_no_program_on_the_host,
    the_hook_knows_a_tool_that_has_no_shim,
    a_mistyped_class_does_not_hide_the_reason_for_a_block,
}

const TOOLS: &str =
    "docker docker.lima docker-compose podman podman-remote podman.lima podman-compose nerdctl nerdctl.lima colima";

/// Hides the machine's own tools.
const ALONE: &str = "PATH=~/.dual/bin:$PWD/../bin";

fn has_shim(s: &Sandbox, name: &str) -> bool {
    s.home.join(".dual/bin").join(name).is_symlink()
}

/// What `dual doctor` says about the set of shims, as `status: detail` lines.
fn diagnosis(s: &Sandbox) -> String {
    let report: serde_json::Value = serde_json::from_str(&s.sh(&format!("{ALONE} dual doctor --json")).stdout).unwrap();
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["name"] == "shims");
    checks
        .map(|check| format!("{}: {}\n", check["status"].as_str().unwrap(), check["detail"].as_str().unwrap()))
        .collect()
}

fn every_installed_tool_is_guarded_and_runs_on_the_host() {
    let s = Sandbox::empty();
    TOOLS.split(' ').for_each(|name| s.stand_in(name));
    s.ok("../dist/dual setup --no-modify-path");
    s.configure("");
    for name in TOOLS.split(' ') {
        has(s.fails(126, &format!("{name} stop x")), &[&format!("blocked `{name} stop x`"), "class \"stop\""]);
        assert_eq!(s.ok(&format!("{name} version 'a b'")), format!("{name} [version] [a b]"));
        assert_eq!(s.ok(&format!("DUAL_ALLOW=stop {name} stop x")), format!("{name} [stop] [x]"));
    }
}

fn setup_and_doctor_follow_a_tool_that_comes_and_goes() {
    let s = Sandbox::empty();
    let setup = || {
        let output = s.sh(&format!("{ALONE} ../dist/dual setup --no-modify-path"));
        assert_eq!(output.code, 0, "{}", output.stderr);
        output.stderr
    };
    s.write("../home/.dual/config.toml", "[commands]\n'podman push' = 'block'");
    setup();
    assert_eq!(diagnosis(&s), "ok: corepack, curl, docker, node, npm, npx, pnpm, yarn\n");

    s.stand_in("colima");
    assert_eq!(diagnosis(&s), "fail: installed with no shim, and so not guarded: colima\n");
    setup();
    has(diagnosis(&s), &["ok: colima, corepack, curl"]);

    s.ok("rm ../bin/colima");
    has(diagnosis(&s), &["warn: not on PATH", "colima"]);
    has(setup(), &["removed the shim for colima"]);
    assert!(!has_shim(&s, "colima") && has_shim(&s, "docker"));

    s.program("../home/.dual/bin/mine", "#!/bin/sh\n");
    s.ok("ln -s mine ~/.dual/bin/colima; chmod -x ~/.dual/bin/mine");
    setup();
    assert_eq!(s.ok("readlink ~/.dual/bin/colima"), "mine");
}

fn a_shim_that_a_rule_routes_needs_no_program_on_the_host() {
    let s = Sandbox::new();
    s.write("../home/.dual/config.toml", "[commands]\npodman-compose = 'container'");
    s.configure("[commands]\n'nerdctl.lima' = 'container'");
    s.ok(&format!("{ALONE} dual setup --no-modify-path"));
    for name in ["podman-compose", "nerdctl.lima"] {
        assert!(has_shim(&s, name), "{name}");
        assert_eq!(s.json(&format!("dual explain --json {name} ps"))["action"], "container");
    }
}

fn the_hook_knows_a_tool_that_has_no_shim() {
    let s = Sandbox::new();
    let is_denied = |line: &str| {
        let event = serde_json::json!({
            "hook_event_name": "PreToolUse", "cwd": s.work, "tool_name": "Bash", "tool_input": { "command": line },
        });
        s.write("event.json", &event.to_string());
        let output = s.sh("dual hook claude < event.json");
        format!("{}{}", output.stdout, output.stderr).contains("blocked")
    };
    for line in ["colima delete -f", "/opt/bin/podman-compose down", "sudo podman-remote rm x", "nerdctl.lima rm x"] {
        assert!(is_denied(line), "{line}");
    }
    for line in ["colima status", "podman-compose --dry-run down"] {
        assert!(!is_denied(line), "{line}");
    }
}

fn a_mistyped_class_does_not_hide_the_reason_for_a_block() {
    let s = Sandbox::new();
    s.write("../home/.dual/config.toml", "[guard]\nbuild = { redirect = 'nerdctl' }");
    has(s.fails(126, "DUAL_ALLOW=biuld docker build --push ."), &["nerdctl has no `--push`", "DUAL_ALLOW has `biuld`"]);
}

fn corepack_and_mise_leave_the_shims_whole() {
    let s = Sandbox::empty();
    // The real corepack writes its links in the directory that this prints.
    s.program("../bin/corepack", "#!/bin/sh\ndirname $(command -v corepack)\n");
    s.program("../bin/mise", "#!/bin/sh\necho real\n");
    s.ok("../dist/dual setup --no-modify-path");
    for verb in ["enable", "disable"] {
        assert_eq!(s.ok(&format!("corepack {verb}")), s.root.join("bin").display().to_string());
    }
    assert!(s.ok("corepack pnpm").ends_with(".dual/bin"));

    s.ok("test -f ~/.dual/bin/mise; test ! -L ~/.dual/bin/mise");
    s.configure("[commands]\n'mise implode' = 'block'");
    s.fails(126, "mise implode");
    assert_eq!(s.ok("dual setup --no-modify-path; mise version"), "real");
}
