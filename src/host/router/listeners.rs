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

#[derive(Default)]
pub struct Listeners(BTreeMap<u16, (Destination, Vec<JoinHandle<()>>)>);

impl Listeners {
    /// Opens and closes what the table says. A number that is taken is tried again at the next call.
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

    /// Whether we hold that number for whichever workspace is meant.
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

/// Both loopback addresses or neither, as a browser may try either. The host may have no IPv6.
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

/// On an address that would not keep us from binding.
#[cfg(target_os = "linux")]
fn is_in_use(port: u16) -> bool {
    let listeners = crate::common::sys::tcp::listeners().unwrap_or_default();
    listeners.iter().any(|entry| entry.address.port() == port && entry.address.ip().is_loopback())
}

/// macOS would let us shadow a server that listens everywhere.
#[cfg(not(target_os = "linux"))]
fn is_in_use(port: u16) -> bool {
    use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

    let everywhere: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    everywhere.into_iter().any(|ip| bound((ip, port).into()).is_err_and(|error| error.kind() == ErrorKind::AddrInUse))
}
