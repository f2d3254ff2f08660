//! The TCP sockets of this network namespace, and the processes that have them.
//!
//! The list comes from the kernel's socket diagnostics, because `/proc/net/tcp` takes milliseconds to read.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};
use procfs_core::{FromRead, LoadAverage};

/// The state of a socket that is bound, and neither listens nor is connected. Kernels before 6.8 list no such socket.
const BOUND: StateFlags = StateFlags::from_bits_retain(1 << 13);
/// How many of the processes that were last found to hold a socket are remembered.
const REMEMBERED_HOLDERS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SocketInfo {
    pub address: SocketAddr,
    pub inode: u64,
    pub uid: u32,
    /// This has a meaning only for a listener.
    pub backlog: u32,
}

pub fn listeners() -> io::Result<Vec<SocketInfo>> {
    all(StateFlags::LISTEN)
}

pub fn bound() -> io::Result<Vec<SocketInfo>> {
    all(BOUND)
}

/// The socket at the `local` end of a connection.
pub fn find(local: SocketAddr, peer: SocketAddr) -> Option<SocketInfo> {
    let socket_id = SocketId {
        source_port: local.port(),
        destination_port: peer.port(),
        source_address: local.ip(),
        destination_address: peer.ip(),
        interface_id: 0,
        cookie: [0xff; 8],
    };
    ask(&[request(socket_id, StateFlags::all())], NLM_F_REQUEST).ok()?.pop()
}

fn all(states: StateFlags) -> io::Result<Vec<SocketInfo>> {
    ask(&[SocketId::new_v4(), SocketId::new_v6()].map(|id| request(id, states.clone())), NLM_F_REQUEST | NLM_F_DUMP)
}

fn request(socket_id: SocketId, states: StateFlags) -> InetRequest {
    let family = if socket_id.source_address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8;
    InetRequest { family, protocol: libc::IPPROTO_TCP as u8, extensions: ExtensionFlags::empty(), states, socket_id }
}

fn ask(requests: &[InetRequest], flags: u16) -> io::Result<Vec<SocketInfo>> {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket_with};

    let socket =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    let (mut entries, mut received) = (Vec::new(), Vec::with_capacity(32 << 10));
    for request in requests {
        let mut message =
            NetlinkMessage::new(NetlinkHeader::default(), SockDiagMessage::InetRequest(request.clone()).into());
        message.header.flags = flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        rustix::io::write(&socket, &bytes)?;
        let mut is_done = false;
        while !is_done {
            received.clear();
            rustix::io::retry_on_intr(|| rustix::io::read(&socket, rustix::buffer::spare_capacity(&mut received)))?;
            is_done = decode(&received, &mut entries)? || flags & NLM_F_DUMP == 0;
        }
    }
    Ok(entries)
}

/// Adds the sockets in one datagram of the kernel's answer, and returns whether that answer is complete.
fn decode(mut bytes: &[u8], entries: &mut Vec<SocketInfo>) -> io::Result<bool> {
    while !bytes.is_empty() {
        let message = NetlinkMessage::<SockDiagMessage>::deserialize(bytes).map_err(io::Error::other)?;
        match message.payload {
            NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(response)) => {
                let InetResponseHeader { socket_id, inode, uid, send_queue, .. } = response.header;
                let address = SocketAddr::new(socket_id.source_address.to_canonical(), socket_id.source_port);
                entries.push(SocketInfo { address, inode: inode.into(), uid, backlog: send_queue });
            }
            NetlinkPayload::Error(error) => return Err(error.to_io()),
            // A dump that fails midway ends with its error.
            NetlinkPayload::Done(done) if done.code < 0 => return Err(io::Error::from_raw_os_error(-done.code)),
            _ => return Ok(true),
        }
        bytes = bytes.get(message.header.length as usize..).unwrap_or_default();
    }
    Ok(false)
}

/// The inode of a process's descriptor, if that is a socket.
pub fn inode_at(pid: u32, descriptor: u32) -> Option<u64> {
    let target = std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

/// The inodes of all of a process's sockets.
pub fn inodes_of(pid: i32) -> impl Iterator<Item = u64> {
    numbers_in(&format!("/proc/{pid}/fd")).into_iter().filter_map(move |number| inode_at(pid.unsigned_abs(), number))
}

/// The processes that have one of the sockets, each with its descriptor. Searching all processes takes milliseconds, so
/// the likely ones come first.
pub fn holders(inodes: &[u64]) -> impl Iterator<Item = (u32, u32)> {
    static EARLIER: Mutex<VecDeque<u32>> = Mutex::new(VecDeque::new());
    let earlier = || EARLIER.lock().unwrap_or_else(PoisonError::into_inner);
    let pids = numbers_in("/proc");
    let latest_pid = LoadAverage::from_file("/proc/loadavg").map_or(u32::MAX, |load| load.latest_pid);
    let order = search_order(pids, latest_pid, earlier().make_contiguous());
    order.into_iter().filter_map(move |pid| {
        let is_wanted = |descriptor: &u32| inode_at(pid, *descriptor).is_some_and(|inode| inodes.contains(&inode));
        let descriptor = numbers_in(&format!("/proc/{pid}/fd")).into_iter().rfind(is_wanted)?;
        let mut earlier = earlier();
        earlier.retain(|other| *other != pid);
        earlier.push_front(pid);
        earlier.truncate(REMEMBERED_HOLDERS);
        Some((pid, descriptor))
    })
}

/// A socket's holder has usually just started, as `psql` has, or has been found before, as a server with a pool of
/// connections has. So the two kinds take turns. Pids wrap around, and the newest are those just below `latest_pid`.
fn search_order(mut pids: Vec<u32>, latest_pid: u32, earlier_holders: &[u32]) -> Vec<u32> {
    pids.sort_unstable_by_key(|pid| latest_pid.wrapping_sub(*pid));
    for (turn, holder) in earlier_holders.iter().enumerate() {
        let early_place = 2 * turn + 1;
        if let Some(place) = pids.iter().position(|pid| pid == holder).filter(|&place| place > early_place) {
            pids[early_place..=place].rotate_right(1);
        }
    }
    pids
}

fn numbers_in(directory: &str) -> Vec<u32> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn a_listener_and_its_caller_are_found() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert!(super::listeners().unwrap().iter().any(|entry| entry.address == address));
        let client = TcpStream::connect(address).unwrap();
        let found = super::find(client.local_addr().unwrap(), address).unwrap();
        assert!(super::holders(&[found.inode]).any(|(pid, _)| pid == std::process::id()));
    }

    #[test]
    fn a_dump_that_ends_with_an_error_has_failed() {
        let done = |code: i32| {
            let kind = (libc::NLMSG_DONE as u16).to_ne_bytes();
            let message = [&20_u32.to_ne_bytes()[..], &kind, &[0; 10], &code.to_ne_bytes()].concat();
            super::decode(&message, &mut Vec::new()).map_err(|error| error.raw_os_error())
        };
        assert_eq!([done(0), done(-libc::ENOENT)], [Ok(true), Err(Some(libc::ENOENT))]);
    }

    #[test]
    fn the_newest_processes_and_the_earlier_holders_are_searched_first() {
        for (latest_pid, earlier_holders, expected) in [
            (6, &[][..], [6, 5, 4, 3, 2, 1]),
            (2, &[], [2, 1, 6, 5, 4, 3]),
            (6, &[1, 2], [6, 1, 5, 2, 4, 3]),
            (6, &[6, 1, 99, 2], [6, 5, 4, 1, 3, 2]),
        ] {
            assert_eq!(super::search_order((1..=6).collect(), latest_pid, earlier_holders), expected);
        }
    }
}
