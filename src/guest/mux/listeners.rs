//! The container's listening sockets, with dual's own told apart from those of servers.
//!
//! dual's own listeners lead to the host. They may belong to another mux, such as an earlier build's, so all of them
//! have a rare backlog as a mark. A server may happen to use that backlog too, so the socket's holder decides.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use tokio::net::TcpListener;

use crate::common::proto::link;
use crate::common::sys::{process, tcp};
use crate::guest::resolver;

const DNS_SERVERS: [IpAddr; 2] = [IpAddr::V4(resolver::DOCKERS_ADDRESS), IpAddr::V4(resolver::ADDRESS)];

/// It is below the kernel's limit, because the kernel reports every larger backlog as that limit.
static MARKED_BACKLOG: LazyLock<u32> = LazyLock::new(|| {
    let limit = std::fs::read_to_string("/proc/sys/net/core/somaxconn").ok().and_then(|text| text.trim().parse().ok());
    limit.unwrap_or(128_u32).clamp(4, 4096) - 3
});

thread_local! {
    /// Whether each marked socket is dual's, by its inode. Finding a socket's holder reads much of /proc.
    static IS_DUALS: RefCell<BTreeMap<u64, bool>> = RefCell::default();
}

/// Opens one of dual's own listeners.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = link::socket_for(address)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let inode = rustix::fs::fstat(&socket)?.st_ino;
    IS_DUALS.with_borrow_mut(|known| known.insert(inode, true));
    socket.listen(*MARKED_BACKLOG)
}

/// The address and the inode of each socket on which a server listens.
pub fn of_servers() -> io::Result<Vec<(SocketAddr, u64)>> {
    let mut listeners = tcp::listeners()?;
    IS_DUALS.with_borrow_mut(|known| {
        known.retain(|inode, _| listeners.iter().any(|listener| listener.inode == *inode));
        listeners.retain(|listener| {
            let is_duals = listener.backlog == *MARKED_BACKLOG
                && *known.entry(listener.inode).or_insert_with(|| is_another_muxs(listener.inode, listener.uid));
            !is_duals && !DNS_SERVERS.contains(&listener.address.ip())
        });
    });
    Ok(listeners.iter().map(|listener| (listener.address, listener.inode)).collect())
}

/// The inodes of the sockets on which servers listen at this port.
pub fn inodes_on(port: u16) -> io::Result<Vec<u64>> {
    Ok(of_servers()?.into_iter().filter(|(address, _)| address.port() == port).map(|(_, inode)| inode).collect())
}

fn is_another_muxs(inode: u64, uid: u32) -> bool {
    if uid != rustix::process::geteuid().as_raw() {
        return false;
    }
    // The mux of another container on the same network cannot be seen from here.
    tcp::holders(&[inode]).next().is_none_or(|(pid, _)| process::name_of(pid).is_some_and(|name| name == "dual"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_with_the_marked_backlog_is_still_a_server() {
        let check = async {
            let any_port: SocketAddr = "127.0.0.1:0".parse().unwrap();
            let (own, socket) = (listen(any_port).unwrap(), link::socket_for(any_port).unwrap());
            socket.bind(any_port).unwrap();
            let server = socket.listen(*MARKED_BACKLOG).unwrap();
            [own, server].each_ref().map(|it| inodes_on(it.local_addr().unwrap().port()).unwrap().len())
        };
        assert_eq!(link::block_on(check).unwrap(), [0, 1]);
    }
}
