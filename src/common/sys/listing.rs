//! The processes of the whole machine, with their arguments and ports.

#[cfg(not(linux))]
pub use super::libproc::{arguments, pids};
#[cfg(linux)]
pub use super::processes::arguments;

#[cfg(linux)]
pub fn pids() -> Vec<i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Returns a function that gives the TCP ports on which a process listens in this network namespace.
#[cfg(linux)]
pub fn listening_ports() -> impl Fn(i32) -> Vec<u16> {
    let all = super::tcp::listeners().unwrap_or_default();
    let port = move |inode: u64| all.iter().find(|socket| socket.inode == inode).map(|socket| socket.address.port());
    move |pid| super::tcp::inodes_of(pid).filter_map(&port).collect()
}

#[cfg(not(linux))]
pub fn listening_ports() -> impl Fn(i32) -> Vec<u16> {
    let all: Vec<_> = super::libproc::sockets().filter(|socket| socket.peer_port == 0).collect();
    move |pid| all.iter().filter(|socket| socket.pid == pid).map(|socket| socket.local_port).collect()
}
