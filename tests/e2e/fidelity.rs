//! The scenarios in `tests/fidelity`, natively and over each transport.

use crate::support::remote::{Far, Remote};
use crate::support::rig::Rig;
use crate::support::servers::Proxy;
use crate::support::{Sandbox, has};

tests! {
    needs ["engine", "python3", "make"];
    the_scenarios_hold_natively,
    direct_is_as_native,
    direct_is_as_native_in_the_host_image,
    stream_is_as_native_through_tcp,
    stream_is_as_native_on_a_desktop_engine "root" "bindfs",
    direct_is_as_native_under_the_seccomp_filter,
    a_host_command_is_as_native,
    stream_is_as_native_in_a_pod "root" "cluster" "git",
    stream_is_as_native_over_ssh "root" "ssh" "git",
    plain_carries_what_it_can,
    plain_carries_what_it_can_in_the_host_image,
}

/// The scenarios have deadlines, and each set already runs three at a time.
static ALONE: std::sync::Mutex<()> = std::sync::Mutex::new(());

fn scenarios(s: &Sandbox, options: &str, counts: [u32; 2]) {
    let _turn = ALONE.lock();
    s.copy("tests/fidelity", "../fidelity");
    for (file, count) in ["cases.py", "more_cases.py"].into_iter().zip(counts) {
        has(
            s.ok(&format!("../fidelity/run --cases ../fidelity/{file} {options}")),
            &[&format!("{count} of {count} as native")],
        );
    }
}

fn the_scenarios_hold_natively() {
    scenarios(&Sandbox::empty(), "--native", [54, 32]);
}

fn direct_is_as_native() {
    scenarios(&Sandbox::workspace("image = 'IMAGE'"), "--bin ~/.dual/bin --transport direct", [54, 32]);
}

fn direct_is_as_native_in_the_host_image() {
    scenarios(&Sandbox::workspace(""), "--bin ~/.dual/bin --transport direct", [54, 32]);
}

fn stream_is_as_native_through_tcp() {
    let (mut s, proxy) = (Sandbox::workspace("image = 'IMAGE'"), Proxy::start());
    s.use_engine(&proxy.address);
    scenarios(&s, "--bin ~/.dual/bin --transport stream", [54, 32]);
    assert_eq!(s.json("dual status --json")["transport"], "stream");
}

fn stream_is_as_native_on_a_desktop_engine() {
    let mut s = Sandbox::workspace("image = 'IMAGE'");
    let _rig = Rig::start(&mut s);
    // As on a Mac with Docker Desktop. The rig's /tmp is its own.
    s.env.insert("TMPDIR", s.ok("mkdir ../tmp; cd ../tmp; pwd"));
    scenarios(&s, "--bin ~/.dual/bin --transport stream", [54, 32]);
    assert_eq!(s.json("dual status --json")["transport"], "stream");
}

fn direct_is_as_native_under_the_seccomp_filter() {
    scenarios(
        &Sandbox::workspace("image = 'IMAGE'\nhost_ports = 'auto'"),
        "--bin ~/.dual/bin --transport direct",
        [54, 32],
    );
}

/// `node` is routed, and in the container it is a stub, so each scenario crosses twice.
fn a_host_command_is_as_native() {
    let (s, _turn) = (Sandbox::workspace("image = 'IMAGE'\nhost_commands = ['node']"), ALONE.lock());
    s.copy("tests/fidelity", "../fidelity");
    let run = |file: &str| {
        s.sh(&format!("../fidelity/run --cases ../fidelity/{file} --bin ~/.dual/bin --transport stream")).stdout
    };
    // A host command's PATH has nothing that the container can write.
    has(run("cases.py"), &["FAIL reach/workspace-dir-on-path", "53 of 54 as native"]);
    has(run("more_cases.py"), &["32 of 32 as native"]);
    has(run("call_cases.py"), &["1 of 1 as native"]);
}

fn stream_is_as_native_in_a_pod() {
    on_a_copy(&Remote::new(Far::Pod, "[kubernetes]\ncredentials = true"));
}

fn stream_is_as_native_over_ssh() {
    on_a_copy(&Remote::new(Far::Ssh, ""));
}

/// All hold but those that the manual lists.
fn on_a_copy(s: &Sandbox) {
    let (manual, _turn) = (include_str!("../../docs/remote.md"), ALONE.lock());
    s.copy("tests/fidelity", "../fidelity");
    for (file, count) in [("cases.py", 54), ("more_cases.py", 32)] {
        let run = format!("../fidelity/run --cases ../fidelity/{file} --bin ~/.dual/bin --transport stream");
        let said = s.sh(&run).stdout;
        for failure in said.split("FAIL ").skip(1) {
            let name = failure.lines().next().unwrap();
            // Some cases write one file from both sides at once, and whichever command is next reports that.
            if failure.contains("dual: warning: conflict") {
                has(s.ok(&format!("{run} --only {name}")), &["as native"]);
            } else {
                assert!(manual.contains(&format!("`{name}`")), "{said}");
            }
        }
        has(said, &[&format!("of {count} as native")]);
    }
}

fn plain_carries_what_it_can() {
    scenarios(&Sandbox::workspace("image = 'IMAGE'"), "--bin ~/.dual/bin --transport plain", [31, 8]);
}

fn plain_carries_what_it_can_in_the_host_image() {
    scenarios(&Sandbox::workspace("image = 'host'"), "--bin ~/.dual/bin --transport plain", [31, 8]);
}
