//! The router's view of one member, and the way to that member's servers.

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::LazyLock;

use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, mpsc, oneshot};
use tokio::task::spawn_blocking;

use super::whereabouts::Whereabouts;
use crate::common::proto::SOCKETS_AT_ONCE;
use crate::common::proto::link::{self, Server, logged};
use crate::common::sys::limits;
use crate::host::config::place::Place;
use crate::host::daemon::publisher::ID_SUFFIX;
use crate::host::daemon::router::{MemberInfo, NetworkId};
use crate::host::state::Home;
use crate::host::state::identity::Presence;
use crate::host::target::bundle::build_id;
use crate::host::target::docker::supervisor::{ANSWER_TIMEOUT, fetch_sockets};

/// More spare sockets are fetched when this many are left.
const REFILL_AT: usize = 16;

/// The spare sockets of all workspaces may take a quarter of the descriptors, so that connections have the rest.
/// A workspace that gets none is reached through its broker.
static ROOM_FOR_SPARES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(limits::descriptor_limit() as usize / 4));

/// An unconnected socket in the container's network. A connection through it passes neither broker nor supervisor.
type Spare = (OwnedFd, SemaphorePermit<'static>);

pub struct Member {
    pub info: MemberInfo,
    pub whereabouts: RefCell<Whereabouts>,
    /// Each server, with the port on the host's loopback that leads to it.
    pub servers: RefCell<Vec<(Server, u16)>>,
    /// It stands for a program that holds the port on the host, and lasts for one connection.
    pub is_host_program: bool,
    scans: mpsc::UnboundedSender<oneshot::Sender<()>>,
    /// The socket of the supervisor that gives spare sockets.
    supervisor: Option<PathBuf>,
    /// One pool for IPv4, and one for IPv6.
    spares: [RefCell<Vec<Spare>>; 2],
    fetching: Mutex<()>,
}

impl Member {
    pub fn new(home: &Home, info: MemberInfo, scans: mpsc::UnboundedSender<oneshot::Sender<()>>) -> Self {
        Self {
            whereabouts: RefCell::new(Whereabouts::new(home, info.id.trim_end_matches(ID_SUFFIX), &info.root)),
            // The supervisor of another build may speak another protocol.
            supervisor: if info.build == build_id() { info.supervisor.clone() } else { None },
            info,
            servers: RefCell::default(),
            is_host_program: false,
            scans,
            spares: Default::default(),
            fetching: Mutex::default(),
        }
    }

    pub fn for_host_program(home: &Home, place: Place, port: u16, addresses: Vec<IpAddr>) -> Self {
        Self {
            info: MemberInfo::default(),
            whereabouts: RefCell::new(Whereabouts::at(home, place)),
            servers: RefCell::new(vec![(Server { port, addresses }, port)]),
            is_host_program: true,
            scans: mpsc::unbounded_channel().0,
            supervisor: None,
            spares: Default::default(),
            fetching: Mutex::default(),
        }
    }

    /// The port on the host's loopback that leads to the server.
    pub fn relay(&self, port: u16) -> Option<u16> {
        self.servers.borrow().iter().find(|(server, _)| server.port == port).map(|(_, relay)| *relay)
    }

    pub fn place(&self) -> Place {
        self.whereabouts.borrow_mut().place()
    }

    /// Returns once the table has the servers that listen now. A member that is silent, as when its container is
    /// paused, keeps the servers that it last reported.
    pub async fn scan(&self) {
        let (asked, done) = oneshot::channel();
        if self.scans.send(asked).is_ok() && tokio::time::timeout(ANSWER_TIMEOUT, done).await.is_err() {
            log::debug!("{} has not answered a request for a scan", self.info.id);
        }
    }

    /// A member looks for its worktree whenever it is asked for a scan, and so needs no timer of its own for that.
    pub fn tell_if_removed(&self) {
        if self.whereabouts.borrow().presence == Presence::Removed {
            // This fails only if the member has left.
            let _ = self.scans.send(oneshot::channel().0);
        }
    }

    pub async fn connect(self: &Rc<Self>, port: u16) -> io::Result<TcpStream> {
        let found = self.servers.borrow().iter().find(|(server, _)| server.port == port).cloned();
        let (server, relay) = found.ok_or(io::ErrorKind::ConnectionRefused)?;
        let mut failure = io::ErrorKind::ConnectionRefused.into();
        for address in server.addresses.iter().map(|&ip| SocketAddr::new(ip, port)) {
            let connected = match self.take_spare(address.is_ipv6()).await {
                Some(socket) => TcpSocket::from_std_stream(socket.into()).connect(address).await,
                None if self.is_host_program => TcpStream::connect(address).await,
                None => self.connect_to_relay(relay).await,
            };
            match connected {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn connect_to_relay(&self, relay: u16) -> io::Result<TcpStream> {
        // In the router's own namespace, the relay's number could be any other program's.
        if self.info.network.is_some() && self.info.network != NetworkId::of_this_process() {
            return Err(io::Error::other("the workspace's broker is in another network namespace"));
        }
        TcpStream::connect((Ipv4Addr::LOCALHOST, relay)).await
    }

    async fn take_spare(self: &Rc<Self>, is_ipv6: bool) -> Option<OwnedFd> {
        let pool = &self.spares[usize::from(is_ipv6)];
        let refill = |below| logged("get sockets from the supervisor", Rc::clone(self).refill(is_ipv6, below));
        if pool.borrow().is_empty() {
            refill(1).await;
        } else if pool.borrow().len() == REFILL_AT {
            link::spawn(refill(REFILL_AT));
        }
        pool.borrow_mut().pop().map(|(socket, _)| socket)
    }

    /// Fetches a batch of spare sockets if the pool has fewer than `below`, and there is room for them.
    async fn refill(self: Rc<Self>, is_ipv6: bool, below: usize) -> io::Result<()> {
        let Some(supervisor) = self.supervisor.clone() else { return Ok(()) };
        let pool = &self.spares[usize::from(is_ipv6)];
        let _turn = tokio::time::timeout(ANSWER_TIMEOUT, self.fetching.lock()).await?;
        if pool.borrow().len() < below
            && let Ok(mut room) = ROOM_FOR_SPARES.try_acquire_many(SOCKETS_AT_ONCE)
        {
            let fetched = spawn_blocking(move || fetch_sockets(&supervisor, is_ipv6)).await??;
            pool.borrow_mut().extend(fetched.into_iter().map_while(|socket| Some((socket, room.split(1)?))));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_relay_in_another_network_namespace_is_not_looked_for_in_ours() {
        let stranger = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let server = Server { port: 3000, addresses: vec![Ipv4Addr::LOCALHOST.into()] };
        let directory = tempfile::tempdir().unwrap();
        let home = Home { root: directory.path().into() };
        let other: NetworkId = serde_json::from_str("1").unwrap();
        for (network, is_reached) in [(NetworkId::of_this_process(), true), (None, true), (Some(other), false)] {
            let info = MemberInfo { network, ..MemberInfo::default() };
            let member = Rc::new(Member::new(&home, info, mpsc::unbounded_channel().0));
            member.servers.replace(vec![(server.clone(), stranger.local_addr().unwrap().port())]);
            assert_eq!(member.connect(3000).await.is_ok(), is_reached, "{network:?}");
        }
    }
}
