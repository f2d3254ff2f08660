//! The program that listens on a port of the host's loopback, and the directories that tell whose it is.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use tokio::task::spawn_blocking;

use crate::common::proto::link::{LOOPBACKS, caller};
use crate::host::daemon::router::HostProgram;

/// Each port's directories, with the version of the listener that they were found for. Finding them takes milliseconds.
#[derive(Default)]
pub struct HostPrograms(RefCell<BTreeMap<u16, (u64, Vec<PathBuf>)>>);

struct Listener {
    /// The addresses at which to try it, in order.
    addresses: Vec<IpAddr>,
    /// This changes when another program may have taken the port.
    version: u64,
}

impl HostPrograms {
    /// Finds the program at that address, or else at the other loopback address. `of_container` gives the directories of
    /// the container that publishes the port, if one does. The process that listens is then only the engine's.
    pub async fn find(
        &self,
        address: SocketAddr,
        of_container: impl AsyncFnOnce() -> io::Result<Option<Vec<PathBuf>>>,
    ) -> io::Result<Option<HostProgram>> {
        let port = address.port();
        let Some(Listener { addresses, version }) = listener(address)? else { return Ok(None) };
        let known = self.0.borrow().get(&port).filter(|(known, _)| *known == version).cloned();
        let directories = match known {
            Some((_, directories)) => directories,
            None if let Some(directories) = of_container().await? => directories,
            // The parents do not count, because a terminal's directory says nothing of a server that was started elsewhere.
            None => spawn_blocking(move || Some(caller::directories(holder(port, version)?)?.collect()))
                .await?
                .unwrap_or_default(),
        };
        self.0.borrow_mut().insert(port, (version, directories.clone()));
        Ok(Some(HostProgram { addresses, directories }))
    }
}

/// The container's resolver may order 127.0.0.1 and ::1 differently from the host's, so both are tried.
pub fn both_loopbacks(first: IpAddr) -> [IpAddr; 2] {
    [first, LOOPBACKS[usize::from(first.is_ipv4())]]
}

/// The version is the socket's inode.
#[cfg(linux)]
fn listener(address: SocketAddr) -> io::Result<Option<Listener>> {
    let all = crate::common::sys::tcp::listeners()?;
    let bound_to = |is_wanted: &dyn Fn(IpAddr) -> bool| {
        all.iter().find(|socket| socket.address.port() == address.port() && is_wanted(socket.address.ip()))
    };
    let at = |ip: IpAddr| {
        let found = bound_to(&|bound| bound == ip)
            .or_else(|| bound_to(&|bound| bound.is_unspecified() && bound.is_ipv4() == ip.is_ipv4()))?;
        // A socket on every IPv6 address usually takes IPv4 too.
        let is_everywhere = found.address.ip().is_unspecified() && ip.is_ipv6();
        Some(Listener {
            addresses: if is_everywhere { both_loopbacks(ip).into() } else { vec![ip] },
            version: found.inode,
        })
    };
    Ok(both_loopbacks(address.ip()).into_iter().find_map(at))
}

#[cfg(linux)]
fn holder(_port: u16, inode: u64) -> Option<i32> {
    crate::common::sys::tcp::holders(&[inode]).next().map(|(pid, _)| pid as i32)
}

/// macOS lists only the user's own sockets, so a bind tells whether there is a listener. The version is the second.
#[cfg(not(linux))]
fn listener(address: SocketAddr) -> io::Result<Option<Listener>> {
    use super::table::Host;

    let version = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let listener = Listener { addresses: both_loopbacks(address.ip()).into(), version };
    Ok(if super::listeners::Listeners::default().is_free(address.port()) { None } else { Some(listener) })
}

#[cfg(not(linux))]
fn holder(port: u16, _version: u64) -> Option<i32> {
    let mut sockets = crate::common::sys::libproc::sockets();
    sockets.find(|socket| (socket.local_port, socket.peer_port) == (port, 0)).map(|socket| socket.pid)
}
