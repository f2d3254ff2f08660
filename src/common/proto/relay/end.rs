//! One stream of bytes in each direction, between a local descriptor and the link.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use bytes::{Buf, BytesMut};
use rustix::fs::{FileType, Mode, OFlags, fcntl_getfl, fstat, open};
use rustix::io::Errno;
use rustix::termios::{OutputModes, tcgetattr};

use crate::common::sys::poll::{self, Interest};

/// How much may be on its way on one channel. It bounds memory when a reader stalls.
pub const WINDOW: usize = 1 << 20;

/// A local descriptor that a channel reads or writes.
pub struct End {
    descriptor: OwnedFd,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Ours alone, and non-blocking.
    Private,
    /// Never waits for a reader.
    File,
    /// The caller's. Making it non-blocking would show in other processes.
    Shared,
    Terminal,
}

impl End {
    pub fn private(descriptor: impl Into<OwnedFd>) -> std::io::Result<Self> {
        let descriptor = descriptor.into();
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        Ok(Self { descriptor, kind: Kind::Private })
    }

    pub fn shared(descriptor: BorrowedFd<'_>) -> std::io::Result<Self> {
        let kind = match FileType::from_raw_mode(fstat(descriptor)?.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Fifo if let Some(own) = reopen(descriptor) => return Self::private(own),
            _ => Kind::Shared,
        };
        Ok(Self { descriptor: descriptor.try_clone_to_owned()?, kind })
    }

    pub fn terminal(descriptor: BorrowedFd<'_>) -> std::io::Result<Self> {
        Ok(Self { descriptor: descriptor.try_clone_to_owned()?, kind: Kind::Terminal })
    }

    /// Writes what fits without blocking.
    fn write(&self, bytes: &[u8]) -> Result<usize, Errno> {
        let mut written = 0;
        while written < bytes.len() {
            let mut rest = &bytes[written..];
            if matches!(self.kind, Kind::Shared | Kind::Terminal) {
                if !poll::is_ready(self.as_fd(), Interest::Write) {
                    break;
                }
                // Ready means that there is room for this much.
                rest = &rest[..rest.len().min(libc::PIPE_BUF)];
            }
            match rustix::io::write(self, rest) {
                Ok(count) => written += count,
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(written)
    }

    /// The pty has put a CR before each LF. If this terminal will too, that one must go.
    fn without_doubled_returns(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let adds_returns =
            || tcgetattr(self).is_ok_and(|modes| modes.output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR));
        let kept =
            bytes.iter().enumerate().filter(|&(index, &byte)| byte != b'\r' || bytes.get(index + 1) != Some(&b'\n'));
        (self.kind == Kind::Terminal && adds_returns()).then(|| kept.map(|(_, &byte)| byte).collect())
    }
}

/// Linux can open a pipe a second time, with flags of its own, which allows large writes.
fn reopen(pipe: BorrowedFd<'_>) -> Option<OwnedFd> {
    fcntl_getfl(pipe).ok().filter(|flags| cfg!(target_os = "linux") && *flags & OFlags::RWMODE == OFlags::WRONLY)?;
    open(
        format!("/proc/self/fd/{}", pipe.as_raw_fd()),
        OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .ok()
}

impl AsFd for End {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

pub struct Source {
    pub end: End,
    /// Goes below zero when a pipe is emptied at the command's end.
    pub credit: isize,
    pub is_paused: bool,
}

pub struct Sink {
    pub end: End,
    queue: BytesMut,
    /// Written, but not yet credited to the sender.
    pub owed: usize,
    pub at_end_of_file: bool,
}

impl Source {
    pub fn new(end: End) -> Self {
        Self { end, credit: WINDOW as isize, is_paused: false }
    }
}

impl Sink {
    pub fn new(end: End) -> Self {
        Self { end, queue: BytesMut::new(), owed: 0, at_end_of_file: false }
    }

    pub fn accept(&mut self, bytes: &[u8]) -> Result<(), Errno> {
        let stripped = self.end.without_doubled_returns(bytes);
        let kept = stripped.as_deref().unwrap_or(bytes);
        let written = if self.backlog() == 0 { self.end.write(kept)? } else { 0 };
        self.queue.extend_from_slice(&kept[written..]);
        self.owed += bytes.len() - kept.len() + written;
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Errno> {
        let written = self.end.write(&self.queue)?;
        self.queue.advance(written);
        self.owed += written;
        Ok(())
    }

    pub fn backlog(&self) -> usize {
        self.queue.len()
    }

    pub fn finish(self) {
        // The source may hold the same socket, so closing is not enough. A caller's is not ours to shut.
        if self.end.kind == Kind::Private {
            let _ = rustix::net::shutdown(&self.end, rustix::net::Shutdown::Write);
        }
    }
}
