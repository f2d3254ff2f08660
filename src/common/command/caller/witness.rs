//! A child of the shim in a session of its own. It stands for the command's descendants that have left its group.
//!
//! Some callers, such as Claude Code, stop a command by listing its descendants and signalling each of them. The real
//! descendants are not on that list, but the witness is, and no signal to the shim or its group reaches it. So each signal
//! that the witness gets is passed on to those descendants.
//!
//! SIGKILL may end the shim and the witness together, and then nobody is left to report it. So the witness shares the
//! shim's connection, and if it outlives the shim, it closes only the sending half. See `runner/descendants.rs`.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, WaitOptions, setsid, waitpid};

use crate::common::proto::{Relay, ToRunner};
use crate::common::sys::descriptors::Holder;
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::process;
use crate::common::sys::signals::{self, LinuxSignal, SignalPipe};

/// The witness's first byte, once it has left the shim's group. Any other byte is the number of a signal that it got.
const READY: u8 = 0;

pub struct Witness {
    pid: Pid,
    socket: UnixStream,
}

impl Witness {
    pub fn start(link: BorrowedFd<'_>) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let child = Child { socket: theirs, link: link.try_clone_to_owned()? };
        let pid = signals::with_all_blocked(|| process::fork_with(child, |child| i32::from(serve(child).is_err())))?;
        Ok(Self { pid, socket })
    }

    /// Tells the runner what has happened to the witness, if anything. Returns `None` if it was killed.
    pub fn report(mut self, relay: &mut Relay) -> Option<Self> {
        let mut byte = [0];
        match self.socket.read(&mut byte) {
            Ok(0) => {
                relay.send(&ToRunner::SignalDescendants(LinuxSignal::of(libc::SIGKILL)));
                self.dismiss(relay);
                return None;
            }
            Ok(_) if byte == [READY] => relay.send(&ToRunner::Witnessed(true)),
            Ok(_) => relay.send(&ToRunner::SignalDescendants(LinuxSignal::of(byte[0].into()))),
            Err(_) => {}
        }
        Some(self)
    }

    /// Ends the witness, with no effect on the processes that it stands for.
    pub fn dismiss(self, relay: &mut Relay) {
        relay.send(&ToRunner::Witnessed(false));
        relay.framed.flush();
        signals::send(self.pid.as_raw_pid(), libc::SIGKILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

impl AsFd for Witness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

struct Child {
    socket: UnixStream,
    link: OwnedFd,
}

impl Holder for Child {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.socket.as_fd(), self.link.as_fd()]
    }
}

fn serve(Child { mut socket, link }: Child) -> io::Result<()> {
    setsid()?;
    // A `pkill` for the command's name or arguments does not mean its descendants.
    process::set_title("witness");
    let signal_pipe = SignalPipe::new(signals::forwardable())?;
    // These came while this process was still in the shim's group.
    signal_pipe.caught();
    let mut news = vec![READY];
    // The shim never writes, so the socket becomes readable only when the shim is gone.
    while socket.write_all(&news).is_ok()
        && !poll::wait(&[(socket.as_fd(), Interest::Read), (signal_pipe.as_fd(), Interest::Read)], None)?[0]
    {
        news = signal_pipe.caught().into_iter().map(|signal| signal as u8).collect();
    }
    shutdown(&link, Shutdown::Write)?;
    while let Ok(1..) | Err(Errno::AGAIN | Errno::INTR) = rustix::io::read(&link, &mut [0; 4096]) {
        poll::wait(&[(link.as_fd(), Interest::Read)], None)?;
    }
    Ok(())
}
