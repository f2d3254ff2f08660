//! The messages with which a channel of the link begins, with an enum for each side that may open one.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::common::proto::PortNotice;
use crate::common::proto::calls::Offer;

/// What the broker opens a channel for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToGuest {
    /// A session of the supervisor's, for one command.
    Command,
    /// A connection to a server in the container.
    Tcp(Server),
    /// Report the servers now, and again whenever they change. `None` stops the reports. The answer is followed by `()`
    /// once the first report is done.
    Watch(Option<Watch>),
    /// End the server on that port. The answer is followed by a `Killed`.
    Kill(u16),
    /// The programs that the container may call. Once their stubs are in place, the answer is followed by whether they
    /// had to be made anew.
    Offer(Offer),
    /// The file sync, whose messages are in `sync::wire`.
    Sync,
    /// The broker's own value of `DUAL_LOG`, for the supervisor's end of the link.
    LogLevel(String),
    /// Report on the `[servers]` whose states are in this directory. The answer is followed by a `bool` each time that the
    /// first one starts or the last one ends.
    ServersRun(PathBuf),
    /// The answer is followed by the container's memory in bytes, if its control group can be read.
    Memory,
}

/// What the supervisor opens a channel for. The container can send any of these, so the broker checks each.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToHost {
    /// Every server that listens now. The answer is followed by a `Published`.
    Servers(Vec<Server>),
    /// A connection to the host's localhost. The answer is followed by a `Dialed`.
    Host { address: SocketAddr, waits: Waits },
    /// A command to run on the host. A session follows, as after `ToGuest::Command`.
    Call,
    /// A connection to the engine's socket.
    Engine,
    /// A caller's directories. The answer is followed by the sibling that the caller is in, if any.
    Sibling(Vec<PathBuf>),
}

/// What is being held of a client's connection. A connection of which something is held can still be refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Waits {
    Nothing,
    /// Its first packet. The client goes on meanwhile.
    Packet,
    /// The `connect` itself, which stops the client's thread.
    Call,
}

/// What has come of a `ToHost::Host`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialed {
    Refused,
    /// The connection's bytes follow.
    Connected,
    /// The server depends on the caller. The mux sends the caller's directories, and another `Dialed` follows.
    WhoCalls,
    /// The held `connect` may go on. Another process could connect first, so the mux dials again for the one that does.
    WouldConnect,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    pub port: u16,
    /// The addresses at which to try the server, in order.
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    /// The workspace's id, as in `Command::monitor`.
    pub workspace: String,
    pub root: PathBuf,
    pub declared: Vec<u16>,
    pub auto_ports: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// The ports in the container that lead to the same ports on the host.
    pub reserved: Vec<u16>,
    pub notices: Vec<PortNotice>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Killed {
    Ended,
    NoServer,
    /// The server belongs to another user, or runs outside the container.
    OutOfReach,
}

/// The answer to a `ToGuest` or a `ToHost`. It is sent at once, because yamux limits how many channels may wait for their first reply.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Accepted,
    Refused(String),
}
