//! Talks to a workspace's broker, and starts one where there is none.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Result, RunError, daemon};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::common::proto::frames;
use crate::common::proto::link::Killed;
use crate::common::sys::sockets;
use crate::host::config::TrustedWorkspace;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, programs};
use crate::host::target::bundle::build_id;

/// The first argument that selects the broker's role. The workspace's id follows.
pub const ROLE: &str = "__broker";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// Another broker may be on its way out, or still making its link.
const START_TIMEOUT: Duration = Duration::from_secs(90);

/// The first frame on the broker's socket. The first three keep their bytes in every version, as they
/// go to brokers of other builds.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Let go of the ports, take nothing new, and end when the last channel has closed.
    Retire,
    /// End now.
    Stop,
    /// Bring the calls and the ports in line with the record.
    Reload { container: String },
    /// What follows is for a session in that container.
    Command { container: String },
    /// End the server on that port.
    Kill(u16),
    /// Bring the files in step, now and when a byte follows. The answers are the sync's `Update`s.
    Sync {
        container: String,
        /// A call to the host has nobody to tell, so it leaves the notices for a command.
        is_call: bool,
    },
    /// Fetch what the container has changed, because it is about to be removed. The answers are the sync's `Update`s.
    LastRound { container: String, ends_commands: bool },
}

/// The answer to all but `Command`, `Sync` and `LastRound`, once it is done.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Failed(String),
    OtherContainer,
    Killed(Killed),
}

/// The broker closes it unless it has a link to this container.
pub fn open_command(dir: &WorkspaceDir, record: &Record) -> io::Result<UnixStream> {
    send(&dir.broker_socket(&build_id()), &Request::Command { container: record.id.clone() })
}

/// Returns once this build's broker has a link to the container, and its ports are open.
pub fn ensure(home: &Home, dir: &WorkspaceDir, record: &Record, invocation: &Invocation) -> Result<()> {
    let (socket, deadline) = (dir.broker_socket(&build_id()), Instant::now() + START_TIMEOUT);
    loop {
        match ask(&socket, &Request::Reload { container: record.id.clone() }) {
            Ok(Reply::Done | Reply::Killed(_)) => return Ok(()),
            Ok(Reply::Failed(cause)) => return Err(RunError::Ports(cause)),
            Err(error) if Instant::now() > deadline => return Err(RunError::NoBroker(error)),
            Ok(Reply::OtherContainer) => drop(ask(&socket, &Request::Stop)),
            Err(_) => {
                let said = command(home, dir, invocation).stderr(Stdio::piped()).spawn().and_then(|mut child| {
                    let said = child.stderr.take().map(io::read_to_string).transpose();
                    // It fails only for a caller that ignores SIGCHLD.
                    let _ = child.wait();
                    said
                });
                match said.map_err(RunError::NoBroker)?.filter(|said| !said.is_empty()) {
                    Some(cause) => return Err(RunError::Unreachable(cause)),
                    None if sockets::connect(&socket).is_err() => std::thread::sleep(Duration::from_millis(20)),
                    None => {}
                }
            }
        }
    }
}

pub fn kill(workspace: &TrustedWorkspace, port: u16) -> Result<Killed> {
    match ask(&workspace.dir.broker_socket(&build_id()), &Request::Kill(port)).map_err(RunError::NoBroker)? {
        Reply::Killed(killed) => Ok(killed),
        Reply::Failed(cause) => Err(RunError::Unreachable(cause)),
        Reply::Done | Reply::OtherContainer => Err(RunError::OtherVersion),
    }
}

/// Replaces a broker that has died, without waiting for the new one.
pub fn revive(workspace: &TrustedWorkspace, invocation: &Invocation) {
    command(&workspace.home, &workspace.dir, invocation).status().or_log("start the broker");
}

/// Ends the workspace's brokers of every build, and with them their commands and ports.
pub fn stop(dir: &WorkspaceDir) {
    dir.broker_sockets().for_each(|socket| drop(ask(&socket, &Request::Stop)));
    dir.stop_forwarder();
}

pub fn ask(socket: &Path, request: &Request) -> io::Result<Reply> {
    let mut socket = send(socket, request)?;
    let is_quick = matches!(request, Request::Retire | Request::Stop);
    socket.set_read_timeout(Some(if is_quick { ANSWER_TIMEOUT } else { ANSWER_TIMEOUT * 3 }))?;
    frames::read_one(&mut socket)
}

pub(super) fn send(socket: &Path, request: &Request) -> io::Result<UnixStream> {
    let mut socket = sockets::connect(socket)?;
    socket.write_all(&frames::encode(request))?;
    Ok(socket)
}

/// It leaves a child to be the broker, which closes stderr once it is ready, or says there why it is not.
fn command(home: &Home, dir: &WorkspaceDir, invocation: &Invocation) -> Command {
    let mut command = daemon::command(&programs::own_binary(), home, &[ROLE, &dir.id]);
    invocation.aim_at_engine(&mut command);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_goes_to_other_builds_keeps_its_bytes() {
        let frame = |variant: u8| [1, 0, 0, 0, 255, 255, 255, 255, variant];
        assert_eq!([frames::encode(&Request::Retire), frames::encode(&Request::Stop)], [frame(0), frame(1)]);
        assert_eq!(frames::encode(&Request::Reload { container: "a".into() })[8..], [2, 1, b'a']);
        assert_eq!(frames::encode(&Reply::Done), frame(0));
    }
}
