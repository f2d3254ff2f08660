//! Talks to a workspace's publisher, and starts one where there is none. It may be of another build, so
//! a request is one byte, and the answer a line of JSON.

use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::daemon;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::sys::sockets;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, programs};

/// The first argument that selects the publisher's role. The workspace's directory follows.
pub const ROLE: &str = "__publisher";
/// After the workspace's id, it makes the publisher's id with the router.
pub const ID_SUFFIX: &str = "+docker";
const TIMEOUT: Duration = Duration::from_secs(20);

/// The ports as the publisher last saw them.
pub const LIST: u8 = b'l';
/// The same, once the router and the broker have them as they are now.
pub const REFRESH: u8 = b'r';
pub const STOP: u8 = b's';

/// A port of one of the workspace's own containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// On the workspace's localhost.
    pub port: u16,
    /// Where the engine has it on the host.
    pub on_host: u16,
}

pub fn socket(home: &Home, dir: &WorkspaceDir) -> PathBuf {
    home.sockets().join(format!("publisher-{}.sock", dir.hash()))
}

/// It is there from when a publisher has ports until it ends for want of them.
pub fn marker(dir: &WorkspaceDir) -> PathBuf {
    dir.directory.join("publishes")
}

pub fn ask(home: &Home, dir: &WorkspaceDir, request: u8) -> io::Result<Vec<Published>> {
    let mut socket = sockets::connect(&socket(home, dir))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(&[request])?;
    Ok(serde_json::from_reader(BufReader::new(socket))?)
}

/// Returns once the ports of the workspace's containers answer.
pub fn refresh(home: &Home, root: &Path, invocation: &Invocation) -> io::Result<()> {
    let (dir, deadline) = (WorkspaceDir::of(home, root), Instant::now() + TIMEOUT);
    let mut next_start = Instant::now();
    loop {
        match ask(home, &dir, REFRESH) {
            Ok(_) => return Ok(()),
            Err(error) if Instant::now() > deadline => return Err(error),
            Err(_) if Instant::now() >= next_start => {
                let mut command = daemon::command(&programs::own_binary(), home, &[ROLE]);
                command.arg(root).env_clear().envs(invocation.environment.iter().cloned()).env("DUAL_HOME", &home.root);
                invocation.aim_at_engine(&mut command);
                // Waiting fails for a caller that ignores SIGCHLD.
                let _ = command.spawn()?.wait();
                next_start = Instant::now() + Duration::from_millis(500);
            }
            Err(_) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

/// After a reboot, the engine starts containers again and nothing starts their publisher.
pub fn revive(home: &Home, root: &Path, invocation: &Invocation) {
    let dir = WorkspaceDir::of(home, root);
    if marker(&dir).exists() && sockets::connect(&socket(home, &dir)).is_err() {
        refresh(home, root, invocation).or_log("start the publisher");
    }
}
