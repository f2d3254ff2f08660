//! The standby: a sleeping child of a daemon, which starts the daemon again if it is killed.
//!
//! A broker or a publisher has one while it has ports on the host, because servers go on running, and no command may
//! come to start another. The standby has the daemon's whole environment, so the new daemon has the same logins.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use super::{Daemon, detached_command, misused, publisher};
use crate::common::model::file_id::FileId;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report::{Context, Result};
use crate::common::sys::process;
use crate::host::state::{Home, programs};

/// The first argument that selects the standby's role. The daemon's kind and workspace's id follow. The kind has no leading
/// underscores, so that a search for the daemon's command line does not find its standby.
pub const ROLE: &str = "__standby";
/// The pause keeps a daemon that crashes at its start from taking a whole core.
const RESTART_PAUSE: Duration = Duration::from_millis(50);

/// Dropping this ends the standby, and so tells a daemon's orderly end from its death.
pub struct Standby(Child);

impl Standby {
    pub fn start(daemon: &Daemon) -> io::Result<Self> {
        let mut command = detached_command(&daemon.home, &[ROLE, daemon.kind()]);
        command.args(&daemon.workspace_id).stdin(Stdio::piped()).spawn().map(Self)
    }

    /// Has the daemon started again even after an orderly end.
    pub fn take_over_at_exit(self) {
        std::mem::forget(self);
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        // A daemon that panics is started again, like one that is killed.
        if !std::thread::panicking() {
            self.0.kill().and_then(|()| self.0.wait()).or_log("end the standby");
        }
    }
}

/// Waits for the end of stdin, which is a pipe that only the daemon holds.
pub fn main(invocation: &Invocation) -> Result<()> {
    let [_, kind, id] = invocation.arguments() else { return Err(misused(ROLE)) };
    let (home, own_binary) = (Home::locate(invocation)?, FileId::of(&programs::own_binary()));
    process::set_name("dual");
    io::copy(&mut io::stdin(), &mut io::sink()).context("wait for the daemon")?;
    std::thread::sleep(RESTART_PAUSE);
    let role = format!("__{}", kind.display());
    let binary = match FileId::of(&home.binary()) {
        installed if installed == own_binary => programs::own_binary(),
        // After an upgrade, the installed build's publisher takes over. Each build has a broker of its own, and a new one of
        // this outdated build would retire the current one.
        Some(_) if role == publisher::ROLE => home.binary(),
        _ => return Ok(()),
    };
    let mut restart = std::process::Command::new(binary);
    Err(restart.arg0("dual").arg(role).arg(id).stdin(Stdio::null()).exec()).context("start the daemon again")
}
