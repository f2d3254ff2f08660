//! Helpers for the sockets at either end of a channel, which the mux, the broker and the router share.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};

use crate::common::proto::RUNTIME;

pub const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// The pause after a failed `accept`. With no descriptors left, it would fail in a tight loop while a client waits.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A new socket of that address's family.
pub fn socket_for(address: SocketAddr) -> io::Result<TcpSocket> {
    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((connection, _)) => return connection,
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// Waits for a client that is allowed, and hangs up on every other.
pub async fn accept_if(listener: &UnixListener, is_allowed: impl Fn(&UnixStream) -> bool) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((caller, _)) if is_allowed(&caller) => return caller,
            Ok(_) => {}
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// Whether the client is one of the user's processes on the host. A container sees `$DUAL_HOME` and runs as the user
/// too, but it must go through its own link.
pub fn is_the_user_on_the_host(caller: &UnixStream) -> bool {
    let is_inside = |pid: i32| Path::new(&format!("/proc/{pid}/root{RUNTIME}")).exists();
    caller
        .peer_cred()
        .is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw() && !peer.pid().is_some_and(is_inside))
}

/// Makes the socket's close a reset, so that its peer does not take partial data for complete.
pub fn abort(socket: impl AsFd) {
    let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
}
