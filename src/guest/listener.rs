//! The listener. It forks a session whenever none is accepting callers, and reaps the container's orphans.

use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, wait};

use super::acceptor::Acceptor;
use super::{init, limits, mux, pid_range, session};
use crate::common::model::logs::OrLog;
use crate::common::proto::{Greeting, frames};
use crate::common::sys::descriptors::{self, Inherited};
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::signals::{self, Override, SignalPipe};
use crate::common::sys::{process, processes, sockets};

/// Listens at a socket that the host can reach, for as long as the container runs.
pub fn on_socket(path: &Path) -> io::Result<()> {
    let signal_pipe = SignalPipe::new([libc::SIGCHLD, libc::SIGTERM])?;
    let is_init = init::pid() == std::process::id();
    // Where this is not PID 1, orphans would otherwise go to the engine or to another init, and dual would not count
    // them as the workspace's processes.
    set_child_subreaper(Some(getpid()))?;
    let _range = if std::process::id() == 1 { pid_range::enter() } else { None };
    // A folder that is shared with a virtual machine may not support sockets. The container's first process must keep
    // running all the same.
    let socket = match sockets::listen(path) {
        Err(_) if is_init => None,
        bound => Some(bound?),
    };
    listen(socket, &SocketAddr::from_pathname(path)?, &signal_pipe, None)
}

/// Serves one link over stdin and stdout, for as long as that link lasts.
pub fn on_stdio() -> io::Result<()> {
    let signal_pipe = SignalPipe::new([libc::SIGCHLD, libc::SIGTERM])?;
    set_child_subreaper(Some(getpid()))?;
    let (input, output) =
        (Inherited::STDIN.as_fd().try_clone_to_owned()?, Inherited::STDOUT.as_fd().try_clone_to_owned()?);
    Inherited::release([Inherited::STDIN, Inherited::STDOUT]);
    let socket = descriptors::unnamed_listener()?;
    let (address, mut socket) = (socket.local_addr()?, Some(socket));
    let caller = File::from(output.try_clone()?);
    let mux = process::fork(|| {
        // The mux closes its copy of the socket, so that a caller is refused once the listener is gone.
        socket = None;
        let _ends_when_asked = signals::Override::reset(libc::SIGTERM);
        let served = process::end_with_parent().and_then(|()| mux::on_pipes(input, output, address.clone()));
        i32::from(served.or_log("serve the link").is_none())
    });
    let mux = mux.inspect_err(|cause| refuse(&caller, cause))?;
    drop(caller);
    listen(socket, &address, &signal_pipe, Some(mux))
}

fn listen(
    mut socket: Option<UnixListener>,
    address: &SocketAddr,
    signal_pipe: &SignalPipe,
    mux: Option<Pid>,
) -> io::Result<()> {
    let (mut sessions, init): (Vec<Pid>, u32) = (Vec::new(), init::pid());
    // This pipe closes when the accepting session releases the socket or dies.
    let mut holder: Option<PipeReader> = None;
    while mux.is_none() || socket.is_some() || !sessions.is_empty() {
        if holder.is_none()
            && let Some(socket) = &socket
        {
            match fork_session(socket, address, init) {
                Ok((session, pipe)) => {
                    sessions.push(session);
                    holder = Some(pipe);
                }
                Err(error) => turn_away(socket, &error),
            }
        }
        // While no session has the socket, each new caller is the occasion to try the fork again.
        let awaited = holder.as_ref().map(AsFd::as_fd).or(socket.as_ref().map(AsFd::as_fd));
        let watched = [signal_pipe.as_fd()].into_iter().chain(awaited);
        let watched: Vec<(BorrowedFd<'_>, Interest)> = watched.map(|descriptor| (descriptor, Interest::Read)).collect();
        if poll::wait(&watched, None)?.get(1) == Some(&true) {
            holder = None;
        }
        if signal_pipe.caught().contains(&libc::SIGTERM) {
            break;
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if sessions.contains(&pid) && status.signaled() {
                log::warn!("the session {} was killed", pid.as_raw_pid());
                // The session was killed, so its shim has ended. Its command must not live on.
                let left = processes::all().filter(|process| process.session == pid.as_raw_pid());
                left.for_each(|process| signals::send(-process.pgrp, libc::SIGKILL));
            }
            sessions.retain(|&session| session != pid);
            if mux == Some(pid)
                && let Some(socket) = socket.take()
            {
                // This wakes the session that waits for a caller.
                let _ = shutdown(socket, Shutdown::Both);
            }
        }
    }
    Ok(())
}

/// Returns the session, and the pipe that closes once it no longer holds the socket.
fn fork_session(socket: &UnixListener, address: &SocketAddr, init: u32) -> io::Result<(Pid, PipeReader)> {
    let (reader, writer) = io::pipe()?;
    let session = process::fork_with(Acceptor::new(socket.try_clone()?, address.clone(), writer, init), |acceptor| {
        signals::reset_all();
        i32::from(session::serve(acceptor).or_log("serve a command").is_none())
    })?;
    Ok((session, reader))
}

/// Tells a caller that is waiting, if there is one, why it gets no session.
fn turn_away(socket: &UnixListener, cause: &io::Error) {
    if poll::is_ready(socket.as_fd(), Interest::Read)
        && let Ok((caller, _)) = socket.accept()
    {
        refuse(caller, cause);
    }
}

fn refuse(mut caller: impl Write, cause: &io::Error) {
    log::warn!("cannot start a session: {cause}");
    let _caller_may_have_left = Override::ignore(libc::SIGPIPE);
    let _ = caller.write_all(&frames::encode(&Greeting::NoSession { process_limit: limits::limit_behind(cause) }));
}
