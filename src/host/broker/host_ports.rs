//! Connections from the container to the host's localhost. `router/calls.rs` decides where each one leads.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout};

use super::{Broker, port_holder};
use crate::common::model::localhost::HostPorts;
use crate::common::model::spec::{Access, ContainerSpec};
use crate::common::proto::link::{self, Channel, Dialed, LOOPBACKS, Socket, Waits};
use crate::host::config::place::Place;
use crate::host::daemon::router::{Call, HostProgram, Parties, RouterReply};
use crate::host::router::host_programs::both_loopbacks;
use crate::host::router::membership::PortSource;
use crate::host::state::git::{self, Repository};
use crate::host::state::names;

/// The pause between questions to a router that is being replaced.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// How long a client's thread waits for a server. On loopback, only a server with a full backlog takes any time.
const HELD_DIAL_TIMEOUT: Duration = Duration::from_millis(50);

/// A socket that has its own address before it connects.
struct Bound {
    socket: TcpSocket,
    from: SocketAddr,
}

impl Broker {
    /// Whether the container may connect to that address of the host's.
    pub fn may_reach(&self, address: SocketAddr) -> bool {
        let is_open =
            self.record.borrow().localhost.host_ports == HostPorts::Auto || self.ports.is_reserved(address.port());
        is_open && LOOPBACKS.contains(&address.ip())
    }

    /// Connects on the host, tells the container whether that worked, and joins the channel to the connection.
    pub async fn join_host(&self, channel: Channel, address: SocketAddr, waits: Waits) -> io::Result<()> {
        let connected = self.connect(&channel, address, waits).await;
        let dialed = match connected {
            Ok(Some(_)) => Dialed::Connected,
            Ok(None) => Dialed::WouldConnect,
            Err(_) => Dialed::Refused,
        };
        link::send(&mut &channel, &dialed).await?;
        if let Some(connection) = connected? {
            link::join(channel, Socket::tcp(connection)?).await;
        }
        Ok(())
    }

    /// Returns `None` where a held `connect` may go on, but the server depends on who arrives, or is slow to accept.
    async fn connect(&self, channel: &Channel, address: SocketAddr, waits: Waits) -> io::Result<Option<TcpStream>> {
        let (port, can_refuse) = (address.port(), waits != Waits::Nothing);
        let dial = async |socket, addresses: &[IpAddr], port| {
            let dialing = self.dial(socket, addresses, port);
            if waits == Waits::Call {
                timeout(HELD_DIAL_TIMEOUT, dialing).await.unwrap_or(Ok(None))
            } else {
                dialing.await
            }
        };
        let socket = bound(address.ip()).or_else(|_| bound(LOOPBACKS[0]))?;
        let (is_held, has_claims) = match self.ask_router(&socket, port, can_refuse, None).await? {
            RouterReply::Contested { is_held, has_claims } => (is_held, has_claims),
            RouterReply::Verdict(true) if let Some(on_host) = self.ports.on_host(port) => {
                return dial(socket, &[LOOPBACKS[0]], on_host).await;
            }
            RouterReply::Verdict(true) => return dial(socket, &both_loopbacks(address.ip()), port).await,
            _ => return Err(refused()),
        };
        let host_program = if is_held { None } else { self.host_program(address).await? };
        // A port may be served with no listener to be seen, as through a rule of the firewall's.
        let addresses =
            host_program.as_ref().map_or_else(|| both_loopbacks(address.ip()).into(), |it| it.addresses.clone());
        if !has_claims && !host_program.as_ref().is_some_and(|program| self.is_of_repository(program)) {
            return dial(socket, &addresses, port).await;
        }
        let parties = Parties { caller: self.ask_who_calls(channel).await?, host_program };
        let socket = if socket.from.is_ipv4() { socket } else { bound(LOOPBACKS[0])? };
        match self.ask_router(&socket, port, can_refuse, Some(parties)).await? {
            RouterReply::Verdict(true) if can_refuse => Ok(None),
            RouterReply::Verdict(true) => dial(socket, &addresses, port).await,
            RouterReply::Through { port } => dial(socket, &[LOOPBACKS[0]], port).await,
            _ => Err(refused()),
        }
    }

    /// Waits for a router that is being replaced, if a sibling could answer meanwhile.
    async fn ask_router(
        &self,
        socket: &Bound,
        to: u16,
        can_refuse: bool,
        parties: Option<Parties>,
    ) -> io::Result<RouterReply> {
        let (from, deadline) = (socket.from.port(), Instant::now() + self.daemon.timeouts.answer);
        loop {
            let (id, on_host, parties) = (self.dir.id.clone(), self.ports.on_host(to), parties.clone());
            let is_first_question = parties.is_none();
            match self.router().call(Call { id, from, to, can_refuse, can_tell_more: true, on_host, parties }).await? {
                None if is_first_question && self.siblings().is_empty() => return Ok(RouterReply::Verdict(true)),
                None | Some(RouterReply::NotAMember { .. }) if Instant::now() < deadline => sleep(RETRY_PAUSE).await,
                None | Some(RouterReply::NotAMember { .. }) => {
                    return Err(io::Error::other("the router does not answer"));
                }
                Some(reply) => return Ok(reply),
            }
        }
    }

    async fn host_program(&self, address: SocketAddr) -> io::Result<Option<HostProgram>> {
        let of_container = async || {
            let asking = port_holder::directories(&self.daemon.home, address.port(), &self.invocation);
            timeout(self.daemon.timeouts.engine_answer, asking).await?.map_err(io::Error::other)
        };
        self.host_programs.find(address, of_container).await
    }

    /// The caller's directories, as the host has them. It is `None` if the caller could be in any checkout.
    async fn ask_who_calls(&self, mut channel: &Channel) -> io::Result<Option<Vec<PathBuf>>> {
        link::send(&mut channel, &Dialed::WhoCalls).await?;
        let inside: Option<Vec<PathBuf>> = timeout(link::HEAD_TIMEOUT, link::receive(&mut channel)).await??;
        let spec = &self.record.borrow().spec;
        Ok(match inside {
            Some(directories) => Some(on_host(spec, &directories).collect()),
            None if self.siblings().iter().any(|sibling| spec.access(sibling) != Access::None) => None,
            None => Some(Vec::new()),
        })
    }

    /// The sibling that a caller with these directories in the container is in.
    pub fn sibling_around(&self, directories: &[PathBuf]) -> Option<PathBuf> {
        let spec = &self.record.borrow().spec;
        let theirs = on_host(spec, directories).find_map(|directory| Place::around(&directory))?;
        theirs.is_sibling_of(&Place::at(&spec.workspace)).then_some(theirs.root)
    }

    /// The tops of the repository's other worktrees, and the workspaces in its other clones.
    fn siblings(&self) -> Vec<PathBuf> {
        let root = &self.record.borrow().spec.workspace;
        let Some(repository) = Repository::around(root) else { return Vec::new() };
        let named = names::all(&self.daemon.home).unwrap_or_default().into_iter().map(|given| given.workspace);
        repository.checkouts().chain(named).filter(|other| git::is_sibling(root, other)).collect()
    }

    /// Whether the program is this checkout's or a sibling's. If the workspace has been moved, any program may be.
    fn is_of_repository(&self, program: &HostProgram) -> bool {
        let own = Place::at(&self.record.borrow().spec.workspace);
        let Some(theirs) = program.directories.iter().find_map(|directory| Place::around(directory)) else {
            return false;
        };
        own.checkout.is_none() || theirs.shares_checkout_with(&own) || theirs.is_sibling_of(&own)
    }

    /// Tries each address. The router knows a connection by its socket's port, so `socket` is used where it fits.
    async fn dial(&self, socket: Bound, addresses: &[IpAddr], port: u16) -> io::Result<Option<TcpStream>> {
        let (mut spare, mut failure) = (Some(socket), refused());
        for &ip in addresses {
            let connecting = async {
                let Bound { socket, from } =
                    spare.take_if(|spare| spare.from.ip() == ip).map_or_else(|| bound(ip), Ok)?;
                // A socket that connects to its own port would answer itself.
                if from.port() == port {
                    return Err(refused());
                }
                timeout(self.daemon.timeouts.connect, socket.connect((ip, port).into())).await?
            };
            match connecting.await {
                Ok(connection) => return Ok(Some(connection)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// The host's paths for those of the container's directories that it has.
fn on_host(spec: &ContainerSpec, directories: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    // A worktree's container has the main checkout's directory even if only the `.git` in it is mounted.
    directories.iter().filter_map(|directory| {
        spec.outside(directory).or_else(|| Some(spec.outside(&directory.join(".git"))?.parent()?.into()))
    })
}

fn bound(ip: IpAddr) -> io::Result<Bound> {
    let socket = link::socket_for((ip, 0).into())?;
    socket.bind((ip, 0).into())?;
    Ok(Bound { from: socket.local_addr()?, socket })
}

fn refused() -> io::Error {
    io::ErrorKind::ConnectionRefused.into()
}
