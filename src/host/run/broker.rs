//! What commands need of a workspace's broker.

use std::io;
use std::os::unix::net::UnixStream;

use super::{Result, RunError};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::common::proto::link::Killed;
use crate::host::config::TrustedWorkspace;
use crate::host::daemon::broker::{AnyBroker, BrokerClient, BrokerReply, BrokerRequest};
use crate::host::daemon::{Presence, StartError};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, programs};
use crate::host::target::bundle::build_id;

/// The client of this build's broker.
pub fn client(home: &Home, dir: &WorkspaceDir) -> BrokerClient {
    BrokerClient::new(home, dir, &build_id())
}

/// A command that finds the broker `Confined` must go through `ensure`, which replaces that broker.
pub fn presence(workspace: &TrustedWorkspace) -> Presence {
    client(&workspace.home, &workspace.dir).daemon.presence()
}

/// Whether the workspace has a broker of that build, even one that does not listen yet.
pub fn runs(dir: &WorkspaceDir, build: &str) -> bool {
    BrokerClient::new(&dir.home, dir, build).daemon.presence() != Presence::Absent
}

/// The connection leads to a session. The broker closes it unless its link leads to the record's container.
pub fn open_command(dir: &WorkspaceDir, record: &Record) -> io::Result<UnixStream> {
    send(dir, &BrokerRequest::Command { container: record.id.clone() })
}

/// Returns once this build's broker has a link to the container, and its ports are open.
pub fn ensure(home: &Home, dir: &WorkspaceDir, record: &Record, invocation: &Invocation) -> Result<()> {
    match client(home, dir).start_and_reload(&record.id, invocation) {
        Ok(BrokerReply::Done) => Ok(()),
        Ok(BrokerReply::Failed(cause)) => Err(RunError::Ports(cause)),
        Ok(_) => Err(RunError::OtherVersion),
        Err(StartError::Failed(cause)) => Err(RunError::Unreachable(cause)),
        Err(StartError::Io(error)) => Err(RunError::NoBroker(error)),
    }
}

pub fn kill(workspace: &TrustedWorkspace, port: u16) -> Result<Killed> {
    match client(&workspace.home, &workspace.dir).kill(port).map_err(RunError::NoBroker)? {
        BrokerReply::Killed(killed) => Ok(killed),
        BrokerReply::Failed(cause) => Err(RunError::Unreachable(cause)),
        _ => Err(RunError::OtherVersion),
    }
}

/// How many bytes of memory the record's container uses, if its supervisor can tell.
pub fn memory(dir: &WorkspaceDir, record: &Record) -> io::Result<Option<u64>> {
    let reply = client(&dir.home, dir).memory(&record.id)?;
    Ok(if let BrokerReply::Memory(bytes) = reply { bytes } else { None })
}

/// Starts a broker in place of one that has died, and does not wait until it is ready.
pub fn revive(workspace: &TrustedWorkspace, invocation: &Invocation) {
    let broker = client(&workspace.home, &workspace.dir).daemon;
    broker.command(&programs::own_binary(), invocation).status().or_log("start the broker");
}

/// Ends the workspace's brokers of every build, and with them their commands and ports.
pub fn stop(dir: &WorkspaceDir) {
    for broker in AnyBroker::all(dir) {
        broker.tell(&BrokerRequest::Stop).or_log("stop the broker");
    }
}

/// Sends a request that a stream follows.
pub(super) fn send(dir: &WorkspaceDir, request: &BrokerRequest) -> io::Result<UnixStream> {
    client(&dir.home, dir).daemon.send_blocking(request)
}
