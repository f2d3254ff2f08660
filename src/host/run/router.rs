//! Talks to the router. One serves the brokers of every build, so its messages are lines of JSON, to
//! which fields may be added.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::common::model::settings::Settings;
use crate::common::proto::link::Server;
use crate::common::sys::sockets;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, names};

/// The first argument that selects the router's role.
pub const ROLE: &str = "__router";
pub const MAX_LINE: u64 = 1 << 20;
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// The bytes on a member's connection. The router asks for a scan, and the broker says when it is done.
pub const SCAN: u8 = b'?';
pub const SCANNED: u8 = b'!';
/// A broker that hangs up without this was killed.
pub const LEAVING: u8 = b'.';

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered with `()`. The workspace's ports are open for as long as this connection is.
    Join {
        member: Member,
        /// The broker has just started, so a router of another build is an outdated one.
        is_new: bool,
    },
    /// Answered with the workspace's `Port`s, once they are open.
    Publish { id: String, publication: Publication },
    /// Answered with the workspace's `Port`s, after a scan.
    Ports { id: String },
    /// The connection from that port is the workspace's. Answered with whether to make it.
    Call { id: String, from: u16, to: u16, can_refuse: bool },
    /// Answered with whether the router has that port, and no other program.
    Holds { port: u16 },
    /// The workspace has no more claim to any port. Answered with `()`.
    Forget { id: String },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    pub root: PathBuf,
    pub container: String,
    pub build: String,
    /// Where the kernel is shared.
    pub supervisor: Option<PathBuf>,
    /// What another broker would need to reach the engine.
    pub environment: Vec<(String, String)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Publication {
    pub name: String,
    pub declared: Vec<u16>,
    /// Every `listen` is reported before it returns, so a declared port need not be open until then.
    pub sees_listen: bool,
    /// Each with the port on the host's loopback at which the broker carries connections to it.
    pub servers: Vec<(Server, u16)>,
    /// The numbers that release 0.1 gave this container's ports, as (inside, host).
    pub inherited: Vec<(u16, u16)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub port: u16,
    pub host_port: u16,
    pub private_port: u16,
    pub named_url: String,
    /// It has a server, but bare `localhost` leads to another.
    pub is_elsewhere: bool,
}

pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok([serde_json::to_vec(message)?, b"\n".into()].concat())
}

pub fn ask<T: DeserializeOwned>(home: &Home, request: &Request) -> io::Result<T> {
    let (mut socket, mut answer) = (sockets::connect(&home.router_socket())?, String::new());
    socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    socket.write_all(&line(request)?)?;
    BufReader::new(socket.take(MAX_LINE)).read_line(&mut answer)?;
    Ok(serde_json::from_str(&answer)?)
}

/// The ports that are on the host now, the declared ones first.
pub fn ports(home: &Home, dir: &WorkspaceDir, settings: &Settings, name: &str) -> Vec<Port> {
    let fixed = |(port, on_host): (u16, u16)| Port {
        port,
        host_port: on_host,
        private_port: on_host,
        named_url: names::url(name, on_host),
        is_elsewhere: false,
    };
    if dir.record().is_some_and(|record| record.shares_network) {
        return settings.ports.iter().map(|&port| fixed((port, port))).collect();
    }
    let mut ports: Vec<Port> = ask(home, &Request::Ports { id: dir.id.clone() }).unwrap_or_default();
    let id = format!("{}{}", dir.id, super::publisher::ID_SUFFIX);
    let mut published: Vec<Port> = ask(home, &Request::Ports { id }).unwrap_or_default();
    published.retain(|other| ports.iter().all(|port| port.port != other.port));
    ports.extend(published);
    // Release 0.1's forwarder serves one workspace alone, whatever the name.
    for held in dir.forwarding().into_iter().flat_map(|forwarding| forwarding.ports).map(fixed) {
        match ports.iter_mut().find(|port| port.port == held.port) {
            Some(port) => port.named_url = held.named_url,
            None => ports.push(held),
        }
    }
    ports
}
