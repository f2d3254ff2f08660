//! The router's sockets on the host's loopback.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;

use super::table::{Destination, Host, Table};
use super::{Router, connection};
use crate::common::proto::link::{self, LOOPBACKS};

/// For each open port number, where it leads and the tasks that accept on it.
#[derive(Default)]
pub struct Listeners(BTreeMap<u16, (Destination, Vec<JoinHandle<()>>)>);

impl Listeners {
    /// Opens and closes ports as the table says, and returns the tasks whose ports are closing. A port that another
    /// program has is tried again at the next call.
    pub fn follow(&mut self, table: &Table, router: &Rc<Router>) -> Vec<JoinHandle<()>> {
        let open = || table.claims().filter(|(.., claim)| claim.is_open);
        let shared = open().map(|(_, port, _)| (port, Destination { port, workspace: None }));
        let private =
            open().map(|(id, port, claim)| (claim.private_port, Destination { port, workspace: Some(id.clone()) }));
        let wanted: BTreeMap<u16, Destination> = shared.chain(private).filter(|(number, _)| *number != 0).collect();
        let unwanted = self.0.extract_if(.., |number, (destination, _)| wanted.get(number) != Some(destination));
        let closing: Vec<JoinHandle<()>> =
            unwanted.flat_map(|(_, (_, tasks))| tasks).inspect(JoinHandle::abort).collect();
        for (number, destination) in wanted {
            if !self.0.contains_key(&number)
                && let Some(sockets) = listen(number)
            {
                let tasks = sockets
                    .into_iter()
                    .map(|socket| link::spawn(accept(Rc::clone(router), socket, destination.clone())));
                self.0.insert(number, (destination.clone(), tasks.collect()));
            }
        }
        closing
    }

    /// Whether the router holds that number as a shared port, and not as one workspace's private port.
    pub fn shares(&self, port: u16) -> bool {
        self.0.get(&port).is_some_and(|(destination, _)| destination.workspace.is_none())
    }
}

impl Host for Listeners {
    fn is_free(&self, port: u16) -> bool {
        self.0.get(&port).map_or_else(|| bind(port).is_some(), |(destination, _)| destination.workspace.is_none())
    }
}

async fn accept(router: Rc<Router>, listener: TcpListener, destination: Destination) {
    loop {
        let serving = connection::serve(Rc::clone(&router), link::accept(&listener).await, destination.clone());
        link::spawn(router.connections.track_future(serving));
    }
}

fn listen(port: u16) -> Option<Vec<TcpListener>> {
    bind(port)?.into_iter().map(|socket| socket.listen(4096).ok()).collect()
}

/// Binds both loopback addresses or neither, because a browser may try either. On a host with no IPv6, one is enough.
fn bind(port: u16) -> Option<Vec<TcpSocket>> {
    if is_in_use(port) {
        return None;
    }
    match LOOPBACKS.map(|ip| bound((ip, port).into())) {
        [Ok(v4), Ok(v6)] => Some(vec![v4, v6]),
        [Ok(v4), Err(error)] if error.kind() != ErrorKind::AddrInUse => Some(vec![v4]),
        _ => None,
    }
}

fn bound(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = link::socket_for(address)?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address).map(|()| socket)
}

/// Whether another program listens on the port at a loopback address, such as 127.0.0.2, that would not make our bind
/// fail. If the kernel cannot list its listeners, the bind still finds those at our own two addresses.
#[cfg(target_os = "linux")]
fn is_in_use(port: u16) -> bool {
    let listeners = crate::common::sys::tcp::listeners();
    let listeners = listeners.inspect_err(|error| log::debug!("cannot list the host's servers: {error}"));
    listeners.iter().flatten().any(|socket| socket.address.port() == port && socket.address.ip().is_loopback())
}

/// Whether another program listens on the port at every address. macOS would let our bind shadow that server.
#[cfg(not(target_os = "linux"))]
fn is_in_use(port: u16) -> bool {
    use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

    let everywhere: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    everywhere.into_iter().any(|ip| bound((ip, port).into()).is_err_and(|error| error.kind() == ErrorKind::AddrInUse))
}
