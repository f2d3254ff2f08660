//! Frames over a byte stream, without ever blocking.
//!
//! A frame is the length of its body (u32, little-endian), a channel number (likewise), and the
//! body: the channel's bytes, or under `CONTROL` a message in postcard's encoding.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::{Buf, Bytes, BytesMut};
use rustix::buffer::spare_capacity;
use rustix::io::{Errno, FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

use super::{ExecDemuxer, Message};
use crate::common::sys::descriptors;
use crate::common::sys::poll::{self, Interest};

/// Above the most that Linux takes as arguments and environment together.
pub const MAX_BODY: usize = 16 << 20;
const HEADER: usize = 8;
const CONTROL: u32 = u32::MAX;
/// A read that fills its buffer doubles the next one's, so a quick command maps no memory.
const READ_SIZES: (usize, usize) = (4 << 10, 512 << 10);
/// The kernel takes 253 in one message.
const DESCRIPTORS_AT_ONCE: usize = 200;

pub struct Link {
    reader: OwnedFd,
    /// `None` for a socket, which is both.
    writer: Option<OwnedFd>,
    wrapped: Option<Wrapped>,
    inbox: BytesMut,
    outbox: BytesMut,
    /// How much of the outbox was queued since the last flush.
    fresh: usize,
    /// `Some` while descriptors may arrive.
    received: Option<Vec<OwnedFd>>,
    read_size: usize,
    is_closed: bool,
}

/// What it takes to read the outer end of a docker exec.
#[derive(Default)]
struct Wrapped {
    demuxer: ExecDemuxer,
    buffer: Vec<u8>,
    /// The start of its stderr.
    startup_stderr: Vec<u8>,
}

impl Wrapped {
    fn unwrap_into(&mut self, inbox: &mut BytesMut) {
        self.demuxer.open(&self.buffer, |is_stderr, piece| match is_stderr {
            true => self.startup_stderr.extend(piece.iter().take(1024_usize.saturating_sub(self.startup_stderr.len()))),
            false => inbox.extend_from_slice(piece),
        });
        self.buffer.clear();
    }
}

pub enum Frame {
    Message(Message),
    Bytes(u32, Bytes),
}

impl Link {
    /// A unix socket to or from the supervisor.
    pub fn socket(socket: OwnedFd, takes_descriptors: bool) -> io::Result<Self> {
        ioctl_fionbio(&socket, true)?;
        Ok(Self {
            reader: socket,
            writer: None,
            wrapped: None,
            inbox: BytesMut::new(),
            outbox: BytesMut::new(),
            fresh: 0,
            received: takes_descriptors.then(Vec::new),
            read_size: READ_SIZES.0,
            is_closed: false,
        })
    }

    /// The inner end of a docker exec.
    pub fn pipes(reader: OwnedFd, writer: OwnedFd) -> io::Result<Self> {
        ioctl_fionbio(&writer, true)?;
        Ok(Self { writer: Some(writer), ..Self::socket(reader, false)? })
    }

    /// The outer end of a docker exec, of which `early` has been read already.
    pub fn exec(socket: OwnedFd, early: &[u8]) -> io::Result<Self> {
        let (mut link, mut wrapped) =
            (Self::socket(socket, false)?, Wrapped { buffer: early.into(), ..Wrapped::default() });
        wrapped.unwrap_into(&mut link.inbox);
        Ok(Self { wrapped: Some(wrapped), ..link })
    }

    pub fn send(&mut self, message: &Message) {
        self.send_bytes(CONTROL, &postcard::to_stdvec(message).expect("a message is plain data"));
    }

    /// Puts a message in front of what was queued since the last flush.
    pub fn send_ahead(&mut self, message: &Message) {
        let overtaken = self.fresh;
        self.send(message);
        let start = self.outbox.len() - self.fresh;
        self.outbox[start..].rotate_left(overtaken);
    }

    pub fn send_bytes(&mut self, channel: u32, bytes: &[u8]) {
        self.outbox.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.outbox.extend_from_slice(&channel.to_le_bytes());
        self.outbox.extend_from_slice(bytes);
        self.fresh += HEADER + bytes.len();
    }

    /// Sends a message with descriptors. Those that do not fit on it go ahead.
    pub fn send_with(&mut self, message: &Message, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        if descriptors.is_empty() {
            self.send(message);
        }
        let mut batches = descriptors.chunks(DESCRIPTORS_AT_ONCE).peekable();
        while let Some(batch) = batches.next() {
            self.send(if batches.peek().is_some() { &Message::Descriptors } else { message });
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_AT_ONCE))];
            let mut rights = SendAncillaryBuffer::new(&mut space);
            rights.push(SendAncillaryMessage::ScmRights(batch));
            let sent = loop {
                match net::sendmsg(&self.reader, &[IoSlice::new(&self.outbox)], &mut rights, SendFlags::empty()) {
                    Err(Errno::AGAIN | Errno::INTR) => {
                        drop(poll::wait(&[(self.reader.as_fd(), Interest::Write)], None)?)
                    }
                    sent => break sent?,
                }
            };
            self.outbox.advance(sent);
            self.flush();
        }
        Ok(())
    }

    /// The descriptors that have arrived. No more are taken after this.
    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        self.received.take().unwrap_or_default()
    }

    /// The next whole frame of those read so far.
    pub fn frame(&mut self) -> io::Result<Option<Frame>> {
        let Some(&[a, b, c, d, e, f, g, h]) = self.inbox.first_chunk::<HEADER>() else { return Ok(None) };
        let (length, channel) = (u32::from_le_bytes([a, b, c, d]) as usize, u32::from_le_bytes([e, f, g, h]));
        if length > MAX_BODY {
            return Err(io::Error::other("a frame is over the size limit"));
        }
        if self.inbox.len() < HEADER + length {
            return Ok(None);
        }
        self.inbox.advance(HEADER);
        let body = self.inbox.split_to(length).freeze();
        Ok(Some(match channel {
            CONTROL => Frame::Message(postcard::from_bytes(&body).map_err(io::Error::other)?),
            _ => Frame::Bytes(channel, body),
        }))
    }

    /// Reads what has arrived.
    pub fn fill(&mut self) {
        let read = match (&mut self.wrapped, &mut self.received) {
            (Some(wrapped), _) => {
                wrapped.buffer.reserve(self.read_size);
                let read = rustix::io::read(&self.reader, spare_capacity(&mut wrapped.buffer));
                wrapped.unwrap_into(&mut self.inbox);
                read
            }
            (None, Some(received)) => receive(self.reader.as_fd(), &mut self.inbox, received),
            (None, None) => descriptors::read_more(self.reader.as_fd(), &mut self.inbox, self.read_size),
        };
        if read.is_ok_and(|count| count >= self.read_size) {
            self.read_size = (self.read_size * 2).min(READ_SIZES.1);
        }
        self.is_closed |= !matches!(read, Ok(1..) | Err(Errno::AGAIN | Errno::INTR));
    }

    /// Writes what the other side has room for.
    pub fn flush(&mut self) {
        self.fresh = 0;
        while self.backlog() > 0 {
            match rustix::io::write(self.writer(), &self.outbox) {
                Ok(count) => self.outbox.advance(count),
                Err(Errno::AGAIN | Errno::INTR) => return,
                // The other side's last words may still be unread, so only reading closes the link.
                Err(_) => self.outbox = BytesMut::new(),
            }
        }
    }

    pub fn backlog(&self) -> usize {
        self.outbox.len()
    }

    /// Whether more has been read than was taken as frames.
    pub fn has_unread(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// Whether this is the inner end of a docker exec.
    pub fn is_pipes(&self) -> bool {
        self.writer.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn reader(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }

    pub fn writer(&self) -> BorrowedFd<'_> {
        self.writer.as_ref().unwrap_or(&self.reader).as_fd()
    }

    /// What a docker exec printed in place of a greeting.
    pub fn startup_stderr(&self) -> String {
        let stderr = self.wrapped.as_ref().map_or(&[][..], |wrapped| &wrapped.startup_stderr);
        String::from_utf8_lossy(&[&self.inbox[..], stderr].concat()).trim().into()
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
