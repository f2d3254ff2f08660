//! Listeners at the address that a stack's containers know as `host.docker.internal`.
//!
//! Each socket is bound to the bridge of one network, so the kernel gives it only that network's connections. Several
//! workspaces can therefore listen at one address and port, and every other port stays the host's.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{accept, spawn};

pub const HOST_NAME: &str = "host.docker.internal";
/// A gateway container that has this name in its /etc/hosts takes the stack's connections to that address.
pub const INTERCEPTED: &str = "intercepted.dual.invalid";
const BACKLOG: u32 = 4096;
/// The pause between attempts to listen on a port that another program has.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Where the connections of one network's containers arrive.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bridge {
    /// The network's id. Another network may later have a device of the same name.
    pub network: String,
    pub device: String,
    pub address: Ipv4Addr,
}

/// A bridge and a port.
pub type Endpoint = (Bridge, u16);

#[derive(Default)]
pub struct Listeners {
    open: BTreeMap<Endpoint, AbortOnDropHandle<()>>,
    pub prepare: Prepare,
}

/// What is done to each socket before it is bound.
type Prepare = Option<fn(BorrowedFd<'_>) -> io::Result<()>>;

impl Listeners {
    /// Listens at exactly these endpoints, and gives `serve` each connection with its port. Returns the endpoints at
    /// which this process can never listen, because it does not see the bridge or lacks the right.
    pub fn follow(
        &mut self,
        wanted: &[Endpoint],
        serve: impl Fn(u16, TcpStream) + Clone + 'static,
    ) -> Vec<(Endpoint, io::Error)> {
        self.open.retain(|endpoint, _| wanted.contains(endpoint));
        let mut failed = Vec::new();
        for endpoint in wanted {
            if self.open.contains_key(endpoint) {
                continue;
            }
            match listen(endpoint, self.prepare) {
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => failed.push((endpoint.clone(), error)),
                first => {
                    let task = spawn(accept_all(first, endpoint.clone(), self.prepare, serve.clone()));
                    self.open.insert(endpoint.clone(), AbortOnDropHandle::new(task));
                }
            }
        }
        failed
    }
}

async fn accept_all(
    mut attempt: io::Result<TcpListener>,
    endpoint: Endpoint,
    prepare: Prepare,
    serve: impl Fn(u16, TcpStream),
) {
    if attempt.is_err() {
        log::warn!("{HOST_NAME}:{} leads to another program, which has that port on every address", endpoint.1);
    }
    let listener = loop {
        match attempt {
            Ok(listener) => break listener,
            Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
        attempt = listen(&endpoint, prepare);
    };
    loop {
        serve(endpoint.1, accept(&listener).await);
    }
}

fn listen((bridge, port): &Endpoint, prepare: Prepare) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    bind_device(&socket, &bridge.device)?;
    if let Some(prepare) = prepare {
        prepare(socket.as_fd())?;
    }
    socket.set_reuseaddr(true)?;
    // The router may have the port on every address, for the main checkout. This socket is more exact, and so wins.
    socket.set_reuseport(true)?;
    socket.bind((bridge.address, *port).into())?;
    socket.listen(BACKLOG)
}

#[cfg(linux)]
fn bind_device(socket: &TcpSocket, device: &str) -> io::Result<()> {
    // An empty name would mean every device.
    if device.is_empty() {
        Err(io::ErrorKind::InvalidInput.into())
    } else {
        socket.bind_device(Some(device.as_bytes()))
    }
}

#[cfg(not(linux))]
fn bind_device(_: &TcpSocket, _: &str) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
