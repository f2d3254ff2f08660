//! The container's servers: which of them are offered on the host, and how `dual kill` ends one.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use super::listeners::inodes_on;
use crate::common::model::settings::MAX_PORTS;
use crate::common::proto::link::{Killed, Server, Watch};
use crate::common::sys::{processes, signals, tcp};

const V4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);
/// How long a server has to end after each signal.
const GRACE: Duration = Duration::from_secs(3);

/// The servers to offer on the host, with those on declared ports first.
pub fn wanted(listening: impl Iterator<Item = SocketAddr>, watch: &Watch) -> Vec<Server> {
    let mut by_port: BTreeMap<(bool, u16), Vec<IpAddr>> = BTreeMap::new();
    for address in listening.filter(|address| watch.auto_ports || watch.declared.contains(&address.port())) {
        by_port.entry((!watch.declared.contains(&address.port()), address.port())).or_default().extend(
            match address.ip() {
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => vec![V4],
                // The container may have no ::1.
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => vec![V4, V6],
                other => vec![other],
            },
        );
    }
    let server = |((_, port), mut addresses): ((bool, u16), Vec<IpAddr>)| {
        addresses.sort_by_key(|address| (!address.is_loopback(), *address));
        addresses.dedup();
        addresses.truncate(2);
        Server { port, addresses }
    };
    by_port.into_iter().take(MAX_PORTS).map(server).collect()
}

/// Asks the processes that have the port to end, and then kills them.
pub async fn kill(port: u16) -> io::Result<Killed> {
    let inodes = inodes_on(port)?;
    if inodes.is_empty() {
        return Ok(Killed::NoServer);
    }
    // A container that shares the host's network and pids can also see another workspace's server, and must not kill
    // it.
    let sees_the_host = !processes::is_of_this_container(1);
    let is_ours = |&pid: &u32| !sees_the_host || processes::is_of_this_container(pid);
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let holders: Vec<u32> = tcp::holders(&inodes).map(|(pid, _)| pid).filter(is_ours).collect();
        holders.iter().for_each(|&pid| signals::send(pid as i32, signal));
        let deadline = tokio::time::Instant::now() + if holders.is_empty() { Duration::ZERO } else { GRACE };
        loop {
            if inodes_on(port)?.iter().all(|inode| !inodes.contains(inode)) {
                return Ok(Killed::Ended);
            }
            if tokio::time::Instant::now() >= deadline {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(Killed::OutOfReach)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_port_is_reached_where_it_listens() {
        for (listening, auto_ports, expected) in [
            ("0.0.0.0:80 [::]:80", true, "80 [127.0.0.1, ::1]"),
            ("[::1]:80", true, "80 [::1]"),
            ("172.17.0.2:80 127.0.0.2:80", true, "80 [127.0.0.2, 172.17.0.2]"),
            ("0.0.0.0:80 0.0.0.0:3000", true, "3000 [127.0.0.1]; 80 [127.0.0.1]"),
            ("0.0.0.0:80 0.0.0.0:3000", false, "3000 [127.0.0.1]"),
        ] {
            let watch = Watch { workspace: String::new(), root: "/".into(), declared: vec![3000], auto_ports };
            let found = wanted(listening.split(' ').map(|address| address.parse().unwrap()), &watch);
            let shown: Vec<_> = found.iter().map(|server| format!("{} {:?}", server.port, server.addresses)).collect();
            assert_eq!(shown.join("; "), expected);
        }
    }
}
