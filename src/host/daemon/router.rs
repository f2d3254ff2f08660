//! What the router can be asked, and its client. One router serves the brokers and publishers of every build.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use super::wire::{self, Protocol};
use super::{Daemon, Timeouts};
use crate::common::model::invocation::inode;
use crate::common::proto::link::Server;
use crate::host::state::Home;

/// The first argument that selects the router's role.
pub const ROLE: &str = "__router";

/// After `Join`, the router sends this byte to ask for a scan of the member's ports.
pub const SCAN: u8 = b'?';
/// The member has published what its scan found.
pub const SCANNED: u8 = b'!';
/// The member is leaving in good order. One that hangs up without this byte was killed.
pub const LEAVING: u8 = b'.';

#[derive(Debug, Serialize, Deserialize)]
pub enum RouterRequest {
    /// The member's ports are open for as long as this connection is. The reply is `Done`.
    Join {
        member: MemberInfo,
        /// The member has just started, so a router of another build may be an outdated one.
        is_new: bool,
    },
    /// Open these ports and close the member's others. The reply is `Ports`.
    Publish { id: String, publication: Publication },
    /// Have the member scan its ports. The reply is `Ports`.
    Ports { id: String },
    /// The reply says whether and how to make a connection for the member's container.
    Call(Call),
    /// The reply says whether the router holds that port on the host.
    Holds { port: u16 },
    /// Read the workspace's `StackPorts` again. The reply is `Done`.
    StackChanged { id: String },
    /// The workspace's members have no more claim to any port. The reply is `Done`.
    Forget { id: String },
    /// Close the ports, and end when the last connection has. The members then join the next router.
    Retire,
}

/// The variants have no tags, because legacy members expect the bare values.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RouterReply {
    Done,
    Ports(Vec<Port>),
    Verdict(bool),
    NotAMember {
        unknown_id: String,
    },
    /// Make the `Call` again with its `Parties`, because more than one server could answer it.
    Contested {
        /// The router has the port on the host, so no other program has.
        is_held: bool,
        /// A workspace has the port. If none has, only a host program can answer.
        has_claims: bool,
    },
    /// Make the `Call` to this port of 127.0.0.1.
    Through {
        port: u16,
    },
}

/// A connection that a broker is about to make from port `from`, for a client in its container that asked for port `to`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub from: u16,
    pub to: u16,
    /// The client's `connect` is still being held.
    pub can_refuse: bool,
    /// The broker understands replies other than a `Verdict`, which one of an earlier build does not.
    #[serde(default)]
    pub can_tell_more: bool,
    /// The engine's number for the port, if the workspace's own stack publishes the port.
    #[serde(default)]
    pub on_host: Option<u16>,
    #[serde(default)]
    pub parties: Option<Parties>,
}

/// The processes at the two ends of a `Call`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parties {
    /// The client's directories, the surest first. It is `None` if the client could be in any checkout.
    pub caller: Option<Vec<PathBuf>>,
    pub host_program: Option<HostProgram>,
}

/// A program other than the router that has a port on the host's loopback.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HostProgram {
    /// The addresses at which to try it, in order.
    pub addresses: Vec<IpAddr>,
    /// The directories that tell whose it is, the surest first.
    pub directories: Vec<PathBuf>,
}

impl Protocol for RouterRequest {
    type Reply = RouterReply;

    fn timeout(&self, timeouts: &Timeouts) -> Duration {
        timeouts.answer
    }
}

/// What a broker or a publisher says of itself when it joins the router.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MemberInfo {
    pub id: String,
    pub root: PathBuf,
    pub container: String,
    pub build: String,
    /// The supervisor's socket, where the kernel is shared.
    pub supervisor: Option<PathBuf>,
    /// The network namespace in which the member's relays listen, unless they are the engine's own ports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<NetworkId>,
    #[serde(skip_deserializing)]
    pub environment: LegacyList,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Publication {
    pub name: String,
    pub declared: Vec<u16>,
    /// Every `listen` is reported before it returns, so a declared port need not be open until then.
    pub sees_listen: bool,
    /// Each server, with the port on the host's loopback that leads to it.
    pub servers: Vec<(Server, u16)>,
    /// Where the main checkout's stack also answers beyond loopback, as at `0.0.0.0:8080`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exposed: Vec<SocketAddr>,
    #[serde(skip_deserializing)]
    pub inherited: LegacyList,
}

/// Tells one network namespace from another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkId(u64);

impl NetworkId {
    /// Returns `None` on a system that has no namespaces.
    pub fn of_this_process() -> Option<Self> {
        static OWN: LazyLock<Option<NetworkId>> =
            LazyLock::new(|| inode("/proc/self/ns/net".as_ref()).map(|(_, inode)| NetworkId(inode)));
        *OWN
    }
}

/// A field that is always empty. A legacy router refuses a request that lacks it, and so would never hand over.
pub type LegacyList = [(); 0];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub port: u16,
    pub host_port: u16,
    pub private_port: u16,
    pub named_url: String,
    /// The port has a server, but bare `localhost` leads to another workspace's.
    pub is_elsewhere: bool,
    /// The router cannot have the port's own number on the host.
    #[serde(default)]
    pub is_taken: bool,
}

/// The async methods are for daemons, and the blocking ones for commands.
pub struct RouterClient {
    pub daemon: Daemon,
}

impl RouterClient {
    pub fn new(home: &Home) -> Self {
        let daemon = Daemon {
            home: home.clone(),
            role: ROLE,
            workspace_id: None,
            socket: home.router_socket(),
            lock: home.router_lock(),
            log: home.router_log(),
            timeouts: Timeouts::default(),
        };
        Self { daemon }
    }

    pub async fn join(&self, connection: &mut UnixStream, member: MemberInfo, is_new: bool) -> io::Result<()> {
        self.daemon.ask_on(connection, &RouterRequest::Join { member, is_new }).await.map(drop)
    }

    pub async fn publish(&self, id: &str, publication: Publication) -> io::Result<Vec<Port>> {
        match self.daemon.ask(&RouterRequest::Publish { id: id.into(), publication }).await? {
            RouterReply::Ports(ports) => Ok(ports),
            RouterReply::NotAMember { .. } => Err(io::Error::other("the router does not know this workspace yet")),
            _ => Err(wire::unexpected_reply()),
        }
    }

    /// Returns `None` if no router runs, or the one that did has just ended.
    pub async fn call(&self, call: Call) -> io::Result<Option<RouterReply>> {
        match self.daemon.ask(&RouterRequest::Call(call)).await {
            Err(error) if wire::is_absent(&error) || wire::has_hung_up(&error) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// A router that does not run yet reads the file when it starts.
    pub async fn stack_changed(&self, id: &str) -> io::Result<()> {
        match self.daemon.ask(&RouterRequest::StackChanged { id: id.into() }).await {
            Err(error) if !wire::is_absent(&error) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn holds(&self, port: u16) -> io::Result<bool> {
        verdict(self.daemon.ask(&RouterRequest::Holds { port }).await, false)
    }

    /// Succeeds if a router answers, or none runs.
    pub fn ping(&self) -> io::Result<()> {
        verdict(self.daemon.ask_blocking(&RouterRequest::Holds { port: 0 }), false).map(drop)
    }

    /// Returns `None` if no router runs, or it has no such member.
    pub fn ports(&self, id: &str) -> io::Result<Option<Vec<Port>>> {
        match self.daemon.ask_blocking(&RouterRequest::Ports { id: id.into() }) {
            Ok(RouterReply::Ports(ports)) => Ok(Some(ports)),
            Ok(RouterReply::NotAMember { .. }) => Ok(None),
            Ok(_) => Err(wire::unexpected_reply()),
            // A router hangs up when it is ending, and a legacy router also when it has no such member.
            Err(error) if wire::is_absent(&error) || wire::has_hung_up(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn forget(&self, id: &str) -> io::Result<()> {
        match self.daemon.ask_blocking(&RouterRequest::Forget { id: id.into() }) {
            Err(error) if !wire::is_absent(&error) => Err(error),
            _ => Ok(()),
        }
    }
}

fn verdict(reply: io::Result<RouterReply>, with_no_router: bool) -> io::Result<bool> {
    match reply {
        Ok(RouterReply::Verdict(verdict)) => Ok(verdict),
        Ok(_) => Err(wire::unexpected_reply()),
        Err(error) if wire::is_absent(&error) => Ok(with_no_router),
        Err(error) => Err(error),
    }
}
