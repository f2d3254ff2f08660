//! What a workspace's broker can be asked, and its client.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::wire::{self, Protocol};
use super::{Daemon, StartError, Timeouts};
use crate::common::model::invocation::Invocation;
use crate::common::proto::frames;
use crate::common::proto::link::Killed;
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;

/// The first argument that selects the broker's role. The workspace's id follows.
pub const ROLE: &str = "__broker";

/// A legacy request is one of these in a frame of postcard's, so the order of the variants must stay.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum BrokerRequest {
    /// Close the ports, take nothing new, and end when the last channel has closed.
    Retire,
    /// End now.
    Stop,
    /// Bring the calls and the ports in line with the record.
    Reload { container: String },
    /// The rest of the connection leads to a session in that container. There is no reply.
    Command { container: String },
    /// End the server on that port.
    Kill(u16),
    /// Sync the files now, and again when a byte follows. The sync's `Update`s come in place of a reply.
    Sync {
        container: String,
        /// A call to the host has nobody to show the sync's notices to, so it leaves them for a command.
        is_call: bool,
    },
    /// Fetch what the container has changed, because it is about to be removed. The sync's `Update`s come in place of a
    /// reply.
    LastRound { container: String, ends_commands: bool },
    /// How many bytes of memory that container uses.
    Memory { container: String },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum BrokerReply {
    Done,
    Failed(String),
    /// The broker's link leads to another container than the request names.
    OtherContainer,
    Killed(Killed),
    Memory(Option<u64>),
}

impl Protocol for BrokerRequest {
    type Reply = BrokerReply;

    fn timeout(&self, timeouts: &Timeouts) -> Duration {
        match self {
            Self::Retire | Self::Stop | Self::Memory { .. } => timeouts.answer,
            _ => timeouts.container_answer,
        }
    }

    fn from_legacy(mut bytes: &[u8]) -> Option<Self> {
        // The second half of a frame's header is not UTF-8, so no line of JSON has it.
        if bytes.get(4..frames::HEADER)? != [0xff; 4] {
            return None;
        }
        frames::read_one(&mut bytes).ok()
    }

    fn legacy_reply(reply: &BrokerReply) -> io::Result<Vec<u8>> {
        Ok(frames::encode(reply))
    }
}

/// Its methods block, so a daemon calls them through `spawn_blocking`.
pub struct BrokerClient {
    pub daemon: Daemon,
}

impl BrokerClient {
    /// The client of that build's broker.
    pub fn new(home: &Home, dir: &WorkspaceDir, build: &str) -> Self {
        let daemon = Daemon {
            home: home.clone(),
            role: ROLE,
            workspace_id: Some(dir.id.clone()),
            socket: dir.broker_socket(build),
            lock: dir.broker_lock(build),
            log: dir.log("broker"),
            timeouts: Timeouts::default(),
        };
        Self { daemon }
    }

    /// As `reload`, but it first starts the broker if need be.
    pub fn start_and_reload(&self, container: &str, invocation: &Invocation) -> Result<BrokerReply, StartError> {
        self.daemon.ask_or_start(invocation, self.daemon.timeouts.start, || match self.reload(container)? {
            BrokerReply::OtherContainer => {
                self.daemon.ask_blocking(&BrokerRequest::Stop)?;
                Err(io::Error::other("the broker's link leads to another container"))
            }
            reply => Ok(reply),
        })
    }

    pub fn reload(&self, container: &str) -> io::Result<BrokerReply> {
        self.daemon.ask_blocking(&BrokerRequest::Reload { container: container.into() })
    }

    pub fn memory(&self, container: &str) -> io::Result<BrokerReply> {
        self.daemon.ask_blocking(&BrokerRequest::Memory { container: container.into() })
    }

    pub fn kill(&self, port: u16) -> io::Result<BrokerReply> {
        self.daemon.ask_blocking(&BrokerRequest::Kill(port))
    }
}

/// The socket of a broker of any build.
pub struct AnyBroker(pub PathBuf);

impl AnyBroker {
    pub fn all(dir: &WorkspaceDir) -> impl Iterator<Item = Self> {
        dir.broker_sockets().map(Self)
    }

    /// Sends a request that a stream follows.
    pub fn open(&self, request: &BrokerRequest) -> io::Result<UnixStream> {
        wire::send_bytes(&self.0, &wire::line(request)?)
    }

    /// Has the broker carry out `Retire`, `Stop` or `Reload`. A broker that has ended has nothing left to do.
    pub fn tell(&self, request: &BrokerRequest) -> io::Result<()> {
        let timeout = request.timeout(&Timeouts::default());
        let reply = match self.open(request).and_then(|connection| wire::read_reply(connection, timeout)) {
            // A legacy broker hangs up on JSON.
            Err(error) if wire::has_hung_up(&error) => self.ask_legacy(request, timeout),
            reply => reply,
        };
        match reply {
            Ok(BrokerReply::Failed(cause)) => Err(io::Error::other(cause)),
            Err(error) if !wire::is_absent(&error) => Err(error),
            _ => Ok(()),
        }
    }

    fn ask_legacy(&self, request: &BrokerRequest, timeout: Duration) -> io::Result<BrokerReply> {
        let mut connection = wire::send_bytes(&self.0, &frames::encode(request))?;
        wire::limit_reads(&connection, timeout);
        frames::read_one(&mut connection)
    }
}
