//! The receiving end of a channel, which writes the channel's bytes to a local descriptor.

use std::io::PipeReader;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use rustix::io::Errno;

use super::end::End;
use super::offers::{OFFER_SIZE, Offer};
use crate::common::sys::descriptors;

/// The size of a new pipe.
const USUAL_PIPE: usize = 64 << 10;

pub(super) struct Sink {
    pub end: End,
    queue: BytesMut,
    /// How many bytes have been written and not yet credited to the sender.
    pub owed: usize,
    pub at_end_of_file: bool,
    pub shuts_down: bool,
    pub offer: Option<Offer>,
    pub has_tokens: bool,
    /// The pipe has been shrunk to hold exactly one offer.
    pub is_narrow: bool,
    /// A copy of the reading end of the command's pipe, while that may get offers. When the last reader closes a pipe,
    /// macOS forgets how much was unread.
    pub reader: Option<PipeReader>,
}

impl Sink {
    pub fn new(end: End) -> Self {
        // The channel's source may hold the same socket, so closing the sink is not enough to signal the end. A socket
        // of the caller's is never shut down, because other processes use it too.
        let shuts_down = end.is_private;
        Self {
            end,
            queue: BytesMut::new(),
            owed: 0,
            at_end_of_file: false,
            shuts_down,
            offer: None,
            has_tokens: false,
            is_narrow: false,
            reader: None,
        }
    }

    pub fn accept(&mut self, bytes: &[u8]) -> Result<(), Errno> {
        self.reader = None;
        if std::mem::take(&mut self.is_narrow) {
            descriptors::set_pipe_size(self.end.as_fd(), USUAL_PIPE);
        }
        let stripped = self.end.without_doubled_returns(bytes);
        let kept = stripped.as_deref().unwrap_or(bytes);
        let written = if self.backlog() == 0 { self.end.write(kept)? } else { 0 };
        self.queue.extend_from_slice(&kept[written..]);
        self.owed += bytes.len() - kept.len() + written;
        Ok(())
    }

    /// Writes an offer. A caller makes one only when the previous offer has been taken.
    pub fn offer(&mut self, bytes: &[u8], is_token: bool) -> Result<(), Errno> {
        if self.backlog() > 0 {
            return Err(Errno::PROTO);
        }
        if !std::mem::replace(&mut self.is_narrow, true) {
            descriptors::set_pipe_size(self.end.as_fd(), OFFER_SIZE);
        }
        self.has_tokens = is_token;
        self.offer = Some(Offer { unread: bytes.len(), is_token, since: Instant::now() });
        self.queue.extend_from_slice(bytes);
        self.flush()
    }

    pub fn flush(&mut self) -> Result<(), Errno> {
        let written = self.end.write(&self.queue)?;
        self.queue.advance(written);
        self.owed += written;
        Ok(())
    }

    /// The sink's pipe, if the next bytes may be spliced straight into it.
    #[cfg(linux)]
    pub fn open_pipe(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        (self.end.kind == super::Kind::Pipe && self.backlog() == 0 && !self.is_narrow).then(|| self.end.as_fd())
    }

    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    pub fn waits_for_room(&self) -> bool {
        self.backlog() > 0 || self.offer.is_some() && self.end.wakes_when_empty()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.offer.as_ref()?.timeout(&self.end)
    }

    pub fn finish(self) {
        if self.shuts_down {
            let _ = rustix::net::shutdown(&self.end, rustix::net::Shutdown::Write);
        }
    }
}
