//! Finds the ports that a server listens on, and waits until they are free once it has ended.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::common::model::logs::OrLog;
use crate::common::model::report;
use crate::common::sys::{processes, tcp};

/// Linux keeps a closed connection's port for a minute.
const FREE_TIMEOUT: Duration = Duration::from_secs(65);
const QUIET_WAIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Where the keeper's descendants listen, with the lowest port first.
pub fn addresses_below(keeper: i32) -> Vec<SocketAddr> {
    let listeners = tcp::listeners().or_log("list the listeners").unwrap_or_default();
    let held: BTreeSet<u64> = processes::descendants(keeper).into_iter().flat_map(tcp::inodes_of).collect();
    let own = listeners.iter().filter(|listener| held.contains(&listener.inode));
    let mut addresses: Vec<SocketAddr> = own.map(|listener| listener.address).collect();
    addresses.sort_by_key(SocketAddr::port);
    addresses
}

/// A server that does not set `SO_REUSEADDR` cannot bind its port while its last connections linger. Those connections
/// inherit the option, so a test with it set fails for just such a server.
pub fn wait_until_free(addresses: &[SocketAddr]) {
    let (started, mut has_told) = (Instant::now(), false);
    while let Some(address) = addresses.iter().find(|address| lingers(**address))
        && started.elapsed() < FREE_TIMEOUT
    {
        if started.elapsed() > QUIET_WAIT && !std::mem::replace(&mut has_told, true) {
            let port = address.port();
            report::note(format!(
                "waiting up to a minute for port {port}, because its server does not set SO_REUSEADDR"
            ));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Whether the address cannot be bound, although nothing listens there. Waiting would not help against a listener.
fn lingers(address: SocketAddr) -> bool {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let bound = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
        .and_then(|socket| sockopt::set_socket_reuseaddr(&socket, true).and_then(|()| net::bind(&socket, &address)));
    bound == Err(Errno::ADDRINUSE)
        && tcp::listeners().is_ok_and(|all| all.iter().all(|other| other.address.port() != address.port()))
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_a_server_without_reuseaddr_leaves_its_port_taken() {
        for reuses in [true, false] {
            let socket = net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
            sockopt::set_socket_reuseaddr(&socket, reuses).unwrap();
            net::bind(&socket, &"127.0.0.1:0".parse::<SocketAddr>().unwrap()).unwrap();
            net::listen(&socket, 1).unwrap();
            let listener = TcpListener::from(socket);
            let address = listener.local_addr().unwrap();
            let mut client = TcpStream::connect(address).unwrap();
            drop(listener.accept().unwrap());
            assert_eq!(client.read(&mut [0]).unwrap(), 0);
            assert!(!lingers(address));
            // A child that another test has forked may still hold the socket, and this ends the listening for it too.
            net::shutdown(&listener, net::Shutdown::Both).unwrap();
            drop((listener, client));
            assert_eq!(lingers(address), !reuses);
        }
    }
}
