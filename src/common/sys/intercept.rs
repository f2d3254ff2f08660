//! Takes connections that this machine would forward to another, and delivers them to a socket here. It needs
//! `CAP_NET_ADMIN`.
//!
//! A routing rule sends the packets for one port from one device to a table in which every address is local, as
//! `ip rule add iif DEVICE to ADDRESS ipproto tcp dport PORT table TABLE` does.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::netfilter::attribute;

/// The letters of "dual", so that no other program has this table.
const TABLE: u32 = 0x6475_616c;
/// The numbers of a rule's action and attributes, from linux/fib_rules.h.
const FR_ACT_TO_TBL: u8 = 1;
const FRA_DST: u16 = 1;
const FRA_IIFNAME: u16 = 3;
const FRA_TABLE: u16 = 15;
const FRA_IP_PROTO: u16 = 22;
const FRA_DPORT_RANGE: u16 = 24;
/// The loopback device has this index in every network namespace.
const LOOPBACK: u32 = 1;

/// Dropping this removes the rule.
pub struct Rule(Vec<u8>);

impl Rule {
    pub fn add(device: &str, address: SocketAddrV4) -> io::Result<Self> {
        let route = body(
            [0, 0, 0, 0, libc::RTPROT_STATIC, libc::RT_SCOPE_HOST, libc::RTN_LOCAL],
            &[(libc::RTA_TABLE, &TABLE.to_ne_bytes()), (libc::RTA_OIF, &LOOPBACK.to_ne_bytes())],
        );
        send(libc::RTM_NEWROUTE, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, &route)?;
        let (ip, ports) = (address.ip().octets(), [address.port().to_ne_bytes(); 2].concat());
        let matching: [(u16, &[u8]); 3] =
            [(FRA_DST, &ip), (FRA_IP_PROTO, &[libc::IPPROTO_TCP as u8]), (FRA_DPORT_RANGE, &ports)];
        let rule = rule(device, 32, &matching);
        send(libc::RTM_NEWRULE, libc::NLM_F_CREATE, &rule).map(|()| Self(rule))
    }
}

impl Drop for Rule {
    fn drop(&mut self) {
        // `remove_rules` takes any rule that is left.
        let _ = send(libc::RTM_DELRULE, 0, &self.0);
    }
}

/// Removes the device's rules, which a process that was killed may have left.
pub fn remove_rules(device: &str) {
    while send(libc::RTM_DELRULE, 0, &rule(device, 0, &[])).is_ok() {}
}

/// Lets the socket have an address that is another machine's.
pub fn make_transparent(socket: BorrowedFd<'_>) -> io::Result<()> {
    let on: libc::c_int = 1;
    // SAFETY: the socket is open, and the kernel reads no more than the length that it is given.
    let result = unsafe {
        let length = size_of_val(&on) as libc::socklen_t;
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_IP, libc::IP_TRANSPARENT, (&raw const on).cast(), length)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn rule(device: &str, prefix_length: u8, matching: &[(u16, &[u8])]) -> Vec<u8> {
    let (name, table) = ([device.as_bytes(), &[0]].concat(), TABLE.to_ne_bytes());
    let attributes = [&[(FRA_IIFNAME, &name[..]), (FRA_TABLE, &table[..])], matching].concat();
    body([prefix_length, 0, 0, 0, 0, 0, FR_ACT_TO_TBL], &attributes)
}

/// A route and a rule both begin with the family, seven more bytes, and flags.
fn body(fields: [u8; 7], attributes: &[(u16, &[u8])]) -> Vec<u8> {
    let attributes = attributes.iter().flat_map(|&(kind, value)| attribute(kind.into(), value));
    [&[libc::AF_INET as u8][..], &fields, &[0; 4]].concat().into_iter().chain(attributes).collect()
}

fn send(kind: u16, flags: libc::c_int, body: &[u8]) -> io::Result<()> {
    const HEADER: usize = size_of::<libc::nlmsghdr>();
    let socket = socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let (length, flags) = ((HEADER + body.len()) as u32, (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16);
    let message = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat();
    rustix::io::write(&socket, &message)?;
    // The answer's body begins with a negative error number, or with 0.
    let mut answer = [0; HEADER + 4];
    rustix::io::read(&socket, &mut answer)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
