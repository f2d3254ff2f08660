//! Sees to it that a session keeps the acceptor, and as PID 1 reaps the container's orphans.

use std::fs::{self, Permissions};
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, wait};

use super::acceptor::Acceptor;
use super::{processes, session};
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::process;
use crate::common::sys::signals::{self, SignalPipe};

/// After a failed fork, for want of memory or pids.
const RETRY: Duration = Duration::from_millis(100);

pub fn listen(socket: &Path) -> io::Result<()> {
    let signal_pipe = SignalPipe::new([libc::SIGCHLD, libc::SIGTERM])?;
    // A folder shared with a virtual machine may not take sockets. PID 1 still has its other job.
    let listener = match bind(socket) {
        Err(_) if std::process::id() == 1 => None,
        bound => Some(bound?),
    };
    let mut sessions: Vec<Pid> = Vec::new();
    // Closes when the session that keeps the acceptor gives it up, or dies.
    let mut holder: Option<PipeReader> = None;
    loop {
        if let Some(listener) = listener.as_ref().filter(|_| holder.is_none())
            && let (Ok(socket), Ok((reader, writer))) = (listener.try_clone(), io::pipe())
        {
            let forked = process::fork_with(Acceptor::new(socket, writer), |acceptor| {
                signals::reset_all();
                i32::from(session::serve(None, acceptor).is_err())
            });
            holder = forked.is_ok().then_some(reader);
            sessions.extend(forked);
        }
        let watched = [signal_pipe.as_fd()].into_iter().chain(holder.as_ref().map(AsFd::as_fd));
        let watched: Vec<(BorrowedFd<'_>, Interest)> = watched.map(|descriptor| (descriptor, Interest::Read)).collect();
        if poll::wait(&watched, (listener.is_some() && holder.is_none()).then_some(RETRY))?.get(1) == Some(&true) {
            holder = None;
        }
        if signal_pipe.caught().contains(&libc::SIGTERM) {
            return Ok(());
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if sessions.contains(&pid) && status.signaled() {
                // The session was killed, so its shim has ended. Its command must not live on.
                let left = processes::all().filter(|process| process.session == pid.as_raw_pid());
                left.for_each(|process| signals::send(-process.pgrp, libc::SIGKILL));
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
