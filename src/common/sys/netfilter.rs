//! Holds the first packet of each TCP connection to localhost until this process says where the connection leads. It needs
//! `CAP_NET_ADMIN`. For each family it makes what nft would write as:
//!
//! ```text
//! chain output {
//!     type nat hook output priority 100
//!     meta l4proto tcp meta mark has TAG redirect to :(the port in the mark)
//!     meta l4proto tcp ip daddr 127.0.0.1 ip ttl != EXEMPT_HOPS meta skuid USER queue num QUEUE bypass
//! }
//! ```
//!
//! A chain of that type sees no later packet. With `bypass`, connections pass unchanged once this process has ended.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::c_int;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType, netlink, sockopt};

const TABLE: &[u8] = b"dual\0";
const CHAIN: &[u8] = b"output\0";
const QUEUE: u16 = 0x6475;
/// A packet's mark is a port and then these bytes.
const TAG: [u8; 2] = *b"du";
/// A socket with this hop limit is never held. It is a mark that a process without privileges can set.
const EXEMPT_HOPS: u8 = 213;
/// The longest headers of IP and TCP.
const COPIED: u32 = 120;
/// A packet beyond this many is dropped, and its sender repeats it.
const MAX_HELD: u32 = 8192;
/// The length of a netlink header with netfilter's own.
const HEADER: usize = 20;

pub struct Queue(OwnedFd);

/// A packet that is being held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Packet {
    id: u32,
    /// The client's and the server's address, if the packet opens a connection.
    pub ends: Option<(SocketAddr, SocketAddr)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Drop,
    /// The connection leads to this port, and its client still sees the address that it asked for.
    Redirect(u16),
}

/// Keeps the socket's connection from being held.
pub fn exempt(socket: impl AsFd, is_ipv6: bool) -> io::Result<()> {
    if is_ipv6 {
        Ok(sockopt::set_ipv6_unicast_hops(socket, Some(EXEMPT_HOPS))?)
    } else {
        Ok(sockopt::set_ip_ttl(socket, EXEMPT_HOPS.into())?)
    }
}

impl Queue {
    /// Starts to hold the connections of that user, or of all. It fails if another process does so on this network.
    pub fn open(user: Option<u32>) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = || net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(netlink::NETFILTER));
        let queue = socket()?;
        // In a user namespace the buffer cannot be forced, and a burst of connections may then be slower.
        let size = MAX_HELD as usize * 1024;
        sockopt::set_socket_recv_buffer_size_force(&queue, size)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&queue, size))?;
        let settings = [
            attribute(libc::NFQA_CFG_CMD, &[libc::NFQNL_CFG_CMD_BIND as u8, 0, 0, 0]),
            attribute(libc::NFQA_CFG_PARAMS, &[&COPIED.to_be_bytes()[..], &[libc::NFQNL_COPY_PACKET as u8]].concat()),
            number(libc::NFQA_CFG_QUEUE_MAXLEN, MAX_HELD),
        ];
        request(queue.as_fd(), &to_queue(libc::NFQNL_MSG_CONFIG, &settings))?;
        request(socket()?.as_fd(), &table(Ipv4Addr::LOCALHOST.into(), user))?;
        if std::net::UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
            request(socket()?.as_fd(), &table(Ipv6Addr::LOCALHOST.into(), user))?;
        }
        Ok(Self(queue))
    }

    /// Takes the next message without waiting. `None` if that is no packet.
    pub fn receive(&self) -> io::Result<Option<Packet>> {
        let mut bytes = [0; 1024];
        match net::recv(&self.0, &mut bytes, RecvFlags::empty()) {
            Ok((count, _)) => Ok(decode(&bytes[..count])),
            // The buffer was full, so the kernel has dropped a packet.
            Err(Errno::NOBUFS) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn release(&self, packet: Packet, verdict: Verdict) -> io::Result<()> {
        let head =
            |code: c_int| attribute(libc::NFQA_VERDICT_HDR, &[code as u32, packet.id].map(u32::to_be_bytes).concat());
        let attributes = match verdict {
            Verdict::Pass => vec![head(libc::NF_ACCEPT)],
            Verdict::Drop => vec![head(libc::NF_DROP)],
            Verdict::Redirect(port) => {
                let ([high, low], [first, second]) = (port.to_be_bytes(), TAG);
                vec![head(libc::NF_REPEAT), number(libc::NFQA_MARK, u32::from_ne_bytes([high, low, first, second]))]
            }
        };
        rustix::io::write(&self.0, &to_queue(libc::NFQNL_MSG_VERDICT, &attributes))?;
        Ok(())
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn decode(message: &[u8]) -> Option<Packet> {
    let kind = u16::from_ne_bytes(*message.get(4..)?.first_chunk()?);
    if c_int::from(kind) != libc::NFNL_SUBSYS_QUEUE << 8 | libc::NFQNL_MSG_PACKET {
        return None;
    }
    let (mut rest, mut id, mut ends) = (message.get(HEADER..)?, None, None);
    while let [a, b, c, d, ..] = *rest {
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = rest.get(4..length)?;
        match u16::from_ne_bytes([c, d]).into() {
            libc::NFQA_PACKET_HDR => id = value.first_chunk().copied().map(u32::from_be_bytes),
            libc::NFQA_PAYLOAD => ends = ends_of_syn(value),
            _ => {}
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(Packet { id: id?, ends })
}

/// A connection that is older than the rules also has a first packet to be held, which is no SYN.
fn ends_of_syn(packet: &[u8]) -> Option<(SocketAddr, SocketAddr)> {
    const SYN: u8 = 0x02;
    const ACK: u8 = 0x10;
    let v4 = |at: usize| Some(IpAddr::from(*packet.get(at..)?.first_chunk::<4>()?));
    let v6 = |at: usize| Some(IpAddr::from(*packet.get(at..)?.first_chunk::<16>()?));
    let (from, to, tcp) = match packet.first()? >> 4 {
        4 => (v4(12)?, v4(16)?, packet.get(usize::from(packet[0] & 0xf) * 4..)?),
        6 if c_int::from(*packet.get(6)?) == libc::IPPROTO_TCP => (v6(8)?, v6(24)?, packet.get(40..)?),
        _ => return None,
    };
    let &[a, b, c, d, .., flags] = tcp.first_chunk::<14>()?;
    let ends = ((from, u16::from_be_bytes([a, b])).into(), (to, u16::from_be_bytes([c, d])).into());
    (flags & (SYN | ACK) == SYN).then_some(ends)
}

/// One transaction that makes the table for that address's family, in place of any that is there. The numbers of the
/// attributes are those of linux/netfilter/nf_tables.h.
fn table(loopback: IpAddr, user: Option<u32>) -> Vec<u8> {
    let (family, address, address_at, hops_at) = match loopback {
        IpAddr::V4(ip) => (libc::NFPROTO_IPV4, ip.octets().to_vec(), 16, 8),
        IpAddr::V6(ip) => (libc::NFPROTO_IPV6, ip.octets().to_vec(), 24, 7),
    };
    // Each expression reads or writes the first register.
    let register = |kind| number(kind, 1);
    let data = |kind, value: &[u8]| nested(kind, &[attribute(1, value)]);
    let expression = |name: &str, attributes: &[Vec<u8>]| {
        nested(1, &[attribute(1, format!("{name}\0").as_bytes()), nested(2, attributes)])
    };
    let meta = |key: c_int| expression("meta", &[register(1), number(2, key as u32)]);
    let header = |at, length: usize| {
        let base = number(2, libc::NFT_PAYLOAD_NETWORK_HEADER as u32);
        expression("payload", &[register(1), base, number(3, at), number(4, length as u32)])
    };
    let compare = |how: c_int, value: &[u8]| expression("cmp", &[register(1), number(2, how as u32), data(3, value)]);
    let is = |value: &[u8]| compare(libc::NFT_CMP_EQ, value);
    let is_tcp = [meta(libc::NFT_META_L4PROTO), is(&[libc::IPPROTO_TCP as u8])].concat();
    let redirect = [
        is_tcp.clone(),
        meta(libc::NFT_META_MARK),
        expression("bitwise", &[register(1), register(2), number(3, 4), data(4, &[0, 0, 255, 255]), data(5, &[0; 4])]),
        is(&[[0; 2], TAG].concat()),
        meta(libc::NFT_META_MARK),
        expression("redir", &[register(1)]),
    ];
    // More kernels have iptables' target than nftables' own `queue`. It takes the queue, a count, and the flag `bypass`.
    let target = [QUEUE, 1, 1, 0].map(u16::to_ne_bytes).concat();
    let hold = [
        is_tcp,
        header(address_at, address.len()),
        is(&address),
        header(hops_at, 1),
        compare(libc::NFT_CMP_NEQ, &[EXEMPT_HOPS]),
        user.map(|user| [meta(libc::NFT_META_SKUID), is(&user.to_ne_bytes())].concat()).unwrap_or_default(),
        expression("target", &[attribute(1, b"NFQUEUE\0"), number(2, 3), attribute(3, &target)]),
    ];
    let change = |kind: c_int, flags: c_int, attributes: &[Vec<u8>]| {
        let attributes = [attribute(1, TABLE), attributes.concat()];
        message(libc::NFNL_SUBSYS_NFTABLES << 8 | kind, flags, family, 0, &attributes)
    };
    let rule = |expressions: &[Vec<u8>]| {
        change(
            libc::NFT_MSG_NEWRULE,
            libc::NLM_F_CREATE | libc::NLM_F_APPEND,
            &[attribute(2, CHAIN), nested(4, expressions)],
        )
    };
    let hook = nested(4, &[number(1, libc::NF_INET_LOCAL_OUT as u32), number(2, 100)]);
    let bracket = |kind| message(kind, 0, libc::AF_UNSPEC, libc::NFNL_SUBSYS_NFTABLES as u16, &[]);
    [
        bracket(libc::NFNL_MSG_BATCH_BEGIN),
        change(libc::NFT_MSG_NEWTABLE, libc::NLM_F_CREATE, &[]),
        change(libc::NFT_MSG_DELTABLE, 0, &[]),
        change(libc::NFT_MSG_NEWTABLE, libc::NLM_F_CREATE, &[]),
        change(libc::NFT_MSG_NEWCHAIN, libc::NLM_F_CREATE, &[attribute(3, CHAIN), hook, attribute(7, b"nat\0")]),
        rule(&redirect),
        rule(&hold),
        bracket(libc::NFNL_MSG_BATCH_END),
    ]
    .concat()
}

/// The kernel handles a request before the write returns, and answers only if it has failed.
fn request(socket: BorrowedFd<'_>, messages: &[u8]) -> io::Result<()> {
    rustix::io::write(socket, messages)?;
    let mut answer = [0; HEADER];
    match (net::recv(socket, &mut answer, RecvFlags::PEEK), answer) {
        (Ok(_), [_, _, _, _, low, high, .., a, b, c, d])
            if c_int::from(u16::from_ne_bytes([low, high])) == libc::NLMSG_ERROR =>
        {
            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])))
        }
        (Ok(_) | Err(Errno::AGAIN), _) => Ok(()),
        (Err(error), _) => Err(error.into()),
    }
}

fn to_queue(kind: c_int, attributes: &[Vec<u8>]) -> Vec<u8> {
    message(libc::NFNL_SUBSYS_QUEUE << 8 | kind, 0, libc::AF_UNSPEC, QUEUE, attributes)
}

fn message(kind: c_int, flags: c_int, family: c_int, resource: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    let (body, flags) = (attributes.concat(), (flags | libc::NLM_F_REQUEST) as u16);
    let length = ((HEADER + body.len()) as u32).to_ne_bytes();
    let head = [&length[..], &(kind as u16).to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]].concat();
    [&head[..], &[family as u8, 0], &resource.to_be_bytes(), &body].concat()
}

fn number(kind: c_int, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn nested(kind: c_int, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED, &attributes.concat())
}

/// One attribute of a netlink message.
pub(super) fn attribute(kind: c_int, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes()[..], &(kind as u16).to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_syn_opens_a_connection() {
        let tcp = |flags: u8| [&[0x9c, 0x40, 0, 80][..], &[0; 9], &[flags], &[0; 6]].concat();
        let v4 = |words: u8| {
            let options = vec![1; usize::from(words - 5) * 4];
            [&[0x40 | words][..], &[0; 11], &[127, 0, 0, 2, 127, 0, 0, 1], &options].concat()
        };
        let loopback = Ipv6Addr::LOCALHOST.octets();
        let v6 = |next: u8| [&[0x60, 0, 0, 0, 0, 0, next, 64][..], &loopback, &loopback].concat();
        for (ip, tcp, expected) in [
            (v4(5), tcp(0x02), "127.0.0.2:40000 127.0.0.1:80"),
            (v4(7), tcp(0xc2), "127.0.0.2:40000 127.0.0.1:80"),
            (v6(6), tcp(0x02), "[::1]:40000 [::1]:80"),
            (v6(0), tcp(0x02), ""),
            (v4(5), tcp(0x12), ""),
            (v4(5), tcp(0x10), ""),
            (v4(5), vec![0; 4], ""),
        ] {
            let attributes =
                [number(libc::NFQA_PACKET_HDR, 7), attribute(libc::NFQA_PAYLOAD, &[&ip[..], &tcp].concat())];
            let packet = decode(&to_queue(libc::NFQNL_MSG_PACKET, &attributes)).unwrap();
            let shown = packet.ends.map(|(from, to)| format!("{from} {to}")).unwrap_or_default();
            assert_eq!((packet.id, shown.as_str()), (7, expected));
        }
    }
}
