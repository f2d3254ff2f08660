//! Serves the system calls that a command's seccomp filter holds. Under `host_ports = "auto"`, it holds `listen`
//! until the mux is ready for it, and `connect` too if the container has no redirector. For a language server, it answers
//! the probe of whether the editor still runs on the host.
//!
//! The session does this, and not the mux, for two reasons. Under Yama only an ancestor may read a process's memory,
//! and the session outlives any mux. If anything goes wrong, the call is carried out unchanged.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{self as unix, UnixStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use crate::common::proto::frames;
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::seccomp::{Notification, Notifier, Syscall};
use crate::common::sys::tcp;

pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long calls wait for a mux that is being replaced.
pub const MUX_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a held call tries to reach the mux.
pub const RETRY: Duration = Duration::from_millis(20);
/// The system call about which a session asks its workspace's mux. A session may outlive its build, so the encoding
/// must never change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Call {
    /// A session of an earlier build sends this in place of `ConnectBy`.
    Connect(SocketAddr),
    /// Only a session of an earlier build sends this.
    Bind(u16),
    /// The address is `None` if the socket is not bound, or the kernel does not tell where.
    Listen(Option<SocketAddr>),
    /// A command that listened has ended.
    Ended,
    ConnectBy(SocketAddr, Client),
    /// The resolver sends this for a process that asks for a service. The mux answers whether it is in a sibling.
    Lookup {
        pid: i32,
        name: String,
    },
    /// The redirector sends this for a new connection. The mux answers with the port to lead it to, if any.
    Syn {
        from: SocketAddr,
        to: SocketAddr,
    },
}

/// The thread that connects, and its socket's descriptor.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Client {
    pub thread: u32,
    pub descriptor: u32,
}

pub fn address(workspace: &str) -> io::Result<unix::SocketAddr> {
    unix::SocketAddr::from_abstract_name(workspace)
}

/// Sends the call to the workspace's mux without waiting. The answer comes on the connection, which does not block.
pub fn ask(workspace: &str, call: &Call) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let mut connection = UnixStream::from(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?);
    net::connect(&connection, &SocketAddrUnix::new_abstract_name(workspace.as_bytes())?)?;
    connection.write_all(&frames::encode(call)).map(|()| connection)
}

pub struct Monitor {
    notifier: Option<Notifier>,
    workspace: String,
    editors: Rc<RefCell<Vec<i32>>>,
    held: Vec<Held>,
    mux_gone_since: Option<Instant>,
    has_listened: bool,
}

struct Held {
    notification: Notification,
    call: Call,
    connection: Option<UnixStream>,
    deadline: Instant,
}

impl Monitor {
    pub fn new(notifier: Notifier, workspace: String, editors: Rc<RefCell<Vec<i32>>>) -> Self {
        Self {
            notifier: Some(notifier),
            workspace,
            editors,
            held: Vec::new(),
            mux_gone_since: None,
            has_listened: false,
        }
    }

    pub fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let connections = self.held.iter().filter_map(|held| held.connection.as_ref());
        self.notifier.iter().map(AsFd::as_fd).chain(connections.map(AsFd::as_fd))
    }

    pub fn timeout(&self) -> Option<Duration> {
        let left = |held: &Held| match held.connection {
            Some(_) => held.deadline.saturating_duration_since(Instant::now()),
            None => RETRY,
        };
        self.held.iter().map(left).min()
    }

    /// Does all that it can without waiting.
    pub fn step(&mut self) {
        let Some(notifier) = self.notifier.take().filter(|notifier| !poll::has_failed(notifier.as_fd())) else {
            return self.held.clear();
        };
        if poll::is_ready(notifier.as_fd(), Interest::Read)
            && let Some(notification) = notifier.receive()
        {
            match self.classify(&notification) {
                Some(call) => self.held.push(Held {
                    notification,
                    call,
                    connection: None,
                    deadline: Instant::now() + ANSWER_TIMEOUT,
                }),
                None if self.editors.borrow().iter().any(|&pid| notification.syscall == Syscall::Probe(pid)) => {
                    notifier.succeed(&notification)
                }
                None => notifier.resume(&notification),
            }
        }
        for mut held in std::mem::take(&mut self.held) {
            let is_over = match &held.connection {
                Some(connection) => poll::is_ready(connection.as_fd(), Interest::Read),
                None => {
                    held.connection = ask(&self.workspace, &held.call).ok();
                    if held.connection.is_some() {
                        self.mux_gone_since = None;
                        false
                    } else {
                        self.mux_gone_since.get_or_insert_with(Instant::now).elapsed() > MUX_TIMEOUT
                    }
                }
            };
            if !is_over && Instant::now() < held.deadline {
                self.held.push(held);
            } else {
                notifier.resume(&held.notification);
            }
        }
        self.notifier = Some(notifier);
    }

    /// Tells the mux that the command has ended, so that its ports on the host are closed before its caller goes on.
    pub fn report_end(&self) {
        if self.has_listened
            && let Ok(connection) = ask(&self.workspace, &Call::Ended)
        {
            let _ = poll::wait(&[(connection.as_fd(), Interest::Read)], Some(MUX_TIMEOUT));
        }
    }

    /// What to ask the mux. `None` for a call that does not concern the mux.
    fn classify(&mut self, call: &Notification) -> Option<Call> {
        match call.syscall {
            Syscall::Connect => {
                let address = localhost(read_address(call)?)?;
                is_tcp(call)
                    .then_some(Call::ConnectBy(address, Client { thread: call.thread, descriptor: call.descriptor }))
            }
            Syscall::Listen if is_tcp(call) => {
                self.has_listened = true;
                let inode = tcp::inode_at(call.thread, call.descriptor)?;
                let bound = tcp::bound().unwrap_or_default().into_iter().find(|entry| entry.inode == inode);
                Some(Call::Listen(bound.map(|entry| entry.address)))
            }
            Syscall::Listen | Syscall::Probe(_) => None,
        }
    }
}

fn is_tcp(call: &Notification) -> bool {
    let mut name = [0; 32];
    let path = format!("/proc/{}/fd/{}", call.thread, call.descriptor);
    rustix::fs::getxattr(path, "system.sockprotoname", &mut name).is_ok()
        && (name.starts_with(b"TCP") || name.starts_with(b"MPTCP"))
}

fn read_address(call: &Notification) -> Option<SocketAddr> {
    let (pointer, length) = call.argument;
    let mut bytes = vec![0; length.min(size_of::<libc::sockaddr_in6>())];
    File::open(format!("/proc/{}/mem", call.thread)).ok()?.read_exact_at(&mut bytes, pointer).ok()?;
    decode_address(&bytes)
}

fn decode_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let ip = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
}

/// The loopback address that a connection to this address reaches. `None` if it goes anywhere else.
fn localhost(address: SocketAddr) -> Option<SocketAddr> {
    let ip: IpAddr = match address.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::LOCALHOST | Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::LOCALHOST | Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        _ => return None,
    };
    (address.port() != 0).then(|| SocketAddr::new(ip, address.port()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_spelling_of_localhost_counts_and_nothing_else() {
        for (address, expected) in [
            ("127.0.0.1:80", Some("127.0.0.1:80")),
            ("0.0.0.0:80", Some("127.0.0.1:80")),
            ("[::ffff:127.0.0.1]:80", Some("127.0.0.1:80")),
            ("[::]:80", Some("[::1]:80")),
            ("127.0.0.1:0", None),
            ("127.0.0.11:53", None),
            ("10.0.0.1:80", None),
        ] {
            assert_eq!(super::localhost(address.parse().unwrap()), expected.map(|address| address.parse().unwrap()));
        }
    }
}
