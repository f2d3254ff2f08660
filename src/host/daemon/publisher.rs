//! What a workspace's publisher can be asked, and its client. One publisher serves the commands of every build, until
//! the installed build needs it to take up a change.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use super::wire::{self, Protocol};
use super::{Daemon, StartError, Timeouts};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, files};

/// The first argument that selects the publisher's role. The workspace's id follows.
pub const ROLE: &str = "__publisher";
/// The publisher's id as a member of the router is its workspace's id with this suffix.
pub const ID_SUFFIX: &str = "+docker";

/// A legacy request is one byte.
const LEGACY_REQUESTS: [(u8, PublisherRequest); 3] =
    [(b'l', PublisherRequest::List), (b'r', PublisherRequest::Refresh), (b's', PublisherRequest::Stop)];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum PublisherRequest {
    /// Reply with the ports as the publisher last saw them.
    List,
    /// Ask the engine for the ports, and reply once the router and the broker have them.
    Refresh,
    /// Close the ports, and end.
    Stop,
    /// End, because another publisher takes over.
    Retire,
    /// Let the stack reach these servers of the workspace's, for as long as this connection is open. The reply comes once
    /// it does.
    Servers(Vec<Published>),
    /// Serve the stack's guarded socket, at least for as long as this connection is open.
    Socket,
    /// Reply with whether a sibling's container has this address.
    IsASiblings(IpAddr),
    /// Reply with the id of the publisher's build.
    Build,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum PublisherReply {
    Ports(Vec<Published>),
    Failed(String),
    /// The socket's path on the engine's machine, unless dual has no supervisor for that machine.
    Socket(Option<PathBuf>),
    Build(String),
    Verdict(bool),
    /// A legacy publisher takes any line of JSON for `List`, and sends the bare list.
    #[serde(untagged)]
    Legacy(Vec<Published>),
}

/// A port of one of the workspace's own containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// The number on the workspace's localhost.
    pub port: u16,
    /// The number under which the engine has the port on the host.
    pub on_host: u16,
}

/// The file in which a publisher leaves the fixed ports of its stack, for the router.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StackPorts {
    pub root: PathBuf,
    /// Each port on the workspace's localhost, with the port inside its container.
    pub ports: BTreeMap<u16, u16>,
}

impl StackPorts {
    pub fn read(dir: &WorkspaceDir) -> Option<Self> {
        match files::read_json(&dir.stack_ports()) {
            Err(error) if files::is_absence(&error) => None,
            read => read.or_log("read the stack's ports"),
        }
    }

    /// Returns whether the file has changed.
    pub fn save(self, dir: &WorkspaceDir) -> crate::host::state::Result<bool> {
        let new = if self.ports.is_empty() { None } else { Some(self) };
        if Self::read(dir) == new {
            return Ok(false);
        }
        match new {
            Some(new) => files::write_json(&dir.stack_ports(), &new)?,
            None => files::remove(&dir.stack_ports())?,
        }
        Ok(true)
    }
}

impl Protocol for PublisherRequest {
    type Reply = PublisherReply;

    fn timeout(&self, timeouts: &Timeouts) -> Duration {
        if *self == Self::Socket { timeouts.start } else { timeouts.engine_answer }
    }

    fn from_legacy(bytes: &[u8]) -> Option<Self> {
        LEGACY_REQUESTS.into_iter().find(|(byte, _)| bytes == [*byte]).map(|(_, request)| request)
    }

    fn legacy_reply(reply: &PublisherReply) -> io::Result<Vec<u8>> {
        match reply {
            PublisherReply::Ports(ports) | PublisherReply::Legacy(ports) => wire::line(ports),
            _ => Ok(Vec::new()),
        }
    }
}

/// The async method is for daemons, and the blocking ones are for commands.
pub struct PublisherClient {
    pub daemon: Daemon,
}

impl PublisherClient {
    pub fn new(home: &Home, dir: &WorkspaceDir) -> Self {
        let daemon = Daemon {
            home: home.clone(),
            role: ROLE,
            workspace_id: Some(dir.id.clone()),
            socket: dir.publisher_socket(),
            lock: dir.publisher_lock(),
            log: dir.log("publisher"),
            timeouts: Timeouts::default(),
        };
        Self { daemon }
    }

    pub async fn list(&self) -> io::Result<Vec<Published>> {
        ports_in(self.daemon.ask(&PublisherRequest::List).await)
    }

    /// Returns the connection that keeps the servers announced, or `None` if no publisher runs.
    pub async fn announce(&self, servers: Vec<Published>) -> io::Result<Option<UnixStream>> {
        let mut connection = match self.daemon.connect().await {
            Err(error) if wire::is_absent(&error) => return Ok(None),
            connection => connection?,
        };
        ports_in(self.daemon.ask_on(&mut connection, &PublisherRequest::Servers(servers)).await)?;
        Ok(Some(connection))
    }

    /// Returns the path of the stack's guarded socket, and the connection that keeps it there.
    pub async fn lease_socket(&self) -> io::Result<(Option<PathBuf>, UnixStream)> {
        let mut connection = self.daemon.connect().await?;
        match self.daemon.ask_on(&mut connection, &PublisherRequest::Socket).await? {
            PublisherReply::Socket(path) => Ok((path, connection)),
            PublisherReply::Failed(cause) => Err(io::Error::other(cause)),
            _ => Err(wire::unexpected_reply()),
        }
    }

    pub async fn is_a_siblings(&self, address: IpAddr) -> io::Result<bool> {
        match self.daemon.ask(&PublisherRequest::IsASiblings(address)).await? {
            PublisherReply::Verdict(verdict) => Ok(verdict),
            PublisherReply::Failed(cause) => Err(io::Error::other(cause)),
            _ => Err(wire::unexpected_reply()),
        }
    }

    /// Has a publisher of another build end, if `is_installed` says that this build is the one to take over.
    pub fn retire_other_build(&self, build: &str, is_installed: impl FnOnce() -> bool) -> io::Result<()> {
        let request = match self.daemon.ask_blocking(&PublisherRequest::Build) {
            Ok(PublisherReply::Build(theirs)) if theirs == build => return Ok(()),
            Ok(PublisherReply::Legacy(_)) => PublisherRequest::Stop,
            // A publisher hangs up on a request that it does not know.
            Err(error) if !wire::has_hung_up(&error) => return ports_in(Err(error)).map(drop),
            _ => PublisherRequest::Retire,
        };
        if is_installed() { ports_in(self.tell(request)).map(drop) } else { Ok(()) }
    }

    pub fn list_blocking(&self) -> io::Result<Vec<Published>> {
        ports_in(self.daemon.ask_blocking(&PublisherRequest::List))
    }

    /// Returns once the ports of the workspace's containers answer. It starts the publisher if need be.
    pub fn refresh(&self, invocation: &Invocation) -> Result<(), StartError> {
        if let Some(directory) = self.daemon.lock.parent() {
            files::private_directory(directory).map_err(io::Error::other)?;
        }
        let timeout = self.daemon.timeouts.engine_answer;
        match self.daemon.ask_or_start(invocation, timeout, || self.tell(PublisherRequest::Refresh))? {
            PublisherReply::Failed(cause) => Err(StartError::Failed(cause)),
            _ => Ok(()),
        }
    }

    /// Returns once the publisher has closed its ports.
    pub fn stop(&self) -> io::Result<()> {
        ports_in(self.tell(PublisherRequest::Stop)).map(drop)
    }

    /// Repeats the request as its byte if the publisher turns out to be a legacy one.
    fn tell(&self, request: PublisherRequest) -> io::Result<PublisherReply> {
        let reply = self.daemon.ask_blocking(&request)?;
        match (&reply, LEGACY_REQUESTS.into_iter().find(|(_, known)| *known == request)) {
            (PublisherReply::Legacy(_), Some((byte, _))) => {
                let connection = wire::send_bytes(&self.daemon.socket, &[byte])?;
                wire::read_reply(connection, request.timeout(&self.daemon.timeouts))
            }
            _ => Ok(reply),
        }
    }
}

/// A publisher that does not run has no ports. Nor has one that hangs up, because it does so only as it ends.
fn ports_in(reply: io::Result<PublisherReply>) -> io::Result<Vec<Published>> {
    match reply {
        Ok(PublisherReply::Ports(ports) | PublisherReply::Legacy(ports)) => Ok(ports),
        Ok(PublisherReply::Failed(cause)) => Err(io::Error::other(cause)),
        Ok(_) => Err(wire::unexpected_reply()),
        Err(error) if wire::is_absent(&error) || wire::has_hung_up(&error) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
