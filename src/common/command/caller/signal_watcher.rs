//! A second process in the shim's process group, for two things that the shim cannot do alone.
//!
//! First, a signal does not say whether it was sent to one process or to its group. If the watcher got the signal too,
//! it was sent to the group. Second, a stopped shim cannot notice that its command was continued or killed in the
//! container. The watcher notices, and wakes the shim.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::{Pid, WaitOptions, waitpid};

use crate::common::sys::descriptors::Holder;
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::{process, signals};

/// The two special requests to the watcher. Any other byte is the number of a signal to ask about.
const WAKE_ME: u8 = 254;
const AWAKE: u8 = 255;

pub struct SignalWatcher {
    pid: Pid,
    socket: UnixStream,
}

impl SignalWatcher {
    pub fn start(link: BorrowedFd<'_>) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        let child = Child { socket: theirs, link: link.try_clone_to_owned()?, shim: std::process::id() as i32 };
        let pid = signals::with_all_blocked(|| process::fork_with(child, |child| i32::from(serve(child).is_err())))?;
        Ok(Self { pid, socket })
    }

    /// Whether the signal that the shim just got was sent to the whole group.
    pub fn saw(&mut self, signal: i32) -> io::Result<bool> {
        let mut answer = [0];
        self.socket.write_all(&[signal as u8])?;
        self.socket.read_exact(&mut answer)?;
        Ok(answer == [1])
    }

    /// Runs `stop`, which stops this process. The watcher continues the process if the runner sends anything.
    pub fn watch_during(&mut self, stop: impl FnOnce()) {
        let _ = self.socket.write_all(&[WAKE_ME]);
        stop();
        let _ = self.socket.write_all(&[AWAKE]);
    }
}

impl Drop for SignalWatcher {
    fn drop(&mut self) {
        signals::send(self.pid.as_raw_pid(), libc::SIGKILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

struct Child {
    socket: UnixStream,
    link: OwnedFd,
    shim: i32,
}

impl Holder for Child {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.socket.as_fd(), self.link.as_fd()]
    }
}

/// The watcher's loop. It ends with the shim, because the socket then closes.
fn serve(Child { mut socket, link, shim }: Child) -> io::Result<()> {
    loop {
        let mut request = [0];
        socket.read_exact(&mut request)?;
        match request[0] {
            AWAKE => {}
            WAKE_ME => {
                // SIGCONT is sent repeatedly, because the first one may arrive before the shim has stopped.
                while !poll::wait(&[(socket.as_fd(), Interest::Read), (link.as_fd(), Interest::Read)], None)?[0] {
                    signals::send(shim, libc::SIGCONT);
                    poll::wait(&[(socket.as_fd(), Interest::Read)], Some(Duration::from_millis(20)))?;
                }
            }
            signal => socket.write_all(&[signals::take_pending(signal.into()).into()])?,
        }
    }
}
