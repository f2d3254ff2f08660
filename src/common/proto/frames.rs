//! Frames over a byte stream, without ever blocking.
//!
//! A frame is the length of its body (u32, little-endian), a channel number (likewise), and the
//! body. The body is the channel's bytes, or on the channels `MESSAGES` and `FLOW` a message in postcard's encoding.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::{Buf, Bytes, BytesMut};
use rustix::io::{Errno, FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::message::Flow;
use crate::common::sys::descriptors;
use crate::common::sys::poll::{self, Interest};

/// This is more than Linux accepts as arguments and environment together.
pub const MAX_BODY: usize = 16 << 20;
pub const HEADER: usize = 8;
const MESSAGES: u32 = u32::MAX;
const FLOW: u32 = u32::MAX - 1;
/// The smallest and the largest read. A read that fills its buffer doubles the size of the next, so a quick command
/// never needs a large allocation.
const READ_SIZES: (usize, usize) = (4 << 10, 512 << 10);
/// The kernel accepts at most 253 descriptors in one message.
const DESCRIPTORS_AT_ONCE: usize = 200;
const SEND_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

/// A socket with a buffer of frames for each direction.
pub struct Framed {
    socket: OwnedFd,
    inbox: BytesMut,
    outbox: BytesMut,
    /// How much of the outbox was queued since the last flush.
    fresh: usize,
    /// The descriptors that have arrived. `None` once no more are accepted.
    received: Option<Vec<OwnedFd>>,
    read_size: usize,
    is_closed: bool,
    /// How many bytes have been read in all.
    pub heard: u64,
}

/// Encodes a message as a whole frame.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    encode_on(MESSAGES, message)
}

pub fn encode_flow(flow: &Flow) -> Vec<u8> {
    encode_on(FLOW, flow)
}

fn encode_on(channel: u32, message: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_stdvec(message).expect("a message is plain data");
    [&header(body.len(), channel)[..], &body].concat()
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(io::Error::other)
}

fn header(length: usize, channel: u32) -> [u8; HEADER] {
    (u64::from(channel) << 32 | length as u64).to_le_bytes()
}

/// Returns the body's length and the channel.
pub fn decode_header(header: [u8; HEADER]) -> (usize, u32) {
    let both = u64::from_le_bytes(header);
    (both as u32 as usize, (both >> 32) as u32)
}

/// Waits for one message on a blocking socket.
pub fn read_one<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    let (mut header, mut body) = ([0; HEADER], Vec::new());
    from.read_exact(&mut header)?;
    let (length, _) = decode_header(header);
    if length > MAX_BODY {
        return Err(too_large());
    }
    if from.take(length as u64).read_to_end(&mut body)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    decode(&body)
}

fn too_large() -> io::Error {
    io::Error::other("a frame is over the size limit")
}

#[derive(Debug, PartialEq)]
pub enum Frame {
    /// Not yet decoded, because only the reader knows which type of message is due.
    Message(Bytes),
    Flow(Flow),
    Bytes(u32, Bytes),
}

impl Framed {
    /// `socket` is a unix socket between a caller and a runner, or between a caller and the broker.
    pub fn new(socket: OwnedFd, takes_descriptors: bool) -> io::Result<Self> {
        ioctl_fionbio(&socket, true)?;
        Ok(Self {
            socket,
            inbox: BytesMut::new(),
            outbox: BytesMut::new(),
            fresh: 0,
            received: takes_descriptors.then(Vec::new),
            read_size: READ_SIZES.0,
            is_closed: false,
            heard: 0,
        })
    }

    /// The socket, and what has been read from it beyond the last frame.
    pub fn into_parts(self) -> (OwnedFd, Bytes) {
        (self.socket, self.inbox.freeze())
    }

    pub fn send(&mut self, message: &impl Serialize) {
        self.queue(&encode(message));
    }

    pub(super) fn send_flow(&mut self, flow: &Flow) {
        self.queue(&encode_flow(flow));
    }

    fn queue(&mut self, frame: &[u8]) {
        self.outbox.extend_from_slice(frame);
        self.fresh += frame.len();
    }

    /// Puts a message in front of what was queued since the last flush.
    pub fn send_ahead(&mut self, message: &impl Serialize) {
        let overtaken = self.fresh;
        self.send(message);
        let start = self.outbox.len() - self.fresh;
        self.outbox[start..].rotate_left(overtaken);
    }

    /// Sends what `read` adds to the buffer, with no copy in between.
    pub fn send_from<E>(
        &mut self,
        channel: u32,
        read: impl FnOnce(&mut BytesMut) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let start = self.outbox.len();
        self.outbox.extend_from_slice(&[0; HEADER]);
        let outcome = read(&mut self.outbox);
        match outcome {
            Ok(count @ 1..) => {
                self.outbox[start..start + HEADER].copy_from_slice(&header(count, channel));
                self.fresh += HEADER + count;
            }
            _ => self.outbox.truncate(start),
        }
        outcome
    }

    /// Like `send_from`, for a pipe. The pipe's pages first move to the staging pipe, because the frame's header must
    /// say how many bytes follow.
    #[cfg(linux)]
    pub fn splice_from(
        &mut self,
        channel: u32,
        pipe: BorrowedFd<'_>,
        (staged, staging): &(io::PipeReader, io::PipeWriter),
        most: usize,
    ) -> Result<usize, Errno> {
        use rustix::pipe::{SpliceFlags, splice};

        let count = splice(pipe, None, staging, None, most, SpliceFlags::NONBLOCK)?;
        if count == 0 {
            return Ok(0);
        }
        self.outbox.extend_from_slice(&header(count, channel));
        self.flush();
        let mut left = count;
        if self.backlog() == 0 {
            left -= splice(staged, None, &self.socket, None, count, SpliceFlags::NONBLOCK).unwrap_or(0);
        }
        while left > 0 {
            left -= rustix::io::retry_on_intr(|| descriptors::read_more(staged.as_fd(), &mut self.outbox, left))?;
        }
        Ok(count)
    }

    /// Sends a message with descriptors. If there are too many for one message, the earlier batches are sent ahead of
    /// it.
    pub fn send_with(&mut self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        if descriptors.is_empty() {
            self.send(message);
        }
        let mut batches = descriptors.chunks(DESCRIPTORS_AT_ONCE).peekable();
        while let Some(batch) = batches.next() {
            if batches.peek().is_some() {
                self.send_flow(&Flow::Descriptors);
            } else {
                self.send(message);
            }
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_AT_ONCE))];
            let mut rights = SendAncillaryBuffer::new(&mut space);
            rights.push(SendAncillaryMessage::ScmRights(batch));
            let sent = loop {
                match net::sendmsg(&self.socket, &[IoSlice::new(&self.outbox)], &mut rights, SendFlags::empty()) {
                    Err(Errno::AGAIN | Errno::INTR) => {
                        if !poll::wait(&[(self.socket.as_fd(), Interest::Write)], Some(SEND_TIMEOUT))?[0] {
                            return Err(io::ErrorKind::TimedOut.into());
                        }
                    }
                    sent => break sent?,
                }
            };
            self.outbox.advance(sent);
            self.flush();
        }
        Ok(())
    }

    /// Returns the descriptors that have arrived, and stops accepting more.
    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        self.received.take().unwrap_or_default()
    }

    /// The next whole frame of those read so far.
    pub fn frame(&mut self) -> io::Result<Option<Frame>> {
        let Some((length, channel)) = self.inbox.first_chunk().copied().map(decode_header) else { return Ok(None) };
        if length > MAX_BODY {
            return Err(too_large());
        }
        if self.inbox.len() < HEADER + length {
            return Ok(None);
        }
        self.inbox.advance(HEADER);
        let body = self.inbox.split_to(length).freeze();
        Ok(Some(match channel {
            MESSAGES => Frame::Message(body),
            FLOW => Frame::Flow(decode(&body)?),
            _ => Frame::Bytes(channel, body),
        }))
    }

    /// Reads what has arrived.
    pub fn fill(&mut self) {
        self.read(self.read_size);
    }

    /// Like `fill`, but stops at the end of a frame. If the frame's channel has a pipe with room, its bytes are spliced
    /// into that pipe, and this returns the channel and the number of bytes. Any rest stays behind as a shorter frame.
    #[cfg(linux)]
    pub fn splice_to<'a>(&mut self, pipe_of: impl FnOnce(u32) -> Option<BorrowedFd<'a>>) -> Option<(u32, usize)> {
        use rustix::pipe::{SpliceFlags, splice};

        if self.inbox.len() < HEADER {
            self.read(HEADER - self.inbox.len());
        }
        let (length, channel) = decode_header(*self.inbox.first_chunk()?);
        if self.inbox.len() == HEADER
            && length <= MAX_BODY
            && let Some(pipe) = pipe_of(channel)
            && let Ok(count @ 1..) = splice(&self.socket, None, pipe, None, length, SpliceFlags::NONBLOCK)
        {
            self.inbox.clear();
            if count < length {
                self.inbox.extend_from_slice(&header(length - count, channel));
            }
            self.heard += count as u64;
            return Some((channel, count));
        }
        match (HEADER + length).checked_sub(self.inbox.len()) {
            Some(missing @ 1..) => self.read(missing.min(READ_SIZES.1)),
            _ => self.fill(),
        }
        None
    }

    fn read(&mut self, most: usize) {
        let read = match &mut self.received {
            Some(received) => receive(self.socket.as_fd(), &mut self.inbox, received),
            None => descriptors::read_more(self.socket.as_fd(), &mut self.inbox, most),
        };
        if read.is_ok_and(|count| count >= self.read_size) {
            self.read_size = (self.read_size * 2).min(READ_SIZES.1);
        }
        self.heard += read.unwrap_or(0) as u64;
        self.is_closed |= !matches!(read, Ok(1..) | Err(Errno::AGAIN | Errno::INTR));
    }

    /// Writes what the other side has room for.
    pub fn flush(&mut self) {
        self.fresh = 0;
        while self.backlog() > 0 {
            match rustix::io::write(&self.socket, &self.outbox) {
                Ok(count) => self.outbox.advance(count),
                Err(Errno::AGAIN | Errno::INTR) => return,
                // The other side's last messages may still be unread, so only a failed read marks the socket as closed.
                Err(_) => self.outbox = BytesMut::new(),
            }
        }
    }

    /// How many bytes are waiting to be written.
    pub fn backlog(&self) -> usize {
        self.outbox.len()
    }

    /// Whether bytes have been read that `frame` has not yet returned.
    pub fn has_unread(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }
}

impl AsFd for Framed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn receive(socket: BorrowedFd<'_>, inbox: &mut BytesMut, received: &mut Vec<OwnedFd>) -> Result<usize, Errno> {
    let mut bytes = [0; 16 << 10];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_AT_ONCE))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let count = net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut rights, RecvFlags::empty())?.bytes;
    inbox.extend_from_slice(&bytes[..count]);
    for message in rights.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            for descriptor in descriptors {
                fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
                received.push(descriptor);
            }
        }
    }
    Ok(count)
}
