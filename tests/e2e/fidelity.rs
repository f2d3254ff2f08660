//! The scenarios in `tests/fidelity`, natively and over each transport.

use crate::support::remote::{Far, Remote};
use crate::support::rig::Rig;
use crate::support::servers::Proxy;
use crate::support::{Sandbox, has, sandbox};

tests! {
    needs ["engine", "python3", "make"];
    the_scenarios_hold_natively "matrix",
    direct_is_as_native,
    direct_is_as_native_in_the_host_image "matrix",
    stream_is_as_native_through_tcp,
    stream_is_as_native_on_a_desktop_engine "root" "bindfs",
    direct_is_as_native_under_the_seccomp_filter "matrix",
    a_host_command_is_as_native,
    stream_is_as_native_in_a_pod "root" "cluster" "git",
    stream_is_as_native_over_ssh "root" "ssh" "git",
    plain_carries_what_it_can,
    plain_carries_what_it_can_in_the_host_image,
}

/// The counts are fixed here, so that a scenario cannot drop out unnoticed.
pub const SCENARIOS: usize = 89;
const SCENARIOS_OVER_PLAIN: usize = 39;

const DIRECT: &str = "--bin ~/.dual/bin --transport direct";
const STREAM: &str = "--bin ~/.dual/bin --transport stream";
const PLAIN: &str = "--bin ~/.dual/bin --transport plain";
const PIPE_IS_READ_AHEAD: &str = "streams/unread-stdin-stays";

/// These scenarios, if the build under test is a portable one. `docs/transports.md` says why each differs on macOS.
fn on_macos<'a>(differing: &'a [&'a str]) -> &'a [&'a str] {
    if sandbox::is_portable() { differing } else { &[] }
}

/// Runs `total` scenarios. Those in `differing` must fail, and all others must hold.
pub fn check(s: &Sandbox, options: &str, total: usize, differing: &[&str]) {
    s.copy("tests/fidelity", "../fidelity");
    let differs: String = differing.iter().map(|name| format!(" --differs {name}")).collect();
    let report = s.ok(&format!("../fidelity/run {options}{differs}"));
    assert_eq!(report.lines().last().unwrap(), format!("{} of {total} as native", total - differing.len()));
}

fn the_scenarios_hold_natively() {
    check(&Sandbox::empty(), "--native", SCENARIOS, &[]);
}

fn direct_is_as_native() {
    check(&Sandbox::workspace("image = 'IMAGE'"), DIRECT, SCENARIOS, &[]);
}

fn direct_is_as_native_in_the_host_image() {
    check(&Sandbox::workspace(""), DIRECT, SCENARIOS, &[]);
}

fn stream_is_as_native_through_tcp() {
    let (mut s, proxy) = (Sandbox::workspace("image = 'IMAGE'"), Proxy::start());
    s.use_engine(&proxy.address);
    check(&s, STREAM, SCENARIOS, on_macos(&[PIPE_IS_READ_AHEAD]));
    assert_eq!(s.json("dual status --json")["transport"], "stream");
}

fn stream_is_as_native_on_a_desktop_engine() {
    let mut s = Sandbox::workspace("image = 'IMAGE'");
    let _rig = Rig::start(&mut s);
    // The rig does not share /tmp, so TMPDIR is in a shared directory, as it is on a Mac with Docker Desktop.
    s.env.insert("TMPDIR", s.ok("mkdir ../tmp; cd ../tmp; pwd"));
    check(&s, STREAM, SCENARIOS, &[]);
    assert_eq!(s.json("dual status --json")["transport"], "stream");
}

fn direct_is_as_native_under_the_seccomp_filter() {
    check(&Sandbox::workspace("image = 'IMAGE'\nhost_ports = 'auto'"), DIRECT, SCENARIOS, &[]);
}

/// `node` is routed, and in the container it is a stub that calls the host, so each scenario crosses twice.
fn a_host_command_is_as_native() {
    let s = Sandbox::workspace("image = 'IMAGE'\nhost_commands = ['node']");
    // A host command's PATH has no directory that the container can write.
    let always = ["reach/workspace-dir-on-path"];
    let portable =
        on_macos(&[PIPE_IS_READ_AHEAD, "tty/keys-typed-ahead-stay-for-the-shell", "tty/pager-gets-the-keys"]);
    check(&s, &format!("{STREAM} --host-commands"), SCENARIOS + 1, &[&always, portable].concat());
}

fn stream_is_as_native_in_a_pod() {
    let s = Remote::new(Far::Pod, "[kubernetes]\ncredentials = true");
    check_with_synced_files(&s, &["files/tmp-is-shared", "identity/groups"]);
}

fn stream_is_as_native_over_ssh() {
    check_with_synced_files(&Remote::new(Far::Ssh, ""), &["files/tmp-is-shared"]);
}

/// The manual must tell the user about each scenario that differs.
fn check_with_synced_files(s: &Sandbox, differing: &[&str]) {
    has(include_str!("../../docs/remote.md"), differing);
    check(s, STREAM, SCENARIOS, differing);
}

fn plain_carries_what_it_can() {
    check(&Sandbox::workspace("image = 'IMAGE'"), PLAIN, SCENARIOS_OVER_PLAIN, &[]);
}

fn plain_carries_what_it_can_in_the_host_image() {
    check(&Sandbox::workspace("image = 'host'"), PLAIN, SCENARIOS_OVER_PLAIN, &[]);
}
