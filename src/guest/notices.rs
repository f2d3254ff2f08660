//! Carries a notice about a process from the mux or the resolver to the session whose command started that process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use procfs_core::FromRead;
use procfs_core::process::Stat;

use crate::common::proto::Finding;

pub struct Inbox(UnixDatagram);

impl Inbox {
    pub fn open() -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&address(std::process::id() as i32)?)?;
        socket.set_nonblocking(true).map(|()| Self(socket))
    }

    pub fn take(&self) -> Option<Finding> {
        let mut bytes = [0; 8192];
        let count = self.0.recv(&mut bytes).ok()?;
        postcard::from_bytes(&bytes[..count]).ok()
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The notice is dropped if the process is a daemon whose command has ended.
pub fn send(notice: &Finding, pid: i32) -> Option<()> {
    let (socket, bytes) = (UnixDatagram::unbound().ok()?, postcard::to_stdvec(notice).ok()?);
    socket.set_nonblocking(true).ok()?;
    let stat = |pid: i32| Stat::from_file(format!("/proc/{pid}/stat")).ok();
    let mut ancestors = std::iter::successors(stat(pid), |process| stat(process.ppid));
    ancestors.find_map(|process| socket.send_to_addr(&bytes, &address(process.session).ok()?).ok().map(drop))
}

/// The address includes the pid namespace, because containers that share a network also share abstract socket names.
fn address(session: i32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("dual-{}-{session}", std::fs::read_link("/proc/self/ns/pid")?.display()))
}
