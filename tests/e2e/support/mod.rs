//! The helpers that the end-to-end tests, the soak and the benchmark share.

pub mod data;
pub mod images;
pub mod needs;

pub mod podman;
pub mod remote;
pub mod rig;
pub mod sandbox;
pub mod servers;
pub mod stacks;
pub mod toolbox;
pub mod worktrees;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use needs::real;
pub use sandbox::{Background, Sandbox};

pub const TIMEOUT: Duration = Duration::from_secs(120);

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Runs the real docker CLI on what the tests made, and returns its stdout. The command must succeed.
#[track_caller]
pub fn docker(arguments: &[&str]) -> String {
    try_docker(arguments).unwrap_or_else(|said| panic!("docker {arguments:?}: {said}"))
}

/// Runs the real docker CLI. Returns its stdout, or its stderr if it failed.
pub fn try_docker(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(real("docker")).args(arguments).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_string();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// The socket of an engine that the tests can use, or why there is none.
pub fn engine_socket() -> Result<PathBuf, String> {
    // The search runs on a thread of its own, because it uses docker whether or not the test has declared docker.
    static SOCKET: LazyLock<Result<PathBuf, String>> =
        LazyLock::new(|| std::thread::spawn(find_engine).join().unwrap());
    SOCKET.clone()
}

fn find_engine() -> Result<PathBuf, String> {
    if !cfg!(target_os = "linux") {
        return Err("the test images are made from a Linux host's programs".into());
    }
    needs::find("docker").ok_or("docker is not installed")?;
    let address = try_docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"])?;
    if try_docker(&["version"]).is_err() {
        return Err(format!("no engine answers at {address}"));
    }
    address.strip_prefix("unix://").map(Into::into).ok_or(format!("the engine at {address} is not local"))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(40);
    while !holds() {
        assert!(Instant::now() < deadline, "never saw {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn has(text: impl AsRef<str>, parts: &[&str]) {
    for part in parts {
        assert!(text.as_ref().contains(part), "no {part:?} in:\n{}", text.as_ref());
    }
}
