//! A workspace whose broker is there, and the way to its servers.

use std::cell::RefCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::LazyLock;

use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit, mpsc, oneshot};
use tokio::task::spawn_blocking;

use crate::common::model::logs::OrLog;
use crate::common::proto::SOCKETS_AT_ONCE;
use crate::common::proto::link;
use crate::common::proto::link::Server;
use crate::common::sys::limits;
use crate::host::config::place::Place;
use crate::host::run::router;
use crate::host::target::docker::supervisor::{ANSWER_TIMEOUT, fetch_sockets};

/// More sockets are fetched when so few are left.
const REFILL_AT: usize = 16;

/// The spare sockets of all workspaces may take a quarter of the descriptors, so that connections have the rest.
/// A workspace that gets none is reached through its broker.
static ROOM_FOR_SPARES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(limits::descriptor_limit() as usize / 4));

type Spare = (OwnedFd, SemaphorePermit<'static>);

pub struct Member {
    pub about: router::Member,
    place: RefCell<Place>,
    pub servers: RefCell<Vec<(Server, u16)>>,
    scans: mpsc::UnboundedSender<oneshot::Sender<()>>,
    /// Unconnected sockets of the container's network, for IPv4 and for IPv6.
    sockets: [RefCell<Vec<Spare>>; 2],
    fetching: Mutex<()>,
}

impl Member {
    pub fn new(about: router::Member, scans: mpsc::UnboundedSender<oneshot::Sender<()>>) -> Self {
        let (servers, sockets, fetching) = Default::default();
        Self { place: RefCell::new(Place::at(&about.root)), about, servers, scans, sockets, fetching }
    }

    /// A workspace outside git is looked at again each time, because `git init` may give it siblings while it runs.
    pub fn place(&self) -> Place {
        if self.place.borrow().checkout.is_none() {
            self.place.replace(Place::at(&self.about.root));
        }
        self.place.borrow().clone()
    }

    /// Returns once the table has what listens now.
    pub async fn scan(&self) {
        let (asked, done) = oneshot::channel();
        let _ = self.scans.send(asked);
        let _ = tokio::time::timeout(ANSWER_TIMEOUT, done).await;
    }

    /// Where the kernel is shared, no byte passes through the broker or the supervisor.
    pub async fn connect(self: &Rc<Self>, port: u16) -> io::Result<TcpStream> {
        let found = self.servers.borrow().iter().find(|(server, _)| server.port == port).cloned();
        let (server, relay) = found.ok_or(io::ErrorKind::ConnectionRefused)?;
        let mut failure = io::ErrorKind::ConnectionRefused.into();
        for address in server.addresses.iter().map(|&ip| SocketAddr::new(ip, port)) {
            let connected = match self.socket(address.is_ipv6()).await {
                Some(socket) => TcpSocket::from_std_stream(socket.into()).connect(address).await,
                None => TcpStream::connect((Ipv4Addr::LOCALHOST, relay)).await,
            };
            match connected {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn socket(self: &Rc<Self>, is_ipv6: bool) -> Option<OwnedFd> {
        let pool = &self.sockets[usize::from(is_ipv6)];
        if pool.borrow().is_empty() {
            Rc::clone(self).fetch(is_ipv6, 1).await;
        } else if pool.borrow().len() == REFILL_AT {
            let refilling = Rc::clone(self).fetch(is_ipv6, REFILL_AT);
            link::spawn(async { refilling.await.unwrap_or_default() });
        }
        pool.borrow_mut().pop().map(|(socket, _)| socket)
    }

    async fn fetch(self: Rc<Self>, is_ipv6: bool, unless: usize) -> Option<()> {
        let (supervisor, pool) = (self.about.supervisor.clone()?, &self.sockets[usize::from(is_ipv6)]);
        let _turn = tokio::time::timeout(ANSWER_TIMEOUT, self.fetching.lock()).await.ok()?;
        if pool.borrow().len() < unless {
            let mut room = ROOM_FOR_SPARES.try_acquire_many(SOCKETS_AT_ONCE).ok()?;
            let fetch = move || fetch_sockets(&supervisor, is_ipv6);
            let fetched = spawn_blocking(fetch).await.ok()?.or_log("get sockets from the supervisor")?;
            pool.borrow_mut().extend(fetched.into_iter().map_while(|socket| Some((socket, room.split(1)?))));
        }
        Some(())
    }
}
