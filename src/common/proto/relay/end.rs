//! A local descriptor that a channel reads or writes, without ever blocking.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use bytes::BytesMut;
use rustix::fs::{FileType, Mode, OFlags, fcntl_getfl, fstat, open};
use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvFlags, ReturnFlags};
use rustix::termios::{OutputModes, tcgetattr};

use crate::common::sys::poll::{self, Interest};
use crate::common::sys::{descriptors, sockets};

const SOCKET_READ: usize = 64 << 10;

pub struct End {
    descriptor: OwnedFd,
    pub(super) kind: Kind,
    /// No other process has this open file, so we may make it non-blocking and shut it down.
    pub(super) is_private: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    File,
    Pipe,
    Socket,
    /// The caller's terminal.
    Terminal,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadError {
    Os(Errno),
    /// A descriptor came with the bytes. It can be passed on only where both sides share a kernel.
    Handle,
}

impl From<Errno> for ReadError {
    fn from(error: Errno) -> Self {
        Self::Os(error)
    }
}

impl End {
    pub fn private(descriptor: impl Into<OwnedFd>) -> io::Result<Self> {
        let descriptor = descriptor.into();
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        Ok(Self { kind: kind(descriptor.as_fd())?, descriptor, is_private: true })
    }

    /// For one of the caller's descriptors. It stays blocking, because other processes would see a change of that flag.
    pub fn shared(descriptor: BorrowedFd<'_>) -> io::Result<Self> {
        match kind(descriptor)? {
            Kind::Pipe if let Some(own) = reopen(descriptor, fcntl_getfl(descriptor)? & OFlags::RWMODE) => {
                Self::private(own)
            }
            kind => Ok(Self { descriptor: descriptor.try_clone_to_owned()?, kind, is_private: false }),
        }
    }

    pub fn terminal(descriptor: BorrowedFd<'_>) -> io::Result<Self> {
        Ok(Self { descriptor: descriptor.try_clone_to_owned()?, kind: Kind::Terminal, is_private: false })
    }

    /// Reads once, at most `room` bytes, onto the end of the buffer.
    pub(super) fn read(&self, buffer: &mut BytesMut, room: usize) -> Result<usize, ReadError> {
        match self.kind {
            Kind::Socket => self.receive(buffer, room, RecvFlags::empty()),
            Kind::Pipe | Kind::Other if !self.is_private && !poll::is_ready(self.as_fd(), Interest::Read) => {
                Err(Errno::AGAIN.into())
            }
            _ => Ok(descriptors::read_more(self.as_fd(), buffer, room)?),
        }
    }

    /// Whether the descriptor's input can be read without consuming it.
    pub fn can_peek(descriptor: BorrowedFd<'_>) -> bool {
        match kind(descriptor) {
            Ok(Kind::File) => rustix::fs::tell(descriptor).is_ok(),
            Ok(Kind::Socket) => {
                net::sockopt::socket_type(descriptor) == Ok(net::SocketType::STREAM)
                    && net::getpeername(descriptor).is_ok()
            }
            Ok(Kind::Pipe) => cfg!(linux),
            _ => false,
        }
    }

    /// Like `read`, but leaves the bytes in the descriptor.
    pub(super) fn peek(&self, buffer: &mut BytesMut, room: usize) -> Result<usize, ReadError> {
        match self.kind {
            Kind::Socket => self.receive(buffer, room, RecvFlags::PEEK),
            Kind::File => {
                let mut bytes = vec![0; room];
                let count = rustix::io::pread(self, &mut bytes, rustix::fs::tell(self)?)?;
                buffer.extend_from_slice(&bytes[..count]);
                Ok(count)
            }
            _ => Ok(descriptors::peek_pipe(self.as_fd(), buffer, room)?),
        }
    }

    fn receive(&self, buffer: &mut BytesMut, room: usize, flags: RecvFlags) -> Result<usize, ReadError> {
        let (mut bytes, mut space) = ([0; SOCKET_READ], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(&mut bytes[..room.min(SOCKET_READ)])];
        let received = net::recvmsg(self, into, &mut rights, flags | RecvFlags::DONTWAIT)?;
        let is_handle =
            |message: net::RecvAncillaryMessage<'_>| matches!(message, net::RecvAncillaryMessage::ScmRights(_));
        if rights.drain().any(is_handle) || received.flags.contains(ReturnFlags::CTRUNC) && self.is_private {
            return Err(ReadError::Handle);
        }
        buffer.extend_from_slice(&bytes[..received.bytes]);
        Ok(received.bytes)
    }

    /// Whether this is a pipe that can be shrunk to one offer, so that it is ready for writing only when it is empty.
    pub(super) fn wakes_when_empty(&self) -> bool {
        cfg!(linux) && self.kind == Kind::Pipe
    }

    /// Writes what fits.
    pub(super) fn write(&self, bytes: &[u8]) -> Result<usize, Errno> {
        let mut written = 0;
        while written < bytes.len() {
            let rest = &bytes[written..];
            let outcome = match self.kind {
                Kind::Socket => sockets::send_now(self, rest),
                _ if self.is_private || self.kind == Kind::File => rustix::io::write(self, rest),
                // A descriptor that is ready has room for at least `PIPE_BUF` bytes.
                _ if poll::is_ready(self.as_fd(), Interest::Write) => {
                    rustix::io::write(self, &rest[..rest.len().min(libc::PIPE_BUF)])
                }
                _ => break,
            };
            match outcome {
                Ok(count) => written += count,
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(written)
    }

    /// Removes the CR that the command's pty has put before each LF, if this terminal would add a second one.
    pub(super) fn without_doubled_returns(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let adds_returns = self.kind == Kind::Terminal
            && tcgetattr(self).is_ok_and(|modes| modes.output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR));
        if !adds_returns {
            return None;
        }
        let kept =
            bytes.iter().enumerate().filter(|&(index, &byte)| byte != b'\r' || bytes.get(index + 1) != Some(&b'\n'));
        Some(kept.map(|(_, &byte)| byte).collect())
    }
}

fn kind(descriptor: BorrowedFd<'_>) -> io::Result<Kind> {
    Ok(match FileType::from_raw_mode(fstat(descriptor)?.st_mode) {
        FileType::RegularFile => Kind::File,
        FileType::Fifo => Kind::Pipe,
        FileType::Socket => Kind::Socket,
        _ => Kind::Other,
    })
}

/// Opens a pipe a second time, which Linux allows. The new descriptor has flags of its own, so it can be non-blocking
/// and take large writes. A pipe that is only read is not reopened, because a reopened FIFO whose writer has gone would
/// never report its end.
fn reopen(pipe: BorrowedFd<'_>, access: OFlags) -> Option<OwnedFd> {
    if cfg!(linux) && access != OFlags::RDONLY { open_again(pipe, access) } else { None }
}

pub(super) fn open_again(pipe: BorrowedFd<'_>, access: OFlags) -> Option<OwnedFd> {
    open(format!("/proc/self/fd/{}", pipe.as_raw_fd()), access | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()
}

impl AsFd for End {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
