//! `root_setup`, `platform` and `processes`.

use serde_json::json;

use crate::support::servers::Mock;
use crate::support::{Sandbox, docker, eventually, has, images, real};

tests! {
    needs ["engine"];
    root_setup_runs_once_as_root_before_setup,
    root_setup_ends_with_its_caller_and_is_tried_again,
    keys_that_cannot_apply_say_why,
    an_image_of_another_platform_is_not_used,
    a_build_is_for_the_platform,
    the_hosts_processes_are_shared_until_that_is_taken_away,
}

fn root_setup_runs_once_as_root_before_setup() {
    let s = Sandbox::workspace(
        r#"image = 'IMAGE'
host_ports = 'auto'
root_setup = 'echo said; echo $(id -u) $HOME $PWD $WORD $(grep NoNewPrivs /proc/self/status) >> /made'
setup = 'test -e /made && test -e ready'
[env]
WORD = 'ours'"#,
    );
    has(s.ok("dual trust 2>&1"), &["root_setup as root: /bin/sh -c"]);
    has(s.fails(125, "WORD=theirs node -v"), &["said\n", "setup failed"]);
    let expected = format!("0 /root {} ours NoNewPrivs: 0", s.work.display());
    assert_eq!(s.ok("touch ready; dual run cat /made 2>&1"), expected);
    docker(&["stop", &s.container_id()]);
    assert_eq!(s.ok("mkdir ../other; TMPDIR=$(realpath ../other) dual run cat /made 2>&1"), expected);
    assert_eq!(s.ok("dual up --rebuild; dual run cat /made"), expected);
    s.configure("image = 'IMAGE'\nroot_setup = 'exit 7'");
    has(s.fails(125, "node -v"), &["as root, exit code 7"]);
}

fn root_setup_ends_with_its_caller_and_is_tried_again() {
    let s = Sandbox::workspace("image = 'IMAGE'\nroot_setup = 'test -e go || { echo waiting; sleep 987; true; }'");
    let commands = || s.json("dual status --json")["commands"].to_string();
    for signal in ["TERM", "KILL"] {
        let running = s.spawn("exec node -v 2>&1");
        eventually("root_setup start", || running.stdout().contains("waiting"));
        has(commands(), &["sleep 987"]);
        s.ok(&format!("kill -{signal} {}", running.child.id()));
        assert!(running.finish().code < 0);
        eventually("root_setup end", || commands() == "[]");
    }
    assert_eq!(s.ok("touch go; node -p 1"), "1");
}

fn keys_that_cannot_apply_say_why() {
    let s = Sandbox::workspace("");
    for (config, key, reason) in [
        ("image = 'host'\nroot_setup = 'true'", "`root_setup`", "read-only"),
        ("platform = 'linux/arm64'", "`platform`", "this machine's own system"),
        ("container = 'x'\nplatform = 'linux/arm64'", "`platform`", "attached"),
    ] {
        s.write(".dual.toml", config);
        has(s.fails(125, "dual trust"), &[key, reason]);
    }
    s.configure(&format!("image = '{}'\nroot_setup = 'true'", images::bare()));
    has(s.fails(125, "dual up"), &["no /bin/sh"]);
    s.configure("image = 'host'");
    assert_eq!(s.ok("DOCKER_DEFAULT_PLATFORM=linux/s390x node -p 1"), "1");
}

fn an_image_of_another_platform_is_not_used() {
    for (key, variable, is_asked_for) in [
        ("platform = 'linux/s390x'", "linux/riscv64", true),
        ("", "linux/s390x", true),
        ("platform = 'linux/riscv64'", "linux/s390x", false),
    ] {
        let engine = Mock::start(|request| match request.split(' ').nth(1).unwrap() {
            "/info" => (200, "{}".into()),
            path if path.starts_with("/images/") => {
                (200, json!({ "Os": "linux", "Architecture": "riscv64" }).to_string())
            }
            _ => (404, "{\"message\":\"no such thing\"}".into()),
        });
        let mut s = Sandbox::new();
        s.env.extend([("DOCKER_HOST", engine.address.clone()), ("DOCKER_DEFAULT_PLATFORM", variable.into())]);
        s.configure(&format!("image = 'app'\n{key}"));
        let said = s.fails(125, "dual up");
        let request = |start: &str| engine.requests().into_iter().find(|request| request.starts_with(start));
        let (pull, create) = (request("POST /images/create"), request("POST /containers/create"));
        if is_asked_for {
            has(pull.unwrap(), &["platform=linux%2Fs390x"]);
            has(said, &["is for linux/riscv64, not linux/s390x"]);
            assert_eq!(create, None);
        } else {
            has(create.unwrap(), &["platform=linux%2Friscv64"]);
            assert_eq!(pull, None);
        }
    }
}

/// The stand-in is a builder that makes the only platform it can, whatever is asked for.
fn a_build_is_for_the_platform() {
    let s = Sandbox::workspace("");
    let build = format!("echo \"$@\" > ~/asked; exec {} tag {} $4", real("docker").display(), images::node());
    s.program("../bin/docker", &format!("#!/bin/sh\n[ $2 = --help ] && exit\n{build}"));
    s.write("Dockerfile", "FROM scratch");
    s.configure("dockerfile = 'Dockerfile'\nplatform = 'linux/s390x'");
    has(s.ok("dual trust 2>&1"), &["platform   linux/s390x"]);
    let said = s.fails(125, "dual up");
    docker(&["rmi", s.json("dual status --json")["container"].as_str().unwrap()]);
    has(said, &["not linux/s390x"]);
    has(s.read("../home/asked"), &["--platform=linux/s390x"]);
}

fn the_hosts_processes_are_shared_until_that_is_taken_away() {
    let s = Sandbox::workspace("image = 'IMAGE'\nprocesses = 'host'\nroot_setup = 'true'");
    has(s.ok("dual trust 2>&1"), &["processes  host"]);
    for transport in ["direct", "stream", "plain"] {
        let ended = format!("sleep 60 & DUAL_TRANSPORT={transport} node -e \"process.kill($!)\"; wait $! || echo $?");
        assert_eq!(s.ok(&ended), "143");
    }
    let orphan = s.ok("dual run sh -c 'sleep 600 >/dev/null 2>&1 & echo $!'");
    eventually("the orphan on the host", || s.read(&format!("/proc/{orphan}/cmdline")).starts_with("sleep"));
    s.configure("image = 'IMAGE'\nprocesses = 'isolated'");
    has(s.fails(125, "node -v"), &["out of date"]);
    assert_eq!(s.ok("dual up --rebuild; dual run sh -c \"test -e /proc/$$ && echo seen || echo hidden\""), "hidden");
    eventually("the orphan end with its container", || s.read(&format!("/proc/{orphan}/cmdline")).is_empty());
}
