//! The ways to the supervisor in a container.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Engine;
use crate::common::model::record::{Record, TransportChoice};
use crate::common::proto::{Framed, Greeting, Handover, RUNTIME, Relay, SessionRequest};
use crate::common::sys::sockets;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::bundle::{Bundle, build_id};
use crate::host::target::{Result, TargetError};

const LISTENER_TIMEOUT: Duration = Duration::from_secs(10);
/// A paused container answers nothing.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The best transport that should work.
pub fn best_transport(
    engine: &Engine,
    is_local: bool,
    is_attached: bool,
    bundle: &std::result::Result<Bundle, String>,
) -> TransportChoice {
    let stream = |bundle: &Bundle, why: &str| TransportChoice::Stream { supervisor: bundle.command(), why: why.into() };
    match bundle {
        Err(why) => TransportChoice::Plain { why: why.clone() },
        Ok(bundle) if is_attached => stream(bundle, "the container is attached"),
        Ok(bundle) if is_local && engine.connector.endpoint.is_socket() => {
            TransportChoice::Direct { supervisor: bundle.command() }
        }
        Ok(bundle) => stream(bundle, "the engine is not at a socket on this kernel"),
    }
}

/// Each build has its own socket, so that an upgrade need not touch what runs.
fn socket_name() -> String {
    format!("{}.sock", build_id())
}

pub(super) fn listener_command(bundle: &Bundle) -> Vec<String> {
    [bundle.command(), vec!["listen".into(), socket_inside()]].concat()
}

pub(super) fn socket_inside() -> String {
    format!("{RUNTIME}/run/{}", socket_name())
}

pub fn socket(dir: &WorkspaceDir) -> PathBuf {
    dir.shared().join(socket_name())
}

pub fn dial(dir: &WorkspaceDir) -> io::Result<UnixStream> {
    sockets::connect(&socket(dir))
}

/// Gets new TCP sockets that belong to the container's network. A supervisor of another version gives none.
pub fn fetch_sockets(supervisor: &Path, is_ipv6: bool) -> io::Result<Vec<OwnedFd>> {
    Ok(ask_for_sockets(supervisor, &SessionRequest::Sockets { is_ipv6 })?.framed.take_descriptors())
}

/// Gets a non-blocking listener, to which that path in the container leads once this has returned.
pub fn fetch_listener(supervisor: &Path, path: PathBuf) -> io::Result<UnixListener> {
    let mut relay = ask_for_sockets(supervisor, &SessionRequest::Listen(path))?;
    let listener = relay.framed.take_descriptors().pop().ok_or(io::ErrorKind::InvalidData)?;
    rustix::io::ioctl_fionbio(&listener, true)?;
    relay.send(&Handover);
    // The session hangs up once the socket is in place. It does that even if we stop waiting.
    let _ = relay.receive::<Handover>(ANSWER_TIMEOUT);
    Ok(listener.into())
}

/// The relay that this returns holds the sockets, unless the supervisor is of another version.
fn ask_for_sockets(supervisor: &Path, request: &SessionRequest) -> io::Result<Relay> {
    let mut relay = Relay::new(Framed::new(sockets::connect(supervisor)?.into(), true)?);
    if relay.receive::<Greeting>(ANSWER_TIMEOUT)? == Greeting::CURRENT {
        relay.send(request);
        relay.receive::<Handover>(ANSWER_TIMEOUT)?;
    }
    Ok(relay)
}

/// Steps down to `stream` if the socket never answers.
pub(super) fn await_listener(engine: &Engine, record: &mut Record, dir: &WorkspaceDir, bundle: &Bundle) -> Result<()> {
    if record.spec.init.as_ref() != Some(&bundle.id) && dial(dir).is_err() {
        engine.exec_detached(record, listener_command(bundle))?;
    }
    let (started, mut pause) = (Instant::now(), Duration::from_millis(1));
    while let Err(error) = dial(dir) {
        if pause > Duration::from_millis(50) && !engine.runs(&record.id)? {
            return Err(TargetError::StoppedAtOnce);
        }
        if started.elapsed() > LISTENER_TIMEOUT {
            let why = format!("the supervisor's socket does not answer: {error}");
            record.transport = TransportChoice::Stream { supervisor: bundle.command(), why };
            break;
        }
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
    Ok(())
}

/// Whether it is in this process's network namespace, which under a rootless engine `network = "host"` is not.
pub(super) fn is_in_our_network(engine: &Engine, record: &Record, dir: &WorkspaceDir) -> Option<bool> {
    record.transport.supervisor()?;
    // A socket that does not answer is behind a virtual machine's shared folder.
    let Ok(socket) = dial(dir) else { return Some(false) };
    socket.set_nonblocking(true).ok()?;
    let peer = engine.run_unbounded(async { tokio::net::UnixStream::from_std(socket)?.peer_cred() });
    let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).ok();
    Some(namespace(&peer.ok()?.pid()?.to_string())? == namespace("self")?)
}
