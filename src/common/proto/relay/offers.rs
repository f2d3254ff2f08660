//! Input that leaves the caller's descriptor only as the command reads it.
//!
//! The runner cannot see a command wait for input. It only sees that the input has been read. So the caller peeks at
//! the next bytes and sends a copy, called an offer. The caller consumes the bytes only when it is told that the
//! command has read them. A command that does not read therefore leaves its input alone, which a `while read` loop
//! needs. After a command has read several whole offers, it is assumed to want all input, and the caller reads ahead.
//!
//! A token of make's job server cannot be copied. It is taken, and given back unless the command reads it at once.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rustix::fs::{OFlags, fstat};
use rustix::io::{Errno, ioctl_fionread};

use super::end::{End, Kind, ReadError, open_again};
use super::{Relay, Source};
use crate::common::proto::{Fault, Flow};
use crate::common::sys::descriptors;
use crate::common::sys::poll;

/// One page, which is the smallest size of a pipe. A pipe of that size is ready for writing only when it is empty.
pub const OFFER_SIZE: usize = 4096;
/// After this many whole offers, the input is read ahead.
const OFFERS: u32 = 16;
/// How long a token waits in the command's pipe for a reader.
const TOKEN_TIMEOUT: Duration = Duration::from_millis(10);
/// How long a token that was given back is left to make's other jobs.
const TOKEN_PAUSE: Duration = Duration::from_millis(100);

/// How the shim reads one of the caller's inputs.
pub enum Reading {
    Ahead,
    /// `offered` is still in the caller's descriptor. If the command's end is a socket, each offer is one line, because
    /// a socket cannot tell how much of an offer was read.
    Offers {
        offered: BytesMut,
        left: u32,
        by_line: bool,
    },
    Tokens {
        server: End,
        held: Option<u8>,
        not_before: Instant,
    },
}

impl Reading {
    pub fn offers(by_line: bool) -> Self {
        Self::Offers { offered: BytesMut::new(), left: OFFERS, by_line }
    }

    /// `server` is where tokens are given back.
    pub fn tokens(server: End) -> Self {
        Self::Tokens { server, held: None, not_before: Instant::now() }
    }

    pub(super) fn wants_more(&self) -> bool {
        match self {
            Self::Ahead => true,
            Self::Offers { offered, .. } => offered.is_empty(),
            Self::Tokens { held, not_before, .. } => held.is_none() && Instant::now() >= *not_before,
        }
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        let Self::Tokens { held: None, not_before, .. } = self else { return None };
        not_before.checked_duration_since(Instant::now())
    }
}

impl Source {
    /// The next offer. It is empty at the end of the input.
    pub(super) fn next_offer(&mut self) -> Result<Flow, ReadError> {
        let (mut bytes, channel) = (BytesMut::new(), self.channel);
        match &mut self.reading {
            Reading::Offers { offered, by_line, .. } => {
                self.end.peek(&mut bytes, OFFER_SIZE)?;
                bytes.truncate(
                    bytes.iter().position(|&byte| *by_line && byte == b'\n').map_or(OFFER_SIZE, |end| end + 1),
                );
                offered.clone_from(&bytes);
            }
            Reading::Tokens { held, .. } => {
                self.end.read(&mut bytes, 1)?;
                *held = bytes.first().copied();
            }
            Reading::Ahead => return Err(Errno::AGAIN.into()),
        }
        Ok(Flow::Offer { channel, bytes: bytes.into(), is_token: matches!(self.reading, Reading::Tokens { .. }) })
    }

    /// Consumes the part of the offer that the command has read.
    pub(super) fn take(&mut self, count: usize) -> Result<(), Fault> {
        match &mut self.reading {
            Reading::Offers { offered, left, .. } => {
                let (read, mut taken) = (offered.split_to(count.min(offered.len())), BytesMut::new());
                while taken.len() < read.len()
                    && let rest = read.len() - taken.len()
                    && matches!(self.end.read(&mut taken, rest), Ok(1..))
                {}
                if taken != read {
                    return Err(Fault::Raced { channel: self.channel });
                }
                *left -= u32::from(offered.is_empty());
                if *left == 0 {
                    self.reading = Reading::Ahead;
                }
            }
            Reading::Tokens { held, .. } if count > 0 => *held = None,
            Reading::Tokens { .. } | Reading::Ahead => self.give_back(),
        }
        Ok(())
    }

    fn give_back(&mut self) {
        if let Reading::Tokens { server, held, not_before } = &mut self.reading {
            let _ = server.write(held.take().as_slice());
            *not_before = Instant::now() + TOKEN_PAUSE;
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.give_back();
    }
}

/// An offer that waits in the command's pipe or socket.
pub(super) struct Offer {
    pub unread: usize,
    pub is_token: bool,
    pub since: Instant,
}

impl Offer {
    /// How long until the offer must be checked. An end that does not wake us when it is empty must be polled, at
    /// intervals that grow with the wait.
    pub fn timeout(&self, end: &End) -> Option<Duration> {
        let waited = self.since.elapsed();
        if !end.wakes_when_empty() {
            Some((waited / 4).clamp(Duration::from_micros(200), Duration::from_millis(200)))
        } else if self.is_token {
            Some(TOKEN_TIMEOUT.saturating_sub(waited))
        } else {
            None
        }
    }
}

impl Relay {
    /// Tells the caller how much of each offer the command has read. With `has_ended`, offers that were read in part
    /// are reported too, and the job server's pipe is closed.
    pub fn report_offers(&mut self, has_ended: bool) {
        let channels: Vec<u32> = self
            .sinks
            .iter()
            .filter(|(_, sink)| has_ended || sink.offer.is_some())
            .map(|(&channel, _)| channel)
            .collect();
        for channel in channels.into_iter().filter(|channel| super::is_descriptor(*channel)) {
            let Some(sink) = self.sinks.get_mut(&channel) else { continue };
            let is_closed = poll::has_failed(sink.end.as_fd());
            let (backlog, mut taken) = (sink.backlog(), None);
            if let Some(offer) = &mut sink.offer {
                let is_withdrawn =
                    offer.is_token && (has_ended || offer.since.elapsed() >= TOKEN_TIMEOUT) && withdraw(&sink.end);
                let unread = if is_withdrawn {
                    offer.unread
                } else {
                    unread(&sink.end).map_or(offer.unread, |count| offer.unread.min(count + backlog))
                };
                if is_withdrawn || unread == 0 || unread < offer.unread && (has_ended || is_closed) {
                    taken = Some(std::mem::replace(&mut offer.unread, unread) - unread);
                    if is_withdrawn || unread == 0 {
                        sink.offer = None;
                    }
                }
            }
            let was_last_reader = has_ended && sink.reader.take().is_some() && poll::has_failed(sink.end.as_fd());
            let is_over = is_closed || was_last_reader || has_ended && sink.has_tokens;
            if let Some(count) = taken {
                self.framed.send_flow(&Flow::Taken { channel, count: count as u32 });
            }
            if is_over {
                self.settle(channel, Err(Errno::PIPE));
            }
        }
    }
}

/// How many bytes the command has not read. `None` if that is unknown, and then the whole offer counts as unread.
fn unread(end: &End) -> Option<usize> {
    match end.kind {
        // macOS does not tell, so a socket is read ahead there.
        Kind::Socket if !cfg!(linux) => Some(0),
        // A reader that closes its socket with bytes unread also empties the queue, but it leaves an error on the
        // socket.
        Kind::Socket => {
            (descriptors::is_drained(end.as_fd()) && rustix::net::sockopt::socket_error(end) == Ok(Ok(()))).then_some(0)
        }
        _ if cfg!(linux) => ioctl_fionread(end).ok().map(|count| count as usize),
        // On macOS, FIONREAD is always 0 at the writing end. The size is right for as long as the pipe has a reader.
        _ => {
            let size = fstat(end).ok()?.st_size as usize;
            if poll::has_failed(end.as_fd()) { None } else { Some(size) }
        }
    }
}

/// Takes the token out of the command's pipe. Returns whether it was still there. macOS cannot open a pipe again,
/// so there a token stays until the command reads it or ends.
fn withdraw(pipe: &End) -> bool {
    open_again(pipe.as_fd(), OFlags::RDONLY).is_some_and(|reader| rustix::io::read(reader, &mut [0]) == Ok(1))
}
