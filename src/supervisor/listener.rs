//! Waits on the socket, and as PID 1 reaps the container's orphans.

use std::fs::{self, Permissions};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, wait};

use super::{processes, session};
use crate::sys::poll::{self, Interest};
use crate::sys::signals::{self, Trap};
use crate::sys::{descriptors, process};
use crate::wire::Link;

/// After a failed fork, for want of memory or pids.
const RETRY: Duration = Duration::from_millis(100);

pub fn listen(socket: &Path) -> io::Result<()> {
    let mut trap = Some(Trap::new([libc::SIGCHLD, libc::SIGTERM])?);
    // A folder shared with a virtual machine may not take sockets. PID 1 still has its other job.
    let mut listener = match bind(socket) {
        Err(_) if std::process::id() == 1 => None,
        bound => Some(bound?),
    };
    let mut sessions: Vec<Pid> = Vec::new();
    // A pipe whose other end the waiting session holds, until it has a caller or dies.
    let mut spare: Option<PipeReader> = None;
    loop {
        if listener.is_some()
            && spare.is_none()
            && let Ok((reader, writer)) = io::pipe()
        {
            // What the child takes, it takes from its own copy.
            let forked = process::fork(|| {
                trap = None;
                i32::from(listener.take().is_none_or(|listener| await_caller(listener, writer).is_err()))
            });
            spare = forked.is_ok().then_some(reader);
            sessions.extend(forked);
        }
        let watched = trap.iter().map(AsFd::as_fd).chain(spare.as_ref().map(AsFd::as_fd));
        let watched: Vec<(BorrowedFd<'_>, Interest)> = watched.map(|descriptor| (descriptor, Interest::Read)).collect();
        if poll::wait(&watched, (listener.is_some() && spare.is_none()).then_some(RETRY))?.get(1) == Some(&true) {
            spare = None;
        }
        if trap.iter().any(|trap| trap.caught().contains(&libc::SIGTERM)) {
            return Ok(());
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if sessions.contains(&pid) && status.signaled() {
                // The session was killed, so its shim has ended. Its command must not live on.
                let left = processes::all().into_iter().filter(|process| process.session == pid.as_raw_pid());
                left.for_each(|process| signals::send(-process.group, libc::SIGKILL));
            }
            sessions.retain(|&session| session != pid);
        }
    }
}

/// The socket appears whole: private, and listening.
fn bind(socket: &Path) -> io::Result<UnixListener> {
    let staged = socket.with_extension("new");
    let _ = fs::remove_file(&staged);
    let listener = UnixListener::bind(&staged)?;
    fs::set_permissions(&staged, Permissions::from_mode(0o600))?;
    fs::rename(staged, socket)?;
    Ok(listener)
}

/// A session is forked before its caller comes, so that the caller does not wait for the fork.
fn await_caller(listener: UnixListener, is_waiting: PipeWriter) -> io::Result<()> {
    session::serve(|| {
        let is_owner =
            |caller: &UnixStream| descriptors::peer_uid(caller.as_fd()) == Some(rustix::process::geteuid().as_raw());
        loop {
            let (caller, _) = listener.accept()?;
            if is_owner(&caller) {
                // A session that kept the socket would leave callers waiting on a listener that died.
                drop((listener, is_waiting));
                return Link::socket(caller.into(), true);
            }
        }
    })
}
