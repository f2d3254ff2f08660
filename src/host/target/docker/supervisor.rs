//! Chooses the transport for a container, and reaches its supervisor's socket.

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
/// How long to wait for a session, which never answers while its container is paused.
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
        Ok(bundle) if is_local && engine.client.endpoint.is_socket() => {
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

/// Starts this build's listener unless it is the container's first process, and waits until its socket answers.
pub(super) fn await_listener(engine: &Engine, record: &mut Record, dir: &WorkspaceDir, bundle: &Bundle) -> Result<()> {
    if record.spec.init.as_ref() != Some(&bundle.id) && dial(dir).is_err() {
        engine.exec_detached(record, listener_command(bundle))?;
    }
    let Err(cause) = await_socket(&socket(dir), LISTENER_TIMEOUT, || engine.runs(&record.id))? else { return Ok(()) };
    // A slow machine looks the same as a runtime that cannot share a socket, so only the user may choose `stream`.
    if std::env::var_os("DUAL_TRANSPORT").is_some_and(|name| name.eq_ignore_ascii_case("stream")) {
        let why = format!("the supervisor's socket does not answer: {cause}");
        record.transport = TransportChoice::Stream { supervisor: bundle.command(), why };
        return Ok(());
    }
    let cause = io::Error::other(format!(
        "its socket did not answer within {} seconds ({cause}); try again, or set DUAL_TRANSPORT=stream if the \
         container has a kernel of its own, as under gVisor",
        LISTENER_TIMEOUT.as_secs()
    ));
    Err(TargetError::io("reach the supervisor")(cause))
}

/// The inner error is the last failure to connect, once the time is up.
fn await_socket(socket: &Path, timeout: Duration, container_runs: impl Fn() -> Result<bool>) -> Result<io::Result<()>> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(1));
    while let Err(error) = sockets::connect(socket) {
        if pause > Duration::from_millis(50) && !container_runs()? {
            return Err(TargetError::StoppedAtOnce);
        }
        if started.elapsed() > timeout {
            return Ok(Err(error));
        }
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
    Ok(Ok(()))
}

/// Whether the container is in this process's network namespace. Under a rootless engine it is not, even with `network
/// = "host"`.
pub(super) fn is_in_our_network(engine: &Engine, record: &Record, dir: &WorkspaceDir) -> Option<bool> {
    record.transport.supervisor()?;
    // A socket that does not answer is behind a virtual machine's shared folder.
    let Ok(socket) = dial(dir) else { return Some(false) };
    socket.set_nonblocking(true).ok()?;
    let peer = engine.run_unbounded(async { tokio::net::UnixStream::from_std(socket)?.peer_cred() });
    let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).ok();
    Some(namespace(&peer.ok()?.pid()?.to_string())? == namespace("self")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_socket_is_told_apart_from_a_stopped_container() {
        let directory = tempfile::tempdir().unwrap();
        let (socket, long) = (directory.path().join("socket"), Duration::from_secs(60));
        let late = await_socket(&socket, Duration::from_millis(5), || Ok(true)).unwrap();
        assert_eq!(late.unwrap_err().kind(), io::ErrorKind::NotFound);
        assert!(matches!(await_socket(&socket, long, || Ok(false)), Err(TargetError::StoppedAtOnce)));
        let _listener = UnixListener::bind(&socket).unwrap();
        assert!(await_socket(&socket, long, || Ok(true)).unwrap().is_ok());
    }
}
