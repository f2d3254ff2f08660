//! Carries connections from the container's localhost to the host's.
//!
//! A reserved port has a listener all the time. Any other port has one only from a held `connect` until that connection
//! arrives. So the port stays free for a server, and a connection is refused if the host has no server there either.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};

use tokio_util::task::AbortOnDropHandle;

use super::listeners::{self, listen};
use crate::common::proto::link::{self, Channel, LOOPBACKS, Link, Socket, ToHost};

/// How long a resumed `connect` may take to arrive, and how long a `bind` may take to be followed by `listen`.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Outbound {
    link: Link,
    reserved: RefCell<BTreeMap<SocketAddr, AbortOnDropHandle<()>>>,
    /// The channels to the host whose client has not yet connected. Each address here has a listener.
    waiting: RefCell<BTreeMap<SocketAddr, VecDeque<Channel>>>,
    /// When a server last tried to bind each port.
    claimed: RefCell<BTreeMap<u16, Instant>>,
    /// The ports on which `open` has ever listened.
    used: RefCell<BTreeSet<u16>>,
}

impl Outbound {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            reserved: RefCell::default(),
            waiting: RefCell::default(),
            claimed: RefCell::default(),
            used: RefCell::default(),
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
                reserved
                    .insert(address, AbortOnDropHandle::new(link::spawn(serve(self.link.clone(), listener, address))));
            }
        }
    }

    /// Makes the next `connect` to that address reach the host, if the host has a server there.
    pub async fn open(self: &Rc<Self>, address: SocketAddr) -> io::Result<()> {
        if self.reserved.borrow().contains_key(&address) {
            return Ok(());
        }
        let channel = dial(&self.link, address, true).await?;
        if self.claimed.borrow().get(&address.port()).is_some_and(|since| since.elapsed() < CALL_TIMEOUT) {
            return Ok(());
        }
        let mut waiting = self.waiting.borrow_mut();
        if !waiting.contains_key(&address) {
            link::spawn(Rc::clone(self).receive(listen(address)?, address));
            self.used.borrow_mut().insert(address.port());
        }
        waiting.entry(address).or_default().push_back(channel);
        Ok(())
    }

    async fn receive(self: Rc<Self>, listener: TcpListener, address: SocketAddr) {
        while let Ok(caller) = tokio::time::timeout(CALL_TIMEOUT, link::accept(&listener)).await {
            let mut waiting = self.waiting.borrow_mut();
            let channels = waiting.entry(address).or_default();
            if let Some(channel) = channels.pop_front() {
                link::spawn(link::logged("reach a port of the host", join(Ok(channel), caller)));
            }
            if channels.is_empty() {
                break;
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

    /// Whether an open or closing connection to the host may occupy this port.
    pub fn has_used(&self, port: u16) -> bool {
        self.used.borrow().contains(&port)
    }
}

async fn serve(link: Link, listener: TcpListener, address: SocketAddr) {
    loop {
        let (caller, link) = (link::accept(&listener).await, link.clone());
        let carrying = async move { join(dial(&link, address, false).await, caller).await };
        link::spawn(link::logged("reach a port of the host", carrying));
    }
}

async fn dial(link: &Link, address: SocketAddr, can_refuse: bool) -> io::Result<Channel> {
    let (is_there, channel): (bool, Channel) = link.ask(&ToHost::Host { address, can_refuse }).await?;
    if is_there { Ok(channel) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
}

async fn join(channel: io::Result<Channel>, caller: TcpStream) -> io::Result<()> {
    let caller = Socket::tcp(caller)?;
    link::join(channel.inspect_err(|_| caller.abort())?, caller).await;
    Ok(())
}
