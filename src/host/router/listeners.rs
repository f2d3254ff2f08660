//! The router's sockets on the host. They are on loopback, except where a main checkout's stack asks for more.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;

use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinHandle;

use super::table::{Destination, Host, Table};
use super::{Router, connection};
use crate::common::model::logs::OrLog;
use crate::common::proto::link::{self, LOOPBACKS};
use crate::host::daemon::publisher::{ID_SUFFIX, PublisherClient};
use crate::host::state::workspace_dir::WorkspaceDir;

const BACKLOG: u32 = 4096;

#[derive(Default)]
pub struct Listeners {
    /// For each open port number, where it leads and its sockets on loopback.
    local: BTreeMap<u16, (Destination, Vec<Accepting>)>,
    /// For each address beyond loopback, the member that it leads to and its socket.
    exposed: BTreeMap<SocketAddr, (String, Accepting)>,
}

/// A socket, and the task that accepts on it.
struct Accepting(Rc<TcpListener>, JoinHandle<()>);

impl Listeners {
    /// Opens and closes ports as the table says, and returns the tasks whose ports are closing. A port that another
    /// program has is tried again at the next call.
    pub fn follow(&mut self, table: &Table, router: &Rc<Router>) -> Vec<JoinHandle<()>> {
        let open = || table.claims().filter(|(.., claim)| claim.is_open);
        let shared = open().map(|(_, port, _)| (port, Destination { port, workspace: None }));
        let private =
            open().map(|(id, port, claim)| (claim.private_port, Destination { port, workspace: Some(id.clone()) }));
        let wanted: BTreeMap<u16, Destination> = shared.chain(private).filter(|(number, _)| *number != 0).collect();
        let exposed = table.exposed();

        let unwanted = self.local.extract_if(.., |number, (destination, _)| wanted.get(number) != Some(destination));
        let unexposed = self.exposed.extract_if(.., |address, (id, _)| exposed.get(address) != Some(&&*id));
        let closing = unexposed.map(|(_, (_, socket))| socket).chain(unwanted.flat_map(|(_, (_, sockets))| sockets));
        let closing: Vec<JoinHandle<()>> = closing.map(|Accepting(_, task)| task).inspect(JoinHandle::abort).collect();

        for (number, destination) in wanted {
            if !self.local.contains_key(&number)
                && let Some(sockets) = listen(number)
            {
                let sockets = sockets.into_iter().map(|socket| accept(router, socket, destination.clone())).collect();
                self.local.insert(number, (destination, sockets));
            }
        }
        for (address, id) in exposed {
            if !self.exposed.contains_key(&address) && self.shares(address.port()) {
                let destination = Destination { port: address.port(), workspace: Some(id.clone()) };
                match self.expose(address) {
                    Ok(socket) => drop(self.exposed.insert(address, (id.clone(), accept(router, socket, destination)))),
                    Err(error) => log::debug!("cannot listen at {address}: {error}"),
                }
            }
        }
        closing
    }

    /// Linux lets a socket listen on every address beside others on one address only if all have `SO_REUSEPORT`. Those
    /// others go on getting their own address's connections.
    fn expose(&self, address: SocketAddr) -> io::Result<TcpListener> {
        for Accepting(local, _) in &self.local[&address.port()].1 {
            sockopt::set_socket_reuseport(local, true)?;
        }
        let socket = link::socket_for(address)?;
        socket.set_reuseport(true)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, true)?;
        }
        bind_to(socket, address)?.listen(BACKLOG)
    }

    /// Whether the router holds that number as a shared port, and not as one workspace's private port.
    pub fn shares(&self, port: u16) -> bool {
        self.local.get(&port).is_some_and(|(destination, _)| destination.workspace.is_none())
    }
}

impl Host for Listeners {
    fn is_free(&self, port: u16) -> bool {
        self.local.get(&port).map_or_else(|| bind(port).is_some(), |(destination, _)| destination.workspace.is_none())
    }
}

fn accept(router: &Rc<Router>, listener: TcpListener, destination: Destination) -> Accepting {
    let (router, listener) = (Rc::clone(router), Rc::new(listener));
    let socket = Rc::clone(&listener);
    let is_exposed = listener.local_addr().is_ok_and(|address| !address.ip().is_loopback());
    let accepting = async move {
        loop {
            let (client, shared, destination) =
                (link::accept(&listener).await, Rc::clone(&router), destination.clone());
            let serving = async move {
                if is_exposed && is_from_a_sibling(&shared, &client, &destination).await {
                    link::abort(&client);
                } else {
                    connection::serve(shared, client, destination).await;
                }
            };
            link::spawn(router.connections.track_future(serving));
        }
    };
    Accepting(socket, link::spawn(accepting))
}

/// A container reaches an exposed port at `host.docker.internal`. A caller that cannot be looked up counts as a sibling's.
async fn is_from_a_sibling(router: &Router, client: &TcpStream, destination: &Destination) -> bool {
    let (Ok(peer), Some(id)) = (client.peer_addr(), &destination.workspace) else { return false };
    let Some(place) = router.member(id).map(|member| member.place()) else { return false };
    if peer.ip().is_loopback() || !router.named_places.has_sibling(&router.home, &place) {
        return false;
    }
    let publisher =
        PublisherClient::new(&router.home, &WorkspaceDir::named(&router.home, id.trim_end_matches(ID_SUFFIX)));
    let is_a_siblings = publisher.is_a_siblings(peer.ip()).await.or_log("find whose container has connected");
    if is_a_siblings == Some(true) {
        log::warn!("dropped a connection from a sibling's container at {peer} to port {} of {id}", destination.port);
    }
    is_a_siblings.unwrap_or(true)
}

fn listen(port: u16) -> Option<Vec<TcpListener>> {
    bind(port)?.into_iter().map(|socket| socket.listen(BACKLOG).ok()).collect()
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
    bind_to(link::socket_for(address)?, address)
}

fn bind_to(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpSocket> {
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address).map(|()| socket)
}

/// Whether another program listens on the port at a loopback address, such as 127.0.0.2, that would not make our bind
/// fail. If the kernel cannot list its listeners, the bind still finds those at our own two addresses.
#[cfg(linux)]
pub fn is_in_use(port: u16) -> bool {
    let listeners = crate::common::sys::tcp::listeners();
    let listeners = listeners.inspect_err(|error| log::debug!("cannot list the host's servers: {error}"));
    listeners.iter().flatten().any(|socket| socket.address.port() == port && socket.address.ip().is_loopback())
}

/// Whether another program listens on the port at every address. macOS would let our bind shadow that server.
#[cfg(not(linux))]
pub fn is_in_use(port: u16) -> bool {
    use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

    let everywhere: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    everywhere.into_iter().any(|ip| bound((ip, port).into()).is_err_and(|error| error.kind() == ErrorKind::AddrInUse))
}
