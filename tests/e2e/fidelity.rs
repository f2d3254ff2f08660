//! The scenarios in `tests/fidelity`, natively and over each transport.

use crate::support::remote::{Far, Remote};
use crate::support::rig::Rig;
use crate::support::sandbox::is_portable;
use crate::support::servers::Proxy;
use crate::support::{Sandbox, has};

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
pub const SCENARIOS: usize = 90;
const SCENARIOS_OVER_PLAIN: usize = 39;

const DIRECT: &str = "--bin ~/.dual/bin --transport direct";
const STREAM: &str = "--bin ~/.dual/bin --transport stream";
const PLAIN: &str = "--bin ~/.dual/bin --transport plain";

/// The scenarios that differ on macOS, and so in a portable build. `docs/transports.md` says why.
fn on_macos() -> &'static [&'static str] {
    if is_portable() { &["streams/unread-stdin-stays"] } else { &[] }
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
    check(&s, STREAM, SCENARIOS, on_macos());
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
    let differing = [&["reach/workspace-dir-on-path"], on_macos()].concat();
    let (mut options, mut total) = (format!("{STREAM} --host-commands"), SCENARIOS + 1);
    if is_portable() {
        // There a host command takes the keyboard at the first key, so these two hold only by chance.
        options += " --skip tty/keys-typed-ahead-stay-for-the-shell --skip tty/pager-gets-the-keys";
        total -= 2;
    }
    check(&s, &options, total, &differing);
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
