//! The UDP sockets of this network namespace.

use procfs_core::net::UdpNetEntries;
use procfs_core::{ExplicitSystemInfo, FromReadSI};

/// The inode and the user of the socket that has this port.
pub fn socket_on(port: u16) -> Option<(u64, u32)> {
    // Only the byte order matters to this table.
    let is_little_endian = cfg!(target_endian = "little");
    let system = ExplicitSystemInfo { boot_time_secs: 0, ticks_per_second: 0, page_size: 0, is_little_endian };
    let tables = ["/proc/net/udp", "/proc/net/udp6"].into_iter();
    let mut sockets = tables.flat_map(|table| UdpNetEntries::from_file(table, &system)).flat_map(|table| table.0);
    sockets.find(|socket| socket.local_address.port() == port).map(|socket| (socket.inode, socket.uid))
}
