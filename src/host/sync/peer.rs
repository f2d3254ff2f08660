//! The remote side, as the host speaks to it. Nothing that it says is taken on trust.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::common::model::remote::Layout;
use crate::common::sync::StepOutcome;
use crate::common::sync::wire::{SyncReply, SyncRequest, Wire};
use crate::common::sys::poll::{self, Interest};

/// A link that is silent for longer is taken for dead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Peer {
    pub wire: Wire,
    /// A path was touched on the remote side since the last scan.
    pub has_news: bool,
}

impl Peer {
    pub fn new(socket: UnixStream, layout: &Layout) -> io::Result<Self> {
        socket.set_read_timeout(Some(SILENCE_TIMEOUT))?;
        socket.set_write_timeout(Some(SILENCE_TIMEOUT))?;
        let mut wire = Wire::new(socket)?;
        wire.send(&SyncRequest::Begin(layout.clone()))?;
        Ok(Self { wire, has_news: false })
    }

    pub fn ask(&mut self, request: &SyncRequest) -> io::Result<()> {
        self.wire.send(request).and_then(|()| self.wire.flush())
    }

    /// Waits for the next reply that answers a request.
    pub fn reply(&mut self) -> io::Result<SyncReply> {
        loop {
            if let Some(reply) = self.next()? {
                return Ok(reply);
            }
        }
    }

    /// Asks for the outcomes of the `count` steps that have been sent.
    pub fn outcomes(&mut self, count: usize) -> io::Result<Vec<StepOutcome>> {
        self.ask(&SyncRequest::Finish)?;
        match self.reply()? {
            SyncReply::Outcomes(outcomes) if outcomes.len() == count => Ok(outcomes),
            _ => Err(unexpected()),
        }
    }

    /// Reads the messages that the remote side has sent unasked.
    pub fn listen(&mut self) -> io::Result<()> {
        while self.wire.has_unread() || poll::is_ready(self.wire.as_fd(), Interest::Read) {
            if self.next()?.is_some() {
                return Err(unexpected());
            }
        }
        Ok(())
    }

    fn next(&mut self) -> io::Result<Option<SyncReply>> {
        match self.wire.receive()? {
            SyncReply::News => self.has_news = true,
            SyncReply::Busy => {}
            SyncReply::Failed(cause) => return Err(io::Error::other(cause)),
            reply => return Ok(Some(reply)),
        }
        Ok(None)
    }
}

pub fn unexpected() -> io::Error {
    io::Error::other("the container sent a reply that does not fit the request")
}
