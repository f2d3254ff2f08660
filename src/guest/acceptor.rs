//! The supervisor's listening socket, while one session holds it.
//!
//! A fork and its page faults cost as much as all the rest of a quick command. So the session that holds the socket
//! serves callers one after another. It gives the socket up to a new session only when two callers overlap.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::time::Duration;

use crate::common::proto::{Framed, Relay};
use crate::common::sys::descriptors::{Holder, peer_uid};

/// The socket, and a pipe whose closing tells the listener to fork the next holder.
pub struct Acceptor {
    held: Option<(UnixListener, PipeWriter)>,
    pub address: SocketAddr,
    /// The pid of the process with which the container ends.
    pub init: u32,
}

impl Acceptor {
    pub fn new(socket: UnixListener, address: SocketAddr, is_held: PipeWriter, init: u32) -> Self {
        Self { held: Some((socket, is_held)), address, init }
    }

    /// Waits for a caller with this process's uid. Returns `None` once the socket is released.
    pub fn next_caller(&self) -> Option<io::Result<Framed>> {
        let owner = Some(rustix::process::geteuid().as_raw());
        let mut callers = self.held.as_ref()?.0.incoming();
        let caller = callers.find(|caller| caller.as_ref().map_or(true, |caller| peer_uid(caller.as_fd()) == owner))?;
        Some(caller.and_then(|caller| Framed::new(caller.into(), true)))
    }

    pub fn release(&mut self) {
        self.held = None;
    }

    /// `Relay::wait`, for a session that has a caller. If a second caller arrives, the socket is released so that a new
    /// session serves that caller.
    pub fn wait(
        &mut self,
        relay: &mut Relay,
        others: Vec<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> io::Result<Vec<bool>> {
        let (index, mut watched) = (others.len(), others);
        watched.extend(self.held.as_ref().map(|(socket, _)| socket.as_fd()));
        let ready = relay.wait(&watched, timeout)?;
        if ready.get(index) == Some(&true) && !relay.framed.is_closed() {
            self.release();
        }
        Ok(ready)
    }
}

impl Holder for Acceptor {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.held.iter().flat_map(|(socket, is_held)| [socket.as_fd(), is_held.as_fd()]).collect()
    }
}
