//! Waits on the socket, and as PID 1 reaps the container's orphans.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::process::{Pid, WaitOptions, wait};

use super::{processes, session};
use crate::sys::poll::{self, Interest};
use crate::sys::signals::{self, Trap};
use crate::sys::{descriptors, process};
use crate::wire::Link;

pub fn listen(socket: &Path) -> io::Result<()> {
    let trap = Trap::new([libc::SIGCHLD, libc::SIGTERM])?;
    // A folder shared with a virtual machine may not take sockets. PID 1 still has its other job.
    let listener = match bind(socket) {
        Err(_) if std::process::id() == 1 => None,
        bound => Some(bound?),
    };
    let mut sessions: Vec<Pid> = Vec::new();
    loop {
        let watched = [trap.as_fd()].into_iter().chain(listener.as_ref().map(AsFd::as_fd));
        poll::wait(&watched.map(|descriptor| (descriptor, Interest::Read)).collect::<Vec<_>>(), None)?;
        if let Some((connection, _)) = listener.as_ref().and_then(|listener| listener.accept().ok()) {
            // If there is no room for a process, the shim sees its connection close, and says so.
            sessions.extend(process::fork(|| i32::from(serve(connection).is_err())));
        }
        if trap.caught().contains(&libc::SIGTERM) {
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
    listener.set_nonblocking(true)?;
    fs::set_permissions(&staged, Permissions::from_mode(0o600))?;
    fs::rename(staged, socket)?;
    Ok(listener)
}

fn serve(connection: UnixStream) -> io::Result<()> {
    if descriptors::peer_uid(connection.as_fd()) != Some(rustix::process::geteuid().as_raw()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    signals::Dispositions::default().adopt();
    // A session that kept the listening socket would leave callers waiting on a listener that died.
    descriptors::release_all_but(&[connection.as_raw_fd()]);
    session::serve(Link::socket(connection.into(), true)?)
}
