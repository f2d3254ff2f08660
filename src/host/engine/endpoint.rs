//! An engine's address, and how to connect to it without blocking a runtime.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use rustix::net::SocketAddrUnix;
use tokio::net::{TcpStream, UnixSocket, UnixStream};

use super::error::{EngineError, Result};
use crate::common::model::invocation::Invocation;
use crate::common::proto::link::LOOPBACKS;
use crate::common::sys::process;
use crate::host::state::programs;

/// The time limit for each of a host's addresses.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait before trying a unix socket again whose queue of connections is full.
const BACKLOG_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub struct Endpoint {
    /// In the form of `DOCKER_HOST`.
    pub address: String,
    /// The docker CLI would use another engine, unless dual tells it this address.
    pub is_unknown_to_cli: bool,
    transport: Transport,
}

#[derive(Debug)]
enum Transport {
    Socket(PathBuf),
    Tcp(TcpHost),
    /// TLS and ssh go through the docker CLI, which knows the user's keys and settings.
    Cli {
        docker: PathBuf,
        stderr_file: File,
    },
}

#[derive(Debug)]
struct TcpHost {
    /// As `HOST:PORT`.
    name: String,
    addresses: OnceLock<Vec<SocketAddr>>,
}

impl Endpoint {
    pub fn at(address: &str, has_tls: bool, invocation: &Invocation) -> Result<Self> {
        let transport = match address.split_once("://").unwrap_or(("tcp", address)) {
            ("unix", path) => Transport::Socket(path.into()),
            ("tcp", host) if !has_tls => Transport::Tcp(TcpHost::new(host.trim_end_matches('/'))),
            ("tcp" | "ssh", _) => {
                let Some(docker) = programs::real("docker".as_ref(), invocation).next() else {
                    return Err(EngineError::NoCli(format!("the engine at {address}")));
                };
                let stderr_file = tempfile::tempfile().map_err(EngineError::io("make a temporary file"))?;
                Transport::Cli { docker, stderr_file }
            }
            _ => return Err(EngineError::BadAddress(address.into())),
        };
        Ok(Self { address: address.into(), is_unknown_to_cli: false, transport })
    }

    pub fn at_socket(socket: &Path) -> Self {
        let address = format!("unix://{}", socket.display());
        Self { address, is_unknown_to_cli: false, transport: Transport::Socket(socket.into()) }
    }

    pub fn unknown_to_cli(self) -> Self {
        Self { is_unknown_to_cli: true, ..self }
    }

    pub fn socket(&self) -> Option<&Path> {
        match &self.transport {
            Transport::Socket(path) => Some(path),
            _ => None,
        }
    }

    pub fn is_socket(&self) -> bool {
        self.socket().is_some()
    }

    /// Whether the engine is on this machine, and its address is enough to reach it, with no keys or login.
    pub fn is_local(&self) -> bool {
        self.is_on_this_machine() && !self.needs_cli()
    }

    /// Whether each connection starts the docker CLI, which then logs in with ssh or TLS.
    pub fn needs_cli(&self) -> bool {
        matches!(self.transport, Transport::Cli { .. })
    }

    pub fn is_on_this_machine(&self) -> bool {
        let host = self.address.rsplit(['/', '@']).find(|part| !part.is_empty()).unwrap_or_default();
        self.is_socket() || ["localhost", "127.", "[::1]"].iter().any(|name| host.starts_with(name))
    }

    /// Looks up the engine's host name, and blocks meanwhile. `connect` would start a thread for that, and a process
    /// with a second thread cannot fork.
    pub fn resolve_host_name(&self) -> Result<()> {
        if let Transport::Tcp(host) = &self.transport
            && host.addresses.get().is_none()
        {
            let unknown =
                |cause: io::Error| EngineError::Unreachable { address: self.address.clone(), cause: cause.to_string() };
            let found = host.name.to_socket_addrs().map_err(unknown)?;
            host.addresses.get_or_init(|| found.collect());
        }
        Ok(())
    }

    /// A new connection, in non-blocking mode.
    pub async fn connect(&self) -> io::Result<OwnedFd> {
        match &self.transport {
            Transport::Socket(path) => loop {
                match UnixStream::connect(path).await {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => tokio::time::sleep(BACKLOG_PAUSE).await,
                    connected => return Ok(connected?.into_std()?.into()),
                }
            },
            Transport::Tcp(host) => host.connect().await,
            Transport::Cli { docker, stderr_file } => connect_through_cli(docker, stderr_file),
        }
    }

    /// The docker CLI's last line about a connection that failed.
    pub fn last_error(&self) -> Option<String> {
        let Transport::Cli { stderr_file, .. } = &self.transport else { return None };
        let (mut file, mut text): (&File, String) = (stderr_file, String::new());
        file.rewind().and_then(|()| file.read_to_string(&mut text)).ok()?;
        text.lines().rfind(|line| !line.trim().is_empty()).map(String::from)
    }
}

impl TcpHost {
    fn new(host: &str) -> Self {
        let name = if host.ends_with(']') || !host.contains(':') { format!("{host}:2375") } else { host.into() };
        let addresses = match name.strip_prefix("localhost:").and_then(|port| port.parse().ok()) {
            Some(port) => OnceLock::from(LOOPBACKS.map(|ip| SocketAddr::new(ip, port)).to_vec()),
            None => OnceLock::new(),
        };
        Self { name, addresses }
    }

    async fn connect(&self) -> io::Result<OwnedFd> {
        let addresses = match self.addresses.get() {
            Some(addresses) => addresses.clone(),
            None => tokio::net::lookup_host(&self.name).await?.collect(),
        };
        let mut first_error = None;
        for address in addresses {
            let connected = tokio::time::timeout(TCP_TIMEOUT, TcpStream::connect(address)).await;
            match connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                Ok(stream) => {
                    stream.set_nodelay(true)?;
                    return Ok(stream.into_std()?.into());
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into()))
    }
}

/// Whether something listens at the socket, even if it is too busy to accept. It never blocks.
pub fn is_listening(path: &Path) -> bool {
    let connect = || io::Result::Ok(rustix::net::connect(UnixSocket::new_stream()?, &SocketAddrUnix::new(path)?)?);
    connect().err().is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// The CLI ends when the returned socket is closed.
fn connect_through_cli(docker: &Path, stderr_file: &File) -> io::Result<OwnedFd> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let mut command = Command::new(docker);
    // It runs outside the workspace, so that nothing that it calls is routed back here.
    command.args(["system", "dial-stdio"]).current_dir("/").stderr(stderr_file.try_clone()?);
    command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
    process::in_own_session(&mut command);
    reap_later(command.spawn()?);
    ours.set_nonblocking(true)?;
    Ok(ours.into())
}

/// A broker makes connections for as long as it lives, so each call reaps the earlier children that have ended.
fn reap_later(child: Child) {
    static CHILDREN: Mutex<Vec<Child>> = Mutex::new(Vec::new());
    let mut children = CHILDREN.lock().unwrap_or_else(PoisonError::into_inner);
    children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
    children.push(child);
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::common::sys::processes;
    use crate::host::state::files;

    #[test]
    fn a_cli_that_has_ended_is_not_left_as_a_zombie() {
        let directory = tempfile::tempdir().unwrap();
        let (docker, stderr_file) = (directory.path().join("docker"), tempfile::tempfile().unwrap());
        files::write(&docker, b"#!/bin/sh\necho $$\n", 0o755).unwrap();
        let run_cli = || {
            // This fails while another test's child still has the script open for writing.
            let socket = connect_through_cli(&docker, &stderr_file).ok()?;
            rustix::io::ioctl_fionbio(&socket, false).unwrap();
            io::read_to_string(File::from(socket)).ok()?.trim().parse::<i32>().ok()
        };
        let (mut first, deadline) = (None, Instant::now() + Duration::from_secs(20));
        while first.is_none_or(processes::exists) {
            assert!(Instant::now() < deadline);
            first = first.or(run_cli());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
