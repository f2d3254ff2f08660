//! Carries connections from the container's localhost to the host's.
//!
//! A reserved port has a listener all the time. Any other port stays free for a server, and a connection to it is refused
//! if the host has no server there either. The redirector leads such a connection to another port. Without a redirector,
//! the port has a listener from a held `connect` until that connection arrives.

use std::cell::{LazyCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};

use tokio_util::task::AbortOnDropHandle;

use super::callers::{self, Directories, Expected};
use super::listeners::{self, listen};
use super::redirects::Redirects;
use crate::common::proto::link::{self, Channel, Dialed, LOOPBACKS, Link, Socket, ToHost, Waits};
use crate::common::sys::tcp;
use crate::guest::monitor::Client;

/// How long a resumed `connect` may take to arrive, and a resumed `listen` to take its port.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Outbound {
    link: Link,
    reserved: RefCell<BTreeMap<SocketAddr, AbortOnDropHandle<()>>>,
    /// The clients whose `connect` was resumed, and has not yet arrived. Each address here has a listener.
    waiting: RefCell<BTreeMap<SocketAddr, VecDeque<Waiting>>>,
    expected: Rc<Expected>,
    /// When a server last tried to listen on each port.
    claimed: RefCell<BTreeMap<u16, Instant>>,
    redirects: Rc<Redirects>,
}

struct Waiting {
    /// The channel to the host, if any client may have it. One whose server depends on its directory gets its own later.
    channel: Option<Channel>,
    /// The inode of such a client's socket. Meanwhile a client that the host has refused may find the listener too.
    socket: Option<u64>,
    since: Instant,
}

impl Outbound {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            reserved: RefCell::default(),
            waiting: RefCell::default(),
            expected: Rc::default(),
            claimed: RefCell::default(),
            redirects: Rc::default(),
        }
    }

    /// Keeps a listener on exactly these ports, but for any that a server holds.
    pub fn reserve(&self, ports: &[u16]) {
        let mut reserved = self.reserved.borrow_mut();
        reserved.retain(|address, _| ports.contains(&address.port()));
        for &port in ports {
            let addresses = LOOPBACKS.map(|ip| SocketAddr::new(ip, port));
            if reserved.contains_key(&addresses[0]) || listeners::inodes_on(port).is_ok_and(|all| !all.is_empty()) {
                continue;
            }
            for (address, listener) in
                addresses.into_iter().filter_map(|address| Some((address, listen(address).ok()?)))
            {
                let serving = serve(self.link.clone(), Rc::clone(&self.expected), listener, address);
                reserved.insert(address, AbortOnDropHandle::new(link::spawn(serving)));
            }
        }
    }

    /// The port to which a new connection is to be led, if the host has a server for it and the container has none.
    pub async fn redirect(&self, from: SocketAddr, to: SocketAddr) -> io::Result<Option<u16>> {
        if self.waiting.borrow().contains_key(&to) || !listeners::inodes_on(to.port())?.is_empty() {
            return Ok(None);
        }
        let caller = async || callers::of_client(from, to).await;
        if self.reserved.borrow().contains_key(&to) {
            self.expected.add(to.port(), caller().await);
            return Ok(None);
        }
        let channel = match dial(&self.link, to, Waits::Packet, caller).await {
            Ok(None) => dial(&self.link, to, Waits::Nothing, caller).await,
            dialed => dialed,
        };
        match channel {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(None),
            channel => channel?.map(|channel| self.redirects.expect(from, to, channel)).transpose(),
        }
    }

    /// Makes the process's `connect` to that address reach the host, if the host has a server there and the container
    /// has none.
    pub async fn open(self: &Rc<Self>, address: SocketAddr, client: Option<Client>) -> io::Result<()> {
        if !listeners::inodes_on(address.port())?.is_empty() {
            return Ok(());
        }
        let expect = || {
            let directories = client.map_or(Some(Vec::new()), |client| callers::of_process(client.thread as i32));
            self.expected.add(address.port(), directories.clone());
            directories
        };
        if self.reserved.borrow().contains_key(&address) {
            expect();
            return Ok(());
        }
        let channel = dial(&self.link, address, Waits::Call, async || expect()).await?;
        if self.claimed.borrow().get(&address.port()).is_some_and(|since| since.elapsed() < CALL_TIMEOUT) {
            return Ok(());
        }
        let mut waiting = self.waiting.borrow_mut();
        if !waiting.contains_key(&address) {
            link::spawn(Rc::clone(self).receive(listen(address)?, address));
        }
        let socket = match (&channel, client) {
            (None, Some(Client { thread, descriptor })) => tcp::inode_at(thread, descriptor),
            _ => None,
        };
        waiting.entry(address).or_default().push_back(Waiting { channel, socket, since: Instant::now() });
        Ok(())
    }

    async fn receive(self: Rc<Self>, listener: TcpListener, address: SocketAddr) {
        let last_deadline = || Some(self.waiting.borrow().get(&address)?.back()?.since + CALL_TIMEOUT);
        while let Some(deadline) = last_deadline() {
            let accepted = tokio::time::timeout_at(deadline.into(), link::accept(&listener)).await;
            let mut waiting = self.waiting.borrow_mut();
            let clients = waiting.entry(address).or_default();
            let Ok(caller) = accepted else {
                clients.retain(|client| client.since + CALL_TIMEOUT > deadline);
                continue;
            };
            let inode = LazyCell::new(|| callers::socket_of(&caller));
            // A socket that has been closed has no inode.
            let is_it = |client: &Waiting| client.socket.is_none() || inode.is_none() || client.socket == *inode;
            match clients.iter().position(is_it).and_then(|index| clients.remove(index)?.channel) {
                Some(channel) => drop(link::spawn(link::logged("reach a port of the host", join(Ok(channel), caller)))),
                None => carry(self.link.clone(), &self.expected, caller, address),
            }
        }
        self.waiting.borrow_mut().remove(&address);
    }

    /// Waits until `open` has no listener on the port, and keeps it from making one for a while.
    pub async fn make_way(&self, port: u16) {
        let claim = || {
            let mut claimed = self.claimed.borrow_mut();
            claimed.retain(|_, since| since.elapsed() < CALL_TIMEOUT);
            claimed.insert(port, Instant::now());
        };
        claim();
        while self.waiting.borrow().keys().any(|address| address.port() == port) {
            tokio::time::sleep(Duration::from_millis(1)).await;
            claim();
        }
    }
}

async fn serve(link: Link, expected: Rc<Expected>, listener: TcpListener, address: SocketAddr) {
    loop {
        carry(link.clone(), &expected, link::accept(&listener).await, address);
    }
}

fn carry(link: Link, expected: &Expected, caller: TcpStream, address: SocketAddr) {
    let held = expected.take(address.port());
    link::spawn(link::logged("reach a port of the host", async move {
        let channel =
            dial(&link, address, Waits::Nothing, async || callers::of_connection(&caller).await.or(held)).await;
        join(channel.and_then(|channel| channel.ok_or(io::ErrorKind::InvalidData.into())), caller).await
    }));
}

/// Returns `None` if the host would take a held `connect`, and has made no connection for it yet.
async fn dial(
    link: &Link,
    address: SocketAddr,
    waits: Waits,
    caller: impl AsyncFnOnce() -> Directories,
) -> io::Result<Option<Channel>> {
    let (mut dialed, channel): (Dialed, Channel) = link.ask(&ToHost::Host { address, waits }).await?;
    if dialed == Dialed::WhoCalls {
        link::send(&mut &channel, &caller().await).await?;
        dialed = tokio::time::timeout(link::HEAD_TIMEOUT, link::receive(&mut &channel)).await??;
    }
    match dialed {
        Dialed::Connected => Ok(Some(channel)),
        Dialed::WouldConnect => Ok(None),
        Dialed::Refused | Dialed::WhoCalls => Err(io::ErrorKind::ConnectionRefused.into()),
    }
}

async fn join(channel: io::Result<Channel>, caller: TcpStream) -> io::Result<()> {
    let caller = Socket::tcp(caller)?;
    link::join(channel.inspect_err(|_| caller.abort())?, caller).await;
    Ok(())
}
