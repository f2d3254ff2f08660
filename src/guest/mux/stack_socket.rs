//! The socket container's processes. The first holds the socket that a stack's containers mount, for as long as the
//! container runs. Each publisher starts a second, which joins its streams to the first, and so makes a link on which
//! the first opens a channel for each client.
//!
//! The container outlives an upgrade, so a later publisher must go on understanding this link.

use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::{UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use crate::common::proto::link::{self, Link, Mode, Socket};
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::sockets;

/// The abstract socket at which the first process waits for links.
const LINKS: &str = "links";
const START_TIMEOUT: Duration = Duration::from_secs(10);

/// While there is no link, clients wait in the socket's queue.
pub fn hold(path: &Path) -> io::Result<()> {
    let clients = sockets::listen(path)?;
    // A client may run as any user, and in any group. Only a container that mounts the socket can see it.
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
    let links = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(LINKS)?)?;
    clients.set_nonblocking(true).and(links.set_nonblocking(true))?;
    link::block_on(async {
        let (clients, links) = (Rc::new(UnixListener::from_std(clients)?), UnixListener::from_std(links)?);
        let mut _newest;
        loop {
            let serving = serve(link::accept_if(&links, |_| true).await, Rc::clone(&clients));
            _newest = AbortOnDropHandle::new(link::spawn(link::logged("serve a link", serving)));
        }
    })?
}

async fn serve(mut publisher: UnixStream, clients: Rc<UnixListener>) -> io::Result<()> {
    link::send(&mut publisher, &true).await?;
    let (link, mut incoming) = Link::start(publisher, Mode::Server);
    loop {
        tokio::select! {
            biased;
            None = incoming.recv() => return Ok(()),
            client = link::accept_if(&clients, |_| true) => {
                link::spawn(link::logged("carry a connection", carry(link.clone(), client)));
            }
        }
    }
}

async fn carry(link: Link, client: UnixStream) -> io::Result<()> {
    link::join(link.open(&true).await?, Socket::unix(client.into_std()?)?).await;
    Ok(())
}

/// Returns when the publisher has ended.
pub fn join() -> io::Result<()> {
    let (address, started) = (SocketAddr::from_abstract_name(LINKS)?, Instant::now());
    let holder = loop {
        match net::UnixStream::connect_addr(&address) {
            Err(_) if started.elapsed() < START_TIMEOUT => std::thread::sleep(Duration::from_millis(5)),
            connected => break connected?,
        }
    };
    holder.set_nonblocking(true)?;
    let (input, output) =
        (Inherited::STDIN.as_fd().try_clone_to_owned()?, Inherited::STDOUT.as_fd().try_clone_to_owned()?);
    link::block_on(async {
        let (mut publisher, mut holder) = (super::join_pipes(input, output)?, UnixStream::from_std(holder)?);
        tokio::io::copy_bidirectional_with_sizes(&mut publisher, &mut holder, 64 << 10, 64 << 10).await.map(drop)
    })?
}
